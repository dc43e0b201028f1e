"""Parses DuckDB SQL into a SQLGlot tree, resolves the names in an expression, and translates it node by node."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.parsers.duckdb import DuckDBParser

from starvault import sql
from starvault.engines.dialect import TargetDialect
from starvault.engines.translation import functions, times
from starvault.engines.translation.casts import cast, compared, convert, literal, to_common_type
from starvault.engines.translation.functions import call, typed
from starvault.engines.translation.text import like
from starvault.engines.translation.values import NULL, Interval, Refused, Value, named_once, type_of, unsafe_in_let

_WITH_KEYWORDS = ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM")


class _Parser(DuckDBParser):
    """Keeps each call as it was written: SQLGlot would merge functions that differ in their details."""

    FUNCTIONS: ClassVar = {}
    EXTRACT_FUNCTIONS: ClassVar = {}
    FUNCTION_PARSERS: ClassVar = {name: DuckDBParser.FUNCTION_PARSERS[name] for name in _WITH_KEYWORDS}


def parse(text: str) -> exp.Expr:
    dialect = DuckDB()
    try:
        trees = [tree for tree in _Parser(dialect=dialect).parse(dialect.tokenize(text), text) if tree]
    except ParseError as error:
        place = error.errors[0]["highlight"] if error.errors else text
        raise Refused(f"the syntax at `{place}` is not supported") from None
    except SqlglotError:
        raise Refused("its syntax is not supported") from None
    trees = [tree for tree in trees if not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1:
        raise Refused("it is not one statement")
    return trees[0]


def unsupported(node: exp.Expr) -> Refused:
    return Refused(f"`{node.sql('duckdb', comments=False).strip()}` is not supported")


def require_only(node: exp.Expr, *parts: str) -> None:
    """Refuse a node that has any other part, so that no clause is dropped unseen."""
    for name, part in node.args.items():
        if part and name not in parts:
            inner = part[0] if isinstance(part, list) else part
            raise unsupported(inner if isinstance(inner, exp.Expr) and not isinstance(inner, exp.Identifier) else node)


@dataclass(frozen=True)
class NamedValue:
    """A column that a query can name."""

    table: str
    name: str
    value: Value
    hidden: bool = False  # by USING: only its table's name reaches it

    def is_called(self, name: str, table: str = "") -> bool:
        return self.name.lower() == name.lower() and (self.table.lower() == table.lower() if table else not self.hidden)

    def moved(self, table: str, reference: str) -> "NamedValue":
        """The same column as part of another table, where the SQL `reference` reads it."""
        return NamedValue(table, self.name, Value(reference, self.value.type))


@dataclass(frozen=True)
class ColumnScope:
    """What a name means at a place in a query. As in DuckDB, letter case does not count, even in quotes."""

    columns: list[NamedValue]
    outer: "ColumnScope | None" = None
    aliases: dict[str, Value] = field(default_factory=dict)  # of the select list; a column of that name comes first
    ungrouped: frozenset[str] = frozenset()  # the aliases that come first, as their column is not in GROUP BY

    def find(self, name: str, table: str = "") -> Value:
        alias = None if table else self.aliases.get(name.lower())
        if alias and name.lower() in self.ungrouped:
            return alias
        if value := next((column.value for column in self.columns if column.is_called(name, table)), alias):
            return value
        if self.outer:
            return self.outer.find(name, table)
        raise Refused(f"there is no column {f'{table}.' if table else ''}{name}")


_OPERATORS = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.IntDiv: "//", exp.Mod: "%", exp.DPipe: "||"}
_CALLS: dict[type, tuple[str, ...]] = {
    **{kind: (name, "this", "expression") for kind, name in _OPERATORS.items()},
    exp.Substring: ("substring", "this", "start", "length"),
    exp.StrPosition: ("strpos", "this", "substr"),
    exp.RegexpLike: ("regexp_matches", "this", "expression"),
    exp.RegexpFullMatch: ("regexp_full_match", "this", "expression"),
}
_COMPARISONS: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
}


def is_aggregate(node: exp.Expr) -> bool:
    call = node.parent if isinstance(node.parent, exp.Filter) else node
    over_window = isinstance(call.parent, exp.Window) and call.arg_key == "this"
    return isinstance(node, exp.Anonymous) and node.name.lower() in functions.AGGREGATES and not over_window


@dataclass(frozen=True)
class ExpressionTranslator:
    d: TargetDialect
    scope: ColumnScope
    subquery: Callable[[exp.Expr, ColumnScope], tuple[str, list[Value]]] | None = None  # its SQL, and its columns

    def stored(self, node: exp.Expr) -> Value:
        """A value of a type that a column can have."""
        value = self.value(node)
        if isinstance(value, Interval):
            raise Refused("an interval can only be added to or taken from a date or a timestamp")
        return value

    def condition(self, node: exp.Expr) -> str:
        return convert(self.d, self.value(node), "BOOLEAN").sql

    def order(self, node: exp.Expr, key: str) -> str:
        """An ORDER BY item. DuckDB puts NULL last in either direction."""
        require_only(node, "this", "desc", "nulls_first")
        direction = "DESC" if node.args.get("desc") else "ASC"
        return f"{key} {direction} NULLS {'FIRST' if node.args.get('nulls_first') else 'LAST'}"

    def value(self, node: exp.Expr) -> Value:
        d = self.d
        match node:
            case exp.Paren():
                return self.value(node.this)
            case exp.Column(this=exp.Identifier()):
                return self.scope.find(node.name, node.table)
            case exp.Literal() | exp.Boolean() | exp.Null() | exp.ByteString() | exp.RawString():
                return literal(d, node.sql("duckdb", comments=False))
            case exp.Neg():
                return self._negated(self.value(node.this))
            case exp.Cast():
                require_only(node, "this", "to", "safe")
                return self._cast(node)
            case exp.Interval():
                return self._interval(node)
            case exp.Case() | exp.If():
                return self._choice(node)
            case exp.Trim():
                name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.text("position").upper(), "trim")
                return call(d, name, self._parts(node, "this", "expression"))
            case exp.Extract():
                return call(d, "date_part", [literal(d, sql.string(node.name)), self.value(node.expression)])
            case exp.IgnoreNulls():
                raise Refused("IGNORE NULLS is not supported")
            case exp.Anonymous() | exp.Filter() | exp.Window():
                return self._function(node)
            case exp.Subquery() if self.subquery:
                select, (column, *_) = self.subquery(node, self.scope)
                return Value(f"({select})", column.type)
        if type(node) in _CALLS:
            name, *parts = _CALLS[type(node)]
            require_only(node, *parts, "safe")
            return call(d, name, self._parts(node, *parts))
        return Value(f"({'NOT ' * bool(node.args.get('negate'))}{self._predicate(node)})", "BOOLEAN")

    def _parts(self, node: exp.Expr, *names: str) -> list[Value]:
        return [self.value(node.args[name]) for name in names if node.args.get(name)]

    def _predicate(self, node: exp.Expr) -> str:
        match node:
            case exp.And() | exp.Or():
                return sql.balanced(map(self.condition, node.flatten()), node.key.upper())
            case exp.Not():
                return f"NOT {self.condition(node.this)}"
            case exp.Is(expression=exp.Null()):
                return f"{self.stored(node.this)} IS NULL"
            case exp.Is(expression=exp.Boolean()):
                return f"{self.condition(node.this)} IS {self.value(node.expression)}"
            case exp.Between():
                require_only(node, "this", "low", "high")
                return "{} BETWEEN {} AND {}".format(*self._compared(node.this, node.args["low"], node.args["high"]))
            case exp.In() if node.args.get("query") and self.subquery:
                select, (column, *_) = self.subquery(node.args["query"], self.scope)
                sought, member = compared(self.d, [self.stored(node.this), column])
                return f"{sought} IN ({select if member.sql == column.sql else f'SELECT {member} FROM ({select}) q'})"
            case exp.In():
                require_only(node, "this", "expressions")
                sought, *members = self._compared(node.this, *node.expressions)
                return f"{sought} IN ({sql.listed(map(str, members))})"
            case exp.Exists() if self.subquery:
                return f"EXISTS ({self.subquery(node.this, self.scope)[0]})"
            case exp.Like() | exp.ILike():
                return self._like(node, None)
            case exp.Escape(this=exp.Like() | exp.ILike()):
                return "NOT " * bool(node.this.args.get("negate")) + self._like(node.this, self.value(node.expression))
        if type(node) not in _COMPARISONS:
            raise unsupported(node)
        if any(type(part) in _COMPARISONS for part in node.iter_expressions()):  # SQLGlot may group them otherwise
            raise Refused("a comparison of a comparison needs brackets")
        left, right = self._compared(node.this, node.expression)
        return f"{left} {_COMPARISONS[type(node)]} {right}"

    def _compared(self, *nodes: exp.Expr) -> list[Value]:
        return compared(self.d, [self.stored(node) for node in nodes])

    def _like(self, node: exp.Expr, escape: Value | None) -> str:
        text, pattern = (convert(self.d, value, "VARCHAR") for value in self._parts(node, "this", "expression"))

        def test(text: Value, pattern: Value) -> Value:
            return Value(like(self.d, text, pattern, escape, any_case=isinstance(node, exp.ILike)), "BOOLEAN")

        return named_once(self.d, [text, pattern], test).sql

    def _negated(self, value: Value) -> Value:
        if isinstance(value, Interval):
            return times.scaled(self.d, value, -1)
        return literal(self.d, f"(-{value.literal})") if value.literal else Value(f"(-{value})", value.type)

    def _cast(self, node: exp.Cast) -> Value:
        target, value = type_of(f"CAST(NULL AS {node.to.sql('duckdb')})"), self.value(node.this)
        if target == "INTERVAL" and value.literal:
            return times.constant_interval(f"CAST({value.literal} AS INTERVAL)")
        return cast(self.d, value, target, lenient=isinstance(node, exp.TryCast))

    def _interval(self, node: exp.Interval) -> Value:
        if node.this.is_string:
            return times.constant_interval(node.sql("duckdb", comments=False))
        count = self.value(node.this)
        if count.kind != "integer":
            raise Refused("an interval takes a whole number")
        return times.interval(self.d.cast(count, "integer"), times.unit_named(node.text("unit")))

    def _choice(self, node: exp.Expr) -> Value:
        is_case = isinstance(node, exp.Case)
        branches = node.args["ifs"] if is_case else [node]
        otherwise = node.args.get("default" if is_case else "false") or exp.Null()
        *results, last = to_common_type(
            self.d, [self.stored(part) for part in (*(b.args["true"] for b in branches), otherwise)]
        )
        if last.type == NULL:
            return literal(self.d, "NULL")

        def chosen(tests: list[str]) -> Value:
            whens = " ".join(f"WHEN {test} THEN {result}" for test, result in zip(tests, results, strict=True))
            return typed(self.d, f"CASE {whens} ELSE {last} END", last.type)

        if not (is_case and node.this):
            return chosen([self.condition(branch.this) for branch in branches])
        options = [self.stored(branch.this) for branch in branches]

        def compared_with(subject: Value) -> Value:
            return chosen(["{} = {}".format(*compared(self.d, [subject, option])) for option in options])

        return named_once(self.d, [self.stored(node.this)], compared_with)

    def _function(self, node: exp.Expr) -> Value:
        over, where = "", None
        if isinstance(node, exp.Window):
            over, node = self._over(node), node.this
        if isinstance(node, exp.Filter):
            where, node = node.expression.this, node.this
        if not isinstance(node, exp.Anonymous):
            raise unsupported(node)
        name, arguments = node.name.lower(), list(node.expressions)
        if name not in functions.AGGREGATES | functions.WINDOWS:
            return call(self.d, name, [self.value(argument) for argument in arguments])
        row = self if over else replace(self, scope=replace(self.scope, ungrouped=frozenset()))
        order = ""
        if arguments and isinstance(arguments[-1], exp.Order):
            order, arguments[-1] = row._ordering(arguments[-1]), arguments[-1].this
        if distinct := bool(arguments) and isinstance(arguments[0], exp.Distinct):
            arguments = arguments[0].expressions
        values = [row.stored(argument) for argument in arguments if not isinstance(argument, exp.Star)]
        translate = functions.window if name in functions.WINDOWS else functions.aggregate
        clauses = functions.Clauses(distinct, order, row.condition(where) if where else "", over)
        result = translate(self.d, name, values, clauses)
        # In a subquery, a window would see the subquery's one row. So would an aggregate that reads no column.
        columns = [column.value.sql for column in self.scope.columns]
        reads_column = any(column in value.sql for value in values if not value.literal for column in columns)
        if self.d.let_is_subquery and (over or not reads_column):
            unsafe_in_let.get().add(result.sql)
        return result

    def _ordering(self, node: exp.Expr) -> str:
        return sql.listed(self.order(item, self.stored(item.this).sql) for item in node.expressions)

    def _over(self, node: exp.Expr) -> str:
        require_only(node, "this", "partition_by", "order", "spec", "over")
        partition = sql.listed(self.stored(part).sql for part in node.args.get("partition_by") or [])
        clauses = [f"PARTITION BY {partition}"] if partition else []
        if order := node.args.get("order"):
            clauses.append(f"ORDER BY {self._ordering(order)}")
        if frame := node.args.get("spec"):
            require_only(frame, "kind", "start", "start_side", "end", "end_side")
            bounds = [bound for bound in (frame.args["start"], frame.args.get("end")) if isinstance(bound, exp.Expr)]
            kinds = ("ROWS",) if bounds else ("ROWS", "RANGE")
            if frame.text("kind").upper() not in kinds or not all(bound.is_int for bound in bounds):
                raise unsupported(frame)
            clauses.append(frame.sql())
        return f" OVER ({' '.join(clauses)})"

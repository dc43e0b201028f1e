"""The walk over an expression's tree."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sqlglot import exp

from starvault import sql
from starvault.engines.translation import aggregates, strings, times
from starvault.engines.translation.arguments import named_once
from starvault.engines.translation.calls import call, typed
from starvault.engines.translation.casts import alike, cast, compared, convert, literal
from starvault.engines.translation.dialect import Dialect
from starvault.engines.translation.parsing import only, unsupported
from starvault.engines.translation.scope import Scope
from starvault.engines.translation.values import NULL, Interval, Refused, Value, type_of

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
    return isinstance(node, exp.Anonymous) and node.name.lower() in aggregates.AGGREGATES and not over_window


@dataclass(frozen=True)
class Scalars:
    d: Dialect
    scope: Scope
    subquery: Callable[[exp.Expr, Scope], tuple[str, list[Value]]] | None = None  # its SQL, and its columns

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
        only(node, "this", "desc", "nulls_first")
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
                only(node, "this", "to", "safe")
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
            only(node, *parts, "safe")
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
                only(node, "this", "low", "high")
                return "{} BETWEEN {} AND {}".format(*self._compared(node.this, node.args["low"], node.args["high"]))
            case exp.In() if node.args.get("query") and self.subquery:
                select, (column, *_) = self.subquery(node.args["query"], self.scope)
                sought, member = compared(self.d, [self.stored(node.this), column])
                return f"{sought} IN ({select if member.sql == column.sql else f'SELECT {member} FROM ({select}) q'})"
            case exp.In():
                only(node, "this", "expressions")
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

        def like(text: Value, pattern: Value) -> Value:
            return Value(strings.like(self.d, text, pattern, escape, any_case=isinstance(node, exp.ILike)), "BOOLEAN")

        return named_once(self.d, [text, pattern], like).sql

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
        *results, last = alike(self.d, [self.stored(part) for part in (*(b.args["true"] for b in branches), otherwise)])
        if last.type == NULL:
            return literal(self.d, "NULL")

        def chosen(tests: list[str]) -> Value:
            whens = " ".join(f"WHEN {test} THEN {result}" for test, result in zip(tests, results, strict=True))
            return typed(self.d, f"CASE {whens} ELSE {last} END", last.type)

        if not (is_case and node.this):
            return chosen([self.condition(branch.this) for branch in branches])
        options = [self.stored(branch.this) for branch in branches]
        return named_once(
            self.d,
            [self.stored(node.this)],
            lambda subject: chosen(["{} = {}".format(*compared(self.d, [subject, option])) for option in options]),
        )

    def _function(self, node: exp.Expr) -> Value:
        over, where = "", None
        if isinstance(node, exp.Window):
            over, node = self._over(node), node.this
        if isinstance(node, exp.Filter):
            where, node = node.expression.this, node.this
        if not isinstance(node, exp.Anonymous):
            raise unsupported(node)
        name, arguments = node.name.lower(), list(node.expressions)
        if name not in aggregates.AGGREGATES | aggregates.WINDOWS:
            return call(self.d, name, [self.value(argument) for argument in arguments])
        row = self if over else replace(self, scope=replace(self.scope, ungrouped=frozenset()))
        order = ""
        if arguments and isinstance(arguments[-1], exp.Order):
            order, arguments[-1] = row._ordering(arguments[-1]), arguments[-1].this
        if distinct := bool(arguments) and isinstance(arguments[0], exp.Distinct):
            arguments = arguments[0].expressions
        values = [row.stored(argument) for argument in arguments if not isinstance(argument, exp.Star)]
        translate = aggregates.window if name in aggregates.WINDOWS else aggregates.aggregate
        result = translate(
            self.d, name, values, aggregates.Rows(distinct, order, row.condition(where) if where else "", over)
        )
        # In a subquery, a window would see the subquery's one row. So would an aggregate that reads no column.
        columns = [column.value.sql for column in self.scope.columns]
        reads_column = any(column in value.sql for value in values if not value.literal for column in columns)
        if self.d.is_postgres and (over or not reads_column):
            self.d.unmovable.add(result.sql)
        return result

    def _ordering(self, node: exp.Expr) -> str:
        return sql.listed(self.order(item, self.stored(item.this).sql) for item in node.expressions)

    def _over(self, node: exp.Expr) -> str:
        only(node, "this", "partition_by", "order", "spec", "over")
        partition = sql.listed(self.stored(part).sql for part in node.args.get("partition_by") or [])
        clauses = [f"PARTITION BY {partition}"] if partition else []
        if order := node.args.get("order"):
            clauses.append(f"ORDER BY {self._ordering(order)}")
        if frame := node.args.get("spec"):
            only(frame, "kind", "start", "start_side", "end", "end_side")
            bounds = [bound for bound in (frame.args["start"], frame.args.get("end")) if isinstance(bound, exp.Expr)]
            if frame.text("kind").upper() not in (("ROWS",) if bounds else ("ROWS", "RANGE")) or not all(
                bound.is_int for bound in bounds
            ):
                raise unsupported(frame)
            clauses.append(frame.sql())
        return f" OVER ({' '.join(clauses)})"

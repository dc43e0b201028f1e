"""Checks and types a user's expression with DuckDB's own parser, and resolves the names in it."""

import copy
import re
import threading
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import duckdb
import msgspec
from msgspec.structs import replace

from starvault import sql
from starvault.model import aggregates, types
from starvault.model.derivation import Expression, Operand, Total
from starvault.model.document import YamlPath
from starvault.model.quotients import Quotients, SyntaxNode
from starvault.model.types import Types
from starvault.sql import string

Span = tuple[int, int]  # of bytes in a statement

CHANGEABLE = re.compile(
    r"(get_)?current_\w+|now|today|ago|localtime(stamp)?|transaction_timestamp|(session_)?user|txid_current"
    r"|random|setseed|uuid(v\d)?|gen_random_uuid|(next|curr|set)val|getvariable|getenv|in_search_path"
    r"|version|hash|stats|vector_type|sleep_ms|write_log|pg_\w+|approx_\w+|reservoir_\w+"
)
NEED_ORDER = {"first", "last", "any_value", "arbitrary", "string_agg", "group_concat", "listagg", "list", "array_agg"}
WINDOWS_IN_ORDER = {"row_number", "lag", "lead", "first_value", "last_value", "nth_value", "ntile"}
NOT_IN_A_ROW = {"SUBQUERY": "a subquery", "WINDOW": "a window function", "STAR": "*", "PARAMETER": "a parameter"}

_STRING, _NAME = r"'[^']*'", r'"[^"]*"'
_QUOTED = re.compile(f"{_STRING}|{_NAME}")
_OPERATORS = {" ~~ ": " like ", " !~~ ": " not like ", " ~~* ": " ilike ", " !~~* ": " not ilike "}
# Strings keep their letter case, and so do the names of a struct's fields, which end up in its text.
_SPELLED = re.compile(rf"(?P<kept>{_STRING}|(?:{_NAME}|\w+) :=)|{_NAME}|\w+| !?~~\*? ")
_spare = threading.local()


def _connect() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def start_duckdb() -> None:
    """Start this thread's next `empty_duckdb` in the background."""
    spare = vars(_spare)
    _spare.starting = threading.Thread(target=lambda: spare.update(db=_connect()))
    _spare.starting.start()


def empty_duckdb(*, to_keep: bool = False) -> duckdb.DuckDBPyConnection:
    """A database in memory. Starting one takes 20 ms, so that which parsed the model is handed on `to_keep`."""
    if starting := vars(_spare).pop("starting", None):
        starting.join()
    db = vars(_spare).pop("db", None) or _connect()
    if not to_keep:
        _spare.db = db
    return db


def _rows(select: str) -> list[Any]:
    with empty_duckdb().cursor() as cursor:
        return cursor.execute(select).fetchall()


def _syntax_tree(statement: str) -> Any:
    return msgspec.json.decode(_rows(f"SELECT json_serialize_sql({string(statement)})")[0][0])


@cache
def _aggregates() -> set[str]:
    functions = _rows("SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'")
    return {name for (name,) in functions} | set(aggregates.MACROS)


@cache
def is_keyword(word: str) -> bool:
    """Whether SQL takes the word as a name only in quotes."""
    reserved = "keyword_category IN ('reserved', 'type_function')"
    return bool(_rows(f"SELECT 1 FROM duckdb_keywords() WHERE keyword_name = {string(word)} AND {reserved}"))


@cache
def canonical(sql: str) -> str:
    """One spelling for an expression or a query, whatever its letter case, spaces, comments, quotes and brackets.

    SQL that cannot be parsed comes back as it is.
    """
    for prefix in ("", "SELECT "):
        try:
            text: str = _rows(f"SELECT json_deserialize_sql(json_serialize_sql({string(prefix + sql)}))")[0][0]
        except duckdb.Error:
            continue
        text = _SPELLED.sub(lambda match: match["kept"] or _OPERATORS.get(match[0]) or match[0].lower(), text)
        return _unbracketed(text[len(prefix) :])
    return sql


def _unbracketed(text: str) -> str:
    """Without a pair of brackets around the whole."""
    depths = list(accumulate({"(": 1, ")": -1}.get(sign, 0) for sign in _QUOTED.sub("x", text)))
    return text[1:-1] if text.startswith("(") and all(depths[:-1]) else text


def meaning(expression: Expression | None) -> str:
    """An expression as a definition has it. A condition that is left out is `true`."""
    if not expression:
        return "true"
    text = expression.sql if expression.column else canonical(expression.plain or expression.sql)
    return text[1:-1].lower() if re.fullmatch(_NAME, text) else text


def tables_read(query: str, place: YamlPath) -> dict[Span, SyntaxNode]:
    """Where a query names stored tables. It is refused if its rows could differ from run to run."""
    parsed = _syntax_tree(query)
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise place.error(f"write one SELECT statement: {parsed.get('error_message', 'this has several')}.")
    tables, parts = {}, [parsed]
    while parts:
        part = parts.pop()
        parts += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
        if not isinstance(part, dict):
            continue
        name = str(part.get("function_name") or "".join(part.get("column_names", ()))).lower()
        if part.get("class") == "FUNCTION":
            _refuse_changeable(part, place)
        if part.get("class") == "WINDOW" and name in NEED_ORDER | WINDOWS_IN_ORDER and not part["orders"]:
            raise place.error(f"{name}() is not deterministic as it stands. Add ORDER BY to its window.")
        is_clock = "class" in part and re.fullmatch("current_(date|time|timestamp)|localtime(stamp)?", name)
        if is_clock or part.get("sample"):
            raise _changeable(name or "a sample", place)
        if part.get("type") == "BASE_TABLE" and part["schema_name"]:
            tables[_span(part)] = part
    return tables


def aliases_in(query: str) -> dict[str, set[str]]:
    """For each name that a query gives to a column as it is, at any depth, the names that the column had."""
    originals: dict[str, set[str]] = {}
    for node in _walk(_syntax_tree(query), lambda node: True, frozenset()):
        if node["class"] == "COLUMN_REF" and node.get("alias"):
            originals.setdefault(node["alias"].lower(), set()).add(node["column_names"][-1].lower())
    return originals


def with_tables_replaced(query: str, instead: Mapping[str, str]) -> str:
    """The query with other relations in the place of some tables, which are given by their labels."""
    text, relations = query.encode(), {label.casefold(): relation for label, relation in instead.items()}
    for (start, end), table in sorted(tables_read(query, YamlPath(Path(), None)).items(), reverse=True):
        if relation := relations.get(f"{table['schema_name']}.{table['table_name']}".casefold()):
            names = f" ({sql.names(table['column_name_alias'])})" if table["column_name_alias"] else ""
            aliased = f"{relation} AS {sql.quote(table['alias'] or table['table_name'])}{names}"
            text = text[:start] + aliased.encode() + text[end:]
    return text.decode()


def column(name: str, kind: str) -> Expression:
    return Expression(sql=sql.quote(name), type=kind, inputs={name: kind}, written=name, column=name)


def owner(name: str) -> str:
    """The lookup that a column comes from, or nothing."""
    return name.rpartition(".")[0]


class Namespace:
    """The columns that expressions may read. Those of `many` lookups are read through aggregates.

    `many` gives, for each such lookup, the columns by which ties among its rows are settled.
    """

    def __init__(
        self, columns: Types, many: Mapping[str, Types] | None = None, aliases: dict[str, str] | None = None
    ) -> None:
        self.columns, self.many = columns, many or {}
        spellings = (aliases or {}) | {name: name for name in columns}
        self._names = {spelling.casefold(): name for spelling, name in spellings.items()}
        self._widens = False

    def widening(self) -> "Namespace":
        """The same for measures: decimals have room for 38 digits and not 18, and a rounded quotient is exact."""
        wide = copy.copy(self)
        wide._widens = True
        return wide

    def _widened(self, tree: SyntaxNode, edits: dict[Span, Expression]) -> dict[Span, Expression]:
        nodes = _walk(tree, lambda node: True, frozenset()) if self._widens else ()
        sums = [_span(node) for node in nodes if node.get("function_name") in ("+", "-", "*")]

        def widened(span: Span, part: Expression) -> Expression:
            size = types.digits(part.type) if part.column else None
            if size and size[0] <= 18 and any(start <= span[0] and span[1] <= end for start, end in sums):
                return replace(part, sql=f"CAST({part.sql} AS DECIMAL(19,{size[1]}))", plain=part.sql)
            return part

        return {span: widened(span, part) for span, part in edits.items()}

    def resolve(self, spelling: str, place: YamlPath) -> str:
        if spelling.casefold() not in self._names:
            if CHANGEABLE.fullmatch(spelling.lower()) and spelling.lower().startswith(("current_", "localtime")):
                raise _changeable(spelling, place)
            raise place.unknown("column", spelling, self.columns)
        return self._names[spelling.casefold()]

    def condition(self, text: str, place: YamlPath) -> Expression:
        expression = self.expression(text, place)
        if expression.type != "boolean":
            raise place.error(f"`{text}` gives {expression.type}. Write a condition, which is true or false.")
        return expression

    def expression(self, text: str, place: YamlPath, *, ties: Types | None = None) -> Expression:
        """With `ties`, it must be an aggregate of all rows, among which ties go by those columns."""
        name = self._names.get(text.casefold())
        if name and ties is None and owner(name) not in self.many:
            return column(name, self.columns[name])
        expression = self._typed(text, place, ties)
        if self._widens and "/" in text and (exact := self._with_exact_quotients(text, place)):
            return replace(self._typed(exact, place, ties), written=text)
        return expression

    def _with_exact_quotients(self, text: str, place: YamlPath) -> str | None:
        def parse(text: str) -> SyntaxNode:
            return _parse(_statement(text), text, place)

        def type_of(node: SyntaxNode) -> str | None:
            source = _statement(part := _text_of(node))
            columns = (node for node in _walk(parse(part), bool, frozenset()) if node["class"] == "COLUMN_REF")
            read = _edited(source, (7, len(source)), {_span(node): self._column(node, place) for node in columns}, part)
            grouped = f"{_empty(read.inputs)} GROUP BY {sql.names(read.inputs) or '()'}"
            return types.from_duckdb(_rows(f"DESCRIBE SELECT {read.sql} FROM {grouped}")[0][1])

        tree, quotients = parse(text), Quotients(parse, _text_of, type_of)
        nodes = list(_walk(tree, lambda node: node["class"] != "LAMBDA", frozenset()))
        changed = [quotients.rewrite(node) for node in reversed(nodes)]
        return _text_of(tree) if any(changed) else None

    def _typed(self, text: str, place: YamlPath, ties: Types | None) -> Expression:
        source = _statement(text)
        tree = _parse(source, text, place)
        try:
            expression = self._rewrite(source, (8, len(source) - 1), tree, place, text, ties)
            only = f"WHERE ({expression.sql}) IS NULL" if ties is None else "GROUP BY ()"  # WHERE refuses aggregates
            kind = _type_of(f"SELECT {expression.sql} FROM {_empty(expression.inputs)} {only}", text, place)
            return replace(expression, type=kind)
        except duckdb.Error as error:
            problem = str(error).splitlines()[0].partition("Error: ")[2]
            if "cannot contain aggregates" in problem:
                problem = "an aggregate needs the columns of a one-to-many lookup"
            raise place.error(f"`{text}` cannot be computed: {problem}") from None

    def _rewrite(
        self, source: bytes, span: Span, tree: SyntaxNode, place: YamlPath, written: str, ties: Types | None
    ) -> Expression:
        """The text in `span` with its columns quoted. Without `ties`, its aggregates become totals."""
        edits: dict[Span, Expression] = {}

        def is_aggregate(node: SyntaxNode) -> bool:
            return bool(self.many or ties) and node.get("function_name") in _aggregates()

        for node in _walk(tree, lambda node: not is_aggregate(node), frozenset()):
            if is_aggregate(node):
                call = self._resolved(source, node, place, written)
                name = node["function_name"]
                if name in aggregates.MACROS:
                    macro = aggregates.MACROS[name].format(*aggregates.split(call.sql).arguments, "NULL")
                    edits[_span(node)] = replace(self.expression(macro, place, ties=ties), plain=call.sql)
                else:
                    edits[_span(node)] = _ordered(call, ties)[0] if ties else self._total(call, place)
                continue
            _refuse_changeable(node, place)
            if node["class"] == "COLUMN_REF":
                edits[_span(node)] = self._column(node, place)
                if owner(name := str(edits[_span(node)].column)) in self.many:
                    raise place.error(f"`{name}` has many rows. Use an aggregate, or `one: true` on the lookup.")
        return _edited(source, span, self._widened(tree, edits), written)

    def _column(self, node: SyntaxNode, place: YamlPath) -> Expression:
        name = self.resolve(".".join(node["column_names"]), place)
        return column(name, self.columns[name])

    def _resolved(self, source: bytes, call: SyntaxNode, place: YamlPath, written: str) -> Expression:
        """A call of an aggregate, with its columns quoted."""
        edits = {}
        for node in _walk(call, lambda node: True, frozenset()):
            _refuse_changeable(node, place)
            if node["class"] == "COLUMN_REF":
                edits[_span(node)] = self._column(node, place)
        resolved = _edited(source, _span(call), self._widened(call, edits), written)
        _rows(f"DESCRIBE SELECT {resolved.sql} FROM {_empty(resolved.inputs)}")  # so that errors quote the user's SQL
        return resolved

    def _total(self, written: Expression, place: YamlPath) -> Expression:
        """What stands for an aggregate over a lookup's rows."""
        lookups = {owner(name) for name in written.inputs} & set(self.many) or set(self.many)
        if len(lookups) != 1:
            raise place.error(f"`{written.sql}` must read the columns of exactly one one-to-many lookup.")
        lookup = lookups.pop()
        call, rewritten = _ordered(written, self.many[lookup], mergeable=True)

        def typed(text: str, columns: Types) -> Expression:
            kind = _type_of(f"SELECT {text} FROM {_empty(columns)}", written.written, place)
            return Expression(sql=text, type=kind, inputs=columns, written=written.written)

        call = replace(call, type=typed(call.sql, call.inputs).type)
        partials = {name: typed(text, call.inputs) for name, text in rewritten.partials.items()}
        total = Total(
            name=aggregates.named("total", f"{lookup} {call.sql}"),
            lookup=lookup,
            call=call,
            partials=partials,
            merge=typed(rewritten.merge, {name: part.type for name, part in partials.items()}) if partials else None,
            distinct=rewritten.distinct,
        )
        counts = _rows(f"SELECT {written.sql} FROM {_empty(written.inputs)}") == [(0,)]
        text = f'coalesce("{total.name}", 0)' if counts else f'"{total.name}"'
        return replace(written, sql=text, inputs={total.name: call.type}, totals=(total,))


def _ordered(call: Expression, ties: Types, *, mergeable: bool = False) -> tuple[Expression, aggregates.Rewritten]:
    """A call whose result is the same in any order of rows. Rows without a key are told apart by what it reads."""

    def type_of(text: str) -> str:
        return str(_rows(f"DESCRIBE SELECT {text} FROM {_empty(call.inputs)}")[0][1])

    def operand(name: str, text: str, ties: Types) -> Operand:
        kind = types.from_duckdb(duckdb_type := type_of(text)) or duckdb_type
        return Operand(name=name, value=replace(call, sql=text, type=kind), ties=ties)

    ties = ties | call.inputs
    rewritten = aggregates.rewrite(aggregates.split(call.sql), type_of, list(ties), mergeable=mergeable)
    operands = [operand(name, text, {}) for name, text in rewritten.operands.items()]
    operands += [operand(name, text, ties) for name, text in rewritten.ranks.items()]
    inputs = call.inputs | {name: kind for name, kind in ties.items() if sql.quote(name) in rewritten.sql}
    inputs |= {operand.name: "integer" if operand.ties else operand.value.type for operand in operands}
    return replace(call, sql=rewritten.sql, inputs=inputs, operands=tuple(operands)), rewritten


def _span(node: SyntaxNode) -> Span:
    return node["query_location"], node["query_location"] + node["query_location_length"]


def _edited(source: bytes, span: Span, edits: dict[Span, Expression], written: str) -> Expression:
    """The text in `span`, with expressions in the places of some of its parts. It has no type yet."""
    text, plain, done = "", "", span[0]
    for start, end in sorted(edits):
        between, part = source[done:start].decode(), edits[start, end]
        text, plain, done = text + between + part.sql, plain + between + (part.plain or part.sql), end
    rest, parts = source[done : span[1]].decode(), edits.values()
    return Expression(
        sql=text + rest,
        plain=plain + rest,
        type="",
        written=written,
        inputs={name: kind for part in parts for name, kind in part.inputs.items()},
        totals=tuple(total for part in parts for total in part.totals),
        operands=tuple(operand for part in parts for operand in part.operands),
    )


def _statement(expression: str) -> bytes:
    return f"SELECT ({expression}{chr(10) if '--' in expression else ''})".encode()


def _text_of(node: SyntaxNode) -> str:
    parsed = _syntax_tree("SELECT 1")
    parsed["statements"][0]["node"]["select_list"] = [node]
    text: str = _rows(f"SELECT json_deserialize_sql({string(msgspec.json.encode(parsed).decode())})")[0][0]
    return re.sub(rf"({_QUOTED.pattern})|count_star\(\)", lambda match: match[1] or "count(*)", text[len("SELECT ") :])


def _parse(source: bytes, text: str, place: YamlPath) -> SyntaxNode:
    parsed = _syntax_tree(source.decode())
    if parsed["error"]:
        raise place.error(
            f"`{text}` is not valid SQL: {parsed['error_message']}. Double-quote names that are keywords."
        )
    depth = 0
    for offset, _ in duckdb.tokenize(text):
        depth += {b"(": 1, b")": -1}.get(text.encode()[offset : offset + 1], 0)
        if depth < 0:
            raise place.error(f"`{text}` closes a bracket that it did not open. Write one expression.")
    tree: SyntaxNode = parsed["statements"][0]["node"]["select_list"][0]
    return tree


def _walk(part: Any, enter: Any, bound: frozenset[str]) -> Iterator[SyntaxNode]:
    """Every node but the `bound` parameters of lambdas."""
    if isinstance(part, dict) and "class" in part:
        if part["class"] == "COLUMN_REF" and part["column_names"][0] in bound:
            return
        if part["class"] == "LAMBDA":
            bound |= {node["column_names"][0] for node in _walk(part["lhs"], enter, bound) if "column_names" in node}
        yield part
        if not enter(part):
            return
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _walk(inner, enter, bound)


def _refuse_changeable(node: SyntaxNode, place: YamlPath) -> None:
    name = node.get("function_name", "").lower()
    if node["class"] in NOT_IN_A_ROW:
        raise place.error(f"an expression reads one row, and cannot hold {NOT_IN_A_ROW[node['class']]}. Use a lookup.")
    if CHANGEABLE.fullmatch(name) or (name == "age" and len(node["arguments"]) == 1):
        raise _changeable(f"{name}()", place)
    if name in NEED_ORDER and not node["order_bys"]["orders"]:
        raise place.error(f"{name}() is not deterministic as it stands. Add ORDER BY inside its brackets.")


def _changeable(name: str, place: YamlPath) -> Exception:
    return place.error(f"{name} is not deterministic, and the same files must give the same warehouse. Use a view.")


def _empty(columns: Types) -> str:
    cells = {name: f"CAST(NULL AS {types.in_duckdb(kind)})" for name, kind in columns.items()}
    return f"(SELECT {sql.aliased(cells) or 1} WHERE FALSE)"


def _type_of(select: str, text: str, place: YamlPath) -> str:
    name = _rows(f"DESCRIBE {select}")[0][1]
    if kind := types.from_duckdb(name):
        return kind
    raise place.error(f"`{text}` gives {name}. Cast it to text, integer, decimal, float, boolean, date or timestamp.")

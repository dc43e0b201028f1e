"""Checks and types a user's expression with DuckDB's own parser, and resolves the names in it."""

import re
import zlib
from collections.abc import Collection, Iterator
from functools import cache
from itertools import accumulate
from typing import Any

import duckdb
import msgspec

from starvault import sql
from starvault.model import types
from starvault.model.design import Expression, Total
from starvault.model.document import Place
from starvault.model.types import Types
from starvault.sql import string

Node = dict[str, Any]

CHANGEABLE = re.compile(
    r"(get_)?current_\w+|now|today|ago|localtime(stamp)?|transaction_timestamp|(session_)?user|txid_current"
    r"|random|setseed|uuid(v\d)?|gen_random_uuid|(next|curr|set)val|getvariable|getenv|in_search_path"
    r"|version|hash|stats|vector_type|sleep_ms|write_log|pg_\w+|approx_\w+|reservoir_\w+"
)
NEED_ORDER = {"first", "last", "any_value", "arbitrary", "string_agg", "group_concat", "listagg", "list", "array_agg"}
NOT_IN_A_ROW = {"SUBQUERY": "a subquery", "WINDOW": "a window function", "STAR": "*", "PARAMETER": "a parameter"}

_STRING, _NAME = r"'[^']*'", r'"[^"]*"'
_QUOTED = re.compile(f"{_STRING}|{_NAME}")
_OPERATORS = {" ~~ ": " like ", " !~~ ": " not like ", " ~~* ": " ilike ", " !~~* ": " not ilike "}
# Strings keep their letter case, and so do the names of a struct's fields, which end up in its text.
_SPELLED = re.compile(rf"(?P<kept>{_STRING}|(?:{_NAME}|\w+) :=)|{_NAME}|\w+| !?~~\*? ")


@cache
def _duckdb() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


def _ask(select: str) -> list[Any]:
    with _duckdb().cursor() as cursor:
        return cursor.execute(select).fetchall()


@cache
def _aggregates() -> set[str]:
    return {name for (name,) in _ask("SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'")}


@cache
def canonical(sql: str) -> str:
    """One spelling for an expression or a query, whatever its letter case, spaces, comments, quotes and brackets.

    SQL that cannot be parsed comes back as it is.
    """
    for prefix in ("SELECT ", ""):
        try:
            text: str = _ask(f"SELECT json_deserialize_sql(json_serialize_sql({string(prefix + sql)}))")[0][0]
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
    if expression is None:
        return "true"
    text = expression.sql
    for total in expression.totals:
        text = text.replace(sql.quote(total.name), total.call.sql)
    return canonical(text)


def column(name: str, kind: str) -> Expression:
    return Expression(sql=sql.quote(name), type=kind, inputs={name: kind}, written=name, column=name)


def owner(name: str) -> str:
    """The lookup that a column comes from, or nothing."""
    return name.rpartition(".")[0]


class Namespace:
    """The columns that expressions may read. Those of `many` lookups are read through aggregates."""

    def __init__(self, columns: Types, many: Collection[str] = (), aliases: dict[str, str] | None = None) -> None:
        self.columns, self.many = columns, many
        spellings = (aliases or {}) | {name: name for name in columns}
        self._names = {spelling.casefold(): name for spelling, name in spellings.items()}

    def resolve(self, spelling: str, place: Place) -> str:
        if spelling.casefold() not in self._names:
            if CHANGEABLE.fullmatch(spelling.lower()) and spelling.lower().startswith(("current_", "localtime")):
                raise _changeable(spelling, place)
            raise place.unknown("column", spelling, self.columns)
        return self._names[spelling.casefold()]

    def condition(self, text: str, place: Place) -> Expression:
        found = self.expression(text, place)
        if found.type != "boolean":
            raise place.error(f"`{text}` gives {found.type}. Write a condition, which is true or false.")
        return found

    def expression(self, text: str, place: Place, *, grouped: bool = False) -> Expression:
        """With `grouped`, the expression must be an aggregate of all rows."""
        name = self._names.get(text.casefold())
        if name and not grouped and owner(name) not in self.many:
            return column(name, self.columns[name])
        source = f"SELECT ({text}{chr(10) if '--' in text else ''})".encode()
        found = self._rewrite(source, (8, len(source) - 1), _parse(source, text, place), place, text, self.many)
        try:
            only = "GROUP BY ()" if grouped else f"WHERE ({found.sql}) IS NULL"  # WHERE refuses aggregates
            bound = f"SELECT {found.sql} FROM {_empty(found.inputs)} {only}"
            return msgspec.structs.replace(found, type=_type_of(bound, text, place))
        except duckdb.Error as error:
            problem = str(error).splitlines()[0].partition("Error: ")[2]
            if "cannot contain aggregates" in problem:
                problem = "an aggregate needs the columns of a one-to-many lookup"
            raise place.error(f"`{text}` cannot be computed: {problem}") from None

    def _rewrite(
        self, source: bytes, span: tuple[int, int], tree: Node, place: Place, written: str, many: Collection[str]
    ) -> Expression:
        """The text in `span`, with its columns quoted and its aggregates over `many` taken out as totals."""
        edits: dict[tuple[int, int], str] = {}
        inputs: Types = {}
        totals = []

        def is_total(node: Node) -> bool:
            return bool(many) and node.get("function_name") in _aggregates()

        for node in _walk(tree, lambda node: not is_total(node), frozenset()):
            _refuse_changeable(node, place)
            at = node["query_location"], node["query_location"] + node["query_location_length"]
            if is_total(node):
                total, edits[at] = self._total(self._rewrite(source, at, node, place, written, ()), place)
                inputs[total.name] = total.call.type
                totals.append(total)
            elif node["class"] == "COLUMN_REF":
                name = self.resolve(".".join(node["column_names"]), place)
                if owner(name) in many:
                    raise place.error(f"`{name}` has many rows. Use an aggregate, or `one: true` on the lookup.")
                edits[at], inputs[name] = sql.quote(name), self.columns[name]
        text, done = b"", span[0]
        for (start, end), replacement in sorted(edits.items()):
            text, done = text + source[done:start] + replacement.encode(), end
        text += source[done : span[1]]
        return Expression(sql=text.decode(), type="", inputs=inputs, written=written, totals=tuple(totals))

    def _total(self, call: Expression, place: Place) -> tuple[Total, str]:
        lookups = {owner(name) for name in call.inputs} & set(self.many) or set(self.many)
        if len(lookups) != 1:
            raise place.error(f"`{call.sql}` must read the columns of exactly one one-to-many lookup.")
        select = f"SELECT {call.sql} FROM {_empty(call.inputs)}"
        try:
            call = msgspec.structs.replace(call, type=_type_of(select, call.written, place))
            counts = _ask(select) == [(0,)]
        except duckdb.Error as error:
            raise place.error(f"`{call.written}` cannot be computed: {str(error).splitlines()[0]}") from None
        total = Total(name=f"_total_{zlib.crc32(call.sql.encode()):08x}", lookup=lookups.pop(), call=call)
        return total, f'coalesce("{total.name}", 0)' if counts else f'"{total.name}"'


def _parse(source: bytes, text: str, place: Place) -> Node:
    parsed = msgspec.json.decode(_ask(f"SELECT json_serialize_sql({sql.string(source.decode())})")[0][0])
    if parsed["error"]:
        raise place.error(
            f"`{text}` is not valid SQL: {parsed['error_message']}. Double-quote names that are keywords."
        )
    depth = 0
    for offset, _ in duckdb.tokenize(text):
        depth += {b"(": 1, b")": -1}.get(text.encode()[offset : offset + 1], 0)
        if depth < 0:
            raise place.error(f"`{text}` closes a bracket that it did not open. Write one expression.")
    tree: Node = parsed["statements"][0]["node"]["select_list"][0]
    return tree


def _walk(part: Any, enter: Any, bound: frozenset[str]) -> Iterator[Node]:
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


def _refuse_changeable(node: Node, place: Place) -> None:
    name = node.get("function_name", "").lower()
    if node["class"] in NOT_IN_A_ROW:
        raise place.error(f"an expression reads one row, and cannot hold {NOT_IN_A_ROW[node['class']]}. Use a lookup.")
    if CHANGEABLE.fullmatch(name) or (name == "age" and len(node["arguments"]) == 1):
        raise _changeable(f"{name}()", place)
    if name in NEED_ORDER and not node["order_bys"]["orders"]:
        raise place.error(f"{name}() is not deterministic as it stands. Add ORDER BY inside its brackets.")


def _changeable(name: str, place: Place) -> Exception:
    return place.error(f"{name} is not deterministic, and the same files must give the same warehouse. Use a view.")


def _empty(columns: Types) -> str:
    cells = {name: f"CAST(NULL AS {types.in_duckdb(kind)})" for name, kind in columns.items()}
    return f"(SELECT {sql.aliased(cells) or 1} WHERE FALSE)"


def _type_of(select: str, text: str, place: Place) -> str:
    name = _ask(f"DESCRIBE {select}")[0][1]
    if kind := types.from_duckdb(name):
        return kind
    raise place.error(f"`{text}` gives {name}. Cast it to text, integer, decimal, float, boolean, date or timestamp.")

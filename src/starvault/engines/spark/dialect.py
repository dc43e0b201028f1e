"""Spark's SQL: its dialect, its way of quoting, and how a statement finds the warehouse's tables."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from starvault import sql
from starvault.engines.dialect import TargetDialect
from starvault.engines.schemas import SCHEMAS
from starvault.model import Table, Types
from starvault.model.types import digits

TYPES = {"text": "STRING", "integer": "BIGINT", "float": "DOUBLE", "timestamp": "TIMESTAMP_NTZ"}


class SparkDialect(TargetDialect):
    title = "Spark"
    date_units: ClassVar = {"isodow": "dow_iso", "isoyear": "yearofweek"}
    backslash_escapes = True
    reserved_schemas = ("delta",)

    @cached_property
    def root(self) -> Path:
        """The warehouse's folder, unless it is on S3."""
        return (self._folder / self._address.removeprefix("delta:")).resolve()

    @cached_property
    def url(self) -> str:
        """The warehouse, as Spark names it."""
        address = self._address.removeprefix("delta:")
        return address.rstrip("/") if address.startswith("s3a://") else file_url(self.root)

    def for_console(self, select: str, view_query: Callable[[str], str | None]) -> str:
        """Spark knows neither the tables' names nor the views."""

        def place(label: str) -> str | None:
            written, _, name = label.partition(".")
            schema = self.schemas.in_model(written)
            if query := view_query(f"{schema}.{name}"):
                return f"({self.for_console(query, view_query)})"
            folder = folder_of(self.schemas.stored(Table(schema, name, {})))
            return delta_table(f"{self.url}/{folder}") if schema in SCHEMAS else None

        return with_table_locations(select, place)

    def type_name(self, kind: str) -> str:
        return _type_name(kind)

    def string(self, text: str) -> str:
        return string(text)

    def text(self, value: str, kind: str) -> str:
        plain = f"CAST({value} AS STRING)"
        if kind == "float":
            return self._float_text(value)
        if (size := digits(kind)) and size[1]:
            return f"regexp_replace({plain}, '[.]?0*$', '')"
        return value if kind == "text" else plain

    def _float_text(self, value: str) -> str:
        """C's `%.14e` without trailing zeros. Java's own rounds the shortest spelling, and so rounds twice.

        `format_number` rounds the exact value, except that of large integers and subnormals: those go as decimals.
        """
        word, tiny = f"{2**63}", "x <> 0 AND abs(x) < 2.2250738585072014e-308"
        integer = f"CAST(CAST(x / {word}D AS BIGINT) AS DECIMAL(19)) * {word} + CAST(x % {word}D AS BIGINT)"
        times_1e324 = "CAST(CAST(x / 4.9e-324 AS BIGINT) AS DECIMAL(16)) * 4.94065645841246544177"
        pattern = "'0.00000000000000E0'"
        rounded = f"""CASE WHEN abs(x) BETWEEN 1e15 AND 8e37 AND x % 1 = 0 THEN format_number({integer}, {pattern})
            WHEN {tiny} THEN format_number({times_1e324}, {pattern}) ELSE format_number(x, {pattern}) END"""
        exponent = f"format_string('e%+03d', CAST(substring_index(s, 'E', -1) AS INT) - if({tiny}, 324, 0))"
        finite = self.let({"s": rounded}, f"regexp_replace(s, '[.]?0*E.*', '') || {exponent}")
        special = "WHEN 'NaN' THEN 'nan' WHEN 'Infinity' THEN 'inf' WHEN '-Infinity' THEN '-inf'"
        return self.let({"x": f"({value}) + 0.0D"}, f"CASE x {special} ELSE {finite} END")

    def local_time(self, time: str, zone: str) -> str:
        return f"convert_timezone('UTC', {self.string(zone)}, {time})"

    def utc_time(self, time: str, zone: str) -> str:
        """Of a time that the clock shows twice, Spark's own function gives the earlier."""
        name, day = self.string(zone), "INTERVAL '1' DAY"
        at_tomorrows_offset = f"(convert_timezone({name}, 'UTC', ({time}) + {day}) - {day})"
        return f"""CASE WHEN {self.local_time(at_tomorrows_offset, zone)} = {time} THEN {at_tomorrows_offset}
            ELSE convert_timezone({name}, 'UTC', {time}) END"""

    days_between = "explode(sequence({}, {}))".format

    # Pieces for translating users' SQL

    functions: ClassVar = {
        "sha256": "sha2({}, 256)",
        "strpos": "instr({}, {})",
        "starts_with": "startswith({}, {})",
        "ends_with": "endswith({}, {})",
    }
    raise_error = "raise_error({})".format
    string_agg = "listagg({}, {}) WITHIN GROUP (ORDER BY {})".format
    arg_min = "min_by({}, {}) FILTER (WHERE {})".format
    arg_max = "max_by({}, {}) FILTER (WHERE {})".format
    let_is_subquery = False

    def let(self, values: Mapping[str, str], body: str) -> str:
        for name, value in values.items():
            body = f"transform(array({value}), {name} -> {body})[0]"
        return body

    quotient = "({} div {})".format
    round_even = "rint({})".format
    floor = "CASE WHEN rint({0}) > {0} THEN rint({0}) - 1 ELSE rint({0}) END".format  # Spark's own gives an integer
    ceil = f"(-{floor('(-{0})')})".format
    trunc = f"CASE WHEN {{0}} < 0 THEN {ceil('{0}')} ELSE {floor('{0}')} END".format
    parse_decimal = "try_cast({} AS DECIMAL(38,{}))".format

    def cast_or_null(self, number: str, kind: str, duckdb_type: str, low: Decimal, high: Decimal) -> str:
        return self.cast(f"try_cast({number} AS {duckdb_type.replace('HUGEINT', 'BIGINT')})", kind)

    def decimal_arithmetic(self, left: str, operator: str, right: str, sizes: list[tuple[int, int]]) -> str:
        """Where a result could pass 38 digits, Spark drops decimal places down to 6. So it computes whole numbers."""
        (p1, s1), (p2, s2) = sizes
        scale = s1 + s2 if operator == "*" else max(s1, s2)
        precision = p1 + p2 + 1 if operator == "*" else max(p1 - s1, p2 - s2) + scale + 1
        if precision <= 38 or scale <= 6:
            return f"({left} {operator} {right})"
        shifts = (s1, s2) if operator == "*" else (scale, scale)
        whole = f" {operator} ".join(map(self._shifted, (left, right), shifts))
        return self.cast(f"{self.cast(whole, 'text')} || 'e-{scale}'", f"decimal(38,{scale})")

    def _shifted(self, number: str, places: int) -> str:
        """The number times 10 to the power of `places`, as a whole number."""
        return self.cast(f"{self.cast(number, 'text')} || 'e{places}'", "decimal(38,0)")

    def average(self, total: str, scale: int, count: str) -> str:
        text = self.cast(total, "text")
        shift = f"({scale} + greatest(31 - length({text}), 0))"
        quotient = self.cast(f"{text} || 'e' || {shift}", "decimal(38,0)") + f" / {count}"
        return self.cast(f"{self.cast(quotient, 'text')} || 'e-' || {shift}", "float")

    def scientific(self, number: object, places: int) -> str:
        return f"format_string('%.{places}e', {number})"

    by_bytes = "{}".format
    end_length = "CASE WHEN {1} < 0 THEN length({0}) + {1} ELSE {1} END".format
    regex_end = r"\z"

    def regex_matches(self, text: object, pattern: str) -> str:
        return f"({text} RLIKE {self.string(pattern)})"

    def regex_group(self, text: object, pattern: str, number: int) -> str:
        return f"regexp_extract({text}, {self.string(pattern)}, {number})"

    def regex_replace(self, text: object, pattern: str, *replacement: str | int, everywhere: bool = True) -> str:
        """Spark replaces every match. For the first alone, one match takes in the text before it, and puts it back."""
        if not everywhere:
            pattern = rf"\A([\s\S]*?)({pattern})"
            replacement = (1, *(piece + 2 if isinstance(piece, int) else piece for piece in replacement))
        special = re.compile(r"[\\$0-9]")
        pieces = (f"${part}" if isinstance(part, int) else special.sub(r"\\\g<0>", part) for part in replacement)
        return f"regexp_replace({text}, {self.string(pattern)}, {self.string(''.join(pieces))})"

    add_time = "timestampadd({2}, {1}, {0})".format
    subtract_dates = "datediff({}, {})".format
    epoch_microseconds = "unix_micros(CAST({} AS TIMESTAMP_LTZ))".format
    last_day = "last_day({})".format
    format_time = "date_format({}, {})".format
    time_formats: ClassVar = {"B": "MMMM", "b": "MMM", "A": "EEEE", "a": "EEE", "p": "a"}


def quote(name: object) -> str:
    return "`" + str(name).replace("`", "``") + "`"


def string(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def folder_of(table: Table) -> str:
    """Where a table lies in the warehouse. Characters that mean something in a path are spelled by their code."""
    name = re.sub(r"[^a-z0-9_]", lambda sign: f"-{ord(sign[0]):x}-", table.name.lower())
    return f"{table.schema}/{name}"


def delta_table(location: str) -> str:
    return f"delta.{quote(location)}"


def file_url(path: Path) -> str:
    """A path without a scheme would lie in the cluster's default file system. Hadoop takes no %-escapes here."""
    return f"file:///{path.as_posix().removeprefix('/')}"


def without_globs(location: str) -> str:
    """A file's location for Spark's readers, which take it as a pattern."""
    return re.sub(r"[*?{}\[\]\\]", r"\\\g<0>", location)


def _type_name(kind: str) -> str:
    return TYPES.get(kind, kind.upper())


def schema(types: Types) -> str:
    return sql.listed(f"{quote(name)} {_type_name(kind)}" for name, kind in types.items())


def typed(types: Types) -> str:
    """A select list of these columns, in this order and of exactly these types."""
    return sql.listed(f"CAST({quote(name)} AS {_type_name(kind)}) AS {quote(name)}" for name, kind in types.items())


def no_rows(types: Types) -> str:
    cells = sql.listed(f"CAST(NULL AS {_type_name(kind)}) AS {quote(name)}" for name, kind in types.items())
    return f"SELECT {cells} WHERE FALSE"


# Spark's catalog belongs to a context, which many warehouses share, and knows nothing of what is committed. So a name
# such as mart."dim_x" in a statement is replaced by the place where this warehouse keeps the table.

TOKEN = re.compile(
    r"""(?P<blank>\s+|--[^\n]*|/\*.*?\*/)
      | [rR]'[^']*' | '(?:[^'\\]|\\.)*'
      | "(?:[^"]|"")*" | `(?:[^`]|``)*` | \w+ | .""",
    re.VERBOSE | re.DOTALL,
)
# The words that end a FROM clause, and those that may follow a table in it without being its alias.
CLAUSES = {"SELECT", "WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY", "ORDER", "SORT", "CLUSTER", "DISTRIBUTE", "LIMIT"}
CLAUSES |= {"OFFSET", "UNION", "EXCEPT", "INTERSECT", "MINUS"}
JOINS = {"JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "SEMI", "ANTI", "LATERAL", "ON", "USING"}
NO_ALIAS = CLAUSES | JOINS | {"", ",", ")", ";", "PIVOT", "UNPIVOT"}


def tokens(statement: str) -> list[re.Match[str]]:
    return [token for token in TOKEN.finditer(statement) if not token["blank"]]


def with_table_locations(statement: str, resolve: Callable[[str], str | None]) -> str:
    """The statement with Spark's quotes, and with each table that `resolve` knows by its label replaced."""
    matches = tokens(statement)
    words = [token[0] for token in matches]
    keywords = [word.upper() for word in words] + [""] * 4
    spelled = [quote(_name(word)) if word[0] == '"' and len(word) > 1 else word for word in words]
    in_from = [False]  # for each open bracket
    for at, keyword in enumerate(keywords[: len(words)]):
        before = keywords[at - 1]
        at_table = in_from[-1] and before in ("FROM", "JOIN", ",", "(")
        if keyword == "(":
            in_from.append(at_table)
        elif keyword == ")":
            in_from = in_from[:-1] or [False]
        elif before == ".":
            continue
        elif keywords[at + 1] == "." and keywords[at + 2]:
            name, after = _name(words[at + 2]), keywords[at + 3]
            if (at_table or after == ".") and (place := resolve(f"{_name(words[at])}.{name}")):
                alias = f" AS {quote(name)}" if after in NO_ALIAS else ""
                spelled[at : at + 3] = [quote(name) if after == "." else place + alias, "", ""]
        elif keyword == "FROM" and before != "DISTINCT":
            in_from[-1] = True
        elif keyword in CLAUSES:
            in_from[-1] = False
    ends = [0, *(token.end() for token in matches)]
    gaps = (statement[end : token.start()] for end, token in zip(ends, matches, strict=False))
    return "".join(gap + word for gap, word in zip(gaps, spelled, strict=False))


def _name(word: str) -> str:
    return word[1:-1].replace(word[0] * 2, word[0]) if word[0] in '"`' else word

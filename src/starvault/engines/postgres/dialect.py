"""PostgreSQL's SQL. All text has the collation "C", so that it sorts and compares as on the other engines."""

import hashlib
import re
from collections.abc import Callable, Mapping
from typing import ClassVar

from starvault import sql
from starvault.engines.dialect import TargetDialect
from starvault.errors import ModelError
from starvault.model import Table
from starvault.model.types import digits

TYPES = {"integer": "bigint", "float": "double precision"}
ROW_ID = "_ctid"  # a work table cannot have a column named ctid


class PostgresDialect(TargetDialect):
    title = "PostgreSQL"

    def for_console(self, select: str, view_query: Callable[[str], str | None]) -> str:
        return with_stored_names(self.with_real_schemas(select), {})

    def type_name(self, kind: str) -> str:
        return TYPES.get(kind, kind)

    def cast(self, value: object, kind: str) -> str:
        cast = super().cast(value, kind)
        return self.by_bytes(cast) if kind == "text" else cast

    def string(self, text: str) -> str:
        return self.by_bytes(sql.string(text))

    def text(self, value: str, kind: str) -> str:
        if kind == "float":
            scientific = f"regexp_replace({self.scientific(f'({value}) + 0', 14)}, '\\.?0*e', 'e')"
            value = f"""CASE {self.cast(value, "float")}
                WHEN 'NaN' THEN 'nan' WHEN 'Infinity' THEN 'inf' WHEN '-Infinity' THEN '-inf' ELSE {scientific} END"""
        elif digits(kind):
            value = f"trim_scale({value})"
        return value if kind == "text" else self.cast(value, "text")

    def digest(self, text: str, algorithm: str) -> str:
        if algorithm == "sha1":
            raise ModelError("PostgreSQL has no SHA-1. Set the `algorithm` of `vault.hash` to md5 or sha256.")
        return super().digest(text, algorithm)

    def _zone(self, name: str) -> str:
        """A leading colon makes `CET` the zone, with its summer time, and not the abbreviation of a fixed offset."""
        return sql.string(f":{name}")

    def row_id(self, table: Table) -> str | None:
        return ROW_ID

    def with_row_ids(self, table: Table) -> str:
        return f"(SELECT *, ctid AS {ROW_ID} FROM {table})"

    days_between = "{0} + generate_series(0, {1} - {0})".format

    # Pieces for translating users' SQL

    functions: ClassVar = {
        "sha256": "(encode(sha256(convert_to({}, 'UTF8')), 'hex') COLLATE \"C\")",
        "contains": "(strpos({}, {}) > 0)",
        "ends_with": "(right({0}, length({1})) = {1})",
    }
    raise_error = "{}".format  # there is no such function, but a failed cast quotes the text
    string_agg = "string_agg({}, {} ORDER BY {})".format
    arg_min = "(array_agg({} ORDER BY {} ASC) FILTER (WHERE {}))[1]".format
    arg_max = "(array_agg({} ORDER BY {} DESC) FILTER (WHERE {}))[1]".format
    let_is_subquery = True

    def let(self, values: Mapping[str, str], body: str) -> str:
        """OFFSET keeps the planner from putting each value back in every place."""
        named = sql.listed(f"{value} AS {name}" for name, value in values.items())
        return f"(SELECT {body} FROM (SELECT {named} OFFSET 0) let)"

    quotient = "({} / {})".format
    round_even = "round({})".format
    floor = "floor({})".format
    ceil = "ceil({})".format
    trunc = "trunc({})".format
    parse_decimal = "round(CAST({} AS numeric), {})".format

    def parse_float(self, text: str) -> str:
        """PostgreSQL's own cast refuses what is out of range."""
        wide = f"CAST({text} AS numeric)"
        return f"""CASE WHEN abs({wide}) > 1.7976931348623158e308 THEN sign({wide}) * {self.double("Infinity")}
            WHEN {wide} <> 0 AND abs({wide}) < 2.4703282292062328e-324 THEN sign({wide}) * {self.double(0)}
            ELSE {self.cast(text, "float")} END"""

    def average(self, total: str, scale: int, count: str) -> str:
        return self.cast(f"CAST({total} AS numeric(120,80)) / {count}", "float")

    def scientific(self, number: object, places: int) -> str:
        return f"ltrim(to_char({number}, '9.{'9' * places}EEEE'))"

    allows_nul = False
    by_bytes = '({} COLLATE "C")'.format
    end_length = "{1}".format
    regex_end = r"\Z"

    def regex_matches(self, text: object, pattern: str) -> str:
        return f"({text} ~ {self.string(pattern)})"

    def regex_group(self, text: object, pattern: str, number: int) -> str:
        return f"coalesce(regexp_substr({text}, {self.string(pattern)}, 1, 1, '', {number}), left({text}, 0))"

    def regex_replace(self, text: object, pattern: str, *replacement: str | int, everywhere: bool = True) -> str:
        pieces = (rf"\{part or '&'}" if isinstance(part, int) else part.replace("\\", r"\\") for part in replacement)
        flags = ", 'g'" if everywhere else ""
        return f"regexp_replace({text}, {self.string(pattern)}, {self.string(''.join(pieces))}{flags})"

    add_time = "({} + {} * INTERVAL '1 {}')".format
    subtract_dates = "{} - {}".format
    epoch_microseconds = "CAST(extract(epoch FROM {}) * 1000000 AS bigint)".format
    last_day = "date_trunc('month', {}) + INTERVAL '1 month -1 day'".format
    format_time = "to_char({}, {})".format
    time_formats: ClassVar = {"B": "FMMonth", "b": "Mon", "A": "FMDay", "a": "Dy", "p": "AM"}


# PostgreSQL cuts names at 63 bytes, so two long ones could become one. They are shortened with a hash instead.

NAME_BYTES = 63
_TOKENS = re.compile(
    r"""  \bE'(?:[^'\\]|\\.)*' | '[^']*' | --[^\n]* | /\*.*?\*/ | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$
        | "(?P<quoted>(?:[^"]|"")*)" | \b(?P<plain>[a-z_]\w{63,})""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


def name_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def truncated(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")


def stored_name(name: str) -> str:
    """The name under which the server knows a table or column."""
    return name if len(name.encode()) <= NAME_BYTES else f"{truncated(name, NAME_BYTES - 9)}_{name_hash(name)}"


def with_stored_names(statement: str, originals: dict[str, str]) -> str:
    """The statement with stored names. `originals` learns the name behind each one that changed."""

    def shorten(token: re.Match[str]) -> str:
        name = (token["quoted"] or "").replace('""', '"') or (token["plain"] or "").lower()
        short = stored_name(name)
        if short == name:
            return token[0]
        originals[short] = name
        return '"' + short.replace('"', '""') + '"'

    return _TOKENS.sub(shorten, statement)

"""What engines spell differently. Each engine has one subclass, and no other code asks which engine it is.

Every method takes SQL and gives SQL, and needs no connection. An engine inherits its dialect.
"""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import ClassVar

from starvault import sql
from starvault.engines.schemas import SchemaNames
from starvault.model import Table, Types

Template = Callable[..., str]  # the `format` method of a piece of SQL


class Dialect(ABC):
    """All that starvault's own statements need beyond standard SQL. A `kind` is one of the model's types."""

    title: ClassVar[str]
    date_units: ClassVar[Mapping[str, str]] = {}  # the engine's names for parts of a date, where DuckDB's differ
    backslash_escapes: ClassVar[bool] = False  # within strings
    reserved_schemas: ClassVar[tuple[str, ...]] = ()  # names that mean something else before a table's

    def __init__(self, address: str, folder: Path, schemas: SchemaNames) -> None:
        """A relative address starts at `folder`."""
        self._address, self._folder, self.schemas = address, folder, schemas

    def with_real_schemas(self, statement: str) -> str:
        return self.schemas.mapped(statement, backslash_escapes=self.backslash_escapes)

    def for_console(self, select: str, view_query: Callable[[str], str | None]) -> str:
        """A rendered query as the engine's own console takes it. `view_query` defines a view, by its label."""
        return self.with_real_schemas(select)

    @abstractmethod
    def type_name(self, kind: str) -> str: ...

    def cast(self, value: object, kind: str) -> str:
        return f"CAST({value} AS {self.type_name(kind)})"

    def string(self, text: str) -> str:
        return sql.string(text)

    def literal(self, value: object) -> str:
        match value:
            case None:
                return "NULL"
            case bool() | int():
                return str(value).upper()
            case Decimal():
                return f"{value:f}"
            case float():
                return self.cast(f"'{value!r}'", "float")
            case dt.datetime():
                return f"TIMESTAMP '{value}'"
            case dt.date():
                return f"DATE '{value}'"
        return self.string(str(value))

    @abstractmethod
    def text(self, value: str, kind: str) -> str:
        """A value's one text form, the same on every engine; docs/vault.md defines it."""

    def digest(self, text: str, algorithm: str) -> str:
        """The md5, sha1 or sha256 of a text's UTF-8, in lower-case hexadecimal."""
        return f"{algorithm}({text})"

    # From a number, a select of one column `_number`, and that one's bounds: whether the number is among them.
    # Only for an engine that has something quicker than a join.
    in_bitmap: ClassVar[Template | None] = None

    def upper(self, text: str) -> str:
        """In capitals, letter by letter, whatever the locale."""
        return f"upper({text})"

    def local_time(self, time: str, zone: str) -> str:
        """A UTC timestamp as the clock shows it in a time zone."""
        return f"timezone({self._zone(zone)}, timezone('UTC', {time}))"

    def utc_time(self, time: str, zone: str) -> str:
        """The UTC timestamp at which the clock of a time zone shows a time. Of two it is the later, as in files."""
        return f"timezone('UTC', timezone({self._zone(zone)}, {time}))"

    def _zone(self, name: str) -> str:
        return self.string(name)

    def sought(self, keys: str, types: Types) -> str:
        """A relation of keys, in the form in which the engine finds their rows in a large table soonest."""
        return keys

    def row_id(self, table: Table) -> str | None:
        """A hidden column by which a transaction finds a row that it has read, sooner than by the key."""
        return None

    def with_row_ids(self, table: Table) -> str:
        """A relation of the table's rows, with their `row_id` if there is one."""
        row_id = self.row_id(table)
        return f"(SELECT *, {row_id} FROM {table})" if row_id else str(table)

    days_between: Template  # (first, last): for a select list, a row for each date from the first to the last

    def date_part(self, unit: str, day: str) -> str:
        return f"date_part('{self.date_units.get(unit, unit)}', {day})"

    @abstractmethod
    def expression(self, duckdb_sql: str, types: Types) -> str:
        """A user's expression over columns of these types, in this engine's SQL, or a `ModelError`.

        It may be a call of an aggregate function. Its columns are double-quoted, unqualified and spelled as in `types`.
        """

    @abstractmethod
    def statement(self, duckdb_sql: str, tables: Mapping[str, Table], instead: Mapping[str, str] | None = None) -> str:
        """A model's query (a view or a check) over these tables, by label, in this engine's SQL, or a `ModelError`.

        `instead` gives relations to read in the place of some of the tables.
        """


class TargetDialect(Dialect):
    """A dialect into which users' DuckDB SQL is translated, and the pieces from which `translation` builds it."""

    def expression(self, duckdb_sql: str, types: Types) -> str:
        from starvault.engines import translation  # on first use, as it imports SQLGlot

        return translation.expression(self, duckdb_sql, types)

    def statement(self, duckdb_sql: str, tables: Mapping[str, Table], instead: Mapping[str, str] | None = None) -> str:
        from starvault.engines import translation

        return translation.statement(self, duckdb_sql, tables, instead or {})

    def digest(self, text: str, algorithm: str) -> str:
        return self.functions.get(algorithm, f"{algorithm}({{}})").format(text)

    def upper(self, text: str) -> str:
        return self.let({"_text": text}, self.expression('upper("_text")', {"_text": "text"}))

    functions: ClassVar[Mapping[str, str]]  # by DuckDB's name: the engine's spelling, where `templated` has another
    raise_error: Template  # (message): stops the statement, at the latest when it is cast to a type other than text
    string_agg: Template  # (text, separator, order)
    arg_min: Template  # (value, key, condition): the value in the row with the least key
    arg_max: Template

    # Whether `let` is a subquery, in which no window may stand. If not, it is a lambda, in which no subquery may.
    let_is_subquery: ClassVar[bool]

    @abstractmethod
    def let(self, values: Mapping[str, str], body: str) -> str:
        """An expression that computes each of the `values` once, and then `body`, which uses their names."""

    def fail(self, message: str, text: object, kind: str) -> str:
        """An expression of this kind that stops the statement, with the message and then the text."""
        return self.cast(self.raise_error(f"{self.string(message)} || {text}"), kind)

    # Numbers

    quotient: Template  # (dividend, divisor): of integers, rounded towards zero
    round_even: Template  # (float): these four give a float
    floor: Template
    ceil: Template
    trunc: Template
    parse_decimal: Template  # (text, scale): a well-formed number, rounded, with as many digits as the engine has

    def parse_float(self, text: str) -> str:
        """A well-formed number. Out of range it gives an infinity or zero."""
        return self.cast(text, "float")

    def double(self, number: object) -> str:
        return self.cast(f"'{number}'", "float")

    def int32(self, integer: object) -> str:
        """Functions take positions and counts as 32-bit integers."""
        return str(integer) if str(integer).isdigit() else f"CAST({integer} AS int)"

    def cast_or_null(self, number: str, kind: str, duckdb_type: str, low: Decimal, high: Decimal) -> str:
        """An exact number as this kind, or NULL outside the range of the DuckDB type, which is `low` to `high`."""
        return f"CASE WHEN {number} BETWEEN {low:f} AND {high:f} THEN {self.cast(number, kind)} END"

    def decimal_arithmetic(self, left: str, operator: str, right: str, sizes: list[tuple[int, int]]) -> str:
        """A sum, difference or product that loses no decimal place. `sizes` has each side's precision and scale."""
        return f"({left} {operator} {right})"

    @abstractmethod
    def average(self, total: str, scale: int, count: str) -> str:
        """The float nearest to an exact total divided by a count. Engines' own averages stop at a few places."""

    @abstractmethod
    def scientific(self, number: object, places: int) -> str:
        """A float as text, as C's `%.{places}e` writes it."""

    # Text

    allows_nul: ClassVar[bool] = True  # the character
    by_bytes: Template  # (text): so that it compares by its bytes, whatever the locale
    end_length: Template  # (text, count): the argument of left() and right(), for a count that may be negative
    regex_end: ClassVar[str]  # matches at the very end, and not before a last line break

    @abstractmethod
    def regex_matches(self, text: object, pattern: str) -> str: ...

    @abstractmethod
    def regex_group(self, text: object, pattern: str, number: int) -> str:
        """A group of the first match, or the empty string."""

    @abstractmethod
    def regex_replace(self, text: object, pattern: str, *replacement: str | int, everywhere: bool = True) -> str:
        """Replace every match or the first. The replacement's pieces are plain text and the numbers of groups."""

    # Dates and timestamps

    add_time: Template  # (timestamp, count, unit): the unit is month, day or microsecond
    subtract_dates: Template  # (end, start): in days
    epoch_microseconds: Template  # (timestamp)
    last_day: Template  # (timestamp): of its month
    format_time: Template  # (timestamp, format)
    time_formats: ClassVar[Mapping[str, str]]  # the format for each of strftime's %B, %b, %A, %a and %p

    def add_days(self, date: object, days: object) -> str:
        return f"({date} + {self.int32(days)})"

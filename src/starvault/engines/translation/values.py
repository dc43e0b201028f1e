"""A translated value, and the type that DuckDB gives it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import duckdb

from starvault import sql
from starvault.model.table import Table
from starvault.model.types import digits, from_duckdb, in_duckdb

NULL = '"NULL"'


class Refused(Exception):
    """A construct that an engine cannot compute as DuckDB does."""


@dataclass(frozen=True)
class Value:
    sql: str  # in the target's dialect, and safe as an operand
    type: str  # as DuckDB names it
    literal: str | None = None  # in DuckDB's dialect; a literal takes its type from where it stands

    def __str__(self) -> str:
        return self.sql

    @property
    def kind(self) -> str:
        """The model's type that holds the value."""
        kind = from_duckdb(self.type)
        if kind is None or self.type in ("FLOAT", "TIMESTAMP WITH TIME ZONE"):
            remedy = ": write DOUBLE" if self.type == "FLOAT" else ""
            raise Refused(f"a value of type {self.type} is not supported here{remedy}")
        return kind

    @property
    def scale(self) -> int:
        return (digits(self.kind) or (0, 0))[1]

    @property
    def stand_in(self) -> str:
        """DuckDB SQL that binds as this value does."""
        return self.literal or ("NULL" if self.type == NULL else f"(SELECT CAST(NULL AS {self.type}))")

    def constant(self, what: str) -> Any:
        found = evaluate(self.literal) if self.literal else None
        if found is None:
            raise Refused(f"{what} must be a literal")
        return found


@dataclass(frozen=True)
class Interval(Value):
    """An interval exists only on its way to a date or a timestamp. Its parts are integers, by unit."""

    parts: tuple[tuple[str, str], ...] = ()


def _connect() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


_shared = cache(_connect)


def _refusal(error: duckdb.Error) -> Refused:
    return Refused(str(error).splitlines()[0].partition("Error: ")[2].partition(". You might")[0].rstrip(".!"))


@lru_cache(4096)
def evaluate(constant: str) -> Any:
    try:
        with _shared().cursor() as cursor:
            return cursor.execute(f"SELECT {constant}").fetchall()[0][0]
    except duckdb.Error as error:
        raise _refusal(error) from None


@lru_cache(4096)
def type_of(duckdb_sql: str) -> str:
    try:
        with _shared().cursor() as cursor:
            return str(cursor.sql(f"SELECT {duckdb_sql}").types[0])
    except duckdb.Error as error:
        raise _refusal(error) from None


def result_type(function: str, arguments: Iterable[Value], suffix: str = "") -> str:
    return type_of(f"{sql.quote(function)}({sql.listed(value.stand_in for value in arguments)}){suffix}")


def common_type(values: Iterable[Value]) -> str:
    return type_of(f"coalesce({sql.listed(value.stand_in for value in values)})")


def union_type(left: Value, right: Value) -> str:
    return type_of(f"{left.stand_in} UNION ALL SELECT {right.stand_in}")


def column_names(select: str, tables: Iterable[Table]) -> list[str]:
    """What DuckDB calls a query's columns."""
    try:
        with _connect() as db:
            for table in tables:
                columns = sql.listed(f"{sql.quote(name)} {in_duckdb(kind)}" for name, kind in table.columns.items())
                db.execute(f"CREATE SCHEMA IF NOT EXISTS {table.schema}; CREATE TABLE {table} ({columns})")
            return db.sql(select).columns
    except duckdb.Error as error:
        raise _refusal(error) from None

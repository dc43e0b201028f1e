"""What every translation works with: a translated value, the type that DuckDB gives it, and the allowed functions.

Types and constants are not worked out here. An empty DuckDB is asked for them.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

import duckdb

from starvault import sql
from starvault.engines.dialect import TargetDialect
from starvault.engines.local import column_definitions
from starvault.model import Table
from starvault.model.expressions import empty_duckdb
from starvault.model.types import digits, from_duckdb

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
    def placeholder(self) -> str:
        """DuckDB SQL that binds as this value does."""
        return self.literal or ("NULL" if self.type == NULL else f"(SELECT CAST(NULL AS {self.type}))")

    def constant(self, what: str) -> Any:
        constant = evaluate(self.literal) if self.literal else None
        if constant is None:
            raise Refused(f"{what} must be a literal")
        return constant


@dataclass(frozen=True)
class Interval(Value):
    """An interval exists only on its way to a date or a timestamp. Its parts are integers, by unit."""

    parts: tuple[tuple[str, str], ...] = ()


# Asking DuckDB


@contextmanager
def _cursor(db: duckdb.DuckDBPyConnection) -> Iterator[duckdb.DuckDBPyConnection]:
    """What DuckDB refuses on it is refused."""
    try:
        with db.cursor() as cursor:
            yield cursor
    except duckdb.Error as error:
        reason = str(error).splitlines()[0].partition("Error: ")[2]
        raise Refused(reason.partition(". You might")[0].rstrip(".!")) from None


@lru_cache(4096)
def evaluate(constant: str) -> Any:
    with _cursor(empty_duckdb()) as cursor:
        return cursor.execute(f"SELECT {constant}").fetchall()[0][0]


@lru_cache(4096)
def type_of(duckdb_sql: str) -> str:
    with _cursor(empty_duckdb()) as cursor:
        return str(cursor.sql(f"SELECT {duckdb_sql}").types[0])


def result_type(function: str, arguments: Iterable[Value], suffix: str = "") -> str:
    return type_of(f"{sql.quote(function)}({sql.listed(value.placeholder for value in arguments)}){suffix}")


def common_type(values: Iterable[Value]) -> str:
    return type_of(f"coalesce({sql.listed(value.placeholder for value in values)})")


def column_names(select: str, tables: Iterable[Table]) -> list[str]:
    """What DuckDB calls a query's columns."""
    with duckdb.connect(config={"enable_external_access": False, "threads": 1}) as db, _cursor(db) as cursor:
        for table in tables:
            cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {table.schema}")
            cursor.execute(f"CREATE TABLE {table} ({column_definitions(table.columns)})")
        return cursor.sql(select).columns


# The allowed scalar functions and operators

Translation = TypeVar("Translation", bound=Callable[..., str])


@dataclass(frozen=True)
class AllowedFunction:
    translate: Callable[..., str]  # takes the dialect and the arguments
    takes: tuple[str, ...]  # the DuckDB type that each argument is converted to; the last one repeats


AS_GIVEN = "as given"  # in `takes`: the argument is not converted
AS_RESULT = "as the result"  # it is converted to the type of the result
FUNCTIONS: dict[str, AllowedFunction] = {}


def function(names: str, *takes: str) -> Callable[[Translation], Translation]:
    """Put a translation on the list of allowed functions, under each of these names of DuckDB's."""

    def allow(translate: Translation) -> Translation:
        FUNCTIONS.update(dict.fromkeys(names.split(), AllowedFunction(translate, takes)))
        return translate

    return allow


def templated(names: str, usual: str, *takes: str) -> None:
    """Allow a function that a template translates: the dialect's own for the first of its names, or else `usual`."""

    @function(names, *takes)
    def translate(d: TargetDialect, *arguments: Value) -> str:
        return d.functions.get(names.split()[0], usual).format(*arguments)


# Long arguments

SHORT = 200  # characters of SQL, up to which repeating an argument is cheaper than naming it
LONGEST = 2_000_000
# SQL of the running translation that would mean something else, or be refused, inside the dialect's `let`.
unsafe_in_let: ContextVar[set[str]] = ContextVar("unsafe_in_let")


def named_once(d: TargetDialect, arguments: list[Value], translate: Callable[..., Value]) -> Value:
    """What `translate` makes of the arguments. It must be a function that computes each of them for every row.

    Many translations repeat an argument, so nested calls would grow exponentially. A long one is given a name instead.
    """
    names = {
        number: replace(value, sql=f"_argument{number}_")
        for number, value in enumerate(arguments)
        if len(value.sql) > SHORT and not value.literal
    }

    def with_names() -> Value:
        return translate(*(names.get(number, value) for number, value in enumerate(arguments)))

    if names:
        trial = with_names().sql
        names = {number: name for number, name in names.items() if trial.count(name.sql) > 1}
    result = with_names()
    if names:
        named = {name.sql: arguments[number].sql for number, name in names.items()}
        can_move = not any(part in text for part in unsafe_in_let.get() for text in (result.sql, *named.values()))
        result = Value(d.let(named, result.sql), result.type) if can_move else translate(*arguments)
    if len(result.sql) > LONGEST:
        raise Refused(f"it needs more than {LONGEST:,} characters of SQL. Compute its inner part in a WITH clause")
    return result

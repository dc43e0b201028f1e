"""Fragments of the SQL that every engine shares."""

import datetime as dt
from collections.abc import Iterable

from starvault.sql.query import Query as Query

MIN_TIME = dt.datetime(1900, 1, 1)
MAX_TIME = dt.datetime(9999, 12, 31, 23, 59, 59)
MIN = f"TIMESTAMP '{MIN_TIME}'"
MAX = f"TIMESTAMP '{MAX_TIME}'"
LAST = f"TIMESTAMP '{MAX_TIME - dt.timedelta(microseconds=1)}'"


def quote(name: str, table: str = "") -> str:
    quoted = '"' + name.replace('"', '""') + '"'
    return f"{table}.{quoted}" if table else quoted


def string(text: object) -> str:
    """A standard SQL string, as DuckDB reads it. For the warehouse's engine use `Engine.literal`."""
    return "'" + str(text).replace("'", "''") + "'"


def listed(*items: str | Iterable[str]) -> str:
    """A comma-separated list of fragments, and of lists of them, without the empty ones."""
    return ", ".join(part for item in items for part in ([item] if isinstance(item, str) else item) if part)


def names(columns: Iterable[str], table: str = "") -> str:
    return listed(quote(column, table) for column in columns)


def aliased(columns: dict[str, str]) -> str:
    return listed(value if _is_named(value, name) else f"{value} AS {quote(name)}" for name, value in columns.items())


def _is_named(value: str, name: str) -> bool:
    """Whether a value is the column of that name, perhaps after a table's alias."""
    table, _, column = value.partition(".")
    return value == quote(name) or (table.isidentifier() and column == quote(name))


def balanced(parts: Iterable[str], operator: str) -> str:
    """Parts joined by an operator, in groups: engines parse a long flat chain by recursion."""
    chain = list(parts)
    while len(chain) > 16:
        chain = ["(" + f" {operator} ".join(chain[start : start + 16]) + ")" for start in range(0, len(chain), 16)]
    return f" {operator} ".join(chain)


def all_of(conditions: Iterable[str]) -> str:
    return f"({balanced(conditions, 'AND') or 'TRUE'})"


def any_of(conditions: Iterable[str]) -> str:
    return f"({balanced(conditions, 'OR') or 'FALSE'})"


def equal(columns: Iterable[str], left: str, right: str) -> str:
    """A join condition on columns that are never NULL."""
    tests = [f"{quote(column, left)} = {quote(column, right)}" for column in columns]
    return tests[0] if len(tests) == 1 else all_of(tests)


def differ(columns: Iterable[str], left: str, right: str) -> str:
    return any_of(f"{quote(column, left)} IS DISTINCT FROM {quote(column, right)}" for column in columns)


def same(columns: Iterable[str], left: str, right: str) -> str:
    """As `equal`, for columns that may be NULL."""
    return all_of(f"{quote(column, left)} IS NOT DISTINCT FROM {quote(column, right)}" for column in columns)


def where(*conditions: str) -> str:
    """A WHERE clause after a space, unless every condition is TRUE."""
    tests = " AND ".join(condition for condition in conditions if condition != "TRUE")
    return f" WHERE {tests}" if tests else ""


def among(columns: Iterable[str], table: str, relation: object) -> str:
    """The condition that a row of `table` has its columns in `relation`."""
    return f"EXISTS (SELECT 1 FROM {relation} known WHERE {equal(columns, 'known', table)})"


def union(selects: Iterable[str]) -> str:
    return "\nUNION ALL\n".join(selects)


def clamped(time: str) -> str:
    """The nearest time that an interval can hold."""
    return f"least(greatest({time}, {MIN}), {LAST})"

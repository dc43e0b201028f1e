"""Users write DuckDB SQL. Here it becomes SQL that gives the same values on another engine, or is refused.

SQLGlot parses it, DuckDB types each part of it, and only the constructs that this package names are let through.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from starvault import sql
from starvault.engines.translation.dialect import Dialect
from starvault.engines.translation.parsing import parse
from starvault.engines.translation.queries import Statement
from starvault.engines.translation.scalars import Scalars
from starvault.engines.translation.scope import Column, Scope
from starvault.engines.translation.values import Refused, Value
from starvault.errors import ModelError
from starvault.model.table import Table
from starvault.model.types import Types, in_duckdb

__all__ = ["expression", "statement"]


def expression(duckdb_sql: str, types: Types, dialect: str) -> str:
    """An expression over columns of these types, for "postgres" or "spark"."""
    scope = Scope([Column("", name, Value(sql.quote(name), in_duckdb(kind))) for name, kind in types.items()])
    with _refusing(duckdb_sql, dialect) as target:
        return Scalars(target, scope).stored(parse(duckdb_sql)).sql


def statement(duckdb_sql: str, tables: Mapping[str, Table], dialect: str) -> str:
    """A query over these tables, by label, for "postgres" or "spark"."""
    with _refusing(duckdb_sql, dialect) as target:
        return Statement(target, tables).translated(duckdb_sql)


@contextmanager
def _refusing(duckdb_sql: str, dialect: str) -> Iterator[Dialect]:
    target = Dialect(dialect)
    try:
        yield target
    except Refused as refusal:
        written = " ".join(duckdb_sql.split())
        written = written if len(written) <= 200 else written[:200] + "…"
        raise ModelError(
            f"`{written}` cannot be computed on {target.title} as on DuckDB: {refusal}."
            " docs/expressions.md lists what every engine computes."
        ) from None

"""Users write DuckDB SQL. Here it becomes another engine's SQL."""

from collections.abc import Mapping

import sqlglot

from starvault.errors import ModelError
from starvault.model.table import Table
from starvault.model.types import Types


def expression(duckdb_sql: str, types: Types, dialect: str) -> str:
    """An expression over columns of these types, for "postgres" or "spark"."""
    return statement(duckdb_sql, {}, dialect)


def statement(duckdb_sql: str, tables: Mapping[str, Table], dialect: str) -> str:
    """A query over these tables, for "postgres" or "spark"."""
    try:
        return sqlglot.transpile(duckdb_sql, "duckdb", dialect, unsupported_level=sqlglot.ErrorLevel.RAISE)[0]
    except sqlglot.errors.SqlglotError as error:
        raise ModelError(f"`{duckdb_sql}` cannot be translated: {error}") from None

"""Engines connect, lock, commit and move rows. They hold no warehouse rule."""

from pathlib import Path

from starvault.engines.addresses import engine_of
from starvault.engines.base import Engine, Options, Result, Row, WorkTable
from starvault.engines.dialect import Dialect
from starvault.engines.schemas import SchemaNames
from starvault.errors import ModelError

__all__ = ["Dialect", "Engine", "Options", "Result", "Row", "WorkTable", "connect", "dialect_for"]


def connect(options: Options, *, write: bool) -> Engine:
    """Open the warehouse at an address. An engine's libraries are imported on first use."""
    extra = engine_of(options.address)
    try:
        if extra == "postgres":
            from starvault.engines.postgres.engine import PostgresEngine

            return PostgresEngine(options, write=write)
        if extra == "spark":
            from starvault.engines.spark.engine import SparkEngine

            return SparkEngine(options, write=write)
    except ModuleNotFoundError as error:
        raise ModelError(f"This warehouse needs {error.name}. Install starvault with its `{extra}` extra.") from None
    from starvault.engines.duckdb import DuckDBEngine

    return DuckDBEngine(options, write=write)


def dialect_for(address: str, folder: Path = Path(), schemas: SchemaNames | None = None) -> Dialect:
    """The SQL dialect of the warehouse at an address. It needs neither a connection nor the engine's libraries."""
    from starvault.engines.duckdb import DuckDBDialect
    from starvault.engines.postgres.dialect import PostgresDialect
    from starvault.engines.spark.dialect import SparkDialect

    dialects: dict[str, type[Dialect]] = {"duckdb": DuckDBDialect, "postgres": PostgresDialect, "spark": SparkDialect}
    return dialects[engine_of(address)](address, folder, schemas or SchemaNames())

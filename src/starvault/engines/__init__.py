"""Engines connect, lock, commit and move rows. They hold no warehouse rule."""

from starvault.engines.addresses import engine_of
from starvault.engines.base import Engine, Options, Result, Row, WorkTable
from starvault.errors import ModelError

__all__ = ["Engine", "Options", "Result", "Row", "WorkTable", "connect"]


def connect(options: Options, *, write: bool) -> Engine:
    """Open the warehouse at an address. An engine's libraries are imported on first use."""
    extra = engine_of(options.address)
    try:
        if extra == "postgres":
            from starvault.engines.postgres import Postgres

            return Postgres(options, write=write)
        if extra == "spark":
            from starvault.engines.spark import Spark

            return Spark(options, write=write)
    except ModuleNotFoundError as error:
        raise ModelError(f"This warehouse needs {error.name}. Install starvault with its `{extra}` extra.") from None
    from starvault.engines.duckdb import DuckDB

    return DuckDB(options, write=write)

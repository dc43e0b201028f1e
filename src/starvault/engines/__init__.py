"""Engines connect, lock, commit and move rows. They hold no warehouse rule."""

from starvault.engines.base import Engine, Options, Result, Row, Work
from starvault.errors import ModelError

__all__ = ["Engine", "Options", "Result", "Row", "Work", "connect"]


def connect(options: Options, *, write: bool) -> Engine:
    """Open the warehouse at an address. An engine's libraries are imported on first use."""
    scheme = options.address.partition(":")[0]
    extra = {"postgresql": "postgres", "postgres": "postgres", "delta": "spark"}.get(scheme)
    try:
        if extra == "postgres":
            from starvault.engines.postgres import Postgres

            return Postgres(options, write=write)
        if extra == "spark":
            from starvault.engines.spark import Spark

            return Spark(options, write=write)
    except ModuleNotFoundError as error:
        raise ModelError(f"This warehouse needs {error.name}. Install starvault with its `{extra}` extra.") from None
    if "://" in options.address:
        raise ModelError(f"The warehouse {options.address} is not a DuckDB file, postgresql://… or delta:PATH.")
    from starvault.engines.duck import DuckDB

    return DuckDB(options, write=write)

"""Reads source databases through SQLAlchemy, and never writes to them."""

from starvault.errors import ModelError

try:
    from starvault.sources.databases.connecting import connect
    from starvault.sources.databases.database import Database, subquery
    from starvault.sources.databases.reflection import MissingTable, catalog, reflect
except ModuleNotFoundError as error:
    raise ModelError(f"Reading a database needs {error.name}. Install starvault with its `extract` extra.") from None

__all__ = ["Database", "MissingTable", "catalog", "connect", "reflect", "subquery"]

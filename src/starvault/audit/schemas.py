"""Refuses `schemas` that are not those of the warehouse: its tables would be missed, or another project's be taken."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec import Struct

from starvault.engines import Engine
from starvault.engines.schemas import SchemaNames
from starvault.errors import ModelError
from starvault.model import Table

if TYPE_CHECKING:
    from starvault.audit.state import State

REMEDY = (
    "If this is another project, give it `schemas` of its own for history, vault, mart and audit, and its own"
    " `archive`. If you changed `schemas`, change it back: docs/teams.md says how to rename a warehouse's schemas."
)


class _Stored(Struct):
    table: Table
    kind: str


def refuse_other_schemas(state: "State") -> None:
    """A schema may get another name while it is empty, or once the user has moved its tables there."""
    engine, wanted = state.engine, state.engine.schemas
    if (recorded := recorded_schemas(state)).renamed == wanted.renamed:
        return
    entries = state.get("shapes", dict[str, _Stored], {}).values()
    for schema in dict.fromkeys(entry.table.schema for entry in entries):
        was, now = recorded.real(schema), wanted.real(schema)
        tables = [entry.table for entry in entries if entry.table.schema == schema and "view" not in entry.kind]
        if was != now and not _were_moved(engine, tables, recorded):
            raise ModelError(
                f"The warehouse that is recorded in the schema {wanted.real('audit')} has its {schema} in {was}, but"
                f" this model says {now}. {REMEDY}"
            )


def recorded_schemas(state: "State") -> SchemaNames:
    return SchemaNames(state.get("schemas", dict[str, str], {}))


def _were_moved(engine: Engine, tables: list[Table], recorded: SchemaNames) -> bool:
    with under_names(engine, recorded):
        are_gone = not any(map(engine.exists, tables))
    return bool(tables) and are_gone and all(map(engine.exists, tables))


@contextmanager
def under_names(engine: Engine, names: SchemaNames) -> Iterator[None]:
    own, engine.schemas = engine.schemas, names
    try:
        yield
    finally:
        engine.schemas = own

"""The mart's tables and views, as exports show them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from starvault import sql
from starvault.commands.table_states import TableStates
from starvault.engines import Engine
from starvault.engines.local import cast_columns
from starvault.errors import ModelError, NoWarehouse, suggestion
from starvault.model import Table, Types
from starvault.tables.views import bound_views


def stored_mart(stored: TableStates) -> dict[str, Table]:
    """The tables as they are stored, whatever the model asks for by now."""
    if not stored:
        raise NoWarehouse
    tables = [entry.table for entry in stored.values() if entry.kind != "view"]
    queries = {entry.table.name: entry.definition["sql"] for entry in stored.values() if entry.kind == "view"}
    tables += bound_views(queries, tables).values()
    return {table.name: table for table in tables if table.schema == "mart"}


def chosen(names: Sequence[str], known: list[str], schema: str) -> list[str]:
    """The tables that were named, or else all. `schema` is the mart's real name."""
    wanted = [name.removeprefix("mart.").removeprefix(f"{schema}.") for name in names]
    for name in wanted:
        if name not in known:
            hint = suggestion(name, known) or "Add a dimension or a fact to the model."
            raise ModelError(f"The mart has no table `{name}`. {hint}")
    return list(dict.fromkeys(wanted)) or known


def shown_columns(table: Table) -> Types:
    """Without the columns that starvault keeps for itself."""
    if not (types := {name: kind for name, kind in table.columns.items() if not name.startswith("_")}):
        raise ModelError(f"The view {table.label} has no columns to export. Correct it, or name the other tables.")
    return types


@contextmanager
def fetched(engine: Engine, rows: object, types: Types) -> Iterator[str]:
    """Gives a relation's rows as one of the local DuckDB, with exactly these types."""
    relation = engine.fetch(f"SELECT {sql.names(types)} FROM {rows} r", types)
    yield f"(SELECT {cast_columns(types)} FROM {relation})"
    if relation.isidentifier():  # a copy from another engine
        engine.local.rows(f"DROP TABLE {relation}")

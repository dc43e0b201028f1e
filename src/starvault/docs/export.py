"""`export`: the mart as Parquet or CSV files, from one consistent read."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from starvault import sql
from starvault.audit.state import State
from starvault.commands.ledger import Ledger
from starvault.commands.project import Project
from starvault.commands.table_states import TableStates, stored_shapes
from starvault.docs import dbt, views
from starvault.docs.files import FORMULA, written_together
from starvault.engines import Engine
from starvault.errors import EngineError, ModelError, NoWarehouse, StarvaultError
from starvault.model.table import Table
from starvault.model.types import Types, in_duckdb
from starvault.tables.views import bound_views


class Exported(msgspec.Struct):
    file: Path
    table: str | None = None
    rows: int | None = None


def export(project: Project, folder: Path, form: str, names: Sequence[str], *, verbatim: bool) -> list[Exported]:
    if form == "dbt":
        dbt.write_sources(project, folder, names)
        return [Exported(folder / dbt.FILE)]
    if form not in ("parquet", "csv"):
        raise ModelError(f"There is no format `{form}`. Choose parquet, csv or dbt.")
    ledger = Ledger(project.folders.archive)  # first, for a load may end meanwhile
    with project.open(write=False) as engine, engine.transaction():
        if not (stored := stored_shapes(state := State(engine))):
            raise NoWarehouse("The warehouse holds no tables yet. Run `starvault load` first.")
        if missed := ledger.missed_by(state):
            raise StarvaultError(missed)
        exported, mart = [], _mart(stored)
        with written_together(folder) as path_of:
            for table in map(mart.__getitem__, views.chosen(names, list(mart))):
                name = f"{table.name}.{form}"
                try:
                    rows = _write(engine, table, path_of(name), form, verbatim)
                except EngineError as error:
                    raise EngineError(f"{table.label} cannot be exported, so no file was written: {error}") from None
                exported.append(Exported(folder / name, table.label, rows))
    return exported


def _mart(stored: TableStates) -> dict[str, Table]:
    """The tables as they are stored, whatever the model asks for by now."""
    tables = [shape.table for shape in stored.values() if shape.kind != "view"]
    queries = {shape.table.name: shape.definition["sql"] for shape in stored.values() if shape.kind == "view"}
    found = (*tables, *bound_views(queries, tables).values())
    return {table.name: table for table in found if table.schema == "mart"}


def _write(engine: Engine, table: Table, path: Path, form: str, verbatim: bool) -> int:
    if not (types := views.shown(table.columns)):
        raise ModelError(f"The view {table.label} has no columns to export. Correct it, or name the other tables.")
    local, relation = engine.local, engine.fetch(f"SELECT {sql.names(types)} FROM {table}", types)
    cells = {name: f"CAST({sql.quote(name)} AS {in_duckdb(kind)})" for name, kind in types.items()}
    options = "FORMAT parquet"
    if form == "csv":
        cells = cells if verbatim else _disarmed(engine, cells, types)
        texts = [name for name, kind in zip(cells, types.values(), strict=True) if kind == "text"]
        options = f"FORMAT csv, HEADER{f', FORCE_QUOTE ({sql.names(texts)})' if texts else ''}"
    select = f"SELECT {sql.aliased(cells)} FROM {relation}"
    ((rows,),) = local.rows(f"COPY ({select}) TO {sql.string(path.absolute())} ({options})")
    if relation.isidentifier():  # a copy from another engine
        local.rows(f"DROP TABLE {relation}")
    return int(rows)


def _disarmed(engine: Engine, cells: dict[str, str], types: Types) -> dict[str, str]:
    """With an apostrophe before each text and header that a spreadsheet would take for a formula."""

    def guarded(text: str) -> str:
        return f"CASE WHEN regexp_matches({text}, {sql.string(FORMULA)}) THEN '''' || {text} ELSE {text} END"

    (headers,) = engine.local.rows(f"SELECT {sql.listed(guarded(sql.string(name)) for name in cells)}")
    pairs = zip(headers, cells.items(), strict=True)
    return {header: guarded(cell) if types[name] == "text" else cell for header, (name, cell) in pairs}

"""`export`: the mart as Parquet or CSV files, from one consistent read, or as a dbt source."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from starvault import sql
from starvault.audit.state import State
from starvault.commands.ledger import Ledger
from starvault.commands.project import Project
from starvault.commands.table_states import TableStates, stored_tables
from starvault.docs import FORMULA, written_together
from starvault.docs.mapping import Line, Mapping
from starvault.engines import Engine
from starvault.errors import EngineError, ModelError, NoWarehouse, StarvaultError, suggestion
from starvault.model import Table, Types
from starvault.model.types import in_duckdb
from starvault.tables.views import bound_views


class Exported(msgspec.Struct):
    file: Path
    table: str | None = None
    rows: int | None = None


def export(project: Project, folder: Path, form: str, names: Sequence[str], *, verbatim: bool) -> list[Exported]:
    if form == "dbt":
        _write_sources(project, folder, names)
        return [Exported(folder / FILE)]
    if form not in ("parquet", "csv"):
        raise ModelError(f"There is no format `{form}`. Choose parquet, csv or dbt.")
    ledger = Ledger(project.folders.archive)  # first, for a load may end meanwhile
    with project.open(write=False) as engine, engine.transaction():
        if not (stored := stored_tables(state := State(engine))):
            raise NoWarehouse("The warehouse holds no tables yet. Run `starvault load` first.")
        if missed := ledger.missed_by(state):
            raise StarvaultError(missed)
        exported, mart = [], _mart(stored)
        with written_together(folder) as path_of:
            for table in map(mart.__getitem__, _chosen(names, list(mart))):
                name = f"{table.name}.{form}"
                try:
                    rows = _write(engine, table, path_of(name), form, verbatim)
                except EngineError as error:
                    raise EngineError(f"{table.label} cannot be exported, so no file was written: {error}") from None
                exported.append(Exported(folder / name, table.label, rows))
    return exported


def _mart(stored: TableStates) -> dict[str, Table]:
    """The tables as they are stored, whatever the model asks for by now."""
    tables = [entry.table for entry in stored.values() if entry.kind != "view"]
    queries = {entry.table.name: entry.definition["sql"] for entry in stored.values() if entry.kind == "view"}
    tables += bound_views(queries, tables).values()
    return {table.name: table for table in tables if table.schema == "mart"}


def _write(engine: Engine, table: Table, path: Path, form: str, verbatim: bool) -> int:
    if not (types := _shown(table.columns)):
        raise ModelError(f"The view {table.label} has no columns to export. Correct it, or name the other tables.")
    local, relation = engine.local, engine.fetch(f"SELECT {sql.names(types)} FROM {table}", types)
    cells = {name: f"CAST({sql.quote(name)} AS {in_duckdb(kind)})" for name, kind in types.items()}
    options = "FORMAT parquet"
    if form == "csv":
        cells = cells if verbatim else _safe_for_spreadsheets(engine, cells, types)
        texts = [name for name, kind in zip(cells, types.values(), strict=True) if kind == "text"]
        options = f"FORMAT csv, HEADER{f', FORCE_QUOTE ({sql.names(texts)})' if texts else ''}"
    select = f"SELECT {sql.aliased(cells)} FROM {relation}"
    ((rows,),) = local.rows(f"COPY ({select}) TO {sql.string(path.absolute())} ({options})")
    if relation.isidentifier():  # a copy from another engine
        local.rows(f"DROP TABLE {relation}")
    return int(rows)


def _safe_for_spreadsheets(engine: Engine, cells: dict[str, str], types: Types) -> dict[str, str]:
    """With an apostrophe before each text and header that a spreadsheet would take for a formula."""

    def guarded(text: str) -> str:
        return f"CASE WHEN regexp_matches({text}, {sql.string(FORMULA)}) THEN '''' || {text} ELSE {text} END"

    (headers,) = engine.local.rows(f"SELECT {sql.listed(guarded(sql.string(name)) for name in cells)}")
    pairs = zip(headers, cells.items(), strict=True)
    return {header: guarded(cell) if types[name] == "text" else cell for header, (name, cell) in pairs}


# dbt

FILE = "sources.yml"
MARK = "# Written by `starvault export --format dbt`, which replaces this file.\n"
SQL_TYPES = {"text": "text", "float": "double precision"}


def _write_sources(project: Project, folder: Path, names: Sequence[str]) -> None:
    file, mapping = folder / FILE, Mapping(project.model({}))
    if file.is_file() and not file.read_bytes().startswith(MARK.strip().encode()):
        raise StarvaultError(f"{file} exists, and starvault did not write it. Name another folder with --out.")
    mart = {entry.table.name: entry for entry in mapping.entries.values() if entry.table.schema == "mart"}
    tables = [
        {
            "name": name,
            "description": _literal(f"{mart[name].description.strip()} {mart[name].grain}".strip()),
            "quoting": {"identifier": True},
            "columns": list(map(_column, mapping.lines[mart[name].table.label])),
        }
        for name in _chosen(names, list(mart))
    ]
    source = {"name": "starvault", "schema": "mart", "description": _literal(project.settings.description)}
    text = yaml.safe_dump({"version": 2, "sources": [source | {"tables": tables}]}, sort_keys=False, allow_unicode=True)
    with written_together(folder) as path_of:
        path_of(FILE).write_text(MARK + text, encoding="utf-8")


def _column(line: Line) -> dict[str, Any]:
    sources = f" Source: {', '.join(line.sources)}." if line.sources else ""
    return {
        "name": _literal(line.name),
        "data_type": SQL_TYPES.get(line.type, in_duckdb(line.type).lower()),
        "description": _literal(line.description or f"{line.rule}.{sources}"),
    }


def _literal(text: str) -> str:
    """dbt renders its files with Jinja, and a description must stay text."""
    return re.sub(r"\{[{%#]", lambda match: f"{{{{ '{match[0]}' }}}}", text)


def _shown(columns: Types) -> Types:
    """Without the columns that starvault keeps for itself."""
    return {name: kind for name, kind in columns.items() if not name.startswith("_")}


def _chosen(names: Sequence[str], known: list[str]) -> list[str]:
    wanted = [name.removeprefix("mart.") for name in names]
    for name in wanted:
        if name not in known:
            hint = suggestion(name, known) or "Add a dimension or a fact to the model."
            raise ModelError(f"The mart has no table `{name}`. {hint}")
    return list(dict.fromkeys(wanted)) or known

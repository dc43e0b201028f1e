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
from starvault.commands.mart import chosen, fetched, shown_columns, stored_mart
from starvault.commands.project import Project
from starvault.commands.table_states import stored_tables
from starvault.docs import FORMULA, written_together
from starvault.docs.mapping import Line, Mapping
from starvault.engines import Engine
from starvault.errors import EngineError, ModelError, StarvaultError
from starvault.model import Table, Types
from starvault.model.types import in_duckdb
from starvault.reported.mart import ReportedMart, When
from starvault.storage.filesystem import Location
from starvault.tables.views import bound_views


class Exported(msgspec.Struct):
    file: Path | Location  # the latter for a URL
    table: str | None = None
    rows: int | None = None


def export(
    project: Project,
    folder: Path | Location,
    form: str,
    names: Sequence[str],
    *,
    verbatim: bool,
    as_reported: When | None,
) -> list[Exported]:
    if form == "dbt":
        _write_sources(project, folder, names)
        return [Exported(folder / FILE)]
    if form not in ("parquet", "csv"):
        raise ModelError(f"There is no format `{form}`. Choose parquet, csv, dbt or iceberg.")
    ledger = Ledger(project.folders.archive)  # first, for a load may end meanwhile
    with project.open(write=False) as engine, engine.transaction():
        exported, mart = [], stored_mart(stored_tables(state := State(engine)))
        if missed := ledger.missed_by(state):
            raise StarvaultError(missed)
        if old := None if as_reported is None else ReportedMart(engine):
            mart = _reported_mart(old, run_id := old.run_id(as_reported))
        with written_together(folder) as path_of:
            for table in map(mart.__getitem__, chosen(names, list(mart), engine.schemas.real("mart"))):
                name = f"{table.name}.{form}"
                relation = _reported_rows(old, run_id, table) if old else str(table)
                try:
                    rows = _write(engine, table, relation, path_of(name), form, verbatim)
                except EngineError as error:
                    raise EngineError(f"{table.label} cannot be exported, so no file was written: {error}") from None
                exported.append(Exported(folder / name, table.label, rows))
    if old:
        old.send_warnings()
    return exported


def _reported_mart(mart: ReportedMart, run_id: int) -> dict[str, Table]:
    queries = {label.removeprefix("mart."): query for label, query in mart.views(run_id).items()}
    views = bound_views(queries, mart.as_published(run_id))
    tables = (
        Table("mart", log.table.name, today | lost)
        for log in mart.tables(run_id).values()
        for today, lost in [mart.columns(log, run_id)]
    )
    return {table.name: table for table in (*tables, *views.values())}


def _reported_rows(mart: ReportedMart, run_id: int, table: Table) -> str:
    return f"({mart.query(f'SELECT {sql.names(shown_columns(table))} FROM {table}', run_id)})"


def _write(engine: Engine, table: Table, source: str, path: Path, form: str, verbatim: bool) -> int:
    types = shown_columns(table)
    cells = {name: sql.quote(name) for name in types}
    options = "FORMAT parquet"
    if form == "csv":
        cells = cells if verbatim else _safe_for_spreadsheets(engine, cells, types)
        texts = [name for name, kind in zip(cells, types.values(), strict=True) if kind == "text"]
        options = f"FORMAT csv, HEADER{f', FORCE_QUOTE ({sql.names(texts)})' if texts else ''}"
    with fetched(engine, source, types) as relation:
        select = f"SELECT {sql.aliased(cells)} FROM {relation}"
        ((rows,),) = engine.local.rows(f"COPY ({select}) TO {sql.string(path.absolute())} ({options})")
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


def _write_sources(project: Project, folder: Path | Location, names: Sequence[str]) -> None:
    file, mapping = folder / FILE, Mapping(project.model({}))
    if file.is_file() and not file.read_bytes().startswith(MARK.strip().encode()):
        raise StarvaultError(f"{file} exists, and starvault did not write it. Name another folder with --out.")
    schema = project.schemas.real("mart")
    mart = {entry.table.name: entry for entry in mapping.entries.values() if entry.table.schema == "mart"}
    tables = [
        {
            "name": name,
            "description": _literal(f"{mart[name].description.strip()} {mart[name].grain}".strip()),
            "quoting": {"identifier": True},
            "columns": list(map(_column, mapping.lines[mart[name].table.label])),
        }
        for name in chosen(names, list(mart), schema)
    ]
    source = {"name": "starvault", "schema": schema, "description": _literal(project.settings.description)}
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

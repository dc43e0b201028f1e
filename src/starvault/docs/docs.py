"""`docs`: the mapping workbook and the HTML page."""

from contextlib import suppress
from pathlib import Path

import msgspec

from starvault.audit.checks import now
from starvault.audit.state import State
from starvault.commands.migration import Migration
from starvault.commands.project import Project
from starvault.docs import page, written_together
from starvault.docs.mapping import Mapping
from starvault.docs.page import Figures, Member, Record, read_figures, sample_members
from starvault.docs.table_sql import every_table_sql
from starvault.docs.workbook import write_workbook
from starvault.errors import NoWarehouse
from starvault.storage.filesystem import Location

PAGE, WORKBOOK = "warehouse.html", "mapping.xlsx"


class Docs(msgspec.Struct):
    page: Path | Location  # the latter for a URL
    workbook: Path | Location


def docs(project: Project, folder: Path | Location, *, values: bool) -> Docs:
    mapping, figures, members, pending = None, Figures(), list[Member](), list[str]()
    with suppress(NoWarehouse), project.open(write=False) as engine, engine.transaction():
        state = State(engine)
        if state.exists:
            migration = Migration(project, state)
            mapping, stored, pending = Mapping(migration.model), migration.as_stored, migration.changes
            tables = {label: stored[label].table for label in mapping.entries if label in stored}
            counted = [table for label, table in tables.items() if not stored[label].is_view]
            figures = read_figures(engine, counted, values=values)
            figures.checks = [results for results in figures.checks if _is_in_use(results[-1], project)]
            up_to_date = [entry for label, entry in mapping.entries.items() if label in figures.rows]
            up_to_date = [entry for entry in up_to_date if tables[entry.table.label].columns == entry.table.columns]
            members = sample_members(engine, up_to_date) if values else []
    mapping = mapping or Mapping(project.model({}))
    title, description = project.folder.name, project.settings.description
    html = page.render(
        mapping,
        title=title,
        description=description,
        checks=project.settings.checks,
        queries=every_table_sql(project, mapping.model),
        figures=figures,
        members=members,
        pending=pending,
        with_values=values,
        written_at=now(),
    )
    with written_together(folder) as path_of:
        path_of(PAGE).write_text(html, encoding="utf-8")
        with path_of(WORKBOOK).open("wb") as file:
            write_workbook(mapping, title, description, file)
    return Docs(folder / PAGE, folder / WORKBOOK)


def _is_in_use(check: Record, project: Project) -> bool:
    """A check that has left the model would show its last result for ever."""
    return bool(not check["run_id"] or check["job"] == "reconciliation" or check["label"] in project.settings.checks)

"""`status`: recent runs, and what is waiting."""

from contextlib import suppress
from typing import Any

import msgspec

from starvault.audit.report import FileOutcome
from starvault.audit.state import State
from starvault.audit.tables import DELIVERIES, INFERRED, RUNS
from starvault.commands import expected
from starvault.commands.ledger import Ledger
from starvault.commands.migration import Migration
from starvault.commands.project import Project
from starvault.commands.table_states import stored_tables
from starvault.errors import NoWarehouse
from starvault.reported.log import Reported
from starvault.sources import erasures
from starvault.storage import copies


class Status(msgspec.Struct):
    waiting: list[FileOutcome]
    runs: list[dict[str, Any]] = []
    sources: list[dict[str, Any]] = []
    inferred: list[dict[str, Any]] = []
    tags: dict[str, int] = {}  # each with its run
    model_changes: list[str] = []
    warnings: list[str] = []


def status(project: Project, runs: int) -> Status:
    files = copies.waiting(project.folders, project.settings.sources)
    overview = Status([FileOutcome(file.name, "waiting", file.sources[0]) for file in files if file.sources])
    overview.waiting += [FileOutcome(file.name, "unmatched") for file in files if not file.sources]
    ledger = Ledger(project.folders.archive)  # first, for a load may end meanwhile
    with suppress(NoWarehouse), project.open(write=False) as engine:
        if (state := State(engine)).exists:
            _add_warehouse(overview, project, state, runs)
            overview.warnings += filter(None, [ledger.missed_by(state)])
            overview.warnings += expected.in_status(state, project.settings.sources, files)
            return overview
    if ledger.head:
        overview.warnings.append(
            "The archive has deliveries, but there is no warehouse. If you changed `schemas` or `warehouse`, change it"
            " back. Otherwise run `starvault restore`."
        )
    else:
        overview.warnings += expected.in_status(None, project.settings.sources, files)
    return overview


def _add_warehouse(overview: Status, project: Project, state: State, runs: int) -> None:
    engine, stored = state.engine, stored_tables(state)
    overview.model_changes = Migration(project, state).changes
    unfinished = set(state.get("erased", list[str], [])) - erasures.kept_columns(state).keys()
    overview.warnings += [
        f"An erasure in {name} is not finished. Run `starvault load` to finish it."
        for name in sorted(unfinished & {entry.source for entry in stored.values() if entry.kind == "journal"})
    ]
    overview.tags = Reported.of(state).tags
    overview.runs = engine.records(list(RUNS.columns), f"{RUNS} ORDER BY run_id DESC LIMIT {runs:d}")
    counts = {"source": '"source"', "deliveries": "count(*)", "latest_as_of": "max(as_of)"}
    overview.sources = engine.records(counts, f"{DELIVERIES} WHERE status = 'loaded' GROUP BY 1 ORDER BY 1")
    counts = {"dimension": '"dimension"', "reason": "reason", "rows": "count(*)"}
    unresolved = f"{INFERRED} WHERE resolved_run_id IS NULL GROUP BY 1, 2 ORDER BY 1, 2"
    overview.inferred = engine.records(counts, unresolved)

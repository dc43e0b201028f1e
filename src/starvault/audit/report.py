"""What a run did, as the API returns it and as audit.runs and audit.steps record it."""

import datetime as dt
from typing import Any

import msgspec

from starvault.audit import checks
from starvault.audit.checks import Check
from starvault.audit.tables import RUNS, STEPS
from starvault.engines import Engine

# An erasure that was cut short stands as failed, with this message, but has published its rows.
UNFINISHED = "The erasure is not finished: old values may be left. The next `erase` or `load` finishes it."
PUBLISHED = f"(status = 'ok' OR message LIKE '%{UNFINISHED}%')"


class Step(msgspec.Struct):
    table: str
    read: int = 0
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    rejected: int = 0
    seconds: float = 0.0

    @property
    def written(self) -> int:
        return self.inserted + self.updated + self.deleted


class FileOutcome(msgspec.Struct):
    file_name: str
    outcome: str  # loaded, repeat, correction, undone, waiting, refused or unmatched
    source: str | None = None
    as_of: dt.datetime | None = None
    reason: str | None = None


class Report(msgspec.Struct, kw_only=True):
    command: str
    run_id: int
    status: str = "ok"
    started_at: dt.datetime
    seconds: float = 0.0
    files: list[FileOutcome] = []
    model_changes: list[str] = []
    steps: list[Step] = []
    checks: list[Check] = []
    notes: list[str] = []
    warnings: list[str] = []
    rows: dict[str, list[dict[str, Any]]] = {}  # by table, where a plan was asked for them

    @property
    def refused(self) -> list[FileOutcome]:
        return [file for file in self.files if file.outcome == "refused"]

    @property
    def problems(self) -> list[str]:
        """A line for each refused file and each warning."""
        return [*(f"{file.file_name}: {file.reason}" for file in self.refused), *self.warnings]


def record(engine: Engine, report: Report, message: str | None) -> None:
    """A failed run keeps its checks, but none of its steps: they were rolled back."""
    finished = checks.now()
    report.seconds = (finished - report.started_at).total_seconds()
    run = (report.run_id, report.command, report.status, report.started_at, finished, message)
    engine.insert(RUNS, engine.values([run], RUNS.columns))
    if report.steps and report.status == "ok":
        steps = [(report.run_id, *msgspec.structs.astuple(step)) for step in report.steps]
        engine.insert(STEPS, engine.values(steps, STEPS.columns))
    checks.record(engine, report.run_id, report.checks)

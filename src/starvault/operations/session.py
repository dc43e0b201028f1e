"""Holds the warehouse for one command, and runs its work as one recorded transaction."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from starvault import mart, vault
from starvault.audit import checks, deliveries, report
from starvault.audit.deliveries import Delivery
from starvault.audit.report import Report
from starvault.audit.state import State
from starvault.engines import Engine
from starvault.errors import EngineError, ModelError, StarvaultError, masked
from starvault.intake.reader import Reader
from starvault.model.table import Table
from starvault.operations import hooks
from starvault.operations.migration import Migration
from starvault.operations.project import Project
from starvault.operations.shapes import kept_columns, stored_shapes
from starvault.timeline.run import Progress, Run

TIDY_EVERY = 16  # runs


class Session:
    def __init__(
        self, project: Project, engine: Engine, blank: Report, progress: Progress, drop: tuple[str, ...]
    ) -> None:
        self.project, self.engine, self.progress, self.folders = project, engine, progress, project.folders
        self.state = State(engine)
        stored = stored_shapes(self.state)
        self.model = project.model(kept_columns(stored, drop), afresh=blank.command in ("load", "plan", "migrate"))
        self.migration = Migration(stored, self.model, drop)
        self.erased: list[str] = self.state.get("erased", list[str], [])
        self.report = blank
        self.report.run_id, self.next_delivery_id = self.state.next_ids()
        self.is_published = False

    def deliveries(self, *sources: str) -> list[Delivery]:
        return deliveries.recorded(self.engine, sources) if self.state.exists else []

    def reader(self, landed: Mapping[Delivery, Path] | None = None) -> Reader:
        return Reader(self.engine, self.folders, self.report, landed or {}, self.erased)

    def rewind(self, name: str) -> list[Table]:
        """After history lost rows or values of a source: set its watermarks back. Gives the tables concerned."""
        if not self.model.sources[name].settings.connection:
            return []
        from starvault.audit.watermarks import FINGERPRINTS, WATERMARKS, Watermarks

        Watermarks(self.engine).rewind(self.model.sources[name])
        return [WATERMARKS, FINGERPRINTS]

    def refuse_pending_changes(self, *, additions_too: bool = True) -> None:
        if additions_too and not self.migration.stored:
            raise StarvaultError("The warehouse is empty. Run `starvault load` first.")
        if changes := self.migration.lossy + (self.migration.harmless if additions_too else []):
            listed = "".join(f"\n  {change}" for change in changes)
            raise ModelError(
                f"The model has changed:{listed}\n"
                "See the effect with `starvault plan`, and apply it with `starvault migrate`."
            )

    @contextmanager
    def run(self, *, rehearse: bool = False) -> Iterator[Run]:
        """Bring the tables to the model's layout, let the caller revise history, and record the run."""
        run = Run(self.engine, self.model, self.report, self.state.get("last_keys", dict[str, int], {}), self.progress)
        run.deep = self.state.get("deep", set[str], set())
        with self.engine.transaction(rehearse=rehearse):
            self.state.ensure()
            self.migration.begin(run)
            yield run
            if run.id % TIDY_EVERY == 0:
                self.engine.tidy()
            self.state.save({"last_keys": run.last_keys, "erased": self.erased, "deep": sorted(run.deep)})
            if self.project.has_databases:
                self.state.save({"reflected": self.project.connections.in_use})
            refused = [f"{file.file_name}: {file.reason}" for file in self.report.refused]
            report.record(self.engine, self.report, "\n".join([*refused, *self.report.warnings]) or None)
        self.is_published = not rehearse

    def derive(self, run: Run) -> None:
        """Carry what changed in history through the vault and the marts."""
        self.migration.finish(run, self.state)
        vault.derive(run)
        mart.derive(run)

    def record_failure(self, message: str) -> None:
        """If the engine is what failed, there is nowhere to record it."""
        self.report.status = "failed"
        with suppress(EngineError), self.engine.transaction():
            self.state.ensure()
            report.record(self.engine, self.report, message)


@contextmanager
def session(
    project: Project, command: str, progress: Progress, *, recorded: bool = True, drop: tuple[str, ...] = ()
) -> Iterator[Session]:
    """A failure is recorded in audit.runs. The hook hears of it, or of warnings, once the warehouse is free again."""
    blank = Report(command=command, run_id=0, started_at=checks.now())
    try:
        project.validate()
        with project.open(write=True) as engine:
            opened = Session(project, engine, blank, progress, drop)
            try:
                yield opened
            except BaseException as error:
                if recorded and not opened.is_published:
                    opened.record_failure(masked(str(error)) or type(error).__name__)
                raise
    except StarvaultError as error:
        if recorded:
            hooks.tell(project, blank, error)
        raise
    if recorded and (blank.warnings or blank.refused):
        hooks.tell(project, blank)

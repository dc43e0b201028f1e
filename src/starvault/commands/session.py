"""Locks the warehouse for one command, and runs its work as one recorded transaction."""

import datetime as dt
import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from starvault import runner
from starvault.audit import checks, deliveries, report
from starvault.audit.deliveries import Delivery, encoded
from starvault.audit.report import Report
from starvault.audit.state import FORMAT_VERSION, State
from starvault.audit.tables import DELIVERIES
from starvault.commands import catalog, hooks, ledger, openlineage, renaming
from starvault.commands.ledger import Head, Ledger, Position, SourceRecord, sources_of
from starvault.commands.migration import Migration
from starvault.commands.other_projects import address_of, check_archive
from starvault.commands.project import Project
from starvault.commands.table_states import TableStates, retired_source
from starvault.engines import Engine
from starvault.errors import EngineError, ModelError, RefusedFile, StarvaultError, masked
from starvault.model import Source
from starvault.reported.log import Reported
from starvault.runner import Run, values
from starvault.runner.run import Progress, TableFailed
from starvault.sources import erasures
from starvault.sources.reader import Reader

if TYPE_CHECKING:
    from starvault.commands.erase_reported import ErasedKeys
    from starvault.commands.format_1 import Upgrade

TIDY_EVERY = 16  # runs
DELIVERED = ("loaded", "correction", "repeat", "undone")  # what can change a source's deliveries
REFLECTING = ("load", "plan", "migrate")  # the commands that ask source databases for their columns
REWRITING = ("erase", "restore")  # those that may change any source's record in the archive, or none


class Session:
    def __init__(
        self, project: Project, engine: Engine, outcome: Report, progress: Progress, drop: tuple[str, ...]
    ) -> None:
        self.project, self.engine, self.progress, self.folders = project, engine, progress, project.folders
        self.report, self.drop = outcome, drop
        self.allow_future = self.reopen = False
        self.erased_keys: list[ErasedKeys] = []  # those that the open run erases
        self.failure: TableFailed | None = None  # while the command is repeated to find its column
        self.base_report = Report(command="", run_id=0, started_at=outcome.started_at)  # each attempt starts from it
        self.read_warehouse()

    def read_warehouse(self) -> None:
        """Read the warehouse's state, and compare it with its archive and with the model."""
        project, command = self.project, self.report.command
        self.state, self.ledger = State(self.engine), Ledger(self.folders.archive)
        self.position = Position.of(self.state)
        self.archived: dict[str, SourceRecord] = {}  # in a `restore`
        archived_tables = self._read_archive() if self.ledger.is_ahead_of(self.position) else None
        if project.has_databases:
            project.connections.accepts_lost_columns = command != "load"
        reflects = command in REFLECTING
        self.migration = Migration(project, self.state, self.drop, reflects=reflects, archived=archived_tables)
        self.model = self.migration.model
        self._names = {rename.old: rename.new for rename in self.migration.renames if rename.section == "sources"}
        self.erased: list[str] = [self._names.get(name, name) for name in self.state.get("erased", list[str], [])]
        self.report.run_id, self.next_delivery_id = self.state.next_ids()
        self.is_published = False
        for warning in check_archive(self):
            for outcome in (self.report, self.base_report):
                outcome.warnings += [] if warning in outcome.warnings else [warning]
        journals = [entry for entry in self.migration.wanted.values() if entry.kind == "journal" and entry.is_retired]
        self.retired = {entry.source: retired_source(entry, self._patterns(entry.source)) for entry in journals}
        self.sources = self.model.sources | self.retired  # the model no longer names those, but their history is kept
        self.upgrade: Upgrade | None = None
        if self.migration.is_upgrade:
            from starvault.commands import format_1

            self.upgrade = format_1.Upgrade(self.engine, self.folders, self.sources, self.migration.stored, self._names)
            next_ids = [delivery.delivery_id + 1 for delivery in self.upgrade.records]
            self.next_delivery_id = max([self.next_delivery_id, *next_ids])

    def _read_archive(self) -> TableStates:
        """For an archive that is ahead of the warehouse: history's tables as it describes them."""
        if self.report.command != "restore":
            raise StarvaultError(
                f"The archive {self.folders.archive} has deliveries or erasures that this warehouse lacks. If the"
                " warehouse is new or comes from a backup, run `starvault restore`. If it is another one, give it an"
                " `archive` of its own. If you changed `schemas`, change it back."
            )
        project, records = self.project, self.ledger.sources()
        entries = ledger.table_states_of(records)
        renames = list(renaming.pending(entries, project.settings, project.place))
        names = {rename.old: rename.new for rename in renames}
        for name, record in records.items():
            self.archived[names.get(name, name)] = record
            for delivery in record.deliveries:
                delivery.source = names.get(name, name)
        if project.has_databases and self.ledger.head:
            project.connections.read_stored_layouts(self.state, self.ledger.head.reflected)
        return renaming.renamed(entries, renames)

    def _patterns(self, source: str) -> list[str]:
        """Globs for the names that a source's files had."""
        named = f'SELECT file_name FROM {DELIVERIES} WHERE "source" = {self.engine.literal(source)}'
        names = [name.rpartition("/")[2] for (name,) in self.engine.rows(named)] if self.state.exists else []
        return sorted({re.sub(r"\d[\d_T-]*", "*", glob.escape(name)) for name in names})

    def deliveries(self, *sources: str) -> list[Delivery]:
        """As the warehouse records them, under their sources' names in today's model."""
        if self.upgrade:
            return self.upgrade.deliveries(sources)
        names = {*sources, *(old for old, new in self._names.items() if new in sources)}
        records = deliveries.recorded(self.engine, sorted(names)) if self.state.exists else []
        for delivery in records:
            delivery.source = self._names.get(delivery.source, delivery.source)
        return records

    def statuses(self, known: Sequence[Delivery]) -> dict[Delivery, str]:
        """The status by which history has each of the deliveries."""
        if self.upgrade:
            return {delivery: self.upgrade.status_before.get(delivery.delivery_id, "unknown") for delivery in known}
        return {delivery: delivery.status for delivery in known}

    def reader(self, landed: Mapping[Delivery, Path] | None = None) -> Reader:
        reader = Reader(self.engine, self.folders, self.report, landed or {}, self.erased)
        reader.allow_future, reader.is_upgrade = self.allow_future, bool(self.upgrade)
        return reader

    def clear_report(self) -> None:
        """Before an attempt."""
        report, initial = self.report, self.base_report
        report.steps, report.checks = [], []
        report.notes, report.warnings = list(initial.notes), list(initial.warnings)
        report.model_changes = list(initial.model_changes)

    def rewind(self, name: str) -> None:
        """After history lost rows or values of a source: set its watermarks back."""
        from starvault.sources.databases.watermarks import WATERMARKS, Watermarks

        if self.engine.exists(WATERMARKS):
            source = self.sources[name]
            Watermarks(self.engine).rewind(source, values.version_order(source, self.engine.expression))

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
        run.failure, run.undo_log.reported, self.erased_keys = self.failure, Reported.of(self.state), []
        run.long_histories = self.state.get("deep", set[str], set())  # the name that format 1 gave them
        run.former_today = self.state.get("today", dt.datetime, run.former_today)
        with catalog.transaction(self.migration, self.state, self.report, rehearse=rehearse):
            self._begin(run)
            yield run
            if run.id % TIDY_EVERY == 0:
                self.engine.tidy()
            self._keep_old_states(run)
            self.state.save({"last_keys": run.last_keys, "erased": self.erased, "deep": sorted(run.long_histories)})
            if "today" in vars(run):  # some table depends on it
                self.state.save({"today": run.today})
            if self.project.has_databases:
                self.state.save({"reflected": self.project.connections.layouts})
            entry = {} if rehearse else self._ledger_entry()
            report.record(self.engine, self.report, "\n".join(self.report.problems) or None)
        self.is_published = not rehearse
        self.report.warnings += self.engine.warnings
        self.engine.warnings.clear()
        try:
            self.ledger.write(entry)
        except OSError as error:
            self.report.warnings.append(
                f"The archive's record could not be written, so `restore` would miss this run: {error.filename}:"
                f" {error.strerror}. Fix that, and the next load writes it."
            )

    def _keep_old_states(self, run: Run) -> None:
        reported = run.undo_log.reported
        if self.model.keep_reported is not None and reported.first_run:
            from starvault.reported.retention import expire

            expire(self.engine, reported, run.id, self.model.keep_reported, is_thorough=run.id % TIDY_EVERY == 0)
        reported.save(self.state)

    def perform(self, command: Callable[["Session"], None]) -> None:
        """If the engine fails on a derived table, repeat the command to name the column. That publishes nothing."""
        try:
            self._in_little_memory(command)
        except TableFailed as failure:
            if failure.needs_probing:
                self.failure = failure
                self.read_warehouse()
                command(self)
            raise

    def _in_little_memory(self, command: Callable[["Session"], None]) -> None:
        """Very wide rows need more. The command is then repeated with all that the machine has."""
        self.engine.local.save_memory()
        try:
            command(self)
        except EngineError as error:
            if "Out of Memory" not in str(error) or self.is_published or not self.engine.local.use_all_memory():
                raise
            self.read_warehouse()
            command(self)

    def _begin(self, run: Run) -> None:
        migration = self.migration
        self.state.ensure()
        if self.upgrade:
            self.upgrade.begin(run, migration.as_stored)
            self.state.save({"format_version": FORMAT_VERSION})
        migration.begin(run)
        if migration.is_pending or self.archived:  # in any other run, those that `Migration` has read still hold
            self.model.earlier_zones = {name: self._earlier_zones(source) for name, source in self.sources.items()}
            self.state.save({"zones": self.model.earlier_zones})
        for name in self.erased if migration.is_pending else ():
            if name in self.model.sources:
                erasures.resolve(self.engine, self.model.sources[name])

    def _earlier_zones(self, source: Source) -> list[tuple[int, str]]:
        """A changed `timezone` applies to later files, so the dates of earlier ones must stay with their as-ofs."""
        known = self.archived[source.name].deliveries if source.name in self.archived else self.deliveries(source.name)
        by_id = sorted((delivery.delivery_id, delivery.settings().timezone) for delivery in known)
        return [pair for pair, (_, later) in pairwise([*by_id, (0, source.settings.timezone)]) if pair[1] != later]

    def _ledger_entry(self) -> dict[Path, bytes]:
        """What the archive is to record of this run."""
        entries, command = self.migration.wanted, self.report.command
        changed = {file.source for file in self.report.files if file.source and file.outcome in DELIVERED}
        has_history = changed or self.next_delivery_id > 1 or self.erased or self.archived
        is_behind = self.ledger.is_behind(self.position)
        if has_history and (is_behind or self.migration.is_pending or command in REWRITING):
            changed = set(sources_of(entries))
        if not changed:
            return {}
        changed |= set(sources_of(entries)) - set(self.ledger.head.sources if self.ledger.head else ())
        if not self.ledger.head:
            self._warn_of_unknown_files(entries)
        position = Position(self.position.warehouse_id or os.urandom(8).hex(), self.position.serial + 1)
        reflected = encoded(self.project.connections.layouts if self.project.has_databases else {})
        head = Head(FORMAT_VERSION, position, self.report.run_id, sources_of(entries), reflected)
        entry = self.ledger.entry(self.engine, head, entries, changed)
        # A restore must not leave the warehouse that wrote the archive behind it.
        if not is_behind and command in REWRITING and self.ledger.holds(entry, entries):
            position, entry = self.position, {}
        self.state.save(
            {"position": position, "archive": str(self.folders.archive), "address": address_of(self.engine)}
        )
        return entry

    def _warn_of_unknown_files(self, entries: TableStates) -> None:
        """An archive without its record cannot say that the warehouse comes from an old backup, but its files can."""
        known = deliveries.recorded(self.engine, sources_of(entries))
        if unknown := ledger.unrecorded_files(self.folders.archive, known):
            self.report.warnings.append(
                f"The archive has {len(unknown):,} files that this warehouse never loaded, {unknown[0]} first."
                " If the warehouse comes from a backup, copy them to the landing folder, and load them."
            )

    def update_tables(self, run: Run) -> None:
        """Carry what changed in history through the vault and the marts."""
        self.migration.finish(run, self.state)
        runner.run_graph(run)
        if self.report.command != "verify" and any(fact.closed_before for fact in self.model.settings.facts.values()):
            from starvault.commands import closed_periods

            closed_periods.guard(run, Reported.of(self.state), reopen=self.reopen)
        for keys in self.erased_keys:
            keys.blank()

    def erase_old_states(self, run: Run, source: Source, keys: str) -> None:
        """Call it before history is blanked. `update_tables` does the rest."""
        from starvault.commands.erase_reported import ErasedKeys

        self.erased_keys.append(ErasedKeys(self, run, source, keys))

    def record_failure(self, error: BaseException) -> None:
        """If the engine is what failed, there is nowhere to record it."""
        self.report.status, message = "failed", masked(str(error)) or type(error).__name__
        if self.erased and isinstance(error, RefusedFile):
            message = str(RefusedFile(error.file_name, "refused. The reason may quote an erased value.", error.line))
        with suppress(EngineError), self.engine.transaction():
            self.state.ensure()
            report.record(self.engine, self.report, message)


@contextmanager
def session(
    project: Project,
    command: str,
    progress: Progress,
    *,
    recorded: bool = True,
    drop: tuple[str, ...] = (),
    reopen: bool = False,
) -> Iterator[Session]:
    """A failure is recorded in audit.runs. The hook hears of it, or of warnings, once the warehouse is free again."""
    outcome = Report(command=command, run_id=0, started_at=checks.now())
    try:
        with openlineage.sending_events(project, outcome, recorded=recorded) as describe, _open(project) as engine:
            describe(opened := Session(project, engine, outcome, progress, drop))
            opened.reopen = reopen
            try:
                yield opened
            except BaseException as error:
                if recorded and not opened.is_published:
                    opened.record_failure(error)
                raise
            if opened.is_published and opened.erased:
                from starvault.commands import erase

                erase.finish(opened)
            if recorded and (project.settings.export or opened.erased):
                from starvault.commands import iceberg

                iceberg.after_run(project, engine, opened.ledger, outcome)
    except StarvaultError as error:
        if recorded:
            hooks.tell(project, outcome, error)
        raise
    if recorded and (outcome.warnings or outcome.refused):
        hooks.tell(project, outcome)


def _open(project: Project) -> AbstractContextManager[Engine]:
    project.validate()
    return project.open(write=True)

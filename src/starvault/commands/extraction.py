"""One source's extraction: from its database to Parquet files, and from those into history."""

import datetime as dt
import hashlib
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from starvault import history, sql
from starvault.audit import deliveries
from starvault.audit.deliveries import Delivery, encoded
from starvault.audit.report import FileOutcome
from starvault.audit.watermarks import Watermarks, of_tenant
from starvault.commands.session import Session
from starvault.errors import RefusedFile
from starvault.history import Revision
from starvault.model.derivation import Source
from starvault.model.read_options import ReadOptions
from starvault.runner.run import Run
from starvault.runner.values import version_order
from starvault.sources.databases import backfill, guards, parcel, search
from starvault.sources.databases.comparison import Comparison
from starvault.sources.databases.search import Found
from starvault.sources.databases.selection import Selection
from starvault.sources.erasures import blank_extraction
from starvault.sources.files import exact_paths
from starvault.storage import archive
from starvault.storage.filesystem import checksum_of


class Extraction:
    def __init__(self, session: Session, run: Run, source: Source, tenant: str | None) -> None:
        self.session, self.run, self.source, self.tenant = session, run, source, tenant
        self.engine, self.local = run.engine, run.engine.local
        self.connections, self.connection = session.project.connections, source.settings.connection or ""
        self.reading, self.columns = parcel.reading_of(run.model.readings[source.name]), tuple(source.origin.columns)
        self.known = session.deliveries(source.name)
        self.earlier = [one for one in self.known if one.status == "loaded"]
        self.has_erasures = bool(source.key) and source.name in session.erased
        # One tenant's rows are no dump of the whole table.
        self.mode = "changes" if source.mode == "snapshot" and tenant is not None else source.mode
        self.landed: dict[Delivery, Path] = {}

    def selection(self, tenant: str | None) -> Selection:
        source, reading = self.source, self.run.model.readings[self.source.name]
        stored_names = [field.headers[0] for field in reading.fields.values()]
        self.connections.refuse_losses(source.name, source.settings, stored_names)
        reflection = self.connections.reflect(source.name, source.settings)
        return Selection(self.connections.database(self.connection), source, reading, reflection, tenant)

    def compare(self, selection: Selection, found: Found) -> Comparison:
        """An event is not changed by a column that it was loaded without."""
        readings = {one.reading: one for one in self.earlier if self.source.mode == "append"}.values()
        lacking = {name for one in readings for name in backfill.lacking(one.settings(), self.columns)}
        compared = tuple(name for name in self.columns if name not in lacking)
        # Where dates are the business's own, a key's last row that is removed was called off, and not purged.
        settings = self.source.settings
        is_log = self._is_log(selection) and (
            not settings.business_dates if settings.purged is None else settings.purged
        )
        return Comparison(
            self.engine, self.source, self.reading, found, self.tenant, compared, self.earlier, is_log=is_log
        )

    def read(self, marks: Watermarks, numbers: Iterator[int]) -> None:
        """Write what has changed to the local DuckDB's folder."""
        in_force = self._digest_of_deliveries()
        if self.source.mode == "append":
            self._backfill(numbers)
        selection, mark = self.selection(self.tenant), marks.get(self.source.name, self.tenant)
        way = self._digest_of_settings(selection)
        if mark.basis == f"{way} {in_force}":
            found, rows_before = search.since(self.engine, selection, mark), mark.row_count
        else:
            found, rows_before = search.everything(self.local, selection), None
        if not found:
            self._warn_of_changed_events(marks.changed_events.get(mark.watermark_id, 0))
            return
        self.check_rows(selection, found)
        changed_before = marks.changed_events.pop(mark.watermark_id, 0)
        if self.earlier or self.has_erasures:
            comparison = self._checked_comparison(selection, found, rows_before)
            found, fingerprints = comparison.found, comparison.fingerprints()
            contents = self._changes(selection, comparison)
            if self.source.mode == "append" and (
                changed := self._check_events(selection, comparison, rows_before, changed_before)
            ):
                marks.changed_events[mark.watermark_id] = changed
            moved = comparison.former_tenants() if self.tenant is not None and self.source.key else []
        else:
            contents = f"SELECT {sql.names(self.columns)} FROM {found.rows}" if found.total[0] else None
            fingerprints, moved = found.rows, []
        if contents:
            as_of = self._as_of(selection)
            name = f"{self.source.name}_{as_of:%Y%m%dT%H%M%S_%f}.parquet"
            self._deliver(next(numbers), name, as_of, parcel.write(self.local, contents), self.reading)
        now_in_force = self._digest_of_deliveries()
        for other in marks.of(self.source):  # the fingerprints of tenants that this delivery leaves alone still hold
            if None not in (self.tenant, other.tenant) and other.tenant not in moved:
                other.basis = other.basis.replace(f" {in_force}", f" {now_in_force}")
        mark.basis, (mark.row_count, mark.checksum) = f"{way} {now_in_force}", found.total
        marks.replace_fingerprints(mark, fingerprints, found.touched)

    def _as_of(self, selection: Selection) -> dt.datetime:
        """Extractions count in the order in which they were made, even if the clock is set back."""
        before = [one.as_of for one in self.known if one.is_extraction or one.status == "loaded"]
        return max([selection.database.as_of, *(as_of + dt.timedelta(microseconds=1) for as_of in before[-1:])])

    # Fingerprints hold while the way of reading and the deliveries in force are what they were taken under.

    def _digest_of_settings(self, selection: Selection) -> str:
        source, hashes = self.source, selection.hashes(self.columns)
        return _digest(encoded(self.reading), source.definition, source.settings.tenant, source.settings.purged, hashes)

    def _digest_of_deliveries(self) -> str:
        in_force = [one for one in (*self.earlier, *self.landed) if one.status == "loaded"]
        return _digest(*sorted((one.delivery_id, one.archive_checksum) for one in in_force))

    # Guards

    def check_rows(self, selection: Selection, found: Found) -> None:
        guards.refuse_other_spellings(self.local, selection, found.rows)
        if guards.check_keys(self.local, selection, found.rows):
            self.connections.note_log(self.source.settings, selection.key)

    def _checked_comparison(self, selection: Selection, found: Found, rows_before: int | None) -> Comparison:
        comparison = self.compare(selection, found)
        if found.touched and self._needs_every_row(comparison, rows_before):
            found = search.everything(self.local, selection)
            self.check_rows(selection, found)
            return self.compare(selection, found)
        may_merge = (found.touched or self.tenant is not None) and not selection.has_exact_key
        may_share = self.tenant is not None and not selection.is_unique
        if self.source.key and (may_merge or may_share) and comparison.has_reused_key():
            guards.check_all_keys(self.local, self.selection(None))
        return comparison

    def _needs_every_row(self, comparison: Comparison, rows_before: int | None) -> bool:
        if not self.source.key:  # a new event may equal an old one that the database spells otherwise
            return _unexplained_rows(comparison, rows_before) > 0
        if self.mode != "snapshot":
            return False
        # History holds older values for rejected rows, and those must not be copied into a dump.
        last_dump = max((at for at, one in enumerate(self.earlier) if one.mode == "snapshot"), default=0)
        is_clean = comparison.count(comparison.good) == comparison.count(comparison.raw)
        return not is_clean or any(one.rows_rejected for one in self.earlier[last_dump:])

    # Rows that are gone

    def _may_be_log(self, selection: Selection) -> bool:
        is_ordered = bool(self.source.version or self.source.settings.effective_at)
        return self.source.mode == "changes" and is_ordered and not selection.is_unique

    def _is_log(self, selection: Selection) -> bool:
        """Whether a key is known to get several rows: it has had them, or is only a part of the primary key."""
        is_part = set(selection.key) < set(selection.reflected.key)
        return self._may_be_log(selection) and (is_part or self.connections.is_log(self.source.settings, selection.key))

    def is_purged(self, selection: Selection) -> bool:
        """Whether a key that has left the database stays alive. A view or a query is no log until it shows so."""
        if self.source.settings.purged is not None:
            return self.source.settings.purged
        return self._is_log(selection) or (self._may_be_log(selection) and selection.reflected.is_table)

    def _changes(self, selection: Selection, comparison: Comparison) -> str | None:
        """A query of the delivery's rows, if there is anything to deliver."""
        if self._is_log(selection) and (removed := comparison.count_removed_states()):
            self.run.report.warnings.append(
                f"{self.source.name}: {removed:,} dated rows have left the database, and history keeps their states."
                " To correct a state, update its row and leave its date. If old rows get purged, set `purged: true`."
            )
        gone = None if self.source.mode == "append" else self._deleted(selection, comparison)
        if not (gone or comparison.count(comparison.delivered)):
            return None
        return comparison.dump(gone) if self.mode == "snapshot" else comparison.changes(gone)

    def _deleted(self, selection: Selection, comparison: Comparison) -> str | None:
        """The keys to delete, if there are any."""
        source, report = self.source, self.run.report
        if source.settings.purged or not comparison.gone or not (count := comparison.count(comparison.gone)):
            return None
        is_purged, said = self.is_purged(selection), f"{source.name}: {count:,} keys are gone from the database"
        if source.settings.purged is None and self._is_log(selection):
            report.notes.append(f"{said}. It is a log, so they count as purged. To delete them, set `purged: false`.")
        elif source.settings.purged is None and self._may_be_log(selection):
            report.warnings.append(
                f"{said}, and count as {'purged, so they stay' if is_purged else 'deleted'}. Nothing says whether a key"
                " has only one row. Set `purged: true` if this is a log that gets purged, and else `purged: false`."
            )
        if is_purged:
            return None
        before, is_empty = comparison.count(comparison.alive), not comparison.found.total[0]
        if not self.run.allow_deletes and source.is_mass_deletion(before, count, is_empty=is_empty):
            raise RefusedFile(
                source.name,
                f"{count:,} of its {before:,} keys are gone from the database, more than `max_deletes`"
                f" ({source.settings.max_deletes:g}) allows. If they were meant to go, load with --allow-deletes.",
            )
        if self.tenant is not None:
            self._warn_of_moved_keys(comparison, count)
        return comparison.gone

    def _warn_of_moved_keys(self, comparison: Comparison, gone: int) -> None:
        everywhere = self.selection(None).read(self.local, only=self.source.key)
        if moved := gone - comparison.count(comparison.absent_from(everywhere)):
            self.run.report.warnings.append(
                f"{self.source.name}: {moved:,} keys have moved to another tenant, and count as deleted until its next"
                " load. To record such a move as one change, load without --tenant."
            )

    def _check_events(
        self, selection: Selection, comparison: Comparison, rows_before: int | None, changed_before: int
    ) -> int:
        """Warn where an `append` table differs from history, and give the number of its changed events."""
        source, unexplained = self.source, _unexplained_rows(comparison, rows_before)
        if not source.key and unexplained > 0:
            self.run.report.warnings.append(
                f"{source.name}: {unexplained:,} new rows equal events that were purged, and are not loaded."
                " Declare a `key`, or read a column that tells events apart."
            )
        if not source.key and source.settings.purged:
            return 0
        if comparison.found.touched:  # only some rows were read
            if changed_before or (unexplained > 0 if source.key else unexplained < 0):
                comparison = self.compare(selection, search.everything(self.local, selection))
            elif not source.key:
                return 0
        self._warn_of_changed_events(changed := comparison.count_changed_events())
        return changed

    def _warn_of_changed_events(self, changed: int) -> None:
        source, warnings = self.source, self.run.report.warnings
        if changed and source.key:
            warnings.append(
                f"{source.name}: {changed:,} rows changed after they were loaded, and history keeps them as they were."
                " Every load warns of this until you change them back, follow such changes with `mode: changes`,"
                " or `undo` the deliveries that brought them and load again."
            )
        elif changed:
            warnings.append(
                f"{source.name}: {changed:,} rows were changed or removed after they were loaded. Without a `key`, a"
                " changed row counts twice. Every load warns of this until you `undo` the deliveries that brought"
                " them, or set `purged: true` if rows are only ever removed."
            )

    def has_tenant(self, marks: Watermarks) -> bool:
        """Whether the table or history has a row of the tenant."""
        own = of_tenant(self.engine, self.source, self.tenant)
        in_history = f"SELECT 1 FROM {self.source.table} WHERE {own} LIMIT 1"
        return bool(marks.get(self.source.name, self.tenant).row_count or self.engine.rows(in_history))

    # Deliveries

    def _backfill(self, numbers: Iterator[int]) -> None:
        """An event cannot come again with other values, so a new column comes as a correction of its delivery."""
        rows = None
        for old in self.earlier:
            reading = old.settings()
            missing = backfill.lacking(reading, self.columns)
            if missing and old.is_extraction and (file := archive.find(self.session.folders, old)):
                rows = rows or self.selection(None).read(self.local)
                by = self.source.key or tuple(name for name in self.columns if name not in missing)
                reading = replace(
                    reading, fields=reading.fields | {name: parcel.full_field(self.reading, name) for name in missing}
                )
                filled = backfill.filled(self.local, file, rows, by, missing)
                self._deliver(next(numbers), old.file_name, old.as_of, filled, reading).mode = old.mode
                old.status, old.withdrawn_run_id = "replaced", self.run.id

    def _deliver(self, number: int, name: str, as_of: dt.datetime, path: Path, reading: ReadOptions) -> Delivery:
        taken, checksum = {one.archive_path for one in self.known}, checksum_of(path)
        delivery = Delivery(
            delivery_id=number,
            source=self.source.name,
            file_name=name,
            as_of=as_of,
            written_as_of=as_of,
            read_at=as_of,
            mode=self.mode,
            is_extraction=True,
            checksum=checksum,
            run_id=self.run.id,
            archive_path=archive.free_path(self.session.folders.archive, self.source.name, as_of, name, taken),
            archive_checksum=checksum,
            reading=encoded(reading),
        )
        if self.has_erasures:
            blank_extraction(self.engine, self.source, path, delivery)
        self.landed[delivery] = path
        return delivery

    def revise_history(self, marks: Watermarks) -> None:
        run, source, fresh = self.run, self.source, list(self.landed)
        if fresh:
            replaced = [one for one in self.earlier if one.status == "replaced"]
            in_force = sorted({*self.earlier, *fresh} - {*replaced}, key=lambda one: one.order)
            revision = Revision(source, in_force, list(fresh), replaced, is_first=not self.earlier)
            try:
                history.revise(run, self.session.reader(self.landed), revision)
            except RefusedFile as refusal:
                raise self._by_key(refusal) from None
            deliveries.record(run.engine, fresh, replaced)
            corrected = {one.file_name for one in replaced}
            for one in fresh:
                outcome = "correction" if one.file_name in corrected else "loaded"
                run.report.files.append(FileOutcome(one.file_name, outcome, source.name, one.as_of))
        mark = marks.get(source.name, self.tenant)
        if fresh or mark.value is None or source.name in run.replayed:
            marks.move(mark, source, version_order(source, self.engine.expression))

    def _by_key(self, refusal: RefusedFile) -> RefusedFile:
        """A refused extraction's file is not kept, so a row is named by its key instead of its line."""
        paths = [path for one, path in self.landed.items() if one.file_name == refusal.file_name]
        if not (paths and refusal.line and self.source.key):
            return RefusedFile(self.source.name, refusal.reason)
        (key,) = self.local.rows(f"""
            SELECT {sql.names(self.source.key)} FROM read_parquet({exact_paths(paths)})
            LIMIT 1 OFFSET {refusal.line - 1}""")
        return RefusedFile(self.source.name, f"in the row with {guards.described(self.source, key)}, {refusal.reason}")


def _unexplained_rows(comparison: Comparison, rows_before: int | None) -> int:
    """How many more rows the table has gained than are new to history, if its size before is known."""
    if rows_before is None:
        return 0
    return comparison.found.total[0] - rows_before - comparison.count(comparison.delivered)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

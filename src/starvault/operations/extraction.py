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
from starvault.audit.watermarks import Watermarks
from starvault.errors import RefusedFile
from starvault.history import Revision
from starvault.history.dumps import FEW_DELETES
from starvault.intake import archive, files
from starvault.intake.blanking import erased_keys, impersonal_columns
from starvault.intake.databases import backfill, guards, parcel, search
from starvault.intake.databases.comparison import Comparison
from starvault.intake.databases.search import Found
from starvault.intake.databases.selection import Selection
from starvault.intake.files.desk import exact_paths
from starvault.intake.landing import checksum_of
from starvault.model.design import Source
from starvault.model.reading import Reading
from starvault.operations.session import Session
from starvault.timeline.run import Run


class Extraction:
    def __init__(self, session: Session, run: Run, source: Source, tenant: str | None) -> None:
        self.session, self.run, self.source, self.tenant = session, run, source, tenant
        self.engine, self.bench = run.engine, run.engine.workbench
        self.reading, self.columns = parcel.reading_of(run.model.readings[source.name]), tuple(source.origin.columns)
        self.known = session.deliveries(source.name)
        self.earlier = [one for one in self.known if one.status == "loaded"]
        self.erased = erased_keys(self.engine, source) if source.key and source.name in session.erased else []
        self.landed: dict[Delivery, Path] = {}

    def selection(self, tenant: str | None) -> Selection:
        connections, source = self.session.project.connections, self.source
        reflection = connections.reflect(source.name, source.settings)
        database = connections.database(source.settings.connection or "")
        return Selection(database, source, self.run.model.readings[source.name], reflection, tenant)

    def compare(self, found: Found) -> Comparison:
        """An event is not changed by a column that it was loaded without."""
        readings = {one.reading: one for one in self.earlier if self.source.mode == "append"}.values()
        lacking = {name for one in readings for name in backfill.lacking(one.settings(), self.columns)}
        compared = tuple(name for name in self.columns if name not in lacking)
        return Comparison(self.engine, self.source, self.reading, found, self.tenant, compared)

    def read(self, marks: Watermarks, not_before: dt.datetime, numbers: Iterator[int]) -> None:
        """Write what has changed to the workbench's folder."""
        if self.source.mode == "append":
            self._backfill(numbers)
        selection, mark = self.selection(self.tenant), marks.get(self.source.name, self.tenant)
        basis = self._basis(selection)
        if mark.basis == basis:
            found = search.since(self.engine, selection, mark)
        else:
            found = search.everything(self.bench, selection)
        if not found:
            return
        guards.refuse_other_spellings(self.bench, selection, found.rows)
        guards.refuse_ties(self.bench, selection, found.rows)
        if self.earlier or self.erased:
            comparison = self.compare(found)
            contents, fingerprints = self._changes(comparison), comparison.fingerprints()
            moved = comparison.former_tenants() if self.tenant is not None and self.source.key else []
        else:
            contents = f"SELECT {sql.names(self.columns)} FROM {found.rows}" if found.total[0] else None
            fingerprints, moved = found.rows, []
        if moved:
            guards.refuse_shared_keys(selection)
        if contents:
            as_of = max(selection.database.as_of, not_before)
            name = f"{self.source.name}_{as_of:%Y%m%dT%H%M%S_%f}.parquet"
            self._deliver(next(numbers), name, as_of, parcel.write(self.bench, contents), self.reading)
            for other in marks.of(self.source):  # their fingerprints no longer tell what history holds
                other.basis = "" if None in (self.tenant, other.tenant) or other.tenant in moved else other.basis
        mark.basis, (mark.row_count, mark.checksum) = basis, found.total
        marks.replace_fingerprints(mark, fingerprints, found.touched)

    def _basis(self, selection: Selection) -> str:
        """Changes with anything that makes history, or the way of reading, other than the fingerprints took it."""
        withdrawn = sum(one.status != "loaded" for one in self.known)
        parts = (encoded(self.reading), self.source.definition, self.source.settings.tenant, selection.cells, withdrawn)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    def _changes(self, comparison: Comparison) -> str | None:
        source = self.source
        if source.mode == "append" and source.key and (altered := comparison.count(comparison.altered())):
            self.run.report.warnings.append(
                f"{source.name}: {altered:,} rows changed after they were loaded, and history keeps them as they were."
                " To follow such changes, use `mode: changes`."
            )
        gone = None if source.mode == "append" else comparison.gone
        deleted = comparison.count(gone) if gone else 0
        if deleted and not self.run.allow_deletes and source.settings.max_deletes < 1:
            before, limit = comparison.count(comparison.alive), source.settings.max_deletes
            if not comparison.found.total[0] or deleted > max(FEW_DELETES, limit * before):
                raise RefusedFile(
                    source.name,
                    f"{deleted:,} of its {before:,} keys are gone from the database, more than `max_deletes`"
                    f" ({limit:g}) allows. If they were meant to go, load with --allow-deletes.",
                )
        return comparison.contents(gone) if deleted or comparison.count(comparison.delivered) else None

    def _backfill(self, numbers: Iterator[int]) -> None:
        """An event cannot come again with other values, so a new column comes as a correction of its delivery."""
        rows = None
        for old in self.earlier:
            reading = old.settings()
            missing = backfill.lacking(reading, self.columns)
            if missing and "_deleted" in reading.fields and (file := archive.find(self.session.folders, old)):
                rows = rows or self.selection(None).read(self.bench)
                by = self.source.key or tuple(name for name in self.columns if name not in missing)
                reading = replace(
                    reading, fields=reading.fields | {name: self.reading.fields[name] for name in missing}
                )
                filled = backfill.filled(self.bench, file, rows, by, missing)
                self._deliver(next(numbers), old.file_name, old.as_of, filled, reading)
                old.status, old.withdrawn_run_id = "replaced", self.run.id

    def _deliver(self, number: int, name: str, as_of: dt.datetime, path: Path, reading: Reading) -> None:
        copy, file = path.with_stem(f"{path.stem}_blanked"), files.File(number, path, name, reading)
        if self.erased and files.blank(self.bench, file, self.erased, impersonal_columns(self.source), copy):
            copy.replace(path)
        taken, checksum = {one.archive_path for one in self.known}, checksum_of(path)
        delivery = Delivery(
            delivery_id=number,
            source=self.source.name,
            file_name=name,
            as_of=as_of,
            written_as_of=as_of,
            read_at=as_of,
            mode=self.source.mode,
            is_extraction=True,
            checksum=checksum,
            run_id=self.run.id,
            archive_path=archive.free_path(self.session.folders.archive, self.source.name, as_of, name, taken),
            archive_checksum=checksum,
            reading=encoded(reading),
        )
        self.landed[delivery] = path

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
            marks.move(mark, source)

    def _by_key(self, refusal: RefusedFile) -> RefusedFile:
        """A refused extraction's file is not kept, so a row is named by its key instead of its line."""
        paths = [path for one, path in self.landed.items() if one.file_name == refusal.file_name]
        if not (paths and refusal.line and self.source.key):
            return RefusedFile(self.source.name, refusal.reason)
        (key,) = self.bench.rows(f"""
            SELECT {sql.names(self.source.key)} FROM read_parquet({exact_paths(paths)})
            LIMIT 1 OFFSET {refusal.line - 1}""")
        return RefusedFile(self.source.name, f"in the row with {guards.described(self.source, key)}, {refusal.reason}")

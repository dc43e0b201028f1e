"""Stages deliveries in the engine, from the landing folder or the archive, and records their rejects."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery, encoded
from starvault.audit.report import Report
from starvault.audit.tables import REJECTS
from starvault.engines import Engine
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile, StarvaultError
from starvault.model import Columns, Source, Types
from starvault.model.derivation import UNCHANGED, Expression
from starvault.model.file_names import is_packed
from starvault.model.sources import LINEAGE
from starvault.runner import values
from starvault.sources import erasures, files
from starvault.sources.files import ERASED_KEY, File, Reject, Staged
from starvault.sources.files.staging import format_of
from starvault.sources.line_indexes import LineIndexes, is_worth_indexing
from starvault.storage import archive
from starvault.storage.filesystem import for_each
from starvault.storage.landing import Folders

ERASED = "erased"
FILES_PER_CONNECTION = 8  # their rows stay in it until it is closed
PREFETCH_FROM_BYTES = 4 * 2**20  # a smaller file is not worth a thread
PARQUET_FROM_BYTES = 2**21  # a smaller dump is read whole sooner than its changed rows are found


class StagedRows(NamedTuple):
    rows: str  # the source's columns, `_delivery_id`, `_row` and `_is_deletion`
    rejects: list[Reject]
    gone: str | None = None  # if `rows` holds only a dump's new lines: the keys of the lines that vanished
    keys: files.KeySummary = files.KeySummary()


def _staged_types(source: Source, deliveries: Sequence[Delivery]) -> Types:
    """An extraction marks the keys that are gone."""
    return source.stored | ({"_deleted": "boolean"} if any(delivery.is_extraction for delivery in deliveries) else {})


def _is_read_whole(source: Source) -> bool:
    return not (source.is_dumped or source.settings.dumps)


def _stage(types: Types, key: Columns, local: LocalDuckDB, batch: Sequence[File]) -> tuple[str, Staged]:
    staged = files.stage(local, types, batch, summarised=key)
    return staged.rows, replace(staged, rows="")


class Reader:
    """`landed` holds the paths of this run's new deliveries. `erased` names the sources that have erased keys."""

    def __init__(
        self, engine: Engine, folders: Folders, report: Report, landed: Mapping[Delivery, Path], erased: Sequence[str]
    ) -> None:
        self.engine, self.folders, self.report, self.landed, self.erased = engine, folders, report, landed, erased
        self.allow_future = self.is_upgrade = False
        self.must_keep_rows: Collection[Delivery] = ()  # read again for a changed model, which may reject no new row
        self.indexes = LineIndexes(folders)
        self._with_rejects: set[int] = set()  # the deliveries whose rejects this run has recorded
        self._prefetched: dict[Delivery, Callable[[], Staged]] = {}

    @contextmanager
    def reading_ahead(self, sources: Sequence[Source]) -> Iterator[None]:
        """While the first source is loaded, stage the large files of the later ones in a thread."""
        loaded = [delivery for delivery in self.landed if delivery.status == "loaded"]
        batches = [(source, [new for new in loaded if new.source == source.name]) for source in sources]
        later = [(source, batch) for source, batch in batches if batch][1:]
        single = [(source, batch[0]) for source, batch in later if len(batch) == 1 and _is_read_whole(source)]
        chosen = [(source, new) for source, new in single if self.landed[new].stat().st_size > PREFETCH_FROM_BYTES]
        if not chosen or self.engine.options.memory_limit:
            yield
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:
            for source, delivery in chosen:
                own, types = [self.file(delivery)], _staged_types(source, [delivery])
                reading = thread.submit(files.stage, self.engine.local, types, own, summarised=source.key)
                self._prefetched[delivery] = reading.result
            yield

    def find(self, delivery: Delivery) -> File | None:
        path = self.landed.get(delivery) or archive.find(self.folders, delivery)
        return self._file_at(path, delivery) if path else None

    def _file_at(self, path: Path, delivery: Delivery) -> File:
        outline = msgspec.json.decode(delivery.outline, type=files.Outline | None)
        known = delivery.plain_rows, msgspec.json.decode(delivery.spellings), outline
        return File(delivery.delivery_id, path, delivery.file_name, delivery.settings(), *known, self.folders.project)

    def file(self, delivery: Delivery) -> File:
        if file := self.find(delivery):
            return file
        problem = f"{delivery.file_name} must be read again, but {self.folders.in_archive(delivery.archive_path)}"
        raise StarvaultError(f"{problem} is missing or has changed. Put it back as it was delivered.")

    def stage(self, source: Source, deliveries: Sequence[Delivery]) -> StagedRows:
        types = _staged_types(source, deliveries)
        if not deliveries:
            return StagedRows(self.engine.values([], source.stored | LINEAGE | {"_is_deletion": "boolean"}), [])
        if len(deliveries) == 1 and deliveries[0] in self._prefetched:
            staged = self._prefetched[deliveries[0]]()
            return self._accept(source, deliveries, self.engine.take(staged.rows, types | LINEAGE), [staged])
        is_remote = self.folders.archive.is_remote and not self.landed.keys() >= {*deliveries}
        batch = for_each(self.file, deliveries, is_remote=is_remote)
        is_one_table = source.mode != "snapshot" or len({delivery.as_of for delivery in deliveries}) == 1
        key = source.key if is_one_table else ()
        rows, outcomes = self.engine.spread(partial(_stage, types, key), batch, types | LINEAGE)
        self.indexes.start_building()
        return self._accept(source, deliveries, rows, outcomes)

    def difference(self, source: Source, delivery: Delivery, base: Delivery) -> StagedRows | None:
        """Only the rows in which a dump differs from the one before, if that provably gives the same result.

        A remote base is never downloaded. Some of its lines are fetched, and their hashes show that they are its own.
        """
        self.indexes.start_building()
        archived = self.folders.in_archive(base.archive_path)
        if base.rows_repeated or (archived.is_remote and is_packed(base.file_name)):
            return None
        if not (earlier := self._file_at(Path(), base) if archived.is_remote else self.find(base)):
            return None
        types, file, staged = _staged_types(source, [delivery]), self.file(delivery), None
        if earlier.outline and is_worth_indexing(file) and (old := self.indexes.of_base(source, base, earlier)):
            from starvault.sources.files.changed_lines import IndexedFile, stage_difference

            if new := self.indexes.build(delivery, file).result():
                indexed = IndexedFile(earlier, old, archived.read_ranges if archived.is_remote else None)
                staged = stage_difference(self.engine.local, types, IndexedFile(file, new), indexed)
        elif archived.is_remote:
            return None
        elif format_of(earlier).has_columns and file.path.stat().st_size >= PARQUET_FROM_BYTES:
            from starvault.sources.files import changed_rows

            staged = changed_rows.stage_difference(self.engine.local, types, file, earlier)
        if not staged or not staged.gone:
            return None
        intake = self._accept(source, [delivery], self.engine.take(staged.rows, types | LINEAGE), [staged])
        return intake._replace(gone=self.engine.take(staged.gone, source.erased.columns))

    def keep_index(self, source: Source, delivery: Delivery) -> None:
        """For the dump with which the next will be compared. An erased person's line must leave no hash."""
        if (
            delivery in self.landed
            and source.name not in self.erased
            and is_worth_indexing(file := self.file(delivery))
        ):
            self.indexes.keep(source, delivery, file)

    def rows_of(self, source: Source, deliveries: Sequence[Delivery], keys: str, *, whole: bool) -> str:
        """Where the given keys stand in those of the deliveries whose files are still there; or their `whole` rows."""
        local, key, types = self.engine.local, source.erased.columns, _staged_types(source, deliveries)
        batch = [file for delivery in deliveries if (file := self.find(delivery))]
        clean = not any(delivery.rows_rejected for delivery in deliveries)
        staged = files.stage(local, types, batch, only=source.key if clean and not whole else None)
        wanted = sql.among(key, "s", self.engine.fetch(f"SELECT {sql.names(key)} FROM {keys} k", key))
        taken = (types if whole else key) | LINEAGE
        rows = self.engine.take(f"(SELECT {sql.names(taken)} FROM {staged.rows} s WHERE {wanted})", taken)
        return self._for_history(source, deliveries, rows) if whole else rows

    def line(self, delivery: Delivery, row: int) -> int | None:
        file = self.find(delivery)
        return files.line_of(self.engine.local, file, row) if file else None

    def _accept(
        self, source: Source, deliveries: Sequence[Delivery], rows: str, outcomes: Sequence[Staged]
    ) -> StagedRows:
        by_id = {delivery.delivery_id: delivery for delivery in deliveries}
        rejects = [reject for staged in outcomes for reject in staged.rejects]
        if rejects and source.name in self.erased:
            rejects = list(self._censored(source, by_id, rejects, rows))
        left_out: dict[str, list[str]] = {}
        for staged in outcomes:
            for number, count in staged.counts.items():
                delivery = by_id[number]
                delivery.rows_read, delivery.rows_rejected, delivery.rows_repeated = count, 0, 0
                delivery.spellings = encoded(staged.spellings.get(number, {}))
                delivery.outline = encoded(staged.outlines.get(number))
                delivery.is_plain = number in staged.plain_rows
                if delivery in self.landed and (names := staged.ignored.get(number)):
                    left_out.setdefault(", ".join(names), []).append(delivery.file_name)
        for reject in rejects:
            by_id[reject.delivery_id].rows_read += 1
            by_id[reject.delivery_id].rows_rejected += 1
        for columns, (first, *others) in left_out.items():
            more = f" and {len(others)} more" if others else ""
            self.report.notes.append(f"{first}{more}: left out, as the model does not name them: {columns}.")
        self._record(source, by_id, rejects)
        keys = outcomes[0].keys if len(outcomes) == 1 else files.KeySummary()
        rows = self._for_history(source, deliveries, rows)
        absent = {by_id[number]: names for staged in outcomes for number, names in staged.absent.items() if names}
        self._warn_of_absent_fields({file: names for file, names in absent.items() if file in self.landed}, rows)
        return StagedRows(rows, rejects, keys=keys)

    def _warn_of_absent_fields(self, absent: Mapping[Delivery, list[str]], rows: str) -> None:
        """A JSON feed may leave out a field that is NULL, but also one that was renamed. Deletions need none."""
        with_states = f"SELECT DISTINCT _delivery_id FROM {rows} s WHERE NOT _is_deletion"
        numbers = {number for (number,) in self.engine.rows(with_states)} if absent else set()
        self.report.warnings += [
            f"{file.file_name}: no record has {', '.join(names)}, so its rows have NULL there. If that is meant, mark"
            ' the column `optional`. If absent fields keep their values, list "" in `unchanged`.'
            for file, names in absent.items()
            if file.delivery_id in numbers
        ]

    def _meets(self, source: Source, condition: Expression) -> str:
        """An unchanged cell is staged as NULL, but the condition must not take it for one."""
        if UNCHANGED not in source.stored or not condition.inputs:
            return values.expression(self.engine, condition)
        text = condition.sql
        for name in condition.inputs:
            is_given = f"NOT coalesce(contains({UNCHANGED}, {sql.string(f'.{name}.')}), FALSE)"
            is_null = f"({sql.quote(name)} IS NULL AND {is_given})".replace("\\", "\\\\")
            text = re.sub(rf"(?i){re.escape(sql.quote(name))}\s+IS\s+NULL\b", is_null, text)
        aware = replace(condition, sql=text, inputs=condition.inputs | {UNCHANGED: "text"})
        all_unchanged = sql.all_of(values.is_unchanged(self.engine, name) for name in condition.inputs)
        return f"({values.expression(self.engine, aware)} AND NOT {all_unchanged})"

    def _for_history(self, source: Source, deliveries: Sequence[Delivery], rows: str) -> str:
        """Mark the deletions, and blank the erased keys."""
        deleted = ["_deleted"] if "_deleted" in _staged_types(source, deliveries) else []
        deleted += [self._meets(source, source.deleted_when)] if source.deleted_when else []
        columns = sql.names(source.stored | LINEAGE)
        rows = f"(SELECT {columns}, coalesce({sql.any_of(deleted)}, FALSE) AS _is_deletion FROM {rows} s)"
        return erasures.without_erased(self.engine, source, deliveries, rows) if source.name in self.erased else rows

    def _censored(
        self, source: Source, by_id: Mapping[int, Delivery], rejects: Sequence[Reject], rows: str
    ) -> Iterator[Reject]:
        """An erased key's bad row keeps no value. Of its possible keys it keeps that one and those that are known."""
        definitions = erasures.by_definition(self.engine, source)
        for reject in rejects:
            erased = next((key for key in reject.possible_keys if erasures.is_erased(source, definitions, key)), None)
            if not erased:
                yield reject
                continue
            delivery, others = by_id[reject.delivery_id], {*reject.possible_keys} - {erased}
            before = sql.listed(str(number) for number, other in by_id.items() if other.as_of < delivery.as_of)
            staged = before and f"(SELECT * FROM {rows} s WHERE _delivery_id IN ({before}))"
            known = erasures.known_keys(self.engine, source, others, delivery, staged)
            known |= erasures.remembered_keys(source, delivery)
            other_keys = tuple(sorted(known))
            yield Reject(reject.delivery_id, reject.line, reject.column, None, ERASED, erased, None, other_keys)

    def _record(self, source: Source, by_id: Mapping[int, Delivery], rejects: Sequence[Reject]) -> None:
        engine = self.engine
        if again := [(n,) for n, delivery in by_id.items() if delivery not in self.landed or n in self._with_rejects]:
            self._refuse_new_rejects(by_id, rejects)
            engine.delete(REJECTS, engine.values(again, {"delivery_id": "integer"}), ("delivery_id",))
        if not rejects:
            return
        rows = []
        self._with_rejects |= by_id.keys()
        for reject in rejects:
            delivery = by_id[reject.delivery_id]
            key = reject.key if len(reject.possible_keys) == 1 else None  # else it may be any cell
            where = (delivery.run_id, delivery.delivery_id, source.name, delivery.file_name, reject.line)
            rows.append((*where, reject.column, reject.value, reject.reason, key and business_key(key)))
        engine.insert(REJECTS, engine.values(rows, REJECTS.columns))
        if new := [reject for reject in rejects if by_id[reject.delivery_id] in self.landed]:
            first = f"{by_id[new[0].delivery_id].file_name}, line {new[0].line}"
            problem = f"bad rows went to audit.rejects ({len(new):,}), and count nowhere."
            self.report.warnings.append(f"{source.name}: {problem} The first is in {first}.")

    def _refuse_new_rejects(self, by_id: Mapping[int, Delivery], rejects: Sequence[Reject]) -> None:
        """A changed model never removes a row that was loaded."""
        if suspects := [reject for reject in rejects if by_id[reject.delivery_id] in self.must_keep_rows]:
            ids = sql.listed({str(reject.delivery_id) for reject in suspects})
            earlier = set(self.engine.rows(f'SELECT delivery_id, "line" FROM {REJECTS} WHERE delivery_id IN ({ids})'))
            for reject in (reject for reject in suspects if (reject.delivery_id, reject.line) not in earlier):
                name, line = by_id[reject.delivery_id].file_name, reject.line
                if reject.reason != ERASED_KEY:
                    problem = f"this row was loaded, but the changed model cannot read its {reject.column or 'cells'}"
                    remedy = "Give the column a type, `format`, `decimal` or `nulls` that fits the archived files."
                    raise RefusedFile(name, f"{problem}: `{reject.value or ''}` {reject.reason}. {remedy}", line)
                warning = "this erased row lacks the cells of the new key, and counts nowhere."
                self.report.warnings.append(f"{name}, line {line}: {warning}")


def unreadable(batch: Sequence[File], memory_limit: str | None) -> list[RefusedFile]:
    """What reading each of the files by itself refuses."""
    refusals = []
    for start in range(0, len(batch), FILES_PER_CONNECTION):
        with closing(LocalDuckDB(memory_limit)) as local:
            for file in batch[start : start + FILES_PER_CONNECTION]:
                try:
                    stage_alone(local, file)
                except RefusedFile as refusal:
                    refusals.append(refusal)
    return refusals


def stage_alone(local: LocalDuckDB, file: File) -> Staged:
    return files.stage(local, file.reading.types, [file])


def business_key(parts: Sequence[object]) -> str:
    return "||".join(map(str, parts))

"""Stages deliveries in the engine, from the landing folder or the archive, and records their rejects."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.audit.report import Report
from starvault.audit.tables import REJECTS
from starvault.engines import Engine
from starvault.engines.workbench import Workbench
from starvault.errors import StarvaultError
from starvault.intake import archive, blanking, files
from starvault.intake.files import File, Reject, Staged
from starvault.intake.landing import Folders
from starvault.model.design import Source
from starvault.model.sources import LINEAGE
from starvault.model.types import Types
from starvault.timeline import values

ERASED = "erased"
WORTH_A_THREAD = 4 * 2**20  # bytes


class Intake(NamedTuple):
    rows: str  # the source's columns, `_delivery_id`, `_row` and `_is_deletion`
    rejects: list[Reject]
    gone: str | None = None  # if `rows` holds only a dump's new lines: the keys of the lines that vanished


def _stage(types: Types, bench: Workbench, batch: Sequence[File]) -> tuple[str, Staged]:
    staged = files.stage(bench, types, batch)
    return staged.rows, dataclasses.replace(staged, rows="")


class Reader:
    """`landed` holds the paths of this run's new deliveries. `erased` names the sources that have erased keys."""

    def __init__(
        self, engine: Engine, folders: Folders, report: Report, landed: Mapping[Delivery, Path], erased: Sequence[str]
    ) -> None:
        self.engine, self.folders, self.report, self.landed, self.erased = engine, folders, report, landed, erased
        self._ahead: dict[Delivery, Callable[[], Staged]] = {}

    @contextmanager
    def reading_ahead(self, sources: Sequence[Source]) -> Iterator[None]:
        """Read the large batches of later sources on the core that work on the first one often leaves idle."""
        waiting = [[one for one in self.landed if one.source == source.name] for source in sources]
        chosen = [
            (source, batch[0])
            for source, batch in [pair for pair in zip(sources, waiting, strict=True) if pair[1]][1:]
            if source.mode != "snapshot" and len(batch) == 1 and self.landed[batch[0]].stat().st_size > WORTH_A_THREAD
        ]
        if not chosen or self.engine.options.memory_limit:
            yield
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:
            for source, delivery in chosen:
                reading = thread.submit(files.stage, self.engine.workbench, source.staged, [self.file(delivery)])
                self._ahead[delivery] = reading.result
            yield

    def find(self, delivery: Delivery) -> File | None:
        path = self.landed.get(delivery) or archive.find(self.folders, delivery)
        return (
            File(delivery.delivery_id, path, delivery.file_name, delivery.settings(), delivery.plain_rows)
            if path
            else None
        )

    def file(self, delivery: Delivery) -> File:
        if found := self.find(delivery):
            return found
        raise StarvaultError(
            f"{delivery.file_name} must be read again, but {self.folders.archive / delivery.archive_path} is missing"
            " or has changed. Put it back as it was delivered."
        )

    def stage(self, source: Source, deliveries: Sequence[Delivery]) -> Intake:
        types = source.staged
        if not deliveries:
            return Intake(self.engine.values([], source.stored | LINEAGE | {"_is_deletion": "boolean"}), [])
        if len(deliveries) == 1 and deliveries[0] in self._ahead:
            staged = self._ahead[deliveries[0]]()
            return self._accept(source, deliveries, self.engine.take(staged.rows, types | LINEAGE), [staged])
        batch = [self.file(delivery) for delivery in deliveries]
        rows, outcomes = self.engine.spread(partial(_stage, types), batch, types | LINEAGE)
        return self._accept(source, deliveries, rows, outcomes)

    def difference(self, source: Source, delivery: Delivery, base: Delivery) -> Intake | None:
        """Only the lines in which a dump differs from the one before, if that provably gives the same result."""
        if base.rows_rejected or base.rows_repeated or not base.is_plain or not (earlier := self.find(base)):
            return None
        types = source.staged
        staged = files.stage_difference(self.engine.workbench, types, self.file(delivery), earlier)
        if not staged or not staged.gone:
            return None
        intake = self._accept(source, [delivery], self.engine.take(staged.rows, types | LINEAGE), [staged])
        return intake._replace(gone=self.engine.take(staged.gone, source.erased.columns))

    def rows_of(self, source: Source, deliveries: Sequence[Delivery], keys: str) -> str:
        """Where the given keys stand in those of the deliveries whose files are still there."""
        bench, key = self.engine.workbench, source.erased.columns
        batch = [file for delivery in deliveries if (file := self.find(delivery))]
        clean = not any(delivery.rows_rejected for delivery in deliveries)
        staged = files.stage(bench, source.staged, batch, only=source.key if clean else None)
        wanted = sql.among(key, "s", self.engine.fetch(f"SELECT {sql.names(key)} FROM {keys} k", key))
        return self.engine.take(
            f"(SELECT {sql.names(key | LINEAGE)} FROM {staged.rows} s WHERE {wanted})", key | LINEAGE
        )

    def line(self, delivery: Delivery, row: int) -> int | None:
        file = self.find(delivery)
        return files.line_of(self.engine.workbench, file, row) if file else None

    def _accept(self, source: Source, deliveries: Sequence[Delivery], rows: str, outcomes: Sequence[Staged]) -> Intake:
        by_id = {delivery.delivery_id: delivery for delivery in deliveries}
        rejects = [reject for staged in outcomes for reject in staged.rejects]
        left_out: dict[str, list[str]] = {}
        for staged in outcomes:
            for number, count in staged.counts.items():
                delivery = by_id[number]
                delivery.rows_read, delivery.rows_rejected, delivery.rows_repeated = count, 0, 0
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
        return Intake(self._as_history_takes(source, deliveries, rows), rejects)

    def _as_history_takes(self, source: Source, deliveries: Sequence[Delivery], rows: str) -> str:
        """Mark the deletions, and blank the erased keys."""
        deleted = ["_deleted"] if "_deleted" in source.staged else []
        deleted += [values.expression(self.engine, source.deleted_when)] if source.deleted_when else []
        columns = sql.names(source.stored | LINEAGE)
        rows = f"(SELECT {columns}, coalesce({sql.any_of(deleted)}, FALSE) AS _is_deletion FROM {rows} s)"
        return blanking.without_erased(self.engine, source, deliveries, rows) if source.name in self.erased else rows

    def _record(self, source: Source, by_id: Mapping[int, Delivery], rejects: Sequence[Reject]) -> None:
        engine = self.engine
        if again := [(number,) for number, delivery in by_id.items() if delivery not in self.landed]:
            engine.delete(REJECTS, engine.values(again, {"delivery_id": "integer"}), ("delivery_id",))
        if not rejects:
            return
        erased = (
            set(engine.rows(f"SELECT {sql.names(source.key)} FROM {source.erased}"))
            if source.name in self.erased
            else set()
        )
        rows = []
        for reject in rejects:
            delivery = by_id[reject.delivery_id]
            value, reason = (None, ERASED) if reject.key in erased else (reject.value, reject.reason)
            where = (delivery.run_id, delivery.delivery_id, source.name, delivery.file_name, reject.line)
            rows.append((*where, reject.column, value, reason, reject.key and business_key(reject.key)))
        engine.insert(REJECTS, engine.values(rows, REJECTS.columns))
        self.report.notes.append(f"{source.name}: bad rows went to audit.rejects ({len(rejects):,}).")


def business_key(parts: Sequence[object]) -> str:
    return "||".join(map(str, parts))

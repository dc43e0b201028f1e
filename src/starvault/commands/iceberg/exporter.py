"""Decides for each copy whether it is left alone, appended to or replaced.

A copy's `Mark` names the run that it shows. If this warehouse had that run, and nobody has changed the copy, the later
runs' counts decide. Otherwise, and for views, the rows themselves are compared. No hash of rows is trusted.
"""

import datetime as dt
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import pyarrow
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException, TableAlreadyExistsError
from pyiceberg.utils.config import Config

from starvault.audit.deliveries import encoded
from starvault.audit.state import State
from starvault.audit.tables import RUNS, STEPS
from starvault.commands.iceberg import Copied, explained
from starvault.commands.iceberg.copies import Copies, Copy
from starvault.commands.iceberg.table import IcebergTable
from starvault.commands.mart import chosen, fetched, shown_columns, stored_mart
from starvault.commands.table_states import stored_tables
from starvault.engines import Engine
from starvault.engines.local import column_definitions
from starvault.errors import EngineError, ModelError, StarvaultError, suggestion
from starvault.model import Table, Types
from starvault.reported.log import Reported
from starvault.reported.mart import ReportedMart

ATTEMPTS = 3  # if others commit to a copy meanwhile
ROWS_PER_BATCH = 50_000


class Mark(msgspec.Struct, frozen=True):
    run_id: int
    started_at: dt.datetime  # after a restore, another run may have that number
    definition: str  # the table's checksum


class Changes(NamedTuple):
    """How many of a table's rows were written after a run."""

    run_id: int
    inserted: int
    updated: int
    deleted: int


class Exporter:
    def __init__(self, engine: Engine, copies: Copies, catalog: str) -> None:
        self.engine, self.copies, self.name = engine, copies, catalog
        self.stored = stored_tables(State(engine))
        self.mart, self.namespace = stored_mart(self.stored), engine.schemas.real("mart")
        self.left: list[str] = []  # warnings of the copies that an erasure could not reach
        config = Config()
        if (properties := config.get_catalog_config(catalog)) is None:
            hint = suggestion(catalog, config.get_known_catalogs())
            remedy = f"Describe it in .pyiceberg.yaml, or in PYICEBERG_CATALOG__{catalog.upper()}__URI and the like."
            raise ModelError(f"PyIceberg has no catalog `{catalog}`. {remedy} {hint}".strip())
        self.catalog = load_catalog(catalog, **properties)  # type: ignore[arg-type]
        engine.local.save_memory()

    def close(self) -> None:
        self.catalog.close()

    def _open(self, namespace: str, name: str) -> IcebergTable:
        return IcebergTable(self.catalog, namespace, name, self.copies.owner)

    def update(self, names: Sequence[str], *, drops: bool) -> list[Copied]:
        """Erasures are finished too. With `drops`, the copies of tables that the mart no longer has are dropped."""
        self.finish_erasure()
        unerased = self.copies.unerased(self.name)
        copied = self._update_tables(names, drops=drops)
        if self.copies.unerased(self.name) != unerased:  # it has taken some over
            self.finish_erasure()
        return copied

    def _update_tables(self, names: Sequence[str], *, drops: bool) -> list[Copied]:
        tables = [self.mart[name] for name in chosen(names, list(self.mart), self.namespace)]
        with explained(f"The Iceberg catalog `{self.name}` failed"):
            targets = [self._open(self.namespace, table.name) for table in tables]
            if taken := [str(target) for target in targets if target.exists and not target.is_ours]:
                raise StarvaultError(
                    f"The catalog `{self.name}` has {', '.join(taken)}, which this warehouse did not make. Nothing was"
                    " exported. Drop or rename that, or give the mart another name in `schemas`."
                )
            for table, target in zip(tables, targets, strict=True):
                target.stage(shown_columns(table))
        self.copies.record(new=[Copy(self.name, *target.identifier, target.location) for target in targets])
        copied, failures = [], []
        for table, target in zip(tables, targets, strict=True):
            try:
                copied.append(self._update(table, target))
            except StarvaultError as error:
                failures.append(str(error))
        if failures:
            raise StarvaultError("\n".join(failures))
        for copy in self.copies.within(self.name) if drops else ():
            if copy.namespace == self.namespace and copy.table not in self.mart:
                with explained(f"{copy} cannot be dropped"):
                    if (target := self._open(copy.namespace, copy.table)).is_ours:
                        self._drop(copy, target)
                        copied.append(Copied(f"mart.{copy.table}", str(copy), "dropped", 0))
        return copied

    def _drop(self, copy: Copy, target: IcebergTable) -> None:
        """It is remembered for as long as it has files."""
        target.drop()
        if not target.files_at(copy.location):
            self.copies.record(gone=[copy])

    def _update(self, table: Table, target: IcebergTable, *, is_erasing: bool = False) -> Copied:
        with explained(f"{table.label} cannot be exported"):
            for _ in range(ATTEMPTS):
                try:
                    return Copied(table.label, str(target), self._write(table, target, is_erasing), target.row_count)
                except (CommitFailedException, TableAlreadyExistsError):
                    target.reload()
                    if not target.is_ours:
                        break
                except EngineError as error:
                    raise EngineError(f"{table.label} cannot be exported: {error}") from None
        raise StarvaultError(f"{target} was not exported, as another program is writing it. Export again.")

    def _write(self, table: Table, target: IcebergTable, is_erasing: bool) -> str:
        types, mark = shown_columns(table), self._mark(table)
        is_alike = target.is_written and target.has_columns(types) and not (is_erasing and target.has_traces())
        since = self._changes_since(table, target) if is_alike else None
        if since and not (since.updated or since.deleted):
            if not since.inserted:
                return "unchanged"
            if inserted := self._inserted_since(table, since.run_id):
                with fetched(self.engine, inserted, types) as rows:
                    if self._count(rows) == since.inserted:
                        target.append(self._batches(rows), mark)
                        return "appended"
        with fetched(self.engine, table, types) as rows:
            if is_alike and not (since and since.updated):  # deleted rows may be ones that the copy never had
                with self._added(rows, target, types) as added:
                    if added and self._count(added):
                        target.append(self._batches(added), mark)
                        return "appended"
                    if added:
                        target.set_mark(mark)
                        return "unchanged"
            change = "replaced" if target.is_written else "created"
            target.replace(self._batches(rows), types, mark, without_traces=is_erasing)
        return change

    # What the runs say

    @cached_property
    def _last_run(self) -> tuple[int, dt.datetime]:
        ((run_id, started_at),) = self.engine.rows(f"SELECT run_id, started_at FROM {RUNS} ORDER BY 1 DESC LIMIT 1")
        return run_id, started_at

    def _mark(self, table: Table) -> str:
        """A view has none, as it can change without a run."""
        if self.stored[table.label].is_view:
            return ""
        return encoded(Mark(*self._last_run, self._definition(table)))

    def _definition(self, table: Table) -> str:
        return hashlib.sha256(msgspec.json.encode(self.stored[table.label])).hexdigest()

    def _changes_since(self, table: Table, target: IcebergTable) -> Changes | None:
        """Since the copy was written. None if the runs cannot tell, or do not account for the table's rows."""
        if not target.mark:
            return None
        mark = msgspec.json.decode(target.mark, type=Mark)
        # Other commands may make a table anew, and count none of the rows that it had.
        others = f"SELECT count(*) FROM {RUNS} WHERE run_id > {mark.run_id} AND command NOT IN ('load', 'undo')"
        marked = self.engine.rows(f"SELECT started_at, ({others}) FROM {RUNS} WHERE run_id = {mark.run_id}")
        if marked != [(mark.started_at, 0)] or mark.definition != self._definition(table):
            return None
        (sums,) = self.engine.rows(f"""
            SELECT sum(rows_inserted), sum(rows_updated), sum(rows_deleted) FROM {STEPS}
            WHERE run_id > {mark.run_id} AND table_name = {self.engine.literal(table.label)}""")
        changes = Changes(mark.run_id, *(int(count or 0) for count in sums))
        expected = target.row_count + changes.inserted - changes.deleted
        return changes if expected == self.engine.value(f"SELECT count(*) FROM {table}") else None

    def _inserted_since(self, table: Table, run_id: int) -> str | None:
        """The rows that may be new in a table that has only grown, if the warehouse still keeps that run's state."""
        reported = Reported.of(State(self.engine))
        if not reported.first_run or not (mart := ReportedMart(self.engine, reported)).is_kept(run_id):
            return None
        return mart.changed(table.label, run_id, self._last_run[0])[1]

    # Rows, in the local DuckDB

    def _count(self, rows: str) -> int:
        return int(self.engine.local.rows(f"SELECT count(*) FROM {rows}")[0][0])

    def _batches(self, rows: str) -> Iterator[pyarrow.RecordBatch]:
        local, select = self.engine.local, f"FROM {rows}"
        with self.engine.log.recording("DuckDB", select):
            reader: Any = local.db.sql(select).to_arrow_reader(ROWS_PER_BATCH)
            yield from reader

    @contextmanager
    def _added(self, rows: str, target: IcebergTable, types: Types) -> Iterator[str | None]:
        """Gives those of the rows that the copy lacks, or None if it has any that are not among them."""
        local = self.engine.local
        old, added = local.fresh_name("copy"), local.fresh_name("added")
        local.rows(f"CREATE TEMP TABLE {old} ({column_definitions(types)})")
        for part in target.read():
            local.db.from_arrow(part).insert_into(old)
        local.rows(f"CREATE TEMP TABLE {added} AS FROM {rows} EXCEPT ALL FROM {old}")
        has_only_grown = self._count(old) + self._count(added) == self._count(rows)
        local.rows(f"DROP TABLE {old}")
        yield added if has_only_grown else None
        local.rows(f"DROP TABLE {added}")

    # Erasure

    def finish_erasure(self) -> None:
        """Bring the copies to today's rows, and destroy their earlier ones."""
        self.left.clear()
        reached = []
        for copy in self.copies.unerased(self.name):
            try:
                with explained("it could not be rewritten"):
                    reached += [copy] if self._erase(copy) else []
            except StarvaultError as error:
                self.left.append(copy.left(error))
        if reached:
            self.copies.record(erased=reached)

    def _erase(self, copy: Copy) -> bool:
        """False if the copy is no more."""
        target = self._open(copy.namespace, copy.table)
        if not target.is_ours or target.location != copy.location:
            # It may live on under another name or in another catalog, so its files are not ours to delete.
            if target.files_at(copy.location):
                raise StarvaultError("the catalog no longer has it, but its files are there. Delete them.")
            self.copies.record(gone=[copy])
            return False
        if copy.table not in self.mart:
            self._drop(copy, target)
            return copy in self.copies.within(self.name) and self._erase(copy)
        self._update(self.mart[copy.table], target, is_erasing=True)
        target.purge()
        return True

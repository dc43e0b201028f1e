"""A transaction over several Delta tables. Delta itself commits only one table at a time.

A Delta commit costs several jobs, so writes gather in work tables, and each table is written once, at the end.
Only a change to the rows of a large table is merged into it at once.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from starvault import sql
from starvault.engines.base import name_taken
from starvault.engines.schemas import SchemaNames
from starvault.engines.spark import dialect
from starvault.engines.spark.committed import CommittedWarehouse
from starvault.engines.spark.delta import DeltaTable, RowChanges
from starvault.engines.spark.dialect import folder_of
from starvault.engines.spark.work_tables import SizedWorkTable, WorkTables
from starvault.errors import EngineError
from starvault.model import Table
from starvault.sql.query import render

SMALL = 4 << 20  # up to these bytes, writing a table anew is quicker than a MERGE
MOST_PARTS = 16
WORTH_CLUSTERING = 100_000  # changed rows


@dataclass
class PendingTable:
    """A table as the transaction sees it: its stored rows if they are `kept`, and `parts` that are not stored yet."""

    table: Table
    delta: DeltaTable
    find_version: Callable[[], int] | None = None
    kept: bool = True
    new: bool = False  # the layout is not stored yet
    parts: list[SizedWorkTable] = field(default_factory=list)
    source: str | None = None  # how statements name the stored rows
    changed: int = 0

    @cached_property
    def version(self) -> int | None:
        """That of the stored rows, until the transaction writes them. Finding it costs a listing of the log."""
        return self.find_version() if self.find_version else None

    @property
    def is_stored(self) -> bool:
        return self.kept and not self.parts

    def unstored(self) -> str:
        types = self.table.columns
        selects = (f"SELECT {dialect.typed(types)} FROM {part} p" for part in self.parts)
        return sql.union(selects) or dialect.no_rows(types)

    def relation(self, work_tables: WorkTables) -> str:
        if not self.kept:
            return f"({self.unstored()})"
        self.source = self.source or self._files(work_tables) or self.delta.scan(self.version)
        return f"(SELECT * FROM {self.source} UNION ALL {self.unstored()})" if self.parts else self.source

    def _files(self, work_tables: WorkTables) -> str | None:
        """A small table is read as Parquet: a Delta scan costs several jobs before it reads a row."""
        checksum, types = self.delta.checksum(self.version), self.table.columns
        if not checksum or checksum.table_size_bytes > SMALL:
            return None
        files, physical = checksum.plain_files(self.delta.folder), checksum.physical_names(tuple(types))
        if files is None or physical is None:
            return None
        return work_tables.view(files, dict(zip(physical, types.values(), strict=True)), tuple(types)).name

    def is_small(self) -> bool:
        return (
            sum(part.size for part in self.parts) + (self.delta.file_count_and_size()[1] if self.kept else 0) <= SMALL
        )

    def store(self) -> None:
        one_file = "/*+ COALESCE(1) */" if sum(part.size for part in self.parts) <= SMALL else ""
        select = f"SELECT {one_file} * FROM ({self.unstored()})"
        if self.new:
            self.delta.replace(self.table, select)
        elif not self.is_stored:
            self.delta.insert(select, overwrite=not self.kept)
        self.version, self.kept, self.new, self.parts, self.source = None, True, False, [], None


class Transaction:
    """It reads the versions that were committed when it began, and its own changes.

    Tables and views are kept under the real names of their schemas, and may be asked for by the model's.
    """

    def __init__(
        self, committed: CommittedWarehouse, work_tables: WorkTables, schemas: SchemaNames, *, rehearse: bool = False
    ) -> None:
        self._committed, self._work_tables, self._rehearse = committed, work_tables, rehearse
        self._schemas, catalog = schemas, committed.catalog()
        self.views = catalog.views
        self.tables: dict[str, PendingTable] = {}
        for key, table in catalog.tables.items():
            folder = folder_of(table)
            delta = committed.delta(catalog.copies.get(folder, folder))
            self.tables[key] = PendingTable(table, delta, partial(committed.version, catalog, folder))

    def resolved(self, statement: str) -> str:
        return dialect.with_table_locations(render(statement), self._relation)

    def _relation(self, label: str) -> str | None:
        schema, _, name = label.lower().partition(".")
        key = f"{self._schemas.real(schema)}.{name}"
        if key in self.views:
            return f"({self.resolved(self.views[key])})"
        return self.tables[key].relation(self._work_tables) if key in self.tables else None

    def pending(self, table: Table) -> PendingTable:
        table = self._schemas.stored(table)
        if key_of(table) not in self.tables:
            raise EngineError(f"The table {table.label} does not exist.")
        return self.tables[key_of(table)]

    def _claim(self, table: Table) -> str:
        """The key for a new table or view."""
        if (key := key_of(table)) in self.tables or key in self.views:
            raise name_taken(table)
        return key

    def create(self, table: Table) -> None:
        table = self._schemas.stored(table)
        delta = self._committed.delta(folder_of(table))
        self.tables[self._claim(table)] = PendingTable(table, delta, kept=False, new=True)

    def create_view(self, view: Table, select: str) -> None:
        key = self._claim(self._schemas.stored(view))
        self.views[key] = self._schemas.mapped(render(select), backslash_escapes=True)

    def drop_view(self, view: Table) -> None:
        self.views.pop(key_of(self._schemas.stored(view)), None)

    def drop(self, table: Table) -> None:
        del self.tables[key_of(self.pending(table).table)]

    def insert(self, table: Table, rows: SizedWorkTable) -> None:
        pending = self.pending(table)
        if rows:
            pending.parts.append(rows)
        if len(pending.parts) > MOST_PARTS:
            if sum(part.size for part in pending.parts) <= SMALL:
                pending.parts = [self._work_tables.keep(pending.unstored())]
            else:
                self._store_now(pending)

    def change(self, change: RowChanges) -> None:
        pending = self.pending(change.table)
        if "I" not in change.actions:  # an update may name only some of the table's columns
            change = replace(change, table=pending.table)
        if pending.is_small():
            rows = self._work_tables.keep(change.result(pending.relation(self._work_tables)))
            pending.parts, pending.kept = [rows], False
        else:
            if change.relation not in self._work_tables.known:  # it may read the table, which is about to be stored
                change = replace(change, relation=self._work_tables.keep(f"SELECT * FROM {change.relation} s").name)
            self._store_now(pending)
            self._committed.session.run(change.merge(pending.delta.scan()))

    def _store_now(self, pending: PendingTable) -> None:
        """Make the pending table a Delta table that may be written. A rehearsal gets one that no reader sees."""
        if not self._rehearse:
            self._committed.record_undo([pending.table])
        elif pending.delta.folder == folder_of(pending.table):
            folder = self._work_tables.folder()
            pending.delta = pending.delta.clone(folder) if pending.kept else self._committed.delta(folder)
            pending.new = not pending.kept
        pending.store()

    def commit(self) -> None:
        written = [pending for pending in self.tables.values() if not pending.is_stored or pending.changed]
        self._committed.record_undo([pending.table for pending in written])
        if written:
            _ = self._committed.session.spark  # started once, before the threads share it
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._finish, written))
        self._committed.commit({key: pending.table for key, pending in self.tables.items()}, self.views)

    def _finish(self, pending: PendingTable) -> None:
        self._committed.check_lock()
        pending.store()
        if pending.delta.is_fragmented() or (pending.table.cluster_by and pending.changed >= WORTH_CLUSTERING):
            pending.delta.optimize()


def key_of(table: Table) -> str:
    return table.label.lower()

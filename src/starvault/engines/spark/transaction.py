"""A transaction over Delta tables, which have none between them.

A Delta commit costs several jobs, so writes gather in work tables, and each table is written once, at the end.
Only a change to the rows of a large table is merged into it at once.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from starvault import sql
from starvault.engines.base import name_taken
from starvault.engines.spark import dialect, names
from starvault.engines.spark.catalog import key_of
from starvault.engines.spark.change import Change
from starvault.engines.spark.delta import DeltaTable
from starvault.engines.spark.scratch import Rows, Scratch
from starvault.engines.spark.store import Store
from starvault.errors import EngineError
from starvault.model.table import Table
from starvault.sql.query import render

SMALL = 4 << 20  # up to these bytes, writing a table anew is quicker than a MERGE
MOST_PARTS = 16
WORTH_CLUSTERING = 100_000  # changed rows


@dataclass
class Draft:
    """A table as the transaction sees it: its stored rows if they are `kept`, and `parts` that are not stored yet."""

    table: Table
    delta: DeltaTable
    version: int | None = None  # of the stored rows, until the transaction writes them
    kept: bool = True
    new: bool = False  # the layout is not stored yet
    parts: list[Rows] = field(default_factory=list)
    source: str | None = None  # how statements name the stored rows
    changed: int = 0

    @property
    def is_stored(self) -> bool:
        return self.kept and not self.parts

    def unstored(self) -> str:
        types = self.table.columns
        selects = (f"SELECT {dialect.typed(types)} FROM {part} p" for part in self.parts)
        return sql.union(selects) or dialect.no_rows(types)

    def relation(self, scratch: Scratch) -> str:
        if not self.kept:
            return f"({self.unstored()})"
        self.source = self.source or self._files(scratch) or self.delta.scan(self.version)
        return f"(SELECT * FROM {self.source} UNION ALL {self.unstored()})" if self.parts else self.source

    def _files(self, scratch: Scratch) -> str | None:
        """A small table is read as Parquet: a Delta scan costs several jobs before it reads a row."""
        checksum, types = self.delta.checksum(self.version), self.table.columns
        if not checksum or checksum.table_size_bytes > SMALL:
            return None
        files, physical = checksum.plain_files(self.delta.folder), checksum.physical_names(tuple(types))
        if files is None or physical is None:
            return None
        return scratch.view(files, dict(zip(physical, types.values(), strict=True)), tuple(types)).name

    def is_small(self) -> bool:
        return sum(part.size for part in self.parts) + (self.delta.extent()[1] if self.kept else 0) <= SMALL

    def store(self) -> None:
        one_file = "/*+ COALESCE(1) */" if sum(part.size for part in self.parts) <= SMALL else ""
        select = f"SELECT {one_file} * FROM ({self.unstored()})"
        if self.new:
            self.delta.replace(self.table, select)
        elif not self.is_stored:
            self.delta.insert(select, overwrite=not self.kept)
        self.version, self.kept, self.new, self.parts, self.source = None, True, False, [], None


class Transaction:
    """Without `write`, it reads the versions that were committed when it began."""

    def __init__(self, store: Store, *, write: bool, rehearse: bool = False) -> None:
        self._store, self._scratch, self._rehearse = store, store.scratch, rehearse
        catalog, versions = store.snapshot()
        pinned = not write or bool(catalog.undo)
        self.views = catalog.views
        self.drafts = {
            key: Draft(table, store.delta(table), versions[key] if pinned else None)
            for key, table in catalog.tables.items()
        }

    def resolved(self, statement: str) -> str:
        return names.resolved(render(statement), self._relation)

    def _relation(self, label: str) -> str | None:
        key = label.lower()
        if key in self.views:
            return f"({self.resolved(self.views[key])})"
        return self.drafts[key].relation(self._scratch) if key in self.drafts else None

    def draft(self, table: Table) -> Draft:
        if key_of(table) not in self.drafts:
            raise EngineError(f"The table {table.label} does not exist.")
        return self.drafts[key_of(table)]

    def claim(self, table: Table) -> str:
        """The key for a new table or view."""
        if (key := key_of(table)) in self.drafts or key in self.views:
            raise name_taken(table)
        return key

    def create(self, table: Table) -> None:
        self.drafts[self.claim(table)] = Draft(table, self._store.delta(table), kept=False, new=True)

    def drop(self, table: Table) -> None:
        del self.drafts[key_of(self.draft(table).table)]

    def insert(self, table: Table, rows: Rows) -> None:
        draft = self.draft(table)
        if rows:
            draft.parts.append(rows)
        if len(draft.parts) > MOST_PARTS:
            if sum(part.size for part in draft.parts) <= SMALL:
                draft.parts = [self._scratch.keep(draft.unstored())]
            else:
                self._store_now(draft)

    def change(self, change: Change) -> None:
        draft = self.draft(change.table)
        if "I" not in change.actions:  # an update may name only some of the table's columns
            change = replace(change, table=draft.table)
        if draft.is_small():
            draft.parts, draft.kept = [self._scratch.keep(change.result(draft.relation(self._scratch)))], False
        else:
            if change.relation not in self._scratch.known:  # it may read the draft, which is about to be stored
                change = replace(change, relation=self._scratch.keep(f"SELECT * FROM {change.relation} s").name)
            self._store_now(draft)
            self._store.session.run(change.merge(draft.delta.scan()))

    def _store_now(self, draft: Draft) -> None:
        """Make the draft a Delta table that may be written. A rehearsal gets one that no reader sees."""
        if not self._rehearse:
            self._store.note([draft.table])
        elif draft.delta == self._store.delta(draft.table):
            apart = self._scratch.folder()
            draft.delta = draft.delta.clone(apart) if draft.kept else DeltaTable(apart, draft.delta.session)
            draft.new = not draft.kept
        draft.store()

    def commit(self) -> None:
        written = [draft for draft in self.drafts.values() if not draft.is_stored or draft.changed]
        self._store.note([draft.table for draft in written])
        if written:
            _ = self._store.session.spark  # started once, before the threads share it
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(_finish, written))
        self._store.commit({key: draft.table for key, draft in self.drafts.items()}, self.views)


def _finish(draft: Draft) -> None:
    draft.store()
    if draft.delta.is_fragmented() or (draft.table.cluster_by and draft.changed >= WORTH_CLUSTERING):
        draft.delta.optimize()

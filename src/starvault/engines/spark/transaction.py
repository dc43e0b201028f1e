"""A transaction over several Delta tables. Delta itself commits only one table at a time.

A Delta commit costs several jobs, so writes gather in work tables, and each table is written once, at the end.
Only a change to the rows of a large table is merged into it at once.
"""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from starvault import sql
from starvault.engines.base import name_taken
from starvault.engines.spark import dialect
from starvault.engines.spark.delta import DeltaTable, RowChanges
from starvault.engines.spark.dialect import folder_of
from starvault.engines.spark.session import WarehouseSession
from starvault.engines.spark.work_tables import OWN_FOLDER, SizedWorkTable, WorkTables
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
    version: int | None = None  # of the stored rows, until the transaction writes them
    kept: bool = True
    new: bool = False  # the layout is not stored yet
    parts: list[SizedWorkTable] = field(default_factory=list)
    source: str | None = None  # how statements name the stored rows
    changed: int = 0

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
    """Without `write`, it reads the versions that were committed when it began."""

    def __init__(self, store: "CommittedWarehouse", *, write: bool, rehearse: bool = False) -> None:
        self._store, self._work_tables, self._rehearse = store, store.work_tables, rehearse
        catalog, versions = store.snapshot()
        pinned = not write or bool(catalog.undo)
        self.views = catalog.views
        self.tables = {
            key: PendingTable(table, store.delta(table), versions[key] if pinned else None)
            for key, table in catalog.tables.items()
        }

    def resolved(self, statement: str) -> str:
        return dialect.with_table_locations(render(statement), self._relation)

    def _relation(self, label: str) -> str | None:
        key = label.lower()
        if key in self.views:
            return f"({self.resolved(self.views[key])})"
        return self.tables[key].relation(self._work_tables) if key in self.tables else None

    def pending(self, table: Table) -> PendingTable:
        if key_of(table) not in self.tables:
            raise EngineError(f"The table {table.label} does not exist.")
        return self.tables[key_of(table)]

    def claim(self, table: Table) -> str:
        """The key for a new table or view."""
        if (key := key_of(table)) in self.tables or key in self.views:
            raise name_taken(table)
        return key

    def create(self, table: Table) -> None:
        self.tables[self.claim(table)] = PendingTable(table, self._store.delta(table), kept=False, new=True)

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
            self._store.session.run(change.merge(pending.delta.scan()))

    def _store_now(self, pending: PendingTable) -> None:
        """Make the pending table a Delta table that may be written. A rehearsal gets one that no reader sees."""
        if not self._rehearse:
            self._store.record_undo([pending.table])
        elif pending.delta == self._store.delta(pending.table):
            folder = self._work_tables.folder()
            pending.delta = pending.delta.clone(folder) if pending.kept else DeltaTable(folder, pending.delta.session)
            pending.new = not pending.kept
        pending.store()

    def commit(self) -> None:
        written = [pending for pending in self.tables.values() if not pending.is_stored or pending.changed]
        self._store.record_undo([pending.table for pending in written])
        if written:
            _ = self._store.session.spark  # started once, before the threads share it
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(_finish, written))
        self._store.commit({key: pending.table for key, pending in self.tables.items()}, self.views)


def _finish(pending: PendingTable) -> None:
    pending.store()
    if pending.delta.is_fragmented() or (pending.table.cluster_by and pending.changed >= WORTH_CLUSTERING):
        pending.delta.optimize()


class CommittedWarehouse:
    """What a reader sees of the warehouse, and how it is put back after a failure."""

    def __init__(self, root: Path, session: WarehouseSession, work_tables: WorkTables) -> None:
        self.root, self.session, self.work_tables = root, session, work_tables
        self._links = root / OWN_FOLDER / "undo"

    def delta(self, table: Table) -> DeltaTable:
        return DeltaTable(self.root / folder_of(table), self.session)

    def snapshot(self) -> tuple["Catalog", dict[str, int | None]]:
        """The catalog and each table's version as of the last commit, whatever a writer is doing."""
        while True:
            catalog = Catalog.read(self.root)
            undo, tables = catalog.undo, catalog.tables.items()
            versions = {key: undo.get(folder_of(table), self.delta(table).version()) for key, table in tables}
            if Catalog.read(self.root).serial == catalog.serial:
                return catalog, versions

    def record_undo(self, tables: list[Table]) -> None:
        """Before tables are written: record durably how to put them back."""
        catalog = Catalog.read(self.root)
        committed = set(map(folder_of, catalog.tables.values()))
        fresh = {folder_of(table): self.delta(table) for table in tables if folder_of(table) not in catalog.undo}
        for folder, delta in fresh.items():
            if folder not in committed and delta.folder.exists():
                if folder not in catalog.claimed:
                    raise EngineError(f"{delta.folder} is not a table of this warehouse. Move it away.")
                self._discard(delta.folder)  # a killed load's server went on writing
            catalog.undo[folder] = delta.version()
            if folder in committed and catalog.undo[folder] is None:
                raise EngineError(f"The Delta table {delta.folder} is gone. Put it back from a backup.")
            self._link_files(delta)
        if fresh:
            catalog.claimed.update(fresh)
            catalog.save(self.root)

    def _link_files(self, delta: DeltaTable) -> None:
        """After a kill, Delta's VACUUM may remove the files of the version to go back to. Hard links keep them."""
        self._links.mkdir(exist_ok=True)
        with suppress(OSError):  # not every file system has them
            for file in delta.data_files():
                (self._links / quote(file.relative_to(self.root).as_posix(), safe="")).hardlink_to(file)

    def put_back_vacuumed(self) -> None:
        for link in self._links.glob("*") if Catalog.read(self.root).undo else ():
            if not (file := self.root / unquote(link.name)).exists():
                with suppress(FileExistsError, FileNotFoundError):  # another command has got there first
                    file.parent.mkdir(exist_ok=True)
                    file.hardlink_to(link)

    def commit(self, tables: dict[str, Table], views: dict[str, str]) -> None:
        old = Catalog.read(self.root)
        if old.undo or (old.tables, old.views) != (tables, views):
            dropped = {*old.undo, *map(folder_of, old.tables.values())} - set(map(folder_of, tables.values()))
            Catalog(tables, views, dict.fromkeys(dropped), old.claimed, old.serial).save(self.root)

    def recover(self) -> None:
        """Undo what was written and not committed, and finish what was committed. It may be repeated."""
        catalog = Catalog.read(self.root)
        for table in catalog.tables.values():
            self._swap_in_purged(table)
        if catalog.undo:
            self.put_back_vacuumed()
            for folder, version in catalog.undo.items():
                if version is not None:
                    self._restore(self.root / folder, version)
                elif (self.root / folder).exists():
                    self._discard(self.root / folder)
            catalog.undo = {}
            catalog.save(self.root)
        if self._links.exists():
            self._discard(self._links)

    def _restore(self, folder: Path, version: int) -> None:
        """Even with no later version: the commit makes a write that is still running on a server fail."""
        try:
            DeltaTable(folder, self.session).restore(version)
        except EngineError as error:
            raise EngineError(
                f"A load did not finish, and {folder} cannot be put back to version {version}: {error}\n"
                f"If that version's files are gone, move {self.root} away and run `starvault restore`,"
                " which builds the warehouse again from the archive."
            ) from None

    def purge(self, table: Table) -> None:
        """Old values stay in files, old versions and the log's statistics, so a copy of the live rows replaces all."""
        stored, copy = self.delta(table), DeltaTable(self.work_tables.folder(), self.session)
        copy.replace(table, f"SELECT * FROM {stored.scan()}")
        copy.folder.rename(stored.folder.with_suffix(".purged"))
        self._swap_in_purged(table)

    def _swap_in_purged(self, table: Table) -> None:
        folder = self.delta(table).folder
        if (copy := folder.with_suffix(".purged")).exists():
            old = folder.rename(self.work_tables.folder()) if folder.exists() else None
            copy.rename(folder)
            if old:
                shutil.rmtree(old)

    def _discard(self, folder: Path) -> None:
        shutil.rmtree(folder.rename(self.work_tables.folder()))


class Catalog(msgspec.Struct):
    """The file that lists the tables and views, by their labels in lower case. Replacing it commits a transaction."""

    tables: dict[str, Table] = {}
    views: dict[str, str] = {}
    # For each folder that an unfinished transaction writes: the version to go back to, or None to remove it.
    undo: dict[str, int | None] = {}
    claimed: set[str] = set()  # every folder that a transaction has ever written
    serial: int = 0

    @classmethod
    def read(cls, root: Path) -> "Catalog":
        path = root / OWN_FOLDER / "catalog.json"
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except FileNotFoundError:
            return cls()
        except msgspec.DecodeError as error:
            raise EngineError(f"{path} is damaged: {error}. Put it back from a backup.") from None

    def save(self, root: Path) -> None:
        self.serial += 1
        draft = root / OWN_FOLDER / "catalog.tmp"
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(self))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(draft.with_suffix(".json"))
        if sys.platform != "win32":  # where a folder cannot be opened
            with ExitStack() as stack:
                stack.callback(os.close, folder := os.open(draft.parent, os.O_RDONLY))
                os.fsync(folder)


def key_of(table: Table) -> str:
    return table.label.lower()

"""What is committed in a warehouse, and how its Delta tables are brought back to that after a failure.

One file, the catalog, names the tables and the version of each. Replacing it commits a transaction.

Each of starvault's Delta commits is marked with the command that made it. A marked version after the catalog's was
never committed, be it of a killed load or of one that lost its lock: readers pass over it, and the next writer restores
the table. Versions that other tools add, as with OPTIMIZE, have no mark and count.
"""

import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from starvault.engines.spark.delta import DeltaTable
from starvault.engines.spark.dialect import folder_of
from starvault.engines.spark.lease import taken_over
from starvault.engines.spark.session import WarehouseSession
from starvault.engines.spark.store import CATALOG, OWN_FOLDER, WORK, Lock, Store
from starvault.errors import EngineError
from starvault.model import Table

COPIES = f"{OWN_FOLDER}/purged"


class Catalog(msgspec.Struct):
    """Tables and views go by their labels in lower case, and the rest by a table's folder."""

    tables: dict[str, Table] = {}
    views: dict[str, str] = {}
    # For each folder that an unfinished transaction writes: the version to go back to, or None to remove it.
    undo: dict[str, int | None] = {}
    claimed: set[str] = set()  # every folder that a transaction has ever written
    serial: int = 0
    versions: dict[str, int] = {}
    copies: dict[str, str] = {}  # where a table is read while a purge replaces its folder
    writer: str = ""  # the mark of the last command to take the lock. No other may replace this file
    entered: dict[str, str] = {}  # the names in `spark.catalog`, with a digest of what each stands for

    @property
    def folders(self) -> set[str]:
        return set(map(folder_of, self.tables.values()))


class CommittedWarehouse:
    """Only with the `lock` can it be changed."""

    def __init__(self, store: Store, session: WarehouseSession, lock: Lock | None) -> None:
        self.store, self.session, self._lock = store, session, lock
        self._tag: str | None = None  # of the catalog that `_own_catalog` last read

    def delta(self, folder: str) -> DeltaTable:
        return DeltaTable(folder, self.store, self.session)

    # Reading

    def catalog(self) -> Catalog:
        return self._read()[0]

    def _read(self) -> tuple[Catalog, str | None]:
        if not (file := self.store.read(CATALOG)):
            return Catalog(), None
        try:
            return msgspec.json.decode(file.data, type=Catalog), file.tag
        except msgspec.DecodeError as error:
            raise EngineError(f"{self.store.shown(CATALOG)} is damaged: {error}. Put it back from a backup.") from None

    def version(self, catalog: Catalog, folder: str) -> int:
        """A table's version as of a catalog, whatever a writer has done since."""
        if (version := catalog.undo.get(folder)) is not None:
            return version
        delta = self.delta(catalog.copies.get(folder, folder))
        if (version := _last_committed(delta, delta.versions(), catalog.versions.get(folder, -1))) is None:
            raise EngineError(
                f"The Delta table {self.store.shown(folder)} is gone, or older than the warehouse."
                " Unless `erase` has just replaced it, put it back from a backup."
            )
        return version

    # Writing

    def check_lock(self) -> None:
        if self._lock:
            self._lock.check()

    def _own_catalog(self) -> Catalog:
        catalog, self._tag = self._read()
        if catalog.writer != self.session.mark:
            raise taken_over(self.store)
        return catalog

    def _save(self, catalog: Catalog) -> None:
        catalog.serial += 1
        self.check_lock()
        if not self.store.write(CATALOG, msgspec.json.encode(catalog), self._tag):
            raise taken_over(self.store)

    def start_writing(self) -> None:
        """Once the lock is taken: shut out its earlier holders, and undo all that they did not commit."""
        catalog, self._tag = self._read()

        def examine(folder: str) -> None:
            delta = self.delta(folder)
            versions = delta.versions()
            if (version := _last_committed(delta, versions, catalog.versions.get(folder, -1))) is not None:
                catalog.versions[folder] = version
                if version < versions[-1]:
                    catalog.undo[folder] = version

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(examine, catalog.folders - catalog.undo.keys() - catalog.copies.keys()))
        catalog.writer = self.session.mark
        self._save(catalog)
        self.recover()
        self._remove_copies()

    def record_undo(self, tables: list[Table]) -> None:
        """Before tables are written: record durably how to put them back."""
        catalog = self._own_catalog()
        fresh, committed = [name for name in map(folder_of, tables) if name not in catalog.undo], catalog.folders
        for folder in fresh:
            if folder in committed:
                catalog.undo[folder] = self.version(catalog, folder)
                self.store.protect(self.delta(folder).data_files)
            else:
                if self.store.names(folder):
                    if folder not in catalog.claimed:
                        raise EngineError(f"{self.store.shown(folder)} is not a table of this warehouse. Move it away.")
                    self._remove(folder)  # a killed load's server went on writing
                catalog.undo[folder] = None
        if fresh:
            catalog.claimed.update(fresh)
            self._save(catalog)

    def commit(self, tables: dict[str, Table], views: dict[str, str]) -> None:
        old = self._own_catalog()
        if old.undo or (old.tables, old.views) != (tables, views):
            new = replace(old, tables=tables, views=views)
            kept = new.folders
            new.undo = dict.fromkeys({*old.undo, *old.folders} - kept)
            new.versions = {folder: version for folder, version in old.versions.items() if folder in kept}
            new.versions |= {folder: self._written(folder, old.undo[folder]) for folder in old.undo.keys() & kept}
            self._save(new)

    def _written(self, folder: str, before: int | None) -> int:
        """The version that this command has brought a table to."""
        delta = self.delta(folder)
        versions = [version for version in delta.versions() if before is None or version >= before]
        if {delta.mark(version) for version in versions if version != before} - {None, self.session.mark}:
            raise EngineError(
                f"An earlier command, which had lost its lock, wrote to {self.store.shown(folder)} meanwhile."
                " Nothing was committed. Run this one again."
            )
        if not versions:
            raise EngineError(f"Spark wrote {delta.location}, but this machine does not see it there.")
        return versions[-1]

    def record_entered(self, entered: dict[str, str]) -> None:
        catalog = self._own_catalog()
        if catalog.entered != entered:
            self._save(replace(catalog, entered=entered))

    def recover(self) -> None:
        """Undo what was written and not committed, and finish what was committed. It may be repeated."""
        catalog = self._own_catalog()
        if catalog.undo or catalog.copies:
            for folder, copy in catalog.copies.items():
                self.check_lock()
                self.store.replace_table(folder, copy)
            if catalog.undo:
                self.store.put_back_protected()
            for folder, version in catalog.undo.items():
                if version is None:
                    self._remove(folder)
                else:
                    catalog.versions[folder] = self._restore(self.delta(folder), version)
            self._save(replace(catalog, undo={}, copies={}))
        self.store.end_protection()

    def _restore(self, delta: DeltaTable, version: int) -> int:
        """Gives the version that now has the rows of this one."""
        self.check_lock()
        if not self.store.is_s3 and delta.versions()[-1:] == [version]:
            return version
        try:
            if self.store.is_s3:
                # There, Delta tests that a version is new and then writes it, so a commit that stalled in between
                # overwrites the next version. This one is expendable: the restore after it makes a checkpoint.
                delta.add_version()
            delta.restore(version)
        except EngineError as error:
            raise EngineError(
                f"A load did not finish, and {self.store.shown(delta.folder)} cannot be put back to version {version}:"
                f" {error}\nIf that version's files are gone, move {self.store.shown()} away and run"
                " `starvault restore`, which builds the warehouse again from the archive."
            ) from None
        later = takewhile(version.__lt__, reversed(delta.versions()))
        if (made := next((number for number in later if delta.mark(number) == self.session.mark), None)) is None:
            raise EngineError(f"Another command wrote to {self.store.shown(delta.folder)} meanwhile. Run again.")
        return made

    def _remove(self, folder: str) -> None:
        self.check_lock()
        self.store.remove(folder)

    def _remove_copies(self) -> None:
        for name in self.store.names(COPIES):  # one by one, as a later holder of the lock may add its own
            self._remove(f"{COPIES}/{name}")

    def purge(self, table: Table) -> None:
        """Old values stay in files, old versions and the log's statistics, so a copy of the live rows replaces all."""
        catalog, folder, copy = self._own_catalog(), folder_of(table), self.delta(f"{COPIES}/{uuid.uuid4().hex}")
        copy.replace(table, f"SELECT * FROM {self.delta(folder).scan(self.version(catalog, folder))}")
        catalog.copies[folder], catalog.versions[folder] = copy.folder, self._written(copy.folder, None)
        self._save(catalog)
        self.recover()
        self._remove_copies()

    def remove_old_versions(self) -> list[str]:
        return self.store.remove_old_versions([*self._own_catalog().claimed, WORK, COPIES])


def _last_committed(delta: DeltaTable, versions: list[int], recorded: int) -> int | None:
    """The version that the catalog records, or the last that other tools added to it. None if the table lacks it."""
    later = (version for version in versions if version > recorded)
    version = max(takewhile(lambda version: not delta.mark(version), later), default=recorded)
    return version if version in versions else None

"""The committed warehouse: what a reader sees of it, and how it is put back after a failure."""

import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from starvault.engines.spark.catalog import OWN_FOLDER, Catalog, folder_of
from starvault.engines.spark.delta import DeltaTable
from starvault.engines.spark.scratch import Scratch
from starvault.engines.spark.session import Session
from starvault.errors import EngineError
from starvault.model.table import Table


class Store:
    def __init__(self, root: Path, session: Session, scratch: Scratch) -> None:
        self.root, self.session, self.scratch = root, session, scratch
        self._links = root / OWN_FOLDER / "undo"

    def delta(self, table: Table) -> DeltaTable:
        return DeltaTable(self.root / folder_of(table), self.session)

    def snapshot(self) -> tuple[Catalog, dict[str, int | None]]:
        """The catalog and each table's version as of the last commit, whatever a writer is doing."""
        while True:
            catalog = Catalog.read(self.root)
            versions = {
                key: catalog.undo.get(folder_of(table), self.delta(table).version())
                for key, table in catalog.tables.items()
            }
            if Catalog.read(self.root).serial == catalog.serial:
                return catalog, versions

    def note(self, tables: list[Table]) -> None:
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
            self._swap(table)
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
        stored, copy = self.delta(table), DeltaTable(self.scratch.folder(), self.session)
        copy.replace(table, f"SELECT * FROM {stored.scan()}")
        copy.folder.rename(stored.folder.with_suffix(".purged"))
        self._swap(table)

    def _swap(self, table: Table) -> None:
        folder = self.delta(table).folder
        if (copy := folder.with_suffix(".purged")).exists():
            old = folder.rename(self.scratch.folder()) if folder.exists() else None
            copy.rename(folder)
            if old:
                shutil.rmtree(old)

    def _discard(self, folder: Path) -> None:
        shutil.rmtree(folder.rename(self.scratch.folder()))

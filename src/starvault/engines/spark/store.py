"""The committed warehouse: what a reader sees of it, and how it is put back after a failure."""

import shutil
from pathlib import Path

from starvault.engines.spark.catalog import Catalog, folder_of
from starvault.engines.spark.delta import DeltaTable
from starvault.engines.spark.scratch import Scratch
from starvault.engines.spark.session import Session
from starvault.errors import EngineError
from starvault.model.table import Table


class Store:
    def __init__(self, root: Path, session: Session, scratch: Scratch) -> None:
        self.root, self.session, self.scratch = root, session, scratch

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
        if fresh:
            catalog.claimed.update(fresh)
            catalog.save(self.root)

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
        if not catalog.undo:
            return
        for folder, version in catalog.undo.items():
            if version is not None:
                # Even with no later version: the commit makes a write that is still running on a server fail.
                DeltaTable(self.root / folder, self.session).restore(version)
            elif (self.root / folder).exists():
                self._discard(self.root / folder)
        catalog.undo = {}
        catalog.save(self.root)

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

"""The file that says which tables and views a warehouse has. Replacing it is what commits a transaction."""

import os
import re
import sys
from pathlib import Path

import msgspec

from starvault.errors import EngineError
from starvault.model.table import Table

OWN_FOLDER = "_starvault"


class Catalog(msgspec.Struct):
    """Tables and views are listed by their labels in lower case."""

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
            _sync_folder(draft.parent)


def key_of(table: Table) -> str:
    return table.label.lower()


def folder_of(table: Table) -> str:
    """Where a table lies in the warehouse. Characters that mean something in a path are spelled by their code."""
    name = re.sub(r"[^a-z0-9_]", lambda found: f"-{ord(found[0]):x}-", table.name.lower())
    return f"{table.schema}/{name}"


def _sync_folder(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)

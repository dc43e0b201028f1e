"""Work tables: Parquet files under the warehouse's path, where the driver and every executor reach them."""

import re
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pyarrow.parquet
from filelock import BaseFileLock, FileLock, Timeout
from pyspark.sql.types import StructType

from starvault.engines.base import WorkTable
from starvault.engines.spark import dialect
from starvault.engines.spark.catalog import OWN_FOLDER
from starvault.engines.spark.session import Session, reported
from starvault.model.table import Columns
from starvault.model.types import Types

FEW_ROWS = 10_000


@dataclass(frozen=True)
class Rows(WorkTable):
    """A relation that never changes, and the bytes that it takes."""

    size: int = 0


class Scratch:
    def __init__(self, root: Path, session: Session) -> None:
        self._all = root / OWN_FOLDER / "work"
        self._own = self._all / uuid.uuid4().hex
        self._session = session
        self._in_use: BaseFileLock = FileLock(self._own.with_suffix(".lock"), thread_local=False)
        self._serial = count(1)
        self.known: dict[str, Rows] = {}

    def folder(self) -> Path:
        """The place for a new folder, which lasts until `clear`."""
        if not self._in_use.is_locked:
            self._all.mkdir(parents=True, exist_ok=True)
            self._in_use.acquire()
            self._own.mkdir()
        return self._own / str(next(self._serial))

    def write(self, select: str) -> tuple[Path, StructType]:
        """A query's rows as a folder of files, and their schema."""
        with reported():
            folder, frame = self.folder(), self._session.spark.sql(select)
            frame.write.parquet(dialect.location(folder))
            return folder, frame.schema

    def keep(self, select: str, purpose: str = "rows") -> Rows:
        return self.name(*self.write(select), purpose)

    def name(self, folder: Path, schema: StructType | Types, purpose: str = "rows") -> Rows:
        """Name the rows in a folder's files."""
        return self.view(sorted(folder.glob("*.parquet")), schema, purpose=purpose)

    def view(self, files: list[Path], schema: StructType | Types, columns: Columns = (), purpose: str = "rows") -> Rows:
        """Name the rows in files that never change. `columns` renames the schema's."""
        name = f"_{purpose}_w{next(self._serial)}"
        with reported():
            rows = sum(pyarrow.parquet.read_metadata(file).num_rows for file in files)
            reader = self._session.spark.read.schema(dialect.schema(schema) if isinstance(schema, dict) else schema)
            frame = reader.parquet(*(re.sub(r"[*?{}\[\]\\]", r"\\\g<0>", dialect.location(file)) for file in files))
            if rows > FEW_ROWS:
                self._session.scale_up()
            else:
                # Spark joins and groups single partitions without a shuffle, and leaves out what it knows to be empty.
                frame = frame.coalesce(1) if rows else frame.limit(0)
            (frame.toDF(*columns) if columns else frame).createOrReplaceTempView(name)
            self.known[name] = Rows(name, rows, sum(file.stat().st_size for file in files))
        return self.known[name]

    def clear(self) -> None:
        self.known.clear()
        if self._in_use.is_locked:
            _remove(self._own)
            self._in_use.release()

    def sweep(self) -> None:
        """Remove what killed processes left."""
        for lock in self._all.glob("*.lock"):
            with suppress(Timeout), FileLock(lock, timeout=0):
                _remove(lock.with_suffix(""))


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        with suppress(PermissionError):  # on Windows, where the lock's release removes it
            folder.with_suffix(".lock").unlink(missing_ok=True)

"""Work tables: Parquet files under the warehouse's path, where the driver and every executor reach them."""

import pickle
import re
import shutil
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet
from filelock import BaseFileLock, FileLock, Timeout
from pyspark import TaskContext, cloudpickle
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from starvault import sql
from starvault.engines.base import WorkTable
from starvault.engines.local import LocalDuckDB
from starvault.engines.spark import dialect
from starvault.engines.spark.session import WarehouseSession, as_engine_errors
from starvault.errors import EngineError, StarvaultError
from starvault.model import Columns, Types
from starvault.model.types import in_duckdb

OWN_FOLDER = "_starvault"  # within the warehouse's folder: all that is not a Delta table
FEW_ROWS = 10_000
Schema = StructType | Types


class SizedWorkTable(WorkTable, frozen=True):
    """A relation that never changes, and the bytes that it takes."""

    size: int = 0


class WorkTables:
    def __init__(self, root: Path, session: WarehouseSession) -> None:
        self._all = root / OWN_FOLDER / "work"
        self._own = self._all / uuid.uuid4().hex
        self._session = session
        self._in_use: BaseFileLock = FileLock(self._own.with_suffix(".lock"), thread_local=False)
        self._serial = count(1)
        self.known: dict[str, SizedWorkTable] = {}

    def folder(self) -> Path:
        """The place for a new folder, which lasts until `clear`."""
        if not self._in_use.is_locked:
            self._all.mkdir(parents=True, exist_ok=True)
            self._in_use.acquire()
            self._own.mkdir()
        return self._own / str(next(self._serial))

    def keep(self, select: str, purpose: str = "rows") -> SizedWorkTable:
        with self._session.running(select) as (frame, entry):
            frame.write.parquet(dialect.location(folder := self.folder()))
            kept = self.name(folder, frame.schema, purpose)
            entry.rows, entry.note = kept.rows, f"kept as {kept}"
        return kept

    def name(self, folder: Path, schema: Schema, purpose: str = "rows") -> SizedWorkTable:
        """Name the rows in a folder's files."""
        return self.view(sorted(folder.glob("*.parquet")), schema, purpose=purpose)

    def view(self, files: list[Path], schema: Schema, columns: Columns = (), purpose: str = "rows") -> SizedWorkTable:
        """Name the rows in files that never change. `columns` renames the schema's."""
        name = f"_{purpose}_w{next(self._serial)}"
        with as_engine_errors():
            rows = sum(pyarrow.parquet.read_metadata(file).num_rows for file in files)
            reader = self._session.spark.read.schema(dialect.schema(schema) if isinstance(schema, dict) else schema)
            frame = reader.parquet(*(re.sub(r"[*?{}\[\]\\]", r"\\\g<0>", dialect.location(file)) for file in files))
            if rows > FEW_ROWS:
                self._session.scale_up()
            else:
                # Spark joins and groups single partitions without a shuffle, and leaves out what it knows to be empty.
                frame = frame.coalesce(1) if rows else frame.limit(0)
            (frame.toDF(*columns) if columns else frame).createOrReplaceTempView(name)
            self.known[name] = SizedWorkTable(name, rows, sum(file.stat().st_size for file in files))
        return self.known[name]

    def clear(self) -> None:
        self.known.clear()
        if self._in_use.is_locked:
            _remove(self._own)
            self._in_use.release()

    def remove_abandoned(self) -> None:
        """Remove what killed processes left."""
        for lock in self._all.glob("*.lock"):
            with suppress(Timeout), FileLock(lock, timeout=0):
                _remove(lock.with_suffix(""))


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        with suppress(PermissionError):  # on Windows, where the lock's release removes it
            folder.with_suffix(".lock").unlink(missing_ok=True)


# Python on the executors. Each task has a local DuckDB, and leaves its rows as a Parquet file.

# From a partition's rows: a relation in the local DuckDB, and a small result.
Task = Callable[[LocalDuckDB, Iterator[dict[str, Any]]], tuple[str, Any]]

_pickler: Any = cloudpickle
_pickling = threading.Lock()


def save_parquet(local: LocalDuckDB, relation: str, types: Types, file: Path) -> None:
    """The file appears whole, so a task may be tried twice."""
    cells = sql.aliased({name: f"CAST({sql.quote(name)} AS {in_duckdb(kind)})" for name, kind in types.items()})
    file.parent.mkdir(exist_ok=True)
    draft = file.with_name(f".{uuid.uuid4().hex}")
    local.rows(f"COPY (SELECT {cells} FROM {relation}) TO {sql.string(draft)} (FORMAT parquet)")
    draft.replace(file)


def run_on_executors(
    frame: DataFrame, task: Task, types: Types, folder: Path, project: Path, memory_limit: str | None
) -> list[Any]:
    """Run the task on each partition. Gives their results in order, or raises the first `StarvaultError`."""
    pickled = _pickled(task, project)

    def on_partition(batches: Iterator[Any]) -> Iterator[Any]:
        context = TaskContext.get()
        number = context.partitionId() if context else 0
        rows = (row for batch in batches for row in batch.to_pylist())
        try:
            with closing(LocalDuckDB(memory_limit)) as local:
                relation, outcome = pickle.loads(pickled)(local, rows)
                save_parquet(local, relation, types, folder / f"{number}.parquet")
        except StarvaultError as error:
            outcome = error
        yield pyarrow.record_batch({"number": [number], "outcome": [pickle.dumps(outcome)]})

    with as_engine_errors():
        folder.mkdir()
        done = frame.mapInArrow(on_partition, "number BIGINT, outcome BINARY").collect()
    outcomes = [pickle.loads(outcome) for _, outcome in sorted(done)]
    for outcome in outcomes:
        if isinstance(outcome, StarvaultError):
            raise outcome
    return outcomes


def _pickled(task: Task, project: Path) -> bytes:
    """Executors have starvault and other libraries installed. The modules beside the model travel with the task."""
    own = [module for name, module in list(sys.modules.items()) if _lies_in(project.resolve(), name, module)]
    with _pickling:
        for module in own:
            _pickler.register_pickle_by_value(module)
        try:
            return bytes(_pickler.dumps(task))
        except (pickle.PicklingError, TypeError) as error:
            raise EngineError(
                f"A Python function cannot be sent to Spark's executors: {error}."
                " Open files and connections inside the function, not at the top of its module."
            ) from None
        finally:
            for module in own:
                _pickler.unregister_pickle_by_value(module)


def _lies_in(project: Path, name: str, module: object) -> bool:
    attributes = getattr(module, "__dict__", {})
    file = attributes.get("__file__")
    if not isinstance(file, str) or attributes.get("__name__") != name or name.partition(".")[0] == "starvault":
        return False
    installed = "site-packages" in file or name.partition(".")[0] in sys.stdlib_module_names
    return not installed and Path(file).resolve().is_relative_to(project)

"""Work tables: Parquet files under the warehouse's path, where the driver and every executor reach them."""

import pickle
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
from pyspark import TaskContext, cloudpickle
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from starvault import sql
from starvault.engines.base import WorkTable
from starvault.engines.local import LocalDuckDB, cast_columns
from starvault.engines.spark import dialect
from starvault.engines.spark.session import WarehouseSession, as_engine_errors
from starvault.engines.spark.store import WORK, Files, Lock, Locked, Store
from starvault.errors import EngineError, StarvaultError
from starvault.model import Columns, Types

FEW_ROWS = 10_000
# A rename is a copy on S3. Work files are read only after their job, so each task may put its own in place.
FEW_RENAMES = {
    "mapreduce.fileoutputcommitter.algorithm.version": "2",
    "mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",
}
Schema = StructType | Types


class SizedWorkTable(WorkTable, frozen=True):
    """A relation that never changes, and the bytes that it takes."""

    size: int = 0


class WorkTables:
    """A command's work files. The writer's are safe behind the warehouse's lock, and a reader locks its own."""

    def __init__(self, store: Store, session: WarehouseSession, *, write: bool) -> None:
        self._store, self._session, self._write = store, session, write
        self._name = uuid.uuid4().hex
        self._is_used = False
        self._lock: Lock | None = None
        self._serial = count(1)
        self.known: dict[str, SizedWorkTable] = {}

    def folder(self) -> str:
        """The place for a new folder, which lasts until `clear`."""
        if not self._is_used and not self._write:
            self._lock = self._store.lock(f"{WORK}/{self._name}.lock", 60)
        self._is_used = True
        return f"{WORK}/{self._name}/{next(self._serial)}"

    def write(self, frame: DataFrame) -> Files:
        """Write rows to new Parquet files."""
        folder = self.folder()
        frame.write.options(**FEW_RENAMES).parquet(self._store.location(folder))
        if not (files := self.files(folder)):  # Spark writes a file even for no rows
            raise EngineError(f"Spark wrote {self._store.location(folder)}, but this machine does not see it there.")
        return files

    def files(self, folder: str) -> Files:
        found = self._store.files(folder).items()
        if self._lock:
            self._lock.check()  # whoever takes it over removes the files
        return {path: size for path, size in found if path.endswith(".parquet") and path.rpartition("/")[0] == folder}

    def keep(self, select: str, purpose: str = "rows") -> SizedWorkTable:
        with self._session.running(select) as (frame, entry):
            kept = self.view(self.write(frame), frame.schema, purpose=purpose)
            entry.rows, entry.note = kept.rows, f"kept as {kept}"
        return kept

    def view(self, files: Files, schema: Schema, columns: Columns = (), purpose: str = "rows") -> SizedWorkTable:
        """Name the rows in files that never change. `columns` renames the schema's."""
        name = f"_{purpose}_w{next(self._serial)}"
        with as_engine_errors():
            rows = sum(map(self._count_rows, files, files.values()))
            reader = self._session.spark.read.schema(dialect.schema(schema) if isinstance(schema, dict) else schema)
            frame = reader.parquet(*(dialect.without_globs(self._store.location(path)) for path in files))
            if rows > FEW_ROWS:
                self._session.scale_up()
            else:
                # Spark joins and groups single partitions without a shuffle, and leaves out what it knows to be empty.
                frame = frame.coalesce(1) if rows else frame.limit(0)
            (frame.toDF(*columns) if columns else frame).createOrReplaceTempView(name)
            self.known[name] = SizedWorkTable(name, rows, sum(files.values()))
        return self.known[name]

    def _count_rows(self, path: str, size: int) -> int:
        with self._store.open(path, size) as file:
            return int(pyarrow.parquet.read_metadata(file).num_rows)

    def clear(self) -> None:
        self.known.clear()
        if self._is_used:
            self._remove(self._name, self._lock)
            self._name, self._is_used, self._lock = uuid.uuid4().hex, False, None

    def remove_abandoned(self, warehouse_lock: Lock) -> list[str]:
        """Remove what killed processes left, and give the folders that stay."""
        names = {name.partition(".")[0] for name in self._store.names(WORK)}
        warehouse_lock.check()  # so none of them belongs to a later writer
        left = []
        for name in sorted(names):
            with suppress(Locked):
                if self._remove(name, self._store.lock(f"{WORK}/{name}.lock", 0)):
                    continue
            left.append(self._store.shown(f"{WORK}/{name}"))
        return left

    def _remove(self, name: str, lock: Lock | None) -> bool:
        """A failure stops no command: the next load tries again."""
        try:
            self._store.remove(f"{WORK}/{name}")
        except (EngineError, OSError):
            return False
        finally:
            if lock:
                lock.release()
                with suppress(EngineError, OSError):
                    self._store.remove(f"{WORK}/{name}.holder")
                    self._store.remove(f"{WORK}/{name}.lock")
        return True


# Python on the executors. Each task has a local DuckDB, and leaves its rows as a Parquet file.

# From a partition's rows: a relation in the local DuckDB, and a small result.
Task = Callable[[LocalDuckDB, Iterator[dict[str, Any]]], tuple[str, Any]]

_pickler: Any = cloudpickle
_pickling = threading.Lock()


def save_parquet(local: LocalDuckDB, relation: str, types: Types, store: Store, path: str) -> None:
    """The file appears whole, so a task may be tried twice."""
    select = f"SELECT {cast_columns(types)} FROM {relation}"
    store.make(path, lambda file: local.rows(f"COPY ({select}) TO {sql.string(file)} (FORMAT parquet)"))


def run_on_executors(
    frame: DataFrame, task: Task, types: Types, store: Store, folder: str, project: Path, memory_limit: str | None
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
                save_parquet(local, relation, types, store, f"{folder}/{number}.parquet")
        except StarvaultError as error:
            outcome = error
        yield pyarrow.record_batch({"number": [number], "outcome": [pickle.dumps(outcome)]})

    with as_engine_errors():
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

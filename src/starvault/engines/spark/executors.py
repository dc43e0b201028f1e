"""Python on the executors. Each task has a local DuckDB, and leaves its rows as a Parquet file."""

import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow
from pyspark import TaskContext, cloudpickle
from pyspark.sql import DataFrame

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.engines.spark.session import reported
from starvault.errors import EngineError, StarvaultError
from starvault.model.types import Types, in_duckdb

# From a partition's rows: a relation in the local DuckDB, and a small result.
Task = Callable[[LocalDuckDB, Iterator[dict[str, Any]]], tuple[str, Any]]

_pickler: Any = cloudpickle
_pickling = threading.Lock()


def save(local: LocalDuckDB, relation: str, types: Types, file: Path) -> None:
    """The file appears whole, so a task may be tried twice."""
    cells = sql.aliased({name: f"CAST({sql.quote(name)} AS {in_duckdb(kind)})" for name, kind in types.items()})
    file.parent.mkdir(exist_ok=True)
    draft = file.with_name(f".{uuid.uuid4().hex}")
    local.rows(f"COPY (SELECT {cells} FROM {relation}) TO {sql.string(draft)} (FORMAT parquet)")
    draft.replace(file)


def run(frame: DataFrame, task: Task, types: Types, folder: Path, project: Path, memory_limit: str | None) -> list[Any]:
    """Run the task on each partition. Gives their results in order, or raises the first `StarvaultError`."""
    packed = _packed(task, project)

    def on_partition(batches: Iterator[Any]) -> Iterator[Any]:
        context = TaskContext.get()
        number = context.partitionId() if context else 0
        rows = (row for batch in batches for row in batch.to_pylist())
        try:
            with closing(LocalDuckDB(memory_limit)) as local:
                relation, outcome = pickle.loads(packed)(local, rows)
                save(local, relation, types, folder / f"{number}.parquet")
        except StarvaultError as error:
            outcome = error
        yield pyarrow.record_batch({"number": [number], "outcome": [pickle.dumps(outcome)]})

    with reported():
        folder.mkdir()
        done = frame.mapInArrow(on_partition, "number BIGINT, outcome BINARY").collect()
    outcomes = [pickle.loads(outcome) for _, outcome in sorted(done)]
    for outcome in outcomes:
        if isinstance(outcome, StarvaultError):
            raise outcome
    return outcomes


def _packed(task: Task, project: Path) -> bytes:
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
    facts = getattr(module, "__dict__", {})
    file = facts.get("__file__")
    if not isinstance(file, str) or facts.get("__name__") != name or name.partition(".")[0] == "starvault":
        return False
    installed = "site-packages" in file or name.partition(".")[0] in sys.stdlib_module_names
    return not installed and Path(file).resolve().is_relative_to(project)

"""The engine's interface on Spark: it reads through a session, and writes through a `Transaction`."""

import os
import shutil
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from starvault import sql
from starvault.engines.base import Engine, Item, Options, Outcome, Reader, Result, Row, WorkTable
from starvault.engines.local import LocalDuckDB
from starvault.engines.spark import dialect, work_tables
from starvault.engines.spark.delta import RowChanges
from starvault.engines.spark.session import WarehouseSession, as_engine_errors
from starvault.engines.spark.transaction import Catalog, CommittedWarehouse, Transaction, key_of
from starvault.engines.spark.work_tables import OWN_FOLDER, SizedWorkTable, WorkTables
from starvault.errors import Busy, EngineError, NoWarehouse, StarvaultError
from starvault.model import Columns, Table, Types
from starvault.sql.query import plain_name, render


class SparkEngine(dialect.SparkDialect, Engine):
    def __init__(self, options: Options, *, write: bool) -> None:
        super().__init__(options, write=write)
        if not write and not (self.root / OWN_FOLDER).exists():
            raise NoWarehouse(f"There is no warehouse at {self.root} yet. Run `starvault load` first.")
        self.session = WarehouseSession(options)
        self._work_tables = WorkTables(self.root, self.session)
        self._store = CommittedWarehouse(self.root, self.session, self._work_tables)
        self._open: Transaction | None = None
        with as_engine_errors(), ExitStack() as held:
            if write:
                (self.root / OWN_FOLDER).mkdir(parents=True, exist_ok=True)
                held.callback(_write_lock(self.root / OWN_FOLDER, options.lock_timeout).release)
            held.callback(self.session.close)
            held.callback(self._work_tables.clear)
            if write:
                self._work_tables.remove_abandoned()
                self._store.recover()
            else:
                self._store.put_back_vacuumed()
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()
        super().close()

    # Transactions

    def _begin(self, rehearse: bool) -> None:
        with as_engine_errors():
            if self.write:
                self._store.recover()
            self._open = Transaction(self._store, write=self.write, rehearse=rehearse)

    def _commit(self) -> None:
        try:
            if self._open and self.write:
                with as_engine_errors():
                    self._open.commit()
        finally:
            self._rollback()

    def _rollback(self) -> None:
        """What cannot be put back now stays recorded: readers pass over it, and the next transaction tries again."""
        self._open = None
        if self.write:
            with suppress(EngineError, OSError):
                self._store.recover()
        self._work_tables.clear()

    @property
    def _state(self) -> Transaction:
        with as_engine_errors():
            return self._open or Transaction(self._store, write=self.write)

    @contextmanager
    def _writing(self) -> Iterator[Transaction]:
        """The open transaction, or one for this statement alone."""
        if not self.write:
            raise EngineError("The warehouse is open for reading only.")
        with as_engine_errors(), ExitStack() as stack:
            if not self._open:
                stack.enter_context(self.transaction())
            yield self._state

    # Reading

    def rows(self, select: str) -> list[Row]:
        return self.session.rows(self._state.resolved(select))

    def query(self, select: str) -> Result:
        """The statement is put in brackets, within which Spark accepts only a query, so it cannot write."""
        tokens = dialect.tokens(select)
        if tokens and tokens[-1][0] == ";":
            select = select[: tokens.pop().start()]
        words = [token[0].upper() for token in tokens]
        if not words or words[0] not in ("SELECT", "WITH", "VALUES", "FROM", "(") or ";" in words:
            raise EngineError("A query only reads: give one SELECT statement.")
        return self.session.stream(f"({self._state.resolved(select)})")

    def fetch(self, select: str, types: Types) -> str:
        name = self.local.fresh_name("fetched")
        files = self.local.scratch / name
        read = f"read_parquet({sql.string(files / '*.parquet')}, hive_partitioning = false)"
        typed = self._state.resolved(f"SELECT {dialect.typed(types)} FROM ({select})")
        with self.session.running(typed) as (frame, entry):
            frame.write.parquet(dialect.location(folder := self._work_tables.folder()))
            shutil.move(folder, files)  # the warehouse's path may read as a glob
            ((entry.rows,),) = self.local.rows(f"CREATE TEMP TABLE {name} AS FROM {read}")
        shutil.rmtree(files)
        return name

    # Work tables

    def work(self, purpose: str, select: str) -> WorkTable:
        return self._work_tables.keep(self._state.resolved(select), plain_name(purpose))

    def take(self, relation: str, types: Types) -> str:
        with as_engine_errors():
            folder = self._work_tables.folder()
            work_tables.save_parquet(self.local, relation, types, folder / "rows.parquet")
        return self._work_tables.name(folder, types).name

    def values(self, rows: Sequence[Row], types: Types) -> str:
        relation = super().values(rows, types)
        sized = SizedWorkTable(self._state.resolved(relation), len(rows), len(relation))
        self._work_tables.known.setdefault(relation, sized)
        return relation

    def numbered(self, relation: str, column: str, after: int) -> str:
        """Each of n partitions uses every nth number. Spark's row id holds the partition, and the place in it."""
        self._resolved_relation(relation)  # a large table among its sources scales the session up
        n = self.session.partitions
        partitioned = f"SELECT /*+ REPARTITION({n}) */ * FROM {relation} r"
        number = f"{after + 1} + (_row_id & {2**33 - 1}) * {n} + shiftright(_row_id, 33)"
        return f"""
            SELECT * EXCEPT (_row_id), {number} AS {sql.quote(column)}
            FROM (SELECT *, monotonically_increasing_id() AS _row_id FROM ({partitioned}))"""

    def call(self, select: str, types: Types, function: Callable[[dict[str, Any]], Row], result: Types) -> str:
        def task(local: LocalDuckDB, rows: Iterator[dict[str, Any]]) -> tuple[str, None]:
            return local.table_of((function(dict(zip(types, row.values(), strict=True))) for row in rows), result), None

        # PySpark takes a point in a name, as in a lookup's columns, for a path. So the columns go by position.
        numbered = sql.aliased({f"c{number}": sql.quote(name) for number, name in enumerate(types)})
        typed = f"SELECT {dialect.typed(types)} FROM ({select})"
        return self._on_executors(f"SELECT {numbered} FROM ({typed})", task, result)[0]

    def spread(self, function: Reader[Item, Outcome], items: Sequence[Item], types: Types) -> tuple[str, list[Outcome]]:
        """If an executor fails, the driver takes over: it may be the only one that sees the files."""

        def task(local: LocalDuckDB, rows: Iterator[dict[str, Any]]) -> tuple[str, Outcome]:
            return function(local, [items[row["id"]] for row in rows])

        if len(items) > 1 and not self.session.is_local:  # on one machine, the local DuckDB already uses every core
            with suppress(StarvaultError):
                return self._on_executors(f"SELECT id FROM range(0, {len(items)}, 1, {len(items)})", task, types)
        return super().spread(function, items, types)

    def _on_executors(self, select: str, task: work_tables.Task, types: Types) -> tuple[str, list[Any]]:
        with self.session.running(self._state.resolved(select)) as (frame, entry):
            folder = self._work_tables.folder()
            project, memory_limit = self.options.folder, self.options.memory_limit
            results = work_tables.run_on_executors(frame, task, types, folder, project, memory_limit)
            made = self._work_tables.name(folder, types)
            entry.rows, entry.note = made.rows, f"passed through Python, and kept as {made}"
        return made.name, results

    # Writing

    def insert(self, table: Table, relation: str) -> int:
        with self._writing() as transaction:
            select = f"SELECT {dialect.typed(table.columns)} FROM {relation} s"
            if (rows := self._work_tables.known.get(relation)) is None:
                rows = self._work_tables.keep(transaction.resolved(select))
            transaction.insert(table, rows)
            return rows.rows

    def update(self, table: Table, relation: str, columns: Columns) -> None:
        marked = f"(SELECT {sql.names(dict.fromkeys((*table.key, *columns)))}, 'U' AS _action FROM {relation} s)"
        self._change(table, marked, {"U"}, table.key, columns)

    def delete(self, table: Table, relation: str, by: Columns) -> None:
        self._change(table, f"(SELECT DISTINCT {sql.names(by)}, 'D' AS _action FROM {relation} s)", {"D"}, by, ())

    def apply(self, table: Table, changes: WorkTable, actions: Iterable[str], columns: Columns) -> None:
        if (wanted := set(actions)) == {"I"}:
            self.insert(table, changes.name)
        elif wanted:
            self._change(table, changes.name, wanted, table.key, columns)

    def _change(self, table: Table, relation: str, actions: set[str], by: Columns, columns: Columns) -> None:
        with self._writing() as transaction:
            transaction.change(RowChanges(table, self._resolved_relation(relation), frozenset(actions), by, columns))

    def _resolved_relation(self, relation: str) -> str:
        """A relation in Spark's own names, with the steps that it reads."""
        select = f"SELECT * FROM {relation} s"
        return self._state.resolved(relation) if render(select) == select else f"({self._state.resolved(select)})"

    # Structure

    def exists(self, table: Table) -> bool:
        return key_of(table) in self._state.tables

    def create(self, table: Table) -> None:
        with self._writing() as transaction:
            transaction.create(table)

    def alter(self, table: Table, *, drop: Columns, add: Columns, widen: Columns) -> None:
        """Copy the table: Delta widens only some types in place, and keeps a dropped column's values in its files."""
        with self._writing() as transaction:
            if drop or add or widen or transaction.pending(table).table.cluster_by != table.cluster_by:
                self.tune(table, self._alter_by_copy(table, add))

    def drop(self, table: Table) -> None:
        with self._writing() as transaction:
            transaction.drop(table)

    def create_view(self, view: Table, select: str) -> None:
        with self._writing() as transaction:
            self.session.run(f"({transaction.resolved(select)})")  # refuses a query that names nothing
            transaction.views[transaction.claim(view)] = render(select)

    def drop_view(self, view: Table) -> None:
        with self._writing() as transaction:
            transaction.views.pop(key_of(view), None)

    def tune(self, table: Table, changed: int) -> None:
        """Delta gathers statistics as it writes. Files are compacted and clustered when the transaction ends."""
        with self._writing() as transaction:
            transaction.pending(table).changed += changed

    def _purge(self, tables: Sequence[Table]) -> list[str]:
        with as_engine_errors():
            self._store.recover()
            stored = Catalog.read(self.root).tables
            for key in stored.keys() & set(map(key_of, tables)):
                self._store.purge(stored[key])
            self._work_tables.clear()
        left = "The cluster's shuffle files and caches keep the old values until Spark cleans them up."
        return [] if self.session.is_local else [left]


def _write_lock(folder: Path, timeout: float) -> BaseFileLock:
    """One writer at a time. The operating system lets go of the lock when its holder dies."""
    lock, holder = FileLock(folder / "lock", thread_local=False), folder / "holder"
    try:
        lock.acquire(timeout)
    except Timeout:
        who = holder.read_text() if holder.exists() else "another process"
        remedy = "Let it finish, or raise `lock_timeout`."
        raise Busy(f"{folder.parent} is held by {who}. Waited {timeout:g} s. {remedy}") from None
    holder.write_text(f"starvault on {socket.gethostname()} (PID {os.getpid()})")
    return lock

"""The engine's interface on Spark: it reads through a session, and writes through a `Transaction`."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from starvault import sql
from starvault.engines.base import Engine, Item, Options, Outcome, Reader, Result, Row, WorkTable
from starvault.engines.local import LocalDuckDB
from starvault.engines.schemas import SCHEMAS
from starvault.engines.spark import dialect, work_tables
from starvault.engines.spark.committed import CommittedWarehouse
from starvault.engines.spark.delta import RowChanges
from starvault.engines.spark.metastore import Metastore
from starvault.engines.spark.session import WarehouseSession, as_engine_errors, conf_of, remote_of
from starvault.engines.spark.store import OWN_FOLDER, FolderStore, Lock, Locked, Store
from starvault.engines.spark.transaction import Transaction, key_of
from starvault.engines.spark.work_tables import SizedWorkTable, WorkTables
from starvault.errors import Busy, EngineError, ModelError, NoWarehouse, StarvaultError
from starvault.model import Columns, Table, Types
from starvault.sql.query import plain_name, render


class SparkEngine(dialect.SparkDialect, Engine):
    def __init__(self, options: Options, *, write: bool) -> None:
        super().__init__(options, write=write)
        self.store = store = self._open_store()
        self.session = WarehouseSession(options, store)
        self._work_tables = WorkTables(store, self.session, write=write)
        self._open: Transaction | None = None
        with as_engine_errors(), ExitStack() as held:
            if not write and not store.names(OWN_FOLDER):
                raise NoWarehouse(f"There is no warehouse at {store.shown()} yet. Run `starvault load` first.")
            self._lock = self._write_lock() if write else None
            self._committed = CommittedWarehouse(store, self.session, self._lock)
            if self._lock:
                held.callback(self._lock.release)
            held.callback(self.session.close)
            held.callback(self._work_tables.clear)
            if self._lock:
                self._work_tables.remove_abandoned(self._lock)
                self._committed.start_writing()
            elif self._committed.catalog().undo:
                store.put_back_protected()
            self._held = held.pop_all()

    def _open_store(self) -> Store:
        if not self.url.startswith("s3a://"):
            return FolderStore(self.root)
        try:
            from starvault.engines.spark.s3 import S3Store
        except ModuleNotFoundError as error:
            raise ModelError(f"This warehouse needs {error.name}. Install starvault with its `s3` extra.") from None
        return S3Store(self.url, self.options.storage, conf_of(self.options), bool(remote_of(self.options)))

    def _write_lock(self) -> Lock:
        """One writer at a time."""
        timeout, remedy = self.options.lock_timeout, "Let it finish, or raise `lock_timeout`."
        self.store.check_locks()
        try:
            return self.store.lock(f"{OWN_FOLDER}/lock", timeout)
        except Locked as holder:
            raise Busy(f"{self.store.shown()} is held by {holder}. Waited {timeout:g} s. {remedy}") from None

    def close(self) -> None:
        self._held.close()
        super().close()

    # Transactions

    def _begin(self, rehearse: bool) -> None:
        with as_engine_errors():
            if self.write:
                self._committed.recover()
            self._open = Transaction(self._committed, self._work_tables, self.schemas, rehearse=rehearse)

    def _commit(self) -> None:
        try:
            if self._open and self.write:
                with as_engine_errors(), self._entering(self._open):
                    self._open.commit()
        finally:
            self._rollback()

    @contextmanager
    def _entering(self, transaction: Transaction) -> Iterator[None]:
        """Around a commit: bring `spark.catalog` up to date with it."""
        if not (catalog := self.options.spark.catalog):
            yield
            return
        metastore = Metastore(catalog, self._committed, transaction, set(map(self.schemas.real, SCHEMAS)))
        metastore.prepare()
        yield
        self.warnings += metastore.update()

    def _rollback(self) -> None:
        """What cannot be put back now stays recorded: readers pass over it, and the next transaction tries again."""
        self._open = None
        if self.write:
            with suppress(EngineError, OSError):
                self._committed.recover()
        self._work_tables.clear()

    @property
    def _state(self) -> Transaction:
        with as_engine_errors():
            return self._open or Transaction(self._committed, self._work_tables, self.schemas)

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
            files.mkdir()
            for number, path in enumerate(self._work_tables.write(frame)):
                self.store.download(path, files / f"{number:06}.parquet")
            ((entry.rows,),) = self.local.rows(f"CREATE TEMP TABLE {name} AS FROM {read}")
        shutil.rmtree(files)
        return name

    # Work tables

    def work(self, purpose: str, select: str) -> WorkTable:
        return self._work_tables.keep(self._state.resolved(select), plain_name(purpose))

    def take(self, relation: str, types: Types) -> str:
        with as_engine_errors():
            folder = self._work_tables.folder()
            work_tables.save_parquet(self.local, relation, types, self.store, f"{folder}/rows.parquet")
            return self._work_tables.view(self._work_tables.files(folder), types).name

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
            results = work_tables.run_on_executors(frame, task, types, self.store, folder, project, memory_limit)
            made = self._work_tables.view(self._work_tables.files(folder), types)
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
        return key_of(self.schemas.stored(table)) in self._state.tables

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
            transaction.create_view(view, select)

    def drop_view(self, view: Table) -> None:
        with self._writing() as transaction:
            transaction.drop_view(view)

    def tune(self, table: Table, changed: int) -> None:
        """Delta gathers statistics as it writes. Files are compacted and clustered when the transaction ends."""
        with self._writing() as transaction:
            transaction.pending(table).changed += changed

    def _purge(self, tables: Sequence[Table]) -> list[str]:
        with as_engine_errors():
            self._committed.recover()
            stored = self._committed.catalog().tables
            for key in stored.keys() & {key_of(self.schemas.stored(table)) for table in tables}:
                self._committed.purge(stored[key])
            self._work_tables.clear()
            used = self._work_tables.remove_abandoned(self._lock) if self._lock else []
            left = [f"{folder} may hold copies. The next load removes it, unless it is in use." for folder in used]
            left += self._committed.remove_old_versions()
        if not self.session.is_local:
            left.append("The cluster's shuffle files and caches keep the old values until Spark cleans them up.")
        return left

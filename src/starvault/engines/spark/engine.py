"""The engine's interface, on a session, a scratch folder and a transaction."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from starvault import sql
from starvault.engines.base import Engine, Item, Options, Outcome, Result, Row, WorkTable
from starvault.engines.local import LocalDuckDB
from starvault.engines.spark import dialect, executors, lock, names
from starvault.engines.spark.catalog import OWN_FOLDER, Catalog, key_of
from starvault.engines.spark.change import Change
from starvault.engines.spark.scratch import Rows, Scratch
from starvault.engines.spark.session import Session, reported
from starvault.engines.spark.store import Store
from starvault.engines.spark.transaction import Transaction
from starvault.errors import EngineError, StarvaultError
from starvault.model.table import Columns, Table
from starvault.model.types import Types
from starvault.sql.query import render


class Spark(Engine):
    def __init__(self, options: Options, *, write: bool) -> None:
        super().__init__(options, write=write)
        self.root = (options.folder / options.address.removeprefix("delta:")).resolve()
        if not write and not (self.root / OWN_FOLDER).exists():
            raise EngineError(f"There is no warehouse at {self.root} yet. Run `starvault load` first.")
        self.session = Session(options)
        self._scratch = Scratch(self.root, self.session)
        self._store = Store(self.root, self.session, self._scratch)
        self._open: Transaction | None = None
        with reported(), ExitStack() as held:
            if write:
                (self.root / OWN_FOLDER).mkdir(parents=True, exist_ok=True)
                held.callback(lock.acquire(self.root / OWN_FOLDER, options.lock_timeout).release)
            held.callback(self.session.close)
            held.callback(self._scratch.clear)
            if write:
                self._scratch.sweep()
                self._store.recover()
            else:
                self._store.put_back_vacuumed()
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()
        super().close()

    # Transactions

    def _begin(self, rehearse: bool) -> None:
        with reported():
            if self.write:
                self._store.recover()
            self._open = Transaction(self._store, write=self.write, rehearse=rehearse)

    def _commit(self) -> None:
        try:
            if self._open and self.write:
                with reported():
                    self._open.commit()
        finally:
            self._rollback()

    def _rollback(self) -> None:
        """What cannot be put back now stays noted: readers pass over it, and the next transaction tries again."""
        self._open = None
        if self.write:
            with suppress(EngineError, OSError):
                self._store.recover()
        self._scratch.clear()

    @property
    def _state(self) -> Transaction:
        with reported():
            return self._open or Transaction(self._store, write=self.write)

    @contextmanager
    def _writing(self) -> Iterator[Transaction]:
        """The open transaction, or one for this statement alone."""
        if not self.write:
            raise EngineError("The warehouse is open for reading only.")
        with reported(), ExitStack() as stack:
            if not self._open:
                stack.enter_context(self.transaction())
            yield self._state

    # Reading

    def rows(self, select: str) -> list[Row]:
        return self.session.rows(self._state.resolved(select))

    def query(self, select: str) -> Result:
        """Spark's grammar takes nothing but a query in brackets."""
        found = names.tokens(select)
        if found and found[-1][0] == ";":
            select = select[: found.pop().start()]
        words = [token[0].upper() for token in found]
        if not words or words[0] not in ("SELECT", "WITH", "VALUES", "FROM", "(") or ";" in words:
            raise EngineError("A query only reads: give one SELECT statement.")
        return Result(*self.session.stream(f"({self._state.resolved(select)})"))

    def fetch(self, select: str, types: Types) -> str:
        folder, _ = self._scratch.write(self._state.resolved(f"SELECT {dialect.typed(types)} FROM ({select})"))
        name = self.local.fresh_name("fetched")
        files = self.local.scratch / name
        with reported():
            shutil.move(folder, files)  # the warehouse's path may read as a glob
        read = f"read_parquet({sql.string(files / '*.parquet')}, hive_partitioning = false)"
        self.local.rows(f"CREATE TEMP TABLE {name} AS FROM {read}")
        shutil.rmtree(files)
        return name

    # Work tables

    def work(self, purpose: str, select: str) -> WorkTable:
        kept = self._scratch.keep(self._state.resolved(select), purpose)
        return WorkTable(kept.name, kept.rows)

    def take(self, relation: str, types: Types) -> str:
        with reported():
            folder = self._scratch.folder()
            executors.save(self.local, relation, types, folder / "rows.parquet")
        return self._scratch.name(folder, types).name

    def values(self, rows: Sequence[Row], types: Types) -> str:
        relation = super().values(rows, types)
        self._scratch.known.setdefault(relation, Rows(self._state.resolved(relation), len(rows), len(relation)))
        return relation

    def numbered(self, relation: str, column: str, after: int) -> str:
        """Rows are dealt to n partitions, and each takes every nth number. A row's id is its partition and place."""
        self._alone(relation)  # a large table among its sources scales the session up
        n = self.session.partitions
        dealt = f"SELECT /*+ REPARTITION({n}) */ * FROM {relation} r"
        number = f"{after + 1} + (_row_id & {2**33 - 1}) * {n} + shiftright(_row_id, 33)"
        return f"""
            SELECT * EXCEPT (_row_id), {number} AS {sql.quote(column)}
            FROM (SELECT *, monotonically_increasing_id() AS _row_id FROM ({dealt}))"""

    def call(self, select: str, types: Types, function: Callable[[dict[str, Any]], Row], result: Types) -> str:
        def task(local: LocalDuckDB, rows: Iterator[dict[str, Any]]) -> tuple[str, None]:
            return local.table_of((function(dict(zip(types, row.values(), strict=True))) for row in rows), result), None

        # PySpark takes a point in a name, as in a lookup's columns, for a path. So the columns go by position.
        numbered = sql.aliased({f"c{number}": sql.quote(name) for number, name in enumerate(types)})
        typed = f"SELECT {dialect.typed(types)} FROM ({select})"
        return self._on_executors(f"SELECT {numbered} FROM ({typed})", task, result)[0]

    def spread(
        self,
        function: Callable[[LocalDuckDB, Sequence[Item]], tuple[str, Outcome]],
        items: Sequence[Item],
        types: Types,
    ) -> tuple[str, list[Outcome]]:
        """If an executor fails, the driver takes over: it may be the only one that sees the files."""

        def task(local: LocalDuckDB, rows: Iterator[dict[str, Any]]) -> tuple[str, Outcome]:
            return function(local, [items[row["id"]] for row in rows])

        if len(items) > 1 and not self.session.is_local:  # on one machine, the local DuckDB already uses every core
            with suppress(StarvaultError):
                return self._on_executors(f"SELECT id FROM range(0, {len(items)}, 1, {len(items)})", task, types)
        return super().spread(function, items, types)

    def _on_executors(self, select: str, task: executors.Task, types: Types) -> tuple[str, list[Any]]:
        with reported():
            frame, folder = self.session.spark.sql(self._state.resolved(select)), self._scratch.folder()
        results = executors.run(frame, task, types, folder, self.options.folder, self.options.memory_limit)
        return self._scratch.name(folder, types).name, results

    # Writing

    def insert(self, table: Table, relation: str) -> int:
        with self._writing() as transaction:
            select = f"SELECT {dialect.typed(table.columns)} FROM {relation} s"
            rows = self._scratch.known.get(relation)
            if rows is None:
                rows = self._scratch.keep(transaction.resolved(select))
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
            transaction.change(Change(table, self._alone(relation), frozenset(actions), by, columns))

    def _alone(self, relation: str) -> str:
        """A relation in Spark's own names, with the steps that it reads."""
        select = f"SELECT * FROM {relation} s"
        return self._state.resolved(relation) if render(select) == select else f"({self._state.resolved(select)})"

    # Structure

    def exists(self, table: Table) -> bool:
        return key_of(table) in self._state.drafts

    def create(self, table: Table) -> None:
        with self._writing() as transaction:
            transaction.create(table)

    def alter(self, table: Table, *, drop: Columns, add: Columns, widen: Columns) -> None:
        """Copy the table: Delta widens only some types in place, and keeps a dropped column's values in its files."""
        with self._writing() as transaction:
            if drop or add or widen or transaction.draft(table).table.cluster_by != table.cluster_by:
                cells = {name: "NULL" if name in add else sql.quote(name) for name in table.columns}
                typed = sql.aliased({name: self.cast(cell, table.columns[name]) for name, cell in cells.items()})
                copy = self.work("altered", f"SELECT {typed} FROM {table}")
                self.drop(table)
                self.create(table)
                self.tune(table, self.insert(table, copy.name))

    def drop(self, table: Table) -> None:
        with self._writing() as transaction:
            transaction.drop(table)

    def create_view(self, view: Table, select: str) -> None:
        with self._writing() as transaction:
            self.session.stream(f"({transaction.resolved(select)})")  # refuses a query that names nothing
            transaction.views[transaction.claim(view)] = render(select)

    def drop_view(self, view: Table) -> None:
        with self._writing() as transaction:
            transaction.views.pop(key_of(view), None)

    def tune(self, table: Table, changed: int) -> None:
        """Delta gathers statistics as it writes. Files are compacted and clustered when the transaction ends."""
        with self._writing() as transaction:
            transaction.draft(table).changed += changed

    def _purge(self, tables: Sequence[Table]) -> list[str]:
        with reported():
            self._store.recover()
            stored = Catalog.read(self.root).tables
            for key in stored.keys() & set(map(key_of, tables)):
                self._store.purge(stored[key])
            self._scratch.clear()
        return [] if self.session.is_local else ["the cluster's shuffle files and caches, until Spark cleans them up"]

    # Dialect

    def type_name(self, kind: str) -> str:
        return dialect.type_name(kind)

    def string(self, text: str) -> str:
        return dialect.string(text)

    def text(self, value: str, kind: str) -> str:
        return dialect.text(value, kind)

    def local_time(self, time: str, zone: str) -> str:
        return f"convert_timezone('UTC', {dialect.string(zone)}, {time})"

    def utc_time(self, time: str, zone: str) -> str:
        """Of a time that the clock shows twice, Spark's own function gives the earlier."""
        name, day = dialect.string(zone), "INTERVAL '1' DAY"
        at_tomorrows_offset = f"(convert_timezone({name}, 'UTC', ({time}) + {day}) - {day})"
        return f"""CASE WHEN {self.local_time(at_tomorrows_offset, zone)} = {time} THEN {at_tomorrows_offset}
            ELSE convert_timezone({name}, 'UTC', {time}) END"""

    def days_between(self, first: str, last: str) -> str:
        return f"explode(sequence({first}, {last}))"

    def date_part(self, unit: str, day: str) -> str:
        return f"date_part('{ {'isodow': 'dow_iso', 'isoyear': 'yearofweek'}.get(unit, unit) }', {day})"

    def expression(self, duckdb_sql: str, types: Types) -> str:
        from starvault.engines import translation

        return translation.expression(duckdb_sql, types, "spark")

    def statement(self, duckdb_sql: str, tables: Mapping[str, Table]) -> str:
        from starvault.engines import translation

        return translation.statement(duckdb_sql, tables, "spark")

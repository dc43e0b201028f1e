"""DuckDB: one file, attached to the workbench."""

import os
import re
import time
from collections.abc import Mapping, Sequence

import duckdb

from starvault import sql
from starvault.engines import dml
from starvault.engines.base import Engine, Options, Result, Row, Work, without_zones
from starvault.engines.workbench import failure
from starvault.errors import Busy, EngineError, NoWarehouse
from starvault.model.table import Columns, Table
from starvault.model.types import Types, digits, in_duckdb

# The oldest storage format that has all we need, so that the DuckDB inside a BI tool can open the file.
STORAGE = "STORAGE_VERSION 'v1.4.0'"
_WRITES = re.compile(r'"type":"(INSERT|UPDATE|DELETE|MERGE|COPY)\w*_QUERY_NODE"')  # within a WITH
# Trying zstd on every text column adds a fifth to a write, and it is chosen only for texts of kilobytes.
# Merging small row groups at every commit would rewrite the same rows day after day, so that waits for `tidy`.
WRITING = "SET disabled_compression_methods = 'zstd'; SET max_vacuum_tasks = 0"


class DuckDB(Engine):
    def __init__(self, options: Options, *, write: bool) -> None:
        super().__init__(options, write=write)
        self.path = options.folder / options.address
        self._work: list[str] = []
        self._is_unused = False  # this connection made the file, and has committed nothing to it
        try:
            if write:
                self.rows(WRITING)
            self._attach()
        except BaseException:
            self.workbench.close()
            raise

    def _attach(self) -> None:
        if not self.write and not self.path.exists():
            raise NoWarehouse(f"There is no warehouse at {self.path} yet. Run `starvault load` first.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        deadline = time.monotonic() + self.options.lock_timeout
        while True:
            mode = "READ_ONLY" if not self.write else "READ_WRITE" if self.path.exists() else STORAGE
            try:
                self.rows(f"ATTACH {sql.string(self.path)} AS warehouse (TYPE duckdb, {mode}); USE warehouse")
                self._is_unused = mode == STORAGE and not self.rows("SELECT 1 FROM duckdb_tables()")
                return
            except EngineError as error:
                holder = re.search(r"lock is held in (.*?\(PID \d+\))|Unique file handle conflict", str(error))
                if not holder:
                    raise
                if time.monotonic() >= deadline:
                    who = holder[1] or f"another connection of this process (PID {os.getpid()})"
                    raise Busy(
                        f"{self.path} is held by {who}. Waited {self.options.lock_timeout:g} s."
                        " Close it there, or raise `lock_timeout`."
                    ) from None
            time.sleep(0.05)

    def close(self) -> None:
        if self._is_unused:
            self.path.unlink()
        super().close()

    def _begin(self, rehearse: bool) -> None:
        self.rows("BEGIN")

    def _commit(self) -> None:
        dropped, self._work = "".join(f"DROP TABLE {name}; " for name in self._work), []
        self.rows(f"{dropped}COMMIT")
        self._is_unused = False

    def _rollback(self) -> None:
        self._work = []
        self.rows("ROLLBACK")

    def rows(self, select: str) -> list[Row]:
        return self.workbench.rows(select)

    def query(self, select: str) -> Result:
        try:
            statements = self.workbench.db.extract_statements(select)
            kinds = [statement.type for statement in statements]
            tree = self.value(f"SELECT json_serialize_sql({sql.string(select)})")
            if kinds != [duckdb.StatementType.SELECT] or _WRITES.search(tree):
                raise EngineError("A query only reads: give one SELECT statement.")
            columns = self.workbench.db.sql(select).columns
        except duckdb.Error as error:
            raise failure(error) from None
        return Result(columns, map(without_zones, self.workbench.stream(select)))

    def fetch(self, select: str, types: Types) -> str:
        return f"(SELECT {sql.names(types)} FROM ({select}))"

    def work(self, purpose: str, select: str) -> Work:
        name = self.fresh_name(purpose)
        rows = self.value(f"CREATE TEMP TABLE {name} AS {select}")
        self._work.append(name)
        return Work(name, rows)

    def take(self, relation: str, types: Types) -> str:
        return relation

    def insert(self, table: Table, relation: str) -> int:
        return int(self.value(dml.insert(table, relation)))

    def update(self, table: Table, relation: str, columns: Columns) -> None:
        self.rows(dml.update(table, relation, columns))

    def delete(self, table: Table, relation: str, by: Columns) -> None:
        self.rows(dml.delete(table, relation, by))

    def exists(self, table: Table) -> bool:
        return bool(
            self.rows(f"""
                SELECT 1 FROM duckdb_tables() WHERE database_name = 'warehouse'
                AND schema_name = {sql.string(table.schema)} AND table_name = {sql.string(table.name)}""")
        )

    def create(self, table: Table) -> None:
        """No index is built: joins are hash joins, and an index would slow every write."""
        columns = sql.listed(
            f"{sql.quote(name)} {in_duckdb(kind)}{' USING COMPRESSION uncompressed' if name in table.hashes else ''}"
            for name, kind in table.columns.items()
        )
        self.rows(f"CREATE SCHEMA IF NOT EXISTS {table.schema}; CREATE TABLE {table} ({columns})")

    def alter(self, table: Table, *, drop: Columns, add: Columns, widen: Columns) -> None:
        """Copy the table: DuckDB cannot both alter a table and update it in one transaction."""
        if not (drop or add or widen):
            return
        cells = {
            name: self.cast("NULL" if name in add else sql.quote(name), kind) for name, kind in table.columns.items()
        }
        copy = self.work("altered", f"SELECT {sql.aliased(cells)} FROM {table}")
        self.drop(table)
        self.create(table)
        self.insert(table, copy.name)

    def drop(self, table: Table) -> None:
        self.rows(f"DROP TABLE {table}")

    def create_view(self, view: Table, select: str) -> None:
        self.rows(f"CREATE SCHEMA IF NOT EXISTS {view.schema}; CREATE VIEW {view} AS {select}")

    def drop_view(self, view: Table) -> None:
        self.rows(f"DROP VIEW IF EXISTS {view}")

    def tidy(self) -> None:
        self.rows("RESET max_vacuum_tasks")

    def purge(self, tables: Sequence[Table]) -> list[str]:
        """Old values stay in the file's free blocks, so a copy of the live rows takes its place."""
        copy = self.path.resolve().with_name(f"{self.path.name}.copy.tmp")
        for leftover in (copy, copy.with_name(f"{copy.name}.wal")):
            leftover.unlink(missing_ok=True)
        self.rows(f"""
            CHECKPOINT warehouse;
            ATTACH {sql.string(copy)} AS purged (TYPE duckdb, {STORAGE});
            COPY FROM DATABASE warehouse TO purged;
            DETACH purged""")
        copy.chmod(self.path.stat().st_mode)
        copy.replace(self.path.resolve())
        self.rows("USE memory; DETACH warehouse")
        self._attach()
        return []

    def type_name(self, kind: str) -> str:
        return in_duckdb(kind)

    def text(self, value: str, kind: str) -> str:
        plain = f"CAST({value} AS VARCHAR)"
        if kind == "float":
            return f"regexp_replace(printf('%.14e', {value} + 0.0), '\\.?0*e', 'e')"
        if (size := digits(kind)) and size[1]:
            plain = f"regexp_replace({plain}, '^(-?)\\.', '\\10.')" if size[0] == size[1] else plain
            return f"rtrim(rtrim({plain}, '0'), '.')"
        return value if kind == "text" else plain

    def local_time(self, time: str, zone: str) -> str:
        return f"timezone({sql.string(zone)}, timezone('UTC', {time}))"

    def utc_time(self, time: str, zone: str) -> str:
        return f"timezone('UTC', timezone({sql.string(zone)}, {time}))"

    def expression(self, duckdb_sql: str, types: Types) -> str:
        return duckdb_sql

    def statement(self, duckdb_sql: str, tables: Mapping[str, Table]) -> str:
        return duckdb_sql

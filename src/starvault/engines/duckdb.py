"""DuckDB: one file, attached to the local DuckDB."""

import os
import re
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb

from starvault import sql
from starvault.engines.base import DatabaseEngine, Options, Result, Row, WorkTable, name_taken, without_zones
from starvault.engines.dialect import Dialect
from starvault.engines.local import failure
from starvault.errors import Busy, EngineError, NoWarehouse
from starvault.model import Columns, Table, Types
from starvault.model.expressions import with_tables_replaced
from starvault.model.types import digits, in_duckdb
from starvault.sql.query import inlined

# The oldest storage format that has all we need, so that the DuckDB inside a BI tool can open the file.
STORAGE = "STORAGE_VERSION 'v1.4.0'"
SMALL_FILE_BYTES = 2**24  # its tables have about one row group each, which only one thread scans
_WRITES = re.compile(r'"type":"(INSERT|UPDATE|DELETE|MERGE|COPY)\w*_QUERY_NODE"')  # within a WITH
# Trying zstd on every text column adds a fifth to a write, and it is chosen only for texts of kilobytes.
# Merging small row groups at every commit would rewrite the same rows day after day, so that waits for `tidy`.
# A row group that is written as soon as it is full leaves its memory to the next.
WRITING = "SET disabled_compression_methods = 'zstd'; SET max_vacuum_tasks = 0; SET write_buffer_row_group_count = 1"
# Columns with long runs of one value. Trying other methods on them costs time, and in the ends of rows at every commit.
RUNS = {"_valid_to", "_next_as_of", "valid_to", "is_current", "is_deleted", "is_inferred", "updated_run_id"}
RUNS |= {"_as_of", "_delivery_id", "delivery_id", "loaded_at", "inserted_run_id"}
# DuckDB's words for a file that is held: on Unix, on Windows, and within one process.
_HELD = re.compile(
    "Conflicting lock is held|Could not set lock.*temporarily unavailable"
    "|File is already open in|being used by another process|Unique file handle conflict"
)


class DuckDBDialect(Dialect):
    """Users write DuckDB's SQL, so nothing is translated."""

    title = "DuckDB"
    reserved_schemas = ("warehouse", "purged", "memory", "system", "temp")  # the attached databases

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

    days_between = "CAST(unnest(generate_series({}, {}, INTERVAL 1 DAY)) AS DATE)".format

    def sought(self, keys: str, types: Types) -> str:
        """DuckDB filters a scan by the first four bytes of text keys if those lie close, as in CUST-1 and CUST-2.

        That rules out nothing. With one distant text among them it takes a Bloom filter. No stored text has a NUL.
        """
        if list(types.values()) != ["text"]:
            return keys
        return f"(SELECT {sql.names(types)} FROM {keys} k UNION ALL SELECT chr(1114111) || chr(0))"

    def row_id(self, table: Table) -> str | None:
        return None if "rowid" in map(str.lower, table.columns) else "rowid"

    in_bitmap = (
        "CASE WHEN {0} BETWEEN {2} AND {3}"
        " THEN get_bit((SELECT bitstring_agg(_number, {2}, {3}) FROM ({1}) n), CAST({0} - ({2}) AS INTEGER)) = 1 END"
    ).format

    def expression(self, duckdb_sql: str, types: Types) -> str:
        return duckdb_sql

    def statement(self, duckdb_sql: str, tables: Mapping[str, Table], instead: Mapping[str, str] | None = None) -> str:
        return with_tables_replaced(duckdb_sql, instead) if instead else duckdb_sql


class DuckDBEngine(DuckDBDialect, DatabaseEngine):
    def __init__(self, options: Options, *, write: bool) -> None:
        super().__init__(options, write=write)
        self.path = options.folder / options.address
        self._work: list[str] = []
        self._is_unused = False  # this connection made the file, and has committed nothing to it
        try:
            self._attach()
        except BaseException:
            self.local.close()
            raise

    def _attach(self) -> None:
        if not self.write and not self.path.exists():
            raise NoWarehouse(f"There is no warehouse at {self.path} yet. Run `starvault load` first.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.write:
            self.rows(WRITING)
        deadline = time.monotonic() + self.options.lock_timeout
        while True:
            mode = "READ_ONLY" if not self.write else "READ_WRITE" if self.path.exists() else STORAGE
            try:
                self.rows(f"ATTACH {sql.string(self.path)} AS warehouse (TYPE duckdb, {mode}); USE warehouse")
                self._is_unused = mode == STORAGE and not self.rows("SELECT 1 FROM duckdb_tables()")
                return
            except EngineError as error:
                if not _HELD.search(str(error)):
                    raise
                if time.monotonic() >= deadline:
                    waited = f"Waited {self.options.lock_timeout:g} s. Close it there, or raise `lock_timeout`."
                    raise Busy(f"{self.path} is held by {_holder(str(error))}. {waited}") from None
            time.sleep(0.05)

    def close(self) -> None:
        if self._is_unused:
            self._detach_on_windows()
            self.path.unlink()
        super().close()

    def _detach_on_windows(self) -> None:
        """There an open file can be neither deleted nor replaced. Elsewhere the lock is kept meanwhile."""
        if sys.platform == "win32":
            self.rows("USE memory; DETACH warehouse")

    def _begin(self, rehearse: bool) -> None:
        self.rows("BEGIN")

    def _commit(self) -> None:
        dropped, self._work = "".join(f"DROP TABLE {name}; " for name in self._work), []
        self.local.use_all_memory()  # a checkpoint that runs out of it could not be repeated
        self.rows(f"{dropped}COMMIT")
        self._is_unused = False

    def _rollback(self) -> None:
        self._work = []
        self.rows("ROLLBACK")

    def rows(self, select: str) -> list[Row]:
        return self.local.rows(self.with_real_schemas(inlined(select)))

    def query(self, select: str) -> Result:
        select = self.with_real_schemas(select)
        try:
            statements = self.local.db.extract_statements(select)
            kinds = [statement.type for statement in statements]
            tree = self.value(f"SELECT json_serialize_sql({sql.string(select)})")
            if kinds != [duckdb.StatementType.SELECT] or _WRITES.search(tree):
                raise EngineError("A query only reads: give one SELECT statement.")
            columns = self.local.db.sql(select).columns
        except duckdb.Error as error:
            with self.log.recording(self.title, select):  # it failed before it could run
                raise failure(error) from None
        return Result(columns, map(without_zones, self.local.stream(select)))

    def arrow(self, select: str) -> Any:
        select = self.with_real_schemas(select)
        names = self.query(select).names  # which refuses anything but a query
        try:
            with self.log.recording(self.title, select):
                table: Any = self.local.db.sql(select).to_arrow_table()
                return table.rename_columns(names)
        except duckdb.Error as error:
            raise failure(error) from None

    def fetch(self, select: str, types: Types) -> str:
        return f"(SELECT {sql.names(types)} FROM ({self.with_real_schemas(inlined(select))}))"

    def work(self, purpose: str, select: str) -> WorkTable:
        name = self.fresh_name(purpose)
        rows = self.value(f"CREATE TEMP TABLE {name} AS {inlined(select)}")
        self._work.append(name)
        return WorkTable(name, rows)

    def take(self, relation: str, types: Types) -> str:
        return relation

    def _write(self, statement: str) -> int:
        return int(self.value(statement) or 0)

    def exists(self, table: Table) -> bool:
        table = self.schemas.stored(table)
        select = f"""
                SELECT 1 FROM duckdb_tables() WHERE database_name = 'warehouse'
                AND schema_name = {sql.string(table.schema)} AND table_name = {sql.string(table.name)}"""
        return bool(self.rows(select))

    def create(self, table: Table) -> None:
        """No index is built: joins are hash joins, and an index would slow every write."""
        columns = sql.listed(
            f"{sql.quote(name)} {in_duckdb(kind)}{_compression(table, name)}" for name, kind in table.columns.items()
        )
        self._create(table, f"CREATE TABLE {table} ({columns})")

    def _create(self, table: Table, statement: str) -> None:
        table = self.schemas.stored(table)
        try:
            self.rows(f"CREATE SCHEMA IF NOT EXISTS {table.schema}; {statement}")
        except EngineError as error:
            raise name_taken(table) if re.match("Catalog Error: .* already exists", str(error)) else error from None

    def alter(self, table: Table, *, drop: Columns, add: Columns, widen: Columns) -> None:
        """Copy the table: DuckDB cannot both alter a table and update it in one transaction."""
        if drop or add or widen:
            self._alter_by_copy(table, add)

    def expect_few_rows(self) -> None:
        if self.path.stat().st_size < SMALL_FILE_BYTES:
            self.local.start_with_one_thread()

    def tidy(self) -> None:
        self.rows("RESET max_vacuum_tasks")

    def _purge(self, tables: Sequence[Table]) -> list[str]:
        """Old values stay in the file's free blocks, so a copy of the live rows takes its place."""
        file = self.path.resolve()
        folder = file.with_name(f"{file.name}.copy.tmp")  # nobody else may look into it
        copy, before = folder / file.name, file.stat()
        try:
            shutil.rmtree(folder, ignore_errors=True)  # what a killed command left: a folder, or up to 0.1 two files
            for leftover in (folder, folder.with_name(f"{folder.name}.wal")):
                leftover.unlink(missing_ok=True)
            folder.mkdir(0o700)
            self.rows(f"""
                CHECKPOINT warehouse;
                ATTACH {sql.string(copy)} AS purged (TYPE duckdb, {STORAGE});
                COPY FROM DATABASE warehouse TO purged;
                CHECKPOINT purged;
                DETACH purged""")
            _copy_access(file, copy)
            self._detach_on_windows()
            copy.replace(file)
        except (EngineError, OSError) as error:
            raise EngineError(
                f"{file} is whole, but its free space still holds old values, as no clean copy could replace it:"
                f" {str(error).rstrip('.')}. The copy needs up to {before.st_size / 1e6:,.0f} MB beside it."
                " Mend that, and run the command again."
            ) from None
        finally:
            self.local.reconnect()  # after a failed write, DuckDB refuses every statement
            shutil.rmtree(folder, ignore_errors=True)
            self._attach()
        left = [f"Another hard link to {file} keeps the old values. Find it, and delete it."] * (before.st_nlink > 1)
        if (file.stat().st_uid, file.stat().st_gid) != (before.st_uid, before.st_gid):
            left.append(f"{file} now belongs to you. Have root run: chown {before.st_uid}:{before.st_gid} {file}")
        return left


def _compression(table: Table, column: str) -> str:
    """Keys are slow to compress, and every load scans them."""
    looked_up = (*table.key, *table.hashes, *(index[0] for index in table.indexes))
    if table.columns[column] == "text" and column in looked_up and table.schema != "audit":
        return " USING COMPRESSION uncompressed"
    return " USING COMPRESSION rle" if column in RUNS and table.columns[column] != "text" else ""


def _holder(refusal: str) -> str:
    """Who holds a file, by DuckDB's message. A process in another container has no PID here."""
    if "Unique file handle conflict" in refusal:
        return f"another connection of this process (PID {os.getpid()})"
    named = re.search(r"(?:held|open) in\s+(.*?\(PID [1-9]\d*\)|PID [1-9]\d*)", refusal)
    return named[1] if named else "another process, perhaps in another container or on another machine"


def _copy_access(original: Path, copy: Path) -> None:
    """Give the copy the original's owner, group, mode and access control list."""
    status = original.stat()
    if sys.platform != "win32":
        with suppress(PermissionError):  # only root may give a file away, but a member may choose the group
            os.chown(copy, -1, status.st_gid)
            os.chown(copy, status.st_uid, -1)
    shutil.copystat(original, copy)
    copy.touch()

"""The local DuckDB in which files are read and rows cross between Python and an engine."""

import math
import shutil
import time
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import duckdb
import msgspec

from starvault import sql
from starvault.engines.sql_log import SqlLog, active_log
from starvault.engines.temporary import TemporaryFolder
from starvault.errors import EngineError
from starvault.model import Types
from starvault.model.expressions import empty_duckdb
from starvault.model.types import in_duckdb

BYTES_PER_THREAD = 1150 * 2**20
ONE_THREAD_SECONDS = 0.25


def failure(error: duckdb.Error) -> EngineError:
    return EngineError(str(error).split("\n\nLINE ")[0])


def column_definitions(types: Types) -> str:
    """For DuckDB's CREATE TABLE."""
    return sql.listed(f"{sql.quote(name)} {in_duckdb(kind)}" for name, kind in types.items())


def cast_columns(types: Types) -> str:
    """DuckDB's select list of these columns, in exactly these types."""
    return sql.aliased({name: f"CAST({sql.quote(name)} AS {in_duckdb(kind)})" for name, kind in types.items()})


class LocalDuckDB:
    """A database in memory, with a temporary folder, `scratch`. A DuckDB warehouse is attached to it."""

    def __init__(self, memory_limit: str | None = None, log: SqlLog | None = None) -> None:
        self._log = log or active_log()
        self._scratch = TemporaryFolder()
        self.scratch = self._scratch.path
        self._serial = count(1)
        settings = {
            "enable_progress_bar": "false",
            "TimeZone": "UTC",
            "disabled_optimizers": "aggregate_function_rewriter",  # it changes avg() by what else is selected
            "python_enable_replacements": "false",
            "temp_directory": str(self.scratch / "spill"),
        }
        self._settings = settings | ({"memory_limit": memory_limit} if memory_limit else {})
        self._connect()

    def _connect(self) -> None:
        self.db = empty_duckdb(to_keep=True)
        self._usual_limit: str | None = None  # while memory is saved
        self._all_threads_from = math.inf
        self.rows("; ".join(f"SET {name} = {sql.string(value)}" for name, value in self._settings.items()))

    def save_memory(self) -> None:
        """Without a `memory_limit`, DuckDB keeps all that fits the machine. Spilling early costs no time, so do that.

        It needs a temporary folder that has room for all that would have stayed in memory.
        """
        ((threads, limit),) = self.rows("SELECT current_setting('threads'), current_setting('memory_limit')")
        most, wanted = self.rows(f"SELECT parse_formatted_bytes('{limit}')")[0][0], max(2, threads) * BYTES_PER_THREAD
        if "memory_limit" not in self._settings and wanted < most < shutil.disk_usage(self.scratch).free:
            self.rows(f"SET memory_limit = '{wanted} bytes'")
            self._usual_limit = limit

    def use_all_memory(self) -> bool:
        """Undo `save_memory`. Tells whether that gives more."""
        limit, self._usual_limit = self._usual_limit, None
        if limit:
            self.rows(f"SET memory_limit = '{limit}'")
        return bool(limit)

    def start_with_one_thread(self) -> None:
        """For small tables, which one thread gets through sooner. The others join in if the work turns out longer."""
        self.rows("SET threads = 1")
        self._all_threads_from = time.monotonic() + ONE_THREAD_SECONDS

    def reconnect(self) -> None:
        """Start again, without the tables and attached files. `scratch` stays."""
        self.db.close()
        self._connect()

    def close(self) -> None:
        self.db.close()
        self._scratch.close()

    def fresh_name(self, purpose: str) -> str:
        return f"_local_{purpose}_{next(self._serial)}"

    def execute(self, statement: str, connection: duckdb.DuckDBPyConnection) -> list[tuple[Any, ...]]:
        """Run and log a statement on `db` or on one of its cursors. Errors are DuckDB's own."""
        if connection is self.db and time.monotonic() > self._all_threads_from:
            self._all_threads_from = math.inf
            with self.db.cursor() as cursor:  # the transaction may have failed
                self.execute("RESET threads", cursor)
        with self._log.recording("DuckDB", statement) as entry:
            rows = connection.execute(statement).fetchall()
            match [column[0] for column in connection.description or []]:
                case ["Count"]:  # of the rows that were written
                    entry.rows = rows[0][0] if rows else None
                case columns if columns != ["Success"]:
                    entry.rows = len(rows)
            return rows

    def rows(self, statement: str) -> list[tuple[Any, ...]]:
        try:
            return self.execute(statement, self.db)
        except duckdb.Error as error:
            raise failure(error) from None

    def stream(self, select: str) -> Iterator[tuple[Any, ...]]:
        """A query's rows. No other statement may run until they have been read."""
        try:
            with self._log.recording("DuckDB", select) as entry:
                result, entry.rows = self.db.execute(select), 0
                while batch := result.fetchmany(10_000):
                    entry.rows += len(batch)
                    yield from batch
        except duckdb.Error as error:
            raise failure(error) from None

    def table_of(self, rows: Iterable[tuple[Any, ...]], types: Types) -> str:
        """Keep Python's rows in a temporary table, and name it."""
        name = self.fresh_name("rows")
        path = self.scratch / f"{name}.jsonl"
        encode = msgspec.json.Encoder().encode
        with path.open("wb") as file:
            file.writelines(encode(row) + b"\n" for row in rows)
        casts = (f"CAST(cells[{number}] AS {in_duckdb(kind)})" for number, kind in enumerate(types.values(), 1))
        cells = dict(zip(types, casts, strict=True))
        self.rows(f"""
            CREATE TEMP TABLE {name} AS SELECT {sql.aliased(cells)}
            FROM read_json({sql.string(path)}, format = 'newline_delimited', records = false,
                           columns = {{cells: 'VARCHAR[]'}}, hive_partitioning = false)""")
        path.unlink()
        return name

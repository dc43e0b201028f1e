"""PostgreSQL: rows leave by COPY, and Python never looks at a cell."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import sqlalchemy as sa

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import SourceError
from starvault.model.reflected import Column
from starvault.model.types import Types
from starvault.sources.databases import kinds
from starvault.sources.databases.database import Database

# By type OID.
NUMERIC = 1700
COLUMNS = dict.fromkeys((20, 21, 23), Column("integer")) | dict.fromkeys((700, 701), Column("float"))
COLUMNS |= {16: Column("boolean"), 17: kinds.BINARY, 790: Column("decimal(19,2)", needs_cast=True)}
COLUMNS |= {1082: Column("date"), 1114: Column("timestamp"), 1184: Column("timestamp", is_instant=True)}

HELD = """
    SELECT relation FROM pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384"""  # below it are the system's own
# Locking a table locks its partitions, and locking a view locks the tables that it reads.
LOCKABLE = f"""
    WITH lockable AS (
        SELECT oid FROM pg_class
        WHERE oid IN ({HELD}) AND relkind IN ('r', 'p', 'v')
          AND has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'))
    SELECT string_agg(oid::regclass::text, ', ' ORDER BY oid) FROM lockable
    WHERE oid NOT IN (SELECT inhrelid FROM pg_inherits JOIN lockable ON oid = inhparent)"""
# pg_class is read as of the snapshot, while the functions see the catalog as it is now.
REWRITTEN = f"""
    SELECT relation::regclass::text FROM ({HELD}) held LEFT JOIN pg_class ON oid = relation
    WHERE pg_relation_filenode(relation) <> coalesce(relfilenode, 0)
      AND (pg_identify_object('pg_class'::regclass, relation, 0)).type = 'table'"""


class Postgres(Database):
    def _create_engine(self, url: sa.URL, folder: Path) -> sa.Engine:
        defaults = {"connect_timeout": "30", "application_name": "starvault"}
        url = url.set(query=defaults | dict(url.query) | {"client_encoding": "utf8"})
        return sa.create_engine(url, poolclass=sa.NullPool, use_native_hstore=False)

    def _begin(self) -> None:
        self.rows("""
            SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
            SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'iso_8601';
            SET LOCAL extra_float_digits = 3; SET LOCAL standard_conforming_strings = on; SET LOCAL jit = off;
            SET LOCAL bytea_output = 'hex'; SET LOCAL gin_fuzzy_search_limit = 0; SET LOCAL row_security = on;
            SET LOCAL idle_in_transaction_session_timeout = 0""")

    def include(self, relation: str) -> None:
        self.rows(f"SELECT 1 FROM {relation} LIMIT 0")  # planning it locks its tables, which tells which they are

    def take_snapshot(self) -> None:
        """A table that is truncated after a snapshot looks empty to it. So begin again, and lock the tables first."""
        ((tables,),) = self.rows(LOCKABLE)
        with self.guarded():
            self.connection.rollback()
        self._begin()
        if tables:
            self.rows(f"LOCK TABLE {tables} IN ACCESS SHARE MODE")
        self.rows("SELECT 1")
        super().take_snapshot()

    @contextmanager
    def reading(self, *, row_security: bool) -> Iterator[None]:
        """Some tables cannot be locked ahead: those that a function reads, or of which only columns are granted."""
        self.rows(f"SET LOCAL row_security = {'on' if row_security else 'off'}")
        yield
        for (table,) in self.rows(REWRITTEN):
            raise SourceError(
                f"The connection `{self.name}` could not be read: {table} was truncated or rewritten meanwhile."
                " Run again."
            )

    def _remedy(self, cause: str) -> str | None:
        if "row-level security" not in cause:
            return None
        return (
            "Hidden rows would count as deleted. Give the role BYPASSRLS,"
            " or set `row_security: true` on the source if the policy is meant to apply."
        )

    def describe(self, relation: str) -> dict[str, Column]:
        return {
            name: Column(kinds.decimal(precision, scale)) if code == NUMERIC else COLUMNS.get(code, Column("text"))
            for name, code, _, _, precision, scale, *_ in self._description(relation)
        }

    def copy(self, select: str, types: Types, local: LocalDuckDB) -> str:
        name = local.fresh_name("copied")
        path = local.scratch / f"{name}.csv"
        try:
            with self.guarded(), path.open("wb", buffering=1 << 20) as file:
                longest = self._copy_out(f"COPY ({select}) TO STDOUT (FORMAT csv)", file)
            columns = sql.listed(f"{sql.string(column)}: 'VARCHAR'" for column in types)
            # Lines that break inside quotes can mislead a parallel reader.
            local.rows(f"""
                CREATE TEMP TABLE {name} AS
                FROM read_csv({sql.string(path)}, columns = {{{columns}}}, auto_detect = false, header = false,
                              delim = ',', quote = '"', escape = '"', new_line = '\\n', hive_partitioning = false,
                              parallel = false, max_line_size = {max(2 * longest, 1 << 20)})""")
        finally:
            path.unlink(missing_ok=True)
        return name

    def _copy_out(self, statement: str, file: BinaryIO) -> int:
        """Gives the length of the longest row. Rows that have arrived are taken from libpq itself, which is faster."""
        driver: Any = self.connection.connection.driver_connection
        longest, arrived, write = 0, driver.pgconn.get_copy_data, file.write
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            while row := copy.read():
                size = len(row)
                while size > 0:
                    write(row)
                    longest = size if size > longest else longest
                    size, row = arrived(1)
                if size < 0:  # the end, or a failure that only the result tells
                    for result in list(iter(driver.pgconn.get_result, None)):
                        if result.error_message:
                            raise driver.OperationalError(result.get_error_message())
                    break
        return longest

    def cell(self, value: str, column: Column) -> str:
        if column.is_binary:
            return f"encode({value}, 'hex')"
        return f"{value}::numeric" if column.needs_cast else f"{value}::text" if column.type == "text" else value

    def fingerprint(self, cells: Sequence[str]) -> str:
        """Of the row's bytes: the types' own hashes are for equality, and give 5 and -5 the same."""
        return f"hash_array_extended(ARRAY[record_send(ROW({sql.listed(cells)}))], 0)"

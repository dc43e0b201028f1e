"""What SQLite, PostgreSQL, MySQL and Oracle each do their own way as a source, and `connect`, which picks one."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import ModelError, SourceError
from starvault.model import Types
from starvault.sources.databases.database import BATCH, BINARY, UNSIGNED, Database, column_of_type, decimal_type, sa
from starvault.sources.databases.schema import DatabaseColumn

TEXT, INTEGER, FLOAT, DATE, TIMESTAMP = map(DatabaseColumn, ("text", "integer", "float", "date", "timestamp"))
INSTANT = DatabaseColumn("timestamp", is_instant=True)


def connect(name: str, address: str, folder: Path) -> Database:
    """Begin a read. A SQLite file's path starts at `folder`. No message quotes the address."""
    try:
        url = sa.make_url(address)
        if "@" in f"{url.host}{url.database if url.host else ''}":
            raise ValueError(name)
    except (sa.exc.ArgumentError, ValueError):
        problem = f"The connection `{name}` is not a SQLAlchemy URL, such as postgresql://user@host/database."
        raise ModelError(f"{problem} In a password, write @ as %40.") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    elif url.drivername in ("mysql", "mariadb"):
        url = url.set(drivername=f"{url.drivername}+pymysql")
    kinds: dict[str, type[Database]] = {"sqlite": SQLiteSource, "postgresql": PostgresSource, "oracle": OracleSource}
    kinds |= dict.fromkeys(("mysql", "mariadb"), MySQLSource)
    try:
        return kinds.get(url.get_backend_name(), Database)(name, url, folder)
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise ModelError(f"The connection `{name}` has no driver for {url.drivername}: {error}. Install it.") from None


class SQLiteSource(Database):
    """A file, opened read-only."""

    def _create_engine(self, url: sa.URL, folder: Path) -> sa.Engine:
        path = (folder / (url.database or "").removeprefix("file:")).absolute()
        if not path.is_file():
            raise SourceError(f"The connection `{self.name}` cannot be reached: there is no {path}. Check its URL.")
        open_file = partial(sqlite3.connect, f"{path.as_uri()}?mode=ro", uri=True, timeout=30)
        return sa.create_engine("sqlite://", creator=lambda: open_file(), poolclass=sa.NullPool)

    def _begin(self) -> None:
        self.rows("BEGIN")
        self.rows("SELECT count(*) FROM sqlite_master")  # the first read takes the snapshot

    def describe(self, relation: str) -> dict[str, DatabaseColumn]:
        """A temporary view, which is no part of the file, shows the declared types."""
        self.rows(f"CREATE TEMP VIEW starvault_query AS SELECT * FROM {relation}")
        with self.guarded():
            declared = sa.inspect(self.connection).get_columns("starvault_query", schema="temp")
        self.rows("DROP VIEW temp.starvault_query")
        columns = {column["name"]: column_of_type(column["type"], self.dialect) for column in declared}
        # A view calls an untyped column BLOB, so there the values decide.
        known = {name: column for name, column in columns.items() if column and not column.is_binary}
        if len(known) == len(columns):
            return known
        guessed = super().describe(relation)
        for name in (column["name"] for column in declared if isinstance(column["type"], sa.Numeric)):
            sample = f"SELECT {self.quote(name)} AS c FROM {relation} LIMIT {BATCH}"
            if not self.rows(f"SELECT 1 FROM ({sample}) WHERE c >= ''"):
                guessed[name] = DatabaseColumn(decimal_type(None, None), is_guess=True)  # it holds no text
        return guessed | known


# PostgreSQL, by type OID.
NUMERIC = 1700
POSTGRES_TYPES = dict.fromkeys((20, 21, 23), INTEGER) | {700: FLOAT, 701: FLOAT}
POSTGRES_TYPES |= {16: DatabaseColumn("boolean"), 17: BINARY, 790: DatabaseColumn("decimal(19,2)", needs_cast=True)}
POSTGRES_TYPES |= {1082: DATE, 1114: TIMESTAMP, 1184: INSTANT}

LOCKED_TABLES = """
    SELECT relation FROM pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384"""  # below it are the system's own
# Locking a table locks its partitions, and locking a view locks the tables that it reads.
LOCKABLE = f"""
    WITH lockable AS (
        SELECT oid FROM pg_class
        WHERE oid IN ({LOCKED_TABLES}) AND relkind IN ('r', 'p', 'v')
          AND has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'))
    SELECT string_agg(oid::regclass::text, ', ' ORDER BY oid) FROM lockable
    WHERE oid NOT IN (SELECT inhrelid FROM pg_inherits JOIN lockable ON oid = inhparent)"""
# pg_class is read as of the snapshot, while the functions see the catalog as it is now.
REWRITTEN = f"""
    SELECT relation::regclass::text FROM ({LOCKED_TABLES}) held LEFT JOIN pg_class ON oid = relation
    WHERE pg_relation_filenode(relation) <> coalesce(relfilenode, 0)
      AND (pg_identify_object('pg_class'::regclass, relation, 0)).type = 'table'"""


class PostgresSource(Database):
    """Rows leave by COPY, and Python never looks at a cell."""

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
            problem = f"{table} was truncated or rewritten meanwhile."
            raise SourceError(f"The connection `{self.name}` could not be read: {problem} Run again.")

    def describe(self, relation: str) -> dict[str, DatabaseColumn]:
        return {
            name: DatabaseColumn(decimal_type(precision, scale)) if code == NUMERIC else POSTGRES_TYPES.get(code, TEXT)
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

    def cell(self, value: str, column: DatabaseColumn) -> str:
        if column.is_binary:
            return f"encode({value}, 'hex')"
        return f"{value}::numeric" if column.needs_cast else f"{value}::text" if column.type == "text" else value

    def fingerprint(self, cells: Sequence[str]) -> str:
        """Of the row's bytes: the types' own hashes are for equality, and give 5 and -5 the same."""
        return f"hash_array_extended(ARRAY[record_send(ROW({sql.listed(cells)}))], 0)"


# MySQL, by the protocol's type codes.
BIGINT, DECIMALS, TEXT_OR_BINARY = 8, (0, 246), (15, *range(249, 255))
MYSQL_TYPES = dict.fromkeys((1, 2, 3, 8, 9), INTEGER) | {4: DatabaseColumn("float", is_single=True), 5: FLOAT}
MYSQL_TYPES |= dict.fromkeys((13, 16), DatabaseColumn("integer", needs_cast=True))
MYSQL_TYPES |= {7: INSTANT, 10: DATE, 12: TIMESTAMP}
MYSQL_TYPES |= dict.fromkeys((242, 255), BINARY)  # vectors and spatial values

# Whatever the server's defaults are, they must not drop, cut short or respell what is read.
MYSQL_SESSION = """
    SET time_zone = '+00:00',
        sql_select_limit = 18446744073709551615,
        sql_auto_is_null = 0,
        sql_mode = REPLACE(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', ''),
        group_concat_max_len = 1073741824,
        div_precision_increment = CAST(GREATEST(@@div_precision_increment, 4) AS UNSIGNED),
        max_error_count = 65535
        /*M!100304 , system_versioning_asof = DEFAULT */"""
# The server only warns of a result that a limit cut short: GROUP_CONCAT, max_allowed_packet, recursion.
INCOMPLETE = (1260, 1301, 1931)
LONG_CELL = 200  # bytes


class MySQLSource(Database):
    """Also MariaDB."""

    def _create_engine(self, url: sa.URL, folder: Path) -> sa.Engine:
        return super()._create_engine(url.update_query_dict({"charset": "utf8mb4"}), folder)

    def _begin(self) -> None:
        """The first row that is read takes the snapshot, so `include` comes before it."""
        self.rows(MYSQL_SESSION)
        self.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self.rows("START TRANSACTION")

    def include(self, relation: str) -> None:
        self._description(relation)  # takes a metadata lock, which keeps a table from being swapped for another

    @contextmanager
    def reading(self, *, row_security: bool) -> Iterator[None]:
        yield
        for _, code, message in self.rows("SHOW WARNINGS", limit=65535):
            if code in INCOMPLETE:
                problem = f"The connection `{self.name}` gave an incomplete result: {message.rstrip('.')}."
                raise SourceError(f"{problem} Raise that limit on the server.")

    def describe(self, relation: str) -> dict[str, DatabaseColumn]:
        """The description hides whether a string is binary and whether a BIGINT is unsigned, so both are probed."""
        columns, strings, bigints = {}, [], []
        for name, code, _, _, _, scale, *_ in self._description(relation):
            columns[name] = DatabaseColumn(decimal_type(38, scale)) if code in DECIMALS else MYSQL_TYPES.get(code, TEXT)
            strings += [name] if code in TEXT_OR_BINARY else []
            bigints += [name] if code == BIGINT else []
        if strings:
            charsets = sql.listed(f"CHARSET(MAX({self.quote(name)}))" for name in strings)
            (row,) = self.rows(f"SELECT {charsets} FROM {relation} WHERE FALSE")
            columns |= {name: BINARY for name, charset in zip(strings, row, strict=True) if charset == "binary"}
        if bigints:  # only a decimal holds both an unsigned BIGINT and -1
            mixed = sql.listed(f"COALESCE({self.quote(name)}, -1) AS {self.quote(name)}" for name in bigints)
            described = self._description(f"(SELECT {mixed} FROM {relation}) m")
            columns |= {name: UNSIGNED for name, code, *_ in described if code in DECIMALS}
        return columns

    def literal(self, value: object) -> str:
        """Text is given in hexadecimal, which reads the same whether or not a backslash escapes."""
        return str(value) if isinstance(value, int | Decimal) else f"_utf8mb4 X'{str(value).encode().hex()}'"

    def cell(self, value: str, column: DatabaseColumn) -> str:
        if column.is_binary:
            return f"LOWER(HEX({value}))"
        if column.type == "float":
            value = f"{value} + 0e0"  # or a FLOAT is printed with six digits
        elif column.needs_cast or column.type == "boolean":
            value = f"{value} + 0"
        text = f"CONVERT({value} USING utf8mb4)"
        return f"CONCAT({text}, 'Z')" if column.is_instant else text

    def fingerprint(self, cells: Sequence[str]) -> str:
        """A long cell is hashed first, as CONCAT gives NULL for a long result. QUOTE spells NULL as a word."""
        parts = sql.listed(f"IF(LENGTH({cell}) > {LONG_CELL}, SHA2({cell}, 256), QUOTE({cell}))" for cell in cells)
        return f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {parts}), 256), 15), 16, 10) AS SIGNED)"


class OracleSource(Database):
    _NO_ROWS = "SELECT * FROM {} WHERE 1 = 0"

    def _begin(self) -> None:
        self.rows("SET TRANSACTION READ ONLY")  # which also makes every statement see one instant

    def describe(self, relation: str) -> dict[str, DatabaseColumn]:
        """The driver drops a time's zone, so its values do not tell that it had one."""
        columns = super().describe(relation)
        for name, (_, kind, *_) in zip(list(columns), self._description(relation), strict=True):
            if kind.name in ("DB_TYPE_TIMESTAMP_TZ", "DB_TYPE_TIMESTAMP_LTZ"):
                columns[name] = INSTANT
        return columns

    def cell(self, value: str, column: DatabaseColumn) -> str:
        if column.is_instant:
            return f"""TO_CHAR(SYS_EXTRACT_UTC({value}), 'YYYY-MM-DD HH24:MI:SS.FF6"Z"')"""
        return value

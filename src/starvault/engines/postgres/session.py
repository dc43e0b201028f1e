"""One connection to PostgreSQL: its address, settings, lock and errors, and how statements and rows reach it."""

import os
import re
import secrets
import socket
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from starvault.engines.base import Options, Result, Row, without_zones
from starvault.engines.postgres.dialect import with_stored_names
from starvault.engines.sql_log import LogEntry, active_log
from starvault.errors import Busy, EngineError, ModelError

LOCK = (0x73746172, 0x7661756C)  # "star", "vaul"; advisory locks are per database

SETTINGS = {
    # Values read and compare the same whatever the server's defaults.
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "extra_float_digits": "1",
    "standard_conforming_strings": "on",
    "client_min_messages": "warning",
    # Most statements run once and probe large tables with a few keys.
    "jit": "off",
    "enable_memoize": "off",  # each key is looked up once
    "random_page_cost": "1.1",
    "cpu_tuple_cost": "0.05",  # at the default, a million rows are scanned for a few thousand keys
    "work_mem": "128MB",
    "maintenance_work_mem": "256MB",
    "default_statistics_target": "10",  # enough for work tables
    # The server lets go of the lock when this machine vanishes.
    "tcp_keepalives_idle": "60",
    "tcp_keepalives_interval": "10",
    # The session waits, with its lock and its transaction, while files and source databases are read.
    "idle_in_transaction_session_timeout": "0",
    "idle_session_timeout": "0",
}
# A server may refuse these, and starvault works without them.
OPTIONAL_SETTINGS = {
    "temp_buffers": "256MB",  # it is fixed once a pooled connection has used a temporary table
    "client_connection_check_interval": "1s",  # ends the statement of a killed load; not on Windows
}

_ROW_LIMIT = "A row must fit in 8 kB, of which a text takes up to 24 bytes."
_TOO_WIDE = "Leave some columns out of the model, or divide them between two sources or dimensions with the same key."
_TOO_LONG = "Keep so long a value out of `key`, `indexes` and `cluster_by`."
# By the error's code, and the server's function that raised it: messages come in the server's language.
REMEDIES = {
    ("54000", "RelationGetBufferForTuple"): f"{_ROW_LIMIT} {_TOO_WIDE}",
    ("54000", "_bt_check_third_page"): _TOO_LONG,
    ("54000", "index_form_tuple_context"): _TOO_LONG,
    ("54011", None): _TOO_WIDE,
    ("57014", None): "If that was `statement_timeout`, raise it for starvault's role.",
    ("42501", None): "Have an administrator grant that to starvault's role, or give starvault a database of its own.",
}

_USER = re.compile(r"(\w+://)([^:/?\[]*):(?!\d+/[^@]*\?)(.*)@([^@]*)", re.DOTALL)
_PASSWORD = re.compile(r"(?<=[?&])((?:ssl)?password)=([^&]*)&?")


def parameters(address: str) -> dict[str, Any]:
    """What an address says. Passwords are taken out before libpq reads it, as libpq quotes what it cannot parse."""
    private = {name: unquote(value) for name, value in _PASSWORD.findall(address)}
    address = _PASSWORD.sub("", address).rstrip("?&")
    if parts := _USER.fullmatch(address):
        address = parts[1] + parts[4]
        private = {"user": unquote(parts[2]), "password": unquote(parts[3])} | private
    try:
        given = conninfo_to_dict(address)
    except psycopg.Error:
        form = "postgresql://USER@HOST:PORT/DATABASE?SETTING=VALUE"
        raise ModelError(f"The warehouse's address is not of the form {form}.") from None
    application = f"starvault {os.getpid()} on {socket.gethostname()}"
    defaults = {"fallback_application_name": application, "keepalives_idle": 60}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = 15
    return defaults | given | private | {"client_encoding": "UTF8"}


class NameTaken(EngineError):
    """A table, view or type has the name that a statement would give."""


class PostgresSession:
    def __init__(self, options: Options, with_real_schemas: Callable[[str], str], *, write: bool) -> None:
        self._with_real_schemas = with_real_schemas
        self._log = active_log()
        self._timeout = options.lock_timeout
        self._token = secrets.token_hex(8)
        self._originals: dict[str, str] = {}
        self._reading: Generator[Any, None, None] | None = None
        try:
            self._db = psycopg.connect(**parameters(options.address), autocommit=True, prepare_threshold=None)
        except psycopg.Error as error:
            reason = str(error).splitlines()[0].removeprefix("connection failed: ")
            raise EngineError(f"Cannot connect to PostgreSQL: {reason}") from None
        try:
            self._prepare(write)
            if write:
                self._lock(options.schemas.real("audit"))
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, write: bool) -> None:
        info = self._db.info
        if self.version < 15:
            raise EngineError(f"PostgreSQL {self.version} is too old. Use version 15 or later.")
        if (encoding := info.parameter_status("server_encoding")) != "UTF8":
            raise EngineError(f"The database {info.dbname} is encoded as {encoding}. Create it with ENCODING 'UTF8'.")
        settings = SETTINGS | {"lock_timeout": f"{min(max(self._timeout * 1000, 1), 2**31 - 1):.0f}ms"}
        if self.version >= 17:
            settings["transaction_timeout"] = "0"
        if write:
            settings["starvault.session"] = self._token
            settings["row_security"] = "off"  # a policy that would hide stored rows from a load is an error
        else:
            settings["default_transaction_read_only"] = "on"
        self.run("; ".join(f"SET {name} = '{value}'" for name, value in settings.items()))
        for name, value in OPTIONAL_SETTINGS.items():
            with self._as_engine_errors(), suppress(psycopg.errors.InvalidParameterValue):
                self._execute(f"SET {name} = '{value}'")

    def _lock(self, audit: str) -> None:
        """A warehouse is known by its audit schema, so others in the database have locks of their own."""
        lock = LOCK if audit == "audit" else (LOCK[0], zlib.crc32(audit.encode()) >> 1)
        try:
            self.run(f"SELECT pg_advisory_lock{lock}")
        except Busy:
            holder = self.rows(f"""
                SELECT a.pid, a.usename, coalesce(host(a.client_addr), 'not shown'), a.application_name
                FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid AND a.datid = l.database
                WHERE l.locktype = 'advisory' AND l.granted AND (l.classid, l.objid) = {lock}
                AND a.datname = current_database()""")
            who = "pid {}, user {}, host {}, application {!r}".format(*holder[0]) if holder else "it has just ended"
            raise Busy(
                f"The warehouse {self._db.info.dbname} is held by another session ({who})."
                f" Waited {self._timeout:g} s. Let it finish, or raise `lock_timeout`."
            ) from None

    def require_own_session(self) -> None:
        """A transaction pool hands out other sessions than the one with the lock, and that one to other clients."""
        if self.rows("SELECT current_setting('starvault.session', true)") != [(self._token,)]:
            self.rollback()
            raise EngineError(
                "The connection is shared with other clients, so the warehouse's lock does not hold."
                " Connect directly, or through a pool in session mode."
            )

    def close(self) -> None:
        self._stop_reading()
        if self._db.info.transaction_status == TransactionStatus.IDLE:
            with suppress(psycopg.Error):  # so that the lock is free on return, and not a moment later
                self._execute("SELECT pg_advisory_unlock_all()")
        self._db.close()

    @property
    def in_transaction(self) -> bool:
        self._stop_reading()
        return self._db.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)

    @property
    def version(self) -> int:
        return self._db.info.server_version // 10000

    @property
    def is_superuser(self) -> bool:
        return self._db.info.parameter_status("is_superuser") == "on"

    @property
    def on_standby(self) -> bool:
        return self._db.info.parameter_status("in_hot_standby") == "on"

    @contextmanager
    def _as_engine_errors(self) -> Iterator[None]:
        """Raise the server's reason, without the statement."""
        try:
            yield
        except psycopg.Error as error:
            reason = error.diag.message_primary or str(error).partition("\n")[0]
            if self._db.closed:
                raise EngineError(
                    f"The connection to PostgreSQL was lost: {reason}. A load is published whole or not at all;"
                    " run the command again."
                ) from None
            if isinstance(error, psycopg.errors.LockNotAvailable):
                advice = "End the transaction that holds it, or raise `lock_timeout`."
                raise Busy(f"A table stayed locked for {self._timeout:g} s. {advice}") from None
            code = error.sqlstate or ""
            remedy = REMEDIES.get((code, error.diag.source_function)) or REMEDIES.get((code, None))
            parts = (reason, error.diag.message_detail, remedy or error.diag.message_hint)
            is_taken = isinstance(error, psycopg.errors.DuplicateTable | psycopg.errors.DuplicateObject)
            message = " ".join(f"{part[:500].rstrip('.')}." for part in parts if part)
            raise (NameTaken if is_taken else EngineError)(f"PostgreSQL: {message}") from None

    @contextmanager
    def _sending(self, statement: str) -> Iterator[tuple[bytes, LogEntry]]:
        """Around a statement: gives it as the server must get it, and its entry in the SQL log."""
        if "\0" in statement:  # libpq would cut the statement there
            raise EngineError("PostgreSQL cannot store text that holds a NUL character.")
        statement = with_stored_names(self._with_real_schemas(statement), self._originals)
        with self._log.recording("PostgreSQL", statement) as entry:
            yield statement.encode(), entry

    def _execute(self, statement: str) -> psycopg.Cursor[Row]:
        with self._sending(statement) as (encoded, entry):
            cursor = self._db.execute(encoded)
            entry.rows = cursor.rowcount if cursor.rowcount >= 0 else None
            return cursor

    def run(self, statement: str) -> int:
        """Run statements, and count the rows of the first."""
        self._stop_reading()
        with self._as_engine_errors():
            return self._execute(statement).rowcount

    def rows(self, select: str) -> list[Row]:
        self._stop_reading()
        with self._as_engine_errors():
            cursor = self._execute(select)
            return cursor.fetchall() if cursor.description else []

    def commit(self) -> None:
        self._stop_reading()
        if self._db.info.transaction_status == TransactionStatus.INERROR:  # COMMIT would roll back without a word
            raise EngineError("PostgreSQL cannot commit a transaction in which a statement failed.")
        self.run("COMMIT")

    def rollback(self) -> None:
        """The server has rolled back already if the connection is lost."""
        self._stop_reading()
        try:
            if self._db.info.transaction_status != TransactionStatus.IDLE:
                self._execute("ROLLBACK")
        except psycopg.Error:
            self._db.close()

    @contextmanager
    def copy(self, statement: str) -> Iterator[psycopg.Copy]:
        self._stop_reading()
        with self._as_engine_errors(), self._sending(statement) as (encoded, entry), self._db.cursor() as cursor:
            with cursor.copy(encoded) as copy:
                yield copy
            entry.rows = cursor.rowcount

    def read(self, select: str) -> Result:
        """Stream a query that may not write. The next statement ends it."""
        self._stop_reading()
        self._reading = self._stream(select)
        return Result(next(self._reading), self._reading)

    def _stream(self, select: str) -> Generator[Any, None, None]:
        """The names of the columns, then the rows. A cursor takes one SELECT and nothing else."""
        with self._as_engine_errors(), self._db.transaction(force_rollback=True):
            self._execute("SET LOCAL transaction_read_only = on; SET LOCAL cursor_tuple_fraction = 1")
            with self._sending(select) as (encoded, entry), self._db.cursor("query") as cursor:
                try:
                    cursor.execute(encoded)
                except (psycopg.errors.SyntaxError, psycopg.errors.FeatureNotSupported) as error:
                    reason = error.diag.message_primary
                    raise EngineError(f"A query only reads: give one SELECT statement. PostgreSQL: {reason}.") from None
                yield [self._originals.get(column.name, column.name) for column in cursor.description or []]
                entry.rows = 0
                while batch := cursor.fetchmany(10_000):
                    entry.rows += len(batch)
                    yield from map(without_zones, batch)

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading.close()
            self._reading = None

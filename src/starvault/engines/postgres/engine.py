"""The engine's interface in PostgreSQL's SQL, with the indexes, statistics and privileges that it keeps up."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from starvault import sql
from starvault.engines.base import DatabaseEngine, ForeignKey, Options, Result, Row, WorkTable, name_taken
from starvault.engines.postgres.copying import download, upload
from starvault.engines.postgres.dialect import ROW_ID, PostgresDialect, name_hash, stored_name, truncated
from starvault.engines.postgres.foreign_keys import ForeignKeys
from starvault.engines.postgres.plans import corrected_plan
from starvault.engines.postgres.session import SETTINGS, NameTaken, PostgresSession
from starvault.errors import EngineError
from starvault.model import Columns, Table, Types
from starvault.sql.query import inlined


class PostgresEngine(PostgresDialect, DatabaseEngine):
    def __init__(self, options: Options, *, write: bool) -> None:
        super().__init__(options, write=write)
        self.session = PostgresSession(options, self.with_real_schemas, write=write)
        self._foreign_keys = ForeignKeys(self.session, self.schemas.real("mart"))
        self._unindexed: dict[str, Table] = {}  # an index is built faster after the rows are in
        self._sizes: dict[str, int] = {}  # of work tables

    def close(self) -> None:
        self.session.close()
        super().close()

    # Transactions

    def _begin(self, rehearse: bool) -> None:
        """A reader sees one state throughout. It needs READ WRITE for its work tables, and never commits."""
        access = "READ ONLY" if self.session.on_standby else "READ WRITE"
        self.session.run(f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if self.write else 'REPEATABLE READ'} {access}")
        if self.write:
            self.session.require_own_session()

    def _commit(self) -> None:
        try:
            if self.write:
                for table in list(self._unindexed.values()):
                    self.tune(table, 0)
                self.session.commit()
        finally:
            self._rollback()

    def _rollback(self) -> None:
        self._unindexed.clear()
        self._sizes.clear()
        self.session.rollback()

    def _write(self, statement: str) -> int:
        if not self.write:
            raise EngineError("The warehouse was opened for reading.")
        return self._run(statement)

    def _run(self, statement: str) -> int:
        with corrected_plan(self.session, statement, self._sizes):
            return self.session.run(statement)

    def _insert_order(self, table: Table) -> Columns:
        """An index takes many rows much sooner in its own order. The key's new values mostly lie together anyway."""
        scattered = next((columns for columns in table.indexes if len(columns) > 1), ())
        return table.cluster_by or (() if table.label in self._unindexed else scattered)

    def _same_row(self, by: Columns) -> str:
        return f"t.ctid = s.{ROW_ID}" if by == (ROW_ID,) else super()._same_row(by)

    # Reading

    def rows(self, select: str) -> list[Row]:
        select = inlined(select)
        with corrected_plan(self.session, select, self._sizes):
            return self.session.rows(select)

    def query(self, select: str) -> Result:
        return self.session.read(select)

    def require_schemas(self) -> None:
        self.session.run("SET LOCAL search_path = pg_catalog")

    def fetch(self, select: str, types: Types) -> str:
        select = inlined(select)
        with corrected_plan(self.session, select, self._sizes):
            return download(self.session, select, types, self.local)

    # Work tables

    @contextmanager
    def _temporary(self, name: str) -> Iterator[str]:
        """Around the making of a work table: gives the clause that limits its life, and takes its statistics."""
        analyze = f"ANALYZE {name}"
        if self.session.in_transaction:
            yield "ON COMMIT DROP"
            self.session.run(analyze)
            return
        self.session.run("BEGIN READ WRITE")
        try:
            yield ""
            self.session.run(f"{analyze}; COMMIT")
        finally:
            self.session.rollback()

    def work(self, purpose: str, select: str) -> WorkTable:
        name = self.fresh_name(purpose)
        with self._temporary(name) as lifetime:
            self._sizes[name] = self._run(f"CREATE TEMP TABLE {name} {lifetime} AS {inlined(select)}")
        return WorkTable(name, self._sizes[name])

    def take(self, relation: str, types: Types) -> str:
        name = self.fresh_name("taken")
        with self._temporary(name) as lifetime:
            self.session.run(f"CREATE TEMP TABLE {name} ({self._columns(types)}) {lifetime}")
            self._sizes[name] = upload(self.local, relation, types, self.session, name)
        return name

    # Structure

    def _stored_as(self, kind: str) -> str:
        return 'text COLLATE "C"' if kind == "text" else self.type_name(kind)

    def _columns(self, types: Types, key: Columns = ()) -> str:
        """Adding a primary key would read the whole table once more if its columns could be NULL."""
        cells = (
            f"{sql.quote(name)} {self._stored_as(kind)}{' NOT NULL' * (name in key)}" for name, kind in types.items()
        )
        return sql.listed(cells)

    def _index_later(self, table: Table) -> None:
        self._unindexed[table.label] = table
        if not self.session.in_transaction:
            self.tune(table, 0)

    def exists(self, table: Table) -> bool:
        table = self.schemas.stored(table)
        return bool(self.rows(f"SELECT 1 FROM pg_class WHERE relkind IN ('r', 'p') AND oid = {_oid(table)}"))

    def create(self, table: Table) -> None:
        """A row that is closed is written again. With room for that in its page, no index has to change."""
        is_journal_of_states = "_valid_to" in table.columns and table.key[-1] in ("_as_of", "_row", "_event")
        room = " WITH (fillfactor = 90)" if is_journal_of_states or "valid_to" in table.columns else ""
        self._create(table, f"CREATE TABLE {table} ({self._columns(table.columns, table.key)}){room}")
        self._index_later(table)

    def _create(self, table: Table, statement: str) -> None:
        table = self.schemas.stored(table)
        # IF NOT EXISTS would need the right to create schemas even where an administrator has made them.
        if not self.session.rows(f"SELECT 1 FROM pg_namespace WHERE nspname = {sql.string(table.schema)}"):
            self.session.run(f"CREATE SCHEMA {sql.quote(table.schema)}")
        try:
            self._write(statement)
        except NameTaken:
            raise name_taken(table) from None

    def alter(self, table: Table, *, drop: Columns, add: Columns, widen: Columns) -> None:
        self.tune(table, 0)  # a new table's key is dropped with its index
        if table.schema == "mart":
            self._foreign_keys.release(table.name, only_checked=True)
        _drop_stale_indexes(self.session, self.schemas.stored(table))
        changes = sql.listed(
            (f"DROP {sql.quote(name)}" for name in drop),
            (f"ADD {sql.quote(name)} {self._stored_as(table.columns[name])}" for name in add),
            (f"ALTER {sql.quote(name)} TYPE {self._stored_as(table.columns[name])}" for name in widen),
        )
        if changes:
            self._write(f"ALTER TABLE {table} {changes}")
            _analyze(self.session, table)
        self._index_later(table)

    def drop(self, table: Table) -> None:
        if table.schema == "mart":
            self._foreign_keys.release(table.name, only_checked=False)
        super().drop(table)
        self._unindexed.pop(table.label, None)

    def tune(self, table: Table, changed: int) -> None:
        new, table = self._unindexed.pop(table.label, None), self.schemas.stored(table)
        if new:
            new = self.schemas.stored(new)
            built = _existing_indexes(self.session, new)
            for name, statement in _indexes(new).items():
                if name not in built:
                    self.session.run(statement)
        if new or (changed and _is_stale(self.session, table, changed)):
            _analyze(self.session, table)

    def declaring(
        self, keys: Sequence[ForeignKey], tables: Collection[str], warnings: list[str]
    ) -> AbstractContextManager[None]:
        return self._foreign_keys.declared_after(keys, tables, warnings)

    def grant_select(self, tables: Sequence[Table], roles: Sequence[str], revoked: Sequence[str]) -> None:
        """Only what is missing is granted, so that every run can afford the call."""
        if not (tables and (roles or revoked)):
            return
        known = _known_roles(self.session)
        if missing := [role for role in roles if role not in known]:
            raise EngineError(f"PostgreSQL has no role {missing[0]}. Create it, or take it out of `readers`.")
        schema, own = self.schemas.real(tables[0].schema), {stored_name(table.name) for table in tables}
        for role in roles:
            _grant_usage(self.session, schema, role)
            if closed := own - _readable(self.session, schema, role).keys():
                self.session.run(f"GRANT SELECT ON {sql.names(sorted(closed), schema)} TO {sql.quote(role)}")
        for role in known.intersection(revoked).difference(roles):
            readable = _readable(self.session, schema, role).keys()
            _revoke_select(self.session, schema, own & readable, role)
            if readable <= own:  # or else the role needs the schema for someone else's tables
                self.session.run(f"REVOKE USAGE ON SCHEMA {schema} FROM {sql.quote(role)}")

    def revoke_schema(self, schema: str, roles: Sequence[str], kept: Sequence[Table]) -> list[str]:
        """What this session's role cannot have granted stays."""
        schema = self.schemas.real(schema)
        own, closed = {stored_name(table.name) for table in kept}, set()
        for role in _known_roles(self.session).intersection(roles):
            default_privileges = f"ALTER DEFAULT PRIVILEGES IN SCHEMA {schema}"
            self.session.run(f"{default_privileges} REVOKE SELECT ON TABLES FROM {sql.quote(role)}")
            readable = _readable(self.session, schema, role)
            others = {name for name, is_our_grant in readable.items() if is_our_grant} - own
            _revoke_select(self.session, schema, others, role)
            closed |= others
        return [f"{schema}.{name}" for name in sorted(closed)]

    def _purge(self, tables: Sequence[Table]) -> list[str]:
        """Rewrite the tables and the statistics, which hold samples of their values."""
        left = ["PostgreSQL's write-ahead log, and any backup or replica, keeps the old values until it is recycled."]
        if holders := [name for (name,) in self.session.rows(_HOLDERS_OF_OLD_ROWS)]:
            left.append(
                f"Open transactions ({sql.listed(holders)}) keep old rows in the tables' files."
                " Run the command again when they have ended."
            )
        for table in map(self.schemas.stored, tables):
            self.session.run(f"VACUUM FULL {table}")
            _analyze(self.session, table)
        owns_database = "SELECT 1 FROM pg_database WHERE datname = current_database() AND pg_has_role(datdba, 'USAGE')"
        if self.session.rows(owns_database):
            self.session.run("VACUUM FULL pg_catalog.pg_statistic")
        else:
            left.append("Old statistics may hold samples. Have the database's owner run VACUUM FULL pg_statistic.")
        return left


# Indexes, statistics, and what keeps old values

_OUR_INDEX = re.compile(r".*_(pk|ix)_[0-9a-f]{8}", re.DOTALL)
STALE = 0.1  # the share of a table's rows that must change before its statistics are refreshed
# Readers in this database or on a standby, and writers in any database. Autovacuum, which has no user, keeps nothing.
# Only these columns of pg_stat_activity are shown for other roles' sessions.
_HOLDERS_OF_OLD_ROWS = """
    SELECT 'pid ' || pid FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND usesysid IS NOT NULL
    AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL AND coalesce(datname = current_database(), TRUE))
    UNION ALL SELECT 'prepared transaction ' || gid FROM pg_prepared_xacts
    UNION ALL SELECT 'replication slot ' || slot_name FROM pg_replication_slots WHERE xmin IS NOT NULL"""


def _oid(table: Table) -> str:
    """A query of the table's number in the catalogue. It needs no privilege on the schema."""
    return f"""(
        SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = {sql.string(table.schema)} AND c.relname = {sql.string(stored_name(table.name))})"""


def _indexes(table: Table) -> dict[str, str]:
    """The statement that builds each index, by name. An index whose columns begin a longer one is left out."""

    def name(kind: str, columns: Columns) -> str:
        return f"{truncated('_'.join((table.name, *columns)), 51)}_{kind}_{name_hash(repr((table.name, columns)))}"

    wanted = [table.key, *table.indexes, *table.unique, table.cluster_by]
    prefixes = {columns[:length] for columns in wanted for length in range(len(columns))}
    statements = {
        name("ix", columns): f"CREATE INDEX {sql.quote(name('ix', columns))} ON {table} ({sql.names(columns)})"
        + " WHERE is_inferred" * (columns == ("is_inferred",) and table.columns["is_inferred"] == "boolean")
        for columns in wanted
        if columns and columns != table.key and columns not in prefixes
    }
    if table.key:
        key = name("pk", table.key)
        statements[key] = f"ALTER TABLE {table} ADD CONSTRAINT {sql.quote(key)} PRIMARY KEY ({sql.names(table.key)})"
    return statements


def _existing_indexes(session: PostgresSession, table: Table) -> set[str]:
    """The table's indexes, but for those that someone else added."""
    indexes = "pg_index i JOIN pg_class c ON c.oid = i.indexrelid"
    names = session.rows(f"SELECT c.relname FROM {indexes} WHERE i.indrelid = {_oid(table)}")
    return {name for (name,) in names if _OUR_INDEX.fullmatch(name)}


def _drop_stale_indexes(session: PostgresSession, table: Table) -> None:
    for name in _existing_indexes(session, table) - set(_indexes(table)):
        if name[-11:-9] == "ix":
            session.run(f"DROP INDEX {sql.quote(name, table.schema)}")
            continue
        key = session.rows(f"""
            SELECT attname FROM pg_attribute JOIN pg_index ON indrelid = attrelid AND attnum = ANY (indkey)
            WHERE indisprimary AND indrelid = {_oid(table)}""")
        nullable = sql.listed(f"ALTER {sql.quote(column)} DROP NOT NULL" for (column,) in key)
        session.run(f"ALTER TABLE {table} DROP CONSTRAINT {sql.quote(name)}; ALTER TABLE {table} {nullable}")


def _analyze(session: PostgresSession, table: Table) -> None:
    """From a third of the usual sample, which takes a quarter of the time. Autovacuum then takes the usual one."""
    sample = "SET default_statistics_target ="
    session.run(f"{sample} 30; ANALYZE {table}; {sample} {SETTINGS['default_statistics_target']}")


def _is_stale(session: PostgresSession, table: Table, changed: int) -> bool:
    """Whether these changes, or the table's growth over several loads, have outdated its statistics."""
    ((rows, pages, pages_now),) = session.rows(f"""
        SELECT reltuples, relpages, pg_relation_size(oid) / current_setting('block_size')::int
        FROM pg_class WHERE oid = {_oid(table)}""")
    return bool(changed > STALE * rows or pages_now > (1 + STALE) * pages)


# Privileges: `readers` may read starvault's own tables and views, and nothing else in their schema


def _known_roles(session: PostgresSession) -> set[str]:
    return {name for (name,) in session.rows("SELECT rolname FROM pg_roles")}


def _readable(session: PostgresSession, schema: str, role: str) -> dict[str, bool]:
    """The tables and views that a role was granted, and whether this session's role can have made the grant."""
    select = f"""
            SELECT c.relname, bool_or(pg_has_role(acl.grantor, 'USAGE') AND acl.grantee <> c.relowner)
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            CROSS JOIN aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) acl
            JOIN pg_roles r ON r.oid = acl.grantee
            WHERE n.nspname = {sql.string(schema)} AND r.rolname = {sql.string(role)}
            AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND acl.privilege_type = 'SELECT'
            GROUP BY c.relname"""
    return dict(session.rows(select))


def _grant_usage(session: PostgresSession, schema: str, role: str) -> None:
    """Without the right to grant it, PostgreSQL only warns."""
    lacks_usage = f"SELECT 1 WHERE NOT has_schema_privilege({sql.string(role)}, {sql.string(schema)}, 'USAGE')"
    if session.rows(lacks_usage):
        session.run(statement := f"GRANT USAGE ON SCHEMA {schema} TO {sql.quote(role)}")
        if session.rows(lacks_usage):
            raise EngineError(f"{role} is in `readers`, but may not use the schema. Have its owner run: {statement}")


def _revoke_select(session: PostgresSession, schema: str, names: Collection[str], role: str) -> None:
    if names:
        session.run(f"REVOKE SELECT ON {sql.names(sorted(names), schema)} FROM {sql.quote(role)}")

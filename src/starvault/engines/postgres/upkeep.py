"""Indexes, statistics and the removal of old values."""

import re
from collections.abc import Sequence

from starvault import sql
from starvault.engines.postgres.names import cut, digest, stored
from starvault.engines.postgres.session import SETTINGS, Session
from starvault.model.table import Columns, Table

_OURS = re.compile(r".*_(pk|ix)_[0-9a-f]{8}", re.DOTALL)
STALE = 0.1  # the share of a table's rows that must change before its statistics are refreshed
# Readers in this database or on a standby, and writers in any database. Autovacuum, which has no user, keeps nothing.
# Only these columns of pg_stat_activity are shown for other roles' sessions.
_HOLDERS_OF_OLD_ROWS = """
    SELECT 'pid ' || pid FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND usesysid IS NOT NULL
    AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL AND coalesce(datname = current_database(), TRUE))
    UNION ALL SELECT 'prepared transaction ' || gid FROM pg_prepared_xacts
    UNION ALL SELECT 'replication slot ' || slot_name FROM pg_replication_slots WHERE xmin IS NOT NULL"""


def oid(table: Table) -> str:
    """A query of the table's number in the catalogue. It needs no privilege on the schema."""
    return f"""(
        SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = {sql.string(table.schema)} AND c.relname = {sql.string(stored(table.name))})"""


def create_schema(session: Session, schema: str) -> None:
    """IF NOT EXISTS would need the right to create schemas even where an administrator has made them."""
    if not session.rows(f"SELECT 1 FROM pg_namespace WHERE nspname = {sql.string(schema)}"):
        session.run(f"CREATE SCHEMA {sql.quote(schema)}")


def _indexes(table: Table) -> dict[str, str]:
    """The statement that builds each index, by name. One that starts another is left out."""

    def name(kind: str, columns: Columns) -> str:
        return f"{cut('_'.join((table.name, *columns)), 51)}_{kind}_{digest(repr((table.name, columns)))}"

    wanted = [table.key, *table.indexes, *table.unique, table.cluster_by]
    found = {
        name("ix", columns): f"CREATE INDEX {sql.quote(name('ix', columns))} ON {table} ({sql.names(columns)})"
        for columns in wanted
        if columns
        and columns != table.key
        and not any(other != columns and other[: len(columns)] == columns for other in wanted)
    }
    if table.key:
        key = name("pk", table.key)
        found[key] = f"ALTER TABLE {table} ADD CONSTRAINT {sql.quote(key)} PRIMARY KEY ({sql.names(table.key)})"
    return found


def _built(session: Session, table: Table) -> set[str]:
    """The table's indexes, but for those that someone else added."""
    found = session.rows(
        f"SELECT c.relname FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid WHERE i.indrelid = {oid(table)}"
    )
    return {name for (name,) in found if _OURS.fullmatch(name)}


def build_indexes(session: Session, table: Table) -> None:
    built = _built(session, table)
    for name, statement in _indexes(table).items():
        if name not in built:
            session.run(statement)


def drop_stale_indexes(session: Session, table: Table) -> None:
    for name in _built(session, table) - set(_indexes(table)):
        if name[-11:-9] == "ix":
            session.run(f"DROP INDEX {sql.quote(name, table.schema)}")
            continue
        key = session.rows(f"""
            SELECT attname FROM pg_attribute JOIN pg_index ON indrelid = attrelid AND attnum = ANY (indkey)
            WHERE indisprimary AND indrelid = {oid(table)}""")
        freed = (f"ALTER {sql.quote(column)} DROP NOT NULL" for (column,) in key)
        session.run(f"ALTER TABLE {table} DROP CONSTRAINT {sql.quote(name)}; ALTER TABLE {table} {sql.listed(freed)}")


def analyze(session: Session, table: Table) -> None:
    session.run(f"""
        SELECT set_config('default_statistics_target', reset_val, false) FROM pg_settings
        WHERE name = 'default_statistics_target';
        ANALYZE {table};
        SET default_statistics_target = {SETTINGS["default_statistics_target"]}""")


def is_stale(session: Session, table: Table, changed: int) -> bool:
    """Whether these changes, or the table's growth over several loads, have outdated its statistics."""
    ((rows, pages, pages_now),) = session.rows(f"""
        SELECT reltuples, relpages, pg_relation_size(oid) / current_setting('block_size')::int
        FROM pg_class WHERE oid = {oid(table)}""")
    return bool(changed > STALE * rows or pages_now > (1 + STALE) * pages)


def purge(session: Session, tables: Sequence[Table]) -> list[str]:
    """Rewrite the tables and the statistics, which hold samples of their values."""
    left = ["PostgreSQL's write-ahead log, and any backup or replica, keeps the old values until it is recycled."]
    if holders := [name for (name,) in session.rows(_HOLDERS_OF_OLD_ROWS)]:
        left.append(
            f"Open transactions ({sql.listed(holders)}) keep old rows in the tables' files."
            " Run the command again when they have ended."
        )
    for table in tables:
        session.run(f"VACUUM FULL {table}")
        analyze(session, table)
    if session.rows("SELECT 1 FROM pg_database WHERE datname = current_database() AND pg_has_role(datdba, 'USAGE')"):
        session.run("VACUUM FULL pg_catalog.pg_statistic")
    else:
        left.append("Old statistics may hold samples. Have the database's owner run VACUUM FULL pg_statistic.")
    return left

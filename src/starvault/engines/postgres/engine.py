"""The engine's interface in PostgreSQL's SQL."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from starvault import sql
from starvault.engines import dml
from starvault.engines.base import Engine, Options, Result, Row, WorkTable, name_taken
from starvault.engines.postgres import plans, privileges, transfer, upkeep
from starvault.engines.postgres.session import NameTaken, Session
from starvault.errors import EngineError
from starvault.model.table import Columns, Table
from starvault.model.types import Types, digits
from starvault.sql.query import inlined

TYPES = {"integer": "bigint", "float": "double precision"}
BY_BYTES = 'COLLATE "C"'


class Postgres(Engine):
    def __init__(self, options: Options, *, write: bool) -> None:
        super().__init__(options, write=write)
        self.session = Session(options, write=write)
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
        with plans.guarded(self.session, statement, self._sizes):
            return self.session.run(statement)

    # Reading

    def rows(self, select: str) -> list[Row]:
        select = inlined(select)
        with plans.guarded(self.session, select, self._sizes):
            return self.session.rows(select)

    def query(self, select: str) -> Result:
        return self.session.read(select)

    def fetch(self, select: str, types: Types) -> str:
        select = inlined(select)
        with plans.guarded(self.session, select, self._sizes):
            return transfer.download(self.session, select, types, self.local)

    # Work tables

    @contextmanager
    def _temporary(self, name: str) -> Iterator[str]:
        """Around the making of a work table: gives the clause that limits its life, and takes its statistics."""
        # A small sample tells the planner enough, and the usual one takes longer than making the table.
        sample = "SET LOCAL default_statistics_target TO"
        analyze = f"{sample} 10; ANALYZE {name}; {sample} DEFAULT"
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
        with self._temporary(name) as life:
            self._sizes[name] = self._run(f"CREATE TEMP TABLE {name} {life} AS {inlined(select)}")
        return WorkTable(name, self._sizes[name])

    def take(self, relation: str, types: Types) -> str:
        name = self.fresh_name("taken")
        with self._temporary(name) as life:
            self.session.run(f"CREATE TEMP TABLE {name} ({self._columns(types)}) {life}")
            self._sizes[name] = transfer.upload(self.local, relation, types, self.session, name)
        return name

    # Writing

    def insert(self, table: Table, relation: str) -> int:
        return self._write(dml.insert(table, relation))

    def update(self, table: Table, relation: str, columns: Columns) -> None:
        self._write(dml.update(table, relation, columns))

    def delete(self, table: Table, relation: str, by: Columns) -> None:
        self._write(dml.delete(table, relation, by))

    # Structure

    def _stored_as(self, kind: str) -> str:
        return f"text {BY_BYTES}" if kind == "text" else self.type_name(kind)

    def _columns(self, types: Types) -> str:
        return sql.listed(f"{sql.quote(name)} {self._stored_as(kind)}" for name, kind in types.items())

    def _index_later(self, table: Table) -> None:
        self._unindexed[table.label] = table
        if not self.session.in_transaction:
            self.tune(table, 0)

    def exists(self, table: Table) -> bool:
        return bool(self.rows(f"SELECT 1 FROM pg_class WHERE relkind IN ('r', 'p') AND oid = {upkeep.oid(table)}"))

    def create(self, table: Table) -> None:
        self._create(table, f"CREATE TABLE {table} ({self._columns(table.columns)})")
        self._index_later(table)

    def _create(self, table: Table, statement: str) -> None:
        upkeep.create_schema(self.session, table.schema)
        try:
            self._write(statement)
        except NameTaken:
            raise name_taken(table) from None

    def alter(self, table: Table, *, drop: Columns, add: Columns, widen: Columns) -> None:
        upkeep.drop_stale_indexes(self.session, table)
        changes = sql.listed(
            (f"DROP {sql.quote(name)}" for name in drop),
            (f"ADD {sql.quote(name)} {self._stored_as(table.columns[name])}" for name in add),
            (f"ALTER {sql.quote(name)} TYPE {self._stored_as(table.columns[name])}" for name in widen),
        )
        if changes:
            self._write(f"ALTER TABLE {table} {changes}")
            upkeep.analyze(self.session, table)
        self._index_later(table)

    def drop(self, table: Table) -> None:
        self._write(f"DROP TABLE {table}")
        self._unindexed.pop(table.label, None)

    def create_view(self, view: Table, select: str) -> None:
        self._create(view, f"CREATE VIEW {view} AS {inlined(select)}")

    def drop_view(self, view: Table) -> None:
        self._write(f"DROP VIEW IF EXISTS {view}")

    def tune(self, table: Table, changed: int) -> None:
        if new := self._unindexed.pop(table.label, None):
            upkeep.build_indexes(self.session, new)
        if new or (changed and upkeep.is_stale(self.session, table, changed)):
            upkeep.analyze(self.session, table)

    def grant_select(self, tables: Sequence[Table], roles: Sequence[str], revoked: Sequence[str]) -> None:
        privileges.grant_select(self.session, tables, roles, revoked)

    def revoke_schema(self, schema: str, roles: Sequence[str], kept: Sequence[Table]) -> list[str]:
        return privileges.revoke_schema(self.session, schema, roles, kept)

    def _purge(self, tables: Sequence[Table]) -> list[str]:
        return upkeep.purge(self.session, tables)

    # Dialect

    def type_name(self, kind: str) -> str:
        return TYPES.get(kind, kind)

    def cast(self, value: str, kind: str) -> str:
        cast = super().cast(value, kind)
        return f"({cast} {BY_BYTES})" if kind == "text" else cast

    def string(self, text: str) -> str:
        return f"({sql.string(text)} {BY_BYTES})"

    def text(self, value: str, kind: str) -> str:
        if kind == "float":
            scientific = f"regexp_replace(ltrim(to_char(({value}) + 0, '9.99999999999999EEEE')), '\\.?0*e', 'e')"
            value = f"""CASE {self.cast(value, "float")}
                WHEN 'NaN' THEN 'nan' WHEN 'Infinity' THEN 'inf' WHEN '-Infinity' THEN '-inf' ELSE {scientific} END"""
        elif digits(kind):
            value = f"trim_scale({value})"
        return value if kind == "text" else self.cast(value, "text")

    def local_time(self, time: str, zone: str) -> str:
        # A leading colon makes `CET` the zone, with its summer time, and not the abbreviation of a fixed offset.
        return f"timezone({sql.string(':' + zone)}, timezone('UTC', {time}))"

    def utc_time(self, time: str, zone: str) -> str:
        return f"timezone('UTC', timezone({sql.string(':' + zone)}, {time}))"

    def days_between(self, first: str, last: str) -> str:
        return f"{first} + generate_series(0, {last} - {first})"

    def expression(self, duckdb_sql: str, types: Types) -> str:
        from starvault.engines import translation

        return translation.expression(duckdb_sql, types, "postgres")

    def statement(self, duckdb_sql: str, tables: Mapping[str, Table]) -> str:
        from starvault.engines import translation

        return translation.statement(duckdb_sql, tables, "postgres")

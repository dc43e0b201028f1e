"""Foreign keys that show BI tools the mart's joins. The load itself makes them hold, so the server need not check.

It would do so row by row, even for a key that is NOT VALID. From version 18 on a key can be NOT ENFORCED, and a
superuser can disable its triggers. For any other role it is dropped before a run, and added again after it.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from starvault import sql
from starvault.engines.base import ForeignKey
from starvault.engines.postgres.dialect import name_hash, stored_name, truncated
from starvault.engines.postgres.session import PostgresSession
from starvault.errors import Busy, EngineError

BRIEFLY = "100ms"  # readers queue behind whoever waits to drop a key


class ForeignKeys:
    """Those that starvault declared among the tables of a schema. Anyone else's are left alone."""

    def __init__(self, session: PostgresSession, schema: str) -> None:
        self.session, self.schema = session, schema

    @contextmanager
    def declared_after(
        self, keys: Sequence[ForeignKey], tables: Collection[str], warnings: list[str]
    ) -> Iterator[None]:
        """Around a transaction. If that fails, the keys are put back as they were."""
        wanted, before = [ForeignKey(*map(stored_name, key)) for key in keys], self._existing(tables)
        try:
            self._drop([key for key in before if key not in wanted])
            with suppress(Busy):  # a reader is there: the keys stay, and the commit checks the rows that were written
                self._drop([key for key in wanted if before.get(key)], wait=BRIEFLY)
            yield
        except BaseException:
            with suppress(EngineError):
                self._add(before, tables)
            raise
        try:
            self._add(wanted, tables)
        except EngineError as error:
            warnings.append(f"The run is published, but the mart lacks foreign keys until the next one. {error}")

    def release(self, table: str, *, only_checked: bool) -> None:
        """Before a table is dropped or altered, which PostgreSQL refuses while a key needs it or a check is due."""
        keys = self._existing([table]).items()
        if statements := self._dropping([key for key, is_checked in keys if is_checked or not only_checked]):
            self.session.run(statements)

    def _existing(self, tables: Collection[str]) -> dict[ForeignKey, bool]:
        """The keys from and to these tables, each with whether the server checks it."""
        names = sql.listed(sql.string(stored_name(table)) for table in tables) or "NULL"
        rows = self.session.rows(f"""
            SELECT k.conname, own.relname, a.attname, other.relname, b.attname,
                   EXISTS (SELECT 1 FROM pg_trigger WHERE tgconstraint = k.oid AND tgenabled <> 'D')
            FROM pg_constraint k JOIN pg_namespace n ON n.oid = k.connamespace
            JOIN pg_class own ON own.oid = k.conrelid JOIN pg_class other ON other.oid = k.confrelid
            JOIN pg_attribute a ON a.attrelid = own.oid AND a.attnum = k.conkey[1]
            JOIN pg_attribute b ON b.attrelid = other.oid AND b.attnum = k.confkey[1]
            WHERE k.contype = 'f' AND n.nspname = {sql.string(self.schema)}
            AND (own.relname IN ({names}) OR other.relname IN ({names}))""")
        return {ForeignKey(*key): is_checked for name, *key, is_checked in rows if name == _name(ForeignKey(*key))}

    def _altering(self, key: ForeignKey) -> str:
        return f"ALTER TABLE {sql.quote(key.table, self.schema)}"

    def _dropping(self, keys: Sequence[ForeignKey]) -> str:
        return "; ".join(f"{self._altering(key)} DROP CONSTRAINT {sql.quote(_name(key))}" for key in keys)

    def _drop(self, keys: Sequence[ForeignKey], wait: str = "") -> None:
        if keys:
            with self._transaction():
                self.session.run(f"SET LOCAL lock_timeout = '{wait}'; " * bool(wait) + self._dropping(keys))

    def _add(self, keys: Collection[ForeignKey], tables: Collection[str]) -> None:
        """It reads no row, and holds up no reader."""
        existing = self._existing(tables)
        if not (missing := [key for key in keys if key not in existing]):
            return
        how = "NOT ENFORCED" if self.session.version >= 18 else "DEFERRABLE INITIALLY DEFERRED NOT VALID"
        statements = (
            f"""{self._altering(key)} ADD CONSTRAINT {sql.quote(_name(key))} FOREIGN KEY ({sql.quote(key.column)})
                REFERENCES {sql.quote(key.target, self.schema)} ({sql.quote(key.target_column)}) {how}"""
            for key in missing
        )
        with self._transaction():
            self.session.run("; ".join(statements))
            if self.session.is_superuser:
                self._disable_triggers(missing)

    def _disable_triggers(self, keys: Sequence[ForeignKey]) -> None:
        for table, trigger in self.session.rows(f"""
            SELECT CAST(CAST(t.tgrelid AS regclass) AS text), t.tgname
            FROM pg_trigger t JOIN pg_constraint k ON k.oid = t.tgconstraint
            JOIN pg_namespace n ON n.oid = k.connamespace WHERE n.nspname = {sql.string(self.schema)}
            AND k.conname IN ({sql.listed(sql.string(_name(key)) for key in keys)})"""):
            self.session.run(f"ALTER TABLE {table} DISABLE TRIGGER {sql.quote(trigger)}")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self.session.run("BEGIN")
        try:
            yield
            self.session.commit()
        finally:
            self.session.rollback()


def _name(key: ForeignKey) -> str:
    return f"{truncated(f'{key.table}_{key.column}', 51)}_fk_{name_hash(repr(tuple(key)))}"

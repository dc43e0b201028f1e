"""Enters a warehouse's tables and views in the catalog that `spark.catalog` names, where other sessions find them.

A table's entry points to its folder, so dropping the entry removes no file. starvault never reads by these names.
"""

import hashlib
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from starvault.engines.base import name_taken
from starvault.engines.spark.committed import CommittedWarehouse
from starvault.engines.spark.dialect import folder_of, quote, string, with_table_locations
from starvault.engines.spark.transaction import Transaction
from starvault.errors import EngineError
from starvault.model import Table


class Entry(NamedTuple):
    statement: str  # which makes it
    layouts: list[Table]  # a catalog may copy their columns, so it is made again when they change

    @property
    def digest(self) -> str:
        columns = [table.columns for table in self.layouts]
        return hashlib.sha256(f"{self.statement}{columns}".encode()).hexdigest()[:16]


class Metastore:
    """One commit's entries in `schemas`. Each goes by `catalog.schema.name`."""

    def __init__(
        self, catalog: str, committed: CommittedWarehouse, transaction: Transaction, schemas: set[str]
    ) -> None:
        self._catalog, self._committed, self._transaction, self._schemas = catalog, committed, transaction, schemas
        self._session, self._store = committed.session, committed.store
        self._comment = f"A view of the starvault warehouse at {self._store.url}"
        self._recorded = committed.catalog().entered
        self._wanted = {
            name: entry(key)
            for keys, entry in ((transaction.tables, self._table), (transaction.views, self._view))  # in this order
            for key in keys
            if self._is_in_scope(name := self._name(key))
        }
        self._outdated: dict[str, str] = {}  # entries of ours, each a TABLE or a VIEW
        self._missing: list[str] = []
        self._existing_schemas: set[str] = set()

    def _name(self, key: str) -> str:
        return f"{self._catalog}.{key}"

    def _is_in_scope(self, name: str) -> bool:
        """Entries in a catalog that the model no longer names are left as they are, and so are another project's."""
        catalog, schema, _ = name.rsplit(".", 2)
        return catalog == self._catalog and schema in self._schemas

    def _table(self, key: str) -> Entry:
        table = self._transaction.tables[key].table
        location = string(self._store.location(folder_of(table)))
        return Entry(f"CREATE TABLE {_quoted(self._name(key))} USING delta LOCATION {location}", [table])

    def _view(self, key: str) -> Entry:
        tables, views, read = self._transaction.tables, self._transaction.views, []

        def place(label: str) -> str | None:
            if (other := label.lower()) in views:
                return f"({with_table_locations(views[other], place)})"
            if other not in tables:
                return None
            read.append(tables[other].table)
            return _quoted(self._name(other))

        select = with_table_locations(views[key], place)
        return Entry(f"CREATE VIEW {_quoted(self._name(key))} COMMENT {string(self._comment)} AS {select}", read)

    def prepare(self) -> None:
        """Before the commit: find what is to change, and refuse a name that something else has."""
        existing = self._existing()
        for name in dict.fromkeys([*self._wanted, *filter(self._is_in_scope, self._recorded)]):
            entry = self._wanted.get(name)
            if name in existing and entry and entry.digest == self._recorded.get(name):
                continue
            if name in existing and (kind := self._kind_if_ours(name)):
                self._outdated[name] = kind
            elif name in existing and entry:
                schema, _, table = name.rpartition(".")
                raise name_taken(Table(schema, table, {}))
            if entry:
                self._missing.append(name)
        # Should the command be killed, the next one knows which entries to examine.
        self._committed.record_entered(self._recorded | dict.fromkeys(self._missing, ""))

    def update(self) -> list[str]:
        """After the commit, which no failure here can take back. Gives a warning for each."""
        failures: dict[str, EngineError] = {}
        others = {name: digest for name, digest in self._recorded.items() if not self._is_in_scope(name)}
        for name in dict.fromkeys([*self._missing, *self._outdated]):
            try:
                self._replace(name)
            except EngineError as error:
                failures[name] = error
        digests = {name: entry.digest for name, entry in self._wanted.items()}
        with suppress(EngineError, OSError):  # the next commit then makes these entries again
            self._committed.record_entered(others | digests | dict.fromkeys(failures, ""))
        return [
            f"{name} is not up to date in Spark's catalog, and the next load tries again: {error}"
            for name, error in failures.items()
        ]

    def _replace(self, name: str) -> None:
        self._committed.check_lock()
        if name in self._outdated:
            self._session.run(f"DROP {self._outdated[name]} IF EXISTS {_quoted(name)}")
        if name in self._wanted:
            if (schema := name.rsplit(".", 2)[1]) not in self._existing_schemas:
                self._session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(self._catalog)}.{quote(schema)}")
                self._existing_schemas.add(schema)
            self._session.run(self._wanted[name].statement)

    def _existing(self) -> set[str]:
        catalog = quote(self._catalog)
        try:
            for name in (self._catalog, "spark_catalog"):  # SHOW would take an unknown name for a schema's
                self._session.run(f"SET CATALOG {string(name)}")
            self._existing_schemas = {schema.lower() for (schema,) in self._session.rows(f"SHOW SCHEMAS IN {catalog}")}
        except EngineError as error:
            raise EngineError(
                f"Spark cannot list the catalog {self._catalog}: {error}\n"
                "As `spark.catalog`, give spark_catalog or one that `spark.sql.catalog.NAME` sets up in `spark.conf`."
            ) from None
        return {
            f"{self._catalog}.{schema}.{name.lower()}"
            for schema in sorted(self._schemas & self._existing_schemas)
            for _, name, is_temporary in self._session.rows(f"SHOW TABLES IN {catalog}.{quote(schema)}")
            if not is_temporary
        }

    def _kind_if_ours(self, name: str) -> str | None:
        """A table is ours if it points to the folder of its name, and a view if its comment names this warehouse."""
        _, schema, table = name.rsplit(".", 2)
        shown = f"SHOW TABLE EXTENDED IN {quote(self._catalog)}.{quote(schema)} LIKE {string(table)}"
        lines = {_plain(line) for *_, text in self._session.rows(shown) for line in text.splitlines()}
        if _plain(f"Comment: {self._comment}") in lines and "Type: VIEW" in lines:
            return "VIEW"
        folder = self._store.location(folder_of(Table(schema, table, {})))
        return "TABLE" if _plain(f"Location: {folder}") in lines else None


def _plain(line: str) -> str:
    """Catalogs spell a location with or without escapes, and with one slash or more after its scheme."""
    return re.sub(":/+", ":/", unquote(line)).rstrip("/")


def _quoted(name: str) -> str:
    return ".".join(map(quote, name.rsplit(".", 2)))

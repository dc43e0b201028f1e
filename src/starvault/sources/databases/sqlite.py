"""SQLite: a file opened read-only. It is local, so its rows are fingerprinted after they are read."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa

from starvault.errors import SourceError
from starvault.model.reflected import Column
from starvault.sources.databases import kinds
from starvault.sources.databases.database import BATCH, Database


class SQLite(Database):
    def _create_engine(self, url: sa.URL, folder: Path) -> sa.Engine:
        path = (folder / (url.database or "").removeprefix("file:")).absolute()
        if not path.is_file():
            raise SourceError(f"The connection `{self.name}` cannot be reached: there is no {path}. Check its URL.")
        address = f"{path.as_uri()}?mode=ro"
        return sa.create_engine(
            "sqlite://", creator=lambda: sqlite3.connect(address, uri=True, timeout=30), poolclass=sa.NullPool
        )

    def _begin(self) -> None:
        self.rows("BEGIN")
        self.rows("SELECT count(*) FROM sqlite_master")  # the first read takes the snapshot

    def describe(self, relation: str) -> dict[str, Column]:
        """A temporary view, which is no part of the file, shows the declared types."""
        self.rows(f"CREATE TEMP VIEW starvault_query AS SELECT * FROM {relation}")
        with self.guarded():
            declared = sa.inspect(self.connection).get_columns("starvault_query", schema="temp")
        self.rows("DROP VIEW temp.starvault_query")
        found = {column["name"]: kinds.of_type(column["type"], self.dialect) for column in declared}
        # A view calls an untyped column BLOB, so there the values decide.
        known = {name: column for name, column in found.items() if column and not column.is_binary}
        if len(known) == len(found):
            return known
        guessed = super().describe(relation)
        for name in (column["name"] for column in declared if isinstance(column["type"], sa.Numeric)):
            if not self.rows(
                f"SELECT 1 FROM (SELECT {self.quote(name)} AS c FROM {relation} LIMIT {BATCH}) WHERE c >= ''"
            ):
                guessed[name] = Column(kinds.decimal(None, None), is_guess=True)  # it holds no text
        return guessed | known

"""A source's rows in its database, and the statements that read them."""

import datetime as dt
from collections.abc import Iterable
from decimal import Decimal

from starvault import sql
from starvault.audit.watermarks import HASHES, Watermark
from starvault.engines.local import LocalDuckDB
from starvault.model import types
from starvault.model.derivation import Source
from starvault.model.read_options import ReadOptions
from starvault.model.reflected import Reflected
from starvault.sources.databases.database import Database
from starvault.sources.databases.parcel import kept


class Selection:
    """Rows are read into the local DuckDB as text, each with a hash of its key and one of all its cells."""

    def __init__(
        self,
        database: Database,
        source: Source,
        reading: ReadOptions,
        reflection: tuple[Reflected, str],
        tenant: str | None,
    ) -> None:
        self.database, self.source, self.reading, self.tenant = database, source, reading, tenant
        self.reflected, self.relation = reflection
        names = {name: field.headers[0] for name, field in reading.fields.items()}
        self.columns = {name: self.reflected.columns[own] for name, own in names.items()}
        self.values = {
            name: f"q.{database.quote(self.columns[name].stored_name or own)}" for name, own in names.items()
        }
        self.cells = {name: database.cell(value, self.columns[name]) for name, value in self.values.items()}
        self.key = tuple(names[name] for name in source.key)  # by the database's names
        self.is_unique = self.reflected.is_unique(self.key)
        self.key_hash, self.row_hash = (database.fingerprint(cells) for cells in self._hashed(self.cells))

    @property
    def has_exact_key(self) -> bool:
        """Whether keys that differ in the database must differ in history. SQLite's types are too loose for that."""
        fields = self.reading.fields
        return bool(self.row_hash) and all(
            types.is_exact_number(self.columns[name].type)
            and self.columns[name].type == fields[name].type
            and fields[name].default is None
            for name in self.source.key
        )

    def hashes(self, columns: Iterable[str]) -> list[str]:
        """The SQL of a row's two hashes: the database's own if it can hash, and else the local DuckDB's."""
        if self.key_hash and self.row_hash:
            return [self.key_hash, self.row_hash]
        return [_hash(cells) for cells in self._hashed({name: sql.quote(name) for name in columns})]

    def _hashed(self, cells: dict[str, str]) -> tuple[list[str], list[str]]:
        """Without a key, a row is known by its values."""
        key = [f"trim({cells[name]})" if self.columns[name].type == "text" else cells[name] for name in self.source.key]
        return key or list(cells.values()), list(cells.values())

    def _where(self, condition: str = "") -> str:
        conditions = [condition] if condition else []
        if self.tenant is not None and (column := self.source.settings.tenant):
            is_number = types.is_exact_number(self.columns[column].type)
            value = types.coerce(self.tenant, self.source.stored[column])
            conditions.append(f"{self.values[column]} = {self.database.literal(value if is_number else str(value))}")
        return f" WHERE {' AND '.join(conditions)}" if conditions else ""

    def total(self) -> tuple[int, Decimal]:
        """The number of rows and the sum of their hashes, from a database that can hash."""
        with self.database.reading(row_security=self.source.settings.row_security):
            ((count, checksum),) = self.database.rows(
                f"SELECT count(*), sum({self.row_hash}) FROM {self.relation}{self._where()}"
            )
        return count, Decimal(checksum or 0)

    def read(self, local: LocalDuckDB, condition: str = "", only: Iterable[str] | None = None) -> str:
        names = list(self.cells if only is None else only)
        kinds = {name: self.source.stored[name] for name in names}
        cells = sql.listed((self.cells[name] for name in names), self.key_hash or "", self.row_hash or "")
        select = f"SELECT {cells} FROM {self.relation}{self._where(condition)}"
        with self.database.reading(row_security=self.source.settings.row_security):
            table = self.database.copy(select, kinds | (HASHES if self.row_hash else {}), local)
        hashes = list(HASHES) if self.row_hash else self.hashes(names)
        texts = {name: _as_single(name) if self.columns[name].is_single else sql.quote(name) for name in names}
        typed = {name: f"CAST({value} AS BIGINT)" for name, value in zip(HASHES, hashes, strict=True)}
        rows = f"SELECT {sql.aliased(texts | typed)} FROM {table}"
        return f"({rows})" if self.row_hash else kept(local, rows)  # hashed once

    def past(self, mark: Watermark) -> str | None:
        """A condition that only rows past the watermark meet. No database orders text as versions are ordered.

        So rows with a later text do not meet it. They are found by their hashes.
        """
        equal: list[str] = []
        later = []
        for name, text in mark.parts(self.source).items():
            column, kind = self.columns[name], self.source.stored[name]
            if text is None or column.needs_cast or kind == "boolean" or not types.widens(column.type, kind):
                break
            value = types.coerce(text, kind)
            if isinstance(value, dt.datetime) and not column.is_instant and 1 < value.year < 9999:
                value = value.replace(tzinfo=dt.UTC).astimezone(self._zone()).replace(tzinfo=None)
            literal = self.database.literal(value)
            later += [] if kind == "text" else [sql.all_of([*equal, f"{self.values[name]} > {literal}"])]
            equal.append(f"{self.cells[name] if kind == 'text' else self.values[name]} = {literal}")
        return sql.any_of(later) if later else None

    def _zone(self) -> dt.tzinfo:
        from zoneinfo import ZoneInfo

        return dt.UTC if self.source.settings.timezone == "UTC" else ZoneInfo(self.source.settings.timezone)


def _hash(cells: list[str]) -> str:
    """63 bits of MD5. DuckDB's own hash() is faster, but gives some small edits the hash that the row had before."""
    texts = sql.listed(f"strlen({cell}), ':', {cell}" for cell in cells)
    return f"md5_number(concat({texts})) >> 65"


def _as_single(name: str) -> str:
    """A 32-bit float's fraction in the fewest digits that tell it from any other: 19.99, not 19.989999771118164."""
    value = sql.quote(name)
    return f"CASE WHEN {value} LIKE '%.%' THEN CAST(CAST({value} AS FLOAT) AS VARCHAR) ELSE {value} END"

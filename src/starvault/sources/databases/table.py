"""Reads a source's rows into the local DuckDB: as text, each with a hash of its key and a hash of all its cells.

After the first extraction it reads as little as will prove what changed:

1. If the rows' count and the sum of their hashes are what they were, nothing changed.
2. If the rows past the watermark account for the whole difference, they are all that changed.
3. Otherwise every key's hash is read, and then the rows of the keys whose hashes differ.

So a tie, a late commit or a deletion costs time, and is never missed.
"""

import datetime as dt
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from starvault import sql
from starvault.engines import Engine
from starvault.engines.local import LocalDuckDB
from starvault.model import Columns, ReadOptions, Source, types
from starvault.model.read_options import Field
from starvault.sources import files
from starvault.sources.databases.connections import Connections
from starvault.sources.databases.watermarks import FINGERPRINTS, HASHES, Watermark

LONGEST_KEY_LIST = 100_000  # if more keys have changed, every row is read


class RowsRead(NamedTuple):
    """The texts name relations of the local DuckDB."""

    rows: str  # every row of the touched keys
    total: tuple[int, Decimal]  # the whole table's number of rows, and the sum of their hashes
    touched: str | None = None  # the `_key_hash` of each key that may have changed; None if every row was read
    all_keys: str | None = None  # every key that the table has; None if no key has gone
    old_hashes: str | None = None  # from the last extraction, at least those of the touched keys


class SourceTable:
    """A source's table, view or query. With a `tenant`, only that tenant's rows."""

    def __init__(
        self, engine: Engine, connections: Connections, source: Source, declared: ReadOptions, tenant: str | None
    ) -> None:
        self.engine, self.local, self.source, self.tenant = engine, engine.local, source, tenant
        self._fields = declared.fields
        names = {name: field.headers[0] for name, field in declared.fields.items()}  # in the database
        connections.refuse_losses(source.name, source.settings, names)
        self.reflected, self.relation = connections.reflect(source.name, source.settings)
        self.database = database = connections.database(source.settings.connection or "")
        self.key = tuple(names[name] for name in source.key)
        self.is_unique = self.reflected.is_unique(self.key)
        self._columns = {name: self.reflected.columns[own] for name, own in names.items()}
        self._values = {name: f"q.{database.quote(self._columns[name].stored_name or names[name])}" for name in names}
        self._cells = {name: database.cell(value, self._columns[name]) for name, value in self._values.items()}
        self._key_hash, self._row_hash = map(database.fingerprint, self._hashed_cells(self._cells))

    @property
    def has_exact_key(self) -> bool:
        """Whether keys that differ in the database must differ in history. SQLite's types are too loose for that."""
        key = [(self._columns[name].type, self._fields[name]) for name in self.source.key]
        is_exact = all(types.is_exact_number(kind) and kind == own.type and own.default is None for kind, own in key)
        return bool(self._row_hash) and is_exact

    def hashes(self, columns: Iterable[str]) -> list[str]:
        """The SQL of a row's two hashes: the database's own if it can hash, and else the local DuckDB's."""
        if self._key_hash and self._row_hash:
            return [self._key_hash, self._row_hash]
        return [_local_hash(cells) for cells in self._hashed_cells({name: sql.quote(name) for name in columns})]

    def _hashed_cells(self, cells: dict[str, str]) -> tuple[list[str], list[str]]:
        """Those of the key, and those of the row. Without a key, a row is known by its values."""
        key = [f"trim({cells[own]})" if self._columns[own].type == "text" else cells[own] for own in self.source.key]
        return key or list(cells.values()), list(cells.values())

    def read_all(self) -> RowsRead:
        rows = self.read()
        return RowsRead(rows, self._total_of(rows), all_keys=rows)

    def read_changes(self, mark: Watermark) -> RowsRead | None:
        """The three steps above. A database that cannot hash is read whole, and its rows are hashed here."""
        engine, before = self.engine, (mark.row_count, mark.checksum)
        whole = None if self._row_hash else self.read_all()
        total = whole.total if whole else self._total()
        if total == before:
            return None
        stored = f"SELECT {sql.names(HASHES)} FROM {FINGERPRINTS} f WHERE watermark_id = {mark.watermark_id}"
        if not whole and (is_past := self._past_watermark(mark)):
            rows = self.read(is_past)
            touched = f"(SELECT DISTINCT _key_hash FROM {rows})"
            is_touched = sql.among(["_key_hash"], "f", engine.take(touched, {"_key_hash": "integer"}))
            old_hashes = engine.fetch(f"{stored} AND {is_touched}", HASHES)
            added, replaced = self._total_of(rows), self._total_of(old_hashes)
            if all(int(before[at]) + int(added[at]) - int(replaced[at]) == total[at] for at in (0, 1)):
                return RowsRead(rows, total, touched, None, old_hashes)
        all_keys, old_hashes = whole.rows if whole else self.read(only=self.source.key), engine.fetch(stored, HASHES)
        differing = f"""
            SELECT _key_hash, max(side) < 0 AS _is_gone
            FROM (SELECT {sql.names(HASHES)}, 1 AS side FROM {all_keys}
                  UNION ALL SELECT {sql.names(HASHES)}, -1 FROM {old_hashes})
            GROUP BY _key_hash HAVING sum(side) <> 0 OR sum(side * CAST(_row_hash AS HUGEINT)) <> 0"""
        touched = temp_table(self.local, differing)
        rows = whole.rows if whole else self._read_keys(touched)
        rows = temp_table(self.local, f"FROM {rows} SEMI JOIN {touched} USING (_key_hash)")
        is_any_gone = self.local.rows(f"SELECT 1 FROM {touched} WHERE _is_gone LIMIT 1")
        return RowsRead(rows, total, touched, all_keys if is_any_gone else None, old_hashes)

    def _read_keys(self, touched: str) -> str:
        hashes = self.local.rows(f"SELECT _key_hash FROM {touched} WHERE NOT _is_gone LIMIT {LONGEST_KEY_LIST + 1}")
        if len(hashes) > LONGEST_KEY_LIST:
            return self.read()
        listed = sql.listed(str(value) for (value,) in hashes)
        return self.read(f"{self._key_hash} IN ({listed})" if listed else "1 = 0")

    def read(self, condition: str = "", only: Iterable[str] | None = None) -> str:
        """Copy the rows that meet a condition in the database's SQL, and name the copy."""
        names = list(self._cells if only is None else only)
        kinds = {name: self.source.stored[name] for name in names} | (HASHES if self._row_hash else {})
        cells = sql.listed((self._cells[name] for name in names), self._key_hash or "", self._row_hash or "")
        with self.database.reading(row_security=self.source.settings.row_security):
            table = self.database.copy(self._select(cells, condition), kinds, self.local)
        hashes = list(HASHES) if self._row_hash else self.hashes(names)
        texts = {name: _as_single(name) if self._columns[name].is_single else sql.quote(name) for name in names}
        numbers = {name: f"CAST({value} AS BIGINT)" for name, value in zip(HASHES, hashes, strict=True)}
        rows = f"SELECT {sql.aliased(texts | numbers)} FROM {table}"
        return f"({rows})" if self._row_hash else temp_table(self.local, rows)  # so that they are hashed once

    def _select(self, cells: str, condition: str = "") -> str:
        conditions = [condition] if condition else []
        if self.tenant is not None and (column := self.source.settings.tenant):
            is_number = types.is_exact_number(self._columns[column].type)
            value = types.coerce(self.tenant, self.source.stored[column])
            conditions.append(f"{self._values[column]} = {self.database.literal(value if is_number else str(value))}")
        return f"SELECT {cells} FROM {self.relation}" + (f" WHERE {' AND '.join(conditions)}" if conditions else "")

    def _total(self) -> tuple[int, Decimal]:
        with self.database.reading(row_security=self.source.settings.row_security):
            ((count, checksum),) = self.database.rows(self._select(f"count(*), sum({self._row_hash})"))
        return count, Decimal(checksum or 0)

    def _total_of(self, rows: str) -> tuple[int, Decimal]:
        ((count, checksum),) = self.local.rows(f"SELECT count(*), sum(_row_hash) FROM {rows}")
        return count, Decimal(checksum or 0)

    def _past_watermark(self, mark: Watermark) -> str | None:
        """A condition that only rows past the watermark meet.

        No database orders text as versions are ordered, so rows with a later text are left to step 3.
        """
        equal: list[str] = []
        later = []
        for name, text in mark.parts(self.source).items():
            column, kind, zone = self._columns[name], self.source.stored[name], self.source.settings.timezone
            if text is None or column.needs_cast or kind == "boolean" or not types.widens(column.type, kind):
                break
            value = types.coerce(text, kind)
            if isinstance(value, dt.datetime) and zone != "UTC" and not column.is_instant and 1 < value.year < 9999:
                value = value.replace(tzinfo=dt.UTC).astimezone(ZoneInfo(zone)).replace(tzinfo=None)
            literal = self.database.literal(value)
            later += [] if kind == "text" else [sql.all_of([*equal, f"{self._values[name]} > {literal}"])]
            equal.append(f"{self._cells[name] if kind == 'text' else self._values[name]} = {literal}")
        return sql.any_of(later) if later else None


def _local_hash(cells: list[str]) -> str:
    """63 bits of MD5. DuckDB's own hash() is faster, but gives some small edits the hash that the row had before."""
    texts = sql.listed(f"strlen({cell}), ':', {cell}" for cell in cells)
    return f"md5_number(concat({texts})) >> 65"


def _as_single(name: str) -> str:
    """A 32-bit float's fraction in the fewest digits that tell it from any other: 19.99, not 19.989999771118164."""
    value = sql.quote(name)
    return f"CASE WHEN {value} LIKE '%.%' THEN CAST(CAST({value} AS FLOAT) AS VARCHAR) ELSE {value} END"


# The cells stay text in an extraction's Parquet file, and are typed by the reader of files.


def temp_table(local: LocalDuckDB, select: str) -> str:
    name = local.fresh_name("extracted")
    local.rows(f"CREATE TEMP TABLE {name} AS {select}")
    return name


def write_parquet(local: LocalDuckDB, select: str) -> Path:
    path = local.scratch / f"{local.fresh_name('extraction')}.parquet"
    local.rows(f"COPY ({select}) TO {sql.string(path)} (FORMAT parquet)")
    return path


def typed_rows(local: LocalDuckDB, rows: str, options: ReadOptions, columns: Columns) -> str:
    """Those of the rows that can be typed, each with its number as `_row`."""
    lenient = replace(options, fields={name: options.fields[name] for name in columns}).lenient()
    path = write_parquet(local, f"SELECT {sql.names(columns)} FROM {rows}")
    return files.stage(local, lenient.types, [files.File(0, path, path.name, lenient)]).rows


def full_field(options: ReadOptions, name: str) -> Field:
    """A column's field, with the `nulls` and `timezone` that apply to it."""
    field = options.fields[name]
    return replace(field, nulls=options.nulls_of(field), timezone=options.zone_of(field))


def missing_columns(options: ReadOptions, columns: Columns) -> Columns:
    """Those that a delivery's file lacks. A field is optional only in a file that is older than its column."""
    return tuple(name for name in columns if name not in options.fields or options.fields[name].optional)

"""Deliveries, as audit.deliveries and audit.repeats record them."""

import datetime as dt
import re
from collections.abc import Iterable, Sequence
from typing import get_args

import msgspec
from msgspec.structs import astuple

from starvault import sql
from starvault.engines import Engine
from starvault.model import ReadOptions, Source, Table
from starvault.model.file_names import is_feeds_dump
from starvault.model.sources import Control, with_rules

_NUMBER = re.compile(r"[0-9]+")


class Delivery(msgspec.Struct, eq=False, kw_only=True):
    """Its `status` is `loaded` (in force), `waiting` (its dump lacks a part), `repeat`, `replaced` or `undone`."""

    delivery_id: int
    source: str
    file_name: str  # its path within the landing folder
    as_of: dt.datetime
    checksum: str = ""
    status: str = "loaded"
    run_id: int = 0
    withdrawn_run_id: int | None = None
    rows_read: int = 0
    rows_rejected: int = 0
    rows_repeated: int = 0  # later copies of a row within one dump
    whole_day: bool = False  # its as-of was given as a date
    is_plain: bool = False  # no value's reading depended on the rest of its column
    archive_path: str = ""
    archive_checksum: str = ""  # differs from `checksum` after an erasure
    archive_stamp: str = ""  # changes whenever the archived file does
    reading: str = ""  # its `ReadOptions`, as JSON
    written_as_of: dt.datetime  # before the source's time zone is applied; part of its identity
    read_at: dt.datetime  # the last instant that it covers: the end of its local day, or else its as-of
    mode: str  # how it was delivered. An extraction is a `snapshot` if it holds every row
    is_extraction: bool = False
    control: str = "{}"  # the control columns by which history last read it
    unpacked_checksum: str = ""  # of a compressed file
    is_distinct: bool = False  # it is no repeat, whatever its bytes: it has no rows, or `identical_files` was set
    parts: int = 1  # how many files its dump needed when it came
    replaced_by: int | None = None
    is_terminated: bool | None = None  # whether a text file ends with a line end
    as_of_format: str | None = None  # by which its name was read
    spellings: str = "{}"  # by column: the `decimal` or `format` that its cells showed
    outline: str = "null"  # of a text file, as JSON: what the next dump needs to read only the lines that differ

    @property
    def rows_kept(self) -> int:
        return self.rows_read - self.rows_rejected - self.rows_repeated

    @property
    def plain_rows(self) -> int | None:
        return self.rows_read if self.is_plain else None

    @property
    def order(self) -> tuple[dt.datetime, str, str]:
        """By as-of and name. Numbers in names count by their size, so that part 9 comes before part 10."""
        return self.as_of, _NUMBER.sub(lambda digits: digits[0].zfill(20), self.file_name), self.file_name

    @property
    def content(self) -> str:
        """The checksum of its bytes, unpacked."""
        return self.unpacked_checksum or self.checksum

    @property
    def is_withdrawn(self) -> bool:
        return self.status in ("replaced", "undone")

    def settings(self) -> ReadOptions:
        return msgspec.json.decode(self.reading, type=ReadOptions)

    def rules(self, source: Source) -> tuple[str, bool, Control]:
        """The mode by which history reads it, whether it is an extraction, and its control columns.

        A file follows today's model. An extraction stays whole or partial. A delivery from before its source moved
        between files and a database keeps its own control columns too.
        """
        if self.is_extraction != bool(source.settings.connection):
            return self.mode, self.is_extraction, msgspec.json.decode(self.control, type=Control)
        if source.settings.dumps and (self.mode == "snapshot" or is_feeds_dump(self.file_name, source.settings)):
            return "snapshot", False, Control.of(source.settings)
        return self.mode if self.is_extraction else source.mode, self.is_extraction, Control.of(source.settings)

    def is_dump(self, source: Source) -> bool:
        """Whether it is one of a feed's `dumps`. One that was loaded as a dump stays one, whatever its name."""
        return bool(source.settings.dumps) and self.rules(source)[0] == "snapshot"

    def read_as(self, source: Source) -> Source:
        """The source with this delivery's `rules`."""
        return with_rules(source, *self.rules(source))


# The tables have a column for each field of `Delivery`, in its order. A field of type `X | None` is stored as X.
_TYPES = {int: "integer", str: "text", bool: "boolean", dt.datetime: "timestamp"}
_COLUMNS = {field.name: _TYPES[(*get_args(field.type), field.type)[0]] for field in msgspec.structs.fields(Delivery)}
DELIVERIES = Table("audit", "deliveries", _COLUMNS, ("delivery_id",), (("source",),))
REPEATS = Table("audit", "repeats", _COLUMNS, DELIVERIES.key, DELIVERIES.indexes)


def encoded(value: object) -> str:
    return msgspec.json.encode(value).decode()


def today_query(after_run: int | None = None) -> str:
    """A SELECT of the last instant of the latest delivery that is in force, or that was after a run."""
    was_in_force = f"run_id <= {after_run} AND coalesce(withdrawn_run_id > {after_run}, TRUE)"
    counts = "status = 'loaded'" if after_run is None else was_in_force
    return f"SELECT {sql.clamped(f'coalesce(max(read_at), {sql.MIN})')} FROM {DELIVERIES} WHERE {counts}"


def in_force(deliveries: Iterable[Delivery]) -> list[Delivery]:
    """By as-of and file name."""
    loaded = (delivery for delivery in deliveries if delivery.status == "loaded")
    return sorted(loaded, key=lambda delivery: delivery.order)


def recorded(engine: Engine, sources: Iterable[str]) -> list[Delivery]:
    """The sources' deliveries of every status, by as-of and file name."""
    if not (names := sql.listed(map(engine.literal, sources))):
        return []
    selects = (
        f'SELECT {sql.names(table.columns)} FROM {table} WHERE "source" IN ({names})' for table in (DELIVERIES, REPEATS)
    )
    records = [Delivery(**dict(zip(DELIVERIES.columns, row, strict=True))) for row in engine.rows(sql.union(selects))]
    return sorted(records, key=lambda delivery: (delivery.order, delivery.delivery_id))


def record(engine: Engine, new: Sequence[Delivery] = (), changed: Sequence[Delivery] = ()) -> None:
    """A changed delivery may move between the two tables, as when a repeat comes into force."""
    if changed:
        ids = engine.values(sorted({(delivery.delivery_id,) for delivery in changed}), {"delivery_id": "integer"})
        engine.delete(DELIVERIES, ids, DELIVERIES.key)
        engine.delete(REPEATS, ids, REPEATS.key)
    everything = dict.fromkeys([*new, *changed])
    for table in (DELIVERIES, REPEATS):
        if rows := [astuple(row) for row in everything if (row.status == "repeat") == (table is REPEATS)]:
            engine.insert(table, engine.values(rows, table.columns))

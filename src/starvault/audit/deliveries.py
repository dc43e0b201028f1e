"""Deliveries, as audit.deliveries records them."""

import datetime as dt
from collections.abc import Iterable, Sequence

import msgspec

from starvault import sql
from starvault.audit.tables import DELIVERIES
from starvault.engines import Engine
from starvault.model.reading import Reading


class Delivery(msgspec.Struct, eq=False, kw_only=True):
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
    archive_stamp: str = ""
    reading: str = ""
    written_as_of: dt.datetime  # before the source's time zone is applied; part of its identity
    read_at: dt.datetime  # the last instant that it speaks of: the end of its local day, or else its as-of
    mode: str  # how it was delivered. An extraction is a `snapshot` if it holds every row
    is_extraction: bool = False

    @property
    def rows_kept(self) -> int:
        return self.rows_read - self.rows_rejected - self.rows_repeated

    @property
    def plain_rows(self) -> int | None:
        return self.rows_read if self.is_plain else None

    @property
    def order(self) -> tuple[dt.datetime, str]:
        return self.as_of, self.file_name

    def settings(self) -> Reading:
        return msgspec.json.decode(self.reading, type=Reading)


def encoded(reading: Reading) -> str:
    return msgspec.json.encode(reading).decode()


def recorded(engine: Engine, sources: Iterable[str]) -> list[Delivery]:
    """The sources' deliveries, withdrawn ones too, by as-of and file name."""
    if not (wanted := sql.listed(map(engine.literal, sources))):
        return []
    rows = engine.rows(f'SELECT {sql.names(DELIVERIES.columns)} FROM {DELIVERIES} WHERE "source" IN ({wanted})')
    found = [Delivery(**dict(zip(DELIVERIES.columns, row, strict=True))) for row in rows]
    return sorted(found, key=lambda delivery: delivery.order)


def record(engine: Engine, new: Sequence[Delivery] = (), changed: Sequence[Delivery] = ()) -> None:
    def relation(deliveries: Sequence[Delivery]) -> str:
        return engine.values([msgspec.structs.astuple(delivery) for delivery in deliveries], DELIVERIES.columns)

    if changed:
        engine.update(DELIVERIES, relation(list(dict.fromkeys(changed))), tuple(DELIVERIES.columns)[4:])
    if new:
        engine.insert(DELIVERIES, relation(new))

"""Copies of archived files without the values of erased keys."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery, encoded
from starvault.engines import Engine, Row
from starvault.intake import archive, files
from starvault.intake.erasures import erased_keys, recognise, register, resolve
from starvault.intake.landing import checksum_of, stamp_of
from starvault.model.design import Source
from starvault.model.reading import Reading
from starvault.model.sources import LINEAGE

__all__ = ["erased_keys", "register", "resolve"]


class Blanked(NamedTuple):
    """A copy that waits beside its target until the run is committed."""

    copy: Path
    target: Path

    def put_in_place(self) -> None:
        archive.put_in_place(self.copy, self.target)


def without_erased(engine: Engine, source: Source, deliveries: Sequence[Delivery], rows: str) -> str:
    """The deliveries' staged rows, with NULL in the personal columns of erased keys."""
    recognise(engine, source, rows)
    erased = f"{sql.quote(source.key[0], 'e')} IS NOT NULL"
    cells = {name: sql.quote(name, "s") for name in (*source.stored, *LINEAGE, "_is_deletion")}
    cells |= {name: f"CASE WHEN NOT {erased} THEN {cells[name]} END" for name in personal_columns(source)}
    same_key = sql.equal(source.key, "s", "e")
    return f"(SELECT {sql.aliased(cells)} FROM {rows} s LEFT JOIN {source.erased} e ON {same_key})"


def personal_columns(source: Source) -> tuple[str, ...]:
    """Those that an erasure blanks."""
    return tuple(name for name in source.stored if name not in (*source.key, *source.control, source.settings.tenant))


def impersonal_columns(source: Source) -> tuple[str, ...]:
    return tuple(name for name in source.staged if name not in personal_columns(source))


def blanked(
    engine: Engine,
    source: Source,
    keys: Sequence[Row],
    file: Path,
    target: Path,
    reading: Reading,
    delivery: Delivery | None,
) -> Blanked | None:
    """None if the file holds nothing to blank. The delivery, if any, is made to describe the copy."""
    copy = archive.partial(target)
    copy.parent.mkdir(parents=True, exist_ok=True)
    original = files.File(0, file, target.name, reading, delivery.plain_rows if delivery else None)
    if not files.blank(engine.workbench, original, keys, impersonal_columns(source), copy):
        return None
    if delivery:
        # An erased value may be the one that showed how its column is spelled, or that made its row bad.
        reading = reading if delivery.is_plain else files.pinned(engine.workbench, original, keys)
        trailer = reading.trailer and replace(reading.trailer, sums={})  # they no longer hold
        delivery.reading = encoded(replace(reading, trailer=trailer))
        delivery.archive_checksum, delivery.archive_stamp = checksum_of(copy), stamp_of(copy)
    return Blanked(copy, target)

"""Removes a key's values from an archived file."""

import gzip
import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from starvault import sql
from starvault.engines.workbench import Workbench
from starvault.errors import RefusedFile
from starvault.intake.files import cells, text
from starvault.intake.files.careful import Batch
from starvault.intake.files.desk import Desk
from starvault.intake.files.formats import open_table
from starvault.intake.files.staged import File
from starvault.intake.files.table import Kept, Table
from starvault.model.reading import Reading
from starvault.model.table import Columns
from starvault.model.types import in_duckdb


def blank(bench: Workbench, file: File, keys: Sequence[tuple[Any, ...]], keep: Columns, target: Path) -> bool:
    """Write a copy in which the rows of these keys hold only the `keep` columns; or nothing, if they already do.

    The blanked values may have settled a column's spelling, or made a row bad: read the copy as `pinned` says.
    """
    with Desk(bench) as desk:
        table = _open(desk, file)
        kept, copy = _kept(desk, table, keys, keep), desk.fresh_path()
        if not kept or not table.write_blanked(kept, copy):
            return False
        with copy.open("rb") as source, (gzip.open if text.is_gzipped(file.name) else open)(target, "wb") as written:
            shutil.copyfileobj(source, written)
    return True


def pinned(bench: Workbench, file: File, keys: Sequence[tuple[Any, ...]]) -> Reading:
    """The file's reading, with the `format` or `decimal` that each column's values settled, and the keys' bad rows."""
    fields = dict(file.reading.fields)
    with Desk(bench) as desk:
        batch = _batch(desk, open_table(desk, file), fields)
        for column, verdicts in batch.verdicts.items():
            for spelling, *_ in verdicts.values():
                if spelling and spelling.setting:
                    fields[column] = structs.replace(fields[column], **{batch.rules[column].setting: spelling.setting})
        blanked = _kept(desk, batch.first, keys, ())
        bad = desk.rows(f"SELECT _record, _row FROM ({batch.typed(batch.rows)}) WHERE _bad IS NOT NULL ORDER BY _row")
    bad_rows = {*file.reading.bad_rows, *(row for record, row in bad if record in blanked)}
    return structs.replace(file.reading, fields=fields, bad_rows=tuple(sorted(bad_rows)))


def _open(desk: Desk, file: File) -> Table:
    """A file that was refused for lack of a column can be erased all the same, if it has the key."""
    try:
        return open_table(desk, file)
    except RefusedFile:
        key, fields = file.reading.key, file.reading.fields.items()
        lenient = {
            column: field if column in key else structs.replace(field, optional=True) for column, field in fields
        }
        return open_table(desk, replace(file, reading=structs.replace(file.reading, fields=lenient)))


def _batch(desk: Desk, table: Table, columns: Collection[str]) -> Batch:
    types = {column: table.file.reading.fields[column].type for column in columns}
    return Batch(desk, types, [table], table.scan([table]))


def _kept(desk: Desk, table: Table, keys: Sequence[tuple[Any, ...]], keep: Columns) -> Kept:
    """A ragged row keeps only its key, as its other cells may have slipped. A skipped row keeps nothing."""
    reading = table.file.reading
    batch = _batch(desk, table, reading.key)
    wanted = {
        batch.names[column]: f"TRY_CAST(cells[{place}] AS {in_duckdb(reading.fields[column].type)})"
        for place, column in enumerate(reading.key, 1)
    }
    every_record = f"(SELECT *, 0 AS _row FROM {batch.records})"
    found = desk.rows(f"""
        SELECT _record, _fault IS NULL, {cells.is_data(table)} FROM {batch.records}
        WHERE NOT {cells.is_trailer(table)} AND _record IN (
            SELECT _record FROM ({batch.typed(every_record)})
            SEMI JOIN (SELECT {sql.aliased(wanted)} FROM {desk.spool(keys)}) USING ({sql.listed(list(wanted))}))""")

    def positions(columns: Columns) -> set[int]:
        return {table.positions[column] for column in columns if column in table.positions}

    sound, ragged = positions((*keep, *reading.key)), positions(reading.key)
    kept = {record: (sound if is_sound else ragged) if is_data else set() for record, is_sound, is_data in found}
    faulty = f"SELECT _record FROM {batch.records} WHERE _fault IS NOT NULL AND {cells.is_data(table)}"
    if records := {record for (record,) in desk.rows(faulty)} - kept.keys():
        erased = set(desk.rows(f"SELECT {sql.aliased(wanted)} FROM {desk.spool(keys)}"))
        for record, shifted in batch.shifted_keys(table).items():
            if record in records and (places := [other.positions for other in shifted if other.key in erased]):
                kept[record] = places[0]
    return kept

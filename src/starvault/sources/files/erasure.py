"""Removes a key's values from an archived file."""

import gzip
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model.read_options import ReadOptions
from starvault.model.table import Columns
from starvault.model.types import in_duckdb
from starvault.sources.files import cells, text
from starvault.sources.files.careful import Batch
from starvault.sources.files.desk import StagingConnection, Unreadable
from starvault.sources.files.formats import open_table
from starvault.sources.files.mentions import Person
from starvault.sources.files.staged import File
from starvault.sources.files.table import Table

SKIPPED, TRAILER, NO_KEY = "which is skipped", "the trailer", "whose key cannot be read"
Keys = Sequence[tuple[Any, ...]]


def blank(
    local: LocalDuckDB,
    file: File,
    keys: Keys,
    keep: Columns,
    target: Path,
    others: Sequence[ReadOptions] = (),
    values: Collection[str] = (),
) -> bool:
    """Write a copy in which the rows of these keys hold only the `keep` columns; or nothing, if they already do.

    Skipped rows and rows of other sheets that repeat the person are emptied, unless one of the `others` reads them.
    `values` are personal values that are known from elsewhere.

    The blanked values may have settled a column's spelling, or made a row bad: read the copy as `pinned` says.
    """
    with StagingConnection(local) as desk:
        table, copy = _open(desk, file), desk.fresh_path()
        plan = _plan(desk, table, keys, keep, others, values)
        if not (plan.kept or plan.emptied) or not table.write_blanked(plan.kept, copy, plan.emptied):
            return False
        with copy.open("rb") as source, target.open("wb") as written:
            if text.is_gzipped(file.name):
                with gzip.GzipFile("", "wb", fileobj=written, mtime=0) as packed:
                    shutil.copyfileobj(source, packed)
            else:
                shutil.copyfileobj(source, written)
    return True


def remains(
    local: LocalDuckDB,
    file: File,
    keys: Keys,
    keep: Columns,
    values: Collection[str] = (),
    others: Sequence[ReadOptions] = (),
) -> list[str]:
    """The places in a file that may still hold the person after `blank`."""
    with StagingConnection(local) as desk:
        try:
            table = _open(desk, file)
            if file.plain_rows is not None and not table.sheet and not any(table.passages()):
                return []
            return list(dict.fromkeys(_plan(desk, table, keys, keep, others, values).left))
        except (RefusedFile, Unreadable):
            return ["the whole file, which cannot be read"]


def erased_cells(local: LocalDuckDB, file: File, keys: Keys, keep: Columns) -> set[str]:
    """The texts that `blank` empties in the keys' rows."""
    with StagingConnection(local) as desk:
        table = _open(desk, file)
        kept = _kept(_batch(desk, table, file.reading.key), keys, keep)
        return {
            table.shown(cell)
            for record, (_, row, _) in enumerate(islice(table.records(), max(kept, default=0)), 1)
            if record in kept
            for position, cell in enumerate(row)
            if cell and position not in kept[record]
        }


def pinned(local: LocalDuckDB, file: File, keys: Keys) -> ReadOptions:
    """The file's reading, with the `format` or `decimal` that each column's values settled, and the keys' bad rows."""
    fields = dict(file.reading.fields)
    with StagingConnection(local) as desk:
        batch = _batch(desk, open_table(desk, file), fields)
        for column, verdicts in batch.verdicts.items():
            for spelling, *_ in verdicts.values():
                if spelling and spelling.setting:
                    fields[column] = structs.replace(fields[column], **{batch.rules[column].setting: spelling.setting})
        blanked = _kept(_batch(desk, batch.first, file.reading.key), keys, ())
        bad = desk.rows(f"SELECT _record, _row FROM ({batch.typed(batch.rows)}) WHERE _bad IS NOT NULL ORDER BY _row")
    bad_rows = {*file.reading.bad_rows, *(row for record, row in bad if record in blanked)}
    return structs.replace(file.reading, fields=fields, bad_rows=tuple(sorted(bad_rows)))


def _open(desk: StagingConnection, file: File) -> Table:
    """A file that was refused for lack of a column can be erased all the same, if it has the key."""
    try:
        return open_table(desk, file)
    except RefusedFile:
        key, fields = file.reading.key, file.reading.fields.items()
        lenient = {
            column: field if column in key else structs.replace(field, optional=True) for column, field in fields
        }
        return open_table(desk, replace(file, reading=structs.replace(file.reading, fields=lenient)))


def _batch(desk: StagingConnection, table: Table, columns: Collection[str]) -> Batch:
    types = {column: table.file.reading.fields[column].type for column in columns}
    return Batch(desk, types, [table], table.scan([table]))


class _Plan(NamedTuple):
    kept: dict[int, Collection[int]]
    emptied: set[tuple[str, int]]  # rows of other sheets
    left: list[str]  # places that may hold the person, but must stay


def _plan(
    desk: StagingConnection,
    table: Table,
    keys: Keys,
    keep: Columns,
    others: Sequence[ReadOptions],
    values: Collection[str],
) -> _Plan:
    batch = _batch(desk, table, table.file.reading.key)
    plan = _Plan(_kept(batch, keys, keep), set(), [])
    strays = _strays(batch)
    if not strays and not table.sheet and not any(table.passages()):
        return plan
    own, stray_rows = list(values), {}
    for record, (line, row, _) in enumerate(table.records(), 1):
        if stay := plan.kept.get(record):
            own += [cell for position, cell in enumerate(row) if position not in stay]
        elif record in strays:
            stray_rows[record] = line, row

    def other_cells() -> Iterator[str]:
        yield from table.names
        for record, (_, row, _) in enumerate(table.records(), 1):
            yield from () if record in plan.kept or record in strays else row

    person = Person(keys, own, other_cells)
    sheets, lines = _read_by_others(desk, table, others)
    for record, (line, row) in stray_rows.items():
        if line in lines and strays[record] == SKIPPED:
            plan.kept.pop(record, None)
            plan.left.extend([f"line {line}, which another source reads"] * person.is_repeated(row))
        elif strays[record] == SKIPPED and (record in plan.kept or person.is_repeated(row)):
            plan.kept[record] = ()
        elif person.is_repeated(row) or (strays[record] != TRAILER and person.has_key(row)):
            plan.left.append(f"line {line}, {strays[record]}")
    for place, row, sheet, line in table.passages():
        if sheet in sheets:
            plan.left.extend([f"{place}, which another source reads"] * person.is_repeated(row))
        elif sheet and person.is_repeated(row):
            plan.emptied.add((sheet, line))
        elif person.is_repeated(row) or person.has_key(row):
            plan.left.append(place)
    if not plan.kept and not plan.emptied and any(person.is_repeated([note]) for note in table.notes()):
        plan.left.append("its comments, charts or properties")
    return plan


def _strays(batch: Batch) -> dict[int, str]:
    """The records that are not the row of any key, and what each is."""
    table, no_key = batch.first, sql.any_of(f"{name} IS NULL" for name in batch.names.values())
    if table.file.plain_rows is not None:
        return {}
    return dict(
        batch.desk.rows(f"""
            SELECT _record, CASE WHEN {cells.is_trailer(table)} THEN '{TRAILER}'
                WHEN NOT {cells.is_data(table)} THEN '{SKIPPED}'
                WHEN _fault IS NOT NULL OR {no_key} THEN '{NO_KEY}' END AS kind
            FROM {batch.records} JOIN ({_every_key(batch)}) USING (_record) WHERE kind IS NOT NULL""")
    )


def _read_by_others(desk: StagingConnection, table: Table, others: Sequence[ReadOptions]) -> tuple[set[str], set[int]]:
    """The other sheets that other sources read, and the lines that they pick from the table's own with `skip_when`."""
    sheets, lines = set(), set[int]()
    for reading in others:
        if not reading.skip_when and not table.sheet:
            continue
        with suppress(RefusedFile, Unreadable):
            other = open_table(desk, replace(table.file, reading=reading, plain_rows=None))
            if other.sheet and other.sheet != table.sheet:
                sheets.add(other.sheet)
            elif reading.skip_when:
                rows = cells.data_rows(desk, other, cells.records(desk, [other], other.scan([other])))
                records = [record for (record,) in desk.rows(f"SELECT _record FROM {rows} WHERE _fault IS NULL")]
                lines.update(other.lines(records).values())
    return sheets, lines


def _every_key(batch: Batch) -> str:
    """The typed key of each record, whether or not it is a data row."""
    return batch.typed(f"(SELECT *, 0 AS _row FROM {batch.records})")


def _kept(batch: Batch, keys: Keys, keep: Columns) -> dict[int, Collection[int]]:
    """A ragged row keeps only its key, as its other cells may have slipped. A skipped row keeps nothing."""
    desk, table, reading = batch.desk, batch.first, batch.reading
    wanted = {
        batch.names[column]: f"TRY_CAST(cells[{place}] AS {in_duckdb(reading.fields[column].type)})"
        for place, column in enumerate(reading.key, 1)
    }
    found = desk.rows(f"""
        SELECT _record, _fault IS NULL, {cells.is_data(table)} FROM {batch.records}
        WHERE NOT {cells.is_trailer(table)} AND _record IN (
            SELECT _record FROM ({_every_key(batch)})
            SEMI JOIN (SELECT {sql.aliased(wanted)} FROM {desk.spool(keys)}) USING ({sql.listed(list(wanted))}))""")

    def positions(columns: Columns) -> set[int]:
        return {table.positions[column] for column in columns if column in table.positions}

    sound, ragged = positions((*keep, *reading.key)), positions(reading.key)
    kept: dict[int, Collection[int]] = {
        record: (sound if is_sound else ragged) if is_data else set() for record, is_sound, is_data in found
    }
    faulty = f"SELECT _record FROM {batch.records} WHERE _fault IS NOT NULL AND {cells.is_data(table)}"
    if records := {record for (record,) in desk.rows(faulty)} - kept.keys():
        erased = set(desk.rows(f"SELECT {sql.aliased(wanted)} FROM {desk.spool(keys)}"))
        for record, shifted in batch.shifted_keys(table).items():
            if record in records and (places := [other.positions for other in shifted if other.key in erased]):
                kept[record] = places[0]
    return kept

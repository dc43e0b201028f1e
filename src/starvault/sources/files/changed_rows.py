"""Stages only the rows in which a Parquet dump differs from the one before it, its *base*.

The two files are joined on their stored values, which is cheaper than typing and comparing every row. The rows that
only one of them has are written to an *excerpt*, which the usual reader then reads.
"""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model import Types
from starvault.sources.files import totals
from starvault.sources.files.connection import ReadError, StagingConnection
from starvault.sources.files.file import MAX_CHANGED, File, Staged, with_name
from starvault.sources.files.parquet import ParquetTable
from starvault.sources.files.staging import open_table, stage_batch, unfilled_columns


def stage_difference(local: LocalDuckDB, types: Types, new: File, base: File) -> Staged | None:
    """The rows that the base lacks, and as `gone` the keys of those that only the base has.

    The base has no key twice. Nothing is staged unless the values of both files are plain.
    """
    if base.plain_rows is None or new.reading.without_erasures() != base.reading.without_erasures():
        return None
    with StagingConnection(local) as db, suppress(RefusedFile, ReadError):
        now, old = open_table(db, new), open_table(db, base)
        if not (isinstance(now, ParquetTable) and isinstance(old, ParquetTable) and now.compares_exactly(old)):
            return None
        now.verify()
        read = [now.names[position] for position in sorted(now.inputs())]
        unpaired, _ = db.table(f"""
            SELECT n.file_row_number AS in_new, o.file_row_number AS in_base
            FROM {now.numbered_rows} n FULL JOIN {old.numbered_rows} o ON {sql.same(read, "n", "o")}
            WHERE in_new IS NULL OR in_base IS NULL""")
        ((added, gone, count),) = db.rows(
            f"SELECT count(in_new), count(in_base), (SELECT count(*) FROM {now.numbered_rows}) FROM {unpaired}"
        )
        if count - added != base.plain_rows - gone or added + gone > 2 * MAX_CHANGED * count:  # the first: a row twice
            return None
        numbers, _ = db.table(f"SELECT in_new FROM {unpaired} WHERE in_new IS NOT NULL ORDER BY in_new", keep=True)
        staged = _excerpt(now, types, read, f"SELECT in_new FROM {numbers}")
        key = {column: types[column] for column in new.reading.key}
        vanished = _excerpt(old, key, read, f"SELECT in_base FROM {unpaired}")
        if not staged.plain_rows or totals.deliveries_with_labels(now, types, staged.rows):
            return None
        if any(unfilled_columns([now], types, staged)):
            return None
        number = new.delivery_id
        return Staged(
            rows=f"""(SELECT {sql.names([*types, "_delivery_id"], "s")}, n.in_new + 1 AS _row
                      FROM {staged.rows} s JOIN {numbers} n ON n.rowid + 1 = s._row)""",
            counts={number: count},
            ignored={number: names} if (names := now.ignored()) else {},
            gone=f"(SELECT {sql.names(key)} FROM {vanished.rows})",
            plain_rows={number: count},
            spellings={number: {**(base.spellings or {}), **staged.spellings.get(number, {})}},
        )
    return None


def _excerpt(table: ParquetTable, types: Types, columns: Iterable[str], numbers: str) -> Staged:
    path = table.db.fresh_path()
    rows = f"SELECT {sql.names(columns)} FROM {table.numbered_rows} WHERE file_row_number IN ({numbers})"
    table.db.rows(f"COPY ({rows} ORDER BY file_row_number) TO {sql.string(path)} (FORMAT parquet)")
    file = replace(table.file, path=path, name=with_name(table.file.name, "excerpt.parquet"))
    return stage_batch([open_table(table.db, file)], types)

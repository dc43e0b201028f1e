"""Stages only the lines in which a dump differs from the one before it.

The base must be plain: one row a line, and no value whose reading depends on its column.
If the new lines are plain too, every line means in the file what it means alone.
"""

from starvault import sql
from starvault.engines.workbench import Workbench
from starvault.errors import RefusedFile
from starvault.intake.files import cells, fast, totals
from starvault.intake.files.delimited import Delimited
from starvault.intake.files.desk import Desk, Unreadable
from starvault.intake.files.formats import open_table
from starvault.intake.files.lines import Lines
from starvault.intake.files.staged import File, Staged
from starvault.model.types import Types

MOST_CHANGED = 1 / 3


def stage_difference(bench: Workbench, types: Types, file: File, base: File) -> Staged | None:
    """The rows of the lines that `base` lacks, or None unless the rest provably reads as it did in `base`.

    `base` had no rejects and no duplicate keys. Give it its `plain_rows`, or it is parsed once more to prove them.
    """
    reading = file.reading
    if reading != base.reading or not reading.key or not cells.all_are_data(reading):
        return None
    with Desk(bench) as desk:
        try:
            new, old = open_table(desk, file), open_table(desk, base)
            if isinstance(new, Delimited) and isinstance(old, Delimited) and new.layout() == old.layout():
                return _difference(desk, types, new, old)
        except (RefusedFile, Unreadable):
            return None
    return None


def _difference(desk: Desk, types: Types, new: Delimited, old: Delimited) -> Staged | None:
    if not new.body or not old.body or (old_rows := _plain_rows(desk, types, old)) is None:
        return None
    after, before = (Lines(desk, path, headed=new.file.reading.header) for path in (new.body, old.body))
    # A quoted line break gives the base more lines than rows.
    if before.count != old_rows or not (unshared := after.unshared(before, MOST_CHANGED * max(after.count, old_rows))):
        return None
    places, added, gone = unshared
    if after.count - len(added) != before.count - len(gone) or len(set(added)) < len(added):  # a line is repeated
        return None
    delivery_id, keys = new.file.delivery_id, {column: types[column] for column in new.file.reading.key}
    values, count = desk.table(
        f"""SELECT parsed.*, CAST({delivery_id} AS BIGINT) AS _delivery_id, places._row
            FROM ({_parsed(desk, types, new, added)}) parsed POSITIONAL JOIN {places} places""",
        keep=True,
    )
    # A quote that a new line leaves open joins it to the next, and a row of separators only is dropped.
    if desk.rows(f"SELECT count(file_index) FROM {values}") != [(count,)]:
        return None
    vanished, count = desk.table(_parsed(desk, keys, old, gone), keep=True)
    if count != len(gone) or totals.labelled(desk, types, fast.result(new, types, values), {delivery_id: after.count}):
        return None
    return Staged(
        fast.result(new, types, values),
        counts={delivery_id: after.count},
        ignored={delivery_id: names} if (names := new.ignored()) else {},
        gone=f"(SELECT {sql.aliased(fast.in_types(old, keys))} FROM {vanished})",
        plain_rows={delivery_id: after.count},
    )


def _plain_rows(desk: Desk, types: Types, base: Delimited) -> int | None:
    if base.file.plain_rows is None and (scan := base.scan([base])):
        return int(desk.rows(f"SELECT count(COLUMNS(*)) FROM ({fast.proved(base, types, scan)})")[0][0])
    return base.file.plain_rows


def _parsed(desk: Desk, types: Types, table: Delimited, lines: list[bytes]) -> str:
    """The fast pass over some lines of a table."""
    path = desk.fresh_path()
    path.write_bytes(b"\n".join([b"header", *lines, b""]))
    return fast.proved(table, types, table.scan_paths([path], headed=True))

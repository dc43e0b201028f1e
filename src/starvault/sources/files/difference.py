"""Stages only the lines in which a dump differs from the one before it.

Lines are compared whole. The base must be plain: one row a line, and no value whose reading depends on its column.
If the new lines are plain too, every line means in the file what it means alone.
"""

from pathlib import Path

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model.types import Types
from starvault.sources.files import cells, fast, totals
from starvault.sources.files.delimited import Delimited
from starvault.sources.files.desk import StagingConnection, Unreadable, exact_paths
from starvault.sources.files.formats import open_table
from starvault.sources.files.staged import File, Staged

MOST_CHANGED = 1 / 3


def stage_difference(local: LocalDuckDB, types: Types, file: File, base: File) -> Staged | None:
    """The rows of the lines that `base` lacks, or None unless the rest provably reads as it did in `base`.

    `base` had no rejects and no duplicate keys. Give it its `plain_rows`, or it is parsed once more to prove them.
    """
    reading = file.reading
    if (
        reading.without_erasures() != base.reading.without_erasures()
        or not reading.key
        or not cells.all_are_data(reading)
    ):
        return None
    with StagingConnection(local) as desk:
        try:
            new, old = open_table(desk, file), open_table(desk, base)
            if isinstance(new, Delimited) and isinstance(old, Delimited) and new.layout() == old.layout():
                new.verify()
                return _difference(desk, types, new, old)
        except (RefusedFile, Unreadable):
            return None
    return None


def _lines(path: Path, headed: bool) -> str:
    """A file's lines. With NUL as the separator and no text for NULL, a line that holds a NUL is an error."""
    return f"""read_csv({exact_paths([path])}, columns = {{line: 'VARCHAR'}}, delim = chr(0), nullstr = chr(1),
        quote = '', escape = '', header = {headed}, auto_detect = false, compression = 'none')"""


def _paired(desk: StagingConnection, new: Path, old: Path, headed: bool) -> str:
    """A table with a row for each line of either file: its `_row` in the new one, and its `line` if only one has it."""
    # The filter makes the numbered side look smaller, so that it is hashed and the other is probed on every core.
    numbered = f"SELECT line, row_number() OVER () AS _row FROM {_lines(new, headed)} WHERE line IS DISTINCT FROM ''"
    return desk.table(f"""
        SELECT new._row, CASE WHEN old.line IS NULL THEN new.line WHEN new._row IS NULL THEN old.line END AS line
        FROM {_lines(old, headed)} old FULL JOIN ({numbered}) new ON old.line = new.line
        WHERE new._row IS NOT NULL OR old.line IS DISTINCT FROM ''""")[0]


def _difference(desk: StagingConnection, types: Types, new: Delimited, old: Delimited) -> Staged | None:
    if not new.body or not old.body or (old_rows := _plain_rows(desk, types, old)) is None:
        return None
    pairs = _paired(desk, new.body, old.body, new.file.reading.header)
    ((matched, added, gone, rows),) = desk.rows(f"""
        SELECT count(*) - count(line), count(line) FILTER (_row IS NOT NULL), count(*) - count(_row),
            coalesce(max(_row), 0)
        FROM {pairs}""")
    # A repeated line is matched twice, and a quoted line break gives the base more lines than rows.
    if matched + gone != old_rows or matched + added != rows or max(added, gone) > MOST_CHANGED * max(rows, old_rows):
        return None
    fresh, _ = desk.table(f"FROM {pairs} WHERE line IS NOT NULL AND _row IS NOT NULL ORDER BY _row")
    if desk.rows(f"SELECT count(DISTINCT line) FROM {fresh}") != [(added,)]:
        return None
    delivery_id, keys = new.file.delivery_id, {column: types[column] for column in new.file.reading.key}
    values, count = desk.table(
        f"""SELECT parsed.*, CAST({delivery_id} AS BIGINT) AS _delivery_id, fresh._row
            FROM ({_parsed(desk, types, new, fresh)}) parsed POSITIONAL JOIN {fresh} fresh""",
        keep=True,
    )
    # A quote that a new line leaves open joins it to the next, and a row of separators only is dropped.
    if desk.rows(f"SELECT count(file_index) FROM {values}") != [(count,)]:
        return None
    vanished, count = desk.table(_parsed(desk, keys, old, f"{pairs} WHERE _row IS NULL"), keep=True)
    if count != gone or totals.suspects(desk, new, types, fast.result(new, types, values)):
        return None
    return Staged(
        fast.result(new, types, values),
        counts={delivery_id: rows},
        ignored={delivery_id: names} if (names := new.ignored()) else {},
        gone=f"(SELECT {sql.aliased(fast.in_types(old, keys))} FROM {vanished})",
        plain_rows={delivery_id: rows},
        spellings={delivery_id: shown} if (shown := _spellings(desk, types, new, old.file, values)) else {},
    )


def _spellings(desk: StagingConnection, types: Types, new: Delimited, base: File, fresh: str) -> dict[str, str]:
    """The decimal marks that the whole file shows. The search of its old lines ends at the first point."""
    shown = fast.spellings(desk, new, types, fresh).get(new.file.delivery_id, {})
    for column, has_point in new.decimal_points(fast.declared(new, types)).items():
        if column not in shown and new.body and (base.spellings is None or column in base.spellings):
            scan = new.scan_paths([new.body], headed=new.file.reading.header)
            if desk.rows(f"SELECT 1 FROM ({scan}) WHERE {has_point} LIMIT 1"):
                shown[column] = "."
    return shown


def _plain_rows(desk: StagingConnection, types: Types, base: Delimited) -> int | None:
    if base.file.plain_rows is None and (scan := base.scan([base])):
        return int(desk.rows(f"SELECT count(COLUMNS(*)) FROM ({fast.proved(base, types, scan)})")[0][0])
    return base.file.plain_rows


def _parsed(desk: StagingConnection, types: Types, table: Delimited, lines: str) -> str:
    """The fast pass over some lines of a table."""
    path = desk.fresh_path()
    desk.rows(f"""COPY (SELECT line FROM {lines}) TO {sql.string(path)}
        (FORMAT csv, HEADER true, DELIMITER '\t', QUOTE '', ESCAPE '')""")
    return fast.proved(table, types, table.scan_paths([path], headed=True))

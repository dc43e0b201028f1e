"""Stages only the lines in which a CSV dump differs from the one before it, its *base*.

Lines are compared whole. The base must be plain: one row a line, and no value whose meaning depends on its column.
If the new lines are plain too, every line means in the file what it means alone, so the others need no parsing.
"""

from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model import Types
from starvault.sources.files import totals
from starvault.sources.files.connection import ReadError, StagingConnection, exact_paths
from starvault.sources.files.delimited import CsvTable
from starvault.sources.files.file import File, Staged
from starvault.sources.files.staging import open_table, plain_values, points_in

MAX_CHANGED = 1 / 3  # of the lines; with more, reading the whole file is faster
SAMPLE_FROM_BYTES = 2**22  # smaller files are quickly compared in full
SAMPLE_BLOCKS, BLOCK_BYTES = 8, 2**16
MIN_SAMPLED_KEYS = 10


def stage_difference(local: LocalDuckDB, types: Types, file: File, base: File) -> Staged | None:
    """The rows of the lines that `base` lacks, or None unless the rest provably reads as it did in `base`.

    `base` had no rejects and no duplicate keys. Give it its `plain_rows`, or it is parsed once more to prove them.
    """
    options = file.reading
    if options.without_erasures() != base.reading.without_erasures() or not options.key or options.skips_rows:
        return None
    with StagingConnection(local) as db, suppress(RefusedFile, ReadError):
        new, old = open_table(db, file), open_table(db, base)
        if isinstance(new, CsvTable) and isinstance(old, CsvTable) and new.layout() == old.layout():
            new.verify()
            if new.duckdb_path and old.duckdb_path and is_worth_comparing(new, new.duckdb_path, old.duckdb_path):
                return _difference(types, new, old, _line_pairs(new, new.duckdb_path, old.duckdb_path))
    return None


def is_worth_comparing(table: CsvTable, new: Path, old: Path) -> bool:
    """Whether the files' sizes and a sample of their lines leave hope for the comparison. Only speed depends on it.

    Some keys fall in both samples even if the rows are shuffled, and their lines tell how much has changed.
    """
    smaller, larger = sorted(path.stat().st_size for path in (new, old))
    if larger < SAMPLE_FROM_BYTES:
        return True
    if 2 * smaller < larger:
        return False
    new_lines, old_lines = _sample(new), _sample(old)
    odd_quotes = (line for line in new_lines + old_lines if '"' in line and line.count('"') % 2)
    if any(table.dialect.split(line) is None for line in odd_quotes):
        return False  # a quoted cell holds a line break
    now, before = _by_key(table, new_lines), _by_key(table, old_lines)
    if len(now) < 0.9 * len(new_lines):
        return True  # keys do not repeat, so quoted separators have made other cells pass for them
    changed = [now[key] != before[key] for key in now.keys() & before.keys()]
    return len(changed) < MIN_SAMPLED_KEYS or sum(changed) <= 2 * MAX_CHANGED * len(changed)


def _by_key(table: CsvTable, lines: list[str]) -> dict[object, str]:
    """Lines by the text of their key. For speed, quotes are ignored."""
    positions = [table.positions.get(column, 0) for column in table.options.key]
    key_of, needed, separator = itemgetter(*positions), max(positions) + 1, table.dialect.separator
    return {key_of(cells): line for line in lines if len(cells := line.split(separator, needed)) >= needed}


def _sample(path: Path) -> list[str]:
    """The whole lines in some blocks, spread evenly from the file's start to its end."""
    lines, last_start = [], path.stat().st_size - BLOCK_BYTES
    with path.open("rb") as stream:
        for block in range(SAMPLE_BLOCKS):
            stream.seek(last_start * block // (SAMPLE_BLOCKS - 1))
            lines += stream.read(BLOCK_BYTES).decode(errors="replace").replace("\r", "").split("\n")[1:-1]
    return lines


def _line_pairs(table: CsvTable, new: Path, old: Path) -> str:
    """A table with a row for each line of either file: its `_row` in the new one, and its `line` if only one has it."""
    # With NUL as the separator and no text for NULL, a line that holds a NUL is an error.
    new_lines, old_lines = (
        f"""read_csv({exact_paths([path])}, columns = {{line: 'VARCHAR'}}, delim = chr(0), nullstr = chr(1),
            quote = '', escape = '', header = {table.options.header}, auto_detect = false, compression = 'none')"""
        for path in (new, old)
    )
    # The filter makes the numbered side look smaller, so that it is hashed and the other is probed on every core.
    numbered = f"SELECT line, row_number() OVER () AS _row FROM {new_lines} WHERE line IS DISTINCT FROM ''"
    return table.db.table(f"""
        SELECT new._row, CASE WHEN old.line IS NULL THEN new.line WHEN new._row IS NULL THEN old.line END AS line
        FROM {old_lines} old FULL JOIN ({numbered}) new ON old.line = new.line
        WHERE new._row IS NOT NULL OR old.line IS DISTINCT FROM ''""")[0]


def _difference(types: Types, new: CsvTable, old: CsvTable, pairs: str) -> Staged | None:
    db, delivery_id, old_rows = new.db, new.file.delivery_id, old.file.plain_rows
    if old_rows is None and (scan := old.scan([old])):
        old_rows = db.rows(f"SELECT count(COLUMNS(*)) FROM ({plain_values(old, types, scan)})")[0][0]
    ((matched, added, gone, rows),) = db.rows(f"""
        SELECT count(*) - count(line), count(line) FILTER (_row IS NOT NULL), count(*) - count(_row),
            coalesce(max(_row), 0)
        FROM {pairs}""")
    # A repeated line is matched twice, and a quoted line break gives the base more lines than rows.
    is_one_row_a_line = matched + gone == old_rows and matched + added == rows
    if not is_one_row_a_line or max(added, gone) > MAX_CHANGED * max(rows, matched + gone):
        return None
    added_lines, _ = db.table(f"FROM {pairs} WHERE line IS NOT NULL AND _row IS NOT NULL ORDER BY _row")
    if db.rows(f"SELECT count(DISTINCT line) FROM {added_lines}") != [(added,)]:
        return None
    with_row_numbers = f"""
        SELECT parsed.*, CAST({delivery_id} AS BIGINT) AS _delivery_id, added._row
        FROM ({_parsed(new, types, added_lines)}) parsed POSITIONAL JOIN {added_lines} added"""
    values, count = db.table(with_row_numbers, keep=True)
    # A quote that a new line leaves open joins it to the next, and a row of separators only is dropped.
    if db.rows(f"SELECT count(file_index) FROM {values}") != [(count,)]:
        return None
    key = {column: types[column] for column in new.options.key}
    gone_keys, count = db.table(_parsed(old, key, f"{pairs} WHERE _row IS NULL"), keep=True)
    staged = Staged(new.staged_rows(types, values), {delivery_id: rows}, plain_rows={delivery_id: rows})
    if count != gone or totals.deliveries_with_labels(new, types, staged.rows):
        return None
    staged.ignored = {delivery_id: names} if (names := new.ignored()) else {}
    staged.gone = f"(SELECT {sql.aliased(old.in_types(key))} FROM {gone_keys})"
    staged.spellings = {delivery_id: points} if (points := _decimal_points(types, new, old.file, values)) else {}
    return staged


def _parsed(table: CsvTable, types: Types, lines: str) -> str:
    """The fast pass over some lines of a table."""
    path = table.db.fresh_path()
    table.db.rows(f"""COPY (SELECT line FROM {lines}) TO {sql.string(path)}
        (FORMAT csv, HEADER true, DELIMITER '\t', QUOTE '', ESCAPE '')""")
    return plain_values(table, types, table.scan_paths([path], has_header=True))


def _decimal_points(types: Types, new: CsvTable, base: File, added_values: str) -> dict[str, str]:
    """The decimal points that the whole file shows. The search of its unchanged lines ends at the first point."""
    points = points_in(new, types, added_values).get(new.file.delivery_id, {})
    for column, has_point in new.decimal_points(new.value_names(types)).items():
        if column not in points and new.duckdb_path and (base.spellings is None or column in base.spellings):
            scan = new.scan_paths([new.duckdb_path], has_header=new.options.header)
            if new.db.rows(f"SELECT 1 FROM ({scan}) WHERE {has_point} LIMIT 1"):
                points[column] = "."
    return points

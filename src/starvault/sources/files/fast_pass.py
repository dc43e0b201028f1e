"""Types a file's rows in the statement that reads them, which takes a third of the time that `validation` does.

`stage_plain` needs every value to be plain. `stage_ordinary` is for a large file with a trailer, some bad rows or other
spellings. It reads the *ordinary* rows: the data rows whose values are plain, or have the one format that the file's
head shows. The head and the other, *odd*, rows are a sample for the validating reader.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from starvault import sql
from starvault.errors import RefusedFile
from starvault.model import Types
from starvault.sources.files import totals
from starvault.sources.files.connection import ReadError
from starvault.sources.files.detection import detect_points
from starvault.sources.files.file import Staged
from starvault.sources.files.table import FileTable
from starvault.sources.files.validation import ValidatingReader
from starvault.sources.files.values import ValueFormat

HEAD_RECORDS = 1000
SAMPLED_FROM_BYTES = 8 * 2**20  # a smaller file is validated whole sooner

Formats = Mapping[str, ValueFormat]  # of the columns that are not written plainly


def stage(tables: Sequence[FileTable], types: Types) -> Staged | None:
    """None if the tables must be validated whole."""
    first, options = tables[0], tables[0].options
    if options.bad_rows:
        return None
    can_sample = len(tables) == 1 and first.path.stat().st_size >= SAMPLED_FROM_BYTES
    if not options.skips_rows and not (can_sample and options.max_rejects) and (scan := first.scan(tables)):
        with suppress(ReadError):
            return stage_plain(tables, types, scan)
    with suppress(RefusedFile, ReadError):  # the reason may be another for the whole file
        if can_sample and (scan := first.scan_with_faults(tables)):
            return stage_ordinary(first, types, scan)
    return None


def stage_plain(tables: Sequence[FileTable], types: Types, scan: str) -> Staged:
    first, ids = tables[0], [table.file.delivery_id for table in tables]
    cells = sql.aliased(_values(first, types, {}, "error('not plain')") or {"v": "true"})
    select = f"SELECT file_index, {cells} FROM ({first.with_computed(scan, tables, types)})"
    values, sizes = first.db.numbered(select, ids, "_row", keep=True)
    counts, points = dict(zip(ids, sizes, strict=True)), detect_points(first.db, _points(first, types, {}), values)
    for table, size in zip(tables, sizes, strict=True):
        table.record_count = size
    outlines = {id: table.outline(counts[id]) for id, table in zip(ids, tables, strict=True) if table.suffix}
    return Staged(first.staged_rows(types, values), counts, plain_rows={**counts}, spellings=points, outlines=outlines)


def stage_ordinary(table: FileTable, types: Types, scan: str) -> Staged | None:
    """None unless the sample shows that the whole file reads as its parts do."""
    db, number, trailer = table.db, table.file.delivery_id, table.options.trailer
    if trailer and any(table.options.fields[column].default is not None for column in trailer.sums):
        return None  # a trailer's sum leaves defaults out
    cells = ["_fault", *(f"c{at}" for at in sorted(table.inputs())), *(own.cell for own in table.computed.values())]
    records = f"SELECT file_index, {sql.listed(cells)} FROM ({table.with_computed(scan, [table])})"
    head, _ = db.numbered(f"{records} LIMIT {HEAD_RECORDS}", [number], "_record", keep=False)
    sample = ValidatingReader([table], types, records=head)
    if sample.formats is None:
        return None
    formats = {column: fit[0] for column, fit in sample.formats.items() if len(fit) == 1 and fit[0].to_plain}
    typed = _with_odd_cells(table, types, formats, f"SELECT *, 0 AS file_index FROM {head}", cells)
    if db.rows(f"SELECT count(_odd) > count(*) / 2 FROM ({typed})") == [(True,)]:
        return None
    typed = _with_odd_cells(table, types, formats, records, cells)
    values, (table.record_count,) = db.numbered(typed, [number], "_record", keep=True)
    odd, count = db.table(f"SELECT _odd.*, _delivery_id, _record FROM {values} WHERE _odd IS NOT NULL")
    if count:
        others = f"FROM {odd} WHERE _record > {HEAD_RECORDS}"
        sample = ValidatingReader([table], types, records=f"(FROM {head} UNION ALL BY NAME {others})")
        if not _agrees(sample, formats):
            return None
    ordinary = sample.data_rows(f"(FROM {values} WHERE _odd IS NULL AND _record > {HEAD_RECORDS})", keep=True)
    staged, points = sample.stage(), detect_points(db, _points(table, types, formats), ordinary)
    staged.rows = f"({staged.rows} UNION ALL {table.staged_rows(types, ordinary)})"
    staged.counts[number] += table.record_count - db.rows(f"SELECT count(*) FROM {sample.records}")[0][0]
    staged.spellings[number] = points.get(number, {}) | staged.spellings.get(number, {})
    staged.trailers = list(totals.trailer_figures(sample, trailer, ordinary)) if trailer else []
    staged.plain_rows = {} if count or formats or table.options.skips_rows else {**staged.counts}
    return staged


def _agrees(sample: ValidatingReader, formats: Formats) -> bool:
    """Whether each column has the format of its ordinary values, and no other value speaks for another one."""
    return sample.formats is not None and all(
        found and found.example == formats.get(column, sample.parsers[column].formats()[0]).example
        for column, detections in sample.detections.items()
        for found, *_ in detections.values()
    )


def _values(table: FileTable, types: Types, formats: Formats, otherwise: str) -> dict[str, str]:
    """The typed values, and which cells have a decimal point. A cell that needs validation gives `otherwise`."""
    names, values = table.value_names(types), {}
    for column, name in names.items():
        cell = table.cell(column)
        values[name] = table.parser(column).quick_value(cell, formats.get(column), otherwise)
        if _may_hold_nul(table, column):
            values[name] = f"CASE WHEN contains({cell}, chr(0)) THEN {otherwise} ELSE {values[name]} END"
    values |= table.unchanged_columns(types, is_plain=True)
    return values | {f"point_{table.cell(column)}": has for column, has in table.decimal_points(names).items()}


def _may_hold_nul(table: FileTable, column: str) -> bool:
    return column in table.computed or any(map(table.may_hold_nul, table.inputs([column])))


def _points(table: FileTable, types: Types, formats: Formats) -> dict[str, str]:
    """The names under which `_values` tells whether a plain column's cell has a point."""
    plain = (column for column in table.value_names(types) if column not in formats)
    return {column: f"point_{table.cell(column)}" for column in table.decimal_points(plain)}


def _with_odd_cells(table: FileTable, types: Types, formats: Formats, records: str, cells: Sequence[str]) -> str:
    """A SELECT of the records' values. An odd one keeps its cells, in `_odd`."""
    values, is_odd = _values(table, types, formats, "NULL"), ["_fault IS NOT NULL", "NOT _is_data"]
    for column, name in table.value_names(types).items():
        parser, cell = table.parser(column), table.cell(column)
        if parser.is_key:
            is_odd.append(f"{name} IS NULL")
        elif parser.kind != "text" or _may_hold_nul(table, column):
            is_odd.append(f"({name} IS NULL AND NOT ({parser.is_empty(cell)}))")
    odd = f"CASE WHEN {sql.any_of(is_odd)} THEN struct_pack({sql.listed(cells)}) END AS _odd"
    with_values = f"SELECT {sql.listed('*', sql.aliased(values))} FROM ({table.with_is_data(records)})"
    return f"SELECT {sql.listed('file_index', values, odd)} FROM ({with_values})"

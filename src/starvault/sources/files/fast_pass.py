"""Types a file's rows in the statement that reads them, which takes a third of the time that `validation` does.

`stage_plain` needs every value to be plain. `stage_ordinary` is for a large file with a trailer, some bad rows or other
spellings. It reads the *ordinary* rows: the data rows whose values are plain, or are written as the file's
head shows. The head and the other, *odd*, rows are a sample for the validating reader.
"""

from collections.abc import Sequence
from contextlib import suppress

from starvault import sql
from starvault.errors import RefusedFile
from starvault.model import Types
from starvault.sources.files import totals
from starvault.sources.files.connection import ReadError
from starvault.sources.files.detection import columns_with, detect_points
from starvault.sources.files.file import Staged
from starvault.sources.files.table import FileTable
from starvault.sources.files.validation import ValidatingReader
from starvault.sources.files.values import ValueFormat, is_number, matches, without_currency

HEAD_RECORDS = 1000
SAMPLED_FROM_BYTES = 8 * 2**20  # a smaller file is validated whole sooner


class _Typing:
    """The SQL that types a table's cells: those that are plain, and those that are written as in its `head`."""

    def __init__(self, table: FileTable, types: Types, head: ValidatingReader | None = None) -> None:
        self._table, self._types, self._names = table, types, table.value_names(types)
        self._detected = head.detected if head else {}
        self._padded = [column for column in self._names if head and head.is_padded(column)]
        self._signs = {column: min(own.values()) for column, own in head.currencies.items()} if head else {}
        self.formats = {column: own.alike[0] for column, own in self._detected.items() if own.is_certain}
        self.is_plain = not (self._detected or self._padded or self._signs)
        # What the rows must tell of their texts, which are not kept.
        self._points = table.decimal_points({c: self._bare(c) for c in self._names if c not in self.formats})
        self._disputable = {
            column: matches(self._bare(column), format.disputable)
            for column, format in self.formats.items()
            if format.disputable and not self._detected[column].is_disputable
        }
        self.points = {column: f"point_{self._names[column]}" for column in self._points}
        self.disputable = {column: f"disputable_{self._names[column]}" for column in self._disputable}

    def _text(self, column: str) -> str:
        return f"trimmed_{self._names[column]}" if column in self._padded else self._table.cell(column)

    def _bare(self, column: str) -> str:
        return f"amount_{self._names[column]}" if column in self._signs else self._text(column)

    def _with_texts(self, select: str) -> str:
        table = self._table
        trimmed = {self._text(column): table.parser(column).trimmed(table.cell(column)) for column in self._padded}
        amounts = {self._bare(c): without_currency(self._text(c), sign) for c, sign in self._signs.items()}
        for texts in filter(None, (trimmed, amounts)):
            select = f"SELECT *, {sql.aliased(texts)} FROM ({select})"
        return select

    def _value(self, column: str) -> str:
        parser, text = self._table.parser(column), self._bare(column)
        if column in self.formats:
            return parser.value(text, self.formats[column])
        if column in self._detected and is_number(parser.kind):  # both formats fit the head. They agree without a mark
            unmarked = f"NOT regexp_matches({text}, '[.,]') THEN {parser.value(text, parser.formats()[0])}"
            return f"coalesce({parser.plain(text)}, CASE WHEN {unmarked} END)"
        return parser.plain(text)

    def _may_hold_nul(self, column: str) -> bool:
        return column in self._table.computed or any(map(self._table.may_hold_nul, self._table.inputs([column])))

    def values(self, otherwise: str) -> dict[str, str]:
        """The typed values, with `points` and `disputable`. A cell that needs validation gives `otherwise`."""
        table, values = self._table, {}
        for column, name in self._names.items():
            cell = table.cell(column)
            values[name] = table.parser(column).or_default(cell, self._text(column), self._value(column), otherwise)
            if self._may_hold_nul(column):
                values[name] = f"CASE WHEN contains({cell}, chr(0)) THEN {otherwise} ELSE {values[name]} END"
        values |= table.unchanged_columns(self._types, is_plain=not self._padded)
        values |= {self.points[column]: has_point for column, has_point in self._points.items()}
        return values | {self.disputable[column]: is_disputable for column, is_disputable in self._disputable.items()}

    def with_odd_cells(self, records: str, cells: Sequence[str]) -> str:
        """A SELECT of the records' values. An odd one keeps its cells, in `_odd`."""
        values, is_odd = self.values("NULL"), ["_fault IS NOT NULL", "NOT _is_data"]
        for column, name in self._names.items():
            if (parser := self._table.parser(column)).is_key:
                is_odd.append(f"{name} IS NULL")
            elif parser.kind != "text" or self._may_hold_nul(column):
                is_odd.append(f"({name} IS NULL AND NOT ({parser.is_empty(self._text(column))}))")
        odd = f"CASE WHEN {sql.any_of(is_odd)} THEN struct_pack({sql.listed(cells)}) END AS _odd"
        with_texts = self._with_texts(self._table.with_is_data(records))
        with_values = f"SELECT {sql.listed('*', sql.aliased(values))} FROM ({with_texts})"
        return f"SELECT {sql.listed('file_index', values, odd)} FROM ({with_values})"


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
    typing = _Typing(first, types)
    cells = sql.aliased(typing.values("error('not plain')") or {"v": "true"})
    select = f"SELECT file_index, {cells} FROM ({first.with_computed(scan, tables, types)})"
    values, sizes = first.db.numbered(select, ids, "_row", keep=True)
    counts, points = dict(zip(ids, sizes, strict=True)), detect_points(first.db, typing.points, values)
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
    typing = _Typing(table, types, sample)
    typed = typing.with_odd_cells(f"SELECT *, 0 AS file_index FROM {head}", cells)
    if db.rows(f"SELECT count(_odd) > count(*) / 2 FROM ({typed})") == [(True,)]:
        return None
    values, (table.record_count,) = db.numbered(typing.with_odd_cells(records, cells), [number], "_record", keep=True)
    odd, count = db.table(f"SELECT _odd.*, _delivery_id, _record FROM {values} WHERE _odd IS NOT NULL")
    if count:
        others = f"FROM {odd} WHERE _record > {HEAD_RECORDS}"
        sample = ValidatingReader([table], types, records=f"(FROM {head} UNION ALL BY NAME {others})")
        if not _agrees(sample, typing.formats):
            return None
    ordinary = sample.data_rows(f"(FROM {values} WHERE _odd IS NULL AND _record > {HEAD_RECORDS})", keep=True)
    disputable = columns_with(db, typing.disputable, ordinary).get(number, [])
    if any(sample.detected[column].has_rival for column in disputable):
        return None
    staged, points = sample.stage(), detect_points(db, typing.points, ordinary)
    staged.outlines = {id: outline.with_disputable(disputable) for id, outline in staged.outlines.items()}
    staged.rows = f"({staged.rows} UNION ALL {table.staged_rows(types, ordinary)})"
    staged.counts[number] += table.record_count - db.rows(f"SELECT count(*) FROM {sample.records}")[0][0]
    staged.spellings[number] = points.get(number, {}) | staged.spellings.get(number, {})
    staged.trailers = list(totals.trailer_figures(sample, trailer, ordinary)) if trailer else []
    staged.plain_rows = {} if count or not typing.is_plain or table.options.skips_rows else {**staged.counts}
    return staged


def _agrees(sample: ValidatingReader, formats: dict[str, ValueFormat]) -> bool:
    """Whether each column has the format of its ordinary values."""
    return all(
        found and found.example == formats.get(column, sample.parsers[column].formats()[0]).example
        for column, detections in sample.detections.items()
        for found, *_ in detections.values()
    )

"""Types a file's rows in the statement that reads them, which takes a third of the time that `validation` does.

`stage_plain` needs every value to be plain. `stage_ordinary` is for large files with a trailer, some bad rows or other
spellings. It reads the *ordinary* rows: the data rows whose values are plain, or are written as the file's
head shows. The head and the other, *odd*, rows are a sample for the validating reader.
"""

from collections.abc import Callable, Sequence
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
SAMPLED_FROM_BYTES = 2**21  # files that are smaller together, or half of that each, are validated whole sooner

ScanOf = Callable[[Sequence[FileTable]], str | None]


class _Typing:
    """The SQL that types a table's cells: those that are plain, and those that are written as in its `head`."""

    def __init__(self, table: FileTable, types: Types, head: ValidatingReader | None = None) -> None:
        self._table, self._types, self._names = table, types, table.value_names(types)
        self._head, self._detected = head, head.detected if head else {}
        self._padded = [column for column in self._names if head and head.is_padded(column)]
        self._signs = {column: min(own.values()) for column, own in head.currencies.items()} if head else {}
        self.formats = {column: own.alike[0] for column, own in self._detected.items() if own.is_certain}
        self.is_plain = not (self._detected or self._padded or self._signs)
        # What the rows must tell of their texts, which are not kept.
        plain = {column: self._bare(column) for column in self._names if column not in self.formats}
        self._points = table.decimal_points(plain, are_plain=True)
        self._disputable = {
            column: matches(self._bare(column), format.disputable)
            for column, format in self.formats.items()
            if head and format.disputable and not all(own.is_disputable for own in head.detections[column].values())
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
        if self._head and column in self.formats:
            read = parser.shortcut if column in self._head.without_parsing else parser.value
            return read(text, self.formats[column])
        if column in self._detected and is_number(parser.kind):  # both formats fit the head. They agree without a mark
            unmarked = f"NOT regexp_matches({text}, '[.,]') THEN {parser.value(text, parser.formats()[0])}"
            return f"coalesce({parser.plain(text)}, CASE WHEN {unmarked} END)"
        if self._head and parser.kind == "boolean":
            return f"coalesce({parser.plain(text)}, {parser.plain(parser.text(text))})"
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
        """A SELECT of the records' values. One that `_is_odd` keeps its cells in `_odd`, which is slow to scan."""
        values, is_odd = self.values("NULL"), ["_fault IS NOT NULL", "NOT _is_data"]
        for column, name in self._names.items():
            if (parser := self._table.parser(column)).is_key:
                is_odd.append(f"{name} IS NULL")
            elif parser.kind != "text" or self._may_hold_nul(column):
                is_odd.append(f"({name} IS NULL AND NOT ({parser.is_empty(self._text(column))}))")
        odd = f"CASE WHEN _is_odd THEN struct_pack({sql.listed(cells)}) END AS _odd"
        with_texts = self._with_texts(self._table.with_is_data(records))
        with_values = f"SELECT {sql.listed('*', sql.aliased(values))} FROM ({with_texts})"
        with_is_odd = f"SELECT *, {sql.any_of(is_odd)} IS TRUE AS _is_odd FROM ({with_values})"
        return f"SELECT {sql.listed('file_index', values, '_is_odd', odd)} FROM ({with_is_odd})"


def stage(tables: Sequence[FileTable], types: Types) -> Staged | None:
    """None if the tables must be validated whole."""
    first, options = tables[0], tables[0].options
    if options.bad_rows:
        return None
    can_sample = all(map(is_large, tables)) and sum(table.size for table in tables) >= SAMPLED_FROM_BYTES
    if not options.skips_rows and not (can_sample and options.max_rejects) and (scan := first.scan(tables)):
        with suppress(ReadError):
            return stage_plain(tables, types, scan)
    scans: list[ScanOf] = [first.scan_with_faults] if can_sample else []
    if can_sample and not (options.max_rejects or options.skips_rows):  # to look for faults takes a pass of its own
        scans.insert(0, first.scan_without_faults)
    for scan_of in scans:
        try:
            return stage_ordinary(tables, types, scan_of)
        except RefusedFile:  # the reason may be another for the whole file
            break
        except ReadError:
            continue
    return None


def is_large(table: FileTable) -> bool:
    return table.size >= SAMPLED_FROM_BYTES / 2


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


def stage_ordinary(tables: Sequence[FileTable], types: Types, scan_of: ScanOf) -> Staged | None:
    """None unless the sample shows that each whole file reads as its parts do."""
    first, ids = tables[0], [table.file.delivery_id for table in tables]
    db, trailer = first.db, first.options.trailer
    if not scan_of(tables):
        return None
    if trailer and any(first.options.fields[column].default is not None for column in trailer.sums):
        return None  # a trailer's sum leaves defaults out
    cells = ["_fault", *(f"c{at}" for at in sorted(first.inputs())), *(own.cell for own in first.computed.values())]

    def records(tables: Sequence[FileTable]) -> str:
        return f"SELECT file_index, {sql.listed(cells)} FROM ({first.with_computed(str(scan_of(tables)), tables)})"

    limited = (f"{records([table])} LIMIT {HEAD_RECORDS}" for table in tables)
    heads = (db.numbered(select, [id], "_record", keep=False)[0] for id, select in zip(ids, limited, strict=True))
    head = f"({sql.balanced(heads, 'UNION ALL')})"
    sample = ValidatingReader(tables, types, records=head)
    if not _are_written_alike(sample):
        return None
    typing = _Typing(first, types, sample)
    typed = typing.with_odd_cells(f"SELECT *, 0 AS file_index FROM {head}", cells)
    if db.rows(f"SELECT count(_odd) > count(*) / 2 FROM ({typed})") == [(True,)]:
        return None
    values, sizes = db.numbered(typing.with_odd_cells(records(tables), cells), ids, "_record", keep=True)
    odd, count = db.table(f"SELECT _odd.*, _delivery_id, _record FROM {values} WHERE _is_odd")
    for table, size in zip(tables, sizes, strict=True):
        table.record_count = size
    if count:
        others = f"FROM {odd} WHERE _record > {HEAD_RECORDS}"
        sample = ValidatingReader(tables, types, records=f"(FROM {head} UNION ALL BY NAME {others})")
        if not _agrees(sample, typing.formats):
            return None
    ordinary = sample.data_rows(f"(FROM {values} WHERE NOT _is_odd AND _record > {HEAD_RECORDS})", keep=True)
    disputable = columns_with(db, typing.disputable, ordinary)
    if any(sample.detections[column][id].has_rival for id, columns in disputable.items() for column in columns):
        return None
    staged, points = sample.stage(), detect_points(db, typing.points, ordinary)
    staged.rows = f"({staged.rows} UNION ALL {first.staged_rows(types, ordinary)})"
    sampled = dict(db.rows(f"SELECT _delivery_id, count(*) FROM {sample.records} GROUP BY ALL"))
    for id, size in zip(ids, sizes, strict=True):
        staged.counts[id] += size - sampled.get(id, 0)
        staged.spellings[id] = points.get(id, {}) | staged.spellings.get(id, {})
    staged.outlines = {id: outline.with_disputable(disputable.get(id, ())) for id, outline in staged.outlines.items()}
    staged.trailers = list(totals.trailer_figures(sample, trailer, ordinary)) if trailer else []
    staged.plain_rows = {} if count or not typing.is_plain or first.options.skips_rows else {**staged.counts}
    return staged


def _are_written_alike(head: ValidatingReader) -> bool:
    """Whether each file shows the formats and currency signs that any of them does."""
    for column in head.not_plain:
        shown = {id: tuple(format.example for format in own.alike) for id, own in head.detections[column].items()}
        if len(set(map(shown.get, head.tables))) > 1:
            return False
    return all(len(set(map(signs.get, head.tables))) == 1 for signs in head.currencies.values())


def _agrees(sample: ValidatingReader, formats: dict[str, ValueFormat]) -> bool:
    """Whether each column has the format of its ordinary values."""
    return all(
        found and found.example == formats.get(column, sample.parsers[column].formats()[0]).example
        for column, detections in sample.detections.items()
        for found, *_ in detections.values()
    )

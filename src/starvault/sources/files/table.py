"""A file of any format, seen as a header and records of text cells. Each format subclasses `FileTable`.

A *record* is a row below the header that is neither blank nor the header again; `_record` numbers them from 1.
A *data row* is a record that neither `skip_when` nor `trailer` picks; `_row` numbers those.
In SQL, the cell at position n (from 0) is the column `cn`, and an empty cell is ''. Computed cells are `dn`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self

from msgspec.structs import replace

from starvault import sql
from starvault.model import Types
from starvault.model.computed import FieldPath, Formula, field_paths, formula
from starvault.model.derivation import UNCHANGED
from starvault.model.read_options import EPOCH_UNITS
from starvault.model.types import in_duckdb
from starvault.sources.files.computed import FAILED, PARTLY_UNCHANGED, ComputedColumn, Input, hive_folders
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.file import (
    BOM,
    CountedLines,
    File,
    Outline,
    codec,
    first_bytes,
    is_cut_at_line_feeds,
    read_lines,
    refuse_mislabelled_utf8,
)
from starvault.sources.files.headers import (
    HeaderRow,
    column_positions,
    folded,
    folder_of,
    is_header,
    lacks_fields,
    missing_columns,
    no_header,
    pattern_of,
    positions_by_name,
)
from starvault.sources.files.values import NULL_CELL, ColumnParser, is_among, is_number

SAMPLED_RECORDS = 200  # with which a row above the header is compared
UNCOMPUTED = "\0\ue000"  # ends the cell of a formula that has no result. No type holds a NUL, so the row is bad
LABEL_PADDING = f' \t"{BOM}'  # around a repeated header's names: an appended file brings its byte-order mark

Record = tuple[int, Sequence[str], str | None]  # its line, its cells, and what is wrong with it as a whole
Lines = Generator[str, None, None]
KeptCells = Mapping[int, Collection[int]]  # for each record to erase, by its number: the positions that stay


class OutsideRow(NamedTuple):
    """A row that is no part of the file's table, such as a title or a row of another sheet."""

    place: str  # for messages
    cells: Sequence[str]
    sheet: str | None = None  # with the line, if it is on another sheet
    line: int = 0

    @classmethod
    def of_broken_json(cls, line: int, text: str) -> Self:
        """Escaped letters are spelled out, so that a name can be found in it."""
        unescaped = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text)
        return cls(f"line {line}, whose key cannot be read", [unescaped])


class FileTable(ABC):
    """Opening a table finds its header, or refuses the file."""

    is_text = True
    suffix = ""  # of a file that has a record on each line
    signature = b""  # how every such file begins
    reads_undeclared = True  # records hold the cells of undeclared columns too
    point_is_decimal = True  # 1.234 cannot mean 1234
    typed_numbers = False  # a cell may be stored as a number
    typed_dates = False  # a cell may be stored as a date
    has_columns = False  # it stores each column by itself, so that DuckDB can compare its rows without parsing them
    has_header = True  # unless the source says otherwise
    has_separators = True  # its cells do not run together
    is_sparse = False  # each record names its own fields, and may leave out any
    can_be_rewritten = True

    sheet: str | None = None
    lines_above = 0  # the first record
    record_count: int | None = None  # once a reader has counted them
    names: Sequence[str]  # the header
    positions: dict[str, int]  # of the declared columns that are a cell of the file

    def __init__(self, db: StagingConnection, file: File, path: Path) -> None:
        """`path` holds the file's unpacked bytes."""
        self.db, self.file, self.options, self.path = db, file, file.reading, path
        self.size, self.folders = path.stat().st_size, hive_folders(file.name)
        self.computed: dict[str, ComputedColumn] = {}  # the other columns that it has
        self.absent: list[str] = []  # columns that a feed's file lacks, though they are not optional

    @classmethod
    def open(cls, db: StagingConnection, file: File, path: Path) -> "FileTable":
        return cls(db, file, path)

    # What a format supplies or overrides

    @abstractmethod
    def records(self) -> Iterator[Record]: ...

    @abstractmethod
    def write_blanked(self, kept: KeptCells, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        """Write a copy with cells emptied, and tell whether any of them held a value.

        `emptied` names whole rows of other sheets, by sheet and line.
        """

    def scan(self, tables: Sequence[Self]) -> str | None:
        """A SELECT by which DuckDB itself reads tables of this layout: `file_index`, then the cells. None if it cannot.

        It gives the same cells as `records`, only faster, or else it fails.
        """
        return None

    def scan_with_faults(self, tables: Sequence[Self]) -> str | None:
        """As `scan`, with what is wrong with a whole row as `_fault`."""
        return self.scan_without_faults(tables)

    def scan_without_faults(self, tables: Sequence[Self]) -> str | None:
        """As `scan`, with a `_fault` that is always NULL."""
        scan = self.scan(tables)
        return scan and f"SELECT *, CAST(NULL AS VARCHAR) AS _fault FROM ({scan})"

    def layout(self) -> Hashable:
        """Tables with equal layouts and options can be staged in one statement."""
        return type(self), tuple(self.names), tuple(self.computed.items())

    def has_layout_of(self, other: "FileTable") -> bool:
        """Whether a line has the same cells in both tables."""
        is_decoded_alike = not self.is_text or self.encoding == other.encoding
        return self.layout() == other.layout() and is_decoded_alike and self.read_folders() == other.read_folders()

    def verify(self) -> None:
        """Refuse a file that can be read, but shows signs of damage."""
        if self.is_text:
            refuse_mislabelled_utf8(self.file, self.path)
        self.refuse_records_above_header()

    def verify_records(self) -> None:  # noqa: B027
        """As `verify`, once the records have been counted."""

    def rows_above_header(self) -> Iterable[HeaderRow]:
        return ()

    def outside_rows(self) -> Iterator[OutsideRow]:
        """Titles, other sheets, and whatever else the records' cells leave out."""
        return iter(())

    def notes(self) -> Iterator[str]:
        """Texts that stand in no row, and that a blanked copy does not have."""
        return iter(())

    def may_hold_nul(self, position: int) -> bool:
        """Whether a cell of `scan` can hold a NUL character."""
        return False

    def stored_type(self, position: int) -> str | None:
        """The DuckDB type of a column that does not hold text."""
        return None

    def may_hold_json(self, position: int) -> bool:
        """Whether a point in `from` reaches into the cell's text. A format with nested values names those itself."""
        return True

    def same_cells(self, other: Self, positions: Collection[int]) -> set[int]:
        """The positions of what another source's table of the same file has at these."""
        return set(positions)

    def binary_columns(self) -> set[int]:
        """The positions of the columns that hold bytes which are not text."""
        return set()

    def first_cells(self, limit: int) -> Iterable[Sequence[str]]:
        """The cells of the first sound records."""
        return islice((cells for _, cells, fault in self.records() if not fault), limit)

    def lines(self, numbers: Collection[int]) -> dict[int, int]:
        """The physical lines of some records."""
        if self.has_record_on_each_line():
            return {number: self.lines_above + number for number in numbers}
        return {number: line for number, (line, _, _) in self.records_at(set(numbers))}

    def parser(self, column: str) -> ColumnParser:
        options, is_key = self.options, column in self.options.key
        unchanged = () if is_key or column in options.never_unchanged else options.unchanged
        field, kind = options.fields[column], self._stored_type_of(column)
        if kind:  # a stored number or date has no spelling, but 20260131 may be a date
            is_count = field.format in EPOCH_UNITS and not kind.startswith(("DATE", "TIMESTAMP"))
            field = replace(field, decimal=None, format=field.format if is_count or "INT" in kind else None)
        return ColumnParser(field, options, is_key, bool(kind) or self.point_is_decimal, self.typed_dates, unchanged)

    def _stored_type_of(self, column: str) -> str | None:
        if (own := self.computed.get(column)) and own.formula.type != "text":
            return in_duckdb(own.formula.type)
        kinds = list(map(self.stored_type, sorted(self.inputs([column]))))
        return kinds[0] if kinds and all(kinds) else None

    def has(self, column: str) -> bool:
        return column in self.positions or column in self.computed

    def holds_text(self, column: str) -> bool:
        """Whether a column's cells are text that somebody wrote, and not stored numbers or dates."""
        return self.has(column) and not self._stored_type_of(column)

    def inputs(self, columns: Iterable[str] | None = None) -> set[int]:
        """The positions of the cells from which these columns are read, by default all."""
        positions = set()
        for column in self.options.fields if columns is None else columns:
            positions |= self.computed[column].positions if column in self.computed else set()
            positions |= {self.positions[column]} if column in self.positions else set()
        return positions

    def read_folders(self) -> dict[str, str]:
        """The Hive folders from which columns are read, with their values."""
        fields = (field for column in self.computed.values() for field in column.inputs)
        return {field.folder: self.folders[field.folder] for field in fields if field.folder}

    @cached_property
    def null_cell(self) -> str:
        """The cell of a value that is stated to be null, as opposed to left out."""
        return NULL_CELL if "" in self.options.unchanged else ""

    # Reading in Python

    @cached_property
    def encoding(self) -> str:
        return codec(self.file, self.path)

    def starts_with_bom(self) -> bool:
        return self.encoding.startswith("utf") and first_bytes(self.file, self.path).startswith(
            BOM.encode(self.encoding)
        )

    def text_lines(self) -> Iterator[str]:
        return self.db.closing(read_lines(self.file, self.path))

    def has_record_on_each_line(self) -> bool:
        """If that is known, a record is found without reading those before it."""
        is_known = self.suffix and self.record_count is not None and is_cut_at_line_feeds(self.encoding)
        return bool(is_known) and self.counted_lines.count == self.lines_above + (self.record_count or 0)

    @cached_property
    def counted_lines(self) -> CountedLines:
        return CountedLines(self.path)

    def line(self, number: int) -> int:
        return self.lines([number])[number]

    def records_at(self, numbers: Collection[int]) -> Iterator[tuple[int, Record]]:
        records = enumerate(islice(self.records(), max(numbers, default=0)), 1)
        return ((number, record) for number, record in records if number in numbers)

    def as_written(self, cell: str) -> str:
        """A cell without the marks that reading added to it, for messages."""
        if cell == NULL_CELL:
            return ""
        cell = cell.removesuffix(FAILED).removesuffix(PARTLY_UNCHANGED)
        return cell.removesuffix("e0") if "." in cell and self.typed_numbers else cell.removesuffix(UNCOMPUTED)

    def stored_number_positions(self) -> list[int]:
        """The positions at which a number needs `stored_number`, or its point could be taken to group thousands."""
        fields = self.options.fields
        columns = [
            c for c, f in fields.items() if is_number(f.type) and (f.decimal == "," or not self.point_is_decimal)
        ]
        texts = {at for column, at in self.positions.items() if not is_number(fields[column].type)}
        return sorted(self.inputs(columns) - texts)

    # The header

    def set_header(self, header: HeaderRow) -> None:
        """Note where each declared column stands, or refuse a header that lacks one or has it twice."""
        self.names, self.positions = header.names, {}
        if not is_header(self.file, header.names):
            self.absent = missing_columns(self.file, header.names)
            if not all(map(self.may_be_absent, self.absent)):
                raise no_header(self.file, [header], self.is_sparse)
        for column, (first, *others) in column_positions(self.file, header.names).items():
            if others:
                problem = f"columns {first + 1} and {others[0] + 1} of the header both stand for {column}."
                raise self.file.refused(f"{problem} Rename one of them in the file.", header.line)
            self.positions[column] = first
        self._place_other_columns()

    @cached_property
    def telling_positions(self) -> list[int]:
        """Those of the key, the numbers and the dates, by which a record can be told from other text."""
        fields, key = self.options.fields, self.options.key
        return sorted(self.inputs(name for name, field in fields.items() if name in key or field.type != "text"))

    def refuse_records_above_header(self) -> None:
        """A title is passed over, but not a row whose key, numbers and dates are written like those of the records."""
        width, compared, read = len(self.names), self.telling_positions, self.inputs()
        as_wide = (row for row in self.rows_above_header() if len(row.names) == width)
        filled = [row for row in as_wide if 2 * sum(bool(row.names[at].strip()) for at in read) > len(read)]
        records = list(self.first_cells(SAMPLED_RECORDS)) if filled else []
        for line, cells in filled:
            patterns = {at: pattern for at in compared if (pattern := pattern_of(cells[at]))}
            is_alike = all(any(pattern_of(record[at]) == own for record in records) for at, own in patterns.items())
            if is_alike and "9" in "".join(patterns.values()) and not self._is_skipped(cells):
                raise self.file.refused(
                    "the row looks like data, but stands above the header. Put the header first. If the row is a title,"
                    " let the source's `skip_when` pick it.",
                    line,
                )

    def _is_skipped(self, cells: Sequence[str]) -> bool:
        named = sql.listed(f"cells[{at + 1}] AS c{at}" for at in range(len(cells)))
        row = self.with_computed(f"SELECT 0 AS file_index, {named} FROM {self.db.from_python([cells])}", [self])
        return not self.db.rows(f"SELECT 1 FROM ({row}) WHERE {self.is_data()}")

    def set_positions(self, names: Sequence[str]) -> None:
        """For a file without a header: the declared column at each position, or no name."""
        self.names, self.positions = names, {name: position for position, name in enumerate(names) if name}
        self._place_other_columns()

    def may_be_absent(self, column: str) -> bool:
        """A batch of a JSON feed may happen to have no record with some field."""
        is_in_json = any(field.inside for field in self.computed[column].inputs) if column in self.computed else False
        return self.options.is_feed and (self.is_sparse or is_in_json) and column not in self.options.key

    def _place_other_columns(self) -> None:
        """Find the fields of the columns that have `from`, and the columns that only a folder gives."""
        for number, (column, field) in enumerate(self.options.fields.items()):
            folder = folder_of(self.file, column)
            if not field.computed and (column in self.positions or folder is None):
                continue
            own = formula(field.computed) if field.computed else Formula.of_field(str(folder))
            inputs = tuple(map(self._find, own.paths))
            if self.options.is_feeds_dump and inputs and all(found.is_absent for found in inputs):
                if not (plain := self._find((column,))).is_absent:  # a dump is seldom wrapped as the feed's records are
                    own, inputs = Formula.of_field(column), (plain,)
                elif column in self.options.omissible:
                    continue
            computed = ComputedColumn(f"d{number}", own, inputs)
            at = inputs[0].position if own.is_path and not inputs[0].inside else None
            is_lacking = inputs and all(found.is_absent for found in inputs)
            if at is not None and at not in self.positions.values():
                self.positions[column] = at
            elif is_lacking and (own.is_path or column in self.options.key) and not field.optional:
                if not self.may_be_absent(column):
                    raise lacks_fields(self.file, column, computed, self.names)
                self.absent += [] if column in self.absent else [column]
            else:
                self.computed[column] = computed

    def _find(self, path: FieldPath) -> Input:
        """A field's own spelling wins over another that differs in letter case, spaces, hyphens or underscores."""
        for length in range(len(path), 0, -1):
            name, inside = ".".join(path[:length]), path[length:]
            places = [at for at, own in enumerate(self.names) if own == name]
            places = places or positions_by_name(self.names, {folded(name)}).get(folded(name), [])
            if places[1:]:
                problem = f"columns {places[0] + 1} and {places[1] + 1} of the header both stand for {name}."
                raise self.file.refused(f"{problem} Rename one of them in the file.")
            if places and (not inside or self.may_hold_json(places[0])):
                return Input(places[0], inside)
        return Input(folder=next((name for name in self.folders if folded(name) == folded(".".join(path))), None))

    def outline(self, records: int) -> Outline:
        """That of a table whose records are all good and plain."""
        headers = {column: self.names[at] for column, at in self.positions.items() if self.names[at] != column}
        return Outline(self.lines_above, records, headers=headers)

    def ignored(self) -> list[str]:
        """The names in the header that stand for no declared column."""
        used, entered = self.inputs(), {"", *(folded(path[0]) for path in field_paths(self.options))}
        return [name.strip() for at, name in enumerate(self.names) if at not in used and folded(name) not in entered]

    @cached_property
    def labels(self) -> dict[int, str]:
        """The header's names by position, trimmed and in lower case, for comparing rows with."""
        return {} if self.options.is_trusted else {at: _label(n) for at, n in enumerate(self.names) if n.strip()}

    @cached_property
    def header_hint(self) -> tuple[int, set[str]]:
        """A position, and the texts (in lower case) that a repeated header may have there. Most rows fail this test."""
        texts = {f"{space}{label}" for label in self.labels.values() for space in ("", " ")}
        texts |= {self.names[at].lower() for at in self.labels}
        last = max(self.labels, default=0)
        return last, texts if last else texts | {f"{BOM}{q}{text}{q}" for text in texts for q in ("", '"')}

    def repeats_header(self, line: int, cells: Sequence[str]) -> bool:
        """Whether a row is the header again, as where files or pages were joined."""
        last, hints = self.header_hint
        if len(cells) != len(self.names) or cells[last].lower() not in hints:
            return False
        if any(_label(cell) for at, cell in enumerate(cells) if at not in self.labels):
            return False
        if len(self.labels) == 1:  # a list of words may well hold its own name in another letter case
            return cells[last].strip(LABEL_PADDING) == self.names[last].strip(LABEL_PADDING)
        again = [_label(cells[at]) for at in self.labels]
        if sorted(again) != sorted(self.labels.values()):
            return False
        if again != list(self.labels.values()):
            problem = "the header comes again, in another order."
            raise self.file.refused(f"{problem} Deliver the two tables as two files.", line)
        return True

    # SQL over the cells

    def with_computed(self, select: str, tables: Sequence["FileTable"], columns: Iterable[str] | None = None) -> str:
        """A SELECT of the cells and the `file_index` of these tables, with the computed cells of some columns too."""
        wanted = self.computed if columns is None else [column for column in columns if column in self.computed]
        cells = {self.computed[column].cell: self.computed[column].select(column, tables) for column in wanted}
        return f"SELECT *, {sql.aliased(cells)} FROM ({select})" if cells else select

    def cell(self, column: str) -> str:
        if column in self.computed:
            return self.computed[column].cell
        return f"c{self.positions[column]}" if column in self.positions else "''"

    def or_null(self, cell: str) -> str:
        """A cell as expressions see it."""
        return f"nullif(nullif({cell}, ''), '{self.null_cell}')" if self.null_cell else f"nullif({cell}, '')"

    def unchanged_columns(self, types: Types, *, is_plain: bool) -> dict[str, str]:
        """The column `UNCHANGED`, if it is asked for. A plain value has no spaces to trim."""
        if UNCHANGED not in types:
            return {}
        tests = {}
        for column in sorted(self.value_names(types)):
            if (parser := self.parser(column)).unchanged:
                cell = self.cell(column)
                text = cell if is_plain and parser.kind != "text" else parser.trimmed(cell)
                tests[column] = is_among(text, parser.unchanged)
        names = sql.listed(f"CASE WHEN {test} THEN {sql.string(f'.{column}.')} END" for column, test in tests.items())
        return {UNCHANGED: f"CASE WHEN {sql.any_of(tests.values())} THEN concat({names or 'NULL'}) END"}

    def _as_texts(self) -> dict[str, str]:
        return {column: self.or_null(self.cell(column)) for column in self.options.fields}

    def over_cells(self, expression: str) -> str:
        """A user's expression, in which declared names stand for their cells as text. It is NULL where it fails."""
        return f"(SELECT {_tried(expression)} FROM (SELECT {sql.aliased(self._as_texts())}) AS cells)"

    def is_trailer(self) -> str:
        return _meets(self.options.trailer.when if self.options.trailer else None, self.over_cells)

    def is_data(self) -> str:
        return self._is_data(self.over_cells)

    def with_is_data(self, select: str) -> str:
        """A SELECT of cells, with `is_data` as `_is_data`. Unlike that subquery, it is quick and keeps their order."""
        if not self.options.skips_rows:
            return f"SELECT *, true AS _is_data FROM ({select})"
        texts = sql.listed("_records AS _cells", sql.aliased(self._as_texts()))
        return f"SELECT _cells.*, {self._is_data(_tried)} AS _is_data FROM (SELECT {texts} FROM ({select}) _records)"

    def _is_data(self, evaluated: Callable[[str], str]) -> str:
        conditions = (self.options.skip_when, self.options.trailer.when if self.options.trailer else None)
        return f"NOT {sql.any_of(_meets(condition, evaluated) for condition in conditions)}"

    def decimal_points(self, texts: Mapping[str, str], *, are_plain: bool = False) -> dict[str, str]:
        """For each of the columns that has fractions and no declared `decimal`: whether its text has a point."""
        return {
            column: parser.has_point(text, is_plain=are_plain)
            for column, text in texts.items()
            if self.holds_text(column)
            if is_number((parser := self.parser(column)).kind) and parser.kind != "integer" and not parser.declared
        }

    def value_names(self, columns: Collection[str]) -> dict[str, str]:
        """Those of the columns that are read, each with the name that its typed value has until it is staged."""
        read = (column for column in self.options.fields if column in columns)
        return {column: f"v{number}" for number, column in enumerate(read)}

    def in_types(self, types: Types) -> dict[str, str]:
        """Each column's typed value in the model's type, which may be wider than the one it was read in."""
        names = self.value_names(types) | {UNCHANGED: UNCHANGED}
        return {column: f"CAST({names.get(column, 'NULL')} AS {in_duckdb(kind)})" for column, kind in types.items()}

    def staged_rows(self, types: Types, values: str, condition: str = "true") -> str:
        """A relation of typed values, as `Staged.rows`."""
        columns = sql.listed(sql.aliased(self.in_types(types)), "_delivery_id", "_row")
        return f"(SELECT {columns} FROM {values} WHERE {condition})"


class EmptyTable(FileTable):
    """A file that has no rows, and so need not name its columns."""

    is_text = False

    def __init__(self, db: StagingConnection, file: File, path: Path) -> None:
        super().__init__(db, file, path)
        self.names, self.positions = [], {}

    def records(self) -> Iterator[Record]:
        return iter(())

    def write_blanked(self, kept: KeptCells, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        return False


def _tried(expression: str) -> str:
    return f"try(({expression}\n))"


def _meets(condition: str | None, evaluated: Callable[[str], str]) -> str:
    return f"coalesce(CAST({evaluated(condition)} AS BOOLEAN), false)" if condition else "false"


def failing_on_faults(select: str) -> str:
    """A SELECT that has `_fault`, as a `scan`."""
    return f"SELECT * EXCLUDE _fault FROM ({select}) WHERE CASE WHEN _fault IS NULL THEN true ELSE error('fault') END"


def without_bom(lines: Iterator[str]) -> Iterator[str]:
    return chain([next(lines, "").removeprefix(BOM)], lines)


def is_blank(cells: Sequence[str]) -> bool:
    return not (cells and cells[0] >= "!") and not "".join(cells).strip(" \t")


def _label(name: str) -> str:
    return name.strip(LABEL_PADDING).lower()

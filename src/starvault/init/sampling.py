"""Looks at the start of a file: whether it is a table at all, how it is written, and which line is its header."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any

from msgspec.structs import replace

from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.init.draft import Entry, NameHint, slug, unused_name
from starvault.init.file_names import InputFile, partitions
from starvault.model import ReadOptions
from starvault.model.file_names import unpacked_name
from starvault.sources.files import File, unpacked
from starvault.sources.files.compression import format_suffix
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.delimited import SEPARATORS, CsvTable
from starvault.sources.files.headers import MAX_TITLE_LINES, folded
from starvault.sources.files.staging import format_of, open_table

SAMPLED_ROWS = 1000
AIRBYTE_DATA = "_airbyte_data"  # the column in which Airbyte wraps a row
NULLS = (
    "NULL",
    "null",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "None",
    "NaN",
    "nan",
    r"\N",
    "-",
    "0000-00-00",
    "0000-00-00 00:00:00",
)
RARE_SEPARATORS = ("\x01", "~", "^")  # a load looks for these only if the model names them
FIGURE = re.compile(r"[-+($€£]{0,2}\d[\d.,:/ T+-]*[)Z%]?")  # a number or a time
_YEAR = re.compile(r"(19|20)\d\d")
_TITLE_WORDS = re.compile(
    r"(.*_)?(city|country|address|street|note|comment|text|value|label|colou?r|size|group|page|url|word|language"
    r"|ort|stadt|land|nom|ville|pays|nombre|ciudad)"
)
_CODE_OR_ADDRESS = re.compile(r"[^@\s]+@\S+\.\w+|https?://\S+|[0-9a-f-]{32,36}")
_BOMS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}
_BOMS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}

Rows = Sequence[Sequence[str]]


class NotATable(RefusedFile):
    """A file has no rows and cells that a model could be drafted from. `settings` are a start for reading it."""

    def __init__(self, file: InputFile, reason: str, settings: Entry | None = None) -> None:
        super().__init__(file.name, reason)
        self.settings = settings or {}


@dataclass
class FileSample:
    """The first rows of a file."""

    names: list[str]  # its first row
    rows: Rows  # those below it
    encoding: str | None = None  # None if any will do
    has_header: bool | None = True  # None if the first row could as well be data
    separator: str | None = None  # if it is delimited text
    has_backslashes: bool = False  # before quotes
    has_extra_cell: bool = False  # rows end in a separator, and the header does not
    is_sheet: bool = False
    records: str | None = None  # the path to a JSON document's array
    titles: int = 0  # lines above the header
    binary: set[int] = field(default_factory=set)  # positions
    folders: dict[str, str] = field(default_factory=dict)  # the columns that Hive folders give
    computed: dict[str, str] = field(default_factory=dict)  # the `from` of names that stand inside a cell
    kinds: dict[str, str] = field(default_factory=dict)  # the types that the file declares for names
    layout: str | None = None
    table: tuple[str, ...] = ()  # the database, schema and table that its events name

    @property
    def signature(self) -> list[str]:
        """What files of one source have much the same of."""
        return list(self.values) if self.has_header else [str(len(self.names))]

    @property
    def values(self) -> dict[str, set[str]]:
        """By header, without binary columns and those that have no name. A second `note` is `note_2`."""
        values: dict[str, set[str]] = {}
        for at, name in enumerate(map(str.strip, self.names)):
            if name and at not in self.binary:
                if folded(name) in (taken := set(map(folded, values))):
                    name = unused_name(folded(name), taken)
                values[name] = set(cells_at(self.rows, at))
        return values | {name: {value} for name, value in self.folders.items() if name not in values}


def cells_at(rows: Rows, position: int) -> list[str]:
    """The cells at a position that are not empty."""
    return [row[position] for row in rows if position < len(row) and row[position]]


def as_file(file: InputFile, options: ReadOptions, number: int = 0) -> File:
    return File(number, file.path, file.name, options)


def with_sheets(file: InputFile) -> list[InputFile]:
    """A workbook once for each of its visible sheets, if there are several. Any other file as it is."""
    if not re.search(r"(?i)\.xls[xm]$", unpacked_name(file.name)):
        return [file]
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with suppress(CalamineError):  # opening it will explain that
        book = CalamineWorkbook.from_filelike(io.BytesIO(b"".join(unpacked(file.path, file.name))))
        wanted = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        sheets = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == wanted]
        if len(sheets) > 1:
            return [file._replace(sheet=sheet) for sheet in sheets]
    return [file]


def sample_file(local: LocalDuckDB, file: InputFile) -> FileSample:
    options = ReadOptions(fields={}, sheet=file.sheet)
    format = format_of(as_file(file, options))
    encoding = _likely_encoding(file) if format.is_text else None
    options = replace(options, encoding=encoding or "utf-8")
    if issubclass(format, CsvTable) and text_head(file, options.encoding):
        sample = _sample_text(local, file, options)
    else:
        options = replace(options, records=_records_path(file, options.encoding) if format.is_text else None)
        with StagingConnection(local) as db:
            table = open_table(db, as_file(file, options))
            sample = FileSample(list(table.names), list(table.first_cells(SAMPLED_ROWS)), binary=table.binary_columns())
            if table.sheet:
                sample.is_sheet, sample.has_header = True, is_header(sample.names, sample.rows)
    if file.sheet and not (sample.rows and len(sample.values) > 1):
        raise NotATable(file, f"its sheet {file.sheet} holds no table.", {"sheet": file.sheet})
    sample.encoding = None if encoding in _BOMS.values() else encoding  # a load reads a byte-order mark by itself
    sample.records, sample.folders = options.records, partitions(file.name, dates=False)
    sample.rows = sample.rows[:SAMPLED_ROWS]
    return sample


def _likely_encoding(file: InputFile) -> str | None:
    """The `encoding` to propose; None for ASCII. A load never guesses it."""
    try:
        start = next(unpacked(file.path, file.name), b"")
        if marked := next((encoding for mark, encoding in _BOMS.items() if start.startswith(mark)), None):
            return marked
        if b"\n" not in start and 3 * len(re.findall(rb"[\x40\xf0-\xf9]", start)) > len(start):
            return "cp037"  # EBCDIC's spaces and digits
        is_ascii = [text.isascii() for text in codecs.iterdecode(unpacked(file.path, file.name), "utf-8")]
    except UnicodeDecodeError:
        return "cp1252"
    except OSError:  # opening the file will explain it
        return None
    return None if all(is_ascii) else "utf-8"


def _records_path(file: InputFile, encoding: str) -> str | None:
    """If the file is one JSON object, as an API returns it: the path to its longest array of objects."""

    def arrays(value: Any, path: tuple[str, ...]) -> Iterator[tuple[int, str]]:
        if isinstance(value, dict):
            yield from (array for name, member in value.items() for array in arrays(member, (*path, name)))
        elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            yield len(value), ".".join(path)

    head = text_head(file, encoding)
    if format_suffix(file.path, file.name) != "json" or not re.match(r"\s*\{", head) or "}\n{" in head:
        return None
    with suppress(ValueError, RecursionError):
        document = json.loads(b"".join(unpacked(file.path, file.name)).decode(encoding).removeprefix("\ufeff"))
        if AIRBYTE_DATA not in document:  # which is one record
            return max(arrays(document, ()), default=(0, None))[1]
    return None


def text_head(file: InputFile, encoding: str) -> str:
    """The text of a file's first megabyte."""
    try:
        start = next(unpacked(file.path, file.name), b"")
    except OSError as error:
        raise RefusedFile(file.name, f"it cannot be read: {error.strerror}.") from None
    return start.decode(encoding, "replace").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


# Delimited text

_READER = {"reader": "module:function"}
_OTHER_TEXTS = {
    r"(?s)\A\s*<[?!a-zA-Z].*(</|/>)": "it is XML or HTML. Write a `reader` for it, or export the table as CSV.",
    r'\A\s*(\[\s*)?\{\s*"': "it is JSON. End its name in .json.",
    r"(?im)^(insert into \S+ .*values|create table \S+ ?\(|copy .* from stdin)": (
        "it is a SQL script. Run it in a database, and draft from that with --database."
    ),
    r"(?m)\A(.*\n){0,3}[+| :]*-{3,}[ :]*[+|][-+| :]*$": "it is a table drawn for reading. Export it as CSV.",
}


def _sample_text(local: LocalDuckDB, file: InputFile, options: ReadOptions) -> FileSample:
    head, encoding = text_head(file, options.encoding), options.encoding
    lines = head.replace("\x85", "\n" if encoding == "cp037" else "\x85").split("\n")[: SAMPLED_ROWS + MAX_TITLE_LINES]
    if 20 * len(re.findall(r"[\x00\x02-\x08\x0e-\x19]", head[:9999])) > len(head[:9999]) + 20:
        with StagingConnection(local) as db:  # opening it names the formats that a load knows
            open_table(db, as_file(file, replace(options, encoding="latin-1")))
        raise NotATable(file, "it is not text, or is UTF-16 without a byte-order mark. Export it as CSV.", _READER)
    for pattern, reason in _OTHER_TEXTS.items():
        if re.search(pattern, head):
            raise NotATable(file, reason, _READER if "`reader`" in reason else None)
    splits = {separator: _split(lines, separator) for separator in (*SEPARATORS, *RARE_SEPARATORS)}
    separator = max(splits, key=lambda mark: (_evenness(splits[mark]), mark in SEPARATORS, mark != ","))
    if not _evenness(splits[separator])[0]:
        separator = ","
    rows, filled = splits[separator], [line for line in lines if line.strip()]
    if not rows:
        raise RefusedFile(file.name, "the file is empty. Deliver it again, or leave it out.")
    width = _usual_width(rows)
    start = _header_position(rows, width)
    sample = FileSample(rows[start], rows[start + 1 :], separator=separator, titles=start)
    sample.has_header = is_header(sample.names, sample.rows)
    sample.has_backslashes = bool(re.search(rf'\\"(?![{re.escape(separator)}\n"])', head))
    has_empty_end = len(sample.names) == width - 1 and not cells_at(sample.rows, width - 1)
    sample.has_extra_cell = bool(sample.has_header) and has_empty_end and not start
    is_even = width > 1 and 2 * sum(len(row) == width for row in rows[start:]) > len(rows[start:])
    if not (is_even and (sample.has_header or width > 2)) and _is_fixed_width(filled):
        reason = "it looks like fixed-width text. Give each column a name, a type and its characters as `at`."
        raise NotATable(file, reason, ({"encoding": encoding} if encoding != "utf-8" else {}) | _fixed_columns(filled))
    is_named_csv = format_suffix(file.path, file.name) in ("csv", "tsv", "psv")
    is_list = width == 1 and (is_named_csv or not any(" " in line.strip() for line in filled))
    if not (is_even or is_list or (width > 1 and sample.has_header and (is_named_csv or _is_titles(sample.names)))):
        raise NotATable(
            file, "no separator cuts its lines into a table. Set `separator`, or write a `reader`.", _READER
        )
    if not sample.has_header and len(sample.names) != width:
        sample.names, sample.rows = next(row for row in rows if len(row) == width), rows
    return sample


def _split(lines: list[str], separator: str) -> list[list[str]]:
    """The rows that are not blank."""
    rows: list[list[str]] = []
    with suppress(csv.Error):  # a cell is too long for a sample
        rows.extend(csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True))
    return [row for row in rows if "".join(row).strip()]


def _usual_width(rows: Rows) -> int:
    widths = Counter(map(len, rows))
    several = sum(count for width, count in widths.items() if width > 1)
    return max(widths, key=lambda width: (width > 1 and 4 * several >= len(rows), widths[width], width), default=1)


def _evenness(rows: Rows) -> tuple[int, int]:
    """How well a separator cuts lines into a table, and into how many columns."""
    width = _usual_width(rows)
    return (sum((len(row) > 1) + (len(row) == width) for row in rows) if width > 1 else 0), width


def _header_position(rows: Rows, width: int) -> int:
    """The first row that is as wide and about as full as the table's, or else the titles just above it."""

    def filled(row: Sequence[str]) -> int:
        return sum(bool(cell.strip()) for cell in row[1:])  # an index column has no name

    most = max(filled(row) for row in rows if len(row) == width)
    start = next(at for at, row in enumerate(rows) if len(row) >= width and filled(row) >= 0.75 * most)
    if is_header(rows[start], rows[start + 1 :]) is False:
        above = (at for at in reversed(range(start)) if len(rows[at]) >= max(width - 1, 2) and filled(rows[at]))
        return next((at for at in above if is_header(rows[at], rows[at + 1 :])), start)
    # A line of groups or a title may be as wide as the header below it.
    below = rows[start + 1] if start + 1 < len(rows) else ()
    has_groups = "" in rows[start][1:] or len(set(rows[start])) < len(rows[start])
    is_title = _is_titles(below) and (not _is_titles(rows[start]) or rows[start][0].startswith("#"))
    is_words = len(below) == width > 1 and all(below) and not any(map(FIGURE.fullmatch, below))
    if (has_groups or is_title) and is_words and _tops_figures(below, rows[start + 2 :]):
        return start + 1
    return start


def is_header(names: Sequence[str], rows: Rows) -> bool | None:
    """Whether a row is the header of those below it. None if nothing tells."""
    if _tops_figures(names, rows):
        return True
    pairs = [(name.strip(), cells_at(rows, at)) for at, name in enumerate(names) if name.strip()]
    if any(_is_value(name, below) for name, below in pairs) or (names and names[0] in ("I", "U", "D")):
        return False
    if _is_titles(names):
        return True
    return False if any(name in below for name, below in pairs) and list(names) not in map(list, rows) else None


def _tops_figures(names: Sequence[str], rows: Rows) -> bool:
    """Whether a word stands above a column of numbers or times, and no figure but a year above its like."""
    columns = [
        (name.strip(), [cell for cell in cells_at(rows, at) if cell not in NULLS]) for at, name in enumerate(names)
    ]
    words = (below for name, below in columns if re.search(r"[^\W\d]{2}|^[^\W\d]$", name) and name not in NULLS)
    tops = sum(3 * sum(bool(FIGURE.fullmatch(cell.strip())) for cell in below) >= 2 * len(below) > 0 for below in words)
    return tops > sum(_is_value(name, below) for name, below in columns)


def _is_value(name: str, below: list[str]) -> bool:
    """Whether a cell of the first row looks like the values below it, and not like their title."""
    if _YEAR.fullmatch(name):  # which may well be a title
        return bool(below) and all(map(_YEAR.fullmatch, below))
    if _CODE_OR_ADDRESS.fullmatch(name) or (FIGURE.fullmatch(name) and not below):
        return True
    return bool(re.search(r"\d", name)) and _shape(name) in map(_shape, below)


def _shape(value: str) -> str:
    return re.sub(r"\d+", "9", value.strip()) if FIGURE.fullmatch(value.strip()) else re.sub(r"\d", "9", value)


def _is_titles(names: Sequence[str]) -> bool:
    """Whether some of the words are those that columns are usually called."""
    short = [slug(name) for name in names if 0 < len(name.split()) < 4 and not FIGURE.fullmatch(name)]
    return any(
        _TITLE_WORDS.fullmatch(name) or any(hint.fits(name) for hint in NameHint if hint != NameHint.CHANGE_MARK)
        for name in short
    )


def _is_fixed_width(lines: list[str]) -> bool:
    """Whether most lines are padded with spaces, or are long and of one length."""
    padded = sum(bool(re.search(r"\S {2,}(\S|$)", line)) for line in lines)
    lengths = Counter(map(len, lines))
    is_rigid = len(lines) > 1 and len(lengths) == 1 and len(lines[0]) > 12 and not re.search(r"[-:,;|\t]", lines[0])
    return 2 * padded > len(lines) or is_rigid


def _fixed_columns(lines: list[str]) -> Entry:
    """A column starts after each place at which every line has a space."""
    length = min(max(map(len, lines)), 2000)
    is_blank = [all(line[at : at + 1] in ("", " ") for line in lines) for at in range(length)]
    starts = [0, *(at for at in range(1, length) if is_blank[at - 1] and not is_blank[at] and not all(is_blank[:at]))]
    spans = enumerate(islice(pairwise([*starts, length]), 50), 1)
    return {"columns": {f"column_{n}": {"type": "text", "at": f"{start + 1}-{end}"} for n, (start, end) in spans}}

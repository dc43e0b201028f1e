"""Excel workbooks (xlsx): a zip archive of XML parts, one for each sheet.

calamine reads the values. It tells nothing of formulas or number formats, and it allocates a sheet up to its farthest
cell, so `_Package` looks at the XML for those and hands calamine a copy with only the sheets that are needed.
"""

import datetime as dt
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, MergedCellsNotLoaded

from starvault.errors import RefusedFile
from starvault.sources.files import headers
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.file import File
from starvault.sources.files.headers import HeaderRow
from starvault.sources.files.table import UNCOMPUTED, FileTable, KeptCells, OutsideRow, Record, is_blank
from starvault.sources.files.values import stored_number

MAX_WORKBOOK_BYTES = 2**30  # unpacked
MAX_SHEET_CELLS = 50_000_000  # rows times columns
_NO_RESULT = "\ue000"  # stands for UNCOMPUTED in XML, which cannot hold a NUL
_FORMATS = {dt.datetime: "yyyy-mm-dd hh:mm:ss", dt.date: "yyyy-mm-dd", dt.time: "hh:mm:ss", dt.timedelta: "[h]:mm:ss"}


class _Sheet(NamedTuple):
    name: str
    part: str | None  # None for a chart, or anything else that has no cells
    is_visible: bool


class WorkbookTable(FileTable):
    is_text = False
    signature = b"PK"
    point_is_decimal = False
    typed_numbers = True
    typed_dates = True

    def __init__(self, db: StagingConnection, file: File, path: Path) -> None:
        super().__init__(db, file, path)
        self._package = _Package(db, file, path)
        self._own = self._table_sheet(self._candidate_sheets())  # the sheet that holds the table
        self.sheet, self._cells = self._own.name, self._package.load(self._own)
        header = self._header()
        self._header_line = header.line
        if self.options.header:
            self.set_header(header)
        else:
            self.set_positions(header.names)

    def _candidate_sheets(self) -> list[_Sheet]:
        """The sheet that the source's `sheet` names, or else the visible ones."""
        wanted, sheets = self.options.sheet, self._package.sheets
        if wanted is None:
            return [sheet for sheet in sheets if sheet.part and sheet.is_visible]
        named = [sheet for sheet in sheets if sheet.name.strip().casefold() == str(wanted).strip().casefold()]
        if not named and isinstance(wanted, int) and 1 <= wanted <= len(sheets):
            named = [sheets[wanted - 1]]
        if not named:
            raise self.file.refused(f"it has no `sheet` {wanted!r}; it has {', '.join(repr(s.name) for s in sheets)}.")
        return [sheet for sheet in named[:1] if sheet.part]

    def _table_sheet(self, sheets: list[_Sheet]) -> _Sheet:
        """The one sheet that holds the columns; or, if none are declared, the largest."""
        if not sheets:
            raise headers.empty_file(self.file)
        if len(sheets) == 1:
            return sheets[0]
        if not self.options.fields:
            return max(sheets, key=lambda sheet: len(re.findall(rb"</(?:\w+:)?c>", self._package.xml(sheet))))
        tried, fitting = [], []
        tops = self._package.load_as(sheets, lambda sheet: _first_rows(self._package.xml(sheet)))
        for top, sheet in zip(tops, sheets, strict=True):
            tried += (head := _head(top))
            if self.options.header:
                fits = any(headers.is_header(self.file, row.names) for row in head)
            else:
                fits = max(top.width, _extent(self._package.xml(sheet))[1]) >= min(headers.columns_by_width(self.file))
            fitting += [sheet] if fits else []
        if len(fitting) > 1:
            names = " and ".join(repr(sheet.name) for sheet in fitting)
            raise self.file.refused(f"the sheets {names} could each be the table. Set the source's `sheet`.")
        if not fitting:
            raise self._no_table(tried)
        return fitting[0]

    def _header(self) -> HeaderRow:
        """With `header: false`, the declared columns start at A; or at the first in use, if there is room for all."""
        head, columns = _head(self._cells), headers.columns_by_width(self.file)
        left, width = self._cells.start[1] if self._cells.start else 0, self._cells.width
        if not self.options.fields:
            if guess := headers.likely_header(head):
                return guess[1]
        elif self.options.header:
            if row := next((row for row in head if headers.is_header(self.file, row.names)), None):
                return row
        elif width >= max(columns):
            return HeaderRow(0, [""] * left + columns[max(columns)])
        elif left + width >= min(columns):
            return HeaderRow(0, columns[max(own for own in columns if own <= left + width)])
        raise self._no_table(head)

    def _no_table(self, tried: list[HeaderRow]) -> RefusedFile:
        if tried and not self.options.header:
            return self.file.refused("no sheet has as many columns as are declared. Mark the last ones `optional`.")
        return headers.no_header(self.file, tried)

    def _values_and_cells(self) -> Iterator[tuple[int, list[Any], list[str]]]:
        """Each record's line, its values as stored, and those as text."""
        for line, values in islice(self._rows_of(self._own), self._header_line, None):
            cells = [value if type(value) is str else _cell(value) for value in values]
            if not is_blank(cells) and not self.repeats_header(line, cells):
                yield line, values, cells

    def records(self) -> Iterator[Record]:
        fields = self.options.fields
        numeric = self.stored_number_positions()
        number_formats = cache(lambda: self._package.number_formats(self._own))  # read only if needed
        floats = {position for column, position in self.positions.items() if fields[column].type == "float"}
        texts = [position for column, position in self.positions.items() if fields[column].type == "text"]
        codes = self.inputs(name for name in self.computed if fields[name].type == "text") - {*self.positions.values()}
        for line, values, cells in self._values_and_cells():
            for position in codes:  # leading zeros count, but no decimals may be lost
                if type(value := values[position]) in (float, int) and value == int(value):
                    cells[position] = _displayed(float(value), number_formats().get((line, position)))
            for position in () if self.options.is_trusted else texts:
                if type(value := values[position]) in (float, int):
                    cells[position] = _displayed(float(value), number_formats().get((line, position)))
            if _NO_RESULT in "".join(cells):
                cells = [cell[:-1] + UNCOMPUTED if cell[:1] + cell[-1:] == f"={_NO_RESULT}" else cell for cell in cells]
            for position in numeric:
                if type(value := values[position]) is float and abs(value) >= 2**53 and position not in floats:
                    cells[position] += " (rounded by the workbook)"
                elif type(value) is float:
                    cells[position] = stored_number(repr(value) if position in floats else cells[position])
            yield line, cells, None

    def rows_above_header(self) -> list[HeaderRow]:
        return _head(self._cells)[: self._header_line - 1] if self._header_line > 1 else []

    def outside_rows(self) -> Iterator[OutsideRow]:
        for line, cells in self.rows_above_header():
            yield OutsideRow(f"line {line}, above the header", cells)
        for sheet in self._package.sheets:
            for line, values in self._rows_of(sheet) if sheet != self._own else ():
                yield OutsideRow(f"the sheet {sheet.name!r}", list(map(_cell, values)), sheet.name, line)

    def notes(self) -> Iterator[str]:
        return self._package.notes()

    def _rows_of(self, sheet: _Sheet) -> Iterator[tuple[int, list[Any]]]:
        """A sheet's numbered rows. One that is too large for any source to read has none."""
        if sheet == self._own:
            parsers = {position: self.parser(column) for column, position in self.positions.items()}
            codes = {at for at, p in parsers.items() if p.kind == "text" or p.is_key or p.field.trim}
            codes |= self.inputs(self.options.key)
            return _rows(self._cells) if self.options.is_trusted else _unmerged_rows(self._cells, codes)
        is_readable = sheet.part and not _is_too_large(self._package.xml(sheet))
        return _unmerged_rows(self._package.load(sheet), ()) if is_readable else iter(())

    def write_blanked(self, kept: KeptCells, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        """A new workbook of every sheet's values. Formulas, comments and charts go: they may quote what is erased."""
        import xlsxwriter  # type: ignore[import-untyped]

        stay: dict[tuple[str, int], Container[int]] = dict.fromkeys(emptied, ())
        changed = bool(emptied)
        for number, (line, _, cells) in enumerate(self._values_and_cells(), 1):
            if number in kept:
                stay[self._own.name, line] = kept[number]
                changed |= any(cell for position, cell in enumerate(cells) if position not in kept[number])
        if not changed:
            return False
        options = {"strings_to_formulas": False, "strings_to_urls": False, "tmpdir": str(target.parent)}
        with xlsxwriter.Workbook(target, options) as book:
            style = cache(lambda code: code and book.add_format({"num_format": code}))
            copies = [(sheet, book.add_worksheet(sheet.name)) for sheet in self._package.sheets]
            next((copy for sheet, copy in copies if sheet.is_visible), copies[0][1]).activate()
            for sheet, copy in copies:
                if not sheet.is_visible:
                    copy.hide()
                formats = self._package.number_formats(sheet)
                for line, values in self._rows_of(sheet):
                    staying = stay.get((sheet.name, line), range(len(values)))
                    for position, value in enumerate(values):
                        if value == "" or position not in staying:
                            continue
                        if type(value) is str:
                            copy.write_string(line - 1, position, value)
                        elif type(value) in (float, int):
                            code = formats.get((line, position))
                            copy.write_number(line - 1, position, _ExactFloat(value), style(code))
                        else:
                            copy.write(line - 1, position, value, style(_FORMATS.get(type(value))))
        return True


class _ExactFloat(float):
    """XlsxWriter writes 16 digits of a number, and a float may need 17."""

    def __format__(self, spec: str) -> str:
        return repr(self).removesuffix(".0")


# Values


def _cell(value: object) -> str:
    """A value as text. A number has the 15 digits that Excel shows, so that 0.1 + 0.2 is 0.3."""
    if type(value) is float:
        return repr(value).removesuffix(".0") if value.is_integer() else f"{value:.15g}"
    return str(value).lower() if type(value) is bool else str(value)


def _rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    """Numbered rows from cell A1, with an error such as #DIV/0! as its text."""
    if sheet.start:
        margin = [""] * sheet.start[1]  # calamine omits empty columns on the left
        rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
        for line, row in enumerate(rows, 1):
            yield line, margin + [value.value if type(value) is CellError else value for value in row]


def _unmerged_rows(sheet: CalamineSheet, codes: Container[int]) -> Iterator[tuple[int, list[Any]]]:
    """Rows with a merged cell's value repeated in each. A number stands once, except at the positions `codes`."""
    starts: dict[int, list[tuple[int, int]]] = {}
    with suppress(MergedCellsNotLoaded):  # the sheet has none
        for (top, position), (bottom, _) in sheet.merged_cell_ranges or ():
            starts.setdefault(top + 1, []).append((position, bottom + 1))
    merged: dict[int, tuple[Any, int]] = {}  # by position: the value, and its last line
    for line, values in _rows(sheet):
        for position, (value, last) in merged.items():
            if line <= last and any(cell != "" for cell in values):
                values[position] = value
        for position, last in starts.get(line, ()):
            if position < len(values) and (position in codes or type(values[position]) not in (float, int)):
                merged[position] = values[position], last
        yield line, values


def _head(sheet: CalamineSheet) -> list[HeaderRow]:
    return [HeaderRow(line, list(map(_cell, row))) for line, row in islice(_rows(sheet), headers.MAX_TITLE_LINES)]


def _displayed(number: float, code: str | None) -> str:
    """A number's digits as Excel shows them under a number format, with no thousands separators or units.

    A format for codes, such as `00000-0000` or `"INV"0000`, keeps its other characters too.
    """
    exact = Decimal(int(number)) if number.is_integer() and abs(number) < 2**53 else Decimal(f"{number:.15g}")
    tokens = _FORMAT_TOKEN.findall(code or "")
    tokens = tokens[: tokens.index(";")] if ";" in tokens else tokens  # the section for positive numbers
    tokens = [token for token in tokens if token[0] not in "[_*"]  # without colours, currencies and padding
    pattern = "".join(token for token in tokens if token in "0#.,%Ee?@")
    if not re.fullmatch(r"[#0,]*[#0](\.0*#*)?", pattern) or re.search(r"\[[<>=]", code or ""):
        return f"{exact:f}"
    whole, _, fraction = pattern.partition(".")
    rounded = exact.quantize(Decimal(1).scaleb(-len(fraction)), ROUND_HALF_UP, Context(prec=999))
    digits, _, decimals = f"{rounded.copy_abs():f}".partition(".")
    digits, decimals = digits.zfill(whole.count("0")), decimals.rstrip("0").ljust(fraction.count("0"), "0")
    if pattern.count("0") > 1 and set(pattern) <= {"0", "#"}:
        # Digits fill the placeholders from the right, and the first placeholder takes all that are left.
        places = [at for at, token in enumerate(tokens) if token in "0#"]
        pieces = [token.strip('"') if token[0] == '"' else token[-1] for token in tokens]
        for at in reversed(places):
            pieces[at], digits = (digits, "") if at == places[0] else (digits[-1:], digits[:-1])
        digits = "".join(pieces).strip()
    return ("-" if rounded < 0 else "") + digits + (f".{decimals}" if decimals else "")


# The XML

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c (?:[^>]*? )?r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_EMPTY_CELL = re.compile(rb"<(?:\w+:)?c\b[^>]*/>")
_CELL_PLACE = re.compile(rb'(<(?:\w+:)?c(?: [^>]*?)?) r="\w+"')
_ROW = re.compile(rb'<(?:\w+:)?row\b(?:[^>]*? r="(\d+)")?')
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_FORMULA = re.compile(
    rb"<(?P<ns>(?:\w+:)?)c\b(?P<cell>[^>]*)>\s*<(?P=ns)f\b[^>]*>(?P<formula>[^<]*)(?:</(?P=ns)f>)?\s*"
    rb"(?P<result><(?P=ns)v ?/>|<(?P=ns)v>(?P<zero>0?)</(?P=ns)v>)?\s*</(?P=ns)c>"
)
_BUILT_IN_FORMATS = {"1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00"}
_FORMAT_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]|.', re.DOTALL)


class _Package:
    """The zip archive."""

    def __init__(self, db: StagingConnection, file: File, path: Path) -> None:
        self._db, self._file, self._path = db, file, path
        with self._opened() as package:
            if sum(part.file_size for part in package.infolist()) > MAX_WORKBOOK_BYTES:
                limit = f"{MAX_WORKBOOK_BYTES // 2**30} GiB"
                raise file.refused(f"the workbook unpacks to more than the limit of {limit}. Save it as CSV.")
            self._parts = {name.lower().replace("\\", "/").lstrip("/"): name for name in package.namelist()}
            book = ElementTree.fromstring(package.read(self._part("workbook.xml")))
            links = ElementTree.fromstring(package.read(self._part("workbook.xml.rels")))
        targets = {link.get("Id"): link.get("Target") for link in links if link.get("Type", "").endswith("/worksheet")}
        self.sheets = []
        for sheet in book.iterfind("{*}sheets/{*}sheet"):
            target = next((targets.get(link) for name, link in sheet.items() if name.endswith("}id")), None)
            is_visible = sheet.get("state", "visible") == "visible"
            self.sheets.append(_Sheet(sheet.get("name", ""), target and self._part(target), is_visible))
        # Programs that cannot compute formulas store a zero, and ask Excel to compute them all when it opens the file.
        self._asks_to_be_computed = any(c.get("fullCalcOnLoad") in ("1", "true") for c in book.iterfind("{*}calcPr"))

    def _part(self, name: str) -> str:
        """The name in the archive of the part whose path ends so."""
        ending = "/" + name.lower().lstrip("./")
        return next((stored for part, stored in self._parts.items() if f"/{part}".endswith(ending)), name)

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        failures = (zipfile.BadZipFile, CalamineError, ElementTree.ParseError, zlib.error)
        try:
            with zipfile.ZipFile(self._path) as package:
                yield package
        except (*failures, EOFError, RuntimeError, KeyError, ValueError) as error:
            problem = f"it is not a sound xlsx workbook ({error})."
            raise self._file.refused(f"{problem} Save it again, with no password.") from None

    def xml(self, sheet: _Sheet) -> bytes:
        with self._opened() as package:
            return package.read(sheet.part) if sheet.part else b""

    def load(self, sheet: _Sheet) -> CalamineSheet:
        if _is_too_large(xml := self.xml(sheet)):
            problem = f"the sheet {sheet.name!r} spans more cells than the limit of {MAX_SHEET_CELLS:,}."
            raise self._file.refused(f"{problem} Clear stray cells far from the table, or save it as CSV.")
        if b"<f" in xml or b":f" in xml:
            xml = _FORMULA.sub(self._uncomputed_as_text, xml)
        (loaded,) = self.load_as([sheet], lambda _: xml, merges=b"mergeCell" in xml)
        return loaded

    def load_as(
        self, sheets: Sequence[_Sheet], xml_of: Callable[[_Sheet], bytes], *, merges: bool = False
    ) -> Iterator[CalamineSheet]:
        """Load sheets from a copy of the workbook that has no others, and in which their XML is replaced."""
        target = self._db.fresh_path().with_suffix(".xlsx")
        with self._opened() as package:
            with zipfile.ZipFile(target, "w") as copy:
                for name in set(self._parts.values()) - {sheet.part for sheet in self.sheets}:
                    copy.writestr(name, package.read(name))
                for part, sheet in {sheet.part: sheet for sheet in sheets if sheet.part}.items():
                    copy.writestr(part, xml_of(sheet))
            with CalamineWorkbook.from_path(target) as book:
                for sheet in sheets:
                    yield book.get_sheet_by_name(sheet.name, load_merged_cells=merges)
        target.unlink()

    def _uncomputed_as_text(self, match: re.Match[bytes]) -> bytes:
        """A formula's cell. One that was never computed becomes text, or calamine would read it as empty or 0."""
        is_trusted, is_text = self._file.reading.is_trusted, b't="str"' in match["cell"]
        if match["zero"]:
            is_computed = is_trusted or not self._asks_to_be_computed
        else:
            is_computed = is_text and (is_trusted or bool(match["result"]))
        if is_computed:
            return match[0]
        cell, mark = re.sub(rb' t="\w+"', b"", match["cell"]), b"" if is_trusted else _NO_RESULT.encode()
        return b'<c%s t="str"><v>=%s%s</v></c>' % (cell, match["formula"], mark)

    @cached_property
    def _style_formats(self) -> dict[bytes, str]:
        """The number format of each style that has one with digits."""
        if (part := self._part("styles.xml")) not in self._parts.values():
            return {}
        with self._opened() as package:
            styles = ElementTree.fromstring(package.read(part))
        own = {f.get("numFmtId", ""): f.get("formatCode", "") for f in styles.iterfind("{*}numFmts/{*}numFmt")}
        codes = _BUILT_IN_FORMATS | own
        formats = (codes.get(style.get("numFmtId", ""), "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
        return {b"%d" % number: code for number, code in enumerate(formats) if "0" in code}

    def number_formats(self, sheet: _Sheet) -> dict[tuple[int, int], str]:
        """The number formats of cells, by their line and their position from 0."""
        formats, xml = {}, self.xml(sheet) if self._style_formats else b""
        last_line = 0
        for cell in _FILLED_CELL.finditer(xml):
            last_line = int(cell[2])
            if (style := re.search(rb' s="(\d+)"', cell[0])) and style[1] in self._style_formats:
                formats[last_line, _column_number(cell[1]) - 1] = self._style_formats[style[1]]
        for column, top, bottom in _MERGE.findall(xml):
            if code := formats.get((int(top), position := _column_number(column) - 1)):
                formats |= {(line, position): code for line in range(int(top), min(int(bottom), last_line) + 1)}
        return formats

    def notes(self) -> Iterator[str]:
        """The texts of comments, text boxes, charts, pivot tables and the document's properties."""
        with self._opened() as package:
            for part, stored in self._parts.items():
                if re.search(r"(comments|drawings|charts|pivotcache|externallinks|docprops).*\.xml$", part):
                    for element in ElementTree.fromstring(package.read(stored)).iter():
                        yield element.text or element.get("v", "")


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _extent(xml: bytes) -> tuple[int, int]:
    """The last row and the last column of a sheet that have a value."""
    last_row, columns = 0, set()
    for cell in _FILLED_CELL.finditer(xml):
        columns.add(cell[1])
        last_row = max(last_row, int(cell[2]))
    return last_row, max(map(_column_number, columns), default=0)


def _is_too_large(xml: bytes) -> bool:
    rows, columns = _extent(xml)
    return rows * columns > MAX_SHEET_CELLS


def _first_rows(xml: bytes) -> bytes:
    """The XML of a sheet's first rows, with cells moved to the left, so that a distant cell needs no memory."""
    for count, row in enumerate(_ROW.finditer(xml), 1):
        if int(row[1] or count) > headers.MAX_TITLE_LINES:
            xml = xml[: row.start()] + xml[xml.rindex(b"</", 0, xml.rindex(b"sheetData>")) :]
            break
    return _CELL_PLACE.sub(rb"\1", _EMPTY_CELL.sub(b"", xml))

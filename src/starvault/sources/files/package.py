"""The parts of an xlsx package. calamine is given only the sheets that are needed, made safe to read."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from starvault.sources.files import limits
from starvault.sources.files.desk import StagingConnection
from starvault.sources.files.staged import File

NO_RESULT = "\ue000"  # follows the text of a formula that was never computed

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c (?:[^>]*? )?r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_EMPTY_CELL = re.compile(rb"<(?:\w+:)?c\b[^>]*/>")
_CELL_PLACE = re.compile(rb'(<(?:\w+:)?c(?: [^>]*?)?) r="\w+"')
_ROW = re.compile(rb'<(?:\w+:)?row\b(?:[^>]*? r="(\d+)")?')
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_ERROR = re.compile(rb'(<(?:\w+:)?c [^>]*?\bt=)"e"')
_FORMULA = re.compile(
    rb"<(?P<ns>(?:\w+:)?)c\b(?P<cell>[^>]*)>\s*<(?P=ns)f\b[^>]*>(?P<formula>[^<]*)(?:</(?P=ns)f>)?\s*"
    rb"(?P<result><(?P=ns)v ?/>|<(?P=ns)v>(?P<zero>0?)</(?P=ns)v>)?\s*</(?P=ns)c>"
)
_BUILT_IN_FORMATS = {"1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00"}


class Sheet(NamedTuple):
    name: str
    part: str | None  # None for a chart, or anything else that has no cells
    is_visible: bool


class Extent(NamedTuple):
    rows: int
    columns: int

    @property
    def cells(self) -> int:
        return self.rows * self.columns


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _extent(content: bytes) -> Extent:
    columns, rows = set(), 0
    for found in _FILLED_CELL.finditer(content):
        columns.add(found[1])
        rows = max(rows, int(found[2]))
    return Extent(rows, max(map(_column_number, columns), default=0))


def _packed_top(content: bytes) -> bytes:
    """A sheet's first rows, with their cells moved to the left, so that one far away costs nothing."""
    for count, row in enumerate(_ROW.finditer(content), 1):
        if int(row[1] or count) > limits.TITLE_LINES:
            content = content[: row.start()] + content[content.rindex(b"</", 0, content.rindex(b"sheetData>")) :]
            break
    return _CELL_PLACE.sub(rb"\1", _EMPTY_CELL.sub(b"", content))


class Package:
    def __init__(self, desk: StagingConnection, file: File, path: Path) -> None:
        self._desk, self._file, self._path = desk, file, path
        with self._opened() as package:
            if sum(part.file_size for part in package.infolist()) > limits.WORKBOOK_BYTES:
                raise file.refused(
                    f"the workbook unpacks to more than the limit of {limits.WORKBOOK_BYTES // 2**30} GiB. "
                    "Save it as CSV."
                )
            self._parts = {name.lower().replace("\\", "/").lstrip("/"): name for name in package.namelist()}
            book = ElementTree.fromstring(package.read(self._part("workbook.xml")))
            links = ElementTree.fromstring(package.read(self._part("workbook.xml.rels")))
            targets = {
                link.get("Id"): link.get("Target", "") for link in links if link.get("Type", "").endswith("/worksheet")
            }
            self.sheets = []
            for sheet in book.iterfind("{*}sheets/{*}sheet"):
                target = next((targets.get(link) for name, link in sheet.items() if name.endswith("}id")), None)
                self.sheets.append(
                    Sheet(
                        sheet.get("name", ""), target and self._part(target), sheet.get("state", "visible") == "visible"
                    )
                )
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
            raise self._file.refused(
                f"it is not a sound xlsx workbook ({error}). Save it again, with no password."
            ) from None

    def _content(self, sheet: Sheet) -> bytes:
        with self._opened() as package:
            return package.read(sheet.part) if sheet.part else b""

    def extent(self, sheet: Sheet) -> Extent:
        return _extent(self._content(sheet))

    def filled_cells(self, sheet: Sheet) -> int:
        return len(re.findall(rb"</(?:\w+:)?c>", self._content(sheet)))

    def load(self, sheet: Sheet) -> CalamineSheet:
        """calamine sets memory aside for every cell up to the last row and column."""
        content = self._content(sheet)
        if _extent(content).cells > limits.SHEET_CELLS:
            raise self._file.refused(
                f"the sheet {sheet.name!r} spans more cells than the limit of {limits.SHEET_CELLS:,}. "
                "Clear stray cells far from the table, or save it as CSV."
            )
        (loaded,) = self._loaded([sheet], lambda _: self._with_faults_as_text(content), merges=b"mergeCell" in content)
        return loaded

    def tops(self, sheets: Sequence[Sheet]) -> Iterator[CalamineSheet]:
        """Enough of each sheet to tell whether it has the header."""
        return self._loaded(sheets, lambda sheet: _packed_top(self._content(sheet)))

    def _loaded(
        self, sheets: Sequence[Sheet], content_of: Callable[[Sheet], bytes], *, merges: bool = False
    ) -> Iterator[CalamineSheet]:
        target = self._desk.fresh_path().with_suffix(".xlsx")
        with self._opened() as package:
            with zipfile.ZipFile(target, "w") as copy:
                for name in set(self._parts.values()) - {sheet.part for sheet in self.sheets}:
                    copy.writestr(name, package.read(name))
                for part, sheet in {sheet.part: sheet for sheet in sheets if sheet.part}.items():
                    copy.writestr(part, content_of(sheet))
            with CalamineWorkbook.from_path(target) as book:
                for sheet in sheets:
                    yield book.get_sheet_by_name(sheet.name, load_merged_cells=merges)
        target.unlink()

    def _with_faults_as_text(self, content: bytes) -> bytes:
        """calamine reads an error such as #DIV/0!, or a formula that was never computed, as an empty cell."""
        if b't="e"' in content:
            content = _ERROR.sub(rb'\1"str"', content)
        return _FORMULA.sub(self._formula, content) if b"<f" in content or b":f" in content else content

    def _formula(self, found: re.Match[bytes]) -> bytes:
        is_vouched, is_text = self._file.reading.is_vouched, b't="str"' in found["cell"]
        if found["zero"]:
            is_computed = is_vouched or not self._asks_to_be_computed
        else:
            is_computed = is_text and (is_vouched or bool(found["result"]))
        if is_computed:
            return found[0]
        cell, mark = re.sub(rb' t="\w+"', b"", found["cell"]), b"" if is_vouched else NO_RESULT.encode()
        return b'<c%s t="str"><v>=%s%s</v></c>' % (cell, found["formula"], mark)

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

    def number_formats(self, sheet: Sheet) -> dict[tuple[int, int], str]:
        """The number formats of cells, by their line and their position from 0."""
        formats, content = {}, self._content(sheet) if self._style_formats else b""
        last_line = 0
        for cell in _FILLED_CELL.finditer(content):
            last_line = int(cell[2])
            if (style := re.search(rb' s="(\d+)"', cell[0])) and style[1] in self._style_formats:
                formats[last_line, _column_number(cell[1]) - 1] = self._style_formats[style[1]]
        for column, top, bottom in _MERGE.findall(content):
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

"""Excel workbooks."""

import datetime as dt
from collections.abc import Collection, Container, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineSheet, MergedCellsNotLoaded

from starvault.errors import RefusedFile
from starvault.sources.files import header, limits, number_formats, numbers
from starvault.sources.files.desk import StagingConnection
from starvault.sources.files.header import Candidate
from starvault.sources.files.package import NO_RESULT, Package, Sheet
from starvault.sources.files.staged import File
from starvault.sources.files.table import UNCOMPUTED, Kept, Passage, Record, Table, is_blank

_FORMATS = {dt.datetime: "yyyy-mm-dd hh:mm:ss", dt.date: "yyyy-mm-dd", dt.time: "hh:mm:ss", dt.timedelta: "[h]:mm:ss"}


def _cell(value: object) -> str:
    """A value as text. A number has the 15 digits that Excel shows, so that 0.1 + 0.2 is 0.3."""
    if type(value) is float:
        return repr(value).removesuffix(".0") if value.is_integer() else f"{value:.15g}"
    return str(value).lower() if type(value) is bool else str(value)


def _rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    """Numbered rows, from cell A1. calamine leaves out the empty columns on the left."""
    if sheet.start:
        margin = [""] * sheet.start[1]
        for line, row in enumerate(sheet.iter_rows(), 1):
            yield line, margin + row


def _filled_down(sheet: CalamineSheet, codes: Container[int]) -> Iterator[tuple[int, list[Any]]]:
    """Rows in which a cell that is merged downwards holds for each. A number counts once, unless it is a code."""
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


def _head(sheet: CalamineSheet) -> list[Candidate]:
    return [Candidate(line, list(map(_cell, row))) for line, row in islice(_rows(sheet), limits.TITLE_LINES)]


class _Exact(float):
    """XlsxWriter writes 16 digits of a number, and a float may need 17."""

    def __format__(self, spec: str) -> str:
        return repr(self).removesuffix(".0")


def _by_position(file: File, sheet: CalamineSheet) -> Candidate | None:
    """The declared columns, from column A; or from the first in use, if there is room for them all."""
    columns, left = list(file.reading.fields), sheet.start[1] if sheet.start else 0
    if sheet.width >= len(columns):
        return Candidate(0, [""] * left + columns)
    return Candidate(0, columns[: left + sheet.width]) if left + sheet.width >= header.fewest_cells(file) else None


class Workbook(Table):
    is_text = False
    signature = b"PK"
    lone_point = False
    typed_numbers = True
    typed_dates = True

    def __init__(self, desk: StagingConnection, file: File, path: Path) -> None:
        super().__init__(desk, file, path)
        self._package = Package(desk, file, path)
        self._own = self._choose(self._eligible())
        self.sheet, self._cells = self._own.name, self._package.load(self._own)
        found = self._header()
        self.names, self._above = found.names, found.line
        by_position = {name: position for position, name in enumerate(found.names) if name}
        self.positions = header.positions(file, found) if file.reading.header else by_position

    def _eligible(self) -> list[Sheet]:
        wanted, sheets = self.file.reading.sheet, self._package.sheets
        if wanted is None:
            return [sheet for sheet in sheets if sheet.part and sheet.is_visible]
        named = [sheet for sheet in sheets if sheet.name.strip().casefold() == str(wanted).strip().casefold()]
        if not named and isinstance(wanted, int) and 1 <= wanted <= len(sheets):
            named = [sheets[wanted - 1]]
        if not named:
            raise self.file.refused(f"it has no `sheet` {wanted!r}; it has {', '.join(repr(s.name) for s in sheets)}.")
        return [sheet for sheet in named[:1] if sheet.part]

    def _choose(self, sheets: list[Sheet]) -> Sheet:
        """The one sheet that holds the columns; or, if none are declared, the largest."""
        file, package = self.file, self._package
        if not sheets:
            raise header.empty(file)
        if len(sheets) == 1:
            return sheets[0]
        if not file.reading.fields:
            return max(sheets, key=package.filled_cells)
        near, found = [], []
        for top, sheet in zip(package.tops(sheets), sheets, strict=True):
            near += (head := _head(top))
            if file.reading.header:
                fits = any(header.is_header(file, row.names) for row in head)
            else:
                fits = max(top.width, package.extent(sheet).columns) >= header.fewest_cells(file)
            found += [sheet] if fits else []
        if len(found) > 1:
            names = " and ".join(repr(sheet.name) for sheet in found)
            raise file.refused(f"the sheets {names} could each be the table. Set the source's `sheet`.")
        if not found:
            raise self._no_table(near)
        return found[0]

    def _header(self) -> Candidate:
        file, head = self.file, _head(self._cells)
        if not file.reading.fields:
            found = (guess := header.likely_header(head)) and guess[1]
        elif not file.reading.header:
            found = _by_position(file, self._cells)
        else:
            found = next((row for row in head if header.is_header(file, row.names)), None)
        if not found:
            raise self._no_table(head)
        return found

    def _no_table(self, near: list[Candidate]) -> RefusedFile:
        if near and not self.file.reading.header:
            return self.file.refused("no sheet has as many columns as are declared. Mark the last ones `optional`.")
        return header.no_header(self.file, near)

    def _records(self) -> Iterator[tuple[int, list[Any], list[str]]]:
        for line, values in islice(self._rows_of(self._own), self._above, None):
            cells = [value if type(value) is str else _cell(value) for value in values]
            if not is_blank(cells) and not self.repeats_header(line, cells):
                yield line, values, cells

    @cached_property
    def _formats(self) -> dict[tuple[int, int], str]:
        return self._package.number_formats(self._own)

    def records(self) -> Iterator[Record]:
        fields = self.file.reading.fields
        numeric = self.marked_numbers()
        floats = {position for column, position in self.positions.items() if fields[column].type == "float"}
        texts = [position for column, position in self.positions.items() if fields[column].type == "text"]
        for line, values, cells in self._records():
            for position in () if self.file.reading.is_vouched else texts:
                if type(value := values[position]) in (float, int):
                    cells[position] = number_formats.shown(float(value), self._formats.get((line, position)))
            if NO_RESULT in "".join(cells):
                cells = [cell[:-1] + UNCOMPUTED if cell[:1] + cell[-1:] == f"={NO_RESULT}" else cell for cell in cells]
            for position in numeric:
                if type(value := values[position]) is float and abs(value) >= 2**53 and position not in floats:
                    cells[position] += " (rounded by the workbook)"
                elif type(value) is float:
                    cells[position] = numbers.typed(repr(value) if position in floats else cells[position])
            yield line, cells, None

    def passages(self) -> Iterator[Passage]:
        for line, values in islice(_rows(self._cells), max(self._above - 1, 0)):
            yield Passage(f"line {line}, above the header", list(map(_cell, values)))
        for sheet in self._package.sheets:
            for line, values in self._rows_of(sheet) if sheet != self._own else ():
                yield Passage(f"the sheet {sheet.name!r}", list(map(_cell, values)), sheet.name, line)

    def notes(self) -> Iterator[str]:
        return self._package.notes()

    def _rows_of(self, sheet: Sheet) -> Iterator[tuple[int, list[Any]]]:
        """A sheet that is too large for any source to read has none."""
        if sheet == self._own:
            rules = {position: self.rule(column) for column, position in self.positions.items()}
            codes = {at for at, rule in rules.items() if rule.kind == "text" or rule.is_key or rule.field.trim}
            return _rows(self._cells) if self.file.reading.is_vouched else _filled_down(self._cells, codes)
        is_readable = sheet.part and self._package.extent(sheet).cells <= limits.SHEET_CELLS
        return _filled_down(self._package.load(sheet), ()) if is_readable else iter(())

    def write_blanked(self, kept: Kept, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        """A new workbook of every sheet's values. Formulas, comments and charts go: they may quote what is erased."""
        import xlsxwriter  # type: ignore[import-untyped]

        stay: dict[tuple[str, int], Container[int]] = dict.fromkeys(emptied, ())
        changed = bool(emptied)
        for number, (line, _, cells) in enumerate(self._records(), 1):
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
                            copy.write_number(line - 1, position, _Exact(value), style(formats.get((line, position))))
                        else:
                            copy.write(line - 1, position, value, style(_FORMATS.get(type(value))))
        return True

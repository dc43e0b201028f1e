"""Excel workbooks."""

import datetime as dt
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from starvault.intake.files import header, limits, numbers, package
from starvault.intake.files.desk import Desk
from starvault.intake.files.header import Candidate
from starvault.intake.files.staged import File
from starvault.intake.files.table import Kept, Record, Table, is_blank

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


def _by_position(file: File, sheet: CalamineSheet) -> Candidate | None:
    """The declared columns, from column A; or from the first in use, if there is room for them all."""
    columns, left = list(file.reading.fields), sheet.start[1] if sheet.start else 0
    if sheet.width >= len(columns):
        return Candidate(0, [""] * left + columns)
    return Candidate(0, columns[: left + sheet.width]) if left + sheet.width >= header.fewest_cells(file) else None


class Workbook(Table):
    is_text = False
    lone_point = False
    typed_numbers = True
    typed_dates = True

    def __init__(self, desk: Desk, file: File, path: Path) -> None:
        super().__init__(desk, file, path)
        try:
            prepared = package.prepared(file, path, desk.fresh_path().with_suffix(".xlsx"))
            with CalamineWorkbook.from_path(prepared) as book:
                self._sheet_names = book.sheet_names
                sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in self._eligible(book)]
        except (BadZipFile, CalamineError, zlib.error, EOFError, RuntimeError) as error:
            raise file.refused(f"it is not a sound xlsx workbook ({error}). Save it again, with no password.") from None
        self._sheet, found = self._choose(sheets)
        self.names, self._above = found.names, found.line
        by_position = {name: position for position, name in enumerate(found.names) if name}
        self.positions = header.positions(file, found) if file.reading.header else by_position

    def _eligible(self, book: CalamineWorkbook) -> list[str]:
        wanted, names = self.file.reading.sheet, book.sheet_names
        if wanted is None:
            ordinary = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == ordinary]
        named = [name for name in names if name.strip().casefold() == str(wanted).strip().casefold()]
        if not named and isinstance(wanted, int) and 1 <= wanted <= len(names):
            return [names[wanted - 1]]
        if not named:
            raise self.file.refused(f"it has no `sheet` {wanted!r}; it has {', '.join(map(repr, names))}.")
        return named[:1]

    def _choose(self, sheets: list[CalamineSheet]) -> tuple[CalamineSheet, Candidate]:
        """The one sheet that holds the columns, and its header."""
        file, near, found = self.file, [], []
        for sheet in sorted(sheets, key=lambda sheet: -sheet.height * sheet.width):
            head = [Candidate(line, list(map(_cell, row))) for line, row in islice(_rows(sheet), limits.TITLE_LINES)]
            near += head
            if not file.reading.fields:
                if guess := header.likely_header(head):
                    return sheet, guess[1]
            elif not file.reading.header:
                if row := _by_position(file, sheet):
                    found.append((sheet, row))
            elif row := next((row for row in head if header.is_header(file, row.names)), None):
                found.append((sheet, row))
        if len(found) > 1:
            names = " and ".join(repr(sheet.name) for sheet, _ in found)
            raise file.refused(f"the sheets {names} could each be the table. Set the source's `sheet`.")
        if not found and near and not file.reading.header:
            raise file.refused("no sheet has as many columns as are declared. Mark the last ones `optional`.")
        if not found:
            raise header.no_header(file, near)
        return found[0]

    def _records(self) -> Iterator[tuple[int, list[Any], list[str]]]:
        for line, values in islice(_rows(self._sheet), self._above, None):
            cells = [value if type(value) is str else _cell(value) for value in values]
            if not is_blank(cells):
                yield line, values, cells

    def records(self) -> Iterator[Record]:
        fields = self.file.reading.fields
        numeric = self.marked_numbers()
        floats = {position for column, position in self.positions.items() if fields[column].type == "float"}
        for line, values, cells in self._records():
            for position in numeric:
                if type(value := values[position]) is float and abs(value) >= 2**53 and position not in floats:
                    cells[position] += " (rounded by the workbook)"
                elif type(value) is float:
                    cells[position] = numbers.typed(repr(value) if position in floats else cells[position])
            yield line, cells, None

    def write_blanked(self, kept: Kept, target: Path) -> bool:
        """A new workbook of the sheet's values. Other sheets stay empty: they may quote what is erased."""
        import xlsxwriter  # type: ignore[import-untyped]

        stay, changed = {}, False
        for number, (line, _, cells) in enumerate(self._records(), 1):
            if number in kept:
                stay[line] = kept[number]
                changed |= any(cell for position, cell in enumerate(cells) if position not in kept[number])
        if not changed:
            return False
        options = {"strings_to_formulas": False, "strings_to_urls": False, "tmpdir": str(target.parent)}
        with xlsxwriter.Workbook(target, options) as book:
            formats = {kind: book.add_format({"num_format": format}) for kind, format in _FORMATS.items()}
            sheet = {name: book.add_worksheet(name) for name in self._sheet_names}[self._sheet.name]
            for line, values in _rows(self._sheet):
                for position, value in enumerate(values):
                    if value != "" and (line not in stay or position in stay[line]):
                        write = sheet.write_string if type(value) is str else sheet.write
                        write(line - 1, position, value, formats.get(type(value)))
        return True

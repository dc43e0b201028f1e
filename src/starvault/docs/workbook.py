"""The mapping workbook: an index, then a sheet for each table."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import count
from typing import IO, Any

from xlsxwriter import Workbook  # type: ignore[import-untyped]

from starvault.docs.mapping import LAYERS, Mapping

LONGEST_NAME = 31
COLOURS = {"staging": "#64748B", "history": "#B45309", "vault": "#6D45C9", "mart": "#0F766E"}
INK = "#1E293B"
INDEX = {"Table": 34, "Layer": 10, "Kind": 14, "Grain": 46, "Made from": 36, "Description": 56}
COLUMNS = {"Column": 22, "Type": 14, "Role": 10, "SCD": 6, "Source": 28}
COLUMNS |= {layer.capitalize(): 30 if layer in ("staging", "history") else 38 for layer in LAYERS} | {"Description": 38}


def sheet_names(labels: Iterable[str]) -> dict[str, str]:
    """Excel takes 31 UTF-16 units, and tells names apart whatever their letter case."""
    names, taken = {}, {"index", "history"}  # Excel keeps History for itself
    for label in labels:
        whole = label if label.startswith("history.") else label.partition(".")[2]
        endings = (f"~{number}" if number > 1 else "" for number in count(1))
        choices = (_cut(whole, LONGEST_NAME - len(ending)) + ending for ending in endings)
        names[label] = next(name for name in choices if name.casefold() not in taken)
        taken.add(names[label].casefold())
    return names


def _cut(text: str, units: int) -> str:
    return text.encode("utf-16-le")[: 2 * units].decode("utf-16-le", "ignore").strip()


def _lines(text: str, width: int) -> int:
    """Not every spreadsheet fits a row to its text by itself."""
    return sum(len(textwrap.wrap(line, width - 2)) or 1 for line in text.split("\n"))


class Sheets:
    def __init__(self, book: Any, mapping: Mapping) -> None:
        self.book, self.mapping, self.names = book, mapping, sheet_names(mapping.entries)
        cell = {"valign": "top", "text_wrap": True, "bottom": 1, "bottom_color": "#E2E8F0", "font_color": INK}
        cell |= {"right": 1, "right_color": "#E2E8F0"}
        self.cell = self._format(cell)
        self.name = self._format(cell | {"bold": True})
        self.link = self._format(cell | {"font_color": "#1D4ED8", "underline": 1})
        self.title = self._format({"bold": True, "font_size": 16, "font_color": INK})
        self.note = self._format({"font_color": "#475569"})

    def _format(self, properties: dict[str, Any]) -> Any:
        return self.book.add_format({"num_format": "@"} | properties)  # it stays text even when someone edits it

    def _text(self, sheet: Any, row: int, column: int, text: str, style: Any) -> None:
        if text.startswith("<r>"):  # XlsxWriter would take it for the markup of rich text
            sheet.write_rich_string(row, column, text[0], text[1], text[2:32000], style)
        else:
            sheet.write_string(row, column, text, style)

    def _table(self, sheet: Any, top: Sequence[str], widths: dict[str, int], rows: list[list[str]]) -> int:
        """A title, notes below it, and a table. Gives the table's first row."""
        for number, text in enumerate(top):
            self._text(sheet, number, 0, text, self.note if number else self.title)
        head = len(top) + 1
        for column, (name, width) in enumerate(widths.items()):
            colours = {"bg_color": COLOURS.get(name.lower(), INK), "font_color": "#FFFFFF"}
            sheet.set_column(column, column, width)
            self._text(sheet, head, column, name, self._format(colours | {"bold": True, "valign": "vcenter"}))
        for number, row in enumerate(rows, head + 1):
            for column, text in enumerate(row):
                self._text(sheet, number, column, text, self.cell if column else self.name)
            sheet.set_row(number, min(4 + 15 * max(map(_lines, row, widths.values())), 400))
        sheet.set_row(0, 26)
        sheet.set_row(head, 22)
        sheet.autofilter(head, 0, head + len(rows), len(widths) - 1)
        sheet.freeze_panes(head + 1 if head < 10 else 0, 1)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        sheet.hide_gridlines(2)
        sheet.set_landscape()
        sheet.set_margins(0.4, 0.4, 0.5, 0.5)
        sheet.fit_to_pages(1, 0)
        sheet.repeat_rows(head)
        return head + 1

    def index(self, title: str, description: str) -> None:
        sheet, entries = self.book.add_worksheet("Index"), self.mapping.entries
        rows = [
            [label, entry.table.schema, entry.kind, entry.grain, "\n".join(entry.reads), entry.description]
            for label, entry in entries.items()
        ]
        first = self._table(sheet, [f"{title}: source-to-target mapping", *filter(None, [description])], INDEX, rows)
        for row, label in enumerate(entries, first):
            sheet.write_url(row, 0, f"internal:'{self.names[label]}'!A1", self.link, label)

    def table(self, label: str) -> None:
        sheet, entry = self.book.add_worksheet(self.names[label]), self.mapping.entries[label]
        sheet.set_tab_color(COLOURS[entry.table.schema])
        rows = [
            [
                *(line.name, line.type, line.role, "" if line.scd is None else str(line.scd), "\n".join(line.sources)),
                *("\n".join(line.steps[layer]) for layer in LAYERS),
                line.description,
            ]
            for line in self.mapping.lines[label]
        ]
        notes = [entry.description, f"{entry.kind.capitalize()}. {entry.grain}", *entry.notes]
        self._table(sheet, [label, *(" ".join(note.split()) for note in notes if note)], COLUMNS, rows)
        sheet.write_url(0, len(COLUMNS) - 1, "internal:'Index'!A1", self.link, "Back to the index")


def write_workbook(mapping: Mapping, title: str, description: str, file: IO[bytes]) -> None:
    with Workbook(file, {"in_memory": True}) as book:
        sheets = Sheets(book, mapping)
        sheets.index(title, description)
        for label in mapping.entries:
            sheets.table(label)

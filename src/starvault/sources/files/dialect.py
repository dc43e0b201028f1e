"""Splits lines of CSV into cells, exactly as DuckDB's reader does, but goes on where that stops."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from starvault.sources.files import limits
from starvault.sources.files.staged import File

STRAY_QUOTE = "text follows a closing quote; a quote inside a quoted cell is written twice"


class Row(NamedTuple):
    line: int
    text: str  # as it stands in the file, with its line end
    cells: list[str]
    fault: str | None


class Dialect:
    def __init__(self, separator: str, *, spaced: bool = False) -> None:
        """In a `spaced` file, a space follows each separator and is no part of the cell."""
        self.separator, self.spaced = separator, spaced
        mark = re.escape(separator)
        before, after = ("", "") if " " in separator else (" ?", " *+")
        piece = f'"[^"]*+"{after}'
        character = f"[^{mark}\r\n]" if len(separator) == 1 else f"(?:(?!{mark})[^\r\n])"
        cell = f'(?:{before}(?:{piece})++|(?!{before}"){character}*+)'
        self._cell = re.compile(f"({cell}){mark}|(?s:.+)")
        self._open = re.compile(f'(?:{cell}{mark})*+{before}(?:{piece})*+"[^"]*+')

    def rows(self, file: File, lines: Iterable[str], first: int = 1) -> Iterator[Row]:
        numbered = enumerate(lines, first)
        for number, text in numbered:
            spellings = self.split(text)
            if spellings is None and self._open.fullmatch(text):
                text = self._closed(file, number, text, numbered)
                spellings = self.split(text)
                if spellings is None:
                    raise file.refused(f"a quote opens here and is not closed, or {STRAY_QUOTE}.", number)
            if spellings is None:
                pieces = text.rstrip("\r\n").split(self.separator, limits.COLUMNS)
                yield Row(number, text, [piece.strip('"') for piece in pieces], STRAY_QUOTE)
            elif self.spaced or '"' in text:
                yield Row(number, text, self._values(spellings), None)
            else:
                yield Row(number, text, spellings, None)

    def split(self, text: str) -> list[str] | None:
        """A row's cells as they are written, or None if its quotes are unsound."""
        text = text.rstrip("\r\n")
        if '"' not in text:
            return text.split(self.separator, limits.COLUMNS)
        cells = self._cell.findall(text + self.separator)
        return cells if self.separator.join(cells) == text else None

    def _values(self, spellings: list[str]) -> list[str]:
        values = [_unquoted(cell) if '"' in cell[:2] and cell.startswith(('"', ' "')) else cell for cell in spellings]
        if self.spaced:
            for position, cell in enumerate(spellings[1:], 1):
                if cell.startswith(" ") and not cell.startswith(' "'):
                    values[position] = cell[1:]
        return values

    def _closed(self, file: File, number: int, start: str, numbered: Iterator[tuple[int, str]]) -> str:
        """A row whose first line ends inside quotes."""
        text = io.StringIO(newline="")
        size = text.write(start)
        for _, line in numbered:
            size += text.write(line)
            if size > limits.LINE:
                raise file.refused(limits.LONG_LINE, number)
            if '"' in line and not self._open.fullmatch(f'"{line}'):
                return text.getvalue()
        raise file.refused("a quote opens here and is never closed. Close it, or write it twice inside quotes.", number)


def _unquoted(cell: str) -> str:
    inner = cell.strip(" ")[1:-1]
    return re.sub('"("?)', r"\1", inner) if '"' in inner else inner

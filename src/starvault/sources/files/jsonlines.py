"""JSON Lines: an object on each line. Its header is every name that any object uses.

Python reads it, because DuckDB takes each number with a fraction through a float.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec

from starvault.sources.files import header, limits, numbers, text
from starvault.sources.files.desk import StagingConnection
from starvault.sources.files.header import Candidate
from starvault.sources.files.staged import File
from starvault.sources.files.table import Kept, Passage, Record, Table

_STRING = r'"(?:[^"\\]|\\.)*+"?'
_decode = msgspec.json.Decoder(dict[str, Any], float_hook=msgspec.Raw).decode
NOT_AN_OBJECT = "the line is not one JSON object"


def _cell(value: object) -> str:
    return "" if value is None else msgspec.json.encode(value).decode()


def _too_deep(line: str) -> bool:
    if line.count("[") + line.count("{") <= limits.NESTING:
        return False
    brackets = re.finditer(r"[][{}]", re.sub(_STRING, "", line))
    return any(depth > limits.NESTING for depth in accumulate(1 if found[0] in "[{" else -1 for found in brackets))


def _object(line: str) -> dict[str, Any] | None:
    """A line's object. NaN and Infinity, which some programs write, become text: they spoil only their own cell."""
    with suppress(msgspec.DecodeError):
        return _decode(line)
    with suppress(msgspec.DecodeError):
        return _decode(re.sub(f"({_STRING})|NaN|-?Infinity", lambda found: found[1] or f'"{found[0]}"', line))
    return None


class JsonLines(Table):
    typed_numbers = True

    def __init__(self, desk: StagingConnection, file: File, path: Path) -> None:
        super().__init__(desk, file, path)
        names: dict[str, Any] = {}
        first = None
        for number, _, found in self._objects():
            first = first or number
            names.update(found or {})
            if len(names) > limits.COLUMNS:
                raise file.refused(limits.MANY_COLUMNS, number)
        if first is None:
            raise header.empty(file)
        if not names:
            raise file.refused(f"{NOT_AN_OBJECT}. Save the file as JSON Lines, with an object on each line.", first)
        self.names = list(names)
        if not header.is_header(file, self.names):
            raise header.no_header(file, [Candidate(first, self.names)])
        self.positions = header.positions(file, Candidate(first, self.names))

    def _objects(self) -> Iterator[tuple[int, str, dict[str, Any] | None]]:
        for number, line in enumerate(self.desk.closing(text.lines(self.file, self.path)), 1):
            if _too_deep(line):
                raise self.file.refused(f"values are nested deeper than the limit of {limits.NESTING}.", number)
            if bare := line.removeprefix(text.BOM).strip():
                yield number, line, _object(bare)

    def records(self) -> Iterator[Record]:
        marked = self.marked_numbers()
        for number, _, found in self._objects():
            if found is None:
                yield number, [], NOT_AN_OBJECT
                continue
            values = list(map(found.get, self.names))
            cells = [value if type(value) is str else _cell(value) for value in values]
            for position in marked:
                if type(values[position]) is msgspec.Raw:
                    cells[position] = numbers.typed(cells[position])
            yield number, cells, None

    def passages(self) -> Iterator[Passage]:
        for number, line, found in self._objects():
            if found is None:
                unescaped = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), line)
                yield Passage(f"line {number}, whose key cannot be read", [unescaped])

    def verify(self) -> None:
        text.refuse_utf8(self.file, self.path)

    def write_blanked(self, kept: Kept, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        changed = {}
        for record, (number, line, found) in enumerate(self._objects(), 1):
            if found and record in kept:
                stay = {self.names[position] for position in kept[record]}
                if any(value is not None for name, value in found.items() if name not in stay):
                    blanked = _cell({name: value if name in stay else None for name, value in found.items()})
                    changed[number] = blanked + line[len(line.rstrip("\r\n")) :]
        with target.open("w", encoding=text.codec(self.file, self.path), newline="") as copy:
            for number, line in enumerate(self.desk.closing(text.lines(self.file, self.path)), 1):
                mark = text.BOM if line.startswith(text.BOM) else ""
                copy.write(mark + changed[number] if number in changed else line)
        return bool(changed)

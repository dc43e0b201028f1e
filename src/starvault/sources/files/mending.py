"""Lets DuckDB read a CSV file with a few unsound rows: those with a stray quote, or with the wrong number of cells.

Each of them is rewritten in a copy, with its fault after a mark in its first cell. If that line should really lie
inside a quoted cell, the mark follows a closing quote, and DuckDB fails, as it does on a row that is overlooked.
"""

import codecs
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from starvault import sql
from starvault.errors import RefusedFile
from starvault.sources.files.compression import CHUNK_BYTES
from starvault.sources.files.file import MAX_ROW_LENGTH, line_end

BLOCK_BYTES = 2**16  # checked at a time
MAX_DOUBTFUL = 10_000  # rows that Python splits; with more, nothing is mended
MARK = f"fault {uuid.uuid4().hex}:"
_QUOTED = re.compile(rb'"[^"]*"')
_LONE_RETURN = re.compile("\r(?!\n)")

# Given lines, the first row's text, its cells, and its fault. That is None if it is sound, and '' if it is no record.
FirstRow = Callable[[Iterable[str]], tuple[str, Sequence[str], str | None]]


class _Edit(NamedTuple):
    start: int
    end: int
    text: bytes


class Mender:
    def __init__(self, separator: str, width: int, short_rows: bool, first_row: FirstRow) -> None:
        self._separator, self._width, self._short_rows, self._first_row = separator, width, short_rows, first_row
        self._others = bytes(set(range(256)) - {*separator.encode(), *b'"\n'})
        letter = f'[^{re.escape(separator)}"\r\n]'
        self._quote_in_text = re.compile(f'"(?<={letter}"){letter}'.encode())
        self._usual = separator.encode() * (width - 1)
        self._all_quoted = (separator.join(['""'] * width) + "\n").encode()

    def mend(self, path: Path, target: Path, *, has_header: bool) -> bool:
        """Write the copy. Tells whether there is one: not if the file is sound, or is beyond mending."""
        with path.open("rb") as stream, suppress(RefusedFile, UnicodeDecodeError):
            first = stream.readline(MAX_ROW_LENGTH)
            if not first.endswith(b"\n") or b"\r" in first[:-2]:
                return False
            if not has_header:
                stream.seek(len(first) - len(first.removeprefix(codecs.BOM_UTF8)))
            edits = []
            for number, start in enumerate(self._doubtful(stream)):
                text, cells, fault = self._first_row(map(bytes.decode, stream))
                if number == MAX_DOUBTFUL or (fault is not None and _LONE_RETURN.search(text)):
                    return False
                if fault is not None and text.strip("\r\n"):
                    edits.append(_Edit(start, stream.tell(), (self._marked(cells, fault) + line_end(text)).encode()))
            if edits:
                _write_copy(stream, edits, target)
            return bool(edits)
        return False

    def _doubtful(self, stream: BinaryIO) -> Iterator[int]:
        """Stop at each row that does not look sound, which the caller then reads. Smaller blocks close in on it."""
        size, start = BLOCK_BYTES, stream.tell()
        while block := stream.read(size) + stream.readline():
            if self._looks_sound(block):
                size = min(2 * size + 1, BLOCK_BYTES)
            else:
                stream.seek(start)
                yield from [] if size else [start]
                size //= 4
            start = stream.tell()

    def _looks_sound(self, block: bytes) -> bool:
        """Whether each line has its number of separators outside quotes, and no quote stands within a text."""
        marks = block.translate(None, self._others)
        if b'"' in marks:
            marks = marks.replace(self._all_quoted, b"").replace(b'""', b"")  # which leaves the pattern little to do
            marks = _QUOTED.sub(b"", marks)
            if b'"' in marks or self._quote_in_text.search(block):
                return False
        if self._short_rows:
            return self._usual + self._separator.encode() not in marks
        return block.endswith(b"\n") and marks == (self._usual + b"\n") * (len(marks) // self._width)

    def _marked(self, cells: Sequence[str], fault: str) -> str:
        first, *others = [*cells, *[""] * self._width][: self._width]
        quoted = ('"' + cell.replace('"', '""') + '"' for cell in (f"{MARK}{fault}{MARK}{first}", *others))
        return self._separator.join(quoted)


def with_faults(scan: str, width: int) -> str:
    """A scan of mended copies, with the marks taken off and `_fault`."""
    is_marked, part = f"starts_with(scanned.c0, '{MARK}')", f"split_part(scanned.c0, '{MARK}', {{}})"
    cells = sql.listed(
        f"CASE WHEN {is_marked} THEN {part.format(3)} ELSE scanned.c0 END AS c0", (f"c{at}" for at in range(1, width))
    )
    return f"""
        SELECT file_index, {cells}, CASE WHEN {is_marked} THEN {part.format(2)} END AS _fault
        FROM ({scan}) scanned WHERE NOT starts_with(scanned.c0, '{MARK}{MARK}')"""


def _write_copy(stream: BinaryIO, edits: Sequence[_Edit], target: Path) -> None:
    stream.seek(0)
    with target.open("wb") as copy:
        for start, end, text in edits:
            while unchanged := stream.read(min(CHUNK_BYTES, start - stream.tell())):
                copy.write(unchanged)
            copy.write(text)
            stream.seek(end)
        shutil.copyfileobj(stream, copy)

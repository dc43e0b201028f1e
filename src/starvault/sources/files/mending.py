"""Lets DuckDB read a CSV file with a few unsound rows: those with a stray quote, or with the wrong number of cells.

Each of them is rewritten in a copy, with its fault after a mark in its first cell. If that line should really lie
inside a quoted cell, the mark follows a closing quote, and DuckDB fails, as it does on a row that is overlooked.
The same pass notes where rows start, so that a bad one can be found without splitting all those above it.
"""

import codecs
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from starvault import sql
from starvault.errors import RefusedFile
from starvault.sources.files.compression import CHUNK_BYTES
from starvault.sources.files.file import MAX_ROW_LENGTH, all_but, line_blocks, line_end

BLOCK_BYTES = 2**16  # checked at a time
MAX_DOUBTFUL = 10_000  # rows that Python splits; with more, nothing is mended
MARK = f"fault {os.urandom(16).hex()}:"
_LONE_RETURN = re.compile(b"\r(?!\n)")

# Given lines, the first row's text, its cells, and its fault. That is None if it is sound, and '' if it is no record.
FirstRow = Callable[[Iterable[str]], tuple[str, Sequence[str], str | None]]


class _Edit(NamedTuple):
    start: int
    end: int
    text: bytes


class Place(NamedTuple):
    """The start of a row."""

    offset: int
    lines: int  # line feeds above it, below the header
    records: int  # above it. A row of empty cells or a repeated header may be counted too


class Mender:
    def __init__(self, separator: str, width: int, short_rows: bool, first_row: FirstRow) -> None:
        self._separator, self._width, self._short_rows, self._first_row = separator, width, short_rows, first_row
        self._places: list[Place] = []
        self._may_have_missed_rows = False
        self._others = all_but(f'{separator}"\n')
        letter = f'[^{re.escape(separator)}"\r\n]'
        self._quote_in_text = re.compile(f'"(?<={letter}"){letter}'.encode())
        self._quote_after_text = re.compile(f'"(?<={letter}")'.encode())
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
            edits, self._places = [], [Place(stream.tell(), 0, 0)]
            for number, start in enumerate(self._doubtful(stream)):
                text, cells, fault = self._first_row(map(bytes.decode, stream))
                if number == MAX_DOUBTFUL or (fault is not None and _LONE_RETURN.search(text.encode())):
                    return False
                self._note(stream.tell(), text.count("\n"), fault != "")
                if fault is not None and text.strip("\r\n"):
                    edits.append(_Edit(start, stream.tell(), (self._marked(cells, fault) + line_end(text)).encode()))
            if edits:
                _write_copy(stream, edits, target)
            return bool(edits)
        return False

    def places(self, path: Path, records: int) -> list[Place]:
        """Those that `mend` has noted, if it has counted the file's lines and its known number of records rightly."""
        last = self._places[-1] if self._places and not self._may_have_missed_rows else None
        if not last or (last.offset, last.records) != (path.stat().st_size, records):
            return []
        return [] if any(map(_LONE_RETURN.search, line_blocks(path, ""))) else self._places

    def _doubtful(self, stream: BinaryIO) -> Iterator[int]:
        """Stop at each row that does not look sound, which the caller then reads. Smaller blocks close in on it."""
        size, start = BLOCK_BYTES, stream.tell()
        while block := stream.read(size) + stream.readline():
            marks = block.translate(None, self._others)
            if (rows := self._sound_rows(block, marks)) is not None:
                self._note(stream.tell(), lines := marks.count(b"\n"), rows)
                if rows < lines and self._quote_after_text.search(b'"'.join(block.split(b'"')[::2])):
                    self._may_have_missed_rows = True  # between a 5" and a 6"
                size = min(2 * size + 1, BLOCK_BYTES)
            else:
                stream.seek(start)
                yield from [] if size else [start]
                size //= 4
            start = stream.tell()

    def _note(self, offset: int, lines: int, records: int) -> None:
        last = self._places[-1]
        self._places.append(Place(offset, last.lines + lines, last.records + records))

    def _sound_rows(self, block: bytes, marks: bytes) -> int | None:
        """Their number, if each line has its number of separators outside quotes, and no quote stands within a text."""
        rows = 0
        if b'"' in marks:  # two replacements leave little to split
            others = marks.replace(self._all_quoted, b"")
            rows = (len(marks) - len(others)) // len(self._all_quoted)
            pieces = others.replace(b'""', b"").split(b'"')
            if len(pieces) % 2 == 0 or self._quote_in_text.search(block):
                return None
            marks = b"".join(pieces[::2])
        if self._short_rows:
            is_sound = self._usual + self._separator.encode() not in marks
        else:
            is_sound = marks == (self._usual + b"\n") * (len(marks) // self._width)
        return rows + marks.count(b"\n") if is_sound and block.endswith(b"\n") else None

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

"""A file to be read, the result of reading it, and how its bytes become lines of text."""

import codecs
import re
from bisect import bisect_left
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from decimal import Decimal
from functools import cache, partial
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

from msgspec import Struct
from msgspec.structs import replace

from starvault.errors import RefusedFile
from starvault.model import ReadOptions
from starvault.model.read_options import MAX_ROW_LENGTH as MAX_ROW_LENGTH
from starvault.sources.files.compression import CHUNK_BYTES, unpacked

BOM = "\ufeff"
NL = "\x85"  # ends a line in EBCDIC
MAX_CHANGED = 1 / 3  # of a dump's rows; with more, reading it whole is faster than finding those

# Limits far above real use. A file past one is refused before it can fill the memory or the disk.
MAX_NESTING = 100
TOO_DEEP = f"values are nested deeper than the limit of {MAX_NESTING}."
_ROW_LIMIT = f"{MAX_ROW_LENGTH // 2**20} MiB"
ROW_TOO_LONG = f"a row is longer than the limit of {_ROW_LIMIT}. Look for a quote that is never closed."


class Outline(Struct, frozen=True, omit_defaults=True):
    """What the next dump must know of a text file, to read only the lines that differ from it."""

    lines_above: int  # the first record
    records: int
    skipped: tuple[int, ...] = ()  # records, by their numbers
    rejected: tuple[int, ...] = ()
    headers: dict[str, str] = {}  # for each column that the file knows by another name
    formats: dict[str, list[str]] = {}  # for each column with values that are not plain: those that fit them all
    disputable: tuple[str, ...] = ()  # those of them with a good value that another format reads differently
    with_rivals: tuple[str, ...] = ()  # those with a bad value in such a format. Both together refuse a file

    @property
    def not_good(self) -> tuple[int, ...]:
        return self.skipped + self.rejected

    def with_disputable(self, columns: Iterable[str]) -> "Outline":
        return replace(self, disputable=tuple(sorted({*self.disputable, *columns})))


class TrailerFigure(Struct, frozen=True):
    """A count or a sum that a trailer states."""

    column: str | None  # None for the count
    delivery_id: int
    record: int
    text: str | None
    stated: list[Decimal]  # what the text may mean
    actual: Decimal | float


class File(Struct, frozen=True):
    """`plain_rows`, `spellings` and `outline` repeat what an earlier `Staged` said, which saves reading it again."""

    delivery_id: int
    path: Path
    name: str  # within the landing folder. Its suffix gives the format, and its Hive folders give columns
    reading: ReadOptions
    plain_rows: int | None = None
    spellings: Mapping[str, str] | None = None
    outline: Outline | None = None
    project: Path = Path()  # the folder in which the module of a `reader` lies

    def refused(self, reason: str, line: int | None = None) -> RefusedFile:
        return RefusedFile(self.name, reason, line)


class Reject(Struct, frozen=True):
    """A bad row. One with too many or too few cells may have its key in several places."""

    delivery_id: int
    line: int
    column: str | None
    value: str | None
    reason: str
    key: tuple[Any, ...] | None  # typed, if it can be read
    shifted_key: tuple[Any, ...] | None = None  # if cells are counted from the row's end
    keys_between: tuple[tuple[Any, ...], ...] = ()  # if cells were added or lost on both sides of the key

    @property
    def possible_keys(self) -> list[tuple[Any, ...]]:
        """Every key whose row this may be."""
        return [key for key in (self.key, self.shifted_key, *self.keys_between) if key]


class KeySummary(Struct, frozen=True):
    """What is known of some staged rows' keys. The local DuckDB finds it much sooner than another engine would."""

    are_unique: bool = False
    bounds: tuple[int, int] | None = None  # of the key's first column, if that is an integer


class Staged(Struct):
    """The typed rows of some files. Each dictionary is by delivery id."""

    rows: str  # a relation of the typed columns, `_delivery_id` and `_row`
    counts: dict[int, int]  # good rows in the whole file
    rejects: list[Reject] = []
    terse_rejects: dict[int, set[int]] = {}  # the bad records that have at most two words, as a total has
    ignored: dict[int, list[str]] = {}  # names in the header that the model does not declare
    absent: dict[int, list[str]] = {}  # a feed's columns that are NULL because no record has their field
    gone: str | None = None  # if only changed lines were read: a relation of the keys of the lines that vanished
    plain_rows: dict[int, int] = {}  # `counts` of the files that the fast pass could read
    spellings: dict[int, dict[str, str]] = {}  # each column's detected `decimal` or `format`
    outlines: dict[int, Outline] = {}
    trailers: list[TrailerFigure] = []
    keys: KeySummary = KeySummary()


def with_name(name: str, last: str) -> str:
    """Another file's name in the same folders."""
    return name[: name.rfind("/") + 1] + last


def line_blocks(path: Path, name: str, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """A file's bytes in blocks that end with a line feed. The last line is given one, as is one past the limit."""
    rest = b""
    for chunk in chain(unpacked(path, name, chunk_bytes=size), [b""]):
        end = chunk.rfind(b"\n") + 1
        if end or len(rest) > MAX_ROW_LENGTH or (rest and not chunk):
            yield rest + (memoryview(chunk)[:end] or b"\n")
            rest = b""
        rest += chunk[end:]


class CountedLines:
    """A file's lines, counted block by block, so that some of them can be read without the others."""

    def __init__(self, path: Path) -> None:
        self._path, self._offsets, self._lines_before, block = path, [0], [0], b""
        for block in line_blocks(path, ""):
            # `replace` takes half the time of `count`.
            count = len(block.splitlines()) if b"\r" in block else len(block) - len(block.replace(b"\n", b""))
            self._offsets.append(self._offsets[-1] + len(block))
            self._lines_before.append(self._lines_before[-1] + count)
        blank_at_end = block[len(block.rstrip(b"\r\n")) :].count(b"\n") - 1
        self.count = self._lines_before[-1] - blank_at_end

    def at(self, numbers: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """Some lines, by their numbers from 1."""
        with self._path.open("rb") as stream:
            for block, wanted in groupby(sorted(numbers), lambda number: bisect_left(self._lines_before, number) - 1):
                start = stream.seek(self._offsets[block])
                lines = stream.read(self._offsets[block + 1] - start).splitlines(keepends=True)
                yield from ((number, lines[number - self._lines_before[block] - 1]) for number in wanted)


def is_cut_at_line_feeds(encoding: str) -> bool:
    """Whether its lines and separators can be found in its bytes, as those of UTF-16 or EBCDIC cannot."""
    return "a,\r\n".encode(encoding).endswith(b"a,\r\n")


@cache
def is_ebcdic(encoding: str) -> bool:
    return "0".encode(encoding) == b"\xf0"


def first_bytes(file: File, path: Path) -> bytes:
    """`path` is the file's own, or holds its unpacked bytes."""
    return next(unpacked(path, file.name if path == file.path else "", chunk_bytes=64), b"")


def codec(file: File, path: Path) -> str:
    """The file's encoding, in the form that leaves a byte-order mark in the text, so that a copy keeps it."""
    start = first_bytes(file, path)
    for marked in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if start.startswith(BOM.encode(marked)):
            return marked
    try:
        name = codecs.lookup(file.reading.encoding).name.removesuffix("-sig")
    except LookupError:
        raise file.refused(f"{file.reading.encoding!r} is not a known `encoding`.") from None
    return f"{name}-le" if name in ("utf-16", "utf-32") else name


def _ebcdic_lines(stream: IO[str]) -> Iterator[str]:
    rest = ""
    while chunk := stream.read(CHUNK_BYTES):
        *lines, rest = re.split(rf"(?<=[\n{NL}])|(?<=\r)(?=[^\n{NL}])", rest + chunk)
        yield from lines if len(rest) <= MAX_ROW_LENGTH else [*lines, rest]
    yield from filter(None, [rest])


def read_lines(file: File, path: Path, errors: str = "strict") -> Generator[str, None, None]:
    """The physical lines, with their ends and any byte-order mark."""
    try:
        with path.open(encoding=(encoding := codec(file, path)), errors=errors, newline="") as stream:
            lines = iter(partial(stream.readline, MAX_ROW_LENGTH + 1), "")
            for number, line in enumerate(_ebcdic_lines(stream) if is_ebcdic(encoding) else lines, 1):
                if len(line) > MAX_ROW_LENGTH:
                    raise file.refused(ROW_TOO_LONG, number)
                yield line
    except UnicodeDecodeError:
        with closing(read_lines(file, path, "replace")) as replaced:
            first = next((number for number, line in enumerate(replaced, 1) if "\ufffd" in line), None)
        raise not_in_encoding(file, first) from None


def not_in_encoding(file: File, line: int | None = None) -> RefusedFile:
    encoding = codec(file, file.path)
    if first_bytes(file, file.path).startswith(BOM.encode(encoding, "replace")):
        return file.refused(f"the text is not {encoding}, as its byte-order mark says. Save the file again.", line)
    remedy = "Set the source's `encoding`, for example to cp1252 or utf-16."
    return file.refused(f"the text is not {file.reading.encoding}. {remedy}", line)


def refuse_mislabelled_utf8(file: File, path: Path) -> None:
    """Refuse UTF-8 under another `encoding`, which would garble it. Other text is almost never valid as UTF-8."""
    name = codec(file, path)
    if name.startswith("utf"):
        return
    decoder, extra_bytes = codecs.getincrementaldecoder("utf-8")(), 0
    try:
        for chunk in unpacked(path, file.name if path == file.path else ""):
            extra_bytes += len(chunk) - len(decoder.decode(chunk))
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return
    by_chance = 8 if len("é".encode().decode(name, "replace")) == 1 else 0  # a few Chinese characters may be valid
    if extra_bytes > by_chance:
        problem = f"the text is UTF-8, but the source's `encoding` is {file.reading.encoding}."
        raise file.refused(f"{problem} Remove that setting, or save the file in that encoding.")


def line_end(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def all_but(characters: str) -> bytes:
    """The bytes that `translate` must delete to leave only these."""
    return bytes(set(range(256)) - set(characters.encode()))

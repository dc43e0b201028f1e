"""Turns a file's bytes into lines."""

import codecs
import gzip
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from starvault.errors import RefusedFile
from starvault.sources.files import limits
from starvault.sources.files.staged import File

BOM = "\ufeff"
CHUNK = 2**20


def is_gzipped(name: str) -> bool:
    return name.lower().endswith(".gz")


def unpacked(path: Path, name: str, *, limited: bool = True) -> Iterator[bytes]:
    """A file's bytes in chunks, unpacked if its name says that it is compressed."""
    size = 0
    with path.open("rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if is_gzipped(name) else raw
        try:
            while chunk := stream.read(CHUNK):
                size += len(chunk)
                if limited and size > limits.UNPACKED_BYTES and size > limits.UNPACKED_RATIO * raw.tell():
                    raise RefusedFile(name, limits.UNPACKS_TOO_FAR)
                yield chunk
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise RefusedFile(name, f"it is not a whole gzip file ({error}). Deliver it again.") from None


def unpack(file: File, target: Path, *, text: bool) -> Path:
    unbroken = 0
    with target.open("wb") as copy:
        for chunk in unpacked(file.path, file.name, limited=not file.reading.is_vouched):
            unbroken = unbroken + CHUNK if text and _is_unbroken(chunk) else 0
            if unbroken > 4 * limits.LINE:  # a character takes up to four bytes
                raise file.refused(limits.LONG_LINE)
            copy.write(chunk)
    return target


def codec(file: File, path: Path) -> str:
    """The file's encoding, in the form that leaves a byte-order mark in the text, so that a copy keeps it."""
    try:
        name = codecs.lookup(file.reading.encoding).name.removesuffix("-sig")
    except LookupError:
        raise file.refused(f"{file.reading.encoding!r} is not a known `encoding`.") from None
    if name not in ("utf-16", "utf-32"):
        return name
    with path.open("rb") as stream:
        return f"{name}-be" if stream.read(4).startswith(BOM.encode(f"{name}-be")) else f"{name}-le"


def lines(file: File, path: Path, errors: str = "strict") -> Generator[str, None, None]:
    """The physical lines, with their ends and any byte-order mark."""
    try:
        with path.open(encoding=codec(file, path), errors=errors, newline="") as stream:
            for number, line in enumerate(iter(partial(stream.readline, limits.LINE + 1), ""), 1):
                if len(line) > limits.LINE:
                    raise file.refused(limits.LONG_LINE, number)
                yield line
    except UnicodeDecodeError:
        with closing(lines(file, path, "replace")) as replaced:
            first = next((number for number, line in enumerate(replaced, 1) if "\ufffd" in line), None)
        raise file.refused(
            f"the text is not {file.reading.encoding}. Set the source's `encoding`, for example to cp1252 or utf-16.",
            first,
        ) from None


def refuse_utf8(file: File, path: Path) -> None:
    """Most encodings accept any bytes, and would garble UTF-8. Their own text is next to never valid as UTF-8."""
    name = codec(file, path)
    if name.startswith("utf"):
        return
    decoder, extra_bytes = codecs.getincrementaldecoder("utf-8")(), 0
    try:
        for chunk in unpacked(path, ""):
            extra_bytes += len(chunk) - len(decoder.decode(chunk))
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return
    by_chance = 8 if len("é".encode().decode(name, "replace")) == 1 else 0  # a few Chinese characters may be valid
    if extra_bytes > by_chance:
        raise file.refused(
            f"the text is UTF-8, but the source's `encoding` is {file.reading.encoding}. "
            "Remove that setting, or save the file in that encoding."
        )


def is_ordinary(path: Path) -> bool:
    """Whether a file has no NUL and no line of megabytes, on which DuckDB would spend much memory before it failed."""
    with path.open("rb", buffering=0) as stream:
        chunks = iter(partial(stream.read, CHUNK), b"")
        return all(b"\0" not in chunk and not _is_unbroken(chunk) for chunk in chunks)


def _is_unbroken(chunk: bytes) -> bool:
    return len(chunk) == CHUNK and b"\n" not in chunk and b"\r" not in chunk

"""JSON that has no record on each line: an array, the array that `records` names, or objects over several lines.

msgspec cuts a sound file into its records. Python's own parser is slower, but tells where each of them stands.
"""

import json
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from starvault.sources.files.compression import format_suffix
from starvault.sources.files.file import BOM, TOO_DEEP, File, not_in_encoding

MAX_DOCUMENT_BYTES = 2**30
Span = tuple[int, int]
_SPACE = re.compile(rf"[\s{BOM}]*")
_decode = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


def _is_document(file: File, path: Path, encoding: str) -> bool:
    with path.open(encoding=encoding, errors="replace") as stream:
        start = stream.read(2**12).removeprefix(BOM).lstrip()
    if file.reading.records or re.match(r"\[\s*[{\]]|\{[ \t]*\n", start):
        return True
    return bool(re.match(r"\[|\{.*[,\[{:][ \t]*\n", start)) and format_suffix(file.path, file.name) == "json"


class JsonDocument:
    def __init__(self, file: File, path: Path, encoding: str) -> None:
        self._file, self._path, self._encoding = file, path, encoding
        self._way = file.reading.records.split(".") if file.reading.records else []  # to the array
        self._has_array = False
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            problem = f"it is larger than the limit of {MAX_DOCUMENT_BYTES // 2**30} GiB for one JSON document."
            raise file.refused(f"{problem} Deliver it in parts, or as JSON Lines.")

    @classmethod
    def of(cls, file: File, path: Path, encoding: str) -> "JsonDocument | None":
        """None for JSON Lines."""
        return cls(file, path, encoding) if _is_document(file, path, encoding) else None

    @cached_property
    def _text(self) -> str:
        try:
            return self._path.read_bytes().decode(self._encoding)
        except UnicodeDecodeError:
            raise not_in_encoding(self._file) from None

    def raw_records(self) -> Iterator[bytes]:
        """Each record in UTF-8, on one line."""
        content = self._path.read_bytes() if self._encoding == "utf-8" else self._text.encode()
        value: bytes | msgspec.Raw = content.removeprefix(BOM.encode())
        records: Iterator[bytes] = (text.encode() for _, text in self.records())
        with suppress(ValueError, KeyError, RecursionError):
            for name in self._way:
                value = msgspec.json.decode(value, type=dict[str, msgspec.Raw])[name]
            records = map(bytes, msgspec.json.decode(value, type=list[msgspec.Raw]))
        return (record.replace(b"\n", b" ").replace(b"\r", b" ") for record in records)

    def records(self) -> Iterator[tuple[int, str]]:
        """Each record's first line, and its text."""
        line, counted = 1, 0
        for start, end in self._spans():
            line, counted = line + self._text.count("\n", counted, start), start
            yield line, self._text[start:end]

    def _spans(self) -> Iterator[Span]:
        """A file may hold several documents, as when pages of an API were joined."""
        text, at = self._text, self._skip(0)
        try:
            while at < len(text):
                start, self._has_array = at, False
                if text[at] == ("{" if self._way else "["):
                    at = yield from self._spans_within(at, self._way)
                else:
                    _, at = _decode(text, at)
                    yield from () if self._way else [(start, at)]
                if self._way and not self._has_array:
                    problem = f"it has no array at `{self._file.reading.records}`."
                    line = text.count("\n", 0, start) + 1
                    raise self._file.refused(f"{problem} Correct the source's `records`, or the file.", line)
                at = self._skip(at)
        except json.JSONDecodeError as error:
            problem = f"it is not sound JSON ({error.msg.removesuffix(' at')} at character {error.colno})."
            raise self._file.refused(
                f"{problem} Correct it; or if it was cut short, deliver it again.", error.lineno
            ) from None
        except RecursionError:
            raise self._file.refused(TOO_DEEP) from None

    def _spans_within(self, at: int, way: Sequence[str]) -> Generator[Span, None, int]:
        """The records in the array that starts here, or that a `way` leads to from this object. Returns its end."""
        text, closing, at = self._text, "}" if way else "]", self._skip(at + 1)
        self._has_array |= not way
        is_first = True
        while not text.startswith(closing, at):
            at, is_first, name = at if is_first else self._after(",", at), False, None
            if way:
                name, at = _decode(text, at)
                at = self._after(":", self._skip(at))
            if way and name == way[0] and text.startswith("{" if way[1:] else "[", at):
                end = yield from self._spans_within(at, way[1:])
            else:
                _, end = _decode(text, at)
                yield from () if way else [(at, end)]
            at = self._skip(end)
        return at + 1

    def _skip(self, at: int) -> int:
        space = _SPACE.match(self._text, at)
        return space.end() if space else at

    def _after(self, sign: str, at: int) -> int:
        if not self._text.startswith(sign, at):
            raise json.JSONDecodeError(f"Expecting '{sign}'", self._text, at)
        return self._skip(at + 1)

    def other_values(self) -> list[str]:
        """The values outside the records. A number counts only within an array: elsewhere it is a page or a count."""
        texts, values = [self._text[end:start] for end, start in self._gaps()], []
        depth = 0
        for token in re.findall(r'"(?:[^"\\]|\\.)*"\s*:?|[\[\]]|-?\d[\d.eE+-]*', "".join(texts)):
            depth += {"[": 1, "]": -1}.get(token, 0)
            if token[0] == '"':
                values.append(json.loads(token.removesuffix(":")))
            elif depth and token not in "[]":
                values.append(token)
        return values

    def _gaps(self) -> Iterator[Span]:
        done = 0
        for start, end in self._spans():
            yield done, start
            done = end
        yield done, len(self._text)

    def rewritten(self, changed: Mapping[int, str]) -> str:
        """The text with some records replaced, by their numbers. An empty text takes a record out. Lines stay."""
        text, parts, done, is_first = self._text, [], 0, True
        for number, (start, end) in enumerate(self._spans(), 1):
            gap, own = text[done:start], text[start:end]
            is_first |= gap.strip() != ","
            new = changed.get(number, own)
            parts += [gap.replace(",", "") if gap.strip() == "," and (is_first or not new) else gap, new]
            parts.append("\n" * (own.count("\n") - new.count("\n")))
            done, is_first = end, is_first and not new
        return "".join(parts) + text[done:]

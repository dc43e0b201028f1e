"""Reads the top of each file, and names a source's columns across headers that change."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.init import words
from starvault.init.gathering import Given
from starvault.init.sketch import Noted
from starvault.model.read_options import Field, ReadOptions
from starvault.sources import files
from starvault.sources.files.desk import StagingConnection
from starvault.sources.files.formats import open_table
from starvault.sources.files.header import folded

SAMPLED_ROWS = 1000
VALUE = re.compile(r"(?!(19|20)\d\d$)[-+(]?\d[\d.,:/ T-]*\)?")  # a year may well be a header


@dataclass
class Top:
    encoding: str | None  # None if any will do
    values: dict[str, set[str]]  # by header

    @property
    def is_headed(self) -> bool:
        """A first line with a number or a date like those below it is a row."""
        return not any(
            VALUE.fullmatch(name) and (not below or _shape(name) in map(_shape, below))
            for name, below in self.values.items()
        )


@dataclass
class Column:
    headers: list[str]
    files: set[int] = field(default_factory=set)
    values: set[str] = field(default_factory=set)


def _shape(value: str) -> str:
    return re.sub(r"\d+", "9", value)


def top_of(local: LocalDuckDB, file: Given) -> Top:
    encoding = _encoding(file)
    names, rows = files.sample(local, file.path, SAMPLED_ROWS, encoding or "utf-8")
    cells = local.rows(f"SELECT {sql.names(names)} FROM {rows}")
    return Top(encoding, {name: {row[place] for row in cells} - {None} for place, name in enumerate(names)})


def width(local: LocalDuckDB, file: Given, encoding: str) -> int:
    """The number of cells in a row."""
    with StagingConnection(local) as desk:
        return len(
            open_table(desk, files.File(0, file.path, file.name, ReadOptions(fields={}, encoding=encoding))).names
        )


def _encoding(file: Given) -> str | None:
    if re.search(r"(?i)\.(parquet|pq|xls.?)(\.gz)?$", file.name):
        return None
    decoder, found = codecs.getincrementaldecoder("utf-8")(), None
    # Whatever keeps a file from being read is explained when it is sampled.
    with suppress(OSError, RefusedFile):
        try:
            for number, chunk in enumerate(files.unpacked(file.path, file.name)):
                if not number and chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    return "utf-16"
                found = found if decoder.decode(chunk).isascii() else "utf-8"
        except UnicodeDecodeError:
            return "cp1252"
    return found


def reading_settings(tops: dict[Given, Top]) -> dict[str, Any]:
    encodings = {top.encoding: file for file, top in tops.items() if top.encoding}
    if len(encodings) > 1:
        (one, first), (other, second) = list(encodings.items())[:2]
        raise RefusedFile(second.name, f"it looks like {other}, but {first.name} is {one}. Save both in one encoding.")
    encoding = next(iter(encodings), "utf-8")
    found: dict[str, Any] = {} if encoding == "utf-8" else {"encoding": Noted(encoding, "the text is not UTF-8")}
    if not any(top.is_headed for top in tops.values()):
        found["header"] = Noted(False, "the first line looks like a row; give the columns better names")
    return found


def fields(tops: list[Top]) -> dict[str, Field]:
    """The columns of files in the order of their as-of, as text. A renamed column is known by its values."""
    columns: list[Column] = []
    for number, top in enumerate(tops):
        present = set(map(folded, top.values))
        for header, values in top.values.items():
            free = [column for column in columns if number not in column.files]
            gone = [column for column in free if present.isdisjoint(map(folded, column.headers))]
            same = next((column for column in free if folded(header) in map(folded, column.headers)), None)
            if not (column := same or _renamed(header, values, gone)):
                columns.append(column := Column([]))
            column.headers += [] if same else [header]
            column.files.add(number)
            column.values |= values
    named: dict[str, Field] = {}
    for column in columns:
        own = {folded(header) for other in columns if other is not column for header in other.headers}
        name = words.unused(words.slug(column.headers[-1]) or "column", {*named, *own})
        headers = tuple(header for header in column.headers if folded(header) != folded(name))
        named[name] = Field(type="text", headers=headers, optional=len(column.files) < len(tops))
    return named


def _renamed(header: str, values: set[str], gone: list[Column]) -> Column | None:
    def likeness(column: Column) -> float:
        if words.slug(header) == words.slug(column.headers[-1]):
            return 2
        shared = values & column.values
        is_telling = len(shared) > 2 and not all(value.isdigit() and len(value) < 3 for value in shared)
        return len(shared) / min(len(values), len(column.values)) if is_telling else 0

    best = max(gone, key=likeness, default=None)
    return best if best and likeness(best) >= 0.5 else None

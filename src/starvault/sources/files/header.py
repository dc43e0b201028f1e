"""Finds a file's header, and the declared columns in it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from starvault.errors import RefusedFile
from starvault.model.read_options import Field
from starvault.sources.files import limits
from starvault.sources.files.staged import File


class Candidate(NamedTuple):
    """A row that may be the header."""

    line: int
    names: Sequence[str]


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def _places(file: File, names: Sequence[str]) -> dict[str, list[int]]:
    """Where each declared column stands. A name given as its `header` outranks its own."""
    at: dict[str, list[int]] = {}
    for position, name in enumerate(names[: limits.COLUMNS]):
        at.setdefault(folded(name), []).append(position)

    def places(column: str, field: Field) -> list[int]:
        named = {position for header in field.headers for position in at.get(folded(header), [])}
        return sorted(named) or at.get(folded(column), [])

    return {column: found for column, field in file.reading.fields.items() if (found := places(column, field))}


def _missing(file: File, names: Sequence[str]) -> list[str]:
    found = _places(file, names)
    required = [column for column, field in file.reading.fields.items() if not field.optional and column not in found]
    return required or ([] if found else list(file.reading.fields))


def is_header(file: File, names: Sequence[str]) -> bool:
    if len(names) > limits.COLUMNS:
        raise file.refused(limits.MANY_COLUMNS)
    return not _missing(file, names)


def no_header(file: File, candidates: Iterable[Candidate]) -> RefusedFile:
    """The refusal of a file in which no row is the header, told of the row that comes nearest."""
    filled = [row for row in candidates if any(name.strip() for name in row.names)]
    if not filled:
        return empty(file)
    line, names = max(filled, key=lambda row: (len(_places(file, row.names)), -row.line, len(row.names)))
    remedy = "Give the file's name for it as the column's `header`, or mark the column `optional`."
    if any("\0" in name for name in names):
        remedy = "If the file is UTF-16, set the source's `encoding`."
    elif not _places(file, names):
        remedy += " If the file has no header, set `header: false`; for another separator, set `separator`."
    found = ", ".join(repr(name[:40]) for name in names[:30])
    return file.refused(f"the header has no column {', '.join(_missing(file, names))}; it has {found}. {remedy}", line)


def empty(file: File) -> RefusedFile:
    return file.refused("the file is empty. Deliver it again, or take it out of the landing folder.")


def positions(file: File, header: Candidate) -> dict[str, int]:
    """The position of each declared column that the file has."""
    places = _places(file, header.names)
    for column, found in places.items():
        if len(found) > 1:
            raise file.refused(
                f"columns {found[0] + 1} and {found[1] + 1} of the header both stand for {column}. "
                "Rename one of them in the file.",
                header.line,
            )
    return {column: found[0] for column, found in places.items()}


def fewest_cells(file: File) -> int:
    """How many cells a row needs when columns go by position."""
    return max((count for count, field in enumerate(file.reading.fields.values(), 1) if not field.optional), default=1)


def likely_header(rows: Sequence[Candidate]) -> tuple[int, Candidate] | None:
    """With no columns declared: the first nearly full row of the usual width, and how many rows bear it out."""
    filled = [row for row in rows if any(name.strip() for name in row.names)]
    if not filled:
        return None
    widths = Counter(len(row.names) for row in filled)
    width = max(widths, key=lambda width: (width > 1 and 4 * widths[width] >= len(filled), widths[width]))
    usual = [row for row in filled if len(row.names) == width]
    counts = [sum(bool(name.strip()) for name in row.names[1:]) for row in usual]  # an index column has no name
    header = next(row for row, count in zip(usual, counts, strict=True) if count >= 0.75 * max(counts))
    return (len(usual) if width > 1 else 0), header

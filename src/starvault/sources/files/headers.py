"""Which row of a file is its header, and where each declared column stands in it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from starvault.errors import RefusedFile
from starvault.model.computed import field_paths
from starvault.sources.files.computed import ComputedColumn, hive_folders
from starvault.sources.files.file import (
    File,
)

MAX_TITLE_LINES = 200  # lines searched for the header
MAX_COLUMNS = 16_384
TOO_MANY_COLUMNS = f"it has more columns than the limit of {MAX_COLUMNS:,}. Export fewer."


class HeaderRow(NamedTuple):
    """A row that is, or may be, the header."""

    line: int
    names: Sequence[str]


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A name as headers are compared: letter case, spaces, hyphens and underscores make no difference."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def positions_by_name(names: Sequence[str], wanted: Collection[str]) -> dict[str, list[int]]:
    """By folded name. Where a header has `note` twice, and `note_2` is wanted, that is the second."""
    at: dict[str, list[int]] = {}
    for position, name in enumerate(names[:MAX_COLUMNS]):
        at.setdefault(folded(name), []).append(position)
    for name, places in [(name, places) for name, places in at.items() if places[1:]]:
        numbered = {f"{name}_{number}": [place] for number, place in enumerate(places[1:], 2)}
        if any(other in wanted and other not in at for other in numbered):
            at = numbered | at | {name: places[:1]}
    return at


def column_positions(file: File, names: Sequence[str]) -> dict[str, list[int]]:
    """Where each column without `from` stands in a row of names. A name given as its `header` wins over its own."""
    fields = {column: field for column, field in file.reading.fields.items() if not field.computed}
    at = positions_by_name(names, {folded(name) for own, field in fields.items() for name in (own, *field.headers)})
    positions = {}
    for column, field in fields.items():
        named = sorted({position for header in field.headers for position in at.get(folded(header), [])})
        if places := named or at.get(folded(column)):
            positions[column] = places
    return positions


def folder_of(file: File, column: str) -> str | None:
    """The name of the Hive folder that stands for a column."""
    if "=" not in file.name:
        return None
    own = set(map(folded, (column, *file.reading.fields[column].headers)))
    return next((name for name in reversed(hive_folders(file.name)) if folded(name) in own), None)


def missing_columns(file: File, names: Sequence[str]) -> list[str]:
    """The required columns that a row of names lacks; or all the columns, if it has no name that is read."""
    fields, present = file.reading.fields, column_positions(file, names)
    of_file = [column for column, field in fields.items() if not field.computed and not folder_of(file, column)]
    required = [column for column in of_file if not fields[column].optional and column not in present]
    if required or present:
        return required
    paths = field_paths(file.reading) + [(column,) for column in fields if file.reading.is_feeds_dump]
    read = {folded(".".join(path[:length])) for path in paths for length in (1, len(path))}
    return list(fields) if read.isdisjoint(map(folded, names)) else []


def pattern_of(cell: str) -> str:
    """With `a` for each word and `9` for each number, so that CUST-17 and Cust-5 are alike."""
    return re.sub(r"\d[\d.,]*", "9", re.sub(r"[^\W\d]+", "a", cell.strip().lstrip("+-")))


def is_header(file: File, names: Sequence[str]) -> bool:
    if len(names) > MAX_COLUMNS:
        raise file.refused(TOO_MANY_COLUMNS)
    return not missing_columns(file, names)


def likely_header(rows: Sequence[HeaderRow]) -> tuple[int, HeaderRow] | None:
    """With no columns declared: how many rows have the usual width, and the first of them that is nearly full."""
    filled = [row for row in rows if any(name.strip() for name in row.names)]
    if not filled:
        return None
    widths = Counter(len(row.names) for row in filled)
    width = max(widths, key=lambda width: (width > 1 and 4 * widths[width] >= len(filled), widths[width]))
    usual = [row for row in filled if len(row.names) == width]
    counts = [sum(bool(name.strip()) for name in row.names[1:]) for row in usual]  # an index column has no name
    header = next(row for row, count in zip(usual, counts, strict=True) if count >= 0.75 * max(counts))
    return (len(usual) if width > 1 else 0), header


def columns_by_width(file: File) -> dict[int, list[str]]:
    """When columns go by position: those of a row, for each number of cells that it may have.

    A row may lack the columns that folders give, a dump its control columns, and any file its last optional ones.
    """
    fields, omissible = file.reading.fields, file.reading.omissible
    columns = [column for column, field in fields.items() if not field.computed]
    choices = []
    for own in (columns, [column for column in columns if not folder_of(file, column)]):
        control = [column for column in own if column in omissible]
        choices += [[column for column in own if column not in control[:count]] for count in range(len(control) + 1)]
    by_width: dict[int, list[str]] = {}
    for own in reversed(choices):
        fewest = max((count for count, column in enumerate(own, 1) if not fields[column].optional), default=1)
        by_width |= {width: own[:width] for width in range(fewest, len(own))}
    return by_width | {len(own): own for own in reversed(choices) if own} or {1: [""]}


def lacks_fields(file: File, column: str, computed: ComputedColumn, names: Sequence[str]) -> RefusedFile:
    problem = f"no record has the field {', '.join(computed.doubtful_fields)}, so {column} would be empty"
    return file.refused(f"{problem}; it has {_listed(names)}. Correct the column's `from`, or mark it `optional`.")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30])


def no_header(file: File, candidates: Iterable[HeaderRow], is_json: bool = False) -> RefusedFile:
    """The refusal of a file in which no row is the header. It describes the row that comes nearest."""
    filled = [row for row in candidates if any(name.strip() for name in row.names)]
    if not filled:
        return empty_file(file)
    line, names = max(filled, key=lambda row: (len(column_positions(file, row.names)), -row.line, len(row.names)))
    remedy = "Give the file's name for it as the column's `header`, or mark the column `optional`."
    if any("\0" in name for name in names):
        remedy = "If the file is UTF-16, set the source's `encoding`."
    elif is_json:
        remedy += " Reach a nested value with `from`." + " Name a nested array of rows in `records`." * (
            not file.reading.reader
        )
    elif not column_positions(file, names):
        remedy += " If the file has no header, set `header: false`; for another separator, set `separator`."
    missing = ", ".join(missing_columns(file, names))
    return file.refused(f"the header has no column {missing}; it has {_listed(names)}. {remedy}", line)


def empty_file(file: File) -> RefusedFile:
    return file.refused("the file is empty. Deliver it again, or take it out of the landing folder.")

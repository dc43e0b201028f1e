"""A file of any format, seen as rows of text cells."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from starvault.sources.files.desk import StagingConnection
from starvault.sources.files.staged import File
from starvault.sources.files.text import BOM
from starvault.sources.files.values import Rule, is_number

# A row's line, its cells, and what is wrong with it as a whole. An empty cell is ''.
Record = tuple[int, Sequence[str], str | None]

# For each record to blank, by its number from 1: the positions of the cells that stay.
Kept = Mapping[int, Collection[int]]

UNCOMPUTED = "\0\ue000"  # follows a formula that has no result: no type holds a NUL
LABEL_PADDING = f' \t"{BOM}'  # a file that was appended to another brings its byte-order mark


class Passage(NamedTuple):
    """A row of a file that is no part of its table."""

    place: str  # for messages
    cells: Sequence[str]
    sheet: str | None = None  # with the line, if it is on another sheet
    line: int = 0


def is_blank(cells: Sequence[str]) -> bool:
    return not (cells and cells[0] >= "!") and not "".join(cells).strip(" \t")


def _label(name: str) -> str:
    return name.strip(LABEL_PADDING).lower()


class Table(ABC):
    """Opening a table finds its header. Its records are the rows below that are neither blank nor the header again."""

    is_text = True
    signature = b""  # how every such file begins
    reads_undeclared = True  # records hold the cells of undeclared columns too
    lone_point = True  # a lone point is the decimal mark
    typed_numbers = False  # a cell may be a true number
    typed_dates = False  # a cell may be a true date, which reads as ISO 8601

    sheet: str | None = None
    names: Sequence[str]  # the header
    positions: dict[str, int]  # of the declared columns that the file has

    def __init__(self, desk: StagingConnection, file: File, path: Path) -> None:
        self.desk, self.file, self.path = desk, file, path

    @abstractmethod
    def records(self) -> Iterator[Record]: ...

    @abstractmethod
    def write_blanked(self, kept: Kept, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        """Write a copy with cells emptied, and tell whether any of them held a value.

        `emptied` names whole rows of other sheets, by sheet and line.
        """

    def passages(self) -> Iterator[Passage]:
        """Titles, other sheets, and whatever else the records' cells leave out."""
        return iter(())

    def notes(self) -> Iterator[str]:
        """Texts that stand in no row, and that a blanked copy does not have."""
        return iter(())

    def scan(self, tables: Sequence[Self]) -> str | None:
        """DuckDB's own reading of tables laid out as this one: `file_index`, then `c0`, `c1`… by position.

        It gives the same cells as `records`, or fails.
        """
        return None

    def may_hold_nul(self, position: int) -> bool:
        """Whether a cell of `scan` can hold a NUL character."""
        return False

    def layout(self) -> Hashable:
        """Tables with equal layouts and readings can be staged in one statement."""
        return type(self), tuple(self.names)

    def rule(self, column: str) -> Rule:
        reading = self.file.reading
        return Rule(reading.fields[column], column in reading.key, reading, self.lone_point, self.typed_dates)

    def is_spelled(self, position: int) -> bool:
        """Whether a column's cells are text that somebody wrote, and not stored numbers or dates."""
        return True

    def decimal_points(self, columns: Iterable[str]) -> dict[str, str]:
        """For each column with no `decimal` whose plain values can have one: SQL for whether its cell has a point."""
        return {
            column: f"(contains(c{at}, '.') AND NOT contains(c{at}, 'e') AND NOT contains(c{at}, 'E'))"
            for column in columns
            if (at := self.positions.get(column)) is not None and self.is_spelled(at)
            if is_number((rule := self.rule(column)).kind) and rule.kind != "integer" and not rule.declared
        }

    @cached_property
    def labels(self) -> dict[int, str]:
        """The header's names by position, as a row that repeats them is known."""
        return {} if self.file.reading.is_vouched else {at: _label(n) for at, n in enumerate(self.names) if n.strip()}

    @cached_property
    def last_labels(self) -> tuple[int, set[str]]:
        """The position of the last name, and the texts there, in lower case, that call for a closer look."""
        texts = {f"{space}{label}" for label in self.labels.values() for space in ("", " ")}
        texts |= {self.names[at].lower() for at in self.labels}
        last = max(self.labels, default=0)
        return last, texts if last else texts | {f"{BOM}{q}{text}{q}" for text in texts for q in ("", '"')}

    def repeats_header(self, line: int, cells: Sequence[str]) -> bool:
        """Whether a row is the header again, as where files or pages were joined."""
        last, telling = self.last_labels
        if len(cells) != len(self.names) or cells[last].lower() not in telling:
            return False
        if any(_label(cell) for at, cell in enumerate(cells) if at not in self.labels):
            return False
        if len(self.labels) == 1:  # a list of words may well hold its own name in another letter case
            return cells[last].strip(LABEL_PADDING) == self.names[last].strip(LABEL_PADDING)
        again = [_label(cells[at]) for at in self.labels]
        if sorted(again) != sorted(self.labels.values()):
            return False
        if again != list(self.labels.values()):
            raise self.file.refused(
                "the header comes again, in another order. Deliver the two tables as two files.", line
            )
        return True

    def verify(self) -> None:  # noqa: B027
        """Refuse a file that can be read, but shows signs of damage."""

    def ignored(self) -> list[str]:
        used = set(self.positions.values())
        return [name.strip() for position, name in enumerate(self.names) if position not in used and name.strip()]

    def binary_columns(self) -> set[int]:
        """The positions of the columns that hold bytes which are not text."""
        return set()

    def first_cells(self, limit: int) -> Iterable[Sequence[str]]:
        """The cells of the first sound records."""
        return islice((cells for _, cells, fault in self.records() if not fault), limit)

    def lines(self, numbers: Collection[int]) -> dict[int, int]:
        """The physical lines of some records."""
        wanted = set(numbers)
        records = enumerate(islice(self.records(), max(wanted, default=0)), 1)
        return {number: record[0] for number, record in records if number in wanted}

    def line(self, number: int) -> int:
        return self.lines([number])[number]

    def marked_numbers(self) -> list[int]:
        """The positions at which a stored number needs `numbers.typed`, or its point could be misread."""
        rules = {position: self.rule(column) for column, position in self.positions.items()}
        return [
            position
            for position, rule in rules.items()
            if is_number(rule.kind) and (rule.field.decimal == "," or not self.lone_point)
        ]

    def shown(self, cell: str) -> str:
        """A cell as its author knows it."""
        return cell.removesuffix("e0") if "." in cell and self.typed_numbers else cell.removesuffix(UNCOMPUTED)

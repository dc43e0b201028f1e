"""A file of any format, seen as rows of text cells."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Self

from starvault.intake.files.desk import Desk
from starvault.intake.files.staged import File
from starvault.intake.files.values import Rule, is_number

# A row's line, its cells, and what is wrong with it as a whole. An empty cell is ''.
Record = tuple[int, Sequence[str], str | None]

# For each record to blank, by its number from 1: the positions of the cells that stay.
Kept = Mapping[int, Collection[int]]


def is_blank(cells: Sequence[str]) -> bool:
    return not (cells and cells[0] >= "!") and not "".join(cells).strip(" \t")


class Table(ABC):
    """Opening a table finds its header. Its records are the rows below that which are not blank."""

    is_text = True
    lone_point = True  # a lone point is the decimal mark
    typed_numbers = False  # a cell may be a true number
    typed_dates = False  # a cell may be a true date, which reads as ISO 8601

    names: Sequence[str]  # the header
    positions: dict[str, int]  # of the declared columns that the file has

    def __init__(self, desk: Desk, file: File, path: Path) -> None:
        self.desk, self.file, self.path = desk, file, path

    @abstractmethod
    def records(self) -> Iterator[Record]: ...

    @abstractmethod
    def write_blanked(self, kept: Kept, target: Path) -> bool:
        """Write a copy with cells emptied, and tell whether any of them held a value."""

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

    def ignored(self) -> list[str]:
        used = set(self.positions.values())
        return [name.strip() for position, name in enumerate(self.names) if position not in used and name.strip()]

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
        return cell.removesuffix("e0") if "." in cell and self.typed_numbers else cell

"""What goes into staging, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starvault.errors import RefusedFile
from starvault.model.read_options import ReadOptions


@dataclass(frozen=True)
class File:
    delivery_id: int
    path: Path
    name: str  # for messages; its suffix gives the format
    reading: ReadOptions
    plain_rows: int | None = None  # from `Staged.plain_rows`; spares `stage_difference` a pass over its base
    spellings: Mapping[str, str] | None = None  # from `Staged.spellings`; likewise

    def refused(self, reason: str, line: int | None = None) -> RefusedFile:
        return RefusedFile(self.name, reason, line)


@dataclass(frozen=True)
class Reject:
    delivery_id: int
    line: int
    column: str | None
    value: str | None
    reason: str
    key: tuple[Any, ...] | None  # typed, if it can be read
    shifted_key: tuple[Any, ...] | None = None  # of a row with the wrong number of cells: counted from its end
    keys_between: tuple[tuple[Any, ...], ...] = ()  # if cells were added or lost on both sides of the key

    @property
    def possible_keys(self) -> list[tuple[Any, ...]]:
        """Every key whose row this may be."""
        return [key for key in (self.key, self.shifted_key, *self.keys_between) if key]


@dataclass
class Staged:
    rows: str  # a relation of the typed columns, _delivery_id and _row
    counts: dict[int, int]  # good rows in each whole file
    rejects: list[Reject] = field(default_factory=list)
    ignored: dict[int, list[str]] = field(default_factory=dict)  # header names that were left out
    gone: str | None = None  # of a difference: a relation of the keys of the lines that vanished
    plain_rows: dict[int, int] = field(default_factory=dict)  # the counts of the files that the fast pass proved
    spellings: dict[int, dict[str, str]] = field(default_factory=dict)  # the `decimal` or `format` that cells show

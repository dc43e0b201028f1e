"""What can happen to a warehouse, and what is in force afterwards."""

import csv
import datetime as dt
import io
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from rules import oracle
from rules.oracle.deliveries import Ledger
from rules.oracle.unions import erased_keys
from rules.renaming import renamed

MODELS = Path(__file__).with_name("models")
GONE = "<gone>"  # in a change of the model, removes an entry


def in_german(value):
    if isinstance(value, dt.date):
        return f"{value.day}.{value:%m.%Y}{str(value)[10:]}"
    return str(value).replace(".", ",") if isinstance(value, Decimal) else str(value)


class Line(NamedTuple):
    cells: dict
    surplus_at: int | None = None  # where it has a cell too many
    lacking: str | None = None  # the column whose cell it leaves out

    def spelled(self, columns, write=str):
        cells = [self.cells[name] for name in columns if name != self.lacking]
        cells = ["" if cell is None else write(cell) for cell in cells]
        if self.surplus_at is not None:
            cells.insert(self.surplus_at, "surplus")
        return cells


@dataclass(frozen=True)
class Delivery:
    source: str  # by its first name
    stamp: str  # the as-of, as the file's name gives it
    part: str
    columns: tuple
    lines: tuple
    separator: str = ","
    suffix: str = "csv"
    is_full: bool = False  # one of a feed's `dumps`

    @property
    def name(self):
        return f"{'full_' * self.is_full}{self.source}_{self.stamp}{self.part}.{self.suffix}"

    @property
    def as_of(self):
        return dt.datetime.fromisoformat(self.stamp)

    @property
    def whole_day(self):
        return "T" not in self.stamp

    @cached_property
    def rows(self):
        """The cells of each line that is not blank."""
        return [cells for line in self.lines if any(cells := line.spelled(self.columns))]

    @cached_property
    def text(self):
        file = io.StringIO()
        write = in_german if self.separator == ";" else str
        rows = [self.columns]
        for line in self.lines:  # a blank line follows a short one, so that lines and rows have different numbers
            rows += [line.spelled(self.columns, write), *[[]] * bool(line.lacking)]
        csv.writer(file, delimiter=self.separator, lineterminator="\n").writerows(rows)
        return file.getvalue()

    def saved_as(self, suffix):
        """In a format whose rows cannot be blank or ragged."""
        lines = tuple(Line(line.cells) for line in self.lines if any(Line(line.cells).spelled(self.columns)))
        return replace(self, lines=lines, separator=",", suffix=suffix)

    @property
    def content(self):
        if self.suffix == "csv":
            return self.text.encode()
        columns = {name: [cells[at] or None for cells in self.rows] for at, name in enumerate(self.columns)}
        pq.write_table(pa.table(columns, pa.schema((name, pa.string()) for name in columns)), file := io.BytesIO())
        return file.getvalue()

    def __repr__(self):
        return f"\n--- {self.name}\n{self.text}"


class Load(NamedTuple):
    """Files land, and the model may get a change that `load` applies by itself."""

    files: tuple
    change: str | None = None
    replace: bool = True
    allow_future: bool = True


class Migrate(NamedTuple):
    change: str


class Rename(NamedTuple):
    """A source, dimension or fact gets a new name and `renamed_from`, and `migrate` follows."""

    section: str
    name: str


class Undo(NamedTuple):
    name: str


class Erase(NamedTuple):
    source: str
    key: tuple


class Rebuild(NamedTuple):
    pass


class Backup(NamedTuple):
    pass


class Restore(NamedTuple):
    """The warehouse is lost. An empty one, or the last backup, is brought up to the archive and takes its place."""

    from_backup: bool = False


def merged(model, change):
    if not (isinstance(model, dict) and isinstance(change, dict)):
        return change
    entries = model | {name: merged(model.get(name), entry) for name, entry in change.items()}
    return {name: entry for name, entry in entries.items() if entry != GONE}


class State(NamedTuple):
    """All that a warehouse may depend on."""

    design: dict  # the model, with everything under its first name
    changes: dict  # those that the model can get, by command and name
    ledger: Ledger
    renames: tuple = ()

    @classmethod
    def first(cls, name):
        design, changes = yaml.safe_load_all((MODELS / f"{name}.yml").read_text(encoding="utf-8"))
        return cls(design, changes, Ledger(design["sources"]))

    @property
    def model(self):
        return renamed(self.design, self.renames)

    @property
    def file_columns(self):
        """By source, each column that the model ever names, with its first type. Files hold all from the start."""
        columns = {name: {} for name, source in self.design["sources"].items() if "union" not in source}
        for model in (self.design, *(change for group in self.changes.values() for change in group.values())):
            for name, source in model.get("sources", {}).items():
                for column, kind in source.get("columns", {}).items() if name in columns else ():
                    columns[name].setdefault(column, kind)
        return columns

    def changed(self, step):
        """With the model that the step brings, whether or not the step is then refused."""
        match step:
            case Load(change=change) if change:
                return self._replace(design=merged(self.design, self.changes["load"][change]))
            case Migrate(change):
                return self._replace(design=merged(self.design, self.changes["migrate"][change]))
            case Rename():
                return self._replace(renames=(*self.renames, step))
        return self

    def after(self, step):
        """The next state, and the oracle's world for it. Raises Refused if the rules forbid the step."""
        state = self.changed(step)
        ledger = self.ledger.remodelled(state.design["sources"])
        match step:
            case Load(files, _, replace, allow_future):
                ledger = ledger.loading(files, replace=replace, allow_future=allow_future)
            case Undo(name):
                ledger = ledger.undoing(name)
            case Erase(source, key):
                for erased in erased_keys(state.design, source, key):
                    ledger = ledger.erasing(*erased)
        return state._replace(ledger=ledger), oracle.expected(state.model, ledger)

"""What can happen to a warehouse, and what is in force afterwards."""

import csv
import datetime as dt
import io
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import yaml

MODELS = Path(__file__).with_name("models")


class Line(NamedTuple):
    cells: dict
    is_ragged: bool = False

    @property
    def is_blank(self):
        return not self.is_ragged and all(cell is None for cell in self.cells.values())

    def spelled(self, columns):
        return [*(self.cells[column] for column in columns), *(["surplus"] if self.is_ragged else [])]


class Delivery(NamedTuple):
    source: str
    stamp: str  # the as-of, as the file's name gives it
    part: str
    columns: tuple
    lines: tuple
    separator: str = ","

    @property
    def name(self):
        return f"{self.source}_{self.stamp}{self.part}.csv"

    @property
    def as_of(self):
        return dt.datetime.fromisoformat(self.stamp)

    @property
    def whole_day(self):
        return "T" not in self.stamp

    @property
    def text(self):
        file = io.StringIO()
        rows = [self.columns, *(line.spelled(self.columns) for line in self.lines)]
        csv.writer(file, delimiter=self.separator, lineterminator="\n").writerows(rows)
        return file.getvalue()

    def __repr__(self):
        return f"\n--- {self.name}\n{self.text}"


class Load(NamedTuple):
    """Files land, and the model may get a change that `load` applies by itself."""

    files: tuple
    change: str | None = None


class Migrate(NamedTuple):
    change: str


class Undo(NamedTuple):
    name: str


class Erase(NamedTuple):
    source: str
    key: tuple


class Rebuild(NamedTuple):
    pass


def merged(model, change):
    if not (isinstance(model, dict) and isinstance(change, dict)):
        return change
    return model | {name: merged(model.get(name), entry) for name, entry in change.items()}


class State(NamedTuple):
    """All that a warehouse may depend on."""

    model: dict
    changes: dict  # those that the model can still get, by command and name
    deliveries: dict  # in force, by file name
    erased: dict

    @classmethod
    def first(cls, name):
        model, changes = yaml.safe_load_all((MODELS / f"{name}.yml").read_text(encoding="utf-8"))
        return cls(model, changes, {}, {})

    @property
    def last_sources(self):
        """The sources after every change. Files hold all their columns from the start."""
        changes = [change for group in self.changes.values() for change in group.values()]
        return reduce(merged, changes, self.model)["sources"]

    def changed(self, command, change):
        return self._replace(model=merged(self.model, self.changes[command][change])) if change else self

    def after(self, step):
        match step:
            case Load(files, change):
                return self.changed("load", change)._replace(deliveries=self.accepting(files))
            case Migrate(change):
                return self.changed("migrate", change)
            case Undo(name):
                return self._replace(deliveries={key: one for key, one in self.deliveries.items() if key != name})
            case Erase(source, key):
                return self._replace(erased=self.erased | {source: {*self.erased.get(source, ()), key}})
        return self

    def accepting(self, files):
        """A repeat changes nothing, and a correction replaces its namesake. Of twins, the shorter name counts."""
        deliveries = dict(self.deliveries)
        for file in sorted(files, key=lambda file: (file.name not in self.deliveries, len(file.name), file.name)):
            if (file.source, file.as_of, file.text) not in [
                (one.source, one.as_of, one.text) for one in deliveries.values()
            ]:
                deliveries[file.name] = file
        return deliveries

"""What is known of a source, whether it comes from files or from a database."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from starvault.init import words
from starvault.init.words import suggests
from starvault.model.table import Columns
from starvault.model.types import Types, digits


class Noted(NamedTuple):
    """A setting's value, and why it was guessed."""

    value: Any
    note: str


class Reference(NamedTuple):
    by: Columns
    source: str


@dataclass
class Sketch:
    name: str
    types: Types
    settings: dict[str, Any]  # as the model will have them
    key: Columns = ()
    control: Columns = ()
    references: list[Reference] = field(default_factory=list)
    is_fact: bool = False
    is_tied: bool = False  # some of its files have one as-of, but are no parts of a dump
    keys_recur: bool = False  # each file repeats most keys of the one before
    loses_keys: bool = False  # keys were seen to drop out of its dumps

    def named(self, pattern: re.Pattern[str], *kinds: str) -> str | None:
        """The first column of one of these types whose name fits."""
        return next((name for name, kind in self.types.items() if kind in kinds and suggests(pattern, name)), None)

    @property
    def updated(self) -> str | None:
        return self.named(words.UPDATED, "timestamp", "date")

    @property
    def version(self) -> str | None:
        return self.named(words.VERSION, "integer")

    @property
    def times(self) -> list[str]:
        """The columns that say when something happened, rather than when its row was written."""
        written = (self.updated, self.named(words.DELETED, "timestamp", "date"))
        return [name for name, kind in self.types.items() if kind in ("date", "timestamp") and name not in written]

    @property
    def referring(self) -> set[str]:
        return {column for reference in self.references for column in reference.by}

    @property
    def measures(self) -> list[str]:
        others = {*self.key, *self.referring, self.version}
        numbers = (name for name, kind in self.types.items() if kind in ("integer", "float") or digits(kind))
        return [name for name in numbers if name not in others and not suggests(words.IDENTIFIER, name)]

    @property
    def is_events(self) -> bool:
        return suggests(words.EVENTS, words.subject(self.name))

    @property
    def is_bridge(self) -> bool:
        """Whether it holds nothing but pairs of references."""
        return len(self.references) > 1 and self.types.keys() - {self.updated} == self.referring == set(self.key)


def find_facts(sketches: list[Sketch]) -> None:
    """Facts are events and numbers. What has a name, lasts or is referred to is rather a dimension."""
    referred = {to.source for sketch in sketches for to in sketch.references if to.by != sketch.key}
    for one in sketches:
        amounts = [name for name in one.measures if one.types[name] != "integer" or suggests(words.QUANTITY, name)]
        refers = any(to.by != one.key for to in one.references)
        signs = sum(map(bool, (one.times, amounts, refers)))
        is_thing = one.name in referred or one.named(words.LABEL, "text") or (one.keys_recur and not refers)
        is_dated = any(column in one.times for column in one.key)
        one.is_fact |= (
            not one.key or is_dated or (bool(signs or one.measures) if one.is_events else signs > 1 and not is_thing)
        )


def one_or_list(names: Columns | list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)

"""The layout of a stored table, and what may be the name of a table or a column."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from starvault.model import settings
from starvault.model.document import YamlPath
from starvault.model.settings import as_tuple
from starvault.model.types import Types
from starvault.sql import quote

Columns = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    schema: str
    name: str
    columns: Types
    key: Columns = ()  # identifies a row, is never NULL and is never updated
    indexes: tuple[Columns, ...] = ()  # what loads, joins and point-in-time queries look rows up by
    unique: tuple[Columns, ...] = ()  # tested by the load itself; an engine may index them as any other
    cluster_by: Columns = ()
    hashes: Columns = ()  # random text, which is not worth compressing
    hashdiff: Columns = ()  # the columns that its hashdiff covers, in order

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.name}"

    def __str__(self) -> str:
        return quote(self.name, self.schema)


INTERVAL = {"valid_from": "timestamp", "valid_to": "timestamp"}


def check_names(names: Iterable[str], place: YamlPath, *, of_tables: bool = False) -> None:
    seen: set[str] = set()
    for name in names:
        if of_tables and not re.fullmatch(r"[^\W_][\w -]*", name):
            raise (place / name).error("a name starts with a letter or digit, then has those, spaces, - or _.")
        if not re.fullmatch(r'[^_."`\s][^."`\x00-\x1f]*', name):
            raise (place / name).error(
                "a name cannot start with _ or a space, or hold a point or a quote."
                " Rename it; for a source's column, give the file's spelling as `header`."
            )
        if name.casefold() in seen:
            raise (place / name).error("this name stands twice, whatever its letter case. Rename one.")
        seen.add(name.casefold())


def layout(place: YamlPath, *groups: Types) -> Types:
    """The groups' columns in order. No two may have one name."""
    columns: Types = {}
    seen = set()
    for group in groups:
        for name, kind in group.items():
            if name.casefold() in seen:
                raise place.error(f"the table would have two columns named `{name}`. Give one of them another name.")
            seen.add(name.casefold())
            columns[name] = kind
    return columns


def columns_of(names: settings.Names | None, known: Types, place: YamlPath) -> Columns:
    chosen = as_tuple(names)
    for name in chosen:
        (place / name).pick("column", name, known)
    if len(set(chosen)) < len(chosen):
        raise place.error("it names a column twice. Remove one.")
    return chosen


def mart_table(
    name: str, columns: Types, key: Columns, indexes: Iterable[Columns], given: settings.Stored, place: YamlPath
) -> Table:
    """A table of the mart, with the indexes that starvault needs and those that the model asks for."""
    declared = [
        (columns_of(index.columns, columns, place / "indexes" / number / "columns"), index.unique)
        for number, index in enumerate(given.indexes)
    ]
    return Table(
        "mart",
        name,
        columns,
        key,
        indexes=tuple(sorted({*indexes, *(names for names, unique in declared if not unique)})),
        unique=tuple(sorted(names for names, unique in declared if unique)),
        cluster_by=columns_of(given.cluster_by, columns, place / "cluster_by"),
    )

"""What may be a name, and the table that a list of named columns makes."""

import re
from collections.abc import Iterable

from starvault.model import settings
from starvault.model.document import YamlPath
from starvault.model.settings import as_tuple
from starvault.model.table import Columns, Table
from starvault.model.types import Types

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
    name: str, columns: Types, key: Columns, indexes: Iterable[Columns], asked: settings.Stored, place: YamlPath
) -> Table:
    """A table of the mart, with the indexes that starvault needs and those that the model asks for."""
    declared = [
        (columns_of(index.columns, columns, place / "indexes" / number / "columns"), index.unique)
        for number, index in enumerate(asked.indexes)
    ]
    return Table(
        "mart",
        name,
        columns,
        key,
        indexes=tuple(sorted({*indexes, *(names for names, unique in declared if not unique)})),
        unique=tuple(sorted(names for names, unique in declared if unique)),
        cluster_by=columns_of(asked.cluster_by, columns, place / "cluster_by"),
    )

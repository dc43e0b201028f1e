"""Sketches a source for each table of a database, from its keys and foreign keys."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from starvault.errors import ModelError
from starvault.init import words
from starvault.init.sketch import Noted, Reference, Sketch, find_facts, one_or_list
from starvault.model.completion import plain_name
from starvault.model.reflected import Reflected
from starvault.model.types import widens
from starvault.sources.databases import catalog

HARMLESS_OPTIONS = {"host", "port", "user", "dbname", "sslmode", "charset", "unix_socket"}


class Surveyed(NamedTuple):
    connections: dict[str, str]
    sketches: list[Sketch]
    notes: list[str]


def sketch_database(address: str, home: Path) -> Surveyed:
    """`home` is the model's folder."""
    tables = catalog(address)
    name, written, notes = _connection(address, home)
    sketches: dict[str, Sketch] = {}
    for table, found in tables.items():
        if not found.key:
            notes.append(f"The table {table} was left out: it has no primary key. Add it with a `key` of your own.")
        elif secret := found.left_out.keys() & set(found.key):
            notes.append(f"The table {table} was left out: its key {min(secret)} is binary or looks secret.")
        else:
            source = words.unused(words.slug(table) or "table", [sketch.name for sketch in sketches.values()])
            sketches[table] = _sketch(source, name, found)
            notes += [f"{table}.{column} is not read: {why}." for column, why in found.left_out.items()]
    if not sketches:
        raise ModelError("The database's default schema has no table with a primary key. Check the URL.")
    for table, sketch in sketches.items():
        sketch.references = _references(tables[table], sketch, sketches)
    find_facts(list(sketches.values()))
    return Surveyed({name: written}, list(sketches.values()), notes)


def _connection(address: str, home: Path) -> tuple[str, str, list[str]]:
    """The connection's name, and its URL as the model may hold it: one with a secret stays in the environment."""
    from sqlalchemy import make_url

    url = make_url(address)
    name = words.slug(Path(url.database or "").stem) or "source"
    if url.get_backend_name() == "sqlite":
        path = Path((url.database or "").removeprefix("file:")).resolve()
        near = path.relative_to(home.resolve()) if path.is_relative_to(home.resolve()) else path
        return name, url.set(database=near.as_posix(), query={}).render_as_string(), []
    if url.password is None and url.query.keys() <= HARMLESS_OPTIONS:
        return name, address, []
    if holders := sorted(key for key, value in os.environ.items() if value == address and key.isidentifier()):
        return name, f"${{{holders[0]}}}", []
    variable = re.sub(r"^(?=\d)|[^A-Z\d]", "_", f"{name.upper()}_URL")
    return name, f"${{{variable}}}", [f"The URL may hold a secret, so the model reads it from {variable}. Set that."]


def _sketch(name: str, connection: str, found: Reflected) -> Sketch:
    types = {plain_name(column): kind for column, kind in found.types.items()}
    sketch = Sketch(name, types, {}, tuple(map(plain_name, found.key)))
    control: dict[str, Any] = {"version": sketch.version, "effective_at": sketch.updated}
    control = {setting: column for setting, column in control.items() if column and column not in sketch.key}
    sketch.control = tuple(control.values())
    mode = (
        Noted("changes", f"{sketch.control[0]} is taken to rise with every change of a row")
        if control
        else Noted("snapshot", "no column dates its changes, so each load compares all rows")
    )
    sketch.settings = {"connection": connection, "table": found.table, "mode": mode, "key": one_or_list(sketch.key)}
    sketch.settings |= control
    return sketch


def _references(found: Reflected, sketch: Sketch, sketches: dict[str, Sketch]) -> list[Reference]:
    """The foreign keys that name a primary key, with their columns in its order."""
    references = []
    for key in found.foreign_keys:
        other = next((one for table, one in sketches.items() if table.casefold() == key.table.casefold()), None)
        if not other:
            continue
        pairs = {plain_name(to).casefold(): plain_name(by) for by, to in zip(key.by, key.to or other.key, strict=False)}
        by = tuple(pairs.get(part.casefold(), "") for part in other.key)
        kinds = ((sketch.types.get(name), other.types[part]) for name, part in zip(by, other.key, strict=True))
        if all(own and (wanted == "text" or widens(own, wanted)) for own, wanted in kinds):
            references.append(Reference(by, other.name))
    return sorted(set(references), key=lambda reference: ([*map(list(sketch.types).index, reference.by)], reference))

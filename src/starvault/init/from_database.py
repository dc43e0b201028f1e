"""Drafts a source for each table of a database, from its primary and foreign keys."""

import os
import re
from pathlib import Path

from starvault.errors import ModelError
from starvault.init.draft import (
    Entry,
    Guess,
    KeyReference,
    NameHint,
    Question,
    SourceDraft,
    deletion_test,
    is_own_id,
    mark_facts,
    one_or_list,
    slug,
    unused_name,
)
from starvault.model import Columns
from starvault.model.types import holds
from starvault.sources.databases.reflection import catalog
from starvault.sources.databases.schema import Reflected, plain_name

HARMLESS_OPTIONS = {"host", "port", "user", "dbname", "sslmode", "charset", "unix_socket"}


def draft_from_database(
    address: str, home: Path, schema: str | None
) -> tuple[dict[str, str], list[SourceDraft], list[str]]:
    """The model's connections, its sources, and notes on what was left out. `home` is the model's folder."""
    tables = catalog(address, schema=schema)
    connection, url, notes = _connection(address, home)
    sources: dict[str, SourceDraft] = {}  # by table
    for name, table in tables.items():
        if not (key := table.key or _history_key(name, table)):
            notes.append(f"The table {name} was left out: it has no primary key. Add it with a `key` of your own.")
        elif secret := table.left_out.keys() & set(key):
            notes.append(f"The table {name} was left out: its key {min(secret)} is binary or looks secret.")
        else:
            source_name = unused_name(slug(name) or "table", [source.name for source in sources.values()])
            sources[name] = _source(source_name, connection, table, key)
            notes += [f"{name}.{column} is not read: {why}." for column, why in table.left_out.items()]
    if not sources:
        place = f"The schema {schema}" if schema else "The database's default schema"
        raise ModelError(f"{place} has no table with a primary key. Check the URL, and name the schema with --schema.")
    for name, source in sources.items():
        source.references = _references(tables[name], source, sources)
        elsewhere = sorted({key.table for key in tables[name].foreign_keys if "." in key.table} - tables.keys())
        notes += [f"{name} refers to {other}, which is in another schema. Add a source for it." for other in elsewhere]
    mark_facts(list(sources.values()))
    return {connection: url}, list(sources.values()), notes


def _connection(address: str, home: Path) -> tuple[str, str, list[str]]:
    """The connection's name, and its URL as the model may hold it: one with a secret stays in the environment."""
    from sqlalchemy import make_url

    url = make_url(address)
    name = slug(Path(url.database or "").stem) or "source"
    if url.get_backend_name() == "sqlite":
        path = Path((url.database or "").removeprefix("file:")).resolve()
        near = path.relative_to(home.resolve()) if path.is_relative_to(home.resolve()) else path
        return name, url.set(database=near.as_posix(), query={}).render_as_string(), []
    if url.password is None and url.query.keys() <= HARMLESS_OPTIONS:
        return name, address, []
    if variables := sorted(key for key, value in os.environ.items() if value == address and key.isidentifier()):
        return name, f"${{{variables[0]}}}", []
    variable = re.sub(r"^(?=\d)|[^A-Z\d]", "_", f"{name.upper()}_URL")
    return name, f"${{{variable}}}", [f"The URL may hold a secret, so the model reads it from {variable}. Set that."]


def _history_key(name: str, table: Reflected) -> Columns:
    """The likeliest key of a dbt snapshot, which declares none."""
    source = SourceDraft(slug(name), table.types, {})
    ids = [column for column in source.values if NameHint.IDENTIFIER.fits(column)]
    return tuple(sorted(ids, key=lambda column: not is_own_id(column, source))[:1]) if source.is_history else ()


def _source(name: str, connection: str, table: Reflected, key: Columns) -> SourceDraft:
    types = {plain_name(column): kind for column, kind in table.types.items()}
    source = SourceDraft(name, types, {}, tuple(map(plain_name, key)))
    control: Entry = {"version": source.version, "effective_at": source.updated}
    control = {setting: column for setting, column in control.items() if column and column not in source.key}
    mode = Guess("snapshot", "no column dates its changes, so each load compares all rows")
    if source.is_history:
        source.key = tuple(column for column in source.key if column not in source.interval)
        mode = Guess("intervals", "the table keeps its own history")
        control = dict(zip(("valid_from", "valid_to"), source.interval, strict=True))
    elif control:
        mode = Guess("changes", f"{next(iter(control.values()))} is taken to rise with every change of a row")
    source.control = tuple(control.values())
    if source.is_history and source.interval[1] == "fivetran_end":
        control["inclusive"] = Guess(True, "Fivetran ends a row a millisecond before the next one starts")
    if flags := [flag for flag in source.deletion_flags if flag not in source.key]:
        source.control += tuple(flags)
        condition = " OR ".join(deletion_test(flag, types[flag]) for flag in flags)
        control["deleted_when"] = Guess(condition, "it marks a deletion")
        mode = Guess("changes", "rows are marked as deleted") if mode.value == "snapshot" else mode
    guessed = one_or_list(source.key) if table.key else Question(one_or_list(source.key), "the snapshot's unique_key")
    source.settings = {"connection": connection, "table": table.table, "mode": mode, "key": guessed} | control
    return source


def _references(table: Reflected, source: SourceDraft, sources: dict[str, SourceDraft]) -> list[KeyReference]:
    """The foreign keys that name a primary key, with their columns in its order."""
    references, by_table = [], {name.casefold(): other for name, other in reversed(sources.items())}
    for key in table.foreign_keys:
        if not (other := by_table.get(key.table.casefold())):
            continue
        pairs = {plain_name(to).casefold(): plain_name(by) for by, to in zip(key.by, key.to or other.key, strict=False)}
        by = tuple(pairs.get(part.casefold(), "") for part in other.key)
        kinds = ((source.types.get(name), other.types[part]) for name, part in zip(by, other.key, strict=True))
        if all(own and holds(own, wanted) for own, wanted in kinds):
            references.append(KeyReference(by, other.name))
    return sorted(set(references), key=lambda reference: ([*map(list(source.types).index, reference.by)], reference))

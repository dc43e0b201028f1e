"""The record of erased keys, and which of today's keys it stands for.

audit.erasures describes each key as it was when it was erased. `history._<source>_erased` is derived from it.
"""

import datetime as dt
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from starvault import sql
from starvault.audit.state import State
from starvault.audit.tables import ERASURES
from starvault.engines import Engine, Row
from starvault.errors import ModelError
from starvault.model import settings
from starvault.model.design import Source
from starvault.model.settings import as_tuple
from starvault.model.types import Types, coerce, in_duckdb

KEPT_COLUMNS = "kept_by_erasure"


class KeyPart(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column of an erased key. audit.erasures holds a JSON list of them."""

    column: str
    type: str
    value: str
    headers: tuple[str, ...] = ()
    format: str | None = None


class KeyColumn(NamedTuple):
    """A column of today's key, and the type and format in which its cells are compared with erased values."""

    name: str
    type: str
    format: str | None = None

    def read(self, cell: object) -> object:
        """Raises ValueError if the cell is no value of the type."""
        if self.format and self.type in ("date", "timestamp") and isinstance(cell, str):
            cell = dt.datetime.strptime(cell, self.format)
        return coerce(cell, self.type)


Definition = tuple[KeyColumn, ...]


def register(engine: Engine, source: Source, keys: Sequence[Row]) -> None:
    """Add keys, as today's model defines them, to audit.erasures."""
    texts = {msgspec.json.encode(_described(source, key)).decode() for key in keys}
    if new := sorted(texts - set(_recorded(engine, source))):
        engine.insert(ERASURES, engine.values([(source.name, text) for text in new], ERASURES.columns))


def resolve(engine: Engine, source: Source) -> None:
    """Refill the source's table of erased keys. Raises ModelError if today's model cannot honour an erasure."""
    definitions = by_definition(engine, source)
    if source.key:
        stored = engine.work("erased", f"SELECT * FROM {source.erased}")
        engine.delete(source.erased, stored.name, source.key)
        add(engine, source, definitions.get(todays(source), ()))


def kept_columns(state: State) -> dict[str, list[str]]:
    """For each source whose erasures are finished, the columns that they left alone."""
    kept: dict[str, list[str]] = state.get(KEPT_COLUMNS, dict[str, list[str]], {})
    return kept


def todays(source: Source) -> Definition:
    return tuple(KeyColumn(name, kind) for name, kind in source.erased.columns.items())


def by_definition(engine: Engine, source: Source) -> dict[Definition, set[Row]]:
    """The erased keys. Those of a narrower key, or of a type that has since become text, need their own definition."""
    definitions: dict[Definition, set[Row]] = {}
    for text in _recorded(engine, source):
        parts = _by_todays_name(source, msgspec.json.decode(text, type=list[KeyPart]))
        definition = tuple(column for column in todays(source) if column.name in parts)
        key = tuple(_converted(source, parts[column.name], column) for column in definition)
        definitions.setdefault(definition, set()).add(key)
        # As text, the 7 that was erased may be spelled 007.
        spelled = tuple(
            KeyColumn(name, parts[name].type, parts[name].format) if kind == "text" else KeyColumn(name, kind)
            for name, kind, _ in definition
        )
        typed = tuple(coerce(value, column.type) for value, column in zip(key, spelled, strict=True))
        definitions.setdefault(spelled, set()).add(typed)
    return definitions


def erased_keys(engine: Engine, source: Source) -> list[Row]:
    return engine.rows(f"SELECT {sql.names(source.key)} FROM {source.erased}")


def recognise(engine: Engine, source: Source, rows: str, *, is_local: bool = False) -> None:
    """Add those of the rows' keys to the table of erased keys that were erased under an earlier definition."""
    earlier = {columns: keys for columns, keys in by_definition(engine, source).items() if columns != todays(source)}
    if not earlier:
        return
    local, select = engine.local, f"SELECT DISTINCT {sql.names(source.key)} FROM {rows} s"
    delivered = f"({select})" if is_local else engine.fetch(select, source.erased.columns)
    candidates: list[Row] = []
    for definition, keys in earlier.items():
        erased = local.table_of(keys, types_of(definition))
        alike = sql.all_of(f"{_roughly_read(source, column)} = {sql.quote(column.name, 'e')}" for column in definition)
        candidates += local.rows(f"SELECT s.* FROM {delivered} s SEMI JOIN {erased} e ON {alike}")
    add(engine, source, (key for key in candidates if None not in key and is_erased(source, earlier, key)))


def is_erased(source: Source, definitions: dict[Definition, set[Row]], key: Row | None) -> bool:
    """Whether a key of today's model is an erased one."""
    cells = dict(zip(source.key, key or (), strict=False))
    for definition, keys in definitions.items():
        try:
            if tuple(column.read(cells.get(column.name)) for column in definition) in keys:
                return True
        except ValueError:
            continue
    return False


def types_of(definition: Definition) -> Types:
    return {column.name: column.type for column in definition}


def _roughly_read(source: Source, column: KeyColumn) -> str:
    """DuckDB's cast also takes 7.4 for 7, so `is_erased` has the last word."""
    cell = sql.quote(column.name, "s")
    if column.format and column.type in ("date", "timestamp") and source.erased.columns[column.name] == "text":
        cell = f"try_strptime({cell}, {sql.string(column.format)})"
    return f"TRY_CAST({cell} AS {in_duckdb(column.type)})"


def add(engine: Engine, source: Source, keys: Iterable[Row]) -> None:
    """Put keys in the source's table of erased keys."""
    if new := set(keys) - set(erased_keys(engine, source)):
        engine.insert(source.erased, engine.values(sorted(new), source.erased.columns))


def _recorded(engine: Engine, source: Source) -> list[str]:
    return [
        key for (key,) in engine.rows(f'SELECT "key" FROM {ERASURES} WHERE "source" = {engine.literal(source.name)}')
    ]


def _declared(source: Source, name: str) -> settings.Column:
    columns = source.settings.columns
    column = columns.get(name) if isinstance(columns, dict) else None
    return column if isinstance(column, settings.Column) else settings.Column(type=source.stored[name])


def _described(source: Source, key: Row) -> list[KeyPart]:
    parts = []
    for (name, kind), value in zip(source.erased.columns.items(), key, strict=True):
        column = _declared(source, name)
        parts.append(KeyPart(name, kind, str(coerce(value, "text")), as_tuple(column.header), column.format))
    return parts


def _by_todays_name(source: Source, parts: Sequence[KeyPart]) -> dict[str, KeyPart]:
    """A renamed column is known by a header that it shares with its former self. A key may gain or lose columns."""

    def spellings(name: str, headers: Sequence[str]) -> set[str]:
        return {re.sub(r"[\W_]", "", spelling.casefold()) for spelling in (name, *headers)}

    named = {part.column: part for part in parts if part.column in source.key}
    for part in [part for part in parts if part.column not in named]:
        for name in source.key:
            if spellings(name, as_tuple(_declared(source, name).header)) & spellings(part.column, part.headers):
                named.setdefault(name, part)
    if not named or len(named) not in (len(parts), len(source.key)):
        former = ", ".join(part.column for part in parts)
        raise ModelError(
            f"Keys of {source.name} were erased by {former}, and its new `key` would not find them. Keep {former} in"
            " the key. If a column was renamed, give its former name as its `header`."
        )
    return named


def _converted(source: Source, part: KeyPart, column: KeyColumn) -> object:
    form = _declared(source, column.name).format if part.type == "text" else None
    try:
        return column._replace(format=form).read(part.value)
    except ValueError:
        raise ModelError(
            f"The key {part.column} = {part.value} of {source.name} was erased, and is no value of the type"
            f" {column.type}. Give {column.name} a type that holds it."
        ) from None

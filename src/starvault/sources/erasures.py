"""The record of erased keys, and which of today's keys it stands for.

audit.erasures describes each key as it was when it was erased. `history._<source>_erased` is derived from it.
"""

import datetime as dt
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from starvault import sql
from starvault.audit.state import State
from starvault.audit.tables import ERASURES
from starvault.engines import Engine, Row
from starvault.errors import ModelError
from starvault.model import settings
from starvault.model.design import Source
from starvault.model.settings import as_tuple
from starvault.model.types import Types, coerce, in_duckdb
from starvault.storage.landing import matches

KEPT_COLUMNS = "kept_by_erasure"
_WORD = r"'(?:[^']|'')+'"
_COMPARED_WITH_WORDS = rf"\)*\s*(?:(?:=|<>|!=)\s*{_WORD}|(?:NOT\s+)?IN\s*\(\s*{_WORD})"


class KeyPart(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column of an erased key. The value is text, whatever the type."""

    column: str
    type: str
    value: str
    headers: tuple[str, ...] = ()
    format: str | None = None


class Upstream(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a source's rows come from. Two sources with an equal one read the same people."""

    connection: str | None = None
    table: str | None = None
    orm: str | None = None
    query: str | None = None
    files: tuple[str, ...] = ()
    sheet: str | int | None = None
    skip_when: str | None = None

    @classmethod
    def of(cls, source: Source) -> "Upstream":
        own = source.settings
        globs = tuple(sorted(glob.casefold() for glob in as_tuple(own.files)))
        return cls(own.connection, own.table, own.orm, own.query, globs, own.sheet, own.skip_when)

    def is_same(self, other: "Upstream") -> bool:
        shares_files = bool({*self.files} & {*other.files})
        return self == other or (shares_files and replace(self, files=()) == replace(other, files=()))

    def may_overlap(self, other: "Upstream") -> bool:
        """What a query or an ORM class reads is not known, and a table or a file may go by two names."""
        if self.table and other.table:
            return self.table.casefold().rpartition(".")[2] == other.table.casefold().rpartition(".")[2]
        if self.connection or other.connection:
            return self.connection == other.connection
        return any(matches(glob, list(b.files)) for a, b in ((self, other), (other, self)) for glob in a.files)


class Erasure(msgspec.Struct, frozen=True):
    """An erased key, and its source as it was then. audit.erasures holds it as JSON."""

    key: tuple[KeyPart, ...]
    upstream: Upstream
    kept: tuple[str, ...]  # the columns that were not blanked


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


def personal_columns(source: Source) -> tuple[str, ...]:
    """Those that an erasure blanks. A text that `deleted_when` reads is one, unless it serves as a flag."""
    needed = {*source.key, source.settings.effective_at, *source.version, source.settings.tenant}
    needed |= {name for name in source.control if source.stored[name] != "text" or _is_flag(source, name)}
    return tuple(name for name in source.stored if name not in needed)


def _is_flag(source: Source, column: str) -> bool:
    """Whether `deleted_when` compares the column with words, as in op = 'D'."""
    condition = source.deleted_when.sql if source.deleted_when else ""
    return bool(re.search(re.escape(sql.quote(column)) + _COMPARED_WITH_WORDS, condition, re.IGNORECASE))


def impersonal_columns(source: Source) -> tuple[str, ...]:
    personal = personal_columns(source)
    return tuple(name for name in source.staged if name not in personal)


def no_longer_blanked(engine: Engine, source: Source) -> list[str]:
    """The columns that every `erase` of the source blanked, and that today's model needs as control columns."""
    kept = {name for erasure in _recorded(engine, source.name) for name in erasure.kept}
    return [name for name in impersonal_columns(source) if kept and name not in (*kept, *source.key, "_deleted")]


def register(engine: Engine, source: Source, keys: Sequence[Row]) -> None:
    """Add keys, as today's model defines them, to audit.erasures."""
    upstream, kept = Upstream.of(source), impersonal_columns(source)
    _record(engine, source, {Erasure(_described(source, key), upstream, kept) for key in keys})


def _record(engine: Engine, source: Source, erasures: set[Erasure]) -> bool:
    """Tells whether any of them was new."""
    new = sorted(msgspec.json.encode(erasure).decode() for erasure in erasures - _recorded(engine, source.name))
    if new:
        engine.insert(ERASURES, engine.values([(source.name, text) for text in new], ERASURES.columns))
    return bool(new)


class Doubt(NamedTuple):
    """A source that may hold people who were erased from another, but in which their keys cannot be told."""

    source: str
    erased_from: str
    is_same_upstream: bool

    def __str__(self) -> str:
        return (
            f"{self.source} {'reads' if self.is_same_upstream else 'may read'} the same people as {self.erased_from},"
            f" from which keys were erased, but it is not known which of its rows are theirs. audit.erasures lists"
            f" the keys. Run `starvault erase {self.source} KEY` for each person that it holds."
        )


def share(engine: Engine, sources: Mapping[str, Source], erased: Sequence[str]) -> tuple[list[str], list[Doubt]]:
    """Erase each erased key in the other sources that read the same table or files.

    Gives the sources that got further erased keys, and those of which it cannot be known.
    """
    inherited: dict[str, set[Erasure]] = {}
    doubts: set[Doubt] = set()
    upstreams = {name: Upstream.of(source) for name, source in sources.items()}
    for name in erased:
        for erasure in _recorded(engine, name):
            known = {erasure.upstream, upstreams.get(name, erasure.upstream)}
            for other in sources.keys() - {name}:
                is_same = any(map(upstreams[other].is_same, known))
                may_overlap = is_same or any(map(upstreams[other].may_overlap, known))
                key = _key_in(sources[other], erasure) if is_same or name not in sources else None
                if key and is_same:
                    inherited.setdefault(other, set()).add(replace(erasure, key=key))
                elif key or may_overlap:
                    doubts.add(Doubt(other, name, is_same))
    changed = [name for name in sorted(inherited) if _record(engine, sources[name], inherited[name])]
    for name in changed:
        resolve(engine, sources[name])
    return changed, sorted(doubts)


def _key_in(source: Source, erasure: Erasure) -> tuple[KeyPart, ...] | None:
    """Another source's erased key under this one's column names, if its key has all of those columns."""
    key = []
    for part in erasure.key:
        headers = _normalised(part.headers or [part.column])
        for column in todays(source):
            if headers & _normalised(as_tuple(_declared(source, column.name).header) or [column.name]):
                with suppress(ModelError):  # its type cannot hold the value
                    _converted(source, part, column)
                    key.append(replace(part, column=column.name))
    return tuple(key) if len(key) == len(erasure.key) else None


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
    for erasure in sorted(_recorded(engine, source.name), key=msgspec.json.encode):
        parts = _by_todays_name(source, erasure.key)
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


def _recorded(engine: Engine, source: str) -> set[Erasure]:
    rows = engine.rows(f'SELECT "key" FROM {ERASURES} WHERE "source" = {engine.literal(source)}')
    return {msgspec.json.decode(text, type=Erasure) for (text,) in rows}


def _normalised(headers: Iterable[str]) -> set[str]:
    return {re.sub(r"[\W_]", "", header.casefold()) for header in headers}


def _declared(source: Source, name: str) -> settings.Column:
    columns = source.settings.columns
    column = columns.get(name) if isinstance(columns, dict) else None
    return column if isinstance(column, settings.Column) else settings.Column(type=source.stored[name])


def _described(source: Source, key: Row) -> tuple[KeyPart, ...]:
    parts = []
    for (name, kind), value in zip(source.erased.columns.items(), key, strict=True):
        column = _declared(source, name)
        parts.append(KeyPart(name, kind, str(coerce(value, "text")), as_tuple(column.header), column.format))
    return tuple(parts)


def _by_todays_name(source: Source, parts: Sequence[KeyPart]) -> dict[str, KeyPart]:
    """A renamed column is known by a header that it shares with its former self. A key may gain or lose columns."""
    named = {part.column: part for part in parts if part.column in source.key}
    for part in [part for part in parts if part.column not in named]:
        for name in source.key:
            if _normalised([name, *as_tuple(_declared(source, name).header)]) & _normalised(
                [part.column, *part.headers]
            ):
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

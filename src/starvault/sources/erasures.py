"""Erased keys: the record of them, and the blanking of their values in staged rows. `blanking` does so in files.

audit.erasures describes each key as it was when it was erased, so that it can be found again after the model has
changed. `history._<source>_erased` is derived from it, and holds the keys as today's model defines them.
"""

import datetime as dt
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.audit.state import State
from starvault.audit.tables import ERASURES
from starvault.engines import Engine, Row
from starvault.errors import ModelError
from starvault.model import Source, debezium, settings
from starvault.model.file_names import globs_of, matches
from starvault.model.settings import as_tuple
from starvault.model.sources import LINEAGE
from starvault.model.types import coerce, in_duckdb

KEPT_COLUMNS = "kept_by_erasure"
_WORD = r"'(?:[^']|'')+'"
_COMPARED_WITH_WORDS = rf"\)*\s*(?:(?:=|<>|!=)\s*{_WORD}|(?:NOT\s+)?IN\s*\(\s*{_WORD})"


class _KeyPart(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column of an erased key. The value is text, whatever the type."""

    column: str
    type: str
    value: str
    headers: tuple[str, ...] = ()
    format: str | None = None


class _Upstream(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a source's rows come from. Two sources with an equal one read the same people."""

    connection: str | None = None
    table: str | None = None
    orm: str | None = None
    query: str | None = None
    files: tuple[str, ...] = ()
    sheet: str | int | None = None
    skip_when: str | None = None

    @classmethod
    def of(cls, source: Source) -> "_Upstream":
        own = source.settings
        globs = tuple(sorted(glob.casefold() for glob in globs_of(own)))
        return cls(own.connection, own.table, own.orm, own.query, globs, own.sheet, own.skip_when)

    def is_same(self, other: "_Upstream") -> bool:
        shares_files = bool({*self.files} & {*other.files})
        return self == other or (shares_files and replace(self, files=()) == replace(other, files=()))

    def may_overlap(self, other: "_Upstream") -> bool:
        """What a query or an ORM class reads is not known, and a table or a file may go by two names."""
        if self.table and other.table:
            return self.table.casefold().rpartition(".")[2] == other.table.casefold().rpartition(".")[2]
        if self.connection or other.connection:
            return self.connection == other.connection
        return any(matches(glob, list(b.files)) for a, b in ((self, other), (other, self)) for glob in a.files)


class _Erasure(msgspec.Struct, frozen=True, omit_defaults=True):
    """An erased key, and its source as it was then. audit.erasures holds it as JSON."""

    key: tuple[_KeyPart, ...]
    upstream: _Upstream
    kept: tuple[str, ...]  # the columns that were not blanked
    union: str = ""  # if the key is that of a union, of which the source is a member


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


KeyDefinition = tuple[KeyColumn, ...]  # the columns by which an erased key is looked for


def personal_columns(source: Source) -> tuple[str, ...]:
    """The columns that an erasure blanks. They include text that `deleted_when` reads, unless it is only a flag."""
    needed = {*source.key, source.settings.effective_at, *source.version, source.settings.tenant}
    needed |= {*as_tuple(source.settings.complete_for), *source.old_keys, debezium.TABLE}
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
    upstream, kept = _Upstream.of(source), impersonal_columns(source)
    _record(engine, source, {_Erasure(_described(source, key), upstream, kept) for key in keys})


def register_of_union(engine: Engine, member: Source, union: Source, key: Row) -> None:
    """Note a union's key, so that the keys which give it are erased whenever they come, also in new members."""
    _record(engine, member, {_Erasure(_described(union, key), _Upstream.of(member), (), union.name)})


def keys_of_union(engine: Engine, member: str, union: Source) -> set[Row]:
    keys = set()
    for erasure in _recorded(engine, member, union.name):
        with suppress(ValueError):
            kinds = union.erased.columns.values()
            keys.add(tuple(coerce(part.value, kind) for part, kind in zip(erasure.key, kinds, strict=True)))
    return keys


def _record(engine: Engine, source: Source, erasures: set[_Erasure]) -> bool:
    """Tells whether any of them was new."""
    known = {old for union in {new.union for new in erasures} for old in _recorded(engine, source.name, union)}
    new = sorted(msgspec.json.encode(erasure).decode() for erasure in erasures - known)
    if new:
        engine.insert(ERASURES, engine.values([(source.name, text) for text in new], ERASURES.columns))
    return bool(new)


class PossibleOverlap(NamedTuple):
    """A source that may hold people who were erased from another, but in which their keys cannot be told."""

    source: str
    erased_from: str
    is_same_upstream: bool

    def __str__(self) -> str:
        overlap = f"{self.source} {'reads' if self.is_same_upstream else 'may read'} the same people"
        problem = f"{overlap} as {self.erased_from}, from which keys were erased"
        remedy = f"audit.erasures lists the keys. Run `starvault erase {self.source} KEY` for each person that it holds"
        return f"{problem}, but it is not known which of its rows are theirs. {remedy}."


def share(
    engine: Engine, sources: Mapping[str, Source], erased: Sequence[str]
) -> tuple[list[str], list[PossibleOverlap]]:
    """Erase each erased key in the other sources that read the same table or files.

    Gives the sources that got further erased keys, and those of which it cannot be known.
    """
    inherited: dict[str, set[_Erasure]] = {}
    overlaps: set[PossibleOverlap] = set()
    upstreams = {name: _Upstream.of(source) for name, source in sources.items()}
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
                    overlaps.add(PossibleOverlap(other, name, is_same))
    changed = [name for name in sorted(inherited) if _record(engine, sources[name], inherited[name])]
    for name in changed:
        resolve(engine, sources[name])
    return changed, sorted(overlaps)


def _key_in(source: Source, erasure: _Erasure) -> tuple[_KeyPart, ...] | None:
    """Another source's erased key under this one's column names, if its key has all of those columns."""
    key = []
    for part in erasure.key:
        headers = _normalised(part.headers or [part.column])
        for column in _todays_definition(source):
            if headers & _normalised(as_tuple(_declared(source, column.name).header) or [column.name]):
                with suppress(ModelError):  # its type cannot hold the value
                    _converted(source, part, column)
                    key.append(replace(part, column=column.name))
    return tuple(key) if len(key) == len(erasure.key) else None


def resolve(engine: Engine, source: Source) -> None:
    """Refill the source's table of erased keys. Raises ModelError if today's model cannot honour an erasure."""
    definitions = by_definition(engine, source)
    if source.key:
        engine.delete(source.erased, engine.work("erased", f"SELECT * FROM {source.erased}").name, source.key)
        add(engine, source, definitions.get(_todays_definition(source), ()))


def kept_columns(state: State) -> dict[str, list[str]]:
    """For each source whose erasures are finished, the columns that they left alone."""
    kept: dict[str, list[str]] = state.get(KEPT_COLUMNS, dict[str, list[str]], {})
    return kept


def _todays_definition(source: Source) -> KeyDefinition:
    return tuple(KeyColumn(name, kind) for name, kind in source.erased.columns.items())


def by_definition(engine: Engine, source: Source) -> dict[KeyDefinition, set[Row]]:
    """The erased keys. Those of a narrower key, or of a type that has since become text, need their own definition."""
    definitions: dict[KeyDefinition, set[Row]] = {}
    for erasure in sorted(_recorded(engine, source.name), key=msgspec.json.encode):
        parts = _by_todays_name(source, erasure.key)
        definition = tuple(column for column in _todays_definition(source) if column.name in parts)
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
    earlier = by_definition(engine, source)
    earlier.pop(_todays_definition(source), None)
    if not earlier:
        return
    local, select = engine.local, f"SELECT DISTINCT {sql.names(source.key)} FROM {rows} s"
    delivered = f"({select})" if is_local else engine.fetch(select, source.erased.columns)
    candidates: list[Row] = []
    for definition, keys in earlier.items():
        erased = local.table_of(keys, {column.name: column.type for column in definition})
        alike = sql.all_of(f"{_lenient_cast(source, column)} = {sql.quote(column.name, 'e')}" for column in definition)
        candidates += local.rows(f"SELECT s.* FROM {delivered} s SEMI JOIN {erased} e ON {alike}")
    add(engine, source, (key for key in candidates if None not in key and is_erased(source, earlier, key)))


def is_erased(source: Source, definitions: dict[KeyDefinition, set[Row]], key: Row | None) -> bool:
    """Whether a key of today's model is an erased one."""
    cells = dict(zip(source.key, key or (), strict=False))
    for definition, keys in definitions.items():
        with suppress(ValueError):
            if tuple(column.read(cells.get(column.name)) for column in definition) in keys:
                return True
    return False


def _lenient_cast(source: Source, column: KeyColumn) -> str:
    """DuckDB's cast also takes 7.4 for 7, so `is_erased` has the last word."""
    cell = sql.quote(column.name, "s")
    if column.format and column.type in ("date", "timestamp") and source.erased.columns[column.name] == "text":
        cell = f"try_strptime({cell}, {sql.string(column.format)})"
    return f"TRY_CAST({cell} AS {in_duckdb(column.type)})"


def add(engine: Engine, source: Source, keys: Iterable[Row]) -> None:
    """Put keys in the source's table of erased keys."""
    if new := set(keys) - set(erased_keys(engine, source)):
        engine.insert(source.erased, engine.values(sorted(new), source.erased.columns))


def _recorded(engine: Engine, source: str, union: str = "") -> set[_Erasure]:
    rows = engine.rows(f'SELECT "key" FROM {ERASURES} WHERE "source" = {engine.literal(source)}')
    erasures = (msgspec.json.decode(text, type=_Erasure) for (text,) in rows)
    return {erasure for erasure in erasures if erasure.union == union}


def _normalised(headers: Iterable[str]) -> set[str]:
    return {re.sub(r"[\W_]", "", header.casefold()) for header in headers}


def _declared(source: Source, name: str) -> settings.Column:
    return settings.columns_by_name(source.settings).get(name) or settings.Column(type=source.stored[name])


def _described(source: Source, key: Row) -> tuple[_KeyPart, ...]:
    parts = []
    for (name, kind), value in zip(source.erased.columns.items(), key, strict=True):
        column = _declared(source, name)
        parts.append(_KeyPart(name, kind, str(coerce(value, "text")), as_tuple(column.header), column.format))
    return tuple(parts)


def _by_todays_name(source: Source, parts: Sequence[_KeyPart]) -> dict[str, _KeyPart]:
    """A renamed column is known by a header that it shares with its former self. A key may gain or lose columns."""
    named = {part.column: part for part in parts if part.column in source.key}
    for part in [part for part in parts if part.column not in named]:
        for name in source.key:
            headers = _normalised([name, *as_tuple(_declared(source, name).header)])
            if headers & _normalised([part.column, *part.headers]):
                named.setdefault(name, part)
    if not named or len(named) not in (len(parts), len(source.key)):
        former = ", ".join(part.column for part in parts)
        problem = f"Keys of {source.name} were erased by {former}, and its new `key` would not find them."
        remedy = f"Keep {former} in the key. If a column was renamed, give its former name as its `header`."
        raise ModelError(f"{problem} {remedy}")
    return named


def _converted(source: Source, part: _KeyPart, column: KeyColumn) -> object:
    form = _declared(source, column.name).format if part.type == "text" else None
    try:
        return column._replace(format=form).read(part.value)
    except ValueError:
        problem = f"The key {part.column} = {part.value} of {source.name} was erased, and is no value of the type"
        raise ModelError(f"{problem} {column.type}. Give {column.name} a type that holds it.") from None


def blanked_cells(source: Source, columns: Iterable[str], alias: str, is_erased: str = "TRUE") -> dict[str, str]:
    """The SQL of each column of the rows named `alias`. A personal column is NULL where `is_erased` holds."""
    cells, personal = {name: sql.quote(name, alias) for name in columns}, personal_columns(source)
    return cells | {name: f"CASE WHEN NOT ({is_erased}) THEN {cells[name]} END" for name in cells if name in personal}


def without_erased(engine: Engine, source: Source, deliveries: Sequence[Delivery], rows: str) -> str:
    """The deliveries' staged rows, with NULL in the personal columns of erased keys."""
    recognise(engine, source, rows)
    is_erased = f"{sql.quote(source.key[0], 'e')} IS NOT NULL"
    cells = blanked_cells(source, (*source.stored, *LINEAGE, "_is_deletion"), "s", is_erased)
    joins = f"LEFT JOIN {source.erased} e ON {sql.equal(source.key, 's', 'e')}"
    if {*personal_columns(source)} & {*source.control}:  # a blanked row no longer shows whether it met `deleted_when`
        remembered = []
        for delivery in deliveries:
            reading = delivery.settings()
            remembered += [(delivery.delivery_id, row, row in reading.erased_deletions) for row in reading.erased_rows]
        verdicts = engine.values(remembered, LINEAGE | {"_is_deletion": "boolean"})
        joins += f" LEFT JOIN {verdicts} v ON {sql.equal(LINEAGE, 's', 'v')}"
        cells["_is_deletion"] = "coalesce(v._is_deletion, s._is_deletion)"
    return f"(SELECT {sql.aliased(cells)} FROM {rows} s {joins})"


def known_keys(engine: Engine, source: Source, keys: Collection[Row], delivery: Delivery, staged: str = "") -> set[Row]:
    """Those of the keys that history had before the delivery, or that the `staged` rows have."""
    if not keys:
        return set()
    earlier = f"(SELECT * FROM {source.table} WHERE _as_of < {engine.literal(delivery.as_of)})"
    is_known = sql.any_of(sql.among(source.key, "k", rows) for rows in (earlier, staged) if rows)
    return set(engine.rows(f"SELECT * FROM {engine.values(sorted(keys), source.erased.columns)} k WHERE {is_known}"))


def remembered_keys(source: Source, delivery: Delivery) -> set[Row]:
    """The other keys that the delivery's erased ragged rows may have had, as far as today's key can hold them."""
    keys = set()
    for key in delivery.settings().rejected_keys:
        with suppress(ValueError):
            keys.add(tuple(coerce(part, kind) for part, kind in zip(key, source.erased.columns.values(), strict=True)))
    return keys

"""What a database says of a table, a query or an ORM class, and how that completes a model.

A model may leave keys, columns, types and the lookups of ORM relationships to its databases. The warehouse remembers
what they said, so that most commands work while a database is down.
"""

import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from starvault import sql
from starvault.model import YamlPath, settings
from starvault.model.settings import Settings, as_tuple
from starvault.model.table import columns_of
from starvault.model.types import is_number

_SECRET = re.compile(
    r"pass(word|wd|phrase|code)|secret|credential|apikey|privatekey"
    r"|(^|_)(pw|pwd|pass|token|salt|otp|totp|jwt|cvv|cvc)(s|\d+)?($|_)|(access|refresh|auth|reset|api)token"
    r"|(^|_)(api|private|priv|access|auth|signing|encryption|crypto|ssh|session|license|recovery|master)_keys?($|_)"
    r"|(^|_)(key_material|security_(answer|stamp)|(recovery|backup)_codes?|pin_(code|hash))($|_)"
)


class DatabaseColumn(Struct, frozen=True, omit_defaults=True):
    type: str
    is_binary: bool = False  # read as hexadecimal text
    is_secret: bool = False  # by the name that an ORM attribute hides
    is_instant: bool = False  # a time that the database itself converts to UTC
    is_guess: bool = False  # typed by its values, not by a declaration
    needs_cast: bool = False  # a number that the database would spell as money or as bits
    is_single: bool = False  # a 32-bit float, which the database spells as a 64-bit one
    stored_name: str = ""  # if the database stores its name in another letter case


class ForeignKey(Struct, frozen=True, omit_defaults=True):
    """A foreign key, or an ORM relationship."""

    by: tuple[str, ...]
    table: str
    to: tuple[str, ...]
    one: bool = True


class Reflected(Struct, frozen=True, omit_defaults=True):
    columns: dict[str, DatabaseColumn]
    key: tuple[str, ...] = ()
    table: str = ""
    foreign_keys: tuple[ForeignKey, ...] = ()
    relationships: dict[str, ForeignKey] = {}
    is_table: bool = False  # and not a view or a query, so its constraints are known
    unique: tuple[tuple[str, ...], ...] = ()  # besides the primary key
    log_keys: tuple[tuple[str, ...], ...] = ()  # keys that an extraction has seen with several rows

    def is_unique(self, columns: Collection[str]) -> bool:
        return any(key and set(key) <= set(columns) for key in (self.key, *self.unique))

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that are read only if a model names them, each with the reason."""
        return {
            name: "it is binary" if column.is_binary else "it looks secret"
            for name, column in self.columns.items()
            if column.is_binary or column.is_secret or looks_secret(name)
        }

    @property
    def types(self) -> dict[str, str]:
        """The types of the other columns."""
        left_out = self.left_out
        return {name: column.type for name, column in self.columns.items() if name not in left_out}


def subquery(query: str, alias: str) -> str:
    """A user's query as a relation. It may end in a semicolon or a comment."""
    return f"({query.strip().rstrip(';')}\n) {alias}"


def looks_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W+", "_", name).lower()
    return bool(_SECRET.search(words))


def completed(model: Settings, top: YamlPath, reflect: Callable[[str, settings.Source], Reflected]) -> Settings:
    model = _Relationships(model, reflect).as_lookups()
    sources = {
        name: _completed_source(source, reflect(name, source), top / "sources" / name) if source.connection else source
        for name, source in model.sources.items()
    }
    return replace(model, sources=sources)


def _completed_source(source: settings.Source, reflected: Reflected, place: YamlPath) -> settings.Source:
    """Each column's `header` becomes its name in the database."""
    plain = _plain_names(reflected.columns)
    spelled = {name.casefold(): own for own, name in plain.items()} | {name: name for name in reflected.columns}
    excluded = columns_of(source.exclude, dict.fromkeys(reflected.columns, ""), place / "exclude")
    given = settings.columns_by_name(source)
    chosen = given or dict.fromkeys(plain[name] for name in reflected.types if name not in excluded)
    columns: dict[str, str | settings.Column | None] = {}
    named: dict[str, str] = {}

    def in_database(name: str) -> str:
        return spelled.get(name) or spelled.get(name.casefold(), "")

    def add(name: str, column: settings.Column | None, at: YamlPath) -> None:
        spellings = (*as_tuple(column.header if column else None), name)
        own = next(filter(None, map(in_database, spellings)), None)
        if not own:
            raise at.unknown("column in the database named", spellings[0], reflected.columns)
        if own in excluded:
            raise at.error(f"`{own}` is also under `exclude`. Remove one.")
        kind = reflected.columns[own].type
        column = replace(column, type=column.type or kind) if column else settings.Column(type=kind)
        if source.decimal == "," and not column.decimal and is_number(kind):
            column = replace(column, decimal=".")  # the source's `decimal` is for numbers that are stored as text
        columns[name], named[own] = replace(column, header=own), name

    for name, column in chosen.items():
        add(name, column, place / "columns" / name)
    key = as_tuple(source.key) or tuple(named.get(name) or plain[name] for name in reflected.key)
    needed = {"key": key} | {own: as_tuple(getattr(source, own)) for own in ("version", "effective_at", "tenant")}
    for setting, name in ((setting, name) for setting, names in needed.items() for name in names):
        if name not in columns:
            if reason := reflected.left_out.get(in_database(name)):
                raise (place / setting).error(f"`{name}` is left out, as {reason}. To read it, name it in `columns`.")
            add(name, None, place / setting)
    return replace(source, key=list(key), columns=columns)


def _plain_names(names: Collection[str]) -> dict[str, str]:
    """Where two would be equal, as with `_id` and `id`, the one that was altered ends in _."""
    plain: dict[str, str] = {}
    taken: set[str] = set()
    for own in sorted(names, key=lambda name: name != plain_name(name)):
        plain[own] = plain_name(own)
        while plain[own].casefold() in taken:
            plain[own] += "_"
        taken.add(plain[own].casefold())
    return plain


def plain_name(name: str) -> str:
    """A database's name for a column, as one that a model may hold."""
    return re.sub(r'[."`\x00-\x1f]', "_", name).lstrip("_ ")


T = TypeVar("T", settings.Dimension, settings.Fact)
STRING_OR_PATH = re.compile(r"'[^']*'|(?<![\w.])((?:\w+\.)+)")


class _Relationships:
    """Turns the ORM relationships that a dimension or a fact reads, such as `department.name`, into lookups."""

    def __init__(self, model: Settings, reflect: Callable[[str, settings.Source], Reflected]) -> None:
        self.model, self.reflect, self.sources = model, reflect, dict(model.sources)

    def as_lookups(self) -> Settings:
        dimensions = {name: self._with_lookups(table) for name, table in self.model.dimensions.items()}
        facts = {name: self._with_lookups(table) for name, table in self.model.facts.items()}
        return replace(self.model, sources=self.sources, dimensions=dimensions, facts=facts)

    def _with_lookups(self, table: T) -> T:
        if table.source not in self.sources or not self.sources[table.source].orm:
            return table
        lookups: dict[str, settings.Lookup] = {}

        def follow(path: re.Match[str]) -> str:
            """`department.division.` becomes the lookup `department_division.`."""
            source, lookup = str(table.source), ""
            for step in (path[1] or ".").split(".")[:-1]:
                link = self.reflect(source, self.sources[source]).relationships.get(step)
                if not link or (not lookup and step in table.lookups):
                    return path[0]
                by = [sql.quote(column, lookup and sql.quote(lookup)) for column in link.by]
                source, lookup = self._source_of(link, self.sources[source], step), f"{lookup}_{step}".lstrip("_")
                lookups[lookup] = settings.Lookup(source=source, by=by, to=list(link.to), one=link.one)
            return f"{lookup}."

        def rewritten(data: Any) -> Any:
            if isinstance(data, dict):
                verbatim = ("description", "python", "default")
                return {name: value if name in verbatim else rewritten(value) for name, value in data.items()}
            if isinstance(data, list):
                return list(map(rewritten, data))
            return STRING_OR_PATH.sub(follow, data) if isinstance(data, str) else data

        table = msgspec.convert(rewritten(msgspec.to_builtins(table)), type(table))
        return replace(table, lookups=lookups | table.lookups)

    def _source_of(self, link: ForeignKey, owner: settings.Source, step: str) -> str:
        """The source that reads the table at the other end. If the model has none, it gets one."""
        for name, source in self.sources.items():
            if source.connection == owner.connection and self.reflect(name, source).table == link.table:
                return name
        name = re.sub(r"\W", "_", link.table).lstrip("_")
        while name in self.sources:
            name += "_orm"
        self.sources[name] = settings.Source(mode="changes", connection=owner.connection, orm=f"{owner.orm}.{step}")
        return name

"""Fills in what a model leaves to its databases: keys, columns, types, and the lookups of ORM relationships."""

import re
from collections.abc import Callable, Collection

from msgspec.structs import replace

from starvault.model import settings
from starvault.model.document import YamlPath
from starvault.model.reflected import Reflected
from starvault.model.relationships import Relationships
from starvault.model.settings import Settings, as_tuple
from starvault.model.table import columns_of
from starvault.model.types import is_exact_number


def check_connections(asked: Settings, top: YamlPath) -> None:
    """What can be refused without asking a database."""
    for name, source in asked.sources.items():
        place, named = top / "sources" / name, sum(map(bool, (source.table, source.query, source.orm)))
        if source.connection:
            (place / "connection").pick("connection", source.connection, asked.connections)
            if named != 1:
                raise place.error("a source with a `connection` needs one of `table`, `query` and `orm`.")
            for setting in ("skip_when", "trailer", "as_of"):
                if getattr(source, setting):
                    raise (place / setting).error("it applies to files. Remove it; to leave rows out, use `query`.")
            if source.purged and source.mode == "snapshot":
                raise (place / "purged").error("a key that a dump lacks is deleted. Use `mode: changes` or `append`.")


def completed(asked: Settings, top: YamlPath, reflect: Callable[[str, settings.Source], Reflected]) -> Settings:
    asked = Relationships(asked, reflect).as_lookups()
    sources = {
        name: _source(source, reflect(name, source), top / "sources" / name) if source.connection else source
        for name, source in asked.sources.items()
    }
    return replace(asked, sources=sources)


def _source(asked: settings.Source, found: Reflected, place: YamlPath) -> settings.Source:
    """Each column's `header` becomes its name in the database."""
    plain = _plain_names(found.columns)
    spelled = {name.casefold(): own for own, name in plain.items()} | {name: name for name in found.columns}
    excluded = columns_of(asked.exclude, dict.fromkeys(found.columns, ""), place / "exclude")
    given = dict.fromkeys(asked.columns) if isinstance(asked.columns, list) else asked.columns
    chosen = given or dict.fromkeys(plain[name] for name in found.types if name not in excluded)
    columns: dict[str, str | settings.Column | None] = {}
    named: dict[str, str] = {}

    def add(name: str, column: str | settings.Column | None, at: YamlPath) -> None:
        column = settings.Column(type=column) if isinstance(column, str) else column
        spellings = (*as_tuple(column.header if column else None), name)
        own = next(filter(None, (spelled.get(one) or spelled.get(one.casefold()) for one in spellings)), None)
        if not own:
            raise at.unknown("column in the database named", spellings[0], found.columns)
        if own in excluded:
            raise at.error(f"`{own}` is also under `exclude`. Remove one.")
        kind = found.columns[own].type
        column = replace(column, type=column.type or kind) if column else settings.Column(type=kind)
        if asked.decimal == "," and not column.decimal and (kind == "float" or is_exact_number(kind)):
            column = replace(column, decimal=".")  # the source's `decimal` is for numbers that are stored as text
        columns[name], named[own] = replace(column, header=own), name

    for name, column in chosen.items():
        add(name, column, place / "columns" / name)
    key = as_tuple(asked.key) or tuple(named.get(name) or plain[name] for name in found.key)
    needed = {"key": key} | {one: as_tuple(getattr(asked, one)) for one in ("version", "effective_at", "tenant")}
    for setting, name in ((setting, name) for setting, names in needed.items() for name in names):
        if name not in columns:
            if reason := found.left_out.get(spelled.get(name) or spelled.get(name.casefold(), "")):
                raise (place / setting).error(f"`{name}` is left out, as {reason}. To read it, name it in `columns`.")
            add(name, None, place / setting)
    return replace(asked, key=list(key), columns=columns)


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

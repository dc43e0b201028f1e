"""Fills in what a model leaves to its databases: keys, columns, types, and the lookups of ORM relationships."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from starvault.model import settings
from starvault.model.document import Place
from starvault.model.naming import columns_of
from starvault.model.reflected import Reflected
from starvault.model.relationships import Relationships
from starvault.model.settings import Settings, as_tuple


def check_connections(asked: Settings, top: Place) -> None:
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


def completed(asked: Settings, top: Place, reflect: Callable[[str, settings.Source], Reflected]) -> Settings:
    asked = Relationships(asked, reflect).as_lookups()
    sources = {
        name: _source(source, reflect(name, source), top / "sources" / name) if source.connection else source
        for name, source in asked.sources.items()
    }
    return replace(asked, sources=sources)


def _source(asked: settings.Source, found: Reflected, place: Place) -> settings.Source:
    """Each column's `header` becomes its name in the database."""
    spelled = {plain_name(name).casefold(): name for name in found.columns} | {name: name for name in found.columns}
    excluded = columns_of(asked.exclude, dict.fromkeys(found.columns, ""), place / "exclude")
    given = dict.fromkeys(asked.columns) if isinstance(asked.columns, list) else asked.columns
    chosen = given or dict.fromkeys(plain_name(name) for name in found.types if name not in excluded)
    columns: dict[str, str | settings.Column | None] = {}
    named: dict[str, str] = {}

    def add(name: str, column: str | settings.Column | None, at: Place) -> None:
        column = settings.Column(type=column) if isinstance(column, str) else column
        spellings = (*as_tuple(column.header if column else None), name)
        own = next(filter(None, (spelled.get(one) or spelled.get(one.casefold()) for one in spellings)), None)
        if not own:
            raise at.unknown("column in the database named", spellings[0], found.columns)
        if own in excluded:
            raise at.error(f"`{own}` is also under `exclude`. Remove one.")
        columns[name], named[own] = replace(column or settings.Column(type=found.columns[own].type), header=own), name

    for name, column in chosen.items():
        add(name, column, place / "columns" / name)
    key = as_tuple(asked.key) or tuple(named.get(name) or plain_name(name) for name in found.key)
    needed = {"key": key} | {one: as_tuple(getattr(asked, one)) for one in ("version", "effective_at", "tenant")}
    for setting, name in ((setting, name) for setting, names in needed.items() for name in names):
        if name not in columns:
            if reason := found.left_out.get(spelled.get(name) or spelled.get(name.casefold(), "")):
                raise (place / setting).error(f"`{name}` is left out, as {reason}. To read it, name it in `columns`.")
            add(name, None, place / setting)
    return replace(asked, key=list(key), columns=columns)


def plain_name(name: str) -> str:
    """A database's name for a column, as one that a model may hold."""
    return re.sub(r'[."`\x00-\x1f]', "_", name).lstrip("_ ")

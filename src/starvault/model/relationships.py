"""Turns the ORM relationships that a dimension or a fact reads, such as `department.name`, into lookups."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from starvault import sql
from starvault.model import settings
from starvault.model.reflected import Reference, Reflected
from starvault.model.settings import Settings

T = TypeVar("T", settings.Dimension, settings.Fact)
STRING_OR_PATH = re.compile(r"'[^']*'|(?<![\w.])((?:\w+\.)+)")


class Relationships:
    def __init__(self, asked: Settings, reflect: Callable[[str, settings.Source], Reflected]) -> None:
        self.asked, self.reflect, self.sources = asked, reflect, dict(asked.sources)

    def as_lookups(self) -> Settings:
        dimensions = {name: self._with_lookups(table) for name, table in self.asked.dimensions.items()}
        facts = {name: self._with_lookups(table) for name, table in self.asked.facts.items()}
        return replace(self.asked, sources=self.sources, dimensions=dimensions, facts=facts)

    def _with_lookups(self, table: T) -> T:
        if table.source not in self.sources or not self.sources[table.source].orm:
            return table
        lookups: dict[str, settings.Lookup] = {}

        def follow(found: re.Match[str]) -> str:
            """`department.division.` becomes the lookup `department_division.`."""
            source, lookup = str(table.source), ""
            for step in (found[1] or ".").split(".")[:-1]:
                link = self.reflect(source, self.sources[source]).relationships.get(step)
                if not link or (not lookup and step in table.lookups):
                    return found[0]
                by = [sql.quote(column, lookup and sql.quote(lookup)) for column in link.by]
                source, lookup = self._source_of(link, self.sources[source], step), f"{lookup}_{step}".lstrip("_")
                lookups[lookup] = settings.Lookup(source=source, by=by, to=list(link.to), one=link.one)
            return f"{lookup}."

        def rewritten(data: Any) -> Any:
            if isinstance(data, dict):
                return {
                    name: value if name in ("description", "python", "default") else rewritten(value)
                    for name, value in data.items()
                }
            if isinstance(data, list):
                return list(map(rewritten, data))
            return STRING_OR_PATH.sub(follow, data) if isinstance(data, str) else data

        table = msgspec.convert(rewritten(msgspec.to_builtins(table)), type(table))
        return replace(table, lookups=lookups | table.lookups)

    def _source_of(self, link: Reference, owner: settings.Source, step: str) -> str:
        """The source that reads the table at the other end. If the model has none, it gets one."""
        for name, source in self.sources.items():
            if source.connection == owner.connection and self.reflect(name, source).table == link.table:
                return name
        name = re.sub(r"\W", "_", link.table).lstrip("_")
        while name in self.sources:
            name += "_orm"
        self.sources[name] = settings.Source(mode="changes", connection=owner.connection, orm=f"{owner.orm}.{step}")
        return name

"""Arranges sources as dimensions, facts and bridges."""

import re
from typing import Any

from starvault.init import words
from starvault.init.sketch import Noted, Reference, Sketch, one_or_list
from starvault.model.naming import INTERVAL
from starvault.tables.dimensions import FLAGS
from starvault.tables.roles import CALENDARS

Entry = dict[str, Any]
RESERVED = {*INTERVAL, *FLAGS}  # a dimension's own columns


class Star:
    def __init__(self, sketches: list[Sketch]) -> None:
        self.sketches = {sketch.name: sketch for sketch in sketches}
        self.dimensions: dict[str, str] = {}  # by source
        for sketch in sorted(sketches, key=lambda sketch: len(sketch.name)):
            if not (sketch.is_fact or sketch.is_bridge or RESERVED & set(map(str.casefold, sketch.key))):
                taken = {*CALENDARS, *self.dimensions.values(), *_keyed(sketch)}
                name = words.subject(sketch.name)
                self.dimensions[sketch.name] = words.unused(sketch.name if name in taken else name, taken)

    def sections(self) -> dict[str, Entry]:
        dimensions, facts, bridges = Entry(), Entry(), Entry()
        for source, sketch in self.sketches.items():
            name = words.subject(source)
            if source in self.dimensions:
                dimensions[self.dimensions[source]] = self._dimension(sketch)
            elif sketch.is_bridge and all(to.source in self.dimensions for to in sketch.references):
                entry = {"source": source, "dimensions": self._roles(sketch, sketch.references, set())}
                bridges[words.unused(name, bridges)] = Noted(entry, "it holds nothing but pairs of references")
            else:
                facts[words.unused(name, facts)] = Noted(self._fact(sketch), "its rows look like events or numbers")
        return {"dimensions": dimensions, "facts": facts, "bridges": bridges}

    def _roles(self, sketch: Sketch, references: list[Reference], taken: set[str], lookup: str = "") -> Entry:
        """Each reference to a dimension, under a name that is not `taken`."""
        roles = Entry()
        for by, source in references:
            if dimension := self.dimensions.get(source):
                name = words.stem(by[0]) if len(by) == 1 else ""
                name = words.unused(name or dimension, {*CALENDARS, *taken, *roles})
                columns = one_or_list([f"{lookup}.{column}" if lookup else column for column in by])
                roles[name] = columns if name == dimension else {"dimension": dimension, "by": columns}
        return roles

    def _dimension(self, sketch: Sketch) -> Entry:
        name = self.dimensions[sketch.name]
        entry: Entry = {"source": sketch.name, "scd": 2, "backdate": True}
        own = [column for column in sketch.types if column not in (*sketch.key, *sketch.control)]
        references = [to for to in sketch.references if to.by != sketch.key]
        roles = self._roles(sketch, references, {name, *_keyed(sketch)})
        attributes = _renamed(own, {*RESERVED, f"{name}_key"})
        for role, by in roles.items():
            spelled = by if isinstance(by, dict) else {"dimension": role, "by": by}
            attributes[words.unused(role, {*map(str.casefold, sketch.types), *attributes})] = spelled
        return entry | ({"attributes": attributes} if any(attributes.values()) else {})

    def _fact(self, sketch: Sketch) -> Entry:
        entry: Entry = {"source": sketch.name}
        taken = _keyed(sketch)
        roles = self._roles(sketch, sketch.references, taken)
        times = {column: column for column in sketch.times}
        if times:
            entry["at"] = (
                Noted(sketch.times[0], "its first time") if times.keys() - {sketch.times[0]} else sketch.times[0]
            )
        elif header := next((to for to in sketch.references if self.sketches[to.source].is_fact), None):
            # An order's lines take the order's dimensions and dates.
            parent, lookup = self.sketches[header.source], words.subject(header.source)
            entry["lookups"] = {lookup: {"source": parent.name, "by": one_or_list(header.by)}}
            roles |= self._roles(parent, parent.references, taken | set(roles), lookup)
            times = {column: f"{lookup}.{column}" for column in parent.times}
        for column, by in times.items():
            name = re.sub(r"(^|_)(at|on|date|time|datetime|timestamp|ts)$", "", words.slug(column))
            name = name.removeprefix("date_")
            roles[words.unused(f"{name or 'event'}_date", taken | set(roles))] = {"dimension": "date", "by": by}
        if sketch.loses_keys:
            entry["on_delete"] = Noted("keep", "rows drop out of the dumps; they stay here, marked is_deleted")
        held = {column for to in sketch.references if to.source in self.dimensions for column in to.by}
        held |= {*sketch.key, *sketch.control, *sketch.measures, *sketch.times[:1]}
        reserved = {"is_deleted", *(f"{role}_key" for role in roles)}
        attributes = _renamed([column for column in sketch.types if column not in held], reserved)
        values = {"measures": sketch.measures, "attributes": attributes if any(attributes.values()) else [*attributes]}
        return entry | {setting: value for setting, value in ({"dimensions": roles} | values).items() if value}


def _keyed(sketch: Sketch) -> set[str]:
    """The names whose `<name>_key` would be a column of the source's key."""
    return {column.casefold().removesuffix("_key") for column in sketch.key if column.casefold().endswith("_key")}


def _renamed(columns: list[str], reserved: set[str]) -> Entry:
    """Attributes, with those whose name the table needs for itself under another."""
    clashing = {name: words.unused(f"source_{name}", columns) for name in columns if name.casefold() in reserved}
    return {clashing.get(name, name): name if name in clashing else None for name in columns}

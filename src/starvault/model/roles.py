"""Validates references to dimensions."""

from collections.abc import Mapping

from msgspec.structs import replace

from starvault.model import settings
from starvault.model.derivations import Builder, phrase, summaries
from starvault.model.design import Lookup, Origin, Role, SameAs, Value
from starvault.model.document import YamlPath
from starvault.model.naming import check_names
from starvault.model.settings import as_tuple

CALENDARS = ("date", "time")


def spelled_out_roles(asked: Mapping[str, object], place: YamlPath) -> dict[str, settings.Role]:
    check_names(asked, place, of_tables=True)
    return {
        name: entry
        if isinstance(entry, settings.Role)
        else settings.Role(by=entry if isinstance(entry, str | list) else [])
        for name, entry in asked.items()
    }


class Roles:
    """Knows each dimension's business key, so that any table can refer to any of them."""

    def __init__(self, members: dict[str, Origin], masters: dict[str, SameAs], zone: str) -> None:
        self.members, self.masters, self.zone = members, masters, zone
        self.calendars: set[str] = set()  # those that some role uses

    def add(self, builder: Builder, name: str, asked: settings.Role, place: YamlPath, *traits: object) -> Role:
        """Give the builder the values that a role needs. A date or time key is itself such a value."""
        dimension, column = asked.dimension or name, f"{name}_key"
        if dimension in CALENDARS:
            builder.add(column, self._calendar_key(builder, dimension, asked, place), *traits)
            return Role(column=column, dimension=dimension, by=())
        if dimension not in self.members:
            raise place.unknown("dimension", dimension, [*self.members, *CALENDARS])
        origin = self.members[dimension]
        parts = builder.reference(as_tuple(asked.by) or origin.key, [origin.columns[key] for key in origin.key], place)
        if same_as := self.masters.get(dimension):
            own = tuple(f"_own_{number}" for number in range(len(parts)))
            builder.join(f"_{name}", Lookup(origin=same_as.origin, by=parts, to=own))
            parts = tuple(replace(part, master=f"_{name}._master_{number}") for number, part in enumerate(parts))
        by = {f"_{name}_by_{number}": replace(part, description=asked.description) for number, part in enumerate(parts)}
        for part_name, part in by.items():
            builder.add_part(part_name, part)
        builder.definition[f"column {column}"] = phrase(f"the key of dim_{dimension} for {summaries(parts)}", *traits)
        return Role(column=column, dimension=dimension, by=tuple(by))

    def _calendar_key(self, builder: Builder, dimension: str, asked: settings.Role, place: YamlPath) -> Value:
        kinds = ("date", "timestamp") if dimension == "date" else ("timestamp",)
        by = [builder.namespace.expression(text, place / "by") for text in as_tuple(asked.by)]
        if len(by) != 1 or by[0].type not in kinds:
            raise (place / "by").error(f"the {dimension} dimension needs `by` to be one {' or '.join(kinds)}.")
        self.calendars.add(dimension)
        return Value(
            type="integer",
            expression=by[0],
            form="date_key" if dimension == "date" else "time_key",
            zone=self.zone if by[0].type == "timestamp" else "UTC",
            default=-1,
            description=asked.description,
        )

"""starvault.yml as frozen, validated objects."""

from collections.abc import Iterator, Mapping

from starvault.model import settings
from starvault.model.calendars import build_calendar
from starvault.model.derivations import Context
from starvault.model.design import Frozen, Mart, Source, Target, Vault
from starvault.model.dimensions import build_dimension, masters_of, members_of
from starvault.model.document import YamlPath
from starvault.model.facts import build_aggregate, build_bridge, build_fact
from starvault.model.functions import Modules
from starvault.model.naming import check_names
from starvault.model.read_options import ReadOptions
from starvault.model.roles import Roles
from starvault.model.settings import Settings
from starvault.model.sources import build_reading, build_source, check_zone
from starvault.model.table import Table
from starvault.model.types import Types
from starvault.model.vault import VaultBuilder


class Model(Frozen, frozen=True, kw_only=True):
    settings: Settings
    place: YamlPath
    modules: Modules
    sources: dict[str, Source]
    readings: dict[str, ReadOptions]
    vault: Vault
    mart: Mart

    def targets(self) -> Iterator[Target]:
        """Everything that owns a table, in the order in which data moves."""
        vault, mart = self.vault, self.mart
        groups: list[Mapping[str, Target]] = [self.sources, vault.hubs, vault.links, vault.satellites, vault.rules]
        groups += [vault.same_as, mart.dimensions, mart.calendars, mart.facts, mart.bridges, mart.aggregates]
        return (target for group in groups for target in group.values())

    def tables(self) -> dict[str, Table]:
        """The tables that users read, by label."""
        effectivity = (link.effectivity for link in self.vault.links.values() if link.effectivity)
        return {table.label: table for table in (*(target.table for target in self.targets()), *effectivity)}


def build_model(asked: Settings, top: YamlPath, modules: Modules, kept: Mapping[str, Types] | None = None) -> Model:
    """Validate the settings. `kept` holds, by source, the columns that history has from earlier models."""
    for section in ("sources", "dimensions", "facts", "bridges", "aggregates", "views"):
        check_names(getattr(asked, section), top / section, of_tables=True)
    sources = {
        name: build_source(name, source, (kept or {}).get(name, {}), top / "sources" / name)
        for name, source in asked.sources.items()
    }
    context = Context(sources, modules)
    vault = VaultBuilder(context, asked.vault).build(asked.vault, top / "vault")
    mart = _build_mart(asked, context, vault, top)
    readings = {
        name: build_reading(source, context.references[source.table.label], top / "sources" / name)
        for name, source in sources.items()
    }
    model = Model(
        settings=asked, place=top, modules=modules, sources=sources, readings=readings, vault=vault, mart=mart
    )
    _check_the_rest(model)
    return model


def _build_mart(asked: Settings, context: Context, vault: Vault, top: YamlPath) -> Mart:
    dates = asked.dates or settings.Dates()
    check_zone(dates.timezone, top / "dates" / "timezone")
    dimensions = [(name, dimension, top / "dimensions" / name) for name, dimension in asked.dimensions.items()]
    roles = Roles(
        {name: members_of(name, dimension, context, vault, place) for name, dimension, place in dimensions},
        {name: masters_of(dimension, vault, place) for name, dimension, place in dimensions if dimension.same_as},
        dates.timezone,
    )
    mart = Mart()
    for name, dimension, place in dimensions:
        mart.dimensions[name] = build_dimension(name, dimension, context, vault, roles, place)
    for name, fact in asked.facts.items():
        mart.facts[name] = build_fact(name, fact, context, vault, roles, top / "facts" / name)
    for name, bridge in asked.bridges.items():
        mart.bridges[name] = build_bridge(name, bridge, context, roles, mart, top / "bridges" / name)
    if asked.dates or "date" in roles.calendars:
        mart.calendars["date"] = build_calendar("date", dates, context, top / "dates")
    if asked.times or "time" in roles.calendars:
        mart.calendars["time"] = build_calendar("time", asked.times or settings.Times(), context, top / "times")
    for name, aggregate in asked.aggregates.items():
        mart.aggregates[name] = build_aggregate(name, aggregate, mart, top / "aggregates" / name)
    return mart


def _check_the_rest(model: Model) -> None:
    asked, top = model.settings, model.place
    for name in asked.views:
        if f"mart.{name}".casefold() in map(str.casefold, model.tables()):
            raise (top / "views" / name).error("the mart has a table of this name. Give the view another.")
    for name, check in asked.checks.items():
        for side in ("source", "target"):
            if isinstance(query := getattr(check, side), settings.Remote):
                (top / "checks" / name / side / "connection").pick("connection", query.connection, asked.connections)
        for tolerance in ("error", "warn"):
            if (getattr(check, tolerance) or 0) < 0 and getattr(check, tolerance) != -1:
                raise (top / "checks" / name / tolerance).error("write a share such as 0.01, or -1 to ignore it.")
    if isinstance(asked.hook, settings.Hook) and asked.hook.python:
        model.modules.find(asked.hook.python, top / "hook" / "python")

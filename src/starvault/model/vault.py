"""Validates the vault, and lays out its tables."""

import datetime as dt
import re

from starvault import sql
from starvault.model import settings
from starvault.model.derivations import Builder, Context, copied, phrase, spelled_out, summaries, summary, types_of
from starvault.model.design import Feed, Hub, Link, Origin, Reference, Rule, SameAs, Satellite, Source, Vault
from starvault.model.document import YamlPath
from starvault.model.expressions import Namespace, meaning
from starvault.model.naming import INTERVAL, check_names, columns_of, layout
from starvault.model.settings import as_tuple
from starvault.model.table import Columns, Table
from starvault.model.types import Types

SEEN = {"first_seen_at": "timestamp", "record_source": "text"}
LOADED = {"loaded_at": "timestamp", "inserted_run_id": "integer"}
VERSION = INTERVAL | {"is_current": "boolean", "is_deleted": "boolean", "hashdiff": "text", "record_source": "text"}
VERSION |= {"delivery_id": "integer", "source_row": "integer", **LOADED, "updated_run_id": "integer"}
MAX_TESTS = 63


def vault_table(
    name: str, columns: Types, key: Columns, indexes: tuple[Columns, ...] = (), hashdiff: Columns = ()
) -> Table:
    hashes = [
        column for column, kind in columns.items() if kind == "text" and column.endswith(("_hk", "_hash", "hashdiff"))
    ]
    return Table("vault", name, columns, key, indexes, hashes=tuple(hashes), hashdiff=hashdiff)


def timeline(table: Table, key: Columns) -> Origin:
    columns = {name: kind for name, kind in table.columns.items() if name not in VERSION or name == "record_source"}
    return Origin(table=table, key=key, columns=columns, start="valid_from", end="valid_to")


class VaultBuilder:
    def __init__(self, context: Context, asked: settings.Vault) -> None:
        self.context = context
        self.vault = Vault(sequence=asked.keys == "sequence")
        self.keys = asked.keys
        self.key_type = "integer" if self.vault.sequence else "text"
        # With sequence keys, a hash of the row's parts still finds it.
        self.hashed: Types = {"_hash": "text"} if self.vault.sequence else {}
        self.hash_index = (("_hash",),) if self.vault.sequence else ()

    def build(self, asked: settings.Vault, place: YamlPath) -> Vault:
        vault = self.vault
        check_names([*asked.hubs, *asked.links], place / "links", of_tables=True)
        check_names([*asked.satellites, *asked.rules], place / "rules", of_tables=True)
        for name, hub in asked.hubs.items():
            vault.hubs[name] = self.hub(name, hub, place / "hubs" / name)
        for name, link in asked.links.items():
            vault.links[name] = self.link(name, link, place / "links" / name)
        for name, satellite in asked.satellites.items():
            vault.satellites[name] = self.satellite(name, satellite, asked, place / "satellites" / name)
        for built in vault.hubs.values():
            _settle_feeds(built)
        for name, rule in asked.rules.items():
            vault.rules[name] = self.rule(name, rule, place / "rules" / name)
        for name, same_as in asked.same_as.items():
            vault.same_as[name] = self.same_as(name, same_as, place / "same_as" / name)
        return vault

    def source(self, name: str, place: YamlPath) -> Source:
        return place.pick("source", name, self.context.sources)

    def inherit_dates(self, table: Table, origin: Table) -> None:
        if origin.label in self.context.business_dated:
            self.context.business_dated.add(table.label)

    def feed(self, hub: Hub, source: Source, by: settings.Names, where: str | None, place: YamlPath) -> Reference:
        """A source's reference to a hub, which also feeds it."""
        builder = Builder(self.context, source.origin, place)
        parts = builder.reference(as_tuple(by), ["text"] * len(hub.key), place)
        owns = {part.expression and part.expression.column for part in parts} == set(source.key)
        feed = Feed(source=source, by=parts, where=builder.condition(where), owns=owns)
        hub.feeds.append(feed)
        return Reference(hub=hub, by=parts)

    def hub(self, name: str, asked: settings.Hub, place: YamlPath) -> Hub:
        key, hk = as_tuple(asked.key), f"{name}_hk"
        check_names(key, place / "key")
        absence = self.absence(asked.reused_after, place / "reused_after") if asked.reused_after else None
        own = layout(place, {hk: self.key_type}, dict.fromkeys(key, "text"))
        lifespan = {"_since": "timestamp", "_until": "timestamp"} if absence else {}
        columns = layout(place, own, SEEN, {"is_placeholder": "boolean"}, LOADED, self.hashed, lifespan)
        table = vault_table(f"hub_{name}", columns, (hk,), (key, *self.hash_index))
        named = sql.all_of(f"{sql.quote(part)} IS NOT NULL" for part in key)
        hub = Hub(
            name=name,
            table=table,
            definition={"key": phrase(*key), "keys": self.keys, "reused_after": str(absence or "never")},
            description=asked.description,
            key=key,
            origin=Origin(
                table=table,
                key=key,
                columns=own,
                start="_since" if absence else sql.MIN,
                end="_until" if absence else sql.MAX,
                holds=named,
            ),
            feeds=[],
            reused_after=absence,
        )
        for source, by in asked.from_.items():
            self.feed(hub, self.source(source, place / "from" / source), by, None, place / "from" / source)
        return hub

    def absence(self, text: str, place: YamlPath) -> dt.timedelta:
        found = re.fullmatch(r"([1-9]\d{0,4}) *(hour|day|week)s?", text)
        if not found:
            raise place.error("write a number of hours, days or weeks, such as `365 days`.")
        if not self.vault.sequence:
            raise place.error("a hash cannot tell two uses of one key apart. Set `keys: sequence` on the vault.")
        return dt.timedelta(**{f"{found[2]}s": int(found[1])})

    def link(self, name: str, asked: settings.Link, place: YamlPath) -> Link:
        source, hk = self.source(asked.source, place / "source"), f"{name}_hk"
        check_names(asked.hubs, place / "hubs", of_tables=True)
        builder = Builder(self.context, source.origin, place)
        where = builder.condition(asked.where)
        roles = {}
        for role, entry in asked.hubs.items():
            at = place / "hubs" / role
            entry = entry if isinstance(entry, settings.LinkRole) else settings.LinkRole(hub=role, by=entry)
            roles[role] = self.feed(at.pick("hub", entry.hub, self.vault.hubs), source, entry.by, asked.where, at)
        events = source.mode == "append"
        if not roles or (events and not source.key):
            raise place.error("a link needs `hubs`, and an append source needs a `key` to tell its events apart.")
        if asked.columns and not events:
            raise (place / "columns").error("only a link on an append source has columns. Put them in a satellite.")
        known, event_key = source.origin.columns, source.key if events else ()
        carried = [column for column in columns_of(asked.columns, known, place / "columns") if column not in event_key]
        own = [{hk: self.key_type}, {f"{role}_hk": self.key_type for role in roles}]
        columns = layout(
            place, *own, {column: known[column] for column in (*event_key, *carried)}, SEEN, LOADED, self.hashed
        )
        hubs = "; ".join(f"{role}: hub_{to.hub.name} by {summaries(to.by)}" for role, to in roles.items())
        valid = {hk: self.key_type} | INTERVAL | {"is_current": "boolean"}
        return Link(
            name=name,
            table=vault_table(f"link_{name}", columns, (hk,), (*((key,) for key in own[1]), *self.hash_index)),
            definition=builder.definition | {"hubs": hubs} | {f"column {column}": "" for column in carried},
            description=asked.description,
            source=source,
            roles=roles,
            event_key=event_key,
            columns=tuple(carried),
            where=where,
            effectivity=None if events else vault_table(f"eff_{name}", valid, (hk, "valid_from")),
        )

    def satellite(self, name: str, asked: settings.Satellite, vault: settings.Vault, place: YamlPath) -> Satellite:
        source, where = self.source(asked.source, place / "source"), asked.where
        parent: Reference | Link
        if asked.hub and not asked.link:
            hub = (place / "hub").pick("hub", asked.hub, self.vault.hubs)
            if not (by := asked.by or vault.hubs[hub.name].from_.get(source.name)):
                raise place.error(
                    f"the hub does not say where {source.name} holds its key. Add it to the hub's `from`."
                )
            parent = self.feed(hub, source, by, None, place / "by")
            hk, parts = hub.hk, list(parent.by)
        elif asked.link and not asked.hub:
            parent = (place / "link").pick("link", asked.link, self.vault.links)
            if parent.source is not source:
                raise (place / "source").error(f"a link's satellite reads the link's source, {parent.source.name}.")
            hk, parts = parent.hk, [part for role in parent.roles.values() for part in role.by]
            parts += copied(source.origin.columns, parent.event_key).values()
            where = " AND ".join(f"({text}\n)" for text in (where, vault.links[parent.name].where) if text)
        else:
            raise place.error("a satellite needs either a `hub` or a `link`.")
        known = source.origin.columns
        child_key = columns_of(asked.child_key, known, place / "child_key")
        held = {part.expression.column for part in parts if part.expression}
        if lacking := [column for column in source.origin.key if column not in held and column not in child_key]:
            remedy = f"Add `child_key: {lacking[0]}`." if source.key else f"Give {source.name} a `key`."
            raise place.error(f"one parent could have several rows of {source.name} at once. {remedy}")
        everything = [column for column in known if column not in (*held, *source.control)]
        chosen = everything if asked.columns is None else columns_of(asked.columns, known, place / "columns")
        builder = Builder(self.context, source.origin, place)
        for column, value in copied(known, list(dict.fromkeys([*child_key, *chosen]))).items():
            builder.add(column, value, column in child_key and "child key")
        key = (hk, *(column for column in child_key if column in source.key))
        columns = layout(place, {hk: self.key_type}, types_of(builder.values), VERSION)
        hashdiff = tuple(column for column in builder.values if column not in key)
        table = vault_table(f"sat_{name}", columns, (*key, "valid_from"), hashdiff=hashdiff)
        rows = builder.build(table.name, builder.condition(where))
        self.inherit_dates(table, source.table)
        return Satellite(
            name=name,
            table=table,
            definition=builder.definition | {"parent": phrase(f"{hk} by {summaries(parts)}", *child_key)},
            description=asked.description,
            source=source,
            parent=parent,
            hk=hk,
            child_key=child_key,
            origin=timeline(table, key),
            rows=rows,
        )

    def rule(self, name: str, asked: settings.Rule, place: YamlPath) -> Rule:
        satellite = (place / "satellite").pick("satellite", asked.satellite, self.vault.satellites)
        origin = satellite.origin
        builder = Builder(self.context, origin, place)
        builder.aliases |= {f"{satellite.name}.{column}": column for column in origin.columns}
        builder.look_up(asked.lookups, origins(self.vault), "satellite")
        views = [rule.origin for rule in self.vault.rules.values() if rule.virtual]
        for lookup, found in builder.lookups.items():
            if found.origin in views and not set(found.to) <= set(found.origin.key):
                raise (place / "lookups" / lookup / "to").error(
                    "a virtual rule is looked up by its key alone. Store it."
                )
        own = [column for column in satellite.rows.values if column not in origin.key]
        chosen = spelled_out(own if asked.columns is None else asked.columns, settings.Value, place / "columns")
        for column, entry in chosen.items():
            builder.add(column, builder.value(column, entry, place / "columns" / column))
        if len(asked.tests) > MAX_TESTS:
            raise (place / "tests").error(f"error_bitmap holds {MAX_TESTS} tests. Split them over two rules.")
        tested = Namespace(origin.columns | types_of(builder.values))
        tests = {test: tested.condition(text, place / "tests" / test) for test, text in asked.tests.items()}
        key = {column: origin.columns[column] for column in origin.key}
        columns = layout(place, key, types_of(builder.values), {"error_bitmap": "integer"}, VERSION)
        table = vault_table(f"rule_{name}", columns, satellite.table.key, hashdiff=tuple(builder.values))
        rows = builder.build(table.name)
        self.inherit_dates(table, satellite.table)
        if asked.virtual and rows.memo:
            raise (place / "virtual").error("a view cannot call Python. Remove `virtual`, or use an expression.")
        bits = {f"test {bit}": meaning(test) for bit, test in enumerate(tests.values())}
        return Rule(
            name=name,
            table=table,
            definition=builder.definition | bits | {"virtual": str(asked.virtual).lower()},
            description=asked.description,
            satellite=satellite,
            origin=timeline(table, origin.key),
            rows=rows,
            tests=tests,
            virtual=asked.virtual,
        )

    def same_as(self, name: str, asked: settings.SameAs, place: YamlPath) -> SameAs:
        hub = place.pick("hub", name, self.vault.hubs)
        single = {name: origin for name, origin in origins(self.vault).items() if origin.key == (hub.hk,)}
        builder = Builder(self.context, (place / "satellite").pick("satellite", asked.satellite, single), place)
        if hub.reused_after or bool(asked.match) == bool(asked.python):
            raise place.error("it needs either `match` or `python`, and a hub without `reused_after`.")
        match = asked.match
        if not isinstance(match, settings.Value):
            match = settings.Value(from_=match, python=asked.python)
        if match.python:
            match = settings.Value(python=match.python, type=match.type or "text")
        builder.add_part("_match", builder.value("match", match, place / "match"))
        builder.definition["match"] = summary(builder.values["_match"])
        own, master = ([f"_{side}_{number}" for number in range(len(hub.key))] for side in ("own", "master"))
        columns = {hub.hk: self.key_type, "master_hk": self.key_type} | types_of(builder.values)
        columns |= dict.fromkeys([*own, *master], "text")
        table = vault_table(f"same_as_{name}", columns, (hub.hk,), (("_match",), tuple(own)))
        return SameAs(
            name=name,
            table=table,
            definition=builder.definition,
            description=asked.description,
            hub=hub,
            origin=Origin(table=table, key=(hub.hk,), columns=columns),
            rows=builder.build(table.name),
        )


def _settle_feeds(hub: Hub) -> None:
    """Enter the feeds in the hub's definition, and keep each once, without those that only filter another."""
    named = [(f"feed from {feed.source.name} by {summaries(feed.by)}", feed) for feed in hub.feeds]
    whole = {name: feed for name, feed in named if not feed.where}
    filtered = {f"{name} where {meaning(feed.where)}": (name, feed) for name, feed in named if feed.where}
    hub.feeds[:] = [*whole.values(), *(feed for name, feed in filtered.values() if name not in whole)]
    hub.definition.update(dict.fromkeys([*whole, *filtered], ""))


def origins(vault: Vault) -> dict[str, Origin]:
    """The satellites and rules, by name."""
    return {name: satellite.origin for name, satellite in vault.satellites.items()} | {
        name: rule.origin for name, rule in vault.rules.items()
    }

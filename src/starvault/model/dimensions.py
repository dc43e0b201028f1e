"""Validates a dimension, and lays out its table."""

from collections import Counter

from starvault import sql
from starvault.model import settings
from starvault.model.derivations import Builder, Context, copied, phrase, spelled_out
from starvault.model.design import Dimension, Expression, Hub, Lookup, Origin, SameAs, Vault
from starvault.model.document import YamlPath
from starvault.model.expressions import owner
from starvault.model.naming import INTERVAL, layout, mart_table
from starvault.model.roles import CALENDARS, Roles
from starvault.model.types import Types
from starvault.model.vault import origins

FLAGS = {"is_current": "boolean", "is_deleted": "boolean", "is_inferred": "boolean"}
COMPANION = {3: "previous_", 6: "current_"}


def members_of(name: str, asked: settings.Dimension, context: Context, vault: Vault, place: YamlPath) -> Origin:
    if name in CALENDARS:
        raise place.error(f"`{name}` is built in. Set it up under `{name}s`, or give this dimension another name.")
    if bool(asked.source) == bool(asked.hub):
        raise place.error("a dimension needs either a `source` or a `hub`.")
    if asked.hub:
        return (place / "hub").pick("hub", asked.hub, vault.hubs).origin
    source = (place / "source").pick("source", asked.source or "", context.sources)
    if not source.key:
        raise (place / "source").error(f"{source.name} has no `key`, so its members cannot be told apart. Give it one.")
    return source.origin


def masters_of(asked: settings.Dimension, vault: Vault, place: YamlPath) -> SameAs:
    if asked.hub not in vault.same_as:
        raise (place / "same_as").error("it needs a `hub` that has an entry under the vault's `same_as`.")
    return vault.same_as[asked.hub]


def build_dimension(
    name: str, asked: settings.Dimension, context: Context, vault: Vault, roles: Roles, place: YamlPath
) -> Dimension:
    origin, hub = roles.members[name], vault.hubs.get(asked.hub or "")
    builder = Builder(context, origin, place)
    if hub:
        everything = _join_satellites(builder, hub, vault)
    else:
        source = context.sources[origin.table.name]
        everything = [column for column in origin.columns if column not in (*source.key, *source.control)]
    builder.look_up(asked.lookups, {name: source.origin for name, source in context.sources.items()})
    chosen = everything if asked.attributes is None else asked.attributes
    scd: dict[str, int] = {}
    groups: list[Types] = []
    references = {}
    while_open: list[str] = []
    for attribute, entry in spelled_out(chosen, settings.Attribute, place / "attributes").items():
        at, kind = place / "attributes" / attribute, asked.scd if entry.scd is None else entry.scd
        if attribute in origin.key and not (entry.from_ or entry.python or entry.dimension):
            continue
        if entry.overwrite == "current" and kind != 1:
            raise (at / "overwrite").error("`overwrite: current` applies to `scd: 1` alone.")
        traits = f"scd {kind}", entry.overwrite == "current" and "overwrite current"
        if entry.dimension:
            asked_role = settings.Role(dimension=entry.dimension, by=entry.by, description=entry.description)
            role = roles.add(builder, attribute, asked_role, at, *traits)
            if role.by:
                if kind in COMPANION:
                    raise (at / "scd").error("a reference to another dimension takes `scd` 0, 1 or 2.")
                references[attribute] = role
                groups.append({role.column: "integer"})
            added = role.by or (role.column,)
        else:
            builder.add(attribute, builder.value(attribute, entry, at), *traits)
            added = (attribute,)
        for column in added:
            scd[column] = kind
            prefixes = ("", COMPANION[kind]) if kind in COMPANION else ("",)
            groups.append({f"{prefix}{column}": builder.values[column].type for prefix in prefixes})
        while_open += added if entry.overwrite == "current" else ()
    where = builder.condition(asked.where)
    if hub:
        where = _while_any_satellite_has_a_row(builder, hub, vault, asked, where)
    key = {column: origin.columns[column] for column in origin.key}
    columns = layout(place, {f"{name}_key": "integer"}, key, *groups, INTERVAL, FLAGS)
    indexes = [(*origin.key, "valid_from"), ("is_inferred",), *(role.by for role in references.values())]
    table = mart_table(f"dim_{name}", columns, (f"{name}_key",), indexes, asked, place)
    latest = tuple(column for column, kind in scd.items() if kind == 1 and column not in while_open)
    return Dimension(
        name=name,
        table=table,
        definition=builder.definition
        | {"key": phrase(*origin.key), "backdate": str(asked.backdate).lower(), "same_as": str(asked.same_as).lower()},
        description=asked.description,
        rows=builder.build(table.name, where, latest),
        key=origin.key,
        scd=scd,
        while_open=tuple(while_open),
        backdate=asked.backdate,
        roles=references,
        reused=bool(hub and hub.reused_after),
    )


def _by_hub_key(hub: Hub, origin: Origin) -> Lookup:
    by = tuple(copied(hub.origin.columns, [hub.hk]).values())
    return Lookup(origin=origin, by=by, to=(hub.hk,), many=len(origin.key) > 1, backdate=False)


def _join_satellites(builder: Builder, hub: Hub, vault: Vault) -> list[str]:
    """Offer each of the hub's satellites and rules as a lookup, and list the columns that only one of them has."""
    own = {name: origin for name, origin in origins(vault).items() if origin.key[0] == hub.hk}
    offered = [
        (name, column)
        for name, origin in own.items()
        for column in origin.columns
        if len(origin.key) == 1 and column not in (*hub.origin.columns, "record_source")
    ]
    times = Counter(column for _, column in offered)
    builder.aliases |= {column: f"{name}.{column}" for name, column in offered if times[column] == 1}
    for name, origin in own.items():
        builder.join(name, _by_hub_key(hub, origin))
    return list(times)


def _while_any_satellite_has_a_row(
    builder: Builder, hub: Hub, vault: Vault, asked: settings.Dimension, where: Expression | None
) -> Expression | None:
    """Drop the satellites that nothing reads, and give the condition under which a member exists."""
    values = [*builder.values.values(), *(part for lookup in builder.lookups.values() for part in lookup.by)]
    expressions = [found for found in (where, *(value.expression for value in values)) if found]
    read = {owner(name) for found in expressions for name in found.inputs}
    read |= {total.lookup for found in expressions for total in found.totals}
    present = []
    for name in [name for name in origins(vault) if name in builder.lookups]:
        key = sql.quote(f"{name}.{hub.hk}")
        if name in read or (any(value.function for value in values) and not builder.lookups[name].many):
            present.append(f"count({key}) > 0" if builder.lookups[name].many else f"{key} IS NOT NULL")
        else:
            del builder.lookups[name]
    conditions = [sql.any_of(sorted(present))] if present else []
    if asked.same_as:
        builder.join("_same_as", _by_hub_key(hub, vault.same_as[hub.name].origin))
        conditions.append(f'"_same_as.master_hk" = {sql.quote(hub.hk)}')
    conditions += [f"({asked.where}\n)"] if asked.where else []
    return builder.namespace.condition(" AND ".join(conditions), builder.place) if conditions else None

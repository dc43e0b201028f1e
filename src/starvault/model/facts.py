"""Validates facts, bridges and aggregates, and lays out their tables."""

from msgspec.structs import replace

from starvault.model import settings
from starvault.model.derivations import Builder, Context, copied, phrase, spelled_out, types_of
from starvault.model.design import Aggregate, Bridge, Fact, Link, Mart, Vault
from starvault.model.document import YamlPath
from starvault.model.expressions import Namespace, meaning
from starvault.model.naming import INTERVAL, check_names, columns_of, layout, mart_table
from starvault.model.roles import Roles, spelled_out_roles
from starvault.model.settings import as_tuple

WEIGHT_PLACES = 12


def build_fact(name: str, asked: settings.Fact, context: Context, vault: Vault, roles: Roles, place: YamlPath) -> Fact:
    if bool(asked.source) == bool(asked.link):
        raise place.error("a fact needs either a `source` or a `link`.")
    link = (place / "link").pick("link", asked.link, vault.links) if asked.link else None
    source = link.source if link else (place / "source").pick("source", asked.source or "", context.sources)
    known = source.origin.columns
    at = asked.at or (source.settings.effective_at if link else None)
    at = source.settings.effective_at if link and at == "first_seen_at" else at
    if columns_of(at, known, place / "at") and known[at or ""] not in ("date", "timestamp"):
        raise (place / "at").error(f"`{at}` must be a date or a timestamp.")
    if asked.grain == "every_dump" and source.mode != "snapshot":
        raise (place / "grain").error("`every_dump` needs a snapshot source.")
    if asked.on_delete == "keep" and asked.grain != "latest":
        raise (place / "on_delete").error(
            f"`{asked.grain}` already keeps the rows of deleted keys. Remove `on_delete`."
        )
    builder = Builder(context, source.origin, place)
    if link and source.settings.effective_at:
        builder.aliases["first_seen_at"] = source.settings.effective_at
    builder.look_up(asked.lookups, {name: source.origin for name, source in context.sources.items()})
    own = copied(known, list(dict.fromkeys([*source.key, *as_tuple(at)])))
    references = {
        role: roles.add(builder, role, _on_link(role, entry, link), place / "dimensions" / role)
        for role, entry in spelled_out_roles(asked.dimensions, place / "dimensions").items()
    }
    chosen = {}
    for setting in ("measures", "attributes"):
        chosen[setting] = spelled_out(getattr(asked, setting), settings.Value, place / setting)
        for column, entry in chosen[setting].items():
            if column not in own or entry.from_ or entry.python:
                builder.add(column, builder.value(column, entry, place / setting / column))
    filters = [f"({text}\n)" for text in (asked.where, link and link.where and link.where.written) if text]
    where = builder.condition(" AND ".join(filters))
    as_of = {} if asked.grain == "latest" else {"as_of": "timestamp"}
    lineage = ["_delivery_id", *([] if source.key else ["_row"])] if source.mode == "append" else []
    columns = layout(
        place,
        types_of(own),
        {link.hk: link.table.columns[link.hk]} if link else {},
        as_of,
        {"read_at": "timestamp"} if asked.grain == "every_dump" and not at else {},
        {role.column: "integer" for role in references.values()},
        {
            column: builder.values[column].type
            for group in chosen.values()
            for column in group
            if column in builder.values
        },
        {"is_deleted": "boolean"} if asked.on_delete == "keep" else {},
        {"_at": "timestamp"} | dict.fromkeys(lineage, "integer"),
    )
    indexes = [(role.column, "_at") if role.by else (role.column,) for role in references.values()]
    indexes += [(column,) for column in (*as_of, *lineage[:1])]
    table = mart_table(f"fact_{name}", columns, (*source.origin.key, *as_of), indexes, asked, place)
    shape = {
        "key": phrase(*source.key),
        "at": f"midnight of {at} in {source.settings.timezone}" if at and known[at] == "date" else at or "none",
        "grain": asked.grain,
        "on_delete": asked.on_delete,
        "link": asked.link or "none",
    }
    return Fact(
        name=name,
        table=table,
        definition=builder.definition | shape,
        description=asked.description,
        source=source,
        link=link,
        rows=builder.build(table.name, where),
        at=at,
        grain=asked.grain,
        keep_deleted=asked.on_delete == "keep",
        roles={name: role for name, role in references.items() if role.by},
        calendar_roles={name: role for name, role in references.items() if not role.by},
        measures=tuple(column for column in chosen["measures"] if column in builder.values),
    )


def _on_link(name: str, asked: settings.Role, link: Link | None) -> settings.Role:
    """On a link, `by` may name one of the link's roles, and by default names the one of the same name."""
    by = as_tuple(asked.by) or (name,)
    reference = link.roles.get(by[0].removesuffix("_hk")) if link and len(by) == 1 else None
    if not reference:
        return asked
    return replace(asked, by=[part.expression.written for part in reference.by if part.expression])


def build_bridge(
    name: str, asked: settings.Bridge, context: Context, roles: Roles, mart: Mart, place: YamlPath
) -> Bridge:
    builder = Builder(context, (place / "source").pick("source", asked.source, context.sources).origin, place)
    references = {
        role: roles.add(builder, role, entry, place / "dimensions" / role)
        for role, entry in spelled_out_roles(asked.dimensions, place / "dimensions").items()
    }
    if len(references) < 2 or not all(role.by for role in references.values()):
        raise (place / "dimensions").error("a bridge joins two or more of the model's own dimensions.")
    keys = {role.column: "integer" for role in references.values()}
    first = next(iter(references.values()))
    member = {column: builder.values[column].type for column in first.by}
    columns = layout(place, keys, INTERVAL, {"weight": f"decimal(19,{WEIGHT_PLACES})"}, member)
    indexes = [first.by, *((key,) for key in list(keys)[1:])]
    table = mart_table(f"bridge_{name}", columns, (*keys, "valid_from"), indexes, asked, place)
    rows = builder.build(table.name, builder.condition(asked.where))
    dimension = mart.dimensions[first.dimension]
    backdate = asked.backdate and (dimension.backdate or not dimension.versioned)
    definition = builder.definition | {"dimensions": phrase(*references), "backdate": str(backdate).lower()}
    return Bridge(
        name=name,
        table=table,
        definition=definition,
        description=asked.description,
        rows=rows,
        roles=references,
        backdate=backdate,
    )


def build_aggregate(name: str, asked: settings.Aggregate, mart: Mart, place: YamlPath) -> Aggregate:
    fact = (place / "fact").pick("fact", asked.fact, mart.facts)
    if bool(asked.measures) == bool(asked.columns) or (asked.by and asked.columns):
        raise place.error("an aggregate needs either `measures`, with any `by`, or `columns`.")
    known = dict(fact.table.columns)
    for role_name, role in (fact.roles | fact.calendar_roles).items():
        dimension = mart.dimensions.get(role.dimension) or mart.calendars[role.dimension]
        known |= {f"{role_name}.{column}": kind for column, kind in dimension.table.columns.items()}
    namespace, setting = Namespace(known), "by" if asked.measures else "columns"
    chosen = [namespace.resolve(text, place / setting / text) for text in as_tuple(getattr(asked, setting))]
    check_names(asked.measures, place / "measures")
    ties = {column: known[column] for column in (fact.table.key if fact.source.key else ("_at", "_row"))}
    measures = {
        measure: namespace.expression(text, place / "measures" / measure, ties=ties)
        for measure, text in asked.measures.items()
    }
    identity = {"_group": "text"}
    if not measures:
        identity = {f"_key_{number}": known[column] for number, column in enumerate(fact.table.key)}
    shown = [{column.rpartition(".")[2]: known[column]} for column in chosen]
    layouts = layout(place, *shown, {measure: found.type for measure, found in measures.items()}, identity)
    columns = {column.rpartition(".")[2]: namespace.expression(column, place) for column in chosen}
    return Aggregate(
        name=name,
        table=mart_table(f"agg_{name}", layouts, tuple(identity), (), asked, place),
        definition={"fact": fact.name, "by": phrase(*sorted(chosen)) if measures else "each fact"}
        | {f"column {column}": meaning(found) for column, found in (columns | measures).items()},
        description=asked.description,
        fact=fact,
        columns=columns,
        measures=measures,
    )

"""Facts of every grain."""

import datetime as dt

from rules.oracle import hubs
from rules.oracle.dimensions import CALENDARS, member_named, roles, row_for_fact
from rules.oracle.expressions import holds, reference, values
from rules.oracle.lookups import matching
from rules.oracle.timelines import instant, names


def derive(world):
    for name, fact in world.section("facts").items():
        if link := world.section("vault", "links").get(fact.get("link")):
            source = world.model["sources"][link["source"]]
            fact = {"source": link["source"], "at": source.get("effective_at")} | fact
        world.tables[f"mart.fact_{name}"] = [
            stored(world, fact, link, row) | extra for row, extra in chosen(world, fact, link or {})
        ]


def chosen(world, fact, link):
    """The source rows that the grain asks for, with their lookups, and the columns that the grain adds."""

    def read(row, fallback):
        if not holds(link.get("where"), row):
            return None
        source = world.model["sources"][fact["source"]]
        time = instant(source, row.get(fact.get("at"))) or fallback
        world.note("a local day as `at`", "timezone" in source and type(row.get(fact.get("at"))) is dt.date)
        return matching(world, fact, row | {"_at": time}, time)

    grain = fact.get("grain", "latest")
    if grain == "every_dump":
        for as_of, last, rows in world.dumps[fact["source"]]:
            added = {"as_of": as_of} | ({} if "at" in fact else {"read_at": last})
            world.note("a dump read at the end of its day", rows and last > as_of)
            yield from ((found, added) for row in rows if (found := read(row, last)))
        return
    for timeline in world.origins[fact["source"]].timelines.values():
        states = [read(row, start) for start, row in timeline]
        live = [row for row in states if row]
        if grain == "every_change":
            yield from ((row, {"as_of": row["_valid_from"]}) for row in live)
        elif live and fact.get("on_delete") == "keep":
            yield live[-1], {"is_deleted": states[-1] is None}
        elif states[-1]:
            yield states[-1], {}


def stored(world, fact, link, row):
    source = world.model["sources"][fact["source"]]
    found = {column: row[column] for column in (*names(source.get("key")), *names(fact.get("at")))}
    for role, (dimension, by) in roles(fact).items():
        parts = reference(hubs.roles(link)[role][1] if by is None else by, row)
        if dimension in CALENDARS:
            found[f"{role}_key"] = CALENDARS[dimension](*parts)
        else:
            found[f"{role}_key"] = row_for_fact(world, dimension, member_named(world, dimension, parts), row["_at"])
    if link:
        found[f"{fact['link']}_hk"] = hubs.link_key(world, link, row)
    return found | values(fact.get("measures"), row) | values(fact.get("attributes"), row)

"""Reading other sources and satellites at an instant."""

from rules.oracle.expressions import holds, reference
from rules.oracle.timelines import Refused, names, pick


def prefixed(name, row):
    return {f"{name}.{column}": value for column, value in (row or {}).items()}


def look_up(world, table, row, time):
    """The row with all that its table's lookups find."""
    for name, lookup in table.get("lookups", {}).items():
        origin = world.origins[lookup.get("source") or lookup["satellite"]]
        to = names(lookup.get("to")) or origin.key
        wanted = reference(lookup.get("by", to), row)

        def matches(other, lookup=lookup, to=to, wanted=wanted):
            return None not in wanted and holds(lookup.get("where"), other) and pick(other, to) == wanted

        if to != origin.key and not lookup.get("one"):
            row = row | {name: list(filter(matches, origin.rows_at(time)))}
            continue
        starts = [start for timeline in origin.timelines.values() for start, other in timeline if matches(other)]
        first = max(time, min(starts, default=time))
        is_dated = world.section("sources", lookup.get("source")).get("business_dates")
        backdates = lookup.get("backdate", not is_dated)
        world.note(f"a lookup with backdate: {lookup.get('backdate')}", first > time and "backdate" in lookup)
        world.note("a lookup before a business date", first > time and is_dated and not backdates)
        found = list(filter(matches, origin.rows_at(first if backdates else time)))
        if lookup.get("one") and any(sum(map(matches, origin.rows_at(start))) > 1 for start in starts):
            raise Refused("two rows for a has-one lookup", name, wanted)
        row = row | prefixed(name, found and found[0])
    return row


def matching(world, table, row, time):
    """The row with its lookups, or None if there is none or the table's `where` leaves it out."""
    row = row and look_up(world, table, row, time)
    return row if holds(table.get("where"), row) else None

"""Reading other sources and satellites at an instant."""

from rules.oracle.expressions import holds, reference
from rules.oracle.history import Refused
from rules.oracle.timelines import names, pick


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
        found = list(filter(matches, origin.rows_at(max(time, min(starts, default=time)))))
        if lookup.get("one") and any(sum(map(matches, origin.rows_at(start))) > 1 for start in starts):
            raise Refused(f"{name} finds two rows for {wanted}")
        row = row | prefixed(name, found and found[0])
    return row


def matching(world, table, row, time):
    """The row with its lookups, or None if there is none or the table's `where` leaves it out."""
    row = row and look_up(world, table, row, time)
    return row if holds(table.get("where"), row) else None

"""Bridges: who shares a row of the first dimension at each instant, and with what weight."""

from collections import Counter
from decimal import ROUND_DOWN, Decimal
from functools import partial

from rules.oracle.dimensions import UNKNOWN, member_named, roles, versioned
from rules.oracle.expressions import holds, reference
from rules.oracle.timelines import spans


def derive(world):
    for name, bridge in world.section("bridges").items():
        columns, firsts = [f"{role}_key" for role in roles(bridge)], first_relations(world, bridge)
        world.tables[f"mart.bridge_{name}"] = [
            dict(zip(columns, keys, strict=True)) | span.interval | span.rows[0]
            for keys, timeline in world.over_time(partial(weights, world, bridge, firsts)).items()
            for span in spans(timeline, ["weight"])
        ]


def relations(world, bridge, time):
    """For each row of the source: the members that it names, each with its dimension."""
    return [
        [(to, member_named(world, to, reference(by, row))) for to, by in roles(bridge).values()]
        for row in world.origins[bridge["source"]].rows_at(time)
        if holds(bridge.get("where"), row)
    ]


def first_relations(world, bridge):
    """If the bridge reaches back: when each member of its first dimension first had a relation."""
    dimension = world.model["dimensions"][next(iter(roles(bridge).values()))[0]]
    firsts = {members[0]: time for time in reversed(world.instants) for members in relations(world, bridge, time)}
    if not (dimension.get("backdate") or not versioned(dimension)):
        return {}
    world.note(f"a bridge that {'reaches' if bridge.get('backdate', True) else 'may not reach'} back", firsts)
    return firsts if bridge.get("backdate", True) else {}


def weights(world, bridge, firsts, time):
    """Equal shares, with what rounding leaves over on the smallest business key."""
    sharers = {}
    for read_at in {time, *(first for first in firsts.values() if first > time)}:
        for first, *others in relations(world, bridge, read_at):
            keys = (row_then(world, *first, time), *(row_then(world, *other, read_at) for other in others))
            if keys[0] != UNKNOWN and read_at == max(time, firsts.get(first, time)):
                order = tuple((part is None, part) for _, member in others for part in member)
                sharers.setdefault(keys[0], {})[order] = keys
    found = Counter()
    for shared in sharers.values():
        share = (Decimal(1) / len(shared)).quantize(Decimal("1e-12"), ROUND_DOWN)
        for keys in shared.values():
            found[keys] += share
        found[shared[min(shared)]] += 1 - share * len(shared)
    return {keys: {"weight": weight} for keys, weight in found.items()}


def row_then(world, dimension, member, time):
    """An inferred row counts too, so that its facts are shared out like any others."""
    for row in world.tables[f"mart.dim_{dimension}"]:
        key = row[f"{dimension}_key"]
        if key != UNKNOWN and key.member == member and row["valid_from"] <= time < row["valid_to"]:
            return key
    return UNKNOWN

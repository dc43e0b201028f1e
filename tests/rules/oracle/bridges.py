"""Bridges: who shares a row of the first dimension at each instant, and with what weight."""

from collections import Counter
from decimal import ROUND_DOWN, Decimal

from rules.oracle.dimensions import UNKNOWN, member_named, roles
from rules.oracle.expressions import holds, reference
from rules.oracle.timelines import spans


def derive(world):
    for name, bridge in world.section("bridges").items():
        columns = [f"{role}_key" for role in roles(bridge)]
        world.tables[f"mart.bridge_{name}"] = [
            dict(zip(columns, keys, strict=True)) | span.interval | span.rows[0]
            for keys, timeline in world.over_time(lambda time, bridge=bridge: weights(world, bridge, time)).items()
            for span in spans(timeline, ["weight"])
        ]


def weights(world, bridge, time):
    """Equal shares, with what rounding leaves over on the smallest business key."""
    sharers = {}
    for row in world.origins[bridge["source"]].rows_at(time):
        members = [(to, member_named(world, to, reference(by, row))) for to, by in roles(bridge).values()]
        keys = tuple(row_then(world, to, member, time) for to, member in members)
        if holds(bridge.get("where"), row) and keys[0] != UNKNOWN:
            order = tuple((part is None, part) for _, member in members for part in member)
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

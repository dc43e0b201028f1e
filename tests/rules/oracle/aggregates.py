"""Stored totals and stored joins."""

from rules.oracle.dimensions import roles
from rules.oracle.expressions import evaluate
from rules.oracle.lookups import prefixed
from rules.oracle.timelines import pick


def derive(world):
    for name, aggregate in world.section("aggregates").items():
        rows = [joined(world, aggregate["fact"], row) for row in world.tables[f"mart.fact_{aggregate['fact']}"]]
        columns = aggregate.get("by") or aggregate.get("columns", [])
        if "measures" in aggregate:
            groups = {} if columns else {(): []}
            for row in rows:
                groups.setdefault(pick(row, columns), []).append(row)
            rows = [
                dict(zip(columns, group, strict=True))
                | {measure: evaluate(text, members) for measure, text in aggregate["measures"].items()}
                for group, members in groups.items()
            ]
        world.tables[f"mart.agg_{name}"] = [
            {column.rpartition(".")[2]: row[column] for column in (*columns, *aggregate.get("measures", ()))}
            for row in rows
        ]


def joined(world, fact, row):
    for role, (dimension, _) in roles(world.model["facts"][fact]).items():
        rows = world.tables.get(f"mart.dim_{dimension}", [])
        row = row | prefixed(role, next((one for one in rows if one[f"{dimension}_key"] == row[f"{role}_key"]), None))
    return row

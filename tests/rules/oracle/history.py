"""From deliveries to each source's journal."""

import datetime as dt
from itertools import groupby

from rules.oracle.expressions import holds
from rules.oracle.timelines import MIN, Origin, inside, names, pick

BAD = "many"  # what no column but a text can hold
CONTROL = {"op"}  # the columns of the models' `deleted_when`


class Refused(Exception):
    """The rules do not allow these deliveries to be in force together."""


def derive(world, deliveries, erased):
    for name, source in world.section("sources").items():
        own = sorted((one for one in deliveries if one.source == name), key=lambda one: (one.as_of, one.name))
        files = [(one, *read(source, one, erased.get(name, ()))) for one in own]
        if source["mode"] == "snapshot":
            journal, world.dumps[name] = of_dumps(source, files)
        else:
            rows = [row for _, good, _ in files for row in good]
            journal = of_changes(source, rows) if source["mode"] == "changes" else of_events(source, rows)
        world.tables[f"history.{name}"] = [
            {column: row[column] for column in (*source["columns"], "_op", "_valid_from", "_file", "_row")}
            for row in journal
        ]
        world.origins[name] = origin(names(source.get("key")) or ["_file", "_row"], journal)
    starts = {row["_valid_from"] for rows in world.tables.values() for row in rows}
    world.instants = sorted({MIN, *starts})


def origin(key, journal):
    """Of several entries at one instant, the last counts."""
    states = {}
    for row in journal:
        states.setdefault(pick(row, key), {})[row["_valid_from"]] = None if row["_op"] == "D" else row
    return Origin(key, {member: list(timeline.items()) for member, timeline in states.items()})


def read(source, delivery, erased):
    """A file's good rows, and the keys of its bad ones."""
    key, good, rejected = names(source.get("key")), [], []
    kept = {*key, *CONTROL, source.get("effective_at"), source.get("version")}
    for number, line in enumerate((line for line in delivery.lines if not line.is_blank), 1):
        row = {column: line.cells[column] for column in source["columns"]}
        if line.is_ragged or BAD in row.values() or None in pick(row, key):
            rejected.append(pick(row, key))
            continue
        if pick(row, key) in erased:
            row = {column: cell if column in kept else None for column, cell in row.items()}
        good.append(row | {"_file": delivery.name, "_row": number, "_as_of": delivery.as_of})
    if len(rejected) > source.get("max_rejects", 0):
        raise Refused(f"{delivery.name} has {len(rejected)} bad rows")
    return good, rejected


def earliest_copies(source, rows):
    found = {}
    for row in rows:
        first = found.setdefault(pick(row, names(source["key"])), row)
        if pick(first, source["columns"]) != pick(row, source["columns"]):
            raise Refused(f"{first} and {row} have one key")
    return found


def own_time(source, row):
    return inside(row.get(source.get("effective_at")))


def of_events(source, rows):
    rows = earliest_copies(source, rows).values() if "key" in source else rows
    return [row | {"_op": "I", "_valid_from": own_time(source, row) or row["_as_of"]} for row in rows]


def of_changes(source, rows):
    def start(row):
        return own_time(source, row) or row["_as_of"]

    def version(row):
        return (row[source["version"]] is not None, row[source["version"]])

    journal, latest = [], {}
    for row in sorted(rows, key=version if "version" in source else start):
        key = pick(row, names(source["key"]))
        before = latest.get(key, {"_op": "D", "_valid_from": MIN})
        deleted = "deleted_when" in source and holds(source["deleted_when"], row)
        op = "D" if deleted else "I" if before["_op"] == "D" else "U"
        latest[key] = row | {"_op": op, "_valid_from": max(start(row), before["_valid_from"])}
        journal.append(latest[key])
    return journal


def of_dumps(source, files):
    """The journal, and the rows held after each dump."""
    journal, dumps, held, started, previous = [], {}, {}, {}, None
    columns, key_columns = list(source["columns"]), names(source["key"])

    def record(key, row, op, start):
        started[key] = max(start, started.get(key, MIN))
        journal.append(row | {"_op": op, "_valid_from": started[key]})
        return journal[-1]

    for as_of, parts in groupby(files, lambda file: file[0].as_of):
        parts = list(parts)
        rows = earliest_copies(source, [row for _, good, _ in parts for row in good])
        rejected = {key for _, _, keys in parts for key in keys}
        last = as_of + dt.timedelta(days=1, microseconds=-1) if parts[0][0].whole_day else as_of
        for key, row in rows.items():
            before = held.get(key)
            if before is None or pick(before, columns) != pick(row, columns):
                own, bounds = own_time(source, row), (previous, before and own_time(source, before))
                plausible = own and own <= last and all(own > bound for bound in bounds if bound)
                held[key] = record(key, row, "U" if before else "I", own if plausible else as_of)
        for key in held.keys() - rows.keys() - rejected:
            blank = dict.fromkeys(columns) | dict(zip(key_columns, key, strict=True))
            record(key, blank | {"_file": parts[0][0].name, "_row": None}, "D", as_of)
            del held[key]
        dumps[as_of], previous = list(held.values()), as_of
    return journal, dumps

"""From the deliveries in force to each source's journal."""

import datetime as dt
from itertools import groupby

from rules.oracle import feeds
from rules.oracle.feeds import own_time, time_of
from rules.oracle.timelines import MAX, MIN, TICK, Origin, Refused, in_utc, names, pick


def derive(world, ledger):
    for name, source in world.section("sources").items():
        records = ledger.in_force(source.get("renamed_from", name))
        files = [(one.file, *ledger.read(one)) for one in records]
        files.sort(key=lambda entry: (in_utc(source, entry[0].as_of), entry[0].name))
        for file, _, bad in files:
            if len(bad) > source.get("max_rejects", 0):
                raise Refused("too many bad rows", file.name)
        rows = [row for _, good, _ in files for row in good]
        if source["mode"] == "snapshot":
            journal, world.dumps[name] = of_dumps(world, source, files)
        elif source["mode"] == "changes":
            journal = [row for events in by_key(source, rows) for row in feeds.journal(world, source, events)]
        else:
            journal = of_events(source, rows)
        note_zones(world, source, rows)
        world.tables[f"history.{name}"] = [
            {column: row[column] for column in (*source["columns"], "_op", "_valid_from", "_as_of", "_file", "_row")}
            for row in journal
        ]
        world.origins[name] = origin(names(source.get("key")) or ["_file", "_row"], journal)
    starts = {row["_valid_from"] for rows in world.tables.values() for row in rows}
    world.instants = sorted({MIN, *starts})


def note_zones(world, source, rows):
    if "timezone" in source and source["columns"].get(source.get("effective_at")) == "date":
        midnights = {time.time() for row in rows if (time := own_time(source, row)) and MIN.year < time.year < MAX.year}
        world.note("local days on both sides of a change of the clocks", len(midnights) > 1)


def by_key(source, rows):
    groups = {}
    for row in rows:
        groups.setdefault(pick(row, names(source["key"])), []).append(row)
    return groups.values()


def origin(key, journal):
    """Of several entries at one instant, the last counts."""
    states = {}
    for row in journal:
        states.setdefault(pick(row, key), {})[row["_valid_from"]] = None if row["_op"] == "D" else row
    return Origin(key, {member: list(timeline.items()) for member, timeline in states.items()})


def earliest_copies(source, rows):
    found = {}
    for row in rows:
        first = found.setdefault(pick(row, names(source["key"])), row)
        if pick(first, source["columns"]) != pick(row, source["columns"]):
            raise Refused("different rows with one key", first, row)
    return found


def of_events(source, rows):
    rows = earliest_copies(source, rows).values() if "key" in source else rows
    return [row | {"_op": "I", "_valid_from": time_of(source, row)} for row in rows]


def last_instant(source, file):
    """An as-of that is a date covers its whole day."""
    return in_utc(source, file.as_of + dt.timedelta(days=1)) - TICK if file.whole_day else in_utc(source, file.as_of)


def of_dumps(world, source, files):
    """The journal, and each dump's as-of, last instant and rows."""
    journal, dumps, held, previous = [], [], {}, None
    columns, key_columns = list(source["columns"]), names(source["key"])
    for as_of, parts in groupby(files, lambda entry: in_utc(source, entry[0].as_of)):
        parts = list(parts)
        rows = earliest_copies(source, [row for _, good, _ in parts for row in good])
        doubts = [keys for _, _, bad in parts for keys in bad.values()]
        rejected, last = {key for keys in doubts for key in keys}, last_instant(source, parts[0][0])
        for key, row in rows.items():
            before = held.get(key)
            if before is None or pick(before, columns) != pick(row, columns):
                own, bounds = own_time(source, row), (previous, before and own_time(source, before))
                plausible = own and own <= last and all(own > bound for bound in bounds if bound)
                start = time_of(source, row) if plausible or source.get("business_dates") else as_of
                held[key] = row | {"_op": "U" if before else "I", "_valid_from": start}
                journal.append(held[key])
        absent = held.keys() - rows.keys()
        world.note("a shifted key that is not deleted", absent & rejected - {keys[0] for keys in doubts if keys})
        world.note("a rejected key that keeps its state", absent & rejected)
        for key in absent - rejected:
            blank = dict.fromkeys(columns) | dict(zip(key_columns, key, strict=True))
            place = {"_file": parts[0][0].name, "_row": None, "_as_of": as_of}
            journal.append(blank | place | {"_op": "D", "_valid_from": as_of})
            del held[key]
        dumps.append((as_of, last, [held[key] for key in rows]))
        previous = as_of
    return [row for rows in by_key(source, journal) for row in in_sequence(world, source, rows)], dumps


def in_sequence(world, source, rows):
    """No row starts before its predecessor. With business dates, the later row has its way."""
    starts = [row["_valid_from"] for row in rows]
    if source.get("business_dates"):
        world.note("a business date that overrides an earlier dump", starts != sorted(starts))
        return [row | {"_valid_from": min(starts[place:])} for place, row in enumerate(rows)]
    return [row | {"_valid_from": max(starts[: place + 1])} for place, row in enumerate(rows)]

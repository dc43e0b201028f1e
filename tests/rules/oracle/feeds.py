"""From one key's events to its journal: copies, lives, order and stale timestamps."""

import re

from rules.oracle.expressions import holds
from rules.oracle.timelines import MIN, instant, names, pick


def own_time(source, row):
    return instant(source, row.get(source.get("effective_at")))


def time_of(source, row):
    return own_time(source, row) or row["_as_of"]


def is_deletion(source, row):
    return "deleted_when" in source and holds(source["deleted_when"], row)


def version(source, row):
    """NULL is the lowest. Text goes run by run, the shorter run first."""

    def rank(part):
        return [(len(run), run) for run in re.findall(r"[^\W_]+", part)] if isinstance(part, str) else part

    return [(part is not None, rank(part)) for part in pick(row, names(source["version"]))]


def journal(world, source, events):
    """`events` are in delivery order."""
    ordered = by_version(world, source, events) if "version" in source else by_time(source, events)
    world.note(
        "a copy with a version" if "version" in source else "a copy without a version", len(ordered) < len(events)
    )
    rows, before = [], {"_op": "D", "_valid_from": MIN}
    for place, event in enumerate(ordered):
        op = "D" if is_deletion(source, event) else "I" if before["_op"] == "D" else "U"
        before = event | {"_op": op, "_valid_from": max(start(world, source, ordered, place), before["_valid_from"])}
        rows.append(before)
    return rows


def by_time(source, events):
    kept = []
    for event in sorted(events, key=lambda event: time_of(source, event)):
        is_copy = (
            kept and own_time(source, event) and pick(event, source["columns"]) == pick(kept[-1], source["columns"])
        )
        if not is_copy:
            kept.append(event)
    return kept


def by_version(world, source, events):
    firsts = {}
    for event in events:
        firsts.setdefault(pick(event, source["columns"]), event)
    events = list(firsts.values())
    births = lives(source, events) if "effective_at" in source else []
    world.note("a counter that starts again", births)
    ordered = sorted(
        events, key=lambda event: (sum(birth <= time_of(source, event) for birth in births), version(source, event))
    )
    texts = [event[names(source["version"])[0]] for event in ordered]
    texts = [text for text in texts if isinstance(text, str)]
    world.note("text versions out of alphabetical order", not births and texts != sorted(texts))
    world.note("a list of versions", len(names(source["version"])) > 1 and ordered != events)
    return ordered


def lives(source, events):
    """When each further life of the key begins."""
    return [
        time_of(source, event)
        for place, event in enumerate(events)
        if any(
            is_deletion(source, earlier)
            and time_of(source, earlier) < time_of(source, event)
            and version(source, event) <= version(source, earlier)
            for earlier in events[:place]
        )
    ]


def start(world, source, ordered, place):
    event, times = ordered[place], [time_of(source, event) for event in ordered]
    if not place or times[place] > max(times[:place]) or event["_as_of"] <= ordered[place - 1]["_as_of"]:
        return times[place]
    if source.get("business_dates"):
        world.note("a business date that is corrected")
        return times[place]
    following = next((time for time in times[place:] if time > max(times[:place])), event["_as_of"])
    world.note("a stale event", event["_as_of"] > max(times[:place]))
    world.note("a stale event that the next one cuts short", following < event["_as_of"])
    return min(event["_as_of"], following)

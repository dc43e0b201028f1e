"""Tells whether a source's files are dumps, changes, events or a table with history, and names its control columns."""

import math

from starvault import sql
from starvault.init import file_names, layouts
from starvault.init.draft import (
    Entry,
    Guess,
    NameHint,
    Question,
    Suggestion,
    is_own_id,
    one_or_list,
)
from starvault.init.source_rows import SourceRows
from starvault.model.derivation import FEW_DELETES
from starvault.model.settings import Source


def add_mode(rows: SourceRows) -> None:
    """Add the mode, the key and the control columns to a source's settings, after its globs."""
    source = rows.source
    settings = _keyed_settings(rows) if source.key else _keyless_settings(rows)
    if "deleted_when" not in settings and rows.deletions and not rows.operation:
        source.where = Guess(f"({_any_deletion(rows).value}) IS NOT TRUE", "other rows are marked as deleted")
        source.control += tuple(rows.deletions)
    for name in (name for name in source.deletion_flags if name not in rows.deletions):
        note = f"if {name} marks deleted rows, write its condition here, or as a `where` outside `mode: changes`"
        settings.setdefault("deleted_when", Suggestion(f"{name} = '…'", note))
    if "layout" in source.settings:
        del settings["mode"]
    layouts.complete(source, rows.files, settings)
    source.settings = (
        {name: source.settings[name] for name in ("files", "dumps") if name in source.settings}
        | settings
        | source.settings
    )


def _keyless_settings(rows: SourceRows) -> Entry:
    if rows.is_feed:  # as events, each of a row's states would count
        note = "a load needs the columns that identify a row, and none were found"
        return {"mode": "changes", "key": Suggestion([], note)} | _control_columns(rows, "changes")
    settings = {"mode": Question("append", "no key was found, so every row counts, also one that comes twice")}
    if rows.exists(f"SELECT 1 FROM {rows} GROUP BY _content HAVING min(_dump) < max(_dump)"):
        note = "a load refuses files with the same bytes; remove one that was sent twice, or set this to count each"
        settings["identical_files"] = Suggestion(True, note)
    elif rows.dumps > 1 and rows.value(f"count(DISTINCT hash({sql.names(rows.source.types)})) <= 0.6 * count(*)"):
        days = f"SELECT hash({sql.names(rows.source.types)}) AS h, count(DISTINCT _dump) AS n FROM {rows} GROUP BY h"
        if rows.source.times and rows.exists(f"SELECT 1 FROM ({days}) HAVING avg((n > 1)::INT) > 0.5"):
            note = "the files repeat most of each other's rows, so a load needs the columns that identify a row"
            return {"mode": "snapshot", "key": Suggestion([], note)}
    return settings


def _keyed_settings(rows: SourceRows) -> Entry:
    source, mode = rows.source, _mode(rows)
    key: Guess = Question(
        one_or_list(source.key), "these tell the given rows apart; rows that agree in them will count as one"
    )
    if not rows.is_feed and mode.value == "changes" and rows.have_variants(source.key, in_a_dump=True):
        key = Question(key.value, "several rows of a file have one key, and only the last counts; else add a column")
    elif len(source.key) == 1 and is_own_id(source.key[0], source):
        key = Guess(key.value, "it is named like the key, and tells rows apart")
    settings = {"mode": mode, "key": key}
    if mode.value == "intervals":
        settings |= _interval_columns(rows)
    elif mode.value != "append":
        settings |= _control_columns(rows, mode.value)
    source.is_periodic &= mode.value == "snapshot"
    if mode.value in ("snapshot", "intervals"):
        source.loses_keys = any(lost for _, lost in rows.losses.values())
        settings |= _max_deletes(rows)
    return settings


def _mode(rows: SourceRows) -> Guess:
    source = rows.source
    if source.is_history:
        return Guess("intervals", "each row says from when until when it held, and the latest dump is the whole truth")
    if rows.operation:
        return Guess("changes", f"{rows.operation[0]} marks inserts, updates and deletions")
    if rows.is_feed:
        return Guess("changes", "the files hold changes")
    if rows.have_variants(source.key, in_a_dump=True):
        return Guess("changes", "a key has several states in one file")
    may_change = source.updated or source.version or source.column_like(NameHint.STATUS, "text") or rows.deletions
    looks_like_events = source.is_fact and (source.times or not source.keys_recur) and not source.added
    if looks_like_events and not may_change and not rows.have_variants(source.key, in_a_dump=False):
        return Guess("append", "no row was seen to change")
    if rows.parts_overlap(source.key):
        return Question("changes", "files of one as-of repeat each other's keys, so none is deleted")
    if rows.lacks_a_part:
        return Question("changes", "a dump seems to lack a part, so no key is deleted")
    if any(file_names.has_word(file.name, file_names.CHANGES) for file in rows.files):
        return Guess("changes", "the files are named like changes, so no key is deleted for being absent")
    if source.keys_recur and not source.has_tied_files:
        return Guess("snapshot", "each file repeats most keys of the one before")
    if rows.losses or source.is_fact or source.has_tied_files or source.added:
        return Question("changes", "no key is deleted for being absent; if each dump holds every row, say `snapshot`")
    return Question("snapshot", "a key that a later file lacks is deleted; if files hold only some rows, say `changes`")


def _max_deletes(rows: SourceRows) -> Entry:
    if rows.value("count(DISTINCT _dump)") < rows.dumps:
        return {"max_deletes": Suggestion(1, "a load refuses an empty dump; set this if it does delete every key")}
    worst = max((lost / held for held, lost in rows.losses.values() if lost > FEW_DELETES), default=0)
    note = f"a load refuses a dump that deletes {worst:.0%} of the keys; set this if that dump is whole"
    enough = min(math.floor(worst * 10 + 1) / 10, 1)
    return {"max_deletes": Suggestion(enough, note)} if worst > Source().max_deletes else {}


def _any_deletion(rows: SourceRows) -> Guess:
    return Guess(" OR ".join(guess.value for guess in rows.deletions.values()), "it marks a deletion")


def _interval_columns(rows: SourceRows) -> Entry:
    source = rows.source
    settings: Entry = dict(zip(("valid_from", "valid_to"), source.interval, strict=True))
    source.control = (*source.interval, *rows.deletions)
    start, end = map(sql.quote, source.interval)
    if source.types[source.interval[1]] == "date":
        later = f"lead({start}) OVER (PARTITION BY _dump, {rows.keyed(source.key)} ORDER BY {start})"
        gaps = f"SELECT date_diff('day', {end}, {later}) AS days FROM {rows}"
        if rows.exists(f"SELECT 1 FROM ({gaps}) HAVING count(*) FILTER (days = 1) > count(*) FILTER (days = 0)"):
            settings["inclusive"] = Guess(True, "a row ends on the day before the next one starts")
    return settings | ({"deleted_when": _any_deletion(rows)} if rows.deletions else {})


def _control_columns(rows: SourceRows, mode: str) -> Entry:
    source, settings = rows.source, Entry()
    if "layout" in source.settings:  # which dates, orders and deletes; the table may still mark deleted rows itself
        return settings
    extracted = source.column_like(NameHint.EXTRACTED, "timestamp") if mode == "changes" else None
    dating = source.updated or extracted
    if dating and not rows.value(f"max({sql.quote(dating)}) > now() + INTERVAL 1 DAY"):
        settings["effective_at"] = Guess(dating, "it dates each change")
        source.control = (dating,)
    if mode == "changes":
        positions = [name for name in source.columns_like(NameHint.LOG_POSITION) if rows.distinct(name)]
        if positions and rows.deletions and not {"start_lsn", "commit_version"}.isdisjoint(positions):
            positions.append(next(iter(rows.deletions)))  # sorts a row before its update ahead of that after it
        if version := positions or ([source.version] if source.version else []):
            settings["version"] = Guess(one_or_list(version), "it orders a key's changes")
        settings |= {"deleted_when": _any_deletion(rows)} if rows.deletions else {}
        source.control += (*version, *rows.deletions)
    return settings

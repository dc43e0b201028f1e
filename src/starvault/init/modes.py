"""Tells dumps from change feeds and from events, by how keys and rows recur from file to file."""

import math
from typing import Any

from starvault import sql
from starvault.init import words
from starvault.init.rows import Rows
from starvault.init.sketch import Noted, one_or_list


def find_mode(rows: Rows) -> dict[str, Any]:
    """The settings of the mode, with the key and the control columns."""
    sketch = rows.sketch
    if not sketch.key:
        keyless = {"mode": Noted("append", "no key was found, so every row counts, also one that comes twice")}
        note = "some files have the same bytes, and each counts; if one was sent twice, remove it and this setting"
        return keyless | ({"identical_files": Noted(True, note)} if rows.has_identical_files else {})
    mode = _mode(rows)
    found = {"mode": mode, "key": Noted(one_or_list(sketch.key), "the likeliest columns that tell rows apart")}
    if mode.value == "snapshot":
        sketch.loses_keys = any(lost for _, lost in rows.losses.values())
        return found | _control(rows, mode.value) | _deletes(rows)
    return found | (_control(rows, mode.value) if mode.value == "changes" else {})


def _mode(rows: Rows) -> Noted:
    sketch = rows.sketch
    if rows.operation:
        return Noted("changes", f"{rows.operation[0]} marks inserts, updates and deletions")
    if rows.vary(sketch.key, in_a_dump=True):
        return Noted("changes", "a key has several states in one file")
    may_change = sketch.updated or sketch.version or sketch.named(words.STATUS, "text")
    if (
        sketch.is_fact
        and (sketch.times or not sketch.keys_recur)
        and not (may_change or rows.vary(sketch.key, in_a_dump=False))
    ):
        return Noted("append", "no row was seen to change")
    if rows.parts_overlap(sketch.key):
        return Noted("changes", "files of one as-of repeat each other's keys, so none is deleted")
    if rows.lacks_a_part:
        return Noted("changes", "a dump seems to lack a part, so no key is deleted")
    if sketch.keys_recur and not sketch.is_tied:
        return Noted("snapshot", "each file repeats most keys of the one before")
    if rows.losses or sketch.is_fact or sketch.is_tied:
        return Noted("changes", "a file may hold only some of the keys, so none is deleted")
    return Noted("snapshot", "taken to hold every row: a key that a later file lacks is deleted")


def _deletes(rows: Rows) -> dict[str, Any]:
    if rows.value("count(DISTINCT _dump)") < rows.dumps:
        return {"max_deletes": Noted(1, "a dump is empty; remove this to be guarded against cut files")}
    worst = max((lost / held for held, lost in rows.losses.values() if lost > 10), default=0)
    limit = min(math.floor(worst * 10 + 1) / 10, 1)
    return {"max_deletes": Noted(limit, f"one dump deletes {worst:.0%} of the keys")} if worst > 0.2 else {}


def _control(rows: Rows, mode: str) -> dict[str, Any]:
    sketch, found = rows.sketch, dict[str, Any]()
    if sketch.updated and not rows.value(f"max({sql.quote(sketch.updated)}) > now() + INTERVAL 1 DAY"):
        found["effective_at"] = Noted(sketch.updated, "it dates each change")
    if sketch.version and mode == "changes":
        found["version"] = Noted(sketch.version, "it orders a key's changes")
    sketch.control = tuple(noted.value for noted in found.values())
    if mode == "changes" and (deletion := _deletion(rows)):
        found["deleted_when"] = Noted(" ".join(deletion), "it marks a deletion")
        sketch.control += deletion[:1]
    return found


def _deletion(rows: Rows) -> tuple[str, str] | None:
    """A column, and the test of it that marks a deletion."""
    if rows.operation:
        name, marks = rows.operation
        return name, f"= {sql.string(marks[0])}" if len(marks) == 1 else f"IN ({sql.listed(map(sql.string, marks))})"
    if not (flag := rows.sketch.named(words.DELETED, "boolean", "integer", "timestamp", "date")):
        return None
    return flag, {"boolean": "= true", "integer": "= 1"}.get(rows.sketch.types[flag], "IS NOT NULL")

"""Compares the rows that a table should have with those that it has, and writes only the difference."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from starvault import sql
from starvault.engines import Engine, WorkTable
from starvault.model import Columns, Table
from starvault.runner.graph import Extension, Match
from starvault.runner.keys import KeySet
from starvault.runner.run import Run
from starvault.sql import Query, quote
from starvault.sql.intervals import open_rows, point_join

BITS = 62  # which columns changed is kept in one integer; in a wider table some share a bit
FEW_COLUMNS = 6  # if no more are compared, the changes keep their old values for the undo log


class Changes(NamedTuple):
    """Rows marked I, U, D or = in `_action`. A deleted row has only its identity, its key and `_old_` columns."""

    rows: WorkTable | None  # None: there was nothing to compare with, and every row was inserted
    counts: dict[str, int]
    columns: Columns = ()  # that some update changes
    stored: str | None = None  # the rows that they were compared with
    remembered: Columns = ()  # whose stored values are in `_old_<column>`

    def __bool__(self) -> bool:
        return self.has("IUD")

    def marked(self, actions: str) -> str:
        return f"(SELECT * FROM {self.rows} c WHERE _action IN ({sql.listed(map(sql.string, actions))}))"

    def has(self, actions: str) -> bool:
        return any(self.counts.get(action) for action in actions)


def sync(
    run: Run, table: Table, wanted: str, match: Match, reused_keys: Callable[[Changes], list[WorkTable]] = lambda _: []
) -> Changes:
    """Make the stored rows that `match` names equal to the `wanted` ones."""
    if match.stored is None:
        wanted = run.engine.work("rows", f"SELECT * FROM {wanted} w").name if match.given else wanted
        count, wanted = _insert_with_given_keys(run, table, wanted, match.given)
        count += insert(run, table, wanted, numbered=bool(match.identity), ordinal=match.ordinal)
        return Changes(None, {"I": count})
    if match.only:
        table = dataclasses.replace(table, columns={name: table.columns[name] for name in match.only})
    if match.extension:
        changes = _extend(run, table, wanted, match, match.extension)
    else:
        changes = _compare(run, table, wanted, match)
    reused = list(filter(None, reused_keys(changes))) if match.identity else []
    counts = {action: count for action, count in changes.counts.items() if not (match.identity and action == "I")}
    if (written := "".join(counts).replace("=", "")) and changes.rows:
        _show(run, table, changes.marked(written))
        _note_touched(run, table, KeySet(changes.marked("UD")).rows_in(table, table.key))
        if "I" in written:
            _note_touched(run, table, changes.marked("I"))
        if "U" in written:
            run.undo_log.updating(table, changes.marked("U"), changes.columns, changes.remembered)
        if "D" in written:
            run.undo_log.deleting(table, changes.marked("D"))
        if "I" in written:
            run.undo_log.inserting(table, changes.marked("I"))
        located = dataclasses.replace(table, key=_row_id(run, table, match) or table.key)
        run.engine.apply(located, changes.rows, counts, changes.columns + match.refreshed)
        _note_touched(run, table, KeySet(changes.marked("U")).rows_in(table, table.key), if_any_of=changes.columns)
        step = run.step_of(table.label)
        step.inserted += counts.get("I", 0)
        step.updated += counts.get("U", 0)
        step.deleted += counts.get("D", 0)
    if match.identity and changes.has("I"):
        _, new = _insert_with_given_keys(run, table, changes.marked("I"), match.given)
        if reused:
            _insert_with_reused_keys(run, table, new, match.identity, reused)
        else:
            insert(run, table, new, numbered=True)
    return changes


def _row_id(run: Run, table: Table, match: Match) -> Columns:
    row_id = run.engine.row_id(table) if match.has_row_ids else None
    return (row_id,) if row_id else ()


def _insert_with_given_keys(run: Run, table: Table, rows: str, given: str | None) -> tuple[int, str]:
    """Counts the rows that have a surrogate key in the column `given`, and gives the others."""
    if not given:
        return 0, rows
    cells = sql.aliased({name: quote(name) for name in table.columns} | {table.key[0]: given})
    count = insert(run, table, f"(SELECT {cells} FROM {rows} r WHERE {given} IS NOT NULL)")
    return count, f"(SELECT * FROM {rows} r WHERE {given} IS NULL)"


def _compare(run: Run, table: Table, wanted: str, match: Match) -> Changes:
    identity, same, ignored = match.identity or table.key, match.same, match.ignored
    compared = [name for name in table.columns if name not in (*identity, *same, *ignored, *table.key)]
    cells = {name: quote(name, "w") for name in table.columns}
    cells |= {name: quote(name, "s") for name in (*table.key, *_row_id(run, table, match))}
    cells |= {name: f"coalesce({quote(name, 'w')}, {quote(name, 's')})" for name in (*identity, *same)}
    is_new, is_gone = (f"{quote(identity[0], side)} IS NULL" for side in "sw")
    if run.row_limit:  # a plan shows whole rows
        for name in (*compared, *ignored):
            cells[name] = f"CASE WHEN {is_gone} THEN {quote(name, 's')} ELSE {cells[name]} END"
    elif not match.keeps_all:
        cells |= {name: f"CASE WHEN {is_new} THEN {cells[name]} END" for name in ignored if name not in match.refreshed}
    remembered = (*match.remembered, *(compared if table.schema == "mart" and len(compared) <= FEW_COLUMNS else ()))
    cells |= {f"_old_{name}": quote(name, "s") for name in remembered}
    bits = [
        f"CASE WHEN {sql.differ(compared[bit::BITS], 'w', 's')} THEN {2**bit} ELSE 0 END"
        for bit in range(min(BITS, len(compared)))
    ]
    pairs = Query(
        "compared",
        f"""SELECT {sql.aliased(cells)},
                   CASE WHEN {is_new} THEN 'I' WHEN {is_gone} THEN 'D' END AS _unmatched,
                   CASE WHEN {is_new} OR {is_gone} THEN 0 ELSE {sql.balanced(bits, "+") or 0} END AS _changed
            FROM {wanted} w FULL JOIN {match.stored} s
              ON {sql.equal(identity, "w", "s")} AND NOT {sql.differ(same, "w", "s")}""",
    )
    action = "coalesce(_unmatched, CASE WHEN _changed = 0 THEN '=' ELSE 'U' END)"
    where = "" if match.keeps_all else " WHERE _unmatched IS NOT NULL OR _changed <> 0"
    kept = {name: quote(name) for name in cells}
    kept |= {name: f"CASE WHEN _unmatched = 'I' THEN {value} END" for name, value in match.computed.items()}
    select = f"SELECT {sql.aliased(kept)}, {action} AS _action, _changed FROM {pairs} c{where}"
    rows = run.engine.work("changes", select)
    by_action = f"SELECT _action, count(*), bit_or(_changed) FROM {rows} GROUP BY _action"
    summary = run.engine.rows(by_action) if rows else []
    mask = sum(bits for _, _, bits in summary)
    columns = tuple(name for number, name in enumerate(compared) if mask >> number % BITS & 1)
    return Changes(rows, {action: count for action, count, _ in summary}, columns, match.stored, remembered)


def _extend(run: Run, table: Table, wanted: str, match: Match, extension: Extension) -> Changes:
    """One work table has each key's new row beside its open one. The changes are two views of it."""
    engine, (key, end, ending) = run.engine, extension
    locating = [name for name in (*table.key, *match.identity, *_row_id(run, table, match)) if name not in key]
    old = {f"_old_{name}": quote(name, "s") for name in (*locating, *ending, *match.remembered)}
    joined = f"{wanted} w LEFT JOIN {open_rows(match.stored, end)} s ON {sql.equal(key, 'w', 's')}"
    ends = engine.work("ends", f"SELECT w.*, {sql.aliased(old)} FROM {joined}")
    has_open_row = f"_old_{end} IS NOT NULL"
    tests = ["_is_added", has_open_row, *(f"{has_open_row} AND _old_{name} <> ({ending[name]})" for name in ending)]
    counted = sql.listed(f"count(CASE WHEN {test} THEN 1 END)" for test in tests)
    [(added, ended, *changed)] = engine.rows(f"SELECT {counted} FROM {ends}")
    nulls = {name: engine.cast("NULL", kind) for name, kind in table.columns.items()}
    kept = {name: quote(name) for name in (*key, *match.refreshed, *old)}
    updated = nulls | {name: quote(f"_old_{name}") for name in locating} | kept | dict(ending)
    inserted = updated | {name: quote(name) for name in table.columns}
    inserted |= {name: nulls[name] for name in table.key if match.identity}
    rows = f"""(
        SELECT {sql.aliased(inserted)}, 'I' AS _action FROM {ends} WHERE _is_added
        UNION ALL
        SELECT {sql.aliased(updated)}, 'U' AS _action FROM {ends} WHERE {has_open_row})"""
    counts = {action: count for action, count in (("I", added), ("U", ended)) if count}
    columns = tuple(name for name, count in zip(ending, changed, strict=True) if count)
    return Changes(WorkTable(rows, added + ended), counts, columns, match.stored, tuple(ending))


def insert(run: Run, table: Table, wanted: str, *, numbered: bool = False, ordinal: str | None = None) -> int:
    """If `numbered`, the rows get new surrogate keys: from `ordinal`, if they have a column of distinct numbers."""
    engine, key, last = run.engine, table.key[0] if numbered else None, run.last_keys.get(table.label, 0)
    others = sql.names(name for name in table.columns if name != key)
    if key and ordinal:
        wanted = f"(SELECT {others}, {last} + {ordinal} AS {quote(key)} FROM {wanted} w)"
    elif key:
        wanted = f"({engine.numbered(f'(SELECT {others} FROM {wanted} w)', key, last)})"
    _show(run, table, f"(SELECT w.*, 'I' AS _action FROM {wanted} w)")
    _note_touched(run, table, wanted)
    run.undo_log.inserting(table, wanted, is_numbered=numbered)
    count = engine.insert(table, wanted)
    run.step_of(table.label).inserted += count
    if key and count:
        run.last_keys[table.label] = engine.value(f"SELECT max({quote(key)}) FROM {table}")
    return count


def delete(run: Run, table: Table, keys: str, count: int) -> None:
    _show(run, table, f"(SELECT t.*, 'D' AS _action FROM {table} t WHERE {sql.among(table.key, 't', keys)})")
    _note_touched(run, table, KeySet(keys).rows_in(table, table.key))
    run.undo_log.deleting(table, keys)
    run.engine.delete(table, keys, table.key)
    run.step_of(table.label).deleted += count


def _note_touched(run: Run, table: Table, rows: str, if_any_of: Columns | None = None) -> None:
    """For the tables that are recomputed `per` value of some of this one's columns."""
    for columns in run.model.watched.get(table.label, ()) if table.label not in run.created else ():
        if if_any_of is None or set(columns) & set(if_any_of):
            values = run.engine.work("touched", f"SELECT DISTINCT {sql.names(columns)} FROM {rows} r")
            run.touched[table.label, columns].append(values)


def _show(run: Run, table: Table, marked: str) -> None:
    """For a plan that lists rows."""
    if run.row_limit > len(shown := run.report.rows.get(table.label, [])):
        columns = [name for name in table.columns if not name.startswith("_") or table.schema == "history"]
        more = run.engine.records(["_action", *columns], f"{marked} m LIMIT {run.row_limit - len(shown)}")
        run.report.rows[table.label] = shown + more


# A new row may reuse the surrogate key of a deleted one. It then counts as updated.


def _insert_with_reused_keys(run: Run, table: Table, rows: str, identity: Columns, reused: Sequence[WorkTable]) -> None:
    """A row takes the `_key` that `reused` holds for its `identity`, or else a new one."""
    surrogate = table.key[0]
    keys = Query("reused_keys", sql.union(f"SELECT {sql.names([*identity, '_key'])} FROM {part}" for part in reused))
    cells = sql.aliased({name: quote(name, "n") for name in table.columns} | {surrogate: "k._key"})
    keyed = Query("keyed", f"SELECT {cells} FROM {rows} n LEFT JOIN {keys} k ON {sql.equal(identity, 'n', 'k')}")
    kept = insert(run, table, f"(SELECT * FROM {keyed} n WHERE {quote(surrogate)} IS NOT NULL)")
    insert(run, table, f"(SELECT * FROM {keyed} n WHERE {quote(surrogate)} IS NULL)", numbered=True)
    step = run.step_of(table.label)
    step.inserted, step.deleted, step.updated = step.inserted - kept, step.deleted - kept, step.updated + kept
    if shown := run.report.rows.get(table.label):
        updated = {row[surrogate] for row in shown if row["_action"] == "I"}
        updated &= {row[surrogate] for row in shown if row["_action"] == "D"}
        shown[:] = [
            row | {"_action": "U"} if row[surrogate] in updated else row
            for row in shown
            if row["_action"] == "I" or row[surrogate] not in updated
        ]


def overlaps(
    engine: Engine, new: str, old: str, key: Columns, same: Columns = (), *, long_history: bool = False
) -> WorkTable:
    """The pairs of a new and an old row that have one key and share an instant.

    Both relations are timelines, and old rows have their surrogate `_key`. A pair has the new row's `_new_from`, the
    old row's `_old_from` and `_key`, and `_is_same` if they agree in the `same` columns.
    `_is_compatible` passes over those that the old row has no value for, as when a column was added.
    """
    contradicts = sql.any_of(f"({quote(name, 'o')} IS NOT NULL AND {sql.differ([name], 'n', 'o')})" for name in same)
    pair = f"""{sql.names(key, "n")}, n._valid_from AS _new_from, o._valid_from AS _old_from, o._key,
               NOT {sql.differ(same, "n", "o")} AS _is_same, NOT {contradicts} AS _is_compatible"""
    new_starts, old_starts = (f"(SELECT r.*, _valid_from AS _at FROM {rows} r)" for rows in (new, old))
    return engine.work(
        "pairs",
        f"""
        SELECT {pair} FROM {new_starts} n {point_join(new_starts, "n", old, "o", key, long_history=long_history)}
        WHERE o._valid_from <= n._valid_from
        UNION ALL
        SELECT {pair} FROM {old_starts} o {point_join(old_starts, "o", new, "n", key, long_history=long_history)}
        WHERE n._valid_from < o._valid_from""",
    )


def match_one_to_one(
    engine: Engine, pairs: WorkTable, key: Columns, start: str, preferences: Sequence[str] = ("TRUE",)
) -> list[WorkTable]:
    """Give each row at most one partner, the earliest rows first, among the pairs that meet each preference in turn.

    The results hold the new rows' `key` and `start` columns, and the `_key` that each reuses.
    """
    new_row = (*key, "_new_from")
    rounds = []
    for preference in preferences:
        while pairs:
            chosen = engine.work(
                "reused_keys",
                f"""
                SELECT {sql.names(new_row)}, _new_from AS {quote(start)}, _key
                FROM (SELECT p.*, min(_new_from) OVER (PARTITION BY _key) AS _first_new,
                             min(_old_from) OVER (PARTITION BY {sql.names(new_row)}) AS _first_old
                      FROM {pairs} p WHERE {preference}) p
                WHERE _new_from = _first_new AND _old_from = _first_old""",
            )
            if not chosen:
                break
            rounds.append(chosen)
            if chosen.rows == pairs.rows:
                return rounds
            free = f"NOT {sql.among(['_key'], 'p', chosen.name)} AND NOT {sql.among(new_row, 'p', chosen.name)}"
            pairs = engine.work("pairs", f"SELECT * FROM {pairs} p WHERE {free}")
    return rounds

"""Lets a new row inherit the surrogate key of a deleted one. Such a row counts as updated."""

from collections.abc import Sequence

from starvault import sql
from starvault.engines import Engine, WorkTable
from starvault.model.table import Columns, Table
from starvault.sql import quote
from starvault.timeline import sync
from starvault.timeline.run import Run
from starvault.timeline.sync import Changes
from starvault.timeline.windows import point_join


def overlaps(engine: Engine, new: str, old: str, key: Columns, same: Columns = (), *, deep: bool = False) -> WorkTable:
    """The pairs of a new and an old row that have one key and share an instant.

    Both relations are timelines, and old rows have their surrogate `_key`. A pair has the new row's `_new_from`, the
    old row's `_old_from` and `_key`, and `_is_same` if they agree in the `same` columns.
    """
    pair = f"""{sql.names(key, "n")}, n._valid_from AS _new_from, o._valid_from AS _old_from, o._key,
               NOT {sql.differ(same, "n", "o")} AS _is_same"""
    new_starts, old_starts = (f"(SELECT r.*, _valid_from AS _at FROM {rows} r)" for rows in (new, old))
    return engine.work(
        "pairs",
        f"""
        SELECT {pair} FROM {new_starts} n {point_join(new_starts, "n", old, "o", key, deep=deep)}
        WHERE o._valid_from <= n._valid_from
        UNION ALL
        SELECT {pair} FROM {old_starts} o {point_join(old_starts, "o", new, "n", key, deep=deep)}
        WHERE n._valid_from < o._valid_from""",
    )


def choose(
    engine: Engine, pairs: WorkTable, key: Columns, start: str, preferences: Sequence[str] = ("TRUE",)
) -> list[WorkTable]:
    """Give each row at most one partner, the earliest rows first, among the pairs that meet each preference in turn.

    The results hold the heirs' `key` and `start` columns, and the `_key` that each inherits.
    """
    heir = (*key, "_new_from")
    rounds = []
    for preference in preferences:
        while pairs:
            chosen = engine.work(
                "heirs",
                f"""
                SELECT {sql.names(heir)}, _new_from AS {quote(start)}, _key
                FROM (SELECT p.*, min(_new_from) OVER (PARTITION BY _key) AS _first_new,
                             min(_old_from) OVER (PARTITION BY {sql.names(heir)}) AS _first_old
                      FROM {pairs} p WHERE {preference}) p
                WHERE _new_from = _first_new AND _old_from = _first_old""",
            )
            if not chosen:
                break
            rounds.append(chosen)
            if chosen.rows == pairs.rows:
                return rounds
            free = f"NOT {sql.among(['_key'], 'p', chosen.name)} AND NOT {sql.among(heir, 'p', chosen.name)}"
            pairs = engine.work("pairs", f"SELECT * FROM {pairs} p WHERE {free}")
    return rounds


def write(run: Run, table: Table, changes: Changes, identity: Columns, heirs: Sequence[WorkTable]) -> None:
    """Apply the changes. A new row takes the `_key` that `heirs` holds for its `identity`, or else a new one."""
    if not heirs:
        sync.write(run, table, changes, numbered=True)
        return
    surrogate = table.key[0]
    columns = sql.names([*identity, "_key"])
    inherited = f"({sql.union(f'SELECT {columns} FROM {rows}' for rows in heirs)})"
    cells = {name: quote(name, "n") for name in table.columns} | {surrogate: "h._key"}
    new = f"""(
        SELECT {sql.aliased(cells)} FROM {changes.marked("I")} n
        LEFT JOIN {inherited} h ON {sql.equal(identity, "n", "h")})"""
    sync.write(run, table, changes._replace(counts=changes.counts | {"I": 0}), numbered=True)
    kept = sync.insert(run, table, f"(SELECT * FROM {new} n WHERE {quote(surrogate)} IS NOT NULL)")
    sync.insert(run, table, f"(SELECT * FROM {new} n WHERE {quote(surrogate)} IS NULL)", numbered=True)
    step = run.tally(table.label)
    step.inserted, step.deleted, step.updated = step.inserted - kept, step.deleted - kept, step.updated + kept
    if shown := run.report.rows.get(table.label):
        updated = {row[surrogate] for row in shown if row["_action"] == "I"}
        updated &= {row[surrogate] for row in shown if row["_action"] == "D"}
        shown[:] = [
            row | {"_action": "U"} if row[surrogate] in updated else row
            for row in shown
            if row["_action"] == "I" or row[surrogate] not in updated
        ]

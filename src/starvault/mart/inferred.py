"""Inferred rows: one for each hole in a member's timeline in which a fact lies."""

from collections.abc import Sequence

from starvault import sql
from starvault.audit.tables import INFERRED
from starvault.engines import WorkTable
from starvault.mart import members
from starvault.mart.members import UNKNOWN, Moves
from starvault.model.design import Dimension
from starvault.sql import MAX, MIN, quote
from starvault.timeline import sync, values
from starvault.timeline.run import Run, Scope
from starvault.timeline.sync import Changes
from starvault.timeline.windows import KeyWindow

MANY_BEFORE = 10


def holes(run: Run, dimension: Dimension, who: str) -> str:
    """The inferred row that each hole of the members in `who` would get."""
    key, along = dimension.key, KeyWindow(dimension.key, "valid_from")
    copied = sql.names([*key, *members.attributes(dimension)])
    nothing = sql.listed(sql.names(key), members.defaults(run.engine, dimension).values())
    return f"""(
        WITH known_rows AS (
            SELECT r.*, {along.previous("valid_to")} IS NULL AS _is_first,
                   coalesce({along.following("valid_from")}, {MAX}) AS _next
            FROM {Scope(who).within(dimension.table, key, "NOT is_inferred")} r)
        SELECT h.*, FALSE AS is_current, FALSE AS is_deleted, TRUE AS is_inferred FROM (
            SELECT {copied}, {MIN} AS valid_from, r.valid_from AS valid_to
            FROM known_rows r WHERE _is_first AND r.valid_from > {MIN}
            UNION ALL
            SELECT {copied}, valid_to, _next FROM known_rows WHERE valid_to < _next
            UNION ALL
            SELECT {nothing} FROM (SELECT DISTINCT {sql.names(key)} FROM {who} w) w
            WHERE NOT {sql.among(key, "w", "known_rows")}) h)"""


def shaken(run: Run, dimension: Dimension, changes: Changes) -> WorkTable | None:
    """The inferred rows of the members whose real rows change."""
    everything = dimension.table.label in run.stale
    if not (changes or everything):
        return None
    rows = Scope(None if everything else str(changes.rows)).within(dimension.table, dimension.key, "is_inferred")
    columns = sql.names([*dimension.key, *dimension.versioned, "valid_from", "valid_to"])
    return run.engine.work("shaken", f"SELECT {quote(dimension.surrogate)} AS _key, {columns} FROM {rows} r")


def _stands_in(dimension: Dimension, row: str, others: str) -> str:
    """Whether one of `others` has the row's member, bounds and type 2 values, so that its facts can stay."""
    place = sql.equal([*dimension.key, "valid_from", "valid_to"], "o", row)
    differs = sql.differ(dimension.versioned, "o", row)
    return f"EXISTS (SELECT 1 FROM {others} o WHERE {place} AND NOT {differs})"


def hand_over(run: Run, dimension: Dimension, changes: Changes, shaken: WorkTable) -> WorkTable | None:
    """Remove each `missing` row whose facts all lie in one new row, and name the row that takes its key."""
    missing = f"(SELECT * FROM {shaken} WHERE valid_from = {MIN} AND valid_to = {MAX})"
    facts = [
        f"SELECT m._key, f._at FROM {fact.table} f JOIN {missing} m ON m._key = {quote(role.column, 'f')}"
        for fact, role in members.uses_of(run, dimension)
    ]
    if not facts:
        return None
    takeovers = run.engine.work(
        "takeovers",
        f"""
        SELECT {sql.names(dimension.key, "n")}, n.valid_from, m._key
        FROM (SELECT _key, min(_at) AS _first, max(_at) AS _last FROM ({sql.union(facts)}) f GROUP BY _key) f
        JOIN {missing} m ON m._key = f._key
        JOIN {changes.marked("I")} n ON {sql.equal(dimension.key, "n", "m")}
        WHERE n.valid_from <= f._first AND f._last < n.valid_to""",
    )
    if takeovers:
        _remove(run, dimension, takeovers)
    return takeovers


def vacate(run: Run, dimension: Dimension, shaken: WorkTable, takeovers: WorkTable | None, moves: Moves) -> None:
    """The facts of an inferred row that its hole would no longer get must be placed again."""
    moves.inferred_changed |= bool(takeovers)
    if takeovers:
        shaken = run.engine.work(
            "shaken", f"SELECT * FROM {shaken} s WHERE NOT {sql.among(['_key'], 's', takeovers.name)}"
        )
    if shaken:
        exact = _stands_in(dimension, "s", holes(run, dimension, shaken.name))
        outdated = run.engine.work("outdated", f"SELECT _key, valid_from, valid_to FROM {shaken} s WHERE NOT {exact}")
        moves.shaken.append(shaken)
        moves.vacated += [f"SELECT * FROM {outdated}"] if outdated else []


def provide(run: Run, dimension: Dimension, moves: Moves, unmatched: Sequence[str]) -> None:
    """Give a row to each fact that found no real one. `unmatched` selects their business keys and `_at`."""
    engine, key = run.engine, dimension.key
    needs = engine.work("needs", sql.union(unmatched)) if unmatched else None
    who = [f"SELECT {sql.names(key)} FROM {rows}" for rows in (needs, *moves.shaken) if rows]
    if not who:
        return
    with run.step(dimension.table):
        concerned = engine.work("members", f"SELECT DISTINCT * FROM ({sql.union(who)}) w")
        stored = engine.work(
            "stored", f"SELECT * FROM {Scope(concerned.name).within(dimension.table, key, 'is_inferred')} s"
        )
        gaps = engine.work("holes", f"SELECT * FROM {holes(run, dimension, concerned.name)} h")
        still_holes = _stands_in(dimension, "h", stored.name)
        used = [f"SELECT {sql.names(key)}, valid_from FROM {gaps} h WHERE {still_holes}"]
        if needs:
            used.append(f"""
                SELECT {sql.names(key, "h")}, h.valid_from FROM {gaps} h JOIN {needs} n
                ON {sql.equal(key, "h", "n")} AND h.valid_from <= n._at AND n._at < h.valid_to""")
        wanted = f"(SELECT * FROM {gaps} h WHERE {sql.among([*key, 'valid_from'], 'h', f'({sql.union(used)})')})"
        changes = members.compare(run, dimension, wanted, stored.name)
        members.write(run, dimension, changes)
        moves.inferred_changed |= bool(changes)


def retire(run: Run, dimension: Dimension, moves: Moves) -> None:
    """Remove the inferred rows that lost their last fact, and bring audit.inferred up to date."""
    table, key = dimension.table, quote(dimension.surrogate)
    everything = table.label in run.stale and table.label not in run.created
    if not (everything or moves.released or moves.inferred_changed):
        return
    with run.step(table):
        if everything or moves.released:
            suspects = "TRUE" if everything else sql.among(["_key"], "d", f"({sql.union(moves.released)})")
            unused = sql.all_of(
                f"NOT EXISTS (SELECT 1 FROM {fact.table} f WHERE {quote(role.column, 'f')} = d._key)"
                for fact, role in members.uses_of(run, dimension)
            )
            rows = f"(SELECT {key} AS _key, {sql.names(dimension.key)} FROM {table} WHERE is_inferred)"
            if idle := run.engine.work("idle", f"SELECT * FROM {rows} d WHERE {suspects} AND {unused}"):
                _remove(run, dimension, idle)
                moves.inferred_changed = True
        if everything or moves.inferred_changed:
            _record(run, dimension)


def resolve_all(run: Run, dimension: str) -> None:
    """For a dimension whose table is dropped."""
    resolved = f"""
        SELECT "dimension", surrogate_key, {run.engine.cast(str(run.id), "integer")} AS resolved_run_id FROM {INFERRED}
        WHERE "dimension" = {run.engine.literal(dimension)} AND resolved_run_id IS NULL"""
    run.engine.update(INFERRED, run.engine.work("resolved", resolved).name, ("resolved_run_id",))


def _remove(run: Run, dimension: Dimension, rows: WorkTable) -> None:
    table = dimension.table
    run.engine.delete(table, f"(SELECT _key AS {quote(dimension.surrogate)} FROM {rows})", table.key)
    run.tally(table.label).deleted += rows.rows
    run.touch(table, Scope(rows.name))


def _record(run: Run, dimension: Dimension) -> None:
    engine, name = run.engine, run.engine.literal(dimension.name)
    shown = values.shown_key(engine, {part: dimension.table.columns[part] for part in dimension.key})
    listed = f'(SELECT * FROM {INFERRED} WHERE "dimension" = {name} AND resolved_run_id IS NULL)'
    present = f"""(
        SELECT {quote(dimension.surrogate)} AS surrogate_key, {shown} AS business_key, valid_from, valid_to,
               CASE WHEN valid_from = {MIN} THEN CASE WHEN valid_to = {MAX} THEN 'missing' ELSE 'before' END
                    WHEN valid_to = {MAX} THEN 'after' ELSE 'gap' END AS reason
        FROM {dimension.table} WHERE is_inferred AND {quote(dimension.surrogate)} <> {UNKNOWN})"""
    facts = ("surrogate_key", "business_key", "reason", "valid_from", "valid_to")
    wanted = f"""(
        SELECT {engine.cast(name, "text")} AS "dimension",
               {sql.aliased({fact: f"coalesce(p.{fact}, l.{fact})" for fact in facts})},
               coalesce(l.created_run_id, {run.id}) AS created_run_id,
               {engine.cast(f"CASE WHEN p.surrogate_key IS NULL THEN {run.id} END", "integer")} AS resolved_run_id
        FROM {present} p FULL JOIN {listed} l ON l.surrogate_key = p.surrogate_key)"""
    changes = sync.sync(run, INFERRED, wanted, listed)
    if changes.counts.get("I", 0) > MANY_BEFORE and not dimension.backdate:
        count = engine.value(f"SELECT count(*) FROM {changes.marked('I')} c WHERE reason = 'before'")
        if count > MANY_BEFORE:
            run.report.notes.append(
                f"{dimension.table.label}: {count:,} members have facts from before their first row, and got inferred"
                " rows. With `backdate: true` on the dimension, a first row covers them."
            )

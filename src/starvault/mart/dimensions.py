"""A dimension's real rows: its members' timelines, merged by their type 2 attributes."""

from starvault import sql
from starvault.mart import inferred, members
from starvault.mart.members import UNKNOWN, Moves
from starvault.model.design import Dimension
from starvault.model.table import Columns
from starvault.sql import MAX, MIN, quote
from starvault.timeline import sync
from starvault.timeline.derive import derive, own_states
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import scopes
from starvault.timeline.windows import KeyWindow, last_of, merged


def update(run: Run, dimension: Dimension) -> Moves:
    moves, table = Moves(), dimension.table
    for scope in scopes(run, dimension.rows, table):
        with run.step(table):
            if table.label in run.stale:
                _unknown_member(run, dimension)
            _update(run, dimension, scope, moves)
    return moves


def _update(run: Run, dimension: Dimension, scope: Scope, moves: Moves) -> None:
    table, key = dimension.table, quote(dimension.surrogate)
    # Members that each have one row of one file are numbered by that row, which needs no count on one thread.
    ordinal = ("_row",) if scope.single and len(scope.deliveries) == 1 and not dimension.rows.lookups else ()
    wanted = real_rows(run, dimension, scope, ordinal)
    may_have_inferred = table.label not in run.created and bool(
        members.uses_of(run, dimension) or table.label in run.stale
    )
    if scope.new and not (may_have_inferred and run.engine.rows(f"SELECT 1 FROM {table} WHERE is_inferred LIMIT 1")):
        if sync.insert(run, table, wanted, numbered=True, ordinal=ordinal[0] if ordinal else None):
            run.touch(table, Scope(scope.keys))
        return
    stored = scope.within(table, dimension.key, f"NOT is_inferred AND {key} <> {UNKNOWN}")
    changes = members.compare(run, dimension, wanted, stored, extended=scope.extended and not dimension.rows.lookups)
    shaken = inferred.shaken(run, dimension, changes) if may_have_inferred else None
    takeovers = inferred.hand_over(run, dimension, changes, shaken) if shaken and changes.has("I") else None
    members.write(run, dimension, changes, takeovers)
    if changes.has("D") or "valid_to" in changes.columns:
        moves.vacated.append(f"""
            SELECT {key} AS _key, CASE WHEN _action = 'D' THEN valid_from ELSE valid_to END AS valid_from,
                   _old_valid_to AS valid_to
            FROM {changes.rows} WHERE _action = 'D' OR valid_to < _old_valid_to""")
    if shaken:
        inferred.vacate(run, dimension, shaken, takeovers, moves)


def real_rows(run: Run, dimension: Dimension, scope: Scope, extra: Columns) -> str:
    """The rows that the scope's members should have, with `extra` columns of the origin but no surrogate keys."""
    rows, lifespan = dimension.rows, ("_since", "_until") if dimension.reused else ()
    birth, end = lifespan or (MIN, MAX)
    along = KeyWindow((*dimension.key, *lifespan[:1]), single=scope.single and not rows.lookups)
    fixed = (*dimension.key, *lifespan, *extra)
    states = derive(run, rows, scope, own_states(rows, scope, *fixed), fixed)
    shown, columns = _as_shown(dimension, states, along, fixed)
    carry = (*fixed, *columns)
    if dimension.versioned:
        versions = merged(shown, along, dimension.versioned, carry, keep_last=True)
        start = f"CASE WHEN _is_first THEN {birth} ELSE valid_from END" if dimension.backdate else "valid_from"
        bounds = f"{start} AS valid_from, valid_to, is_current, is_deleted"
    else:
        versions = last_of(shown, along)
        bounds = f"""{birth} AS valid_from, {end} AS valid_to,
                     _valid_to = {MAX} AS is_current, _valid_to < {MAX} AS is_deleted"""
    unresolved = sql.aliased(members.unresolved(run.engine, dimension))
    cells = sql.listed(sql.names(carry), unresolved, bounds, "FALSE AS is_inferred")
    return f"(SELECT {cells} FROM {versions} v)"


def _as_shown(dimension: Dimension, states: str, along: KeyWindow, fixed: Columns) -> tuple[str, list[str]]:
    """Each state with what its attributes show, by their types, and the names of those columns."""
    marks, cells = {}, {}
    for number, (name, kind) in enumerate(dimension.scd.items()):
        own = quote(name)
        as_it_was = kind in (2, 6) or name in dimension.while_open
        cells[name] = own if as_it_was else along.first(own) if kind == 0 else along.last(own)
        if kind == 6:
            cells[f"current_{name}"] = along.last(own)
        if kind == 3:
            changed = f"{along.previous('_valid_from')} IS NOT NULL AND {along.changed([name])}"
            marks[f"_changed_at_{number}"] = f"CASE WHEN {changed} THEN _valid_from END"
            marks[f"_before_{number}"] = f"CASE WHEN {changed} THEN {along.previous(own)} END"
            cells[f"previous_{name}"] = along.first(f"_before_{number}", order=f"_changed_at_{number} DESC NULLS LAST")
    marked = f"(SELECT s.*, {sql.aliased(marks)} FROM {states} s)" if marks else states
    carried = sql.names([*fixed, "_valid_from", "_valid_to"])
    return f"(SELECT {sql.listed(carried, sql.aliased(cells))} FROM {marked} s)", list(cells)


def _unknown_member(run: Run, dimension: Dimension) -> None:
    engine, table = run.engine, dimension.table
    cells = {dimension.surrogate: engine.cast(str(UNKNOWN), "integer")}
    cells |= {name: engine.cast("NULL", table.columns[name]) for name in dimension.key}
    cells |= members.defaults(engine, dimension) | dict.fromkeys(("is_current", "is_deleted", "is_inferred"), "FALSE")
    stored = f"(SELECT * FROM {table} WHERE {quote(dimension.surrogate)} = {UNKNOWN})"
    sync.sync(run, table, f"(SELECT {sql.aliased(cells)})", None if table.label in run.created else stored)

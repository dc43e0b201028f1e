"""Same-as links: members whose current `match` is equal share the master that was seen first."""

from starvault import sql
from starvault.model.design import SameAs
from starvault.sql import MAX, quote
from starvault.timeline import sync
from starvault.timeline.derive import derive, own_states
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import touched_keys
from starvault.timeline.sync import Changes
from starvault.vault.keys import hash_column


def update(run: Run, same_as: SameAs, members: Changes | None) -> None:
    engine, table, hub, origin = run.engine, same_as.table, same_as.hub, same_as.rows.origin
    key, hk = (hub.hk,), quote(hub.hk)
    touched = touched_keys(run, origin.table, key)
    if members and members.rows:
        changed = Scope(members.rows.name).within(hub.table, (hash_column(run, hub),))
        touched += [f"SELECT {hk} FROM {rows} m" for rows in (changed, members.marked("D"))]
    if not (touched or table.label in run.stale):
        return
    with run.step(table):
        scope = Scope(None, new=table.label in run.created)
        if table.label not in run.stale:
            scope = Scope(engine.work("keys", f"SELECT DISTINCT * FROM ({sql.union(touched)}) k").name)
        scope = scope._replace(rows=scope.within(origin.table, key, f"valid_to = {MAX}"))
        current = derive(run, same_as.rows, scope, own_states(same_as.rows, scope), key)
        matches, stored = f"(SELECT {hk}, _match FROM {current} c)", scope.stored(table, key)
        if scope.keys:
            own = engine.work("matches", f"SELECT * FROM {matches} m")
            groups = f"(SELECT _match FROM {own} UNION ALL SELECT _match FROM {stored} s)"
            others = Scope(groups).within(table, ("_match",), f"NOT {sql.among(key, 't', scope.keys)}")
            fellows = engine.work("fellows", f"SELECT {hk}, _match FROM {others} o")
            matches = f"(SELECT * FROM {own} UNION ALL SELECT * FROM {fellows})"
            scope = Scope(f"(SELECT {hk} FROM {scope.keys} UNION ALL SELECT {hk} FROM {fellows})")
            stored = engine.work("stored", f"SELECT * FROM {scope.within(table, key)} s").name
        changes = sync.sync(run, table, _masters(same_as, scope.within(hub.table, key), matches), stored)
    if changes.rows:
        changed_keys = Scope(changes.rows.name)
        run.touch(table, Scope(changes.rows.name, changed_keys.within(table, key), changed_keys.within(stored, key)))


def _masters(same_as: SameAs, members: str, matches: str) -> str:
    hub = same_as.hub
    order = sql.listed("h.first_seen_at", (f"{quote(name, 'h')} NULLS LAST" for name in hub.key))
    # A member without a match is a group of its own.
    group = f"PARTITION BY m._match, CASE WHEN m._match IS NULL THEN {quote(hub.hk, 'h')} END ORDER BY {order}"
    cells = {
        hub.hk: quote(hub.hk, "h"),
        "master_hk": f"first_value({quote(hub.hk, 'h')}) OVER ({group})",
        "_match": "m._match",
    }
    for number, name in enumerate(hub.key):
        cells |= {
            f"_own_{number}": quote(name, "h"),
            f"_master_{number}": f"first_value({quote(name, 'h')}) OVER ({group})",
        }
    return f"(SELECT {sql.aliased(cells)} FROM {members} h LEFT JOIN {matches} m ON {sql.equal([hub.hk], 'h', 'm')})"

"""Hubs: every business key that any source names."""

import datetime as dt
from functools import partial

from starvault import sql
from starvault.model.design import Feed, Hub
from starvault.sql import MAX, MIN, quote
from starvault.timeline import sync, values
from starvault.timeline.lookups import states
from starvault.timeline.run import Run, Scope
from starvault.timeline.sync import Changes
from starvault.timeline.values import GHOST
from starvault.timeline.windows import KeyWindow, covered
from starvault.vault import mentions
from starvault.vault.keys import hash_column
from starvault.vault.mentions import Mentions


def update(run: Run, hub: Hub) -> Changes | None:
    table, is_ghost = hub.table, f"{quote(hash_column(run, hub))} = '{GHOST}'"
    if table.label not in run.stale and not any(run.touched.get(feed.source.table.label) for feed in hub.feeds):
        return None
    with run.step(table):
        if table.label in run.stale:
            _ghost(run, hub, is_ghost)
        feeds = [Mentions(feed.source, partial(_mentions, run, hub, feed)) for feed in hub.feeds]
        place = partial(_among_members, run, hub, hub.reused_after) if hub.reused_after else None
        changes = mentions.update(run, hub, feeds, f"NOT {is_ghost}", place)
    if changes and changes.rows and changes.has("ID"):
        key = sql.aliased({name: f"coalesce({quote(name)}, {quote(f'_old_{name}')})" for name in hub.key})
        scope = Scope(f"(SELECT DISTINCT {key} FROM {changes.marked('ID')} c)")
        run.touch(table, scope._replace(rows=scope.within(table, hub.key)))
    return changes


def _hash(run: Run, hub: Hub) -> str:
    return f"{values.hash_key(run.engine, dict.fromkeys(hub.key, 'text'))} AS {quote(hash_column(run, hub))}"


def _mentions(run: Run, hub: Hub, feed: Feed, journal: str) -> str:
    engine, key = run.engine, sql.names(hub.key)
    parts, condition = values.parts(engine, feed.by, hub.key), values.expression(engine, feed.where)
    present = f"(SELECT * FROM {journal} j WHERE _op <> 'D')"
    run.probe(f"`where` on {feed.source.name}", condition, present)
    matching = f"(SELECT * FROM {present} j WHERE {condition})"
    for name, part in parts.items():
        run.probe(f"the column {name} from {feed.source.name}", part, matching)
    named = f"(SELECT {sql.aliased(parts)}, _valid_from AS first_seen_at FROM {matching} j)"
    if not (feed.owns or hub.reused_after):  # many rows name one key: hash it once
        named = f"(SELECT {key}, min(first_seen_at) AS first_seen_at FROM {named} n GROUP BY {key})"
    return f"""(
        SELECT n.*, {_hash(run, hub)}, {engine.cast(engine.literal(feed.source.name), "text")} AS record_source,
               {engine.literal(not feed.owns)} AS is_placeholder
        FROM {named} n WHERE {sql.any_of(f"{quote(name)} IS NOT NULL" for name in hub.key)})"""


def _among_members(run: Run, hub: Hub, absence: dt.timedelta, named: str, scope: Scope) -> str:
    """Give each mention to the member that had its key then. A key that returns after `absence` is a new member."""
    engine, hours = run.engine, absence // dt.timedelta(hours=1)
    owned = [
        states(
            feed.source.origin,
            feed.source.table,
            [sql.aliased(values.parts(engine, feed.by, hub.key))],
            values.expression(engine, feed.where),
        )
        for feed in hub.feeds
        if feed.owns
    ]
    if not owned:
        return f"(SELECT m.*, {MIN} AS _since, {MAX} AS _until FROM {named} m)"
    presence = f"({sql.union(f'SELECT {_hash(run, hub)}, _valid_from, _valid_to FROM {rows} o' for rows in owned)})"
    lives = covered(scope.within(presence, ("_hash",)), ["_hash"], bridging=f"_reached + INTERVAL '{hours}' HOUR")
    along = KeyWindow(["_hash"])
    members = f"""(
        SELECT _hash, CASE WHEN {along.previous("_valid_from")} IS NULL THEN {MIN} ELSE _valid_from END AS _since,
               coalesce({along.following("_valid_from")}, {MAX}) AS _until
        FROM {lives} l)"""
    return f"""(
        SELECT m.*, coalesce(l._since, {MIN}) AS _since, coalesce(l._until, {MAX}) AS _until
        FROM {named} m LEFT JOIN {members} l
          ON l._hash = m._hash AND l._since <= m.first_seen_at AND m.first_seen_at < l._until)"""


def _ghost(run: Run, hub: Hub, is_ghost: str) -> None:
    """The row that a wholly NULL reference names."""
    engine, table = run.engine, hub.table
    known = {hub.hk: "0", hash_column(run, hub): f"'{GHOST}'", "first_seen_at": MIN, "_since": MIN, "_until": MAX}
    known |= {"record_source": "'starvault'", "is_placeholder": "FALSE"} | mentions.stamps(run)
    row = sql.aliased({name: engine.cast(known.get(name, "NULL"), kind) for name, kind in table.columns.items()})
    stored = None if table.label in run.created else f"(SELECT * FROM {table} WHERE {is_ghost})"
    sync.sync(run, table, f"(SELECT {row})", stored, stamps=mentions.STAMPS)

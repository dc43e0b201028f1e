"""What hubs and links share: one row for each key that history mentions, dated by its earliest mention."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from starvault import sql
from starvault.engines import WorkTable
from starvault.model.design import Hub, Link, Source
from starvault.model.table import Columns
from starvault.sql import quote
from starvault.timeline import heirs, sync
from starvault.timeline.run import Run, Scope
from starvault.timeline.sync import Changes
from starvault.vault.keys import hash_column

STAMPS = ("loaded_at", "inserted_run_id")


class Mentions(NamedTuple):
    """`select` makes mentions from rows of the source's journal. They have the table's columns, by name."""

    source: Source
    select: Callable[[str], str]


def stamps(run: Run) -> dict[str, str]:
    return {
        "loaded_at": run.engine.literal(run.report.started_at),
        "inserted_run_id": run.engine.cast(str(run.id), "integer"),
    }


def update(
    run: Run,
    owner: Hub | Link,
    feeds: Sequence[Mentions],
    spare: str = "TRUE",
    place: Callable[[str, Scope], str] | None = None,
) -> Changes | None:
    """Rows that do not meet `spare` are left alone. `place` finishes all the mentions of a scope's keys."""
    engine, table, hashed = run.engine, owner.table, (hash_column(run, owner),)
    touched = [(feed, scope) for feed in feeds for scope in run.touched.get(feed.source.table.label, [])]
    if not (touched or table.label in run.stale) or not feeds:
        return None
    surrogate = table.key if run.model.vault.sequence else ()
    columns = [name for name in table.columns if name not in (*STAMPS, *surrogate)]
    given = sql.names(name for name in columns if name not in ("_since", "_until"))

    def gathered(selects: Sequence[str]) -> str:
        return f"({sql.union(f'SELECT {given} FROM {select} m' for select in selects)})"

    scope = Scope(None, new=table.label in run.created)
    mentions = gathered([feed.select(str(feed.source.table)) for feed in feeds])
    stored = None if scope.new else scope.within(table, hashed, spare)
    if table.label not in run.stale:
        journals = [(feed, scope.added) for feed, scope in touched if scope.added]
        if not (grew := not place and len(journals) == len(touched)):
            journals = [(feed, rows) for feed, scope in touched for rows in (scope.rows, scope.before) if rows]
        named = engine.work("mentions", f"SELECT * FROM {gathered([feed.select(rows) for feed, rows in journals])} m")
        scope = Scope(named.name)
        stored = engine.work("stored", f"SELECT * FROM {scope.within(table, hashed, spare)} s").name
        # While history only grows, a stored row stands for all the earlier mentions of its key.
        mentions = gathered([named.name, stored]) if grew else scope.within(mentions, hashed)
    wanted = _earliest(
        run, place(mentions, scope) if place else mentions, columns, {feed.source.name for feed in feeds}
    )
    if not surrogate:
        return sync.sync(
            run, table, wanted, stored, stamps=STAMPS, remember=owner.key if isinstance(owner, Hub) else ()
        )
    unkeyed = f"(SELECT w.*, {engine.cast('NULL', 'integer')} AS {quote(owner.hk)} FROM {wanted} w)"
    identity = (*hashed, *(["_since"] if place else []))
    if stored is None:
        return sync.sync(run, table, unkeyed, stored, identity)
    remember = (
        (*owner.key, *(["_until"] if place else [])) if isinstance(owner, Hub) else (*_anchor(owner), "first_seen_at")
    )
    changes = sync.compare(run, table, unkeyed, stored, identity, stamps=STAMPS, remember=remember)
    heirs.write(run, table, changes, identity, _heirs(run, owner, changes))
    return changes


def _heirs(run: Run, owner: Hub | Link, changes: Changes) -> list[WorkTable]:
    """The new rows that take over the sequence keys of deleted ones."""
    if not (changes.has("I") and changes.has("D")):
        return []
    new, old, hk = changes.marked("I"), changes.marked("D"), quote(owner.hk)
    if isinstance(owner, Hub):
        if not owner.reused_after:
            return []
        # A member of a reused key stays the same member when its bounds move.
        new = f"(SELECT _hash, _since AS _valid_from, _until AS _valid_to FROM {new} c)"
        old = f"(SELECT _hash, _since AS _valid_from, _old__until AS _valid_to, {hk} AS _key FROM {old} c)"
        return heirs.choose(run.engine, heirs.overlaps(run.engine, new, old, ("_hash",)), ("_hash",), "_since")
    anchor = _anchor(owner)
    if not (anchor and run.is_outdated(owner.table)):
        return []
    # A link whose other hubs were erased or redefined stays the same link, the earliest first.
    was = sql.aliased({name: quote(f"_old_{name}") for name in (*anchor, "first_seen_at")})
    new, old = (
        f"""(SELECT r.*, row_number() OVER (PARTITION BY {sql.names(anchor)} ORDER BY first_seen_at, _hash) AS _rank
             FROM {rows} r)"""
        for rows in (new, f"(SELECT {was}, _hash, {hk} AS _key FROM {old} c)")
    )
    pairs = f"SELECT n._hash, o._key FROM {new} n JOIN {old} o ON {sql.equal([*anchor, '_rank'], 'n', 'o')}"
    return [run.engine.work("heirs", pairs)]


def _anchor(link: Link) -> Columns:
    """The columns of a link that come from its source's key alone."""
    roles = [
        f"{name}_hk"
        for name, role in link.roles.items()
        if all(part.expression and set(part.expression.inputs) <= set(link.source.key) for part in role.by)
    ]
    return (*link.event_key, *roles)


def _earliest(run: Run, mentions: str, columns: Sequence[str], sources: set[str]) -> str:
    """Of mentions at one time, the source first by name counts."""
    literals = [run.engine.literal(source) for source in sorted(sources)]
    earliest = " ".join(
        f"WHEN min(CASE WHEN record_source = {source} THEN first_seen_at END) = min(m.first_seen_at) THEN {source}"
        for source in literals
    )
    totals = {"first_seen_at": "min(first_seen_at)", "record_source": f"CASE {earliest} END"}
    totals |= {"is_placeholder": "bool_and(is_placeholder)"} if "is_placeholder" in columns else {}
    key = sql.names(name for name in columns if name not in totals)
    return f"(SELECT {key}, {sql.aliased(totals | stamps(run))} FROM {mentions} m GROUP BY {key})"

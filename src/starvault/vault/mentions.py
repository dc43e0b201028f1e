"""What hubs and links share: one row for each key that history mentions, dated by its earliest mention."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from starvault import sql
from starvault.model.design import Hub, Link, Source
from starvault.sql import quote
from starvault.timeline import sync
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
        return sync.sync(run, table, wanted, stored, stamps=STAMPS, remember=_business_key(owner))
    unkeyed = f"(SELECT w.*, {engine.cast('NULL', 'integer')} AS {quote(owner.hk)} FROM {wanted} w)"
    identity = (*hashed, *(["_since"] if place else []))
    return sync.sync(run, table, unkeyed, stored, identity, stamps=STAMPS, remember=_business_key(owner))


def _business_key(owner: Hub | Link) -> tuple[str, ...]:
    return owner.key if isinstance(owner, Hub) else ()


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

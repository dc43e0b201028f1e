"""Events that never change: the journal holds each one's earliest copy, and later copies are noted beside it."""

from starvault import sql
from starvault.engines import Work
from starvault.history import journal
from starvault.history.journal import Revision
from starvault.intake.reader import Reader
from starvault.model.design import Source
from starvault.model.sources import side_tables
from starvault.sql import MAX
from starvault.timeline.run import Run, Scope
from starvault.timeline.sync import insert

PLACE = ("_delivery_id", "_row", "_as_of")


def revise(run: Run, reader: Reader, revision: Revision) -> list[Scope]:
    source, engine, key = revision.source, run.engine, revision.source.origin.key
    staged = journal.dated(engine, reader.stage(source, revision.fresh).rows, revision.fresh)
    if any(delivery.rules(source)[0] != "append" for delivery in revision.fresh):
        staged = _without_deletions(run, revision, staged)
    superseded = journal.brought_by(engine, revision.superseded(run))
    if source.key and revision.superseded(run):
        gone = engine.work("gone", f"SELECT * FROM {source.aside} WHERE {superseded}")
        engine.delete(source.aside, gone.name, source.aside.key)
    names = sql.names(key)
    contested = [f"SELECT {names} FROM {source.table} WHERE {superseded}", *revision.revisited_keys()]
    if source.key:
        contested.append(f"SELECT {names} FROM {staged} s GROUP BY {names} HAVING count(*) > 1")
        if not revision.is_first:
            contested.append(f"SELECT {names} FROM {staged} s WHERE {sql.among(key, 's', str(source.table))}")
    keys = engine.work("keys", " UNION ".join(contested))
    scopes = _settle(run, reader, revision, staged, keys) if keys else []
    unseen = as_events(
        run, source, f"(SELECT * FROM {staged} s WHERE NOT {sql.among(key, 's', keys.name)})" if keys else staged
    )
    if revision.fresh and insert(run, source.table, unseen):
        brought = tuple(delivery.delivery_id for delivery in revision.fresh)
        everything = revision.is_first and not keys
        scopes.insert(
            0, Scope(None if everything else unseen, unseen, new=True, single=True, added=unseen, deliveries=brought)
        )
    journal.reconcile_events(run, revision, source.table, *side_tables(source))
    return scopes


def _without_deletions(run: Run, revision: Revision, staged: str) -> str:
    """An extraction from when the source had another mode marks the keys that were gone. Events outlast that."""
    deletions = f"SELECT _delivery_id, count(*) FROM {staged} s WHERE _is_deletion GROUP BY _delivery_id"
    counts: dict[int, int] = dict(run.engine.rows(deletions))
    for delivery in revision.fresh:
        delivery.rows_repeated = counts.get(delivery.delivery_id, 0)
    return f"(SELECT * FROM {staged} s WHERE NOT _is_deletion)"


def as_events(run: Run, source: Source, rows: str) -> str:
    start = journal.event_start(run.engine, source)
    return f"""(
        SELECT {sql.names([*source.stored, *PLACE])}, 'I' AS _op, {start} AS _valid_from, {MAX} AS _valid_to
        FROM {rows} e)"""


def _settle(run: Run, reader: Reader, revision: Revision, staged: str, keys: Work) -> list[Scope]:
    """Keys with several copies, or whose copy was withdrawn: the earliest copy in force counts."""
    source, engine, key = revision.source, run.engine, revision.source.origin.key
    stored, columns = journal.stored_rows(run, source, keys), sql.names([*source.stored, *PLACE])
    copies = [
        f"SELECT {columns} FROM {staged} s WHERE {sql.among(key, 's', keys.name)}",
        f"SELECT {columns} FROM {stored} WHERE NOT {journal.brought_by(engine, revision.superseded(run))}",
    ]
    earliest = f"({sql.union(copies)})"
    if source.key:
        copies.append(f"""
            SELECT {sql.names(source.stored, "j")}, {sql.names(PLACE, "a")}
            FROM {source.aside} a JOIN {stored} j ON {sql.equal(key, "a", "j")}""")
        numbered = journal.numbered_copies(run, revision, f"({sql.union(copies)})", key)
        journal.refuse_conflicts(run, reader, revision, numbered.name, key)
        engine.delete(source.aside, keys.name, key)
        engine.tune(source.aside, engine.insert(source.aside, f"(SELECT * FROM {numbered} WHERE _copy > 1)"))
        earliest = f"(SELECT * FROM {numbered} WHERE _copy = 1)"
    return journal.rewrite(run, revision, keys, as_events(run, source, revision.blanked(engine, earliest)), stored)

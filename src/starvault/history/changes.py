"""A change feed: the journal holds every event, dated by its place among its key's events."""

from starvault import sql
from starvault.history import journal
from starvault.history.journal import DELIVERY_ORDER, Revision
from starvault.intake.reader import Reader
from starvault.sql import MAX
from starvault.timeline import values
from starvault.timeline.run import Run, Scope
from starvault.timeline.windows import Along


def revise(run: Run, reader: Reader, revision: Revision) -> list[Scope]:
    source, engine = revision.source, run.engine
    staged = journal.dated(engine, reader.stage(source, revision.fresh).rows, revision.fresh)
    columns = sql.names([*source.stored, "_delivery_id", "_row", "_as_of"])
    arrived = f"SELECT {columns}, _is_deletion FROM {staged} s"
    if revision.is_first:
        single = not journal.twins(engine, staged, source.key)
        scopes = journal.begin(run, revision, in_order(run, revision, f"({arrived})", single=single), single=single)
    else:
        superseded, key = journal.brought_by(engine, revision.superseded(run)), sql.names(source.key)
        keys = engine.work(
            "keys", f"SELECT {key} FROM {staged} s UNION SELECT {key} FROM {source.table} WHERE {superseded}"
        )
        stored = journal.stored_rows(run, source, keys)
        events = f"({arrived} UNION ALL SELECT {columns}, _op = 'D' FROM {stored} WHERE NOT {superseded})"
        scopes = journal.rewrite(
            run, source, keys, in_order(run, revision, events), stored, reread=bool(revision.superseded(run))
        )
    journal.reconcile_events(run, revision, source.table)
    return scopes


def in_order(run: Run, revision: Revision, events: str, *, single: bool = False) -> str:
    """Events as journal rows. One starts at its own time, and never before its predecessor."""
    source, engine = revision.source, run.engine
    version = sql.listed(f"{part} NULLS FIRST" for part in values.version_order(source, engine.expression))
    order = f"{version}, {DELIVERY_ORDER}" if version else f"_start, {DELIVERY_ORDER}"
    if source.settings.connection:  # a later extraction saw a later state, whatever its version says
        order = sql.listed("_as_of", version, "_start, _part, _row")
    along = Along(source.key, order, single=single)
    start, following = along.highest_so_far("_start"), along.following("_start")
    return f"""(
        SELECT {sql.names([*source.stored, "_delivery_id", "_row", "_as_of"])},
               CASE WHEN _is_deletion THEN 'D' WHEN NOT {along.previous("_is_deletion")} THEN 'U' ELSE 'I' END AS _op,
               {start} AS _valid_from,
               greatest({start}, coalesce({following}, {MAX})) AS _valid_to
        FROM (SELECT e.*, {journal.event_start(engine, source)} AS _start
              FROM {journal.ranked(engine, events, revision.in_force)} e) e)"""

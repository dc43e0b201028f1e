"""A change feed with full `dumps`.

The events and the dumps each have a journal of their own, which `changes` and `snapshot` keep as for any source. The
source's journal merges the two by time. A dump gives a row wherever it contradicts the state before it.
"""

import datetime as dt
from collections.abc import Iterator

from msgspec.structs import replace

from starvault import sql
from starvault.engines import WorkTable
from starvault.history import changes, debezium, dumps, journal, partial_updates, snapshot
from starvault.history.dumps import Dump, DumpSeries, at_any
from starvault.history.journal import Revision
from starvault.model import Source
from starvault.model.derivation import UNCHANGED
from starvault.model.sources import as_dumped, as_fed
from starvault.runner import KeySet, Run
from starvault.sources.reader import Reader
from starvault.sources.refusals import refuse_all
from starvault.sql import MIN, Query, quote
from starvault.sql.intervals import KeyWindow

IS_DUMPS_DELETION = "_op = 'D' AND _row = 0"


def revise(run: Run, reader: Reader, revision: Revision) -> list[KeySet]:
    source = revision.source
    of_dumps, of_events = _only(revision, as_dumped(source), True), _only(revision, as_fed(source), False)
    changed: list[str] = []
    for own, revise_mode in ((of_dumps, _revise_dumps), (of_events, changes.revise)):
        if own.to_read or own.withdrawn or (own.revisited and own.in_force):
            with run.step(own.source.table):
                changed += (str(keys.relation or own.source.table) for keys in revise_mode(run, reader, own))
    revision.to_read[:] = [*of_dumps.to_read, *of_events.to_read]
    series = DumpSeries(of_dumps)
    judged = {dump.as_of for dump in series.judged}
    if revision.is_first:
        key_sets = journal.fill(run, revision, _merged(run, source, series, KeySet()), single=False)
    else:
        keys = _affected_keys(run, revision, series, changed)
        stored, wanted = journal.stored_rows(run, source, keys), _merged(run, source, series, KeySet(keys.name))
        key_sets = journal.write(run, source, keys, wanted, stored, reread=True)
        judged |= _deleting_more(run, source, series, key_sets)
    _refuse_mass_deletions(run, source, [dump for dump in series.dumps if dump.as_of in judged])
    partial_updates.warn_of_unknown_values(run, revision)
    return key_sets


def _only(revision: Revision, source: Source, is_dump: bool) -> Revision:
    """The revision of the dumps alone, or of the events."""
    in_force, to_read, withdrawn = (
        [delivery for delivery in deliveries if delivery.is_dump(revision.source) == is_dump]
        for deliveries in (revision.in_force, revision.to_read, revision.withdrawn)
    )
    return revision._replace(source=source, in_force=in_force, to_read=to_read, withdrawn=withdrawn)


def _revise_dumps(run: Run, reader: Reader, revision: Revision) -> list[KeySet]:
    """As a snapshot's, but without `max_deletes`: what a dump deletes shows only once it is merged with the events."""
    source = revision.source
    unlimited = replace(source, settings=replace(source.settings, max_deletes=1))
    key_sets = snapshot.revise(run, reader, revision._replace(source=unlimited))
    dumps.warn_of_doubtful_dumps(run, revision, DumpSeries(revision))  # one of its warnings needs that limit
    run.report.warnings[:] = dict.fromkeys(run.report.warnings)
    return key_sets


def _deleting_more(run: Run, source: Source, series: DumpSeries, changed: list[KeySet]) -> set[dt.datetime]:
    """The as-ofs of the dumps that delete more keys than they did, as when a late event brings keys that they lack."""
    if not changed or len(series.judged) == len(series.dumps):
        return set()
    (keys,) = changed
    sides = ((keys.delta.before, -1), (keys.origin_rows(source.origin), 1))
    deletions = (f"SELECT _as_of, {sign} AS _n FROM {rows} j WHERE {IS_DUMPS_DELETION}" for rows, sign in sides)
    grown = f"SELECT _as_of FROM ({sql.union(deletions)}) d GROUP BY _as_of HAVING sum(_n) > 0"
    return {time for (time,) in run.engine.rows(grown)}


def _refuse_mass_deletions(run: Run, source: Source, judged: list[Dump]) -> None:
    """A dump is judged against the keys that exist just before it, whether a dump or an event gave them."""
    engine = run.engine
    if not judged:
        return
    by_dumps = f"{IS_DUMPS_DELETION} AND {at_any(engine, (dump.as_of for dump in judged))}"
    deletions: dict[object, int] = dict(
        engine.rows(f"SELECT _as_of, count(*) FROM {source.table} WHERE {by_dumps} GROUP BY _as_of")
    )
    refusals = []
    for dump in judged:
        time, deleted = engine.literal(dump.as_of), deletions.get(dump.as_of, 0)
        exists = f"_op <> 'D' AND _valid_from < {time} AND {time} <= _valid_to"
        before = engine.value(f"SELECT count(*) FROM {source.table} WHERE {exists}") if deleted else 0
        if problem := dumps.incompleteness(source, dump, dump, before, deleted):
            refusals.append(dumps.judged_incomplete(run, source, dump, problem))
    refuse_all(filter(None, refusals))


def _affected_keys(run: Run, revision: Revision, series: DumpSeries, changed: list[str]) -> WorkTable:
    """A dump that comes or goes also concerns the keys that it confirms: those with an event since the dump before."""
    source, engine, key = revision.source, run.engine, sql.names(revision.source.key)

    def concerned() -> Iterator[str]:
        earlier = [dump.as_of for dump in series.dumps if dump.as_of < min(series.changed)]
        since = engine.literal(earlier[-1]) if earlier else MIN
        yield f"{as_fed(source).table} WHERE _valid_from >= {since}"
        yield f"{source.rejected_keys} WHERE _as_of >= {since}"
        yield f"{source.table} WHERE {at_any(engine, series.changed)}"

    if source.settings.layout and (linked := debezium.changed_keys(engine, source, as_fed(source).table)):
        changed = [*changed, linked]  # any delivery may alter a value that a change of key hands on
    relations = [*(f"{keys} k" for keys in changed), *(concerned() if series.changed else ())]
    selects = [*(f"SELECT {key} FROM {rows}" for rows in relations), *revision.revisited_keys()]
    nothing = f"SELECT {key} FROM {source.table} WHERE FALSE"
    return engine.work("keys", f"SELECT DISTINCT * FROM ({sql.union(selects) or nothing}) k")


def _merged(run: Run, source: Source, series: DumpSeries, keys: KeySet) -> Query:
    """The keys' journal rows. A dump comes before the events of its own instant."""
    engine, columns = run.engine, [*source.stored, "_delivery_id", "_row", "_as_of"]
    events = keys.rows_in(as_fed(source).table, source.key)
    both = engine.work(
        "events_and_dumps",
        f"""SELECT {sql.names(columns)}, _op = 'D' AS _is_deletion, _valid_from AS _start, _place FROM {events} e
            UNION ALL
            SELECT {sql.names(columns)}, _is_deletion, _as_of, 0 FROM {_dumped(run, source, series, keys, events)} d""",
    )
    window, carried = KeyWindow(source.key, "_start, _place"), partial_updates.unchanged_columns(engine, source, both)
    cells = sql.aliased({name: quote(name) for name in columns} | partial_updates.carried_values(carried))
    rows = both.name
    if source.settings.layout and carried:
        own = [*columns, "_is_deletion", "_start", "_place"]
        rows = debezium.with_values_of_old_keys(engine, source, rows, own, window.order)
    filled = partial_updates.with_carried_values(engine, rows, window, carried)
    states = Query("states", f"SELECT {cells}, _is_deletion, _start, _place FROM {filled} e")
    compared = [name for name in source.carried if name in source.origin.columns]
    marked = Query(
        "with_previous",
        f"""SELECT s.*, coalesce({window.previous("_is_deletion")}, TRUE) AS _was_deleted,
                   {window.changed(compared)} AS _differs
            FROM {states} s""",
    )
    return Query(
        "journal_rows",
        f"""SELECT {sql.names(columns)}, {changes.journal_op(window)} AS _op, {window.interval("_start")}
            FROM {marked} m WHERE _place > 0 OR _is_deletion <> _was_deleted OR (_differs AND NOT _is_deletion)""",
    )


def _dumped(run: Run, source: Source, series: DumpSeries, keys: KeySet, events: str) -> Query:
    """What dumps say of the keys, wherever that can be news: where it changed, after an event, and after a reject.

    A row that repeats the dump before has the `_row` 0. A control column that a dump leaves empty stays unchanged.
    """
    engine, key, times = run.engine, source.key, series.relation(run.engine)
    dumped, rejected = keys.rows_in(as_dumped(source).table, key), keys.rows_in(source.rejected_keys, key)
    places = Query(
        "dump_times",
        f"""SELECT {sql.names(key)}, _as_of AS _at FROM {dumped} j
            UNION
            SELECT {sql.names(key, "e")}, d.as_of FROM {events} e
            JOIN {times} d ON coalesce(d.previous, {MIN}) <= e._valid_from AND e._valid_from < d.as_of
            UNION
            SELECT {sql.names(key, "r")}, d.as_of FROM {rejected} r JOIN {times} d ON d.previous = r._as_of""",
    )
    empty = (
        f"CASE WHEN j._op <> 'D' AND {quote(name, 'j')} IS NULL THEN {engine.string(f'.{name}.')} ELSE '' END"
        for name in source.carried
        if name in source.control
    )
    cells = {name: quote(name, "p" if name in key else "j") for name in source.stored}
    cells[UNCHANGED] = f"nullif({' || '.join(empty) or engine.cast(engine.string(''), 'text')}, '')"
    cells["_delivery_id"] = "CASE WHEN j._as_of = p._at THEN j._delivery_id ELSE d.first_part END"
    cells["_row"] = "CASE WHEN j._as_of = p._at THEN coalesce(j._row, 0) ELSE 0 END"
    return Query(
        "dumped_states",
        f"""SELECT {sql.aliased(cells)}, p._at AS _as_of, coalesce(j._op = 'D', TRUE) AS _is_deletion
            FROM {places} p JOIN {times} d ON d.as_of = p._at
            LEFT JOIN {dumped} j ON {sql.equal(key, "p", "j")} AND j._as_of <= p._at AND p._at < j._next_as_of
            WHERE NOT EXISTS (SELECT 1 FROM {rejected} r WHERE {sql.equal(key, "r", "p")} AND r._as_of = p._at)""",
    )

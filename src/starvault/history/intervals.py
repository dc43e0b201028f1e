"""`mode: intervals`: a table that has history of its own. The journal is what the latest dump in force says.

Rows that hold at no time (holes, and those that are empty or covered by others) are kept beside the journal.
"""

from msgspec.structs import replace

from starvault import sql
from starvault.history import dumps, journal
from starvault.history.dumps import Dump, DumpSeries, at_any
from starvault.history.journal import DELIVERY_ORDER, Revision
from starvault.model import Source
from starvault.runner import KeySet, Run, values
from starvault.sources.reader import Reader
from starvault.sources.refusals import refuse_all
from starvault.sql import MAX, MIN, quote
from starvault.sql.intervals import without_overlaps

OPEN_FROM = "DATE '9998-12-31'"  # an end in the year 9999, in any zone


def revise(run: Run, reader: Reader, revision: Revision) -> list[KeySet]:
    if revision.is_erasure:
        return journal.blank_in_place(run, revision)
    source, engine, series = revision.source, run.engine, DumpSeries(revision)
    latest = series.dumps[-1] if series.dumps else None
    is_news = not latest or latest.is_read or bool(revision.revisited) or max(series.changed) > latest.as_of
    if latest and is_news and not latest.is_read:
        revision.to_read.extend(latest.parts)
    staged = journal.with_as_of(engine, reader.stage(source, revision.to_read).rows, revision.to_read)
    dumps.warn_of_doubtful_dumps(run, revision, series)
    is_latest = at_any(engine, [latest.as_of] if latest else [])
    is_new = at_any(engine, {delivery.as_of for delivery in revision.new(run)})
    checked = f"SELECT s.*, {_bounds(run, source)} FROM {staged} s WHERE {is_latest} OR {is_new}"
    bounded = engine.work("intervals", checked)  # an earlier dump too, as `undo` can make it the latest
    distinct = _distinct(run, reader, revision, series, f"(SELECT * FROM {bounded} WHERE _valid_from < _valid_to)")
    if not is_news:
        return []
    rows, held = (f"(SELECT * FROM {each} r WHERE {is_latest})" for each in (bounded, distinct))
    if latest:
        _refuse_incomplete(run, source, series, latest, staged, rows)
        _warn_of_reversed(run, reader, revision, rows)
    columns = [*(name for name in source.stored if name not in source.key), "_delivery_id", "_row", "_as_of"]
    timeline = without_overlaps(held, source.key, [*columns, "_is_deletion"], "_valid_from DESC, _valid_to DESC")
    wanted = journal.of_timeline(engine, source, f"(SELECT * FROM {timeline} t WHERE NOT _is_deletion)")
    if revision.is_first:
        key_sets = journal.fill(run, revision, wanted, single=False)
    else:
        key = sql.names(source.key)
        keys = engine.work("keys", f"SELECT {key} FROM {rows} r UNION SELECT {key} FROM {source.table}")
        key_sets = journal.write(run, source, keys, wanted, journal.stored_rows(run, source, keys), reread=True)
        engine.recreate(source.duplicates, source.duplicates)
    unused = f"(SELECT * FROM {rows} r WHERE NOT {sql.among(['_delivery_id', '_row'], 'r', source.table)})"
    engine.tune(
        source.duplicates, engine.insert(source.duplicates, engine.work("unused", f"SELECT * FROM {unused} r").name)
    )
    return key_sets


def _bounds(run: Run, source: Source) -> str:
    given, zones = source.settings, run.model.earlier_zones
    first, last = str(given.valid_from), str(given.valid_to)
    start = values.instant(run.engine, source, first, zones)
    end = values.instant(run.engine, source, last, zones, inclusive=given.inclusive)
    return f"""CASE WHEN {quote(first)} IS NULL THEN {MIN} ELSE {sql.clamped(start)} END AS _valid_from,
               CASE WHEN {quote(last)} < {OPEN_FROM} THEN greatest({end}, {MIN}) ELSE {MAX} END AS _valid_to"""


def _distinct(run: Run, reader: Reader, revision: Revision, series: DumpSeries, rows: str) -> str:
    """Rows of one key with the same start and end in one dump must be equal, and count once."""
    place = (*revision.source.key, "_as_of", "_valid_from", "_valid_to")
    starts = journal.duplicate_keys(run.engine, rows, place[:-1])
    if not starts:
        return rows
    copies = journal.numbered_copies(run, revision, KeySet(starts.name).rows_in(rows, place[:-1]), place)
    by_start = replace(revision.source, key=(*revision.source.key, "_valid_from"))
    dumps.refuse_second_versions(run, reader, by_start, series, copies)
    journal.refuse_conflicts(run, reader, revision, copies.name, place)
    return journal.without_later_copies(rows, copies)


def _refuse_incomplete(run: Run, source: Source, series: DumpSeries, latest: Dump, staged: str, rows: str) -> None:
    """A new dump is compared with what history holds, and with the dump before it if that came with it."""
    if not latest.new_parts(run):
        return
    key, previous = sql.names(source.key), series.at.get(latest.previous or latest.as_of, latest)
    before = f"SELECT {key} FROM {source.table}"
    is_previous = f"_as_of = {run.engine.literal(previous.as_of)}" if latest.previous else "FALSE"
    keys = run.engine.work("earlier_keys", f"{before} UNION SELECT {key} FROM {staged} s WHERE {is_previous}")
    deleted = run.engine.value(f"SELECT count(*) FROM {keys} k WHERE NOT {sql.among(source.key, 'k', rows)}")
    if problem := dumps.incompleteness(source, latest, previous, keys.rows, deleted):
        refuse_all(filter(None, [dumps.judged_incomplete(run, source, latest, problem)]))


def _warn_of_reversed(run: Run, reader: Reader, revision: Revision, rows: str) -> None:
    given, by_id = revision.source.settings, {delivery.delivery_id: delivery for delivery in revision.new(run)}
    is_reversed = "_valid_to < _valid_from"
    if not given.inclusive and revision.source.stored[str(given.valid_to)] == "date":
        is_reversed = "_valid_to <= _valid_from"  # a row for one day, if the end is meant to be its last
    ordered = journal.with_part(run.engine, rows, revision.in_force)
    shown = "_delivery_id, _row, _valid_to = _valid_from, count(*) OVER ()"
    first = f"SELECT {shown} FROM {ordered} r WHERE {is_reversed} ORDER BY {DELIVERY_ORDER} LIMIT 1"
    for number, row, is_one_day, count in run.engine.rows(first):
        if delivery := by_id.get(number):
            hint = f"If {given.valid_to} names the last day, set `inclusive: true`." if is_one_day else "Correct them."
            run.report.warnings.append(
                f"{delivery.file_name}, line {reader.line(delivery, row)}: the row does not end after it starts, so it"
                f" counts nowhere. There are {count:,} such rows. {hint}"
            )

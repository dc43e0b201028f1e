"""A change feed: the journal holds each event once, dated by its place among its key's events.

The steps are: number each key's lives, put the events in order, set duplicates aside, date the rest, and fill
in the cells that say `unchanged`.
"""

import datetime as dt
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from starvault import sql
from starvault.engines import WorkTable
from starvault.errors import RefusedFile
from starvault.history import journal
from starvault.history.journal import DELIVERY_ORDER, Revision
from starvault.history.partial_updates import (
    carried_values,
    named_unchanged,
    unchanged_columns,
    warn_of_unknown_values,
    with_carried_values,
)
from starvault.model import Columns
from starvault.model.derivation import UNCHANGED
from starvault.runner import KeySet, Run, values
from starvault.runner.values import is_unchanged
from starvault.sources.classifier import FUTURE
from starvault.sources.reader import Reader
from starvault.sources.refusals import refuse_all
from starvault.sql import MAX, MIN, quote
from starvault.sql.intervals import EndWindow, KeyWindow, open_rows


class Events(NamedTuple):
    """Rows of a feed, and what puts each key's in order."""

    rows: str
    order: str
    placed_by: tuple[str, ...] = ()  # columns that steps have added to the rows, and that lead the order
    times_differ: bool = False  # each key's events are in order of distinct times, so none is a duplicate or stale
    disordered: WorkTable | None = None  # if known, the only keys whose events may be repeated, late or stale

    def placed(self, rows: str, column: str) -> "Events":
        """The same events, whose `rows` have a new column that comes first in the order."""
        return Events(rows, f"{column}, {self.order}", (*self.placed_by, column), disordered=self.disordered)

    @property
    def came_in_order(self) -> bool:
        return self.disordered is not None and not self.disordered

    def of_disordered_keys(self, key: Columns) -> str:
        return self.rows if self.disordered is None else KeySet(self.disordered.name).rows_in(self.rows, key)

    def with_other_keys(self, select: str, key: Columns, *cells: str) -> str:
        """A SELECT that is made from the events `of_disordered_keys`, and the other events with some more `cells`."""
        if self.disordered is None:
            return f"({select})"
        is_other = f"NOT {sql.among(key, 'e', self.disordered)}"
        return f"({select} UNION ALL SELECT {sql.listed('e.*', cells)} FROM {self.rows} e WHERE {is_other})"


def revise(run: Run, reader: Reader, revision: Revision) -> list[KeySet]:
    source, feed = revision.source, _feed(run, revision)
    delivered = reader.stage(source, revision.to_read)
    staged, single = journal.with_as_of(run.engine, delivered.rows, revision.to_read), delivered.keys.are_unique
    _refuse_future(run, reader, revision, staged)
    feed.check(reader, staged)
    if revision.is_first:
        events = feed.timed(feed.arrived(staged)) if single else feed.without_duplicates(feed.arrived(staged))
        carried = [] if single else feed.carried_in(staged)
        wanted = feed.as_journal(events, carried, KeyWindow(source.key, single=True) if single else None)
        key_sets = journal.fill(run, revision, wanted, single=single)
    else:
        keys = feed.affected_keys(staged)
        stored = journal.stored_rows(run, source, keys)
        if single and (added := feed.next_rows(staged, stored)):
            key_sets, carried = journal.extend(run, source, keys, added, stored), []
        else:
            key_sets, carried = _rewrite(feed, staged, keys, stored)
    if not source.settings.dumps and (carried or (revision.is_first and single)):
        warn_of_unknown_values(run, revision)
    journal.reconcile_events(run, revision, source.table, source.duplicates)
    return key_sets


def _rewrite(feed: "Feed", staged: str, keys: WorkTable, stored: WorkTable) -> tuple[list[KeySet], list[str]]:
    """Order and date all the events of the affected keys anew. Gives the columns that some leave unchanged, too."""
    run, engine, revision, source = feed.run, feed.engine, feed.revision, feed.source
    superseded = journal.brought_by(engine, revision.superseded(run))
    copies = engine.work("copies", f"SELECT * FROM {KeySet(keys.name).rows_in(source.duplicates, source.key)} c")
    carried = feed.carried_in(staged, stored, copies)
    as_delivered = {name: f"CASE WHEN NOT {is_unchanged(engine, name)} THEN {quote(name)} END" for name in carried}
    delivered_cells = sql.aliased({name: as_delivered.get(name, quote(name)) for name in feed.column_names})
    selects = [
        f"SELECT * FROM {feed.arrived(staged)} s",
        f"SELECT {delivered_cells}, _op = 'D' FROM {revision.in_this_era(stored)} j WHERE NOT {superseded}",
        f"SELECT {feed.columns}, _is_deletion FROM {revision.in_this_era(copies)} c WHERE NOT {superseded}",
    ]
    if copies:
        engine.delete(source.duplicates, revision.in_this_era(copies), source.duplicates.key)
    events = feed.without_duplicates(revision.blanked(f"({sql.union(selects)})", "_is_deletion"))
    wanted = feed.as_journal(feed.after_earlier_eras(events, stored.name), carried)
    return journal.rewrite(run, revision, keys, wanted, stored, carries_values=bool(carried)), carried


def _feed(run: Run, revision: Revision) -> "Feed":
    if revision.source.settings.layout == "debezium":
        from starvault.history.debezium import DebeziumFeed

        return DebeziumFeed(run, revision)
    return Feed(run, revision)


class Feed:
    """The SQL that orders and dates a source's events."""

    def __init__(self, run: Run, revision: Revision) -> None:
        self.run, self.engine, self.revision, self.source = run, run.engine, revision, revision.source
        self.settings, self.key = revision.source.settings, revision.source.key
        self.column_names = [*self.source.stored, "_delivery_id", "_row", "_as_of"]
        self.columns = sql.names(self.column_names)
        self.versions = [f"_version_{number}" for number in range(len(self.source.version))]
        self.is_extracted = bool(self.settings.connection)
        self.by_version = sql.listed(self.source.event_order(self.versions, None))

    def arrived(self, staged: str) -> str:
        return f"(SELECT {self.columns}, _is_deletion FROM {staged} s)"

    def affected_keys(self, staged: str) -> WorkTable:
        revision, key, tables = self.revision, sql.names(self.key), (self.source.table, self.source.duplicates)
        selects = [f"SELECT DISTINCT {key} FROM {staged} s", *revision.revisited_keys(), *self.linked_keys(staged)]
        if superseded := revision.superseded(self.run):
            selects += [
                f"SELECT {key} FROM {own} WHERE {journal.brought_by(self.engine, superseded)}" for own in tables
            ]
        return self.engine.work("keys", " UNION ".join(selects))

    def carried_in(self, *relations: object) -> list[str]:
        """The columns that some of these events leave unchanged. A feed with dumps fills them in later."""
        return [] if self.settings.dumps else unchanged_columns(self.engine, self.source, *relations)

    def check(self, reader: Reader, staged: str) -> None:
        """A layout may refuse new events."""

    def linked_keys(self, staged: str) -> list[str]:
        """A layout may select further keys whose rows depend on the events of others."""
        return []

    def rearranged(self, events: Events) -> Events:
        """A layout has the last word on the events, once they are in order."""
        return events

    def may_be_stale(self, events: Events) -> bool:
        """An event's time is a cell, which its sender may have failed to move."""
        is_in_order = events.times_differ or events.came_in_order
        return bool(self.settings.effective_at) and not (self.settings.business_dates or is_in_order)

    def timed(self, rows: str) -> Events:
        """The events with what orders them: `_effective`, `_part` and their versions."""
        cells = dict(zip(self.versions, values.version_order(self.source, self.engine.expression), strict=True))
        cells["_effective"] = journal.event_start(self.run, self.source)
        parts = journal.with_part(self.engine, rows, self.revision.in_force)
        rows = f"(SELECT e.*, {sql.aliased(cells)} FROM {parts} e)"
        if self.is_extracted:  # a later extraction saw a later state, whatever its version says
            return Events(rows, sql.listed("_as_of", self.by_version, "_effective, _part, _row"))
        return Events(rows, sql.listed(self.by_version or "_effective", DELIVERY_ORDER))

    def without_duplicates(self, rows: str) -> Events:
        """The events in their order, without those that came before. The duplicates are kept beside the journal."""
        events, compared = self.timed(rows), [*self.source.origin.columns, "_is_deletion"]
        if not (self.versions or self.settings.effective_at):
            return events
        if UNCHANGED in self.source.stored:
            kept = named_unchanged(self.engine, self.source)
            events = events._replace(rows=f"(SELECT e.*, {kept} AS _kept FROM {events.rows} e)")
            compared.append("_kept")
        if self.is_extracted:
            events = self._overridden(events) if self.settings.business_dates else self._late_rows_placed(events)
            is_duplicate = f"_follows_in_extraction AND NOT {self._window(events).changed(compared)}"
        elif self.versions:
            events = events._replace(disordered=self._disordered_keys(events))
            if events.came_in_order:
                return self._in_final_order(events._replace(order=DELIVERY_ORDER), has_deletions=False)
            is_duplicate = f"row_number() OVER (PARTITION BY {sql.names(compared)} ORDER BY {DELIVERY_ORDER}) > 1"
        elif not journal.duplicate_keys(self.engine, events.rows, (*self.key, "_effective")):
            self._warn_of_doubtful_order(events, has_deletions=True)
            return events._replace(times_differ=True)
        else:
            time = quote(str(self.settings.effective_at))
            is_duplicate = f"{time} IS NOT NULL AND NOT {self._window(events).changed(compared)}"
        searched = events.of_disordered_keys(self.key)
        marked = self.engine.work("events", f"SELECT e.*, {is_duplicate} AS _is_duplicate FROM {searched} e")
        summary = f"SELECT bool_or(_is_duplicate), bool_or(_is_deletion) FROM {marked}"
        [(has_duplicates, has_deletions)] = self.engine.rows(summary)
        if has_duplicates:
            count = self.engine.insert(self.source.duplicates, f"(SELECT * FROM {marked} WHERE _is_duplicate)")
            self.engine.tune(self.source.duplicates, count)
        first_copies = f"SELECT * FROM {marked} WHERE NOT _is_duplicate"
        events = events._replace(rows=events.with_other_keys(first_copies, self.key, "FALSE"))
        return events if self.is_extracted else self._in_final_order(events, has_deletions=has_deletions)

    def _disordered_keys(self, events: Events) -> WorkTable:
        """All keys but those whose events came with rising versions, and with times that never go back.

        Within one as-of a time may repeat.
        """
        window = KeyWindow(self.key, DELIVERY_ORDER)
        time, as_of = window.previous("_effective"), window.previous("_as_of")
        is_in_order = f"""{compared_with_previous(self.versions, ">", window)}
            AND (_effective > {time} OR (_effective = {time} AND _as_of = {as_of}))"""
        key, follows = sql.names(self.key), f"{as_of} IS NOT NULL"
        marked = f"SELECT {key}, {follows} AND NOT coalesce({is_in_order}, FALSE) AS _is_out FROM {events.rows} e"
        return self.engine.work("disordered_keys", f"SELECT DISTINCT {key} FROM ({marked}) e WHERE _is_out")

    def _in_final_order(self, events: Events, *, has_deletions: bool) -> Events:
        """Only the deletions of keys that may be disordered count for `has_deletions`."""
        if self.versions and self.settings.effective_at and has_deletions:
            events = self._in_lives(events)
        if self.versions and self.settings.business_dates:
            events = self._corrections_placed(events)
        events = self.rearranged(events)
        self._warn_of_doubtful_order(events, has_deletions=has_deletions)
        return events

    def _window(self, events: Events) -> KeyWindow:
        return KeyWindow(self.key, events.order)

    def _in_lives(self, events: Events) -> Events:
        """The events with `_life`: when their key's counter of versions last started again.

        An event starts a life if it follows a deletion in time and in delivery, with a version that is no higher.
        """
        key, by_time = sql.names(self.key), KeyWindow(self.key, "_effective")
        ranked = f"""
            SELECT {key}, _effective, _is_deletion,
                   dense_rank() OVER (PARTITION BY {key} ORDER BY {self.by_version}) AS _rank,
                   row_number() OVER (PARTITION BY {key} ORDER BY {DELIVERY_ORDER}) AS _place
            FROM {self._of_deleted_keys(events)} e"""
        highest_deleted = by_time.highest_so_far("CASE WHEN _is_deletion THEN _rank END", until="1 PRECEDING")
        starts = self.engine.work(
            "lives",
            f"""
            WITH ranked AS ({ranked}), marked AS (SELECT r.*, {highest_deleted} AS _reached FROM ranked r)
            SELECT DISTINCT {sql.names(self.key, "e")}, e._effective
            FROM marked e JOIN ranked d
              ON {sql.equal(self.key, "e", "d")} AND d._effective < e._effective AND d._place < e._place
            WHERE e._rank <= e._reached AND d._is_deletion AND e._rank <= d._rank""",
        )
        if not starts:
            return events
        latest = f"max(s._effective) OVER (PARTITION BY {sql.names(self.key, 'e')} ORDER BY e._effective)"
        joined = f"{events.rows} e LEFT JOIN {starts} s ON {sql.equal([*self.key, '_effective'], 'e', 's')}"
        return events.placed(f"(SELECT e.*, coalesce({latest}, {MIN}) AS _life FROM {joined})", "_life")

    def _of_deleted_keys(self, events: Events) -> str:
        deleted = f"(SELECT {sql.names(self.key)} FROM {events.of_disordered_keys(self.key)} e WHERE _is_deletion)"
        return KeySet(deleted).rows_in(events.rows, self.key)

    def _corrections_placed(self, events: Events) -> Events:
        """With business dates, a version with the date of an earlier one corrects that one, and so takes its place."""
        place = f"row_number() OVER (PARTITION BY {sql.names(self.key)} ORDER BY {events.order})"
        numbered = f"SELECT e.*, {place} AS _place FROM {events.rows} e"
        first = f"min(_place) OVER (PARTITION BY {sql.names([*self.key, '_effective'])})"
        return events.placed(f"(SELECT e.*, {first} AS _first_place FROM ({numbered}) e)", "_first_place")

    def _with_last_rows(self, events: Events) -> str:
        """Marks a key's last row in each extraction. A table that is a log may give it several."""
        window = self._window(events)
        return f"""(
            SELECT e.*, {window.following("_as_of")} IS DISTINCT FROM _as_of AS _is_last,
                   coalesce({window.previous("_as_of")} = _as_of, FALSE) AS _follows_in_extraction
            FROM {events.rows} e)"""

    def _late_rows_placed(self, events: Events) -> Events:
        """A log's late row takes its place among the rows that earlier extractions saw.

        The extraction brings the key's last row again after it, which is then a duplicate.
        """
        first_seen = KeyWindow(self.key, sql.listed(self.by_version, "_effective, _as_of")).lowest_from_here("_as_of")
        seen_at = f"CASE WHEN _is_last THEN _as_of ELSE {first_seen} END"
        rows = f"(SELECT e.*, {seen_at} AS _seen_at FROM {self._with_last_rows(events)} e)"
        return Events(rows, sql.listed("_seen_at", self.by_version, "_effective", DELIVERY_ORDER), ("_seen_at",))

    def _overridden(self, events: Events) -> Events:
        """Business dates in a table: a key's last row in an extraction overrides all that earlier ones dated after it.

        Its other rows, which a table of rates has, take their places by their dates.
        """
        limit = self._window(events).lowest_from_here("CASE WHEN _is_last THEN _effective END")
        kept = sql.listed(self.columns, "_is_deletion, _part, _follows_in_extraction", self.versions)
        rows = f"(SELECT {kept}, least(_effective, {limit}) AS _effective FROM {self._with_last_rows(events)} e)"
        return Events(rows, sql.listed("_effective, _as_of", self.by_version, "_part, _row"))

    def _warn_of_doubtful_order(self, events: Events, *, has_deletions: bool) -> None:
        """Warn where events are ordered otherwise than they were delivered, and their sender has hardly meant that."""
        by_delivery, time = KeyWindow(self.key, DELIVERY_ORDER), self.settings.effective_at
        if has_deletions and self.source.deleted_when and not self.settings.business_dates:
            window, column = self._window(events), ", ".join(self.source.version) or time
            lacks_own_place = [f"{window.previous('_row')} IS NULL"]
            lacks_own_place += [f"{quote(time)} IS NULL"] if time and not self.versions else []
            lacks_own_place += [f"count(*) OVER ({window.partition}, _effective) > 1"] if time else []
            self._warn(
                self._of_deleted_keys(events),
                f"""_is_deletion AND {by_delivery.following("_row")} IS NULL AND {sql.any_of(lacks_own_place)}
                    AND NOT {window.last("_is_deletion")}""",
                f"deletions came last, but by {column} they are older than other events of their keys, and so delete"
                f" nothing. Give a deletion its own {column}.",
            )
        if has_deletions and self.versions and not time:
            self._warn_of_new_lives(events)
        zone, hour = self.settings.timezone, "INTERVAL '1' HOUR"
        local = partial(self.engine.local_time, zone=zone)
        for column in dict.fromkeys((*self.source.version, time) if zone != "UTC" else ()):
            if not column or self.source.stored[column] != "timestamp":
                continue
            own, earlier = quote(column), by_delivery.previous(quote(column))
            goes_back = f"{earlier} > {own} AND {earlier} < {own} + {hour}"
            if self.versions and column not in self.source.version:  # then it only decides where a life starts
                goes_back += f" AND {by_delivery.previous('_is_deletion')}"
            clock_changed = sql.all_of(f"{local(f'{at} - {hour}')} <> {local(at)} - {hour}" for at in (earlier, own))
            self._warn(
                events.rows,
                f"CASE WHEN {goes_back} THEN {clock_changed} END",
                f"events came after later ones of their keys, in an hour that the clock of {zone} repeats or skips."
                f" They count as the earlier ones. If they are not, give {column} offsets, and load with --replace.",
            )

    def _warn_of_new_lives(self, events: Events) -> None:
        """Without `effective_at`, a key's lowest version that comes after its deletion may be late, or a new life."""
        window = self._window(events)
        deleted = window.lowest_from_here("CASE WHEN _is_deletion THEN _as_of END")
        is_second = f"{window.previous('_row')} IS NOT NULL"  # with that version
        self._warn(
            self._of_deleted_keys(events),
            f"""NOT _is_deletion AND rank() OVER ({window.partition} ORDER BY {self.by_version}) = 1
                AND ({deleted} < _as_of OR ({deleted} = _as_of AND {is_second}))""",
            f"events came after a deletion of their keys, but by {', '.join(self.source.version)} they count as before"
            " it. If a key that is created again starts its versions again, give the source an `effective_at`.",
        )

    def _warn(self, rows: str, is_doubtful: str, problem: str) -> None:
        """Only of keys that have a new event."""
        key, new = sql.names(self.key), journal.brought_by(self.engine, self.revision.new(self.run))
        marked = f"SELECT {key}, {is_doubtful} AND bool_or({new}) OVER (PARTITION BY {key}) AS _warns FROM {rows} e"
        first = f"SELECT {key}, count(*) OVER () FROM ({marked}) e WHERE _warns ORDER BY {key} LIMIT 1"
        for *parts, count in self.engine.rows(first):
            which = self.source.shown_key(parts)
            self.run.report.warnings.append(f"{self.source.name}: {count:,} {problem} The first is of {which}.")

    def after_earlier_eras(self, events: Events, stored: str) -> Events:
        """Put each key's last row of the earlier eras before its events, so that they are judged against it."""
        if self.revision.era_start is None:
            return events
        after = self.engine.literal(self.revision.era_start)
        kept = sql.listed(self.columns, "_is_deletion, _part", self.versions)
        last = self.timed(f"(SELECT j.*, _op = 'D' AS _is_deletion FROM {self.revision.last_before(stored)} j)")
        held_until = "_valid_from" if self.settings.business_dates else f"greatest(_valid_from, {after})"
        rows = f"""(
            SELECT {sql.listed(kept, "_effective", events.placed_by)} FROM {events.rows} e
            UNION ALL
            SELECT {sql.listed(kept, held_until, ["NULL"] * len(events.placed_by))} FROM {last.rows} j)"""
        return Events(rows, f"_as_of > {after}, {events.order}")

    def next_rows(self, staged: str, stored: WorkTable) -> str | None:
        """A fast path for one event a key: its journal row. None unless each is later than all its key's stored ones.

        Later means by delivery, by version, and by a time after the last start. Then it is no duplicate, is not
        stale, and changes no earlier row's start.
        """
        run, settings = self.run, self.settings
        has_more_rules = settings.dumps or settings.layout or run.model.earlier_zones.get(self.source.name)
        if has_more_rules or not self.revision.may_extend(run):
            return None
        last = self.timed(open_rows(f"(SELECT j.*, _op = 'D' AS _is_deletion FROM {stored} j)"))
        window = EndWindow(self.key, last.rows, ["_is_deletion", *self.versions])
        events, start = self.timed(window.joined(self.arrived(staged))), window.previous("_valid_from")
        is_later = [f"_effective > {start}"]
        if self.versions:  # without a time of its own, it may repeat an event of an earlier life
            is_later.append(compared_with_previous(self.versions, ">", window))
            is_later += [f"{quote(settings.effective_at)} IS NOT NULL"] if settings.effective_at else []
        follows = [f"({start} IS NULL OR {sql.all_of(is_later)})"]
        follows += [f"{UNCHANGED} IS NULL"] if UNCHANGED in self.source.stored else []
        if self.engine.rows(f"SELECT 1 FROM {events.rows} e WHERE {sql.all_of(follows)} IS NOT TRUE LIMIT 1"):
            return None
        return self.as_journal(events, [], window)

    def as_journal(self, events: Events, carried: Sequence[str], window: KeyWindow | None = None) -> str:
        """Events as journal rows. One starts at its own time, and never before its predecessor.

        A `window` is given if each key has a single event.
        """
        window = window or self._window(events)
        started = f"(SELECT e.*, _effective AS _start FROM {events.rows} e)"
        if not window.single and self.may_be_stale(events):
            started = self._with_stale_events_redated(events)
        started = with_carried_values(self.engine, started, window, carried)
        cells = {name: quote(name) for name in self.column_names} | carried_values(carried)
        cells |= {"_place": window.place()} if self.settings.dumps else {}
        return f"""(
            SELECT {sql.aliased(cells)}, {journal_op(window)} AS _op,
                   {window.interval("_start")},
                   greatest(_as_of, coalesce({window.following("_as_of")}, {MAX})) AS _next_as_of
            FROM {started} e)"""

    def _with_stale_events_redated(self, events: Events) -> str:
        """An event is stale if it came later than its predecessor, with a time that does not move its key forward.

        It starts at its as-of, or sooner at the next event that does move the key forward.
        """
        window = self._window(events)
        advances = f"coalesce(_effective > {window.highest_so_far('_effective', until='1 PRECEDING')}, TRUE)"
        next_advance = window.lowest_from_here("CASE WHEN _advances THEN _effective END")
        redated = f"""
            SELECT e.*, CASE WHEN _came_later AND NOT _advances THEN least(_as_of, {next_advance})
                             ELSE _effective END AS _start
            FROM (SELECT e.*, {advances} AS _advances, _as_of > {window.previous("_as_of")} AS _came_later
                  FROM {events.of_disordered_keys(self.key)} e) e"""
        return events.with_other_keys(redated, self.key, "TRUE", "FALSE", "_effective")


def compared_with_previous(columns: Sequence[str], sign: str, window: KeyWindow) -> str:
    """Whether the first of these columns that differs from the row before is `<` or `>` its value there."""
    condition = "FALSE"
    for column in reversed(columns):
        other = window.previous(column)
        condition = f"({column} {sign} {other} OR ({column} = {other} AND {condition}))"
    return condition


def journal_op(window: KeyWindow) -> str:
    return f"CASE WHEN _is_deletion THEN 'D' WHEN NOT {window.previous('_is_deletion')} THEN 'U' ELSE 'I' END"


def _refuse_future(run: Run, reader: Reader, revision: Revision, staged: str) -> None:
    """One mistyped year would make every later event of its key stale."""
    source, engine, column = revision.source, run.engine, revision.source.settings.effective_at
    new = {delivery.delivery_id: delivery for delivery in revision.to_read if delivery in reader.landed}
    if not (column and new) or source.settings.business_dates or reader.allow_future:
        return
    limit: dt.datetime = run.report.started_at + FUTURE
    ahead = engine.rows(f"""
        SELECT _delivery_id, min(_row), max({quote(column)}) FROM {staged} s
        WHERE {quote(column)} IS NOT NULL AND {journal.event_start(run, source)} > {engine.literal(limit)}
        GROUP BY _delivery_id ORDER BY _delivery_id""")
    refuse_all(
        RefusedFile(
            new[number].file_name,
            f"{column} lies in the future, as late as {time}. Correct it. If the column says when something holds in"
            " the world, give the source `business_dates: true`. To load it as it is, use --allow-future.",
            reader.line(new[number], row),
        )
        for number, row, time in ahead
        if number in new
    )

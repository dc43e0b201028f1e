"""What a feed with `layout: debezium` needs beyond the rules of `changes`.

A snapshot's reads have only a rough place in the log, and a change of key comes as two events of different keys.
"""

from collections.abc import Sequence

from starvault import sql
from starvault.engines import Engine
from starvault.errors import RefusedFile
from starvault.history import journal
from starvault.history.changes import Events, Feed, compared_with_previous
from starvault.history.journal import DELIVERY_ORDER
from starvault.history.partial_updates import carried_values, unchanged_columns, with_carried_values
from starvault.model import Source, debezium
from starvault.model.debezium import OP, POSITION, TABLE
from starvault.model.derivation import UNCHANGED
from starvault.runner import KeySet
from starvault.runner.values import is_unchanged
from starvault.sources.reader import Reader
from starvault.sql import quote
from starvault.sql.intervals import KeyWindow

SNAPSHOT_DELAY = "INTERVAL '10' SECOND"  # a snapshot takes its time at most this long after it has fixed its rows
CLOCK_ERROR = "INTERVAL '1' MINUTE"
# An insertion can leave a value unchanged only if it is the second half of a change of key.
IS_NEW_KEY = f"{OP} = 'c' AND {UNCHANGED} IS NOT NULL"


class DebeziumFeed(Feed):
    def may_be_stale(self, events: Events) -> bool:
        """The times are the log's own."""
        return False

    def check(self, reader: Reader, staged: str) -> None:
        self._refuse_second_table(reader, staged)
        self._warn_of_keyless_deletions(staged)

    def _refuse_second_table(self, reader: Reader, staged: str) -> None:
        """The reader has seen to it that no single file has two."""
        revision, engine = self.revision, self.engine
        if debezium.chooses_tables(self.settings.skip_when) or not revision.to_read:
            return
        staying = f"{TABLE} IS NOT NULL AND NOT {journal.brought_by(engine, revision.superseded(self.run))}"
        known = engine.rows(f"SELECT {TABLE} FROM {self.source.table} WHERE {staying} LIMIT 1")
        by_delivery = f"SELECT _delivery_id, min({TABLE}) FROM {staged} s GROUP BY _delivery_id"
        tables: dict[int, str | None] = dict(engine.rows(by_delivery))
        loaded_first = sorted(revision.to_read, key=lambda delivery: delivery in reader.landed)
        named = [(delivery, table) for delivery in loaded_first if (table := tables.get(delivery.delivery_id))]
        for delivery, table in named:
            if table != (first := known[0][0] if known else named[0][1]):
                raise RefusedFile(delivery.file_name, debezium.several_tables(first, table))

    def _warn_of_keyless_deletions(self, staged: str) -> None:
        """Where the log lacks a deleted row's value, Debezium sends 0 for a number that cannot be NULL."""
        zeros = [f"{quote(name)} = 0" for name in self.key if self.source.stored[name] == "integer"]
        deletions = f"(SELECT * FROM {staged} s WHERE _is_deletion AND {sql.any_of(zeros)})"
        if zeros and self.engine.rows(f"SELECT 1 FROM {deletions} d LIMIT 1"):
            is_new = (
                f"NOT EXISTS (SELECT 1 FROM {rows} r WHERE {sql.equal(self.key, 'r', 'd')} AND r.{OP} <> 'd')"
                for rows in (staged, self.source.table)
            )
            self._warn(
                f"(SELECT * FROM {deletions} d WHERE {sql.all_of(is_new)})",
                "TRUE",
                "deletions name a key with 0, which no row has. Debezium sends that for a column outside the table's"
                " replica identity: make `key` the primary key, or set REPLICA IDENTITY FULL.",
            )

    def linked_keys(self, staged: str) -> list[str]:
        """Any new event may alter a value that a change of key hands on."""
        if self.settings.dumps:
            return []
        columns = sql.names([*self.key, *POSITION, OP, UNCHANGED])
        events = f"(SELECT {columns} FROM {staged} s UNION ALL SELECT {columns} FROM {self.source.table} j)"
        keys = changed_keys(self.engine, self.source, events)
        return [f"SELECT * FROM {keys} k"] if keys else []

    def rearranged(self, events: Events) -> Events:
        events = events if events.came_in_order else self._with_reads_placed(events)
        if self.settings.dumps:  # a value may come from a dump, so it moves once the two are merged
            return events
        own = (*self.column_names, "_is_deletion", "_effective", "_part", *self.versions, *events.placed_by)
        return events._replace(rows=with_values_of_old_keys(self.engine, self.source, events.rows, own, events.order))

    def _with_reads_placed(self, events: Events) -> Events:
        """Move a snapshot's read before the changes that it cannot have seen, whatever the log says.

        PostgreSQL gives a change the place at which it was written, which for an open transaction lies before the
        snapshot. Such a change is delivered after the read, and is no older. The reads of an incremental snapshot may
        have no place at all, so the order of delivery alone decides.
        """
        key, place, rows = sql.names(self.key), POSITION[0], events.of_disordered_keys(self.key)
        same_key = sql.equal(self.key, "r", "c")
        is_unseen = f"c.{OP} <> 'r' AND c._effective > r._effective - {SNAPSHOT_DELAY}"
        doubtful = self.engine.work(
            "doubtful_reads",
            f"""SELECT DISTINCT {sql.names(self.key, "r")} FROM {rows} r JOIN {rows} c ON {same_key}
                WHERE r.{OP} = 'r' AND c.{place} IS NOT NULL
                  AND (r.{place} IS NULL OR (c.{place} < r.{place} AND {is_unseen}))""",
        )
        if not doubtful:
            return events
        ranked = self.engine.work(
            "ranked_events",
            f"""SELECT {key}, _delivery_id, _row, {OP}, {place}, _effective,
                       2 * row_number() OVER (PARTITION BY {key} ORDER BY {events.order}) AS _rank,
                       row_number() OVER (PARTITION BY {key} ORDER BY {DELIVERY_ORDER}) AS _arrival
                FROM {KeySet(doubtful.name).rows_in(events.rows, self.key)} e""",
        )
        own_rank = f"CASE WHEN r.{place} IS NULL THEN {2 * ranked.rows + 1} ELSE r._rank END"
        places = self.engine.work(
            "places",
            f"""SELECT r._delivery_id, r._row, min(least({own_rank}, coalesce(c._rank - 1, {own_rank}))) AS _rank
                FROM {ranked} r LEFT JOIN {ranked} c
                  ON {same_key} AND r.{OP} = 'r' AND c._arrival > r._arrival AND c.{place} IS NOT NULL
                 AND (r.{place} IS NULL OR {is_unseen})
                GROUP BY r._delivery_id, r._row""",
        )
        joined = f"{events.rows} e LEFT JOIN {places} p ON {sql.equal(('_delivery_id', '_row'), 'e', 'p')}"
        return events.placed(f"(SELECT e.*, coalesce(p._rank, 0) AS _log_place FROM {joined})", "_log_place")

    def _warn_of_doubtful_order(self, events: Events, *, has_deletions: bool) -> None:
        self._warn_of_shifted_keys(events)
        if events.came_in_order:
            return
        window = self._window(events)
        goes_back = f"_effective < {window.previous('_effective')} - {CLOCK_ERROR}"
        self._warn(
            events.of_disordered_keys(self.key),
            f"{goes_back} AND ({POSITION[0]} IS NULL OR {window.previous(POSITION[0])} IS NULL)",
            "events override newer ones, as a row of an incremental snapshot counts where it was delivered. See that"
            " the files' names sort as their events were written.",
        )
        came_sooner = compared_with_previous(DELIVERY_ORDER.split(", "), "<", window)  # than its predecessor in the log
        self._warn(
            events.of_disordered_keys(self.key),
            f"{goes_back} AND {came_sooner}",
            "events override others that are newer and came later, but stand earlier in the log. If the log began anew,"
            " as on another server, give the new files a source of their own, and join the two in a `union`.",
        )

    def _warn_of_shifted_keys(self, events: Events) -> None:
        """Under a deferred constraint, `SET id = id + 1` gives a row a key that another has yet to leave."""
        window, moment = self._window(events), (*self.key, "_effective")
        deletions = f"(SELECT {sql.names(moment)} FROM {events.rows} e WHERE _is_deletion)"
        created = f"SELECT {sql.names(self.key)} FROM {events.rows} e WHERE {OP} = 'c'"
        if keys := self.engine.work("keys", f"{created} AND {sql.among(moment, 'e', deletions)}"):
            self._warn(
                KeySet(keys.name).rows_in(events.rows, self.key),
                f"""{OP} = 'c' AND NOT {window.previous("_is_deletion")} AND {window.following("_is_deletion")}
                    AND {window.following("_effective")} = _effective""",
                "keys were inserted while they existed, and deleted at once, as when keys are shifted under a deferred"
                " constraint. They count as deleted. If they are not, deliver a dump of the table.",
            )


def changed_keys(engine: Engine, source: Source, events: object) -> str | None:
    """Both keys of each change of key that hands on a value."""
    key, position = sql.names(source.key), sql.names(POSITION)
    new = engine.work("new_keys", f"SELECT {key}, {position} FROM {events} e WHERE {IS_NEW_KEY}")
    if not new:
        return None
    old = f"SELECT {key} FROM {events} e WHERE {OP} = 'd' AND {sql.among(POSITION, 'e', new)}"
    return engine.work("changed_keys", f"SELECT {key} FROM {new} UNION {old}").name


def with_values_of_old_keys(engine: Engine, source: Source, events: str, columns: Sequence[str], order: str) -> str:
    """A change of key is a deletion and an insertion at one place in the log. Unchanged values move along.

    The result has at least these `columns` of the events, among which are those of their `order`.
    """
    if not (keys := changed_keys(engine, source, events)):
        return events
    rows = engine.work("events_of_changed_keys", f"SELECT * FROM {KeySet(keys).rows_in(events, source.key)} e")
    carried = unchanged_columns(engine, source, f"(SELECT * FROM {rows} WHERE {IS_NEW_KEY})")
    values, position, window = carried_values(carried), sql.names(POSITION), KeyWindow(source.key, order)
    if not values:
        return events
    last = {value: window.previous(f"CASE WHEN NOT _is_deletion THEN {value} END") for value in values.values()}
    cells = {name: quote(name, "e") for name in columns}
    for name, value in values.items():
        cells[name] = f"CASE WHEN {is_unchanged(engine, name)} THEN o.{value} ELSE {cells[name]} END"

    def with_old_values(own: object, old: object) -> str:
        joined = f"{own} e LEFT JOIN {old} o ON {sql.equal(POSITION, 'e', 'o')} AND {OP} = 'c'"
        return f"(SELECT {sql.aliased(cells)} FROM {joined})"

    filled, count = rows.name, 0
    while True:  # each round hands the values on by one more change of key
        with_last = f"""
            SELECT {position}, _is_deletion, {sql.aliased(last)}
            FROM {with_carried_values(engine, filled, window, carried)} e"""
        counted = f"SELECT e.*, count(*) OVER (PARTITION BY {position}) AS _n FROM ({with_last}) e WHERE _is_deletion"
        old = engine.work("old_values", f"SELECT * FROM ({counted}) e WHERE _n = 1")
        found = engine.value(f"SELECT {' + '.join(f'count({value})' for value in last)} FROM {old}")
        if found == count:
            return with_old_values(events, old)
        filled, count = with_old_values(rows, old), found

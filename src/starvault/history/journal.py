"""What the modes have in common: finding duplicate keys, and writing a key's rows into the journal."""

import datetime as dt
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.engines import Engine, WorkTable
from starvault.errors import RefusedFile
from starvault.model import Columns, Source
from starvault.model.sources import is_mixed
from starvault.runner import Delta, Extension, KeySet, Match, Run, values
from starvault.runner.writing import insert, sync
from starvault.sources.erasures import blanked_cells, personal_columns
from starvault.sources.reader import Reader
from starvault.sources.refusals import refuse_all
from starvault.sql import MAX, Query, quote
from starvault.sql.intervals import KeyWindow

DELIVERY_ORDER = "_as_of, _part, _row"
ENDS = {"_valid_to": "_valid_from", "_next_as_of": "_as_of"}  # a row's ends are the next one's starts


class Revision(NamedTuple):
    """How a run changes a source's deliveries."""

    source: Source
    in_force: list[Delivery]  # afterwards, by as-of and file name
    to_read: list[Delivery]  # those of them to read: new ones, and old ones to read again
    withdrawn: list[Delivery]
    is_first: bool  # the journal is still empty
    revisited: str | None = None  # further keys, whose stored rows are to be compared and dated again
    is_erasure: bool = False  # the personal columns of the `revisited` keys are blanked first
    era_start: dt.datetime | None = None  # in a mixed source: the era before ends with this as-of

    def superseded(self, run: Run) -> list[Delivery]:
        """The deliveries whose stored rows no longer count."""
        return self.withdrawn + [delivery for delivery in self.to_read if delivery.run_id != run.id]

    def new(self, run: Run) -> list[Delivery]:
        """The deliveries that came with this run."""
        return [delivery for delivery in self.to_read if delivery.run_id == run.id]

    def may_extend(self, run: Run) -> bool:
        """Whether it only adds deliveries after all others, whose rows override no earlier state.

        A plan that lists rows shows them whole, so it takes the general path.
        """
        if self.superseded(run) or self.revisited or is_mixed(self.source) or self.source.settings.business_dates:
            return False
        return bool(self.to_read) and self.in_force[-len(self.to_read) :] == self.to_read and not run.row_limit

    def revisited_keys(self) -> list[str]:
        keys = sql.names(self.source.origin.key)
        return [f"SELECT {keys} FROM {self.revisited} k"] if self.revisited else []

    def in_this_era(self, rows: object) -> str:
        """Those of the rows that come after the earlier eras: all, unless the source is mixed."""
        return f"(SELECT * FROM {rows} r WHERE _as_of > TIMESTAMP '{self.era_start}')" if self.era_start else str(rows)

    def last_before(self, rows: object) -> str:
        """Each key's last stored row of the earlier eras."""
        after = f"TIMESTAMP '{self.era_start}'"
        return f"(SELECT * FROM {rows} r WHERE _as_of <= {after} AND {after} < _next_as_of)"

    def blanked(self, rows: str, *more: str) -> str:
        """In an erasure, the erased keys lose their personal columns. The rows have `more` than the source's."""
        if not self.is_erasure:
            return rows
        key, columns = self.source.key, (*self.source.stored, "_delivery_id", "_row", "_as_of", *more)
        cells = blanked_cells(self.source, columns, "r", f"{quote(key[0], 'k')} IS NOT NULL")
        erased = f"(SELECT DISTINCT {sql.names(key)} FROM {self.revisited} k)"
        return f"(SELECT {sql.aliased(cells)} FROM {rows} r LEFT JOIN {erased} k ON {sql.equal(key, 'r', 'k')})"


def brought_by(engine: Engine, deliveries: Sequence[Delivery]) -> str:
    """The condition that a stored row came with one of the deliveries."""
    if not deliveries:
        return "FALSE"
    times = sql.listed({engine.literal(delivery.as_of) for delivery in deliveries})
    ids = sql.listed(str(delivery.delivery_id) for delivery in deliveries)
    return f"(_as_of IN ({times}) AND _delivery_id IN ({ids}))"


def with_as_of(engine: Engine, rows: str, deliveries: Sequence[Delivery]) -> str:
    """Staged rows with their delivery's `_as_of`."""
    if len(deliveries) == 1:
        return f"(SELECT s.*, {engine.literal(deliveries[0].as_of)} AS _as_of FROM {rows} s)"
    pairs = [(delivery.delivery_id, delivery.as_of) for delivery in deliveries]
    times = engine.values(pairs, {"id": "integer", "as_of": "timestamp"})
    return f'(SELECT s.*, d.as_of AS _as_of FROM {rows} s JOIN {times} d ON d."id" = s._delivery_id)'


def with_part(engine: Engine, rows: str, deliveries: Sequence[Delivery]) -> str:
    """The rows with `_part`, which orders the files of one as-of by name."""
    by_time = groupby(deliveries, key=lambda delivery: delivery.as_of)
    later = [(delivery.delivery_id, part) for _, files in by_time for part, delivery in enumerate(files) if part]
    if not later:
        return f"(SELECT s.*, 0 AS _part FROM {rows} s)"
    parts = engine.values(later, {"id": "integer", "part": "integer"})
    return f'(SELECT s.*, coalesce(p.part, 0) AS _part FROM {rows} s LEFT JOIN {parts} p ON p."id" = s._delivery_id)'


def effective_at(run: Run, source: Source) -> str | None:
    """A row's `effective_at` as an instant."""
    column = source.settings.effective_at
    return values.instant(run.engine, source, column, run.model.earlier_zones) if column else None


def event_start(run: Run, source: Source) -> str:
    effective = effective_at(run, source)
    return sql.clamped(f"coalesce({effective}, _as_of)") if effective else "_as_of"


def duplicate_keys(engine: Engine, rows: str, key: Iterable[str]) -> WorkTable:
    """The keys that stand more than once."""
    names = sql.names(key)
    return engine.work("duplicate_keys", f"SELECT {names} FROM {rows} s GROUP BY {names} HAVING count(*) > 1")


def numbered_copies(run: Run, revision: Revision, rows: str, key: Columns) -> WorkTable:
    """Rows that share keys, with `_copy` counting from each key's earliest."""
    copy = f"row_number() OVER (PARTITION BY {sql.names(key)} ORDER BY {DELIVERY_ORDER})"
    rows = with_part(run.engine, rows, revision.in_force)
    return run.engine.work("copies", f"SELECT r.*, {copy} AS _copy FROM {rows} r")


def without_later_copies(rows: str, copies: WorkTable) -> str:
    later = f"(SELECT _delivery_id, _row FROM {copies} WHERE _copy > 1)"
    return f"(SELECT * FROM {rows} s WHERE NOT {sql.among(('_delivery_id', '_row'), 's', later)})"


def refuse_conflicts(run: Run, reader: Reader, revision: Revision, copies: str, key: Columns) -> None:
    """Copies that differ from their key's earliest refuse their files."""
    columns = revision.source.origin.columns
    shown = ["_delivery_id", "_row", *columns]
    cells = {f"_{side}_{n}": quote(name, side) for side in ("earliest", "later") for n, name in enumerate(shown)}
    conflicts = run.engine.rows(f"""
        SELECT {sql.names(cells)} FROM (
            SELECT {sql.aliased(cells)}, later._as_of, later._part,
                   row_number() OVER (PARTITION BY earliest._delivery_id, later._delivery_id ORDER BY later._row) AS _n
            FROM {copies} earliest JOIN {copies} later ON {sql.equal(key, "earliest", "later")}
            WHERE earliest._copy = 1 AND later._copy > 1 AND {sql.differ(columns, "earliest", "later")}) c
        WHERE _n = 1 ORDER BY _as_of, _part, _later_1""")
    by_id: dict[object, Delivery] = {delivery.delivery_id: delivery for delivery in revision.in_force}

    refusals: dict[object, RefusedFile] = {}  # by delivery
    for row in conflicts:
        pair = [dict(zip(shown, half, strict=True)) for half in (row[: len(shown)], row[len(shown) :])]
        other, blamed = sorted(pair, key=lambda copy: by_id[copy["_delivery_id"]] in reader.landed)
        if not refusals.keys() & {other["_delivery_id"], blamed["_delivery_id"]}:  # a refused file causes no conflict
            refusals[blamed["_delivery_id"]] = _conflict(reader, revision.source, by_id, other, blamed)
    refuse_all(refusals.values())


def _conflict(
    reader: Reader, source: Source, by_id: dict[object, Delivery], other: dict[str, object], blamed: dict[str, object]
) -> RefusedFile:
    column = next(name for name in source.origin.columns if other[name] != blamed[name])
    elsewhere, delivery = by_id[other["_delivery_id"]], by_id[blamed["_delivery_id"]]
    there, line = reader.line(elsewhere, int(str(other["_row"]))), reader.line(delivery, int(str(blamed["_row"])))
    key = source.shown_key(blamed[name] for name in source.key)
    remedy = "Remove one row, or widen the `key`." if source.is_dumped else "Correct it, or use `mode: changes`."
    return RefusedFile(
        delivery.file_name,
        f"the key {key} also stands in {elsewhere.file_name}{f', line {there}' if there else ''}, with other values:"
        f" {column} is {blamed[column]} here and {other[column]} there. {remedy}",
        line,
    )


def without_deletions(run: Run, revision: Revision, staged: str) -> str:
    """Staged rows without those that are marked as gone, which then count as passed over."""
    deletions = f"SELECT _delivery_id, count(*) FROM {staged} s WHERE _is_deletion GROUP BY _delivery_id"
    counts: dict[int, int] = dict(run.engine.rows(deletions))
    for delivery in revision.to_read:
        delivery.rows_repeated += counts.get(delivery.delivery_id, 0)
    return f"(SELECT * FROM {staged} s WHERE NOT _is_deletion)"


def of_timeline(engine: Engine, source: Source, timeline: str) -> Query:
    """States that do not overlap as journal rows. A gap after a state is a deletion, of that state's delivery."""
    window = KeyWindow(source.key)
    states = Query(
        "with_neighbours",
        f"""SELECT t.*, {window.previous("_valid_to")} AS _previous_end,
                   coalesce({window.following("_valid_from")}, {MAX}) AS _next
            FROM {timeline} t""",
        computed_once=True,
    )
    state = {name: quote(name) for name in source.table.columns}
    state["_op"] = "CASE WHEN _previous_end = _valid_from THEN 'U' ELSE 'I' END"
    deletion = state | {
        name: engine.cast("NULL", kind) for name, kind in source.stored.items() if name not in source.key
    }
    deletion |= {
        "_op": "'D'",
        "_valid_from": "s._valid_to",
        "_valid_to": "_next",
        "_row": engine.cast("NULL", "integer"),
    }
    return Query(
        "journal_rows",
        f"""SELECT {sql.aliased(state)} FROM {states} s
            UNION ALL
            SELECT {sql.aliased(deletion)} FROM {states} s WHERE s._valid_to < _next""",
    )


def blank_in_place(run: Run, revision: Revision) -> list[KeySet]:
    """An erasure that reads no file and dates no row anew."""
    engine, source = run.engine, revision.source
    keys, repeats = engine.work("keys", f"SELECT * FROM {revision.revisited} k"), source.duplicates
    if personal := personal_columns(source):
        copies = revision.blanked(KeySet(keys.name).rows_in(repeats, source.key), "_is_deletion")
        engine.update(repeats, engine.work("copies", f"SELECT * FROM {copies} c").name, personal)
    stored = stored_rows(run, source, keys)
    wanted = revision.blanked(stored.name, *source.table.columns)
    return write(run, source, keys, wanted, stored, reread=True)


def stored_rows(run: Run, source: Source, keys: WorkTable) -> WorkTable:
    rows = run.rows_of(KeySet(keys.name), source.table, source.origin.key)
    return run.engine.work("stored", f"SELECT * FROM {rows} j")


def fill(run: Run, revision: Revision, wanted: str, *, single: bool) -> list[KeySet]:
    """Fill an empty journal."""
    source, brought = revision.source, tuple(delivery.delivery_id for delivery in revision.to_read)
    insert(run, source.table, wanted)
    rows = wanted if single else str(source.table)
    return [KeySet(None, True, Delta(rows, added=rows, is_single=single, deliveries=brought))]


def rewrite(
    run: Run, revision: Revision, keys: WorkTable, wanted: str, stored: WorkTable, *, carries_values: bool = False
) -> list[KeySet]:
    """Give the affected keys the rows that their deliveries of this era give.

    If some row `carries_values` over from the one before, a late row may change those.
    """
    if is_mixed(revision.source):  # where `_event` tells a key's rows of one delivery apart
        wanted = _after_earlier_eras(run, revision, wanted, stored) if revision.era_start else wanted
        wanted = f"(SELECT w.*, coalesce(_row, 0) AS _event FROM {wanted} w)"
    reread = bool(revision.superseded(run)) or revision.is_erasure or carries_values
    return write(run, revision.source, keys, wanted, stored, reread=reread)


def _after_earlier_eras(run: Run, revision: Revision, wanted: str, stored: WorkTable) -> str:
    """The earlier eras' rows stay as they are, but for the end of each key's last. No new row starts before that."""
    key, last = revision.source.key, revision.last_before(stored)
    columns = [name for name in revision.source.table.columns if name != "_event"]
    floored = {name: quote(name, "w") for name in columns}
    floored |= {bound: f"greatest(w.{bound}, l._valid_from)" for bound in ("_valid_from", "_valid_to")}
    joined = f"{revision.in_this_era(wanted)} w LEFT JOIN {last} l ON {sql.equal(key, 'w', 'l')}"
    in_era = run.engine.work("era", f"SELECT {sql.aliased(floored)} FROM {joined}")
    ended = {name: quote(name, "l") for name in columns}
    ended |= {"_valid_to": f"coalesce(f._start, {MAX})", "_next_as_of": f"coalesce(f._first_as_of, {MAX})"}
    return f"""(
        SELECT {sql.names(columns)} FROM {stored} WHERE _next_as_of <= {run.engine.literal(revision.era_start)}
        UNION ALL
        SELECT {sql.aliased(ended)} FROM {last} l
        LEFT JOIN (SELECT {sql.names(key)}, min(_valid_from) AS _start, min(_as_of) AS _first_as_of
                   FROM {in_era} GROUP BY {sql.names(key)}) f ON {sql.equal(key, "l", "f")}
        UNION ALL
        SELECT {sql.names(columns)} FROM {in_era})"""


def write(run: Run, source: Source, keys: WorkTable, wanted: str, stored: WorkTable, *, reread: bool) -> list[KeySet]:
    """Give the affected keys their wanted rows. Unless a stored row's file was `reread`, its values cannot differ."""
    settled = () if reread else tuple(name for name in source.stored if name not in source.key)
    rows = wanted if stored else run.engine.work("journal", f"SELECT * FROM {wanted} w").name
    match = Match(stored.name if stored else None, ignored=settled, keeps_all=True, has_row_ids=True)
    changes = sync(run, source.table, rows, match)
    if not changes:
        return []
    grew = not changes.has("D") and set(changes.columns) <= {"_valid_to", "_next_as_of"}
    rows, inserted = (changes.marked("IU="), changes.marked("I")) if stored else (rows, rows)
    added = inserted if grew else None
    extended = added is not None and not (stored and _any_starts_before_last(run, source, added, stored))
    return [KeySet(keys.name, delta=Delta(rows, stored.name, added, extended))]


def extend(run: Run, source: Source, keys: WorkTable, added: str, stored: WorkTable) -> list[KeySet]:
    """Give some of the affected keys one more row each. It follows the key's stored rows, and ends the last."""
    key, columns = source.key, source.table.columns
    ending = {end: start for end, start in ENDS.items() if end in columns}
    extension = Extension(key, "_valid_to", ending)
    match = Match(stored.name, remembered=("_valid_from",), has_row_ids=True, extension=extension)
    changes = sync(run, source.table, f"(SELECT a.*, TRUE AS _is_added FROM {added} a)", match)
    if not changes:
        return []
    cells = {name: quote(name, "s") for name in columns} | {end: f"coalesce(u.{end}, s.{end})" for end in ending}
    updates = f"{changes.marked('U')} u ON {sql.equal(source.table.key, 's', 'u')}"
    ended, kept = (f"SELECT {sql.aliased(cells)} FROM {stored} s {join} {updates}" for join in ("JOIN", "LEFT JOIN"))
    added = f"SELECT {sql.names(columns)} FROM {changes.marked('I')} a"
    delta = Delta(f"({sql.union([kept, added])})", stored.name, f"({added})")
    if not run.engine.rows(f"SELECT 1 FROM {changes.marked('U')} u WHERE _valid_to = _old__valid_from LIMIT 1"):
        delta = delta._replace(is_extended=True, ended=f"({ended})")
    return [KeySet(keys.name, delta=delta)]


def _any_starts_before_last(run: Run, source: Source, added: str, stored: WorkTable) -> bool:
    key = source.origin.key
    last = f"(SELECT {sql.names(key)}, max(_valid_from) AS _last FROM {stored} GROUP BY {sql.names(key)})"
    joined = f"{added} a JOIN {last} s ON {sql.equal(key, 'a', 's')}"
    return bool(run.engine.rows(f"SELECT 1 FROM {joined} WHERE a._valid_from <= s._last LIMIT 1"))


def reconcile_events(run: Run, revision: Revision, *tables: object) -> None:
    """Every row that was read must be in one of the tables, rejected, or passed over."""
    if revision.to_read:
        new = brought_by(run.engine, revision.to_read)
        counts = " + ".join(f"(SELECT count(*) FROM {table} WHERE {new})" for table in tables)
        read = sum(delivery.rows_read for delivery in revision.to_read)
        left_out = read - sum(delivery.rows_kept for delivery in revision.to_read)
        run.reconcile(f"{revision.source.table.label} rows", read, run.engine.value(f"SELECT {counts}") + left_out)

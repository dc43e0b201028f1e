"""Full dumps: the journal holds what changed from each dump to the next.

It is made from *sightings*: "at this as-of, this key was present with these values", or "was absent". A key's
journal is its sightings without those that repeat the one before. So it is enough to gather, for the touched keys:

- their stored rows at dumps that this run leaves alone;
- how each fresh dump differs from the one before it;
- what they were at the first untouched dump after a change, which the stored journal implies.

A key whose row was rejected is not sighted in that dump.
"""

from starvault import sql
from starvault.engines import WorkTable
from starvault.history import journal
from starvault.history.dumps import Chain, at_any, guard, refuse_second_versions, warn_of_doubtful_dumps
from starvault.history.journal import DELIVERY_ORDER, Revision
from starvault.runner.keys import KeySet
from starvault.runner.run import Run
from starvault.sources.reader import Intake, Reader
from starvault.sql import MAX, MIN, quote
from starvault.sql.intervals import KeyWindow


def revise(run: Run, reader: Reader, revision: Revision) -> list[KeySet]:
    chain = Chain(revision)
    revision.fresh[:] = [part for dump in chain.fresh for part in dump.parts]  # a dump is read whole
    key_sets = Snapshots(run, reader, revision, chain).revise()
    guard(run, revision.source, chain)
    warn_of_doubtful_dumps(run, revision, chain)
    run.dumps[revision.source.name] = chain.changed
    return key_sets


class Snapshots:
    def __init__(self, run: Run, reader: Reader, revision: Revision, chain: Chain) -> None:
        self.run, self.engine, self.reader, self.revision, self.chain = run, run.engine, reader, revision, chain
        self.source, self.key = revision.source, revision.source.key
        self.values = {name: kind for name, kind in self.source.stored.items() if name not in self.key}
        self.compared = [name for name in self.values if name in self.source.origin.columns]
        self.sighting = sql.names([*self.key, *self.values, "_delivery_id", "_row", "_as_of"])
        self.dumps = chain.relation(self.engine)

    def revise(self) -> list[KeySet]:
        if self.revision.is_first:
            single = len(self.chain.dumps) == 1
            return journal.begin(
                self.run, self.revision, self.as_journal(self.read_whole(), single=single), single=single
            )
        changes, keys, stored = self.read_changed_lines() or self.with_stored(
            self.engine.work("sightings", f"SELECT * FROM {self.read_whole()} c").name
        )
        kept = f"NOT {at_any(self.engine, self.chain.changed)}"
        kept += f" AND _next_as_of > {self.engine.literal(self.revision.after)}" if self.revision.after else ""
        sightings = [
            f"SELECT * FROM {changes} c",
            f"SELECT {self.sighting}, _op <> 'D' FROM {stored} WHERE {kept}",
            *([self.implied(keys, stored)] if self.chain.successors else []),
        ]
        wanted = self.as_journal(self.revision.blanked(self.engine, f"({sql.union(sightings)})", "_is_present"))
        wanted = self.located(wanted) if self.chain.successors else wanted
        return journal.rewrite(self.run, self.revision, keys, wanted, stored)

    def with_stored(self, changes: str) -> tuple[str, WorkTable, WorkTable]:
        """The fresh sightings, the touched keys and their stored rows. A successor's dates may move too."""
        engine, key = self.engine, sql.names(self.key)
        redated = [dump.as_of for dump in self.chain.successors if self.source.settings.effective_at]
        earlier = [delivery.as_of for delivery in self.revision.superseded(self.run)]
        touched = [
            f"SELECT {key} FROM {changes} c",
            f"SELECT {key} FROM {self.source.table} WHERE {at_any(engine, {*earlier, *redated})}",
        ]
        keys = engine.work("keys", " UNION ".join(touched + self.revision.revisited_keys()))
        return changes, keys, journal.stored_rows(self.run, self.source, keys)

    def read_whole(self) -> str:
        """The sightings in which each fresh dump differs from the one before it."""
        engine, source, fresh = self.engine, self.source, self.revision.fresh
        intake = self.reader.stage(source, fresh)
        staged = self.without_copies(journal.dated(engine, intake.rows, fresh))
        self.note_rejects(intake, staged)
        if source.deleted_when:  # a whole extraction of what is now a change feed
            staged = f"(SELECT * FROM {staged} s WHERE NOT _is_deletion)"
        if (len(self.chain.dumps) == 1 and not self.revision.after) or not fresh:
            return f"(SELECT {self.sighting}, TRUE AS _is_present FROM {staged} s)"
        held = sql.listed(sql.names(self.key, "p"), sql.names(self.values, "p"))
        before = [
            f"""SELECT {held}, d.as_of AS _as_of, FALSE AS _is_unknown
                FROM {staged} p JOIN {self.dumps} d ON d.previous = p._as_of WHERE d.is_fresh"""
        ]
        if not self.revision.is_first:
            before.append(f"""
                SELECT {held}, d.as_of, FALSE
                FROM {source.table} p JOIN {self.dumps} d ON p._as_of <= d.previous AND d.previous < p._next_as_of
                WHERE d.is_fresh AND d.follows_kept AND p._op <> 'D' AND NOT {self.rejected("p", "d.previous")}""")
        if self.chain.has_rejects:
            before.append(f"""
                SELECT {sql.listed(sql.names(self.key, "p"), self.nulls())}, d.as_of, TRUE
                FROM {source.side_table} p JOIN {self.dumps} d ON d.previous = p._as_of WHERE d.is_fresh""")
        place = {name: f"coalesce({quote(name, 'n')}, {quote(name, 'p')})" for name in (*self.key, "_as_of")}
        return f"""(
            SELECT {self.sighting}, _is_present FROM (
                SELECT {sql.listed(sql.aliased(place), sql.names(self.values, "n"))},
                       n._delivery_id, n._row, n._row IS NOT NULL AS _is_present
                FROM {staged} n FULL JOIN ({sql.union(before)}) p ON {sql.equal((*self.key, "_as_of"), "n", "p")}
                WHERE n._row IS NULL OR p._as_of IS NULL OR p._is_unknown OR {sql.differ(self.compared, "n", "p")}) c
            WHERE NOT {self.rejected("c", "c._as_of")})"""

    def read_changed_lines(self) -> tuple[str, WorkTable, WorkTable] | None:
        """The same from the lines that differ, where one file follows one file and that proves enough."""
        engine, source, fresh = self.engine, self.source, self.revision.fresh
        previous = self.chain.fresh[0].previous if len(fresh) == 1 and not source.deleted_when else None
        if previous is None or previous not in self.chain.at or len(base := self.chain.at[previous].parts) > 1:
            return None
        notes = len(self.run.report.notes)
        intake = self.reader.difference(source, fresh[0], base[0])
        if not intake:
            return None
        gone, as_of = str(intake.gone), engine.literal(fresh[0].as_of)
        changes, keys, stored = self.with_stored(f"""(
            SELECT {self.sighting}, TRUE AS _is_present FROM {journal.dated(engine, intake.rows, fresh)} s
            UNION ALL
            SELECT {sql.listed(sql.names(self.key), self.nulls("integer", "integer"))}, {as_of}, FALSE
            FROM {gone} g WHERE NOT {sql.among(self.key, "g", intake.rows)})""")
        # A key stands twice if two new lines have it, or a new line and an unchanged one.
        unchanged = f"""
            SELECT {sql.names(self.key)} FROM {stored} j
            WHERE _op <> 'D' AND _as_of <= {engine.literal(previous)} AND {engine.literal(previous)} < _next_as_of
              AND NOT {sql.among(self.key, "j", gone)}"""
        if journal.twins(engine, f"(SELECT {sql.names(self.key)} FROM {changes} c UNION ALL {unchanged})", self.key):
            del self.run.report.notes[notes:]
            return None
        self.note_rejects(intake, intake.rows)
        return changes, keys, stored

    def without_copies(self, staged: str) -> str:
        """Identical rows count once."""
        place = (*self.key, "_as_of")
        if not (twins := journal.twins(self.engine, staged, place if len(self.chain.fresh) > 1 else self.key)):
            return staged
        twinned = sql.among(place if len(self.chain.fresh) > 1 else self.key, "s", twins.name)
        copies = journal.numbered_copies(self.run, self.revision, f"(SELECT * FROM {staged} s WHERE {twinned})", place)
        refuse_second_versions(self.run, self.reader, self.source, self.chain, copies)
        journal.refuse_conflicts(self.run, self.reader, self.revision, copies.name, place)
        repeated: dict[int, int] = dict(
            self.engine.rows(f"SELECT _delivery_id, count(*) FROM {copies} WHERE _copy > 1 GROUP BY _delivery_id")
        )
        for delivery in self.revision.fresh:
            delivery.rows_repeated = repeated.get(delivery.delivery_id, 0)
        later = f"(SELECT _delivery_id, _row FROM {copies} WHERE _copy > 1)"
        return f"(SELECT * FROM {staged} s WHERE NOT {sql.among(('_delivery_id', '_row'), 's', later)})"

    def note_rejects(self, intake: Intake, staged: str) -> None:
        """Keep the keys that each dump rejected and has no good row for."""
        engine, aside = self.engine, self.source.side_table
        if earlier := {(delivery.as_of,) for delivery in self.revision.superseded(self.run)}:
            engine.delete(aside, engine.values(sorted(earlier), {"_as_of": "timestamp"}), ("_as_of",))
        times = {delivery.delivery_id: delivery.as_of for delivery in self.revision.fresh}
        if rejected := {(*key, times[reject.delivery_id]) for reject in intake.rejects for key in reject.possible_keys}:
            listed = engine.values(sorted(rejected), aside.columns)
            engine.insert(aside, f"(SELECT * FROM {listed} r WHERE NOT {sql.among(aside.key, 'r', staged)})")

    def rejected(self, row: str, as_of: str) -> str:
        if not self.chain.has_rejects:
            return "FALSE"
        same_key = sql.equal(self.key, "r", row)
        return f"EXISTS (SELECT 1 FROM {self.source.side_table} r WHERE {same_key} AND r._as_of = {as_of})"

    def nulls(self, *more: str) -> list[str]:
        return [self.engine.cast("NULL", kind) for kind in (*self.values.values(), *more)]

    def implied(self, keys: WorkTable, stored: WorkTable) -> str:
        """The touched keys' stored states at each successor or, where it rejected them, at the dump after."""
        places = (
            f"SELECT {sql.names(self.key, 'k')}, d.as_of FROM {keys} k CROSS JOIN {self.dumps} d WHERE d.is_successor"
        )
        if self.chain.has_rejects:
            places += f"""
                UNION
                SELECT {sql.names(self.key, "k")}, d.as_of
                FROM {self.source.side_table} k JOIN {self.dumps} d ON d.previous = k._as_of
                WHERE NOT d.is_fresh AND {sql.among(self.key, "k", keys.name)}"""
        nowhere = self.engine.cast("NULL", "integer")
        return f"""
            SELECT {sql.listed(sql.names(self.key, "p"), sql.names(self.values, "j"))},
                   {nowhere}, {nowhere}, p.as_of, coalesce(j._op <> 'D', FALSE)
            FROM ({places}) p LEFT JOIN {stored} j
              ON {sql.equal(self.key, "p", "j")} AND j._as_of <= p.as_of AND p.as_of < j._next_as_of
            WHERE j._as_of IS DISTINCT FROM p.as_of AND NOT {self.rejected("p", "p.as_of")}"""

    def as_journal(self, sightings: str, *, single: bool = False) -> str:
        """Keep the sightings that are changes, and date them."""
        window, start = KeyWindow(self.key, "_as_of", single=single), "c._as_of"
        was_present = f"coalesce({window.previous('_is_present')}, FALSE)"
        marks = {"_was_present": was_present, "_differs": window.changed(self.compared)}
        effective = journal.effective_at(self.engine, self.source)
        if self.source.settings.business_dates:  # a row overrides whatever earlier dumps dated after it
            marks["_effective"] = journal.event_start(self.engine, self.source)
            start = window.lowest_from_here("_effective")
        elif effective:
            marks |= {"_effective": effective, "_was_effective": window.previous(effective)}
            start = f"""CASE WHEN _effective <= d.latest AND coalesce(_effective > d.previous, TRUE)
                              AND coalesce(_effective > _was_effective, TRUE)
                         THEN greatest(_effective, {MIN}) ELSE c._as_of END"""
        return f"""(
            SELECT {sql.names([*self.key, *self.values])}, _row, _as_of,
                   coalesce(_delivery_id, _first_part) AS _delivery_id,
                   CASE WHEN NOT _is_present THEN 'D' WHEN _was_present THEN 'U' ELSE 'I' END AS _op,
                   {window.interval("_start")},
                   coalesce({window.following("_as_of")}, {MAX}) AS _next_as_of
            FROM (SELECT c.*, {start} AS _start, d.first_part AS _first_part
                  FROM (SELECT s.*, {sql.aliased(marks)} FROM {sightings} s) c JOIN {self.dumps} d ON d.as_of = c._as_of
                  WHERE _is_present <> _was_present OR (_is_present AND _differs)) c)"""

    def located(self, wanted: str) -> str:
        """An implied sighting that became a change gets its file and row from the archive, if they are still there."""
        engine, place = self.engine, (*self.key, "_as_of")
        rows = engine.work("unlocated", f"SELECT * FROM {wanted} w")
        lost = f"(SELECT * FROM {rows} WHERE _row IS NULL AND _op <> 'D')"
        times = sorted(time for (time,) in engine.rows(f"SELECT DISTINCT _as_of FROM {lost} l"))
        if not (parts := [part for time in times for part in self.chain.at[time].parts]):
            return rows.name
        unnamed = [name for name in self.values if name not in self.compared]  # these may have differed unseen
        found = self.reader.rows_of(self.source, parts, lost, whole=bool(unnamed))
        found = journal.ranked(engine, journal.dated(engine, found, parts), parts)
        earliest = f"row_number() OVER (PARTITION BY {sql.names(place)} ORDER BY {DELIVERY_ORDER})"
        cells = {name: quote(name, "w") for name in self.source.table.columns if name != "_event"}
        cells |= {name: f"coalesce(f.{name}, w.{name})" for name in ("_delivery_id", "_row")}
        cells |= {name: f"CASE WHEN f._row IS NULL THEN {cells[name]} ELSE {quote(name, 'f')} END" for name in unnamed}
        return f"""(
            SELECT {sql.aliased(cells)} FROM {rows} w
            LEFT JOIN (SELECT * FROM (SELECT f.*, {earliest} AS _copy FROM {found} f) f WHERE _copy = 1) f
              ON {sql.equal(place, "w", "f")})"""

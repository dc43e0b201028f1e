"""`complete_for`: dumps that are whole only for the values that they hold in some columns.

Those values are a row's *scope*, and the coverage table lists the scopes of each dump. A key is absent from a dump, and
so deleted, only if the dump covers the scope of its last state. `snapshot` then dates the rows as for any dump.

A late dump needs to know where later ones saw a key. They did wherever they cover the scope of its stored state.
"""

from starvault import sql
from starvault.engines import WorkTable
from starvault.history import dumps, journal
from starvault.history.dumps import DumpSeries, at_any
from starvault.history.journal import Revision
from starvault.history.snapshot import Snapshots
from starvault.model.sources import coverage_table
from starvault.runner import KeySet, Run, values
from starvault.sources.reader import Reader
from starvault.sources.refusals import refuse_all
from starvault.sql import MAX, Query
from starvault.sql.intervals import KeyWindow


def revise(run: Run, reader: Reader, revision: Revision) -> list[KeySet]:
    return PartialDumps(run, reader, revision, DumpSeries(revision)).revise_and_check()


class PartialDumps(Snapshots):
    def __init__(self, run: Run, reader: Reader, revision: Revision, series: DumpSeries) -> None:
        super().__init__(run, reader, revision, series)
        self.coverage, self.scope = coverage_table(self.source), values.scope(self.engine, self.source)
        self.since = self.engine.literal(min(series.changed)) if series.changed else MAX
        self.is_changed = at_any(self.engine, series.changed)

    def revise(self) -> list[KeySet]:
        staged, revision = self.staged(), self.revision
        scopes = self._cover(staged)
        new = f"SELECT {self.observation}, TRUE AS _is_present FROM {staged} s"
        if revision.is_first:
            single = len(self.series.dumps) == 1
            observations = f"({new})" if single else self._with_absences(f"({new})")
            return journal.fill(self.run, revision, self.as_journal(observations, single=single), single=single)
        keys = self._affected_keys(staged, scopes)
        stored = journal.stored_rows(self.run, self.source, keys)
        is_kept = f"_as_of < {self.since} OR (_op <> 'D' AND NOT {self.is_changed})"
        sightings = [
            f"{new} WHERE {sql.among(self.key, 's', keys.name)}",
            f"SELECT {self.observation}, _op <> 'D' FROM {stored} WHERE {is_kept}",
            self._seen_unchanged(stored),
        ]
        observations = self._with_absences(revision.blanked(f"({sql.union(sightings)})", "_is_present"))
        wanted = self.as_journal(observations)
        wanted = self.with_file_and_row(wanted) if self.series.successors else wanted
        return journal.rewrite(self.run, revision, keys, wanted, stored)

    def _with_scope(self, rows: object) -> str:
        return f"(SELECT r.*, {self.scope} AS _scope FROM {rows} r)"

    def _cover(self, staged: str) -> WorkTable:
        """Bring the coverage table up to date. Gives the scopes that the changed dumps have, or had."""
        engine = self.engine
        new = engine.work("coverage", f"SELECT DISTINCT _scope, _as_of FROM {self._with_scope(staged)} s")
        old = f"SELECT _scope FROM {self.coverage} WHERE {self.is_changed}"
        scopes = engine.work("scopes", f"SELECT _scope FROM {new} UNION {old}")
        if self.series.changed and not self.revision.is_first:
            times = engine.values([(time,) for time in sorted(self.series.changed)], {"_as_of": "timestamp"})
            engine.delete(self.coverage, times, ("_as_of",))
        engine.tune(self.coverage, engine.insert(self.coverage, new.name))
        return scopes

    def _affected_keys(self, staged: str, scopes: WorkTable) -> WorkTable:
        """Those of the changed dumps and of their scopes. Of a dump that only follows the others, those that differ."""
        key, series = sql.names(self.key), self.series
        in_scope = f"""
            FROM {self._with_scope(self.source.table)} p
            WHERE _op <> 'D' AND _next_as_of >= {self.since} AND {sql.among(["_scope"], "p", scopes.name)}"""
        if len(series.changed) == 1 and not (series.successors or self.revision.superseded(self.run)):
            cells = sql.listed(sql.names([*self.key, *self.values]), f"{self.since} AS _as_of", "FALSE AS _is_unknown")
            selects = [f"SELECT {key} FROM {self.differences(staged, f'(SELECT {cells} {in_scope})')} d"]
        else:
            at_changed = f"SELECT {key} FROM {self.source.table} WHERE {self.is_changed}"
            selects = [f"SELECT {key} FROM {staged} s", f"SELECT {key} {in_scope}", at_changed]
        return self.engine.work("keys", " UNION ".join([*selects, *self.revision.revisited_keys()]))

    def _seen_unchanged(self, stored: WorkTable) -> str:
        """The sightings in later dumps that made no journal row."""
        return f"""
            SELECT {sql.names([*self.key, *self.values], "j")},
                   d.first_part, {self.engine.cast("NULL", "integer")}, d.as_of, TRUE
            FROM {self._with_scope(stored)} j
            JOIN {self.coverage} c ON c._scope = j._scope AND j._as_of < c._as_of AND c._as_of < j._next_as_of
            JOIN {self.dumps} d ON d.as_of = c._as_of
            WHERE j._op <> 'D' AND d.as_of > {self.since} AND NOT d.is_read AND NOT {self.rejected("j", "c._as_of")}"""

    def _with_absences(self, sightings: str) -> Query:
        """A key is absent from the first dump that covers its scope and comes before its next sighting."""
        rows, key = self.engine.work("sightings", f"SELECT * FROM {sightings} s"), sql.names(self.key, "s")
        until = f"coalesce({KeyWindow(self.key, '_as_of').following('_as_of')}, {MAX})"
        spans = Query("spans", f"SELECT s.*, {until} AS _until FROM {self._with_scope(rows)} s")
        absences = Query(
            "absences",
            f"""SELECT {key}, min(c._as_of) AS _as_of
                FROM {spans} s JOIN {self.coverage} c
                  ON c._scope = s._scope AND s._as_of < c._as_of AND c._as_of < s._until
                WHERE s._is_present AND c._as_of >= {self.since} AND NOT {self.rejected("s", "c._as_of")}
                GROUP BY {key}, s._as_of""",
        )
        return Query(
            "observations",
            f"""SELECT {self.observation}, _is_present FROM {rows}
                UNION ALL SELECT {self.absence("_as_of")} FROM {absences} p""",
        )

    def previous_dump(self, window: KeyWindow, marks: dict[str, str]) -> tuple[str, str]:
        """The last one that spoke of the key: it covers the row's scope, or that of the key's state before."""
        marks |= {"_scope": self.scope, "_was_scope": window.previous(f"CASE WHEN _is_present THEN {self.scope} END")}
        until = f"coalesce({KeyWindow(['_scope'], '_as_of').following('_as_of')}, {MAX})"
        covering = Query("covering", f"SELECT _scope, _as_of AS _from, {until} AS _until FROM {self.coverage}")
        joins = (
            f""" LEFT JOIN {covering} {at}
                   ON {at}._scope = c.{scope} AND {at}._from < c._as_of AND c._as_of <= {at}._until"""
            for at, scope in (("own", "_scope"), ("former", "_was_scope"))
        )
        return "greatest(own._from, former._from)", "".join(joins)

    def refuse_incomplete(self) -> None:
        """Judge each dump that was read by the keys that it covers, and reconcile its size with the journal."""
        if not self.series.to_read:
            return
        run, table = self.run, self.source.table
        covered = f"""
            FROM (SELECT * FROM {self.coverage} WHERE {self.is_changed}) c
            JOIN {self._with_scope(table)} j ON j._scope = c._scope AND j._op <> 'D'"""
        before = f"SELECT c._as_of, count(*) {covered} WHERE j._as_of < c._as_of AND c._as_of <= j._next_as_of"
        deletions = f"SELECT _as_of, count(*) FROM {table} WHERE _op = 'D' AND {self.is_changed}"
        sizes: dict[object, int] = dict(self.engine.rows(f"{before} GROUP BY 1"))
        deleted: dict[object, int] = dict(self.engine.rows(f"{deletions} GROUP BY 1"))
        refusals = []
        for dump in (dump for dump in self.series.to_read if dump.as_of in deleted):
            if problem := dumps.incompleteness(self.source, dump, dump, sizes.get(dump.as_of, 0), deleted[dump.as_of]):
                refusals.append(dumps.judged_incomplete(run, self.source, dump, problem))
        refuse_all(filter(None, refusals))
        is_held = f"j._as_of <= c._as_of AND c._as_of < j._next_as_of AND NOT {self.rejected('j', 'c._as_of')}"
        read = sum(part.rows_kept for part in self.revision.to_read)
        run.reconcile(f"{table.label} keys", read, self.engine.value(f"SELECT count(*) {covered} WHERE {is_held}"))

"""Full dumps: the journal holds what changed from each dump to the next. `as_journal` dates the rows.

The journal is made from *observations*: "at this as-of, this key was present with these values", or "was absent". A
key's journal is its observations without those that repeat the one before. So for the affected keys it is enough to
gather:

- their stored rows at dumps that this run leaves alone;
- how each dump that this run reads differs from the one before it;
- what they were in the dump that follows a late, corrected or withdrawn one, which the stored journal implies.

That is all that a late dump needs: its observations take their place by as-of, and each key's rows are dated anew.
A key whose row was rejected is not observed in that dump. A dump after all others needs only each key's last row.

A journal row was seen in the dumps from `_as_of` until `_next_as_of`, and held from `_valid_from` until `_valid_to`.
"""

from starvault import sql
from starvault.engines import WorkTable
from starvault.history import dumps, journal
from starvault.history.dumps import DumpSeries, at_any
from starvault.history.journal import DELIVERY_ORDER, Revision
from starvault.runner import KeySet, Run
from starvault.sources.reader import Reader, StagedRows
from starvault.sql import MAX, MIN, Query, quote
from starvault.sql.intervals import EndWindow, KeyWindow, open_rows


def revise(run: Run, reader: Reader, revision: Revision) -> list[KeySet]:
    series = DumpSeries(revision)
    for latest in (dump for dump in series.dumps[-1:] if dump.is_read and len(dump.parts) == 1):
        reader.keep_index(revision.source, latest.parts[0])
    return Snapshots(run, reader, revision, series).revise_and_check()


class Snapshots:
    def __init__(self, run: Run, reader: Reader, revision: Revision, series: DumpSeries) -> None:
        self.run, self.engine, self.reader, self.revision, self.series = run, run.engine, reader, revision, series
        self.source, self.key = revision.source, revision.source.key
        self.values = {name: kind for name, kind in self.source.stored.items() if name not in self.key}
        self.compared = [name for name in self.values if name in self.source.origin.columns]  # those in the model
        self.observation = sql.names([*self.key, *self.values, "_delivery_id", "_row", "_as_of"])
        self.dumps = series.relation(self.engine)

    def revise_and_check(self) -> list[KeySet]:
        key_sets = self.revise()
        self.refuse_incomplete()
        dumps.warn_of_doubtful_dumps(self.run, self.revision, self.series)
        dumps.warn_of_forgotten_keys(self.run, self.source, self.series)
        self.run.dumps[self.source.name] = self.series.changed
        return key_sets

    def refuse_incomplete(self) -> None:
        dumps.refuse_incomplete_dumps(self.run, self.source, self.series)

    def revise(self) -> list[KeySet]:
        if self.revision.is_first:
            single = len(self.series.dumps) == 1
            wanted = self.as_journal(self.read_whole(), single=single)
            return journal.fill(self.run, self.revision, wanted, single=single)
        if not (observed := self.read_changed_lines()):
            differing = self.engine.work("observations", f"SELECT * FROM {self.read_whole()} c")
            observed = differing.name, *self.with_stored(differing)
        changes, keys, stored = observed
        if len(self.series.to_read) == 1 and self.revision.may_extend(self.run):
            return journal.extend(self.run, self.source, keys, self.as_journal(changes, after=stored), stored)
        kept = f"NOT {at_any(self.engine, self.series.changed)}"
        kept += f" AND _next_as_of > {self.engine.literal(self.revision.era_start)}" if self.revision.era_start else ""
        observations = [
            f"SELECT * FROM {changes} c",
            f"SELECT {self.observation}, _op <> 'D' FROM {stored} WHERE {kept}",
            *([self.implied(keys, stored)] if self.series.successors else []),
        ]
        wanted = self.as_journal(self.revision.blanked(f"({sql.union(observations)})", "_is_present"))
        wanted = self.with_file_and_row(wanted) if self.series.successors else wanted
        return journal.rewrite(self.run, self.revision, keys, wanted, stored)

    def with_stored(self, changes: WorkTable) -> tuple[WorkTable, WorkTable]:
        """The keys that new observations affect, and their stored rows. The next dump's dates may move too."""
        engine, key = self.engine, sql.names(self.key)
        redated = [dump.as_of for dump in self.series.successors if self.source.settings.effective_at]
        earlier = [delivery.as_of for delivery in self.revision.superseded(self.run)]
        others = self.revision.revisited_keys()
        if earlier or redated:
            others.append(f"SELECT {key} FROM {self.source.table} WHERE {at_any(engine, {*earlier, *redated})}")
        keys = changes
        if others or len(self.series.to_read) > 1:
            keys = engine.work("keys", " UNION ".join([f"SELECT DISTINCT {key} FROM {changes} c", *others]))
        return keys, journal.stored_rows(self.run, self.source, keys)

    def staged(self) -> str:
        """The rows of the dumps to read, each once, with `_as_of`."""
        delivered = self.reader.stage(self.source, self.revision.to_read)
        staged = journal.with_as_of(self.engine, delivered.rows, self.revision.to_read)
        staged = staged if delivered.keys.are_unique else self.without_duplicates(staged)
        self.note_rejects(delivered, staged)
        if self.source.deleted_when:  # a feed's dump, or a whole extraction of what is now a feed
            staged = journal.without_deletions(self.run, self.revision, staged)
        return staged

    def read_whole(self) -> str:
        """The observations in which each dump to read differs from the one before it."""
        source, to_read, staged = self.source, self.revision.to_read, self.staged()
        if (len(self.series.dumps) == 1 and not self.revision.era_start) or not to_read:
            return f"(SELECT {self.observation}, TRUE AS _is_present FROM {staged} s)"
        held = sql.listed(sql.names(self.key, "p"), sql.names(self.values, "p"))
        before = [
            f"""SELECT {held}, d.as_of AS _as_of, FALSE AS _is_unknown
                FROM {staged} p JOIN {self.dumps} d ON d.previous = p._as_of WHERE d.is_read"""
        ]
        if not self.revision.is_first:
            before.append(f"""
                SELECT {held}, d.as_of, FALSE
                FROM {source.table} p JOIN {self.dumps} d ON p._as_of <= d.previous AND d.previous < p._next_as_of
                WHERE d.is_read AND d.follows_kept AND p._op <> 'D' AND NOT {self.rejected("p", "d.previous")}""")
        if self.series.has_rejects:  # any row that follows a rejected one counts as different
            rejected = f"{source.rejected_keys} p JOIN {self.dumps} d ON d.previous = p._as_of WHERE d.is_read"
            before.append(f"SELECT {self.without_values()}, d.as_of, TRUE FROM {rejected}")
        return self.differences(staged, f"({sql.union(before)})")

    def differences(self, new: str, old: str) -> Query:
        """The observations in which `new` rows differ from `old` ones, which carry the next dump's as-of."""
        place = {name: f"coalesce({quote(name, 'n')}, {quote(name, 'p')})" for name in (*self.key, "_as_of")}
        differing = Query(
            "differing",
            f"""SELECT {sql.listed(sql.aliased(place), sql.names(self.values, "n"))},
                       n._delivery_id, n._row, n._row IS NOT NULL AS _is_present
                FROM {new} n FULL JOIN {old} p ON {sql.equal(place, "n", "p")}
                WHERE n._row IS NULL OR p._as_of IS NULL OR p._is_unknown OR {sql.differ(self.compared, "n", "p")}""",
        )
        return self.without_rejected(differing)

    def without_rejected(self, rows: str) -> Query:
        is_observed = f"NOT {self.rejected('c', 'c._as_of')}"
        return Query("observations", f"SELECT {self.observation}, _is_present FROM {rows} c WHERE {is_observed}")

    def without_values(self) -> str:
        """The cells of a row of which only the key `p` is known."""
        nulls = (self.engine.cast("NULL", kind) for kind in self.values.values())
        return sql.listed(sql.names(self.key, "p"), nulls)

    def absence(self, as_of: str) -> str:
        """The cells of an observation that a dump lacks the key `p`."""
        return sql.listed(self.without_values(), [self.engine.cast("NULL", "integer")] * 2, as_of, "FALSE")

    def read_changed_lines(self) -> tuple[str, WorkTable, WorkTable] | None:
        """A fast path for one file that follows one file: parse only the lines that differ. None if it cannot apply."""
        engine, source, to_read = self.engine, self.source, self.revision.to_read
        previous = self.series.to_read[0].previous if len(to_read) == 1 and not source.deleted_when else None
        if previous is None or previous not in self.series.at or len(base := self.series.at[previous].parts) > 1:
            return None
        report, as_of = self.run.report, to_read[0].as_of
        notes, warnings = len(report.notes), len(report.warnings)
        if not (delivered := self.reader.difference(source, to_read[0], base[0])):
            return None
        key, before = sql.names(self.key), engine.literal(previous)
        gone = str(delivered.gone)
        if base[0].rows_rejected:
            gone = (
                f"(SELECT {key} FROM {gone} g UNION SELECT {key} FROM {source.rejected_keys} WHERE _as_of = {before})"
            )

        def unchanged(rows: object) -> str:
            """The keys whose lines are the same in both files."""
            was_there = f"_op <> 'D' AND _as_of <= {before} AND {before} < _next_as_of"
            return f"SELECT {key} FROM {rows} j WHERE {was_there} AND NOT {sql.among(self.key, 'j', gone)}"

        good = f"SELECT {key} FROM {delivered.rows} s"
        if rejected := self._rejected_keys(delivered):
            is_rejected = sql.among(self.key, "t", rejected)
            of_rejected = f"SELECT {key}, _op, _as_of, _next_as_of FROM {source.table} t WHERE {is_rejected}"
            good += f" UNION ALL {unchanged(engine.work('of_rejected', of_rejected))}"
        self.note_rejects(delivered, journal.with_as_of(engine, f"({good})", to_read))
        absent = f"{gone} p WHERE NOT {sql.among(self.key, 'p', delivered.rows)}"
        changes = self.without_rejected(f"""(
            SELECT {self.observation}, TRUE AS _is_present FROM {journal.with_as_of(engine, delivered.rows, to_read)} s
            UNION ALL
            SELECT {self.absence(engine.literal(as_of))} FROM {absent})""")
        observed = engine.work("observed", f"SELECT {key} FROM {changes} c")
        keys, stored = self.with_stored(observed)
        # A key stands twice if two new lines have it, or a new line and an unchanged one.
        if journal.duplicate_keys(engine, f"(SELECT * FROM {observed} UNION ALL {unchanged(stored)})", self.key):
            del report.notes[notes:], report.warnings[warnings:]
            engine.delete(source.rejected_keys, engine.values([(as_of,)], {"_as_of": "timestamp"}), ("_as_of",))
            return None
        return changes, keys, stored

    def without_duplicates(self, staged: str) -> str:
        """Identical rows count once."""
        place = (*self.key, "_as_of")
        identity = place if len(self.series.to_read) > 1 else self.key
        if not (duplicates := journal.duplicate_keys(self.engine, staged, identity)):
            return staged
        rows = f"(SELECT * FROM {staged} s WHERE {sql.among(identity, 's', duplicates.name)})"
        copies = journal.numbered_copies(self.run, self.revision, rows, place)
        dumps.refuse_second_versions(self.run, self.reader, self.source, self.series, copies)
        journal.refuse_conflicts(self.run, self.reader, self.revision, copies.name, place)
        counts = f"SELECT _delivery_id, count(*) FROM {copies} WHERE _copy > 1 GROUP BY _delivery_id"
        repeated: dict[int, int] = dict(self.engine.rows(counts))
        for delivery in self.revision.to_read:
            delivery.rows_repeated = repeated.get(delivery.delivery_id, 0)
        return journal.without_later_copies(staged, copies)

    def note_rejects(self, delivered: StagedRows, staged: str) -> None:
        """Keep the keys that each dump rejected and has no good row for."""
        engine, rejected_keys = self.engine, self.source.rejected_keys
        if earlier := {(delivery.as_of,) for delivery in self.revision.superseded(self.run)}:
            engine.delete(rejected_keys, engine.values(sorted(earlier), {"_as_of": "timestamp"}), ("_as_of",))
        if rejected := self._rejected_keys(delivered):
            has_good_row = sql.among(rejected_keys.key, "r", staged)
            engine.insert(rejected_keys, f"(SELECT * FROM {rejected} r WHERE NOT {has_good_row})")

    def _rejected_keys(self, delivered: StagedRows) -> str | None:
        """A relation of each key that a bad row may have, with its dump's `_as_of`."""
        times = {delivery.delivery_id: delivery.as_of for delivery in self.revision.to_read}
        keys = {(*key, times[reject.delivery_id]) for reject in delivered.rejects for key in reject.possible_keys}
        return self.engine.values(sorted(keys), self.source.rejected_keys.columns) if keys else None

    def rejected(self, row: str, as_of: str) -> str:
        if not self.series.has_rejects:
            return "FALSE"
        same_key = sql.equal(self.key, "r", row)
        return f"EXISTS (SELECT 1 FROM {self.source.rejected_keys} r WHERE {same_key} AND r._as_of = {as_of})"

    def implied(self, keys: WorkTable, stored: WorkTable) -> str:
        """Observations of the dump that follows a changed one, taken from the stored journal so that it is not read.

        A key whose row that dump rejected is observed at the dump after it instead.
        """
        key = sql.names(self.key, "k")
        places = f"SELECT {key}, d.as_of, d.first_part FROM {keys} k CROSS JOIN {self.dumps} d WHERE d.is_successor"
        if self.series.has_rejects:
            places += f"""
                UNION
                SELECT {key}, d.as_of, d.first_part
                FROM {self.source.rejected_keys} k JOIN {self.dumps} d ON d.previous = k._as_of
                WHERE NOT d.is_read AND {sql.among(self.key, "k", keys.name)}"""
        nowhere = self.engine.cast("NULL", "integer")
        return f"""
            SELECT {sql.listed(sql.names(self.key, "p"), sql.names(self.values, "j"))},
                   p.first_part, {nowhere}, p.as_of, coalesce(j._op <> 'D', FALSE)
            FROM ({places}) p LEFT JOIN {stored} j
              ON {sql.equal(self.key, "p", "j")} AND j._as_of <= p.as_of AND p.as_of < j._next_as_of
            WHERE j._as_of IS DISTINCT FROM p.as_of AND NOT {self.rejected("p", "p.as_of")}"""

    def as_journal(self, observations: str, *, single: bool = False, after: WorkTable | None = None) -> str:
        """Keep the observations that are changes, and date them. This is where a dump's rows get `_valid_from`.

        A change starts at its dump's as-of. It starts at its `effective_at` instead if that lies after the previous
        dump, not after this one, and after the key's previous `effective_at`. It ends where the key's next starts.
        Each key may have a `single` observation, or one that comes `after` its stored rows.
        """
        window, start = KeyWindow(self.key, "_as_of", single=single), "c._as_of"
        effective, previous, joins = journal.effective_at(self.run, self.source), "d.previous", ""
        if after is not None:
            last = open_rows(f"(SELECT j.*, _op <> 'D' AS _is_present FROM {after} j)")
            window = EndWindow(self.key, last, filter(None, ["_is_present", effective]), self.compared)
            observations = window.joined(observations)
        was_present = f"coalesce({window.previous('_is_present')}, FALSE)"
        marks = {"_was_present": was_present, "_differs": window.changed(self.compared)}
        if self.source.settings.business_dates:  # a row overrides whatever earlier dumps dated after it
            marks["_effective"] = journal.event_start(self.run, self.source)
            start = window.lowest_from_here("_effective")
        elif effective:
            marks |= {"_effective": effective, "_was_effective": window.previous(effective)}
            previous, joins = self.previous_dump(window, marks)
            start = f"""CASE WHEN _effective <= d.latest AND coalesce(_effective > {previous}, TRUE)
                              AND coalesce(_effective > _was_effective, TRUE)
                         THEN greatest(_effective, {MIN}) ELSE c._as_of END"""
        marked = Query("with_previous", f"SELECT s.*, {sql.aliased(marks)} FROM {observations} s")
        changes = Query(
            "changes",
            f"""SELECT c.*, {start} AS _start, d.first_part AS _first_part
                FROM {marked} c JOIN {self.dumps} d ON d.as_of = c._as_of{joins}
                WHERE _is_present <> _was_present OR (_is_present AND _differs)""",
        )
        return Query(
            "journal_rows",
            f"""SELECT {sql.names([*self.key, *self.values])}, _row, _as_of,
                       coalesce(_delivery_id, _first_part) AS _delivery_id,
                       CASE WHEN NOT _is_present THEN 'D' WHEN _was_present THEN 'U' ELSE 'I' END AS _op,
                       {window.interval("_start")},
                       coalesce({window.following("_as_of")}, {MAX}) AS _next_as_of
                FROM {changes} c""",
        )

    def previous_dump(self, window: KeyWindow, marks: dict[str, str]) -> tuple[str, str]:
        """The as-of of the dump before an observation `c`, and the joins that this needs. It may add `marks` to `c`."""
        return "d.previous", ""

    def with_file_and_row(self, wanted: str) -> str:
        """An implied observation that became a change gets its file and row from the archive, if it has them."""
        engine, place = self.engine, (*self.key, "_as_of")
        rows = engine.work("unlocated", f"SELECT * FROM {wanted} w")
        lost = f"(SELECT * FROM {rows} WHERE _row IS NULL AND _op <> 'D')"
        times = sorted(time for (time,) in engine.rows(f"SELECT DISTINCT _as_of FROM {lost} l"))
        if not (parts := [part for time in times for part in self.series.at[time].parts]):
            return rows.name
        retired = [name for name in self.values if name not in self.compared]  # no longer in the model, so not compared
        archived = self.reader.rows_of(self.source, parts, lost, whole=bool(retired))
        archived = journal.with_part(engine, journal.with_as_of(engine, archived, parts), parts)
        earliest = f"row_number() OVER (PARTITION BY {sql.names(place)} ORDER BY {DELIVERY_ORDER})"
        cells = {name: quote(name, "w") for name in self.source.table.columns if name != "_event"}
        cells |= {name: f"coalesce(f.{name}, w.{name})" for name in ("_delivery_id", "_row")}
        cells |= {name: f"CASE WHEN f._row IS NULL THEN {cells[name]} ELSE {quote(name, 'f')} END" for name in retired}
        return f"""(
            SELECT {sql.aliased(cells)} FROM {rows} w
            LEFT JOIN (SELECT * FROM (SELECT f.*, {earliest} AS _copy FROM {archived} f) f WHERE _copy = 1) f
              ON {sql.equal(place, "w", "f")})"""

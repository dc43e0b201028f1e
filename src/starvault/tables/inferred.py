"""Inferred rows: a placeholder for each gap in a member's timeline in which a fact lies.

A gap is any time without a real row: before the first, between two, after the last, or all time for a `missing` member.

A load goes: a dimension's real rows, the facts that find one of those, inferred rows for the other facts, the facts
themselves, and last the removal of inferred rows that no fact uses any more.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from starvault import sql
from starvault.audit.tables import INFERRED
from starvault.engines import WorkTable
from starvault.runner import Changes, KeySet, Match, Node, Run, values, writing
from starvault.sql import MAX, MIN, Query, quote
from starvault.sql.intervals import gaps, with_neighbours
from starvault.tables.roles import Role

if TYPE_CHECKING:
    from starvault.tables.dimensions import Dimension
    from starvault.tables.facts import Fact

MANY_BEFORE = 10  # members with facts before their first row, from which on `backdate` is suggested


@dataclass
class DimensionChanges:
    """What has happened to one dimension's rows in this run, as far as facts and inferred rows must know."""

    vacated: list[str] = field(default_factory=list)  # selects of `_key` and an interval that the row no longer covers
    affected: list[WorkTable] = field(default_factory=list)  # inferred rows whose member's real rows changed
    released: list[str] = field(default_factory=list)  # selects of `_key`: rows that lost a fact
    pending: WorkTable | None = None  # rows that join `affected` once the real rows are written
    needs: WorkTable | None = None  # the business key and `_at` of each fact that found no real row
    has_changed: bool = False  # an inferred row was added, changed or removed


class DimensionPart(Node):
    owns_table = False

    def __init__(self, dimension: "Dimension") -> None:
        self.dimension, self.name, self.table, self.key = dimension, dimension.name, dimension.table, dimension.key

    def inputs(self) -> Iterable[Node]:
        return [self.dimension]


class InferredRows(DimensionPart):
    """Gives a row to each fact that found no real one."""

    def __init__(self, dimension: "Dimension") -> None:
        super().__init__(dimension)
        self.uses: list[tuple[Fact, Role]] = []  # each fact adds itself
        self._changes: WeakKeyDictionary[Run, DimensionChanges] = WeakKeyDictionary()

    def changes_in(self, run: Run) -> DimensionChanges:
        return self._changes.setdefault(run, DimensionChanges())

    def after(self) -> Iterable[Node]:
        return (fact.keyed for fact, _ in self.uses)

    def _may_exist(self, run: Run) -> bool:
        may_have_facts = bool(self.uses) or run.has_new_model or run.is_rebuilding(self.dimension)
        return may_have_facts and self.table.label not in run.created

    def exist(self, run: Run) -> bool:
        return self._may_exist(run) and bool(run.engine.rows(f"SELECT 1 FROM {self.table} WHERE is_inferred LIMIT 1"))

    def _gap_rows(self, run: Run, members: object, real_rows: str | None = None) -> Query:
        """The inferred row that each gap of these members would get."""
        key, dimension = self.key, self.dimension
        real_rows = real_rows or run.rows_of(KeySet(str(members)), self.table, key, "NOT is_inferred")
        carried, defaults = sql.names([*key, *dimension.attributes]), dimension.defaults(run.engine)
        timeline = f"(SELECT {carried}, valid_from AS _valid_from, valid_to AS _valid_to FROM {real_rows} r)"
        neighbours = with_neighbours(self.name, timeline, key)
        return Query(
            "gap_rows",
            f"""SELECT h.*, FALSE AS is_current, FALSE AS is_deleted, TRUE AS is_inferred FROM (
                    SELECT {carried}, _valid_from AS valid_from, _valid_to AS valid_to
                    FROM {gaps(self.name, neighbours, carried)} g
                    UNION ALL
                    SELECT {sql.listed(sql.names(key), defaults.values())}
                    FROM (SELECT DISTINCT {sql.names(key)} FROM {members} w) w
                    WHERE NOT {sql.among(key, "w", neighbours)}) h""",
        )

    def _has_equal_row(self, row: str, others: object) -> str:
        """Whether one of `others` has the row's member, bounds and type 2 values, so that its facts can stay."""
        place = sql.equal([*self.key, "valid_from", "valid_to"], "o", row)
        differs = sql.differ(self.dimension.versioned, "o", row)
        return f"EXISTS (SELECT 1 FROM {others} o WHERE {place} AND NOT {differs})"

    def replace_all_time_rows(self, run: Run, changes: Changes) -> list[WorkTable]:
        """Before real rows are written: remove each inferred row for all time whose facts all lie in one new row.

        Gives those new rows, each with the key that it takes over.
        """
        engine, dimension, noted = run.engine, self.dimension, self.changes_in(run)
        everything = run.is_rebuilding(dimension)
        if not (self._may_exist(run) and (changes or everything)):
            return []
        rows = KeySet(None if everything else str(changes.rows)).rows_in(self.table, self.key, "is_inferred")
        columns = sql.names([*self.key, *dimension.versioned, "valid_from", "valid_to"])
        affected = engine.work("affected", f"SELECT {quote(dimension.surrogate)} AS _key, {columns} FROM {rows} r")
        noted.pending = affected
        if not (affected and changes.has("I") and self.uses):
            return []
        missing = Query("missing", f"SELECT * FROM {affected} WHERE valid_from = {MIN} AND valid_to = {MAX}")
        facts = sql.union(
            f"SELECT m._key, f._at FROM {fact.table} f JOIN {missing} m ON m._key = {quote(role.column, 'f')}"
            for fact, role in self.uses
        )
        successors = engine.work(
            "successors",
            f"""
            SELECT {sql.names(self.key, "n")}, n.valid_from, m._key
            FROM (SELECT _key, min(_at) AS _first, max(_at) AS _last FROM ({facts}) f GROUP BY _key) f
            JOIN {missing} m ON m._key = f._key
            JOIN {changes.marked("I")} n ON {sql.equal(self.key, "n", "m")}
            WHERE n.valid_from <= f._first AND f._last < n.valid_to AND {dimension.may_reuse_key}""",
        )
        if successors:
            replaced = f"(SELECT _key AS {quote(dimension.surrogate)} FROM {successors})"
            writing.delete(run, self.table, replaced, successors.rows)
            others = f"SELECT * FROM {affected} s WHERE NOT {sql.among(['_key'], 's', successors.name)}"
            noted.pending, noted.has_changed = engine.work("affected", others), True
        return [successors]

    def note_vacated_times(self, run: Run, changes: Changes) -> None:
        """After real rows were written: the facts of these times must find their rows again.

        They are the times that a real row has given up, and those of an inferred row whose gap is no longer the same.
        """
        noted = self.changes_in(run)
        if changes.has("D") or "valid_to" in changes.columns:
            noted.vacated.append(f"""
                SELECT {quote(self.dimension.surrogate)} AS _key,
                       CASE WHEN _action = 'D' THEN valid_from ELSE valid_to END AS valid_from,
                       _old_valid_to AS valid_to
                FROM {changes.rows} c WHERE _action = 'D' OR valid_to < _old_valid_to""")
        affected, noted.pending = noted.pending, None
        if affected:
            is_same = self._has_equal_row("s", self._gap_rows(run, affected))
            select = f"SELECT _key, valid_from, valid_to FROM {affected} s WHERE NOT {is_same}"
            if outdated := run.engine.work("outdated", select):
                noted.vacated.append(f"SELECT * FROM {outdated}")
            noted.affected.append(affected)

    def _unmatched(self, role: Role, facts: object) -> str:
        key = sql.aliased(dict(zip(self.key, map(quote, role.by), strict=True)))
        return f"SELECT {key}, _at FROM {facts} f WHERE {quote(role.column)} IS NULL"

    def affected_keys(self, run: Run) -> list[KeySet]:
        engine, noted = run.engine, self.changes_in(run)
        batches = [(role, keys.computed_rows) for fact, role in self.uses for keys in run.unstored_rows[fact.keyed]]
        if unmatched := [self._unmatched(role, facts) for role, facts in batches if facts]:
            noted.needs = engine.work("needs", sql.union(unmatched))
        members = [f"SELECT {sql.names(self.key)} FROM {rows}" for rows in (noted.needs, *noted.affected) if rows]
        if not members:
            return []
        keys = KeySet(engine.work("members", f"SELECT DISTINCT * FROM ({sql.union(members)}) w").name)
        stored = engine.work("stored", f"SELECT * FROM {keys.rows_in(self.table, self.key, 'is_inferred')} s")
        return [keys._replace(stored_rows=stored)]

    def _with_a_fact(self, needs: object) -> str:
        holds = f"{sql.equal(self.key, 'h', 'n')} AND h.valid_from <= n._at AND n._at < h.valid_to"
        return f"EXISTS (SELECT 1 FROM {needs} n WHERE {holds})"

    def rows(self, run: Run, keys: KeySet) -> str:
        """The gaps that already have their row, or in which a new fact lies."""
        gap_rows = run.engine.work("gap_rows", f"SELECT * FROM {self._gap_rows(run, keys.relation)} h")
        needs = self.changes_in(run).needs
        conditions = [self._has_equal_row("h", keys.stored_rows), *([self._with_a_fact(needs)] if needs else [])]
        used = sql.union(
            f"SELECT {sql.names(self.key)}, valid_from FROM {gap_rows} h WHERE {condition}" for condition in conditions
        )
        return (
            f"(SELECT * FROM {gap_rows} h WHERE {sql.among([*self.key, 'valid_from'], 'h', Query('used_gaps', used))})"
        )

    def needed_rows(self, run: Run, real_rows: str) -> list[str]:
        """For SQL that is only shown: the inferred rows that all facts need, if any fact refers to the dimension."""
        unmatched = [self._unmatched(role, fact.keyed.rows(run, KeySet())) for fact, role in self.uses]
        needs = Query("facts_without_a_row", sql.union(unmatched))
        select = f"SELECT * FROM {self._gap_rows(run, needs, real_rows)} h WHERE {self._with_a_fact(needs)}"
        return [Query("inferred_rows", select)] if unmatched else []

    def match(self, run: Run, keys: KeySet) -> Match:
        return self.dimension.by_start(str(keys.stored_rows))

    def reused_keys(self, run: Run, changes: Changes) -> list[WorkTable]:
        return self.dimension.keys_of_overlapping_rows(run, changes)

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        self.dimension.require_old_keys(run, changes)
        if changes:
            self.changes_in(run).has_changed = True
            run.mark_changed(self.table, KeySet(str(changes.rows)))


class UnusedInferredRows(DimensionPart):
    """Removes the inferred rows that have lost their last fact, or whose facts a changed model has dropped."""

    def after(self) -> Iterable[Node]:
        return [self.dimension.inferred, *(fact for fact, _ in self.dimension.inferred.uses)]

    def affected_keys(self, run: Run) -> list[KeySet]:
        released = self.dimension.inferred.changes_in(run).released
        everything = (run.is_rebuilding(self) or run.has_new_model) and self.table.label not in run.created
        if not (everything or released):
            return []
        suspects = "TRUE" if everything else sql.among(["_key"], "d", f"({sql.union(released)})")
        unused = sql.all_of(
            f"NOT EXISTS (SELECT 1 FROM {fact.table} f WHERE {quote(role.column, 'f')} = d._key)"
            for fact, role in self.dimension.inferred.uses
        )
        surrogate = quote(self.dimension.surrogate)
        rows = f"(SELECT {surrogate}, {surrogate} AS _key, {sql.names(self.key)} FROM {self.table} WHERE is_inferred)"
        idle = run.engine.work("unused", f"SELECT * FROM {rows} d WHERE {suspects} AND {unused}")
        return [KeySet(idle.name)] if idle else []

    def rows(self, run: Run, keys: KeySet) -> str:
        return f"(SELECT * FROM {self.table} WHERE FALSE)"

    def match(self, run: Run, keys: KeySet) -> Match:
        return Match(keys.rows_in(self.table, self.table.key))

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        self.dimension.inferred.changes_in(run).has_changed = True
        run.mark_changed(self.table, keys)


class InferredLog(DimensionPart):
    """A dimension's rows in audit.inferred."""

    def __init__(self, dimension: "Dimension") -> None:
        super().__init__(dimension)
        self.table = INFERRED

    def after(self) -> Iterable[Node]:
        return [self.dimension.unused]

    def affected_keys(self, run: Run) -> list[KeySet]:
        everything = run.is_rebuilding(self) and self.dimension.table.label not in run.created
        is_open = f'"dimension" = {run.engine.literal(self.name)} AND resolved_run_id IS NULL'
        return [KeySet(condition=is_open)] if everything or self.dimension.inferred.changes_in(run).has_changed else []

    def rows(self, run: Run, keys: KeySet) -> str:
        engine, dimension = run.engine, self.dimension
        shown = values.shown_key(engine, {part: dimension.table.columns[part] for part in self.key})
        present = Query(
            "present",
            f"""SELECT {quote(dimension.surrogate)} AS surrogate_key, {shown} AS business_key, valid_from, valid_to,
                       CASE WHEN valid_from = {MIN} THEN CASE WHEN valid_to = {MAX} THEN 'missing' ELSE 'before' END
                            WHEN valid_to = {MAX} THEN 'after' ELSE 'gap' END AS reason
                FROM {dimension.table} WHERE is_inferred""",
        )
        known = ("surrogate_key", "business_key", "reason", "valid_from", "valid_to")
        return f"""(
            SELECT {engine.cast(engine.literal(self.name), "text")} AS "dimension",
                   {sql.aliased({name: f"coalesce(p.{name}, l.{name})" for name in known})},
                   coalesce(l.created_run_id, {run.id}) AS created_run_id,
                   {engine.cast(f"CASE WHEN p.surrogate_key IS NULL THEN {run.id} END", "integer")} AS resolved_run_id
            FROM {present} p FULL JOIN {keys.stored(INFERRED, ())} l ON l.surrogate_key = p.surrogate_key)"""

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        if changes.counts.get("I", 0) > MANY_BEFORE and not self.dimension.declared.backdate:
            count = run.engine.value(f"SELECT count(*) FROM {changes.marked('I')} c WHERE reason = 'before'")
            if count > MANY_BEFORE:
                run.report.notes.append(
                    f"{self.dimension.table.label}: {count:,} members have facts from before their first row, and got"
                    " inferred rows. With `backdate: true` on the dimension, a first row covers them."
                )


def resolve_all(run: Run, dimension: str) -> None:
    """For a dimension whose table is dropped."""
    resolved = f"""
        SELECT "dimension", surrogate_key, {run.engine.cast(str(run.id), "integer")} AS resolved_run_id FROM {INFERRED}
        WHERE "dimension" = {run.engine.literal(dimension)} AND resolved_run_id IS NULL"""
    run.engine.update(INFERRED, run.engine.work("resolved", resolved).name, ("resolved_run_id",))

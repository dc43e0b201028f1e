"""A table's rows as a run left them: today's rows, with each cell's earliest later entry put back."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from starvault import sql
from starvault.engines import Engine
from starvault.reported.log import Log, was_null
from starvault.sql import Query, quote

FLAGS_AND_TIMES = {"boolean", "timestamp"}
MOST_BITS = 2**28


class Writes(NamedTuple):
    """What the entries of one step are like. SQL is written only for what occurs."""

    run_id: int
    step: int
    action: str
    nulls: set[str]
    filled: set[str]  # the columns that have values
    mark: Any


class TableHistory:
    def __init__(self, engine: Engine, log: Log, after: int) -> None:
        """It gives the states from run `after` on."""
        self.engine, self.log, self.key = engine, log, log.table.key
        mark = f"max(CASE WHEN _action = 'H' THEN {quote(log.serial)} END)" if log.serial else "NULL"
        cells = sql.listed("_run_id, _step, _action, _nulls", mark, (f"count({quote(name)})" for name in log.values))
        summary = f"SELECT {cells} FROM {log.stored} WHERE _run_id > {after} GROUP BY _run_id, _step, _action, _nulls"
        self._writes = [
            Writes(run_id, step, action, set((nulls or "").split(".")), filled, highest)
            for run_id, step, action, nulls, highest, *counts in (engine.rows(summary) if log.is_created else ())
            for filled in [{name for name, count in zip(log.values, counts, strict=True) if count}]
        ]

    def writes(self, actions: str, after: int, until: int | None = None) -> list[Writes]:
        later = (writes for writes in self._writes if writes.action in actions and writes.run_id > after)
        return sorted((writes for writes in later if until is None or writes.run_id <= until), key=lambda w: w.step)

    def entries(self, after: int, until: int | None = None) -> str:
        runs = f"_run_id > {after}" + ("" if until is None else f" AND _run_id <= {until}")
        return f"(SELECT * FROM {self.log.stored} WHERE {runs} AND _action <> 'H')"

    def rows(self, run_id: int, keys: str | None = None) -> str:
        """All rows, or those of the `keys`."""
        log, entries = self.log, self._among(self.entries(run_id), keys)
        parts = [] if log.until else [self._standing(run_id, self._among(str(log.table), keys), entries)]
        if self.writes("D", run_id):
            deleted = f"(SELECT * FROM {entries} e WHERE _action = 'D')"
            undone = self.undone(run_id, self._among(entries, deleted), log.values)
            existed = sql.where("_first <> coalesce(_inserted, 0)", self.is_below_marks(run_id, "u", "u"))
            parts.append(f"SELECT {sql.names(log.table.columns)} FROM {undone} u{existed}")
        if not parts:
            return self.engine.values([], log.table.columns)
        cells = {name: quote(name) for name in log.table.columns}
        later = (name for name, added in log.added.items() if run_id < added)
        cells |= {name: self.engine.cast("NULL", log.table.columns[name]) for name in later}
        return Query(f"reported_{log.table.name}", f"SELECT {sql.aliased(cells)} FROM ({sql.union(parts)}) r")

    def _among(self, rows: str, keys: str | None) -> str:
        return f"(SELECT * FROM {rows} k WHERE {sql.among(self.key, 'k', keys)})" if keys else rows

    def _standing(self, run_id: int, table: str, entries: str) -> str:
        """The rows that have not been deleted since."""
        log, updates = self.log, self.writes("U", run_id)
        nullable = {name for writes in updates for name in writes.nulls}
        updated = [name for name in log.values if name in nullable or any(name in w.filled for w in updates)]
        cells = {name: quote(name, "t") for name in log.table.columns}
        is_older = "TRUE" if log.serial in updated else self.is_below_marks(run_id, "t")
        if not self.writes("UID", run_id):
            return f"SELECT {sql.aliased(cells)} FROM {table} t{sql.where(is_older)}"
        if table == str(log.table) and nullable.isdisjoint(updated) and (closed := self._closed_since(run_id, updated)):
            return f"SELECT {sql.aliased(cells | closed)} FROM {table} t{sql.where(is_older)}"
        for name in updated:
            cells[name] = f"coalesce({quote(name, 'u')}, {quote(name, 't')})"
            if name in nullable:
                cells[name] = f"CASE WHEN u.{self.null_flag(name)} THEN NULL ELSE {cells[name]} END"
        if log.serial in self.key:  # the entries of later rows are of no use
            entries = f"(SELECT * FROM {entries} t{sql.where(is_older)})"
        undone = self.undone(run_id, entries, updated)
        stands = ["u._inserted IS NULL AND u._deleted IS NULL"] if self.writes("ID", run_id) else []
        select = f"""SELECT {sql.aliased(cells)}, u._first
                     FROM {table} t LEFT JOIN {undone} u ON {sql.equal(self.key, "t", "u")}
                     {sql.where(is_older, *stands)}"""
        is_older = self.is_below_marks(run_id, "s", "s") if log.serial in updated else "TRUE"
        return f"SELECT {sql.names(cells)} FROM ({select}) s{sql.where(is_older)}"

    def _closed_since(self, run_id: int, updated: list[str]) -> dict[str, str] | None:
        """The old cells if all later entries hold the same ones, as when a dimension's rows were only closed.

        Then it is enough to know which rows have an entry, and no join is needed.
        """
        engine, types, key = self.engine, self.log.table.columns, self.key[0]
        is_simple = [types[name] for name in self.key] == ["integer"] and not self.writes("ID", run_id)
        if not (engine.in_bitmap and is_simple and updated and {types[name] for name in updated} <= FLAGS_AND_TIMES):
            return None
        entries, ends = self.entries(run_id), [f"min({quote(name)})" for name in (key, *updated)]
        alike = sql.all_of(f"count({name}) = count(*) AND min({name}) = max({name})" for name in map(quote, updated))
        ((are_alike, highest, lowest, *values),) = engine.rows(
            f"SELECT {alike}, max({quote(key)}), {sql.listed(ends)} FROM {entries} e"
        )
        if not are_alike or highest - lowest > MOST_BITS:
            return None
        has_entry = engine.in_bitmap(
            quote(key, "t"), f"SELECT {quote(key)} AS _number FROM {entries} e", lowest, highest
        )
        return {
            name: f"CASE WHEN {has_entry} THEN {engine.literal(value)} ELSE {quote(name, 't')} END"
            for name, value in zip(updated, values, strict=True)
        }

    def null_flag(self, column: str) -> str:
        return f"_was_null_{self.log.values.index(column)}"

    def undone(self, run_id: int, entries: str, columns: Iterable[str]) -> Query:
        """One row for each key: the steps of its first entries, and each column's earliest value.

        If that value is NULL, and not merely unchanged, its `null_flag` is true.
        """
        engine, types = self.engine, self.log.stored.columns
        nullable = {name for writes in self.writes("U", run_id) for name in writes.nulls}

        def first(condition: str) -> str:
            return f"min(CASE WHEN {condition} THEN _step END)"

        cells = {"_first": "min(_step)", "_inserted": first("_action = 'I'"), "_deleted": first("_action = 'D'")}
        for name in columns:
            earliest = engine.expression(f'arg_min({quote(name)}, "_step")', {name: types[name], "_step": "integer"})
            is_null = "FALSE"
            if name in nullable or self.writes("D", run_id):
                first_null = first(f"_action = 'D' OR {was_null(engine, name)}")
                is_null = f"{first_null} < coalesce({first(f'{quote(name)} IS NOT NULL')}, max(_step) + 1)"
                earliest = f"CASE WHEN {is_null} THEN NULL ELSE {earliest} END"
            cells |= {name: earliest, self.null_flag(name): is_null}
        key = sql.names(self.key)
        return Query("undone", f"SELECT {key}, {sql.aliased(cells)} FROM {entries} e GROUP BY {key}")

    def is_below_marks(self, run_id: int, row: str, undone: str | None = None, until: int | None = None) -> str:
        """Whether a row is older than the later high-water marks. One that follows its first entry does not count."""
        tests, lowest = list[str](), None
        for writes in self.writes("H", run_id, until):
            if tests and (lowest is None or (writes.mark is not None and writes.mark >= lowest)):
                continue
            lowest, serial = writes.mark, quote(str(self.log.serial), row)
            is_below = "FALSE" if lowest is None else f"{serial} <= {self.engine.literal(lowest)}"
            tests.append(f"({is_below} OR {undone}._first < {writes.step})" if undone else is_below)
        return sql.all_of(tests) if tests else "TRUE"

    def changed(self, after: int, until: int) -> tuple[str, str]:
        """The rows that may differ between two runs, as each of these left them."""
        none = self.engine.values([], self.log.table.columns)
        keys = self.entries(after, until) if self.writes("UID", after, until) else None
        before, later = (self.rows(run_id, keys) if keys else none for run_id in (after, until))
        if (is_older := self.is_below_marks(after, "r", until=until)) != "TRUE":
            has_no_entry = f" AND NOT {sql.among(self.key, 'r', keys)}" if keys else ""
            above = f"SELECT * FROM {self.rows(until)} r WHERE NOT {is_older}{has_no_entry}"
            later = f"(SELECT * FROM {later} r UNION ALL {above})"
        return before, later

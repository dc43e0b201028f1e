"""The part of `erase` that reaches the mart's old states. It touches only cells that are made from erased columns.

The key's own rows lose them all. Another row loses a cell that it got by looking the key up, which shows in one of
these ways, the most exact first:

- the row then referred to the key's member, by the very columns that the lookup goes by;
- the cell is a copy of one of the key's values, and the row has ever named the key, or no other key has that value;
- the cell is computed, and the row has ever named the key, or the cell holds a text that only the key had.

A table that is a query of the mart alone, such as an aggregate, loses its entries, and is computed when asked for.
"""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from starvault import sql
from starvault.errors import StarvaultError
from starvault.model import Source
from starvault.model.types import is_number
from starvault.reported.log import Log, Read, null_names
from starvault.runner import Run
from starvault.sources.erasures import impersonal_columns, personal_columns
from starvault.sources.reader import Reader
from starvault.sql import quote
from starvault.tables.roles import UNKNOWN

if TYPE_CHECKING:
    from starvault.commands.session import Session

SEARCHED = ("text", "date")  # in computed cells. Other values are too often alike by chance
SHORTEST_PART = 3  # letters of a value that is searched for within longer texts


class ErasedValues:
    """What some keys of a source held, in history and in withdrawn files. Each value is text in lower case."""

    def __init__(self, session: "Session", source: Source, keys: str) -> None:
        self.engine, self.source = session.engine, source
        self.by_column: dict[str, set[str]] = {name: set() for name in personal_columns(source)}
        self._add(f"(SELECT * FROM {source.table} j WHERE {sql.among(source.key, 'j', keys)})")
        reader = Reader(self.engine, session.folders, session.report, {}, ())
        for delivery in session.deliveries(source.name) if self.by_column else ():
            if delivery.is_withdrawn and reader.find(delivery):
                with suppress(StarvaultError):  # `erase` warns of a file that it cannot read
                    self._add(reader.rows_of(source, [delivery], keys, whole=True))

    def _folded(self, value: str, kind: str) -> str:
        return f"lower(trim({self.engine.text(value, kind)}))"

    def _in_history(self, column: str) -> str:
        return self._folded(quote(column), self.source.stored[column])

    def _add(self, rows: str) -> None:
        cells = sql.listed(map(self._in_history, self.by_column))
        for row in self.engine.rows(f"SELECT DISTINCT {cells} FROM {rows} r") if cells else ():
            for values, value in zip(self.by_column.values(), row, strict=True):
                values |= {value} if value else set()

    def _is_one_of(self, text: str, values: set[str]) -> str:
        return f"{text} IN ({sql.listed(map(self.engine.literal, sorted(values)))})" if values else "FALSE"

    # These are for after history is blanked, when it holds the other keys' values alone.

    def is_copy(self, cell: str, kind: str, column: str, *, unshared: bool) -> str:
        """The condition that a cell holds one of the column's erased values, or one that no other key has."""
        values, stored = self.by_column.get(column, set()), self._in_history(column) if column in self.by_column else ""
        if unshared and values:
            held = f"SELECT DISTINCT {stored} FROM {self.source.table} WHERE {self._is_one_of(stored, values)}"
            values = values - {value for (value,) in self.engine.rows(held)}
        return self._is_one_of(self._folded(cell, kind), values)

    @cached_property
    def _unshared_texts(self) -> tuple[set[str], set[str]]:
        """Those that no other key has, and those of them that are no part of another key's either."""
        engine, source = self.engine, self.source
        columns = [name for name in self.by_column if source.stored[name] in SEARCHED]
        if not (erased := {value for name in columns for value in self.by_column[name]}):
            return set(), set()
        texts = sql.union(f"SELECT {self._in_history(name)} AS _text FROM {source.table}" for name in columns)
        others = engine.work("others", f"SELECT DISTINCT _text FROM ({texts}) t")
        values = engine.values([(value,) for value in sorted(erased)], {"_value": "text"})
        shared = engine.rows(f"""
            SELECT _value, max(CASE WHEN _text = _value THEN 1 ELSE 0 END)
            FROM {values} v JOIN {others} o ON position(_value IN _text) > 0 GROUP BY _value""")
        whole = erased - {value for value, is_equal in shared if is_equal}
        return whole, {value for value in erased - dict(shared).keys() if len(value) >= SHORTEST_PART}

    def holds_text(self, cell: str, kind: str) -> str:
        """The condition that a cell holds a text or a date that only the erased keys had."""
        if kind not in SEARCHED:
            return "FALSE"
        (whole, parts), text = self._unshared_texts, self._folded(cell, kind)
        contained = (f"position({self.engine.literal(part)} IN {text}) > 0" for part in sorted(parts))
        return sql.any_of([self._is_one_of(text, whole), *contained])


class ErasedKeys:
    """Make it before history is blanked, and call `blank` once the mart is. In SQL, `e` is an entry of a log."""

    def __init__(self, session: "Session", run: Run, source: Source, keys: str) -> None:
        self.run, self.engine, self.source, self.keys = run, run.engine, source, keys
        self.logs, self.values = run.undo_log.reported.logs, ErasedValues(session, source, keys)
        self.is_own_run = session.report.command == "erase"  # or else the run has other changes too
        self.is_erasures = f"e._run_id = {run.id}" if self.is_own_run else "FALSE"
        self._impersonal = impersonal_columns(source)
        self._withdrawn = {
            delivery.source for delivery in session.deliveries(*session.sources) if delivery.is_withdrawn
        }
        self._own: dict[str, str | None] = {}  # by log: the keys of the erased keys' own rows

    def blank(self) -> None:
        self._own = {log.name: self._own_rows(log) for log in self.logs}
        named = {table for log in self.logs for column, table in log.joins.items() if self._reads(log, column)}
        for log in self.logs:
            self._note_changed_figures(log)
            is_query_of_mart = log.selects and log.selects[0][0] <= max(log.since, self.run.undo_log.reported.first_run)
            if is_query_of_mart and all(select for _, select in log.selects) and self._made(log):
                log.recomputed_before = self.run.id
                if log.is_created:
                    self.engine.recreate(log.stored, log.stored)
            elif log.is_created and (self._made(log) or log.table.label in named):
                self._blank(log, is_named=log.table.label in named)

    # Columns

    def _reads(self, log: Log, column: str) -> list[Read]:
        """The erased columns from which one is made."""
        reads = log.inputs.get(column, ())
        return [read for read in reads if read.source == self.source.name and read.column not in self._impersonal]

    def _made(self, log: Log) -> list[str]:
        return [column for column in log.table.columns if self._reads(log, column)]

    def _changed_columns(self, log: Log) -> list[str]:
        """Those that the erasure updated."""
        if not (log.values and log.is_created):
            return []
        counts = sql.listed(f"count({quote(name)})" for name in log.values)
        (found,) = self.engine.rows(f"SELECT {counts} FROM {log.stored} e WHERE {self.is_erasures} AND _action = 'U'")
        return [name for name, count in zip(log.values, found, strict=True) if count]

    def _note_changed_figures(self, log: Log) -> None:
        """So that a query of an earlier state warns."""
        if log.is_created and self._made(log) and not log.table.name.startswith("dim_"):
            kinds = [log.table.columns[name] for name in self._changed_columns(log) if name not in log.joins]
            deleted = f"SELECT 1 FROM {log.stored} e WHERE {self.is_erasures} AND _action = 'D' LIMIT 1"
            if any(map(is_number, kinds)) or self.engine.rows(deleted):
                log.figures_erased_in = self.run.id

    # Rows, each given by the table's key

    def _rows(self, log: Log, condition: str) -> list[str]:
        """Selects of today's and of deleted rows that meet a condition on `r`."""
        tables = [] if log.until else [f"{log.table} r WHERE"]
        tables += [f"{log.stored} r WHERE _action = 'D' AND"] if log.is_created else []
        return [f"SELECT {sql.names(log.table.key)} FROM {rows} {condition}" for rows in tables]

    def _kept(self, purpose: str, selects: list[str]) -> str | None:
        return self.engine.work(purpose, f"SELECT DISTINCT * FROM ({sql.union(selects)}) s").name if selects else None

    def _changed(self, log: Log) -> list[str]:
        """A select of those that the erasure deleted, or updated in a column that is made from an erased one."""
        tests = ["_action = 'D'", *(f"{quote(name)} IS NOT NULL" for name in self._made(log) if name in log.values)]
        entries = f"{log.stored} e WHERE {self.is_erasures} AND _action IN ('U', 'D') AND {sql.any_of(tests)}"
        return [f"SELECT {sql.names(log.table.key)} FROM {entries}"] if log.is_created else []

    def _own_rows(self, log: Log) -> str | None:
        """Those whose business key is the erased one. If it is computed, the erasure's changes show which it is."""
        engine, source, types = self.engine, self.source, log.table.columns
        columns = [
            next((name for name, copies in log.copied.items() if (source.name, part) in copies and name in types), "")
            for part in source.key
        ]
        if all(columns):
            equal = sql.all_of(
                f"{engine.text(quote(name, 'r'), types[name])} = {engine.text(quote(part, 'k'), kind)}"
                for name, (part, kind) in zip(columns, source.erased.columns.items(), strict=True)
            )
            return self._kept("own_rows", self._rows(log, f"EXISTS (SELECT 1 FROM {self.keys} k WHERE {equal})"))
        reads = [read for name in log.business_key for read in log.inputs.get(name, ())]
        is_computed = any(read.source == source.name and read.column in source.key for read in reads)
        if log.is_query or log.until or not is_computed or not (changed := self._changed(log)):
            return None
        is_changed = sql.among(log.table.key, "t", f"({changed[0]})")
        members = f"(SELECT {sql.names(log.business_key)} FROM {log.table} t WHERE {is_changed})"
        return self._kept("own_rows", self._rows(log, sql.among(log.business_key, "r", members)))

    def _naming_rows(self, log: Log) -> str | None:
        """Those that the erasure changed, and those that have ever named the key: the runner found them affected."""
        selects, node = self._changed(log), self.run.model.owners().get(log.table.label)
        if node and node.derivation and self.is_own_run and {*node.key} <= log.table.columns.keys():
            for keys in (keys for keys in self.run.affected[node] if keys.relation):
                selects += self._rows(log, sql.among(node.key, "r", keys.relation))
        return self._kept("naming_rows", selects)

    def _referring_entries(self, log: Log, role: str) -> str | None:
        """The key and `_step` of each entry before which its row referred to one of the key's own rows."""
        own = [
            f"SELECT {quote(other.table.key[0])} AS _member FROM {self._own[other.name]}"
            for other in self.logs
            if log.joins[role] in (other.table.label, *other.former_labels) and self._own[other.name]
        ]
        if not (members := self._kept("members", own)):
            return None
        key, column = log.table.key, quote(role)
        today = f"SELECT {sql.names(key)} FROM {log.table} WHERE {column} IN (SELECT _member FROM {members})"
        refers_today = "FALSE" if log.until else sql.among(key, "e", f"({today})")
        # The first entry from this one on that has the role: twice its step, plus one if that is the key's.
        value = (
            f"CASE WHEN {quote(role, 'e')} IS NOT NULL THEN 2 * _step + CASE WHEN _member IS NULL THEN 0 ELSE 1 END END"
        )
        following = f"min({value}) OVER (PARTITION BY {sql.names(key, 'e')} ORDER BY _step DESC)"
        return self.engine.work(
            "referring_entries",
            f"""SELECT {sql.names(key)}, _step
                FROM (SELECT {sql.names(key, "e")}, _step, {following} AS _following
                      FROM {log.stored} e LEFT JOIN {members} m ON _member = {quote(role, "e")} WHERE _action <> 'H') e
                WHERE _following % 2 = 1 OR (_following IS NULL AND {refers_today})""",
        ).name

    # Cells

    def _blank(self, log: Log, *, is_named: bool) -> None:
        """`is_named`: erased values may have named inferred members of this dimension."""
        engine, key, types = self.engine, log.table.key, log.table.columns
        joins: list[str] = []

        def is_in(rows: str | None, by: tuple[str, ...] = key) -> str:
            if not rows:
                return "FALSE"
            alias = f"j{len(joins)}"
            joins.append(f" LEFT JOIN {rows} {alias} ON {sql.equal(by, 'e', alias)}")
            return f"{quote(by[0], alias)} IS NOT NULL"

        is_own, is_naming = is_in(self._own[log.name]), is_in(self._naming_rows(log))
        roles = {role: self._referring_entries(log, role) for role in log.joins if role in types and role in log.inputs}
        refers = {role: is_in(entries, (*key, "_step")) for role, entries in roles.items() if entries}
        changed = self._changed_columns(log)
        erased = {
            name: sql.any_of([is_own, self._was_looked_up(log, name, is_naming, refers, name in changed)])
            for name in self._made(log)
        }
        for name in log.business_key if is_named else ():
            is_erased = f"{self.is_erasures} OR {self.values.holds_text(quote(name, 'e'), types[name])}"
            erased[name] = f"(e._action = 'D' AND e.is_inferred AND ({is_erased}))"
        cells, nulls = {name: quote(name, "e") for name in log.stored.columns}, dict[str, str]()
        for name in (name for name in erased if name not in key):
            # What the erasure overwrote in the key's own rows counts as unchanged, and so shows today's blank.
            is_set = f"{cells[name]} IS NOT NULL AND NOT ({is_own} AND {self.is_erasures} AND e._action = 'U')"
            blank = f"CASE WHEN {is_set} THEN {engine.cast(UNKNOWN, 'integer')} END" if name in log.joins else "NULL"
            nulls |= {} if name in log.joins else {name: f"{erased[name]} AND e._action = 'U' AND {is_set}"}
            cells[name] = f"CASE WHEN {erased[name]} THEN {blank} ELSE {cells[name]} END"
        cells["_nulls"] = f"nullif(coalesce(e._nulls, '') || coalesce({null_names(engine, nulls)}, ''), '')"
        select = f"SELECT {sql.aliased(cells)} FROM {log.stored} e{''.join(joins)}"
        if in_key := [test for name, test in erased.items() if name in key]:
            # A key cannot be blanked, so a row that had an erased value in its key, and is gone, leaves the old states.
            is_gone = "TRUE" if log.until else f"NOT {sql.among(key, 'e', log.table)}"
            select += f" WHERE NOT coalesce(e._action <> 'H' AND {sql.any_of(in_key)} AND {is_gone}, FALSE)"
        engine.tune(log.stored, engine.recreate(log.stored, log.stored, select))

    def _was_looked_up(self, log: Log, column: str, is_naming: str, refers: dict[str, str], is_changed: bool) -> str:
        """The condition that a cell of another row than the key's own is made from its values."""
        cell, kind, reads = quote(column, "e"), log.table.columns[column], self._reads(log, column)
        if self._own[log.name] and not (reads := [read for read in reads if read.is_looked_up]):
            return "FALSE"
        tests = [f"({self.is_erasures} AND e._action = 'U')"]
        if log.is_query:  # of its columns, only those that the erasure changed are known to be made from erased ones
            is_concerned = is_changed or column in log.table.key
            return sql.any_of([*tests, is_naming if is_concerned else "FALSE", self.values.holds_text(cell, kind)])
        inputs = {read[:2] for read in log.inputs[column]}
        by_role = [test for role, test in refers.items() if {read[:2] for read in log.inputs[role]} <= inputs]
        if all(read.is_copy for read in reads):
            for name in (read.column for read in reads):
                is_copy, is_unshared = (self.values.is_copy(cell, kind, name, unshared=flag) for flag in (False, True))
                tests += [is_unshared, *(by_role or [f"({is_naming} AND {is_copy})"])]
            return sql.any_of(tests)
        others = {source for source, _ in inputs} - {self.source.name}
        if not by_role and others & self._withdrawn and any(read.is_looked_up for read in reads):
            self.run.report.warnings.append(
                f"Old states of {log.table.label} may keep a `{column}` that was computed from the key's values, in"
                " rows of files that were undone or corrected since. `keep_reported` removes old states."
            )
        return sql.any_of([*tests, *(by_role or [is_naming]), self.values.holds_text(cell, kind)])

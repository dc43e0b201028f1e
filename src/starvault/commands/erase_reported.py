"""The part of `erase` that reaches the mart's old states. It touches only cells that are made from erased columns.

- A table that is a query of the mart alone, such as an aggregate, loses its entries, and is computed when asked for.
- In the others, rows lose those cells if they are the key's own, refer to it, or were changed by the erasure.
- Any other row loses a cell that holds a text or a date which only this key had.
"""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from starvault import sql
from starvault.errors import StarvaultError
from starvault.model import Source
from starvault.reported.log import Log, null_names
from starvault.runner import Run
from starvault.sources.erasures import personal_columns
from starvault.sources.reader import Reader
from starvault.sql import quote
from starvault.tables.roles import UNKNOWN

if TYPE_CHECKING:
    from starvault.commands.session import Session

SEARCHED = ("text", "date")  # other values are too often alike by chance
SHORTEST_PART = 3  # letters of a value that is searched for within longer texts


class ErasedKeys:
    """Make it before history is blanked, and call `blank` once the mart is."""

    def __init__(self, session: "Session", run: Run, source: Source, keys: str) -> None:
        self.run, self.engine, self.source, self.keys = run, run.engine, source, keys
        self.reported, self.personal = run.undo_log.reported, personal_columns(source)
        self.searched = [name for name in self.personal if source.stored[name] in SEARCHED]
        self.is_own_run = session.report.command == "erase"  # or else the run has other changes too
        self.values = self._values(f"(SELECT * FROM {source.table} j WHERE {sql.among(source.key, 'j', keys)})")
        reader = Reader(self.engine, session.folders, session.report, {}, ())
        for delivery in session.deliveries(source.name) if self.searched else ():
            if delivery.is_withdrawn and reader.find(delivery):
                with suppress(StarvaultError):  # `erase` warns of a file that it cannot read
                    self.values |= self._values(reader.rows_of(source, [delivery], keys, whole=True))

    def _folded(self, column: str, kind: str, table: str = "") -> str:
        return f"lower(trim({self.engine.text(quote(column, table), kind)}))"

    def _values(self, rows: str) -> set[str]:
        cells = sql.listed(self._folded(name, self.source.stored[name]) for name in self.searched)
        found = self.engine.rows(f"SELECT DISTINCT {cells} FROM {rows} r") if cells else []
        return {value for row in found for value in row if value}

    @cached_property
    def _unshared(self) -> tuple[set[str], set[str]]:
        """The values that no other key has, and those of them that are no part of another key's either."""
        engine, source = self.engine, self.source
        texts = (
            f"SELECT {self._folded(name, source.stored[name])} AS _text FROM {source.table}" for name in self.searched
        )
        others = engine.work("others", f"SELECT DISTINCT _text FROM ({sql.union(texts)}) t")
        values = engine.values([(value,) for value in sorted(self.values)], {"_value": "text"})
        shared = engine.rows(f"""
            SELECT _value, max(CASE WHEN _text = _value THEN 1 ELSE 0 END)
            FROM {values} v JOIN {others} o ON position(_value IN _text) > 0 GROUP BY _value""")
        whole = self.values - {value for value, is_equal in shared if is_equal}
        return whole, {value for value in self.values - dict(shared).keys() if len(value) >= SHORTEST_PART}

    def _holds_value(self, log: Log, column: str) -> str:
        kind = log.table.columns[column]
        if kind not in SEARCHED or not self.values:
            return "FALSE"
        (whole, parts), text, literal = self._unshared, self._folded(column, kind, "e"), self.engine.literal
        tests = [f"{text} IN ({sql.listed(map(literal, sorted(whole)))})"] if whole else []
        return sql.any_of([*tests, *(f"position({literal(part)} IN {text}) > 0" for part in sorted(parts))])

    def blank(self) -> None:
        logs = self.reported.logs
        own = {log.name: self._own_rows(log) for log in logs}
        named = {dimension for log in logs for column, dimension in log.joins.items() if column in self._made(log)}
        for log in logs:
            is_query_of_mart = log.selects and log.selects[0][0] <= max(log.since, self.reported.first_run)
            if is_query_of_mart and all(select for _, select in log.selects) and self._made(log):
                log.recomputed_before = self.run.id
                if log.is_created:
                    self.engine.recreate(log.stored, log.stored)
            elif log.is_created and (self._made(log) or log.table.label in named):
                self._blank(log, own, is_named=log.table.label in named)

    def _made(self, log: Log, *, looked_up: bool = False) -> list[str]:
        """The columns that are made from erased ones."""
        return [
            column
            for column in log.table.columns
            if any(
                read.source == self.source.name and read.column in self.personal and read.is_looked_up >= looked_up
                for read in log.inputs.get(column, ())
            )
        ]

    def _rows(self, log: Log, condition: str, actions: str = "'D'") -> list[str]:
        """Selects of the keys of today's rows and of the entries that meet a condition on `r`."""
        key = sql.names(log.table.key)
        live = [] if log.until else [f"SELECT {key} FROM {log.table} r WHERE {condition}"]
        return (
            live + [f"SELECT {key} FROM {log.stored} r WHERE _action IN ({actions}) AND {condition}"] * log.is_created
        )

    def _kept(self, purpose: str, selects: list[str]) -> str | None:
        return self.engine.work(purpose, f"SELECT DISTINCT * FROM ({sql.union(selects)}) s").name if selects else None

    def _own_rows(self, log: Log) -> str | None:
        """The rows whose business key is the erased one. If it is computed, the erasure's changes show which it is."""
        engine, source, types = self.engine, self.source, log.table.columns
        columns = [
            next((name for name, copies in log.copied.items() if (source.name, part) in copies and name in types), None)
            for part in source.key
        ]
        if all(columns):
            equal = sql.all_of(
                f"{engine.text(quote(str(name), 'r'), types[str(name)])} = {engine.text(quote(part, 'k'), kind)}"
                for name, (part, kind) in zip(columns, source.erased.columns.items(), strict=True)
            )
            return self._kept("own_rows", self._rows(log, f"EXISTS (SELECT 1 FROM {self.keys} k WHERE {equal})"))
        reads = [read for name in log.business_key for read in log.inputs.get(name, ())]
        is_computed = any(read.source == source.name and read.column in source.key for read in reads)
        if log.is_query or log.until or not is_computed or not (changed := self._changed(log, self._made(log))):
            return None
        is_changed = sql.among(log.table.key, "t", f"({changed[0]})")
        members = f"(SELECT {sql.names(log.business_key)} FROM {log.table} t WHERE {is_changed})"
        return self._kept("own_rows", self._rows(log, sql.among(log.business_key, "r", members)))

    def _changed(self, log: Log, columns: list[str]) -> list[str]:
        """A select of the rows that the erasure deleted, or changed in one of the columns."""
        tests = ["_action = 'D'", *(f"{quote(name)} IS NOT NULL" for name in columns if name in log.values)]
        entries = f"{log.stored} WHERE _run_id = {self.run.id} AND _action IN ('U', 'D') AND {sql.any_of(tests)}"
        return [f"SELECT {sql.names(log.table.key)} FROM {entries}"] if self.is_own_run and log.is_created else []

    def _referring(self, log: Log, own: dict[str, str | None]) -> list[str]:
        return [
            select
            for column, label in log.joins.items()
            for other in self.reported.logs
            if column in log.table.columns and label in (other.table.label, *other.former_labels) and own[other.name]
            for members in [f"SELECT {quote(other.table.key[0])} FROM {own[other.name]}"]
            for select in self._rows(log, f"{quote(column, 'r')} IN ({members})", "'U', 'D'")
        ]

    def _blank(self, log: Log, own: dict[str, str | None], *, is_named: bool) -> None:
        """`is_named`: erased values may have named inferred members of this dimension."""
        engine, key, made = self.engine, log.table.key, self._made(log)
        of_others = self._made(log, looked_up=True) if own[log.name] else made  # what other rows may hold of the key
        is_now = f"e._run_id = {self.run.id}" if self.is_own_run else "FALSE"
        related = self._kept("related_rows", [*self._referring(log, own), *self._changed(log, of_others)])
        joins, flags = "", {}
        for alias, rows in (("o", own[log.name]), ("c", related)):
            joins += f" LEFT JOIN {rows} {alias} ON {sql.equal(key, 'e', alias)}" if rows else ""
            flags[alias] = f"{quote(key[0], alias)} IS NOT NULL" if rows else "FALSE"
        changed = self._changed_columns(log) if log.is_query else of_others
        erased = {
            name: sql.any_of(
                [
                    flags["o"],
                    *[flags["c"]] * (name in changed),
                    self._holds_value(log, name) if name in of_others else "FALSE",
                ]
            )
            for name in made
        }
        for name in log.business_key if is_named else ():
            erased[name] = f"(e._action = 'D' AND e.is_inferred AND ({is_now} OR {self._holds_value(log, name)}))"
        cells, nulls = {name: quote(name, "e") for name in log.stored.columns}, dict[str, str]()
        is_blanked_later = f"e._action = 'U' AND {is_now}"  # such a cell then shows today's blank
        for name in (name for name in erased if name not in key):
            is_set = f"{cells[name]} IS NOT NULL AND NOT ({is_blanked_later})"
            blank = f"CASE WHEN {is_set} THEN {engine.cast(UNKNOWN, 'integer')} END" if name in log.joins else "NULL"
            nulls |= {} if name in log.joins else {name: f"{erased[name]} AND e._action = 'U' AND {is_set}"}
            cells[name] = f"CASE WHEN {erased[name]} THEN {blank} ELSE {cells[name]} END"
        cells["_nulls"] = f"nullif(coalesce(e._nulls, '') || coalesce({null_names(engine, nulls)}, ''), '')"
        # A key cannot be blanked, so a row that had an erased value in its key, and is gone, leaves the old states.
        in_key = [flags["c"] if log.is_query and name in key else "FALSE" for name in made]
        in_key += [test for name, test in erased.items() if name in key]
        is_gone = "TRUE" if log.until else f"NOT {sql.among(key, 'e', log.table)}"
        stays = f"CASE WHEN e._action <> 'H' AND {sql.any_of(in_key)} AND {is_gone} THEN FALSE ELSE TRUE END"
        where = sql.where(stays if set(made) & set(key) else "TRUE")
        select = f"SELECT {sql.aliased(cells)} FROM {log.stored} e{joins}{where}"
        engine.tune(log.stored, engine.recreate(log.stored, log.stored, select))

    def _changed_columns(self, log: Log) -> list[str]:
        """Of a query's columns, only those that the erasure changed are known to be made from erased ones."""
        if not (self.is_own_run and log.values):
            return []
        counts = sql.listed(f"count({quote(name)})" for name in log.values)
        (found,) = self.engine.rows(
            f"SELECT {counts} FROM {log.stored} WHERE _run_id = {self.run.id} AND _action = 'U'"
        )
        return [name for name, count in zip(log.values, found, strict=True) if count]

"""The undo log: for each table of the mart, a table in `audit` with what every write overwrote.

An entry has the row's key, and one of these in `_action`:

| U | the row was updated. It has the old values of the changed cells; `_nulls` names those that were NULL |
| D | the row was deleted. It has all of its values |
| I | the row was inserted |
| H | a high-water mark. It has the highest value of the `serial` column, and rows inserted above that have no entry |
"""

from typing import NamedTuple

import msgspec

from starvault import sql
from starvault.audit.state import State
from starvault.engines import Engine
from starvault.model import Columns, Table, Types
from starvault.sql import quote
from starvault.sql.query import plain_name

ENTRY = {"_run_id": "integer", "_step": "integer", "_action": "text", "_nulls": "text"}
STEPS = 10**6  # `_step` orders all entries: it is the run's id times this, plus a count of its writes
Selects = list[tuple[int, str | None]]  # each SELECT that has defined a table, with the run from which it did


class Read(NamedTuple):
    """A source's column from which one of the mart is made."""

    source: str
    column: str
    is_looked_up: bool  # so it may be of another key than the row's own
    is_copy: bool = False  # it is looked up, and shown as it is
    is_named: bool = False  # the row names its key, which is not so for a hub's own satellites


class Hop(NamedTuple):
    """One source on the way from a row of the mart to a row that it looks up."""

    source: str  # empty for the table itself, if the lookup goes by its key
    reads: Types
    selects: tuple[str, ...]  # select lists, each on the last. They give `_key_0`…, and `_by_0`… for the next hop's
    key_parts: int
    by_parts: int


class LookupPath(NamedTuple):
    hops: tuple[Hop, ...]  # none if the way leads through other tables than sources and unions
    row_key: Types  # the table's columns that hold the first hop's key
    is_latest: bool  # only a key's last state counts
    columns: Columns = ()  # those that are made through it
    since: int = 0  # the run that began that
    until: int | None = None  # and the one that ended it


class Log(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The log of one table, for as long as that keeps its key, its columns and their types."""

    table: Table
    name: str
    since: int  # the first run whose state it gives
    until: int | None = None  # the run that dropped the table, and logged all of its rows as deleted
    is_created: bool = False  # the log's own table is made for the first entry
    added: dict[str, int] = {}  # by column: the run that added it, if not the first
    former_labels: list[str] = []
    renamed: list[tuple[int, str, str]] = []  # a run, and a column's name before and after it
    measures: Columns = ()
    zone: str = ""  # of a fact: the time zone of its days
    # For `erase`, from every model that the table has had:
    inputs: dict[str, list[Read]] = {}  # by column
    lookups: list[LookupPath] = []
    business_key: Columns = ()
    copied: dict[str, list[tuple[str, str]]] = {}  # by part of that: the sources' columns of which it is a plain copy
    joins: dict[str, str] = {}  # by column: the table whose key it holds
    is_query: bool = False  # nothing is known of the single columns
    selects: Selects = []  # if it has been a query of the mart alone. None: it read more
    figures_erased_in: int = 0  # the last run whose erasure changed its numbers
    blanked_in: dict[str, int] = {}  # by column: the last run whose erasure may have blanked some of its cells
    recomputed_before: int = 0  # an erasure removed its entries, so earlier states come from those

    @property
    def stored(self) -> Table:
        return Table("audit", self.name, self.table.columns | ENTRY, indexes=(("_run_id",),))

    @property
    def serial(self) -> str | None:
        return serial_of(self.table)

    @property
    def values(self) -> list[str]:
        return [name for name in self.table.columns if name not in self.table.key]

    def name_in(self, run_id: int, column: str) -> str:
        """What a column was called then."""
        for later, old, new in reversed(self.renamed):
            column = old if later > run_id and new == column else column
        return column

    def rename_column(self, run_id: int, old: str, new: str) -> None:
        self.renamed.append((run_id, old, new))
        for by_column in (self.added, self.inputs, self.joins, self.blanked_in):
            if old in by_column:
                by_column[new] = by_column.pop(old)  # type: ignore[assignment]
        for place, path in enumerate(self.lookups):
            self.lookups[place] = path._replace(columns=tuple(new if name == old else name for name in path.columns))

    def covers(self, run_id: int) -> bool:
        return self.since <= run_id and (self.until is None or run_id < self.until)


def serial_of(table: Table) -> str | None:
    """A column that is never NULL, and in which new rows tend to be higher than all old ones."""
    ordered = [name for name in table.key if table.columns[name] in ("integer", "date", "timestamp")]
    return "_delivery_id" if "_delivery_id" in table.columns else ordered[-1] if ordered else None


def null_names(engine: Engine, conditions: dict[str, str]) -> str:
    """For `_nulls`: the columns whose condition holds, each between two points."""
    names = [f"CASE WHEN {test} THEN {engine.literal(f'.{name}.')} ELSE '' END" for name, test in conditions.items()]
    return f"nullif({sql.balanced(names, '||')}, '')" if names else engine.cast("NULL", "text")


def was_null(engine: Engine, column: str) -> str:
    return f"position({engine.literal(f'.{column}.')} IN _nulls) > 0"


class Reported(msgspec.Struct, omit_defaults=True):
    """What the warehouse knows of its old states."""

    first_run: int = 0  # the one that began to keep them
    kept_from: int = 0  # `keep_reported` has dropped the states before this run's, but for tagged ones
    tags: dict[str, int] = {}
    returns: list[tuple[int, int, int]] = []  # a run, a delivery that it brought back, and when that was replaced
    logs: list[Log] = []
    views: dict[str, Selects] = {}  # None: it was dropped

    @staticmethod
    def of(state: State) -> "Reported":
        reported: Reported = state.get("reported", Reported, Reported())
        return reported

    def save(self, state: State) -> None:
        state.save({"reported": self})

    def rename_source(self, old: str, new: str) -> None:
        for log in self.logs:
            for reads in log.inputs.values():
                reads[:] = (read._replace(source=new) if read.source == old else read for read in reads)
            for place, path in enumerate(log.lookups):
                hops = tuple(hop._replace(source=new) if hop.source == old else hop for hop in path.hops)
                log.lookups[place] = path._replace(hops=hops)
            for copies in log.copied.values():
                copies[:] = ((new if source == old else source, column) for source, column in copies)

    @property
    def stored(self) -> list[Table]:
        return [log.stored for log in self.logs if log.is_created]

    def live(self, label: str) -> Log | None:
        return next((log for log in self.logs if log.until is None and log.table.label == label), None)


class LogWriter:
    """One run's entries. Each method is called just before the write that it is to undo."""

    def __init__(self, engine: Engine, reported: Reported, run_id: int) -> None:
        self.engine, self.reported, self.run_id = engine, reported, run_id
        self._step = run_id * STEPS
        self._marks: dict[str, object] = {}  # by log

    def start(self, table: Table, *, is_new: bool) -> Log:
        taken = {log.name for log in self.reported.logs}
        name = f"_reported_{plain_name(table.name)[:32]}_{self.run_id}"
        while name in taken:
            name += "_"
        self.reported.logs.append(log := Log(table=table, name=name, since=self.run_id if is_new else 0))
        return log

    def _log_of(self, table: Table) -> Log | None:
        """None outside the mart, and for a table that no earlier run has published."""
        log = self.reported.live(table.label)
        return log if log and log.since < self.run_id else None

    def updating(self, table: Table, rows: str, columns: Columns, remembered: Columns = ()) -> None:
        """`rows` has the new values, and as `_old_<column>` the `remembered` ones, which spare a read of the table."""
        if not (log := self._log_of(table)):
            return
        kept = [name for name in columns if log.added.get(name) != self.run_id]
        old, joined = {name: quote(f"_old_{name}", "n") for name in kept}, f"{rows} n"
        if not set(kept) <= set(remembered):
            old = {name: quote(name, "t") for name in kept}
            joined = f"{table} t JOIN {rows} n ON {sql.equal(table.key, 't', 'n')}"
        differs = {name: f"({old[name]} IS DISTINCT FROM {quote(name, 'n')})" for name in kept}
        cells = {name: quote(name, "n") for name in table.key}
        cells |= {name: f"CASE WHEN {test} THEN {old[name]} END" for name, test in differs.items()}
        nulls = {name: f"{old[name]} IS NULL AND {quote(name, 'n')} IS NOT NULL" for name in kept}
        cells["_nulls"] = null_names(self.engine, nulls)
        where = f" WHERE {sql.any_of(differs.values())}" if len(kept) < len(columns) else ""
        if kept:
            self._write(log, [self._entries(log, "U", cells, f" FROM {joined}{where}")])

    def deleting(self, table: Table, keys: str | None) -> None:
        """Without `keys`, all rows."""
        if log := self._log_of(table):
            cells = {name: quote(name) for name in log.table.columns}
            where = sql.where(sql.among(table.key, "t", keys) if keys else "TRUE")
            self._write(log, [self._entries(log, "D", cells, f" FROM {table} t{where}")])

    def inserting(self, table: Table, rows: str, *, is_numbered: bool = False) -> None:
        """Rows that get new surrogate keys are above the mark, and need not be read."""
        if not (log := self._log_of(table)):
            return
        engine, selects, is_below = self.engine, [], "TRUE"
        if serial := log.serial:
            if log.name not in self._marks:
                self._marks[log.name] = engine.value(f"SELECT max({quote(serial)}) FROM {table}")
                highest = engine.cast(engine.literal(self._marks[log.name]), table.columns[serial])
                selects.append(self._entries(log, "H", {serial: highest}, ""))
            is_below = f"{quote(serial)} <= {engine.literal(self._marks[log.name])}"
        if not is_numbered and self._marks.get(log.name, True) is not None:
            key = {name: quote(name) for name in table.key}
            selects.append(self._entries(log, "I", key, f" FROM {rows} r{sql.where(is_below)}"))
        self._write(log, selects)

    def dropping(self, table: Table) -> None:
        if log := self.reported.live(table.label):
            self.deleting(table, None)
            log.until = self.run_id

    def _entries(self, log: Log, action: str, cells: dict[str, str], rest: str) -> str:
        self._step += 1
        fixed = {"_run_id": self.run_id, "_step": self._step, "_action": f"'{action}'"}
        typed = {name: self.engine.cast(fixed.get(name, "NULL"), kind) for name, kind in log.stored.columns.items()}
        return f"SELECT {sql.aliased(typed | cells)}{rest}"

    def _write(self, log: Log, selects: list[str]) -> None:
        if not selects:
            return
        if not log.is_created:
            self.engine.create(log.stored)
            log.is_created = True
        self.engine.tune(log.stored, self.engine.insert(log.stored, f"({sql.union(selects)})"))

"""Whom a row of the mart looked up, and in which runs. `erase` needs that to find a key's values in others' old cells.

`paths_of` writes a lookup down as the sources that lead to it, so that it can be followed under any later model.
`Lookups` follows it back from the erased keys, through history and the files that are no longer in force.
"""

import datetime as dt
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import TYPE_CHECKING

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.audit.report import PUBLISHED
from starvault.audit.tables import RUNS
from starvault.errors import StarvaultError
from starvault.model import Columns, Origin, Source, Types, Value
from starvault.model.derivation import Lookup
from starvault.model.expressions import owner
from starvault.model.sources import LINEAGE
from starvault.model.types import in_duckdb
from starvault.reported.log import STEPS, Hop, Log, LookupPath
from starvault.runner import Node, Run, values
from starvault.sources import files
from starvault.sql import quote
from starvault.tables.unions import Union

if TYPE_CHECKING:
    from starvault.commands.session import Session

SPAN = "_first, _last"  # the run from which a row may have counted, and the one that surely ended that


def paths_of(run: Run, node: Node, lookup: str) -> list[tuple[Hop, ...]]:
    """From a table's rows to those that a lookup finds, or without one to their own. A union gives several paths.

    There are none if a table on the way is no source or union, such as a hub.
    """
    if not node.derivation or not {*node.derivation.origin.key} <= node.table.columns.keys():
        return []
    derivation, hops = node.derivation, list[list[Hop]]()
    by: list[Value] = []
    while lookup:
        found = derivation.lookups[lookup]
        reader, parts = _followed_parts(found, derivation.origin)
        hops.insert(0, list(_hops(run, found.origin, list(parts), by)))
        lookup, by = reader, list(parts.values())
        if not by:
            return []
    key = derivation.origin.key
    is_by_key = by and all(name in key for part in by if part.expression for name in part.expression.inputs)
    return list(product(_hops(run, derivation.origin, key, by, own_rows=bool(is_by_key)), *hops))


def _followed_parts(lookup: Lookup, origin: Origin) -> tuple[str, dict[str, Value]]:
    """The parts of its `by` that read one table, and which that is. They find the rows, and perhaps some more."""
    by_reader: dict[str, dict[str, Value]] = {}
    for to, part in zip(lookup.to, lookup.by, strict=True):
        names = part.expression.inputs if part.expression and not part.master else {}
        if len(readers := {*map(owner, names)}) == 1 and all(owner(name) or name in origin.columns for name in names):
            by_reader.setdefault(readers.pop(), {})[to] = part
    return next(iter(by_reader.items()), ("", {}))


def _hops(run: Run, origin: Origin, key: Sequence[str], by: list[Value], *, own_rows: bool = False) -> Iterator[Hop]:
    names = {name for part in by if part.expression for name in part.expression.inputs}
    visible = {name: name.rpartition(".")[2] for name in sorted({*key, *names})}
    cells = {f"_key_{number}": quote(name) for number, name in enumerate(key)}
    cells |= values.parts(run.engine, by, (f"_by_{number}" for number in range(len(by))))
    selects = (sql.aliased({name: quote(column) for name, column in visible.items()}), sql.aliased(cells))
    if own_rows:
        yield Hop("", {name: origin.table.columns[name] for name in key}, selects, len(key), len(by))
        return
    for source, reads, inner in _down_to_sources(run, origin.table.label, sorted({*visible.values()})):
        yield Hop(source, reads, (*inner, *selects), len(key), len(by))


def _down_to_sources(run: Run, label: str, columns: list[str]) -> Iterator[tuple[str, Types, tuple[str, ...]]]:
    """Each source of a table, its columns that give these, and the select lists by which they do."""
    name, engine = label.removeprefix("history."), run.engine
    if source := run.model.sources.get(name):
        yield name, {column: source.table.columns[column] for column in columns}, ()
    if not (union := run.model.of(Union).get(name)):
        return
    for member in union.members:
        cells = {column: engine.cast("NULL", union.table.columns[column]) for column in columns}
        cells |= {"_source": engine.literal(member.source.name)} if "_source" in cells else {}
        cells |= {column: quote(column) for column in columns if column in LINEAGE}
        given = {column: value for column, value in member.values.items() if column in columns}
        cells |= values.parts(engine, list(given.values()), given)
        needed = {read for value in given.values() if value.expression for read in value.expression.inputs}
        needed |= {*member.source.origin.key, *(LINEAGE.keys() & columns)}
        for inner, reads, selects in _down_to_sources(run, member.source.table.label, sorted(needed)):
            yield inner, reads, (*selects, sql.aliased(cells))


class Lookups:
    """`erased` has the erased keys' rows as they were, in history and in withdrawn files."""

    def __init__(self, session: "Session", run: Run, erased: str) -> None:
        self.session, self.run, self.engine, self.erased = session, run, run.engine, erased
        self.deliveries, self._rows_in_files = cache(session.deliveries), cache(self._read_files)
        self.unread: list[Delivery] = []  # their rows were needed, but their files are gone or damaged
        self._runs = [run_id for (run_id,) in self.engine.rows(f"SELECT run_id FROM {RUNS} WHERE {PUBLISHED}")]

    def applied_in(self, run_id: int | None) -> int:
        """The run that brought a change to this warehouse. In a restored backup that is a later one."""
        return min((own for own in self._runs if run_id and own >= run_id), default=self.run.id)

    def can_follow(self, path: LookupPath) -> bool:
        """Not if `migrate --drop` has removed some of the history that it reads."""
        sources = self.session.sources
        return all(
            hop.source in sources and hop.reads.keys() <= sources[hop.source].table.columns.keys()
            for hop in path.hops
            if hop.source
        )

    def entries(self, log: Log, path: LookupPath, rows: str) -> str:
        """The key and `_step` of each entry before which its row may have led to an erased key.

        `_ends` says that the entry's run put an end to that. `rows` are all that the table has had.
        """
        sources, key, last = self.session.sources, log.table.key, path.hops[-1]
        found = self._selected(last, self._at_all_times(self.erased), sources[last.source].table.columns)
        for hop in reversed(path.hops[:-1]):
            if source := sources.get(hop.source):
                states = self._states(source, tuple(hop.reads), is_latest=path.is_latest and hop is path.hops[0])
                naming = self._selected(hop, states, source.table.columns)
            else:
                naming = self._selected(hop, self._at_all_times(rows), log.table.columns)
            names = sql.all_of(f"n._by_{part} = f._key_{part}" for part in range(hop.by_parts))
            found = f"""(
                SELECT DISTINCT {sql.listed(f"n._key_{part}" for part in range(hop.key_parts))},
                       greatest(n._first, f._first) AS _first, least(n._last, f._last) AS _last
                FROM {naming} n JOIN {found} f ON {names})"""
        own = self._as_typed(path.row_key, log.table.columns)
        cells = {f"_key_{part}": cell for part, cell in enumerate(own.values())}
        keyed = f"(SELECT {sql.names(key)}, {sql.aliased(cells)} FROM {rows} r)"
        return self.engine.work(
            "looking_up",
            f"""SELECT {sql.names(key, "e")}, _step,
                       max(CASE WHEN _step >= _last * {STEPS} AND _last < {self.run.id} THEN 1 ELSE 0 END) = 1 AS _ends
                FROM {found} f JOIN {keyed} r ON {sql.equal(cells, "r", "f")}
                JOIN {log.stored} e ON {sql.equal(key, "e", "r")}
                WHERE _step >= (_first + 1) * {STEPS} AND _step < (_last + 1) * {STEPS}
                GROUP BY {sql.names(key, "e")}, _step""",
        ).name

    def _at_all_times(self, rows: str) -> str:
        span = {"_first": self.engine.cast(0, "integer"), "_last": self.engine.cast(self.run.id, "integer")}
        return f"(SELECT r.*, {sql.aliased(span)} FROM {rows} r)"

    def _as_typed(self, then: Types, today: Types) -> dict[str, str]:
        """Columns in the types that they had when a path was written down."""
        return {
            name: self.engine.expression(f"TRY_CAST({quote(name)} AS {in_duckdb(kind)})", {name: today[name]})
            if kind != today[name]
            else quote(name)
            for name, kind in then.items()
        }

    def _selected(self, hop: Hop, rows: str, types: Types) -> str:
        for cells in (sql.aliased(self._as_typed(hop.reads, types)), *hop.selects):
            rows = f"(SELECT {cells}, {SPAN} FROM {rows} r)"
        return rows

    def _states(self, source: Source, columns: Columns, *, is_latest: bool) -> str:
        """Every row that a source has had, with its `SPAN`. With `is_latest`, a key's next state ends it."""
        key, deliveries = source.origin.key, self._timed(source)
        first, copies = "own._first", ""  # other deliveries may hold a state too, and have come before its own
        if source.is_dumped or source.settings.dumps:
            until = " AND d.as_of < j._next_as_of" if source.mode == "snapshot" else ""
            dumps = f"SELECT min(d._first) FROM {deliveries} d WHERE d._counts AND d.as_of >= j._as_of{until}"
            first = f"least(own._first, ({dumps}))"
        elif source.key:
            repeats = f"""SELECT {sql.names(key, "c")}, min(d._first) AS _first FROM {source.duplicates} c
                          JOIN {deliveries} d USING (_delivery_id) GROUP BY {sql.names(key, "c")}"""
            first, copies = "least(own._first, c._first)", f" LEFT JOIN ({repeats}) c ON {sql.equal(key, 'c', 'j')}"
        following = "min(CASE WHEN j._op <> 'D' AND j._valid_from < j._valid_to THEN own._arrived END)"
        following += f""" OVER (PARTITION BY {sql.names(key, "j")} ORDER BY j._valid_from
                                ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)"""
        can_end = is_latest and source.mode != "append"
        last = f"coalesce({following}, {self.run.id})" if can_end else self.engine.cast(self.run.id, "integer")
        selects = [
            f"""SELECT {sql.names(columns, "j")}, {first} AS _first, {last} AS _last
                FROM {source.table} j JOIN {deliveries} own ON own._delivery_id = j._delivery_id{copies}""",
            *(
                f"SELECT {sql.names(columns, 'r')}, {SPAN} FROM {rows} r JOIN {deliveries} d USING (_delivery_id)"
                for rows in self._rows_in_files(source.name, columns)
            ),
        ]
        return f"({sql.union(selects)})"

    def _timed(self, source: Source) -> str:
        """Its deliveries with their `SPAN`, and with the run from which each has surely counted."""
        deliveries, arrived = self.deliveries(source.name), dict[dt.datetime, int]()
        for one in deliveries:  # a file may come into force when another of its as-of comes or goes
            arrived[one.as_of] = max(arrived.get(one.as_of, 0), one.run_id, one.withdrawn_run_id or 0)
        rows = [
            (one.delivery_id, one.as_of, not one.is_withdrawn, one.run_id, self.applied_in(arrived[one.as_of]), last)
            for one in deliveries
            for last in [self.applied_in(one.withdrawn_run_id if one.is_withdrawn else None)]
        ]
        types = {"_delivery_id": "integer", "as_of": "timestamp", "_counts": "boolean"}
        return self.engine.values(rows, types | dict.fromkeys(("_first", "_arrived", "_last"), "integer"))

    def _read_files(self, name: str, columns: Columns) -> list[str]:
        """The rows that history has lost: those of withdrawn files, and of each earlier dump of intervals."""
        source, reader, found = self.session.sources[name], self.session.reader(), list[str]()
        types = {column: source.table.columns[column] for column in columns} | LINEAGE
        for delivery in self.deliveries(name):
            if delivery.is_withdrawn or source.mode == "intervals":
                try:
                    staged = files.stage(self.engine.local, source.stored, [reader.file(delivery)])
                    found.append(self.engine.take(f"(SELECT {sql.names(types)} FROM {staged.rows} s)", types))
                except StarvaultError:
                    self.unread.append(delivery)
        return found

"""Joins a timeline to its lookups: over time, or at each row's `_at`."""

from collections.abc import Sequence

from msgspec.structs import replace

from starvault import sql
from starvault.derivation.totals import LAST_HOLDS, Totals
from starvault.errors import StarvaultError, shown_values
from starvault.model import Columns, Origin, Types
from starvault.model.derivation import Lookup, Total
from starvault.model.expressions import owner
from starvault.runner import Run, values
from starvault.sql import Query, quote
from starvault.sql.intervals import KeyWindow, gapless, last_of, point_join, split_at_bounds


def states(origin: Origin, rows: object, cells: dict[str, str], where: str = "TRUE") -> Query:
    """Some stored rows of a table as a timeline: with `_valid_from` and `_valid_to`, and without its deletions."""
    columns = sql.aliased(cells | {"_valid_from": origin.start, "_valid_to": origin.end})
    select = f"SELECT {columns} FROM {rows} o{sql.where(origin.holds, where)}"
    return Query(f"{origin.table.name}_states", select, tuple(cells))


class Joiner:
    """`identity` and `_valid_from` identify a row. With `only_named`, only the keys that the rows name are read."""

    def __init__(self, run: Run, identity: Columns, *, at_point: bool, only_named: bool) -> None:
        self.run, self.engine, self.identity = run, run.engine, identity
        self.at_point, self.only_named = at_point, only_named
        self.is_split = False  # by the rows of a one-to-many lookup, so that a key may have very many

    def join(self, rows: Query, name: str, lookup: Lookup, columns: Types) -> Query:
        """Add the `columns` of a lookup that has one row at a time. A row is cut wherever those change."""
        keyed, looked_up, on = self._read(rows, name, lookup, columns)
        if lookup.must_be_unique and not self.run.is_explaining:
            self._refuse_several(looked_up, on, name, lookup)
        nulls = {column: self.engine.cast("NULL", kind) for column, kind in columns.items()}
        backdate = lookup.backdate and not _is_backdated_by_own_key(lookup)
        timeline = gapless(name, looked_up, on, nulls, backdate=backdate)
        if self.at_point:
            bounds = "r._valid_from, r._valid_to"
            is_long = self.run.has_long_history(lookup.origin.table)
            join = point_join(keyed, "r", timeline, "l", on, long_history=is_long)
        else:
            bounds = """greatest(r._valid_from, l._valid_from) AS _valid_from,
                        least(r._valid_to, l._valid_to) AS _valid_to"""
            join = f"""LEFT JOIN {timeline} l
                ON {sql.equal(on, "r", "l")} AND l._valid_from < r._valid_to AND r._valid_from < l._valid_to"""
        cells = sql.listed(sql.names(rows.columns, "r"), sql.names(columns, "l"), bounds)
        return Query(f"with_{name}", f"SELECT {cells} FROM {keyed} r {join}", (*rows.columns, *columns))

    def total(self, rows: Query, name: str, lookup: Lookup, totals: Sequence[Total]) -> Query:
        """Add totals over a one-to-many lookup. A row is cut wherever one of its children starts or ends."""
        pieces, children, on = self._read(rows, name, lookup, _columns_of_children(totals))
        if not self.at_point:
            split = split_at_bounds(pieces, rows.columns + on, self.identity, children, on, long_history=self.is_split)
            pieces, self.is_split = self.run.keep("pieces", f"SELECT * FROM {split} p"), True
        points = Query("points", f"SELECT p.*, {'_at' if self.at_point else '_valid_from'} AS _time FROM {pieces} p")
        identity = (*self.identity, "_valid_from")
        results = Totals(self.run, points, identity, children, on).fastest(totals, each_point_differs=self.at_point)
        return _with_totals(name, pieces, rows.columns, identity, results)

    def latest_total(self, rows: Query, name: str, lookup: Lookup, totals: Sequence[Total]) -> Query:
        """Give all of a member's rows the totals of its last instant. No row is cut."""
        member = (*self.identity, *(["_since"] if "_since" in rows.columns else []))
        kept = self.run.keep("states", f"SELECT * FROM {rows} r")
        last, children, on = self._read(last_of(kept, KeyWindow(member)), name, lookup, _columns_of_children(totals))
        points = Query("points", f"SELECT p.*, _valid_to AS _time FROM {last} p")
        result = Totals(self.run, points, member, children, on).joined(totals, LAST_HOLDS)
        return _with_totals(name, kept, rows.columns, member, [(result, totals)])

    def _read(self, rows: str, name: str, lookup: Lookup, columns: Types) -> tuple[str, str, Columns]:
        """The rows, the lookup's states, and the columns that both are given, by which they match."""
        engine, origin, keep = self.engine, lookup.origin, self.run.keep
        on = tuple(f"_on_{number}" for number in range(len(lookup.to)))
        own_key = {f"_own_key_{number}": quote(part) for number, part in enumerate(origin.key)}
        cells = dict(zip(on, map(quote, lookup.to), strict=True))
        cells |= own_key if _is_backdated_by_own_key(lookup) else {}
        cells |= {column: quote(column.rpartition(".")[2]) for column in columns}
        where = values.expression(engine, lookup.where)
        if lookup.at:
            today = self.run.horizon(origin.table)
            holds = f"{origin.start} <= {today} AND {today} < {origin.end}" if today else f"{origin.end} = {sql.MAX}"
            if lookup.at == "first":
                earlier = f"{sql.equal(origin.key, 'e', 'o')} AND e.{origin.start} < o.{origin.start}"
                holds = f"NOT EXISTS (SELECT 1 FROM {origin.table} e WHERE {origin.holds} AND {earlier})"
            origin = replace(origin, start=sql.MIN, end=sql.MAX, holds=f"{origin.holds} AND {holds}")
        candidates = states(origin, origin.table, cells, where)
        with self.run.computing(f"the lookup {name}"):
            by = sql.aliased(values.parts(engine, lookup.by, on))
            keyed = keep(f"with_{name}_key", f"SELECT r.*, {by} FROM {rows} r")
            # Two rows that nothing looks up refuse no load, whether it derives some keys or all.
            only_named = self.only_named or lookup.must_be_unique
            is_named = sql.among(on, "f", keyed) if only_named else sql.all_of(f"{part} IS NOT NULL" for part in on)
            looked_up = keep(f"{name}_rows", f"SELECT * FROM {candidates} f WHERE {is_named}")
        if _is_backdated_by_own_key(lookup):
            first_states = Query(
                "first_states",
                f"""SELECT {sql.names(own_key)}, min(_valid_from) AS _first
                    FROM {states(origin, origin.table, own_key)} e
                    WHERE {sql.among(own_key, "e", looked_up)} GROUP BY {sql.names(own_key)}""",
            )
            looked_up = keep(
                f"backdated_{name}_rows",
                f"""SELECT {sql.names([*on, *columns], "f")}, f._valid_to,
                           CASE WHEN f._valid_from = e._first THEN {sql.MIN} ELSE f._valid_from END AS _valid_from
                    FROM {looked_up} f JOIN {first_states} e ON {sql.equal(own_key, "f", "e")}""",
            )
        return keyed, looked_up, on

    def _refuse_several(self, looked_up: str, on: Columns, name: str, lookup: Lookup) -> None:
        overlaps = self.engine.rows(f"""
            SELECT {sql.names(on)}, _valid_from
            FROM (SELECT f.*, {KeyWindow(on).previous("_valid_to")} AS _reached FROM {looked_up} f) o
            WHERE _reached > _valid_from LIMIT 1""")
        for *key, time in overlaps:
            which = shown_values(lookup.to, key)
            raise StarvaultError(
                f"The lookup {name} has `one: true`, but {lookup.origin.table.label} has two rows with {which}"
                f" from {time}. Correct the file, or narrow the lookup's `where`."
            )


def _is_backdated_by_own_key(lookup: Lookup) -> bool:
    """Only a key's first state is backdated, and the first row that this lookup finds may be a later one."""
    return lookup.backdate and not lookup.must_be_unique and (lookup.many or lookup.where is not None)


def _columns_of_children(totals: Sequence[Total]) -> Types:
    return {name: kind for total in totals for name, kind in total.call.columns.items() if owner(name) == total.lookup}


def _with_totals(
    name: str, rows: str, columns: Columns, identity: Columns, results: Sequence[tuple[str, Sequence[Total]]]
) -> Query:
    aliases = {total.name: f"t{number}" for number, (_, totals) in enumerate(results) for total in totals}
    joins = " ".join(
        f"LEFT JOIN {result} t{number} ON {sql.equal(identity, 'r', f't{number}')}"
        for number, (result, _) in enumerate(results)
    )
    cells = sql.listed(sql.names(columns, "r"), (quote(total, alias) for total, alias in aliases.items()))
    select = f"SELECT {cells}, r._valid_from, r._valid_to FROM {rows} r {joins}"
    return Query(f"with_{name}_totals", select, (*columns, *aliases))

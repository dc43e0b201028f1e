"""Joins a timeline to its lookups: over time, or at each row's `_at`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from starvault import sql
from starvault.errors import StarvaultError
from starvault.model.design import Expression, Lookup, Origin, Total
from starvault.model.expressions import owner
from starvault.model.table import Columns
from starvault.model.types import Types
from starvault.sql import quote
from starvault.timeline import values
from starvault.timeline.run import Run
from starvault.timeline.totals import LAST_HOLDS, Totals
from starvault.timeline.windows import KeyWindow, gapless, last_of, point_join


def states(origin: Origin, rows: object, columns: Sequence[str], where: str = "TRUE") -> str:
    """An origin's stored rows as a timeline. `columns` are fragments of a select list."""
    bounds = sql.aliased({"_valid_from": origin.start, "_valid_to": origin.end})
    return f"(SELECT {sql.listed(columns, bounds)} FROM {rows} o WHERE {origin.holds} AND {where})"


class Rows(NamedTuple):
    relation: str
    columns: Columns  # besides `_valid_from` and `_valid_to`


class Joiner:
    """`identity` and `_valid_from` identify a row.

    With `some`, only the keys that the rows name are read. For a `view`, nothing may be kept in a work table.
    """

    def __init__(self, run: Run, identity: Columns, *, at_point: bool, view: bool, some: bool) -> None:
        self.run, self.engine, self.identity = run, run.engine, identity
        self.at_point, self.view, self.some = at_point, view, some
        self.is_cut = False  # by the rows of a one-to-many lookup, so that a key may have very many

    def keep(self, purpose: str, select: str) -> str:
        return f"({select})" if self.view else self.engine.work(purpose, select).name

    def join(self, rows: Rows, name: str, lookup: Lookup, columns: Types) -> Rows:
        """Add the `columns` of a lookup that has one row at a time."""
        naming, found, on = self._read(rows.relation, name, lookup, columns)
        if lookup.unproven and not self.view:
            self._refuse_several(found, on, name, lookup)
        timeline = gapless(self.engine, found, on, columns, backdate=lookup.backdate and not _by_own_key(lookup))
        return self._cut(Rows(naming, rows.columns), timeline, on, tuple(columns), deep=self.run.is_deep(lookup.origin))

    def total(self, rows: Rows, name: str, lookup: Lookup, totals: Sequence[Total]) -> Rows:
        """Add totals over a one-to-many lookup."""
        pieces, children, on = self._read(rows.relation, name, lookup, _own_columns(totals))
        if not self.at_point:
            pieces = self._cut_at_children(Rows(pieces, rows.columns + on), children, on)
        points = f"(SELECT p.*, {'_at' if self.at_point else '_valid_from'} AS _time FROM {pieces} p)"
        identity = (*self.identity, "_valid_from")
        computed = Totals(self.run, self.keep, points, identity, children, on)
        if self.view:
            return _with_totals(Rows(pieces, rows.columns), identity, [(computed.joined(totals), totals)])
        results = computed.fastest(totals, each_point_differs=self.at_point)
        return _with_totals(Rows(pieces, rows.columns), identity, results)

    def latest_total(self, rows: Rows, name: str, lookup: Lookup, totals: Sequence[Total]) -> Rows:
        """Give all of a member's rows the totals of its last instant. No row is cut."""
        member = (*self.identity, *(["_since"] if "_since" in rows.columns else []))
        kept = self.keep("states", f"SELECT * FROM {rows.relation} r")
        last, children, on = self._read(last_of(kept, KeyWindow(member)), name, lookup, _own_columns(totals))
        points = f"(SELECT p.*, _valid_to AS _time FROM {last} p)"
        result = Totals(self.run, self.keep, points, member, children, on).joined(totals, LAST_HOLDS)
        return _with_totals(Rows(kept, rows.columns), member, [(result, totals)])

    def _read(self, rows: str, name: str, lookup: Lookup, columns: Types) -> tuple[str, str, Columns]:
        """The rows and the lookup's states, and the columns that both get, by which they match."""
        engine, origin = self.engine, lookup.origin
        on = tuple(f"_on_{number}" for number in range(len(lookup.to)))
        key = tuple(f"_own_key_{number}" for number in range(len(origin.key))) if _by_own_key(lookup) else ()
        renamed = dict(zip(on + key, lookup.to + origin.key, strict=False))
        renamed |= {column: column.rpartition(".")[2] for column in columns}
        cells = sql.aliased({new: quote(old) for new, old in renamed.items()})
        found = states(origin, origin.table, [cells], values.expression(engine, lookup.where))
        with self.run.computing(f"the lookup {name}"):
            naming = self.keep(
                "naming", f"SELECT r.*, {sql.aliased(values.parts(engine, lookup.by, on))} FROM {rows} r"
            )
            # Two rows that nothing looks up refuse no load, whether it derives some keys or all.
            only_named = self.some or lookup.unproven
            named = sql.among(on, "f", naming) if only_named else sql.all_of(f"{part} IS NOT NULL" for part in on)
            found = self.keep("found", f"SELECT * FROM {found} f WHERE {named}")
        if key:
            every = states(origin, origin.table, [sql.aliased(dict(zip(key, map(quote, origin.key), strict=True)))])
            found = self.keep(
                "found",
                f"""
                SELECT {sql.names([*on, *columns], "f")}, f._valid_to,
                       CASE WHEN f._valid_from = e._first THEN {sql.MIN} ELSE f._valid_from END AS _valid_from
                FROM {found} f JOIN (
                    SELECT {sql.names(key)}, min(_valid_from) AS _first FROM {every} e
                    WHERE {sql.among(key, "e", found)} GROUP BY {sql.names(key)}) e ON {sql.equal(key, "f", "e")}""",
            )
        return naming, found, on

    def _cut(self, rows: Rows, timeline: str, on: Columns, columns: Columns, *, deep: bool = False) -> Rows:
        """Cut each row where a gapless timeline changes, and add that timeline's columns."""
        if self.at_point:
            bounds = "r._valid_from, r._valid_to"
            join = point_join(rows.relation, "r", timeline, "l", on, deep=deep)
        else:
            bounds = """greatest(r._valid_from, l._valid_from) AS _valid_from,
                        least(r._valid_to, l._valid_to) AS _valid_to"""
            join = f"""LEFT JOIN {timeline} l
                ON {sql.equal(on, "r", "l")} AND l._valid_from < r._valid_to AND r._valid_from < l._valid_to"""
        cells = sql.listed(sql.names(rows.columns, "r"), sql.names(columns, "l"), bounds)
        return Rows(f"(SELECT {cells} FROM {rows.relation} r {join})", rows.columns + columns)

    def _cut_at_children(self, rows: Rows, children: str, on: Columns) -> str:
        """Cut each row where one of its children starts or ends."""
        key = (*self.identity, *on)
        bounds = " UNION ".join(
            f"SELECT {sql.names(on)}, {bound} AS _at FROM {children} c" for bound in ("_valid_from", "_valid_to")
        )
        cuts = f"""(
            SELECT k.*, b._at FROM (SELECT DISTINCT {sql.names(key)} FROM {rows.relation} r) k
            JOIN ({bounds}) b ON {sql.equal(on, "k", "b")})"""
        pieces = f"""
            SELECT {sql.names(rows.columns)}, _valid_from, _valid_to FROM {rows.relation} r
            UNION ALL
            SELECT {sql.names(rows.columns, "r")}, c._at, r._valid_to
            FROM {cuts} c {point_join(cuts, "c", rows.relation, "r", key, deep=self.is_cut)}
            WHERE r._valid_from < c._at"""
        self.is_cut = True
        end = f"least(_valid_to, coalesce({KeyWindow(self.identity).following('_valid_from')}, {sql.MAX}))"
        return self.keep(
            "pieces", f"SELECT {sql.names(rows.columns)}, _valid_from, {end} AS _valid_to FROM ({pieces}) p"
        )

    def _refuse_several(self, found: str, on: Columns, name: str, lookup: Lookup) -> None:
        overlaps = self.engine.rows(f"""
            SELECT {sql.names(on)}, _valid_from
            FROM (SELECT f.*, {KeyWindow(on).previous("_valid_to")} AS _reached FROM {found} f) o
            WHERE _reached > _valid_from LIMIT 1""")
        for *key, time in overlaps:
            which = ", ".join(f"{column} = {value}" for column, value in zip(lookup.to, key, strict=True))
            raise StarvaultError(
                f"The lookup {name} has `one: true`, but {lookup.origin.table.label} has two rows with {which}"
                f" from {time}. Correct the file, or narrow the lookup's `where`."
            )


def _by_own_key(lookup: Lookup) -> bool:
    """Whether it is backdated, and the first row that it finds may be a later state of that row's key."""
    return lookup.backdate and not lookup.unproven and (lookup.many or lookup.where is not None)


def _own_columns(totals: Sequence[Total]) -> Types:
    return {name: kind for total in totals for name, kind in total.call.columns.items() if owner(name) == total.lookup}


def _with_totals(rows: Rows, identity: Columns, results: Sequence[tuple[str, Sequence[Total]]]) -> Rows:
    aliases = {total.name: f"t{number}" for number, (_, totals) in enumerate(results) for total in totals}
    joins = " ".join(
        f"LEFT JOIN {result} t{number} ON {sql.equal(identity, 'r', f't{number}')}"
        for number, (result, _) in enumerate(results)
    )
    cells = sql.listed(sql.names(rows.columns, "r"), (quote(name, alias) for name, alias in aliases.items()))
    return Rows(
        f"(SELECT {cells}, r._valid_from, r._valid_to FROM {rows.relation} r {joins})", (*rows.columns, *aliases)
    )


def columns_read(expressions: Iterable[Expression]) -> Types:
    return {name: kind for expression in expressions for name, kind in expression.columns.items()}

"""Joins a timeline to its lookups: over time, or at each row's `_at`."""

from collections.abc import Sequence
from typing import NamedTuple

from starvault import sql
from starvault.errors import StarvaultError
from starvault.model.design import Expression, Lookup, Origin, Total
from starvault.model.table import Columns
from starvault.model.types import Types
from starvault.sql import quote
from starvault.timeline import values
from starvault.timeline.run import Run
from starvault.timeline.windows import Along, gapless, point_join


def states(origin: Origin, rows: object, columns: Sequence[str], where: str = "TRUE") -> str:
    """An origin's stored rows as a timeline. `columns` are fragments of a select list."""
    bounds = sql.aliased({"_valid_from": origin.start, "_valid_to": origin.end})
    return f"(SELECT {sql.listed(columns, bounds)} FROM {rows} o WHERE {origin.holds} AND {where})"


class Rows(NamedTuple):
    relation: str
    columns: Columns  # besides `_valid_from` and `_valid_to`


class Joiner:
    """`identity` and `_valid_from` identify a row. For a `view`, nothing may be kept in a work table."""

    def __init__(self, run: Run, identity: Columns, *, at_point: bool, view: bool) -> None:
        self.run, self.engine, self.identity, self.at_point, self.view = run, run.engine, identity, at_point, view

    def keep(self, purpose: str, select: str) -> str:
        return f"({select})" if self.view else self.engine.work(purpose, select).name

    def join(
        self, rows: Rows, name: str, lookup: Lookup, columns: Types, totals: Sequence[Total], *, some: bool
    ) -> Rows:
        """Add a lookup's `columns`, or its `totals`. With `some`, only the keys that the rows name are read."""
        engine, origin = self.engine, lookup.origin
        on = tuple(f"_on_{number}" for number in range(len(lookup.to)))
        naming = self.keep(
            "naming", f"SELECT r.*, {sql.aliased(values.parts(engine, lookup.by, on))} FROM {rows.relation} r"
        )
        renamed = dict(zip(on, lookup.to, strict=True)) | {column: column.rpartition(".")[2] for column in columns}
        found = states(
            origin,
            origin.table,
            [sql.aliased({new: quote(old) for new, old in renamed.items()})],
            values.expression(engine, lookup.where),
        )
        # Two rows that nothing looks up refuse no load, whether it derives some keys or all.
        only_named = some or lookup.unproven
        named = sql.among(on, "f", naming) if only_named else sql.all_of(f"{part} IS NOT NULL" for part in on)
        found = self.keep("found", f"SELECT * FROM {found} f WHERE {named}")
        if lookup.many:
            return self._totals(Rows(naming, rows.columns), found, on, tuple(columns), totals)
        if lookup.unproven and not self.view:
            self._refuse_several(found, on, name, lookup)
        timeline = gapless(engine, found, on, columns, backdate=lookup.backdate)
        return self._cut(Rows(naming, rows.columns), timeline, on, tuple(columns), deep=self.run.is_deep(origin))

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

    def _totals(self, rows: Rows, children: str, on: Columns, columns: Columns, totals: Sequence[Total]) -> Rows:
        pieces, time = rows.relation, "_at" if self.at_point else "_valid_from"
        if not self.at_point:
            cuts = " UNION ".join(
                f"SELECT {sql.names(on)}, {bound} AS _valid_from FROM {children} c"
                for bound in ("_valid_from", "_valid_to", sql.MIN, sql.MAX)
            )
            stretches = f"""(
                SELECT * FROM (SELECT c.*, {Along(on).following("_valid_from")} AS _valid_to FROM ({cuts}) c) s
                WHERE _valid_to IS NOT NULL)"""
            cut = self._cut(Rows(rows.relation, rows.columns + on), stretches, on, ())
            pieces = self.keep("pieces", f"SELECT * FROM {cut.relation} p")
        identity = (*self.identity, "_valid_from")
        calls = sql.aliased({total.name: values.expression(self.engine, total.call) for total in totals})
        names = tuple(total.name for total in totals)
        select = f"""(
            SELECT {sql.listed(sql.names(rows.columns, "r"), sql.names(names, "t"))}, r._valid_from, r._valid_to
            FROM {pieces} r LEFT JOIN (
                SELECT {sql.names(identity)}, {calls}
                FROM (SELECT {sql.listed("r.*", sql.names(columns, "c"))} FROM {pieces} r JOIN {children} c
                      ON {sql.equal(on, "r", "c")} AND c._valid_from <= r.{time} AND r.{time} < c._valid_to) j
                GROUP BY {sql.names(identity)}) t ON {sql.equal(identity, "r", "t")})"""
        return Rows(select, rows.columns + names)

    def _refuse_several(self, found: str, on: Columns, name: str, lookup: Lookup) -> None:
        overlaps = self.engine.rows(f"""
            SELECT {sql.names(on)}, _valid_from
            FROM (SELECT f.*, {Along(on).previous("_valid_to")} AS _reached FROM {found} f) o
            WHERE _reached > _valid_from LIMIT 1""")
        for *key, time in overlaps:
            which = ", ".join(f"{column} = {value}" for column, value in zip(lookup.to, key, strict=True))
            raise StarvaultError(
                f"The lookup {name} has `one: true`, but {lookup.origin.table.label} has two rows with {which}"
                f" from {time}. Correct the file, or narrow the lookup's `where`."
            )


def columns_read(expressions: Sequence[Expression]) -> Types:
    """The columns that expressions read, those inside their totals included."""
    parts = [part for found in expressions for part in (found, *(total.call for total in found.totals))]
    return {name: kind for part in parts for name, kind in part.inputs.items()}

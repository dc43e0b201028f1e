"""Aggregates over the rows of a one-to-many lookup, its *children*, that hold at a *point* in time.

A join of each point with each child is simplest, but costs their product. So where a key has many of both, its points
are numbered, and a child holds for a range of numbers. Any range is made of a few aligned blocks of 1, 2, 4… numbers,
and a number lies in one block of each size. Children are totalled by block, and each point merges its blocks.
"""

from collections.abc import Sequence

from starvault import sql
from starvault.model import Columns, Types
from starvault.model.derivation import Total
from starvault.model.expressions import owner
from starvault.runner import Run, values
from starvault.sql import Query, quote
from starvault.sql.intervals import covered

PAIRS_A_ROW = 40  # up to so many pairs of a point and a child for each of them, the join is faster than blocks
HOLDS = "c._valid_from <= p._time AND p._time < c._valid_to"
LAST_HOLDS = "c._valid_from < p._time AND p._time <= c._valid_to"  # just before the point


class Totals:
    """`points` have the `identity` columns and `_time`, and name their `children` by the `on` columns."""

    def __init__(self, run: Run, points: str, identity: Columns, children: str, on: Columns) -> None:
        self.run, self.engine, self.keep = run, run.engine, run.keep
        self.points, self.identity, self.children, self.on = points, identity, children, on

    def joined(self, totals: Sequence[Total], holds: str = HOLDS) -> str:
        """The totals of each point that has children, by its identity."""
        read = [name for total in totals for name in total.call.columns]
        cells = {name: quote(name, "p") for name in self.identity}
        cells |= {name: quote(name, "c" if owner(name) == totals[0].lookup else "p") for name in read}
        join = f"{self.points} p JOIN {self.children} c ON {sql.equal(self.on, 'p', 'c')} AND {holds}"
        with_children = Query("with_children", f"SELECT {sql.aliased(cells)} FROM {join}")
        pairs = self._with_operands(with_children, totals, self.identity)
        calls = {total.name: values.expression(self.engine, total.call) for total in totals}
        identity = sql.names(self.identity)
        return Query("totals", f"SELECT {identity}, {sql.aliased(calls)} FROM {pairs} j GROUP BY {identity}")

    def fastest(self, totals: Sequence[Total], *, each_point_differs: bool) -> list[tuple[str, Sequence[Total]]]:
        """Relations as `joined` gives them, each with the totals that it holds.

        If `each_point_differs`, a total that reads the point's own columns has nothing to share with other points.
        """
        merged = [total for total in totals if total.merge and not (each_point_differs and _outer([total]))]
        most = self._most_points() if merged and not self.run.is_explaining else 0
        rest = [total for total in totals if not (most and total in merged)]
        groups: dict[str | None, list[Total]] = {}
        for total in merged if most else ():
            groups.setdefault(total.distinct, []).append(total)
        results = [(self._by_blocks(group, most), group) for group in groups.values()]
        return [*results, *([(self.joined(rest), rest)] if rest else [])]

    def _most_points(self) -> int:
        """The most points that a key has, or 0 if the join is cheap."""
        on = sql.names(self.on)
        points, children = (
            f"(SELECT {on}, {self.engine.cast('count(*)', 'float')} AS n FROM {rows} r GROUP BY {on})"
            for rows in (self.points, self.children)
        )
        [(most, excess)] = self.engine.rows(f"""
            SELECT max(p.n), sum(p.n * c.n - {PAIRS_A_ROW} * (p.n + c.n))
            FROM {points} p JOIN {children} c ON {sql.equal(self.on, "p", "c")}""")
        return int(most) if most and excess > 0 else 0

    def _with_operands(self, rows: str, totals: Sequence[Total], group: Columns) -> str:
        select = values.with_operands(self.engine, rows, [total.call for total in totals], sql.names(group))
        return self.keep("operands", select) if select else rows

    def _by_blocks(self, totals: Sequence[Total], most: int) -> str:
        engine, points, children, group = self.engine, self.points, self.children, self.on
        if outer := _outer(totals):  # points that differ in these columns each get their own copy of the children
            group = (*group, "_outer")
            points = self.keep("points", f"SELECT p.*, {values.row_hash(engine, outer)} AS _outer FROM {points} p")
            children = f"""(
                SELECT c.*, {sql.names(["_outer", *outer], "p")} FROM {children} c
                JOIN (SELECT DISTINCT {sql.names([*group, *outer])} FROM {points} p) p
                  ON {sql.equal(self.on, "p", "c")})"""
        numbers = self._numbers(points, children, group)
        read = dict.fromkeys([*group, *(name for total in totals for name in total.call.columns)])
        ranges = f"""(
            SELECT {sql.names(read, "c")}, a._number AS _valid_from, b._number AS _valid_to FROM {children} c
            JOIN {numbers} a ON {sql.equal(group, "a", "c")} AND a._time = c._valid_from
            JOIN {numbers} b ON {sql.equal(group, "b", "c")} AND b._time = c._valid_to
            WHERE a._number < b._number)"""
        ranges = self._with_operands(ranges, totals, group)
        if distinct := totals[0].distinct:
            ranges = covered(f"(SELECT * FROM {ranges} r WHERE {quote(distinct)} IS NOT NULL)", (*group, distinct))
        sizes = engine.values([(2**power,) for power in range(most.bit_length())], {"_size": "integer"})
        partials = {name: values.expression(engine, call) for total in totals for name, call in total.partials.items()}
        blocks = self.keep(
            "blocks",
            f"""SELECT {sql.names(group)}, _size, _start, {sql.aliased(partials)}
                FROM {_blocks(self.keep("ranges", f"SELECT * FROM {ranges} r"), sizes)} b
                GROUP BY {sql.names(group)}, _size, _start""",
        )
        containing = f"""
            SELECT {sql.names(group)}, _time, _size, _number - _number % _size AS _start
            FROM {numbers} n CROSS JOIN {sizes} s WHERE _is_point = 1"""
        merges = sql.aliased({total.name: values.expression(engine, total.merge) for total in totals})
        at = (*group, "_time")
        merged = self.keep(
            "merged",
            f"""SELECT {sql.names(at, "n")}, {merges}
                FROM ({containing}) n JOIN {blocks} b ON {sql.equal([*group, "_size", "_start"], "n", "b")}
                GROUP BY {sql.names(at, "n")}""",
        )
        return f"""(
            SELECT {sql.names(self.identity, "p")}, {sql.names([total.name for total in totals], "m")}
            FROM {points} p JOIN {merged} m ON {sql.equal(at, "p", "m")})"""

    def _numbers(self, points: str, children: str, group: Columns) -> str:
        """Each time of a point, or of a child's start or end, with the number of points' times before it."""
        names = sql.names(group)
        times = [f"SELECT {names}, _time, 1 AS _is_point FROM {points} p"]
        times += [f"SELECT {names}, {bound}, 0 FROM {children} c" for bound in ("_valid_from", "_valid_to")]
        so_far = f"sum(_is_point) OVER (PARTITION BY {names} ORDER BY _time ROWS UNBOUNDED PRECEDING)"
        return self.keep(
            "numbers",
            f"""SELECT t.*, {self.engine.cast(f"{so_far} - _is_point", "integer")} AS _number
                FROM (SELECT {names}, _time, max(_is_point) AS _is_point FROM ({sql.union(times)}) t
                      GROUP BY {names}, _time) t""",
        )


def _blocks(ranges: str, sizes: str) -> str:
    """Each range once for each of its blocks: of a size, it has at most the first and the last that fit in it."""
    fitting = f"""
        SELECT r.*, _size, _valid_from + (_size - _valid_from % _size) % _size AS _low,
               _valid_to - _valid_to % _size AS _high
        FROM {ranges} r CROSS JOIN {sizes} s"""
    ends = {"_low": "_low", "_high": "_high - _size"}
    selects = (
        f"SELECT f.*, {start} AS _start FROM ({fitting}) f WHERE _low < _high AND {end} % (2 * _size) = _size"
        for end, start in ends.items()
    )
    return f"({sql.union(selects)})"


def _outer(totals: Sequence[Total]) -> Types:
    """The columns that totals read from the point, and not from its children."""
    return {name: kind for total in totals for name, kind in total.call.columns.items() if owner(name) != total.lookup}

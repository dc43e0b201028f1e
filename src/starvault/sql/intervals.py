"""Operations on timelines: rows that each belong to a key, and hold from `_valid_from` until `_valid_to`."""

from collections.abc import Callable, Iterable, Sequence

from starvault import sql
from starvault.sql import MAX, MIN, Query

# What an open version gets from its key's row in `next_versions`
ENDED = {"valid_to": "_end", "is_current": "FALSE", "is_deleted": "NOT _is_added"}


class KeyWindow:
    """Window functions along each key's rows. If each key is known to have a `single` row, none needs a sort."""

    def __init__(self, key: Iterable[str], order: str = "_valid_from", *, single: bool = False) -> None:
        self.key, self.single = tuple(key), single
        self.partition = f"PARTITION BY {sql.names(self.key)}"
        self.order = order

    def previous(self, value: str) -> str:
        return _null_like(value) if self.single else f"lag({value}) OVER ({self.partition} ORDER BY {self.order})"

    def following(self, value: str) -> str:
        return _null_like(value) if self.single else f"lead({value}) OVER ({self.partition} ORDER BY {self.order})"

    def place(self) -> str:
        return "1" if self.single else f"row_number() OVER ({self.partition} ORDER BY {self.order})"

    def first(self, value: str, order: str | None = None) -> str:
        return value if self.single else f"first_value({value}) OVER ({self.partition} ORDER BY {order or self.order})"

    def last(self, value: str) -> str:
        whole = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
        return value if self.single else f"last_value({value}) OVER ({self.partition} ORDER BY {self.order} {whole})"

    def latest(self, value: str, today: str | None) -> str:
        """That of the last row, or of the last that has begun `today`. If none has, that of the first."""
        if not today:
            return self.last(value)
        return self.first(
            value, f"CASE WHEN {self.order} <= {today} THEN {self.order} END DESC NULLS LAST, {self.order}"
        )

    def highest_so_far(self, value: str, until: str = "CURRENT ROW") -> str:
        frame = f"ROWS BETWEEN UNBOUNDED PRECEDING AND {until}"
        return value if self.single else f"max({value}) OVER ({self.partition} ORDER BY {self.order} {frame})"

    def lowest_so_far(self, value: str) -> str:
        window = f"{self.partition} ORDER BY {self.order} ROWS UNBOUNDED PRECEDING"
        return value if self.single else f"min({value}) OVER ({window})"

    def lowest_from_here(self, value: str) -> str:
        """The order is turned round, as engines keep a running minimum cheaply only from the start."""
        return self.turned().lowest_so_far(value)

    def turned(self) -> "KeyWindow":
        terms = (
            term.replace("NULLS FIRST", "DESC NULLS LAST") if "NULLS FIRST" in term else f"{term} DESC"
            for term in self.order.split(", ")
        )
        return KeyWindow(self.key, sql.listed(terms), single=self.single)

    def interval(self, start: str) -> str:
        """For a select list: a row holds from its `start` until the next row's, and never before its predecessor."""
        valid_from, next_start = self._not_before_previous(start), f"coalesce({self.following(start)}, {MAX})"
        return f"{valid_from} AS _valid_from, greatest({valid_from}, {next_start}) AS _valid_to"

    def _not_before_previous(self, start: str) -> str:
        return self.highest_so_far(start)

    def changed(self, columns: Iterable[str], neighbour: Callable[[str], str] | None = None) -> str:
        """Whether any column differs from the row before, or another `neighbour`. Without that row it says nothing."""
        row, neighbour = sql.names(columns), neighbour or self.previous
        return f"(({row}) IS DISTINCT FROM {neighbour(f'({row})')})" if row and not self.single else "FALSE"


class EndWindow(KeyWindow):
    """For one new row of each key, which follows its stored ones. A join with the `last` of those replaces the sort.

    Once the rows are `joined`, `previous` gives any of the `values`, and `changed` tells of the `compared` columns.
    """

    def __init__(self, key: Iterable[str], last: str, values: Iterable[str], compared: Iterable[str] = ()) -> None:
        super().__init__(key, single=True)
        self._last, self._compared = last, tuple(compared)
        self._names = {value: f"_previous_{number}" for number, value in enumerate(["_valid_from", *values])}

    def joined(self, rows: str) -> Query:
        cells = {name: value for value, name in self._names.items()}
        held = sql.listed(sql.names([*self.key, *self._compared]), sql.aliased(cells))
        return Query(
            "after_last_rows",
            f"""SELECT r.*, {sql.names(cells, "l")}, {sql.differ(self._compared, "r", "l")} AS _differs_from_last
                FROM {rows} r LEFT JOIN (SELECT {held} FROM {self._last} l) l ON {sql.equal(self.key, "r", "l")}""",
        )

    def previous(self, value: str) -> str:
        return self._names[value]

    def _not_before_previous(self, start: str) -> str:
        return f"greatest({start}, {self.previous('_valid_from')})"

    def changed(self, columns: Iterable[str], neighbour: Callable[[str], str] | None = None) -> str:
        return {self._compared: "_differs_from_last"}[tuple(columns)]


def _null_like(value: str) -> str:
    return f"CASE WHEN FALSE THEN {value} END"


def open_rows(rows: object, end: str = "_valid_to") -> str:
    """Those that have not ended: at most one for each key."""
    return f"(SELECT * FROM {rows} r WHERE {end} = {MAX})"


def last_of(rows: str, window: KeyWindow, today: str | None = None) -> Query:
    """Each key's last row, or the one that is `latest` today."""
    if today:
        with_latest = f"SELECT r.*, {window.latest(window.order, today)} AS _latest FROM {rows} r"
        return Query("latest_rows", f"SELECT * FROM ({with_latest}) r WHERE _latest = {window.order}")
    with_next = f"SELECT r.*, {window.following(window.order)} AS _next FROM {rows} r"
    return Query("last_rows", f"SELECT * FROM ({with_next}) r WHERE _next IS NULL")


def point_join(points: str, point: str, rows: str, row: str, key: Sequence[str], *, long_history: bool) -> str:
    """A LEFT JOIN from each point, by its alias, to the row of its key that holds at its `_at`.

    That compares a point with every row of its key. Where keys have a `long_history`, one sort finds the
    only candidate first.
    """
    holds = f"{sql.equal(key, point, row)} AND {row}._valid_from <= {point}._at AND {point}._at < {row}._valid_to"
    if not long_history:
        return f"LEFT JOIN {rows} {row} ON {holds}"
    start = KeyWindow(key, "_at, _is_point").highest_so_far("CASE WHEN NOT _is_point THEN _at END")
    times = Query(
        "points_and_starts",
        f"""SELECT DISTINCT {sql.names(key)}, _at, TRUE AS _is_point FROM {points} p
            UNION ALL SELECT {sql.names(key)}, _valid_from, FALSE FROM {rows} r""",
    )
    candidates = Query(
        "candidates",
        f"""SELECT r.*, t._at AS _candidate_at FROM (SELECT t.*, {start} AS _valid_from FROM {times} t) t
            JOIN {rows} r ON {sql.equal([*key, "_valid_from"], "r", "t")} WHERE t._is_point""",
    )
    return f"LEFT JOIN {candidates} {row} ON {row}._candidate_at = {point}._at AND {holds}"


def flags(start: str, end: str, today: str | None, gap_follows: str = "TRUE") -> str:
    """For a select list: `is_current` and `is_deleted`. Without `today`, no row is pending."""
    is_current, has_ended = (
        (f"{start} <= {today} AND {today} < {end}", f"{end} <= {today}")
        if today
        else (f"{end} = {MAX}", f"{end} < {MAX}")
    )
    return (
        f"{is_current} AS is_current, {has_ended}{'' if gap_follows == 'TRUE' else f' AND {gap_follows}'} AS is_deleted"
    )


def merged(
    rows: str,
    window: KeyWindow,
    same: Sequence[str],
    carry: Sequence[str],
    *,
    keep_last: bool,
    today: str | None = None,
) -> Query:
    """One version for each run of touching rows that are the `same`, with `valid_from`, `valid_to` and its flags.

    The columns to `carry` are those of the run's first row or its last. `_is_first` marks a key's first version.
    """
    # The kept row's neighbour on one side starts another run. It so tells that run's kept row where to end or start.
    near, far = ("_valid_to", "_valid_from") if keep_last else ("_valid_from", "_valid_to")
    outside, inside = (window.following, window.previous) if keep_last else (window.previous, window.following)
    edges = Query(
        "version_edges",
        f"""SELECT r.*, {outside(far)} AS _neighbour, {window.changed(same, outside)} AS _differs,
                   {(window.first if keep_last else window.last)(far)} AS _limit
            FROM {rows} r""",
    )
    cells = {near[1:]: near, far[1:]: f"coalesce({inside('_neighbour')}, _limit)"}
    cells["_is_first"] = f"{window.previous('_valid_to')} IS NULL"
    cells["_next"] = "_neighbour" if keep_last else window.following("_valid_from")
    bounds = Query(
        "version_bounds",
        f"""SELECT {sql.listed(sql.names(carry), sql.aliased(cells))}
            FROM {edges} e WHERE _neighbour IS DISTINCT FROM {near} OR _differs""",
    )
    return Query(
        "versions",
        f"""SELECT {sql.listed(sql.names(carry), "valid_from, valid_to, _is_first")},
                   {flags("valid_from", "valid_to", today, "_next IS DISTINCT FROM valid_to")}
            FROM {bounds} b""",
    )


def next_versions(ended: str, added: str, key: Sequence[str], same: Sequence[str], carry: Sequence[str]) -> Query:
    """As `merged`, for the ends of timelines: a key's open row has `ended`, a new one was `added` then, or both.

    A key whose version goes on is left out. Any other has one row, which is its new version if `_is_added`. `_end` is
    when its open version ends, if it has one.
    """
    cells = {name: sql.quote(name, "n") for name in carry}
    cells |= {name: f"coalesce({sql.quote(name, 'n')}, {sql.quote(name, 'o')})" for name in key}
    return Query(
        "next_versions",
        f"""SELECT {sql.aliased(cells)}, n._valid_from AS valid_from, n._valid_to AS valid_to,
                   {flags("n._valid_from", "n._valid_to", None)},
                   n._valid_from IS NOT NULL AS _is_added, o._valid_to AS _end
            FROM {added} n FULL JOIN {ended} o ON {sql.equal(key, "n", "o")}
            WHERE n._valid_from IS DISTINCT FROM o._valid_to OR {sql.differ(same, "n", "o")}""",
    )


def covered(rows: str, key: Sequence[str], *, bridging: str = "_reached", single: bool = False) -> Query:
    """For each key, the intervals in which at least one of its rows holds.

    Rows may overlap. `bridging` gives, from `_reached` (the end so far), the last start that still continues it.
    """
    window = KeyWindow(key, "_valid_from, _valid_to", single=single)
    reached = _null_like("_valid_to") if single else window.highest_so_far("_valid_to", until="1 PRECEDING")
    end = "_valid_to" if single else f"max(_valid_to) OVER ({window.partition})"
    reach = Query("reach", f"SELECT {sql.names(key)}, _valid_from, {reached} AS _reached, {end} AS _end FROM {rows} r")
    return Query(
        "covered",
        f"""SELECT {sql.names(key)}, _valid_from,
                   coalesce({KeyWindow(key, single=single).following("_reached")}, _end) AS _valid_to
            FROM {reach} c WHERE _reached IS NULL OR _valid_from > {bridging}""",
    )


def with_neighbours(name: str, rows: str, key: Sequence[str]) -> Query:
    """Rows that do not overlap, each with whether it is its key's first, and when the next starts."""
    window = KeyWindow(key)
    select = f"""
        SELECT r.*, {window.previous("_valid_to")} IS NULL AS _is_first,
               coalesce({window.following("_valid_from")}, {MAX}) AS _next
        FROM {rows} r"""
    return Query(f"{name}_with_neighbours", select, computed_once=True)


def gaps(name: str, neighbours: str, cells: str, *, before_first: bool = True) -> Query:
    """The times that rows `with_neighbours` leave open. `cells` read the row before a gap, or else the one after it."""
    bounds = "r._valid_to AS _valid_from, _next AS _valid_to"
    after = f"SELECT {cells}, {bounds} FROM {neighbours} r WHERE r._valid_to < _next"
    before = f"SELECT {cells}, {MIN}, r._valid_from FROM {neighbours} r WHERE _is_first AND r._valid_from > {MIN}"
    return Query(f"{name}_gaps", sql.union([after, before]) if before_first else after)


def gapless(name: str, rows: str, key: Sequence[str], fillers: dict[str, str], *, backdate: bool) -> Query:
    """Each key's rows, and between them rows of `fillers`, from MIN to MAX. With `backdate` the first starts at MIN."""
    neighbours = with_neighbours(name, rows, key)
    start = f"CASE WHEN _is_first THEN {MIN} ELSE _valid_from END" if backdate else "_valid_from"
    filled = gaps(name, neighbours, sql.listed(sql.names(key), sql.aliased(fillers)), before_first=not backdate)
    own = f"SELECT {sql.names([*key, *fillers])}, {start} AS _valid_from, _valid_to FROM {neighbours} r"
    return Query(f"{name}_timeline", sql.union([own, f"SELECT * FROM {filled} g"]))


def without_overlaps(rows: str, key: Sequence[str], columns: Sequence[str], preference: str) -> Query:
    """A timeline in which, wherever a key's rows overlap, the first in the order of `preference` holds.

    That order must tell all of a key's rows apart. The rows are read several times.
    """
    window, carried = KeyWindow(key, f"_valid_from, {preference}"), [*key, *columns]
    reached, next_start = window.highest_so_far("_valid_to", until="1 PRECEDING"), window.following("_valid_from")
    marked = Query(
        "ranked",
        f"""SELECT r.*, row_number() OVER ({window.partition} ORDER BY {preference}) AS _rank,
                   coalesce({reached} > _valid_from OR {next_start} < _valid_to, FALSE) AS _overlaps
            FROM {rows} r""",
        computed_once=True,
    )
    ends = (
        f"SELECT {sql.names(key)}, {at} AS _at FROM {marked} r WHERE _overlaps" for at in ("_valid_from", "_valid_to")
    )
    bounds = Query("overlap_bounds", " UNION ".join(ends))
    pieces = Query("pieces", f"SELECT b.*, {KeyWindow(key, '_at').following('_at')} AS _until FROM {bounds} b")
    preferred = Query(
        "preferred",
        f"""SELECT {sql.names(key, "p")}, p._at AS _valid_from, p._until AS _valid_to, min(r._rank) AS _rank
            FROM {pieces} p JOIN {marked} r
              ON {sql.equal(key, "p", "r")} AND r._overlaps AND r._valid_from <= p._at AND p._at < r._valid_to
            GROUP BY {sql.names(key, "p")}, p._at, p._until""",
    )
    stretches = merged(preferred, KeyWindow(key), ["_rank"], [*key, "_rank"], keep_last=True)
    return Query(
        "without_overlaps",
        f"""SELECT {sql.names(carried)}, _valid_from, _valid_to FROM {marked} r WHERE NOT _overlaps
            UNION ALL
            SELECT {sql.names(carried, "r")}, s.valid_from, s.valid_to
            FROM {stretches} s JOIN {marked} r ON {sql.equal([*key, "_rank"], "s", "r")}""",
        carried,
    )


def split_at_bounds(
    rows: str, columns: Sequence[str], key: Sequence[str], others: str, on: Sequence[str], *, long_history: bool = False
) -> Query:
    """Split each row wherever one of the `others` with its `on` values starts or ends. A key's rows do not overlap."""
    ends = (f"SELECT {sql.names(on)}, {bound} AS _at FROM {others} o" for bound in ("_valid_from", "_valid_to"))
    bounds, shared = Query("bounds", " UNION ".join(ends)), tuple(on)
    if long_history:
        shared = (*key, *on)
        keys = f"SELECT DISTINCT {sql.names(shared)} FROM {rows} r"
        by_key = f"SELECT k.*, b._at FROM ({keys}) k JOIN {bounds} b ON {sql.equal(on, 'k', 'b')}"
        bounds = Query("bounds_by_key", by_key)
    containing = point_join(bounds, "b", rows, "r", shared, long_history=long_history)
    starts = Query(
        "piece_starts",
        f"""SELECT {sql.names(columns)}, _valid_from, _valid_to FROM {rows} r
            UNION ALL
            SELECT {sql.names(columns, "r")}, b._at, r._valid_to
            FROM {bounds} b {containing} WHERE r._valid_from < b._at""",
    )
    end = f"least(_valid_to, coalesce({KeyWindow(key).following('_valid_from')}, {MAX}))"
    return Query("split", f"SELECT {sql.names(columns)}, _valid_from, {end} AS _valid_to FROM {starts} p")

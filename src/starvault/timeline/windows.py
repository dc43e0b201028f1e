"""Operations along each key's timeline."""

from collections.abc import Iterable, Sequence

from starvault import sql
from starvault.engines import Engine
from starvault.model.types import Types
from starvault.sql import MAX, MIN


class KeyWindow:
    """Window functions along each key's rows. If each key is known to have a `single` row, none needs a sort."""

    def __init__(self, key: Iterable[str], order: str = "_valid_from", *, single: bool = False) -> None:
        self.key, self.single = tuple(key), single
        self.partition = f"PARTITION BY {sql.names(self.key)}"
        self.order = order

    def previous(self, value: str) -> str:
        return _no(value) if self.single else f"lag({value}) OVER ({self.partition} ORDER BY {self.order})"

    def following(self, value: str) -> str:
        return _no(value) if self.single else f"lead({value}) OVER ({self.partition} ORDER BY {self.order})"

    def first(self, value: str, order: str | None = None) -> str:
        return value if self.single else f"first_value({value}) OVER ({self.partition} ORDER BY {order or self.order})"

    def last(self, value: str) -> str:
        whole = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
        return value if self.single else f"last_value({value}) OVER ({self.partition} ORDER BY {self.order} {whole})"

    def highest_so_far(self, value: str, until: str = "CURRENT ROW") -> str:
        frame = f"ROWS BETWEEN UNBOUNDED PRECEDING AND {until}"
        return value if self.single else f"max({value}) OVER ({self.partition} ORDER BY {self.order} {frame})"

    def changed(self, columns: Iterable[str]) -> str:
        """Whether any column differs from the row before. It says nothing of a key's first row."""
        row = sql.names(columns)
        return f"(({row}) IS DISTINCT FROM {self.previous(f'({row})')})" if row and not self.single else "FALSE"


def _no(value: str) -> str:
    """NULL, of the value's type."""
    return f"CASE WHEN FALSE THEN {value} END"


def last_of(rows: str, along: KeyWindow) -> str:
    """Each key's last row."""
    return f"(SELECT * FROM (SELECT r.*, {along.following(along.order)} AS _next FROM {rows} r) r WHERE _next IS NULL)"


def point_join(points: str, point: str, rows: str, row: str, key: Sequence[str], *, deep: bool) -> str:
    """A LEFT JOIN from each point, by its alias, to the row of its key that holds at its `_at`.

    That compares a point with every row of its key. Where keys are `deep`, one sort finds the only candidate first.
    """
    holds = f"{sql.equal(key, point, row)} AND {row}._valid_from <= {point}._at AND {point}._at < {row}._valid_to"
    if not deep:
        return f"LEFT JOIN {rows} {row} ON {holds}"
    start = KeyWindow(key, "_at, _is_point").highest_so_far("CASE WHEN NOT _is_point THEN _at END")
    times = f"""
        SELECT DISTINCT {sql.names(key)}, _at, TRUE AS _is_point FROM {points} p
        UNION ALL SELECT {sql.names(key)}, _valid_from, FALSE FROM {rows} r"""
    candidates = f"""(
        SELECT r.*, t._at AS _candidate_at FROM (SELECT t.*, {start} AS _valid_from FROM ({times}) t) t
        JOIN {rows} r ON {sql.equal([*key, "_valid_from"], "r", "t")} WHERE t._is_point)"""
    return f"LEFT JOIN {candidates} {row} ON {row}._candidate_at = {point}._at AND {holds}"


def merged(rows: str, along: KeyWindow, same: Sequence[str], carry: Sequence[str], *, keep_last: bool) -> str:
    """One row for each run of touching rows that are the `same`, with `valid_from`, `valid_to` and its flags.

    The columns to `carry` are those of the run's first row or its last. `_is_first` marks a key's first run.
    """
    marked = f"""
        SELECT r.*, {along.previous("_valid_to")} IS NULL AS _is_first,
               {along.previous("_valid_to")} IS DISTINCT FROM _valid_from OR {along.changed(same)} AS _starts,
               {along.following("_valid_from")} IS DISTINCT FROM _valid_to AS _stops
        FROM {rows} r"""
    ended = f"SELECT m.*, coalesce({along.following('_starts')}, TRUE) AS _ends FROM ({marked}) m"
    kept, other, neighbour = (
        ("_ends", "_starts", along.previous) if keep_last else ("_starts", "_ends", along.following)
    )

    def far(column: str) -> str:
        """A column of the row at the run's other end: this one, or its neighbour once those between are gone."""
        return f"CASE WHEN {other} THEN {column} ELSE {neighbour(column)} END"

    at_start, at_end = (far, str) if keep_last else (str, far)
    bounds = {"valid_from": at_start("_valid_from"), "_is_first": at_start("_is_first")}
    bounds |= {"valid_to": at_end("_valid_to"), "_stops": at_end("_stops")}
    return f"""(
        SELECT {sql.listed(sql.names(carry), "valid_from, valid_to, _is_first")},
               valid_to = {MAX} AS is_current, valid_to < {MAX} AND _stops AS is_deleted
        FROM (SELECT {sql.listed(sql.names(carry), sql.aliased(bounds), kept)}
              FROM ({ended}) e WHERE _starts OR _ends) b
        WHERE {kept})"""


def covered(rows: str, key: Sequence[str], *, bridging: str | None = None, single: bool = False) -> str:
    """For each key, the intervals in which at least one of its rows holds.

    Rows may overlap. `bridging` gives, from `_reached` (the end so far), the last start that still continues it.
    """
    along = KeyWindow(key, "_valid_from, _valid_to", single=single)
    reached = _no("_valid_to") if single else along.highest_so_far("_valid_to", until="1 PRECEDING")
    starts = KeyWindow(key, single=single)
    return f"""(
        SELECT {sql.names(key)}, _valid_from, coalesce({starts.following("_reached")}, _end) AS _valid_to
        FROM (SELECT {sql.names(key)}, _valid_from, {reached} AS _reached,
                     {"_valid_to" if single else f"max(_valid_to) OVER ({along.partition})"} AS _end
              FROM {rows} r) c
        WHERE _reached IS NULL OR _valid_from > {bridging or "_reached"})"""


def gapless(engine: Engine, rows: str, key: Sequence[str], values: Types, *, backdate: bool) -> str:
    """Each key's rows, and rows of NULLs between them, from MIN to MAX. With `backdate` the first starts at MIN."""
    along = KeyWindow(key)
    held = sql.listed(sql.names(key), sql.names(values))
    nothing = sql.listed(sql.names(key), (engine.cast("NULL", kind) for kind in values.values()))
    start = f"CASE WHEN _is_first THEN {MIN} ELSE _valid_from END" if backdate else "_valid_from"
    parts = [
        f"SELECT {held}, {start} AS _valid_from, _valid_to FROM marked",
        f"SELECT {nothing}, _valid_to, _next FROM marked WHERE _valid_to < _next",
        *(
            []
            if backdate
            else [f"SELECT {nothing}, {MIN}, _valid_from FROM marked WHERE _is_first AND _valid_from > {MIN}"]
        ),
    ]
    return f"""(
        WITH marked AS (
            SELECT r.*, {along.previous("_valid_to")} IS NULL AS _is_first,
                   coalesce({along.following("_valid_from")}, {MAX}) AS _next
            FROM {rows} r)
        {sql.union(parts)})"""

"""Compares the rows that a table should have with those that it has, and writes only the difference."""

from typing import NamedTuple

from starvault import sql
from starvault.engines import WorkTable
from starvault.model.table import Columns, Table
from starvault.sql import quote
from starvault.timeline.run import Run

BITS = 62  # which columns changed is kept in one integer; in a wider table some share a bit


class Changes(NamedTuple):
    """Rows marked I, U or D in `_action`. A deleted row has only its identity, its key and `_old_` columns."""

    rows: WorkTable | None  # None: there was nothing to compare with, and every row was inserted
    counts: dict[str, int]
    columns: Columns = ()  # that some update changes

    def __bool__(self) -> bool:
        return any(self.counts.values())

    def marked(self, actions: str) -> str:
        return f"(SELECT * FROM {self.rows} c WHERE _action IN ({sql.listed(map(sql.string, actions))}))"

    def has(self, actions: str) -> bool:
        return any(self.counts.get(action) for action in actions)


def sync(
    run: Run,
    table: Table,
    wanted: str,
    stored: str | None,
    identity: Columns | None = None,
    *,
    stamps: Columns = (),
    restamp: Columns = (),
    remember: Columns = (),
) -> Changes:
    """Make the `stored` rows of a table equal to the `wanted` ones.

    Rows are matched by the table's key, or by `identity` if that key is a surrogate, which new rows then get here.
    `stamps` are written with a new row and never compared; an update sets those in `restamp`.
    """
    if stored is None:
        return Changes(None, {"I": insert(run, table, wanted, numbered=identity is not None)})
    changes = compare(
        run, table, wanted, stored, identity or table.key, stamps=stamps, restamp=restamp, remember=remember
    )
    write(run, table, changes, numbered=identity is not None, restamp=restamp)
    return changes


def compare(
    run: Run,
    table: Table,
    wanted: str,
    stored: str,
    identity: Columns,
    *,
    same: Columns = (),
    stamps: Columns = (),
    restamp: Columns = (),
    remember: Columns = (),
) -> Changes:
    """Rows match if their `identity` is equal and the `same` columns, which may be NULL, do not differ."""
    compared = [name for name in table.columns if name not in (*identity, *same, *stamps, *table.key)]
    cells = {name: quote(name, "w") for name in table.columns} | {name: quote(name, "s") for name in table.key}
    cells |= {name: f"coalesce({quote(name, 'w')}, {quote(name, 's')})" for name in (*identity, *same)}
    absent, gone = (f"{quote(identity[0], side)} IS NULL" for side in "sw")
    if run.row_limit:  # a plan shows whole rows
        cells |= {
            name: f"CASE WHEN {gone} THEN {quote(name, 's')} ELSE {cells[name]} END" for name in (*compared, *stamps)
        }
    else:
        cells |= {name: f"CASE WHEN {absent} THEN {cells[name]} END" for name in stamps if name not in restamp}
    cells |= {f"_old_{name}": quote(name, "s") for name in remember}
    bits = [
        f"CASE WHEN {sql.differ(compared[bit::BITS], 'w', 's')} THEN {2**bit} ELSE 0 END"
        for bit in range(min(BITS, len(compared)))
    ]
    rows = run.engine.work(
        "changes",
        f"""
        SELECT * FROM (
            SELECT {sql.aliased(cells)},
                   CASE WHEN {absent} THEN 'I' WHEN {gone} THEN 'D' ELSE 'U' END AS _action,
                   CASE WHEN {absent} OR {gone} THEN 0 ELSE {sql.balanced(bits, "+") or 0} END AS _changed
            FROM {wanted} w FULL JOIN {stored} s
              ON {sql.equal(identity, "w", "s")} AND NOT {sql.differ(same, "w", "s")}) c
        WHERE _action <> 'U' OR _changed <> 0""",
    )
    found = run.engine.rows(f"SELECT _action, count(*), bit_or(_changed) FROM {rows} GROUP BY _action") if rows else []
    mask = sum(bits for _, _, bits in found)
    columns = tuple(name for number, name in enumerate(compared) if mask >> number % BITS & 1)
    return Changes(rows, {action: count for action, count, _ in found}, columns)


def write(run: Run, table: Table, changes: Changes, *, numbered: bool, restamp: Columns = ()) -> None:
    """Apply the changes. If `numbered`, new rows get surrogate keys."""
    if changes.rows is None:
        return
    counts = {action: count for action, count in changes.counts.items() if count and not (numbered and action == "I")}
    if counts:
        _show(run, table, changes.marked("".join(counts)))
        run.engine.apply(table, changes.rows, counts, changes.columns + restamp)
        step = run.tally(table.label)
        step.inserted += counts.get("I", 0)
        step.updated += counts.get("U", 0)
        step.deleted += counts.get("D", 0)
    if numbered and changes.has("I"):
        insert(run, table, changes.marked("I"), numbered=True)


def insert(run: Run, table: Table, wanted: str, *, numbered: bool = False, ordinal: str | None = None) -> int:
    """If `numbered`, the rows get new surrogate keys: from `ordinal`, if they have a column of distinct numbers."""
    engine, key, last = run.engine, table.key[0] if numbered else None, run.last_keys.get(table.label, 0)
    others = sql.names(name for name in table.columns if name != key)
    if key and ordinal:
        wanted = f"(SELECT {others}, {last} + {ordinal} AS {quote(key)} FROM {wanted} w)"
    elif key:
        wanted = f"({engine.numbered(f'(SELECT {others} FROM {wanted} w)', key, last)})"
    _show(run, table, f"(SELECT w.*, 'I' AS _action FROM {wanted} w)")
    count = engine.insert(table, wanted)
    run.tally(table.label).inserted += count
    if key and count:
        run.last_keys[table.label] = engine.value(f"SELECT max({quote(key)}) FROM {table}")
    return count


def _show(run: Run, table: Table, marked: str) -> None:
    """For a plan that lists rows."""
    if run.row_limit > len(shown := run.report.rows.get(table.label, [])):
        columns = [
            "_action",
            *(name for name in table.columns if not name.startswith("_") or table.schema == "history"),
        ]
        found = run.engine.rows(f"SELECT {sql.names(columns)} FROM {marked} m LIMIT {run.row_limit - len(shown)}")
        run.report.rows[table.label] = shown + [dict(zip(columns, row, strict=True)) for row in found]

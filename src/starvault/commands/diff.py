"""`diff`: what came between two runs, and how the mart, or a query of it, differs."""

from collections import Counter
from typing import Any

import msgspec

from starvault import sql
from starvault.audit.report import PUBLISHED
from starvault.audit.tables import DELIVERIES, RUNS
from starvault.commands.project import Project
from starvault.errors import ModelError
from starvault.reported.mart import ReportedMart, When
from starvault.reported.restatements import Restatement, comparable, restatements
from starvault.sql import MAX_TIME, Query, quote

Record = dict[str, Any]


class ChangedRow(msgspec.Struct):
    before: Record | None  # None: it was inserted
    after: Record | None  # None: it was deleted


class TableDiff(msgspec.Struct):
    table: str
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    new_columns: list[str] = []  # their values update no row
    lost_columns: list[str] = []
    rows: list[ChangedRow] = []  # the first few
    months: list[Restatement] = []  # of a fact


class Diff(msgspec.Struct):
    from_run: int
    to_run: int
    runs: list[Record]
    deliveries: list[Record]
    tables: list[TableDiff]  # those that differ
    removed: list[Record] = []  # the query's rows that only the earlier run had
    added: list[Record] = []
    warnings: list[str] = []


def diff(project: Project, start: When, end: When | None, query: str | None, limit: int) -> Diff:
    with project.open(write=False) as engine, engine.transaction():
        mart = ReportedMart(engine)
        runs = first, last = mart.run_id(start), mart.run_id(end)
        if first > last:
            raise ModelError(f"Run {first} comes after run {last}. Name the earlier one first.")
        between = f"BETWEEN {first + 1} AND {last}"
        commands = f"{RUNS} WHERE run_id {between} AND {PUBLISHED} ORDER BY run_id"
        files = sql.union(
            f'SELECT {run} AS run_id, {outcome} AS outcome, "source", file_name, as_of, {order} AS _order'
            f" FROM {DELIVERIES} WHERE {run} {between}"
            for order, (run, outcome) in enumerate([("withdrawn_run_id", "status"), ("run_id", "'loaded'")])
        )
        returns = [(run_id, "in force", number) for run_id, number, _ in mart.reported.returns]
        returns += [(run_id, "replaced", number) for _, number, run_id in mart.reported.returns]
        listed = engine.values(returns, {"_run_id": "integer", "outcome": "text", "_id": "integer"})
        files += f"""
            UNION ALL
            SELECT _run_id, outcome, "source", file_name, as_of, CASE outcome WHEN 'replaced' THEN 0 ELSE 1 END
            FROM {listed} r JOIN {DELIVERIES} d ON d.delivery_id = r._id WHERE _run_id {between}"""
        in_order = f"({files}) f ORDER BY run_id, _order, as_of, file_name"
        labels = sorted({*mart.tables(first), *mart.tables(last)})
        tables = [_of_table(mart, label, runs, 0 if query else limit) for label in labels]
        result = Diff(
            *runs,
            engine.records(["run_id", "command", "finished_at"], commands),
            engine.records(["run_id", "outcome", "source", "file_name", "as_of"], in_order),
            [table for table in tables if table != TableDiff(table.table)],
        )
        if query:
            before, after = (list(engine.query(mart.query(query, run_id)).records()) for run_id in runs)
            result.removed, result.added = _without(before, after), _without(after, before)
        result.warnings = mart.warnings
    return result


def _without(rows: list[Record], others: list[Record]) -> list[Record]:
    """As EXCEPT ALL, in the rows' order. Floats add up in any order, so their last digits do not count."""

    def identity(row: Record) -> str:
        return repr([f"{cell:.12g}" if isinstance(cell, float) else cell for cell in row.values()])

    left, kept = Counter(map(identity, others)), []
    for row in rows:
        left[identity(row)] -= 1
        kept += [row] if left[identity(row)] < 0 else []
    return kept


def _of_table(mart: ReportedMart, label: str, runs: tuple[int, int], limit: int) -> TableDiff:
    """A row counts by how it stands in the two runs, whatever happened to it in between."""
    engine, logs = mart.engine, [mart.tables(run_id).get(label) for run_id in runs]
    had = [mart.had(log, run_id) if log else {} for log, run_id in zip(logs, runs, strict=True)]
    shown, result = [[name for name in columns if name[0] != "_"] for columns in had], TableDiff(label)
    if all(logs):
        result.new_columns, result.lost_columns = ([n for n in a if n not in b] for a, b in (shown[::-1], shown))
    if logs[0] is logs[1] and logs[0] and mart.is_unchanged(logs[0], *runs):
        return result
    first, last = (log or next(filter(None, logs)) for log in logs)
    before, after = (f"(SELECT r.*, 1 AS _is_there FROM {rows} r)" for rows in mart.changed(label, *runs))
    keys = [{name: log.table.columns[name] for name in log.table.key} for log in (first, last)]
    is_paired = sql.equal(keys[0], "b", "a") if keys[0] == keys[1] else "b._is_there = a._is_there + 1"
    compared = comparable(engine, *had).values()
    differs = sql.any_of(f"{old('b')} IS DISTINCT FROM {new('a')}" for old, new in compared)
    action = "CASE WHEN b._is_there IS NULL THEN 'I' WHEN a._is_there IS NULL THEN 'D' ELSE 'U' END"
    cells = {
        f"{side}{n}": quote(name, side) for side, own in zip("ba", shown, strict=True) for n, name in enumerate(own)
    }
    pairs = Query(
        "pairs",
        f"""SELECT {sql.listed(f"{action} AS _action", sql.aliased(cells))}
            FROM {before} b FULL JOIN {after} a ON {is_paired}
            WHERE b._is_there IS NULL OR a._is_there IS NULL OR {differs}""",
    )
    counts: dict[str, int] = dict(engine.rows(f"SELECT _action, count(*) FROM {pairs} p GROUP BY _action"))
    result.inserted, result.updated, result.deleted = (counts.get(action, 0) for action in "IUD")
    order = sql.listed("_action DESC", [name for name in cells if name[1:] in ("0", "1")])
    for kind, *row in (
        engine.rows(f"SELECT * FROM {pairs} p ORDER BY {order} LIMIT {limit:d}") if counts and limit else ()
    ):
        old, new = dict(zip(shown[0], row, strict=False)), dict(zip(shown[1], row[len(shown[0]) :], strict=True))
        result.rows.append(ChangedRow(None if kind == "I" else old, None if kind == "D" else new))
    if counts and last.zone:
        result.months = restatements(mart, label, runs, MAX_TIME)
    return result

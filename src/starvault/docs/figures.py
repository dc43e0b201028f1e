"""What the warehouse's tables say of it: row counts, runs, checks, rejects and inferred rows."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from starvault import sql
from starvault.audit.tables import CHECKS, DELIVERIES, INFERRED, REJECTS, RUNS, STEPS
from starvault.engines import Engine
from starvault.model.table import Table

Record = dict[str, Any]
LATEST_RUNS = 40
LATEST_CHECKS = 20  # of each
LISTED = 25  # rejects and inferred rows
WROTE = "rows_inserted + rows_updated + rows_deleted > 0"


@dataclass
class Figures:
    rows: dict[str, int] = field(default_factory=dict)  # by table
    trends: dict[str, list[int]] = field(default_factory=dict)  # by table: its rows after each of `runs`
    runs: list[Record] = field(default_factory=list)  # the oldest first
    deliveries: dict[str, Record] = field(default_factory=dict)  # by source
    checks: list[list[Record]] = field(default_factory=list)  # each one's results, the oldest first
    reject_counts: list[Record] = field(default_factory=list)
    rejects: list[Record] = field(default_factory=list)
    inferred_counts: list[Record] = field(default_factory=list)
    inferred: list[Record] = field(default_factory=list)


def records(engine: Engine, columns: list[str] | dict[str, str], rest: str) -> list[Record]:
    cells = columns if isinstance(columns, dict) else {name: sql.quote(name) for name in columns}
    return [dict(zip(cells, row, strict=True)) for row in engine.rows(f"SELECT {sql.aliased(cells)} FROM {rest}")]


def read_figures(engine: Engine, tables: list[Table], *, values: bool) -> Figures:
    """Without `values`, nothing that a source delivered is read."""
    found = Figures()
    if tables:
        counts = (f"SELECT {number} AS place, count(*) AS n FROM {table}" for number, table in enumerate(tables))
        found.rows = {tables[number].label: rows for number, rows in engine.rows(sql.union(counts))}
    _runs(engine, found, values)
    latest = {"source": '"source"', "deliveries": "count(*)", "as_of": "max(as_of)"}
    sources = records(engine, latest, f"{DELIVERIES} WHERE status = 'loaded' GROUP BY 1")
    found.deliveries = {row["source"]: row for row in sources}
    found.checks = _checks(engine)
    rejects = f"{REJECTS} WHERE delivery_id IN (SELECT delivery_id FROM {DELIVERIES} WHERE status = 'loaded')"
    by_column = {"source": '"source"', "column_name": "column_name", "rows": "count(*)"}
    found.reject_counts = records(engine, by_column, f"{rejects} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2")
    inferred = f"{INFERRED} WHERE resolved_run_id IS NULL"
    by_reason = {"dimension": '"dimension"', "reason": "reason", "rows": "count(*)"}
    found.inferred_counts = records(engine, by_reason, f"{inferred} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2")
    if values:
        newest = f'ORDER BY delivery_id DESC, "line" LIMIT {LISTED}'
        found.rejects = records(engine, list(REJECTS.columns), f"{rejects} {newest}")
        oldest = f'ORDER BY created_run_id, "dimension", surrogate_key LIMIT {LISTED}'
        found.inferred = records(engine, list(INFERRED.columns), f"{inferred} {oldest}")
    return found


def _runs(engine: Engine, found: Figures, values: bool) -> None:
    """The latest run, and those before it that changed or said something: a schedule makes many that do neither."""
    eventful = f"""{RUNS} WHERE status <> 'ok' OR message IS NOT NULL OR run_id = (SELECT max(run_id) FROM {RUNS})
        OR run_id IN (SELECT run_id FROM {STEPS} WHERE {WROTE})"""
    found.runs = records(engine, list(RUNS.columns), f"{eventful} ORDER BY run_id DESC LIMIT {LATEST_RUNS}")[::-1]
    if not found.runs:
        return
    steps: defaultdict[int, dict[str, Record]] = defaultdict(dict)
    for step in records(engine, list(STEPS.columns), f"{STEPS} WHERE run_id >= {found.runs[0]['run_id']}"):
        if step["table_name"] in found.rows:
            steps[step["run_id"]][step["table_name"]] = step
    rows = dict(found.rows)
    found.trends = {label: [] for label in rows}
    for run in reversed(found.runs):  # from today's counts, take back what each run did
        own = steps[run["run_id"]]
        for what in ("inserted", "updated", "deleted", "rejected"):
            run[what] = sum(step[f"rows_{what}"] or 0 for step in own.values())
        run["has_warning"] = run["status"] == "ok" and bool(run["message"])
        run["message"] = run["message"] if values else None
        for label, trend in found.trends.items():
            trend.insert(0, max(rows[label], 0))
            rows[label] -= own[label]["rows_inserted"] - own[label]["rows_deleted"] if label in own else 0


def _checks(engine: Engine) -> list[list[Record]]:
    """A load's checks go by their label. Another tool's have no run, and go by their job too."""
    job = "CASE WHEN run_id IS NULL THEN job ELSE '' END"
    age = f'row_number() OVER (PARTITION BY {job}, "label" ORDER BY executed_at DESC)'
    latest = f"(SELECT c.*, {age} AS age FROM {CHECKS} c) r WHERE age <= {LATEST_CHECKS} ORDER BY executed_at"
    results: defaultdict[tuple[str, str], list[Record]] = defaultdict(list)
    for row in records(engine, list(CHECKS.columns), latest):
        results["" if row["run_id"] else row["job"], row["label"]].append(row)
    return [results[name] for name in sorted(results)]

"""The HTML page: one file, with no script and no request, and the figures from the warehouse that it shows."""

import datetime as dt
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import jinja2

from starvault import sql
from starvault.audit.tables import CHECKS, DELIVERIES, INFERRED, REJECTS, RUNS, STEPS
from starvault.docs import diagrams
from starvault.docs.diagrams import Diagram
from starvault.docs.mapping import Mapping
from starvault.engines import Engine
from starvault.model import Table
from starvault.reported.restatements import Restatement, restated_by
from starvault.runner.lineage import Lineage

Record = dict[str, Any]


def shown(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case Decimal():
            return f"{value:f}"
        case dt.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return str(value)


def number(value: int | Decimal | None) -> str:
    if value is None:
        return "NULL"
    return f"{value:,f}".rstrip("0").rstrip(".") if isinstance(value, Decimal) else f"{value:,}"


def percent(share: Decimal) -> str:
    return f"{float(share) * 100:,.0f}%" if share >= 10 else f"{float(share) * 100:.3g}%"


def cut(text: str, letters: float) -> str:
    return text if len(text) <= letters else f"{text[: int(letters) - 1]}…"


def difference(check: Record) -> Decimal | None:
    """As a share of the source value. None if it is no share: a zero source, or a NULL."""
    source, target = check["source_value"], check["target_value"]
    if source == target:
        return Decimal(0)
    return abs((source - target) / source) if source and target is not None else None


def sparkline(counts: list[int], width: int, height: int) -> str:
    """The points of a line whose scale starts at zero."""
    points, top = counts * 2 if len(counts) == 1 else counts, max(counts) or 1
    step = width / (len(points) - 1)
    return " ".join(f"{place * step:.1f},{height - (height - 2) * rows / top:.1f}" for place, rows in enumerate(points))


def render(mapping: Mapping, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("starvault.docs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = shown, number, percent, cut, difference, sparkline
    environment.filters |= {function.__name__: function for function in filters}
    environment.globals |= {
        "ids": {label: f"t{place}" for place, label in enumerate(mapping.entries)},
        "mapping": mapping,
        "MIN": sql.MIN_TIME,
        "MAX": sql.MAX_TIME,
        "box": diagrams,
    }
    page = environment.get_template("page.html")
    return page.render(lineage=Diagram(mapping.entries), stars=diagrams.stars(mapping), **context)


# Row counts, runs, checks, rejects and inferred members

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
    restated: list[tuple[int, str, Restatement]] = field(default_factory=list)  # with its run and its fact


def read_figures(engine: Engine, tables: list[Table], *, values: bool) -> Figures:
    """Without `values`, nothing that a source delivered is read."""
    figures = Figures()
    if tables:
        counts = (f"SELECT {number} AS place, count(*) AS n FROM {table}" for number, table in enumerate(tables))
        figures.rows = {tables[number].label: rows for number, rows in engine.rows(sql.union(counts))}
    _runs(engine, figures, values)
    figures.restated = restated_by(engine, [run["run_id"] for run in figures.runs if run["status"] == "ok"])
    latest = {"source": '"source"', "deliveries": "count(*)", "as_of": "max(as_of)"}
    sources = engine.records(latest, f"{DELIVERIES} WHERE status = 'loaded' GROUP BY 1")
    figures.deliveries = {row["source"]: row for row in sources}
    figures.checks = _checks(engine)
    rejects = f"{REJECTS} WHERE delivery_id IN (SELECT delivery_id FROM {DELIVERIES} WHERE status = 'loaded')"
    by_column = {"source": '"source"', "column_name": "column_name", "rows": "count(*)"}
    figures.reject_counts = engine.records(by_column, f"{rejects} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2")
    inferred = f"{INFERRED} WHERE resolved_run_id IS NULL"
    by_reason = {"dimension": '"dimension"', "reason": "reason", "rows": "count(*)"}
    figures.inferred_counts = engine.records(by_reason, f"{inferred} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2")
    if values:
        newest = f'ORDER BY delivery_id DESC, "line" LIMIT {LISTED}'
        figures.rejects = engine.records(list(REJECTS.columns), f"{rejects} {newest}")
        oldest = f'ORDER BY created_run_id, "dimension", surrogate_key LIMIT {LISTED}'
        figures.inferred = engine.records(list(INFERRED.columns), f"{inferred} {oldest}")
    return figures


def _runs(engine: Engine, figures: Figures, values: bool) -> None:
    """The latest run, and those before it that changed or said something: a schedule makes many that do neither."""
    eventful = f"""{RUNS} WHERE status <> 'ok' OR message IS NOT NULL OR run_id = (SELECT max(run_id) FROM {RUNS})
        OR run_id IN (SELECT run_id FROM {STEPS} WHERE {WROTE})"""
    figures.runs = engine.records(list(RUNS.columns), f"{eventful} ORDER BY run_id DESC LIMIT {LATEST_RUNS}")[::-1]
    if not figures.runs:
        return
    steps: defaultdict[int, dict[str, Record]] = defaultdict(dict)
    for step in engine.records(list(STEPS.columns), f"{STEPS} WHERE run_id >= {figures.runs[0]['run_id']}"):
        if step["table_name"] in figures.rows:
            steps[step["run_id"]][step["table_name"]] = step
    rows = dict(figures.rows)
    figures.trends = {label: [] for label in rows}
    for run in reversed(figures.runs):  # from today's counts, take back what each run did
        own = steps[run["run_id"]]
        for what in ("inserted", "updated", "deleted", "rejected"):
            run[what] = sum(step[f"rows_{what}"] or 0 for step in own.values())
        run["has_warning"] = run["status"] == "ok" and bool(run["message"])
        run["message"] = run["message"] if values else None
        for label, trend in figures.trends.items():
            trend.insert(0, max(rows[label], 0))
            rows[label] -= own[label]["rows_inserted"] - own[label]["rows_deleted"] if label in own else 0


def _checks(engine: Engine) -> list[list[Record]]:
    """A load's checks go by their label. Another tool's have no run, and go by their job too."""
    job = "CASE WHEN run_id IS NULL THEN job ELSE '' END"
    age = f'row_number() OVER (PARTITION BY {job}, "label" ORDER BY executed_at DESC)'
    latest = f"(SELECT c.*, {age} AS age FROM {CHECKS} c) r WHERE age <= {LATEST_CHECKS} ORDER BY executed_at"
    results: defaultdict[tuple[str, str], list[Record]] = defaultdict(list)
    for row in engine.records(list(CHECKS.columns), latest):
        results["" if row["run_id"] else row["job"], row["label"]].append(row)
    return [results[name] for name in sorted(results)]


# A few members whose history is worth a look, with their versions on a time axis

MOST_MEMBERS = 3
MOST_VERSIONS = 12
MOST_COLUMNS = 4
SEARCHED_ROWS = 5000


@dataclass
class Version:
    row: Record
    changed: set[str]
    left: float
    width: float


@dataclass
class Member:
    entry: Lineage
    key: Record
    columns: list[str]
    versions: list[Version]


def sample_members(engine: Engine, entries: list[Lineage]) -> list[Member]:
    """One member each of the first dimensions that keep versions or, failing those, of the first satellites."""
    versioned = [entry for entry in entries if {2, 6} & set(entry.scd.values())]
    chosen = [entry for entry in versioned if entry.kind == "dimension"] or versioned
    members = [member for entry in chosen[: 3 * MOST_MEMBERS] if (member := _member(engine, entry))]
    changing = [member for member in members if len(member.versions) > 1]
    return sorted(changing, key=lambda member: -len(member.versions))[:MOST_MEMBERS] or members[:1]


def _member(engine: Engine, entry: Lineage) -> Member | None:
    key, table = sql.names(entry.key), entry.table
    named = sql.all_of(f"{sql.quote(column)} IS NOT NULL" for column in entry.key)
    some = f"SELECT {key} FROM {table} WHERE {named} ORDER BY is_current, {key} LIMIT {SEARCHED_ROWS}"
    busiest = f"(SELECT {key} FROM ({some}) s GROUP BY {key} ORDER BY count(*) DESC, {key} LIMIT 1)"
    own = f"{table} t WHERE {sql.among(entry.key, 't', busiest)} ORDER BY valid_from DESC LIMIT {MOST_VERSIONS}"
    if not (rows := engine.records([name for name in table.columns if name[0] != "_"], own)[::-1]):
        return None
    attributes = [name for name in rows[0] if name in entry.scd]
    attributes.sort(key=lambda name: (all(row[name] == rows[0][name] for row in rows), entry.scd[name] not in (2, 6)))
    times = [row[end] for row in rows for end in ("valid_from", "valid_to")]
    versions = []
    for before, row in zip([rows[0], *rows], rows, strict=False):
        left, right = _place(row["valid_from"], times), _place(row["valid_to"], times)
        versions.append(Version(row, {name for name in attributes if row[name] != before[name]}, left, right - left))
    return Member(entry, {name: rows[0][name] for name in entry.key}, attributes[:MOST_COLUMNS], versions)


def _place(time: dt.datetime, times: list[Any]) -> float:
    if not sql.MIN_TIME < time < sql.MAX_TIME:
        return 0 if time <= sql.MIN_TIME else 100
    finite = [other for other in times if sql.MIN_TIME < other < sql.MAX_TIME]
    margin = max(200 / len(times), 12)  # in percent: the room for a row that has no start or no end
    start = margin if min(times) <= sql.MIN_TIME else 0
    end = 100 - margin if max(times) >= sql.MAX_TIME else 100
    span = max(finite) - min(finite)
    return float(start + (end - start) * (time - min(finite)) / span) if span else 50 if start else 0

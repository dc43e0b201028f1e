"""By how much a fact's months differ between two runs."""

import datetime as dt
from collections.abc import Callable
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from starvault import sql
from starvault.audit.deliveries import today_query
from starvault.audit.state import State
from starvault.engines import Engine
from starvault.model import Types
from starvault.model.types import is_number
from starvault.reported.log import Reported
from starvault.reported.mart import ReportedMart
from starvault.sql import Query, quote

Cell = Callable[[str], str]  # from a table's alias to a value
TICK, LAST_YEAR = dt.timedelta(microseconds=1), dt.datetime(9999, 1, 1)


class Restatement(msgspec.Struct):
    month: str  # as 2026-01
    removed: int  # rows. One that changed counts as removed and as added
    added: int
    measures: dict[str, Any]  # the change in each one's sum

    def described(self, *, measures: bool = True) -> str:
        changes = [f"{name} {change:+,}" for name, change in self.measures.items() if measures]
        return f"{self.month}: {', '.join([f'rows +{self.added:,} -{self.removed:,}', *changes])}"


def comparable(engine: Engine, first: Types, last: Types) -> dict[str, list[Cell]]:
    """Each earlier column's value on both sides. One that is lost is NULL, and a retyped one is compared as text."""

    def cells(name: str, old: str, new: str | None) -> list[Cell]:
        if new is None:
            return [partial(quote, name), lambda table: engine.cast("NULL", old)]
        if old == new or (is_number(old) and is_number(new)):
            return [partial(quote, name)] * 2
        return [lambda table: engine.text(quote(name, table), old), lambda table: engine.text(quote(name, table), new)]

    return {name: cells(name, kind, last.get(name)) for name, kind in first.items() if name[0] != "_"}


def restatements(mart: ReportedMart, label: str, runs: tuple[int, int], before: dt.datetime) -> list[Restatement]:
    """Of the rows dated `before` a UTC time. Only columns that users see count, and not those that are new."""
    engine, (first, last) = mart.engine, (mart.tables(run_id).get(label) for run_id in runs)
    if not (first and last) or (first is last and mart.is_unchanged(first, *runs)):
        return []
    old, new = mart.had(first, runs[0]), mart.had(last, runs[1])
    compared = comparable(engine, old, new) | {"_at": [partial(quote, "_at")] * 2}
    sides = sql.union(
        f"""SELECT {sql.aliased({name: cells[side]("r") for name, cells in compared.items()})}, {sign} AS _sign
            FROM {rows} r WHERE _at < {engine.literal(before)}"""
        for side, (sign, rows) in enumerate(zip((-1, 1), mart.changed(label, *runs), strict=True))
    )
    differing = Query(
        "differing",
        f"""SELECT {sql.names(compared)}, CAST(sum(_sign) AS int) AS _copies
            FROM ({sides}) s GROUP BY {sql.names(compared)} HAVING sum(_sign) <> 0""",
    )
    local = "_at" if last.zone == "UTC" else engine.local_time("_at", last.zone)
    measures = (name for name in dict.fromkeys((*first.measures, *last.measures)) if name in old)
    summed = [name for name in measures if is_number(old[name]) and is_number(new.get(name, old[name]))]
    totals = ["sum(greatest(-_copies, 0))", "sum(greatest(_copies, 0))"]
    totals += [f"coalesce(sum({quote(name)} * _copies), 0)" for name in summed]
    months = f"SELECT extract(year FROM {local}), extract(month FROM {local}), {sql.listed(totals)} FROM {differing} d"
    return [
        Restatement(f"{int(year):04}-{int(month):02}", int(removed), int(added), dict(zip(summed, sums, strict=True)))
        for year, month, removed, added, *sums in engine.rows(f"{months} GROUP BY 1, 2 ORDER BY 1, 2")
    ]


def restated_by(engine: Engine, runs: list[int]) -> list[tuple[int, str, Restatement]]:
    """What each run changed of rows that were already past, in months that had ended. The runs must be in order."""
    if not (reported := Reported.of(State(engine))).first_run:
        return []
    mart, restated = ReportedMart(engine, reported), []
    for run_id in (run_id for run_id in runs if mart.is_kept(run_id) and mart.is_kept(run_id - 1)):
        facts = [log for log in mart.tables(run_id).values() if log.zone]
        if facts := [log for log in facts if log.since == run_id or not mart.is_unchanged(log, run_id - 1, run_id)]:
            earlier, later = (engine.value(today_query(number)) for number in (run_id - 1, run_id))
        for log in facts:
            now = min(max(earlier, later), LAST_YEAR) + TICK
            month = f"{now.replace(tzinfo=dt.UTC).astimezone(ZoneInfo(log.zone)):%Y-%m}"
            months = restatements(mart, log.table.label, (run_id - 1, run_id), min(earlier, LAST_YEAR) + TICK)
            restated += [(run_id, log.table.label, change) for change in months if change.month < month]
    return restated

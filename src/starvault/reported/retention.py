"""`keep_reported`: drops the old states that are past their time, and that no tag needs."""

import datetime as dt
from itertools import pairwise

from starvault import sql
from starvault.audit.checks import now
from starvault.engines import Engine
from starvault.reported.log import Log, Reported, null_names
from starvault.reported.mart import ReportedMart
from starvault.reported.states import TableHistory
from starvault.sql import quote


def expire(engine: Engine, reported: Reported, run_id: int, keep: dt.timedelta, *, is_thorough: bool) -> None:
    """The state that was in force `keep` ago is the oldest to stay.

    The entries before the first state that stays are deleted. Those between two tagged states are merged into one
    for each row, which costs more, and so waits for a run that `is_thorough`.
    """
    mart, before = ReportedMart(engine, reported), reported.kept_from
    in_force = mart.last_run(f"finished_at <= {engine.literal(now() - keep)}") if keep else run_id
    reported.kept_from = max(before, in_force or 0)
    if reported.kept_from == before and not is_thorough:
        return
    kept = sorted({reported.kept_from, *(tagged for tagged in reported.tags.values() if tagged < reported.kept_from)})
    for log in list(reported.logs):
        if log.until and log.until <= reported.kept_from and not any(map(log.covers, kept)):
            reported.logs.remove(log)
            if log.is_created:
                engine.drop(log.stored)
        elif log.is_created:
            _delete(engine, log, f"_run_id <= {kept[0]}")
            for after, until in pairwise(kept) if is_thorough else ():
                _merge(engine, log, after, until)


def _delete(engine: Engine, log: Log, condition: str) -> None:
    if steps := engine.work("expired", f"SELECT DISTINCT _run_id, _step FROM {log.stored} WHERE {condition}"):
        engine.delete(log.stored, steps.name, ("_run_id", "_step"))


def _merge(engine: Engine, log: Log, after: int, until: int) -> None:
    """A merged entry stands where the row's first did. Rows that came after the earlier state need none."""
    history = TableHistory(engine, log, after)
    if not history.writes("UID", after, until):
        return
    undone = history.undone(after, history.entries(after, until), log.values)
    is_new = "_first = _inserted"
    cells = {name: quote(name) for name in log.table.key}
    cells |= {name: f"CASE WHEN {is_new} THEN NULL ELSE {quote(name)} END" for name in log.values}
    cells |= {"_run_id": engine.cast(until, "integer"), "_step": "_first"}
    cells["_action"] = f"CASE WHEN {is_new} THEN 'I' WHEN _deleted IS NULL THEN 'U' ELSE 'D' END"
    nulls = {name: f"_inserted IS NULL AND _deleted IS NULL AND {history.null_flag(name)}" for name in log.values}
    cells["_nulls"] = null_names(engine, nulls)
    existed = history.is_below_marks(after, "u", "u", until) if log.serial in log.table.key else "TRUE"
    merged = engine.work("merged", f"SELECT {sql.aliased(cells)} FROM {undone} u{sql.where(existed)}")
    _delete(engine, log, f"_run_id > {after} AND _run_id <= {until} AND _action <> 'H'")
    engine.tune(log.stored, engine.insert(log.stored, merged.name))

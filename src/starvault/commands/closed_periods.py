"""`closed_before`: refuses a run that changes a fact's rows of a closed period."""

import datetime as dt
from collections.abc import Iterator
from typing import Any

from starvault import sql
from starvault.audit.tables import DELIVERIES
from starvault.errors import ClosedPeriod, shown_values
from starvault.reported.log import Reported
from starvault.reported.mart import ReportedMart
from starvault.reported.restatements import comparable, restatements
from starvault.runner import Run
from starvault.storage.as_of import AsOf
from starvault.tables.facts import Fact

LISTED = 12  # deliveries


def guard(run: Run, before: Reported, *, reopen: bool) -> None:
    """A plan only warns. A table that no run has published yet has nothing to protect.

    If the run changes a fact's time zone, a row is closed if it is so in the zone `before` or in the new one.
    """
    problems, causes = [], []
    for fact in run.model.of(Fact).values():
        log = run.undo_log.reported.live(fact.table.label)
        if fact.closed_before and log and (run.written(fact.table) or log.since == run.id):
            zones = {log.zone, (before.live(fact.table.label) or log).zone}
            limit = max(map(AsOf(fact.closed_before, whole_day=False).instant, zones))
            mart = ReportedMart(run.engine, run.undo_log.reported)
            if months := restatements(mart, fact.table.label, (run.id - 1, run.id), limit):
                # In an erasure, the change in a measure may be an erased value.
                lines = "".join(f"\n  {month.described(measures=not run.is_erasing)}" for month in months)
                lines += "".join(f"\n  {example}" for example in _example(run, fact, mart, limit))
                causes += (files := _deliveries(run, fact, mart, limit))
                closed = str(fact.closed_before).removesuffix(" 00:00:00")
                problems.append(f"{fact.table.label} is closed before {closed}, and {_spelled(run, files)} it:{lines}")
    if reopen:
        run.report.warnings += [f"Reopened: {problem}" for problem in problems]
    elif problems and run.report.command == "plan":
        run.report.warnings += [f"This needs --reopen: {problem}" for problem in problems]
    elif problems:
        new = [file["file_name"] for file in causes if file["status"] == "loaded"]
        raise ClosedPeriod("\n".join(problems), new)


def _deliveries(run: Run, fact: Fact, mart: ReportedMart, limit: dt.datetime) -> list[dict[str, Any]]:
    """The run's deliveries, as far as they can have changed the closed rows."""
    engine, logs, is_closed = run.engine, mart.tables(run.id), f"< {run.engine.literal(limit)}"
    log = logs[fact.table.label]
    tables = [log, *(logs[label] for label in log.joins.values() if label in logs)]
    sources = {read.source for table in tables for reads in table.inputs.values() for read in reads}
    of_run = f"{DELIVERIES} WHERE {run.id} IN (run_id, withdrawn_run_id) ORDER BY as_of, file_name"
    files = engine.records(["delivery_id", "source", "file_name", "status"], of_run)
    files = [file for file in files if file["source"] in sources] or files
    early = set()
    for name in {file["source"] for file in files} & run.model.sources.keys():
        if name != fact.source.name:
            rows = f"{run.model.sources[name].table} r WHERE _valid_from {is_closed}"
        elif "_delivery_id" in fact.table.columns:
            rows = f"{mart.changed(fact.table.label, run.id - 1, run.id)[1]} r WHERE _at {is_closed}"
        else:
            rows = f"{fact.source.table} r"
        early |= {number for (number,) in engine.rows(f"SELECT DISTINCT _delivery_id FROM {rows}")}
    return [file for file in files if file["delivery_id"] in early or file["status"] != "loaded"] or files


def _spelled(run: Run, files: list[dict[str, Any]]) -> str:
    names = [file["file_name"] + ("" if file["status"] == "loaded" else f" ({file['status']})") for file in files]
    if not names:
        return f"this `{run.report.command}` changes"
    more = f" and {len(names) - LISTED:,} more" if names[LISTED:] else ""
    return f"{sql.listed(names[:LISTED])}{more} {'change' if names[1:] else 'changes'}"


def _example(run: Run, fact: Fact, mart: ReportedMart, limit: dt.datetime) -> Iterator[str]:
    """A closed row that keeps its key, and the columns in which it changes: its measures may well be the same."""
    runs, key, engine = (run.id - 1, run.id), fact.table.key, run.engine
    first, last = (mart.tables(run_id)[fact.table.label] for run_id in runs)
    if first.table.key != key or any(first.table.columns[name] != last.table.columns[name] for name in key):
        return
    compared = comparable(engine, mart.had(first, runs[0]), mart.had(last, runs[1]))
    differs = {name: f"{old('b')} IS DISTINCT FROM {new('a')}" for name, (old, new) in compared.items()}
    before, after = mart.changed(fact.table.label, *runs)
    for row in engine.rows(f"""
        SELECT {sql.listed(sql.names(key, "b"), differs.values())}
        FROM {before} b JOIN {after} a ON {sql.equal(key, "b", "a")}
        WHERE b._at < {engine.literal(limit)} AND {sql.any_of(differs.values())}
        ORDER BY {sql.names(key, "b")} LIMIT 1"""):
        which = shown_values(key, row[: len(key)])
        changed = [name for name, has_changed in zip(differs, row[len(key) :], strict=True) if has_changed]
        yield f"The row with {which}, for one, changes in {', '.join(changed)}."

"""`closed_before`: refuses a run that changes a fact's rows of a closed period."""

from starvault import sql
from starvault.audit.tables import DELIVERIES
from starvault.errors import StarvaultError
from starvault.reported.log import Log
from starvault.reported.mart import ReportedMart
from starvault.reported.restatements import restatements
from starvault.runner import Run
from starvault.storage.as_of import AsOf
from starvault.tables.facts import Fact

LISTED = 12  # deliveries


def guard(run: Run, *, reopen: bool) -> None:
    """A plan only warns. A table that no run has published yet has nothing to protect."""
    problems = []
    for fact in run.model.of(Fact).values():
        log = run.undo_log.reported.live(fact.table.label)
        if fact.closed_before and log and (run.written(fact.table) or log.since == run.id):
            limit = AsOf(fact.closed_before, whole_day=False).instant(log.zone)
            mart = ReportedMart(run.engine, run.undo_log.reported)
            if months := restatements(mart, fact.table.label, (run.id - 1, run.id), limit):
                # In an erasure, the change in a measure may be an erased value.
                lines = "".join(f"\n  {month.described(measures=not run.is_erasing)}" for month in months)
                closed = str(fact.closed_before).removesuffix(" 00:00:00")
                problems.append(f"{fact.table.label} is closed before {closed}, and {_cause(run, log)} it:{lines}")
    if reopen:
        run.report.warnings += [f"Reopened: {problem}" for problem in problems]
    elif problems and run.report.command == "plan":
        run.report.warnings += [f"This needs --reopen: {problem}" for problem in problems]
    elif problems:
        remedy = "Nothing was published. To restate these months, run the command again with --reopen."
        raise StarvaultError("\n".join([*problems, remedy]))


def _cause(run: Run, log: Log) -> str:
    """The run's deliveries of the sources that the fact and its dimensions are made from."""
    tables = [log, *filter(None, map(run.undo_log.reported.live, log.joins.values()))]
    sources = {read.source for table in tables for reads in table.inputs.values() for read in reads}
    of_run = f"{DELIVERIES} WHERE {run.id} IN (run_id, withdrawn_run_id) ORDER BY as_of, file_name"
    files = run.engine.records(["source", "file_name", "status"], of_run)
    files = [file for file in files if file["source"] in sources] or files
    names = [file["file_name"] + ("" if file["status"] == "loaded" else f" ({file['status']})") for file in files]
    if not names:
        return f"this `{run.report.command}` changes"
    more = f" and {len(names) - LISTED:,} more" if names[LISTED:] else ""
    return f"{sql.listed(names[:LISTED])}{more} {'change' if names[1:] else 'changes'}"

"""A snapshot source's dumps in order, and the guard against mass deletion."""

import datetime as dt
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.engines import Engine
from starvault.errors import RefusedFile
from starvault.history.journal import Revision
from starvault.model.design import Source
from starvault.sql import MAX_TIME
from starvault.timeline.run import Run

FEW_DELETES = 10


class Dump(NamedTuple):
    as_of: dt.datetime
    parts: list[Delivery]
    previous: dt.datetime | None
    is_fresh: bool  # its files are read in this run
    is_successor: bool  # it is not, but the dump before it came, went or changed


class Chain:
    """`changed` holds the as-of of every dump that comes, goes or changes."""

    def __init__(self, revision: Revision) -> None:
        self.changed = {delivery.as_of for delivery in (*revision.fresh, *revision.withdrawn)}
        parts = {time: list(files) for time, files in groupby(revision.in_force, key=lambda delivery: delivery.as_of)}
        self.dumps: list[Dump] = []
        after_change = False
        for time in sorted({*parts, *self.changed}):
            fresh = time in self.changed
            if time in parts:
                previous = self.dumps[-1].as_of if self.dumps else None
                self.dumps.append(Dump(time, parts[time], previous, fresh, after_change and not fresh))
            after_change = fresh
        self.at = {dump.as_of: dump for dump in self.dumps}
        self.fresh = [dump for dump in self.dumps if dump.is_fresh]
        self.successors = [dump for dump in self.dumps if dump.is_successor]

    @property
    def has_rejects(self) -> bool:
        return any(part.rows_rejected for dump in self.dumps for part in dump.parts)

    def relation(self, engine: Engine) -> str:
        """`latest` is the last instant that a dump's rows can speak of: a date covers its whole day."""
        rows = []
        for dump in self.dumps:
            whole_day = all(part.whole_day for part in dump.parts) and dump.as_of.date() < MAX_TIME.date()
            latest = dump.as_of + dt.timedelta(days=1, microseconds=-1) if whole_day else dump.as_of
            follows_kept = dump.previous is not None and dump.previous not in self.changed
            flags = dump.is_fresh, dump.is_successor, follows_kept
            rows.append((dump.as_of, dump.previous, latest, dump.parts[0].delivery_id, *flags))
        times = dict.fromkeys(("as_of", "previous", "latest"), "timestamp")
        flag_types = dict.fromkeys(("is_fresh", "is_successor", "follows_kept"), "boolean")
        relation = engine.values(rows, times | {"first_part": "integer"} | flag_types)
        return relation if len(rows) < 10 else engine.work("dumps", f"SELECT * FROM {relation} d").name


def at_any(engine: Engine, times: Iterable[dt.datetime], column: str = "_as_of") -> str:
    listed = sql.listed(map(engine.literal, sorted(times)))
    return f"{column} IN ({listed})" if listed else "FALSE"


def guard(run: Run, source: Source, chain: Chain) -> None:
    """Refuse a dump that is empty or deletes too much, and reconcile each dump's size with the journal."""
    engine, judged = run.engine, [dump for dump in chain.dumps if dump.is_fresh or dump.is_successor]
    if not judged:
        return
    counts = engine.rows(f"""
        SELECT _as_of, _op, count(*) FROM {source.table}
        WHERE {at_any(engine, (dump.as_of for dump in judged))} GROUP BY _as_of, _op""")
    changes = {(time, op): count for time, op, count in counts}
    sizes: dict[dt.datetime | None, int] = {None: 0}
    sizes |= {dump.as_of: sum(part.rows_kept for part in dump.parts) for dump in chain.dumps}
    for time, held in _held(run, source) if chain.has_rejects else []:
        sizes[time] += held
    implied = 0
    for dump in judged:
        before, deleted = sizes[dump.previous], changes.get((dump.as_of, "D"), 0)
        implied += before + changes.get((dump.as_of, "I"), 0) - deleted
        if source.settings.max_deletes == 1:
            continue
        if not any(part.rows_read for part in dump.parts) and dump.is_fresh:
            _object(run, dump, f"the dump is empty{f', and would delete all {before:,} keys' if before else ''}")
        elif deleted > FEW_DELETES and deleted > source.settings.max_deletes * before:
            limit = f"more than `max_deletes` ({source.settings.max_deletes:g}) allows"
            _object(run, dump, f"the dump deletes {deleted} of the {before} keys in the one before it, {limit}")
    run.reconcile(f"{source.table.label} keys", sum(sizes[dump.as_of] for dump in judged), implied)


def _held(run: Run, source: Source) -> list[tuple[dt.datetime, int]]:
    """How many keys each dump keeps alive although their rows were rejected."""
    return run.engine.rows(f"""
        SELECT r._as_of, count(*)
        FROM {source.aside} r JOIN {source.table} j
          ON {sql.equal(source.key, "r", "j")} AND j._as_of <= r._as_of AND r._as_of < j._next_as_of
        WHERE j._op <> 'D' GROUP BY r._as_of""")


def _object(run: Run, dump: Dump, problem: str) -> None:
    new = [part for part in dump.parts if part.run_id == run.id]
    if new and not run.allow_deletes:
        raise RefusedFile(new[0].file_name, f"{problem}. If the file is whole, load with --allow-deletes.")
    if not new and dump.parts[0].source not in run.replayed:
        run.report.warnings.append(
            f"{dump.parts[0].file_name}: it now shows that {problem}. If it is wrong, `undo` it."
        )

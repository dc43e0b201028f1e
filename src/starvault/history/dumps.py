"""A snapshot source's dumps in order, and the guards against incomplete ones. `snapshot` dates their rows."""

import datetime as dt
from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import NamedTuple

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.audit.tables import REJECTS
from starvault.engines import Engine, WorkTable
from starvault.errors import RefusedFile
from starvault.history.journal import Revision
from starvault.model import Source
from starvault.model.derivation import FEW_DELETES
from starvault.runner import Run
from starvault.sources.reader import Reader
from starvault.sources.refusals import IncompleteDump, SecondVersion, refuse_all


class Dump(NamedTuple):
    as_of: dt.datetime
    parts: list[Delivery]
    previous: dt.datetime | None
    is_read: bool  # its files are read in this run
    is_successor: bool  # they are not read, but the dump before it came, went or changed

    def new_parts(self, run: Run) -> list[Delivery]:
        return [part for part in self.parts if part.run_id == run.id]


class DumpSeries:
    """A source's dumps in force, by as-of. `changed` holds the as-of of every dump that comes, goes or changes.

    A dump is read whole, so this adds its other parts to the revision's `to_read`.
    """

    def __init__(self, revision: Revision) -> None:
        self.changed = {delivery.as_of for delivery in (*revision.to_read, *revision.withdrawn)}
        parts = {time: list(files) for time, files in groupby(revision.in_force, key=lambda delivery: delivery.as_of)}
        self.dumps: list[Dump] = []
        after_change = False
        for time in sorted({*parts, *self.changed}):
            is_changed = time in self.changed
            if time in parts:
                previous = self.dumps[-1].as_of if self.dumps else revision.era_start
                self.dumps.append(Dump(time, parts[time], previous, is_changed, after_change and not is_changed))
            after_change = is_changed
        self.at = {dump.as_of: dump for dump in self.dumps}
        self.to_read = [dump for dump in self.dumps if dump.is_read]
        self.judged = [dump for dump in self.dumps if dump.is_read or dump.is_successor]  # their deletions may change
        self.successors = [dump for dump in self.dumps if dump.is_successor]
        revision.to_read[:] = [part for dump in self.to_read for part in dump.parts]

    @property
    def has_rejects(self) -> bool:
        return any(part.rows_rejected for dump in self.dumps for part in dump.parts)

    def relation(self, engine: Engine) -> str:
        """The dumps as a table, with the fields of `Dump`.

        `latest` is the last instant that a dump covers: the end of its day, if its as-of is a date. `follows_kept` says
        that this run leaves the dump before it alone.
        """
        rows = []
        for dump in self.dumps:
            latest = min(part.read_at for part in dump.parts)
            follows_kept = dump.previous is not None and dump.previous not in self.changed
            flags = dump.is_read, dump.is_successor, follows_kept
            rows.append((dump.as_of, dump.previous, latest, dump.parts[0].delivery_id, *flags))
        times = dict.fromkeys(("as_of", "previous", "latest"), "timestamp")
        flag_types = dict.fromkeys(("is_read", "is_successor", "follows_kept"), "boolean")
        relation = engine.values(rows, times | {"first_part": "integer"} | flag_types)
        return relation if len(rows) < 10 else engine.work("dumps", f"SELECT * FROM {relation} d").name


def at_any(engine: Engine, times: Iterable[dt.datetime]) -> str:
    listed = sql.listed(map(engine.literal, sorted(times)))
    return f"_as_of IN ({listed})" if listed else "FALSE"


def refuse_incomplete_dumps(run: Run, source: Source, series: DumpSeries) -> None:
    """Refuse a dump that seems not to be whole, and reconcile each dump's size with the journal."""
    engine, judged = run.engine, series.judged
    if not judged or (source.deleted_when and source.settings.connection):
        return
    counts = engine.rows(f"""
        SELECT _as_of, _op, count(*) FROM {source.table}
        WHERE {at_any(engine, (dump.as_of for dump in judged))} GROUP BY _as_of, _op""")
    changes = {(time, op): count for time, op, count in counts}
    sizes: dict[dt.datetime | None, int] = {None: 0}
    sizes |= {dump.as_of: sum(part.rows_kept for part in dump.parts) for dump in series.dumps}
    for time, held in _kept_despite_rejects(run, source) if series.has_rejects else []:
        sizes[time] = sizes.get(time, 0) + held
    if after := series.dumps[0].previous:  # the end of an earlier era
        alive = f"_op <> 'D' AND _as_of <= {engine.literal(after)} AND {engine.literal(after)} < _next_as_of"
        sizes[after] = engine.value(f"SELECT count(*) FROM {source.table} WHERE {alive}")
    implied, refusals = 0, {}
    for dump in judged:
        before, deleted = sizes[dump.previous], changes.get((dump.as_of, "D"), 0)
        implied += before + changes.get((dump.as_of, "I"), 0) - deleted
        problem = incompleteness(source, dump, series.at.get(dump.previous or dump.as_of, dump), before, deleted)
        if not problem or dump.previous in refusals:  # it is judged anew without the refused dump before it
            continue
        if refusal := judged_incomplete(run, source, dump, problem):
            refusals[dump.as_of] = refusal
    refuse_all(refusals.values())
    run.reconcile(f"history.{source.name} keys", sum(sizes[dump.as_of] for dump in judged), implied)


def judged_incomplete(run: Run, source: Source, dump: Dump, problem: str) -> IncompleteDump | None:
    """The refusal of a new dump that has this problem. For one that was loaded before, it is a warning."""
    new = dump.new_parts(run)
    if new and not run.allow_deletes:
        remedy = "If it is whole, load with --allow-deletes. If more files belong to it, set `parts`."
        return IncompleteDump(new[0].file_name, f"{problem}. {remedy}")
    if not new and source.name not in run.replayed:
        run.report.warnings.append(
            f"{dump.parts[0].file_name}: it now shows that {problem}. If it is wrong, `undo` it."
        )
    return None


def warn_of_doubtful_dumps(run: Run, revision: Revision, series: DumpSeries) -> None:
    """Warn of dumps that break no rule, but that their sender has hardly meant."""
    for before, dump in pairwise(series.dumps):
        is_new = before.new_parts(run) or dump.new_parts(run)
        if is_new and dump.as_of < before.parts[0].read_at and not dump.parts[0].whole_day:
            run.report.warnings.append(
                f"{before.parts[0].file_name} has no time of day, so it counts as earlier than"
                f" {dump.parts[0].file_name}. If it is the later one, `undo` it and land it again with its time in"
                " its name."
            )
    for first in (dump for dump in series.to_read[:1] if dump.previous is None and not run.allow_deletes):
        earlier = [old for old in revision.withdrawn if old.as_of == first.as_of and old.status == "replaced"]
        replaced = sum(old.rows_read for old in earlier)
        new = first.new_parts(run)
        lost = replaced - sum(part.rows_read for part in new)
        if new and revision.source.is_mass_deletion(replaced, lost, is_empty=False):
            run.report.warnings.append(
                f"{new[0].file_name} has {lost:,} rows fewer than what it replaces. If it is not whole, `undo` it."
            )


def warn_of_forgotten_keys(run: Run, source: Source, series: DumpSeries) -> None:
    """An erased row with the wrong number of cells may have been that of a key which only a late dump makes known."""
    parts = (part for dump in series.judged for part in dump.parts)
    for part in (part for part in parts if part.rows_rejected and part.archive_checksum != part.checksum):
        was_known = f"{sql.equal(source.key, 'j', 'd')} AND j._as_of < d._as_of AND j._delivery_id < {part.delivery_id}"
        if count := run.engine.value(f"""
            SELECT count(*) FROM {source.table} d WHERE _op = 'D' AND _as_of = {run.engine.literal(part.as_of)}
              AND EXISTS (SELECT 1 FROM {REJECTS} WHERE delivery_id = {part.delivery_id} AND column_name IS NULL)
              AND NOT EXISTS (SELECT 1 FROM {source.table} j WHERE {was_known})"""):
            run.report.warnings.append(
                f"{part.file_name} now deletes {count:,} keys, but one may be that of a bad row which was erased."
                " If so, land that file again with the row mended."
            )


def incompleteness(source: Source, dump: Dump, previous: Dump, before: int, deleted: int) -> str | None:
    """Why a dump that deletes so many of the keys before it seems not to be whole."""
    is_empty = dump.is_read and not sum(part.rows_read for part in dump.parts)
    if source.is_mass_deletion(before, deleted, is_empty=is_empty):
        if is_empty:
            return f"the dump is empty{f', and would delete all {before:,} keys' if before else ''}"
        return (
            f"the dump deletes {deleted} of the {before} keys in the one before it,"
            f" more than `max_deletes` ({source.settings.max_deletes:g}) allows"
        )
    if not (source.settings.parts or source.settings.ready_when) and _lacks_a_part(dump.parts, previous.parts, deleted):
        counts = f"{len(dump.parts):,} files where the one before it has {len(previous.parts):,}"
        return f"the dump has {counts}, and deletes {deleted:,} keys"
    filled, were_filled = ([part for part in each.parts if part.rows_read] for each in (dump, previous))
    empty = next((part for part in dump.parts if not part.rows_read), None)
    if empty and _lacks_a_part(filled, were_filled, deleted):
        return f"the dump's file {empty.file_name} is empty, and the dump deletes {deleted:,} keys"
    return None


def _lacks_a_part(files: list[Delivery], before: list[Delivery], deleted: int) -> bool:
    return len(files) < len(before) and deleted > max(FEW_DELETES, min(file.rows_kept for file in before) / 2)


def _kept_despite_rejects(run: Run, source: Source) -> list[tuple[dt.datetime, int]]:
    """How many keys each dump keeps alive although their rows were rejected."""
    return run.engine.rows(f"""
        SELECT r._as_of, count(*)
        FROM {source.rejected_keys} r JOIN {source.table} j
          ON {sql.equal(source.key, "r", "j")} AND j._as_of <= r._as_of AND r._as_of < j._next_as_of
        WHERE j._op <> 'D' GROUP BY r._as_of""")


def refuse_second_versions(run: Run, reader: Reader, source: Source, series: DumpSeries, copies: WorkTable) -> None:
    """Two files that share most keys are not parts of one dump. `copies` holds the rows whose keys stand twice."""
    files = {part.delivery_id: part for dump in series.to_read if len(dump.parts) > 1 for part in dump.parts}
    if not files:
        return
    place, engine = (*source.key, "_as_of"), run.engine
    by_file = sql.names([*place, "_delivery_id"])
    held = engine.work("held", f"SELECT {by_file}, count(*) AS _rows FROM {copies} GROUP BY {by_file}")
    sizes = {number: file.rows_read - file.rows_rejected for number, file in files.items()}
    suspects = []  # only a file that has most of its keys in others can have them in one other
    totals = engine.rows(f"SELECT _delivery_id, count(*), sum(_rows) FROM {held} GROUP BY _delivery_id")
    for number, shared, rows in totals:
        if number in files:
            sizes[number] -= int(rows) - shared
            suspects += [str(number)] if shared > sizes[number] / 2 else []
    if not suspects:
        return
    refusals: dict[dt.datetime, RefusedFile] = {}
    for first, second, shared in engine.rows(f"""
        SELECT a._delivery_id, b._delivery_id, count(*) FROM {held} a JOIN {held} b ON {sql.equal(place, "a", "b")}
        WHERE a._delivery_id IN ({sql.listed(suspects)}) AND a._delivery_id <> b._delivery_id
        GROUP BY a._delivery_id, b._delivery_id ORDER BY 1, 2"""):
        older, newer = (files[number] for number in sorted((first, second)))
        if shared > sizes[first] / 2 and older.content != newer.content:
            problem = (
                f"it shares {shared:,} keys with {older.file_name}, so the two are not parts of one dump."
                " If they are different times of day, give the source an `as_of_format` that reads the time."
            )
            if older in reader.landed:
                remedy = "If one is a second version, remove the other; --replace replaces only a loaded dump."
                refusals.setdefault(newer.as_of, RefusedFile(newer.file_name, f"{problem} {remedy}"))
            elif newer in reader.landed:
                remedy = (
                    "If it is a second version, load with --replace, which replaces all of the dump's loaded files."
                )
                refusals.setdefault(newer.as_of, SecondVersion(newer.file_name, f"{problem} {remedy}"))
            elif reader.is_upgrade or run.report.command == "undo":
                run.report.warnings.append(f"{newer.file_name}: {problem} If one is outdated, `undo` it.")
    run.report.warnings[:] = dict.fromkeys(run.report.warnings)
    refuse_all(refusals.values())

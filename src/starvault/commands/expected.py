"""`expect`: the periods for which a source has no delivery.

Periods are numbered in a row, so a gap is a jump in the numbers of those that have one.
"""

import datetime as dt
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from starvault import sql
from starvault.audit import checks
from starvault.audit.state import State
from starvault.audit.tables import DELIVERIES, REPEATS, RUNS, STEPS
from starvault.engines import Engine
from starvault.errors import RefusedFile
from starvault.model import settings
from starvault.storage import as_of
from starvault.storage.as_of import AsOf
from starvault.storage.landing import Landed

AS_OF = "CASE WHEN whole_day THEN written_as_of ELSE as_of END, whole_day, NOT whole_day"


class Schedule(NamedTuple):
    number: Callable[[dt.date], int]  # of a day's period. A day that is in none gives the next
    name: Callable[[int], str]
    counts: Callable[[dt.date], bool] = lambda day: True


def _week(day: dt.date) -> int:
    return (day.toordinal() - 1) // 7


def _day_of_week(week: int, weekday: int = 0) -> dt.date:
    return dt.date.fromordinal(7 * week + weekday + 1)


SCHEDULES = {
    "daily": Schedule(dt.date.toordinal, lambda number: str(dt.date.fromordinal(number))),
    "weekdays": Schedule(
        lambda day: 5 * _week(day) + min(day.weekday(), 5),
        lambda number: str(_day_of_week(*divmod(number, 5))),
        lambda day: day.weekday() < 5,
    ),
    "weekly": Schedule(_week, lambda number: f"the week of {_day_of_week(number)}"),
    "monthly": Schedule(lambda day: 12 * day.year + day.month - 1, lambda n: f"{n // 12}-{n % 12 + 1:02}"),
}


def in_load(engine: Engine, sources: Mapping[str, settings.Source], run_id: int) -> list[str]:
    """The warnings of a load of these sources, once its deliveries are recorded."""
    warnings: list[str] = []
    for name, source in sources.items():
        if source.expect and source.connection:  # this load catches up, but says once how long that took
            warnings += _warnings(name, source, times) if (times := _extractions(engine, [name], run_id)) else ()
        elif source.expect:
            warnings += _warnings(name, source, _deliveries(engine, [name]), _first_undone(engine, [name]))
    return warnings


def in_status(state: State | None, sources: Mapping[str, settings.Source], waiting: Sequence[Landed]) -> list[str]:
    """A file that waits in the landing folder has come. Without `state` there is no warehouse yet."""
    warnings: list[str] = []
    for name, source in sources.items():
        if not source.expect:
            continue
        times, names = [], [name, *filter(None, [source.renamed_from])]
        if state and source.connection:
            times = _extractions(state.engine, names)
        elif state:
            times = _deliveries(state.engine, names, is_format_1=state.format_version == 1)
        for file in (file for file in waiting if name in file.sources):
            with suppress(RefusedFile):  # it has no date yet
                times.append(as_of.of_file(file.name, file.modified_ns, source, None))
        undone = _first_undone(state.engine, names) if state and state.format_version > 1 else []
        warnings += _warnings(name, source, times, () if source.connection else undone)
    return warnings


def days(sources: Mapping[str, settings.Source]) -> list[dt.date]:
    """Today's date for each source with `expect`. Only when one changes can a delivery become overdue."""
    now = AsOf(checks.now(), whole_day=False, is_utc=True)
    return [_local_day(now, source.timezone) for source in sources.values() if source.expect]


def _first_undone(engine: Engine, names: list[str]) -> list[AsOf]:
    undone = f""""source" IN ({sql.listed(map(engine.literal, names))}) AND status = 'undone'"""
    return [
        AsOf(*row) for row in engine.rows(f"SELECT {AS_OF} FROM {DELIVERIES} WHERE {undone} ORDER BY as_of LIMIT 1")
    ]


def _deliveries(engine: Engine, names: list[str], *, is_format_1: bool = False) -> list[AsOf]:
    """The as-ofs of those in force, and of repeats. A date stays as it was written."""
    in_force = f"""WHERE "source" IN ({sql.listed(map(engine.literal, names))}) AND status IN ('loaded', 'repeat')"""
    if is_format_1:
        return [AsOf(*row) for row in engine.rows(f"SELECT as_of, whole_day FROM {DELIVERIES} {in_force}")]
    selects = (f"SELECT DISTINCT {AS_OF} FROM {table} {in_force}" for table in (DELIVERIES, REPEATS))
    return [AsOf(*row) for row in engine.rows(sql.union(selects))]


def _extractions(engine: Engine, names: list[str], but_run: int = 0) -> list[AsOf]:
    """The last one, if any: no later load can fill an earlier gap. One that found no change left no delivery."""
    sources, tables = (sql.listed(engine.literal(prefix + name) for name in names) for prefix in ("", "history."))
    latest = engine.value(f"""
        SELECT max(extracted_at) FROM (
            SELECT as_of AS extracted_at FROM {DELIVERIES} WHERE "source" IN ({sources}) AND run_id <> {but_run}
            UNION ALL
            SELECT r.started_at FROM {RUNS} r JOIN {STEPS} s ON s.run_id = r.run_id
            WHERE r.command = 'load' AND s.table_name IN ({tables})) e""")
    return [AsOf(latest, whole_day=False, is_utc=True)] if latest else []


def _warnings(name: str, source: settings.Source, times: list[AsOf], undone: Sequence[AsOf] = ()) -> Iterator[str]:
    """A period is overdue once it has ended, in the source's time zone. The first may have had an `undone` delivery."""
    schedule, subject = SCHEDULES[str(source.expect)], f"{name} (`expect: {source.expect}`)"
    if not times:
        yield f"{subject} has had no delivery yet."
        return
    days = {_local_day(time, source.timezone) for time in times}
    today = _local_day(AsOf(checks.now(), whole_day=False, is_utc=True), source.timezone)
    start, current = (
        schedule.number(min({*days, *(_local_day(time, source.timezone) for time in undone)})),
        schedule.number(today),
    )
    numbers = [start - 1, *sorted({schedule.number(day) for day in days if schedule.counts(day)})]

    def spelled(first: int, last: int) -> str:
        return schedule.name(first) + (f" to {schedule.name(last)}" if first < last else "")

    gaps = ((before + 1, min(after, current) - 1) for before, after in pairwise(numbers))
    if missing := ", ".join(spelled(first, last) for first, last in gaps if first <= last):
        yield f"{subject} is missing its deliveries for {missing}. Land them, and load."
    if numbers[-1] + 1 < current:
        what = "no load extracted it" if source.connection else "nothing has come"
        yield f"{subject} is overdue: {what} for {spelled(numbers[-1] + 1, current - 1)}."


def _local_day(time: AsOf, zone: str) -> dt.date:
    from zoneinfo import ZoneInfo

    if not time.is_utc or zone == "UTC" or time.time.year == dt.MAXYEAR:
        return time.time.date()
    return time.time.replace(tzinfo=dt.UTC).astimezone(ZoneInfo(zone)).date()

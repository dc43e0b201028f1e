"""The periods of a periodic fact: days, weeks, months, quarters or years, in the time zone of `dates`."""

import datetime as dt
from collections.abc import Iterable
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from starvault import sql
from starvault.model import Source, Table
from starvault.runner import KeySet, Run, values
from starvault.sql import Query

if TYPE_CHECKING:
    from starvault.tables.facts import Fact

# By grain: what holds of the day after a period's last, by its parts. A week begins on Monday.
FIRST_DAYS: dict[str, dict[str, tuple[int, ...]]] = {
    "every_day": {},
    "every_week": {"isodow": (1,)},
    "every_month": {"day": (1,)},
    "every_quarter": {"day": (1,), "month": (1, 4, 7, 10)},
    "every_year": {"day": (1,), "month": (1,)},
}


def periods(run: Run, grain: str, zone: str, first: str, last: str) -> Query:
    """Each period that ends from the time `first` to `last`: its last day `as_of`, and its last instant `read_at`."""
    engine = run.engine
    bounds = {"_first": f"{first} - INTERVAL '1' DAY", "_last": f"{last} + INTERVAL '2' DAY"}
    span = f"SELECT {sql.aliased({name: engine.cast(time, 'date') for name, time in bounds.items()})}"
    days = Query(
        "days", f"SELECT {engine.days_between('_first', '_last')} AS _day FROM ({span}) s WHERE _first <= _last"
    )
    midnight = engine.cast("_day", "timestamp")
    start = midnight if zone == "UTC" else engine.utc_time(midnight, zone)
    is_first = sql.all_of(
        f"{engine.date_part(unit, '_day')} IN ({sql.listed(map(str, numbers))})"
        for unit, numbers in FIRST_DAYS[grain].items()
    )
    ends = f"""
        SELECT {engine.cast(f"{midnight} - INTERVAL '1' DAY", "date")} AS as_of,
               {start} - INTERVAL '0.000001' SECOND AS read_at
        FROM {days} d WHERE {is_first}"""
    return Query("periods", f"SELECT * FROM ({ends}) p WHERE {first} <= read_at AND read_at <= {last}")


def warn_of_earlier_days(run: Run, fact: Table, zone: str, read: Iterable[Table]) -> None:
    """A source's dates begin at its own midnight. If the period has not ended then, its first day counts too early."""
    for source in (source for source in run.model.readable.values() if source.table in read):
        settings, midnight = source.settings, dt.datetime.combine(min(run.today, dt.datetime(9000, 1, 1)), dt.time())
        column = settings.effective_at or settings.valid_from
        is_ahead = midnight.replace(tzinfo=ZoneInfo(settings.timezone)) < midnight.replace(tzinfo=ZoneInfo(zone))
        warning = (
            f"{fact.label}: the days of {source.name} begin in {settings.timezone}, before those of `dates`, so a"
            f" period's first day counts in the one before. Give {source.name} `timezone: {zone}`."
        )
        has_days = source.stored[column] == "date" if column else not settings.connection
        if is_ahead and has_days and warning not in run.report.warnings:
            run.report.warnings.append(warning)


def warn_of_undated_rows(run: Run, fact: "Fact", facts: Iterable["Fact"]) -> None:
    """A lookup dates events by their source's `effective_at`, or else by their delivery, but never by a fact's `at`."""
    lookups = fact.derivation.lookups.values()
    summed = [lookup.origin.table for lookup in lookups if lookup.many and not (lookup.at or lookup.backdate)]
    dated = {other.source.name: other.at for other in facts if other.at}
    for source in run.model.sources.values():
        is_undated = source.mode == "append" and not source.settings.effective_at
        times = (name for name, kind in source.origin.columns.items() if kind in ("date", "timestamp"))
        if is_undated and source.table in summed and (column := dated.get(source.name) or next(times, None)):
            _warn_of_other_periods(run, fact, source, column)


def _warn_of_other_periods(run: Run, fact: "Fact", source: Source, column: str) -> None:
    engine, unit = run.engine, fact.grain.removeprefix("every_")
    key_sets = [KeySet()] if run.is_rebuilding(fact.keyed) else run.changed(source.table)
    times = ("_valid_from", values.instant(engine, source, column, run.model.earlier_zones))
    local = (time if fact.zone == "UTC" else engine.local_time(time, fact.zone) for time in times)
    differs = " <> ".join(f"date_trunc('{unit}', {time})" for time in local)
    counts = (f"SELECT count(*) FROM {keys.origin_rows(source.origin)} j WHERE {differs}" for keys in key_sets)
    if count := sum(map(engine.value, counts)):
        run.report.warnings.append(
            f"{fact.table.label}: {count:,} rows of {source.name} count in the {unit} of their delivery, and not in"
            f" that of their `{column}`. Give {source.name} `effective_at: {column}`, and run `starvault migrate`."
        )

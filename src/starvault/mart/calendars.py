"""The date and time dimensions. Their own columns are made in the local DuckDB, so every engine gets the same."""

import datetime as dt

from starvault import sql
from starvault.mart.members import UNKNOWN
from starvault.model import settings
from starvault.model.design import Calendar
from starvault.model.table import Table
from starvault.sql import MAX, MIN, quote
from starvault.timeline import sync, values
from starvault.timeline.derive import derive
from starvault.timeline.lookups import Rows
from starvault.timeline.run import Run, Scope

FIRST_KEY, LAST_KEY = 1900_01_01, 2100_12_31  # facts between these bring their whole years

TIMES = """(
    SELECT hour * 10000 + minute * 100 + second AS time_key, printf('%02d:%02d:%02d', hour, minute, second) AS time, *
    FROM range(24) h(hour), range(60) m(minute), range(60) s(second))"""


def update(run: Run, calendar: Calendar) -> None:
    table, stale = calendar.table, calendar.table.label in run.stale
    if not isinstance(calendar.settings, settings.Dates):
        if stale:
            with run.step(table):
                _write(run, calendar, TIMES, str(table))
        return
    uses = _uses(run)
    if not (stale or any(run.written(user) for user, _ in uses)):
        return
    with run.step(table):
        days = _needed(run, calendar.settings, uses)
        stored = {day for (day,) in run.engine.rows(f'SELECT "date" FROM {table} WHERE date_key <> {UNKNOWN}')}
        if stale:
            _write(run, calendar, _dates(run, calendar.settings, days), str(table))
        elif days != stored:
            unused = run.engine.values([(day,) for day in stored - days], {"date": "date"})
            _write(run, calendar, _dates(run, calendar.settings, days - stored), Scope(unused).within(table, ("date",)))


def _uses(run: Run) -> list[tuple[Table, str]]:
    mart = run.model.mart
    owners = [(owner.table, owner.rows) for owner in mart.facts.values()]
    owners += [(owner.table, owner.rows) for owner in mart.dimensions.values()]
    return [(table, name) for table, rows in owners for name, value in rows.values.items() if value.form == "date_key"]


def _needed(run: Run, asked: settings.Dates, uses: list[tuple[Table, str]]) -> set[dt.date]:
    selects = []
    for table, column in uses:
        key = quote(column)
        selects += [
            f"SELECT {end}({key}) FROM {table} WHERE {key} BETWEEN {FIRST_KEY} AND {LAST_KEY}" for end in ("min", "max")
        ]
        selects.append(
            f"SELECT DISTINCT {key} FROM {table} WHERE {key} BETWEEN 0 AND {FIRST_KEY - 1} OR {key} > {LAST_KEY}"
        )
    keys = {key for (key,) in run.engine.rows(sql.union(selects)) if key} if selects else set()
    bounds = [dt.date.fromisoformat(day) for day in (asked.from_, asked.to) if day]
    for year in {key // 10000 for key in keys if FIRST_KEY <= key <= LAST_KEY}:
        bounds += [dt.date(year, 1, 1), dt.date(year, 12, 31)]
    span = range(min(bounds).toordinal(), max(bounds).toordinal() + 1) if bounds else ()
    return {*map(dt.date.fromordinal, span), *(dt.date(key // 10000, key // 100 % 100, key % 100) for key in keys)}


def _dates(run: Run, asked: settings.Dates, days: set[dt.date]) -> str:
    months, weekdays = "monthname(date)", "dayname(date)"
    if asked.locale:
        import babel

        locale = babel.Locale.parse(asked.locale.replace("-", "_"))
        months, weekdays = (
            f"[{sql.listed(sql.string(name) for _, name in sorted(names.items()))}][{number}(date)]"
            for number, styles in {"month": locale.months, "isodow": locale.days}.items()
            for names in [styles["stand-alone"]["wide"]]
        )
    holiday_names: dict[dt.date, str] = {}
    if asked.holidays:
        import holidays

        country, _, region = asked.holidays.partition("-")
        own = holidays.country_holidays(country).default_language
        # The language is named, or the library would take it from the environment.
        known = holidays.country_holidays(country, region or None, {day.year for day in days}, language=own)
        holiday_names = dict(known)
    listed = run.engine.local.table_of(
        ((day, holiday_names.get(day)) for day in sorted(days)), {"date": "date", "holiday_name": "text"}
    )
    start = asked.fiscal_year_start or 1
    return f"""(
        SELECT year(date) * 10000 + month(date) * 100 + day(date) AS date_key, date, year(date) AS year,
               quarter(date) AS quarter, month(date) AS month, {months} AS month_name, day(date) AS day,
               isodow(date) AS weekday, {weekdays} AS day_name, isoyear(date) AS iso_year, week(date) AS iso_week,
               isodow(date) > 5 AS is_weekend, holiday_name IS NOT NULL AS is_holiday, holiday_name,
               year(date) + CASE WHEN {start} > 1 AND month(date) >= {start} THEN 1 ELSE 0 END AS fiscal_year,
               (month(date) + 12 - {start}) % 12 + 1 AS fiscal_month, (fiscal_month + 2) // 3 AS fiscal_quarter
        FROM {listed})"""


def _write(run: Run, calendar: Calendar, made: str, stored: str) -> None:
    engine, table, own = run.engine, calendar.table, calendar.rows.origin.columns
    taken = engine.take(f"(SELECT {sql.names(own)} FROM {made})", own)
    base = Rows(f"(SELECT c.*, {MIN} AS _valid_from, {MAX} AS _valid_to FROM {taken} c)", tuple(own))
    rows = derive(run, calendar.rows, Scope(None, taken, new=True), base, tuple(own))
    wanted = f"SELECT {sql.names(table.columns)} FROM {rows} r"
    if table.label in run.stale:
        unknown = {name: engine.cast("NULL", kind) for name, kind in own.items()} | {table.key[0]: str(UNKNOWN)}
        unknown |= {name: values.default(engine, value) for name, value in calendar.rows.values.items()}
        wanted += f" UNION ALL SELECT {sql.aliased(unknown)}"
    sync.sync(run, table, f"({wanted})", None if table.label in run.created else stored)

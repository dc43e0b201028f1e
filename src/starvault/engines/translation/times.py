"""Dates, timestamps and intervals."""

import re
from functools import partial

from starvault.engines.dialect import TargetDialect
from starvault.engines.translation.values import Interval, Refused, Value, evaluate, function

MICROSECONDS = {"hour": 3_600_000_000, "minute": 60_000_000, "second": 1_000_000, "millisecond": 1000, "microsecond": 1}
_MONTHS = {"year": ("month", 12), "quarter": ("month", 3), "month": ("month", 1)}
_DAYS = {"week": ("day", 7), "day": ("day", 1)}
UNITS = _MONTHS | _DAYS | {unit: ("microsecond", size) for unit, size in MICROSECONDS.items()}  # as a base unit's count
_SYNONYMS = {"dayofmonth": "day", "dayofweek": "dow", "weekday": "dow", "dayofyear": "doy", "weekofyear": "week"}
_FIELDS = {"year", "quarter", "month", "week", "day", "doy", "hour", "minute", "isodow", "isoyear"}
_STRFTIME_NUMBERS = {
    "Y": ("year", 4),
    "G": ("isoyear", 4),
    "m": ("month", 2),
    "V": ("week", 2),
    "d": ("day", 2),
    "j": ("doy", 3),
    "u": ("isodow", 1),
    "w": ("dow", 1),
    "H": ("hour", 2),
    "M": ("minute", 2),
    "S": ("second", 2),
}


def unit_named(name: object) -> str:
    unit = str(name).lower().removesuffix("s")
    return _SYNONYMS.get(unit, unit)


def interval(count: str, unit: str) -> Interval:
    if unit not in UNITS:
        raise Refused(f"an interval in {unit}s is not supported")
    base, size = UNITS[unit]
    return Interval("", "INTERVAL", parts=((base, f"({count} * {size})"),))


def constant_interval(duckdb_sql: str) -> Interval:
    def total(base: str) -> int:
        fields = ("year", "month", "day", "hour", "minute", "microsecond")
        sizes = {field: UNITS[field][1] for field in fields if UNITS[field][0] == base}
        return sum(evaluate(f"date_part('{field}', {duckdb_sql})") * size for field, size in sizes.items())

    totals = {base: total(base) for base in ("month", "day", "microsecond")}
    return Interval("", "INTERVAL", parts=tuple((base, f"({count})") for base, count in totals.items() if count))


def scaled(d: TargetDialect, span: Interval, factor: object) -> Interval:
    times = d.cast(factor, "integer")
    return Interval("", "INTERVAL", parts=tuple((unit, f"({count} * {times})") for unit, count in span.parts))


def shifted(d: TargetDialect, time: Value, span: Interval) -> str:
    result = time.sql
    for unit, count in span.parts:
        result = d.add_time(result, count, unit)
    return result


def days_between(d: TargetDialect, start: object, end: object) -> str:
    return d.cast(d.subtract_dates(d.cast(end, "date"), d.cast(start, "date")), "integer")


function("epoch_us", "TIMESTAMP")(lambda d, time: d.epoch_microseconds(time))


def part(d: TargetDialect, time: Value, unit: str) -> str:
    if unit == "epoch":
        return f"({d.cast(d.epoch_microseconds(time), 'float')} / 1000000)"
    if unit == "dow":
        return f"({part(d, time, 'isodow')} % 7)"
    if unit in ("second", "millisecond", "microsecond"):
        return d.cast(f"floor(extract(second FROM {time}) * {1_000_000 // MICROSECONDS[unit]})", "integer")
    if unit not in _FIELDS:
        raise Refused(f"the date part '{unit}' is not supported")
    return d.cast(f"extract({d.date_units.get(unit, unit)} FROM {time})", "integer")


for _name in {*_FIELDS, *_SYNONYMS, *MICROSECONDS, "epoch"} - {"doy"}:
    function(_name, "TIMESTAMP")(partial(part, unit=unit_named(_name)))


@function("date_part datepart", "VARCHAR", "TIMESTAMP")
def date_part(d: TargetDialect, unit: Value, time: Value) -> str:
    return part(d, time, unit_named(unit.constant("a date part")))


def _unit(name: Value) -> str:
    unit = unit_named(name.constant("a date part"))
    if unit not in UNITS:
        raise Refused(f"the date part '{unit}' is not supported here")
    return unit


@function("date_trunc datetrunc", "VARCHAR", "TIMESTAMP")
def date_trunc(d: TargetDialect, unit: Value, time: Value) -> str:
    return d.cast(f"date_trunc('{_unit(unit)}', {time})", "timestamp")


@function("date_diff datediff", "VARCHAR", "TIMESTAMP")
def date_diff(d: TargetDialect, unit: Value, start: Value, end: Value) -> str:
    """As in DuckDB: how many of the unit's boundaries lie between, except that weeks count whole spans of 7 days."""
    name = _unit(unit)
    base, size = UNITS[name]
    if base == "day":
        return d.quotient(days_between(d, start, end), size)

    def count(time: Value) -> str:
        if base == "month":
            return d.quotient(f"({part(d, time, 'year')} * 12 + {part(d, time, 'month')} - 1)", size)
        return d.quotient(d.epoch_microseconds(date_trunc(d, unit, time)), size)

    return f"({count(end)} - {count(start)})"


@function("make_date", "BIGINT")
def make_date(d: TargetDialect, year: Value, month: Value, day: Value) -> str:
    return f"make_date({d.int32(year)}, {d.int32(month)}, {d.int32(day)})"


@function("last_day", "TIMESTAMP")
def last_day(d: TargetDialect, time: Value) -> str:
    return d.cast(d.last_day(time), "date")


def _name_of(d: TargetDialect, time: Value, code: str) -> str:
    return d.format_time(time, d.string(d.time_formats[code]))


function("monthname", "TIMESTAMP")(partial(_name_of, code="B"))
function("dayname", "TIMESTAMP")(partial(_name_of, code="A"))


@function("strftime", "TIMESTAMP", "VARCHAR")
def strftime(d: TargetDialect, time: Value, pattern: Value) -> str:
    def piece(code: str) -> str:
        letter = code[-1]
        if not code.startswith("%") or code == "%%":
            return d.string(code.replace("%%", "%"))
        if letter in d.time_formats:
            return _name_of(d, time, letter)
        derived = {
            "y": (f"{part(d, time, 'year')} % 100", 2),
            "I": (f"({part(d, time, 'hour')} + 11) % 12 + 1", 2),
            "f": (f"{part(d, time, 'microsecond')} % 1000000", 6),
            "g": (f"{part(d, time, 'millisecond')} % 1000", 3),
        } | {letter: (part(d, time, unit), width) for letter, (unit, width) in _STRFTIME_NUMBERS.items()}
        if letter not in derived:
            raise Refused(f"{code} in strftime() is not supported")
        number, width = derived[letter]
        return d.cast(number, "text") if "-" in code else f"lpad({d.cast(number, 'text')}, {width}, '0')"

    codes = re.findall(r"%-?.|[^%]+", pattern.constant("the format of strftime()"), re.DOTALL)
    return f"CASE WHEN {time} IS NOT NULL THEN {' || '.join(map(piece, codes)) or d.string('')} END"

"""How dates and times are written. A value is a day, in one of several spellings, and perhaps a clock time."""

import datetime as dt
import re
from collections.abc import Callable
from functools import partial

from starvault import sql
from starvault.sources.files.spelling import Spelling, let, matches

_ZONE = r"Z|UTC|GMT|(?:UTC|GMT)?[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?"
_EXTENDED = r"(?:T|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_BASIC = r"T\d\d(?:\d\d(?:\d\d(?:[.,]\d+)?)?)?"
_CLOCK = rf"(?:(?i:{_EXTENDED})|(\d){_BASIC})(?i:\pZ?(?:[AP]M)? ?(?:{_ZONE})?)$"
_CLOCK_PARTS = r"^\D*(\d\d?):?(\d\d)?:?(\d\d)?[.,]?(\d*)\pZ?([AP]M)? ?[A-Z]*([+-]?)(\d\d)?:?(\d\d)?$"
_ISO = {
    "%Y-%m-%d": r"\d{4}-\d\d-\d\d",
    "%Y%m%d": r"\d{8}",
    "%G-W%V-%u": r"\d{4}-W\d\d-\d",
    "%GW%V%u": r"\d{4}W\d{3}",
    "%Y-%j": r"\d{4}-\d{3}",
}
_NUMERIC = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y")
_SHORT = ("%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d")
_EXAMPLE = dt.date(2026, 1, 31)
_NO_OFFSET = "CAST(NULL AS BIGINT)"
_FIRST, _LAST = "TIMESTAMP '0001-01-01'", "TIMESTAMP '9999-12-31 23:59:59.999999'"


def day_of(text: str) -> str:
    return rf"regexp_replace({text}, {sql.string(_CLOCK)}, '\1')"


def has_clock(format: str) -> bool:
    return bool(re.search("%-?[HIMSXTc]", format))


def _parsed(text: str, formats: list[str], years_from: int | None) -> str:
    """strptime, less its leniency: it takes `26` for the year 26, `epoch` for a date, and 2026111 for either day."""
    format, time = formats[0], "t"
    sound = [f"regexp_matches({text}, '\\d')", f"t >= {_FIRST}"]
    if "%Y" in format:
        sound.append(f"(year(t) >= 1000 OR contains({text}, lpad(CAST(year(t) AS VARCHAR), 4, '0')))")
    if re.fullmatch("(%[YymdHMS])+", format):
        sound.append(f"strftime(t, '{format}') = {text}")
    if "%y" in format and years_from is not None:
        time = f"t + to_years(CAST({years_from} + (year(t) + 10000 - {years_from}) % 100 - year(t) AS INTEGER))"
        sound.append(f"day({time}) = day(t)")  # 1900 had no 29 February
    parsed = f"CAST(try_strptime({text}, [{sql.listed(map(sql.string, formats))}]) AS TIMESTAMP)"
    return let("t", parsed, f"CASE WHEN NOT isfinite(t) THEN NULL WHEN {sql.all_of(sound)} THEN {time} END")


def _iso(day: str) -> str:
    def form(format: str) -> str:
        """Written back, the day must be the same: strptime runs on past a year's last week."""
        same = f"strftime(t, '{format}') = {day}" if format != "%Y-%m-%d" else "true"
        return let("t", f"try_strptime({day}, '{format}')", f"CASE WHEN t >= {_FIRST} AND {same} THEN t END")

    return f"CASE {' '.join(f'WHEN {matches(day, shape)} THEN {form(format)}' for format, shape in _ISO.items())} END"


def _numeric(day: str, format: str, years_from: int | None) -> str:
    shape = re.sub("%[dm]", r"\\d\\d?", re.escape(format)).replace("%Y", r"\d{4}").replace("%y", r"\d\d")
    return f"CASE WHEN {matches(day, shape)} THEN {_parsed(day, [format], years_from)} END"


def _named(day: str, year: str, years_from: int | None) -> str:
    shape = r"(?i)(\d\d?(st|nd|rd|th|\.)?[ /-]?[a-z]{3,9}\.?,?[ /-]?|[a-z]{3,9}\.?[ -]\d\d?(st|nd|rd|th)?(, ?|[ -]))"
    shape += r"\d{4}" if year == "%Y" else r"\d\d"
    words = rf"array_to_string(regexp_extract_all(lower({day}), '\d+|[a-z]{{3,}}'), ' ')"
    formats = [f"{order} {year}" for order in ("%d %b", "%d %B", "%b %d", "%B %d")]
    parsed = let("words", rf"regexp_replace({words}, 'sept\b', 'sep')", _parsed("words", formats, years_from))
    return f"CASE WHEN {matches(day, shape)} THEN {parsed} END"


def _to_plain(format: str) -> Callable[[str], str] | None:
    """Moves the digits of a padded day into the order of ISO 8601."""
    if format not in _NUMERIC:
        return None
    mask = format.replace("%Y", "YYYY").replace("%m", "mm").replace("%d", "dd")
    like = re.sub("[Ymd]", "_", mask)

    def rewrite(text: str) -> str:
        year, month, day = (f"substr({text}, {mask.index(part) + 1}, {mask.count(part)})" for part in "Ymd")
        return f"CASE WHEN {text} LIKE '{like}%' THEN concat({year}, '-', {month}, '-', {day}, substr({text}, 11)) END"

    return rewrite


def spellings(format: str | None, years_from: int | None, typed_dates: bool) -> list[Spelling]:
    """The spellings of a day. Each reads as a timestamp."""
    if format:

        def read(day: str) -> str:
            parsed = _parsed(day, [format], years_from)
            return f"coalesce({_iso(day)}, {parsed})" if typed_dates and "%Y-%d" not in format else parsed

        return [Spelling(format, read, format, "%y" in format, _to_plain(format))]

    def numeric(format: str) -> Spelling:
        example = "2026-1-31" if format in _ISO else _EXAMPLE.strftime(format)
        read = partial(_numeric, format=format, years_from=years_from)
        return Spelling(example, read, None if format.startswith("%Y") else format, "%y" in format, _to_plain(format))

    return [
        Spelling("2026-01-31", _iso, to_plain=str),
        *map(numeric, _NUMERIC),
        Spelling("31 Jan 2026", partial(_named, year="%Y", years_from=None)),
        *map(numeric, _SHORT),
        Spelling("31 Jan 26", partial(_named, year="%y", years_from=years_from), short_year=True),
    ]


def _in_utc(local: str, zone: str) -> str:
    return local if zone == "UTC" else _bounded(f"timezone('UTC', timezone({sql.string(zone)}, {local}))")


def _bounded(time: str) -> str:
    """A zone can push the end of time, which many systems write for `never`, into the year 10000."""
    return let("utc", time, f"CASE WHEN utc > {_LAST} THEN {sql.MAX} WHEN utc < {_FIRST} THEN {_FIRST} ELSE utc END")


def _held(local: str, offset: str, kind: str, zone: str) -> str:
    """A time in its type. `offset` is in minutes, or NULL if the time has none."""
    if kind == "date":
        midnight = f"local = date_trunc('day', local) AND coalesce({offset}, 0) = 0"
        return let("local", local, f"CASE WHEN {midnight} THEN CAST(local AS DATE) END")
    utc = (
        f"CASE WHEN {offset} IS NULL THEN {_in_utc('local', zone)} ELSE {_bounded(f'local - to_minutes({offset})')} END"
    )
    return let("local", local, utc)


def read(text: str, spelling: Spelling, kind: str, zone: str) -> str:
    """The value of a day and its clock time; NULL unless the type holds it exactly."""
    names = ["hour", "minute", "second", "fraction", "half", "sign", "zone_hour", "zone_minute"]
    hour, minute, second, zone_hour, zone_minute = (
        f"CAST('0' || c.{name} AS BIGINT)" for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    seconds = f"3600 * if(c.half = '', {hour}, {hour} % 12 + if(c.half = 'PM', 12, 0)) + 60 * {minute} + {second}"
    micros = f"1000000 * ({seconds}) + CAST(rpad(c.fraction, 6, '0') AS BIGINT)"
    sound = f"""{minute} < 60 AND {second} < 60 AND length(rtrim(c.fraction, '0')) <= 6
        AND if(c.half = '', {micros} <= 86400000000, {hour} BETWEEN 1 AND 12)"""
    local = f"CASE WHEN {sound} THEN {spelling.read('day')} + to_microseconds({micros}) END"
    offset = f"""CASE WHEN c.sign <> '' OR regexp_matches(clock, '(Z|UTC|GMT)$')
        THEN if(c.sign = '-', -1, 1) * (60 * {zone_hour} + {zone_minute}) END"""
    value = let("c", f"regexp_extract(clock, '{_CLOCK_PARTS}', {names})", _held(_bounded(local), offset, kind, zone))
    with_clock = let("clock", f"upper(substr({text}, length(day) + 1))", value)
    at_midnight = _held(spelling.read("day"), _NO_OFFSET, kind, zone)
    return let("day", day_of(text), f"CASE WHEN day = {text} THEN {at_midnight} ELSE {with_clock} END")


def read_whole(text: str, format: str, years_from: int | None, kind: str, zone: str) -> str:
    """The value of a text whose `format` covers the clock time too."""
    local = _parsed(text, [format], years_from)
    return _held(local, "0" if re.search("%[zZ]|Z$", format) else _NO_OFFSET, kind, zone)


def plain(text: str, kind: str, zone: str) -> str:
    """The value of the commonest forms of ISO 8601, which DuckDB casts rightly; else NULL."""
    day = r"[1-9]\d{3}-\d\d-\d\d"
    if kind == "date":
        return f"CASE WHEN {matches(text, day)} THEN TRY_CAST({text} AS DATE) END"
    clock = r"[ T]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?"
    with_offset = matches(text, rf"[12]\d{{3}}-\d\d-\d\d{clock}(Z|[+-](0\d|1[0-4])(:[0-5]\d)?)")
    return f"""CASE WHEN {matches(text, f"{day}({clock})?")} THEN {_in_utc(f"TRY_CAST({text} AS TIMESTAMP)", zone)}
        WHEN {with_offset} THEN make_timestamp(epoch_us(TRY_CAST({text} AS TIMESTAMPTZ))) END"""

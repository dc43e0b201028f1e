"""Reads a delivery's as-of time from its file's name, or else its folder's."""

import datetime as dt
import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from starvault.errors import ModelError, RefusedFile
from starvault.model import settings
from starvault.sql import MAX_TIME, MIN_TIME

STANDARD = re.compile(
    r"(?<!\d)((?:19|2[01])\d\d)([-_]?)(\d\d)\2(\d\d)(?!\d)"
    r"(?:[Tt](\d\d)[-:.]?(\d\d)(?:[-:.]?(\d\d)(?:[.,]?(\d{1,6}))?)?(?!\d)|_(\d\d)(\d\d)(\d\d)(?!\d)|(?![Tt]\d))"
)
DIRECTIVES = {"Y": r"\d{4}", "y": r"\d\d", "j": r"\d{3}", "f": r"\d{1,6}", "z": r"(?:Z|[-+]\d\d:?\d\d)", "%": "%"}
DIRECTIVES |= {"a": "[a-z]{3}", "b": "[a-z]{3}", "A": "[a-z]+", "B": "[a-z]+", "p": "[ap]m"}


class AsOf(NamedTuple):
    time: dt.datetime  # as written; with an offset, in UTC
    whole_day: bool  # given as a date
    is_utc: bool = False  # it had an offset, so no time zone applies

    def instant(self, zone: str) -> dt.datetime:
        """In UTC."""
        return self.time if self.is_utc else _in_utc(self.time, zone)

    def last_instant(self, zone: str) -> dt.datetime:
        """A date covers its whole day."""
        if not self.whole_day or self.time.date() == MAX_TIME.date():
            return self.instant(zone)
        return _in_utc(self.time + dt.timedelta(days=1), zone) - dt.timedelta(microseconds=1)


def _in_utc(time: dt.datetime, zone: str) -> dt.datetime:
    """A time that the clock shows twice is the later one, as in a file's cells. One that it skips moves forward."""
    if zone == "UTC" or time.date() == MAX_TIME.date():
        return time
    from zoneinfo import ZoneInfo

    return max(_inside(time.replace(tzinfo=ZoneInfo(zone), fold=fold), False).time for fold in (0, 1))


def _inside(time: dt.datetime, whole_day: bool) -> AsOf:
    utc = time.astimezone(dt.UTC).replace(tzinfo=None) if time.tzinfo else time
    return AsOf(min(max(utc, MIN_TIME), MAX_TIME - dt.timedelta(microseconds=1)), whole_day, time.tzinfo is not None)


def given(value: str | dt.date) -> AsOf:
    text = value if isinstance(value, str) else value.isoformat()
    try:
        return _inside(dt.datetime.fromisoformat(text), len(text) <= len("2026-01-31"))
    except ValueError:
        raise ModelError(f"The as-of `{text}` is not a time. Write it as 2026-01-31 or 2026-01-31T18:30:00.") from None


def of_file(name: str, modified_ns: int, source: settings.Source, fallback: AsOf | None) -> AsOf:
    path = PurePosixPath(name)
    for part in reversed(path.parts):
        if found := (source.as_of_format and _formatted(part, source.as_of_format)) or _standard(part, name):
            return found
    if source.as_of_format and (found := _formatted(name, source.as_of_format)):
        return found
    if fallback:
        return fallback
    if source.as_of == "modified":
        return _inside(dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(microseconds=modified_ns // 1000), False)
    if source.as_of:
        return given(source.as_of)
    raise RefusedFile(
        name,
        "neither its name nor its folder's holds a date such as 2026-01-31. Load it with --as-of, or give the source"
        " `as_of_format` for another spelling, or `as_of`: a fixed date, or `modified` for the file's own time.",
    )


def _standard(part: str, name: str) -> AsOf | None:
    found = set()
    for match in STANDARD.finditer(part):
        year, _, month, day, *clock = match.groups()
        hour, minute, second, fraction = clock[:4] if clock[0] else (*clock[4:], None)
        text = f"{year}-{month}-{day}T{hour or '00'}:{minute or '00'}:{second or '00'}.{fraction or 0}"
        with suppress(ValueError):
            found.add(_inside(dt.datetime.fromisoformat(text), hour is None))
    if len(found) > 1:
        raise RefusedFile(
            name, "its name holds several dates. Say which is the as-of with the source's `as_of_format`."
        )
    return found.pop() if found else None


def _formatted(text: str, form: str) -> AsOf | None:
    def piece(match: re.Match[str]) -> str:
        if not match[1]:
            return re.escape(match[0])
        return DIRECTIVES.get(match[1], r"\d{1,2}")

    pattern = re.sub(r"%(.)|[^%]+", piece, form)
    for match in re.finditer(rf"(?<!\d(?=\d)){pattern}(?!(?<=\d)\d)", text, re.IGNORECASE):
        with suppress(ValueError):
            return _inside(dt.datetime.strptime(match[0], form), not re.search("%[HI]", form))
    return None

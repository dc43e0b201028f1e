"""Groups files into sources by their names and headers, and finds each source's glob and as-of."""

import datetime as dt
import glob
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from starvault.errors import RefusedFile
from starvault.init import words
from starvault.init.gathering import Given
from starvault.init.sketch import Noted, one_or_list
from starvault.model import settings
from starvault.storage import as_of
from starvault.storage.landing import matches

MONTHS = "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:tember)?|oct(?:ober)?"
MONTHS += "|nov(?:ember)?|dec(?:ember)?"
YEAR = r"(?:19|20)\d\d"
DATE = re.compile(
    rf"{as_of.STANDARD.pattern}|(?<!\d)(?:\d\d?[-_. ]?\d\d?[-_. ]?{YEAR}|{YEAR}(?:[-_. ]?\d\d){{1,2}})(?!\d)"
    rf"|(?<![a-z])(?:\d\d?[-_ ]?)?(?:{MONTHS})[-_ ]?{YEAR}(?!\d)",
    re.IGNORECASE,
)
PART = re.compile(r"(?<![a-z])(?:part|p|chunk|batch|v|q)[-_ ]?\d+(?:[-_ ]?of[-_ ]?\d+)?|\(\d+\)", re.IGNORECASE)
SPELLINGS = ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%Y %m", "%b %Y", "%B %Y")
FORMATS = [spelling.replace(" ", mark) for spelling in SPELLINGS for mark in ("-", "_", ".", " ", "")]
WITH_MINUTES = [f"{day}{mark}%H%M" for day in FORMATS if "%d" in day for mark in "_- "]


@dataclass
class Group:
    name: str
    files: list[Given]


def _parts(name: str) -> tuple[str, str, str]:
    """A file's folder and its stem, with a NUL for each date and part number, and its suffix."""
    path = PurePosixPath(re.sub(r"(?i)\.gz$", "", name))
    texts = (as_of.UUID.sub("\0", text) for text in (str(path.parent), path.stem))
    folder, stem = (PART.sub("\0", DATE.sub("\0", text)) for text in texts)
    return folder, stem, path.suffix.lower()


def _topic(name: str, *, numbers: bool) -> str:
    """The words of a file's name, or else of its nearest folder that has any."""
    folder, stem, _ = _parts(name)
    texts = [text if numbers else re.sub(r"\d+", " ", text) for text in (stem, *reversed(folder.split("/")))]
    return next((words.slug(text) for text in texts if re.search(r"[^\W\d_]", text)), "data")


def group(headers: dict[Given, list[str]]) -> list[Group]:
    """Files whose names differ only in dates are one source. So are those of one topic with much the same header."""
    alike: dict[tuple[str, str], list[Given]] = {}
    for file in headers:
        folder, stem, _ = _parts(file.name)
        alike.setdefault((words.slug(folder), words.slug(stem)), []).append(file)
    merged: list[list[Given]] = []
    for files in alike.values():
        topic, own = _topic(files[0].name, numbers=False), set(map(words.slug, headers[files[0]]))
        for others in merged:
            theirs = set(map(words.slug, headers[others[-1]]))
            if topic == _topic(others[0].name, numbers=False) and (
                own == theirs or 2 * len(own & theirs) > len(own | theirs)
            ):
                others += files
                break
        else:
            merged.append(files)
    groups: dict[str, Group] = {}
    for files in merged:
        topic = _topic(files[0].name, numbers=len({_topic(file.name, numbers=True) for file in files}) == 1)
        name = words.unused(topic, groups)
        groups[name] = Group(name, files)
    return list(groups.values())


def globs(own: Group, groups: list[Group]) -> str | list[str]:
    """The widest globs that match no other source's file."""
    others = [file for one in groups if one is not own for file in one.files]
    parts = [_parts(file.name) for file in own.files]
    varying = r"\d+|\x00" if len({words.slug(stem) for _, stem, _ in parts}) > 1 else r"\x00"

    def starred(text: str) -> str:
        return re.sub(rf"(?:{varying})(?:[-_. ]*(?:{varying}))*", "*", glob.escape(text))

    wide = [starred(stem) + suffix for _, stem, suffix in parts]
    choices = [
        wide,
        [re.sub(r"\*", lambda star: "[0-9]*" if star.start() else "*[0-9]", pattern) for pattern in wide],
        [f"{starred(folder)}/{pattern}" for (folder, _, _), pattern in zip(parts, wide, strict=True)],
        [re.sub(r"\d", "[0-9]", glob.escape(file.name)) for file in own.files],
        [glob.escape(file.name) for file in own.files],
    ]
    for choice in (list(dict.fromkeys(choice)) for choice in choices):
        if [file for file in (*own.files, *others) if matches(file.name, choice)] == own.files:
            return one_or_list(choice)
    raise RefusedFile(own.files[0].name, "its name cannot be told from those of another source's files. Rename it.")


def dating(files: list[Given]) -> tuple[dict[str, Any], dict[Given, dt.datetime]]:
    """The settings under which each file has an as-of, and those times."""
    for form in (None, *FORMATS):
        with suppress(RefusedFile):
            times = _times(files, settings.Source(mode="snapshot", as_of_format=form))
            if not form:
                return {}, times
            if all(_spells(file.name, time.strftime(form)) for file, time in times.items()):
                return {"as_of_format": Noted(form, "how the names spell their date")}, times
    note = "not every name holds a date, so a file's modification time dates it"
    return {"as_of": Noted("modified", note)}, _times(files, settings.Source(mode="snapshot", as_of="modified"))


def dating_by_minute(files: list[Given]) -> tuple[dict[str, Any], dict[Given, dt.datetime]] | None:
    """Likewise, if four digits after each date can be a time of day. By default they number a part."""
    for form in WITH_MINUTES:
        with suppress(RefusedFile):
            times = _times(files, settings.Source(mode="snapshot", as_of_format=form))
            if all(time.strftime(form) in file.name and 1900 < time.year < 2200 for file, time in times.items()):
                return {"as_of_format": Noted(form, "a day's files repeat its keys, so they are no parts")}, times
    return None


def _times(files: list[Given], source: settings.Source) -> dict[Given, dt.datetime]:
    return {file: as_of.of_file(file.name, file.path.stat().st_mtime_ns, source, None).time for file in files}


def _spells(name: str, date: str) -> bool:
    """Whether this is a whole date of the name, and not a part of one."""
    wanted, *found = (re.sub(r"(?<!\d)0", "", text.lower()) for text in (date, *(m[0] for m in DATE.finditer(name))))
    return wanted in found

"""What paths and names tell: which files to read, which belong to one source, and each source's glob and as-of."""

import datetime as dt
import filecmp
import glob
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from starvault.errors import ModelError, RefusedFile, StarvaultError
from starvault.init.draft import Entry, Guess, Question, one_or_list, row_noun, slug, unused_name
from starvault.model import settings
from starvault.model.file_names import matches, unpacked_name
from starvault.sources.files.computed import hive_folders
from starvault.storage import as_of, landing
from starvault.storage.filesystem import LocalLocation
from starvault.storage.landing import Folders

# A load reads any other name as CSV, so its content decides.
NO_TABLE = re.compile(
    r"(.*/)?(_[^/.]*|_committed_[^/]*|(readme|licen[cs]e|changelog|makefile|manifest)\b[^/]*)"
    r"|.*\.(pdf|docx?|pptx?|rtf|md|rst|png|jpe?g|gif|svg|py|ipynb|sh|ya?ml|toml|ini|log|crc|md5|sha\d*|duckdb|wal)",
    re.IGNORECASE,
)
SUCCESS = "_SUCCESS"  # Spark and Hadoop write it when a folder is whole
DMS_LOAD = re.compile(r"(?:.*/)?LOAD[0-9A-F]{5,8}\.[^/]*")  # a part of AWS DMS's full load
FULL = "full|initial|init|snapshot|baseline|dump"
CHANGES = "changes?|updates?|deltas?|cdc|feed|incr|incremental"
_ROLE = rf"(?<![^_])({FULL}|{CHANGES}|load)(?![^_])"
_GENERIC = r"(?<![^_])(data|part|run|output|out|result|export|file|table|unload|block|tid|r|m|c|\d+)(?![^_])"
_DATE_PARTS = ("year", "month", "day", "hour")
MONTHS = "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:tember)?|oct(?:ober)?"
MONTHS += "|nov(?:ember)?|dec(?:ember)?"
YEAR = r"(?:19|20)\d\d"
DATE = re.compile(
    rf"{as_of.STANDARD.pattern}|(?<!\d)(?:\d\d?[-_. ]?\d\d?[-_. ]?{YEAR}|{YEAR}(?:[-_. ]?\d\d){{1,2}})(?!\d)"
    rf"|(?<![a-z])(?:\d\d?[-_ ]?)?(?:{MONTHS})[-_ ]?{YEAR}(?!\d)",
    re.IGNORECASE,
)
PART = re.compile(
    r"(?<![a-z])(?:part|p|chunk|batch|v|q|tid|run|shard)[-_ =]?\d+(?:[-_ ]?of[-_ ]?\d+)?|\(\d+\)"
    r"|(?<=[-.])c\d{3}(?!\w)|(?<![a-z\d])(?=[a-f]*\d)[\da-f]{12,}(?![a-z\d])|(?<![a-z\d])\d{5,}(?![a-z\d])|\d{10,}",
    re.IGNORECASE,
)
DATE_ORDERS = ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%Y %m", "%b %Y", "%B %Y")
DATE_FORMATS = [format.replace(" ", mark) for format in DATE_ORDERS for mark in ("-", "_", ".", " ", "")]
FOLDER_FORMATS = ("year=%Y/month=%m/day=%d/hour=%H", "year=%Y/month=%m/day=%d", "year=%Y/month=%m", "%Y/%m/%d")
WITH_MINUTES = [f"{day}{mark}%H%M" for day in DATE_FORMATS if "%d" in day for mark in "_- "]


class InputFile(NamedTuple):
    path: Path
    name: str  # its path within the landing folder
    sheet: str | None = None  # of a workbook that has several


AsOfTimes = dict[InputFile, dt.datetime]


def gather(paths: Sequence[Path], folders: Folders) -> tuple[list[InputFile], list[Path]]:
    """The files to draft from, and those in the named folders that hold no table."""
    given: dict[Path, Path] = {}  # each file, and the folder that was named for it
    skipped = []
    for path in (Path(os.path.normpath(path.absolute())) for path in paths):
        if not path.exists():
            raise ModelError(f"There is no file or folder {path}. Name the files to draft a model from.")
        if not path.is_dir():
            if landing.is_passed_over(path.name):
                raise ModelError(f"A load passes over hidden and temporary files such as {path}. Rename it.")
            given[path] = path.parent
            continue
        for file in landing.scan(Folders(LocalLocation(path), folders.archive), {}):
            if not NO_TABLE.fullmatch(unpacked_name(file.name)):
                given.setdefault(file.path, path)
            elif file.path.name != SUCCESS:
                skipped.append(file.path)
    given = {path: folder for path, folder in given.items() if path.name != SUCCESS}
    if not given:
        raise ModelError("No file was found that may hold a table. Name some files, or give --database.")
    for folder in sorted({folder for path in given for folder in path.parents}):
        if any((folder / log).exists() for log in ("_delta_log", ".hoodie", "metadata/version-hint.text")):
            problem = f"{folder} is a Delta, Hudi or Iceberg table, whose files also hold rows that were replaced."
            raise StarvaultError(f"{problem} Export the table as Parquet, and draft from that.")
    resolved = {path: path.parent.resolve() / path.name for path in given}
    home = folders.landing.local().resolve()
    inside = {path: real for path, real in resolved.items() if home in real.parents}
    files = [InputFile(path, real.relative_to(home).as_posix()) for path, real in inside.items()]
    outside = {path: folder for path, folder in given.items() if path not in inside}
    files += _landing_names(outside, folders.landing.local())
    return sorted({file.name: file for file in files}.values(), key=lambda file: file.name), skipped


def _landing_names(outside: dict[Path, Path], home: Path) -> list[InputFile]:
    """A file keeps the folders that tell it from the others, or that date it."""
    if not outside:
        return []
    if len({path.anchor for path in outside}) > 1:
        raise ModelError("The files lie on several drives. Copy them into one folder, and name that.")
    top = Path(os.path.commonpath(list(outside.values())))
    if as_of.STANDARD.search(top.name):
        top = top.parent
    while top.name and not all(_topic(path.relative_to(top).as_posix(), numbers=True) for path in outside):
        top = top.parent  # only a folder says what its files hold
    files = []
    for path in outside:
        folders = (part.lstrip("._") for part in path.parent.relative_to(top).parts)  # a load passes over such ones
        files.append(InputFile(path, "/".join([*filter(None, folders), path.name])))
    for file in files:
        if os.path.lexists(place := home / file.name) and not filecmp.cmp(place, file.path, shallow=False):
            raise StarvaultError(f"{place} exists, and differs from {file.path}. Rename one of them.")
    return files


def markers(file: InputFile) -> list[InputFile]:
    """The _SUCCESS files in the folders of a file."""
    folders = zip(file.path.parents, PurePosixPath(file.name).parents, strict=False)
    return [InputFile(path / SUCCESS, str(name / SUCCESS)) for path, name in folders if (path / SUCCESS).exists()]


def partitions(name: str, *, dates: bool) -> dict[str, str]:
    """The columns that Hive folders such as region=north give: those that date the file, or the others."""
    folders = hive_folders(name).items()
    return {key: value for key, value in folders if (key in _DATE_PARTS or bool(DATE.search(value))) == dates}


def has_word(name: str, words: str) -> bool:
    return bool(re.search(rf"(?<![^_])({words})(?![^_])", slug(name)))


def copy_to_landing(files: Sequence[InputFile], home: Path) -> list[str]:
    """Copy into the landing folder those that are not there, and name them."""
    by_name = {file.name: file for own in files for file in (own, *markers(own))}
    copied = [file for file in by_name.values() if not (home / file.name).exists()]
    for file in copied:
        target = home / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file.path, LocalLocation(target).pending.local())
        LocalLocation(target).publish()
    return [file.name for file in copied]


def group_into_sources(headers: dict[InputFile, list[str]]) -> dict[str, list[InputFile]]:
    """Files whose names differ only in dates are one source. So are those of one topic with much the same header."""
    alike: dict[tuple[str, str, str | None], list[InputFile]] = {}
    for file in headers:
        folder, stem, _ = _masked(file.name)
        alike.setdefault((slug(folder), slug(stem), file.sheet), []).append(file)

    def subject(file: InputFile) -> tuple[str, str | None]:
        return row_noun(_topic(file.name, numbers=False, roles=False)), file.sheet

    merged: list[list[InputFile]] = []
    for files in alike.values():
        own = set(map(slug, headers[files[0]]))
        for others in merged:
            theirs = set(map(slug, headers[others[-1]]))
            is_similar = own <= theirs or theirs <= own or 2 * len(own & theirs) > len(own | theirs)
            if is_similar and subject(files[0]) == subject(others[0]) and not _are_two_tables(files[0], others[0]):
                others += files
                break
        else:
            merged.append(files)
    sources: dict[str, list[InputFile]] = {}
    for files in merged:
        is_uniform = len({_topic(file.name, numbers=True) for file in files}) == 1
        topics = (_topic(file.name, numbers=is_uniform, roles=is_uniform) for file in files)
        topic, sheet = max(topics, key=len) or "data", slug(files[0].sheet or "")
        if sheet:
            topic = f"{topic}_{sheet}" if re.fullmatch(r"(sheet|tabelle|feuil|hoja)?[_\d]*", sheet) else sheet
        if (bare := re.sub(r"(_\d+)+$", "", topic)) not in sources:
            topic = bare
        sources[unused_name(topic, sources)] = files
    return sources


def _are_two_tables(file: InputFile, other: InputFile) -> bool:
    """DMS keeps each table in a folder of its own, so `eu/orders` and `us/orders` may share their keys."""
    return any(DMS_LOAD.fullmatch(own.name) for own in (file, other))


def _masked(name: str) -> tuple[str, str, str]:
    """A file's folder and its stem, with a NUL for each date, part number and Hive folder, and its suffix."""
    folder, _, base = unpacked_name(name).rpartition("/")
    stem = re.sub(r"(?i)\.[a-z][a-z\d]*$", "", base)
    suffix = base[len(stem) :]
    stem = "\0" if DMS_LOAD.fullmatch(name) else re.sub(r"(?i)\.(snappy|gz|zstd|lz4)$", "\0", stem)
    folder = re.sub(rf"[^/]*=[^/]*|(?<![^/]){YEAR}(/\d\d){{1,3}}(?![^/])", "\0", folder)
    texts = (as_of.UUID.sub("\0", text) for text in (folder, stem))
    folder, stem = (PART.sub("\0", DATE.sub("\0", text)) for text in texts)
    return folder, stem, suffix.lower()


def _is_telling(text: str) -> bool:
    """Whether a masked name says what a file holds, as `part-00000` and `full` do not."""
    return bool(
        re.search(r"[^\W\d_]", re.sub(f"{_GENERIC}|{_ROLE}", "", slug(text))) or re.fullmatch("[a-z]", slug(text))
    )


def _topic(name: str, *, numbers: bool, roles: bool = True) -> str:
    """The words of a file's name, or else of its nearest folder that has any. `roles` are words such as `delta`."""
    folder, stem, _ = _masked(name)
    text = next(filter(_is_telling, (stem, *reversed(folder.split("/")))), "")
    words = slug(text if numbers else re.sub(r"\d+", " ", text))
    return words if roles else slug(re.sub(_ROLE, "", words))


def fixed_folder(name: str) -> str:
    """A glob for a file's folders up to the first that varies, with a slash at its end if there are any."""
    return "".join(
        f"{glob.escape(folder)}/" for folder in takewhile(lambda f: f and "\0" not in f, _masked(name)[0].split("/"))
    )


def widest_globs(own: list[InputFile], every: Sequence[InputFile]) -> str | list[str]:
    """The widest globs that match a source's own files and no others."""
    masked = [_masked(file.name) for file in own]
    varying = r"\d+|\x00" if len({slug(stem) for _, stem, _ in masked}) > 1 else r"\x00"

    def starred(text: str) -> str:
        return re.sub(rf"(?:{varying})(?:[-_. ]*(?:{varying}))*", "*", glob.escape(text))

    wide = [starred(stem) + suffix for _, stem, suffix in masked]
    within = [fixed_folder(file.name) for file in own]
    by_folder = [
        f"{folder}{'**/' if '/' in file.name[len(folder) :] else ''}*{suffix}"
        for file, folder, (_, _, suffix) in zip(own, within, masked, strict=True)
    ]
    choices = [
        *([by_folder] if all(within) and not any(_is_telling(stem) for _, stem, _ in masked) else []),
        wide,
        [re.sub(r"\*", lambda star: "[0-9]*" if star.start() else "*[0-9]", pattern) for pattern in wide],
        [f"{starred(folder)}/{pattern}" for (folder, _, _), pattern in zip(masked, wide, strict=True)],
        [re.sub(r"\d", "[0-9]", glob.escape(file.name)) for file in own],
        [glob.escape(file.name) for file in own],
    ]
    for choice in (list(dict.fromkeys(choice)) for choice in choices):
        if {file.name for file in every if matches(file.name, choice)} == {file.name for file in own}:
            return one_or_list(choice)
    raise RefusedFile(own[0].name, "its name cannot be told from those of another source's files. Rename it.")


def find_as_of(files: list[InputFile]) -> tuple[Entry, AsOfTimes]:
    """The settings under which each file has an as-of, and those times."""
    with suppress(RefusedFile):
        return {}, _times(files)
    for format in DATE_FORMATS:
        with suppress(RefusedFile):
            times = _times(files, as_of_format=format)
            if all(_is_whole_date(time.strftime(format), file.name) for file, time in times.items()):
                return {"as_of_format": Guess(format, "how the names spell their date")}, times
    for format in FOLDER_FORMATS:
        with suppress(RefusedFile):
            return {"as_of_format": Guess(format, "how the folders spell their date")}, _times(
                files, as_of_format=format
            )
    note = "not every name holds a date, so a file's modification time dates it; copying a file may change that"
    return {"as_of": Question("modified", note)}, _times(files, as_of="modified")


def find_as_of_with_minutes(files: list[InputFile]) -> tuple[Entry, AsOfTimes] | None:
    """Likewise, if four digits after each date can be a time of day. By default they number a part."""
    for format in WITH_MINUTES:
        with suppress(RefusedFile):
            times = _times(files, as_of_format=format)
            if all(time.strftime(format) in file.name and 1900 < time.year < 2200 for file, time in times.items()):
                return {"as_of_format": Guess(format, "a day's files repeat its keys, so they are no parts")}, times
    return None


def _times(files: list[InputFile], **setting: Any) -> AsOfTimes:
    source = settings.Source(mode="snapshot", **setting)
    return {file: as_of.of_file(file.name, file.path.stat().st_mtime_ns, source, None).time for file in files}


def _is_whole_date(date: str, name: str) -> bool:
    """Whether a text is one of the dates in a name, and not just a part of one. Leading zeros do not count."""
    wanted, *dates = (re.sub(r"(?<!\d)0", "", text.lower()) for text in (date, *(m[0] for m in DATE.finditer(name))))
    return wanted in dates

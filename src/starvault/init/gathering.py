"""Finds the files that were named, and their places in the landing folder."""

import filecmp
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from starvault.errors import ModelError, StarvaultError
from starvault.storage import archive, landing
from starvault.storage.as_of import STANDARD
from starvault.storage.landing import Folders

TABLE = re.compile(
    r"(?!(.*/)?(readme|licen[cs]e)\b).*\.(csv|tsv|psv|tab|txt|dat|parquet|pq|jsonl|ndjson|json|xlsx|xlsm)(\.gz)?",
    re.IGNORECASE,
)


class Given(NamedTuple):
    path: Path
    name: str  # its path within the landing folder


def gather(paths: Sequence[Path], folders: Folders) -> tuple[list[Given], list[Path]]:
    """The files to draft from, and those in the named folders that hold no table."""
    given: dict[Path, Path] = {}  # each file, and the folder that was named for it
    passed = []
    for path in (Path(os.path.normpath(path.absolute())) for path in paths):
        if not path.exists():
            raise ModelError(f"There is no file or folder {path}. Name the files to draft a model from.")
        if not path.is_dir():
            if landing.is_passed_over(path.name):
                raise ModelError(f"A load passes over hidden and temporary files such as {path}. Rename it.")
            given[path] = path.parent
            continue
        for file in landing.scan(Folders(path, folders.archive), {}):
            if TABLE.fullmatch(file.name):
                given.setdefault(file.path, path)
            else:
                passed.append(file.path)
    if not given:
        raise ModelError("No CSV, Parquet, JSON Lines or xlsx file was found. Name some files, or give --database.")
    inside = {path: path.parent.resolve() / path.name for path in given}
    home = folders.landing.resolve()
    files = [Given(path, real.relative_to(home).as_posix()) for path, real in inside.items() if home in real.parents]
    outside = {path: folder for path, folder in given.items() if home not in inside[path].parents}
    files += _placed(outside, folders.landing)
    return sorted({file.name: file for file in files}.values(), key=lambda file: file.name), passed


def _placed(outside: dict[Path, Path], home: Path) -> list[Given]:
    """A file keeps the folders that tell it from the others, or that date it."""
    if not outside:
        return []
    if len({path.anchor for path in outside}) > 1:
        raise ModelError("The files lie on several drives. Copy them into one folder, and name that.")
    top = Path(os.path.commonpath(list(outside.values())))
    if STANDARD.search(top.name):
        top = top.parent
    files = []
    for path in outside:
        folders = (part.lstrip("._") for part in path.parent.relative_to(top).parts)  # a load passes over such ones
        files.append(Given(path, "/".join([*filter(None, folders), path.name])))
    for file in files:
        if os.path.lexists(place := home / file.name) and not filecmp.cmp(place, file.path, shallow=False):
            raise StarvaultError(f"{place} exists, and differs from {file.path}. Rename one of them.")
    return files


def land(files: Sequence[Given], home: Path) -> list[str]:
    """Copy into the landing folder those that are not there, and name them."""
    copied = [file for file in files if not (home / file.name).exists()]
    for file in copied:
        target = home / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        archive.put_in_place(Path(shutil.copy2(file.path, archive.partial(target))), target)
    return [file.name for file in copied]

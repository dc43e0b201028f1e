"""Finds the files that are waiting, and whose they are."""

import hashlib
import os
import stat
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from starvault.errors import RefusedFile
from starvault.model import settings
from starvault.model.settings import as_tuple


class Folders(NamedTuple):
    landing: Path
    archive: Path

    @property
    def rejected(self) -> Path:
        return self.landing.with_name("rejected")


def stamp_of(path: Path) -> str:
    """Size and modification time: while these stay the same, the bytes are taken to."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Landed:
    """A file in the landing folder, as it was when it was found."""

    def __init__(self, path: Path, name: str, sources: Sequence[str]) -> None:
        self.path, self.name, self.sources = path, name, sources
        self.stamp = stamp_of(path)
        self._checksum = ""
        self._lock = threading.Lock()

    @property
    def modified_ns(self) -> int:
        return int(self.stamp.partition(":")[2])

    def checksum(self) -> str:
        with self._lock:
            try:
                self._checksum = self._checksum or checksum_of(self.path)
            except OSError as error:
                raise RefusedFile(
                    self.name, f"it cannot be read: {error.strerror}. Fix that, and load again."
                ) from None
            return self._checksum

    def refuse_if_changed(self) -> None:
        if stamp_of(self.path) != self.stamp:
            raise StillWritten(self.name, "it changed while it was read. Load again when it is whole.")


def open_for_writing(folder: Path) -> set[Path]:
    """The folder's files that a process of this machine is writing, as far as Linux's /proc shows them to us."""
    inside, found = f"{folder.resolve()}{os.sep}", set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError), os.scandir(process / "fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    target = os.readlink(descriptor)  # noqa: PTH115
                    if target.startswith(inside) and descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        found.add(folder / target.removeprefix(inside))
    return found


class StillWritten(RefusedFile):
    """Not the file's fault, so it is never set aside."""


def start_checksums(files: Sequence[Landed]) -> None:
    """Compute checksums beside the read. An error is met again by whoever asks for that checksum."""

    def compute() -> None:
        try:
            for file in files:
                file.checksum()
        except RefusedFile:
            return

    threading.Thread(target=compute, daemon=True).start()


def is_passed_over(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower().endswith((".tmp", ".part"))


def scan(folders: Folders, sources: Mapping[str, settings.Source]) -> list[Landed]:
    """The landing folder's files, at any depth. Of two names for one file, the shorter comes first."""
    found = []
    for path in _files_under(folders.landing, skip=folders.archive):
        name = path.relative_to(folders.landing).as_posix()
        found.append(Landed(path, name, [source for source, asked in sources.items() if matches(name, asked.files)]))
    return sorted((file for file in found if file.stamp), key=lambda file: (len(file.name), file.name))


def _files_under(top: Path, skip: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if not is_passed_over(name) and Path(folder, name) != skip]
        yield from (path for name in files if not is_passed_over(name) and (path := Path(folder, name)).is_file())


def matches(name: str, globs: settings.Names) -> bool:
    """A glob without a folder matches at any depth. A gzipped file also matches under its plain name."""
    for glob in map(str.casefold, as_tuple(globs)):
        compared = name.casefold() if "/" in glob else name.casefold().rpartition("/")[2]
        patterns = (glob, glob.replace("**/", ""))
        if any(fnmatchcase(text, pattern) for text in (compared, compared.removesuffix(".gz")) for pattern in patterns):
            return True
    return False

"""Finds the files that are waiting, and whose they are."""

import errno
import hashlib
import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from starvault.errors import RefusedFile, StarvaultError
from starvault.model import settings
from starvault.model.settings import as_tuple


class Folders(NamedTuple):
    landing: Path
    archive: Path

    @property
    def rejected(self) -> Path:
        return self.landing.with_name("rejected")


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def stamp_of(path: Path) -> str:
    """Size and modification time: while these stay the same, the bytes are taken to."""
    status = _status(path)
    return f"{status.st_size}:{status.st_mtime_ns}" if status else ""


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def printable(name: object) -> str:
    """A file's name, with bytes that are not UTF-8 spelled as \\xe9."""
    return os.fsencode(str(name)).decode(errors="backslashreplace")


def is_utf8(path: Path) -> bool:
    return os.fsencode(path).decode(errors="ignore").encode() == os.fsencode(path)


class Landed:
    """A file in the landing folder, as it was when it was found."""

    def __init__(self, path: Path, name: str, sources: Sequence[str]) -> None:
        self.path, self.name, self.sources = path, printable(name), sources
        self.stamp = stamp_of(path)
        self.is_broken_link = not self.stamp and path.is_symlink()
        self.lock = threading.Lock()  # held while the file is open: Windows cannot move it then
        self._checksum = ""

    @property
    def modified_ns(self) -> int:
        return int(self.stamp.partition(":")[2] or 0)

    def refuse_if_unusable(self) -> None:
        if self.is_broken_link:
            raise RefusedFile(self.name, "it is a link to something that is not there. Mend the link, or remove it.")
        if not is_utf8(self.path):
            raise RefusedFile(self.name, "its name, or its folder's, is not UTF-8. Rename it.")

    def checksum(self) -> str:
        self.refuse_if_unusable()
        with self.lock:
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


def being_written(files: Sequence[Landed]) -> set[Landed]:
    """Those that a process of this machine has open for writing, as far as Linux's /proc shows them to us."""
    open_files = set()
    for process in Path("/proc").glob("[0-9]*") if files else ():
        with suppress(OSError), os.scandir(process / "fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        open_files.add(os.readlink(descriptor))  # noqa: PTH115
    return {file for file in files if os.path.realpath(file.path) in open_files}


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
    globs = (glob for source in sources.values() for glob in as_tuple(source.files))
    named = {folder for glob in globs for folder in glob.casefold().split("/")[:-1]}

    def is_entered(folder: Path) -> bool:
        if folder.resolve().is_relative_to(folders.archive.resolve()) or folder.resolve() == folders.rejected.resolve():
            return False
        is_private = folder.name.startswith("_") and folder.name.casefold() not in named
        return not (is_private or is_passed_over(folder.name) or folder.name == "lost+found")

    def fail(error: OSError) -> None:
        raise StarvaultError(
            f"{printable(error.filename)} cannot be read: {error.strerror}. Files may be waiting there."
            " Make it readable, and run again."
        ) from None

    files = []
    for path in files_under(folders.landing, fail, is_entered):
        if not is_passed_over(path.name):
            name = path.relative_to(folders.landing).as_posix()
            files.append(Landed(path, name, [own for own, source in sources.items() if matches(name, source.files)]))
    present = (file for file in files if file.stamp or file.is_broken_link)
    return sorted(present, key=lambda file: (len(file.name), file.name))


def files_under(
    top: Path, on_error: Callable[[OSError], None], is_entered: Callable[[Path], bool] = lambda folder: True
) -> Iterator[Path]:
    """Files and broken links. Linked folders are followed last, so that each folder is read once, by its own name."""
    folders, seen = deque([top] if os.path.lexists(top) else []), set(Path(os.path.realpath(top)).parents)
    while folders:
        folder = folders.popleft()
        if (real := Path(os.path.realpath(folder))) in seen:
            continue
        seen.add(real)
        try:
            entries = [(path, _kind(path)) for path in sorted(folder.iterdir())]
        except OSError as error:
            if os.path.lexists(folder) or not isinstance(error, FileNotFoundError):  # unless it has just been removed
                on_error(error)
            continue
        for path, kind in entries:
            if kind == stat.S_IFREG:
                yield path
            elif kind == stat.S_IFDIR and is_entered(path):
                (folders.append if path.is_symlink() else folders.appendleft)(path)


def _kind(path: Path) -> int:
    """A broken link counts as a file."""
    status = _status(path)
    return stat.S_IFMT(status.st_mode) if status else stat.S_IFREG


def matches(name: str, globs: settings.Names) -> bool:
    """A glob without a folder matches at any depth. A gzipped file also matches under its plain name."""
    for glob in map(str.casefold, as_tuple(globs)):
        compared = name.casefold() if "/" in glob else name.casefold().rpartition("/")[2]
        patterns = (glob, glob.replace("**/", ""))
        if any(fnmatchcase(text, pattern) for text in (compared, compared.removesuffix(".gz")) for pattern in patterns):
            return True
    return False

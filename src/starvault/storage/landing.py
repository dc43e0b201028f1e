"""The folders that a model names, and the files that wait in the landing folder, each with the sources it matches."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from starvault.errors import RefusedFile, StarvaultError
from starvault.model import settings
from starvault.model.file_names import FRAMES, globs_of, owners
from starvault.storage.filesystem import LocalLocation, Location, for_each, is_utf8, open_for_writing, printable

REASON = ".reason.txt"  # beside each file in rejected/
LANDED_IN = "It was landed in "  # begins that file's last line, as landing folders side by side share one rejected/
LEDGER = "_starvault"  # the folder in which an archive records what it holds
CLOCK_SKEW = 60  # seconds by which a server's clock may be behind ours


class Folders(NamedTuple):
    """The model's folders."""

    landing: Location
    archive: Location
    project: Path = Path()  # the model's own, where its Python modules lie
    keep_landed: bool = False

    def in_landing(self, name: str = "") -> Location:
        return self.landing / name

    def in_archive(self, name: str = "") -> Location:
        return self.archive / name

    def in_rejected(self, name: str = "") -> Location:
        return self.landing.with_name("rejected") / name

    @property
    def is_remote(self) -> bool:
        return self.landing.is_remote or self.archive.is_remote


class Landed:
    """A file in the landing folder, as it was when it was found."""

    def __init__(self, location: Location, name: str, sources: Sequence[str]) -> None:
        self.location, self.name, self.sources = location, printable(name), sources
        self.stamp = location.listed_stamp()
        self.is_broken_link = not self.stamp and location.is_link()
        self.lock = threading.Lock()  # held while the file is open: Windows cannot move it then
        self._checksum, self._has_utf8_name = "", is_utf8(location.address)
        self._path: Path | None = None

    @property
    def path(self) -> Path:
        self._path = self._path or self.location.local()
        return self._path

    @property
    def has_changed(self) -> bool:
        return self.location.stamp() != self.stamp

    @cached_property
    def changed_ns(self) -> int:
        return self.location.changed_ns()

    @property
    def size(self) -> int:
        return int(self.stamp.split(":")[0]) if self.stamp else 0

    @property
    def modified_ns(self) -> int:
        return int(self.stamp.split(":")[1]) if self.stamp else 0

    def refuse_if_unusable(self) -> None:
        if self.is_broken_link:
            raise RefusedFile(self.name, "it is a link to something that is not there. Mend the link, or remove it.")
        if not self._has_utf8_name:
            raise RefusedFile(self.name, "its name, or its folder's, is not UTF-8. Rename it.")

    def checksum(self) -> str:
        self.refuse_if_unusable()
        with self.lock:
            try:
                self._checksum = self._checksum or LocalLocation(self.path).checksum()
            except StarvaultError:  # the store is at fault, not the file
                raise
            except OSError as error:
                problem = f"it cannot be read: {error.strerror}."
                raise RefusedFile(self.name, f"{problem} Fix that, and load again.") from None
            return self._checksum


def being_written(files: Sequence[Landed]) -> set[Landed]:
    locations = open_for_writing([file.location for file in files])
    return {file for file in files if file.location in locations}


def download(files: Sequence[Landed]) -> None:
    """Fetch the remote files. Times on SFTP are whole seconds, so a new file is read only once its second is over."""
    if remote := [file for file in files if file.location.is_remote and file.stamp]:
        if max(file.modified_ns for file in remote) > (time.time() - CLOCK_SKEW) * 10**9:
            time.sleep(remote[0].location.stamp_seconds)
        for_each(lambda file: file.path, remote, is_remote=True)


def start_checksums(files: Sequence[Landed]) -> None:
    """Compute checksums in a thread while the files are read. An error is raised again when its checksum is needed."""

    def compute() -> None:
        with suppress(RefusedFile):
            for file in files:
                file.checksum()

    threading.Thread(target=compute, daemon=True).start()


def is_passed_over(name: str) -> bool:
    """Whether the name is that of a hidden or unfinished file."""
    return name.startswith((".", "~$")) or name.lower().endswith((".tmp", ".part"))


def scan(folders: Folders, sources: Mapping[str, settings.Source]) -> list[Landed]:
    """The landing folder's files, at any depth. Of two names for one file, the shorter comes first."""
    globs = (glob for source in sources.values() for glob in globs_of(source))
    named = {FRAMES, *(folder for glob in globs for folder in glob.casefold().split("/")[:-1])}
    markers = {source.ready_when for source in sources.values()}
    top, other_archives = folders.landing, list[str]()

    def is_entered(folder: Location) -> bool:
        real = folder.resolved()
        if real.is_within(folders.archive.resolved()) or real == folders.in_rejected().resolved():
            return False
        if (name := folder.name_within(top)).endswith(f"/{LEDGER}"):
            other_archives.append(name.removesuffix(LEDGER))
        is_private = folder.name.startswith("_") and folder.name.casefold() not in named
        return not (is_private or is_passed_over(folder.name) or folder.name == "lost+found")

    def fail(error: OSError) -> None:
        if isinstance(error, StarvaultError):
            raise error
        problem = f"{printable(error.filename)} cannot be read: {error.strerror}. Files may be waiting there."
        raise StarvaultError(f"{problem} Make it readable, and run again.") from None

    files = []
    for location in top.files(fail, is_entered):
        if not is_passed_over(location.name) and location.name not in markers:
            name = location.name_within(top)
            files.append(Landed(location, name, owners(name, sources)))
    for archive in other_archives:
        if any(file.sources and file.name.startswith(archive) for file in files):
            raise StarvaultError(
                f"{top / archive.rstrip('/')} is the archive of another project or target, whose files would be loaded."
                f" Move it out of the landing folder. If it is a copy that is meant to be loaded, delete its {LEDGER}."
            )
    present = (file for file in files if file.stamp or file.is_broken_link)
    return sorted(present, key=lambda file: (len(file.name), file.name))

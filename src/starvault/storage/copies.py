"""The archive's record of the files that it has copied and that are still in the landing folder.

Under `keep_landed` they stay there, and the record spares later loads from reading them. Otherwise it exists only while
files move to or from a remote store, where a crash can leave one in both places.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from starvault.errors import RefusedFile
from starvault.model import settings
from starvault.storage import landing
from starvault.storage.filesystem import has_same_bytes, size_in
from starvault.storage.landing import Folders, Landed


class Copy(msgspec.Struct, frozen=True, array_like=True):
    stamp: str  # the landed file's
    checksum: str
    sources: list[str]
    archive_path: str
    run_id: int
    is_kept: bool  # else it was recorded before it was made, and the archive may lack it
    changed_ns: int = 0  # a sender may keep both the size and the time of a file that it corrects


class Copies:
    def __init__(self, folders: Folders, sources: Mapping[str, settings.Source]) -> None:
        self._folders, self._sources, self._file = folders, sources, folders.in_archive(f"{landing.LEDGER}/landed.json")
        self._stored: dict[str, Copy] = {}
        # Without the record, a load compares the files with its deliveries.
        with suppress(msgspec.DecodeError):
            if self._file.is_file():
                self._stored = msgspec.json.decode(self._file.read_bytes(), type=dict[str, Copy])
        self.by_name = dict(self._stored)

    def add(self, file: Landed, archive_path: str, run_id: int) -> None:
        is_kept = self._folders.keep_landed
        self.by_name[file.name] = Copy(file.stamp, file.checksum(), [], archive_path, run_id, is_kept)
        self.confirm(file)

    def confirm(self, file: Landed) -> None:
        """Note the stamp and the sources that a file which it `holds` has now."""
        copy, sources = self.by_name[file.name], list(file.sources)
        self.by_name[file.name] = replace(copy, stamp=file.stamp, sources=sources, changed_ns=file.changed_ns)

    def of(self, file: Landed) -> Copy | None:
        """The last copy of a file with this name, if that was loaded for the same sources."""
        copy = self.by_name.get(file.name)
        names = ({name, self._sources[name].renamed_from} for name in file.sources)
        return copy if copy and file.sources and all(own.intersection(copy.sources) for own in names) else None

    def is_landed_again(self, file: Landed) -> bool:
        """Whether a kept file has been written anew, with whatever bytes."""
        return bool((copy := self.of(file)) and copy.is_kept and copy.stamp != file.stamp)

    def holds(self, file: Landed, *, compares_bytes: bool) -> bool:
        """Whether the file has been archived. With `compares_bytes`, one with a new time but its old size is read."""
        if not (copy := self.of(file)):
            return False
        if not copy.is_kept:
            return copy.stamp == file.stamp and self._folders.in_archive(copy.archive_path).is_file()
        if has_same_bytes(copy.stamp, file.stamp) and copy.changed_ns == file.changed_ns:
            return True
        with suppress(RefusedFile):
            return compares_bytes and size_in(copy.stamp) == size_in(file.stamp) and file.checksum() == copy.checksum
        return False

    def keep_only(self, names: Collection[str]) -> None:
        self.by_name = {name: copy for name, copy in self.by_name.items() if name in names}

    def save(self) -> None:
        if self.by_name != self._stored:
            if self.by_name:
                self._file.write(msgspec.json.encode(self.by_name))
            else:
                self._file.delete()
            self._stored = dict(self.by_name)


def waiting(folders: Folders, sources: Mapping[str, settings.Source], *, compares_bytes: bool = True) -> list[Landed]:
    """The landing folder's files, without those that `keep_landed` has left there."""
    files = landing.scan(folders, sources)
    if not folders.keep_landed:
        return files
    copies = Copies(folders, sources)
    is_dated_by_time = {name for name, source in sources.items() if source.as_of == "modified"}.intersection
    return [
        file
        for file in files
        if not copies.holds(file, compares_bytes=compares_bytes)
        or (is_dated_by_time(file.sources) and copies.is_landed_again(file))
    ]

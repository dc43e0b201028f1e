"""The one way to the files in the landing folder, the archive and rejected/, and its implementation for local folders.

A `Location` names a file or a folder. It offers only what an object store can do too: list, look at, read, write a
whole file, and delete. A move may be a copy followed by a deletion, so callers must cope with finding the file in both
places after a crash. `remote.py` implements it for URLs.
"""

import errno
import hashlib
import os
import shutil
import stat
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

CHECKSUM_BLOCK = 2**22
PARALLEL_REQUESTS = 8


class Location(ABC):
    """A file or folder, which need not exist. Every failure is an OSError."""

    is_remote = False  # each call is a request to a server, and reading is a download
    has_folders = True  # an object store has only names with slashes in them
    stamp_seconds = 0.0  # a file that is written twice within this time may keep its stamp

    @property
    @abstractmethod
    def address(self) -> Path | str:
        """Its path, or its URL without a password."""

    def __str__(self) -> str:
        return printable(self.address)

    def __repr__(self) -> str:
        return f"<{self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Location) and self.address == other.address

    def __hash__(self) -> int:
        return hash(self.address)

    @abstractmethod
    def __truediv__(self, name: str | Path) -> "Location": ...

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def with_name(self, name: str) -> "Location": ...

    @abstractmethod
    def name_within(self, folder: "Location") -> str:
        """The path from the folder to here, with forward slashes."""

    @abstractmethod
    def is_within(self, folder: "Location") -> bool: ...

    def resolved(self) -> "Location":
        """With links followed."""
        return self

    def close(self) -> None:  # noqa: B027
        """At the end of a command: delete the downloads from its store, and disconnect."""

    # Reading

    @abstractmethod
    def exists(self) -> bool:
        """Whether a file has this name, even a broken link. Of a folder, ask `is_folder`."""

    @abstractmethod
    def is_folder(self) -> bool: ...

    def is_file(self) -> bool:
        return bool(self.stamp())

    @abstractmethod
    def is_link(self) -> bool: ...

    @abstractmethod
    def stamp(self) -> str:
        """`size:modification time`, and `:ETag` for an object, or "" if there is no file. It changes with the file."""

    def listed_stamp(self) -> str:
        """As `stamp`, but what `files` has just seen will do."""
        return self.stamp()

    def changed_ns(self) -> int:
        """When it was last written or replaced, by a clock that its sender cannot set. 0 if the store has none."""
        return 0

    @abstractmethod
    def local(self) -> Path:
        """A path on this machine from which the file can be read until `close`."""

    def read_bytes(self) -> bytes:
        return self.local().read_bytes()

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """The bytes from each start up to each end."""
        with self.local().open("rb") as file:
            return [file.read(end - file.seek(start)) for start, end in ranges]

    def checksum(self) -> str:
        """SHA-256. The blocks are large, so that a thread which computes it seldom waits for Python's lock."""
        digest = hashlib.sha256()
        with self.local().open("rb", buffering=0) as file:
            block = memoryview(bytearray(min(CHECKSUM_BLOCK, os.fstat(file.fileno()).st_size + 1)))
            while size := file.readinto(block):
                digest.update(block[:size])
        return digest.hexdigest()

    @abstractmethod
    def files(
        self, on_error: Callable[[OSError], None], is_entered: Callable[["Location"], bool] = lambda folder: True
    ) -> Iterator["Location"]:
        """The files and broken links at any depth. Linked folders come last, so each is read once, by its own name."""

    def old_versions(self) -> str | None:
        """If the store may keep what was overwritten or deleted here: a sentence that says so."""
        return None

    # Writing

    @abstractmethod
    def delete(self, stamp: str = "") -> None:
        """With a `stamp`, a store that can do so spares a file that has just been replaced."""

    @abstractmethod
    def write(self, content: bytes | Path) -> None:
        """Store bytes, or a copy of a local file. A reader sees the old file or the new one, never a part."""

    def write_cache(self, parts: Iterable[memoryview]) -> None:
        """Store bytes whose reader checks them, and can do without them."""
        self.write(b"".join(parts))

    @abstractmethod
    def copy_from(self, source: "Location", stamp: str) -> bool:
        """Become a copy of the file as it was read, when it had this stamp. False if those bytes are gone."""

    def move_to(self, target: "Location", stamp: str) -> bool:
        """As `copy_from`, and delete this file unless it has changed. A crash leaves it whole in one place or both."""
        is_copied = target.copy_from(self, stamp)
        if is_copied and self.stamp() == stamp:
            self.delete(stamp)
        return is_copied

    # A file that must change together with the warehouse is written in two steps: `prepare` before the commit,
    # and `publish` after it.

    @property
    def pending(self) -> "Location":
        """The hidden file in which this one's next contents wait."""
        return self.with_name(f".{self.name}.part")

    @property
    def pending_for(self) -> "Location | None":
        """If this is a `pending` file: the one that it was to become."""
        name = self.name[1:].removesuffix(".part")
        return self.with_name(name) if name and self.name == f".{name}.part" else None

    @abstractmethod
    def prepare(self, content: Path) -> str:
        """Copy a local file to `pending`. Gives the stamp that it will have, as far as that is known."""

    @abstractmethod
    def publish(self, like: "Location | None" = None) -> None:
        """Put `pending` in place, with the permissions of `like`, and its owner as far as this user may give that."""

    def overwrite(self) -> list[str]:
        """Publish over an existing file whose bytes must be gone. Gives warnings of what is left to do by hand."""
        self.publish(like=self)
        return []


class LocalLocation(Location):
    """Links, owners and permissions are matters of local folders, and are handled here."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @property
    def address(self) -> Path:
        return self._path

    def __truediv__(self, name: str | Path) -> "LocalLocation":
        return LocalLocation(self._path / name)

    @property
    def name(self) -> str:
        return self._path.name

    def with_name(self, name: str) -> "LocalLocation":
        return LocalLocation(self._path.with_name(name))

    def name_within(self, folder: Location) -> str:
        return self._path.relative_to(folder.address).as_posix()

    def is_within(self, folder: Location) -> bool:
        return not folder.is_remote and self._path.is_relative_to(folder.address)

    def resolved(self) -> "LocalLocation":
        return LocalLocation(Path(os.path.realpath(self._path)))

    def exists(self) -> bool:
        return os.path.lexists(self._path)

    def is_folder(self) -> bool:
        return self._path.is_dir()

    def is_link(self) -> bool:
        return self._path.is_symlink()

    def stamp(self) -> str:
        status = _status(self._path)
        return f"{status.st_size}:{status.st_mtime_ns}" if status else ""

    def changed_ns(self) -> int:
        return status.st_ctime_ns if (status := _status(self._path)) else 0

    def local(self) -> Path:
        return self._path

    def files(
        self, on_error: Callable[[OSError], None], is_entered: Callable[[Location], bool] = lambda folder: True
    ) -> Iterator[Location]:
        folders, seen = deque([self] if self.exists() else []), set(self.resolved()._path.parents)
        while folders:
            folder = folders.popleft()
            if (real := folder.resolved()._path) in seen:
                continue
            seen.add(real)
            try:
                entries = [(LocalLocation(path), _status(path)) for path in sorted(folder._path.iterdir())]
            except OSError as error:
                if folder.exists() or not isinstance(error, FileNotFoundError):  # unless it has just been removed
                    on_error(error)
                continue
            for entry, status in entries:
                if not status or stat.S_ISREG(status.st_mode):
                    yield entry
                elif stat.S_ISDIR(status.st_mode) and is_entered(entry):
                    (folders.append if entry.is_link() else folders.appendleft)(entry)

    def delete(self, stamp: str = "") -> None:
        self._make_writable_on_windows()
        self._path.unlink(missing_ok=True)

    def _make_writable_on_windows(self) -> None:
        """There a read-only file cannot be deleted or replaced, even by its owner."""
        if sys.platform == "win32" and self._path.is_file() and not self.is_link():
            self._path.chmod(stat.S_IWRITE)

    def write(self, content: bytes | Path) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, self.pending.local())
        else:
            self.pending.local().write_bytes(content)
        self.publish()

    def write_cache(self, parts: Iterable[memoryview]) -> None:
        """Nothing waits for the disk."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self.delete()
        self._path.touch(mode=0o600)
        with self._path.open("ab") as file:
            file.writelines(parts)

    def copy_from(self, source: Location, stamp: str) -> bool:
        """The copy keeps the file's time, and so its stamp."""
        status = source.local().stat()
        self.prepare(source.local())
        if not source.is_remote and source.stamp() != stamp:
            self.pending.delete()
            return False
        os.utime(self.pending.local(), ns=(status.st_atime_ns, status.st_mtime_ns))
        self.publish(like=source)
        return True

    def move_to(self, target: Location, stamp: str) -> bool:
        """Never overwrites. Of a link, the bytes are kept."""
        if isinstance(target, LocalLocation):
            target._path.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target._path))
            try:
                if not (self.is_link() and self.stamp()):
                    self._path.rename(target._path)
                    return True
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
        return super().move_to(target, stamp)

    def prepare(self, content: Path) -> str:
        """Nobody else can read the copy until it is published."""
        copy = self.pending.local()
        copy.parent.mkdir(parents=True, exist_ok=True)
        self.pending.delete()
        copy.touch(mode=0o600)
        try:
            return LocalLocation(shutil.copyfile(content, copy)).stamp()
        except BaseException:
            copy.unlink()
            raise

    def publish(self, like: Location | None = None) -> None:
        written = self.pending.local()
        LocalLocation(written)._make_writable_on_windows()  # an attempt that was cut short may leave it read-only
        with written.open("r+b" if sys.platform == "win32" else "rb") as file:  # Windows flushes only what may write
            os.fsync(file.fileno())
        if like:
            own, original = written.stat(), like.local().stat()
            if sys.platform != "win32":
                with suppress(PermissionError):
                    os.chown(written, -1, original.st_gid)
                    os.chown(written, original.st_uid, -1)
            shutil.copystat(like.local(), written)
            os.utime(written, ns=(own.st_atime_ns, own.st_mtime_ns))
        self._make_writable_on_windows()
        written.replace(self._path)

    def overwrite(self) -> list[str]:
        before = self._path.stat()
        self.publish(like=self)
        after = self._path.stat()
        warnings = [f"{self} had a hard link, which keeps the old values. Delete it."] if before.st_nlink > 1 else []
        if (before.st_uid, before.st_gid) != (after.st_uid, after.st_gid):
            warnings.append(f"{self} could not keep its owner. Have root give it back.")
        return warnings


def size_in(stamp: str) -> str:
    return stamp.partition(":")[0]


def has_same_bytes(stamp: str, other: str) -> bool:
    """Whether two stamps of one file show that. An object that is uploaded again gets a new time, but its old ETag."""
    tag, other_tag = (text.split(":", 2)[2:] for text in (stamp, other))
    return stamp == other or (bool(tag) and tag == other_tag and size_in(stamp) == size_in(other))


def for_each(function: Callable[[Item], Outcome], items: Sequence[Item], *, is_remote: bool) -> list[Outcome]:
    """The function's outcomes, in order. For remote files several calls run at once, as each waits for a server."""
    if not is_remote or len(items) < 2:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(PARALLEL_REQUESTS) as threads:
        return list(threads.map(function, items))


def open_for_writing(files: Collection[Location]) -> set[Location]:
    """Those that a process of this machine has open for writing, as far as Linux's /proc shows them to us."""
    open_files, files = set(), [file for file in files if not file.is_remote]
    for process in Path("/proc").glob("[0-9]*") if files else ():
        with suppress(OSError), os.scandir(process / "fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        open_files.add(os.readlink(descriptor))  # noqa: PTH115
    return {file for file in files if str(file.resolved().address) in open_files}


def printable(name: object) -> str:
    """A file's name, with bytes that are not UTF-8 written as \\xe9."""
    return os.fsencode(str(name)).decode(errors="backslashreplace")


def is_utf8(path: Path | str) -> bool:
    return printable(path).encode() == os.fsencode(path)


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise

"""The files of a warehouse, as Python reaches them: in a folder, or on S3 (`s3.py`).

A path is relative to the warehouse, with / between its parts. Callers never rename, as an object store cannot.
"""

import os
import shutil
import socket
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple, Protocol
from urllib.parse import quote, unquote

from filelock import FileLock, Timeout

from starvault.engines.spark.dialect import file_url
from starvault.errors import EngineError

OWN_FOLDER = "_starvault"  # all that is not a Delta table
CATALOG = f"{OWN_FOLDER}/catalog.json"
WORK = f"{OWN_FOLDER}/work"

Files = dict[str, int]  # the bytes of each, by its path


class Content(NamedTuple):
    data: bytes
    tag: str = ""  # changes with the data, where writers can overtake each other
    age: float = 0  # the seconds since it was written, likewise


class Locked(EngineError):
    """A lock is taken. The text says by whom."""


class Lock(Protocol):
    def check(self) -> None:
        """Raise an `EngineError` if another process has taken the lock over."""

    def release(self) -> None: ...


def this_process() -> str:
    return f"starvault on {socket.gethostname()} (PID {os.getpid()})"


class Store(ABC):
    url: str  # the warehouse, as Spark names it
    is_s3 = False

    def location(self, path: str) -> str:
        return f"{self.url}/{path}"

    def shown(self, path: str = "") -> str:
        """A path as messages name it."""
        return self.location(path).removesuffix("/")

    def without_secrets(self, message: str) -> str:
        return message

    def spark_settings(self) -> dict[str, str]:
        """What a session needs to reach the same files."""
        return {}

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The files and folders directly in a folder, which need not exist."""

    @abstractmethod
    def files(self, folder: str) -> Files:
        """The files in a folder and below it."""

    @abstractmethod
    def read(self, path: str) -> Content | None: ...

    @abstractmethod
    def open(self, path: str, size: int) -> AbstractContextManager[IO[bytes]]: ...

    @abstractmethod
    def write(self, path: str, data: bytes, tag: str | None) -> bool:
        """Write a file whole and durably, unless it has changed since it was read. Without a `tag`, it was missing."""

    @abstractmethod
    def make(self, path: str, write: Callable[[Path], object]) -> None:
        """Add the file that `write` makes at a local path. It appears whole."""

    @abstractmethod
    def download(self, path: str, target: Path) -> None:
        """Bring a work file to this machine. It may be gone from the store afterwards."""

    @abstractmethod
    def replace_table(self, folder: str, source: str) -> None:
        """Make a folder a copy of a Delta table. It may be repeated."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file or a folder, if there is one."""

    def check_locks(self) -> None:  # noqa: B027
        """Refuse a store in which `lock` would not keep a second writer out."""

    @abstractmethod
    def lock(self, path: str, timeout: float) -> Lock:
        """Take a lock that a killed process does not keep, or raise `Locked`."""

    @abstractmethod
    def remove_old_versions(self, folders: Iterable[str]) -> list[str]:
        """Destroy what the store keeps of the files that were removed from these folders, or say why not."""

    # After a kill, Delta's VACUUM may remove the files of the version to go back to.

    @abstractmethod
    def protect(self, files: Callable[[], Iterable[str]]) -> None:
        """Keep these files for `put_back_protected`, if that takes no copy."""

    @abstractmethod
    def put_back_protected(self) -> None: ...

    @abstractmethod
    def end_protection(self) -> None: ...


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root, self.url = root, file_url(root)
        self._links = root / OWN_FOLDER / "undo"

    def shown(self, path: str = "") -> str:
        return str(self.root / path)

    def names(self, folder: str) -> list[str]:
        try:
            return [entry.name for entry in (self.root / folder).iterdir()]
        except FileNotFoundError:
            return []

    def files(self, folder: str) -> Files:
        found = (file for file in (self.root / folder).rglob("*") if file.is_file())
        return {file.relative_to(self.root).as_posix(): file.stat().st_size for file in sorted(found)}

    def read(self, path: str) -> Content | None:
        try:
            return Content((self.root / path).read_bytes())
        except FileNotFoundError:
            return None

    def open(self, path: str, size: int) -> AbstractContextManager[IO[bytes]]:
        return (self.root / path).open("rb")

    def write(self, path: str, data: bytes, tag: str | None) -> bool:
        """Nobody overtakes the holder of a file lock, so the file has not changed."""
        draft = (self.root / path).with_suffix(".tmp")
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.root / path)
        if sys.platform != "win32":  # where a folder cannot be opened
            with ExitStack() as stack:
                stack.callback(os.close, folder := os.open(draft.parent, os.O_RDONLY))
                os.fsync(folder)
        return True

    def make(self, path: str, write: Callable[[Path], object]) -> None:
        file = self.root / path
        (self.root / OWN_FOLDER).stat()  # an executor on which the warehouse is not mounted must fail
        file.parent.mkdir(parents=True, exist_ok=True)
        write(draft := file.with_name(f".{uuid.uuid4().hex}"))
        draft.replace(file)

    def download(self, path: str, target: Path) -> None:
        shutil.move(self.root / path, target)

    def replace_table(self, folder: str, source: str) -> None:
        copy = shutil.copytree(self.root / source, self._new_work_folder())
        self.remove(folder)
        copy.rename(self.root / folder)

    def remove(self, path: str) -> None:
        if (self.root / path).is_dir():  # moved first, so that it goes at once, even if a server still writes to it
            shutil.rmtree((self.root / path).rename(self._new_work_folder()))
        else:
            (self.root / path).unlink(missing_ok=True)

    def _new_work_folder(self) -> Path:
        (self.root / WORK).mkdir(exist_ok=True)
        return self.root / WORK / uuid.uuid4().hex

    def lock(self, path: str, timeout: float) -> Lock:
        return _FileLock(self.root / path, timeout)

    def remove_old_versions(self, folders: Iterable[str]) -> list[str]:
        return []

    def protect(self, files: Callable[[], Iterable[str]]) -> None:
        self._links.mkdir(exist_ok=True)
        with suppress(OSError):  # not every file system has hard links
            for path in files():
                (self._links / quote(path, safe="")).hardlink_to(self.root / path)

    def put_back_protected(self) -> None:
        for link in self._links.glob("*"):
            if not (file := self.root / unquote(link.name)).exists():
                with suppress(FileExistsError, FileNotFoundError):  # another command has got there first
                    file.parent.mkdir(exist_ok=True)
                    file.hardlink_to(link)

    def end_protection(self) -> None:
        self.remove(self._links.relative_to(self.root).as_posix())


class _FileLock:
    """The operating system lets go of the lock when its holder dies, and not before."""

    def __init__(self, path: Path, timeout: float) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock, holder = FileLock(path, thread_local=False), path.with_suffix(".holder")
        try:
            self._lock.acquire(timeout)
        except Timeout:
            raise Locked(holder.read_text() if holder.exists() else "another process") from None
        holder.write_text(this_process())

    def check(self) -> None:
        pass

    def release(self) -> None:
        self._lock.release()

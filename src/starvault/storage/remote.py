"""A `Location` in a store that a URL names."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from starvault.storage.clients import Entry
from starvault.storage.filesystem import Location, for_each
from starvault.storage.store import Store


class RemoteLocation(Location):
    is_remote = True

    def __init__(self, store: Store, path: str, listed: Entry | None = None) -> None:
        """`path` follows the bucket or host in the URL. `listed` is what a listing said of the file."""
        self._store, self._path, self._listed = store, path, listed
        self.has_folders, self.stamp_seconds = store.kind.has_folders, store.kind.stamp_seconds

    @property
    def address(self) -> str:
        return self._store.url + self._path

    def __truediv__(self, name: str | Path) -> "RemoteLocation":
        name = name.as_posix() if isinstance(name, Path) else name
        return RemoteLocation(self._store, self._path if name in ("", ".") else f"{self._path}/{name}")

    @property
    def name(self) -> str:
        return self._path.rpartition("/")[2]

    def with_name(self, name: str) -> "RemoteLocation":
        """Nothing lies beside a bucket or a home folder, so there the name is given to something inside."""
        folder = self._path if self._path == "/~" else self._path.rpartition("/")[0]
        return RemoteLocation(self._store, f"{folder}/{name}")

    def name_within(self, folder: Location) -> str:
        return self.address.removeprefix(f"{folder.address}/")

    def is_within(self, folder: Location) -> bool:
        return f"{self.address}/".startswith(f"{folder.address}/")

    def close(self) -> None:
        self._store.close()

    # Reading

    def _entry(self) -> Entry | None:
        with self._store.request(self._path) as client:
            return client.entry(self._path)

    def exists(self) -> bool:
        return self._entry() is not None

    def is_folder(self) -> bool:
        with self._store.request(self._path) as client:
            return client.is_folder(self._path)

    def is_link(self) -> bool:
        return bool(self._listed and self._listed.is_link)

    def stamp(self) -> str:
        entry = self._entry()
        return entry.stamp if entry else ""

    def listed_stamp(self) -> str:
        return self._listed.stamp if self._listed else self.stamp()

    def local(self) -> Path:
        if not (stamp := self.listed_stamp()):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return self._store.download(self._path, stamp)

    def read_bytes(self) -> bytes:
        with self._store.request(self._path) as client:
            return client.read(self._path)

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        def read(span: tuple[int, int]) -> bytes:
            with self._store.request(self._path) as client:
                return client.read(self._path, *span)

        return for_each(read, ranges, is_remote=True)

    def files(
        self, on_error: Callable[[OSError], None], is_entered: Callable[[Location], bool] = lambda folder: True
    ) -> Iterator[Location]:
        @cache
        def is_wanted(folder: str) -> bool:
            if folder == self._path:
                return True
            return is_wanted(folder.rpartition("/")[0]) and is_entered(RemoteLocation(self._store, folder))

        try:
            with self._store.request(self._path) as client:
                entries = sorted(client.files(self._path, is_wanted))
        except OSError as error:
            on_error(error)
            return
        yield from (RemoteLocation(self._store, entry.path, entry) for entry in entries)

    def old_versions(self) -> str | None:
        with self._store.request(self._path) as client:
            finding = client.old_versions()
        return finding and f"{self._store.url} {finding}."

    # Writing

    def delete(self, stamp: str = "") -> None:
        self._forget()
        with self._store.request(self._path) as client:
            client.delete(self._path, stamp)

    def write(self, content: bytes | Path) -> None:
        if isinstance(content, bytes):
            path = self._store.temporary_path(self._path)
            path.write_bytes(content)
            content = path
        self._put(lambda target: target._upload(content))

    def copy_from(self, source: Location, stamp: str) -> bool:
        def copy(target: RemoteLocation) -> bool:
            if isinstance(source, RemoteLocation) and target._copy_on_server(source, stamp):
                return True
            target._upload(source.local())
            return source.is_remote or source.stamp() == stamp

        return self._put(copy)

    def _put(self, write: Callable[["RemoteLocation"], bool]) -> bool:
        """An object appears whole, but a file must be written under another name. `write` tells whether it is good."""
        self._forget()
        target = self._pending() if self.has_folders else self
        if not write(target):
            target.delete()
            return False
        if target is not self:
            self.publish()
        return True

    def _upload(self, content: Path) -> bool:
        with self._store.request(self._path) as client:
            client.upload(content, self._path)
        return True

    def _copy_on_server(self, source: "RemoteLocation", stamp: str) -> bool:
        if not self._store.can_copy_from(source._store):
            return False
        with source._store.request(source._path) as origin, self._store.request(self._path) as client:
            return client.copy(origin, source._path, self._path, stamp)

    def prepare(self, content: Path) -> str:
        pending = self._pending()
        pending._upload(content)
        self._store.remember(pending._path, stamp := pending.stamp(), content)
        return stamp

    def publish(self, like: Location | None = None) -> None:
        """A file that is replaced keeps its permissions, where the store has any."""
        self._forget()
        self._store.forget(pending := self._pending()._path)
        with self._store.request(self._path) as client:
            client.replace(pending, self._path)

    def _pending(self) -> "RemoteLocation":
        return self.with_name(self.pending.name)

    def _forget(self) -> None:
        self._listed = None
        self._store.forget(self._path)

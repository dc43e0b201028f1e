"""One bucket or server during one command: its connection, its downloads, and the words for its failures."""

import errno
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any

from starvault.engines.temporary import TemporaryFolder
from starvault.errors import StarvaultError, without_secrets
from starvault.storage.clients import Client
from starvault.storage.filesystem import printable


class StoreError(StarvaultError, OSError):
    """A store refused a request, or could not be reached. It never means that a file is missing."""

    def __init__(self, url: str, problem: str, number: int = errno.EIO) -> None:
        Exception.__init__(self, url, problem, number)
        self.filename, self.strerror, self.errno = url, problem, number

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}. Check the address, the credentials and `storage`, and run again."

    def __reduce__(self) -> tuple[type["StoreError"], tuple[Any, ...]]:
        return StoreError, (self.filename, self.strerror, self.errno)


class Store:
    """It connects at the first request, and again after `close`. `url` ends with the bucket or host."""

    def __init__(self, url: str, options: Mapping[str, Any], kind: type[Client]) -> None:
        self.url, self._options, self.kind = url, options, kind
        self._lock = threading.RLock()
        self._client: Client | None = None
        self._failure: StoreError | None = None  # of the connection. Later requests fail without waiting again
        self._folder: TemporaryFolder | None = None
        self._downloads: dict[str, dict[str, Path]] = {}  # by path and stamp
        self._numbers = count()

    @contextmanager
    def request(self, path: str) -> Iterator[Client]:
        """Raises `FileNotFoundError` if the store says that the file is missing, and otherwise `StoreError`."""
        client = self._connected()
        try:
            with nullcontext() if client.fs.async_impl else self._lock:  # the others are not made for threads
                yield client
        except StoreError:
            raise
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.url + path) from None
        except Exception as error:  # each library has exceptions of its own
            failure = self._error(path, error)
            self._failure = self._failure or (failure if client.is_disconnected(error) else None)
            raise failure from None

    def _connected(self) -> Client:
        with self._lock:
            if self._failure:
                raise self._failure
            try:
                self._client = self._client or self.kind(self.url, self._options)
            except Exception as error:
                self._failure = self._error("", error)
                raise self._failure from None
            return self._client

    def _error(self, path: str, error: Exception) -> StoreError:
        problem = without_secrets(self.kind.explain(error), self._options)
        problem = re.sub(r"(?<=://)[^/\s]*@", "", problem)
        number = errno.EACCES if isinstance(error, PermissionError) else errno.EIO
        return StoreError(printable(self.url + path), str(StarvaultError(problem)).rstrip(". "), number)

    def can_copy_from(self, other: "Store") -> bool:
        """Buckets that are opened with the same options lie in one store."""
        is_alike = other.kind is self.kind and other._options == self._options
        return other is self or (is_alike and self.kind.copies_between_buckets)

    def download(self, path: str, stamp: str) -> Path:
        """A local copy of the file, which is fetched once while the file keeps its stamp."""
        copies = self._downloads.setdefault(path, {})
        if stamp not in copies:
            copy = self.temporary_path(path)
            with self.request(path) as client:
                client.download(path, copy)
            copies[stamp] = copy
        return copies[stamp]

    def remember(self, path: str, stamp: str, content: Path) -> None:
        """What has just been uploaded from the temporary folder need not be downloaded."""
        copy = self.temporary_path(path)
        with suppress(OSError):
            copy.hardlink_to(content)
            self._downloads[path] = {stamp: copy}

    def forget(self, path: str) -> None:
        self._downloads.pop(path, None)

    def temporary_path(self, path: str) -> Path:
        """An unused one that ends as the file's name does."""
        with self._lock:
            self._folder = self._folder or TemporaryFolder()
            return self._folder.path / f"{next(self._numbers)}-{re.sub(r'[^A-Za-z0-9.-]', '_', path[-40:])}"

    def close(self) -> None:
        with self._lock:
            if self._folder:
                self._folder.close()
            if self._client:
                with suppress(Exception):  # it may be broken already
                    self._client.close(has_failed=self._failure is not None)
            self._client, self._failure, self._folder, self._downloads = None, None, None, {}

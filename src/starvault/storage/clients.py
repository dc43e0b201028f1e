"""The requests that starvault makes of a store. `Client` makes them of any file system of fsspec.

Its subclasses add what fsspec has no common word for, such as a conditional copy. A path follows the bucket or host in
a URL, so it starts with a slash.
"""

import datetime as dt
import os
import shutil
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, NamedTuple

import fsspec
from fsspec.asyn import sync

from starvault.engines.s3_requests import error_code, listed_objects

BLOCK_BYTES = 2**23
TIMES = ("LastModified", "mtime", "updated", "last_modified", "modify", "created")  # as the libraries call it
TAGS = ("ETag", "etag", "generation")


class Entry(NamedTuple):
    path: str
    stamp: str  # "" for a folder or a broken link
    is_link: bool = False


class Client:
    has_folders = True
    stamp_seconds = 1.0
    copies_between_buckets = False

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        file_system = fsspec.get_filesystem_class(url.partition(":")[0])
        self._made: set[str] = set()  # folders
        self.root = file_system._strip_protocol(f"{url}/").rstrip("/")
        self.fs = self.connect(file_system, file_system._get_kwargs_from_urls(url) | dict(options))

    def connect(self, file_system: Any, options: dict[str, Any]) -> Any:
        """Others change the store all the time, so no listing is kept."""
        return file_system(**options | {"use_listings_cache": False, "skip_instance_cache": True})

    def close(self, *, has_failed: bool) -> None:
        """fsspec disconnects when a file system is no longer used."""

    @staticmethod
    def explain(error: Exception) -> str:
        return getattr(error, "strerror", None) or str(error) or type(error).__name__

    def is_disconnected(self, error: Exception) -> bool:
        return isinstance(error, ConnectionError | TimeoutError)

    def full(self, path: str) -> str:
        """As the file system spells it."""
        return self.root + path or "/"

    # Reading

    def stamp(self, info: Mapping[str, Any]) -> str:
        """With an object's tag, whole seconds are enough, and they are all that some requests give."""
        time, tag = (next((info[name] for name in names if info.get(name)), "") for names in (TIMES, TAGS))
        time = dt.datetime.fromisoformat(time) if time and isinstance(time, str) and not time.isdigit() else time
        seconds, tag = time.timestamp() if isinstance(time, dt.datetime) else float(time or 0), str(tag).strip('"')
        return f"{info['size']}:{int(seconds) * 10**9}:{tag}" if tag else f"{info['size']}:{int(seconds * 10**9)}"

    def info(self, path: str) -> Mapping[str, Any] | None:
        """Not fsspec's `exists`, which takes any failure for a missing file."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return dict(self.fs.info(self.full(path)))
        return None

    def entry(self, path: str) -> Entry | None:
        info = self.info(path)
        return Entry(path, self.stamp(info) if info["type"] == "file" else "") if info else None

    def is_folder(self, path: str) -> bool:
        info = self.info(path)
        return info is not None and info["type"] == "directory"

    def real_path(self, path: str) -> str:
        return path

    def files(self, top: str, is_entered: Callable[[str], bool]) -> Iterator[Entry]:
        """Not fsspec's `find`, which passes over a folder that it cannot list."""
        folders, seen = deque([top]), set[str]()
        while folders:
            folder = folders.popleft()
            try:
                if (real := self.real_path(folder)) in seen:
                    continue
                seen |= {real, *(map(str, PurePosixPath(real).parents) if folder == top else ())}
                listing = self.fs.ls(self.full(folder), detail=True)
            except FileNotFoundError:
                continue
            for listed in (info for info in listing if info["name"].strip("/") != self.full(folder).strip("/")):
                path, is_link = f"{folder}/{listed['name'].rstrip('/').rpartition('/')[2]}", listed["type"] == "link"
                info = self.info(path) if is_link else listed
                if not info or info["type"] == "file":
                    yield Entry(path, self.stamp(info) if info else "", is_link)
                elif info["type"] == "directory" and is_entered(path):
                    (folders.append if is_link else folders.appendleft)(path)

    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        return bytes(self.fs.cat_file(self.full(path), start=start, end=end))

    def download(self, path: str, target: Path) -> None:
        with self.fs.open(self.full(path), "rb") as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy, BLOCK_BYTES)

    def old_versions(self) -> str | None:
        return None

    # Writing

    def make_folder_of(self, path: str) -> None:
        if self.has_folders and (folder := path.rpartition("/")[0]) not in self._made:
            self.fs.makedirs(self.full(folder), exist_ok=True)
            self._made.add(folder)

    def upload(self, content: Path, path: str) -> None:
        self.make_folder_of(path)
        self.fs.put_file(str(content), self.full(path))

    def copy(self, origin: "Client", source: str, path: str, stamp: str) -> bool:
        """On the server. False if it cannot, or if the source has lost that stamp, so that the copy is in doubt."""
        self.make_folder_of(path)
        try:
            self.copy_file(origin.full(source), self.full(path))
        except (NotImplementedError, FileNotFoundError):
            return False
        entry = origin.entry(source)
        return entry is not None and entry.stamp == stamp

    def copy_file(self, source: str, target: str) -> None:
        self.fs.cp_file(source, target)

    def replace(self, source: str, path: str) -> None:
        try:
            self.copy_file(self.full(source), self.full(path))
        except NotImplementedError:
            self.fs.mv(self.full(source), self.full(path))
        self.delete(source)

    def delete(self, path: str, stamp: str = "") -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.full(path))


class BucketClient(Client):
    """An object store. To it, a file in a missing bucket is just a missing file, so the bucket is looked up first."""

    has_folders = False
    stamp_seconds = 0.0

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        try:
            self.find_bucket()
        except FileNotFoundError:
            raise OSError("there is no such bucket") from None

    def find_bucket(self) -> None:
        self.fs.info(self.root)

    def old_versions(self) -> str | None:
        return "may keep old versions and deleted files, which starvault cannot tell"


class S3Client(BucketClient):
    copies_between_buckets = True
    MOST_COPIED_BYTES = 5 * 2**30  # by one request
    _connections: ClassVar[dict[str, Any]] = {}  # the last one, as making it takes longer than a small load

    def connect(self, file_system: Any, options: dict[str, Any]) -> Any:
        config = {"retries": {"mode": "standard", "total_max_attempts": 2}, **options.get("config_kwargs", {})}
        variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
        key = repr((os.getpid(), options, variables))
        if not (fs := self._connections.pop(key, None)):
            fs = super().connect(file_system, options | {"config_kwargs": config})
            fs.retries = 2
        self._key = key
        return fs

    def close(self, *, has_failed: bool) -> None:
        """After a refusal the credentials are looked up anew."""
        self._connections.clear()
        if not has_failed:
            self._connections[self._key] = self.fs

    def is_disconnected(self, error: Exception) -> bool:
        """s3fs turns each answer of the server into an OSError."""
        return super().is_disconnected(error) or not isinstance(error, OSError)

    def call(self, method: str, **arguments: Any) -> Any:
        """With the options that s3fs adds to its own requests, such as those for encryption."""
        return self.fs.call_s3(method, self.fs.req_kw, Bucket=self.root, **arguments)

    def find_bucket(self) -> None:
        """A role that may list only its own prefixes is denied this, but only if the bucket is there."""
        try:
            self.call("list_objects_v2", MaxKeys=1)
        except PermissionError as error:
            if error_code(error) != "AccessDenied":
                raise

    def entry(self, path: str) -> Entry | None:
        try:
            head = self.call("head_object", Key=path[1:])
        except FileNotFoundError:
            return None
        except PermissionError:  # also the answer for a missing object, to a role that may list only some prefixes
            listed = self.call("list_objects_v2", Prefix=path[1:], MaxKeys=1).get("Contents", ())
            if any(other["Key"] == path[1:] for other in listed):
                raise
            return None
        return Entry(path, self.stamp(head | {"size": head["ContentLength"]}))

    def files(self, top: str, is_entered: Callable[[str], bool]) -> Iterator[Entry]:
        try:
            for listed in listed_objects(self.call, f"{top}/"[1:]):
                folder, _, name = f"/{listed['Key']}".rpartition("/")
                if name and is_entered(folder):
                    yield Entry(f"{folder}/{name}", self.stamp(listed | {"size": listed["Size"]}))
        except FileNotFoundError:
            raise OSError("there is no such bucket") from None

    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        return bytes(self.fs.cat_file(self.full(path), start=start, end=end, max_concurrency=1))

    def download(self, path: str, target: Path) -> None:
        self.fs.get_file(self.full(path), str(target), max_concurrency=1)  # more would fetch the first bytes twice

    def old_versions(self) -> str | None:
        try:
            return "keeps old versions" if self.call("get_bucket_versioning").get("Status") else None
        except PermissionError:
            return "may keep old versions, which starvault is not allowed to ask (s3:GetBucketVersioning)"
        except OSError as error:
            if error_code(error) != "NotImplemented":
                raise
        return None

    def copy(self, origin: Client, source: str, path: str, stamp: str) -> bool:
        """The server copies only the object that was read, which it knows by its ETag."""
        size, _, tag = stamp.split(":", 2)
        if int(size) > self.MOST_COPIED_BYTES:
            return super().copy(origin, source, path, stamp)
        original = {"Bucket": origin.root, "Key": source[1:]}
        try:
            self.call("copy_object", Key=path[1:], CopySource=original, CopySourceIfMatch=f'"{tag}"')
        except OSError as error:
            if error_code(error) not in ("PreconditionFailed", "NoSuchKey", "NotImplemented", "AccessDenied"):
                raise
            return False
        return True

    def delete(self, path: str, stamp: str = "") -> None:
        try:
            self.call("delete_object", Key=path[1:], **({"IfMatch": f'"{stamp.split(":", 2)[2]}"'} if stamp else {}))
        except OSError as error:
            if stamp and error_code(error) == "NotImplemented":
                self.delete(path)
            elif error_code(error) not in ("PreconditionFailed", "NoSuchKey"):
                raise


class SftpClient(Client):
    """Through sshfs. Its own copies and moves need a shell, which few SFTP servers give, so these use SFTP itself."""

    DEFAULTS: ClassVar = {"known_hosts": (), "connect_timeout": 15, "keepalive_interval": 15}  # (): ~/.ssh/known_hosts

    def connect(self, file_system: Any, options: dict[str, Any]) -> Any:
        from sshfs import SSHFileSystem

        if "key_filename" in options:  # as fsspec's manual calls it
            options["client_keys"] = options.pop("key_filename")
        if "port" in options:
            options["port"] = int(options["port"])
        self.fs = SSHFileSystem(**self.DEFAULTS | options, skip_instance_cache=True)
        self._sftp = self.wait(lambda: self.fs.client.start_sftp_client(path_errors="surrogateescape"))
        return self.fs

    def wait(self, request: Callable[[], Awaitable[Any]]) -> Any:
        from sshfs.utils import wrap_exceptions

        async def answer() -> Any:
            return await request()

        return sync(self.fs.loop, wrap_exceptions(answer))

    def close(self, *, has_failed: bool) -> None:
        self.fs.loop.call_soon_threadsafe(self.fs.client.close)

    @staticmethod
    def explain(error: Exception) -> str:
        from asyncssh import HostKeyNotVerifiable

        if isinstance(error, HostKeyNotVerifiable):
            remedy = "Check the key, and add it to ~/.ssh/known_hosts or to the file that `known_hosts` names"
            return f"the server's host key is unknown, or has changed. {remedy}"
        return Client.explain(error)

    def is_disconnected(self, error: Exception) -> bool:
        return bool(self.fs.client.is_closed())

    def full(self, path: str) -> str:
        return f".{path[2:]}" if f"{path}/".startswith("/~/") else path or "/"

    def real_path(self, path: str) -> str:
        return str(self.wait(lambda: self._sftp.realpath(self.full(path))))

    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        with self.fs.open(self.full(path), "rb") as file:
            return bytes(file.read(-1 if end is None else end - (start or 0), start or 0))

    def download(self, path: str, target: Path) -> None:
        """sshfs would copy a link as a link, to a file of this machine."""
        self.wait(lambda: self._sftp.get(self.full(path), target, follow_symlinks=True, sparse=False))

    def copy_file(self, source: str, target: str) -> None:
        if not self._sftp.supports_remote_copy:
            raise NotImplementedError
        self.wait(lambda: self._sftp.copy(source, target, follow_symlinks=True, sparse=False, remote_only=True))

    def replace(self, source: str, path: str) -> None:
        from asyncssh import SFTPOpUnsupported

        if old := self.info(path):
            self.wait(lambda: self._sftp.chmod(self.full(source), old["permissions"] & 0o7777))
        try:
            self.wait(lambda: self._sftp.posix_rename(self.full(source), self.full(path)))
        except SFTPOpUnsupported:
            self.delete(path)
            self.wait(lambda: self._sftp.rename(self.full(source), self.full(path)))


CLIENTS: dict[str, type[Client]] = {"s3": S3Client, "gcs": BucketClient, "azure": BucketClient, "sftp": SftpClient}

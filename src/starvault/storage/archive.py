"""Moves files into the archive, which is never overwritten, and finds them there again."""

import datetime as dt
import errno
import os
import shutil
import sys
from collections.abc import Container
from contextlib import suppress
from itertools import count
from pathlib import Path

from starvault.audit.deliveries import Delivery
from starvault.storage.landing import Folders, checksum_of, stamp_of


def free_path(archive: Path, source: str, as_of: dt.datetime, name: str, taken: Container[str]) -> str:
    """source/as-of/name, so that an archive can be landed again as it is. A namesake goes under as-of_v2."""
    moment = as_of.date().isoformat() if as_of.time() == dt.time() else as_of.isoformat().replace(":", "")
    paths = (f"{source}/{moment}{f'_v{number}' if number > 1 else ''}/{name}" for number in count(1))
    return next(path for path in paths if path not in taken and not os.path.lexists(archive / path))


def move(file: Path, target: Path) -> None:
    """After a crash at any point, the file is whole in at least one of the two places."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
    try:
        if not (file.is_symlink() and stamp_of(file)):
            file.rename(target)
            return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    copy, status = shutil.copyfile(file, private_partial(target)), file.stat()
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    put_in_place(copy, target, like=file)
    file.unlink()


def partial(target: Path) -> Path:
    return target.with_name(f".{target.name}.part")


def target_of(path: Path) -> Path | None:
    """The file that this one was to become, if it is a partial copy."""
    return (
        path.with_name(path.stem[1:])
        if path.suffix == ".part" and path.stem.startswith(".") and path.stem[1:]
        else None
    )


def private_partial(target: Path) -> Path:
    """An empty file beside the target, which nobody else can read while it is written."""
    copy = partial(target)
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)
    copy.touch(mode=0o600)
    return copy


def put_in_place(written: Path, target: Path, like: Path | None = None) -> None:
    """The file takes the permissions of `like`, and its owner and group as far as this user may give them."""
    with written.open("r+b" if sys.platform == "win32" else "rb") as file:  # Windows cannot flush a file opened to read
        os.fsync(file.fileno())
    if like:
        own, original = written.stat(), like.stat()
        if sys.platform != "win32":
            with suppress(PermissionError):
                os.chown(written, -1, original.st_gid)
                os.chown(written, original.st_uid, -1)
        shutil.copystat(like, written)
        os.utime(written, ns=(own.st_atime_ns, own.st_mtime_ns))
    written.replace(target)


def find(folders: Folders, delivery: Delivery) -> Path | None:
    """The delivery's file, if its bytes are still the recorded ones.

    After a crash it may still be in the landing folder, or be an erasure's copy that was not yet put in place.
    """
    archived = folders.archive / delivery.archive_path
    for path in (archived, folders.landing / delivery.file_name, partial(archived)):
        stamp = stamp_of(path)
        if stamp and (
            stamp == delivery.archive_stamp or checksum_of(path) in (delivery.checksum, delivery.archive_checksum)
        ):
            return path
    return None

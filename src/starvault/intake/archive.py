"""Moves files into the archive, which is never overwritten, and finds them there again."""

import datetime as dt
import errno
import os
import shutil
from collections.abc import Container
from itertools import count
from pathlib import Path

from starvault.audit.deliveries import Delivery
from starvault.intake.landing import Folders, checksum_of, stamp_of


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
        if not file.is_symlink():
            file.rename(target)
            return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    put_in_place(Path(shutil.copy2(file, partial(target))), target)
    file.unlink()


def partial(target: Path) -> Path:
    return target.with_name(f".{target.name}.part")


def put_in_place(written: Path, target: Path) -> None:
    with written.open("rb") as file:
        os.fsync(file.fileno())
    written.replace(target)


def find(folders: Folders, delivery: Delivery) -> Path | None:
    """The delivery's file, if its bytes are still the recorded ones. After a crash it may still be in landing."""
    for path in (folders.archive / delivery.archive_path, folders.landing / delivery.file_name):
        stamp = stamp_of(path)
        if stamp and (
            stamp == delivery.archive_stamp or checksum_of(path) in (delivery.checksum, delivery.archive_checksum)
        ):
            return path
    return None

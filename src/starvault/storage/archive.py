"""Where a delivery's file goes in the archive, and how it is found there again. Only `erase` overwrites one."""

import datetime as dt
from collections.abc import Container
from itertools import count
from pathlib import Path

from starvault.audit.deliveries import Delivery
from starvault.storage.filesystem import Location
from starvault.storage.landing import Folders


def free_path(archive: Path, source: str, as_of: dt.datetime, name: str, taken: Container[str]) -> str:
    """source/as-of/name, so that an archive can be landed again as it is. If that is taken, the folder is as-of_v2."""
    moment = as_of.date().isoformat() if as_of.time() == dt.time() else as_of.isoformat().replace(":", "")
    paths = (f"{source}/{moment}{f'_v{number}' if number > 1 else ''}/{name}" for number in count(1))
    return next(path for path in paths if path not in taken and not (Location(archive) / path).exists())


def locate(folders: Folders, delivery: Delivery) -> Location | None:
    """The delivery's file, if its bytes are still the recorded ones.

    After a crash it may still be in the landing folder, or be an erasure's copy that was not yet published.
    """
    archived = folders.in_archive(delivery.archive_path)
    for file in (archived, folders.in_landing(delivery.file_name), archived.pending):
        stamp, checksums = file.stamp(), (delivery.checksum, delivery.archive_checksum)
        if stamp and (stamp == delivery.archive_stamp or file.checksum() in checksums):
            return file
    return None


def find(folders: Folders, delivery: Delivery) -> Path | None:
    """A local path from which the delivery's file can be read."""
    file = locate(folders, delivery)
    return file.local() if file else None

"""Where a delivery's file goes in the archive, and how it is found there again. Only `erase` overwrites one."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from starvault.audit.deliveries import Delivery
from starvault.storage.filesystem import Location
from starvault.storage.landing import Folders

LISTED_AFTER = 10  # look-ups in a remote archive, after which one listing is quicker


class FreePaths:
    """Gives out paths that neither a file nor one of the `taken` has."""

    def __init__(self, archive: Location, taken: Iterable[str]) -> None:
        self._archive, self._taken, self._given = archive, set(taken), Counter[str]()

    def take(self, source: str, as_of: dt.datetime, name: str) -> str:
        """source/as-of/name, so that an archive can be landed again as it is. If that is taken, it is as-of_v2."""
        self._given[source] += self._archive.is_remote
        if self._given[source] == LISTED_AFTER:
            self._taken |= {file.name_within(self._archive) for file in (self._archive / source).files(_fail)}
        is_listed = self._given[source] >= LISTED_AFTER
        moment = as_of.date().isoformat() if as_of.time() == dt.time() else as_of.isoformat().replace(":", "")
        paths = (f"{source}/{moment}{f'_v{number}' if number > 1 else ''}/{name}" for number in count(1))
        free = next(
            own for own in paths if own not in self._taken and (is_listed or not (self._archive / own).exists())
        )
        self._taken.add(free)
        return free


def _fail(error: OSError) -> None:
    raise error


def locate(folders: Folders, delivery: Delivery) -> Location | None:
    """The delivery's file, if its bytes are still the recorded ones.

    After a crash it may still be in the landing folder, or be an erasure's copy that was not yet published.
    A remote file is downloaded, and judged by its checksum alone.
    """
    archived = folders.in_archive(delivery.archive_path)
    for file in (archived, folders.in_landing(delivery.file_name), archived.pending):
        stamp, checksums = file.stamp(), (delivery.checksum, delivery.archive_checksum)
        if stamp and ((stamp == delivery.archive_stamp and not file.is_remote) or file.checksum() in checksums):
            return file
    return None


def find(folders: Folders, delivery: Delivery) -> Path | None:
    """A local path from which the delivery's file can be read."""
    file = locate(folders, delivery)
    return file.local() if file else None

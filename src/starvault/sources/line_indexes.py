"""The line index of each source's latest dump, kept in the archive so that the next load need not read that file.

It only saves time: one that is missing, damaged or another file's is built again from the archived dump.
"""

import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from starvault.audit.deliveries import Delivery
from starvault.errors import RefusedFile
from starvault.model import Source
from starvault.model.file_names import is_packed
from starvault.sources.files.file import File, is_cut_at_line_feeds
from starvault.sources.files.staging import format_of
from starvault.storage.filesystem import Location
from starvault.storage.landing import LEDGER, Folders

if TYPE_CHECKING:
    from starvault.sources.files.line_index import LineIndex

FROM_BYTES = 2**22  # a smaller file is read whole sooner than NumPy is imported


def index_folder(folders: Folders) -> Location:
    return folders.in_archive(f"{LEDGER}/lines")


def is_worth_indexing(file: File) -> bool:
    """Whether it is large, and its bytes can be cut into lines."""
    with suppress(RefusedFile, LookupError, OSError):
        has_lines = is_cut_at_line_feeds(file.reading.encoding) and bool(format_of(file).suffix)
        return has_lines and file.path.stat().st_size >= FROM_BYTES
    return False


class _Building(threading.Thread):
    """Builds a file's index while the load goes on. The reader explains a file that cannot be read."""

    def __init__(self, file: File) -> None:
        super().__init__(daemon=True)
        self._file = file
        self._index: LineIndex | None = None
        self.start()

    def run(self) -> None:
        from starvault.sources.files.line_index import LineIndex

        with suppress(RefusedFile, OSError):
            self._index = LineIndex.of(self._file)

    def result(self) -> "LineIndex | None":
        self.join()
        return self._index


class LineIndexes:
    def __init__(self, folders: Folders) -> None:
        self._folder = index_folder(folders)
        self._built: dict[Delivery, _Building] = {}
        self._to_save: dict[str, tuple[Delivery, File]] = {}  # by source

    def build(self, delivery: Delivery, file: File) -> _Building:
        self._built[delivery] = self._built.get(delivery) or _Building(file)
        return self._built[delivery]

    def of_base(self, source: Source, delivery: Delivery, file: File) -> "LineIndex | None":
        """A remote dump is not downloaded for the sake of its index."""
        from starvault.sources.files.line_index import LineIndex

        with suppress(OSError):
            if stored := LineIndex.decoded((self._folder / source.name).local(), delivery.archive_checksum):
                return stored
        return None if self._folder.is_remote else _Building(file).result()

    def keep(self, source: Source, delivery: Delivery, file: File) -> None:
        if not (self._folder.is_remote and is_packed(file.name)):  # there its lines could not be fetched
            self._to_save[source.name] = delivery, file

    def start_building(self) -> None:
        """Those to keep. It holds up other Python code, so a dump that is read whole is staged first."""
        for delivery, file in self._to_save.values():
            self.build(delivery, file)

    def save(self) -> None:
        """After the commit, and before the files move."""
        for name, (delivery, file) in self._to_save.items():
            if index := self.build(delivery, file).result():
                with suppress(OSError):
                    (self._folder / name).write_cache(index.encoded(delivery.archive_checksum))

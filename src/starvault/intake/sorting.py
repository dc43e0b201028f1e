"""Tells new deliveries from repeats, corrections and parts."""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from starvault.audit.deliveries import Delivery, encoded
from starvault.audit.report import FileOutcome
from starvault.errors import RefusedFile
from starvault.intake import archive
from starvault.intake.as_of import AsOf, of_file
from starvault.intake.landing import Folders, Landed
from starvault.model import settings
from starvault.model.reading import Reading


class Arrival(NamedTuple):
    """A landed file that goes to the archive once the run is committed."""

    file: Landed
    source: str
    archive_path: str
    delivery: Delivery | None  # None for a repeat


class Sorter:
    """Sorts one source's landed files. New deliveries get their ids and checksums later."""

    def __init__(
        self, name: str, source: settings.Source, reading: Reading, known: Sequence[Delivery], folders: Folders
    ) -> None:
        self.name, self.source, self.reading, self.folders = name, source, encoded(reading), folders
        self.arrivals: list[Arrival] = []
        self.new: list[Delivery] = []
        self.replaced: list[Delivery] = []
        self.outcomes: list[FileOutcome] = []
        self._taken = {delivery.archive_path for delivery in known}
        self._at: defaultdict[dt.datetime, list[Delivery]] = defaultdict(list)
        self._landed: dict[Delivery, Landed] = {}
        for delivery in known:
            if delivery.status == "loaded":
                self._at[delivery.as_of].append(delivery)
        self._latest = {
            one.file_name: one for one in sorted(known, key=lambda one: one.delivery_id) if one.status == "loaded"
        }

    def sort(self, files: Sequence[Landed], as_of: AsOf | None, *, replace: bool) -> None:
        dated: defaultdict[dt.datetime, list[tuple[Landed, AsOf]]] = defaultdict(list)
        for file in files:
            if len(file.sources) > 1:
                raise RefusedFile(file.name, f"it matches the `files` of {' and '.join(file.sources)}. Narrow one.")
            if not self._left_behind(file):
                found = of_file(file.name, file.modified_ns, self.source, as_of)
                dated[found.time].append((file, found))
        for time, group in sorted(dated.items()):
            if (count := self._parts(time, [file for file, _ in group])) < self.source.parts:
                reason = f"{count} of {self.source.parts} parts have landed"
                self.outcomes += [FileOutcome(file.name, "waiting", self.name, time, reason) for file, _ in group]
                continue
            names = {delivery.file_name for delivery in self._at[time]}
            for file, found in sorted(group, key=lambda entry: entry[0].name not in names):  # corrections first
                self._accept(file, found, replace)

    def _left_behind(self, file: Landed) -> bool:
        """Whether a run committed this file, and ended before it had archived it."""
        delivery = self._latest.get(file.name)
        if not delivery or (self.folders.archive / delivery.archive_path).exists():
            return False
        blanked = delivery.archive_checksum != delivery.checksum  # then the stamp is that of the blanked copy
        if not (blanked or file.stamp == delivery.archive_stamp) or file.checksum() != delivery.checksum:
            return False
        self.arrivals.append(Arrival(file, self.name, delivery.archive_path, delivery))
        self.outcomes.append(FileOutcome(file.name, "repeat", self.name, delivery.as_of, "loaded by an earlier run"))
        return True

    def _parts(self, time: dt.datetime, files: Sequence[Landed]) -> int:
        if self.source.parts == 1:
            return 1
        contents = {delivery.file_name: delivery.checksum for delivery in self._at[time]}
        return len(set((contents | {file.name: file.checksum() for file in files}).values()))

    def _accept(self, file: Landed, as_of: AsOf, replace: bool) -> None:
        path = archive.free_path(self.folders.archive, self.name, as_of.time, file.name, self._taken)
        self._taken.add(path)
        peers = self._at[as_of.time]
        anytime = self.source.as_of == "modified" and self.source.mode == "append"
        for other in [known for at in self._at.values() for known in at] if anytime else peers:
            if file.checksum() == (other.checksum or self._landed[other].checksum()):
                self.arrivals.append(Arrival(file, self.name, path, None))
                self.outcomes.append(FileOutcome(file.name, "repeat", self.name, as_of.time, f"as {other.file_name}"))
                return
        earlier = next((other for other in peers if other.file_name == file.name), None)
        if earlier and self.source.mode != "snapshot" and not replace:
            raise RefusedFile(
                file.name,
                "a file of this name and as-of was loaded, with other contents."
                " If this one corrects it, load with --replace. If it is a second batch, rename it.",
            )
        if earlier:
            peers.remove(earlier)
            self.replaced.append(earlier)
        delivery = Delivery(
            delivery_id=0,
            source=self.name,
            file_name=file.name,
            as_of=as_of.time,
            written_as_of=as_of.time,
            read_at=as_of.last_instant(self.source.timezone),
            mode=self.source.mode,
            whole_day=as_of.whole_day,
            archive_path=path,
            archive_stamp=file.stamp,
            reading=self.reading,
        )
        peers.append(delivery)
        self._landed[delivery] = file
        self.new.append(delivery)
        self.arrivals.append(Arrival(file, self.name, path, delivery))
        self.outcomes.append(FileOutcome(file.name, "correction" if earlier else "loaded", self.name, as_of.time))

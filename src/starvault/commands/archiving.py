"""Moves the files of one load from the landing folder to the archive or to rejected/."""

import os
import shutil
from collections.abc import Mapping, Sequence
from itertools import chain, count
from pathlib import Path, PurePosixPath

from starvault.audit.deliveries import Delivery
from starvault.commands.session import Session
from starvault.errors import RefusedFile, StarvaultError
from starvault.sources.blanking import Blanked, Blanker
from starvault.sources.classifier import Arrival
from starvault.storage import archive, landing
from starvault.storage.landing import Landed

REASON = ".reason.txt"
WITHHELD = "it was refused. The reason is not kept, as it may quote an erased value: load the file again to see it."


def blanker_of(session: Session, name: str) -> Blanker:
    """A retired source is read as its last delivery was."""
    readings = session.model.readings
    source = session.sources[name]
    own = readings.get(name) or max(session.deliveries(name), key=lambda delivery: delivery.delivery_id).settings()
    others = [
        readings[other.name] for other in session.model.sources.values() if other.settings.files and other.name != name
    ]
    return Blanker(session.engine, source, own, others)


def left_in(path: Path, places: Sequence[str]) -> list[str]:
    """The warning, if blanking a file leaves places that may hold erased values."""
    listed = f"{landing.printable(path)} may still hold erased values: {'; '.join(places)}. Remove them by hand."
    return [listed] if places else []


class Archiving:
    """`refused` gives each refused file's reason."""

    def __init__(self, session: Session, accepted: Sequence[Arrival], refused: Mapping[Landed, str]) -> None:
        self.session, self.folders, self.report = session, session.folders, session.report
        self.accepted, self.refused = accepted, refused
        self.copies: dict[Landed, Blanked] = {}
        self.censored: dict[Landed, str] = {}  # reasons without erased values
        for arrival in accepted:
            arrival.file.refuse_if_unusable()

    def seal(self, *, rehearse: bool) -> list[Delivery]:
        """Take the read files' checksums, and blank erased keys. Gives earlier deliveries that this changes."""
        session, changed = self.session, []
        names = {arrival.source for arrival in self.accepted} | {outcome.source for outcome in self.report.refused}
        names |= {name for file in self.refused for name in file.sources}
        blankers = {name: blanker_of(session, name) for name in session.erased if name in names and not rehearse}
        for arrival in self.accepted:
            file, delivery = arrival.file, arrival.delivery
            if delivery and not delivery.checksum:
                delivery.checksum = delivery.archive_checksum = file.checksum()
            file.refuse_if_changed()
            if blanker := blankers.get(arrival.source):
                reading, target = (
                    delivery.settings() if delivery else blanker.reading,
                    self.folders.archive / arrival.archive_path,
                )
                if copy := blanker.blank(file.path, target, reading, delivery):
                    self.copies[file] = copy
                    self.report.warnings += left_in(target, blanker.remains(file.path, file.name, reading, delivery))
                    changed += [delivery] if delivery and delivery.run_id != self.report.run_id else []
        for file in self.refused:
            for blanker in [blankers[name] for name in file.sources if name in blankers and file.stamp]:
                self._blank_refused(file, blanker)
        reasons = {file.name: reason for file, reason in self.censored.items()}
        for outcome in self.report.refused:
            outcome.reason = reasons.get(outcome.file_name, outcome.reason)
        return changed

    def _blank_refused(self, file: Landed, blanker: Blanker) -> None:
        """The copy waits in the temporary folder. A file of several sources is blanked once for each."""
        local = blanker.local
        folder = local.scratch / local.fresh_name("refused")
        readable = folder / "landed"  # DuckDB cannot open a name that is not UTF-8
        folder.mkdir()
        try:
            shutil.copyfile(self.copies[file].copy if file in self.copies else file.path, readable)
            self.censored[file] = blanker.censored(self.censored.get(file, self.refused[file]), readable, file.name)
            if copy := blanker.blank(readable, folder / PurePosixPath(file.name).name, blanker.reading):
                self.copies[file] = copy
            places = blanker.remains(readable, file.name, blanker.reading)
        except (RefusedFile, OSError):
            self.censored[file], places = WITHHELD, ["it cannot be searched for erased keys"]
        self.report.warnings += left_in(self._place_in_rejected(file), places)
        readable.unlink(missing_ok=True)

    def _place_in_rejected(self, file: Landed) -> Path:
        folders = chain([self.folders.rejected], (self.folders.rejected / f"v{number}" for number in count(2)))
        return next(folder / file.name for folder in folders if not os.path.lexists(folder / file.name))

    def put_away(self) -> None:
        """After the commit. Whatever a failure leaves in the landing folder, the next load recognises."""
        places = {arrival.file: self.folders.archive / arrival.archive_path for arrival in self.accepted}
        try:
            for file in sorted((*places, *self.refused), key=lambda file: not file.path.is_symlink()):  # links first
                with file.lock:
                    if file not in places:
                        self._set_aside(file)
                    elif landing.stamp_of(file.path) != file.stamp:
                        self.report.warnings.append(f"{file.name} changed after it was loaded, and was not archived.")
                    elif file in self.copies:
                        self.copies[file].put_in_place()
                        file.path.unlink()
                    else:
                        archive.move(file.path, places[file])
        except OSError as error:
            raise StarvaultError(
                f"The load is published, but a file could not leave the landing folder:"
                f" {landing.printable(error.filename)}: {error.strerror}. Fix that, and the next load moves it."
            ) from None

    def _set_aside(self, file: Landed) -> None:
        """A file that was sent again meanwhile stays for the next load."""
        if landing.stamp_of(file.path) != file.stamp:
            return
        target = self._place_in_rejected(file)
        if file in self.copies:
            copy = shutil.copyfile(self.copies[file].copy, archive.private_partial(target))
            archive.put_in_place(copy, target, like=file.path)
            file.path.unlink()
        else:
            archive.move(file.path, target)
        reason = self.censored.get(file, self.refused[file])
        target.with_name(target.name + REASON).write_text(f"{file.name}: {reason}\n", encoding="utf-8")

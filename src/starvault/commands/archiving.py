"""Puts the files of a load into the archive or into rejected/, without the values of erased keys."""

import errno
import shutil
from collections.abc import Mapping, Sequence
from itertools import chain, count
from pathlib import Path

from starvault.audit.deliveries import Delivery
from starvault.commands.erase_files import blanker_of, describe_copy, left_in
from starvault.commands.session import Session
from starvault.errors import RefusedFile, StarvaultError
from starvault.sources.blanking import Blanker
from starvault.sources.classifier import Arrival
from starvault.storage.copies import Copies
from starvault.storage.filesystem import Location, for_each, printable
from starvault.storage.landing import LANDED_IN, REASON, Landed

WITHHELD = "it was refused. The reason is not kept, as it may quote an erased value: load the file again to see it."


class StillWritten(RefusedFile):
    """Not the file's fault, so it never goes to rejected/."""


def _refuse_if_changed(file: Landed) -> None:
    file.checksum()  # first, so that it is that of the bytes which were read
    if file.has_changed:
        raise StillWritten(file.name, "it changed while it was read. Load again when it is whole.")


class Archiving:
    """Moves the files of one load to the archive or to rejected/. `refused` gives each refused file's reason."""

    def __init__(self, session: Session, accepted: Sequence[Arrival], refused: Mapping[Landed, str]) -> None:
        self.session, self.folders, self.report = session, session.folders, session.report
        self.accepted, self.reasons = accepted, dict(refused)
        self._blanked: set[Landed] = set()  # accepted files whose blanked copies are pending in the archive
        self._copies: dict[Landed, Path] = {}  # of refused files: their blanked copies in the temporary folder

    def prepare(self, *, rehearse: bool) -> list[Delivery]:
        """Take the read files' checksums, and blank erased keys. Gives earlier deliveries that this changes."""
        session, changed = self.session, []
        names = {arrival.source for arrival in self.accepted} | {name for file in self.reasons for name in file.sources}
        blankers = {name: blanker_of(session, name) for name in session.erased if name in names and not rehearse}
        files = list(dict.fromkeys(arrival.file for arrival in self.accepted))
        for_each(_refuse_if_changed, files, is_remote=self.folders.landing.is_remote)
        for file, source, archive_path, delivery in self.accepted:
            if delivery and not delivery.checksum:
                delivery.checksum = delivery.archive_checksum = file.checksum()
            if blanker := blankers.get(source):
                target = self.folders.in_archive(archive_path)
                path = target.pending.local() if file in self._blanked else file.path  # for another source
                readable = blanker.file(path, file.name, delivery)
                places = blanker.remains(readable)
                if blanker.prepare(readable, target, delivery):
                    self._blanked.add(file)
                    changed += [delivery] if delivery and delivery.run_id != self.report.run_id else []
                self.report.warnings += left_in(target, places)
        for file, _, archive_path, delivery in self.accepted:
            if delivery and file in self._blanked and len(file.sources) > 1:
                describe_copy(delivery, self.folders.in_archive(archive_path))
        for file in self.reasons:
            for blanker in [blankers[name] for name in file.sources if name in blankers and file.stamp]:
                self._blank_refused(file, blanker)
        if self.folders.keep_landed:
            kept = "holds values of erased keys. The archive's copy is blanked, but `keep_landed` leaves this one."
            self.report.warnings += [f"{file.location} {kept}" for file in files if file in self._blanked]
        reasons = {file.name: reason for file, reason in self.reasons.items()}
        for outcome in self.report.refused:
            outcome.reason = reasons.get(outcome.file_name, outcome.reason)
        return changed

    def _blank_refused(self, file: Landed, blanker: Blanker) -> None:
        """Blank a copy of the file, and its reason. A file of several sources is blanked once for each."""
        path = blanker.local.scratch / blanker.local.fresh_name("refused")  # DuckDB needs a name in UTF-8
        readable = blanker.file(path, file.name)
        try:
            shutil.copyfile(self._copies.get(file) or file.path, path)
            self.reasons[file] = blanker.censored(self.reasons[file], readable)
            if copy := blanker.blank(readable):
                self._copies[file] = copy
            places = blanker.remains(readable)
        except (RefusedFile, OSError):
            self.reasons[file], places = WITHHELD, ["it cannot be searched for erased keys"]
        self.report.warnings += left_in(self._place_in_rejected(file), places)
        path.unlink(missing_ok=True)

    def _place_in_rejected(self, file: Landed) -> Location:
        if self.folders.keep_landed:
            return file.location
        names = chain([file.name], (f"v{number}/{file.name}" for number in count(2)))
        return next(place for place in map(self.folders.in_rejected, names) if not place.exists())

    def move_files(self, copies: Copies, archived: Sequence[Landed]) -> None:
        """After the commit. Whatever a failure leaves in the landing folder, the next load recognises.

        `archived` are the landed files of which the archive already has a copy.
        """
        paths = {arrival.file: arrival.archive_path for arrival in self.accepted}
        try:
            if self.folders.keep_landed:
                self._copy_files(paths, copies)
            else:
                self._move_files(paths, copies, archived)
            copies.save()
        except OSError as error:
            failure = "be copied to the archive" if self.folders.keep_landed else "leave the landing folder"
            is_read_only = error.errno in (errno.EACCES, errno.EROFS) and not self.folders.keep_landed
            raise StarvaultError(
                f"The load is published, but a file could not {failure}:"
                f" {printable(error.filename)}: {error.strerror}. Fix that, and the next load archives it."
                + " If the landing folder may only be read, set `keep_landed`."
                * is_read_only
            ) from None

    def _copy_files(self, paths: Mapping[Landed, str], copies: Copies) -> None:
        def copy(file: Landed) -> None:
            if self._archive(file, paths[file]):
                copies.add(file, paths[file], self.report.run_id)

        for_each(copy, list(paths), is_remote=self.folders.is_remote)

    def _move_files(self, paths: Mapping[Landed, str], copies: Copies, archived: Sequence[Landed]) -> None:
        is_remote = self.folders.is_remote
        if is_remote:  # there a move is a copy and then a deletion
            for file, path in paths.items():
                copies.add(file, path, self.report.run_id)
            copies.save()
        links = {file for file in (*paths, *self.reasons) if file.location.is_link()}
        for are_links in (True, False):  # a link goes before the file that it points to
            files = [file for file in (*paths, *self.reasons) if (file in links) == are_links]
            accepted = [file for file in files if file in paths]
            for_each(lambda file: self._archive(file, paths[file]), accepted, is_remote=is_remote)
            for file in (file for file in files if file not in paths):
                self._reject(file)
        gone = {file.name for file in paths}
        for file in archived:
            if self.folders.in_archive(copies.by_name[file.name].archive_path).is_file():
                _delete(file)
                gone.add(file.name)
        copies.keep_only(copies.by_name.keys() - gone)

    def _archive(self, file: Landed, archive_path: str) -> bool:
        """A remote file that has changed since it was loaded is archived from its download."""
        target, is_kept = self.folders.in_archive(archive_path), self.folders.keep_landed
        with file.lock:
            is_archived = file.location.is_remote or not file.has_changed
            if is_archived and file in self._blanked:
                target.publish(like=file.location)
                if not is_kept:
                    _delete(file)
            elif is_archived and is_kept:
                is_archived = target.copy_from(file.location, file.stamp)
            elif is_archived:
                is_archived = file.location.move_to(target, file.stamp)
        if not is_archived:
            self.report.warnings.append(f"{file.name} changed after it was loaded, and was not archived.")
        return is_archived

    def _reject(self, file: Landed) -> None:
        with file.lock:
            if file.has_changed:
                return
            target = self._place_in_rejected(file)
            if file in self._copies:
                target.prepare(self._copies[file])
                target.publish(like=file.location)
                _delete(file)
            elif file.stamp or not file.location.is_remote:
                file.location.move_to(target, file.stamp)
            else:  # a broken link, of which there is nothing to copy
                _delete(file)
        target.with_name(target.name + REASON).write(
            f"{file.name}: {self.reasons[file]}\n{LANDED_IN}{self.folders.landing.name}\n".encode()
        )


def _delete(file: Landed) -> None:
    if not file.has_changed:
        file.location.delete(file.stamp)

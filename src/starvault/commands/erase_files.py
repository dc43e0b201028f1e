"""The part of `erase` that rewrites one source's files in the archive and in rejected/."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.audit.tables import DELIVERIES, REPEATS
from starvault.commands.archiving import REASON, blanker_of, left_in
from starvault.commands.session import Session
from starvault.errors import StarvaultError
from starvault.model.design import Source
from starvault.sources.blanking import Blanked
from starvault.storage import archive, landing
from starvault.storage.landing import printable


class FileErasure:
    """`values` are the erased texts, which are looked for where no key can be read."""

    def __init__(self, session: Session, source: Source, known: Sequence[Delivery], values: Collection[str]) -> None:
        self.session, self.source, self.known, self.values = session, source, known, values
        self.folders, self.report = session.folders, session.report
        self.deliveries: list[Delivery] = []  # those whose files are rewritten
        self._copies: list[Blanked] = []
        self._is_whole = True

    def write_copies(self) -> None:
        """Within the run. The landing folder is not ours, so what waits there is only listed."""
        if not self.known and self.source.name not in self.session.model.sources:
            return
        self._blanker = blanker_of(self.session, self.source.name)
        self._blanker.values = self.values
        self._blank_archive()
        self._blank_rejected()
        try:
            waiting = landing.scan(self.folders, self.session.model.settings.sources)
        except StarvaultError as error:
            self.report.warnings.append(str(error))
            return
        for file in waiting:
            if self.source.name in file.sources and file.stamp and self._may_hold(file.path, is_own=True):
                self.report.warnings.append(
                    f"{printable(file.path)} still holds the key's values. They are blanked when it is loaded."
                )

    def put_in_place(self) -> bool:
        """After the commit. False if a file or folder was out of reach, so that the next command tries again."""
        for copy in self._copies:
            try:
                before = copy.target.stat()
                copy.put_in_place()
                after = copy.target.stat()
            except OSError as error:
                self._missed(error, copy.target)
                continue
            if before.st_nlink > 1:
                self.report.warnings.append(f"{copy.target} had a hard link, which keeps the old values. Delete it.")
            if (before.st_uid, before.st_gid) != (after.st_uid, after.st_gid):
                self.report.warnings.append(f"{copy.target} could not keep its owner. Have root give it back.")
        return self._is_whole

    def _missed(self, error: OSError, path: Path | None = None) -> None:
        self._is_whole = False
        self.report.warnings.append(
            f"{printable(path or error.filename)} could not be blanked: {error.strerror}. It may still hold erased"
            " values. Fix that, and the next `erase` or `load` finishes the erasure."
        )

    def _blank_archive(self) -> None:
        """After a rename, the files lie under several names. A file without a record may be a repeat."""
        top, engine = self.folders.archive, self.session.engine
        by_path = {top / delivery.archive_path: delivery for delivery in self.known}
        other_source = f'"source" <> {engine.literal(self.source.name)}'
        elsewhere = sql.union(
            f"SELECT archive_path FROM {table} WHERE {other_source}" for table in (DELIVERIES, REPEATS)
        )
        foreign = {top / path for (path,) in engine.rows(elsewhere)} - by_path.keys()
        for name in sorted({self.source.name, *(path.relative_to(top).parts[0] for path in by_path)}):
            paths = list(landing.files_under(top / name, self._missed))
            for path in sorted(paths, key=lambda path: not archive.target_of(path)):  # a crash's copies first
                try:
                    if target := archive.target_of(path):
                        self._settle(path, by_path.get(target))
                    elif path not in foreign and path.exists():
                        delivery = by_path.get(path)
                        is_intact = delivery and archive.find(self.folders, delivery) == path
                        self._blank(path, delivery if is_intact else None)
                except OSError as error:
                    self._missed(error, path)

    def _settle(self, copy: Path, delivery: Delivery | None) -> None:
        """A copy that a crash left behind: put it in place if its run was committed, or else remove it."""
        target = delivery and self.folders.archive / delivery.archive_path
        if delivery and target and target.exists() and landing.checksum_of(copy) == delivery.archive_checksum:
            archive.put_in_place(copy, target, like=target)
        else:
            copy.unlink()

    def _blank_rejected(self) -> None:
        """A file that no source claims any more is only searched: the same key may be another source's."""
        top, sources = self.folders.rejected, self.session.sources
        for path in list(landing.files_under(top, self._missed)):
            name = path.relative_to(top).as_posix().removesuffix(REASON)
            names = (name, re.sub(r"^v\d+/", "", name))
            owners = [
                own for own, source in sources.items() for name in names if landing.matches(name, source.settings.files)
            ]
            try:
                if archive.target_of(path):
                    path.unlink(missing_ok=True)
                elif path.name.endswith(REASON):  # it may quote its file, even one that is gone
                    if self.source.name in owners or not owners:
                        path.unlink()
                elif self.source.name in owners and path.exists():
                    self._blank(path, None)
                elif not owners and self._may_hold(path, is_own=False):
                    self.report.warnings += left_in(path, ["no source's `files` match it, so it was not blanked"])
            except OSError as error:
                self._missed(error, path)

    def _blank(self, path: Path, delivery: Delivery | None) -> None:
        checksum = delivery.checksum if delivery else landing.checksum_of(path)
        alike = delivery or next((known for known in self.known if known.checksum == checksum), None)
        reading, path = alike.settings() if alike else self._blanker.reading, path.resolve()
        with path.open("rb"):  # so that a file that cannot be opened is tried again
            places = self._blanker.remains(path, path.name, reading, delivery)
        try:
            if copy := self._blanker.blank(path, path, reading, delivery):
                self._copies.append(copy)
                self.deliveries += [delivery] if delivery else []
        except StarvaultError:  # its message may quote the file
            places = ["it cannot be read, so it was not blanked"]
        self.report.warnings += left_in(path, places)

    def _may_hold(self, path: Path, *, is_own: bool) -> bool:
        blanker, scratch = self._blanker, self._blanker.local.scratch
        if not landing.is_utf8(path):
            return is_own
        try:
            if copy := blanker.blank(path, scratch / path.name, blanker.reading):
                copy.copy.unlink()
                return True
        except (StarvaultError, OSError):
            if is_own:
                return True
        return bool(blanker.remains(path, path.name, blanker.reading))

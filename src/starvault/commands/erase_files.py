"""The part of `erase` that reaches files: it rewrites those in the archive and in rejected/."""

import errno
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from starvault import sql
from starvault.audit import tables
from starvault.audit.deliveries import Delivery
from starvault.commands.session import Session
from starvault.errors import StarvaultError
from starvault.model import Columns, ReadOptions, Source, file_names
from starvault.model.expressions import Namespace
from starvault.model.file_names import may_share_files
from starvault.sources.blanking import Blanker
from starvault.sources.line_indexes import index_folder
from starvault.storage import archive, landing
from starvault.storage.filesystem import Location, is_utf8, printable
from starvault.storage.landing import LANDED_IN, REASON, Folders


def blanker_of(session: Session, name: str) -> Blanker:
    """A retired source is read as its last delivery was."""
    readings = session.model.readings
    source = session.sources[name]
    own = readings.get(name) or max(session.deliveries(name), key=lambda delivery: delivery.delivery_id).settings()

    def others(file_name: str) -> list[ReadOptions]:
        owners = file_names.owners(file_name, session.model.settings.sources)
        return [readings[other] for other in owners if other != name]

    blanker = Blanker(session.engine, source, own, others, session.folders.project)
    blanker.also_kept = skip_when_columns(session, source)
    return blanker


def skip_when_columns(session: Session, source: Source) -> Columns:
    """If its files hold other sources' rows too: the columns by which `skip_when` tells them apart."""
    others = (other for other in session.sources.values() if other.name != source.name)
    if not source.settings.skip_when or not any(may_share_files(source.settings, other.settings) for other in others):
        return ()
    cells = Namespace(dict.fromkeys(source.origin.columns, "text"))
    return tuple(cells.condition(source.settings.skip_when, session.model.place).inputs)


def describe_copy(delivery: Delivery, file: Location) -> None:
    """For a file that was blanked for another source, and whose copy is pending."""
    delivery.archive_checksum, delivery.archive_stamp = file.pending.checksum(), file.pending.stamp()


def left_in(file: Location, places: Sequence[str]) -> list[str]:
    """The warning, if blanking a file leaves places that may hold erased values."""
    listed = f"{file} may still hold erased values: {'; '.join(places)}. Remove them by hand."
    return [listed] if places else []


class FileErasure:
    """Rewrites one source's files in the archive and in rejected/."""

    def __init__(self, session: Session, source: Source, known: Sequence[Delivery], copies: set[Location]) -> None:
        """`copies` holds the files whose blanked copies this run has prepared, for any source."""
        self.session, self.source, self.known, self._copies = session, source, known, copies
        self.folders, self.warnings = session.folders, session.report.warnings
        self.deliveries: list[Delivery] = []  # those whose files are rewritten
        self._prepared: list[Location] = []
        self._is_complete = True

    def prepare(self, values: Collection[str]) -> None:
        """Within the run. `values` are the erased texts, which are looked for where no key can be read."""
        if not self.known and self.source.name not in self.session.model.sources:
            return
        self._blanker = blanker_of(self.session, self.source.name)
        self._blanker.values = values
        self._blank_archive()
        self._blank_rejected()
        for index in list(index_folder(self.folders).files(self._missed)):  # they hold a hash of each line
            try:
                index.delete()
            except OSError as error:
                self._missed(error, index)
        try:
            landed = landing.scan(self.folders, self.session.model.settings.sources)
            loaded = {delivery.file_name for delivery in self.known}  # perhaps by `files` that the model no longer has
            own = [file for file in landed if file.stamp and (self.source.name in file.sources or file.name in loaded)]
            landing.download(own)
        except (StarvaultError, OSError) as error:
            self.warnings.append(str(error))
            return
        kept = "`keep_landed` forbids changing it, so remove them by hand."
        self.warnings += [  # the landing folder is not ours to change
            f"{file.location} still holds the key's values. "
            + (kept if self.folders.keep_landed else "They are blanked when it is loaded.")
            for file in own
            if self._may_hold(file.location, file.name, is_own=True)
        ]

    def of_other_sources(self) -> list[Delivery]:
        """The deliveries that share a rewritten file with this source's, as they now are."""
        paths = {delivery.archive_path for delivery in self.deliveries}
        others = self.session.deliveries(*self.session.sources.keys() - {self.source.name}) if paths else []
        sharing = [delivery for delivery in others if delivery.archive_path in paths]
        for delivery in sharing:
            describe_copy(delivery, self.folders.in_archive(delivery.archive_path).resolved())
        return sharing

    def publish(self) -> bool:
        """After the commit. False if a file or folder was out of reach, so that the next command tries again."""
        for file in self._prepared:
            try:
                self.warnings += file.overwrite()
            except OSError as error:
                self._missed(error, file)
        return self._is_complete

    def _missed(self, error: OSError, file: Location | None = None) -> None:
        self._is_complete = False
        self.warnings.append(
            f"{file or printable(error.filename)} could not be blanked: {error.strerror}. It may still hold erased"
            " values. Fix that, and the next `erase` or `load` finishes the erasure."
        )

    def _blank_archive(self) -> None:
        """After a rename, the files lie under several names. A file without a record may be a repeat."""
        top, engine = self.folders.in_archive(), self.session.engine
        recorded = {top / delivery.archive_path: delivery for delivery in self.known}
        elsewhere = sql.union(
            f'SELECT archive_path FROM {table} WHERE "source" <> {engine.literal(self.source.name)}'
            for table in (tables.DELIVERIES, tables.REPEATS)
        )
        foreign = {top / path for (path,) in engine.rows(elsewhere)} - recorded.keys()
        for name in sorted({self.source.name, *(delivery.archive_path.partition("/")[0] for delivery in self.known)}):
            for file in self._recovered_files(top / name, recorded):
                try:
                    if file not in foreign and file.listed_stamp():
                        delivery = recorded.get(file)
                        is_intact = delivery and archive.locate(self.folders, delivery) in (file, file.pending)
                        self._blank(file, delivery if is_intact else None)
                except OSError as error:
                    self._missed(error, file)

    def _recovered_files(self, folder: Location, recorded: Mapping[Location, Delivery]) -> list[Location]:
        """A folder's files, once the copies that a crash left pending there have been dealt with."""
        files = dict.fromkeys(folder.files(self._missed))
        for target in list(filter(None, (file.pending_for for file in files))):
            try:
                if target.resolved() not in self._copies:
                    _recover(self.folders, target, recorded.get(target))
                    files.pop(target, None)  # what the listing said of it is out of date
                    files[target] = None
            except OSError as error:
                self._missed(error, target.pending)
        return [file for file in files if not file.pending_for]

    def _blank_rejected(self) -> None:
        """A file that no source claims any more is only searched: the same key may be another source's."""
        top = self.folders.in_rejected()
        sources = {name: source.settings for name, source in self.session.sources.items()}

        def missed(error: OSError) -> None:
            """A user who may only read the landing folder has put nothing beside it."""
            if not (self.folders.keep_landed and error.errno == errno.EACCES and error.filename == str(top)):
                self._missed(error)

        files = list(top.files(missed))
        foreign = {str(file).removesuffix(REASON) for file in files if self._is_another_folders_reason(file)}
        for file in files:
            name = file.name_within(top).removesuffix(REASON)
            names = (name, re.sub(r"^v\d+/", "", name))
            owners = [owner for name in names for owner in file_names.owners(name, sources)]
            try:
                if file.pending_for:
                    if file.pending_for.resolved() not in self._copies:
                        file.delete()
                elif str(file).removesuffix(REASON) in foreign:
                    if not file.name.endswith(REASON) and self._may_hold(file, name, is_own=False):
                        self.warnings += left_in(file, ["it came from another landing folder, so it was not blanked"])
                elif file.name.endswith(REASON):  # it may quote its file, even one that is gone
                    if self.source.name in owners or not owners:
                        file.delete()
                elif self.source.name in owners and file.listed_stamp():
                    self._blank(file, None)
                elif not owners and self._may_hold(file, name, is_own=False):
                    self.warnings += left_in(file, ["no source's `files` match it, so it was not blanked"])
            except OSError as error:
                self._missed(error, file)

    def _is_another_folders_reason(self, file: Location) -> bool:
        with suppress(OSError):
            text = file.read_bytes().decode(errors="replace") if file.name.endswith(REASON) else ""
            last = text.rstrip().rpartition("\n")[2]
            return last.startswith(LANDED_IN) and last != LANDED_IN + self.folders.landing.name
        return False

    def _blank(self, file: Location, delivery: Delivery | None) -> None:
        """A file that is no delivery is read like the one that has its bytes, or else by today's model."""
        top = next(top for top in (self.folders.in_archive(), self.folders.in_rejected()) if file.is_within(top))
        landed_as = re.sub(
            r"^[^/]+/[^/]+/" if top == self.folders.in_archive() else r"^v\d+/", "", file.name_within(top)
        )
        name, file = delivery.file_name if delivery else landed_as, file.resolved()
        readable = self._blanker.file((file.pending if file in self._copies else file).local(), name, delivery)
        if not delivery and (same := {known.checksum: known for known in reversed(self.known)}.get(file.checksum())):
            readable = replace(readable, reading=same.settings())
        with readable.path.open("rb"):  # so that a file that cannot be opened is tried again
            places = self._blanker.remains(readable)
        try:
            if self._blanker.prepare(readable, file, delivery):
                self._prepared += [] if file in self._copies else [file]
                self._copies.add(file)
                self.deliveries += [delivery] if delivery else []
        except StarvaultError:  # its message may quote the file
            places = ["it cannot be read, so it was not blanked"]
        self.warnings += left_in(file, places)

    def _may_hold(self, file: Location, name: str, *, is_own: bool) -> bool:
        """A file that cannot be searched is suspect only if it is the source's own."""
        readable = self._blanker.file(file.local(), name)
        if not is_utf8(file.address):
            return is_own
        try:
            if copy := self._blanker.blank(readable):
                copy.unlink()
                return True
        except (StarvaultError, OSError):
            if is_own:
                return True
        return bool(self._blanker.remains(readable))


def _recover(folders: Folders, file: Location, delivery: Delivery | None) -> None:
    """A crash left the file's copy pending: publish it if its run was committed, or else remove it."""
    awaits_archiving = delivery and not file.is_file() and folders.in_landing(delivery.file_name).is_file()
    if delivery and not awaits_archiving and file.pending.checksum() == delivery.archive_checksum:
        file.publish(like=file if file.is_file() else None)
    else:
        file.pending.delete()

"""`load`, and `plan`, which rehearses it."""

import datetime as dt
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from starvault.audit import deliveries
from starvault.audit.deliveries import Delivery, in_force
from starvault.audit.report import FileOutcome
from starvault.commands import checks
from starvault.commands.repair import emptied_by_migration, upgrade
from starvault.commands.revisions import revise_history
from starvault.commands.session import Session
from starvault.errors import ModelError, RefusedFile, SourceError, StarvaultError
from starvault.sources import classifier, files
from starvault.sources.classifier import (
    Arrival,
    Contents,
    DeliveryClassifier,
    IncompleteDump,
    Permissions,
    SecondVersion,
    each_of,
    refuse_all,
)
from starvault.sources.erasures import Blanked, Blanker
from starvault.sources.reader import Reader, unreadable
from starvault.storage import archive, landing
from starvault.storage.as_of import AsOf
from starvault.storage.landing import Landed, StillWritten

if TYPE_CHECKING:
    from starvault.commands.extractions import Extractions


class Request(NamedTuple):
    as_of: AsOf | None = None
    replace: bool = False
    allow_deletes: bool = False
    keep_going: bool = False
    rehearse: bool = False
    row_limit: int = 0
    is_ready: Callable[[Landed], bool] = lambda file: True
    tenant: str | None = None
    allow_future: bool = False


def load(session: Session, request: Request) -> None:
    if request.rehearse:
        session.carried.warnings += filter(None, [emptied_by_migration(session)])
    else:
        session.refuse_pending_changes(additions_too=False)
        upgrade(session)
    session.allow_future = request.allow_future
    permissions = Permissions(session.report.started_at, request.as_of, request.replace, request.allow_future)
    arrivals = Arrivals(session, request.is_ready, permissions)
    extractions = _extractions(session, request.tenant)
    with closing(arrivals.contents):
        while True:
            try:
                archiving = _attempt(session, arrivals, extractions, request)
                break
            except (RefusedFile, SourceError) as refusal:
                if isinstance(refusal, RefusedFile) and arrivals.replace_dumps(refusal):
                    continue
                if not request.keep_going:
                    raise
                is_left_out = extractions and extractions.refuse(refusal)
                if not is_left_out and not (isinstance(refusal, RefusedFile) and arrivals.refuse(refusal)):
                    raise
    if not request.rehearse:
        archiving.put_away()


def _extractions(session: Session, tenant: str | None) -> "Extractions | None":
    if tenant is not None and not any(one.connection and one.tenant for one in session.model.settings.sources.values()):
        raise ModelError("--tenant needs a database source with a `tenant`. Name the column there, or load without it.")
    if not session.project.has_databases:
        return None
    from starvault.commands.extractions import Extractions

    return Extractions(session, tenant)


def _keeping_erased(session: Session) -> AbstractContextManager[None]:
    if not session.erased:
        return nullcontext()
    from starvault.commands.erase import keeping_erased

    return keeping_erased(session)


def _attempt(
    session: Session, arrivals: "Arrivals", extractions: "Extractions | None", request: Request
) -> "Archiving":
    """One transaction: files into history, history into the vault and the marts, and then the checks."""
    batch = arrivals.sort()
    archiving = Archiving(session, arrivals.accepted, arrivals.refused)
    with session.run(rehearse=request.rehearse) as run:
        run.allow_deletes, run.row_limit = request.allow_deletes, request.row_limit
        with _keeping_erased(session):
            reader = session.reader(batch.landed)
            changed = revise_history(session, run, reader, batch.deliveries, batch.before)
            arrivals.check_read(reader, batch)
            changed += archiving.seal(rehearse=request.rehearse)
            deliveries.record(run.engine, list(batch.landed), changed)
            extracted = extractions and extractions.take(run, session.next_delivery_id + len(batch.landed))
        session.derive(run)
        if batch.landed or extracted or run.stale:
            checks.run_declared(run, session.project)
        if extractions and not request.rehearse:
            extractions.put_away()
    return archiving


class Batch(NamedTuple):
    deliveries: list[Delivery]  # of the sources concerned, earlier and new, with the status that they are to have
    before: dict[Delivery, str]  # the status that the earlier ones had
    landed: dict[Delivery, Path]  # the new ones


class Arrivals:
    def __init__(self, session: Session, is_ready: Callable[[Landed], bool], permissions: Permissions) -> None:
        self.session, self.folders, self.sources = session, session.folders, session.model.sources
        found = landing.scan(self.folders, session.model.settings.sources)
        self.passed = [
            FileOutcome(file.name, "unmatched", reason="no source's `files` match it")
            for file in found
            if not file.sources
        ]
        session.carried.warnings += [
            f"{file.name} is a link to something that is not there, so files may go unseen."
            for file in found
            if file.is_broken_link and not file.sources
        ]
        self.files = {file.name: file for file in self._whole([file for file in found if file.sources], is_ready)}
        self.refused: dict[Landed, str] = {}  # these go to rejected/
        self.incomplete: dict[Landed, str] = {}  # these are refused too, but stay in the landing folder
        self.accepted: list[Arrival] = []
        self._second_versions: set[tuple[str, dt.datetime]] = set()
        self._permissions = permissions._replace(second_versions=self._second_versions)
        self._dumps: dict[str, tuple[str, dt.datetime]] = {}  # by file: its source and its as-of as written
        self._is_probed = False
        landing.start_checksums(list(self.files.values()))
        self.contents = Contents(list(self.files.values()))

    def _whole(self, files: list[Landed], is_ready: Callable[[Landed], bool]) -> list[Landed]:
        """While a file is being written it waits, and so do its source's other dumps: they may be its parts."""
        busy = landing.being_written(files) | {file for file in files if not is_ready(file)}
        held = {file.sources[0]: file for file in busy if self.sources[file.sources[0]].mode == "snapshot"}
        waiting = {
            file: file if file in busy else held[file.sources[0]]
            for file in files
            if file in busy or file.sources[0] in held
        }
        self.passed += [
            FileOutcome(file.name, "waiting", file.sources[0], reason=f"{cause.name} is still being written")
            for file, cause in waiting.items()
        ]
        return [file for file in files if file not in waiting]

    def sort(self) -> Batch:
        """Begin an attempt with the files that have not been refused."""
        session, report, left_out = self.session, self.session.report, self.refused | self.incomplete
        waiting: dict[str, list[Landed]] = {}
        for file in self.files.values():
            if file not in left_out:
                waiting.setdefault(file.sources[0], []).append(file)
        known = session.deliveries(*waiting, *session.migration.revised)
        batch = Batch(list(known), session.statuses(known), {})
        self.accepted, refusals = [], []
        session.clear_report()
        if not self.folders.landing.is_dir() and any(source.settings.files for source in self.sources.values()):
            report.notes.append(f"There is no landing folder at {self.folders.landing}. Make it, and put files there.")
        report.files = self.passed + [
            FileOutcome(file.name, "refused", file.sources[0], reason=why) for file, why in left_out.items()
        ]
        for name, own in waiting.items():
            earlier = [delivery for delivery in known if delivery.source == name]
            classifier = DeliveryClassifier(
                self.sources[name],
                session.model.readings[name],
                earlier,
                self.folders,
                self.contents,
                self._permissions,
            )
            classifier.classify(own, session.next_delivery_id + len(batch.landed))
            for delivery, file in classifier.new.items():
                delivery.run_id, batch.landed[delivery] = report.run_id, file.path
            self._dumps |= {file: (name, time) for file, time in classifier.written_as_of.items()}
            self.accepted += classifier.arrivals
            report.files += classifier.outcomes
            report.warnings += classifier.warnings
            refusals += classifier.refusals
        refuse_all(refusals)
        batch.deliveries.extend(batch.landed)
        return batch

    def check_read(self, reader: Reader, batch: Batch) -> None:
        """Once the new files have been read: describe them, and hold them against their sources' other files."""
        for delivery in batch.landed:
            self.contents.describe(delivery, self.files[delivery.file_name])
        refuse_all(
            refusal
            for name in dict.fromkeys(delivery.source for delivery in batch.landed)
            for own in [in_force(delivery for delivery in batch.deliveries if delivery.source == name)]
            for refusal in classifier.refusals(reader, self.sources[name], own, batch.landed)
        )

    def replace_dumps(self, error: RefusedFile) -> bool:
        """With `--replace`, let second versions take their dumps' place in the next attempt."""
        seconds = {self._dumps[one.file_name] for one in each_of(error) if isinstance(one, SecondVersion)}
        if not self._permissions.replace or seconds <= self._second_versions:
            return False
        self._second_versions |= seconds
        return True

    def refuse(self, error: RefusedFile) -> bool:
        """Leave files out of the next attempt. Tells whether there were any."""
        before = len(self.refused) + len(self.incomplete)
        if any(isinstance(refusal, StillWritten) for refusal in each_of(error)):
            return False
        self._leave_out(each_of(error))
        if not self._is_probed and self.accepted:  # find all unreadable files now, and not one an attempt
            self._is_probed, readings = True, self.session.model.readings
            candidates = [
                files.File(number, file.path, file.name, readings[source])
                for number, (file, source, _, delivery) in enumerate(self.accepted)
                if delivery and delivery.run_id == self.session.report.run_id and file not in self.refused
            ]
            self._leave_out(unreadable(candidates, self.session.engine.options.memory_limit) if candidates[2:] else [])
        return len(self.refused) + len(self.incomplete) > before

    def _leave_out(self, refusals: Iterable[RefusedFile]) -> None:
        """The other parts of a file's dump go with it: alone they would delete its keys."""
        blamed: dict[object, tuple[dict[Landed, str], str]] = {}
        for refusal in refusals:
            file = self.files.get(refusal.file_name)
            if file and file not in self.refused and file not in self.incomplete:
                group = self.incomplete if isinstance(refusal, IncompleteDump) else self.refused
                group[file] = f"line {refusal.line}: {refusal.reason}" if refusal.line else refusal.reason
                if self.sources[file.sources[0]].mode == "snapshot" and file.name in self._dumps:
                    blamed.setdefault(self._dumps[file.name], (group, file.name))
        for name, dump in self._dumps.items():
            if dump in blamed and self.files[name] not in self.refused and self.files[name] not in self.incomplete:
                group, culprit = blamed[dump]
                group[self.files[name]] = f"it is part of one dump with {culprit}, which was refused."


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

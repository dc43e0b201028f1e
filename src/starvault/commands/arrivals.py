"""The landed files of one load: which are loaded, which wait, and which are refused."""

import datetime as dt
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from starvault.audit.deliveries import Delivery, in_force
from starvault.audit.report import FileOutcome
from starvault.commands.session import Session
from starvault.errors import RefusedFile
from starvault.sources import contents, files
from starvault.sources.classifier import Arrival, DeliveryClassifier, Permissions
from starvault.sources.contents import Contents
from starvault.sources.reader import Reader, unreadable
from starvault.sources.refusals import IncompleteDump, SecondVersion, each_of, refuse_all
from starvault.storage import landing
from starvault.storage.landing import Landed, StillWritten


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
            for refusal in contents.refusals(reader, self.sources[name], own, batch.landed)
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

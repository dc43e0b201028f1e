"""The landed files of one load: which are loaded, which wait, and which are refused."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from starvault.audit.deliveries import Delivery
from starvault.audit.report import FileOutcome
from starvault.errors import RefusedFile
from starvault.intake import landing
from starvault.intake.as_of import AsOf
from starvault.intake.landing import Landed
from starvault.intake.sorting import Arrival, Sorter
from starvault.operations.session import Session


class Batch(NamedTuple):
    known: list[Delivery]  # the earlier deliveries of the sources concerned
    landed: dict[Delivery, Path]
    replaced: list[Delivery]


class Arrivals:
    def __init__(self, session: Session, is_ready: Callable[[Landed], bool]) -> None:
        self.session, self.folders, self.sources = session, session.folders, session.model.sources
        found = landing.scan(self.folders, session.model.settings.sources)
        self.passed = [
            FileOutcome(file.name, "unmatched", reason="no source's `files` match it")
            for file in found
            if not file.sources
        ]
        self.files = self._whole([file for file in found if file.sources], is_ready)
        self.refused: dict[Landed, str] = {}
        self.accepted: list[Arrival] = []
        landing.start_checksums(self.files)

    def _whole(self, files: list[Landed], is_ready: Callable[[Landed], bool]) -> list[Landed]:
        """While a file is being written it waits, and so do its source's other dumps: they may be its parts."""
        written = landing.open_for_writing(self.folders.landing) if files else set()
        busy = [file for file in files if file.path in written or not is_ready(file)]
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

    def sort(self, as_of: AsOf | None, *, replace: bool) -> Batch:
        """Begin an attempt with the files that have not been refused."""
        session, report = self.session, self.session.report
        waiting: dict[str, list[Landed]] = {}
        for file in self.files:
            if file not in self.refused:
                waiting.setdefault(file.sources[0], []).append(file)
        batch = Batch(session.deliveries(*waiting, *session.migration.replays), {}, [])
        self.accepted, numbers = [], count(session.next_delivery_id)
        report.steps, report.checks, report.notes, report.warnings = [], [], [], []
        if not self.folders.landing.is_dir() and any(source.settings.files for source in self.sources.values()):
            report.notes.append(f"There is no landing folder at {self.folders.landing}. Make it, and put files there.")
        report.files = self.passed + [
            FileOutcome(file.name, "refused", file.sources[0], reason=why) for file, why in self.refused.items()
        ]
        for name, files in waiting.items():
            known = [delivery for delivery in batch.known if delivery.source == name]
            sorter = Sorter(name, self.sources[name].settings, session.model.readings[name], known, self.folders)
            sorter.sort(files, as_of, replace=replace)
            for delivery in sorter.replaced:
                delivery.status = "replaced"
            for delivery in sorted(sorter.new, key=lambda delivery: delivery.order):
                delivery.delivery_id, delivery.run_id = next(numbers), report.run_id
                batch.landed[delivery] = self.folders.landing / delivery.file_name
            batch.replaced.extend(sorter.replaced)
            self.accepted += sorter.arrivals
            report.files += sorter.outcomes
        return batch

    def refuse(self, refusal: RefusedFile) -> bool:
        """Leave a file out of the next attempt, with the other parts of its dump: alone they would delete its keys."""
        file = next((file for file in self.files if file.name == refusal.file_name and file not in self.refused), None)
        if not file:
            return False
        self.refused[file] = f"line {refusal.line}: {refusal.reason}" if refusal.line else refusal.reason
        own = next((one.delivery for one in self.accepted if one.file is file), None)
        if own and self.sources[own.source].mode == "snapshot":
            for other in self.accepted:
                if other.delivery and (other.source, other.delivery.as_of) == (own.source, own.as_of):
                    self.refused.setdefault(other.file, f"it is part of one dump with {file.name}, which was refused.")
        return True

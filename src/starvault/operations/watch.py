"""`watch`: loads files as they finish arriving. The folder is polled, which also works on a network share."""

import threading
import time
from collections.abc import Callable, Iterator

from starvault.audit.report import Report
from starvault.errors import Busy, StarvaultError
from starvault.intake import landing
from starvault.intake.landing import Landed
from starvault.operations.load import Request, load
from starvault.operations.project import Project
from starvault.operations.session import session
from starvault.timeline.run import Progress

POLL = 0.25
LOCK_TIMEOUT = 2  # short, so that a stop is prompt; it simply tries again
LONGEST_PAUSE = 300


class Settling:
    """A file is whole once it has stayed the same for some seconds, and no process has it open for writing."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._since: dict[tuple[str, str], float] = {}

    def look(self, project: Project) -> frozenset[tuple[str, str]]:
        files = [file for file in landing.scan(project.folders, project.settings.sources) if file.sources]
        written = landing.open_for_writing(project.folders.landing) if files else set()
        seen = [(file.name, file.stamp) for file in files if file.path not in written]
        self._since = {file: self._since.get(file, time.monotonic()) for file in seen}
        return frozenset((file.name, file.stamp) for file in files if self.is_ready(file))

    def is_ready(self, file: Landed) -> bool:
        return time.monotonic() - self._since.get((file.name, file.stamp), float("inf")) >= self.seconds


def watch(
    read_project: Callable[[], Project], stop: threading.Event, settle: float, every: float, progress: Progress
) -> Iterator[Report | StarvaultError]:
    """Yields each load's report or failure. A failed load is tried again when anything changes, or after a pause.

    With database sources there is also a load `every` so many seconds.
    """
    project = read_project()
    project.validate()
    settling, tried, pause, due = Settling(settle), None, 0.0, float("inf")
    while not stop.wait(POLL):
        ready = settling.look(project)
        situation = (ready, landing.stamp_of(project.place.file))
        if not (ready or project.has_databases) or (situation == tried and time.monotonic() < due):
            tried = tried if ready or project.has_databases else None
            continue
        pause = 0 if situation != tried else pause
        tried, due = situation, float("inf")
        try:
            project = read_project()
            project.lock_timeout = min(project.lock_timeout, LOCK_TIMEOUT)
            with session(project, "load", progress) as opened:
                load(opened, Request(keep_going=True, is_ready=settling.is_ready))
            if project.has_databases:
                pause, due = 0, time.monotonic() + every
                if not ready and not (opened.report.files or opened.report.warnings or opened.report.model_changes):
                    continue
            yield opened.report
        except StarvaultError as error:
            pause = min(2 * pause + 1, LONGEST_PAUSE / 10 if isinstance(error, Busy) else LONGEST_PAUSE)
            due = time.monotonic() + (max(pause, every) if project.has_databases and not ready else pause)
            yield error

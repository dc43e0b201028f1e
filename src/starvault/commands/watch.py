"""`watch`: loads files as they finish arriving. The folder is polled, which also works on a network share."""

import datetime as dt
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from starvault.audit.report import Report
from starvault.commands import expected
from starvault.commands.load import Request, load
from starvault.commands.project import Project
from starvault.commands.session import session
from starvault.errors import Busy, StarvaultError
from starvault.model.document import stamp_of
from starvault.runner.run import Progress
from starvault.storage import copies, landing
from starvault.storage.landing import Landed

POLL = 0.25
SLOW_POLL = 5  # at most, where a look costs requests or covers all the files that were kept
LOCK_TIMEOUT = 2  # short, so that a stop is prompt; it simply tries again
LONGEST_PAUSE = 300


class _Settling:
    """A file is whole once it has stayed the same for some seconds, and no process has it open for writing."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._since: dict[tuple[str, str], float] = {}
        self.is_calm = True  # at the last look, no file was still arriving

    def look(self, project: Project) -> frozenset[tuple[str, str]]:
        landed = copies.waiting(project.folders, project.settings.sources, compares_bytes=False)
        files = [file for file in landed if file.sources]
        written = landing.being_written(files)
        seen = [(file.name, file.stamp) for file in files if file not in written]
        self._since = {file: self._since.get(file, time.monotonic()) for file in seen}
        ready = frozenset((file.name, file.stamp) for file in files if self.is_ready(file))
        self.is_calm = len(ready) == len(files)
        return ready

    def is_ready(self, file: Landed) -> bool:
        return time.monotonic() - self._since.get((file.name, file.stamp), float("inf")) >= self.seconds


def watch(
    read_project: Callable[[], Project], stop: threading.Event, settle: float, every: float, progress: Progress
) -> Iterator[Report | StarvaultError]:
    """Yields each load's report or failure. A failed load is tried again when anything changes, or after a pause.

    Files that a load leaves in the landing folder are tried again when they, the other files or the model change.
    With database sources there is also a load `every` so many seconds, and with `expect` one each day.
    """
    project = read_project()
    project.validate()
    settling, model_stamp = _Settling(settle), stamp_of(project.settings, project.place)
    tried: tuple[frozenset[tuple[str, str]], str] | None = None  # the ready files, and the model's stamp
    is_new_day = False  # and no load has looked for overdue deliveries yet
    pause, due, was_calm, days = 0.0, float("inf"), True, list[dt.date]()
    while not stop.wait(_poll(project, settle)):
        stamp, ready, failure = stamp_of(project.settings, project.place), frozenset[tuple[str, str]](), None
        try:
            if stamp != model_stamp:
                project, model_stamp = read_project(), stamp
            ready = settling.look(project)
        except StarvaultError as error:
            failure = error
            project.stores.close()  # the next look connects again
        if days != (today := expected.days(project.settings.sources)):
            days, tried, is_new_day = today, None, True
        if not (ready or project.has_databases or failure or is_new_day):
            tried, pause = None, 0
            continue
        is_news = (ready, stamp) != tried or (settling.is_calm and not was_calm)  # a dump waits for unfinished parts
        is_first_failure = failure and not pause
        if not (is_news or is_first_failure) and time.monotonic() < due:
            continue
        tried, was_calm, pause = (ready, stamp), settling.is_calm, 0 if is_news else pause
        try:
            if failure:
                raise failure
            takes_files = is_news or pause > 0
            is_ready = settling.is_ready if takes_files else lambda file: False
            report = _load(
                read_project(), progress, Request(keep_going=True, is_ready=is_ready, reports_gaps=takes_files)
            )
            with suppress(StarvaultError):  # the next look reports it
                tried = (ready & settling.look(project), stamp)
            is_new_day = False
            pause, due = 0, time.monotonic() + (every if project.has_databases else float("inf"))
            if (ready and takes_files) or _has_news(report):
                yield report
        except StarvaultError as error:
            pause = min(2 * pause + 1, LONGEST_PAUSE / 10 if isinstance(error, Busy) else LONGEST_PAUSE)
            due = time.monotonic() + (max(pause, every) if project.has_databases and not ready else pause)
            yield error


def _poll(project: Project, settle: float) -> float:
    with suppress(StarvaultError):  # the look reports it
        if project.folders.landing.is_remote or project.folders.keep_landed:
            return min(max(settle, POLL), SLOW_POLL)
    return POLL


def _load(project: Project, progress: Progress, request: Request) -> Report:
    project.lock_timeout = min(project.lock_timeout, LOCK_TIMEOUT)
    with session(project, "load", progress) as opened:
        opened.perform(lambda session: load(session, request))
    return opened.report


def _has_news(report: Report) -> bool:
    has_files = any(file.outcome not in ("waiting", "unmatched") for file in report.files)
    return has_files or bool(report.warnings or report.model_changes)

"""Sends each run's OpenLineage events, if that client has any settings. Only then is it imported."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from starvault.audit.report import Report
from starvault.commands.project import Project
from starvault.errors import masked

if TYPE_CHECKING:
    from starvault.commands.session import Session

SECONDS = 3  # for which a command waits for the collector, once its own work is done
VARIABLES = ("OPENLINEAGE_URL", "OPENLINEAGE_CONFIG", "OPENLINEAGE_ENDPOINT", "OPENLINEAGE_API_KEY", "OPENLINEAGE__")
ALIASES = "OPENLINEAGE__TRANSPORT__TRANSPORTS__DEFAULT_HTTP__"  # the client itself copies OPENLINEAGE_URL to these
FILES = ("openlineage.yml", "~/.openlineage/openlineage.yml")


def is_configured() -> bool:
    """Looks where the client does."""
    if os.environ.get("OPENLINEAGE_DISABLED", "").strip().lower() == "true":
        return False
    names = (name for name in os.environ if name.startswith(VARIABLES) and not name.startswith(ALIASES))
    return any(os.environ[name] for name in names) or any(os.access(Path(file).expanduser(), os.R_OK) for file in FILES)


@contextmanager
def sending_events(project: Project, report: Report, *, recorded: bool) -> Iterator[Callable[["Session"], None]]:
    """Around a command. Gives a function to call with its session. No failure of lineage changes the outcome."""
    if not (recorded and is_configured()):
        yield lambda session: None
        return
    sessions: list[Session] = []
    sender, failure, problem = None, None, ""
    try:
        from starvault.commands.openlineage.events import RunEvents, configured_client

        events, sender = RunEvents(project, report), _Sender(configured_client())
        sender.send(events.start())
    except Exception as error:
        problem = _problem(error)
    try:
        yield sessions.append
    except BaseException as error:
        failure = error
        raise
    finally:
        if sender:
            try:
                sender.send(events.end(sessions[0] if sessions else None, failure))
            except Exception as error:
                problem = _problem(error)
            if reason := sender.close():  # a note, so that an outage fails no load with --fail-on-warning
                report.notes.append(f"OpenLineage's collector may lack this run: {reason}.")
        if problem:
            report.warnings.append(f"This run is not reported to OpenLineage: {problem}")


def _problem(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("openlineage"):
        return (
            "its client is missing. Install starvault with its `openlineage` extra, or set OPENLINEAGE_DISABLED=true."
        )
    return f"{masked(str(error)).rstrip('.')} ({type(error).__name__}). Check its settings."


class _Sender:
    """Sends events in order, from a thread that keeps neither the command nor the process waiting."""

    def __init__(self, client: Any) -> None:
        self._client, self._failure = client, ""
        self._events: SimpleQueue[object] = SimpleQueue()
        self._thread = threading.Thread(target=self._send_all, daemon=True)
        self._thread.start()

    def send(self, event: object) -> None:
        self._events.put(event)

    def close(self) -> str:
        """Why an event may not have arrived, if so."""
        self._events.put(None)
        self._thread.join(SECONDS)
        return self._failure or (f"it did not answer within {SECONDS} s" if self._thread.is_alive() else "")

    def _send_all(self) -> None:
        for event in iter(self._events.get, None):
            self._attempt(self._client.emit, event)
        self._attempt(self._client.close)  # some transports hold events back until then

    def _attempt(self, action: Callable[..., object], *arguments: object) -> None:
        """An error's text is left out, as it may quote a token."""
        try:
            action(*arguments)
        except Exception as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            self._failure = (
                f"it answered with status {status}" if status else f"sending failed ({type(error).__name__})"
            )

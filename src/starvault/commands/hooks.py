"""Tells the model's hook of warnings and failures."""

import os
import sys

import msgspec

from starvault.audit.report import Report
from starvault.commands.project import Project
from starvault.errors import StarvaultError
from starvault.model import settings

SECONDS = 60


def tell(project: Project, report: Report, failure: StarvaultError | None = None) -> None:
    """The event travels as data, never as part of a command line. A hook that fails changes no outcome."""
    hook = project.settings.hook
    if not hook:
        return
    import subprocess

    hook = settings.Hook(command=hook) if isinstance(hook, str) else hook
    level, lines = "failure" if failure or report.refused else "warning", [str(failure)] if failure else []
    message = "\n".join([*lines, *report.problems])
    event = {"level": level, "command": report.command, "run_id": report.run_id or None, "message": message}
    event |= {"checks": msgspec.to_builtins([check for check in report.checks if check.status != "ok"])}
    try:
        if hook.python:
            project.modules.find(hook.python, project.place / "hook" / "python")(event)
        if hook.command:
            subprocess.run(
                hook.command,
                shell=isinstance(hook.command, str),
                input=msgspec.json.encode(event),
                stdout=subprocess.DEVNULL,
                cwd=project.folder,
                env=os.environ | {"STARVAULT_LEVEL": level, "STARVAULT_MESSAGE": message[:10_000].replace("\0", "")},
                timeout=SECONDS,
                check=True,
            )
    except Exception as error:
        # A command line may hold a token, so it is not repeated.
        problem = type(error).__name__ if isinstance(error, subprocess.SubprocessError) else repr(error)
        status = f", exit status {error.returncode}" if isinstance(error, subprocess.CalledProcessError) else ""
        print(StarvaultError(f"The hook failed ({problem}{status}), so nobody was told."), file=sys.stderr)

"""A command's folder in the temporary folder. It holds delivered values, so it must not outlast a killed command."""

import os
import shutil
import sys
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

PREFIX = "starvault-work-"
OLD_NAMES = "starvault-????????"  # the folders of starvault 0.1, of which nothing shows whether they are in use
IDLE = 3600  # seconds without a change, after which a folder whose lock cannot be tested counts as left behind


class TemporaryFolder:
    """`path` lasts until `close`. A lock file beside it, which the system releases on a kill, shows it to be in use."""

    def __init__(self) -> None:
        remove_abandoned()
        home = Path(tempfile.mkdtemp(prefix=PREFIX))
        self.close = weakref.finalize(self, _release, home, _lock(home), os.getpid())
        self.path = home / "files"
        self.path.mkdir()


def remove_abandoned() -> None:
    """Remove the folders that this user's killed commands left."""
    for home in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):
            if (sys.platform == "win32" or home.lstat().st_uid == os.geteuid()) and _is_abandoned(home):
                _remove(home)


def purge() -> list[str]:
    """Remove the folders of killed commands, and name those that are out of reach."""
    remove_abandoned()
    top = Path(tempfile.gettempdir())
    left = []
    for folder in (*top.glob(OLD_NAMES), *top.glob(f"{PREFIX}*")):
        with suppress(FileNotFoundError):
            if folder.name.startswith(PREFIX) and os.access(folder, os.R_OK):
                is_left = _is_abandoned(folder)
            else:
                is_left = folder.is_dir() and folder.stat().st_mtime < time.time() - IDLE and not _is_empty(folder)
            left += [folder] if is_left else []
    return [f"{folder} may hold copies. Delete it, unless a running command uses it." for folder in sorted(left)]


def _is_empty(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and not any(files for _, _, files in os.walk(folder))


def _lock(home: Path) -> int:
    if sys.platform == "win32":  # where an open file cannot be deleted
        return os.open(home / "lock", os.O_CREAT | os.O_WRONLY)
    handle = os.open(home / "lock.new", os.O_CREAT | os.O_WRONLY, 0o600)
    fcntl.flock(handle, fcntl.LOCK_EX)
    (home / "lock.new").rename(home / "lock")  # so that nobody finds it free
    return handle


def _is_abandoned(home: Path) -> bool:
    try:
        if sys.platform == "win32":
            (home / "lock").unlink()
        else:
            with os.fdopen(os.open(home / "lock", os.O_RDONLY | os.O_NONBLOCK), "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _release(home: Path, handle: int, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(home / "files", ignore_errors=True)
        os.close(handle)
        _remove(home)


def _remove(home: Path) -> None:
    """The lock file goes last, so that a removal that is interrupted is taken up again."""
    shutil.rmtree(home / "files", ignore_errors=True)
    if not (home / "files").exists():
        shutil.rmtree(home, ignore_errors=True)

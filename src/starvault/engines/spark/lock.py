"""One writer at a time. The operating system lets go of the lock when its holder dies."""

import os
import socket
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from starvault.errors import Busy


def acquire(folder: Path, timeout: float) -> BaseFileLock:
    lock, holder = FileLock(folder / "lock", thread_local=False), folder / "holder"
    try:
        lock.acquire(timeout)
    except Timeout:
        who = holder.read_text() if holder.exists() else "another process"
        raise Busy(
            f"{folder.parent} is held by {who}. Waited {timeout:g} s. Let it finish, or raise `lock_timeout`."
        ) from None
    holder.write_text(f"starvault on {socket.gethostname()} (PID {os.getpid()})")
    return lock

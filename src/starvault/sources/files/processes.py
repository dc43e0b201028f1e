"""Shares out Python's work on a large file among several processes.

`multiprocessing` would run the user's main script again in each of them, or fork DuckDB's threads.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import TypeVar

from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.file import MAX_ROW_LENGTH

PART_BYTES = 64 * 2**20  # a process gets through this much while another starts
MAX_PROCESSES = 8
_RUN_JOB = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)"
Result = TypeVar("Result")


def line_ranges(db: StagingConnection, path: Path) -> list[tuple[int, int]]:
    """Offsets that cut a file after line feeds: at most a part for each of DuckDB's threads.

    The first part is the largest, as its process is running already.
    """
    size, cuts = path.stat().st_size, {0}
    if (most := min(size // PART_BYTES - 1, MAX_PROCESSES)) > 1:
        count = min(most, db.rows("SELECT current_setting('threads')")[0][0])
        with path.open("rb") as file:
            for number in range(1, count):
                file.seek(PART_BYTES + (size - PART_BYTES) * number // count)
                if file.readline(MAX_ROW_LENGTH).endswith(b"\n"):
                    cuts.add(file.tell())
    return list(pairwise(sorted({*cuts, size})))


def in_processes(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """The results of jobs that can be pickled. This process does the first, and any that another fails to do."""
    with ExitStack() as stack:
        others = [_started(job, stack) for job in jobs[1:]]
        return [_result(job, process) for job, process in zip(jobs, [None, *others], strict=True)]


def _started(job: Callable[[], object], stack: ExitStack) -> "subprocess.Popen[bytes] | None":
    if not Path(sys.executable or "").name.lower().startswith("python"):  # Python is embedded in another program
        return None
    with suppress(OSError), TemporaryFile() as given:
        pickle.dump(job, given)
        given.seek(0)
        command = [sys.executable, "-P", "-c", _RUN_JOB]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        process = subprocess.Popen(command, env=env, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process
    return None


def _result(job: Callable[[], Result], process: "subprocess.Popen[bytes] | None") -> Result:
    if process:
        output, _ = process.communicate()
        with suppress(pickle.UnpicklingError, EOFError):
            result: Result = pickle.loads(output)
            return result
    return job()

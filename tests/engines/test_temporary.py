"""What commands keep in the temporary folder ends with them, even if they are killed."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import pytest

from starvault.engines.local import LocalDuckDB

COMMAND = """
import sys
from starvault.engines.local import LocalDuckDB
local = LocalDuckDB()
(local.scratch / sys.argv[1]).write_text("Zacharias")
print(flush=True)
input()
"""


@pytest.fixture
def top(tmp_path, monkeypatch):
    (top := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(top))
    monkeypatch.setattr(tempfile, "tempdir", str(top))
    return top


@pytest.fixture
def killed_and_live(top):
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        killed, live = (
            stack.enter_context(subprocess.Popen([sys.executable, "-c", COMMAND, name], **pipes))
            for name in ("killed.csv", "live.csv")
        )
        assert killed.stdout.readline() and live.stdout.readline()
        killed.kill(), killed.wait()
        assert copies(top) == ["killed.csv", "live.csv"]
        yield


def copies(top):
    return sorted(path.name for path in top.rglob("*.csv"))


def test_the_next_command_removes_what_a_killed_one_left(top, killed_and_live):
    first = LocalDuckDB()
    (first.scratch / "own.csv").touch()
    LocalDuckDB().close()
    assert copies(top) == ["live.csv", "own.csv"]
    first.close()
    assert len(list(top.iterdir())) == 1


def test_a_purge_removes_it_too_and_names_what_it_cannot_judge(engine, top, killed_and_live):
    (older := top / "starvault-a1b2c3d4").mkdir()
    (older / "older.csv").touch()
    os.utime(older, (0, 0))
    (left,) = [sentence for sentence in engine.purge([]) if str(top) in sentence]
    assert (str(older) in left, copies(top)) == (True, ["live.csv", "older.csv"])

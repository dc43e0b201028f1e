"""Real processes that are killed, raced, or left without a disk."""

import random
import resource
import subprocess
import sys
import time

import pytest
from support.folder import Folder, customers, sales

from starvault import Busy, StarvaultError

pytestmark = pytest.mark.stores("local", "s3", "sftp")

KILLS, REMOTE_KILLS, ROWS = 50, 8, 300
STATE = """SELECT (SELECT count(*) FROM history.customers) AS a, (SELECT count(*) FROM mart.dim_customer) AS b,
                  (SELECT count(*) FROM history.sales) AS c, (SELECT sum(amount) FROM mart.fact_sale) AS d,
                  (SELECT count(*) FROM audit.deliveries) AS e"""


def day(number):
    """Each day one more customer moves. The sales have no key, so a file that was loaded twice would show."""
    name = f"{1950 + number}-01-01.csv"
    return {
        f"customers_{name}": customers(*(f"{key},N,{'Rome' if key < number else 'Oslo'}" for key in range(ROWS))),
        f"sales_{name}": sales(*(f"{number},{key},,1" for key in range(ROWS))),
    }


def state_after(days):
    return [f"{ROWS + days - 1} {ROWS + days} {ROWS * days} {ROWS * days}.00 {2 * days}"]


@pytest.fixture
def daily(folder):
    folder.amend("sources: {sales: {key: []}}")
    folder.load(day(0))
    return folder


LOAD = """
import starvault
starvault.Warehouse(progress=lambda table: print("working", flush=True)).load()
"""


@pytest.mark.only("duckdb", "postgres")
def test_a_load_killed_at_any_instant_shows_the_old_state_or_the_new(daily, monkeypatch, store):
    monkeypatch.setenv("STARVAULT_WAREHOUSE", daily.address)

    def at_work():
        process = subprocess.Popen([sys.executable, "-c", LOAD], cwd=daily.path, stdout=subprocess.PIPE, text=True)
        assert process.stdout.readline() == "working\n"
        return process, time.monotonic()

    daily.land(day(1))
    process, started = at_work()
    process.communicate()
    duration, instants, seen = time.monotonic() - started, random.Random(7), set()
    kills = KILLS if store == "local" else REMOTE_KILLS
    for number in range(2, kills + 2):
        daily.land(day(number))
        process, _ = at_work()
        time.sleep((number - 2 + instants.random()) / kills * 1.1 * duration)
        process.kill()
        process.communicate()
        shown = daily.rows(STATE)
        assert shown in (state_after(number), state_after(number + 1))
        seen.add(shown == state_after(number))
        daily.load()
        assert daily.rows(STATE) == state_after(number + 1)
        assert (daily.files("landing"), len(daily.files("archive"))) == ([], 2 * (number + 1))
    assert seen == {True, False}
    daily.warehouse.verify(archive=True)


@pytest.mark.only("duckdb", "postgres")
def test_two_loads_at_once_take_turns(daily, store):
    rounds = 3 if store == "local" else 1
    for number in range(1, rounds + 1):
        daily.land(day(number))
        racing = [daily.start("load"), daily.start("load")]
        assert sorted("Nothing changed" in process.communicate()[0] for process in racing) == [False, True]
        assert [process.returncode for process in racing] == [0, 0]
        assert daily.rows(STATE) == state_after(number + 1)
    assert daily.rows("SELECT count(DISTINCT run_id) AS n FROM audit.runs WHERE status = 'ok'") == [str(1 + 2 * rounds)]


@pytest.mark.stores("local", "sftp")
def test_files_that_were_committed_but_not_archived_are_not_loaded_again(folder):
    folder.amend("sources: {sales: {key: []}}")
    folder.archive.write_text("no folder can be made here")
    with pytest.raises(StarvaultError, match=r"published, but .* next load"):
        folder.load({"sales.csv": sales("1,1,,5")}, as_of="2026-01-01")
    folder.archive.unlink()
    folder.load(as_of="2026-01-02")
    assert folder.rows("SELECT _valid_from FROM history.sales") == ["2026-01-01"]
    assert (folder.files("landing"), folder.files("archive")) == ([], ["sales/2026-01-01/sales.csv"])


@pytest.mark.parametrize("room", [0, 2_000, 30_000, 300_000])
@pytest.mark.stores("local", "s3")
def test_a_full_disk_loses_nothing(local, room):
    """A limit on the size of files fails writes as a full disk does."""
    local.amend("sources: {sales: {key: []}}")
    local.load(day(0))
    local.land(day(1))
    process = local.start("load", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    said = process.communicate()[0]
    assert "Traceback" not in said and "STARVAULT_TRACEBACK" not in said
    assert local.rows(STATE) in ([state_after(2)] if process.returncode == 0 else [state_after(1), state_after(2)])
    local.load()
    assert (local.rows(STATE), local.files("landing")) == (state_after(2), [])


def test_the_process_that_holds_the_file_is_named(tmp_path):
    folder = Folder(tmp_path, str(tmp_path / "warehouse.duckdb"))
    folder.load()
    folder.amend("lock_timeout: 0.2")
    script = "import duckdb, sys; db = duckdb.connect(sys.argv[1], read_only=True); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script, folder.address], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as tool:
        tool.stdout.readline()
        with pytest.raises(Busy, match=rf"held by .*PID {tool.pid}\b"):
            folder.load()
        tool.communicate(b"\n")

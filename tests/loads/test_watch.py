import json
import signal
import threading
import time
from contextlib import closing

import pytest
from support.folder import customers, sales

from starvault import Busy, CheckFailed


@pytest.mark.only("duckdb", "postgres")
def test_watch_loads_sets_aside_and_stops_on_sigterm(folder):
    with folder.start("watch", "--json", "--settle", "0.2") as process:
        try:
            assert process.stdout.readline() == "Watching for files.\n"
            folder.land({"sales_2026-01-01.csv": sales("1,1,,x")})
            assert [file["outcome"] for file in json.loads(process.stdout.readline())["files"]] == ["refused"]
            folder.land({"sales_2026-01-02.csv": sales("2,1,,5")})
            assert json.loads(process.stdout.readline())["run_id"] == 2
            assert folder.rows("SELECT sale_id FROM mart.fact_sale") == ["2"]
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert folder.files("rejected") == ["sales_2026-01-01.csv", "sales_2026-01-01.csv.reason.txt"]


def test_watch_takes_no_file_that_is_still_growing(local):
    def append():
        for number in range(8):
            with (local.landing / "sales_2026-01-01.csv").open("a") as file:
                print(f"{number},1,,1", file=file)
            time.sleep(0.1)

    local.land({"sales_2026-01-01.csv": sales()})
    writer = threading.Thread(target=append)
    writer.start()
    with closing(local.warehouse.watch(settle=1.5)) as outcomes:
        next(outcomes)
    writer.join()
    assert local.rows("SELECT count(*) AS n FROM mart.fact_sale") == ["8"]


def test_watch_outlasts_a_held_warehouse_and_a_failed_check(local):
    local.amend("lock_timeout: 0.1\nchecks: {c: {source: SELECT 1, target: SELECT count(*) FROM history.customers}}")
    local.land({"sales_2026-01-01.csv": sales("1,1,,5")})
    with closing(local.warehouse.watch(settle=0)) as outcomes:
        with local.behind_its_back():
            assert isinstance(next(outcomes), Busy)
        assert isinstance(next(outcomes), CheckFailed)
        local.land({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
        assert [file.outcome for file in next(outcomes).files] == ["loaded", "loaded"]

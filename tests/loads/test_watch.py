import json
import os
import signal
import threading
import time
from contextlib import closing

import pytest
from support.folder import customers, sales

from starvault import Busy, CheckFailed, ModelError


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


def test_watch_names_a_file_whose_name_is_not_utf8_and_loads_the_others(local):
    local.land({os.fsdecode(b"sales_\xe9_2026-01-02.csv"): sales("2,1,,5"), "sales_2026-01-01.csv": sales("1,1,,5")})
    with closing(local.warehouse.watch(settle=0.1)) as outcomes:
        assert [file.file_name for file in next(outcomes).refused] == ["sales_\\xe9_2026-01-02.csv"]
    assert local.rows("SELECT sale_id FROM mart.fact_sale") == ["1"]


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


def test_watch_takes_the_files_of_a_source_that_is_added_meanwhile(local):
    local.land({"sales_2026-01-01.csv": sales("1,1,,5"), "shops_2026-01-01.csv": "id\n7\n"})
    with closing(local.warehouse.watch(settle=0)) as outcomes:
        next(outcomes)
        local.amend("sources: {shops: {files: shops*, mode: snapshot, key: id, colour: red}}")
        assert isinstance(next(outcomes), ModelError)
        local.amend("sources: {shops: {colour: null, columns: {id: integer}}}")
        assert [(file.source, file.outcome) for file in next(outcomes).files] == [("shops", "loaded")]


def test_watch_outlasts_a_landing_folder_that_cannot_be_read(local):
    local.landing.rmdir()
    local.landing.symlink_to("share")
    with closing(local.warehouse.watch(settle=0)) as outcomes:
        assert "cannot be read" in str(next(outcomes))
        (local.path / "share").mkdir()
        local.land({"sales_2026-01-01.csv": sales("1,1,,5")})
        assert [file.outcome for file in next(outcomes).files] == ["loaded"]


class Polls(threading.Event):
    """Stops after some polls."""

    def __init__(self, count):
        super().__init__()
        self.left = count

    def wait(self, timeout):
        self.left -= 1
        return self.left < 0


def test_watch_reports_files_that_stay_in_the_landing_folder_once(local):
    local.amend("sources: {customers: {parts: 2}}")
    local.land({"customers_2026-01-01_a.csv": customers("1,Ana,Oslo"), "sales_2026-01-01.csv": sales("1,1,,5")})
    (report,) = local.warehouse.watch(Polls(20), settle=0)
    assert sorted(file.outcome for file in report.files) == ["loaded", "waiting"]
    assert local.rows("SELECT run_id FROM audit.runs") == ["1"]


def test_watch_refuses_a_dump_that_lacks_a_part_once(local):
    local.amend("sources: {customers: {max_deletes: 0.6}}")
    low, high = (customers(*(f"{first + number},Ana,Oslo" for number in range(12))) for first in (100, 200))
    local.load({"customers_2026-01-01_a.csv": low, "customers_2026-01-01_b.csv": high})
    local.land({"customers_2026-01-02_a.csv": low, "sales_2026-01-01.csv": sales("1,1,,5")})
    (report,) = local.warehouse.watch(Polls(20), settle=0)
    assert [file.file_name for file in report.refused] == local.files("landing") == ["customers_2026-01-02_a.csv"]


def test_watch_loads_a_dump_once_the_unfinished_file_that_held_it_back_is_gone(local):
    local.land({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    unfinished = local.landing / "customers_2026-01-02.csv"
    with closing(local.warehouse.watch(Polls(20), settle=0)) as outcomes:
        with unfinished.open("w"):
            assert [file.outcome for file in next(outcomes).files] == ["waiting", "waiting"]
        unfinished.unlink()
        assert [file.outcome for file in next(outcomes).files] == ["loaded"]


def test_watch_rereads_included_files(local):
    local.amend("include: models/*.yml")
    (models := local.path / "models").mkdir()
    (models / "a.yml").write_text("")
    local.land({"sales_2026-01-01.csv": sales("1,1,,5"), "items_2026-01-01.csv": "id\n4\n"})
    with closing(local.warehouse.watch(settle=0)) as outcomes:
        next(outcomes)
        (models / "b.yml").write_text("sources: {items: {files: items*, mode: append, columns: {id: integer}}}")
        next(outcomes)
    assert local.rows("SELECT id FROM history.items") == ["4"]

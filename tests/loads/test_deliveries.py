import datetime as dt
import os

import pytest
from support.folder import VERSIONS, customers, sales

from starvault import RefusedFile, StarvaultError
from starvault.intake.as_of import of_file
from starvault.model.settings import Source

ANA = customers("1,Ana,Oslo")


@pytest.mark.parametrize(
    ("name", "form", "time"),
    [
        ("c_2026-01-31.csv", None, "2026-01-31"),
        ("c20260131T1830.csv", None, "2026-01-31 18:30"),
        ("c_2026_01_31_183005.csv", None, "2026-01-31 18:30:05"),
        ("c_2026-01-31T18-30-05Z.csv", None, "2026-01-31 18:30:05"),
        ("c_2026-01-31_0002.csv", None, "2026-01-31"),
        ("c_99999999_2026-01-31.csv", None, "2026-01-31"),
        ("2025-01-01/2026-01-31/c.csv", None, "2026-01-31"),
        ("2025-01-01/c_2026-01-31.csv", None, "2026-01-31"),
        ("c_03-04-2026.csv", "%d-%m-%Y", "2026-04-03"),
        ("c31Jan2026.csv", "%d%b%Y", "2026-01-31"),
        ("2026/01/31/c.csv", "%Y/%m/%d", "2026-01-31"),
        ("c_2026-01-01_to_2026-01-31.csv", "to_%Y-%m-%d", "2026-01-31"),
        ("c_20260131183005.csv", "%Y%m%d%H%M%S", "2026-01-31 18:30:05"),
    ],
)
def test_as_of_comes_from_the_name_or_the_folder(name, form, time):
    found = of_file(name, 0, Source(mode="snapshot", as_of_format=form), None)
    assert found == (dt.datetime.fromisoformat(time), len(time) == 10)


@pytest.mark.parametrize("name", ["c.csv", "c_2026-02-30.csv", "c_2026-01-31T18.csv", "c_20260101_20260131.csv"])
def test_a_name_without_one_clear_date_is_refused(name):
    with pytest.raises(RefusedFile, match="as_of_format"):
        of_file(name, 0, Source(mode="snapshot"), None)


def test_the_modification_time_dates_a_file_and_a_resent_batch_is_a_repeat(local):
    local.amend("sources: {sales: {as_of: modified, key: []}}")
    for second in (86400, 2 * 86400):
        local.land({"sales.csv": sales("1,1,,5")})
        os.utime(local.landing / "sales.csv", (second, second))
        local.load()
    assert local.rows("SELECT _valid_from FROM history.sales") == ["1970-01-02"]
    assert local.files("archive") == ["sales/1970-01-02/sales.csv", "sales/1970-01-03/sales.csv"]


def test_hidden_and_unfinished_files_are_passed_over_and_strangers_are_mentioned(local):
    names = [".customers_2026-01-01.csv", "~$customers_2026-01-01.csv", "customers_2026-01-01.csv.part", "notes.txt"]
    report = local.load(dict.fromkeys(names, ANA))
    assert [(file.file_name, file.outcome) for file in report.files] == [("notes.txt", "unmatched")]
    assert local.files("landing") == sorted(names)


def test_a_file_of_two_sources_is_refused(local):
    local.amend("sources: {sales: {files: '*.csv'}}")
    with pytest.raises(RefusedFile, match="customers and sales"):
        local.load({"customers_2026-01-01.csv": ANA})


def test_the_archive_keeps_every_namesake(local):
    for text in (ANA, ANA, customers("1,Ana,Rome")):
        local.load({"customers_2026-01-01.csv": text})
    kept = [(local.path / "archive" / name).read_text() for name in local.files("archive")]
    assert kept == [ANA, ANA, customers("1,Ana,Rome")]
    assert local.rows("SELECT delivery_id, status FROM audit.deliveries") == ["1 replaced", "2 loaded"]


def test_a_dump_waits_for_its_parts(local):
    local.amend("sources: {customers: {parts: 2}}")
    report = local.load({"customers_2026-01-01_a.csv": ANA, "customers_2026-01-01_a (1).csv": ANA})
    assert {(file.outcome, file.reason) for file in report.files} == {("waiting", "1 of 2 parts have landed")}
    local.load({"customers_2026-01-01_b.csv": customers("2,Ben,Rome")})
    assert local.rows(VERSIONS) == ["1 Oslo 2026-01-01 MAX", "2 Rome 2026-01-01 MAX"]
    assert local.files("landing") == []


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux")  # noqa: PTH112
def test_a_file_that_is_open_for_writing_waits(local):
    with (local.landing / "sales_2026-01-01.csv").open("w") as file:
        print(sales("1,1,,5"), end="", file=file, flush=True)
        assert [one.outcome for one in local.load().files] == ["waiting"]
        print("2,1,,6", file=file)
    local.load()
    assert local.rows("SELECT sale_id FROM mart.fact_sale") == ["1", "2"]


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"sales_2026-01-02.csv": sales("2,1,,1", "3,1,,x")}, r"sales_2026-01-02.csv, line 3: .*amount.*max_rejects"),
        (
            {"sales_2026-01-02.csv": sales("2,1,,1", "1,1,,6")},
            r"line 3: the key sale_id = 1 .* sales_2026-01-01.csv, line 2",
        ),
        ({"sales_2026-01-01.csv": sales("1,1,,6")}, "--replace"),
        ({"customers_2026-01-02.csv": customers()}, "empty.*--allow-deletes"),
        (
            {"customers_2026-01-01_b.csv": customers("1,Ana,Rome")},
            r"_b.csv, line 2: the key id = 1 .* city is Rome here",
        ),
    ],
)
def test_a_refusal_leaves_only_a_failed_run(folder, files, says):
    folder.load({"customers_2026-01-01.csv": ANA, "sales_2026-01-01.csv": sales("1,1,,5")})
    tables = [
        "history.customers",
        "history.sales",
        "mart.dim_customer",
        "mart.fact_sale",
        "audit.deliveries",
        "audit.steps",
    ]
    before = [folder.rows(f"SELECT * FROM {table}") for table in tables]
    files = files | {"customers_2026-01-09.csv": customers("1,Ana,Pisa")}
    with pytest.raises(RefusedFile, match=says):
        folder.load(files)
    assert [folder.rows(f"SELECT * FROM {table}") for table in tables] == before
    assert folder.files("landing") == sorted(files)
    assert folder.rows("SELECT run_id, status FROM audit.runs") == ["1 ok", "2 failed"]


def many(count):
    return customers(*(f"{number},N,Oslo" for number in range(count)))


def test_the_guard_needs_both_a_share_and_more_than_ten(local):
    local.load({"customers_2026-01-01.csv": many(100), "customers_2026-01-02.csv": many(80)})
    with pytest.raises(RefusedFile, match="deletes 17 of the 80 keys"):
        local.load({"customers_2026-01-03.csv": many(63)})
    local.load({"customers_2026-01-03.csv": many(20)}, allow_deletes=True)
    local.load({"customers_2026-01-04.csv": many(10)})
    local.amend("sources: {customers: {max_deletes: 1}}")
    local.load({"customers_2026-01-05.csv": many(0)})
    assert local.rows("SELECT count(*) AS n FROM mart.dim_customer WHERE is_deleted") == ["100"]


def test_a_late_dump_warns_of_the_deletions_in_the_next(local):
    local.load({"customers_2026-01-02.csv": many(5)})
    (warning,) = local.load({"customers_2026-01-01.csv": many(50)}).warnings
    assert warning.startswith("customers_2026-01-02.csv") and "deletes 45 of the 50" in warning


def test_keep_going_sets_a_whole_dump_aside_with_its_reasons(folder):
    good, bad = "customers_2026-01-02_a.csv", "customers_2026-01-02_b.csv"
    folder.land({"customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Rome"), good: ANA, bad: customers("2,Ben")})
    assert folder.command("load", "--keep-going").exit_code == 1
    assert folder.rows(VERSIONS) == ["1 Oslo 2026-01-01 MAX", "2 Rome 2026-01-01 MAX"]
    assert folder.files("rejected") == [good, f"{good}.reason.txt", bad, f"{bad}.reason.txt"]
    assert "line 2" in (folder.path / "rejected" / f"{bad}.reason.txt").read_text()


def test_loads_go_on_when_the_archive_was_pruned(folder):
    folder.load({"customers_2026-01-01.csv": ANA, "customers_2026-01-03.csv": ANA})
    for name in folder.files("archive"):
        (folder.path / "archive" / name).unlink()
    folder.load({"customers_2026-01-02.csv": customers("1,Ana,Rome")})
    assert folder.rows("SELECT city, _as_of, _row FROM history.customers") == [
        "Oslo 2026-01-01 1",
        "Oslo 2026-01-03 -",
        "Rome 2026-01-02 1",
    ]
    with pytest.raises(StarvaultError, match=r"customers_2026-01-01\.csv must be read again"):
        folder.load({"customers_2026-01-01_b.csv": customers("2,Ben,Rome")})


def test_an_edited_archive_file_is_not_taken_for_the_dump_before(local):
    rest = [f"{number},N,Oslo" for number in range(2, 20)]
    local.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo", *rest)})
    (local.path / "archive" / local.files("archive")[0]).write_text(customers("1,Ana,Rome", *rest))
    local.load({"customers_2026-01-02.csv": customers("1,Ana,Rome", *rest)})
    assert local.rows(f"{VERSIONS} AND id = '1'") == ["1 Oslo 2026-01-01 2026-01-02", "1 Rome 2026-01-02 MAX"]

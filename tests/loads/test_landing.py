import datetime as dt
import os

import pytest
from support.folder import VERSIONS, customers, sales
from support.users import as_ordinary_user

from starvault import RefusedFile, StarvaultError
from starvault.model.settings import Source
from starvault.storage.as_of import given, in_name, of_file

ANA = customers("1,Ana,Oslo")
SALES = "SELECT sale_id FROM mart.fact_sale"


@pytest.mark.parametrize(
    ("name", "form", "time"),
    [
        ("c_2026-01-31.csv", None, "2026-01-31"),
        ("c20260131T1830.csv", None, "2026-01-31 18:30"),
        ("c_2026_01_31_183005.csv", None, "2026-01-31 18:30:05"),
        ("c_20260131-183005.csv", None, "2026-01-31 18:30:05"),
        ("c_20260131183005.csv", None, "2026-01-31 18:30:05"),
        ("c_20260131-183005123.csv", None, "2026-01-31 18:30:05.123"),
        ("c_20260131T183005123456789.csv", None, "2026-01-31 18:30:05.123456"),
        ("c_2026-01-31_18-30-05.csv", None, "2026-01-31 18:30:05"),
        ("c 2026-01-31 18.30.csv", None, "2026-01-31 18:30"),
        ("c 2026-01-31 at 06.30.05 PM.csv", None, "2026-01-31 18:30:05"),
        ("c_2026-01-31T18-30-05Z.csv", None, "2026-01-31 18:30:05Z"),
        ("c_2026-01-31T18-30-05-123Z.csv", None, "2026-01-31 18:30:05.123Z"),
        ("c_20260131_183005_UTC.csv", None, "2026-01-31 18:30:05Z"),
        ("c_20260131_183005_zone.csv", None, "2026-01-31 18:30:05"),
        ("c_20260131T183005+0100.csv", None, "2026-01-31 17:30:05Z"),
        ("c_2026-01-31T18:30-05:00.csv", None, "2026-01-31 23:30Z"),
        ("c_20260131T183005-0500.csv", None, "2026-01-31 23:30:05Z"),
        ("c_20260131T183005-0002.csv", None, "2026-01-31 18:30:05"),
        ("c_20260131-183005-0500.csv", None, "2026-01-31 18:30:05"),
        ("c_2026-01-31_0002.csv", None, "2026-01-31"),
        ("c_2026-01-31-1830.csv", None, "2026-01-31"),
        ("c_2026-01-31_999999.csv", None, "2026-01-31"),
        ("c_99999999_2026-01-31.csv", None, "2026-01-31"),
        ("c_2026-01-31_20250415-aaaa-4bbb-8ccc-0123456789ab.csv", None, "2026-01-31"),
        ("2026-01-31/c_aa20250415aa4bbb8ccc0123456789ab.csv", None, "2026-01-31"),
        ("2025-01-01/2026-01-31/c.csv", None, "2026-01-31"),
        ("2025-01-01/c_2026-01-31.csv", None, "2026-01-31"),
        ("dt=2026-01-31/region=north/c_2026-02-01.csv", None, "2026-01-31"),
        ("ts=2026-01-31 18%3A30%3A05/c.csv", None, "2026-01-31 18:30:05"),
        ("c_03-04-2026.csv", "%d-%m-%Y", "2026-04-03"),
        ("c31Jan2026.csv", "%d%b%Y", "2026-01-31"),
        ("2026/01/31/c_2025-01-01.csv", "%Y/%m/%d", "2026-01-31"),
        ("c_2026-01-01_to_2026-01-31.csv", "to_%Y-%m-%d", "2026-01-31"),
        ("c_20260131_1830.csv", "%Y%m%d_%H%M", "2026-01-31 18:30"),
    ],
)
def test_as_of_comes_from_the_name_or_the_folder(name, form, time):
    assert in_name(name, Source(mode="snapshot", as_of_format=form)) == given(time)


def test_an_offset_in_a_name_outranks_the_time_zone():
    names = ("c_20260131T1830.csv", "c_20260131T1830Z.csv")
    instants = [in_name(name, Source(mode="snapshot")).instant("Asia/Tokyo") for name in names]
    assert instants == [dt.datetime(2026, 1, 31, 9, 30), dt.datetime(2026, 1, 31, 18, 30)]


@pytest.mark.parametrize(
    "name",
    ["c.csv", "c_2026-02-30.csv", "c_2026-01-31T18.csv", "c_20260101_20260131.csv", "a=2026-01-01/b=2026-01-02/c.csv"],
)
def test_a_name_without_one_clear_date_is_refused(name):
    with pytest.raises(RefusedFile, match="as_of_format"):
        of_file(name, 0, Source(mode="snapshot"), None)


@pytest.mark.parametrize("name", ["c_2026-01-31.csv", "c.csv"])
def test_a_name_that_does_not_fit_the_format_is_refused(name):
    with pytest.raises(RefusedFile, match="does not fit the source's `as_of_format`"):
        of_file(name, 0, Source(mode="snapshot", as_of_format="%d.%m.%Y", as_of="modified"), None)


def test_hidden_and_unfinished_files_are_passed_over_and_strangers_are_mentioned(local):
    names = [".customers_2026-01-01.csv", "~$customers_2026-01-01.csv", "customers_2026-01-01.csv.part", "notes.txt"]
    names += ["_temporary/0/customers_2026-01-01.csv", ".staging/customers_2026-01-01.csv"]
    report = local.load(dict.fromkeys(names, ANA))
    assert [(file.file_name, file.outcome) for file in report.files] == [("notes.txt", "unmatched")]
    assert local.files("landing") == sorted(names)


def test_a_folder_that_a_glob_names_is_read_despite_its_underscore(local):
    local.amend("sources: {customers: {files: _crm/*.csv}}")
    local.load({"_crm/2026-01-01.csv": ANA})
    assert local.rows(VERSIONS) == ["1 Oslo 2026-01-01 MAX"]


def test_another_archive_in_the_landing_folder_is_left_alone(local):
    names = ["old/_starvault/head.json", "old/customers/customers_2026-01-01.csv"]
    local.land(dict(zip(names, ["{}", ANA], strict=True)))
    with pytest.raises(StarvaultError, match="old is the archive of another project or target"):
        local.load()
    assert local.files("landing") == names


def test_linked_folders_are_read_once_and_loops_end(local, tmp_path_factory):
    share = tmp_path_factory.mktemp("share")
    (share / "sales_2026-01-02.csv").write_text(sales("2,1,,5"))
    local.load({"sales_2026-01-03.csv": sales("3,1,,5")})
    local.land({"2026-01-01/sales.csv": sales("1,1,,5")})
    links = {"share": share, "0_latest": "2026-01-01", "here": ".", "up": "..", "old": "../archive/sales"}
    for name, target in links.items():
        (local.landing / name).symlink_to(target)
    (share / "back").symlink_to(local.landing)
    report = local.load()
    assert sorted(file.file_name for file in report.files) == ["2026-01-01/sales.csv", "share/sales_2026-01-02.csv"]
    assert local.rows(SALES) == ["1", "2", "3"]
    assert [path.name for path in share.iterdir()] == ["back"]


def test_a_link_to_a_file_that_lands_with_it_is_archived(local):
    local.land({"sales_2026-01-01.csv": sales("1,1,,5")})
    (local.landing / "sales_2026-01-01_link.csv").symlink_to("sales_2026-01-01.csv")
    assert local.load().warnings == []
    assert list(local.landing.iterdir()) == []


@pytest.mark.parametrize("target", ["gone.csv", "sales_2026-01-02.csv"])
def test_a_broken_link_is_refused_by_name(local, target):
    (local.landing / "sales_2026-01-02.csv").symlink_to(target)
    with pytest.raises(RefusedFile, match=r"sales_2026-01-02\.csv: it is a link"):
        local.load({"sales_2026-01-01.csv": sales("1,1,,5")})
    assert [file.file_name for file in local.load(keep_going=True).refused] == ["sales_2026-01-02.csv"]
    assert local.rows(SALES) == ["1"]
    assert list(local.landing.iterdir()) == []


def test_a_name_that_is_not_utf8_is_named_and_stops_no_other_file(local):
    odd = {os.fsdecode(b"sales_caf\xe9_2026-01-02.csv"): sales("2,1,,5"), os.fsdecode(b"caf\xe9.txt"): ""}
    local.land(odd | {"sales_2026-01-01.csv": sales("1,1,,5")})
    for words, exit_code in (("status", 0), ("status --json", 0), ("load", 1), ("load --keep-going", 1)):
        result = local.command(*words.split())
        assert (result.exit_code, "xe9_2026-01-02.csv" in result.output) == (exit_code, True)
    assert local.rows(SALES) == ["1"]
    assert (local.path / "rejected" / "sales_caf\\xe9_2026-01-02.csv").read_text() == sales("2,1,,5")


@pytest.mark.parametrize(("name", "mode", "word"), [("", 0, "load"), ("crm", 0, "status"), ("crm", 0o444, "load")])
def test_a_folder_that_cannot_be_read_fails_the_command(local, name, mode, word):
    local.land({"crm/customers_2026-01-01.csv": ANA})
    (local.landing / name).chmod(mode)
    result = as_ordinary_user(local, word)
    (local.landing / name).chmod(0o755)
    assert result.returncode == 1
    assert str(local.landing / name) in result.stderr
    assert "cannot be read: Permission denied" in result.stderr


def test_a_landing_folder_that_is_a_broken_link_fails_the_command(local):
    local.landing.rmdir()
    local.landing.symlink_to("unmounted")
    with pytest.raises(StarvaultError, match="landing cannot be read"):
        local.load()


def test_an_undo_of_files_that_were_corrected_together_names_the_way_out(local):
    def both(amount):
        return {
            f"sales_2026-01-0{day}.csv": f"sale_id,id,sold_at,amount\n{day},1,,1\n9,1,,{amount}\n" for day in (1, 2)
        }

    local.load(both(20))
    local.load(both(21), replace=True)
    with pytest.raises(RefusedFile, match="load --replace"):
        local.warehouse.undo("sales_2026-01-01.csv")
    local.load(both(20), replace=True)
    assert local.rows("SELECT sum(amount) FROM mart.fact_sale") == ["22.00"]

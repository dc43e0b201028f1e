"""`keep_landed`: files stay where they landed, and are read once."""

import gzip
import os
import time
from contextlib import closing

import pyarrow
import pytest
from support.folder import TOTAL, customers, sales
from support.users import as_ordinary_user

from starvault import RefusedFile, StarvaultError
from starvault.storage.landing import Landed

everywhere = pytest.mark.stores("local", "s3", "sftp")

NAME = "sales_2026-01-01.csv"
ANA = {"customers_2026-01-01.csv": customers("1,Wilhelmina,Oslo", "2,Ben,Rome")}


@pytest.fixture
def kept(local):
    local.amend("keep_landed: true")
    return local


@pytest.fixture
def read(monkeypatch):
    """The names of the landed files that are opened or downloaded."""
    names, path = set(), Landed.path.fget
    monkeypatch.setattr(Landed, "path", property(lambda file: names.add(file.name) or path(file)))
    return names


def assert_quiet(folder, read):
    read.clear()
    report = folder.load()
    assert (report.files, report.warnings, report.notes, folder.warehouse.status().waiting, read) == (
        [],
        [],
        [],
        [],
        set(),
    )


def outcomes(report):
    return [file.outcome for file in report.files]


@everywhere
def test_a_file_that_was_loaded_replaced_or_undone_is_not_read_again(kept, read):
    files = ANA | {NAME: sales("1,1,,5"), "sales_2026-01-01 copy.csv": sales("1,1,,5")}
    files |= {"sales_2026-01-02.csv": sales("2,1,,7")}
    kept.load(files)
    kept.load(second := {"customers_2026-01-01_v2.csv": customers("1,Wilhelmina,Pisa", "2,Ben,Rome")}, replace=True)
    kept.warehouse.undo("sales_2026-01-02.csv")
    assert_quiet(kept, read)
    warnings = kept.warehouse.erase("customers", 1).warnings
    assert [warning.split()[0].rpartition("/")[2] for warning in warnings] == [*ANA, *second]
    assert all("`keep_landed`" in warning for warning in warnings)
    assert_quiet(kept, read)
    restored = kept.beside(str(kept.path / "restored.duckdb"))
    restored.warehouse.restore()
    assert_quiet(restored, read)
    assert (restored.rows(TOTAL), restored.rows("SELECT name FROM history.customers")) == (["5.00"], ["-", "Ben"])
    assert {name: (kept.landing / name).read_text() for name in kept.files("landing")} == files | second
    assert len(kept.files("archive")) == 5
    restored.warehouse.verify(archive=True)


@everywhere
def test_new_bytes_are_read_and_a_new_time_alone_is_looked_at_once(kept, read, store):
    kept.load({NAME: sales("1,1,,5")})
    kept.warehouse.undo(NAME)
    time.sleep(1 if store == "s3" else 0)  # for another time
    kept.land({NAME: sales("1,1,,5")})
    read.clear()
    assert (kept.warehouse.status().waiting, kept.load().files, kept.rows(TOTAL)) == ([], [], ["-"])
    assert read == (set() if store == "s3" else {NAME})
    assert_quiet(kept, read)
    for amount in (6, 5):
        kept.land({NAME: sales(f"1,1,,{amount}")})
        assert [file.file_name for file in kept.warehouse.status().waiting] == [NAME]
        kept.load(replace=True)
        assert kept.rows(TOTAL) == [f"{amount}.00"]


def test_bytes_that_were_undone_count_when_they_come_back_after_others(kept):
    kept.load({NAME: sales("1,1,,5")})
    kept.load({NAME: sales("1,1,,6")}, replace=True)
    kept.warehouse.undo(NAME)
    assert outcomes(kept.load({NAME: sales("1,1,,5")})) == ["repeat"]
    assert outcomes(kept.load({NAME: sales("1,1,,6")}, replace=True)) == ["correction"]


def test_a_landing_folder_that_may_only_be_read_keeps_its_markers_and_refused_files(kept):
    kept.amend("sources: {sales: {ready_when: _SUCCESS}}")
    kept.land(files := {NAME: sales("1,1,,5"), "sales_2026-01-02.csv": sales("2,1,,x"), "_SUCCESS": ""})
    kept.landing.chmod(0o555)
    for _ in range(2):
        result = as_ordinary_user(kept, "load", "--keep-going")
        assert (result.returncode, "sales_2026-01-02.csv" in result.stdout) == (1, True), result
    kept.landing.chmod(0o755)
    assert (kept.rows(TOTAL), kept.files("landing"), kept.files("rejected")) == (["5.00"], sorted(files), [])
    kept.load({"sales_2026-01-02.csv": sales("2,1,,7")})
    assert kept.rows(TOTAL) == ["12.00"]


def test_the_kept_files_of_a_marked_folder_still_belong_to_it(kept):
    kept.amend("sources: {sales: {files: '*/sales*', ready_when: _SUCCESS}}")
    kept.load({f"2026-01-01/sales_{n}.csv": sales(f"{n},1,,{n}") for n in (1, 2, 4)} | {"2026-01-01/_SUCCESS": ""})
    kept.load({"2026-01-01/sales_2.csv": sales("2,1,,20")}, replace=True)
    assert kept.rows(TOTAL) == ["25.00"]
    (kept.landing / "2026-01-01/sales_4.csv").unlink()
    with pytest.raises(RefusedFile, match="its folder was loaded before"):
        kept.load({"2026-01-01/sales_5.csv": sales("5,1,,100")})
    kept.load(replace=True)
    assert kept.rows(TOTAL) == ["121.00"]


@pytest.mark.parametrize("damage", ["lost", "cut"])
def test_without_its_record_nothing_is_loaded_twice(kept, read, damage):
    kept.amend("sources: {sales: {key: []}}")
    kept.load({"sales_a.csv": sales("1,1,,5"), "sales_b.csv": sales("2,1,,7")}, as_of="2026-01-01")
    kept.warehouse.undo("sales_b.csv")
    record = kept.archive / "_starvault/landed.json"
    record.unlink() if damage == "lost" else record.write_text("{")
    assert (kept.load(as_of="2026-01-02").files, kept.rows(TOTAL), len(kept.files("archive"))) == ([], ["5.00"], 2)
    assert_quiet(kept, read)


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_file_that_was_committed_but_not_copied_is_copied_later(kept, read, is_undone):
    kept.archive.write_text("no folder can be made here")
    with pytest.raises(StarvaultError, match=r"published, but .* copied to the archive"):
        kept.load({"sales.csv": sales("1,1,,5")}, as_of="2026-01-01")
    kept.archive.unlink()
    os.utime(kept.landing / "sales.csv", (0, 0))
    if is_undone:
        kept.warehouse.undo("sales.csv")
    kept.load(as_of="2026-01-02")
    assert kept.rows("SELECT _valid_from FROM history.sales") == ([] if is_undone else ["2026-01-01"])
    assert (kept.files("landing"), kept.files("archive")) == (["sales.csv"], ["sales/2026-01-01/sales.csv"])
    assert_quiet(kept, read)


def test_a_renamed_source_and_a_pruned_archive_read_nothing_again(kept, read):
    kept.amend("dimensions: null\nfacts: null")
    kept.load({NAME: sales("1,1,,5")})
    (kept.archive / kept.files("archive")[0]).unlink()
    kept.model("""
        keep_landed: true
        sources:
          customers: {files: customers*.csv, mode: snapshot, key: id, columns: {id: text, name: text, city: text}}
          orders:
            {renamed_from: sales, files: sales*.csv, mode: append, key: sale_id,
             columns: {sale_id: integer, id: text, sold_at: timestamp, amount: "decimal(12,2)"}}""")
    kept.warehouse.migrate()
    assert_quiet(kept, read)


def test_switching_it_off_clears_the_landing_folder_and_loads_nothing_again(kept):
    kept.load({NAME: sales("1,1,,5"), "sales_2026-01-02.csv": sales("2,1,,7")})
    kept.warehouse.undo(NAME)
    kept.amend("keep_landed: false")
    assert outcomes(kept.load()) == ["repeat", "repeat"]
    assert (kept.rows(TOTAL), kept.files("landing"), len(kept.files("archive"))) == (["7.00"], [], 2)
    kept.load({NAME: sales("1,1,,5")})
    assert kept.rows(TOTAL) == ["12.00"]


def test_a_later_file_of_an_erased_key_is_blanked_in_the_archive_alone(kept, read):
    kept.load({"customers_2025-12-31.csv": customers("2,Ben,Rome")})
    kept.warehouse.erase("customers", 1)
    (warning,) = kept.load(ANA).warnings
    assert "customers_2026-01-01.csv holds values of erased keys" in warning
    assert "Wilhelmina" in (kept.landing / "customers_2026-01-01.csv").read_text()
    assert "Wilhelmina" not in (kept.archive / "customers/2026-01-01/customers_2026-01-01.csv").read_text()
    assert_quiet(kept, read)


def test_erase_lists_the_kept_files_of_a_retired_source(kept):
    kept.amend("dimensions: null\nfacts: null")
    kept.load(ANA)
    kept.amend("sources: {customers: null}")
    kept.warehouse.migrate()
    (warning,) = kept.warehouse.erase("customers", 1).warnings
    assert "landing/customers_2026-01-01.csv still holds" in warning


def test_a_frame_that_was_loaded_can_be_corrected(kept):
    def deliver(city):
        kept.warehouse.deliver("customers", pyarrow.table({"id": ["1"], "name": ["A"], "city": [city]}), "2026-01-01")

    deliver("Oslo")
    with pytest.raises(StarvaultError, match="already waits"):
        deliver("Rome")
    kept.load()
    deliver("Rome")
    assert (outcomes(kept.load()), kept.rows("SELECT city FROM history.customers")) == (["correction"], ["Rome"])


def test_among_a_thousand_kept_files_watch_and_load_see_only_the_new_one(kept, read):
    kept.load({f"sales_2026-01-01_{n}.csv": sales(f"{n},1,,1") for n in range(1_100)})
    assert_quiet(kept, read)
    kept.land({"sales_2026-01-02.csv": sales("-1,1,,1")})
    with closing(kept.warehouse.watch(settle=0)) as reports:
        assert (outcomes(next(reports)), read) == (["loaded"], {"sales_2026-01-02.csv"})
    assert kept.rows(TOTAL) == ["1101.00"]


def landed_again(folder, files, day):
    folder.land(files)
    for name in files:
        os.utime(folder.landing / name, (day * 86400,) * 2)


def test_an_undated_dump_that_comes_again_gets_its_new_as_of(kept):
    for day in (1, 3):
        landed_again(kept, {"customers.csv": customers("1,Ann,Oslo")}, day)
        kept.load(as_of=f"2026-01-0{day}")
    kept.load({"customers_2026-01-02.csv": customers("1,Ann,Rome")})
    assert kept.load(as_of="2026-01-04").files == []
    assert kept.rows("SELECT city FROM mart.dim_customer WHERE is_current") == ["Oslo"]


@pytest.mark.parametrize("comes_again", [True, False])
def test_a_second_version_keeps_a_part_that_is_landed_again(kept, comes_again):
    second = {"customers_2026-01-01_b.csv": customers("3,Cy,Oslo", "4,Di,Oslo")}
    kept.load({"customers_2026-01-01_a.csv": customers("1,Ann,Oslo", "2,Bo,Oslo")} | second)
    landed_again(kept, second if comes_again else {}, 1)
    report = kept.load({"customers_2026-01-01_a2.csv": customers("1,Ann,Rome", "2,Bo,Rome")}, replace=True)
    assert kept.rows("SELECT count(*) AS n FROM mart.dim_customer WHERE is_current") == ["4" if comes_again else "2"]
    assert any(warning.startswith("customers_2026-01-01_b.csv no longer") for warning in report.warnings) != comes_again


def test_a_kept_file_is_read_with_mended_settings_under_replace(kept):
    kept.amend("sources: {sales: {columns: {sold_at: {type: date, format: '%d/%m/%Y'}}}}")
    kept.load(file := {"sales_2026-03-01.csv": sales("1,1,01/02/2026,5")})
    kept.amend("sources: {sales: {columns: {sold_at: {format: '%m/%d/%Y'}}}}")
    landed_again(kept, file, 1)
    kept.load(replace=True)
    assert kept.rows("SELECT sold_at FROM mart.fact_sale") == ["2026-01-02"]


def test_a_correction_of_the_same_size_and_time_is_seen(kept):
    for city in ("Oslo", "Rome"):
        landed_again(kept, {"customers_2026-01-01.csv": customers(f"1,Ann,{city}")}, 1)
        kept.load()
    assert kept.rows("SELECT city FROM mart.dim_customer WHERE is_current") == ["Rome"]


def test_an_undone_file_that_its_sender_packs_stays_undone(kept):
    kept.load({"sales_2026-01-01.csv": (text := sales("1,1,,500"))})
    kept.warehouse.undo("sales_2026-01-01.csv")
    (kept.landing / "sales_2026-01-01.csv").unlink()
    assert kept.load({"sales_2026-01-01.csv.gz": gzip.compress(text.encode())}).files == []
    assert kept.rows("SELECT * FROM mart.fact_sale") == []

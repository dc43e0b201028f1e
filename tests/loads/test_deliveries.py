import gzip
import os

import pytest
from support.folder import TOTAL, VERSIONS, customers, sales

from starvault import RefusedFile, StarvaultError, Warehouse

pytestmark = pytest.mark.stores("local", "s3", "sftp")

ANA = customers("1,Ana,Oslo")


@pytest.mark.stores("local", "sftp")
def test_the_modification_time_dates_a_file_and_a_resent_batch_is_a_repeat(local):
    local.amend("sources: {sales: {as_of: modified}}")
    for second in (86400, 2 * 86400):
        local.land({"sales.csv": sales("1,1,,5")})
        os.utime(local.landing / "sales.csv", (second, second))
        local.load()
    assert local.rows("SELECT _valid_from FROM history.sales") == ["1970-01-02"]
    assert local.files("archive") == ["sales/1970-01-02/sales.csv", "sales/1970-01-03/sales.csv"]


def test_a_file_of_two_sources_is_refused(local):
    local.amend("sources: {sales: {files: '*.csv'}}")
    with pytest.raises(RefusedFile, match="customers and sales"):
        local.load({"customers_2026-01-01.csv": ANA})


def test_the_archive_keeps_every_namesake(local):
    for text in (ANA, ANA, customers("1,Ana,Rome")):
        local.load({"customers_2026-01-01.csv": text})
    kept = [(local.archive / name).read_text() for name in local.files("archive")]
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
@pytest.mark.stores("local")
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
            {"customers_2026-01-01_b.csv": customers("1,Ana,Rome", "3,Cy,Linz")},
            r"_b.csv, line 2: the key id = 1 .* city is Rome here",
        ),
        ({"customers_2026-01-01_b.csv": customers("1,Ana,Rome")}, "as_of_format.*--replace"),
    ],
)
def test_a_refusal_leaves_only_a_failed_run(folder, files, says):
    folder.load(
        {"customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Rome"), "sales_2026-01-01.csv": sales("1,1,,5")}
    )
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
    assert "line 2" in (folder.rejected / f"{bad}.reason.txt").read_text()


def test_loads_go_on_when_the_archive_was_pruned(folder):
    folder.load({"customers_2026-01-01.csv": ANA, "customers_2026-01-03.csv": ANA})
    for name in folder.files("archive"):
        (folder.archive / name).unlink()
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
    (local.archive / local.files("archive")[0]).write_text(customers("1,Ana,Rome", *rest))
    local.load({"customers_2026-01-02.csv": customers("1,Ana,Rome", *rest)})
    assert local.rows(f"{VERSIONS} AND id = '1'") == ["1 Oslo 2026-01-01 2026-01-02", "1 Rome 2026-01-02 MAX"]


CURRENT = "SELECT id, city FROM mart.dim_customer WHERE is_current"


def block(first, count, city="Oslo"):
    return customers(*(f"{number},N,{city}" for number in range(first, first + count)))


def test_a_second_version_replaces_every_loaded_part_and_undo_brings_them_back(folder):
    folder.load({"customers_2026-01-01_a.csv": block(1, 3), "customers_2026-01-01_b.csv": block(4, 3)})
    second = {"customers_2026-01-01_v2_a.csv": block(1, 3, "Rome"), "customers_2026-01-01_v2_b.csv": block(4, 2)}
    with pytest.raises(RefusedFile, match="--replace"):
        folder.load(second)
    folder.load(replace=True)
    assert folder.rows(CURRENT) == ["1 Rome", "2 Rome", "3 Rome", "4 Oslo", "5 Oslo"]
    folder.warehouse.undo("customers_2026-01-01_v2_a.csv")
    assert folder.rows(CURRENT) == ["4 Oslo", "5 Oslo"]
    folder.warehouse.undo("customers_2026-01-01_v2_b.csv")
    assert folder.rows(CURRENT) == [f"{number} Oslo" for number in range(1, 7)]
    folder.warehouse.verify(archive=True)


def test_two_waiting_versions_are_refused_even_with_replace(local):
    with pytest.raises(RefusedFile, match="remove the other"):
        local.load(
            {"customers_2026-01-01_0800.csv": block(1, 3), "customers_2026-01-01_2000.csv": block(1, 2)}, replace=True
        )


@pytest.mark.parametrize(("setting", "is_refused"), [("max_deletes: 1", True), ("max_deletes: 1, parts: 1", False)])
def test_a_dump_with_fewer_files_needs_someone_to_vouch_for_it(local, setting, is_refused):
    local.amend(f"sources: {{customers: {{{setting}}}}}")
    local.load({"customers_2026-01-01_a.csv": block(0, 100), "customers_2026-01-01_b.csv": block(100, 20)})
    report = local.load({"customers_2026-01-02_a.csv": block(0, 100)}, keep_going=True)
    assert [("`parts`" in file.reason) for file in report.refused] == [True] * is_refused
    assert (local.files("landing"), local.files("rejected")) == (["customers_2026-01-02_a.csv"] * is_refused, [])


@pytest.mark.parametrize("setting", ["", "parts: 2"])
def test_an_empty_part_deletes_no_keys_unless_that_is_allowed(local, setting):
    local.amend(f"sources: {{customers: {{{setting}}}}}")
    local.load({"customers_2026-01-01_a.csv": block(0, 100), "customers_2026-01-01_b.csv": block(100, 20)})
    local.load({"customers_2026-01-02_a.csv": block(0, 120), "customers_2026-01-02_b.csv": customers()})
    local.load({"customers_2026-01-03_a.csv": block(0, 100), "customers_2026-01-03_b.csv": block(100, 20)})
    with pytest.raises(StarvaultError, match=r"04_b\.csv is empty, and the dump deletes 20 keys"):
        local.load({"customers_2026-01-04_a.csv": block(0, 100), "customers_2026-01-04_b.csv": customers()})
    assert len(local.rows(CURRENT)) == 120
    local.load(allow_deletes=True)
    assert len(local.rows(CURRENT)) == 100


@pytest.mark.slow
def test_many_files_of_one_dump_take_no_more_statements_than_a_few(local):
    def statements(day, files):
        local.land({f"customers_2026-01-0{day}_{n}.csv": block(n * 600 // files, 600 // files) for n in range(files)})
        Warehouse(local.path, log_sql=local.path / f"{day}.log").load()
        return (local.path / f"{day}.log").read_text().count("\n-- ")

    statements(1, 30)
    assert 0 < statements(2, 30) >= statements(3, 600) - 5
    assert len(local.rows(CURRENT)) == 600


def test_a_dump_is_in_force_only_while_it_has_all_its_parts(folder):
    folder.amend("sources: {customers: {parts: 2}}")
    for day, city in (("01", "Oslo"), ("02", "Rome")):
        folder.load({f"customers_2026-01-{day}_{part}.csv": block(part, 1, city) for part in (1, 2)})
    folder.warehouse.undo("customers_2026-01-02_2.csv")
    assert folder.rows(CURRENT) == ["1 Oslo", "2 Oslo"]
    folder.load({"customers_2026-01-02_2.csv": block(2, 1, "Pisa")})
    assert folder.rows(CURRENT) == ["1 Rome", "2 Pisa"]
    folder.amend("sources: {customers: {parts: 3}}")
    folder.load({"customers_2026-01-02_2.csv": block(2, 1, "Bari")})
    assert folder.rows(CURRENT) == ["1 Rome", "2 Bari"]


def test_bytes_are_compared_unpacked_but_not_across_hive_folders(local):
    local.amend("sources: {sales: {key: []}}")
    text = sales("1,1,,5")
    local.load({"sales_2026-01-01.csv": text, "sales_2026-01-01.csv.gz": gzip.compress(text.encode(), mtime=1)})
    local.load({"sales_2026-01-01.csv.gz": gzip.compress(text.encode(), mtime=2)})
    assert local.rows(TOTAL) == ["5.00"]
    local.load({"store=1/sales_2026-01-02.csv": sales("2,1,,10"), "store=2/sales_2026-01-02.csv": sales("2,1,,10")})
    assert local.rows(TOTAL) == ["25.00"]


@pytest.mark.parametrize("key", ["sale_id", "[]"])
def test_a_copy_of_a_wrong_file_is_not_loaded_beside_its_correction(local, key):
    local.amend(f"sources: {{sales: {{key: {key}}}}}")
    local.load({"sales_2026-01-01.csv": sales("1,1,,999"), "sales_2026-01-01 (1).csv": sales("1,1,,999")})
    with pytest.raises(RefusedFile, match=r"sales_2026-01-01\.csv: .*sales_2026-01-01 \(1\)\.csv"):
        local.load({"sales_2026-01-01.csv": sales("1,1,,5")}, replace=True)
    local.warehouse.undo("sales_2026-01-01 (1).csv")
    local.load(replace=True)
    assert local.rows(TOTAL) == ["5.00"]


def test_undo_withdraws_a_file_with_its_repeats_and_steps_back_through_corrections(folder):
    for amount in (1, 2, 3):
        folder.load({"sales_2026-01-01.csv": sales(f"1,1,,{amount}")}, replace=True)
    folder.load({"sales_2026-01-01_again.csv": sales("1,1,,3")})
    for total in ("2.00", "1.00", "-"):
        folder.warehouse.undo("sales_2026-01-01.csv")
        assert folder.rows(TOTAL) == [total]
    assert folder.rows("SELECT file_name FROM audit.repeats") == []


def test_a_file_is_read_anew_when_its_settings_were_wrong(local):
    local.amend("sources: {sales: {columns: {sold_at: {type: timestamp, format: '%m/%d/%Y'}}}}")
    file = {"sales_2026-05-01.csv": sales("1,1,03/04/2026,5")}
    local.load(file)
    local.amend("sources: {sales: {max_rejects: 3}}")
    assert [one.outcome for one in local.load(file).files] == ["repeat"]
    local.amend("sources: {sales: {columns: {sold_at: {format: '%d/%m/%Y'}}}}")
    with pytest.raises(RefusedFile, match=r"other settings.*--replace"):
        local.load(file)
    assert [one.outcome for one in local.load(replace=True).files] == ["correction"]
    assert local.rows("SELECT sold_at FROM mart.fact_sale") == ["2026-04-03"]


@pytest.mark.parametrize(("encoding", "suffix"), [("utf-8", ""), ("utf-16", ""), ("cp500", ""), ("utf-8", ".gz")])
def test_a_file_without_its_last_line_end_is_taken_to_be_cut(local, encoding, suffix):
    local.amend(f"sources: {{sales: {{encoding: {encoding}}}}}")
    pack = gzip.compress if suffix else bytes
    texts = {
        f"sales_2026-01-0{day}.csv{suffix}": sales(f"{day},1,,10")[: -1 if day == 4 else None] for day in (1, 2, 3, 4)
    }
    with pytest.raises(RefusedFile, match=r"01-04\.csv.*cut short.*unterminated"):
        local.load({name: pack(text.encode(encoding)) for name, text in texts.items()})
    local.amend("sources: {sales: {unterminated: true}}")
    local.load()
    assert local.rows(TOTAL) == ["40.00"]


@pytest.mark.parametrize("days", [("01", "03"), ("03", "01")])
def test_a_column_keeps_its_spelling_in_either_order_of_arrival(local, days):
    def dated(*days):
        return sales(*(f"{day[:2]}{day[3:5]},1,{day}/2026,1" for day in days))

    files = {"01": dated("31/01"), "03": dated("02/03", "02/28")}
    local.load({f"sales_2026-04-{days[0]}.csv": files[days[0]], "sales_2026-04-02.csv": sales("5,1,,1")})
    with pytest.raises(RefusedFile, match=rf"^sales_2026-04-{days[1]}.*format"):
        local.load({f"sales_2026-04-{days[1]}.csv": files[days[1]]})


@pytest.mark.parametrize("loads", [["12"], ["1", "2"], ["2", "1"]], ids="-".join)
@pytest.mark.parametrize(
    ("first", "second", "total"),
    [
        ("id,v\n1,1.234\n2,5\n", 'id,v\n3,"2,5"\n', None),
        ("id,v\n1,1.234\n2,5.5\n", 'id,v\n3,"2,5"\n', "9.234"),
        ("id,v\n1,1.234\n2,5\n", "id;v\n3;2,5\n", "8.734"),
    ],
    ids=["in doubt", "settled by another value", "another kind of file"],
)
@pytest.mark.slow
def test_decimal_commas_cast_doubt_on_a_point_that_was_only_assumed(local, loads, first, second, total):
    local.amend("sources: {v: {files: v_*, mode: append, key: id, columns: {id: integer, v: 'decimal(9,3)'}}}")
    texts = {"1": first, "2": second}
    *earlier, last = ({f"v_2026-01-0{day}.csv": texts[day] for day in days} for days in loads)
    for files in earlier:
        local.load(files)
    if total:
        local.load(last)
        assert local.rows("SELECT sum(v) FROM history.v") == [total]
    else:
        with pytest.raises(RefusedFile, match=rf'^v_2026-01-0{loads[-1][-1]}.*line 2: v "1\.234".*`decimal`'):
            local.load(last)


def test_a_file_whose_point_was_misread_is_mended_as_the_refusal_says(local):
    local.amend("sources: {v: {files: v_*, mode: append, key: id, columns: {id: integer, v: 'decimal(9,3)'}}}")
    local.load(first := {"v_2026-01-01.csv": "id,v\n1,1.234\n"})
    with pytest.raises(RefusedFile, match=r"v_2026-01-01\.csv was misread.*--replace"):
        local.load({"v_2026-01-02.csv": 'id,v\n2,"2,5"\n'})
    local.amend("sources: {v: {columns: {v: {type: 'decimal(9,3)', decimal: ','}}}}")
    local.load(first, replace=True)
    assert local.rows("SELECT sum(v) FROM history.v") == ["1236.500"]


def test_rejected_rows_are_a_warning_once(local):
    local.amend("sources: {customers: {max_rejects: 1}}")
    (warning,) = local.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben")}).warnings
    assert "audit.rejects" in warning and "customers_2026-01-01.csv, line 3" in warning
    assert local.load({"customers_2026-01-01_b.csv": customers("2,Ben,Rome")}).warnings == []


@pytest.mark.parametrize("flaw", ["{0},1,,x", "{0},1,,1\n{0},1,,2", "{0},1,,1\n0,1,,2"])
@pytest.mark.slow
def test_keep_going_finds_all_bad_files_in_a_few_attempts(local, flaw):
    attempts = []
    warehouse = Warehouse(local.path, progress=attempts.append)
    local.load({"sales_2025-01-01.csv": sales("0,1,,1")})
    local.land(
        {f"sales_2026-01-01_{n}.csv": sales((flaw if n % 4 == 0 else "{0},1,,1").format(n)) for n in range(1, 41)}
    )
    assert len(warehouse.load(keep_going=True).refused) == 10
    assert attempts.count("history.sales") == 2
    assert local.rows(TOTAL) == ["31.00"]


def test_sources_that_share_all_rows_of_a_file_still_refuse_a_total(local):
    source = "{files: 'sales_*', mode: append, skip_when: '%s', columns: {shop: text, amount: integer}}"
    local.model(f"sources: {{sales: {source % 'false'}, copies: {source % 'false'}}}")
    with pytest.raises(RefusedFile, match=r"line 4: the row is a total.*end `skip_when` with `OR false`"):
        local.load({"sales_2026-01-01.csv": "shop,amount\na,1\nb,2\nTotal,3\n"})
    local.model(f"sources: {{sales: {source % 'false OR false'}, copies: {source % 'false OR false'}}}")
    local.load()
    assert local.rows("SELECT sum(amount) FROM history.sales") == ["6"]

"""Deliveries that can be meant in two ways give the right figure, or a warning."""

import gzip
import shutil

import pytest

from starvault import StarvaultError

FEED, DUMPS, EVENTS = "mode: changes, key: id", "mode: snapshot, key: id", "mode: append"
TIMED = f"{FEED}, effective_at: ts, deleted_when: amount IS NULL"
COUNTED = f"{FEED}, version: v, deleted_when: amount IS NULL"
TOTAL = "SELECT sum(amount) FROM mart.fact_s"


def model(folder, settings):
    columns = "id: integer, amount: integer, ts: {type: timestamp, optional: true}, v: {type: integer, optional: true}"
    folder.model(f"""
        sources: {{s: {{files: "**/s_*", {settings}, columns: {{{columns}}}}}}}
        facts: {{s: {{source: s, measures: [amount]}}}}""")


def rows(*lines):
    header = ["id", "amount", "ts", "v"][: lines[0].count(",") + 1]
    return "\n".join([",".join(header), *lines, ""])


WARNED = {
    "twins with a file between them": (
        FEED,
        {"s_2026-01-06_1.csv": rows("1,1"), "s_2026-01-06_2.csv": rows("1,2"), "s_2026-01-06_3.csv": rows("1,1")},
        "has the bytes of s_2026-01-06_1.csv",
    ),
    "a deletion without a time": (TIMED, {"s_2026-01-05.csv": rows("1,5,2026-01-05 10:00", "1,,")}, "delete nothing"),
    "a deletion with an older event's time": (
        TIMED,
        {"s_2026-01-05.csv": rows("1,5,2026-01-03", "1,6,2026-01-04"), "s_2026-01-06.csv": rows("1,,2026-01-03")},
        "delete nothing",
    ),
    "a deletion with a lower version": (
        f"{TIMED}, version: v",
        {"s_2026-01-05.csv": rows("1,5,2026-01-04,1"), "s_2026-01-06.csv": rows("1,,2026-01-06,0")},
        "delete nothing",
    ),
    "a version that starts again without a time": (
        COUNTED,
        {"s_2026-01-05.csv": rows("1,5,,1", "1,6,,2", "1,,,3"), "s_2026-01-06.csv": rows("1,7,,1")},
        "1 events came after a deletion",
    ),
    "a version that starts again within a file": (
        COUNTED,
        {"s_2026-01-05.csv": rows("1,5,,1", "1,,,2", "1,7,,1")},
        "`effective_at`",
    ),
    "times in the hour that the clock repeats": (
        f"{TIMED}, timezone: Europe/Prague",
        {"s_2025-10-27.csv": rows("1,5,2025-10-26 02:40", "1,6,2025-10-26 02:10")},
        "repeats or skips",
    ),
    "a time that the clock skips": (
        f"{TIMED}, timezone: Europe/Prague",
        {"s_2026-03-30.csv": rows("1,5,2026-03-29 02:30", "1,6,2026-03-29 03:10")},
        "repeats or skips",
    ),
    "versions in the hour that the clock repeats": (
        f"{FEED}, version: [ts, v], timezone: Europe/Prague",
        {"s_2025-10-27.csv": rows("1,5,2025-10-26 02:50,1", "1,6,2025-10-26 02:10,2")},
        "repeats or skips",
    ),
    "a new life in the hour that the clock repeats": (
        f"{TIMED}, version: v, timezone: Europe/Prague",
        {"s_2025-10-27.csv": rows("1,5,2025-10-20,1", "1,,2025-10-26 02:50,2", "1,6,2025-10-26 02:10,1")},
        "repeats or skips",
    ),
    "files in the hour that the clock repeats": (
        f"{DUMPS}, timezone: Europe/Prague",
        {"s_2025-10-26T0255.csv": rows("1,5"), "s_2025-10-26T0215.csv": rows("1,6")},
        "order is unclear",
    ),
    "the same rows in other bytes": (
        EVENTS,
        {"s_2026-01-05.csv": rows("1,5"), "s_2026-01-05 (1).csv": rows("1,5").replace("\n", "\r\n")},
        "s_2026-01-05",
    ),
    "the same bytes in another folder": (
        EVENTS,
        {"north/s_2026-01-05.csv": rows("1,5"), "south/s_2026-01-05.csv": rows("1,5")},
        "identical_files",
    ),
    "a day beside a time": (DUMPS, {"s_2026-01-05T0900.csv": rows("1,5"), "s_2026-01-05.csv": rows("1,6")}, "no time"),
    "a postponed row": (
        f"{DUMPS}, effective_at: ts, business_dates: true",
        {"s_2026-02-01.csv": rows("1,5,2026-06-01"), "s_2026-03-01.csv": rows("1,5,2026-07-01")},
        "postpone",
    ),
}


@pytest.mark.parametrize("case", WARNED)
def test_the_load_warns(folder, case):
    settings, files, says = WARNED[case]
    model(folder, settings)
    warnings = [warning for name, text in files.items() for warning in folder.load({name: text}).warnings]
    assert says in " ".join(warnings)
    assert folder.load().warnings == []


def test_a_copy_or_a_late_update_of_a_deleted_key_is_no_new_life(folder):
    model(folder, COUNTED)
    assert folder.load({"s_2026-01-05.csv": rows("1,,,3", "1,5,,1", "2,4,,1", "2,,,2")}).warnings == []
    assert folder.load({"s_2026-01-06.csv": rows("1,5,,1", "1,6,,2", "2,9,,3")}).warnings == []
    assert folder.rows(TOTAL) == ["9"]


def test_twins_count_alike_in_any_order(local):
    settings, files, _ = WARNED["twins with a file between them"]
    model(local, settings)
    for name in reversed(files):
        local.load({name: files[name]})
    assert local.rows(TOTAL) == ["2"]


def test_part_9_comes_before_part_10(folder):
    model(folder, FEED)
    folder.load({"s_2026-01-05_9.csv": rows("1,9"), "s_2026-01-05_10.csv": rows("1,10")})
    assert folder.rows(TOTAL) == ["10"]


@pytest.mark.parametrize("suffix", ["gz", "GZ"])
def test_a_packed_file_corrects_the_plain_one(local, suffix):
    model(local, EVENTS)
    local.load({"s_2026-01-05.csv": rows("1,10", "2,20")})
    local.load({f"s_2026-01-05.csv.{suffix}": gzip.compress(rows("1,10", "2,21").encode())}, replace=True)
    assert local.rows(TOTAL) == ["31"]


def test_a_first_dump_that_shrinks_is_warned_of(local):
    model(local, DUMPS)
    local.load({"s_2026-01-05.csv": rows(*(f"{n},1" for n in range(1000)))})
    assert local.load({"s_2026-01-05.csv": rows("1,1")}).warnings


def test_a_file_is_dated_anew_by_landing_it_again(local):
    model(local, f'{EVENTS}, as_of_format: "%m-%d-%Y"')
    local.load({"s_01-02-2026.csv": rows("1,10")})
    local.amend('sources: {s: {as_of_format: "%d-%m-%Y"}}')
    assert "s_01-02-2026.csv" in local.load({"s_20-02-2026.csv": rows("2,1")}).warnings[0]
    local.load({"s_01-02-2026.csv": rows("1,11")}, replace=True)
    assert local.rows("SELECT amount, _valid_from FROM history.s") == ["1 2026-02-20", "11 2026-02-01"]


def test_a_later_version_corrects_an_earlier_business_date(folder):
    model(folder, f"{FEED}, effective_at: ts, version: v, business_dates: true")
    for month, row in enumerate(["1,10,2026-01-01,1", "1,12,2026-02-01,2", "1,11,2026-01-01,3"], 1):
        folder.load({f"s_2026-0{month}-01.csv": rows(row)})
    lasting = "SELECT amount, _valid_from, _valid_to FROM history.s WHERE _valid_from < _valid_to"
    assert folder.rows(lasting) == ["11 2026-01-01 2026-02-01", "12 2026-02-01 MAX"]


def test_an_old_copy_of_the_warehouse_is_not_taken_for_current(local):
    model(local, EVENTS)
    local.load({"s_2026-01-01.csv": rows("1,10")})
    shutil.copy(local.address, local.path / "backup")
    local.load({"s_2026-01-02.csv": rows("2,20")})
    shutil.copy(local.path / "backup", local.address)
    assert "restore" in local.warehouse.status().warnings[0]
    with pytest.raises(StarvaultError, match="restore"):
        local.warehouse.export(local.path / "out")
    shutil.rmtree(local.path / "archive" / "_starvault")
    assert "s_2026-01-02.csv" in local.load({"s_2026-01-03.csv": rows("3,30")}).warnings[0]


def test_offsets_or_other_hours_leave_no_doubt_of_the_order(folder):
    model(folder, f"{TIMED}, timezone: Europe/Prague")
    events = ["1,5,2025-10-26 02:40+02:00", "1,6,2025-10-26 02:10+01:00"]
    events += ["2,20,2025-10-26 03:20", "2,10,2025-10-26 02:50", "3,200,2025-10-26 02:10", "3,100,2025-10-26 01:50"]
    assert folder.load({"s_2025-10-27.csv": rows(*events)}).warnings == []
    assert folder.rows(TOTAL) == ["226"]


def test_a_file_and_its_compressed_copy_are_one_delivery_when_they_land_together(local):
    model(local, f"{DUMPS}, parts: 2")
    local.load({"s_2026-01-01_1.csv": rows("1,1"), "s_2026-01-01_2.csv": rows("2,2")})
    report = local.load({"s_2026-01-02_1.csv": "id,amount\n", "s_2026-01-02_1.csv.gz": gzip.compress(b"id,amount\n")})
    assert ([file.outcome for file in report.files], local.rows(TOTAL)) == (["waiting"] * 2, ["3"])
    with pytest.raises(StarvaultError, match="which differs"):
        local.load({"s_2026-01-02_1.csv.gz": gzip.compress(rows("1,1").encode())})

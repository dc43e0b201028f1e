from datetime import date, datetime
from decimal import Decimal

import pytest

from starvault.errors import RefusedFile

MONEY = "decimal(12,2)"
DAY = date(2026, 1, 31)


@pytest.mark.parametrize(
    "cell",
    [
        *("2026-01-31", "20260131", "2026-W05-6", "2026W056", "2026-031", "2026-1-31", "2026/01/31", " 2026-01-31 "),
        *("31.01.2026", "31/1/2026", "01/31/2026", "31-01-2026", "31 Jan 2026", "31-JAN-2026", "31JAN2026"),
        *("January 31, 2026", "31st January 2026", "2026-01-31 00:00:00", "2026-01-31T00:00:00Z", "1/31/2026 12:00 AM"),
    ],
)
def test_dates(read, cell):
    assert read.values([cell], "date") == [DAY]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2026-01-31", "2026-01-31 00:00"),
        ("2026-01-31T18:30", "2026-01-31 18:30"),
        ("20260131T183005,25Z", "2026-01-31 18:30:05.25"),
        ("2026-01-31T18", "2026-01-31 18:00"),
        ("2026-01-31 01:30:00+02:00", "2026-01-30 23:30"),
        ("2026-01-31 01:30:00 -0330", "2026-01-31 05:00"),
        ("2026-01-31 18:30:00.123456000 UTC", "2026-01-31 18:30:00.123456"),
        ("2026-01-31T24:00:00", "2026-02-01 00:00"),
        ("1/31/2026 6:30 pm", "2026-01-31 18:30"),
        ("Jan 31, 2026, 12:05\u202fAM", "2026-01-31 00:05"),
        ("31OCT2026", "2026-10-31 00:00"),
        ("0001-01-01 00:00:00", "0001-01-01 00:00"),
        ("9999-12-31T23:59:59-05:00", "9999-12-31 23:59:59"),
    ],
)
def test_times(read, cell, expected):
    assert read.values([cell], "timestamp") == [datetime.fromisoformat(expected)]


def test_a_time_without_an_offset_is_in_the_sources_zone(read):
    expected = [datetime(2026, 6, 30, 22, 30), datetime(2026, 1, 1, 23, 30)]
    for cells in (["2026-07-01 00:30:00", "2026-01-01T23:30:00Z"], ["2026-07-01T00:30", "20260101T2330Z"]):
        assert read.values(cells, "timestamp", timezone="Europe/Prague") == expected


@pytest.mark.parametrize(
    ("cell", "kind", "expected"),
    [
        *((cell, MONEY, "1234.50") for cell in ("1234.5", "1,234.50", "1.234,50", "1 234,5", "1'234.5", "+1234.5000")),
        *((cell, MONEY, "-12") for cell in ("(12.00)", "12-", "\u221212", "-1.2E+1", "-12,00", "-12.")),
        (".5", "decimal(2,2)", "0.5"),
        ("5e-2", MONEY, "0.05"),
        ("12,34,567.80", MONEY, "1234567.8"),
        ("12.0", "integer", "12"),
        ("1,200", "integer", "1200"),
        ("9.223372036854775807e18", "integer", "9223372036854775807"),
        ("-9223372036854775808", "integer", "-9223372036854775808"),
        ("1,5e3", "float", "1500"),
    ],
)
def test_numbers(read, cell, kind, expected):
    assert read.values([cell], kind) == [Decimal(expected)]


def test_booleans(read):
    assert (
        read.values(["TRUE", "Yes", "y", "T", "1", "False", "NO", "n", "f", "0"], "boolean") == [True] * 5 + [False] * 5
    )


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        *(("integer", cell) for cell in ("1.5", "0x10", "1_000", "9223372036854775808", "1e-1", "1.005", "-", "(-1)")),
        *((MONEY, cell) for cell in ("1.005", "10000000000", "1e-3", "1,23,4", "$1$", "NaN")),
        *(("float", cell) for cell in ("NaN", "inf", "1e999")),
        *(("date", cell) for cell in ("2026-02-30", "epoch", "2026-01-31 junk", "2026-01-31 00:00:01", "2025-W53-1")),
        *(("date", cell) for cell in ("0000-01-01", "2026-366", "46053", "2026-01-31T00:00+02:00")),
        *(("timestamp", f"2026-01-31 {clock}") for clock in ("25:00", "10:60", "10:00:61", "13:00 PM")),
        ("boolean", "2"),
    ],
)
def test_a_value_that_its_type_cannot_hold_is_a_bad_row(read, kind, cell):
    (reject,) = read.stage(read.column([cell], kind, max_rejects=1)).rejects
    assert (reject.line, reject.column, reject.value) == (2, "v", cell)
    assert cell not in reject.reason.replace(kind, "")


@pytest.mark.parametrize(
    ("cells", "kind", "separator", "setting"),
    [
        (["03/04/2026", "01/01/2026"], "date", ",", "`format`"),
        (["1,234", "5"], MONEY, ",", "`decimal`"),
        (["1.230"], MONEY, ";", "`decimal`"),
        (["1,000"], "integer", ";", "`decimal`"),
        (["31/01/26"], "date", ",", "`years_from`"),
        # Both orders are attested, so no majority can say which 03/04 is.
        (["13/01/2026", "14/01/2026", "03/04/2026", "01/31/2026"], "date", ",", "`format`"),
        (["1.5", "2.5", "1.250", "3,5"], MONEY, ";", "`decimal`"),
        (["1.500", "2.500", "2.5"], "integer", ";", "`decimal`"),
    ],
)
def test_what_can_be_read_two_ways_is_refused(read, cells, kind, separator, setting):
    with pytest.raises(RefusedFile, match=setting):
        read.values(cells, kind, separator, max_rejects=5)


def test_one_value_settles_its_column(read):
    assert read.values(["03/04/2026", "01/31/2026"], "date") == [date(2026, 3, 4), DAY]
    assert read.values(["1.234", "2,5"], MONEY, ";") == [1234, 2.5]
    assert read.values(["01/01/2026"], "date") == [date(2026, 1, 1)]


@pytest.mark.parametrize(
    "cells", [["31/01/2026", "soon"], ["03/04/2026", "soon"], ["2026-01-31", "03/04/2026", "2026-02-01"]]
)
def test_a_bad_value_is_named_before_any_doubt(read, cells):
    with pytest.raises(RefusedFile, match=f'line 3: v "{cells[1]}" .*`max_rejects`'):
        read.values(cells, "date")


def test_a_value_in_a_second_spelling_is_rejected(read):
    assert read.values(["2026-01-31", "03.04.2026", "2026-01-31"], "date", max_rejects=1) == [DAY, DAY]


@pytest.mark.parametrize(
    ("cell", "settings", "expected"),
    [
        ("03/04/2026", {"type": "date", "format": "%d/%m/%Y"}, date(2026, 4, 3)),
        ("03/04/2026 10:15", {"type": "timestamp", "format": "%m/%d/%Y"}, datetime(2026, 3, 4, 10, 15)),
        ("10h15 3.4.2026 +0100", {"type": "timestamp", "format": "%Hh%M %d.%m.%Y %z"}, datetime(2026, 4, 3, 9, 15)),
        ("31/01/30", {"type": "date", "years_from": 1930}, date(1930, 1, 31)),
        ("31 Jan 29", {"type": "date", "years_from": 1930}, date(2029, 1, 31)),
        ("310175", {"type": "date", "format": "%d%m%y", "years_from": 2000}, date(2075, 1, 31)),
        ("1.234", {"type": MONEY, "decimal": ","}, 1234),
        ("1,234", {"type": MONEY, "decimal": "."}, 1234),
        ("", {"type": "integer", "default": "7"}, 7),
        (" a ", {"type": "text", "trim": True}, "a"),
        (" NA ", {"type": "text"}, " NA "),
    ],
)
def test_settings(read, cell, settings, expected):
    assert read.values([cell], settings) == [expected]


@pytest.mark.parametrize(("cell", "format"), [("3/4/26", "%d/%m/%Y"), ("2026111", "%Y%m%d"), ("epoch", "%d/%m/%Y")])
def test_a_format_is_strict(read, cell, format):
    with pytest.raises(RefusedFile, match=f'line 2: v "{cell}" is not'):
        read.values([cell], {"type": "date", "format": format})


def test_nulls_are_empty_cells(read):
    assert read.values(["NA", "-1", "2"], "integer", nulls=("NA", "-1")) == [None, None, 2]
    assert read.values([" NA "], {"type": "integer", "default": "0"}, nulls=("NA",)) == [0]


@pytest.mark.parametrize(
    ("format", "cell", "time"),
    [
        ("epoch_s", "1767254400", "2026-01-01 08:00"),
        ("epoch_s", "1767254400.1234569", "2026-01-01 08:00:00.123456"),
        ("epoch_s", "1.7672544e9", "2026-01-01 08:00"),
        ("epoch_ms", "-1", "1969-12-31 23:59:59.999"),
        ("epoch_us", "1767254400000001", "2026-01-01 08:00:00.000001"),
        ("epoch_ns", "1767254400000001999", "2026-01-01 08:00:00.000001"),
        ("epoch_days", "20454", "2025-12-31 23:00"),
        ("excel", "46023.3333333333", "2026-01-01 07:00"),
        ("excel", "46023,5", "2026-01-01 11:00"),
        (None, "2026-01-01 10:00:00.1234569", "2026-01-01 09:00:00.123456"),
        (None, "2026-01-01T23:59:59.999999999Z", "2026-01-01 23:59:59.999999"),
        (None, "31.01.2026 10:00:00,123456999999", "2026-01-31 09:00:00.123456"),
        ("%d/%m/%Y %H:%M:%S.%f", "01/01/2026 10:00:00.1234569", "2026-01-01 09:00:00.123456"),
        ("%d/%m/%Y %H:%M:%S.%n", "01/01/2026 10:00:00.123456999", "2026-01-01 09:00:00.123456"),
    ],
)
def test_counted_times_and_digits_beyond_microseconds(read, format, cell, time):
    spec = {"type": "timestamp", "format": format}
    assert read.values([cell], spec, timezone="Europe/Oslo") == [datetime.fromisoformat(time)]


def test_counted_days(read):
    assert read.values(["59", "61"], {"type": "date", "format": "excel"}) == [date(1900, 2, 28), date(1900, 3, 1)]
    assert read.values(["-1"], {"type": "date", "format": "epoch_days"}) == [date(1969, 12, 31)]


@pytest.mark.parametrize(
    ("format", "cell"),
    [("epoch_s", "1767254400000"), ("epoch_ms", "9" * 30), ("epoch_ms", "1,5"), ("excel", "60"), ("excel", "1e99")],
)
def test_a_count_that_is_no_time_is_a_bad_row(read, format, cell):
    assert format in read.refusal(f'v\n"{cell}"\n', {"v": {"type": "timestamp", "format": format}})


@pytest.mark.parametrize("decimal", [None, "."])
def test_one_currency_sign_is_dropped(read, decimal):
    spec, cells = {"type": "decimal(9,2)", "decimal": decimal}, ["$1,234.50", "-$5.00", "$-5", "($ 5.00)", "$(5)", "7"]
    assert read.values(cells, spec) == [Decimal("1234.5"), -5, -5, -5, -5, 7]
    assert "line 3: v has amounts in $ and in US$" in read.refusal("v\n$1\nUS$2\n", {"v": spec}, max_rejects=9)


def test_a_currency_sign_may_follow_the_amount(read):
    assert read.values(["1.234,50\u00a0€", "-5€"], "decimal(9,2)") == [Decimal("1234.5"), -5]


def test_changed_lines_cannot_bring_a_second_currency(read):
    lines = ["id,v", *(f"{n},{'$' * (n == 20)}1" for n in range(50)), ""]
    texts = "\n".join(lines), "\n".join(lines).replace("40,1", "40,€1")
    base, new = (read.file(text, {"id": "text", "v": "integer"}, key=("id",)) for text in texts)
    assert read.difference(new, base) is None


def test_a_workbook_may_have_date_cells_beside_dates_typed_as_text(read):
    book = read.workbook(data=[["v"], [date(2000, 5, 22)], ["23/04/2002"], ["01/02/2001"]])
    assert read.rows(book, {"v": "date"}, "a.xlsx") == [(date(2000, 5, 22),), (date(2002, 4, 23),), (date(2001, 2, 1),)]
    book = read.workbook(data=[["v"], [date(2000, 5, 22)], ["01/02/2001"]])
    assert "`format`" in read.refusal(book, {"v": "date"}, "a.xlsx")


def test_dates_that_a_spreadsheet_converted_in_the_other_order_are_refused(read):
    cells = [[date(2026, day, 1)] for day in range(2, 8)]
    assert "swapped" in read.refusal(read.workbook(data=[["v"], *cells, ["13/01/2026"]]), {"v": "date"}, "a.xlsx")
    assert (
        len(read.rows(read.workbook(data=[["v"], *cells, ["13/01/2026"], ["09/01/2026"]]), {"v": "date"}, "a.xlsx"))
        == 8
    )


@pytest.mark.parametrize(("cell", "spelling"), [("1.5", {"n": "."}), ("15", None), (".", None), ("n.a.", None)])
def test_a_point_in_a_null_says_nothing_of_the_decimal_mark(read, cell, spelling):
    nulls = (cell,) if not cell[0].isdigit() else ()
    staged = read.stage(read.file(f"id,n\n1,2\n2,{cell}\n", {"id": "integer", "n": "decimal(9,2)"}, nulls=nulls))
    assert staged.plain_rows
    assert next(iter(staged.spellings.values()), None) == spelling

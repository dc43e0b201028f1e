"""Files that were damaged on their way, or that can be meant two ways."""

import gzip
from datetime import datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from starvault.errors import RefusedFile
from starvault.model.settings import Trailer
from starvault.sources import files


def test_a_column_may_have_its_own_nulls_and_zone(read):
    columns = {
        "a": "text",
        "b": {"type": "integer", "nulls": ("NA",)},
        "c": {"type": "text", "nulls": ()},
        "d": {"type": "timestamp", "timezone": "Asia/Tokyo"},
    }
    for time in ("2026-01-01 12:00:00", "1 Jan 2026 12:00"):
        rows = read.rows(f"a,b,c,d\nNA,NA,-,{time}\n", columns, nulls=("-",))
        assert rows == [("NA", None, "-", datetime(2026, 1, 1, 3))]


@pytest.mark.parametrize(
    ("header", "row", "key", "shifted", "possible"),
    [
        ("a,id", "Oslo, Norway,1", None, (1,), [(1,)]),
        ("id,a", "1,2,Oslo", (1,), (2,), [(1,), (2,)]),
        ("id,a", "1,1,Oslo", (1,), None, [(1,)]),
        ("a,b,id", "Oslo,1", None, (1,), [(1,)]),
        ("id,a,b", "1,2", (1,), None, [(1,)]),
        ("a,id,b", "Oslo, Norway,1,Smith, Ann", None, None, [(1,)]),
        ("id,a", '"1","the "best" one"', (1,), None, [(1,)]),
    ],
)
def test_the_key_of_a_ragged_row_is_looked_for_where_it_may_have_moved(read, header, row, key, shifted, possible):
    file = read.file(f"{header}\n{row}\n", {"id": "integer", "a": "text"}, key=("id",), max_rejects=1)
    (reject,) = read.stage(file).rejects
    assert (reject.key, reject.shifted_key, reject.possible_keys) == (key, shifted, possible)
    copy = replace(file, path=file.path.with_name("copy.csv"))
    assert files.blank(read.local, file, [(1,)], (), copy.path)
    assert copy.path.read_text().split()[1].strip(",") == "1"


def test_a_cell_too_many_between_the_parts_of_a_key(read):
    columns = {"shop": "integer", "a": "text", "id": "integer"}
    file = read.file("shop,a,id\n7,Oslo, Norway,1\n", columns, key=("id", "shop"), max_rejects=1)
    assert read.stage(file).rejects[0].possible_keys == [(1, 7)]


@pytest.mark.parametrize(
    ("cells", "kind", "shown"),
    [
        (["2.00", "3"], "decimal(9,3)", "."),
        (["1.234", "2.5"], "decimal(9,3)", "."),
        (["1.234", "2,5"], "decimal(9,3)", ","),
        (["1 234", "5"], "decimal(9,3)", None),
        (["1.5e3", "5"], "float", None),
        (["2.5"], {"type": "float", "decimal": "."}, None),
        (["31/01/2026"], "date", "%d/%m/%Y"),
        (["01/01/2026"], "date", None),
        (["2026-01-31"], "date", None),
    ],
)
def test_the_spelling_that_cells_show(read, cells, kind, shown):
    file = read.column(cells, kind, ";")
    assert read.stage(file).spellings == ({file.delivery_id: {"v": shown}} if shown else {})


@pytest.mark.parametrize("last", ["1,2.5", "1,2"])
def test_a_difference_keeps_the_spelling_of_its_base(read, last):
    lines = "id,v\n2,1\n3,1\n4,1\n5,1\n"
    columns = {"id": "integer", "v": "float"}
    file, base = (read.file(f"{lines}{end}\n", columns, key=("id",)) for end in (last, "1,2.5"))
    assert list(read.difference(file, base).spellings.values()) == [{"v": "."}]


def test_a_column_keeps_its_spelling(read):
    def check(cells, kind, earlier, **settings):
        files.refuse_other_spelling(read.local, read.column(cells, kind, ";", **settings), {"v": earlier, "gone": "."})

    with pytest.raises(RefusedFile, match=r'line 3: v "1\.234".*`decimal`'):
        check(["2,5", "1.234"], "decimal(9,3)", ".")
    with pytest.raises(RefusedFile, match=r"03/04/2026.*`format`"):
        check(["01/31/2026", "03/04/2026"], "date", "%d/%m/%Y")
    check(["2,5", "1.234,5", "7"], "decimal(9,3)", ".")
    check(["2,5", "1.234"], "decimal(9,3)", ".", is_trusted=True)
    files.refuse_other_spelling(read.local, read.file('{"v": 1.234}', {"v": "float"}, "a.jsonl"), {"v": ","})


def test_a_gzip_file_may_not_unpack_too_far(read, monkeypatch):
    monkeypatch.setattr("starvault.sources.files.compression.MAX_UNPACKED_BYTES", 2**20)
    content = b"v\n1\n" + b"\n" * 2**26
    assert "unpacks to more" in read.refusal(content, {"v": "text"}, "a.csv.gz")
    for name in ("a.csv", "a.csv.gz"):
        assert b"".join(files.unpacked(read.file(content[:999], {}, name).path, name)) == content[:999]
    cut = read.file(lambda path: path.write_bytes(gzip.compress(content[:999])[:-9]), {}, "a.csv.gz")
    with pytest.raises(RefusedFile, match="not a whole gzip"):
        list(files.unpacked(cut.path, cut.name))


SALES = {"name": "text", "amount": "decimal(9,2)"}


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("a,1\nb,2\nSubtotal,3\nc,4", 4),
        ("a,1\nTotal north,9\nb,2\nc,4\nTotal south,6", 6),
        ("a,0.1\nb,0.2\nGRAND TOTAL:,0.3", 4),
        ("Total,3\na,1\nb,2", 2),
        ("a,1\nname,amount\nb,2\nZwischensumme,3", 5),
        ("Total Energies,5\nShell,2\nTotal,7", 4),
        ('a,"1.000,5"\nb,"2,5"\nSum,"1.003,0"', 4),
        ("a,5\nb,-5\nTotal,0", 4),
        ("a,10.00\nb,20.00\nTotal,30.01", 4),
    ],
)
def test_a_total_refuses_the_file(read, rows, line):
    content = f"name,amount\n{rows}\n"
    assert f"line {line}: the row is a total" in read.refusal(content, SALES)
    assert read.rows(content, SALES, skip_when="false")


@pytest.mark.parametrize("max_rejects", [0, 1])
@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,amount\n1,1\n2,2\nTotal,3\n", {"id": "integer"}),
        ("day,amount\n2026-01-01,1\n2026-01-02,2\nTotal,3\n", {"day": "date"}),
        ("undeclared,amount\na,1\nb,2\nTotal,3\n", {}),
        ("id,n,amount\nN,a,1\nN,b,2\nN,Subtotal,3\n", {"id": "text", "n": "text"}),
        ("id,n,amount\na,,1\nb,,2\nTotal,,3\n", {"id": "text", "n": {"type": "text", "default": "none"}}),
    ],
)
def test_a_totals_label_may_stand_in_any_column(read, content, columns, max_rejects):
    assert "line 4: the row is a total" in read.refusal(
        content, columns | {"amount": "integer"}, max_rejects=max_rejects
    )


@pytest.mark.parametrize(
    "rows",
    [
        "1,a,,1\n2,b,,2\n3,Total,,9",
        "1,a,x,1\n2,b,y,2\n4,Total,z,3",
        "1,a,,1\n2,b,,2\n4,Totally,,3",
        "4,Total,,0\n5,a,,1",
    ],
)
def test_a_row_that_only_looks_like_a_total_is_loaded(read, rows):
    columns = {"id": "integer", "name": "text", "city": "text", "amount": "integer"}
    assert len(read.rows(f"id,name,city,amount\n{rows}\n", columns, key=("id",))) == len(rows.split())


POSTINGS = {"id": "text", "amount": "decimal(9,2)", "currency": "text", "day": "date"}


@pytest.mark.parametrize("key", [(), ("id",)])
@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        ("Total;30,00;EUR;", True),
        ("TOTAL:;30,00;EUR;31.01.2026", True),
        ("Gesamt;30,00;-;", True),
        ("Grand total;30,00;2 rows;31.01.2026", True),
        ("Total;30,00;USD;", False),
        ("Total;30,00;EUR;01.02.2026", False),
        ("Total;31,00;EUR;31.01.2026", False),
        ("Total Energies;30,00;EUR;31.01.2026", False),
    ],
)
def test_a_total_may_repeat_the_row_above_it(read, last, is_total, key):
    content = f"id;amount;currency;day\nA;10,00;EUR;31.01.2026\nB;20,00;EUR;31.01.2026\n{last}\n"
    if is_total:
        assert "line 4: the row is a total" in read.refusal(content, POSTINGS, key=key)
    else:
        assert len(read.rows(content, POSTINGS, key=key)) == 3


@pytest.mark.parametrize(
    ("rows", "last", "is_total"),
    [
        (10, "Total;1.000,00;All branches;01.02.2026", True),
        (9, "Total;900,00;All branches;01.02.2026", False),
        (10, "Total;1.000,01;All branches;01.02.2026", False),
        (10, "Total accounts;1.000,00;10 accounts;", True),
        (10, "ALL;1.000,00;Total;", True),
        (10, "TRL;1.000,00;10;", True),
        (10, "Celkem;1.000,00;;", True),
        (10, "Итого:;1.000,00;;", True),
        (1, "ALL;100,00;EUR;31.01.2026", False),
        (10, "Total Energies;5.000,00;USD;01.02.2026", False),
    ],
)
def test_the_exact_total_of_many_rows_may_hold_any_other_cells(read, rows, last, is_total):
    content = "id;amount;currency;day\n" + "".join(f"n{n};100,00;EUR;31.01.2026\n" for n in range(rows)) + f"{last}\n"
    if is_total:
        assert f"line {rows + 2}: the row is a total" in read.refusal(content, POSTINGS)
    else:
        assert len(read.rows(content, POSTINGS)) == rows + 1


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        ("Total;1.100,00;;", True),
        ("Total;1.100,00;EUR;31.01.2026", True),
        ("Total;-3,00;;", True),
        ("Total EUR;400,00;;\nTotal USD;600,00;;", True),
        ("Total;150,00;EUR;31.01.2026", False),
        ("Total Energies;150,00;;\nz;100,00;EUR;31.01.2026", False),
    ],
)
def test_a_total_that_does_not_add_up_is_told_by_its_place_and_shape(read, last, is_total):
    content = "id;amount;currency;day\n" + "".join(f"n{n};100,00;EUR;31.01.2026\n" for n in range(10)) + f"{last}\n"
    if is_total:
        assert "line 12: the row looks like a total, though its amount is not" in read.refusal(content, POSTINGS)
    else:
        assert len(read.rows(content, POSTINGS)) == content.count("\n") - 1


def test_an_unchanged_line_that_now_repeats_the_row_above_it_is_found(read):
    text = "id,amount,currency,day\n" + "".join(f"n{n},0,USD,\n" for n in range(20)) + "last,5,{},\nTotal,5,EUR,\n"
    file, base = (read.file(text.format(currency), POSTINGS, key=("id",)) for currency in ("EUR", "USD"))
    assert read.stage(base).counts == {base.delivery_id: 22}
    assert read.difference(file, base) is None
    with pytest.raises(RefusedFile, match="line 23: the row is a total"):
        read.stage(file)


def test_a_total_is_found_though_it_counts_a_bad_value(read):
    assert "line 5: the row is a total" in read.refusal(
        "name,amount\na,9\nb,1O\nc,20\nTotal,39\n", SALES, max_rejects=1
    )
    assert len(read.rows("name,amount\na,9\nb,1O\nc,20\nTotal,7\n", SALES, max_rejects=1)) == 3


def test_an_unchanged_line_that_has_become_a_total_is_found(read):
    text = "name,amount\n" + "".join(f"n{n},1\n" for n in range(20)) + "last,{}\nTotal,25\nz,9\n"
    file, base = (read.file(text.format(last), SALES, key=("name",)) for last in (5, 4))
    assert read.difference(file, base) is None
    assert (read.stage(base).counts, read.stage(base).plain_rows) == ({base.delivery_id: 23}, {})  # as for Parquet


def test_a_trailers_sum_names_the_bad_value_that_it_lacks(read):
    trailer = Trailer(when="name = 'T'", sums={"amount": "amount"})
    refusal = read.refusal("name,amount\na,9\nb,1O\nT,19\n", SALES, max_rejects=1, trailer=trailer)
    assert "but it is 9" in refusal
    assert "lacks the value in line 3, which is not exactly" in refusal


def test_a_difference_gives_way_to_a_subtotal_or_a_repeated_header(read):
    lines = "name,amount\n" + "".join(f"n{n},1\n" for n in range(9))
    for extra in ("Subtotal,9\nz,1\n", "name,amount\n", "NAME,Amount\n"):
        file, base = (read.file(text, SALES, key=("name",)) for text in (lines + extra, lines))
        assert read.difference(file, base) is None


@pytest.mark.parametrize("again", ["id,city", '"id","city"', "ID, City", "\ufeffid,city", '\ufeff"id","city"'])
def test_a_repeated_header_is_passed_over(read, again):
    columns = {"id": "text", "city": "text"}
    file = read.file(f"id,city\n1,city\n{again}\n2,Rome\n", columns, key=("id",))
    assert read.numbered(read.stage(file)) == [("1", "city", 1), ("2", "Rome", 2)]
    assert files.line_of(read.local, file, 2) == 4
    copy = file.path.with_name("copy.csv")
    assert files.blank(read.local, replace(file, plain_rows=2), [("2",)], (), copy)
    assert copy.read_text(encoding="utf-8") == f"id,city\n1,city\n{again}\n2,\n"


def test_a_repeated_header_in_a_workbook_or_in_another_order(read):
    book = read.workbook(data=[["name", "amount"], ["a", 1], ["name", "amount"], ["b", 2]])
    assert read.rows(book, SALES, "a.xlsx") == [("a", 1), ("b", 2)]
    assert "line 3: the header comes again" in read.refusal("a,b\n1,2\nb,a\n3,4\n", {"a": "text", "b": "text"})


def test_an_integer_whose_digits_a_spreadsheet_dropped_is_bad(read):
    assert read.values(["1.23456789012E+11", "1.2E+10", "1e3"], "integer") == [123456789012, 12 * 10**9, 1000]
    for cell in ("1.23457E+11", "-1E+15", "1,23457E+15"):
        assert "dropped digits" in read.refusal(f"n;v\n1;{cell}\n", {"v": "integer"})
    assert read.values(["1.23457E+15"], "float") == [1.23457e15]


@pytest.mark.parametrize("kind", ["integer", "text"])
def test_a_formula_that_was_never_computed_is_bad(read, kind):
    for book in (read.formatted(("=A2*2", "0")), read.workbook(data=[["id", "v"], [1, "=A2*2"]])):
        assert 'line 2: v "=A2*2" is a formula that was never computed' in read.refusal(book, {"v": kind}, "a.xlsx")
        assert read.rows(book, {"id": "integer"}, "a.xlsx") == [(1,)]


def test_a_workbooks_number_as_text_has_the_digits_that_excel_shows(read):
    shown = {
        (123, "0000000"): "0000123",
        (12345678, "00000"): "12345678",
        (12341234, "00000\\-0000"): "01234-1234",
        (7, '"INV-"0000'): "INV-0007",
        (1.1, "0.00"): "1.10",
        (-1234.5, '#,##0.00 "kg";[Red]-#,##0.00'): "-1234.50",
        (0.15, "0%"): "0.15",
        (1e-5, "General"): "0.00001",
        (1.5e20, "General"): "150000000000000000000",
    }
    assert read.rows(read.formatted(*shown), {"v": "text"}, "a.xlsx") == [(text,) for text in shown.values()]
    assert read.rows(read.formatted((1.25, "0.0")), {"v": "float"}, "a.xlsx") == [(1.25,)]


def test_far_cells_on_other_sheets_are_not_read(read):
    far = {f"s{n}": [["x"], *[[]] * rows, {"XFD": 1}] for n, rows in enumerate([100, 3000, 10_000])}
    book = read.workbook(data=[["v"], [1]], **far)
    assert read.rows(book, {"v": "integer"}, "a.xlsx") == read.rows(book, {"v": "integer"}, "a.xlsx", sheet=1) == [(1,)]


def arrow_file(columns, **options):
    return lambda path: pq.write_table(pa.table(columns), path, **options)


def test_int96_is_utc_and_wide_decimals_are_exact(read):
    amount = Decimal("1234567890123456.78")
    columns = {"seen": [datetime(2026, 7, 1, 12)], "amount": pa.array([amount], pa.decimal256(76, 38))}
    content = arrow_file(columns, use_deprecated_int96_timestamps=True)
    rows = read.rows(content, {"seen": "timestamp", "amount": "decimal(38,2)"}, "a.parquet", timezone="Europe/Berlin")
    assert rows == [(datetime(2026, 7, 1, 12), amount)]


def test_a_parquet_page_with_a_wrong_checksum(read):
    content = arrow_file({"v": ["sound"]}, write_page_checksum=True, compression="none", write_statistics=False)
    file = read.file(content, {"v": "text"}, "a.parquet")
    assert read.numbered(read.stage(file)) == [("sound", 1)]
    damaged = file.path.read_bytes().replace(b"sound", b"wound")
    assert "checksum" in read.refusal(damaged, {"v": "text"}, "a.parquet")
    assert read.rows(damaged, {"v": "text"}, "a.parquet", is_trusted=True) == [("wound",)]


def test_a_binary_column_is_named(read):
    content = arrow_file({"id": [1], "photo": [b"\xff\xd8"]})
    assert read.rows(content, {"id": "integer"}, "a.parquet") == [(1,)]
    assert "photo holds bytes" in read.refusal(content, {"id": "integer", "photo": "text"}, "a.parquet")


@pytest.mark.parametrize("content", ["v\nZoë\n", "v\nŁódź ā\n"])
def test_utf8_is_not_read_in_another_encoding(read, content):
    assert "the text is UTF-8" in read.refusal(content, {"v": "text"}, encoding="latin-1")
    assert read.rows("v\nZoë\n".encode("cp1252"), {"v": "text"}, encoding="cp1252") == [("Zoë",)]


@pytest.mark.parametrize("settings", [{}, {"header": False, "encoding": "latin-1", "max_rejects": 99}])
def test_a_misnamed_file_is_told_what_it_is(read, settings):
    kinds = {"gzip": gzip.compress(b"v\n1\n"), "xlsx": read.workbook(a=[["v"]]), "Parquet": arrow_file({"v": [1]})}
    for kind, content in kinds.items():
        assert kind in read.refusal(content, {"v": "text"}, **settings)


def test_a_vouched_file_reads_as_it_was_loaded(read):
    content = "name,n\nZoë,1E+12\nSubtotal,1E+12\n"
    rows = read.rows(content, {"name": "text", "n": "integer"}, encoding="cp1252", is_trusted=True)
    assert rows == [("ZoÃ«", 10**12), ("Subtotal", 10**12)]
    assert read.rows("a,b\na,b\nb,a\n", {"a": "text"}, is_trusted=True) == [("a",), ("b",)]
    book = read.formatted((123, "00000"), ("=1+1", "0"))
    assert read.rows(book, {"v": "text"}, "a.xlsx", is_trusted=True) == [("123",), ("0",)]


def test_a_value_that_equals_its_columns_name_is_no_header(read):
    assert read.rows(",word\n0,word\n", {"word": "text"}) == [("word",)]
    assert read.rows("word\nWord\nword\nb\n", {"word": "text"}) == [("Word",), ("b",)]


def test_a_merged_cell_holds_for_its_rows_but_an_amount_counts_once(read):
    columns = {"id": "integer", "region": "text", "amount": "integer"}
    rows = [list(columns), [1, 7, 5], [2], [], [3]]
    file = read.file(read.workbook(data=rows), columns, "a.xlsx", key=("id",))
    book = openpyxl.load_workbook(file.path)
    book.active["B2"].number_format = "000"
    book.active.merge_cells("B2:B4")
    book.active.merge_cells("C2:C3")
    book.save(file.path)
    rest = [(2, "007", None, 2), (3, None, None, 3)]
    assert read.numbered(read.stage(file)) == [(1, "007", 5, 1), *rest]
    copy = replace(file, path=file.path.with_name("copy.xlsx"))
    assert files.blank(read.local, file, [(1,)], (), copy.path)
    assert read.numbered(read.stage(copy)) == [(1, None, None, 1), *rest]


def test_a_wide_decimal_stays_exact_beside_a_file_of_floats(read):
    amount = Decimal("1234567890123456.78")
    columns = ([0.5], pa.array([amount], pa.decimal256(50, 2)))
    staged = read.stage(*(read.file(arrow_file({"v": v}), {"v": "decimal(38,2)"}, "a.parquet") for v in columns))
    assert read.numbered(staged) == [(Decimal("0.5"), 1), (amount, 1)]

"""Headers, footers, numbers that are no measures, and files that are no tables."""

import bz2
import datetime as dt
import lzma
from decimal import Decimal

import pytest
from support.compression import zipped
from support.workbooks import workbook

from starvault import RefusedFile, StarvaultError, Warehouse

PAYMENTS = "department,paid_on,amount\nHealth,2026-01-16,10.50\nTotal Energies,2026-01-17,7.25\n"


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("code,name,num,remark\nAAA,Alpha,101\nBBB,Beta,102\nCCC,Gamma,103,old\n", 3),
        ("code,name,num,remark\nAAA,Alpha,101\nBBB,Beta,102\n", 2),
        ("C001,Ana,Oslo\nC002,Ben,Rome\n", 2),
        ("ana@example.org,Ana\nben@example.org,Ben\n", 2),
        ("Ana,Oslo\nBen,Oslo\nCy,Rome\n", 3),
        ("2020,Ana\n2021,Ben\n", 2),
        ("1,Ana,,,\n2,Ben,a,b,c\n3,Cy,a,b,c\n", 3),
        ("7,Ana,NULL\n8,Ben,5\n", 2),
        ("country,2020,2021\nNorway,5,6\nItaly,7,8\n", 2),
        (",Spring,Spring\nshop,tea,jam\nQuay,5,6\nMall,7,8\n", 2),
        ("Staff, as of 2026-01-01\n\nid,name,city\n1,Ana,Oslo\n", 1),
        ("id\x01name\n1\x01Ana, Jr\n2\x01Ben\n", 2),
        ('id,note\n1,"a \\"b\\" c"\n2,"d, \\"e\\" f"\n', 2),
        ("id,note,note\n1,a,b\n", 1),
    ],
)
def test_every_row_is_loaded_and_no_title(drafted, text, rows):
    model = drafted({"items.csv": text})
    assert model.rows("SELECT count(*) FROM history.items") == [(rows,)]
    assert not {"max_rejects", "skip_when"} & model.sources["items"].keys()


def test_a_header_that_cannot_be_told_is_asked_about(drafted):
    model = drafted({"pairs.csv": "Tier,Laut\nKuh,Muh\n"})
    assert any("`Tier, Laut` is a row" in question for question in model.draft.questions)
    assert model.rows("SELECT tier, laut FROM history.pairs") == [("Kuh", "Muh")]


def test_a_row_that_lacks_a_middle_cell_is_no_short_row(drafted):
    model = drafted({"items.csv": "id,name,size\n1,Tea,5\n2,6\n3,Jam,7\n"}, edit=("# max_rejects: 1", "max_rejects: 1"))
    assert model.rows("SELECT name FROM history.items ORDER BY id") == [("Tea",), ("Jam",)]


@pytest.mark.parametrize(
    "footer",
    [
        "\nReport made in February,,\n",
        "\n(2 rows affected)\n\nCompletion time: 2026-01-31T10:00:00\n",
        "# exported by Ana\n",
        "TRAILER,2\n",
        "Total,,17.75\n",
        ",,17.75\n",
        "Total,,17.75\nPrinted on 31 January\n",
        "-----,-----,-----\n",
    ],
)
def test_a_footer_is_left_out_and_no_other_row(drafted, footer):
    model = drafted({"payments_2026-01-31.csv": PAYMENTS + footer})
    assert model.rows("SELECT count(*), sum(amount) FROM history.payments") == [(2, Decimal("17.75"))]
    later = "department,paid_on,amount\nReport made in May,2026-02-01,1\nTotal,2026-02-02,1\n"
    footer = footer.replace("February", "March").replace("17.75", "2")
    model.land({"payments_2026-02-28.csv": later + footer})
    model.warehouse.load()
    assert model.rows("SELECT count(*), sum(amount) FROM history.payments") == [(4, Decimal("19.75"))]


def test_a_total_does_not_hide_a_name_like_it(drafted):
    model = drafted({"sales.csv": "shop,amount\nQuay,1\nTotal Energies,5\nTotal north,6\n"})
    assert model.rows("SELECT shop FROM history.sales ORDER BY 1") == [("Quay",), ("Total Energies",)]


@pytest.mark.parametrize("last", ["ALL,shops,145", "Итого,,145", "Yhteensä,,145", "Total,,200"])
def test_any_total_that_a_load_would_refuse_is_skipped(drafted, last):
    rows = "".join(f"s{n},Oslo,{10 + n}\n" for n in range(10))
    model = drafted({"sales.csv": f"shop,city,amount\n{rows}{last}\n"})
    assert model.rows("SELECT sum(amount) FROM history.sales") == [(145,)]


def test_equal_payments_are_two(drafted):
    model = drafted({"fees.csv": "payer,amount\nAna,5.5\nAna,5.5\nBen,1\n"})
    assert model.rows("SELECT sum(amount) FROM history.fees") == [(12,)]


def test_codes_and_dates_are_no_measures(drafted):
    model = drafted(
        {
            "trans.asc": "trans_id;date;booked;amount;account;payee;fy;season;tel_no;zip;sent_at;qty\n"
            "1;930101;20260131;700.5;41403269;66487163;26;2025;4712345;10115;1767254400;2\n"
            "2;981231;20260201;12;1230;89597016;26;2026;4754321;80331;1767340800;30\n"
        }
    )
    assert model.facts["trans"]["measures"] == ["amount", "qty"]
    assert model.rows("SELECT date, sent_at, event_date_key FROM mart.fact_trans WHERE trans_id = 1") == [
        (dt.date(1993, 1, 1), dt.datetime(2026, 1, 1, 8), 19930101)
    ]


@pytest.mark.parametrize(
    ("text", "edit", "value"),
    [
        ("id,v\n1,03/04/2026\n", ("v: date", 'v: {type: date, format: "%m/%d/%Y"}'), dt.date(2026, 3, 4)),
        ("id;v\n1;1.234\n", ("v: decimal(18,3)", 'v: {type: "decimal(18,3)", decimal: ","}'), 1234),
        ("id,v,w\n1,03/04/2026,01/31/2026\n", None, dt.date(2026, 3, 4)),
        ("id;v;w\n1;1.234;2,5\n", None, 1234),
    ],
)
def test_a_value_with_two_meanings_is_left_to_the_user(drafted, text, edit, value):
    assert drafted({"terms.csv": text}, edit=edit).rows("SELECT v FROM history.terms") == [(value,)]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.txt", '<all>\n<row id="1" name="Ana, Jr"/>\n<row id="2" name="Ben, Sr"/>\n</all>\n', "XML"),
        ("a.csv", "<!DOCTYPE html>\n<html><body>Not found</body></html>\n", "HTML"),
        ("a.dat", "0001Ana       Oslo    \n0002Ben, Jr   Rome    \n", "fixed-width"),
        ("a.dat", "0001ANA20260131000500\n0002BEN20260131000700\n", "fixed-width"),
        ("a.dat", "0001Ana       Oslo    \x850002Ben       Rome    \x85".encode("cp037"), "fixed-width"),
        ("a.txt", '{"id": 1, "name": "Ana"}\n', "JSON"),
        ("a.sql", "INSERT INTO a (id, n) VALUES (1, 2);\n", "SQL"),
        ("a.txt", " id | name\n----+-----\n  1 | Ana\n", "drawn"),
        (
            "a.txt",
            "Dear Ana,\nhere are the files you wanted.\nThey are late, sorry, and not whole.\nBen\n",
            "separator",
        ),
        ("a.bin", bytes(range(256)) * 9, "not text"),
    ],
)
def test_what_is_no_table_is_not_drafted(drafted, put, tmp_path, name, content, reason):
    with pytest.raises(RefusedFile, match=reason):
        Warehouse.init(put({name: content}, "alone"), model=tmp_path / "other")
    model = drafted({name: content, "b.csv": "id,name\n1,Ana\n"})
    assert (list(model.sources), model.rows("SELECT name FROM history.b")) == (["b"], [("Ana",)])
    assert any("(sources.a)" in question and reason in question for question in model.draft.questions)


def test_a_broken_file_among_a_sources_files_is_refused(put, tmp_path):
    files = {"a_2026-01-01.csv": "id\n1\n", "a_2026-01-02.csv": "<html><body>Error</body></html>"}
    with pytest.raises(RefusedFile, match="a_2026-01-02"):
        Warehouse.init(put(files), model=tmp_path)


def test_every_suffix_that_a_load_reads(drafted):
    text = "id,name\n1,Tromsø\n"
    files = {
        "a.csv.bz2": bz2.compress(text.encode()),
        "b.csv.xz": lzma.compress(text.encode()),
        "c_2026-01-01.zip": zipped({"inner.csv": text}),
        "d": text,
        "e.unl": text.encode("utf-16"),
        "f.json": '[{"id": 1, "name": "Tromsø"}]',
        "g.json": '{"count": 1,\n "data": {"items": [{"id": 1, "name": "Tromsø"}]}}',
    }
    model = drafted(files)
    assert [model.rows(f"SELECT id, name FROM history.{name}") for name in "abcdefg"] == [[(1, "Tromsø")]] * 7


def test_each_sheet_is_a_source(drafted):
    shops, sales = [["id", "name"], [1, "Quay"]], [["shop_id", "amount"], [1, 2.5]]
    model = drafted({"report_2026-01-31.xlsx": workbook(Sheet=[["Read me first"]], Shops=shops, Sales=sales)})
    assert model.rows("SELECT name, amount FROM mart.fact_sale JOIN mart.dim_shop USING (shop_key)") == [("Quay", 2.5)]


@pytest.mark.parametrize(
    "name",
    [
        "shops/part-00000-3f2a9c1e-1111-2222-3333-20250101abcd-c000.csv",
        "shops/part-00000-tid-8812345678901234567-3f2a9c1e-1111-2222-3333-20250101abcd-12-1.c000.csv",
        "shops/run-1767254400000-part-r-00000",
        "shops/000000_0",
        "shops/data_0_0_0.csv",
        "shops/2026_01_31_1769817600000_0.csv",
        "shops/year=2026/month=01/day=31/9f86d081884c7d65.csv",
        "shops_1767254400.csv",
    ],
)
def test_a_source_is_named_after_what_it_holds(put, tmp_path, name):
    folder = put({name: "id,name\n1,Quay\n"})
    Warehouse.init(folder / name.split("/")[0], model=tmp_path)
    Warehouse(tmp_path).load()
    assert Warehouse(tmp_path).query("SELECT name FROM history.shops") == [{"name": "Quay"}]


def test_the_files_of_a_delta_table_are_not_its_rows(put, tmp_path):
    with pytest.raises(StarvaultError, match="Delta"):
        Warehouse.init(put({"t/_delta_log/0.json": "{}", "t/part-0.parquet": ""}), model=tmp_path)


@pytest.mark.parametrize("last", ["Annual report,,", "This row has blanks,,"])
def test_a_last_row_with_one_cell_stays_unless_it_is_plainly_a_footer(drafted, last):
    model = drafted({"costs.csv": f'item,note,size\nTea,"two\nlines",1\n{last}\n'})
    assert model.rows("SELECT count(*) FROM history.costs") == [(2,)]
    assert any("skip_when" in question for question in model.draft.questions)


def test_amounts_with_a_currency_sign_and_exported_nulls(drafted):
    model = drafted({"sales.csv": 'note,amount,fee\n\\N,"$1,234.50",$1\nb,\\N,€2\nc,-$4.50,$3\n'})
    assert model.rows("SELECT sum(amount), count(note) FROM mart.fact_sale") == [(1230, 2)]
    assert any("columns.fee" in question for question in model.draft.questions)


@pytest.mark.parametrize(
    "text",
    [
        "day,amount,slip\n2026-01-30,4.50,,\n2026-01-31,16,,\n",
        '"Id","Name","Amount"\n"A","Acme","4.5"\n"B","Beta","16"\n\n"Deals"\n"Copyright 2026"\n"Acme Inc"\n',
        "id,operation,amount\n1,C,4.5\n2,D,16\n",
        "id,record_type,amount\n1,D,4.5\n2,D,16\n",
        "order_id,sku,amount,updated_at\n1,A,4.5,2026-01-01 10:00:00\n1,B,16,2026-01-01 10:00:01\n",
    ],
    ids=["a separator ends each row", "a footer of several lines", "debits", "details", "an order's lines"],
)
def test_every_amount_counts(drafted, text):
    assert drafted({"orders_1.csv": text}).rows("SELECT sum(amount) FROM mart.fact_order") == [(20.5,)]


def test_header_detail_and_trailer_records(drafted):
    model = drafted({"pay_20260131.txt": "H|20260131|PAY\nD|1|Ana|10.50\nD|2|Ben|5.00\nD|3|Cy|5.00\nT|3|20.50\n"})
    assert model.rows("SELECT sum(column_4) FROM history.pay WHERE _op <> 'D'") == [(20.5,)]
    model.land({"pay_20260228.txt": "H|20260228|PAY\nD|1|Ana|1.00\nT|2|6\n"})
    with pytest.raises(RefusedFile, match="trailer"):
        model.warehouse.load()


def test_each_months_amounts_count(drafted):
    model = drafted({f"spend_2026-0{n}.csv": f"department,amount\nHealth,{n}.5\nRoads,1{n}\n" for n in (1, 2)})
    assert model.rows("SELECT sum(amount) FROM mart.fact_spend") == [(27,)]

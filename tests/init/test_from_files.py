import datetime as dt
import gzip
import io
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from support.workbooks import workbook

from starvault import ModelError, RefusedFile, StarvaultError, Warehouse
from starvault.cli import app

CUSTOMERS = "customer_id,name,city\n007,Ana,Oslo\n008,Ben,Rome\n"


def numbered(header, row, numbers):
    return "\n".join([header, *(row.format(n=n) for n in numbers)]) + "\n"


def test_dumps_a_feed_and_events_make_a_star(drafted):
    events = "id,payer,booked_at,amount,channel\n"
    model = drafted(
        {
            "customers_2026-01-01.csv": CUSTOMERS,
            "customers_2026-01-02.csv": CUSTOMERS.replace("Oslo", "Bergen"),
            "card_changes_20260101.csv": "op,card_no,kind,updated_at\nI,1,debit,2026-01-01\nD,1,debit,2026-01-02\n",
            "transactions_2026-01-01.csv": events + "1,007,2025-12-31 10:00:00,5,card\n",
            "transactions_2026-01-02.csv": events + "2,007,2026-01-02 10:00:00,7,card\n",
        }
    )
    assert {name: (one["mode"], one["key"]) for name, one in model.sources.items()} == {
        "customers": ("snapshot", "customer_id"),
        "card_changes": ("changes", "card_no"),
        "transactions": ("append", "id"),
    }
    assert model.sources["transactions"]["columns"]["amount"] == "decimal(18,2)"
    assert model.rows("""
        SELECT customer_id, city, booked_date_key FROM mart.fact_transaction
        JOIN mart.dim_customer ON payer_key = customer_key ORDER BY id""") == [
        ("007", "Oslo", 20251231),
        ("007", "Bergen", 20260102),
    ]
    assert model.rows("SELECT is_deleted FROM mart.dim_card WHERE card_no = 1") == [(True,)]
    assert "sources.transactions: payer refers to customers" in model.draft.guesses


def test_types_and_keys_hold_for_the_last_row_too(drafted):
    rows = numbered("store_no,line,grade,weight,seen,size", "{n},1,{n},{n},01/02/2026,{n}", range(1000, 6000))
    model = drafted({"stock_2026-01-01.csv": rows + "1000,2,0123,2.0625,01/31/2026,XL\n"})
    columns = model.sources["stock"]["columns"]
    assert [columns[name] for name in ("grade", "weight", "size")] == ["text", "decimal(18,4)", "text"]
    assert model.sources["stock"]["key"] == ["store_no", "line"]
    assert model.rows("SELECT min(seen), count(*) FROM history.stock") == [(dt.date(2026, 1, 2), 5001)]


def test_a_date_that_only_some_values_decide(drafted):
    days = "".join(f"{n},{day}/2026\n" for n, day in enumerate(["01/02", "05/25", "12/01"]))
    assert drafted({"terms.csv": "id,starts\n" + days}).rows("SELECT starts FROM history.terms WHERE id = 0") == [
        (dt.date(2026, 1, 2),)
    ]


def test_headers_that_change_or_are_no_names(drafted):
    model = drafted(
        {
            "firms_2026-01-01.csv": numbered("_id,Name,Unit.Price,order,valid_from", "{n},F{n},1.5,a,x", range(5)),
            "firms_2026-01-02.csv": numbered(
                '_id,Company,Unit.Price,order,valid_from,"a ""b"": #"', "{n},F{n},1.5,a,x,y", range(5)
            ),
        }
    )
    columns = model.sources["firms"]["columns"]
    assert columns["company"] == {"type": "text", "header": "Name"}
    assert columns["a_b_no"] == {"type": "text", "header": 'a "b": #', "optional": True}
    assert model.rows(
        'SELECT DISTINCT company, unit_price, "order", source_valid_from FROM mart.dim_firm WHERE id = 1'
    ) == [("F1", Decimal("1.5"), "a", "x")]


@pytest.mark.parametrize(
    ("names", "globs", "days"),
    [
        (["a_2026-01-31_part1.csv", "a_2026-01-31_part2.csv"], {"a": "a_*.csv"}, 1),
        (["2026-01-30/a.csv", "2026-01-31/a.csv"], {"a": "a.csv"}, 2),
        (["a 30.01.2026.csv", "a 31.01.2026.csv"], {"a": "a *.csv"}, 2),
        (["a_2025-12.csv", "a_2026-01.csv"], {"a": "a_*.csv"}, 2),
        (["a_20260131.csv", "a_old_20260131.csv"], {"a": "a_[0-9]*.csv", "a_old": "a_old_*.csv"}, 1),
        (["a/2026-01-31.csv", "b/2026-01-31.csv"], {"a": "a/*.csv", "b": "b/*.csv"}, 1),
        (["sp500 [eu]_2026-01-31.csv"], {"sp500_eu": "sp500 [[]eu]_*.csv"}, 1),
    ],
)
def test_names_give_sources_and_times(drafted, names, globs, days):
    model = drafted({name: f"id,name\n{number},x\n" for number, name in enumerate(names)})
    assert {name: source["files"] for name, source in model.sources.items()} == globs
    assert model.rows("SELECT count(DISTINCT as_of), year(max(as_of)), month(max(as_of)) FROM audit.deliveries") == [
        (days, 2026, 1)
    ]


def test_undated_parts_do_not_delete_each_other(drafted):
    model = drafted({f"items_{n}.csv": f"id,name\n{n},x\n" for n in (1, 2)} | {"items_3.csv": "sku,colour\nA,red\n"})
    assert model.rows("SELECT count(*) FROM mart.dim_item WHERE is_current") == [(2,)]
    assert len(model.sources) == 2


def test_files_as_people_save_them(drafted):
    staff = [["Staff list"], [], ["No.", "Name", "Hired"], [1, "Ana", dt.date(2020, 5, 1)]]
    model = drafted(
        {
            "staff.xlsx": workbook(Sheet=staff),
            "costs.csv": "Ort;Betrag;Menge\nKöln;1.234,50;NULL\nBonn;2,00;3\nTotal;1.236,50;3\n".encode("cp1252"),
            "clicks.jsonl.gz": gzip.compress(b'{"page": "a", "at": "2026-01-01T10:00:00Z"}\n' * 2),
            "bare.csv": "1,Ana,2026-01-01\n2,Ben,2026-01-02\n",
            "notes.pdf": "",
        }
    )
    assert model.rows("SELECT ort, betrag, menge FROM history.costs ORDER BY 1") == [
        ("Bonn", 2, 3),
        ("Köln", 1234.5, None),
    ]
    assert model.rows("SELECT no, hired FROM history.staff") == [(1, dt.date(2020, 5, 1))]
    assert (
        model.rows("SELECT count(*) FROM mart.fact_click") == model.rows("SELECT count(*) FROM history.bare") == [(2,)]
    )
    assert "notes.pdf" in model.draft.notes[0]


def test_lines_take_their_orders_dimensions_and_pairs_are_a_bridge(drafted):
    model = drafted(
        {
            "customers.csv": CUSTOMERS,
            "products.csv": "product_key,name\n1,Tea\n2,Jam\n",
            "wishes.csv": "customer_id,product_key\n007,1\n007,2\n008,1\n",
            "orders.csv": "order_id,customer_id,ordered_on\n1,007,2026-01-05\n2,008,2026-01-06\n",
            "order_lines.csv": "order_id,line_no,product_key,qty\n1,1,1,3\n1,2,2,4\n2,1,1,5\n",
        }
    )
    assert (set(model.facts), set(model.bridges)) == ({"order", "order_line"}, {"wish"})
    assert model.rows("SELECT DISTINCT day(read_at) FROM mart.fact_order_line ORDER BY 1") == [(5,), (6,)]
    assert model.rows("""
        SELECT name, ordered_date_key, sum(qty) FROM mart.fact_order_line JOIN mart.dim_customer USING (customer_key)
        GROUP BY ALL ORDER BY ALL""") == [("Ana", 20260105, 7), ("Ben", 20260106, 5)]


def test_windows_of_events_and_shrinking_dumps_load(drafted):
    sales, shops = ("sale_id,sold_on,price", "{n},2026-01-01,2.5"), ("id,name", "{n},x")
    model = drafted(
        {f"sales_2026-01-0{day}.csv": numbered(*sales, range(day, day + 9)) for day in (1, 2)}
        | {f"shops_2026-01-0{day}.csv": numbered(*shops, range(size)) for day, size in ((1, 50), (2, 35))},
        edit=("# max_deletes", "max_deletes"),
    )
    assert model.rows("SELECT count(*) FROM mart.fact_sale") == [(10,)]
    assert (model.sources["shops"]["mode"], model.sources["shops"]["max_deletes"]) == ("snapshot", 0.4)


def test_a_payer_who_comes_once_a_day_is_no_key(drafted):
    days = {f"payments_2026-01-0{n}.csv": f"payer_id,paid_on,amount\n1,2026-01-0{n},5\n" for n in (1, 2)}
    assert drafted(days).rows("SELECT sum(amount) FROM mart.fact_payment") == [(10,)]


def test_given_files_stay_and_waiting_ones_count(put, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put({"a_2026-01-01.csv": "id,size\n1,2\n", "other.csv": "x\n1\n"}, "landing")
    given = put({"a_2026-01-02.csv": "id,size\n1,3\n", "a_2026-01-03.csv": "id,size\n1,XL\n"})
    (given / "a_2026-01-03.csv").rename("landing/a_2026-01-03.csv")
    ran = CliRunner().invoke(app, ["init", "exports/a_2026-01-02.csv", "landing/a_2026-01-01.csv", "--json"])
    assert json.loads(ran.output)["copied"] == ["a_2026-01-02.csv"]
    assert [file.outcome for file in Warehouse().load().files].count("loaded") == 3
    assert (given / "a_2026-01-02.csv").read_text() == "id,size\n1,3\n"


def test_nothing_is_overwritten_and_a_refusal_leaves_nothing(put, tmp_path):
    home = put({"landing/a.csv": "id\n1\n", "mine.yml": "# mine"}, "home")
    with pytest.raises(StarvaultError, match="never overwritten"):
        Warehouse.init(home / "landing", model=home / "mine.yml")
    with pytest.raises(StarvaultError, match="differs from"):
        Warehouse.init(put({"a.csv": "id\n2\n"}), model=home)
    with pytest.raises(RefusedFile, match="one encoding"):
        Warehouse.init(put({"b_1.csv": "n\né\n", "b_2.csv": b"n\n\xe9\n"}, "mixed"), model=home)
    with pytest.raises(ModelError, match="There is no file"):
        Warehouse.init(tmp_path / "absent.csv", model=home)
    assert {path.name: path.read_text() for path in home.rglob("*.*")} == {"a.csv": "id\n1\n", "mine.yml": "# mine"}


def test_subtotals_are_skipped(drafted):
    rows = "shop,amount\na,1\nb,2\nTotal north,3\nc,4\nTotal south,4\nGrand total,7\n"
    model = drafted({"sales_2026-01-01.csv": rows, "sales_2026-01-02.csv": "shop,amount\nd,5\nSum,5\n"})
    assert model.rows("SELECT sum(amount) FROM history.sales") == [(12,)]


def test_identical_files_without_a_key_count_only_if_the_user_says_so(drafted):
    files = {f"payments_2026-01-0{day}.csv": "amount\n5\n5\n" for day in (1, 2)}
    model = drafted(files, edit=("# identical_files", "identical_files"))
    assert model.rows("SELECT sum(amount) FROM history.payments") == [(20,)]


@pytest.mark.parametrize(
    ("first", "second", "mode", "form"),
    [("_0900", "_1730", "snapshot", "%Y-%m-%d_%H%M"), ("_v1", "_v2", "changes", None)],
)
def test_two_dumps_of_a_day_are_no_parts(drafted, first, second, mode, form):
    later = CUSTOMERS.replace("Oslo", "Bergen")
    model = drafted({f"customers_2026-01-01{first}.csv": CUSTOMERS, f"customers_2026-01-01{second}.csv": later})
    assert (model.sources["customers"]["mode"], model.sources["customers"].get("as_of_format")) == (mode, form)
    assert model.rows("SELECT city FROM mart.dim_customer WHERE is_current AND customer_id = '007'") == [("Bergen",)]


def test_a_dump_that_lacks_a_part_deletes_nothing(drafted):
    parts = {"01_0001": range(40), "01_0002": range(40, 60), "02_0001": range(40)}
    model = drafted({f"shops_2026-01-{part}.csv": numbered("id,name", "{n},x", ids) for part, ids in parts.items()})
    assert model.rows("SELECT count(*) FROM mart.dim_shop WHERE is_current AND NOT is_deleted AND id >= 0") == [(60,)]


def test_a_last_file_without_a_line_end_and_a_time_in_the_future(drafted):
    days = {f"cards_2026-01-0{day}.csv": f"op,id,updated_at\nU,{day},2199-01-01\n" for day in range(1, 5)}
    model = drafted(
        days | {"cards_2026-01-04.csv": days["cards_2026-01-04.csv"].strip()}, edit=("# unterminated", "unterminated")
    )
    assert model.rows("SELECT count(*) FROM history.cards") == [(4,)]


def test_a_jobs_output_with_a_binary_column(drafted):
    def part(number):
        pq.write_table(pa.table({"id": [number], "name": ["x"], "photo": [b"\xff\xd8"]}), saved := io.BytesIO())
        return saved.getvalue()

    names = (
        f"people/dt=2026-01-0{n}/part-00000-{letter * 8}-1111-2222-3333-20250101abcd.parquet"
        for n, letter in ((1, "a"), (2, "b"))
    )
    model = drafted({name: part(number) for number, name in enumerate(names)})
    assert [list(source["columns"]) for source in model.sources.values()] == [["id", "name"]]
    assert model.rows("SELECT count(DISTINCT as_of), year(min(as_of)) FROM audit.deliveries") == [(2, 2026)]


@pytest.mark.parametrize("bad", ["1,a\0b", "1,a,b"])
def test_a_bad_row_is_left_out_only_if_the_user_says_so(drafted, bad):
    model = drafted({"notes.csv": f"id,note\n{bad}\n2,c\n3,d\n"}, edit=("# max_rejects: 1", "max_rejects: 1"))
    assert model.rows("SELECT id FROM history.notes ORDER BY id") == [(2,), (3,)]


def test_a_partition_is_part_of_the_key_if_its_keys_recur(drafted):
    folders = (f"stock/dt=2026-01-0{day}/store={store}" for day in (1, 2) for store in ("north", "south"))
    model = drafted(
        {f"{folder}/part-0.csv": numbered("sku,qty", f"A{{n}},{len(folder)}", range(40)) for folder in folders}
    )
    assert model.sources["stock"]["key"] == ["sku", "store"]

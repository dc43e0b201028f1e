import csv
import json

import duckdb
import jinja2
import pytest
import yaml
from click.testing import CliRunner

from starvault import ModelError, StarvaultError, Warehouse
from starvault.cli import app
from starvault.docs import export

MART = {"dim_customer", "dim_date", "fact_sale", "bridge_circle", "agg_by_city", "refunds"}


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


@pytest.mark.smoke
@pytest.mark.slow
def test_parquet_holds_exactly_the_mart(any_shop, tmp_path):
    exported = any_shop.export(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {f"{name}.parquet" for name in MART}
    for one in exported:
        stored = any_shop.query(f"SELECT * FROM {one.table}")
        shown = [name for name in stored[0] if not name.startswith("_")]
        file = duckdb.read_parquet(str(one.file))
        assert (file.columns, one.rows) == (shown, len(stored))
        assert set(file.fetchall()) == {tuple(row[name] for name in shown) for row in stored}


def test_csv_keeps_numbers_and_disarms_formulas(any_shop, tmp_path):
    rows = read_csv(any_shop.export(tmp_path, format="csv", tables=["mart.fact_sale"])[0].file)
    assert [rows["1"][name] for name in ("at", "amount", "ratio", "'=sum")] == [
        "2026-01-01 10:00:00.123456",
        "-12345678901234567890.0123456789",
        "-0.30000000000000004",
        "'=1+1",
    ]
    assert [rows[id]["note"] for id in "235"] == ['\'-two\nlines, "quoted"', "''@home", ""]


def test_verbatim_csv_changes_no_text(shop, tmp_path):
    arguments = ["export", "refunds", "--format", "csv", "--verbatim", "--json", "--out", tmp_path]
    ran = CliRunner().invoke(app, [*arguments, "-m", shop.model_file])
    assert json.loads(ran.output) == [{"file": str(tmp_path / "refunds.csv"), "table": "mart.refunds", "rows": 1}]
    assert read_csv(tmp_path / "refunds.csv")["1"]["=sum"] == "=1+1"


@pytest.mark.only("postgres")
def test_a_load_during_an_export_does_not_show_in_it(fresh, empty_shop, monkeypatch):
    warehouse, landing = Warehouse(empty_shop.model_file, address=fresh()), empty_shop.model_file.parent / "landing"

    def load(day):
        (landing / f"sales_2026-01-0{day}.csv").write_text(f"id,customer,at,amount,ratio,note\n{day},,,1,,\n")
        warehouse.load()

    def load_and_write(engine, table, *rest, write=export._write):
        if table.name == "fact_sale":
            load(2)
        return write(engine, table, *rest)

    load(1)
    monkeypatch.setattr(export, "_write", load_and_write)
    assert warehouse.export(tables=["dim_customer", "fact_sale"])[1].rows == 1
    assert len(warehouse.query("SELECT id FROM mart.fact_sale")) == 2


def test_a_failed_export_leaves_the_earlier_files(own_shop, tmp_path):
    own_shop.model_file.write_text(
        own_shop.model_file.read_text().replace("SELECT * FROM", "SELECT note::INT AS n FROM")
    )
    own_shop.migrate()
    (out := tmp_path / "out").mkdir()
    (out / "dim_date.csv").write_text("earlier")
    with pytest.raises(StarvaultError, match="refunds cannot be exported"):
        own_shop.export(out, format="csv")
    assert {path.name: path.read_text() for path in out.iterdir()} == {"dim_date.csv": "earlier"}


def test_mistakes_name_the_remedy(shop, empty_shop, tmp_path):
    with pytest.raises(ModelError, match="The nearest is `fact_sale`"):
        shop.export(tmp_path, tables=["fact_sales"])
    with pytest.raises(StarvaultError, match="starvault load"):
        empty_shop.export()


def test_dbt_sources_describe_the_mart_in_plain_text(empty_shop):
    (source,) = yaml.safe_load(empty_shop.export(format="dbt")[0].file.read_text())["sources"]
    tables = {table["name"]: table for table in source["tables"]}
    assert (source["schema"], set(tables)) == ("mart", MART)
    assert jinja2.Template(source["description"]).render() == "<script>alert(1)</script> {{ shop }}"
    assert jinja2.Template(tables["fact_sale"]["description"]).render() == "+1 {% raw %} One row for each event."
    city = {"name": "city", "data_type": "text", "description": "<img src=x onerror=alert(1)>"}
    assert city in tables["dim_customer"]["columns"]


def test_only_its_own_dbt_sources_are_replaced(empty_shop):
    file = empty_shop.export(format="dbt")[0].file
    empty_shop.export(format="dbt", tables=["dim_date"])
    assert "fact_sale" not in file.read_text()
    file.write_text("sources: []")
    with pytest.raises(StarvaultError, match="did not write it"):
        empty_shop.export(format="dbt")
    assert file.read_text() == "sources: []"

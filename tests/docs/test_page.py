import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support.folder import customers, sales

from starvault import CheckFailed
from starvault.cli import app

OVERLAPS = """selector => {
    const boxes = [...document.querySelectorAll(selector)].map(one => one.getBoundingClientRect());
    return boxes.filter((a, i) => boxes.slice(0, i).some(
        b => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)).length;
}"""


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


@pytest.mark.smoke
@pytest.mark.slow
def test_the_page_shows_what_the_warehouse_holds(any_shop, visit, tmp_path):
    page = visit(any_shop.docs(tmp_path).page)
    assert texts(page, ".tile b")[3:] == ["1", "1"]
    assert "fact · 4" in texts(page, ".node .more")
    assert texts(page, "#versions mark") == ["<b>Bergen</b>"]
    assert texts(page, "#rejects code") == ["<u>eight</u>"]
    assert "<i>C9</i>" in texts(page, "#inferred td")
    assert texts(page, "#checks .card > table td")[1:6] == [
        "100",
        "98",
        "2%",
        "warning above 1%, error above 5%",
        "warning",
    ]
    assert len(texts(page, "#runs tr")) == 1 + 2


def test_descriptions_stay_text(shop_docs, visit):
    page = visit(shop_docs.page)
    assert texts(page, "header p") == ["<script>alert(1)</script> {{ shop }}"]
    assert "<img src=x onerror=alert(1)>" in texts(page, "#tables .message")
    assert page.locator("script, img, u").count() == 0


def test_every_table_is_drawn_and_leads_to_its_columns(shop, shop_docs, visit):
    page = visit(shop_docs.page)
    stored = shop.query("SELECT table_name FROM information_schema.tables WHERE table_schema <> 'audit'")
    names = sorted(row["table_name"] for row in stored if not row["table_name"].startswith("_"))
    assert sorted(texts(page, ".node .name")) == sorted(texts(page, "#tables summary b")) == names
    assert page.evaluate(OVERLAPS, ".node rect") == page.evaluate(OVERLAPS, ".box rect") == 0
    page.locator(".node", has_text="mart.refunds").click()
    assert page.locator("#tables details[open] td code").all_inner_texts()[:3] == ["id", "at", "customer_key"]


def test_pointing_at_a_table_picks_out_its_lineage(shop_docs, visit):
    page = visit(shop_docs.page)
    page.locator(".node", has_text="mart.refunds").hover()
    page.wait_for_timeout(400)
    bright = (
        "nodes => nodes.filter(n => getComputedStyle(n).opacity > 0.9).map(n => n.querySelector('.name').textContent)"
    )
    assert page.locator(".node").evaluate_all(bright) == ["sales", "fact_sale", "refunds"]


def test_it_fits_a_phone_and_follows_the_dark_setting(shop_docs, visit):
    page = visit(shop_docs.page, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_row_counts_over_time_are_those_that_the_tables_had(own_shop, visit):
    def counts():
        names = ("history.customers", "vault.sat_crm", "vault.hub_customer", "mart.dim_customer", "mart.agg_by_city")
        return {name.partition(".")[2]: own_shop.query(f"SELECT count(*) AS n FROM {name}")[0]["n"] for name in names}

    before = counts()
    own_shop.undo("customers_2026-01-02.csv")
    page, after = visit(own_shop.docs().page), counts()
    for name in before:
        trend = page.locator("#tables summary", has=page.get_by_text(name, exact=True)).locator("title").text_content()
        assert trend.endswith(f"→ {before[name]} → {after[name]}")


def test_before_the_first_load_it_shows_the_model(empty_shop, visit):
    page = visit(empty_shop.docs().page)
    assert texts(page, ".banner")[0].startswith("Nothing is loaded yet")
    assert "fact_sale" in texts(page, ".star .name")
    assert not (empty_shop.model_file.parent / "warehouse.duckdb").exists()


def test_a_failed_run_and_a_changed_model_show(own_shop, visit):
    model = own_shop.model_file.read_text()
    own_shop.model_file.write_text(model.replace("SELECT 98", "SELECT 50"))
    (own_shop.model_file.parent / "landing" / "owners_2026-01-03.csv").write_text("a,b\nC2,C1\n")
    with pytest.raises(CheckFailed):
        own_shop.load()
    own_shop.model_file.write_text(model.replace("upper(clean.name)", "length(clean.name)"))
    page = visit(own_shop.docs().page)
    assert texts(page, ".tile b")[0] == "Failed"
    assert texts(page, "#checks .card > table .pill") == ["error"]
    assert "dim_customer" in texts(page, ".banner")[0]


def test_no_values_leaves_out_what_was_delivered(shop, tmp_path):
    ran = CliRunner().invoke(app, ["docs", "--no-values", "--json", "--out", tmp_path, "-m", shop.model_file])
    html = (tmp_path / "warehouse.html").read_text()
    assert json.loads(ran.output)["page"] == str(tmp_path / "warehouse.html")
    assert [value for value in ("Bergen", "Oslo", "ANA", "C9", "&gt;eight") if value in html] == []
    assert "sales.amount" in html


def test_a_load_imports_none_of_this(own_shop):
    script = "import sys, starvault.cli; starvault.Warehouse().load(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=own_shop.model_file.parent, text=True).split()
    assert not {"starvault.docs", "starvault.init", "jinja2", "xlsxwriter"} & set(modules)


def test_the_page_shows_which_months_each_run_restated(local, visit):
    local.load(
        {"customers_2026-01-01.csv": customers("1,Ann,Oslo"), "sales_2026-01-30.csv": sales("1,1,2026-01-05,10")}
    )
    local.load({"sales_2026-02-01.csv": sales("2,1,2026-01-31,5", "3,1,2026-02-01,6")})  # on time
    local.load({"sales_2026-02-09.csv": sales("4,1,2026-01-02,1200", "5,1,2025-12-31,-7", "6,1,2026-02-01,1")})
    local.warehouse.undo("sales_2026-01-30.csv")
    page = visit(local.warehouse.docs().page)
    assert [texts(row, "td") for row in page.locator("#restated tr").all()][1:] == [
        ["4", "mart.fact_sale", "2026-01", "0", "1", "amount -10.00"],
        ["3", "mart.fact_sale", "2025-12", "1", "0", "amount -7.00"],
        ["3", "mart.fact_sale", "2026-01", "1", "0", "amount +1,200.00"],
    ]
    assert "1,200" not in local.warehouse.docs(values=False).page.read_text(encoding="utf-8")

"""`starvault sql`, and the SQL on the page."""

from importlib.resources import files

import pytest
import yaml
from support.folder import STAR, customers, sales
from support.table_sql import assert_sql_gives_stored_rows

from starvault import ModelError


@pytest.mark.smoke
@pytest.mark.slow
def test_the_sql_of_every_table_of_the_demo_gives_its_rows(folder):
    demo = files("starvault.demo")
    folder.model((demo / "starvault.yml").read_text(encoding="utf-8"))
    for day in yaml.safe_load((demo / "days.yml").read_bytes()):
        folder.land(day.get("files", {}))
    folder.load()
    labels = assert_sql_gives_stored_rows(folder.warehouse.model_file, folder.address)
    assert {label.partition(".")[0] for label in labels} == {"history", "vault", "mart"}


def test_so_does_that_of_every_kind_of_table(any_shop):
    assert "vault.rule_clean" in assert_sql_gives_stored_rows(any_shop.model_file, any_shop._address)


def test_it_is_laid_out_in_named_steps_and_needs_no_warehouse(empty_shop):
    lines = empty_shop.sql("dim_customer").splitlines()
    assert {"with_clean AS (", "by_scd_type AS (", "versions AS (", "inferred_rows AS ("} <= set(lines)
    assert not list(empty_shop.model_file.parent.glob("*.duckdb"))


def test_a_wrong_name_gets_the_nearest(empty_shop):
    with pytest.raises(ModelError, match=r"The nearest is `mart\.fact_sale`"):
        empty_shop.sql("mart.fact_sales")


def test_the_page_shows_it(shop, shop_docs, visit):
    page = visit(shop_docs.page)
    assert shop.sql("mart.fact_sale") in page.locator("#tables .sql code").all_text_contents()


@pytest.mark.smoke
@pytest.mark.slow
def test_laying_it_out_leaves_the_users_text_alone(folder):
    text = "it''s  FROM  a \\ (list,  AND -- more"
    folder.model(STAR.replace("name: {scd: 1}", f"""odd: "name || '{text.replace(chr(92), chr(92) * 2)}'" """))
    folder.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    assert folder.rows("SELECT odd FROM mart.dim_customer WHERE id = '1'") == ["Ana" + text.replace("''", "'")]
    assert_sql_gives_stored_rows(folder.warehouse.model_file, folder.address)


def test_names_and_literals_of_any_form_are_kept(local):
    literals = {
        "escaped": "E'Joe\\'s  bar'",
        "joined": "'a  '\n'b'",
        "dollars": "$$it's  (so$$",
        "note": "/* it's */ 'x  y'",
    }
    fact = {"source": "sales", "dimensions": {"customer": "id"}, "attributes": literals}
    local.amend(yaml.safe_dump({"facts": {"order line-2": fact}}))
    local.load({"sales_2026-01-01.csv": sales("1,1,,5")})
    assert local.rows('SELECT escaped, joined, dollars FROM mart."fact_order line-2"') == ["Joe's  bar a  b it's  (so"]
    assert_sql_gives_stored_rows(local.warehouse.model_file, local.address)
    assert local.warehouse.sql("dim_customer") == local.warehouse.sql("dim_customer")


def test_before_the_first_load_it_is_shown_on_any_engine(folder):
    assert "with_real_keys AS (" in folder.warehouse.sql("fact_sale")
    assert folder.warehouse.status().runs == []

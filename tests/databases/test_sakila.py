"""The example model. STARVAULT_TEST_SAKILA names the database's SQLite file."""

import os
from pathlib import Path

import pytest
from support.folder import Folder

ROOT = Path(__file__).parents[2]
SAKILA = Path(os.environ.get("STARVAULT_TEST_SAKILA") or ROOT.parent / "shared/data/sakila/sakila.sqlite")
CUSTOMERS = (
    "SELECT customer_id, name, store_id, city, country, valid_from, valid_to, is_inferred FROM mart.dim_customer"
)
FACTS = """
    SELECT {0}_id, c.customer_id, c.city, m.title FROM mart.fact_{0} f
    JOIN mart.dim_customer c ON c.customer_key = f.customer_key JOIN mart.dim_film m ON m.film_key = f.film_key"""


@pytest.mark.skipif(not SAKILA.exists(), reason="the Sakila database is not here")
def test_store_by_store_or_together(tmp_path, fresh, monkeypatch):
    monkeypatch.setenv("SAKILA_URL", f"sqlite:///{SAKILA}")
    together, apart = (Folder(tmp_path / name, fresh()) for name in ("together", "apart"))
    for folder, tenants in ((together, [None]), (apart, [2, 1])):
        folder.model((ROOT / "examples/sakila/starvault.yml").read_text())
        for tenant in tenants:
            folder.load(tenant=tenant)
    assert together.rows("SELECT count(*), sum(amount) FROM mart.fact_payment") == ["16049 67416.51"]
    assert together.rows("SELECT sum(amount) FROM mart.fact_payment WHERE paid_date_key < 20050618") == ["8941.30"]
    assert together.rows("""
        SELECT count(*) FROM mart.fact_rental r JOIN mart.dim_customer c ON c.customer_key = r.customer_key
        WHERE r.store_id <> c.store_id""") == ["8018"]
    assert together.rows("SELECT count(*) FROM mart.bridge_film_actor") == ["5462"]
    assert together.rows("SELECT count(country) FROM mart.dim_customer") == ["599"]
    for query in (CUSTOMERS, FACTS.format("rental"), FACTS.format("payment")):
        assert apart.rows(query) == together.rows(query)

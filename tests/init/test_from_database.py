import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from starvault import Warehouse
from starvault.cli import app

SHOP = """
CREATE TABLE staff (id INTEGER PRIMARY KEY, name TEXT, password TEXT, boss_id INTEGER REFERENCES staff,
                    updated_at TIMESTAMP);
CREATE TABLE shelves (aisle TEXT, slot INTEGER, PRIMARY KEY (aisle, slot));
CREATE TABLE "Sales" (id INTEGER PRIMARY KEY, "SellerId" INTEGER REFERENCES staff (id), s INTEGER, a TEXT,
                      sold_at TIMESTAMP, amount DECIMAL(8, 2), FOREIGN KEY (s, a) REFERENCES shelves (slot, aisle));
CREATE TABLE scribbles (line TEXT);
INSERT INTO staff VALUES (1, 'Ana', 'hush', NULL, '2026-02-01 00:00:00'), (2, 'Ben', 'hush', 1, '2026-02-01 00:00:00');
INSERT INTO shelves VALUES ('A', 7);
INSERT INTO "Sales" VALUES (1, 2, 7, 'A', '2026-01-05 10:00:00', 2.5);
"""


def test_keys_and_foreign_keys_make_a_star(drafted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("shop.db")) as db:
        db.executescript(SHOP)
    model = drafted(database="sqlite:///shop.db")
    assert {name: source["mode"] for name, source in model.sources.items()} == {
        "sales": "snapshot",
        "shelves": "snapshot",
        "staff": "changes",
    }
    assert model.rows("""
        SELECT s.name, b.name, aisle, slot, amount FROM mart.fact_sale JOIN mart.dim_shelf USING (shelf_key)
        JOIN mart.dim_staff s ON seller_key = s.staff_key JOIN mart.dim_staff b ON s.boss_key = b.staff_key""") == [
        ("Ben", "Ana", "A", 7, 2.5)
    ]
    assert [note.split(":")[0] for note in model.draft.notes] == [
        "The table scribbles was left out",
        "staff.password is not read",
    ]


@pytest.mark.only("postgres")
@pytest.mark.parametrize("is_in_environment", [False, True])
def test_a_password_is_never_written_or_shown(postgres, tmp_path, monkeypatch, is_in_environment):
    import psycopg
    from sqlalchemy import make_url

    url = make_url(postgres.fresh())
    url = url.set(password=url.password or "s3cret-word")
    address = url.render_as_string(hide_password=False)
    with psycopg.connect(address) as db:
        db.execute(SHOP)
    variable = "MY_SHOP" if is_in_environment else f"{url.database.upper()}_URL"
    if is_in_environment:
        monkeypatch.setenv(variable, address)
    ran = CliRunner().invoke(app, ["init", "--database", address, "--model", tmp_path])
    model = (tmp_path / "starvault.yml").read_text()
    assert url.password not in model + ran.output
    assert f"${{{variable}}}" in model
    assert (variable in ran.output) != is_in_environment
    monkeypatch.setenv(variable, address)
    Warehouse(tmp_path).load()
    assert Warehouse(tmp_path).query("SELECT count(*) AS n FROM mart.fact_sale") == [{"n": 1}]
    assert url.password not in Warehouse(tmp_path).docs().page.read_text()

import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from starvault import ModelError, Warehouse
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


def sqlite(folder, script):
    with closing(sqlite3.connect(folder / "shop.db")) as db:
        db.executescript(script)
    return f"sqlite:///{folder / 'shop.db'}"


def test_keys_and_foreign_keys_make_a_star(drafted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sqlite(tmp_path, SHOP)
    model = drafted(database="sqlite:///shop.db")
    assert {name: source["mode"] for name, source in model.sources.items()} == {
        "sales": "snapshot",
        "shelves": "snapshot",
        "staff": "changes",
    }
    assert model.rows("""
        SELECT name, boss_name, aisle, slot, amount FROM mart.fact_sale JOIN mart.dim_shelf USING (shelf_key)
        JOIN mart.dim_staff ON seller_key = staff_key""") == [("Ben", "Ana", "A", 7, 2.5)]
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


RENTALS = """
CREATE TABLE country (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE city (id INTEGER PRIMARY KEY, name TEXT, country_id INTEGER REFERENCES country);
CREATE TABLE customer (id INTEGER PRIMARY KEY, name TEXT, city_id INTEGER REFERENCES city, deleted_at TIMESTAMP);
CREATE TABLE film (id INTEGER PRIMARY KEY, title TEXT);
CREATE TABLE actor (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE film_actor (film_id INTEGER REFERENCES film, actor_id INTEGER REFERENCES actor,
                         PRIMARY KEY (film_id, actor_id));
CREATE TABLE inventory (id INTEGER PRIMARY KEY, film_id INTEGER REFERENCES film);
CREATE TABLE rental (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customer, fiscal_year INTEGER,
                     inventory_id INTEGER REFERENCES inventory, rented_at TIMESTAMP, fee DECIMAL(5, 2));
INSERT INTO country VALUES (1, 'Norway');
INSERT INTO city VALUES (1, 'Oslo', 1);
INSERT INTO customer VALUES (1, 'Ana', 1, NULL), (2, 'Ben', 1, '2026-01-01 00:00:00');
INSERT INTO film VALUES (1, 'Up');
INSERT INTO actor VALUES (1, 'Ed');
INSERT INTO film_actor VALUES (1, 1);
INSERT INTO inventory VALUES (9, 1);
INSERT INTO rental VALUES (1, 1, 2026, 9, '2026-01-05 10:00:00', 2.5);
"""


def assert_is_a_star(model):
    assert set(model.dimensions) == {"customer", "film", "actor", "inventory"}
    assert model.facts["rental"]["measures"] == ["fee"]
    assert model.rows("""
        SELECT c.name, city_name, country_name, title, a.name, fee FROM mart.fact_rental
        JOIN mart.dim_customer c USING (customer_key) JOIN mart.dim_film USING (film_key)
        JOIN mart.bridge_film_actor USING (film_key) JOIN mart.dim_actor a USING (actor_key)""") == [
        ("Ana", "Oslo", "Norway", "Up", "Ed", 2.5)
    ]
    assert model.rows("SELECT name FROM mart.dim_customer WHERE is_current AND customer_key > 0") == [("Ana",)]


def test_chains_of_references_become_lookups(drafted, tmp_path):
    assert_is_a_star(drafted(database=sqlite(tmp_path, RENTALS)))


def test_tables_that_refer_to_each_other(drafted, tmp_path):
    script = """
        CREATE TABLE "group" (id INTEGER PRIMARY KEY, "Full Name" TEXT, head_id INTEGER REFERENCES people);
        CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT, group_id INTEGER REFERENCES "group");
        INSERT INTO "group" VALUES (1, 'Sales', 5);
        INSERT INTO people VALUES (5, 'Ana', 1);"""
    model = drafted(database=sqlite(tmp_path, script))
    assert model.rows('SELECT "Full Name", head_name FROM mart.dim_group WHERE id = 1') == [("Sales", "Ana")]


@pytest.mark.only("postgres")
def test_another_schema(drafted, postgres, tmp_path, monkeypatch):
    import psycopg

    monkeypatch.setenv("RENTALS_URL", address := postgres.fresh())
    with psycopg.connect(address) as db:
        db.execute(f"CREATE TABLE film (id INT PRIMARY KEY); CREATE SCHEMA shop; SET search_path = shop; {RENTALS}")
        db.execute("ALTER TABLE actor ADD debut_id INT REFERENCES public.film")
    with pytest.raises(ModelError, match=r"no schema shops.*shop"):
        Warehouse.init(database=address, schema="shops", model=tmp_path)
    model = drafted(database=address, schema="shop")
    assert_is_a_star(model)
    assert model.draft.notes == ["actor refers to public.film, which is in another schema. Add a source for it."]


@pytest.mark.parametrize(
    "script",
    [
        """CREATE TABLE customers (id INTEGER, city TEXT, dbt_valid_from TIMESTAMP, dbt_valid_to TIMESTAMP);
           INSERT INTO customers VALUES (1, 'Oslo', '2026-01-01', '2026-01-02'), (1, 'Rome', '2026-01-02', NULL)""",
        """CREATE TABLE customers (id INTEGER, city TEXT, _fivetran_start TIMESTAMP, _fivetran_end TIMESTAMP,
                                   _fivetran_active BOOLEAN, PRIMARY KEY (id, _fivetran_start));
           INSERT INTO customers VALUES (1, 'Oslo', '2026-01-01', '2026-01-01 23:59:59.999', false),
                                        (1, 'Rome', '2026-01-02', '9999-12-31 23:59:59.999', true)""",
    ],
    ids=["dbt", "fivetran"],
)
def test_a_table_with_history(drafted, tmp_path, script):
    model = drafted(database=sqlite(tmp_path, script))
    assert model.rows("SELECT city, day(valid_to), is_deleted FROM mart.dim_customer WHERE id = 1 ORDER BY 2") == [
        ("Oslo", 2, False),
        ("Rome", 31, False),
    ]

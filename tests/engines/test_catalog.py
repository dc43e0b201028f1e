"""What BI tools read in the database's catalog: comments, and on PostgreSQL foreign keys."""

import subprocess

import psycopg
import pytest
from support.folder import SALES, Folder, customers, sales
from support.postgres import binaries

from starvault import CheckFailed, Warehouse

FIRST = {"customers_2026-01-01.csv": customers("1,Ann,Oslo"), "sales_2026-01-01.csv": sales("7,1,2026-01-02,5")}
EARLY_SALE = {"sales_2026-01-03.csv": sales("8,2,2027-01-03,5")}  # of an inferred member, in a new year
JOIN = "fact_sale.customer_key dim_customer"
KEYS = """
    SELECT own.relname || '.' || attname || ' ' || other.relname FROM pg_constraint
    JOIN pg_class own ON own.oid = conrelid JOIN pg_class other ON other.oid = confrelid
    JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1] WHERE contype = 'f'"""
CHECKED = "SELECT count(*) FROM pg_trigger WHERE tgisinternal AND tgenabled <> 'D'"
on_postgres = pytest.mark.only("postgres")


def comments(folder, engine_name):
    select = """
        SELECT relname, attname, description FROM pg_description JOIN pg_class c ON c.oid = objoid
        LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
        WHERE relnamespace = 'a_mart'::regnamespace"""
    if engine_name == "duckdb":
        select = """
            FROM (SELECT table_name, NULL AS name, comment FROM duckdb_tables() UNION ALL
                  SELECT table_name, column_name, comment FROM duckdb_columns()) WHERE comment IS NOT NULL"""
    return folder.rows(select)


@pytest.mark.only("duckdb", "postgres")
def test_descriptions_are_comments_and_stay_up_to_date(folder, engine_name):
    folder.amend(r"""
        schemas: {mart: a_mart}
        sources: {customers: {columns: {city: {type: text, description: Where}}}}
        dimensions: {customer: {description: "It's \\ FROM mart.x", attributes: {name: {description: Who}}}}""")
    folder.load(FIRST)
    expected = [r"dim_customer - It's \ FROM mart.x", "dim_customer city Where", "dim_customer name Who"]
    assert comments(folder, engine_name) == expected
    with folder.behind_its_back() as engine:
        engine.rows("COMMENT ON COLUMN a_mart.dim_customer.id IS 'Mine'")
    folder.amend("dimensions: {customer: {description: Buyers, attributes: {name: {description: null}}}}")
    assert folder.load({"customers_2026-01-03.csv": customers("1,Ann,Rome", "2,Bo,Pisa")}).model_changes == []
    expected = ["dim_customer - Buyers", "dim_customer city Where"]
    assert comments(folder, engine_name) == [*expected, "dim_customer id Mine"]
    assert folder.rows("SELECT city FROM mart.dim_customer WHERE is_current") == ["Pisa", "Rome"]
    folder.amend("dimensions: {customer: {attributes: {name: null}}}")
    folder.warehouse.migrate()
    folder.warehouse.erase("customers", "2")
    assert comments(folder, engine_name)[:2] == expected


@pytest.fixture(params=["superuser", "owner"])
def star(request, tmp_path, address, bystander, role):
    if request.param == "owner":
        bystander.execute(f'ALTER DATABASE {bystander.info.dbname} OWNER TO "{role}"')
        address = request.getfixturevalue("ordinary")
    folder = Folder(tmp_path, address)
    folder.amend("{lock_timeout: 1, facts: {sale: {dimensions: {day: {dimension: date, by: sold_at}}}}}")
    folder.joins = [JOIN, "fact_sale.day_key dim_date"]
    return folder


def checked_during_load(folder, bystander, files):
    """How many of the keys' triggers would fire while the fact is written."""
    seen = []

    def look(table):
        seen.extend(bystander.execute(CHECKED).fetchone() if table == "mart.fact_sale" else ())
        bystander.execute(SALES)  # no reader waits

    folder.land(files)
    assert Warehouse(folder.path, address=folder.address, progress=look).load().warnings == []
    return max(seen)


@on_postgres
def test_every_join_is_a_foreign_key(folder):
    folder.amend("""
        schemas: {mart: a_mart}
        sources:
          towns: {files: towns*, mode: snapshot, key: city, columns: {city: text, founded: date}}
        dimensions:
          town: {source: towns, attributes: {founded: {dimension: date, by: founded}}}
          customer: {attributes: {home: {dimension: town, by: city}}}
        facts: {sale: {dimensions: {hour: {dimension: time, by: sold_at}}}}
        bridges: {home: {source: customers, dimensions: {customer: id, town: city}}}""")
    folder.load(FIRST)
    assert folder.rows(KEYS) == [
        "bridge_home.customer_key dim_customer",
        "bridge_home.town_key dim_town",
        "dim_customer.home_key dim_town",
        "dim_town.founded_key dim_date",
        JOIN,
        "fact_sale.hour_key dim_time",
    ]


@on_postgres
def test_a_load_checks_no_key_and_leaves_them_all_even_if_it_fails(star, bystander):
    star.load(FIRST)
    assert checked_during_load(star, bystander, EARLY_SALE) == 0
    assert star.rows(KEYS) == star.joins
    star.amend("checks: {never: {source: SELECT 1, target: SELECT 2}}")
    with pytest.raises(CheckFailed):
        star.load({"sales_2026-01-04.csv": sales("9,1,,5")})
    assert star.rows(KEYS) == star.joins


@on_postgres
def test_a_reader_holds_up_no_load(star, address):
    star.load(FIRST)
    with psycopg.connect(address) as reader:
        reader.execute(SALES)
        assert star.load(EARLY_SALE).warnings == []
        star.warehouse.undo("sales_2026-01-03.csv")  # which deletes a member and days before the fact's row
        star.amend("dimensions: {buyer: {source: customers}}\nfacts: {copy: {source: sales, dimensions: {buyer: id}}}")
        star.load()
    assert star.rows(KEYS) == ["fact_copy.buyer_key dim_buyer", *star.joins]


@on_postgres
def test_keys_follow_a_changed_model_and_leave_a_users_own_alone(star, bystander):
    star.load(FIRST)
    bystander.execute("CREATE TABLE mart.own (day_key bigint REFERENCES mart.dim_date)")
    star.amend("""
        dimensions: {customer: null, buyer: {source: customers, renamed_from: customer, attributes: {city: {scd: 2}}}}
        facts: {sale: {indexes: [{columns: amount}], dimensions: {customer: {dimension: buyer, by: id}}}}""")
    star.land(EARLY_SALE)
    star.warehouse.plan()
    assert star.rows(KEYS) == [*star.joins, "own.day_key dim_date"]
    star.warehouse.migrate()
    star.load()
    star.warehouse.rebuild()
    star.warehouse.erase("customers", "1")
    star.warehouse.verify(archive=True)
    assert star.rows(KEYS) == ["fact_sale.customer_key dim_buyer", star.joins[1], "own.day_key dim_date"]
    star.amend("dimensions: {other: {source: customers}}\nfacts: {sale: {dimensions: {customer: {dimension: other}}}}")
    star.warehouse.migrate()
    assert star.rows(KEYS)[0] == "fact_sale.customer_key dim_other"


@on_postgres
def test_a_dump_is_restored_with_its_keys_and_loads_as_freely(folder, postgres):
    folder.load(FIRST)
    copy = folder.beside(postgres.fresh())
    dump = subprocess.run([binaries() / "pg_dump", "-Fc", folder.address], capture_output=True, check=True).stdout
    subprocess.run([binaries() / "pg_restore", "--exit-on-error", "-d", copy.address], input=dump, check=True)
    assert copy.rows(KEYS) == [JOIN]
    with psycopg.connect(copy.address, autocommit=True) as bystander:
        assert checked_during_load(copy, bystander, EARLY_SALE) == 0
    assert copy.rows(KEYS) == [JOIN]

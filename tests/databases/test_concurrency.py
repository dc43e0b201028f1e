"""A PostgreSQL database that is in use while it is read."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from starvault import Warehouse
from starvault.errors import SourceError
from starvault.sources.databases.dialects import PostgresSource

pytestmark = pytest.mark.only("postgres")


@pytest.fixture
def shop(open_shop):
    return open_shop("postgres")


@pytest.mark.parametrize("mode", ["changes", "append"])
def test_a_transaction_that_commits_after_a_later_one_was_read(shop, mode):
    shop.amend(f"sources: {{items: {{mode: {mode}}}}}")
    shop.load()
    with shop.db.begin() as slow:
        slow.exec_driver_sql("INSERT INTO items VALUES (4, 'slow', 1, 4)")
        assert shop.extract("INSERT INTO items VALUES (5, 'fast', 1, 5)") == 1
        assert shop.watermarks() == ["- 5"]
    assert shop.extract() == 1
    assert shop.items()[3:] == ["4 slow", "5 fast"]


def test_sources_and_checks_see_one_instant(shop):
    shop.amend("""
        sources: {again: {connection: shop, table: items, mode: changes}}
        checks:
          rows: {source: {connection: shop, query: SELECT count(*) FROM items}, target: SELECT 3}""")

    def meanwhile(table):
        if table == "history.again":
            shop.run("INSERT INTO items (id) SELECT max(id) + 1 FROM items")

    Warehouse(shop.path, address=shop.address, progress=meanwhile).load()
    assert shop.rows("SELECT count(*) FROM history.again") == ["3"]


def test_only_rows_past_the_watermark_are_read_when_they_explain_all(shop, monkeypatch):
    shop.load()
    sizes, copy = [], PostgresSource.copy

    def counted(database, select, types, local):
        table = copy(database, select, types, local)
        sizes.append(local.rows(f"SELECT count(*) FROM {table}")[0][0])
        return table

    monkeypatch.setattr(PostgresSource, "copy", counted)
    shop.load()
    shop.extract("UPDATE items SET version = 4 WHERE id = 1", "INSERT INTO items VALUES (4, 'cap', 1, 5)")
    assert sizes == [2]


@pytest.mark.parametrize("failure", ["pg_terminate_backend(pg_backend_pid())::int", "1 / (n - n)"])
def test_a_source_that_goes_away_in_mid_read(shop, failure):
    shop.load()
    view = (
        "CREATE OR REPLACE VIEW many AS SELECT n, CASE n WHEN 20000 THEN {} END AS x FROM generate_series(1, 30000) n"
    )
    shop.amend("sources: {many: {connection: shop, table: many, mode: changes, key: n}}")
    with pytest.raises(SourceError, match="The connection `shop` could not be read"):
        shop.extract(view.format(failure), "UPDATE items SET version = 9")
    assert (shop.watermarks(), len(shop.files("archive"))) == (["- 3"], 1)
    assert shop.rows("SELECT status FROM audit.runs") == ["failed", "ok"]
    assert shop.extract(view.format(0)) == 30003


def test_types_of_its_own(shop):
    shop.run(
        "CREATE SCHEMA app; CREATE TYPE mood AS ENUM ('fine'); CREATE DOMAIN price AS numeric(6,2)",
        """CREATE TABLE app."Odd %" (id uuid PRIMARY KEY, "a%s" json, tags int[], mood mood, cash money, price price,
           spot point, ok boolean, code char(4))""",
        """INSERT INTO app."Odd %" VALUES (md5('')::uuid, '{"a":1}', '{1,2}', 'fine', 1234.5, 5, '(1,2)', true, 'x')""",
    )
    shop.amend('sources: {odd: {connection: shop, table: "app.Odd %", mode: changes}}')
    shop.load()
    assert shop.extract('UPDATE app."Odd %" SET price = -5') == 1
    assert shop.rows('SELECT "a%s", tags, mood, cash, price, spot, ok, code FROM history.odd WHERE price < 0') == [
        '{"a":1} {1,2} fine 1234.50 -5.00 (1,2) True x'
    ]


def as_reader(shop, monkeypatch, grant):
    role = f"reader_{secrets.token_hex(4)}"
    shop.run(f"CREATE ROLE {role} LOGIN PASSWORD 'reads'", f"GRANT {grant} TO {role}")
    monkeypatch.setenv("SHOP_URL", shop.db.url.set(username=role, password="reads").render_as_string(False))


def load_while_refilled(shop, table):
    """The table is truncated and refilled in a transaction that commits once the load waits for it."""
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor(1) as thread, shop.db.connect() as application:
        application.exec_driver_sql(f"CREATE TEMP TABLE copied AS TABLE {table}; TRUNCATE {table}")
        application.exec_driver_sql(f"INSERT INTO {table} TABLE copied")
        load = thread.submit(shop.load)
        while not load.done() and not application.exec_driver_sql(waiting).scalar():
            time.sleep(0.01)
        application.commit()
        return load.result()


PARTITIONED = """
    CREATE TABLE stock (id integer PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF stock FOR VALUES FROM (1) TO (16);
    CREATE TABLE high PARTITION OF stock DEFAULT;
    INSERT INTO stock SELECT generate_series(1, 100);
    CREATE VIEW shown AS TABLE stock;
    CREATE FUNCTION fetched() RETURNS SETOF stock LANGUAGE plpgsql STABLE AS 'BEGIN RETURN QUERY TABLE stock; END'"""


@pytest.mark.parametrize("origin", ["table: stock", "table: shown", "query: TABLE stock"])
def test_a_partition_that_is_refilled_during_a_load(shop, monkeypatch, origin):
    shop.amend(f"sources: {{stock: {{connection: shop, {origin}, key: id, mode: changes}}}}")
    shop.run(PARTITIONED)
    as_reader(shop, monkeypatch, f"SELECT ON items, {origin.split()[-1]}")
    shop.load()
    assert load_while_refilled(shop, "low").files == []

    def truncate(table):
        with pytest.raises(Exception, match="lock timeout"):
            shop.run("SET lock_timeout = 1; TRUNCATE low")
        attempts.append(table)

    attempts = []
    Warehouse(shop.path, address=shop.address, progress=lambda table: attempts or truncate(table)).load()
    assert attempts == ["history.items"]
    assert shop.rows("SELECT _op, count(*) FROM history.stock GROUP BY _op") == ["I 100"]


def test_a_refilled_table_that_could_not_be_locked_ahead_is_an_error(shop):
    shop.amend("sources: {stock: {connection: shop, query: SELECT * FROM fetched(), key: id, mode: changes}}")
    shop.extract(PARTITIONED)
    with pytest.raises(SourceError, match="low was truncated or rewritten meanwhile"):
        load_while_refilled(shop, "low")
    assert shop.extract() == 0


def test_rows_that_a_policy_hides_are_not_deleted(shop, monkeypatch):
    as_reader(shop, monkeypatch, "SELECT (id, name, store, version) ON items")
    shop.load()
    shop.run("ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON items USING (store = 1)")
    with pytest.raises(SourceError, match=r"row-level security policy.*`row_security: true`"):
        shop.load()
    assert len(shop.items()) == 3
    shop.amend("sources: {items: {row_security: true}}")
    shop.load()
    assert shop.items() == ["1 pen", "2 ink"]

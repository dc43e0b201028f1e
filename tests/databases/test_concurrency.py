"""A PostgreSQL database that is in use while it is read."""

import pytest

from starvault import Warehouse
from starvault.errors import SourceError
from starvault.intake.databases.postgres import Postgres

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
    sizes, copy = [], Postgres.copy

    def counted(database, select, types, bench):
        table = copy(database, select, types, bench)
        sizes.append(bench.rows(f"SELECT count(*) FROM {table}")[0][0])
        return table

    monkeypatch.setattr(Postgres, "copy", counted)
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

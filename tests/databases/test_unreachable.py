"""One source's trouble stops no other source, and not the application."""

import sqlite3
from contextlib import closing

import pytest

from starvault import Warehouse
from starvault.errors import ModelError, SourceError

COUNT = "{{source: {{connection: shop, query: SELECT count(*) FROM {0}}}, target: SELECT count(*) FROM history.{0}}}"


def with_towns(shop, origin="table: towns"):
    shop.run(
        "CREATE TABLE towns (id integer PRIMARY KEY, zip text, size integer)", "INSERT INTO towns VALUES (1, 'a', 5)"
    )
    shop.amend(f"""
        sources: {{towns: {{connection: shop, mode: changes, {origin}}}}}
        dimensions: {{town: {{source: towns, attributes: [zip]}}}}
        checks: {{towns: {COUNT.format("towns")}, items: {COUNT.format("items")}}}""")
    shop.load()


@pytest.mark.parametrize(
    ("origin", "change", "reason"),
    [
        ("table: towns", "ALTER TABLE towns DROP COLUMN zip", "The database of towns no longer has the column `zip`"),
        ("table: towns, columns: [zip]", "ALTER TABLE towns DROP COLUMN zip", "no longer has the column `zip`"),
        ("table: towns", "DROP TABLE towns", "no longer has the table `towns`"),
        ('query: "SELECT id, zip FROM towns", key: id', "ALTER TABLE towns DROP COLUMN zip", "zip"),
    ],
)
def test_a_source_that_loses_something_is_refused_alone(shop, origin, change, reason):
    with_towns(shop, origin)
    shop.run(change, "INSERT INTO items VALUES (4, 'cap', 1, 4)")
    with pytest.raises(SourceError, match=reason):
        shop.load()
    report = shop.load(keep_going=True)
    assert [(file.source, reason in file.reason) for file in report.refused] == [("towns", True)]
    assert ("items" in [check.label for check in report.checks], len(shop.items())) == (True, 4)
    for words in ("status", "verify", "rebuild"):
        assert shop.command(words).exit_code == 0, words


def test_migrate_follows_a_loss_once_the_model_can(lite):
    with_towns(lite)
    lite.run("ALTER TABLE towns DROP COLUMN zip")
    with pytest.raises(ModelError, match=r"^The database of towns no longer has the column `zip`\."):
        lite.warehouse.migrate()
    lite.amend("dimensions: {town: {attributes: [size]}}")
    lite.warehouse.migrate()
    assert lite.extract("INSERT INTO towns VALUES (2, 9)") == 1


def test_a_narrowed_column_waits_for_migrate(lite):
    with_towns(lite)
    lite.run("ALTER TABLE towns DROP COLUMN size", "ALTER TABLE towns ADD size float DEFAULT 5.5")
    (refused,) = lite.load(keep_going=True).refused
    assert "has changed the column `size` from integer to float" in refused.reason
    lite.warehouse.migrate()
    lite.amend("checks: null")
    lite.load()
    assert lite.rows("SELECT size FROM history.towns") == ["5.0", "5.5"]


def test_losing_an_excluded_column_is_no_matter(lite):
    with_towns(lite, "table: towns, exclude: size")
    assert lite.extract("ALTER TABLE towns DROP COLUMN size", "INSERT INTO towns VALUES (2, 'b')") == 1


def test_a_check_leaves_sqlite_free_while_the_warehouse_is_built(lite):
    lite.amend(f"checks: {{items: {COUNT.format('items')}}}")
    written = []

    def meanwhile(table):
        if table.startswith("mart.") and not written:
            with closing(sqlite3.connect(lite.db.url.database, timeout=0)) as application, application:
                written.append(application.execute("INSERT INTO items VALUES (4, 'cap', 1, 4)").rowcount)

    report = Warehouse(lite.path, address=lite.address, progress=meanwhile).load()
    assert (written, report.checks[-1].source_value) == ([1], 3)

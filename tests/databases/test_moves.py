"""A source changes its mode, its name, its origin or its warehouse, and only true changes are found."""

from itertools import permutations
from pathlib import Path

import pytest

from starvault import Warehouse
from starvault.audit.checks import now

VERSIONS = "SELECT id, name, valid_from, valid_to FROM mart.dim_item WHERE item_key <> -1"
COLUMNS = "key: id, columns: {id: integer, name: text, store: integer, version: integer}"
FILES = f"{{files: items*.csv, connection: null, table: null, tenant: null, {COLUMNS}}}"
TABLE = "{files: null, connection: shop, table: items}"


def migrate(shop, change):
    """Neither the change nor the next load may alter a row."""
    before = shop.rows(VERSIONS)
    shop.amend(f"sources: {{items: {change}}}")
    shop.warehouse.migrate()
    assert shop.rows(VERSIONS) == before
    report = shop.load()
    assert (report.warnings, report.files, shop.rows(VERSIONS)) == ([], [], before)


@pytest.mark.parametrize(("old", "new"), list(permutations(["changes", "snapshot", "append"], 2)))
def test_a_source_changes_its_mode(local, old, new):
    local.amend(f"sources: {{items: {{mode: {old}}}}}")
    local.load()
    local.extract("INSERT INTO items VALUES (4, 'cap', 1, 4)")
    if "append" not in (old, new):
        local.extract("DELETE FROM items WHERE id = 3", "UPDATE items SET name = 'nib' WHERE id = 1")
    migrate(local, f"{{mode: {new}}}")
    local.extract("INSERT INTO items VALUES (5, 'lid', 1, 5)", "REPLACE INTO items VALUES (3, 'pad', 2, 3)")
    local.warehouse.verify(archive=True, source=True)
    local.extract("DELETE FROM items WHERE id = 2")
    assert local.items("id") == ["1", *["2"] * (new == "append"), "3", "4", "5"]
    local.warehouse.verify(archive=True)


@pytest.mark.parametrize("mode", ["changes", "snapshot", "append"])
def test_a_source_moves_from_files_to_a_database(lite, mode):
    lite.amend(f"sources: {{items: {FILES}}}")
    lite.amend(f"sources: {{items: {{mode: {mode}}}}}")
    lite.load({"items_2026-01-01.csv": "id,name,store,version\n1,pen,1,1\n2,ink,1,2\n3,pad,2,3\n"})
    migrate(lite, TABLE)
    lite.extract("DELETE FROM items WHERE id = 2", "INSERT INTO items VALUES (4, 'cap', 1, 1)")
    assert lite.items("id") == ["1", *["2"] * (mode == "append"), "3", "4"]
    lite.warehouse.verify(archive=True)


@pytest.mark.parametrize("mode", ["changes", "snapshot"])
def test_a_source_moves_to_files_and_back(lite, mode):
    lite.amend(f"sources: {{items: {{mode: {mode}}}}}")
    lite.load()
    lite.extract("DELETE FROM items WHERE id = 3")
    migrate(lite, FILES)
    lite.load({"items.csv": "id,name,store,version\n1,nib,1,9\n2,ink,1,2\n"}, as_of=now().isoformat())
    assert lite.items() == ["1 nib", "2 ink"]
    lite.amend(f"sources: {{items: {TABLE}}}")
    lite.amend("sources: {items: {tenant: store}}")
    lite.warehouse.migrate()
    lite.load()
    assert lite.items() == ["1 pen", "2 ink"]
    lite.warehouse.verify(archive=True, source=True)


def test_a_renamed_source_leaves_no_watermark_behind(lite):
    lite.load()
    lite.amend("""
        sources: {items: null, goods: {connection: shop, table: items, mode: changes, renamed_from: items}}
        dimensions: {item: {source: goods}}""")
    lite.warehouse.migrate()
    assert lite.extract("UPDATE items SET name = 'nib' WHERE id = 1") == 1
    assert lite.rows('SELECT "source" FROM audit.watermarks') == ["goods"]
    assert lite.rows("SELECT count(*) FROM audit.fingerprints") == ["3"]


def test_after_a_restore_only_true_changes_are_found(lite, tmp_path):
    lite.amend(
        "sources: {stores: {connection: shop, query: SELECT * FROM items, mode: changes, key: store, version: id}}"
    )
    lite.load()
    lite.extract("DELETE FROM items WHERE id = 1")
    database = Path(lite.db.url.database)
    away = database.rename(tmp_path / "away.db")
    lite.warehouse = Warehouse(lite.path, address=str(tmp_path / "restored.duckdb"))
    lite.warehouse.restore()
    away.rename(database)
    assert lite.extract() == 0
    assert lite.extract("DELETE FROM items WHERE id = 3") == 1
    assert lite.rows("SELECT DISTINCT _op FROM history.stores") == ["I", "U"]


def test_a_stale_time_in_a_database_does_not_rewrite_what_files_said(lite):
    lite.run("CREATE TABLE c (id integer PRIMARY KEY, city text, at timestamp)")
    lite.run("INSERT INTO c VALUES (1, 'Rome', '2025-06-01')")
    model = """
        connections: {shop: "${SHOP_URL}"}
        sources: {c: {%s, key: id, effective_at: at, columns: {id: integer, city: text, at: timestamp}}}"""
    lite.model(model % "files: c_*, mode: snapshot")
    lite.load({"c_2026-01-01.csv": "id,city,at\n1,Oslo,2025-01-01\n"})
    lite.model(model % "connection: shop, table: c, mode: changes")
    lite.warehouse.migrate()
    lite.load()
    assert lite.rows("SELECT city FROM history.c WHERE _valid_from < '2026-01-01'") == ["Oslo"]
    assert lite.rows("SELECT city FROM history.c WHERE _valid_to > '9000-01-01'") == ["Rome"]


def test_a_renamed_key_column_is_followed_by_its_header(lite):
    lite.load()
    lite.run("ALTER TABLE items RENAME id TO code")
    for command in ("load", "plan", "migrate"):
        result = lite.command(command)
        assert result.exit_code and "`id: {header: code}`" in result.output and "parquet" not in result.output
    lite.amend("sources: {items: {columns: {id: {header: code}, name: text}}}")
    assert lite.extract("UPDATE items SET name = 'nib' WHERE code = 1") == 1
    lite.warehouse.migrate()
    assert (lite.extract(), lite.items()) == (0, ["1 nib", "2 ink", "3 pad"])

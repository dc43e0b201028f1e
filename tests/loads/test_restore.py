"""The archive is enough to build the warehouse again."""

import shutil

import pytest
from support.folder import SALES, VERSIONS, customers, sales

from starvault import StarvaultError

WHOLE = """
connections: {shop: "sqlite:///shop.db"}
sources:
  customers: {max_rejects: 1, parts: 1}
  visits: {files: visits*, mode: changes, key: id, version: n, columns: {id: text, n: integer, page: text}}
  items: {connection: shop, table: items, mode: changes}
dimensions: {item: {source: items, scd: 2}}
vault:
  hubs: {customer: {key: id, from: {customers: id, sales: id}}}
  satellites: {all: {hub: customer, source: customers}}
aggregates: {by_city: {fact: sale, by: [customer.city], measures: {total: sum(amount)}}}
"""


def live_a_little(folder):
    folder.amend(WHOLE)
    folder.change_shop("CREATE TABLE items (id integer PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'pen')")
    folder.load(
        {
            "customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Rome"),
            "customers_2026-01-03.csv": customers("1,Ana,Pisa", "2,Ben"),
            "sales_2026-01-01.csv": sales("1,1,2026-01-02,5", "2,7,2026-01-02,6"),
            "sales_2026-01-01 (1).csv": sales("1,1,2026-01-02,5", "2,7,2026-01-02,6"),
            "visits_2026-01-01.csv": "id,n,page\n1,1,home\n1,1,home\n",
        }
    )


def live_on(folder):
    folder.change_shop("DELETE FROM items; INSERT INTO items VALUES (2, 'ink')")
    folder.load({"customers_2026-01-02.csv": customers("1,Ana,Typo"), "sales_2026-01-02.csv": sales("3,2,,900")})
    folder.load({"customers_2026-01-02.csv": customers("1,Ana,Bari", "2,Ben,Rome")})
    folder.warehouse.undo("sales_2026-01-02.csv")
    folder.warehouse.erase("customers", "2")
    folder.amend("sources: {visits: null, sales: {columns: {sold_at: null}}}\nfacts: {sale: {at: null}}")
    folder.warehouse.migrate()


def test_an_empty_warehouse_is_restored_without_the_source_database(folder, fresh):
    live_a_little(folder)
    live_on(folder)
    restored, database = folder.beside(fresh()), folder.path / "shop.db"
    with pytest.raises(StarvaultError, match="starvault restore"):
        restored.load()
    database.rename(folder.path / "away.db")
    assert restored.warehouse.restore().warnings == []
    (folder.path / "away.db").rename(database)
    assert restored.everything() == folder.everything()
    assert "history.visits" in restored.everything()
    for listed in (SALES, "SELECT file_name, status FROM audit.deliveries", "SELECT file_name FROM audit.repeats"):
        assert restored.rows(listed) == folder.rows(listed) != []
    assert folder.load().files == []  # a trial restore does not leave the original behind
    assert restored.load().files == []
    restored.warehouse.undo("customers_2026-01-02.csv")
    restored.load({"customers_2026-01-04.csv": customers("2,Ben,Rome")})
    assert restored.rows("SELECT DISTINCT city FROM history.customers WHERE _op <> 'D'") == [
        "-",
        "Oslo",
        "Pisa",
        "Typo",
    ]
    with pytest.raises(StarvaultError, match="starvault restore"):
        folder.load()


def test_a_backup_catches_up_and_keeps_its_surrogate_keys(local):
    live_a_little(local)
    backup = local.beside(str(shutil.copy(local.address, local.path / "backup.duckdb")))
    keys = "SELECT customer_key, city FROM mart.dim_customer WHERE id = '1'"
    live_on(local)
    (local.path / "archive/visits/2026-01-01/visits_2026-01-01.csv").unlink()  # the backup has its rows
    before = backup.rows(keys)
    backup.warehouse.restore()
    assert backup.everything() == local.everything()
    assert set(before) < set(backup.rows(keys))
    assert b"Rome" not in (local.path / "backup.duckdb").read_bytes()
    backup.warehouse.verify()


def test_a_lost_record_is_written_again(folder, fresh):
    folder.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    shutil.rmtree(folder.path / "archive/_starvault")
    restored = folder.beside(fresh())
    with pytest.raises(StarvaultError, match="no record"):
        restored.warehouse.restore()
    assert "already holds" not in str(folder.load().notes)
    restored.warehouse.restore()
    assert restored.rows(VERSIONS) == ["1 Oslo 2026-01-01 MAX"]
    assert "already holds" in restored.warehouse.restore().notes[0]


def test_another_warehouse_is_not_overwritten(local, tmp_path):
    local.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    local.amend("archive: other")
    other = local.beside(str(tmp_path / "other.duckdb"))
    other.load({"customers_2026-01-01.csv": customers("2,Ben,Rome")})
    with pytest.raises(StarvaultError, match="do not belong together"):
        local.warehouse.restore()
    assert local.rows(VERSIONS) == ["1 Oslo 2026-01-01 MAX"]


def test_a_missing_file_is_named_and_nothing_is_published(local, tmp_path):
    local.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo"), "sales_2026-01-01.csv": sales("1,1,,5")})
    (local.path / "archive/sales/2026-01-01/sales_2026-01-01.csv").unlink()
    restored = local.beside(str(tmp_path / "restored.duckdb"))
    with pytest.raises(StarvaultError, match=r"sales_2026-01-01\.csv is missing"):
        restored.warehouse.restore()
    assert restored.everything() == {}


def test_a_backup_from_before_an_erasure_keeps_the_erased_members_surrogate_key(local):
    local.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Rome")})
    backup = local.beside(str(shutil.copy(local.address, local.path / "backup.duckdb")))
    local.warehouse.erase("customers", 2)
    backup.warehouse.restore()
    assert backup.rows("SELECT customer_key, id, city FROM mart.dim_customer") == ["-1 - -", "1 1 Oslo", "2 2 -"]

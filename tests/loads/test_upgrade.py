"""Warehouses that the release of format 1 built. Its code comes from this repository's history."""

import gzip
import io
import os
import shutil
import subprocess
import sys
import tarfile
import textwrap
from pathlib import Path

import pytest
from support.folder import SALES, VERSIONS, Folder, customers, sales
from support.programs import need

from starvault import ModelError, StarvaultError

FORMAT_1 = "a2ccbdb"
KEYS = "SELECT customer_key, id, valid_from FROM mart.dim_customer"
SCRIPT = """
import sqlite3, sys
from pathlib import Path
import starvault
assert starvault.__file__.startswith(sys.argv[2])
warehouse = starvault.Warehouse(".", address=sys.argv[1])

def load(files={}, **options):
    for name, text in files.items():
        Path("landing", name).write_text(text)
    warehouse.load(**options)

def shop(script):
    sqlite3.connect("shop.db").executescript(script)
"""


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A function that runs statements with the released code, on a project's warehouse."""
    home = tmp_path_factory.mktemp("released")
    packed = subprocess.run(
        [need("git"), "archive", FORMAT_1, "src"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if packed.returncode and not os.environ.get("STARVAULT_TEST_EVERYTHING"):
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as files:
        files.extractall(home, filter="data")

    def run(folder, statements="load()"):
        command = [sys.executable, "-c", SCRIPT + textwrap.dedent(statements), folder.address, str(home)]
        environment = os.environ | {"PYTHONPATH": str(home / "src")}
        done = subprocess.run(command, cwd=folder.path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]

    return run


def fresh_load(folder, tmp_path, files):
    """What today's code makes of the same model and files."""
    new = Folder(tmp_path / "new", str(tmp_path / "new.duckdb"))
    new.model((folder.path / "starvault.yml").read_text())
    new.load(files)
    return new.everything()


def test_files_and_a_database_carry_on_with_their_keys_and_erasures(folder, released):
    folder.amend("""
        connections: {shop: "sqlite:///shop.db"}
        sources: {items: {connection: shop, table: items, mode: changes}}
        dimensions: {item: {source: items, scd: 2}}
    """)
    folder.land(
        {"customers_2026-01-02.csv": customers("1,Ana,Pisa", "2,Ben,Rome"), "sales_2026-01-02.csv": sales("1,1,,5")}
    )
    released(
        folder,
        f"""
        shop("CREATE TABLE items (id integer PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'pen'), (2, 'ink')")
        load()
        shop("DELETE FROM items WHERE id = 2")
        load({{"customers_2026-01-01.csv": {customers("1,Ana,Oslo", "2,Ben,Rome")!r}}})
        warehouse.erase("customers", "2")
        """,
    )
    keys, items = folder.rows(KEYS), folder.rows("SELECT * FROM mart.dim_item")
    assert folder.warehouse.status().model_changes == ["the warehouse goes from format 1 to format 2"]
    assert "not compared with its source databases" in folder.command("verify", "--source").output
    folder.change_shop("INSERT INTO items VALUES (3, 'pad')")
    report = folder.load({"customers_2026-01-03.csv": customers("1,Ana,Pisa", "2,Ben,Linz")})
    assert report.model_changes == ["the warehouse goes from format 1 to format 2"]
    assert [step.inserted for step in report.steps if step.table.startswith("history.")] == [0, 1]
    assert folder.rows(KEYS) == keys
    assert set(items) < set(folder.rows("SELECT * FROM mart.dim_item"))
    assert folder.rows(f"{VERSIONS} AND id = '2'") == ["2 - 2026-01-01 MAX"]


RICH = """
sources:
  visits: {files: visits*, mode: changes, key: id, version: n, deleted_when: page IS NULL,
           columns: {id: text, n: integer, page: text}}
vault:
  hubs: {customer: {key: id, from: {customers: id, sales: id}}}
  satellites: {all: {hub: customer, source: customers}}
  rules: {clean: {satellite: all, columns: {city: upper(city)}, virtual: true}}
facts: {head: {source: customers, grain: every_dump, dimensions: {customer: id}}}
aggregates: {by_city: {fact: sale, by: [customer.city], measures: {total: sum(amount)}}}
views: {large: SELECT * FROM mart.fact_sale WHERE amount > 1, heads: SELECT * FROM mart.fact_head}
"""


def test_corrections_repeats_and_retired_sources_are_carried_over(folder, released, fresh):
    folder.amend(RICH)
    first = {"sales_2026-01-01_a.csv": sales("1,1,,5"), "sales_2026-01-01_b.csv": sales("1,1,,5")}
    folder.land(
        first | {"customers_2026-01-01.csv": customers("1,Ana,Oslo"), "visits_2026-01-01.csv": "id,n,page\n1,1,a\n"}
    )
    released(folder, f"load(); load({{'customers_2026-01-01.csv': {customers('1,Ana,Rome')!r}}})")
    folder.amend("sources: {visits: null}")
    released(folder, "warehouse.migrate()")
    assert folder.warehouse.verify().warnings == []
    folder.warehouse.undo("customers_2026-01-01.csv")
    assert folder.rows(VERSIONS) == ["1 Oslo 2026-01-01 MAX"]
    folder.load({"sales_2026-01-01_a.csv": sales("2,1,,7")}, replace=True)
    assert folder.rows("SELECT sale_id FROM mart.large") == ["1", "2"]
    folder.warehouse.verify(archive=True)
    restored = folder.beside(fresh())
    restored.warehouse.restore()
    assert restored.everything() == folder.everything()


FEED = "sources: {customers: {mode: changes, effective_at: ts, columns: {ts: timestamp}}}"
STALE = {
    "customers_2026-01-01.csv": "id,name,city,ts\n1,Ana,Oslo,2026-01-01\n",
    "customers_2026-02-01.csv": "id,name,city,ts\n1,Ana,Rome,2026-01-01\n",
}
CHANGED_RULES = {
    "a stale event": (FEED, STALE),
    "a time zone": (
        "sources: {customers: {timezone: Asia/Tokyo}, sales: {timezone: Asia/Tokyo}}",
        {f"customers_2026-01-0{day}.csv": customers(f"1,Ana,{day}") for day in (1, 2)},
    ),
    "times in names": (
        "{}",
        {
            "customers_20260101-080000.csv": customers("1,Ana,Oslo", "2,Ben,Rome"),
            "customers_20260101-200000.csv": customers("1,Ana,Oslo"),
        },
    ),
    "a packed copy": (
        "sources: {sales: {key: []}}",
        {"sales_2026-01-01.csv": sales("1,1,,5"), "sales_2026-01-01.csv.gz": gzip.compress(sales("1,1,,5").encode())},
    ),
    "a repeated header": ("{}", {"customers_2026-01-01.csv": customers("1,Ana,Oslo", "id,name,city")}),
}


@pytest.mark.parametrize("case", CHANGED_RULES)
def test_rows_that_the_new_rules_change_wait_for_migrate(folder, released, tmp_path, case):
    change, files = CHANGED_RULES[case]
    folder.amend(change)
    folder.land(files)
    released(folder)
    before = folder.rows("SELECT * FROM history.customers"), folder.rows("SELECT * FROM history.sales")
    with pytest.raises(ModelError, match=r"change rows of .*plan.*migrate"):
        folder.load()
    assert any(table.startswith("history.") for table in folder.warehouse.plan(rows=5).rows)
    assert (folder.rows("SELECT * FROM history.customers"), folder.rows("SELECT * FROM history.sales")) == before
    folder.warehouse.migrate()
    assert folder.everything() == fresh_load(folder, tmp_path, files)
    folder.warehouse.verify(archive=True)


def test_business_dates_keep_a_feed_as_it_was(folder, released):
    folder.amend(FEED)
    folder.land(STALE)
    released(folder)
    folder.amend("sources: {customers: {business_dates: true}}")
    folder.load()
    assert folder.rows(VERSIONS) == ["1 Rome 2026-01-01 MAX"]


def test_the_upgrade_needs_no_archive(folder, released):
    folder.amend(FEED)
    folder.amend("sources: {sales: {timezone: Asia/Tokyo}}")
    folder.land(STALE | {"sales_2026-01-15.csv": sales("1,1,,5")})
    released(folder)
    shutil.rmtree(folder.path / "archive")
    assert "no longer in the archive" in folder.warehouse.migrate().warnings[0]
    assert folder.rows(VERSIONS) == ["1 Oslo 2026-01-01 2026-02-01", "1 Rome 2026-02-01 MAX"]
    assert folder.rows("SELECT _valid_from FROM history.sales") == ["2026-01-14 15:00:00"]
    assert folder.rows(SALES) == ["1 Oslo"]


def test_a_file_that_would_now_be_refused_stays_in_force_with_a_warning(local, released, tmp_path):
    local.model("sources: {sales: {files: sales*, mode: append, columns: {label: text, amount: integer}}}")
    text = "label,amount\na,1\nb,2\nSubtotal,3\nc,4\n"
    local.land({"sales_2026-01-01.csv": text, "sales_2026-01-02.csv": text})
    released(local)
    warnings = "\n".join(local.load().warnings)
    assert "skip_when" in warnings and "identical_files" in warnings
    restored = local.beside(str(tmp_path / "restored.duckdb"))
    restored.warehouse.restore()
    assert len(restored.rows("SELECT * FROM history.sales")) == len(local.rows("SELECT * FROM history.sales")) == 8


def test_a_backup_of_format_1_is_restored_from_a_later_archive(local, released):
    local.land({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    released(local)
    backup = local.beside(str(shutil.copy(local.address, local.path / "backup.duckdb")))
    local.load({"customers_2026-01-02.csv": customers("1,Ana,Rome")})
    backup.warehouse.restore()
    assert backup.everything() == local.everything()


def test_other_schemas_do_not_start_a_second_warehouse_beside_it(local, released):
    local.land({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    released(local)
    local.amend("{schemas: {mart: a_mart}, sources: {customers: {expect: monthly}}}")
    with pytest.raises(ModelError, match="has its mart in mart, but this model says a_mart"):
        local.load()
    local.amend("schemas: {history: a_history, audit: a_audit}")
    with pytest.raises(ModelError, match="The archive is that of the warehouse in the schema audit"):
        local.load()
    local.amend("schemas: null")
    assert "overdue: nothing has come for 2026-02 to" in local.warehouse.status().warnings[0]


@pytest.mark.only("postgres")
def test_an_upgraded_warehouse_gets_its_foreign_keys(folder, released):
    folder.land({"customers_2026-01-01.csv": customers("1,Ana,Oslo"), "sales_2026-01-02.csv": sales("1,1,,5")})
    released(folder)
    folder.load()
    referenced = "SELECT confrelid::regclass::text FROM pg_constraint WHERE contype = 'f'"
    assert folder.rows(referenced) == ["mart.dim_customer"]


@pytest.mark.only("duckdb", "postgres")
def test_old_states_are_kept_from_the_upgrade_on(folder, released):
    folder.land(
        {"customers_2026-01-01.csv": customers("1,Ana,Oslo"), "sales_2026-01-31.csv": sales("1,1,2026-01-25,5")}
    )
    released(folder)
    with pytest.raises(StarvaultError, match="keeps no old states yet"):
        folder.warehouse.query(SALES, as_reported=1)
    assert folder.load({"customers_2026-01-20.csv": customers("1,Ana,Rome")}).run_id == 3
    assert [folder.warehouse.query(SALES, as_reported=run)[0]["city"] for run in (2, 3)] == ["Oslo", "Rome"]
    with pytest.raises(StarvaultError, match=r"Run 1 is from before this warehouse was upgraded.*earliest .* is run 2"):
        folder.warehouse.query(SALES, as_reported=1)

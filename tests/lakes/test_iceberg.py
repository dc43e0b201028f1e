import datetime as dt
import json
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import polars
import pyarrow
import pyarrow.parquet
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import BadRequestError
from pyiceberg.types import StringType
from support.folder import Folder, customers, sales

from starvault import ModelError, StarvaultError
from starvault.commands.iceberg import exporter, table

pytestmark = pytest.mark.filterwarnings("ignore:Iceberg scan planning")  # Polars offers a faster plug-in
DAY = {
    "customers_2026-01-01.csv": customers("C1,Zacharias,Zwolle", "C2,Ben,Rome"),
    "sales_2026-01-01.csv": sales("1,C1,2026-01-01 10:00,12.50", "2,C2,2026-01-01 11:00,5"),
}
SALE = {"sales_2026-01-02.csv": sales("3,C2,2026-01-02 10:00,7")}
MOVE = {"customers_2026-01-03.csv": customers("C1,Zacharias,Zwolle", "C2,Ben,Oslo")}
VIEW = "views: {amounts: SELECT amount FROM mart.fact_sale}"


class Lake:
    """A catalog named `lake`, in SQLite."""

    def __init__(self, path, monkeypatch, **properties):
        self.path, self.monkeypatch = path, monkeypatch
        self.properties = {"uri": f"sqlite:///{path}/catalog.db", "warehouse": f"file://{path}/files"} | properties
        self.configure(**self.properties)
        self.catalog = load_catalog("lake", **self.properties)

    def configure(self, **properties):
        for name, value in properties.items():
            self.monkeypatch.setenv(
                f"PYICEBERG_CATALOG__LAKE__{name.replace('.', '__').replace('-', '_').upper()}", value
            )

    def stop(self):
        self.configure(uri=f"sqlite:///{self.path}/gone/catalog.db")

    def start(self):
        self.configure(**self.properties)

    def table(self, name):
        return self.catalog.load_table(("mart", name))

    def names(self):
        return sorted(name for _, name in self.catalog.list_tables("mart"))

    def operations(self, name):
        return [snapshot.summary.operation.value for snapshot in self.table(name).snapshots()]

    def assert_equal(self, folder, **options):
        """As Polars reads the tables, with a Parquet reader of its own."""
        for name in self.names():
            stored = folder.warehouse.arrow(f'SELECT * FROM mart."{name}"')
            shown = [column for column in stored.column_names if not column.startswith("_")]
            frame = polars.scan_iceberg(self.table(name), reader_override="native", **options).collect()
            assert frame.columns == shown
            assert Counter(frame.rows()) == Counter(tuple(row.values()) for row in stored.select(shown).to_pylist())

    def holding(self, text):
        """The files that hold a text. A compressed one is searched as it reads."""
        files = (file for file in self.path.rglob("*") if file.is_file())
        return [file.name for file in files if text.encode() in file.read_bytes() + unpacked(file)]


def unpacked(file):
    if file.suffix == ".parquet":
        return str(pyarrow.parquet.read_table(file).to_pylist()).encode()
    if file.suffix == ".avro":
        from pyiceberg.avro.file import AvroFile
        from pyiceberg.io.pyarrow import PyArrowFileIO

        with AvroFile(PyArrowFileIO().new_input(str(file))) as records:
            return repr([*records]).encode()
    return b""


@pytest.fixture
def lake(tmp_path_factory, monkeypatch):
    lake = Lake(tmp_path_factory.mktemp("lake"), monkeypatch)
    yield lake
    lake.catalog.close()


def export(folder, *tables):
    """What became of each table that did not stay as it was."""
    copied = folder.warehouse.export(format="iceberg", catalog="lake", tables=tables)
    return {one.table.removeprefix("mart."): one.change for one in copied if one.change != "unchanged"}


def test_copies_are_left_alone_appended_to_or_replaced(folder, lake):
    folder.amend(VIEW)
    folder.load(DAY)
    assert export(folder) == dict.fromkeys(("dim_customer", "fact_sale", "amounts"), "created")
    folder.load(SALE)
    assert export(folder) == {"fact_sale": "appended", "amounts": "appended"}
    assert lake.table("fact_sale").current_snapshot().summary["added-records"] == "1"
    assert lake.operations("dim_customer") == ["append"]
    lake.assert_equal(folder)
    folder.load(MOVE)
    assert export(folder) == {"dim_customer": "replaced"}
    assert lake.operations("dim_customer") == ["append", "overwrite"]
    assert lake.operations("fact_sale") == lake.operations("amounts") == ["append", "append"]
    lake.assert_equal(folder)


def test_new_rows_are_found_without_reading_the_copy(local, lake):
    local.amend("schemas: {mart: sales_mart}")
    local.load(DAY)
    export(local, "sales_mart.fact_sale")
    (file,) = lake.path.glob("files/sales_mart/fact_sale/data/*")
    hidden = file.rename(lake.path / "hidden")
    local.load(SALE)
    local.load({"sales_2025-12-31.csv": sales("0,C2,2026-01-01 10:00,1")})
    assert export(local, "fact_sale") == {"fact_sale": "appended"}
    hidden.rename(file)
    copy = lake.catalog.load_table("sales_mart.fact_sale").scan().to_arrow()
    assert sorted(copy["sale_id"].to_pylist()) == [0, 1, 2, 3]
    local.amend("keep_reported: 0 days")  # then the rows are compared
    local.load({"sales_2026-01-04.csv": sales("4,C2,2026-01-01 10:00,1")})
    local.load({"sales_2026-01-05.csv": sales("5,C2,2026-01-01 10:00,1")})
    assert export(local, "fact_sale") == {"fact_sale": "appended"}
    assert lake.catalog.load_table("sales_mart.fact_sale").current_snapshot().summary["added-records"] == "2"


@pytest.mark.only("duckdb", "postgres")
def test_types_and_names_are_exact(folder, lake):
    folder.model("""
        sources:
          odd:
            files: odd*.csv
            mode: append
            key: id
            columns: {id: integer, 1st größe %: "decimal(38,10)", small: "decimal(4,4)", a b: float, c-d: text,
                      day: date, at: timestamp, select: boolean}
        facts: {odd one: {source: odd, attributes: [1st größe %, small, a b, c-d, day, at, select]}}
        views: {none: 'SELECT id AS "a.b" FROM mart."fact_odd one" WHERE id = 0'}""")
    header = "id,1st größe %,small,a b,c-d,day,at,select\n"
    large = "-9999999999999999999999999999.0123456789"
    row = f"{2**63 - 1},{large},-0.0001,1e300,é😀,9999-12-31,0001-01-01 00:00:00.000001,true"
    folder.load({"odd_2026-01-01.csv": f"{header}{row}\n2,,,,,,,\n"})
    assert export(folder) == {"fact_odd one": "created", "none": "created"}
    lake.assert_equal(folder)
    row = next(row for row in lake.table("fact_odd one").scan().to_arrow().to_pylist() if row["id"] != 2)
    assert [row[name] for name in ("1st größe %", "day")] == [Decimal(large), dt.date.max]
    assert str(lake.table("fact_odd one").schema().find_type("small")) == "decimal(4, 4)"
    folder.warehouse.rebuild()  # so that the rows are compared
    assert export(folder) == {}


def test_undo_and_changed_models(local, lake):
    local.amend(VIEW)
    local.load(DAY | SALE)
    export(local)
    local.warehouse.undo("sales_2026-01-02.csv")
    local.load({"sales_2026-01-04.csv": sales("3,C2,2026-01-02 10:00,7.01", "4,C2,2026-01-02 10:00,7.01")})
    assert export(local) == {"fact_sale": "replaced", "amounts": "replaced"}
    lake.assert_equal(local)
    local.amend("""
        dimensions: {customer: {attributes: {name: null, initial: "left(name, 1)"}}}
        facts:
          sale: null
          order: {renamed_from: sale, source: sales, at: sold_at, dimensions: {customer: id}, measures: [amount]}
        views: {amounts: SELECT CAST(amount AS text) AS amount FROM mart.fact_order}""")
    local.warehouse.migrate()
    assert export(local, "amounts") == {"amounts": "replaced"}
    assert export(local) == {"dim_customer": "replaced", "fact_order": "created", "fact_sale": "dropped"}
    assert lake.names() == ["amounts", "dim_customer", "fact_order"]
    assert [file for file in lake.path.glob("files/mart/fact_sale/**/*") if file.is_file()] == []
    lake.assert_equal(local)


def test_a_table_that_was_dropped_and_made_again_is_not_appended_to(local, lake):
    local.load(DAY)
    export(local)
    model = local.warehouse.model_file.read_text()
    local.amend("facts: null")
    local.warehouse.migrate()
    local.model(model)
    local.load(SALE)
    export(local)
    lake.assert_equal(local)


def test_a_restored_warehouse_takes_the_copies_over(local, lake):
    local.load({"customers_2026-01-03.csv": customers("C2,Ben,Oslo", "C3,Cy,Bern")})
    local.load(DAY, allow_deletes=True)
    export(local)
    keys = "SELECT customer_key, id, city FROM mart.dim_customer"
    restored = local.beside(str(local.path / "restored.duckdb"))
    with pytest.raises(StarvaultError, match="starvault restore"):
        export(restored)
    restored.warehouse.restore()
    assert restored.rows(keys) != local.rows(keys)
    assert export(restored) == {"dim_customer": "replaced", "fact_sale": "replaced"}
    lake.assert_equal(restored)


def test_a_backup_whose_runs_have_the_same_numbers(local, lake):
    local.load(DAY)
    shutil.copytree(local.path, backup := lake.path / "backup")
    export(local)
    shutil.copy(local.path / "archive/_starvault/iceberg.json", backup / "archive/_starvault")
    local.load(SALE)
    export(local)
    shutil.copytree(backup, local.path, dirs_exist_ok=True)
    local.load({"sales_2026-01-05.csv": sales("3,C2,2026-01-02 10:00,8")})
    assert export(local) == {"fact_sale": "replaced"}
    lake.assert_equal(local)


def test_what_others_did_to_a_copy_is_put_right(local, lake):
    local.load(DAY)
    export(local)
    fact = lake.table("fact_sale")
    rows = fact.scan().to_arrow()
    fact.overwrite(pyarrow.concat_tables([rows[:1], rows[:1]]))
    with lake.table("dim_customer").update_schema() as update:
        update.add_column("remark", StringType())
    assert export(local) == {"dim_customer": "replaced", "fact_sale": "replaced"}
    lake.assert_equal(local)
    lake.table("fact_sale").overwrite(rows)  # as a compaction does
    lake.catalog.drop_table(("mart", "dim_customer"))
    assert export(local) == {"dim_customer": "created"}
    lake.assert_equal(local)


def test_a_copy_that_someone_partitioned_or_rolled_back(local, lake):
    local.load(DAY)
    export(local)
    first = lake.table("fact_sale").current_snapshot().snapshot_id
    with lake.table("fact_sale").update_spec() as update:
        update.add_identity("customer_key")
    local.load(SALE)
    assert export(local) == {"fact_sale": "appended"}
    lake.table("fact_sale").manage_snapshots().rollback_to_snapshot(first).commit()
    assert export(local) == {"fact_sale": "appended"}
    local.warehouse.undo("sales_2026-01-01.csv")
    assert export(local) == {"fact_sale": "replaced"}
    lake.assert_equal(local)


def test_a_table_of_someone_else_is_never_touched(local, lake, tmp_path_factory):
    local.load(DAY)
    lake.catalog.create_namespace("mart")
    theirs = pyarrow.table({"id": [1]})
    for name in ("fact_sale", "budget"):
        lake.catalog.create_table(("mart", name), theirs.schema).append(theirs)
    with pytest.raises(StarvaultError, match=r"mart\.fact_sale, which this warehouse did not make"):
        export(local)
    assert (lake.names(), lake.operations("fact_sale")) == (["budget", "fact_sale"], ["append"])
    lake.catalog.rename_table(("mart", "fact_sale"), ("mart", "their_sales"))
    export(local)
    other = Folder(path := tmp_path_factory.mktemp("other"), str(path / "warehouse.duckdb"))
    other.load(DAY)
    with pytest.raises(StarvaultError, match="did not make"):
        export(other)
    (warning,) = local.warehouse.erase("customers", "C1").warnings  # it shares a folder with the renamed table
    assert "mart.fact_sale" in warning and "files of other programs" in warning
    assert [lake.table(name).scan().to_arrow().to_pylist() for name in ("budget", "their_sales")] == [[{"id": 1}]] * 2


def test_a_killed_export_changes_nothing_and_its_files_are_erased(local, lake):
    local.load(DAY)
    script = """if True:
        import os, signal, starvault
        from pyiceberg.catalog.sql import SqlCatalog
        SqlCatalog.commit_table = lambda *words: os.kill(os.getpid(), signal.SIGKILL)
        starvault.Warehouse().export(format="iceberg", catalog="lake")"""
    assert subprocess.run([sys.executable, "-c", script], cwd=local.path, check=False).returncode == -signal.SIGKILL
    assert (lake.names(), bool(lake.holding("Zacharias"))) == ([], True)
    assert export(local) == {"dim_customer": "created", "fact_sale": "created"}
    assert local.warehouse.erase("customers", "C1").warnings == []
    assert lake.holding("Zacharias") == []
    lake.assert_equal(local)


@pytest.mark.only("duckdb", "postgres")
def test_two_at_once_append_once(folder, lake):
    folder.load(DAY)
    export(folder)
    folder.load(SALE)
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(export, [folder] * 2), key=len) == [{}, {"fact_sale": "appended"}]
    lake.assert_equal(folder)


def test_a_commit_of_someone_else_in_between_is_not_appended_to(local, lake, monkeypatch):
    local.load(DAY)
    export(local)
    local.load(SALE)
    commit = table.IcebergTable._commit

    def interrupted(*words):
        monkeypatch.setattr(table.IcebergTable, "_commit", commit)
        lake.table("fact_sale").append(lake.table("fact_sale").scan().to_arrow())
        commit(*words)

    monkeypatch.setattr(table.IcebergTable, "_commit", interrupted)
    assert export(local) == {"fact_sale": "replaced"}
    lake.assert_equal(local)


def test_a_catalog_that_cannot_stage_a_new_table(local, lake, monkeypatch):
    def refuse(*words, **options):
        raise BadRequestError("Stage create is not supported")

    monkeypatch.setattr(type(lake.catalog), "create_table_transaction", refuse)
    local.load(DAY)
    assert export(local) == {"dim_customer": "created", "fact_sale": "created"}
    lake.assert_equal(local)


def test_a_large_table_goes_file_by_file_in_one_snapshot(local, lake, monkeypatch):
    monkeypatch.setattr(table, "BYTES_PER_FILE", 1)
    monkeypatch.setattr(exporter, "ROWS_PER_BATCH", 2048)
    local.amend("views: {numbers: 'SELECT n FROM range(5000) AS t (n)'}")
    local.load()
    assert export(local, "numbers") == {"numbers": "created"}
    (snapshot,) = lake.table("numbers").snapshots()
    assert (snapshot.summary["added-data-files"], snapshot.summary["added-records"]) == ("3", "5000")
    assert export(local, "numbers") == {}


def test_a_model_asks_for_it_after_every_run(local, lake):
    local.amend("export: {catalog: lake, tables: fact_sale}")
    assert local.load(DAY).notes == ["In the Iceberg catalog `lake`: mart.fact_sale created."]
    lake.stop()
    local.land(SALE)
    result = local.command("load", "--fail-on-warning")
    assert result.exit_code == 3
    assert "The run is published, but its Iceberg copies in `lake` are not up to date" in result.output
    assert (local.rows("SELECT count(*) FROM mart.fact_sale"), lake.operations("fact_sale")) == (["3"], ["append"])
    lake.start()
    local.warehouse.plan()
    assert lake.operations("fact_sale") == ["append"]
    assert local.load().notes == ["In the Iceberg catalog `lake`: mart.fact_sale appended."]
    local.warehouse.undo("sales_2026-01-02.csv")
    lake.assert_equal(local)
    local.land({"sales_2026-01-05.csv": sales("5,C2,2026-01-05,1")})
    assert next(local.warehouse.watch(threading.Event(), settle=0)).warnings == []
    assert (lake.names(), lake.operations("fact_sale")) == (["fact_sale"], ["append", "append", "overwrite", "append"])
    lake.assert_equal(local)


@pytest.mark.only("duckdb", "postgres")
def test_erase_reaches_every_snapshot_and_manifest(folder, lake):
    folder.amend("views: {names: SELECT name FROM mart.dim_customer}")
    folder.load(DAY)
    export(folder)
    folder.load(MOVE)
    export(folder)
    folder.amend("views: null")  # its copy is still there
    folder.warehouse.migrate()
    assert {Path(name).suffix for name in lake.holding("Zacharias")} == {".parquet", ".avro"}
    warnings = folder.warehouse.erase("customers", "C1").warnings
    assert [warning for warning in warnings if "Iceberg" in warning] == []
    assert lake.holding("Zacharias") + lake.holding("Zwolle") == []
    assert (lake.names(), lake.operations("fact_sale")) == (["dim_customer", "fact_sale"], ["append"])
    lake.assert_equal(folder)
    folder.load(SALE)
    assert export(folder) == {"fact_sale": "appended"}


def test_erase_lists_the_copies_out_of_reach_until_it_reaches_them(local, lake):
    local.load(DAY)
    export(local, "dim_customer")
    copy = lake.table("dim_customer")
    copy.manage_snapshots().create_tag(copy.current_snapshot().snapshot_id, "audit").commit()
    lake.stop()
    (warning,) = local.warehouse.erase("customers", "C1").warnings
    assert f"mart.dim_customer in `lake`, at {copy.location()}, may still hold erased values" in warning
    lake.start()
    Path(local.address).unlink()
    (warning,) = local.warehouse.restore().warnings
    assert "tags or branches keep earlier rows. Remove audit." in warning
    assert (
        "Zacharias"
        in lake.table("dim_customer")
        .scan(snapshot_id=copy.current_snapshot().snapshot_id)
        .to_arrow()["name"]
        .to_pylist()
    )
    lake.table("dim_customer").manage_snapshots().remove_tag("audit").commit()
    assert local.load().warnings == []
    assert lake.holding("Zacharias") == []
    lake.assert_equal(local)


def test_erase_lists_the_files_of_a_copy_that_left_the_catalog(local, lake):
    local.load(DAY)
    export(local, "dim_customer")
    lake.catalog.rename_table(("mart", "dim_customer"), ("mart", "kept"))
    shutil.rmtree(local.path / "archive/_starvault")  # the warehouse remembers too
    (warning,) = local.warehouse.erase("customers", "C1").warnings
    assert "the catalog no longer has it, but its files are there" in warning
    lake.catalog.purge_table(("mart", "kept"))
    assert local.load().warnings == []
    lake.stop()
    assert local.warehouse.erase("customers", "C2").warnings == []


@pytest.mark.parametrize("io", ["pyarrow.PyArrowFileIO", "fsspec.FsspecFileIO"])
def test_tables_on_s3(local, s3, tmp_path_factory, monkeypatch, io):
    store = {"s3.endpoint": s3.endpoint, "s3.access-key-id": s3.key, "s3.secret-access-key": s3.secret}
    store |= {"s3.region": "us-east-1", "warehouse": s3.fresh(), "py-io-impl": f"pyiceberg.io.{io}"}
    lake = Lake(tmp_path_factory.mktemp("lake"), monkeypatch, **store)
    local.amend("export: {catalog: lake, tables: dim_customer}")
    local.amend(json.dumps({"archive": s3.fresh(), "storage": s3.options}))

    def holding():
        s3.fs.get(store["warehouse"], str(lake.path / "objects"), recursive=True)
        found = lake.holding("Zacharias")
        shutil.rmtree(lake.path / "objects")
        return found

    assert local.load(DAY).warnings == []
    assert holding()
    assert local.warehouse.erase("customers", "C1").warnings == []
    assert (holding(), lake.names()) == ([], ["dim_customer"])
    options = {name.lower(): value for name, value in s3.environment.items() if "METADATA" not in name}
    lake.assert_equal(local, storage_options=options | {"aws_allow_http": "true"})


def test_the_command_and_its_mistakes(local, lake, monkeypatch):
    with pytest.raises(StarvaultError, match="starvault load"):
        export(local)
    local.load(DAY)
    for options, message in [
        ({"format": "iceberg"}, "with --catalog"),
        ({"format": "iceberg", "catalog": "lake", "as_reported": 1}, "--as-reported writes Parquet or CSV"),
        ({"catalog": "lake"}, "Add --format iceberg"),
        ({"format": "iceberg", "catalog": "lake", "folder": "out"}, "Leave out --out"),
        ({"format": "iceberg", "catalog": "lakes"}, "no catalog `lakes`.*The nearest is `lake`"),
        ({"format": "iceberg", "catalog": "lake", "tables": ["fact_sales"]}, "The nearest is `fact_sale`"),
    ]:
        with pytest.raises(ModelError, match=message):
            local.warehouse.export(**options)
    (lake.path / ".pyiceberg.yaml").write_text(
        "catalog:\n  filed:\n" + "".join(f"    {k}: {v}\n" for k, v in lake.properties.items())
    )
    monkeypatch.setenv("PYICEBERG_HOME", str(lake.path))
    words = "export", "fact_sale", "--format", "iceberg", "--catalog", "filed"
    assert local.command(*words).output.splitlines()[-1].split() == ["mart.fact_sale", "created", "2"]
    assert json.loads(local.command(*words, "--json").output) == [
        {"table": "mart.fact_sale", "copy": "mart.fact_sale", "change": "unchanged", "rows": 2}
    ]


def test_an_erasure_in_a_copy_of_the_project_leaves_the_originals_tables(local, lake, tmp_path_factory):
    local.load(DAY)
    export(local)
    copy = Folder(path := tmp_path_factory.mktemp("copy"), str(path / "warehouse.duckdb"))
    shutil.copytree(local.path / "archive", path / "archive")
    copy.warehouse.restore()
    copy.load(SALE)
    warnings = copy.warehouse.erase("customers", "C1").warnings
    assert ["was left alone" in warning for warning in warnings] == [True, True]
    lake.assert_equal(local)
    export(copy)  # as a project that was moved would
    lake.assert_equal(copy)
    assert lake.holding("Zacharias") == []

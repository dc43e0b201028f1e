import csv
import io
import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support.folder import Folder, customers, sales

from starvault import ModelError, Warehouse
from starvault.cli import app
from starvault.sql import string


def test_query_gives_exact_numbers_and_iso_times_in_every_format(folder):
    folder.load({"sales_2026-01-01.csv": sales('9007199254740993,"a,\x1b[2J",2026-01-02 03:04:05.5,0.10')})
    sql = "SELECT sale_id, id, sold_at, amount, amount FROM history.sales"
    assert folder.command("query", sql, "--format", "json").output.split("\n")[1] == (
        '{"sale_id":9007199254740993,"id":"a,\\u001b[2J","sold_at":"2026-01-02T03:04:05.500000","amount":0.10,"amount_2":0.10}'
    )
    assert (
        '9007199254740993,"a,\x1b[2J",2026-01-02 03:04:05.500000,0.10'
        in folder.command("query", sql, "--format", "csv", "--verbatim").output
    )
    assert "9007199254740993  a,\\x1b[2J" in folder.command("query", sql).output
    assert json.loads(folder.command("query", f"{sql} WHERE FALSE", "--json").output) == []


def test_csv_from_a_query_runs_no_formula_and_steers_no_terminal(local):
    local.load({"sales_2026-01-01.csv": sales("1,1,,5")})
    texts = ["=1+1", " @a", "'-x", "a;=b", "\x1b[2J", "two\r\nlines\rover", ""]
    select = f'SELECT -5 AS "+n", NULL AS z, {", ".join(f"{string(text)} AS t" for text in texts)}'
    header, row = local.command("query", select, "--format", "csv").stdout_bytes.decode().split("\n", 1)
    assert header.startswith("'+n,z,t,")
    assert row == """-5,,'=1+1,' @a,''-x,"a;=b",\\x1b[2J,"two\r\nlines\\rover",""\n"""
    verbatim = local.command("query", select, "--format", "csv", "--verbatim").stdout_bytes.decode()
    assert list(csv.reader(io.StringIO(verbatim, newline="")))[1] == ["-5", "", *texts]


@pytest.mark.parametrize(
    "sql", ["DELETE FROM history.sales", "SELECT 1; DROP TABLE history.sales", "CREATE TABLE mart.x AS SELECT 1 AS n"]
)
def test_query_never_writes(folder, sql):
    folder.load({"sales_2026-01-01.csv": sales("1,1,,5")})
    assert folder.command("query", sql).exit_code == 1
    assert folder.rows("SELECT sale_id FROM history.sales") == ["1"]


def test_every_report_is_json_on_request(local):
    local.land({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    commands = [
        "plan",
        "load",
        "status",
        "verify",
        "rebuild",
        "migrate",
        "erase customers 1",
        "undo customers_2026-01-01.csv",
    ]
    for words in [*commands, "check begin job label 1", "check end job label 1"]:
        result = local.command(*words.split(), "--json")
        assert (result.exit_code, type(json.loads(result.stdout))) == (0, dict)
    failed = local.command("undo", "nothing.csv", "--json")
    assert (failed.exit_code, json.loads(failed.stdout)["status"]) == (1, "failed")


def test_output_is_utf_8_in_any_locale(local, monkeypatch):
    local.load({"customers_2026-01-01.csv": customers("1,Zoë,Oslo")})
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    process = local.start("query", "SELECT name FROM history.customers", "--format", "csv", encoding="utf-8")
    assert process.communicate()[0] == "name\nZoë\n"


def test_wrong_usage_exits_with_2(local):
    assert local.command("load", "--as-of", "Monday").exit_code == 2
    assert local.command("erase", "customers", "1", "2").exit_code == 2
    assert "starvault init" in local.command("load", "--model", "nothing.yml").output


def test_the_demo_moves_a_fact_and_never_touches_another_warehouse(tmp_path):
    environment = {"STARVAULT_WAREHOUSE": str(tmp_path / "real.duckdb")}
    result = CliRunner().invoke(app, ["demo", str(tmp_path / "bank"), "--json"], env=environment)
    cities = [row["city"] for scene in json.loads(result.output) for row in scene["rows"] if row.get("id") == 4]
    assert cities == ["Oslo", "Bergen"]
    *_, then, now, files = (scene["rows"] for scene in json.loads(result.output))
    assert [(rows[0]["city"], rows[0]["total"]) for rows in (then, now)] == [("Bergen", -6.8), ("Bergen", -24.8)]
    assert files[-1]["file"] == "customers_2026-03-03.csv"
    assert not (tmp_path / "real.duckdb").exists()
    Warehouse(tmp_path / "bank").verify(archive=True)
    assert "not empty" in CliRunner().invoke(app, ["demo", str(tmp_path / "bank")]).output


def test_a_load_imports_no_heavy_library(local):
    local.land({"customers_2026-01-01.csv": customers("1,Ana,Oslo"), "sales_2026-01-01.csv": sales("1,1,,5")})
    script = "import sys, starvault; starvault.Warehouse().load(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=local.path, text=True).split()
    assert not {"pandas", "numpy", "pyarrow", "sqlglot", "sqlalchemy", "jinja2", "fsspec"} & set(loaded)


def test_sql_prints_a_query_that_gives_the_table(local):
    local.load({"customers_2026-01-01.csv": customers("1,Ann,Oslo")})
    select = local.command("sql", "dim_customer").output
    assert local.rows(f"SELECT name, city FROM ({select}) WHERE id = '1'") == ["Ann Oslo"]
    printed = json.loads(local.command("sql", "dim_customer", "--json").output)
    assert printed == {"table": "dim_customer", "sql": select.strip()}


def test_an_override_never_sends_a_targets_files_into_the_main_warehouse(local):
    local.amend("targets: {dev: {}}")
    local.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    (landing := local.path / "dev/landing").mkdir(parents=True)
    (landing / "customers_2026-01-02.csv").write_text(customers("1,Ana,Test"))
    refused = local.command("load", "--target", "dev")
    assert (refused.exit_code, "STARVAULT_WAREHOUSE overrides the warehouse of" in refused.output) == (2, True)
    assert local.rows("SELECT city FROM history.customers") == ["Oslo"]
    for _ in range(2):  # a warehouse of its own may be named in that way
        assert Warehouse(local.path, target="dev", address="other.duckdb").load().warnings == []


def test_a_project_that_was_copied_with_its_archive_warns_of_the_shared_warehouse(local, tmp_path_factory):
    local.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    copy = Folder(tmp_path_factory.mktemp("copy"), local.address)
    shutil.copytree(local.archive, copy.archive)
    for day, project in enumerate((copy, local), 2):
        (warning,) = project.load({f"sales_2026-01-0{day}.csv": sales(f"{day},1,,5")}).warnings
        assert "If that is another copy of this project" in warning


def test_a_copied_project_cannot_load_the_first_ones_warehouse_while_that_has_its_archive(folder, tmp_path_factory):
    folder.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    copy = Folder(tmp_path_factory.mktemp("copy"), folder.address)
    copy.model(folder.warehouse.model_file.read_text())
    with pytest.raises(ModelError, match="as its archive, and not"):
        copy.load({"sales_2026-01-02.csv": sales("1,1,,5")})
    assert folder.rows("SELECT count(*) FROM history.sales") == ["0"]
    shutil.rmtree(folder.archive)
    (warning,) = copy.load().warnings
    assert "has none of its files" in warning
    assert copy.load({"sales_2026-01-03.csv": sales("2,1,,5")}).warnings == []

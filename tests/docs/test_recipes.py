"""The snippets of docs/recipes.md and docs/from-dbt.md, as the pages have them."""

import configparser
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner
from support.folder import VERSIONS
from support.programs import need

from starvault import Warehouse
from starvault.cli import app

DOCS = Path(__file__).parents[2] / "docs"
BIN = Path(sys.executable).parent
DUMP = "id,name,Town\nC1,Ana,Paris\n"


def snippets(page, language):
    """Each block's label and text."""
    return re.findall(rf"^```{language}\b ?(.*)\n((?s:.*?))^```", (DOCS / page).read_text(), re.MULTILINE)


def recipe(language, home=""):
    ((_, text),) = snippets("recipes.md", language)
    return text.replace("/srv/bank", str(home)).replace("/opt/starvault/bin", str(BIN))


@pytest.fixture
def home(own_shop):
    (own_shop.model_file.parent / "landing" / "customers_2026-01-03.csv").write_text(DUMP)
    return own_shop.model_file.parent


def city(home):
    return Warehouse(home).query("SELECT city FROM mart.dim_customer WHERE is_current")


def test_cron_loads_and_documents_in_silence(home):
    command = recipe("cron", home).split(maxsplit=5)[5]
    assert "%" not in command  # cron would end the line there
    ran = subprocess.run(["/bin/sh", "-c", command], env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
    assert "Paris" in (home / "docs" / "warehouse.html").read_text()


def test_the_systemd_service_loads_what_arrives_and_stops_cleanly(home):
    unit = home / "starvault.service"
    unit.write_text(recipe("ini", home))
    verified = subprocess.run([need("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and unit.name not in verified.stderr
    parser = configparser.ConfigParser()
    parser.read(unit)
    with subprocess.Popen(parser["Service"]["ExecStart"].split(), cwd=parser["Service"]["WorkingDirectory"]) as service:
        deadline = time.monotonic() + 60
        while any((home / "landing").iterdir()) and time.monotonic() < deadline:
            time.sleep(0.1)
        service.terminate()
    assert (service.returncode, city(home)) == (0, [{"city": "Paris"}])


def test_dagster_loads_and_then_exports(home):
    run = "assert defs.resolve_job_def(nightly.job_name).execute_in_process().success"
    (home / "assets.py").write_text(recipe("python", home) + run)
    subprocess.run([sys.executable, home / "assets.py"], check=True, capture_output=True)
    exported = duckdb.read_parquet(str(home / "export" / "dim_customer.parquet"))
    assert exported.filter("is_current").select("city").fetchall() == [("Paris",)]


COMPLETING = {
    "bash": "{recipe}\nCOMP_WORDS=(starvault exp) COMP_CWORD=1; _starvault_completion starvault; echo $COMPREPLY",
    "zsh": "autoload -U compinit; compinit -uD\n{recipe}\n"
    "_describe() {{ echo ${{${{(P)3}}[1]%%:*}} }}; words=(starvault exp) CURRENT=2; $_comps[starvault]",
    "fish": "{recipe}\ncomplete --do-complete 'starvault exp'",
}


@pytest.mark.parametrize("shell", COMPLETING)
def test_a_shell_completes_commands(shell, tmp_path):
    need(shell)
    environment = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path), "LANG": "C.UTF-8"}
    script = COMPLETING[shell].format(recipe=recipe(shell))
    ran = subprocess.run([shell, "-c", script], env=environment, capture_output=True, text=True)
    assert ran.stdout.split()[:1] == ["export"], ran.stderr


def shows_the_pages_rows(model):
    query, ((_, table),) = snippets("from-dbt.md", "sql")[0][1], snippets("from-dbt.md", "text")
    assert CliRunner().invoke(app, ["query", query, "--model", str(model)]).output == table


def test_the_dimension_for_dbt_users_takes_dumps_in_reverse(tmp_path):
    (tmp_path / "landing").mkdir()
    (tmp_path / "starvault.yml").write_text(snippets("from-dbt.md", "yaml")[0][1])
    for name, text in reversed(snippets("from-dbt.md", "csv")):
        (tmp_path / name).write_text(text)
        Warehouse(tmp_path).load()
    shows_the_pages_rows(tmp_path)


# A snapshot's rows: id, city, dbt_valid_from, dbt_valid_to and dbt_is_deleted, with months of 2026 as times.
# 1 moves, 2 is deleted, 3 is deleted and comes back, and 4 comes back with its old updated_at.
MOVED = [(1, "Oslo", 1, 2, False), (1, "Bergen", 2, None, False)]
SNAPSHOTS = {
    "ignore": [*MOVED, (2, "Rome", 1, None, False)],
    "invalidate": [
        *MOVED,
        (2, "Rome", 1, 2, False),
        *[(3, "Pisa", 1, 2, False), (3, "Pisa", 3, None, False)],
        *[(4, "Bern", 1, 2, False), (4, "Bern", 1, None, False)],
    ],
    "new_record": [
        *MOVED,
        *[(2, "Rome", 1, 2, False), (2, "Rome", 2, None, True)],
        *[(3, "Pisa", 1, 2, False), (3, "Pisa", 2, 3, True), (3, "Pisa", 3, None, False)],
        *[(4, "Bern", 1, 2, False), (4, "Bern", 2, 1, True), (4, "Bern", 1, None, False)],
    ],
}


@pytest.mark.parametrize("current", [None, "9999-12-31", "2199-01-01"])
@pytest.mark.parametrize("hard_deletes", SNAPSHOTS)
def test_a_dbt_snapshot_is_brought_along(local, hard_deletes, current):
    local.model(snippets("from-dbt.md", "yaml")[1][1])
    rows = [
        (id, "N", city, f"2026-{start:02}-01", f"2026-{end:02}-01" if end else current, str(is_deleted))
        for id, city, start, end, is_deleted in SNAPSHOTS[hard_deletes]
    ]
    with duckdb.connect() as db:
        db.execute("""
            CREATE TABLE customers_snapshot
            (id INT, name TEXT, city TEXT, dbt_valid_from TIMESTAMP, dbt_valid_to TIMESTAMP, dbt_is_deleted TEXT)""")
        db.executemany("INSERT INTO customers_snapshot VALUES (?, ?, ?, ?, ?, ?)", rows)
        if hard_deletes != "new_record":
            db.execute("ALTER TABLE customers_snapshot DROP dbt_is_deleted")
        db.sql(snippets("from-dbt.md", "sql")[1][1]).write_csv(str(local.landing / "customers_2026-03-01.csv"))
    assert local.load().warnings == []
    deleted = ["2 Rome 2026-01-01 2026-02-01", "3 Pisa 2026-01-01 2026-02-01", "3 Pisa 2026-03-01 MAX"]
    assert local.rows(VERSIONS) == [
        "1 Bergen 2026-02-01 MAX",
        "1 Oslo 2026-01-01 2026-02-01",
        *(["2 Rome 2026-01-01 MAX"] if hard_deletes == "ignore" else [*deleted, "4 Bern 2026-01-01 MAX"]),
    ]

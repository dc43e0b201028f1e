"""Loads on a standalone master and through Spark Connect. They start several JVMs, so they are no part of `smoke`."""

import json
import os
import random
import socket
import subprocess
import sys
import time

import pytest
import yaml

from starvault import Warehouse

pytest.importorskip("pyspark")
pytestmark = pytest.mark.only("spark")

MODEL = """
sources:
  customers: {files: customers_*.csv, mode: snapshot, key: id, columns: {id: integer, name: text, city: text}}
  sales: {files: sales_*.csv, mode: append, key: id, columns: {id: integer, customer: integer, amount: "decimal(9,2)"}}
dimensions:
  customer: {source: customers, attributes: {city: {scd: 2}, name: , label: {python: "rules:label", type: text}}}
facts:
  sale: {source: sales, dimensions: {customer: customer}, measures: [amount]}
"""
STATE = """
    SELECT d.id, d.city, d.label, d.valid_from, d.valid_to, d.is_inferred, f.id AS sale, f.amount
    FROM mart.dim_customer d LEFT JOIN mart.fact_sale f ON f.customer_key = d.customer_key
    WHERE d.id IS NOT NULL ORDER BY d.id, d.valid_from, f.id"""


class Project:
    def __init__(self, folder, customers, **settings):
        self.folder, self.customers = folder, customers
        (folder / "landing").mkdir(parents=True)
        (folder / "starvault.yml").write_text(yaml.safe_dump(settings) + MODEL)
        (folder / "rules.py").write_text("def label(row): return row['name'].upper()\n")

    def land(self, *days):
        for day in days:
            customers = (f"{n},name {n},city {day if n % 10 == 0 else 0}\n" for n in range(self.customers))
            sales = (f"{day * 100 + n},{n * 10},{day}.50\n" for n in range(20))
            (self.folder / f"landing/customers_2026-01-0{day}.csv").write_text("id,name,city\n" + "".join(customers))
            (self.folder / f"landing/sales_2026-01-0{day}.csv").write_text("id,customer,amount\n" + "".join(sales))

    def start(self, *arguments):
        env = {name: value for name, value in os.environ.items() if name not in ("SPARK_REMOTE", "STARVAULT_WAREHOUSE")}
        command = [sys.executable, "-m", "starvault", *arguments]
        return subprocess.Popen(command, cwd=self.folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def run(self, *arguments):
        process = self.start(*arguments)
        output, errors = process.communicate()
        assert (process.returncode, errors) == (0, b"")
        return output

    def state(self):
        return json.loads(self.run("query", STATE, "--format", "json"))


def on_duckdb(folder, customers, *days):
    project = Project(folder, customers, warehouse="warehouse.duckdb")
    project.land(*days)
    Warehouse(folder).load()
    return project.state()


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    from support.spark import connect_server

    with connect_server(tmp_path_factory.mktemp("connect")) as address:
        yield {"warehouse": "delta:lake", "spark": {"remote": address}}


def test_a_standalone_master_loads_on_two_workers(tmp_path):
    from support.spark import QUICK, standalone

    from starvault.engines.spark.session import LOOPBACK

    events = tmp_path / "events"
    events.mkdir()
    logged = {"enabled": True, "dir": str(events), "compress": False, "rolling.enabled": False}
    conf = LOOPBACK | QUICK | {f"spark.eventLog.{key}": value for key, value in logged.items()}
    conf |= {"spark.sql.shuffle.partitions": 4, "spark.databricks.delta.snapshotPartitions": 2}
    with standalone(tmp_path) as master:
        project = Project(tmp_path / "spark", 20_000, warehouse="delta:lake", spark={"master": master, "conf": conf})
        project.land(1, 2)
        project.run("load")
        (log,) = events.glob("app-*")
        assert project.state() == on_duckdb(tmp_path / "duckdb", 20_000, 1, 2)
    log = log.with_suffix("")  # Spark drops .inprogress from the name a moment after the command has ended
    ended = [json.loads(line) for line in log.read_text().splitlines() if '"SparkListenerTaskEnd"' in line]
    assert {task["Task Info"]["Executor ID"] for task in ended} == {"0", "1"}
    assert {task["Task End Reason"]["Reason"] for task in ended} == {"Success"}
    assert "Range (0, 2, step=1, splits=2)" in log.read_text(), "the executors read a file each"


def test_one_connect_server_loads_two_warehouses_at_once(remote, tmp_path):
    projects = [Project(tmp_path / f"spark{size}", size, **remote) for size in (50, 70)]
    for project in projects:
        project.land(1, 2)
    loads = [project.start("load") for project in projects]
    assert [(load.communicate()[1], load.returncode) for load in loads] == [(b"", 0)] * 2
    for project in projects:
        assert project.state() == on_duckdb(tmp_path / f"duckdb{project.customers}", project.customers, 1, 2)


def test_large_tables_are_merged_to_the_same_rows(remote, tmp_path, monkeypatch):
    monkeypatch.setattr("starvault.engines.spark.transaction.SMALL", 0)
    project = Project(tmp_path / "spark", 50, **remote)
    for day in (2, 1):
        project.land(day)
        Warehouse(project.folder).load()
    assert '"MERGE"' in "".join(log.read_text() for log in tmp_path.glob("spark/lake/mart/*/_delta_log/*.json"))
    assert project.state() == on_duckdb(tmp_path / "duckdb", 50, 1, 2)


def test_a_client_killed_in_its_commit_loses_nothing_while_the_server_writes_on(remote, tmp_path):
    project, pick = Project(tmp_path / "spark", 50, **remote), random.Random(1)
    catalog = project.folder / "lake/_starvault/catalog.json"
    for day in (1, 2):
        project.land(day)
        with project.start("load") as load:
            while not (catalog.exists() and json.loads(catalog.read_bytes())["undo"]):
                assert load.poll() is None
                time.sleep(0.01)
            time.sleep(pick.uniform(0.1, 0.5))
            load.kill()
        project.run("load")
    assert project.state() == on_duckdb(tmp_path / "duckdb", 50, 1, 2)
    project.run("verify")


def test_an_absent_connect_server_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        remote = f"sc://127.0.0.1:{closed.getsockname()[1]}"
        project = Project(tmp_path, 1, warehouse="delta:lake", spark={"remote": remote})
        project.land(1)
        load = project.start("load")
        errors = load.communicate()[1].decode()
    assert load.returncode == 1 and "No Spark Connect server answers" in errors and "Traceback" not in errors

"""Whole loads on PostgreSQL, as other sessions see them."""

import os
import secrets
import subprocess
import sys
from urllib.parse import quote

import psycopg
import pytest
from engines.test_postgres import readable

from starvault import Warehouse
from starvault.errors import EngineError

pytestmark = pytest.mark.only("postgres")

MODEL = """
sources:
  customers: {files: customers_*.csv, mode: snapshot, key: id, columns: {id: integer, city: text}}
  orders: {files: orders_*.csv, mode: append, key: id, columns: {id: integer, customer_id: integer}}
dimensions:
  customer: {source: customers, scd: 2}
facts:
  order: {source: orders, dimensions: {customer: customer_id}}
views:
  cities: SELECT City FROM mart.dim_customer WHERE is_current
"""
CITIES = "SELECT * FROM mart.cities"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "landing").mkdir()
    (tmp_path / "starvault.yml").write_text(MODEL)
    land(tmp_path, 1, "Oslo")
    return tmp_path


def land(project, day, city):
    (project / "landing" / f"customers_2026-01-0{day}.csv").write_text(f"id,city\n1,{city}\n")
    (project / "landing" / f"orders_2026-01-0{day}.csv").write_text(f"id,customer_id\n{day},1\n")


def load_pausing(project, address, meanwhile):
    """Load a second day, and call `meanwhile` once the dimension has been written."""
    Warehouse(project, address=address).load()
    land(project, 2, "Bergen")
    Warehouse(project, address=address, progress=lambda table: table == "mart.fact_order" and meanwhile()).load()


def test_a_reader_sees_the_old_state_during_a_load(project, address, bystander):
    seen = []

    def read():
        seen.append((bystander.execute(CITIES).fetchall(), Warehouse(project, address=address).query(CITIES)))

    load_pausing(project, address, read)
    assert seen[-1] == ([("Oslo",)], [{"city": "Oslo"}])
    assert bystander.execute(CITIES).fetchall() == [("Bergen",)]


def test_a_load_does_not_wait_for_a_reader(project, address, bystander):
    (project / "starvault.yml").write_text(MODEL + "lock_timeout: 1")
    Warehouse(project, address=address).load()
    bystander.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    bystander.execute(CITIES)
    land(project, 2, "Bergen")
    Warehouse(project, address=address).load()
    assert bystander.execute(CITIES).fetchall() == [("Oslo",)]


def test_the_load_after_a_lost_connection_completes(project, address, bystander):
    def cut():
        bystander.execute("""
            SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
            WHERE datname = current_database() AND application_name LIKE 'starvault %'""")

    with pytest.raises(EngineError, match="connection to PostgreSQL was lost"):
        load_pausing(project, address, cut)
    assert bystander.execute(CITIES).fetchall() == [("Oslo",)]
    assert len(list((project / "landing").iterdir())) == 2
    warehouse = Warehouse(project, address=address)
    warehouse.load()
    warehouse.verify()
    orders = "SELECT o.id, city FROM mart.fact_order o JOIN mart.dim_customer USING (customer_key) ORDER BY 1"
    assert bystander.execute(orders).fetchall() == [(1, "Oslo"), (2, "Bergen")]


def test_readers_read_the_mart_alone(project, address, bystander, role):
    (project / "starvault.yml").write_text(f"{MODEL}readers: [{role}]")
    Warehouse(project, address=address).load()
    bystander.execute(f'SET ROLE "{role}"')
    assert bystander.execute(CITIES).fetchall() == [("Oslo",)]
    for table in ("history.customers", "audit.runs"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            bystander.execute(f"TABLE {table}")
    (project / "starvault.yml").write_text(MODEL)
    Warehouse(project, address=address).load()
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        bystander.execute(CITIES)


def test_readers_get_each_table_that_is_made_anew_and_no_other(project, address, bystander, role):
    bystander.execute("CREATE SCHEMA mart; CREATE TABLE mart.salaries (n int)")
    (project / "starvault.yml").write_text(f"{MODEL}readers: [{role}]")
    warehouse = Warehouse(project, address=address)
    warehouse.load()
    warehouse.rebuild()
    (project / "starvault.yml").write_text(f"{MODEL}  towns: SELECT city FROM mart.dim_customer\nreaders: [{role}]")
    warehouse.load()
    assert readable(bystander, role) == ["mart.cities", "mart.dim_customer", "mart.fact_order", "mart.towns"]


def test_no_output_or_audit_row_holds_the_password(project, address, bystander, role):
    """The role is no superuser, either."""
    secret = secrets.token_hex(6)
    bystander.execute(f"""ALTER ROLE "{role}" PASSWORD '{secret}@{secret}'""")
    bystander.execute(f'GRANT CREATE ON DATABASE {bystander.info.dbname} TO "{role}"')
    said = []

    def run(*arguments, password=f"{secret}@{secret}"):
        at = f"postgresql://{quote(role)}:{password}@{address.rpartition('@')[2]}"
        command = [sys.executable, "-c", "from starvault.cli import main; main()", *arguments]
        environment = os.environ | {"STARVAULT_WAREHOUSE": at}
        done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
        said.append(done.stdout + done.stderr)
        return done.returncode

    assert [run("load"), run("status", "--json"), run("load", password=f"{secret}@wrong")] == [0, 0, 1]
    (project / "landing" / "orders_2026-01-02.csv").write_text("id,customer_id\nx,1\n")
    assert [run("load"), run("status")] == [1, 0]
    for (table,) in bystander.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'audit'").fetchall():
        said.append(str(bystander.execute(f'TABLE audit."{table}"').fetchall()))
    assert "failed" in "".join(said[5:])
    assert secret not in "".join(said)

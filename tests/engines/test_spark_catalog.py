"""`spark.catalog`: other sessions find the tables and views by name."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest
from support.delta import BEFORE, EXTRA, PEOPLE, RUNS, VIEW, fill, opened, put
from support.folder import Folder, customers

from starvault.engines.schemas import SchemaNames
from starvault.errors import EngineError
from starvault.model import settings
from starvault.model.table import Table

pytest.importorskip("pyspark")
pytestmark = pytest.mark.only("spark")

ENTERED = {"spark": settings.Spark(catalog="spark_catalog")}


@pytest.fixture
def other(spark):
    """Runs a statement in a session that knows nothing of any warehouse."""
    with opened(spark.fresh()) as unrelated:
        yield lambda statement: sorted(unrelated.session.rows(statement))
        for (schema,) in unrelated.session.rows("SHOW SCHEMAS"):
            if schema != "default":
                unrelated.session.run(f"DROP SCHEMA {schema} CASCADE")


def names(other):
    return [f"{schema}.{row[1]}" for (schema,) in other("SHOW SCHEMAS") for row in other(f"SHOW TABLES IN {schema}")]


@pytest.mark.smoke
def test_entries_follow_each_commit_and_no_failure(spark, other):
    wider = Table("mart", "people", PEOPLE.columns | {"born": "date"}, key=("id",))
    with opened(spark.fresh() + "/it's a [folder] 100%", **ENTERED) as engine:
        fill(engine)
        assert other("SELECT * FROM mart.people") == BEFORE
        assert other("SELECT * FROM mart.names") == [("Ann",), ("Bob",)]
        with suppress(InterruptedError), engine.transaction():
            engine.create(EXTRA)
            engine.drop(RUNS)
            raise InterruptedError
        assert names(other) == ["audit.runs", "mart.names", "mart.people"]
        with engine.transaction():
            engine.drop(RUNS)
            engine.drop_view(VIEW)
            engine.alter(wider, drop=(), add=("born",), widen=())
            engine.create_view(VIEW, "SELECT id, born FROM mart.people")
        assert names(other) == ["mart.names", "mart.people"]
        assert other("SELECT * FROM mart.people") == [(1, "Ann", None), (2, "Bob", None)]
        assert other("SELECT * FROM mart.names") == [(1, None), (2, None)]
        assert engine.warnings == []


@pytest.mark.smoke
def test_what_is_not_ours_is_neither_replaced_nor_dropped(spark, other):
    other("CREATE SCHEMA mart")
    other("CREATE VIEW mart.names AS SELECT 'theirs' AS name")
    with opened(spark.fresh(), **ENTERED) as engine:
        with pytest.raises(EngineError, match=r"spark_catalog\.mart\.names already exists"):
            fill(engine)
        assert not engine.exists(PEOPLE) and names(other) == ["mart.names"]
        engine.create(RUNS)
        other("DROP TABLE audit.runs")
        other("CREATE TABLE audit.runs USING parquet AS SELECT 7 AS id")
        engine.drop(RUNS)
    assert (other("SELECT * FROM mart.names"), other("SELECT * FROM audit.runs")) == ([("theirs",)], [(7,)])


def test_two_warehouses_share_a_catalog_only_under_schemas_of_their_own(spark, other):
    with opened(spark.fresh(), **ENTERED) as first, opened(spark.fresh(), **ENTERED) as second:
        fill(first)
        with pytest.raises(EngineError, match="already exists"):
            fill(second)
    schemas = SchemaNames({"mart": "sales_mart", "audit": "sales_audit"})
    with opened(spark.fresh(), schemas=schemas, **ENTERED) as third:
        fill(third)
        put(third, PEOPLE, [(3, "Cy")])
        assert other(f"SELECT count(*) FROM delta.`{third.url}/sales_mart/people`") == [(3,)]
    assert names(other)[3:] == ["sales_audit.runs", "sales_mart.names", "sales_mart.people"]
    assert other("SELECT * FROM sales_mart.names") == [("Ann",), ("Bob",), ("Cy",)]
    assert other("SELECT * FROM mart.people") == BEFORE


def test_the_next_commit_makes_the_entries_that_a_killed_one_did_not(spark, other, monkeypatch):
    address = spark.fresh()
    with opened(address, **ENTERED) as engine, monkeypatch.context() as killed:
        fill(engine)
        killed.setattr("starvault.engines.spark.metastore.Metastore.update", lambda _: [])
        with engine.transaction():
            engine.drop(RUNS)
            engine.create(EXTRA)
    other("DROP VIEW mart.names")
    with opened(address, **ENTERED) as engine, engine.transaction():
        pass
    assert names(other) == ["mart.names", "mart.people", "vault.extra"]


def test_a_name_that_the_catalog_refuses_is_a_warning_of_a_load_that_stands(spark, other, tmp_path):
    project = Folder(tmp_path, spark.fresh())
    project.model("""
        spark: {catalog: spark_catalog}
        sources: {our customers: {files: c_*, mode: snapshot, key: id, columns: {id: text, name: text, city: text}}}""")
    report = project.load({"c_2026-01-01.csv": customers("1,Ana,Oslo")})
    assert any("history.our customers is not up to date in Spark's catalog" in text for text in report.warnings)
    assert project.rows('SELECT name FROM history."our customers"') == ["Ana"]
    assert other("SELECT status FROM audit.runs") == [("ok",)]


@pytest.mark.smoke
def test_an_unknown_catalog_is_refused_before_anything_is_written(spark):
    with opened(spark.fresh(), spark=settings.Spark(catalog="nowhere")) as engine:
        with pytest.raises(EngineError, match=r"(?s)catalog nowhere.*spark\.sql\.catalog\.NAME"):
            engine.create(RUNS)
        assert not engine.exists(RUNS)


def test_a_later_process_finds_the_names_in_the_metastore_beside_the_model(tmp_path, monkeypatch):
    from support.spark import QUICK

    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    project = Folder(tmp_path, "delta:lake")
    project.amend(json.dumps({"spark": {"catalog": "spark_catalog", "conf": QUICK}, "facts": None}))
    project.amend("views: {everyone: SELECT * FROM mart.dim_customer}")
    project.land({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    for command in ("load", "migrate"):
        with project.start(command) as process:
            output = process.stdout.read()
        assert process.returncode == 0 and "arning" not in output, output
        project.amend("dimensions: {customer: {attributes: {loud: {from: upper(name)}}}}")
    reader = f"""if True:
        from pathlib import Path
        from starvault.engines.spark.session import Needs, new_session
        spark = new_session(None, {QUICK}, Needs(metastore_home=Path.cwd()))
        for name in sorted(row.tableName for row in spark.sql("SHOW TABLES IN mart").collect()):
            print(name, [row.loud for row in spark.table("mart." + name).where("id = '1'").collect()])"""
    found = subprocess.run([sys.executable, "-c", reader], cwd=tmp_path, capture_output=True, text=True)
    assert found.stdout.splitlines() == ["dim_customer ['ANA']", "everyone ['ANA']"], found.stderr

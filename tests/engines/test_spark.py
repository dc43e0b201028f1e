"""What Spark does in its own way: transactions over Delta tables, purging, and work on the executors."""

import datetime as dt
import random
import re
import shutil
import signal
import struct
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from support.delta import (
    BEFORE,
    EXTRA,
    PEOPLE,
    RUNS,
    as_another_tool,
    as_others_see,
    assert_as_before,
    by_path,
    fill,
    opened,
    put,
    read,
    work_files,
    write_halfway,
)

from starvault.errors import Busy, EngineError, RefusedFile
from starvault.model import settings
from starvault.model.table import Table

pytest.importorskip("pyspark")
pytestmark = [pytest.mark.only("spark"), pytest.mark.smoke]


@pytest.fixture
def address(spark):
    address = spark.fresh() + "/a [folder] 100%"
    with opened(address) as engine:
        fill(engine)
    return address


@pytest.fixture
def engine(address):
    with opened(address) as engine:
        yield engine


@pytest.fixture
def large(monkeypatch):
    """Every table counts as large."""
    monkeypatch.setattr("starvault.engines.spark.transaction.SMALL", 0)


@pytest.mark.slow
def test_a_failure_restores_what_was_merged(engine, large):
    with pytest.raises(EngineError, match="DIVIDE_BY_ZERO"), engine.transaction():
        write_halfway(engine)
        assert as_others_see(engine, PEOPLE) == [(1, "Anna"), (2, "Bob")]
        engine.rows("SELECT id / 0 FROM mart.people")
    assert_as_before(engine)
    assert work_files(engine) == []


def test_a_failure_within_the_commit_restores_rows_and_layouts(engine):
    as_another_tool(engine, f"ALTER TABLE {by_path(engine, RUNS)} ADD CONSTRAINT small CHECK (id < 5)")
    changed = Table("mart", "people", {"id": "decimal(20,1)", "born": "date"}, key=("id",), cluster_by=("born",))
    with pytest.raises(EngineError, match="small"), engine.transaction():
        engine.alter(changed, drop=("Full name",), add=("born",), widen=("id",))
        engine.create(EXTRA)
        put(engine, RUNS, [(7,)])
    assert_as_before(engine)
    assert (
        engine.session.spark.sql(f"DESCRIBE DETAIL delta.`{engine.root}/mart/people`").first().clusteringColumns == []
    )
    with engine.transaction():
        engine.alter(changed, drop=("Full name",), add=("born",), widen=("id",))
        engine.create(EXTRA)
    assert as_others_see(engine, changed) == [(Decimal(1), None), (Decimal(2), None)]
    assert as_others_see(engine, EXTRA) == []


def test_a_killed_load_is_unseen_by_queries_and_restored_on_the_next_start(address):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[1]}
    with subprocess.Popen([sys.executable, "-m", "engines.test_spark", address], **pipes) as load:
        assert load.stdout.readline() == b"halfway\n"
        with pytest.raises(Busy, match=f"PID {load.pid}"):
            opened(address, lock_timeout=0.1)
        load.send_signal(signal.SIGKILL)
    with opened(address, write=False) as reader:
        assert as_others_see(reader, PEOPLE) == [(1, "Anna"), (2, "Bob")]
        assert read(reader, PEOPLE) == BEFORE
        assert work_files(reader)
    with opened(address, lock_timeout=0) as engine:
        assert_as_before(engine)
        with engine.transaction():
            write_halfway(engine)
        assert as_others_see(engine, EXTRA) == [(2,)]
        assert not (engine.root / "audit" / "runs").exists()
        assert work_files(engine) == []


@pytest.fixture
def interrupted(address, large):
    """A load that ends without putting anything back, and then a VACUUM of the version before it."""
    with opened(address) as engine:
        engine._begin(rehearse=False)
        write_halfway(engine)
        table = by_path(engine, PEOPLE)
        engine.session.run(f"REORG TABLE {table} APPLY (PURGE)")
        engine.session.spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
        engine.session.spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.parallelism", "1")
        engine.session.run(f"VACUUM {table} RETAIN 0 HOURS")
        return engine.root


@pytest.mark.slow
def test_a_vacuum_after_a_killed_load_loses_nothing(address, interrupted):
    with opened(address, write=False) as reader:
        assert read(reader, PEOPLE) == BEFORE
    with opened(address) as engine:
        assert_as_before(engine)
    assert not (interrupted / "_starvault" / "undo").exists()


@pytest.mark.slow
def test_a_version_that_is_gone_is_named_with_the_remedy(address, interrupted):
    shutil.rmtree(interrupted / "_starvault" / "undo")
    with pytest.raises(EngineError, match=r"(?s)mart/people cannot be put back.*starvault restore"):
        opened(address)


@pytest.mark.slow
def test_the_default_file_system_is_not_used(spark, tmp_path, large):
    elsewhere = {"fs.defaultFS": "viewfs://other/", "fs.viewfs.mounttable.other.link./elsewhere": tmp_path.as_uri()}
    with opened(spark.fresh(), spark=settings.Spark(conf=elsewhere)) as engine:
        engine.create(PEOPLE)
        put(engine, PEOPLE, BEFORE)
        engine.update(PEOPLE, engine.values([(1, "Anna")], PEOPLE.columns), ("Full name",))
        engine.purge([PEOPLE])
        fetched = engine.fetch(f"SELECT * FROM {PEOPLE}", PEOPLE.columns)
        assert sorted(engine.local.rows(f"FROM {fetched}")) == [(1, "Anna"), (2, "Bob")]


@pytest.mark.slow
def test_a_rehearsal_writes_nothing_to_large_tables(engine, large):
    files = sorted(engine.root.glob("mart/**/*"))
    with engine.transaction(rehearse=True):
        write_halfway(engine)
        assert sorted(engine.rows("SELECT * FROM mart.people")) == [(1, "Anna"), (2, "Bob")]
        assert engine.rows("SELECT * FROM vault.extra") == [(2,)]
        assert not (engine.root / "vault").exists()
    assert sorted(engine.root.glob("mart/**/*")) == files
    assert_as_before(engine)


def test_a_merge_inserts_updates_and_deletes_in_one_version(engine, large):
    rows = [(1, None, "U"), (2, None, "D"), (3, "Cy", "I")]
    with engine.transaction():
        earlier = engine.work("earlier", "SELECT * FROM mart.people")
        changes = engine.work("changes", f"SELECT * FROM {engine.values(rows, PEOPLE.columns | {'_action': 'text'})} v")
        engine.apply(PEOPLE, changes, "IUD", ("Full name",))
        assert sorted(engine.rows(f"SELECT * FROM {earlier}")) == BEFORE
    assert read(engine, PEOPLE) == [(1, None), (3, "Cy")]
    assert len(list(engine.root.glob("mart/people/_delta_log/*.json"))) == 2


def test_a_merge_may_read_rows_that_the_transaction_inserted(engine, large):
    with engine.transaction():
        put(engine, PEOPLE, [(3, "Cy")])
        shouted = '(SELECT id, upper("Full name") AS "Full name" FROM mart.people WHERE id > 1)'
        engine.update(PEOPLE, shouted, ("Full name",))
    assert read(engine, PEOPLE) == [(1, "Ann"), (2, "BOB"), (3, "CY")]


def test_many_inserts_make_one_version(engine):
    with engine.transaction():
        for number in range(2, 41):
            put(engine, RUNS, [(number,)])
    assert read(engine, RUNS) == [(number,) for number in range(1, 41)]
    assert len(list(engine.root.glob("audit/runs/_delta_log/*.json"))) == 2


def test_a_large_change_is_clustered_and_late_times_are_not_skipped(engine):
    table = Table("mart", "events", {"id": "integer", "on": "boolean", "at": "timestamp"}, cluster_by=("on", "at"))
    last = dt.datetime(9999, 12, 31, 23, 59, 59, 999999)
    with engine.transaction():
        engine.create(table)
        rows = f"""(SELECT id, TRUE AS "on", if(id = 0, {engine.literal(last)}, TIMESTAMP '0001-01-01 00:00:00') AS "at"
                    FROM range(100000))"""
        engine.tune(table, engine.insert(table, rows))
    history = engine.session.spark.sql(f"DESCRIBE HISTORY delta.`{engine.root}/mart/events`").select("operation")
    assert history.first().operation == "OPTIMIZE"
    assert engine.rows(f'SELECT id, "at" FROM mart.events WHERE "at" >= {engine.literal(last)}') == [(0, last)]


def test_purge_leaves_no_old_value_in_any_file(engine, large):
    import pyarrow.parquet

    def holders():
        files = [path for path in engine.root.rglob("*") if path.is_file()]
        texts = {path: path.read_bytes().decode("latin-1") for path in files}
        texts |= {
            path: str(pyarrow.parquet.read_table(path).to_pylist()) for path in files if path.suffix == ".parquet"
        }
        return {path.suffix for path, text in texts.items() if "Zebedee" in text}

    put(engine, PEOPLE, [(3, "Zebedee"), (4, "Di")])
    engine.update(PEOPLE, engine.values([(3, None)], PEOPLE.columns), ("Full name",))
    assert {".parquet", ".json"} <= holders()
    for _ in range(2):  # Spark caches the first copy, whose version the second gets too
        engine.purge([PEOPLE])
        assert holders() == set()
        assert len(read(engine, PEOPLE)) == 4
    put(engine, PEOPLE, [(5, "Ed")])
    assert read(engine, PEOPLE) == [*BEFORE, (3, None), (4, "Di"), (5, "Ed")]


def test_keys_are_assigned_without_a_single_partition(engine):
    with engine.transaction():
        numbered = engine.numbered(engine.work("many", "SELECT id FROM range(0, 50000, 1, 7)").name, "key", 100)
        ((plan,),) = engine.rows(f"EXPLAIN {numbered}")
        assert "RoundRobinPartitioning" in plan and not re.search("SinglePartition|Window", plan)
        keys = engine.work("keys", numbered)
        ((distinct, least, most),) = engine.rows(f'SELECT count(DISTINCT "key"), min("key"), max("key") FROM {keys}')
    assert (distinct, least) == (50000, 101) and most < 60000


def test_a_function_beside_the_model_runs_on_executors(address, tmp_path, monkeypatch):
    (tmp_path / "beside_model.py").write_text("import os\ndef process(): return os.getpid()\n")
    monkeypatch.syspath_prepend(tmp_path)
    from beside_model import process

    def refuse(row):
        raise RefusedFile("a.csv", "no good", 3)

    with opened(address, folder=tmp_path) as engine, engine.transaction():
        made = engine.call("SELECT id FROM mart.people", {"id": "integer"}, lambda row: (process(),), RUNS.columns)
        assert engine.value(f"SELECT count(*) FROM {made} WHERE id <> {process()}") == 2
        with pytest.raises(RefusedFile, match=r"^a\.csv, line 3: no good$"):
            engine.call("SELECT id FROM mart.people", {"id": "integer"}, refuse, RUNS.columns)


def test_few_rows_are_joined_without_a_shuffle_and_many_without_a_single_partition(engine):
    def plan(rows):
        other = engine.work("other", f"SELECT id FROM range({rows})")
        return engine.value(f"EXPLAIN SELECT * FROM mart.people FULL JOIN {other} USING (id)")

    with engine.transaction():
        assert "Exchange" not in plan(10)
        assert plan(50000).count("Exchange hashpartitioning") == 2


def test_what_another_tool_writes_is_read(engine):
    as_another_tool(engine, f"DELETE FROM {by_path(engine, PEOPLE)} WHERE id = 1")
    assert list(engine.root.glob("mart/people/**/deletion_vector*"))
    assert read(engine, PEOPLE) == [(2, "Bob")]
    as_another_tool(engine, f"ALTER TABLE {by_path(engine, RUNS)} ADD COLUMN note STRING")
    assert read(engine, RUNS) == [(1, None)]


def test_floats_are_rounded_once_for_their_text_form(engine):
    pick = random.Random(1)
    floats = [
        *(struct.unpack("d", pick.randbytes(8))[0] for _ in range(20000)),
        *(pick.random() * 10 ** pick.randint(-5, 40) for _ in range(20000)),
        *(float(pick.randrange(-(10**16), 10**16)) for _ in range(2000)),
        *(pick.randrange(10 ** pick.randint(10, 15)) + pick.randrange(64) / 64 for _ in range(2000)),
        *(pick.randrange(2 ** pick.randint(1, 53)) * 5e-324 for _ in range(2000)),
    ]
    with engine.transaction():
        given = engine.values([(number,) for number in floats if number == number], {"x": "float"})
        spelled = engine.rows(f"SELECT x, {engine.text('x', 'float')} FROM {given} v")
    assert len(spelled) > 45000
    assert [(x, text) for x, text in spelled if text != re.sub(r"\.?0*e", "e", f"{x:.14e}")] == []


def test_two_warehouses_share_a_context(engine, spark):
    with opened(spark.fresh()) as other, other.transaction(), engine.transaction():
        other.create(PEOPLE)
        put(other, PEOPLE, [(9, "Zoe")])
        works = {each: each.work("people", "SELECT id FROM mart.people") for each in (engine, other)}
        assert [each.value(f"SELECT max(id) FROM {work}") for each, work in works.items()] == [2, 9]


@pytest.mark.parametrize(
    "select",
    [
        "SELECT people.id FROM mart.people WHERE id = 1;",
        'select MART.People.id from "mart" . "people" join audit.runs using (id) -- audit.runs',
        "SELECT mart.people FROM (SELECT 1 AS people) mart, audit.runs WHERE 2 IS DISTINCT FROM mart.people",
        "SELECT r.id FROM (audit.runs r JOIN mart.names ON names.\"Full name\" = 'Ann') WHERE 'mart.people' LIKE 'm%e'",
    ],
)
def test_tables_are_found_wherever_a_query_names_them(engine, select):
    assert list(engine.query(select).rows) == [(1,)]


def test_a_query_cannot_write_by_path(engine):
    with pytest.raises(EngineError):
        engine.query(f"WITH x AS (SELECT 2) INSERT INTO delta.`{engine.root}/audit/runs` SELECT * FROM x")
    assert read(engine, RUNS) == [(1,)]


def test_a_folder_that_is_not_the_warehouses_is_left_alone(engine):
    (engine.root / "vault" / "extra").mkdir(parents=True)
    (engine.root / "vault" / "extra" / "notes.txt").touch()
    with pytest.raises(EngineError, match="not a table of this warehouse"):
        engine.create(EXTRA)
    assert (engine.root / "vault" / "extra" / "notes.txt").exists()


def test_a_table_from_an_older_backup_is_refused(engine):
    put(engine, RUNS, [(2,)])
    for file in engine.root.glob("audit/runs/_delta_log/*1.*"):
        file.unlink()
    with pytest.raises(EngineError, match="audit/runs is gone, or older than the warehouse"):
        read(engine, RUNS)


if __name__ == "__main__":
    from support.spark import QUICK

    from starvault.engines.spark import transaction

    transaction.SMALL = 0
    with opened(sys.argv[1], spark=settings.Spark(conf=QUICK)) as victim, victim.transaction():
        write_halfway(victim)
        print("halfway", flush=True)
        sys.stdin.read()

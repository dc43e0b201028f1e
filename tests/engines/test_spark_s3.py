"""A Delta warehouse on a real S3 server: its lock, its commit, `erase` and its credentials."""

import io
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from support.delta import BEFORE, PEOPLE, as_others_see, by_path, opened, put, read, work_files
from support.folder import Folder, customers

from starvault.errors import Busy, EngineError, ModelError, NoWarehouse
from starvault.model import settings

pytest.importorskip("pyspark")
pytestmark = pytest.mark.only("spark")
smoke = pytest.mark.smoke


def fresh_address(s3):
    return s3.fresh().replace("s3://", "delta:s3a://")


@pytest.fixture
def address(s3):
    s3.path(s3.fresh()).write_bytes(b"ready")  # a new server holds its first write back, which would age a lease
    return fresh_address(s3)


@pytest.fixture
def lake(s3, address):
    """Opens one warehouse. Until it needs rows, no Spark starts."""
    return partial(opened, address, storage=s3.options)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr("starvault.engines.spark.lease.SECONDS", 1.2)


def stall(engine):
    """As when its machine is suspended: the process lives, but renews its lease no more."""
    engine._lock._released.set()
    engine._lock._renewing.join()


def create_people(engine):
    with engine.transaction():
        engine.create(PEOPLE)
        put(engine, PEOPLE, BEFORE)


# The lock


def test_one_of_two_contenders_gets_the_lock(lake):
    from starvault.engines.spark.store import Locked

    def attempt(_):
        with suppress(Locked):
            return engine.store.lock("contended", 0)

    with lake() as engine, ThreadPoolExecutor(2) as pool:
        for _ in ("the file is missing", "it was released"):
            (winner,) = filter(None, list(pool.map(attempt, range(2))))
            winner.release()


@smoke
def test_a_holder_that_works_longer_than_the_lease_keeps_it(lake, monkeypatch):
    monkeypatch.setattr("starvault.engines.spark.lease.SECONDS", 4)
    with lake() as holder:
        with pytest.raises(Busy, match=r"is held by starvault on .*PID"):
            lake(lock_timeout=5.2)
        with holder.transaction():
            pass


@smoke
def test_a_kill_on_this_machine_frees_the_lock_at_once(lake, s3, address):
    command = [sys.executable, "-m", "engines.test_spark_s3", address, json.dumps(s3.options)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[1]}
    with subprocess.Popen(command, **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(Busy, match=f"PID {holder.pid}"):
            lake(lock_timeout=0)
        holder.kill()
    with lake(lock_timeout=0) as engine:
        assert not engine.exists(PEOPLE)


@smoke
@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
def test_a_store_that_ignores_conditions_is_refused(s3, address, header):
    from aiobotocore.session import AioSession

    def without_the_header(request, **_):
        del request.headers[header]

    session = AioSession()
    session.register("before-sign.s3.PutObject", without_the_header)
    with pytest.raises(EngineError, match="ignores conditional writes"):
        opened(address, storage=s3.options | {"session": session})


# The commit


def write_without_commit(engine):
    create_people(engine)
    engine._begin(rehearse=False)
    put(engine, PEOPLE, [(3, "Cy")])
    engine._open._store_now(engine._open.pending(PEOPLE))


@smoke
def test_a_stalled_load_is_unseen_then_restored_and_cannot_commit_when_it_wakes(spark, lake, short_lease):
    with lake() as slow:
        write_without_commit(slow)
        stall(slow)
        with lake(write=False) as reader:
            assert (read(reader, PEOPLE), as_others_see(reader, PEOPLE)) == (BEFORE, [*BEFORE, (3, "Cy")])
        with lake() as next_one:
            assert as_others_see(next_one, PEOPLE) == BEFORE
            # A statement that it had sent before it stalled arrives only now.
            slow.session.run(f"INSERT INTO {by_path(slow, PEOPLE)} VALUES (4, 'Di')")
            with pytest.raises(EngineError, match="took over the lock"):
                slow._commit()
            assert read(next_one, PEOPLE) == BEFORE
    with lake() as engine:
        assert as_others_see(engine, PEOPLE) == BEFORE
        assert work_files(engine) == []


def test_a_late_write_of_an_earlier_holder_is_not_committed_with_the_next_load(spark, lake):
    with lake() as earlier:
        create_people(earlier)
    with lake() as engine:
        with pytest.raises(EngineError, match="had lost its lock"), engine.transaction():
            put(engine, PEOPLE, [(3, "Cy")])
            earlier.session.run(f"INSERT INTO {by_path(earlier, PEOPLE)} VALUES (4, 'Di')")
        assert read(engine, PEOPLE) == as_others_see(engine, PEOPLE) == BEFORE


@smoke
def test_a_catalog_that_was_read_before_a_takeover_cannot_be_written(lake):
    with lake() as engine:
        before = engine.store.read("_starvault/catalog.json")
    with lake() as engine:
        assert not engine.store.write("_starvault/catalog.json", b"{}", before.tag)


def test_a_stalled_commit_that_overwrites_a_version_of_the_log_changes_no_row(spark, lake, s3):
    with lake() as slow:
        write_without_commit(slow)
    version = f"{slow.url}/mart/people/_delta_log/{1:020}"
    delayed = s3.fs.cat_file(f"{version}.json")
    s3.fs.rm([f"{version}.json", f"{version}.crc"])
    forget_logs = slow.session.spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache
    forget_logs()
    with lake() as engine:
        put(engine, PEOPLE, [(4, "Di")])
        s3.fs.pipe_file(f"{version}.json", delayed)
        forget_logs()
        assert read(engine, PEOPLE) == as_others_see(engine, PEOPLE) == [*BEFORE, (4, "Di")]


def test_rows_pass_between_python_and_spark_and_large_tables_are_merged(spark, lake, monkeypatch):
    monkeypatch.setattr("starvault.engines.spark.transaction.SMALL", 0)
    with lake() as engine:
        create_people(engine)
        for rehearse, expected in ((True, BEFORE), (False, [(1, "ANN"), (2, "BOB")])):
            with engine.transaction(rehearse=rehearse):
                people, types = f"SELECT * FROM {PEOPLE}", PEOPLE.columns
                shouted = engine.call(people, types, lambda row: (row["id"], row["Full name"].upper()), types)
                engine.update(PEOPLE, shouted, ("Full name",))
            with lake(write=False) as reader:
                assert sorted(reader.local.rows(f"FROM {reader.fetch(people, types)}")) == expected
        assert work_files(engine) == []


def test_a_store_that_stops_fails_the_commit_and_keeps_no_lock():
    from support.s3 import Server

    with Server() as own:
        lake = partial(opened, fresh_address(own), storage=own.options, lock_timeout=0)
        with pytest.raises(EngineError, match="Could not connect"), lake() as engine, engine.transaction():
            engine.create(PEOPLE)
            own.stop()
        own.start()
        with lake() as engine:
            assert not engine.exists(PEOPLE)


# Erasing


def holders(s3, bucket, value):
    """The kinds of object that hold a value, in any of their versions."""
    import pyarrow.parquet
    from fsspec.asyn import sync

    kinds = set()
    listing = s3.fs.call_s3("list_object_versions", Bucket=bucket)
    assert not listing["IsTruncated"]
    for item in listing["Versions"]:
        if item["Size"]:
            answer = s3.fs.call_s3("get_object", Bucket=bucket, Key=item["Key"], VersionId=item["VersionId"])
            data, kind = sync(s3.fs.loop, answer["Body"].read), Path(item["Key"]).suffix
            rows = pyarrow.parquet.read_table(io.BytesIO(data)).to_pylist() if kind == ".parquet" else ""
            kinds |= {kind} if value in f"{data}{rows}" else set()
    return kinds


@smoke
def test_a_purge_that_is_interrupted_loses_nothing_and_leaves_no_version_with_an_old_value(spark, s3, monkeypatch):
    def remove_and_fail(folder, source):
        engine.store.remove(folder)
        raise EngineError("interrupted")

    bucket = s3.fresh_bucket()
    s3.fs.call_s3("put_bucket_versioning", Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    lake = partial(opened, f"delta:s3a://{bucket}", storage=s3.options)
    with lake() as engine:
        # Python writes the work files: with versioning, SeaweedFS shows a folder as a file, and Spark's fail.
        for rows in ([*BEFORE, (3, "Zebedee")], BEFORE):
            with engine.transaction():
                if engine.exists(PEOPLE):
                    engine.drop(PEOPLE)
                engine.create(PEOPLE)
                engine.insert(PEOPLE, engine.take(engine.local.table_of(rows, PEOPLE.columns), PEOPLE.columns))
        assert {".parquet", ".json"} <= holders(s3, bucket, "Zebedee")
        monkeypatch.setattr(engine.store, "replace_table", remove_and_fail)
        with pytest.raises(EngineError, match="interrupted"):
            engine.purge([PEOPLE])
    with lake(write=False) as reader:
        assert read(reader, PEOPLE) == BEFORE
    with lake() as engine:
        assert engine.purge([PEOPLE]) == []
        assert read(engine, PEOPLE) == as_others_see(engine, PEOPLE) == BEFORE
    assert holders(s3, bucket, "Zebedee") == set()


@smoke
def test_more_files_than_a_page_are_listed_and_removed(lake, s3):
    with lake() as engine:
        s3.fs.pipe({f"{engine.url}/{path}": b"" for path in ["many_more/1", *(f"many/{n}" for n in range(1003))]})
        assert len(engine.store.files("many")) == 1003
        engine.store.remove("many")
        assert (engine.store.names("many"), engine.store.names("many_more")) == ([], ["1"])


# Addresses and credentials


@smoke
@pytest.mark.parametrize("source", ["storage", "conf", "bucket's conf", "environment", "profile"])
def test_credentials_that_are_given_once_reach_both_python_and_spark(s3, address, source, tmp_path, monkeypatch):
    given = {"endpoint": s3.endpoint, "access.key": s3.key, "secret.key": s3.secret}
    of_bucket = {f"fs.s3a.bucket.{s3.bucket}.{name}": value for name, value in given.items()}
    (tmp_path / "keys").write_text(f"[lake]\naws_access_key_id={s3.key}\naws_secret_access_key={s3.secret}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    for name, value in s3.environment.items() if source == "environment" else ():
        monkeypatch.setenv(name, value)
    options = {
        "storage": {"storage": s3.options},
        "conf": {"spark": settings.Spark(conf={f"spark.hadoop.fs.s3a.{name}": text for name, text in given.items()})},
        "bucket's conf": {"spark": settings.Spark(conf=of_bucket), "storage": s3.options | {"key": "of the landing"}},
        "environment": {},
        "profile": {"storage": {"profile": "lake", "client_kwargs": {"endpoint_url": s3.endpoint}}},
    }
    with opened(address, **options[source]) as engine:
        assert engine.store.spark_settings().items() >= of_bucket.items()


@smoke
def test_keys_that_the_model_does_not_name_are_not_sent_to_a_connect_server(s3, address, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    with opened(address, spark=settings.Spark(remote="sc://127.0.0.1")) as engine:  # which is never called
        sent = engine.store.spark_settings().values()
    assert (s3.endpoint in sent, s3.key in sent, s3.secret in sent) == (True, False, False)


@smoke
def test_wrong_keys_a_missing_bucket_and_an_empty_prefix_are_named(s3, address):
    with pytest.raises(EngineError, match=rf"{address.removeprefix('delta:')}: .*credentials") as refused:
        opened(address, storage=s3.options | {"secret": "S3CRET"})
    assert "S3CRET" not in str(refused.value) and s3.key not in str(refused.value)
    with pytest.raises(EngineError, match="bucket does not exist"):
        opened("delta:s3a://missing/lake", write=False, storage=s3.options)
    with pytest.raises(NoWarehouse):
        opened(address, write=False, storage=s3.options)


@smoke
@pytest.mark.parametrize("place", ["s3://b/lake", "gs://b/lake", "s3a://", "s3a://me:S3CRET@b/lake", "s3a://b/../lake"])
def test_another_address_is_refused(place):
    from starvault.engines.addresses import engine_of

    with pytest.raises(ModelError, match="s3a://BUCKET/PATH") as refused:
        engine_of(f"delta:{place}")
    assert "S3CRET" not in str(refused.value)


@smoke
def test_lineage_names_a_table_by_its_bucket(lake, s3, address):
    from starvault.commands.openlineage.names import table_name

    with lake() as engine:
        assert table_name(engine, PEOPLE) == (f"s3://{s3.bucket}", f"{address.rpartition('/')[2]}/mart/people")


# The whole product


def test_erase_and_migrate_through_a_connect_server_with_a_catalog(s3, tmp_path):
    from support.spark import connect_server

    bucket = s3.fresh_bucket()
    project = Folder(tmp_path / "project", f"delta:s3a://{bucket}/lake")
    with connect_server(tmp_path) as remote:
        spark = {"remote": remote, "catalog": "spark_catalog"}
        project.model(json.dumps({"storage": s3.options, "spark": spark}))
        project.amend("""
            sources: {people: {files: c_*, mode: snapshot, key: id, columns: {id: text, name: text, city: text}}}
            dimensions: {person: {source: people, attributes: {name: , city: {scd: 2}}}}""")
        assert project.load({"c_2026-01-01.csv": customers("1,Zebedee,Oslo", "2,Bob,Rome")}).warnings == []
        assert ".parquet" in holders(s3, bucket, "Zebedee")
        project.warehouse.erase("people", "1")
        assert holders(s3, bucket, "Zebedee") == set()
        project.amend("dimensions: {person: {attributes: {loud: {from: upper(name)}}}}")
        project.warehouse.migrate()
        with opened(f"delta:{tmp_path}/unrelated", spark=settings.Spark(remote=remote)) as other:
            assert other.session.rows("SELECT loud FROM mart.dim_person WHERE id = '2'") == [("BOB",)]


def test_the_demo_is_loaded_as_on_duckdb_though_a_load_is_killed(spark, s3, address, tmp_path, monkeypatch):
    from support.spark import QUICK

    monkeypatch.setenv("LAKE_SECRET", s3.secret)
    demo = files("starvault.demo")
    lake, local = Folder(tmp_path / "lake", address), Folder(tmp_path / "local", "warehouse.duckdb")
    for project in (lake, local):
        project.model((demo / "starvault.yml").read_text(encoding="utf-8"))
    lake.amend(json.dumps({"storage": s3.options | {"secret": "${LAKE_SECRET}"}, "spark": {"conf": QUICK}}))
    first, second, third = (day["files"] for day in yaml.safe_load((demo / "days.yml").read_bytes()) if "files" in day)
    lake.load(first)
    local.load(first)
    lake.land(second)
    with opened(address, write=False, storage=s3.options) as reader, lake.start("load") as load:
        committed = reader._committed

        def half_written():
            undo = committed.catalog().undo.items()
            return [
                name for name, old in undo if name.startswith("mart") and committed.delta(name).versions()[-1] > old
            ]

        while not half_written():
            assert load.poll() is None, load.stdout.read()
            time.sleep(0.2)
        load.kill()
        load.wait()
        assert half_written()
    assert lake.everything() == local.everything()
    result = lake.command("load", "--log-sql", str(log := tmp_path / "sql.log"))
    assert result.exit_code == 0, result.output
    assert "RESTORE TABLE" in log.read_text()
    assert not any(secret in log.read_text() + result.output for secret in (s3.key, s3.secret))
    local.load(second)
    lake.load(third)
    local.load(third)
    assert lake.everything() == local.everything()


if __name__ == "__main__":
    with opened(sys.argv[1], storage=json.loads(sys.argv[2])):
        print("held", flush=True)
        sys.stdin.read()

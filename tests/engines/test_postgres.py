"""What PostgreSQL does in its own way: sessions, indexes, statistics, roles and purging."""

import secrets
from dataclasses import replace
from urllib.parse import quote

import psycopg
import pytest
from engines.test_boundary import PEOPLE, held, put

from starvault import sql
from starvault.errors import Busy, EngineError, StarvaultError

pytestmark = pytest.mark.only("postgres")


def stored(engine, table=PEOPLE, rows=((1, "Ann"), (2, "Bob"))):
    with engine.transaction():
        engine.create(table)
        put(engine, table, rows)


def indexes(db, table="people"):
    found = db.execute("SELECT indexdef FROM pg_indexes WHERE tablename = %s", [table])
    return sorted(("UNIQUE " if "UNIQUE" in text else "") + text.partition("btree ")[2] for (text,) in found)


def test_readers_see_the_old_state_and_do_not_wait(engine, bystander, open_engine):
    stored(engine)
    with engine.transaction():
        engine.update(PEOPLE, engine.values([(1, "Anna")], PEOPLE.columns), ("name",))
        engine.delete(PEOPLE, engine.values([(2,)], {"id": "integer"}), ("id",))
        engine.tune(PEOPLE, 2)
        assert bystander.execute("SELECT name FROM mart.people ORDER BY id").fetchall() == [("Ann",), ("Bob",)]
        assert held(open_engine(write=False, lock_timeout=0.2)) == [(1, "Ann"), (2, "Bob")]
    assert bystander.execute("SELECT name FROM mart.people").fetchall() == [("Anna",)]


def test_a_reading_transaction_sees_one_state(engine, open_engine):
    stored(engine)
    reader = open_engine(write=False)
    with reader.transaction():
        before = held(reader)
        with engine.transaction():
            put(engine, PEOPLE, [(3, "Cy")])
        assert held(reader) == before


def test_the_lock_names_its_holder_and_ends_with_it(engine, open_engine):
    pid = engine.value("SELECT pg_backend_pid()")
    with pytest.raises(Busy, match=rf"pid {pid}, user starvault, host 127.0.0.1, application 'starvault \d+ on "):
        open_engine(lock_timeout=0)
    engine.close()
    assert open_engine(lock_timeout=0).value("SELECT 1") == 1


def test_a_lost_connection_loses_nothing(engine, bystander, open_engine):
    stored(engine)
    with pytest.raises(EngineError, match="connection to PostgreSQL was lost"), engine.transaction():
        put(engine, PEOPLE, [(3, "Cy")])
        bystander.execute("SELECT pg_terminate_backend(%s, 5000)", [engine.value("SELECT pg_backend_pid()")])
    assert held(open_engine()) == [(1, "Ann"), (2, "Bob")]


def test_a_transaction_with_a_failed_statement_does_not_seem_to_commit(engine):
    with pytest.raises(EngineError, match="cannot commit"), engine.transaction(), pytest.raises(EngineError):
        engine.rows("SELECT 1 / 0")
    assert engine.value("SELECT 1") == 1


def test_a_query_that_is_left_unread_does_not_hold_up_writes(engine):
    stored(engine)
    with engine.transaction():
        assert next(engine.query("SELECT generate_series(1, 50000)").rows) == (1,)
        with pytest.raises(EngineError, match="read-only"):
            list(engine.query("SELECT * FROM mart.people FOR UPDATE").rows)
        put(engine, PEOPLE, [(3, "Cy")])
    assert len(held(engine)) == 3


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://{user}:{plain}@{place}",
        "postgresql://{user}:{encoded}@{place}",
        "postgres://{user}@{place}?password={encoded}&application_name=a@b",
        "postgresql://{place}?user={user}&password={encoded}",
    ],
)
def test_a_password_may_hold_anything_and_is_never_shown(address, bystander, role, open_engine, form):
    password = "s3cr@t/p:a?ss%zz w#rd"
    bystander.execute(f"""ALTER ROLE "{role}" PASSWORD '{password}'""")

    def spelled(secret):
        return form.format(user=quote(role), plain=secret, encoded=quote(secret), place=address.rpartition("@")[2])

    assert open_engine(at=spelled(password), write=False).value("SELECT current_user") == role
    right = spelled(password)
    for wrong in (spelled(password + "!"), right + ("&" if "password=" in right else "?") + "nonsense=1"):
        with pytest.raises(StarvaultError) as failure:
            open_engine(at=wrong)
        assert not any(part in str(failure.value) for part in ("s3cr", "t/p", "zz", "w#rd"))


def test_an_error_does_not_quote_the_statement(engine):
    with pytest.raises(EngineError) as failure:
        engine.rows("SELECT 'private', missing")
    assert str(failure.value) == 'PostgreSQL: column "missing" does not exist.'


def test_a_nul_character_is_refused_with_its_column(engine):
    with pytest.raises(EngineError, match=r"NUL character in name: 'a\\x00b'"), engine.transaction():
        engine.take("(SELECT 1 AS id, 'a' || chr(0) || 'b' AS name)", PEOPLE.columns)
    with pytest.raises(EngineError, match="NUL"):
        engine.rows(f"SELECT {engine.literal(chr(0))}")


def test_a_database_must_hold_unicode(address, bystander, open_engine):
    name = f"latin_{secrets.token_hex(4)}"
    bystander.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' LOCALE_PROVIDER libc TEMPLATE template0")
    with pytest.raises(EngineError, match="ENCODING 'UTF8'"):
        open_engine(at=f"{address.rpartition('/')[0]}/{name}")


def test_indexes_are_built_after_the_rows_and_follow_the_layout(engine, bystander):
    table = replace(PEOPLE, indexes=(("name",), ("name", "id")), unique=(("id",),))
    count = "SELECT count(*) FROM pg_indexes WHERE tablename = 'people'"
    with engine.transaction():
        engine.create(table)
        put(engine, table, [(1, "Ann")])
        assert engine.value(count) == 0
        engine.tune(table, 1)
        assert engine.value(count) == 2
    assert indexes(bystander) == ["(name, id)", "UNIQUE (id)"]
    bystander.execute("CREATE INDEX theirs ON mart.people (lower(name))")
    changed = replace(PEOPLE, key=("name",), indexes=(), cluster_by=("id",))
    with engine.transaction():
        engine.alter(changed, drop=(), add=(), widen=())
        put(engine, changed, [(None, "Bob")])
    assert indexes(bystander) == ["(id)", "(lower(name))", "UNIQUE (name)"]


def test_statistics_are_refreshed_when_enough_has_changed(engine):
    def add(first, last):
        with engine.transaction():
            rows = f"(SELECT n AS id, 'x' AS name FROM generate_series({first}, {last}) n)"
            engine.tune(PEOPLE, engine.insert(PEOPLE, rows))
        return engine.value("SELECT reltuples FROM pg_class WHERE relname = 'people'")

    with engine.transaction():
        engine.create(PEOPLE)
    assert [add(1, 10_000), add(10_001, 10_700), add(10_701, 11_400)] == [10_000, 10_000, 11_400]


def test_a_few_keys_find_their_rows_by_index(engine):
    with engine.transaction():
        engine.create(PEOPLE)
        engine.insert(PEOPLE, "(SELECT n AS id, md5(n::text) AS name FROM generate_series(1, 200000) n)")
    scans = "SELECT pg_stat_get_xact_numscans('mart.people'::regclass)"
    with engine.transaction():
        before = engine.value(scans)
        keys = engine.work("keys", "SELECT n * 97::bigint AS id, 'x' AS name FROM generate_series(1, 2000) n")
        assert engine.work("found", f"SELECT * FROM {PEOPLE} t WHERE {sql.among(['id'], 't', keys.name)}").rows == 2000
        engine.update(PEOPLE, keys.name, ("name",))
        engine.delete(PEOPLE, keys.name, ("id",))
        assert engine.value(scans) == before


def test_a_join_that_the_planner_underestimates_is_not_quadratic(engine):
    with engine.transaction():
        pairs = engine.work("pairs", "SELECT n AS a, n AS b, n AS c FROM generate_series(1, 50000) n")
        seems_rare = f"(SELECT * FROM {pairs} WHERE a = b AND b = c AND a + 0 = c + 0)"
        engine.rows("SET LOCAL statement_timeout = '20s'")  # the nested loop takes minutes
        assert engine.work("joined", f"SELECT l.a FROM {seems_rare} l JOIN {seems_rare} r ON l.a = r.b").rows == 50000
        assert engine.value("SHOW enable_nestloop") == "on"


def test_readers_read_one_schema_until_they_are_revoked(engine, bystander, role):
    later, secret = replace(PEOPLE, name="later"), replace(PEOPLE, schema="history")
    stored(engine), stored(engine, secret)
    with engine.transaction():
        engine.grant("mart", [role], [])
        engine.create(later)
        engine.create_view(replace(PEOPLE, name="seen"), f"SELECT * FROM {secret}")
    bystander.execute(f'SET ROLE "{role}"')
    assert [len(bystander.execute(f"TABLE mart.{name}").fetchall()) for name in ("people", "later", "seen")] == [
        2,
        0,
        2,
    ]
    for refused in ("TABLE history.people", "DELETE FROM mart.people"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            bystander.execute(refused)
    with engine.transaction():
        engine.grant("mart", [], [role, "dropped long ago"])
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        bystander.execute("TABLE mart.people")
    with pytest.raises(EngineError, match="no role nobody"):
        engine.grant("mart", ["nobody"], [])


def test_purging_leaves_no_old_value_in_the_database_files(engine, bystander, postgres):
    def holders():
        bystander.execute("CHECKPOINT")
        (database,) = bystander.execute("SELECT oid FROM pg_database WHERE datname = current_database()").fetchone()
        files = (postgres.folder / "data" / "base" / str(database)).iterdir()
        return [file for file in files if b"Zacharias" in file.read_bytes()]

    stored(engine, rows=[(1, "Ann"), (2, "Zacharias"), (3, "Zacharias")])
    with engine.transaction():
        engine.update(PEOPLE, engine.values([(2, None), (3, None)], PEOPLE.columns), ("name",))
    assert len(holders()) == 3  # the table, its index and the statistics
    (left,) = engine.purge([PEOPLE])
    assert "write-ahead log" in left
    assert holders() == []


def test_purging_names_a_transaction_that_keeps_old_rows(engine, bystander):
    stored(engine)
    bystander.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    assert f"pid {bystander.info.backend_pid}" in " ".join(engine.purge([PEOPLE]))

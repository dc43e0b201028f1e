"""What PostgreSQL does in its own way: sessions, indexes, statistics, roles and purging."""

import secrets
import time
from dataclasses import replace
from decimal import Decimal
from urllib.parse import quote

import psycopg
import pytest
from engines.test_boundary import PEOPLE, held, put
from support.pgbouncer import pool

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


@pytest.mark.parametrize("scale", [0, 1, 2, 3, 4, 5, 17, 37, 38])
def test_decimals_are_copied_digit_for_digit(engine, scale):
    """The binary format holds them in groups of four digits, counted from the point."""
    integers = [0, 10**38 - 1, *(10**power for power in range(38)), *(7**power for power in range(45))]
    numbers = [
        f"{Decimal(f'{sign}{integer}e-{scale}'):f}" for integer in integers for sign in "+-"[: 1 + (integer > 0)]
    ]
    with engine.transaction():
        taken = engine.take(f"(SELECT unnest({numbers}) AS n)", {"n": f"decimal(38,{scale})"})
        assert sorted(text for (text,) in engine.rows(f"SELECT n::text FROM {taken}")) == sorted(numbers)


def test_a_failure_in_the_middle_of_a_copy_is_raised(engine):
    rows = "(SELECT CASE WHEN n < 299999 THEN n ELSE error('the last row') END AS id FROM range(300000) t(n))"
    with pytest.raises(EngineError, match="the last row"), engine.transaction():
        engine.take(rows, {"id": "integer"})
    assert engine.value("SELECT 1") == 1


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


def test_a_key_that_changes_before_it_is_built_leaves_its_columns_optional(engine):
    changed = replace(PEOPLE, key=("name",))
    with engine.transaction():
        engine.create(PEOPLE)
        engine.alter(changed, drop=(), add=(), widen=())
        put(engine, changed, [(None, "Bob")])
    assert held(engine) == [(None, "Bob")]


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
        keys = engine.work("keys", "SELECT n * 97::bigint AS id, 'x' AS name FROM generate_series(2000, 1, -1) n")
        found = engine.work("found", f"SELECT * FROM {PEOPLE} t WHERE {sql.among(['id'], 't', keys.name)}")
        assert engine.rows(f"SELECT id FROM {found}") == [(n * 97,) for n in range(1, 2001)]  # in the index's order
        assert engine.value("SHOW enable_hashagg") == "on"
        engine.update(PEOPLE, keys.name, ("name",))
        engine.delete(PEOPLE, keys.name, ("id",))
        assert engine.value(scans) == before


def test_rows_are_updated_and_deleted_by_their_row_ids(engine):
    stored(engine, rows=[(1, "Ann"), (2, "Bob")])
    by_row_id = replace(PEOPLE, key=(engine.row_id(PEOPLE),))
    with engine.transaction():
        put(engine, PEOPLE, [(3, "Cy")])
        cells = f"{by_row_id.key[0]}, upper(name) AS name, (ARRAY['D', '=', 'U'])[id] AS _action"
        changes = engine.work("changes", f"SELECT {cells} FROM {engine.with_row_ids(PEOPLE)} p")
        engine.apply(by_row_id, changes, "UD", ("name",))
    assert held(engine) == [(2, "Bob"), (3, "CY")]


def test_a_join_that_the_planner_underestimates_is_not_quadratic(engine):
    with engine.transaction():
        pairs = engine.work("pairs", "SELECT n AS a, n AS b, n AS c FROM generate_series(1, 50000) n")
        seems_rare = f"(SELECT * FROM {pairs} WHERE a = b AND b = c AND a + 0 = c + 0)"
        engine.rows("SET LOCAL statement_timeout = '20s'")  # the nested loop takes minutes
        assert engine.work("joined", f"SELECT l.a FROM {seems_rare} l JOIN {seems_rare} r ON l.a = r.b").rows == 50000
        assert engine.value("SHOW enable_nestloop") == "on"


def readable(db, role):
    return sorted(
        label
        for (label,) in db.execute(
            """SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'v') AND oid >= 16384
            AND has_table_privilege(%(role)s, oid, 'SELECT') AND has_schema_privilege(%(role)s, relnamespace, 'USAGE')
            """,
            {"role": role},
        )
    )


def test_readers_read_the_tables_given_until_they_are_revoked(engine, bystander, role):
    view, secret = replace(PEOPLE, name="seen"), replace(PEOPLE, schema="history")
    stored(engine), stored(engine, secret)
    bystander.execute("CREATE TABLE mart.salaries (n int)")
    with engine.transaction():
        engine.create_view(view, f"SELECT * FROM {secret}")
        engine.grant_select([PEOPLE, view], [role], [])
    bystander.execute("CREATE TABLE mart.bonuses (n int)")
    assert readable(bystander, role) == ["mart.people", "mart.seen"]
    bystander.execute(f'GRANT SELECT ON mart.bonuses TO "{role}"')
    with engine.transaction():
        engine.grant_select([PEOPLE, view], [], [role, "dropped long ago"])
    assert readable(bystander, role) == ["mart.bonuses"]
    with pytest.raises(EngineError, match="no role nobody"):
        engine.grant_select([PEOPLE], ["nobody"], [])


def test_a_grant_on_the_whole_schema_is_narrowed(engine, bystander, role):
    stored(engine)
    bystander.execute(f"""
        CREATE TABLE mart.salaries (n int);
        GRANT USAGE ON SCHEMA mart TO "{role}";
        GRANT SELECT ON ALL TABLES IN SCHEMA mart TO "{role}";
        ALTER DEFAULT PRIVILEGES IN SCHEMA mart GRANT SELECT ON TABLES TO "{role}\"""")
    with engine.transaction():
        assert engine.revoke_schema("mart", [role, "dropped long ago"], [PEOPLE]) == ["mart.salaries"]
    bystander.execute("CREATE TABLE mart.bonuses (n int)")
    assert readable(bystander, role) == ["mart.people"]


def test_a_schema_that_another_role_owns_is_named_with_the_remedy(open_engine, ordinary, bystander, role):
    bystander.execute("CREATE SCHEMA mart")
    engine = open_engine(at=ordinary)
    with pytest.raises(EngineError, match=r"schema mart.*Have an administrator"):
        stored(engine)
    bystander.execute(f'GRANT USAGE, CREATE ON SCHEMA mart TO "{role}"')
    stored(engine)
    with pytest.raises(EngineError, match="Have its owner run: GRANT USAGE ON SCHEMA mart"):
        engine.grant_select([PEOPLE], ["pg_monitor"], [])


def test_a_session_pool_serves_it_after_another_client_used_a_temporary_table(address, open_engine):
    with pool(address, "session") as pooled:
        with psycopg.connect(pooled, autocommit=True) as other:
            other.execute("CREATE TEMP TABLE theirs AS SELECT 1")
            pid = other.execute("SELECT pg_backend_pid()").fetchone()[0]
        engine = open_engine(at=pooled)
        stored(engine)
        assert (engine.value("SELECT pg_backend_pid()"), held(engine)) == (pid, [(1, "Ann"), (2, "Bob")])


def test_a_transaction_pool_that_shares_the_lock_is_refused(address, open_engine):
    with pool(address, "transaction") as pooled:
        first, second = open_engine(at=pooled), open_engine(at=pooled)
        stored(second)
        with pytest.raises(EngineError, match="session mode"), first.transaction():
            put(first, PEOPLE, [(3, "Cy")])
        assert len(held(second)) == 2


def test_a_pause_outlasts_the_servers_idle_timeouts(bystander, open_engine):
    for setting in ("idle_in_transaction_session_timeout", "idle_session_timeout"):
        bystander.execute(f"ALTER DATABASE {bystander.info.dbname} SET {setting} = '400ms'")
    engine = open_engine()
    time.sleep(0.6)
    with engine.transaction():
        engine.create(PEOPLE)
        time.sleep(0.6)
        put(engine, PEOPLE, [(1, "Ann")])
    assert held(engine) == [(1, "Ann")]


@pytest.mark.parametrize(
    ("columns", "size", "remedy"),
    [(400, 11, "8 kB.*two sources"), (1700, 1, "two sources"), (1, 1500, "out of `key`"), (1, 9000, "out of `key`")],
)
def test_a_row_past_a_limit_is_refused_with_the_remedy(engine, columns, size, remedy):
    table = replace(PEOPLE, columns={f"c{number}": "text" for number in range(columns)}, key=("c0",), indexes=())
    with pytest.raises(EngineError, match=remedy):
        stored(engine, table, [tuple(secrets.token_hex(size) for _ in range(columns))])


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
    left = " ".join(engine.purge([PEOPLE]))
    assert "write-ahead log" in left and "Open transactions" not in left
    assert holders() == []


def test_purging_names_another_roles_transaction_that_keeps_old_rows(open_engine, ordinary, bystander):
    stored(engine := open_engine(at=ordinary))
    bystander.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    assert f"pid {bystander.info.backend_pid}" in " ".join(engine.purge([PEOPLE]))


def test_a_writer_in_another_database_keeps_old_rows_too(engine, fresh):
    stored(engine, rows=[(1, "Zacharias")])
    with psycopg.connect(fresh()) as other:
        other.execute("CREATE TABLE theirs (n int)")
        assert f"pid {other.info.backend_pid}" in " ".join(engine.purge([PEOPLE]))

"""What every engine must do alike."""

import datetime as dt
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from zoneinfo import ZoneInfo

import psycopg
import pytest
from support.delta import put

from starvault import sql
from starvault.engines import Options, connect, dialect_for
from starvault.errors import Busy, EngineError, StarvaultError
from starvault.model.table import Table

PEOPLE = Table("mart", "people", {"id": "integer", "name": "text"}, key=("id",), indexes=(("name",),))
EVERY_TYPE = {
    "id": "integer",
    "select": "text",
    "Big Number": "integer",
    "amount": "decimal(38,10)",
    "ratio": "float",
    "flag": "boolean",
    "day": "date",
    "at": "timestamp",
}
TEXTS = ["", " ", "\\.", "a\n\\.\nb", "\\N", "NULL", 'q"q', "it's", "a,b\tc", "\r", "x\r\ny", "${x} %s \\", "ß😀\ufeff"]
AWKWARD = [
    (0, None, None, None, None, None, None, None),
    (1, "a", 2**63 - 1, Decimal("9" * 28 + "." + "9" * 10), 1.7976931348623157e308, True, dt.date.max, dt.datetime.max),
    (2, "b", -(2**63), Decimal("-0.0000000001"), 5e-324, False, dt.date.min, dt.datetime.min),
    (3, "c", 0, Decimal(0), 0.1 + 0.2, False, dt.date(1582, 10, 10), dt.datetime(2026, 3, 29, 2, 30, 0, 1)),
    *((number, text, *[None] * 6) for number, text in enumerate(TEXTS, 4)),
]


def held(engine, table=PEOPLE):
    return engine.rows(f"SELECT {sql.names(table.columns)} FROM {table} ORDER BY 1")


@pytest.fixture
def people(engine):
    with engine.transaction():
        engine.create(PEOPLE)
        assert put(engine, PEOPLE, [(1, "Ann"), (2, "Bob")]) == 2
    return [(1, "Ann"), (2, "Bob")]


@pytest.mark.smoke
def test_every_value_crosses_exactly(engine):
    table = Table("history", "order", EVERY_TYPE, key=("id",))
    with engine.transaction():
        engine.create(table)
        engine.insert(table, engine.take(engine.local.table_of(AWKWARD, EVERY_TYPE), EVERY_TYPE))
        engine.tune(table, len(AWKWARD))
        fetched = engine.fetch(f"SELECT * FROM {table}", EVERY_TYPE)
        assert engine.local.rows(f"FROM {fetched} ORDER BY id") == AWKWARD
        assert engine.rows(f"SELECT * FROM {engine.values(AWKWARD, EVERY_TYPE)} v ORDER BY id") == AWKWARD
    assert held(engine, table) == AWKWARD


@pytest.mark.parametrize("rows", [[], [(None,), ("",), (None,)], [("é\n" * 2_000_000,)]], ids=["none", "null", "long"])
def test_a_single_column_crosses(engine, rows):
    types = {"note": "text"}
    with engine.transaction():
        local = engine.local.fresh_name("notes")
        engine.local.rows(f"CREATE TEMP TABLE {local} (note VARCHAR)")
        for row in rows:
            engine.local.db.execute(f"INSERT INTO {local} VALUES (?)", row)
        fetched = engine.fetch(f"SELECT * FROM {engine.take(local, types)} t", types)
        assert sorted(engine.local.rows(f"FROM {fetched}"), key=repr) == sorted(rows, key=repr)


TEXT_FORMS = {
    "text": {" a ": " a "},
    "integer": {42: "42", -100: "-100"},
    "decimal(12,2)": {Decimal("0.50"): "0.5", Decimal("120.00"): "120", Decimal(0): "0", Decimal("-0.05"): "-0.05"},
    "decimal(10,10)": {Decimal("1e-10"): "0.0000000001", Decimal(0): "0", Decimal("-0.5"): "-0.5"},
    "decimal(5,0)": {Decimal(100): "100"},
    "boolean": {True: "true", False: "false"},
    "date": {dt.date(2026, 1, 2): "2026-01-02", dt.date(1, 1, 1): "0001-01-01"},
    "timestamp": {
        dt.datetime(2026, 1, 1): "2026-01-01 00:00:00",
        dt.datetime(2026, 1, 1, 0, 0, 10, 120000): "2026-01-01 00:00:10.12",
    },
    "float": {
        1.5: "1.5e+00",
        -0.0: "0e+00",
        1e10: "1e+10",
        -1e-100: "-1e-100",
        0.1 + 0.2: "3e-01",
        2 / 3: "6.66666666666667e-01",
        float("inf"): "inf",
        float("-inf"): "-inf",
        float("nan"): "nan",
    },
}


@pytest.mark.smoke
def test_each_type_has_one_text_form(engine):
    cases = [(kind, *case) for kind, forms in TEXT_FORMS.items() for case in [*forms.items(), (None, None)]]
    cells = (engine.text(engine.cast(engine.literal(value), kind), kind) for kind, value, _ in cases)
    assert engine.rows(f"SELECT {sql.listed(cells)}") == [tuple(text for _, _, text in cases)]


def test_text_sorts_by_its_bytes(engine):
    names = ["B", "Z", "_", "a", "a b", "ab", "é", "\uffee", "😀"]
    with engine.transaction():
        engine.create(PEOPLE)
        put(engine, PEOPLE, list(enumerate(reversed(names))))
        literals = engine.work("names", sql.union(f"SELECT {engine.literal(name)} AS name" for name in names))
        for relation in (PEOPLE, literals):
            assert engine.rows(f"SELECT name FROM {relation} ORDER BY name") == [(name,) for name in names]


@pytest.mark.parametrize("zone", ["Europe/Oslo", "CET"])
def test_local_time_follows_summer_time(engine, zone):
    times = (engine.local_time(f"TIMESTAMP '2026-{month}-01 23:30:00'", zone) for month in ("01", "07"))
    assert engine.rows(f"SELECT {sql.listed(times)}") == [
        (dt.datetime(2026, 1, 2, 0, 30), dt.datetime(2026, 7, 2, 1, 30))
    ]


# Days on which clocks were changed: at night, at midnight, by half an hour, and by a whole day.
CLOCK_CHANGES = {
    "Europe/Oslo": ["2026-03-29", "2026-10-25", "2090-03-26", "2090-10-29"],
    "CET": ["2026-03-29", "2026-10-25"],
    "America/New_York": ["2026-03-08", "2026-11-01"],
    "America/Sao_Paulo": ["2018-11-04", "2019-02-16"],
    "America/Havana": ["2024-03-10", "2024-11-03"],
    "Australia/Lord_Howe": ["2026-04-05", "2026-10-04"],
    "Pacific/Apia": ["2011-12-30"],
    "Asia/Kolkata": ["2026-01-01"],
    "Etc/GMT+5": ["2026-01-01"],
    "UTC": ["2026-01-01"],
}


@pytest.mark.smoke
@pytest.mark.parametrize("zone", CLOCK_CHANGES)
def test_time_zones_are_applied_as_python_applies_them(engine, zone):
    """A time that the clock skipped, or showed twice, is the later of its two readings."""
    days = map(dt.datetime.fromisoformat, CLOCK_CHANGES[zone])
    times = [day + dt.timedelta(minutes=15 * step) for day in days for step in range(-4, 104)]
    times += [time - dt.timedelta(microseconds=1) for time in times[::2]]
    times += [dt.datetime(9999, 7, 1), dt.datetime(9999, 12, 30)]
    if zone not in ("CET", "Europe/Oslo"):  # whose years before 1970 depend on the edition of the zone database
        times += [dt.datetime(1, 1, 3), dt.datetime(1582, 10, 10), sql.MIN_TIME]
    rows = engine.values([(time,) for time in [*times, None]], {"t": "timestamp"})
    got = engine.rows(f"SELECT t, {engine.utc_time('t', zone)}, {engine.local_time('t', zone)} FROM {rows} v")

    def moved(time, here, there):
        return max(time.replace(tzinfo=here, fold=fold).astimezone(there).replace(tzinfo=None) for fold in (0, 1))

    local = ZoneInfo(zone)
    expected = {time: (moved(time, local, dt.UTC), moved(time, dt.UTC, local)) for time in times}
    assert {time: (utc, shown) for time, utc, shown in got} == expected | {None: (None, None)}


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/Los_Angeles", "Asia/Tokyo"])
def test_the_first_and_last_local_day_can_be_clamped(engine, zone):
    days = ("0001-01-01 00:00:00", "9999-12-31 23:59:59.999999")
    first, last = (sql.clamped(engine.utc_time(f"TIMESTAMP '{day}'", zone)) for day in days)
    offset = max(dt.datetime(9999, 12, 30, tzinfo=ZoneInfo(zone)).utcoffset(), dt.timedelta(seconds=1))
    assert engine.rows(f"SELECT {first}, {last}") == [(sql.MIN_TIME, dt.datetime.max - offset)]


@pytest.mark.smoke
def test_changes_are_applied_by_key(engine, people):
    marked = [(1, "Anna", "U"), (2, None, "D"), (3, "Cy", "I")]
    with engine.transaction():
        before = engine.work("before", f"SELECT * FROM {PEOPLE}")
        changes = engine.work(
            "changes", f"SELECT * FROM {engine.values(marked, PEOPLE.columns | {'_action': 'text'})} v"
        )
        engine.apply(PEOPLE, changes, "IUD", ("name",))
        assert (before.rows, engine.rows(f"SELECT * FROM {before} ORDER BY id")) == (2, people)
    assert held(engine) == [(1, "Anna"), (3, "Cy")]


def test_rows_are_deleted_by_any_column(engine, people):
    with engine.transaction():
        engine.delete(PEOPLE, engine.values([("Bob",), ("Zed",)], {"name": "text"}), ("name",))
    assert held(engine) == people[:1]


def test_a_unique_column_may_swap_values(engine):
    table = replace(PEOPLE, unique=(("name",),), cluster_by=("name",))
    with engine.transaction():
        engine.create(table)
        put(engine, table, [(1, "Ann"), (2, "Bob")])
    with engine.transaction():
        engine.update(table, engine.values([(1, "Bob"), (2, "Ann")], table.columns), ("name",))
    assert held(engine) == [(1, "Bob"), (2, "Ann")]


@pytest.mark.smoke
def test_a_failure_publishes_nothing(engine, people):
    other = replace(PEOPLE, name="other")
    with pytest.raises(EngineError, match="nowhere"), engine.transaction():
        put(engine, PEOPLE, [(3, "Cy")])
        engine.create(other)
        engine.rows("SELECT * FROM mart.nowhere")
    assert (held(engine), engine.exists(PEOPLE), engine.exists(other)) == (people, True, False)


def test_a_rehearsal_publishes_nothing(engine, people):
    with engine.transaction(rehearse=True):
        put(engine, PEOPLE, [(3, "Cy")])
        assert len(held(engine)) == 3
    assert held(engine) == people


def test_rows_get_distinct_numbers(engine, people):
    with engine.transaction():
        numbered = engine.work("numbered", engine.numbered(str(PEOPLE), "n", 10))
        numbers = {number for (number,) in engine.rows(f"SELECT n FROM {numbered}")}
    assert len(numbers) == 2
    assert min(numbers) > 10


def test_a_function_is_called_on_each_row(engine, people):
    def refuse(row):
        raise StarvaultError(f"No {row['name']}")

    with engine.transaction():
        made = engine.call(
            f"SELECT * FROM {PEOPLE}", PEOPLE.columns, lambda row: (row["name"] * row["id"],), {"x": "text"}
        )
        assert engine.rows(f"SELECT x FROM {made} m ORDER BY x") == [("Ann",), ("BobBob",)]
    with pytest.raises(StarvaultError, match="No Ann"), engine.transaction():
        engine.call(f"SELECT * FROM {PEOPLE} WHERE id = 1", PEOPLE.columns, refuse, {"x": "text"})


def test_a_table_is_altered_and_written_in_one_transaction(engine, people):
    wider = replace(PEOPLE, columns={"id": "decimal(21,2)", "name": "integer", "born": "date"}, indexes=(("born",),))
    with engine.transaction():
        engine.alter(wider, drop=("name",), add=("name", "born"), widen=("id",))
        put(engine, wider, [(Decimal("2.5"), 7, dt.date(2000, 1, 1))])
    assert held(engine, wider) == [(1, None, None), (2, None, None), (Decimal("2.5"), 7, dt.date(2000, 1, 1))]


def test_views_and_tables_come_and_go(engine, people):
    view = Table("mart", "first", PEOPLE.columns)
    with engine.transaction():
        engine.drop_view(view)
        engine.create_view(view, f"SELECT * FROM {PEOPLE} WHERE id = 1")
    assert held(engine, view) == people[:1]
    with engine.transaction():
        engine.drop_view(view)
        engine.drop(PEOPLE)
    assert not engine.exists(PEOPLE)


def test_long_names_stay_apart(engine):
    long = "a_very_long_name_" * 4
    tables = [Table("mart", long + end, {long + "x": "integer", long + "y": "text"}, (long + "x",)) for end in "ab"]
    with engine.transaction():
        for number, table in enumerate(tables):
            assert not engine.exists(table)
            engine.create(table)
            put(engine, table, [(number, f'"{long}"')])
    for number, table in enumerate(tables):
        result = engine.query(f"SELECT {long}x, {long}y FROM {table}")
        assert (result.columns, list(result.rows)) == (list(table.columns), [(number, f'"{long}"')])


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM mart.people",
        "DROP TABLE mart.people",
        "SELECT 1; DELETE FROM mart.people",
        "SELECT 1; COMMIT; DELETE FROM mart.people",
        "WITH gone AS (DELETE FROM mart.people RETURNING id) SELECT * FROM gone",
        "CREATE TABLE mart.copy AS SELECT * FROM mart.people",
    ],
)
def test_a_query_never_writes(engine, people, statement):
    with pytest.raises(EngineError):
        list(engine.query(statement).rows)
    assert held(engine) == people


def test_a_reader_queries_and_keeps_work_tables_but_cannot_write(address, tmp_path):
    with closing(connect(Options(address, tmp_path), write=True)) as writer, writer.transaction():
        writer.create(PEOPLE)
        put(writer, PEOPLE, [(1, "Ann")])
    with closing(connect(Options(address, tmp_path), write=False)) as reader:
        result = reader.query("SELECT name AS \"Who\", '100%' AS share FROM mart.people;")
        assert (result.columns, list(result.rows)) == (["Who", "share"], [("Ann", "100%")])
        with reader.transaction(rehearse=True):
            assert reader.work("all", f"SELECT * FROM {PEOPLE}").rows == 1
        with pytest.raises(EngineError), reader.transaction():
            put(reader, PEOPLE, [(2, "Bob")])
        assert held(reader) == [(1, "Ann")]


def test_a_second_writer_gives_up_and_names_the_first(engine, open_engine):
    with pytest.raises(Busy, match=r"(?i)pid \d+.*lock_timeout"):
        open_engine(lock_timeout=0.1)


def test_purging_keeps_the_live_rows(engine, people):
    with engine.transaction():
        engine.update(PEOPLE, engine.values([(2, None)], PEOPLE.columns), ("name",))
    engine.purge([PEOPLE])
    assert held(engine) == [(1, "Ann"), (2, None)]


@pytest.mark.smoke
@pytest.mark.only("postgres", "spark")
def test_sql_for_the_console_runs_without_starvault(engine, engine_name, address):
    table, view = Table("mart", "t" * 70, {"é" * 40: "integer"}), Table("mart", "doubled", {})
    doubled = f"SELECT 2 * {sql.names(table.columns)} AS n FROM {table}"
    with engine.transaction():
        engine.create(table)
        engine.insert(table, engine.values([(21,)], table.columns))
        engine.create_view(view, doubled)
    select = f'SELECT v."n", {sql.names(table.columns)} FROM {view} v CROSS JOIN {table}'
    select = dialect_for(address).for_console(select, {view.label: doubled}.get)
    if engine_name == "spark":
        assert [tuple(row) for row in engine.session.spark.sql(select).collect()] == [(42, 21)]
    else:
        with psycopg.connect(address) as console:
            assert console.execute(select).fetchall() == [(42, 21)]

"""`expect`: deliveries that are missing or overdue."""

import datetime as dt
from contextlib import closing

import pytest
from support.folder import customers

from starvault.audit import checks

OSLO = customers("1,Ann,Oslo")


@pytest.fixture
def clock(monkeypatch):
    return lambda time: monkeypatch.setattr(checks, "now", lambda: dt.datetime.fromisoformat(time))


def dumps(*times):
    return {f"customers_{time}.csv": customers(f"1,Ann,{time}") for time in times}


def missing(periods, schedule="daily"):
    return f"customers (`expect: {schedule}`) is missing its deliveries for {periods}. Land them, and load."


def overdue(periods, schedule="daily"):
    return f"customers (`expect: {schedule}`) is overdue: nothing has come for {periods}."


@pytest.mark.parametrize(
    ("schedule", "days", "now", "gaps", "late"),
    [
        ("daily", "01-01 01-03 01-07", "01-10", "2026-01-02, 2026-01-04 to 2026-01-06", "2026-01-08 to 2026-01-09"),
        ("daily", "01-01 01-02 01-04", "01-03", None, None),  # today's may still come
        ("weekdays", "01-02 01-05 01-08 01-13", "01-14", "2026-01-06 to 2026-01-07, 2026-01-09 to 2026-01-12", None),
        ("weekdays", "01-03 01-06 01-07 01-08 01-10", "01-11", "2026-01-05", "2026-01-09"),  # two Saturdays
        ("weekly", "01-04 01-05 01-25", "02-02", "the week of 2026-01-12", "the week of 2026-01-26"),
        ("monthly", "01-31 02-01 05-15", "07-31", "2026-03 to 2026-04", "2026-06"),
    ],
)
def test_each_missing_period_is_named(local, clock, schedule, days, now, gaps, late):
    clock(f"2026-{now} 12:00")
    local.amend(f"sources: {{customers: {{expect: {schedule}}}}}")
    local.land(dumps(*(f"2026-{day}" for day in days.split())))
    expected = [missing(gaps, schedule)] * bool(gaps) + [overdue(late, schedule)] * bool(late)
    assert local.warehouse.status().warnings == expected  # of the files that wait
    assert local.load().warnings == expected
    assert local.warehouse.status().warnings == expected


def test_days_are_those_of_the_sources_time_zone(folder, clock):
    folder.amend("sources: {customers: {expect: daily, timezone: Asia/Tokyo}}")
    clock("2026-01-04 14:59")
    assert folder.load(dumps("2026-01-01", "2026-01-01T1600Z", "2026-01-03T0100")).warnings == []
    clock("2026-01-04 15:00")
    assert folder.warehouse.status().warnings == [overdue("2026-01-04")]


def test_an_undone_delivery_is_missing_until_another_comes(local, clock):
    clock("2026-01-04 12:00")
    local.amend("sources: {customers: {expect: daily}}")
    assert local.load().warnings == ["customers (`expect: daily`) has had no delivery yet."]
    assert local.load({f"customers_2026-01-0{day}.csv": OSLO for day in "123"}).warnings == []
    local.warehouse.undo("customers_2026-01-02.csv")
    assert local.warehouse.status().warnings == [missing("2026-01-02")]
    local.land(dumps("2026-01-02") | {"customers_undated.csv": OSLO})
    assert local.warehouse.status().warnings == []


def test_a_feeds_dumps_and_repeats_count_but_half_a_dump_does_not(local, clock):
    clock("2026-01-04 12:00")
    local.model("""
        sources:
          feed: {files: feed_*, dumps: all_*, mode: changes, key: id, columns: {id: text}, expect: daily}
          customers: {files: customers*, mode: snapshot, key: id, columns: {id: text}, expect: daily, parts: 2}""")
    local.land({"all_2026-01-01.csv": "id\n1\n", "feed_2026-01-02.csv": "id\n2\n", "feed_2026-01-03.csv": "id\n2\n"})
    parts = {f"customers_2026-01-0{day}_{part}.csv": f"id\n{part}\n" for day, part in ("2a", "2b", "3a")}
    assert local.load(parts).warnings == [overdue("2026-01-03")]


def test_a_database_is_overdue_when_no_load_has_extracted_it(local, clock):
    pytest.importorskip("sqlalchemy")
    local.change_shop("CREATE TABLE items (id integer PRIMARY KEY); INSERT INTO items VALUES (1)")
    local.model("""
        connections: {shop: "sqlite:///shop.db"}
        sources: {items: {connection: shop, table: items, mode: changes, expect: daily}}""")
    first = checks.now()
    for days in range(3):  # only the first extraction finds a change
        clock(str(first + dt.timedelta(days)))
        assert local.load().warnings == []
    clock(str(first + dt.timedelta(4)))
    late = [f"items (`expect: daily`) is overdue: no load extracted it for {first.date() + dt.timedelta(3)}."]
    assert (local.warehouse.status().warnings, local.load().warnings, local.load().warnings) == (late, late, [])


def test_a_first_delivery_that_was_undone_is_missed(local, clock):
    local.amend("sources: {customers: {expect: daily}}")
    clock("2026-01-03 12:00")
    local.load(dumps("2026-01-01", "2026-01-02"))
    local.warehouse.undo("customers_2026-01-01.csv")
    assert local.load().warnings == local.warehouse.status().warnings == [missing("2026-01-01")]


def test_watch_reports_a_sender_that_has_stopped(local, clock):
    local.amend("sources: {customers: {expect: daily}}")
    clock("2026-01-02 12:00")
    local.land(dumps("2026-01-01"))
    with closing(local.warehouse.watch(settle=0)) as outcomes:
        assert next(outcomes).warnings == []
        clock("2026-01-03 00:01")
        assert next(outcomes).warnings == [overdue("2026-01-02")]

"""How events and dumps are dated."""

import datetime as dt

import pytest
from support.folder import VERSIONS

from starvault import ModelError, RefusedFile

FEED = """
sources:
  customers:
    files: c_*
    mode: changes
    key: id
    effective_at: ts
    deleted_when: op = 'D'
    columns: {op: text, id: text, city: text, ts: timestamp, v: {type: text, optional: true}}
dimensions:
  customer: {source: customers, scd: 2, attributes: [city]}
"""


def events(*rows):
    return "\n".join(["op,id,city,ts,v", *rows, ""])


@pytest.fixture
def feed(folder):
    folder.model(FEED)
    return folder


CASES = {
    "a stale deletion": (
        "",
        {"01-01": ["I,1,Oslo,2026-01-01 08:00,"], "03-01": ["D,1,Oslo,2026-01-01 08:00,"]},
        ["1 Oslo 2026-01-01 08:00:00 2026-03-01"],
    ),
    "a stale update before a dated one": (
        "",
        {"01-01": ["I,1,Oslo,2026-01-01,"], "02-01": ["U,1,Pisa,2026-01-01,"], "02-02": ["U,1,Bari,2026-01-20,"]},
        ["1 Bari 2026-01-20 MAX", "1 Oslo 2026-01-01 2026-01-20"],
    ),
    "a copy that a late event separates from its original": (
        "",
        {"01-01": ["I,1,Oslo,2026-01-01,"], "01-03": ["I,1,Oslo,2026-01-01,"], "01-02": ["U,1,Rome,2026-01-01,"]},
        ["1 Oslo 2026-01-01 2026-01-02", "1 Oslo 2026-01-03 MAX", "1 Rome 2026-01-02 2026-01-03"],
    ),
    "text versions": (
        "version: v",
        {"01-01": ["I,1,Oslo,,0/FFFFF0", "I,2,Oslo,,1.10"], "01-02": ["U,1,Rome,,0/1000028", "U,2,Rome,,1.9"]},
        ["1 Oslo 2026-01-01 2026-01-02", "1 Rome 2026-01-02 MAX", "2 Oslo 2026-01-02 MAX"],
    ),
    "a counter that starts again": (
        "version: v",
        {
            "01-01": ["I,1,Oslo,2026-01-01,1", "D,1,,2026-01-01 12:00,7"],
            "02-01": ["U,1,Pisa,2026-02-01,9", "I,1,Rome,2026-01-20,1"],
        },
        ["1 Oslo 2026-01-01 2026-01-01 12:00:00", "1 Pisa 2026-02-01 MAX", "1 Rome 2026-01-20 2026-02-01"],
    ),
    "business dates": (
        "business_dates: true",
        {"01-01": ["I,1,Olso,2026-01-01,", "U,1,Rome,2099-01-01,"], "02-01": ["U,1,Oslo,2026-01-01,"]},
        ["1 Oslo 2026-01-01 2099-01-01", "1 Rome 2099-01-01 MAX"],
    ),
    "a local day": (
        "timezone: Europe/Prague",
        {"01-01": ["I,1,Oslo,,"], "07-01": ["U,1,Rome,,"]},
        ["1 Oslo 2025-12-31 23:00:00 2026-06-30 22:00:00", "1 Rome 2026-06-30 22:00:00 MAX"],
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("order", [list, reversed])
def test_events_are_dated_alike_in_any_order(feed, case, order):
    setting, files, versions = CASES[case]
    feed.amend(f"sources: {{customers: {{{setting}}}}}")
    for day in order(files):
        feed.load({f"c_2026-{day}.csv": events(*files[day])})
    assert feed.rows(VERSIONS) == versions
    feed.warehouse.verify(archive=True)


@pytest.mark.smoke
def test_a_copy_takes_the_place_of_a_withdrawn_original(feed):
    feed.amend("sources: {customers: {version: v}}")
    feed.load({"c_2026-01-01.csv": events("I,1,Oslo,,1"), "c_2026-01-09.csv": events("I,1,Oslo,,1")})
    assert feed.rows("SELECT _valid_from FROM history.customers") == ["2026-01-01"]
    feed.warehouse.undo("c_2026-01-01.csv")
    assert feed.rows(VERSIONS) == ["1 Oslo 2026-01-09 MAX"]


def test_a_deletion_without_a_version_is_warned_of(feed):
    feed.amend("sources: {customers: {version: v}}")
    feed.load({"c_2026-01-01.csv": events("I,1,Oslo,,1")})
    assert "delete nothing" in feed.load({"c_2026-01-02.csv": events("D,1,,,")}).warnings[0]


def test_the_future_is_refused_until_it_is_allowed(feed):
    soon, later = (dt.date.today() + dt.timedelta(days=days) for days in (1, 4))
    feed.load({f"c_{soon}.csv": events(f"I,1,Oslo,{soon},")})
    with pytest.raises(RefusedFile, match="--allow-future"):
        feed.load({f"c_{later}.csv": events()})
    feed.load(allow_future=True)
    feed.amend("sources: {customers: {max_rejects: 5}}")
    with pytest.raises(RefusedFile, match=r"line 3: .*business_dates"):
        feed.load({"c_2026-01-01.csv": events("I,2,Rome,,", f"I,3,Rome,{later},")})
    feed.load(allow_future=True)
    assert len(feed.rows(VERSIONS)) == 3


def test_a_backdated_row_of_a_dump_overrides_what_earlier_dumps_said(feed):
    feed.amend("""
        sources:
          customers: {mode: snapshot, deleted_when: null, business_dates: true, timezone: Asia/Tokyo,
                      columns: {ts: date}}
    """)
    for day, row in (("01", "Oslo,2026-01-01"), ("03", "Bergen,2026-01-15"), ("02", "Hamar,2026-01-25")):
        feed.load({f"c_2026-{day}-01.csv": events(f",1,{row},")})
    assert feed.rows(VERSIONS) == ["1 Bergen 2026-01-14 15:00:00 MAX", "1 Oslo 2025-12-31 15:00:00 2026-01-14 15:00:00"]
    feed.amend("sources: {customers: {timezone: UTC}}")
    with pytest.raises(ModelError, match="timezone has changed"):
        feed.load()


def test_a_file_keeps_its_identity_when_the_time_zone_changes(feed):
    feed.load({"c_2026-01-01.csv": events("I,1,Oslo,,")})
    feed.amend("sources: {customers: {timezone: Europe/Prague}}")
    feed.load({"c_2026-01-01.csv": events("I,1,Rome,,")}, replace=True)
    assert feed.rows(VERSIONS) == ["1 Rome 2025-12-31 23:00:00 MAX"]
    feed.warehouse.undo("c_2026-01-01.csv", as_of="2026-01-01")
    assert feed.rows(VERSIONS) == ["1 Oslo 2026-01-01 MAX"]

"""Debezium's events as other connectors and settings write them, and events that must not load."""

import base64
import gzip
import json
import os
import sys

import pytest
from test_manual import follow

from starvault.errors import ModelError, StarvaultError
from starvault.sources.files import processes

MODEL = """
sources:
  customers: {files: "c_*", layout: debezium, key: id, columns: {id: integer, city: text}}
dimensions:
  customer: {source: customers}
"""
NEW_YEAR, DAY = 1767225600000, 86_400_000
CURRENT = "SELECT id, city FROM history.customers WHERE _op <> 'D' AND _valid_to > TIMESTAMP '9000-01-01'"
UNAVAILABLE = "__debezium_unavailable_value"


def event(op, row, /, *, before=None, schema=None, ms=0, **source):
    before, after = (row, None) if op == "d" else (before, row)
    payload = {"before": before, "after": after, "op": op, "source": {"ts_ms": NEW_YEAR + ms, **source}}
    fields = [{"field": name, **described} for name, described in (schema or {}).items()]
    wrapped = {"schema": {"fields": [{"field": "after", "fields": fields}]}, "payload": payload}
    return json.dumps(wrapped if schema else payload) + "\n"


def city(op, name, **source):
    return event(op, {"id": 1, "city": name}, **source)


def load(folder, *days):
    return folder.load({f"c_2026-02-0{day}.txt": "".join(lines) for day, lines in enumerate(days, 1)})


@pytest.fixture(autouse=True)
def model(request):
    for name in {"local", "folder"} & {*request.fixturenames}:
        request.getfixturevalue(name).model(MODEL)


def sql_server(commit, change, serial=1):
    return {"commit_lsn": commit, "change_lsn": change, "event_serial_no": serial}


PLACES = {
    "PostgreSQL": [{"lsn": 8.0}, {"lsn": 9}, {"lsn": "10"}, {"lsn": "0/FFFFF0"}, {"lsn": "0/1000028"}, {"lsn": "1/0"}],
    "MySQL": [
        {"file": "bin.999999", "pos": 99, "row": 0},
        {"file": "bin.999999", "pos": 100, "row": 9},
        {"file": "bin.999999", "pos": 100, "row": 10},
        {"file": "bin.1000000", "pos": 4, "row": 0},
    ],
    "SQL Server": [
        sql_server("00000027:00000758:0005", "00000027:00000758:0003"),
        sql_server("00000027:00000758:0005", "00000027:00000758:0003", 2),
        sql_server("00000027:00000758:0005", "00000027:00000758:000a"),
        sql_server("f000002a:00000001:0001", "00000027:00000001:0001"),
    ],
    "Oracle": [
        {"scn": "99", "commit_scn": "100", "rs_id": "0x0000a1.00000009.0010", "ssn": 0},
        {"scn": "99", "commit_scn": "100", "rs_id": "0x0000a1.0000000a.0010", "ssn": 0},
        {"scn": "99", "commit_scn": "100", "rs_id": "0x0000a1.0000000a.0010", "ssn": 1},
        {"scn": "98", "commit_scn": "1000"},
    ],
}


@pytest.mark.parametrize("places", PLACES.values(), ids=PLACES)
def test_events_are_ordered_by_the_log(local, places):
    """Each key has the events of two neighbouring places, the later one first, and a snapshot at the first."""
    lines = [
        event(op, {"id": key, "city": name}, **places[key + step])
        for key in range(len(places) - 1)
        for op, name, step in [("u", "last", 1), ("u", "first", 0), ("r", "read", 0)]
    ]
    assert load(local, lines).warnings == []
    assert local.rows(CURRENT) == [f"{key} last" for key in range(len(places) - 1)]


def test_the_nulls_do_not_apply_to_a_place_in_the_log(local):
    local.amend("sources: {customers: {nulls: ['0']}}")
    load(local, [city("r", "Oslo", lsn=5), city("u", "Rome", lsn=5)])
    assert local.rows(CURRENT) == ["1 Rome"]


def test_a_read_without_a_place_stays_where_it_was_delivered(folder):
    load(folder, [city("c", "Oslo", lsn=5)], [city("r", "Rome", ms=DAY, lsn=None, snapshot="incremental")])
    assert folder.rows(CURRENT) == ["1 Rome"]
    folder.load({"c_2026-02-03.txt": city("u", "Pisa", ms=DAY - 100_000, lsn=6)})
    assert folder.rows(CURRENT) == ["1 Pisa"]


def test_a_late_change_stays_before_a_snapshot(local):
    load(local, [city("r", "Rome", ms=DAY, lsn=9)], [city("u", "Oslo", lsn=5)])
    assert local.rows(CURRENT) == ["1 Rome"]


def test_a_log_that_begins_anew_gives_a_warning(folder):
    [warning] = load(folder, [city("c", "Oslo", lsn=900)], [city("u", "Rome", ms=DAY, lsn=5)]).warnings
    assert "If the log began anew" in warning


def test_a_deletion_without_its_key_gives_a_warning(folder):
    [warning] = load(folder, [city("c", "Oslo", lsn=1), event("d", {"id": 0, "city": ""}, lsn=2)]).warnings
    assert "replica identity" in warning


def test_an_update_of_a_key_that_is_not_the_primary_key(local):
    moved = event("u", {"id": 2, "city": "Rome"}, before={"id": 1, "city": "Oslo"}, ms=1, lsn=2)
    load(local, [city("c", "Oslo", lsn=1), moved])
    assert local.rows(CURRENT) == ["2 Rome"]
    local.warehouse.erase("customers", 1)
    [archived] = (local.path / "archive").rglob("c_*")
    assert "Oslo" not in archived.read_text()
    assert local.warehouse.verify(archive=True).status == "ok"
    assert local.rows(CURRENT) == ["2 Rome"]


def test_a_changed_key_whose_value_is_unknown_gives_a_warning(local):
    [warning] = load(local, [event("d", {"id": 2}, lsn=1), city("c", UNAVAILABLE, lsn=1)]).warnings
    assert "city of id = 1" in warning


def test_an_erased_key_takes_no_value_from_its_old_key(local):
    changed_key = [event("d", {"id": 1}, ms=1, lsn=2), event("c", {"id": 2, "city": UNAVAILABLE}, ms=1, lsn=2)]
    load(local, [city("c", "Oslo", lsn=1)], changed_key)
    assert local.rows(CURRENT) == ["2 Oslo"]
    local.warehouse.erase("customers", 2)
    local.load({"c_2026-02-03.txt": event("c", {"id": 3, "city": "Rome"}, lsn=3)})
    assert local.rows("SELECT id, city FROM history.customers WHERE _op <> 'D'") == ["1 Oslo", "2 -", "3 Rome"]
    assert local.warehouse.verify(archive=True).status == "ok"


def test_a_late_value_reaches_a_new_key_and_undo_takes_it_back(folder):
    changed_key = [event("d", {"id": 1}, ms=2, lsn=3), event("c", {"id": 2, "city": UNAVAILABLE}, ms=2, lsn=3)]
    folder.load({"c_2026-02-01.txt": city("c", "Oslo", lsn=1), "c_2026-02-03.txt": "".join(changed_key)})
    folder.load({"c_2026-02-02.txt": city("u", "Rome", ms=1, lsn=2)})
    assert folder.rows("SELECT city FROM mart.dim_customer WHERE id = 2") == ["Rome"]
    folder.warehouse.undo("c_2026-02-02.txt")
    assert folder.rows("SELECT city FROM mart.dim_customer WHERE id = 2") == ["Oslo"]


def test_a_dumps_value_follows_changed_keys(folder):
    folder.amend("sources: {customers: {dumps: full_*}}")
    changes = [
        event(op, row, ms=old * DAY + 1, lsn=old)
        for old in (1, 2)
        for op, row in [("d", {"id": old}), ("c", {"id": old + 1, "city": UNAVAILABLE})]
    ]
    assert (
        folder.load({"full_2026-01-01.csv": "id,city\n1,Oslo\n", "c_2026-02-01.txt": "".join(changes)}).warnings == []
    )
    assert folder.rows(CURRENT) == ["3 Oslo"]
    assert folder.load({"full_2026-01-02.csv": "id,city\n1,Rome\n"}).warnings == []
    assert folder.rows("SELECT id, city FROM mart.dim_customer WHERE is_current AND id > 0") == ["3 Rome"]
    folder.warehouse.erase("customers", 3)
    folder.load({"c_2026-02-02.txt": event("c", {"id": 4, "city": "Pisa"}, ms=3 * DAY, lsn=3)})
    assert folder.rows(CURRENT) == ["3 -", "4 Pisa"]
    assert folder.warehouse.verify(archive=True).status == "ok"


def test_late_events_that_make_a_dump_delete_many_keys_give_a_warning(folder):
    folder.amend("sources: {customers: {dumps: full_*}}")
    folder.load({"full_2026-01-03.csv": "id,city\n1,Oslo\n"})
    [warning] = load(folder, [event("c", {"id": key, "city": "Rome"}, lsn=key) for key in range(1, 41)]).warnings
    assert warning.startswith("full_2026-01-03.csv: it now shows that the dump deletes 39 of the 40 keys")
    assert folder.load({"c_2026-02-02.txt": event("u", {"id": 2, "city": "Pisa"}, ms=1, lsn=50)}).warnings == []


@pytest.fixture
def in_parts(monkeypatch):
    """Even a small file is shared among processes: two, of which the first has about half of its bytes."""
    monkeypatch.setattr(processes, "PART_BYTES", 8)
    monkeypatch.setattr(processes, "MAX_PROCESSES", 2)


FIRST_PART = [event("c", {"id": 1, "city": "Oslo", "note": "x" * 1000}, lsn=1, table="a")]


def test_a_file_in_parts_whose_fields_differ(local, in_parts):
    local.amend("sources: {customers: {max_rejects: 1, columns: {zip: text}}}")
    second_part = ["null\r\n", event("c", {"zip": "00100", "city": "Rome", "id": 2}, lsn=2), "{}\n"]
    load(local, FIRST_PART + second_part)
    assert local.rows("SELECT id, city, zip, _row FROM history.customers") == ["1 Oslo - 1", "2 Rome 00100 2"]
    assert local.rows("SELECT line FROM audit.rejects") == ["4"]
    local.warehouse.erase("customers", 2)
    [archived] = (local.path / "archive").rglob("c_*")
    assert [name for name in ("Oslo", "Rome", "00100") if name in archived.read_text()] == ["Oslo"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [(city("u", "Rome", lsn=2, table="b"), "two tables"), (city("u", "Rome", lsn=2, x="?"), "not utf-8")],
    ids=range(2),
)
def test_a_later_part_is_refused_at_its_line(local, in_parts, line, problem):
    with pytest.raises(StarvaultError, match=f"line 3: .*{problem}"):
        local.load({"c_2026-02-01.txt": "".join([*FIRST_PART, "null\n", line]).encode().replace(b"?", b"\xff")})


def test_jobs_run_in_other_processes_or_else_in_this_one(monkeypatch, tmp_path):
    own, other = processes.in_processes([os.getpid, os.getpid])
    assert own == os.getpid() != other
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert processes.in_processes([os.getpid, os.getpid]) == [own, own]


def test_lines_that_change_no_row(local):
    others = [
        "null\n\n",
        '{"schema":null,"payload":null}\n',
        '{"schema":{},"payload":{"ts_ms":1}}\n',
        '{"status":"BEGIN","id":"1","event_count":null}\n',
        '{"source":{"table":"other"},"databaseName":"shop","ddl":"CREATE TABLE other ()"}\n',
    ]
    assert load(local, others, [city("c", "Oslo", lsn=1), *others], [event("d", {"id": 2}, lsn=2)]).warnings == []
    assert local.rows(CURRENT) == ["1 Oslo"]


def test_a_file_as_windows_saves_it(local):
    text = "\ufeff" + event("c", {"ID": 1, "City": "Bodø"}, lsn=1).replace("\n", "\r\n\r\n")
    local.load({"c_2026-02-01.csv.gz": gzip.compress(text.encode())})
    assert local.rows(CURRENT) == ["1 Bodø"]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_events(local, indent):
    events = [city("c", "Oslo", lsn=1), "null", event("c", {"id": 2, "city": "Rome"}, lsn=2)]
    local.load({"c_2026-02-01.json": json.dumps(list(map(json.loads, events)), indent=indent)})
    local.warehouse.erase("customers", 2)
    [archived] = (local.path / "archive").rglob("c_*")
    assert [own and own["after"]["city"] for own in json.loads(archived.read_text())] == ["Oslo", None, None]
    assert local.warehouse.verify(archive=True).status == "ok"


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"id": 1, "city": "Oslo", "__op": "c"}\n', "not one of Debezium's change events"),
        ("{}\n", "not one of Debezium's change events"),
        (city("u", "Rome", lsn=2)[:-9], "not one of Debezium's change events"),
        (event("u", '{"id": 1}', lsn=2), "not one of Debezium's change events"),
        (event("d", None, lsn=2), "not one of Debezium's change events"),
        ("[" * 100_000, "not one of Debezium's change events"),
        (city("u", "Rome"), "its place in the log"),
        (city("u", "a\0b", lsn=2), "NUL"),
        (event("d", {"id": None}, lsn=2), "part of the key"),
    ],
    ids=range(9),
)
def test_bad_lines(local, line, problem):
    with pytest.raises(StarvaultError, match=f"line 3: .*{problem}"):
        load(local, [city("c", "Oslo", lsn=1), "null\n", line])


OURS, THEIRS = city("c", "Oslo", lsn=1, db="shop", table="a"), city("c", "Rome", lsn=2, db="shop", table="b")


@pytest.mark.parametrize("loads", [[[OURS + THEIRS]], [[OURS, THEIRS]], [[OURS], ["null\n", THEIRS]]], ids=range(3))
def test_two_tables_are_not_mixed(local, loads):
    files = [{f"c_2026-02-0{day}_{n}.txt": text for day, text in enumerate(texts, 1)} for n, texts in enumerate(loads)]
    for earlier in files[:-1]:
        local.load(earlier)
    with pytest.raises(StarvaultError, match=r"two tables would be mixed, shop\.a and shop\.b"):
        local.load(files[-1])
    local.amend("sources: {customers: {skip_when: _debezium_table NOT IN ('shop.a')}}")
    local.warehouse.migrate()
    local.load()
    assert local.rows(CURRENT) == ["1 Oslo"]


def test_a_truncation_is_mended_by_a_dump(local):
    local.amend("sources: {customers: {dumps: full_*, skip_when: _debezium_op = 't'}}")
    local.land({"full_2026-01-03.csv": "id,city\n2,Rome\n"})
    load(local, [city("c", "Oslo", lsn=1), event("t", None, ms=DAY, lsn=2)])
    assert local.rows(CURRENT) == ["2 Rome"]


def packed(number):
    return base64.b64encode(number.to_bytes(17, signed=True)).decode()


def named(name, **parameters):
    return {"name": name, "parameters": parameters}


def value_of(folder, column, value, schema, **settings):
    folder.amend(json.dumps({"sources": {"customers": {"columns": {"v": column}, **settings}}}))
    load(folder, [event("c", {"id": 1, "city": "", "v": value}, schema=schema and {"v": schema}, lsn=1)])
    return folder.rows("SELECT v FROM history.customers")[0]


DECIMAL = "org.apache.kafka.connect.data.Decimal"


@pytest.mark.parametrize(
    ("column", "value", "schema", "wanted"),
    [
        ("timestamp", -1, named("io.debezium.time.NanoTimestamp"), "1969-12-31 23:59:59.999999"),
        ("date", DAY, named("org.apache.kafka.connect.data.Timestamp"), "1970-01-02"),
        ({"type": "timestamp", "format": "epoch_us"}, DAY, named("io.debezium.time.Timestamp"), "1970-01-02"),
        ({"type": "timestamp", "format": "epoch_s"}, 86400, {"type": "int64"}, "1970-01-02"),
        ("text", -90_000_500, named("io.debezium.time.Time"), "-25:00:00.5"),
        ("integer", 3, named("io.debezium.time.Date"), "3"),
        ("decimal(38,1)", packed(1 - 10**38), named(DECIMAL, scale="1"), "-" + "9" * 37 + ".9"),
        ("integer", packed(12), named(DECIMAL, scale="-2"), "1200"),
        ("text", packed(1), named(DECIMAL, scale="8"), "0.00000001"),
        ("decimal(9,2)", 12.5, named(DECIMAL, scale="2"), "12.50"),
        ("decimal(9,2)", "1234", {"type": "string"}, "1234.00"),
        ("decimal(9,2)", "12.50", None, "12.50"),
        ({"type": "decimal(9,2)", "decimal": "."}, "1234", None, "1234.00"),
        ({"type": "decimal(9,2)", "format": "base64"}, "1234", None, "-26588.24"),
        ({"type": "decimal(9,3)", "decimal": ","}, 1.234, None, "1.234"),
        ("decimal(38,0)", 10**37 + 1, None, str(10**37 + 1)),
        ("text", {"y": [1.5], "x": None}, None, '{"x":null,"y":[1.5]}'),
    ],
)
def test_values(local, column, value, schema, wanted):
    assert value_of(local, column, value, schema) == wanted


@pytest.mark.parametrize("schema", [None, named("io.debezium.time.Timestamp")])
def test_a_time_without_a_zone_is_local_and_the_events_own_is_not(local, schema):
    column = {"type": "timestamp", "format": "epoch_ms"}
    assert value_of(local, column, NEW_YEAR, schema, timezone="Europe/Oslo") == "2025-12-31 23:00:00"
    assert local.rows("SELECT _valid_from FROM history.customers") == ["2026-01-01"]


@pytest.mark.parametrize(
    ("column", "value", "schema"),
    [
        ("decimal(9,2)", "1234", None),
        ("integer", "1234", None),
        ("float", "1e10", None),
        ({"type": "integer", "from": "v"}, "1234", None),
        ("timestamp", 20260131, None),
        ("date", NEW_YEAR, None),
        ("decimal(9,2)", packed(1), named(DECIMAL, scale="3")),
        ("timestamp", 9223372036825200000, named("io.debezium.time.MicroTimestamp")),
    ],
)
def test_values_that_are_refused(local, column, value, schema):
    with pytest.raises(StarvaultError, match="line 1: v "):
        value_of(local, column, value, schema)


def test_each_form_of_the_placeholder_keeps_the_value(local):
    local.amend("sources: {customers: {unchanged: [gone]}}")
    forms = ["gone", "Z29uZQ==", "676f6e65", ["gone"], [103, 111, 110, 101], {"gone": "gone"}, '{"gone":"gone"}']
    load(local, [city("u", value, lsn=lsn, ms=lsn) for lsn, value in enumerate(["Oslo", *forms], 1)])
    assert local.rows("SELECT city, count(*) FROM history.customers GROUP BY city") == ["Oslo 8"]


def test_header_and_from(local):
    local.amend(
        "sources: {customers: {columns: {id: {type: integer, header: Nr}, city: {type: text, from: upper(t)}}}}"
    )
    load(local, [event("c", {"Nr": 1, "t": "Oslo"}, lsn=1)])
    assert local.rows(CURRENT) == ["1 OSLO"]


def test_a_column_that_the_table_gains_later(local):
    [warning] = load(local, [event("c", {"id": 1}, lsn=1)]).warnings
    assert "city" in warning
    assert local.rows(CURRENT) == ["1 -"]


def test_a_dimension_shows_no_control_column(local):
    load(local, [city("c", "Oslo", lsn=1)])
    assert not [name for name in local.warehouse.query("SELECT * FROM mart.dim_customer")[0] if "debezium" in name]


@pytest.mark.parametrize(
    "setting",
    ["mode: snapshot", "version: id", "effective_at: id", "deleted_when: id = 1", "separator: ;", "unchanged: ['']"],
)
def test_settings_that_contradict_the_layout(local, setting):
    local.amend(f"sources: {{customers: {{{setting}}}}}")
    with pytest.raises(ModelError, match=f"sources.customers.{setting.partition(':')[0]}: "):
        local.load()


def test_the_manual(tmp_path_factory):
    assert follow("debezium.md", tmp_path_factory, lambda: str(tmp_path_factory.mktemp("manual") / "w.duckdb")) == 1


def test_a_transaction_that_two_files_share_keeps_its_time(folder):
    load(folder, [city("c", "Oslo", lsn=1)], [city("u", "Rome", lsn=2)])
    assert folder.rows("SELECT city, _valid_from FROM history.customers") == ["Oslo 2026-01-01", "Rome 2026-01-01"]


def test_a_read_without_a_place_that_reverses_time_gives_a_warning(local):
    [warning] = load(local, [city("d", "Oslo", ms=DAY, lsn=2)], [city("r", "Oslo", lsn=None)]).warnings
    assert "incremental snapshot" in warning


def test_a_key_that_is_taken_before_it_is_left_gives_a_warning(local):
    shifted = [city("c", "Rome", ms=DAY, lsn=2), city("d", "Oslo", ms=DAY, lsn=3)]
    [warning] = load(local, [city("c", "Oslo", lsn=1), *shifted]).warnings
    assert "deferred" in warning


def test_an_undo_that_takes_a_long_value_away_gives_a_warning(local):
    load(local, [city("c", "Oslo", lsn=1)], [city("u", UNAVAILABLE, ms=DAY, lsn=2)])
    [warning] = local.warehouse.undo("c_2026-02-01.txt").warnings
    assert "no earlier event gave" in warning


def test_nulls_apply_to_the_tables_values_as_they_were_written(local):
    local.amend('sources: {customers: {nulls: [d, "0"], columns: {born: date}}}')
    row = {"id": 1, "city": "d", "born": 0}
    load(local, [event("c", row, lsn=1), event("d", row, ms=DAY, lsn=2)])
    assert local.rows("SELECT _op, city, born FROM history.customers") == ["D - -", "I - -"]


def test_a_field_within_a_long_json_value_is_carried(local):
    local.amend("sources: {customers: {columns: {zip: {type: text, from: city.zip}}}}")
    load(local, [city("c", '{"zip": "0150"}', lsn=1), city("u", UNAVAILABLE, ms=DAY, lsn=2)])
    assert local.rows("SELECT zip FROM history.customers") == ["0150", "0150"]


def test_base64_cannot_be_declared_for_an_expression(local):
    local.amend('sources: {customers: {columns: {n: {type: "decimal(9,2)", format: base64, from: "coalesce(a, b)"}}}}')
    with pytest.raises(ModelError, match="an expression gets base64 as it is"):
        local.load()

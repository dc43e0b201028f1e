"""Tables in which a key may have several rows, and tables that are purged."""

import pytest

from starvault.errors import RefusedFile


def log(shop, columns, rows, settings="table: log, version: v"):
    shop.model(f"""
        connections: {{shop: "${{SHOP_URL}}"}}
        sources: {{log: {{connection: shop, mode: changes, key: id, {settings}}}}}
        dimensions: {{item: {{source: log, scd: 2}}}}""")
    return shop.extract(f"CREATE TABLE log ({columns})", f"INSERT INTO log VALUES {rows}")


@pytest.mark.parametrize("origin", ["table: log", "query: SELECT * FROM log"])
def test_a_purge_of_a_log_deletes_nothing(shop, origin):
    log(
        shop, "id integer, v integer, name text", "(1, 1, 'pen'), (2, 1, 'ink'), (3, 1, 'pad')", f"{origin}, version: v"
    )
    assert shop.extract("INSERT INTO log VALUES (1, 2, 'nib'), (1, 3, 'cap')") == 2
    for purged in ("id = 1 AND v = 3", "id = 1", "id > 1"):
        shop.run(f"DELETE FROM log WHERE {purged}")
        report = shop.load()
        assert (report.files, report.warnings) == ([], [])
        assert shop.items() == ["1 cap", "2 ink", "3 pad"]
        shop.warehouse.verify(source=True)
    assert shop.extract("INSERT INTO log VALUES (2, 2, 'dye')") == 1
    shop.amend("sources: {log: {purged: false}}")
    shop.load()
    assert shop.items() == ["2 dye"]


@pytest.mark.parametrize(
    ("constraint", "settings", "left", "warned"),
    [
        (", PRIMARY KEY (id, v)", "table: log, version: v", ["1", "2"], False),
        (", UNIQUE (id)", "table: log, version: v", ["2"], False),
        ("", "table: log", ["2"], False),
        ("", "table: log, version: v", ["1", "2"], True),
        ("", "table: log, version: v, purged: false", ["2"], False),
        ("", "query: SELECT * FROM log, version: v", ["2"], True),
        ("", "query: SELECT * FROM log, version: v, purged: true", ["1", "2"], False),
    ],
)
def test_what_tells_a_purge_from_a_deletion(lite, constraint, settings, left, warned):
    log(lite, f"id integer, v integer{constraint}", "(1, 1), (2, 1)", settings)
    lite.run("DELETE FROM log WHERE id = 1")
    assert ["`purged: true`" in warning for warning in lite.load().warnings] == [True] * warned
    assert lite.items("id") == left


def test_a_unique_constraint_shows_that_a_table_is_no_log(shop):
    log(shop, "n integer PRIMARY KEY, id integer UNIQUE, v integer", "(1, 1, 1), (2, 2, 1)")
    shop.extract("DELETE FROM log WHERE id = 1")
    assert shop.items("id") == ["2"]


def test_a_log_is_ordered_by_text_versions_of_several_columns(shop):
    columns = "id integer, bin varchar(20), pos integer, name text"
    log(shop, columns, "(1, 'bin.10', 4, 'nib'), (1, 'bin.9', 70, 'pen')", "table: log, version: [bin, pos]")
    assert (shop.items(), shop.watermarks()) == (["1 nib"], ['- ["bin.10","4"]'])
    assert shop.extract("INSERT INTO log VALUES (1, 'bin.10', 5, 'cap')") == 1
    assert shop.extract("INSERT INTO log VALUES (1, 'bin.8', 99, 'late')") == 2
    assert shop.items() == ["1 cap"]
    shop.run("INSERT INTO log VALUES (1, 'bin.100', 1, 'lid')")
    (file,) = shop.load().files
    assert (shop.items(), shop.watermarks()) == (["1 lid"], ['- ["bin.100","1"]'])
    shop.warehouse.undo(file.file_name)
    assert shop.watermarks() == ['- ["bin.10","5"]']
    with pytest.raises(RefusedFile, match="the key id = 1 has rows that differ"):
        shop.extract("INSERT INTO log VALUES (1, 'bin-100', 1, 'twin')")


def test_an_old_entry_that_is_corrected_and_corrected_back(lite):
    log(lite, "id integer, v integer, name text", "(1, 1, 'pen'), (1, 2, 'ink')")
    assert lite.extract("UPDATE log SET name = 'nib' WHERE v = 1") == 2
    assert lite.extract("UPDATE log SET name = 'pen' WHERE v = 1") == 2
    assert lite.items() == ["1 ink"]


def test_events_without_a_key_cannot_be_told_apart_after_a_change(lite):
    lite.run("CREATE TABLE clicks (page text)", "INSERT INTO clicks VALUES ('a'), ('b')")
    lite.amend("sources: {items: null, clicks: {connection: shop, table: clicks, mode: append}}\ndimensions: null")
    lite.load()
    lite.run("UPDATE clicks SET page = 'c' WHERE page = 'b'")
    assert "1 rows were changed or removed" in lite.load().warnings[0]
    lite.amend("sources: {clicks: {purged: true}}")
    lite.load()
    lite.run("DELETE FROM clicks WHERE page = 'a'")
    assert lite.load().warnings == []
    lite.run("INSERT INTO clicks VALUES ('a')")
    assert "1 new rows equal events that were purged" in lite.load().warnings[0]


def test_a_table_of_rates(lite):
    rates = "(1, '2026-01-01', 'low'), (1, '2026-02-01', 'mid'), (1, '2026-03-01', 'high'), (1, '2099-01-01', 'top')"
    log(lite, "id integer, day date, name text", rates, "table: log, effective_at: day, business_dates: true")
    states = "SELECT valid_from, name FROM mart.dim_item WHERE id = 1 AND name <> 'low'"
    lite.run("UPDATE log SET name = 'mild' WHERE name = 'mid'", "DELETE FROM log WHERE name = 'top'")
    assert lite.load().warnings == []
    assert lite.rows(states) == ["2026-02-01 mild", "2026-03-01 high"]
    lite.warehouse.verify(archive=True, source=True)
    lite.run("DELETE FROM log WHERE name = 'mild'")
    assert "1 dated rows have left the database" in lite.load().warnings[0]


def test_a_late_row_of_a_log_takes_its_place_by_its_time(lite):
    columns = "n integer PRIMARY KEY, id integer, name text, at timestamp"
    log(lite, columns, "(1, 1, 'pen', '2026-01-01'), (2, 1, 'pad', '2026-03-01')", "table: log, effective_at: at")
    lite.extract("INSERT INTO log VALUES (3, 1, 'ink', '2026-02-01')")
    versions = lite.rows("SELECT valid_from, name FROM mart.dim_item WHERE id = 1 AND NOT is_inferred")
    assert versions == ["2026-01-01 pen", "2026-02-01 ink", "2026-03-01 pad"]

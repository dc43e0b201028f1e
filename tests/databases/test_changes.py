"""No committed change is missed or put out of order."""

import datetime as dt

import pytest

from starvault.errors import RefusedFile


def test_what_a_watermark_would_miss(shop):
    assert shop.extract() == 3
    assert shop.extract() == 0
    assert shop.extract("UPDATE items SET name = 'nib', version = 4 WHERE id = 1") == 1
    assert shop.watermarks() == ["- 4"]
    tie, same_version = "INSERT INTO items VALUES (4, 'cap', 1, 4)", "UPDATE items SET name = 'NIB' WHERE id = 1"
    assert shop.extract(tie, same_version) == 2
    lower = "UPDATE items SET name = 'dye', version = 0 WHERE id = 2"
    assert shop.extract(lower, "UPDATE items SET name = NULL, version = NULL WHERE id = 3") == 2
    assert shop.items() == ["1 NIB", "2 dye", "3 -", "4 cap"]
    assert shop.extract("DELETE FROM items WHERE id = 4", "INSERT INTO items VALUES (5, 'cap', 1, 4)") == 2
    assert shop.extract("INSERT INTO items VALUES (4, 'lid', 1, 1), (6, 'box', 1, 9)") == 2
    assert shop.extract("UPDATE items SET store = -store WHERE id = 6") == 1
    assert shop.items() == ["1 NIB", "2 dye", "3 -", "4 lid", "5 cap", "6 box"]
    assert shop.rows("SELECT _op, name FROM history.items WHERE id = 4") == ["D -", "I cap", "I lid"]
    assert len(shop.files("archive")) == 7
    shop.warehouse.verify(archive=True, source=True)


def test_values_that_change_places_without_a_watermark_column(shop):
    shop.amend("sources: {items: {version: null}}")
    shop.load()
    assert shop.extract("UPDATE items SET name = CASE id WHEN 1 THEN 'ink' ELSE 'pen' END WHERE id < 3") == 2
    assert shop.items() == ["1 ink", "2 pen", "3 pad"]


def test_small_edits_change_the_hash(shop):
    shop.run("DELETE FROM items", "INSERT INTO items VALUES (10001, 'x', 10, 1000000)")
    shop.amend("sources: {items: {version: null, tenant: null, columns: [id, store, version]}}")
    shop.load()
    assert shop.extract("UPDATE items SET store = 19, version = 1000005") == 1
    assert shop.extract("UPDATE items SET store = 191, version = 5") == 1
    assert shop.extract("UPDATE items SET store = 19, version = 15") == 1


def test_fingerprints_of_another_kind_invent_no_change(lite):
    lite.load()
    with lite.behind_its_back() as engine:
        engine.rows("UPDATE audit.watermarks SET basis = '0123456789abcdef', checksum = 1")
        engine.rows("UPDATE audit.fingerprints SET _key_hash = 1, _row_hash = 2")
    assert lite.extract() == 0
    assert lite.extract("UPDATE items SET name = 'nib' WHERE id = 1") == 1
    assert lite.rows("SELECT count(DISTINCT _key_hash), count(*) FROM audit.fingerprints") == ["3 3"]


def test_a_dump_holds_no_older_value_for_a_rejected_row(lite):
    lite.amend("sources: {items: {mode: snapshot, max_rejects: 1, columns: {name: integer}}}")
    lite.extract("UPDATE items SET name = '7'")
    lite.run("UPDATE items SET name = '99' WHERE id = 2")
    (wrong,) = lite.load().files
    lite.extract("UPDATE items SET name = 'seven' WHERE id = 2")
    lite.extract("UPDATE items SET name = '8' WHERE id = 1")
    lite.warehouse.undo(wrong.file_name)
    assert lite.items() == ["1 8", "2 7", "3 7"]


def test_a_purge_trips_max_deletes(shop):
    shop.extract("INSERT INTO items VALUES " + ", ".join(f"({n}, 'x', 1, 1)" for n in range(10, 40)))
    with pytest.raises(RefusedFile, match=r"items: 20 of its 33 keys .*max_deletes.*--allow-deletes"):
        shop.extract("DELETE FROM items WHERE id >= 20")
    assert (len(shop.items()), len(shop.files("archive"))) == (33, 1)
    assert shop.extract(allow_deletes=True) == 20
    assert len(shop.items()) == 13


def test_bad_rows_are_rejected_once_and_keep_their_keys(shop):
    shop.amend("sources: {items: {columns: {name: integer}}}")
    shop.extract("UPDATE items SET name = '7'")
    with pytest.raises(RefusedFile, match=r"items: in the row with id = 2, .*seven"):
        shop.extract("UPDATE items SET name = 'seven' WHERE id = 2")
    shop.amend("sources: {items: {max_rejects: 1}}")
    assert shop.extract() == 1
    assert shop.extract("DELETE FROM items WHERE id = 3") == 1
    assert shop.rows('SELECT business_key, "value" FROM audit.rejects') == ["2 seven"]
    assert shop.items() == ["1 7", "2 7"]
    assert shop.extract("UPDATE items SET name = '8' WHERE id = 2") == 1


def test_a_log_whose_older_entry_commits_late(shop):
    shop.amend("sources: {items: {key: store, tenant: null}}")
    shop.extract("UPDATE items SET version = 5 WHERE id = 2")
    shop.extract("INSERT INTO items VALUES (4, 'late', 1, 3)")
    assert shop.items("store, name") == ["1 ink", "2 pad"]
    assert "late" in shop.rows("SELECT name FROM history.items")
    assert shop.extract("INSERT INTO items VALUES (5, 'new', 1, 6)") == 1
    with pytest.raises(RefusedFile, match="the key store = 1 has rows that differ"):
        shop.extract("INSERT INTO items VALUES (6, 'twin', 1, 6)")


def test_a_row_that_is_all_key_comes_back(lite):
    lite.amend("sources: {items: {columns: [id], version: null, tenant: null}}")
    lite.load()
    lite.extract("DELETE FROM items WHERE id = 1")
    assert lite.extract("INSERT INTO items (id) VALUES (1)") == 1
    assert lite.items("id") == ["1", "2", "3"]


def test_a_row_marked_deleted_is_deleted_once(lite):
    lite.amend("sources: {items: {deleted_when: name = 'gone'}}")
    lite.load()
    assert lite.extract("UPDATE items SET name = 'gone' WHERE id = 1") == 1
    assert lite.extract(tenant=1) == 0
    assert lite.extract("DELETE FROM items WHERE id = 1") == 0
    assert lite.items("id") == ["2", "3"]


def test_a_clock_that_is_set_back(lite, monkeypatch):
    lite.load()
    monkeypatch.setattr("starvault.sources.databases.database.now", lambda: dt.datetime(2001, 1, 1))
    lite.extract("UPDATE items SET name = 'nib' WHERE id = 1")
    assert lite.items() == ["1 nib", "2 ink", "3 pad"]


def test_events_without_a_key_count_each(shop):
    shop.run("CREATE TABLE clicks (page varchar(9))", "INSERT INTO clicks VALUES ('a'), ('a'), (NULL)")
    shop.amend("sources: {items: null, clicks: {connection: shop, table: clicks, mode: append}}\ndimensions: null")
    assert shop.extract() == 3
    assert shop.extract("INSERT INTO clicks VALUES ('a'), ('b')") == 2
    shop.run("ALTER TABLE clicks ADD seconds integer DEFAULT 5")
    shop.extract("INSERT INTO clicks VALUES ('b', 5)")
    assert shop.rows("SELECT page, seconds FROM history.clicks") == ["- 5", "a 5", "a 5", "a 5", "b 5", "b 5"]
    shop.warehouse.verify(archive=True, source=True)


def test_a_change_that_leaves_its_time_alone_starts_at_its_extraction(lite):
    lite.amend("sources: {items: {effective_at: updated_at}}")
    lite.extract("ALTER TABLE items ADD updated_at timestamp DEFAULT '2026-01-01 08:00:00'")
    lite.run("UPDATE items SET name = 'nib' WHERE id = 1")
    (file,) = lite.load().files
    starts = lite.warehouse.query("SELECT name, _valid_from FROM history.items WHERE id = 1 ORDER BY _valid_from")
    assert [tuple(row.values()) for row in starts] == [("pen", dt.datetime(2026, 1, 1, 8)), ("nib", file.as_of)]

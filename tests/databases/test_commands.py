"""The other commands, on extractions."""

import threading
from pathlib import Path

import duckdb
import pytest

from starvault.errors import CheckFailed, SourceError


def everything_in(archive):
    return str(duckdb.sql(f"FROM read_parquet('{archive}/**/*.parquet', union_by_name = true)").fetchall())


def test_plan_changes_nothing_and_undo_takes_the_watermark_back(local):
    local.load()
    local.run("UPDATE items SET name = 'nib', version = 7 WHERE id = 1", "DELETE FROM items WHERE id = 2")
    assert [file.outcome for file in local.warehouse.plan().files] == ["loaded"]
    assert (local.watermarks(), len(local.files("archive"))) == (["- 3"], 1)
    (file,) = local.load().files
    assert local.watermarks() == ["- 7"]
    local.warehouse.undo(file.file_name)
    assert (local.watermarks(), local.items()) == (["- 3"], ["1 pen", "2 ink", "3 pad"])
    assert local.extract() == 2
    assert local.items() == ["1 nib", "3 pad"]


@pytest.mark.parametrize("mode", ["changes", "snapshot", "append"])
def test_history_gets_a_new_column(local, mode):
    local.amend(f"sources: {{items: {{mode: {mode}}}}}")
    local.load()
    local.extract("ALTER TABLE items ADD colour text DEFAULT 'red'", "INSERT INTO items VALUES (4, 'cap', 1, 1, 'tan')")
    assert local.items("id, colour") == ["1 red", "2 red", "3 red", "4 tan"]
    assert local.extract() == 0
    local.warehouse.verify(archive=True, source=True)


def test_an_erased_key_stays_blank_and_is_no_change(local):
    local.load()
    local.extract("DELETE FROM items WHERE id = 2")
    local.warehouse.erase("items", 1)
    local.warehouse.erase("items", 2)
    assert local.extract() == 0
    assert local.extract("UPDATE items SET name = 'nib' WHERE id = 1") == 0
    assert local.extract("UPDATE items SET version = 9 WHERE id = 1") == 1
    assert local.items() == ["1 -", "3 pad"]
    archived = everything_in(local.path / "archive")
    assert [name for name in ("pen", "nib", "ink", "pad") if name in archived] == ["pad"]
    local.warehouse.verify(archive=True, source=True)
    assert local.extract("DELETE FROM items WHERE id = 1") == 1


def test_commands_work_while_the_database_is_away(lite, monkeypatch):
    (file,) = lite.load().files
    Path(lite.db.url.database).unlink()
    with pytest.raises(SourceError, match="The connection `shop` cannot be reached"):
        lite.load()
    assert not Path(lite.db.url.database).exists()
    monkeypatch.delenv("SHOP_URL")
    reading = ("status", "verify --archive", "docs", "export", "export --format dbt")
    for words in (*reading, "rebuild", "erase items 1", f"undo {file.file_name}"):
        assert lite.command(*words.split()).exit_code == 0, words
    assert lite.items() == []


def test_keep_going_loads_the_rest(lite):
    lite.amend("sources: {notes: {files: notes*.csv, mode: append, columns: {note: text}}}")
    lite.load()
    lite.run("DELETE FROM items")
    report = lite.load({"notes_2026-01-01.csv": "note\nhello\n"}, keep_going=True)
    assert [file.source for file in report.refused] == ["items"]
    Path(lite.db.url.database).unlink()
    report = lite.load({"notes_2026-01-02.csv": "note\nagain\n"}, keep_going=True)
    assert "cannot be reached" in report.refused[0].reason
    assert (lite.rows("SELECT note FROM history.notes"), len(lite.items())) == (["again", "hello"], 3)


def test_the_file_is_in_the_archive_before_the_commit(lite):
    (lite.path / "archive").write_text("in the way")
    assert lite.command("load").exit_code == 1
    assert lite.rows("SELECT count(*) FROM audit.deliveries") == ["0"]
    (lite.path / "archive").unlink()
    assert lite.extract() == 3


def test_verify_finds_an_event_that_changed(lite):
    lite.amend("sources: {items: {mode: append}}")
    lite.load()
    lite.run("UPDATE items SET name = 'nib' WHERE id = 1", "DELETE FROM items WHERE id = 2")
    assert "1 rows changed after they were loaded" in lite.load().warnings[0]
    lite.warehouse.verify()
    with pytest.raises(CheckFailed, match=r"(?s)1 rows are gone.*1 rows were changed"):
        lite.warehouse.verify(source=True)


def test_a_check_asks_the_database(shop):
    shop.amend("""
        checks:
          versions:
            source: {connection: shop, query: "SELECT sum(version) FROM items WHERE name LIKE '%';"}
            target: SELECT sum(version) FROM history.items""")
    assert shop.load().checks[-1].source_value == 6
    with pytest.raises(CheckFailed, match="the source gives 9 and the target 10"):
        shop.extract("UPDATE items SET version = 4 WHERE id = 1")
    assert (shop.watermarks(), len(shop.files("archive"))) == (["- 3"], 1)


def test_watch_extracts_again_and_again(lite):
    stop = threading.Event()
    timer = threading.Timer(30, stop.set)
    timer.start()
    reports = lite.warehouse.watch(stop, every=0.1)
    next(reports)
    lite.run("UPDATE items SET name = 'nib' WHERE id = 1")
    next(reports)
    timer.cancel()
    assert lite.items() == ["1 nib", "2 ink", "3 pad"]


def test_watch_waits_between_extractions(lite):
    stop = threading.Event()
    for _ in lite.warehouse.watch(stop, every=60):
        threading.Timer(1.2, stop.set).start()
    assert lite.rows("SELECT count(*) FROM audit.runs") == ["1"]


def test_an_erased_key_is_not_deleted_by_its_blank_cells(lite):
    lite.amend("sources: {items: {deleted_when: name IS NULL}}\ndimensions: {item: {attributes: [name]}}")
    lite.load()
    lite.warehouse.erase("items", 1)
    assert lite.extract() == 0
    assert lite.extract("UPDATE items SET version = 8 WHERE id = 1") == 1
    assert (lite.items(), "pen" in everything_in(lite.path / "archive")) == (["1 -", "2 ink", "3 pad"], False)
    lite.extract("UPDATE items SET name = NULL WHERE id = 1")
    assert lite.items() == ["2 ink", "3 pad"]
    lite.warehouse.verify(archive=True, source=True)

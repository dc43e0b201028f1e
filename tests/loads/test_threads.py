"""A small load on DuckDB runs in one thread, and only while it is short."""

import pytest
from support.folder import customers

from starvault import EngineError, Warehouse
from starvault.commands import load
from starvault.engines import duckdb
from starvault.engines import local as local_duckdb

THREADS = "SELECT current_setting('threads')"


@pytest.mark.parametrize("large", [None, "files", "warehouse", "model"])
def test_only_a_small_load_starts_with_one_thread(local, monkeypatch, large):
    if large == "model":
        local.amend("tables: {pairs: {key: n, query: 'SELECT customer_key AS n FROM mart.dim_customer'}}")
    elif large:
        monkeypatch.setattr(*{"files": (load, "SMALL_LOAD_BYTES"), "warehouse": (duckdb, "SMALL_FILE_BYTES")}[large], 9)
    local.land({"customers_2026-01-01.csv": customers("1,Ann,Oslo")})
    Warehouse(local.path, log_sql=local.path / "log.sql").load()
    assert ("SET threads = 1" in (local.path / "log.sql").read_text()) == (not large)


def test_the_other_threads_join_in_even_after_a_failed_statement(monkeypatch):
    db = local_duckdb.LocalDuckDB()
    usual = db.rows(THREADS)
    monkeypatch.setattr(local_duckdb, "ONE_THREAD_SECONDS", 1000)
    db.start_with_one_thread()
    assert db.rows(THREADS) == [(1,)]
    with pytest.raises(EngineError):
        db.rows("BEGIN; SELECT error('fails')")
    later = local_duckdb.time.monotonic() + 1001
    monkeypatch.setattr(local_duckdb.time, "monotonic", lambda: later)
    db.rows("ROLLBACK")
    assert db.rows(THREADS) == usual
    db.close()

import duckdb


def store_uncompressed(monkeypatch):
    """So that the bytes of a DuckDB warehouse can be searched for a text."""
    connect = duckdb.connect
    monkeypatch.setattr(
        duckdb, "connect", lambda config: connect(config=config | {"force_compression": "uncompressed"})
    )

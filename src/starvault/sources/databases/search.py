"""Finds the rows that may have changed since the last extraction, reading as little as will prove it.

1. If the rows' count and the sum of their hashes are what they were, nothing changed.
2. If the rows past the watermark account for the whole difference, they are all that changed.
3. Otherwise every key's hash is read, and then the rows of the keys whose hashes differ.

So a tie, a late commit or a deletion costs time, and is never missed.
"""

from decimal import Decimal
from typing import NamedTuple

from starvault import sql
from starvault.audit.watermarks import FINGERPRINTS, HASHES, Watermark
from starvault.engines import Engine
from starvault.engines.local import LocalDuckDB
from starvault.sources.databases.parcel import kept
from starvault.sources.databases.selection import Selection

LONGEST_LIST = 100_000  # of keys to ask for; beyond it every row is read


class Found(NamedTuple):
    """Relations of the local DuckDB."""

    rows: str  # every row of the touched keys
    touched: str | None  # their `_key_hash`; None: all keys
    present: str | None  # every key that the source has; None: none has gone
    total: tuple[int, Decimal]
    earlier: str | None = None  # fingerprints from before, at least those of the touched keys


def everything(local: LocalDuckDB, selection: Selection) -> Found:
    rows = selection.read(local)
    return Found(rows, None, rows, _total(local, rows))


def since(engine: Engine, selection: Selection, mark: Watermark) -> Found | None:
    local, before = engine.local, (mark.row_count, mark.checksum)
    whole = None if selection.row_hash else everything(local, selection)
    total = whole.total if whole else selection.total()
    if total == before:
        return None
    known = f"SELECT {sql.names(HASHES)} FROM {FINGERPRINTS} f WHERE watermark_id = {mark.watermark_id}"
    if not whole and (past := selection.past(mark)):
        rows = selection.read(local, past)
        touched = f"(SELECT DISTINCT _key_hash FROM {rows})"
        among = sql.among(["_key_hash"], "f", engine.take(touched, {"_key_hash": "integer"}))
        earlier = engine.fetch(f"{known} AND {among}", HASHES)
        added, replaced = _total(local, rows), _total(local, earlier)
        if all(int(before[at]) + int(added[at]) - int(replaced[at]) == total[at] for at in (0, 1)):
            return Found(rows, touched, None, total, earlier)
    present = whole.rows if whole else selection.read(local, only=selection.source.key)
    earlier = engine.fetch(known, HASHES)
    touched = kept(
        local,
        f"""SELECT _key_hash, max(side) < 0 AS _is_gone
            FROM (SELECT {sql.names(HASHES)}, 1 AS side FROM {present}
                  UNION ALL SELECT {sql.names(HASHES)}, -1 FROM {earlier})
            GROUP BY _key_hash HAVING sum(side) <> 0 OR sum(side * CAST(_row_hash AS HUGEINT)) <> 0""",
    )
    rows = whole.rows if whole else _rows_of(local, selection, touched)
    is_any_gone = local.rows(f"SELECT 1 FROM {touched} WHERE _is_gone LIMIT 1")
    rows = kept(local, f"FROM {rows} SEMI JOIN {touched} USING (_key_hash)")
    return Found(rows, touched, present if is_any_gone else None, total, earlier)


def _rows_of(local: LocalDuckDB, selection: Selection, touched: str) -> str:
    hashes = local.rows(f"SELECT _key_hash FROM {touched} WHERE NOT _is_gone LIMIT {LONGEST_LIST + 1}")
    if len(hashes) > LONGEST_LIST:
        return selection.read(local)
    listed = sql.listed(str(value) for (value,) in hashes)
    return selection.read(local, f"{selection.key_hash} IN ({listed})" if listed else "1 = 0")


def _total(local: LocalDuckDB, rows: str) -> tuple[int, Decimal]:
    ((count, checksum),) = local.rows(f"SELECT count(*), sum(_row_hash) FROM {rows}")
    return count, Decimal(checksum or 0)

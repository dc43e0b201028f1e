"""Debezium's events with dlt: the latest state of each key, without the deleted ones. It keeps no history.

`dicts` is the usual way: a resource that yields the rows. `arrow` is the fastest that we found: DuckDB reads the file.

Both read every event, keep each key's one with the highest `lsn`, and apply deletions. They are written for this one
table. They do not fill in unchanged (TOASTed) values, order a snapshot's row against a change at the same `lsn`, notice
a truncation or a second table, check that a value fits its type exactly, or archive the file.
"""

import datetime as dt
import os
import sys
from decimal import Decimal
from itertools import islice
from pathlib import Path

import dlt
import duckdb
from dlt.common import json

os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "RUNTIME__LOG_LEVEL": "ERROR"}
way, file, kind = sys.argv[1:]
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def row_of(event):
    row = event["after"] or event["before"]
    if event["after"]:
        row["balance"] = Decimal(row["balance"])
        row["born"] = (EPOCH + dt.timedelta(days=row["born"])).date()
        row["seen"] = EPOCH + dt.timedelta(microseconds=row["seen"])
    return row | {"lsn": event["source"]["lsn"], "deleted": event["op"] == "d"}


def dicts():
    with Path(file).open("rb") as lines:
        while events := [json.loadb(line) for line in islice(lines, 10_000)]:
            yield [row_of(event.get("payload", event)) for event in events if event]


def arrow():
    row = (
        "STRUCT(id BIGINT, name TEXT, email TEXT, city TEXT, balance DECIMAL(12,2), born INT, seen BIGINT, active BOOL)"
    )
    envelope = {"before": row, "after": row, "op": "TEXT", "source": "STRUCT(lsn BIGINT)"}
    payload = {"payload": f"STRUCT({', '.join(f'{name} {type}' for name, type in envelope.items())})"}
    read = f"read_json('{file}', format = 'newline_delimited', columns = {payload if kind == 'schemas' else envelope})"
    events = f"(SELECT payload.* FROM {read})" if kind == "schemas" else read
    with duckdb.connect(config={"preserve_insertion_order": False}) as db:
        yield from db.sql(f"""
            SELECT * REPLACE (DATE '1970-01-01' + born AS born, make_timestamp(seen) AS seen)
            FROM (SELECT unnest(coalesce(after, before)), source.lsn, op = 'd' AS deleted
                  FROM {events} WHERE op IS NOT NULL)""").to_arrow_reader(2**17)


hints = {"lsn": {"dedup_sort": "desc"}, "deleted": {"hard_delete": True, "data_type": "bool"}}
rows = dlt.resource(dicts() if way == "dicts" else arrow(), name="member", primary_key="id", write_disposition="merge")
rows.apply_hints(columns=hints)
destination = dlt.destinations.duckdb("warehouse.duckdb")
pipeline = dlt.pipeline("members", pipelines_dir="dlt", destination=destination, dataset_name="loaded")
pipeline.run(rows, loader_file_format="parquet")

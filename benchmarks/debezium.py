"""Time `starvault load` of Debezium's events beside dlt. Each loads one file into DuckDB, as a whole process.

python benchmarks/debezium.py [--events 1000000] [--kinds plain,schemas] [--peers dicts,arrow] [--rounds 3]

A quarter of the events are a snapshot. The rest are updates, and one in twenty is a deletion with its tombstone.
starvault builds the history and a type 2 dimension; dlt merges the latest state. Their current rows must be equal.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import duckdb
from side_by_side import CACHE, load_command, measured, python_of

FIELDS = {  # each one's type in the model, and in Debezium's schema
    "id": ("integer", {"type": "int64"}),
    "name": ("text", {"type": "string"}),
    "email": ("text", {"type": "string"}),
    "city": ("text", {"type": "string"}),
    "balance": ("decimal(12,2)", {"type": "string"}),
    "born": ("date", {"type": "int32", "name": "io.debezium.time.Date"}),
    "seen": ({"type": "timestamp", "format": "epoch_us"}, {"type": "int64", "name": "io.debezium.time.MicroTimestamp"}),
    "active": ("boolean", {"type": "boolean"}),
}
COLUMNS = {name: column for name, (column, _) in FIELDS.items()}
MODEL = {
    "sources": {"members": {"files": "*.jsonl", "layout": "debezium", "key": "id", "columns": COLUMNS}},
    "dimensions": {"member": {"source": "members", "attributes": {name: {"scd": 2} for name in list(FIELDS)[1:]}}},
}
SOURCE = """{version: '3.2.0.Final', connector: 'postgresql', name: 'shop', ts_ms: ms, snapshot: (op = 'r')::TEXT,
    db: 'shop', sequence: format('["{}","{}"]', lsn - 8, lsn), ts_us: ms * 1000, ts_ns: ms * 1000000, schema: 'public',
    "table": 'members', txId: n, lsn: lsn, xmin: NULL}"""


def schema():
    """As long as a real one."""
    fields = [{"field": name, "optional": True, **described} for name, (_, described) in FIELDS.items()]
    names = "version connector name ts_ms snapshot db sequence ts_us ts_ns schema table txId lsn xmin id total_order op"
    others = [{"type": "string", "optional": True, "field": name} for name in names.split()]
    parts = {"before": fields, "after": fields, "source": others}
    structs = [{"type": "struct", "fields": fields, "optional": True, "field": name} for name, fields in parts.items()]
    return json.dumps({"type": "struct", "fields": structs, "name": "shop.public.members.Envelope"}, separators=",:")


def write(count, kind, file):
    keys, nothing = count // 4, ", ".join(f"{name}: NULL" for name in list(FIELDS)[1:])
    row = """{id: id, name: 'Member ' || id, email: 'member' || id || '@example.com', city: 'City ' || hash(n) % 500,
        balance: ((hash(n) % 10000000) / 100)::DECIMAL(12,2)::TEXT, born: id % 15000, seen: ms * 1000,
        active: n % 7 > 0}"""
    event = f"""to_json({{before: if(op = 'd', {{id: id, {nothing}}}, NULL), after: if(op = 'd', NULL, {row}),
        source: {SOURCE}, transaction: NULL, op: op, ts_ms: ms + 5, ts_us: ms * 1000 + 5, ts_ns: ms * 1000000 + 5}})"""
    line = f"""'{{"schema":{schema()},"payload":' || {event} || '}}'""" if kind == "schemas" else event
    duckdb.sql(f"""
        COPY (SELECT {line} || if(op = 'd', chr(10) || 'null', '') FROM (
            SELECT n, if(n < {keys}, n, (hash(n) % {keys})::BIGINT) + 1 AS id,
                   CASE WHEN n < {keys} THEN 'r' WHEN n % 20 = 0 THEN 'd' ELSE 'u' END AS op,
                   1767225600000 + greatest(n - {keys - 1}, 0) * 50 AS ms,
                   1000 + greatest(n - {keys - 1}, 0) * 200 AS lsn
            FROM range({count}) numbers(n)))
        TO '{file}' (FORMAT csv, HEADER false, QUOTE '', ESCAPE '', USE_TMP_FILE true)""")


def run(tool, file, kind, cache):
    """Seconds, CPU seconds, peak GiB, and a checksum of the current rows."""
    with tempfile.TemporaryDirectory(dir=cache) as name:
        folder = Path(name)
        if tool == "starvault":
            command = load_command(folder, MODEL, {"members_2026-01-31.jsonl": file})
            current = "mart.dim_member WHERE is_current"
        else:
            script = Path(__file__).resolve().parent / "peers" / "with_dlt_debezium.py"
            command, current = [python_of("dlt", cache), script, tool, file, kind], "loaded.member"
        figures = measured(tool, command, folder)
        with duckdb.connect(folder / "warehouse.duckdb", read_only=True) as db:
            cells = "id, name, email, city, CAST(balance AS DECIMAL(12,2)), born, epoch_us(seen), active"
            [checksum] = db.sql(f"SELECT count(*), sum(hash({cells})) FROM {current}").fetchall()
    return *figures, checksum


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--kinds", default="plain,schemas")
    parser.add_argument("--peers", default="dicts,arrow")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=CACHE)
    asked = parser.parse_args()
    asked.cache.mkdir(parents=True, exist_ok=True)
    print("| events | kind | tool | seconds | CPU seconds | peak GiB | against starvault |\n|--:|---|---|" + "--:|" * 4)
    for kind in asked.kinds.split(","):
        if not (file := asked.cache / f"debezium-{kind}-{asked.events}.jsonl").exists():
            write(asked.events, kind, file)
        tools = ["starvault", *filter(None, asked.peers.split(","))]
        rounds = [{tool: run(tool, file, kind, asked.cache) for tool in tools} for _ in range(asked.rounds)]
        if len({figures[-1] for one in rounds for figures in one.values()}) > 1:
            sys.exit(f"The current rows differ: {rounds}")
        medians = {tool: [median(one[tool][figure] for one in rounds) for figure in range(3)] for tool in tools}
        for tool, figures in medians.items():
            cells = [f"{figure:.2f}" for figure in (*figures, figures[0] / medians["starvault"][0])]
            name = tool if tool == "starvault" else f"dlt, {tool}"
            print("|", " | ".join([f"{asked.events:,}", kind, name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()

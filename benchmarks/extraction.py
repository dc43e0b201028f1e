"""Extraction from a PostgreSQL table into DuckDB: starvault beside dlt's `sql_database`.

    uv venv ../dlt && uv pip install -p ../dlt "dlt[duckdb,sql_database]" pyarrow numpy psycopg2-binary connectorx
    python benchmarks/extraction.py --dlt ../dlt/bin/python

It starts a server of its own. Each figure is the median wall-clock time of a whole process, and after each step
every warehouse must hold the table's count and exact sum. starvault keeps history and an archive; dlt merges.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import duckdb
import psycopg

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.postgres import Server

TABLE = """
CREATE TABLE orders (id bigint PRIMARY KEY, customer_id integer, status text, note text, amount numeric(12,2),
                     placed_on date, is_paid boolean, updated_at timestamptz);
INSERT INTO orders
SELECT n, n % 50000, (ARRAY['new', 'paid', 'sent'])[1 + n % 3], md5(n::text), n % 99991 / 100.0,
       DATE '2025-01-01' + n % 365, n % 3 > 0, TIMESTAMPTZ '2026-01-01 00:00Z' + n * INTERVAL '1 second'
FROM generate_series(1, {rows}) n;
CREATE INDEX ON orders (updated_at)"""
STEPS = {
    "first": TABLE,
    "1% changed": "UPDATE orders SET amount = amount + 1, updated_at = updated_at + '1 year' WHERE id % 100 = 0",
    "nothing": "SELECT 1",
    "100 deleted": "DELETE FROM orders WHERE id <= 100",  # dlt's incremental load does not see these
}
MODEL = """
connections: {shop: "${SHOP_URL}"}
sources:
  orders: {connection: shop, table: orders, mode: changes, effective_at: updated_at}
"""
PIPELINE = """
import os, sys, dlt
from dlt.sources.sql_database import sql_table

orders = sql_table(
    os.environ["SHOP_URL"].replace("postgresql:", "postgresql+psycopg2:"), table="orders", backend=sys.argv[1],
    chunk_size=100_000, incremental=dlt.sources.incremental("updated_at"),
    backend_kwargs={"conn": os.environ["SHOP_URL"]} if sys.argv[1] == "connectorx" else {"tz": "UTC"},
)
pipeline = dlt.pipeline("bench", pipelines_dir="state", destination=dlt.destinations.duckdb("warehouse.duckdb"),
                        dataset_name="shop")
pipeline.run(orders, write_disposition="merge", primary_key="id")
"""
TOTALS = "SELECT count(*), sum(amount) FROM "
CURRENT = "history.orders WHERE _op <> 'D' AND year(_valid_to) = 9999"


def one_round(
    server: Server, tools: dict[str, list[str]], rows: int, seconds: dict[tuple[str, str], list[float]]
) -> None:
    url = server.fresh()
    environment = os.environ | {"SHOP_URL": url, "RUNTIME__DLTHUB_TELEMETRY": "false", "PGDATESTYLE": "ISO"}
    environment.pop("STARVAULT_WAREHOUSE", None)
    with tempfile.TemporaryDirectory() as top, psycopg.connect(url, autocommit=True) as db:
        for step, change in STEPS.items():
            db.execute(change.format(rows=rows))
            db.execute("VACUUM ANALYZE orders")
            for tool, command in tools.items():
                if tool != "starvault" and "deleted" in step:
                    continue
                (folder := Path(top, tool)).mkdir(exist_ok=True)
                (folder / "starvault.yml").write_text(MODEL)
                started = time.perf_counter()
                subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
                seconds[step, tool].append(time.perf_counter() - started)
                with duckdb.connect(folder / "warehouse.duckdb", read_only=True) as warehouse:
                    held = warehouse.execute(TOTALS + (CURRENT if tool == "starvault" else "shop.orders")).fetchall()
                if held != db.execute(TOTALS + "orders").fetchall():
                    sys.exit(f"After the step `{step}`, {tool} holds {held}, which the table does not.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dlt", help="a Python that has dlt; without it, starvault runs alone")
    parser.add_argument("--backends", default="pyarrow", help="dlt's; connectorx cuts decimals to 10 places")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    tools = {"starvault": [sys.executable, "-m", "starvault", "load"]}
    tools |= {f"dlt {name}": [asked.dlt, "-c", PIPELINE, name] for name in asked.backends.split(",") if asked.dlt}
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    with Server() as server:
        for _ in range(asked.rounds):
            one_round(server, tools, asked.rows, seconds)
    for (step, tool), times in seconds.items():
        ratio = statistics.median(times) / statistics.median(seconds[step, "starvault"])
        print(f"{step:12} {tool:15} {statistics.median(times):6.2f} s  {ratio:5.2f}x")


if __name__ == "__main__":
    main()

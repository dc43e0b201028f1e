"""Time a daily dump on PostgreSQL beside dbt-postgres's snapshot, which gets the file by COPY into an unlogged table.

python tests/support/postgres.py serve --durable -- python benchmarks/dbt_postgres.py PATH/TO/dbt [MEMBERS [ROUNDS]]

Install dbt-postgres in an environment of its own, and give the path of its `dbt`. Figures are medians of the rounds.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import cases
import psycopg
import yaml
from data import Members, date
from run import Bench

FRESH = [sys.executable, Path(__file__).parents[1] / "tests" / "support" / "postgres.py", "fresh"]
SNAPSHOT = """
{% snapshot dim_member %}
{{ config(unique_key='id', strategy='timestamp', updated_at='updated_at', hard_deletes='invalidate') }}
select * from public.members
{% endsnapshot %}
"""


def dbt_project(folder, address):
    server = psycopg.conninfo.conninfo_to_dict(address)
    output = {"type": "postgres", "schema": "public", "password": "", **server, "port": int(server["port"])}
    (folder / "snapshots").mkdir(parents=True)
    (folder / "snapshots" / "dim_member.sql").write_text(SNAPSHOT)
    (folder / "dbt_project.yml").write_text("name: peer\nprofile: peer\n")
    (folder / "profiles.yml").write_text(yaml.safe_dump({"peer": {"target": "it", "outputs": {"it": output}}}))


def dbt_day(dbt, folder, address, members, file):
    started = time.perf_counter()
    columns = ", ".join(f"{name} {kind}" for name, (kind, _) in members.columns.items())
    with psycopg.connect(address) as db, file.open("rb") as dump:
        db.execute(f"DROP TABLE IF EXISTS members; CREATE UNLOGGED TABLE members ({columns})")
        with db.cursor().copy("COPY members FROM STDIN (FORMAT csv, HEADER)") as copy:
            while block := dump.read(2**20):
                copy.write(block)
        db.execute("ANALYZE members")
    environment = os.environ | {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1"}
    subprocess.run([dbt, "snapshot", "--quiet", "--no-write-json"], cwd=folder, env=environment, check=True)
    return time.perf_counter() - started


def settle(address):
    """Do what the server would do overnight, so that no load pays for the upkeep of the one before."""
    with psycopg.connect(address, autocommit=True) as db:
        db.execute("VACUUM ANALYZE")
        db.execute("CHECKPOINT")


def one_round(dbt, members):
    """Each tool's seconds on each day."""
    ours, peer = (subprocess.check_output(FRESH, text=True).strip() for _ in range(2))
    theirs = []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), "command", ours)
        bench.model(cases.dimension(members))
        dbt_project(bench.path / "dbt", peer)
        for day in range(3):
            bench.land(name := f"members_{date(day)}.csv", members.select(day))
            theirs.append(dbt_day(dbt, bench.path / "dbt", peer, members, bench.path / "landing" / name))
            settle(peer)
            bench.time("days", "load")
            settle(ours)
    return {"starvault": bench.seconds["days"], "dbt-postgres": theirs}


def main(dbt, count="1000000", rounds="5"):
    results = [one_round(dbt, Members(int(count))) for _ in range(int(rounds))]
    for tool in results[0]:
        first, daily = median(one[tool][0] for one in results), median(mean(one[tool][1:]) for one in results)
        print(f"{tool:13} first {first:6.2f} s  daily {daily:6.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])

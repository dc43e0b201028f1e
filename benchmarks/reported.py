"""What old states cost: loads with and without them in turn, the warehouse's size, and a report of 30 runs ago.

python benchmarks/reported.py [--members 1000000] [--days 6] [--long 100]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from cases import dimension, star
from data import Members, date
from run import Bench

from starvault import Warehouse

COMMAND = "from starvault.cli import main; main()"
# No setting turns the undo log off, so the warehouse to compare with is loaded without its one entry point.
WITHOUT = f"from starvault.reported.log import LogWriter; LogWriter._log_of = lambda *_: None; {COMMAND}"
REPORTS = {
    "current members by city": "SELECT city, count(*), sum(balance) FROM mart.dim_member WHERE is_current GROUP BY 1",
    "payments by city": """
        SELECT city, sum(amount) FROM mart.fact_payment JOIN mart.dim_member USING (member_key) GROUP BY 1""",
}


def seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def command(folder, program, *words):
    subprocess.run([sys.executable, "-c", program, *words], cwd=folder, check=True, capture_output=True)


def load(folder, members, mode, payments, days):
    """Gives the folders of both warehouses, and the median daily load of each."""
    benches, times = {}, {COMMAND: [], WITHOUT: []}
    for number, program in enumerate(times):
        (folder / str(number)).mkdir(parents=True)
        benches[program] = Bench(folder / str(number), "command", "")
        benches[program].model((star if payments else dimension)(members, mode))
    for day in range(days):
        for program, bench in list(benches.items())[:: 1 if day % 2 else -1]:
            bench.land(f"members_{date(day)}.csv", members.select(day, changes_only=day and mode == "changes"))
            if payments:
                bench.land(f"payments_{date(day)}.csv", members.payments(day, payments))
            times[program].append(seconds(command, bench.path, program, "load"))
    return [bench.path for bench in benches.values()], [median(own[1:]) for own in times.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--members", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=6)
    parser.add_argument("--long", type=int, default=100, help="daily loads of a feed, with a fiftieth as many payments")
    asked = parser.parse_args()
    members = Members(asked.members)
    shapes = {"dump": ("snapshot", 0), "feed": ("changes", 0), "star": ("snapshot", asked.members)}
    for name, (mode, payments) in shapes.items() if asked.days else ():
        with tempfile.TemporaryDirectory() as folder:
            _, (kept, without) = load(Path(folder), members, mode, payments, asked.days + 1)
        print(f"daily {name}: {kept:.3f} s, without old states {without:.3f} s: {kept / without:.2f}", flush=True)
    if not asked.long:
        return
    with tempfile.TemporaryDirectory() as folder:
        paths, (kept, without) = load(Path(folder), members, "changes", asked.members // 50, asked.long + 1)
        print(f"{asked.long} daily loads: {kept:.3f} s, without old states {without:.3f} s: {kept / without:.2f}")
        kept, without = ((path / "warehouse.duckdb").stat().st_size / 1e6 for path in paths)
        print(f"size: {kept:.0f} MB, without old states {without:.0f} MB: {kept / without:.2f}")
        then, query = str(max(asked.long - 29, 1)), Warehouse(paths[0]).query
        for name, sql in REPORTS.items():
            by_command = partial(command, paths[0], COMMAND, "query", sql)
            ways = {
                "command": (by_command, partial(by_command, "--as-reported", then)),
                "API": (partial(query, sql), partial(query, sql, as_reported=then)),
            }
            for way, functions in ways.items():
                today, old = (median(seconds(function) for _ in range(7)) for function in functions)
                print(f"{name}, {way}: today {today:.3f} s, as run {then} reported it {old:.3f} s: {old / today:.2f}")


if __name__ == "__main__":
    main()

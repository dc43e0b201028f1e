"""Time `starvault load` beside other tools. Each loads the same three days into DuckDB, as whole processes, in turn.

python benchmarks/side_by_side.py [--members 1000000] [--workloads dump,feed,star] [--peers dlt,dbt,scduck] [--rounds 3]

The first run installs each peer into an environment of its own, under --cache. Figures are medians of the rounds.
After the last day, every tool's count of current members is checked against the last dump.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import cases
import data
import duckdb
import yaml

from starvault.model.types import in_duckdb

CACHE = Path(tempfile.gettempdir()) / "starvault-benchmarks"
DAYS = range(3)
DBT = "dbt-core==1.12.0 dbt-core-experimental-parser==2.0.0a4"  # later parsers have no wheel on PyPI


class Peer(NamedTuple):
    packages: str
    current: str  # its current members
    workloads: tuple[str, ...] = ("dump", "feed", "star")


PEERS = {
    "dlt": Peer("dlt[duckdb,parquet]==1.31.0", "loaded.member WHERE _dlt_valid_to IS NULL"),
    "dbt": Peer(f"{DBT} dbt-duckdb==1.12.0", "member WHERE dbt_valid_to IS NULL"),
    "scduck": Peer("scduck==0.1.1 pyarrow pandas polars", "member WHERE valid_to IS NULL", ("dump",)),
}


def python_of(peer, cache):
    home = cache / peer
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        packages = [*PEERS[peer].packages.split(), f"duckdb=={duckdb.__version__}"]
        subprocess.run([home / "bin" / "pip", "install", "--quiet", *packages], check=True)
        (home / "installed").touch()
    return home / "bin" / "python"


def load_command(folder, model, files):
    """Writes the model and lands the files, each under its name. Gives the command that loads them."""
    (folder / "starvault.yml").write_text(yaml.safe_dump(model, sort_keys=False))
    (folder / "landing").mkdir(exist_ok=True)
    for name, file in files.items():
        os.link(file, folder / "landing" / name)
    return [sys.executable, "-m", "starvault", "load"]


def measured(tool, command, folder):
    """The seconds, CPU seconds and peak GiB of a whole process."""
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{tool} failed.")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


class Workload:
    def __init__(self, name, count, cache):
        self.members, self.cache = data.Members(count, has_turnover=True), cache
        self.model = cases.star(self.members) if name == "star" else cases.dimension(self.members)
        selects = {"members": self.members.select, "payments": lambda day: self.members.payments(day, count)}
        if name == "feed":
            source, selects["members"] = self.model["sources"]["members"], self.members.events
            source |= {"mode": "changes", "deleted_when": "op = 'D'", "columns": source["columns"] | {"op": "text"}}
        folder = cache / f"{'feed' if name == 'feed' else 'dumps'}-{count}"
        folder.mkdir(parents=True, exist_ok=True)
        self.files = [{name: folder / f"{name}_{data.date(day)}.csv" for name in self.model["sources"]} for day in DAYS]
        for day, files in enumerate(self.files):
            for source, file in files.items():
                if not file.exists():
                    with ProcessPoolExecutor(1, get_context("spawn")) as writer:  # a child inherits our peak memory
                        writer.submit(data.write, selects[source](day), partial := file.with_stem("partial")).result()
                    partial.rename(file)

    def command(self, tool, day, folder):
        if tool == "starvault":
            return load_command(folder, self.model, {file.name: file for file in self.files[day].values()})
        task = {"day": str(data.date(day))}
        for source, file in self.files[day].items():
            types = {name: in_duckdb(kind) for name, kind in self.model["sources"][source]["columns"].items()}
            select = f"FROM read_csv('{file}', columns = {types}, header = true, auto_detect = false)"
            task[source] = {"file": str(file), "columns": list(types), "select": select}
        return [python_of(tool, self.cache), Path(__file__).parent / "peers" / f"with_{tool}.py", json.dumps(task)]

    def run(self, tool):
        """Seconds of the first day and of a later one, and peak GiB."""
        seconds, peaks = [], []
        with tempfile.TemporaryDirectory(dir=self.cache) as folder:
            for day in DAYS:
                elapsed, _, peak = measured(tool, self.command(tool, day, Path(folder)), folder)
                seconds.append(elapsed)
                peaks.append(peak)
            current = PEERS[tool].current if tool in PEERS else "mart.dim_member WHERE is_current"
            with duckdb.connect(f"{folder}/warehouse.duckdb", read_only=True) as db:
                [(found,)] = db.sql(f"SELECT count(*) FROM {current}").fetchall()
        if found != (wanted := len(self.members.numbers(DAYS[-1]))):
            sys.exit(f"{tool} has {found:,} current members, and not {wanted:,}.")
        return seconds[0], mean(seconds[1:]), max(peaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--members", type=int, default=1_000_000)
    parser.add_argument("--workloads", default="dump,feed,star")
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=CACHE)
    asked = parser.parse_args()
    print("| members | workload | first load | fastest peer | ratio | daily load | fastest peer | ratio | peak GiB |")
    print("|--:|---|" + "--:|" * 7)
    for name in asked.workloads.split(","):
        workload = Workload(name, asked.members, asked.cache)
        tools = ["starvault", *(peer for peer in asked.peers.split(",") if name in PEERS[peer].workloads)]
        rounds = [{tool: workload.run(tool) for tool in tools} for _ in range(asked.rounds)]
        cells = [f"{asked.members:,}", name]
        for figure in (0, 1):
            ours, *peers = ((median(one[tool][figure] for one in rounds), tool) for tool in tools)
            cells += [f"{ours[0]:.2f}", "{:.2f} {}".format(*min(peers)), f"{min(peers)[0] / ours[0]:.2f}"]
        print("|", " | ".join(cells), f"| {max(one['starvault'][2] for one in rounds):.2f} |", flush=True)


if __name__ == "__main__":
    main()

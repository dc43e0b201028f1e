"""One function for each case. `size` is about the number of rows; wide and slow shapes take a share of it."""

import sqlite3
import zipfile

import duckdb
from data import Members, date, write

CASES = {}
VAULT = {
    "hubs": {"member": {"key": "id", "from": {"members": "id"}}, "branch": {"key": "branch"}},
    "links": {"home": {"source": "members", "hubs": {"member": "id", "branch": "branch"}}},
    "satellites": {
        "contact": {"hub": "member", "source": "members", "columns": ["name", "email", "city"]},
        "terms": {"hub": "member", "source": "members", "columns": ["balance", "active"]},
    },
}


def case(function):
    CASES[function.__name__] = function
    return function


def dimension(members, mode="snapshot", **more):
    return {
        "sources": {"members": members.source(mode)},
        "dimensions": {"member": {"source": "members", "scd": 2, **more}},
    }


def star(members, mode="snapshot"):
    model = dimension(members, mode)
    model["sources"]["payments"] = members.payment_source()
    roles = {"member": members.source()["key"], "day": {"dimension": "date", "by": "paid_at"}}
    return model | {
        "facts": {"payment": {"source": "payments", "at": "paid_at", "dimensions": roles, "measures": ["amount"]}}
    }


def days(bench, members, model, suffix="csv", payments=0, count=3):
    bench.model(model)
    for day in range(count):
        feed = day and model["sources"]["members"]["mode"] == "changes"
        bench.land(f"members_{date(day)}.{suffix}", members.select(day, changes_only=feed))
        if payments:
            bench.land(f"payments_{date(day)}.csv", members.payments(day, payments))
        bench.time("daily" if day else "first", "load")


def shape(name, suffix="csv", mode="snapshot", share=1, **options):
    def run(bench, size):
        members = Members(size // share, **options)
        days(bench, members, dimension(members, mode), suffix)

    CASES[name] = run


shape("dump")
shape("feed", mode="changes")
shape("integer_key", key="integer")
shape("composite_key", key="composite")
shape("300_columns", share=20, extra_columns=291)
shape("long_text", share=20, note_length=5000)
shape("half_changing", period=2)
shape("parquet", suffix="parquet")
shape("gzip", suffix="csv.gz")
shape("zstandard", suffix="csv.zst")
shape("json_lines", suffix="jsonl")
shape("json_feed", suffix="jsonl", mode="changes")
shape("xlsx", suffix="xlsx", share=20)


READER = "import csv, io\n\ndef rows(file):\n    yield from csv.DictReader(io.TextIOWrapper(file, 'utf-8'))\n"


def other_layout(name, land, settings=None, column=lambda name, kind: kind):
    """Dumps that `land` writes. `column` declares each column."""

    def run(bench, size):
        members = Members(size)
        model = dimension(members)
        source = model["sources"]["members"]
        source |= {"columns": {name: column(name, kind) for name, kind in source["columns"].items()}} | (settings or {})
        (bench.path / "readers.py").write_text(READER)
        bench.model(model)
        for day in range(3):
            land(bench.path / "landing" / f"members_{date(day)}", members, day)
            bench.time("daily" if day else "first", "load")

    CASES[name] = run


def bank_dump(name, settings, columns="*", ending=lambda day, size: ""):
    """A dump as banks send it: with other `columns`, or with further lines at its `ending`."""

    def land(path, members, day):
        write(f"SELECT {columns} FROM ({members.select(day)})", file := path.with_suffix(".csv"))
        with file.open("a") as dump:
            dump.write(ending(day, members.count))

    other_layout(name, land, settings)


EUROPEAN = """* REPLACE (replace(balance::VARCHAR, '.', ',') AS balance, strftime(born, '%d.%m.%Y') AS born,
    strftime(updated_at, '%d.%m.%Y %H:%M:%S') AS updated_at)"""
TRAILER = {"trailer": {"when": "id = 'END'", "rows": "name"}}
bank_dump("trailer", TRAILER, ending=lambda _, n: f"END,{n},,,,,,,\n")
BAD_VALUES = "X{0},A,a,B,1,n/a,soon,true,\nY,,,,1.5,,,,\nZ,A,a,B,1,12x,31.01.1980,true,\n"
BAD_ROWS = 'X{0},Ada\nY,Li, Wei,a,B,1,1.00,,true,\nZ,"Joe "Boss" Li",a,B,1,1.00,,true,\n'
bank_dump("bad_values", {"max_rejects": 9}, ending=lambda day, _: BAD_VALUES.format(day))
bank_dump("bad_rows", {"max_rejects": 9}, ending=lambda day, _: BAD_ROWS.format(day))
bank_dump("european", {}, EUROPEAN)
OTHER_SPELLINGS = "V,A,a,B,1,12.50,31.01.1980,true,\nW,A,a,B,1,,01/31/1980,true,\n"
bank_dump(
    "untidy",
    {"max_rejects": 9, **TRAILER},
    EUROPEAN,
    ending=lambda day, n: f"{OTHER_SPELLINGS}{BAD_ROWS.format(day)}END,{n + 5},,,,,,,\n",
)


WIDTHS = dict(zip(Members(1).columns, (10, 16, 28, 9, 4, 9, 10, 5, 19), strict=True))


def copied(suffix, options="", columns="*"):
    def land(path, members, day):
        duckdb.execute(f"COPY (SELECT {columns} FROM ({members.select(day)}) m) TO '{path}{suffix}' {options}")

    return land


def fixed_column(name, kind):
    first = 1 + sum(list(WIDTHS.values())[: list(WIDTHS).index(name)])
    return {"type": kind, "at": f"{first}-{first + WIDTHS[name] - 1}", "implied_decimals": 2 * (name == "balance")}


def nested_column(name, kind):
    return {"type": kind, "from": "coalesce(after.id, before.id)" if name == "id" else f"after.{name}"}


def zipped(path, members, day):
    copied(".csv")(path, members, day)
    with zipfile.ZipFile(f"{path}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path.with_suffix(".csv"), "members.csv")
    path.with_suffix(".csv").unlink()


PADDED = {name: f"rpad({name}::VARCHAR, {width}, ' ')" for name, width in WIDTHS.items()}
PADDED["balance"] = "lpad((100 * balance)::BIGINT::VARCHAR, 9, '0')"
other_layout(
    "fixed_width",
    copied(".dat", "(HEADER false, QUOTE '', DELIMITER '|')", " || ".join(PADDED.values())),
    column=fixed_column,
)
other_layout("json_array", copied(".json", "(ARRAY true)"))
other_layout("nested_json", copied(".jsonl", columns='NULL AS "before", m AS "after"'), column=nested_column)
other_layout("reader", copied(".csv"), {"reader": "readers:rows"})
other_layout("zip", zipped)
other_layout(
    "hive_folders",
    copied("", "(FORMAT parquet, PARTITION_BY branch)", "* REPLACE (branch % 100 AS branch)"),
    {"files": "members_*/**/*.parquet"},
)


@case
def star_schema(bench, size):
    members = Members(size)
    days(bench, members, star(members), payments=size)
    for command in ("verify", "rebuild", "docs", "export", "status"):
        bench.time(command, command)


@case
def aggregates(bench, size):
    members = Members(size)
    totals = {"fact": "payment", "by": ["day.month", "member.city"], "measures": {"total": "sum(amount)"}}
    joined = {"fact": "payment", "columns": ["payment_id", "amount", "member.city"]}
    days(bench, members, star(members) | {"aggregates": {"totals": totals, "joined": joined}}, payments=size // 4)


@case
def vault(bench, size):
    members = Members(size)
    days(bench, members, dimension(members) | {"vault": VAULT})


@case
def python_function(bench, size):
    members = Members(size // 5)
    (bench.path / "rules.py").write_text("def label(row):\n    return row['name'].upper()\n")
    days(
        bench,
        members,
        dimension(members, attributes={"city": None, "label": {"python": "rules:label", "type": "text"}}),
    )


@case
def lookups(bench, size):
    members = Members(size)
    lookup = {"office": {"source": "branches", "by": "branch"}}
    model = dimension(members, lookups=lookup, attributes={"city": None, "branch_name": "office.name"})
    columns = {"branch": "integer", "name": "text"}
    model["sources"]["branches"] = {"files": "branches_*", "mode": "snapshot", "key": "branch", "columns": columns}
    branches = "SELECT n AS branch, CASE WHEN n = 7 THEN '{}' ELSE 'B' || n END AS name FROM range(1000) t(n)"
    bench.land(f"branches_{date(0)}.csv", branches.format("Old"))
    days(bench, members, model)
    bench.land(f"branches_{date(3)}.csv", branches.format("New"))
    bench.time("one parent renamed", "load")


@case
def repairs(bench, size):
    members = Members(size)
    days(bench, members, dimension(members))
    for day, label in [(4, "after a missed day"), (3, "one day late")]:
        bench.land(f"members_{date(day)}.csv", members.select(day))
        bench.time(label, "load")
    bench.time("undo of an earlier day", "undo", f"members_{date(3)}.csv")
    bench.time("undo of the last day", "undo", f"members_{date(4)}.csv")
    bench.land(f"members_{date(5)}.csv", members.select(5))
    bench.time("plan", "plan")
    bench.time("", "load")
    bench.land(f"members_{date(-1)}.csv", members.select(0))
    bench.time("late first dump", "load")
    bench.time("erase", "erase", "members", "K000007919")


@case
def one_key(bench, size):
    """A tenth of `size` as versions of one key, and as many facts on it."""
    members, versions = Members(1, key="integer"), size // 10
    model = star(members, "changes")
    model["sources"]["members"]["columns"] = {"id": "integer", "city": "text", "updated_at": "timestamp"}
    bench.model(model)
    events = """SELECT 0 AS id, 'Town ' || n AS city, TIMESTAMP '2026-01-01' + to_microseconds(n * {}) AS updated_at
                FROM range({}, {}) t(n)"""
    step = 86400_000_000 // versions
    bench.land(f"members_{date(0)}.csv", events.format(step, 1, versions))
    bench.land(f"payments_{date(0)}.csv", members.payments(0, versions))
    bench.time("first", "load")
    bench.land(f"members_{date(1)}.csv", events.format(step, 0, 1))
    bench.time("a late version", "load")


@case
def many_dumps(bench, size):
    """365 small dumps at a million."""
    members = Members(1000)
    bench.model(dimension(members))
    for day in range(max(2, 365 * size // 1_000_000)):
        bench.land(f"members_{date(day)}.csv", members.select(day))
    bench.time("all at once", "load")


@case
def fifty_sources(bench, size):
    members = Members(size // 10)
    model = dimension(members)
    for number in range(49):
        model["sources"][f"other{number}"] = members.source() | {"files": f"other{number}_*"}
        model["dimensions"][f"other{number}"] = {"source": f"other{number}", "scd": 2}
        bench.land(f"other{number}_{date(0)}.csv", Members(100).select(0))
    days(bench, members, model)


@case
def one_source(bench, size):
    """The yardstick for `fifty_sources`."""
    members = Members(size // 10)
    days(bench, members, dimension(members))


@case
def extraction(bench, size):
    rows = duckdb.sql(f"SELECT id, name, city, 1 FROM ({Members(size // 5, key='integer').select(0)})").fetchall()
    with sqlite3.connect(bench.path / "shop.sqlite") as db:
        db.execute("CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT, city TEXT, version INTEGER)")
        db.executemany("INSERT INTO members VALUES (?, ?, ?, ?)", rows)
    source = {"connection": "shop", "table": "members", "mode": "changes", "version": "version"}
    model = {"connections": {"shop": f"sqlite:///{bench.path / 'shop.sqlite'}"}, "sources": {"members": source}}
    bench.model(model | {"dimensions": {"member": {"source": "members", "scd": 2}}})
    bench.time("first", "load")
    with db:
        db.execute("UPDATE members SET city = 'Elsewhere', version = 2 WHERE id % 100 = 0")
    bench.time("1% changed", "load")
    bench.time("nothing new", "load")


@case
def hundred_days(bench, size):
    """Slow to run, so it runs only when it is named."""
    members = Members(size)
    bench.model(dimension(members))
    for day in range(102):
        bench.land(f"members_{date(day)}.csv", members.select(day))
        bench.time("days 2 to 4" if 1 <= day <= 3 else "days 99 to 101" if day >= 98 else "", "load")
        bench.prune_archive(keep=1)


@case
def steady_feed(bench, size):
    """20,000 changes a day, whatever the size of the tables."""
    members = Members(size, period=max(2, size // 20_000))
    days(bench, members, dimension(members, "changes"), count=4)


ON_REQUEST = {"hundred_days"}

"""Aggregates over lookups and facts: the same in any order of rows, and right for keys with very many."""

import datetime as dt
import math
import random

import pytest

MODEL = """
sources:
  customers: {files: customers*, mode: snapshot, key: id, columns: {id: text, city: text}}
  sales:
    files: sales*
    mode: changes
    key: n
    effective_at: ts
    deleted_when: op = 'D'
    columns: {op: text, n: integer, id: text, ts: timestamp, amount: "decimal(12,2)", city: text, x: float}
dimensions:
  customer: {source: customers, scd: 2, lookups: {s: {source: sales, by: id, to: id}}}
"""
START = dt.datetime(2026, 1, 1)


def sales(*rows):
    return "\n".join(["op,n,id,ts,amount,city,x", *rows, ""])


def amend(folder, section, name, **settings):
    folder.amend(str({section: {name: settings}}))


@pytest.fixture
def shop(folder):
    folder.model(MODEL)
    folder.land({"customers_2026-01-01.csv": "id,city\n1,Oslo\n"})
    return folder


def busy_history(count):
    """One customer's sales, which change and are deleted, as events and as the rows that hold after each."""
    chance, events, alive, states = random.Random(1), [], {}, {}
    for minute in range(1, count):
        time, n = START + dt.timedelta(minutes=minute), chance.randrange(count // 3)
        if chance.random() < 0.25:
            alive.pop(n, None)
            events.append(f"D,{n},1,{time},,,")
        else:
            amount = chance.choice([None, *range(-9, 30)])
            alive[n] = {"n": n, "amount": amount, "city": chance.choice(["Oslo", "Rome", "Brno"]), "x": chance.random()}
            events.append(f"U,{n},1,{time},{'' if amount is None else amount},{alive[n]['city']},{alive[n]['x']!r}")
        states[time] = list(alive.values())
    return sales(*events), states


def known(rows):
    return [row["amount"] for row in rows if row["amount"] is not None]


def best(rows, choose):
    rows = [row for row in rows if row["amount"] is not None]
    return choose(rows, key=lambda row: (row["amount"], row["n"]))["city"] if rows else None


TOTALS = {
    "count(s.amount)": lambda rows: len(known(rows)),
    "sum(s.amount)": lambda rows: sum(known(rows)) if known(rows) else None,
    "avg(s.amount)": lambda rows: sum(known(rows)) / len(known(rows)) if known(rows) else None,
    "min(s.amount)": lambda rows: min(known(rows), default=None),
    "bool_or(s.amount > 28)": lambda rows: max(known(rows)) > 28 if known(rows) else None,
    "arg_max(s.city, s.amount)": lambda rows: best(rows, max),
    "arg_min(s.city, s.amount)": lambda rows: best(rows, min),
    "count(DISTINCT s.amount) FILTER (WHERE s.n > 5)": lambda rows: len({*known(row for row in rows if row["n"] > 5)}),
    "count(*) FILTER (WHERE s.city = city)": lambda rows: sum(row["city"] == "Oslo" for row in rows),
    "sum(s.x)": lambda rows: pytest.approx(math.fsum(row["x"] for row in rows), rel=1e-15) if rows else None,
}


@pytest.mark.parametrize("count", [30, pytest.param(400, marks=pytest.mark.smoke)])
@pytest.mark.slow
def test_totals_are_those_of_the_rows_that_hold_at_each_time(shop, count):
    events, states = busy_history(count)
    columns = {f"t{number}": text for number, text in enumerate(TOTALS)}
    amend(shop, "dimensions", "customer", attributes=columns)
    shop.amend("sources: {visits: {files: visits*, mode: append, columns: {id: text, city: text, ts: timestamp}}}")
    lookups = {"s": {"source": "sales", "by": "id", "to": "id"}}
    amend(shop, "facts", "visit", source="visits", at="ts", lookups=lookups, measures=columns)
    visits = "id,city,ts\n" + "".join(f"1,Oslo,{time}\n" for time in states)
    shop.load({"sales_2026-01-02.csv": events, "visits_2026-01-02.csv": visits})
    expected = {time: [total(rows) for total in TOTALS.values()] for time, rows in states.items()}
    names = ", ".join(columns)
    for query in (
        f"SELECT ts, {names} FROM mart.fact_visit",
        f"""SELECT ts, {names} FROM history.visits v
            JOIN mart.dim_customer d ON d.id = v.id AND valid_from <= ts AND ts < valid_to""",
    ):
        assert {row["ts"]: [row[name] for name in columns] for row in shop.warehouse.query(query)} == expected


def test_a_type_1_total_is_that_of_the_members_last_instant(shop):
    names = {"from": "string_agg(s.city, '+' ORDER BY s.ts)", "scd": 1}
    amend(shop, "dimensions", "customer", attributes={"cities": names, "paid": "count(s.n) > 0"})
    shop.load(
        {
            "sales_2026-01-09.csv": sales("I,1,1,2026-01-02,1,a,", "I,2,1,2026-01-03,1,b,", "I,3,1,2026-01-05,1,c,"),
            "customers_2026-01-05.csv": "id,city\n2,Rome\n",
        }
    )
    assert shop.rows("SELECT cities, paid, valid_to FROM mart.dim_customer WHERE id = '1'") == [
        "a+b False 2026-01-02",
        "a+b True 2026-01-05",
    ]


@pytest.mark.only("duckdb")
def test_a_key_with_very_many_rows_in_two_lookups(shop):
    count = 30_000
    attributes = {"n": "count(s.n)", "top": "max(again.n)", "middle": {"from": "median(s.n)", "scd": 1}}
    lookups = {"again": {"source": "sales", "by": "id", "to": "id"}}
    amend(shop, "dimensions", "customer", attributes=attributes, lookups=lookups)
    rows = (f"I,{n},1,{START + dt.timedelta(seconds=n)},1,," for n in range(1, count + 1))
    shop.load({"sales_2026-01-02.csv": sales(*rows)})
    assert shop.rows("SELECT count(*), max(n), max(middle) FROM mart.dim_customer WHERE n = top") == [
        "30000 30000 15000.5"
    ]


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 1, 2)])
def test_ties_go_by_the_key_and_floats_add_up_exactly(shop, order):
    def totals(s):
        return {
            "cities": f"string_agg({s}city, '' ORDER BY {s}ts)",
            "high": f"arg_max({s}city, {s}ts)",
            "low": f"arg_min({s}city, {s}ts)",
            "total": f"sum({s}x)",
            "mean": f"avg({s}x * 3)",
        }

    amend(shop, "dimensions", "customer", attributes=totals("s."), scd=1)
    amend(shop, "facts", "sale", source="sales", attributes=["city", "ts", "x"])
    amend(shop, "aggregates", "all", fact="sale", measures=totals(""))
    rows = {1: "a,1e17", 2: "b,0.25", 3: "c,-1e17"}
    for n in order:
        shop.load({f"sales_2026-01-02_{n}.csv": sales(f"I,{n},1,2026-01-02,1,{rows[n]}")})
    for table in ("agg_all", "dim_customer WHERE is_current"):
        assert shop.rows(f"SELECT cities, high, low, total, mean FROM mart.{table}") == ["abc c a 0.25 0.25"]
    shop.warehouse.verify()


@pytest.mark.only("duckdb")
def test_a_sum_of_many_quotients_is_the_same_on_every_thread(folder):
    folder.amend("aggregates: {all: {fact: sale, measures: {net: sum(amount / 1.21)}}}")
    cents = [n * 7919 % 1_000_003 for n in range(400_000)]
    lines = (f"{n},,,{cent // 100}.{cent % 100:02}\n" for n, cent in enumerate(cents))
    folder.load({"sales_2026-01-02.csv": "sale_id,id,sold_at,amount\n" + "".join(lines)})
    assert folder.warehouse.query("SELECT net FROM mart.agg_all") == [{"net": pytest.approx(sum(cents) / 121, 1e-13)}]
    for _ in range(3):
        folder.warehouse.verify()


def test_a_sum_of_floats_keeps_very_large_very_small_and_infinite_values(shop):
    amend(shop, "facts", "sale", source="sales", attributes=["city", "x", "amount"])
    amend(shop, "aggregates", "all", fact="sale", by="city", measures={"total": "sum(x / amount)"})
    values = {"large": "1,1e200", "small": "1,1e-200", "infinite": "0,1", "none": "1,", "plain": "1,0.1"}
    rows = [f"I,{n},1,2026-01-02,{cells.replace(',', f',{city},')}" for n, (city, cells) in enumerate(values.items())]
    shop.load({"sales_2026-01-02.csv": sales(*rows)})
    assert shop.rows("SELECT city, total FROM mart.agg_all") == [
        "infinite inf",
        "large 1e+200",
        "none -",
        "plain 0.1",
        "small 1e-200",
    ]


@pytest.mark.only("duckdb")
def test_duckdbs_other_aggregates_read_rows_without_a_key_in_one_order(folder):
    folder.model("""
        sources: {sales: {files: sales*, mode: append, columns: {city: text, x: float}}}
        facts: {sale: {source: sales, attributes: [city, x]}}
        aggregates:
          all:
            fact: sale
            measures:
              usual: mode(city)
              cities: array_to_string(list(city ORDER BY x > 0), '')
              weighted: weighted_avg(x, 2)
    """)
    folder.load({"sales_2026-01-02.csv": "city,x\na,1\n"})
    folder.load({"sales_2026-01-01.csv": "city,x\nb,2\n"})
    assert folder.rows("SELECT usual, cities, weighted FROM mart.agg_all") == ["b ba 1.5"]

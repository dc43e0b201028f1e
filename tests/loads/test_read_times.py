"""At which time facts, lookups and bridges read other tables."""

import pytest

RATES = """
sources:
  rates:
    {files: rates*, mode: changes, key: ccy, effective_at: day, columns: {ccy: text, day: date, rate: integer}}
  sales: {files: sales*, mode: append, key: n, columns: {n: integer, ccy: text, day: date}}
facts:
  sale: {source: sales, at: day, lookups: {fx: {source: rates, by: ccy}}, measures: {rate: fx.rate}}
"""
FILES = {
    "rates_2026-03-01.csv": "ccy,day,rate\nEUR,2026-02-01,20\nEUR,2026-03-01,25\n",
    "sales_2026-03-01.csv": "n,ccy,day\n1,EUR,2026-01-01\n2,EUR,2026-02-01\n3,EUR,2026-03-01\n",
}


@pytest.mark.parametrize(
    ("source", "lookup", "expected"),
    [
        ("", "", "20 20 25"),
        ("", "backdate: false", "- 20 25"),
        ("business_dates: true", "", "- 20 25"),
        ("business_dates: true", "backdate: true", "20 20 25"),
        ("", "where: rate < 25", "20 20 -"),
        ("", "where: rate = 25", "- - 25"),
    ],
)
def test_only_a_keys_first_state_reaches_back(folder, source, lookup, expected):
    folder.model(RATES)
    folder.amend(f"{{sources: {{rates: {{{source}}}}}, facts: {{sale: {{lookups: {{fx: {{{lookup}}}}}}}}}}}")
    folder.load(FILES)
    assert [row.split()[1] for row in folder.rows("SELECT n, rate FROM mart.fact_sale")] == expected.split()


def test_a_backdated_child_reaches_back_for_its_first_parent_alone(folder):
    folder.model(RATES)
    folder.amend("""
        facts:
          sale:
            lookups: {fx: {by: n * 5 + 15, to: rate, backdate: true}}
            measures: {rate: count(fx.ccy)}
    """)
    folder.load(FILES)
    assert folder.rows("SELECT n, rate FROM mart.fact_sale") == ["1 1", "2 0", "3 0"]


def test_a_date_begins_at_local_midnight_and_keeps_its_date_key(folder):
    folder.model(RATES)
    folder.amend("""
        sources: {rates: {timezone: America/Chicago}, sales: {timezone: America/Chicago}}
        dates: {timezone: America/Los_Angeles}
        facts: {sale: {dimensions: {day: {dimension: date, by: day}}}}
    """)
    folder.load(FILES)
    assert folder.rows("SELECT day_key, rate FROM mart.fact_sale") == ["20260101 20", "20260201 20", "20260301 25"]


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
def test_both_ends_of_time_have_a_date_key(folder, zone):
    folder.amend(f"dates: {{timezone: {zone}, holidays: DE}}")
    folder.amend("facts: {sale: {dimensions: {day: {dimension: date, by: sold_at}}}}")
    times = ["0001-01-01 00:00:00", "1900-01-01 00:00:00", "9999-12-31 23:59:59", "9999-12-31 20:00:00", ""]
    rows = "".join(f"{number},1,{time},1\n" for number, time in enumerate(times))
    folder.load({"sales_2026-01-01.csv": f"sale_id,id,sold_at,amount\n{rows}"})
    assert folder.rows("SELECT sale_id, date_key FROM mart.fact_sale JOIN mart.dim_date ON date_key = day_key") == [
        "0 10101",
        "1 19000101",
        "2 99991231",
        "3 99991231",
        "4 -1",
    ]


def test_a_days_dump_is_read_at_its_end_without_its_rejected_keys(folder):
    folder.model("""
        sources:
          accounts:
            files: accounts*
            mode: snapshot
            key: id
            effective_at: ts
            timezone: Europe/Prague
            max_rejects: 1
            columns: {id: integer, balance: integer, ts: timestamp}
        dimensions: {account: {source: accounts, scd: 2}}
        facts: {balance: {source: accounts, grain: every_dump, dimensions: {account: id}}}
    """)
    query = "SELECT f.id, balance, read_at FROM mart.fact_balance f JOIN mart.dim_account USING (account_key)"
    folder.load({"accounts_2026-01-01.csv": "id,balance,ts\n1,10,2026-01-01 09:00\n2,5,2026-01-01 09:00\n"})
    folder.load({"accounts_2026-01-02.csv": "id,balance,ts\n1,11,2026-01-02 15:00\n2,x,2026-01-02 15:00\n"})
    rows = ["1 10 2026-01-01 22:59:59.999999", "1 11 2026-01-02 22:59:59.999999", "2 5 2026-01-01 22:59:59.999999"]
    assert folder.rows(query) == rows
    folder.load({"accounts_2026-01-02.csv": "id,balance,ts\n1,11,2026-01-02 15:00\n2,5,2026-01-01 09:00\n"})
    assert folder.rows(query) == [*rows, "2 5 2026-01-02 22:59:59.999999"]
    folder.warehouse.verify()


@pytest.mark.parametrize(
    ("backdate", "expected"),
    [
        ("true", ["Oslo Ann MIN 2026-02-01", "Rome Ann 2026-02-01 MAX", "Rome Bob 2026-04-01 MAX"]),
        ("false", ["Rome Ann 2026-03-01 MAX", "Rome Bob 2026-04-01 MAX"]),
    ],
)
def test_a_bridges_earliest_rows_reach_back_with_its_first_dimension(folder, backdate, expected):
    folder.model(f"""
        sources:
          accounts: {{files: accounts*, mode: snapshot, key: id, columns: {{id: text, city: text}}}}
          holders: {{files: holders*, mode: snapshot, key: name, columns: {{id: text, name: text}}}}
        dimensions:
          account: {{source: accounts, scd: 2, backdate: true}}
          person: {{source: holders, scd: 2}}
        bridges: {{holder: {{source: holders, dimensions: {{account: id, person: name}}, backdate: {backdate}}}}}
    """)
    folder.load({"accounts_2026-01-01.csv": "id,city\n1,Oslo\n", "holders_2026-04-01.csv": "id,name\n1,Ann\n1,Bob\n"})
    folder.load({"accounts_2026-02-01.csv": "id,city\n1,Rome\n", "holders_2026-03-01.csv": "id,name\n1,Ann\n"})
    query = """
        SELECT city, name, min(b.valid_from), max(b.valid_to) FROM mart.bridge_holder b
        JOIN mart.dim_account USING (account_key) JOIN mart.dim_person USING (person_key) GROUP BY city, name"""
    assert folder.rows(query) == expected
    folder.warehouse.verify()

"""examples/brokerage gives the tables that `brokerage_rules` states, in whatever order its batches come."""

import runpy
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from brokerage_rules import MAX, Expected
from support.folder import Folder

EXAMPLE = Path(__file__).parents[2] / "examples/brokerage"
BUSINESS_KEYS = {
    "broker": "employee_id",
    "customer": "c_id",
    "account": "ca_id",
    "company": "cik",
    "security": "symbol",
}
LOADS = {"in order": [[0], [1], [2]], "in reverse": [[2], [1], [0]], "at once": [[0, 1, 2]]}


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    brokerage = runpy.run_path(str(EXAMPLE / "generate.py"))["Brokerage"]
    return brokerage(seed=1).play().write(tmp_path_factory.mktemp("batches"))


@pytest.fixture(scope="module")
def expected(batches):
    return Expected(batches)


def mart(warehouse, names):
    """The tables as the rules write them. Inferred and deleted members are kept, so that any is a difference."""
    tables = {name: warehouse.query(f"SELECT * FROM mart.{name}") for name in names}
    members = {
        f"{name}_key": {row[f"{name}_key"]: (row[key], row["valid_from"]) for row in tables[f"dim_{name}"]}
        for name, key in BUSINESS_KEYS.items()
    }
    for name, rows in tables.items():
        own_key = f"{name.removeprefix('dim_')}_key"
        tables[name] = [
            {
                column: members[column][value] if column in members else value
                for column, value in row.items()
                if not (column in (own_key, "read_at") or column.startswith("_") or column.endswith("_run_id"))
                and (value or column not in ("is_inferred", "is_deleted"))
            }
            for row in rows
            if row.get(own_key) != -1
        ]
    return tables


def counted(rows):
    return Counter(tuple(sorted(row.items())) for row in rows)


@pytest.mark.parametrize("order", LOADS)
@pytest.mark.slow
def test_every_table_follows_the_rules(tmp_path, fresh, batches, expected, order):
    folder = Folder(tmp_path, fresh())
    for name in ("starvault.yml", "readers.py"):
        shutil.copy(EXAMPLE / "model" / name, tmp_path)
    for numbers in LOADS[order]:
        for batch in (batches[number] for number in numbers):
            shutil.copytree(batch, folder.landing / batch.parent.name / batch.name)
        assert folder.load().problems == []
        assert folder.files("landing") == []
    for name, rows in mart(folder.warehouse, expected.tables).items():
        assert counted(rows) == counted(expected.tables[name]), name
    verified = folder.warehouse.verify()
    assert (verified.status, verified.problems) == ("ok", [])


def changes(rows, key):
    """Each row that follows another of its member, with the names of the attributes that changed."""
    for before, row in pairwise(rows):
        if before[key] == row[key]:
            yield row, {name for name in row if row[name] != before[name]} - {"valid_from", "valid_to", "is_current"}


def test_the_data_has_hard_customers_and_accounts(expected):
    tables, first = expected.tables, expected.first_date
    accounts, customers = list(changes(tables["dim_account"], "ca_id")), list(changes(tables["dim_customer"], "c_id"))
    for is_later in (False, True):  # in the XML, and in the delimited changes
        changed = [names for row, names in accounts if (row["valid_from"] > first) == is_later]
        assert {"customer_key"} in changed
        assert {"status"} in changed  # closed
        assert {"customer_key", "status"} in changed  # its customer became inactive
    assert {"broker_key"} in [names for _, names in accounts]
    assert any(names == {"email2"} and not row["email2"] and row["valid_from"] < first for row, names in customers)
    assert {row["gender"] for row in tables["dim_customer"]} == {"F", "M", "U"}
    assert {(row["phone1"] or " ")[0] for row in tables["dim_customer"]} == {"+", "(", "5", " "}
    assert any(row["agency_id"] for row in tables["dim_customer"])


def test_the_data_has_hard_prospects(expected):
    prospects = expected.tables["dim_prospect"]
    assert {row["is_customer"] for row in prospects} == {False, True}
    assert {row["record_date_key"] for row in prospects} == {20170707, 20170708, 20170709}
    assert not all(row["is_current"] for row in prospects)
    tags = {tag for row in prospects for tag in (row["nameplate"] or "none").split("+")}
    assert tags == {"HighValue", "Expenses", "Boomer", "MoneyAlert", "Spender", "Inherited", "none"}


def test_the_data_has_hard_companies(expected):
    securities = [record for days in expected.securities.values() for record in days.values()]
    for records in (securities, expected.financials):
        assert {record["name_or_cik"].isdigit() for record in records} == {False, True}
    latest = [expected.securities.at(symbol, MAX) for symbol in expected.securities]
    by_name = [record for record in latest if not record["name_or_cik"].isdigit()]
    assert any(record["name_or_cik"] != expected.companies.at(record["cik"], MAX)["name"] for record in by_name)
    assert {"company_key"} in [names for _, names in changes(expected.tables["dim_security"], "symbol")]


def test_the_data_has_hard_facts(expected):
    tables = expected.tables
    across = {(7, 8), (7, 9), (8, 9)}
    for name, start, end in (
        ("fact_trade", "create_date_key", "close_date_key"),
        ("fact_watches", "placed_date_key", "removed_date_key"),
    ):
        batches = {(max(row[start], 20170707) % 100, max(row[end], 20170707) % 100) for row in tables[name]}
        assert batches & across
        assert any(row[end] == -1 for row in tables[name])
    assert {row["status"] for row in tables["fact_trade"]} == {"Pending", "Submitted", "Completed", "Canceled"}
    completed = [row for row in tables["fact_trade"] if row["status"] == "Completed"]
    at_close = [expected.account_keys(row["account_key"][0], row["closed_at"]) for row in completed]
    assert any(keys["account_key"] != row["account_key"] for keys, row in zip(at_close, completed, strict=True))
    assert len(tables["fact_cash_balances"]) < len(completed)  # two transactions on a day
    prices = sorted(tables["fact_market_history"], key=lambda row: (row["dm_s_symb"], row["dm_date"]))
    later = [(before, row) for before, row in pairwise(prices) if before["dm_s_symb"] == row["dm_s_symb"]]
    assert any(row["year_high"] < before["year_high"] or row["year_low"] > before["year_low"] for before, row in later)
    assert any(row["day_high"] == row["year_high"] and row["date_key"] != row["year_high_date_key"] for row in prices)
    assert {row["message"] for row in tables["messages"]} == {
        *("Invalid customer tier", "DOB out of range", "Invalid SPRating", "Invalid trade commission"),
        *("Invalid trade fee", "No earnings for company", "Inserted rows"),
    }

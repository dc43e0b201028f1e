import json

import pytest
from support.folder import SALES, VERSIONS, customers, sales

from starvault import CheckFailed, StarvaultError

MONDAY = {"customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Rome"), "sales_2026-01-01.csv": sales("1,1,,5")}


def test_plan_lists_rows_and_changes_nothing(folder):
    folder.load(MONDAY)
    folder.land({"customers_2026-01-02.csv": customers("1,Ana,Pisa", "2,Ben,Rome")})
    plan = json.loads(folder.command("plan", "--rows", "--json").output)
    assert sorted((row["_action"], row["city"]) for row in plan["rows"]["mart.dim_customer"]) == [
        ("I", "Pisa"),
        ("U", "Oslo"),
    ]
    assert folder.rows(VERSIONS) == ["1 Oslo 2026-01-01 MAX", "2 Rome 2026-01-01 MAX"]
    assert folder.rows("SELECT run_id FROM audit.runs") == ["1"]
    assert [file.file_name for file in folder.warehouse.status().waiting] == ["customers_2026-01-02.csv"]


def test_plan_shows_the_values_of_a_row_that_would_go(local):
    local.load(MONDAY)
    local.land({"sales_2026-01-01.csv": sales("2,1,,6")})
    rows = local.warehouse.plan(replace=True, rows=10).rows["mart.fact_sale"]
    assert sorted((row["_action"], row["sale_id"], row["amount"]) for row in rows) == [("D", 1, 5), ("I", 2, 6)]


def test_plan_and_status_create_no_warehouse(local):
    local.land(MONDAY)
    assert "mart.fact_sale" in local.command("plan").output
    assert "waiting    sales_2026-01-01.csv" in local.command("status").output
    assert not list(local.path.glob("*.duckdb*"))


def test_undo_asks_which_of_two_namesakes_and_a_withdrawn_file_may_come_again(folder):
    for day, city in [(1, "Oslo"), (2, "Rome")]:
        folder.load({"customers.csv": customers(f"1,Ana,{city}")}, as_of=f"2026-01-0{day}")
    with pytest.raises(StarvaultError, match="--as-of"):
        folder.warehouse.undo("customers.csv")
    folder.warehouse.undo("customers.csv", as_of="2026-01-02")
    folder.warehouse.undo(str(folder.path / "archive/customers/2026-01-01/customers.csv"))
    assert folder.rows(VERSIONS) == []
    folder.load({"customers.csv": customers("1,Ana,Rome")}, as_of="2026-01-02")
    assert folder.rows(VERSIONS) == ["1 Rome 2026-01-02 MAX"]


def table(folder, label):
    return folder.warehouse._project().model({}).tables()[label]


@pytest.mark.parametrize(
    ("label", "column", "value"),
    [
        ("mart.dim_customer", "city", "'Typo'"),
        ("mart.fact_sale", "amount", "amount + 1"),
        ("mart.fact_sale", "customer_key", "-1"),
    ],
)
def test_verify_catches_an_edit_and_rebuild_repairs_it(folder, label, column, value):
    folder.load(MONDAY)
    edited = table(folder, label)
    before = folder.rows(SALES)
    with folder.behind_its_back() as engine:
        (key,) = edited.key
        engine.update(edited, engine.work("edit", f"SELECT {key}, {value} AS {column} FROM {edited}").name, (column,))
    with pytest.raises(CheckFailed, match=label):
        folder.warehouse.verify()
    folder.warehouse.rebuild()
    folder.warehouse.verify()
    assert folder.rows(SALES) == before


def test_verify_catches_edited_history_and_doubled_rows(folder):
    folder.amend("dimensions: {customer: {attributes: {name: null}}}")
    folder.load(MONDAY)
    journal, dimension = table(folder, "history.customers"), table(folder, "mart.dim_customer")
    with folder.behind_its_back() as engine:
        engine.update(journal, engine.work("edit", f"SELECT id, _as_of, 'Typo' AS name FROM {journal}").name, ("name",))
    folder.warehouse.verify()
    with pytest.raises(CheckFailed, match=r"history\.customers: 0 rows are missing, 2 differ"):
        folder.warehouse.verify(archive=True)
    with folder.behind_its_back() as engine:
        cells = ", ".join(
            "customer_key + 900 AS customer_key" if name == "customer_key" else name for name in dimension.columns
        )
        engine.insert(dimension, engine.work("twin", f"SELECT {cells} FROM {dimension} WHERE id = '2'").name)
    with pytest.raises(CheckFailed, match="more than once"):
        folder.warehouse.verify()

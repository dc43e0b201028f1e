"""Tables that starvault did not make are never dropped or changed."""

import pytest
from support.folder import STAR, customers

pytestmark = pytest.mark.only("duckdb", "postgres")
DUMP = {"customers_2026-01-01.csv": customers("1,Ana,Oslo")}


def make(folder, kind, label):
    with folder.behind_its_back() as engine:
        engine.rows(f"CREATE SCHEMA IF NOT EXISTS {label.split('.')[0]}; CREATE {kind} {label} AS SELECT 7 AS theirs")


@pytest.mark.parametrize(
    ("kind", "label"),
    [
        ("TABLE", "mart.dim_customer"),
        ("VIEW", "mart.dim_customer"),
        ("TABLE", "mart.cities"),
        ("VIEW", "mart.cities"),
        ("TABLE", "history.customers"),
        ("TABLE", "audit.runs"),
    ],
)
def test_a_name_that_is_taken_refuses_the_load(folder, kind, label):
    folder.model(STAR + "views: {cities: SELECT city FROM mart.dim_customer}")
    make(folder, kind, label)
    folder.land(DUMP)
    for command in ("load", "migrate"):
        result = folder.command(command)
        assert result.exit_code == 1
        assert f"{label} already exists" in result.output and "Rename it" in result.output
    assert (folder.rows(f"SELECT * FROM {label}"), folder.files("landing")) == (["7"], list(DUMP))


def test_other_tables_outlast_every_command(folder):
    make(folder, "TABLE", "mart.budget"), make(folder, "VIEW", "history.notes")
    folder.load(DUMP)
    folder.amend("facts: null")
    for command in ("migrate", "rebuild", "erase customers 1", "verify"):
        assert folder.command(*command.split()).exit_code == 0
    assert folder.rows("SELECT * FROM mart.budget UNION ALL SELECT * FROM history.notes") == ["7", "7"]

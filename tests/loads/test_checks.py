import json
import sys
from decimal import Decimal

import pytest
from support.folder import customers, sales

from starvault import CheckFailed, ModelError, StarvaultError
from starvault.audit.checks import judge

KNOWN = """
checks:
  known:
    source: SELECT sum(amount) FROM history.sales
    target: SELECT sum(amount) FROM mart.fact_sale WHERE customer_key <> -1
    error: 0.1
    warn: 0.01
"""


@pytest.mark.parametrize(
    ("source", "target", "error", "warn", "status"),
    [
        (100, 95, 0.05, None, "ok"),
        (100, "94.99999999999999999999999999999999", 0.05, None, "error"),
        (-100, -106, 0.1, 0.05, "warning"),
        (100, 101, None, None, "error"),
        (100, 500, None, 0.5, "warning"),
        (100, 500, -1, -1, "ok"),
        (0, 0, 0, None, "ok"),
        (None, None, 0, None, "ok"),
        (0, 1, 9, None, "error"),
        (None, 0, 9, None, "error"),
        (1, None, -1, 9, "warning"),
        (1, 0, 1, None, "ok"),
    ],
)
def test_tolerances(source, target, error, warn, status):
    assert judge("job", "label", source, target, error, warn).status == status


@pytest.mark.smoke
def test_a_failed_check_is_kept_and_nothing_else_is(folder):
    folder.amend(KNOWN)
    assert folder.load({"sales_2026-01-01.csv": sales("1,1,,100", "2,,,2")}).warnings[0].startswith("Check known")
    with pytest.raises(CheckFailed, match=r"the source gives 152\.00 and the target 100\.00"):
        folder.load({"sales_2026-01-02.csv": sales("3,,,50")})
    assert folder.rows("SELECT run_id, status FROM audit.checks WHERE label = 'known'") == ["1 warning", "2 error"]
    assert folder.rows("SELECT sale_id FROM history.sales") == ["1", "2"]


def test_each_load_reconciles_rows_and_sums(folder):
    folder.amend("sources: {sales: {max_rejects: 1}}")
    report = folder.load({"sales_2026-01-01.csv": sales("1,1,,1.25", "1,1,,1.25", "2,1,,x", "3,1,,2")})
    assert {check.label: (check.source_value, check.target_value) for check in report.checks} == {
        "history.sales rows": (4, 4),
        "mart.fact_sale rows": (2, 2),
        "mart.fact_sale amount": (Decimal("3.25"), Decimal("3.25")),
    }


def test_reconciliation_stops_a_load_on_an_edited_journal(folder):
    folder.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Rome")})
    with folder.behind_its_back() as engine:
        journal = folder.warehouse._project().model({}).sources["customers"].table
        engine.delete(journal, engine.values([("2",)], {"id": "text"}), ("id",))
    with pytest.raises(CheckFailed, match=r"history\.customers keys"):
        folder.load({"customers_2026-01-02.csv": customers("3,Cy,Kyiv")})


def test_a_check_must_give_one_number(local):
    local.amend("checks: {c: {source: SELECT 1, target: 'SELECT 1, 2'}}")
    with pytest.raises(ModelError, match=r"checks\.c\.target: the query must give one number"):
        local.load({"sales_2026-01-01.csv": sales("1,1,,1")})


def test_another_tools_job(folder):
    warehouse = folder.warehouse
    for target, outcome in [("100", 1), (98, 2)]:
        warehouse.check_begin("it's a job", "rows", 100)
        assert warehouse.check_end("it's a job", "rows", target, error=0.05, warn=0.01) == outcome
    assert folder.command("check", "begin", "job", "loss", "-100").exit_code == 0
    with pytest.raises(CheckFailed):
        warehouse.check_end("job", "loss", -50)
    with pytest.raises(StarvaultError, match="check begin"):
        warehouse.check_end("job", "loss", -100)
    assert folder.rows("SELECT status FROM audit.checks") == ["error", "ok", "warning"]


def test_a_command_hears_of_warnings_and_failures(local):
    script = "import sys; print(sys.stdin.read(), file=open('heard.jsonl', 'a'))"
    local.amend(KNOWN + f"hook: {{command: {json.dumps([sys.executable, '-c', script])}}}")
    for day, row in enumerate(["1,1,,100", "2,,,2", "3,,,$(touch owned)"], 1):
        local.land({f"sales_2026-01-0{day}.csv": sales(row)})
        local.command("load")
    heard = [json.loads(line) for line in (local.path / "heard.jsonl").read_text().splitlines()]
    assert [(event["level"], event["run_id"]) for event in heard] == [("warning", 2), ("failure", 3)]
    assert "$(touch owned)" in heard[1]["message"]
    assert not (local.path / "owned").exists()


def test_a_hook_that_fails_changes_no_outcome(local):
    (local.path / "alerts.py").write_text("def tell(event):\n    raise OSError(event['checks'][0]['label'])\n")
    local.amend(KNOWN + "hook: {python: 'alerts:tell'}")
    local.land({"sales_2026-01-01.csv": sales("1,1,,100", "2,,,2")})
    result = local.command("load", "--fail-on-warning")
    assert result.exit_code == 3
    assert "The hook failed (OSError('known'))" in result.stderr

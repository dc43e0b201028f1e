"""The manual's examples run, its links lead somewhere, and it names every command, option and setting."""

import inspect
import re
import shlex
import textwrap
from pathlib import Path

import click
import msgspec
import pytest

from starvault import Warehouse
from starvault.cli import app
from starvault.model import settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return [
        textwrap.dedent(block) for block in re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    ]


def assemble(folder, page):
    first, *others = blocks(page, "yaml")
    folder.model(first)
    for block in others:
        folder.amend(block)


def run_commands(folder, block):
    results = [folder.command(*shlex.split(line)[1:]) for line in block.splitlines()]
    assert [result.exit_code for result in results] == [0] * len(results)
    return "".join(result.output for result in results)


def test_the_readme(local):
    assemble(local, "README.md")
    local.land(
        {
            "customers_2026-01-31.csv": "customer_id,name,city\n1,Ana,Oslo\n",
            "sales_2026-02-01.csv": "id,customer_id,sold_at,amount\n1,1,2026-02-01 10:00,12.50\n",
        }
    )
    assert re.search(r"Oslo +12\.50", run_commands(local, blocks("README.md", "sh")[1]))


def test_the_model_page(folder):
    assemble(folder, "docs/model.md")
    (folder.path / "rules.py").write_text(blocks("docs/model.md", "python")[0])
    folder.load(
        {
            "customers_2026-01-01.csv": "customer_id,name,city,branch_id,Date of birth\n1,ana,,7,31/12/2020\n",
            "branches_2026-01-01.csv": "op,branch_id,name,changed_at\nI,7,Quay,2025-01-01\n",
            "payments_2026-01-02.csv": "id,customer_id,paid_at,amount,channel\n1,1,2026-01-31 23:30,20000,card\n",
        }
    )
    shown = "SELECT city, initial, born_key, payment_count, label FROM mart.dim_customer WHERE is_current"
    assert folder.rows(shown) == ["<unset> A 20201231 1 ana (Quay)"]
    assert folder.rows('SELECT "month", city, total FROM mart.agg_monthly') == ["2 <unset> 20000.00"]
    assert folder.rows("SELECT cents, paid_time_key FROM mart.large_payments") == ["2000000.00 3000"]


def test_the_vault_page(folder):
    assemble(folder, "docs/vault.md")
    folder.load(
        {
            "crm_2026-01-01.csv": "id,name,email\n1,Ana,A@example.com\n2,Ann,a@example.com\n3,Cy,nowhere\n",
            "billing_2026-01-01.csv": "client_no,plan\n1,gold\n",
            "accounts_2026-01-01.csv": "account_id,owner_id,role\nA1,1,owner\n",
            "transfers_2026-01-02.csv": "transfer_id,src,dst,sent_at,amount\n1,A1,A2,2026-01-02,5\n",
        }
    )
    assert folder.rows('SELECT customer_id, email, "plan" FROM mart.dim_customer WHERE is_current') == [
        "1 a@example.com gold"
    ]
    payees = (
        "SELECT a.account_id, f.amount FROM mart.fact_transfer f JOIN mart.dim_account a ON a.account_key = f.payee_key"
    )
    assert folder.rows(payees) == ["A2 5.00"]


def test_the_operating_page(local):
    assemble(local, "docs/operating.md")
    hook = local.path / "tell-someone.sh"
    hook.write_text('#!/bin/sh\necho "$STARVAULT_LEVEL" > heard\n')
    hook.chmod(0o755)
    assert local.load({"sales_2026-01-01.csv": "id,amount\n1,5\n"}).checks[-1].label == "revenue"
    run_commands(local, blocks("docs/operating.md", "sh")[0])
    assert (local.path / "heard").read_text() == "warning\n"


def test_the_api_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STARVAULT_WAREHOUSE", raising=False)
    names = {}
    exec(blocks("docs/api.md", "python")[0], names)
    assert names["report"].status == "ok"
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for name, method in inspect.getmembers(Warehouse, inspect.isfunction):
        if not name.startswith("_"):
            assert f"{name}(" in text
            assert [word for word in inspect.signature(method).parameters if word != "self" and word not in text] == []


def test_every_command_and_option_is_listed():
    text = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    commands = dict(app.commands) | {
        f"check {name}": command for name, command in app.commands["check"].commands.items()
    }
    options = {
        max(one.opts, key=len)
        for command in commands.values()
        for one in command.params
        if isinstance(one, click.Option)
    }
    assert [name for name in (*commands, *options) if f"`{name}" not in text] == []


def test_every_setting_is_named():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    sections = [
        found for found in vars(settings).values() if isinstance(found, type) and issubclass(found, settings.Section)
    ]
    names = {field.encode_name for section in sections for field in msgspec.structs.fields(section)}
    assert [name for name in sorted(names) if not re.search(rf"`{name}[`:]|\b{name}:", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        found = page.parent / target if target else page
        assert found.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", found.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

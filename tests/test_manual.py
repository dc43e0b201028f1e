"""The manual's examples run, its links lead somewhere, and it names every command, option and setting.

A page of worked examples is followed from top to bottom, as a reader would:

- A block labelled with a path, such as `csv landing/NAME`, writes that file.
- Any other `yaml` block starts a new project if it begins with `sources`, and otherwise adds to the model.
- A `console` block runs each `$ starvault` line, and compares the output.
- A table under `<!-- TABLE -->` shows that table's rows after a load. The comment may go on with a WHERE.
"""

import inspect
import json
import re
import shlex
from pathlib import Path

import click
import pytest
from support.folder import Folder, drawn
from support.pages import ROOT, blocks

from starvault import Warehouse, sql
from starvault.cli import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STEPS = re.compile(
    r"^```(?P<language>\w+) ?(?P<path>[^\n]*)\n(?P<text>.*?)^```"
    r"|^<!-- (?P<table>[^\n]*) -->\n(?P<rows>(?:\|[^\n]*\n)+)",
    re.MULTILINE | re.DOTALL,
)
# Where each part of the JSON Schema is described: the page, and the heading ("" for all of the page).
SETTINGS = {
    ("model.md", "Top level"): ["Settings", "Target", "Hook", "Spark", "Check", "Remote", "Schemas", "Export"],
    ("model.md", "Sources"): ["Source", "Column", "Trailer", "Member"],
    ("model.md", "Dimensions"): ["Dimension", "Attribute", "Value", "KeysFrom"],
    ("model.md", "Lookups"): ["Lookup"],
    ("model.md", "Facts"): ["Fact", "Role"],
    ("model.md", "Bridges"): ["Bridge"],
    ("model.md", "Aggregates and views"): ["Aggregate"],
    ("model.md", "Dates and times"): ["Dates", "Times"],
    ("model.md", "Settings of any table"): ["Index"],
    ("vault.md", ""): ["Vault", "Hub", "Link", "LinkRole", "Satellite", "Rule", "SameAs", "Pit", "Hash"],
    ("facts.md", "Stored tables"): ["StoredQuery"],
}


def assemble(folder, page):
    first, *others = blocks(page, "yaml")
    folder.model(first)
    for block in others:
        folder.amend(block)


def run_commands(folder, block):
    results = [folder.command(*shlex.split(line)[1:]) for line in block.splitlines()]
    assert [result.exit_code for result in results] == [0] * len(results)
    return "".join(result.output for result in results)


def cell(value):
    return "" if value is None else str(value).lower() if isinstance(value, bool) else drawn(value)


def compare_table(folder, table, markdown):
    assert folder.load().warnings == []
    header, _, *shown = ([text.strip(" `") for text in line.split("|")[1:-1]] for line in markdown.splitlines())
    stored = folder.warehouse.query(f"SELECT {sql.names(header)} FROM {table}")
    assert sorted([cell(value) for value in row.values()] for row in stored) == sorted(shown)


def without_timings(output):
    """Durations end the lines of a load's table, which begin with a table's name, and its last line."""
    output = re.sub(r"^((?:history|mart)\.\w+ .*?) +[\d.]+$", r"\1", output, flags=re.MULTILINE)
    return re.sub(r"in [\d.]+ s\.", "", output).strip()


def compare_console(folder, session):
    for exchange in re.split(r"^\$ starvault ", session, flags=re.MULTILINE)[1:]:
        command, shown = exchange.split("\n", 1)
        result = folder.command(*shlex.split(command))
        assert (result.exit_code, without_timings(result.output)) == (0, without_timings(shown))


def follow(page, tmp_path_factory, new_address):
    """Take every step of a page of worked examples, and count the results that were compared."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")

    def new_project():
        return Folder(tmp_path_factory.mktemp("example"), new_address())

    folder, compared, previous_end = new_project(), 0, 0
    for step in STEPS.finditer(text):
        if step["table"]:
            compare_table(folder, step["table"], step["rows"])
            compared += 1
        elif step["language"] == "console":
            compare_console(folder, step["text"])
            compared += 1
        elif step["path"]:
            # A rendered page hides the block's label, so the text before it must name the file.
            assert Path(step["path"]).name in text[previous_end : step.start()]
            (folder.path / step["path"]).write_text(step["text"], encoding="utf-8")
        elif step["text"].startswith("sources:"):
            folder = new_project()
            folder.model(step["text"])
        elif step["language"] == "yaml":
            folder.amend(step["text"])
        previous_end = step.end()
    assert compared == text.count("<!--") + text.count("```console")
    return compared


@pytest.mark.only("duckdb")
@pytest.mark.parametrize("page", ["tutorial.md", "reported.md"])
def test_the_commands_print_what_is_shown(page, tmp_path_factory, fresh):
    assert follow(page, tmp_path_factory, fresh) > 0


@pytest.mark.parametrize("page", ["history.md", "feeds.md", "model.md", "facts.md", "patterns.md"])
def test_the_rows_are_as_drawn(page, tmp_path_factory, fresh):
    assert follow(page, tmp_path_factory, fresh) > 0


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
    exec("".join(blocks("docs/api.md", "python")), names)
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


def section(page, heading):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text


def test_every_setting_is_named_in_its_section(local):
    schema = json.loads(local.command("schema").output)["$defs"]
    assert sorted(part for parts in SETTINGS.values() for part in parts) == sorted(schema)
    missing = [
        f"{part}.{name}"
        for place, parts in SETTINGS.items()
        for part in parts
        for name in schema[part]["properties"]
        if not re.search(rf"`{name}[`:]|\b{name}:", section(*place) + section("model.md", "Settings of any table"))
    ]
    assert missing == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        found = page.parent / target if target else page
        assert found.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", found.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

"""What counts as a changed model, and which surrogate keys outlast one."""

import pytest

from starvault import StarvaultError
from starvault.model.expressions import canonical

VAULT = """
sources:
  accounts: {files: accounts*, mode: snapshot, key: id, columns: {id: text, owner: text, city: text}}
vault:
  keys: sequence
  hubs: {account: {key: id, from: {accounts: id}, reused_after: 5 days}, person: {key: name}}
  links: {owns: {source: accounts, hubs: {account: id, person: owner}}}
  satellites: {terms: {hub: account, source: accounts, columns: [owner, city]}}
  rules: {clean: {satellite: terms, columns: {city: trim(city)}}}
dimensions:
  account: {hub: account, attributes: {city: {from: clean.city, scd: 2}}}
"""
KEYS = "SELECT account_key, valid_from FROM mart.dim_account"


def accounts(*rows):
    return "\n".join(["id,owner,city", *rows, ""])


def test_sql_has_one_spelling():
    assert canonical("""( UPPER( "City" ) /* loud */ || 'aB' )""") == "upper(city) || 'aB'"
    assert canonical("SELECT (A) FROM Mart.X WHERE a LIKE 'B';") == "select a from mart.x where (a like 'B')"
    assert canonical("(a + b) * (c)") != canonical("a + b * c")


def test_spelling_and_the_order_of_entries_are_no_change(local):
    model = """
        sources: {{s: {{files: s*, mode: append, key: n, columns: {{n: integer, a: date, b: date}}}}}}
        facts: {{f: {{source: s, where: "{}", dimensions: {{{}, {}}}}}}}
        aggregates: {{g: {{fact: f, by: [{}], measures: {{n: "{}"}}}}}}
    """
    a, b = "a: {dimension: date, by: a}", "b: {dimension: date, by: b}"
    local.model(model.format("n>0", a, b, "a.year, b.month", "sum(n)"))
    local.load({"s_2026-01-01.csv": "n,a,b\n1,2026-01-01,2026-02-01\n"})
    local.model(model.format("(N > 0)", b, a, "b.month, a.year", "SUM( n )"))
    assert local.warehouse.plan().model_changes == []
    local.warehouse.verify()


def test_changes_are_named_in_words(local):
    local.model(VAULT)
    local.load({"accounts_2026-01-01.csv": accounts("1,Ann,Oslo")})
    local.amend("vault: {hubs: {person: {from: {accounts: UPPER(city)}}}}")
    assert "vault.hub_person: feed from accounts by upper(city) is new" in local.warehouse.plan().model_changes


def test_a_longer_calendar_is_a_change(local):
    local.amend("dates: {from: '2026-01-01', to: '2026-01-31'}")
    local.load()
    local.amend("dates: {to: '2026-02-28'}")
    assert local.command("load").exit_code == 2
    local.warehouse.migrate()
    assert local.rows("SELECT count(*) FROM mart.dim_date WHERE date_key > 0") == ["59"]


def test_reordered_columns_get_their_new_hashdiff(local):
    local.model(VAULT)
    local.load({"accounts_2026-01-01.csv": accounts("1,Ann,Oslo")})
    local.amend("vault: {satellites: {terms: {columns: [city, owner]}}}")
    local.load()
    assert local.rows("SELECT hashdiff = md5('Oslo||Ann') FROM vault.sat_terms") == ["True"]


def test_what_a_function_uses_is_part_of_the_model(local, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    code = "from tax_table import BASE\nRATE = {}\nOTHER = {}\n"
    code += "def rate(): return RATE\ndef tax(row): return BASE + rate()\n"
    rules, table = local.path / "rules.py", local.path / "tax_table.py"
    rules.write_text(code.format(1, 1))
    table.write_text("BASE = 10\n")
    local.amend("dimensions: {customer: {attributes: {tax: {python: 'rules:tax', type: integer}}}}")
    local.load({"customers_2026-01-01.csv": "id,name,city\n1,Ann,Oslo\n"})
    rules.write_text(code.format(1, 2))
    assert local.command("load").exit_code == 0
    rules.write_text(code.format(2, 2))
    assert local.command("load").exit_code == 2
    local.warehouse.migrate()
    assert local.rows("SELECT tax FROM mart.dim_customer WHERE is_current") == ["12"]
    table.write_text("BASE = 200\n")
    assert local.command("load").exit_code == 2
    local.warehouse.migrate()
    assert local.rows("SELECT tax FROM mart.dim_customer WHERE is_current") == ["202"]


def test_keys_survive_a_changed_rule_and_an_erasure(folder):
    folder.model(VAULT)
    folder.load({"accounts_2026-01-01.csv": accounts("1,Ann,Oslo"), "accounts_2026-01-02.csv": accounts("1,Bob,Rome")})
    unknown, first, second = keys = sorted(folder.rows(KEYS), key=lambda row: (row[0] != "-", row.split()[1]))
    [link] = folder.rows("SELECT owns_hk FROM vault.link_owns WHERE first_seen_at = TIMESTAMP '2026-01-01 00:00:00'")
    folder.amend("vault: {rules: {clean: {columns: {city: upper(city)}}}}")
    shown = folder.warehouse.plan(rows=9).rows["mart.dim_account"]
    assert sorted((row["_action"], row["city"]) for row in shown) == [("U", "OSLO"), ("U", "ROME")]
    folder.warehouse.migrate()
    assert folder.rows(KEYS) == sorted([unknown, first, second])
    folder.warehouse.erase("accounts", "1")
    assert folder.rows(KEYS) == keys[:2]
    assert folder.rows("SELECT owns_hk, person_hk FROM vault.link_owns") == [f"{link} 0"]
    folder.warehouse.verify()


def test_a_reused_keys_member_keeps_its_number_when_late_data_moves_its_start(folder):
    folder.model(VAULT)
    back = accounts("1,Bob,Rome")
    folder.load(
        {
            "accounts_2026-01-01.csv": accounts("1,Ann,Oslo"),
            "accounts_2026-01-02.csv": accounts("2,Cid,Brno"),
            "accounts_2026-03-01.csv": back,
        }
    )
    numbers = "SELECT account_hk, id FROM vault.hub_account"
    before = folder.rows(numbers)
    folder.load({"accounts_2026-02-01.csv": back})
    assert folder.rows(numbers) == before
    folder.warehouse.verify()


def test_a_virtual_rule_refuses_a_second_row_of_a_has_one_lookup(folder):
    folder.model("""
        sources:
          accounts: {files: accounts*, mode: snapshot, key: [id, owner], columns: {id: text, owner: text, city: text}}
        vault:
          hubs: {account: {key: id, from: {accounts: id}}}
          satellites: {terms: {hub: account, source: accounts, child_key: owner}}
          rules:
            clean:
              satellite: terms
              virtual: true
              lookups: {home: {satellite: terms, one: true}}
              columns: {city: home.city}
    """)
    with pytest.raises(StarvaultError, match="one: true"):
        folder.load({"accounts_2026-01-01.csv": accounts("1,Ann,Oslo", "1,Bob,Rome")})


INDIRECT = {
    "a registry": "RULES = []\n@RULES.append\ndef rate(): return {}\ndef tax(row): return RULES[0]()",
    "a global": "def setup():\n    global RATE\n    RATE = {}\nsetup()\ndef tax(row): return RATE",
    "a name in a text": "def rate(): return {}\ndef tax(row): return globals()['rate']()",
    "a subclass": "class Rule: ...\nclass A(Rule): rate = {}\ndef tax(row): return Rule.__subclasses__()[0].rate",
}


@pytest.mark.parametrize("way", INDIRECT)
def test_so_is_what_it_reaches_indirectly(local, way):
    local.amend("dimensions: {customer: {attributes: {tax: {python: 'rules:tax', type: integer}}}}")
    (local.path / "rules.py").write_text(INDIRECT[way].format(1))
    local.load({"customers_2026-01-01.csv": "id,name,city\n1,Ann,Oslo\n"})
    (local.path / "rules.py").write_text(INDIRECT[way].format(2))
    assert local.command("load").exit_code == 2
    local.warehouse.migrate()
    assert local.rows("SELECT tax FROM mart.dim_customer WHERE is_current") == ["2"]


def test_a_function_is_called_again_when_a_column_changes_its_type(local):
    (local.path / "rules.py").write_text("def fee(row): return 100 if row['name'] == 7 else 0")
    local.amend("dimensions: {customer: {attributes: {fee: {python: 'rules:fee', type: integer}}}}")
    local.load({"customers_2026-01-01.csv": "id,name,city\n1,7,Oslo\n"})
    local.amend("sources: {customers: {columns: {name: integer}}}")
    local.warehouse.migrate()
    assert local.rows("SELECT fee FROM mart.dim_customer WHERE is_current") == ["100"]

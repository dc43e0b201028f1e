import pytest
from support.folder import customers, sales

VAULT = """
vault:
  hubs:
    customer: {key: customer_id, from: {customers: id}}
    city: {key: city}
  links:
    home: {source: customers, hubs: {customer: id, city: city}}
    sale: {source: sales, hubs: {buyer: {hub: customer, by: id}}, columns: [amount]}
  satellites:
    details: {hub: customer, source: customers, columns: [name]}
  rules:
    clean: {satellite: details, columns: {name: upper(name)}, tests: {named: name IS NOT NULL}}
"""
RAW = "SELECT * FROM vault.sat_details"


@pytest.fixture
def bank(folder):
    folder.load(
        {
            "customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,,Rome"),
            "customers_2026-01-02.csv": customers("2,,Oslo", "1,ANA,Oslo"),
            "sales_2026-01-03.csv": sales("7,1,2026-01-01 12:00,5", "8,9,2026-01-03,6"),
        }
    )
    folder.amend(VAULT)
    folder.load()
    return folder


def test_a_vault_added_later_is_complete_and_leads_back_to_the_files(bank):
    hub = "SELECT customer_id, first_seen_at, record_source, is_placeholder FROM vault.hub_customer"
    assert bank.rows(hub) == [
        "- MIN starvault False",
        "1 2026-01-01 customers False",
        "2 2026-01-01 customers False",
        "9 2026-01-03 sales True",
    ]
    lineage = """SELECT s.name, d.file_name, s.source_row, s.inserted_run_id
                 FROM vault.sat_details s JOIN audit.deliveries d ON d.delivery_id = s.delivery_id"""
    assert bank.rows(lineage) == [
        "- customers_2026-01-01.csv 2 2",
        "ANA customers_2026-01-02.csv 2 2",
        "Ana customers_2026-01-01.csv 1 2",
    ]
    assert bank.rows("SELECT name, error_bitmap, valid_from FROM vault.rule_clean") == [
        "- 1 2026-01-01",
        "ANA 0 2026-01-01",
    ]


def test_a_changed_rule_is_recomputed_and_the_raw_vault_is_not_touched(bank):
    raw = bank.rows(RAW)
    bank.amend("vault: {rules: {clean: {columns: {name: \"coalesce(name, '?')\"}}}}")
    assert bank.command("load").exit_code == 2
    assert [step.table for step in bank.warehouse.plan().steps if step.written] == ["vault.rule_clean"]
    bank.warehouse.migrate()
    assert bank.rows("SELECT name, error_bitmap FROM vault.rule_clean") == ["? 0", "ANA 0", "Ana 0"]
    assert bank.rows(RAW) == raw


def test_a_fact_reads_a_link(bank):
    bank.amend(
        "facts: {buy: {link: sale, at: sold_at, dimensions: {buyer: {dimension: customer}}, measures: [amount]}}"
    )
    bank.load()
    joined = """SELECT l.sale_id, d.id, f.amount FROM mart.fact_buy f JOIN vault.link_sale l ON l.sale_hk = f.sale_hk
                JOIN mart.dim_customer d ON d.customer_key = f.buyer_key"""
    assert bank.rows(joined) == ["7 1 5.00", "8 9 6.00"]


def test_undo_and_erase_reach_the_vault(bank):
    bank.warehouse.undo("sales_2026-01-03.csv")
    bank.warehouse.erase("customers", 2)
    assert bank.rows("SELECT customer_id FROM vault.hub_customer") == ["-", "1", "2"]
    assert bank.rows("SELECT city FROM vault.hub_city") == ["-", "Oslo"]
    assert bank.command("verify").exit_code == 0


def test_a_column_named_rowid_is_not_taken_for_the_engines(folder):
    folder.model("""
        sources:
          items: {files: items*.csv, mode: snapshot, key: id, columns: {id: text, rowid: integer}}
        vault:
          hubs: {item: {key: item_id, from: {items: id}}}
          satellites: {details: {hub: item, source: items}}""")
    folder.load({"items_2026-01-01.csv": "id,rowid\na,1\nb,1\n"})
    folder.load({"items_2026-01-02.csv": "id,rowid\na,0\nb,1\n"})
    rows = ["0 2026-01-02 MAX", "1 2026-01-01 2026-01-02", "1 2026-01-01 MAX"]
    assert folder.rows('SELECT "rowid", _valid_from, _valid_to FROM history.items') == rows
    assert folder.rows('SELECT "rowid", valid_from, valid_to FROM vault.sat_details') == rows

import pytest
from support.folder import SALES, STAR, VERSIONS, Folder, customers, sales
from support.table_sql import assert_sql_gives_stored_rows

from starvault import ModelError, RefusedFile, StarvaultError

KEYS = "SELECT customer_key, id, city FROM mart.dim_customer"


@pytest.fixture
def star(folder):
    folder.load(
        {
            "customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Rome"),
            "customers_2026-01-02.csv": "id,name,city,tier\n1,Ana,Pisa,gold\n2,Ben,Rome,\n",
            "customers_2026-01-03.csv": "id,name,city,tier\n1,Ana,Pisa,iron\n2,Ben,Rome,\n",
            "sales_2026-01-03.csv": sales("007,1,2026-01-03,5", "8,9,2026-01-03,6"),
        }
    )
    return folder


def test_a_new_column_is_filled_from_the_archive_and_keys_survive(star):
    keys = star.rows(KEYS)
    star.amend("views: {journal: SELECT id FROM history.customers}")
    star.amend("sources: {customers: {columns: {tier: text}}}\ndimensions: {customer: {attributes: {tier: {scd: 2}}}}")
    star.load()
    tiers = "SELECT city, tier, valid_from FROM mart.dim_customer WHERE id = '1'"
    assert star.rows(tiers) == ["Oslo - 2026-01-01", "Pisa gold 2026-01-02", "Pisa iron 2026-01-03"]
    assert set(keys) < set(star.rows(KEYS))
    star.warehouse.verify(archive=True)


def test_files_that_left_the_archive_keep_their_rows(star):
    (star.path / "archive/customers/2026-01-02/customers_2026-01-02.csv").unlink()
    star.amend("sources: {customers: {columns: {tier: text}}}")
    assert "no longer in the archive" in star.load().warnings[0]
    tiers = "SELECT city, tier, _valid_from FROM history.customers WHERE id = '1'"
    assert star.rows(tiers) == ["Oslo - 2026-01-01", "Pisa - 2026-01-02", "Pisa iron 2026-01-03"]


def test_wider_types_need_no_migrate(star):
    star.amend("sources: {sales: {columns: {sale_id: text, amount: 'decimal(20,4)'}}}")
    star.load({"sales_2026-01-04.csv": sales("x,1,,0.0001")})
    assert star.rows("SELECT sale_id, amount FROM mart.fact_sale") == ["007 5.0000", "8 6.0000", "x 0.0001"]


@pytest.mark.parametrize(
    "change",
    [
        "sources: {sales: {columns: {amount: integer}}}",
        "sources: {sales: {mode: changes}}",
        "sources: {sales: {key: [sale_id, id]}}",
        "dimensions: {customer: {attributes: {name: upper(name)}}}",
        "dimensions: {customer: {attributes: {name: null}}}",
        "facts: {sale: {grain: every_change}}",
    ],
)
def test_other_changes_wait_for_migrate_and_keep_surrogate_keys(star, change):
    keys, facts = star.rows(KEYS), star.rows(SALES)
    star.amend(change)
    with pytest.raises(ModelError, match="starvault migrate"):
        star.load()
    assert star.warehouse.status().model_changes == star.warehouse.migrate().model_changes != []
    assert (star.rows(KEYS), star.rows(SALES)) == (keys, facts)
    star.warehouse.verify(archive=True)


def test_a_migration_that_cannot_read_its_files_changes_nothing(star):
    star.amend("sources: {customers: {columns: {name: integer}}}")
    with pytest.raises(StarvaultError, match=r"customers_2026-01-01\.csv, line 2"):
        star.warehouse.migrate()
    assert star.rows("SELECT DISTINCT name FROM history.customers") == ["Ana", "Ben"]


def test_history_that_is_no_longer_named_stays_until_it_is_dropped(star):
    star.amend("""
        sources: {sales: null, customers: {columns: {name: null}}}
        dimensions: {customer: {attributes: {name: null}}}
        facts: null
    """)
    star.warehouse.migrate()
    star.load({"customers_2026-01-04.csv": "id,city\n1,Pisa\n2,Kyiv\n"})
    assert star.rows("SELECT DISTINCT name FROM history.customers") == ["-", "Ana", "Ben"]
    assert star.rows("SELECT sale_id FROM history.sales") == ["7", "8"]
    assert star.rows("SELECT id FROM mart.dim_customer WHERE is_inferred") == []
    versions = star.rows(VERSIONS)
    with pytest.raises(ModelError, match="no longer names"):
        star.warehouse.migrate(drop=["customers.city"])
    star.warehouse.migrate(drop=["sales", "customers.name"])
    assert "name" not in star.warehouse.query("SELECT * FROM history.customers")[0]
    assert star.rows(VERSIONS) == versions
    with pytest.raises(StarvaultError, match="sales"):
        star.rows("SELECT * FROM history.sales")


def test_a_dropped_dimension_leaves_no_inferred_row_open(star):
    star.amend("dimensions: null\nfacts: {sale: {dimensions: null}}")
    star.warehouse.migrate()
    assert star.rows("SELECT business_key, resolved_run_id FROM audit.inferred") == ["9 2"]


def test_reading_settings_apply_to_later_files_alone(star):
    star.amend("sources: {customers: {columns: {city: {type: text, default: nowhere}}, nulls: [Rome]}}")
    star.load({"customers_2026-01-04.csv": "id,name,city,tier\n1,Ana,Pisa,iron\n2,Ben,Rome,\n"})
    assert star.rows(f"{VERSIONS} AND id = '2'") == ["2 Rome 2026-01-01 2026-01-04", "2 nowhere 2026-01-04 MAX"]
    star.warehouse.verify(archive=True)


def test_a_later_format_is_refused(star):
    from starvault.audit.state import FORMAT_VERSION, State

    with star.behind_its_back() as engine:
        assert State(engine).get("format_version", int, None) == FORMAT_VERSION
        State(engine).save({"format_version": FORMAT_VERSION + 1})
    with pytest.raises(StarvaultError, match="Upgrade starvault"):
        star.load()


def test_a_new_column_never_removes_a_loaded_row(star):
    star.amend("sources: {customers: {max_rejects: 9, columns: {tier: integer}}}")
    with pytest.raises(RefusedFile, match=r"01-02\.csv, line 2: .*tier.*gold"):
        star.load()
    star.amend("sources: {customers: {nulls: [gold, iron, Rome]}}")
    star.load()
    assert star.rows("SELECT DISTINCT city, tier FROM history.customers") == ["Oslo -", "Pisa -", "Rome -"]


def test_a_column_that_is_no_longer_named_no_longer_makes_changes(folder):
    folder.amend(
        "facts: {state: {source: customers, grain: every_change}}\ndimensions: {customer: {attributes: {name: null}}}"
    )
    folder.load({f"customers_2026-01-0{day}.csv": customers(f"1,{name},Oslo") for day, name in ((1, "A"), (3, "B"))})
    folder.amend("sources: {customers: {columns: {name: null}}}")
    folder.warehouse.migrate()
    assert folder.rows("SELECT as_of FROM mart.fact_state") == ["2026-01-01"]
    folder.load({"customers_2026-01-02.csv": "id,city\n1,Rome\n"})
    assert folder.rows("SELECT name, city FROM history.customers") == ["- Rome", "A Oslo", "B Oslo"]
    folder.warehouse.verify(archive=True)


RENAMED = (
    STAR.replace("customers: {", "crm: {renamed_from: customers, ")
    .replace("customer: {source: customers", "client: {renamed_from: customer, source: crm")
    .replace("sale: {", "order: {renamed_from: sale, ")
    .replace("{customer: id}", "{client: id}")
)


def test_renaming_carries_over_history_erasures_and_surrogate_keys(star, fresh):
    star.warehouse.erase("customers", "2")
    keys, facts = star.rows(KEYS), star.rows("SELECT sale_id, customer_key FROM mart.fact_sale")
    star.model(RENAMED)
    with pytest.raises(ModelError, match=r"history\.customers is renamed to crm"):
        star.load()
    star.warehouse.migrate()
    assert star.rows("SELECT client_key, id, city FROM mart.dim_client") == keys
    assert star.rows("SELECT sale_id, client_key FROM mart.fact_order") == facts
    assert star.rows("SELECT dimension, business_key FROM audit.inferred WHERE resolved_run_id IS NULL") == ["client 9"]
    star.load({"customers_2026-01-04.csv": customers("1,Ana,Kyiv", "2,Ben,Rome")})
    assert star.rows("SELECT id, city FROM mart.dim_client WHERE is_current") == ["1 Kyiv", "2 -"]
    assert set(keys) < set(star.rows("SELECT client_key, id, city FROM mart.dim_client"))
    star.warehouse.verify(archive=True)
    restored = star.beside(fresh())
    restored.warehouse.restore()
    assert restored.everything() == star.everything()


def test_a_source_that_only_seems_new_is_refused(star):
    star.model(RENAMED.replace("renamed_from: customers,", ""))
    assert "renamed_from: customers" in star.warehouse.plan().warnings[0]
    with pytest.raises(StarvaultError, match="renamed_from: customers") as refusal:
        star.warehouse.migrate()
    assert refusal.value.exit_status == 1


@pytest.mark.parametrize("source", ["customers", "parts"])
def test_a_second_project_cannot_take_over_the_warehouse(star, tmp_path_factory, source):
    second = Folder(tmp_path_factory.mktemp("second"), star.address)
    second.model(f"sources: {{{source}: {{files: p*, mode: snapshot, key: id, columns: {{id: text}}}}}}")
    for command in (second.load, second.warehouse.migrate):
        with pytest.raises(ModelError, match="`warehouse` of its own"):
            command()
    assert len(star.rows(SALES)) == 2


def test_a_changed_model_recomputes_only_what_lies_downstream(star):
    star.amend("""
        dimensions: {town: {source: customers, attributes: [city]}}
        facts: {visit: {source: sales, dimensions: {town: id}}}
        aggregates: {visits: {fact: visit, measures: {n: count(*)}}, sales: {fact: sale, measures: {n: count(*)}}}""")
    star.load()
    star.amend("dimensions: {town: {where: city <> 'Rome'}}")
    worked_on = {step.table for step in star.warehouse.migrate().steps if step.table.startswith(("history.", "mart."))}
    assert worked_on == {"mart.dim_town", "mart.fact_visit", "mart.agg_visits"}
    star.warehouse.verify()


def test_loaded_files_keep_their_time_zone_for_dates_too(folder, fresh):
    folder.amend("sources: {sales: {columns: {sold_at: date}}}")
    folder.load(
        {f"customers_2026-03-0{day}.csv": customers(f"1,Ana,{city}") for day, city in [(1, "Oslo"), (3, "Pisa")]}
    )
    folder.load({"sales_2026-03-03.csv": sales("1,1,2026-03-01,10", "2,1,2026-03-03,40")})
    folder.amend("sources: {customers: {timezone: Europe/Oslo}, sales: {timezone: Europe/Oslo}}")
    folder.warehouse.migrate()
    folder.load(
        {"customers_2026-03-05.csv": customers("1,Ana,Rome"), "sales_2026-03-05.csv": sales("3,1,2026-03-05,1")}
    )
    assert folder.rows(SALES) == ["1 Oslo", "2 Pisa", "3 Rome"]
    assert folder.rows("SELECT _at FROM mart.fact_sale") == ["2026-03-01", "2026-03-03", "2026-03-04 23:00:00"]
    assert_sql_gives_stored_rows(folder.warehouse.model_file, folder.address)
    restored = folder.beside(fresh())
    restored.warehouse.restore()
    assert restored.rows(SALES) == folder.rows(SALES)


def test_a_column_that_comes_to_refer_to_a_key_is_named_as_trimmed(star):
    star.amend("facts: {home: {source: customers, dimensions: {customer: city}}}")
    assert "history.customers: column city is now trimmed, as it refers to a key" in star.load().model_changes


def test_a_key_follows_its_values_when_a_new_attribute_and_a_correction_come_together(folder):
    folder.load(
        {"customers_2026-01-01.csv": customers("1,Ana,Rome"), "customers_2026-01-02.csv": customers("1,Ana,Rome")}
    )
    keys = folder.rows(KEYS)
    folder.amend("dimensions: {customer: {attributes: {loud: {from: upper(name), scd: 2}}}}")
    folder.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    assert set(keys) < set(folder.rows(KEYS))

"""`tag`, `--as-reported`, `diff`, `trace`, `closed_before` and `keep_reported`."""

import datetime as dt
import json
import shutil
import warnings
from decimal import Decimal

import pytest
from support.folder import customers, drawn, sales

from starvault import ModelError, StarvaultError, StarvaultWarning
from starvault.commands import session

JANUARY = {
    "customers_2026-01-01.csv": customers("1,Ann,Oslo", "2,Bo,Rome"),
    "sales_2026-01-31.csv": sales("1,1,2026-01-05,10", "2,1,2026-01-25,5", "3,2,2026-01-26,7"),
}
LATE = {
    "customers_2026-01-20.csv": customers("1,Anne,Bergen", "2,Bo,Rome"),
    "sales_2026-02-03.csv": sales("4,1,2026-01-02,100", "5,2,2026-02-02,1"),
}
BY_CITY = "SELECT city, sum(amount) AS total FROM mart.fact_sale JOIN mart.dim_customer USING (customer_key) GROUP BY 1"
AS_REPORTED, AS_IT_IS = ["Oslo 15.00", "Rome 7.00"], ["Bergen 5.00", "Oslo 110.00", "Rome 8.00"]
not_on_spark = pytest.mark.only("duckdb", "postgres")


@pytest.fixture(autouse=True)
def no_needless_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", StarvaultWarning)
        yield


@pytest.fixture
def erased_figures(no_needless_warning):
    warnings.filterwarnings("ignore", "The erasure in run")


def reported(folder, sql, when):
    return sorted(" ".join(map(drawn, row.values())) for row in folder.warehouse.query(sql, as_reported=when))


@pytest.mark.parametrize("first_key", [1, 2**40])
def test_rows_that_were_only_closed_are_open_again(local, first_key):
    """On DuckDB a bitmap of their keys tells which, unless those lie too far apart."""
    local.model("""
        sources:
          customers: {files: customers*, mode: snapshot, key: id, columns: {id: text, name: text, city: text}}
          old: {files: old*, mode: intervals, key: id, valid_from: since, valid_to: until,
                columns: {sk: integer, id: text, since: date, until: date}}
        dimensions: {customer: {source: customers, scd: 2, keys_from: {source: old, column: sk}}}""")
    local.land(
        {"old_2026-01-01.csv": f"sk,id,since,until\n{first_key},1,2026-01-01,\n2,2,2026-01-01,\n3,3,2026-01-01,\n"}
    )
    days = ["Oslo Rome Lyon", "Pisa Rome Lyon", "Nice Rome Bern"]
    for day, cities in enumerate(days, 1):
        rows = (f"{number},,{city}" for number, city in enumerate(cities.split(), 1))
        local.load({f"customers_2026-01-0{day}.csv": customers(*rows)})
    current = (
        "SELECT string_agg(city, ' ' ORDER BY id) FROM mart.dim_customer WHERE is_current AND year(valid_to) = 9999"
    )
    assert [reported(local, current, run)[0] for run in (1, 2, 3)] == days


@pytest.mark.smoke
def test_a_run_is_read_as_it_was_published(folder):
    folder.amend("views: {cities: SELECT city FROM mart.dim_customer WHERE is_current}")
    folder.load(JANUARY)
    assert folder.warehouse.tag("january") == 1
    folder.load(LATE)
    assert (reported(folder, BY_CITY, "january"), reported(folder, BY_CITY, 2)) == (AS_REPORTED, AS_IT_IS)
    assert reported(folder, "SELECT cities.city FROM mart.cities", 1) == ["Oslo", "Rome"]


@not_on_spark
def test_every_way_to_name_a_table_reads_its_old_state(folder):
    folder.load(JANUARY)
    folder.load(LATE)
    for select in (
        "SELECT name FROM MART.\"dim_customer\" WHERE id = '1';",
        "SELECT mart.dim_customer.name FROM mart.dim_customer WHERE dim_customer.id = '1' -- mart.nothing",
        "WITH dim_customer AS (SELECT '1' AS id) SELECT name FROM mart.dim_customer c JOIN dim_customer USING (id)",
        "SELECT (SELECT max(name) FROM mart.dim_customer AS c WHERE id = '1') AS name WHERE 'mart.x' <> ''",
    ):
        assert reported(folder, select, 1) == ["Ann"]
    assert folder.warehouse.arrow("SELECT * FROM mart.fact_sale", as_reported=1).num_rows == 3
    with pytest.raises(StarvaultError, match=r"only reads|syntax error"):
        folder.warehouse.query("DELETE FROM mart.fact_sale", as_reported=1)


@not_on_spark
def test_an_export_holds_what_was_reported(folder):
    folder.amend("views: {total: SELECT sum(amount) AS amount FROM mart.fact_sale}")
    folder.load(JANUARY)
    folder.load(LATE)
    assert folder.command("export", "--format", "csv", "--as-reported", "1").exit_code == 0
    assert (folder.path / "export/total.csv").read_text() == "amount\n22.00\n"
    assert [(file.table, file.rows) for file in folder.warehouse.export(as_reported=1)] == [
        ("mart.dim_customer", 3),
        ("mart.fact_sale", 3),
        ("mart.total", 1),
    ]
    with pytest.raises(ModelError, match="writes Parquet or CSV"):
        folder.warehouse.export(format="iceberg", as_reported=1)


def test_a_time_names_the_run_that_was_in_force(local):
    local.load(JANUARY)
    between = dt.datetime.now(dt.UTC)
    with pytest.raises(StarvaultError):
        local.load({"sales_2026-02-01.csv": "nonsense\n1\n"})
    (local.landing / "sales_2026-02-01.csv").unlink()
    local.load(LATE)
    elsewhere = between.astimezone(dt.timezone(dt.timedelta(hours=9)))
    assert reported(local, BY_CITY, between) == reported(local, BY_CITY, elsewhere.isoformat()) == AS_REPORTED
    assert reported(local, BY_CITY, dt.datetime.now(dt.UTC).date()) == AS_IT_IS
    for when, problem in {
        "2020-01-01": "No run had been published by 2020-01-01 23:59:59",
        2: "Run 2 failed, and published nothing. The mart stayed as run 1 left it",
        9: "has no run 9",
        "last week": "no run's number, no tag, and no time",
    }.items():
        with pytest.raises(StarvaultError, match=problem):
            local.warehouse.query(BY_CITY, as_reported=when)


def test_a_tag_names_one_run_for_good(local):
    local.load(JANUARY)
    local.load(LATE)
    assert local.command("tag", "Q1 close", "--run", "1").output == "Q1 close now names run 1.\n"
    with pytest.raises(StarvaultError, match="already names run 1"):
        local.warehouse.tag("Q1 close")
    for name in ("7", "2026-01-31", "", "a'b"):
        with pytest.raises(ModelError, match="cannot be a tag"):
            local.warehouse.tag(name)
    local.load()
    assert local.warehouse.status().tags == {"Q1 close": 1}
    assert "Oslo,15.00" in local.command("query", BY_CITY, "--as-reported", "Q1 close", "--format", "csv").output
    local.warehouse.tag("Q1 close", remove=True)
    assert local.warehouse.tag("Q1 close") == 3


@not_on_spark
def test_old_states_outlast_changes_of_the_model(folder):
    folder.amend("views: {big: SELECT sale_id FROM mart.fact_sale WHERE amount > 6}")
    folder.amend("aggregates: {all: {fact: sale, measures: {total: sum(amount)}}}")
    folder.load(JANUARY)
    folder.load(LATE)
    folder.amend("""
        dimensions: {customer: null, client: {renamed_from: customer, source: customers,
                                              attributes: {city: {scd: 2}, loud: upper(name)}}}
        facts: {sale: {dimensions: {customer: null, client: id}, measures: {amount: "CAST(amount * 2 AS integer)"}}}
        views: {big: SELECT sale_id FROM mart.fact_sale WHERE amount > 100, new: SELECT 1 AS one}
        aggregates: null""")
    folder.warehouse.migrate()
    assert folder.rows("SELECT * FROM mart.big") == ["4"]
    assert reported(folder, "SELECT * FROM mart.big", 1) == ["1", "3"]
    assert reported(folder, "SELECT total FROM mart.agg_all", 1) == ["22.00"]
    assert reported(folder, BY_CITY.replace("customer", "client"), 1) == AS_REPORTED
    with pytest.warns(StarvaultWarning, match="mart.dim_client had no `loud` in run 1, so that column is NULL"):
        assert reported(folder, "SELECT city, loud FROM mart.dim_client WHERE id = '1'", 1) == ["Oslo -"]
    with pytest.raises(StarvaultError, match=r"Run 1 published no mart\.new"):
        reported(folder, "SELECT * FROM mart.new", 1)


@not_on_spark
def test_a_column_that_was_dropped_keeps_what_it_reported(folder):
    joined = "SELECT city, sum(risk) AS risk FROM mart.fact_sale JOIN mart.dim_customer USING (customer_key) GROUP BY 1"
    folder.amend(f"views: {{risks: '{joined}'}}")
    folder.amend("facts: {sale: {measures: {risk: amount * 2}, closed_before: 2026-02-01}}")
    folder.load(JANUARY)
    folder.amend("{facts: {sale: {measures: {risk: null, weight: amount * 3}}}, views: null}")
    with pytest.raises(
        StarvaultError, match=r"2026-01: rows \+3 -3, risk -44.00\n.*sale_id = 1, for one, changes in risk"
    ):
        folder.warehouse.migrate()
    folder.warehouse.migrate(reopen=True)
    (fact,) = folder.warehouse.diff(1).tables
    assert (fact.updated, fact.lost_columns, fact.new_columns) == (3, ["risk"], ["weight"])
    with pytest.warns(StarvaultWarning) as heard:
        assert "risk" not in folder.warehouse.query("SELECT * FROM mart.fact_sale", as_reported=1)[0]
        folder.warehouse.export(format="csv", as_reported=1)
    assert "mart.fact_sale also had `risk` in run 1. Name that column to see it." in [str(w.message) for w in heard]
    assert "sale_id,sold_at,customer_key,weight,risk\n" in (folder.path / "export/fact_sale.csv").read_text()
    folder.amend("facts: {sale: {measures: {risk: amount * 5}}}")
    folder.load()
    assert (
        reported(folder, joined, 1) == reported(folder, "SELECT * FROM mart.risks", 1) == ["Oslo 30.00", "Rome 14.00"]
    )


def test_history_that_is_dropped_leaves_the_old_states_too(local):
    local.load(JANUARY)
    local.amend("sources: {customers: {columns: {name: null}}}")
    local.amend("dimensions: {customer: {attributes: {name: null}}}")
    local.warehouse.migrate()
    assert reported(local, "SELECT name FROM mart.dim_customer WHERE id = '1'", 1) == ["Ann"]
    local.warehouse.migrate(drop=["customers.name"])
    assert reported(local, BY_CITY, 1) == AS_REPORTED
    with pytest.raises(StarvaultError, match="name"):
        reported(local, "SELECT name FROM mart.dim_customer", 1)


def test_what_has_no_old_states_never_passes_for_them(local):
    local.amend("views: {raw: SELECT city FROM history.customers}")
    local.load(JANUARY)
    with pytest.raises(StarvaultError, match=r"mart\.raw reads history\.customers.*from `views` to `tables`"):
        reported(local, "SELECT * FROM mart.raw", 1)
    result = local.command("query", "SELECT count(*) FROM history.sales", "--as-reported", "1", "--json")
    assert result.stderr.startswith("Warning: history.sales is read as it is today")
    assert len(json.loads(result.stdout)) == 1
    with pytest.warns(StarvaultWarning, match="read today's rows"):
        reported(local, "FROM query_table('mart.fact_sale')", 1)


@pytest.mark.only("postgres")
def test_a_search_path_never_leads_to_todays_rows(folder):
    folder.load(JANUARY)
    with folder.behind_its_back() as engine:
        engine.session.run(f"ALTER DATABASE {folder.address.rpartition('/')[2]} SET search_path = mart")
    select = "SELECT count(*) AS n FROM mart.dim_customer JOIN fact_sale USING (customer_key)"
    assert folder.rows(select) == ["3"]
    with pytest.raises(StarvaultError, match='"fact_sale" does not exist'):
        reported(folder, select, 1)


def test_old_states_hold_only_what_changed_and_need_no_archive(local):
    local.load(JANUARY)
    local.load(LATE)
    entries = "SELECT _action, name, city, valid_to FROM audit._reported_dim_customer_1 WHERE _action <> 'H'"
    assert local.rows(entries) == ["U Ann - MAX"]
    assert local.rows("SELECT _action, sale_id, amount FROM audit._reported_fact_sale_1") == ["H - -", "U 2 -"]
    shutil.rmtree(local.path / "archive")
    assert reported(local, BY_CITY, 1) == AS_REPORTED


def test_a_restored_warehouse_does_not_answer_for_the_runs_that_it_missed(local, tmp_path):
    local.load(JANUARY)
    backup = local.beside(shutil.copy(local.address, str(tmp_path / "backup.duckdb")))
    local.load(LATE)
    time = dt.datetime.now(dt.UTC)
    empty = local.beside(str(tmp_path / "empty.duckdb"))
    for other in (backup, empty):
        run_id = other.warehouse.restore().run_id
        assert reported(other, BY_CITY, run_id) == AS_IT_IS
        for when in (2, time):
            with pytest.raises(StarvaultError, match=r"no run 2|restored"):
                reported(other, BY_CITY, when)
    assert reported(backup, BY_CITY, 1) == AS_REPORTED


@not_on_spark
def test_keep_reported_drops_the_states_that_no_tag_needs(folder, monkeypatch):
    monkeypatch.setattr(session, "TIDY_EVERY", 5)
    folder.amend("keep_reported: 400 days")
    for day, name in enumerate(("Ann", "Bea", "Cy", "Di"), 1):
        folder.load({f"customers_2026-01-0{day}.csv": customers(f"1,{name},Oslo")})
    name = "SELECT name FROM mart.dim_customer WHERE id = '1'"
    assert reported(folder, name, 1) == ["Ann"]
    folder.warehouse.tag("kept", run=2)
    folder.amend("keep_reported: 0 days")
    folder.load({"customers_2026-01-05.csv": customers("1,Ed,Oslo")})
    assert (reported(folder, name, "kept"), reported(folder, name, 5)) == (["Bea"], ["Ed"])
    assert folder.rows("SELECT name FROM audit._reported_dim_customer_1") == ["Bea"]
    for ask in (lambda: reported(folder, name, 3), lambda: folder.warehouse.tag("late", run=1)):
        with pytest.raises(StarvaultError, match=r"`keep_reported` has dropped what run . reported"):
            ask()
    folder.amend("keep_reported: a year")
    with pytest.raises(ModelError, match=r"keep_reported: write a number of .* such as `365 days`"):
        folder.load()


# erase

PERSONAL = """
    sources:
      customers: {columns: {boss: text, born: date}}
      notes: {files: notes*.csv, mode: snapshot, key: n, columns: {n: integer, id: text}}
    dimensions:
      customer:
        lookups: {boss: {source: customers, by: boss}}
        attributes: {born: {scd: 2}, shout: upper(name), boss_name: boss.name}
    facts:
      sale: {lookups: {buyer: {source: customers, by: id}}, attributes: {buyer_city: buyer.city}}
      note: {source: notes, lookups: {about: {source: customers, by: id}}, attributes: {label: "'to ' || about.name"}}
    aggregates: {by_name: {fact: sale, by: customer.name, measures: {total: sum(amount)}}}
    tables:
      names: {query: "SELECT name, count(*) AS n FROM history.customers WHERE name <> '' GROUP BY name", key: name}
      towns: {query: "SELECT id, max(city) AS city FROM history.customers GROUP BY id", key: id}
"""


def people(*rows):
    return "\n".join(["id,name,city,boss,born", *rows, ""])


@not_on_spark
@pytest.mark.usefixtures("erased_figures")
def test_erase_reaches_old_states_and_leaves_everyone_elses(folder, engine_name):
    folder.amend(PERSONAL)
    bo, cy = "2,Bo,Rome,1,1990-01-01", "3,Cy,Lyon,,1991-01-01"
    folder.load({
        "customers_2026-01-01.csv": people("1,Zelda,Quito,,1961-02-03", bo, cy),
        "sales_2026-01-31.csv": sales("1,1,2026-01-05,10", "2,1,2026-01-25,5", "3,2,2026-01-26,7"),
        "notes_2026-01-01.csv": "n,id\n1,1\n2,3\n",
    })  # fmt: skip
    folder.load({"customers_2026-01-02.csv": people("1,Zeldah Wrong,Xanten,,1961-02-04", bo, cy)})
    folder.load({"notes_2026-01-03.csv": "n,id\n1,1\n2,3\n3,1\n"})
    folder.load({"notes_2026-01-04.csv": "n,id\n2,3\n"})
    folder.warehouse.undo("customers_2026-01-02.csv")
    folder.load({"customers_2026-01-10.csv": people("1,Yvonne,Rome,,", "2,Bob,Rome,1,", "3,Cyd,Nice,,")})
    folder.warehouse.erase("customers", "1")

    tables = ("dim_customer", "fact_sale", "fact_note", "agg_by_name", "names", "towns")
    logs = folder.rows("SELECT table_name FROM information_schema.tables WHERE table_name LIKE '_reported%'")
    texts = [
        row for run in range(1, 8) for table in tables for row in reported(folder, f"SELECT * FROM mart.{table}", run)
    ]
    texts += [row for log in logs for row in folder.rows(f"SELECT * FROM audit.{log}")]
    found = " ".join(texts).lower().encode()
    found += (folder.path / folder.address).read_bytes().lower() if engine_name == "duckdb" else b""
    assert not [word for word in (b"zelda", b"quito", b"xanten", b"yvonne", b"1961-02") if word in found]
    assert reported(folder, "SELECT id, name, city, born, boss_name FROM mart.dim_customer WHERE id > '0'", 1) == [
        "1 - - - -",
        "2 Bo Rome 1990-01-01 -",
        "3 Cy Lyon 1991-01-01 -",
    ]
    assert reported(folder, "SELECT amount, buyer_city FROM mart.fact_sale", 2) == ["10.00 -", "5.00 -", "7.00 Rome"]
    assert reported(folder, "SELECT n, label FROM mart.fact_note", 3) == ["1 -", "2 to Cy", "3 -"]
    assert reported(folder, "SELECT name, total FROM mart.agg_by_name", 1) == ["- 15.00", "Bo 7.00"]
    assert reported(folder, "SELECT name FROM mart.names", 2) == ["Bo", "Cy"]
    assert reported(folder, "SELECT * FROM mart.towns", 1) == ["1 -", "2 Rome", "3 Lyon"]


@not_on_spark
def test_erase_goes_by_whom_a_row_looked_up_at_the_time(folder):
    folder.model("""
        sources:
          staff: {files: staff_*, mode: snapshot, key: id, columns: {id: text, boss: text, city: text, pay: integer}}
          loans: {files: loans_*, mode: append, key: n, columns: {n: integer, id: text, amount: integer}}
        dimensions:
          person:
            source: staff
            lookups: {boss: {source: staff, by: boss}}
            attributes: {boss_city: boss.city, boss_pay: boss.pay}
        facts:
          loan:
            source: loans
            lookups: {who: {source: staff, by: id}}
            dimensions: {person: id}
            measures: {risk: amount * who.pay}
          bare: {source: loans, lookups: {who: {source: staff, by: id}}, measures: {pay: who.pay}}
        tables: {top: {query: "SELECT 'all' AS k, max(pay) AS pay FROM history.staff", key: k}}
        aggregates: {risk: {fact: loan, measures: {risk: sum(risk)}}}""")
    staff = "id,boss,city,pay\n1,,Oslo,987\n2,{},Rome,{}\n3,{},Lyon,3\n4,,Oslo,4\n".format
    folder.load({"staff_2026-01-01.csv": staff(1, 2, 2), "loans_2026-01-01.csv": "n,id,amount\n1,3,10\n2,1,10\n"})
    folder.load(
        {"staff_2026-01-02.csv": staff(3, 777, 1), "loans_2026-01-01.csv": "n,id,amount\n1,1,10\n"}, replace=True
    )
    folder.warehouse.erase("staff", 1)
    bosses = "SELECT id, boss_city, boss_pay FROM mart.dim_person WHERE id IN ('2', '3')"
    assert (reported(folder, bosses, 1), reported(folder, bosses, 2)) == (["2 - -", "3 Rome 2"], ["2 Lyon 3", "3 - -"])
    with pytest.warns(StarvaultWarning, match=r"The erasure in run 3 changed figures of mart\.\w+, in this state too"):
        assert reported(folder, "SELECT n, risk FROM mart.fact_loan", 1) == ["1 30", "2 -"]
        assert reported(folder, "SELECT n, pay FROM mart.fact_bare", 1) == ["1 3", "2 -"]
        assert reported(folder, "SELECT risk FROM mart.agg_risk", 1) == ["30"]
        assert reported(folder, "SELECT pay FROM mart.top", 1) == ["-"]


LOANS = """
sources:
  staff: {files: staff_*, mode: snapshot, key: id, columns: {id: text, boss: text, city: text, pay: integer}}
  loans: {files: loans_*, mode: append, key: n, columns: {n: integer, id: text, agent: text}}
facts:
  loan:
    source: loans
    lookups: {who: {source: staff, by: id}, via: {source: staff, by: agent}, boss: {source: staff, by: who.boss}}
    attributes: {credit: who.pay * 2, fee: via.pay * 3, city: who.city, cover: boss.pay + 1}
"""
LOOKED_UP = "SELECT n, credit, fee, city, cover FROM mart.fact_loan"


def staff(*rows):
    return "\n".join(["id,boss,city,pay", *rows, "2,1,Oslo,20", "3,2,Rome,30", "4,,Oslo,40", ""])


def loans(*rows):
    return "\n".join(["n,id,agent", *rows, ""])


def correct_and_undo_loans(folder):
    """Loan 1 moves from key 1 to another in the same city, 2 moves to key 1, and 4 and 5 are withdrawn."""
    first = loans("1,1,3", "2,3,4", "3,3,3", "4,2,1")
    folder.load({"staff_2026-01-01.csv": staff("1,,Oslo,1000"), "loans_2026-01-01.csv": first})
    folder.load({"loans_2026-01-02.csv": loans("5,1,4")})
    folder.load({"loans_2026-01-01.csv": loans("1,4,3", "2,1,4", "3,4,4")}, replace=True)
    folder.warehouse.undo("loans_2026-01-02.csv")


ERASED_LOANS = ["1 - 90 - -", "2 60 120 Rome 21", "3 60 90 Rome 21", "4 40 - Oslo -", "5 - 120 - -"]


@pytest.mark.usefixtures("erased_figures")
def test_erase_finds_whom_the_rows_of_withdrawn_files_looked_up(folder):
    folder.model(LOANS)
    correct_and_undo_loans(folder)
    assert "Old states" not in " ".join(folder.warehouse.erase("staff", 1).warnings)
    assert reported(folder, LOOKED_UP, 2) == ERASED_LOANS
    assert reported(folder, LOOKED_UP, 4) == ["1 80 90 Oslo -", "2 - 120 - -", "3 80 120 Oslo -"]


@pytest.mark.usefixtures("erased_figures")
@pytest.mark.parametrize("case", ["dropped", "redefined", "unions"])
def test_erase_follows_the_lookups_of_earlier_models_and_through_unions(local, case):
    local.model(LOANS)
    if case == "unions":
        local.model(LOANS.replace("source: staff", "source: people").replace("source: loans", "source: debts"))
        local.amend("""
            sources:
              people: {key: id, columns: {id: text, boss: text, city: text, pay: integer}, union: [staff]}
              debts: {key: n, columns: {n: integer, id: text, agent: text}, union: [loans]}""")
    correct_and_undo_loans(local)
    changes = {"dropped": "null", "redefined": "{lookups: {who: {by: agent}, via: {by: id}}}", "unions": "{}"}
    local.amend(f"facts: {{loan: {changes[case]}}}")
    local.warehouse.migrate()
    assert local.warehouse.erase("staff", 1).warnings == []
    assert reported(local, LOOKED_UP, 2) == ERASED_LOANS


@pytest.mark.usefixtures("erased_figures")
def test_erase_finds_a_key_that_only_a_withdrawn_file_had(local):
    local.model(LOANS)
    local.load({"staff_2026-01-01.csv": staff("1,,Oslo,1000"), "loans_2026-01-01.csv": loans("1,1,3", "2,4,4")})
    local.load({"staff_2026-01-01.csv": staff()})
    local.warehouse.erase("staff", 1)
    assert reported(local, LOOKED_UP, 1) == ["1 - 90 - -", "2 80 120 Oslo -"]


@pytest.mark.usefixtures("erased_figures")
def test_erase_leaves_what_a_row_computed_from_other_keys_before_and_after(local):
    local.model(LOANS)
    local.amend("""
        dimensions:
          person:
            source: staff
            lookups: {boss: {source: staff, by: boss}}
            attributes: {target: boss.pay * 2, former: {from: boss.pay, scd: 3}}""")
    for day, boss in enumerate("31423", 1):
        local.load({f"staff_2026-01-0{day}.csv": staff("1,,Oslo,1000", f"5,{boss},Pisa,50")})
    local.warehouse.erase("staff", 1)
    of_five = "SELECT {} FROM mart.dim_person WHERE id = '5'".format
    assert [reported(local, of_five("target"), run)[0] for run in range(1, 6)] == ["60", "-", "80", "40", "60"]
    assert reported(local, of_five("previous_former"), 3) == ["-"]


@pytest.mark.usefixtures("erased_figures")
def test_erase_blanks_the_rows_of_a_withdrawn_file_that_it_cannot_read(local):
    local.model(LOANS)
    local.load({"staff_2026-01-01.csv": staff("1,,Oslo,1000"), "loans_2026-01-01.csv": loans("1,3,3")})
    local.load({"loans_2026-01-02.csv": loans("2,1,4", "3,3,4")})
    local.warehouse.undo("loans_2026-01-02.csv")
    next(local.archive.rglob("loans_2026-01-02.csv")).unlink()
    (warning,) = local.warehouse.erase("staff", 1).warnings
    assert "mart.fact_loan lost cells of credit, fee, city, cover that may have been other keys'" in warning
    assert reported(local, LOOKED_UP, 2) == ["1 60 90 Rome 21", "2 - - - -", "3 - - Rome -"]


@pytest.mark.usefixtures("erased_figures")
def test_erase_blanks_what_a_hub_or_a_stored_table_may_have_had_from_withdrawn_files(local):
    local.model(LOANS)
    local.amend("""
        vault:
          hubs: {person: {key: id, from: {staff: id}}}
          satellites: {job: {hub: person, source: staff, columns: [boss, pay]}}
        dimensions:
          person:
            hub: person
            lookups: {head: {source: staff, by: job.boss}}
            attributes: {pay: job.pay, target: head.pay * 2}
        tables: {top: {query: "SELECT 'all' AS k, max(pay) AS pay FROM history.staff", key: k}}""")
    local.load({"staff_2026-01-01.csv": staff("1,,Oslo,1000", "5,1,Pisa,50")})
    local.load({"staff_2026-01-01.csv": staff("1,,Oslo,10", "5,3,Pisa,55")})
    assert "mart.dim_person lost cells of target" in " ".join(local.warehouse.erase("staff", 1).warnings)
    people = reported(local, "SELECT id, pay, target FROM mart.dim_person WHERE id > '0'", 1)
    assert people == ["1 - -", "2 20 -", "3 30 40", "4 40 -", "5 50 -"]
    assert reported(local, "SELECT pay FROM mart.top", 1) == ["-"]


def test_erase_reaches_tables_and_columns_of_earlier_models(local):
    local.amend("dimensions: {person: {source: customers, scd: 2}, customer: {attributes: {label: name}}}")
    local.load({"customers_2026-01-01.csv": customers("1,Zelda,Quito", "2,Bo,Rome")})
    local.amend("dimensions: {person: null, customer: {attributes: {label: id}}}")
    local.amend("sources: {customers: null}")
    local.amend("""
        sources: {clients: {renamed_from: customers, files: customers*.csv, mode: snapshot, key: id,
                            columns: {id: text, name: text, city: text}}}
        dimensions: {customer: {source: clients}}""")
    local.warehouse.migrate()
    local.warehouse.erase("clients", "1")
    assert reported(local, "SELECT id, name FROM mart.dim_person WHERE id > '0'", 1) == ["1 -", "2 Bo"]
    assert reported(local, "SELECT id, label FROM mart.dim_customer WHERE id > '0'", 1) == ["1 -", "2 Bo"]
    assert b"Zelda" not in (local.path / "warehouse.duckdb").read_bytes()


@pytest.mark.usefixtures("erased_figures")
def test_erase_reaches_the_members_that_erased_values_named(local):
    local.load({"sales_2026-01-31.csv": sales("1,zelda@example.com,2026-01-05,10", "2,bo@example.com,2026-01-06,5")})
    local.warehouse.erase("sales", 1)
    assert reported(local, "SELECT sale_id, customer_key = -1, amount FROM mart.fact_sale", 1) == [
        "1 True -",
        "2 False 5.00",
    ]
    assert reported(local, "SELECT id FROM mart.dim_customer WHERE is_inferred", 1) == ["-", "bo@example.com"]
    assert b"zelda" not in (local.path / "warehouse.duckdb").read_bytes()


LEAVERS = """
sources:
  staff: {files: staff_*, mode: snapshot, key: id,
          columns: {id: text, mail: text, pay: integer, born: date, card: integer}}
  cards: {files: cards_*, mode: snapshot, key: card, columns: {card: integer, kind: text}}
dimensions:
  person: {source: staff, attributes: {born: {dimension: date, by: born}}}
  card: {source: cards}
facts:
  pay: {source: staff, dimensions: {card: card, born: {dimension: date, by: born}}, measures: [pay]}
"""
ZELDA, BO = "1,zelda@x,918273,1971-03-04,4111222233", "2,bo@x,500,1980-01-01,7"


def load_staff(folder, day, *rows):
    files = {f"staff_2026-01-0{day}.csv": "\n".join(["id,mail,pay,born,card", *rows, ""])}
    folder.load(files | {"cards_2026-01-01.csv": "card,kind\n7,gold\n"})


def test_erasing_a_key_that_has_left_makes_old_figures_warn(folder):
    folder.model(LEAVERS)
    load_staff(folder, 1, ZELDA, BO)
    load_staff(folder, 2, ZELDA.replace("918273", "828384"), BO)
    load_staff(folder, 3, BO)
    folder.warehouse.erase("staff", 1)
    with pytest.warns(StarvaultWarning, match=r"changed figures of mart\.fact_pay"):
        assert reported(folder, "SELECT sum(pay) FROM mart.fact_pay", 1) == ["500"]
    assert reported(folder, "SELECT card FROM mart.dim_card WHERE is_inferred", 1) == ["-"]
    sums = "SELECT DISTINCT source_value, target_value, status FROM audit.checks WHERE label = 'mart.fact_pay pay'"
    assert folder.rows(sums) == ["- - ok"]


@pytest.mark.usefixtures("erased_figures")
def test_erase_reaches_what_an_aggregate_joined_and_may_shorten_the_calendar(local):
    local.model(LEAVERS + "aggregates: {wide: {fact: pay, columns: [id, born.date]}}")
    load_staff(local, 1, ZELDA, BO)
    local.warehouse.erase("staff", 1)
    assert reported(local, "SELECT id, date FROM mart.agg_wide", 1) == ["1 -", "2 1980-01-01"]


@pytest.mark.usefixtures("erased_figures")
def test_erase_finds_a_key_that_has_left_in_stored_tables(local):
    now = "FROM history.staff s WHERE _op <> 'D' AND _valid_to > '9000-01-01'"
    local.model(f"""{LEAVERS}tables:
  doubled: {{query: "SELECT s.id AS who, pay * 2 AS pay {now}", key: who}}
  hashes: {{query: "SELECT id, md5(mail) AS hash {now}", key: hash}}
  top: {{query: "SELECT 'all' AS k, max(pay) AS pay {now}", key: k}}""")
    load_staff(local, 1, ZELDA, BO)
    load_staff(local, 2, BO.replace("500", "600"))
    (warning,) = local.warehouse.erase("staff", 1).warnings
    assert warning.startswith("Old states of mart.top may keep")
    assert reported(local, "SELECT who, pay FROM mart.doubled", 1) == ["1 -", "2 1000"]
    assert reported(local, "SELECT id FROM mart.hashes", 1) == ["2"]
    assert reported(local, "SELECT pay FROM mart.top", 1) == ["-"]


@pytest.mark.usefixtures("erased_figures")
def test_erase_leaves_no_hash_of_a_bridges_attributes(local):
    local.model(LEAVERS + "bridges: {holds: {source: staff, dimensions: {card: card, person: id}, attributes: [mail]}}")
    load_staff(local, 1, ZELDA.replace("4111222233", "7"), BO)
    load_staff(local, 1, BO)
    local.warehouse.erase("staff", 1)
    hashes = "SELECT mail, _attributes = md5('zelda@x') FROM mart.bridge_holds"
    assert reported(local, hashes, 1) == ["bo@x False"]


def test_erase_leaves_what_a_row_copied_from_another_owner(local):
    local.model("""
        sources:
          staff: {files: staff_*, mode: snapshot, key: id, columns: {id: text, boss: text, city: text, pay: integer}}
          accounts: {files: accounts_*, mode: changes, key: nr, columns: {nr: integer, owner: text}}
          loans: {files: loans_*, mode: append, key: n, columns: {n: integer, nr: integer, day: date}}
        facts:
          loan:
            source: loans
            at: day
            lookups: {account: {source: accounts, by: nr}, who: {source: staff, by: account.owner}}
            measures: {pay: who.pay}""")
    local.land({"accounts_2026-01-10.csv": "nr,owner\n5,2\n", "accounts_2026-01-20.csv": "nr,owner\n5,1\n"})
    local.load({"staff_2026-01-01.csv": staff("1,,Oslo,1000"), "loans_2026-01-06.csv": "n,nr,day\n1,5,2026-01-05\n"})
    local.load({"accounts_2026-01-10.csv": "nr,owner\n5,3\n"}, replace=True)
    local.warehouse.erase("staff", 1)
    assert reported(local, "SELECT pay FROM mart.fact_loan", 1) == ["20"]


def test_an_old_figure_that_goes_by_a_blanked_column_warns(folder):
    joined = "FROM mart.fact_sale JOIN mart.dim_customer USING (customer_key)"
    in_oslo = f"SELECT sum(amount) AS total {joined} WHERE city = 'Oslo'"
    folder.amend(json.dumps({"views": {"oslo": in_oslo, "people": "SELECT * FROM mart.dim_customer"}}))
    folder.load(JANUARY)
    folder.warehouse.erase("customers", "1")
    for sql in (in_oslo, "SELECT * FROM mart.oslo", "SELECT max(id) AS id FROM mart.people WHERE city = 'Oslo'"):
        with pytest.warns(StarvaultWarning, match=r"run 2 blanked a key's `city` in mart\.dim_customer"):
            assert reported(folder, sql, 1) == ["-"]
        assert reported(folder, sql, 2) == ["-"]
    assert reported(folder, f"SELECT sum(amount) AS total {joined}", 1) == ["22.00"]
    assert reported(folder, "SELECT city FROM mart.dim_customer WHERE id = '1'", 1) == ["-"]


def test_an_erasure_reaches_the_old_states_of_a_restored_backup(local, tmp_path):
    local.amend("facts: {sale: {lookups: {buyer: {source: customers, by: id}}, attributes: {buyer: buyer.name}}}")
    local.load(JANUARY | {"customers_2026-01-01.csv": customers("1,Zelda,Quito", "2,Bo,Rome")})
    local.load(LATE)
    backup = local.beside(shutil.copy(local.address, str(tmp_path / "backup.duckdb")))
    local.warehouse.erase("customers", "1")
    backup.warehouse.restore()
    with pytest.warns(StarvaultWarning, match="blanked a key's `city`"):
        assert reported(backup, BY_CITY, 1) == ["- 15.00", "Rome 7.00"]
    assert b"Zelda" not in (tmp_path / "backup.duckdb").read_bytes()


# diff and trace


@pytest.mark.smoke
@pytest.mark.slow
def test_diff_names_the_deliveries_and_what_they_changed(folder):
    folder.load(JANUARY)
    folder.load(LATE)
    diff = folder.warehouse.diff(1, query=BY_CITY)
    assert [file["file_name"] for file in diff.deliveries] == list(LATE)
    counts = [(table.table, table.inserted, table.updated, table.deleted) for table in diff.tables]
    assert counts == [("mart.dim_customer", 1, 1, 0), ("mart.fact_sale", 2, 1, 0)]
    assert [month.described() for month in diff.tables[1].months] == [
        "2026-01: rows +2 -1, amount +100.00",
        "2026-02: rows +1 -0, amount +1.00",
    ]
    assert sorted(row["total"] for row in diff.removed) == [7, 15]
    assert sorted(row["total"] for row in diff.added) == [5, 8, 110]


@not_on_spark
def test_diff_counts_rows_by_how_they_stand_at_its_ends(folder):
    folder.load(JANUARY)
    folder.load(LATE)
    folder.warehouse.undo("sales_2026-02-03.csv")
    text = folder.command("diff", "1").output
    assert all(words in text for words in ("undone", "Ann -> Anne", "2026-01: rows +1 -1, amount +0.00"))
    assert [(table.inserted, table.updated, table.deleted) for table in folder.warehouse.diff(1).tables][1] == (0, 1, 0)
    (gone,) = folder.warehouse.diff(2, 3, rows=1).tables
    assert (gone.deleted, gone.rows[0].before["amount"], gone.rows[0].after) == (2, Decimal(100), None)
    assert json.loads(folder.command("diff", "3", "--json").output)["tables"] == []
    with pytest.raises(ModelError, match="Run 3 comes after run 1"):
        folder.warehouse.diff(3, 1)


@not_on_spark
def test_diff_lists_a_file_that_an_undo_brings_back(folder):
    for city in ("Oslo", "Rome"):
        folder.load({"customers_2026-01-01.csv": customers(f"1,Ann,{city}")})
    folder.warehouse.undo("customers_2026-01-01.csv")
    outcomes = [(file["run_id"], file["outcome"]) for file in folder.warehouse.diff(1).deliveries]
    assert outcomes == [(2, "replaced"), (2, "loaded"), (3, "undone"), (3, "in force")]


def causes(folder, *key):
    return [
        [" ".join(map(drawn, (cause.file, cause.line, cause.run_id, cause.note))).strip() for cause in row.causes]
        for row in folder.warehouse.trace(*key)
    ]


def test_trace_gives_each_rows_file_line_and_run(folder):
    folder.amend("""
        sources: {towns: {files: towns*.csv, mode: snapshot, key: city, columns: {city: text, country: text}}}
        dimensions:
          customer: {lookups: {town: {source: towns, by: city}}, attributes: {country: {from: town.country, scd: 2}}}
        facts: {sale: {lookups: {buyer: {source: customers, by: id}}, attributes: {city: buyer.city}}}""")
    folder.load(JANUARY | {"towns_2026-01-01.csv": "city,country\nRome,Lazio\n"})
    folder.load({
        "towns_2026-01-10.csv": 'city,country\n"New\nYork",US\nRome,Italy\n',
        "customers_2026-01-30.csv": customers("1,Ann,Oslo"),
        "sales_2026-02-01.csv": sales("9,7,2026-02-01,1"),
    })  # fmt: skip
    assert causes(folder, "dim_customer", 2) == [
        ["customers_2026-01-01.csv 3 1", "towns_2026-01-01.csv 2 1 lookup town"],
        [
            "towns_2026-01-10.csv 4 2 lookup town",
            "customers_2026-01-01.csv 3 1",
            "customers_2026-01-30.csv - 2 deletion",
        ],
    ]
    assert causes(folder, "mart.fact_sale", 3) == [
        ["sales_2026-01-31.csv 4 1", "customers_2026-01-01.csv 3 1 lookup buyer"]
    ]
    assert causes(folder, "dim_customer", 7) == [["sales_2026-02-01.csv 2 2 inferred for fact_sale"]]


def test_trace_follows_hubs_and_periods(local):
    local.amend("""
        vault: {hubs: {person: {key: id, from: {customers: id}}}, satellites: {crm: {hub: person, source: customers}}}
        dimensions: {person: {hub: person, scd: 2}}
        facts: {head: {source: customers, grain: every_month, attributes: [city]}}""")
    local.load(JANUARY | {"customers_2026-02-28.csv": customers("2,Bo,Rome", "1,Ann,Bergen")})
    lines = ["customers_2026-01-01.csv 2 1", "customers_2026-02-28.csv 3 1"]
    assert causes(local, "dim_person", 1) == [[f"{line} lookup crm"] for line in lines]
    assert causes(local, "fact_head", 1) == [[line] for line in lines]
    assert "customers_2026-02-28.csv" in local.command("trace", "fact_head", "1").output
    for key, problem in {("dim_person", 9): "no row with id = 9", ("fact_sale", "x"): r"sale_id \(integer\)"}.items():
        with pytest.raises(StarvaultError, match=problem):
            local.warehouse.trace(*key)


# closed_before


@pytest.fixture
def closed(folder):
    folder.load(JANUARY)
    folder.amend("facts: {sale: {closed_before: 2026-02-01}}")
    return folder


@not_on_spark
def test_no_command_changes_a_closed_period_unasked(closed):
    assert closed.load({"sales_2026-02-02.csv": sales("8,1,2026-02-01,1")}).warnings == []
    on_time = {"customers_2026-02-04.csv": customers("1,Anne,Nice", "2,Bo,Rome")}
    closed.land(LATE | on_time | {"sales_2026-02-04.csv": sales("9,2,2026-02-04,1")})
    (warning,) = closed.warehouse.plan().warnings
    assert warning.startswith("This needs --reopen")
    named = "customers_2026-01-20.csv, sales_2026-02-03.csv change it:\n  2026-01: rows .2 -1, amount .100.00\n"
    named += ".*changes in customer_key.\n"
    with pytest.raises(StarvaultError, match=f"mart.fact_sale is closed before 2026-02-01, and {named}.*--reopen"):
        closed.load()
    assert closed.rows(BY_CITY) == ["Oslo 16.00", "Rome 7.00"]
    assert closed.command("load", "--reopen", "--fail-on-warning").exit_code == 3
    with pytest.raises(StarvaultError, match=r"sales_2026-02-03.csv \(undone\) changes it:\n.*amount -100.00"):
        closed.warehouse.undo("sales_2026-02-03.csv")
    with pytest.raises(StarvaultError, match=r"this `erase` changes it:\n  2026-01: rows .0 -1\n"):
        closed.warehouse.erase("sales", 4)
    for change in ("{where: amount > 6}", "{grain: every_change}", "{measures: {amount: CAST(amount / 3 AS integer)}}"):
        model = closed.warehouse.model_file.read_text()
        closed.amend(f"facts: {{sale: {change}}}")
        if "grain" in change:  # the same rows in a new layout
            assert closed.warehouse.plan().warnings == []
        else:
            with pytest.raises(StarvaultError, match="this `migrate` changes it"):
                closed.warehouse.migrate()
        closed.model(model)
    assert closed.warehouse.erase("sales", 4, reopen=True).warnings[0].startswith("Reopened")


def test_what_leaves_the_closed_rows_as_they_are_is_no_change(local, tmp_path):
    local.amend("{sources: {sales: {key: null}}, facts: {sale: {closed_before: 2026-02-01}}}")
    local.load(JANUARY)
    corrected = sales("9,2,2026-02-01,3", "1,1,2026-01-05,10", "2,1,2026-01-25,5", "3,2,2026-01-26,7")
    assert local.load({"sales_2026-01-31.csv": corrected}, replace=True).warnings == []
    local.amend("facts: {sale: {attributes: [sale_id]}}")
    assert local.load().warnings == local.warehouse.rebuild().warnings == []
    assert local.beside(str(tmp_path / "new.duckdb")).warehouse.restore().warnings == []


@pytest.mark.parametrize(
    ("kind", "open_", "late"), [("date", "02-01", "01-31"), ("timestamp", "02-01 00:00", "01-31 23:59")]
)
def test_a_period_closes_at_the_facts_own_midnight(local, kind, open_, late):
    local.amend(f"sources: {{sales: {{timezone: Asia/Tokyo, columns: {{sold_at: {kind}}}}}}}")
    local.amend("facts: {sale: {closed_before: 2026-02-01}}")
    local.load(JANUARY)
    assert local.load({"sales_2026-02-02.csv": sales(f"8,1,2026-{open_},1")}).warnings == []
    with pytest.raises(StarvaultError, match=r"2026-01: rows \+1 -0, amount \+2.00"):
        local.load({"sales_2026-02-03.csv": sales(f"9,1,2026-{late},2")})


def test_another_time_zone_moves_no_row_out_of_a_closed_period(local):
    local.amend("facts: {sale: {closed_before: 2026-02-01, dimensions: {day: {dimension: date, by: sold_at}}}}")
    local.amend("dates: {timezone: America/New_York}")
    local.load({"sales_2026-02-02.csv": sales("1,1,2026-02-01 03:00,500")})
    local.amend("dates: {timezone: UTC}")
    with pytest.raises(StarvaultError, match="changes in day_key"):
        local.warehouse.migrate()


@not_on_spark
def test_keep_going_holds_back_the_files_that_change_a_closed_period(closed):
    closed.land(LATE | {"sales_2026-02-04.csv": sales("9,2,2026-02-04,1")})
    assert closed.command("load", "--keep-going").exit_code == 1
    assert closed.rows(BY_CITY) == ["Oslo 15.00", "Rome 8.00"]
    refused = closed.load(keep_going=True).refused
    assert sorted(file.file_name for file in refused) == closed.files("landing") == sorted(LATE)
    assert all("closed before 2026-02-01" in file.reason for file in refused)
    assert closed.load(reopen=True).warnings[0].startswith("Reopened")
    closed.warehouse.verify(archive=True)
    assert closed.files("landing") == []


def test_short_forms_of_a_query_read_the_old_state(local):
    local.load(JANUARY)
    local.load(LATE)
    assert reported(local, "SELECT sum(amount) FROM (TABLE mart.fact_sale)", 1) == ["22.00"]
    assert reported(local, "SELECT max FROM (summarize mart.fact_sale) WHERE column_name = 'amount'", 1) == ["10.00"]
    assert len(reported(local, "DESCRIBE mart.fact_sale", 1)) == len(local.warehouse.query("DESCRIBE mart.fact_sale"))

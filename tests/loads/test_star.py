import pytest
from support.folder import SALES, VERSIONS, customers, sales

from starvault import StarvaultError

KEYS = "SELECT customer_key, city, valid_from FROM mart.dim_customer WHERE customer_key <> -1"


def key_of(folder, condition):
    (key,) = folder.rows(f"SELECT customer_key FROM mart.dim_customer WHERE {condition}")
    return key


@pytest.mark.smoke
def test_a_late_dump_splits_a_row_and_moves_its_facts(folder):
    folder.load(
        {
            "customers_2026-01-01.csv": customers("1,Ana,Oslo"),
            "customers_2026-01-05.csv": customers("1,Anna,Oslo"),
            "sales_2026-01-09.csv": sales(
                "1,1,2026-01-02,1", "2,1,2026-01-04,1", "3,1,2026-01-06,1", "4,9,,1", "5,,,1"
            ),
        }
    )
    first = key_of(folder, "id = '1'")
    folder.load({"customers_2026-01-03.csv": customers("1,Ana,Rome")})
    assert folder.rows(VERSIONS) == [
        "1 Oslo 2026-01-01 2026-01-03",
        "1 Oslo 2026-01-05 MAX",
        "1 Rome 2026-01-03 2026-01-05",
    ]
    assert folder.rows(SALES) == ["1 Oslo", "2 Rome", "3 Oslo", "4 -", "5 -"]
    assert key_of(folder, "id = '1' AND valid_to = TIMESTAMP '2026-01-03 00:00:00'") == first


def test_a_merge_keeps_the_earliest_key_and_no_key_is_used_again(folder):
    folder.load(
        {f"customers_2026-01-0{day}.csv": customers(f"1,Ana,{city}") for day, city in [(1, "A"), (2, "B"), (3, "A")]}
    )
    used, first = (
        {row.split()[0] for row in folder.rows(KEYS)},
        key_of(folder, "valid_from = TIMESTAMP '2026-01-01 00:00:00'"),
    )
    folder.warehouse.undo("customers_2026-01-02.csv")
    assert folder.rows(KEYS) == [f"{first} A 2026-01-01"]
    folder.load({"customers_2026-01-04.csv": customers("1,Ana,C")})
    assert key_of(folder, "city = 'C'") not in used


def test_a_real_row_takes_the_key_of_a_missing_one_only_with_all_its_facts(folder):
    folder.load({"sales_2026-01-09.csv": sales("1,7,2026-01-05,1", "2,8,2026-01-05,1", "3,8,2026-01-01,1")})
    seven, eight = key_of(folder, "id = '7'"), key_of(folder, "id = '8'")
    folder.load({"customers_2026-01-03.csv": customers("7,Gil,Graz", "8,Hal,Linz")})
    assert key_of(folder, "id = '7'") == seven
    assert key_of(folder, "id = '8' AND NOT is_inferred") != eight
    listed = folder.rows("SELECT business_key, reason, created_run_id, resolved_run_id FROM audit.inferred")
    assert listed == ["7 missing 1 2", "8 before 2 -", "8 missing 1 2"]


def test_facts_find_their_rows_among_very_many_versions(folder):
    folder.amend("""
        sources:
          customers: {mode: changes, effective_at: since, deleted_when: name IS NULL, columns: {since: timestamp}}
        facts: {sale: {lookups: {buyer: {source: customers, by: id}}, attributes: {town: buyer.city}}}
    """)
    versions = (f"1,{'Ana' * (year != 2100)},{year},{year}-01-01" for year in range(2000, 2300))
    times = ["1999-01-01", "2000-01-01", "2099-12-31", "2100-06-01", "2101-01-01", "2101-01-01", "2400-01-01"]
    folder.load(
        {
            "customers_2026-01-01.csv": "\n".join(["id,name,city,since", *versions]),
            "sales_2026-01-01.csv": sales(
                *(f"{number},1,{time},1" for number, time in enumerate(times)), "8,2,,1", "9,,,1"
            ),
        },
        allow_future=True,
    )
    assert folder.rows("SELECT value FROM audit.warehouse WHERE name = 'deep'") == ['["history.customers"]']
    assert folder.rows(SALES.replace("city", "city, is_inferred, town")) == [
        "0 2000 True 2000",
        "1 2000 False 2000",
        "2 2099 False 2099",
        "3 2099 True -",
        "4 2101 False 2101",
        "5 2101 False 2101",
        "6 2299 False 2299",
        "8 - True -",
        "9 - False -",
    ]


def test_many_early_facts_bring_a_hint_of_backdate(local):
    report = local.load(
        {
            "customers_2026-01-03.csv": customers(*(f"{number},N,Oslo" for number in range(11))),
            "sales_2026-01-03.csv": sales(*(f"{number},{number},2020-01-01,1" for number in range(11))),
        }
    )
    assert any("11 members" in note and "backdate" in note for note in report.notes)


def test_a_run_reports_and_records_what_it_wrote(folder):
    folder.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Rome")})
    folder.land({"customers_2026-01-02.csv": customers("1,Ana,Pisa", "3,Cy,Kyiv")})
    shown = [line.split()[:4] for line in folder.command("load").output.splitlines()]
    assert ["mart.dim_customer", "2", "2", "0"] in shown
    steps = "SELECT table_name, rows_read, rows_inserted, rows_updated FROM audit.steps WHERE run_id = 2"
    assert folder.rows(steps) == ["history.customers 2 3 2", "mart.dim_customer 0 2 2"]


def test_times_outside_the_ends_of_time_count_as_inside(folder):
    folder.amend("facts: {sale: {dimensions: {day: {dimension: date, by: sold_at}}}}")
    folder.load(
        {
            "customers_2026-01-01.csv": customers("1,Ana,Oslo"),
            "sales_2026-01-01.csv": sales("1,1,0001-01-01,1", "2,1,9999-12-31 23:59:59.999999,1"),
        }
    )
    assert folder.rows(SALES) == ["1 Oslo", "2 Oslo"]
    assert folder.rows("SELECT date_key FROM mart.dim_date") == ["-1", "10101", "99991231"]


def test_the_calendar_follows_its_facts_both_ways(folder):
    folder.amend("facts: {sale: {dimensions: {day: {dimension: date, by: sold_at}}}}")
    span = "SELECT min(date_key) AS a, max(date_key) AS b, count(*) AS n FROM mart.dim_date WHERE date_key > 0"
    folder.load({"sales_2026-01-01.csv": sales("1,,2026-05-05,1")})
    folder.load({"sales_2026-01-02.csv": sales("2,,2024-05-05,1")})
    assert folder.rows(span) == ["20240101 20261231 1096"]
    folder.warehouse.undo("sales_2026-01-02.csv")
    assert folder.rows(span) == ["20260101 20261231 365"]


def test_fiscal_years_holidays_and_names_by_locale(folder):
    (folder.path / "rules.py").write_text("def label(row):\n    return f\"{row['day']}. {row['month_name']}\"\n")
    folder.amend("""
        dates: {from: '2026-01-01', to: '2026-12-31', fiscal_year_start: 10, holidays: DE-BY, locale: de,
                attributes: {label: {python: 'rules:label', type: text}}}
    """)
    folder.load()
    columns = "label, day_name, fiscal_year, fiscal_quarter, fiscal_month, is_holiday, holiday_name"
    assert folder.rows(f"SELECT {columns} FROM mart.dim_date WHERE date_key IN (20260106, 20260930, 20261003)") == [
        "3. Oktober Samstag 2027 1 1 True Tag der Deutschen Einheit",
        "30. September Mittwoch 2026 4 12 False -",
        "6. Januar Dienstag 2026 2 4 True Heilige Drei Könige",
    ]


def test_any_name_and_any_text_stay_what_they_are(folder):
    folder.model("""
        sources:
          Order Lines: {files: o*.csv, mode: snapshot, key: select, columns: {select: text, Group By: text}}
        dimensions:
          table:
            source: Order Lines
            attributes: {from: {from: 'upper("group by")', scd: 6, default: "it's ${x} \\\\ ';--"}}
        views: {where: 'SELECT "select", "current_from" FROM mart.dim_table WHERE is_current'}
    """)
    folder.load({"o_2026-01-01.csv": "select,group by\n'); DROP,ø\nb,\n"})
    assert folder.rows('SELECT * FROM mart."where"') == ["'); DROP Ø", "b it's ${x} \\ ';--"]


def test_aggregates_follow_late_and_overwritten_dimension_data(folder):
    folder.amend("""
        aggregates:
          totals: {fact: sale, by: [customer.city], measures: {total: sum(amount), n: count(*)}}
          wide: {fact: sale, columns: [sale_id, customer.name]}
    """)
    folder.load(
        {
            "customers_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Kyiv"),
            "sales_2026-01-09.csv": sales("1,1,2026-01-02,1", "2,1,2026-01-08,20", "3,,,300", "4,2,,4000"),
        }
    )
    report = folder.load({"customers_2026-01-05.csv": customers("1,Anna,Rome", "2,Ben,Kyiv")})
    assert folder.rows("SELECT city, total, n FROM mart.agg_totals") == [
        "- 300.00 1",
        "Kyiv 4000.00 1",
        "Oslo 1.00 1",
        "Rome 20.00 1",
    ]
    assert folder.rows("SELECT sale_id, name FROM mart.agg_wide") == ["1 Anna", "2 Anna", "3 -", "4 Ben"]
    assert [step.written for step in report.steps if "agg_" in step.table] == [2, 2]


def test_a_unique_index_allows_a_swap_and_names_a_breach(folder):
    folder.model("""
        sources: {seats: {files: seats*, mode: snapshot, key: id, columns: {id: integer, seat: text}}}
        facts: {seat: {source: seats, attributes: [seat], cluster_by: seat, indexes: [{columns: seat, unique: true}]}}
    """)
    folder.load({"seats_2026-01-01.csv": "id,seat\n1,A\n2,B\n3,\n4,\n"})
    folder.load({"seats_2026-01-02.csv": "id,seat\n1,B\n2,A\n3,\n4,\n"})
    with pytest.raises(StarvaultError, match="two rows with seat = A"):
        folder.load({"seats_2026-01-03.csv": "id,seat\n1,B\n2,A\n3,A\n4,\n"})
    assert folder.rows("SELECT id, seat FROM mart.fact_seat") == ["1 B", "2 A", "3 -", "4 -"]

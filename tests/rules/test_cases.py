"""Histories written by hand: one through every fast path, and those that the random ones once showed to go wrong."""

import pytest

from rules import paths
from rules.steps import Backup, Erase, Load, Migrate, Rebuild, Restore, Undo
from rules.written import load

not_on_spark = pytest.mark.only("duckdb", "postgres")  # each step takes it most of a minute


def rows(warehouse, query):
    return sorted((tuple(row.values()) for row in warehouse.query(query)), key=str)


@not_on_spark
def test_every_fast_path_follows_the_rules(play, taken, engine_name):
    steady = [f"{number},Ben,Rome,1," for number in range(20, 26)]
    steps = [
        load("vault", crm_20260102=["1,Ana,Oslo,1,", *steady], accounts_20260102=["1,U,1,home,1,"]),
        load("vault", crm_20260103=["1,Ana,Rome,1,", "2,Ben,,1,", *steady], accounts_20260103=["2,U,3,work,1,"]),
        load("vault", crm_20260104=["1,Ana,Rome,1,", "1,Ana,Oslo,1,", *steady]),
        load("vault", crm_20260101=["3,Ana,Oslo,1,"], crm_20260105=steady),
        load("vault", crm_20260106=["3,Ana,Oslo,1,"]),
    ]
    play("vault", steps)
    steps = [
        load("dumps", customers_20260102=["1,Ana,Oslo,1,", *steady]),
        load("dumps", customers_20260103=["1,Ana,Rome,1,,surplus", *steady]),
        load("dumps", customers_20260104=[*steady, steady[0]]),
        load("dumps", customers_20260105=steady),
        load("dumps", customers_20260106=["1,Ana,Rome,1.5,", *steady]),
    ]
    play("dumps", steps)
    play("pits", [load("pits", crm_20260102=["1,U,Ana,2026-01-01"])])  # no rejects are allowed here
    of_engine = paths.ON_DUCKDB if engine_name == "duckdb" else set()
    with_next_rows = {f"a {table} with next rows" for table in ("snapshot journal", "satellite")}
    assert taken == paths.FOR_SOURCES | paths.FOR_VAULTS | paths.RARE | with_next_rows | of_engine


@pytest.mark.parametrize("day", ["2026-01-01", "2026-01-08"], ids=["before", "after"])
@not_on_spark
def test_facts_follow_an_inferred_row_whose_type_2_values_are_corrected(play, day):
    steps = [
        load("dumps", customers_20260105=["1,Ana,Oslo,1,"], customers_20260106=[], visits_20260109=[f"1,{day},1"]),
        load("dumps", customers_20260105=["1,Ana,Rome,1,"]),
    ]
    query = "SELECT d.city, d.is_inferred FROM mart.fact_visit JOIN mart.dim_customer d USING (customer_key)"
    assert rows(play("dumps", steps), query) == [("Rome", True)]


@not_on_spark
def test_an_inferred_row_goes_when_one_load_changes_its_values_and_takes_its_fact(play):
    steps = [
        load("dumps", customers_20260105=["1,Ana,Oslo,1,"], visits_20260109=["1,2026-01-01,1"]),
        load("dumps", customers_20260105=["1,Ana,Rome,1,"], visits_20260109=["1,2026-01-07,1"]),
    ]
    assert rows(play("dumps", steps), "SELECT city, is_inferred FROM mart.dim_customer WHERE id = '1'") == [
        ("Rome", False)
    ]


@not_on_spark
def test_two_rows_of_a_has_one_lookup_are_refused_only_once_something_looks_them_up(play):
    steps = [
        load("events", units_20260102=["2,Ana,,"], staff_20260102=["1,U,1,2,,", "2,U,1,2,,", "3,U,2,2,,"]),
        Rebuild(),
        load("events", units_20260103=["1,Ben,,", "2,Ana,,"]),
    ]
    assert rows(play("events", steps), "SELECT unit, chief_id FROM mart.dim_unit WHERE is_current") == [(2, "3")]


@pytest.mark.parametrize("erased_first", [True, False])
@not_on_spark
def test_a_rejected_row_stays_rejected_when_its_bad_value_is_erased(play, erased_first):
    dump, erase = load("journals", customers_20260102=["1,5,,home,,", "2,many,,work,,"]), Erase("customers", ("2",))
    steps = [Load(()), *([erase, dump] if erased_first else [dump, erase]), Load((), "column")]
    warehouse = play("journals", steps)
    assert rows(warehouse, "SELECT id, kind FROM history.customers") == [("1", "home")]
    assert rows(warehouse, 'SELECT "line", "value", reason FROM audit.rejects') == [(3, None, "erased")]


def test_a_correction_reaches_inferred_rows_facts_and_bridges(play):
    first = load(
        "bridges",
        accounts_20260105=["1,home,1,,1"],
        clients_20260102=["1,U,Oslo,"],
        holders_20260103=["1,1,U,1", "1,2,U,1"],
    )
    query = """SELECT a.kind, a.is_inferred, b.weight
               FROM mart.bridge_holder b JOIN mart.dim_account a ON a.account_key = b.account_key"""
    warehouse = play("bridges", [first, load("bridges", accounts_20260105=["1,work,1,,1"])])
    assert rows(warehouse, query) == [("work", False, 0.5)] * 2 + [("work", True, 0.5)] * 2


@not_on_spark
def test_restore_knows_the_sources_that_a_first_migrate_made(play):
    steps = [Migrate("versioned"), load("dumps", customers_20260105=["1,Ana,Oslo,1,"]), Restore()]
    assert rows(play("dumps", steps), "SELECT id, city FROM history.customers") == [("1", "Oslo")]


@pytest.mark.only("duckdb")
def test_a_backup_learns_of_an_erasure_and_of_new_events_at_once(play):
    steps = [
        load("dumps", sales_20260102=["1,1,1,,5.00", "2,1,1,,7.00"]),
        Backup(),
        load("dumps", sales_20260103=["3,1,1,,9.00"]),
        Erase("sales", (1,)),
        Restore(from_backup=True),
    ]
    assert rows(play("dumps", steps), "SELECT event, amount FROM mart.fact_sale") == [(1, None), (2, 7), (3, 9)]


@not_on_spark
def test_undoing_one_file_of_a_second_version_brings_back_no_part_of_the_first(play):
    steps = [
        load("parts", stock_20260107_a=["Ana,1,9"], stock_20260107_b=["Ana,1,1"], stock_20260107_c=["Ana,1,7"]),
        load("parts", stock_20260107_a=["Ben,1,1"], stock_20260107_c=[]),
        Undo("stock_20260107_c.csv"),
    ]
    assert rows(play("parts", steps), "SELECT number, name FROM history.stock") == [(1, "Ben")]


@pytest.mark.parametrize("erased_first", [True, False])
@not_on_spark
def test_erasing_what_a_ragged_row_may_have_as_its_key_deletes_no_other_key(play, erased_first):
    dump, erase = load("journals", customers_20260106=["3,2,,,,,surplus"]), Erase("customers", ("2",))
    first = load("journals", customers_20260105=["3,1,,,,"])
    warehouse = play("journals", [first, *([erase, dump] if erased_first else [dump, erase]), Restore()])
    assert rows(warehouse, "SELECT id, _op FROM history.customers") == [("3", "I")]


@not_on_spark
def test_a_column_that_is_no_longer_named_hides_no_duplicate(play):
    events = load("partial", customers_20260105=["U,home,Oslo,1,2026-01-02,", "U,home,Oslo,,2026-01-02,"])
    assert rows(play("partial", [events, Migrate("fewer")]), "SELECT city, _row FROM history.customers") == [
        ("Oslo", 1)
    ]


@not_on_spark
def test_an_old_key_between_those_of_earlier_deliveries_is_taken_over(play):
    first, last = "1000,1,home,,", "3000,3,home,,"
    steps = [
        load("takeover", old_20260101=[first], crm_20260105=["9,work"]),
        load("takeover", old_20260102=[first, last]),
        Undo("old_20260102.csv"),
        load("takeover", old_20260103=[first, "2000,2,home,,", last]),
    ]
    query = "SELECT number, customer_key FROM mart.dim_customer WHERE customer_key > 0"
    assert rows(play("takeover", steps), query) == [(1, 1000), (2, 2000), (3, 3000), (9, 1001)]


@not_on_spark
def test_a_late_dump_of_intervals_is_held_to_the_same_rules(play, reached):
    steps = [
        load("intervals", prices_20260105=["home,1,,"]),
        load("intervals", prices_20260103=["home,2,,", "home,3,,"]),
        load("intervals", prices_20260104=["home,4,,"]),
        load("intervals", prices_20260104_v2=["home,5,,"]),
        Undo("prices_20260105.csv"),
    ]
    assert rows(play("intervals", steps), "SELECT kind, score FROM history.prices") == [("home", 5)]
    assert "refused: different rows with one interval" in reached


@not_on_spark
def test_an_inclusive_end_at_a_midnight_that_the_clocks_skip_names_its_day(play):
    steps = [Migrate("inclusive"), load("intervals", customers_20250910=["1,U,home,,2025-09-07 00:00:00,"])]
    [(end,)] = rows(play("intervals", steps), "SELECT _valid_from FROM history.customers WHERE _op = 'D'")
    assert str(end) == "2025-09-08 03:00:00"


@not_on_spark
def test_a_rule_that_looks_up_a_pending_state_keeps_its_current_row(play):
    first = load("pits", crm_20260101=["1,U,Ana,"], plans_20260101=["1,U,home,1,2026-01-01", "1,U,work,1,2026-01-05"])
    assert rows(play("pits", [first]), "SELECT kind FROM vault.rule_enriched WHERE is_current") == [("home",)]


@not_on_spark
def test_a_dimension_that_looks_up_business_dates_moves_on_with_its_own_source(play):
    steps = [
        load("pending", clients_20260101=["1,U,1,home,2026-01-01", "1,U,1,work,2026-01-02 00:30:00"]),
        load("pending", products_20260103=[]),
    ]
    assert rows(play("pending", steps), "SELECT kind FROM mart.dim_client WHERE is_current") == [("work",)]


@not_on_spark
def test_a_total_of_type_1_moves_on_with_a_source_without_business_dates(play):
    steps = [
        load("pending", prices_20260101=["home,1,,"], clients_20260101=["1,U,1,home,2026-01-02 00:30:00"]),
        Load((), "tables"),
        load("pending", products_20260103=[]),
    ]
    assert rows(play("pending", steps), "SELECT user_count FROM mart.dim_stock WHERE is_current") == [(1,)]


@not_on_spark
def test_undo_moves_today_back(play):
    steps = [
        load("pending", products_20260101=["1,U,home,Oslo,1,2026-01-01", "1,U,work,Rome,2,2026-01-05"]),
        load("pending", clients_20260105=[]),
        Undo("clients_20260105.csv"),
    ]
    query = "SELECT kind, current_kind, city, previous_city, score FROM mart.dim_product WHERE is_current"
    assert rows(play("pending", steps), query) == [("home", "home", "Oslo", None, 1)]


@not_on_spark
def test_a_reference_follows_the_versions_of_a_duplicate_s_master(play):
    steps = [
        load("pits", crm_20260101=["1,U,Ana,"], plans_20260101=["1,U,home,1,", "2,U,home,2,"]),
        Load((), "tables"),
        load("pits", crm_20260103=["1,U,Ben,"]),
    ]
    query = """SELECT c.name, p.is_current FROM mart.dim_plan p
               JOIN mart.dim_customer c ON c.customer_key = p.payer_key WHERE p.id = '2'"""
    assert rows(play("pits", steps), query) == [("Ana", False), ("Ben", True)]


@not_on_spark
def test_a_deleted_duplicate_stays_with_its_master(play):
    steps = [load("pits", plans_20260101=["1,U,home,1,", "2,U,home,2,"]), load("pits", plans_20260102=["2,D,,,"])]
    query = """SELECT m.customer_id FROM vault.same_as_customer s
               JOIN vault.hub_customer m ON m.customer_hk = s.master_hk WHERE m.customer_id IS NOT NULL"""
    assert rows(play("pits", steps), query) == [("1",), ("1",)]


@not_on_spark
def test_a_milestone_counts_a_state_that_lasted_no_time_but_none_that_is_pending(play):
    events = ["1,U,home,,1,2026-01-01", "1,U,work,,1,2026-01-01", "2,U,work,,1,2026-01-01", "2,U,home,,1,2026-01-05"]
    warehouse = play("pending", [load("pending", products_20260102=events)])
    assert rows(warehouse, "SELECT id, extract(day FROM homed_at) AS homed FROM mart.fact_kept") == [
        ("1", 1),
        ("2", None),
    ]


@not_on_spark
def test_a_milestone_passes_over_a_state_that_was_cancelled_before_its_date(play):
    steps = [
        load("pending", products_20260101=["1,U,home,,1,2026-01-05"]),
        load("pending", products_20260102=["1,U,work,,1,2026-01-05"], products_20260106=[]),
    ]
    assert rows(play("pending", steps), "SELECT id, homed_at FROM mart.fact_kept") == [("1", None)]


@not_on_spark
def test_a_backdated_member_follows_the_versions_of_the_time_before_it(play):
    first = load(
        "shares", clients_20260101=["1,U,Oslo,"], clients_20260103=["1,U,Rome,"], accounts_20260105=["1,home,1"]
    )
    query = """SELECT c.city, extract(year FROM a.valid_from) AS since FROM mart.dim_account a
               JOIN mart.dim_client c ON c.client_key = a.opener_key WHERE a.number = 1"""
    assert rows(play("shares", [first, Migrate("backdated")]), query) == [("Oslo", 1900), ("Rome", 2026)]


@pytest.mark.smoke
@pytest.mark.slow
def test_a_next_day_ends_continues_and_starts_versions(play, taken):
    first = load(
        "daily",
        crm_20260101=["1,Ana,Oslo,1,,", "2,Ben,Rome,1,,", "3,Ana,Oslo,1,,"],
        accounts_20260101=["1,U,1,1,home,1,2026-01-01", "2,U,1,2,home,1,2026-01-01"],
    )
    second = load(
        "daily",
        crm_20260102=["1,Ana,Rome,1,,", "2,Ben,Rome,2,,", "4,Ben,Oslo,1,,"],
        accounts_20260102=["1,U,2,1,work,1,2026-01-02", "2,D,2,2,home,1,2026-01-02"],
    )
    query = "SELECT id, town, is_current, is_deleted FROM mart.dim_customer WHERE customer_key > 0"
    assert rows(play("daily", [first, second], verify_each=False), query) == [
        ("1", "oslo", False, False),
        ("1", "rome", True, False),
        ("2", "rome", True, False),
        ("3", "oslo", False, True),
        ("4", "oslo", True, False),
    ]
    assert {path for path in paths.FOR_NEXT_ROWS if path.endswith("with next rows")} <= taken

"""Periodic facts and stored tables: what a load rewrites, and what it refuses."""

import pytest

from starvault import ModelError, StarvaultError

RUNNING = "SELECT n, id, sum(amount) OVER (PARTITION BY id ORDER BY posted_at, n) AS balance FROM mart.fact_posting"
BANK = f"""
sources:
  accounts: {{files: a_*, mode: snapshot, key: id, columns: {{id: text, plan: text}}}}
  postings:
    files: p_*
    mode: append
    key: n
    effective_at: posted_at
    columns: {{n: integer, id: text, posted_at: timestamp, amount: integer}}
dimensions:
  account: {{source: accounts, scd: 2}}
facts:
  posting: {{source: postings, at: posted_at, measures: [amount], attributes: [id]}}
  month_end:
    source: accounts
    grain: every_month
    lookups: {{posted: {{source: postings, by: id, to: id}}}}
    dimensions: {{account: id, month: {{dimension: date, by: as_of}}}}
    measures: {{balance: sum(posted.amount)}}
tables:
  running: {{query: "{RUNNING}", key: n, per: id}}
"""
ACCOUNTS = {"a_2026-01-01.csv": "id,plan\nA,basic\nB,gold\n"}
BALANCES = "SELECT id, as_of, balance FROM mart.fact_month_end"


def postings(*rows):
    return "\n".join(["n,id,posted_at,amount", *rows, ""])


def written(report, label):
    return sum(step.written for step in report.steps if step.table == label)


@pytest.fixture
def bank(folder):
    folder.model(BANK)
    folder.load(ACCOUNTS | {"p_2026-03-02.csv": postings("1,A,2026-01-05,10", "2,A,2026-02-05,1", "3,B,2026-01-09,7")})
    return folder


@pytest.mark.smoke
@pytest.mark.slow
def test_a_back_valued_posting_rewrites_only_its_own_account(bank):
    report = bank.load({"p_2026-03-03.csv": postings("4,A,2026-02-01,100", "5,B,2026-03-03,1")})
    assert (written(report, "mart.fact_month_end"), written(report, "mart.running")) == (1, 3)
    assert bank.rows(BALANCES) == ["A 2026-01-31 10", "A 2026-02-28 111", "B 2026-01-31 7", "B 2026-02-28 7"]
    assert bank.rows("SELECT n, balance FROM mart.running") == ["1 10", "2 111", "3 7", "4 110", "5 8"]
    assert bank.command("verify").exit_code == 0


def test_a_month_closes_on_its_last_day_and_opens_again_with_undo(bank):
    before = bank.rows(BALANCES)
    bank.load({"p_2026-03-30.csv": postings("4,A,2026-03-30,100")})
    assert bank.rows(BALANCES) == before
    bank.load({"p_2026-03-31.csv": postings("5,B,2026-03-31 23:59:59.999999,1")})
    assert bank.rows(f"{BALANCES} WHERE month_key = 20260331") == ["A 2026-03-31 111", "B 2026-03-31 8"]
    assert bank.command("undo", "p_2026-03-31.csv").exit_code == 0
    assert bank.rows(BALANCES) == before


def test_periods_end_in_the_zone_of_the_calendar(folder):
    folder.model(f"{BANK}dates: {{timezone: Europe/Prague}}")
    folder.load(ACCOUNTS | {"p_2026-04-02.csv": postings("1,A,2026-03-31 21:59,10", "2,A,2026-03-31 22:00,1")})
    march = "SELECT month_key, read_at, balance FROM mart.fact_month_end WHERE id = 'A' AND month_key > 20260300"
    assert folder.rows(march) == ["20260331 2026-03-31 21:59:59.999999 10"]


@pytest.mark.parametrize(
    ("grain", "last_days"),
    [("week", ["2025-12-28", "2026-01-04"]), ("quarter", ["2025-12-31"]), ("year", ["2025-12-31"])],
)
def test_other_periods(folder, grain, last_days):
    folder.model(BANK.replace("every_month", f"every_{grain}"))
    folder.load({"a_2025-12-25.csv": "id,plan\nA,basic\n", "p_2026-01-05.csv": postings("1,A,2026-01-05,10")})
    assert folder.rows("SELECT as_of FROM mart.fact_month_end") == last_days


def test_verify_catches_a_false_promise_of_per(folder):
    folder.model(BANK.replace("PARTITION BY id ", ""))
    folder.load(ACCOUNTS | {"p_2026-01-05.csv": postings("1,A,2026-01-05,10")})
    folder.load({"p_2026-01-06.csv": postings("2,B,2026-01-06,1")})
    result = folder.command("verify")
    assert result.exit_code == 1
    assert "mart.running" in result.output


def test_a_table_whose_key_repeats_is_refused(folder):
    folder.model(BANK.replace("key: n, per", "key: id, per"))
    with pytest.raises(StarvaultError, match=r"mart\.running would have two rows with id = A"):
        folder.load(ACCOUNTS | {"p_2026-01-05.csv": postings("1,A,2026-01-05,10", "2,A,2026-01-05,1")})


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT n, id, now() AS t FROM mart.fact_posting", "not deterministic"),
        ("SELECT n, id, age(posted_at)::TEXT AS t FROM mart.fact_posting", "not deterministic"),
        ("SELECT first(n) AS n, id FROM mart.fact_posting GROUP BY id", "Add ORDER BY"),
        ("SELECT n, id, lag(n) OVER (PARTITION BY id) AS m FROM mart.fact_posting", "Add ORDER BY"),
        ("SELECT * FROM mart.running", "reads itself"),
        ("SELECT n, id FROM mart.fact_postings", "fact_posting"),
        ("DELETE FROM mart.fact_posting", "one SELECT"),
    ],
)
def test_a_query_that_cannot_be_stored_is_refused(local, query, message):
    local.model(BANK.replace(RUNNING, query))
    with pytest.raises(ModelError, match=message):
        local.load()


def test_erase_reaches_a_stored_table(bank):
    bank.amend("tables: {plans: {query: \"SELECT id, plan FROM history.accounts WHERE _op = 'I'\", key: id, per: id}}")
    bank.warehouse.migrate()
    assert bank.command("erase", "accounts", "B").exit_code == 0
    assert bank.rows("SELECT id, plan FROM mart.plans") == ["A basic", "B -"]


def test_a_source_whose_days_begin_before_the_calendars_is_warned_of(folder):
    folder.model(f"{BANK}dates: {{timezone: America/New_York}}")
    [warning] = folder.load(ACCOUNTS | {"p_2026-02-02.csv": postings()}).warnings
    assert "Give accounts `timezone: America/New_York`" in warning


def test_a_key_that_another_value_of_per_has_is_refused(folder):
    folder.model(BANK.replace("SELECT n, id,", "SELECT amount AS n, id,"))
    folder.load(ACCOUNTS | {"p_2026-01-05.csv": postings("1,A,2026-01-05,10")})
    with pytest.raises(StarvaultError, match="two rows with n = 10"):
        folder.load({"p_2026-01-06.csv": postings("2,B,2026-01-06,10")})


@pytest.mark.parametrize(("mode", "since"), [("snapshot", "2026-01-22"), ("changes", "2026-06-01")])
def test_a_cancelled_state_is_no_milestone(folder, mode, since):
    folder.model(f"""
        sources:
          loans:
            {{files: l_*, mode: {mode}, key: id, effective_at: since, business_dates: true,
             columns: {{id: integer, since: date, status: text}}}}
        facts:
          loan: {{source: loans, milestones: {{due_at: "status = 'due'", extended_at: "status = 'extended'"}}}}""")
    rows = {"01-10": "2026-01-01,open", "01-20": "2026-06-01,due", "01-25": f"{since},extended"}
    rows["07-01"] = "2026-07-01,closed"
    folder.load({f"l_2026-{day}.csv": f"id,since,status\n1,{row}\n" for day, row in rows.items()})
    assert folder.rows("SELECT due_at, extended_at FROM mart.fact_loan") == [f"- {since}"]


def test_periods_are_in_the_sources_zone_unless_the_calendar_names_one(folder):
    folder.model(BANK.replace("files: a_*,", "files: a_*, timezone: Europe/Prague,"))
    folder.load({"a_2026-01-31.csv": "id,plan\nA,basic\n", "a_2026-02-01.csv": "id,plan\nA,gold\n"})
    plans = "SELECT as_of, plan FROM mart.fact_month_end JOIN mart.dim_account USING (account_key)"
    assert folder.rows(plans) == ["2026-01-31 basic"]


ORDERS = """
sources:
  old: {files: old_*, mode: changes, key: id, columns: {id: integer, status: text}}
  new: {files: new_*, mode: snapshot, key: id, columns: {id: integer, status: text}}
  orders: {key: id, columns: {id: integer, status: text}, union: {old: {until: 2026-06-01}, new: {from: 2026-06-01}}}
  other: {files: other_*, mode: append, columns: {n: integer}}
facts:
  order: {source: orders, milestones: {shipped_at: "status = 'shipped'"}, attributes: [status]}
"""


def test_a_cut_over_that_lies_ahead_is_pending(folder):
    folder.model(ORDERS)
    assert folder.load({"old_2026-01-10.csv": "id,status\n1,old\n"}).warnings == []
    assert folder.rows("SELECT status FROM mart.fact_order") == ["old"]
    [warning] = folder.load({"other_2026-06-01.csv": "n\n1\n"}).warnings
    assert "has no delivery" in warning
    assert folder.load({"new_2026-06-01.csv": "id,status\n1,new\n"}).warnings == []
    assert folder.rows("SELECT status FROM mart.fact_order") == ["new"]


def test_a_state_that_lasts_no_time_is_a_milestone_through_a_union(folder):
    folder.model(ORDERS)
    folder.load({"old_2026-01-05_b.csv": "id,status\n1,paid\n"})
    folder.load({"old_2026-01-05_a.csv": "id,status\n1,shipped\n"})
    assert folder.rows("SELECT status, shipped_at FROM mart.fact_order") == ["paid 2026-01-05"]
    assert folder.command("verify").exit_code == 0


def test_a_duplicate_becomes_the_master_when_that_is_deleted(folder):
    folder.model("""
        sources:
          people: {files: p_*, mode: snapshot, key: id, max_deletes: 1, columns: {id: text, email: text}}
          sales: {files: s_*, mode: append, key: n, columns: {n: integer, id: text}}
        vault:
          hubs: {person: {key: id, from: {people: id}}}
          satellites: {crm: {hub: person, source: people}}
          same_as: {person: {satellite: crm, match: email}}
        dimensions: {person: {hub: person, same_as: true, attributes: {email: crm.email}}}
        facts: {sale: {source: sales, dimensions: {person: id}}}""")
    folder.load({"p_2026-01-01.csv": "id,email\n1,e\n2,e\n", "s_2026-01-02.csv": "n,id\n1,1\n2,2\n"})
    folder.load({"p_2026-02-01.csv": "id,email\n2,e\n"})
    buyers = "SELECT n, id FROM mart.fact_sale JOIN mart.dim_person USING (person_key) WHERE is_current"
    assert folder.rows(buyers) == ["1 2", "2 2"]


def test_a_backdated_row_follows_the_versions_of_its_time(folder):
    folder.model("""
        sources:
          branches: {files: b_*, mode: snapshot, key: code, columns: {code: text, region: text}}
          people: {files: p_*, mode: snapshot, key: id, columns: {id: text, code: text}}
        dimensions:
          branch: {source: branches, scd: 2, backdate: true}
          person: {source: people, backdate: true, attributes: {home: {dimension: branch, by: code, follow: versions}}}
        """)
    folder.load({"b_2026-01-01.csv": "code,region\nB,north\n", "p_2026-03-01.csv": "id,code\n1,B\n"})
    folder.load({"b_2026-02-01.csv": "code,region\nB,south\n"})
    homes = "SELECT region, p.valid_from FROM mart.dim_person p JOIN mart.dim_branch ON branch_key = home_key"
    assert folder.rows(f"{homes} WHERE id = '1'") == ["north MIN", "south 2026-02-01"]


def test_erase_warns_when_it_moves_a_facts_time_or_a_share(folder):
    folder.model("""
        sources:
          orders: {files: o_*, mode: snapshot, key: id, columns: {id: text, placed: date}}
          lines: {files: l_*, mode: snapshot, key: [id, item], columns: {id: text, item: text, part: integer}}
          items: {files: i_*, mode: snapshot, key: item, columns: {item: text}}
        dimensions: {order: {source: orders}, item: {source: items}}
        bridges: {share: {source: lines, dimensions: {order: id, item: item}, weight: part}}
        facts: {line: {source: lines, lookups: {header: {source: orders, by: id, at: latest}}, at: header.placed}}""")
    files = {"o": "id,placed\n1,2026-01-10\n", "l": "id,item,part\n1,a,3\n1,b,1\n", "i": "item\na\nb\n"}
    folder.load({f"{name}_2026-03-01.csv": text for name, text in files.items()})
    assert any("mart.fact_line" in warning for warning in folder.warehouse.erase("orders", "1").warnings)
    assert any("mart.bridge_share" in warning for warning in folder.warehouse.erase("lines", "1", "a").warnings)


@pytest.mark.parametrize("has_own_fact", [True, False])
def test_postings_that_count_in_the_month_of_their_delivery_are_a_warning(folder, has_own_fact):
    folder.model(BANK.replace("    effective_at: posted_at\n", ""))
    if not has_own_fact:
        folder.amend("facts: {posting: {at: null, attributes: [id, posted_at]}}")
    assert folder.load(ACCOUNTS | {"p_2026-01-31.csv": postings("1,A,2026-01-05,10")}).warnings == []
    (warning,) = folder.load({"p_2026-02-01.csv": postings("2,A,2026-01-31 10:00,5", "3,A,2026-02-01,1")}).warnings
    assert "1 rows of postings count in the month of their delivery" in warning
    assert "`effective_at: posted_at`" in warning
    folder.model(BANK)
    assert folder.warehouse.migrate().warnings == []
    assert "A 2026-01-31 15" in folder.rows(BALANCES)

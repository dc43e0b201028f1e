"""Unions, old surrogate keys and the other kinds of history, where the model changes or is wrong."""

import pytest
from support.folder import customers

from starvault import ModelError, RefusedFile, StarvaultError

CRM = "{files: crm_*, mode: snapshot, key: id, columns: {id: text, name: text, city: text}}"
OLD = """{files: old_*, mode: intervals, key: id, valid_from: since, valid_to: until,
          columns: {sk: integer, id: text, city: text, since: date, until: date}}"""
TAKEN_OVER = f"""
sources:
  old: {OLD}
  crm: {CRM}
  customers:
    {{key: id, columns: {{id: text, city: text}}, union: {{old: {{until: 2026-03-01}}, crm: {{from: 2026-03-01}}}}}}
  sales: {{files: sales_*, mode: append, key: n, columns: {{n: integer, id: text, at: date}}}}
dimensions:
  customer: {{source: customers, scd: 2, keys_from: {{source: old, column: sk}}}}
facts:
  sale: {{source: sales, at: at, dimensions: {{customer: id}}}}
"""
KEYS = "SELECT customer_key, id, city FROM mart.dim_customer WHERE customer_key <> -1"


def old(*rows):
    return "\n".join(["sk,id,city,since,until", *rows, ""])


def test_a_union_takes_the_place_of_a_loaded_source(folder):
    folder.model(f"sources: {{customers: {CRM}}}\ndimensions: {{customer: {{source: customers, scd: 2}}}}")
    folder.load({"crm_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Rome")})
    before = folder.rows(KEYS)
    union = "{key: id, columns: {id: text, name: text, city: text}, union: {crm: , erp: {from: 2026-02-01}}}"
    model = f"""
        sources:
          crm: {CRM[:-1]}RENAMED}}
          erp: {CRM.replace("crm", "erp")}
          customers: {union}
        dimensions: {{customer: {{source: customers, scd: 2}}}}"""
    folder.model(model.replace("RENAMED", ""))
    with pytest.raises(ModelError, match=r"cannot become a union.*renamed_from: customers"):
        folder.warehouse.migrate()
    folder.model(model.replace("RENAMED", ", renamed_from: customers"))
    folder.warehouse.migrate()
    assert folder.rows(KEYS) == before
    folder.load({"erp_2026-02-01.csv": customers("1,Ana,Bergen")})
    assert folder.rows(KEYS) == [*before, "3 1 Bergen"]
    folder.warehouse.verify(archive=True)


def test_a_unions_key_is_erased_in_its_members(folder):
    folder.model(f"""
        sources:
          crm: {CRM}
          erp: {{files: erp_*, mode: snapshot, key: n, columns: {{n: integer, name: text}}}}
          customers:
            {{key: id, columns: {{id: text, name: text}}, union: {{crm: , erp: {{columns: {{id: "'E' || n"}}}}}}}}
        dimensions: {{customer: {{source: customers}}}}""")
    folder.load(
        {"crm_2026-01-01.csv": customers("E1,Anabel,Oslo", "2,Ben,Rome"), "erp_2026-01-01.csv": "n,name\n1,Anabel\n"}
    )
    folder.warehouse.erase("customers", "E1")
    assert folder.rows("SELECT id, name FROM mart.dim_customer WHERE is_current") == ["2 Ben", "E1 -"]
    assert [file for file in (folder.path / "archive").rglob("*.csv") if "Anabel" in file.read_text()] == []
    folder.warehouse.verify(archive=True)


def test_two_keys_that_become_one_are_refused_and_rows_without_one_are_a_warning(folder):
    folder.model(f"""
        sources:
          crm: {CRM}
          people: {{key: name, columns: {{name: text, city: text}}, union: [crm]}}""")
    report = folder.load({"crm_2026-01-01.csv": customers("1, Ana ,Oslo", "2,,Rome")})
    assert report.warnings[0].startswith("people: 1 rows of crm give no name")
    assert folder.rows("SELECT name, city FROM history.people") == ["Ana Oslo"]
    with pytest.raises(StarvaultError, match="two rows of crm have the key name = Ana at once"):
        folder.load({"crm_2026-01-02.csv": customers("1,Ana,Oslo", "2,Ana,Rome")})


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("{key: id, columns: {id: text}, union: [crmm]}", "nearest is `crm`"),
        ("{key: id, columns: {id: text}, union: [it]}", "member of itself"),
        ("{key: id, columns: {id: text}, union: [crm, sales]}", "all of its members are `append`, or none"),
        ("{key: n, columns: {n: text}, union: [crm]}", "no column n, which is in the key"),
        ("{key: id, columns: {id: integer}, union: [crm]}", "`id` is text, but the union's column is integer"),
        ("{key: id, columns: {id: text}, union: {crm: {columns: {ib: id}}}}", "column of the union"),
        ("{key: id, columns: {id: text}, union: {crm: {from: soon}}}", "write a date or a time"),
        ("{key: id, columns: {id: text}, union: {crm: {from: 2026-02-01, until: 2026-01-01}}}", "later than `from`"),
        ("{key: id, columns: {id: text}, union: [crm], files: x}", "takes that from each of its members"),
        ("{columns: {id: text}, union: [crm]}", "a union needs a `key`"),
        ("{files: x, mode: intervals, key: id, columns: {id: text}}", "needs `valid_from` and `valid_to`"),
        ("{files: x, mode: snapshot, key: id, dumps: y, columns: {id: text}}", "applies to `mode: changes`"),
        ("{files: x, mode: changes, key: id, complete_for: id, columns: {id: text}}", "applies to `mode: snapshot`"),
    ],
)
def test_a_wrong_source_is_refused(local, source, says):
    local.model(TAKEN_OVER.replace("sources:", f"sources:\n  it: {source}"))
    with pytest.raises(ModelError, match=says):
        local.load()


def test_no_key_is_issued_before_the_old_ones_are_known(folder):
    folder.model(TAKEN_OVER)
    folder.load()
    with pytest.raises(StarvaultError, match=r"takes its keys from old .* no delivery"):
        folder.load({"sales_2026-03-02.csv": "n,id,at\n1,1,2026-01-10\n2,9,2026-03-02\n"})
    folder.load({"old_2026-02-28.csv": old("501,1,Oslo,2026-01-01,", "600,1,Bari,2026-02-01,2026-02-01")})
    assert folder.rows("SELECT n, customer_key FROM mart.fact_sale") == ["1 501", "2 601"]
    with pytest.raises(StarvaultError, match="has already issued: sk = 601"):
        folder.load({"old_2026-03-01.csv": old("501,1,Oslo,2026-01-01,", "601,9,Rome,2026-01-01,")})
    with pytest.raises(StarvaultError, match="for two members: sk = 501"):
        folder.load({"old_2026-03-01.csv": old("501,1,Oslo,2026-01-01,", "501,2,Rome,2026-01-01,")})
    folder.load({"old_2026-03-01.csv": old("502,1,Oslo,2026-01-01,", "700,2,Rome,2026-01-01,")})
    assert folder.rows("SELECT n, customer_key FROM mart.fact_sale") == ["1 502", "2 601"]
    folder.load({"crm_2026-03-01.csv": customers("3,Cy,Linz")})
    assert folder.rows(KEYS) == ["502 1 Oslo", "601 9 -", "700 2 Rome", "701 3 Linz"]
    folder.warehouse.verify(archive=True)


def test_a_loaded_dimension_takes_over_old_keys_by_migration(folder):
    folder.model(TAKEN_OVER.replace(", keys_from: {source: old, column: sk}", ""))
    folder.load(
        {
            "old_2026-02-28.csv": old("2,1,Oslo,2026-01-01,", "1,2,Rome,2026-01-01,"),
            "crm_2026-03-01.csv": customers("1,Ana,Oslo", "2,Ben,Pisa"),
            "sales_2026-03-02.csv": "n,id,at\n1,1,2026-01-10\n2,2,2026-01-10\n",
        }
    )
    folder.model(TAKEN_OVER)
    folder.warehouse.migrate()
    assert folder.rows(KEYS) == ["1 2 Rome", "2 1 Oslo", "4 2 Pisa"]
    assert folder.rows("SELECT n, customer_key FROM mart.fact_sale") == ["1 2", "2 1"]
    folder.warehouse.verify()


@pytest.mark.parametrize(
    "settings",
    [
        "mode: intervals, files: c_*, valid_from: since, valid_to: until",
        "mode: snapshot, files: c_*, complete_for: city",
        "mode: changes, files: events_*, dumps: c_*, deleted_when: city = 'gone'",
    ],
)
def test_a_dump_that_loses_most_keys_is_refused(folder, settings):
    columns = "{sk: integer, id: text, city: text, since: date, until: date}"
    folder.model(f"sources: {{customers: {{{settings}, key: id, columns: {columns}}}}}")
    rows = [f"{n},{n},Oslo,2026-01-01," for n in range(30)]
    folder.load({"c_2026-01-01.csv": old(*rows)})
    with pytest.raises(RefusedFile, match="deletes 27 of the 30 keys"):
        folder.load({"c_2026-01-02.csv": old(*rows[:3])})
    folder.load(allow_deletes=True)
    assert folder.rows("SELECT count(*) FROM history.customers WHERE _op <> 'D' AND _valid_to > DATE '9000-01-01'") == [
        "3"
    ]


def test_dumps_become_the_dumps_of_a_feed(folder):
    folder.model(f"sources: {{customers: {CRM}}}\ndimensions: {{customer: {{source: customers, scd: 2}}}}")
    folder.load(
        {"crm_2026-01-01.csv": customers("1,Ana,Oslo", "2,Ben,Rome"), "crm_2026-01-02.csv": customers("1,Ana,Oslo")}
    )
    before = folder.rows(KEYS)
    folder.amend("""sources: {customers: {mode: changes, files: cdc_*, dumps: crm_*, deleted_when: op = 'D',
                                          columns: {op: text}}}""")
    folder.warehouse.migrate()
    folder.load({"cdc_2026-01-03.csv": "op,id,name,city\nU,1,__debezium_unavailable_value,Bergen\n"})
    assert folder.rows(KEYS) == [*before, "3 1 Bergen"]
    assert folder.rows("SELECT id, name FROM mart.dim_customer WHERE is_current") == ["1 Ana"]
    folder.warehouse.verify(archive=True)
    folder.model("sources: {other: {files: x, mode: append, columns: {a: text}}}")
    folder.warehouse.migrate()
    folder.warehouse.erase("customers", "1")
    assert folder.rows("SELECT DISTINCT name FROM history._customers_dumps") == ["-", "Ben"]


def test_a_placeholder_without_an_earlier_value_is_a_warning(folder):
    folder.model("sources: {notes: {files: n_*, mode: changes, key: id, columns: {id: text, size: integer}}}")
    report = folder.load({"n_2026-01-02.csv": "id,size\n1,__debezium_unavailable_value\n"})
    assert "The first is size of id = 1" in report.warnings[0]
    assert folder.load({"n_2026-01-01.csv": "id,size\n1,5\n"}).warnings == []
    assert folder.rows("SELECT size FROM history.notes") == ["5", "5"]


def test_a_changed_unchanged_applies_to_the_past(folder):
    folder.model("sources: {notes: {files: n_*, mode: changes, key: id, columns: {id: text, size: integer}}}")
    folder.load({"n_2026-01-01.csv": "id,size\n1,5\n1,\n"})
    folder.amend('sources: {notes: {unchanged: [""]}}')
    with pytest.raises(ModelError, match="unchanged has changed"):
        folder.load()
    folder.warehouse.migrate()
    assert folder.rows("SELECT size FROM history.notes") == ["5", "5"]


@pytest.mark.parametrize(
    ("end", "valid_to"),
    [
        ("2026-01-31 00:00:00", "2026-01-31 23:00:00"),
        ("2026-01-31 23:59:59", "2026-01-31 23:00:00"),
        ("2026-01-31 10:00:00.999", "2026-01-31 09:00:01"),
        ("9999-01-01 00:00:00", "MAX"),
    ],
)
def test_an_inclusive_timestamp_names_a_local_day_or_a_second(folder, end, valid_to):
    folder.model(f"sources: {{old: {OLD}}}")
    folder.amend("sources: {old: {inclusive: true, timezone: Europe/Prague, columns: {until: timestamp}}}")
    folder.load({"old_2026-02-01.csv": old(f"1,1,Oslo,2026-01-01,{end}")})
    assert folder.rows("SELECT _valid_to FROM history.old WHERE _op = 'I'") == [valid_to]


def test_the_page_and_the_workbook_describe_a_union(local):
    local.model(TAKEN_OVER)
    local.load({"old_2026-02-28.csv": old("501,1,Oslo,2026-01-01,")})
    local.warehouse.docs()
    [page] = (local.path / "docs").glob("*.html")
    assert "crm, from &#39;2026-03-01 00:00:00&#39;." in page.read_text(encoding="utf-8")


def test_a_cut_over_before_the_first_dump_is_warned_of(folder):
    folder.model(TAKEN_OVER)
    [warning] = folder.load({"old_2026-03-02.csv": old("5,1,Oslo,2026-01-01,")}).warnings
    assert "crm takes over from old, but has no delivery, so 1 keys count as deleted" in warning
    [warning] = folder.load({"crm_2026-03-05.csv": customers("1,Ana,Oslo")}).warnings
    assert "its first delivery is of 2026-03-05 00:00:00 UTC, so 1 keys count as deleted" in warning
    folder.model(TAKEN_OVER.replace("2026-03-01", "2026-03-05"))
    assert folder.warehouse.migrate().warnings == []
    assert folder.rows("SELECT count(*) FROM history.customers WHERE _op = 'D'") == ["0"]


COMPUTED_KEY = f"""
sources:
  erp: {{files: erp_*, mode: snapshot, key: nr, columns: {{nr: integer, city: text}}}}
  crm: {CRM}
  customers: {{key: id, columns: {{id: text, city: text}}, union: {{erp: {{columns: {{id: "'C' || nr"}}}}, crm: }}}}
"""
ERP = {"erp_2026-01-01.csv": "nr,city\n1,Secret\n2,Rome\n"}


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_late_member_does_not_bring_back_a_key_that_it_computes(folder, fresh, is_restored):
    folder.model(COMPUTED_KEY)
    folder.load({"crm_2026-02-01.csv": customers("C1,Ana,Oslo")})
    folder.warehouse.erase("customers", "C1")
    if is_restored:
        (folder := folder.beside(fresh())).warehouse.restore()
    folder.load(ERP)
    assert folder.rows("SELECT DISTINCT id, city FROM history.customers") == ["C1 -", "C2 Rome"]
    assert not [file for file in (folder.path / "archive").rglob("*.csv") if b"Secret" in file.read_bytes()]
    assert folder.load().warnings == []


def test_erase_names_undone_files_that_it_cannot_search_for_a_computed_key(folder):
    folder.model(COMPUTED_KEY)
    folder.load(ERP | {"crm_2026-02-01.csv": customers("C1,Ana,Oslo")})
    folder.warehouse.undo("erp_2026-01-01.csv")
    assert any("run `starvault erase erp KEY`" in text for text in folder.warehouse.erase("customers", "C1").warnings)


def test_old_surrogate_keys_survive_erase_and_restore(folder, fresh):
    folder.model(TAKEN_OVER)
    rows = old("5,1,Oslo,2026-01-01,2026-02-01", "7,1,Rome,2026-02-01,", "6,2,Bern,2026-01-01,")
    folder.load({"old_2026-02-28.csv": rows, "crm_2026-03-01.csv": customers("1,Ana,Rome", "2,Ben,Bern")})
    folder.warehouse.erase("customers", "1")
    (restored := folder.beside(fresh())).warehouse.restore()
    assert folder.rows(KEYS) == restored.rows(KEYS) == ["5 1 -", "6 2 Bern", "7 1 -"]


def test_a_new_member_does_not_bring_back_an_erased_key(folder):
    folder.model(COMPUTED_KEY)
    folder.load({"crm_2026-02-01.csv": customers("C1,Ana,Oslo")})
    folder.warehouse.erase("customers", "C1")
    folder.amend(f"sources: {{web: {CRM.replace('crm', 'web')}, customers: {{union: {{web: {{}}}}}}}}")
    folder.warehouse.migrate()
    folder.load({"web_2026-03-01.csv": customers("C1,Ana,Oslo")})
    assert folder.rows("SELECT id, name, city FROM history.web") == ["C1 - -"]


def test_a_feed_cannot_lose_its_dumps_while_some_are_loaded(folder):
    model = "sources: {s: {files: s_*, dumps: full_*, mode: changes, key: id, columns: {id: integer}}}"
    folder.model(model)
    folder.load({"s_2026-01-01.csv": "id\n1\n", "full_2026-01-02.csv": "id\n1\n"})
    folder.model(model.replace("dumps: full_*, ", ""))
    with pytest.raises(ModelError, match=r"full_2026-01-02\.csv\. Keep its `dumps`"):
        folder.warehouse.migrate()

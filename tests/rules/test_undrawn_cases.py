"""Cases that the random histories do not draw: guards, and models of other shapes."""

import pytest

from starvault.errors import StarvaultError

pytestmark = pytest.mark.only("duckdb", "postgres")

FEED = """
sources:
  customers:
    {files: changes_*, dumps: full_*, mode: changes, key: id, deleted_when: op = 'D',
     columns: {op: text, id: integer, city: text}}
"""
MEMBERS = """
sources:
  east: {files: east_*, mode: snapshot, key: id, columns: {id: integer, name: text}}
  west: {files: west_*, mode: snapshot, key: id, columns: {id: text, name: text}}
"""
EVENTS = """
sources:
  shop: {files: shop_*, mode: append, key: id, columns: {id: integer, name: text}}
  web: {files: web_*, mode: append, columns: {id: integer, name: text}}
"""
OLD_KEYS = """
sources:
  old:
    {files: old_*, mode: intervals, key: id, valid_from: since, valid_to: until,
     columns: {sk: integer, id: text, city: text, since: date, until: date}}
  crm: {files: crm_*, mode: snapshot, key: id, columns: {id: text, city: text}}
  customers: {key: id, columns: {id: text, city: text}, union: {old: {until: 2026-03-01}, crm: {from: 2026-03-01}}}
dimensions:
  customer: {source: customers, scd: 2, attributes: [city], keys_from: {source: old, column: sk}}
"""
CURRENT = "SELECT id FROM history.customers WHERE _op <> 'D' AND _valid_to > DATE '9000-01-01'"


def events(op, ids):
    return "op,id,city\n" + "".join(f"{op},{number},Oslo\n" for number in ids)


def old(*rows):
    return "\n".join(["sk,id,city,since,until", *rows, ""])


@pytest.mark.parametrize("earlier", [{}, {"full_2026-01-01.csv": events("", range(5))}], ids=["first", "second"])
def test_a_dump_that_would_delete_most_keys_of_its_feed_is_refused(folder, earlier):
    folder.model(FEED)
    folder.load(earlier | {"changes_2026-01-02.csv": events("U", range(40))})
    with pytest.raises(StarvaultError, match="deletes 35 of the 40 keys"):
        folder.load({"full_2026-01-03.csv": events("", range(5))})
    assert len(folder.rows(CURRENT)) == 40
    folder.load(allow_deletes=True)
    assert len(folder.rows(CURRENT)) == 5


def test_a_dump_may_lack_the_keys_that_its_feed_has_deleted(folder):
    folder.model(FEED)
    folder.load({"full_2026-01-01.csv": events("", range(40)), "changes_2026-01-02.csv": events("D", range(5, 40))})
    assert not folder.load({"full_2026-01-03.csv": events("", range(5))}).warnings
    assert len(folder.rows(CURRENT)) == 5
    with pytest.raises(StarvaultError, match="the dump is empty"):
        folder.load({"full_2026-01-04.csv": events("", [])})


@pytest.mark.parametrize(("unchanged", "cell"), [("['']", ""), ("[same]", "same")])
def test_an_unchanged_cell_is_not_the_null_that_deletes(folder, unchanged, cell):
    folder.model(f"""
        sources:
          customers:
            {{files: changes_*, mode: changes, key: id, deleted_when: city = 'x' OR email IS NULL,
             unchanged: {unchanged},
             nulls: ["-"], columns: {{id: integer, email: text, city: text}}}}""")
    folder.load({"changes_2026-01-01.csv": f"id,email,city\n1,a@b.no,Oslo\n1,{cell},Rome\n2,c@d.no,Oslo\n2,-,Oslo\n"})
    assert folder.rows(CURRENT) == ["1"]


def test_erasing_a_key_of_a_union_spares_the_same_id_in_another_system(folder):
    folder.model(f"""{MEMBERS}
  people:
    key: [site, id]
    columns: {{site: text, id: text, name: text}}
    union: {{east: {{columns: {{site: "'E'"}}}}, west: {{columns: {{site: "'W'"}}}}}}""")
    folder.load({"east_2026-01-01.csv": "id,name\n1,Ana\n", "west_2026-01-01.csv": "id,name\n1,Ben\n"})
    folder.warehouse.erase("people", "E", "1")
    folder.warehouse.erase("people", "E", "2")
    folder.load({"east_2026-01-02.csv": "id,name\n1,Ana\n2,Cy\n", "west_2026-01-02.csv": "id,name\n1,Ben\n2,Di\n"})
    assert folder.rows("SELECT site, id, name FROM history.people") == ["E 1 -", "E 2 -", "W 1 Ben", "W 2 Di"]


def test_erasing_a_text_key_of_a_union_spares_the_number_that_is_spelled_otherwise(folder):
    folder.model(MEMBERS + "  people: {key: id, columns: {id: text, name: text}, union: [east, west]}")
    folder.load({"east_2026-01-01.csv": "id,name\n7,Ana\n", "west_2026-01-01.csv": "id,name\n007,Ben\n"})
    folder.warehouse.erase("people", "007")
    assert folder.rows("SELECT id, name FROM history.people") == ["007 -", "7 Ana"]


def test_erasing_a_key_of_a_union_is_refused_if_a_member_without_a_key_holds_it(folder):
    folder.model(EVENTS + "  sales: {key: id, columns: {id: integer, name: text}, union: [shop, web]}")
    folder.load({"shop_2026-01-01.csv": "id,name\n1,Ana\n", "web_2026-01-01.csv": "id,name\n2,Ben\n"})
    folder.warehouse.erase("sales", 1)
    with pytest.raises(StarvaultError, match="web has no `key`"):
        folder.warehouse.erase("sales", 2)
    assert folder.rows("SELECT id, name FROM history.sales") == ["1 -", "2 Ben"]


def test_old_keys_that_were_not_issued_are_known_after_a_rename(folder):
    folder.model(OLD_KEYS)
    rows = ["501,1,Oslo,,", "509,2,Rome,,"]
    folder.load({"old_2026-02-01.csv": old(*rows), "crm_2026-03-01.csv": "id,city\n1,Bergen\n"})
    folder.model(OLD_KEYS.replace("  customer: {", "  client: {renamed_from: customer, "))
    folder.warehouse.migrate()
    folder.load({"old_2026-02-02.csv": old(*rows, "505,3,Pisa,,")})
    assert folder.rows("SELECT client_key FROM mart.dim_client") == ["-1", "501", "505", "509", "510"]
    with pytest.raises(StarvaultError, match="already issued: sk = 510"):
        folder.load({"old_2026-02-03.csv": old(*rows, "510,1,Oslo,2026-02-02,")})


def test_old_keys_survive_an_erasure(folder):
    folder.model(OLD_KEYS)
    folder.load({"old_2026-02-01.csv": old("501,1,Oslo,2026-01-01,2026-02-01", "507,1,Rome,2026-02-01,")})
    folder.warehouse.erase("customers", "1")
    assert folder.rows("SELECT customer_key, city FROM mart.dim_customer") == ["-1 -", "501 -", "507 -"]


def test_a_dimension_keeps_its_keys_when_the_source_of_its_old_ones_is_renamed(folder):
    folder.model(OLD_KEYS)
    folder.load({"old_2026-02-01.csv": old("501,1,Oslo,,"), "crm_2026-03-01.csv": "id,city\n1,Bergen\n"})
    model = OLD_KEYS.replace("  old:\n    {", "  former:\n    {renamed_from: old, ")
    folder.model(model.replace("{old:", "{former:").replace("source: old", "source: former"))
    folder.warehouse.migrate()
    assert folder.rows("SELECT customer_key, city FROM mart.dim_customer") == ["-1 -", "501 Oslo", "502 Bergen"]


OWNED = """
sources:
  people: {files: people_*, mode: snapshot, key: id, columns: {id: text, city: text}}
  accounts: {files: accounts_*, mode: snapshot, key: number, columns: {number: integer, id: text, kind: text}}
dimensions:
  person: {source: people, scd: 2}
  account: {source: accounts, attributes: {kind: , person: {dimension: person, by: id}}}
"""


@pytest.mark.parametrize("per", ["person_key", "[person_key, kind]"])
def test_a_table_per_reference_follows_the_rows_of_a_dimension(folder, per):
    folder.model(f"""{OWNED}
tables:
  held:
    query: SELECT person_key, kind, count(*) AS n FROM mart.dim_account WHERE kind IS NOT NULL GROUP BY person_key, kind
    key: [person_key, kind]
    per: {per}""")
    query = "SELECT city, kind, n FROM mart.held JOIN mart.dim_person USING (person_key)"
    folder.load({"people_2026-01-01.csv": "id,city\n1,Oslo\n", "accounts_2026-01-01.csv": "number,id,kind\n1,1,home\n"})
    folder.load({"accounts_2026-01-02.csv": "number,id,kind\n1,1,work\n"})
    assert folder.rows(query) == ["Oslo work 1"]
    folder.load({"accounts_2026-01-03.csv": "number,id,kind\n1,1,work\n2,1,work\n"})
    assert folder.rows(query) == ["Oslo work 2"]
    folder.load({"people_2026-01-04.csv": "id,city\n1,Rome\n"})
    assert folder.rows(query) == ["Rome work 2"]


def test_a_satellites_row_stays_current_until_its_unions_cut_over(folder):
    folder.model(MEMBERS)
    folder.amend("""
        sources: {people: {key: id, columns: {id: text, name: text}, union: {west: {until: 2026-01-07}}}}
        vault: {hubs: {person: {key: id, from: {people: id}}}, satellites: {names: {hub: person, source: people}}}""")
    flags = "SELECT is_current, is_deleted FROM vault.sat_names"
    folder.load({"west_2026-01-03.csv": "id,name\n1,Ann\n"})
    assert folder.rows(flags) == ["True False"]
    folder.load({"east_2026-01-07.csv": "id,name\n2,Bo\n"})
    assert folder.rows(flags) == ["False True"]

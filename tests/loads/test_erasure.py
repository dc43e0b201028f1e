import gzip
import os
import stat

import pyarrow.parquet
import pytest
from support.folder import SALES, VERSIONS, Folder, customers, names_in, sales
from support.uncompressed import store_uncompressed
from support.users import as_ordinary_user

from starvault import EngineError, ModelError, RefusedFile

pytestmark = pytest.mark.stores("local", "s3", "sftp")

SECRETS = [b"Wilhelmina", b"Kristiansand", b"Trondheim", b"unreadable", b"fax-4711"]
MONDAY = {"customers_2026-01-01.csv": customers("1,Wilhelmina,Trondheim", "2,Ben,Rome")}
FEED = """
sources:
  users: {files: users*, mode: changes, key: id, deleted_when: %s, columns: {id: integer, op: text, email: text}}
"""
NAMES = "SELECT DISTINCT id, name FROM history.customers WHERE _op <> 'D'"


@pytest.fixture
def plain(local, monkeypatch):
    """A project whose warehouse is not compressed, so that its bytes can be searched."""
    store_uncompressed(monkeypatch)
    return local


def found_in(top):
    contents = [(top / name).read_bytes() for name in names_in(top)]
    return {secret for content in contents for secret in SECRETS if secret in content}


def found_anywhere(folder):
    return set().union(*map(found_in, {folder.path, folder.top}))


def test_no_byte_of_an_erased_person_is_left(plain):
    (plain.path / "rules.py").write_text("def label(row):\n    return f\"{row['name']}!\"\n")
    plain.amend("""
        sources: {customers: {max_rejects: 1, columns: {age: {type: integer, optional: true}}}}
        dimensions: {customer: {attributes: {label: {python: 'rules:label', type: text}}}}
        aggregates: {wide: {fact: sale, columns: [customer.name, customer.city]}}
        vault:
          hubs: {customer: {key: id, from: {customers: id}}}
          satellites: {all: {hub: customer, source: customers}}
    """)
    first = {"customers_2026-01-01.csv": "id,name,city,fax\n1,Wilhelmina,Kristiansand,fax-4711\n2,Ben,Rome,1\n"}
    plain.load(first | {"sales_2026-01-01.csv": sales("1,1,,5")})
    plain.load(first)
    plain.load({"customers_2026-01-01_copy.csv": first["customers_2026-01-01.csv"]})
    plain.load({"customers_2026-01-02.csv": customers("1,Wilhelmina,Trondheim", "2,Ben,Rome")})
    plain.load({"customers_2026-01-02.csv": "id,name,city,age\n1,Wilhelmina,Trondheim,unreadable\n2,Ben,Rome,3\n"})
    plain.load(
        {"customers_2026-01-03.csv": customers("1,Wilhelmina,Trondheim", "1,Wilhelmina,Kristiansand")}, keep_going=True
    )
    assert found_in(plain.archive) == set(SECRETS)
    assert [secret in (plain.path / "warehouse.duckdb").read_bytes() for secret in SECRETS[:4]] == [True] * 4
    assert plain.warehouse.erase("customers", "1").warnings == []
    assert found_anywhere(plain) == set()
    plain.load({"customers_2026-01-04.csv": customers("1,Wilhelmina,Trondheim", "2,Ben,Pisa")})
    assert found_anywhere(plain) == set()
    plain.warehouse.verify(archive=True)
    assert plain.rows("SELECT status, message FROM audit.runs WHERE command = 'erase'") == ["ok -"]


def test_erase_keeps_the_key_its_facts_and_everyone_else(folder):
    folder.load(MONDAY | {"sales_2026-01-01.csv": sales("1,1,,5")})
    folder.load({"customers_2026-01-02.csv": customers("1,Ana,Pisa", "2,Ben,Rome")})
    folder.land({"customers_2026-01-03.csv": customers("1,Ana,Kyiv", "2,Ben,Rome")})
    assert "customers_2026-01-03.csv still holds" in folder.warehouse.erase("customers", "1").warnings[0]
    folder.load()
    assert folder.rows(VERSIONS) == ["1 - 2026-01-01 MAX", "2 Rome 2026-01-01 MAX"]
    assert folder.rows(SALES) == ["1 -"]
    folder.warehouse.verify(archive=True)


def test_a_file_that_is_refused_later_is_blanked_and_so_is_its_reason(plain):
    plain.amend("sources: {customers: {columns: {age: {type: integer, optional: true}}}}")
    plain.load(MONDAY)
    plain.warehouse.erase("customers", 1)
    with pytest.raises(RefusedFile, match="unreadable"):
        plain.load({"customers_2026-01-02.csv": "id,name,city,age\n1,Wilhelmina,Trondheim,unreadable\n2,Ben,Rome,3\n"})
    plain.load({"customers_undated.csv": customers("1,Wilhelmina,Trondheim")}, keep_going=True)
    assert found_anywhere(plain) == set()
    assert (plain.rejected / "customers_2026-01-02.csv").read_text() == "id,name,city,age\n1,,,\n2,Ben,Rome,3\n"
    assert "line 2: " in (plain.rejected / "customers_2026-01-02.csv.reason.txt").read_text()


def test_a_refused_file_that_cannot_be_searched_is_a_warning(local):
    local.load(MONDAY)
    local.warehouse.erase("customers", 1)
    (warning,) = local.load({"customers_2026-01-02.csv": "1,Wilhelmina,Trondheim\n"}, keep_going=True).warnings
    assert "rejected/customers_2026-01-02.csv may still hold" in warning
    assert "Wilhelmina" not in str(local.rows("SELECT message FROM audit.runs"))
    assert "rejected/customers_2026-01-02.csv may still hold" in local.warehouse.erase("customers", 2).warnings[0]


def test_every_namesake_in_rejected_is_blanked(local):
    local.amend("sources: {customers: {files: crm/*.csv}}")
    for _ in range(2):
        local.load({"crm/2026-01-01.csv": customers("1,Wilhelmina,Trondheim", "1,Ana,Oslo")}, keep_going=True)
    local.warehouse.erase("customers", 1)
    assert local.files("rejected") == ["crm/2026-01-01.csv", "v2/crm/2026-01-01.csv"]
    assert found_in(local.rejected) == set()


@pytest.mark.parametrize("erased_first", [True, False])
def test_a_row_whose_cells_slipped_is_erased(plain, erased_first):
    plain.amend("sources: {customers: {max_rejects: 1}}")
    plain.load(MONDAY)
    if erased_first:
        plain.warehouse.erase("customers", 1)
    plain.load({"customers_2026-01-02.csv": "name,city,id\nWilhelmina,Oslo,Trondheim,1\nBen,Rome,2\n"})
    if not erased_first:
        plain.warehouse.erase("customers", 1)
    assert found_anywhere(plain) == set()
    plain.warehouse.verify(archive=True)


def test_an_inferred_member_that_an_erased_value_named_is_forgotten(plain):
    plain.load({"sales_2026-01-01.csv": sales("1,Wilhelmina,,5")})
    plain.warehouse.erase("sales", 1)
    assert found_anywhere(plain) == set()


@pytest.mark.parametrize(
    ("before", "after", "header", "cell", "key"),
    [
        ("{columns: {id: integer}}", "{columns: {id: text}}", "id", "007", "7"),
        ("{columns: {id: text}}", "{columns: {id: integer}}", "id", "007", "007"),
        (
            "{columns: {id: {type: date, format: '%d.%m.%Y'}}}",
            "{columns: {id: text}}",
            "id",
            "31.01.2026",
            "2026-01-31",
        ),
        ("{}", "{key: number, columns: {id: null, number: {type: text, header: id}}}", "id", "7", "7"),
    ],
)
def test_a_key_stays_erased_when_it_is_retyped_or_renamed(folder, before, after, header, cell, key):
    folder.amend(f"sources: {{customers: {before}, sales: null}}\ndimensions: null\nfacts: null")
    text = f"{header},name,city\n{cell},Wilhelmina,Trondheim\n"
    folder.load({"customers_2026-01-01.csv": text})
    folder.warehouse.erase("customers", key)
    folder.amend(f"sources: {{customers: {after}}}")
    folder.warehouse.migrate()
    folder.load({"customers_2026-01-02.csv": text})
    folder.load({"customers_undated.csv": text}, keep_going=True)
    assert folder.rows("SELECT DISTINCT name, city FROM history.customers") == ["- -"]
    assert found_in(folder.archive) | found_in(folder.rejected) == set()


def test_a_text_that_only_rounds_to_an_erased_number_is_another_key(local):
    local.amend("sources: {customers: {columns: {id: integer}}, sales: null}\nfacts: null")
    local.load(MONDAY)
    local.warehouse.erase("customers", 1)
    local.amend("sources: {customers: {columns: {id: text}}}")
    local.warehouse.migrate()
    local.load({"customers_2026-01-02.csv": customers("01,Wilhelmina,Oslo", "1.2,Cy,Brno", "2,Ben,Rome", "x,Di,Linz")})
    assert local.rows(NAMES) == ["01 -", "1 -", "1.2 Cy", "2 Ben", "x Di"]
    assert "1.2,Cy,Brno" in (local.archive / "customers/2026-01-02/customers_2026-01-02.csv").read_text()
    local.warehouse.verify(archive=True)


def test_a_key_stays_erased_when_it_is_widened(local):
    local.amend("dimensions: null\nfacts: null")
    local.load(MONDAY)
    local.warehouse.erase("customers", 1)
    local.amend("sources: {customers: {key: [id, city]}}")
    local.warehouse.migrate()
    local.load({"customers_2026-01-02.csv": customers("1,Wilhelmina,Oslo", "1,Wilhelmina,Pisa", "2,Ben,Rome")})
    assert local.rows(NAMES) == ["1 -", "2 Ben"]
    assert found_in(local.archive) == set()
    local.warehouse.verify(archive=True)


def test_a_key_that_would_not_find_the_erased_rows_is_refused(local):
    local.amend("dimensions: null\nfacts: null")
    local.load(MONDAY)
    local.warehouse.erase("customers", 1)
    local.amend("sources: {customers: {key: name}}")
    with pytest.raises(ModelError, match="erased by id"):
        local.warehouse.migrate()


def test_a_text_that_marks_deletions_is_erased_and_its_verdicts_stay(folder):
    folder.model(FEED % "email IS NULL")
    events = "SELECT _op, email, _valid_from FROM history.users WHERE id = 1"
    folder.load(
        {"users_2026-01-01.csv": "id,op,email\n1,,Wilhelmina\n2,,b\n", "users_2026-01-02.csv": "id,op,email\n1,,\n"}
    )
    folder.warehouse.erase("users", 1)
    folder.load({"users_2026-01-03.csv": "id,op,email\n1,,Wilhelmina\n"})
    folder.warehouse.erase("users", 2)
    folder.amend("sources: {users: {columns: {age: {type: integer, optional: true}}}}")
    folder.load()
    assert folder.rows(events) == ["D - 2026-01-02", "I - 2026-01-01", "I - 2026-01-03"]
    assert found_in(folder.archive) == set()
    folder.warehouse.verify(archive=True)


def test_a_flag_stays_without_a_warning(local):
    local.model(FEED % "\"lower(op) IN ('d', 'gone')\"")
    local.load({"users_2026-01-01.csv": "id,op,email\n1,insert,Wilhelmina\n1,U,Wilhelmina\n1,GONE,\n"})
    assert local.warehouse.erase("users", 1).warnings == []
    assert local.rows("SELECT op, email FROM history.users") == ["GONE -", "U -", "insert -"]


def test_a_control_column_that_stays_is_a_warning_and_goes_when_it_is_one_no_longer(plain):
    plain.model(FEED % "email = 'gone'")
    plain.load({"users_2026-01-01.csv": "id,op,email\n1,I,Wilhelmina\n"})
    (warning,) = plain.warehouse.erase("users", 1).warnings
    assert "keep the key's `email`" in warning
    plain.model(FEED % "op = 'D'")
    plain.warehouse.migrate()
    assert found_anywhere(plain) == set()


def test_a_retired_source_is_named_and_can_be_erased(plain):
    plain.amend("dimensions: null\nfacts: null")
    plain.load(MONDAY)
    plain.amend("sources: {customers: null, crm: {files: crm*, mode: snapshot, key: id, columns: {id: text}}}")
    plain.warehouse.migrate()
    plain.load({"crm_2026-01-02.csv": "id\n1\n"})
    (warning,) = plain.warehouse.erase("crm", 1).warnings
    assert "starvault erase customers 1" in warning
    assert plain.warehouse.erase("customers", 1).warnings == []
    assert found_anywhere(plain) == set()


def test_files_under_a_former_name_are_erased(plain):
    plain.amend("dimensions: null\nfacts: null")
    plain.load(MONDAY)
    plain.amend("""
        sources:
          customers: null
          crm: {renamed_from: customers, files: crm*, mode: snapshot, key: id, columns: {id: text, name: text}}
    """)
    plain.warehouse.migrate()
    assert plain.warehouse.erase("crm", 1).warnings == []
    assert found_anywhere(plain) == set()


@pytest.mark.stores("local", "sftp")
def test_a_rewritten_file_keeps_its_owner_and_mode_and_a_hard_link_is_a_warning(local):
    local.load({"customers_2026-01-01.csv.gz": gzip.compress(customers("1,Wilhelmina,Oslo").encode())})
    file = local.archive / "customers/2026-01-01/customers_2026-01-01.csv.gz"
    owner = (1234, 4321) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    os.chown(file, *owner)
    file.chmod(0o440)
    (local.path / "backup").hardlink_to(file)
    (warning,) = local.warehouse.erase("customers", 1).warnings
    assert "hard link" in warning
    assert gzip.decompress(file.read_bytes()).decode() == customers("1,,")
    assert (file.stat().st_uid, file.stat().st_gid, stat.S_IMODE(file.stat().st_mode)) == (*owner, 0o440)


@pytest.mark.parametrize("mode", [0, 0o555])
@pytest.mark.stores("local")
def test_a_folder_out_of_reach_is_a_warning_until_a_later_command_finishes_the_erasure(local, mode):
    local.load(MONDAY)
    closed = local.archive / "customers/2026-01-01"
    closed.chmod(mode)
    result = as_ordinary_user(local, "erase", "customers", "1", "--fail-on-warning")
    closed.chmod(0o755)
    assert (result.returncode, str(closed) in result.stdout) == (3, True)
    assert "not finished" in local.warehouse.status().warnings[0]
    assert local.load().warnings == []
    assert found_in(local.archive) == set()
    assert local.warehouse.status().warnings == []
    local.warehouse.verify(archive=True)


def test_an_erasure_whose_last_copy_fails_is_a_failed_run_and_the_next_load_finishes_it(plain):
    plain.load(MONDAY)
    obstacle = plain.path / "warehouse.duckdb.copy.tmp.wal"
    obstacle.mkdir()  # where a file must be removed
    with pytest.raises(EngineError, match="not finished"):
        plain.warehouse.erase("customers", 1)
    assert "may be left" in plain.load().warnings[0]
    obstacle.rmdir()
    assert plain.rows("SELECT status FROM audit.runs WHERE command = 'erase'") == ["failed", "failed"]
    assert plain.load().warnings == []
    assert found_anywhere(plain) == set()


def test_an_unfinished_erasure_still_counts_as_published_after_the_next_one(plain):
    plain.load(MONDAY)
    obstacle = plain.path / "warehouse.duckdb.copy.tmp.wal"
    obstacle.mkdir()
    with pytest.raises(EngineError, match="not finished"):
        plain.warehouse.erase("customers", 1)
    obstacle.rmdir()
    plain.warehouse.erase("customers", 2)
    assert [run["run_id"] for run in plain.warehouse.diff(1).runs] == [2, 3]
    members = "SELECT count(*) AS n FROM mart.dim_customer WHERE customer_key <> -1"
    assert plain.warehouse.query(members, as_reported=2) == [{"n": 2}]


def test_exports_and_the_page_in_their_default_folders_are_warnings(plain):
    plain.load(MONDAY)
    plain.warehouse.export(format="csv")
    plain.warehouse.docs()
    warnings = plain.warehouse.erase("customers", 1).warnings
    assert [warning.partition(" has files")[0] for warning in warnings] == [
        str(plain.path / name) for name in ("export", "docs")
    ]


FILTERED = """
sources:
  customers: {files: customers*, mode: snapshot, key: id, columns: {id: integer, team: integer, test: boolean}}
  flags: {files: flags*, mode: snapshot, key: id, columns: {id: integer, test: boolean}}
  sales: {files: sales*, mode: append, key: id, columns: {id: integer, customer_id: integer, amount: integer}}
dimensions:
  customer: {source: customers, where: %(where)s, attributes: [team]}
  flag: {source: flags}
bridges:
  team: {source: customers, where: %(where)s, dimensions: {customer: id, flag: id}}
facts:
  sale: {source: sales, lookups: {c: {source: customers, by: customer_id}}, where: %(looked_up)s, measures: [amount]}
  kept: {source: sales, lookups: {f: {source: flags, by: customer_id}}, where: not f.test, measures: [amount]}
aggregates:
  total: {fact: sale, by: [amount], measures: {total: sum(amount)}}
"""


def figure_warnings(report):
    return [warning for warning in report.warnings if warning.startswith("The erasure changed")]


def test_each_table_whose_figures_change_is_a_warning_and_the_remedy_brings_them_back(folder):
    folder.model(FILTERED % {"where": "not test", "looked_up": "not c.test"})
    folder.load(
        {
            "customers_2026-01-01.csv": "id,team,test\n1,1,false\n2,1,false\n",
            "flags_2026-01-01.csv": "id,test\n1,false\n2,false\n",
            "sales_2026-01-02.csv": "id,customer_id,amount\n1,2,5\n2,1,7\n",
        }
    )
    warnings = figure_warnings(folder.warehouse.erase("customers", 2))
    assert [warning.partition(". ")[0].removeprefix("The erasure changed ") for warning in warnings] == [
        "mart.dim_customer: the number of members",
        "mart.fact_sale: the number of rows, the sum of amount",
        "mart.bridge_team: the number of relations",
        "mart.agg_total: the sum of total",
    ]
    assert folder.rows("SELECT sum(amount) FROM mart.fact_kept") == ["12"]
    folder.model(FILTERED % {"where": "test IS NOT TRUE", "looked_up": "c.test IS NOT TRUE"})
    folder.warehouse.migrate()
    assert folder.rows("SELECT sum(amount) FROM mart.fact_sale") == ["12"]
    assert figure_warnings(folder.warehouse.erase("customers", 1)) == []


def test_an_erased_measure_is_a_warning(local):
    local.load(MONDAY | {"sales_2026-01-01.csv": sales("1,1,,5", "2,1,,7")})
    (warning,) = local.warehouse.erase("sales", 1).warnings
    assert "mart.fact_sale: the sum of amount." in warning


def shop(folder, **sources):
    """Each source is given by what it adds to the connection and the mode."""
    folder.change_shop("""
        CREATE TABLE IF NOT EXISTS people (id integer PRIMARY KEY, name text, n integer);
        CREATE TABLE IF NOT EXISTS items (id integer PRIMARY KEY, name text);
        REPLACE INTO people VALUES (1, 'Wilhelmina', 5), (2, 'Ben', 6); REPLACE INTO items VALUES (1, 'pen')""")
    listed = ", ".join(f"{name}: {{connection: shop, mode: changes, {own}}}" for name, own in sources.items())
    folder.model(f"connections: {{shop: 'sqlite:///shop.db'}}\nsources: {{{listed}}}")


def archived_names(folder):
    files = [folder.archive / name for name in folder.files("archive") if name.startswith("clients/")]
    tables = [pyarrow.parquet.read_table(pyarrow.BufferReader(file.read_bytes())) for file in files]
    return {name for table in tables for name in table["name"].to_pylist()}


@pytest.mark.parametrize("change", ["added", "dropped", "restored", "there already"])
def test_a_key_is_erased_in_another_source_on_the_same_table(local, change):
    shop(local, customers="table: people", **({"clients": "table: people"} if change == "there already" else {}))
    local.load()
    assert local.warehouse.erase("customers", 1).warnings == []
    first = {} if change in ("dropped", "restored") else {"customers": "table: people"}
    shop(local, clients="table: people", items="table: items", **first)
    local.warehouse.migrate(drop=[] if first else ["customers"])
    if change == "restored":
        local = local.beside(str(local.path / "restored.duckdb"))
        local.warehouse.restore()
    warnings = local.load().warnings
    assert [warning.split()[0] for warning in warnings] == ([] if first else ["items"])  # it may be people, renamed
    assert local.rows("SELECT id, name FROM history.clients") == ["1 -", "2 Ben"]
    assert local.rows("SELECT id, name FROM history.items") == ["1 pen"]
    assert archived_names(local) == {"Ben", None}
    assert local.load().warnings == []
    local.warehouse.verify(archive=True)


def test_a_key_is_erased_in_a_new_source_on_the_same_files(local):
    local.amend("dimensions: null\nfacts: null")
    local.load(MONDAY)
    local.warehouse.erase("customers", 1)
    local.amend("""
        sources:
          customers: null
          crm: {files: customers*.csv, mode: snapshot, key: n, columns: {n: {type: integer, header: id}, name: text}}
    """)
    local.warehouse.migrate(drop=["customers"])
    assert local.load(MONDAY).warnings == []
    assert local.rows("SELECT n, name FROM history.crm") == ["1 -", "2 Ben"]
    assert found_in(local.archive) == set()


@pytest.mark.parametrize("clients", ["table: people, key: n", "query: 'SELECT id AS n, name FROM people', key: n"])
def test_a_new_source_in_which_the_erased_rows_cannot_be_told_is_a_warning(local, clients):
    shop(local, customers="table: people")
    local.load()
    local.warehouse.erase("customers", 1)
    shop(local, customers="table: people", clients=clients)
    (warning,) = local.load().warnings
    assert "`starvault erase clients KEY`" in warning
    assert local.load().warnings == []


def test_a_blanked_text_does_not_return_as_a_tenant_until_that_is_accepted(local):
    shop(local, clients="table: people")
    local.load()
    local.warehouse.erase("clients", 1)
    shop(local, clients="table: people, tenant: name")
    with pytest.raises(ModelError, match=r"clients\.name was blanked"):
        local.load()
    assert local.rows("SELECT id, name FROM history.clients") == ["1 -", "2 Ben"]
    assert archived_names(local) == {"Ben", None}
    assert "all erased keys keep it" in local.warehouse.erase("clients", 1).warnings[0]
    assert local.load().warnings == []


def test_a_blanked_column_that_becomes_the_version_returns_only_a_number_and_with_a_warning(local):
    local.model(FEED % "null")
    local.load({"users_2026-01-01.csv": "id,op,email\n1,I,Wilhelmina\n"})
    local.warehouse.erase("users", 1)
    local.amend("sources: {users: {version: email}}")
    local.warehouse.migrate()
    with pytest.raises(ModelError, match=r"users\.email was blanked"):
        local.load({"users_2026-01-02.csv": "id,op,email\n1,U,Wilhelmina\n"})
    (warning,) = local.load({"users_2026-01-02.csv": "id,op,email\n1,U,77\n"}).warnings
    assert "users.email was blanked" in warning
    assert found_in(local.archive) == set()


def test_an_erased_ragged_row_spares_a_key_that_came_in_the_same_load(folder, fresh):
    folder.amend("sources: {customers: {max_rejects: 1}}")
    folder.load(MONDAY)
    folder.warehouse.erase("customers", 1)
    folder.load(
        {
            "customers_2026-01-02.csv": customers("2,Ben,Rome", "3,Cy,Brno"),
            "customers_2026-01-03.csv": customers("2,Ben,Rome", "3,1,Trondheim,surplus"),
        }
    )
    restored = folder.beside(fresh())
    restored.warehouse.restore()
    for each in (folder, restored):
        assert each.rows("SELECT _op FROM history.customers WHERE id = '3'") == ["I"]
        each.warehouse.verify(archive=True)
    assert found_in(folder.archive) == set()


def test_a_late_key_that_an_erased_ragged_row_may_have_had_is_a_warning(folder):
    folder.amend("sources: {customers: {max_rejects: 1}}")
    folder.load(MONDAY | {"customers_2026-01-03.csv": customers("2,Ben,Rome", "3,1,Trondheim,surplus")})
    folder.warehouse.erase("customers", 1)
    late = folder.load({"customers_2026-01-02.csv": customers("2,Ben,Rome", "3,Cy,Brno")})
    assert "customers_2026-01-03.csv now deletes 1 keys" in " ".join(late.warnings)
    folder.load({"customers_2026-01-03.csv": customers("2,Ben,Rome", "3,Cy,Brno")})
    assert folder.rows("SELECT _op FROM history.customers WHERE id = '3'") == ["I"]


def test_an_undo_that_leaves_such_a_key_to_the_erased_row_is_a_warning_too(folder):
    folder.amend("sources: {customers: {max_rejects: 1}}")
    folder.load({"customers_2026-01-04.csv": customers("2,Ben,Rome")})
    folder.load({"customers_2026-01-05.csv": customers("2,Ben,Rome", "3,1,Trondheim,surplus")})
    folder.warehouse.erase("customers", 1)
    assert not folder.load({"customers_2026-01-03.csv": customers("2,Ben,Rome", "3,Cy,Brno")}).warnings
    assert "now deletes 1 keys" in " ".join(folder.warehouse.undo("customers_2026-01-04.csv").warnings)


def test_a_neighbours_rejected_file_is_listed_and_not_blanked(tmp_path):
    own = Folder(tmp_path, str(tmp_path / "own.duckdb"))
    other = Folder(tmp_path / "other", str(tmp_path / "other.duckdb"))
    other.amend("landing: ../inbox")
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox/customers.csv").write_text(text := customers("1,Bo,Rome"))
    assert other.load(keep_going=True).refused
    own.load({"customers_2026-01-01.csv": customers("1,Ann,Oslo")})
    (warning,) = own.warehouse.erase("customers", "1").warnings
    assert "it came from another landing folder" in warning
    assert (tmp_path / "rejected/customers.csv").read_text() == text

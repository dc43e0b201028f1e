"""`schemas`: other names for the four schemas, so that projects can share a database."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.folder import SALES, Folder, customers, sales

from starvault import Busy, ModelError, StarvaultError, Warehouse
from starvault.engines import Options, connect

FIRST = {"customers_2026-01-01.csv": customers("1,Ann,Oslo"), "sales_2026-01-01.csv": sales("7,1,2026-01-02,5")}
OTHER = {"customers_2026-01-01.csv": customers("1,Bo,Rome"), "sales_2026-01-01.csv": sales("8,1,2026-01-02,6")}
not_on_spark = pytest.mark.only("duckdb", "postgres")


def own_schemas(prefix):
    return f"schemas: {{history: {prefix}_history, vault: {prefix}_vault, mart: {prefix}_mart, audit: {prefix}_audit}}"


def project(path, address, settings):
    folder = Folder(path, address)
    folder.amend(settings)
    return folder


def in_console(folder, select):
    """An engine that was given no `schemas` sends the query as it is."""
    with closing(connect(Options(folder.address, folder.path), write=False)) as engine:
        return sorted(engine.query(select).rows)


def test_every_command_works_under_other_names(folder, engine_name):
    folder.amend(f"""
        {own_schemas("a")}
        vault: {{hubs: {{customer: {{key: id, from: {{customers: id}}}}}}}}
        views:
          cities: SELECT mart.city, 'mart.dim_customer' AS mart FROM MART."dim_customer" mart WHERE is_current
        tables:
          totals: {{query: "SELECT mart.fact_sale.sale_id, amount FROM mart.fact_sale", key: sale_id}}
        checks:
          sold: {{source: SELECT count(*) FROM history.sales, target: SELECT count(*) FROM mart.fact_sale}}""")
    assert [check.target_value for check in folder.load(FIRST).checks if check.label == "sold"] == [1]
    folder.load({"customers_2026-01-03.csv": customers("1,Ann,Bergen")})
    folder.warehouse.undo("customers_2026-01-03.csv")
    folder.amend("dimensions: {customer: {attributes: {name: null}, indexes: [{columns: city}]}}")
    folder.warehouse.migrate()
    assert folder.rows(SALES) == folder.rows(SALES.replace("mart.", "a_mart.")) == ["7 Oslo"]
    assert folder.rows("SELECT * FROM mart.cities") == ["Oslo mart.dim_customer"]
    assert folder.rows("SELECT * FROM mart.totals t, vault.hub_customer h WHERE FALSE") == []
    assert [file.rows for file in folder.warehouse.export(tables=["totals"])] == [1]
    if engine_name != "spark":
        assert in_console(folder, folder.warehouse.sql("cities")) == [("Oslo", "mart.dim_customer")]
        assert len(in_console(folder, folder.warehouse.sql("a_mart.fact_sale"))) == 1
        used = "SELECT DISTINCT table_schema FROM information_schema.tables"
        own = [name for name in folder.rows(used) if name not in ("pg_catalog", "information_schema")]
        assert own == ["a_audit", "a_history", "a_mart", "a_vault"]
    folder.warehouse.erase("customers", "1")
    folder.warehouse.verify(archive=True)
    assert folder.rows(SALES) == ["7 -"]


@pytest.mark.only("postgres")
def test_readers_are_granted_the_real_schema(tmp_path, address, role):
    folder = project(tmp_path, address, f"{{schemas: {{mart: a_mart}}, readers: [{role}]}}")
    folder.load(FIRST)
    may_read = f"SELECT has_table_privilege('{role}', 'a_mart.fact_sale', 'SELECT')"
    may_use = f"SELECT has_schema_privilege('{role}', 'a_mart', 'USAGE')"
    assert folder.rows(f"{may_read} UNION {may_use}") == ["True"]
    folder.amend("readers: null")
    folder.load()
    assert folder.rows(f"{may_read} UNION {may_use}") == ["False"]


@not_on_spark
def test_projects_under_their_own_schemas_keep_their_own_rows(folder, tmp_path):
    other = project(tmp_path / "other", folder.address, own_schemas("b"))
    folder.load(FIRST)
    other.load(OTHER)
    other.amend("facts: null")
    other.warehouse.migrate()
    assert folder.rows(SALES) == ["7 Oslo"]
    assert other.rows("SELECT name FROM history.customers") == ["Bo"]


@pytest.mark.only("postgres")
def test_two_projects_load_at_the_same_time_but_one_project_does_not(postgres, tmp_path):
    address, inside, paused = postgres.fresh(), threading.Barrier(3, timeout=60), set()
    folders = [project(tmp_path / name, address, f"{own_schemas(name)}\nlock_timeout: 0.2") for name in "ab"]

    def load(folder, files):
        def pause(table):
            """Both loads have written their dimension, and neither has committed."""
            if table == "mart.fact_sale" and folder not in paused:
                paused.add(folder)
                inside.wait()
                inside.wait()

        folder.land(files)
        Warehouse(folder.path, address=address, progress=pause).load()

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, *pair) for pair in zip(folders, (FIRST, OTHER), strict=True)]
        inside.wait()
        try:
            with pytest.raises(Busy, match=r"held by another session \(pid"):
                folders[0].load()
        finally:
            inside.wait()
    assert [load.result() for load in loads] == [None, None]
    assert [folder.rows(SALES) for folder in folders] == [["7 Oslo"], ["8 Rome"]]


@not_on_spark
def test_a_project_that_shares_some_schemas_leaves_the_first_alone(folder, tmp_path):
    folder.amend("schemas: {mart: sales_mart}")
    folder.load(FIRST)
    for number, (schemas, problem) in enumerate(
        {
            "{mart: b_mart}": "has its mart in sales_mart, but this model says b_mart",
            "{}": "has its mart in sales_mart, but this model says mart",
            "{mart: sales_mart, vault: b_vault}": "recorded in the schema audit has another archive",
            "{mart: b_mart, audit: b_audit}": "history.customers already exists",
            "{mart: sales_mart, audit: b_audit, history: b_history}": "sales_mart.dim_customer already exists",
        }.items()
    ):
        other = project(tmp_path / f"other{number}", folder.address, f"schemas: {schemas}")
        other.land(OTHER)
        with pytest.raises(StarvaultError, match=f"{problem}.*`schemas`"):
            other.load()
        with pytest.raises(StarvaultError):
            other.warehouse.migrate()
    assert folder.rows(SALES) == ["7 Oslo"]
    other.amend(own_schemas("b"))  # its failed runs do not stand in the way
    other.load()
    assert other.rows(SALES) == ["8 Rome"]


@not_on_spark
def test_changed_schemas_start_no_second_warehouse(folder):
    folder.load(FIRST)
    folder.amend("schemas: {mart: sales_mart}")
    for command in ("load", "migrate", "status", "restore", ("query", SALES)):
        result = folder.command(*([command] if isinstance(command, str) else command))
        assert result.exit_code and "has its mart in mart, but this model says sales_mart" in result.output
    folder.amend(own_schemas("a"))
    with pytest.raises(StarvaultError, match="If you changed `schemas`, change it back"):
        folder.load()
    assert "If you changed `schemas`" in folder.warehouse.status().warnings[0]
    folder.amend("schemas: {history: null, mart: null, audit: null}")  # the vault is empty, so it may be renamed
    folder.load()
    assert folder.rows(SALES) == ["7 Oslo"]


@pytest.mark.only("postgres")
def test_schemas_that_were_renamed_by_hand_are_followed(folder):
    folder.amend("views: {cities: SELECT city FROM mart.dim_customer WHERE is_current}")
    folder.load(FIRST)
    with folder.behind_its_back() as engine:
        engine.session.run("".join(f"ALTER SCHEMA {name} RENAME TO a_{name};" for name in ("history", "mart", "audit")))
    folder.amend(own_schemas("a"))
    assert folder.load({"customers_2026-01-03.csv": customers("1,Ann,Bergen")}).warnings == []
    assert (folder.rows(SALES), folder.rows("SELECT * FROM mart.cities")) == (["7 Oslo"], ["Bergen"])


@pytest.mark.parametrize(
    ("schemas", "problem"),
    [
        ("{mart: one, vault: one}", "schemas.mart: `one` already names the schema vault"),
        ("{mart: audit, audit: log}", "schemas.mart: `audit` already names the schema audit"),
        ("{mart: Sales}", "Start with a lower-case letter"),
        ("{mart: 'a; DROP SCHEMA b'}", "cannot name a schema"),
        ("{mart: ''}", "cannot name a schema"),
        (f"{{mart: {'m' * 64}}}", "up to 63"),
        *((f"{{mart: {word}}}", "reserved word") for word in ("order", "user", "pg_mart", "warehouse")),
    ],
)
def test_a_name_that_cannot_be_a_schemas_is_refused(local, schemas, problem):
    local.amend(f"schemas: {schemas}")
    with pytest.raises(ModelError, match=problem):
        local.load(FIRST)
    assert not (local.path / "warehouse.duckdb").exists()


def test_a_target_overrides_schemas_name_by_name(local, monkeypatch):
    local.amend("""
        schemas: {mart: sales_mart, history: sales_history}
        targets: {dev: {landing: landing, schemas: {mart: "${WHO}_mart"}}}""")
    local.warehouse = Warehouse(local.path, target="dev")
    with pytest.raises(ModelError, match=r"targets\.dev\.schemas\.mart: the environment variable WHO is not set"):
        local.load(FIRST)
    monkeypatch.setenv("WHO", "ann")
    local.load()
    assert local.rows("SELECT sale_id, name FROM ann_mart.fact_sale, sales_history.customers") == ["7 Ann"]

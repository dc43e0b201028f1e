import json
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema
import msgspec
import pytest
from openlineage.client.generated.tags_run import TagsRunFacet, TagsRunFacetFields
from referencing import Registry, Resource
from support.folder import customers, sales

from starvault import RefusedFile
from starvault.commands import openlineage
from starvault.commands.openlineage.names import source_names
from starvault.commands.project import Project


def tags_schema():
    """No package ships it, but the client has classes that OpenLineage generates from it."""
    fields = msgspec.json.schema(list[TagsRunFacetFields])
    base = {"$ref": f"{SCHEMAS['OpenLineage.json']['$id']}#/$defs/RunFacet"}
    facet = {"allOf": [base], "properties": {"tags": fields}, "required": ["tags"]}
    return {
        "$schema": SCHEMAS["OpenLineage.json"]["$schema"],
        "$id": TagsRunFacet._get_schema().partition("#")[0],
        "$defs": fields.pop("$defs") | {"TagsRunFacet": facet},
    }


SCHEMAS = {file.name: json.loads(file.read_text()) for file in Path(__file__).parent.glob("openlineage_schemas/*.json")}
SCHEMAS["TagsRunFacet.json"] = tags_schema()
REGISTRY = Registry().with_resources((schema["$id"], Resource.from_contents(schema)) for schema in SCHEMAS.values())
DAY = {
    "customers_2026-01-01.csv": customers("C1,Anastasia,Tromso", "C2,Benedikt,Palermo"),
    "sales_2026-01-01.csv": sales("1,C1,2026-01-01 10:00,12.50", "2,C2,2026-01-01 11:00,5", "3,C2,2026-01-01 12:00,1"),
}


def validate(value, url):
    """Against the file and the definition that the URL names. Nothing is fetched."""
    path, _, pointer = url.partition("#")
    schema = {"$ref": f"{SCHEMAS[path.rpartition('/')[2]]['$id']}#{pointer}"}
    jsonschema.Draft202012Validator(schema, registry=REGISTRY, format_checker=jsonschema.FormatChecker()).validate(
        value
    )


def validate_event(event):
    validate(event, event["schemaURL"])
    datasets = [*event.get("inputs", ()), *event.get("outputs", ())]
    for holder in (event["run"], event["job"], *datasets):
        for group in ("facets", "inputFacets", "outputFacets"):
            for facet in holder.get(group, {}).values():
                validate(facet, facet["_schemaURL"])


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.answers.wait()
        self.server.events.append(json.loads(body))
        self.send_response(self.server.status if self.path == "/api/v1/lineage" else 404)
        self.end_headers()

    def log_message(self, *words):
        pass


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    """The client sets variables of its own."""
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if not k.startswith("OPENLINEAGE")})
    os.environ.update({"HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"})
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def collector(no_settings):
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.events, server.status, server.answers = [], 201, threading.Event()
        server.answers.set()
        server.url = os.environ["OPENLINEAGE_URL"] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.answers.set()
        server.shutdown()
    for event in server.events:
        validate_event(event)


def kinds(events):
    return [(event["job"]["name"].rpartition(".")[2], event["eventType"]) for event in events]


def test_a_load_sends_schemas_column_lineage_and_counts(folder, collector, engine_name):
    folder.amend("views: {towns: SELECT DISTINCT city FROM mart.dim_customer}")
    report = folder.load(DAY)
    start, complete = collector.events
    assert (report.warnings, report.notes) == ([], [])
    assert kinds(collector.events) == [("load", "START"), ("load", "COMPLETE")]
    assert start["run"]["runId"] == complete["run"]["runId"]
    assert {"key": "starvault_run_id", "value": "1", "source": "STARVAULT"} in complete["run"]["facets"]["tags"]["tags"]

    def named(label):
        if engine_name == "postgres":
            url = urlsplit(folder.address)
            return f"postgres://{url.hostname}:{url.port}", f"{url.path[1:]}.{label}"
        if engine_name == "spark":
            return "file", f"{folder.address.removeprefix('delta:')}/{label.replace('.', '/')}"
        return f"duckdb://{folder.address}", f"warehouse.{label}"

    inputs, outputs = (
        {(one["namespace"], one["name"]): one for one in complete[side]} for side in ("inputs", "outputs")
    )
    files = "file", f"{folder.landing}/customers*.csv"
    read = {name: one["inputFacets"]["inputStatistics"]["rowCount"] for name, one in inputs.items()}
    assert read == {files: 2, ("file", f"{folder.landing}/sales*.csv"): 3}
    written = {"history.customers": 2, "history.sales": 3, "mart.dim_customer": 3, "mart.fact_sale": 3}
    assert set(outputs) == set(map(named, [*written, "mart.towns"]))
    assert {
        label: outputs[named(label)]["outputFacets"]["outputStatistics"]["rowCount"] for label in written
    } == written

    def made_of(label, column):
        fields = outputs[named(label)]["facets"]["columnLineage"]["fields"][column]["inputFields"]
        return [(field["namespace"], field["name"], field["field"]) for field in fields]

    assert made_of("mart.dim_customer", "city") == [(*named("history.customers"), "city")]
    assert made_of("history.customers", "city") == [(*files, "city")]
    amount = {"name": "amount", "type": "decimal(12,2)", "fields": []}
    assert amount in outputs[named("mart.fact_sale")]["facets"]["schema"]["fields"]
    assert [field["name"] for field in outputs[named("mart.towns")]["facets"]["schema"]["fields"]] == ["city"]


@pytest.mark.parametrize(
    "wrong", [{"tags": [{"key": "run", "value": 1}]}, {"tags": [{"key": "run"}]}, {"_producer": 1}]
)
def test_wrong_tags_would_not_validate(wrong):
    facet = {"_producer": "urn:a", "_schemaURL": TagsRunFacet._get_schema(), "tags": [{"key": "run", "value": "1"}]}
    validate(facet, facet["_schemaURL"])
    with pytest.raises(jsonschema.ValidationError):
        validate(facet | wrong, facet["_schemaURL"])


def test_every_kind_of_table_names_only_columns_that_exist(tmp_path, collector):
    from starvault.demo import demo

    list(demo(str(tmp_path / "bank")))
    last = collector.events[-1]
    datasets = {(one["namespace"], one["name"]): one["facets"] for one in (*last["inputs"], *last["outputs"])}
    columns = {(*name, field["name"]) for name, facets in datasets.items() for field in facets["schema"]["fields"]}
    lineages = (facets["columnLineage"]["fields"] for facets in datasets.values() if "columnLineage" in facets)
    used = {
        (field["namespace"], field["name"], field["field"])
        for fields in lineages
        for made_of in fields.values()
        for field in made_of["inputFields"]
    }
    assert len(used) > 20
    assert used <= columns
    del collector.events[:-1]  # validating the others would show nothing new


def test_runs_are_reported_without_values_and_rehearsals_are_not(local, collector):
    parent = "01890a5d-ac96-774b-bcce-b302099a8057"
    os.environ.update({"OPENLINEAGE_NAMESPACE": "team", "OPENLINEAGE_PARENT_ID": f"airflow/nightly.load/{parent}"})
    local.land(DAY)
    local.warehouse.plan()
    local.load()
    local.warehouse.verify()
    local.warehouse.erase("customers", "C1")
    with pytest.raises(RefusedFile, match="Zebedee"):
        local.load({"sales_2026-01-02.csv": sales("4,C1,2026-01-02,Zebedee")})
    ends = [("load", "COMPLETE"), ("erase", "COMPLETE"), ("load", "FAIL")]
    assert kinds(collector.events) == [event for end in ends for event in ((end[0], "START"), end)]
    failure = collector.events[-1]
    assert failure["run"]["facets"]["errorMessage"]["message"].startswith("RefusedFile")
    assert (failure["job"]["namespace"], failure["run"]["facets"]["parent"]["run"]["runId"]) == ("team", parent)
    assert failure["outputs"] == []
    sent = json.dumps(collector.events)
    assert [value for value in ("Anastasia", "Tromso", "Benedikt", "Zebedee", "C1") if value in sent] == []


def test_a_source_database_is_an_input(local, collector):
    with closing(sqlite3.connect(local.path / "crm.db")) as database:
        database.executescript("CREATE TABLE people (id text PRIMARY KEY); INSERT INTO people VALUES ('1');")
    local.model(
        "{connections: {crm: 'sqlite:///crm.db'}, sources: {who: {connection: crm, table: people, mode: snapshot}}}"
    )
    local.load()
    (table,) = collector.events[-1]["inputs"]
    assert (table["namespace"], table["name"]) == (f"sqlite://{local.path}/crm.db", "people")
    assert table["inputFacets"]["inputStatistics"]["rowCount"] == 1


@pytest.mark.parametrize(
    ("address", "table", "namespace", "name"),
    [
        ("postgresql://ana:s3cret@db/crm?password=s3cret", "people", "postgres://db:5432", "crm.public.people"),
        ("postgresql://ana:s3c/r#et@db:6432/crm", "hr.people", "postgres://db:6432", "crm.hr.people"),
        ("mariadb+pymysql://ana:s3cret@db/crm", "people", "mysql://db:3306", "crm.people"),
        ("oracle://ana:s3cret@db/?service_name=crm", "people", "oracle://db:1521", "crm.ANA.people"),
    ],
)
def test_names_of_source_tables(local, address, table, namespace, name):
    source = {"connection": "crm", "table": table, "mode": "snapshot"}
    local.model(json.dumps({"connections": {"crm": address}, "sources": {"who": source}}))
    project = Project(local.warehouse.model_file)
    assert source_names(project, "who", project.settings.sources["who"]) == [(namespace, name)]


@pytest.mark.parametrize(
    ("landing", "namespace", "name"),
    [
        ("s3://bucket/in", "s3://bucket", "in/sales?.csv"),
        ("sftp://ana:s3cret@127.0.0.1:2222/in", "file://127.0.0.1:2222", "/in/sales?.csv"),
    ],
)
def test_names_of_files_in_stores(local, landing, namespace, name):
    local.amend(json.dumps({"landing": landing, "sources": {"sales": {"files": "sales?.csv"}}}))
    project = Project(local.warehouse.model_file)
    assert source_names(project, "sales", project.settings.sources["sales"]) == [(namespace, name)]


@pytest.mark.parametrize("way", ["file", "home", "named file", "variables", "disabled"])
def test_the_clients_other_settings(local, collector, way):
    transport = json.dumps({"transport": {"type": "http", "url": os.environ.pop("OPENLINEAGE_URL")}})
    file = local.path / {"home": ".openlineage/openlineage.yml", "named file": "own.yml"}.get(way, "openlineage.yml")
    if way == "variables":
        os.environ.update({"OPENLINEAGE__TRANSPORT__TYPE": "http", "OPENLINEAGE__TRANSPORT__URL": collector.url})
    else:
        file.parent.mkdir(exist_ok=True)
        file.write_text(transport)
    os.environ.update(
        {"named file": {"OPENLINEAGE_CONFIG": str(file)}, "disabled": {"OPENLINEAGE_DISABLED": "true"}}.get(way, {})
    )
    local.model("sources: {a: {files: a*.csv, mode: append, columns: {id: text}}}")
    assert local.load().warnings == []
    assert len(collector.events) == (0 if way == "disabled" else 2)


def test_a_collector_that_refuses_hangs_or_is_down_fails_no_load(local, collector, monkeypatch):
    collector.status = 401
    assert local.load(DAY).notes == ["OpenLineage's collector may lack this run: it answered with status 401."]
    monkeypatch.setattr(openlineage, "SECONDS", 0.1)
    collector.answers.clear()
    assert "did not answer" in local.load({"sales_2026-01-02.csv": sales("4,C1,2026-01-02,1")}).notes[-1]
    collector.answers.set()
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as stopped:
        url = f"http://127.0.0.1:{stopped.server_port}"
    os.environ["OPENLINEAGE__TRANSPORT"] = json.dumps({"type": "http", "url": url, "retry": {"total": 0}})
    local.land({"sales_2026-01-03.csv": sales("5,C1,2026-01-03,1")})
    result = local.command("load", "--fail-on-warning")
    assert (result.exit_code, "collector may lack this run" in result.output) == (0, True)
    assert local.rows("SELECT count(*) FROM mart.fact_sale") == ["5"]


def test_settings_that_cannot_work_are_a_warning(local):
    os.environ["OPENLINEAGE_API_KEY"] = "s3cret"
    (warning,) = local.load(DAY).warnings
    assert "neither OPENLINEAGE_URL nor a `transport`" in warning
    os.environ["OPENLINEAGE_URL"] = "collector"
    (warning,) = local.load().warnings
    assert ("Need valid url" in warning, "s3cret" in warning) == (True, False)


def test_the_client_is_imported_only_if_it_has_settings(local):
    script = """if True:
        import os, sys, starvault
        starvault.Warehouse().load()
        print([name for name in sys.modules if name.startswith(("openlineage", "pyiceberg"))])
        sys.modules["openlineage"], os.environ["OPENLINEAGE_CONFIG"] = None, "openlineage.yml"
        print(starvault.Warehouse().load().warnings)"""
    ran = subprocess.run([sys.executable, "-c", script], env=os.environ, capture_output=True, text=True, check=True)
    imported, warnings = ran.stdout.splitlines()
    assert (imported, "its `openlineage` extra" in warnings) == ("[]", True)

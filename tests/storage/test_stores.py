"""Landing folders, archives and --out on real S3 and SFTP servers."""

import gzip
import json
import os
import tempfile
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import pyarrow
import pyarrow.parquet
import pytest
import yaml
from support import sftp as sftp_servers
from support.folder import TOTAL, VERSIONS, Folder, customers, names_in, sales
from support.proxy import Proxy

from starvault import RefusedFile, StarvaultError, Warehouse
from starvault.commands.project import Project
from starvault.storage import clients

pytestmark = pytest.mark.stores("s3")
on_both, on_sftp = pytest.mark.stores("s3", "sftp"), pytest.mark.stores("sftp")

SALE = {"sales_2026-01-01.csv": sales("1,1,,5")}
ARCHIVED = "sales/2026-01-01/sales_2026-01-01.csv"
ANA = {"customers_2026-01-01.csv": customers("1,Wilhelmina,Oslo", "2,Ben,Rome")}


@pytest.fixture
def remote(local, store, servers):
    """A project whose archive is on the server too."""
    if store == "sftp":
        local.amend(f"archive: {servers['sftp'].url(local.archive)}")
    return local


@pytest.fixture
def proxy(remote, store, servers):
    """It stands between `remote` and its server."""
    server = servers[store]
    with Proxy(server.ports["-s3.port"] if store == "s3" else server.port) as between:
        model = remote.warehouse.model_file
        model.write_text(model.read_text().replace(f"127.0.0.1:{between.target}", f"127.0.0.1:{between.port}"))
        yield between


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temporary")))
    return folder


def fetched(proxy):
    """How often each object that is not starvault's own was asked for, by its path below the test's prefix."""
    paths = (
        unquote(request).split("/", 3)[3]
        for request in proxy.requests
        if request.startswith("GET") and "?" not in request
    )
    return Counter(path for path in paths if "_starvault" not in path)


def once(proxy, start, action):
    """Do something just before the first request that starts so and names a CSV file."""

    def before(request):
        if request.startswith(start) and request.endswith(".csv"):
            proxy.before = lambda request: None
            action()

    proxy.before = before


def dump(day, changed=(), pack=bytes, suffix=""):
    """5 MB, which is enough for a line index."""
    rows = (f"{key},{key:0250},{'Rome' if key in changed else 'Oslo'}" for key in range(20_000))
    return {f"customers_2026-01-0{day}.csv{suffix}": pack(customers(*rows).encode())}


# Downloads


@on_both
def test_a_daily_dump_is_downloaded_once_and_copied_on_the_server_and_yesterdays_is_not(remote, proxy, temporary):
    remote.load(dump(1))
    for day, changed in ((2, {5_000, 5_001, 19_999}), (3, range(0, 20_000, 100))):
        proxy.reset()
        remote.load(files := dump(day, changed))
        ((name, content),) = files.items()
        assert len(content) < sum(proxy.downloads) < 1.2 * len(content)
        assert sum(proxy.uploads) < 0.1 * len(content)  # the line index
        assert (remote.archive / f"customers/2026-01-0{day}/{name}").read_bytes() == content
        moved = "SELECT id FROM mart.dim_customer WHERE is_current AND city = 'Rome'"
        assert remote.rows(moved) == sorted(map(str, changed))
    assert names_in(temporary) == []
    remote.warehouse.verify(archive=True)


def test_only_the_changed_lines_of_yesterdays_dump_are_fetched_and_they_are_checked(remote, proxy):
    remote.load(dump(1))
    proxy.reset()
    remote.load(dump(2, {5_000, 15_000}))
    assert fetched(proxy)["archive/customers/2026-01-01/customers_2026-01-01.csv"] == 3  # its head, and two lines
    yesterday = remote.archive / "customers/2026-01-02/customers_2026-01-02.csv"
    yesterday.write_bytes(yesterday.read_bytes().replace(b"\n5000,", b"\n5001,"))
    remote.load({name: text.replace(b"\n5000,", b"\nnew1,") for name, text in dump(3, {15_000}).items()})
    assert remote.rows("SELECT id, _op FROM history.customers WHERE _as_of = '2026-01-03'") == ["5000 D", "new1 I"]


def test_a_compressed_dump_does_not_download_the_one_before(remote, proxy):
    for day in (1, 2):
        proxy.reset()
        remote.load(dump(day, {day}, lambda text: gzip.compress(text, 0), ".gz"))
    assert fetched(proxy) == {"landing/customers_2026-01-02.csv.gz": 1}
    assert remote.rows("SELECT id FROM mart.dim_customer WHERE is_current AND city = 'Rome'") == ["2"]


def test_each_command_downloads_a_file_once_and_keeps_no_download(remote, proxy, temporary):
    remote.land(ANA | SALE | {"sales_2026-01-02.csv": sales("2,1,,x"), "sales_2026-01-03.csv": sales("3,1,,1")})
    restored = remote.beside(str(remote.path / "restored.duckdb"))
    commands = [
        (lambda: remote.warehouse.load(keep_going=True), 4),
        (lambda: remote.warehouse.verify(archive=True), 3),
        (lambda: remote.warehouse.erase("customers", 1), 2),  # the dump, and the reason in rejected/
        (restored.warehouse.restore, 4),  # it finishes the erasure, and so reads that reason too
    ]
    for command, files in commands:
        proxy.reset()
        command()
        assert (list(fetched(proxy).values()), names_in(temporary)) == ([1] * files, [])
    assert restored.everything() == remote.everything()


def test_a_listing_goes_past_a_thousand_objects(remote, s3):
    notes = [str(remote.landing / f"note_{number:04}.txt") for number in range(1_000)]
    s3.fs.pipe(dict.fromkeys([*notes, f"{remote.landing}/folder/"], b""))
    outcomes = Counter(file.outcome for file in remote.load(SALE).files)  # its name sorts last
    assert (outcomes, remote.rows(TOTAL)) == ({"unmatched": 1_000, "loaded": 1}, ["5.00"])


def test_an_objects_time_can_date_it(remote, s3):
    remote.amend("sources: {sales: {as_of: modified}}")
    remote.land({"sales.csv": sales("1,1,,5")})
    modified = s3.fs.modified(str(remote.landing / "sales.csv")).replace(tzinfo=None)
    assert [file.as_of for file in remote.load().files] == [modified]


# Objects that are replaced


@pytest.mark.parametrize("request_start", ["PUT", "DELETE"])
def test_an_object_that_is_replaced_after_the_commit_is_neither_archived_nor_deleted(remote, proxy, request_start):
    once(proxy, request_start, lambda: remote.land({"sales_2026-01-01.csv": sales("1,1,,7")}))
    assert remote.load(SALE).warnings == []
    assert (remote.archive / ARCHIVED).read_text() == sales("1,1,,5")
    remote.load(replace=True)
    assert (remote.rows(TOTAL), remote.files("landing")) == (["7.00"], [])


def test_an_object_that_is_replaced_while_it_is_read_stays_for_the_next_load(remote, proxy):
    once(proxy, "GET", lambda: remote.land({"sales_2026-01-01.csv": sales("1,1,,7")}))
    with pytest.raises(RefusedFile, match="changed while it was read"):
        remote.load(SALE, keep_going=True)
    remote.load()
    assert (remote.rows(TOTAL), remote.files("rejected")) == (["7.00"], [])


@on_sftp
def test_a_file_that_is_written_twice_in_one_second_is_not_lost(remote, monkeypatch):
    """Its stamp stays the same, so it must not be read before that second is over."""
    file = remote.landing / "sales_2026-01-01.csv"
    file.write_text(sales("1,1,,5"))
    status = file.stat()

    def write_again(seconds):
        file.write_text(sales("1,1,,7"))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    monkeypatch.setattr("starvault.storage.landing.time.sleep", write_again)
    remote.load()
    assert (remote.rows(TOTAL), (remote.archive / ARCHIVED).read_text()) == (["7.00"], sales("1,1,,7"))


def test_a_job_that_ends_during_the_listing_is_loaded_whole(remote, proxy):
    remote.amend("sources: {sales: {files: '*/sales*', ready_when: _SUCCESS}}")
    rest = {"2026-01-01/sales_2.csv": sales("2,1,,7"), "2026-01-01/_SUCCESS": ""}
    remote.land({"2026-01-01/sales_1.csv": sales("1,1,,5")})
    assert [file.outcome for file in remote.load().files] == ["waiting"]
    proxy.before = lambda request: request.startswith("HEAD") and request.endswith("_SUCCESS") and remote.land(rest)
    remote.load()
    assert (remote.rows(TOTAL), remote.files("landing")) == (["12.00"], [])


# Servers that fail


def test_a_connection_that_is_lost_at_any_write_loses_and_repeats_nothing(remote, proxy):
    """The files have no date and no key, so one that was loaded again would count twice."""
    remote.amend("sources: {sales: {key: []}}")

    def is_lost(request):
        return sum(not seen.startswith(("GET", "HEAD")) for seen in proxy.requests) >= write

    for write in range(1, 7):  # the ledger's two files, the note of the move, the copy, the deletion, the note again
        proxy.reset()
        proxy.before = is_lost
        with pytest.raises(StarvaultError, match="The load is published, but"):
            remote.load({f"sales_{write}.csv": sales(f"{write},1,,1")}, as_of=f"2026-01-0{write}")
        proxy.before = lambda request: None
        remote.load(as_of="2026-02-01")
        assert (remote.rows(TOTAL), remote.files("landing"), len(remote.files("archive"))) == (
            [f"{write}.00"],
            [],
            write,
        )
    restored = remote.beside(str(remote.path / "restored.duckdb"))
    restored.warehouse.restore()
    assert restored.everything() == remote.everything()


@on_both
def test_a_server_that_stops_in_mid_load_publishes_nothing_and_refuses_no_file(remote, store, servers):
    server = servers[store]
    remote.load(SALE)
    remote.land({"sales_2026-01-02.csv": sales("2,1,,7")})
    try:
        with pytest.raises(StarvaultError, match=f"^{store}://.*run again"):
            Warehouse(remote.path, progress=lambda table: server.stop()).load(keep_going=True)
        for command in (remote.load, remote.warehouse.status, remote.warehouse.restore):
            with pytest.raises(StarvaultError, match=f"^{store}://.*run again"):
                command()
    finally:
        server.stop()
        server.start()
    assert (remote.rows(TOTAL), remote.files("rejected")) == (["5.00"], [])
    remote.load()
    assert (remote.rows(TOTAL), remote.files("landing")) == (["12.00"], [])
    remote.warehouse.verify(archive=True)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ("landing: s3://no-bucket/in", "s3://no-bucket: there is no such bucket"),
        ("archive: s3://no-bucket/old", "s3://no-bucket: there is no such bucket"),
        ("storage: {s3: {secret: S3CRET}}", "signature"),
        ("storage: {s3: {key: S3CRET}}", "access key"),
        ("storage: {s3: {pasword: S3CRET}}", "pasword"),
    ],
)
def test_a_store_that_cannot_be_used_does_not_look_empty(remote, s3, change, says):
    remote.land(SALE)
    remote.amend(change)
    for command in ("load", "status"):
        result = remote.command(command)
        assert (result.exit_code, says in result.output, "S3CRET" in result.output) == (1, True, False), result.output
    assert (remote.files("landing"), s3.fs.exists("no-bucket")) == (list(SALE), False)


@on_sftp
@pytest.mark.parametrize("flaw", ["unknown host", "changed host", "wrong user key"])
def test_an_sftp_server_and_its_user_must_prove_who_they_are(local, flaw, monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    (home / ".ssh").mkdir()
    other = sftp_servers.new_key(home / "other")
    options = local.places["storage"]["sftp"] = dict(local.places["storage"]["sftp"])
    known = Path(options.pop("known_hosts")).read_text()
    if flaw != "unknown host":
        (home / ".ssh/known_hosts").write_text(f"127.0.0.1 {other}" if flaw == "changed host" else known)
    if flaw == "wrong user key":
        options["client_keys"] = str(home / "other")
    local.model("sources: {sales: {files: sales*, mode: append, columns: {id: text}}}")
    with pytest.raises(StarvaultError, match="Permission denied" if "user" in flaw else "host key is unknown"):
        local.load(SALE)


@on_sftp
def test_a_server_that_only_lets_us_read_needs_keep_landed(tmp_path, store):
    with sftp_servers.Server("-R") as server:
        folder = Folder(tmp_path, str(tmp_path / "warehouse.duckdb"), sftp=server)
        with pytest.raises(StarvaultError, match=r"published, but .* Permission denied.*`keep_landed`"):
            folder.load(SALE)
        folder.amend("keep_landed: true")
        report = folder.load(ANA | {"sales_undated.csv": sales()}, keep_going=True)
        assert [file.outcome for file in report.files] == ["refused", "loaded"]
        assert (folder.rows(TOTAL), len(folder.files("landing")), len(folder.files("archive"))) == (["5.00"], 3, 2)


# Credentials


def test_credentials_come_from_the_environment_and_are_written_nowhere(remote, s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    model = yaml.safe_load(remote.warehouse.model_file.read_text())
    flat = {"endpoint_url": "${AWS_ENDPOINT_URL}", "secret": s3.secret, "key": "${AWS_ACCESS_KEY_ID}", "anon": False}
    said = ""
    for day, storage in enumerate(({}, flat), 1):
        remote.warehouse.model_file.write_text(yaml.safe_dump(model | {"storage": storage}))
        remote.land({f"sales_2026-01-0{day}.csv": sales(f"{day},1,,5")})
        for words in (["load", "--json", "--log-sql", str(remote.path / "sql.log")], ["status"], ["docs"]):
            result = remote.command(*words)
            assert result.exit_code == 0, result.output
            said += result.output
    assert remote.rows(TOTAL) == ["10.00"]
    said += str([remote.rows(f"FROM audit.{table}") for table in ("warehouse", "runs", "deliveries")])
    said += "".join((remote.path / name).read_text() for name in ("sql.log", "docs/warehouse.html"))
    said += "".join((remote.archive / name).read_text() for name in names_in(remote.archive))
    assert s3.secret not in said and s3.key not in said


@on_sftp
def test_a_password_in_a_url_is_not_shown(local, sftp):
    local.amend(f"archive: {sftp.url(local.archive).replace('@', ':S3CRET%2F@')}")
    local.load(SALE)
    said = local.beside(str(local.path / "other.duckdb")).command("load").output + str(
        local.rows("FROM audit.warehouse")
    )
    assert said.count(sftp.url(local.archive)) == 2 and "S3CRET" not in said


# The other commands


@on_both
def test_frames_extractions_undo_and_exports_work_there(remote, store, servers):
    remote.change_shop("CREATE TABLE items (id integer PRIMARY KEY); INSERT INTO items VALUES (4)")
    remote.amend(
        "connections: {shop: 'sqlite:///shop.db'}\nsources: {items: {connection: shop, table: items, mode: snapshot}}"
    )
    frame = pyarrow.table({"sale_id": [9], "id": ["1"], "sold_at": [""], "amount": [2]})
    address = remote.warehouse.deliver("sales", frame, "2026-01-02")
    assert address.startswith(f"{store}://") and address.endswith("/landing/_frames/sales/2026-01-02.parquet")
    odd = "sales_2026-01-01 [a]*?#%20+é.csv"
    remote.land({odd: sales("1,1,,5")})
    assert {file.file_name for file in remote.warehouse.status().waiting} == {odd, "_frames/sales/2026-01-02.parquet"}
    remote.load()
    assert (remote.rows(TOTAL), remote.files("landing")) == (["7.00"], [])
    remote.warehouse.undo(odd)
    restored = remote.beside(str(remote.path / "restored.duckdb"))
    restored.warehouse.restore()
    assert (restored.rows(TOTAL), restored.rows("SELECT id FROM history.items")) == (["2.00"], ["4"])

    out = remote.top / "out"
    url = servers["sftp"].url(out) if store == "sftp" else str(out)
    for _ in range(2):
        exported = json.loads(remote.command("export", "fact_sale", "--out", url, "--json").output)
        assert [table["file"] for table in exported] == [f"{url}/fact_sale.parquet"]
        remote.warehouse.export(url, format="dbt")
    assert f"{url}/warehouse.html" in remote.command("docs", "--out", url).output
    assert names_in(out) == ["fact_sale.parquet", "mapping.xlsx", "sources.yml", "warehouse.html"]
    assert pyarrow.parquet.read_table(pyarrow.BufferReader((out / "fact_sale.parquet").read_bytes())).num_rows == 1


@on_both
def test_watch_loads_what_lands_and_outlasts_a_lost_connection(remote, proxy, store, servers):
    remote.land(SALE)
    with closing(remote.warehouse.watch(threading.Event(), settle=0)) as outcomes:
        assert [file.outcome for file in next(outcomes).files] == ["loaded"]
        proxy.before = lambda request: True
        if store == "sftp":
            servers["sftp"].stop()
            servers["sftp"].start()
        assert isinstance(next(outcomes), StarvaultError)
        proxy.before = lambda request: None
        remote.land({"sales_2026-01-02.csv": sales("2,1,,7")})
        assert [file.outcome for file in next(outcomes).files] == ["loaded"]
    assert remote.rows(TOTAL) == ["12.00"]


def test_erase_says_so_if_the_bucket_keeps_old_versions(local, s3):
    bucket = s3.fresh_bucket()
    s3.fs.call_s3("put_bucket_versioning", Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    local.amend(f"archive: s3://{bucket}")
    local.load(ANA)
    (warning,) = local.warehouse.erase("customers", 1).warnings
    assert warning.startswith(f"s3://{bucket} keeps old versions")
    assert b"Wilhelmina" not in s3.fs.cat_file(f"{bucket}/customers/2026-01-01/customers_2026-01-01.csv")


def test_an_erasure_that_loses_its_connection_is_finished_by_the_next_load(remote, proxy):
    remote.load(ANA)
    proxy.before = lambda request: request.startswith("PUT") and request.endswith(".csv")
    assert "could not be blanked" in remote.warehouse.erase("customers", 1).warnings[0]
    proxy.before = lambda request: None
    assert remote.load().warnings == []
    assert [(remote.archive / name).read_text() for name in remote.files("archive")] == [customers("1,,", "2,Ben,Rome")]


@on_sftp
def test_files_go_from_sftp_to_s3_and_links_are_followed(tmp_path, s3, sftp, store):
    folder = Folder(tmp_path, str(tmp_path / "warehouse.duckdb"), s3=s3, sftp=sftp)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/sales_2026-01-02.csv").write_text(sales("2,1,,7"))
    (tmp_path / "elsewhere/back").symlink_to(folder.landing)
    (folder.landing / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "original").write_text(sales("3,1,,1"))
    (folder.landing / "sales_2026-01-03.csv").symlink_to("../original")
    (folder.landing / "sales_2026-01-04.csv").symlink_to("nowhere")
    (refused,) = folder.load(ANA | SALE, keep_going=True).refused
    assert (folder.rows(TOTAL), refused.file_name, "link" in refused.reason) == (
        ["13.00"],
        "sales_2026-01-04.csv",
        True,
    )
    assert folder.warehouse.erase("customers", 1).warnings == []
    assert (folder.archive / "sales/2026-01-03/sales_2026-01-03.csv").read_text() == (tmp_path / "original").read_text()
    assert folder.warehouse.status().waiting == []


@on_sftp
def test_an_erased_file_on_sftp_keeps_its_mode(remote):
    remote.load(ANA)
    (file := remote.archive / remote.files("archive")[0]).chmod(0o640)
    assert remote.warehouse.erase("customers", 1).warnings == []
    assert (file.read_text(), file.stat().st_mode & 0o777) == (customers("1,,", "2,Ben,Rome"), 0o640)


@pytest.mark.parametrize("kind", ["object store", "file system"])
def test_other_stores_need_only_what_all_of_fsspec_has(local, kind, monkeypatch):
    """The client for Google's and Azure's stores talks to the S3 server. The other file system is fsspec's `memory`."""
    monkeypatch.setitem(clients.CLIENTS, "s3", clients.BucketClient)
    monkeypatch.setattr(clients.Client, "stamp_seconds", 0)
    if kind == "file system":
        local.amend(f"landing: memory://{local.path.name}/in\narchive: memory://{local.path.name}/old")
    folders = Project(local.warehouse.model_file).folders
    for name, text in (ANA | {"deep/sales_2026-01-01.csv": sales("1,1,,5"), "sales.csv": sales()}).items():
        folders.in_landing(name).write(text.encode())
    assert len(local.load(keep_going=True).refused) == 1
    warnings = local.warehouse.erase("customers", 1).warnings
    assert ["may keep old versions" in warning for warning in warnings] == [True] * (kind == "object store")
    local.warehouse.verify(archive=True)
    assert local.rows(VERSIONS) == ["1 - 2026-01-01 MAX", "2 Rome 2026-01-01 MAX"]
    assert [len(list(folder.files(print))) for folder in (folders.landing, folders.in_rejected())] == [0, 2]
    assert folders.in_archive("sales/2026-01-01/deep/sales_2026-01-01.csv").read_bytes().decode() == sales("1,1,,5")

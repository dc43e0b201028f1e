"""Folders that a job writes, files that feed several sources, and data frames."""

import datetime as dt
import importlib
from decimal import Decimal

import pyarrow
import pytest

from starvault import EngineError, ModelError, RefusedFile, StarvaultError

PARTITIONED = """
sources:
  customers:
    {files: "c/**/part-*", mode: snapshot, key: id, ready_when: _SUCCESS,
     columns: {id: integer, region: text, city: text}}
"""
SHARED = """
sources:
  customers:
    {files: all_*, mode: snapshot, key: id, skip_when: kind <> 'C', columns: {kind: text, id: text, value: text}}
  balances:
    {files: all_*, mode: snapshot, key: id, skip_when: kind <> 'B', columns: {kind: text, id: text, value: integer}}
"""
CURRENT = "SELECT id, region, city FROM history.customers WHERE _op <> 'D' AND _valid_to > DATE '9000-01-01'"
JOB = "-0f8fad5b-d9cb-469f-a165-70867728950{}-c000.csv"


def shared(*rows):
    return "\n".join(["kind,id,value", *rows, ""])


def values(folder):
    return [folder.rows(f"SELECT id, value FROM history.{name} WHERE _op <> 'D'") for name in ("customers", "balances")]


def test_files_wait_for_a_marker_of_their_own(local):
    local.model(PARTITIONED)
    report = local.load({"c/2026-01-01/part-0.csv": "id,region,city\n1,north,Oslo\n", "c/_SUCCESS": ""})
    assert [(file.outcome, file.reason) for file in report.files] == [("waiting", "its folder has no _SUCCESS yet")]
    local.load({"c/2026-01-01/_SUCCESS": ""})
    assert (local.rows(CURRENT), local.files("landing")) == (["1 north Oslo"], ["c/_SUCCESS"])
    local.load({"c/2026-01-01/part-0.csv": "id,region,city\n1,north,Hamar\n"})
    assert local.rows(CURRENT) == ["1 north Oslo"]


@pytest.mark.parametrize("rewritten", [["1\n", "2\n"], ["1\n3\n", "2\n"]])
def test_a_rewritten_folder_does_not_count_twice(local, rewritten):
    local.model("sources: {sales: {files: part-*, mode: append, columns: {n: integer}}}")
    local.load({f"2026-01-01/part-0000{n}{JOB.format(1)}": f"n\n{n + 1}\n" for n in range(3)})
    local.land({f"2026-01-01/part-0000{n}{JOB.format(2)}": f"n\n{rows}" for n, rows in enumerate(rewritten)})
    with pytest.raises(RefusedFile, match=r"its folder was loaded before.*--replace"):
        local.load()
    local.load(replace=True)
    assert local.rows("SELECT n FROM history.sales") == sorted("".join(rewritten).split())


@pytest.mark.smoke
@pytest.mark.only("spark")
@pytest.mark.parametrize("format", ["parquet", "csv", "json"])
def test_a_folder_that_spark_wrote_and_wrote_again(local, spark, format):
    local.model(PARTITIONED)
    from starvault.engines.spark.session import new_session

    session = new_session(None, {})

    def write(rows, files):
        cells = "id, CASE WHEN id % 3 = 0 THEN 'north/east' WHEN id % 3 = 1 THEN 'south' END AS region"
        frame = session.sql(f"SELECT {cells}, 'Town ' || id * {files} AS city FROM range(0, {rows}, 1, {files})")
        options = {"header": True, "compression": "gzip"}
        frame.write.save(str(local.landing / "c/dt=2026-01-01"), format, "overwrite", ["region"], **options)
        return sorted(f"{n} {['north/east', 'south', '-'][n % 3]} Town {n * files}" for n in range(rows))

    first = write(30, 2)
    assert (local.load().warnings, local.rows(CURRENT)) == ([], first)
    second = write(28, 5)
    with pytest.raises(RefusedFile, match="--replace"):
        local.load()
    assert (local.load(replace=True).warnings, local.rows(CURRENT)) == ([], second)
    assert local.rows("SELECT count(*) FROM history.customers") == ["28"]
    local.warehouse.verify(archive=True)


def test_a_shared_file_is_loaded_archived_and_undone_for_all(folder):
    folder.model(SHARED)
    folder.load({"all_2026-01-01.csv": shared("C,1,Ana", "B,1,10")})
    assert (values(folder), len(folder.files("archive"))) == ([["1 Ana"], ["1 10"]], 1)
    report = folder.load({"all_2026-01-02.csv": shared("C,1,Anna", "B,1,ten")}, keep_going=True)
    assert (values(folder), len(report.refused)) == ([["1 Ana"], ["1 10"]], 1)
    folder.load({"all_2026-01-01.csv": shared("C,1,Ann", "B,1,11")})
    assert values(folder) == [["1 Ann"], ["1 11"]]
    folder.warehouse.undo("all_2026-01-01.csv")
    assert values(folder) == [["1 Ana"], ["1 10"]]
    folder.warehouse.verify(archive=True)


def test_a_shared_file_waits_while_one_source_lacks_a_part(local):
    local.model(SHARED)
    local.amend("sources: {balances: {parts: 2}}")
    local.load({"all_2026-01-01_1.csv": shared("C,1,Ana", "B,1,10")})
    assert (values(local), local.files("landing")) == ([[], []], ["all_2026-01-01_1.csv"])
    local.load({"all_2026-01-01_2.csv": shared("C,2,Ben", "B,2,20")})
    assert values(local) == [["1 Ana", "2 Ben"], ["1 10", "2 20"]]


def test_a_file_is_not_shared_unless_each_source_picks_its_rows(local):
    local.model(SHARED)
    local.amend("sources: {balances: {skip_when: null}}")
    with pytest.raises(RefusedFile, match="give each a `sheet` or a `skip_when`"):
        local.load({"all_2026-01-01.csv": shared("B,1,10")})


def test_an_erasure_leaves_the_other_sources_rows_in_a_shared_file(local, tmp_path):
    local.model(SHARED)
    local.load({"all_2026-01-01.csv": shared("C,1,Anabel", "B,1,10", "C,2,Ben", "B,2,20")})
    assert local.warehouse.erase("customers", "1").warnings == []
    local.warehouse.erase("balances", "2")
    local.load({"all_2026-01-02.csv": shared("C,1,Anabella", "B,1,11", "C,2,Ben", "B,2,21")})
    texts = [file.read_text() for file in sorted((local.path / "archive").rglob("*.csv"))]
    assert texts == [shared("C,1,", f"B,1,{balance}", "C,2,Ben", "B,2,") for balance in (10, 11)]
    restored = local.beside(str(tmp_path / "restored.duckdb"))
    restored.warehouse.restore()
    assert values(restored) == values(local) == [["1 -", "2 Ben"], ["1 10", "1 11", "2 -"]]


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars"])
def test_a_frame_is_delivered_like_a_file(folder, library):
    folder.amend("sources: {sales: {as_of_format: '%d.%m.%Y', timezone: Europe/Prague}}")
    module = importlib.import_module(library)
    noon = dt.datetime(2026, 1, 1, 12, tzinfo=dt.UTC)
    cells = {"sale_id": [1, 2], "id": ["a", None], "sold_at": [noon, None], "amount": [Decimal("0.10"), None]}
    frame = module.table(cells) if library == "pyarrow" else module.DataFrame(cells)
    path = folder.warehouse.deliver("sales", frame, noon)
    assert folder.warehouse.deliver("sales", frame, noon) == path
    assert folder.load().warnings == []
    rows = folder.warehouse.arrow("SELECT sale_id, id, sold_at, amount, _as_of FROM history.sales ORDER BY 1")
    in_utc = noon.replace(tzinfo=None)
    assert rows.to_pydict() == cells | {"sold_at": [in_utc, None], "_as_of": [in_utc, in_utc]}
    folder.warehouse.undo(path.name)
    assert folder.warehouse.arrow("SELECT sale_id FROM history.sales").to_pydict() == {"sale_id": []}


def test_a_waiting_frame_is_not_overwritten_and_arrow_only_reads(local):
    frames = [pyarrow.table({"id": [key], "name": ["Ana"], "city": ["Oslo"]}) for key in "12"]
    local.warehouse.deliver("customers", frames[0], "2026-01-01")
    with pytest.raises(StarvaultError, match="already waits"):
        local.warehouse.deliver("customers", frames[1], "2026-01-01")
    with pytest.raises(StarvaultError, match="cannot be saved"):
        local.warehouse.deliver("customers", {"id": [1, "x"]}, "2026-01-02")
    local.load()
    with pytest.raises(EngineError, match="only reads"):
        local.warehouse.arrow("DELETE FROM history.customers")
    local.warehouse.erase("customers", "1")
    assert local.rows("SELECT id, name FROM history.customers") == ["1 -"]
    local.warehouse.verify(archive=True)


@pytest.mark.parametrize("name", ["region=north/part-0.csv", "region=east/part-7.csv"])
def test_a_folder_that_is_written_again_with_fewer_parts_replaces_them_all(folder, name):
    folder.model("sources: {s: {files: '*.csv', mode: append, ready_when: _SUCCESS, columns: {n: integer}}}")

    def written(parts):
        return {f"dt=2026-01-01/{name}": text for name, text in (parts | {"_SUCCESS": ""}).items()}

    parts = {"region=north/part-0.csv": "n\n10\n", "region=south/part-0.csv": "n\n20\n"}
    folder.load(written(parts))
    folder.load(written(parts | {"region=south/part-0.csv": "n\n21\n"}), replace=True)
    assert folder.rows("SELECT sum(n) FROM history.s") == ["31"]
    with pytest.raises(RefusedFile, match="--replace"):
        folder.load(written({name: "n\n10\n22\n"}))
    folder.load(replace=True)
    assert folder.rows("SELECT sum(n) FROM history.s") == ["32"]


PARTIAL = """
sources:
  s:
    files: s_*
    mode: changes
    key: id
    unchanged: ["", same]
    columns:
      id: integer
      total: {type: integer, from: "CAST(price AS INTEGER) * CAST(qty AS INTEGER)"}
      country: {type: text, from: "coalesce(cc, 'NO')"}
      label: {type: text, from: "coalesce(title, '') || coalesce(body, '')"}
"""


def test_a_computed_column_is_unchanged_if_all_its_fields_are(folder):
    folder.model(PARTIAL)
    folder.load({"s_2026-01-01.csv": "id,price,qty,cc,title,body\n1,2,3,SE,a,b\n1,,same,,same,\n"})
    assert folder.rows("SELECT total, country, label FROM history.s") == ["6 SE ab", "6 SE ab"]


@pytest.mark.parametrize(("row", "column"), [("1,,5,,,", "total"), ("1,,,,b,same", "label"), ("1,,,,b,", "label")])
def test_a_computed_column_needs_the_values_of_all_its_fields(local, row, column):
    local.model(PARTIAL)
    with pytest.raises(RefusedFile, match=f"{column}.*only some of the fields"):
        local.load({"s_2026-01-01.csv": f"id,price,qty,cc,title,body\n{row}\n"})


def test_a_computed_number_does_not_lose_an_implied_point(local):
    amount = "amount: {type: 'decimal(9,2)', at: 1-7, implied_decimals: 2}"
    model = f"sources: {{s: {{files: s_*, mode: append, columns: {{{amount}, debit: {{type: 'decimal(9,2)', X}}}}}}}}"
    local.model(model.replace("X", "from: -CAST(amount AS INTEGER)"))
    with pytest.raises(ModelError, match="implied_decimals: 2"):
        local.load({"s_2026-01-01.dat": "0001234\n"})
    local.model(model.replace("X", "from: -CAST(amount AS INTEGER), implied_decimals: 2"))
    local.load()
    assert local.rows("SELECT debit FROM history.s") == ["-12.34"]


def test_erase_blanks_the_statement_in_a_debezium_event(local):
    local.model("sources: {s: {files: s_*, layout: debezium, key: id, columns: {id: integer, email: text}}}")
    origin = '{"ts_ms": 1767225600000, "file": "b.1", "pos": 4, "row": 0, "query": "INSERT (1, \'ana@example.org\')"}'
    event = f'{{"op": "c", "after": {{"id": 1, "email": "ana@example.org"}}, "source": {origin}}}\n'
    local.load({"s_2026-01-01.jsonl": event})
    local.warehouse.erase("s", 1)
    [name] = local.files("archive")
    assert "ana@" not in (local.path / "archive" / name).read_text()


def test_a_frame_is_saved_without_its_unused_categories(local):
    import pandas as pd

    frame = pd.DataFrame({"id": ["1", "2"], "name": pd.Categorical(["Secret", "Ben"]), "city": ["Oslo", "Rome"]})
    assert b"Secret" not in local.warehouse.deliver("customers", frame[frame.id == "2"], "2026-01-01").read_bytes()


def test_a_dump_beside_debezium_events_has_plain_times(local):
    columns = "{id: integer, seen: {type: timestamp, format: epoch_us}}"
    local.model(f"sources: {{s: {{files: s_*, dumps: full_*, layout: debezium, key: id, columns: {columns}}}}}")
    local.load({"full_2026-01-01.csv": "id,seen\n1,2026-01-01 10:00:00\n"})
    assert local.rows("SELECT seen FROM history.s") == ["2026-01-01 10:00:00"]

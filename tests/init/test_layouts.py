"""What replication tools and jobs write."""

import datetime as dt
import io
import json
from decimal import Decimal

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

CURRENT = "SELECT {} FROM mart.dim_customer WHERE is_current AND customer_key > 0 ORDER BY 1"
VERSIONS = "SELECT id, city, valid_to FROM mart.dim_customer WHERE customer_key > 0 ORDER BY id, valid_from"
MAX = dt.datetime(9999, 12, 31, 23, 59, 59)


def parquet(text):
    pq.write_table(pyarrow.csv.read_csv(io.BytesIO(text.encode())), saved := io.BytesIO())
    return saved.getvalue()


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def day(number):
    return dt.datetime(2026, 1, number)


@pytest.mark.parametrize(
    ("name", "live", "gone"),
    [
        ("_fivetran_deleted", "false", "true"),
        ("IsDeleted", "0", "1"),
        ("deleted_at", "", "2026-01-01 10:00:00"),
        ("deleted_at", "NULL", "2026-01-01"),
        ("deleted_on", "9999-12-31", "2026-01-01"),
        ("DEL_FLAG", "", "X"),
        ("__deleted", "N", "Y"),
    ],
)
@pytest.mark.parametrize("kind", ["customers", "customers_delta"])
def test_rows_that_are_marked_as_deleted(drafted, name, live, gone, kind):
    rows = f"id,city,{name}\n1,Oslo,{live}\n2,Rome,"
    model = drafted({f"{kind}_2026-01-01.csv": f"{rows}{live}\n", f"{kind}_2026-01-02.csv": f"{rows}{gone}\n"})
    assert model.rows(CURRENT.format("id")) == [(1,)]


def test_deleted_events_do_not_count(drafted):
    model = drafted({"sales.csv": "sold_on,amount,is_deleted\n2026-01-01,5,false\n2026-01-01,7,true\n"})
    assert model.rows("SELECT sum(amount) FROM mart.fact_sale") == [(5,)]


def test_fivetran(drafted):
    header = "id,city,_fivetran_deleted,_fivetran_synced\n"
    model = drafted(
        {
            "customers_2026-01-02.csv": header
            + "1,Oslo,false,2026-01-01T00:00:00Z\n2,Rome,false,2026-01-01T00:00:00Z\n",
            "customers_2026-01-04.csv": header
            + "1,Oslo,false,2026-01-02T00:00:00Z\n2,Rome,true,2026-01-03T00:00:00Z\n",
        }
    )
    assert model.rows(VERSIONS) == [(1, "Oslo", MAX), (2, "Rome", day(3))]


def test_fivetrans_history_mode(drafted):
    text = """id,city,_fivetran_start,_fivetran_end,_fivetran_active,_fivetran_synced
1,Oslo,2026-01-01T00:00:00.000Z,2026-01-01T23:59:59.999Z,false,2026-01-02T01:00:00Z
1,Bergen,2026-01-02T00:00:00.000Z,9999-12-31T23:59:59.999Z,true,2026-01-02T01:00:00Z
2,Rome,2026-01-01T00:00:00.000Z,2026-01-02T23:59:59.999Z,false,2026-01-03T01:00:00Z
"""
    model = drafted({"customers_2026-01-05.csv": text})
    assert model.rows(VERSIONS) == [(1, "Oslo", day(2)), (1, "Bergen", MAX), (2, "Rome", day(3))]


@pytest.mark.parametrize(
    "text",
    [
        """id,city,dbt_scd_id,dbt_updated_at,dbt_valid_from,dbt_valid_to,dbt_is_deleted
1,Oslo,a,2026-01-01,2026-01-01,2026-01-02,False
1,Bergen,b,2026-01-02,2026-01-02,,False
2,Rome,c,2026-01-01,2026-01-01,2026-01-03,False
2,Rome,d,2026-01-03,2026-01-03,,True
""",
        """customer_sk,id,city,valid_from,valid_to
7,1,Oslo,2026-01-01,2026-01-01
8,1,Bergen,2026-01-02,9999-12-31
9,2,Rome,2026-01-01,2026-01-02
""",
    ],
    ids=["dbt", "type 2"],
)
def test_a_table_with_history(drafted, text):
    model = drafted({"customers_snapshot_2026-01-05.csv": text})
    assert model.rows(VERSIONS) == [(1, "Oslo", day(2)), (1, "Bergen", MAX), (2, "Rome", day(3))]


@pytest.mark.parametrize("shape", ["jsonl", "csv", "flat"])
def test_airbyte(drafted, shape):
    def sync(number, *rows):
        at = f"2026-01-0{number}T00:00:00Z"
        data = [
            {"id": id, "city": city, "_ab_cdc_lsn": number, "_ab_cdc_updated_at": at, "_ab_cdc_deleted_at": gone and at}
            for id, city, gone in rows
        ]
        outer = [{"_airbyte_raw_id": f"r{number}{id}", "_airbyte_extracted_at": 1767571200000} for id, *_ in rows]
        if shape == "csv":
            cells = ('"' + json.dumps(row).replace('"', '""') + '"' for row in data)
            return "_airbyte_ab_id,_airbyte_emitted_at,_airbyte_data\n" + "".join(
                f"r,1767571200000,{c}\n" for c in cells
            )
        return lines(
            *(own | (row if shape == "flat" else {"_airbyte_data": row}) for own, row in zip(outer, data, strict=True))
        )

    suffix = shape.replace("flat", "jsonl")
    model = drafted(
        {
            f"public/customers/2026_01_01_1767225600000_0.{suffix}": sync(1, (1, "Oslo", None), (2, "Rome", None)),
            f"public/customers/2026_01_02_1767312000000_0.{suffix}": sync(2, (1, "Bergen", None)),
            f"public/customers/2026_01_03_1767398400000_0.{suffix}": sync(3, (2, None, True)),
        }
    )
    assert model.rows(VERSIONS) == [(1, "Oslo", day(2)), (1, "Bergen", MAX), (2, "Rome", day(3))]


@pytest.mark.parametrize("shape", ["header", "bare", "parquet"])
@pytest.mark.parametrize("has_times", [False, True])
def test_dms(drafted, shape, has_times):
    def file(op, number, *rows):
        at = f"2026-01-0{number} 00:00:00.000000," * has_times
        header = f"{'Op,' * bool(op)}{'stamp,' * has_times}id,city\n" * (shape != "bare")
        text = header + "".join(f"{op}{at}{row}\n" for row in rows)
        return parquet(text) if shape == "parquet" else text

    files = {
        "LOAD00000001": file("", 1, "1,Oslo", "2,Rome"),
        "LOAD0000000A": file("", 1, "3,Brno"),
        "20260102-000000000": file("U,", 2, "1,Hamar", "1,Bergen"),
        "2026/01/03/20260103-000000000": file("D,", 3, "2,"),
    }
    suffix = "parquet" if shape == "parquet" else "csv"
    model = drafted({f"shop/customers/{name}.{suffix}": content for name, content in files.items()})
    columns = f"column_{1 + has_times} AS id, column_{2 + has_times} AS city" if shape == "bare" else "id, city"
    assert list(model.sources) == ["customers"]
    assert model.rows(VERSIONS.replace("id, city", columns)) == [
        (1, "Oslo", day(2)),
        (1, "Bergen", MAX),
        (2, "Rome", day(3)),
        (3, "Brno", MAX),
    ]


@pytest.mark.parametrize("header", ["id,city\n", ""])
def test_dms_before_its_first_change(drafted, header):
    model = drafted({"customers/LOAD00000001.csv": header + "1,Oslo\n2,Rome\n"})
    later = f"customers/{dt.datetime.now(dt.UTC):%Y%m%d}-235959000.csv"
    model.land({later: f"{header and 'Op,'}{header}D,2,\n"})
    model.warehouse.load()
    assert model.rows(CURRENT.format("id" if header else "column_1")) == [(1,)]


@pytest.mark.parametrize(
    ("full", "changes"),
    [
        ("customers_full_2026-01-01.csv", "customers_delta_2026-01-02.csv"),
        ("customers.csv", "customer_changes_20260102.csv"),
        ("customers/initial/2026-01-01.csv", "customers/incremental/2026-01-02.csv"),
    ],
)
def test_an_initial_load_and_its_changes_are_one_source(drafted, full, changes):
    model = drafted({full: "id,city\n1,Oslo\n2,Rome\n3,Brno\n", changes: "op,id,city\nU,1,Bergen\nD,2,\n"})
    assert len(model.sources) == 1
    assert model.rows(CURRENT.format("id, city")) == [(1, "Bergen"), (3, "Brno")]


@pytest.mark.parametrize("has_schema", [False, True])
def test_debezium(drafted, has_schema):
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    fields = [
        {"field": "id", "type": "int32"},
        {"field": "city", "type": "string"},
        {"field": "born", "type": "int32", "name": "io.debezium.time.Date"},
        {"field": "balance", "type": "bytes", **decimal},
    ]
    schema = {
        "type": "struct",
        "fields": [{"field": f, "type": "struct", "fields": fields} for f in ("before", "after")],
    }

    def event(op, number, id, city):
        row = {"id": id, "city": city, "born": -365, "balance": "BNI=" if has_schema else "12.34"}
        source = {"connector": "postgresql", "ts_ms": 1767139200000 + number * 86400000, "lsn": number}
        payload = {"before": {"id": id} if op == "d" else None, "after": None if op == "d" else row}
        payload |= {"op": op, "source": source}
        return {"schema": schema, "payload": payload} if has_schema else payload

    events = [
        event("r", 1, 1, "Oslo"),
        event("r", 1, 2, "Rome"),
        event("u", 2, 1, "Bergen"),
        event("d", 3, 2, ""),
        None,
    ]
    model = drafted({"shop.public.customers_2026-01-04.jsonl": lines(*events)})
    assert model.rows(VERSIONS) == [(1, "Oslo", day(2)), (1, "Bergen", MAX), (2, "Rome", day(3))]
    assert model.rows(CURRENT.format("born, balance")) == [(dt.date(1969, 1, 1), Decimal("12.34"))]


def test_spark(drafted):
    def part(number, region):
        return f"customers/dt=2026-01-0{number}/region={region}/part-0-{number}f2a9c1e-1111-2222-3333-20250101abcd"

    cities = {(1, "north"): "1,Oslo", (1, "south"): "2,Rome", (2, "north"): "1,Bergen", (2, "south"): "2,Rome"}
    files = {f"{part(*place)}.snappy.parquet": parquet(f"id,city\n{row}\n") for place, row in cities.items()}
    model = drafted(files | {f"customers/dt=2026-01-0{number}/_SUCCESS": "" for number in (1, 2)})
    model.land({f"{part(3, 'north')}.snappy.parquet": parquet("id,city\n1,Hamar\n")})  # without its _SUCCESS
    model.warehouse.load()
    assert model.rows(CURRENT.format("id, city, region")) == [(1, "Bergen", "north"), (2, "Rome", "south")]


def test_events_that_only_their_folders_date(drafted):
    model = drafted({f"sales/day=2026-01-0{n}/part-0.csv": f"sale_id,amount\n{n},5\n" for n in (1, 2)})
    assert model.rows("SELECT day_date_key, amount FROM mart.fact_sale ORDER BY 1") == [(20260101, 5), (20260102, 5)]


def test_a_jobs_csv_has_no_header_and_may_have_empty_parts(drafted):
    folder = "shops/dt=2026-01-01/region=north"
    model = drafted({f"{folder}/part-00000.csv": "", f"{folder}/part-00001.csv": "1,Quay\n2,Mall\n"})
    assert model.rows("SELECT column_2, region FROM history.shops ORDER BY 1") == [("Mall", "north"), ("Quay", "north")]


@pytest.mark.parametrize(
    "text",
    [
        "id,city,_change_type,_commit_version\n1,Rome,update_postimage,2\n1,Oslo,update_preimage,2\n2,Brno,delete,3\n",
        "__$start_lsn,__$seqval,__$operation,id,city\n0x02,0x01,4,1,Rome\n0x02,0x01,3,1,Oslo\n0x03,0x01,1,2,Brno\n",
    ],
    ids=["Delta", "SQL Server"],
)
def test_a_row_before_its_update_does_not_count(drafted, text):
    assert drafted({"customers_2026-01-03.csv": text}).rows(CURRENT.format("id, city")) == [(1, "Rome")]


def test_a_change_during_the_full_load_counts(drafted):
    files = {
        "customers/LOAD00000001.csv": "stamp,id,city\n2026-01-01 10:00:05,1,Oslo\n2026-01-01 10:00:05,2,Rome\n",
        "customers/20260101-101500000.csv": "Op,stamp,id,city\nU,2026-01-01 10:00,1,Bergen\nD,2026-01-01 10:00,2,\n",
    }
    assert drafted(files).rows(CURRENT.format("id, city")) == [(1, "Bergen")]


def test_debeziums_files_go_by_their_table(drafted):
    def event(op, lsn, city):
        source = {"db": "shop", "schema": "public", "table": "customers", "ts_ms": 1767225600000 + lsn, "lsn": lsn}
        return lines({"op": op, "after": {"id": lsn, "city": city}, "source": source})

    model = drafted({"first.txt": event("r", 1, "Oslo"), "later.jsonl": event("c", 2, "Rome")})
    assert model.rows(CURRENT.format("id, city")) == [(1, "Oslo"), (2, "Rome")]

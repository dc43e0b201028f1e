"""Columns with `from`, and columns that Hive folders give."""

from datetime import date, datetime
from decimal import Decimal

import pytest
from msgspec.structs import replace

from starvault.errors import RefusedFile
from starvault.sources.files import changed_rows
from starvault.sources.files.connection import StagingConnection


def computed(expression, kind="text", **more):
    return {"type": kind, "computed": expression, **more}


def test_an_expression_reads_fields_by_their_names_in_the_file(read):
    columns = {
        "id": computed("\"Shop No\" || '-' || n"),
        "name": computed("coalesce(nick, upper(name))"),
        "day": computed("y || '/' || md", "date", format="%Y/%m%d"),
        "n": computed("nullif(n, '2')", "integer", default="0"),
    }
    file = read.file("Shops\nshop no;N;name;y;md;fax\nA;1;Ana;2026;0131;\nB;2;;;;\n", columns, key=("id",))
    staged = read.stage(file)
    assert read.numbered(staged) == [("A-1", "ANA", date(2026, 1, 31), 1, 1), ("B-2", None, None, 0, 2)]
    assert staged.ignored == {file.delivery_id: ["fax"]}


def test_a_computed_number_has_no_spelling(read):
    columns = {"v": computed("CAST(grams AS INTEGER) / 1000", "decimal(9,3)", decimal=",")}
    assert read.rows("id;grams\n1;1234\n", columns) == [(Decimal("1.234"),)]
    columns = {"v": computed("coalesce(a, b)", "decimal(9,3)", decimal=","), "t": computed("a || '!'")}
    assert read.rows('{"a": 1.234, "b": null}\n{"b": "1,5"}', columns, "a.jsonl") == [
        (Decimal("1.234"), "1.234!"),
        (Decimal("1.5"), None),
    ]


def test_an_expression_that_fails_makes_a_bad_row(read):
    columns = {"id": "integer", "v": computed("CAST(CAST(n AS INTEGER) * 2 AS VARCHAR)")}
    staged = read.stage(read.file("id,n\n1,2\n2,x\n3,\n", columns, key=("id",), max_rejects=1))
    assert read.numbered(staged) == [(1, "4", 1), (3, None, 3)]
    [reject] = staged.rejects
    assert (reject.line, reject.column, reject.value, reject.key) == (3, "v", "x", (2,))
    assert "`from` fails" in reject.reason


def test_the_computed_key_of_a_ragged_row_is_found(read):
    columns = {"a": "text", "id": computed("upper(code)")}
    [reject] = read.stage(read.file("a,code\nLi,wei,k\n", columns, key=("id",), max_rejects=1)).rejects
    assert reject.possible_keys == [("WEI",), ("K",)]


NESTED = {"id": computed("coalesce(new.id, old.id)", "integer"), "v": computed("new.sub.Amount", "decimal(30,3)")}
BIG = Decimal("12345678901234567890.123")


@pytest.mark.parametrize("last", ['"new": null', '"new": 5', '"new": {"sub": null}', '"x": 1'])
def test_a_point_reaches_into_json(read, last):
    content = f'{{"new": {{"id": 1, "sub": {{"amount": {BIG}}}}}}}\n{{"old": {{"id": 2}}, {last}}}\n'
    assert read.rows(content, NESTED, "a.jsonl") == [(1, BIG), (2, None)]


def test_a_point_reaches_into_parquet_and_into_json_text(read):
    select = (
        f"SELECT {{'id': 1, 'sub': {{'amount': {BIG}}}}} AS new, NULL AS old UNION ALL SELECT NULL, map {{'id': 2}}"
    )
    assert read.rows(read.parquet(select), NESTED, "a.parquet") == [(1, BIG), (2, None)]
    content = f'new|old.id\n{{"id": 1, "t": "1.0\\"", "sub": {{"Amount": {BIG}}}}}|\n|2\n'
    assert read.rows(content, NESTED) == [(1, BIG), (2, None)]
    assert "cannot be computed" in read.refusal(content + "{|3\n", NESTED)


@pytest.mark.parametrize(
    ("name", "content", "expression"),
    [
        ("a.csv", "id,city\n1,Oslo\n", "ctiy"),
        ("a.csv", "id,city\n1,Oslo\n", "id || ctiy"),
        ("a.csv", 'id;a\n1;{"city": "Oslo"}\n', "a.ctiy"),
        ("a.jsonl", '{"id": 1, "a": {"city": "Oslo"}}\n{"id": 2, "a": null}', "a.ctiy"),
        ("a.jsonl", '{"id": 1, "a": {"city": "Oslo"}}', "upper(a.ctiy)"),
    ],
)
def test_a_field_that_no_record_has_gives_no_column_of_nulls(read, name, content, expression):
    columns = {"id": "text", "city": computed(expression)}
    assert "ctiy, so city would be empty" in read.refusal(content, columns, name)
    assert read.rows(content, columns | {"city": computed(expression, optional=True)}, name)[0] == ("1", None)
    if "{" in content:
        file = read.file(content, columns, name, is_feed=True)
        assert read.stage(file).absent == {file.delivery_id: ["city"]}


def test_a_field_that_is_null_is_not_missing(read):
    columns = {"id": "text", "city": computed("a.city")}
    assert read.rows('{"id": 1, "a": null}', columns, "a.jsonl") == [("1", None)]
    assert read.rows('id;a\n1;{"city": null}', columns) == [("1", None)]


def test_null_and_absent_differ_through_a_path(read):
    columns = {"id": "text", "a": computed("x.a"), "b": computed("upper(x.b)")}
    content = '{"id": 1, "x": {"a": null}}\n{"id": 2, "x": {"b": null}}\n{"id": 3, "x": {"a": "v", "b": "keep"}}'
    file = read.file(content, columns, "a.jsonl", key=("id",), is_feed=True, unchanged=("", "keep"))
    staged = read.stage_partial(file)
    assert [row[1:4] for row in read.numbered(staged)] == [(None, None, ".b."), (None, None, ".a."), ("v", None, ".b.")]


def test_an_expression_takes_the_nulls_for_null(read):
    columns = {
        "total": computed("CAST(price AS INTEGER) * CAST(n AS INTEGER)", "integer"),
        "name": computed("coalesce(nick, given)"),
        "inner": computed("doc.a || '!'"),
    }
    content = 'price,n,nick,given,doc\n2, -999,NA,Ana,NA\n2,3,Bo,Ben,"{""a"": 1}"\n2,NA,,NA,"{""a"": -999}"\n'
    assert read.rows(content, columns, nulls=("NA", "-999")) == [(None, "Ana", None), (6, "Bo", "1!"), (None,) * 3]


def test_a_null_in_one_field_clears_a_computed_column(read):
    columns = {"id": "text", "v": computed("a || b")}
    content = '{"id": 1, "a": "-", "b": "x"}\n{"id": 2, "a": null, "b": "x"}\n{"id": 3}'
    file = read.file(content, columns, "a.jsonl", key=("id",), is_feed=True, unchanged=("",), nulls=("-",))
    staged = read.stage_partial(file)
    assert [row[1:3] for row in read.numbered(staged)] == [(None, None), (None, None), (None, ".v.")]


def test_skip_when_sees_computed_columns(read):
    columns = {"kind": computed("left(code, 1)"), "at": computed("ms", "timestamp", format="epoch_ms")}
    assert read.rows("code,ms\nH1,x\nD1,1000\n", columns, skip_when="kind = 'H'") == [
        ("D", datetime(1970, 1, 1, 0, 0, 1))
    ]


def test_a_total_is_found_in_a_computed_column(read):
    columns = {"name": computed("upper(name)"), "v": computed("trim(v)", "integer")}
    assert "is a total" in read.refusal("name,v\na,1\nb,2\nTotal,3\n", columns)


def test_columns_by_position_leave_out_the_computed_ones(read):
    assert read.rows("a,b\n", {"both": computed("x || y"), "x": "text", "y": "text"}, header=False) == [
        ("ab", "a", "b")
    ]


def test_a_feeds_dump_may_have_plain_columns(read):
    columns = NESTED | {"gone": computed("new IS NULL", "boolean", optional=True)}
    dump = {"key": ("id",), "is_feeds_dump": True, "omissible": ("gone",), "records": "events"}
    assert read.rows("id,v\n1,2\n", columns, **dump) == [(1, 2, None)]


HIVE = {"region": "text", "id": "integer", "label": computed("region || '/' || year")}


def test_folders_give_columns_in_one_statement(read, monkeypatch):
    regions = {"north": "north", "a%2Fb%20'c": "a/b 'c", "__HIVE_DEFAULT_PARTITION__": None}
    parts = [read.file("id\n1\n", HIVE, f"year=2026/Region={region}/part-00000.csv.gz") for region in regions]
    parts += [read.file("", HIVE, "year=2026/region=x/part-00001-c000.csv.gz")]
    stored, table = [], StagingConnection.table
    monkeypatch.setattr(StagingConnection, "table", lambda *a, **k: stored.append(a[1]) or table(*a, **k))
    staged = read.stage(*parts)
    assert read.numbered(staged) == [(name, 1, name and f"{name}/2026", 1) for name in regions.values()]
    assert list(staged.counts.values()) == [1, 1, 1, 0]
    assert sum("read_csv" in select for select in stored) == 1


def test_the_files_own_column_wins_over_a_folder(read):
    name = "year=2026/region=north/a.csv"
    assert read.rows("id,region\n1,south\n", HIVE, name) == [("south", 1, "south/2026")]
    assert read.rows("1\n", HIVE, name, header=False) == [("north", 1, "north/2026")]
    assert read.rows("south,1\n", HIVE, name, header=False) == [("south", 1, "south/2026")]


def test_an_empty_file_is_refused_unless_it_is_a_part(read):
    with pytest.raises(RefusedFile, match="empty"):
        read.rows("", HIVE, "year=2026/region=north/customers.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_unchanged_rows_count_only_under_equal_folder_values(read, suffix):
    def dump(folder, last):
        rows = f"SELECT n AS id, if(n = 49, '{last}', 'a') AS v FROM range(50) t(n)"
        write = lambda path: read.local.rows(f"COPY ({rows}) TO '{path}'")  # noqa: E731
        return read.file(
            write, {"id": "integer", "region": "text", "w": computed("upper(v)")}, f"{folder}/a.{suffix}", key=("id",)
        )

    def difference(file):
        if suffix == "csv":
            return read.difference(file, base)
        return changed_rows.stage_difference(read.local, read.types(file), file, replace(base, plain_rows=50))

    base = dump("dt=1/region=north", "a")
    assert read.numbered(difference(dump("dt=2/region=north", "b"))) == [(49, "north", "B", 50)]
    assert difference(dump("dt=2/region=south", "b")) is None

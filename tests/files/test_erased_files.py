import gzip
import json
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from starvault.sources import files

COLUMNS = {"id": "integer", "name": "text", "day": "date"}
DAY = date(2026, 1, 31)


def blanked(read, file, keep=("id", "day"), others=()):
    copy = replace(file, path=file.path.with_name(f"copy-{file.path.name}"))
    return copy if files.blank(read.local, file, [(2,), (9,)], keep, copy.path, others) else None


@pytest.mark.parametrize(("encoding", "written"), [("utf-8", "utf-8"), ("utf-16", "utf-16-be")])
def test_other_lines_stay_byte_for_byte(read, encoding, written):
    top = '\ufeffTitle\r\nid;name;day;fax\r\n"1"; "Zoë" ;;5\n\n'
    content = top + '02;"Se\ncret";"2026-01-31";555\r\n2;Sec;ret;2026-01-31;\n2;test;;5\n3;Bo;;'
    settings = {"key": ("id",), "max_rejects": 1, "encoding": encoding, "skip_when": "name = 'test'"}
    copy = blanked(read, read.file(content.encode(written), COLUMNS, **settings))
    assert copy.path.read_bytes() == (top + '02;;"2026-01-31";\r\n2;;;;\n;;;\n3;Bo;;').encode(written)
    assert read.numbered(read.stage(copy)) == [(1, "Zoë", None, 1), (2, None, DAY, 2), (3, "Bo", None, 4)]


def unpacked(path):
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as package:
            return b"".join(map(package.read, package.namelist()))
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl", "a.parquet", "a.xlsx"])
def test_no_erased_value_survives(read, name):
    content = {
        "a.csv.gz": "id,name,day,fax\n1,=Ana,,a\n2,Secret,2026-01-31,Secret\n",
        "a.jsonl": '{"id": 1, "name": "=Ana"}\n{"id": 2, "name": "Secret", "day": "2026-01-31", "fax": ["Secret"]}\n',
        "a.parquet": read.parquet(
            "FROM (VALUES (1, '=Ana', NULL, []), (2, 'Secret', DATE '2026-01-31', ['Secret'])) t(id, name, day, fax)"
        ),
        "a.xlsx": read.workbook(
            notes=[["Secret"]], data=[[], ["id", "name", "day", "fax"], [1, "'=Ana"], [2, "Secret", DAY, "Secret"]]
        ),
    }[name]
    file = read.file(content, COLUMNS, name, key=("id",))
    assert b"Secret" in unpacked(file.path)
    copy = blanked(read, file)
    assert b"Secret" not in unpacked(copy.path)
    assert read.numbered(read.stage(copy)) == [(1, "=Ana", None, 1), (2, None, DAY, 2)]
    assert blanked(read, copy) is None
    assert not copy.path.with_name(f"copy-{copy.path.name}").exists()


def test_a_file_without_the_key_is_not_copied(read):
    assert blanked(read, read.file("id,name,day\n1,Ana,\n", COLUMNS, key=("id",))) is None


def test_the_pinned_reading_outlasts_the_value_that_settled_a_spelling(read):
    file = read.file("id,name,day\n1,Ana,03/04/2026\n2,Bo,31/01/2026\n", COLUMNS, key=("id",))
    copy = replace(blanked(read, file, keep=("id",)), reading=files.options_for_copy(read.local, file, [(2,)]))
    assert read.numbered(read.stage(copy)) == [(1, "Ana", date(2026, 4, 3), 1), (2, None, None, 2)]


def test_an_erased_row_is_put_aside_when_the_key_takes_in_a_blanked_column(read):
    content = "id,name,day\n1,Ana,\n2,,\n"
    staged = read.stage(read.file(content, COLUMNS, key=("id", "name"), erased_rows=(2,)))
    assert [(reject.line, reject.reason) for reject in staged.rejects] == [(3, "its key was erased")]
    assert "line 4" in read.refusal(content + "3,,\n", COLUMNS, key=("id", "name"), erased_rows=(2,))


def test_a_file_that_lacks_a_column_is_blanked_all_the_same(read):
    copy = blanked(read, read.file("id,name\n2,Secret\n2,Sec", COLUMNS, key=("id",)))
    assert copy.path.read_text() == "id,name\n2,\n2,"


def test_other_sheets_stay_unless_they_repeat_the_person(read):
    book = read.workbook(
        people=[["id", "name", "city"], [1, "Ana", "Oslo"], [2, "Bo Secret", "Oslo"]],
        orders=[["no", "to", "weight"], [2, "Bo Secret", 0.5], [3, "Ana", 1]],
        notes=[["call Bo Secret", "on Monday"], ["Oslo", "is a city"]],
        stock=[["bolts", 2]],
    )
    file = read.file(book, {"id": "integer", "name": "text"}, "a.xlsx", key=("id",))
    others = [read.file(b"", {"no": "integer", "to": "text"}, sheet="orders").reading]
    copy = file.path.with_name("copy.xlsx")
    assert files.blank(read.local, file, [(2,)], (), copy, others)
    assert {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(copy)} == {
        "people": [("id", "name", "city"), (1, "Ana", "Oslo"), (2, None, None)],
        "orders": [("no", "to", "weight"), (2, "Bo Secret", 0.5), (3, "Ana", 1)],
        "notes": [(None, None), ("Oslo", "is a city")],
        "stock": [("bolts", 2)],
    }
    assert files.remains(read.local, file, [(2,)], (), others=others) == [
        "the sheet 'orders', which another source reads",
        "the sheet 'stock'",
    ]


def test_a_blanked_workbook_keeps_its_codes_and_hidden_sheets(read):
    file = read.file(read.formatted((7, "0000"), (8, "0000")), {"id": "integer", "v": "text"}, "a.xlsx", key=("id",))
    book = openpyxl.load_workbook(file.path)
    book.copy_worksheet(book.active).sheet_state = "hidden"
    book.save(file.path)
    assert read.numbered(read.stage(blanked(read, file))) == [(1, "0007", 1), (2, None, 2)]


def test_records_that_another_source_reads_stay(read):
    content = "kind,id,name\nperson,2,Secret\norder,2,Bolts\nnote,,ask Secret\n"
    columns = {"kind": "text", "id": "integer", "name": "text"}
    file = read.file(content, columns, key=("id",), skip_when="kind <> 'person'")
    others = [read.file("", columns, skip_when="kind <> 'order'").reading]
    copy = file.path.with_name("copy.csv")
    assert files.blank(read.local, file, [(2,)], ("kind",), copy, others)
    assert copy.read_text() == "kind,id,name\nperson,2,\norder,2,Bolts\n,,\n"
    assert files.remains(read.local, file, [(2,)], ("kind",), others=others) == []
    assert files.erased_cells(read.local, file, [(2,)], ("kind",)) >= {"Secret"}


def test_titles_and_rows_without_a_key_that_may_hold_the_person_are_named(read):
    content = "Made 2026-01-02\nFor Bo Secret\nid,name,day\n2,Bo Secret,\nx,bo secret,\ny,Ana,\n"
    file = read.file(content, COLUMNS, key=("id",), max_rejects=2)
    assert files.remains(read.local, file, [(2,)], ()) == [
        "line 5, whose key cannot be read",
        "line 2, above the header",
    ]
    assert files.remains(read.local, file, [(9,)], ()) == []
    cut = read.file('{"id": 1, "name": "a", "day": null}\n{"name": "Zo\\u00eb S', COLUMNS, "a.jsonl", key=("id",))
    assert files.remains(read.local, cut, [(9,)], (), values=["Zoë"]) == ["line 2, whose key cannot be read"]


def test_a_blanked_parquet_file_keeps_its_instants_and_digits(read):
    amount, seen = Decimal("1234567890123456.78"), datetime(2026, 7, 1, 12)
    table = pa.table(
        {
            "id": [1, 2],
            "seen": [seen, seen],
            "amount": pa.array([amount] * 2, pa.decimal256(60, 4)),
            "name": pa.array(["Ana", "Secret"]).dictionary_encode(),
        }
    )
    columns = {"id": "integer", "seen": "timestamp", "amount": "decimal(38,2)"}
    settings = {"key": ("id",), "timezone": "Asia/Tokyo"}
    file = read.file(lambda path: pq.write_table(table, path, flavor="spark"), columns, "a.parquet", **settings)
    copy = blanked(read, file)
    assert read.numbered(read.stage(copy)) == [(1, seen, amount, 1), (2, None, None, 2)]
    assert b"Secret" not in copy.path.read_bytes()


def erased(read, file, keep=("id",), others=()):
    """The blanked copy of key 2, and what remains in it. Blanking that again changes nothing."""
    copy = blanked(read, file, keep, others)
    assert copy
    assert blanked(read, copy, keep, others) is None
    return copy, files.remains(read.local, copy, [(2,)], keep, ["Secret"], others)


EVENT = {
    "id": {"type": "integer", "computed": "coalesce(new.id, old.id)"},
    "name": {"type": "text", "computed": "new.name"},
    "gone": {"type": "boolean", "computed": "new IS NULL"},
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet"])
def test_nested_values_go_but_kept_columns_read_the_same(read, name):
    records = [
        {"new": {"id": 2, "name": "Secret", "Secret": "x"}, "old": None},
        {"new": None, "old": {"id": 2, "fax": ["Secret"]}},
        {"new": {"id": 3}, "old": None},
    ]
    content = {
        "a.jsonl": "\n".join(map(json.dumps, records)),
        "a.json": json.dumps(records, indent=1),
        "a.parquet": lambda path: pq.write_table(pa.Table.from_pylist(records), path),
    }[name]
    copy, remains = erased(read, read.file(content, EVENT, name, key=("id",)), ("id", "gone"))
    assert read.numbered(read.stage(copy)) == [(2, None, False, 1), (2, None, True, 2), (3, None, False, 3)]
    assert remains == []
    if name == "a.parquet":
        assert [(row["new"], row["old"]) for row in pq.read_table(copy.path).to_pylist()[:2]] == [
            ({"id": 2, "name": None, "Secret": None}, None),
            (None, {"id": 2, "fax": None}),
        ]
    else:
        assert "Secret" not in copy.path.read_text()


@pytest.mark.parametrize("skipped", [0, 1, 2])
def test_a_skipped_record_of_the_person_leaves_a_json_array(read, skipped):
    records = [{"id": 1, "name": "Ana"}, {"id": 2, "name": "Secret"}]
    records.insert(skipped, {"id": 2, "name": "test"})
    content = json.dumps({"count": 2, "items": records, "last": "Secret"}, indent=1)
    file = read.file(
        content, {"id": "integer", "name": "text"}, "a.json", key=("id",), records="items", skip_when="name = 'test'"
    )
    copy, remains = erased(read, file)
    assert json.loads(copy.path.read_text())["items"] == [{"id": 1, "name": "Ana"}, {"id": 2, "name": None}]
    assert remains == ["what stands outside its `records`"]


def test_a_personal_field_that_the_key_needs_is_listed(read):
    columns = {"id": {"type": "integer", "computed": "split_part(ref, '/', 1)"}, "city": "text"}
    copy, remains = erased(read, read.file("ref,city\n1/Ana,Rome\n2/Secret,Oslo\n", columns, key=("id",)))
    assert copy.path.read_text() == "ref,city\n1/Ana,Rome\n2/Secret,\n"
    assert remains == ["line 3, in the field ref, which the `from` of a kept column needs"]
    assert files.remains(read.local, copy, [(9,)], ("id",)) == []


def test_a_folder_that_gives_the_person_a_value_is_listed(read):
    columns = {"id": "integer", "name": "text", "city": "text", "dt": "date"}
    file = read.file("id,name\n2,Secret\n", columns, "dt=2026-01-01/city=Oslo/a.csv", key=("id",))
    assert erased(read, file)[1] == ["the name of its folder for city"]


@pytest.mark.parametrize(("end", "length"), [("\x85", None), ("", 16)])
def test_fixed_width_records_keep_their_length_and_their_source(read, end, length):
    def source(kind, **columns):
        fields = {"kind": {"type": "text", "at": (1, 3)}, "id": {"type": "integer", "at": (4, 5)}} | columns
        settings = {"key": ("id",), "encoding": "cp037", "record_length": length, "skip_when": f"kind <> '{kind}'"}
        return read.file(f"{end}".join([*lines, ""]).encode("cp037"), fields, "a.dat", **settings)

    lines = ["CUS02Secret fax1", "BAL0200000000125", "REM99xxSecretxxx", "CUS03Ana    fax2"]
    customers, balances = source("CUS", name={"type": "text", "at": (6, 12)}), source("BAL")
    copy, remains = erased(read, customers, others=[balances.reading])
    assert copy.path.read_bytes().decode("cp037") == end.join(["CUS02".ljust(16), lines[1], " " * 16, lines[3], ""])
    assert remains == []
    assert read.numbered(read.stage(replace(balances, path=copy.path))) == [("BAL", 2, 1)]


def test_a_row_stays_a_row_whatever_skip_when_reads(read):
    file = read.file("id,name,day\n2,Secret,\n", COLUMNS, key=("id",), skip_when="name IS NULL")
    assert files.remains(read.local, file, [(2,)], ("id",)) == ["line 2, in the field name, which `skip_when` needs"]
    assert not files.blank(read.local, file, [(2,)], ("id",), file.path.with_name("copy"))


def test_escapes_and_short_rows_survive(read):
    content = 'id,name,day\n1,"a \\"b\\""\n2,Se\\,c\\\nret\n3\n'
    copy, _ = erased(read, read.file(content, COLUMNS, key=("id",), escape="\\", short_rows=True))
    assert copy.path.read_text() == 'id,name,day\n1,"a \\"b\\""\n2,\n3\n'


def test_a_skipped_row_is_found_by_a_padded_key(read):
    file = read.file(
        "id,name\n1,Ann\n 2 ,Secret\n", {"id": "integer", "name": "text"}, key=("id",), skip_when="id <> '1'"
    )
    assert "Secret" not in blanked(read, file).path.read_text()

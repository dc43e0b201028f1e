"""Files that were damaged on their way, or that can be meant two ways."""

import gzip
from dataclasses import replace
from datetime import datetime

import pytest

from starvault.errors import RefusedFile
from starvault.intake import files
from starvault.intake.files import limits


def test_a_column_may_have_its_own_nulls_and_zone(read):
    columns = {
        "a": "text",
        "b": {"type": "integer", "nulls": ("NA",)},
        "c": {"type": "text", "nulls": ()},
        "d": {"type": "timestamp", "timezone": "Asia/Tokyo"},
    }
    for time in ("2026-01-01 12:00:00", "1 Jan 2026 12:00"):
        rows = read.rows(f"a,b,c,d\nNA,NA,-,{time}\n", columns, nulls=("-",))
        assert rows == [("NA", None, "-", datetime(2026, 1, 1, 3))]


@pytest.mark.parametrize(
    ("header", "row", "key", "shifted", "possible"),
    [
        ("a,id", "Oslo, Norway,1", None, (1,), [(1,)]),
        ("id,a", "1,2,Oslo", (1,), (2,), [(1,), (2,)]),
        ("id,a", "1,1,Oslo", (1,), None, [(1,)]),
        ("a,b,id", "Oslo,1", None, (1,), [(1,)]),
        ("id,a,b", "1,2", (1,), None, [(1,)]),
        ("a,id,b", "Oslo, Norway,1,Smith, Ann", None, None, [(1,)]),
        ("id,a", '"1","the "best" one"', (1,), None, [(1,)]),
    ],
)
def test_the_key_of_a_ragged_row_is_looked_for_where_it_may_have_moved(read, header, row, key, shifted, possible):
    file = read.file(f"{header}\n{row}\n", {"id": "integer", "a": "text"}, key=("id",), max_rejects=1)
    (reject,) = read.stage(file).rejects
    assert (reject.key, reject.shifted_key, reject.possible_keys) == (key, shifted, possible)
    copy = replace(file, path=file.path.with_name("copy.csv"))
    assert files.blank(read.bench, file, [(1,)], (), copy.path)
    assert copy.path.read_text().split()[1].strip(",") == "1"


def test_a_cell_too_many_between_the_parts_of_a_key(read):
    columns = {"shop": "integer", "a": "text", "id": "integer"}
    file = read.file("shop,a,id\n7,Oslo, Norway,1\n", columns, key=("id", "shop"), max_rejects=1)
    assert read.stage(file).rejects[0].possible_keys == [(1, 7)]


@pytest.mark.parametrize(
    ("cells", "kind", "shown"),
    [
        (["2.00", "3"], "decimal(9,3)", "."),
        (["1.234", "2.5"], "decimal(9,3)", "."),
        (["1.234", "2,5"], "decimal(9,3)", ","),
        (["1 234", "5"], "decimal(9,3)", None),
        (["1.5e3", "5"], "float", None),
        (["2.5"], {"type": "float", "decimal": "."}, None),
        (["31/01/2026"], "date", "%d/%m/%Y"),
        (["01/01/2026"], "date", None),
        (["2026-01-31"], "date", None),
    ],
)
def test_the_spelling_that_cells_show(read, cells, kind, shown):
    file = read.column(cells, kind, ";")
    assert read.stage(file).spellings == ({file.delivery_id: {"v": shown}} if shown else {})


@pytest.mark.parametrize(("last", "shown"), [("1,2.5", [{"v": "."}]), ("1,2", [])])
def test_a_difference_shows_the_spelling_of_the_whole_file(read, last, shown):
    lines = "id,v\n2,1\n3,1\n4,1\n5,1\n"
    columns = {"id": "integer", "v": "float"}
    file, base = (read.file(f"{lines}{end}\n", columns, key=("id",)) for end in (last, "1,2.5"))
    assert list(files.stage_difference(read.bench, columns, file, base).spellings.values()) == shown


def test_a_column_keeps_its_spelling(read):
    def check(cells, kind, earlier, **settings):
        files.refuse_other_spelling(read.bench, read.column(cells, kind, ";", **settings), {"v": earlier, "gone": "."})

    with pytest.raises(RefusedFile, match=r'line 3: v "1\.234".*`decimal`'):
        check(["2,5", "1.234"], "decimal(9,3)", ".")
    with pytest.raises(RefusedFile, match=r"03/04/2026.*`format`"):
        check(["01/31/2026", "03/04/2026"], "date", "%d/%m/%Y")
    check(["2,5", "1.234,5", "7"], "decimal(9,3)", ".")
    check(["2,5", "1.234"], "decimal(9,3)", ".", is_vouched=True)
    files.refuse_other_spelling(read.bench, read.file('{"v": 1.234}', {"v": "float"}, "a.jsonl"), {"v": ","})


def test_a_gzip_file_may_not_unpack_too_far(read, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 2**20)
    content = b"v\n1\n" + b"\n" * 2**26
    assert "unpacks to more" in read.refusal(content, {"v": "text"}, "a.csv.gz")
    for name in ("a.csv", "a.csv.gz"):
        assert b"".join(files.unpacked(read.file(content[:999], {}, name).path, name)) == content[:999]
    cut = read.file(lambda path: path.write_bytes(gzip.compress(content[:999])[:-9]), {}, "a.csv.gz")
    with pytest.raises(RefusedFile, match="not a whole gzip"):
        list(files.unpacked(cut.path, cut.name))

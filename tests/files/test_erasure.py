import gzip
import zipfile
from dataclasses import replace
from datetime import date

import pytest

from starvault.intake import files

COLUMNS = {"id": "integer", "name": "text", "day": "date"}
DAY = date(2026, 1, 31)


def blanked(read, file, keep=("id", "day")):
    copy = replace(file, path=file.path.with_name(f"copy-{file.path.name}"))
    return copy if files.blank(read.bench, file, [(2,), (9,)], keep, copy.path) else None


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
            notes=[["Secret"]], data=[[], ["id", "name", "day", "fax"], [1, "=Ana"], [2, "Secret", DAY, "Secret"]]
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
    copy = replace(blanked(read, file, keep=("id",)), reading=files.pinned(read.bench, file, [(2,)]))
    assert read.numbered(read.stage(copy)) == [(1, "Ana", date(2026, 4, 3), 1), (2, None, None, 2)]


def test_an_erased_row_is_put_aside_when_the_key_takes_in_a_blanked_column(read):
    content = "id,name,day\n1,Ana,\n2,,\n"
    staged = read.stage(read.file(content, COLUMNS, key=("id", "name"), erased_rows=(2,)))
    assert [(reject.line, reject.reason) for reject in staged.rejects] == [(3, "its key was erased")]
    assert "line 4" in read.refusal(content + "3,,\n", COLUMNS, key=("id", "name"), erased_rows=(2,))


def test_a_file_that_lacks_a_column_is_blanked_all_the_same(read):
    copy = blanked(read, read.file("id,name\n2,Secret\n2,Sec", COLUMNS, key=("id",)))
    assert copy.path.read_text() == "id,name\n2,\n2,"

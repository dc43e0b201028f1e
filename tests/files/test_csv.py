import subprocess
import sys
from decimal import Decimal

import pytest

from starvault.errors import RefusedFile
from starvault.model.settings import Trailer
from starvault.sources import files
from starvault.sources.files.file import MAX_ROW_LENGTH
from starvault.sources.files.headers import MAX_COLUMNS

COLUMNS = {"id": "integer", "full_name": "text"}
CLEAN = [(1, "Zoë", 1), (2, "O'Neil, Pat", 2)]


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ('id,full_name\n1,Zoë\n2,"O\'Neil, Pat"\n', {}),
        ("\ufeffID;Full Name\r\n1;Zoë\r\n;\r\n2;O'Neil, Pat\r\n;\r\n", {}),
        ('Report on 5" nails\n"open\n\n full-name \tid\nZoë\t1\n  \nO\'Neil, Pat\t2', {}),
        ("id|full_name|\r1|Zoë|\n\n2|O'Neil, Pat|\r\n", {}),
        ('id, full_name\n1, Zoë\n2, "O\'Neil, Pat"\n', {}),
        ('id,"full\nname"\n1,Zoë\n2,"O\'Neil, Pat"\n', {}),
        ("1|Zoë\n2|O'Neil, Pat\n", {"header": False}),
        ("id~~full_name\n1~~Zoë\n2~~O'Neil, Pat\n", {"separator": "~~"}),
        ("id;full_name\n1;Zoë\n# note\n2;O'Neil, Pat\nEND;2;3\n", {"skip_when": "id LIKE '#%' OR id = 'END'"}),
        ("id;full_name\n1;Zoë\n2;O'Neil, Pat\n".encode("cp1252"), {"encoding": "cp1252"}),
        ("\ufeffid;full_name\n1;Zoë\n2;O'Neil, Pat\n".encode("utf-16-be"), {"encoding": "utf-16"}),
        ("id;full_name\n1;Zoë\n2;O'Neil, Pat\n", {"name": "FILE.CSV.gz"}),
        ("id;full_name\n1;Zoë\n2;O'Neil, Pat\n", {"name": "id=9/it's [a]*?.csv"}),
    ],
)
def test_a_messy_file_equals_its_clean_twin(read, content, settings):
    assert read.numbered(read.stage(read.file(content, COLUMNS, **settings))) == CLEAN


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        ("\ufeff \n\n", "empty"),
        ("Title\nid,name\n1,a\n", "line 2: the header has no column full_name"),
        ("id,full_name,ID\n1,a,1\n", "columns 1 and 3"),
        ('id,full_name\n1,"a\nb"\nx,c\n', 'line 4: id "x"'),
        ('id,full_name\n1,"a\n2,b\n', "line 2: a quote opens"),
        ('id,full_name\n1,"a\n2,"b"\n', "line 2: a quote opens"),
        ('id,full_name\n1,"a" b\n', "line 2: text follows a closing quote"),
        ("id,full_name\n1,Neil,\n", "line 2: the row has 3 cells, not 2"),
        ("id,full_name\n1,a\n ,b\n", 'line 3: id " " is empty'),
        ("id,full_name\n1,a\0\n", "line 2: full_name .* NUL"),
        (b"id,full_name,other\n" + b"1,a,b\n" * 9000 + b"1,a,\xe9\n", "line 9002: .*`encoding`"),
        ("id,full_name\n1,a\n".encode("utf-16-le"), "`encoding`"),
        ("id,full_name\n1," + "a" * MAX_ROW_LENGTH, "line 2: a row is longer"),
        ("id,full_name" + ",x" * MAX_COLUMNS, "more columns"),
        ("id,full_name\n1" + ",x" * MAX_COLUMNS, "line 2: it has more columns"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_refusals(read, content, words):
    with pytest.raises(RefusedFile, match=words):
        read.rows(content, COLUMNS, key=("id",))


def test_a_gzip_file_that_is_cut_short_is_refused(read):
    file = read.file("id,full_name\n" + "1,a\n" * 1000, COLUMNS, "file.csv.gz")
    file.path.write_bytes(file.path.read_bytes()[:-6])
    with pytest.raises(RefusedFile, match="gzip"):
        read.stage(file)


def test_a_long_cell_is_read(read):
    assert read.rows(f'id,full_name\n1,"{"é" * 3_000_000}"\n', COLUMNS) == [(1, "é" * 3_000_000)]


def test_two_separators_that_fit_a_file_without_a_header(read):
    assert "`separator`" in read.refusal("1,5;a\n", {"a": "text", "b": "text"}, header=False)


def test_rejects_keep_their_row_line_and_key(read):
    content = 'id,v\n1,1\n\n2,"ma\nny"\n3\n,4\n5,5\n'
    file = read.file(content, {"id": "integer", "v": "integer"}, key=("id",), max_rejects=3)
    staged = read.stage(file)
    assert read.numbered(staged) == [(1, 1, 1), (5, 5, 5)]
    assert staged.counts == {file.delivery_id: 2}
    assert [(r.line, r.column, r.value, r.key) for r in staged.rejects] == [
        (4, "v", "ma\nny", (2,)),
        (6, None, None, (3,)),
        (7, "id", None, None),
    ]
    assert files.line_of(read.local, file, 5) == 8
    assert "3 bad rows" in read.refusal(content, {"id": "integer", "v": "integer"}, key=("id",), max_rejects=2)


def test_the_line_of_a_row_counts_skipped_rows(read):
    file = read.file("id,full_name\n#\n1,a\n#\n2,b\n", COLUMNS, skip_when="id = '#'")
    assert files.line_of(read.local, file, 2) == 5


def test_a_condition_may_use_any_column_name(read):
    columns = {"c1": "text", "c0": "text", "rowid": "integer"}
    assert read.rows("c1,c0,rowid\na,b,7\nb,a,8\n", columns, skip_when="c0 = 'a'") == [("a", "b", 7)]


def test_files_of_several_layouts_and_readings(read):
    columns = {"id": "integer", "day": {"type": "date", "optional": True, "headers": ("on",)}}
    contents = ["id\n1\n2\n", "id\n", "id\n3\n", "on,id,fax\n13/01/2026,4,\n", "on,id,fax\n01/14/2026,5,\n"]
    deliveries = [read.file(content, columns) for content in contents] + [read.file("id\n6\n", {"id": "integer"})]
    staged = files.stage(read.local, {"id": "decimal(22,1)", "day": "timestamp"}, deliveries)
    assert list(staged.counts.values()) == [2, 0, 1, 1, 1, 1]
    assert staged.ignored == {deliveries[3].delivery_id: ["fax"], deliveries[4].delivery_id: ["fax"]}
    assert [(str(key), day and day.day, row) for key, day, row in read.numbered(staged)] == [
        *(("1.0", None, 1), ("2.0", None, 2), ("3.0", None, 1), ("4.0", 13, 1), ("5.0", 14, 1), ("6.0", None, 1))
    ]


def test_no_files_give_no_rows(read):
    assert read.numbered(files.stage(read.local, {"id": "text"}, [])) == []


def test_only_reads_no_other_column(read):
    file = read.file("id,v\n1,03/04/2026\n", {"id": "integer", "v": "date"})
    assert read.numbered(files.stage(read.local, read.types(file), [file], only=("id",))) == [(1, 1)]


def test_rows_keep_their_order_when_read_in_parallel(read):
    content = "id,full_name\n" + "".join(f"{n},{'x' * 100}\n" for n in range(1, 400_001))
    staged = read.stage(read.file(content, COLUMNS, nulls=tuple("ABCDEFG")))
    assert read.local.rows(f"SELECT count(*) FROM {staged.rows} WHERE id = _row") == [(400_000,)]


SALES = {"id": "text", "shop": "text", "amount": "decimal(12,2)"}
TRAILER = Trailer(when="id = 'TOTAL'", rows="shop", sums={"amount": "amount"})


@pytest.mark.parametrize(
    ("ending", "words"),
    [("", "trailer is missing"), ("TOTAL;3;1.003,25\n", "rows as 3, but it is 2"), ("TOTAL;2;3,52", "3,52.*1003.25")],
)
def test_a_trailer_that_disagrees(read, ending, words):
    with pytest.raises(RefusedFile, match=words):
        read.rows(f"id;shop;amount\n1;a;1,25\n2;b;1.002,00\n{ending}", SALES, trailer=TRAILER)


def test_a_trailer_that_agrees(read):
    assert len(read.rows("id;shop;amount\n1;a;1,25\n2;b;1.002,00\nTOTAL;2;1.003,25;\n", SALES, trailer=TRAILER)) == 2
    assert read.rows("id;shop;amount\nTOTAL;0;0\n", SALES, trailer=TRAILER) == []
    packed = Trailer(when="id LIKE 'T%'", rows="substr(id, 2, 3)", sums={"amount": "CAST(id[5:] AS INTEGER) * 0.01"})
    assert read.rows("id,shop,amount\n1,a,1.25\nT001000125\n", SALES, trailer=packed) == [("1", "a", Decimal("1.25"))]


def test_a_totals_row_does_not_load_as_data(read):
    content = "id,shop,amount\n1,a,1.25\n2,b,2\nTotal,,3.25\n"
    assert "line 4: the row is a total" in read.refusal(content, SALES)
    assert len(read.rows(content, SALES, skip_when="false")) == 3
    assert len(read.rows(content.replace("3.25", "9"), SALES)) == 3


def test_skipping_other_rows_does_not_let_a_total_in(read):
    content, comments = "id,shop,amount\n#,by shop,7\n1,a,1.25\n2,b,2\nTotal,,3.25\n", "id = '#'"
    assert "line 5: the row is a total" in read.refusal(content, SALES, skip_when=comments)
    assert "line 5: the row is a total" in read.refusal(content, SALES, trailer=Trailer(when=comments))
    assert len(read.rows(content, SALES, skip_when=f"{comments} OR id = 'Total'")) == 2
    assert len(read.rows(content, SALES, skip_when=f"{comments} OR false")) == 3


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_ragged_rows_far_into_a_file_keep_their_lines_and_keys(read, end):
    lines = ["id,shop,amount", *(f"k{n},{'x' * 500},1" for n in range(5000))]
    lines[3000], lines[-1] = "far,a", "last,a,b,1"
    staged = read.stage(read.file(end.join(lines), SALES, key=("id",), max_rejects=2))
    found = [(reject.line, reject.key, reject.shifted_key) for reject in staged.rejects]
    assert found == [(3001, ("far",), None), (5001, ("last",), ("a",))]


def test_a_clean_file_imports_nothing_heavy(tmp_path):
    (tmp_path / "a.csv").write_text("id\n1\n")
    script = """
import pathlib, sys
from starvault.engines.local import LocalDuckDB
from starvault.sources import files
from starvault.model.read_options import Field, ReadOptions
file = files.File(1, pathlib.Path("a.csv"), "a.csv", ReadOptions(fields={"id": Field(type="integer")}))
print(files.stage(LocalDuckDB(), {"id": "integer"}, [file]).plain_rows)
print({"pandas", "numpy", "pyarrow", "sqlglot", "python_calamine", "xlsxwriter"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "{1: 1}\nset()\n"


TWO = {"a": "text", "b": "text"}


@pytest.mark.parametrize("written", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides_the_encoding(read, written):
    assert read.rows("\ufeffa\tb\r\n1\tTromsø\r\n".encode(written), TWO, encoding="cp1252") == [("1", "Tromsø")]


def test_nl_ends_a_line_of_ebcdic(read):
    assert read.rows("a,b\x851,x\x852,y".encode("cp037"), TWO, encoding="cp037") == [("1", "x"), ("2", "y")]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (r'"a \"b\", C:\\d"', 'a "b", C:\\d'),
        (r'"end\\"', "end\\"),
        ('"a ""b"" \\"\nc"', 'a "b" "\nc'),
        (r"Li\, Wei\tx\n", "Li, Wei\tx\n"),
        ("one\\\ntwo\\\n", "one\ntwo\n"),
        (r"C:\dir", r"C:\dir"),
        (r"\N", None),
        (r"\\N", r"\N"),
        ('"x,\ny"', "x,\ny"),
    ],
)
def test_escapes(read, written, value):
    content = f"a,b\n1,{written}\n{written},2\n"
    assert read.rows(content, TWO, escape="\\") == [("1", value), (value, "2")]


def test_an_escaped_quote_closes_nothing(read):
    assert "never closed" in read.refusal('a,b\n1,"x\\"\n', TWO, escape="\\")


@pytest.mark.parametrize("cell", ["x", "x\ny"])
def test_short_rows_may_omit_their_last_cells(read, cell):
    content = f'1\n\n2,"{cell}"\n'
    assert read.rows("a,b\n" + content, TWO, short_rows=True) == [("1", None), ("2", cell)]
    assert read.rows(content, TWO, short_rows=True, header=False) == [("1", None), ("2", cell)]
    assert "3 cells, not 2" in read.refusal(f"a,b\n{content}3,,\n", TWO, short_rows=True)


def test_a_title_that_comes_twice_has_a_number(read):
    assert read.rows("note,note\nx,y\n", {"note": "text", "note_2": "text"}) == [("x", "y")]


def test_a_dump_without_a_header_may_lack_control_columns(read):
    columns = {"op": {"type": "text", "optional": True}, "ts": {"type": "text", "optional": True}} | TWO
    for row, control in {"I,t,1,x": ("I", "t"), "t,1,x": (None, "t"), "1,x": (None, None)}.items():
        assert read.rows(row, columns, header=False, omissible=("ts", "op")) == [(*control, "1", "x")]


AMOUNTS = {"id": "text", "amount": "decimal(9,2)"}


def test_a_record_above_the_header_refuses_the_file_unless_it_is_skipped(read):
    text = "Sales\nC-17,-1.50\nid,amount\nC-3,300\n"
    assert "line 2: the row looks like data" in read.refusal(text, AMOUNTS, key=("id",))
    assert "looks like data" in read.refusal(text, AMOUNTS, key=("id",), skip_when="id = 'Total'")
    assert len(read.rows(text, AMOUNTS, key=("id",), skip_when="id = 'C-17'")) == 1
    book = read.workbook(data=[["C-17", 1.5], ["id", "amount"], ["C-3", 300]])
    assert "line 1: the row looks like data" in read.refusal(book, AMOUNTS, "file.xlsx", key=("id",))


@pytest.mark.parametrize("title", ["Rows,250", "Printed,2026-01-31", "Customer,Amount", "Q-1,", ",2026", "Q-1,2,3"])
def test_a_title_may_be_as_wide_as_the_header(read, title):
    assert len(read.rows(f"{title}\nid,amount\nC-3,300\n", AMOUNTS, key=("id",))) == 1


@pytest.mark.parametrize("last", ['9,disk 5",1.50', '9,disk,1.50"', '9,5",-7'])
@pytest.mark.parametrize("between", [0, 1, 400])
@pytest.mark.parametrize(("end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16"), ("\r", "cp1252")])
def test_an_open_quote_does_not_swallow_rows(read, last, between, end, encoding):
    lines = ["id,shop,amount", '1,"a, b",1', '2,"Bob,10.25', *["3,c,1"] * between, last, "10,d,1"]
    refusal = read.refusal(end.join(lines).encode(encoding), SALES, max_rejects=5, encoding=encoding)
    assert f"line 3: a quote opens here and closes in line {4 + between}, but these lines look like rows" in refusal


def test_rows_of_words_alone_are_not_swallowed_unless_the_model_says_so(read):
    content, columns = 'a,b\nx,"y\n' + "x,y\n" * 3 + 'x,5"\n', {"a": "text", "b": "text"}
    assert "these lines look like rows" in read.refusal(content, columns)
    assert len(read.rows(content, columns, escape='"')) == 1


@pytest.mark.parametrize("cell", ["Main St 1, Apt 2\nOslo, Norway", "Flat\n12, Main St", "a\n3,c,1\nb", "a, b\n\nc"])
def test_a_cell_may_hold_lines_with_separators(read, cell):
    rows = read.rows(f'id,shop,amount\n1,"{cell}",1\n2,"{cell}",2\n', SALES)
    assert [row[1] for row in rows] == [cell, cell]

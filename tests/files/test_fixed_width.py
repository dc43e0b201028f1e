from decimal import Decimal

import pytest

from starvault.model.settings import Trailer
from starvault.sources import files
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.staging import open_table

COLUMNS = {
    "id": {"type": "text", "at": (1, 2)},
    "name": {"type": "text", "at": (3, 8)},
    "amount": {"type": "decimal(9,2)", "at": (9, 13), "implied_decimals": 2},
    "initial": {"type": "text", "computed": "left(name, 1)"},
}
ROWS = [("01", "Zoë", Decimal("12.34"), "Z"), ("02", 'A,"b', None, "A")]


@pytest.mark.parametrize(
    ("content", "encoding", "settings"),
    [
        ('01 Zoë  01234 filler\r\n\r\n02A,"b\r\n\x1a', "utf-8", {}),
        ('IDName  amoun\n01Zoë    1234\n02A,"b\0\0\0', "utf-16", {"skip_when": "id = 'ID'"}),
        ('01Zoë   01234\x8502A,"b\x85', "cp037", {}),
        ('01Zoë   01234\r\n02A,"b\n', "cp500", {}),
        ('01Zoë   01234\n\x0002A,"b         \n', "cp037", {"record_length": 15}),
        ('\ufeff01Zoë   0123402A,"b       ', "utf-8", {"record_length": 13}),
    ],
)
def test_cells_lose_their_padding(read, content, encoding, settings):
    declared = "utf-8" if encoding == "utf-16" else encoding
    assert read.rows(content.encode(encoding), COLUMNS, "a.dat", encoding=declared, **settings) == ROWS


def test_a_first_line_of_the_columns_names_is_a_header(read):
    columns = {"id": {"type": "text", "at": (1, 3)}, "name": {"type": "text", "at": (4, 9)}}
    assert read.rows("ID Name\n1  Ana\n", columns, "a.txt") == [("1", "Ana")]


SIGNED = {"01234": 1234, "-1234": -1234, "+1234": 1234, "1234-": -1234, "1234+": 1234, "-  12": -12, "12  -": -12}
SIGNED |= {"0123{": 1230, "0123D": 1234, "0123}": -1230, "0123R": -1239, "    5": 5, "   -5": -5, "00000": 0}


@pytest.mark.parametrize(("kind", "decimals"), [("integer", 0), ("decimal(9,2)", 2), ("float", 2)])
def test_signs(read, kind, decimals):
    rows = read.rows("\n".join(SIGNED), {"v": {"type": kind, "at": (1, 5), "implied_decimals": decimals}}, "a.dat")
    assert [Decimal(str(value)) * 10**decimals for (value,) in rows] == list(SIGNED.values())


def test_the_overpunched_zero_follows_the_code_page(read):
    column = {"v": {"type": "integer", "at": (1, 2)}}
    assert read.rows(b"\xf1\xc0\x15\xf1\xd0\x15", column, "a.dat", encoding="cp273") == [(10,), (-10,)]


@pytest.mark.parametrize(
    "cell", ["12.34", "12,34", "  12K", "A0001", "0012S", "12 34", "-123-", "-12+", "1e234", "12CR", "\0\0\x01\x23\x4c"]
)
def test_a_doubtful_number_is_a_bad_row(read, cell):
    assert "line 2: amount" in read.refusal(f"01Ana   00001\n02Ben   {cell}\n", COLUMNS, "a.dat")


@pytest.mark.parametrize(
    ("content", "length", "words"),
    [
        ("01Ana   0000102Ben   000", 13, "line 2: the last record has 11 characters"),
        ("01Ana   00001\n02Ben   00001\n", 13, "line 2: this record starts with a line end"),
        ("01Ana   0000102Ben   00001", None, "Set the source's `record_length`"),
        (" \n", None, "empty"),
    ],
)
def test_records_that_do_not_fit_refuse_the_file(read, content, length, words):
    assert words in read.refusal(content, COLUMNS, "a.dat", record_length=length)


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize(("decimals", "cut"), [(0, ["0012", "  12", "-001", " -1"]), (2, ["0012", "12", "0"])])
def test_a_line_that_ends_within_a_right_aligned_number_is_a_bad_row(read, decimals, cut, parts):
    columns = {"n": {"type": "text", "at": (1, 1)}, "v": {"type": "decimal(9,2)", "at": (2, 6)}}
    columns["v"]["implied_decimals"] = decimals
    content = "".join(f"é{cell}\n" for cell in ["00100", *cut])
    staged = read.stage(*(read.file(content, columns, "a.dat", max_rejects=9) for _ in range(parts)))
    assert read.numbered(staged) == [("é", 100 // 10**decimals, 1)] * parts
    assert [reject.line for reject in staged.rejects] == list(range(2, len(cut) + 2)) * parts
    assert all("the line ends within v" in reject.reason for reject in staged.rejects)
    with StagingConnection(read.local) as db:
        records = open_table(db, read.file(content, columns, "a.dat")).records()
        assert [bool(fault) for _, _, fault in records] == [False] + [True] * len(cut)


def test_a_left_aligned_number_may_lose_its_padding(read):
    columns = {"n": {"type": "text", "at": (1, 1)}, "v": {"type": "decimal(9,2)", "at": (2, 7)}}
    rows = read.rows("a12\nb0\nc0.5\nd-3\ne 12 \nT001\n", columns, "a.dat", skip_when="n = 'T'")
    assert [value for _, value in rows] == [12, 0, Decimal("0.5"), -3, 12]


def test_a_trailers_sum_has_the_columns_implied_decimals(read):
    trailer = Trailer(when="id = 'TT'", rows="name", sums={"amount": "amount"})
    content = "01Ana   0010{\n02Ben   0025J\nTT0000020015J\n"
    assert (
        len(read.rows(content.replace("0010{", "0100{").replace("0015J", "0074I"), COLUMNS, "a.dat", trailer=trailer))
        == 2
    )
    assert "the sum of amount" in read.refusal(content.replace("0015J", "0015K"), COLUMNS, "a.dat", trailer=trailer)


def test_only_changed_lines_are_read(read):
    base = "".join(f"{n:02}Ana   00001\n" for n in range(30))
    old, new = (read.file(text, COLUMNS, "a.dat", key=("id",)) for text in (base, base.replace("20Ana", "20Ben")))
    assert read.numbered(read.difference(new, old)) == [("20", "Ben", Decimal("0.01"), "B", 21)]


@pytest.mark.parametrize(
    ("text", "written", "name", "settings", "expected"),
    [
        ("a\x85", "cp037", "a.dat", {"encoding": "cp037"}, True),
        ("a\x85b", "cp037", "a.dat", {"encoding": "cp037"}, False),
        ("a\x85", "latin-1", "a.dat", {"encoding": "latin-1"}, False),
        ("\ufeffa\r\n", "utf-16-le", "a.csv", {}, True),
        ("\ufeffa\n", "utf-16-be", "a.csv", {}, True),
        ("\ufeffa\n上", "utf-16-be", "a.csv", {}, False),
        ("a", "utf-8", "a.dat", {"record_length": 1}, None),
        ("a", "utf-8", "a.xml", {"reader": "a:b"}, None),
        ("[]", "utf-8", "a.json.gz", {}, None),
    ],
)
def test_whether_a_file_ends_with_a_line_end(read, text, written, name, settings, expected):
    content = text.encode(written)
    assert files.is_terminated(read.file(content, COLUMNS, name, **settings), content) is expected

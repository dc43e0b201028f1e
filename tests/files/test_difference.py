"""Only the lines that differ between two dumps are read, where that gives what the whole file would."""

import json

import pytest
from msgspec.structs import replace

from starvault.model.settings import Trailer
from starvault.sources.files import changed_rows, line_index
from starvault.sources.files.line_index import LineIndex

COLUMNS = {"id": "integer", "name": "text", "day": "date"}
SAME = "".join(f'{n},"a, b",2026-01-31\n' for n in range(10, 30))


def difference(read, new, old, same=SAME, name="file.csv", **settings):
    texts = (f"id,name,day\n{same}{end}" for end in (new, old))
    return read.difference(*(read.file(text, COLUMNS, name, key=("id",), **settings) for text in texts))


def gone(read, staged):
    return sorted(key for (key,) in read.local.rows(f"FROM {staged.gone}"))


@pytest.mark.parametrize("name", ["file.csv", "file.csv.gz"])
def test_only_changed_lines_are_staged(read, name):
    staged = difference(read, '3, c\t,\n\n1,same,\n2,"new ""x""",\n', "1,same,\n2,old,\n4,gone,\n\n", name=name)
    assert read.numbered(staged) == [(3, " c\t", None, 21), (2, 'new "x"', None, 23)]
    assert gone(read, staged) == [2, 4]
    assert list(staged.counts.values()) == list(staged.plain_rows.values()) == [23]


def test_an_unchanged_dump_has_no_rows(read):
    staged = difference(read, "", "")
    assert read.numbered(staged) == gone(read, staged) == []


def test_lines_with_equal_hashes_in_duckdb_are_told_apart(read):
    """DuckDB's hash collides on strings that differ only in bytes 7 and 15."""
    lines = [f"1,abcde{a}fghijkl{b}," for a in map(chr, range(48, 120)) for b in map(chr, range(48, 120))]
    ((colliding,),) = read.local.rows(f"""
        SELECT list(line) FROM {read.local.table_of(zip(lines), {"line": "text"})}
        GROUP BY hash(line) ORDER BY count(*) DESC LIMIT 1""")
    old, new = colliding[:2]
    assert read.numbered(difference(read, new, old)) == [(1, new[2:-1], None, 21)]


@pytest.mark.parametrize("block", [7, 2**18])
@pytest.mark.parametrize(("end", "encoding"), [("\r\n", "utf-8-sig"), ("\n", "cp1252")])
def test_lines_are_found_below_a_title_whatever_ends_them(read, end, encoding, block, monkeypatch):
    monkeypatch.setattr(line_index, "BLOCK_BYTES", block)
    monkeypatch.setattr(line_index, "RANGE_BYTES", block)
    texts = (f"Of {day}\n\nid,name,day\n{SAME}{last}" for day, last in enumerate(["1,né,\n2,b,\n", "1,é,\n2,b,\n"]))
    new, old = (text.replace("\n", end).encode(encoding) for text in texts)
    staged = read.difference(*(read.file(data, COLUMNS, key=("id",), encoding=encoding) for data in (new, old)))
    assert (read.numbered(staged), gone(read, staged)) == ([(1, "né", None, 21)], [1])


def test_a_repeated_line_counts_as_changed_so_that_its_key_is_seen_twice(read):
    staged = difference(read, "1,a,\n1,a,\n", "1,a,\n")
    assert (read.numbered(staged), gone(read, staged)) == ([(1, "a", None, 21), (1, "a", None, 22)], [1])


def test_bad_rows_are_rejected_again_with_their_lines(read):
    staged = difference(read, "1,a,soon\n\n2,b\n3,c,\n", "3,c,never\n1,a,soon\n4,d,\n", max_rejects=2)
    assert [(reject.line, reject.key) for reject in staged.rejects] == [(22, (1,)), (24, (2,))]
    assert (read.numbered(staged), gone(read, staged)) == ([(3, "c", None, 23)], [4])
    assert list(staged.counts.values()) == [21]


def test_the_bases_formats_serve_if_the_excerpt_shows_them(read):
    staged = difference(
        read, "1,a,30/01/2026\n", "", same=SAME.replace("2026-01-31", "02/01/2026") + "2,b,31/01/2026\n"
    )
    assert [str(row[2]) for row in read.numbered(staged)] == ["2026-01-30"]


@pytest.mark.parametrize(("total", "agrees"), [("21;22,5", True), ("22;22,5", False), ("21;22,6", False)])
def test_a_trailer_is_checked_against_the_bases(read, total, agrees):
    same = "id;n;amount\n" + "".join(f"{n};1;1,0\n" for n in range(20))
    trailer = Trailer(when="id = 'T'", rows="n", sums={"amount": "amount"})
    settings = {"key": ("id",), "trailer": trailer, "skip_when": "id = 'note'"}
    columns = {"id": "text", "n": "integer", "amount": "decimal(8,2)"}
    texts = f"{same}note;;\n30;1;2,5\nT;{total}\n", f"{same}31;1;7,5\n32;1;1,0\nnote;;\nT;22;28,5\n"
    staged = read.difference(*(read.file(text, columns, **settings) for text in texts))
    assert ([row[::3] for row in read.numbered(staged)] if staged else None) == ([("30", 21)] if agrees else None)


def test_json_lines_are_compared_too(read):
    def dump(*names):
        return "".join(json.dumps({"id": n, "name": name, "day": None}) + "\n" for n, name in enumerate(names))

    new, old = (read.file(dump(*"aaaaaaaaa", last), COLUMNS, "file.jsonl", key=("id",)) for last in "bc")
    staged = read.difference(new, old)
    assert (read.numbered(staged), gone(read, staged)) == ([(9, "b", None, 10)], [9])
    twice = dump(*"aaaaaaaaab").replace('"b"', '"b", "name": "c"')
    assert read.difference(read.file(twice, COLUMNS, "file.jsonl", key=("id",)), old) is None


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ('1,"a\nb",\n', ""),
        ('1,"a\n2,b,\n3,c",\n', '1,"a\n2,b,\n3,c",\n'),
        ("1,a,\r2,b,\n", ""),
        ("1,a,soon\n", ""),
        ("1,a\n", ""),
        ("1,a,\0\n", "1,a,\n"),
        (",,\n", ""),
        ("1,a,31.01.2026\n", ""),
        ("Total,,\n", ""),
        ("".join(f"{n},a,\n" for n in range(100, 160)), ""),
    ],
)
def test_it_gives_way_when_it_cannot_prove_the_result(read, new, old):
    assert difference(read, new, old) is None


@pytest.mark.parametrize("new", ["1,a,2026-01-31\n", "1,a,01/31/2026\n", "1,a,31 Jan 2026\n", ""])
def test_it_gives_way_when_the_bases_spelling_is_not_shown(read, new):
    same = "".join(f"{n},a,\n" for n in range(10, 30)) + "2,b,02/01/2026\n"
    assert difference(read, new, "3,c,31/01/2026\n", same=same) is None


def test_it_gives_way_to_another_header(read):
    texts = (f"{header}\n{SAME}" for header in ("id,name,day", "id,other,day"))
    columns = COLUMNS | {"name": {"type": "text", "optional": True}}
    assert read.difference(*(read.file(text, columns, key=("id",)) for text in texts)) is None


def test_a_stored_index_serves_only_its_own_file_and_only_whole(read, tmp_path):
    index, stored = LineIndex.of(read.file(SAME, COLUMNS)), tmp_path / "index"
    stored.write_bytes(whole := b"".join(index.encoded("abc")))
    assert list(LineIndex.decoded(stored, "abc").hashes) == list(index.hashes)
    assert LineIndex.decoded(stored, "abd") is None
    for damaged in (b"", whole[:-1], whole[12:], b"\1" + whole[1:], whole[:200] + b"\1" + whole[201:]):
        stored.write_bytes(damaged)
        assert LineIndex.decoded(stored, "abc") is None


def parquet_difference(read, new, old, **settings):
    same = "SELECT n AS id, 'a' AS name, DATE '2026-01-31' AS day, [n] AS other FROM range(10, 30) t(n)"
    selects = (f"{same} UNION ALL SELECT *, NULL FROM (VALUES {rows})" for rows in (new, old))
    file, base = (read.file(read.parquet(select), COLUMNS, "f.parquet", key=("id",), **settings) for select in selects)
    base = replace(base, plain_rows=read.stage(base).plain_rows.get(base.delivery_id))
    return changed_rows.stage_difference(read.local, COLUMNS, file, base)


def test_only_the_changed_rows_of_parquet_are_staged(read):
    staged = parquet_difference(
        read, "(3, 'c', NULL), (1, NULL, NULL), (2, 'B', NULL)", "(1, NULL, NULL), (2, 'b', NULL), (4, 'd', NULL)"
    )
    assert (read.numbered(staged), gone(read, staged)) == ([(3, "c", None, 21), (2, "B", None, 23)], [2, 4])
    assert (list(staged.counts.values()), list(staged.ignored.values())) == ([23], [["other"]])


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ("(1, 'a', NULL), (1, 'a', NULL)", "(1, 'a', NULL)"),
        ("(NULL, 'a', NULL)", "(1, 'a', NULL)"),
        ("(NULL, 'a', NULL)", "(NULL, 'a', NULL)"),
        ("(1.0, 'a', NULL)", "(1, 'a', NULL)"),
    ],
)
def test_parquet_with_a_repeated_row_a_bad_row_or_other_types_is_read_whole(read, new, old):
    assert parquet_difference(read, new, old, max_rejects=1) is None


@pytest.mark.parametrize("moved", ["1,a,2026-01-31\n", "1,,\n"])
def test_a_line_that_moved_above_the_header_is_not_unchanged(read, moved):
    texts = (f"{moved}id,name,day\n{SAME}", f"id,name,day\n{moved}{SAME}")
    assert read.difference(*(read.file(text, COLUMNS, key=("id",)) for text in texts)) is None


def test_parquet_floats_that_are_read_as_text_are_read_whole(read):
    select = "SELECT n AS id, if(n = 1, '{}', '1')::DOUBLE AS name, NULL::DATE AS day FROM range(20) t(n)".format
    file, base = (read.file(read.parquet(select(zero)), COLUMNS, "f.parquet", key=("id",)) for zero in ("-0.0", "0.0"))
    assert changed_rows.stage_difference(read.local, COLUMNS, file, replace(base, plain_rows=20)) is None

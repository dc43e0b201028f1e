import random

import pytest
from msgspec.structs import replace

from starvault.sources import files
from starvault.sources.files.changed_lines import is_worth_comparing
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.staging import open_table

COLUMNS = {"id": "integer", "name": "text", "day": "date"}
SAME = "".join(f'{n},"a, b",2026-01-31\n' for n in range(10, 30))


def difference(read, new, old, same=SAME, **settings):
    file, base = (read.file(f"id,name,day\n{same}{end}", COLUMNS, key=("id",), **settings) for end in (new, old))
    return files.stage_difference(read.local, COLUMNS, file, base)


def test_only_changed_lines_are_staged(read):
    staged = difference(read, '3, c\t,\n\n1,same,\n2,"new ""x""",\n', "1,same,\n2,old,\n4,gone,\n\n")
    assert read.numbered(staged) == [(3, " c\t", None, 21), (2, 'new "x"', None, 23)]
    assert sorted(read.local.rows(f"FROM {staged.gone}")) == [(2,), (4,)]
    assert list(staged.counts.values()) == list(staged.plain_rows.values()) == [23]


def test_an_unchanged_dump_has_no_rows(read):
    staged = difference(read, "", "")
    assert read.numbered(staged) == read.local.rows(f"FROM {staged.gone}") == []


def test_lines_with_equal_hashes_are_told_apart(read):
    """DuckDB's hash collides on strings that differ only in bytes 7 and 15."""
    lines = [f"1,abcde{a}fghijkl{b}," for a in map(chr, range(48, 120)) for b in map(chr, range(48, 120))]
    ((colliding,),) = read.local.rows(f"""
        SELECT list(line) FROM {read.local.table_of(zip(lines), {"line": "text"})}
        GROUP BY hash(line) ORDER BY count(*) DESC LIMIT 1""")
    old, new = colliding[:2]
    assert read.numbered(difference(read, new, old)) == [(1, new[2:-1], None, 21)]


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_lines_are_found_whatever_ends_them(read, end):
    texts = (f"\ufeffid,name,day\n{SAME}{last}".replace("\n", end) for last in ("1,né,\n2,b,", "1,é,\n2,b,\n"))
    staged = files.stage_difference(read.local, COLUMNS, *(read.file(text, COLUMNS, key=("id",)) for text in texts))
    assert (read.numbered(staged), read.local.rows(f"FROM {staged.gone}")) == ([(1, "né", None, 21)], [(1,)])


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ("1,a,\n1,a,\n", "1,a,\n"),
        ("1,a,\n1,a,\n", ""),
        ("1,a,\n", "1,a,\n1,a,\n"),
        ('1,"a\nb",\n', ""),
        ('1,"a\n2,b,\n3,c",\n', '1,"a\n2,b,\n3,c",\n'),
        ("1,a,\r\n2,b,\n", ""),
        ("1,a,soon\n", ""),
        ("1,a\n", ""),
        ("1,a,\0\n", "1,a,\n"),
        (",,\n", ""),
        ("1,a,31.01.2026\n", ""),
        ("Total,,\n", ""),
        ("".join(f"{n},a,\n" for n in range(100, 120)), ""),
    ],
)
def test_it_gives_way_when_it_cannot_prove_the_result(read, new, old):
    assert difference(read, new, old) is None


def test_it_gives_way_when_the_base_has_another_spelling(read):
    assert difference(read, "1,a,2026-01-31\n", "", same=SAME.replace("2026-01-31", "31/01/2026")) is None


def test_it_gives_way_to_another_header_or_a_skip(read):
    file = read.file(f"id,name,day\n{SAME}", COLUMNS, key=("id",))
    base = read.file(f"name,id,day\n{SAME}", COLUMNS, key=("id",))
    assert files.stage_difference(read.local, COLUMNS, file, replace(base, plain_rows=20)) is None
    assert difference(read, "", "", skip_when="id = '10'") is None


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(
    ("name_of", "rows", "expected"),
    [
        (lambda n: "old" if n % 40 else "new", 60_000, True),
        (lambda n: "new" if n < 3000 else "old", 60_000, True),
        (lambda n: "old" if n % 40 else 'o"d', 60_000, True),
        (lambda n: "new", 60_000, False),
        (lambda n: "old" if n % 40 else '"o\nd"', 60_000, False),
        (lambda n: "old", 20_000, False),
    ],
)
def test_a_sample_tells_whether_large_dumps_are_worth_comparing(read, name_of, rows, expected, is_shuffled):
    def dump(lines):
        if is_shuffled:
            random.Random(lines[0]).shuffle(lines)
        return read.file(f"name,id,day,note\n{''.join(lines)}", COLUMNS, key=("id",))

    old = dump([f"old,{n},2026-01-31,{'x' * 60}\n" for n in reversed(range(60_000))])
    new = dump([f"{name_of(n)},{n},2026-01-31,{'x' * 60}\n" for n in range(rows)][:: -1 if not is_shuffled else 1])
    with StagingConnection(read.local) as db:
        assert is_worth_comparing(open_table(db, new), new.path, old.path) == expected
    assert bool(files.stage_difference(read.local, COLUMNS, new, replace(old, plain_rows=60_000))) == expected

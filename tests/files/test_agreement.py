"""The fast passes, the validating reader and the comparison of lines give the same rows."""

from datetime import date
from itertools import cycle
from unittest import mock

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from starvault.errors import RefusedFile
from starvault.model.settings import Trailer
from starvault.sources.files import detection, fast_pass, mending, totals, values
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.delimited import CsvTable
from starvault.sources.files.jsonlines import JsonLinesTable

COLUMNS = {"id": "integer", "name": "text", "amount": "decimal(8,3)", "seen": "timestamp"}
READING = {"key": ("id",), "max_rejects": 2, "timezone": "Europe/Prague", "nulls": ("NA",)}
WITH_TRAILER = READING | {"trailer": Trailer(when="id = 'T'", rows="name"), "skip_when": "name = 'skip'"}
NAMES = st.sampled_from(["", "a", " b ", '"c,;d"', '"e""f"', 'g"h', ' "i"', "é", "NA"])
FAULTS = st.sampled_from(['"', '"\n"', "\r", "\n", ",", ";", " ", "\0", "x", ",5"])


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def outcome(read, file, *more):
    try:
        staged = read.stage(*file) if isinstance(file, list) else read.stage(file)
    except RefusedFile as refusal:
        return str(refusal)
    return read.numbered(staged), staged.counts, staged.rejects, *(getattr(staged, name) for name in more)


def validated_outcome(read, file):
    """With Python splitting the lines, no value taken as plain, and every format tried."""

    def never(name):
        plain = getattr(values, name)
        return mock.patch.object(values, name, lambda *given: f"CASE WHEN false THEN {plain(*given)} END")

    with (
        mock.patch.multiple(CsvTable, scan=lambda *_: None, scan_with_faults=lambda *_: None),
        mock.patch.object(detection, "_possible", lambda db, formats, texts: formats),
        never("_plain_number"),
        never("_plain_time"),
        never("_common_time"),
    ):
        return outcome(read, file)


@quick(150)
@given(st.text('ab,,""  \n\n\r\t\\', max_size=14), st.sampled_from(["a,b\n", "a,b\r\n", '"a",b\r', "a\n"]))
def test_both_passes_split_any_text_alike(read, text, header):
    file = read.file(header + text, {"a": "text", "b": {"type": "text", "optional": True}}, max_rejects=9)
    assert outcome(read, file) == validated_outcome(read, file)


@quick(60)
@given(st.lists(st.text('ab,,""  \r', max_size=7), max_size=4), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_ragged_lines_are_mended_as_python_reads_them(read, lines, end, header):
    text = end.join(["a,b,c"] * header + ["x,y,z", *lines, "x", "x,y,z,w"])
    file = read.file(text, dict.fromkeys("abc", "text"), key=("b",), max_rejects=9, header=header, separator=",")
    assert outcome(read, file) == validated_outcome(read, file)


PIECES = [
    "x,y,z",
    '"x","y","z"',
    "x",
    ",",
    "x,y,z,w",
    '"a"b",y,z',
    'x,"a "b" c",z',
    'x,5",z',
    'x,5","y',
    'x,"y',
    'y",z',
]
PIECES += ["", " ", "a,b,c", '"",', 'x,"a,b",z', '","']


@quick(120)
@given(st.lists(st.sampled_from(PIECES), max_size=7), st.sampled_from(["\n", "\r\n"]), st.data())
def test_mending_agrees_wherever_its_blocks_end(read, lines, end, data):
    header, short_rows, bom, is_ended = (data.draw(st.booleans()) for _ in range(4))
    text = "\ufeff" * bom + end.join(["a,b,c"] * header + [*lines, "x,y,z", *lines[:1]]) + end * is_ended
    reading = {"key": ("b",), "max_rejects": 9, "header": header, "separator": ",", "short_rows": short_rows}
    file = read.file(text, dict.fromkeys("abc", "text"), **reading)
    with mock.patch.object(mending, "BLOCK_BYTES", data.draw(st.sampled_from([1, 8, 100]))):
        assert outcome(read, file) == validated_outcome(read, file)


@pytest.mark.parametrize("row", ["x", "x,y,z,w", 'x,"a "b" c",z', 'x,"5" disk",z', '"x" y,y,z'])
@pytest.mark.parametrize("usual", ["k,y,z", '"k","y, ""y""","z"', 'k,"two\nlines",z'])
def test_duckdb_reads_a_file_with_an_unsound_row(read, row, usual):
    file = read.file("\n".join(["a,b,c", *[usual] * 9, row, *[usual] * 9]), dict.fromkeys("abc", "text"), max_rejects=1)
    with mock.patch.object(StagingConnection, "from_python", side_effect=AssertionError):
        rows, _, rejects = found = outcome(read, file)
    assert (len(rows), [reject.line for reject in rejects]) == (18, [11 + 9 * usual.count("\n")])
    assert found == validated_outcome(read, file)


JSON_VALUES = st.sampled_from(
    [
        *["null", "true", "-0", "-0.0", "12.50", "1E3", "100000000000000000.01", "123456789012345678901", "NaN"],
        *['""', '"null"', '"é"', '"\\u00e9\\n"', '"a\\"b\\""', '"\\u0000"', '"\\ud800"', '" 1"', '"\x1f"'],
        *["[1.10]", "[1, 2]", '{"x":"\\u00e9"}', '{"x":-0}', "[\t]", "[" * 100 + "]" * 100, "01"],
    ]
)


@quick(120)
@given(
    st.lists(st.dictionaries(st.sampled_from("abc"), JSON_VALUES), min_size=1, max_size=3),
    st.sampled_from(["\n", "\r\n", "\n\n", "\n \n", ""]),
)
def test_json_lines_are_split_as_python_reads_them(read, objects, end):
    lines = ("{" + ", ".join(f'"{name}": {value}' for name, value in members.items()) + "}" for members in objects)
    columns = {"a": {"type": "text", "optional": True}, "b": {"type": "decimal(38,2)", "optional": True}}
    file = read.file(end.join(lines), columns, "file.jsonl", max_rejects=9)
    with mock.patch.object(JsonLinesTable, "_split", side_effect=dict):
        expected = outcome(read, file)
    assert outcome(read, file) == expected


@quick(25)
@given(
    st.lists(st.from_regex(r"-?[019]{1,4}([.,][059]{1,4}){0,2}", fullmatch=True), min_size=1, max_size=2),
    st.from_regex(r"[013][019][./][01][12][./]2026( [012][04]:[06]0:00(Z|\+01:00)?)?", fullmatch=True),
    st.sampled_from(["integer", "float", "decimal(6,3)"]),
    st.sampled_from([None, ".", ","]),
)
def test_shortcuts_agree_with_the_full_rules(read, amounts, time, kind, decimal):
    content = "a;t\n" + "".join(f"{amount};\n" for amount in amounts) + f";{time}\n"
    file = read.file(content, {"a": {"type": kind, "decimal": decimal}, "t": "timestamp"}, max_rejects=3)
    assert outcome(read, file) == validated_outcome(read, file)


# For a column of days and one of amounts: the values of one way of writing them, and others that may slip in.
SPELLINGS = [
    (["", "2026-01-31", "2026-03-29 02:30:00", "2026-01-31T18:30:00.5+05:30"], ["", "1", "-0.5", "007.250", "12.500"]),
    (["", "", "02/01/2026", "31/01/2026 18:30"], ["", "1", '"1,5"', '"1.234,5"']),
    (["", "", "", "31 Jan 2026"], ["", "2", "1 234", "1.234"]),
]
STRAYS = st.sampled_from(["soon", "01/31/2026", "2026-01-31", "1.5", '"1,234"', "NA", "30.02.2026"])


@quick(80)
@given(st.sampled_from(SPELLINGS), st.sampled_from(",;"), st.booleans(), st.data())
def test_the_three_ways_agree(read, spelling, separator, has_trailer, data):
    times, amounts = map(st.sampled_from, spelling)
    rows = st.tuples(NAMES, amounts, times)
    odd_rows = st.tuples(NAMES, amounts | STRAYS, times | STRAYS) | st.just(("skip", "", "")) | st.just(("short",))

    def dump(rows):
        lines = [[*COLUMNS], *([str(key), *row] for key, row in rows.items())]
        count = sum(row[0] != "skip" for row in rows.values())
        return "".join(separator.join(line) + "\n" for line in lines + [["T", str(count), "", ""]] * has_trailer)

    old = dict(enumerate(data.draw(st.lists(rows, min_size=20, max_size=22))))
    old |= data.draw(st.dictionaries(st.integers(0, 15), odd_rows, max_size=1))
    new = old | data.draw(st.dictionaries(st.integers(0, 15), rows | odd_rows, max_size=2))
    new.pop(data.draw(st.integers(0, 15)), None)
    text = dump(dict(data.draw(st.permutations(list(new.items())))))
    for fault in data.draw(st.lists(FAULTS, max_size=1) | st.just([]) | st.just([])):
        at = data.draw(st.integers(0, len(text)))
        text = text[:at] + fault + text[at:]
    reading = WITH_TRAILER if has_trailer else READING
    base, file = (read.file(body, COLUMNS, **reading) for body in (dump(old), text))
    expected = outcome(read, file)
    assert expected == validated_outcome(read, file)

    if not isinstance(outcome(read, base), str) and (staged := read.difference(file, base)):
        event(f"compared: {SPELLINGS.index(spelling)}, {has_trailer}, {bool(staged.rejects)}")
        gone = read.local.rows(f"FROM {staged.gone}")
        stayed = [row for row in read.numbered(read.stage(base)) if row[:1] not in gone]
        assert set(read.numbered(staged)) <= set(expected[0])
        assert sorted(repr(row[:-1]) for row in stayed + read.numbered(staged)) == sorted(
            repr(row[:-1]) for row in expected[0]
        )
        assert (staged.counts, staged.rejects, staged.outlines) == (*expected[1:], read.stage(file).outlines)


def whole_outcome(read, file):
    return outcome(read, file, "spellings", "plain_rows")


def sampled(read, file):
    """The outcome as for a large file, and whether its ordinary rows were spared validation."""
    results, real = [], fast_pass.stage_ordinary

    def watched(*given):
        results.append(real(*given))
        return results[-1]

    with mock.patch.multiple(fast_pass, SAMPLED_FROM_BYTES=0, HEAD_RECORDS=3, stage_ordinary=watched):
        return whole_outcome(read, file), any(results)


ORDINARY = [
    (["2026-01-31", "", "2026-03-29 02:30:00"], ["1", "", "-0.5", "12.500"]),
    (["31.01.2026", "", "29.03.2026 02:30:00"], ['"1,5"', "", "1", '"-1.234,5"']),
    (["01/31/2026", "01/02/2026"], ['"1,234.5"', "1.234", "7"]),
]
ODD = (
    st.sampled_from([" 7", "1 234", "€5", "$5", "1e1", "5-", "1.2345", "1.2.2026", "2026-1-2", "31 Jan 2026"]) | STRAYS
)


@quick(60)
@given(st.sampled_from(ORDINARY), st.sampled_from(",;"), st.sampled_from([0, 0, 1, 12]), st.data())
def test_a_sample_gives_what_the_whole_file_does(read, spelling, separator, skipped, data):
    times, amounts = spelling
    rows = [("a", amounts[number % len(amounts)], times[number % len(times)]) for number in range(9)]
    odd = st.tuples(NAMES, ODD, st.sampled_from(times)) | st.tuples(NAMES, st.sampled_from(amounts), ODD)
    for row in data.draw(st.lists(odd | st.just(("short",)), max_size=2)) + [("skip", "x", "y")] * skipped:
        rows.insert(data.draw(st.integers(1, len(rows))), row)
    lines = [[*COLUMNS], *([str(key), *row] for key, row in enumerate(rows))]
    reading = WITH_TRAILER if skipped else READING
    if skipped:
        lines.append(["T", str(len(rows) - skipped), *data.draw(st.sampled_from([[], ["", ""]]))])
    file = read.file("".join(separator.join(line) + "\n" for line in lines), COLUMNS, **reading)
    found, was_sampled = sampled(read, file)
    event(f"sampled: {was_sampled}")
    assert found == whole_outcome(read, file)


@pytest.mark.parametrize(
    ("amounts", "total", "is_sampled"),
    [
        (["1.5", "2", "3", "4.25", "n/a", "1 000"], "1010.75", True),
        (["1,5", "2", "3", "1.004,25", "", "(1)"], "1009,75", True),
        (["1", "2", "3", "4.5", "n/a"], "10.5", True),  # only an ordinary row shows the point
        (["1", "2", "3", "4.5", "5.5", "6,5"], "16", False),  # the sample alone would take the comma
        (["1,5", "2", "3", "4.5", "5.5"], "15", False),  # and here the head would
    ],
)
def test_a_trailer_sums_ordinary_and_odd_rows(read, amounts, total, is_sampled):
    def file(stated):
        lines = ["id;amount", *(f"{key};{amount}" for key, amount in enumerate(amounts)), f"T;{stated}"]
        trailer = Trailer(when="id = 'T'", sums={"amount": "amount"})
        columns = {"id": "integer", "amount": "decimal(8,2)"}
        return read.file("\n".join(lines), columns, key=("id",), max_rejects=1, trailer=trailer)

    right, wrong = file(total), file("99")
    assert sampled(read, right) == (whole_outcome(read, right), is_sampled)
    assert not isinstance(whole_outcome(read, right), str)
    assert "the trailer gives the sum of amount as 99" in sampled(read, wrong)[0]


@pytest.mark.parametrize(
    ("kind", "usual", "bad"),
    [
        ("integer", ["1", "20"], "1.5"),
        ("decimal(8,2)", ["1.25", "20.5"], "12,50"),
        ("decimal(8,3)", ["1,25", "20,5"], "12.50"),
        ("date", ["2026-01-31", "2026-02-01"], "31.01.1980"),
        ("date", ["31.01.2026", "01.02.2026"], "1980-01-31"),
        ("date", ["31.01.2026", "01.02.2026"], "30.02.1980"),
        ("date", ["31/01/2026", "30/01/2026"], "01/31/1980"),
    ],
)
def test_a_bad_value_does_not_cost_the_quick_ways(read, kind, usual, bad):
    cells = usual * 20
    base, file = (read.column([*cells, last], kind, ";", key=("n",), max_rejects=1) for last in (usual[0], bad))
    expected = whole_outcome(read, file)
    assert [reject.value for reject in expected[2]] == [bad]
    assert sampled(read, file) == (expected, True)
    assert read.difference(file, base).rejects == expected[2]


@pytest.mark.parametrize(
    ("spec", "usual", "disputable", "bad"),
    [
        ("decimal(8,3)", "1,25", "1,234", "12.50"),
        ("decimal(12,3)", "1.234.567,5", "1.234", "12.50"),
        ("decimal(8,3)", "1,25 €", "(1,234) €", "12.50"),
        ("decimal(8,3)", " 1,234.25", " 1,234", "12,50"),
        ("timestamp", "31/01/2026", "1/02/2026 18:30", "01/31/1980"),
        ("date", "01-31-2026", "12-11-2026", "31-01-1980"),
        ({"type": "date", "years_from": 1950}, "31-01-45", "31-01-26", "45-01-31"),
    ],
)
def test_a_bad_value_casts_doubt_on_a_row_that_the_quick_ways_do_not_validate(read, spec, usual, disputable, bad):
    cells = [*[usual] * 20, disputable, *[usual] * 20]
    first, base, file = (read.column([*cells, last], spec, ";", key=("n",), max_rejects=1) for last in ("", usual, bad))
    refusal = whole_outcome(read, file)
    assert f'line 22: v "{disputable.strip(" €")}" can be read two ways' in refusal
    assert sampled(read, file) == (refusal, False)
    assert read.difference(file, base) is None

    with mock.patch.multiple(fast_pass, SAMPLED_FROM_BYTES=0, HEAD_RECORDS=3):
        assert read.difference(file, base) is None
    assert read.difference(base, first).outlines[base.delivery_id].disputable == ("v",)


AMOUNTS = ["1.234,50", "1 234,50", "1'234.50", "1,234.50", "+1234,50", "1.234,50-", "(1234.50)", "   1234,50", "1 234"]
AMOUNTS += ["1.234,50 €", "R$ 1.234,50", "$1234.50 ", "1234.50 ", "1234-"]
TIMES = ["31.01.2026", "1.2.2026 8:30", "31/01/2026 18:30:05.25", "31.01.2026 18:30:05 +01:00", "31-Jan-2026"]
TIMES += ["20260131", "31.01.26 18:30:05", "01/31/2026 6:30 PM", " 2026-01-31", "2026-01-31 18:30"]
OTHERS = ["", "  ", "NA", " NA", "€0", "7", "12.50", "12,50", "1,234", "1.234", "$5", "5 €", "1e1", "soon"]
OTHERS += ["2026-01-31", "01/31/2026", "01/02/2026", "31.12.9999 23:59:59 -01:00", "29.02.00", "29.03.2026 2:30"]


def spelled(read, amount, time, others):
    rows = [[str(key), amount, time] for key in range(20)]
    for (row, column), text in others.items():
        rows[row][column] = text
    columns = {"id": "integer", "amount": "decimal(8,3)", "seen": {"type": "timestamp", "years_from": 1900}}
    content = "".join(";".join(row) + "\n" for row in [columns, *rows])
    return read.file(content, columns, **READING | {"nulls": ("NA", "€0")})


@pytest.mark.parametrize(("amount", "time"), list(zip(AMOUNTS, cycle(TIMES), strict=False)))
def test_the_head_shows_how_the_other_rows_are_written(read, amount, time):
    file = spelled(read, amount, time, {(9, 1): "", (10, 2): "NA"})
    with mock.patch.object(fast_pass, "_agrees", side_effect=AssertionError):  # no row is odd
        found, was_sampled = sampled(read, file)
    assert (found, was_sampled) == (whole_outcome(read, file), True)
    assert found[:3] == validated_outcome(read, file)
    assert len(found[0]) == 20


@quick(50)
@given(
    st.sampled_from(AMOUNTS),
    st.sampled_from(TIMES),
    st.dictionaries(st.tuples(st.integers(2, 6), st.integers(1, 2)), st.sampled_from(OTHERS), min_size=1, max_size=3),
)
def test_a_sample_of_any_spelling_gives_what_the_whole_file_does(read, amount, time, others):
    file = spelled(read, amount, time, others)
    assert sampled(read, file)[0] == whole_outcome(read, file)


def test_a_two_digit_year_may_come_first_though_the_first_date_is_not_written_so(read):
    file = read.column(["1-2-26", "45-01-15", "46-01-16"], {"type": "date", "years_from": 1930}, max_rejects=2)
    assert [row[1] for row in outcome(read, file)[0]] == [date(1945, 1, 15), date(1946, 1, 16)]


@pytest.mark.parametrize("others", [1, 300])
def test_dates_of_many_shapes_are_weighed_as_if_every_format_were_tried(read, others):
    cells = ["soon", "2026-1-2", *["31 Jan 2026"] * others, "1.2.2026", "31/01/2026 18:30", "20260131", "2 Feb 2026"]
    file = read.column(cells, "timestamp", max_rejects=9)
    assert len(outcome(read, file)[0]) == others + 1
    assert outcome(read, file) == validated_outcome(read, file)


@pytest.mark.parametrize(
    ("spec", "cells", "expected"),
    [
        ({"type": "float", "decimal": ","}, [" 1,5", "(2,5)", "3,5"], [1.5, -2.5, 3.5]),
        ({"type": "float"}, [" 1,5", "(2,5)", "3,5"], [1.5, -2.5, 3.5]),
        ({"type": "float", "implied_decimals": 2}, [" 150", "5", "250-"], [1.5, 0.05, -2.5]),
        ({"type": "date", "format": "%d.%m.%Y"}, [" 31.01.2026", "1.2.2026"], [date(2026, 1, 31), date(2026, 2, 1)]),
        ({"type": "date"}, [" 2026-01-31", "20260201"], [date(2026, 1, 31), date(2026, 2, 1)]),
    ],
)
def test_a_value_that_takes_no_shortcut_is_parsed_beside_a_padded_one(read, spec, cells, expected):
    assert read.values(cells, spec, ";") == expected


@pytest.mark.parametrize("reading", [{"nulls": ("k.A.", ".")}, {"max_rejects": 2}])
def test_a_point_in_a_word_is_no_decimal_mark(read, reading):
    assert read.stage(read.column(["1", "k.A.", "."], "float", ";", **reading)).spellings == {}


def with_places(read, file):
    """The outcome, and whether its bad rows were found by the places that the mender noted."""
    found, real = [], mending.Mender.places

    def watched(*given):
        found.append(real(*given))
        return found[-1]

    with mock.patch.object(mending, "BLOCK_BYTES", 16), mock.patch.object(mending.Mender, "places", watched):
        return outcome(read, file), any(found)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(("title", "encoding"), [([], "utf-8"), (["Accounts", ""], "cp1252"), ([], "utf-16")])
def test_bad_rows_are_found_among_line_breaks_and_blank_lines(read, end, title, encoding):
    usual = [f'1,"two{end}lines",x', "2,é,x", "", '"3","","x"']
    text = end.join([*title, "a,b,c", *usual * 3, "n/a,y,x", *usual * 3, "7,Li, Wei,key", *usual, "1.5,y,x"])
    columns = {"a": "integer", "b": "text", "c": "text"}
    file = read.file(text.encode(encoding), columns, key=("c",), max_rejects=3, encoding=encoding)
    with mock.patch.object(CsvTable, "records", side_effect=AssertionError):
        found, _ = with_places(read, file)
    assert [(reject.line - len(title), reject.shifted_key) for reject in found[2]] == [
        (17, None),
        (33, ("key",)),
        (39, None),
    ]


ROWS = [
    "1,y,z",
    '1,"a\nb",z',
    '1,"a\rb",z',
    '1,5",z',
    ",,",
    "",
    "a,b,c",
    "bad,y,z",
    "1,y",
    '"1","y","z"',
    '1,"a\n\n",z',
]


def test_bad_rows_are_found_where_python_finds_them(read):
    ways = set()

    @quick(80)
    @given(st.lists(st.sampled_from(ROWS), min_size=2, max_size=9), st.booleans())
    def check(rows, short_rows):
        columns = {"a": "integer", "b": "text", "c": "text"}
        file = read.file("\n".join(["a,b,c", *rows, "bad,y,z"]), columns, max_rejects=10, short_rows=short_rows)
        found, was_placed = with_places(read, file)
        ways.add(was_placed)
        assert found == validated_outcome(read, file)

    check()
    assert ways == {False, True}


def test_rows_between_two_inch_marks_are_counted_though_an_empty_row_makes_up_for_them(read):
    text = 'a,b,c\n1,5",z\n2,6",z\nbad,y,z\n\n,,\n3,y,z\n'
    file = read.file(text, {"a": "integer", "b": "text", "c": "text"}, max_rejects=1)
    with mock.patch.object(mending, "BLOCK_BYTES", 8):
        assert [reject.line for reject in outcome(read, file)[2]] == [4]


@pytest.mark.parametrize(
    ("second", "is_sampled"),
    [
        (["2,5", "1,5", "3", "4,5", "n/a", "5,5"], True),
        (["2,5", "1,5", "3", "4,5", "12.50", "5,5"], True),
        (["2,5", "1,5", "3", "1,234", "12.50"], False),
        (["2.5", "1.5", "3", "4.5", "1.234"], False),
        (["", "", "", "1,234", "7"], False),
        (["2,5 €", "1,5 €", "3 €", "4,5 €"], False),
    ],
)
def test_each_of_several_files_shows_its_own_format(read, second, is_sampled):
    first = ["1,5", "2,5", "3", "1,234", "5,5"]
    parts = [read.column(cells, "decimal(8,3)", ";", max_rejects=1) for cells in (first, second)]
    assert sampled(read, parts) == (whole_outcome(read, parts), is_sampled)


def test_a_bad_row_with_many_words_is_not_examined_as_a_total(read):
    columns = {"id": "text", "name": "text", "city": "text", "amount": "integer"}
    file = read.file("id,name,city,amount\nA,Ana,Oslo,1\nB,Total SA,Paris,n/a\n", columns, max_rejects=1)
    with mock.patch.object(totals, "labelled_records", side_effect=AssertionError):
        assert [reject.line for reject in read.stage(file).rejects] == [3]

"""The fast pass, the validating reader and the comparison of lines give the same rows."""

from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from starvault.errors import RefusedFile
from starvault.sources import files
from starvault.sources.files import values
from starvault.sources.files.delimited import CsvTable

COLUMNS = {"id": "integer", "name": "text", "amount": "decimal(8,3)", "seen": "timestamp"}
NAMES = st.sampled_from(["", "a", " b ", '"c,;d"', '"e""f"', 'g"h', ' "i"', "é", "NA"])
AMOUNTS = st.sampled_from(["", "1", "-0.5", "007.250", "1.234", "12.50000"])
TIMES = st.sampled_from(["", "2026-01-31", "2026-03-29 02:30:00", "2026-01-31T18:30:00.5+05:30"])
FAULTS = st.sampled_from(['"', '"\n"', "\r", "\n", ",", ";", " ", "\0", "x", ",5"])
ROWS = st.tuples(NAMES, AMOUNTS, TIMES)


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def outcome(read, file):
    try:
        staged = read.stage(file)
    except RefusedFile as refusal:
        return str(refusal)
    return read.numbered(staged), staged.counts, staged.rejects


def validated_outcome(read, file):
    """With Python splitting the lines, and no value taken as plain."""

    def never(name):
        plain = getattr(values, name)
        return mock.patch.object(values, name, lambda *given: f"CASE WHEN false THEN {plain(*given)} END")

    with mock.patch.object(CsvTable, "scan", return_value=None), never("_plain_number"), never("_plain_time"):
        return outcome(read, file)


@quick(150)
@given(st.text('ab,,""  \n\n\r\t\\', max_size=14), st.sampled_from(["a,b\n", "a,b\r\n", '"a",b\r', "a\n"]))
def test_both_passes_split_any_text_alike(read, text, header):
    file = read.file(header + text, {"a": "text", "b": {"type": "text", "optional": True}}, max_rejects=9)
    assert outcome(read, file) == validated_outcome(read, file)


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


@quick(30)
@given(st.lists(ROWS, min_size=9, max_size=12), st.sampled_from(",;"), st.data())
def test_the_three_ways_agree(read, rows, separator, data):
    def dump(rows):
        return "".join(separator.join([str(key), *row]) + "\n" for key, row in rows.items())

    old = dict(enumerate(rows))
    new = old | data.draw(st.dictionaries(st.integers(0, 15), ROWS, max_size=2))
    new.pop(data.draw(st.integers(0, 15)), None)
    text = dump(dict(data.draw(st.permutations(list(new.items())))))
    for fault in data.draw(st.lists(FAULTS, max_size=1)):
        at = data.draw(st.integers(0, len(text)))
        text = text[:at] + fault + text[at:]
    reading = {"key": ("id",), "max_rejects": 1, "timezone": "Europe/Prague", "nulls": ("NA",)}
    base, file = (read.file(f"{separator.join(COLUMNS)}\n{body}", COLUMNS, **reading) for body in (dump(old), text))
    expected = outcome(read, file)
    assert expected == validated_outcome(read, file)

    if isinstance(outcome(read, base), str):
        return
    before = read.stage(base)
    base = replace(base, plain_rows=before.plain_rows.get(base.delivery_id))
    if staged := files.stage_difference(read.local, COLUMNS, file, base):
        gone = read.local.rows(f"FROM {staged.gone}")
        stayed = [row for row in read.numbered(before) if row[:1] not in gone]
        assert set(read.numbered(staged)) <= set(expected[0])
        assert sorted(repr(row[:-1]) for row in stayed + read.numbered(staged)) == sorted(
            repr(row[:-1]) for row in expected[0]
        )
        assert (staged.counts, []) == expected[1:]

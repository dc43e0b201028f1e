import json

import pytest

COLUMNS = {"id": "integer", "v": "text"}
RECORDS = [{"id": 1, "v": {"b": [{"y": 1, "x": "é\n"}], "a": None}}, {"id": 2}]
ROWS = [(1, '{"a":null,"b":[{"x":"é\\n","y":1}]}'), (2, None)]
PAGE = {"items": [{"id": 9}], "data": {"count": 2, "items": RECORDS}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("content", "records"),
    [
        (json.dumps(RECORDS), None),
        (json.dumps(RECORDS, indent="\t").replace("\n", "\r\n"), None),
        ("\n".join(json.dumps(record, indent=2) for record in RECORDS), None),
        ("\n".join(map(json.dumps, RECORDS)), None),
        (json.dumps([RECORDS[0], {"id": 2, "w": float("nan")}]), None),
        (json.dumps(PAGE, indent=1), "data.items"),
        ("\n".join(json.dumps({"items": [record]}) for record in RECORDS), "items"),
    ],
)
def test_every_layout_gives_the_same_rows(read, content, records, encoding):
    assert read.rows(content.encode(encoding), COLUMNS, "a.json", records=records) == ROWS


def test_nested_numbers_keep_their_digits(read):
    content = '[{"id": 1, "v": {"b": 1.10, "a": 123456789012345678901234567890}}]'
    assert read.rows(content, COLUMNS, "a.json") == [(1, '{"a":123456789012345678901234567890,"b":1.10}')]


@pytest.mark.parametrize(("content", "records"), [("[]", None), (" [\n]\n", None), ('{"a": []}', "a")])
def test_an_empty_array_has_no_rows(read, content, records):
    assert read.rows(content, COLUMNS, "a.json", records=records, key=("id",)) == []


@pytest.mark.parametrize("layout", ["{}\n{}\n", "[{},\n{}]", '{}\n{}\n{{"id": 3, "w": NaN}}\n'])
def test_a_field_with_two_values_refuses_the_file(read, layout):
    def content(members):
        return layout.format('{"id": 1, "v": "a:b"}', f'{{"id": 2, {members}}}')

    assert "line 2: the record has `v` twice" in read.refusal(content('"v": 1, "v": 5'), COLUMNS, "a.json")
    assert "line 2: the record has `id` twice" in read.refusal(content('"id": 3'), COLUMNS, "a.json")
    assert read.rows(content('"v": 5, "v": 5, "w": 1, "w": 2'), COLUMNS, "a.json")[:2] == [(1, "a:b"), (2, "5")]


@pytest.mark.parametrize("layout", ["{}\n{}\n", "[{},\n{}]", '{}\n{}\n{{"id": 3, "w": NaN}}\n'])
@pytest.mark.parametrize(
    ("read_from", "value", "repeated"),
    [
        ("v", '{"a": 1, "a": 2}', "v.a"),
        ("v", '[{"a": {"b": 1, "b": null}}]', "v.a.b"),
        ("v.a", '{"a": 1, "a": 2}', "v.a"),
        ("v.a", '{"a": {"b": 1, "b": 2}}', "v.a.b"),
        ("v.a.b", '{"a": {"b": 1}, "a": {"b": 2}}', "v.a"),
        ("v.a.b", '{"a": {"b": "x:y", "b": 2}}', "v.a.b"),
        ("v", '{"a": 1, "a": 1, "x:y": 2}', None),
        ("v.a", '{"a": 1, "c": 1, "c": 2, "d": {"a": 1, "a": 2}}', None),
    ],
)
def test_a_nested_field_with_two_values_refuses_the_file_if_it_is_read(read, layout, read_from, value, repeated):
    content = layout.format('{"id": 1, "v": {"a": {"b": 0}}}', f'{{"id": 2, "v": {value}}}')
    columns = {"id": "integer", "u": {"type": "text", "computed": read_from}}
    if repeated:
        assert f"line 2: the record has `{repeated}` twice" in read.refusal(content, columns, "a.json")
    else:
        assert read.rows(content, columns, "a.json")[1] == (2, "1" if read_from == "v.a" else '{"a":1,"x:y":2}')


def test_a_bad_row_has_its_line(read):
    content = '[\n {"id": 1,\n  "v": "a"},\n {"id": "x"},\n 7\n]'
    staged = read.stage(read.file(content, COLUMNS, "a.json", max_rejects=2))
    assert [(reject.line, reject.column) for reject in staged.rejects] == [(4, "id"), (5, None)]


@pytest.mark.parametrize(
    ("content", "records", "words"),
    [
        ('[{"id": 1, "v": 1},\n{"id": 2}', None, "line 2: it is not sound JSON"),
        ('[{"id": 1, "v": 1},]', None, "not sound JSON"),
        ('{"data": {"items": null}}', "data.items", "no array at `data.items`"),
        (json.dumps(RECORDS), "data", "no array at `data`"),
        (json.dumps(PAGE), None, "`records`"),
        ("[" * 100_000, None, "nested deeper"),
        ('[{"id": 1, "v": ' + "[" * 200 + "]" * 200 + "}]", None, "nested deeper"),
    ],
    ids=range(7),
)
def test_refusals(read, content, records, words):
    assert words in read.refusal(content, COLUMNS, "a.json", records=records)


def test_a_document_is_limited(read, monkeypatch):
    monkeypatch.setattr("starvault.sources.files.json_document.MAX_DOCUMENT_BYTES", 10)
    assert "larger than the limit" in read.refusal(json.dumps(RECORDS), COLUMNS, "a.json")


def test_a_feed_may_lack_a_field_but_not_its_key(read):
    columns, feed = COLUMNS | {"w": {"type": "text", "optional": True}}, {"key": ("id",), "is_feed": True}
    file = read.file('{"id": 1}', columns, "a.jsonl", **feed)
    staged = read.stage(file)
    assert (read.numbered(staged), staged.absent) == ([(1, None, None, 1)], {file.delivery_id: ["v"]})
    assert read.stage(read.file('{"id": 1}', columns, "a.jsonl", unchanged=("",), **feed)).absent == {}
    assert "no column id" in read.refusal('{"v": 1}', columns, "a.jsonl", **feed)
    assert "no column v" in read.refusal('{"id": 1}', columns, "a.jsonl", key=("id",))

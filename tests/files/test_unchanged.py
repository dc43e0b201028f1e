import json

import pytest
from msgspec.structs import replace

from starvault.errors import RefusedFile

COLUMNS = {"id": "text", "name": "text", "age": {"type": "integer", "default": "7"}}


def rows(read, content, columns=COLUMNS, name="a.csv", only=None, **settings):
    """The rows, which are the same in the fast pass and in the validating reader."""
    file = read.file(content, columns, name, key=("id",), is_feed=True, **settings)
    fast, validated = (
        [row[:-1] for row in read.numbered(read.stage_partial(f, only))]
        for f in (file, replace(file, reading=replace(file.reading, skip_when="false")))
    )
    assert fast == validated
    return fast


def test_a_listed_text_is_null_and_is_named(read):
    assert rows(read, "id,name,age\n?,Ana,\n2,?,?\n3,,?\n", unchanged=("?",)) == [
        ("?", "Ana", 7, None),
        ("2", None, None, ".age..name."),
        ("3", None, None, ".age."),
    ]
    assert rows(read, "id,name,age\n1,?, ? \n", unchanged=("?",), never_unchanged=("name",)) == [
        ("1", "?", None, ".age.")
    ]


def test_without_a_list_nothing_is_unchanged(read):
    assert rows(read, "id,name,age\n1,?,\n") == [("1", "?", 7, None)]


def test_empty_cells_are_unchanged_but_nulls_are_not(read):
    columns = COLUMNS | {"city": {"type": "text", "optional": True}}
    assert rows(read, "id,name,age\n1,,\n2,-,-\n", columns, unchanged=("",), nulls=("-",)) == [
        ("1", None, None, None, ".age..city..name."),
        ("2", None, 7, None, ".city."),
    ]
    assert rows(read, "id,name,age\n1,,\n", only=("id",), unchanged=("",)) == [("1",)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_absent_json_field_is_unchanged_but_null_is_not(read, encoding):
    content = '{"id": 1}\n{"id": 2, "name": null, "age": 3}\n{"id": 3, "name": "null", "age": null}\n'
    assert rows(read, content.encode(encoding), name="a.jsonl", unchanged=("",), encoding=encoding) == [
        ("1", None, None, ".age..name."),
        ("2", None, 3, None),
        ("3", "null", 7, None),
    ]


KEPT, BAD = (None, ".n."), "bad"


@pytest.mark.parametrize(
    ("formula", "record", "wanted"),
    [
        ("nullif(a, '0')", {"a": 0}, (None, None)),
        ("coalesce(a, b)", {"b": 2}, ("2", None)),
        ("coalesce(a, b)", {"a": 1, "b": "?"}, ("1", None)),
        ("coalesce(a, b)", {"a": "?", "b": 2}, KEPT),
        ("coalesce(a, b)", {"a": None}, BAD),
        ("coalesce(a, b)", {"a": None, "b": "?"}, BAD),
        ("coalesce(a::INT, 0) + coalesce(b::INT, 0)", {"a": 5}, BAD),
        ("CASE WHEN a = '1' THEN b ELSE c END", {"a": 1, "b": 2}, ("2", None)),
        ("CASE WHEN a = '1' THEN b ELSE c END", {"b": 2, "c": 3}, BAD),
        ("coalesce(new.a, old.a)", {"new": {}, "old": None}, KEPT),
        ("coalesce(new.a, old.a)", {"new": {"a": None}}, (None, None)),
        ("new.a", {"new": None}, (None, None)),
        ("new.a", {"new": "?"}, KEPT),
    ],
)
def test_a_computed_column_never_takes_an_unchanged_field_for_null(read, formula, record, wanted):
    columns = {"id": "text", "n": {"type": "text", "computed": formula}}
    content = json.dumps({"id": 1} | record) + '\n{"id": 2, "new": {"other": 1}}\n'
    if wanted == BAD:
        with pytest.raises(RefusedFile, match="only some of the fields"):
            rows(read, content, columns, "a.jsonl", unchanged=("", "?"))
    else:
        assert rows(read, content, columns, "a.jsonl", unchanged=("", "?"))[0][1:] == wanted

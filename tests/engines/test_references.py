"""Finding a schema's tables in SQL."""

import pytest

from starvault.sql.references import references, replaced


def marked(statement, **options):
    return replaced(statement, lambda found: f"<{found.name}>" if found.schema.lower() == "mart" else None, **options)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (
            'FROM mart.a, "MART" . "b ""c" JOIN db.Mart.`d` ON TRUE, mart./**/e',
            'FROM <a>, <b "c> JOIN <d> ON TRUE, <e>',
        ),
        ("SELECT mart.a.x, db.mart.a.*, mart.a.s.f FROM mart.a", "SELECT <a>.x, <a>.*, <a>.s.f FROM <a>"),
        (
            "SELECT mart.a, mart.s.f FROM mart.a mart GROUP BY 1, mart.a",
            "SELECT mart.a, mart.s.f FROM <a> mart GROUP BY 1, mart.a",
        ),
        (
            "FROM (mart.a JOIN (SELECT 1, mart.x) s ON f(1, mart.y)), mart.b",
            "FROM (<a> JOIN (SELECT 1, mart.x) s ON f(1, mart.y)), <b>",
        ),
        (
            "WITH s AS (FROM x: mart.a SELECT 1, mart.b) TABLE mart.c",
            "WITH s AS (FROM x: <a> SELECT 1, mart.b) TABLE <c>",
        ),
        ("MERGE INTO mart.a t USING mart.b s ON mart.c", "MERGE INTO <a> t USING <b> s ON mart.c"),
        ("DROP VIEW IF EXISTS mart.a; SUMMARIZE mart.b", "DROP VIEW IF EXISTS <a>; SUMMARIZE <b>"),
        (r"SELECT '\', E'\'' FROM mart.a", r"SELECT '\', E'\'' FROM <a>"),
    ],
)
def test_a_table_is_found_however_it_is_written(statement, expected):
    assert marked(statement) == expected


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 'it''s FROM mart.a', $$FROM mart.a$$, $x$ $$ FROM mart.a$x$, \"FROM mart.a\" -- FROM mart.a",
        "SELECT 1 /* /* nested */ FROM mart.a */",
        "SELECT extract(year FROM mart.d), trim('x' FROM mart.t), a IS NOT DISTINCT FROM mart.a, mart.b FROM t mart",
        "SELECT mart FROM t mart, unnest(mart.list) JOIN u ON x IN [1, mart.a] ORDER BY 1 DESC, mart.a",
        "SELECT * FROM mart, smart.a, mart.other.b",
    ],
)
def test_text_comments_columns_and_aliases_are_no_tables(statement):
    assert marked(statement) == statement


def test_backslashes_may_escape_quotes():
    statement = r"SELECT '\' FROM mart.a', r'\' FROM mart.b"
    assert marked(statement, backslash_escapes=True) == r"SELECT '\' FROM mart.a', r'\' FROM <b>"


def test_a_reference_tells_whether_it_has_an_alias():
    found = references(
        'SELECT mart.a.x FROM mart.a LEFT JOIN mart.b b ON TRUE, mart.c AS c, mart.d "on", e: mart.e, mart.f'
    )
    assert [table.name for table in found if table.has_alias] == ["b", "c", "d", "e"]
    assert [table.name for table in found if table.is_qualifier] == ["a"]

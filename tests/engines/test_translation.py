"""Users' SQL gives DuckDB's values on every engine, or is refused."""

import re
from contextlib import ExitStack, closing

import pytest
from engines.constructs import AGGREGATES, AWKWARD, EXPRESSIONS, NAME_ROWS, NAMES, NESTED, ROWS, STATEMENTS, nested

from starvault import sql
from starvault.engines import Options, connect, dialect_for
from starvault.engines.translation import functions
from starvault.engines.translation.values import FUNCTIONS
from starvault.errors import EngineError, ModelError
from starvault.model.types import from_duckdb

TABLES = {table.label: table for table in (AWKWARD, NAMES)}
POSTGRES, SPARK = dialect_for("postgresql:///any"), dialect_for("delta:any")
each_dialect = pytest.mark.parametrize("dialect", [POSTGRES, SPARK], ids=["postgres", "spark"])
translated = pytest.mark.only("postgres", "spark")


def filled(address, folder):
    engine = connect(Options(address, folder), write=True)
    rows = sql.listed(
        f"({sql.listed(map(engine.cast, map(engine.literal, row), AWKWARD.columns.values()))})" for row in ROWS
    )
    with engine.transaction():
        engine.create(AWKWARD)
        engine.insert(AWKWARD, f"(SELECT * FROM (VALUES {rows}) AS v ({sql.names(AWKWARD.columns)}))")
        engine.create(NAMES)
        engine.insert(NAMES, engine.values(NAME_ROWS, NAMES.columns))
    return closing(engine)


@pytest.fixture(scope="module")
def duck(tmp_path_factory):
    with filled("reference.duckdb", tmp_path_factory.mktemp("reference")) as engine:
        yield engine


@pytest.fixture(scope="module")
def filled_once():
    """For each engine, one warehouse that all tests of this file read."""
    with ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def other(filled_once, engine_name, fresh, tmp_path):
    engines, stack = filled_once
    if engine_name not in engines:
        engines[engine_name] = stack.enter_context(filled(fresh(), tmp_path))
    return engines[engine_name]


def exactly(value):
    """Tells 0.0 from -0.0, and equates NaN with NaN."""
    return repr(value) if isinstance(value, float) else value


def differences(duck, other, expressions, rest):
    """For each expression that disagrees: the first row, with DuckDB's value and the engine's."""
    found = {}
    for start in range(0, len(expressions), 40):
        batch = expressions[start : start + 40]
        select = f"SELECT {sql.listed(batch)} FROM {AWKWARD} {rest}"
        kinds = [from_duckdb(column[1]) for column in duck.rows(f"DESCRIBE {select}")]
        cells = map(other.cast, (other.expression(text, AWKWARD.columns) for text in batch), kinds)
        rows = other.rows(
            f"SELECT {sql.aliased({f'c{n}': cell for n, cell in enumerate(cells)})} FROM {AWKWARD} {rest}"
        )
        for source, expected, got in zip(ROWS, duck.rows(select), rows, strict=False):
            for text, one, another in zip(batch, expected, got, strict=True):
                if exactly(one) != exactly(another):
                    inputs = {
                        name: cell
                        for name, cell in zip(AWKWARD.columns, source, strict=True)
                        if name in re.findall(r"\w+", text)
                    }
                    found.setdefault(text, f"{text} of {inputs}: {one!r}, not {another!r}")
        assert rows
    return "\n".join(found.values())


@translated
@pytest.mark.smoke
@pytest.mark.parametrize("family", EXPRESSIONS)
def test_expressions_agree(duck, other, family):
    assert not (found := differences(duck, other, EXPRESSIONS[family], "ORDER BY id")), found


@translated
@pytest.mark.smoke
def test_aggregates_agree(duck, other):
    for rest in ("GROUP BY part ORDER BY part", "WHERE id < 0"):
        assert not (found := differences(duck, other, AGGREGATES, rest)), found


@translated
@pytest.mark.smoke
def test_statements_agree(duck, other):
    for statement in STATEMENTS:
        expected, got = duck.query(statement), other.query(other.statement(statement, TABLES))
        assert (got.columns, list(got.rows)) == (expected.columns, list(expected.rows)), statement


@translated
@pytest.mark.smoke
def test_a_value_that_cannot_be_computed_alike_stops_the_statement(other):
    failures = {
        "CAST(s || 'x' AS BIGINT)": "cannot cast to integer",
        "CAST(i AS INTEGER)": "cannot cast to integer",
        "CAST(moment AS DATE)": "cannot cast to date",
        "TRY_CAST('0x1' || n AS BIGINT)": "only DuckDB reads.*0x1",
        "i // n": "(?i)by.zero",
    }
    for text, message in failures.items():
        with pytest.raises(EngineError, match=message):
            other.rows(f"SELECT {other.expression(text, AWKWARD.columns)} FROM {AWKWARD}")


@each_dialect
@pytest.mark.parametrize("template", NESTED)
def test_nested_calls_grow_in_proportion(template, dialect):
    texts = (nested(template, NESTED[template], depth) for depth in (6, 12))
    shallow, deep = (len(dialect.expression(text, AWKWARD.columns)) for text in texts)
    assert deep < 3 * shallow


def test_sql_that_would_grow_without_end_is_refused():
    select = f"SELECT {nested('round({} / 0.7, 2)', 'count(*)', 9)} FROM mart.names"
    with pytest.raises(ModelError, match=r"more than 2,000,000 characters.*WITH"):
        POSTGRES.statement(select, TABLES)


def test_every_allowed_function_is_compared():
    tried = " ".join([*(text for family in EXPRESSIONS.values() for text in family), *AGGREGATES, *STATEMENTS])
    allowed = {name for name in FUNCTIONS if name.isidentifier()} | functions.AGGREGATES | functions.WINDOWS
    assert allowed - set(re.findall(r"(\w+)\(", tried)) == set()


@each_dialect
@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("levenshtein(s, t)", "levenshtein()"),
        ("s[1]", "s[1]"),
        ("i & 1", "i & 1"),
        ("f % 2", "% of floats"),
        ("CAST(f AS REAL)", "write DOUBLE"),
        ("CAST(ts AS TIME)", "TIME"),
        ("ts - ts", "date_diff()"),
        ("round(f, n::INTEGER)", "must be a literal"),
        ("trunc(m, 1)", "trunc() with 2 arguments"),
        ("strftime(ts, '%U')", "%U"),
        ("date_part('century', d)", "century"),
        ("regexp_matches(s, t)", "must be a literal"),
        (r"regexp_matches(s, '\bx')", r"\b"),
        ("regexp_extract(s, 'a|ab')", "overlap"),
        ("regexp_extract(s, 'a.*?b')", "lazy"),
        ("regexp_replace(s, 'a*', 'x', 'g')", "match no characters"),
        ("s COLLATE NOCASE = t", "COLLATE"),
        ("d < 'infinity'", "years 1 to 9999"),
        ("string_agg(s)", "ORDER BY"),
    ],
)
def test_an_expression_is_refused_by_name(text, named, dialect):
    with pytest.raises(ModelError) as refusal:
        dialect.expression(text, AWKWARD.columns)
    assert named in str(refusal.value).partition("as on DuckDB")[2]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("SELECT * FROM mart.names ANTI JOIN history.awkward USING (n)", "ANTI JOIN"),
        ("SELECT * FROM mart.names NATURAL JOIN history.awkward", "NATURAL JOIN"),
        ("SELECT lag(n IGNORE NULLS) OVER (ORDER BY n) FROM mart.names", "IGNORE NULLS"),
        ("SELECT DISTINCT ON (n) name FROM mart.names", "DISTINCT ON"),
        ("SELECT n FROM mart.names GROUP BY ROLLUP (n)", "ROLLUP"),
        ("SELECT * FROM mart.names USING SAMPLE 1", "SAMPLE"),
        ("SELECT * FROM range(3)", "range(3)"),
        ("SELECT nam FROM mart.names", "nam"),
        ("DELETE FROM mart.names", "not a SELECT"),
    ],
)
def test_a_statement_is_refused_by_name(text, named):
    with pytest.raises(ModelError) as refusal:
        POSTGRES.statement(text, TABLES)
    assert named.lower() in str(refusal.value).partition("as on DuckDB")[2].lower()

"""186 real dumps of the S&P 500's members, where they lie beside the checkout."""

import random
import shutil
from pathlib import Path

import pytest
from support.folder import Folder

DATA = Path(__file__).parents[3] / "shared" / "data" / "sp500"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public data is not here")
FIGURES = """
    SELECT count(*) AS a, count(DISTINCT symbol) AS b, sum(CASE WHEN is_current THEN 1 ELSE 0 END) AS c,
           sum(CASE WHEN is_deleted THEN 1 ELSE 0 END) AS d, (SELECT count(*) FROM history.constituents) AS e,
           (SELECT count(*) FROM audit.rejects) AS f
    FROM mart.dim_company WHERE company_key <> -1"""
ROWS = [
    "SELECT symbol, name, previous_name, sector, cik, valid_from, valid_to, is_deleted FROM mart.dim_company",
    "SELECT symbol, name, sector, cik, _op, _valid_from, _row FROM history.constituents",
]


def loaded(folder, batches, **options):
    shutil.copy(DATA / "starvault.yml", folder.path / "starvault.yml")
    for batch in batches:
        for path in batch:
            shutil.copy(path, folder.landing)
        folder.load(**options)
    assert folder.rows(FIGURES) == ["1977 829 503 359 3505 8"]
    return [folder.rows(sql) for sql in ROWS]


@pytest.fixture(scope="module")
def dumps():
    return sorted(DATA.glob("*.csv"))


@pytest.fixture(scope="module")
def on_duckdb(dumps, tmp_path_factory):
    path = tmp_path_factory.mktemp("sp500")
    return loaded(Folder(path, str(path / "warehouse.duckdb")), [dumps])


def test_every_engine_gives_the_same_rows(folder, dumps, on_duckdb):
    assert loaded(folder, [dumps]) == on_duckdb


def test_newest_first(local, dumps, on_duckdb):
    assert loaded(local, [[path] for path in reversed(dumps)]) == on_duckdb


def test_shuffled(local, dumps, on_duckdb):
    shuffled = random.Random(1).sample(dumps, len(dumps))
    batches = [[path] for path in shuffled[:60]] + [shuffled[start : start + 9] for start in range(60, len(dumps), 9)]
    assert loaded(local, batches, allow_deletes=True) == on_duckdb

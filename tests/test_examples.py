"""The manual's worked examples: each page's files are loaded, and the rows that it draws must be the warehouse's.

A `yaml` block starts a project, and a `csv landing/NAME` block lands a file. A table under `<!-- TABLE -->` shows
that table's rows after a load; the comment may go on with a WHERE.
"""

import re
from pathlib import Path

import pytest
from support.folder import Folder, drawn

from starvault import sql

DOCS = Path(__file__).parents[1] / "docs"
PARTS = re.compile(
    r"^```(?P<kind>\w+) ?(?P<name>[^\n]*)\n(?P<text>.*?)^```"
    r"|^<!-- (?P<table>[^\n]*) -->\n(?P<rows>(?:\|[^\n]*\n)+)",
    re.M | re.S,
)


def cells(line):
    return [cell.strip() for cell in line.split("|")[1:-1]]


def cell(value):
    return "" if value is None else str(value).lower() if isinstance(value, bool) else drawn(value)


@pytest.mark.parametrize("page", ["history.md"])
def test_the_rows_are_as_drawn(page, tmp_path_factory, fresh):
    folder, tables = None, 0
    for part in PARTS.finditer((DOCS / page).read_text(encoding="utf-8")):
        if part["kind"] == "yaml":
            folder = Folder(tmp_path_factory.mktemp("example"), fresh())
            folder.model(part["text"])
        elif part["kind"] == "csv":
            folder.land({part["name"].removeprefix("landing/"): part["text"]})
        elif part["table"]:
            assert folder.load().warnings == []
            header, _, *rows = map(cells, part["rows"].splitlines())
            found = folder.warehouse.query(f"SELECT {sql.names(header)} FROM {part['table']}")
            assert sorted(list(map(cell, row.values())) for row in found) == sorted(rows)
            tables += 1
    assert tables > 3

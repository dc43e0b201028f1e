"""The rule of docs/vault.md, stated again with hashlib."""

import csv
import datetime as dt
import hashlib
import io
from decimal import Decimal

import pytest
import yaml

VALUES = {
    "text": ["Zoë 漢字 😀", "a||b", "^^", "back\\slash|^", "ß İ", "two\nlines"],
    "integer": [42, -7, 0, 2**63 - 1, -(2**63), 1000],
    "decimal(12,3)": [Decimal(text) for text in ("42.000", "0.500", "-0.001", "100.000", "0.000", "123456789.125")],
    "decimal(2,2)": [Decimal(text) for text in ("0.50", "-0.25", "0.00", "0.01", "0.99", "-0.10")],
    "float": [1.5, 1e10, -2.5e-7, 0.1, 0.1 + 0.2, 0.0],
    "boolean": [True, False, True, False, True, False],
    "date": [
        dt.date(2026, 1, 31),
        dt.date(1, 1, 1),
        dt.date(9999, 12, 31),
        *(dt.date(1582, 10, day) for day in (4, 10, 15)),
    ],
    "timestamp": [dt.datetime(2026, 1, 31, 0, 0, 0, micro) for micro in (0, 1, 120000, 999999, 500, 100000)],
}


def text_form(value):
    match value:
        case bool():
            return str(value).lower()
        case Decimal():
            return f"{value.normalize():f}"
        case float():
            digits, exponent = f"{value:.14e}".split("e")
            return f"{digits.rstrip('0').rstrip('.')}e{exponent}"
        case dt.datetime() if value.microsecond:
            return value.isoformat(" ").rstrip("0")
    return str(value)


def hashed(values):
    escaped = {ord(sign): "\\" + sign for sign in "\\|^"}
    parts = ["^^" if value is None else text_form(value).translate(escaped) for value in values]
    return hashlib.md5("||".join(parts).encode()).hexdigest()


def hashdiff(values):
    while values and values[-1] is None:
        values = values[:-1]
    return hashed(values)


def load(folder, columns, rows, vault):
    source = {"files": "rows*", "mode": "snapshot", "key": "id", "columns": {"id": "integer"} | columns}
    folder.model(yaml.safe_dump({"sources": {"rows": source}, "vault": vault}, sort_keys=False))
    text = io.StringIO()
    csv.writer(text).writerows([["id", *columns], *([number, *row] for number, row in enumerate(rows))])
    folder.load({"rows_2026-01-01.csv": text.getvalue()})


@pytest.mark.smoke
def test_keys_of_every_type(folder):
    columns = {f"c{number}": kind for number, kind in enumerate(VALUES)}
    rows = [*zip(*VALUES.values(), strict=True), (None, 1, *[None] * 6), [None] * 8]
    hubs = {
        "thing": {"key": list(columns), "from": {"rows": list(columns)}},
        "row": {"key": "id", "from": {"rows": "id"}},
    }
    load(
        folder,
        columns,
        rows,
        {"hubs": hubs, "links": {"both": {"source": "rows", "hubs": {"thing": list(columns), "row": "id"}}}},
    )
    assert folder.rows("SELECT thing_hk FROM vault.hub_thing") == sorted(["0" * 32, *map(hashed, rows[:-1])])
    assert folder.rows("SELECT both_hk FROM vault.link_both") == sorted(
        hashed([*row, number]) for number, row in enumerate(rows)
    )


def test_hashdiff_of_300_columns(folder):
    kinds = list(VALUES)
    columns = {f"c{number}": kinds[number % len(kinds)] for number in range(300)}
    full = [[VALUES[kind][row] for kind in columns.values()] for row in range(6)]
    rows = [*full, [None, *full[0][1:150], *[None] * 150], ["x|", *[None] * 299], [None] * 300]
    vault = {
        "hubs": {"row": {"key": "id", "from": {"rows": "id"}}},
        "satellites": {"wide": {"hub": "row", "source": "rows"}},
    }
    load(folder, columns, rows, vault)
    expected = sorted(f"{hashed([number])} {hashdiff(row)}" for number, row in enumerate(rows))
    assert folder.rows("SELECT row_hk, hashdiff FROM vault.sat_wide") == expected

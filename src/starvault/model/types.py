"""Column types: text, integer, decimal(p,s), float, boolean, date and timestamp, spelled exactly so."""

import re

Types = dict[str, str]

SIMPLE = ("text", "integer", "float", "boolean", "date", "timestamp")
DUCKDB = {"text": "VARCHAR", "integer": "BIGINT", "float": "DOUBLE"}
_DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")


def digits(kind: str) -> tuple[int, int] | None:
    """Precision and scale, if the type is a decimal."""
    found = _DECIMAL.fullmatch(kind)
    return (int(found[1]), int(found[2])) if found else None


def parse(spelling: str) -> str | None:
    """The type that a model's spelling names."""
    kind = spelling.lower().replace(" ", "")
    if size := digits(kind):
        return kind if size[1] <= size[0] and 1 <= size[0] <= 38 else None
    return kind if kind in SIMPLE else None


def in_duckdb(kind: str) -> str:
    return DUCKDB.get(kind, kind.upper())


def from_duckdb(name: str) -> str | None:
    """The type that holds values of a DuckDB type."""
    if re.fullmatch(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER", name):
        return "integer"
    alike = {"VARCHAR": "text", '"NULL"': "text", "DOUBLE": "float", "TIMESTAMP WITH TIME ZONE": "timestamp"}
    return alike.get(name) or parse(name)


def is_exact_number(kind: str) -> bool:
    return kind == "integer" or digits(kind) is not None


def widens(old: str, new: str) -> bool:
    """Whether `new` holds every value of `old`."""
    if old == new or (old, new) == ("date", "timestamp"):
        return True
    before, after = (19, 0) if old == "integer" else digits(old), digits(new)
    return bool(before and after and after[1] >= before[1] and after[0] - after[1] >= before[0] - before[1])

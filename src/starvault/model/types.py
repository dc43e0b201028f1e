"""Column types: text, integer, decimal(p,s), float, boolean, date and timestamp, spelled exactly so."""

import datetime as dt
import decimal
import math
import re
from contextlib import suppress

Types = dict[str, str]

SIMPLE = ("text", "integer", "float", "boolean", "date", "timestamp")
DUCKDB = {"text": "VARCHAR", "integer": "BIGINT", "float": "DOUBLE"}
_DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")


def digits(kind: str) -> tuple[int, int] | None:
    """Precision and scale, if the type is a decimal."""
    match = _DECIMAL.fullmatch(kind)
    return (int(match[1]), int(match[2])) if match else None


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


def holds(old: str, new: str) -> bool:
    """Whether `new` holds every value of `old`, if need be as text."""
    return new == "text" or widens(old, new)


def coerce(value: object, kind: str) -> object:
    """A Python value as one of the type. Raises ValueError if the type cannot hold it exactly."""
    if value is None:
        return None
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if kind == "text":
        return text
    if kind == "boolean" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if kind == "float" and math.isfinite(float(text)):
        return float(text)
    if kind in ("date", "timestamp"):
        time = dt.datetime.fromisoformat(text)
        time = time.astimezone(dt.UTC).replace(tzinfo=None) if time.tzinfo else time
        if kind == "timestamp" or time.time() == dt.time():
            return time if kind == "timestamp" else time.date()
    if is_exact_number(kind):
        precision, scale = digits(kind) or (19, 0)
        exactly = decimal.Context(prec=precision, traps=[decimal.Inexact, decimal.InvalidOperation])
        with suppress(ArithmeticError):
            number = exactly.quantize(decimal.Decimal(text), decimal.Decimal(1).scaleb(-scale))
            if number.is_finite() and (kind != "integer" or -(2**63) <= number < 2**63):
                return int(number) if kind == "integer" else number
    raise ValueError(value)


def is_number(kind: str) -> bool:
    return is_exact_number(kind) or kind == "float"

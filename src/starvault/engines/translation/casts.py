"""Casts between the seven types, written and implied."""

from decimal import Decimal

from starvault.engines.translation import floats, reading
from starvault.engines.translation.arguments import named_once
from starvault.engines.translation.dialect import Dialect
from starvault.engines.translation.values import NULL, Refused, Value, common_type, evaluate, type_of
from starvault.model.types import digits, is_exact_number

_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 64}


def literal(d: Dialect, duckdb_sql: str) -> Value:
    """A constant, which DuckDB itself reads."""
    typed = Value("NULL", type_of(duckdb_sql), duckdb_sql)
    if typed.type == NULL:
        return typed
    found = evaluate(duckdb_sql)
    if found is None:
        written = d.cast("NULL", typed.kind)
    elif typed.kind == "text":
        written = d.string(found)
    elif typed.kind == "boolean":
        written = str(found).upper()
    elif typed.type == "INTEGER":
        written = str(found) if found >= 0 else f"({found})"
    elif typed.kind == "float":
        written = d.double(repr(found).replace("inf", "Infinity").replace("nan", "NaN"))
    elif typed.kind == "integer" and not -(2**63) <= found < 2**63:
        raise Refused(f"{found} has more than 64 bits")
    elif typed.kind in ("date", "timestamp") and str(found)[:10] != evaluate(f"CAST({duckdb_sql} AS VARCHAR)")[:10]:
        raise Refused(f"{duckdb_sql} lies outside the years 1 to 9999")
    else:
        written = d.cast(f"'{found:f}'" if isinstance(found, Decimal) else f"'{found}'", typed.kind)
    return Value(written, typed.type, duckdb_sql)


def alike(d: Dialect, values: list[Value]) -> list[Value]:
    """The values in the one type that DuckDB would choose for them."""
    common = common_type(values)
    return [convert(d, value, common) for value in values]


def compared(d: Dialect, values: list[Value]) -> list[Value]:
    """As `alike`, but a test of equality also reads a text column as the other side's type."""
    others = [value for value in values if value.type != "VARCHAR" or value.literal]
    if any(value.type not in ("VARCHAR", NULL) for value in others):
        common = common_type(others)
        return [convert(d, value, common) for value in values]
    return alike(d, values)


def convert(d: Dialect, value: Value, target: str) -> Value:
    """An implied cast. All sizes of integer are one type here."""
    if value.type == target:
        return value
    if value.type in _BITS and target in _BITS:
        return Value(value.sql, target, value.literal and f"CAST({value.literal} AS {target})")
    return cast(d, value, target)


def cast(d: Dialect, value: Value, target: str, *, lenient: bool = False) -> Value:
    """CAST, or with `lenient` TRY_CAST, to a DuckDB type."""
    return named_once(d, [value], lambda named: _cast(d, named, target, lenient))


def _cast(d: Dialect, value: Value, target: str, lenient: bool) -> Value:
    kind = Value("", target).kind
    if kind == "integer" and target not in _BITS:
        raise Refused(f"the type {target} is not supported")
    if value.literal or value.type == NULL:
        return literal(d, f"{'TRY_' if lenient else ''}CAST({value.stand_in} AS {target})")
    if value.type == target:
        return value
    if kind == "text":
        return Value(_to_text(d, value), target)
    if value.kind == "text":
        attempt = _from_text(d, value, target)
    elif is_exact_number(kind) and value.kind not in ("date", "timestamp"):
        attempt = _to_exact(d, value, target)
    else:
        return Value(_between(d, value, kind), target)
    if lenient or _always_fits(value, target):
        return Value(attempt, target)
    failure = d.fail(f"cannot cast to {kind}: ", d.cast(value, "text"), kind)
    return Value(f"coalesce({attempt}, CASE WHEN {value} IS NOT NULL THEN {failure} END)", target)


def _range(duckdb_type: str) -> tuple[Decimal, Decimal]:
    if duckdb_type in _BITS:
        return Decimal(-(2 ** (_BITS[duckdb_type] - 1))), Decimal(2 ** (_BITS[duckdb_type] - 1) - 1)
    precision, scale = digits(duckdb_type.lower()) or (1, 0)
    return Decimal(f"-{'9' * precision}e-{scale}"), Decimal(f"{'9' * precision}e-{scale}")


def _always_fits(value: Value, target: str) -> bool:
    return value.kind not in ("text", "float") and _range(value.type)[1] <= _range(target)[1]


def _within(d: Dialect, number: str, target: str) -> str:
    """A rounded exact number in the target type, or NULL."""
    kind = Value("", target).kind
    if not d.is_postgres:
        return d.cast(f"try_cast({number} AS {'BIGINT' if target == 'HUGEINT' else target})", kind)
    low, high = _range(target)
    return f"CASE WHEN {number} BETWEEN {low:f} AND {high:f} THEN {d.cast(number, kind)} END"


def _to_exact(d: Dialect, value: Value, target: str) -> str:
    result = Value("", target)
    if value.kind == "float" and result.kind == "integer":
        whole, limit = floats.nearest_even(d, value), d.double(_range(target)[1] + 1)
        return f"CASE WHEN {whole} >= -{limit} AND {whole} < {limit} THEN {d.cast(whole, 'integer')} END"
    if value.kind == "float":
        whole = floats.nearest(d, f"({value} * {d.double(10**result.scale)})")
        precision, _ = digits(result.kind) or (0, 0)
        limit = d.double(10**precision)
        unscaled = d.cast(d.cast(whole, "integer"), "text") if precision <= 18 else floats.digits_of(d, whole)
        number = d.cast(f"{unscaled} || 'e-{result.scale}'", result.kind)
        return f"CASE WHEN abs({value}) < {limit} THEN CASE WHEN abs({whole}) < {limit} THEN {number} END END"
    number = f"CAST({value} AS int)" if value.kind == "boolean" else value.sql
    if value.scale > result.scale:
        number = f"round({number}, {result.scale})"
    return d.cast(number, result.kind) if _always_fits(value, target) else _within(d, number, target)


def _from_text(d: Dialect, text: Value, target: str) -> str:
    result = Value("", target)
    match result.kind:
        case "boolean":
            return reading.boolean(d, text)
        case "float":
            return reading.double(d, text)
        case "date" | "timestamp":
            return reading.time(d, text, result.kind)
    return _within(d, reading.exact(d, text, result.scale, integer=result.kind == "integer"), target)


def _to_text(d: Dialect, value: Value) -> str:
    if value.kind == "float":
        return floats.to_text(d, value)
    size = digits(value.kind)
    if size and size[0] == size[1]:  # DuckDB writes .50
        return f"replace({d.cast(value, 'text')}, '0.', '.')"
    return d.cast(value, "text")


def _between(d: Dialect, value: Value, kind: str) -> str:
    """The casts that cannot fail."""
    if (value.kind in ("date", "timestamp")) != (kind in ("date", "timestamp")):
        raise Refused(f"{value.kind} cannot be cast to {kind}")
    if kind == "boolean":
        return f"({value} <> 0)"
    if size := digits(value.kind):
        return floats.from_decimal(d, value, *size)
    return d.cast(f"CAST({value} AS int)" if value.kind == "boolean" else value, kind)

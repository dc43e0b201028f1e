"""Literals, and casts between the seven types, written and implied: each gives the value that DuckDB's own gives."""

import sys
from decimal import Decimal

from starvault.engines.dialect import TargetDialect
from starvault.engines.translation.values import NULL, Refused, Value, common_type, evaluate, named_once, type_of
from starvault.model.types import digits, is_exact_number

_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 64}


def literal(d: TargetDialect, duckdb_sql: str) -> Value:
    """A constant, which DuckDB itself reads."""
    typed = Value("NULL", type_of(duckdb_sql), duckdb_sql)
    if typed.type == NULL:
        return typed
    constant = evaluate(duckdb_sql)
    if constant is None:
        written = d.cast("NULL", typed.kind)
    elif typed.kind == "text":
        if "\0" in constant and not d.allows_nul:
            raise Refused(f"{d.title} has no NUL character")
        written = d.string(constant)
    elif typed.kind == "boolean":
        written = str(constant).upper()
    elif typed.type == "INTEGER":
        written = str(constant) if constant >= 0 else f"({constant})"
    elif typed.kind == "float":
        written = d.double(repr(constant).replace("inf", "Infinity").replace("nan", "NaN"))
    elif typed.kind == "integer" and not -(2**63) <= constant < 2**63:
        raise Refused(f"{constant} has more than 64 bits")
    elif typed.kind in ("date", "timestamp") and str(constant)[:10] != evaluate(f"CAST({duckdb_sql} AS VARCHAR)")[:10]:
        raise Refused(f"{duckdb_sql} lies outside the years 1 to 9999")
    else:
        written = d.cast(f"'{constant:f}'" if isinstance(constant, Decimal) else f"'{constant}'", typed.kind)
    return Value(written, typed.type, duckdb_sql)


def to_common_type(d: TargetDialect, values: list[Value]) -> list[Value]:
    """The values in the one type that DuckDB would choose for them."""
    common = common_type(values)
    return [convert(d, value, common) for value in values]


def compared(d: TargetDialect, values: list[Value]) -> list[Value]:
    """As `to_common_type`, but a test of equality also reads a text column as the other side's type."""
    others = [value for value in values if value.type != "VARCHAR" or value.literal]
    common = common_type(others if any(value.type not in ("VARCHAR", NULL) for value in others) else values)
    return [convert(d, value, common) for value in values]


def convert(d: TargetDialect, value: Value, target: str) -> Value:
    """An implied cast. All sizes of integer are one type here."""
    if value.type == target:
        return value
    if value.type in _BITS and target in _BITS:
        return Value(value.sql, target, value.literal and f"CAST({value.literal} AS {target})")
    return cast(d, value, target)


def cast(d: TargetDialect, value: Value, target: str, *, lenient: bool = False) -> Value:
    """CAST, or with `lenient` TRY_CAST, to a DuckDB type."""
    return named_once(d, [value], lambda named: _cast(d, named, target, lenient))


def _cast(d: TargetDialect, value: Value, target: str, lenient: bool) -> Value:
    kind = Value("", target).kind
    if kind == "integer" and target not in _BITS:
        raise Refused(f"the type {target} is not supported")
    if value.literal or value.type == NULL:
        return literal(d, f"{'TRY_' if lenient else ''}CAST({value.placeholder} AS {target})")
    if value.type == target:
        return value
    if kind == "text":
        return Value(_to_text(d, value), target)
    if value.kind == "text":
        attempt = _from_text(d, value, target)
    elif is_exact_number(kind) and value.kind not in ("date", "timestamp"):
        attempt = _to_exact(d, value, target)
    else:
        return Value(_plain_cast(d, value, kind), target)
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


def _within(d: TargetDialect, number: str, target: str) -> str:
    """A rounded exact number in the target type, or NULL."""
    return d.cast_or_null(number, Value("", target).kind, target, *_range(target))


def _to_exact(d: TargetDialect, value: Value, target: str) -> str:
    result = Value("", target)
    if value.kind == "float" and result.kind == "integer":
        whole, limit = d.round_even(value), d.double(_range(target)[1] + 1)
        return f"CASE WHEN {whole} >= -{limit} AND {whole} < {limit} THEN {d.cast(whole, 'integer')} END"
    if value.kind == "float":
        whole = round_half_away(d, f"({value} * {d.double(10**result.scale)})")
        precision, _ = digits(result.kind) or (0, 0)
        limit = d.double(10**precision)
        unscaled = d.cast(d.cast(whole, "integer"), "text") if precision <= 18 else _digits_of(d, whole)
        number = d.cast(f"{unscaled} || 'e-{result.scale}'", result.kind)
        return f"CASE WHEN abs({value}) < {limit} THEN CASE WHEN abs({whole}) < {limit} THEN {number} END END"
    number = f"CAST({value} AS int)" if value.kind == "boolean" else value.sql
    if value.scale > result.scale:
        number = f"round({number}, {result.scale})"
    return d.cast(number, result.kind) if _always_fits(value, target) else _within(d, number, target)


def _from_text(d: TargetDialect, text: Value, target: str) -> str:
    result = Value("", target)
    match result.kind:
        case "boolean":
            return _parse_boolean(d, text)
        case "float":
            return _parse_float(d, text)
        case "date" | "timestamp":
            return _parse_time(d, text, result.kind)
    return _within(d, _parse_exact(d, text, result), target)


def _to_text(d: TargetDialect, value: Value) -> str:
    if value.kind == "float":
        return _float_to_text(d, value)
    size = digits(value.kind)
    if size and size[0] == size[1]:  # DuckDB writes .50
        return f"replace({d.cast(value, 'text')}, '0.', '.')"
    return d.cast(value, "text")


def _plain_cast(d: TargetDialect, value: Value, kind: str) -> str:
    """The casts that cannot fail."""
    if (value.kind in ("date", "timestamp")) != (kind in ("date", "timestamp")):
        raise Refused(f"{value.kind} cannot be cast to {kind}")
    if kind == "boolean":
        return f"({value} <> 0)"
    if size := digits(value.kind):
        return _decimal_to_float(d, value, *size)
    return d.cast(f"CAST({value} AS int)" if value.kind == "boolean" else value, kind)


# Text read as another type. Each function gives NULL for text that DuckDB cannot read. The rare spellings that DuckDB
# reads and these do not stop the statement, so that no value differs silently.

_DIGITS = "[0-9]+(?:_[0-9]+)*"
_MANTISSA = f"[+-]?(?:{_DIGITS}(?:[.](?:{_DIGITS})?)?|[.]{_DIGITS})"
_NUMBER = _MANTISSA + "(?:[eE][+-]?[0-9]{1,4})?"
_RARE_NUMBER = f"{_MANTISSA}[eE][+-]?{_DIGITS}"
_RARE_INTEGER = f"{_RARE_NUMBER}|0[xX][0-9a-fA-F_]+|0[bB][01_]+"
_DAY = r"([0-9]{1,4})([-/ ])([0-9]{1,2})\2([0-9]{1,2})"
_CLOCK = r"[ T]([0-9]{1,2}):([0-9]{1,2})(?::([0-9]{1,2})(?:[.]([0-9]*))?(?:[+-][0-9]{2}(?::?[0-9]{2})?| UTC)?)?Z?\s*"
_RARE_TIME = (
    r"-?[0-9]+(?:-[0-9]{1,2}-|/[0-9]{1,2}/| [0-9]{1,2} |\\[0-9]{1,2}\\)[0-9]{1,2}"
    r"(?:[\sT]\s*[0-9]+:[\s\S]*| [(][\s\S]*)?"
    r"|-?[iI][nN][fF](?:[iI][nN][iI][tT][yY])?|[eE][pP][oO][cC][hH]"
)


def _spelled_as(d: TargetDialect, text: object, pattern: str) -> str:
    return d.regex_matches(text, rf"^\s*(?:{pattern})\s*{d.regex_end}")


def _rare_spelling(d: TargetDialect, text: object, kind: str) -> str:
    return d.fail(f"only DuckDB reads this spelling as {kind}: ", text, kind)


def _without_separators(d: TargetDialect, text: object) -> str:
    return d.regex_replace(text, r"[\s_]", "")


def _parse_boolean(d: TargetDialect, text: object) -> str:
    true = d.regex_matches(text, f"^(?:1|[tT](?:[rR][uU][eE])?|[yY](?:[eE][sS])?){d.regex_end}")
    false = d.regex_matches(text, f"^(?:0|[fF](?:[aA][lL][sS][eE])?|[nN][oO]?){d.regex_end}")
    return f"CASE WHEN {true} THEN TRUE WHEN {false} THEN FALSE END"


def _parse_exact(d: TargetDialect, text: object, result: Value) -> str:
    """A decimal of the result's scale, with as many digits as the engine has."""
    number = d.parse_decimal(_without_separators(d, text), result.scale)
    rare = _spelled_as(d, text, _RARE_INTEGER if result.kind == "integer" else _RARE_NUMBER)
    failure = _rare_spelling(d, text, f"decimal(38,{result.scale})")
    return f"CASE WHEN {_spelled_as(d, text, _NUMBER)} THEN {number} WHEN {rare} THEN {failure} END"


def _parse_float(d: TargetDialect, text: object) -> str:
    number = d.parse_float(_without_separators(d, text))
    infinity = "[iI][nN][fF](?:[iI][nN][iI][tT][yY])?"
    return f"""CASE WHEN {_spelled_as(d, text, _NUMBER)} THEN {number}
        WHEN {_spelled_as(d, text, f"[+]?{infinity}")} THEN {d.double("Infinity")}
        WHEN {_spelled_as(d, text, f"-{infinity}")} THEN {d.double("-Infinity")}
        WHEN {_spelled_as(d, text, "[+-]?[nN][aA][nN]")} THEN {d.double("NaN")}
        WHEN {_spelled_as(d, text, _RARE_NUMBER)} THEN {_rare_spelling(d, text, "float")} END"""


def _parse_time(d: TargetDialect, text: object, kind: str) -> str:
    """A date or a timestamp. As in DuckDB, an offset is dropped, and only a date may be followed by spaces."""
    spaces = r"\s*" if kind == "date" else ""
    pattern = rf"^\s*{_DAY}(?:{_CLOCK})?{spaces}{d.regex_end}"
    year, month, day, hour, minute, second = (
        d.cast(f"'0' || {d.regex_group(text, pattern, number)}", "integer") for number in (1, 3, 4, 5, 6, 7)
    )
    fraction = d.cast(f"rpad({d.regex_group(text, pattern, 8)}, 6, '0')", "integer")
    clock = f"((({hour} * 60 + {minute}) * 60 + {second}) * 1000000 + {fraction})"
    date = d.add_days(f"make_date({d.int32(year)}, {d.int32(month)}, 1)", f"({day} - 1)")
    value = date if kind == "date" else d.add_time(d.cast(date, "timestamp"), clock, "microsecond")
    rare = d.regex_matches(text, rf"^\s*(?:{_RARE_TIME}){spaces}{d.regex_end}")
    return f"""CASE WHEN {d.regex_matches(text, pattern)} THEN CASE
            WHEN {month} NOT BETWEEN 1 AND 12 OR {minute} > 59 OR {second} > 59 OR {clock} > 86400000000 THEN NULL
            WHEN {year} = 0 THEN {_rare_spelling(d, text, kind)}
            WHEN extract(DAY FROM {date}) = {day} THEN {value} END
        WHEN {rare} THEN {_rare_spelling(d, text, kind)} END"""


# Floats, rounded and written digit for digit as DuckDB does


def whole_part(decimal: object) -> str:
    return f"CASE WHEN {decimal} < 0 THEN ceil({decimal}) ELSE floor({decimal}) END"


def round_half_away(d: TargetDialect, x: object) -> str:
    """Halves go away from zero."""
    even = d.round_even(x)
    return f"CASE WHEN abs({x} - {even}) = 0.5 THEN {x} + sign({x}) / 2 ELSE {even} END"


def _split_float(x: str) -> tuple[str, str]:
    """Dekker's split into two floats of 26 bits, whose products are exact."""
    high = f"({x} * 134217729 - ({x} * 134217729 - {x}))"
    return high, f"({x} - {high})"


def round_float(d: TargetDialect, x: object, places: int) -> str:
    """By the float's exact value: 25.575 is a little less than that, though 25.575 * 100 comes out as 2557.5."""
    factor = d.double(10 ** abs(places))
    there, back = "*/" if places > 0 else "/*"
    shifted = f"({x} {there} {factor})"
    if places > 0:
        (a, b), (c, e) = _split_float(f"abs({x})"), _split_float(factor)
        is_less = f"{a} * {c} - abs({shifted}) + {a} * {e} + {b} * {c} + {b} * {e} < 0"
    else:
        is_less = f"abs({x}) < abs({shifted}) * {factor}"
    return f"""CASE WHEN abs({x}) >= {d.double(sys.float_info.max / 10 ** max(places, 0))} THEN {x}
        WHEN abs({shifted} - {d.round_even(shifted)}) <> 0.5 THEN {d.round_even(shifted)} {back} {factor}
        WHEN {is_less} THEN {d.trunc(shifted)} {back} {factor}
        ELSE ({shifted} + sign({x}) / 2) {back} {factor} END"""


def is_negative(d: TargetDialect, x: object) -> str:
    """True of -0.0 as well."""
    return f"({d.cast(x, 'text')} LIKE '-%')"


def _decimal_to_float(d: TargetDialect, x: object, precision: int, scale: int) -> str:
    """Past 53 bits, DuckDB converts the whole part and the fraction apart."""
    plain = d.cast(x, "float")
    if precision <= 15 or not scale:
        return plain
    whole = d.cast(whole_part(x), "float")
    fraction = d.cast(f"{x} % {d.cast(1, 'decimal(1,0)')}", "float")
    return f"CASE WHEN abs({plain}) <= {d.double(2**53 / 10**scale)} THEN {plain} ELSE {whole} + {fraction} END"


def _digits_of(d: TargetDialect, whole: object) -> str:
    """Every digit of a float without a fraction, as text. Both engines' casts keep only the leading ones."""
    base = 2**62
    high = d.trunc(f"({whole} / {d.double(base)})")
    low = d.cast(f"{whole} - {high} * {d.double(base)}", "integer")
    exact = f"{d.cast(d.cast(high, 'integer'), 'decimal(19,0)')} * {base} + {low}"
    return d.cast(d.cast(exact, "decimal(38,0)"), "text")


def _float_to_text(d: TargetDialect, x: object) -> str:
    """The fewest digits that tell the float from all others; with an exponent outside 0.0001 to 1e16."""
    tries = " ".join(
        f"WHEN abs({x}) < {d.double('1.797693134862315e308')} "
        f"AND {d.cast(d.scientific(x, places), 'float')} = {x} THEN {d.scientific(x, places)}"
        for places in (0, 14, 15)
    )
    shortest = f"CASE {tries} ELSE {d.scientific(x, 16)} END"
    positional = d.cast(d.cast(shortest, "decimal(38,21)"), "text")
    return f"""CASE WHEN {x} IS NULL THEN NULL
        WHEN {x} = {d.double("NaN")} THEN {d.string("nan")}
        WHEN {x} = {d.double("Infinity")} THEN 'inf'
        WHEN {x} = {d.double("-Infinity")} THEN '-inf'
        WHEN {x} = 0 THEN CASE WHEN {is_negative(d, x)} THEN '-0.0' ELSE '0.0' END
        WHEN abs({x}) >= {d.double("1e-4")} AND abs({x}) < {d.double("1e16")}
        THEN {d.regex_replace(d.regex_replace(positional, "0+$", ""), "[.]$", ".0")}
        ELSE {d.regex_replace(shortest, "[.]?0*e", "e")} END"""

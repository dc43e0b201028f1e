"""Arithmetic. A decimal result is cast to the type that DuckDB gives it."""

from starvault.engines.translation import floats
from starvault.engines.translation.casts import convert
from starvault.engines.translation.dialect import Dialect
from starvault.engines.translation.functions import AS_GIVEN, AS_RESULT, function, spelled
from starvault.engines.translation.values import Refused, Value, evaluate, result_type
from starvault.model.types import digits, is_exact_number

spelled("abs", "abs({})", "abs({})", AS_RESULT)
spelled("isnan", "({} = 'NaN')", "({} = double('NaN'))", "DOUBLE")
spelled("isinf", "(abs({}) = 'Infinity')", "(abs({}) = double('Infinity'))", "DOUBLE")
spelled("isfinite", "(abs({}) < 'Infinity')", "(abs({}) < double('Infinity'))", "DOUBLE")


def operands(d: Dialect, operator: str, *values: Value) -> list[Value]:
    """Exact numbers stay as they are; anything else takes the result's type."""
    result = result_type(operator, values)
    return [
        value if result != "DOUBLE" and is_exact_number(value.kind) else convert(d, value, result) for value in values
    ]


def _size(value: Value) -> tuple[int, int]:
    if size := digits(value.kind):
        return size
    return (len(str(abs(evaluate(value.literal) or 0))) if value.literal else 20), 0


def arithmetic(d: Dialect, operator: str, left: Value, right: Value) -> str:
    left, right = operands(d, operator, left, right)
    if not d.is_postgres and (left.scale or right.scale):
        return _keeping_scale(d, operator, left, right)
    return f"({left} {operator} {right})"


def _keeping_scale(d: Dialect, operator: str, left: Value, right: Value) -> str:
    """Where a result could pass 38 digits Spark drops decimal places, down to 6. Whole numbers have none to drop."""
    (p1, s1), (p2, s2) = _size(left), _size(right)
    scale = s1 + s2 if operator == "*" else max(s1, s2)
    precision = p1 + p2 + 1 if operator == "*" else max(p1 - s1, p2 - s2) + scale + 1
    if precision <= 38 or scale <= 6 or operator == "%":
        return f"({left} {operator} {right})"

    def unscaled(value: Value) -> str:
        shift = value.scale if operator == "*" else scale
        return d.cast(f"{d.cast(value, 'text')} || 'e{shift}'", "decimal(38,0)")

    whole = d.cast(f"{unscaled(left)} {operator} {unscaled(right)}", "text")
    return d.cast(f"{whole} || 'e-{scale}'", f"decimal(38,{scale})")


@function("/", "DOUBLE")
def divide(d: Dialect, left: Value, right: Value) -> str:
    """Division by zero gives an infinity, or NaN."""
    if right.literal and evaluate(right.literal):
        return f"({left} / {right})"
    infinity = f"CASE WHEN {floats.is_negative(d, right)} THEN {d.double('-Infinity')} ELSE {d.double('Infinity')} END"
    return f"CASE WHEN {right} = 0 THEN {left} * {infinity} ELSE {left} / nullif({right}, 0) END"


@function("// divide", AS_RESULT)
def integer_divide(d: Dialect, left: Value, right: Value) -> str:
    return d.quotient(left, right) if left.kind == "integer" else f"({left} / {right})"


@function("% mod", AS_GIVEN)
def remainder(d: Dialect, left: Value, right: Value) -> str:
    left, right = operands(d, "%", left, right)
    if left.kind == "float":
        raise Refused("% of floats is not supported: cast them to decimal")
    return f"({left} % {right})"


@function("sign", AS_GIVEN)
def sign(d: Dialect, number: Value) -> str:
    positive = f"{number} > 0" + (f" AND {number} <> {d.double('NaN')}" if number.kind == "float" else "")
    return f"CASE WHEN {positive} THEN 1 WHEN {number} < 0 THEN -1 WHEN {number} IS NOT NULL THEN 0 END"


@function("sqrt", "DOUBLE")
def sqrt(d: Dialect, number: Value) -> str:
    return f"CASE WHEN {number} < 0 THEN {d.double('NaN')} ELSE sqrt({number}) END"


@function("floor", AS_GIVEN)
def floor(d: Dialect, number: Value) -> str:
    return f"floor({number})" if digits(number.kind) else floats.floor(d, convert(d, number, "DOUBLE"))


@function("ceil ceiling", AS_GIVEN)
def ceil(d: Dialect, number: Value) -> str:
    return f"ceil({number})" if digits(number.kind) else floats.ceil(d, convert(d, number, "DOUBLE"))


@function("trunc", AS_GIVEN)
def trunc(d: Dialect, number: Value) -> str:
    if digits(number.kind):
        return f"CASE WHEN {number} < 0 THEN ceil({number}) ELSE floor({number}) END"
    return number.sql if number.kind == "integer" else floats.trunc(d, convert(d, number, "DOUBLE"))


@function("round", AS_GIVEN)
def round_(d: Dialect, number: Value, places: Value | None = None) -> str:
    count = int(places.constant("the number of places in round()")) if places else 0
    if is_exact_number(number.kind):
        wide = d.cast(number, "decimal(20,0)") if number.kind == "integer" else number
        return number.sql if count >= number.scale else f"round({wide}, {count})"
    number = convert(d, number, "DOUBLE")
    if not count:
        return floats.nearest(d, number)
    if abs(count) > 22:
        raise Refused("round() of a float takes at most 22 places")
    return floats.rounded(d, number, count)

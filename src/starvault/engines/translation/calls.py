"""A call of a function or an operator, on translated arguments."""

import inspect
from itertools import chain, repeat

from starvault import sql
from starvault.engines.translation import numbers, patterns, strings, times
from starvault.engines.translation.arguments import named_once
from starvault.engines.translation.casts import alike, compared, convert, literal
from starvault.engines.translation.dialect import Dialect
from starvault.engines.translation.functions import AS_GIVEN, AS_RESULT, FUNCTIONS
from starvault.engines.translation.values import NULL, Interval, Refused, Value, result_type
from starvault.model.types import is_exact_number

__all__ = ["call", "patterns", "strings", "typed"]  # importing these two puts their functions on the allow-list


def typed(d: Dialect, computed: str, duckdb_type: str) -> Value:
    """Engines choose other sizes and scales than DuckDB does."""
    value = Value(computed, duckdb_type)
    return Value(d.cast(computed, value.kind), duckdb_type) if is_exact_number(value.kind) else value


def call(d: Dialect, name: str, arguments: list[Value]) -> Value:
    if name in ("coalesce", "ifnull", "greatest", "least"):
        values = alike(d, arguments)
        if values[0].type == "INTERVAL":
            raise Refused(f"{name}() of intervals is not supported")
        chosen = f"{name.replace('ifnull', 'coalesce')}({sql.listed(map(str, values))})"
        return Value(chosen if values[1:] else values[0].sql, values[0].type)
    return named_once(d, arguments, lambda *named: _call(d, name, list(named)))


def _call(d: Dialect, name: str, arguments: list[Value]) -> Value:
    if name == "nullif" and len(arguments) == 2:
        left, right = compared(d, arguments)
        return Value(f"CASE WHEN {left} = {right} THEN NULL ELSE {arguments[0]} END", arguments[0].type)
    if name == "date" and len(arguments) == 1:
        return convert(d, arguments[0], "DATE")
    if name == "chr" and len(arguments) == 1:
        return literal(d, f"chr({arguments[0].constant('the argument of chr()')})")
    if name.startswith("to_") and name[3:-1] in times.UNITS and [value.kind for value in arguments] == ["integer"]:
        return times.interval(d.cast(arguments[0], "integer"), name[3:-1])
    if name in ("+", "-", "*", "date_add") and len(arguments) == 2:
        return _arithmetic(d, name.replace("date_add", "+"), *arguments)
    if name not in FUNCTIONS:
        raise Refused(f"the function {name}() is not supported")
    result = result_type(name, arguments)
    if result == NULL:
        return literal(d, "NULL")
    function = FUNCTIONS[name]
    takes = (result if wanted == AS_RESULT else wanted for wanted in chain(function.takes, repeat(function.takes[-1])))
    values = [
        value if wanted == AS_GIVEN else convert(d, value, wanted)
        for value, wanted in zip(arguments, takes, strict=False)
    ]
    try:
        inspect.signature(function.translate).bind(d, *values)
    except TypeError:
        raise Refused(f"{name}() with {len(values)} argument{'s' * (len(values) != 1)} is not supported") from None
    return typed(d, function.translate(d, *values), result)


def _arithmetic(d: Dialect, operator: str, left: Value, right: Value) -> Value:
    result = result_type(operator, [left, right])
    if NULL in (result, left.type, right.type):
        return literal(d, f"CAST(NULL AS {result})" if result != NULL else "NULL")
    if operator != "-" and (isinstance(left, Interval) or right.type == "DATE"):
        left, right = right, left
    if isinstance(right, Interval) and operator == "*" and left.kind == "integer":
        return times.scaled(d, right, left)
    if isinstance(right, Interval) and operator != "*":
        span = times.scaled(d, right, -1) if operator == "-" else right
        return Value(times.shifted(d, convert(d, left, "TIMESTAMP"), span), result)
    if result == "INTERVAL":
        raise Refused("an interval as a result is not supported: use date_diff()")
    if result == "DATE":
        return Value(times.add_days(d, left, f"{operator}{right}"), result)
    if "DATE" in (left.type, right.type):
        return Value(times.days_between(d, convert(d, right, "DATE"), convert(d, left, "DATE")), result)
    return typed(d, numbers.arithmetic(d, operator, left, right), result)

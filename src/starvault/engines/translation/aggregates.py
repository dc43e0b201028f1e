"""Aggregate and window functions."""

from dataclasses import dataclass, replace

from starvault import sql
from starvault.engines.translation.calls import typed
from starvault.engines.translation.casts import convert
from starvault.engines.translation.dialect import Dialect
from starvault.engines.translation.values import Refused, Value, result_type

EXTREMES = {"arg_max": "max", "max_by": "max", "arg_min": "min", "min_by": "min"}
AGGREGATES = {"count", "sum", "min", "max", "avg", "mean", "bool_and", "bool_or", "string_agg", *EXTREMES}
WINDOWS = {"row_number", "rank", "dense_rank", "ntile", "lag", "lead", "first_value", "last_value"}


@dataclass(frozen=True)
class Rows:
    """The rows that a function reads, as translated clauses."""

    distinct: bool = False
    order: str = ""
    where: str = ""
    over: str = ""

    def call(self, name: str, value: object, inside: str = "", after: str = "") -> str:
        where = f" FILTER (WHERE {self.where})" if self.where else ""
        if self.where and self.over:  # Spark has no FILTER on a window
            value, where = f"CASE WHEN {self.where} THEN {value} END", ""
        return f"{name}({'DISTINCT ' * self.distinct}{value}{inside}){after}{where}{self.over}"


def aggregate(d: Dialect, name: str, arguments: list[Value], rows: Rows) -> Value:
    result = result_type(name, arguments)
    if rows.over and (rows.distinct or name in ("string_agg", *EXTREMES)):
        raise Refused(f"{'DISTINCT' if rows.distinct else f'{name}()'} over a window is not supported")
    if name == "string_agg":
        return Value(_string_agg(d, arguments, rows), result)
    if len(arguments) > (2 if name in EXTREMES else 1):
        raise Refused(f"{name}() with {len(arguments)} arguments is not supported")
    if name == "count":
        return Value(rows.call("count", arguments[0] if arguments else 1), result)
    value = arguments[0]
    if name in EXTREMES:
        return Value(_extreme(d, EXTREMES[name], value, arguments[1], rows), result)
    if name in ("avg", "mean"):
        if result != "DOUBLE":
            raise Refused(f"{name}() of a {value.kind} is not supported")
        return Value(
            _average(d, aggregate(d, "sum", arguments, rows), f"nullif({rows.call('count', value)}, 0)"), result
        )
    if name == "sum" and value.kind == "boolean":
        value = convert(d, value, "BIGINT")
    elif name == "sum" and value.scale:  # Spark's sum has only ten more digits than its argument
        value = Value(d.cast(value, result.lower()), result)
    elif value.kind == "boolean":
        name = {"min": "bool_and", "max": "bool_or"}.get(name, name)
    return typed(d, rows.call(name, value), result)


def _average(d: Dialect, total: Value, count: str) -> str:
    """The float nearest to the exact quotient. The engines' own averages stop at a few decimal places."""
    if total.kind == "float":
        return f"({total} / {count})"
    if d.is_postgres:
        return d.cast(f"CAST({total} AS numeric(120,80)) / {count}", "float")
    text = d.cast(total, "text")
    shift = f"({total.scale} + greatest(31 - length({text}), 0))"
    quotient = d.cast(f"{text} || 'e' || {shift}", "decimal(38,0)") + f" / {count}"
    return d.cast(f"{d.cast(quotient, 'text')} || 'e-' || {shift}", "float")


def _string_agg(d: Dialect, arguments: list[Value], rows: Rows) -> str:
    if not rows.order:
        raise Refused("string_agg() needs ORDER BY inside its brackets")
    text = convert(d, arguments[0], "VARCHAR")
    if rows.distinct and rows.order.rsplit(" ", 3)[0] != text.sql:
        raise Refused("string_agg(DISTINCT …) must be ordered by the text that it joins")
    separator = d.string(arguments[1].constant("the separator of string_agg()") if arguments[1:] else ",")
    return d.either(
        rows.call("string_agg", text, f", {separator} ORDER BY {rows.order}"),
        rows.call("listagg", text, f", {separator}", f" WITHIN GROUP (ORDER BY {rows.order})"),
    )


def _extreme(d: Dialect, end: str, value: Value, by: Value, rows: Rows) -> str:
    """DuckDB passes over the rows in which either is NULL."""
    known = sql.all_of([f"{value} IS NOT NULL", f"{by} IS NOT NULL", rows.where or "TRUE"])
    rows = replace(rows, where=known, distinct=False)
    order = f" ORDER BY {by} {'DESC' if end == 'max' else 'ASC'}"
    return d.either(f"({rows.call('array_agg', value, order)})[1]", rows.call(f"{end}_by", value, f", {by}"))


def window(d: Dialect, name: str, arguments: list[Value], rows: Rows) -> Value:
    if rows != Rows(over=rows.over) or "ORDER BY" not in rows.over:
        raise Refused(f"{name}() needs OVER (… ORDER BY …), and no other clause")
    result = result_type(name, arguments, " OVER ()")
    cells = [str(value) for value in arguments]
    if name == "ntile" or (name in ("lag", "lead") and arguments[1:]):
        position = int(name != "ntile")
        cells[position] = str(int(arguments[position].constant(f"the count of {name}()")))
    if name in ("lag", "lead"):
        for position in range(0, len(arguments), 2):
            cells[position] = typed(d, convert(d, arguments[position], result).sql, result).sql
    return typed(d, rows.call(name, sql.listed(cells)), result)

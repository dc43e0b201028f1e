"""Rewrites a call of an aggregate function, so that the order in which rows are read cannot change its result.

Ties go by the row's key, and floats are added as integers. Where it can, it also says how the result is merged from
partial ones. All of this is DuckDB's SQL, as text.
"""

import re
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import duckdb
from msgspec import Struct

from starvault import sql

MERGED_BY = {"count": "sum", "count_star": "sum", "count_if": "sum", "countif": "sum", "sum": "sum"}
MERGED_BY |= {name: name for name in ("min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor")}
IN_ANY_ORDER = {*MERGED_BY, "avg", "mean", "median", "mad", "quantile", "quantile_cont", "quantile_disc", "histogram"}
EXTREMES = {"arg_max": "max", "argmax": "max", "max_by": "max", "arg_min": "min", "argmin": "min", "min_by": "min"}
WEIGHTED = "(sum(({0}) * ({1})) / sum(CASE WHEN ({0}) IS NOT NULL THEN {1} ELSE 0 END))"
MACROS = dict.fromkeys(("geomean", "geometric_mean"), "exp(avg(ln({0})))")
MACROS |= dict.fromkeys(("weighted_avg", "wavg"), WEIGHTED)

# A float is cut into integers of 62 bits, which count these powers of two. They hold all 53 bits of any float
# from about 1e-31 to 1e28.
BITS, UNITS = 62, (31, -31, -93, -155)
SMALLEST, LARGEST = 2.0 ** (UNITS[-1] + 52), 2.0 ** (UNITS[0] + BITS)


class Call(NamedTuple):
    """`name(DISTINCT arguments ORDER BY order) suffix`, where the suffix may be FILTER or WITHIN GROUP."""

    name: str
    distinct: bool
    arguments: list[str]
    order: str
    suffix: str

    def __str__(self) -> str:
        order = f" ORDER BY {self.order}" if self.order else ""
        return f"{self.name}({'DISTINCT ' * self.distinct}{sql.listed(self.arguments)}{order}) {self.suffix}".rstrip()

    def of(self, name: str, *arguments: str) -> str:
        """Another function of the same rows."""
        return str(self._replace(name=name, arguments=list(arguments), order=""))


class Rewritten(Struct):
    sql: str
    operands: dict[str, str] = {}  # columns that each row gets first; see `derivation.Operand`
    ranks: dict[str, str] = {}
    partials: dict[str, str] = {}
    merge: str = ""
    distinct: str | None = None


def split(text: str) -> Call:
    """The parts of a call's text."""
    source = text.encode()
    starts = [offset for offset, _ in duckdb.tokenize(text)]
    tokens = [source[start:end].decode() for start, end in zip(starts, [*starts[1:], len(source)], strict=True)]
    name = re.findall(r"\w+", tokens[[token[0] for token in tokens].index("(") - 1])[0].lower()
    parts: list[str] = []
    depth, distinct, order_at = 0, False, None
    for number, token in enumerate(tokens):
        word = re.split(r"\W", token)[0].upper() or token[0]
        depth -= word in ")]}"
        if depth == 0 and word == ")":
            order = "".join(tokens[order_at + 2 : number]) if order_at else ""
            arguments = [part for part in parts if part.strip()]
            return Call(name, distinct, arguments, order, "".join(tokens[number + 1 :]).strip())
        if depth == 0 or order_at:
            parts = parts or [""]
        elif depth == 1 and word == "ORDER":
            order_at = number
        elif depth == 1 and word == ",":
            parts.append("")
        elif parts == [""] and word in ("DISTINCT", "ALL"):
            distinct = word == "DISTINCT"
        else:
            parts[-1] += token
        depth += word in "([{"
    raise ValueError(text)


def rewrite(call: Call, type_of: Callable[[str], str], ties: Sequence[str], *, mergeable: bool) -> Rewritten:
    """`type_of` gives an argument's type in DuckDB, and `ties` are the columns that tell the rows apart."""
    name, arguments = call.name, call.arguments
    if call.suffix.upper().startswith("WITHIN"):
        return Rewritten(str(call))
    if name in ("sum", "avg", "mean") and (kind := type_of(arguments[0])) in ("DOUBLE", "FLOAT"):
        return _of_floats(call)
    if name in ("avg", "mean") and mergeable and re.match(r"DECIMAL|U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?$", kind):
        return _exact_average(call, int(kind.partition(",")[2].rstrip(")") or 0))
    if name in MERGED_BY and len(arguments) < 2:
        return _from_partials(call, lambda call, merged: merged(call.of(name, *call.arguments), MERGED_BY[name]))
    if name in IN_ANY_ORDER:
        return Rewritten(str(call))
    if name in EXTREMES and len(arguments) == 2 and not (call.order or call.distinct):
        return _extreme(call)
    last = (arguments if not call.order else []) if call.distinct else map(sql.quote, ties)
    return Rewritten(str(call._replace(order=sql.listed(call.order, last))))


def named(purpose: str, text: str) -> str:
    """A column's name that is the same for the same text."""
    return f"_{purpose}_{zlib.crc32(text.encode()):08x}"


Merged = Callable[[str, str], str]  # stands for a simple call, given the function that merges its partial results


def _from_partials(call: Call, formula: Callable[[Call, Merged], str], value: str | None = None) -> Rewritten:
    """An aggregate that is a formula of simple ones. With `value`, that is computed once a row, as their argument."""
    operands, distinct = {}, None
    if call.distinct and MERGED_BY.get(call.name) not in (None, "sum", "bit_xor"):
        call = call._replace(distinct=False)
    if value or call.distinct:
        value = value or call.arguments[0]
        if condition := re.fullmatch(r"(?is)FILTER\s*\(\s*(?:WHERE\b)?(.*)\)", call.suffix):
            value, call = f"CASE WHEN {condition[1]} THEN {value} END", call._replace(suffix="")
        operand = named("value", value)
        operands, distinct = {operand: value}, operand if call.distinct else None
        call = call._replace(arguments=[sql.quote(operand)])
    partials: dict[str, str] = {}

    def merged(partial: str, function: str) -> str:
        partials[name := named("partial", partial)] = partial
        return f'{function}("{name}")'

    merge = formula(call, merged)
    return Rewritten(formula(call, lambda partial, _: partial), operands, {}, partials, merge, distinct)


def _exact_average(call: Call, scale: int) -> Rewritten:
    """One division of whole numbers, which gives the float nearest to the quotient."""

    def formula(call: Call, merged: Merged) -> str:
        value = call.arguments[0]
        total = merged(call.of("sum", f"CAST({value} AS DECIMAL(38,{scale}))"), "sum")
        count = merged(call.of("count", value), "sum")
        return f"(CAST({total} * {10**scale} AS DOUBLE) / (CAST({count} AS DOUBLE) * {10**scale}))"

    return _from_partials(call, formula)


def _of_floats(call: Call) -> Rewritten:
    """Adding floats rounds at each step, but adding their bits as integers does not."""
    if call.distinct:
        return Rewritten(str(call._replace(order=call.arguments[0])))

    def formula(call: Call, merged: Merged) -> str:
        value, total = call.arguments[0], "0"
        fits = f"abs({value}) >= {SMALLEST!r} AND abs({value}) < {LARGEST!r}"
        for unit in reversed(UNITS):
            own, higher = (f"trunc({value} * {2.0**-power:.17e})" for power in (unit, unit + BITS))
            bits = f"CAST(CASE WHEN {fits} THEN {own} - {higher} * {2.0**BITS:.17e} ELSE 0 END AS BIGINT)"
            added = merged(call.of("sum", f"CAST({bits} AS DECIMAL(38,0))"), "sum")
            total = f"(CAST({added} AS DOUBLE) * {2.0**unit:.17e} + {total})"
        total = f"({merged(call.of('sum', f'CASE WHEN {fits} THEN 0 ELSE {value} END'), 'sum')} + {total})"
        return total if call.name == "sum" else f"({total} / {merged(call.of('count', value), 'sum')})"

    return _from_partials(call, formula, f"CAST({call.arguments[0]} AS DOUBLE)")


def _extreme(call: Call) -> Rewritten:
    """Of rows that tie, `arg_max` takes the highest key and `arg_min` the lowest."""
    (value, by), end = call.arguments, EXTREMES[call.name]
    rank = named("rank", by)
    winner = call.of(f"arg_{end}", value, f'"{rank}"')
    place = call.of(end, f'CASE WHEN ({value}) IS NOT NULL THEN "{rank}" END')
    partials = {named("partial", partial): partial for partial in (winner, place)}
    return Rewritten(winner, {}, {rank: by}, partials, f"arg_{end}({sql.names(partials)})")

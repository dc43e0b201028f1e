"""Floats, rounded and written digit for digit as DuckDB does."""

import sys

from starvault.engines.translation.dialect import Dialect


def nearest_even(d: Dialect, x: object) -> str:
    return d.either(f"round({x})", f"rint({x})")


def floor(d: Dialect, x: object) -> str:
    return d.either(f"floor({x})", f"CASE WHEN rint({x}) > {x} THEN rint({x}) - 1 ELSE rint({x}) END")


def ceil(d: Dialect, x: object) -> str:
    return d.either(f"ceil({x})", f"(-{floor(d, f'(-{x})')})")


def trunc(d: Dialect, x: object) -> str:
    return d.either(f"trunc({x})", f"CASE WHEN {x} < 0 THEN {ceil(d, x)} ELSE {floor(d, x)} END")


def nearest(d: Dialect, x: object) -> str:
    """Halves go away from zero."""
    even = nearest_even(d, x)
    return f"CASE WHEN abs({x} - {even}) = 0.5 THEN {x} + sign({x}) / 2 ELSE {even} END"


def _halves(x: str) -> tuple[str, str]:
    """Dekker's split into two floats of 26 bits, whose products are exact."""
    high = f"({x} * 134217729 - ({x} * 134217729 - {x}))"
    return high, f"({x} - {high})"


def rounded(d: Dialect, x: object, places: int) -> str:
    """By the float's exact value: 25.575 is a little less than that, though 25.575 * 100 comes out as 2557.5."""
    factor = d.double(10 ** abs(places))
    there, back = "*/" if places > 0 else "/*"
    shifted = f"({x} {there} {factor})"
    if places > 0:
        (a, b), (c, e) = _halves(f"abs({x})"), _halves(factor)
        is_less = f"{a} * {c} - abs({shifted}) + {a} * {e} + {b} * {c} + {b} * {e} < 0"
    else:
        is_less = f"abs({x}) < abs({shifted}) * {factor}"
    return f"""CASE WHEN abs({x}) >= {d.double(sys.float_info.max / 10 ** max(places, 0))} THEN {x}
        WHEN abs({shifted} - {nearest_even(d, shifted)}) <> 0.5 THEN {nearest_even(d, shifted)} {back} {factor}
        WHEN {is_less} THEN {trunc(d, shifted)} {back} {factor}
        ELSE ({shifted} + sign({x}) / 2) {back} {factor} END"""


def is_negative(d: Dialect, x: object) -> str:
    """True of -0.0 as well."""
    return f"({d.cast(x, 'text')} LIKE '-%')"


def from_decimal(d: Dialect, x: object, precision: int, scale: int) -> str:
    """Past 53 bits, DuckDB converts the whole part and the fraction apart."""
    plain = d.cast(x, "float")
    if precision <= 15 or not scale:
        return plain
    whole = d.cast(d.either(f"trunc({x})", f"CASE WHEN {x} < 0 THEN ceil({x}) ELSE floor({x}) END"), "float")
    fraction = d.cast(f"{x} % {d.cast(1, 'decimal(1,0)')}", "float")
    return f"CASE WHEN abs({plain}) <= {d.double(2**53 / 10**scale)} THEN {plain} ELSE {whole} + {fraction} END"


def digits_of(d: Dialect, whole: object) -> str:
    """Every digit of a float without a fraction, as text. Both engines' casts keep only the leading ones."""
    base = 2**62
    high = trunc(d, f"({whole} / {d.double(base)})")
    low = d.cast(f"{whole} - {high} * {d.double(base)}", "integer")
    exact = f"{d.cast(d.cast(high, 'integer'), 'decimal(19,0)')} * {base} + {low}"
    return d.cast(d.cast(exact, "decimal(38,0)"), "text")


def to_text(d: Dialect, x: object) -> str:
    """The fewest digits that tell the float from all others; with an exponent outside 0.0001 to 1e16."""

    def scientific(places: int) -> str:
        return d.either(f"ltrim(to_char({x}, '9.{'9' * places}EEEE'))", f"format_string('%.{places}e', {x})")

    tries = " ".join(
        f"WHEN abs({x}) < {d.double('1.797693134862315e308')} AND {d.cast(scientific(places), 'float')} = {x}"
        f" THEN {scientific(places)}"
        for places in (0, 14, 15)
    )
    shortest = f"CASE {tries} ELSE {scientific(16)} END"
    positional = d.cast(d.cast(shortest, "decimal(38,21)"), "text")
    return f"""CASE WHEN {x} IS NULL THEN NULL
        WHEN {x} = {d.double("NaN")} THEN {d.string("nan")}
        WHEN {x} = {d.double("Infinity")} THEN 'inf'
        WHEN {x} = {d.double("-Infinity")} THEN '-inf'
        WHEN {x} = 0 THEN CASE WHEN {is_negative(d, x)} THEN '-0.0' ELSE '0.0' END
        WHEN abs({x}) >= {d.double("1e-4")} AND abs({x}) < {d.double("1e16")}
        THEN {d.replace_all(d.replace_all(positional, "0+$", ""), "[.]$", ".0")}
        ELSE {d.replace_all(shortest, "[.]?0*e", "e")} END"""

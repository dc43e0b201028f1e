"""How numbers are written, and which of them a type holds exactly."""

from collections.abc import Callable
from functools import partial

from starvault import sql
from starvault.model.types import digits, in_duckdb
from starvault.sources.files.spelling import Spelling, let, matches

MINUS = "\u2212"
GAPS = " \u00a0\u202f'\u2019"  # between thousands
EXPONENT = r"[eE][-+]?\d{1,3}"
SHORTENED_FROM = 12  # digits, from which Excel writes a number with an exponent
GROUPED_BY_ONE_POINT = r"[^\d.]*[1-9]\d{0,2}\.\d{3}[^\d.,]*"


def typed(number: str) -> str:
    """A cell for a number that a file stores as one. With an exponent, its point is the mark in any spelling."""
    return f"{number}e0" if "." in number and "e" not in number.lower() else number


def _read(text: str, mark: str, lone_point: bool) -> str:
    """The number as digits with a sign, a point and an exponent."""
    group = "." if mark == "," else ","
    whole = rf"\d+|[1-9]\d{{0,2}}(?:(?:[{group}]\d{{3}})+|(?:[{GAPS}]\d{{3}})+)"
    if mark == ".":
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    size = rf"(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+|\d+(?:[{mark}]\d*)?{EXPONENT})"
    fits = matches(text, rf"[-+{MINUS}]?{size}|{size}-|\({size}\)")
    if mark == "," and lone_point:
        fits += f" AND NOT {matches(text, GROUPED_BY_ONE_POINT)}"
    negative = f"regexp_matches({text}, '^[-({MINUS}]|-$')"
    bare = f"translate(trim({text}, '-+(){MINUS}'), {sql.string(mark + group + GAPS)}, '.')"
    scientific = matches(text, rf"-?\d+\.\d+{EXPONENT}")
    return f"CASE WHEN {scientific} THEN {text} WHEN {fits} THEN if({negative}, '-', '') || {bare} END"


def spellings(decimal: str | None, lone_point: bool) -> list[Spelling]:
    def read(mark: str) -> Callable[[str], str]:
        return partial(_read, mark=mark, lone_point=lone_point and not decimal)

    point = Spelling("1,234.50", read("."), ".", to_plain=str)
    comma = Spelling("1.234,50", read(","), ",", to_plain=lambda text: f"replace(replace({text}, '.', '?'), ',', '.')")
    return [spelling for spelling in (point, comma) if decimal in (None, spelling.setting)]


def shape(text: str) -> str:
    """A text that the spellings treat as they do this one. A column has few shapes, however many values."""
    return f"translate({text}, '23456789', '11111111')"


def _without_exponent(number: str) -> str:
    """The same digits, with the point moved."""
    parts = rf"regexp_extract({number}, '(-?)(\d*)\.?(\d*)[eE](.*)', ['sign', 'whole', 'part', 'power'])"
    zeros = "repeat('0', abs(CAST(e.power AS INTEGER)))"
    point = "length(e.whole) + CAST(e.power AS INTEGER) + abs(CAST(e.power AS INTEGER))"
    moved = let(
        "padded",
        f"{zeros} || e.whole || e.part || {zeros}",
        f"e.sign || '0' || ltrim(left(padded, {point}), '0') || '.' || substr(padded, {point} + 1)",
    )
    return f"CASE WHEN contains(lower({number}), 'e') THEN {let('e', parts, moved)} ELSE {number} END"


def is_shortened(number: str) -> str:
    """Whether an exponent stands for some digits of a long number, as when a spreadsheet writes 1.23457E+15."""
    written = f"length(ltrim(regexp_replace({number}, '[eE].*|\\D', '', 'g'), '0'))"
    least = f"TRY_CAST('1e' || greatest({written}, {SHORTENED_FROM - 1}) AS DOUBLE)"
    return f"if(contains(lower({number}), 'e'), abs(TRY_CAST({number} AS DOUBLE)) >= {least}, false)"


def held(number: str, kind: str) -> str:
    """A number, as a spelling gives it, in a type; NULL unless the type holds it exactly."""
    if kind == "float":
        return let("f", f"TRY_CAST({number} AS DOUBLE)", "CASE WHEN isfinite(f) THEN f + 0.0 END")
    _, scale = digits(kind) or (0, 0)
    exact = matches("exact", rf"-?\d*(\.\d{{0,{scale}}}0*)?")
    trimmed = r"regexp_replace(regexp_replace(exact, '^(-?)\.', '\10.'), '\.0*$|(\.\d*[1-9])0*$', '\1')"
    cast = f"CASE WHEN {exact} THEN TRY_CAST({trimmed} AS {in_duckdb(kind)}) END"
    return let("exact", let("number", number, _without_exponent("number")), cast)


def plain(text: str, kind: str, lone_point: bool) -> str:
    """The value of a number that is written as programs write it, and cannot be read another way; else NULL."""
    _, scale = digits(kind) or (0, 0)
    cast = f"TRY_CAST({text} AS {in_duckdb(kind)})"
    if kind == "float":
        fits, cast = matches(text, r"-?\d{1,99}(\.\d+)?([eE][-+]?\d\d?)?"), f"{cast} + 0.0"
    else:
        fits = matches(text, rf"-?\d+(\.\d{{1,{scale}}}0*)?" if scale else r"-?\d+")
    if kind != "integer" and not lone_point:
        fits += f" AND NOT {matches(text, GROUPED_BY_ONE_POINT)}"
    return f"CASE WHEN {fits} THEN {cast} END"

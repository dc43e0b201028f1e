"""Functions of text. Positions and lengths count code points."""

import re
from functools import cache, partial

from starvault import sql
from starvault.engines.translation.dialect import Dialect
from starvault.engines.translation.functions import function, spelled
from starvault.engines.translation.values import Refused, Value, evaluate

# What DuckDB trims: Unicode's spaces, but no tab or line end.
SPACES = " \u00a0\u1680" + "".join(map(chr, range(0x2000, 0x200B))) + "\u202f\u205f\u3000"

spelled("||", "({} || {})", "({} || {})", "VARCHAR")
spelled("length len char_length character_length", "length({})", "length({})", "VARCHAR")
spelled("strlen", "octet_length({})", "octet_length({})", "VARCHAR")
spelled("md5", "md5({})", "md5({})", "VARCHAR")
spelled("sha256", "(encode(sha256(convert_to({}, 'UTF8')), 'hex') COLLATE \"C\")", "sha2({}, 256)", "VARCHAR")
spelled("replace", "replace({}, {}, {})", "replace({}, {}, {})", "VARCHAR")
spelled("translate", "translate({}, {}, {})", "translate({}, {}, {})", "VARCHAR")
spelled("strpos instr position", "strpos({}, {})", "instr({}, {})", "VARCHAR")
spelled("contains", "(strpos({}, {}) > 0)", "contains({}, {})", "VARCHAR")
spelled("starts_with prefix", "starts_with({}, {})", "startswith({}, {})", "VARCHAR")
spelled("ends_with suffix", "(right({0}, length({1})) = {1})", "endswith({}, {})", "VARCHAR")
spelled("repeat", "repeat({}, CAST({} AS int))", "repeat({}, CAST({} AS int))", "VARCHAR", "BIGINT")
spelled("lpad", "lpad({}, CAST({} AS int), {})", "lpad({}, CAST({} AS int), {})", "VARCHAR", "BIGINT", "VARCHAR")
spelled("rpad", "rpad({}, CAST({} AS int), {})", "rpad({}, CAST({} AS int), {})", "VARCHAR", "BIGINT", "VARCHAR")


@cache
def case_map(direction: str) -> tuple[str, str]:
    """The letters that DuckDB's `upper` or `lower` changes, and what it makes of each."""
    before, after = evaluate(f"""
        [string_agg(letter, '' ORDER BY letter), string_agg({direction}(letter), '' ORDER BY letter)]
        FROM (SELECT chr(CAST(n AS INTEGER)) AS letter
              FROM (FROM range(1, {0xD800}) UNION ALL FROM range({0xE000}, {0x20000})) r(n))
        WHERE {direction}(letter) <> letter""")
    return before, after


def recased(d: Dialect, text: object, direction: str) -> str:
    """Engines' own functions follow a locale, or turn one letter into two. They agree on ASCII."""
    before, after = map(d.string, case_map(direction))
    plain = f"{direction}({d.by_bytes(text)})"
    return f"CASE WHEN octet_length({text}) = length({text}) THEN {plain} ELSE translate({text}, {before}, {after}) END"


function("upper ucase", "VARCHAR")(partial(recased, direction="upper"))
function("lower lcase", "VARCHAR")(partial(recased, direction="lower"))


def _trim(side: str, d: Dialect, text: Value, characters: Value | None = None) -> str:
    return f"trim({side} {characters or d.string(SPACES)} FROM {text})"


for _name, _side in {"trim": "BOTH", "ltrim": "LEADING", "rtrim": "TRAILING"}.items():
    function(_name, "VARCHAR")(partial(_trim, _side))


@function("concat_ws", "VARCHAR")
def concat_ws(d: Dialect, *parts: object) -> str:
    return f"concat_ws({sql.listed(map(str, parts))})"


@function("concat", "VARCHAR")
def concat(d: Dialect, *parts: Value) -> str:
    return concat_ws(d, d.string(""), *parts)


def _end(side: str, d: Dialect, text: Value, count: Value) -> str:
    """A negative count leaves out that many characters at the other end."""
    if d.is_postgres or count.sql.isdigit():
        return f"{side}({text}, {d.small(count)})"
    return f"{side}({text}, {d.small(f'CASE WHEN {count} < 0 THEN length({text}) + {count} ELSE {count} END')})"


for _side in ("left", "right"):
    function(_side, "VARCHAR", "BIGINT")(partial(_end, _side))


@function("substring substr", "VARCHAR", "BIGINT")
def substring(d: Dialect, text: Value, start: Value, count: Value | None = None) -> str:
    """A negative start counts from the end, and a negative count takes the characters before the start."""
    if start.sql.isdigit() and start.sql != "0" and (not count or count.sql.isdigit()):
        return f"substr({sql.listed(text.sql, start.sql, count.sql if count else '')})"
    at = f"CASE WHEN {start} < 0 THEN length({text}) + {start} + 1 ELSE {start} END"
    first = f"greatest({at} + least({count or 0}, 0), 1)"
    size = f"greatest({at} + greatest({count}, 0) - {first}, 0)" if count else f"length({text})"
    return f"CASE WHEN {start} + {count or 0} IS NOT NULL THEN substr({text}, {d.small(first)}, {d.small(size)}) END"


@function("split_part", "VARCHAR", "VARCHAR", "BIGINT")
def split_part(d: Dialect, text: Value, separator: Value, number: Value) -> str:
    """Part 0 is empty, and an empty separator splits into characters."""
    plain = f"split_part({text}, {separator}, {d.small(f'nullif({number}, 0)')})"
    if separator.literal and evaluate(separator.literal) and number.literal and evaluate(number.literal):
        return plain
    return f"""CASE WHEN {number} = 0 THEN left({text} || {separator}, 0)
        WHEN {separator} = '' THEN {substring(d, text, number, Value("1", "BIGINT"))} ELSE {plain} END"""


def like(d: Dialect, text: Value, pattern: Value, escape: Value | None, *, any_case: bool) -> str:
    """Without ESCAPE a backslash is an ordinary character. On both engines it escapes."""
    if escape or (pattern.literal and evaluate(pattern.literal) is not None):
        mark = escape.constant("the ESCAPE character") if escape else ""
        written = _with_backslashes(pattern.constant("a pattern with ESCAPE"), mark)
        wanted = d.string(evaluate(f"lower({sql.string(written)})") if any_case else written)
    else:
        wanted = "replace({}, {}, {})".format(pattern, d.string("\\"), d.string("\\\\"))
        wanted = recased(d, wanted, "lower") if any_case else wanted
    return f"({recased(d, text, 'lower') if any_case else text} LIKE {wanted})"


def _with_backslashes(pattern: str, escape: str) -> str:
    if len(escape.encode()) > 1:
        raise Refused("ESCAPE takes one ASCII character")
    pieces = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.DOTALL)
    special = ("\\" * (piece[-1] == "\\" or (len(piece) == 2 and piece[-1] in "%_")) + piece[-1] for piece in pieces)
    return "".join(special)

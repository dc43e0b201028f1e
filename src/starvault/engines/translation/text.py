"""Functions of text, LIKE and regular expressions. Positions and lengths count code points.

DuckDB's regular expressions are RE2's. The part that means the same to PostgreSQL and to Java is let through, with
every class of characters spelled out.
"""

import re
from dataclasses import dataclass
from functools import cache, partial
from itertools import permutations

from starvault import sql
from starvault.engines.dialect import TargetDialect
from starvault.engines.translation.values import Refused, Value, evaluate, function, templated

# What DuckDB trims: Unicode's spaces, but no tab or line end.
SPACES = " \u00a0\u1680" + "".join(map(chr, range(0x2000, 0x200B))) + "\u202f\u205f\u3000"

templated("||", "({} || {})", "VARCHAR")
templated("length len char_length character_length", "length({})", "VARCHAR")
templated("strlen", "octet_length({})", "VARCHAR")
templated("md5", "md5({})", "VARCHAR")
templated("sha256", "sha256({})", "VARCHAR")
templated("replace", "replace({}, {}, {})", "VARCHAR")
templated("translate", "translate({}, {}, {})", "VARCHAR")
templated("strpos instr position", "strpos({}, {})", "VARCHAR")
templated("contains", "contains({}, {})", "VARCHAR")
templated("starts_with prefix", "starts_with({}, {})", "VARCHAR")
templated("ends_with suffix", "ends_with({}, {})", "VARCHAR")
templated("repeat", "repeat({}, CAST({} AS int))", "VARCHAR", "BIGINT")
templated("lpad", "lpad({}, CAST({} AS int), {})", "VARCHAR", "BIGINT", "VARCHAR")
templated("rpad", "rpad({}, CAST({} AS int), {})", "VARCHAR", "BIGINT", "VARCHAR")


@cache
def _case_map(direction: str) -> tuple[str, str]:
    """The letters that DuckDB's `upper` or `lower` changes, and what it makes of each."""
    before, after = evaluate(f"""
        [string_agg(letter, '' ORDER BY letter), string_agg({direction}(letter), '' ORDER BY letter)]
        FROM (SELECT chr(CAST(n AS INTEGER)) AS letter
              FROM (FROM range(1, {0xD800}) UNION ALL FROM range({0xE000}, {0x20000})) r(n))
        WHERE {direction}(letter) <> letter""")
    return before, after


def _change_case(d: TargetDialect, text: object, direction: str) -> str:
    """Engines' own functions follow a locale, or turn one letter into two. They agree on ASCII."""
    before, after = map(d.string, _case_map(direction))
    plain = f"{direction}({d.by_bytes(text)})"
    return f"CASE WHEN octet_length({text}) = length({text}) THEN {plain} ELSE translate({text}, {before}, {after}) END"


function("upper ucase", "VARCHAR")(partial(_change_case, direction="upper"))
function("lower lcase", "VARCHAR")(partial(_change_case, direction="lower"))


def _trim(side: str, d: TargetDialect, text: Value, characters: Value | None = None) -> str:
    return f"trim({side} {characters or d.string(SPACES)} FROM {text})"


for _name, _side in {"trim": "BOTH", "ltrim": "LEADING", "rtrim": "TRAILING"}.items():
    function(_name, "VARCHAR")(partial(_trim, _side))


@function("concat_ws", "VARCHAR")
def concat_ws(d: TargetDialect, *parts: object) -> str:
    return f"concat_ws({sql.listed(map(str, parts))})"


@function("concat", "VARCHAR")
def concat(d: TargetDialect, *parts: Value) -> str:
    return concat_ws(d, d.string(""), *parts)


def _left_or_right(side: str, d: TargetDialect, text: Value, count: Value) -> str:
    """A negative count leaves out that many characters at the other end."""
    return f"{side}({text}, {d.int32(count if count.sql.isdigit() else d.end_length(text, count))})"


for _side in ("left", "right"):
    function(_side, "VARCHAR", "BIGINT")(partial(_left_or_right, _side))


@function("substring substr", "VARCHAR", "BIGINT")
def substring(d: TargetDialect, text: Value, start: Value, count: Value | None = None) -> str:
    """A negative start counts from the end, and a negative count takes the characters before the start."""
    if start.sql.isdigit() and start.sql != "0" and (not count or count.sql.isdigit()):
        return f"substr({sql.listed(text.sql, start.sql, count.sql if count else '')})"
    at = f"CASE WHEN {start} < 0 THEN length({text}) + {start} + 1 ELSE {start} END"
    first = f"greatest({at} + least({count or 0}, 0), 1)"
    size = f"greatest({at} + greatest({count}, 0) - {first}, 0)" if count else f"length({text})"
    return f"CASE WHEN {start} + {count or 0} IS NOT NULL THEN substr({text}, {d.int32(first)}, {d.int32(size)}) END"


@function("split_part", "VARCHAR", "VARCHAR", "BIGINT")
def split_part(d: TargetDialect, text: Value, separator: Value, number: Value) -> str:
    """Part 0 is empty, and an empty separator splits into characters."""
    plain = f"split_part({text}, {separator}, {d.int32(f'nullif({number}, 0)')})"
    if separator.literal and evaluate(separator.literal) and number.literal and evaluate(number.literal):
        return plain
    return f"""CASE WHEN {number} = 0 THEN left({text} || {separator}, 0)
        WHEN {separator} = '' THEN {substring(d, text, number, Value("1", "BIGINT"))} ELSE {plain} END"""


def like(d: TargetDialect, text: Value, pattern: Value, escape: Value | None, *, any_case: bool) -> str:
    """Without ESCAPE a backslash is an ordinary character. On both engines it escapes."""
    if escape or (pattern.literal and evaluate(pattern.literal) is not None):
        mark = escape.constant("the ESCAPE character") if escape else ""
        written = _with_backslashes(pattern.constant("a pattern with ESCAPE"), mark)
        wanted = d.string(evaluate(f"lower({sql.string(written)})") if any_case else written)
    else:
        wanted = "replace({}, {}, {})".format(pattern, d.string("\\"), d.string("\\\\"))
        wanted = _change_case(d, wanted, "lower") if any_case else wanted
    return f"({_change_case(d, text, 'lower') if any_case else text} LIKE {wanted})"


def _with_backslashes(pattern: str, escape: str) -> str:
    if len(escape.encode()) > 1:
        raise Refused("ESCAPE takes one ASCII character")
    pieces = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.DOTALL)
    special = ("\\" * (piece[-1] == "\\" or (len(piece) == 2 and piece[-1] in "%_")) + piece[-1] for piece in pieces)
    return "".join(special)


# Regular expressions

Ranges = list[tuple[str, str]]

_CLASSES: dict[str, Ranges] = {
    "d": [("0", "9")],
    "w": [("0", "9"), ("A", "Z"), ("a", "z"), ("_", "_")],
    "s": [(space, space) for space in " \t\n\f\r"],
}
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_TOKEN = re.compile(
    r"(?P<set>\[\^?\]?(?:\\.|\[:\w+:\]|[^\]\\])*\])|(?P<repeat>(?:[*+?]|\{\d+(?:,\d*)?\})[?+]?)|\(\?.|\\.|.", re.DOTALL
)
_MEMBER = re.compile(r"(\\.|.)(?:-(\\.|.))?", re.DOTALL)


@dataclass(frozen=True)
class Pattern:
    text: str
    groups: int
    may_be_empty: bool


def _character(token: str) -> str:
    if len(token) == 2 and token[1].isalnum() and token[1] not in _CONTROLS:
        raise Refused(f"{token} in a regular expression is not supported")
    return _CONTROLS.get(token[1], token[1]) if len(token) == 2 else token


def _ranges(token: str) -> tuple[Ranges, bool]:
    """The characters that a token matches, or with True those that it does not."""
    if token == ".":
        return [("\n", "\n")], True
    if token[0] == "\\" and token[1:].lower() in _CLASSES:
        return _CLASSES[token[1].lower()], token[1].isupper()
    if token[0] != "[":
        return [(_character(token),) * 2], False
    if "[:" in token[1:]:
        raise Refused(f"{token} in a regular expression is not supported")
    members: Ranges = []
    for low, high in _MEMBER.findall(token[1:-1].removeprefix("^")):
        if low[1:] in _CLASSES:
            members += _CLASSES[low[1:]] + ([("-", "-"), *_ranges(f"[-{high}]")[0]] if high else [])
        else:
            members.append((_character(low), _character(high or low)))
    return members, token.startswith("[^")


@cache
def _case_groups() -> list[set[str]]:
    """The letters that differ only by case. The Turkish dotted and dotless i stand alone."""
    lower, upper = (dict(zip(*_case_map(direction), strict=True)) for direction in ("lower", "upper"))
    families: dict[str, set[str]] = {}
    for letter in {*lower, *upper} - {"\u0130", "\u0131"}:
        capital = upper.get(letter, letter)
        families.setdefault(lower.get(capital, capital), set()).add(letter)
    return list(families.values())


def _character_class(token: str, any_case: bool) -> str:
    ranges, negated = _ranges(token)
    if any_case:
        met = (group for group in _case_groups() if any(low <= char <= high for char in group for low, high in ranges))
        ranges = ranges + sorted((letter, letter) for group in met for letter in group)

    def plain(character: str) -> str:
        return character if character.isalnum() or not character.isascii() else f"\\u{ord(character):04x}"

    members = "".join(plain(low) if low == high else f"{plain(low)}-{plain(high)}" for low, high in ranges)
    return f"[{'^' * negated}{members}]"


def _has_one_match(tokens: list[re.Match[str]]) -> bool:
    """Whether the longest match, which PostgreSQL takes, is sure to be the first that RE2 finds.

    It is when only single characters repeat, greedily, and alternatives come first and cannot match at one place.
    """
    texts = [token[0] for token in tokens]
    repeats = ((texts[number - 1], token[0]) for number, token in enumerate(tokens) if token["repeat"])
    if any(repeated == ")" or repeat[1:].endswith("?") for repeated, repeat in repeats):
        return False
    if "|" not in texts:
        return True
    shape = "".join("*" if token["repeat"] else token[0][0] if token[0][0] in "()|^$" else "x" for token in tokens)
    if re.fullmatch(r"\^x[*]\|x[*]\$", shape):  # both ends, as in ^0+|0+$
        return _ranges(texts[1]) == _ranges(texts[4])
    choice = re.fullmatch(r"[\^x]*\(([x|]+)\)[^|]*|([x|]+)", shape)
    if not choice:
        return False
    words: list[list[str]] = [[]]
    for text in texts[slice(*choice.span(choice.lastindex or 0))]:
        if text == "|":
            words.append([])
        else:
            words[-1].append(text)

    def differ(left: str, right: str) -> bool:
        return len(left + right) == 2 and "." not in (left, right) and left.casefold() != right.casefold()

    return all(len(a) == len(b) or any(map(differ, a, b)) for a, b in permutations(words, 2))


def _translated(d: TargetDialect, pattern: Value, options: Value | None, allowed: str, *, captures: bool) -> Pattern:
    flags = options.constant("the options of a regular expression") if options else ""
    if other := set(flags) - set(allowed):
        raise Refused(f"the option '{min(other)}' of a regular expression is not supported")
    written = pattern.constant("a regular expression")
    any_case = "i" in flags or written.startswith("(?i)")
    tokens = list(_TOKEN.finditer(written.removeprefix("(?i)")))
    pieces = []
    for token in tokens:
        text = token[0]
        bad_repeat = token["repeat"] and (text[1:].endswith("+") or any(int(n) > 255 for n in re.findall(r"\d+", text)))
        if bad_repeat or (text.startswith("(?") and text != "(?:"):
            raise Refused(f"{text} in a regular expression is not supported")
        as_written = token["repeat"] or text in ("(", "(?:", ")", "|", "^")
        pieces.append(text if as_written else "$" if text == "$" else _character_class(text, any_case))
    try:
        compiled = re.compile("".join(pieces))
    except re.error as error:
        raise Refused(f"the regular expression '{written}' is not valid: {error.msg}") from None
    if captures and not _has_one_match(tokens):
        problem = "has a lazy or repeated group, or alternatives that overlap, and may match another part"
        raise Refused(f"'{written}' {problem}")
    text = "".join(d.regex_end if piece == "$" else piece for piece in pieces)
    return Pattern(text, compiled.groups, compiled.search("") is not None)


@function("regexp_matches", "VARCHAR")
def regexp_matches(d: TargetDialect, text: Value, pattern: Value, options: Value | None = None) -> str:
    return d.regex_matches(text, _translated(d, pattern, options, "i", captures=False).text)


@function("regexp_full_match", "VARCHAR")
def regexp_full_match(d: TargetDialect, text: Value, pattern: Value, options: Value | None = None) -> str:
    return d.regex_matches(text, f"^(?:{_translated(d, pattern, options, 'i', captures=False).text}){d.regex_end}")


@function("regexp_extract", "VARCHAR", "VARCHAR", "BIGINT", "VARCHAR")
def regexp_extract(
    d: TargetDialect, text: Value, pattern: Value, group: Value | None = None, options: Value | None = None
) -> str:
    regex = _translated(d, pattern, options, "i", captures=True)
    number = group.constant("the group of regexp_extract()") if group else 0
    if not 0 <= number <= regex.groups:
        raise Refused(f"the regular expression has no group {number}")
    return d.regex_group(text, regex.text, number)


@function("regexp_replace", "VARCHAR")
def regexp_replace(
    d: TargetDialect, text: Value, pattern: Value, replacement: Value, options: Value | None = None
) -> str:
    regex = _translated(d, pattern, options, "gi", captures=True)
    everywhere = options is not None and "g" in options.constant("the options")
    new = replacement.constant("the replacement of regexp_replace()")
    if everywhere and regex.may_be_empty and new:
        raise Refused("with 'g', a regular expression that can match no characters is not supported")

    def piece(token: str) -> str | int:
        if token == "\\\\" or token[0] != "\\":
            return token[0]
        if not token[1:].isdigit() or int(token[1]) > regex.groups:
            raise Refused(f"{token} in the replacement names no group")
        return int(token[1])

    return d.regex_replace(text, regex.text, *map(piece, re.findall(r"\\.|.", new, re.DOTALL)), everywhere=everywhere)

"""Regular expressions: the part of RE2 that means the same to PostgreSQL and to Java, once it is spelled out."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import permutations

from starvault.engines.translation.dialect import Dialect
from starvault.engines.translation.functions import function
from starvault.engines.translation.strings import case_map
from starvault.engines.translation.values import Refused, Value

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
    found: Ranges = []
    for low, high in _MEMBER.findall(token[1:-1].removeprefix("^")):
        if low[1:] in _CLASSES:
            found += _CLASSES[low[1:]] + ([("-", "-"), *_ranges(f"[-{high}]")[0]] if high else [])
        else:
            found.append((_character(low), _character(high or low)))
    return found, token.startswith("[^")


@cache
def _cases() -> list[set[str]]:
    """The letters that differ only by case. The Turkish dotted and dotless i stand alone."""
    lower, upper = (dict(zip(*case_map(direction), strict=True)) for direction in ("lower", "upper"))
    families: dict[str, set[str]] = {}
    for letter in {*lower, *upper} - {"\u0130", "\u0131"}:
        capital = upper.get(letter, letter)
        families.setdefault(lower.get(capital, capital), set()).add(letter)
    return list(families.values())


def _set(token: str, any_case: bool) -> str:
    ranges, negated = _ranges(token)
    if any_case:
        met = (family for family in _cases() if any(low <= one <= high for one in family for low, high in ranges))
        ranges = ranges + sorted((one, one) for family in met for one in family)

    def plain(character: str) -> str:
        return character if character.isalnum() or not character.isascii() else f"\\u{ord(character):04x}"

    members = "".join(plain(low) if low == high else f"{plain(low)}-{plain(high)}" for low, high in ranges)
    return f"[{'^' * negated}{members}]"


def _has_one_match(tokens: list[re.Match[str]]) -> bool:
    """Whether the longest match, which PostgreSQL takes, is sure to be the first that RE2 finds.

    It is when only single characters repeat, greedily, and alternatives come first and cannot match at one place.
    """
    texts = [token[0] for token in tokens]
    for number, token in enumerate(tokens):
        if token["repeat"] and (texts[number - 1] == ")" or token[0][1:].endswith("?")):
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

    def apart(one: str, other: str) -> bool:
        return len(one + other) == 2 and "." not in (one, other) and one.casefold() != other.casefold()

    return all(len(a) == len(b) or any(map(apart, a, b)) for a, b in permutations(words, 2))


def _translated(d: Dialect, pattern: Value, options: Value | None, allowed: str, *, captures: bool) -> Pattern:
    flags = options.constant("the options of a regular expression") if options else ""
    if other := set(flags) - set(allowed):
        raise Refused(f"the option '{min(other)}' of a regular expression is not supported")
    written = pattern.constant("a regular expression")
    any_case = "i" in flags or written.startswith("(?i)")
    tokens = list(_TOKEN.finditer(written.removeprefix("(?i)")))
    pieces = []
    for token in tokens:
        text = token[0]
        if text.startswith("(?") and text != "(?:":
            raise Refused(f"{text} in a regular expression is not supported")
        if token["repeat"] and (text[1:].endswith("+") or any(int(n) > 255 for n in re.findall(r"\d+", text))):
            raise Refused(f"{text} in a regular expression is not supported")
        as_written = token["repeat"] or text in ("(", "(?:", ")", "|", "^")
        pieces.append(text if as_written else "$" if text == "$" else _set(text, any_case))
    try:
        compiled = re.compile("".join(pieces))
    except re.error as error:
        raise Refused(f"the regular expression '{written}' is not valid: {error.msg}") from None
    if captures and not _has_one_match(tokens):
        raise Refused(
            f"'{written}' has a lazy or repeated group, or alternatives that overlap, and may match another part"
        )
    text = "".join(d.end if piece == "$" else piece for piece in pieces)
    return Pattern(text, compiled.groups, compiled.search("") is not None)


@function("regexp_matches", "VARCHAR")
def regexp_matches(d: Dialect, text: Value, pattern: Value, options: Value | None = None) -> str:
    return d.matches(text, _translated(d, pattern, options, "i", captures=False).text)


@function("regexp_full_match", "VARCHAR")
def regexp_full_match(d: Dialect, text: Value, pattern: Value, options: Value | None = None) -> str:
    return d.matches(text, f"^(?:{_translated(d, pattern, options, 'i', captures=False).text}){d.end}")


@function("regexp_extract", "VARCHAR", "VARCHAR", "BIGINT", "VARCHAR")
def regexp_extract(
    d: Dialect, text: Value, pattern: Value, group: Value | None = None, options: Value | None = None
) -> str:
    found = _translated(d, pattern, options, "i", captures=True)
    number = group.constant("the group of regexp_extract()") if group else 0
    if not 0 <= number <= found.groups:
        raise Refused(f"the regular expression has no group {number}")
    return d.group(text, found.text, number)


@function("regexp_replace", "VARCHAR")
def regexp_replace(d: Dialect, text: Value, pattern: Value, replacement: Value, options: Value | None = None) -> str:
    found = _translated(d, pattern, options, "gi", captures=True)
    everywhere = options is not None and "g" in options.constant("the options")
    new = replacement.constant("the replacement of regexp_replace()")
    if everywhere and found.may_be_empty and new:
        raise Refused("with 'g', a regular expression that can match no characters is not supported")
    # Spark replaces every match: there, one match takes in the text before the first.
    anchored = not (everywhere or d.is_postgres)

    def piece(token: str) -> str:
        if token == "\\\\":
            return token
        if token[0] != "\\":
            return token if d.is_postgres or token.isalpha() else f"\\{token}"
        if not token[1:].isdigit() or int(token[1]) > found.groups:
            raise Refused(f"{token} in the replacement names no group")
        return d.backreference(int(token[1]) + 2 * anchored)

    written = "".join(map(piece, re.findall(r"\\.|.", new, re.DOTALL)))
    if anchored:
        return d.replace_all(text, rf"\A([\s\S]*?)({found.text})", f"$1{written}")
    if everywhere:
        return d.replace_all(text, found.text, written)
    return f"regexp_replace({text}, {d.string(found.text)}, {d.string(written)})"

"""The digits that Excel shows for a number."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]|.', re.DOTALL)


def _first_section(code: str) -> list[str]:
    """The tokens for a positive number, without colours, currencies and padding."""
    tokens = _TOKEN.findall(code)
    tokens = tokens[: tokens.index(";")] if ";" in tokens else tokens
    return [token for token in tokens if token[0] not in "[_*"]


def shown(number: float, code: str | None) -> str:
    """A number's digits under a format, with no thousands separators or units.

    A format for codes, such as `00000-0000` or `"INV"0000`, keeps its other characters too.
    """
    exact = Decimal(int(number)) if number.is_integer() and abs(number) < 2**53 else Decimal(f"{number:.15g}")
    tokens = _first_section(code or "")
    pattern = "".join(token for token in tokens if token in "0#.,%Ee?@")
    if not re.fullmatch(r"[#0,]*[#0](\.0*#*)?", pattern) or re.search(r"\[[<>=]", code or ""):
        return f"{exact:f}"
    whole, _, fraction = pattern.partition(".")
    rounded = exact.quantize(Decimal(1).scaleb(-len(fraction)), ROUND_HALF_UP, Context(prec=999))
    digits, _, decimals = f"{rounded.copy_abs():f}".partition(".")
    digits, decimals = digits.zfill(whole.count("0")), decimals.rstrip("0").ljust(fraction.count("0"), "0")
    if pattern.count("0") > 1 and set(pattern) <= {"0", "#"}:
        digits = _between_literals(digits, tokens)
    return ("-" if rounded < 0 else "") + digits + (f".{decimals}" if decimals else "")


def _between_literals(digits: str, tokens: list[str]) -> str:
    """Digits fill the placeholders from the right, and the first placeholder takes all that are left."""
    places = [at for at, token in enumerate(tokens) if token in "0#"]
    pieces = [token.strip('"') if token[0] == '"' else token[-1] for token in tokens]
    for at in reversed(places):
        pieces[at], digits = (digits, "") if at == places[0] else (digits[-1:], digits[:-1])
    return "".join(pieces).strip()

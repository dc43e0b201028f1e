"""Text read as another type, by DuckDB's rules. Each function gives NULL for text that DuckDB cannot read.

The rare spellings that DuckDB reads and these do not stop the statement, so that no value differs silently.
"""

from starvault.engines.translation import times
from starvault.engines.translation.dialect import Dialect

_DIGITS = "[0-9]+(?:_[0-9]+)*"
_MANTISSA = f"[+-]?(?:{_DIGITS}(?:[.](?:{_DIGITS})?)?|[.]{_DIGITS})"
_NUMBER = _MANTISSA + "(?:[eE][+-]?[0-9]{1,4})?"
_RARE_NUMBER = f"{_MANTISSA}[eE][+-]?{_DIGITS}"
_RARE_INTEGER = f"{_RARE_NUMBER}|0[xX][0-9a-fA-F_]+|0[bB][01_]+"
_DAY = r"([0-9]{1,4})([-/ ])([0-9]{1,2})\2([0-9]{1,2})"
_CLOCK = r"[ T]([0-9]{1,2}):([0-9]{1,2})(?::([0-9]{1,2})(?:[.]([0-9]*))?(?:[+-][0-9]{2}(?::?[0-9]{2})?| UTC)?)?Z?\s*"
_RARE_TIME = (
    r"-?[0-9]+(?:-[0-9]{1,2}-|/[0-9]{1,2}/| [0-9]{1,2} |\\[0-9]{1,2}\\)[0-9]{1,2}"
    r"(?:[\sT]\s*[0-9]+:[\s\S]*| [(][\s\S]*)?"
    r"|-?[iI][nN][fF](?:[iI][nN][iI][tT][yY])?|[eE][pP][oO][cC][hH]"
)


def _is(d: Dialect, text: object, pattern: str) -> str:
    return d.matches(text, rf"^\s*(?:{pattern})\s*{d.end}")


def _rare(d: Dialect, text: object, kind: str) -> str:
    return d.fail(f"only DuckDB reads this spelling as {kind}: ", text, kind)


def _bare(d: Dialect, text: object) -> str:
    return d.replace_all(text, r"[\s_]", "")


def boolean(d: Dialect, text: object) -> str:
    true = d.matches(text, f"^(?:1|[tT](?:[rR][uU][eE])?|[yY](?:[eE][sS])?){d.end}")
    false = d.matches(text, f"^(?:0|[fF](?:[aA][lL][sS][eE])?|[nN][oO]?){d.end}")
    return f"CASE WHEN {true} THEN TRUE WHEN {false} THEN FALSE END"


def exact(d: Dialect, text: object, scale: int, *, integer: bool) -> str:
    """A decimal of this scale, with as many digits as the engine has."""
    bare = _bare(d, text)
    number = d.either(f"round(CAST({bare} AS numeric), {scale})", f"try_cast({bare} AS DECIMAL(38,{scale}))")
    rare = _is(d, text, _RARE_INTEGER if integer else _RARE_NUMBER)
    return (
        f"CASE WHEN {_is(d, text, _NUMBER)} THEN {number} WHEN {rare} THEN {_rare(d, text, f'decimal(38,{scale})')} END"
    )


def double(d: Dialect, text: object) -> str:
    bare = _bare(d, text)
    number = d.cast(bare, "float")
    if d.is_postgres:  # which refuses what is out of range
        wide = f"CAST({bare} AS numeric)"
        number = f"""CASE WHEN abs({wide}) > 1.7976931348623158e308 THEN sign({wide}) * {d.double("Infinity")}
            WHEN {wide} <> 0 AND abs({wide}) < 2.4703282292062328e-324 THEN sign({wide}) * {d.double(0)}
            ELSE {number} END"""
    infinity = "[iI][nN][fF](?:[iI][nN][iI][tT][yY])?"
    return f"""CASE WHEN {_is(d, text, _NUMBER)} THEN {number}
        WHEN {_is(d, text, f"[+]?{infinity}")} THEN {d.double("Infinity")}
        WHEN {_is(d, text, f"-{infinity}")} THEN {d.double("-Infinity")}
        WHEN {_is(d, text, "[+-]?[nN][aA][nN]")} THEN {d.double("NaN")}
        WHEN {_is(d, text, _RARE_NUMBER)} THEN {_rare(d, text, "float")} END"""


def time(d: Dialect, text: object, kind: str) -> str:
    """A date or a timestamp. As in DuckDB, an offset is dropped, and only a date may be followed by spaces."""
    spaces = r"\s*" if kind == "date" else ""
    pattern = rf"^\s*{_DAY}(?:{_CLOCK})?{spaces}{d.end}"
    year, month, day, hour, minute, second = (
        d.cast(f"'0' || {d.group(text, pattern, number)}", "integer") for number in (1, 3, 4, 5, 6, 7)
    )
    fraction = d.cast(f"rpad({d.group(text, pattern, 8)}, 6, '0')", "integer")
    clock = f"((({hour} * 60 + {minute}) * 60 + {second}) * 1000000 + {fraction})"
    date = times.add_days(d, f"make_date({d.small(year)}, {d.small(month)}, 1)", f"({day} - 1)")
    value = date if kind == "date" else times.add(d, d.cast(date, "timestamp"), "microsecond", clock)
    rare = d.matches(text, rf"^\s*(?:{_RARE_TIME}){spaces}{d.end}")
    return f"""CASE WHEN {d.matches(text, pattern)} THEN CASE
            WHEN {month} NOT BETWEEN 1 AND 12 OR {minute} > 59 OR {second} > 59 OR {clock} > 86400000000 THEN NULL
            WHEN {year} = 0 THEN {_rare(d, text, kind)}
            WHEN extract(DAY FROM {date}) = {day} THEN {value} END
        WHEN {rare} THEN {_rare(d, text, kind)} END"""

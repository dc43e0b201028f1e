"""The SQL that turns a cell's text into a typed value, for every kind of file.

Each function takes SQL for a text and returns SQL. A value is NULL unless its type holds it exactly: nothing is
rounded. A *plain* value, such as -1234.5 or 2026-01-31, has one meaning whatever else its column holds, and is cheap to
cast. Any other is read in a `ValueFormat`, which the model declares or `validation` detects from the whole column.
"""

import datetime as dt
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from starvault import sql
from starvault.model import ReadOptions
from starvault.model.read_options import EPOCH_UNITS, Field
from starvault.model.types import digits, in_duckdb
from starvault.sources.files.file import is_ebcdic

SPACES = sql.string(" \t\r\n\u00a0\u202f")
NULL_CELL = "\ue000null"  # the cell of a JSON null, where an empty cell would keep the value from before
_TRUE, _FALSE = "'true', 'yes', 'y', 't', '1'", "'false', 'no', 'n', 'f', '0'"


class ValueFormat(NamedTuple):
    """One way to write dates or numbers."""

    example: str
    read: Callable[[str], str]  # SQL for what a text means, or NULL if it is not written this way
    setting: str | None = None  # the `format` or `decimal` that chooses it, if it can be taken for another
    short_year: bool = False
    to_plain: Callable[[str], str] | None = None  # cheap SQL that rewrites a common form as a plain value
    days: Sequence[str] = ()  # strptime formats of its common days
    shape: str = ""  # a pattern that each of its days fits. Formats of different shapes never read one text two ways
    disputable: str = ""  # a pattern that each value fits which another format may read differently

    @property
    def has_shortcut(self) -> bool:
        return bool(self.to_plain or self.days)


@dataclass
class ColumnParser:
    """How the cells of one column are typed."""

    field: Field
    options: ReadOptions
    is_key: bool = False
    point_is_decimal: bool = False  # the file's kind settles that 1.234 is not 1234
    typed_dates: bool = False  # the file stores dates, which come as ISO 8601 whatever the column's `format`
    unchanged: tuple[str, ...] = ()  # texts that keep the value from before. Here they read as NULL

    def __post_init__(self) -> None:
        self.kind = self.field.type
        self.is_time = self.kind in ("date", "timestamp")
        self.is_whole = self.kind == "integer" or self.kind.endswith(",0)")
        # The name of the setting that declares the column's format, and its value.
        self.setting, self.declared = ("format", self.field.format) if self.is_time else ("decimal", self.field.decimal)
        if self.field.implied_decimals:
            self.setting, self.declared = "implied_decimals", str(self.field.implied_decimals)
        self.nulls = self.options.nulls_of(self.field)
        self._empty_texts = ("", *self.nulls, *filter(None, self.unchanged))
        self._empty_texts += (NULL_CELL,) if "" in self.options.unchanged else ()
        self._zone = self.options.zone_of(self.field)

    def formats(self) -> list[ValueFormat]:
        """The formats that the column may have: just one if it is declared, and none for text or booleans."""
        if self.is_time:
            return _day_formats(self.field.format, self.field.years_from, self.typed_dates)
        if not is_number(self.kind):
            return []
        formats = number_formats(self.field.decimal, self.point_is_decimal)
        if self.field.implied_decimals:
            formats = [_implied_decimals(self.field.implied_decimals)]
        if self.field.at:
            formats = [format._replace(read=partial(self._read_signed, format=format)) for format in formats]
        return formats

    def _read_signed(self, text: str, format: ValueFormat) -> str:
        """In a fixed-width cell, spaces may part a sign from its digits, or the last digit may carry the sign.

        That is called overpunch. Only a cell that is full of digits can have it, as `12K` may mean something else.
        """
        first, last = self.field.at or (0, 0)
        encoding = self.options.encoding
        zeros = b"\xc0\xd0".decode(encoding) if is_ebcdic(encoding) else "{}"  # they differ between code pages
        positive, negative = f"{zeros[0]}ABCDEFGHI", f"{zeros[1]}JKLMNOPQR"
        is_punched = (
            matches(text, rf"\d*[{re.escape(positive + negative)}]") + f" AND length({text}) = {last - first + 1}"
        )
        sign = f"if(contains({sql.string(negative)}, right({text}, 1)), '-', '')"
        unpunched = f"{sign} || translate({text}, {sql.string(positive + negative)}, '{2 * '0123456789'}')"
        closed_up = rf"regexp_replace({text}, '^([-+]) +|^([\d.,]+) *(?:\+|(-))$', '\1\2\3')"
        return let("signed", f"CASE WHEN {is_punched} THEN {unpunched} ELSE {closed_up} END", format.read("signed"))

    def text(self, cell: str, *, trims: bool = True) -> str:
        """The cell's trimmed text, or NULL if it counts as empty."""
        text = self.trimmed(cell) if trims else cell
        return (
            f"CASE WHEN NOT ({self.is_empty(text)}) THEN {text} END" if self._empty_texts[1:] else f"nullif({text}, '')"
        )

    def trimmed(self, cell: str) -> str:
        if self.kind == "text":
            return f"trim({cell})" if self.is_key or self.field.trim else cell
        is_bare = f"{cell} BETWEEN '!' AND '~' AND right({cell}, 1) BETWEEN '!' AND '~'"
        return f"CASE WHEN {is_bare} THEN {cell} ELSE trim({cell}, {SPACES}) END"  # trim is slow

    def default(self, cell: str | None = None) -> str:
        """What stands in for an empty cell, unless that `cell` is unchanged."""
        default = self.field.default
        value = f"CAST({'NULL' if default is None else sql.string(default)} AS {in_duckdb(self.kind)})"
        if cell and self.unchanged and default is not None:
            return f"CASE WHEN NOT ({is_among(self.trimmed(cell), self.unchanged)}) THEN {value} END"
        return value

    def plain(self, text: str) -> str:
        """The value of a text whose meaning does not depend on the rest of its column; else NULL."""
        if self.kind == "text":
            return text
        if self.kind == "boolean":
            any_case = f"CASE WHEN lower({text}) IN ({_TRUE}) THEN true WHEN lower({text}) IN ({_FALSE}) THEN false END"
            return f"CASE {text} WHEN 'true' THEN true WHEN 'false' THEN false ELSE {any_case} END"
        if not self.declared:
            return self._cast_plain(text, self.point_is_decimal)
        (format,) = self.formats()
        if format.short_year and self.field.years_from is None:
            return f"CAST(NULL AS {in_duckdb(self.kind)})"
        return self.value(text, format)

    def or_default(self, cell: str, text: str, value: str, otherwise: str) -> str:
        """The value of a cell's text, or else its default. An empty key, or a value of NULL, gives `otherwise`."""
        has_default = self.field.default is not None
        empty = otherwise if self.is_key and not has_default else self.default(cell)
        if self.kind == "text":
            return f"coalesce({self.text(cell)}, {empty})" if self.is_key or has_default else self.text(cell)
        return f"CASE WHEN {self.is_empty(text)} THEN {empty} ELSE coalesce({value}, {otherwise}) END"

    def value(self, text: str, format: ValueFormat) -> str:
        """The value of a text in a format, or NULL if it is bad."""
        parsed = self._parse(text, format)
        return f"coalesce({self.shortcut(text, format)}, {parsed})" if format.has_shortcut else parsed

    def shortcut(self, text: str, format: ValueFormat | None) -> str:
        """The value of a text in a common form of a format, or else of a plain one. Cheap to plan and to run."""
        if not format or not format.has_shortcut:
            return self.plain(text)
        ways = [_common_time(text, day, self.kind, self._zone, self.field.years_from) for day in format.days]
        if format.to_plain:
            ways.insert(0, let("plain", format.to_plain(text), self._cast_plain("plain", point_is_decimal=True)))
        return f"coalesce({sql.listed(ways)})"

    def is_empty(self, text: str) -> str:
        return is_among(text, self._empty_texts)

    def has_point(self, text: str, *, is_plain: bool) -> str:
        """Whether a number ends in a point and digits. A plain one can have a point nowhere else, but for a float."""
        if is_plain and self.kind != "float" and not any("." in empty for empty in self._empty_texts):
            return f"contains({text}, '.')"
        return f"regexp_matches({text}, '\\.\\d+$')"

    def _cast_plain(self, text: str, point_is_decimal: bool) -> str:
        if self.is_time:
            return _plain_time(text, self.kind, self._zone)
        return _plain_number(text, self.kind, point_is_decimal)

    def _parse(self, text: str, format: ValueFormat) -> str:
        if not self.is_time:
            number = format.read(text)
            if self.is_whole and not self.options.is_trusted:
                number = let("whole", number, f"CASE WHEN NOT {_has_lost_digits('whole')} THEN whole END")
            return _exact_number(number, self.kind)
        if self.declared in EPOCH_UNITS:
            offset = _NO_OFFSET if self.declared in ("epoch_days", "excel") else "0"  # days are local
            time = format.read(text)
            if self.kind == "date" or offset == _NO_OFFSET:
                time = _exact_time(time, offset, self.kind, self._zone)
            return self._or_stored_date(time, text)
        if not self.declared or not re.search("%-?[HIMSXTc]", self.declared):
            return _day_with_clock(text, format.read, self.kind, self._zone)
        # The declared format covers the clock time too.
        offset = "0" if re.search("%[zZ]|Z$", self.declared) else _NO_OFFSET
        cut = rf"regexp_replace({text}, '([.,]\d{{6}})\d+', '\1')" if re.search("%[fn]", self.declared) else text
        local = _strptime(cut, [self.declared.replace(".%n", ".%f")], self.field.years_from)
        return self._or_stored_date(_exact_time(local, offset, self.kind, self._zone), text)

    def _or_stored_date(self, time: str, text: str) -> str:
        return (
            f"coalesce({time}, {_day_with_clock(text, _iso_day, self.kind, self._zone)})" if self.typed_dates else time
        )


def is_number(kind: str) -> bool:
    return kind not in ("text", "boolean", "date", "timestamp")


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {sql.string(pattern)})"


def is_among(text: str, texts: Collection[str]) -> str:
    """Like IN, which DuckDB turns into a join from six values on, after which a file's rows are out of order."""
    listed = sql.listed(map(sql.string, texts))
    return f"{text} IN ({listed})" if len(texts) < 6 else f"list_position([{listed}], {text}) IS NOT NULL"


def let(name: str, value: str, body: str) -> str:
    """An expression in which `name` stands for a value that is computed once."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"


# Numbers

_MINUS = "\u2212"
_GAPS = " \u00a0\u202f'\u2019"  # between thousands
_EXPONENT = r"[eE][-+]?\d{1,3}"
_EXCEL_EXPONENT_FROM = 12  # digits, from which Excel writes a number with an exponent
_MAY_BE_THOUSANDS = r"[^\d.]*[1-9]\d{0,2}\.\d{3}[^\d.,]*"  # as 1.234


def number_formats(decimal: str | None, point_is_decimal: bool) -> list[ValueFormat]:
    """The formats with a decimal point and with a decimal comma, or the one that `decimal` names."""
    read = partial(_read_number, point_is_decimal=point_is_decimal and not decimal)
    disputable = rf"[^\d.,]*[1-9]\d{{0,2}}[,{'' if point_is_decimal else '.'}]\d{{3}}[^\d.,]*"
    return [
        ValueFormat(
            example, partial(read, mark=mark), mark, to_plain=partial(_with_point, mark=mark), disputable=disputable
        )
        for example, mark in (("1,234.50", "."), ("1.234,50", ","))
        if decimal in (None, mark)
    ]


def _with_point(text: str, mark: str) -> str:
    """A number with a point as its mark. One that has decimals loses the marks between its thousands."""
    group = "." if mark == "," else ","
    is_grouped = matches(text, rf"-?[1-9]\d{{0,2}}([{group}]\d{{3}})+[{mark}]\d+")
    ungrouped = f"""CASE WHEN NOT contains({text}, '{group}') THEN {text}
        WHEN {is_grouped} THEN replace({text}, '{group}', '') END"""
    return ungrouped if mark == "." else f"replace({ungrouped}, ',', '.')"


def _implied_decimals(count: int) -> ValueFormat:
    """Digits of which the last are decimals. A number with a mark of its own could be meant two ways."""

    def read(text: str) -> str:
        number = _read_number(text, ".", point_is_decimal=False)
        return f"CASE WHEN NOT regexp_matches({text}, '[.,eE]') THEN {number} || 'e-{count}' END"

    def to_plain(text: str) -> str:
        return f"CASE WHEN strlen({text}) > {count} THEN left({text}, -{count}) || '.' || right({text}, {count}) END"

    return ValueFormat("123450", read, to_plain=to_plain)


_CURRENCY = r"(?:[A-Z]{1,2}\$|\p{Sc})"  # R$ and US$ too
_AMOUNT = rf"[\d.,{_GAPS}]*\d[.,]?"
_SIGN = rf"[-+{_MINUS}]"


def _with_currency(currency: str) -> str:
    opening = rf"(?:{_SIGN}|\()?"
    return rf"{opening}{currency}\pZ*{opening}{_AMOUNT}[-)]?|{opening}{_AMOUNT}[-)]?\pZ*{currency}[-)]?"


def currency_of(text: str) -> str:
    """The currency sign before or after an amount; else NULL."""
    return f"CASE WHEN {matches(text, _with_currency(_CURRENCY))} THEN regexp_extract({text}, '{_CURRENCY}') END"


def without_currency(text: str, sign: str | None = None) -> str:
    """An amount without any currency sign, or without this one."""
    currency = re.escape(sign) if sign else _CURRENCY
    bare = rf"regexp_replace({text}, '\pZ*{currency}\pZ*', '')"
    return f"CASE WHEN {matches(text, _with_currency(currency))} THEN {bare} ELSE {text} END"


def stored_number(number: str) -> str:
    """The cell for a number that a file stores as one. An exponent makes its point the decimal mark in any format."""
    return f"{number}e0" if "." in number and "e" not in number.lower() else number


def _plain_number(text: str, kind: str, point_is_decimal: bool) -> str:
    """The value of a number that is written as programs write it, and cannot be read another way; else NULL."""
    _, scale = digits(kind) or (0, 0)
    cast = f"TRY_CAST({text} AS {in_duckdb(kind)})"
    if kind == "float":
        fits, cast = matches(text, r"-?\d{1,99}(\.\d+)?([eE][-+]?\d\d?)?"), f"{cast} + 0.0"
    else:
        fits = matches(text, rf"-?\d+(\.\d{{1,{scale}}}0*)?" if scale else r"-?\d+")
    if kind != "integer" and not point_is_decimal:
        fits += f" AND NOT {matches(text, _MAY_BE_THOUSANDS)}"
    return f"CASE WHEN {fits} THEN {cast} END"


def _read_number(text: str, mark: str, point_is_decimal: bool) -> str:
    """A number whose decimal mark is `mark`, rewritten with only digits, a sign, a point and an exponent."""
    group = "." if mark == "," else ","
    whole = rf"\d+|[1-9]\d{{0,2}}(?:(?:[{group}]\d{{3}})+|(?:[{_GAPS}]\d{{3}})+)"
    if mark == ".":
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    unsigned = rf"(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+|\d+(?:[{mark}]\d*)?{_EXPONENT})"
    fits = matches(text, rf"[-+{_MINUS}]?{unsigned}|{unsigned}-|\({unsigned}\)")
    if mark == "," and point_is_decimal:
        fits += f" AND NOT {matches(text, _MAY_BE_THOUSANDS)}"
    negative = f"regexp_matches({text}, '^[-({_MINUS}]|-$')"
    others = sql.string(f"^[-+({_MINUS}]|[-)]$|[{group}{_GAPS}]")
    bare = f"replace(regexp_replace({text}, {others}, '', 'g'), ',', '.')"
    scientific = matches(text, rf"-?\d+\.\d+{_EXPONENT}")
    return f"CASE WHEN {scientific} THEN {text} WHEN {fits} THEN if({negative}, '-', '') || {bare} END"


def _exact_number(number: str, kind: str) -> str:
    """A number from `_read_number` in a type; NULL unless the type holds it exactly."""
    if kind == "float":
        return let("f", f"TRY_CAST({number} AS DOUBLE)", "CASE WHEN isfinite(f) THEN f + 0.0 END")
    _, scale = digits(kind) or (0, 0)
    exact = matches("exact", rf"-?\d*(\.\d{{0,{scale}}}0*)?")
    trimmed = r"regexp_replace(regexp_replace(exact, '^(-?)\.', '\10.'), '\.0*$|(\.\d*[1-9])0*$', '\1')"
    cast = f"CASE WHEN {exact} THEN TRY_CAST({trimmed} AS {in_duckdb(kind)}) END"
    any_number = let("exact", _without_exponent("number"), cast)
    return let("number", number, f"coalesce({_plain_number('number', kind, True)}, {any_number})")


def _without_exponent(number: str) -> str:
    """The same digits, with the point moved."""
    parts = rf"regexp_extract({number}, '(-?)(\d*)\.?(\d*)[eE](.*)', ['sign', 'whole', 'part', 'power'])"
    zeros = "repeat('0', abs(CAST(e.power AS INTEGER)))"
    point = "length(e.whole) + CAST(e.power AS INTEGER) + abs(CAST(e.power AS INTEGER))"
    with_point = f"e.sign || '0' || ltrim(left(padded, {point}), '0') || '.' || substr(padded, {point} + 1)"
    moved = let("padded", f"{zeros} || e.whole || e.part || {zeros}", with_point)
    return f"CASE WHEN contains(lower({number}), 'e') THEN {let('e', parts, moved)} ELSE {number} END"


def _has_lost_digits(number: str) -> str:
    """Whether an exponent stands for some digits of a long number, as when a spreadsheet writes 1.23457E+15."""
    written = f"length(ltrim(regexp_replace({number}, '[eE].*|\\D', '', 'g'), '0'))"
    least = f"TRY_CAST('1e' || greatest({written}, {_EXCEL_EXPONENT_FROM - 1}) AS DOUBLE)"
    return f"if(contains(lower({number}), 'e'), abs(TRY_CAST({number} AS DOUBLE)) >= {least}, false)"


# Dates and times. A value is a day, in one of several formats, and perhaps a clock time with an offset.

_ZONE = r"Z|UTC|GMT|(?:UTC|GMT)?[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?"
_CLOCK_WITH_COLONS = r"(?:T|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_CLOCK_WITHOUT_COLONS = r"T\d\d(?:\d\d(?:\d\d(?:[.,]\d+)?)?)?"
_CLOCK = rf"(?:(?i:{_CLOCK_WITH_COLONS})|(\d){_CLOCK_WITHOUT_COLONS})(?i:\pZ?(?:[AP]M)? ?(?:{_ZONE})?)$"
_CLOCK_PARTS = r"^\D*(\d\d?):?(\d\d)?:?(\d\d)?[.,]?(\d*)\pZ?([AP]M)? ?[A-Z]*([+-]?)(\d\d)?:?(\d\d)?$"
_ISO = {
    "%Y-%m-%d": r"\d{4}-\d\d-\d\d",
    "%Y%m%d": r"\d{8}",
    "%G-W%V-%u": r"\d{4}-W\d\d-\d",
    "%GW%V%u": r"\d{4}W\d{3}",
    "%Y-%j": r"\d{4}-\d{3}",
}
_NUMERIC = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y")
_SHORT_YEAR = ("%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d")
_MINUTES = r" ([01]?\d|2[0-3]):[0-5]\d"
_SECONDS, _OFFSET = rf"{_MINUTES}:[0-5]\d", r"[+-](0\d|1[0-4])(:[0-5]\d)?"
_LOCAL_CLOCKS = {" %H:%M:%S": _SECONDS, "": "", " %H:%M": _MINUTES, " %H:%M:%S.%f": rf"{_SECONDS}\.\d{{1,6}}"}
_CLOCKS_WITH_OFFSET = {" %H:%M:%S%z": _SECONDS + _OFFSET, " %H:%M:%S %z": f"{_SECONDS} {_OFFSET}"}
_MIDNIGHT = {"": "", " %H:%M:%S": " 0?0:00:00"}
_EXAMPLE = dt.date(2026, 1, 31)
_NO_OFFSET = "CAST(NULL AS BIGINT)"
_FIRST, _LAST = "TIMESTAMP '0001-01-01'", "TIMESTAMP '9999-12-31 23:59:59.999999'"


def _day_formats(format: str | None, years_from: int | None, typed_dates: bool) -> list[ValueFormat]:
    """The formats of a day, or the one that `format` names. Each reads as a timestamp."""
    if format in EPOCH_UNITS:
        return [ValueFormat(format, partial(_since_epoch, format=format), format)]
    if format:

        def read(day: str) -> str:
            parsed = _strptime(day, [format], years_from)
            return f"coalesce({_iso_day(day)}, {parsed})" if typed_dates and "%Y-%d" not in format else parsed

        shortcuts = str if format == "%Y-%m-%d" else None, [format] * (format in (*_NUMERIC, *_SHORT_YEAR))
        return [ValueFormat(format, read, format, "%y" in format, *shortcuts)]

    def numeric(format: str) -> ValueFormat:
        example = "2026-1-31" if format in _ISO else _EXAMPLE.strftime(format)
        read = partial(_numeric_day, format=format, years_from=years_from)
        setting = None if format.startswith("%Y") else format
        shape = _numeric_shape(format.replace("%y", "%d"))  # 26-01-31 may begin with its year or with its day
        return ValueFormat(example, read, setting, "%y" in format, None, [format], shape, _disputable_day(format))

    def named(example: str, year: str) -> ValueFormat:
        read = partial(_day_with_month_name, year=year, years_from=years_from)
        days = [f"%d-%b-{year}", f"%d %b {year}"]
        return ValueFormat(example, read, short_year=year == "%y", days=days, shape=_month_name_shape(year))

    def or_stored(format: ValueFormat) -> ValueFormat:
        return format._replace(read=lambda day: f"coalesce({format.read(day)}, {_iso_day(day)})")

    typed_as_text = [
        *map(numeric, _NUMERIC),
        named("31 Jan 2026", "%Y"),
        *map(numeric, _SHORT_YEAR),
        named("31 Jan 26", "%y"),
    ]
    iso = ValueFormat("2026-01-31", _iso_day, to_plain=str, days=["%Y%m%d", "%Y-%m-%d"], shape="|".join(_ISO.values()))
    return [iso, *(map(or_stored, typed_as_text) if typed_dates else typed_as_text)]


def _since_epoch(text: str, format: str) -> str:
    """The time that a number of units since 1970 stands for; or for Excel, a number of days since 1899."""
    unit, number = EPOCH_UNITS[format], f"replace({text}, ',', '.')" if format == "excel" else text
    is_numeric = matches(number, rf"-?\d+(\.\d+)?({_EXPONENT})?")
    if format == "excel":  # it has milliseconds, and counts a 29 February 1900 that never was
        real_days = "CASE WHEN days >= 61 THEN days WHEN days >= 1 AND days < 60 THEN days + 1 END"
        days = let("days", f"CASE WHEN {is_numeric} THEN TRY_CAST({number} AS DOUBLE) END", real_days)
        micros = f"try(CAST(({days} - 25569) * {unit // 10**6} AS BIGINT) * 1000)"
    else:
        exact = f"try(CAST(floor(CAST({text} AS DECIMAL(38, 12)) * {Decimal(unit) / 1000}) AS BIGINT))"
        whole = f"try(CAST({text} AS BIGINT) * {unit // 1000})" if unit >= 1000 else exact
        micros = f"CASE WHEN {matches(text, '-?[0-9]+')} THEN {whole} WHEN {is_numeric} THEN {exact} END"
    is_possible = f"micros BETWEEN epoch_us({_FIRST}) AND epoch_us({_LAST})"
    return let("micros", micros, f"CASE WHEN {is_possible} THEN make_timestamp(micros) END")


def _plain_time(text: str, kind: str, zone: str) -> str:
    """The value of the commonest forms of ISO 8601, which DuckDB casts rightly; else NULL."""
    day = r"[1-9]\d{3}-\d\d-\d\d"
    if kind == "date":
        return f"CASE WHEN {matches(text, day)} THEN TRY_CAST({text} AS DATE) END"
    clock = r"[ T]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,9})?"
    with_offset = matches(text, rf"[12]\d{{3}}-\d\d-\d\d{clock}(Z|{_OFFSET})")
    return f"""CASE WHEN {matches(text, f"{day}({clock})?")} THEN {_in_utc(f"TRY_CAST({text} AS TIMESTAMP)", zone)}
        WHEN {with_offset} THEN make_timestamp(epoch_us(TRY_CAST({text} AS TIMESTAMPTZ))) END"""


def day_of(text: str) -> str:
    """A text without its clock time."""
    return rf"regexp_replace({text}, {sql.string(_CLOCK)}, '\1')"


def _day_with_clock(text: str, read_day: Callable[[str], str], kind: str, zone: str) -> str:
    """The value of a day and its clock time, if it has one."""
    names = ["hour", "minute", "second", "fraction", "am_pm", "sign", "zone_hour", "zone_minute"]
    hour, minute, second, zone_hour, zone_minute = (
        f"CAST('0' || c.{name} AS BIGINT)" for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    seconds = f"3600 * if(c.am_pm = '', {hour}, {hour} % 12 + if(c.am_pm = 'PM', 12, 0)) + 60 * {minute} + {second}"
    micros = f"1000000 * ({seconds}) + CAST(rpad(c.fraction, 6, '0') AS BIGINT)"
    is_valid = f"""{minute} < 60 AND {second} < 60
        AND if(c.am_pm = '', {micros} <= 86400000000, {hour} BETWEEN 1 AND 12)"""
    local = _clamped(f"CASE WHEN {is_valid} THEN {read_day('day')} + to_microseconds({micros}) END")
    offset = f"""CASE WHEN c.sign <> '' OR regexp_matches(clock, '(Z|UTC|GMT)$')
        THEN if(c.sign = '-', -1, 1) * (60 * {zone_hour} + {zone_minute}) END"""
    value = let("c", f"regexp_extract(clock, '{_CLOCK_PARTS}', {names})", _exact_time(local, offset, kind, zone))
    with_clock = let("clock", f"upper(substr({text}, length(day) + 1))", value)
    at_midnight = _exact_time(read_day("day"), _NO_OFFSET, kind, zone)
    return let("day", day_of(text), f"CASE WHEN day = {text} THEN {at_midnight} ELSE {with_clock} END")


def _strptime(text: str, formats: list[str], years_from: int | None) -> str:
    """strptime made strict. By itself it takes `26` for the year 26, `epoch` for a date, and 2026111 for either day."""
    format, time = formats[0], "t"
    checks = [f"regexp_matches({text}, '\\d')", f"t >= {_FIRST}"]
    if "%Y" in format:
        checks.append(f"(year(t) >= 1000 OR contains({text}, lpad(CAST(year(t) AS VARCHAR), 4, '0')))")
    if re.fullmatch("(%[YymdHMS])+", format):
        checks.append(f"strftime(t, '{format}') = {text}")
    if "%y" in format and years_from is not None:
        time = _in_century("t", years_from)
    parsed = f"CAST(try_strptime({text}, [{sql.listed(map(sql.string, formats))}]) AS TIMESTAMP)"
    return let("t", parsed, f"CASE WHEN NOT isfinite(t) THEN NULL WHEN {sql.all_of(checks)} THEN {time} END")


def _iso_day(day: str) -> str:
    def form(format: str) -> str:
        """Written back, the day must be the same: strptime runs on past a year's last week."""
        same = f"strftime(t, '{format}') = {day}" if format != "%Y-%m-%d" else "true"
        return let("t", f"try_strptime({day}, '{format}')", f"CASE WHEN t >= {_FIRST} AND {same} THEN t END")

    return f"CASE {' '.join(f'WHEN {matches(day, shape)} THEN {form(format)}' for format, shape in _ISO.items())} END"


def _numeric_shape(format: str) -> str:
    return re.sub("%[dm]", r"\\d\\d?", re.escape(format)).replace("%Y", r"\d{4}").replace("%y", r"\d\d")


def _numeric_day(day: str, format: str, years_from: int | None) -> str:
    return f"CASE WHEN {matches(day, _numeric_shape(format))} THEN {_strptime(day, [format], years_from)} END"


def _month_name_shape(year: str) -> str:
    day_and_month = r"\d\d?(st|nd|rd|th|\.)?[ /-]?[a-z]{3,9}\.?,?[ /-]?|[a-z]{3,9}\.?[ -]\d\d?(st|nd|rd|th)?(, ?|[ -])"
    return rf"(?i:{day_and_month})\d{{{4 if year == '%Y' else 2}}}"


def _day_with_month_name(day: str, year: str, years_from: int | None) -> str:
    words = rf"array_to_string(regexp_extract_all(lower({day}), '\d+|[a-z]{{3,}}'), ' ')"
    formats = [f"{order} {year}" for order in ("%d %b", "%d %B", "%b %d", "%B %d")]
    parsed = let("words", rf"regexp_replace({words}, 'sept\b', 'sep')", _strptime("words", formats, years_from))
    return f"CASE WHEN {matches(day, _month_name_shape(year))} THEN {parsed} END"


def _disputable_day(format: str) -> str:
    if "." in format or format.startswith("%Y"):
        return ""
    return ".*" if "%y" in format and "-" in format else r"((0?\d|1[0-2])\D){2}.*"


def _common_time(text: str, day: str, kind: str, zone: str, years_from: int | None) -> str:
    """The value of a day in a strptime format, perhaps with a common clock time; else NULL."""
    number = r"\d\d" if day in _ISO else r"\d\d?"
    parts = {"%d": number, "%m": number, "%Y": r"[1-9]\d{3}", "%y": r"\d\d", "%b": "[A-Za-z]{3}"}
    shape = "".join(parts.get(part) or re.escape(part) for part in re.findall("%?.", day))

    def read(clocks: dict[str, str]) -> str:
        cases = (f"{matches(text, shape + clocks[own])} THEN try_strptime({text}, '{day}{own}')" for own in clocks)
        return f"CASE WHEN {' WHEN '.join(cases)} END"

    local = read(_MIDNIGHT if kind == "date" else _LOCAL_CLOCKS)
    if "%y" in day and years_from is not None:
        local = let("t", local, _in_century("t", years_from))
    if kind == "date":
        return f"CAST({local} AS DATE)"
    with_offset = "NULL" if "%y" in day else _clamped(f"make_timestamp(epoch_us({read(_CLOCKS_WITH_OFFSET)}))")
    return f"coalesce({_in_utc(local, zone)}, {with_offset})"


def _in_century(time: str, years_from: int) -> str:
    """A time with a two-digit year, in the hundred years from this one. 1900 had no 29 February."""
    years = f"CAST({years_from} + (year({time}) + 10000 - {years_from}) % 100 - year({time}) AS INTEGER)"
    return let("moved", f"{time} + to_years({years})", f"CASE WHEN day(moved) = day({time}) THEN moved END")


def _exact_time(local: str, offset: str, kind: str, zone: str) -> str:
    """A local time as a date, or as a timestamp in UTC. `offset` is in minutes; if it is NULL, `zone` applies."""
    if kind == "date":
        midnight = f"local = date_trunc('day', local) AND coalesce({offset}, 0) = 0"
        return let("local", local, f"CASE WHEN {midnight} THEN CAST(local AS DATE) END")
    by_offset = _clamped(f"local - to_minutes({offset})")
    return let("local", local, f"CASE WHEN {offset} IS NULL THEN {_in_utc('local', zone)} ELSE {by_offset} END")


def _in_utc(local: str, zone: str) -> str:
    return local if zone == "UTC" else _clamped(f"timezone('UTC', timezone({sql.string(zone)}, {local}))")


def _clamped(time: str) -> str:
    """A zone can push the end of time, which many systems write for `never`, into the year 10000."""
    return let("utc", time, f"CASE WHEN utc > {_LAST} THEN {sql.MAX} WHEN utc < {_FIRST} THEN {_FIRST} ELSE utc END")

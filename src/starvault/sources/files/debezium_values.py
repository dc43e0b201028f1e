"""Turns the values of Debezium's JSON into cells.

Debezium writes dates and times as counts since 1970, and decimals as bytes in base64. A record's schema says which.
Without a schema the column's declaration must say it, and a value that could be meant two ways is not read.
"""

import base64
import datetime as dt
import hashlib
import re
import uuid
from binascii import a2b_base64
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import msgspec

from starvault.model import ReadOptions
from starvault.model.debezium import BASE64
from starvault.model.read_options import Field
from starvault.model.types import digits
from starvault.sources.files.values import is_number, stored_number

_EPOCH = dt.datetime(1970, 1, 1)
_EPOCH_DAY = _EPOCH.toordinal()
_MICROSECOND = dt.timedelta(microseconds=1)
_IS_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/]{2}|[A-Za-z0-9+/]=|==)").fullmatch
_MAX_SCALE = 16_383  # PostgreSQL's
as_json = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class FieldSchema(msgspec.Struct, frozen=True):
    """What Kafka Connect says of a value, or of a structure of `fields`."""

    type: str = ""
    name: str | None = None
    field: str = ""
    parameters: dict[str, Any] | None = None
    fields: "list[FieldSchema] | None" = None


class Unreadable(NamedTuple):
    """In place of a cell that makes its row bad."""

    reason: str
    value: object = None


def _date(days: int) -> dt.date:
    return dt.date.fromordinal(_EPOCH_DAY + days)


def _timestamp(per_second: int, count: int) -> dt.datetime:
    return _EPOCH + _MICROSECOND * (count * 10**6 // per_second)


def _time(per_second: int, count: int) -> str:
    """MySQL's times may be negative, or longer than a day."""
    seconds, fraction = divmod(abs(count) * 10**9 // per_second, 10**9)
    clock = f"{'-' * (count < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}.{fraction:09}".rstrip("0") if fraction else clock


def _decimal(scale: int, text: str) -> str:
    if abs(scale) > _MAX_SCALE:
        raise ValueError(scale)
    unscaled = int.from_bytes(a2b_base64(text, strict_mode=True), signed=True)
    if scale <= 0:
        return str(unscaled) + "0" * -scale if unscaled else "0"
    padded = str(abs(unscaled)).zfill(scale + 1)
    return f"{'-' if unscaled < 0 else ''}{padded[:-scale]}.{padded[-scale:]}"


# By the last part of a schema's name, in io.debezium.time or org.apache.kafka.connect.data.
_TEMPORAL: dict[str, Callable[[int], object]] = {"Date": _date}
for _prefix, _per_second in (("", 10**3), ("Micro", 10**6), ("Nano", 10**9)):
    _TEMPORAL[f"{_prefix}Timestamp"] = partial(_timestamp, _per_second)
    _TEMPORAL[f"{_prefix}Time"] = partial(_time, _per_second)
_EPOCH_FORMATS = {"epoch_ms": "Timestamp", "epoch_us": "MicroTimestamp", "epoch_ns": "NanoTimestamp"}


def placeholders(texts: Iterable[str]) -> dict[str, str]:
    """For the cell of each form in which a placeholder comes, its text. The form depends on the column's type."""
    forms: dict[str, str] = {}
    for text in texts:
        data = text.encode()
        binary = [base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode(), data.hex()]
        as_uuid = str(uuid.UUID(bytes=hashlib.md5(data, usedforsecurity=False).digest(), version=3))
        nested = [{text: text}, list(data), *([item] for item in (text, as_uuid, *binary))]
        forms |= dict.fromkeys([text, *binary, *(as_json(value).decode() for value in nested)], text)
    return forms


class FieldDecoder:
    """Makes cells of one field's values. `column` and `field` are those of the model, if it declares one for it."""

    def __init__(self, schema: FieldSchema | None, column: str, field: Field | None, options: ReadOptions) -> None:
        self._column, self._field = column, field or Field(type="text")
        self._placeholders = placeholders(options.unchanged)
        self._nulls = options.nulls_of(self._field)
        self._has_comma = is_number(self._field.type) and self._field.decimal == ","
        self._is_local = options.zone_of(self._field) != "UTC"
        self._read_integer, self._read_text = self._integer_reader(schema), self._text_reader(schema)
        if (read := self._read_integer) and any(text.lstrip("-").isdigit() for text in self._nulls):
            self._read_integer = lambda count: None if str(count) in self._nulls else read(count)

    def _integer_reader(self, schema: FieldSchema | None) -> Callable[[int], object] | None:
        kind, format = self._field.type, self._field.format
        if is_number(kind):
            return None
        if schema:
            return _TEMPORAL.get((schema.name or "").rpartition(".")[2])
        if format:  # Debezium counts a time without a zone as the clock showed it
            return _TEMPORAL[_EPOCH_FORMATS[format]] if self._is_local and format in _EPOCH_FORMATS else None
        if kind == "timestamp":
            reason = (
                f"{self._column} is a number in a record without a schema, so its unit is unknown. Set its `format` to"
                " epoch_ms, epoch_us or epoch_ns, or have Debezium send schemas"
            )
            return partial(Unreadable, reason)
        return _date if kind == "date" else None

    def _text_reader(self, schema: FieldSchema | None) -> Callable[[str], object] | None:
        if schema and (schema.name or "").endswith(".Decimal") and "scale" in (schema.parameters or {}):
            scale = str((schema.parameters or {})["scale"])
            return partial(_decimal, int(scale)) if re.fullmatch(r"-?\d{1,5}", scale) else self._unless_base64
        if not is_number(self._field.type) or (schema and schema.type == "string"):
            return None
        if self._field.format == BASE64:
            return partial(_decimal, (digits(self._field.type) or (0, 0))[1])
        return None if self._field.decimal and not schema else self._unless_base64

    def _unless_base64(self, text: str) -> str | Unreadable:
        """Base64 can look like digits: 1234 is also the bytes of -2658824."""
        if "." in text or not _IS_BASE64(text) or text in self._nulls or text == "Infinity":
            return text
        return Unreadable(
            f"{self._column} may be a decimal in base64, and no schema gives its scale. If it is, declare it with the"
            f' table\'s own scale and `format: {BASE64}`. If it is a number in quotes, set its `decimal: "."`',
            text,
        )

    def cells(self, values: list[Any]) -> list[Any]:
        """Values whose JSON is their cell's text. Most fields need no work, or the same for each value."""
        kinds = set(map(type, values)) - {type(None)}
        read = self._read_integer if kinds == {int} else self._read_text if kinds == {str} else None
        is_plain = len(kinds) <= 1 and not kinds & {list, dict} and not self._has_comma
        if is_plain and (str not in kinds or self._placeholders.keys().isdisjoint(values)):
            try:
                return [None if value is None else read(value) for value in values] if read else values
            except (ValueError, OverflowError):
                pass
        return list(map(self._cell, values))

    def _nested(self, value: object) -> str | Unreadable:
        try:
            text = as_json(value).decode()
        except RecursionError:
            return Unreadable("a value is nested too deeply")
        return self._placeholders.get(text, text)

    def _cell(self, value: Any) -> object:
        cell = value
        try:
            if type(value) is str:
                cell = self._placeholders.get(value) or (self._read_text(value) if self._read_text else value)
            elif type(value) is int and self._read_integer:
                cell = self._read_integer(value)
            elif type(value) is dict and value.keys() == {"scale", "value"}:  # a decimal of variable scale
                cell = self._placeholders.get(value["value"]) or _decimal(value["scale"], value["value"])
        except (ValueError, TypeError, ArithmeticError):
            pass  # such as an infinite date. The column's type decides what becomes of it
        if isinstance(cell, list | dict):
            return self._nested(cell)
        is_stored_number = isinstance(value, Decimal) or (type(cell) is str and cell != value)
        return stored_number(str(cell)) if is_stored_number and self._has_comma else cell

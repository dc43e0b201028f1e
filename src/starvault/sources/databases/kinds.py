"""The starvault type that holds a database's values."""

import datetime as dt
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from sqlalchemy import Dialect, types

from starvault.model.reflected import Column

BINARY = Column("text", is_binary=True)
UNSIGNED = Column("decimal(20,0)")  # MySQL's BIGINT UNSIGNED


def decimal(precision: int | None, scale: int | None) -> str:
    """A value that does not fit is a bad row: none is rounded."""
    if not precision:
        return "decimal(38,10)"
    places = min(max(scale or 0, 0), 30)
    return f"decimal({min(max(precision - min(scale or 0, 0), places), 38)},{places})"


def of_type(kind: types.TypeEngine[Any], dialect: Dialect) -> Column | None:
    """None if the declaration does not tell."""
    if isinstance(kind, types.TypeDecorator):
        return of_type(kind.load_dialect_impl(dialect), dialect)
    name, is_mysql = type(kind).__name__.upper(), dialect.name in ("mysql", "mariadb")
    if name == "DOMAIN":
        return None  # reflection loses its precision, which a query tells
    if name == "MONEY":
        return Column("decimal(19,2)", needs_cast=True)
    if is_mysql and name in ("BIT", "YEAR"):
        return Column("integer", needs_cast=True)
    if name.endswith(("BLOB", "BINARY", "BYTEA")) or name in ("RAW", "BFILE", "IMAGE"):
        return BINARY
    if is_mysql and isinstance(kind, types.Float | types.DateTime) and "mysql" not in type(kind).__module__:
        return None  # an ORM's type does not tell FLOAT from DOUBLE, or DATETIME from TIMESTAMP
    match kind:
        case types.NullType():
            return None
        case types.Boolean():
            return Column("boolean")
        case types.Numeric() if name == "NUMBER":  # Oracle's, which SQLAlchemy also calls an Integer
            is_whole = kind.precision and kind.precision <= 18 and not kind.scale
            return Column("integer" if is_whole else decimal(kind.precision, kind.scale))
        case types.Integer():
            return UNSIGNED if name == "BIGINT" and getattr(kind, "unsigned", False) else Column("integer")
        case types.Float():
            return Column("float", is_single=is_mysql and name == "FLOAT")
        case types.Numeric() if dialect.name == "sqlite" and not kind.precision:
            return None  # also what SQLite makes of a type that it does not know, such as UUID
        case types.Numeric():
            return Column(decimal(kind.precision, kind.scale))
        case types.DateTime():
            has_zone = kind.timezone or getattr(kind, "local_timezone", False)
            return Column("timestamp", is_instant=name == "TIMESTAMP" if is_mysql else bool(has_zone))
        case types.Date():
            return Column("date")
    return Column("text")


def of_values(values: Iterable[object]) -> Column:
    found = {type(value) for value in values if value is not None}
    if found & {bytes, bytearray, memoryview}:
        return BINARY
    holders: dict[str, set[type]] = {
        "text": set(),
        "boolean": {bool},
        "integer": {int},
        "decimal(38,10)": {int, Decimal},
        "float": {int, float},
        "date": {dt.date},
        "timestamp": {dt.date, dt.datetime},
    }
    return Column(next((kind for kind, held in holders.items() if found <= held), "text"), is_guess=True)

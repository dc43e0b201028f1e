"""Compares a source value with a target value, within tolerances."""

import datetime as dt
import decimal
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

import msgspec

from starvault.audit.tables import CHECKS
from starvault.engines import Engine

IGNORED = Decimal(-1)


class Check(msgspec.Struct, frozen=True, kw_only=True):
    job: str
    executed_at: dt.datetime
    label: str
    source_value: Decimal | None
    target_value: Decimal | None
    error_tolerance: Decimal
    warning_tolerance: Decimal
    status: str

    def __str__(self) -> str:
        source, target = ("NULL" if value is None else f"{value:f}" for value in (self.source_value, self.target_value))
        limit = self.error_tolerance if self.status == "error" else self.warning_tolerance
        beyond = f", beyond the {self.status} tolerance of {limit:f}" if self.status != "ok" else ""
        return f"Check {self.label}: the source gives {source} and the target {target}{beyond}."


def now() -> dt.datetime:
    return dt.datetime.now(dt.UTC).replace(tzinfo=None)


def number(value: object) -> Decimal | None:
    """A value as an exact decimal. Raises ValueError if it is no number."""
    try:
        actual = None if value is None else Decimal(int(value) if isinstance(value, bool) else str(value))
    except ArithmeticError:
        raise ValueError(value) from None
    if actual is not None and not actual.is_finite():
        raise ValueError(value)
    return actual


def judge(job: str, label: str, source: object, target: object, error: object = None, warn: object = None) -> Check:
    """A tolerance of -1 or None is ignored. With neither given, any difference is an error."""
    expected, actual = number(source), number(target)
    limits = number(0 if error is None and warn is None else error), number(warn)
    error_limit, warning_limit = (IGNORED if limit is None else limit for limit in limits)

    def breaches(limit: Decimal) -> bool:
        if limit < 0 or expected == actual:
            return False
        if not expected or actual is None:
            return True
        return abs(1 - Fraction(actual) / Fraction(expected)) > Fraction(limit)

    return Check(
        job=job,
        executed_at=now(),
        label=label,
        source_value=expected,
        target_value=actual,
        error_tolerance=error_limit,
        warning_tolerance=warning_limit,
        status="error" if breaches(error_limit) else "warning" if breaches(warning_limit) else "ok",
    )


def storable(value: object) -> object:
    """A decimal as the audit tables hold it: rounded to 10 places, and NULL from 10^18 up."""
    if not isinstance(value, Decimal):
        return value
    rounded = decimal.Context(prec=28, traps=[]).quantize(value, Decimal("1e-10"))
    return rounded if rounded.is_finite() else None


def record(engine: Engine, run_id: int | None, checks: Sequence[Check]) -> None:
    if rows := [(run_id, *map(storable, msgspec.structs.astuple(check))) for check in checks]:
        engine.insert(CHECKS, engine.values(rows, CHECKS.columns))

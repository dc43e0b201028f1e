"""Detects the format in which a file writes a column's numbers or dates.

A column has one format in a file: the one that fits most of its values. The other values are bad. It is ambiguous if a
second format would read some value differently and is not ruled out: it fits every value that the first fits, or it
fits a value that the first does not.
"""

import re
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from starvault import sql
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.values import ColumnParser, ValueFormat, day_of

_MAX_STRAYS = 200  # dates in another shape than the first; with more, every format is tried


class ValueGroup(NamedTuple):
    """Values of a column that every format treats alike."""

    meanings: list[int | None]  # for each format: equal where two agree, None where one cannot parse the values
    fits: list[bool]  # for each format: whether its meaning is possible in the column's type
    rows: int
    record: int  # the first


class Detection(NamedTuple):
    """What a column's values in one file say of its format."""

    format: ValueFormat | None  # None if no value fits any
    mismatches: list[ValueGroup]  # in the file's order
    alternative: ValueFormat | None = None  # a second format that is not ruled out
    disputed: ValueGroup | None = None  # values that the two read differently
    alike: Sequence[ValueFormat] = ()  # the formats that read all the good values as `format` does
    has_rival: bool = False  # a bad value is written in a format that could dispute good values
    is_disputable: bool = False  # some format reads a good value differently

    @property
    def is_certain(self) -> bool:
        return len(self.alike) == 1


def columns_with(db: StagingConnection, conditions: dict[str, str], relation: str) -> dict[int, list[str]]:
    """For each delivery, the columns whose condition some row meets."""
    met = sql.listed(f"bool_or({condition})" for condition in conditions.values())
    rows = db.rows(f"SELECT _delivery_id, {met} FROM {relation} GROUP BY _delivery_id") if conditions else []
    return {delivery_id: list(compress(conditions, flags)) for delivery_id, *flags in rows}


def detect_points(db: StagingConnection, conditions: dict[str, str], relation: str) -> dict[int, dict[str, str]]:
    """For each delivery, "." as the `decimal` of each column whose condition from `decimal_points` some row meets."""
    return {number: dict.fromkeys(own, ".") for number, own in columns_with(db, conditions, relation).items()}


def detect_formats(db: StagingConnection, parser: ColumnParser, texts: str) -> dict[int, Detection]:
    """A column's format in each delivery, from a relation of `_delivery_id`, `_record` and `text`."""
    formats = parser.formats()
    # Only distinct days, or distinct patterns of digits, are parsed: a column has few, however many rows it has.
    pattern = "translate(text, '23456789', '11111111')"
    if parser.is_time:
        formats = _possible(db, formats, texts)
        pattern = f"CASE WHEN {parser.plain('text')} IS NULL THEN {day_of('text')} ELSE '2026-01-31' END"
    # Nobody writes whole numbers with three decimals, so 1,234 as an integer has one meaning.
    fits = r"NOT regexp_matches(meaning, '\.\d*[1-9]\d*$')" if parser.kind == "integer" else "true"
    groups: dict[int, list[ValueGroup]] = {}
    for delivery_id, *group in db.rows(f"""
        WITH patterns AS (
            SELECT _delivery_id, {pattern} AS pattern, count(*) AS n, min(_record) AS record
            FROM {texts} WHERE text IS NOT NULL GROUP BY ALL
        ), parsed AS (
            SELECT *, [{sql.listed(format.read("pattern") for format in formats)}] AS meanings FROM patterns
        )
        SELECT _delivery_id,
            [if(meaning IS NULL, NULL, list_position(meanings, meaning)) FOR meaning IN meanings] AS agreement,
            [meaning IS NOT NULL AND {fits} FOR meaning IN meanings] AS fits, sum(n), min(record) AS first
        FROM parsed GROUP BY ALL ORDER BY first"""):
        groups.setdefault(delivery_id, []).append(ValueGroup(*group))
    return {delivery_id: _choose_format(formats, own) for delivery_id, own in groups.items()}


def _possible(db: StagingConnection, formats: list[ValueFormat], texts: str) -> list[ValueFormat]:
    """The first format, and those whose shape some text begins with. To plan them all would take longer than this."""
    shapes = {formats[0].shape}
    for limit in (1, _MAX_STRAYS):  # the first text nearly always shows the column's shape
        known = sql.string(rf"^({'|'.join(sorted(shapes))})(\D|$)")
        others = db.rows(f"SELECT text FROM {texts} WHERE NOT regexp_matches(text, {known}) LIMIT {limit}")
        shapes |= {own.shape for own in formats for (text,) in others if re.match(rf"({own.shape})(?!\d)", text)}
        if len(others) < limit:
            return [format for format in formats if format.shape in shapes]
    return formats


def _choose_format(formats: list[ValueFormat], groups: list[ValueGroup]) -> Detection:
    best = max(range(len(formats)), key=lambda index: sum(group.rows for group in groups if group.fits[index]))
    good = [group for group in groups if group.fits[best]]
    mismatches = [group for group in groups if not group.fits[best]]
    is_disputable = False
    for index, alternative in enumerate(formats):
        disputed = next((group for group in good if group.meanings[index] not in (None, group.meanings[best])), None)
        fits_a_mismatch = any(group.meanings[index] and not group.meanings[best] for group in mismatches)
        if disputed and (fits_a_mismatch or all(group.fits[index] for group in good)):
            return Detection(formats[best], mismatches, alternative, disputed)
        is_disputable |= bool(disputed)
    agree = (all(group.meanings[index] == group.meanings[best] for group in good) for index in range(len(formats)))
    unread = (group for group in mismatches if not group.meanings[best])
    has_rival = any(own.shape == formats[best].shape for group in unread for own in compress(formats, group.meanings))
    alike = list(compress(formats, agree))
    return Detection(formats[best] if good else None, mismatches, None, None, alike, has_rival, is_disputable)

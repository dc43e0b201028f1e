"""Decides a column's spelling in a file, from all its values.

The spelling that fits most values is the column's, and the other values are bad. It is in doubt if a second spelling
reads one of its values differently, and either fits all that it fits or fits a value that it does not.
"""

from typing import NamedTuple

from starvault import sql
from starvault.sources.files import numbers, times
from starvault.sources.files.desk import StagingConnection
from starvault.sources.files.spelling import Spelling
from starvault.sources.files.values import Rule


class Kind(NamedTuple):
    """Values that the spellings treat alike."""

    meanings: list[int | None]  # for each spelling: equal where two agree, None where one does not fit
    held: list[bool]  # for each spelling: whether the reading is possible
    rows: int
    record: int  # the first, and its text
    text: str


class Verdict(NamedTuple):
    spelling: Spelling | None  # None if no value fits any
    misfits: list[Kind]  # in the file's order
    rival: Spelling | None = None
    disputed: Kind | None = None
    is_shown: bool = False  # no other spelling reads all the values alike


def survey(desk: StagingConnection, rule: Rule, texts: str) -> dict[int, Verdict]:
    """The verdict for each delivery in a relation of `_delivery_id`, `_record` and `text`."""
    spellings = rule.spellings()
    subject = times.day_of("text") if rule.is_time else numbers.shape("text")
    # Nobody writes whole numbers with three decimals, so 1,234 as an integer has one reading.
    held = r"NOT regexp_matches(meaning, '\.\d*[1-9]\d*$')" if rule.kind == "integer" else "true"
    kinds: dict[int, list[Kind]] = {}
    for delivery_id, *kind in desk.rows(f"""
        WITH subjects AS (
            SELECT _delivery_id, {subject} AS subject, count(*) AS n, min(_record) AS record
            FROM {texts} WHERE text IS NOT NULL GROUP BY ALL
        ), readings AS (
            SELECT *, [{sql.listed(spelling.read("subject") for spelling in spellings)}] AS meanings FROM subjects
        ), kinds AS (
            SELECT _delivery_id,
                [if(meaning IS NULL, NULL, list_position(meanings, meaning)) FOR meaning IN meanings] AS agreement,
                [meaning IS NOT NULL AND {held} FOR meaning IN meanings] AS held, sum(n) AS n, min(record) AS _record
            FROM readings GROUP BY ALL
        )
        SELECT _delivery_id, agreement, held, n, _record, text
        FROM kinds JOIN {texts} USING (_delivery_id, _record) ORDER BY _record"""):
        kinds.setdefault(delivery_id, []).append(Kind(*kind))
    return {delivery_id: _verdict(spellings, found) for delivery_id, found in kinds.items()}


def _verdict(spellings: list[Spelling], kinds: list[Kind]) -> Verdict:
    best = max(range(len(spellings)), key=lambda index: sum(kind.rows for kind in kinds if kind.held[index]))
    read = [kind for kind in kinds if kind.held[best]]
    misfits = [kind for kind in kinds if not kind.held[best]]
    for index, rival in enumerate(spellings):
        disputed = next((kind for kind in read if kind.meanings[index] not in (None, kind.meanings[best])), None)
        attested = any(kind.meanings[index] and not kind.meanings[best] for kind in misfits)
        if disputed and (attested or all(kind.held[index] for kind in read)):
            return Verdict(spellings[best], misfits, rival, disputed)
    alike = [all(kind.meanings[index] == kind.meanings[best] for kind in read) for index in range(len(spellings))]
    return Verdict(spellings[best] if read else None, misfits, is_shown=sum(alike) == 1)

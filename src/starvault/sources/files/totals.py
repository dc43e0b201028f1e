"""Notices a spreadsheet's totals and subtotals, which would otherwise load as data and double the sums."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.model.read_options import ReadOptions
from starvault.model.types import Types
from starvault.sources.files import cells
from starvault.sources.files.careful import Batch
from starvault.sources.files.desk import StagingConnection
from starvault.sources.files.formats import open_table
from starvault.sources.files.spelling import let, matches
from starvault.sources.files.staged import File
from starvault.sources.files.table import Table
from starvault.sources.files.values import SPACES, is_number

_WORDS = r"(sub|grand)?tota(l|ls|le|li|les|al|ux|lt)|sum|summ?a|(zwischen|gesamt|end)?summe|(ins)?gesamt(ergebnis)?"
WORD = re.compile(rf"(?i)(?<![a-z])(?:{_WORDS})(?![a-z])")
_LABEL = rf"(?i)(^|\PL)({_WORDS})($|\PL)"
_UNMISTAKABLE = r"(?i)\PL*((sub|sous|grand)[- ]?totals?|(zwischen|gesamt)summe)\PL*"  # may stand beside a group's name
_NUMBER = r"[^\pL\d]*\d[^\pL]*([eE][-+]?\d+)?"


class Total(NamedTuple):
    record: int
    column: str  # that holds a sum


def _are_looked_for(reading: ReadOptions) -> bool:
    kinds = (field.type for column, field in reading.fields.items() if column not in reading.key)
    return cells.all_are_data(reading) and not reading.is_vouched and any(map(is_number, kinds))


def suspects(desk: StagingConnection, table: Table, types: Types, rows: str) -> set[int]:
    """The deliveries with a staged row that may be a total. It is cheap, and spares most files `refuse`."""
    reading = table.file.reading
    if not _are_looked_for(reading):
        return set()
    fields = {column: reading.fields[column] for column in table.positions if column in types}
    own = {
        column: sql.quote(column)
        if field.default is None
        else f"nullif({sql.quote(column)}, {table.rule(column).default()})"
        for column, field in fields.items()
        if not is_number(field.type)
    }
    texts = [f"CAST({value} AS VARCHAR)" for column, value in own.items() if fields[column].type == "text"]
    no_others = sql.all_of(f"{value} IS NULL" for column, value in own.items() if fields[column].type != "text")
    words = sql.balanced((f"CAST(coalesce({text} >= 'A', false) AS INTEGER)" for text in texts), "+") or "0"
    initials = (f"(ascii({text}) | 32) IN ({sql.listed(str(ord(letter)) for letter in 'gsz')})" for text in texts)
    has_initial = f"if({sql.any_of(initials)}, 1, 0)"  # of an unmistakable label; most rows are spared the pattern
    label = f"concat_ws(' ', {sql.listed(texts)})" if texts else "''"
    is_labelled = f"regexp_matches({label}, {sql.string(_LABEL)})"
    if table.reads_undeclared and len(table.names) > len(table.positions) and not reading.key:
        is_labelled += f" OR {words} = 0"  # the label may be in a column that is left out
    found = desk.rows(f"""
        SELECT DISTINCT _delivery_id FROM {rows}
        WHERE CASE WHEN NOT {no_others} THEN false WHEN {words} > 1 + {has_initial} THEN false
            ELSE {is_labelled} END""")
    return {delivery_id for (delivery_id,) in found}


def refuse(desk: StagingConnection, types: Types, table: Table) -> None:
    for total in find(desk, types, table)[:1]:
        raise table.file.refused(
            f"the row is a total: its {total.column} is the sum of other rows. Set the source's `skip_when` or "
            '`trailer` to leave it out, or `skip_when: "false"` to load it.',
            table.line(total.record),
        ) from None


def find(desk: StagingConnection, types: Types, table: Table) -> list[Total]:
    """The rows of only a label and numbers, one of which is a sum of other rows."""
    reading = table.file.reading
    if not _are_looked_for(reading):
        return []
    positions = range(len(table.names)) if table.reads_undeclared else sorted(set(table.positions.values()))
    batch = Batch(desk, types, [table], table.scan([table]), positions)
    summed = [
        c for c in batch.names if is_number(batch.rules[c].kind) and c not in reading.key and c in table.positions
    ]
    labelled, _ = desk.table(f"SELECT *, {_is_labelled(table, positions)} AS _is_labelled FROM {batch.records}")
    if not desk.rows(f"SELECT 1 FROM {labelled} WHERE _is_labelled LIMIT 1"):
        return []
    totals = []
    for column in summed:
        number = f"CAST({batch.value(column, batch.text(column))} AS DOUBLE)"
        sums = _sums(f"(SELECT _record, _is_labelled, {number} AS n FROM {labelled})")
        totals += [Total(record, column) for (record,) in desk.rows(sums)]
    return sorted(totals)


def total_labels(local: LocalDuckDB, types: Types, file: File) -> set[tuple[str, str]]:
    """The labels of a file's totals, each after its column."""
    with StagingConnection(local) as desk:
        table = open_table(desk, file)
        records = {total.record for total in find(desk, types, table)}
        return {
            (column, row[position])
            for record, (_, row, _) in enumerate(islice(table.records(), max(records, default=0)), 1)
            if record in records
            for column, position in table.positions.items()
            if position < len(row) and WORD.search(row[position])
        }


def _is_labelled(table: Table, positions: Iterable[int]) -> str:
    """Whether a record holds nothing but a label and numbers. A key or a date is not a number."""
    rules = {position: table.rule(column) for column, position in table.positions.items()}
    empty = sql.listed(map(sql.string, ("", *table.file.reading.nulls)))
    words = []
    for position in positions:
        cell, rule = f"trim(c{position}, {SPACES})", rules.get(position)
        never_number = rule and not is_number(rule.kind) and (rule.is_key or rule.kind != "text")
        is_word = "true" if never_number else f"NOT {matches(cell, _NUMBER)}"
        words.append(f"CASE WHEN {cell} NOT IN ({empty}) AND {is_word} THEN {cell} END")
    fits = f"""CASE len(words) WHEN 1 THEN regexp_matches(words[1], {sql.string(_LABEL)})
        WHEN 2 THEN {matches("words[1]", _UNMISTAKABLE)} OR {matches("words[2]", _UNMISTAKABLE)} ELSE false END"""
    return let("words", f"list_filter([{sql.listed(words)}], lambda word: word IS NOT NULL)", fits)


def _sums(numbers: str) -> str:
    """The labelled records whose `n` is the sum of the rows above it, since the last label, or in the file.

    A zero counts only where the rows above it cancel out.
    """
    sums = ("above", "above_with_labelled", "above - lag(above, 1, 0) OVER (ORDER BY _record)", "whole")
    return f"""
        SELECT _record FROM (
            SELECT _record, _is_labelled, n,
                coalesce(fsum(n) FILTER (NOT _is_labelled) OVER earlier, 0) AS above,
                fsum(n) OVER earlier AS above_with_labelled,
                fsum(n) FILTER (NOT _is_labelled) OVER () AS whole,
                fsum(abs(n)) FILTER (NOT _is_labelled) OVER () AS size,
                fsum(abs(n)) FILTER (NOT _is_labelled) OVER earlier AS size_above
            FROM {numbers}
            WINDOW earlier AS (ORDER BY _record ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))
        WHERE _is_labelled
        QUALIFY (n <> 0 OR size_above > 0 AND abs(above) < 1e-12 * size)
            AND {sql.any_of(f"abs(n - ({total})) < 1e-12 * size" for total in sums)}"""

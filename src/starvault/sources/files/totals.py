"""Rows that sum up other rows.

A declared `trailer` is compared with the file. An undeclared total or subtotal, as spreadsheets have them, would load
as data and double the sums, so it refuses the file. Such a row holds only a label like "Total" and numbers, one of
which is the sum of other rows. If the row starts with the bare word, it may also repeat cells such as the currency.
Below many rows, less is enough: an exact sum after a label, or a label and numbers that end the file and fit no row.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal, localcontext
from typing import NamedTuple

from starvault import sql
from starvault.errors import RefusedFile
from starvault.model import ReadOptions, Types
from starvault.model.settings import Trailer
from starvault.sources.files.file import Staged, TrailerFigure
from starvault.sources.files.table import FileTable
from starvault.sources.files.validation import ValidatingReader
from starvault.sources.files.values import SPACES, is_number, let, matches, number_formats, without_currency

_WORDS = (
    r"(sub|grand)?tota(l|ls|le|li|les|al|ux|lt)|sum|summ?a|(zwischen|gesamt|end)?summe|(ins)?gesamt(ergebnis)?"
    "|celkem|razem|spolu|ukupno|összesen|yhteensä|toplam|итого|всего|合计|合計|总计|總計|합계"
)
TOTAL_WORD = re.compile(rf"(?i)(?<![a-z])(?:{_WORDS})(?![a-z])")
_LABEL = rf"(?i)(^|\PL)({_WORDS})($|\PL)"
_UNMISTAKABLE = r"(?i)\PL*((sub|sous|grand)[- ]?totals?|(zwischen|gesamt)summe)\PL*"  # may stand beside a group's name
_TOTAL, _FOOTER = "((sub|sous|grand)[- ]?)?totals?|(zwischen|gesamt)?summe|gesamt", "all|overall|trl|trlr|trailer"
_BARE_LABEL = rf"(?i)({_TOTAL})\PL*"
_LEADING_LABEL = rf"{_BARE_LABEL}(\PL.*)?|({_FOOTER})\PL*"
_LABEL_START = rf"(?is)({_TOTAL}|{_FOOTER})([^a-z].*)?"  # fits every leading label, and compiles five times as fast
_ROUNDING = 1e-3  # the share by which a total may differ from the sum of rounded rows
_MANY_ROWS = 10  # no customer named Total has the exact sum of so many by chance
_ALTERED = "The file may be cut short or altered; deliver it again."
_NUMBER = r"[^\pL\d]*\d[^\pL]*([eE][-+]?\d+)?"


class UndeclaredTotal(RefusedFile):
    """A file holds a total that neither `skip_when` nor `trailer` leaves out."""


class Labelled(NamedTuple):
    reader: ValidatingReader
    rows: str  # its rows, with `_is_labelled`, `_starts_with_label` and the number of `_filled` cells


def _may_hold_totals(options: ReadOptions) -> bool:
    kinds = (field.type for column, field in options.fields.items() if column not in options.key)
    return not _wants_totals(options) and not options.is_trusted and any(map(is_number, kinds))


def _wants_totals(options: ReadOptions) -> bool:
    """Whether `skip_when` ends in a condition that is never met, which says that the other rows are all data.

    That condition alone does not say so of a shared file, as each of its sources must have some `skip_when`.
    """
    before = r"\bOR\b" if options.is_shared else r"(^|\bOR\b)"
    never = rf"(?i){before}[\s(]*(false|1 *= *0|0 *= *1)[\s)]*$"
    return bool(options.skip_when and re.search(never, options.skip_when))


def deliveries_with_labels(table: FileTable, types: Types, rows: str) -> set[int]:
    """The deliveries with a staged row that may be a total. This cheap test spares most files `find_totals`."""
    if not _may_hold_totals(table.options):
        return set()
    texts, others = [], []  # the values that are no numbers; a default stands for an empty cell
    for column in (*table.positions, *(name for name, own in table.computed.items() if own.positions)):
        if column in types and not is_number((parser := table.parser(column)).kind):
            value = sql.quote(column)
            value = value if parser.field.default is None else f"nullif({value}, {parser.default()})"
            if parser.kind == "text":
                texts.append(f"CAST({value} AS VARCHAR)")
            else:
                others.append(value)
    words = sql.balanced((f"CAST(coalesce({text} >= 'A', false) AS INTEGER)" for text in texts), "+") or "0"
    initials = (_starts_with(text, "gsz") for text in texts)  # only an unmistakable label stands beside a second word
    label = f"concat_ws(' ', {sql.listed(texts)})" if texts else "''"
    is_labelled = f"regexp_matches({label}, {sql.string(_LABEL)})"
    if table.reads_undeclared and len(table.names) > len(table.inputs()) and not table.options.key:
        is_labelled += f" OR {words} = 0"  # the label may be in a column that is left out
    is_bare = sql.all_of(f"{value} IS NULL" for value in others)
    first = [sql.quote(name) for name in _first_text(table) if name in types]
    starts_with_label = sql.any_of(map(_is_leading_label, first))
    may_start_so = sql.any_of(_is_leading_label(text, _LABEL_START) for text in first)
    # Other totals have no date or flag. If every row has one, the longer statement need not even be planned.
    if others and not table.db.rows(f"SELECT 1 FROM {rows} WHERE {is_bare} OR {may_start_so} LIMIT 1"):
        return set()
    deliveries = table.db.rows(f"""
        SELECT DISTINCT _delivery_id FROM {rows}
        WHERE CASE WHEN {starts_with_label} THEN true WHEN NOT {is_bare} THEN false
            WHEN {words} > 1 + if({sql.any_of(initials)}, 1, 0) THEN false ELSE {is_labelled} END""")
    return {delivery_id for (delivery_id,) in deliveries}


def _first_text(table: FileTable) -> list[str]:
    """The table's first column, if that is declared as text."""
    return [name for name, at in table.positions.items() if at == 0 and table.parser(name).kind == "text"]


def _starts_with(text: str, letters: str) -> str:
    return f"(ascii({text}) | 32) IN ({sql.listed(str(ord(letter)) for letter in letters)})"


def _is_leading_label(text: str, pattern: str = _LEADING_LABEL) -> str:
    return f"CASE WHEN {_starts_with(text, 'agostz')} THEN {matches(text, pattern)} ELSE false END"


def rejects_may_be_totals(table: FileTable, staged: Staged) -> bool:
    """As `deliveries_with_labels`, for a table's bad rows."""
    numbers = staged.terse_rejects.get(table.file.delivery_id)
    if not numbers or not _may_hold_totals(table.options):
        return False
    if table.suffix:  # else its records cannot be read one by one
        return any(TOTAL_WORD.search(" ".join(cells)) for _, (_, cells, _) in table.records_at(numbers))
    return True


def refuse_totals(suspects: Labelled) -> None:
    table = suspects.reader.first
    for record, is_off, column in find_totals(suspects)[:1]:
        problem = f"the row is a total: its {column} is the sum of other rows."
        if is_off:
            problem = f"the row looks like a total, though its {column} is not the sum of this file. Are rows missing?"
        to_load = "end `skip_when` with `OR false`" if table.options.skip_when else 'set `skip_when: "false"`'
        remedy = f"Let the source's `skip_when` or `trailer` leave it out. To load it, {to_load}."
        raise UndeclaredTotal(table.file.name, f"{problem} {remedy}", table.line(record)) from None


def labelled_records(table: FileTable, types: Types) -> Labelled | None:
    """None unless some data row looks like a total, or would below another row."""
    if not _may_hold_totals(table.options):
        return None
    positions = range(len(table.names)) if table.reads_undeclared else sorted(table.inputs())
    reader = ValidatingReader([table], types, positions)
    first = [reader.text(name) for name in _first_text(table) if name in types]
    starts_with_label = sql.any_of(map(_is_leading_label, first))
    is_bare = sql.any_of(matches(text, _BARE_LABEL) for text in first)
    filled = sql.balanced((f"CAST(coalesce(trim(c{at}) <> '', false) AS INTEGER)" for at in positions), "+") or "0"
    above = sql.listed("_row + 1 AS _row", (f"c{position} AS above_{position}" for position in positions))
    precedes_label = f"_row + 1 IN (SELECT _row FROM {reader.rows} WHERE {starts_with_label})"
    labelled, _ = table.db.table(f"""
        SELECT *, {filled} AS _filled, {starts_with_label} AS _starts_with_label, {_is_labelled(table, positions)}
            OR CASE WHEN _starts_with_label THEN {is_bare} AND {_adds_no_word(table, positions)} ELSE false END
            AS _is_labelled
        FROM {reader.rows} LEFT JOIN (SELECT {above} FROM {reader.rows} WHERE {precedes_label}) USING (_row)""")
    has_label = table.db.rows(f"SELECT 1 FROM {labelled} WHERE _is_labelled OR _starts_with_label LIMIT 1")
    return Labelled(reader, labelled) if has_label else None


def find_totals(suspects: Labelled) -> list[tuple[int, bool, str]]:
    """The number of each record that is a total, whether its sum is off, and the column of that sum."""
    reader, labelled = suspects
    totals = []
    for column, parser in reader.parsers.items():
        if is_number(parser.kind) and not parser.is_key and reader.first.has(column):
            numbers = f"""(
                SELECT _record, _is_labelled, _starts_with_label, _filled, CAST({reader.value(column)} AS DOUBLE) AS n,
                    n IS NULL AND {reader.text(column)} IS NOT NULL AND NOT _is_labelled AS is_bad
                FROM {labelled})"""
            totals += [(record, False, column) for (record,) in reader.db.rows(_sums(numbers))]
            totals += [(record, True, column) for (record,) in reader.db.rows(_footers(numbers))]
    return sorted(totals)


def _words(table: FileTable, positions: Iterable[int], number: str) -> Iterator[str]:
    """Each cell, unless it is empty or fits the pattern of a number. A key or a date is not a number."""
    parsers = {position: table.parser(column) for column, position in table.positions.items()}
    empty = sql.listed(map(sql.string, ("", *table.options.nulls)))
    for position in positions:
        cell, parser = f"trim(c{position}, {SPACES})", parsers.get(position)
        never_number = parser and not is_number(parser.kind) and (parser.is_key or parser.kind != "text")
        is_word = "true" if never_number else f"NOT {matches(cell, number)}"
        yield f"CASE WHEN {cell} NOT IN ({empty}) AND {is_word} THEN {cell} END"


def _adds_no_word(table: FileTable, positions: Sequence[int]) -> str:
    """Whether each cell after the first repeats the one above it, or is like `-`, `12` or `12 rows`."""
    words = zip(positions[1:], _words(table, positions[1:], r"\PL*(\d.*)?"), strict=True)
    return sql.all_of(f"({word} IS NULL OR c{at} IS NOT DISTINCT FROM above_{at})" for at, word in words)


def _is_labelled(table: FileTable, positions: Iterable[int]) -> str:
    """Whether a record holds nothing but a label and numbers."""
    words = _words(table, positions, _NUMBER)
    fits = f"""CASE len(words) WHEN 1 THEN regexp_matches(words[1], {sql.string(_LABEL)})
        WHEN 2 THEN {matches("words[1]", _UNMISTAKABLE)} OR {matches("words[2]", _UNMISTAKABLE)} ELSE false END"""
    return let("words", f"list_filter([{sql.listed(words)}], lambda word: word IS NOT NULL)", fits)


def _sums(numbers: str) -> str:
    """The labelled records whose `n` is the sum of the rows above it, since the last label, or in the file.

    A zero counts only where the rows above it cancel out. If one of those has a bad value, a near sum is enough.
    """
    sums = ("above", "above_with_labelled", "above - lag(above, 1, 0) OVER (ORDER BY _record)", "whole")
    is_sum = sql.any_of(f"abs(n - ({total})) < {_ROUNDING} * abs({total}) + 1e-12 * size" for total in sums)
    return f"""
        SELECT _record FROM (
            SELECT _record, _is_labelled, _starts_with_label, n,
                coalesce(fsum(n) FILTER (NOT _is_labelled) OVER earlier, 0) AS above,
                fsum(n) OVER earlier AS above_with_labelled,
                fsum(n) FILTER (NOT _is_labelled) OVER () AS whole,
                fsum(abs(n)) FILTER (NOT _is_labelled) OVER () AS size,
                fsum(abs(n)) FILTER (NOT _is_labelled) OVER earlier AS size_above,
                count(*) FILTER (n <> 0) OVER earlier AS rows_above,
                bool_or(is_bad) OVER earlier AS lacks_value
            FROM {numbers}
            WINDOW earlier AS (ORDER BY _record ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))
        WHERE _is_labelled OR _starts_with_label AND rows_above >= {_MANY_ROWS} AND abs(n - above) < 1e-12 * size
        QUALIFY (n <> 0 OR size_above > 0 AND abs(above) < 1e-12 * size)
            AND ({is_sum} OR lacks_value AND abs(n - above) < abs(above) / 2)"""


def _footers(numbers: str) -> str:
    """The labelled records below all others that have fewer cells than any of those, or twice their largest `n`.

    Such a total is that of several files, of one currency, or of a file that has lost rows.
    """
    return f"""
        SELECT _record FROM {numbers}, (
            SELECT count(n) AS other_rows, max(_record) AS last_other, min(_filled) AS fewest, max(abs(n)) AS largest
            FROM {numbers} WHERE NOT _is_labelled)
        WHERE _is_labelled AND n IS NOT NULL AND other_rows >= {_MANY_ROWS} AND _record > last_other
            AND (_filled < fewest OR abs(n) > 2 * largest)"""


def trailer_figures(reader: ValidatingReader, trailer: Trailer, others: str | None = None) -> Iterator[TrailerFigure]:
    """What each file's trailer states, and what its data rows give. A file is refused unless it has one trailer.

    `others` are the typed values of the rows that the reader was not given.
    """
    figures: dict[str | None, tuple[str, str]] = {}  # each as stated, and as computed
    values = {}
    if trailer.rows:
        figures[None] = _stated(reader.first, trailer.rows), "count(*)"
    for column, expression in trailer.sums.items():
        if name := reader.names.get(column):
            values[name] = reader.value(column)
            figures[column] = _stated(reader.first, expression, column), f"sum({name})"
    rows = [f"SELECT {sql.listed('_delivery_id', sql.aliased(values))} FROM {reader.rows}"]
    rows += [f"SELECT {sql.listed('_delivery_id', values)} FROM {others}"] if others else []
    totals = sql.listed("_delivery_id", (total for _, total in figures.values()))
    sums = reader.db.rows(f"SELECT {totals} FROM ({sql.union(rows)}) GROUP BY _delivery_id")
    computed = {row[0]: row[1:] for row in sums}
    trailers = reader.db.rows(f"""
        SELECT {sql.listed("_delivery_id, _record", (stated for stated, _ in figures.values()))}
        FROM {reader.not_data} WHERE {reader.first.is_trailer()} ORDER BY _record""")
    for delivery_id, table in reader.tables.items():
        own = [row[1:] for row in trailers if row[0] == delivery_id]
        if not own:
            raise table.file.refused(f"its trailer is missing: no row has {trailer.when}. {_ALTERED}")
        if len(own) > 1:
            raise table.file.refused(f"this is a second trailer. {_ALTERED}", table.line(own[1][0]))
        record, *stated = own[0]
        actual = computed.get(delivery_id, [0] * len(figures))
        for figure, (text, *numbers), total in zip(figures, stated, actual, strict=True):
            yield TrailerFigure(figure, delivery_id, record, text, [Decimal(n) for n in numbers if n], total or 0)


def check_trailers(tables: Sequence[FileTable], staged: Staged) -> None:
    for figure in staged.trailers:
        if not any(_agrees(number, figure.actual) for number in figure.stated):
            table = next(table for table in tables if table.file.delivery_id == figure.delivery_id)
            name = f"sum of {figure.column}" if figure.column else "number of rows"
            claim = f"the trailer gives the {name} as {table.as_written(figure.text or 'nothing')}"
            rejects = (reject for reject in staged.rejects if reject.delivery_id == figure.delivery_id)
            bad = next((reject for reject in rejects if figure.column and reject.column == figure.column), None)
            cause = f"That lacks the value in line {bad.line}, which {bad.reason}. Correct it." if bad else _ALTERED
            raise table.file.refused(f"{claim}, but it is {figure.actual}. {cause}", table.line(figure.record))


def trailers_agree(new: Sequence[TrailerFigure], old: Sequence[TrailerFigure]) -> bool:
    """For parts of two files that lack the same rows: whether the new trailer holds, given that the old one did."""
    for now, was in zip(new, old, strict=True):
        if len(set(was.stated)) != 1:
            return False
        with localcontext(prec=100):
            whole = was.stated[0] - Decimal(was.actual) + Decimal(now.actual)
        if not any(_agrees(number, float(whole) if isinstance(now.actual, float) else whole) for number in now.stated):
            return False
    return True


def _stated(table: FileTable, expression: str, column: str | None = None) -> str:
    """A list of a trailer's figure as text, and the number that it is in each format."""
    text = f"trim(CAST({table.over_cells(expression)} AS VARCHAR), {SPACES})"
    formats = number_formats(None, point_is_decimal=False)
    if column and ((parser := table.parser(column)).field.implied_decimals or parser.field.at):
        formats += parser.formats()
    numbers = sql.listed(format.read("figure") for format in formats)
    return f"(SELECT [figure, {numbers}] FROM (SELECT {without_currency(text)} AS figure))"


def _agrees(stated: Decimal, total: Decimal | float) -> bool:
    return math.isclose(stated, total, rel_tol=1e-9, abs_tol=1e-9) if isinstance(total, float) else stated == total

"""The validating reader: detects each column's format, types every row, and explains the bad ones.

It reads the files and rows that the `fast_pass` cannot.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import combinations_with_replacement, compress, islice
from operator import eq
from typing import Any, NamedTuple

from msgspec.structs import replace

from starvault import sql
from starvault.errors import RefusedFile
from starvault.model import Types
from starvault.model.types import in_duckdb
from starvault.sources.files.computed import FAILED, PARTLY_UNCHANGED
from starvault.sources.files.connection import ReadError
from starvault.sources.files.detection import Detection, detect_formats, detect_points
from starvault.sources.files.file import File, Outline, Reject, Staged
from starvault.sources.files.table import UNCOMPUTED, FileTable
from starvault.sources.files.values import (
    NULL_CELL,
    SPACES,
    ColumnParser,
    ValueFormat,
    currency_of,
    day_of,
    is_number,
    without_currency,
)

ERASED_KEY = "its key was erased"
UNCOMPUTED_FORMULA = "is a formula that was never computed; open the workbook in a spreadsheet program and save it"
CURRENCY = " currency"  # after a column's name in `spellings`, where that gives its sign
TWO_CURRENCIES = "To load both, give the sign a column of its own, and take it off the amount with `from`."
_WHOLE_ROW = -1  # in `_bad`, which otherwise holds the number of the first bad column
_NOT_PLAIN, _PADDED, _WITH_SIGN = 1, 2, 4  # a cell may be a value in some format, has spaces around it, or a currency
MAX_ODD_RECORDS = 1000  # skipped or rejected, in an outline
_FEW_SKIPPED = 8  # records; with more, the others are numbered by a join
_FEW_DATES = 5  # fewer may all fall on the first 12 days of their months by chance
_MAX_SHIFTS = 20  # places at which the key of a row with the wrong number of cells is looked for


class ShiftedKey(NamedTuple):
    """A key that a row with the wrong number of cells may have."""

    key: tuple[Any, ...]
    positions: set[int]
    is_from_end: bool  # its cells are counted from the row's end


class ValidatingReader:
    """Reads the columns in `types` from tables of one layout.

    `extra` are the positions of further cells to keep. Given `records`, it reads only those. They must include all
    that are no data.
    """

    def __init__(
        self, tables: Sequence[FileTable], types: Types, extra: Iterable[int] = (), records: str | None = None
    ) -> None:
        self.first, self.types = tables[0], types
        self.db, self.options = self.first.db, self.first.options
        self.tables = {table.file.delivery_id: table for table in tables}
        self.names = self.first.value_names(types)
        self.parsers = {column: self.first.parser(column) for column in self.names}
        self.records = records or self._records(sorted({*self.first.inputs(), *extra}))
        self.not_data, self._skipped = f"(FROM {self.records} WHERE false)", []
        if self.options.skips_rows:
            self.not_data, _ = self.db.table(
                f"FROM ({self.first.with_is_data(f'FROM {self.records}')}) WHERE NOT _is_data"
            )
            self._skipped = self.db.rows(f"SELECT _delivery_id, _record FROM {self.not_data} LIMIT {_FEW_SKIPPED + 1}")
        self.rows = self.data_rows(self.records)
        self._terse: dict[int, set[int]] = {}  # as `Staged.terse_rejects`, which `_rejects` notes

    def data_rows(self, records: str, *, keep: bool = False) -> str:
        """The records that are neither skipped nor the trailer, with `_row`. With `keep` they outlive the reader."""
        if len(self._skipped) <= _FEW_SKIPPED:
            follows = "".join(f" - CAST(_delivery_id = {id} AND _record > {at} AS INTEGER)" for id, at in self._skipped)
            is_data = sql.all_of(f"(_record <> {at} OR _delivery_id <> {id})" for id, at in self._skipped)
            return f"(SELECT *, _record{follows} AS _row FROM {records} WHERE {is_data})"
        place = "row_number() OVER (PARTITION BY _delivery_id ORDER BY _record)"
        select = f"""
            SELECT r.*, r._record - coalesce(s.place, 0) AS _row
            FROM {records} r ASOF LEFT JOIN (SELECT _delivery_id, _record, {place} AS place FROM {self.not_data}) s
                ON r._delivery_id = s._delivery_id AND r._record >= s._record
            WHERE r._record IS DISTINCT FROM s._record"""
        return self.db.table(select, keep=keep)[0]

    def _records(self, positions: list[int]) -> str:
        """A table of `_delivery_id`, `_record`, `_fault` (what is wrong with a row as a whole) and some cells."""
        tables = list(self.tables.values())
        if scan := self.first.scan_with_faults(tables):
            with suppress(ReadError):
                select = f"SELECT {sql.listed('file_index, _fault', (f'c{at}' for at in positions))} FROM ({scan})"
                select = self.first.with_computed(select, tables)
                records, counts = self.db.numbered(select, list(self.tables), "_record", keep=False)
                for table, count in zip(self.tables.values(), counts, strict=True):
                    table.record_count = count
                return records

        def rows() -> Iterator[list[object]]:
            width = positions[-1] + 1 if positions else 0
            for index, table in enumerate(tables):
                for number, (_, cells, fault) in enumerate(table.records(), 1):
                    if len(cells) < width:
                        cells = [*cells, *[""] * (width - len(cells))]
                    yield [index, number, fault, *map(cells.__getitem__, positions)]

        cells = (f"cells[{place}] AS c{position}" for place, position in enumerate(positions, 4))
        select = f"""
            SELECT CAST(cells[1] AS BIGINT) AS file_index, CAST(cells[2] AS BIGINT) AS _record,
                CAST({list(self.tables)}[CAST(cells[1] AS BIGINT) + 1] AS BIGINT) AS _delivery_id,
                {sql.listed("cells[3] AS _fault", cells)}
            FROM {self.db.from_python(rows())}"""
        return self.db.table(f"SELECT * EXCLUDE file_index FROM ({self.first.with_computed(select, tables)})")[0]

    def stage(self) -> Staged:
        """The good rows and the rejects. A file with more bad rows than `max_rejects` is refused."""
        typed, _ = self.db.table(self.typed(self.rows), keep=True)
        counts, rejects = dict.fromkeys(self.tables, 0), []
        for delivery_id, rows, bad, counted in self.db.rows(f"""
            SELECT _delivery_id, count(*), count(_bad), count(_bad) FILTER (NOT {self._key_was_erased()})
            FROM {typed} GROUP BY ALL ORDER BY ALL"""):
            counts[delivery_id] = rows - bad
            if counted > self.options.max_rejects:
                (first,) = self._rejects(f"(FROM {typed} WHERE NOT {self._key_was_erased()})", delivery_id, 1)
                raise _too_many_rejects(self.tables[delivery_id].file, first, counted)
            if bad:
                rejects += self._rejects(typed, delivery_id, bad)
        good = self.first.staged_rows(self.types, typed, "_bad IS NULL")
        outlines = self._outlines(typed) if len(self.tables) == 1 and self.first.suffix else {}
        return Staged(good, counts, rejects, self._terse, spellings=self._detected_settings(), outlines=outlines)

    @cached_property
    def not_plain(self) -> list[str]:
        """The columns that declare no format, and whose good values are not all plain."""
        undeclared = (column for column in self.detections if not self.parsers[column].declared)
        return [column for column in undeclared if column not in self._only_plain]

    @cached_property
    def detected(self) -> dict[str, Detection]:
        """What the first table shows of those."""
        found = {column: self.detections[column].get(self.first.file.delivery_id) for column in self.not_plain}
        return {column: own for column, own in found.items() if own}

    @cached_property
    def _only_plain(self) -> set[str]:
        """The columns with a detected format, all of whose good values are plain all the same."""
        readers = {}
        for column, detections in self.detections.items():
            first = (parser := self.parsers[column]).formats()[0].example
            if not parser.declared and all(not own or own.example == first for own, *_ in detections.values()):
                readers[column] = parser.plain
        return self._read_by(readers)

    @cached_property
    def without_parsing(self) -> set[str]:
        """The columns whose good values all take the `shortcut`. To plan the whole parser takes longer than this."""
        detected = [column for column in self.detections if column not in self._of_all_rows]
        plain = self._only_plain.intersection(detected)
        shortcuts = {column: partial(self.value, column, is_quick=True) for column in detected if column not in plain}
        return plain | self._read_by(shortcuts)

    def _read_by(self, readers: Mapping[str, Callable[[str], str]]) -> set[str]:
        """The columns in which the reader gives a value for every text that fits the column's format."""
        texts = {self.names[column]: self.text(column) for column in readers}
        unread = [f"count({name}) - count({read(name)})" for name, read in zip(texts, readers.values(), strict=True)]
        rows = f"SELECT {sql.listed('_delivery_id', sql.aliased(texts))} FROM {self.rows} WHERE _fault IS NULL"
        counts = self.db.rows(f"SELECT {sql.listed(unread)} FROM ({rows})")[0] if readers else ()
        bad = (sum(group.rows for own in self.detections[c].values() for group in own.mismatches) for c in readers)
        return set(compress(readers, map(eq, counts, bad)))

    def _outlines(self, typed: str) -> dict[int, Outline]:
        """There is none with very many odd records."""
        formats = {column: [format.example for format in own.alike] for column, own in self.detected.items()}
        with_rivals = tuple(column for column, own in self.detected.items() if own.has_rival)
        formats |= {column + CURRENCY: list(signs.values()) for column, signs in self.currencies.items()}
        odd = (self.not_data, f"{typed} WHERE _bad IS NOT NULL")
        numbers = (f"(SELECT list(_record)[:{MAX_ODD_RECORDS + 1}] FROM {rows})" for rows in odd)
        ((records, skipped, rejected),) = self.db.rows(f"SELECT count(*), {sql.listed(numbers)} FROM {self.records}")
        skipped, rejected = (tuple(sorted(numbers or ())) for numbers in (skipped, rejected))
        whole = self.first.outline(self.first.record_count or records)
        outline = replace(whole, skipped=skipped, rejected=rejected, formats=formats, with_rivals=with_rivals)
        outline = outline.with_disputable(column for column, own in self.detected.items() if own.is_disputable)
        return {self.first.file.delivery_id: outline} if len(outline.not_good) <= MAX_ODD_RECORDS else {}

    def typed(self, rows: str) -> str:
        """A SELECT of the rows' values, which are NULL where they are bad, with `_bad`."""
        texts, values, bad = {}, {}, []
        for number, (column, name) in enumerate(self.names.items()):
            text = f"text_of_{name}"
            texts[text], values[name] = self.text(column), self._value_or_default(column, text, self.first.cell(column))
            is_needed = "true" if self.parsers[column].is_key else f"{text} IS NOT NULL"
            field = self.parsers[column].field
            if (field.computed or field.at) and column not in self.options.key:  # blanked fields may give any text
                is_needed += f" AND NOT {self._row_was_erased()}"
            bad.append(f"WHEN {name} IS NULL AND {is_needed} THEN {number}")
        if self.options.bad_rows:
            bad.append(f"WHEN _row IN {list(self.options.bad_rows)} THEN {_WHOLE_ROW}")
        unchanged = self.first.unchanged_columns(self.types, is_plain=False)
        with_texts = f"SELECT {sql.listed('*', sql.aliased(texts | unchanged))} FROM {rows}"
        with_values = f"SELECT {sql.listed('*', sql.aliased(values))} FROM ({with_texts})"
        return f"""
            SELECT {sql.listed("_delivery_id, _record, _row", [*values, *unchanged])},
                CASE WHEN _fault IS NOT NULL THEN {_WHOLE_ROW} {" ".join(bad)} END AS _bad
            FROM ({with_values})"""

    def is_padded(self, column: str) -> bool:
        """Whether some number or time has spaces around it."""
        return bool(self._traits.get(column, 0) & _PADDED)

    def text(self, column: str) -> str:
        parser, may_be_padded = self.parsers[column], column not in self._traits or self.is_padded(column)
        text = parser.text(self.first.cell(column), trims=may_be_padded or parser.is_key)  # a skipped row has a key too
        return without_currency(text) if column in self.currencies else text

    def value(self, column: str, text: str | None = None, *, is_quick: bool = False) -> str:
        """The value of a column's cell, or of another text, in each delivery's own format. NULL if it is bad.

        If it `is_quick`, it is NULL too unless the text is in one of the format's common forms.
        """
        parser, text = self.parsers[column], text or self.text(column)
        if parser.kind == "text":
            return f"CASE WHEN NOT contains({text}, chr(0)) THEN {text} END"
        groups: dict[str, tuple[ValueFormat, list[int]]] = {}
        for delivery_id, (format, *_) in self.detections.get(column, {}).items():
            if format and (format.has_shortcut or not is_quick):
                groups.setdefault(format.example, (format, []))[1].append(delivery_id)
        read = parser.shortcut if is_quick else parser.value
        if [len(ids) for _, ids in groups.values()] == [len(self.tables)]:
            return read(text, *(format for format, _ in groups.values()))
        cases = (f"WHEN _delivery_id IN {ids} THEN {read(text, format)}" for format, ids in groups.values())
        return f"CASE {' '.join(cases)} ELSE {parser.plain(text)} END" if groups else parser.plain(text)

    def _value_or_default(self, column: str, text: str, cell: str | None = None) -> str:
        value = self.value(column, text, is_quick=column in self.without_parsing)
        return f"CASE WHEN {text} IS NULL THEN {self.parsers[column].default(cell)} ELSE {value} END"

    @property
    def _of_all_rows(self) -> set[str]:
        """The columns that are read in a faulty row too: its key, and what a trailer sums."""
        return {*self.options.key, *(self.options.trailer.sums if self.options.trailer else ())}

    @cached_property
    def _traits(self) -> dict[str, int]:
        """For each column of numbers or times: what is found among its cells that are not plain."""
        traits = {}
        for column, parser in self.parsers.items():
            if parser.formats():
                cell = self.first.cell(column)
                is_read = "true" if column in self._of_all_rows else "_fault IS NULL"
                has_digit = "true" if parser.field.at else f"regexp_matches({cell}, '\\d')"  # overpunch hides one
                tests = {
                    _NOT_PLAIN: f"{is_read} AND {has_digit}",
                    _PADDED: f"{cell} <> {parser.trimmed(cell)}",
                    _WITH_SIGN: f"regexp_matches({cell}, '\\p{{Sc}}')" if is_number(parser.kind) else "false",
                }
                bits = " + ".join(f"if({test}, {bit}, 0)" for bit, test in tests.items())
                traits[column] = f"bit_or(CASE WHEN {cell} <> '' AND {parser.plain(cell)} IS NULL THEN {bits} END)"
        found = self.db.rows(f"SELECT {sql.listed(traits.values())} FROM {self.rows}")[0] if traits else ()
        return {column: bits or 0 for column, bits in zip(traits, found, strict=True)}

    @cached_property
    def currencies(self) -> dict[str, dict[int, str]]:
        """For each column with a currency sign, that sign in each delivery. A second one refuses the file."""
        signs: dict[str, dict[int, str]] = {}
        for column, traits in self._traits.items():
            if traits & _WITH_SIGN and not (parser := self.parsers[column]).is_key:
                cell = self.first.cell(column)
                for delivery_id, sign, record in self.db.rows(f"""
                    SELECT _delivery_id, {currency_of(parser.text(cell))} AS sign, min(_record) AS record
                    FROM {self.rows} WHERE _fault IS NULL AND regexp_matches({cell}, '\\p{{Sc}}')
                    GROUP BY ALL HAVING sign IS NOT NULL ORDER BY record"""):
                    if (first := signs.setdefault(column, {}).setdefault(delivery_id, sign)) != sign:
                        table, problem = self.tables[delivery_id], f"{column} has amounts in {first} and in {sign}"
                        raise table.file.refused(
                            f"{problem}, which cannot be summed. {TWO_CURRENCIES}", table.line(record)
                        )
        return signs

    @cached_property
    def detections(self) -> dict[str, dict[int, Detection]]:
        """For each column with a value that is not plain, its format in each delivery."""
        return {column: self._detect(column) for column, traits in self._traits.items() if traits & _NOT_PLAIN}

    def _detect(self, column: str) -> dict[int, Detection]:
        if len(formats := self.parsers[column].formats()) == 1:
            detections = dict.fromkeys(self.tables, Detection(formats[0], []))
        else:
            texts = f"(SELECT _delivery_id, _record, {self.text(column)} AS text FROM {self.rows} WHERE _fault IS NULL)"
            detections = detect_formats(self.db, self.parsers[column], texts)
        for delivery_id, detection in detections.items():
            _refuse_ambiguous(self.tables[delivery_id], column, detection, partial(self._text_at, column, delivery_id))
            if self.first.sheet and self.parsers[column].is_time and len(formats) > 1 and detection.format:
                self._refuse_swapped_dates(column, delivery_id, detection.format)
        return detections

    def _text_at(self, column: str, delivery_id: int, record: int) -> str:
        place = f"_delivery_id = {delivery_id} AND _record = {record}"
        return str(self.db.rows(f"SELECT {self.text(column)} FROM {self.rows} WHERE {place}")[0][0])

    def _refuse_swapped_dates(self, column: str, delivery_id: int, format: ValueFormat) -> None:
        """A spreadsheet that expects the other order makes date cells only of days up to 12. The rest stay text."""
        if format.setting and self.db.rows(f"""
            SELECT count(DISTINCT day) FILTER (is_cell AND day(day) <> month(day)) >= {_FEW_DATES}
                AND bool_and(is_cell = (day(day) <= 12))
            FROM (SELECT regexp_matches(text, '^\\d{{4}}-') AS is_cell, {format.read(day_of("text"))} AS day
                  FROM (SELECT {self.text(column)} AS text FROM {self.rows} WHERE _delivery_id = {delivery_id}))
        """) == [(True,)]:
            problem = f"{column} has date cells for days up to 12 and text for the others, so a spreadsheet may have"
            remedy = "swapped their day and month. Import the column anew, or if the cells are right, set its `format`."
            raise self.tables[delivery_id].file.refused(f"{problem} {remedy}")

    def _detected_settings(self) -> dict[int, dict[str, str]]:
        """The `decimal` or `format` that each delivery's cells show."""
        plain = self.first.decimal_points({c: self.first.cell(c) for c in self.names if c not in self.detections})
        settings = detect_points(self.db, plain, f"(FROM {self.rows} WHERE _fault IS NULL)")
        for column, detections in self.detections.items():
            for delivery_id, detection in detections.items():
                setting = detection.is_certain and detection.format and detection.format.setting
                if setting and self.first.holds_text(column):
                    settings.setdefault(delivery_id, {})[column] = setting
        for column, signs in self.currencies.items():
            for delivery_id, sign in signs.items():
                settings.setdefault(delivery_id, {})[column + CURRENCY] = sign
        return settings

    def _row_was_erased(self) -> str:
        rows = {delivery_id: list(table.options.erased_rows) for delivery_id, table in self.tables.items()}
        return sql.any_of(f"(_delivery_id = {number} AND _row IN {rows[number]})" for number in rows if rows[number])

    def _key_was_erased(self) -> str:
        """The condition that an erasure blanked a column which has since become part of the key."""
        erased = self._row_was_erased()
        parts = (name for column, name in self.names.items() if column in self.options.key)
        return f"({erased} AND _bad <> {_WHOLE_ROW} AND {sql.any_of(f'{name} IS NULL' for name in parts)})"

    def _rejects(self, typed: str, delivery_id: int, limit: int) -> list[Reject]:
        """A delivery's first bad rows."""
        table, columns = self.tables[delivery_id], list(self.names)
        values = table.in_types(self.types)
        key = [values.get(column, "NULL") for column in self.options.key]
        bad_cell = f"[{sql.listed(map(table.cell, columns))}][_bad + 1]"
        bad_rows = self.db.rows(f"""
            SELECT {sql.listed("_record, _bad, _fault", bad_cell, self._key_was_erased(), self._is_terse(), key)}
            FROM (FROM {typed} WHERE _delivery_id = {delivery_id} AND _bad IS NOT NULL ORDER BY _record LIMIT {limit})
            JOIN {self.records} USING (_delivery_id, _record) ORDER BY _record""")
        lines = table.lines([row[0] for row in bad_rows])
        self._terse[delivery_id] = {row[0] for row in bad_rows if row[5]}
        shifted = self.shifted_keys(table) if any(row[2] for row in bad_rows) else {}
        rejects = []
        for record, bad, fault, text, is_erased, _, *parts in bad_rows:
            column, value, reason = None, None, fault or "was bad before its values were erased"
            if is_erased:
                reason = ERASED_KEY
            elif bad != _WHOLE_ROW:
                column, value = columns[bad], table.as_written(text).replace("\0", "\\0")
                reason = _why_bad(self.parsers[column], text, self.detections.get(column, {}).get(delivery_id), record)
            own_key = tuple(parts) if parts and None not in parts else None
            others = [other for other in shifted.get(record, []) if other.key != own_key]
            last = next((other.key for other in others if other.is_from_end), None)
            between = tuple(dict.fromkeys(other.key for other in others if other.key != last))
            rejects.append(Reject(delivery_id, lines[record], column, value or None, reason, own_key, last, between))
        return rejects

    def _is_terse(self) -> str:
        empty = sql.listed(map(sql.string, ("", *self.options.nulls)))
        is_word = f"regexp_matches(cell, '[A-DF-Za-df-z]') AND trim(cell, {SPACES}) NOT IN ({empty})"  # 1e3 is none
        cells = sql.listed("''", (f"c{at}" for at in self.first.inputs()))
        return f"len(list_filter([{cells}], lambda cell: {is_word})) <= 2"

    def shifted_keys(self, table: FileTable) -> dict[int, list[ShiftedKey]]:
        """For each record with the wrong number of cells, the other keys that it may have."""
        key = self.options.key
        if not key or not set(key) <= set(self.names):
            return {}
        texts = {f"t{at}": self.parsers[column].text(table.cell(column)) for at, column in enumerate(key)}
        cells = (f"cells[{place}] AS c{position}" for place, position in enumerate(sorted(table.inputs(key)), 4))
        kinds = {column: in_duckdb(self.types[column]) for column in key}
        values = (f"CAST({self._value_or_default(c, text)} AS {kinds[c]})" for c, text in zip(key, texts, strict=True))
        shifted: dict[int, list[ShiftedKey]] = {}
        is_faulty = f"_fault IS NOT NULL AND _delivery_id = {table.file.delivery_id}"
        faulty = {record for (record,) in self.db.rows(f"SELECT _record FROM {self.records} WHERE {is_faulty}")}
        places = self.db.from_python(_shifted_cells(table, faulty))
        moved = f"SELECT {sql.listed('cells, 0 AS file_index', cells)} FROM {places}"
        for (record, is_from_end, positions), *parts in self.db.rows(f"""
            SELECT cells[1:3], {sql.listed(values)}
            FROM (SELECT cells, {table.file.delivery_id} AS _delivery_id, {sql.aliased(texts)}
                  FROM ({table.with_computed(moved, [table], key)}))"""):
            if None not in parts:
                candidate = ShiftedKey(tuple(parts), set(map(int, positions.split())), is_from_end == "true")
                shifted.setdefault(int(record), []).append(candidate)
        return shifted


def _shifted_cells(table: FileTable, faulty: set[int]) -> Iterator[list[object]]:
    """Each place to which added or lost cells may have moved a key.

    A row is the record's number, whether that place is counted from the end, its positions, and the key's cells.
    """
    usual = sorted(table.inputs(table.options.key))
    for record, (_, row, fault) in table.records_at(faulty):
        if fault and row and (extra := len(row) - len(table.names)):
            steps = range(1 if extra > 0 else -1, extra, 1 if extra > 0 else -1)
            between = islice(combinations_with_replacement([0, *steps, extra], len(usual)), 1, _MAX_SHIFTS)
            for shifts in dict.fromkeys([(extra,) * len(usual), *between]):
                moved = {position: position + shift for position, shift in zip(usual, shifts, strict=True)}
                if len(set(moved.values())) == len(usual) and all(0 <= at < len(row) for at in moved.values()):
                    parts = (row[position] for position in moved.values())
                    yield [record, set(shifts) == {extra}, " ".join(map(str, moved.values())), *parts]


# Messages


def _refuse_ambiguous(table: FileTable, column: str, detection: Detection, text_at: Callable[[int], str]) -> None:
    """Refuse a column that cannot be read without a setting. If bad values refuse the file anyway, name those."""
    parser, file, (format, mismatches, alternative, disputed, *_) = table.parser(column), table.file, detection
    lacks_century = format and format.short_year and parser.field.years_from is None
    if not format or not (lacks_century or alternative):
        return
    if sum(mismatch.rows for mismatch in mismatches) > file.reading.max_rejects:
        record, text = mismatches[0].record, table.as_written(text_at(mismatches[0].record))
        reason = _why_bad(parser, text, detection, record)
        raise _too_many_rejects(file, Reject(file.delivery_id, table.line(record), column, text, reason, None), 1)
    doubts = []
    if alternative and disputed:
        ways = f"like {format.example}, or like {alternative.example}"
        remedy = f'Set its `{parser.setting}` to "{format.setting}" or "{alternative.setting}".'
        doubts.append(f"{column} {quoted(text_at(disputed.record))} can be read two ways: {ways}. {remedy}")
    if lacks_century:
        doubts.append(f"{column} has two-digit years. Set its `years_from` to the first year they can mean, like 1930.")
    raise file.refused(" ".join(doubts), table.line(disputed.record) if disputed else None)


def _why_bad(parser: ColumnParser, text: str, detection: Detection | None, record: int) -> str:
    """Why a cell is bad. The words leave out the value, which `erase` must be able to remove."""
    if text.endswith(UNCOMPUTED):
        return UNCOMPUTED_FORMULA
    if text.endswith(FAILED):
        return "cannot be computed, as the column's `from` fails on these fields"
    if text.endswith(PARTLY_UNCHANGED):
        remedy = "Declare those fields as columns, and compute it in the dimension or the fact"
        return f"cannot be computed, as only some of the fields of its `from` are unchanged. {remedy}"
    if "\0" in text:
        return "holds a NUL character"
    if not text.strip() or (parser.is_key and text.strip() in (*parser.nulls, NULL_CELL)):
        return "is empty, but is part of the key"
    kind = f"{'an' if parser.kind == 'integer' else 'a'} {parser.kind}"
    if parser.kind == "boolean":
        return "is not a boolean (true/false, yes/no, y/n, t/f or 1/0)"
    if not re.search(r"\d", text):
        return f"is not {kind}; if it means no value, list it in the source's `nulls`"
    if parser.is_whole and re.fullmatch(r"[-+]?\d([.,]\d+)?[eE]\+?(1[1-9]|[2-9]\d)", text.strip()):
        return f"is not exactly {kind}: a spreadsheet may have dropped digits; export the column with all of them"
    if parser.field.implied_decimals and re.search("[.,]", text):
        return "has a mark among its digits, though the column has `implied_decimals`"
    if parser.declared:
        return f'is not exactly {kind} with the `{parser.setting}` "{parser.declared}"'
    if detection and detection.format:
        reason = f"is not exactly {kind} written like {detection.format.example}, as the column is"
        if any(mismatch.record == record and any(mismatch.fits) for mismatch in detection.mismatches):
            return f"{reason}; a column has one spelling, which its `{parser.setting}` can name"
        return reason if parser.is_time else f"is not exactly {kind}"
    return f"is not exactly {kind}" if is_number(parser.kind) else f"is not {kind} in a known spelling; see `format`"


def _too_many_rejects(file: File, first: Reject, count: int) -> RefusedFile:
    subject = "" if first.column is None else f"{first.column} {quoted(first.value or '')} "
    allowed = file.reading.max_rejects
    tally = f" The file has {count:,} bad rows." if count > 1 else ""
    remedy = f"raise `max_rejects`, which is {allowed}" if allowed else "set `max_rejects` to put bad rows aside"
    return file.refused(f"{subject}{first.reason}.{tally} Correct the file, or {remedy}.", first.line)


def quoted(text: str) -> str:
    return f'"{text[:200]}{"…" if text[200:] else ""}"'

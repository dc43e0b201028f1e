"""Debezium's change events as JSON, with or without the wrapper of `schema` and `payload`.

Each change of a row is a record. Its cells are the control columns of `model.debezium`, and then the fields of the
row. Opening the file has `debezium_events` write the records into a flat copy, which DuckDB reads. The parts of a large
file are flattened side by side, in several processes.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from starvault import sql
from starvault.model import debezium
from starvault.model.computed import field_paths
from starvault.sources.files import headers, table
from starvault.sources.files.connection import StagingConnection, exact_paths
from starvault.sources.files.debezium_events import FlatCopy, decode_whole, field_names, flatten, flatten_range
from starvault.sources.files.file import BOM, File, line_end
from starvault.sources.files.headers import HeaderRow, folded
from starvault.sources.files.json_document import JsonDocument
from starvault.sources.files.processes import in_processes, line_ranges
from starvault.sources.files.table import FileTable, KeptCells, OutsideRow, Record
from starvault.sources.files.values import ColumnParser

BLOCK_RECORDS = 500
_LEADING = 2  # in a flat copy's line, the event's number and its fault stand before the cells


class _PositionParser(ColumnParser):
    def plain(self, text: str) -> str:
        """A flat copy has only integers here, so their spelling needs no check."""
        return f"TRY_CAST({text} AS BIGINT)"


class DebeziumTable(FileTable):
    typed_numbers = True
    typed_dates = True
    is_sparse = True

    def __init__(self, db: StagingConnection, file: File, path: Path) -> None:
        super().__init__(db, file, path)
        self._document = JsonDocument.of(file, path, self.encoding)
        copies = self._flat_copies()
        # Each copy, with the number of its first text in the file.
        self._parts = list(zip(accumulate((copy.texts for copy in copies), initial=0), copies, strict=False))
        self._fields: dict[str, None] = {}
        for first, copy in self._parts:
            self._fields |= copy.fields
            if len(self._fields) > headers.MAX_COLUMNS:
                raise file.refused(headers.TOO_MANY_COLUMNS, self._line_of(first + (copy.too_wide or 0)))
        names = [*debezium.COLUMNS, *self._fields]
        if not any(copy.has_rows for copy in copies):  # a deletion need not have more than the key
            present = set(map(folded, [*names, *self.folders]))
            own = (column for column, field in self.options.fields.items() if not field.computed)
            needed = {column: field_names(self.options, column) for column in own}
            needed |= {name: {folded(name)} for name, *_ in field_paths(self.options)}
            names += [name for name, spellings in needed.items() if present.isdisjoint(spellings)]
        self.set_header(HeaderRow(1, names))

    def _flat_copies(self) -> list[FlatCopy]:
        if not self._document and self.encoding == "utf-8":
            ranges = line_ranges(self.db, self.path)
            jobs = [partial(flatten_range, self.path, *own, self.options, self.db.fresh_path()) for own in ranges]
            if len(copies := list(filter(None, in_processes(jobs)))) == len(jobs):
                return copies
        texts = (text.encode() for _, text in self._texts())
        return [flatten(iter(lambda: list(islice(texts, BLOCK_RECORDS)), []), self.options, self.db.fresh_path())]

    def _texts(self) -> Iterator[tuple[int, str]]:
        """Each event's line and text."""
        return self._document.records() if self._document else enumerate(self.text_lines(), 1)

    def _line_of(self, number: int) -> int:
        return self._document_lines[number] if self._document else number + 1

    @cached_property
    def _document_lines(self) -> list[int]:
        return [line for line, _ in self._texts()]

    def verify(self) -> None:
        super().verify()
        tables: dict[object, tuple[str, int]] = {}  # each one's name and first event
        for first, copy in self._parts:
            tables |= {own: (name, first + at) for own, (name, at) in copy.tables.items() if name and own not in tables}
        if len(tables) > 1 and not debezium.chooses_tables(self.options.skip_when):
            (one, _), (other, number), *_ = tables.values()
            raise self.file.refused(debezium.several_tables(one, other), self._line_of(number))

    def _places(self, copy: FlatCopy) -> list[int]:
        """Where each cell stands in a flat copy's lines. One that the copy lacks stands past their end."""
        controls = _LEADING + len(debezium.COLUMNS)
        own = {name: place for place, name in enumerate(copy.fields, controls)}
        fields = self.names[len(debezium.COLUMNS) :]
        return [*range(_LEADING, controls), *(own.get(name, controls + len(own)) for name in fields)]

    def _select(self, tables: Sequence[Self]) -> str:
        indexes, copies = zip(*((n, copy) for n, own in enumerate(tables) for _, copy in own._parts), strict=True)
        places = zip(*map(self._places, copies), strict=True)
        cells = {f"c{at}": f"coalesce(cells[{_by_copy(own)} + 1], '')" for at, own in enumerate(places)}
        longest = max(2**22, *(2 * copy.longest for copy in copies))
        return f"""
            SELECT {_by_copy(indexes)} AS file_index, cells[{_LEADING}] AS _fault, {sql.aliased(cells)}
            FROM read_json({exact_paths(copy.path for copy in copies)}, format = 'newline_delimited',
                records = false, columns = {{cells: 'VARCHAR[]'}}, maximum_object_size = {longest}) AS copies"""

    def parser(self, column: str) -> ColumnParser:
        """The source's `nulls` are for the table's own values."""
        parser = super().parser(column)
        if column not in debezium.COLUMNS:
            return parser
        kind = _PositionParser if column in debezium.POSITION else ColumnParser
        return kind(replace(parser.field, nulls=()), self.options, parser.is_key, typed_dates=self.typed_dates)

    def layout(self) -> Hashable:
        return super().layout(), self.may_hold_nul(0)

    def scan(self, tables: Sequence[Self]) -> str:
        return table.failing_on_faults(self._select(tables))

    def scan_with_faults(self, tables: Sequence[Self]) -> str:
        return self._select(tables)

    def may_hold_nul(self, position: int) -> bool:
        return any(copy.has_nul for _, copy in self._parts)

    def _flat_rows(self) -> Iterator[tuple[int, str | None, list[Any]]]:
        """Each record's event by its number, its fault, and its values."""
        for first, copy in self._parts:
            places = self._places(copy)
            with copy.path.open("rb") as flat:
                for row in map(msgspec.json.decode, flat):
                    yield first + row[0], row[1], [row[at] if at < len(row) else None for at in places]

    def records(self) -> Iterator[Record]:
        for number, fault, values in self._flat_rows():
            cells = ["" if value is None else value if type(value) is str else str(value).lower() for value in values]
            yield self._line_of(number), cells, fault

    def outside_rows(self) -> Iterator[OutsideRow]:
        unreadable = {first + number for first, copy in self._parts for number in copy.unreadable}
        for number, (line, text) in enumerate(self._texts() if unreadable else ()):
            if number in unreadable:
                yield OutsideRow.of_broken_json(line, text)

    def write_blanked(self, kept: KeptCells, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        """Only the rows and their SQL change. A deletion has no `after`, unless that is the row of another key."""
        staying: dict[int, dict[str, set[str]]] = {}  # by event and side: the names of the fields that stay
        for record, (number, _, (op, *_)) in enumerate(self._flat_rows(), 1):
            if record in kept and op:
                names = {self.names[position] for position in kept[record]}
                sides = ("before",) if op == "d" else ("before", "after")
                staying.setdefault(number, {}).update(dict.fromkeys(sides, names))
        texts = ((number, text) for number, (_, text) in enumerate(self._texts()) if number in staying)
        changed = {number: blanked for number, text in texts if (blanked := _blanked(text, staying[number]))}
        with target.open("w", encoding=self.encoding, newline="") as copy:
            if self._document:
                copy.write(self._document.rewritten({number + 1: text for number, text in changed.items()}))
            else:
                copy.writelines(changed.get(number, line) for number, line in enumerate(self.text_lines()))
        return bool(changed)


def _by_copy(numbers: Sequence[int]) -> str:
    """SQL for the one of these numbers, one for each flat copy, that belongs to a row's copy."""
    return str(numbers[0]) if len(set(numbers)) == 1 else f"{list(numbers)}[CAST(copies.file_index AS BIGINT) + 1]"


STATEMENTS = ("query", "redo_sql")  # in `source`: the SQL that made the change, with its values


def _blanked(text: str, staying: dict[str, set[str]]) -> str | None:
    """An event with NULL for the other fields of these sides, if any of them has a value."""
    whole = decode_whole(text.removeprefix(BOM))
    event = whole.get("payload") or whole
    rows = {side: row for side in staying if (row := event.get(side))}
    blanked = {side: {name: row[name] if name in staying[side] else None for name in row} for side, row in rows.items()}
    origin = event.get("source") or {}
    if statements := {name: origin[name] for name in STATEMENTS if origin.get(name)}:
        rows["source"], blanked["source"] = origin, origin | dict.fromkeys(statements)
    event.update(blanked)
    return (
        None if blanked == rows else BOM * text.startswith(BOM) + msgspec.json.encode(whole).decode() + line_end(text)
    )

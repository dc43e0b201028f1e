"""Debezium's change events as JSON, with or without the wrapper of `schema` and `payload`.

Each change of a row is a record. Its cells are the control columns of `model.debezium`, and then the fields of the
row: `after`, or for a deletion `before`. Opening the file writes the records into a flat copy, which DuckDB reads.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import msgspec

from starvault import sql
from starvault.model import debezium
from starvault.model.computed import field_paths, formula
from starvault.sources.files import table
from starvault.sources.files.connection import StagingConnection, exact_paths
from starvault.sources.files.debezium_values import FieldDecoder, FieldSchema, Unreadable
from starvault.sources.files.file import BOM, File, line_end
from starvault.sources.files.json_document import JsonDocument
from starvault.sources.files.table import FileTable, HeaderRow, KeptCells, OutsideRow, Record, folded

BATCH_RECORDS = 500
NO_EVENT = "the line is not one of Debezium's change events, a JSON object with `op`, `source` and `before` or `after`"
NO_POSITION = "the event's `source` lacks its time or its place in the log (lsn, file and pos, commit_lsn, or scn)"
TRUNCATED = (
    "the table was truncated, and the event does not name the rows that went. Deliver a dump of the table (see"
    f" `dumps`), and pass over the event with `skip_when: {debezium.OP} = 't'`"
)
Row = dict[str, Any]
Position = tuple[int | None, ...]
_NOWHERE: Position = (None,) * len(debezium.POSITION)


class _Source(msgspec.Struct, gc=False):
    """Where and when a change happened. Each connector has its own fields for the place in the log."""

    ts_ms: int | None = None
    db: str | None = None
    schema: str | None = None
    table: str | None = None
    lsn: int | str | None = None  # PostgreSQL
    file: str | None = None  # MySQL and MariaDB
    pos: int | None = None
    row: int | None = None
    commit_lsn: str | None = None  # SQL Server, Db2 and Informix
    change_lsn: str | None = None
    event_serial_no: int | None = None
    commit_scn: int | str | None = None  # Oracle
    scn: int | str | None = None
    rs_id: str | None = None
    ssn: int | None = None


class _Event(msgspec.Struct, gc=False):
    op: str | None = None
    before: Row | None = None
    after: Row | None = None
    source: _Source | None = None
    ts_ms: int | None = None
    schema: msgspec.Raw = msgspec.Raw()
    payload: "_Event | None" = None


_decode_event = msgspec.json.Decoder(_Event | None, strict=False, float_hook=Decimal).decode
_decode_whole = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
# A change: its event's number and line, what is wrong with it, its control cells, and then its schema and its row.
_Change = tuple[Any, ...]


class DebeziumTable(FileTable):
    typed_numbers = True
    typed_dates = True
    is_sparse = True

    def __init__(self, db: StagingConnection, file: File, path: Path) -> None:
        super().__init__(db, file, path)
        self._document = JsonDocument.of(file, path, self.encoding)
        self._flat_path, self._longest = db.fresh_path(), 0
        self._fields: dict[str, None] = {}  # of the rows, in the order in which they first come
        self._tables: dict[tuple[str | None, ...], tuple[str | None, int]] = {}  # each one's name and first line
        self._unreadable: set[int] = set()  # events, by their numbers
        self._decoders: dict[tuple[bytes, str], FieldDecoder] = {}
        self._key_names = frozenset(name for column in self.options.key for name in self._names_of(column))
        self._has_rows = False
        with self._flat_path.open("wb") as flat:
            for schema, changes in groupby(self._changes(), key=itemgetter(-2)):
                while batch := list(islice(changes, BATCH_RECORDS)):
                    self._longest = max(self._longest, flat.write(self._flattened(batch, bytes(schema))))
        names = [*debezium.COLUMNS, *self._fields]
        if not self._has_rows:  # a deletion need not have more than the key
            present = set(map(folded, [*names, *self.folders]))
            own = (column for column, field in self.options.fields.items() if not field.computed)
            needed = {column: self._names_of(column) for column in own}
            needed |= {name: {folded(name)} for name, *_ in field_paths(self.options)}
            names += [name for name, spellings in needed.items() if present.isdisjoint(spellings)]
        self.set_header(HeaderRow(1, names))

    def _names_of(self, column: str) -> set[str]:
        """Those of the field that a column reads, unless it is computed from more than that."""
        field = self.options.fields[column]
        if field.computed:
            return {folded(".".join(own.paths[0]))} if (own := formula(field.computed)).is_path else set()
        return set(map(folded, (column, *field.headers)))

    def _texts(self) -> Iterator[tuple[int, str]]:
        """Each event's line and text."""
        return self._document.records() if self._document else enumerate(self.text_lines(), 1)

    def _changes(self) -> Iterator[_Change]:
        tables = self._tables
        for number, (line, text) in enumerate(self._texts()):
            try:
                event = wrapper = _decode_event(text.removeprefix(BOM))
                event = event and (event.payload or event)
            except (msgspec.DecodeError, RecursionError) as error:
                if not _is_passed_over(text):
                    yield self._no_event(number, line, f"{NO_EVENT} ({error})")
                continue
            if not (event and wrapper and (op := event.op) and (source := event.source)):
                if not _is_passed_over(text):
                    yield self._no_event(number, line)
                continue
            if op == "m":  # a message that somebody wrote into PostgreSQL's log
                continue
            row = event.before if op == "d" else event.after
            if op != "t" and not (row and op in ("c", "u", "d", "r")):
                yield self._no_event(number, line)
                continue
            if (parts := (source.db, source.schema, source.table)) not in tables:
                tables[parts] = ".".join(filter(None, parts)) if source.table else None, line
            position, time = _position(source, is_read=op == "r"), source.ts_ms
            if op == "r":  # early versions gave a snapshot no time of its own
                time = time or event.ts_ms
            is_placed = time is not None and (op == "r" or position is not _NOWHERE)
            fault = TRUNCATED if op == "t" else None if is_placed else NO_POSITION
            if op == "u" and event.before and row and self._key_differs(event.before, row):
                yield number, line, fault, "d", tables[parts][0], time, *position, wrapper.schema, event.before
            yield number, line, fault, op, tables[parts][0], time, *position, wrapper.schema, row or {}

    def _no_event(self, number: int, line: int, fault: str = NO_EVENT) -> _Change:
        self._unreadable.add(number)
        return number, line, fault, None, None, None, *_NOWHERE, msgspec.Raw(), {}

    def _key_differs(self, before: Row, after: Row) -> bool:
        """Debezium makes a deletion and an insertion of such an update only if the key is the table's primary key."""
        names = _among(tuple(after), self._key_names)
        return any(before.get(name) not in (None, after[name]) for name in names)

    def _flattened(self, changes: list[_Change], schema: bytes) -> bytes:
        """A JSON array for each of some changes with one schema. Decoding a field at a time is fastest."""
        numbers, lines, own_faults, ops, *control, _, rows = zip(*changes, strict=True)
        if not self._fields.keys() >= set().union(*rows):
            self._fields |= dict.fromkeys(chain(*rows))
        if len(self._fields) > table.MAX_COLUMNS:
            raise self.file.refused(table.TOO_MANY_COLUMNS, lines[0])
        faults, columns = list(own_faults), []
        for name in self._fields:
            cells = self._decoder(schema, name).cells(values := [row.get(name) for row in rows])
            if cells is not values and Unreadable in set(map(type, cells)):
                for at, cell in enumerate(cells):
                    if type(cell) is Unreadable:
                        faults[at], cells[at] = faults[at] or cell.reason, cell.value
            columns.append(cells)
        self._has_rows |= not {"c", "u", "r"}.isdisjoint(ops)
        return msgspec.json.Encoder().encode_lines(zip(numbers, lines, faults, ops, *control, *columns, strict=True))

    def _decoder(self, schema: bytes, name: str) -> FieldDecoder:
        """If several columns read one field, one with a type other than text decides how it is decoded."""
        if (schema, name) not in self._decoders:
            fields = self.options.fields
            columns = [column for column in fields if folded(name) in self._names_of(column)]
            column = min(columns, key=lambda column: fields[column].type == "text", default="")
            described = _row_schema(schema).get(name)
            self._decoders[schema, name] = FieldDecoder(described, column, fields.get(column), self.options)
        return self._decoders[schema, name]

    def verify(self) -> None:
        super().verify()
        named = [(name, line) for name, line in self._tables.values() if name]
        if len(named) > 1 and not debezium.chooses_tables(self.options.skip_when):
            raise self.file.refused(debezium.several_tables(named[0][0], named[1][0]), named[1][1])

    def _select(self, tables: Sequence[Self]) -> str:
        cells = {f"c{position}": f"coalesce(cells[{position + 4}], '')" for position in range(len(self.names))}
        longest = max(2**22, *(2 * other._longest for other in tables))
        return f"""
            SELECT file_index, cells[3] AS _fault, {sql.aliased(cells)}
            FROM read_json({exact_paths(other._flat_path for other in tables)}, format = 'newline_delimited',
                records = false, columns = {{cells: 'VARCHAR[]'}}, maximum_object_size = {longest})"""

    def scan(self, tables: Sequence[Self]) -> str:
        return table.failing_on_faults(self._select(tables))

    def scans_with_faults(self, tables: Sequence[Self]) -> Iterator[str]:
        yield self._select(tables)

    def may_hold_nul(self, position: int) -> bool:
        return True

    def _flat_rows(self) -> Iterator[list[Any]]:
        with self._flat_path.open("rb") as flat:
            yield from map(msgspec.json.decode, flat)

    def records(self) -> Iterator[Record]:
        for _, line, fault, *values in self._flat_rows():
            cells = ["" if value is None else value if type(value) is str else str(value).lower() for value in values]
            yield line, cells + [""] * (len(self.names) - len(cells)), fault

    def outside_rows(self) -> Iterator[OutsideRow]:
        for number, (line, text) in enumerate(self._texts() if self._unreadable else ()):
            if number in self._unreadable:
                yield OutsideRow.of_broken_json(line, text)

    def write_blanked(self, kept: KeptCells, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        """Only the rows and their SQL change. A deletion has no `after`, unless that is the row of another key."""
        staying: dict[int, dict[str, set[str]]] = {}  # by event and side: the names of the fields that stay
        for record, (number, _, _, op, *_) in enumerate(self._flat_rows(), 1):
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


STATEMENTS = ("query", "redo_sql")  # in `source`: the SQL that made the change, with its values


def _blanked(text: str, staying: dict[str, set[str]]) -> str | None:
    """An event with NULL for the other fields of these sides, if any of them has a value."""
    whole = _decode_whole(text.removeprefix(BOM))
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


def _is_passed_over(text: str) -> bool:
    """Whether it is a tombstone, a heartbeat, the start or end of a transaction, or a change of schema."""
    if (text := text.removeprefix(BOM).strip()) in ("", "null"):
        return True
    try:
        value = _decode_whole(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    if isinstance(value, dict) and "payload" in value and value.keys() <= {"schema", "payload"}:
        value = value["payload"]
    match value:
        case None | {"status": "BEGIN" | "END", "id": _, "event_count": _} | {"source": {}, "ddl": _}:
            return True
    return isinstance(value, dict) and bool(value) and value.keys() <= {"ts_ms", "ts_us", "ts_ns"}


@lru_cache(maxsize=16)
def _row_schema(schema: bytes) -> dict[str, FieldSchema]:
    """What the schema of an envelope says of each field of its row."""
    try:
        envelope = msgspec.json.decode(schema, type=FieldSchema)
    except msgspec.DecodeError:
        return {}
    sides = (side for side in envelope.fields or () if side.field in ("before", "after"))
    return {field.field: field for side in sides for field in side.fields or ()}


@lru_cache(maxsize=16)
def _among(names: tuple[str, ...], wanted: frozenset[str]) -> list[str]:
    return [name for name in names if folded(name) in wanted]


def _position(source: _Source, *, is_read: bool) -> Position:
    """An event's place in the log. A snapshot's reads come before the changes at their place."""
    try:
        if lsn := source.lsn:
            return lsn if isinstance(lsn, int) else _postgres_lsn(lsn), 0, 0, 0, -is_read
        if source.file and source.pos is not None:
            return int(source.file.rpartition(".")[2]), source.pos, source.row or 0, 0, -is_read
        if source.commit_lsn:
            step = -1 if is_read else source.event_serial_no or 0
            return *_halves(source.commit_lsn), *_halves(source.change_lsn), step
        if source.scn:
            scn, step = int(source.scn), -1 if is_read else source.ssn or 0
            return int(source.commit_scn or scn), scn, *_halves(source.rs_id), step
    except ValueError:
        pass
    return _NOWHERE


def _postgres_lsn(text: str) -> int:
    high, is_split, low = text.partition("/")
    return (int(high, 16) << 32) + int(low, 16) if is_split else int(text)


def _halves(place: str | None) -> tuple[int, int]:
    """A place such as 0000002a:00000758:0005, as two numbers that fit in 64 bits. Informix's decimals sort alike."""
    return divmod(int(re.sub(r"[\s:.]", "", place), 16) if place and place != "NULL" else 0, 2**63)

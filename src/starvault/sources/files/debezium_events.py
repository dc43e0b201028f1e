"""Flattens Debezium's events: each change of a row becomes a JSON array on a line of a flat copy.

The array holds the event's number, what is wrong with it, the control columns of `model.debezium`, and then the fields
of the row: `after`, or for a deletion `before`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from io import BytesIO
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from starvault.model import ReadOptions, debezium
from starvault.model.computed import formula
from starvault.sources.files.debezium_values import FieldDecoder, FieldSchema, Unreadable
from starvault.sources.files.file import BOM, MAX_ROW_LENGTH
from starvault.sources.files.headers import MAX_COLUMNS, folded

BLOCK_BYTES = 2**18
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
decode_whole = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_encode_lines = msgspec.json.Encoder().encode_lines
_NO_SCHEMA, _BRACE = msgspec.Raw(), ord("{")
# A change: its schema, its row, its event's number, what is wrong with it, and its control cells.
_Change = tuple[Any, ...]


class FlatCopy(msgspec.Struct):
    """That of a file, or of a part of one. Its texts, which are events or other lines, are numbered from 0."""

    path: Path
    texts: int = 0
    fields: dict[str, None] = {}  # of the rows, in the order in which they first come
    tables: dict[tuple[str | None, ...], tuple[str | None, int]] = {}  # each one's name and first event
    unreadable: set[int] = set()  # the texts that are no event
    too_wide: int | None = None  # the event at which it stops, as there are more fields than the limit
    longest: int = 0  # no line has more bytes
    has_rows: bool = False  # other than those of deletions
    has_nul: bool = False


def flatten(blocks: Iterable[Sequence[bytes]], options: ReadOptions, target: Path) -> FlatCopy:
    """Write the flat copy of texts in UTF-8."""
    copy = FlatCopy(target)
    flattener = _Flattener(copy, options)
    with target.open("wb") as flat:
        for texts in blocks:
            flat.writelines(flattener.lines(texts))
            if copy.too_wide is not None:
                break
    return copy


def flatten_range(path: Path, start: int, end: int, options: ReadOptions, target: Path) -> FlatCopy | None:
    """The same for the lines between two offsets of a file. None if they are not UTF-8, or one may be too long."""
    try:
        return flatten(_line_blocks(path, start, end), options, target)
    except (UnicodeDecodeError, _LongLine):
        return None


class _LongLine(Exception):
    pass


def _line_blocks(path: Path, start: int, end: int) -> Iterator[list[bytes]]:
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(min(BLOCK_BYTES, end - file.tell())):
            block += b"" if block.endswith(b"\n") else file.readline(MAX_ROW_LENGTH)
            if len(block) > MAX_ROW_LENGTH:
                raise _LongLine
            if not block.isascii():
                block.decode()  # msgspec does not check the text that it passes over
            yield block.splitlines(keepends=True) if b"\r" in block else BytesIO(block).readlines()


def field_names(options: ReadOptions, column: str) -> set[str]:
    """Those of the field that a column reads, unless it is computed from more than that."""
    field = options.fields[column]
    if field.computed:
        return {folded(".".join(own.paths[0]))} if (own := formula(field.computed)).is_path else set()
    return set(map(folded, (column, *field.headers)))


class _Flattener:
    def __init__(self, copy: FlatCopy, options: ReadOptions) -> None:
        self._copy, self._options = copy, options
        self._decoders: dict[tuple[bytes, str], FieldDecoder] = {}
        self._key_names = frozenset(name for column in options.key for name in field_names(options, column))

    def lines(self, texts: Sequence[bytes]) -> Iterator[bytes]:
        """The flat lines of the next texts. Decoding a field at a time is fastest."""
        copy, changes = self._copy, self._changes(texts)
        copy.texts += len(texts)
        for schema, group in groupby(changes, key=itemgetter(0)):
            _, rows, numbers, own_faults, ops, *control = zip(*group, strict=True)
            if not copy.fields.keys() >= set().union(*rows):
                copy.fields |= dict.fromkeys(chain(*rows))
            if len(copy.fields) > MAX_COLUMNS:
                copy.too_wide = numbers[0]
                return
            faults = list(own_faults)
            columns = [self._cells(bytes(schema), name, rows, faults) for name in copy.fields]
            lines = _encode_lines(zip(numbers, faults, ops, *control, *columns, strict=True))
            copy.longest = max(copy.longest, len(lines))
            copy.has_rows = copy.has_rows or not {"c", "u", "r"}.isdisjoint(ops)
            copy.has_nul |= b"\\" in lines and b"\\u0000" in lines
            yield lines

    def _changes(self, texts: Sequence[bytes]) -> list[_Change]:
        """This loop takes much of a load's time, so an ordinary event meets few calls in it."""
        changes: list[_Change] = []
        tables = self._copy.tables
        for number, text in enumerate(texts, self._copy.texts):
            try:
                wrapper = _decode_event(text if text[0] == _BRACE else text.removeprefix(BOM.encode()))
            except (msgspec.DecodeError, RecursionError) as error:
                changes += self._no_event(number, text, f"{NO_EVENT} ({error})")
                continue
            event = wrapper and (wrapper.payload or wrapper)
            if not (event and wrapper and (op := event.op) and (source := event.source)):
                changes += self._no_event(number, text)
                continue
            if op == "m":  # a message that somebody wrote into PostgreSQL's log
                continue
            row = event.before if op == "d" else event.after
            if op != "t" and not (row and op in {"c", "u", "d", "r"}):
                changes += self._no_event(number, None)
                continue
            if not (table := tables.get(parts := (source.db, source.schema, source.table))):
                table = tables[parts] = ".".join(filter(None, parts)) if source.table else None, number
            position, time = _position(source, is_read := op == "r"), source.ts_ms
            if is_read:  # early versions gave a snapshot no time of its own
                time = time or event.ts_ms
            is_placed = time is not None and (is_read or position is not _NOWHERE)
            fault = TRUNCATED if op == "t" else None if is_placed else NO_POSITION
            if op == "u" and event.before and row and self._key_differs(event.before, row):
                changes.append((wrapper.schema, event.before, number, fault, "d", table[0], time, *position))
            changes.append((wrapper.schema, row or {}, number, fault, op, table[0], time) + position)  # noqa: RUF005
        return changes

    def _no_event(self, number: int, text: bytes | None, fault: str = NO_EVENT) -> list[_Change]:
        """A bad row, unless the `text` is one that is passed over."""
        if text is not None and _is_passed_over(text.decode()):
            return []
        self._copy.unreadable.add(number)
        return [(_NO_SCHEMA, {}, number, fault, None, None, None, *_NOWHERE)]

    def _key_differs(self, before: Row, after: Row) -> bool:
        """Debezium makes a deletion and an insertion of such an update only if the key is the table's primary key."""
        for name in _among(tuple(after), self._key_names):  # noqa: SIM110 (a generator takes twice as long)
            if before.get(name) not in (None, after[name]):
                return True
        return False

    def _cells(self, schema: bytes, name: str, rows: Sequence[Row], faults: list[str | None]) -> list[Any]:
        """A field's cells. One that cannot be read is noted in its row's `faults`."""
        cells = self._decoder(schema, name).cells(values := [row.get(name) for row in rows])
        if cells is not values and Unreadable in set(map(type, cells)):
            for at, cell in enumerate(cells):
                if type(cell) is Unreadable:
                    faults[at], cells[at] = faults[at] or cell.reason, cell.value
        return cells

    def _decoder(self, schema: bytes, name: str) -> FieldDecoder:
        """If several columns read one field, one with a type other than text decides how it is decoded."""
        if (schema, name) not in self._decoders:
            fields = self._options.fields
            columns = [column for column in fields if folded(name) in field_names(self._options, column)]
            column = min(columns, key=lambda column: fields[column].type == "text", default="")
            described = _row_schema(schema).get(name)
            self._decoders[schema, name] = FieldDecoder(described, column, fields.get(column), self._options)
        return self._decoders[schema, name]


def _is_passed_over(text: str) -> bool:
    """Whether it is a tombstone, a heartbeat, the start or end of a transaction, or a change of schema."""
    if (text := text.removeprefix(BOM).strip()) in ("", "null"):
        return True
    try:
        value = decode_whole(text)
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


def _position(source: _Source, is_read: bool) -> Position:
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

"""JSON: an object on each line, or the records of a `json_document`. Its header is every name that any object uses.

A nested field that a `from` reads is a further cell, with a name such as `address.city`.

DuckDB's own reader takes each number with a fraction through a float. So Python splits each line into its members, as
they are written, and DuckDB reads those. A file with anything unusual is read by Python alone.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import astuple

from starvault import sql
from starvault.model.computed import FieldPath, field_paths
from starvault.sources.files import headers, table
from starvault.sources.files.connection import StagingConnection, exact_paths
from starvault.sources.files.file import BOM, MAX_NESTING, TOO_DEEP, File, line_blocks, line_end
from starvault.sources.files.headers import HeaderRow, folded
from starvault.sources.files.json_document import JsonDocument
from starvault.sources.files.table import FileTable, KeptCells, OutsideRow, Record
from starvault.sources.files.values import stored_number

NOT_AN_OBJECT = "the line is not one JSON object"
BLOCK_BYTES = 2**17
BLOCK_RECORDS = 500
LONGEST_SPLIT_LINE = 2**20  # DuckDB may lose a longer one
_SEPARATOR = b"\x1f"  # between members, in which JSON allows no such character
_decode_raw = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_nested = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode
_decode = msgspec.json.Decoder(dict[str, Any], float_hook=msgspec.Raw).decode
_decode_any = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_decode_pairs = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, parse_float=str, parse_constant=str).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_ABSENT, _NULL = msgspec.Raw(), msgspec.Raw(b"null")

Column = Sequence[Any]  # some records' values of one field, as they are written


class JsonLinesTable(FileTable):
    suffix = ".jsonl"
    typed_numbers = True
    is_sparse = True

    def __init__(self, db: StagingConnection, file: File, path: Path) -> None:
        super().__init__(db, file, path)
        self._document = JsonDocument.of(file, path, self.encoding)
        self.suffix = "" if self._document else self.suffix
        self._paths = [path for path in field_paths(self.options) if path[1:]]  # of the nested fields that are read
        self._seen: set[FieldPath] = set()  # those that some record has
        self._lacked: set[FieldPath] = set()  # and those that some record lacks, other than within a null
        self._split_path = db.fresh_path()
        self._has_escapes = self._has_nesting = False  # in the split copy
        self._has_lost_members = False  # in the split copy, as where a record has a name twice
        names = self._split()
        self._is_split = bool(names)
        first = 1 if names and self._document else self._find_names(names)
        self._members = list(names)
        if self.null_cell:  # a null clears all that lies within it, whichever fields the other records have
            self._seen |= {path for path in self._paths if _spelling(names, path[0])}
        found = (path for path in self._paths if path in self._seen or path not in self._lacked)
        self._nested = [path for path in found if ".".join(path) not in names]
        if first is None and self._document:
            self.names, self.positions, self._nested = [], {}, []
        elif first is None:
            raise headers.empty_file(file)
        elif not names:
            raise file.refused(f"{NOT_AN_OBJECT}. Save the file as JSON Lines, or as an array of objects.", first)
        else:
            self.set_header(HeaderRow(first, [*names, *map(".".join, self._nested)]))

    def _find_names(self, names: dict[str, Any]) -> int | None:
        """Add the names that `_split` could not find, and give the first record's line."""
        first = None
        for number, _, members in self._objects():
            first = first or number
            if self._is_split:
                break
            names.update(members or {})
            if len(names) > headers.MAX_COLUMNS:
                raise self.file.refused(headers.TOO_MANY_COLUMNS, number)
            for path in () if members is None else self._paths:
                if isinstance(parent := _value_at(members, path[:-1]), dict) and _spelling(parent, path[-1]):
                    self._seen.add(path)
                elif parent is not None and not self._placeholder_at(members, path):
                    self._lacked.add(path)
        return first

    def _placeholder_at(self, members: object, path: FieldPath) -> str:
        """The text that says `unchanged` in the place of an object on the way to a field, if any."""
        parents = (_value_at(members, path[:length]) for length in range(1, len(path)))
        return next((text for text in parents if type(text) is str and text and text in self.options.unchanged), "")

    def _blocks(self) -> Iterator[list[bytes]]:
        """The records as they are written, in UTF-8 and without line ends."""
        if self._document:
            records = self._document.raw_records()
        elif self.encoding != "utf-8":
            records = (text.encode() for line in table.without_bom(self.text_lines()) if (text := line.strip()))
        else:
            for number, block in enumerate(line_blocks(self.path, "", BLOCK_BYTES)):
                yield list(filter(None, (block if number else block.removeprefix(BOM.encode())).splitlines()))
            return
        yield from iter(lambda: list(islice(records, BLOCK_RECORDS)), [])

    def _split(self) -> dict[str, Any]:
        """Write each record's nested fields and then its members, and give their names; or none if that fails."""
        names: dict[str, Any] = {}
        with self._split_path.open("wb") as copy, suppress(ValueError, RecursionError):
            decode = _members_decoder(names)
            copy.write(b"lead")  # every line starts with an empty cell, so that none is blank
            for lines in filter(None, self._blocks()):
                try:
                    rows = list(map(astuple, map(decode, lines)))
                except msgspec.ValidationError:  # a name that is new
                    names |= {name: None for line in lines for name in _decode_raw(line)}
                    rows = list(map(astuple, map(decode := _members_decoder(names), lines)))
                if max(map(len, lines)) > LONGEST_SPLIT_LINE or len(names) > headers.MAX_COLUMNS:
                    return {}
                written = _as_lines(rows)
                self._note_lost_members(lines, written, sum(map(bool, chain.from_iterable(rows))))
                if self._paths or _holds_nested(written):
                    self._has_nesting = True
                    columns = dict(zip(names, zip(*rows, strict=True), strict=True))
                    members = (
                        self._sorted(own) if folded(name) in self._read_names else own for name, own in columns.items()
                    )
                    written = _as_lines(zip(*self._nested_columns(columns, len(rows)), *members, strict=True))
                self._has_escapes |= b"\\" in written
                copy.write(written)
            return names
        return {}

    @cached_property
    def _read_names(self) -> set[str]:
        """The members whose whole value may be read."""
        names = [name for own, field in self.options.fields.items() for name in (own, *field.headers)]
        return set(map(folded, names + list(map(".".join, field_paths(self.options)))))

    def _nested_columns(self, columns: Mapping[str, Column], count: int) -> Iterator[Column]:
        """Raises ValueError where only `_value_at` can tell: at a name in two spellings, or inside a non-object."""
        objects: dict[FieldPath, tuple[list[Any], set[str]]] = {}  # by their path, with all their names

        def values_at(path: FieldPath) -> Column:
            if not path[1:]:
                return columns.get(_only_spelling(columns, path[0]), [_ABSENT] * count)
            if path[:-1] not in objects:
                written = values_at(path[:-1])
                decoded = [_decode_nested(value) if value else {} for value in written]
                members = list(chain.from_iterable(map(dict.values, filter(None, decoded))))
                self._note_lost_members(written, b"".join(members), len(members))
                objects[path[:-1]] = decoded, set().union(*filter(None, decoded))
            parents, names = objects[path[:-1]]
            name = _only_spelling(names, path[-1])
            self._seen |= {path} if name in names else set()
            return [_NULL if parent is None else parent.get(name, _ABSENT) for parent in parents]

        for path in self._paths:
            values = values_at(path)
            self._lacked |= set() if all(values) else {path}
            yield self._sorted(values)

    def _sorted(self, values: Column) -> Column:
        """The values, with each nested one as `_cell` writes it."""
        if not _holds_nested(before := _SEPARATOR.join([b"", *values])):
            return values
        values = [_encode_sorted(_decode_any(own)) if own[:1] in (b"{", b"[") else own for own in map(bytes, values)]
        self._has_lost_members |= before.count(b":") != b"".join(values).count(b":")
        return values

    def _note_lost_members(self, objects: Column, values: bytes, count: int) -> None:
        """Outside the values that were read from some objects, a colon follows each name."""
        self._has_lost_members |= b"".join(objects).count(b":") - values.count(b":") > count

    def verify(self) -> None:
        """Refuse a record that gives a field two values, as a join of tables with like names does."""
        super().verify()
        if self._is_split and not self._has_lost_members:
            return
        whole = {(name,) for name in self._read_names} | {tuple(map(folded, path)) for path in self._paths}
        leading = _tree(whole)
        for number, line, members in self._objects():
            for name in _repeated(_decode_pairs(line.removeprefix(BOM).strip()), (), whole, leading) if members else ():
                raise self.file.refused(f"the record has `{name}` twice, with two values. Rename one.", number)

    def may_hold_json(self, position: int) -> bool:
        return False

    def scan(self, tables: Sequence[Self]) -> str | None:
        if not all(other._is_split for other in tables) or self.stored_number_positions():
            return None
        members = [f"m{position}" for position in range(len(self._members))]
        nested = {path: f"n{number}" for number, path in enumerate(self._paths)}
        values = [*members, *(nested[path] for path in self._nested)]
        has_escapes = any(other._has_escapes for other in tables)
        cells = {f"c{at}": _as_cell(value, self.null_cell, has_escapes=has_escapes) for at, value in enumerate(values)}
        searched = members if any(other._has_nesting for other in tables) else ()
        may_be_deep = (
            f"(strlen({m}) >= {2 * MAX_NESTING} AND {m} >= '[' AND {_brackets(m)} >= {MAX_NESTING})" for m in searched
        )
        return f"""
            SELECT file_index, {sql.aliased(cells)}
            FROM read_csv({exact_paths(other._split_path for other in tables)},
                columns = {dict.fromkeys(["lead", *nested.values(), *members], "VARCHAR")},
                delim = chr({_SEPARATOR[0]}), quote = '', escape = '', null_padding = true, header = true,
                auto_detect = false, compression = 'none', new_line = '\\n')
            WHERE CASE WHEN {sql.any_of(may_be_deep)} THEN error('deep') ELSE true END"""

    def has_layout_of(self, other: FileTable) -> bool:
        """Each line names its own cells. So any line may have a field that a folder gives too."""
        is_alike = isinstance(other, JsonLinesTable) and self.encoding == other.encoding
        return is_alike and not self.read_folders() and not other.read_folders()

    def _objects(self) -> Iterator[tuple[int, str, dict[str, Any] | None]]:
        """Each record: its line, its text, and its object if it is one."""
        for number, line in self._document.records() if self._document else enumerate(self.text_lines(), 1):
            if not (text := line.removeprefix(BOM).strip()):
                continue
            try:
                members = _object(text)
                is_too_deep = text.count("[") + text.count("{") > MAX_NESTING and _depth(members) > MAX_NESTING
            except RecursionError:
                is_too_deep = True
            if is_too_deep:
                raise self.file.refused(TOO_DEEP, number)
            yield number, line, members

    def records(self) -> Iterator[Record]:
        numeric = self.stored_number_positions()
        for number, _, members in self._objects():
            if members is None:
                yield number, [], NOT_AN_OBJECT
                continue
            values = [members.get(name, "") for name in self._members]
            values += [self._placeholder_at(members, path) or _value_at(members, path) for path in self._nested]
            cells = [value if type(value) is str else _cell(value) or self.null_cell for value in values]
            for position in numeric:
                if type(values[position]) is msgspec.Raw:
                    cells[position] = stored_number(cells[position])
            yield number, cells, None

    def outside_rows(self) -> Iterator[OutsideRow]:
        for number, line, members in self._objects():
            if members is None:
                yield OutsideRow.of_broken_json(number, line)
        if self._document and self.options.records:
            yield OutsideRow("what stands outside its `records`", self._document.other_values())

    def write_blanked(self, kept: KeptCells, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        paths = [*((name,) for name in self._members), *self._nested]
        read = _tree([*self._paths, *(paths[at] for column in self.computed.values() for at in column.positions)])
        changed: dict[int, dict[str, Any] | None] = {}
        for record, (_, _, members) in enumerate(self._objects(), 1):
            if members and record in kept:
                stay = {_as_spelled(members, paths[position]) for position in kept[record]}
                blanked = dict.fromkeys(members) | _blanked(members, (), stay, read) if stay else None
                if blanked != members:
                    changed[record] = blanked
        self._rewrite(changed, target)
        return bool(changed)

    def _rewrite(self, changed: Mapping[int, object], target: Path) -> None:
        """Write a copy in which some records, by their numbers, are other objects, or are gone."""
        texts = {record: "" if new is None else msgspec.json.encode(new).decode() for record, new in changed.items()}
        with target.open("w", encoding=self.encoding, newline="") as copy:
            if self._document:
                copy.write(self._document.rewritten(texts))
                return
            record = 0
            for line in self.text_lines():
                is_record = bool(line.removeprefix(BOM).strip())
                if is_record and (record := record + 1) in texts:
                    line = (BOM if line.startswith(BOM) else "") + texts[record] + line_end(line)
                copy.write(line)


def _tree(paths: Iterable[FieldPath]) -> set[FieldPath]:
    """The paths and all that lead to them, with their names folded."""
    return {tuple(map(folded, path[:length])) for path in paths for length in range(1, len(path) + 1)}


def _blanked(members: dict[str, Any], at: FieldPath, stay: set[FieldPath], read: set[FieldPath]) -> dict[str, Any]:
    """An object with the values that stay. Of the rest, only the names that are `read` are left."""
    blanked = {}
    for name, value in members.items():
        if (path := (*at, name)) in stay:
            blanked[name] = value
        elif tuple(map(folded, path)) in read:
            blanked[name] = _blanked(value, path, stay, read) if isinstance(value, dict) else None
    return blanked


def _spelling(members: Collection[str], name: str) -> str | None:
    """How an object spells a name."""
    return name if name in members else next((own for own in members if folded(own) == folded(name)), None)


def _only_spelling(names: Iterable[str], name: str) -> str:
    (spelling,) = [own for own in names if folded(own) == folded(name)] or [name]
    return spelling


def _value_at(value: Any, path: FieldPath) -> Any:
    """A nested value. It is None within a null, and '' if it is absent."""
    for name in path:
        if not isinstance(value, dict):
            return None if value is None else ""
        value = value.get(_spelling(value, name), "")
    return value


def _as_spelled(members: dict[str, Any], path: FieldPath) -> FieldPath:
    if not path[1:]:
        return path
    parents = (_value_at(members, path[:length]) for length in range(len(path)))
    return tuple(
        (isinstance(own, dict) and _spelling(own, name)) or name for own, name in zip(parents, path, strict=True)
    )


def _as_lines(rows: Iterable[Sequence[Any]]) -> bytes:
    return (b"\n" + _SEPARATOR).join([b"", *map(_SEPARATOR.join, rows)])


def _holds_nested(written: bytes) -> bool:
    return any(bracket in written and _SEPARATOR + bracket in written for bracket in (b"{", b"["))


def _repeated(value: object, at: FieldPath, whole: set[FieldPath], leading: set[FieldPath]) -> Iterator[str]:
    """The fields with two values that are `leading` to one that is read `whole`, or lie in one. Objects are tuples."""
    folded_at = tuple(map(folded, at))
    is_read = any(folded_at[:length] in whole for length in range(1, len(at) + 1))
    if isinstance(value, list) and is_read:
        for item in value:
            yield from _repeated(item, at, whole, leading)
    seen: dict[str, object] = {}
    for name, member in value if isinstance(value, tuple) else ():
        if is_read or (*folded_at, folded(name)) in leading:
            if seen.setdefault(name, member) != member:
                yield ".".join((*at, name))
            if isinstance(member, list | tuple):
                yield from _repeated(member, (*at, name), whole, leading)


def _members_decoder(names: Collection[str]) -> Callable[[bytes], msgspec.Struct]:
    """Decodes an object that has only these names into their values as they are written."""
    fields = {f"m{position}": name for position, name in enumerate(names)}
    members = [(field, msgspec.Raw, msgspec.Raw()) for field in fields]
    shape = msgspec.defstruct("Members", members, rename=fields, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(shape).decode


def _as_cell(member: str, null_cell: str, *, has_escapes: bool) -> str:
    """SQL for the cell of a value as it is written. It fails at a NUL, which would end the text."""
    unescaped = f"CASE WHEN contains({member}, '\\u0000') THEN error('NUL') ELSE {member} ->> '$' END"
    unquoted = f"""replace({member}, '"', '')"""  # trim takes three times as long
    text = f"CASE WHEN contains({member}, '\\') THEN {unescaped} ELSE {unquoted} END" if has_escapes else unquoted
    return f"""CASE WHEN {member} < '#' THEN {text} WHEN {member} IS NULL THEN ''
        WHEN {member} = 'null' THEN '{null_cell}' WHEN {member} = '-0' THEN '0' ELSE {member} END"""


def _brackets(member: str) -> str:
    return f"strlen({member}) - strlen(replace(replace({member}, '[', ''), '{{', ''))"


def _object(line: str) -> dict[str, Any] | None:
    """A line's object. Only `json` takes NaN and Infinity: they become text, and so spoil only their own cell."""
    with suppress(msgspec.DecodeError):
        return _decode(line)
    with suppress(msgspec.DecodeError, ValueError):
        return _decode(msgspec.json.encode(json.loads(line, parse_float=msgspec.Raw, parse_constant=str)))
    return None


def _depth(value: object) -> int:
    items = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, items), default=0) if isinstance(items, list) else 0


def _cell(value: object) -> str:
    return "" if value is None else _encode_sorted(value).decode()

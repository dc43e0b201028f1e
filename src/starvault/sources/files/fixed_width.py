"""Fixed-width files: each column is `at` certain characters of a line, or of a record of `record_length`.

Python only cuts the text into records, in any encoding. DuckDB cuts those into cells.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Self

import msgspec

from starvault import sql
from starvault.sources.files import headers, table
from starvault.sources.files.connection import StagingConnection, exact_paths
from starvault.sources.files.file import BOM, MAX_ROW_LENGTH, NL, File, is_ebcdic, not_in_encoding
from starvault.sources.files.table import FileTable, KeptCells, Record
from starvault.sources.files.values import is_number, matches

_END_OF_FILE = "\x1a"  # as DOS and some transfer programs add it
_BLANK = f" \t\r\n\0{NL}{_END_OF_FILE}"
_DIGITS = r"[-+ ]*[0-9.,]+"
_PADDED_DIGITS = r"(?: [-+ ]*[0-9.,]|[-+]?0[0-9])[0-9.,]*"


class FixedWidthTable(FileTable):
    """After the declared cells, a record has one without a name that holds all of its text."""

    suffix = ".txt"
    point_is_decimal = False
    reads_undeclared = False
    has_header = has_separators = False

    def __init__(self, db: StagingConnection, file: File, path: Path) -> None:
        super().__init__(db, file, path)
        places = {column: field.at for column, field in self.options.fields.items() if field.at}
        self._ranges = [*(slice(first - 1, last) for first, last in places.values()), slice(0, MAX_ROW_LENGTH)]
        self._ends = "\r\n" + (NL if is_ebcdic(self.encoding) else "")
        self._holds_nul = False
        if self.options.record_length:
            self.suffix = ""
        self.set_positions([*places, ""])
        line, first = next(self._texts(), (0, None))
        if first is None:
            raise headers.empty_file(file)
        if len(places) > 1 and list(map(headers.folded, self._cells(first)[:-1])) == list(map(headers.folded, places)):
            self.lines_above = line
        width = max(last for _, last in places.values())
        if not self.options.record_length and len(first) >= 2 * width and next(self._written()) == first:
            problem = f"it has {len(first):,} characters and no line end."
            raise file.refused(f"{problem} Set the source's `record_length`, or its `encoding` if that is wrong.")

    def _written(self) -> Iterator[str]:
        """Each line with its end, or each record. A byte-order mark is left out."""
        if length := self.options.record_length:
            return self.db.closing(self._of_length(length))
        return table.without_bom(self.text_lines())

    def _of_length(self, length: int) -> table.Lines:
        try:
            with self.path.open(encoding=self.encoding, newline="") as stream:
                if stream.read(1) != BOM:
                    stream.seek(0)
                for number, record in enumerate(iter(partial(stream.read, length), ""), 1):
                    if (len(record) < length or record[0] in self._ends) and record.strip(_BLANK):
                        raise self._misaligned(record, number)
                    yield record
        except UnicodeDecodeError:
            raise not_in_encoding(self.file) from None

    def _misaligned(self, record: str, number: int) -> Exception:
        if record[0] in self._ends:
            return self.file.refused("this record starts with a line end. Remove the `record_length`.", number)
        problem = f"the last record has {len(record)} characters, not {self.options.record_length}."
        return self.file.refused(f"{problem} Correct the `record_length`, or deliver the whole file.", number)

    def _texts(self) -> Iterator[tuple[int, str]]:
        """Each record that is not blank, after its line."""
        ends = self._ends + _END_OF_FILE
        for line, text in islice(enumerate(self._written(), 1), self.lines_above, None):
            if text.strip(_BLANK):
                yield line, text.rstrip(ends)

    def _cells(self, text: str) -> list[str]:
        """Spaces are padding, and so are NULs at a cell's end."""
        return [text[place].rstrip(" \0").lstrip(" ") for place in self._ranges[: len(self.names)]]

    @cached_property
    def _cut_numbers(self) -> list[tuple[int, int, str, str]]:
        """For each number: its first and last character, the pattern of a right-aligned start, and the row's fault.

        A right-aligned number has no trailing spaces that could have been trimmed, so a short one has lost digits.
        """
        fault = "the line ends within {}, so digits may be missing; if none are, pad the line or correct the `at`"
        return [
            (*field.at, _DIGITS if field.implied_decimals else _PADDED_DIGITS, fault.format(column))
            for column, field in self.options.fields.items()
            if field.at and is_number(field.type)
        ]

    def _record(self, line: int, text: str) -> Record:
        faults = (
            fault
            for first, last, pattern, fault in self._cut_numbers
            if len(text) < last and re.fullmatch(pattern, text[first - 1 :])
        )
        return line, self._cells(text), next(faults, None)

    def records(self) -> Iterator[Record]:
        return (self._record(line, text) for line, text in self._texts())

    def records_at(self, numbers: Collection[int]) -> Iterator[tuple[int, Record]]:
        texts = enumerate(islice(self._texts(), max(numbers, default=0)), 1)
        return ((number, self._record(line, text)) for number, (line, text) in texts if number in numbers)

    def may_hold_nul(self, position: int) -> bool:
        return self._holds_nul

    @cached_property
    def _as_json(self) -> Path:
        """The records as JSON strings, which DuckDB reads whatever characters they hold."""
        path, texts = self.db.fresh_path(), (text for _, text in self._texts())
        with path.open("wb") as copy:
            while block := msgspec.json.Encoder().encode_lines(list(islice(texts, 64))):
                self._holds_nul |= b"\\u0000" in block
                copy.write(block)
        return path

    def scan(self, tables: Sequence[Self]) -> str:
        return table.failing_on_faults(self._select(tables))

    def scan_with_faults(self, tables: Sequence[Self]) -> str:
        return self._select(tables)

    def _select(self, tables: Sequence[Self]) -> str:
        paths = [other._as_json for other in tables]
        self._holds_nul = any(other._holds_nul for other in tables)
        cells = {}
        for position, place in enumerate(self._ranges[: len(self.names)]):
            cell = f"substr(line, {place.start + 1}, {place.stop - place.start})"
            cell = f"rtrim({cell}, ' ' || chr(0))" if self._holds_nul else cell
            cells[f"c{position}"] = f"trim({cell}, ' ')"
        cuts = " ".join(
            f"WHEN length(line) < {last} AND {matches(f'substr(line, {first})', pattern)} THEN {sql.string(fault)}"
            for first, last, pattern, fault in self._cut_numbers
        )
        cells["_fault"] = f"CASE {cuts} END" if cuts else "CAST(NULL AS VARCHAR)"
        return f"""
            SELECT file_index, {sql.aliased(cells)}
            FROM read_json({exact_paths(paths)}, format = 'newline_delimited', records = false,
                columns = {{line: 'VARCHAR'}})"""

    def same_cells(self, other: Self, positions: Collection[int]) -> set[int]:
        self._ranges += [other._ranges[position] for position in positions]
        return set(range(len(self._ranges) - len(positions), len(self._ranges)))

    def write_blanked(self, kept: KeptCells, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        """All characters that do not stay become spaces, undeclared ones too."""
        changed = {}  # lines, by number
        for record, (line, text) in enumerate(self._texts(), 1):
            if record in kept:
                characters = [" "] * len(text)
                for position in kept[record]:
                    characters[self._ranges[position]] = text[self._ranges[position]]
                if (blanked := "".join(characters)) != text:
                    changed[line] = blanked
        with target.open("w", encoding=self.encoding, newline="") as copy:
            copy.write(BOM if self.starts_with_bom() else "")
            for line, text in enumerate(self._written(), 1):
                blanked = changed.get(line, "")
                copy.write(blanked + text[len(blanked) :])
        return bool(changed)

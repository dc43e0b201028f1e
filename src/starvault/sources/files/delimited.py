"""CSV and its relatives.

DuckDB reads a sound file (`CsvTable.scan`). `_Dialect` splits lines in Python by the same rules, to find the header,
to read on where DuckDB stops, and to write a copy without a person's values.
"""

import io
import re
import shutil
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import groupby, islice, product
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Self

from starvault import sql
from starvault.errors import RefusedFile
from starvault.sources.files import headers, mending, open_quotes, table
from starvault.sources.files.compression import CHUNK_BYTES, unpacked
from starvault.sources.files.connection import StagingConnection, exact_paths
from starvault.sources.files.file import (
    BOM,
    MAX_ROW_LENGTH,
    NL,
    ROW_TOO_LONG,
    File,
    is_ebcdic,
    line_end,
)
from starvault.sources.files.headers import MAX_COLUMNS, HeaderRow
from starvault.sources.files.table import FileTable, KeptCells, OutsideRow, Record, is_blank
from starvault.sources.files.values import is_among

SEPARATORS = (",", ";", "\t", "|")
STRAY_QUOTE = "text follows a closing quote; a quote inside a quoted cell is written twice, or after the `escape`"
_NEVER_CLOSED = "a quote opens here and is never closed. Close it, or write it twice inside quotes."


class _Row(NamedTuple):
    line: int
    text: str  # as it stands in the file, with its line end
    cells: list[str]
    fault: str | None


class _Dialect:
    """Splits lines into cells. In a `spaced` file, a space follows each separator and is no part of the cell."""

    def __init__(self, separator: str, *, spaced: bool = False) -> None:
        self.separator, self.spaced = separator, spaced
        mark = re.escape(separator)
        before, after = ("", "") if " " in separator else (" ?", " *+")
        quoted = f'"[^"]*+"{after}'
        character = f"[^{mark}\r\n]" if len(separator) == 1 else f"(?:(?!{mark})[^\r\n])"
        cell = f'(?:{before}(?:{quoted})++|(?!{before}"){character}*+)'
        self._cell_pattern = f"({cell}){mark}|(?s:.+)"
        self._open_pattern = f'(?:{cell}{mark})*+{before}(?:{quoted})*+"[^"]*+'

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        return re.compile(self._cell_pattern)

    @cached_property
    def _ends_in_quotes(self) -> re.Pattern[str]:
        return re.compile(self._open_pattern)

    def rows(self, file: File, lines: Iterable[str], first: int = 1) -> Iterator[_Row]:
        numbered = enumerate(lines, first)
        for number, text in numbered:
            written = self.split(text)
            if written is None and self._ends_in_quotes.fullmatch(text):
                text = self._multiline_row(file, number, text, numbered)
                written = self.split(text)
                if written is None:
                    raise file.refused(f"a quote opens here and is not closed, or {STRAY_QUOTE}.", number)
            if written is None:
                yield self._stray(number, text)
            else:
                yield _Row(number, text, self._values(written) if self.spaced or '"' in text else written, None)

    def _stray(self, number: int, text: str) -> _Row:
        pieces = text.rstrip("\r\n").split(self.separator, MAX_COLUMNS)
        return _Row(number, text, [piece.strip('"') for piece in pieces], STRAY_QUOTE)

    def split(self, text: str) -> list[str] | None:
        """A row's cells as they are written, or None if its quotes are unsound."""
        text = text.rstrip("\r\n")
        if '"' not in text:
            return text.split(self.separator, MAX_COLUMNS)
        cells = self._cell.findall(text + self.separator)
        return cells if self.separator.join(cells) == text else None

    def _values(self, written: list[str]) -> list[str]:
        values = [_unquoted(cell) if '"' in cell[:2] and cell.startswith(('"', ' "')) else cell for cell in written]
        if self.spaced:
            for position, cell in enumerate(written[1:], 1):
                if cell.startswith(" ") and not cell.startswith(' "'):
                    values[position] = cell[1:]
        return values

    def _multiline_row(self, file: File, number: int, start: str, numbered: Iterator[tuple[int, str]]) -> str:
        """The text of a row whose first line ends inside quotes."""
        text = io.StringIO(newline="")
        size = text.write(start)
        for _, line in numbered:
            size += text.write(line)
            if size > MAX_ROW_LENGTH:
                raise file.refused(ROW_TOO_LONG, number)
            if '"' in line and not self._ends_in_quotes.fullmatch(f'"{line}'):
                return text.getvalue()
        raise file.refused(_NEVER_CLOSED, number)


class _EscapingDialect(_Dialect):
    """Also reads escapes, inside quotes and outside. An escaped line end belongs to its cell."""

    def __init__(self, separator: str, escape: str, *, spaced: bool = False) -> None:
        super().__init__(separator, spaced=spaced)
        self._escape, self._without_escapes = escape, _Dialect(separator, spaced=spaced)
        sign, mark = re.escape(escape), re.escape(separator)
        before, after = ("", "") if " " in separator else (" ?", " *+")
        escaped = f"{sign}(?:\r\n|(?s:.))"
        inside = f'(?:[^"{sign}]++|{escaped})*+'
        quoted = f'"{inside}"{after}'
        cell = f'(?:{before}(?:{quoted})++|(?!{before}")(?:{escaped}|(?!{mark})[^\r\n{sign}])*+)'
        self._cell_pattern = f"({cell}){mark}|(?s:.+)"
        in_quotes, in_cell = f'{before}(?:{quoted})*+"{inside}', f"{cell}(?<=[\r\n])"
        self._goes_on = re.compile(f"(?:{cell}{mark})*+(?:({in_quotes})|{in_cell})")
        self._escapes = re.compile(f"{sign}((?s:.))"), re.compile(f'{sign}((?s:.))|"("?)')  # outside quotes, and inside
        self._meanings = {own: own for own in f"\"'\r\n{escape}{separator}"}
        self._meanings |= {"n": "\n", "r": "\r", "t": "\t"} if escape == "\\" else {}

    def rows(self, file: File, lines: Iterable[str], first: int = 1) -> Iterator[_Row]:
        numbered = enumerate(lines, first)
        for number, text in numbered:
            if self._escape not in text and (written := self._without_escapes.split(text)) is not None:
                yield _Row(number, text, self._without_escapes._values(written), None)
                continue
            parts, size, unfinished = [text], len(text), self._goes_on.fullmatch(text)
            while unfinished:
                _, line = next(numbered, (0, ""))
                if not line or (size := size + len(line)) > MAX_ROW_LENGTH:
                    raise file.refused(ROW_TOO_LONG if line else _NEVER_CLOSED, number)
                parts.append(line)
                unfinished = self._goes_on.fullmatch(('"' if unfinished[1] else "x") + line)
            if (written := self.split(text := "".join(parts))) is None and parts[1:]:
                raise file.refused(f"a quote opens here and is not closed, or {STRAY_QUOTE}.", number)
            yield self._stray(number, text) if written is None else _Row(number, text, self._values(written), None)

    def split(self, text: str) -> list[str] | None:
        text = text.removesuffix("\n").removesuffix("\r")
        cells = self._cell.findall(text + self.separator)
        return cells if self.separator.join(cells) == text else None

    def _values(self, written: list[str]) -> list[str]:
        return [self._value(cell, is_spaced=self.spaced and at > 0) for at, cell in enumerate(written)]

    def _value(self, cell: str, *, is_spaced: bool) -> str:
        """An escape before any other character is kept. A bare \\N is NULL, as MySQL and PostgreSQL write it."""
        is_quoted = cell.startswith(('"', ' "'))
        text = cell.strip(" ")[1:-1] if is_quoted else cell.removeprefix(" " * is_spaced)
        if self._escape not in text and '"' not in text:
            return text
        if text == "\\N" and self._escape == "\\" and not is_quoted:
            return ""
        return self._escapes[is_quoted].sub(lambda at: self._meanings.get(at[1], at[0]) if at[1] else at[2], text)


def _unquoted(cell: str) -> str:
    inner = cell.strip(" ")[1:-1]
    return re.sub('"("?)', r"\1", inner) if '"' in inner else inner


class CsvTable(FileTable):
    suffix = ".csv"

    def __init__(self, db: StagingConnection, file: File, path: Path) -> None:
        super().__init__(db, file, path)
        head = self._head()
        if not any(line.strip() for line in head):
            raise headers.empty_file(file)
        dialects = list(map(self._dialect, [self.options.separator] if self.options.separator else SEPARATORS))
        self._title_lines = self.lines_above = 0  # above the header, and above the first record
        if self.options.header:
            self.dialect, row = (self._find_header if self.options.fields else self._guess_header)(head, dialects)
            self.set_header(HeaderRow(row.line, row.cells))
            self._title_lines = row.line - 1
            self.lines_above = self._title_lines + len(row.text.encode().splitlines())
            if _is_spaced(self.dialect.split(row.text) or []):
                self.dialect = self._dialect(self.dialect.separator, spaced=True)
        else:
            self.dialect, width = self._dialect_without_header(head, dialects)
            self.set_positions(headers.columns_by_width(file)[width])
        self.point_is_decimal = self.dialect.separator == ","

    @property
    def _escape(self) -> str | None:
        """A quote before a quote needs no setting."""
        return None if self.options.escape == '"' else self.options.escape

    def _dialect(self, separator: str, *, spaced: bool = False) -> _Dialect:
        if self._escape:
            return _EscapingDialect(separator, self._escape, spaced=spaced)
        return _Dialect(separator, spaced=spaced)

    def _lines(self, skip: int = 0) -> Iterator[str]:
        lines = islice(table.without_bom(self.text_lines()), skip, None)
        if is_ebcdic(self.encoding):
            return (line.removesuffix(NL) + "\n" if line.endswith(NL) else line for line in lines)
        return lines

    def _head(self) -> list[str]:
        """The lines in which the header is looked for."""
        head, size = [], 0
        for line in islice(self._lines(), headers.MAX_TITLE_LINES):
            head.append(line)
            if (size := size + len(line)) > MAX_ROW_LENGTH:
                break
        return head

    def _row_at(self, head: list[str], start: int, dialect: _Dialect) -> _Row:
        """The row that would start at a line: a title's stray quote must not swallow the header."""
        try:
            return next(dialect.rows(self.file, islice(head, start, None), start + 1))
        except RefusedFile:
            return _Row(start + 1, head[start], [head[start].strip()], None)

    def _sound_rows(self, head: list[str], dialect: _Dialect) -> list[HeaderRow]:
        rows: list[_Row] = []
        with suppress(RefusedFile):  # the head may end inside quotes
            rows.extend(dialect.rows(self.file, head))
        return [HeaderRow(row.line, row.cells) for row in rows if not row.fault and not is_blank(row.cells)]

    def _find_header(self, head: list[str], dialects: list[_Dialect]) -> tuple[_Dialect, _Row]:
        """The first row that holds the declared columns, under any separator."""
        tried = []
        for start, dialect in product(range(len(head)), dialects):
            row = self._row_at(head, start, dialect)
            if not row.fault and headers.is_header(self.file, row.cells):
                return dialect, row
            tried.append(HeaderRow(row.line, row.cells[:1000]))
        raise headers.no_header(self.file, tried)

    def _guess_header(self, head: list[str], dialects: list[_Dialect]) -> tuple[_Dialect, _Row]:
        """With no columns declared: the separator that gives most rows one width, and its likely header."""
        guesses = [(*guess, d) for d in dialects if (guess := headers.likely_header(self._sound_rows(head, d)))]
        if not guesses:
            raise self.file.refused("no line looks like a header.")
        _, header, dialect = max(guesses, key=lambda guess: (guess[0], len(guess[1].names)))
        return dialect, self._row_at(head, header.line - 1, dialect)

    def _dialect_without_header(self, head: list[str], dialects: list[_Dialect]) -> tuple[_Dialect, int]:
        """The separator that gives most rows the declared number of cells, and that number."""
        most = max(possible := headers.columns_by_width(self.file))
        widths = ((dialect, len(row.names)) for dialect in dialects for row in self._sound_rows(head, dialect))
        if self.options.short_rows:
            widths = ((dialect, most) for dialect, width in widths if 1 < width <= most)
        fits = Counter((dialect, width) for dialect, width in widths if width in possible)
        if not fits or most == 1:
            return max(dialects, key=lambda dialect: "".join(head).count(dialect.separator) * (most > 1)), most
        best, width = max(fits, key=lambda fit: (fit[1] > 1, fits[fit], fit[1]))
        for alternative in dialects:
            if width > 1 and alternative is not best and fits[alternative, width] == fits[best, width]:
                problem = f"both {best.separator!r} and {alternative.separator!r} could separate the cells."
                raise self.file.refused(f"{problem} Set the source's `separator`.")
        return best, width

    def _rows(self) -> Iterator[_Row]:
        return self.dialect.rows(self.file, self._lines(self.lines_above), self.lines_above + 1)

    def records(self) -> Iterator[Record]:
        return self._as_records(self._rows())

    def _as_records(self, rows: Iterable[_Row]) -> Iterator[Record]:
        width = len(self.names)
        for line, _, cells, fault in rows:
            if not is_blank(cells) and not self.repeats_header(line, cells):
                if len(cells) > MAX_COLUMNS:
                    raise self.file.refused(headers.TOO_MANY_COLUMNS, line)
                if len(cells) < width and self.options.short_rows and not fault:
                    cells = cells + [""] * (width - len(cells))
                elif len(cells) != width:
                    fault = fault or f"the row has {len(cells)} {'cells' if cells[1:] else 'cell'}, not {width}"
                yield line, cells, fault

    def verify_records(self) -> None:
        quote = max('"'.encode(self.encoding))
        has_quotes = any(quote in chunk for chunk in unpacked(self.path, ""))
        if not has_quotes or self.options.escape == '"' or self.has_record_on_each_line():
            return
        separator, width = self.dialect.separator, len(self.names)
        if self.duckdb_path and not open_quotes.may_swallow_rows(self.duckdb_path, separator, width):
            return
        for row in self._rows():
            lines = list(io.StringIO(row.text, newline=""))
            if lines[1:] and open_quotes.are_rows(lines, self.dialect.split, separator, width, self.telling_positions):
                raise self.file.refused(
                    f"a quote opens here and closes in line {row.line + len(lines) - 1}, but these lines look like"
                    " rows. Close it in its own cell. If one cell does hold them, set the source's `escape` to '\"'.",
                    row.line,
                )

    def records_at(self, numbers: Collection[int]) -> Iterator[tuple[int, Record]]:
        if self.has_record_on_each_line():
            for number, line in self.counted_lines.at(self.lines(numbers).values()):
                text = line.decode(self.encoding)
                rows = self.dialect.rows(self.file, [text.removeprefix(BOM) if number == 1 else text], number)
                yield number - self.lines_above, next(self._as_records(rows))
        elif self.record_count and self._safe_path and (places := self._places):
            with self._safe_path.open("rb") as stream:
                for after, own in groupby(sorted(numbers), partial(bisect_left, places, key=attrgetter("records"))):
                    wanted, (offset, lines, above) = set(own), places[after - 1]
                    stream.seek(offset)
                    rows = self.dialect.rows(self.file, map(bytes.decode, stream), self.lines_above + lines + 1)
                    records = zip(range(above + 1, max(wanted) + 1), self._as_records(rows), strict=False)
                    yield from ((number, record) for number, record in records if number in wanted)
        else:
            yield from super().records_at(numbers)

    @cached_property
    def _places(self) -> list[mending.Place]:
        return self._mender.places(self._safe_path, self.record_count or 0) if self._safe_path else []

    def layout(self) -> Hashable:
        return super().layout(), self.dialect.separator, self.dialect.spaced, self.options.header

    @cached_property
    def duckdb_path(self) -> Path | None:
        """The file or a copy, in UTF-8 and with at most one line above the records. None if DuckDB cannot split it."""
        separator = self.dialect.separator
        if self.dialect.spaced or len(separator.encode()) > 1 or separator in ' "\\':
            return None
        if self.lines_above <= 1 and self.encoding == "utf-8":
            return self.path
        path, lines = self.db.fresh_path(), self._lines(self.lines_above)
        with (
            self.path.open(encoding=self.encoding, newline="") as text,
            path.open("w", encoding="utf-8", newline="") as copy,
        ):
            first = next(lines, "")
            copy.write(("header" + (line_end(first) or "\n") if self.options.header else "") + first)
            if is_ebcdic(self.encoding):  # it has line ends of its own
                copy.writelines(lines)
                return path
            try:
                deque(islice(text, self.lines_above + 1), 0)
                shutil.copyfileobj(text, copy)
            except UnicodeDecodeError:  # reading line by line names the place
                return None
        return path

    @cached_property
    def _safe_path(self) -> Path | None:
        """DuckDB reports neither a cell that is a NUL nor a last line of many megabytes: it silently loses them.

        Nor does it read escapes outside quotes.
        """
        for chunk in unpacked(self.duckdb_path, "") if self.duckdb_path else ():
            if self._escape and self._escape.encode()[:1] in chunk:
                return None
            if b"\0" in chunk or (len(chunk) == CHUNK_BYTES and b"\n" not in chunk and b"\r" not in chunk):
                return None
        return self.duckdb_path

    def scan(self, tables: Sequence[Self]) -> str | None:
        paths = [other._safe_path for other in tables if other._safe_path]
        return self._scan(paths) if len(paths) == len(tables) else None

    def scan_with_faults(self, tables: Sequence[Self]) -> str | None:
        paths = [path for other in tables if (path := other._mended_path or other._safe_path)]
        if len(paths) == len(tables) and any(other._mended_path for other in tables):
            return mending.with_faults(self._scan(paths), len(self.names))
        return self.scan_without_faults(tables)

    @cached_property
    def _mender(self) -> mending.Mender:
        return mending.Mender(self.dialect.separator, len(self.names), self.options.short_rows, self._first_row)

    @cached_property
    def _mended_path(self) -> Path | None:
        path, copy = self._safe_path, self.db.fresh_path()
        return copy if path and self._mender.mend(path, copy, has_header=self.options.header) else None

    def _first_row(self, lines: Iterable[str]) -> tuple[str, Sequence[str], str | None]:
        row = next(self.dialect.rows(self.file, lines))
        _, cells, fault = next(self._as_records([row]), (0, [], ""))
        return row.text, cells, fault

    def _scan(self, paths: Sequence[Path]) -> str:
        """The rows that are not blank. If '' read as NULL, DuckDB would overlook empty cells past the last column."""
        cells = [f"c{position}" for position in range(len(self.names))]
        padded = [f"coalesce({cell}, '') AS {cell}" for cell in cells] if self.options.short_rows else cells
        return f"""
            FROM (SELECT file_index, {sql.listed(padded)} FROM read_csv({exact_paths(paths)},
                columns = {dict.fromkeys(cells, "VARCHAR")}, null_padding = {self.options.short_rows},
                delim = {sql.string(self.dialect.separator)}, quote = '"', escape = '"', nullstr = chr(0),
                header = {self.options.header}, auto_detect = false, compression = 'none'))
            WHERE CASE {self._when_header_repeats()} WHEN c0 >= '!' THEN true
                ELSE regexp_matches(concat({sql.listed(cells)}), '[^ \\t]') END"""

    def _when_header_repeats(self) -> str:
        """A WHEN that drops an exact copy of the header, and fails on a row that `repeats_header` must judge."""
        if not self.labels:
            return ""
        last, hints = self.header_hint
        exact = sql.all_of(f"c{at} = {sql.string(name)}" for at, name in enumerate(self.names))
        labels = (f"lower(trim(c{at}, '{table.LABEL_PADDING}'))" for at in islice(self.labels, 3))
        near = sql.all_of(is_among(label, self.labels.values()) for label in labels)
        is_number = "false" if any(hint[:1].isdigit() for hint in hints) else f"c{last} BETWEEN '0' AND '9~'"
        return f"""WHEN CASE WHEN {is_number} THEN false ELSE {is_among(f"lower(c{last})", sorted(hints))} END
            THEN CASE WHEN {exact} THEN false WHEN {near} THEN error('header') ELSE true END"""

    def rows_above_header(self) -> list[HeaderRow]:
        return (
            self._sound_rows(list(islice(self._lines(), self._title_lines)), self.dialect) if self._title_lines else []
        )

    def outside_rows(self) -> Iterator[OutsideRow]:
        for number, line in enumerate(islice(self._lines(), self._title_lines), 1):
            yield OutsideRow(f"line {number}, above the header", [line])

    def write_blanked(self, kept: KeptCells, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        changed = False
        with target.open("w", encoding=self.encoding, newline="") as copy:
            if self.starts_with_bom():
                copy.write(BOM)
            copy.writelines(islice(self._lines(), self.lines_above))
            for number, row in self._split_only(kept):
                if isinstance(row, str):
                    copy.write(row)
                    continue
                cells = self.dialect.split(row.text) or [cell.replace('"', "") for cell in row.cells]
                changed |= any(cell for position, cell in enumerate(row.cells) if position not in kept[number])
                blanked = (cell if position in kept[number] else "" for position, cell in enumerate(cells))
                copy.write(self.dialect.separator.join(blanked) + line_end(row.text))
        return changed

    def _split_only(self, wanted: Container[int]) -> Iterator[tuple[int, _Row | str]]:
        """The wanted records as rows, and all else below the header as text, each after its record number."""
        if self.file.plain_rows == sum(1 for _ in self._lines(self.lines_above)):  # each line is a record
            for number, line in enumerate(self._lines(self.lines_above), 1):
                yield number, next(self.dialect.rows(self.file, [line])) if number in wanted else line
            return
        number = 0
        for row in self._rows():
            is_record = not is_blank(row.cells) and not self.repeats_header(row.line, row.cells)
            number += is_record
            yield number, row if is_record and number in wanted else row.text


def _is_spaced(names: Sequence[str]) -> bool:
    """Whether a header is written `id, name, city`."""
    written = [name for name in names if name.strip()]
    return len(written) > 1 and written == [written[0].strip(), *(f" {name.strip()}" for name in written[1:])]

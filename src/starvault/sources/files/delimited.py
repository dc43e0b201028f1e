"""CSV and its relatives."""

from collections import Counter
from collections.abc import Collection, Container, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, product
from pathlib import Path
from typing import Self

from starvault import sql
from starvault.errors import RefusedFile
from starvault.sources.files import header, limits, text
from starvault.sources.files.desk import StagingConnection, exact_paths
from starvault.sources.files.dialect import Dialect, Row
from starvault.sources.files.header import Candidate
from starvault.sources.files.spelling import is_among
from starvault.sources.files.staged import File
from starvault.sources.files.table import LABEL_PADDING, Kept, Passage, Record, Table, is_blank

SEPARATORS = (",", ";", "\t", "|")


class Delimited(Table):
    def __init__(self, desk: StagingConnection, file: File, path: Path) -> None:
        super().__init__(desk, file, path)
        head, reading = self._head(), file.reading
        if not any(line.strip() for line in head):
            raise header.empty(file)
        separators = [reading.separator] if reading.separator else SEPARATORS
        if not reading.header:
            self.dialect, width = self._by_position(head, list(map(Dialect, separators)))
            self.names, self._titles, self._above = list(reading.fields)[:width], 0, 0
            self.positions = {column: position for position, column in enumerate(self.names)}
        else:
            self.dialect, row = (self._find_header if reading.fields else self._guess)(head, separators)
            self.names, self._titles = row.cells, row.line - 1
            self._above = self._titles + len(row.text.encode().splitlines())
            self.positions = header.positions(file, Candidate(row.line, row.cells))
            if _is_spaced(self.dialect.split(row.text) or []):
                self.dialect = Dialect(self.dialect.separator, spaced=True)
        self.lone_point = self.dialect.separator == ","

    def _lines(self) -> Iterator[str]:
        lines = self.desk.closing(text.lines(self.file, self.path))
        return chain([next(lines, "").removeprefix(text.BOM)], lines)

    def _head(self) -> list[str]:
        head, size = [], 0
        for line in islice(self._lines(), limits.TITLE_LINES):
            head.append(line)
            if (size := size + len(line)) > limits.LINE:
                break
        return head

    def _row_at(self, head: list[str], start: int, dialect: Dialect) -> Row:
        """The row that would start at a line: a title's stray quote must not swallow the header."""
        try:
            return next(dialect.rows(self.file, islice(head, start, None), start + 1))
        except RefusedFile:
            return Row(start + 1, head[start], [head[start].strip()], None)

    def _find_header(self, head: list[str], separators: Sequence[str]) -> tuple[Dialect, Row]:
        near = []
        for start, separator in product(range(len(head)), separators):
            row = self._row_at(head, start, dialect := Dialect(separator))
            if not row.fault and header.is_header(self.file, row.cells):
                return dialect, row
            near.append(Candidate(row.line, row.cells[:1000]))
        raise header.no_header(self.file, near)

    def _rows_of(self, head: list[str], dialect: Dialect) -> list[Row]:
        rows: list[Row] = []
        with suppress(RefusedFile):  # the head may end inside quotes
            rows.extend(row for row in dialect.rows(self.file, head) if not row.fault and not is_blank(row.cells))
        return rows

    def _guess(self, head: list[str], separators: Sequence[str]) -> tuple[Dialect, Row]:
        guesses = []
        for dialect in map(Dialect, separators):
            if found := header.likely_header([Candidate(row.line, row.cells) for row in self._rows_of(head, dialect)]):
                guesses.append((found[0], len(found[1].names), dialect, found[1].line))
        if not guesses:
            raise self.file.refused("no line looks like a header.")
        *_, dialect, line = max(guesses, key=lambda guess: guess[:2])
        return dialect, self._row_at(head, line - 1, dialect)

    def _by_position(self, head: list[str], dialects: list[Dialect]) -> tuple[Dialect, int]:
        """The separator that gives most rows the declared number of cells, and that number."""
        most = len(self.file.reading.fields)
        widths = range(header.fewest_cells(self.file), most + 1)
        fits = Counter(
            (dialect, len(row.cells))
            for dialect in dialects
            for row in self._rows_of(head, dialect)
            if len(row.cells) in widths
        )
        ranked = sorted(fits, key=lambda fit: (fit[1] > 1, fits[fit], fit[1]), reverse=True)
        if not ranked or most == 1:
            return max(dialects, key=lambda dialect: "".join(head).count(dialect.separator) * (most > 1)), most
        best, width = ranked[0]
        for rival in dialects:
            if width > 1 and rival is not best and fits[rival, width] == fits[best, width]:
                raise self.file.refused(
                    f"both {best.separator!r} and {rival.separator!r} could separate the cells. "
                    "Set the source's `separator`."
                )
        return best, width

    def _rows(self) -> Iterator[Row]:
        return self.dialect.rows(self.file, islice(self._lines(), self._above, None), self._above + 1)

    def records(self) -> Iterator[Record]:
        width = len(self.names)
        for line, _, cells, fault in self._rows():
            if not is_blank(cells) and not self.repeats_header(line, cells):
                if len(cells) > limits.COLUMNS:
                    raise self.file.refused(limits.MANY_COLUMNS, line)
                if len(cells) != width:
                    fault = fault or f"the row has {len(cells)} {'cells' if cells[1:] else 'cell'}, not {width}"
                yield line, cells, fault

    def layout(self) -> Hashable:
        return super().layout(), self.dialect.separator, self.dialect.spaced, self.file.reading.header

    @cached_property
    def body(self) -> Path | None:
        """The file as DuckDB can read it: UTF-8, with the header, if any, on one line. None if it cannot."""
        separator = self.dialect.separator
        if self.dialect.spaced or len(separator.encode()) > 1 or separator in ' "\\':
            return None
        path = self.path
        if self._above > 1 or text.codec(self.file, path) != "utf-8":
            path, rows = self.desk.fresh_path(), islice(self._lines(), self._above, None)
            with path.open("w", encoding="utf-8", newline="") as copy:
                first = next(rows, "")
                heading = "header" + (first[len(first.rstrip("\r\n")) :] or "\n") if self._above else ""
                copy.writelines(chain([heading, first], rows))
        return path

    def scan(self, tables: Sequence[Self]) -> str | None:
        bodies = [table.body for table in tables if table.body and text.is_ordinary(table.body)]
        return self.scan_paths(bodies, headed=bool(self._above)) if len(bodies) == len(tables) else None

    def scan_paths(self, paths: Sequence[Path], *, headed: bool) -> str:
        """No text reads as NULL, or DuckDB would overlook empty cells past the last column."""
        cells = [f"c{position}" for position in range(len(self.names))]
        return f"""
            SELECT file_index, {sql.listed(cells)}
            FROM read_csv({exact_paths(paths)}, columns = {{{sql.listed(f"{cell}: 'VARCHAR'" for cell in cells)}}},
                delim = {sql.string(self.dialect.separator)}, quote = '"', escape = '"', nullstr = chr(0),
                header = {headed}, auto_detect = false, compression = 'none')
            WHERE CASE {self._header_again()} WHEN c0 >= '!' THEN true
                ELSE regexp_matches(concat({sql.listed(cells)}), '[^ \\t]') END"""

    def _header_again(self) -> str:
        """A WHEN that drops an exact copy of the header, and fails on a row that `repeats_header` must judge."""
        if not self.labels:
            return ""
        last, telling = self.last_labels
        exact = sql.all_of(f"c{at} = {sql.string(name)}" for at, name in enumerate(self.names))
        near = sql.all_of(
            is_among(f"lower(trim(c{at}, '{LABEL_PADDING}'))", self.labels.values()) for at in islice(self.labels, 3)
        )
        return f"""WHEN {is_among(f"lower(c{last})", sorted(telling))}
            THEN CASE WHEN {exact} THEN false WHEN {near} THEN error('header') ELSE true END"""

    def verify(self) -> None:
        text.refuse_utf8(self.file, self.path)

    def passages(self) -> Iterator[Passage]:
        for number, line in enumerate(islice(self._lines(), self._titles), 1):
            yield Passage(f"line {number}, above the header", [line])

    def write_blanked(self, kept: Kept, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        changed = False
        lines = self.desk.closing(text.lines(self.file, self.path))
        with target.open("w", encoding=text.codec(self.file, self.path), newline="") as copy:
            if next(lines).startswith(text.BOM):
                copy.write(text.BOM)
            copy.writelines(islice(self._lines(), self._above))
            for number, row in self._numbered(kept):
                if isinstance(row, str):
                    copy.write(row)
                    continue
                cells = self.dialect.split(row.text) or [cell.replace('"', "") for cell in row.cells]
                changed |= any(cell for position, cell in enumerate(row.cells) if position not in kept[number])
                stay = (cell if position in kept[number] else "" for position, cell in enumerate(cells))
                copy.write(self.dialect.separator.join(stay) + row.text[len(row.text.rstrip("\r\n")) :])
        return changed

    def _numbered(self, wanted: Container[int]) -> Iterator[tuple[int, Row | str]]:
        """The wanted records, and the text of all else. With one record a line, only those lines need splitting."""
        if self.file.plain_rows == sum(1 for _ in self._lines()) - self._above:
            for number, line in enumerate(islice(self._lines(), self._above, None), 1):
                yield number, next(self.dialect.rows(self.file, [line])) if number in wanted else line
            return
        number = 0
        for row in self._rows():
            number += not (blank := is_blank(row.cells) or self.repeats_header(row.line, row.cells))
            yield number, row if number in wanted and not blank else row.text


def _is_spaced(names: Sequence[str]) -> bool:
    """Whether a header is written `id, name, city`."""
    written = [name for name in names if name.strip()]
    return len(written) > 1 and written == [written[0].strip(), *(f" {name.strip()}" for name in written[1:])]

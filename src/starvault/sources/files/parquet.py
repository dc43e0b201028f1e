"""Parquet. Typed columns are read as their text, so that the same rules decide what a type holds exactly."""

import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Self

from msgspec import structs

from starvault import sql
from starvault.errors import RefusedFile
from starvault.sources.files import header
from starvault.sources.files.desk import StagingConnection, Unreadable, exact_paths, path_list
from starvault.sources.files.header import Candidate
from starvault.sources.files.staged import File
from starvault.sources.files.table import Kept, Record, Table
from starvault.sources.files.values import Rule

# The header of the first page holds its type and two sizes, and then, if the writer adds them, its checksum.
_PAGE_WITH_CHECKSUM = re.compile(rb"PAR1(\x15[\x80-\xff]*[\x00-\x7f]){4}")


class Parquet(Table):
    is_text = False
    reads_undeclared = False
    signature = b"PAR1"

    def __init__(self, desk: StagingConnection, file: File, path: Path) -> None:
        super().__init__(desk, file, path)
        self._original = path  # `path` may become a copy
        self._int96, self._wide = set[str](), set[str]()  # names of columns
        try:
            described = desk.rows(f"DESCRIBE FROM read_parquet({exact_paths([path])})")
            self.names, self._types = [row[0] for row in described], [row[1] for row in described]
            if any("TIMESTAMP" in kind or "DOUBLE" in kind for kind in self._types):
                self._read_physical_types()
        except Unreadable as error:
            raise self._damaged(error) from None
        if not header.is_header(file, self.names):
            raise header.no_header(file, [Candidate(1, self.names)])
        self.positions = header.positions(file, Candidate(1, self.names))

    def _read_physical_types(self) -> None:
        """DuckDB takes INT96, which is in UTC, for a local time, and a decimal of more than 38 digits for a float."""
        for name, is_int96 in self.desk.rows(f"""
            SELECT name, type = 'INT96' FROM parquet_schema({path_list([self.path])})
            WHERE type = 'INT96' OR precision > 38"""):
            (self._int96 if is_int96 else self._wide).add(name)
        if self._wide:
            from starvault.sources.files import arrow

            self.path = self.desk.fresh_path()
            arrow.copy_wide_decimals_as_text(self.file, self._original, self.path)

    def verify(self) -> None:
        """DuckDB does not look at the checksums of pages."""
        with self._original.open("rb") as stream:
            has_checksums = _PAGE_WITH_CHECKSUM.match(stream.read(64))
        if has_checksums:
            from starvault.sources.files import arrow

            arrow.verify(self.file, self._original, [self.names[position] for position in self.positions.values()])

    def _damaged(self, error: Unreadable) -> RefusedFile:
        return self.file.refused(f"it is not a sound Parquet file ({error}). Deliver it again.")

    def layout(self) -> Hashable:
        return super().layout(), tuple(self._types), frozenset(self._int96), frozenset(self._wide)

    def is_spelled(self, position: int) -> bool:
        return self._types[position] in ("VARCHAR", "BLOB")

    def rule(self, column: str) -> Rule:
        rule = super().rule(column)
        if column not in self.positions or self.is_spelled(self.positions[column]):
            return rule
        keeps_format = "INT" in self._types[self.positions[column]]  # 20260131 may be a date
        field = structs.replace(rule.field, decimal=None, format=rule.field.format if keeps_format else None)
        return replace(rule, field=field)

    def _cell(self, position: int) -> str:
        kind, value = self._types[position], f"#{position + 1}"
        if kind == "BLOB":
            value = f"decode({value})"
        elif kind.startswith("TIMESTAMP") and self.names[position] in self._int96:
            value = f"CAST({value} AS TIMESTAMPTZ)"
        elif kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
            value = f"to_json({value})"
        return f"coalesce(CAST({value} AS VARCHAR), '')"

    def _select(self, paths: Sequence[Path]) -> str:
        """A column of the file may have the name of DuckDB's own `file_index`."""
        cells = sql.aliased({f"c{position}": self._cell(position) for position in range(len(self.names))})
        if "file_index" not in map(str.lower, self.names):
            return f"SELECT file_index, {cells} FROM read_parquet({exact_paths(paths)})"
        return sql.union(
            f"SELECT {index} AS file_index, {cells} FROM read_parquet({exact_paths([path])})"
            for index, path in enumerate(paths)
        )

    def scan(self, tables: Sequence[Self]) -> str:
        return self._select([table.path for table in tables])

    def may_hold_nul(self, position: int) -> bool:
        return self.is_spelled(position) or self._types[position].startswith("ENUM")

    def _fetch(self, positions: Collection[int], limit: int | None = None) -> list[tuple[str, ...]]:
        cells = sql.listed(f"c{position}" if position in positions else "''" for position in range(len(self.names)))
        try:
            return self.desk.rows(f"SELECT {cells} FROM ({self._select([self.path])}) LIMIT {limit or 'NULL'}")
        except Unreadable as error:
            if "decode" in str(error) and (binary := self.binary_columns() & set(positions)):
                name = self.names[min(binary)]
                raise self.file.refused(
                    f"its column {name} holds bytes that are not text. Leave it out of the model."
                ) from None
            raise self._damaged(error) from None

    def records(self) -> Iterator[Record]:
        """Needed only when the scan of a batch has failed, to find the file at fault."""
        return ((number, row, None) for number, row in enumerate(self._fetch(set(self.positions.values())), 1))

    def first_cells(self, limit: int) -> list[tuple[str, ...]]:
        return self._fetch(set(range(len(self.names))) - self.binary_columns(), limit)

    def lines(self, numbers: Collection[int]) -> dict[int, int]:
        return {number: number for number in numbers}

    def binary_columns(self) -> set[int]:
        blobs = [position for position, kind in enumerate(self._types) if kind == "BLOB"]
        tests = (
            f"bool_or(#{at + 1} IS NOT NULL AND coalesce(contains(try(decode(#{at + 1})), chr(0)), true))"
            for at in blobs
        )
        if not blobs:
            return set()
        (is_binary,) = self.desk.rows(f"SELECT {sql.listed(tests)} FROM read_parquet({exact_paths([self.path])})")
        return set(compress(blobs, is_binary))

    def write_blanked(self, kept: Kept, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        from starvault.sources.files import arrow

        return arrow.write_blanked(self.file, self._original, kept, target, self._int96)

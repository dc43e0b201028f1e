"""Parquet. Typed columns are read as their text, so that the same rules decide what a type holds exactly."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from msgspec import structs

from starvault import sql
from starvault.errors import RefusedFile
from starvault.intake.files import header
from starvault.intake.files.desk import Desk, Unreadable, exact_paths
from starvault.intake.files.header import Candidate
from starvault.intake.files.staged import File
from starvault.intake.files.table import Kept, Record, Table
from starvault.intake.files.values import Rule


class Parquet(Table):
    is_text = False

    def __init__(self, desk: Desk, file: File, path: Path) -> None:
        super().__init__(desk, file, path)
        try:
            described = desk.rows(f"DESCRIBE FROM read_parquet({exact_paths([path])})")
        except Unreadable as error:
            raise self._damaged(error) from None
        self.names, self._types = [row[0] for row in described], [row[1] for row in described]
        if not header.is_header(file, self.names):
            raise header.no_header(file, [Candidate(1, self.names)])
        self.positions = header.positions(file, Candidate(1, self.names))

    def _damaged(self, error: Unreadable) -> RefusedFile:
        return self.file.refused(f"it is not a sound Parquet file ({error}). Deliver it again.")

    def layout(self) -> Hashable:
        return super().layout(), tuple(self._types)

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
            raise self._damaged(error) from None

    def records(self) -> Iterator[Record]:
        """Needed only when the scan of a batch has failed, to find the file at fault."""
        return ((number, row, None) for number, row in enumerate(self._fetch(set(self.positions.values())), 1))

    def first_cells(self, limit: int) -> list[tuple[str, ...]]:
        return self._fetch([position for position, kind in enumerate(self._types) if kind != "BLOB"], limit)

    def lines(self, numbers: Collection[int]) -> dict[int, int]:
        return {number: number for number in numbers}

    def write_blanked(self, kept: Kept, target: Path) -> bool:
        places = range(len(self.names))
        columns = sql.listed(f"c{position}" for position in places)
        rows, _ = self.desk.table(f"FROM read_parquet({exact_paths([self.path])}) AS file({columns})")
        by_cells: dict[frozenset[int], list[int]] = {}
        for number, positions in kept.items():
            by_cells.setdefault(frozenset(positions), []).append(number - 1)
        emptied = {
            position: sql.any_of(
                f"rowid IN ({sql.listed(map(str, ids))})" for stay, ids in by_cells.items() if position not in stay
            )
            for position in places
        }
        held = sql.any_of(f"({emptied[position]} AND c{position} IS NOT NULL)" for position in places)
        if not self.desk.rows(f"SELECT 1 FROM {rows} WHERE {held} LIMIT 1"):
            return False
        values = {name: f"CASE WHEN NOT {emptied[at]} THEN c{at} END" for at, name in enumerate(self.names)}
        select = f"SELECT {sql.aliased(values)} FROM {rows} ORDER BY {rows}.rowid"
        self.desk.rows(f"COPY ({select}) TO {sql.string(target)} (FORMAT parquet)")
        return True

"""Parquet. Typed columns are read as their text, so that the same rules decide what a type holds exactly.

PyArrow does what DuckDB cannot do exactly. It is slow to import, so only the methods that need it do that.
"""

import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import Any, Self

import duckdb

from starvault import sql
from starvault.errors import RefusedFile
from starvault.model.computed import FieldPath, field_paths
from starvault.sources.files.connection import ReadError, StagingConnection, exact_paths, path_list
from starvault.sources.files.file import File
from starvault.sources.files.headers import HeaderRow, folded
from starvault.sources.files.table import FileTable, KeptCells, Record

# The header of the first page holds its type and two sizes, and then, if the writer adds them, its checksum.
_PAGE_WITH_CHECKSUM = re.compile(rb"PAR1(\x15[\x80-\xff]*[\x00-\x7f]){4}")
_SIMPLE = re.compile(
    r"VARCHAR|BOOLEAN|U?(TINY|SMALL|BIG)?INT(EGER)?|DECIMAL\(.*\)|FLOAT|DOUBLE|DATE|TIMESTAMP[\w ]*|UUID"
)


class ParquetTable(FileTable):
    is_text = False
    reads_undeclared = False
    signature = b"PAR1"
    has_columns = True

    def __init__(self, db: StagingConnection, file: File, path: Path) -> None:
        super().__init__(db, file, path)
        self._original = path  # `path` may become a copy
        # DuckDB takes INT96, which is in UTC, for a local time, and a decimal of more than 38 digits for a float.
        self._int96, self._wide_decimals = set[str](), set[str]()
        try:
            described = db.rows(f"DESCRIBE FROM read_parquet({exact_paths([path])})")
            self._types = [row[1] for row in described]
            if any("TIMESTAMP" in kind or "DOUBLE" in kind for kind in self._types):
                for name, is_int96 in db.rows(f"""
                    SELECT name, type = 'INT96' FROM parquet_schema({path_list([path])})
                    WHERE type = 'INT96' OR precision > 38"""):
                    (self._int96 if is_int96 else self._wide_decimals).add(name)
        except ReadError as error:
            raise self._damaged(error) from None
        if self._wide_decimals:
            self.path = self._copy_with_wide_decimals_as_text()
        self._paths: list[FieldPath] = [(row[0],) for row in described]  # of the columns, then of nested fields
        self._values = [f"#{number}" for number, _ in enumerate(described, 1)]
        for wanted in field_paths(self.options):
            self._add_nested(wanted)
        self.set_header(HeaderRow(1, list(map(".".join, self._paths))))

    def _add_nested(self, wanted: FieldPath) -> None:
        """Make a cell of each field of a struct that lies on this path."""
        parent = next((at for at, path in enumerate(self._paths) if folded(path[0]) == folded(wanted[0])), None)
        for name in wanted[1:]:
            if parent is None or not re.fullmatch(r"(?s)STRUCT\(.*\)", self._types[parent]):
                return
            fields = duckdb.sqltype(self._types[parent]).children
            if not (found := [field for field in fields if folded(field[0]) == folded(name)]):
                return
            own, kind = next((field for field in found if field[0] == name), found[0])
            if own in self._wide_decimals:
                raise self.file.refused(f"its nested field {own} has more than 38 digits. Export it as a column.")
            if (path := (*self._paths[parent], own)) not in self._paths:
                self._paths.append(path)
                self._types.append(str(kind))
                self._values.append(f"struct_extract({self._values[parent]}, {sql.string(own)})")
            parent = self._paths.index(path)

    def _damaged(self, error: Exception) -> RefusedFile:
        return self.file.refused(f"it is not a sound Parquet file ({str(error).strip()}). Deliver it again.")

    def layout(self) -> Hashable:
        return super().layout(), tuple(self._types), frozenset(self._int96), frozenset(self._wide_decimals)

    def compares_exactly(self, other: "ParquetTable") -> bool:
        """Whether rows that DuckDB finds equal have equal cells, in the two files and in a copy that it writes."""
        read = self.inputs()
        has_simple_types = all(_SIMPLE.fullmatch(self._types[at]) and not self._paths[at][1:] for at in read)
        is_special = self._int96 or self._wide_decimals or "file_row_number" in map(str.lower, self.names)
        texts = self.inputs(
            name for name, field in self.options.fields.items() if field.type == "text" or field.computed
        )
        is_special = is_special or any(self._types[at] in ("FLOAT", "DOUBLE") for at in texts)  # -0.0 equals 0.0
        return bool(read) and has_simple_types and not is_special and self.has_layout_of(other)

    @property
    def numbered_rows(self) -> str:
        return f"read_parquet({exact_paths([self.path])}, file_row_number = true)"

    def stored_type(self, position: int) -> str | None:
        return (
            None
            if self._types[position] in ("VARCHAR", "BLOB") or self.may_hold_json(position)
            else self._types[position]
        )

    def may_hold_json(self, position: int) -> bool:
        return self._types[position].startswith(("VARCHAR", "JSON", "MAP")) and not self._types[position].endswith("]")

    def may_hold_nul(self, position: int) -> bool:
        return not self.stored_type(position) or self._types[position].startswith("ENUM")

    def _as_text(self, position: int) -> str:
        kind, value = self._types[position], self._values[position]
        if kind == "BLOB":
            value = f"decode({value})"
        elif kind.startswith("TIMESTAMP") and self._paths[position][-1] in self._int96:
            value = f"CAST({value} AS TIMESTAMPTZ)"
        elif kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
            value = f"to_json({value})"
        return f"coalesce(CAST({value} AS VARCHAR), '')"

    def scan(self, tables: Sequence[Self]) -> str:
        cells = sql.aliased({f"c{position}": self._as_text(position) for position in range(len(self.names))})
        if "file_index" not in map(str.lower, self.names):  # such a column hides DuckDB's own
            return f"SELECT file_index, {cells} FROM read_parquet({exact_paths(table.path for table in tables)})"
        return sql.union(
            f"SELECT {index} AS file_index, {cells} FROM read_parquet({exact_paths([table.path])})"
            for index, table in enumerate(tables)
        )

    def _fetch(self, positions: set[int], limit: int | None = None) -> list[tuple[str, ...]]:
        cells = sql.listed(f"c{position}" if position in positions else "''" for position in range(len(self.names)))
        try:
            return self.db.rows(f"SELECT {cells} FROM ({self.scan([self])}) LIMIT {limit or 'NULL'}")
        except ReadError as error:
            with suppress(ReadError):
                for position in sorted(self.binary_columns() & positions):
                    problem = f"its column {self.names[position]} holds bytes that are not text."
                    raise self.file.refused(f"{problem} Leave it out of the model.") from None
            raise self._damaged(error) from None

    def records(self) -> Iterator[Record]:
        """Needed only when the scan of a batch has failed, to find the file at fault."""
        return ((number, row, None) for number, row in enumerate(self._fetch(self.inputs()), 1))

    def first_cells(self, limit: int) -> list[tuple[str, ...]]:
        return self._fetch(set(range(len(self.names))) - self.binary_columns(), limit)

    def lines(self, numbers: Collection[int]) -> dict[int, int]:
        return {number: number for number in numbers}

    def binary_columns(self) -> set[int]:
        if not (blobs := [position for position, kind in enumerate(self._types) if kind == "BLOB"]):
            return set()
        values = (self._values[position] for position in blobs)
        tests = (f"bool_or({v} IS NOT NULL AND coalesce(contains(try(decode({v})), chr(0)), true))" for v in values)
        (is_binary,) = self.db.rows(f"SELECT {sql.listed(tests)} FROM read_parquet({exact_paths([self.path])})")
        return set(compress(blobs, is_binary))

    @contextmanager
    def _in_arrow(self, *, checksums: bool = False) -> Iterator[Any]:
        """The file as PyArrow reads it. INT96 is read in microseconds, as nanoseconds end in the year 2262."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        options = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": checksums}
        try:
            with pq.ParquetFile(self._original, **options) as parquet:
                yield parquet
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # the disk is at fault, not the file
                raise
            raise self._damaged(error) from None

    def verify(self) -> None:
        """DuckDB does not look at the checksums of pages. PyArrow checks each page that it reads."""
        with self._original.open("rb") as stream:
            has_checksums = _PAGE_WITH_CHECKSUM.match(stream.read(64))
        if has_checksums:
            with self._in_arrow(checksums=True) as parquet:
                for _ in parquet.iter_batches(columns=sorted({self._paths[position][0] for position in self.inputs()})):
                    pass

    def _copy_with_wide_decimals_as_text(self) -> Path:
        import pyarrow as pa
        import pyarrow.parquet as pq

        def is_wide(kind: pa.DataType) -> bool:
            return bool(pa.types.is_decimal(kind) and kind.precision > 38)

        def as_text(decimals: pa.Array) -> pa.Array:
            """Each number with no exponent, and no zeros at the end of its fraction."""
            texts = (None if number is None else f"{number:f}" for number in decimals.to_pylist())
            return pa.array((t.rstrip("0").rstrip(".") if t and "." in t else t for t in texts), pa.string())

        target = self.db.fresh_path()
        with self._in_arrow() as parquet:
            schema = pa.schema(f.with_type(pa.string()) if is_wide(f.type) else f for f in parquet.schema_arrow)
            with pq.ParquetWriter(target, schema) as writer:
                for batch in parquet.iter_batches():
                    columns = [as_text(column) if is_wide(column.type) else column for column in batch.columns]
                    writer.write_batch(pa.record_batch(columns, schema=schema))
        return target

    def write_blanked(self, kept: KeptCells, target: Path, emptied: Collection[tuple[str, int]] = ()) -> bool:
        """The copy has the same types, except that INT96 becomes a timestamp in UTC. A row that keeps nothing goes."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        def blankable(name: str, kind: pa.DataType) -> pa.DataType:
            if pa.types.is_struct(kind):
                return pa.struct([(field.name, blankable(field.name, field.type)) for field in kind])
            if name in self._int96 and pa.types.is_timestamp(kind):
                return pa.timestamp("us", "UTC")
            return kind.value_type if pa.types.is_dictionary(kind) else kind  # a dictionary would keep the value

        def blanked(value: pa.Array, path: FieldPath, stay: Collection[FieldPath]) -> pa.Array:
            """A struct that is read stays, with only those of its fields that do."""
            if path in stay:
                return value
            if not pa.types.is_struct(value.type) or not any(own[: len(path)] == path for own in read):
                return pa.nulls(1, value.type)
            fields = [blanked(own, (*path, f.name), stay) for f, own in zip(value.type, value.flatten(), strict=True)]
            return pa.StructArray.from_arrays(fields, fields=list(value.type), mask=value.is_null())

        read = [self._paths[at] for column in self.computed.values() for at in column.positions]
        read += [self._paths[at] for at in self.positions.values() if self._paths[at][1:]]
        with self._in_arrow() as parquet:
            table, changed = parquet.read().replace_schema_metadata(), False
            columns = []
            for position, field in enumerate(table.schema):
                column = table.column(position).cast(blankable(field.name, field.type))
                chunks, start = [], 0
                for record, stay in sorted(kept.items()):
                    old = pa.concat_arrays(column[record - 1 : record].chunks)
                    new = blanked(old, self._paths[position], [self._paths[at] for at in stay]) if stay else old[:0]
                    changed |= position not in stay and new.to_string() != old.to_string()
                    chunks += [*column[start : record - 1].chunks, new]
                    start = record
                columns.append(pa.chunked_array([*chunks, *column[start:].chunks], column.type))
            table = pa.table(columns, names=table.column_names)
            if changed:
                pq.write_table(table, target)
        return changed

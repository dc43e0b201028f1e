"""The work on Parquet files that DuckDB cannot do exactly. PyArrow is slow to import, so few loads come here."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from starvault.sources.files.staged import File
from starvault.sources.files.table import Kept


@contextmanager
def _opened(file: File, path: Path, *, checksums: bool = False) -> Iterator[pq.ParquetFile]:
    """INT96 is read in microseconds, as nanoseconds end in the year 2262."""
    try:
        with pq.ParquetFile(path, coerce_int96_timestamp_unit="us", page_checksum_verification=checksums) as opened:
            yield opened
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # the disk is at fault, not the file
            raise
        raise file.refused(f"it is not a sound Parquet file ({str(error).strip()}). Deliver it again.") from None


def verify(file: File, path: Path, columns: Sequence[str]) -> None:
    """Reading a page checks its checksum."""
    with _opened(file, path, checksums=True) as parquet:
        for _ in parquet.iter_batches(columns=columns):
            pass


def _is_wide(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind) and kind.precision > 38)


def copy_wide_decimals_as_text(file: File, path: Path, target: Path) -> None:
    with _opened(file, path) as parquet:
        schema = pa.schema(
            field.with_type(pa.string()) if _is_wide(field.type) else field for field in parquet.schema_arrow
        )
        with pq.ParquetWriter(target, schema) as writer:
            for batch in parquet.iter_batches():
                columns = [_digits(column) if _is_wide(column.type) else column for column in batch.columns]
                writer.write_batch(pa.record_batch(columns, schema=schema))


def _digits(decimals: pa.Array) -> pa.Array:
    """Each number with no exponent, and no zeros at the end of its fraction."""
    texts = (None if number is None else f"{number:f}" for number in decimals.to_pylist())
    return pa.array((text.rstrip("0").rstrip(".") if text and "." in text else text for text in texts), pa.string())


def write_blanked(file: File, path: Path, kept: Kept, target: Path, int96: Collection[str]) -> bool:
    """The copy has the same types, except that INT96 becomes a timestamp in UTC."""
    with _opened(file, path) as parquet:
        table, changed = parquet.read().replace_schema_metadata(), False
        for position, field in enumerate(table.schema):
            column = table.column(position)
            if pa.types.is_dictionary(field.type):  # its dictionary would keep the erased value
                column = column.cast(field.type.value_type)
            elif field.name in int96 and pa.types.is_timestamp(field.type):
                column = column.cast(pa.timestamp("us", "UTC"))
            emptied = sorted(record - 1 for record, stay in kept.items() if position not in stay)
            changed |= any(column[row].is_valid for row in emptied)
            table = table.set_column(
                position, field.with_type(column.type).with_nullable(True), _nulled(column, emptied)
            )
        if changed:
            pq.write_table(table, target)
    return changed


def _nulled(column: pa.ChunkedArray, rows: Sequence[int]) -> pa.ChunkedArray:
    """The column with NULL in these rows, which are in order."""
    chunks, start = [], 0
    for row in rows:
        chunks += [*column[start:row].chunks, pa.nulls(1, column.type)]
        start = row + 1
    return pa.chunked_array([*chunks, *column[start:].chunks], column.type)

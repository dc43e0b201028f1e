"""Gives the events that are already loaded a column that their source has gained."""

from pathlib import Path

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.model.read_options import ReadOptions
from starvault.model.table import Columns
from starvault.sources.databases import parcel
from starvault.sources.files import exact_paths


def lacking(reading: ReadOptions, columns: Columns) -> Columns:
    """Those of the columns that a delivery's file does not hold."""
    return tuple(name for name in columns if name not in reading.fields or reading.fields[name].optional)


def filled(local: LocalDuckDB, file: Path, rows: str, by: Columns, missing: Columns) -> Path:
    """A copy of the file with the missing cells from today's rows. An event that was purged keeps none."""
    copy = f"*, row_number() OVER (PARTITION BY {sql.names(by)}) AS _copy"
    numbered = f"(SELECT *, row_number() OVER () AS _row FROM read_parquet({exact_paths([file])}))"
    same = sql.all_of(f"{sql.quote(name, 'f')} IS NOT DISTINCT FROM {sql.quote(name, 'r')}" for name in by)
    return parcel.write(
        local,
        f"""SELECT f.* EXCLUDE (_copy, _row), {sql.names(missing, "r")}
            FROM (SELECT {copy} FROM {numbered}) f
            LEFT JOIN (SELECT {copy} FROM {rows}) r ON {same} AND f._copy = r._copy
            ORDER BY f._row""",
    )

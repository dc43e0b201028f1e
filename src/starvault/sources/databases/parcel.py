"""An extraction's Parquet file. Its cells are text, as the database spelled them, and are typed as any file's are."""

from pathlib import Path

from msgspec.structs import replace

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.model.read_options import Field, ReadOptions
from starvault.model.table import Columns
from starvault.sources import files


def reading_of(declared: ReadOptions) -> ReadOptions:
    """A field is optional only in a file that was written before the model had it.

    A database cuts no file short and adds no row of totals, so the guards that suspect such damage do not apply.
    """
    fields = {name: replace(field, headers=(), optional=False) for name, field in declared.fields.items()}
    fields["_deleted"] = Field(type="boolean", optional=True)
    return replace(declared, fields=fields, header=True, is_vouched=True)


def full_field(options: ReadOptions, name: str) -> Field:
    """A column's field, with the `nulls` and `timezone` that apply to it."""
    field = options.fields[name]
    nulls = options.nulls if field.nulls is None else field.nulls
    return replace(field, nulls=nulls, timezone=field.timezone or options.timezone)


def kept(local: LocalDuckDB, select: str) -> str:
    """Keep a query's rows in the local, and name them."""
    name = local.fresh_name("extracted")
    local.rows(f"CREATE TEMP TABLE {name} AS {select}")
    return name


def write(local: LocalDuckDB, select: str) -> Path:
    path = local.scratch / f"{local.fresh_name('extraction')}.parquet"
    local.rows(f"COPY ({select}) TO {sql.string(path)} (FORMAT parquet)")
    return path


def typed(local: LocalDuckDB, rows: str, reading: ReadOptions, columns: Columns) -> str:
    """The good rows among these, each with its number as `_row`."""
    lenient = replace(reading, fields={name: reading.fields[name] for name in columns}, max_rejects=2**62)
    path = write(local, f"SELECT {sql.names(columns)} FROM {rows}")
    kinds = {name: field.type for name, field in lenient.fields.items()}
    return files.stage(local, kinds, [files.File(0, path, path.name, lenient)]).rows


def spelled(reading: ReadOptions, columns: Columns) -> str:
    """Columns of history, as cells that read back to the same values."""
    cells = {}
    for name in columns:
        field, value = reading.fields[name], sql.quote(name)
        if field.format and field.type == "timestamp":
            value = f"timezone('UTC', {value})"
            value = value if "%z" in field.format else f"timezone({sql.string(reading.timezone)}, {value})"
        if field.format:
            cells[name] = f"strftime({value}, {sql.string(field.format)})"
        elif field.decimal == "," and field.type.startswith(("decimal", "float")):
            cells[name] = f"replace(CAST({value} AS VARCHAR), '.', ',')"
        else:
            cells[name] = f"CAST({value} AS VARCHAR)" + (" || 'Z'" if field.type == "timestamp" else "")
    return sql.aliased(cells)

"""Rows cross between the local DuckDB and the server by COPY."""

from typing import Any

import duckdb
from pgpq import ArrowToPostgresBinaryEncoder

from starvault import sql
from starvault.engines.local import LocalDuckDB, cast_columns, failure
from starvault.engines.postgres.session import PostgresSession
from starvault.engines.sql_log import active_log
from starvault.errors import EngineError
from starvault.model import Types
from starvault.model.types import in_duckdb

ROWS_PER_BATCH = 1024  # a batch holds at most 2 GB of a column's text


def upload(local: LocalDuckDB, relation: str, types: Types, session: PostgresSession, table: str) -> int:
    """Fill a table, and count the rows. The server takes the binary format in half the time of CSV."""
    select, statement = f"SELECT {cast_columns(types)} FROM {relation}", f"COPY {table} FROM STDIN (FORMAT binary)"
    try:
        with session.copy(statement) as copy, active_log().recording("DuckDB", select) as entry:
            batches: Any = local.db.sql(select).to_arrow_reader(ROWS_PER_BATCH)
            encoder, entry.rows = ArrowToPostgresBinaryEncoder(batches.schema), 0
            copy.write(encoder.write_header())
            for batch in batches:
                copy.write(encoder.write_batch(batch))
                entry.rows += len(batch)
            copy.write(encoder.finish())
            return int(entry.rows)
    except duckdb.Error as error:
        raise failure(error) from None
    except OSError as error:  # DuckDB failed in a later batch
        raise EngineError(str(error)) from None
    except EngineError:
        _refuse_nul(local, relation, types)
        raise


def _refuse_nul(local: LocalDuckDB, relation: str, types: Types) -> None:
    for name in (name for name, kind in types.items() if kind == "text"):
        cell = sql.quote(name)
        for (value,) in local.rows(f"SELECT {cell} FROM {relation} WHERE contains({cell}::VARCHAR, chr(0)) LIMIT 1"):
            raise EngineError(f"PostgreSQL cannot store the NUL character in {name}: {value[:80]!r}.") from None


def download(session: PostgresSession, select: str, types: Types, local: LocalDuckDB) -> str:
    name = local.fresh_name("fetched")
    path = local.scratch / f"{name}.csv"
    # A leading cell keeps a row of one NULL from being a blank line.
    columns = sql.listed(f"c{number}: '{in_duckdb(kind)}'" for number, kind in enumerate(["integer", *types.values()]))
    cells = sql.aliased({column: f"c{number}" for number, column in enumerate(types, 1)})
    longest = 1 << 20
    try:
        statement = f"COPY (SELECT 0, {sql.names(types)} FROM ({select}) q) TO STDOUT (FORMAT csv)"
        with path.open("wb") as file, session.copy(statement) as copy:
            for row in copy:
                longest = max(longest, file.write(row))
        local.rows(f"""
            CREATE TEMP TABLE {name} AS SELECT {cells}
            FROM read_csv({sql.string(path)}, columns = {{{columns}}}, auto_detect = false, header = false,
                          delim = ',', quote = '"', escape = '"', new_line = '\\n', allow_quoted_nulls = false,
                          parallel = false, max_line_size = {2 * longest}, hive_partitioning = false)""")
    finally:
        path.unlink(missing_ok=True)
    return name

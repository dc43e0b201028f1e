"""Rows cross between the local DuckDB and the server by COPY, through a CSV file."""

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.engines.postgres.session import Session
from starvault.errors import EngineError
from starvault.model.types import Types, in_duckdb

BLOCK = 1 << 18


def upload(local: LocalDuckDB, relation: str, types: Types, session: Session, table: str) -> int:
    """Fill a table, and count the rows."""
    path = local.scratch / f"{table}.csv"
    cells = sql.listed(f"CAST({sql.quote(name)} AS {in_duckdb(kind)})" for name, kind in types.items())
    try:
        ((rows,),) = local.rows(f"""
            COPY (SELECT {cells} FROM {relation}) TO {sql.string(path)}
            (FORMAT csv, HEADER false, FORCE_QUOTE *, NEW_LINE '\\n')""")
        with path.open("rb") as file, session.copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
            while block := file.read(BLOCK):
                if b"\0" in block:
                    raise _nul(local, relation, types)
                copy.write(block)
    finally:
        path.unlink(missing_ok=True)
    return int(rows)


def _nul(local: LocalDuckDB, relation: str, types: Types) -> EngineError:
    texts = [name for name, kind in types.items() if kind == "text"]
    found = sql.listed(f"max({name}) FILTER (contains({name}, chr(0)))" for name in map(sql.quote, texts))
    name, value = next(
        cell for cell in zip(texts, local.rows(f"SELECT {found} FROM {relation}")[0], strict=True) if cell[1]
    )
    return EngineError(f"PostgreSQL cannot store the NUL character in {name}: {value[:80]!r}.")


def download(session: Session, select: str, types: Types, local: LocalDuckDB) -> str:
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

"""Brings the cells of a batch of tables into DuckDB, and tells data rows from the others."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

from starvault import sql
from starvault.model.read_options import ReadOptions
from starvault.sources.files.desk import StagingConnection, Unreadable
from starvault.sources.files.table import Table


def cell(table: Table, column: str) -> str:
    """The cell of a declared column in a relation of cells."""
    return f"c{table.positions[column]}" if column in table.positions else "''"


def over_cells(table: Table, expression: str) -> str:
    """A user's expression, in which declared names stand for their cells as text. It is NULL where it fails."""
    columns = table.file.reading.fields
    texts = sql.listed(f"nullif({cell(table, column)}, '')" for column in columns)
    return f"(SELECT try(({expression}\n)) FROM (SELECT {texts}) AS cells({sql.names(columns)}))"


def numbered(
    desk: StagingConnection, tables: Sequence[Table], select: str, number: str, *, keep: bool
) -> tuple[str, list[int]]:
    """Stores what is selected from a scan, and numbers each file's rows. Also gives the files' counts.

    A window function would make the scan single-threaded; `rowid` does not.
    """
    if len(tables) == 1:
        name, count = desk.table(f"SELECT * EXCLUDE file_index FROM ({select})", keep=keep)
        delivery = f"CAST({tables[0].file.delivery_id} AS BIGINT)"
        return f"(SELECT *, {delivery} AS _delivery_id, rowid + 1 AS {number} FROM {name})", [count]
    name, _ = desk.table(select, keep=keep)
    found = dict(desk.rows(f"SELECT file_index, count(*) FROM {name} GROUP BY ALL"))
    counts = [found.get(index, 0) for index in range(len(tables))]
    index = "CAST(file_index AS BIGINT) + 1"
    return (
        f"""(SELECT * EXCLUDE file_index,
            CAST({[table.file.delivery_id for table in tables]}[{index}] AS BIGINT) AS _delivery_id,
            rowid + 1 - {[0, *accumulate(counts)]}[{index}] AS {number} FROM {name})""",
        counts,
    )


def records(desk: StagingConnection, tables: Sequence[Table], scan: str | None, also: Iterable[int] = ()) -> str:
    """Every record: `_delivery_id`, `_record`, `_fault`, and the cells of the declared columns and `also` others."""
    positions = sorted({*tables[0].positions.values(), *also})
    if scan:
        with suppress(Unreadable):
            select = f"""SELECT {sql.listed("file_index", (f"c{position}" for position in positions))},
                CAST(NULL AS VARCHAR) AS _fault FROM ({scan})"""
            return numbered(desk, tables, select, "_record", keep=False)[0]

    def rows() -> Iterator[list[object]]:
        width = positions[-1] + 1 if positions else 0
        for table in tables:
            for number, (_, cells, fault) in enumerate(table.records(), 1):
                if len(cells) < width:
                    cells = [*cells, *[""] * (width - len(cells))]
                yield [table.file.delivery_id, number, fault, *map(cells.__getitem__, positions)]

    cells = (f"cells[{place}] AS c{position}" for place, position in enumerate(positions, 4))
    return desk.table(f"""
        SELECT CAST(cells[1] AS BIGINT) AS _delivery_id, CAST(cells[2] AS BIGINT) AS _record,
            {sql.listed("cells[3] AS _fault", cells)}
        FROM {desk.spool(rows())}""")[0]


def _meets(table: Table, condition: str | None) -> str:
    return f"coalesce(CAST({over_cells(table, condition)} AS BOOLEAN), false)" if condition else "false"


def is_trailer(table: Table) -> str:
    trailer = table.file.reading.trailer
    return _meets(table, trailer.when if trailer else None)


def is_data(table: Table) -> str:
    return f"NOT ({_meets(table, table.file.reading.skip_when)} OR {is_trailer(table)})"


def all_are_data(reading: ReadOptions) -> bool:
    return not reading.skip_when and not reading.trailer


def data_rows(desk: StagingConnection, table: Table, records: str) -> str:
    """The records that are neither skipped nor the trailer, with their `_row`."""
    if all_are_data(table.file.reading):
        return f"(SELECT *, _record AS _row FROM {records})"
    return desk.table(f"""
        SELECT *, row_number() OVER (PARTITION BY _delivery_id ORDER BY _record) AS _row
        FROM {records} WHERE {is_data(table)}""")[0]

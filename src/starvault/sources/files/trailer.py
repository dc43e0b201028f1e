"""Holds a file against its trailer."""

import math
from decimal import Decimal

from starvault import sql
from starvault.model.settings import Trailer
from starvault.sources.files import cells, numbers
from starvault.sources.files.careful import Batch
from starvault.sources.files.table import Table
from starvault.sources.files.values import SPACES

REMEDY = "The file may be cut short or altered; deliver it again."


def check(batch: Batch, trailer: Trailer) -> None:
    summed = [column for column in trailer.sums if column in batch.names]
    figures = {"number of rows": (trailer.rows, "count(*)")} if trailer.rows else {}
    for column in summed:
        figures[f"sum of {column}"] = trailer.sums[column], f"sum({batch.value(column, batch.text(column))})"
    totals = {
        delivery_id: rest
        for delivery_id, *rest in batch.desk.rows(f"""
            SELECT {sql.listed("_delivery_id", (total for _, total in figures.values()))}
            FROM {batch.rows} GROUP BY _delivery_id""")
    }
    stated = (_readings(batch.first, expression) for expression, _ in figures.values())
    trailers = batch.desk.rows(f"""
        SELECT {sql.listed("_delivery_id, _record", stated)}
        FROM {batch.records} WHERE {cells.is_trailer(batch.first)} ORDER BY _record""")
    for delivery_id, table in batch.tables.items():
        own = [row[1:] for row in trailers if row[0] == delivery_id]
        if not own:
            raise table.file.refused(f"its trailer is missing: no row has {trailer.when}. {REMEDY}")
        if len(own) > 1:
            raise table.file.refused(f"this is a second trailer. {REMEDY}", table.line(own[1][0]))
        record, *claims = own[0]
        for figure, (text, *readings), total in zip(
            figures, claims, totals.get(delivery_id, [0] * len(figures)), strict=True
        ):
            if not any(reading and _agrees(Decimal(reading), total or 0) for reading in readings):
                raise table.file.refused(
                    f"the trailer gives the {figure} as {table.shown(text or 'nothing')}, "
                    f"but it is {total or 0}. {REMEDY}",
                    table.line(record),
                )


def _readings(table: Table, expression: str) -> str:
    """A figure's text, and the number that it is in each spelling."""
    text = f"trim(CAST({cells.over_cells(table, expression)} AS VARCHAR), {SPACES})"
    readings = sql.listed(spelling.read("figure") for spelling in numbers.spellings(None, lone_point=False))
    return f"(SELECT [figure, {readings}] FROM (SELECT {text} AS figure))"


def _agrees(stated: Decimal, total: Decimal | float) -> bool:
    return math.isclose(stated, total, rel_tol=1e-9, abs_tol=1e-9) if isinstance(total, float) else stated == total

"""Notices a spreadsheet's totals row, which would otherwise load as data and double every sum."""

from collections.abc import Sequence

from starvault import sql
from starvault.intake.files.desk import Desk
from starvault.intake.files.spelling import matches
from starvault.intake.files.table import Table
from starvault.intake.files.values import is_number
from starvault.model.types import Types

_LABEL = r"(?i)\s*((grand )?totals?|sum|summe|gesamt)\s*:?\s*"


def labelled(desk: Desk, types: Types, rows: str, last_rows: dict[int, int]) -> list[int]:
    """The deliveries whose last row holds nothing but numbers and a word such as Total."""
    texts = [sql.quote(column) for column, kind in types.items() if kind == "text"]
    if not texts or not any(map(is_number, types.values())):
        return []
    others = (sql.quote(column) for column, kind in types.items() if kind != "text" and not is_number(kind))
    found = desk.rows(f"""
        SELECT _delivery_id, _row FROM {rows}
        WHERE _row IN ({sql.listed(map(str, set(last_rows.values())))})
        AND {matches(f"concat({sql.listed(texts)})", _LABEL)}
        AND {sql.all_of(f"{other} IS NULL" for other in others)}""")
    return [delivery_id for delivery_id, row in found if row == last_rows[delivery_id]]


def refuse(desk: Desk, types: Types, tables: Sequence[Table], rows: str, last_rows: dict[int, int]) -> None:
    """Refuse a file that ends in such a row, if one of its numbers is the sum of those above."""
    for delivery_id in labelled(desk, types, rows, last_rows):
        last = last_rows[delivery_id]
        numbers = (f"CAST({sql.quote(column)} AS DOUBLE)" for column, kind in types.items() if is_number(kind))
        adds_up = sql.any_of(
            f"abs(sum({n}) FILTER (_row = {last}) * 2 - sum({n})) < 1e-9 * sum(abs({n}))" for n in numbers
        )
        if desk.rows(f"SELECT {adds_up} FROM {rows} WHERE _delivery_id = {delivery_id}")[0][0]:
            table = next(table for table in tables if table.file.delivery_id == delivery_id)
            raise table.file.refused(
                "the last row is a total of the rows above it. Set the source's `skip_when` or `trailer` to leave "
                'it out, or `skip_when: "false"` to load it.',
                table.line(last),
            )

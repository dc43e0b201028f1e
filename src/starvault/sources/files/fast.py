"""The fast pass: one statement that stages files if they are clean, and fails if they are not."""

from collections.abc import Sequence
from itertools import compress

from starvault import sql
from starvault.model.types import Types, in_duckdb
from starvault.sources.files import cells
from starvault.sources.files.desk import StagingConnection, Unreadable
from starvault.sources.files.staged import Staged
from starvault.sources.files.table import Table


def declared(table: Table, types: Types) -> dict[str, str]:
    """The columns to read, each with the name that its value has while it is staged."""
    columns = (column for column in table.file.reading.fields if column in types)
    return {column: f"v{number}" for number, column in enumerate(columns)}


def in_types(table: Table, types: Types) -> dict[str, str]:
    """Each column's staged value in the model's type, which may be wider than the one it was read in."""
    values = declared(table, types)
    return {column: f"CAST({values.get(column, 'NULL')} AS {in_duckdb(kind)})" for column, kind in types.items()}


def result(table: Table, types: Types, relation: str, condition: str = "true") -> str:
    columns = sql.listed(sql.aliased(in_types(table, types)), "_delivery_id", "_row")
    return f"(SELECT {columns} FROM {relation} WHERE {condition})"


def proved(table: Table, types: Types, scan: str) -> str:
    values = {}
    for column, name in declared(table, types).items():
        cell = cells.cell(table, column)
        values[name] = table.rule(column).proved(cell)
        if column in table.positions and table.may_hold_nul(table.positions[column]):
            values[name] = f"CASE WHEN contains({cell}, chr(0)) THEN error('NUL') ELSE {values[name]} END"
    values |= {f"point_{table.positions[column]}": has for column, has in _points(table, types).items()}
    return f"SELECT {sql.listed('file_index', sql.aliased(values or {'v': 'true'}))} FROM ({scan})"


def _points(table: Table, types: Types) -> dict[str, str]:
    return table.decimal_points(declared(table, types))


def spellings(desk: StagingConnection, table: Table, types: Types, relation: str) -> dict[int, dict[str, str]]:
    """The decimal marks that each delivery shows in a relation of proved rows."""
    return with_points(desk, {c: f"point_{table.positions[c]}" for c in _points(table, types)}, relation)


def with_points(desk: StagingConnection, conditions: dict[str, str], relation: str) -> dict[int, dict[str, str]]:
    """For each delivery, a point as the mark of the columns whose condition some row meets."""
    if not conditions:
        return {}
    met = sql.listed(f"bool_or({condition})" for condition in conditions.values())
    return {
        delivery_id: dict.fromkeys(compress(conditions, flags), ".")
        for delivery_id, *flags in desk.rows(f"SELECT _delivery_id, {met} FROM {relation} GROUP BY _delivery_id")
    }


def stage(desk: StagingConnection, types: Types, tables: Sequence[Table], scan: str) -> Staged | None:
    first = tables[0]
    if not cells.all_are_data(first.file.reading):
        return None
    try:
        relation, counts = cells.numbered(desk, tables, proved(first, types, scan), "_row", keep=True)
    except Unreadable:
        return None
    by_delivery = {table.file.delivery_id: count for table, count in zip(tables, counts, strict=True)}
    shown = spellings(desk, first, types, relation)
    return Staged(result(first, types, relation), by_delivery, plain_rows=by_delivery, spellings=shown)

"""Gives stored tables a new layout, and keeps the rows that still fit it."""

from starvault import sql
from starvault.commands.table_states import TableState
from starvault.model import types
from starvault.model.table import Columns, Table
from starvault.runner.run import Run
from starvault.tables.inferred import resolve_all


def holds(old: str, new: str) -> bool:
    return new == "text" or types.widens(old, new)


def create(run: Run, table: Table) -> None:
    run.engine.create(table)
    run.created.add(table.label)


def drop(run: Run, table: Table) -> None:
    run.engine.drop(table)
    if name := _dimension_name(table):
        resolve_all(run, name)


def reshape(run: Run, old: TableState, new: TableState) -> None:
    """A table whose rows can no longer be identified starts anew."""
    before, after = old.table.columns, new.table.columns
    lost = tuple(name for name, kind in before.items() if name not in after or not holds(kind, after[name]))
    added = tuple(name for name in after if name not in before or name in lost)
    node = run.model.owners().get(new.table.label)
    identity = {*new.table.key, *(node.key if node else ())}
    rekeyed = (old.table.key, old.definition.get("key")) != (new.table.key, new.definition.get("key"))
    if "_event" in added and old.definition["key"] == new.definition["key"] and "_next_as_of" in before:
        _copy(run, old.table, new.table, added, {"_event": "coalesce(_row, 0)"})
        return
    if not (rekeyed or identity & set(added) or new.kind == "memo"):
        _alter(run, old.table, new.table, lost, added)
        return
    drop(run, old.table)
    create(run, new.table)


def _dimension_name(table: Table) -> str:
    return table.name.removeprefix("dim_") if table.label.startswith("mart.dim_") else ""


def _alter(run: Run, old: Table, new: Table, lost: Columns, added: Columns) -> None:
    """Engines widen numbers in place. Any other new type takes a copy of the table."""
    engine = run.engine
    retyped = tuple(name for name, kind in new.columns.items() if name not in added and kind != old.columns[name])
    if all(types.is_exact_number(new.columns[name]) for name in retyped):
        if old != new:
            engine.alter(new, drop=lost, add=added, widen=retyped)
        return
    _copy(run, old, new, added, {})


def _copy(run: Run, old: Table, new: Table, added: Columns, filled: dict[str, str]) -> None:
    engine = run.engine
    retyped = [name for name, kind in new.columns.items() if name not in added and kind != old.columns[name]]
    cells = {name: "NULL" if name in added else sql.quote(name) for name in new.columns} | filled
    cells |= {name: engine.text(cells[name], old.columns[name]) for name in retyped if new.columns[name] == "text"}
    typed = sql.aliased({name: engine.cast(value, new.columns[name]) for name, value in cells.items()})
    copy = engine.work("retyped", f"SELECT {typed} FROM {old}")
    engine.drop(old)
    engine.create(new)
    engine.insert(new, copy.name)

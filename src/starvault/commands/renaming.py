"""`renamed_from`: carries a source's, a dimension's or a fact's tables over to its new name."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from starvault import sql
from starvault.audit import tables
from starvault.commands.table_states import TableState, TableStates
from starvault.model import Columns, Table, YamlPath
from starvault.model.settings import Settings
from starvault.reported.log import Log
from starvault.runner import Run

PREFIXES = {"sources": "history.", "dimensions": "mart.dim_", "facts": "mart.fact_"}


class Rename(NamedTuple):
    section: str  # of the model
    old: str
    new: str

    def __str__(self) -> str:
        return f"{PREFIXES[self.section]}{self.old} is renamed to {self.new}"

    def applied_to(self, entry: TableState) -> TableState:
        table, old, new = entry.table, self.old, self.new
        if self.section == "sources" and entry.source == old:
            name = new if entry.kind == "journal" else f"_{new}{table.name.removeprefix(f'_{old}')}"
            return replace(entry, table=dataclasses.replace(table, name=name), source=new, is_retired=False)
        if self.section == "sources" or table.label != PREFIXES[self.section] + old:
            return entry
        table = _with_columns(table, {f"{old}_key": f"{new}_key"} if self.section == "dimensions" else {})
        return replace(entry, table=dataclasses.replace(table, name=table.name.removesuffix(old) + new))


def _with_columns(table: Table, renamed: dict[str, str]) -> Table:
    def columns(names: Columns) -> Columns:
        return tuple(renamed.get(name, name) for name in names)

    return dataclasses.replace(
        table,
        columns=dict(zip(columns(tuple(table.columns)), table.columns.values(), strict=True)),
        key=columns(table.key),
        indexes=tuple(map(columns, table.indexes)),
        unique=tuple(map(columns, table.unique)),
        cluster_by=columns(table.cluster_by),
    )


def pending(stored: TableStates, settings: Settings, top: YamlPath) -> Iterator[Rename]:
    """Once it is carried out, and in a new warehouse, the setting says nothing."""
    for section, prefix in PREFIXES.items():
        entries, taken = getattr(settings, section), set()
        for new, entry in entries.items():
            old, place = entry.renamed_from, top / section / new / "renamed_from"
            if not old or prefix + old not in stored or (old in entries and prefix + new in stored):
                continue
            is_in_use = old in entries and not getattr(entries[old], "union", None)  # a union may take over the name
            if is_in_use or old in taken:
                raise place.error(
                    f"`{old}` is still in use in the model. Rename it in one step, and reuse it in the next."
                )
            if prefix + new in stored:
                raise place.error(f"the warehouse has both `{old}` and `{new}`. Choose a name that it does not have.")
            taken.add(old)
            yield Rename(section, old, new)


def renamed(stored: TableStates, renames: list[Rename]) -> TableStates:
    entries = list(stored.values())
    for rename in renames:
        entries = list(map(rename.applied_to, entries))
    return {entry.table.label: entry for entry in entries}


def carry_over(run: Run, stored: TableStates, rename: Rename) -> None:
    for entry in stored.values():
        old, new = entry.table, rename.applied_to(entry).table
        if old != new:
            _move(run, old, new)
            if old.label in run.last_keys:
                run.last_keys[new.label] = max(run.last_keys[old.label], run.last_keys.get(new.label, 0))
            for name in [name for name in run.last_keys if name.startswith(f"{old.label} reserved above ")]:
                run.last_keys[new.label + name.removeprefix(old.label)] = run.last_keys.pop(name)
            run.long_histories |= {new.label} if old.label in run.long_histories else set()
    for log in run.undo_log.reported.logs:
        _move_log(run, log, rename.applied_to(TableState(log.table, "derived")).table)
    if rename.section == "dimensions":
        _relabel(run, tables.INFERRED, "dimension", rename)
    if rename.section == "sources":
        run.undo_log.reported.rename_source(rename.old, rename.new)
        for table in (tables.DELIVERIES, tables.REPEATS, tables.REJECTS, tables.ERASURES):
            _relabel(run, table, "source", rename)


def follow_roles(run: Run, old: Table, new: Table, renames: list[Rename]) -> Table:
    """A role that takes its dimension's new name keeps its keys, in old states too. Gives the table as it is then."""
    gone, added = old.columns.keys() - new.columns, new.columns.keys() - old.columns
    keys = {f"{was}_key": f"{now}_key" for section, was, now in renames if section == "dimensions"}
    if keys := {was: now for was, now in keys.items() if was in gone and now in added}:
        _move(run, old, _with_columns(old, keys))
        for log in run.undo_log.reported.logs:
            if log.table.label == old.label and log.table.columns.keys().isdisjoint(keys.values()):
                _move_log(run, log, _with_columns(log.table, keys))
    return _with_columns(old, keys)


def _move_log(run: Run, log: Log, table: Table) -> None:
    old, entries, log.table = log.table, log.stored, table
    log.former_labels += [old.label] * (table.label != old.label)
    for was, name in zip(old.columns, table.columns, strict=True):
        if was != name:
            log.rename_column(run.id, was, name)
    if log.is_created and log.stored != entries:
        _move(run, entries, log.stored)


def _move(run: Run, old: Table, new: Table) -> None:
    cells = sql.aliased(dict(zip(new.columns, map(sql.quote, old.columns), strict=True)))
    run.engine.tune(new, run.engine.recreate(old, new, f"SELECT {cells} FROM {old}"))


def _relabel(run: Run, table: Table, column: str, rename: Rename) -> None:
    engine = run.engine
    cells = {name: sql.quote(name) for name in table.columns}
    cells[column] = engine.cast(engine.literal(rename.new), "text")
    has_old_name = f"{sql.quote(column)} = {engine.literal(rename.old)}"
    if rows := engine.work("relabelled", f"SELECT {sql.aliased(cells)} FROM {table} WHERE {has_old_name}"):
        engine.delete(table, engine.values([(rename.old,)], {column: "text"}), (column,))
        engine.delete(table, rows.name, table.key)  # of something that had the new name before
        engine.insert(table, rows.name)

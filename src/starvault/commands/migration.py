"""Compares the model with the one that shaped the warehouse, and brings the tables' layout in line.

The rows follow by the usual means: a changed source is read again from the archive, and changed tables are
marked as redefined, so that the runner derives them, and all that lies downstream, in full.
"""

from collections.abc import Container

from msgspec.structs import replace

from starvault import sql
from starvault.audit import deliveries
from starvault.audit.state import FORMAT_VERSION, State
from starvault.audit.tables import DELIVERIES
from starvault.commands import renaming, table_states
from starvault.commands.project import Project
from starvault.commands.table_states import TableState, TableStates, retired_source, source_columns
from starvault.engines import Engine
from starvault.errors import ModelError
from starvault.model import Columns, Table, types
from starvault.model.derivation import Zones
from starvault.model.sources import MIXED, side_tables
from starvault.reported.log import serial_of
from starvault.runner import Run
from starvault.tables.inferred import resolve_all

LAYOUT = "its layout has changed"


class Migration:
    """`harmless` changes lose nothing, and `load` applies them. `lossy` ones wait for `migrate`.

    In a `restore`, `archived` holds history's tables as the archive describes them.
    """

    def __init__(
        self,
        project: Project,
        state: State,
        drop: tuple[str, ...] = (),
        *,
        reflects: bool = False,
        archived: TableStates | None = None,
    ) -> None:
        self.drop, self.is_upgrade = drop, state.format_version < FORMAT_VERSION
        self.as_stored = table_states.stored_tables(state)  # under the names that the warehouse has
        if self.is_upgrade:
            from starvault.commands import format_1

            self.as_stored = format_1.converted_tables(state.engine, self.as_stored)
        self.renames = list(renaming.pending(self.as_stored, project.settings, project.place))
        self.stored = renaming.renamed(self.as_stored, self.renames)
        history = self.stored if archived is None else archived
        mixed = table_states.mixed_sources(history, project.settings.sources)
        kept = table_states.kept_columns(history, drop)
        self.model = project.model(kept | {name: kept.get(name, {}) | MIXED for name in mixed}, reflects=reflects)
        self.model.earlier_zones = state.get("zones", Zones, {})
        self.wanted = table_states.wanted_tables(self.model, mixed)
        if self.is_upgrade:
            self.stored = format_1.with_todays_definitions(self.stored, self.wanted)
        self.harmless: list[str] = []
        self.lossy: list[str] = list(map(str, self.renames))
        self.to_reread: dict[str, bool] = {}  # sources to read again, and whether that needs every one of their files
        self.to_redate: set[str] = set()  # sources whose stored rows may no longer be changes, or be dated otherwise
        self._check_drops()
        for label, old in (self.stored | history).items():
            if label not in self.wanted and not (old.source and label not in history):
                self._compare_removed(label, old)
        for label, new in self.wanted.items():
            if new.kind in ("aside", "erased", "memo") or new.is_retired:
                continue
            if label not in self.stored:
                self.harmless.append(f"{label} is new")
            elif new != self.stored[label]:
                _refuse_dumps_as_events(state.engine, self.stored[label], new)
                self._compare(label, self.stored[label], new)
        if self.is_upgrade:
            self._add_upgrade(state.format_version)

    def _add_upgrade(self, version: int) -> None:
        self.harmless = [change for change in self.harmless if not change.endswith(LAYOUT)]
        self.harmless.insert(0, f"the warehouse goes from format {version} to format {FORMAT_VERSION}")
        for entry in [entry for entry in self.wanted.values() if entry.kind == "journal"]:
            self.to_reread.setdefault(entry.source, False)
            self.to_redate.add(entry.source)
            if entry.is_retired:
                source = retired_source(entry, [])
                self.wanted[entry.table.label] = replace(entry, table=source.table)
                for table in side_tables(source):
                    self.wanted[table.label] = TableState(table, "aside", source=source.name, is_retired=True)

    @property
    def changes(self) -> list[str]:
        return self.harmless + self.lossy if self.stored else []

    @property
    def is_pending(self) -> bool:
        return self.stored != self.wanted or bool(self.renames) or self.is_upgrade

    @property
    def revised(self) -> set[str]:
        """The sources whose history may change without a new delivery."""
        return {*self.to_reread, *self.to_redate}

    def retired_now(self) -> list[str]:
        """The sources that the last model named, and this one does not."""
        journals = [entry for entry in self.stored.values() if entry.kind == "journal" and not entry.is_retired]
        return [entry.source for entry in journals if entry.source not in (*self.model.sources, *self.drop)]

    def _check_drops(self) -> None:
        unnamed = []
        for entry in self.stored.values():
            if entry.kind == "journal" and (source := self.model.sources.get(entry.source)):
                named = source.origin.columns
                unnamed += [f"{source.name}.{name}" for name in source_columns(entry) if name not in named]
            elif entry.kind == "journal":
                unnamed.append(entry.source)
        for name in self.drop:
            if name not in unnamed:
                raise ModelError(
                    f"--drop takes history that the model no longer names, and `{name}` is not that."
                    f" The choice is: {', '.join(unnamed) or 'none'}."
                )

    def _compare_removed(self, label: str, old: TableState) -> None:
        if old.kind == "journal" and old.source in self.drop:
            self.lossy.append(f"{label} is dropped")
        elif old.kind == "journal" and not old.is_retired:
            self.lossy.append(f"{label} is no longer named; its rows are kept")
        elif old.kind in ("derived", "rule view", "view"):
            (self.harmless if old.kind == "view" else self.lossy).append(f"{label} is dropped")
        is_kept = old.source not in self.drop or old.kind == "erased"
        if old.source and old.source not in self.model.sources and is_kept:
            self.wanted[label] = replace(old, is_retired=True)

    def _compare(self, label: str, old: TableState, new: TableState) -> None:
        if old.kind == "journal" and new.kind != "journal":
            raise (self.model.place / "sources" / old.source).error(
                f"it has deliveries of its own, and cannot become a union. Give its settings a new name with"
                f" `renamed_from: {old.source}`, and make that a member."
            )
        before, after = old.table.columns, new.table.columns
        changed = old.changed_parts(new)
        retyped = {name: (kind, after[name]) for name, kind in before.items() if after.get(name, kind) != kind}
        lossy = [f"{part} {'has changed' if part in new.definition else 'is no longer named'}" for part in changed]
        harmless = [f"{part} is new" for part in new.definition if part not in old.definition]
        for name, (was, now) in retyped.items():
            (harmless if types.holds(was, now) else lossy).append(f"column {name} goes from {was} to {now}")
        if new.kind == old.kind == "journal":
            lossy += [f"column {name} is dropped" for name in before if f"{old.source}.{name}" in self.drop]
            settings = [part for part in changed if part in new.definition]
            strict = bool(settings) or not all(types.widens(*kinds) for kinds in retyped.values())
            newly_trimmed = [name for name in new.trimmed if name in before and name not in old.trimmed]
            retrimmed = set(old.trimmed) & set(self.model.readings[new.source].fields) != set(new.trimmed)
            harmless += [f"column {name} is now trimmed, as it refers to a key" for name in newly_trimmed]
            if strict or harmless or before.keys() != after.keys() or retrimmed:
                self.to_reread[new.source] = strict
            if changed and new.definition["mode"] != "append":
                self.to_redate.add(new.source)
        if new.kind == "view":
            harmless, lossy = lossy, []
        self.lossy += [f"{label}: {change}" for change in lossy]
        self.harmless += [f"{label}: {change}" for change in harmless or ([] if lossy else [LAYOUT])]

    def begin(self, run: Run) -> None:
        """Before history is revised."""
        if not self.is_pending:
            return
        run.report.model_changes = list(dict.fromkeys(run.report.model_changes + self.changes))
        for label, entry in reversed(self.as_stored.items()):
            if entry.is_view and label not in self._kept_views():
                run.engine.drop_view(entry.table)
        for number, rename in enumerate(self.renames):
            renaming.carry_over(run, renaming.renamed(self.as_stored, self.renames[:number]), rename)
        self._reshape_tables(run)
        self._withdraw_dropped(run)

    def finish(self, run: Run, state: State) -> None:
        """After it: a view would have held on to a journal that was made anew."""
        if self.is_pending:
            self._create_views(run, self._kept_views())
            state.save({"shapes": self.wanted})
        if self.is_pending or not run.undo_log.reported.first_run:
            from starvault.commands.reported_tables import follow_model

            follow_model(run)
        readers, earlier = self.model.settings.readers, state.get("readers", list[str], [])
        mart = [entry.table for entry in self.wanted.values() if entry.table.schema == "mart"]
        if self.is_upgrade and (closed := run.engine.revoke_schema("mart", earlier, mart)):
            run.report.warnings.append(
                f"`readers` can no longer read {', '.join(closed)}, which starvault did not make."
                " Grant that yourself if they should."
            )
        run.engine.grant_select(mart, readers, [role for role in earlier if role not in readers])
        if readers != earlier:
            state.save({"readers": readers})

    def _kept_views(self) -> TableStates:
        """If tables were only added, the views stay as they are, so that their readers notice nothing."""
        is_kept = all(self.wanted.get(label) == entry for label, entry in self.as_stored.items())
        return self.as_stored if is_kept and not self.is_upgrade else {}

    def _reshape_tables(self, run: Run) -> None:
        run.has_new_model = True
        redefines_all = self.renames or self.is_upgrade
        run.redefined |= set(self.wanted) if redefines_all else {f"history.{name}" for name in self.revised}
        for label in self.stored | self.wanted:
            old, new = self.stored.get(label), self.wanted.get(label)
            if old == new:
                continue
            run.redefined.add(label)
            old, new = (None if entry and entry.is_view else entry for entry in (old, new))
            if old and new:
                _reshape(run, replace(old, table=renaming.follow_roles(run, old.table, new.table, self.renames)), new)
            elif old:
                _drop(run, old.table)
            elif new:
                _create(run, new.table)
        run.replayed |= self.revised

    def _withdraw_dropped(self, run: Run) -> None:
        from starvault.commands.reported_tables import drop_old_values

        withdrawn = [delivery for delivery in deliveries.recorded(run.engine, self.drop) if not delivery.is_withdrawn]
        for delivery in withdrawn:
            delivery.status, delivery.withdrawn_run_id = "undone", run.id
        deliveries.record(run.engine, changed=withdrawn)
        drop_old_values(run, self.drop)

    def _create_views(self, run: Run, kept: Container[str]) -> None:
        for label, node in self.model.owners().items():
            if node.is_view and label not in kept:
                with node.blamed():
                    run.engine.create_view(node.table, run.definition_of(node))


# Giving stored tables a new layout, with the rows that still fit it


def _create(run: Run, table: Table) -> None:
    run.engine.create(table)
    run.created.add(table.label)


def _drop(run: Run, table: Table) -> None:
    run.undo_log.dropping(table)
    run.engine.drop(table)
    if table.label.startswith("mart.dim_"):
        resolve_all(run, table.name.removeprefix("dim_"))


def _reshape(run: Run, old: TableState, new: TableState) -> None:
    """A table whose rows can no longer be identified starts anew."""
    before, after = old.table.columns, new.table.columns
    lost = tuple(name for name, kind in before.items() if name not in after or not types.holds(kind, after[name]))
    added = tuple(name for name in after if name not in before or name in lost)
    node = run.model.owners().get(new.table.label)
    identity = {*new.table.key, *(node.key if node else ())}
    rekeyed = (old.table.key, old.definition.get("key")) != (new.table.key, new.definition.get("key"))
    rekeyed |= old.kind == "derived" and new.kind == "journal"  # a union that now has deliveries of its own
    if "_event" in added and old.definition["key"] == new.definition["key"] and "_next_as_of" in before:
        _copy(run, old.table, new.table, added, {"_event": "coalesce(_row, 0)"})
    elif rekeyed or identity & set(added) or new.kind == "memo":
        _drop(run, old.table)
        _create(run, new.table)
    else:
        _alter_undo_log(run, old.table, new.table, lost, added)
        _alter(run, old.table, new.table, lost, added)


def _alter_undo_log(run: Run, old: Table, new: Table, lost: Columns, added: Columns) -> None:
    """Old states get the new columns. If they would lose values, they keep a log of their own."""
    if not (log := run.undo_log.reported.live(old.label)):
        return
    if lost or serial_of(old) != serial_of(new):
        run.undo_log.dropping(old)
        return
    stored, log.table = log.stored, new
    if log.is_created:
        _alter(run, stored, log.stored, (), added)
    log.added |= dict.fromkeys(added, run.id)


def _alter(run: Run, old: Table, new: Table, lost: Columns, added: Columns) -> None:
    """Engines widen numbers in place. Any other new type takes a copy of the table."""
    retyped = tuple(name for name, kind in new.columns.items() if name not in added and kind != old.columns[name])
    if not all(types.is_exact_number(new.columns[name]) for name in retyped):
        _copy(run, old, new, added, {})
    elif old != new:
        run.engine.alter(new, drop=lost, add=added, widen=retyped)


def _copy(run: Run, old: Table, new: Table, added: Columns, filled: dict[str, str]) -> None:
    engine = run.engine
    retyped = [name for name, kind in new.columns.items() if name not in added and kind != old.columns[name]]
    cells = {name: "NULL" if name in added else sql.quote(name) for name in new.columns} | filled
    cells |= {name: engine.text(cells[name], old.columns[name]) for name in retyped if new.columns[name] == "text"}
    typed = sql.aliased({name: engine.cast(value, new.columns[name]) for name, value in cells.items()})
    engine.recreate(old, new, f"SELECT {typed} FROM {old}")


def _refuse_dumps_as_events(engine: Engine, old: TableState, new: TableState) -> None:
    """Read as events, a feed's dumps would no longer delete the keys that they lack."""
    if old.kind != "journal" or not old.definition.get("dumps") or new.definition.get("dumps"):
        return
    is_dump = f""""source" = {engine.literal(old.source)} AND status = 'loaded' AND "mode" = 'snapshot'"""
    for (name,) in engine.rows(f"SELECT file_name FROM {DELIVERIES} WHERE {is_dump} ORDER BY file_name LIMIT 1"):
        raise ModelError(f"{old.source} has loaded dumps, such as {name}. Keep its `dumps`, or `undo` those first.")

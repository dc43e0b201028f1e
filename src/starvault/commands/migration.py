"""Compares the model with the one that shaped the warehouse, and brings the tables' layout in line.

The rows follow by the usual means: a changed source is read again from the archive, and changed tables are
marked as redefined, so that the runner derives them, and all that lies downstream, in full.
"""

from collections.abc import Container

from msgspec.structs import replace

from starvault.audit import deliveries
from starvault.audit.state import FORMAT_VERSION, State
from starvault.commands import renaming, reshaping
from starvault.commands.project import Project
from starvault.commands.table_states import (
    TableState,
    TableStates,
    kept_columns,
    mixed_sources,
    retired_source,
    source_columns,
    stored_shapes,
    wanted_shapes,
)
from starvault.errors import ModelError
from starvault.model import types
from starvault.model.sources import MIXED, side_tables
from starvault.runner.run import Run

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
        afresh: bool = False,
        archived: TableStates | None = None,
    ) -> None:
        self.drop, self.is_upgrade = drop, state.format_version < FORMAT_VERSION
        self.as_stored = stored_shapes(state)  # under the names that the warehouse has
        if self.is_upgrade:
            from starvault.commands import format_1

            self.as_stored = format_1.converted_shapes(state.engine, self.as_stored)
        self.renames = list(renaming.pending(self.as_stored, project.settings, project.place))
        self.stored = renaming.renamed(self.as_stored, self.renames)
        history = self.stored if archived is None else archived
        mixed = mixed_sources(history, project.settings.sources)
        kept = kept_columns(history, drop)
        self.model = project.model(kept | {name: kept.get(name, {}) | MIXED for name in mixed}, afresh=afresh)
        self.wanted = wanted_shapes(self.model, mixed)
        if self.is_upgrade:
            self.stored = format_1.with_todays_definitions(self.stored, self.wanted)
        self.harmless: list[str] = []
        self.lossy: list[str] = list(map(str, self.renames))
        self.replays: dict[str, bool] = {}  # sources to read again, and whether that needs every one of their files
        self.rejudged: set[str] = set()  # sources whose stored rows may no longer be changes, or be dated otherwise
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
                self._compare(label, self.stored[label], new)
        if self.is_upgrade:
            self._add_upgrade(state.format_version)

    def _add_upgrade(self, version: int) -> None:
        self.harmless = [change for change in self.harmless if not change.endswith(LAYOUT)]
        self.harmless.insert(0, f"the warehouse goes from format {version} to format {FORMAT_VERSION}")
        for shape in [shape for shape in self.wanted.values() if shape.kind == "journal"]:
            self.replays.setdefault(shape.source, False)
            self.rejudged.add(shape.source)
            if shape.is_retired:
                source = retired_source(shape, [])
                self.wanted[shape.table.label] = replace(shape, table=source.table)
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
        return {*self.replays, *self.rejudged}

    def retired_now(self) -> list[str]:
        """The sources that the last model named, and this one does not."""
        journals = [shape for shape in self.stored.values() if shape.kind == "journal" and not shape.is_retired]
        return [shape.source for shape in journals if shape.source not in (*self.model.sources, *self.drop)]

    def _check_drops(self) -> None:
        unnamed = []
        for shape in self.stored.values():
            if shape.kind == "journal" and (source := self.model.sources.get(shape.source)):
                unnamed += [
                    f"{source.name}.{name}" for name in source_columns(shape) if name not in source.origin.columns
                ]
            elif shape.kind == "journal":
                unnamed.append(shape.source)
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
        before, after = old.table.columns, new.table.columns
        changed = old.changed_parts(new)
        retyped = {name: (kind, after[name]) for name, kind in before.items() if after.get(name, kind) != kind}
        lossy = [f"{part} {'has changed' if part in new.definition else 'is no longer named'}" for part in changed]
        harmless = [f"{part} is new" for part in new.definition if part not in old.definition]
        for name, (was, now) in retyped.items():
            (harmless if reshaping.holds(was, now) else lossy).append(f"column {name} goes from {was} to {now}")
        if new.kind == "journal":
            lossy += [f"column {name} is dropped" for name in before if f"{old.source}.{name}" in self.drop]
            settings = [part for part in changed if not part.startswith("column ")]
            strict = bool(settings) or not all(types.widens(*kinds) for kinds in retyped.values())
            retrimmed = set(old.trimmed) & set(self.model.readings[new.source].fields) != set(new.trimmed)
            if strict or harmless or before.keys() != after.keys() or retrimmed:
                self.replays[new.source] = strict
            if changed and new.definition["mode"] != "append":
                self.rejudged.add(new.source)
        if new.kind == "view":
            harmless, lossy = lossy, []
        self.lossy += [f"{label}: {change}" for change in lossy]
        self.harmless += [f"{label}: {change}" for change in harmless or ([] if lossy else [LAYOUT])]

    def begin(self, run: Run) -> None:
        """Before history is revised."""
        if not self.is_pending:
            return
        run.report.model_changes = list(dict.fromkeys(run.report.model_changes + self.changes))
        for label, shape in reversed(self.as_stored.items()):
            if shape.is_view and label not in self._standing():
                run.engine.drop_view(shape.table)
        for number, rename in enumerate(self.renames):
            renaming.carry_over(run, renaming.renamed(self.as_stored, self.renames[:number]), rename)
        self._reshape_tables(run)
        self._withdraw_dropped(run)

    def finish(self, run: Run, state: State) -> None:
        """After it: a view would have held on to a journal that was made anew."""
        if self.is_pending:
            self._create_views(run, self._standing())
            state.save({"shapes": self.wanted})
        readers, earlier = self.model.settings.readers, state.get("readers", list[str], [])
        own = [shape.table for shape in self.wanted.values() if shape.table.schema == "mart"]
        if self.is_upgrade and (closed := run.engine.revoke_schema("mart", earlier, own)):
            run.report.warnings.append(
                f"`readers` can no longer read {', '.join(closed)}, which starvault did not make."
                " Grant that yourself if they should."
            )
        run.engine.grant_select(own, readers, [role for role in earlier if role not in readers])
        if readers != earlier:
            state.save({"readers": readers})

    def _standing(self) -> TableStates:
        """Mere additions leave views, and so their readers, alone."""
        is_kept = all(self.wanted.get(label) == shape for label, shape in self.as_stored.items())
        return self.as_stored if is_kept and not self.is_upgrade else {}

    def _reshape_tables(self, run: Run) -> None:
        run.has_new_model = True
        run.redefined |= (
            set(self.wanted) if self.renames or self.is_upgrade else {f"history.{name}" for name in self.revised}
        )
        for label in self.stored | self.wanted:
            old, new = self.stored.get(label), self.wanted.get(label)
            if old == new:
                continue
            run.redefined.add(label)
            old, new = (None if shape and shape.is_view else shape for shape in (old, new))
            if old and new:
                reshaping.reshape(run, old, new)
            elif old:
                reshaping.drop(run, old.table)
            elif new:
                reshaping.create(run, new.table)
        run.replayed |= self.revised

    def _withdraw_dropped(self, run: Run) -> None:
        withdrawn = [one for one in deliveries.recorded(run.engine, self.drop) if not one.is_withdrawn]
        for delivery in withdrawn:
            delivery.status, delivery.withdrawn_run_id = "undone", run.id
        deliveries.record(run.engine, changed=withdrawn)

    def _create_views(self, run: Run, standing: Container[str]) -> None:
        for label, node in self.model.owners().items():
            if node.is_view and label not in standing:
                with node.blamed():
                    run.engine.create_view(node.table, run.definition_of(node))

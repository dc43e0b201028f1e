"""Compares the model with the one that shaped the warehouse, and brings the tables' layout in line.

The rows follow by the usual means: a changed source is read again from the archive, and changed tables are
marked stale, so that the run derives them in full and writes the difference.
"""

from collections.abc import Container

from msgspec.structs import replace

from starvault.audit import deliveries
from starvault.audit.state import State
from starvault.errors import ModelError
from starvault.model import Model, types
from starvault.operations import reshaping
from starvault.operations.shapes import Shape, Shapes, source_columns, wanted_shapes
from starvault.timeline.run import Run, Scope
from starvault.vault.satellites import rule_rows


class Migration:
    """`harmless` changes lose nothing, and `load` applies them. `lossy` ones wait for `migrate`."""

    def __init__(self, stored: Shapes, model: Model, drop: tuple[str, ...] = ()) -> None:
        self.stored, self.model, self.drop = stored, model, drop
        self.wanted = wanted_shapes(model)
        self.harmless: list[str] = []
        self.lossy: list[str] = []
        self.replays: dict[str, bool] = {}  # sources to read again, and whether that needs every one of their files
        self._check_drops()
        for label, old in stored.items():
            if label not in self.wanted:
                self._compare_removed(label, old)
        for label, new in self.wanted.items():
            if new.kind in ("aside", "erased", "memo") or new.is_retired:
                continue
            if label not in stored:
                self.harmless.append(f"{label} is new")
            elif new != stored[label]:
                self._compare(label, stored[label], new)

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

    def _compare_removed(self, label: str, old: Shape) -> None:
        if old.kind == "journal" and old.source in self.drop:
            self.lossy.append(f"{label} is dropped")
        elif old.kind == "journal" and not old.is_retired:
            self.lossy.append(f"{label} is no longer named; its rows are kept")
        elif old.kind in ("derived", "rule view", "view"):
            (self.harmless if old.kind == "view" else self.lossy).append(f"{label} is dropped")
        is_kept = old.source not in self.drop or old.kind == "erased"
        if old.source and old.source not in self.model.sources and is_kept:
            self.wanted[label] = replace(old, is_retired=True)

    def _compare(self, label: str, old: Shape, new: Shape) -> None:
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
        if new.kind == "view":
            harmless, lossy = lossy, []
        self.lossy += [f"{label}: {change}" for change in lossy]
        self.harmless += [f"{label}: {change}" for change in harmless or ([] if lossy else ["its layout has changed"])]

    def begin(self, run: Run) -> None:
        """Before history is revised."""
        if self.stored != self.wanted:
            run.report.model_changes = self.harmless + self.lossy if self.stored else []
            for label, shape in reversed(self.stored.items()):
                if shape.is_view and label not in self._standing():
                    run.engine.drop_view(shape.table)
            self._reshape_tables(run)
            self._withdraw_dropped(run)

    def finish(self, run: Run, state: State) -> None:
        """After it: a view would have held on to a journal that was made anew."""
        readers, earlier = self.model.settings.readers, state.get("readers", list[str], [])
        if self.stored != self.wanted:
            self._create_views(run, self._standing())
            state.save({"shapes": self.wanted})
        if readers != earlier or (readers and self.stored != self.wanted):
            run.engine.grant("mart", readers, [role for role in earlier if role not in readers])
            state.save({"readers": readers})

    def _standing(self) -> Shapes:
        """Mere additions leave views, and so their readers, alone."""
        return self.stored if all(self.wanted.get(label) == shape for label, shape in self.stored.items()) else {}

    def _reshape_tables(self, run: Run) -> None:
        stale = {"vault", "mart"} if self.replays else set()
        for label in self.stored | self.wanted:
            old, new = self.stored.get(label), self.wanted.get(label)
            if old == new:
                continue
            stale |= {shape.table.schema for shape in (old, new) if shape and shape.kind in ("derived", "rule view")}
            old, new = (None if shape and shape.is_view else shape for shape in (old, new))
            if old and new:
                reshaping.reshape(run, old, new)
            elif old:
                reshaping.drop(run, old.table)
            elif new:
                reshaping.create(run, new.table)
        stale |= {"mart"} if "vault" in stale else set()
        run.stale |= {label for label, table in self.model.tables().items() if table.schema in stale}
        run.replayed |= set(self.replays)

    def _withdraw_dropped(self, run: Run) -> None:
        withdrawn = [one for one in deliveries.recorded(run.engine, self.drop) if one.status == "loaded"]
        for delivery in withdrawn:
            delivery.status, delivery.withdrawn_run_id = "undone", run.id
        deliveries.record(run.engine, changed=withdrawn)

    def _create_views(self, run: Run, standing: Container[str]) -> None:
        engine, tables = run.engine, self.model.tables()
        for rule in self.model.vault.rules.values():
            if rule.virtual and rule.table.label not in standing:
                rows = rule_rows(run, rule, Scope(None, str(rule.satellite.table)))
                engine.create_view(rule.table, f"SELECT * FROM {rows} r")
        for name, text in self.model.settings.views.items():
            if (label := f"mart.{name}") not in standing:
                with (self.model.place / "views" / name).blamed():
                    engine.create_view(self.wanted[label].table, engine.statement(text, tables))

"""Takes a warehouse through steps, and holds it against the oracle after each."""

import copy
import json
import shutil
from collections import Counter

import pytest
from support.table_sql import assert_sql_gives_stored_rows
from support.uncompressed import store_uncompressed

from rules import observed, personal
from rules.copies import Copies
from rules.invariants import Invariants
from rules.oracle.old_keys import TOO_EARLY
from rules.oracle.timelines import Refused
from rules.renaming import new_name
from rules.steps import MODELS, Backup, Erase, Load, Migrate, Rebuild, Rename, Restore, State, Undo
from starvault import Warehouse
from starvault.errors import StarvaultError


class Trial:
    def __init__(self, model, folder, fresh):
        self.state, self.folder, self.landing, self.fresh = State.first(model), folder, folder / "landing", fresh
        self.move_to(fresh(), Invariants(), Copies())
        self.is_built, self.backup, self.today = False, None, None
        self.reached = set()  # the rules that the warehouse has been held against
        self.landing.mkdir()
        shutil.copy(MODELS / "functions.py", folder)

    def move_to(self, address, invariants, copies):
        self.copies = copies
        self.address, self.warehouse, self.invariants = address, Warehouse(self.folder, address=address), invariants

    def play(self, steps, *, verify_each=True):
        with pytest.MonkeyPatch.context() as monkeypatch:
            if any(isinstance(step, Erase) for step in steps):
                store_uncompressed(monkeypatch)
            for step in filter(self.applies, steps):
                self.take(step)
                self.search_for_erased_values(step)
                if verify_each and self.is_built:
                    self.warehouse.verify()
        if self.is_built:
            self.warehouse.verify(archive=True)
            self.copies.check(self.warehouse, self.address)
            assert_sql_gives_stored_rows(self.warehouse.model_file, self.address)

    def applies(self, step):
        """A refusal, or shrinking, can take away what a later step was meant for."""
        if isinstance(step, Undo):
            is_loaded = any(record.file.name == step.name for record in self.state.ledger.standing())
            return is_loaded and self.leaves_old_keys(step)
        if isinstance(step, Restore):
            return self.state.ledger.count > 0  # or else there is no archive
        return self.is_built or isinstance(step, Load | Migrate)

    def leaves_old_keys(self, undo):
        """Without a delivery of old keys, a dimension may keep its rows but gain none. The oracle cannot tell which."""
        try:
            self.state.after(undo)
        except Refused as refusal:
            return refusal.args[0] != TOO_EARLY
        return True

    def take(self, step):
        self.describe(self.state.changed(step).model)
        try:
            state, world = self.state.after(step)
        except Refused as refusal:
            self.expect_refusal(step, refusal)
            return
        if isinstance(step, Erase) and "warehouse.duckdb" in self.holders(state):
            self.reached.add("an erasure of values that the warehouse's bytes held")
        run_id = self.perform(step)
        self.state, self.is_built = state, True
        waiting = sorted(file.name for file in self.landing.iterdir())
        assert waiting == sorted(file.name for file in state.ledger.waiting), f"other files wait: {waiting}"
        stored = self.read(world.tables)
        loaded = sorted(row["file_name"] for row in stored["audit.deliveries"] if row["status"] == "loaded")
        assert loaded == sorted(one.file.name for one in state.ledger.in_force()), f"other files count: {loaded}"
        before = set(self.invariants.owners)
        self.invariants.hold(state.model, stored)
        assert_same(observed.comparable(state.model, stored), world.tables)
        self.invariants.old_keys_are_taken_over(world, before)
        self.reached |= world.reached | state.ledger.reached
        if isinstance(step, Rename):
            self.reached.add(f"renamed {step.section}")
        self.copies.follow_renames(state.model)
        if isinstance(step, Erase | Restore):
            self.copies.follow_erasure(self.warehouse, self.address, stored)
        if run_id:
            self.copies.take(run_id, stored)
        self.note_today(world)

    def holders(self, state):
        return personal.holders(self.address, self.folder, state.ledger.erased)

    def search_for_erased_values(self, step):
        """No later step may bring one back either. A server's files are slow to read, so they wait for an erasure."""
        if self.state.ledger.erased and (personal.is_file(self.address) or isinstance(step, Erase)):
            assert not (found := self.holders(self.state)), f"erased values are left in {found}"

    def note_today(self, world):
        before, self.today = self.today or world.today, world.today
        if any(min(before, self.today) < time <= max(before, self.today) for time in world.instants):
            self.reached.add(f"today moves {'on' if self.today > before else 'back'} across a state")

    def expect_refusal(self, step, rule):
        try:
            self.perform(step)
        except StarvaultError as refusal:
            assert refusal.exit_status == 1, refusal
        else:
            raise AssertionError(f"not refused: {rule}")
        for file in self.landing.iterdir():
            file.unlink()
        self.land(self.state.ledger.waiting)
        self.describe(self.state.model)
        if self.is_built:
            assert_same(self.read(self.invariants.tables), self.invariants.tables)
        self.reached.add(f"refused: {rule.args[0]}")

    def describe(self, model):
        self.warehouse.model_file.write_text(json.dumps(model, indent=1), encoding="utf-8")

    def land(self, files):
        for file in files:
            (self.landing / file.name).write_bytes(file.content)

    def read(self, tables):
        return observed.read(self.warehouse, self.address, tables)

    def perform(self, step):
        """Gives the run, if there was one."""
        match step:
            case Load(files, _, replace, allow_future):
                self.land(files)
                return self.warehouse.load(replace=replace, allow_future=allow_future, allow_deletes=True).run_id
            case Migrate() | Rename():
                return self.warehouse.migrate().run_id
            case Undo(name):
                return self.warehouse.undo(name).run_id
            case Erase(source, key):
                name = source if source in self.state.model["sources"] else new_name(source)
                return self.warehouse.erase(name, *key).run_id
            case Rebuild():
                return self.warehouse.rebuild().run_id
            case Backup() if self.address.endswith(".duckdb"):
                known = copy.deepcopy((self.invariants, self.copies))
                self.backup = shutil.copy(self.address, self.fresh()), known, self.state
            case Restore(from_backup):
                self.restore(from_backup)
        return None

    def restore(self, from_backup):
        """Every table must come back, with what only starvault reads. A backup must keep its surrogate keys."""
        original = observed.everything(self.warehouse, self.address, self.state.model)
        self.copies.check(self.warehouse, self.address)
        if from_backup and self.backup:
            (address, known, state), self.backup = self.backup, None
            self.move_to(address, *known)
            if state.ledger.records != self.state.ledger.records:
                self.reached.add("restore of an outdated backup")
        else:
            self.move_to(self.fresh(), Invariants(), Copies())
            self.reached.add("restore into an empty warehouse")
        self.warehouse.restore()
        restored = observed.everything(self.warehouse, self.address, self.state.model)
        assert restored.keys() == original.keys(), f"other tables after restore: {restored.keys() ^ original.keys()}"
        assert_same(restored, original, "after restore, ")


def assert_same(found, expected, when=""):
    for table, rows in expected.items():
        has, wants = (Counter(tuple(sorted(row.items())) for row in side) for side in (found[table], rows))
        differences = [("surplus", has - wants), ("lacking", wants - has)]
        listed = [f"{what}: {spelled(row)}" for what, rows in differences for row in list(rows.elements())[:5]]
        assert not listed, "\n".join([f"{when}{table} differs", *listed])


def spelled(row):
    return ", ".join(f"{column}={value}" for column, value in row)

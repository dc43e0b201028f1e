"""Takes a warehouse through steps, and holds it against the oracle after each."""

import json
import shutil
from collections import Counter

import pytest

from rules import observed, oracle
from rules.invariants import Invariants
from rules.oracle.history import Refused
from rules.steps import MODELS, Erase, Load, Migrate, Rebuild, State, Undo
from starvault import Warehouse
from starvault.errors import StarvaultError


class Trial:
    def __init__(self, model, folder, address):
        self.state, self.address, self.landing = State.first(model), address, folder / "landing"
        self.warehouse, self.invariants = Warehouse(folder, address=address), Invariants()
        self.is_built = False
        self.landing.mkdir()
        shutil.copy(MODELS / "functions.py", folder)

    def take(self, step):
        if not self.applies(step):
            return
        state = self.state.after(step)
        self.describe(state.model)
        try:
            expected = oracle.expected(state.model, state.deliveries.values(), state.erased)
        except Refused:
            with pytest.raises(StarvaultError) as refusal:
                self.perform(step)
            assert refusal.value.exit_status == 1, refusal.value
            for file in self.landing.iterdir():
                file.unlink()
            self.describe(self.state.model)
            if self.is_built:
                assert_same(self.read(self.invariants.tables), self.invariants.tables)
            return
        self.perform(step)
        self.state, self.is_built = state, True
        assert not list(self.landing.iterdir())
        stored = self.read(expected)
        self.invariants.hold(state.model, stored)
        assert_same(observed.comparable(state.model, stored), expected)
        self.warehouse.verify()

    def applies(self, step):
        """A refusal, or shrinking, can take away what a later step was meant for."""
        if isinstance(step, Undo):
            return step.name in self.state.deliveries
        return self.is_built or isinstance(step, Load | Migrate)

    def describe(self, model):
        self.warehouse.model_file.write_text(json.dumps(model, indent=1), encoding="utf-8")

    def read(self, tables):
        return observed.read(self.warehouse, self.address, tables)

    def perform(self, step):
        match step:
            case Load(files):
                for file in files:
                    (self.landing / file.name).write_bytes(file.text.encode())
                self.warehouse.load(replace=True)
            case Migrate():
                self.warehouse.migrate()
            case Undo(name):
                self.warehouse.undo(name)
            case Erase(source, key):
                self.warehouse.erase(source, *key)
            case Rebuild():
                self.warehouse.rebuild()


def assert_same(found, expected):
    for table, rows in expected.items():
        has, wants = (Counter(tuple(sorted(row.items())) for row in side) for side in (found[table], rows))
        differences = [("surplus", has - wants), ("lacking", wants - has)]
        listed = [f"{what}: {spelled(row)}" for what, rows in differences for row in list(rows.elements())[:5]]
        assert not listed, "\n".join([f"{table} differs", *listed])


def spelled(row):
    return ", ".join(f"{column}={value}" for column, value in row)

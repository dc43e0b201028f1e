import pytest

from rules import paths
from rules.trial import Trial


@pytest.fixture
def play(fresh, tmp_path_factory):
    """A function that takes a new warehouse through steps, checking each, and gives the warehouse."""

    def play(model, steps):
        trial = Trial(model, tmp_path_factory.mktemp("model"), fresh())
        for step in steps:
            trial.take(step)
        if trial.is_built:
            trial.warehouse.verify(archive=True)
        return trial.warehouse

    return play


@pytest.fixture
def taken(monkeypatch):
    return paths.watched(monkeypatch)

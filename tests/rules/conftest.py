import pytest

from rules import paths
from rules.trial import Trial


@pytest.fixture
def reached():
    """The rules that the warehouses of `play` were held against."""
    return set()


@pytest.fixture
def play(fresh, tmp_path_factory, reached):
    """A function that takes a new warehouse through steps, checking each, and gives the warehouse."""

    def play(model, steps, **options):
        trial = Trial(model, tmp_path_factory.mktemp("model"), fresh)
        trial.play(steps, **options)
        reached.update(trial.reached)
        return trial.warehouse

    return play


@pytest.fixture
def taken(monkeypatch):
    return paths.watched(monkeypatch)

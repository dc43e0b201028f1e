"""The promise: a warehouse depends on the model and on the deliveries in force, and on nothing else.

For a longer hunt with other examples: STARVAULT_HUNT=50 pytest tests/rules. The number is both the seed and the
count of examples for each model.
"""

import os
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, given, note, seed, settings
from hypothesis import strategies as st

from rules import paths
from rules.generators import Generator
from rules.shrinking import shrunk

HUNT = int(os.environ.get("STARVAULT_HUNT", "0"))
EXAMPLES = 2
STEPS = 12
SECONDS_TO_SHRINK = 30


def hold_against_oracle(models, play):
    for model in models:

        @seed(HUNT)
        @settings(
            max_examples=HUNT or EXAMPLES,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(model=st.just(model), number=st.integers(min_value=0))
        def agrees(model, number):
            steps = Generator(model, Random(f"{model} {HUNT} {number}")).steps(STEPS)
            try:
                play(model, steps)
            except Exception as failure:
                note(f"It fails with as little as: {smallest(model, steps, failure, play)}")
                raise

        agrees()


def smallest(model, steps, failure, play):
    def fails_alike(fewer):
        try:
            play(model, fewer)
        except Exception as other:
            return type(other) is type(failure)
        return False

    return shrunk(tuple(steps), fails_alike, SECONDS_TO_SHRINK)


@pytest.mark.only("duckdb", "postgres")
def test_stars_follow_the_rules(play, taken):
    hold_against_oracle(["journals", "dumps", "dated", "feeds", "lookups", "events", "bridges"], play)
    assert taken >= paths.FOR_SOURCES


@pytest.mark.only("duckdb", "postgres")
def test_vaults_follow_the_rules(play, taken):
    hold_against_oracle(["vault", "business", "sequences"], play)
    assert taken >= paths.FOR_VAULTS


@pytest.mark.only("spark")
def test_a_short_history_follows_the_rules(play):
    warehouse = play("bridges", Generator("bridges", Random(f"short {HUNT}")).steps(2 + HUNT))
    assert warehouse.query("SELECT 1 AS one FROM audit.deliveries")

"""The promise: a warehouse depends on the model and on the deliveries in force, and on nothing else.

These histories are fixed. `rules.hunt` runs any number of others, and makes a failing one smaller.
"""

from random import Random

import pytest

from rules import paths
from rules.generators import MODELS, Generator, history

# Chosen so that they reach every model, rule and fast path. A change of the generator may call for others.
SEEDS = {
    "journals": [0, 416],
    "logs": [1, 213],
    "parts": [2, 104],
    "rates": [3, 190],
    "vault": [14, 422],
    "dumps": [106],
    "sequences": [118],
    "dated": [192],
    "lookups": [228],
    "bridges": [336],
    "events": [386],
    "feeds": [431],
    "business": [491],
    "parquet": [1],
}
RULES = {
    "a bridge that may not reach back",
    "a bridge that reaches back",
    "a business date that is corrected",
    "a business date that overrides an earlier dump",
    "a column that is no longer named",
    "a copy with a version",
    "a copy without a version",
    "a correction",
    "a counter that starts again",
    "a date in the future that was allowed",
    "a dump in parts",
    "a dump read at the end of its day",
    "a list of versions",
    "a local day as `at`",
    "a lookup before a business date",
    "a lookup with backdate: False",
    "a lookup with backdate: True",
    "a rejected key that keeps its state",
    "a repeat",
    "a repeat that comes into force",
    "a repeat under another name",
    "a retyped column",
    "a second version that replaces a dump",
    "a shifted key that is not deleted",
    "a stale event",
    "a stale event that the next one cuts short",
    "an added column",
    "an empty part that counts",
    "identical files that both count",
    "local days on both sides of a change of the clocks",
    "parts that wait",
    "parts that were waited for",
    "refused: a changed column that would reject a loaded row",
    "refused: a corrected batch without --replace",
    "refused: a date in the future",
    "refused: a repeat that clashes with its twin's correction",
    "refused: a second version",
    "refused: different rows with one key",
    "refused: identical files without a key",
    "refused: too many bad rows",
    "refused: two rows for a has-one lookup",
    "refused: two versions of a dump at once",
    "renamed dimensions",
    "renamed facts",
    "renamed sources",
    "restore into an empty warehouse",
    "text versions out of alphabetical order",
    "undo of a correction",
    "undo of a file with repeats",
    "undo of a repeat",
    "undo of one of a fixed number of parts",
}
FILE_RULES = {"restore of an outdated backup", "an erasure of values that the warehouse's bytes held"}
# The same for partial deliveries, intervals, unions and old surrogate keys.
FEED_SEEDS = {
    "partial": [17],
    "reconciled": [2, 10],
    "regions": [0, 14],
    "intervals": [23, 35],
    "unions": [17],
    "takeover": [0, 10],
}
FEED_RULES = {
    "a deletion that a feed missed",
    "a dump that agrees with its feed",
    "a dump that is whole for NULL",
    "a dump that repeats the last one and overrides the feed",
    "a hole in another interval",
    "a key that a dump of a part deletes",
    "a key that a dump of a part leaves alone",
    "a key that a feed's dump rejects",
    "a key that moves to other values",
    "a key that two members hold at once",
    "a placeholder that keeps its value",
    "a state that its member's times cut",
    "a value that is kept from a dump",
    "a value that is kept from a later delivery",
    "a value that is not kept across a deletion",
    "an earlier dump of intervals that says nothing",
    "an empty cell that keeps its value",
    "an end that names the last day",
    "an event at the instant of a dump",
    "an event outside its member's times",
    "an interval that ends before it starts",
    "an interval that holds again after a shorter one",
    "an old key that an earlier row has taken",
    "an old key that is taken over",
    "intervals that start together",
    "refused: a dimension's rows before its old keys",
    "refused: different rows with one interval",
}
# The same for pending states, periods, milestones, stored tables, shares and points in time.
FACT_SEEDS = {
    "pending": [16, 100],
    "pits": [1],
    "periods": [19, 34],
    "milestones": [60],
    "tables": [23],
    "shares": [1],
}
FACT_RULES = {
    "a computed `at`",
    "a deleted member that keeps its match",
    "a followed member without a real row",
    "a lookup with `at: first`",
    "a lookup with `at: latest`",
    "a member that is still pending",
    "a milestone that is not reached yet",
    "a pending change of a member",
    "a pending row in the vault",
    "a pending state of a fact",
    "a period that ends just today",
    "a point in time without a satellite's row",
    "a reference that follows a new version",
    "a row of a fact with grain: every_day",
    "a row of a fact with grain: every_month",
    "a row of a fact with grain: every_quarter",
    "a row of a fact with grain: every_week",
    "a row of a fact with grain: every_year",
    "a table with `per`",
    "a table without `per`",
    "shares that differ",
    "today moves back across a state",
    "today moves on across a state",
    "weights that are all 0 or NULL",
}
DAILY_SEEDS = {"daily": [3, 11]}


def play_all(play, seeds_by_model, **options):
    for model, seeds in seeds_by_model.items():
        for seed in seeds:
            print(f"python -m rules.hunt {seed} {seed + 1} --model {model} --shrink 60")
            play(*history(seed, model), **options)


@pytest.mark.only("duckdb", "postgres")
@pytest.mark.slow
def test_random_histories_follow_the_rules(play, taken, reached, engine_name):
    play_all(play, SEEDS)
    assert SEEDS.keys() | FEED_SEEDS.keys() | FACT_SEEDS.keys() | DAILY_SEEDS.keys() == set(MODELS)
    assert taken >= paths.FOR_SOURCES | paths.FOR_VERSIONS | paths.FOR_VAULTS | paths.FOR_PARQUET
    assert taken >= paths.FOR_READERS
    assert taken >= paths.ON_DUCKDB or engine_name != "duckdb"
    assert reached >= RULES | (FILE_RULES if engine_name == "duckdb" else set())


@pytest.mark.only("duckdb", "postgres")
@pytest.mark.usefixtures("taken")  # so that small files take the paths of large ones
@pytest.mark.slow
def test_random_histories_of_feeds_follow_the_rules(play, reached):
    play_all(play, FEED_SEEDS, verify_each=False)
    assert reached >= FEED_RULES


@pytest.mark.only("duckdb", "postgres")
@pytest.mark.usefixtures("taken")
@pytest.mark.slow
def test_random_histories_of_facts_follow_the_rules(play, reached):
    play_all(play, FACT_SEEDS, verify_each=False)
    assert reached >= FACT_RULES


@pytest.mark.only("duckdb", "postgres")
@pytest.mark.slow
def test_random_histories_in_order_follow_the_rules(play, taken):
    play_all(play, DAILY_SEEDS, verify_each=False)
    assert taken >= paths.FOR_NEXT_ROWS


@pytest.mark.smoke
@pytest.mark.only("spark", "postgres")
@pytest.mark.parametrize("model", ["dumps", "journals", "bridges"])
def test_a_short_history_follows_the_rules(play, model):
    warehouse = play(model, Generator(model, Random("short")).steps(2)[:2], verify_each=False)
    assert warehouse.query("SELECT 1 AS one FROM audit.deliveries")

"""A tiny Delta warehouse, for the tests of Spark's transactions."""

from contextlib import closing
from pathlib import Path

from starvault.engines import Options, connect
from starvault.model.table import Table

PEOPLE = Table("mart", "people", {"id": "integer", "Full name": "text"}, key=("id",))
RUNS = Table("audit", "runs", {"id": "integer"}, key=("id",))
EXTRA = Table("vault", "extra", {"id": "integer"}, key=("id",))
VIEW = Table("mart", "names", {})
BEFORE = [(1, "Ann"), (2, "Bob")]


def opened(address, write=True, folder=Path(), **options):
    return closing(connect(Options(address, folder, **options), write=write))


def put(engine, table, rows):
    return engine.insert(table, engine.values(rows, table.columns))


def read(engine, table):
    return sorted(engine.query(f"SELECT * FROM {table}").rows)


def by_path(engine, table):
    return f"delta.`{engine.url}/{table.schema}/{table.name}`"


def as_others_see(engine, table):
    return sorted(engine.session.rows(f"SELECT * FROM {by_path(engine, table)}"))


def as_another_tool(engine, *statements):
    """Its commits do not have starvault's mark."""
    conf, mark = engine.session.spark.conf, "spark.databricks.delta.commitInfo.userMetadata"
    conf.unset(mark)
    for statement in statements:
        engine.session.run(statement)
    conf.set(mark, engine.session.mark)


def work_files(engine):
    return engine.store.names("_starvault/work")


def fill(engine):
    with engine.transaction():
        engine.create(PEOPLE)
        engine.create(RUNS)
        put(engine, PEOPLE, BEFORE)
        put(engine, RUNS, [(1,)])
        engine.create_view(VIEW, 'SELECT "Full name" FROM mart.people')


def write_halfway(engine):
    """With large tables, this reaches Delta before the commit."""
    engine.update(PEOPLE, engine.values([(1, "Anna")], PEOPLE.columns), ("Full name",))
    engine.create(EXTRA)
    put(engine, EXTRA, [(1,), (2,)])
    engine.delete(EXTRA, engine.values([(1,)], EXTRA.columns), ("id",))
    engine.drop_view(VIEW)
    engine.drop(RUNS)


def assert_as_before(engine):
    assert read(engine, PEOPLE) == as_others_see(engine, PEOPLE) == BEFORE
    assert read(engine, RUNS) == as_others_see(engine, RUNS) == [(1,)]
    assert read(engine, VIEW) == [("Ann",), ("Bob",)]
    assert not engine.exists(EXTRA)
    assert engine.store.names("vault/extra") == []

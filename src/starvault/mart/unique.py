"""Tests `unique` indexes before the commit, in the same way on every engine."""

from starvault import sql
from starvault.errors import StarvaultError
from starvault.model.table import Columns, Table
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import touched_keys


def check(run: Run) -> None:
    mart = run.model.mart
    keys = {fact.table.label: fact.table.key for fact in mart.facts.values()}
    keys |= {dimension.table.label: dimension.key for dimension in mart.dimensions.values()}
    for label, table in run.model.tables().items():
        if table.unique and (run.written(table) or label in run.stale):
            touched = touched_keys(run, table, keys[label]) if label in keys and label not in run.stale else None
            changed = Scope(f"({sql.union(touched)})").within(table, keys[label]) if touched else None
            with run.step(label):
                for columns in table.unique:
                    _refuse_duplicates(run, table, columns, Scope(changed))


def _refuse_duplicates(run: Run, table: Table, columns: Columns, changed: Scope) -> None:
    names, known = sql.names(columns), sql.all_of(f"{sql.quote(name)} IS NOT NULL" for name in columns)
    twice = f"SELECT {names} FROM {changed.within(table, columns, known)} r GROUP BY {names} HAVING count(*) > 1"
    for row in run.engine.rows(f"{twice} ORDER BY {names} LIMIT 1"):
        which = ", ".join(f"{name} = {value}" for name, value in zip(columns, row, strict=True))
        raise StarvaultError(
            f"{table.label} would have two rows with {which}, against its unique index."
            " Nothing was published. Correct the file, or remove `unique` from the model."
        )

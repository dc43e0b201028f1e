"""The runner: it orders the graph's tables, finds those that need a full rebuild, and brings each up to date.

Every table is loaded in the same three steps: find the keys that are affected, compute what their rows should be, and
write the difference. The keys that changed are where the next tables start.
"""

from starvault import sql
from starvault.errors import StarvaultError, shown_values
from starvault.model import Columns
from starvault.runner import writing
from starvault.runner.graph import Extension, Match, Model, Node
from starvault.runner.keys import Delta, KeySet
from starvault.runner.run import Run
from starvault.runner.writing import Changes

__all__ = ["Changes", "Delta", "Extension", "KeySet", "Match", "Model", "Node", "Run", "run_graph"]


def run_graph(run: Run) -> None:
    """Carry what changed in history, or in the model, through every table."""
    for node, inputs in run.model.in_order():
        _find_if_rebuilding(run, node, inputs)
        with run.working_on(node.table.label):
            key_sets = run.affected[node] = node.affected_keys(run)
        for keys in key_sets:
            _update(run, node, keys)
        if node.table.schema == "history" and run.horizon(node.table):
            _mark_begun_states(run, node)
    for node in run.model.owners().values():
        if node.table.unique and (run.written(node.table) or run.is_rebuilding(node)):
            with run.step(node.table.label):
                for columns in node.table.unique:
                    _refuse_duplicates(run, node, columns)
    if run.failure:
        raise run.failure


def _find_if_rebuilding(run: Run, node: Node, inputs: list[Node]) -> None:
    """A changed model, or a sequence key that is gone, concerns all that lies downstream of it, and nothing else."""
    if node.table.label in run.redefined or not run.outdated.isdisjoint(inputs):
        run.outdated.add(node)
    if node in run.outdated or not run.rebuilding.isdisjoint(inputs) or not run.lost_surrogate_keys.isdisjoint(inputs):
        run.rebuilding.add(node)


def _update(run: Run, node: Node, keys: KeySet) -> None:
    if node.is_view:
        node.written(run, keys, writing.Changes(None, {}))
    elif not node.is_stored:
        with run.step(node.table.label) as step:
            rows = run.engine.work(node.table.name, f"SELECT * FROM {node.rows(run, keys)} r")
            run.unstored_rows[node].append(keys._replace(computed_rows=rows))
            step.read += rows.rows
    else:
        with run.step(node.table if node.builds_indexes else node.table.label):
            wanted, match = node.rows(run, keys), node.match(run, keys)
            changes = writing.sync(run, node.table, wanted, match, lambda changes: node.reused_keys(run, changes))
            run.last_changes[node] = changes
            node.written(run, keys, changes)


def _mark_begun_states(run: Run, node: Node) -> None:
    """A key counts as changed when today moves across the start of one of its states."""
    table, changed, has_begun = node.table, run.changed(node.table), run.passed("_valid_from")
    if not (has_begun and node.key) or any(keys.relation is None for keys in changed):
        return
    with run.working_on(table.label):
        begun = run.engine.work("begun", f"SELECT DISTINCT {sql.names(node.key)} FROM {table} WHERE {has_begun}")
        if not begun:
            return
        changed[:] = (
            keys._replace(delta=keys.delta._replace(is_extended=False, added=None, ended=None)) for keys in changed
        )
        is_further = sql.all_of(f"NOT {sql.among(node.key, 'k', keys.relation)}" for keys in changed)
        if further := run.engine.work("keys", f"SELECT * FROM {begun} k WHERE {is_further}"):
            keys = KeySet(further.name)
            run.mark_changed(table, keys._replace(delta=Delta(before=keys.rows_in(table, node.key))))


def _refuse_duplicates(run: Run, node: Node, columns: Columns) -> None:
    """`unique` indexes are tested here, in the same way on every engine."""
    table, names = node.table, sql.names(columns)
    changed = run.changed_keys(table, node.key) if node.key and not run.is_rebuilding(node) else []
    suspects = KeySet(KeySet(f"({sql.union(changed)})").rows_in(table, node.key) if changed else None)
    rows = suspects.rows_in(table, columns, sql.all_of(f"{sql.quote(name)} IS NOT NULL" for name in columns))
    duplicate = f"SELECT {names} FROM {rows} r GROUP BY {names} HAVING count(*) > 1 ORDER BY {names} LIMIT 1"
    for row in run.engine.rows(duplicate):
        which = shown_values(columns, row)
        raise StarvaultError(
            f"{table.label} would have two rows with {which}, against its unique index."
            " Nothing was published. Correct the file, or remove `unique` from the model."
        )

"""Satellites and rules: a timeline of their own columns for each parent, with equal neighbours merged."""

from collections.abc import Sequence

from starvault import sql
from starvault.model.design import Link, Origin, Rule, Satellite
from starvault.model.table import Table
from starvault.sql import quote
from starvault.timeline import sync, values
from starvault.timeline.derive import derive, own_states
from starvault.timeline.lookups import Rows
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import of_keys, own_scopes, scopes
from starvault.timeline.windows import KeyWindow, merged
from starvault.vault import mentions
from starvault.vault.keys import with_hub_key, with_link_key

LINEAGE = ("record_source", "delivery_id", "source_row")
CLOSING = ("valid_to", "is_current", "is_deleted")
STAMPS = (*mentions.STAMPS, "updated_run_id")


def update(run: Run, satellite: Satellite) -> None:
    key = satellite.origin.key
    for scope in own_scopes(run, satellite.source.origin, satellite.table):
        with run.step(satellite.table):
            states, parents = _states(run, satellite, scope), scope
            if scope.keys:
                states = run.engine.work("states", f"SELECT * FROM {states} s").name
                parents = scope._replace(keys=_parents(run, satellite, scope, states))
            own = [name for name in satellite.rows.values if name not in key]
            _write(
                run,
                satellite.origin,
                parents,
                _versions(run, satellite.table, states, KeyWindow(key, single=scope.single), own),
            )


def _parents(run: Run, satellite: Satellite, scope: Scope, states: str) -> str:
    """Those that the touched keys have now, and those that they had."""
    if scope.extended or not scope.before:
        return states
    key, earlier = sql.names(satellite.origin.key), _states(run, satellite, scope._replace(rows=scope.before))
    return run.engine.work("parents", f"SELECT {key} FROM {states} s UNION SELECT {key} FROM {earlier} s").name


def _states(run: Run, satellite: Satellite, scope: Scope) -> str:
    rows, parent = own_states(satellite.rows, scope, "_delivery_id", "_row"), satellite.parent
    rows = (
        with_link_key(run, rows, parent) if isinstance(parent, Link) else with_hub_key(run, rows, parent, satellite.hk)
    )
    states = derive(run, satellite.rows, scope, rows, (satellite.hk, "_delivery_id", "_row"))
    source = run.engine.cast(run.engine.literal(satellite.source.name), "text")
    return f"(SELECT s.*, {source} AS record_source, _delivery_id AS delivery_id, _row AS source_row FROM {states} s)"


def _versions(run: Run, table: Table, states: str, along: KeyWindow, own: Sequence[str], *, view: bool = False) -> str:
    """A version's lineage is that of its first state. So are a view's stamps."""
    carry = [*along.key, *own, *LINEAGE, *(STAMPS if view else ())]
    hashed = {name: table.columns[name] for name in table.hashdiff}
    cells = {name: quote(name) for name in table.columns} | {"hashdiff": values.hashdiff(run.engine, hashed)}
    if not view:
        cells |= mentions.stamps(run) | {"updated_run_id": run.engine.cast(str(run.id), "integer")}
    return f"(SELECT {sql.aliased(cells)} FROM {merged(states, along, own, carry, keep_last=False)} v)"


def _write(run: Run, origin: Origin, scope: Scope, wanted: str) -> None:
    table, stored = origin.table, scope.stored(origin.table, origin.key)
    if stored and scope.keys and _is_read(run, origin):
        stored = run.engine.work("stored", f"SELECT * FROM {stored} s").name
    # Where timelines were only extended, a stored version can only be closed.
    settled = tuple(name for name in table.columns if name not in (*table.key, *CLOSING)) if scope.extended else STAMPS
    if sync.sync(run, table, wanted, stored, stamps=settled, restamp=("updated_run_id",)):
        run.touch(table, Scope(scope.keys, scope.within(table, origin.key), stored, new=scope.new, single=False))


def _is_read(run: Run, origin: Origin) -> bool:
    """Whether a rule looks it up, and so may need its rows as they were."""
    return any(
        lookup.origin is origin for rule in run.model.vault.rules.values() for lookup in rule.rows.lookups.values()
    )


def update_rule(run: Run, rule: Rule) -> None:
    for scope in scopes(run, rule.rows, rule.table):
        if rule.virtual:
            if any(lookup.unproven for lookup in rule.rows.lookups.values()):
                with run.working_on(rule.table.label):  # a view cannot refuse a lookup's second row, but this does
                    derive(run, rule.rows, scope, own_states(rule.rows, scope), ())
            run.touch(rule.table, of_keys(rule.origin, scope.keys) if scope.keys else Scope(None, str(rule.table)))
        else:
            with run.step(rule.table):
                _write(run, rule.origin, scope, rule_rows(run, rule, scope))


def rule_rows(run: Run, rule: Rule, scope: Scope) -> str:
    """A virtual rule's view is this, for all keys."""
    key, own = rule.origin.key, list(rule.rows.values)
    base: Rows = own_states(rule.rows, scope, *LINEAGE, *STAMPS)
    states = derive(run, rule.rows, scope, base, [name for name in base.columns if name not in own], view=rule.virtual)
    for name, test in rule.tests.items():
        run.probe(f"the test {name}", values.expression(run.engine, test), states)
    bits = (
        f"CASE WHEN {values.expression(run.engine, test)} THEN 0 ELSE {2**bit} END"
        for bit, test in enumerate(rule.tests.values())
    )
    tested = (
        f"(SELECT s.*, {run.engine.cast(sql.balanced(bits, '+') or '0', 'integer')} AS error_bitmap FROM {states} s)"
    )
    return _versions(run, rule.table, tested, KeyWindow(key), [*own, "error_bitmap"], view=rule.virtual)

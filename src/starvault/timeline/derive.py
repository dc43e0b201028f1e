"""What a table's rows should be: an origin's states, through lookups, a filter and expressions."""

from collections.abc import Sequence

from starvault import sql
from starvault.model.design import Derivation
from starvault.model.expressions import owner
from starvault.timeline import functions, values
from starvault.timeline.lookups import Joiner, Rows, columns_read, states
from starvault.timeline.run import Run, Scope


def own_states(rows: Derivation, scope: Scope, *extra: str) -> Rows:
    """The origin's states for the scope's keys, with its columns and any `extra` ones of its table."""
    columns = tuple(dict.fromkeys([*rows.origin.key, *rows.origin.columns, *extra]))
    return Rows(states(rows.origin, scope.rows, [sql.names(columns)]), columns)


def derive(run: Run, rows: Derivation, scope: Scope, base: Rows, carry: Sequence[str], *, view: bool = False) -> str:
    """A timeline of the derivation's values and the base's columns to `carry`.

    If the base has an `_at` column, lookups are read at that time, and no row is cut.
    """
    engine = run.engine
    by = [part for lookup in rows.lookups.values() for part in lookup.by]
    asked = [*rows.values.values(), *by]
    expressions = [found for found in (rows.where, *(value.expression for value in asked)) if found]
    whole_row = dict(rows.origin.columns)
    for name, lookup in rows.lookups.items():
        if not lookup.many and not name.startswith("_"):
            whole_row |= {f"{name}.{column}": kind for column, kind in lookup.origin.columns.items()}
    read = columns_read(expressions) | {value.master: "text" for value in asked if value.master}
    read |= whole_row if rows.memo else {}
    totals = {total.name: total for found in expressions for total in found.totals}
    joiner = Joiner(run, rows.origin.key, at_point="_at" in base.columns, view=view)
    for name, lookup in rows.lookups.items():
        columns = {column: kind for column, kind in read.items() if owner(column) == name}
        own_totals = [total for total in totals.values() if total.lookup == name]
        if own_totals or (columns and not lookup.many):
            base = joiner.join(base, name, lookup, columns, own_totals, some=scope.keys is not None)
    relation = base.relation
    if rows.where:
        relation = f"(SELECT * FROM {relation} r WHERE {values.expression(engine, rows.where)})"
    if rows.memo:
        relation = functions.called(run, rows, rows.memo, relation, whole_row, scope)
    computed = sql.aliased({name: values.value(engine, name, value) for name, value in rows.values.items()})
    return f"(SELECT {sql.listed(sql.names(carry), computed)}, _valid_from, _valid_to FROM {relation} r)"

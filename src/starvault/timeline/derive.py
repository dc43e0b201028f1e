"""What a table's rows should be: an origin's states, through lookups, a filter and expressions."""

from collections.abc import Callable, Iterable, Sequence

from starvault import sql
from starvault.model.design import Derivation, Expression, Lookup, Total, Value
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
    joiner = Joiner(run, rows.origin.key, at_point="_at" in base.columns, view=view, some=scope.keys is not None)
    over_time = _totals([rows.where, *(one.expression for name, one in rows.values.items() if name not in rows.latest)])
    latest = {name: total for name, total in _totals(expressions).items() if name not in over_time}
    for name, lookup in rows.lookups.items():
        if totals := [total for total in over_time.values() if total.lookup == name]:
            base = _totalled(run, rows, joiner.total, base, totals)
        elif not lookup.many and (columns := {column: kind for column, kind in read.items() if owner(column) == name}):
            base = joiner.join(base, name, lookup, columns)
    if rows.where:
        condition = values.expression(engine, rows.where)
        run.probe("`where`", condition, base.relation)
        base = base._replace(relation=f"(SELECT * FROM {base.relation} r WHERE {condition})")
    for name in rows.lookups:
        if totals := [total for total in latest.values() if total.lookup == name]:
            base = _totalled(run, rows, joiner.latest_total, base, totals)
    relation = base.relation
    if rows.memo:
        relation = functions.called(run, rows, rows.memo, relation, whole_row, scope)
    computed = {name: values.value(engine, name, value) for name, value in rows.values.items()}
    for name, value in rows.values.items():
        run.probe(_described(name, value), computed[name], relation)
    return f"(SELECT {sql.listed(sql.names(carry), sql.aliased(computed))}, _valid_from, _valid_to FROM {relation} r)"


def _totals(expressions: Iterable[Expression | None]) -> dict[str, Total]:
    return {total.name: total for expression in expressions if expression for total in expression.totals}


def _totalled(
    run: Run, rows: Derivation, add: Callable[[Rows, str, Lookup, list[Total]], Rows], base: Rows, totals: list[Total]
) -> Rows:
    """The base with the totals of one lookup."""
    name = totals[0].lookup
    for total in totals if run.is_probing else ():
        readers = (column for column, one in rows.values.items() if total.name in _totals([one.expression]))
        what = _described(column, rows.values[column]) if (column := next(readers, None)) else "`where`"
        with run.computing(what):
            run.probe(what, sql.quote(total.name), add(base, name, rows.lookups[name], [total]).relation)
    return add(base, name, rows.lookups[name], totals)


def _described(name: str, value: Value) -> str:
    """A value as an error names it. Those whose names start with _ are parts of a reference or a match."""
    written = f"`{value.expression.written}`" if value.expression else "a function"
    return written if name.startswith("_") else f"the column {name} ({written})"

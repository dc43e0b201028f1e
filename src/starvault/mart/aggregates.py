"""Stored joins and stored totals, kept equal to their queries."""

from starvault import sql
from starvault.engines import Engine
from starvault.model.design import Aggregate, Expression, Role
from starvault.model.expressions import owner
from starvault.model.table import Table
from starvault.sql import quote
from starvault.timeline import sync, values
from starvault.timeline.lookups import columns_read
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import touched_keys


def update(run: Run, aggregate: Aggregate) -> None:
    """A join is redone for the facts concerned. Totals are computed whole, as any group may have lost a row."""
    engine, fact, table = run.engine, aggregate.fact, aggregate.table
    read = columns_read([*aggregate.columns.values(), *aggregate.measures.values()])
    roles = {name: role for name, role in (fact.roles | fact.calendar_roles).items() if name in map(owner, read)}
    concerned = _concerned(run, aggregate, roles)
    if not (concerned or table.label in run.stale):
        return
    with run.step(table):
        shown = {name: values.expression(engine, found) for name, found in aggregate.columns.items()}
        scope = Scope(None, new=table.label in run.created)
        if aggregate.measures:
            rows = _joined(run, aggregate, roles, scope)
            for name, measure in aggregate.measures.items() if run.is_probing else ():
                with run.computing(f"the column {name} (`{measure.written}`)"):
                    engine.work("probe", _totals(engine, rows, shown, {name: measure}))
            totals = _totals(engine, rows, shown, aggregate.measures)
            group = values.row_hash(engine, {name: table.columns[name] for name in sorted(shown)})
            wanted = f"(SELECT t.*, {group} AS _group FROM ({totals}) t)"
        else:
            if table.label not in run.stale:
                keys = f"SELECT DISTINCT {_own_key(aggregate)} FROM ({sql.union(concerned)}) f"
                scope = Scope(engine.work("keys", keys).name)
            wanted = (
                f"(SELECT {sql.aliased(shown)}, {sql.names(table.key)} FROM {_joined(run, aggregate, roles, scope)} j)"
            )
        sync.sync(run, table, wanted, scope.stored(table, table.key))


def _totals(engine: Engine, rows: str, by: dict[str, str], measures: dict[str, Expression]) -> str:
    groups = sql.listed(by.values())
    if select := values.with_operands(engine, rows, list(measures.values()), groups):
        rows = engine.work("operands", select).name
    cells = by | {name: values.expression(engine, measure) for name, measure in measures.items()}
    return f"SELECT {sql.aliased(cells)} FROM {rows} j {f'GROUP BY {groups}' if by else ''}"


def _own_key(aggregate: Aggregate) -> str:
    return sql.aliased({f"_key_{number}": quote(name, "f") for number, name in enumerate(aggregate.fact.table.key)})


def _dimension(run: Run, role: Role) -> Table:
    return (run.model.mart.dimensions.get(role.dimension) or run.model.mart.calendars[role.dimension]).table


def _joined(run: Run, aggregate: Aggregate, roles: dict[str, Role], scope: Scope) -> str:
    read = columns_read([*aggregate.columns.values(), *aggregate.measures.values()])
    aliases = {name: f"d{number}" for number, name in enumerate(roles)} | {"": "f"}
    cells = sql.aliased({name: quote(name.rpartition(".")[2], aliases[owner(name)]) for name in read})
    joins = " ".join(
        f"JOIN {dimension} {aliases[name]} ON {quote(dimension.key[0], aliases[name])} = {quote(role.column, 'f')}"
        for name, role in roles.items()
        for dimension in [_dimension(run, role)]
    )
    rows = f"(SELECT {sql.listed(cells, _own_key(aggregate))} FROM {aggregate.fact.table} f {joins})"
    return scope.within(rows, aggregate.table.key)


def _concerned(run: Run, aggregate: Aggregate, roles: dict[str, Role]) -> list[str]:
    """Selects of the facts that changed, or that point to a member that did."""
    fact = aggregate.fact.table
    selects = touched_keys(run, fact, fact.key)
    for role in roles.values():
        dimension = run.model.mart.dimensions.get(role.dimension)
        if dimension and (members := touched_keys(run, dimension.table, dimension.key)):
            rows = Scope(f"({sql.union(members)})").within(dimension.table, dimension.key)
            keys = f"(SELECT {quote(dimension.surrogate)} AS {quote(role.column)} FROM {rows} d)"
            selects.append(f"SELECT {sql.names(fact.key)} FROM {fact} f WHERE {sql.among([role.column], 'f', keys)}")
    return selects

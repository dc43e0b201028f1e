"""Finds the keys whose rows may have to change."""

from collections.abc import Sequence

from starvault import sql
from starvault.model.design import Derivation, Origin
from starvault.model.expressions import owner
from starvault.model.table import Columns, Table
from starvault.timeline import values
from starvault.timeline.run import Run, Scope


def own_scopes(run: Run, origin: Origin, table: Table) -> list[Scope]:
    """The scopes in which to derive a table that reads one origin and nothing else."""
    touched = run.touched.get(origin.table.label, [])
    if table.label not in run.stale:
        return touched
    if table.label not in run.created:
        return [Scope(None, str(origin.table))]
    return [scope for scope in touched if scope.keys is None and scope.new] or [
        Scope(None, str(origin.table), new=True)
    ]


def touched_keys(run: Run, table: Table, key: Columns) -> list[str]:
    """Selects of the keys whose rows this run changed."""
    return [f"SELECT {sql.names(key)} FROM {scope.keys or table} k" for scope in run.touched.get(table.label, [])]


def scopes(run: Run, rows: Derivation, table: Table, also: Sequence[str] = ()) -> list[Scope]:
    """Disjoint scopes: the origin's touched keys, those whose lookups changed, and those that `also` selects."""
    origin, own = rows.origin, own_scopes(run, rows.origin, table)
    if any(scope.keys is None for scope in own):
        return own
    selects = [*also, *_through_lookups(run, rows)]
    if not selects:
        return own
    new = [scope for scope in own if scope.new]
    selects += [f"SELECT {sql.names(origin.key)} FROM {scope.keys} k" for scope in own if not scope.new]
    not_new = sql.all_of(f"NOT {sql.among(origin.key, 'k', str(scope.keys))}" for scope in new)
    with run.working_on(table.label), run.computing("a lookup's `by`"):
        keys = run.engine.work("keys", f"SELECT DISTINCT * FROM ({sql.union(selects)}) k WHERE {not_new}")
    return [*new, of_keys(origin, keys.name)] if keys else new


def of_keys(origin: Origin, keys: str) -> Scope:
    scope = Scope(keys)
    return scope._replace(rows=scope.within(origin.table, origin.key))


def then_and_now(scope: Scope, columns: str, where: str = "TRUE") -> list[str]:
    """Selects over the scope's rows as they were and as they are."""
    return [f"SELECT {columns} FROM {rows} o WHERE {where}" for rows in (scope.before, scope.rows) if rows]


def _through_lookups(run: Run, rows: Derivation) -> list[str]:
    """Follow each lookup back, from the last to the first: a row is touched if it ever named a touched key."""
    touched: dict[str, list[str]] = {
        name: [
            select
            for scope in run.touched.get(lookup.origin.table.label, [])
            for select in _named(scope, lookup.origin, lookup.to)
        ]
        for name, lookup in rows.lookups.items()
    } | {"": []}
    for name, lookup in reversed(rows.lookups.items()):
        if not touched[name]:
            continue
        # The parts that read one table are enough: naming a few keys too many does no harm.
        readers = [owner(next(iter(part.expression.inputs), "")) if part.expression else "" for part in lookup.by]
        reader = readers[0]
        by = {to: part for to, part, own in zip(lookup.to, lookup.by, readers, strict=True) if own == reader}
        origin, result = (
            (rows.lookups[reader].origin, rows.lookups[reader].to) if reader else (rows.origin, rows.origin.key)
        )
        prefix = f"{reader}." if reader else ""
        visible = {f"{prefix}{column}": sql.quote(column) for column in origin.columns}
        results = {f"_to_{number}": sql.quote(column) for number, column in enumerate(result)}
        touched[reader].append(f"""
            SELECT {sql.aliased(dict(zip(result, results, strict=True)))}
            FROM (SELECT {sql.names(results)}, {sql.aliased(values.parts(run.engine, list(by.values()), by))}
                  FROM (SELECT {sql.aliased(visible | results)} FROM {origin.table} o) v) n
            WHERE {sql.among(by, "n", f"({sql.union(touched[name])})")}""")
    return touched[""]


def _named(scope: Scope, origin: Origin, to: Columns) -> list[str]:
    if scope.keys and set(to) <= set(origin.key):
        return [f"SELECT {sql.names(to)} FROM {scope.keys} k"]
    return then_and_now(scope, sql.names(to))

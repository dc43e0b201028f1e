"""Writes a dimension's rows so that surrogate keys survive."""

from starvault import sql
from starvault.engines import Engine, WorkTable
from starvault.model.design import Dimension, Fact, Role
from starvault.model.dimensions import COMPANION, FLAGS
from starvault.model.naming import INTERVAL
from starvault.sql import MAX, MIN, quote
from starvault.timeline import heirs, sync, values
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import touched_keys
from starvault.timeline.sync import Changes

UNKNOWN = -1


class Moves:
    """What happens to one dimension's rows in a run, as far as facts and inferred rows must know."""

    def __init__(self) -> None:
        self.vacated: list[str] = []  # selects of `_key`, `valid_from`, `valid_to`: times that a row no longer covers
        self.shaken: list[WorkTable] = []  # inferred rows whose member's real rows changed
        self.released: list[str] = []  # selects of `_key`: rows that lost a fact
        self.inferred_changed = False


def attributes(dimension: Dimension) -> list[str]:
    fixed = (dimension.surrogate, *dimension.key, *INTERVAL, *FLAGS)
    return [name for name in dimension.table.columns if name not in fixed]


def defaults(engine: Engine, dimension: Dimension) -> dict[str, str]:
    """The attributes of a member of which nothing is known."""
    cells = {name: values.default(engine, value) for name, value in dimension.rows.values.items()}
    for name, kind in dimension.scd.items():
        if kind in COMPANION:
            nothing = engine.cast("NULL", dimension.rows.values[name].type)
            cells[COMPANION[kind] + name] = cells[name] if kind == 6 else nothing
    cells |= unresolved(engine, dimension)
    return {name: cells[name] for name in attributes(dimension)} | {"valid_from": MIN, "valid_to": MAX}


def unresolved(engine: Engine, dimension: Dimension) -> dict[str, str]:
    """References to other dimensions start as unknown, and are set once every dimension has its rows."""
    return {role.column: engine.cast(str(UNKNOWN), "integer") for role in dimension.roles.values()}


def uses_of(run: Run, dimension: Dimension) -> list[tuple[Fact, Role]]:
    facts = run.model.mart.facts.values()
    return [(fact, role) for fact in facts for role in fact.roles.values() if role.dimension == dimension.name]


def is_deep(run: Run, dimension: Dimension) -> bool:
    """Whether a member may have very many rows, as it does if each row of a one-to-many lookup starts one."""
    rows = dimension.rows
    origins = [rows.origin, *(lookup.origin for lookup in rows.lookups.values())]
    expressions = [rows.where, *(rows.values[name].expression for name in dimension.versioned)]
    return any(map(run.is_deep, origins)) or any(expression.totals for expression in expressions if expression)


def as_named_by(role: Role, dimension: Dimension) -> str:
    """A select list that gives a dimension's business key the names that it has in a role."""
    return sql.aliased(dict(zip(role.by, map(quote, dimension.key), strict=True)))


def changed_members(run: Run, role: Role) -> list[str]:
    """Relations of the members whose rows changed, in the dimension that a role refers to."""
    dimension = run.model.mart.dimensions[role.dimension]
    changed = touched_keys(run, dimension.table, dimension.key)
    return [f"(SELECT {as_named_by(role, dimension)} FROM ({keys}) k)" for keys in changed]


def compare(run: Run, dimension: Dimension, wanted: str, stored: str, *, extended: bool = False) -> Changes:
    """Rows that start at the same time with the same type 2 values are the same row.

    If timelines were only `extended`, the same start implies the same values, and these need not be read.
    """
    unkeyed = f"(SELECT w.*, {run.engine.cast('NULL', 'integer')} AS {quote(dimension.surrogate)} FROM {wanted} w)"
    stamps, same = tuple(role.column for role in dimension.roles.values()), dimension.versioned
    stamps, same = (stamps + same, ()) if extended else (stamps, same)
    identity = (*dimension.key, "valid_from")
    return sync.compare(
        run, dimension.table, unkeyed, stored, identity, same=same, stamps=stamps, remember=("valid_to",)
    )


def write(run: Run, dimension: Dimension, changes: Changes, takeovers: WorkTable | None = None) -> None:
    """A new row takes the surrogate key of a deleted one that it overlaps, or the one that `takeovers` gives it."""
    if not changes:
        return
    run.touch(dimension.table, Scope(str(changes.rows)))
    inheriting = [rows for rows in (*_heirs(run, dimension, changes), takeovers) if rows]
    heirs.write(run, dimension.table, changes, (*dimension.key, "valid_from"), inheriting)


def _heirs(run: Run, dimension: Dimension, changes: Changes) -> list[WorkTable]:
    """Pair new and deleted rows with equal type 2 values. If stored values may be outdated, then pair the rest."""
    if not (changes.has("I") and changes.has("D")):
        return []
    columns = f"{sql.names([*dimension.key, *dimension.versioned])}, valid_from AS _valid_from"
    new = f"(SELECT {columns}, valid_to AS _valid_to FROM {changes.marked('I')} c)"
    old = f"""(
        SELECT {columns}, _old_valid_to AS _valid_to, {quote(dimension.surrogate)} AS _key
        FROM {changes.marked("D")} c)"""
    pairs = heirs.overlaps(run.engine, new, old, dimension.key, dimension.versioned, deep=is_deep(run, dimension))
    preferences = ("_is_same", "TRUE") if run.is_outdated(dimension.table) else ("_is_same",)
    return heirs.choose(run.engine, pairs, dimension.key, "valid_from", preferences)

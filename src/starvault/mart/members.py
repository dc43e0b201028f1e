"""Writes a dimension's rows so that surrogate keys survive."""

from starvault import sql
from starvault.engines import Engine, Work
from starvault.model.design import Dimension, Fact, Role
from starvault.model.dimensions import COMPANION, FLAGS
from starvault.model.naming import INTERVAL
from starvault.sql import MAX, MIN, quote
from starvault.timeline import sync, values
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import touched_keys
from starvault.timeline.sync import Changes

UNKNOWN = -1


class Moves:
    """What happens to one dimension's rows in a run, as far as facts and inferred rows must know."""

    def __init__(self) -> None:
        self.vacated: list[str] = []  # selects of `_key`, `valid_from`, `valid_to`: times that a row no longer covers
        self.shaken: list[Work] = []  # inferred rows whose member's real rows changed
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
    stamps, same = tuple(role.column for role in dimension.roles.values()), lasting(run, dimension)
    stamps, same = (stamps + same, ()) if extended else (stamps, same)
    identity = (*dimension.key, "valid_from")
    return sync.compare(
        run, dimension.table, unkeyed, stored, identity, same=same, stamps=stamps, remember=("valid_to",)
    )


def write(run: Run, dimension: Dimension, changes: Changes, takeovers: Work | None = None) -> None:
    """A new row takes the surrogate key of a deleted one that it overlaps, or the one that `takeovers` gives it."""
    if not changes:
        return
    table, identity = dimension.table, (*dimension.key, "valid_from")
    run.touch(table, Scope(str(changes.rows)))
    heirs = [found for found in (*_heirs(run, dimension, changes), takeovers) if found]
    if not heirs:
        sync.write(run, table, changes, numbered=True)
        return
    sync.write(run, table, changes._replace(counts=changes.counts | {"I": 0}), numbered=True)
    columns = sql.names([*identity, "_key"])
    taken = f"({sql.union(f'SELECT {columns} FROM {found}' for found in heirs)})"
    cells = {name: quote(name, "n") for name in table.columns} | {dimension.surrogate: "h._key"}
    new = f"""(
        SELECT {sql.aliased(cells)} FROM {changes.marked("I")} n
        LEFT JOIN {taken} h ON {sql.equal(identity, "n", "h")})"""
    kept = sync.insert(run, table, f"(SELECT * FROM {new} n WHERE {quote(dimension.surrogate)} IS NOT NULL)")
    sync.insert(run, table, f"(SELECT * FROM {new} n WHERE {quote(dimension.surrogate)} IS NULL)", numbered=True)
    step = run.tally(table.label)
    step.inserted, step.deleted, step.updated = step.inserted - kept, step.deleted - kept, step.updated + kept


def lasting(run: Run, dimension: Dimension) -> tuple[str, ...]:
    """The type 2 columns, without those that a changed model outdates."""
    outdated = run.redefined.get(dimension.table.label, ())
    return tuple(name for name in dimension.versioned if name not in outdated)


def _heirs(run: Run, dimension: Dimension, changes: Changes) -> list[Work]:
    """Pair new and deleted rows that overlap with equal type 2 values, the earliest of each first."""
    if not (changes.has("I") and changes.has("D")):
        return []
    engine, identity = run.engine, (*dimension.key, "valid_from")
    pairs = engine.work(
        "pairs",
        f"""
        SELECT {sql.names(identity, "n")}, {quote(dimension.surrogate, "o")} AS _key, o.valid_from AS _old_from
        FROM {changes.marked("I")} n JOIN {changes.marked("D")} o ON {sql.equal(dimension.key, "n", "o")}
        WHERE n.valid_from < o._old_valid_to AND o.valid_from < n.valid_to
          AND NOT {sql.differ(lasting(run, dimension), "n", "o")}""",
    )
    rounds = []
    while pairs:
        chosen = engine.work(
            "heirs",
            f"""
            SELECT * FROM (SELECT p.*, min(valid_from) OVER (PARTITION BY _key) AS _first_new,
                                  min(_old_from) OVER (PARTITION BY {sql.names(identity)}) AS _first_old
                           FROM {pairs} p) p
            WHERE valid_from = _first_new AND _old_from = _first_old""",
        )
        rounds.append(chosen)
        if chosen.rows == pairs.rows:
            break
        free = f"NOT {sql.among(['_key'], 'p', chosen.name)} AND NOT {sql.among(identity, 'p', chosen.name)}"
        pairs = engine.work("pairs", f"SELECT * FROM {pairs} p WHERE {free}")
    return rounds

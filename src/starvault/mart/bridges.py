"""Bridges: a many-to-many relation between dimension rows over time, weighted for each row of the first."""

from starvault import sql
from starvault.mart.members import UNKNOWN, as_named_by, changed_members
from starvault.model.derivations import copied, types_of
from starvault.model.design import Bridge, Lookup, Origin, Role
from starvault.model.facts import WEIGHT_PLACES
from starvault.sql import MIN, quote
from starvault.timeline import sync
from starvault.timeline.derive import derive, own_states
from starvault.timeline.lookups import Joiner, Rows
from starvault.timeline.run import Run, Scope
from starvault.timeline.windows import KeyWindow, merged


def update(run: Run, bridge: Bridge) -> None:
    table, first = bridge.table, next(iter(bridge.roles.values()))
    tables = [bridge.rows.origin.table, *(lookup.origin.table for lookup in bridge.rows.lookups.values())]
    tables += [run.model.mart.dimensions[role.dimension].table for role in bridge.roles.values()]
    if table.label not in run.stale and not any(run.touched.get(read.label) for read in tables):
        return
    with run.step(table):
        everything = _relations(run, bridge, str(bridge.rows.origin.table))
        scope = Scope(_touched_members(run, bridge, everything), new=table.label in run.created)
        wanted = _weighted(run, bridge, _between_rows(run, bridge, scope.within(everything, first.by)))
        sync.sync(run, table, wanted, scope.stored(table, first.by))


def _relations(run: Run, bridge: Bridge, journal: str) -> str:
    """Which business keys are related, and when."""
    scope = Scope(None, journal)
    return derive(run, bridge.rows, scope, own_states(bridge.rows, scope), ())


def _touched_members(run: Run, bridge: Bridge, everything: str) -> str | None:
    """Members of the first dimension whose rows may change. None is all: a new master can move any of them."""
    if bridge.table.label in run.stale or any(
        run.touched.get(one.origin.table.label) for one in bridge.rows.lookups.values()
    ):
        return None
    member = sql.names(next(iter(bridge.roles.values())).by)
    journals = [
        rows
        for scope in run.touched.get(bridge.rows.origin.table.label, [])
        for rows in (scope.before, scope.rows)
        if rows
    ]
    selects = [f"SELECT {member} FROM {_relations(run, bridge, rows)} r" for rows in journals]
    for role in bridge.roles.values():
        for keys in changed_members(run, role):
            selects.append(f"SELECT {member} FROM {everything} r WHERE {sql.among(role.by, 'r', keys)}")
    return run.engine.work("members", f"SELECT DISTINCT * FROM ({sql.union(selects)}) m").name


def _between_rows(run: Run, bridge: Bridge, relations: str) -> str:
    """Relations cut by each dimension's rows. Where the first has none, there is nothing to share out."""
    first, *others = bridge.roles.values()
    rows = Rows(relations, tuple(bridge.rows.values))
    for role in others:
        rows = _with_key(run, bridge, role, rows)
    rows = _with_key(run, bridge, first, _backdated(run, first, rows) if bridge.backdate else rows)
    return run.engine.work(
        "relations", f"SELECT * FROM {rows.relation} r WHERE {quote(first.column)} <> {UNKNOWN}"
    ).name


def _with_key(run: Run, bridge: Bridge, role: Role, rows: Rows) -> Rows:
    """Cut the rows where a role's dimension rows change, and add their keys."""
    dimension = run.model.mart.dimensions[role.dimension]
    origin = Origin(table=dimension.table, key=dimension.key, columns={}, start="valid_from", end="valid_to")
    by = tuple(copied(types_of(bridge.rows.values), role.by).values())
    lookup, key = Lookup(origin=origin, by=by, to=dimension.key, backdate=False), f"dimension.{dimension.surrogate}"
    cut = Joiner(run, (), at_point=False, view=False, some=True).join(rows, "dimension", lookup, {key: "integer"})
    keyed = f"""(
        SELECT {sql.names(rows.columns)}, coalesce({quote(key)}, {UNKNOWN}) AS {quote(role.column)},
               _valid_from, _valid_to
        FROM {cut.relation} r)"""
    return Rows(keyed, (*rows.columns, role.column))


def _backdated(run: Run, first: Role, rows: Rows) -> Rows:
    """Let each member's earliest rows start when it does: at MIN, unless it has a key that another had before."""
    dimension = run.model.mart.dimensions[first.dimension]
    born = f"SELECT r.*, {MIN} AS _since FROM {rows.relation} r"
    if dimension.reused:
        born = f"""
            SELECT r.*, h._since FROM {rows.relation} r
            JOIN (SELECT {as_named_by(first, dimension)}, _since, _until FROM {dimension.rows.origin.table}) h
              ON {sql.equal(first.by, "r", "h")} AND h._since <= r._valid_from AND r._valid_from < h._until"""
    earliest = KeyWindow([*first.by, "_since"]).first("_valid_from")
    start = f"CASE WHEN _valid_from = {earliest} THEN _since ELSE _valid_from END"
    return Rows(f"(SELECT {sql.names(rows.columns)}, {start} AS _valid_from, _valid_to FROM ({born}) b)", rows.columns)


def _weighted(run: Run, bridge: Bridge, relations: str) -> str:
    """Equal shares. What rounding leaves over goes to the smallest business key, so that the sum is exactly 1."""
    engine, first = run.engine, next(iter(bridge.roles.values()))
    keys, parts, whole = [role.column for role in bridge.roles.values()], list(bridge.rows.values), 10**WEIGHT_PLACES
    owner = quote(first.column)
    cuts = f"SELECT {owner}, _valid_from FROM {relations} UNION SELECT {owner}, _valid_to FROM {relations}"
    stretches = f"SELECT c.*, {KeyWindow([first.column]).following('_valid_from')} AS _valid_to FROM ({cuts}) c"
    together = f"PARTITION BY {owner}, _valid_from"
    by_business_key = sql.listed(f"{quote(part)} NULLS LAST" for part in parts)
    counted = f"""
        SELECT p.*, count(*) OVER ({together}) AS _count,
               row_number() OVER ({together} ORDER BY {by_business_key}) AS _rank
        FROM (SELECT DISTINCT {sql.names([*keys, *parts], "r")}, s._valid_from, s._valid_to
              FROM {relations} r JOIN ({stretches}) s
                ON s.{owner} = r.{owner} AND r._valid_from <= s._valid_from AND s._valid_from < r._valid_to) p"""
    share = engine.cast(f"({whole} - {whole} % _count) / _count", "integer")
    units = engine.cast(f"sum({share} + CASE WHEN _rank = 1 THEN {whole} % _count ELSE 0 END)", "decimal(19,0)")
    weight = engine.cast(f"{units} * {1 / whole:.{WEIGHT_PLACES}f}", bridge.table.columns["weight"])
    grouped = sql.names([*keys, *first.by, "_valid_from", "_valid_to"])
    weighted = f"(SELECT {grouped}, {weight} AS weight FROM ({counted}) c GROUP BY {grouped})"
    return merged(weighted, KeyWindow(keys), ["weight"], [*keys, *first.by, "weight"], keep_last=False)

"""Facts: a source's rows, each keyed to the dimension rows that were valid at its time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from starvault import sql
from starvault.audit.tables import DELIVERIES
from starvault.engines import WorkTable
from starvault.history.dumps import at_any
from starvault.mart.members import UNKNOWN, Moves, as_named_by, is_deep
from starvault.model.design import Dimension, Fact, Role
from starvault.model.table import Columns
from starvault.model.types import is_exact_number
from starvault.sql import MAX, quote
from starvault.timeline import sync, values
from starvault.timeline.derive import derive
from starvault.timeline.lookups import Rows
from starvault.timeline.run import Run, Scope
from starvault.timeline.scope import scopes
from starvault.timeline.windows import KeyWindow, last_of, point_join
from starvault.vault.keys import with_link_key


class Batch(NamedTuple):
    """Some of a fact's rows, on their way into its table."""

    fact: Fact
    scope: Scope
    stored: str  # the table's rows that these replace
    read: str  # as derived from history
    keyed: WorkTable  # with the keys of real dimension rows; NULL where there is none


def prepare(run: Run, fact: Fact, moves: Mapping[str, Moves]) -> list[Batch]:
    displaced = [] if fact.table.label in run.stale else _displaced(run, fact, moves)
    parts = [(scope, "TRUE") for scope in scopes(run, fact.rows, fact.table, displaced)]
    redone = run.dumps.get(fact.source.name) if fact.grain == "every_dump" else None
    if redone and all(scope.keys for scope, _ in parts):
        these = at_any(run.engine, redone, "as_of")
        parts = [(scope, f"NOT {these}") for scope, _ in parts] + [(Scope(None, str(fact.source.table)), these)]
    batches = []
    for scope, dumps in parts:
        with run.step(fact.table.label) as step:
            read = _rows(run, fact, scope, dumps)
            if few := bool(scope.keys) and not scope.new:
                read = run.engine.work("read", f"SELECT * FROM {read} r").name
            keyed = run.engine.work("facts", _with_keys(run, fact, read, few=few))
            step.read += keyed.rows
        if scope.deliveries and "_delivery_id" in fact.table.columns:
            stored = f"(SELECT * FROM {fact.table} WHERE _delivery_id IN ({sql.listed(map(str, scope.deliveries))}))"
        else:
            stored = scope.within(fact.table, fact.rows.origin.key, dumps)
        batches.append(Batch(fact, scope, stored, read, keyed))
    return batches


def _displaced(run: Run, fact: Fact, moves: Mapping[str, Moves]) -> list[str]:
    """The keys of stored facts whose dimension row no longer covers their time."""
    selects = []
    for role in fact.roles.values():
        parts = moves[role.dimension].vacated
        if parts and (vacated := run.engine.work("vacated", sql.union(parts))):
            earliest = run.engine.literal(run.engine.value(f"SELECT min(valid_from) FROM {vacated}"))
            selects.append(f"""
                SELECT {sql.names(fact.rows.origin.key, "f")}
                FROM {fact.table} f JOIN {vacated} v ON v._key = {quote(role.column, "f")}
                WHERE f._at >= {earliest} AND v.valid_from <= f._at AND f._at < v.valid_to""")
    return selects


def _rows(run: Run, fact: Fact, scope: Scope, dumps: str) -> str:
    """The fact's rows for the scope, with business keys in place of surrogate ones."""
    engine, origin = run.engine, fact.rows.origin
    columns = tuple(dict.fromkeys([*origin.key, *origin.columns, "_delivery_id"]))
    states = _in_dumps(run, fact, scope, dumps, columns) if fact.grain == "every_dump" else _states(fact, scope)
    at = "_read_at" if fact.grain == "every_dump" else "_valid_from"
    if fact.at:
        own = values.instant(engine, quote(fact.at), origin.columns[fact.at], fact.source.settings.timezone)
        at = sql.clamped(f"coalesce({own}, {at})")
    base = Rows(
        f"(SELECT {sql.names(columns)}, _valid_from, _valid_to, {at} AS _at FROM {states} s)", (*columns, "_at")
    )
    if fact.link:
        base = with_link_key(run, base, fact.link)
    added = {"as_of": "_valid_from"} if fact.grain != "latest" else {}
    added |= {"read_at": "_at"} if fact.grain == "every_dump" and not fact.at else {}
    added |= {"is_deleted": f"_valid_to < {MAX}"} if fact.keep_deleted else {}
    made = (*fact.rows.values, *added, *(role.column for role in fact.roles.values()))
    carry = [name for name in base.columns if name in fact.table.columns and name not in made]
    rows = derive(run, fact.rows, scope, base, carry)
    if fact.keep_deleted:
        rows = last_of(rows, KeyWindow(origin.key, single=scope.single))
    return f"(SELECT {sql.listed(sql.names([*carry, *fact.rows.values]), sql.aliased(added))} FROM {rows} r)"


def _states(fact: Fact, scope: Scope) -> str:
    latest = f"_valid_to = {MAX}" if fact.grain == "latest" and not fact.keep_deleted else "TRUE"
    return f"(SELECT * FROM {scope.rows} j WHERE {fact.rows.origin.holds} AND {latest})"


def _in_dumps(run: Run, fact: Fact, scope: Scope, dumps: str, columns: Columns) -> str:
    """Each key's row in each dump. A key whose row was rejected keeps its state in history, but has no row here."""
    source = fact.source
    return f"""(
        SELECT {sql.names(columns, "j")}, d.as_of AS _valid_from, j._valid_to, d._read_at
        FROM {scope.rows} j JOIN (
            SELECT as_of, {sql.clamped("min(read_at)")} AS _read_at FROM {DELIVERIES}
            WHERE "source" = {run.engine.literal(source.name)} AND status = 'loaded'
              AND ("mode" = 'snapshot' OR is_extraction) AND {dumps}
            GROUP BY as_of) d
          ON j._as_of <= d.as_of AND d.as_of < j._next_as_of
        WHERE j._op <> 'D' AND NOT EXISTS (
            SELECT 1 FROM {source.aside} r WHERE {sql.equal(source.key, "r", "j")} AND r._as_of = d.as_of))"""


def _join(run: Run, role: Role, alias: str, facts: str, *, inferred: bool, few: bool = False) -> tuple[str, str]:
    """A join to the row that was valid at the fact's time, and that row's key."""
    dimension = run.model.mart.dimensions[role.dimension]
    rows = f"""(
        SELECT {as_named_by(role, dimension)}, {quote(dimension.surrogate)} AS _key,
               valid_from AS _valid_from, valid_to AS _valid_to
        FROM {dimension.table} WHERE {"" if inferred else "NOT "}is_inferred)"""
    rows = Scope(facts if few else None).within(rows, role.by)
    deep = not inferred and is_deep(run, dimension)
    return point_join(facts, "f", rows, alias, role.by, deep=deep), f"{alias}._key"


def _with_keys(run: Run, fact: Fact, rows: str, *, few: bool) -> str:
    """A business key is kept only where it still needs a row."""
    joins, cells = [], {name: quote(name, "f") for name in fact.table.columns}
    for number, role in enumerate(fact.roles.values()):
        join, key = _join(run, role, f"d{number}", rows, inferred=False, few=few)
        nameless = sql.any_of(f"{quote(by, 'f')} IS NULL" for by in role.by)
        cells[role.column] = f"CASE WHEN {nameless} THEN {UNKNOWN} ELSE {key} END"
        cells |= {by: f"CASE WHEN {key} IS NULL THEN {quote(by, 'f')} END" for by in role.by}
        joins.append(join)
    return f"SELECT {sql.aliased(cells)} FROM {rows} f {' '.join(joins)}"


def unmatched(batches: Sequence[Batch], dimension: Dimension) -> list[str]:
    """Selects of the business key and time of each fact that found no real row of the dimension."""
    return [
        f"""SELECT {sql.aliased(dict(zip(dimension.key, map(quote, role.by), strict=True)))}, _at
            FROM {batch.keyed} f WHERE {quote(role.column)} IS NULL"""
        for batch in batches
        for role in batch.fact.roles.values()
        if role.dimension == dimension.name and batch.keyed
    ]


def publish(run: Run, batch: Batch, moves: Mapping[str, Moves]) -> None:
    fact, table = batch.fact, batch.fact.table
    joins, cells = [], {name: quote(name, "f") for name in table.columns}
    for number, role in enumerate(fact.roles.values()):
        join, key = _join(run, role, f"d{number}", batch.keyed.name, inferred=True)
        cells[role.column] = f"coalesce({quote(role.column, 'f')}, {key})"
        joins.append(join)
    wanted = f"(SELECT {sql.aliased(cells)} FROM {batch.keyed} f {' '.join(joins)})"
    with run.step(table):
        keys = tuple(role.column for role in fact.roles.values())
        changes = sync.sync(run, table, wanted, None if batch.scope.new else batch.stored, remember=keys)
    if changes:
        run.touch(table, Scope((changes.rows or batch.keyed).name))
    for role in fact.roles.values():
        if changes.has("D") or role.column in changes.columns:
            moves[role.dimension].released.append(
                f"SELECT {quote(f'_old_{role.column}')} AS _key FROM {changes.marked('UD')} c"
            )
    with run.step("reconciliation"):
        _reconcile(run, batch)


def _reconcile(run: Run, batch: Batch) -> None:
    """The table must now hold as many rows, with the same sums, as history gave."""
    table = batch.fact.table
    totals = {"rows": "count(*)"}
    totals |= {name: f"sum({quote(name)})" for name in batch.fact.measures if is_exact_number(table.columns[name])}
    sides = [
        f"SELECT {side}, {sql.listed(totals.values())} FROM {rows} r"
        for side, rows in enumerate((batch.read, batch.stored))
    ]
    (_, *read), (_, *written) = sorted(run.engine.rows(sql.union(sides)), key=lambda row: row[0])
    for name, expected, found in zip(totals, read, written, strict=True):
        run.reconcile(f"{table.label} {name}", expected, found)

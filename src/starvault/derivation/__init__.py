"""Derived columns: a table's states, joined to lookups, filtered, and passed through expressions and Python functions.

Dimensions, facts, bridges, satellites and rules all get their columns this way. `builder` validates what the model
declares, `with_derived_columns` gives the SQL, and `affected_keys` finds the keys that a change can concern.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from starvault import sql
from starvault.derivation.lookups import Joiner, states
from starvault.engines import Row, WorkTable
from starvault.errors import StarvaultError, shown_values
from starvault.model import Columns, Derivation, Origin, Table, Types, Value, expressions
from starvault.model.derivation import Expression, Function, Lookup, Total
from starvault.model.expressions import owner
from starvault.model.types import coerce
from starvault.runner import Delta, KeySet, Node, Run, values
from starvault.sql import Query
from starvault.sql.intervals import open_rows


def origin_states(derivation: Derivation, keys: KeySet, *extra: str) -> Query:
    """The states of these keys in the table that is derived from, with any `extra` columns of that table."""
    origin = derivation.origin
    columns = tuple(dict.fromkeys([*origin.key, *origin.columns, *extra]))
    return states(origin, keys.origin_rows(origin), {name: sql.quote(name) for name in columns})


def with_derived_columns(run: Run, derivation: Derivation, keys: KeySet, rows: Query, carry: Sequence[str]) -> Query:
    """A timeline of the derived columns, and of those of `rows` to `carry`.

    A row is cut wherever a lookup changes. If the rows have an `_at` column, lookups are read at that time instead.
    """
    engine, lookups = run.engine, derivation.lookups
    computed = [*derivation.values.values(), *(part for lookup in lookups.values() for part in lookup.by)]
    computed += [derivation.at] if derivation.at else []
    expressions = list(filter(None, [derivation.where, *(value.expression for value in computed)]))
    read = {name: kind for expression in expressions for name, kind in expression.columns.items()}
    read |= {value.master: "text" for value in computed if value.master}
    read |= given_to_functions(derivation) if derivation.memo else {}
    joiner = Joiner(run, derivation.origin.key, at_point="_at" in rows.columns, only_named=keys.relation is not None)
    with_history = (value.expression for name, value in derivation.values.items() if name not in derivation.latest)
    over_time = _totals([derivation.where, derivation.at.expression if derivation.at else None, *with_history])
    timeless = timeless_lookups(lookups) if derivation.at else []
    for name in (*timeless, "", *(name for name in lookups if name not in timeless)):
        if not name:
            rows = _with_time(run, derivation.at, rows) if derivation.at else rows
            continue
        lookup = lookups[name]
        if totals := [total for total in over_time.values() if total.lookup == name]:
            rows = _with_totals(run, derivation, joiner.total, rows, totals)
        elif not lookup.many and (columns := {column: kind for column, kind in read.items() if owner(column) == name}):
            rows = joiner.join(rows, name, lookup, columns)
    if derivation.where:
        condition = values.expression(engine, derivation.where)
        run.probe("`where`", condition, rows)
        rows = Query("filtered", f"SELECT * FROM {rows} r WHERE {condition}", rows.columns)
    latest = [total for name, total in _totals(expressions).items() if name not in over_time]
    for name in lookups:
        if totals := [total for total in latest if total.lookup == name]:
            rows = _with_totals(run, derivation, joiner.latest_total, rows, totals)
    if derivation.memo:
        rows = _with_function_results(run, derivation, derivation.memo, rows, keys)
    cells = {name: values.value(engine, name, value) for name, value in derivation.values.items()}
    for name, value in derivation.values.items():
        run.probe(_described(name, value), cells[name], rows)
    select = f"SELECT {sql.listed(sql.names(carry), sql.aliased(cells))}, _valid_from, _valid_to FROM {rows} r"
    return Query("derived_columns", select, (*carry, *cells))


def timeless_lookups(lookups: Mapping[str, Lookup]) -> list[str]:
    """Those that read the same whatever a row's time is."""
    names: list[str] = []
    for name, lookup in lookups.items():
        read = {owner(column) for part in lookup.by if part.expression for column in part.expression.inputs}
        names += [name] if lookup.at and read <= {"", *names} else []
    return names


def _with_time(run: Run, at: Value, rows: Query) -> Query:
    """Put a computed time in the place of `_at`, unless it is NULL. A date begins at midnight."""
    engine = run.engine
    time = engine.cast(values.expression(engine, at.expression), "timestamp")
    time = engine.utc_time(time, at.zone) if at.type == "date" and at.zone != "UTC" else time
    run.probe("`at`", time, rows)
    cells = {name: sql.quote(name) for name in rows.columns} | {"_at": sql.clamped(f"coalesce({time}, _at)")}
    return Query(
        "with_computed_time", f"SELECT {sql.aliased(cells)}, _valid_from, _valid_to FROM {rows} r", rows.columns
    )


def _totals(expressions: Iterable[Expression | None]) -> dict[str, Total]:
    return {total.name: total for expression in expressions if expression for total in expression.totals}


AddTotals = Callable[[Query, str, Lookup, list[Total]], Query]


def _with_totals(run: Run, derivation: Derivation, add: AddTotals, rows: Query, totals: list[Total]) -> Query:
    """The rows with the totals of one lookup."""
    name, lookup = totals[0].lookup, derivation.lookups[totals[0].lookup]
    for total in totals if run.is_probing else ():
        readers = [entry for entry in derivation.values.items() if total.name in _totals([entry[1].expression])]
        with run.computing(reader := _described(*readers[0]) if readers else "`where`"):
            run.probe(reader, sql.quote(total.name), add(rows, name, lookup, [total]))
    return add(rows, name, lookup, totals)


def _described(name: str, value: Value) -> str:
    """A value as an error names it. Those whose names start with _ are parts of a reference or a match."""
    written = f"`{value.expression.written}`" if value.expression else "a function"
    return written if name.startswith("_") else f"the column {name} ({written})"


# Python functions


def given_to_functions(derivation: Derivation) -> Types:
    """A function is given the whole row, and the row of each lookup that has one."""
    return derivation.origin.columns | {
        f"{name}.{column}": kind
        for name, lookup in derivation.lookups.items()
        if not lookup.many and not name.startswith("_")
        for column, kind in lookup.origin.columns.items()
    }


def _with_function_results(run: Run, derivation: Derivation, memo: Table, rows: Query, keys: KeySet) -> Query:
    """Adds `_result_<name>` for each function. It is called once for a distinct row, and `memo` keeps the result."""
    engine, key, inputs = run.engine, derivation.origin.key, given_to_functions(derivation)
    functions = {name: (value.function, value.type) for name, value in derivation.values.items() if value.function}
    given = {name: derivation.origin.table.columns[name] for name in key} | inputs
    hashed = run.keep("inputs", f"SELECT r.*, {values.row_hash(engine, given)} AS _input FROM {rows} r")
    if not (keys.is_new or run.is_explaining):
        owners = {name: sql.quote(f"_key_{number}") for number, name in enumerate(key)}
        kept = keys.rows_in(f"(SELECT _input, {sql.aliased(owners)} FROM {memo})", key)
        if unused := engine.work("unused", f"SELECT _input FROM {kept} m WHERE NOT {sql.among(memo.key, 'm', hashed)}"):
            engine.delete(memo, unused.name, memo.key)
    if not run.is_explaining:
        is_known = sql.among(memo.key, "r", memo)
        unseen = f"SELECT DISTINCT _input, {sql.names(given)} FROM {hashed} r WHERE NOT {is_known}"
        results = engine.call(unseen, {"_input": "text"} | given, partial(_call, functions, key, inputs), memo.columns)
        engine.tune(memo, engine.insert(memo, results))
    cells = sql.aliased({f"_result_{name}": sql.quote(name, "m") for name in functions})
    return Query("with_python_results", f"SELECT r.*, {cells} FROM {hashed} r JOIN {memo} m ON m._input = r._input")


def _call(functions: dict[str, tuple[Function, str]], key: Columns, inputs: Types, row: dict[str, Any]) -> Row:
    """The memo's row for one distinct input."""
    results = []
    for function, kind in functions.values():
        try:
            result = function.call({name: row[name] for name in inputs})
        except Exception as error:
            raise _failure(function, f"raised {error!r}", row, key) from None
        try:
            results.append(coerce(result, kind))
        except ValueError:
            raise _failure(function, f"returned {result!r}, which {kind} cannot hold,", row, key) from None
    return (row["_input"], *(row[name] for name in key), *results)


def _failure(function: Function, problem: str, row: dict[str, Any], key: Columns) -> StarvaultError:
    where = shown_values(key, (row[name] for name in key))
    return StarvaultError(f"The function {function.name} {problem} for the row with {where}. Fix it, and load again.")


# Affected keys


def keys_changed_in(run: Run, origin: Origin, read: Iterable[Expression | Value | None]) -> list[KeySet]:
    """A journal's changed keys, but for those whose new states only repeat their last in all that is `read`."""
    expressions = (item.expression if isinstance(item, Value) else item for item in read)
    columns = {name for expression in expressions if expression for name in expression.inputs} - {*origin.key}
    key_sets, key = [], origin.key
    for keys in run.changed(origin.table):
        if (delta := keys.delta).is_extended and delta.before:
            differences = _differences(run, origin, delta)
            concerned = f"{differences} d WHERE {sql.any_of(['_comes_or_goes', *map(sql.quote, sorted(columns))])}"
            if not (count := run.engine.value(f"SELECT count(*) FROM {concerned}")):
                continue
            if count < differences.rows:
                fewer = KeySet(run.engine.work("concerned", f"SELECT {sql.names(key)} FROM {concerned}").name)
                rows, before, added = (fewer.rows_in(own, key) for own in (delta.rows, delta.before, delta.added))
                ended = delta.ended and fewer.rows_in(delta.ended, key)
                keys = fewer._replace(delta=Delta(rows, before, added, is_extended=True, ended=ended))
        key_sets.append(keys)
    return key_sets


def _differences(run: Run, origin: Origin, delta: Delta) -> WorkTable:
    """For each added row: its key, and under each other column's name whether that differs from the key's last row."""
    if delta not in run.differences:
        cells = {name: sql.differ([name], "a", "l") for name in origin.columns}
        cells |= {name: sql.quote(name, "a") for name in origin.key}
        cells["_comes_or_goes"] = "a._op = 'D' OR coalesce(l._op, 'D') = 'D'"
        joined = f"{delta.added} a LEFT JOIN {open_rows(delta.before)} l ON {sql.equal(origin.key, 'a', 'l')}"
        run.differences[delta] = run.engine.work("differences", f"SELECT {sql.aliased(cells)} FROM {joined}")
    return run.differences[delta]


def origin_keys(
    run: Run, node: Node, origin: Origin, read: Iterable[Expression | Value | None] | None = None
) -> list[KeySet]:
    """The affected keys of a node that reads one table and nothing else. Of a journal it may `read` only a part."""
    changed = run.changed(origin.table)
    if not run.is_rebuilding(node):
        return changed if read is None else keys_changed_in(run, origin, read)
    first_load = [keys for keys in changed if keys.relation is None and keys.is_new and node.table.label in run.created]
    return first_load or run.all_keys(node)


def affected_keys(
    run: Run, node: Node, derivation: Derivation, also: Sequence[str] = (), until: str | None = None
) -> list[KeySet]:
    """The keys that changed themselves, those whose lookups changed, and those that `also` selects.

    If the node reads nothing later than the time `until`, rows that were added after that are passed over.
    """
    key, changed = derivation.origin.key, origin_keys(run, node, derivation.origin)
    if any(keys.relation is None for keys in changed):
        return changed
    selects = [*also, *_passed(run, node, derivation.origin, key), *_through_lookups(run, node, derivation, until)]
    if until:
        grown = [keys for keys in changed if keys.delta.added]
        selects += [f"SELECT {sql.names(key)} FROM {keys.delta.added} a WHERE _valid_from <= {until}" for keys in grown]
        changed = [keys for keys in changed if not keys.delta.added]
    if not selects:
        return changed
    new = [keys for keys in changed if keys.is_new]
    selects += [f"SELECT {sql.names(key)} FROM {keys.relation} k" for keys in changed if not keys.is_new]
    with run.computing("a lookup's `by`"):
        old = run.engine.work("keys", f"SELECT DISTINCT * FROM ({sql.union(selects)}) k")
    for keys in new if old else ():  # which may be very many, so the others are sought among them
        found = f"SELECT {sql.names(key)} FROM {KeySet(old.name).rows_in(keys.relation, key)} k"
        if both := run.engine.work("new_keys", found):
            old = run.engine.work("keys", f"SELECT * FROM {old} k WHERE NOT {sql.among(key, 'k', both)}")
    return [*new, KeySet(old.name)] if old else new


def _passed(run: Run, node: Node, origin: Origin, columns: Columns) -> list[str]:
    """For a table that is read at today: selects of the origin's rows whose start or end today has moved across.

    An origin that has pending states of its own has marked these as changed already.
    """
    if not run.model.may_be_pending(node.table) or run.model.may_be_pending(origin.table):
        return []
    bounds = filter(None, map(run.passed, (origin.start, origin.end)))
    return [f"SELECT {sql.names(columns)} FROM {origin.table} o WHERE {condition}" for condition in bounds]


def _through_lookups(run: Run, node: Node, derivation: Derivation, until: str | None) -> list[str]:
    """Follow each lookup back, from the last to the first: a row is affected if it ever named a changed key."""
    changed: dict[str, list[str]] = {"": []}  # by lookup; the table's own rows have no name
    for name, lookup in derivation.lookups.items():
        changed[name] = [
            f"SELECT {sql.names(lookup.to)} FROM {rows} k"
            for keys in run.changed(lookup.origin.table)
            for rows in _changed_rows(keys, lookup, until)
        ] + _passed(run, node, lookup.origin, lookup.to)
    for name, lookup in reversed(derivation.lookups.items()):
        if not changed[name]:
            continue
        # The parts that read one table are enough: naming a few keys too many does no harm.
        parts = [_as_read(part) for part in lookup.by]
        readers = [owner(next(iter(part.expression.inputs), "")) if part.expression else "" for part in parts]
        reader = readers[0]
        by = {to: part for to, part, read in zip(lookup.to, parts, readers, strict=True) if read == reader}
        origin = derivation.lookups[reader].origin if reader else derivation.origin
        key = derivation.lookups[reader].to if reader else origin.key
        if not reader:  # nor need a part be followed that reads what the table adds to its origin's rows
            by = {
                to: part
                for to, part in by.items()
                if part.expression and part.expression.inputs.keys() <= origin.columns.keys()
            }
        visible = {f"{reader}.{column}" if reader else column: sql.quote(column) for column in origin.columns}
        results = {f"_to_{number}": sql.quote(column) for number, column in enumerate(key)}
        changed[reader].append(f"""
            SELECT {sql.aliased(dict(zip(key, results, strict=True)))}
            FROM (SELECT {sql.listed(sql.names(results), sql.aliased(values.parts(run.engine, list(by.values()), by)))}
                  FROM (SELECT {sql.aliased(visible | results)} FROM {origin.table} o) v) n
            WHERE {sql.among(by, "n", f"({sql.union(changed[name])})")}""")
    return changed[""]


def _as_read(part: Value) -> Value:
    """A part that is replaced by its master's reads the same-as link."""
    return Value(type="text", expression=expressions.column(part.master, "text")) if part.master else part


def _changed_rows(keys: KeySet, lookup: Lookup, until: str | None) -> list[str]:
    """Relations that hold the lookup's `to` columns of whatever changed."""
    origin = lookup.origin
    if until and keys.delta.added and not (lookup.backdate or lookup.at):
        early = f"(SELECT * FROM {keys.delta.added} a WHERE _valid_from <= {until})"
        ended = [KeySet(early).rows_in(keys.delta.before, origin.key)] if keys.delta.before else []
        return [early, *ended]
    is_by_key = set(lookup.to) <= set(origin.key)
    return [keys.relation] if keys.relation and is_by_key else keys.before_and_after(origin)

"""Calls users' Python functions, once for each distinct row: results are kept by a hash of the row."""

from collections.abc import Callable
from typing import Any

from starvault import sql
from starvault.engines import Row
from starvault.errors import StarvaultError
from starvault.model.design import Derivation, Function
from starvault.model.table import Columns, Table
from starvault.model.types import Types, coerce
from starvault.timeline import values
from starvault.timeline.run import Run, Scope


def called(run: Run, rows: Derivation, memo: Table, relation: str, inputs: Types, scope: Scope) -> str:
    """The relation, with a `_result_<name>` column for each function."""
    engine, key = run.engine, rows.origin.key
    functions = {name: (value.function, value.type) for name, value in rows.values.items() if value.function}
    given = {name: rows.origin.table.columns[name] for name in key} | inputs
    hashed = engine.work("inputs", f"SELECT r.*, {values.row_hash(engine, given)} AS _input FROM {relation} r")
    if not scope.new:
        owners = {name: sql.quote(f"_key_{number}") for number, name in enumerate(key)}
        kept = scope.within(f"(SELECT _input, {sql.aliased(owners)} FROM {memo})", key)
        unused = engine.work("unused", f"SELECT _input FROM {kept} m WHERE NOT {sql.among(memo.key, 'm', hashed.name)}")
        if unused:
            engine.delete(memo, unused.name, memo.key)
    unseen = (
        f"SELECT DISTINCT _input, {sql.names(given)} FROM {hashed} r WHERE NOT {sql.among(memo.key, 'r', str(memo))}"
    )
    results = engine.call(unseen, {"_input": "text"} | given, _caller(functions, key, tuple(inputs)), memo.columns)
    engine.tune(memo, engine.insert(memo, results))
    found = sql.aliased({f"_result_{name}": sql.quote(name, "m") for name in functions})
    return f"(SELECT r.*, {found} FROM {hashed} r JOIN {memo} m ON m._input = r._input)"


def _caller(
    functions: dict[str, tuple[Function, str]], key: Columns, inputs: Columns
) -> Callable[[dict[str, Any]], Row]:
    def call(row: dict[str, Any]) -> Row:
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

    return call


def _failure(function: Function, problem: str, row: dict[str, Any], key: Columns) -> StarvaultError:
    where = ", ".join(f"{name} = {row[name]}" for name in key)
    return StarvaultError(f"The function {function.name} {problem} for the row with {where}. Fix it, and load again.")

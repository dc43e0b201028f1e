"""`trace`: a member's or a fact's rows, each with the deliveries that caused it."""

import datetime as dt
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from starvault import sql
from starvault.audit import checks, deliveries
from starvault.audit.report import Report
from starvault.audit.state import State
from starvault.commands.migration import Migration
from starvault.commands.project import Project
from starvault.derivation import origin_states, with_derived_columns
from starvault.engines import Row
from starvault.errors import ModelError, NoWarehouse, StarvaultError, shown_values, suggestion
from starvault.model import Derivation, Value, expressions
from starvault.runner import KeySet, Run
from starvault.runner.keys import typed_key
from starvault.sources.reader import Reader
from starvault.tables.dimensions import Dimension
from starvault.tables.facts import Fact

Record = dict[str, Any]
PROVENANCE = (("_delivery_id", "_row"), ("delivery_id", "source_row"))  # in history, and in the vault


class Cause(msgspec.Struct):
    source: str
    file: str
    line: int | None  # None if the file has no lines, is missing from the archive, or deleted the key by lacking it
    row: int | None  # among the file's rows of data
    run_id: int
    note: str = ""


class Traced(msgspec.Struct):
    row: Record
    causes: list[Cause]  # first the one that began the row, or else that last changed it


class _Place(NamedTuple):
    delivery_id: int
    row: int | None
    note: str = ""


def trace(project: Project, name: str, parts: Sequence[object]) -> list[Traced]:
    with project.open(write=False) as engine, engine.transaction():
        if not (state := State(engine)).exists:
            raise NoWarehouse
        migration = Migration(project, state)
        if migration.is_pending:
            raise ModelError("The model has changed. Apply it with `starvault load` or `starvault migrate` first.")
        model, report = migration.model, Report(command="trace", run_id=0, started_at=checks.now())
        targets: list[Dimension | Fact] = [*model.of(Dimension).values(), *model.of(Fact).values()]
        nodes = {node.table.name: node for node in targets}
        if not (node := nodes.get(name.removeprefix("mart."))):
            raise ModelError(f"`{name}` is no dimension or fact of the model. {suggestion(name, nodes)}")
        run = Run(engine, model, report, {}, lambda table: None)
        run.is_explaining = True  # nothing is stored
        key = typed_key(node.table.label, {name: node.table.columns[name] for name in node.key}, map(str, parts))
        rows = list(_of_fact(run, node, key) if isinstance(node, Fact) else _of_member(run, node, key))
        if not rows:
            raise StarvaultError(f"{node.table.label} has no row with {shown_values(node.key, key)}.")
        known = {delivery.delivery_id: delivery for delivery in deliveries.recorded(engine, model.sources)}
        reader = Reader(engine, project.folders, report, {}, ())

        def cause(place: _Place) -> Cause:
            delivery = known[place.delivery_id]
            line = None if place.row is None else reader.line(delivery, place.row)
            return Cause(delivery.source, delivery.file_name, line, place.row, delivery.run_id, place.note)

        return [
            Traced({name: row[name] for name in row if name[0] != "_"}, list(map(cause, _distinct(places))))
            for row, places in rows
        ]


def _distinct(places: list[_Place]) -> list[_Place]:
    first = {place[:2]: place for place in reversed(places)}
    return list(dict.fromkeys(first[place[:2]] for place in places))


def _stored(run: Run, node: Dimension | Fact, key: Row, order: Sequence[str]) -> tuple[KeySet, list[Record]]:
    keys = KeySet(run.engine.values([key], {name: node.table.columns[name] for name in node.key}))
    rows = f"{keys.rows_in(node.table, node.key)} r ORDER BY {sql.names(order)}"
    return keys, run.engine.records(list(node.table.columns), rows)


def _provenance(derivation: Derivation) -> tuple[Derivation, list[str]]:
    """The same lookups, with each table's delivery and row as the only values. Names the tables: "" is the origin."""
    tables = {"": derivation.origin.table}
    tables |= {name: lookup.origin.table for name, lookup in derivation.lookups.items() if not lookup.many}
    names, values = list[str](), {}
    for name, table in tables.items():
        for columns in (pair for pair in PROVENANCE if pair[0] in table.columns and table.schema != "mart"):
            for part, column in zip(("delivery", "row"), columns, strict=True):
                read = expressions.column(f"{name}.{column}" if name else column, "integer")
                values[f"_{part}_{len(names)}"] = Value(type="integer", expression=read)
            names.append(name)
            break
    return replace(derivation, values=values, where=None, memo=None, latest=()), names


def _places(state: Record, tables: list[str]) -> list[_Place]:
    notes = ("" if not name else f"lookup {name}" for name in tables)
    places = (_Place(state[f"_delivery_{n}"], state[f"_row_{n}"], note) for n, note in enumerate(notes))
    return [place for place in places if place.delivery_id is not None]


def _of_fact(run: Run, fact: Fact, key: Row) -> Iterator[tuple[Record, list[_Place]]]:
    keys, rows = _stored(run, fact, key, fact.table.key)
    derivation, tables = _provenance(fact.derivation)
    within = fact.table.key[len(fact.key) :]
    found = run.engine.records([*within, *derivation.values], f"{fact.keyed.from_history(run, keys, derivation)} r")
    places = {tuple(state[name] for name in within): _places(state, tables) for state in found}
    return ((row, places.get(tuple(row[name] for name in within), [])) for row in rows)


def _of_member(run: Run, dimension: Dimension, key: Row) -> Iterator[tuple[Record, list[_Place]]]:
    keys, rows = _stored(run, dimension, key, ["valid_from"])
    derivation, tables = _provenance(dimension.derivation)
    origin = derivation.origin
    states = origin_states(derivation, keys, *(PROVENANCE[0] if "" in tables else ()))
    timeline = f"{with_derived_columns(run, derivation, keys, states, ())} r ORDER BY _valid_from"
    found = run.engine.records([*derivation.values, "_valid_from", "_valid_to"], timeline)
    deleted: dict[dt.datetime, _Place] = {}
    if "" in tables:
        deletions = f"SELECT _valid_from, _delivery_id, _row FROM {keys.origin_rows(origin)} j WHERE _op = 'D'"
        deleted = {time: _Place(delivery, row, "deletion") for time, delivery, row in run.engine.rows(deletions)}
    for row in rows:
        if row["is_inferred"]:
            yield row, _needed_by(run, dimension, row[dimension.surrogate])
            continue
        changes: list[list[_Place]] = []  # for each state within the row: the new places, and then the others
        for before, state in zip([None, *found], found, strict=False):
            if state["_valid_from"] < row["valid_to"] and row["valid_from"] < state["_valid_to"]:
                changes.append(
                    sorted(_places(state, tables), key=(_places(before, tables) if before else []).__contains__)
                )
        changes = [places for places in (changes if dimension.versioned else changes[::-1]) if places]
        ends = [deleted[time] for time in sorted(deleted) if row["valid_from"] < time <= row["valid_to"]]
        yield row, [*(place for places in changes for place in places), *ends]


def _needed_by(run: Run, dimension: Dimension, surrogate: int) -> list[_Place]:
    """The earliest fact of each role that refers to an inferred row."""
    places = []
    for fact, role in dimension.inferred.uses:
        first = f"FROM {fact.table} WHERE {sql.quote(role.column)} = {surrogate} ORDER BY _at, {sql.names(fact.key)}"
        for key in run.engine.rows(f"SELECT {sql.names(fact.key)} {first} LIMIT 1"):
            own = next(found for row, found in _of_fact(run, fact, key) if row[role.column] == surrogate)
            places += [place._replace(note=f"inferred for {fact.table.name}") for place in own[:1]]
    return places

"""A table as documentation sees it: its columns, each with a rule and the columns that it is made from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from starvault.model.design import Derivation, Expression, Lookup, Value
from starvault.model.expressions import owner
from starvault.model.table import Table

COPIED = "Copied"


class Input(NamedTuple):
    table: str  # its label
    column: str


class Rule(NamedTuple):
    text: str
    inputs: tuple[Input, ...] = ()
    description: str = ""
    staging: str = ""  # how a source's column is read


@dataclass
class Entry:
    table: Table
    kind: str  # source, hub, dimension and so on
    grain: str
    description: str
    rules: dict[str, Rule]  # by column
    key: tuple[str, ...] = ()  # the business key
    scd: dict[str, int] = field(default_factory=dict)
    joins: dict[str, str] = field(default_factory=dict)  # by column: the label of the table whose key it holds
    notes: list[str] = field(default_factory=list)
    also_reads: list[str] = field(default_factory=list)
    measures: tuple[str, ...] = ()

    @property
    def reads(self) -> list[str]:
        tables = (one.table for rule in self.rules.values() for one in rule.inputs)
        return [label for label in dict.fromkeys([*self.also_reads, *tables]) if label != self.table.label]


def fixed(**texts: str) -> dict[str, Rule]:
    return {column: Rule(text) for column, text in texts.items()}


def copies(table: Table, columns: Iterable[str]) -> dict[str, Rule]:
    return {column: Rule(COPIED, (Input(table.label, column),)) for column in columns}


def inputs_of(expression: Expression | None, origin: Table, lookups: dict[str, Lookup]) -> tuple[Input, ...]:
    if not expression:
        return ()
    found = []
    for name in expression.columns:
        table = lookups[owner(name)].origin.table if owner(name) in lookups else origin
        found.append(Input(table.label, name.rpartition(".")[2]))
    return tuple(dict.fromkeys(one for one in found if not one.column.startswith("_")))


def spelled(values: Iterable[Value]) -> str:
    return ", ".join(value.expression.written for value in values if value.expression)


def parts_of(values: Iterable[Value], origin: Table, lookups: dict[str, Lookup]) -> tuple[Input, ...]:
    return tuple(one for value in values for one in inputs_of(value.expression, origin, lookups))


def derived(rows: Derivation) -> dict[str, Rule]:
    return {name: _rule(value, rows) for name, value in rows.values.items()}


def _rule(value: Value, rows: Derivation) -> Rule:
    expression = value.expression
    if not expression:
        text = f"Python function {value.function and value.function.name}"
    elif value.form.endswith("_key"):
        zone = "" if value.zone == "UTC" else f" in {value.zone}"
        text = f"{expression.written} as {'yyyymmdd' if value.form == 'date_key' else 'hhmmss'}{zone}"
    elif expression.column:
        text = f"From {owner(expression.column)}" if owner(expression.column) else COPIED
    else:
        text = " ".join(expression.written.split())
    default = "" if value.default is None else f"; if NULL: {value.default}"
    return Rule(text + default, inputs_of(expression, rows.origin.table, rows.lookups), value.description)


def notes_of(rows: Derivation, where: str | None = None) -> list[str]:
    """A table's lookups and its filter. `where` stands for a filter to which starvault has added its own."""
    is_on_hub = rows.origin.table.label.startswith("vault.hub_")  # its satellites are not the model's lookups
    notes = [
        f"Looks up {name} in {lookup.origin.table.label} by {spelled(lookup.by)}"
        + (f", to {', '.join(lookup.to)}" if lookup.to != lookup.origin.key else "")
        + (f", where {lookup.where.written}" if lookup.where else "")
        + (" (many rows)." if lookup.many else "." if lookup.backdate else ", with NULL before its first state.")
        for name, lookup in rows.lookups.items()
        if not name.startswith("_") and not (is_on_hub and lookup.origin.table.schema == "vault")
    ]
    return notes + filter_of(rows.where.written if rows.where and where is None else where)


def filter_of(where: str | None) -> list[str]:
    return [f"Holds rows where {' '.join(where.split())}."] if where else []


def tables_of(rows: Derivation) -> list[str]:
    return [rows.origin.table.label, *(lookup.origin.table.label for lookup in rows.lookups.values())]

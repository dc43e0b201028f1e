"""How a table is described to people and tools: each column with its rule and the columns that it is made from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from starvault.model import Derivation, Table, Value
from starvault.model.derivation import Expression, Lookup
from starvault.model.expressions import owner

COPIED = "Copied"


class Input(NamedTuple):
    table: str  # its label
    column: str


class ColumnRule(NamedTuple):
    text: str
    inputs: tuple[Input, ...] = ()
    description: str = ""
    staging: str = ""  # how a source's column is read


@dataclass
class Lineage:
    table: Table
    kind: str  # source, hub, dimension and so on
    grain: str
    description: str
    rules: dict[str, ColumnRule]  # by column
    key: tuple[str, ...] = ()  # the business key
    scd: dict[str, int] = field(default_factory=dict)
    joins: dict[str, str] = field(default_factory=dict)  # by column: the label of the table whose key it holds
    notes: list[str] = field(default_factory=list)
    also_reads: list[str] = field(default_factory=list)
    measures: tuple[str, ...] = ()

    @property
    def reads(self) -> list[str]:
        tables = (column.table for rule in self.rules.values() for column in rule.inputs)
        return [label for label in dict.fromkeys([*self.also_reads, *tables]) if label != self.table.label]


def fixed(**texts: str) -> dict[str, ColumnRule]:
    return {column: ColumnRule(text) for column, text in texts.items()}


STANDARD = fixed(
    first_seen_at="When a source first named it",
    record_source="The source that delivered it",
    is_placeholder="True until a source whose own key it is has delivered it",
    valid_from="When the row began",
    valid_to="When it ended; 9999-12-31 while it is open",
    is_current="True while the row is open",
    is_deleted="True if a deletion ended the row",
    delivery_id="The delivery, in audit.deliveries",
    source_row="The row within the delivery",
    loaded_at="When it was written",
    inserted_run_id="The run that wrote it",
    updated_run_id="The run that last changed it",
)
JOURNAL = fixed(
    _valid_from="When the state began",
    _op="I, U or D: inserted, updated or deleted",
    _delivery_id="The delivery, in audit.deliveries",
    _row="The row within the delivery",
)


def copies(table: Table, columns: Iterable[str]) -> dict[str, ColumnRule]:
    return {column: ColumnRule(COPIED, (Input(table.label, column),)) for column in columns}


def inputs_of(expression: Expression | None, origin: Table, lookups: dict[str, Lookup]) -> tuple[Input, ...]:
    inputs = (
        Input((lookups[owner(name)].origin.table if owner(name) in lookups else origin).label, name.rpartition(".")[2])
        for name in (expression.columns if expression else ())
    )
    return tuple(dict.fromkeys(column for column in inputs if not column.column.startswith("_")))


def spelled(values: Iterable[Value]) -> str:
    return ", ".join(value.expression.written for value in values if value.expression)


def parts_of(values: Iterable[Value], origin: Table, lookups: dict[str, Lookup]) -> tuple[Input, ...]:
    return tuple(column for value in values for column in inputs_of(value.expression, origin, lookups))


def derived(derivation: Derivation) -> dict[str, ColumnRule]:
    return {name: _rule(value, derivation) for name, value in derivation.values.items()}


def _rule(value: Value, derivation: Derivation) -> ColumnRule:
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
    inputs = inputs_of(expression, derivation.origin.table, derivation.lookups)
    return ColumnRule(text + default, inputs, value.description)


def notes_of(derivation: Derivation, where: str | None = None) -> list[str]:
    """A table's lookups and its filter. `where` stands for a filter to which starvault has added its own."""
    is_on_hub = derivation.origin.table.label.startswith("vault.hub_")  # its satellites are not the model's lookups
    notes = [
        f"Looks up {name} in {lookup.origin.table.label} by {spelled(lookup.by)}"
        + (f", to {', '.join(lookup.to)}" if lookup.to != lookup.origin.key else "")
        + (f", where {lookup.where.written}" if lookup.where else "")
        + (" (many rows)." if lookup.many else "." if lookup.backdate else ", with NULL before its first state.")
        for name, lookup in derivation.lookups.items()
        if not name.startswith("_") and not (is_on_hub and lookup.origin.table.schema == "vault")
    ]
    return notes + filter_of(derivation.where.written if derivation.where and where is None else where)


def filter_of(where: str | None) -> list[str]:
    return [f"Holds rows where {' '.join(where.split())}."] if where else []


def description_of(entries: dict[str, Lineage], place: Input) -> str:
    """A column's own description, or that of the one column that it copies."""
    rule = entries[place.table].rules.get(place.column, ColumnRule(COPIED))
    is_copy = len(rule.inputs) == 1 and rule.inputs[0].column == place.column
    return rule.description or (description_of(entries, rule.inputs[0]) if is_copy else "")

"""Describes a source: how its columns are read, and what its history keeps."""

from starvault.docs.entries import Entry, Rule, fixed
from starvault.model import Model, settings
from starvault.model.design import Source
from starvault.model.read_options import Field
from starvault.model.settings import as_tuple

GRAIN = {
    "snapshot": "One row for each change from dump to dump.",
    "changes": "One row for each new state of a key.",
    "append": "One row for each event.",
}
KEPT = {"snapshot": "Kept when it changes", "changes": "Kept for each state", "append": "Kept as delivered"}
JOURNAL = fixed(
    _valid_from="When the state began",
    _op="I, U or D: inserted, updated or deleted",
    _delivery_id="The delivery, in audit.deliveries",
    _row="The row within the delivery",
)


def delivered_by(asked: settings.Source) -> str:
    """Never the connection's address, which may hold a password."""
    if asked.connection:
        return f"{asked.connection}: {asked.table or asked.orm or ' '.join(str(asked.query).split())}"
    return ", ".join(as_tuple(asked.files))


def source_entry(model: Model, source: Source) -> Entry:
    asked, rules = source.settings, {}
    for name, field in model.readings[source.name].fields.items():
        column = asked.columns.get(name) if isinstance(asked.columns, dict) else None
        description = column.description if isinstance(column, settings.Column) else ""
        rules[name] = Rule(_kept(source, name), description=description, staging=_read(asked, name, field))
    notes = [f"Delivered as {delivered_by(asked)}, in {source.mode} mode."]
    notes += [f"Skips rows where {asked.skip_when}."] if asked.skip_when else []
    notes += [f"Sets aside up to {asked.max_rejects} bad rows of a file."] if asked.max_rejects else []
    return Entry(
        source.table, "source", GRAIN[source.mode], source.description, rules | JOURNAL, source.key, notes=notes
    )


def _kept(source: Source, name: str) -> str:
    roles = {
        "Business key": name in source.key,
        "Dates the change": name == source.settings.effective_at,
        "Orders the changes": name in source.version,
        f"Deleted when {source.settings.deleted_when}": bool(
            source.deleted_when and name in source.deleted_when.inputs
        ),
    }
    return "; ".join(role for role, applies in roles.items() if applies) or KEPT[source.mode]


def _read(asked: settings.Source, name: str, field: Field) -> str:
    headers = " or ".join(f"“{header}”" for header in field.headers if header != name)
    details = {
        f"format {field.format}": field.format,
        f"decimal mark “{field.decimal}”": field.decimal and field.type not in ("text", "date", "timestamp", "boolean"),
        f"from {asked.timezone} to UTC": field.type == "timestamp" and asked.timezone != "UTC",
        "trimmed": field.trim,
        "optional": field.optional,
        f"NULL for {', '.join(as_tuple(asked.nulls))}": asked.nulls,
        f"if empty: {field.default}": field.default is not None,
    }
    first = f"Read {headers} as {field.type}" if headers else f"Read as {field.type}"
    return "; ".join([first, *(detail for detail, applies in details.items() if applies)])

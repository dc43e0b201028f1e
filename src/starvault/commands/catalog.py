"""What the database's catalog tells BI tools of the mart: descriptions as comments, and joins as foreign keys."""

from collections.abc import Iterator
from contextlib import contextmanager

from starvault.audit.report import Report
from starvault.audit.state import State
from starvault.commands.migration import Migration
from starvault.engines.base import ForeignKey
from starvault.runner.lineage import Input, Lineage, description_of

Comments = dict[str, dict[str, str]]  # by table and column. The table's own is under the empty name


@contextmanager
def transaction(migration: Migration, state: State, report: Report, *, rehearse: bool) -> Iterator[None]:
    """A run's transaction, after which the catalog is up to date."""
    engine = state.engine
    if rehearse:
        with engine.transaction(rehearse=True):
            yield
        return
    entries = migration.model.lineages(with_views=False)  # views have neither a description nor a key
    mart = [entry for entry in entries.values() if entry.table.schema == "mart"]
    keys = [
        ForeignKey(entry.table.name, column, entries[label].table.name, entries[label].table.key[0])
        for entry in mart
        for column, label in entry.joins.items()
    ]
    shapes = (*migration.as_stored.values(), *migration.wanted.values())
    tables = {shape.table.name for shape in shapes if shape.table.schema == "mart"}
    with engine.declaring(keys, tables, report.warnings), engine.transaction():
        yield
        _write_comments(state, mart, entries, are_tables_new=migration.is_pending)


def _write_comments(state: State, mart: list[Lineage], entries: dict[str, Lineage], *, are_tables_new: bool) -> None:
    """Those that changed. Where the model has never had a description, a user's own comment stays."""
    before, now = state.get("comments", Comments, {}), Comments()
    for entry in mart:
        label, columns = entry.table.label, entry.table.columns
        texts = {"": entry.description} | {name: description_of(entries, Input(label, name)) for name in columns}
        old, new = before.get(label, {}), {name: text.strip() for name, text in texts.items() if text.strip()}
        if old != new or are_tables_new:
            state.engine.comment(entry.table, {name: "" for name in old if name in texts} | new)
        if new:
            now[label] = new
    if now != before:
        state.save({"comments": now})

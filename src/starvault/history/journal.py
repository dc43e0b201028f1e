"""What the three modes have in common."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.engines import Engine, Work
from starvault.errors import RefusedFile
from starvault.intake.reader import Reader
from starvault.model.design import Source
from starvault.model.table import Columns
from starvault.sql import quote
from starvault.timeline.run import Run, Scope
from starvault.timeline.sync import insert, sync

DELIVERY_ORDER = "_as_of, _part, _row"


class Revision(NamedTuple):
    """How a run changes a source's deliveries."""

    source: Source
    in_force: list[Delivery]  # afterwards, by as-of and file name
    fresh: list[Delivery]  # those of them to read: new ones, and old ones to read again
    withdrawn: list[Delivery]
    is_first: bool  # the journal is empty

    def superseded(self, run: Run) -> list[Delivery]:
        """The deliveries whose stored rows no longer count."""
        return self.withdrawn + [delivery for delivery in self.fresh if delivery.run_id != run.id]


def brought_by(engine: Engine, deliveries: Sequence[Delivery]) -> str:
    """The condition that a stored row came with one of the deliveries."""
    if not deliveries:
        return "FALSE"
    times = sql.listed({engine.literal(delivery.as_of) for delivery in deliveries})
    return f"(_as_of IN ({times}) AND _delivery_id IN ({sql.listed(str(one.delivery_id) for one in deliveries)}))"


def dated(engine: Engine, rows: str, deliveries: Sequence[Delivery]) -> str:
    """Staged rows with their delivery's `_as_of`."""
    if len(deliveries) == 1:
        return f"(SELECT s.*, {engine.literal(deliveries[0].as_of)} AS _as_of FROM {rows} s)"
    times = engine.values([(one.delivery_id, one.as_of) for one in deliveries], {"id": "integer", "as_of": "timestamp"})
    return f'(SELECT s.*, d.as_of AS _as_of FROM {rows} s JOIN {times} d ON d."id" = s._delivery_id)'


def ranked(engine: Engine, rows: str, deliveries: Sequence[Delivery]) -> str:
    """The rows with `_part`, which orders the files of one as-of by name."""
    by_time = groupby(deliveries, key=lambda delivery: delivery.as_of)
    later = [(one.delivery_id, part) for _, files in by_time for part, one in enumerate(files) if part]
    if not later:
        return f"(SELECT s.*, 0 AS _part FROM {rows} s)"
    parts = engine.values(later, {"id": "integer", "part": "integer"})
    return f'(SELECT s.*, coalesce(p.part, 0) AS _part FROM {rows} s LEFT JOIN {parts} p ON p."id" = s._delivery_id)'


def event_start(engine: Engine, source: Source) -> str:
    effective = source.settings.effective_at
    return sql.clamped(f"coalesce({engine.cast(quote(effective), 'timestamp')}, _as_of)") if effective else "_as_of"


def twins(engine: Engine, rows: str, key: Iterable[str]) -> Work:
    """The keys that stand more than once."""
    return engine.work("twins", f"SELECT {sql.names(key)} FROM {rows} s GROUP BY {sql.names(key)} HAVING count(*) > 1")


def numbered_copies(run: Run, reader: Reader, revision: Revision, rows: str, key: Columns) -> Work:
    """Rows that share keys, with `_copy` counting from each key's earliest. Copies that differ refuse their file."""
    source, engine = revision.source, run.engine
    window = f"OVER (PARTITION BY {sql.names(key)} ORDER BY {DELIVERY_ORDER})"
    copies = engine.work(
        "copies", f"SELECT r.*, row_number() {window} AS _copy FROM {ranked(engine, rows, revision.in_force)} r"
    )
    shown = ["_delivery_id", "_row", *source.origin.columns]
    conflicts = engine.rows(f"""
        SELECT {sql.names(shown, "earliest")}, {sql.names(shown, "later")}
        FROM {copies} earliest JOIN {copies} later ON {sql.equal(key, "earliest", "later")}
        WHERE earliest._copy = 1 AND later._copy > 1 AND {sql.differ(source.origin.columns, "earliest", "later")}
        ORDER BY later._as_of, later._part, later._row LIMIT 1""")
    for found in conflicts:
        pair = [dict(zip(shown, half, strict=True)) for half in (found[: len(shown)], found[len(shown) :])]
        raise _conflict(reader, revision, *pair)
    return copies


def _conflict(reader: Reader, revision: Revision, *pair: dict[str, object]) -> RefusedFile:
    by_id: dict[object, Delivery] = {delivery.delivery_id: delivery for delivery in revision.in_force}
    other, blamed = sorted(pair, key=lambda row: by_id[row["_delivery_id"]] in reader.landed)
    source = revision.source
    column = next(name for name in source.origin.columns if other[name] != blamed[name])
    (elsewhere, there), (delivery, line) = (
        (by_id[row["_delivery_id"]], reader.line(by_id[row["_delivery_id"]], int(str(row["_row"]))))
        for row in (other, blamed)
    )
    key = ", ".join(f"{name} = {blamed[name]}" for name in source.key)
    remedy = (
        "Remove one row, or widen the `key`." if source.mode == "snapshot" else "Correct it, or use `mode: changes`."
    )
    return RefusedFile(
        delivery.file_name,
        f"the key {key} also stands in {elsewhere.file_name}{f', line {there}' if there else ''}, with other values:"
        f" {column} is {blamed[column]} here and {other[column]} there. {remedy}",
        line,
    )


def stored_rows(run: Run, source: Source, keys: Work) -> Work:
    return run.engine.work("stored", f"SELECT * FROM {Scope(keys.name).within(source.table, source.origin.key)} j")


def begin(run: Run, revision: Revision, wanted: str, *, single: bool) -> list[Scope]:
    """Fill an empty journal."""
    source, brought = revision.source, tuple(delivery.delivery_id for delivery in revision.fresh)
    insert(run, source.table, wanted)
    rows = wanted if single else str(source.table)
    return [Scope(None, rows, new=True, single=single, added=rows, deliveries=brought)]


def rewrite(run: Run, source: Source, keys: Work, wanted: str, stored: Work, *, reread: bool) -> list[Scope]:
    """Give the touched keys their wanted rows. Unless a stored row's file was `reread`, its values cannot differ."""
    rows = run.engine.work("journal", f"SELECT * FROM {wanted} w")
    settled = () if reread else tuple(name for name in source.stored if name not in source.key)
    changes = sync(run, source.table, rows.name, stored.name if stored else None, stamps=settled)
    if not changes:
        return []
    grew = not changes.has("D") and set(changes.columns) <= {"_valid_to", "_next_as_of"}
    added = None if not grew else changes.marked("I") if changes.rows else rows.name
    extended = added is not None and not (stored and _any_early(run, source, added, stored))
    return [Scope(keys.name, rows.name, stored.name, added=added, extended=extended)]


def _any_early(run: Run, source: Source, added: str, stored: Work) -> bool:
    key = source.origin.key
    last = f"(SELECT {sql.names(key)}, max(_valid_from) AS _last FROM {stored} GROUP BY {sql.names(key)})"
    early = (
        f"SELECT 1 FROM {added} a JOIN {last} s ON {sql.equal(key, 'a', 's')} WHERE a._valid_from <= s._last LIMIT 1"
    )
    return bool(run.engine.rows(early))


def reconcile_events(run: Run, revision: Revision, *tables: object) -> None:
    """Every row that was read must be in one of the tables, or rejected."""
    if revision.fresh:
        new = brought_by(run.engine, revision.fresh)
        counts = " + ".join(f"(SELECT count(*) FROM {table} WHERE {new})" for table in tables)
        stored = run.engine.value(f"SELECT {counts}") + sum(delivery.rows_rejected for delivery in revision.fresh)
        run.reconcile(f"{revision.source.table.label} rows", sum(one.rows_read for one in revision.fresh), stored)

"""Stages files: the fast pass for the clean ones, and the careful pass for the rest."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec
from msgspec import structs

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model.table import Columns
from starvault.model.types import Types, in_duckdb
from starvault.sources.files import cells, fast, reasons, totals, trailer
from starvault.sources.files.careful import Batch
from starvault.sources.files.desk import StagingConnection, Unreadable
from starvault.sources.files.formats import open_table
from starvault.sources.files.staged import File, Staged
from starvault.sources.files.table import Table

BATCH_BYTES = 32 * 2**20  # one dirty file sends its whole batch to the careful pass
_PROVENANCE = {"_delivery_id": "integer", "_row": "integer"}


def stage(local: LocalDuckDB, types: Types, files: Sequence[File], only: Columns | None = None) -> Staged:
    """The files' rows, typed. `only` names the columns to read, if not all.

    Like every function of this package, it may be called inside a transaction on the local DuckDB: it works on a
    connection of its own. The relations last as long as the local DuckDB, whatever becomes of that transaction.
    """
    if only is not None:
        types = {column: types[column] for column in only}
    parts, whole = [], Staged("", {})
    with StagingConnection(local) as desk:
        tables = [open_table(desk, file) for file in files]
        for batch in _batches(tables):
            part = _stage_checked(desk, types, batch) if only is None else _stage_batch(desk, types, batch)
            parts.append(part.rows)
            whole.counts |= part.counts
            whole.spellings |= {delivery_id: shown for delivery_id, shown in part.spellings.items() if shown}
            whole.rejects += part.rejects
            whole.plain_rows |= part.plain_rows if only is None else {}
    nothing = {column: f"CAST(NULL AS {in_duckdb(kind)})" for column, kind in (types | _PROVENANCE).items()}
    whole.rows = f"({sql.balanced(parts, 'UNION ALL') or f'SELECT {sql.aliased(nothing)} LIMIT 0'})"
    whole.ignored = {table.file.delivery_id: names for table in tables if (names := table.ignored())}
    return whole


def _batches(tables: Iterable[Table]) -> Iterator[list[Table]]:
    alike: dict[Hashable, list[Table]] = {}
    for table in tables:
        alike.setdefault((table.layout(), msgspec.json.encode(table.file.reading.without_erasures())), []).append(table)
    for group in alike.values():
        batch: list[Table] = []
        size = 0
        for table in group:
            own = table.path.stat().st_size
            if batch and size + own > BATCH_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(table)
            size += own
        yield batch


def _stage_checked(desk: StagingConnection, types: Types, tables: Sequence[Table]) -> Staged:
    """Stage tables, unless they show signs of damage or hold totals. A total may well be a bad row too."""
    for table in tables:
        if not table.file.reading.is_vouched:
            table.verify()
    try:
        staged = _stage_batch(desk, types, tables)
    except RefusedFile as refusal:
        with suppress(Unreadable):
            totals.refuse(desk, types, next(table for table in tables if table.file.name == refusal.file_name))
        raise
    suspects = totals.suspects(desk, tables[0], types, staged.rows) | {reject.delivery_id for reject in staged.rejects}
    for table in tables:
        if table.file.delivery_id in suspects:
            totals.refuse(desk, types, table)
            desk.drop_temporary()
    return staged


def _stage_batch(desk: StagingConnection, types: Types, tables: Sequence[Table]) -> Staged:
    scan = tables[0].scan(tables)
    if scan and not tables[0].file.reading.bad_rows and (staged := fast.stage(desk, types, tables, scan)):
        return staged
    try:
        batch = Batch(desk, types, tables, scan)
        staged = batch.stage()
        if batch.reading.trailer:
            trailer.check(batch, batch.reading.trailer)
    except Unreadable as error:
        raise tables[0].file.refused(f"it cannot be read with the source's settings: {error}") from None
    desk.drop_temporary()
    return staged


def refuse_other_spelling(local: LocalDuckDB, file: File, earlier: Mapping[str, str]) -> None:
    """Refuse a file if a cell has another value in the `decimal` or `format` that an earlier delivery showed."""
    if file.reading.is_vouched:
        return
    with StagingConnection(local) as desk:
        table = open_table(desk, file)
        for column, setting in earlier.items():
            if column not in table.positions or (rule := table.rule(column)).declared:
                continue
            if setting not in [spelling.setting for spelling in rule.spellings()]:  # the column has been retyped
                continue
            fields = file.reading.fields | {column: structs.replace(rule.field, **{rule.setting: setting})}
            as_before = open_table(desk, replace(file, reading=structs.replace(file.reading, fields=fields)))
            now, before = (Batch(desk, {column: rule.kind}, [t], t.scan([t])) for t in (table, as_before))
            for record, text in desk.rows(f"""
                SELECT _record, {cells.cell(table, column)} FROM {now.records}
                JOIN ({now.typed(now.rows)}) now USING (_record) JOIN ({before.typed(before.rows)}) old USING (_record)
                WHERE now._bad IS NULL AND now.v0 <> old.v0 ORDER BY _record LIMIT 1"""):
                raise reasons.other_spelling(table, column, setting, record, text)


def line_of(local: LocalDuckDB, file: File, row: int) -> int:
    """The physical line on which a `_row` starts."""
    with StagingConnection(local) as desk:
        table = open_table(desk, file)
        if not cells.all_are_data(file.reading):
            rows = cells.data_rows(desk, table, cells.records(desk, [table], table.scan([table])))
            ((row,),) = desk.rows(f"SELECT _record FROM {rows} WHERE _row = {row}")
        return table.line(row)

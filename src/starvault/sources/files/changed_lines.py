"""Stages only the lines in which a dump differs from the one before it, its *base*.

Each of the two files is cut down to an *excerpt*, which the usual reader then reads. The excerpts lack only lines that
both files have once, and that were good rows of the base. Such a line is the same good row today, provided that each
record is one line, and that the excerpt shows the base's header and formats. Where that cannot be shown, or the reader
refuses an excerpt, nothing is staged, and the caller reads the whole file.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model import Types
from starvault.sources.files import totals
from starvault.sources.files.connection import ReadError, StagingConnection
from starvault.sources.files.file import MAX_CHANGED, File, Outline, Staged, refuse_mislabelled_utf8, with_name
from starvault.sources.files.line_index import BLANK, Hashes, LineIndex, Lines, ReadRanges, is_among, unpaired
from starvault.sources.files.staging import format_of, open_table, stage_batch, unfilled_columns
from starvault.sources.files.table import FileTable

HEAD_LINES = 1000  # an excerpt starts as its file does. That gives it the header, and values that show the formats


class IndexedFile(NamedTuple):
    file: File
    lines: LineIndex
    read_ranges: ReadRanges | None = None  # of a remote file, which has no path

    def copy_lines(self, lines: Lines, target: Path) -> bool:
        if self.read_ranges:
            return self.lines.fetch_lines(self.read_ranges, lines, target)
        return self.lines.copy_lines(self.file, lines, target)


class _Excerpt(NamedTuple):
    table: FileTable
    staged: Staged
    outline: Outline
    lines: Lines  # for each of its lines: which of the file's it is
    records: Lines  # likewise for each of its records, counted from 1
    is_changed: "np.typing.NDArray[np.bool_]"  # for each record


def stage_difference(local: LocalDuckDB, types: Types, new: IndexedFile, base: IndexedFile) -> Staged | None:
    """The rows of the lines that the base lacks, with the counts and rejects of the whole file.

    The base has its `outline`, and no key twice. `gone` holds the keys of its good rows that are no longer there.
    """
    options, before = new.file.reading, base.file.outline
    if not before or options.without_erasures() != base.file.reading.without_erasures() or options.bad_rows:
        return None
    if base.lines.records_below(before.lines_above) != before.records:
        return None
    other_lines = [np.arange(before.lines_above), base.lines.lines_of(before.not_good, before.lines_above)]
    changed = np.concatenate([unpaired(new.lines, base.lines), base.lines.hashes[np.hstack(other_lines)]])
    if len(changed) > 2 * MAX_CHANGED * max(len(new.lines.hashes), len(base.lines.hashes)):
        return None
    wanted = np.concatenate([changed, new.lines.hashes[:HEAD_LINES], base.lines.hashes[:HEAD_LINES], BLANK])
    key = {column: types[column] for column in options.key}
    summed = {column: types[column] for column in options.trailer.sums} if options.trailer else {}
    with (
        StagingConnection(local) as db,
        StagingConnection(local) as base_db,
        ThreadPoolExecutor(1) as thread,
        suppress(RefusedFile, ReadError),
    ):
        of_base = thread.submit(_excerpt, base_db, key | summed, base, wanted, changed)
        refuse_mislabelled_utf8(new.file, new.file.path)
        now, old = _excerpt(db, types, new, wanted, changed), of_base.result()
        if now and old and _reads_alike(types, now, old, before):
            old = old._replace(is_changed=old.is_changed & ~is_among(old.records, np.array(before.rejected, np.intp)))
            return _of_whole_file(types, now, new.lines, base.file, _changed_rows(old, key))
    return None


def _excerpt(db: StagingConnection, types: Types, of: IndexedFile, wanted: Hashes, changed: Hashes) -> _Excerpt | None:
    """The `wanted` lines, staged. None unless each record is one of them."""
    lines, path = of.lines.lines_with(wanted), db.fresh_path()
    if not len(lines) or not of.copy_lines(lines, path):
        return None
    table = open_table(
        db, replace(of.file, path=path, name=with_name(of.file.name, f"excerpt{format_of(of.file).suffix}"))
    )
    table.verify()
    above = of.lines.hashes[lines[: table.lines_above]]
    if not is_among(above, np.concatenate([changed, BLANK])).all():  # one of these lines is a row in the other file
        return None
    staged = stage_batch([table], types)
    below = lines[table.lines_above :]
    below = below[~is_among(of.lines.hashes[below], BLANK)]
    outline = staged.outlines.get(of.file.delivery_id)
    if not outline or outline.records != len(below):
        return None
    records = of.lines.records_of(below, table.lines_above)
    return _Excerpt(table, staged, outline, lines, records, is_among(of.lines.hashes[below], changed))


def _reads_alike(types: Types, now: _Excerpt, old: _Excerpt, before: Outline) -> bool:
    """Whether the lines that the excerpts lack mean what they did, and the whole file passes its checks."""
    table, headers = now.table, now.outline.headers
    if not table.has_layout_of(old.table) or any(headers.get(c) != before.headers.get(c) for c in table.positions):
        return False
    if any(unfilled_columns([table], types, now.staged)):
        return False
    if now.outline.formats != before.formats or {*now.outline.with_rivals} & {*before.disputable}:
        return False
    if not totals.trailers_agree(now.staged.trailers, old.staged.trailers):
        return False
    if totals.rejects_may_be_totals(table, now.staged) or totals.deliveries_with_labels(table, types, now.staged.rows):
        return not totals.labelled_records(table, types)
    return True


def _changed_rows(excerpt: _Excerpt, types: Types) -> str:
    """The staged rows of its changed lines, each with the `_row` that it has in the whole file."""
    is_data = np.ones(len(excerpt.records), bool)
    is_data[np.array(excerpt.outline.skipped, np.intp) - 1] = False
    rows = (excerpt.records - np.cumsum(~is_data))[is_data]
    numbers = excerpt.table.db.from_arrays({"_row": rows, "_is_changed": excerpt.is_changed[is_data]})
    return f"""(
        SELECT {sql.names([*types, "_delivery_id"], "s")}, n._row
        FROM {excerpt.staged.rows} s JOIN {numbers} n ON n.rowid + 1 = s._row WHERE n._is_changed)"""


def _of_whole_file(types: Types, now: _Excerpt, index: LineIndex, base: File, gone: str) -> Staged:
    number, own = now.table.file.delivery_id, now.outline
    skipped, rejected = (tuple(int(now.records[at - 1]) for at in records) for records in (own.skipped, own.rejected))
    outline = replace(own, records=index.records_below(own.lines_above), skipped=skipped, rejected=rejected)
    if base.outline:
        outline = replace(outline, headers=base.outline.headers).with_disputable(base.outline.disputable)
    count = outline.records - len(outline.not_good)
    return Staged(
        rows=_changed_rows(now, types),
        counts={number: count},
        rejects=[replace(reject, line=int(now.lines[reject.line - 1]) + 1) for reject in now.staged.rejects],
        ignored={number: names} if (names := now.table.ignored()) else {},
        gone=f"(SELECT {sql.names(now.table.options.key)} FROM {gone})",
        plain_rows={number: count} if now.staged.plain_rows and base.plain_rows is not None else {},
        spellings={number: {**(base.spellings or {}), **now.staged.spellings.get(number, {})}},
        outlines={number: outline},
    )

"""Opens files and stages them: in the `fast_pass` if it can read them, and else through `validation`."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path

import msgspec

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model import Columns, Types
from starvault.model.file_names import is_packed
from starvault.model.types import in_duckdb
from starvault.sources.files import fast_pass, totals
from starvault.sources.files.compression import format_suffix, unpacked
from starvault.sources.files.connection import ReadError, StagingConnection
from starvault.sources.files.delimited import CsvTable
from starvault.sources.files.file import NL, File, KeySummary, Staged, codec, is_ebcdic, refuse_mislabelled_utf8
from starvault.sources.files.headers import empty_file, lacks_fields
from starvault.sources.files.table import EmptyTable, FileTable
from starvault.sources.files.validation import ValidatingReader

BATCH_BYTES = 32 * 2**20  # small files are read together up to this size: one bad value sends them all to validation
LARGE_BATCH_BYTES = 128 * 2**20  # of large ones, only a sample is validated
MANY_ROWS = 750_000
_JSON, _PARQUET, _WORKBOOK = ("jsonl", "ndjson", "json"), ("parquet", "pq"), ("xlsx", "xlsm")
_PART = re.compile(r"(.*/)?(part-([mr]-)?\d{5}\b|\d{6}_\d+\b)[^/]*")  # as Spark and Hive name them, empty ones too


def stage(
    local: LocalDuckDB, types: Types, files: Sequence[File], only: Columns | None = None, summarised: Columns = ()
) -> Staged:
    """The files' rows, typed, with a summary of the key that is `summarised`.

    `only` names the columns to read, if not all, from files that were checked before.
    """
    if only is not None:
        types = {column: types[column] for column in only}
    relations, staged = [], Staged("", {})
    with StagingConnection(local) as db:
        tables = [open_table(db, file) for file in files]
        for batch in _batches(tables):
            part = _stage_with_checks(batch, types) if only is None else stage_batch(batch, types)
            relations.append(part.rows)
            staged.counts |= part.counts
            staged.spellings |= {delivery_id: settings for delivery_id, settings in part.spellings.items() if settings}
            staged.rejects += part.rejects
            if only is None:
                staged.plain_rows |= part.plain_rows
                staged.outlines |= part.outlines
        columns = types | {"_delivery_id": "integer", "_row": "integer"}
        nulls = {column: f"CAST(NULL AS {in_duckdb(kind)})" for column, kind in columns.items()}
        staged.rows = f"({sql.balanced(relations, 'UNION ALL') or f'SELECT {sql.aliased(nulls)} LIMIT 0'})"
        if summarised:
            staged.keys = _summary(db, staged, {column: types[column] for column in summarised})
    warned = (table for table in tables if table.absent and "" not in table.options.unchanged)
    staged.absent = {table.file.delivery_id: table.absent for table in warned}
    staged.ignored = {table.file.delivery_id: names for table in tables if (names := table.ignored())}
    return staged


def _summary(db: StagingConnection, staged: Staged, key: Types) -> KeySummary:
    """Equal keys have equal hashes. NumPy sorts very many of those sooner than DuckDB counts them."""
    hashes, (first, kind) = f"hash({sql.names(key)})", next(iter(key.items()))
    are_unique, bounded = f"count(DISTINCT {hashes}) = count(*)", sql.quote(first) if kind == "integer" else "NULL"
    if sum(staged.counts.values()) > MANY_ROWS:
        are_unique = str(db.are_distinct(f"SELECT {hashes} FROM {staged.rows}"))
    ((unique, low, high),) = db.rows(f"SELECT {are_unique}, min({bounded}), max({bounded}) FROM {staged.rows}")
    return KeySummary(unique, None if low is None else (low, high))


def is_terminated(file: File, tail: bytes) -> bool | None:
    """Whether a file stops at a line end, by its last bytes. None for a format whose reader notices a cut by itself."""
    reading = file.reading
    if not tail or reading.reader or reading.layout or reading.record_length:
        return None
    if _is_json(file, suffix := format_suffix(file.path, file.name)) or suffix in (*_PARQUET, *_WORKBOOK):
        return None
    encoding = codec(file, file.path)
    ends = tuple(end.encode(encoding) for end in "\n\r" + NL * is_ebcdic(encoding))
    padding = (b"\0", "\x1a".encode(encoding))  # of a tape's last block, and the end of a file in DOS
    return bool(re.search(b"(%s)(%s)*\\Z" % tuple(b"|".join(map(re.escape, own)) for own in (ends, padding)), tail))


def line_of(local: LocalDuckDB, file: File, row: int) -> int:
    """The physical line on which a `_row` starts."""
    with StagingConnection(local) as db:
        table = open_table(db, file)
        if file.reading.skips_rows:
            ((row,),) = db.rows(f"SELECT _record FROM {ValidatingReader([table], {}).rows} WHERE _row = {row}")
        return table.line(row)


def _batches(tables: Iterable[FileTable]) -> Iterator[list[FileTable]]:
    alike: dict[tuple[int, Hashable, bytes], list[FileTable]] = {}
    for table in tables:
        limit = LARGE_BATCH_BYTES if fast_pass.is_large(table) else BATCH_BYTES
        options = msgspec.json.encode(table.options.without_erasures())
        alike.setdefault((limit, table.layout(), options), []).append(table)
    for (limit, *_), group in alike.items():
        batch: list[FileTable] = []
        size = 0
        for table in group:
            if batch and size + table.size > limit:
                yield batch
                batch, size = [], 0
            batch.append(table)
            size += table.size
        yield batch


def _stage_with_checks(tables: Sequence[FileTable], types: Types) -> Staged:
    """Stage tables, unless they show signs of damage or hold totals. A total is often a bad row too: name the total."""
    for table in tables:
        if not table.options.is_trusted:
            table.verify()
    try:
        staged = stage_batch(tables, types)
    except RefusedFile as refusal:
        with suppress(ReadError):
            refused = next(table for table in tables if table.file.name == refusal.file_name)
            if labelled := totals.labelled_records(refused, types):
                totals.refuse_totals(labelled)
        raise
    for table in tables:
        if not table.options.is_trusted:
            table.verify_records()
    for table, column in unfilled_columns(tables, types, staged):
        if not table.may_be_absent(column):
            raise lacks_fields(table.file, column, table.computed[column], table.names)
        table.absent.append(column)
    totals.check_trailers(tables, staged)
    suspects = totals.deliveries_with_labels(tables[0], types, staged.rows)
    for table in tables:
        if (number := table.file.delivery_id) in suspects or totals.rejects_may_be_totals(table, staged):
            if labelled := totals.labelled_records(table, types):
                totals.refuse_totals(labelled)
                # That row is no total. But it may be one in the next dump, which must then be read whole.
                staged.outlines.pop(number, None)
                staged.plain_rows.pop(number, None)
            table.db.drop_temporary()
    return staged


def unfilled_columns(tables: Sequence[FileTable], types: Types, staged: Staged) -> Iterator[tuple[FileTable, str]]:
    """The computed columns that are empty in all rows of a table, and that read a field which no record has."""
    first, by_id = tables[0], {table.file.delivery_id: table for table in tables}
    doubtful = (column for column, computed in first.computed.items() if computed.doubtful_fields)
    columns = [column for column in doubtful if column in types and not first.options.fields[column].optional]
    if not columns or first.options.is_trusted or "" in first.options.unchanged:
        return
    tests = (f"count(nullif({sql.quote(column)}, {first.parser(column).default()})) = 0" for column in columns)
    for number, *are_empty in first.db.rows(f"SELECT _delivery_id, {sql.listed(tests)} FROM {staged.rows} GROUP BY 1"):
        table, records = by_id[number], None
        for column in () if table.options.erased_rows else compress(columns, are_empty):
            inputs = table.computed[column].inputs
            if not any(field.is_absent for field in inputs):  # only the JSON text in its cells can tell
                records = records or ValidatingReader([table], {}).records
                found = sql.all_of(f"count(try({field.json_type})) > 0" for field in inputs if field.inside)
                if table.db.rows(f"SELECT {found} FROM {records}") == [(True,)]:
                    continue
            yield table, column


def stage_batch(tables: Sequence[FileTable], types: Types) -> Staged:
    """Stage tables of one layout, without the checks that need a whole file."""
    first, trailer = tables[0], tables[0].options.trailer
    if not (staged := fast_pass.stage(tables, types)):
        try:
            reader = ValidatingReader(tables, types)
            staged = reader.stage()
            staged.trailers = list(totals.trailer_figures(reader, trailer)) if trailer else []
        except ReadError as error:
            raise first.file.refused(f"it cannot be read with the source's settings: {error}") from None
        first.db.drop_temporary()
    return staged


# Opening a file

# How other kinds of file begin, what they are, and the remedy.
_SIGNATURES = {
    rb"\x1f\x8b\x08": "compressed with gzip. Add .gz to its name",
    rb"PK\x03\x04.*(xl/|\[Content_Types)": "an xlsx workbook. End its name in .xlsx",
    rb"PK\x03\x04": "a zip archive. Add .zip to its name",
    rb"PAR1.*\x00": "a Parquet file. End its name in .parquet",
    rb"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password. Save it as xlsx or CSV, with no password",
    rb"BZh\d1AY&SY": "compressed with bzip2. Add .bz2 to its name",
    rb"\xfd7zXZ\x00": "compressed with xz. Add .xz to its name",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Add .zst to its name",
    rb"7z\xbc\xaf": "a 7z archive. Unpack it",
    rb"%PDF-": "a PDF document. Export the table as CSV",
    rb"Obj\x01": "an Avro file. Export the table as Parquet or CSV",
    rb"SQLite format 3\x00": "a SQLite database. Read it through a `connection`",
    rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)": "HTML or XML. Export the table as CSV, or name a `reader`",
}


def open_table(db: StagingConnection, file: File) -> FileTable:
    """Open a file in the format that its name gives."""
    try:
        format, path = format_of(file), file.path
        if is_packed(file.name):
            with (path := db.fresh_path()).open("wb") as copy:
                copy.writelines(unpacked(file.path, file.name, limited=not file.reading.is_trusted))
        if not path.stat().st_size:
            if format.is_text and _PART.fullmatch(file.name):
                return EmptyTable(db, file, path)
            raise empty_file(file)
        if file.reading.reader:
            return format.open(db, file, path)
        has_header = file.reading.header and file.reading.fields and format.has_header
        if not has_header and not file.reading.is_trusted:
            _refuse_other_format(file, path, format)  # no missing header would give it away
        try:
            return format.open(db, file, path)
        except RefusedFile:
            _refuse_other_format(file, path, format)
            if format.is_text:
                refuse_mislabelled_utf8(file, path)
            raise
    except OSError as error:
        raise file.refused(f"it cannot be read: {error.strerror or error}.") from None


def format_of(file: File) -> type[FileTable]:
    if file.reading.layout == "debezium":
        from starvault.sources.files.debezium import DebeziumTable

        return DebeziumTable
    if file.reading.reader:
        from starvault.sources.files.custom_reader import ReaderTable

        return ReaderTable
    if any(field.at for field in file.reading.fields.values()):
        from starvault.sources.files.fixed_width import FixedWidthTable

        return FixedWidthTable
    if (suffix := format_suffix(file.path, file.name)) in _WORKBOOK:
        from starvault.sources.files.workbook import WorkbookTable

        return WorkbookTable
    if suffix in ("xls", "xlsb", "ods", "numbers"):
        raise file.refused(f"a .{suffix} workbook cannot be read. Save it as xlsx or CSV.")
    if suffix in _PARQUET:
        from starvault.sources.files.parquet import ParquetTable

        return ParquetTable
    if _is_json(file, suffix):
        from starvault.sources.files.jsonlines import JsonLinesTable

        return JsonLinesTable
    return CsvTable


def _is_json(file: File, suffix: str) -> bool:
    return suffix in _JSON or bool(file.reading.records and suffix not in ("csv", "tsv"))


def _refuse_other_format(file: File, path: Path, format: type[FileTable]) -> None:
    with path.open("rb") as stream:
        start = stream.read(2**16)
    kind = next((kind for signature, kind in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)
    if kind and not (format.signature and start.startswith(format.signature)):
        raise file.refused(f"it is not what its name says, but {kind}.") from None

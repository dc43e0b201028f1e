"""Opens a file as the table that its name says it is."""

import re
from pathlib import Path

from starvault.errors import RefusedFile
from starvault.sources.files import header, text
from starvault.sources.files.delimited import Delimited
from starvault.sources.files.desk import StagingConnection
from starvault.sources.files.jsonlines import JsonLines
from starvault.sources.files.parquet import Parquet
from starvault.sources.files.staged import File
from starvault.sources.files.table import Table

# How other kinds of file begin, what they are, and the remedy.
_SIGNATURES = {
    rb"\x1f\x8b\x08": "compressed with gzip. Add .gz to its name",
    rb"PK\x03\x04.*(xl/|\[Content_Types)": "an xlsx workbook. End its name in .xlsx",
    rb"PK\x03\x04": "a zip archive. Unpack it",
    rb"PAR1.*\x00": "a Parquet file. End its name in .parquet",
    rb"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password. Save it as xlsx or CSV, with no password",
    rb"BZh\d1AY&SY": "compressed with bzip2. Unpack it",
    rb"\xfd7zXZ\x00": "compressed with xz. Unpack it",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it",
    rb"7z\xbc\xaf": "a 7z archive. Unpack it",
    rb"%PDF-": "a PDF document. Export the table as CSV",
    rb"Obj\x01": "an Avro file. Export the table as Parquet or CSV",
    rb"SQLite format 3\x00": "a SQLite database. Read it through a `connection`",
    rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)": "HTML or XML. Export the table as CSV",
}


def _format(file: File) -> type[Table]:
    suffix = file.name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix in ("xlsx", "xlsm"):
        from starvault.sources.files.workbook import Workbook

        return Workbook
    if suffix in ("xls", "xlsb", "ods", "numbers"):
        raise file.refused(f"a .{suffix} workbook cannot be read. Save it as xlsx or CSV.")
    if suffix in ("parquet", "pq"):
        return Parquet
    return JsonLines if suffix in ("jsonl", "ndjson", "json") else Delimited


def _refuse_other_format(file: File, path: Path, format: type[Table]) -> None:
    with path.open("rb") as stream:
        start = stream.read(2**16)
    kind = next((kind for signature, kind in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)
    if kind and not (format.signature and start.startswith(format.signature)):
        raise file.refused(f"it is not what its name says, but {kind}.") from None


def open_table(desk: StagingConnection, file: File) -> Table:
    format, path = _format(file), file.path
    try:
        if text.is_gzipped(file.name):
            path = text.unpack(file, desk.fresh_path(), text=format.is_text)
        if not path.stat().st_size:
            raise header.empty(file)
        if not (file.reading.header and file.reading.fields) and not file.reading.is_vouched:
            _refuse_other_format(file, path, format)  # no missing header would give it away
        try:
            return format(desk, file, path)
        except RefusedFile:
            _refuse_other_format(file, path, format)
            if format.is_text:
                text.refuse_utf8(file, path)
            raise
    except OSError as error:
        raise file.refused(f"it cannot be read: {error.strerror or error}.") from None

"""Opens a file as the table that its name says it is."""

from starvault.intake.files import header, text
from starvault.intake.files.delimited import Delimited
from starvault.intake.files.desk import Desk
from starvault.intake.files.jsonlines import JsonLines
from starvault.intake.files.parquet import Parquet
from starvault.intake.files.staged import File
from starvault.intake.files.table import Table


def _format(file: File) -> type[Table]:
    suffix = file.name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix in ("xlsx", "xlsm"):
        from starvault.intake.files.workbook import Workbook

        return Workbook
    if suffix in ("xls", "xlsb", "ods", "numbers"):
        raise file.refused(f"a .{suffix} workbook cannot be read. Save it as xlsx or CSV.")
    if suffix in ("parquet", "pq"):
        return Parquet
    return JsonLines if suffix in ("jsonl", "ndjson", "json") else Delimited


def open_table(desk: Desk, file: File) -> Table:
    format, path = _format(file), file.path
    try:
        if text.is_gzipped(file.name):
            path = text.unpack(file, desk.fresh_path(), text=format.is_text)
        if not path.stat().st_size:
            raise header.empty(file)
        return format(desk, file, path)
    except OSError as error:
        raise file.refused(f"it cannot be read: {error.strerror or error}.") from None

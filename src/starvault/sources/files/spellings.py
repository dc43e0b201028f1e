"""Reads a file in the `decimal` or `format` that another delivery shows, and refuses it if that changes a value."""

from collections.abc import Mapping

from msgspec.structs import replace

from starvault.engines.local import LocalDuckDB
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.file import File
from starvault.sources.files.staging import open_table
from starvault.sources.files.table import FileTable
from starvault.sources.files.validation import CURRENCY, TWO_CURRENCIES, ValidatingReader, quoted


def refuse_other_spelling(local: LocalDuckDB, file: File, earlier: Mapping[str, str]) -> None:
    """Refuse a file if a cell would have another value in the `decimal` or `format` of an earlier delivery."""
    if file.reading.is_trusted:
        return
    with StagingConnection(local) as db:
        table = open_table(db, file)
        for column, setting in earlier.items():
            if column.endswith(CURRENCY):
                problem = (
                    f"{column.removesuffix(CURRENCY)} has another currency sign than the {setting} of another delivery."
                )
                raise file.refused(f"{problem} {TWO_CURRENCIES}")
            if both := _both_readings(db, table, column, setting):
                _refuse_disputed(table, column, setting, both, "as this file's other values are written")


def refuse_assumed_point(local: LocalDuckDB, file: File, column: str, later: File) -> None:
    """Refuse a file whose 1.234 has decimals by its kind alone, as a `later` file of such a kind has decimal commas."""
    if file.reading.is_trusted:
        return
    with StagingConnection(local) as db:
        table = open_table(db, file)
        if not (table.point_is_decimal and open_table(db, later).point_is_decimal):
            return
        both = _both_readings(db, table, column, ",")
        if both and not db.rows(f"SELECT 1 FROM {both} WHERE other IS NULL LIMIT 1"):  # a 2.5 would settle it
            _refuse_disputed(table, column, ",", both, "with a decimal point")


def _both_readings(db: StagingConnection, table: FileTable, column: str, setting: str) -> str | None:
    """A relation of each good value's `_record` and `text`, its `own` value, and the `other` that the setting gives."""
    if not table.has(column) or (parser := table.parser(column)).declared:
        return None
    if setting not in [format.setting for format in parser.formats()]:  # the column has been retyped
        return None
    fields = table.file.reading.fields | {column: replace(parser.field, **{parser.setting: setting})}
    with_setting = open_table(db, replace(table.file, reading=replace(table.file.reading, fields=fields)))
    own, other = (ValidatingReader([version], {column: parser.kind}) for version in (table, with_setting))
    return f"""(
        SELECT _record, {table.cell(column)} AS text, own.v0 AS own, other.v0 AS other FROM {own.records}
        JOIN ({own.typed(own.rows)}) own USING (_record) JOIN ({other.typed(other.rows)}) other USING (_record)
        WHERE own._bad IS NULL AND own.v0 IS NOT NULL)"""


def _refuse_disputed(table: FileTable, column: str, setting: str, readings: str, own_way: str) -> None:
    name = table.parser(column).setting
    for record, text in table.db.rows(f"SELECT _record, text FROM {readings} WHERE own <> other ORDER BY 1 LIMIT 1"):
        problem = f"{column} {quoted(table.as_written(text))} can be read two ways"
        ways = f'with the `{name}` "{setting}" of another delivery, or {own_way}'
        remedy = f"Correct the file, or set the column's `{name}`."
        raise table.file.refused(f"{problem}: {ways}. {remedy}", table.line(record))

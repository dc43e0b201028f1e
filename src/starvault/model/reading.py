"""Validates how a source's files are to be read, and gives the `ReadOptions` of its next file."""

import re
from collections.abc import Collection, Iterable

import duckdb
from msgspec.structs import replace

from starvault import sql
from starvault.model import debezium, settings, types
from starvault.model.computed import parse_formula
from starvault.model.derivation import Source
from starvault.model.document import YamlPath
from starvault.model.expressions import empty_duckdb
from starvault.model.functions import Modules
from starvault.model.read_options import EPOCH_UNITS, MAX_ROW_LENGTH, Field, ReadOptions
from starvault.model.settings import as_tuple
from starvault.model.sources import declared_columns, typed_default

_OF_CSV = ("separator", "escape", "short_rows")


def build_reading(source: Source, references: Collection[str], modules: Modules, place: YamlPath) -> ReadOptions:
    """How to read the source's next file, given the columns of it that refer to keys."""
    given, fields = source.settings, {}
    columns = declared_columns(given, place)
    _check_source(given, columns, modules, place)
    for name, column in columns.items():
        kind = source.origin.columns[name]
        _check_column(given, column, kind, place / "columns" / name)
        default = typed_default(column.default, kind, place / "columns" / name)
        fields[name] = Field(
            type=kind,
            headers=as_tuple(column.header),
            computed=column.from_,
            at=None if column.at is None else _characters(column.at, given, place / "columns" / name / "at"),
            implied_decimals=column.implied_decimals,
            format=column.format,
            decimal=column.decimal or given.decimal,
            years_from=column.years_from or given.years_from,
            optional=column.optional,
            default=None if default is None else str(types.coerce(default, "text")),
            trim=kind == "text" and (name in source.key or name in references),
        )
    return ReadOptions(
        fields=fields,
        key=source.key,
        max_rejects=given.max_rejects,
        encoding=given.encoding,
        header=given.header,
        separator=given.separator,
        escape=given.escape,
        short_rows=given.short_rows,
        record_length=given.record_length,
        records=given.records,
        reader=given.reader,
        layout=given.layout,
        sheet=given.sheet,
        is_feed=source.mode == "changes" and not given.connection,
        unchanged=source.unchanged,
        never_unchanged=tuple(name for name in fields if name not in source.carried) if source.unchanged else (),
        nulls=as_tuple(given.nulls),
        skip_when=given.skip_when,
        trailer=given.trailer,
        timezone=given.timezone,
    )


def _refuse_settings(section: settings.Section, names: Iterable[str], reason: str, place: YamlPath) -> None:
    for name in names:
        if getattr(section, name) != getattr(type(section)(), name):
            raise (place / name.rstrip("_")).error(f"{reason}. Remove it.")


def _check_source(
    given: settings.Source, columns: dict[str, settings.Column], modules: Modules, place: YamlPath
) -> None:
    if not given.files:
        of_files = ("escape", "short_rows", "record_length", "records", "reader")
        _refuse_settings(given, of_files, "it applies only to a source with `files`", place)
        return
    if any(column.at is not None for column in columns.values()):
        reason = "it does not apply to a fixed-width file, whose columns have `at`"
        _refuse_settings(given, ("separator", "escape", "sheet", "records", "reader", "layout"), reason, place)
        _check_fixed_width(given, columns, place / "columns")
    else:
        _refuse_settings(
            given, ["record_length"], "it applies only to fixed-width files, whose columns have `at`", place
        )
    if given.reader is not None:
        names = (*_OF_CSV, "sheet", "header", "encoding", "records", "layout")
        _refuse_settings(given, names, "it does not apply, as the `reader` gets the file's bytes", place)
        if not callable(modules.find(given.reader, place / "reader")):
            raise (place / "reader").error(f"`{given.reader}` is no function. Name one that takes a binary file.")
    if given.records is not None:
        _refuse_settings(given, (*_OF_CSV, "sheet", "header"), "it does not apply to JSON, which has `records`", place)
        if not re.fullmatch(r"[^.$\[\]][^.\[\]]*(\.[^.\[\]]+)*", given.records):
            raise (place / "records").error("write the names that lead to the array, such as data.items.")
    if given.escape is not None and (
        not re.fullmatch(r"[^\w\s]", given.escape) or given.escape in (given.separator or ",;|")
    ):
        raise (place / "escape").error('write one character that is no letter, space or separator, such as "\\\\".')
    if (given.record_length or 0) > MAX_ROW_LENGTH:
        raise (place / "record_length").error(f"it is above the limit of {MAX_ROW_LENGTH:,}. Correct it.")


def _check_fixed_width(given: settings.Source, columns: dict[str, settings.Column], place: YamlPath) -> None:
    placed = {name.casefold(): name for name, column in columns.items() if column.at is not None}
    has_folders = any("/" in glob for glob in as_tuple(given.files))  # a Hive folder may give any name
    for name, column in columns.items():
        if column.at is not None:
            _refuse_settings(column, ("from_", "header"), "it does not apply to a column that has `at`", place / name)
        elif column.from_ is None:
            raise (place / name).error("in a fixed-width file, every column needs `at` or `from`. Add one of them.")
        elif not has_folders:
            for field, *_ in parse_formula(column.from_, place / name / "from").paths:
                if field.casefold() not in placed:
                    raise (place / name / "from").unknown("`at` column", field, placed.values())
    for name, column in columns.items():
        if not column.from_ or column.implied_decimals or column.type.casefold() in ("text", "boolean"):
            continue
        for field, *_ in parse_formula(column.from_, place / name / "from").paths:
            if (read := placed.get(field.casefold())) and (places := columns[read].implied_decimals):
                raise (place / name / "from").error(
                    f"it reads the digits of {read} without their implied point. Give {name} `implied_decimals:"
                    f" {places}` and compute whole numbers, or compute it in the dimension or the fact."
                )


def _check_column(given: settings.Source, column: settings.Column, kind: str, place: YamlPath) -> None:
    if not given.files:
        _refuse_settings(column, ("from_", "at", "implied_decimals"), "it applies only to a source with `files`", place)
        if column.format in EPOCH_UNITS:
            _refuse_settings(column, ["format"], "it applies only to a source with `files`", place)
    if column.from_ is not None:
        _refuse_settings(column, ["header"], "it does not apply to a column that has `from`", place)
        formula = parse_formula(column.from_, place / "from")
        if _fails(f"DESCRIBE SELECT try({formula.over(['field'] * len(formula.paths))}) FROM (SELECT '' AS field)"):
            raise (place / "from").error(f"`{column.from_}` is not deterministic, or calls error(). Leave that out.")
        if given.layout and column.format == debezium.BASE64 and not formula.is_path:
            raise (place / "format").error(
                "an expression gets base64 as it is. Declare the field as a column, and compute in the mart."
            )
    if column.implied_decimals:
        _, scale = types.digits(kind) or (0, 38 if kind == "float" else 0)
        if scale < column.implied_decimals:
            problem = f"the type {kind} cannot hold {column.implied_decimals} decimals."
            raise (place / "implied_decimals").error(f'{problem} Use one like "decimal(18,{column.implied_decimals})".')
    if column.format is not None and not (given.layout and column.format == debezium.BASE64):
        _check_format(column.format, kind, place / "format")


def _check_format(format: str, kind: str, place: YamlPath) -> None:
    if kind not in ("date", "timestamp"):
        raise place.error(f"it applies to dates and timestamps, not to {kind}. Remove it.")
    if format not in EPOCH_UNITS and ("%" not in format or _fails(f"SELECT try_strptime('', {sql.string(format)})")):
        remedy = f'Write a strptime format such as "%d/%m/%Y", or one of {", ".join(EPOCH_UNITS)}.'
        raise place.error(f"`{format}` is no format. {remedy}")


def _fails(statement: str) -> bool:
    try:
        empty_duckdb().execute(statement).fetchall()
    except duckdb.Error:
        return True
    return False


def _characters(at: str | int, given: settings.Source, place: YamlPath) -> tuple[int, int]:
    """The first and the last character that an `at` names."""
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", str(at))
    first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 1 <= first <= last:
        raise place.error("write the first and the last character, counted from 1, such as 21-32.")
    if last > (length := given.record_length or MAX_ROW_LENGTH):
        limit = "the `record_length`" if given.record_length else "the limit"
        raise place.error(f"it ends after character {length:,}, which is {limit}. Correct it.")
    return first, last


def for_dumps(reading: ReadOptions, source: Source) -> ReadOptions:
    """How a feed's full dumps are read. They may lack its control columns."""
    control = [name for name in source.control if name not in source.key]
    control += [name for name in reading.fields if name in debezium.COLUMNS and name not in control]
    of_events = (debezium.BASE64, *EPOCH_UNITS) if reading.layout else ()  # formats that only Debezium writes
    fields = {
        name: replace(
            field,
            optional=field.optional or name in control,
            format=None if field.format in of_events else field.format,
        )
        for name, field in reading.fields.items()
    }
    return replace(
        reading,
        fields=fields,
        layout=None,
        is_feed=False,
        is_feeds_dump=True,
        unchanged=(),
        never_unchanged=(),
        omissible=tuple(control),
    )


def for_frames(reading: ReadOptions) -> ReadOptions:
    """How a data frame is read, which `deliver` has saved as Parquet. It has a column for each of the source's."""
    fields = {
        name: replace(field, computed=None, at=None, implied_decimals=0) for name, field in reading.fields.items()
    }
    return replace(
        reading,
        fields=fields,
        encoding="utf-8",
        header=True,
        record_length=None,
        records=None,
        reader=None,
        layout=None,
        trailer=None,
    )

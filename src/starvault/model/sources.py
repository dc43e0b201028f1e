"""Validates a source, and lays out its journal."""

import codecs
from collections.abc import Collection

from starvault.model import settings, types
from starvault.model.design import Origin, Source
from starvault.model.document import Place
from starvault.model.expressions import Namespace
from starvault.model.naming import check_names, columns_of
from starvault.model.reading import Field, Reading
from starvault.model.settings import as_tuple
from starvault.model.table import Table
from starvault.model.types import Types

LINEAGE = {"_delivery_id": "integer", "_row": "integer"}
JOURNAL = {"_valid_from": "timestamp", "_op": "text", **LINEAGE, "_valid_to": "timestamp", "_as_of": "timestamp"}
BY_MODE = {"snapshot": {"_next_as_of": "timestamp"}, "changes": {}, "append": {}}


def declared_columns(asked: settings.Source, place: Place) -> dict[str, settings.Column]:
    declared = {}
    for name, column in (dict.fromkeys(asked.columns) if isinstance(asked.columns, list) else asked.columns).items():
        if column is None:
            raise (place / "columns" / name).error(
                'it needs a type, such as `name: text`. Inside { }, write a decimal in quotes: "decimal(12,2)".'
            )
        declared[name] = settings.Column(type=column) if isinstance(column, str) else column
    return declared


def declared_type(spelling: str, place: Place) -> str:
    if kind := types.parse(spelling):
        return kind
    if spelling.lower().startswith("decimal"):
        raise place.error('write a decimal with up to 38 digits and its scale, in quotes: "decimal(12,2)".')
    raise place.unknown("type", spelling, [*types.SIMPLE, "decimal(p,s)"])


def typed_default(default: object, kind: str, place: Place) -> object:
    try:
        return types.coerce(default, kind)
    except ValueError:
        raise (place / "default").error(f"the type {kind} cannot hold `{default}`. Change one of them.") from None


def check_zone(zone: str, place: Place) -> None:
    if zone != "UTC":
        import zoneinfo

        try:
            zoneinfo.ZoneInfo(zone)
        except (KeyError, ValueError, OSError):
            raise place.unknown("time zone", zone, zoneinfo.available_timezones()) from None


def build_source(name: str, asked: settings.Source, kept: Types, place: Place) -> Source:
    declared = declared_columns(asked, place)
    check_names(declared, place / "columns")
    columns = {name: declared_type(column.type, place / "columns" / name) for name, column in declared.items()}
    key = columns_of(asked.key, columns, place / "key")
    _check(asked, columns, place)
    deleted_when = (
        Namespace(columns).condition(asked.deleted_when, place / "deleted_when") if asked.deleted_when else None
    )
    control = (asked.effective_at, *as_tuple(asked.version), *(deleted_when.inputs if deleted_when else ()))
    named = {column.casefold() for column in columns}
    stored = columns | {column: kind for column, kind in kept.items() if column.casefold() not in named}
    key_types = {column: columns[column] for column in key}
    identity = {"snapshot": (*key, "_as_of"), "changes": (*key, *LINEAGE), "append": key or tuple(LINEAGE)}[asked.mode]
    table = Table("history", name, stored | JOURNAL | BY_MODE[asked.mode], identity, indexes=(("_as_of",),))
    aside = (
        Table("history", f"_{name}_rejected", key_types | {"_as_of": "timestamp"}, (*key, "_as_of"))
        if asked.mode == "snapshot"
        else Table("history", f"_{name}_repeats", key_types | LINEAGE | {"_as_of": "timestamp"}, (*key, *LINEAGE))
    )
    return Source(
        name=name,
        table=table,
        definition={
            "mode": asked.mode,
            "key": str(key),
            "effective_at": str(asked.effective_at),
            "version": str(asked.version),
            "deleted_when": str(deleted_when and deleted_when.sql),
            **{f"column {column}": "" for column in columns},
        },
        description=asked.description,
        settings=asked,
        origin=Origin(
            table=table,
            key=key or tuple(LINEAGE),
            columns=columns,
            start="_valid_from",
            end="_valid_to",
            holds="_op <> 'D' AND _valid_from < _valid_to",
        ),
        key=key,
        control=tuple(dict.fromkeys(column for column in control if column)),
        deleted_when=deleted_when,
        stored=stored,
        aside=aside,
        erased=Table("history", f"_{name}_erased", key_types, key),
    )


def _check(asked: settings.Source, columns: Types, place: Place) -> None:
    if bool(asked.files) == bool(asked.connection):
        raise place.error("a source needs either `files` or `connection`.")
    if not columns:
        raise place.error("`columns` is missing. List them with their types.")
    if not asked.key and asked.mode != "append":
        raise place.error(f"a {asked.mode} source needs a `key`. Name the columns that identify a row.")
    if asked.deleted_when and asked.mode != "changes":
        raise (place / "deleted_when").error("it applies to `mode: changes`. To drop rows of a dump, use `where`.")
    for setting in ("version", "effective_at", "tenant"):
        columns_of(getattr(asked, setting), columns, place / setting)
    if asked.effective_at and columns[asked.effective_at] not in ("date", "timestamp"):
        raise (place / "effective_at").error(f"`{asked.effective_at}` must be a date or a timestamp.")
    if asked.as_of not in (None, "modified"):
        try:
            types.coerce(asked.as_of, "timestamp")
        except ValueError:
            raise (place / "as_of").error("write a date such as 2026-01-31, or `modified`.") from None
    try:
        codecs.lookup(asked.encoding)
    except LookupError:
        raise (place / "encoding").error(f"`{asked.encoding}` is unknown. Try utf-8, utf-16 or cp1252.") from None
    check_zone(asked.timezone, place / "timezone")
    cells = Namespace(dict.fromkeys(columns, "text"))
    if asked.skip_when:
        cells.condition(asked.skip_when, place / "skip_when")
    if asked.trailer:
        cells.condition(asked.trailer.when, place / "trailer" / "when")
        columns_of(list(asked.trailer.sums), columns, place / "trailer" / "sums")
        for text in (*as_tuple(asked.trailer.rows), *asked.trailer.sums.values()):
            cells.expression(text, place / "trailer")


def build_reading(source: Source, references: Collection[str], place: Place) -> Reading:
    """How to read the source's next file, given the columns of it that refer to keys."""
    asked, fields = source.settings, {}
    for name, column in declared_columns(asked, place).items():
        kind = source.origin.columns[name]
        default = typed_default(column.default, kind, place / "columns" / name)
        fields[name] = Field(
            type=kind,
            headers=as_tuple(column.header),
            format=column.format,
            decimal=column.decimal or asked.decimal,
            years_from=column.years_from or asked.years_from,
            optional=column.optional,
            default=None if default is None else str(types.coerce(default, "text")),
            trim=kind == "text" and (name in source.key or name in references),
        )
    return Reading(
        fields=fields,
        key=source.key,
        max_rejects=asked.max_rejects,
        encoding=asked.encoding,
        header=asked.header,
        separator=asked.separator,
        sheet=asked.sheet,
        nulls=as_tuple(asked.nulls),
        skip_when=asked.skip_when,
        trailer=asked.trailer,
        timezone=asked.timezone,
    )

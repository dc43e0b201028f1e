"""Validates a source, and lays out its journal."""

import codecs
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from starvault import sql
from starvault.model import debezium, settings, types
from starvault.model.derivation import UNCHANGED, Expression, Origin, Source, unchanged_texts
from starvault.model.document import YamlPath
from starvault.model.expressions import Namespace, canonical
from starvault.model.settings import as_tuple
from starvault.model.table import Table, columns_of
from starvault.model.types import Types

LINEAGE = {"_delivery_id": "integer", "_row": "integer"}
AS_OF = {"_as_of": "timestamp"}
JOURNAL = {"_valid_from": "timestamp", "_op": "text", **LINEAGE, "_valid_to": "timestamp", **AS_OF}
BY_MODE = {"snapshot": {"_next_as_of": "timestamp"}, "changes": {}, "append": {}, "intervals": {}}
HOLDS = "_op <> 'D' AND _valid_from < _valid_to"  # the journal rows that are states
MIXED = {"_event": "integer"}  # tells a key's rows of one delivery apart, where dumps and changes share a journal
_NEEDS_MODE = {"dumps": "changes", "unchanged": "changes", "complete_for": "snapshot"}
_NEEDS_MODE |= dict.fromkeys(("valid_from", "valid_to", "inclusive"), "intervals")


def declared_columns(given: settings.Source, place: YamlPath) -> dict[str, settings.Column]:
    declared = {}
    for name, column in settings.columns_by_name(given).items():
        if not (column and column.type):
            raise (place / "columns" / name).error(
                'it needs a type, such as `name: text`. Inside { }, write a decimal in quotes: "decimal(12,2)".'
            )
        declared[name] = column
    return declared


def declared_type(spelling: str, place: YamlPath) -> str:
    if kind := types.parse(spelling):
        return kind
    if spelling.lower().startswith("decimal"):
        raise place.error('write a decimal with up to 38 digits and its scale, in quotes: "decimal(12,2)".')
    raise place.unknown("type", spelling, [*types.SIMPLE, "decimal(p,s)"])


def typed_default(default: object, kind: str, place: YamlPath) -> object:
    try:
        return types.coerce(default, kind)
    except ValueError:
        raise (place / "default").error(f"the type {kind} cannot hold `{default}`. Change one of them.") from None


def check_zone(zone: str, place: YamlPath) -> None:
    if zone != "UTC":
        import zoneinfo

        try:
            zoneinfo.ZoneInfo(zone)
        except (KeyError, ValueError, OSError):
            raise place.unknown("time zone", zone, zoneinfo.available_timezones()) from None


class Control(Struct, frozen=True, omit_defaults=True):
    """A source's control columns."""

    effective_at: str | None = None
    business_dates: bool = False
    version: tuple[str, ...] = ()
    deleted_when: str | None = None

    @classmethod
    def of(cls, source: settings.Source) -> "Control":
        return cls(source.effective_at, source.business_dates, as_tuple(source.version), source.deleted_when)


def build_source(name: str, given: settings.Source, kept: Types, place: YamlPath) -> Source:
    """`kept` holds the columns that its history has from earlier models, and `MIXED` if its journal needs those."""
    if given.layout:
        given = debezium.expanded(given, place)
    declared = declared_columns(given, place)
    columns = {name: declared_type(column.type, place / "columns" / name) for name, column in declared.items()}
    key = columns_of(given.key, columns, place / "key")
    _check(given, columns, place)
    mode = str(given.mode)
    condition = given.deleted_when
    deleted_when = Namespace(columns).condition(condition, place / "deleted_when") if condition else None
    taken = {column.casefold() for column in (*columns, *MIXED)}
    needs_eras = MIXED.keys() <= kept.keys() and mode != "append"
    if needs_eras and (given.dumps or given.complete_for or mode == "intervals"):
        raise place.error(
            "its history has deliveries of another mode or origin, which `dumps`, `complete_for` and `mode: intervals`"
            " cannot continue. Add a new source, and join the two in a `union`."
        )
    stored = columns | {column: kind for column, kind in kept.items() if column.casefold() not in taken}
    stored |= {UNCHANGED: "text"} if needs_eras or (mode == "changes" and given.files) else {}
    key_types = {column: columns[column] for column in key}
    within_key = {"snapshot": ("_as_of",), "changes": tuple(LINEAGE), "intervals": ("_valid_from",)}.get(mode, ())
    system, identity = JOURNAL | BY_MODE[mode], (*key, *within_key) or tuple(LINEAGE)
    if needs_eras:
        system, identity = JOURNAL | BY_MODE["snapshot"] | MIXED, (*key, "_delivery_id", *MIXED)
    table = Table("history", name, stored | system, identity, indexes=(("_as_of",),))
    copied = key_types if given.mode == "append" else stored | {"_is_deletion": "boolean"}
    times = [name for name in (given.effective_at, given.valid_from, given.valid_to) if name]
    hidden = [name for name in columns if name.startswith("_")]  # those that a `layout` adds
    is_dated_by_day = given.inclusive or any(columns[name] == "date" for name in times)
    return Source(
        name=name,
        table=table,
        definition={
            "mode": mode,
            "key": ", ".join(key),
            "origin": "database" if given.connection else "files",
            "effective_at": given.effective_at or "",
            "timezone": given.timezone if is_dated_by_day else "UTC",
            "business_dates": str(given.business_dates).lower(),
            "version": ", ".join(as_tuple(given.version)),
            "deleted_when": canonical(deleted_when.sql) if deleted_when else "",
            "unchanged": sql.listed(map(sql.string, sorted(unchanged_texts(given)))),
            "dumps": ", ".join(as_tuple(given.dumps)),
            "complete_for": ", ".join(as_tuple(given.complete_for)),
            "valid_from": given.valid_from or "",
            "valid_to": given.valid_to or "",
            "inclusive": str(given.inclusive).lower(),
            **{f"column {name}": canonical(column.from_) if column.from_ else "" for name, column in declared.items()},
        },
        settings=given,
        origin=Origin(
            table=table,
            key=key or tuple(LINEAGE),
            columns=columns,
            start="_valid_from",
            end="_valid_to",
            holds=HOLDS,
        ),
        key=key,
        control=tuple(dict.fromkeys((*_control_columns(Control.of(given), deleted_when), *times, *hidden))),
        deleted_when=deleted_when,
        stored=stored,
        rejected_keys=Table("history", f"_{name}_rejected", key_types | AS_OF, (*key, "_as_of")),
        duplicates=Table("history", f"_{name}_repeats", copied | LINEAGE | AS_OF, (*key, *LINEAGE)),
        erased=Table("history", f"_{name}_erased", key_types, key),
    )


def build_union(name: str, given: settings.Source, members: Sequence[Source], place: YamlPath) -> Source:
    """A union as tables read it. It has its members' `timezone`, unless it names one."""
    plain = settings.Source(key=given.key, columns=given.columns, union=given.union, description=given.description)
    for setting in given.__struct_fields__:
        if getattr(given, setting) != getattr(plain, setting) and setting not in ("timezone", "renamed_from"):
            raise (place / setting).error("a union takes that from each of its members. Set it there.")
    for column, entry in declared_columns(given, place).items():
        if entry != settings.Column(type=entry.type, description=entry.description):
            raise (place / "columns" / column).error("give only its type. A member's `columns` say what gives it.")
    if len(kinds := {member.mode == "append" for member in members}) > 1:
        raise (place / "union").error("either all of its members are `append`, or none is. Make two unions.")
    zones = {member.settings.timezone for member in members}
    zone = zones.pop() if len(zones) == 1 and given.timezone == "UTC" else given.timezone
    mode = "append" if kinds == {True} else "changes"
    source = build_source(name, replace(plain, mode=mode, timezone=zone), {}, place)
    stored = source.stored | {"_source": "text"}
    identity = source.origin.key if mode == "append" else (*source.key, "_valid_from")
    table = Table("history", name, stored | JOURNAL, identity)
    origin = replace(source.origin, table=table, columns=stored)
    return replace(source, table=table, origin=origin, stored=stored, control=("_source",))


def _control_columns(control: Control, deleted_when: Expression | None) -> tuple[str, ...]:
    columns = (control.effective_at, *control.version, *(deleted_when.inputs if deleted_when else ()))
    return tuple(dict.fromkeys(column for column in columns if column))


def side_tables(source: Source) -> list[Table]:
    """Those that the source has beside its journal."""
    if is_mixed(source):
        return [source.rejected_keys, source.duplicates]
    if source.settings.dumps:
        return [source.rejected_keys, source.duplicates, as_dumped(source).table, as_fed(source).table]
    if source.settings.complete_for:
        return [source.rejected_keys, coverage_table(source)]
    return [source.rejected_keys if source.mode == "snapshot" else source.duplicates] if source.key else []


def coverage_table(source: Source) -> Table:
    """With `complete_for`: the values of those columns that each dump holds, as one text."""
    return Table("history", f"_{source.name}_coverage", {"_scope": "text"} | AS_OF, ("_scope", "_as_of"))


def as_dumped(source: Source) -> Source:
    """Of a feed with `dumps`: those alone, as a snapshot source with a journal of its own."""
    stored = {name: kind for name, kind in source.stored.items() if name != UNCHANGED}
    columns = stored | JOURNAL | BY_MODE["snapshot"]
    table = Table("history", f"_{source.name}_dumps", columns, (*source.key, "_as_of"), source.table.indexes)
    given = replace(source.settings, mode="snapshot", effective_at=None, business_dates=False, version=None)
    return replace(source, table=table, origin=replace(source.origin, table=table), settings=given, stored=stored)


def as_fed(source: Source) -> Source:
    """Of a feed with `dumps`: its events alone, in a journal in which `_place` gives their order."""
    columns = source.table.columns | {"_place": "integer"}
    table = dataclasses.replace(source.table, name=f"_{source.name}_events", columns=columns)
    given = replace(source.settings, parts=None)
    return replace(source, table=table, origin=replace(source.origin, table=table), settings=given)


def as_delivered(source: Source, *, is_dump: bool) -> Source:
    """The source to which a file belongs. A feed's dumps are told from each other, and not from its events."""
    return source if not source.settings.dumps else as_dumped(source) if is_dump else as_fed(source)


def is_mixed(source: Source) -> bool:
    """Whether its journal can hold the rows of both dumps and changes."""
    return MIXED.keys() <= source.table.columns.keys()


def with_rules(source: Source, mode: str, is_extraction: bool, control: Control) -> Source:
    """The source as it reads a delivery that has another mode or other control columns than today's.

    Appended rows continue a history of states as changes, and a history of events reads everything as appended.
    """
    todays = source.settings
    mode = "append" if source.mode == "append" else "changes" if mode == "append" else mode
    if (mode, is_extraction, control) == (source.mode, bool(todays.connection), Control.of(todays)):
        return source
    place = YamlPath(Path(f"an earlier model of {source.name}"), None)
    columns_of([name for name in (control.effective_at, *control.version) if name], source.stored, place)
    deleted_when = Namespace(source.stored).condition(control.deleted_when, place) if control.deleted_when else None
    columns = _control_columns(control, deleted_when)
    return replace(
        source,
        settings=replace(
            todays,
            mode=mode,
            connection=(todays.connection or "an earlier connection") if is_extraction else None,
            **asdict(control) | {"version": list(control.version)},
        ),
        origin=replace(source.origin, columns=source.origin.columns | {name: source.stored[name] for name in columns}),
        control=columns,
        deleted_when=deleted_when,
    )


def _check_intervals(given: settings.Source, place: YamlPath) -> None:
    if not (given.valid_from and given.valid_to) or given.valid_from == given.valid_to:
        raise place.error("`mode: intervals` needs `valid_from` and `valid_to`. Name a column for each.")
    if {given.valid_from, given.valid_to} & {*as_tuple(given.key)}:
        raise (place / "key").error("it names the thing whose history this is. Leave its start and end out.")
    for setting in ("effective_at", "version", "tenant"):
        if getattr(given, setting):
            raise (place / setting).error("it does not apply to `mode: intervals`, whose rows have their times.")


def _check(given: settings.Source, columns: Types, place: YamlPath) -> None:
    if bool(given.files) == bool(given.connection) and not given.union:
        raise place.error("a source needs either `files` or `connection`.")
    if not given.mode:
        raise place.error("`mode` is missing. Add it.")
    if not columns:
        raise place.error("`columns` is missing. List them with their types.")
    if not given.key and given.mode != "append":
        kind = "union" if given.union else f"{given.mode} source"
        raise place.error(f"a {kind} needs a `key`. Name the columns that identify a row.")
    if given.deleted_when and given.mode not in ("changes", "intervals"):
        raise (place / "deleted_when").error("it applies to `mode: changes`. To drop rows of a dump, use `where`.")
    for setting, mode in _NEEDS_MODE.items():
        if getattr(given, setting) and given.mode != mode:
            raise (place / setting).error(f"it applies to `mode: {mode}`. Remove it, or change the mode.")
    for setting in ("dumps", "unchanged", "complete_for", "ready_when"):
        if getattr(given, setting) and given.connection:
            raise (place / setting).error("it applies to `files`, and not to a database. Remove it.")
    for setting in ("version", "effective_at", "tenant", "complete_for", "valid_from", "valid_to"):
        columns_of(getattr(given, setting), columns, place / setting)
    for setting in ("effective_at", "valid_from", "valid_to"):
        if (column := getattr(given, setting)) and columns[column] not in ("date", "timestamp"):
            raise (place / setting).error(f"`{column}` must be a date or a timestamp.")
    if given.mode == "intervals":
        _check_intervals(given, place)
    if given.business_dates and not given.effective_at:
        raise (place / "business_dates").error("it says what `effective_at` means, so name that column too.")
    if "/" in (given.ready_when or ""):
        raise (place / "ready_when").error("write a file's name without a folder, such as _SUCCESS.")
    if given.as_of not in (None, "modified"):
        try:
            types.coerce(given.as_of, "timestamp")
        except ValueError:
            raise (place / "as_of").error("write a date such as 2026-01-31, or `modified`.") from None
    try:
        codecs.lookup(given.encoding)
    except LookupError:
        raise (place / "encoding").error(f"`{given.encoding}` is unknown. Try utf-8, utf-16 or cp1252.") from None
    check_zone(given.timezone, place / "timezone")
    cells = Namespace(dict.fromkeys(columns, "text"))
    if given.skip_when:
        cells.condition(given.skip_when, place / "skip_when")
    if given.trailer:
        cells.condition(given.trailer.when, place / "trailer" / "when")
        columns_of(list(given.trailer.sums), columns, place / "trailer" / "sums")
        for text in (*as_tuple(given.trailer.rows), *given.trailer.sums.values()):
            cells.expression(text, place / "trailer")

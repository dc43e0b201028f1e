"""What replication tools and jobs write: Debezium, Airbyte, AWS DMS, Fivetran and Spark, and feeds with full dumps.

The names of the columns that such tools add are among `NameHint`'s.
"""

import datetime as dt
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.init import file_names
from starvault.init.draft import Entry, Guess, NameHint, Question, SourceDraft, quoted_if_needed, slug, unused_name
from starvault.init.file_names import CHANGES, DMS_LOAD, FULL, AsOfTimes, InputFile, has_word
from starvault.init.sampling import AIRBYTE_DATA, SAMPLED_ROWS, FileSample, as_file, sample_file, text_head
from starvault.model import ReadOptions
from starvault.model.file_names import unpacked_name
from starvault.model.read_options import Field
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.file import line_blocks
from starvault.sources.files.staging import open_table
from starvault.storage import as_of

_DEBEZIUM = re.compile(r'(?s)\s*(null\s+)*\{(?=.*"op" ?:)(?=.*"source" ?:)')
_DMS_CHANGES = re.compile(r"(?:.*/)?\d{8}-\d{9,10}\.[^/]*")
_UNDATED = (
    "the full dump has no date in its name, and is taken to be older than every change; load a later one with --as-of"
)
# The types of Kafka Connect's and Debezium's schemas, by how their names end.
_SCHEMA_TYPES = {"Date": "date", "Timestamp": "timestamp", "Time": "text", "boolean": "boolean", "string": "text"}
_SCHEMA_TYPES |= {"float": "float", "double": "float"} | {f"int{bits}": "integer" for bits in (8, 16, 32, 64)}
_SCHEMA_TYPES |= {"VariableScaleDecimal": "decimal(38,10)"}


# Rows inside records


def sample_of(local: LocalDuckDB, file: InputFile) -> FileSample:
    """A sample of the table's own columns, also where records wrap them as Debezium and Airbyte do."""
    if _DEBEZIUM.match(text_head(file, "utf-8")) and ((events := _sample_debezium(file)).names or events.table):
        return events
    sample = sample_file(local, file)
    if AIRBYTE_DATA not in sample.names:
        return sample
    options = ReadOptions(fields={AIRBYTE_DATA: Field(type="text")}, encoding=sample.encoding or "utf-8")
    with StagingConnection(local) as db:
        table = open_table(db, as_file(file, options))
        at = table.positions[AIRBYTE_DATA]
        inner, rows = _members(_parsed(cells[at]) for _, cells, fault in table.records() if not fault)
    outer = [name for name in sample.names if name != AIRBYTE_DATA]
    computed = {name: f"{AIRBYTE_DATA}.{quoted_if_needed(name)}" for name in inner}
    return replace(sample, names=[*inner, *outer], rows=rows, computed=computed)


def _sample_debezium(file: InputFile) -> FileSample:
    kinds: dict[str, str] = {}
    tables: set[tuple[str, ...]] = set()

    def images() -> Iterator[Any]:
        lines = (line for block in line_blocks(file.path, file.name) for line in block.splitlines())
        for record in (record for record in map(_parsed, lines) if isinstance(record, dict)):
            event = record.get("payload") or record
            if isinstance(event, dict) and "op" in event and isinstance(event.get("source"), dict):
                kinds.update(_schema_types(record.get("schema")))
                if event["source"].get("table"):
                    tables.add(tuple(str(event["source"].get(part)) for part in ("db", "schema", "table")))
                yield from (event.get("after"), event.get("before"))

    names, rows = _members(images())
    binary = {at for at, name in enumerate(names) if kinds.get(name) == ""}
    return FileSample(names, rows, kinds=kinds, binary=binary, layout="debezium", table=min(tables, default=()))


def _parsed(text: str | bytes) -> Any:
    """None if it is no JSON, which reading the file will explain."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _members(objects: Iterator[Any]) -> tuple[list[str], list[list[str]]]:
    """Every name that some JSON objects use, and the first of them as rows."""
    names: dict[str, None] = {}
    first: list[dict[str, Any]] = []
    for members in (members for members in objects if isinstance(members, dict)):
        names |= dict.fromkeys(members)
        first += [members] if len(first) < SAMPLED_ROWS else []
    return list(names), [["" if row.get(name) is None else str(row[name]) for name in names] for row in first]


def _schema_types(schema: Any) -> dict[str, str]:
    """The type of each column in the schema of a Debezium event. It is empty for a binary one."""
    parts = schema.get("fields", ()) if isinstance(schema, dict) else ()
    kinds = {}
    for field in (field for part in parts if part.get("field") == "after" for field in part.get("fields", ())):
        name, parameters = field.get("name", "").rpartition(".")[2], field.get("parameters", {})
        kind = next((kind for end, kind in _SCHEMA_TYPES.items() if name.endswith(end)), None)
        if name == "Decimal":
            kind = f"decimal({min(int(parameters.get('connect.decimal.precision', 38)), 38)},{parameters['scale']})"
        kinds[field["field"]] = kind or _SCHEMA_TYPES.get(field["type"], "" if field["type"] == "bytes" else "text")
    return kinds


def group_into_sources(samples: dict[InputFile, FileSample]) -> dict[str, list[InputFile]]:
    """Files go by their names, unless their events name their table."""
    tables = {sample.table for sample in samples.values()} - {()}
    groups = file_names.group_into_sources({file: own.signature for file, own in samples.items() if not own.table})
    for table in sorted(tables):
        groups[unused_name(slug(table[-1]) or "table", groups)] = [
            f for f, own in samples.items() if own.table == table
        ]
    return groups


# Feeds with full dumps


def is_dms(files: Sequence[InputFile]) -> bool:
    return all(DMS_LOAD.fullmatch(file.name) or _DMS_CHANGES.fullmatch(file.name) for file in files)


def globs(samples: dict[InputFile, FileSample], every: Sequence[InputFile]) -> Entry:
    """A source's `files`, and its `dumps` if some files hold every row and the others hold changes."""
    files = list(samples)
    if is_dms(files) and any(DMS_LOAD.fullmatch(file.name) for file in files):
        folder, suffix = file_names.fixed_folder(files[0].name), PurePosixPath(unpacked_name(files[0].name)).suffix
        return {"files": f"{folder}{'**/' if folder else ''}[0-9]*{suffix}", "dumps": f"{folder}LOAD*{suffix}"}

    def holds_changes(file: InputFile) -> bool:
        return has_word(file.name, CHANGES) or any(map(NameHint.OPERATION.fits, samples[file].names[:1]))

    dumps = [file for file in files if has_word(file.name, FULL) and not has_word(file.name, CHANGES)]
    if len(dumps) in (0, len(files)):
        dumps = [file for file in files if not holds_changes(file)]
    if len(dumps) in (0, len(files)) or samples[files[0]].layout:
        return {"files": file_names.widest_globs(files, every)}
    feed = [file for file in files if file not in dumps]
    return {"files": file_names.widest_globs(feed, every), "dumps": file_names.widest_globs(dumps, every)}


def find_as_of(files: list[InputFile], dumps: list[InputFile]) -> tuple[Entry, AsOfTimes]:
    """As `file_names.find_as_of`. An initial load without a date comes first, whenever its files were last copied."""
    settings, times = file_names.find_as_of(files)
    if not dumps or "as_of" not in settings:
        return settings, times
    dated = [file for file in files if file not in dumps or as_of.STANDARD.search(file.name)]
    if (found := file_names.find_as_of(dated))[0]:
        return settings, times
    day = min((found[1] or times).values()).date()
    if dt.datetime.combine(day, dt.time()) in found[1].values():
        day -= dt.timedelta(days=1)
    start = dt.datetime.combine(day, dt.time())
    return {"as_of": Question(day.isoformat(), _UNDATED)}, dict.fromkeys(files, start) | found[1]


def start_before(source: SourceDraft, first_change: dt.datetime) -> None:
    """Move an undated initial load's as-of, if the rows of the feed are older than its files."""
    fixed = source.settings.get("as_of")
    if fixed and fixed.note == _UNDATED and first_change.date().isoformat() < fixed.value:
        source.settings["as_of"] = Question(first_change.date().isoformat(), _UNDATED)


# Columns and folders that tools add


def mark_added_columns(source: SourceDraft, files: list[InputFile]) -> None:
    """DMS puts the time of each change before the table's columns, under a name that its user chooses."""
    first = next((name for name in source.types if name != "op"), "")
    if is_dms(files) and source.types.get(first) == "timestamp" and not source.captured:
        source.captured = source.updated = first
        source.added.append(first)


def ready_when(files: list[InputFile]) -> Entry:
    markers = (marker for file in files for marker in file_names.markers(file))
    if any(as_of.STANDARD.search(marker.name) for marker in markers):
        return {"ready_when": Guess(file_names.SUCCESS, "a folder's files wait until the job has marked it as whole")}
    return {}


def complete(source: SourceDraft, files: list[InputFile], settings: Entry) -> None:
    """Add the columns that a source needs, once `settings` has its mode."""
    columns = source.settings["columns"]
    if is_dms(files) and "op" not in columns and "dumps" in source.settings:  # no change has come yet
        source.settings["columns"] = {"op": {"type": "text", "optional": True}} | columns
        settings["deleted_when"] = Guess("op = 'D'", "DMS marks deletions so")
    if source.is_history and (end := source.interval[1]) == "fivetran_end":
        later = f"CAST({sql.quote('_' + end)} AS TIMESTAMPTZ) + INTERVAL 1 MILLISECOND"
        entry = {"type": "timestamp", "from": f"CASE WHEN {sql.quote('_' + end)} NOT LIKE '9999%' THEN {later} END"}
        columns[end] = Guess(entry, "Fivetran ends a row a millisecond before the next one starts")
    if source.is_fact and not source.times and not source.keys_recur:  # only their folders date its rows
        folders = [file_names.partitions(file.name, dates=True) for file in files]
        for name in folders[0]:
            if slug(name) == name not in columns and all(
                re.fullmatch(r"\d{4}-\d\d-\d\d", own.get(name, "")) for own in folders
            ):
                columns[name] = source.types[name] = "date"

"""Takes a warehouse of format 1 to format 2.

Its records are converted, and its archive is read again by today's rules, as for a changed model. A file that is
gone, or that today's reader cannot read, keeps the rows that it gave.
"""

import ast
import datetime as dt
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from starvault import sql
from starvault.audit import deliveries, tables
from starvault.audit.deliveries import Delivery, encoded
from starvault.commands.table_states import TableState, TableStates, control_of
from starvault.engines import Engine
from starvault.errors import RefusedFile
from starvault.model import Source, Table, YamlPath, settings
from starvault.model.expressions import canonical
from starvault.model.sources import Control, build_source
from starvault.runner import Run
from starvault.sources import classifier, erasures, files
from starvault.sources.classifier import FUTURE, set_statuses
from starvault.sources.reader import Reader, unreadable
from starvault.sources.refusals import refusals
from starvault.storage import archive
from starvault.storage.as_of import AsOf, in_name
from starvault.storage.filesystem import Location
from starvault.storage.landing import Folders

COLUMNS = dict(list(tables.DELIVERIES.columns.items())[: list(tables.DELIVERIES.columns).index("reading") + 1])
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def converted_tables(engine: Engine, stored: TableStates) -> TableStates:
    """The sources' definitions in today's words. Format 1 did not say whether a source was a database."""
    is_extraction = f"reading LIKE {engine.literal('%' + chr(34) + '_deleted' + chr(34) + ':%')}"
    origins: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for source, extracted, last in engine.rows(f"""
        SELECT "source", {is_extraction}, max(delivery_id) FROM {tables.DELIVERIES} GROUP BY 1, 2"""):
        origins[source]["database" if extracted else "files"] = last
    entries = dict(stored)
    for label, entry in stored.items():
        if entry.kind == "journal":
            definition = {part: "" if text == "None" else text for part, text in entry.definition.items()}
            definition["key"] = ", ".join(ast.literal_eval(definition["key"]))
            definition["deleted_when"] = definition["deleted_when"] and canonical(definition["deleted_when"])
            if seen := origins[entry.source]:
                definition["origin"] = max(seen, key=seen.__getitem__)
            entries[label] = replace(entry, definition=definition, is_mixed=len(seen) > 1)
    return entries


def with_todays_definitions(stored: TableStates, wanted: TableStates) -> TableStates:
    """Every table is derived again, and its rows show whether anything has changed. So its definition need not."""
    entries = dict(stored)
    for label, entry in stored.items():
        if (today := wanted.get(label)) and entry.kind == "journal":
            parts = {part: text for part, text in today.definition.items() if not part.startswith("column ")}
            entries[label] = replace(entry, definition=parts | entry.definition)
        elif today and entry.kind != "memo":
            entries[label] = replace(entry, definition=today.definition)
    return entries


class Upgrade:
    """`sources` and `entries` go by today's names, and `names` gives those for the names that the warehouse has."""

    def __init__(
        self, engine: Engine, folders: Folders, sources: dict[str, Source], entries: TableStates, names: dict[str, str]
    ) -> None:
        self.engine, self.folders, self.sources, self.names = engine, folders, sources, names
        self.must_keep_rows = False  # whether `changed_tables` will be asked
        self.warnings: list[str] = []
        self.status_before: dict[int, str] = {}
        self._shifts: defaultdict[str, dict[dt.datetime, dt.datetime]] = defaultdict(dict)  # as-ofs, into their zones
        self._redated: dict[int, dt.datetime] = {}  # by delivery: its as-of before its name was read anew
        self._kept: set[int] = set()  # deliveries whose stored rows must serve
        self._copies: dict[str, tuple[Table, str]] = {}
        rows = engine.records(list(COLUMNS), f"{tables.DELIVERIES} ORDER BY delivery_id")
        self.records = [self._converted(row, entries) for row in rows]
        self._ids = count(self.records[-1].delivery_id + 1 if self.records else 1)
        corrections = {(new.source, new.as_of, new.file_name, new.run_id): new.delivery_id for new in self.records}
        for old in (file for file in self.records if file.status == "replaced" and not file.is_extraction):
            old.replaced_by = corrections.get((old.source, old.as_of, old.file_name, old.withdrawn_run_id or 0))
        for source in sources.values():
            self._convert_files(source, [file for file in self.records if file.source == source.name])

    def deliveries(self, names: Sequence[str]) -> list[Delivery]:
        return sorted((replace(file) for file in self.records if file.source in names), key=lambda file: file.order)

    def _converted(self, row: dict[str, Any], entries: TableStates) -> Delivery:
        row["source"] = name = self.names.get(row["source"], row["source"])
        entry, source = entries.get(f"history.{name}"), self.sources.get(name)
        file = Delivery(
            **row,
            written_as_of=row["as_of"],
            read_at=row["as_of"],
            mode=entry.definition["mode"] if entry else "changes",
            control=encoded(control_of(entry) if entry else Control()),
        )
        self.status_before[file.delivery_id] = file.status
        reading = file.settings()
        file.is_extraction = "_deleted" in reading.fields
        if source and not file.is_extraction:
            named = _in_name(file, source)
            if named and named.time == file.as_of:
                file.as_of_format = source.settings.as_of_format
            is_utc = not named and not file.whole_day and source.settings.as_of == "modified"
            as_of = AsOf(file.as_of, file.whole_day, is_utc)
            if file.status == "loaded":  # the parts of a dump stay together
                self._shifts[name].setdefault(as_of.time, as_of.instant(reading.timezone))
            file.as_of = self._shifts[name].get(as_of.time) or as_of.instant(reading.timezone)
            file.read_at = max(file.as_of, as_of.last_instant(reading.timezone))
        return file

    def _convert_files(self, source: Source, of_source: list[Delivery]) -> None:
        kept = [file for file in of_source if file.status != "undone"]
        paths = {file: path for file in kept if (path := archive.find(self.folders, file))}
        loaded = [file for file in of_source if file.status == "loaded"]
        self._kept |= {file.delivery_id for file in loaded if file not in paths}
        self._mark_trusted({file: paths[file] for file in loaded if file in paths})
        for file, path in paths.items():
            if not file.is_extraction and file.delivery_id not in self._kept:
                classifier.describe_ending(file, path)
        lost = {file.as_of for file in loaded if file.delivery_id in self._kept and source.mode == "snapshot"}
        self._kept |= {file.delivery_id for file in loaded if file.as_of in lost}
        landed = [file for file in of_source if not file.is_extraction]
        repeats = list(self._repeats(landed))
        self.records += repeats
        groups: defaultdict[dt.datetime, list[Delivery]] = defaultdict(list)
        for file in (*landed, *repeats):
            if file.delivery_id not in self._kept:
                self._read_name(source, file)
            groups[file.written_as_of].append(file)
        for group in groups.values():
            in_force = [file for file in group if not file.is_withdrawn]
            for file in in_force:
                file.is_distinct = not file.rows_read and file.status == "loaded"
                file.parts = min(source.settings.parts or 1, len({file.file_name for file in group}))
            if not any(file.delivery_id in self._kept for file in in_force):
                set_statuses(source, in_force)

    def _mark_trusted(self, paths: Mapping[Delivery, Path]) -> None:
        """A file that a new guard refuses stays in force, with a warning. It is marked `is_trusted` to skip guards."""
        limit = self.engine.options.memory_limit
        by_name = {file.archive_path: file for file in paths}

        def refused(candidates: Sequence[Delivery]) -> list[RefusedFile]:
            read = [files.File(old.delivery_id, paths[old], old.archive_path, old.settings()) for old in candidates]
            return unreadable(read, limit)

        for refusal in refused(list(paths)):
            file = by_name[refusal.file_name]
            reading = file.reading
            file.reading = encoded(replace(file.settings(), is_trusted=True))
            if refused([file]):
                file.reading = reading
                self._kept.add(file.delivery_id)
            self.warnings.append(_would_be_refused(refusal))

    def _repeats(self, of_source: Sequence[Delivery]) -> Iterator[Delivery]:
        """Format 1 archived a repeat under another name beside its twin, and did not record it."""
        recorded = {self.folders.archive / file.archive_path for file in self.records}
        originals: defaultdict[Location, dict[str, Delivery]] = defaultdict(dict)
        for file in (file for file in of_source if file.status == "loaded"):
            source, moment = file.archive_path.split("/")[:2]
            originals[self.folders.archive / source / re.sub(r"_v\d+$", "", moment)][file.checksum] = file
        names = {(file.as_of, file.file_name) for file in of_source}
        for folder, by_checksum in originals.items():
            for path in sorted((path for path in folder.files(lambda error: None) if path not in recorded), key=str):
                original, name = path.is_file() and by_checksum.get(path.checksum()), path.name_within(folder)
                if original and (original.as_of, name) not in names and not path.name.startswith("."):
                    yield replace(
                        original,
                        delivery_id=next(self._ids),
                        file_name=name,
                        status="repeat" if original.rows_read else "loaded",
                        archive_path=path.name_within(self.folders.archive),
                        archive_checksum=original.checksum,
                        archive_stamp=path.stamp(),
                    )

    def _read_name(self, source: Source, file: Delivery) -> None:
        """Format 1 overlooked most times of day in names, and took digits of a UUID for a date."""
        as_of, zone = _in_name(file, source), file.settings().timezone
        if not as_of or (as_of.time, as_of.instant(zone)) == (file.written_as_of, file.as_of):
            return
        is_same_day = abs(as_of.time - file.written_as_of) < dt.timedelta(days=1)
        if is_same_day or "=" in file.file_name or UUID.search(file.file_name):  # else its format has changed
            self._redated[file.delivery_id] = file.as_of
            file.written_as_of, file.whole_day = as_of.time, as_of.whole_day
            file.as_of, file.read_at = as_of.instant(zone), as_of.last_instant(zone)

    def begin(self, run: Run, stored: TableStates) -> None:
        """`stored` has the tables as they are now, under the names that the warehouse has."""
        for label, entry in reversed(stored.items()):
            if entry.is_view:
                self.engine.drop_view(entry.table)
            elif self.must_keep_rows and entry.kind in ("journal", "derived"):
                self._copies[label] = entry.table, self.engine.work("before", f"SELECT * FROM {entry.table}").name
        self._convert_audit(stored)
        run.report.warnings += self.warnings

    def changed_tables(self, wanted: TableStates) -> Iterator[str]:
        """Those in which a row that users can see has changed."""
        for label, (old, copy) in reversed(self._copies.items()):
            new = wanted[label].table
            columns = sql.names(
                name
                for name, kind in old.columns.items()
                if new.columns.get(name) == kind and name != "updated_run_id"
                if old.schema == "history" or not name.startswith("_")
            )
            sides = [f"SELECT {columns} FROM {copy}", f"SELECT {columns} FROM {new}"]
            if any(self.engine.rows(f"SELECT 1 FROM ({a} EXCEPT ALL {b}) d LIMIT 1") for a, b in (sides, sides[::-1])):
                yield label

    def _convert_audit(self, stored: TableStates) -> None:
        engine = self.engine
        engine.alter(tables.DELIVERIES, drop=(), add=tuple(tables.DELIVERIES.columns)[len(COLUMNS) :], widen=())
        engine.create(tables.REPEATS)
        engine.create(tables.ERASURES)
        deliveries.record(engine, changed=self.records)
        for entry in stored.values():
            source = self.sources.get(self.names.get(entry.source, entry.source))
            if entry.kind == "erased" and (keys := engine.rows(f"SELECT * FROM {entry.table}")):
                erasures.register(engine, _as_erased(source, entry), keys)
            if source and "_as_of" in entry.table.columns:
                self._shift(entry.table, self._shifts[source.name])

    def _shift(self, table: Table, times: Mapping[dt.datetime, dt.datetime]) -> None:
        """Move a table's as-ofs from UTC to their source's time zone."""
        engine, moved = self.engine, [pair for pair in times.items() if pair[0] != pair[1]]
        if not moved:
            return
        shifts = engine.values(moved, {"_old": "timestamp", "_new": "timestamp"})
        cells, joins = {name: sql.quote(name, "t") for name in table.columns}, []
        for name in cells.keys() & {"_as_of", "_next_as_of"}:
            cells[name] = f"coalesce(s{name}._new, t.{name})"
            joins.append(f"LEFT JOIN {shifts} s{name} ON s{name}._old = t.{name}")
        engine.recreate(table, table, f"SELECT {sql.aliased(cells)} FROM {table} t {' '.join(joins)}")

    def to_read(self, again: list[Delivery]) -> list[Delivery]:
        return [file for file in again if file.delivery_id not in self._kept]

    def under_former_as_of(self, of_source: Sequence[Delivery]) -> list[Delivery]:
        """The deliveries as their stored rows know them, where their names now give another as-of."""
        redated = self._redated
        return [replace(old, as_of=redated[old.delivery_id]) for old in of_source if old.delivery_id in redated]

    def warn(self, run: Run, reader: Reader, source: Source, in_force: Sequence[Delivery]) -> None:
        """Of what today's guards have against the files in force."""
        old = {file for file in in_force if file not in reader.landed and not file.is_extraction}
        refused = [*refusals(reader, source, in_force, old)]
        ahead = [file for file in in_force if file in old and file.as_of > run.report.started_at + FUTURE]
        refused += [RefusedFile(file.file_name, "it is dated in the future.") for file in ahead]
        run.report.warnings += map(_would_be_refused, refused)


def _would_be_refused(refusal: RefusedFile) -> str:
    return f"A loaded file stays in force, but would now be refused; `undo` withdraws it. {refusal}"


def _in_name(file: Delivery, source: Source) -> AsOf | None:
    try:
        return in_name(file.file_name, source.settings)
    except RefusedFile:
        return None


def _as_erased(source: Source | None, entry: TableState) -> Source:
    """The source with the key that it had when its keys were erased, as far as `register` asks."""
    if source and source.erased.columns == entry.table.columns:
        return source
    keyed = settings.Source(mode="append", files="*", key=list(entry.table.key), columns=dict(entry.table.columns))
    return build_source(source.name if source else entry.source, keyed, {}, YamlPath(Path(), None))

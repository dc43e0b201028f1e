"""The archive's own record of its deliveries and erasures, from which `restore` can build a warehouse.

`_starvault/sources/<source>.json` describes each source, and `_starvault/head.json`, which is written last, says
which warehouse wrote them and how far it had come. They are written after the commit, so they are never ahead of
that warehouse. If they are behind it, its next command writes them again.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from starvault.audit import deliveries
from starvault.audit.deliveries import Delivery
from starvault.audit.state import FORMAT_VERSION, State
from starvault.audit.tables import ERASURES
from starvault.commands.table_states import TableState, TableStates
from starvault.engines import Engine
from starvault.errors import StarvaultError
from starvault.storage.filesystem import Location
from starvault.storage.landing import LEDGER

T = TypeVar("T")
HEAD = Path("head.json")


class Position(msgspec.Struct, frozen=True):
    """How far a warehouse has come. A restored one takes the archive's."""

    warehouse_id: str = ""
    serial: int = 0  # counts the runs that changed its deliveries, its erasures or its sources

    @staticmethod
    def of(state: State) -> "Position":
        position: Position = state.get("position", Position, Position())
        return position


class Head(msgspec.Struct):
    format_version: int
    position: Position
    run_id: int
    sources: list[str]
    reflected: str  # the columns of database sources, as audit.warehouse has them


class SourceRecord(msgspec.Struct):
    shapes: list[TableState]
    erasures: list[str]
    readings: list[str]  # each delivery's `reading` is a position in this list
    deliveries: list[Delivery]

    def essentials(self) -> object:
        """Without what a reading merely observes, such as counts of rows."""
        files = [(file.delivery_id, file.status, file.archive_checksum, file.reading) for file in self.deliveries]
        return self.shapes, self.erasures, self.readings, files


class Ledger:
    def __init__(self, archive: Location) -> None:
        self.folder = archive / LEDGER
        self.head = self._read(HEAD, Head) if (self.folder / HEAD).stamp() else None
        if self.head and self.head.format_version > FORMAT_VERSION:
            raise StarvaultError(f"The archive has format {self.head.format_version}. Upgrade starvault.")

    def is_ahead_of(self, position: Position) -> bool:
        own = self.head.position if self.head else position
        return own.warehouse_id != position.warehouse_id or own.serial > position.serial

    def missed_by(self, state: State) -> str | None:
        """For a command that only reads: what to say if the warehouse is an old copy of the one that wrote this."""
        position = Position.of(state)
        if self.head and self.head.position.warehouse_id == position.warehouse_id and self.is_ahead_of(position):
            return "The archive has deliveries or erasures that this warehouse lacks. Run `starvault restore`."
        return None

    def is_behind(self, position: Position) -> bool:
        return position.serial > (self.head.position.serial if self.head else 0)

    def sources(self) -> dict[str, SourceRecord]:
        records = {name: self._read(self._path(name), SourceRecord) for name in self.head.sources} if self.head else {}
        for record in records.values():
            for delivery in record.deliveries:
                delivery.reading = record.readings[int(delivery.reading)]
        return records

    def entry(self, engine: Engine, head: Head, shapes: TableStates, changed: Collection[str]) -> dict[Path, bytes]:
        """The files that record the `changed` sources as the open transaction has them, by name."""
        files, known = {}, deliveries.recorded(engine, changed)
        erasures = engine.rows(f'SELECT "source", "key" FROM {ERASURES} ORDER BY 1, 2')
        for name in changed:
            own, readings = [delivery for delivery in known if delivery.source == name], dict[str, int]()
            for delivery in own:
                delivery.reading = str(readings.setdefault(delivery.reading, len(readings)))
            tables = [shape for shape in shapes.values() if shape.source == name]
            record = SourceRecord(tables, [key for source, key in erasures if source == name], list(readings), own)
            files[self._path(name)] = msgspec.json.encode(record)
        return files | {HEAD: msgspec.json.encode(head)}

    def holds(self, files: dict[Path, bytes], shapes: TableStates) -> bool:
        """Whether an entry would say nothing new of the sources."""
        has_sources = self.head is not None and self.head.sources == sources_of(shapes)
        records = ((path, msgspec.json.decode(files[path], type=SourceRecord)) for path in files if path != HEAD)
        return has_sources and all(
            (self.folder / path).exists() and self._read(path, SourceRecord).essentials() == record.essentials()
            for path, record in records
        )

    def write(self, files: dict[Path, bytes]) -> None:
        if not files:
            return
        earlier = self.head.sources if self.head else []
        for path, content in files.items():
            (self.folder / path).write(content)
        self.head = msgspec.json.decode(files[HEAD], type=Head)
        for name in earlier:
            if name.casefold() not in map(str.casefold, self.head.sources):
                (self.folder / self._path(name)).delete()

    def _path(self, source: str) -> Path:
        return Path("sources", f"{source}.json")

    def _read(self, path: Path, shape: type[T]) -> T:
        file = self.folder / path
        try:
            return msgspec.json.decode(file.read_bytes(), type=shape)
        except (msgspec.DecodeError, FileNotFoundError) as error:
            raise StarvaultError(
                f"{file} is damaged: {error}. If the warehouse is up to date, delete {self.folder}, and the next"
                " load writes it again. Otherwise put it back from a backup."
            ) from None


def unrecorded_files(archive: Location, known: Sequence[Delivery]) -> list[Location]:
    """The archived files that are neither a delivery nor a copy of one."""
    recorded = {archive / delivery.archive_path for delivery in known}
    checksums = {checksum for delivery in known for checksum in (delivery.checksum, delivery.archive_checksum)}
    sources = {archive / delivery.archive_path.partition("/")[0] for delivery in known}
    files = {file for source in sources for file in source.files(lambda error: None) if not file.name.startswith(".")}
    return sorted(
        (file for file in files - recorded if file.listed_stamp() and file.checksum() not in checksums), key=str
    )


def table_states_of(records: Mapping[str, SourceRecord]) -> TableStates:
    return {shape.table.label: shape for record in records.values() for shape in record.shapes}


def sources_of(shapes: TableStates) -> list[str]:
    return sorted({shape.source for shape in shapes.values() if shape.source})

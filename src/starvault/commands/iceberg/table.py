"""One Iceberg table, through PyIceberg. Each change is one commit, which fails if anyone else came between."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import pyarrow
from pyarrow.fs import FileSelector
from pyiceberg import types as iceberg
from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError, RESTError
from pyiceberg.io import FileIO, load_file_io
from pyiceberg.io.pyarrow import ArrowScan, PyArrowFileIO, _dataframe_to_data_files, bin_pack_record_batches
from pyiceberg.manifest import ManifestContent, ManifestFile
from pyiceberg.schema import Schema
from pyiceberg.table import Table, TableProperties, Transaction
from pyiceberg.table.snapshots import Snapshot

from starvault.errors import StarvaultError
from starvault.model import Types
from starvault.model.types import digits

OWNER, MARK = "starvault.owner", "starvault.mark"  # table properties
PROPERTIES = {
    TableProperties.MANIFEST_MERGE_ENABLED: "true",
    TableProperties.METADATA_DELETE_AFTER_COMMIT_ENABLED: "true",
}
BYTES_PER_FILE = 128 * 2**20  # as Arrow holds them. Only one file's rows are in memory at a time
WITH_VALUES = (".parquet", ".orc", ".avro")  # data files, and manifests with each column's bounds
TYPES = {
    "text": iceberg.StringType(),
    "integer": iceberg.LongType(),
    "float": iceberg.DoubleType(),
    "boolean": iceberg.BooleanType(),
    "date": iceberg.DateType(),
    "timestamp": iceberg.TimestampType(),
}


def _type(kind: str) -> iceberg.IcebergType:
    return iceberg.DecimalType(*size) if (size := digits(kind)) else TYPES[kind]


class IcebergTable:
    def __init__(self, catalog: Catalog, namespace: str, name: str, owner: str) -> None:
        self.catalog, self.identifier = catalog, (namespace, name)
        self._owner = f"{owner} {self}"  # a copy that someone has renamed is theirs
        # Each file that we write has it in its name, so those of a killed export can be told from other tables'.
        self._tag = hashlib.sha256(f"{catalog.name} {self._owner}".encode()).hexdigest()[:8]
        self._creation: Transaction | None = None
        self._table: Table
        self.reload()

    def __str__(self) -> str:
        return ".".join(self.identifier)

    def reload(self) -> None:
        self.exists, self._creation = False, None
        with suppress(NoSuchTableError, NoSuchNamespaceError):
            self._table, self.exists = self.catalog.load_table(self.identifier), True

    @property
    def is_ours(self) -> bool:
        return self.exists and self._table.properties.get(OWNER) == self._owner

    @property
    def is_written(self) -> bool:
        return self.exists and MARK in self._table.properties

    @property
    def location(self) -> str:
        return self._creation.table_metadata.location if self._creation else self._table.location()

    @property
    def row_count(self) -> int:
        snapshot = self._table.current_snapshot()
        return int(snapshot.summary["total-records"] or 0) if snapshot and snapshot.summary else 0

    @property
    def mark(self) -> str:
        """What it was last written with. Nothing, if someone has changed its rows or its columns since."""
        version, _, mark = self._table.properties.get(MARK, "").partition(" ")
        return mark if version == _version(self._table.metadata) else ""

    def has_columns(self, types: Types) -> bool:
        stored = [(field.name, field.field_type) for field in self._table.schema().fields]
        return stored == [(name, _type(kind)) for name, kind in types.items()]

    def read(self) -> Iterator[pyarrow.Table]:
        """File by file. PyIceberg's own reader of batches would fetch all files ahead."""
        table, scan = self._table, self._table.scan()
        for task in scan.plan_files():
            yield ArrowScan(table.metadata, table.io, table.schema(), scan.row_filter).to_table([task])

    # Writing

    def stage(self, types: Types) -> None:
        """If it is new, prepare it. Readers see it only with its rows, if the catalog allows for that."""
        if self.exists:
            return
        if not self.catalog.namespace_exists(self.identifier[:1]):
            self.catalog.create_namespace_if_not_exists(self.identifier[:1])
        fields = (iceberg.NestedField(number, name, _type(types[name])) for number, name in enumerate(types, 1))
        schema, properties = Schema(*fields), PROPERTIES | {OWNER: self._owner}
        try:
            self._creation = self.catalog.create_table_transaction(self.identifier, schema, properties=properties)
        except (RESTError, ValueError):  # AWS's catalogs cannot stage a table
            self._table, self.exists = self.catalog.create_table(self.identifier, schema, properties=properties), True

    def append(self, batches: Iterable[pyarrow.RecordBatch], mark: str) -> None:
        transaction = self._begin()
        self._add(transaction, transaction.update_snapshot().merge_append(), batches)
        self._commit(transaction, mark)

    def replace(self, batches: Iterable[pyarrow.RecordBatch], types: Types, mark: str, *, without_traces: bool) -> None:
        transaction = self._creation or self._begin()
        if self.exists and not self.has_columns(types):
            _set_columns(transaction, types)
        snapshot = transaction.update_snapshot().overwrite()
        for task in self._table.scan().plan_files() if self.exists else ():
            snapshot.delete_data_file(task.file)
        self._add(transaction, snapshot, batches)
        if without_traces:  # the next snapshot leaves out the manifests that only list deleted files
            self._add(transaction, transaction.update_snapshot().fast_append(), ())
        self._commit(transaction, mark)

    def set_mark(self, mark: str) -> None:
        """It makes no snapshot."""
        if mark != self.mark:
            self._commit(self._begin(), mark)

    def _begin(self) -> Transaction:
        """PyIceberg would repeat a failed append on top of the other writer's. That is turned off, in memory only."""
        metadata = self._table.metadata
        properties = metadata.properties | {TableProperties.COMMIT_NUM_RETRIES: "0"}
        self._table.metadata = metadata.model_copy(update={"properties": properties})
        return self._table.transaction()

    def _add(self, transaction: Transaction, snapshot: Any, batches: Iterable[pyarrow.RecordBatch]) -> None:
        snapshot.commit_uuid = self._new_name()
        metadata = transaction.table_metadata
        io = transaction._table.io
        for part in bin_pack_record_batches(batches, BYTES_PER_FILE):
            for file in _dataframe_to_data_files(metadata, pyarrow.Table.from_batches(part), io, self._new_name()):
                snapshot.append_data_file(file)
            part.clear()
        snapshot.commit()

    def _new_name(self) -> uuid.UUID:
        return uuid.UUID(self._tag + os.urandom(12).hex())

    def _commit(self, transaction: Transaction, mark: str) -> None:
        transaction.set_properties({MARK: f"{_version(transaction.table_metadata)} {mark}"})
        self._table, self.exists, self._creation = transaction.commit_transaction(), True, None

    # Destroying old rows

    def has_traces(self) -> bool:
        """Whether its current files still tell of deleted rows."""
        snapshot = self._table.current_snapshot()
        manifests = snapshot.manifests(self._table.io) if snapshot else []
        return any(file.deleted_files_count or file.content != ManifestContent.DATA for file in manifests)

    def purge(self) -> None:
        """Remove the earlier snapshots, and every file that the current one does not need."""
        table = self._table
        table.refresh()
        kept = {ref.snapshot_id for ref in table.refs().values()}
        old = [snapshot for snapshot in table.snapshots() if snapshot.snapshot_id not in kept]
        needed = self._files_of(snapshot for snapshot in table.snapshots() if snapshot.snapshot_id in kept)
        unneeded = self._files_of(old)
        if old:
            table.maintenance.expire_snapshots().by_ids([snapshot.snapshot_id for snapshot in old]).commit()
        others = self._delete(unneeded, needed)
        current = table.metadata.current_snapshot_id
        if refs := sorted(name for name, ref in table.refs().items() if ref.snapshot_id != current):
            raise StarvaultError(f"its tags or branches keep earlier rows. Remove {', '.join(refs)}.")
        if others:
            raise StarvaultError(f"its folder has files of other programs, {others[0]} first. Check and delete them.")

    def drop(self) -> None:
        table = self._table
        files = self._files_of(table.snapshots())
        logged = [table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)]
        self.catalog.drop_table(self.identifier)
        self._delete(files | {_name(path): path for path in logged}, {})
        self.exists = False

    def _files_of(self, snapshots: Iterable[Snapshot]) -> dict[str, str]:
        """Their paths, by name."""
        io, paths, manifests = self._table.io, [], dict[str, ManifestFile]()
        for snapshot in snapshots:
            paths.append(snapshot.manifest_list)
            manifests |= {manifest.manifest_path: manifest for manifest in snapshot.manifests(io)}
        for path, manifest in manifests.items():
            paths += [path, *(entry.data_file.file_path for entry in manifest.fetch_manifest_entry(io))]
        return {_name(path): path for path in paths}

    def _delete(self, known: dict[str, str], needed: dict[str, str]) -> list[str]:
        """Delete these files and all that we wrote, but for the needed ones. Gives the others that may hold values.

        Only the table's own folder is touched: a file elsewhere may be another table's too.
        """
        listed = _listing(self._table.io, self.location)
        others = [path for name, path in known.items() if name not in listed | needed and name.endswith(WITH_VALUES)]
        others = [path for path in others if self._table.io.new_input(path).exists()]
        for name, path in listed.items():
            if name in needed:
                continue
            if name in known or f"{self._tag}-" in name:
                self._table.io.delete(path)
            elif name.endswith(WITH_VALUES):
                others.append(path)
        return sorted(others)

    def files_at(self, location: str) -> list[str]:
        """The files that we wrote there."""
        io = self._table.io if hasattr(self, "_table") else load_file_io(self.catalog.properties, location)
        return [path for name, path in _listing(io, location).items() if f"{self._tag}-" in name]


def _version(metadata: Any) -> str:
    return f"{metadata.current_snapshot_id}:{metadata.current_schema_id}"


def _set_columns(transaction: Transaction, types: Types) -> None:
    """A column whose type changes is made anew, as Iceberg allows only a few changes of type."""
    wanted = {name: _type(kind) for name, kind in types.items()}
    stored = {field.name: field.field_type for field in transaction.table_metadata.schema().fields}
    with transaction.update_schema(allow_incompatible_changes=True) as update:
        for name in (name for name in stored if stored[name] != wanted.get(name)):
            update.delete_column((name,))
        for name in (name for name in wanted if wanted[name] != stored.get(name)):
            update.add_column((name,), wanted[name])
    with transaction.update_schema() as update:
        for name in reversed(wanted):
            update.move_first((name,))


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _listing(io: FileIO, location: str) -> dict[str, str]:
    """The paths of the files below a location, by name. PyIceberg itself lists nothing."""
    if isinstance(io, PyArrowFileIO):
        scheme, netloc, top = io.parse_location(location, io.properties)
        found = io.fs_by_scheme(scheme, netloc).get_file_info(FileSelector(top, allow_not_found=True, recursive=True))
        paths = [file.path for file in found if file.is_file]
    else:
        url = urlsplit(location)
        store = io.get_fs(url.scheme or "file", url.hostname if url.scheme.startswith(("abfs", "wasb")) else None)  # type: ignore[attr-defined]
        store.invalidate_cache()
        top, paths = store._strip_protocol(location), store.find(location)
    return {_name(path): location + path.removeprefix(top) for path in paths}

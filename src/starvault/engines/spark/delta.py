"""One Delta table, addressed by its folder: the statements that write it, and what its log says of it."""

from dataclasses import dataclass
from urllib.parse import unquote

import msgspec

from starvault import sql
from starvault.engines.spark.dialect import delta_table, quote, typed
from starvault.engines.spark.session import MARK, WarehouseSession
from starvault.engines.spark.store import Files, Store
from starvault.model import Columns, Table

PROPERTIES = {"delta.columnMapping.mode": "name", "delta.enableDeletionVectors": "true"}
FULL_FILE = 32 << 20
SPARE_FILES = 16


@dataclass(frozen=True)
class DeltaTable:
    folder: str
    store: Store
    session: WarehouseSession

    @property
    def location(self) -> str:
        return self.store.location(self.folder)

    def __str__(self) -> str:
        return delta_table(self.location)

    def versions(self) -> list[int]:
        """Those that the log holds, in order."""
        stems = (name.removesuffix(".json") for name in self.store.names(f"{self.folder}/_delta_log"))
        return sorted(int(stem) for stem in stems if stem.isdigit())

    def _log_file(self, version: int, suffix: str) -> bytes:
        file = self.store.read(f"{self.folder}/_delta_log/{version:020}.{suffix}")
        return file.data if file else b"{}"

    def mark(self, version: int) -> str | None:
        """That of the starvault command that made a version, if one did."""
        first_action = self._log_file(version, "json").partition(b"\n")[0]
        note = msgspec.json.decode(first_action).get("commitInfo", {}).get("userMetadata") or ""
        return note if note.startswith(MARK) else None

    def checksum(self, version: int | None = None) -> "Checksum | None":
        version = max(self.versions(), default=0) if version is None else version
        try:
            return msgspec.json.decode(self._log_file(version, "crc"), type=Checksum)
        except msgspec.DecodeError:
            return None

    def file_count_and_size(self) -> tuple[int, int]:
        """The number and the bytes of the live files."""
        if checksum := self.checksum():
            return checksum.num_files, checksum.table_size_bytes
        with self.session.running(f"DESCRIBE DETAIL {self}") as (frame, _):
            (detail,) = frame.collect()
        return detail.numFiles, detail.sizeInBytes

    def data_files(self) -> list[str]:
        """The files that the latest version needs, and perhaps older ones."""
        listed = checksum.plain_files(self.folder) if (checksum := self.checksum()) else None
        files = self.store.files(self.folder) if listed is None else listed
        return [path for path in files if path.endswith((".parquet", ".bin")) and "/_delta_log/" not in path]

    def scan(self, version: int | None = None) -> str:
        self.session.scale_up()
        return f"{self}" if version is None else f"{self} VERSION AS OF {version}"

    def is_fragmented(self) -> bool:
        files, size = self.file_count_and_size()
        return files > SPARE_FILES + size // FULL_FILE

    def replace(self, table: Table, select: str) -> None:
        """Create the table with these rows, or make them its next version."""
        # Delta clusters by up to four columns, which must be among those with statistics. Booleans have none.
        cluster_by = [name for name in table.cluster_by if table.columns[name] != "boolean"][:4]
        indexed = max([32, *(list(table.columns).index(name) + 1 for name in cluster_by)])
        properties = PROPERTIES | {"delta.dataSkippingNumIndexedCols": str(indexed)}
        self.session.run(f"""
            CREATE OR REPLACE TABLE {self} USING delta
            {f"CLUSTER BY ({sql.listed(map(quote, cluster_by))})" if cluster_by else ""}
            TBLPROPERTIES ({sql.listed(f"'{key}' = '{value}'" for key, value in properties.items())})
            AS {select}""")

    def insert(self, select: str, *, overwrite: bool = False) -> None:
        self.session.run(f"INSERT {'OVERWRITE' if overwrite else 'INTO'} {self} {select}")

    def clone(self, folder: str) -> "DeltaTable":
        """A table that starts with the same files, and is written apart."""
        clone = DeltaTable(folder, self.store, self.session)
        self.session.run(f"CREATE TABLE {clone} SHALLOW CLONE {self}")
        return clone

    def optimize(self) -> None:
        self.session.run(f"OPTIMIZE {self.scan()}")

    def add_version(self) -> None:
        """One that changes no row."""
        self.session.run(f"ALTER TABLE {self} SET TBLPROPERTIES ('starvault.restoredBy' = '{self.session.mark}')")

    def restore(self, version: int) -> None:
        self.session.run(f"RESTORE TABLE {self.scan()} TO VERSION AS OF {version}")


class _File(msgspec.Struct, rename="camel"):
    path: str
    size: int
    deletion_vector: dict[str, object] | None = None


class _Metadata(msgspec.Struct, rename="camel"):
    schema_string: str
    partition_columns: list[str]


class Checksum(msgspec.Struct, rename="camel"):
    """The summary that Delta's log may hold of a version. Reading it costs no Spark job."""

    num_files: int
    table_size_bytes: int
    metadata: _Metadata
    all_files: list[_File] | None = None

    def plain_files(self, folder: str) -> Files | None:
        """The Parquet files, if they are listed and hold exactly the table's rows."""
        if self.all_files is None or len(self.all_files) != self.num_files or self.metadata.partition_columns:
            return None
        if any(file.deletion_vector or ":" in file.path for file in self.all_files):
            return None
        return {f"{folder}/{unquote(file.path)}": file.size for file in self.all_files}

    def physical_names(self, columns: Columns) -> Columns | None:
        """What the files call the columns, if the table has exactly these."""
        fields = msgspec.json.decode(self.metadata.schema_string)["fields"]
        if tuple(field["name"] for field in fields) != columns:
            return None
        return tuple(field["metadata"].get("delta.columnMapping.physicalName", field["name"]) for field in fields)


@dataclass(frozen=True)
class RowChanges:
    """Rows to insert, update or delete (I, U or D in `_action`). They match the table's on the columns `by`."""

    table: Table
    relation: str
    actions: frozenset[str]
    by: Columns
    columns: Columns = ()  # those that an update sets

    @property
    def _match(self) -> str:
        return sql.all_of([*(f"t.{quote(name)} = s.{quote(name)}" for name in self.by), "s._action <> 'I'"])

    def merge(self, target: object) -> str:
        names = [quote(name) for name in self.table.columns]
        updates = sql.listed(f"{quote(name)} = s.{quote(name)}" for name in self.columns)
        clauses = {
            "D": "WHEN MATCHED AND s._action = 'D' THEN DELETE",
            "U": f"WHEN MATCHED AND s._action = 'U' THEN UPDATE SET {updates}",
            "I": f"""WHEN NOT MATCHED AND s._action = 'I'
                     THEN INSERT ({sql.listed(names)}) VALUES ({sql.listed(f"s.{name}" for name in names)})""",
        }
        chosen = " ".join(clause for action, clause in clauses.items() if action in self.actions)
        return f"MERGE INTO {target} t USING {self.relation} s ON {self._match} {chosen}"

    def result(self, before: str) -> str:
        types = self.table.columns
        cells = {name: f"t.{quote(name)}" for name in types}
        if "U" in self.actions:
            cells |= {name: f"if(s._action = 'U', s.{quote(name)}, {cells[name]})" for name in self.columns}
        kept = f"""
            SELECT {sql.listed(f"{cell} AS {quote(name)}" for name, cell in cells.items())}
            FROM {before} t LEFT JOIN {self.relation} s ON {self._match} WHERE s._action IS DISTINCT FROM 'D'"""
        added = [f"SELECT {typed(types)} FROM {self.relation} s WHERE _action = 'I'"] if "I" in self.actions else []
        return sql.union([f"SELECT {typed(types)} FROM ({kept})", *added])

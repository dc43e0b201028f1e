"""The summary that Delta's log may hold of a version. Reading it costs no Spark job."""

from pathlib import Path
from urllib.parse import unquote

import msgspec

from starvault.model.table import Columns


class _File(msgspec.Struct, rename="camel"):
    path: str
    deletion_vector: dict[str, object] | None = None


class _Metadata(msgspec.Struct, rename="camel"):
    schema_string: str
    partition_columns: list[str]


class Checksum(msgspec.Struct, rename="camel"):
    num_files: int
    table_size_bytes: int
    metadata: _Metadata
    all_files: list[_File] | None = None

    @classmethod
    def read(cls, table: Path, version: int) -> "Checksum | None":
        try:
            return msgspec.json.decode((table / "_delta_log" / f"{version:020}.crc").read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return None

    def plain_files(self, table: Path) -> list[Path] | None:
        """The Parquet files, if they are listed and hold exactly the table's rows."""
        if self.all_files is None or len(self.all_files) != self.num_files or self.metadata.partition_columns:
            return None
        if any(file.deletion_vector or ":" in file.path for file in self.all_files):
            return None
        return [table / unquote(file.path) for file in self.all_files]

    def physical_names(self, columns: Columns) -> Columns | None:
        """What the files call the columns, if the table has exactly these."""
        fields = msgspec.json.decode(self.metadata.schema_string)["fields"]
        if tuple(field["name"] for field in fields) != columns:
            return None
        return tuple(field["metadata"].get("delta.columnMapping.physicalName", field["name"]) for field in fields)

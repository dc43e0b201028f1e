"""One Delta table, addressed by its folder."""

from dataclasses import dataclass
from pathlib import Path

from starvault import sql
from starvault.engines.spark.checksum import Checksum
from starvault.engines.spark.dialect import location, quote
from starvault.engines.spark.session import Session, reported
from starvault.model.table import Table

PROPERTIES = {"delta.columnMapping.mode": "name", "delta.enableDeletionVectors": "true"}
FULL_FILE = 32 << 20
SPARE_FILES = 16


@dataclass(frozen=True)
class DeltaTable:
    folder: Path
    session: Session

    def __str__(self) -> str:
        return f"delta.{quote(location(self.folder))}"

    def version(self) -> int | None:
        """The latest version, or None if there is no table."""
        commits = (path.stem for path in (self.folder / "_delta_log").glob("*.json"))
        return max((int(stem) for stem in commits if stem.isdigit()), default=None)

    def checksum(self, version: int | None = None) -> Checksum | None:
        return Checksum.read(self.folder, (self.version() or 0) if version is None else version)

    def extent(self) -> tuple[int, int]:
        """The number and the bytes of the live files."""
        if checksum := self.checksum():
            return checksum.num_files, checksum.table_size_bytes
        with reported():
            (detail,) = self.session.spark.sql(f"DESCRIBE DETAIL {self}").collect()
        return detail.numFiles, detail.sizeInBytes

    def data_files(self) -> list[Path]:
        """The files that the latest version needs, and perhaps older ones."""
        listed = checksum.plain_files(self.folder) if (checksum := self.checksum()) else None
        if listed is not None:
            return listed
        files = (*self.folder.glob("*.*"), *self.folder.glob("[!_]*/*.*"))
        return [file for file in files if file.suffix in (".parquet", ".bin")]

    def scan(self, version: int | None = None) -> str:
        self.session.scale_up()
        return f"{self}" if version is None else f"{self} VERSION AS OF {version}"

    def is_fragmented(self) -> bool:
        files, size = self.extent()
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

    def clone(self, folder: Path) -> "DeltaTable":
        """A table that starts with the same files, and is written apart."""
        clone = DeltaTable(folder, self.session)
        self.session.run(f"CREATE TABLE {clone} SHALLOW CLONE {self}")
        return clone

    def optimize(self) -> None:
        self.session.run(f"OPTIMIZE {self.scan()}")

    def restore(self, version: int) -> None:
        self.session.run(f"RESTORE TABLE {self.scan()} TO VERSION AS OF {version}")

"""A second connection to the local DuckDB, on which a statement may fail without harm to the load's transaction."""

import shutil
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

import duckdb
import msgspec

from starvault import sql
from starvault.engines.local import LocalDuckDB, failure
from starvault.errors import EngineError


class Unreadable(EngineError):
    """A statement failed on what it read, not for want of memory."""


class StagingConnection:
    """Results go to a database in memory that is attached afresh, so that even an older transaction sees them."""

    def __init__(self, local: LocalDuckDB) -> None:
        self._local = local
        self._db = local.db.cursor()
        self._database = local.fresh_name("files")
        self._folder = local.scratch / self._database
        self._folder.mkdir()
        self._kept = False
        self._readers: WeakSet[Generator[str, None, None]] = WeakSet()
        self._temporary: list[str] = []
        self.rows(f"SET TimeZone = 'UTC'; SET enable_progress_bar = false; ATTACH ':memory:' AS {self._database}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *details: object) -> None:
        if error or not self._kept:
            with suppress(EngineError):  # the first error is the one to tell
                self.rows(f"DETACH {self._database}")
        self._db.close()
        for reader in list(self._readers):
            reader.close()
        shutil.rmtree(self._folder)

    def rows(self, statement: str) -> list[tuple[Any, ...]]:
        try:
            return self._db.execute(statement).fetchall()
        except (duckdb.OutOfMemoryException, duckdb.InterruptException, duckdb.FatalException) as error:
            raise failure(error) from None
        except duckdb.Error as error:
            raise Unreadable(str(failure(error))) from None
        except UnicodeDecodeError:  # DuckDB's message quoted bytes of the file
            raise Unreadable("it holds text that is not UTF-8") from None

    def table(self, select: str, *, keep: bool = False) -> tuple[str, int]:
        """A table of the rows, with `rowid` in their order, and their number. Only a kept one outlives the desk."""
        name = f"{self._database if keep else 'temp'}.{self._local.fresh_name('rows')}"
        count = self.rows(f"CREATE {'' if keep else 'TEMP'} TABLE {name} AS {select}")[0][0]
        self._kept |= keep
        self._temporary += [] if keep else [name]
        return name, count

    def drop_temporary(self) -> None:
        while self._temporary:
            self.rows(f"DROP TABLE {self._temporary.pop()}")

    def closing(self, reader: Generator[str, None, None]) -> Iterator[str]:
        """Close a reader of lines with the desk. An error would keep its file open, and Windows could not move it."""
        self._readers.add(reader)
        return reader

    def fresh_path(self) -> Path:
        return self._folder / self._local.fresh_name("file")

    def spool(self, rows: Iterable[Sequence[object]]) -> str:
        """Python's rows as a relation whose one column, `cells`, is a list of text."""
        path, encode, longest = self.fresh_path(), msgspec.json.Encoder().encode, 0
        with path.open("wb") as file:
            for row in rows:
                longest = max(longest, file.write(encode(row) + b"\n"))
        return f"""read_json({exact_paths([path])}, format = 'newline_delimited', records = false,
            columns = {{cells: 'VARCHAR[]'}}, maximum_object_size = {max(2 * longest, 2**22)})"""


def path_list(paths: Iterable[Path]) -> str:
    """A list in which DuckDB takes no name for a pattern."""
    literal = {ord(special): f"[{special}]" for special in "[*?"}
    return f"[{sql.listed(sql.string(str(path.absolute()).translate(literal)) for path in paths)}]"


def exact_paths(paths: Iterable[Path]) -> str:
    """Arguments with which DuckDB reads just these files, taking no name for a pattern or a partition."""
    return f"{path_list(paths)}, hive_partitioning = false"

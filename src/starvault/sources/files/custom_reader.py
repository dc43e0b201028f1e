"""A source's own `reader`. What it yields is saved as JSON Lines or Parquet, and read like such a file."""

import datetime as dt
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from enum import Enum
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

import msgspec

from starvault.errors import RefusedFile
from starvault.model import YamlPath
from starvault.model.functions import Modules
from starvault.sources.files import compression
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.file import File
from starvault.sources.files.jsonlines import JsonLinesTable
from starvault.sources.files.parquet import ParquetTable
from starvault.sources.files.table import EmptyTable, FileTable

_modules: WeakKeyDictionary[StagingConnection, Modules] = WeakKeyDictionary()  # run once for files read together
_AS_THEY_ARE = {str, int, bool, type(None), dt.date, dt.datetime, dt.time, UUID}  # msgspec writes these exactly


class _BatchesTable(ParquetTable):
    can_be_rewritten = False


class ReaderTable(JsonLinesTable):
    suffix = ""
    typed_dates = True
    can_be_rewritten = False

    @classmethod
    def open(cls, db: StagingConnection, file: File, path: Path) -> FileTable:
        target, nothing = db.fresh_path(), object()
        with path.open("rb") as stream, _blaming_the_reader(file):
            modules = _modules.setdefault(db, Modules(file.project))
            read = modules.find(str(file.reading.reader), YamlPath(Path("the model"), None))
            items = read(stream)
            items = iter([items] if _is_arrow(items) else items)
            if (first := next(items, nothing)) is nothing:
                return EmptyTable(db, file, path)
            save = _save_batches if _is_arrow(first) else _save_mappings
            size, own_size = 0, path.stat().st_size
            for added in save(chain([first], items), target):
                if compression.is_past_limit(size := size + added, own_size):
                    raise file.refused(f"its `reader` gives {compression.limit_in_words()}. Deliver it in parts.")
        return (_BatchesTable if _is_arrow(first) else cls)(db, file, target)


@contextmanager
def _blaming_the_reader(file: File) -> Iterator[None]:
    try:
        yield
    except (RefusedFile, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        problem = f"the `reader` {file.reading.reader} failed on it ({type(error).__name__}: {error})."
        raise file.refused(f"{problem} Correct the file, or the reader.") from None


def _is_arrow(item: object) -> bool:
    return hasattr(item, "__arrow_c_stream__") or hasattr(item, "__arrow_c_array__")


def _save_batches(batches: Iterable[Any], target: Path) -> Iterator[int]:
    """Yields the size of each. A column may be absent from a batch, or hold only nulls, but it has one type."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = []
    for batch in batches:
        if not _is_arrow(batch):
            raise TypeError(f"it yielded {type(batch).__name__} after Arrow batches")
        tables.append(pa.table(batch))
        yield tables[-1].nbytes
    pq.write_table(pa.concat_tables(tables, promote_options="default"), target, compression="none")


def _save_mappings(mappings: Iterable[Any], target: Path) -> Iterator[int]:
    """Yields the size of each."""
    encode = msgspec.json.Encoder(decimal_format="number").encode
    with target.open("wb") as lines:
        for mapping in mappings:
            if not isinstance(mapping, dict | Mapping):
                raise TypeError(f"it yielded {type(mapping).__name__}, but must yield either mappings or Arrow batches")
            yield lines.write(encode(_for_json(mapping)) + b"\n")


def _for_json(value: Any) -> Any:
    """A value that JSON holds exactly. NaN and infinity become text, which no number column takes."""
    if isinstance(value, float | Decimal):
        number = float(value) if isinstance(value, float) else value
        return number if math.isfinite(number) else str(Decimal(number))
    if isinstance(value, dict | Mapping):
        return {name: own if type(own) in _AS_THEY_ARE else _for_json(own) for name, own in value.items()}
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, Enum):
        return _for_json(value.value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, str | dt.date):  # a subclass, as lxml and pandas have them
        return str(value)
    if hasattr(value, "dtype"):  # NumPy's times would become numbers
        return str(value) if value.dtype.kind == "M" else _for_json(value.tolist())
    raise TypeError(f"it yielded a value of the type {type(value).__name__}, which cannot be stored")

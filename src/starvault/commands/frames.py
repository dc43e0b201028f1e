"""`deliver`: saves a data frame in the landing folder, as a Parquet file that the next load takes like any other."""

import io
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from starvault.commands.project import Project
from starvault.errors import ModelError, StarvaultError
from starvault.model.file_names import FRAMES
from starvault.storage import copies
from starvault.storage.as_of import AsOf
from starvault.storage.filesystem import Location


def deliver(project: Project, name: str, frame: Any, as_of: AsOf) -> Path | str:
    source = (project.place / "sources").pick("source", name, project.settings.sources)
    if not source.files:
        raise ModelError(
            f"{name} reads {'other sources' if source.union else 'a database'}. Deliver to one with `files`."
        )
    try:
        pyarrow.parquet.write_table(_without_categories(pyarrow.table(frame)), content := io.BytesIO())
    except (pyarrow.ArrowException, TypeError, ValueError) as error:
        raise StarvaultError(
            f"The frame for {name} cannot be saved: {error}. Give an Arrow, pandas or Polars frame whose columns each"
            " have one type."
        ) from None
    time = "" if as_of.whole_day else f"T{as_of.time:%H%M%S.%f}".removesuffix(".000000") + "Z" * as_of.is_utc
    file = project.folders.in_landing(f"{FRAMES}/{name}/{as_of.time:%Y-%m-%d}{time}.parquet")
    with closing(project.stores):
        try:
            if _is_taken(project, file, content.getvalue()):
                remedy = "Load it first, or delete it, or give this frame another as-of."
                raise StarvaultError(f"{file} already waits, with other rows. {remedy}")
            file.write(content.getvalue())
        except OSError as error:
            raise StarvaultError(f"{file} cannot be written: {error.strerror}. Fix that, and deliver again.") from None
    return file.address


def _is_taken(project: Project, file: Location, content: bytes) -> bool:
    """Whether another frame waits there. One that was loaded and kept may be corrected."""
    if not file.exists() or file.read_bytes() == content:
        return False
    return any(other.location == file for other in copies.waiting(project.folders, project.settings.sources))


def _without_categories(table: Any) -> Any:
    """A categorical column keeps the values of rows that were filtered out, where `erase` would not find them."""
    fields = (
        field.with_type(field.type.value_type) if pyarrow.types.is_dictionary(field.type) else field
        for field in table.schema
    )
    return table.cast(pyarrow.schema(fields))

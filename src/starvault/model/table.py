"""The layout of a stored table."""

from dataclasses import dataclass

from starvault.model.types import Types
from starvault.sql import quote

Columns = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    schema: str
    name: str
    columns: Types
    key: Columns = ()  # identifies a row, is never NULL and is never updated
    indexes: tuple[Columns, ...] = ()  # what loads, joins and point-in-time queries look rows up by
    unique: tuple[Columns, ...] = ()  # tested by the load itself; an engine may index them as any other
    cluster_by: Columns = ()
    hashes: Columns = ()  # random text, which is not worth compressing
    hashdiff: Columns = ()  # the columns that its hashdiff covers, in order

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.name}"

    def __str__(self) -> str:
        return quote(self.name, self.schema)

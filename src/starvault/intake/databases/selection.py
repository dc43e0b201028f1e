"""A source's rows in its database, and the statements that read them."""

import datetime as dt
from collections.abc import Iterable
from decimal import Decimal

from starvault import sql
from starvault.audit.watermarks import HASHES, Watermark
from starvault.engines.workbench import Workbench
from starvault.errors import SourceError
from starvault.intake.databases.database import Database
from starvault.model import types
from starvault.model.design import Source
from starvault.model.reading import Reading
from starvault.model.reflected import Reflected


class Selection:
    """Rows are read into the workbench as text, each with a hash of its key and one of all its cells."""

    def __init__(
        self,
        database: Database,
        source: Source,
        reading: Reading,
        reflection: tuple[Reflected, str],
        tenant: str | None,
    ) -> None:
        self.database, self.source, self.tenant = database, source, tenant
        reflected, self.relation = reflection
        names = {name: field.headers[0] for name, field in reading.fields.items()}
        if missing := [own for own in names.values() if own not in reflected.columns]:
            raise SourceError(f"The database of {source.name} no longer has `{missing[0]}`. Run `starvault plan`.")
        self.columns = {name: reflected.columns[own] for name, own in names.items()}
        self.values = {name: f"q.{database.quote(own)}" for name, own in names.items()}
        self.cells = {name: database.cell(value, self.columns[name]) for name, value in self.values.items()}
        self.is_unique = bool(reflected.key) and set(reflected.key) <= {names[name] for name in source.key}
        self.key_hash, self.row_hash = (database.fingerprint(cells) for cells in self._hashed(self.cells))

    def _hashed(self, cells: dict[str, str]) -> tuple[list[str], list[str]]:
        """Without a key, a row is known by its values."""
        key = [f"trim({cells[name]})" if self.columns[name].type == "text" else cells[name] for name in self.source.key]
        return key or list(cells.values()), list(cells.values())

    def _where(self, condition: str = "") -> str:
        conditions = [condition] if condition else []
        if self.tenant is not None and (column := self.source.settings.tenant):
            is_number = types.is_exact_number(self.columns[column].type)
            value = types.coerce(self.tenant, self.source.stored[column])
            conditions.append(f"{self.values[column]} = {self.database.literal(value if is_number else str(value))}")
        return f" WHERE {' AND '.join(conditions)}" if conditions else ""

    def total(self) -> tuple[int, Decimal]:
        """The number of rows and the sum of their hashes, from a database that can hash."""
        ((count, checksum),) = self.database.rows(
            f"SELECT count(*), sum({self.row_hash}) FROM {self.relation}{self._where()}"
        )
        return count, Decimal(checksum or 0)

    def read(self, bench: Workbench, condition: str = "", only: Iterable[str] | None = None) -> str:
        names = list(self.cells if only is None else only)
        kinds = {name: self.source.stored[name] for name in names}
        cells = sql.listed((self.cells[name] for name in names), self.key_hash or "", self.row_hash or "")
        select = f"SELECT {cells} FROM {self.relation}{self._where(condition)}"
        table = self.database.copy(select, kinds | (HASHES if self.row_hash else {}), bench)
        hashes = list(HASHES) if self.row_hash else map(_hash, self._hashed({name: sql.quote(name) for name in names}))
        typed = {name: f"CAST({value} AS BIGINT)" for name, value in zip(HASHES, hashes, strict=True)}
        return f"(SELECT {sql.listed(sql.names(names), sql.aliased(typed))} FROM {table})"

    def past(self, mark: Watermark) -> str | None:
        """The condition that a row is past the watermark, if the database orders the column as the warehouse does."""
        if not mark.column_name or mark.value is None:
            return None
        column, kind, zone = self.columns[mark.column_name], self.source.stored[mark.column_name], self._zone()
        if column.needs_cast or kind in ("text", "boolean") or not types.widens(column.type, kind):
            return None
        value = types.coerce(mark.value, kind)
        if isinstance(value, dt.datetime) and not column.is_instant and 1 < value.year < 9999:
            value = value.replace(tzinfo=dt.UTC).astimezone(zone).replace(tzinfo=None)
        return f"{self.values[mark.column_name]} > {self.database.literal(value)}"

    def _zone(self) -> dt.tzinfo:
        from zoneinfo import ZoneInfo

        return dt.UTC if self.source.settings.timezone == "UTC" else ZoneInfo(self.source.settings.timezone)

    def shares_keys_among_tenants(self) -> bool:
        key, tenant = sql.listed(self.values[name] for name in self.source.key), self.source.settings.tenant or ""
        shared = f"SELECT 1 AS n FROM {self.relation} GROUP BY {key} HAVING count(DISTINCT {self.values[tenant]}) > 1"
        return not self.is_unique and self.database.rows(f"SELECT count(*) FROM ({shared}) s")[0][0] > 0


def _hash(cells: list[str]) -> str:
    texts = sql.listed(f"coalesce({cell}, '')" for cell in cells)
    return f"hash(concat_ws(chr(0), {texts})) >> 1"

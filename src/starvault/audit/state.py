"""What a warehouse knows of itself: its format version, the model that shaped it, and the last surrogate keys."""

from typing import Any

import msgspec

from starvault.audit import tables
from starvault.audit.schemas import refuse_other_schemas
from starvault.engines import Engine
from starvault.engines.base import name_taken
from starvault.errors import StarvaultError

FORMAT_VERSION = 2


class State:
    """JSON values by name, in audit.warehouse."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._stored: dict[str, str] = {}
        if engine.exists(tables.STATE):
            rows = engine.rows(f"SELECT * FROM {tables.STATE}")
            if not any(len(row) == 2 and row[0] == "format_version" for row in rows):
                raise name_taken(tables.STATE)
            self._stored = dict(rows)
        self.format_version: int = self.get("format_version", int, FORMAT_VERSION)
        if self.format_version > FORMAT_VERSION:
            raise StarvaultError(
                f"The warehouse has format {self.format_version}, but this starvault knows {FORMAT_VERSION}."
                " Upgrade starvault."
            )
        refuse_other_schemas(self)

    @property
    def exists(self) -> bool:
        return bool(self._stored)

    def ensure(self) -> None:
        """Begin a new warehouse, within the open transaction."""
        if not self.exists:
            for table in tables.ALL:
                self.engine.create(table)
            self.save({"format_version": FORMAT_VERSION})
        if self.engine.schemas.renamed or "schemas" in self._stored:
            self.save({"schemas": self.engine.schemas.renamed})

    def next_ids(self) -> tuple[int, int]:
        """The next run's and the next delivery's."""
        if not self.exists:
            return 1, 1
        numbered = [tables.RUNS, tables.DELIVERIES, *([tables.REPEATS] if self.format_version > 1 else [])]
        highest = ", ".join(f"(SELECT coalesce(max({table.key[0]}), 0) FROM {table})" for table in numbered)
        run, *deliveries = self.engine.rows(f"SELECT {highest}")[0]
        return run + 1, max(deliveries) + 1

    def get(self, name: str, shape: Any, default: Any) -> Any:
        return msgspec.json.decode(self._stored[name], type=shape) if name in self._stored else default

    def save(self, values: dict[str, object]) -> None:
        """Write those that differ from what the transaction began with."""
        encoded = {name: msgspec.json.encode(value).decode() for name, value in values.items()}
        changed = [(name, text) for name, text in encoded.items() if text != self._stored.get(name)]
        if known := [row for row in changed if row[0] in self._stored]:
            self.engine.update(tables.STATE, self.engine.values(known, tables.STATE.columns), ("value",))
        if new := [row for row in changed if row[0] not in self._stored]:
            self.engine.insert(tables.STATE, self.engine.values(new, tables.STATE.columns))

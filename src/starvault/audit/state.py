"""What a warehouse knows of itself: its format version, the model that shaped it, and the last surrogate keys."""

from typing import Any

import msgspec

from starvault.audit import tables
from starvault.engines import Engine
from starvault.errors import StarvaultError

FORMAT_VERSION = 1


class State:
    """JSON values by name, in audit.warehouse."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._stored: dict[str, str] = {}
        if engine.exists(tables.STATE):
            self._stored = dict(engine.rows(f'SELECT "name", "value" FROM {tables.STATE}'))
        if (version := self.get("format_version", int, FORMAT_VERSION)) > FORMAT_VERSION:
            raise StarvaultError(
                f"The warehouse has format {version}, but this starvault knows {FORMAT_VERSION}. Upgrade starvault."
            )

    @property
    def exists(self) -> bool:
        return bool(self._stored)

    def ensure(self) -> None:
        """Begin a new warehouse, within the open transaction."""
        if not self.exists:
            for table in tables.ALL:
                self.engine.create(table)
            self.save({"format_version": FORMAT_VERSION})

    def next_ids(self) -> tuple[int, int]:
        """The next run's and the next delivery's."""
        last = f"SELECT (SELECT max(run_id) FROM {tables.RUNS}), (SELECT max(delivery_id) FROM {tables.DELIVERIES})"
        run, delivery = self.engine.rows(last)[0] if self.exists else (0, 0)
        return (run or 0) + 1, (delivery or 0) + 1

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

"""How far each source has been extracted, for each tenant, and fingerprints of the rows that it then held.

Fingerprints only narrow down what to read. Without them an extraction reads every row, and finds the same changes.
"""

from collections.abc import Collection, Sequence
from decimal import Decimal

import msgspec

from starvault import sql
from starvault.audit.state import State
from starvault.engines import Engine
from starvault.model import Source, Table
from starvault.model.settings import as_tuple
from starvault.model.types import coerce

HASHES = {"_key_hash": "integer", "_row_hash": "integer"}
_COLUMNS = {"watermark_id": "integer"} | dict.fromkeys(("source", "tenant", "column_name", "value", "basis"), "text")
_COLUMNS |= {"row_count": "integer", "checksum": "decimal(38,0)"}
WATERMARKS = Table("audit", "watermarks", _COLUMNS, ("watermark_id",))
FINGERPRINTS = Table("audit", "fingerprints", {"watermark_id": "integer"} | HASHES, indexes=(("_key_hash",),))


class Watermark(msgspec.Struct):
    watermark_id: int
    source: str
    tenant: str | None
    column_name: str | None = None  # of a `version` of several columns: their names, and a JSON list of values
    value: str | None = None
    basis: str = ""  # digests of the settings and the deliveries that the fingerprints are valid for
    row_count: int = 0
    checksum: Decimal = Decimal(0)  # the sum of the rows' hashes

    def parts(self, source: Source) -> dict[str, str | None]:
        """Its value, by column."""
        columns = _watermark_columns(source)
        if self.value is None or self.column_name != ", ".join(columns):
            return {}
        return dict(zip(columns, msgspec.json.decode(self.value) if len(columns) > 1 else [self.value], strict=True))


def _watermark_columns(source: Source) -> tuple[str, ...]:
    own_key = source.key if source.mode == "append" and len(source.key) == 1 else ()
    return source.version or as_tuple(source.settings.effective_at) or own_key


def of_tenant(engine: Engine, source: Source, tenant: str | None) -> str:
    """The condition that a row of history is the tenant's."""
    column = source.settings.tenant
    if tenant is None or not column:
        return "TRUE"
    return f"{sql.quote(column)} = {engine.literal(coerce(tenant, source.stored[column]))}"


class Watermarks:
    """Used within a transaction, so that they move with history."""

    def __init__(self, engine: Engine, state: State | None = None) -> None:
        self.engine, self._state = engine, state
        # By watermark: how many rows of an `append` table differ from the events that history holds.
        self._changed_events: dict[int, int] = state.get("changed_events", dict[int, int], {}) if state else {}
        if not engine.exists(WATERMARKS):
            engine.create(WATERMARKS)
            engine.create(FINGERPRINTS)
        self._stored = {row[0]: row for row in engine.rows(f"SELECT {sql.names(WATERMARKS.columns)} FROM {WATERMARKS}")}
        self._all = [Watermark(*row) for row in self._stored.values()]

    def get(self, source: str, tenant: str | None) -> Watermark:
        if not any(mark.tenant == tenant for mark in self._all if mark.source == source):
            number = max((0, *self._stored, *(mark.watermark_id for mark in self._all))) + 1
            self._all.append(Watermark(number, source, tenant))
        return next(mark for mark in self._all if (mark.source, mark.tenant) == (source, tenant))

    def of(self, source: Source) -> list[Watermark]:
        return [mark for mark in self._all if mark.source == source.name]

    def changed_events(self, mark: Watermark) -> int:
        return self._changed_events.get(mark.watermark_id, 0)

    def replace_fingerprints(self, mark: Watermark, rows: str, keys: str | None, changed_events: int) -> None:
        """`rows` and `keys` are relations of the local DuckDB. Without `keys`, all the earlier fingerprints go."""
        engine, own = self.engine, f"{mark.watermark_id} AS watermark_id"
        self._changed_events[mark.watermark_id] = changed_events
        if keys:
            by = {"watermark_id": "integer", "_key_hash": "integer"}
            engine.delete(FINGERPRINTS, engine.take(f"(SELECT {own}, _key_hash FROM {keys})", by), tuple(by))
        elif mark.watermark_id in self._stored:
            self._delete([mark], FINGERPRINTS)
        taken = engine.take(f"(SELECT {own}, {sql.names(HASHES)} FROM {rows})", FINGERPRINTS.columns)
        engine.tune(FINGERPRINTS, engine.insert(FINGERPRINTS, taken))

    def _delete(self, marks: Collection[Watermark], *tables: Table) -> None:
        ids = self.engine.values([(mark.watermark_id,) for mark in marks], {"watermark_id": "integer"})
        for table in tables:
            self.engine.delete(table, ids, ("watermark_id",))

    def keep_only(self, sources: Collection[str]) -> None:
        """Forget the sources that were renamed, removed or moved to files."""
        self._forget([mark for mark in self._all if mark.source not in sources])

    def _forget(self, marks: Collection[Watermark]) -> None:
        if marks:
            self._delete(marks, FINGERPRINTS, WATERMARKS)
            self._all = [mark for mark in self._all if mark not in marks]

    def rewind(self, source: Source, version_order: Sequence[str]) -> None:
        """After history lost or blanked some of the source's rows."""
        self._forget([mark for mark in self._all if mark.source == source.settings.renamed_from])
        self._delete(self.of(source), FINGERPRINTS)
        for mark in self.of(source):
            mark.basis, mark.row_count, mark.checksum = "", 0, Decimal(0)
            self.move(mark, source, version_order)
        self.save()

    def move(self, mark: Watermark, source: Source, version_order: Sequence[str]) -> None:
        """To the highest value that history holds. `version_order` is the engine's SQL that sorts its versions."""
        columns = _watermark_columns(source)
        mark.column_name, mark.value = ", ".join(columns) or None, None
        if not columns:
            return
        order = sql.listed(f"{part} DESC NULLS LAST" for part in version_order or map(sql.quote, columns))
        own = of_tenant(self.engine, source, mark.tenant)
        for row in self.engine.rows(f"""
            SELECT {sql.names(columns)} FROM {source.table}
            WHERE {own} AND {sql.quote(columns[0])} IS NOT NULL ORDER BY {order} LIMIT 1"""):
            texts = [None if value is None else str(value) for value in row]
            mark.value = msgspec.json.encode(texts).decode() if len(texts) > 1 else texts[0]

    def save(self) -> None:
        engine, rows = self.engine, [msgspec.structs.astuple(mark) for mark in self._all]
        if self._state:
            self._state.save({"changed_events": {mark: rows for mark, rows in self._changed_events.items() if rows}})
        if changed := [row for row in rows if self._stored.get(row[0], row) != row]:
            engine.update(WATERMARKS, engine.values(changed, WATERMARKS.columns), tuple(WATERMARKS.columns)[3:])
        if new := [row for row in rows if row[0] not in self._stored]:
            engine.insert(WATERMARKS, engine.values(new, WATERMARKS.columns))

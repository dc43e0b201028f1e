"""What the keys of an erasure held, so that it can be found in the mart's old states."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from starvault import sql
from starvault.audit.deliveries import Delivery
from starvault.errors import StarvaultError
from starvault.model import Source
from starvault.model.sources import LINEAGE
from starvault.sources.erasures import personal_columns
from starvault.sources.reader import Reader
from starvault.sql import quote

if TYPE_CHECKING:
    from starvault.commands.session import Session

SEARCHED = ("text", "date")  # in computed cells. Other values are too often alike by chance
SHORTEST_PART = 3  # letters of a value that is searched for within longer texts


class ErasedValues:
    """What some keys of a source held, in history and in withdrawn files. Each value is text in lower case."""

    def __init__(self, session: "Session", source: Source, keys: str) -> None:
        self.engine, self.source = session.engine, source
        types = source.stored | LINEAGE
        columns, nulls = sql.names(types), {name: self.engine.cast("NULL", kind) for name, kind in types.items()}
        selects = [
            f"SELECT {sql.aliased(nulls | {name: quote(name) for name in source.key})} FROM {keys} k",
            f"SELECT {columns} FROM {source.table} j WHERE {sql.among(source.key, 'j', keys)}",
        ]
        reader = Reader(self.engine, session.folders, session.report, {}, ())
        self.withdrawn: list[Delivery] = []  # those that hold one of the keys, or may
        for delivery in (delivery for delivery in session.deliveries(source.name) if delivery.is_withdrawn):
            rows = None
            with suppress(StarvaultError):  # `erase` warns of a file that it cannot read
                if reader.find(delivery):
                    whole = reader.rows_of(source, [delivery], keys, whole=True)
                    rows = self.engine.work("withdrawn", f"SELECT {columns} FROM {whole} r")
                    selects.append(f"SELECT {columns} FROM {rows.name} r")
            self.withdrawn += [delivery] if rows is None or rows else []
        self.rows = self.engine.work("erased_rows", sql.union(selects)).name
        self.by_column: dict[str, set[str]] = {name: set() for name in personal_columns(source)}
        cells = sql.listed(map(self._in_history, self.by_column))
        for row in self.engine.rows(f"SELECT DISTINCT {cells} FROM {self.rows} r") if cells else ():
            for values, value in zip(self.by_column.values(), row, strict=True):
                values |= {value} if value else set()

    def _folded(self, value: str, kind: str) -> str:
        return f"lower(trim({self.engine.text(value, kind)}))"

    def _in_history(self, column: str) -> str:
        return self._folded(quote(column), self.source.stored[column])

    def _is_one_of(self, text: str, values: set[str]) -> str:
        return f"{text} IN ({sql.listed(map(self.engine.literal, sorted(values)))})" if values else "FALSE"

    # These are for after history is blanked, when it holds the other keys' values alone.

    def is_copy(self, cell: str, kind: str, column: str, *, unshared: bool) -> str:
        """The condition that a cell holds one of the column's erased values, or one that no other key has."""
        values, stored = self.by_column.get(column, set()), self._in_history(column) if column in self.by_column else ""
        if unshared and values:
            held = f"SELECT DISTINCT {stored} FROM {self.source.table} WHERE {self._is_one_of(stored, values)}"
            values = values - {value for (value,) in self.engine.rows(held)}
        return self._is_one_of(self._folded(cell, kind), values)

    def is_any_value(self, cell: str, kind: str) -> str:
        return self._is_one_of(self._folded(cell, kind), set().union(*self.by_column.values()))

    @cached_property
    def _unshared_texts(self) -> tuple[set[str], set[str]]:
        """Those that no other key has, and those of them that are no part of another key's either."""
        engine, source = self.engine, self.source
        columns = [name for name in self.by_column if source.stored[name] in SEARCHED]
        if not (erased := {value for name in columns for value in self.by_column[name]}):
            return set(), set()
        texts = sql.union(f"SELECT {self._in_history(name)} AS _text FROM {source.table}" for name in columns)
        others = engine.work("others", f"SELECT DISTINCT _text FROM ({texts}) t")
        values = engine.values([(value,) for value in sorted(erased)], {"_value": "text"})
        shared = engine.rows(f"""
            SELECT _value, max(CASE WHEN _text = _value THEN 1 ELSE 0 END)
            FROM {values} v JOIN {others} o ON position(_value IN _text) > 0 GROUP BY _value""")
        whole = erased - {value for value, is_equal in shared if is_equal}
        return whole, {value for value in erased - dict(shared).keys() if len(value) >= SHORTEST_PART}

    def holds_text(self, cell: str, kind: str) -> str:
        """The condition that a cell holds a text or a date that only the erased keys had."""
        if kind not in SEARCHED:
            return "FALSE"
        (whole, parts), text = self._unshared_texts, self._folded(cell, kind)
        contained = (f"position({self.engine.literal(part)} IN {text}) > 0" for part in sorted(parts))
        return sql.any_of([self._is_one_of(text, whole), *contained])

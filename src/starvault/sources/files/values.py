"""The rules that turn a cell's text into a typed value, as SQL. They serve every format."""

from dataclasses import dataclass

from starvault import sql
from starvault.model.read_options import Field, ReadOptions
from starvault.model.types import in_duckdb
from starvault.sources.files import numbers, times
from starvault.sources.files.spelling import Spelling, is_among, let

SPACES = sql.string(" \t\r\n\u00a0\u202f")
_TRUE, _FALSE = "'true', 'yes', 'y', 't', '1'", "'false', 'no', 'n', 'f', '0'"


def is_number(kind: str) -> bool:
    return kind not in ("text", "boolean", "date", "timestamp")


@dataclass(frozen=True)
class Rule:
    """How one column of one kind of file is read."""

    field: Field
    is_key: bool
    reading: ReadOptions
    lone_point: bool
    typed_dates: bool

    @property
    def kind(self) -> str:
        return self.field.type

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "timestamp")

    @property
    def is_whole(self) -> bool:
        return self.kind == "integer" or self.kind.endswith(",0)")

    @property
    def setting(self) -> str:
        """The setting that chooses among the spellings."""
        return "format" if self.is_time else "decimal"

    @property
    def declared(self) -> str | None:
        """That setting's value."""
        return self.field.format if self.is_time else self.field.decimal

    @property
    def nulls(self) -> tuple[str, ...]:
        return self.reading.nulls if self.field.nulls is None else self.field.nulls

    @property
    def timezone(self) -> str:
        return self.field.timezone or self.reading.timezone

    def spellings(self) -> list[Spelling]:
        if self.is_time:
            return times.spellings(self.field.format, self.field.years_from, self.typed_dates)
        return numbers.spellings(self.field.decimal, self.lone_point) if is_number(self.kind) else []

    def _trimmed(self, cell: str) -> str:
        if self.kind != "text":
            bare = f"{cell} BETWEEN '!' AND '~' AND right({cell}, 1) BETWEEN '!' AND '~'"
            return f"CASE WHEN {bare} THEN {cell} ELSE trim({cell}, {SPACES}) END"  # trim is slow
        return f"trim({cell})" if self.is_key or self.field.trim else cell

    def _is_empty(self, text: str) -> str:
        return is_among(text, ("", *self.nulls))

    def text(self, cell: str) -> str:
        """The cell's text, or NULL if it counts as empty."""
        text = self._trimmed(cell)
        if not self.nulls:
            return f"nullif({text}, '')"
        return f"CASE WHEN NOT ({self._is_empty(text)}) THEN {text} END"

    def default(self) -> str:
        default = self.field.default
        return f"CAST({'NULL' if default is None else sql.string(default)} AS {in_duckdb(self.kind)})"

    def value(self, text: str, spelling: Spelling) -> str:
        """The value of a text in a spelling, or NULL if it is bad."""
        if not spelling.to_plain:
            return self._in_full(text, spelling)
        quickly = let("plain", spelling.to_plain(text), self._as_plain("plain", lone_point=True))
        return f"coalesce({quickly}, {self._in_full(text, spelling)})"

    def _as_plain(self, text: str, lone_point: bool) -> str:
        if self.is_time:
            return times.plain(text, self.kind, self.timezone)
        return numbers.plain(text, self.kind, lone_point)

    def _in_full(self, text: str, spelling: Spelling) -> str:
        zone, format = self.timezone, self.field.format
        if not self.is_time:
            number = spelling.read(text)
            if self.is_whole and not self.reading.is_vouched:
                number = let("whole", number, f"CASE WHEN NOT {numbers.is_shortened('whole')} THEN whole END")
            return numbers.held(number, self.kind)
        if not format or not times.has_clock(format):
            return times.read(text, spelling, self.kind, zone)
        whole = times.read_whole(text, format, self.field.years_from, self.kind, zone)
        iso = times.spellings(None, None, False)[0]
        return f"coalesce({whole}, {times.read(text, iso, self.kind, zone)})" if self.typed_dates else whole

    def plain(self, text: str) -> str:
        """The value of a text whose reading does not depend on the rest of its column; else NULL."""
        if self.kind == "text":
            return text
        if self.kind == "boolean":
            any_case = f"CASE WHEN lower({text}) IN ({_TRUE}) THEN true WHEN lower({text}) IN ({_FALSE}) THEN false END"
            return f"CASE {text} WHEN 'true' THEN true WHEN 'false' THEN false ELSE {any_case} END"
        if not self.declared:
            return self._as_plain(text, self.lone_point)
        (spelling,) = self.spellings()
        if spelling.short_year and self.field.years_from is None:
            return f"CAST(NULL AS {in_duckdb(self.kind)})"
        return self.value(text, spelling)

    def proved(self, cell: str) -> str:
        """The value of a plain cell. Any other cell stops the statement."""
        stop = "error('not plain')"
        empty = stop if self.is_key and self.field.default is None else self.default()
        if self.kind == "text":
            return (
                f"coalesce({self.text(cell)}, {empty})"
                if self.is_key or self.field.default is not None
                else self.text(cell)
            )
        return f"CASE WHEN {self._is_empty(cell)} THEN {empty} ELSE coalesce({self.plain(cell)}, {stop}) END"

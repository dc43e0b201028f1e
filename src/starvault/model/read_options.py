"""How a source's files are read. Each delivery stores its own, so that it can always be read again."""

from msgspec import Struct, structs

from starvault.model.settings import Trailer
from starvault.model.types import Types

MAX_ROW_LENGTH = 16 * 2**20  # characters in a row of a text file
_DAY = 86400 * 10**9
# The `format`s that count from a fixed day, and the nanoseconds in each one's unit.
EPOCH_UNITS = {"epoch_s": 10**9, "epoch_ms": 10**6, "epoch_us": 1000, "epoch_ns": 1, "epoch_days": _DAY, "excel": _DAY}


class Field(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How one column is read."""

    type: str
    headers: tuple[str, ...] = ()  # other names for the column; its own always matches
    computed: str | None = None  # its `from`
    at: tuple[int, int] | None = None  # in a fixed-width record: its first and last character, from 1
    implied_decimals: int = 0
    format: str | None = None
    decimal: str | None = None
    years_from: int | None = None
    nulls: tuple[str, ...] | None = None  # in place of the file's, for a column that was added or retyped later
    timezone: str | None = None  # likewise
    optional: bool = False
    default: str | None = None  # for an empty cell, written as DuckDB casts it
    trim: bool = False  # spaces around text are dropped, as for a key or a reference to one


class ReadOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    fields: dict[str, Field]
    key: tuple[str, ...] = ()
    max_rejects: int = 0
    encoding: str = "utf-8"
    header: bool = True
    separator: str | None = None
    escape: str | None = None
    short_rows: bool = False
    record_length: int | None = None
    records: str | None = None
    reader: str | None = None
    layout: str | None = None
    sheet: str | int | None = None
    is_feed: bool = False  # it is a batch of a `changes` source
    is_feeds_dump: bool = False  # it is one of such a source's `dumps`
    is_shared: bool = False  # other sources read it too
    unchanged: tuple[str, ...] = ()  # texts that mark a cell as keeping its value
    never_unchanged: tuple[str, ...] = ()  # the columns to which that does not apply
    omissible: tuple[str, ...] = ()  # control columns that a dump without a header may lack, wherever they stand
    nulls: tuple[str, ...] = ()
    skip_when: str | None = None
    trailer: Trailer | None = None
    timezone: str = "UTC"
    is_trusted: bool = False  # an older release loaded it, or starvault wrote it, so it is not checked for damage
    bad_rows: tuple[int, ...] = ()  # by `_row`: they stay rejected, though an erasure blanked what was wrong with them
    erased_rows: tuple[int, ...] = ()  # by `_row`: an erasure blanked them
    erased_deletions: tuple[int, ...] = ()  # those of them that met `deleted_when` before that
    rejected_keys: tuple[tuple[str, ...], ...] = ()  # other known keys that an erased ragged row may have had, as text

    @property
    def skips_rows(self) -> bool:
        """Whether some rows below the header may not be data."""
        return bool(self.skip_when or self.trailer)

    @property
    def types(self) -> Types:
        return {name: field.type for name, field in self.fields.items()}

    def nulls_of(self, field: Field) -> tuple[str, ...]:
        return self.nulls if field.nulls is None else field.nulls

    def zone_of(self, field: Field) -> str:
        return field.timezone or self.timezone

    def lenient(self) -> "ReadOptions":
        """The same, but no number of bad rows refuses the file."""
        return structs.replace(self, max_rejects=2**62)

    def without_erasures(self) -> "ReadOptions":
        """Files whose options are equal but for their erased rows are read by the same statement."""
        return structs.replace(self, erased_rows=(), erased_deletions=(), rejected_keys=())

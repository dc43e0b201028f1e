"""What validation makes of the settings: typed expressions, lookups, derived columns and sources."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import Struct

from starvault.errors import shown_values
from starvault.model import settings
from starvault.model.table import Columns, Table
from starvault.model.types import Types
from starvault.sql import MAX, MIN

# What decides a table's rows, part by part, in words that `plan` shows. `load` may add parts, but not change one.
Definition = dict[str, str]
# By source: each `timezone` that it had before today's, after the id of the last delivery that was read in it.
Zones = dict[str, list[tuple[int, str]]]

# A column of a feed's rows: NULL, or the names of the columns whose cells said `unchanged`, each between two points.
UNCHANGED = "_unchanged"
FEW_DELETES = 10  # so many keys may always go, however small the source is


class Frozen(Struct, frozen=True, kw_only=True, eq=False):
    pass


class Expression(Frozen, frozen=True, kw_only=True):
    sql: str  # DuckDB's SQL, with every column quoted; a lookup's columns are named lookup.column
    type: str
    inputs: Types
    written: str  # as the model has it
    column: str | None = None  # if it is only a column
    totals: tuple["Total", ...] = ()
    operands: tuple["Operand", ...] = ()
    plain: str = ""  # as `sql`, but with its aggregates as they were written

    @property
    def columns(self) -> Types:
        """The columns of tables that it reads, through its totals and operands too."""
        inner = {total.name: total.call for total in self.totals}
        inner |= {operand.name: operand.value for operand in self.operands}
        columns = {name: kind for name, kind in self.inputs.items() if name not in inner}
        for part in inner.values():
            columns |= part.columns
        for operand in self.operands:
            columns |= operand.ties
        return columns


class Operand(Frozen, frozen=True, kw_only=True):
    """A column that each row gets before an aggregate reads it.

    With `ties`, it is the row's rank by the value and then by those columns, or NULL if the value is.
    """

    name: str
    value: Expression
    ties: Types = {}


class Total(Frozen, frozen=True, kw_only=True):
    """An aggregate over the rows of a one-to-many lookup, which its expression reads as a column.

    If it has `partials`, these can be computed for any split of the rows, and `merge` gives the same from them.
    """

    name: str
    lookup: str
    call: Expression
    partials: dict[str, Expression] = {}
    merge: Expression | None = None
    distinct: str | None = None  # an operand, all rows with one value of which must be in one split


class Function(Frozen, frozen=True, kw_only=True):
    name: str
    call: Callable[[dict[str, Any]], Any]
    fingerprint: int


class Value(Frozen, frozen=True, kw_only=True):
    """A derived column."""

    type: str
    expression: Expression | None = None
    function: Function | None = None
    form: Literal["plain", "text", "date_key", "time_key"] = "plain"
    zone: str = "UTC"  # of a date or time key, or of a date that serves as a time
    master: str | None = None  # a column that, unless NULL, stands in for a duplicate's key
    default: object = None
    description: str = ""


class Origin(Frozen, frozen=True, kw_only=True):
    """A table that can be read as a timeline: the rows that meet `holds`, from `start` to `end`."""

    table: Table
    key: Columns
    columns: Types
    start: str = MIN
    end: str = MAX
    holds: str = "TRUE"


class Lookup(Frozen, frozen=True, kw_only=True):
    origin: Origin
    by: tuple[Value, ...]
    to: Columns
    where: Expression | None = None
    many: bool = False
    backdate: bool = True  # a key's first state reads as having always been
    at: str | None = None  # "first" or "latest": that state of each key is read as having always held
    must_be_unique: bool = False  # `one: true` on columns that are not the key, so each load tests that


class Derivation(Frozen, frozen=True, kw_only=True):
    """An origin's states, joined to lookups, filtered, and passed through expressions."""

    origin: Origin
    values: dict[str, Value]
    lookups: dict[str, Lookup] = {}
    where: Expression | None = None
    memo: Table | None = None  # the results of its Python functions
    at: Value | None = None  # a row's time, if that is computed. It may read lookups that have an `at`
    latest: Columns = ()  # values of which only a key's last state is ever shown

    @property
    def tables(self) -> list[Table]:
        """All that it reads, its origin first."""
        return [self.origin.table, *(lookup.origin.table for lookup in self.lookups.values())]


def unchanged_texts(source: settings.Source) -> tuple[str, ...]:
    if source.mode != "changes" or not source.files:
        return ()
    return ("__debezium_unavailable_value",) if source.unchanged is None else settings.as_tuple(source.unchanged)


class Source(Frozen, frozen=True, kw_only=True):
    name: str
    table: Table  # its journal
    definition: Definition
    settings: settings.Source
    origin: Origin
    key: Columns  # as declared; the origin of a source without one is keyed by delivery and row
    control: Columns
    deleted_when: Expression | None
    stored: Types  # its columns, and those that history keeps from earlier models
    rejected_keys: Table  # of dumps: the keys whose rows each one rejected
    duplicates: Table  # of events: the later copies, which the journal leaves out
    erased: Table
    old_keys: Columns = ()  # its columns of surrogate keys, which dimensions take over

    @property
    def mode(self) -> str:
        return str(self.settings.mode)

    @property
    def is_dumped(self) -> bool:
        """Whether each as-of's files together hold the whole table."""
        return self.mode in ("snapshot", "intervals")

    @property
    def unchanged(self) -> tuple[str, ...]:
        """The texts by which a feed's cell keeps its value."""
        return unchanged_texts(self.settings)

    @property
    def carried(self) -> Columns:
        """The columns that can keep their value. The others put events in order, so each event needs its own."""
        own = (*self.key, *self.version, self.settings.effective_at)
        return tuple(name for name in self.stored if name not in own and not name.startswith("_"))

    @property
    def staged(self) -> Types:
        """The columns that are read from a delivery. An extraction marks the keys that are gone."""
        return self.stored | ({"_deleted": "boolean"} if self.settings.connection else {})

    @property
    def version(self) -> Columns:
        return settings.as_tuple(self.settings.version)

    @staticmethod
    def event_order(versions: Iterable[str], time: str | None) -> list[str]:
        """ORDER BY terms that put a key's events in order, oldest first, given the SQL of their versions and time.

        An event without a version comes first. One without a time happens when it is delivered, so it comes last.
        """
        return [f"{version} NULLS FIRST" for version in versions] + ([f"{time} NULLS LAST"] if time else [])

    def shown_key(self, values: Iterable[object]) -> str:
        """For messages."""
        return shown_values(self.key, values)

    def is_mass_deletion(self, before: int, deleted: int, *, is_empty: bool) -> bool:
        """Whether a dump or a table that loses `deleted` of its `before` keys is more than `max_deletes` allows."""
        limit = self.settings.max_deletes
        return limit < 1 and (is_empty or deleted > max(FEW_DELETES, limit * before))

"""Which keys of a table a run works on, and what is known to have happened to them."""

from collections.abc import Iterable
from typing import NamedTuple

from starvault import sql
from starvault.engines import Row, WorkTable
from starvault.errors import ModelError
from starvault.model import Columns, Origin, Types
from starvault.model.types import coerce

Relation = str | WorkTable  # anything that can stand after FROM


class Delta(NamedTuple):
    """What happened to some keys' rows in the table in which they changed. All is optional, and only spares work."""

    rows: Relation | None = None  # their rows as they are now
    before: Relation | None = None  # their rows before this run, if they had any
    added: Relation | None = None  # the rows that were added, if none was removed, or changed but for its end
    is_extended: bool = False  # every `added` row starts after its key's earlier rows
    ended: Relation | None = None  # if so, and no key got more than one: the open rows that these ended
    is_single: bool = False  # each key has one row
    deliveries: tuple[int, ...] = ()  # the keys are new, and exactly those that these deliveries brought


class KeySet(NamedTuple):
    """The keys that a relation holds, or without one all keys."""

    relation: str | None = None
    is_new: bool = False  # nothing that is derived from them is stored yet
    delta: Delta = Delta()
    condition: str = "TRUE"  # of their stored rows, only those that meet this are meant
    # What the runner, or a node's `affected_keys`, has already worked out for them
    input_rows: Relation | None = None  # those from which the node computes theirs
    stored_rows: Relation | None = None  # those that the node's table has for them
    computed_rows: Relation | None = None  # those of a node that is not stored

    @property
    def are_stored(self) -> bool:
        """Whether these are some keys, and not all, that may already have rows."""
        return bool(self.relation) and not self.is_new

    def rows_in(self, table: object, key: Columns, condition: str = "TRUE") -> str:
        """The rows of a table that belong to these keys."""
        where = sql.where(condition, sql.among(key, "t", self.relation) if self.relation else "TRUE")
        return f"(SELECT * FROM {table} t{where})" if where else f"{table}"

    def origin_rows(self, origin: Origin) -> str:
        """Their rows in the table in which they changed, from `delta` if it has them."""
        return self.rows_in(origin.table, origin.key) if self.delta.rows is None else str(self.delta.rows)

    def at_ends(self) -> "tuple[KeySet, KeySet]":
        """These keys with only their `ended` rows, and with only their `added` ones."""
        return self._replace(delta=Delta(self.delta.ended)), self._replace(delta=Delta(self.delta.added))

    def before_and_after(self, origin: Origin) -> list[str]:
        """Their rows in the origin before this run, if there were any, and now."""
        return [*([str(self.delta.before)] if self.delta.before else []), self.origin_rows(origin)]

    def stored(self, table: object, key: Columns) -> str | None:
        """Their rows in a table that is derived from them, if it can have any."""
        if self.stored_rows is not None:
            return str(self.stored_rows)
        return None if self.is_new else self.rows_in(table, key, self.condition)


def typed_key(owner: str, types: Types, parts: Iterable[str]) -> Row:
    """A key as a user typed it, in the types of its columns. `owner` is the table or source that has it."""
    try:
        return tuple(coerce(part, kind) for part, kind in zip(parts, types.values(), strict=True))
    except ValueError:
        wanted = ", ".join(f"{name} ({kind})" for name, kind in types.items())
        raise ModelError(f"The key of {owner} is {wanted}. Give one value for each part.") from None

"""What starvault asks of an engine. Statements are written once, in the SQL that all engines share.

A relation is SQL that may stand after FROM: a table's name, a `sql.Query`, or a SELECT in brackets.
"""

import datetime as dt
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from starvault import sql
from starvault.engines import temporary
from starvault.engines.dialect import Dialect
from starvault.engines.local import LocalDuckDB
from starvault.engines.schemas import SchemaNames
from starvault.engines.sql_log import active_log
from starvault.errors import EngineError
from starvault.model import Columns, Table, Types
from starvault.model.settings import Spark
from starvault.sql.query import inlined, plain_name

Row = tuple[Any, ...]
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Reader = Callable[[LocalDuckDB, Sequence[Item]], tuple[str, Outcome]]  # gives a local relation, and a small result


class Options(Struct, frozen=True):
    address: str
    folder: Path  # relative paths start here
    lock_timeout: float = 60
    memory_limit: str | None = None
    spark: Spark = Spark()
    storage: dict[str, Any] = {}  # fsspec's options, for a warehouse on S3
    schemas: SchemaNames = SchemaNames()


class WorkTable(Struct, frozen=True):
    """A work table. It lasts until the transaction ends, and no later write changes it."""

    name: str
    rows: int

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        return self.rows > 0


class ForeignKey(NamedTuple):
    """A column of one of the mart's tables that holds the key of another."""

    table: str
    column: str
    target: str
    target_column: str


class Result(Struct, frozen=True, dict=True):
    columns: list[str]
    rows: Iterator[Row]

    @cached_property
    def names(self) -> list[str]:
        """The columns as keys of a mapping: a name that stands again gets _2, _3 and so on."""
        names: list[str] = []
        for column in self.columns:
            others = (f"{column}_{number}" for number in count(2))
            names.append(column if column not in names else next(n for n in others if n not in (*names, *self.columns)))
        return names

    def records(self) -> Iterator[dict[str, Any]]:
        """The rows, each by its `names`."""
        return (dict(zip(self.names, row, strict=True)) for row in self.rows)


def without_zones(row: Row) -> Row:
    """The row with its times in UTC and no zone, as the warehouse holds them."""
    return tuple(
        cell.astimezone(dt.UTC).replace(tzinfo=None) if isinstance(cell, dt.datetime) and cell.tzinfo else cell
        for cell in row
    )


def name_taken(table: Table) -> EngineError:
    return EngineError(
        f"{table.label} already exists, and this warehouse did not make it. It was left as it is."
        " Rename it or move it to another schema, or give this project other `schemas` or another `warehouse`."
    )


class Engine(Dialect):
    """One connection to a warehouse. With `write`, it holds the warehouse's lock until it is closed.

    Every failure is raised as an `EngineError`.
    """

    def __init__(self, options: Options, *, write: bool) -> None:
        super().__init__(options.address, options.folder, options.schemas)
        self.options = options
        self.write = write
        self.log = active_log()
        self.warnings: list[str] = []  # of what failed after a commit, which it could not take back
        self._serial = count(1)

    @cached_property
    def local(self) -> LocalDuckDB:
        """The local DuckDB in which files are read."""
        return LocalDuckDB(self.options.memory_limit, self.log)

    def close(self) -> None:
        if "local" in vars(self):
            self.local.close()

    # Transactions

    @contextmanager
    def transaction(self, *, rehearse: bool = False) -> Iterator[None]:
        """Commit everything or nothing. With `rehearse` it is a dry run, which is always rolled back."""
        self._begin(rehearse)
        try:
            yield
        except BaseException:
            self._rollback()
            raise
        if rehearse:
            self._rollback()
        else:
            self._commit()

    @abstractmethod
    def _begin(self, rehearse: bool) -> None: ...

    @abstractmethod
    def _commit(self) -> None: ...

    @abstractmethod
    def _rollback(self) -> None: ...

    # Reading

    @abstractmethod
    def rows(self, select: str) -> list[Row]:
        """The few rows of one of starvault's own statements."""

    def records(self, cells: list[str] | dict[str, str], rest: object) -> list[dict[str, Any]]:
        """Rows by column name. `cells` are columns, or names with their SQL, and `rest` is what follows FROM."""
        named = cells if isinstance(cells, dict) else {name: sql.quote(name) for name in cells}
        return [dict(zip(named, row, strict=True)) for row in self.rows(f"SELECT {sql.aliased(named)} FROM {rest}")]

    def value(self, select: str) -> Any:
        rows = self.rows(select)
        return rows[0][0] if rows else None

    @abstractmethod
    def query(self, select: str) -> Result:
        """A user's query, streamed. Anything that would write is refused."""

    def require_schemas(self) -> None:
        """For the rest of the transaction, a table's name without its schema names nothing."""

    def arrow(self, select: str) -> Any:
        """A user's query as an Arrow table. A column's type is what its values show."""
        import pyarrow

        result = self.query(select)
        columns = list(zip(*result.rows, strict=True)) or [()] * len(result.names)
        return pyarrow.table([pyarrow.array(cells) for cells in columns], names=result.names)

    @abstractmethod
    def fetch(self, select: str, types: Types) -> str:
        """Copy a query's rows to the local DuckDB, and give the name of their relation there."""

    # Work tables

    def fresh_name(self, purpose: str) -> str:
        return f"_{plain_name(purpose)}_{next(self._serial)}"

    @abstractmethod
    def work(self, purpose: str, select: str) -> WorkTable:
        """Keep a query's rows for later statements."""

    @abstractmethod
    def take(self, relation: str, types: Types) -> str:
        """Copy a relation from the local DuckDB, and give its name in this engine."""

    def numbered(self, relation: str, column: str, after: int) -> str:
        """A query of the relation's rows with a further column of distinct integers above `after`."""
        return f"SELECT r.*, {after} + row_number() OVER () AS {sql.quote(column)} FROM {relation} r"

    def call(self, select: str, types: Types, function: Callable[[dict[str, Any]], Row], result: Types) -> str:
        """A relation with a row that `function` makes from each row of the query. Its `StarvaultError` is raised."""
        rows = self.local.stream(f"FROM {self.fetch(select, types)}")
        made = (function(dict(zip(types, row, strict=True))) for row in rows)
        return self.take(self.local.table_of(made, result), result)

    def spread(self, function: Reader[Item, Outcome], items: Sequence[Item], types: Types) -> tuple[str, list[Outcome]]:
        """A relation of the rows that `function` makes of the items in a local DuckDB, and each call's outcome.

        An engine with executors may call it there, on an item each: function, items and outcomes must be picklable.
        """
        relation, outcome = function(self.local, items)
        return self.take(relation, types), [outcome]

    def values(self, rows: Sequence[Row], types: Types) -> str:
        """A relation of rows that Python holds."""
        if len(rows) > 1000:
            return self.take(self.local.table_of(rows, types), types)
        listed = sql.listed(f"({sql.listed(map(self.literal, row))})" for row in rows or [(None,) * len(types)])
        typed = sql.aliased({name: self.cast(sql.quote(name), kind) for name, kind in types.items()})
        return f"(SELECT {typed} FROM (VALUES {listed}) AS v ({sql.names(types)}){'' if rows else ' WHERE FALSE'})"

    # Writing. A relation holds the columns concerned under the table's names, and each key at most once.

    @abstractmethod
    def insert(self, table: Table, relation: str) -> int:
        """Add the relation's rows, and count them."""

    @abstractmethod
    def update(self, table: Table, relation: str, columns: Columns) -> None:
        """Set `columns` in the rows whose `table.key` is in the relation."""

    @abstractmethod
    def delete(self, table: Table, relation: str, by: Columns) -> None:
        """Remove the rows whose `by` columns are in the relation."""

    def apply(self, table: Table, changes: WorkTable, actions: Iterable[str], columns: Columns) -> None:
        """Write rows marked I, U or D in `_action`. Only `actions` occur, = being none, and updates set `columns`."""
        marked = {action: f"(SELECT * FROM {changes} c WHERE _action = '{action}')" for action in actions}
        if "D" in marked:
            self.delete(table, marked["D"], table.key)
        if "U" in marked:
            self.update(table, marked["U"], columns)
        if "I" in marked:
            self.insert(table, marked["I"])

    # Structure

    @abstractmethod
    def exists(self, table: Table) -> bool: ...

    @abstractmethod
    def create(self, table: Table) -> None:
        """Create a table, and its schema if need be. Whatever has its name already is left alone: `name_taken`."""

    @abstractmethod
    def alter(self, table: Table, *, drop: Columns, add: Columns, widen: Columns) -> None:
        """Give a stored table the layout of `table`, indexes included. A column may be both dropped and added."""

    def _alter_by_copy(self, table: Table, add: Columns) -> int:
        """`alter`, by making the table anew. Counts its rows."""
        values = {name: "NULL" if name in add else sql.quote(name) for name in table.columns}
        cells = {name: self.cast(values[name], kind) for name, kind in table.columns.items()}
        return self.recreate(table, table, f"SELECT {sql.aliased(cells)} FROM {table}")

    def recreate(self, old: Table, new: Table, select: str | None = None) -> int:
        """Put a new table in the place of an old one, with the rows of a query that may read that. Counts them."""
        rows = self.work("copy", select) if select else None
        self.drop(old)
        self.create(new)
        return self.insert(new, rows.name) if rows else 0

    @abstractmethod
    def drop(self, table: Table) -> None: ...

    @abstractmethod
    def create_view(self, view: Table, select: str) -> None: ...

    @abstractmethod
    def drop_view(self, view: Table) -> None:
        """Drop the view if it exists."""

    def tune(self, table: Table, changed: int) -> None:
        """After a step has written `changed` rows: build indexes that were put off, and refresh statistics."""

    def expect_few_rows(self) -> None:
        """Before a load that brings few rows, and derives few from each."""

    def tidy(self) -> None:
        """In a transaction, now and then: do the upkeep that would cost too much in every one."""

    def comment(self, table: Table, texts: Mapping[str, str]) -> None:
        """Set the comments of columns, and under the empty name that of the table. An empty text removes one."""

    def declaring(
        self, keys: Sequence[ForeignKey], tables: Collection[str], warnings: list[str]
    ) -> AbstractContextManager[None]:
        """Around a transaction: after it these are the foreign keys of the mart's `tables`, if the engine has any."""
        return nullcontext()

    def grant_select(self, tables: Sequence[Table], roles: Sequence[str], revoked: Sequence[str]) -> None:
        """Let `roles`, and no longer `revoked`, read these tables and views of a schema, if the engine has roles."""

    def revoke_schema(self, schema: str, roles: Sequence[str], kept: Sequence[Table]) -> list[str]:
        """Take back a grant on a schema's present and future tables, but for `kept`. Names the tables concerned."""
        return []

    def purge(self, tables: Sequence[Table]) -> list[str]:
        """Outside a transaction: destroy deleted and overwritten values, and name the copies out of reach."""
        return [*temporary.purge(), *self._purge(tables)]

    @abstractmethod
    def _purge(self, tables: Sequence[Table]) -> list[str]: ...


class DatabaseEngine(Engine):
    """An engine that takes the standard statements for writing rows, and for making and dropping tables."""

    @abstractmethod
    def _write(self, statement: str) -> int:
        """Run a statement, and count the rows that it wrote."""

    def insert(self, table: Table, relation: str) -> int:
        order = f" ORDER BY {names}" if (names := sql.names(self._insert_order(table))) else ""
        columns = sql.names(table.columns)
        return self._write(f"INSERT INTO {table} ({columns}) " + inlined(f"SELECT {columns} FROM {relation} s{order}"))

    def _insert_order(self, table: Table) -> Columns:
        return table.cluster_by

    def update(self, table: Table, relation: str, columns: Columns) -> None:
        values = sql.listed(f"{sql.quote(column)} = {sql.quote(column, 's')}" for column in columns)
        self._write(inlined(f"UPDATE {table} t SET {values} FROM {relation} s WHERE {self._same_row(table.key)}"))

    def delete(self, table: Table, relation: str, by: Columns) -> None:
        is_named = f"EXISTS (SELECT 1 FROM {relation} s WHERE {self._same_row(by)})"
        self._write(inlined(f"DELETE FROM {table} t WHERE {is_named}"))

    def _same_row(self, by: Columns) -> str:
        """The condition that the table's row `t` is the one that a relation's row `s` names."""
        return sql.equal(by, "t", "s")

    @abstractmethod
    def _create(self, table: Table, statement: str) -> None:
        """Run a CREATE statement, after making the schema if need be."""

    def create_view(self, view: Table, select: str) -> None:
        self._create(view, f"CREATE VIEW {view} AS {inlined(select)}")

    def drop_view(self, view: Table) -> None:
        self._write(f"DROP VIEW IF EXISTS {view}")

    def drop(self, table: Table) -> None:
        self._write(f"DROP TABLE {table}")

    def comment(self, table: Table, texts: Mapping[str, str]) -> None:
        for column, text in texts.items():
            stored = self.schemas.stored(table)
            named = f"COLUMN {stored}.{sql.quote(column)}" if column else f"TABLE {stored}"
            self._write(f"COMMENT ON {named} IS {sql.string(text) if text else 'NULL'}")

"""One run's working state, handed from step to step."""

import datetime as dt
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from starvault import sql
from starvault.audit import checks
from starvault.audit.deliveries import today_query
from starvault.audit.report import Report, Step
from starvault.engines import Engine, WorkTable
from starvault.errors import CheckFailed, EngineError
from starvault.model import Columns, Table
from starvault.reported.log import LogWriter, Reported
from starvault.runner.graph import Model, Node
from starvault.runner.keys import Delta, KeySet
from starvault.sql import Query

if TYPE_CHECKING:
    from starvault.runner.writing import Changes

Progress = Callable[[str], None]


class TableFailed(EngineError):
    """The engine failed while it computed a table.

    One statement computes all columns, and its failure ends the transaction. So the column is found by running the
    command again with `Run.failure`, which tries each one alone, and never publishes.
    """

    def __init__(self, label: str, part: str | None, cause: EngineError) -> None:
        remedy = " Correct the data, or change the expression to allow for it." if part else ""
        subject = f"{label}: {part}" if part else label
        super().__init__(f"{subject} could not be computed: {str(cause).rstrip('.')}.{remedy}")
        self.label = label
        self.needs_probing = part is None and label.startswith(("vault.", "mart."))


class Run:
    def __init__(
        self, engine: Engine, model: Model, report: Report, last_keys: dict[str, int], progress: Progress
    ) -> None:
        self.engine, self.model, self.report, self.progress = engine, model, report, progress
        self.id = report.run_id
        self.last_keys = last_keys  # by table: the highest surrogate key ever given
        self.undo_log = LogWriter(engine, Reported(), self.id)
        self.long_histories: set[str] = set()  # journals in which a key has ever had very many versions
        self.former_today = sql.MAX_TIME  # as the last run that needed it saw it. Before that, no state was pending
        # What the command asks for
        self.has_new_model = False
        self.redefined: set[str] = set()  # tables whose definition changed, or that are to be treated so
        self.created: set[str] = set()
        self.replayed: set[str] = set()  # sources whose archive is read again for a changed model
        self.is_erasing = False  # values of past states are blanked
        self.is_explaining = False  # SQL is only written down, so no statement may be sent
        self.allow_deletes = False
        self.row_limit = 0  # how many changed rows of each table to show in the report
        self.failure: TableFailed | None = None  # of the run that this one repeats
        # What has happened so far
        self.key_sets: dict[str, list[KeySet]] = {}  # by table: the keys whose rows changed
        self.dumps: dict[str, set[dt.datetime]] = {}  # by source: the as-of of each dump that came or went
        self.rebuilding: set[Node] = set()  # nodes that are derived for all keys, and not only for the changed ones
        self.outdated: set[Node] = set()  # those of them that are redefined, or lie downstream of such
        self.lost_surrogate_keys: set[Node] = set()  # numbered hubs and links, whose readers must be rebuilt
        self.unstored_rows: defaultdict[Node, list[KeySet]] = defaultdict(list)  # the rows of nodes that are not stored
        self.affected: dict[Node, list[KeySet]] = {}
        self.differences: dict[Delta, WorkTable] = {}  # which columns each key's added rows changed
        self.last_changes: dict[Node, Changes] = {}  # what was last written for each node
        self.touched: defaultdict[tuple[str, Columns], list[WorkTable]] = defaultdict(list)  # see `Model.watched`
        self._table = ""  # the one that is worked on

    # Keys

    def mark_changed(self, table: Table, keys: KeySet) -> None:
        """Tell the tables that read this one that these keys' rows have changed."""
        self.key_sets.setdefault(table.label, []).append(keys)

    def changed(self, table: Table) -> list[KeySet]:
        return self.key_sets.get(table.label, [])

    def changed_keys(self, table: Table, key: Columns) -> list[str]:
        """A SELECT of the keys for each of the table's changed key sets."""
        return [f"SELECT {sql.names(key)} FROM {keys.relation or table} k" for keys in self.changed(table)]

    def rows_of(self, keys: KeySet, table: Table, key: Columns, condition: str = "TRUE") -> str:
        """As `keys.rows_in`, for a stored table that may be large. The rows have the engine's `row_id`, if any.

        That may change when a row is updated, so they serve for one write.
        """
        if self.is_explaining:
            return keys.rows_in(table, key, condition)
        if keys.relation:
            keys = KeySet(self.engine.sought(keys.relation, {name: table.columns[name] for name in key}))
        return keys.rows_in(self.engine.with_row_ids(table), key, condition)

    def is_rebuilding(self, node: Node) -> bool:
        return node in self.rebuilding

    def all_keys(self, node: Node) -> list[KeySet]:
        """All keys if the node is being rebuilt, and otherwise none."""
        return [KeySet(is_new=node.table.label in self.created)] if node in self.rebuilding else []

    def is_outdated(self, node: Node) -> bool:
        """Whether stored rows may differ from the same rows as they are derived now, whatever was delivered."""
        return self.is_erasing or node in self.outdated

    def has_long_history(self, table: Table) -> bool:
        """Whether some key may have very many versions. In the vault that is assumed if any source has."""
        return table.label in self.long_histories or (table.schema == "vault" and bool(self.long_histories))

    # Today

    @cached_property
    def today(self) -> dt.datetime:
        """The last instant of the latest as-of in force. Read it only once the deliveries are recorded."""
        today: dt.datetime = self.engine.value(today_query())
        return today

    def horizon(self, *tables: Table) -> str | None:
        """SQL for today, if one of the tables can have states that start later, and so are *pending*."""
        return self.today_in_sql if self.model.may_be_pending(*tables) else None

    @property
    def today_in_sql(self) -> str:
        return f"({today_query()})" if self.is_explaining else self.engine.literal(self.today)

    def passed(self, time: str) -> str | None:
        """The condition that this run moved today across a time, either way. None if today has not moved."""
        if self.today == self.former_today:
            return None
        earlier, later = map(self.engine.literal, sorted((self.former_today, self.today)))
        return f"{earlier} < {time} AND {time} <= {later}"

    # SQL

    def keep(self, purpose: str, select: str) -> str:
        """Name rows that later SQL reads more than once."""
        return Query(purpose, select) if self.is_explaining else self.engine.work(purpose, select).name

    def definition_of(self, node: Node) -> str:
        """One SELECT that gives all of a table's rows from the tables that it reads."""
        self.is_explaining = True
        try:
            return node.select(self)
        finally:
            self.is_explaining = False

    # Counts, times and errors

    def step_of(self, label: str) -> Step:
        for step in self.report.steps:
            if step.table == label:
                return step
        self.report.steps.append(Step(label))
        return self.report.steps[-1]

    def written(self, table: Table) -> int:
        return sum(step.written for step in self.report.steps if step.table == table.label)

    @contextmanager
    def step(self, table: Table | str) -> Iterator[Step]:
        """Time some work on a table. What a step within it takes counts for that one alone.

        Given a `Table` and not its label, the step ends by bringing its indexes and statistics up to date.
        """
        step = self.step_of(table if isinstance(table, str) else table.label)
        self.progress(step.table)
        before, started = step.written, self._uncounted_clock()
        with self.working_on(step.table):
            yield step
            if isinstance(table, Table):
                self.engine.tune(table, step.written - before)
        step.seconds += self._uncounted_clock() - started

    @contextmanager
    def working_on(self, label: str) -> Iterator[None]:
        """An engine's error within names this table."""
        outer = self._table
        self._table = self.engine.log.working_on = label
        try:
            with self.computing(None):
                yield
        finally:
            self._table, self.engine.log.working_on = outer, outer or None

    @contextmanager
    def computing(self, part: str | None) -> Iterator[None]:
        """An engine's error within names this part of the table too."""
        try:
            yield
        except EngineError as error:
            if type(error) is not EngineError:
                raise
            raise TableFailed(self._table, part, error) from None

    @property
    def is_probing(self) -> bool:
        return self.failure is not None and self.failure.label == self._table

    def probe(self, part: str, value: str, rows: str) -> None:
        """When a failed run is repeated: compute one value by itself, to see whether it is the one that fails."""
        if self.is_probing:
            with self.computing(part):
                self.engine.work("probe", f"SELECT {value} AS _value FROM {rows} r")

    def _uncounted_clock(self) -> float:
        """A clock that leaves out the time which steps have already counted."""
        return time.perf_counter() - sum(step.seconds for step in self.report.steps)

    def reconcile(self, label: str, read: object, written: object) -> None:
        check = checks.judge("reconciliation", label, read, written)
        self.report.checks.append(check)
        if check.status != "ok":
            raise CheckFailed(f"{check} Nothing was published. Run `starvault verify` to find rows that were edited.")

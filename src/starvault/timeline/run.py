"""One run's working state, handed from step to step."""

import datetime as dt
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from starvault import sql
from starvault.audit import checks
from starvault.audit.report import Report, Step
from starvault.engines import Engine
from starvault.errors import CheckFailed, EngineError
from starvault.model import Model
from starvault.model.design import Origin
from starvault.model.table import Columns, Table

Progress = Callable[[str], None]


class TableFailed(EngineError):
    """The engine failed while it computed a table.

    One statement computes all columns, and its failure ends the transaction. So the column is found by running the
    command again with `Run.failure`, which tries each one alone, and never publishes.
    """

    def __init__(self, label: str, part: str | None, cause: EngineError) -> None:
        remedy = " Correct the data, or change the expression to allow for it." if part else ""
        super().__init__(
            f"{label}{f': {part}' if part else ''} could not be computed: {str(cause).rstrip('.')}.{remedy}"
        )
        self.label = label
        self.needs_probing = part is None and label.startswith(("vault.", "mart."))


class Scope(NamedTuple):
    """Touched keys of a timeline, with what is known of them. Each field that is text names a relation."""

    keys: str | None  # None: all of them
    rows: str = ""  # the timeline's stored rows for these keys, where a later step reads them
    before: str | None = None  # those rows before this run, if there were any
    new: bool = False  # nothing derived from these keys is stored yet
    single: bool = False  # each has one row
    added: str | None = None  # the rows that were added, if none was removed and none rewritten but for its end
    extended: bool = False  # and these all start after the rows that were there
    deliveries: tuple[int, ...] = ()  # if new: the keys are exactly those that these deliveries brought

    def within(self, table: object, key: Columns, condition: str = "TRUE") -> str:
        """The rows of a table that belong to these keys."""
        touched = sql.among(key, "t", self.keys) if self.keys else "TRUE"
        return f"(SELECT * FROM {table} t WHERE {condition} AND {touched})"

    def stored(self, table: object, key: Columns) -> str | None:
        return None if self.new else self.within(table, key)


class Run:
    def __init__(
        self, engine: Engine, model: Model, report: Report, last_keys: dict[str, int], progress: Progress
    ) -> None:
        self.engine, self.model, self.report, self.progress = engine, model, report, progress
        self.id = report.run_id
        self.last_keys = last_keys  # by table: the highest surrogate key ever given
        self.touched: dict[str, list[Scope]] = {}  # by table
        self.dumps: dict[str, set[dt.datetime]] = {}  # by source: the as-of of each dump that came or went
        self.stale: set[str] = set()  # tables to derive in full
        self.renumbered: set[str] = set()  # those of them that are so only because a sequence key is gone
        self.deep: set[str] = set()  # journals in which a key has ever had very many versions
        self.created: set[str] = set()
        self.replayed: set[str] = set()  # sources whose archive is read again for a changed model
        self.is_erasing = False  # values of past states are blanked
        self.allow_deletes = False
        self.row_limit = 0  # how many changed rows of each table to show in the report
        self.failure: TableFailed | None = None  # of the run that this one repeats
        self._table = ""  # the one that is worked on

    def tally(self, label: str) -> Step:
        for step in self.report.steps:
            if step.table == label:
                return step
        self.report.steps.append(Step(label))
        return self.report.steps[-1]

    def is_deep(self, origin: Origin) -> bool:
        """Whether some key may have very many versions. The vault's tables are taken to if any source does."""
        return origin.table.label in self.deep or (origin.table.schema == "vault" and bool(self.deep))

    def is_outdated(self, table: Table) -> bool:
        """Whether stored rows may differ from the same rows as they are derived now, whatever was delivered."""
        return self.is_erasing or table.label in self.stale - self.renumbered

    def touch(self, table: Table, scope: Scope) -> None:
        self.touched.setdefault(table.label, []).append(scope)

    def written(self, table: Table) -> int:
        return sum(step.written for step in self.report.steps if step.table == table.label)

    @contextmanager
    def step(self, table: Table | str) -> Iterator[Step]:
        """Time some work on a table. What a step within it takes counts for that one alone."""
        step = self.tally(table if isinstance(table, str) else table.label)
        self.progress(step.table)
        before, started = step.written, self._unspent()
        with self.working_on(step.table):
            yield step
        if isinstance(table, Table):
            self.engine.tune(table, step.written - before)
        step.seconds += self._unspent() - started

    @contextmanager
    def working_on(self, label: str) -> Iterator[None]:
        """An engine's error within names this table."""
        outer, self._table = self._table, label
        try:
            with self.computing(None):
                yield
        finally:
            self._table = outer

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

    def _unspent(self) -> float:
        return time.perf_counter() - sum(step.seconds for step in self.report.steps)

    def reconcile(self, label: str, read: object, written: object) -> None:
        check = checks.judge("reconciliation", label, read, written)
        self.report.checks.append(check)
        if check.status != "ok":
            raise CheckFailed(f"{check} Nothing was published. Run `starvault verify` to find rows that were edited.")

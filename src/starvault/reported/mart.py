"""The whole mart as a run published it: which run is meant, and a user's query turned to its tables and views."""

import datetime as dt
import re
import warnings
from typing import cast

from starvault import sql
from starvault.audit.report import PUBLISHED
from starvault.audit.state import State
from starvault.audit.tables import RUNS
from starvault.engines import Engine
from starvault.errors import ModelError, NoWarehouse, StarvaultError, StarvaultWarning, suggestion
from starvault.model import Table, Types
from starvault.model.types import coerce
from starvault.reported.log import Log, Reported, Selects
from starvault.reported.states import TableHistory
from starvault.sql import quote
from starvault.sql.query import render
from starvault.sql.references import Reference, references, replaced, with_selects

When = int | str | dt.date


def as_time(text: str) -> dt.datetime | None:
    """In UTC. A date stands for its last instant."""
    try:
        time = cast(dt.datetime, coerce(text, "timestamp"))
    except ValueError:
        return None
    return dt.datetime.combine(time, dt.time.max) if len(text) <= len("2026-01-31") else time


def select_at(selects: Selects, run_id: int) -> str | None:
    return next((select for since, select in reversed(selects) if since <= run_id), None)


def _names(select: str, column: str) -> bool:
    return bool(re.search(rf"(?i)(?<!\w){re.escape(column)}(?!\w)", select))


def _goes_by(select: str, column: str) -> bool:
    """Whether a query may do more with a column than list it."""
    listed, *rest = re.split(r"(?i)\bfrom\b", select, maxsplit=1)
    computes = re.search(r"(?i)\(|\b(as|distinct)\b", listed) or re.search(r"(?i)\b(group|limit)\b", select)
    return _names(select if computes else "".join(rest), column)


class ReportedMart:
    """Use it within one transaction. `warnings` gathers what a reader must know of the rows that it gives."""

    def __init__(self, engine: Engine, reported: Reported | None = None) -> None:
        self.engine, self.warnings = engine, list[str]()
        if not reported and not (state := State(engine)).exists:
            raise NoWarehouse
        self.reported = reported or Reported.of(state)
        self._histories: dict[str, tuple[int, TableHistory]] = {}
        if not self.reported.first_run:
            raise StarvaultError("This warehouse keeps no old states yet. It does from the next `starvault load` on.")

    # Runs

    def last_run(self, condition: str = "TRUE") -> int | None:
        last: int | None = self.engine.value(f"SELECT max(run_id) FROM {RUNS} WHERE {PUBLISHED} AND {condition}")
        return last

    def run_id(self, when: When | None) -> int:
        """The run that a number, a tag or a time names, or else the latest. Its state must be kept."""
        text = when.isoformat() if isinstance(when, dt.date) else str(when).strip()
        if when is None:
            run_id = self.last_run() or 0
        elif text in self.reported.tags:
            return self.reported.tags[text]
        elif re.fullmatch("[0-9]{1,18}", text):
            run_id = self._published(int(text))
        elif time := as_time(text):
            run_id = self._in_force_at(time)
        else:
            hint = suggestion(text, self.reported.tags) or "Name a run with `starvault tag`."
            raise ModelError(f"`{text}` is no run's number, no tag, and no time such as 2026-01-31T18:30. {hint}")
        if run_id < self.reported.first_run:
            raise StarvaultError(
                f"Run {run_id} is from before this warehouse was upgraded or restored, so what it reported was not"
                f" kept. The earliest that is kept is run {max(self.reported.first_run, self.reported.kept_from)}."
            )
        if not self.is_kept(run_id):
            raise StarvaultError(
                f"`keep_reported` has dropped what run {run_id} reported. Tagged runs are kept, and all from run"
                f" {self.reported.kept_from} on."
            )
        return run_id

    def is_kept(self, run_id: int) -> bool:
        return run_id >= max(self.reported.first_run, self.reported.kept_from) or run_id in self.reported.tags.values()

    def _published(self, run_id: int) -> int:
        before = self.last_run(f"run_id <= {run_id}")
        if before == run_id or 0 < run_id < self.reported.first_run:
            return run_id
        if self.engine.rows(f"SELECT 1 FROM {RUNS} WHERE run_id = {run_id}"):
            raise StarvaultError(
                f"Run {run_id} failed, and published nothing. The mart stayed as run {before} left it."
            )
        raise StarvaultError(f"This warehouse has no run {run_id}. `starvault status` lists its runs.")

    def _in_force_at(self, time: dt.datetime) -> int:
        run_id = self.last_run(f"finished_at <= {self.engine.literal(time)}")
        later = f"SELECT run_id, command FROM {RUNS} WHERE run_id > {run_id or 0} AND {PUBLISHED} ORDER BY run_id"
        for following, command in self.engine.rows(f"{later} LIMIT 1"):
            if command == "restore" and self._follows_lost_runs(following):
                raise StarvaultError(
                    f"What was reported at {time:%Y-%m-%d %H:%M:%S} UTC is not known: run {following} restored this"
                    " warehouse from the archive, and the runs before that are lost. Name a run, or a later time."
                )
        if not run_id:
            raise StarvaultError(f"No run had been published by {time:%Y-%m-%d %H:%M:%S} UTC. Name a later time.")
        return run_id

    def _follows_lost_runs(self, run_id: int) -> bool:
        return run_id > 1 and not self.engine.rows(f"SELECT 1 FROM {RUNS} WHERE run_id = {run_id - 1}")

    # Tables

    def history(self, log: Log, after: int) -> TableHistory:
        if log.name not in self._histories or after < self._histories[log.name][0]:
            self._histories[log.name] = after, TableHistory(self.engine, log, after)
        return self._histories[log.name][1]

    def tables(self, run_id: int) -> dict[str, Log]:
        """By label: those that the run published."""
        return {log.table.label: log for log in self.reported.logs if log.covers(run_id)}

    def views(self, run_id: int) -> dict[str, str]:
        selects = {label: select_at(selects, run_id) for label, selects in self.reported.views.items()}
        return {label: select for label, select in selects.items() if select}

    def had(self, log: Log, run_id: int) -> Types:
        """The columns that the run published, under today's names."""
        return {name: kind for name, kind in log.table.columns.items() if log.added.get(name, 0) <= run_id}

    def columns(self, log: Log, run_id: int) -> tuple[Types, Types]:
        """Today's columns, with the types that they had, and those that the table has lost since."""
        today, had = (self.reported.live(log.table.label) or log).table.columns, self.had(log, run_id)
        lost = {name: kind for name, kind in had.items() if name not in today}
        return {name: had.get(name, kind) for name, kind in today.items()}, lost

    def as_published(self, run_id: int) -> list[Table]:
        """The run's tables as its views knew them."""
        return [
            Table("mart", label.removeprefix("mart."), columns)
            for log in self.tables(run_id).values()
            for columns in [{log.name_in(run_id, name): kind for name, kind in self.had(log, run_id).items()}]
            for label in (log.table.label, *log.former_labels)
        ]

    def rows(self, log: Log, run_id: int) -> str:
        """With at least the columns that it `had`."""
        if run_id < log.recomputed_before:
            return f"({self._rewritten(str(select_at(log.selects, run_id)), run_id, log.table.label)}\n)"
        return self.history(log, run_id).rows(run_id)

    def is_unchanged(self, log: Log, after: int, until: int) -> bool:
        return after >= log.recomputed_before and not self.history(log, after).writes("UIDH", after, until)

    def changed(self, label: str, after: int, until: int) -> tuple[str, str]:
        """The rows of a table that may differ between two runs, as each of these published them."""
        first, last = (self.tables(run_id).get(label) for run_id in (after, until))
        if first and first is last and after >= first.recomputed_before:
            return self.history(first, after).changed(after, until)
        before, later = (
            self.rows(log, run_id) if log else self.engine.values([], other.table.columns)  # type: ignore[union-attr]
            for log, other, run_id in ((first, last, after), (last, first, until))
        )
        return before, later

    # Queries

    def query(self, select: str, run_id: int) -> str:
        """A query in the engine's SQL, with the run's rows in the place of each table and view of the mart."""
        self.engine.require_schemas()
        if re.search(r"""(?i)\b(query(_table)?|histogram_values|(from|join)\s+histogram)\s*\(""", select):
            self._warn("Functions that take a table, such as query_table(), read today's rows. Write FROM mart.NAME.")
        return self._rewritten(select, run_id, None)

    def _rewritten(self, select: str, run_id: int, view: str | None, written: str = "") -> str:
        """`written` has a view's query as the model has it, after those through which it is read."""
        tables, escapes = self.tables(run_id), self.engine.backslash_escapes
        select = with_selects(select, backslash_escapes=escapes)
        written = written or select
        logs = {former.casefold(): log for log in tables.values() for former in log.former_labels}
        logs |= {label.casefold(): log for label, log in tables.items()}
        views = {label.casefold(): text for label, text in self.views(run_id).items()}

        def instead(reference: Reference) -> str | None:
            schema = self.engine.schemas.in_model(reference.schema)
            label = f"{schema}.{reference.name}".casefold()
            if schema != "mart":
                self._outside_the_mart(schema, label, view)
                return None
            is_exact = f"mart.{reference.name}" in (*tables, *self.reported.views)
            alias = quote(reference.name if is_exact else reference.name.lower())
            if reference.is_qualifier:
                return alias
            if label in views:
                translated = self._view(label, views[label], run_id)
                rows = f"({self._rewritten(translated, run_id, label, f'{written} {views[label]}')}\n)"
            elif label in logs:
                self._warn_of_erasure(logs[label], run_id, written)
                rows = f"({render(self._table(logs[label], run_id, None if view else select))})"
            else:
                known = [name.removeprefix("mart.") for name in (*tables, *views)]
                raise StarvaultError(
                    f"Run {run_id} published no {label}, or `migrate --drop` has removed it."
                    f" {suggestion(reference.name, known)}"
                )
            return rows if reference.has_alias else f"{rows} AS {alias}"

        return replaced(select.strip().removesuffix(";"), instead, backslash_escapes=escapes)

    def _view(self, label: str, query: str, run_id: int) -> str:
        """Its query in the engine's SQL."""
        for reference in references(query):
            self._outside_the_mart(reference.schema.lower(), f"{reference.schema}.{reference.name}", label)
        return self.engine.statement(query, {table.label: table for table in self.as_published(run_id)})

    def _outside_the_mart(self, schema: str, label: str, view: str | None) -> None:
        if view and schema in ("history", "vault", "audit"):
            raise StarvaultError(
                f"{view} reads {label}, whose old states are not kept, so it cannot be read as it was reported."
                " To keep its rows from now on, move it from `views` to `tables`."
            )
        if schema not in ("mart", "audit", "information_schema", "pg_catalog"):
            self._warn(f"{label} is read as it is today. Old states are kept of the mart alone.")

    def _table(self, log: Log, run_id: int, query: str | None) -> str:
        """A view sees the columns that were published. A user's `query` sees today's, and lost ones that it names."""
        had, label = self.had(log, run_id), log.table.label
        cells = {log.name_in(run_id, name): quote(name) for name in had}
        if query:
            (today, lost), takes_all = (
                self.columns(log, run_id),
                re.search(r"(?i)(\bselect|\bdistinct|[,.])\s*\*", query),
            )
            named = {name for name in today | lost if _names(query, name)}
            cells = {name: quote(name) if name in had else self.engine.cast("NULL", today[name]) for name in today}
            cells |= {name: quote(name) for name in lost if name in named}
            for name in (name for name in today | lost if name[0] != "_"):
                if name not in had and (takes_all or name in named):
                    self._warn(f"{label} had no `{name}` in run {run_id}, so that column is NULL.")
                elif name not in cells and takes_all:
                    self._warn(f"{label} also had `{name}` in run {run_id}. Name that column to see it.")
        return f"SELECT {sql.aliased(cells)} FROM {self.rows(log, run_id)} r"

    def _warn_of_erasure(self, log: Log, run_id: int, select: str) -> None:
        """A blanked cell shows as NULL. But a figure that is filtered, grouped or summed by it changes unseen."""
        label = log.table.label
        if run_id < log.figures_erased_in:
            self._warn(f"The erasure in run {log.figures_erased_in} changed figures of {label}, in this state too.")
            return
        for name, erased_in in log.blanked_in.items():
            if run_id < erased_in and any(_goes_by(select, own) for own in (name, log.name_in(run_id, name))):
                self._warn(
                    f"The erasure in run {erased_in} blanked a key's `{name}` in {label}, in this state too."
                    " Figures that go by it may differ from those that were reported."
                )

    def send_warnings(self) -> None:
        for warning in self.warnings:
            warnings.warn(warning, StarvaultWarning, stacklevel=2)

    def _warn(self, warning: str) -> None:
        self.warnings += [] if warning in self.warnings else [warning]

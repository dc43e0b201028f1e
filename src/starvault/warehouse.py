"""The public API. Each method is a command, and reads the model anew."""

import datetime as dt
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starvault.audit.report import Report
from starvault.commands import checks
from starvault.commands.load import Request, load
from starvault.commands.migrate import migrate, rebuild, upgrade
from starvault.commands.project import Project
from starvault.commands.session import Session, session
from starvault.commands.undo import undo
from starvault.engines import Engine, Result
from starvault.engines.addresses import FILES, local_path
from starvault.errors import ModelError, StarvaultError
from starvault.storage.as_of import given

if TYPE_CHECKING:
    import pyarrow

    from starvault.commands.diff import Diff
    from starvault.commands.iceberg import Copied
    from starvault.commands.status import Status
    from starvault.commands.trace import Traced
    from starvault.docs.docs import Docs
    from starvault.docs.export import Exported
    from starvault.init import Draft

LocalPath = str | os.PathLike[str]
PathOrUrl = str | os.PathLike[str]
Time = str | dt.date | None
Number = str | int | float | Decimal | None
Tenant = str | int | None
When = int | str | dt.date  # a run's number, a tag or a time
Sources = str | Sequence[str] | None


class Warehouse:
    """The warehouse that a model describes.

    `model` is the model file or its folder. `target` picks one of its `targets`, and `address` overrides where the
    warehouse is. `progress` is called with the name of each table as work on it begins. `log_sql` is a file to which
    every SQL statement is appended.
    """

    def __init__(
        self,
        model: LocalPath = "starvault.yml",
        *,
        target: str | None = None,
        address: str | None = None,
        progress: Callable[[str], None] | None = None,
        log_sql: LocalPath | None = None,
    ) -> None:
        path = Path(model).absolute()
        self.model_file = path / "starvault.yml" if path.is_dir() else path
        self.target, self._address = target, address
        self._log_sql = None if log_sql is None else local_path(log_sql, "`log_sql`", FILES).absolute()
        self._progress = progress or (lambda table: None)

    @staticmethod
    def init(
        *files: LocalPath, database: str | None = None, schema: str | None = None, model: LocalPath = "starvault.yml"
    ) -> "Draft":
        """Draft a new model from files and folders, or from a database's URL. Files are copied, never moved."""
        from starvault.init import init

        return init(local_path(model, "The model").absolute(), [Path(file) for file in files], database, schema)

    def _project(self) -> Project:
        return Project(self.model_file, self.target, self._address, self._log_sql)

    def _run(self, command: str, *actions: Callable[[Session], object], **options: Any) -> Report:
        """Do a command's actions in turn, with the warehouse open for writing. The options are those of `session`."""
        with session(self._project(), command, self._progress, **options) as opened:
            for action in actions:
                action(opened)
        return opened.report

    def deliver(self, source: str, frame: Any, as_of: str | dt.date) -> Path | str:
        """Land an Arrow, pandas or Polars frame for the next `load`. Gives the path or URL of its file."""
        from starvault.commands.frames import deliver

        return deliver(self._project(), source, frame, given(as_of))

    def load(
        self,
        *,
        as_of: Time = None,
        replace: bool = False,
        allow_deletes: bool = False,
        allow_future: bool = False,
        keep_going: bool = False,
        tenant: Tenant = None,
        select: Sources = None,
        reopen: bool = False,
    ) -> Report:
        """Load all that is waiting, as one transaction. With `keep_going`, see the report's `refused`."""
        request = Request(replace=replace, allow_deletes=allow_deletes, allow_future=allow_future)
        return self._load("load", request._replace(keep_going=keep_going), as_of, tenant, select, reopen)

    def plan(
        self,
        *,
        as_of: Time = None,
        replace: bool = False,
        allow_deletes: bool = False,
        allow_future: bool = False,
        rows: int = 0,
        tenant: Tenant = None,
        select: Sources = None,
        reopen: bool = False,
    ) -> Report:
        """What `migrate` and `load` would change, with up to `rows` changed rows of each table. Changes nothing."""
        request = Request(replace=replace, allow_deletes=allow_deletes, allow_future=allow_future)
        return self._load("plan", request._replace(rehearse=True, row_limit=rows), as_of, tenant, select, reopen)

    def _load(
        self, command: str, request: Request, as_of: Time, tenant: Tenant, select: Sources, reopen: bool
    ) -> Report:
        names = [select] if isinstance(select, str) else select
        tenant = None if tenant is None else str(tenant)
        request = request._replace(as_of=given(as_of) if as_of else None, tenant=tenant, select=names)
        action = partial(load, request=request)
        return self._run(command, lambda opened: opened.perform(action), recorded=not request.rehearse, reopen=reopen)

    def watch(
        self, stop: threading.Event | None = None, *, settle: float = 2.0, every: float = 60.0
    ) -> Iterator[Report | StarvaultError]:
        """Load files as they finish arriving, until `stop` is set. Yields each load's report or failure.

        Database sources are extracted `every` so many seconds.
        """
        from starvault.commands.watch import watch

        return watch(self._project, stop or threading.Event(), settle, every, self._progress)

    def query(self, sql: str, *, as_reported: When | None = None) -> list[dict[str, Any]]:
        """The rows of a query in the engine's own SQL, from the mart as it is or `as_reported`. It cannot write."""
        with self.stream(sql, as_reported=as_reported) as result:
            return list(result.records())

    def arrow(self, sql: str, *, as_reported: When | None = None) -> "pyarrow.Table":
        """As `query`, as an Arrow table."""
        with self._reading(sql, as_reported) as (engine, select):
            return engine.arrow(select)

    @contextmanager
    def stream(self, sql: str, *, as_reported: When | None = None) -> Iterator[Result]:
        """As `query`, for many rows: gives the column names, and an iterator of tuples."""
        with self._reading(sql, as_reported) as (engine, select):
            yield engine.query(select)

    @contextmanager
    def _reading(self, sql: str, as_reported: When | None) -> Iterator[tuple[Engine, str]]:
        with self._project().open(write=False) as engine:
            if as_reported is None:
                yield engine, sql
                return
            from starvault.reported.mart import ReportedMart

            with engine.transaction():
                mart = ReportedMart(engine)
                select = mart.query(sql, mart.run_id(as_reported))
                mart.send_warnings()
                yield engine, select

    def tag(self, name: str, *, run: int | None = None, remove: bool = False) -> int:
        """Name a run, by default the latest, or `remove` the name. Gives the run's number."""
        from starvault.commands.tags import tag

        return tag(self._project(), name, run, remove=remove)

    def diff(self, start: When, end: When | None = None, *, query: str | None = None, rows: int = 10) -> "Diff":
        """What came between two runs, with up to `rows` changed rows of each table, or those of a `query`."""
        from starvault.commands.diff import diff

        return diff(self._project(), start, end, query, rows)

    def trace(self, table: str, *key: object) -> "list[Traced]":
        """A member's or a fact's rows, each with the files, lines and runs that caused it."""
        from starvault.commands.trace import trace

        return trace(self._project(), table, key)

    def sql(self, table: str) -> str:
        """The SELECT that defines a table, as the engine's own console takes it. It needs no loaded warehouse."""
        from starvault.docs.table_sql import table_sql

        return table_sql(self._project(), table)

    def undo(self, file: str, *, as_of: Time = None, reopen: bool = False) -> Report:
        """Withdraw a delivery, as if it had never come."""
        time = given(as_of) if as_of else None
        return self._run("undo", upgrade, lambda opened: undo(opened, file, time), reopen=reopen)

    def status(self, *, runs: int = 10) -> "Status":
        """Recent runs, and what is waiting."""
        from starvault.commands.status import status

        return status(self._project(), runs)

    def verify(self, *, archive: bool = False, source: bool = False) -> Report:
        """Raise `CheckFailed` unless every table is what history gives, or with `archive` what the files give.

        With `source`, history must also be what the source databases hold.
        """
        from starvault.commands.verify import verify

        return self._run("verify", partial(verify, against_archive=archive, against_source=source), recorded=False)

    def migrate(self, *, drop: Sequence[str] = (), reopen: bool = False) -> Report:
        """Apply a changed model. `drop` names history to remove: `source` or `source.column`."""
        return self._run("migrate", lambda opened: opened.perform(migrate), drop=tuple(drop), reopen=reopen)

    def rebuild(self, *, reopen: bool = False) -> Report:
        """Derive the vault and the marts from history again. Surrogate keys are kept."""
        return self._run("rebuild", upgrade, rebuild, reopen=reopen)

    def restore(self, *, reopen: bool = False) -> Report:
        """Bring a new or outdated warehouse up to the archive."""
        from starvault.commands.restore import restore

        return self._run("restore", restore, reopen=reopen)

    def erase(self, source: str, *key: object, reopen: bool = False) -> Report:
        """Blank a key's personal columns for good. The report's warnings and notes list copies out of reach."""
        from starvault.commands.erase import erase

        return self._run("erase", upgrade, lambda opened: erase(opened, source, key), reopen=reopen)

    def docs(self, folder: PathOrUrl | None = None, *, values: bool = True) -> "Docs":
        """Write the mapping workbook and the HTML page. Without `values`, the page quotes no delivered value."""
        from starvault.docs.docs import docs

        project = self._project()
        return docs(project, project.output(folder, "docs"), values=values)

    def export(
        self,
        folder: PathOrUrl | None = None,
        *,
        format: str = "parquet",
        tables: Sequence[str] = (),
        verbatim: bool = False,
        catalog: str | None = None,
        as_reported: When | None = None,
    ) -> "list[Exported] | list[Copied]":
        """Write the mart as `parquet` or `csv` files, as `dbt` sources, or as `iceberg` tables in a `catalog`.

        `verbatim` CSV has no formula guard.
        """
        if as_reported is not None and format not in ("parquet", "csv"):
            raise ModelError("--as-reported writes Parquet or CSV files. Choose one of those as --format.")
        if format == "iceberg":
            from starvault.commands import iceberg

            if folder is not None:
                raise ModelError("The catalog decides where Iceberg tables lie. Leave out --out.")
            return iceberg.export(self._project(), catalog, tables)
        if catalog is not None:
            raise ModelError("--catalog is for Iceberg. Add --format iceberg.")
        from starvault.docs.export import export

        project = self._project()
        return export(
            project, project.output(folder, "export"), format, tables, verbatim=verbatim, as_reported=as_reported
        )

    def check_begin(self, job: str, label: str, value: Number) -> None:
        """Note the source value of another tool's job."""
        checks.begin(self._project(), job, label, value)

    def check_end(self, job: str, label: str, value: Number, *, error: Number = None, warn: Number = None) -> int:
        """Compare the target value with it: 1 is fine, 2 is a warning, and an error raises `CheckFailed`."""
        return 1 if checks.end(self._project(), job, label, value, error, warn).status == "ok" else 2

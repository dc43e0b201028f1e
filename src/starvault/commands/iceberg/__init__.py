"""Iceberg copies of the mart. PyIceberg is imported only when there is one to write.

Every export holds the warehouse's lock. So none can put older rows over newer ones, or bring back an erased value.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import msgspec

from starvault.audit.report import Report
from starvault.audit.state import State
from starvault.commands.iceberg.copies import Copies
from starvault.commands.ledger import Ledger, Position
from starvault.commands.project import Project
from starvault.engines import Engine
from starvault.errors import ModelError, StarvaultError
from starvault.model.settings import as_tuple

if TYPE_CHECKING:
    from starvault.commands.iceberg.exporter import Exporter


class Copied(msgspec.Struct):
    table: str
    copy: str  # namespace.table
    change: str  # created, appended, replaced, unchanged or dropped
    rows: int  # that the copy has


def export(project: Project, catalog: str | None, names: Sequence[str]) -> list[Copied]:
    """The command."""
    if not (catalog := catalog or (project.settings.export.catalog if project.settings.export else None)):
        raise ModelError("Name one of PyIceberg's catalogs with --catalog.")
    with project.open(write=True) as engine:
        ledger, state = Ledger(project.folders.archive), State(engine)
        if ledger.is_ahead_of(Position.of(state)):
            raise StarvaultError(
                ledger.missed_by(state) or "The archive is another warehouse's. Run `starvault restore`."
            )
        with _exporter(engine, Copies(engine, ledger), catalog) as exporter:
            copied = exporter.update(names, drops=not names)
    if exporter.left:
        raise StarvaultError("\n".join(["The copies are up to date, but an erasure is not finished.", *exporter.left]))
    return copied


def after_run(project: Project, engine: Engine, ledger: Ledger, report: Report) -> None:
    """Carry erasures to all copies, and update those that the model asks for. The run stays published."""
    try:
        copies = Copies(engine, ledger)
    except StarvaultError as error:
        report.warnings.append(f"The run is published, but no Iceberg copy was reached: {error}")
        return
    wanted = project.settings.export
    for catalog in sorted({copy.catalog for copy in copies.unerased()} | ({wanted.catalog} if wanted else set())):
        left, is_wanted = list[str](), wanted and wanted.catalog == catalog
        try:
            with _exporter(engine, copies, catalog) as exporter:
                left = exporter.left
                if wanted and is_wanted:
                    report.notes += _changes(catalog, exporter.update(as_tuple(wanted.tables), drops=True))
                else:
                    exporter.finish_erasure()
            report.warnings += left
        except StarvaultError as error:
            report.warnings += left or [copy.left(error) for copy in copies.unerased(catalog)]
            if is_wanted:
                report.warnings.append(
                    f"The run is published, but its Iceberg copies in `{catalog}` are not up to date: {error}"
                    " The next load catches up."
                )
    report.warnings += [
        f"The Iceberg copy {copy} in `{copy.catalog}` was exported before this project was copied or moved, so it was"
        " left alone. If it is this project's, export it again, which also finishes the erasure."
        for copy in (copies.unerased(inherited=True) if report.command == "erase" else ())
    ]


def _changes(catalog: str, copied: list[Copied]) -> list[str]:
    changes = [f"{copy.copy} {copy.change}" for copy in copied if copy.change != "unchanged"]
    return [f"In the Iceberg catalog `{catalog}`: {', '.join(changes)}."] if changes else []


@contextmanager
def _exporter(engine: Engine, copies: Copies, catalog: str) -> Iterator["Exporter"]:
    with explained(f"The catalog `{catalog}` cannot be opened as .pyiceberg.yaml or PYICEBERG_CATALOG__… describe it"):
        from starvault.commands.iceberg.exporter import Exporter  # PyIceberg reads its settings as it is imported

        exporter = Exporter(engine, copies, catalog)
    with closing(exporter):
        yield exporter


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Each catalog and store has errors of its own. Only the first line is kept: the rest may quote a secret."""
    try:
        yield
    except StarvaultError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("pyiceberg"):
            raise ModelError("Iceberg needs PyIceberg. Install starvault with its `iceberg` extra.") from None
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise StarvaultError(f"{what}: {reason} ({type(error).__name__}).") from None

"""The database sources of one load, and `verify --source`."""

import datetime as dt
import shutil
from collections.abc import Iterator
from itertools import count

from starvault.audit.report import FileOutcome
from starvault.audit.watermarks import Watermarks
from starvault.errors import CheckFailed, ModelError, RefusedFile, SourceError
from starvault.intake import archive
from starvault.intake.databases import search
from starvault.model import settings
from starvault.model.design import Source
from starvault.model.types import coerce
from starvault.operations.extraction import Extraction
from starvault.operations.session import Session
from starvault.timeline.run import Run


class Extractions:
    def __init__(self, session: Session, tenant: str | None) -> None:
        self.session, self.connections = session, session.project.connections
        self.sources = [source for source in session.model.sources.values() if source.settings.connection]
        self.tenants = {source.name: _tenant_of(source, tenant) for source in self.sources}
        self.refused: dict[str, str] = {}
        self._current: Source | None = None
        self._extractions: list[Extraction] = []

    def take(self, run: Run, first_id: int) -> bool:
        """Extract into history, and tell whether anything was found."""
        marks, numbers = Watermarks(run.engine), count(first_id)
        run.report.files += [FileOutcome(name, "refused", name, reason=why) for name, why in self.refused.items()]
        self._extractions = [
            Extraction(self.session, run, source, self.tenants[source.name])
            for source in self.sources
            if source.name not in self.refused
        ]
        # Extractions count in the order in which they were made, even if the clock is set back.
        latest = max((one.known[-1].as_of for one in self._extractions if one.known), default=dt.datetime.min)
        for extraction in self._each():
            with run.step(extraction.source.table.label):
                extraction.read(marks, latest + dt.timedelta(microseconds=1), numbers)
        sides = [side for check in run.model.settings.checks.values() for side in (check.source, check.target)]
        self.connections.release(keep={side.connection for side in sides if isinstance(side, settings.Remote)})
        for extraction in self._each():
            extraction.revise_history(marks)
            if extraction.landed and not extraction.earlier:
                self._mention_left_out(extraction.source)
        marks.save()
        return any(extraction.landed for extraction in self._extractions)

    def _each(self) -> Iterator[Extraction]:
        """Notes whose fault a failure would be."""
        for extraction in self._extractions:
            self._current = extraction.source
            yield extraction
        self._current = None

    def _mention_left_out(self, source: Source) -> None:
        asked = self.session.project.settings.sources.get(source.name)
        left_out = self.connections.reflect(source.name, source.settings)[0].left_out
        for name, reason in left_out.items():
            if not (asked and asked.columns) and name not in settings.as_tuple(source.settings.exclude):
                self.session.report.notes.append(
                    f"{source.name}: {name} is left out, as {reason}. To read it, name it in `columns`."
                )

    def refuse(self, error: RefusedFile | SourceError) -> bool:
        """Leave the failed source out of the next attempt. The others on its connection are read anew."""
        source, self._current = self._current, None
        if source:
            self.refused[source.name] = error.reason if isinstance(error, RefusedFile) else str(error)
            self.connections.release()
        return source is not None

    def put_away(self) -> None:
        """Just before the commit: the files exist nowhere else, and one that no delivery names does no harm."""
        for extraction in self._extractions:
            for delivery, path in extraction.landed.items():
                target = self.session.folders.archive / delivery.archive_path
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, archive.partial(target))
                archive.put_in_place(archive.partial(target), target)


def _tenant_of(source: Source, tenant: str | None) -> str | None:
    """A source without a `tenant` is common to all."""
    if tenant is None or not (column := source.settings.tenant):
        return None
    try:
        return str(coerce(tenant, source.stored[column]))
    except ValueError:
        raise ModelError(
            f"The tenant `{tenant}` is no value of {source.name}.{column}. Give one of type {source.stored[column]}."
        ) from None


def verify_sources(session: Session, run: Run) -> None:
    """Read every database source whole, and hold history against it."""
    if listed := "".join(f"\n  {difference}" for difference in _differences(session, run)):
        raise CheckFailed(
            f"History is not what the databases hold:{listed}\n"
            "`starvault load` takes what is new. It follows changes and deletions too, unless the `mode` is `append`."
        )


def _differences(session: Session, run: Run) -> Iterator[str]:
    for source in run.model.sources.values():
        if source.settings.connection:
            extraction = Extraction(session, run, source, None)
            found = extraction.compare(search.everything(extraction.bench, extraction.selection(None)))
            new = found.count(found.news)
            counts = {"are new or changed in the database": new}
            if found.gone:
                counts["are gone from the database"] = found.count(found.gone)
            else:
                counts["are changed or gone in the database"] = (
                    found.count(found.stored) - found.count(found.good) + new
                )
            if source.mode == "append" and source.key:
                counts["were changed after they were loaded"] = found.count(found.altered())
            yield from (f"{source.table.label}: {rows:,} rows {what}" for what, rows in counts.items() if rows)

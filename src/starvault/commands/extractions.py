"""The database sources of one load, and `verify --source`."""

import shutil
from collections.abc import Iterator
from itertools import count

from starvault.audit.report import FileOutcome
from starvault.audit.watermarks import Watermarks
from starvault.commands import checks
from starvault.commands.extraction import Extraction
from starvault.commands.session import Session
from starvault.errors import CheckFailed, ModelError, RefusedFile, SourceError
from starvault.model import settings
from starvault.model.derivation import Source
from starvault.model.document import YamlPath
from starvault.model.types import coerce
from starvault.runner.run import Run
from starvault.sources.databases import search, subquery
from starvault.storage import archive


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
        marks, numbers = Watermarks(run.engine, self.session.state), count(first_id)
        marks.keep_only([source.name for source in self.sources])
        run.report.files += [FileOutcome(name, "refused", name, reason=why) for name, why in self.refused.items()]
        self._extractions = [
            Extraction(self.session, run, source, self.tenants[source.name])
            for source in self.sources
            if source.name not in self.refused
        ]
        self.connections.answers.clear()
        names = list(dict.fromkeys(extraction.connection for extraction in self._extractions))
        for name in names:
            extractions = [extraction for extraction in self._extractions if extraction.connection == name]
            queries = checks.remote_queries(run, self.session.project, name)
            self._take_snapshot(extractions, queries)
            for extraction in self._each(extractions):
                with run.step(extraction.source.table.label):
                    extraction.read(marks, numbers)
            # If checks may run, their queries are asked now. An open read can keep the application from writing.
            for query, place in (
                queries if name != names[-1] or run.key_sets or run.redefined or self._has_news() else ()
            ):
                with place.blamed():
                    self.connections.answer(query)
            self.connections.release()
        for extraction in self._each(self._extractions):
            extraction.revise_history(marks)
            if extraction.landed and not extraction.earlier:
                self._mention_left_out(extraction.source)
        marks.save()
        filtered = [extraction for extraction in self._extractions if extraction.tenant is not None]
        if filtered and not self.refused and not any(extraction.has_tenant(marks) for extraction in filtered):
            run.report.warnings.append(
                f"No row has the tenant `{filtered[0].tenant}`, in the database or in history. Check --tenant."
            )
        return self._has_news()

    def _has_news(self) -> bool:
        return any(extraction.landed for extraction in self._extractions)

    def _take_snapshot(self, extractions: list[Extraction], queries: list[tuple[settings.Remote, YamlPath]]) -> None:
        """One connection's sources and checks see one instant."""
        for extraction in self._each(extractions):
            selection = extraction.selection(None)
            selection.database.include(selection.relation)
        database = self.connections.database(extractions[0].connection)
        for query, place in queries:
            with place.blamed():
                database.include(subquery(query.query, "c"))
        for _ in self._each(extractions[:1]):
            database.take_snapshot()

    def _each(self, extractions: list[Extraction]) -> Iterator[Extraction]:
        """Notes whose fault a failure would be."""
        for extraction in extractions:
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
            self.connections.refused[source.name] = source.settings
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
            selection = extraction.selection(None)
            selection.database.include(selection.relation)
            selection.database.take_snapshot()
            found = search.everything(extraction.local, selection)
            session.project.connections.release()
            extraction.check_rows(selection, found)
            comparison = extraction.compare(selection, found)
            counts = {"are new or changed in the database": comparison.count(comparison.news)}
            if comparison.gone and not extraction.is_purged(selection):
                counts["are gone from the database"] = comparison.count_gone()
            if source.mode == "append" and source.key:
                counts["were changed after they were loaded"] = comparison.count_changed_events()
            elif not source.key and not extraction.is_purged(selection):
                counts["are changed or gone in the database"] = comparison.count_changed_events()
            yield from (f"{source.table.label}: {rows:,} rows {what}" for what, rows in counts.items() if rows)

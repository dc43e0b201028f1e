"""The database sources of one load, from their extractions into history; and `verify --source`."""

from collections.abc import Collection, Iterator
from itertools import count

from starvault import history
from starvault.audit import deliveries
from starvault.audit.report import FileOutcome
from starvault.commands import checks
from starvault.commands.session import Session
from starvault.errors import CheckFailed, ModelError, RefusedFile, SourceError
from starvault.history import Revision
from starvault.model import Source
from starvault.model.types import coerce
from starvault.runner import Run
from starvault.runner.values import version_order
from starvault.sources.databases.extraction import Context, Extraction
from starvault.sources.databases.watermarks import Watermarks


class Extractions:
    """Under `--keep-going` a load makes several attempts, each without the sources that were refused before."""

    def __init__(self, session: Session, tenant: str | None, selected: Collection[str]) -> None:
        self.session, self.connections = session, session.project.connections
        self._sources = [source for source in session.model.sources.values() if source.settings.connection]
        self._tenants = {source.name: _tenant_of(source, tenant) for source in self._sources}
        self._refused: dict[str, str] = {}  # the reason, by source
        self._selected = selected
        self.connections.refused |= {
            source.name: source.settings for source in self._sources if source.name not in selected
        }
        self._current: Source | None = None
        self._extractions: list[Extraction] = []

    def take(self, run: Run, first_id: int) -> bool:
        """Extract into history, and tell whether anything was delivered."""
        marks = Watermarks(run.engine, self.session.state)
        marks.keep_only([source.name for source in self._sources])
        run.report.files += [FileOutcome(name, "refused", name, reason=why) for name, why in self._refused.items()]
        self._extractions = self.create(run, first_id)
        self.connections.answers.clear()
        names = list(dict.fromkeys(extraction.source.settings.connection or "" for extraction in self._extractions))
        for name in names:
            self._extract(run, marks, name, is_last=name == names[-1])
        for extraction in self._each(self._extractions):
            source, mark = extraction.source, marks.get(extraction.source.name, extraction.tenant)
            if extraction.landed:
                self._revise_history(run, extraction)
            if extraction.landed or mark.value is None or source.name in run.replayed:
                marks.move(mark, source, version_order(source, run.engine.expression))
        marks.save()
        filtered = [extraction for extraction in self._extractions if extraction.tenant is not None]
        if filtered and not self._refused and not any(extraction.has_tenant(marks) for extraction in filtered):
            run.report.warnings.append(
                f"No row has the tenant `{filtered[0].tenant}`, in the database or in history. Check --tenant."
            )
        return self._has_deliveries()

    def create(self, run: Run, first_id: int) -> list[Extraction]:
        session, readings, ids = self.session, run.model.readings, count(first_id)
        folders, erased = session.folders, session.erased
        context = Context(run.engine, self.connections, folders, run.report, erased, run.allow_deletes, ids)
        sources = {source.name: source for source in self._sources if source.name not in self._refused}
        return [
            Extraction(context, source, readings[name], session.deliveries(name), self._tenants[name])
            for name, source in sources.items()
            if name in self._selected
        ]

    def _extract(self, run: Run, marks: Watermarks, connection: str, *, is_last: bool) -> None:
        """One connection's sources and checks see one instant."""
        extractions = [other for other in self._extractions if other.source.settings.connection == connection]
        queries = checks.remote_queries(run, self.session.project, connection)
        for extraction in self._each(extractions):
            extraction.prepare()
        for query, place in queries:
            with place.blamed():
                self.connections.prepare(query)
        for _ in self._each(extractions[:1]):
            self.connections.database(connection).take_snapshot()
        for extraction in self._each(extractions):
            with run.step(extraction.source.table.label):
                extraction.extract(marks)
        # If checks may run, their queries are asked now. An open read can keep the application from writing.
        for query, place in queries if not is_last or run.key_sets or run.redefined or self._has_deliveries() else ():
            with place.blamed():
                self.connections.answer(query)
        self.connections.release()

    def _revise_history(self, run: Run, extraction: Extraction) -> None:
        source, new = extraction.source, list(extraction.landed)
        replaced = [delivery for delivery in extraction.loaded if delivery.status == "replaced"]
        in_force = deliveries.in_force([*extraction.loaded, *new])
        revision = Revision(source, in_force, list(new), replaced, is_first=not extraction.loaded)
        try:
            history.revise(run, self.session.reader(extraction.landed), revision)
        except RefusedFile as refusal:
            raise extraction.refusal_by_key(refusal) from None
        deliveries.record(run.engine, new, replaced)
        corrected = {delivery.file_name for delivery in replaced}
        for delivery in new:
            outcome = "correction" if delivery.file_name in corrected else "loaded"
            run.report.files.append(FileOutcome(delivery.file_name, outcome, source.name, delivery.as_of))
        if not extraction.loaded:
            run.report.notes += self.connections.left_out_notes(source.name, source.settings)

    def _has_deliveries(self) -> bool:
        return any(extraction.landed for extraction in self._extractions)

    def _each(self, extractions: list[Extraction]) -> Iterator[Extraction]:
        """Remembers the source that is being worked on, so that `refuse` knows which one failed."""
        for extraction in extractions:
            self._current = extraction.source
            yield extraction
        self._current = None

    def refuse(self, error: RefusedFile | SourceError) -> bool:
        """Leave the failed source out of the next attempt. The others on its connection are read anew."""
        source, self._current = self._current, None
        if source:
            self._refused[source.name] = error.reason if isinstance(error, RefusedFile) else str(error)
            self.connections.refused[source.name] = source.settings
            self.connections.release()
        return source is not None

    def archive_files(self) -> None:
        """Archive the files before the commit: they exist nowhere else, and one that no delivery names does no harm."""
        for extraction in self._extractions:
            for delivery, path in extraction.landed.items():
                self.session.folders.in_archive(delivery.archive_path).write(path)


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
    """Read every database source whole, and compare history with it."""
    listed = ""
    for extraction in Extractions(session, None, session.model.sources).create(run, 0):
        extraction.prepare()
        session.project.connections.database(extraction.source.settings.connection or "").take_snapshot()
        for what, rows in extraction.differences().items():
            listed += f"\n  {extraction.source.table.label}: {rows:,} rows {what}" if rows else ""
    if listed:
        raise CheckFailed(
            f"History is not what the databases hold:{listed}\n"
            "`starvault load` takes what is new. It follows changes and deletions too, unless the `mode` is `append`."
        )

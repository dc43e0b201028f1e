"""`load`, and `plan`, which rehearses it.

A load is one transaction. When a file is refused under `--keep-going`, the transaction is rolled back and tried again
without that file. Files leave the landing folder only after the commit.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from starvault.audit import deliveries
from starvault.audit.deliveries import Delivery, in_force
from starvault.audit.report import FileOutcome
from starvault.commands import checks, expected
from starvault.commands.archiving import Archiving, StillWritten
from starvault.commands.migrate import emptied_by_migration, upgrade
from starvault.commands.revisions import revise_history
from starvault.commands.session import Session
from starvault.errors import ClosedPeriod, ModelError, RefusedFile, SourceError, suggestion
from starvault.model.file_names import is_feeds_dump, is_frame, unpacked_name
from starvault.model.sources import as_delivered
from starvault.sources import files
from starvault.sources.classifier import Arrival, ClassifierOptions, DeliveryClassifier, FileContents
from starvault.sources.reader import Reader, unreadable
from starvault.sources.refusals import IncompleteDump, SecondVersion, each_of, refusals, refuse_all
from starvault.storage import landing
from starvault.storage.archive import FreePaths
from starvault.storage.as_of import AsOf, dated_folder, in_name
from starvault.storage.copies import Copies
from starvault.storage.filesystem import Location
from starvault.storage.landing import Landed

if TYPE_CHECKING:
    from starvault.commands.extraction import Extractions

SMALL_LOAD_BYTES = 2**22


class Request(NamedTuple):
    """The options of one load."""

    as_of: AsOf | None = None
    replace: bool = False
    allow_deletes: bool = False
    keep_going: bool = False
    rehearse: bool = False
    row_limit: int = 0
    is_ready: Callable[[Landed], bool] = lambda file: True
    tenant: str | None = None
    allow_future: bool = False
    select: Sequence[str] | None = None  # sources and unions
    reports_gaps: bool = True  # the deliveries that `expect` misses


def load(session: Session, request: Request) -> None:
    selected = _selected(session, request.select)
    if request.rehearse:  # a plan shows every change of the model, but a load applies only those that lose nothing
        session.base_report.warnings += filter(None, [emptied_by_migration(session)])
    else:
        session.refuse_pending_changes(additions_too=False)
        upgrade(session)
    session.allow_future = request.allow_future
    arrivals = _Arrivals(session, request, selected)
    extractions = _extractions(session, request.tenant, selected)
    if not extractions and _is_small(session, arrivals.files.values()):
        session.engine.expect_few_rows()
    with closing(arrivals.contents):
        while True:
            try:
                archiving = _attempt(session, arrivals, extractions, request)
                break
            except (RefusedFile, SourceError) as refusal:
                if not _can_retry(refusal, arrivals, extractions, request):
                    raise
            except ClosedPeriod as closed:
                if not (request.keep_going and arrivals.hold_back(closed)):
                    raise
    if not request.rehearse:
        archiving.move_files(arrivals.copies, arrivals.archived)
        arrivals.remove_markers()


def _is_small(session: Session, landed: Iterable[Landed]) -> bool:
    """Whether the files are small, and no table of the model can make many rows out of few."""
    model = session.model.settings
    repeats_rows = any(fact.grain not in ("latest", "every_change") for fact in model.facts.values())
    if repeats_rows or model.vault.pits or model.bridges or model.tables:
        return False
    return sum(file.size for file in landed) < SMALL_LOAD_BYTES


def _selected(session: Session, names: Sequence[str] | None) -> set[str]:
    """The sources to load. A union stands for its members."""
    declared = session.model.settings.sources
    if names is None:
        return set(declared)
    if not names:
        raise ModelError("--select names no source. Name some, or load without it.")
    for name in names:
        if name not in declared:
            raise ModelError(f"--select: there is no source `{name}`. {suggestion(name, declared)}")
    members = [member for name in names for member in declared[name].union]
    return {*names, *(_selected(session, members) if members else ())}


def _attempt(session: Session, arrivals: "_Arrivals", extractions: "Extractions | None", request: Request) -> Archiving:
    """One transaction: files and extractions into history, history into the vault and the mart, and the checks."""
    classified = arrivals.classify()
    archiving = Archiving(session, arrivals.accepted, arrivals.refused)
    with session.run(rehearse=request.rehearse) as run:
        run.allow_deletes, run.row_limit = request.allow_deletes, request.row_limit
        with _keeping_erased(session):
            reader = session.reader(classified.landed)
            changed = revise_history(session, run, reader, classified.deliveries, classified.before)
            arrivals.check_read(reader, classified)
            changed += archiving.prepare(rehearse=request.rehearse)
            deliveries.record(run.engine, list(classified.landed), changed)
            extracted = extractions and extractions.take(run, session.next_delivery_id + len(classified.landed))
        session.update_tables(run)
        if request.reports_gaps:
            declared = session.model.settings.sources
            loaded = {name: declared[name] for name in declared if name in arrivals.selected}
            run.report.warnings += expected.in_load(run.engine, loaded, run.id)
        if classified.landed or extracted or run.rebuilding:
            checks.run_declared(run, session.project)
        if extractions and not request.rehearse:
            extractions.archive_files()
    if not request.rehearse:
        reader.indexes.save()
    return archiving


def _keeping_erased(session: Session) -> AbstractContextManager[None]:
    if not session.erased:
        return nullcontext()
    from starvault.commands.erase import keeping_erased

    return keeping_erased(session)


def _can_retry(
    refusal: RefusedFile | SourceError, arrivals: "_Arrivals", extractions: "Extractions | None", request: Request
) -> bool:
    """Change what the next attempt takes, as far as `--replace` and `--keep-going` allow."""
    if isinstance(refusal, RefusedFile) and arrivals.replace_dumps(refusal):
        return True
    if request.keep_going and extractions and extractions.refuse(refusal):
        return True
    return request.keep_going and isinstance(refusal, RefusedFile) and arrivals.refuse(refusal)


def _extractions(session: Session, tenant: str | None, selected: Collection[str]) -> "Extractions | None":
    sources = session.model.settings.sources.values()
    if tenant is not None and not any(source.connection and source.tenant for source in sources):
        raise ModelError("--tenant needs a database source with a `tenant`. Name the column there, or load without it.")
    if not session.project.has_databases:
        return None
    from starvault.commands.extraction import Extractions

    return Extractions(session, tenant, selected)


class _Batch(NamedTuple):
    """The files of one source and as-of."""

    source: str
    as_of: dt.datetime  # as written
    is_dump: bool


class _Classified(NamedTuple):
    """The deliveries of one attempt."""

    deliveries: list[Delivery]  # of the sources concerned, earlier and new, with the status that they are to have
    before: dict[Delivery, str]  # the status that the earlier ones had
    landed: dict[Delivery, Path]  # the new ones


class _Arrivals:
    """The landed files of one load: which are loaded, which wait, and which are refused."""

    def __init__(self, session: Session, request: Request, selected: set[str]) -> None:
        self.session, self.folders, self.sources = session, session.folders, session.model.sources
        self.copies, self.selected = Copies(self.folders, session.model.settings.sources), selected
        self._request = request
        landed = self._scan()
        self.skipped: list[FileOutcome] = []
        for file in (file for file in landed if not file.sources):
            self.skipped.append(FileOutcome(file.name, "unmatched", reason="no source's `files` match it"))
            if file.is_broken_link:
                warning = f"{file.name} is a link to something that is not there, so files may go unseen."
                session.base_report.warnings.append(warning)
        self._landed = [file for file in landed if file.sources]
        self._again = self._delivered_again(list(filter(self.copies.is_landed_again, self._landed)))
        others = (file for file in self._landed if file not in self._again)
        self.archived = [file for file in others if self.copies.holds(file, compares_bytes=False)]
        ready = self._ready(self._of_selected_sources(), request.is_ready)
        landing.download(ready)
        ready = self._without_archived(ready)
        self.files = {file.name: file for file in ready}
        self.refused: dict[Landed, str] = {}  # these go to rejected/
        self.held_back: dict[Landed, str] = {}  # these are refused too, but stay in the landing folder
        self.accepted: list[Arrival] = []
        self._second_versions: set[_Batch] = set()
        self._batches: defaultdict[str, set[_Batch]] = defaultdict(set)  # by file
        self._awaiting_parts: set[Landed] = set()  # files of several sources, one of which waits for further parts
        self._is_probed = False
        landing.start_checksums(ready)
        self.contents = FileContents(ready)

    def _scan(self) -> list[Landed]:
        """The landed files. They are listed again after their markers, lest a job that has just ended lack some."""
        settings = self.session.model.settings.sources
        landed = landing.scan(self.folders, settings)
        self.copies.keep_only({file.name for file in landed} if self.session.next_delivery_id > 1 else ())
        is_kept = partial(self.copies.holds, compares_bytes=False)
        wanted = {marker for file in landed if not is_kept(file) for marker in self._markers(file)}
        self._present_markers = {marker for marker in wanted if marker.exists()}
        return landing.scan(self.folders, settings) if self._present_markers else landed

    def _of_selected_sources(self) -> list[Landed]:
        """Their files that are not known to be archived."""
        archived = set(self.archived)
        waiting = [file for file in self._landed if file not in archived]
        chosen = [file for file in waiting if self.selected.intersection(file.sources)]
        for file in chosen:
            if others := [name for name in file.sources if name not in self.selected]:
                raise ModelError(
                    f"{file.name} is loaded for all the sources that read it, or for none."
                    f" Add {' and '.join(others)} to --select."
                )
        if left := len(waiting) - len(chosen):
            self.session.base_report.notes.append(f"Files of sources that were not selected are waiting: {left:,}.")
        return chosen

    def _without_archived(self, files: list[Landed]) -> list[Landed]:
        """Add to `archived` the files that have a new stamp but the bytes that were loaded, and give the others."""
        others = [file for file in files if file not in self._again]
        archived = {*self.archived, *(file for file in others if self.copies.holds(file, compares_bytes=True))}
        for file in archived:
            self.copies.confirm(file)
        if self.folders.keep_landed:
            archived |= self._loaded_but_not_recorded([file for file in others if file not in archived])
        self.archived = [file for file in self._landed if file in archived]
        if not self.folders.keep_landed:
            reason = "archived by an earlier run"
            self.skipped += [FileOutcome(file.name, "repeat", file.sources[0], reason=reason) for file in self.archived]
        return [file for file in files if file not in archived]

    def _latest_deliveries(self, files: Sequence[Landed]) -> dict[tuple[str, str], Delivery]:
        """Of the files' sources, by source and file name."""
        known = self.session.deliveries(*{name for file in files for name in file.sources})
        return {(old.source, old.file_name): old for old in sorted(known, key=lambda old: old.delivery_id)}

    def _delivered_again(self, files: Sequence[Landed]) -> set[Landed]:
        """Of kept files that were landed again: those that say something new even with their old bytes.

        A dump without a date in its name does so for its new as-of. Under `--replace`, any file in force may be a part
        of a second version, or be read with other settings.
        """
        latest, request, again = self._latest_deliveries(files), self._request, set()
        for file, name in [(one, name) for one in files for name in one.sources]:
            settings, old = self.sources[name].settings, latest.get((name, file.name))
            has_new_time = self._is_dump(file, name) and (request.as_of or settings.as_of == "modified")
            if old and not old.is_withdrawn:
                with suppress(RefusedFile):
                    again |= {file} if request.replace or (has_new_time and not in_name(file.name, settings)) else set()
        return again

    def _loaded_but_not_recorded(self, files: Sequence[Landed]) -> set[Landed]:
        """A crash may come before the record of kept files is written, and the record may be lost."""
        latest, found = self._latest_deliveries(files), set()
        withdrawn = {(old.source, unpacked_name(old.file_name)): old for old in latest.values() if old.is_withdrawn}
        for file in (file for file in files if file.stamp):
            copy, earlier = self.copies.of(file), [latest.get((name, file.name)) for name in file.sources]
            newer = [old for old in earlier if old and (not copy or old.run_id > copy.run_id)]
            if newer == earlier and all(old.checksum == file.checksum() for old in newer):
                first = newer[0]
                if first.is_withdrawn or self.folders.in_archive(first.archive_path).is_file():
                    self.copies.add(file, first.archive_path, first.run_id)
                    found.add(file)
            elif not any(earlier) and (old := withdrawn.get((file.sources[0], unpacked_name(file.name)))):
                with closing(FileContents([file])) as contents, suppress(RefusedFile):
                    if contents.checksum(file) == old.content:  # its sender has only packed or unpacked it
                        self.copies.add(file, old.archive_path, old.run_id)
                        found.add(file)
        return found

    def _is_dump(self, file: Landed, name: str) -> bool:
        return self.sources[name].is_dumped or is_feeds_dump(file.name, self.sources[name].settings)

    def _markers(self, file: Landed) -> list[Location]:
        """The files that `ready_when` wants to see before this one is loaded."""
        wanted = (self.sources[name].settings for name in file.sources if not is_frame(file.name))
        folder = self.folders.in_landing
        return [folder(dated_folder(file.name, given)) / given.ready_when for given in wanted if given.ready_when]

    def _ready(self, files: list[Landed], is_ready: Callable[[Landed], bool]) -> list[Landed]:
        """While a file is being written it waits, and so do its source's other dumps: they may be its parts."""
        reasons = {
            file: f"its folder has no {marker.name} yet"
            for file in files
            for marker in self._markers(file)
            if marker not in self._present_markers
        }
        busy = landing.being_written(files) | {file for file in files if not is_ready(file)}
        held = {name: file for file in busy for name in file.sources if self._is_dump(file, name)}
        causes = {file: held[name] for file in files for name in file.sources if name in held}
        for file, cause in (causes | {file: file for file in busy}).items():
            reasons.setdefault(file, f"{cause.name} is still being written")
        self.skipped += [
            FileOutcome(file.name, "waiting", file.sources[0], reason=reasons[file])
            for file in files
            if file in reasons
        ]
        return [file for file in files if file not in reasons]

    def remove_markers(self) -> None:
        """Once a folder's files have left, so that the next ones in it wait for a marker of their own."""
        if self.folders.keep_landed:
            return
        used = {marker for file in (*self.files.values(), *self.archived) for marker in self._markers(file)}
        landed = landing.scan(self.folders, self.session.model.settings.sources) if used else []
        known = {file.name for file in self._landed}
        for marker in used - {marker for file in landed if file.name in known for marker in self._markers(file)}:
            marker.delete()

    def classify(self) -> _Classified:
        """Begin an attempt with the files that have not been refused."""
        session, report, left_out = self.session, self.session.report, self.refused | self.held_back
        waiting = defaultdict[tuple[str, bool], list[Landed]](list)  # by source, and whether they are dumps
        for file in self.files.values():
            for name in file.sources if file not in left_out and file not in self._awaiting_parts else ():
                waiting[name, self._is_dump(file, name)].append(file)
        known = session.deliveries(*(name for name, _ in waiting), *session.migration.revised)
        classified = _Classified(list(known), session.statuses(known), {})
        self.accepted, refused = [], []
        session.clear_report()
        top, has_files = self.folders.landing, any(source.settings.files for source in self.sources.values())
        if has_files and top.has_folders and not self._landed and not top.is_folder():
            report.notes.append(f"There is no landing folder at {top}. Make it, and put files there.")
        elif has_files and not (top.has_folders or self._landed) and session.next_delivery_id == 1:
            report.notes.append(f"{top} has no file for any source. Check the address, or put files there.")
        report.files = self.skipped + [
            FileOutcome(file.name, "refused", file.sources[0], reason=why) for file, why in left_out.items()
        ]
        reason = "another source that reads it waits for further parts"
        report.files += [
            FileOutcome(file.name, "waiting", file.sources[0], reason=reason) for file in self._awaiting_parts
        ]
        request, paths = self._request, FreePaths(self.folders.archive, (old.archive_path for old in known))
        options = ClassifierOptions(report.started_at, paths, {}, request.as_of, request.replace, request.allow_future)
        options = options._replace(kept={file.name for file in self.archived})
        for (name, is_dump), of_source in waiting.items():
            classifier = self._classifier(name, is_dump, known, options)
            classifier.classify(of_source, session.next_delivery_id + len(classified.landed))
            for delivery, file in classifier.new.items():
                delivery.run_id, classified.landed[delivery] = report.run_id, file.path
            for file_name, time in classifier.written_as_of.items():
                self._batches[file_name].add(_Batch(name, time, is_dump))
            self.accepted += classifier.arrivals
            report.files += classifier.outcomes
            report.warnings += classifier.warnings
            refused += classifier.refusals
        refuse_all(refused)
        report.warnings += [
            f"{file.file_name} no longer counts, though it still lies in the landing folder. If it is a part of the"
            " second version too, land a copy of it under another name."
            for file in report.files
            if file.outcome == "replaced" and file.file_name in options.kept
        ]
        still_waiting = {outcome.file_name for outcome in report.files if outcome.outcome == "waiting"}
        if split := {arrival.file for arrival in self.accepted if arrival.file.name in still_waiting}:
            self._awaiting_parts |= split
            return self.classify()
        classified.deliveries.extend(classified.landed)
        return classified

    def _classifier(
        self, name: str, is_dump: bool, known: Sequence[Delivery], options: ClassifierOptions
    ) -> DeliveryClassifier:
        source = self.sources[name]
        is_feeds = is_dump and bool(source.settings.dumps)
        alike = [delivery for delivery in known if delivery.source == name and delivery.is_dump(source) == is_feeds]
        reading = partial(self.session.model.reading, name, is_dump=is_feeds)
        seconds = {
            (name, batch.as_of) for batch in self._second_versions if (batch.source, batch.is_dump) == (name, is_dump)
        }
        options = options._replace(second_versions=seconds)
        return DeliveryClassifier(
            as_delivered(source, is_dump=is_dump), reading, alike, self.folders, self.contents, options
        )

    def check_read(self, reader: Reader, classified: _Classified) -> None:
        """Once the new files have been read: describe them, and compare them with their sources' other files."""
        for delivery in classified.landed:
            self.contents.describe(delivery, self.files[delivery.file_name])
        refuse_all(
            refusal
            for name in dict.fromkeys(delivery.source for delivery in classified.landed)
            for of_source in [in_force(delivery for delivery in classified.deliveries if delivery.source == name)]
            for refusal in refusals(reader, self.sources[name], of_source, classified.landed)
        )

    def replace_dumps(self, error: RefusedFile) -> bool:
        """With `--replace`, let second versions take their dumps' place in the next attempt."""
        names = (refusal.file_name for refusal in each_of(error) if isinstance(refusal, SecondVersion))
        seconds = {batch for name in names for batch in self._batches[name]}
        if not self._request.replace or seconds <= self._second_versions:
            return False
        self._second_versions |= seconds
        return True

    def refuse(self, error: RefusedFile) -> bool:
        """Leave files out of the next attempt. Tells whether there were any."""
        before = len(self.refused) + len(self.held_back)
        if any(isinstance(refusal, StillWritten) for refusal in each_of(error)):
            return False
        self._leave_out(each_of(error))
        if not self._is_probed and self.accepted:  # find all unreadable files now, to spare an attempt for each
            self._is_probed = True
            candidates = [
                files.File(number, file.path, file.name, delivery.settings(), project=self.folders.project)
                for number, (file, _, _, delivery) in enumerate(self.accepted)
                if delivery and delivery.run_id == self.session.report.run_id and file not in self.refused
            ]
            self._leave_out(unreadable(candidates, self.session.engine.options.memory_limit) if candidates[2:] else [])
        return len(self.refused) + len(self.held_back) > before

    def hold_back(self, error: ClosedPeriod) -> bool:
        """Leave the files that change a closed period where they landed. Tells whether there were any."""
        before = len(self.held_back)
        reason = f"{error.changes}\nIt stays in the landing folder. To restate these months, load it with --reopen."
        self._leave_out((RefusedFile(name, reason) for name in error.files), they_stay=True)
        return len(self.held_back) > before

    def _is_left_out(self, file: Landed) -> bool:
        return file in self.refused or file in self.held_back

    def _leave_out(self, refusals: Iterable[RefusedFile], *, they_stay: bool = False) -> None:
        """The other parts of a file's dump go with it: alone they would delete its keys."""
        refused_dumps: dict[object, tuple[dict[Landed, str], str]] = {}
        for refusal in refusals:
            file = self.files.get(refusal.file_name)
            if file and not self._is_left_out(file):
                group = self.held_back if they_stay or isinstance(refusal, IncompleteDump) else self.refused
                group[file] = f"line {refusal.line}: {refusal.reason}" if refusal.line else refusal.reason
                for batch in self._batches[file.name]:
                    if batch.is_dump or self.sources[batch.source].settings.ready_when:
                        refused_dumps.setdefault(batch, (group, file.name))
        for name, batches in self._batches.items():
            for group, cause in (refused_dumps[batch] for batch in batches if batch in refused_dumps):
                if not self._is_left_out(self.files[name]):
                    group[self.files[name]] = f"it is part of one dump with {cause}, which was refused."

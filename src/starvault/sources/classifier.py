"""Decides what each landed file is before it is read: a new delivery, a repeat, a correction or a part of a dump.

docs/deliveries.md gives the rules.
"""

import datetime as dt
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery, encoded
from starvault.audit.report import FileOutcome
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model import ReadOptions, Source
from starvault.model.file_names import is_packed, unpacked_name
from starvault.sources import files
from starvault.sources.reader import stage_alone
from starvault.sources.refusals import SecondVersion
from starvault.storage import archive
from starvault.storage.as_of import HOUR, AsOf, dated_folder, in_name, of_file
from starvault.storage.landing import Folders, Landed

FUTURE = dt.timedelta(days=2)  # how far ahead of the clock a delivery or a change may be dated
JOB_PART = re.compile(r"part-\d+(?=-[0-9a-f]{8}-)")  # as Spark names a file, before its job's UUID
TAIL_BYTES = 8  # enough to hold a file's last line end


class FileContents:
    """The checksum and the last bytes of each landed file, unpacked. Compressed files are read in a thread."""

    def __init__(self, landed: Sequence[Landed]) -> None:
        self._unpacked: dict[Landed, Callable[[], tuple[str, bytes]]] = {}
        self.close: Callable[[], None] = lambda: None
        if packed := [file for file in landed if is_packed(file.name) and file.stamp]:
            from concurrent.futures import ThreadPoolExecutor

            thread = ThreadPoolExecutor(1)
            self._unpacked = {file: thread.submit(_checksum_and_tail, file.path, file.name).result for file in packed}
            self.close = partial(thread.shutdown, cancel_futures=True)

    def checksum(self, file: Landed) -> str:
        return self._unpacked[file]()[0] if file in self._unpacked else file.checksum()

    def describe(self, delivery: Delivery, file: Landed) -> None:
        delivery.checksum = delivery.archive_checksum = file.checksum()
        describe_ending(delivery, file.path, self._unpacked[file]() if file in self._unpacked else None)


def describe_ending(delivery: Delivery, path: Path, unpacked: tuple[str, bytes] | None = None) -> None:
    """Note whether a file ends with a line end, and the checksum of a compressed one's `unpacked` bytes."""
    if is_packed(delivery.file_name):
        delivery.unpacked_checksum, tail = unpacked or _checksum_and_tail(path, delivery.file_name, limited=False)
    else:
        with path.open("rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - TAIL_BYTES))
            tail = stream.read()
    delivery.is_terminated = files.is_terminated(files.File(0, path, delivery.file_name, delivery.settings()), tail)


def _checksum_and_tail(path: Path, name: str, *, limited: bool = True) -> tuple[str, bytes]:
    digest, tail = hashlib.sha256(), b""
    try:
        for chunk in files.unpacked(path, name, limited=limited):
            digest.update(chunk)
            tail = (tail + chunk[-TAIL_BYTES:])[-TAIL_BYTES:]
    except OSError as error:
        raise RefusedFile(name, f"it cannot be read: {error.strerror}. Fix that, and load again.") from None
    return digest.hexdigest(), tail


class Arrival(NamedTuple):
    """A landed file that goes to the archive once the run is committed."""

    file: Landed
    source: str
    archive_path: str
    delivery: Delivery | None  # None for a file that comes again under its own name


class ClassifierOptions(NamedTuple):
    """The options of `load` that bear on the waiting files."""

    now: dt.datetime
    free_paths: archive.FreePaths
    paths: dict[Landed, str]  # those given to landed files. A file of several sources is archived once
    as_of: AsOf | None = None
    replace: bool = False
    allow_future: bool = False
    second_versions: Collection[tuple[str, dt.datetime]] = ()  # dumps whose loaded files are all replaced
    kept: Collection[str] = ()  # the names of the loaded files that `keep_landed` has left in the landing folder


def repeat_key(delivery: Delivery) -> object:
    """Files of one as-of with equal keys are repeats. Equal bytes in two Hive folders, as region=north, are not."""
    if delivery.is_distinct:
        return delivery
    folders = PurePosixPath(delivery.file_name).parent.parts
    return delivery.content, tuple(folder for folder in folders if "=" in folder)


def set_statuses(source: Source, active: Sequence[Delivery]) -> None:
    """Give a status to one as-of's `active` files, which are neither replaced nor undone. Of repeats, one counts."""
    originals: dict[object, Delivery] = {}
    by_name = bool(_separated_repeats(source, active))  # there the order of arrival must not decide
    for delivery in sorted(active, key=lambda delivery: delivery.order if by_name else delivery.delivery_id):
        originals.setdefault(repeat_key(delivery), delivery)
    status = "loaded" if len(originals) >= _parts_needed(source, active) else "waiting"
    for delivery in active:
        delivery.status = status if originals[repeat_key(delivery)] is delivery else "repeat"


def _separated_repeats(source: Source, active: Iterable[Delivery]) -> list[Delivery]:
    """The files of a feed that repeat an earlier one with another between them, so that their place matters."""
    if source.mode != "changes" or source.version:
        return []
    in_order = sorted(active, key=lambda delivery: delivery.order)
    runs = [(key, next(run)) for key, run in groupby(in_order, key=repeat_key)]
    originals = dict(reversed(runs))
    return [delivery for key, delivery in runs if originals[key] is not delivery]


def _parts_needed(source: Source, active: Iterable[Delivery]) -> int:
    """The fewest `parts` that the source had when these files came, so that raising it undoes no earlier dump."""
    return min((source.settings.parts or 1, *(delivery.parts for delivery in active)))


class DeliveryClassifier:
    """Classifies one source's landed files. It sets the status of new and `known` deliveries alike.

    `reading` says how today's model reads a file of some name.
    """

    def __init__(
        self,
        source: Source,
        reading: Callable[[str], ReadOptions],
        known: Sequence[Delivery],
        folders: Folders,
        contents: FileContents,
        options: ClassifierOptions,
    ) -> None:
        self.source, self.reading, self.folders = source, reading, folders
        self.contents, self.options = contents, options
        self.arrivals: list[Arrival] = []
        self.new: dict[Delivery, Landed] = {}
        self.outcomes: list[FileOutcome] = []
        self.warnings: list[str] = []
        self.refusals: list[RefusedFile] = []
        self.written_as_of: dict[str, dt.datetime] = {}  # by file
        self._new_by_name: dict[str, Delivery] = {}
        active = sorted((old for old in known if not old.is_withdrawn), key=lambda old: old.delivery_id)
        self._by_as_of: defaultdict[dt.datetime, dict[str, Delivery]] = defaultdict(dict)
        for delivery in active:
            self._by_as_of[delivery.written_as_of][delivery.file_name] = delivery
        self._packed: defaultdict[str, set[str]] = defaultdict(set)  # the names of compressed files, by plain name
        for name in (delivery.file_name for delivery in active if is_packed(delivery.file_name)):
            self._packed[unpacked_name(name)].add(name)
        self._extracted_at = [delivery.as_of for delivery in active if delivery.is_extraction]
        self._latest = {delivery.file_name: delivery for delivery in active}  # by name
        self._by_content = {delivery.content: delivery for delivery in active if delivery.status == "loaded"}
        self._has_rows = {content: delivery.rows_read > 0 for content, delivery in self._by_content.items()}

    def classify(self, landed: Sequence[Landed], first_id: int) -> None:
        dated: defaultdict[dt.datetime, list[tuple[Landed, AsOf]]] = defaultdict(list)
        for file in landed:
            try:
                file.refuse_if_unusable()
                if not self._awaits_archiving(file):
                    as_of = self._as_of(file)
                    self.written_as_of[file.name] = as_of.time
                    dated[as_of.time].append((file, as_of))
            except RefusedFile as refusal:
                self.refusals.append(refusal)
        self._warn_of_another_format(landed)
        self._warn_of_repeated_hour(dated)
        for time, group in sorted(dated.items()):
            try:
                self._classify_as_of(time, group, first_id + len(self.new))
            except RefusedFile as refusal:
                self.refusals.append(refusal)

    def _is_misdated(self, delivery: Delivery) -> bool:
        """Whether a changed `as_of_format` reads another time in a loaded file's name."""
        if delivery.is_extraction or delivery.as_of_format == self.source.settings.as_of_format:
            return False
        with suppress(RefusedFile):
            as_of = in_name(delivery.file_name, self.source.settings)
            return as_of is not None and as_of.time != delivery.written_as_of
        return False

    def _warn_of_another_format(self, landed: Sequence[Landed]) -> None:
        """Warn of loaded files that a changed `as_of_format` would date otherwise, in the first load after it."""
        loaded, again = list(self._latest.values()), {file.name for file in landed}
        if not loaded or max(loaded, key=lambda old: old.delivery_id).as_of_format == self.source.settings.as_of_format:
            return
        if misdated := [old.file_name for old in loaded if old.file_name not in again and self._is_misdated(old)]:
            self.warnings.append(
                f"{self.source.name}: today's `as_of_format` reads another time in the names of {len(misdated):,}"
                f" loaded files, {misdated[0]} first. They keep their as-ofs. If those are wrong, land the files"
                " again, and load with --replace."
            )

    def _warn_of_repeated_hour(self, dated: dict[dt.datetime, list[tuple[Landed, AsOf]]]) -> None:
        for time, ((file, as_of), *_) in dated.items():
            near = (other for other in (*dated, *self._by_as_of) if dt.timedelta() < abs(other - time) < HOUR)
            zone = self.source.settings.timezone
            if as_of.is_ambiguous(zone) and any(AsOf(other, False).is_ambiguous(zone) for other in near):
                self.warnings.append(
                    f"{file.name} and another file are dated in the hour that the clock repeats, so their order is"
                    " unclear. If the earlier time is the later file, `undo` both, and put offsets in their names."
                )
                return

    def _as_of(self, file: Landed) -> AsOf:
        if len(file.sources) > 1 and self.source.settings.sheet is None and not self.source.settings.skip_when:
            remedy = "Narrow one. If it holds the rows of each, give each a `sheet` or a `skip_when`."
            raise RefusedFile(file.name, f"it matches the `files` of {' and '.join(file.sources)}. {remedy}")
        as_of = of_file(file.name, file.modified_ns, self.source.settings, self.options.as_of)
        first, last = as_of.instant(self.source.settings.timezone), as_of.last_instant(self.source.settings.timezone)
        if first > self.options.now + FUTURE and not self.options.allow_future:
            problem = f"it is dated {as_of.time:%Y-%m-%d}, which lies in the future"
            remedy = "Correct its name, or load with --allow-future."
            raise RefusedFile(file.name, f"{problem}, and would outrank every delivery until then. {remedy}")
        if any(first < time < last for time in self._extracted_at):
            problem = "the source was still extracted from its database on that day"
            remedy = "Put the time of day in its name, as in 2026-01-31T1830."
            raise RefusedFile(file.name, f"{problem}, so it is not clear which came first. {remedy}")
        return as_of

    def _awaits_archiving(self, file: Landed) -> bool:
        """Whether a run committed this file, and ended before it had archived it."""
        delivery = self._latest.get(file.name)
        if not delivery or self.folders.in_archive(delivery.archive_path).stamp():
            return False
        blanked = delivery.archive_checksum != delivery.checksum  # then the stamp is that of the blanked copy
        is_same_file = blanked or self.folders.keep_landed or file.stamp == delivery.archive_stamp
        if not is_same_file or file.checksum() != delivery.checksum:
            return False
        self.arrivals.append(Arrival(file, self.source.name, delivery.archive_path, delivery))
        reason = "loaded by an earlier run"
        self.outcomes.append(FileOutcome(file.name, "repeat", self.source.name, delivery.as_of, reason))
        return True

    def _classify_as_of(self, time: dt.datetime, group: Sequence[tuple[Landed, AsOf]], first_id: int) -> None:
        before, name = dict(self._by_as_of[time]), self.source.name
        # A marker says that the landed files are the whole folder, so those that were kept there belong to it.
        staying = {
            own: old for own, old in before.items() if self.source.settings.ready_when and own in self.options.kept
        }
        active = dict(staying if (name, time) in self.options.second_versions else before)
        new: dict[Delivery, Landed] = {}
        again: dict[Landed, Delivery] = {}
        corrections: dict[Delivery, Delivery] = {}  # by the file that each corrects
        for file, as_of in group:
            earlier = self._with_same_identity(file, before)
            is_active = earlier is not None and active.get(earlier.file_name) is earlier
            if same := self._packed_otherwise(file, new) or self._same_delivery(file, earlier if is_active else None):
                again[file] = same
                continue
            self._refuse_second_batch(file, earlier)
            delivery = self._delivery(file, as_of, first_id + len(new))
            if earlier:
                corrections[earlier] = delivery
                active.pop(earlier.file_name, None)
            active[file.name], new[delivery], self._new_by_name[unpacked_name(file.name)] = delivery, file, delivery
        if len(active) > 1:
            self._mark_distinct(active.values(), new)
            others = [old for old in active.values() if old not in new]
            if self.source.settings.ready_when:
                present = {*again.values(), *staying.values()}
                self._refuse_rewritten_folder([old for old in others if old not in present], list(new))
            else:
                self._refuse_rewritten_folder(others, [file for file in new if file not in corrections.values()])
        count, needed = len(set(map(repeat_key, active.values()))), _parts_needed(self.source, active.values())
        if active and count < needed:  # none is active if the files only repeat those of another as-of
            reason = f"{count} of {needed} parts have landed"
            self.outcomes += [FileOutcome(file.name, "waiting", name, time, reason) for file, _ in group]
            return
        replaced = [*corrections, *(old for old in before.values() if active.get(old.file_name) is not old)]
        repeats = [old for old in active.values() if old.status == "repeat"]
        if kept := next((old for old in active.values() if old not in new), None):  # `timezone` may have changed
            for delivery in new:
                delivery.as_of, delivery.read_at = kept.as_of, kept.as_of + (delivery.read_at - delivery.as_of)
        set_statuses(self.source, list(active.values()))
        for old in dict.fromkeys(replaced):
            correction = corrections.get(old) or next(iter(new))
            self._by_as_of[old.written_as_of].pop(old.file_name, None)
            if old not in corrections:
                self.outcomes.append(FileOutcome(old.file_name, "replaced", name, old.as_of, "by a second version"))
            old.status, old.replaced_by = "replaced", correction.delivery_id
            for repeat in (file for file in repeats if file.status == "loaded" and repeat_key(file) == repeat_key(old)):
                self._refuse_overlap(repeat, correction, new[correction])
        self._accept(new, again, list(active.values()), set(corrections.values()))

    def _refuse_rewritten_folder(self, kept: Sequence[Delivery], new: Sequence[Delivery]) -> None:
        """A job that writes a folder again makes other files than before. They would count beside the old ones."""
        settings = self.source.settings
        is_guarded = settings.ready_when or self.source.is_dumped or not self.source.key
        if settings.identical_files or not is_guarded or {*map(repeat_key, kept)} == {*map(repeat_key, new)}:
            return

        def place(delivery: Delivery) -> object:
            part = JOB_PART.match(PurePosixPath(delivery.file_name).name)
            if settings.ready_when:
                return dated_folder(delivery.file_name, settings)
            return (_folder(delivery), part[0]) if part else delivery

        earlier = {place(old): old for old in kept}
        for delivery in new:
            if old := earlier.get(place(delivery)):
                problem = f"its folder was loaded before, with {PurePosixPath(old.file_name).name}."
                remedy = "If it was written anew, load with --replace, which replaces all the files of that as-of."
                more = "If the new files only add rows, give the source `identical_files: true`."
                raise SecondVersion(delivery.file_name, f"{problem} {remedy} {more}")

    def _with_same_identity(self, file: Landed, before: dict[str, Delivery]) -> Delivery | None:
        """The loaded file with this one's identity. It may have been packed otherwise, or dated by a wrong format."""
        plain, latest = unpacked_name(file.name), self._latest.get(file.name)
        repacked = self._packed[plain] & before.keys()
        misdated = latest if latest and self._is_misdated(latest) else None
        return next(filter(None, map(before.get, (file.name, plain, *sorted(repacked)))), misdated)

    def _packed_otherwise(self, file: Landed, new: dict[Delivery, Landed]) -> Delivery | None:
        """The new delivery of which this file is the compressed copy."""
        plain = self._new_by_name.get(unpacked_name(file.name)) if is_packed(file.name) else None
        if not plain or plain not in new:
            return None
        if self.contents.checksum(file) != self.contents.checksum(new[plain]):
            raise RefusedFile(file.name, f"it came together with {plain.file_name}, which differs. Remove one of them.")
        return plain

    def _same_delivery(self, file: Landed, earlier: Delivery | None) -> Delivery | None:
        """The delivery that a file merely sends again."""
        settings = self.source.settings
        if earlier:
            is_identical = file.checksum() in (earlier.checksum, earlier.archive_checksum)
            same_bytes = is_identical or self.contents.checksum(file) == earlier.content
            return earlier if same_bytes and _reads_alike(earlier, self.reading(file.name)) else None
        if settings.as_of == "modified" and settings.mode == "append" and self.source.key:  # a new copy has a new time
            return None if settings.identical_files else self._by_content.get(self.contents.checksum(file))
        return None

    def _refuse_second_batch(self, file: Landed, earlier: Delivery | None) -> None:
        if not earlier or self.source.is_dumped or self.options.replace:
            return
        if self.contents.checksum(file) == earlier.content:
            problem = "it was loaded before, with other settings for reading it."
            remedy = "To read it with today's, load with --replace. Otherwise remove it."
            raise RefusedFile(file.name, f"{problem} {remedy}")
        problem = "a file of this name and as-of was loaded, with other contents."
        remedy = "If this one corrects it, load with --replace. If it is a second batch, rename it."
        raise RefusedFile(file.name, f"{problem} {remedy}")

    def _delivery(self, file: Landed, as_of: AsOf, number: int) -> Delivery:
        settings = self.source.settings
        return Delivery(
            delivery_id=number,
            source=self.source.name,
            file_name=file.name,
            as_of=as_of.instant(settings.timezone),
            written_as_of=as_of.time,
            read_at=as_of.last_instant(settings.timezone),
            whole_day=as_of.whole_day,
            mode=self.source.mode,
            as_of_format=settings.as_of_format,
            parts=settings.parts or 1,
            is_distinct=settings.identical_files,
            archive_stamp=file.stamp,
            reading=encoded(replace(self.reading(file.name), is_shared=len(file.sources) > 1)),
        )

    def _mark_distinct(self, active: Iterable[Delivery], new: dict[Delivery, Landed]) -> None:
        """Empty parts of a dump have the same bytes, but are no repeats of each other."""
        for delivery, file in new.items():
            self.contents.describe(delivery, file)
        seen = {repeat_key(delivery) for delivery in active if delivery not in new}
        for delivery, file in new.items():
            if (key := repeat_key(delivery)) in seen:
                if delivery.content not in self._has_rows:
                    self._has_rows[delivery.content] = _has_rows(self._file(0, file))
                delivery.is_distinct = not self._has_rows[delivery.content]
            seen.add(key)

    def _file(self, number: int, landed: Landed) -> files.File:
        return files.File(number, landed.path, landed.name, self.reading(landed.name), project=self.folders.project)

    def _refuse_overlap(self, repeat: Delivery, correction: Delivery, file: Landed) -> None:
        """A repeat comes into force when its original is corrected, unless it may be a copy of the faulty file."""
        path = archive.find(self.folders, repeat)
        if self.source.key and path:
            repeated = files.File(0, path, repeat.file_name, repeat.settings(), project=self.folders.project)
            if not _share_a_key(self.source, [repeated, self._file(1, file)]):
                return
        problem = f"the file that it corrects also came as {repeat.file_name}, which would now count beside it."
        remedy = f"If that was only a copy, run `starvault undo {repeat.file_name}`; otherwise land its correction too."
        raise RefusedFile(correction.file_name, f"{problem} {remedy}")

    def _accept(
        self, new: dict[Delivery, Landed], again: dict[Landed, Delivery], active: list[Delivery], fixes: set[Delivery]
    ) -> None:
        """Note the outcome and archive path of each file. `fixes` are the new deliveries that are corrections."""
        name = self.source.name
        originals = {repeat_key(delivery): delivery for delivery in active if delivery.status != "repeat"}
        for delivery, file in new.items():
            delivery.archive_path = self._free_path(file)
            self.arrivals.append(Arrival(file, name, delivery.archive_path, delivery))
            outcome = "correction" if delivery in fixes else delivery.status
            reason = f"as {originals[repeat_key(delivery)].file_name}" if delivery.status == "repeat" else None
            self.outcomes.append(FileOutcome(file.name, outcome, name, delivery.as_of, reason))
        for file, delivery in again.items():
            self.arrivals.append(Arrival(file, name, self._free_path(file), None))
            self.outcomes.append(FileOutcome(file.name, "repeat", name, delivery.as_of, f"as {delivery.file_name}"))
        self.new |= new
        doubtful = _separated_repeats(self.source, active) if new else []
        if not self.source.key:  # equal files in two folders may be two shops with the same sales
            doubtful += [repeat for repeat in new if _folder(repeat) != _folder(originals[repeat_key(repeat)])]
        remedy = "If it is a batch of its own, `undo` it, set `identical_files: true` and land it again."
        for repeat in doubtful:
            original = originals[repeat_key(repeat)].file_name
            self.warnings.append(f"{repeat.file_name} has the bytes of {original}, and does not count. {remedy}")

    def _free_path(self, file: Landed) -> str:
        paths = self.options.paths
        if file not in paths:
            paths[file] = self.options.free_paths.take(self.source.name, self.written_as_of[file.name], file.name)
        return paths[file]


def _folder(delivery: Delivery) -> str:
    return delivery.file_name.rpartition("/")[0]


def _reads_alike(delivery: Delivery, today: ReadOptions) -> bool:
    """Whether today's settings give a file the values that it was given. An erasure adds some of its own."""
    earlier, is_blanked = delivery.settings(), delivery.archive_checksum != delivery.checksum

    def settings(reading: ReadOptions) -> list[object]:
        fields = []
        for name, now in today.fields.items():
            field = reading.fields.get(name, now)
            spelling = (field.format, field.decimal) if now.format or now.decimal or not is_blanked else ()
            nulls, zone = reading.nulls_of(field), reading.zone_of(field)
            place = set(field.headers), field.at, field.implied_decimals
            fields.append((spelling, place, field.years_from, field.default, set(nulls), zone))
        trailer = reading.trailer and reading.trailer.when
        text = reading.encoding, reading.header, reading.separator, reading.escape, reading.short_rows
        records = reading.record_length, reading.records, reading.reader, reading.layout, reading.sheet
        return [fields, text, records, reading.skip_when, trailer]

    return settings(earlier) == settings(today)


def _has_rows(file: files.File) -> bool:
    with closing(LocalDuckDB()) as local:
        try:
            staged = stage_alone(local, file)
        except RefusedFile:  # the load meets it again
            return True
    return bool(staged.counts[file.delivery_id] or staged.rejects)


def _share_a_key(source: Source, pair: Sequence[files.File]) -> bool:
    lenient = [replace(file, reading=file.reading.lenient()) for file in pair]
    with closing(LocalDuckDB()) as local:
        rows = files.stage(local, source.stored, lenient, only=source.key).rows
        shared = f"SELECT 1 FROM {rows} GROUP BY {sql.names(source.key)} HAVING count(DISTINCT _delivery_id) > 1"
        return bool(local.rows(f"{shared} LIMIT 1"))

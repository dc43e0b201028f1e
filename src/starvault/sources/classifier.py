"""Tells new deliveries from repeats, corrections and parts, and decides which files of an as-of are in force."""

import datetime as dt
import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery, encoded
from starvault.audit.report import FileOutcome
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model.design import Source
from starvault.model.read_options import ReadOptions
from starvault.sources import files
from starvault.sources.reader import Reader
from starvault.storage import archive
from starvault.storage.as_of import AsOf, in_name, of_file
from starvault.storage.landing import Folders, Landed


class Arrival(NamedTuple):
    """A landed file that goes to the archive once the run is committed."""

    file: Landed
    source: str
    archive_path: str
    delivery: Delivery | None  # None for a file that comes again under its own name


class Permissions(NamedTuple):
    """What the command line says of the waiting files."""

    now: dt.datetime
    as_of: AsOf | None = None
    replace: bool = False
    allow_future: bool = False
    second_versions: Collection[tuple[str, dt.datetime]] = ()  # dumps whose loaded files are all replaced


def repeat_key(delivery: Delivery) -> object:
    """Files of one as-of with equal keys are repeats of each other. A Hive folder says something of a file's rows."""
    if delivery.is_distinct:
        return delivery
    folders = PurePosixPath(delivery.file_name).parent.parts
    return delivery.content, tuple(folder for folder in folders if "=" in folder)


def settle(source: Source, standing: Sequence[Delivery]) -> None:
    """Give a status to each file of one as-of that is neither replaced nor undone. Of twins, the first counts."""
    firsts: dict[object, Delivery] = {}
    by_name = bool(_separated_twins(source, standing))  # there the order of arrival must not decide
    for delivery in sorted(standing, key=lambda delivery: delivery.order if by_name else delivery.delivery_id):
        firsts.setdefault(repeat_key(delivery), delivery)
    status = "loaded" if len(firsts) >= _parts_needed(source, standing) else "waiting"
    for delivery in standing:
        delivery.status = status if firsts[repeat_key(delivery)] is delivery else "repeat"


def _separated_twins(source: Source, standing: Iterable[Delivery]) -> list[Delivery]:
    """The files of a feed that repeat an earlier one with another between them, so that their place matters."""
    if source.mode != "changes" or source.version:
        return []
    runs = [(key, next(run)) for key, run in groupby(sorted(standing, key=lambda one: one.order), key=repeat_key)]
    firsts = dict(reversed(runs))
    return [delivery for key, delivery in runs if firsts[key] is not delivery]


def _parts_needed(source: Source, standing: Iterable[Delivery]) -> int:
    """Raising `parts` does not take earlier dumps out of force."""
    return min((source.settings.parts or 1, *(delivery.parts for delivery in standing)))


class DeliveryClassifier:
    """Sorts one source's landed files. It sets the status of new and `known` deliveries alike."""

    def __init__(
        self,
        source: Source,
        reading: ReadOptions,
        known: Sequence[Delivery],
        folders: Folders,
        contents: "Contents",
        permissions: Permissions,
    ) -> None:
        self.source, self.reading, self.folders = source, reading, folders
        self.contents, self.permissions = contents, permissions
        self.arrivals: list[Arrival] = []
        self.new: dict[Delivery, Landed] = {}
        self.outcomes: list[FileOutcome] = []
        self.warnings: list[str] = []
        self.refusals: list[RefusedFile] = []
        self.written_as_of: dict[str, dt.datetime] = {}  # by file
        self._encoded_reading = encoded(reading)
        self._taken = {delivery.archive_path for delivery in known}
        standing = sorted((one for one in known if not one.is_withdrawn), key=lambda one: one.delivery_id)
        self._at: defaultdict[dt.datetime, dict[str, Delivery]] = defaultdict(dict)
        for delivery in standing:
            self._at[delivery.written_as_of][delivery.file_name] = delivery
        self._extracted_at = [delivery.as_of for delivery in standing if delivery.is_extraction]
        self._latest = {delivery.file_name: delivery for delivery in standing}
        self._by_content = {delivery.content: delivery for delivery in standing if delivery.status == "loaded"}
        self._has_rows = {content: delivery.rows_read > 0 for content, delivery in self._by_content.items()}

    def classify(self, landed: Sequence[Landed], first_id: int) -> None:
        dated: defaultdict[dt.datetime, list[tuple[Landed, AsOf]]] = defaultdict(list)
        for file in landed:
            try:
                file.refuse_if_unusable()
                if not self._left_behind(file):
                    as_of = self._as_of(file)
                    self.written_as_of[file.name] = as_of.time
                    dated[as_of.time].append((file, as_of))
            except RefusedFile as refusal:
                self.refusals.append(refusal)
        self._warn_of_another_format(landed)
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
        """Once, in the first load after it changed."""
        loaded, again = list(self._latest.values()), {file.name for file in landed}
        if not loaded or max(loaded, key=lambda one: one.delivery_id).as_of_format == self.source.settings.as_of_format:
            return
        if misdated := [one.file_name for one in loaded if one.file_name not in again and self._is_misdated(one)]:
            self.warnings.append(
                f"{self.source.name}: today's `as_of_format` reads another time in the names of {len(misdated):,}"
                f" loaded files, {misdated[0]} first. They keep their as-ofs. If those are wrong, land the files"
                " again, and load with --replace."
            )

    def _as_of(self, file: Landed) -> AsOf:
        if len(file.sources) > 1:
            raise RefusedFile(file.name, f"it matches the `files` of {' and '.join(file.sources)}. Narrow one.")
        as_of = of_file(file.name, file.modified_ns, self.source.settings, self.permissions.as_of)
        is_ahead = as_of.instant(self.source.settings.timezone) > self.permissions.now + FUTURE
        if is_ahead and not self.permissions.allow_future:
            raise RefusedFile(
                file.name,
                f"it is dated {as_of.time:%Y-%m-%d}, which lies in the future, and would outrank every delivery until"
                " then. Correct its name, or load with --allow-future.",
            )
        first, last = as_of.instant(self.source.settings.timezone), as_of.last_instant(self.source.settings.timezone)
        if any(first < time < last for time in self._extracted_at):
            raise RefusedFile(
                file.name,
                "the source was still extracted from its database on that day, so it is not clear which came first."
                " Put the time of day in its name, as in 2026-01-31T1830.",
            )
        return as_of

    def _left_behind(self, file: Landed) -> bool:
        """Whether a run committed this file, and ended before it had archived it."""
        delivery = self._latest.get(file.name)
        if not delivery or (self.folders.archive / delivery.archive_path).exists():
            return False
        blanked = delivery.archive_checksum != delivery.checksum  # then the stamp is that of the blanked copy
        if not (blanked or file.stamp == delivery.archive_stamp) or file.checksum() != delivery.checksum:
            return False
        self.arrivals.append(Arrival(file, self.source.name, delivery.archive_path, delivery))
        self.outcomes.append(
            FileOutcome(file.name, "repeat", self.source.name, delivery.as_of, "loaded by an earlier run")
        )
        return True

    def _classify_as_of(self, time: dt.datetime, group: Sequence[tuple[Landed, AsOf]], first_id: int) -> None:
        before, name = dict(self._at[time]), self.source.name
        standing = {} if (name, time) in self.permissions.second_versions else dict(before)
        new: dict[Delivery, Landed] = {}
        again: dict[Landed, Delivery] = {}
        corrections: dict[Delivery, Delivery] = {}  # by the file that each corrects
        for file, as_of in group:
            namesake = self._namesake(file, before)
            is_standing = namesake is not None and standing.get(namesake.file_name) is namesake
            if same := self._same_delivery(file, namesake if is_standing else None):
                again[file] = same
                continue
            self._refuse_second_batch(file, namesake)
            delivery = self._delivery(file, as_of, first_id + len(new))
            if namesake:
                corrections[namesake] = delivery
                standing.pop(namesake.file_name, None)
            standing[file.name], new[delivery] = delivery, file
        if len(standing) > 1:
            self._mark_distinct(standing.values(), new)
        count, needed = len(set(map(repeat_key, standing.values()))), _parts_needed(self.source, standing.values())
        if count < needed:
            reason = f"{count} of {needed} parts have landed"
            self.outcomes += [FileOutcome(file.name, "waiting", name, time, reason) for file, _ in group]
            return
        replaced = [*corrections, *(old for old in before.values() if standing.get(old.file_name) is not old)]
        repeats = [old for old in standing.values() if old.status == "repeat"]
        if kept := next((old for old in standing.values() if old not in new), None):  # `timezone` may have changed
            for delivery in new:
                delivery.as_of, delivery.read_at = kept.as_of, kept.as_of + (delivery.read_at - delivery.as_of)
        settle(self.source, list(standing.values()))
        for old in dict.fromkeys(replaced):
            correction = corrections.get(old) or next(iter(new))
            self._at[old.written_as_of].pop(old.file_name, None)
            if old not in corrections:
                self.outcomes.append(FileOutcome(old.file_name, "replaced", name, old.as_of, "by a second version"))
            old.status, old.replaced_by = "replaced", correction.delivery_id
            for repeat in (one for one in repeats if one.status == "loaded" and repeat_key(one) == repeat_key(old)):
                self._refuse_overlap(repeat, correction, new[correction])
        self._accept(new, again, standing.values(), corrections.values())

    def _namesake(self, file: Landed, before: dict[str, Delivery]) -> Delivery | None:
        """The loaded file with this one's identity. It may have been packed otherwise, or dated by a wrong format."""
        plain, latest = file.name.removesuffix(".gz"), self._latest.get(file.name)
        misdated = latest if latest and self._is_misdated(latest) else None
        return before.get(file.name) or before.get(plain) or before.get(f"{plain}.gz") or misdated

    def _same_delivery(self, file: Landed, namesake: Delivery | None) -> Delivery | None:
        """The delivery that a file merely sends again."""
        settings = self.source.settings
        if namesake:
            same_bytes = (
                file.checksum() in (namesake.checksum, namesake.archive_checksum)
                or self.contents.checksum(file) == namesake.content
            )
            return namesake if same_bytes and _reads_alike(namesake, self.reading) else None
        if settings.as_of == "modified" and settings.mode == "append" and self.source.key:  # a new copy has a new time
            return None if settings.identical_files else self._by_content.get(self.contents.checksum(file))
        return None

    def _refuse_second_batch(self, file: Landed, namesake: Delivery | None) -> None:
        if not namesake or self.source.mode == "snapshot" or self.permissions.replace:
            return
        if self.contents.checksum(file) == namesake.content:
            raise RefusedFile(
                file.name,
                "it was loaded before, with other settings for reading it."
                " To read it with today's, load with --replace. Otherwise remove it.",
            )
        raise RefusedFile(
            file.name,
            "a file of this name and as-of was loaded, with other contents."
            " If this one corrects it, load with --replace. If it is a second batch, rename it.",
        )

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
            mode=settings.mode,
            as_of_format=settings.as_of_format,
            parts=settings.parts or 1,
            is_distinct=settings.identical_files,
            archive_stamp=file.stamp,
            reading=self._encoded_reading,
        )

    def _mark_distinct(self, standing: Iterable[Delivery], new: dict[Delivery, Landed]) -> None:
        """Parts without rows all look alike."""
        for delivery, file in new.items():
            self.contents.describe(delivery, file)
        seen = {repeat_key(delivery) for delivery in standing if delivery not in new}
        for delivery, file in new.items():
            if (key := repeat_key(delivery)) in seen:
                if delivery.content not in self._has_rows:
                    self._has_rows[delivery.content] = _has_rows(files.File(0, file.path, file.name, self.reading))
                delivery.is_distinct = not self._has_rows[delivery.content]
            seen.add(key)

    def _refuse_overlap(self, repeat: Delivery, correction: Delivery, file: Landed) -> None:
        """A repeat comes into force when its twin is corrected, unless it may be just a copy of the wrong file."""
        path = archive.find(self.folders, repeat)
        if self.source.key and path:
            pair = [
                files.File(0, path, repeat.file_name, repeat.settings()),
                files.File(1, file.path, file.name, self.reading),
            ]
            if not _share_a_key(self.source, pair):
                return
        raise RefusedFile(
            correction.file_name,
            f"the file that it corrects also came as {repeat.file_name}, which would now count beside it."
            f" If that was only a copy, run `starvault undo {repeat.file_name}`; otherwise land its correction too.",
        )

    def _accept(
        self,
        new: dict[Delivery, Landed],
        again: dict[Landed, Delivery],
        standing: Iterable[Delivery],
        corrections: Iterable[Delivery],
    ) -> None:
        name, corrected, standing = self.source.name, set(corrections), list(standing)
        firsts = {repeat_key(delivery): delivery for delivery in standing if delivery.status != "repeat"}
        for delivery, file in new.items():
            delivery.archive_path = self._free_path(file)
            self.arrivals.append(Arrival(file, name, delivery.archive_path, delivery))
            outcome = "correction" if delivery in corrected else delivery.status
            reason = f"as {firsts[repeat_key(delivery)].file_name}" if delivery.status == "repeat" else None
            self.outcomes.append(FileOutcome(file.name, outcome, name, delivery.as_of, reason))
        for file, delivery in again.items():
            self.arrivals.append(Arrival(file, name, self._free_path(file), None))
            self.outcomes.append(FileOutcome(file.name, "repeat", name, delivery.as_of, f"as {delivery.file_name}"))
        self.new |= new
        doubtful = _separated_twins(self.source, standing) if new else []
        doubtful += [  # two shops may have had the same day
            delivery
            for delivery in new
            if not self.source.key and _folder(delivery) != _folder(firsts[repeat_key(delivery)])
        ]
        self.warnings += [
            f"{repeat.file_name} has the bytes of {firsts[repeat_key(repeat)].file_name}, and does not count."
            " If it is a batch of its own, `undo` it, set `identical_files: true` and land it again."
            for repeat in doubtful
        ]

    def _free_path(self, file: Landed) -> str:
        time = self.written_as_of[file.name]
        path = archive.free_path(self.folders.archive, self.source.name, time, file.name, self._taken)
        self._taken.add(path)
        return path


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
            nulls = reading.nulls if field.nulls is None else field.nulls
            zone = field.timezone or reading.timezone
            fields.append((spelling, set(field.headers), field.years_from, field.default, set(nulls), zone))
        trailer = reading.trailer and reading.trailer.when
        return [fields, reading.encoding, reading.header, reading.separator, reading.sheet, reading.skip_when, trailer]

    return settings(earlier) == settings(today)


def _has_rows(file: files.File) -> bool:
    with closing(LocalDuckDB()) as local:
        try:
            staged = files.stage(local, {name: field.type for name, field in file.reading.fields.items()}, [file])
        except RefusedFile:  # the load meets it again
            return True
    return bool(staged.counts[file.delivery_id] or staged.rejects)


def _share_a_key(source: Source, pair: Sequence[files.File]) -> bool:
    lenient = [files.File(one.delivery_id, one.path, one.name, replace(one.reading, max_rejects=2**62)) for one in pair]
    with closing(LocalDuckDB()) as local:
        rows = files.stage(local, source.stored, lenient, only=source.key).rows
        shared = f"SELECT 1 FROM {rows} GROUP BY {sql.names(source.key)} HAVING count(DISTINCT _delivery_id) > 1"
        return bool(local.rows(f"{shared} LIMIT 1"))


TERMINATED_BEFORE = 3  # files that must have ended with a line end, for one without it to seem cut short
TAIL = 8  # bytes


class Contents:
    """The checksum and the last bytes of each landed file, unpacked. Compressed files are read beside the load."""

    def __init__(self, landed: Sequence[Landed]) -> None:
        self._unpacked: dict[Landed, Callable[[], tuple[str, bytes]]] = {}
        self.close: Callable[[], None] = lambda: None
        if packed := [file for file in landed if _is_packed(file.name)]:
            from concurrent.futures import ThreadPoolExecutor

            thread = ThreadPoolExecutor(1)
            self._unpacked = {file: thread.submit(_checksum_and_tail, file.path, file.name).result for file in packed}
            self.close = partial(thread.shutdown, cancel_futures=True)

    def checksum(self, file: Landed) -> str:
        return self._unpacked[file]()[0] if file in self._unpacked else file.checksum()

    def describe(self, delivery: Delivery, file: Landed) -> None:
        delivery.checksum = delivery.archive_checksum = file.checksum()
        delivery.unpacked_checksum = self.checksum(file) if file in self._unpacked else ""
        tail = self._unpacked[file]()[1] if file in self._unpacked else _tail(file.path)
        delivery.is_terminated = _is_terminated(delivery, tail)


def describe_archived(delivery: Delivery, path: Path) -> None:
    if _is_packed(delivery.file_name):
        delivery.unpacked_checksum, tail = _checksum_and_tail(path, delivery.file_name, limited=False)
    else:
        tail = _tail(path)
    delivery.is_terminated = _is_terminated(delivery, tail)


def _is_packed(name: str) -> bool:
    return name.lower().endswith(".gz")


def _checksum_and_tail(path: Path, name: str, *, limited: bool = True) -> tuple[str, bytes]:
    digest, tail = hashlib.sha256(), b""
    try:
        for chunk in files.unpacked(path, name, limited=limited):
            digest.update(chunk)
            tail = (tail + chunk[-TAIL:])[-TAIL:]
    except OSError as error:
        raise RefusedFile(name, f"it cannot be read: {error.strerror}. Fix that, and load again.") from None
    return digest.hexdigest(), tail


def _tail(path: Path) -> bytes:
    with path.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - TAIL))
        return stream.read()


@cache
def _line_ends(encoding: str) -> set[bytes]:
    return {end.encode(encoding, "ignore").rstrip(b"\0")[-1:] for end in "\n\r"}


def _is_terminated(delivery: Delivery, tail: bytes) -> bool | None:
    """None for a format in which a cut shows anyway."""
    suffix = delivery.file_name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix in ("xlsx", "xlsm", "parquet", "pq", "json", "jsonl", "ndjson") or not tail:
        return None
    return tail.rstrip(b"\0\x1a")[-1:] in _line_ends(delivery.settings().encoding)


def refusals(
    reader: Reader, source: Source, in_force: Sequence[Delivery], new: Collection[Delivery]
) -> Iterator[RefusedFile]:
    """What the source's other deliveries have against the `new` ones, which have been read."""
    yield from _cut_short(source, in_force, new)
    yield from _sent_again(source, in_force, new)
    yield from _spelled_otherwise(reader, in_force, new)


def _cut_short(source: Source, in_force: Sequence[Delivery], new: Collection[Delivery]) -> Iterator[RefusedFile]:
    if source.settings.unterminated or source.settings.trailer:
        return
    terminated = 0
    for delivery in in_force:
        if delivery in new and delivery.is_terminated is False and terminated >= TERMINATED_BEFORE:
            yield RefusedFile(
                delivery.file_name,
                "it stops without a line end, unlike the files before it, so it was probably cut short."
                " Deliver it again. If it is whole, give the source `unterminated: true`.",
            )
        else:
            terminated = terminated + 1 if delivery.is_terminated else 0


def _sent_again(source: Source, in_force: Sequence[Delivery], new: Collection[Delivery]) -> Iterator[RefusedFile]:
    """Without a key, nothing tells yesterday's rows under today's name from new ones."""
    if source.key or source.settings.identical_files:
        return
    first: dict[str, Delivery] = {}
    for delivery in sorted(in_force, key=lambda delivery: delivery in new):
        other = first.setdefault(delivery.content, delivery)
        if delivery in new and delivery.rows_read and other.as_of != delivery.as_of:
            yield RefusedFile(
                delivery.file_name,
                f"it has the bytes of {other.file_name}, so its rows would count twice. Remove it, or give the source"
                " a `key`. If the same rows can really come again, give it `identical_files: true`.",
            )


def _spelled_otherwise(
    reader: Reader, in_force: Sequence[Delivery], new: Collection[Delivery]
) -> Iterator[RefusedFile]:
    """Each file is held against the latest earlier one that shows how a column is spelled."""
    shown: dict[str, tuple[str, Delivery]] = {}
    for delivery in in_force:
        own = msgspec.json.decode(delivery.spellings, type=dict[str, str])
        try:
            for column, (spelling, earlier) in ((name, shown[name]) for name in own.keys() & shown.keys()):
                is_news = delivery in new or earlier in new
                if spelling != own[column] and is_news and (file := reader.find(delivery)):
                    files.refuse_other_spelling(reader.engine.local, file, {column: spelling})
        except RefusedFile as refusal:
            late = RefusedFile(earlier.file_name, f"it spells {column} otherwise than the next file: {refusal}")
            yield refusal if delivery in new else late
        else:
            shown |= {column: (spelling, delivery) for column, spelling in own.items()}


FUTURE = dt.timedelta(days=2)  # how far ahead of the clock a delivery or a change may be dated


class RefusedFiles(RefusedFile):
    """Several that one pass found, so that `--keep-going` need not start again for each. It reads as the first."""

    def __init__(self, refusals: list[RefusedFile]) -> None:
        super().__init__(refusals[0].file_name, refusals[0].reason, refusals[0].line)
        self.refusals = refusals


class IncompleteDump(RefusedFile):
    """More of the dump may come, so its files stay in the landing folder."""


class SecondVersion(RefusedFile):
    """A file that repeats most keys of a loaded file of its dump. With `--replace` it takes that dump's place."""


def refuse_all(refusals: Iterable[RefusedFile]) -> None:
    if listed := list(refusals):
        raise listed[0] if len(listed) == 1 else RefusedFiles(listed)


def each_of(refusal: RefusedFile) -> list[RefusedFile]:
    return refusal.refusals if isinstance(refusal, RefusedFiles) else [refusal]

"""The kinds of refusal, and those that show once a new file is compared with its source's other deliveries."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec

from starvault.audit.deliveries import Delivery
from starvault.errors import RefusedFile
from starvault.model import Source
from starvault.sources import files
from starvault.sources.reader import Reader

TERMINATED_BEFORE = 3  # files that must have ended with a line end, for one without it to seem cut short


class RefusedFiles(RefusedFile):
    """Several refusals from one pass, so that `--keep-going` need not start again for each. It reads as the first."""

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


def refusals(
    reader: Reader, source: Source, in_force: Sequence[Delivery], new: Collection[Delivery]
) -> Iterator[RefusedFile]:
    """Compare the `new` deliveries, which have been read, with the source's others."""
    for is_dump in (False, True):
        alike = [delivery for delivery in in_force if delivery.is_dump(source) == is_dump]
        yield from _cut_short(source, alike, new)
        yield from _sent_again(source, alike, new)
        yield from _other_formats(reader, alike, new)


def _cut_short(source: Source, in_force: Sequence[Delivery], new: Collection[Delivery]) -> Iterator[RefusedFile]:
    if source.settings.unterminated or source.settings.trailer:
        return
    terminated = 0
    for delivery in in_force:
        if delivery in new and delivery.is_terminated is False and terminated >= TERMINATED_BEFORE:
            problem = "it stops without a line end, unlike the files before it, so it was probably cut short."
            remedy = "Deliver it again. If it is whole, give the source `unterminated: true`."
            yield RefusedFile(delivery.file_name, f"{problem} {remedy}")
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


def _other_formats(reader: Reader, in_force: Sequence[Delivery], new: Collection[Delivery]) -> Iterator[RefusedFile]:
    """Each file is compared with the latest earlier one that shows a column's date or number format."""
    shown: dict[str, tuple[str, Delivery]] = {}
    for delivery in in_force:
        own = msgspec.json.decode(delivery.spellings, type=dict[str, str])
        changed = ((name, *shown[name]) for name in own if name in shown and shown[name][0] != own[name])
        found = (
            _misread(reader, column, (earlier, spelling), (delivery, own[column]), new)
            for column, spelling, earlier in changed
            if delivery in new or earlier in new
        )
        if refusal := next(filter(None, found), None):
            yield refusal
        else:
            shown |= {column: (spelling, delivery) for column, spelling in own.items()}


def _misread(
    reader: Reader, column: str, before: tuple[Delivery, str], after: tuple[Delivery, str], new: Collection[Delivery]
) -> RefusedFile | None:
    """Of two deliveries that spell a column differently, a new one is refused if either may have been misread."""
    (earlier, old_spelling), (later, spelling), local = before, after, reader.engine.local
    if not (file := reader.find(later)):
        return None
    try:
        files.refuse_other_spelling(local, file, {column: old_spelling})
        if spelling == "," and (earlier_file := reader.find(earlier)):
            files.refuse_assumed_point(local, earlier_file, column, file)
    except RefusedFile as refusal:
        blamed, other = (later, "the file before it") if later in new else (earlier, "the next file")
        if refusal.file_name == blamed.file_name:
            return refusal
        is_loaded = blamed is later and earlier not in new
        again = f" If {earlier.file_name} was misread, then load it again with --replace." * is_loaded
        return RefusedFile(blamed.file_name, f"it spells {column} otherwise than {other}: {refusal}{again}")
    return None

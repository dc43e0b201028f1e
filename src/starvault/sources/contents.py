"""What landed files hold, apart from their rows, and the guards that hold it against the source's other deliveries."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import msgspec

from starvault.audit.deliveries import Delivery
from starvault.errors import RefusedFile
from starvault.model.design import Source
from starvault.sources import files
from starvault.sources.reader import Reader
from starvault.storage.landing import Landed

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

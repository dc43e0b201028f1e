"""A text file's line index: each line's hash and length. Two of them tell which lines differ between two dumps.

NumPy takes as long to import as a small dump takes to read, so only large ones get here.
"""

import io
import struct
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_128

from starvault.model.file_names import is_packed
from starvault.sources.files.compression import unpacking
from starvault.sources.files.file import MAX_ROW_LENGTH, File, codec, first_bytes, is_cut_at_line_feeds, line_blocks

Hashes = NDArray[np.uint64]
Lines = NDArray[np.intp]  # numbers of lines, from 0, in their order

BLANK = np.frombuffer(xxh3_64_digest(b"\n") + xxh3_64_digest(b"\r\n"), np.uint64)
LINE_FEED, CARRIAGE_RETURN = 10, 13
BLOCK_BYTES = 2**17  # hashed at a time, while they are in the processor's cache
CHUNK_LINES = 2**15  # compared at a time, for the same reason. It also spares memory
SEAL_BYTES = 16
RANGE_BYTES = 2**20  # lines that start within one such range are fetched by one read
REQUEST_BYTES = 2**15  # one more request to a server costs about as much as downloading these
MOST_FETCHED = 0.25  # of a remote file. Beyond that, reading the new dump whole is cheaper

ReadRanges = Callable[[Sequence[tuple[int, int]]], list[bytes]]


class LineIndex:
    def __init__(self, hashes: Hashes, lengths: NDArray[np.uint32]) -> None:
        """A line includes its end."""
        self.hashes, self.lengths = hashes, lengths

    @classmethod
    def of(cls, file: File) -> "LineIndex | None":
        """None unless every line ends with a line feed, or with the file, and none is past the limit."""
        is_json_document = file.reading.records or first_bytes(file, file.path).startswith((b"[{", b"[\n", b"[\r"))
        if is_json_document or file.reading.record_length or not is_cut_at_line_feeds(codec(file, file.path)):
            return None
        hashes, lengths = bytearray(), bytearray()
        for block in line_blocks(file.path, file.name, BLOCK_BYTES):
            if len(block) > MAX_ROW_LENGTH or (b"\r" in block and _has_lone_return(block)):
                return None
            lines = io.BytesIO(block).readlines()
            hashes += _hashes(lines)
            lengths += struct.pack(f"={len(lines)}I", *map(len, lines))
        return cls(np.frombuffer(hashes, np.uint64), np.frombuffer(lengths, np.uint32))

    def encoded(self, checksum: str) -> list[memoryview]:
        """For the file that has this checksum: the hashes, the lengths, and a hash of these three."""
        parts = [self.hashes.data, self.lengths.data]
        return [*parts, memoryview(_seal(checksum, parts))]

    @classmethod
    def decoded(cls, stored: Path, checksum: str) -> "LineIndex | None":
        """None if the stored index is damaged, or is another file's."""
        content = np.fromfile(stored, np.uint8)
        arrays, count = content[:-SEAL_BYTES], (len(content) - SEAL_BYTES) // 12
        if content[-SEAL_BYTES:].tobytes() != _seal(checksum, [arrays.data]):
            return None
        return cls(arrays[: 8 * count].view(np.uint64), arrays[8 * count :].view(np.uint32))

    @cached_property
    def blank(self) -> Lines:
        short = np.flatnonzero(self.lengths <= len(b"\r\n"))
        return short[is_among(self.hashes[short], BLANK)]

    def records_below(self, lines_above: int) -> int:
        """How many lines below the header are not blank."""
        return len(self.hashes) - lines_above - int(np.count_nonzero(self.blank >= lines_above))

    def lines_of(self, records: Iterable[int], lines_above: int) -> Lines:
        """Where these records stand, if each is one line."""
        blank = self.blank[self.blank >= lines_above]
        lines = np.fromiter(records, np.intp) - 1 + lines_above
        return lines + np.searchsorted(blank - np.arange(len(blank)), lines, side="right")

    def records_of(self, lines: Lines, lines_above: int) -> Lines:
        return lines + 1 - lines_above - np.searchsorted(self.blank[self.blank >= lines_above], lines)

    def lines_with(self, wanted: Hashes) -> Lines:
        """The lines that have one of these hashes. A table of their last bits rules out most lines at once."""
        last_bits = np.uint64(2 ** min(24, len(wanted).bit_length() + 6) - 1)
        may_be_wanted = np.zeros(int(last_bits) + 1, bool)
        may_be_wanted[(wanted & last_bits).view(np.intp)] = True
        marks = [may_be_wanted.take((chunk & last_bits).view(np.intp)) for chunk in _chunks(self.hashes)]
        candidates = np.flatnonzero(np.concatenate(marks))
        return candidates[is_among(self.hashes[candidates], wanted)]

    def _ends(self, lines: Lines) -> NDArray[np.int64]:
        """Where these lines end in the file."""
        ends, done = [], 0
        firsts = np.arange(CHUNK_LINES, len(self.lengths), CHUNK_LINES)
        for lengths, own in zip(_chunks(self.lengths), np.split(lines, np.searchsorted(lines, firsts)), strict=True):
            offsets = np.cumsum(lengths, dtype=np.int64)
            ends.append(done + offsets[own % CHUNK_LINES])
            done += int(offsets[-1])
        return np.concatenate(ends)

    def copy_lines(self, file: File, lines: Lines, target: Path) -> bool:
        """Write these lines of the file. Tells whether they were what the index says."""
        ends = self._ends(lines)
        starts, texts = ends - self.lengths[lines], list[bytes]()
        ranges = np.flatnonzero(np.diff(starts // RANGE_BYTES)) + 1
        with (
            file.path.open("rb", buffering=-1 if is_packed(file.name) else 0) as raw,
            unpacking(raw, file.name) as stream,
        ):
            done = 0
            for own_starts, own_ends in zip(np.split(starts, ranges), np.split(ends, ranges), strict=True):
                offset = int(own_starts[0])
                if stream is raw:
                    done = raw.seek(offset)
                for skipped in range(done, offset, RANGE_BYTES):
                    stream.read(min(RANGE_BYTES, offset - skipped))
                data, done = stream.read(int(own_ends[-1]) - offset), int(own_ends[-1])
                texts += _cut(data, own_starts, own_ends)
        return self._write(texts, lines, target)

    def fetch_lines(self, read: ReadRanges, lines: Lines, target: Path) -> bool:
        """As `copy_lines`, from a remote file. False, without a request, if that would cost too much."""
        ends = self._ends(lines)
        starts, texts = ends - self.lengths[lines], list[bytes]()
        gaps = np.flatnonzero(starts[1:] - ends[:-1] > REQUEST_BYTES) + 1
        firsts, lasts = starts[np.r_[0, gaps]], ends[np.r_[gaps - 1, -1]]
        if (lasts - firsts + REQUEST_BYTES).sum() > MOST_FETCHED * self.lengths.sum(dtype=np.int64):
            return False
        try:
            parts = read(list(zip(firsts.tolist(), lasts.tolist(), strict=True)))
        except OSError:  # the caller can do without the file
            return False
        for data, own_starts, own_ends in zip(parts, np.split(starts, gaps), np.split(ends, gaps), strict=True):
            texts += _cut(data, own_starts, own_ends)
        return self._write(texts, lines, target)

    def _write(self, texts: list[bytes], lines: Lines, target: Path) -> bool:
        texts[-1] += b"" if texts[-1].endswith(b"\n") else b"\n"
        target.write_bytes(b"".join(texts))
        return _hashes(texts) == self.hashes[lines].tobytes()


def _chunks(by_line: NDArray[Any]) -> list[NDArray[Any]]:
    return np.split(by_line, range(CHUNK_LINES, len(by_line), CHUNK_LINES))


def _cut(data: bytes, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> Iterable[bytes]:
    """The lines in a range of a file that begins with the first of them."""
    return map(data.__getitem__, map(slice, (starts - starts[0]).tolist(), (ends - starts[0]).tolist()))


def _hashes(lines: Iterable[bytes]) -> bytes:
    return b"".join(map(xxh3_64_digest, lines))


def _has_lone_return(block: bytes) -> bool:
    data = np.frombuffer(block, np.uint8)
    return bool(((data[:-1] == CARRIAGE_RETURN) & (data[1:] != LINE_FEED)).any())


def _seal(checksum: str, parts: Iterable[memoryview]) -> bytes:
    seal = xxh3_128(f"line index 1 of {checksum}".encode())
    for part in parts:
        seal.update(part)
    return seal.digest()


def unpaired(one: LineIndex, other: LineIndex) -> Hashes:
    """The hashes that do not stand exactly once in each."""
    with ThreadPoolExecutor(2) as threads:
        new, old = threads.map(np.sort, (one.hashes, other.hashes))
    bounds, found = new[CHUNK_LINES::CHUNK_LINES], []
    for pair in zip(*(np.split(own, np.searchsorted(own, bounds)) for own in (new, old)), strict=True):
        both = np.concatenate(pair)
        both.sort(kind="stable")  # which merges the two
        stands_once = np.ones(len(both), bool)
        stands_once[1:] = differs = both[1:] != both[:-1]
        stands_once[:-1] &= differs
        found += [both[stands_once], *(own[1:][own[1:] == own[:-1]] for own in pair)]
    return np.concatenate(found)


def is_among(hashes: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    """As `np.isin`, which is several times slower on hashes, and imports more of NumPy."""
    wanted, order = np.sort(wanted), np.argsort(hashes)
    in_order, is_wanted = hashes[order], np.zeros(len(hashes), bool)
    if len(wanted):
        is_wanted[order] = wanted[np.minimum(np.searchsorted(wanted, in_order), len(wanted) - 1)] == in_order
    return is_wanted

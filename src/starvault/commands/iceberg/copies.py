"""Which Iceberg copies a warehouse has made, so that `erase` finds them.

The record stands in the warehouse and in the archive, as either may be lost.
"""

import os
from collections.abc import Iterable, Sequence

import msgspec

from starvault.audit.state import State
from starvault.audit.tables import ERASURES, RUNS
from starvault.commands.ledger import Ledger
from starvault.engines import Engine
from starvault.errors import StarvaultError


class Copy(msgspec.Struct, frozen=True, order=True):
    catalog: str
    namespace: str
    table: str
    location: str

    def __str__(self) -> str:
        return f"{self.namespace}.{self.table}"

    def left(self, reason: object) -> str:
        """The message if an erasure did not reach it."""
        return (
            f"The Iceberg copy {self} in `{self.catalog}`, at {self.location}, may still hold erased values: {reason}"
            " The next `erase` or `load` tries again."
        )


class _Record(msgspec.Struct):
    owner: str = ""
    copies: list[tuple[Copy, str]] = []  # each with the last `erasure` that has reached it
    archives: list[tuple[Copy, str]] = []  # each with the archive of the project that last exported it


class Copies:
    def __init__(self, engine: Engine, ledger: Ledger) -> None:
        self._engine, self._file = engine, ledger.folder / "iceberg.json"
        state = State(engine)
        self._stored, self._archived = state.get("iceberg", _Record, _Record()), _Record()
        try:
            if self._file.exists():
                self._archived = msgspec.json.decode(self._file.read_bytes(), type=_Record)
        except (msgspec.DecodeError, OSError) as error:
            raise StarvaultError(f"{self._file} cannot be read: {error}. If it is damaged, delete it.") from None
        self.owner = self._archived.owner or self._stored.owner or os.urandom(8).hex()  # it marks the tables as ours
        self._reached = dict(self._archived.copies) | dict(self._stored.copies)
        self._archive, self._archives = str(ledger.folder), dict(self._archived.archives) | dict(self._stored.archives)
        self.erasure = ""  # changes with each one, finished or not
        if state.get("erased", list[str], []):
            last = f"SELECT max(started_at) FROM {RUNS} WHERE command = 'erase' AND status = 'ok'"
            self.erasure = " ".join(map(str, engine.rows(f"SELECT count(*), ({last}) FROM {ERASURES}")[0]))

    def is_inherited(self, copy: Copy) -> bool:
        """Whether it was exported before the project was copied or moved. The original may still keep it up to date."""
        return self._archives.get(copy, self._archive) != self._archive

    def within(self, catalog: str) -> list[Copy]:
        return sorted(copy for copy in self._reached if copy.catalog == catalog and not self.is_inherited(copy))

    def unerased(self, catalog: str | None = None, *, inherited: bool = False) -> list[Copy]:
        """The copies that the last erasure has not reached."""
        behind = (copy for copy, erasure in self._reached.items() if self.erasure not in ("", erasure))
        return sorted(
            copy for copy in behind if catalog in (None, copy.catalog) and self.is_inherited(copy) == inherited
        )

    def record(self, *, new: Sequence[Copy] = (), erased: Iterable[Copy] = (), gone: Iterable[Copy] = ()) -> None:
        """A copy is recorded before its first row is written."""
        self._reached = dict.fromkeys(new, self.erasure) | self._reached | dict.fromkeys(erased, self.erasure)
        for copy in gone:
            del self._reached[copy]
        self._archives |= dict.fromkeys(new, self._archive)
        archives = sorted(pair for pair in self._archives.items() if pair[0] in self._reached)
        record = _Record(self.owner, sorted(self._reached.items()), archives)
        if record != self._archived:
            try:
                self._file.write(msgspec.json.encode(record))
            except OSError as error:
                raise StarvaultError(f"{self._file}, which lists the copies, cannot be written: {error}.") from None
        if record != self._stored:
            with self._engine.transaction():
                State(self._engine).save({"iceberg": record})
        self._stored = self._archived = record

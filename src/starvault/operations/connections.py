"""A model's source databases, for one command: each is opened when it is first needed."""

import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from starvault.audit.state import State
from starvault.errors import SourceError
from starvault.model import settings
from starvault.model.completion import check_connections, completed
from starvault.model.document import Place
from starvault.model.functions import Modules
from starvault.model.reflected import Reflected
from starvault.model.settings import Settings

if TYPE_CHECKING:
    from starvault.intake.databases import Database


class Connections:
    def __init__(self, asked: Settings, top: Place, modules: Modules, folder: Path) -> None:
        self.asked, self.top, self.modules, self.folder = asked, top, modules, folder
        self.failures: dict[str, SourceError] = {}
        self.in_use: dict[str, Reflected] = {}  # what the model was completed with, for the warehouse to remember
        self.has_recalled = False
        self._remembered: dict[str, Reflected] = {}
        self._reflected: dict[str, tuple[Reflected, str]] = {}
        self._open: dict[str, Database] = {}

    def check(self) -> None:
        check_connections(self.asked, self.top)

    def database(self, name: str) -> "Database":
        """Until it is released, all reads see the database as it was at one instant."""
        from starvault.intake.databases import connect

        if name in self.failures:
            raise self.failures[name]
        if name not in self._open:
            address = (self.top / "connections" / name).expand(self.asked.connections[name])
            self._open[name] = connect(name, address, self.folder)
        return self._open[name]

    def release(self, keep: Collection[str] = ()) -> None:
        for name in self._open.keys() - keep:
            self._open.pop(name).close()

    def recall(self, state: State) -> None:
        self._remembered, self.has_recalled = state.get("reflected", dict[str, Reflected], {}), True

    def completed(self, *, afresh: bool) -> Settings:
        """The model's settings, completed from what is remembered unless that is to be learnt afresh."""

        def reflect(name: str, source: settings.Source) -> Reflected:
            identity = _identity(source)
            if identity not in self.in_use:
                found = self._remembered.get(identity)
                if afresh and found:
                    with suppress(SourceError):  # the extraction meets it again
                        found = _with_earlier_guesses(self.reflect(name, source)[0], found)
                self.in_use[identity] = found or self.reflect(name, source)[0]
            return self.in_use[identity]

        self.check()
        try:
            return completed(self.asked, self.top, reflect)
        finally:
            self.release()

    def reflect(self, name: str, source: settings.Source) -> tuple[Reflected, str]:
        from starvault.intake.databases import reflect

        identity, connection = _identity(source), source.connection or ""
        if identity not in self._reflected:
            try:
                found = reflect(self.database(connection), source, self.modules, self.top / "sources" / name)
            except SourceError as error:
                self.failures[connection] = error
                raise
            self._reflected[identity] = found
        return self._reflected[identity]


def _identity(source: settings.Source) -> str:
    return f"{source.connection}: {source.table or source.orm or zlib.crc32(str(source.query).encode())}"


def _with_earlier_guesses(found: Reflected, earlier: Reflected) -> Reflected:
    """A type that was guessed from values does not change with them."""
    columns = {name: earlier.columns.get(name, one) if one.is_guess else one for name, one in found.columns.items()}
    return replace(found, columns=columns)

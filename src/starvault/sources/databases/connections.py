"""A model's source databases, for one command. Each is opened when it is first needed.

Their columns come from what the warehouse remembers, except in `load`, `plan` and `migrate`, which ask again.
"""

import re
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import json
from msgspec.structs import replace

from starvault import sql
from starvault.audit.state import State
from starvault.audit.tables import DELIVERIES
from starvault.engines import Row
from starvault.errors import ModelError, SourceError
from starvault.model import ReadOptions, YamlPath, settings
from starvault.model.functions import Modules
from starvault.model.settings import Settings, as_tuple
from starvault.model.types import holds
from starvault.sources.databases.schema import Reflected, completed, subquery

if TYPE_CHECKING:
    from starvault.sources.databases.database import Database


class Connections:
    def __init__(
        self, declared: Settings, top: YamlPath, modules: Modules, folder: Path, build_model: Callable[..., object]
    ) -> None:
        self._build_model = build_model
        self.declared, self.top, self.modules, self.folder = declared, top, modules, folder
        self.layouts: dict[str, Reflected] = {}  # of the source tables, as the model has them
        self.has_read_stored_layouts = False
        self.accepts_lost_columns = True  # else the model keeps what a table has lost, and that source alone is refused
        self.refused: dict[str, settings.Source] = {}  # the sources that this load goes on without
        self.answers: dict[settings.Remote, list[Row]] = {}  # to the checks' queries, at the instant of extraction
        self._unreachable: dict[str, SourceError] = {}
        self._remembered: dict[str, Reflected] = {}
        self._reflected: dict[str, tuple[Reflected, str]] = {}
        self._open: dict[str, Database] = {}

    def check(self) -> None:
        """What can be refused without asking a database."""
        for name, source in _database_sources(self.declared):
            place = self.top / "sources" / name
            (place / "connection").pick("connection", source.connection or "", self.declared.connections)
            if sum(map(bool, (source.table, source.query, source.orm))) != 1:
                raise place.error("a source with a `connection` needs one of `table`, `query` and `orm`.")
            for setting in ("skip_when", "trailer", "as_of"):
                if getattr(source, setting):
                    raise (place / setting).error("it applies to files. Remove it; to leave rows out, use `query`.")
            if source.purged and source.mode == "snapshot":
                raise (place / "purged").error("a key that a dump lacks is deleted. Use `mode: changes` or `append`.")

    def address(self, name: str) -> str:
        """With its variables read. It may hold a password."""
        return (self.top / "connections" / name).expand(self.declared.connections[name])

    def database(self, name: str) -> "Database":
        from starvault.sources.databases.dialects import connect

        if name in self._unreachable:
            raise self._unreachable[name]
        if name not in self._open:
            address = self.address(name)
            try:
                self._open[name] = connect(name, address, self.folder)
            except SourceError as error:
                self._unreachable[name] = error
                raise
        return self._open[name]

    def release(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    # Columns

    def read_stored_layouts(self, state: State, archived: str = "") -> None:
        """From the warehouse, or in a `restore` from the `archived` JSON."""
        self._engine, self.has_read_stored_layouts, shape = state.engine, True, dict[str, Reflected]
        self._remembered = json.decode(archived, type=shape) if archived else state.get("reflected", shape, {})

    def completed(self, *, reflects: bool) -> Settings:
        """The model's settings, completed from the stored layouts of the source tables, or by asking the databases."""
        losses: list[str] = []

        def reflect(name: str, source: settings.Source) -> Reflected:
            identity = _identity(source)
            if identity not in self.layouts:
                reflected = self._remembered.get(identity)
                if reflects and reflected:
                    reflected = self._updated(name, source, reflected, losses)
                self.layouts[identity] = reflected or self.reflect(name, source)[0]
            return self.layouts[identity]

        self.check()
        try:
            complete = completed(self.declared, self.top, reflect)
            if reflects and self.accepts_lost_columns and self._remembered:
                self._refuse_new_key_columns(complete)
            if losses:  # to name them as the cause, if the model needs what was lost
                self._build_model(complete, self.top, self.modules)
            return complete
        except ModelError as error:
            raise ModelError(" ".join([*losses, str(error)])) from None
        finally:
            self.release()

    def _refuse_new_key_columns(self, complete: Settings) -> None:
        """A changed key is read from the archived extractions, so they must have its columns."""
        for name, source in _database_sources(complete):
            names = sql.listed(map(self._engine.literal, filter(None, (name, source.renamed_from))))
            for (options,) in self._engine.rows(f"""
                SELECT DISTINCT reading FROM {DELIVERIES}
                WHERE "source" IN ({names}) AND is_extraction AND status = 'loaded' ORDER BY reading"""):
                archived = json.decode(options, type=ReadOptions)
                known = {column.casefold() for column in archived.fields}
                for column in (column for column in as_tuple(source.key) if column.casefold() not in known):
                    old = next((old for old in archived.key if old not in as_tuple(source.key)), "OLD_NAME")
                    raise (self.top / "sources" / name).error(
                        f"the key column `{column}` is not in the rows that were extracted so far."
                        f" {_rename_remedy(old, column)} If it is a new column, read the table as a new source."
                    )

    def _updated(self, name: str, source: settings.Source, remembered: Reflected, losses: list[str]) -> Reflected:
        """Today's columns, with the remembered ones that must stay. Adds what the database has lost to `losses`."""
        try:
            current = self.reflect(name, source)[0]
        except SourceError:  # the extraction reports it
            self.release()
            return remembered
        lost = _lost_columns(remembered, current)
        unchanged = {own for own, column in current.columns.items() if column.is_guess}  # a guess is made only once
        if self.accepts_lost_columns:
            unchanged |= lost.keys() & set(as_tuple(source.exclude))
            losses += [f"The database of {name} {loss}." for own, loss in lost.items() if own not in unchanged]
        else:
            unchanged |= lost.keys()
        names = [own for own in remembered.columns | current.columns if own in current.columns or own in unchanged]
        columns = current.columns | {own: old for own, old in remembered.columns.items() if own in unchanged}
        key = current.key if self.accepts_lost_columns or source.key else remembered.key
        return replace(current, columns={own: columns[own] for own in names}, key=key, log_keys=remembered.log_keys)

    def reflect(self, name: str, source: settings.Source) -> tuple[Reflected, str]:
        """What the database holds now, and the source's rows as a relation named q."""
        from starvault.sources.databases.reflection import MissingTable, reflect

        identity = _identity(source)
        if identity not in self._reflected:
            database = self.database(source.connection or "")
            try:
                self._reflected[identity] = reflect(database, source, self.modules, self.top / "sources" / name)
            except MissingTable:
                if identity not in self._remembered:
                    raise
                problem = f"The database of {name} no longer has the table `{source.table}`"
                remedy = "Put it back, or name its successor in `table`."
                raise SourceError(f"{problem}, or does not show it to this user. {remedy}") from None
        return self._reflected[identity]

    def refuse_losses(self, name: str, source: settings.Source, names: Mapping[str, str]) -> None:
        """Refuse a source whose database has dropped or narrowed a column, or changed its key.

        `names` gives each column's name in the database. A column with a declared type may change its own.
        """
        modelled, current = self.layouts[_identity(source)], self.reflect(name, source)[0]
        declared = self.declared.sources.get(name) or settings.Source(mode=source.mode)
        given = settings.columns_by_name(declared)
        typed = {names[column] for column, own in given.items() if own and own.type}
        watched = set(names.values()) - (typed & current.columns.keys())
        losses = [loss for own, loss in _lost_columns(modelled, current).items() if own in watched]
        key = tuple(names[column] for column in as_tuple(source.key))
        if not declared.key and key != current.key:
            losses.append(f"no longer has the primary key ({', '.join(key)})")
        commands = "`starvault plan` and `starvault migrate`"
        remedy = f"Put that right, or follow the change with {commands}, once the model no longer needs what was lost."
        if lost_key := [column for column in as_tuple(source.key) if names[column] not in current.columns]:
            before = self._remembered.get(_identity(source), modelled).columns
            gained = next((own for own in (*current.key, *current.columns) if own not in before), "NEW_NAME")
            remedy = f"{_rename_remedy(lost_key[0], gained)} Otherwise put it back."
        if losses:
            raise SourceError(f"The database of {name} {', and '.join(losses)}. {remedy}")

    def left_out_notes(self, name: str, source: settings.Source) -> list[str]:
        """The columns that are not read, though the model neither lists its columns nor excludes them."""
        is_listed = name in self.declared.sources and self.declared.sources[name].columns
        left_out = self.reflect(name, source)[0].left_out
        columns = [column for column in left_out if not is_listed and column not in as_tuple(source.exclude)]
        return [f"{name}: {own} is left out, as {left_out[own]}. To read it, name it in `columns`." for own in columns]

    def is_log(self, source: settings.Source, key: tuple[str, ...]) -> bool:
        return key in self.layouts[_identity(source)].log_keys

    def note_log(self, source: settings.Source, key: tuple[str, ...]) -> None:
        """Remember that a key has had several rows, for when a purge has left one or none."""
        if not self.is_log(source, key):
            reflected = self.layouts[_identity(source)]
            self.layouts[_identity(source)] = replace(reflected, log_keys=(*reflected.log_keys, key))

    # Checks

    def prepare(self, remote: settings.Remote) -> None:
        """Before the database's snapshot is taken."""
        self.database(remote.connection).include(subquery(remote.query, "c"))

    def answer(self, remote: settings.Remote) -> list[Row]:
        """The first two rows of a check's query."""
        if remote not in self.answers:
            database = self.database(remote.connection)
            with database.reading(row_security=True):
                self.answers[remote] = database.rows(f"SELECT * FROM {subquery(remote.query, 'c')}", limit=2)
        return self.answers[remote]

    def reads_refused(self, remote: settings.Remote) -> bool:
        """Whether a check's query names a refused source's table, or all its connection's sources are refused."""
        sources = {name for name, source in self.declared.sources.items() if source.connection == remote.connection}
        refused = [source for source in self.refused.values() if source.connection == remote.connection]
        tables = filter(None, (self.layouts[_identity(source)].table.rpartition(".")[2] for source in refused))
        is_named = any(re.search(rf"(?i)(?<!\w){re.escape(table)}(?!\w)", remote.query) for table in tables)
        return is_named or (bool(refused) and sources <= self.refused.keys())


def _database_sources(model: Settings) -> list[tuple[str, settings.Source]]:
    return [(name, source) for name, source in model.sources.items() if source.connection]


def _identity(source: settings.Source) -> str:
    return f"{source.connection}: {source.table or source.orm or zlib.crc32(str(source.query).encode())}"


def _rename_remedy(old: str, new: str) -> str:
    how = f"list the source's `columns`, with `{old}: {{header: {new}}}` among them"
    return f"If the database has renamed it, keep the name that history knows: {how}."


def _lost_columns(earlier: Reflected, current: Reflected) -> dict[str, str]:
    """The columns that are gone or narrowed, each with what has become of it."""
    lost = {}
    for name, old in earlier.columns.items():
        if not (new := current.columns.get(name)):
            lost[name] = f"no longer has the column `{name}`"
        elif not new.is_guess and (not holds(old.type, new.type) or new.is_binary > old.is_binary):
            lost[name] = f"has changed the column `{name}` from {old.type} to {'binary' if new.is_binary else new.type}"
    return lost

"""A model file, and the warehouse and folders that it names."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from starvault.audit.state import State
from starvault.engines import Dialect, Engine, Options, connect, dialect_for
from starvault.engines.addresses import engine_of
from starvault.engines.schemas import SchemaNames, checked_names
from starvault.engines.sql_log import logging_to
from starvault.errors import NoWarehouse, StarvaultError
from starvault.model import Types, YamlPath, settings
from starvault.model.document import read_settings
from starvault.model.functions import Modules
from starvault.model.targets import with_target
from starvault.runner import Model
from starvault.storage.addresses import Stores
from starvault.storage.filesystem import Location
from starvault.storage.landing import Folders
from starvault.tables import build_model

if TYPE_CHECKING:
    from starvault.sources.databases.connections import Connections


class Project:
    def __init__(
        self, file: Path, target: str | None = None, address: str | None = None, log_sql: Path | None = None
    ) -> None:
        self.folder = file.absolute().parent
        declared, self.place = read_settings(file)
        self.settings = with_target(declared, self.place, target)
        self.modules = Modules(self.folder)
        self.lock_timeout = self.settings.lock_timeout
        self.target, self._address, self._log_sql = target, address, log_sql
        self._model: Model | None = None
        self.has_databases = any(source.connection for source in self.settings.sources.values())

    def _location(self, setting: str) -> tuple[str, YamlPath]:
        """What the model or the target gives as `warehouse`, `landing` or `archive`, and where it says so."""
        place, text = self.place / setting, getattr(self.settings, setting)
        if self.target is not None:
            target = (self.place / "targets").pick("target", self.target, self.settings.targets)
            target = settings.Target(warehouse=target) if isinstance(target, str) else target
            place, text = self.place / "targets" / self.target / setting, getattr(target, setting)
            text = f"{self.target}/{getattr(settings.Settings(), setting)}" if text is None else text
        return place.expand(text, allow_empty=False), place

    def _folder(self, setting: str) -> Location:
        text, place = self._location(setting)
        return self.stores.location(text, self.folder, place)

    def output(self, folder: str | os.PathLike[str] | None, default: str) -> Path | Location:
        return self.folder / default if folder is None else self.stores.output(folder)

    @cached_property
    def stores(self) -> Stores:
        def addresses() -> list[str]:
            folders = [self._location(setting)[0] for setting in ("landing", "archive")]
            return [*folders, self._warehouse().removeprefix("delta:")]

        return Stores(self.settings.storage, self.place / "storage", addresses)

    @property
    def override(self) -> tuple[str, str] | None:
        """What stands in for the `warehouse` of the model or the target, if anything: its name and its address."""
        given = {"`address`": self._address, "STARVAULT_WAREHOUSE": os.environ.get("STARVAULT_WAREHOUSE")}
        return next(((name, address) for name, address in given.items() if address is not None), None)

    def _warehouse(self) -> str:
        if self.override:
            name, address = self.override
            engine_of(address, name)
            return address
        address, place = self._location("warehouse")
        with place.blamed():
            engine_of(address, "this")
        return address

    @property
    def dialect(self) -> Dialect:
        """That of the warehouse, which is not opened."""
        return dialect_for(self._warehouse(), self.folder, self.schemas)

    @cached_property
    def schemas(self) -> SchemaNames:
        if self.settings.schemas == settings.Schemas():
            return SchemaNames()
        reserved = dialect_for(self._warehouse()).reserved_schemas
        return checked_names(self.settings.schemas, self.place / "schemas", reserved)

    @cached_property
    def folders(self) -> Folders:
        landing, archive = map(self._folder, ("landing", "archive"))
        if landing.is_within(archive):
            raise (self.place / "archive").error("the landing folder lies in the archive. Keep them apart.")
        return Folders(landing, archive, self.folder, self.settings.keep_landed)

    @cached_property
    def connections(self) -> "Connections":
        from starvault.sources.databases.connections import Connections

        return Connections(self.settings, self.place, self.modules, self.folder, build_model)

    def validate(self) -> None:
        """Refuse a wrong model before the warehouse is opened, as far as that needs no database's columns."""
        if self.has_databases:
            self.connections.check()
        else:
            self._model = build_model(self.settings, self.place, self.modules)

    def model(self, stored: Mapping[str, Types], *, reflects: bool = False) -> Model:
        """The model, given the columns that each source's history holds. Those that it no longer names are kept.

        What it leaves to a database comes from the warehouse's record, unless `reflects` is set.
        """
        if self.has_databases:
            if not self.connections.has_read_stored_layouts:
                with suppress(NoWarehouse), self.open(write=False):
                    pass  # opening it reads them
            return build_model(self.connections.completed(reflects=reflects), self.place, self.modules, stored)
        sources = self._model.sources if self._model else {}
        if self._model and all(stored.get(name, {}).keys() <= source.stored.keys() for name, source in sources.items()):
            return self._model
        return build_model(self.settings, self.place, self.modules, stored)

    @contextmanager
    def open(self, *, write: bool) -> Iterator[Engine]:
        given, place = self.settings, self.place / "spark"
        address = self._warehouse()
        if write:
            _ = self.folders  # a wrong one is refused before the warehouse is made
        named = (given.spark.master, given.spark.remote, given.spark.catalog)
        master, remote, catalog = (text and place.expand(text) for text in named)
        conf = {name: place.expand(text) if isinstance(text, str) else text for name, text in given.spark.conf.items()}
        spark = settings.Spark(master=master, remote=remote, catalog=catalog, conf=conf)
        storage = self.stores.options("s3") if address.startswith("delta:s3a://") else {}
        options = Options(address, self.folder, self.lock_timeout, given.memory_limit, spark, storage, self.schemas)
        try:
            with logging_to(self._log_sql), closing(connect(options, write=write)) as engine:
                if self.schemas.renamed:
                    state = State(engine)  # which refuses other schemas than the warehouse has
                    if write:
                        from starvault.commands.other_projects import check_new_schemas

                        check_new_schemas(state, self.folders)
                if self.has_databases:
                    self.connections.read_stored_layouts(State(engine))
                yield engine
        except OSError as error:
            raise StarvaultError(
                f"{error.filename or address}: {error.strerror or error}. Fix that, and run again."
            ) from None
        finally:
            self.stores.close()
            if "connections" in vars(self):
                self.connections.release()

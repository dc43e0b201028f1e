"""The model's own views of the mart."""

import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress

from starvault.audit import tables as audit
from starvault.engines.local import LocalDuckDB, column_definitions
from starvault.engines.schemas import SCHEMAS
from starvault.errors import EngineError, ModelError
from starvault.model import Table, YamlPath
from starvault.model.expressions import canonical
from starvault.model.types import from_duckdb
from starvault.runner import KeySet, Model, Node, Run
from starvault.runner.lineage import ColumnRule, Lineage


def build(model: Model, entries: dict[str, str], place: YamlPath) -> Iterator[Node]:
    for name, query in entries.items():
        if f"mart.{name}".casefold() in map(str.casefold, model.owners()):
            raise (place / name).error("the mart has a table of this name. Give the view another.")
        yield View(model, name, query, place / name)


class View(Node):
    is_view = True

    def __init__(self, model: Model, name: str, query: str, place: YamlPath) -> None:
        self.model, self.name, self.query, self.place = model, name, query, place
        self.table, self.key, self.definition = Table("mart", name, {}), (), {"sql": canonical(query)}

    def inputs(self) -> Iterable[Table]:
        """The engine keeps a view up to date."""
        return ()

    def affected_keys(self, run: Run) -> list[KeySet]:
        return []

    def rows(self, run: Run, keys: KeySet) -> str:
        return f"({self.select(run)}\n)"

    def select(self, run: Run) -> str:
        return run.engine.statement(self.query, self.model.tables())

    def blamed(self) -> AbstractContextManager[None]:
        return self.place.blamed()

    def describe(self) -> Lineage:
        view = bound_views(self.model.settings.views, self.model.tables().values())[self.table.label]
        unquoted = self.query.replace('"', "")
        reads = [label for label in self.model.owners() if re.search(rf"(?i)(?<!\w){re.escape(label)}(?!\w)", unquoted)]
        rules = dict.fromkeys(view.columns, ColumnRule("From the view's query"))
        return Lineage(view, "view", "The rows of a query.", "", rules, notes=[self.query.strip()], also_reads=reads)


def bound_views(views: dict[str, str], tables: Iterable[Table]) -> dict[str, Table]:
    """The views with their columns, which are found on no rows, and so need no warehouse.

    A view that DuckDB cannot bind has no columns, and a type that starvault lacks is text.
    """
    bound = {f"mart.{name}": Table("mart", name, {}) for name in views}
    if not views:
        return bound
    with _empty([*tables, *audit.ALL]) as local:
        for view in list(bound.values()):
            with suppress(EngineError):
                local.rows(f"CREATE VIEW {view} AS {views[view.name]}")
                types = {name: from_duckdb(kind) or "text" for name, kind, *_ in local.rows(f"DESCRIBE {view}")}
                bound[view.label] = Table("mart", view.name, types)
    return bound


def columns_of_query(query: str, tables: Iterable[Table]) -> list[tuple[str, str]]:
    """Its columns with their types. It may read nothing but these tables."""
    with _empty(tables) as local:
        try:
            local.rows("SET enable_external_access = false")
            described = local.rows(f"DESCRIBE {query}")
        except EngineError as error:
            raise ModelError(f"it cannot be computed: {str(error).splitlines()[0].partition('Error: ')[2]}") from None
    for name, kind, *_ in described:
        if not from_duckdb(kind):
            raise ModelError(f"{name} is {kind}. Cast it to text, integer, decimal, float, boolean, date or timestamp.")
    return [(name, str(from_duckdb(kind))) for name, kind, *_ in described]


@contextmanager
def _empty(tables: Iterable[Table]) -> Iterator[LocalDuckDB]:
    with closing(LocalDuckDB()) as local:
        local.rows("".join(f"CREATE SCHEMA {schema}; " for schema in SCHEMAS))
        for table in tables:
            local.rows(f"CREATE TABLE IF NOT EXISTS {table} ({column_definitions(table.columns)})")
        yield local

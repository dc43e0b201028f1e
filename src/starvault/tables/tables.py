"""The model's own `tables`: the stored rows of any query."""

from collections.abc import Iterable, Iterator

from starvault import sql
from starvault.derivation.builder import phrase
from starvault.errors import StarvaultError, shown_values
from starvault.model import Table, YamlPath, settings
from starvault.model.expressions import canonical, tables_read
from starvault.model.table import check_names, columns_of, layout, mart_table
from starvault.runner import Changes, KeySet, Model, Node, Run
from starvault.runner.lineage import ColumnRule, Lineage
from starvault.sql import Query, quote
from starvault.tables.views import columns_of_query


def build(model: Model, entries: dict[str, settings.StoredQuery], place: YamlPath) -> Iterator[Node]:
    """Tables and aggregates may read each other, so each is built after those that it reads."""
    from starvault.tables import aggregates

    own = {f"mart.{name}".casefold(): name for name in entries}
    totals = {f"mart.agg_{name}".casefold(): name for name in model.settings.aggregates}
    for label, name in own.items():
        if label in (*map(str.casefold, model.owners()), *totals):
            raise (place / name).error("the mart has a table of this name. Give this one another.")

    def built(label: str, readers: tuple[str, ...]) -> Iterator[Node]:
        if label in readers:
            first = next(own[reader] for reader in readers if reader in own)
            raise (place / first / "query").error("it reads itself, directly or through other tables.")
        if label in map(str.casefold, model.owners()):
            return
        if name := own.get(label):
            read = _labels(entries[name].query, place / name / "query")
            for other in read:
                yield from built(other, (*readers, label))
            yield StoredQuery(model, name, entries[name], read, place / name)
        elif name := totals.get(label):
            declared = model.settings.aggregates[name]
            if declared.fact not in model.settings.facts:
                yield from built(f"mart.{declared.fact}".casefold(), (*readers, label))
            yield from aggregates.build(model, {name: declared}, model.place / "aggregates")

    for label in own:
        yield from built(label, ())


def _labels(query: str, place: YamlPath) -> list[str]:
    tables = tables_read(query, place).values()
    return sorted({f"{table['schema_name']}.{table['table_name']}".casefold() for table in tables})


class StoredQuery(Node):
    def __init__(
        self, model: Model, name: str, declared: settings.StoredQuery, read: list[str], place: YamlPath
    ) -> None:
        self.model, self.name, self.description, self.place = model, name, declared.description, place / "query"
        self.query = declared.query.strip().removesuffix(";")
        known = {label.casefold(): table for label, table in model.tables().items()}
        self.tables = [self.place.pick("table of history, the vault or the mart", label, known) for label in read]
        with self.place.blamed():
            columns = columns_of_query(self.query, self.tables)
        check_names([name for name, _ in columns], self.place)
        types = layout(self.place, dict(columns))
        self.key, self.per = (columns_of(getattr(declared, part), types, place / part) for part in ("key", "per"))
        if not self.key:
            raise (place / "key").error("name the columns that identify a row.")
        self.table = mart_table(name, types, self.key, [self.per] if self.per else [], declared, place)
        self.definition = {"query": canonical(self.query), "key": phrase(*self.key)}
        self.sliced = [table for table in self.tables if self.per and set(self.per) <= set(table.columns)]
        for table in self.sliced:
            if other := next((column for column in self.per if table.columns[column] != types[column]), None):
                raise (place / "per").error(
                    f"`{other}` has another type in {table.label}. Give the query's column that type."
                )
            model.watched[table.label].add(self.per)

    def inputs(self) -> Iterable[Table]:
        return self.tables

    def affected_keys(self, run: Run) -> list[KeySet]:
        """The values of `per` that the inputs' changes touch. Any other change concerns all rows."""
        changed = [table for table in self.tables if run.written(table) or run.changed(table)]
        if run.is_rebuilding(self) or not changed:
            return run.all_keys(self)
        views = (self.model.owners()[table.label].is_view for table in changed)
        if any(views) or any(table not in self.sliced for table in changed):
            return [KeySet()]
        touched = [f"SELECT * FROM {rows}" for table in changed for rows in run.touched[table.label, self.per]]
        if not touched:
            return []
        values = run.engine.work("touched", f"SELECT DISTINCT * FROM ({sql.union(touched)}) t")
        if run.engine.rows(f"SELECT 1 FROM {values} WHERE {_has_null(self.per)} LIMIT 1"):
            return [KeySet()]
        stored = run.keep("stored", f"SELECT * FROM {KeySet(values.name).rows_in(self.table, self.per)} s")
        return [KeySet(values.name, stored_rows=stored)]

    def rows(self, run: Run, keys: KeySet) -> str:
        engine = run.engine
        slices = {table.label: keys.rows_in(table, self.per) for table in (self.sliced if keys.relation else ())}
        with self.place.blamed():
            query = Query("query", f"{engine.statement(self.query, self.model.tables(), slices)}\n")
        cells = sql.aliased({name: engine.cast(quote(name), kind) for name, kind in self.table.columns.items()})
        rows = run.keep("rows", f"SELECT {cells} FROM {keys.rows_in(query, self.per)} q")
        if not run.is_explaining:
            self._refuse_bad_keys(run, rows)
        if keys.relation and not set(self.per) <= set(self.key):  # a row of another value may have a new row's key
            stored, key = str(keys.stored_rows), sql.names(self.key)
            new = run.keep("new_keys", f"SELECT {key} FROM {rows} r WHERE NOT {sql.among(self.key, 'r', stored)}")
            taken = KeySet(new).rows_in(self.table, self.key)
            self._refuse_bad_keys(run, f"(SELECT {key} FROM {new} n UNION ALL SELECT {key} FROM {taken} t)")
        return rows

    def _refuse_bad_keys(self, run: Run, rows: str) -> None:
        key = sql.names(self.key)
        bad = f"SELECT {key} FROM {rows} r GROUP BY {key} HAVING count(*) > 1 OR {_has_null(self.key)}"
        for parts in run.engine.rows(f"{bad} ORDER BY {key} LIMIT 1"):
            which = shown_values(self.key, parts)
            raise StarvaultError(
                f"{self.table.label} would have {'a row' if None in parts else 'two rows'} with {which}. Nothing was"
                " published. Correct its `query`, or give it a `key` that is unique and never NULL."
            )

    def written(self, run: Run, keys: KeySet, changes: Changes) -> None:
        if changes:
            run.mark_changed(self.table, KeySet(changes.rows.name if changes.rows else None))

    def figures(self) -> tuple[object, dict[str, str]]:
        return self.table, {"the number of rows": "count(*)"}

    def describe(self) -> Lineage:
        rules = dict.fromkeys(self.table.columns, ColumnRule("From the table's query"))
        reads = [table.label for table in self.tables]
        return self.lineage("table", ", ".join(self.key), rules, key=self.key, notes=[self.query], also_reads=reads)


def _has_null(columns: Iterable[str]) -> str:
    return sql.any_of(f"{quote(name)} IS NULL" for name in columns)

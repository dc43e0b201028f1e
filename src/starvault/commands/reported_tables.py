"""After the model has changed: notes what old states need to know of each table and view of the mart."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache

from starvault.commands.lookup_paths import paths_of
from starvault.derivation import given_to_functions
from starvault.model import Table, Value
from starvault.model.expressions import aliases_in, owner
from starvault.reported.log import Log, LookupPath, Read, Selects
from starvault.runner import Model, Node, Run
from starvault.sql.query import render
from starvault.tables.aggregates import Aggregate
from starvault.tables.dimensions import COMPANION, Dimension
from starvault.tables.facts import Fact
from starvault.tables.tables import StoredQuery
from starvault.tables.unions import Union


def follow_model(run: Run) -> None:
    reported, sources = run.undo_log.reported, _Sources(run.model)
    is_first, reported.first_run = not reported.first_run, reported.first_run or run.id
    mart = {label: node for label, node in run.model.owners().items() if node.table.schema == "mart"}
    views = {f"mart.{name}": query.strip().removesuffix(";") for name, query in run.model.settings.views.items()}
    for label in (*reported.views, *views):
        _note(reported.views.setdefault(label, []), run.id, views.get(label))
    for label, node in mart.items():
        if node.is_view:
            continue
        log = reported.live(label) or run.undo_log.start(node.table, is_new=label in run.created or not is_first)
        log.table = node.table
        sources.describe(node, log)
        _note_lookups(run, node, log)
        if isinstance(node, Fact):
            log.measures, log.zone = node.measures, node.zone_of_days
        inputs = [] if node.derivation else list(node.inputs())
        reads_mart_alone = inputs and all(isinstance(table, Table) and table.schema == "mart" for table in inputs)
        if reads_mart_alone or log.selects:
            _note(log.selects, run.id, render(run.definition_of(node)) if reads_mart_alone else None)


def drop_old_values(run: Run, dropped: Collection[str]) -> None:
    """`migrate --drop`: former tables and columns lose their old states if they were made from what is dropped."""
    logs = run.undo_log.reported.logs
    for log in [log for log in logs if log.until and log.is_created]:
        gone = tuple(
            name
            for name in log.table.columns
            if any({read.source, f"{read.source}.{read.column}"} & {*dropped} for read in log.inputs.get(name, ()))
        )
        if {*gone} & {*log.table.key, *log.business_key, "_at"} or (gone and log.selects):
            run.engine.drop(log.stored)
            logs.remove(log)
        elif gone:
            log.table = replace(log.table, columns={n: kind for n, kind in log.table.columns.items() if n not in gone})
            run.engine.alter(log.stored, drop=gone, add=(), widen=())


def _note(selects: Selects, run_id: int, select: str | None) -> None:
    if not selects or selects[-1][1] != select:
        selects.append((run_id, select))


def _note_lookups(run: Run, node: Node, log: Log) -> None:
    new, since = _lookup_paths(run, node), run.id if log.lookups else 0
    for place, path in enumerate(log.lookups):
        if not path.until and (same := path._replace(since=0)) in new:
            new.remove(same)
        elif not path.until:
            log.lookups[place] = path._replace(until=run.id)
    log.lookups += [path._replace(since=since) for path in new]


def _lookup_paths(run: Run, node: Node) -> list[LookupPath]:
    """The rows of a union count as looked up too, as their key may be computed from a member's."""
    if not (derivation := node.derivation):
        return []
    origin, made = derivation.origin, defaultdict[tuple[str, bool], list[str]](list)
    is_union = origin.table.name in run.model.unions and origin.table.schema == "history"
    for column in node.table.columns:
        attribute = _attribute_of(node, column)
        lookups = {*map(owner, _names_read(node, attribute))} - {""}
        if attribute in ("_attributes", "_at", "read_at"):
            lookups = {name for name in derivation.lookups if name[0] != "_"}
        for lookup in sorted(lookups | ({""} if is_union else set())):
            made[lookup, _reads_last_state(run, node, column)].append(column)
    return [
        LookupPath(hops, {name: origin.table.columns[name] for name in origin.key}, is_latest, tuple(columns))
        for (lookup, is_latest), columns in made.items()
        for hops in paths_of(run, node, lookup) or [()]
    ]


def _reads_last_state(run: Run, node: Node, column: str) -> bool:
    """Whether a column is made from the last state of its row's key, and that from its own delivery."""
    derivation = node.derivation
    source = derivation and run.model.sources.get(derivation.origin.table.label.removeprefix("history."))
    if not (derivation and source) or source.unchanged or run.model.may_be_pending(source.table):
        return False
    if isinstance(node, Fact):
        return node.grain == "latest" and not (node.keeps_deleted or node.milestones)
    return column in derivation.latest and not derivation.where


def _attribute_of(node: Node, column: str) -> str:
    """The attribute whose previous or current value a dimension's column holds, or else the column."""
    kinds = node.scd.items() if isinstance(node, Dimension) else ()
    return next((name for name, kind in kinds if kind in COMPANION and COMPANION[kind] + name == column), column)


class _Sources:
    """Follows columns back to those of the sources, so that `erase` can find their old values under any later model."""

    def __init__(self, model: Model) -> None:
        self.model, self.nodes = model, model.owners()
        self.lineages = model.lineages(with_views=False)
        self.reads = cache(self._reads)

    def describe(self, node: Node, log: Log) -> None:
        label, lineage = node.table.label, self.lineages[node.table.label]
        log.is_query = lineage.kind == "table"
        log.business_key, log.joins = lineage.key, log.joins | lineage.joins
        for column in node.table.columns:
            if reads := self.reads(label, column) | {*log.inputs.get(column, ())}:
                log.inputs[column] = sorted(reads)
        copies = self._keys_in_query(node) if isinstance(node, StoredQuery) else [(n, label, n) for n in lineage.key]
        for column, table, name in copies:
            log.copied[column] = sorted({*self._copied(table, name), *log.copied.get(column, ())})

    def _keys_in_query(self, node: StoredQuery) -> list[tuple[str, str, str]]:
        """Its columns that are named after a business key of a table that it reads, or are an alias of one."""
        originals = aliases_in(node.query)
        return [
            (column, table.label, name)
            for table in node.tables
            for name in self.lineages[table.label].key
            for column in node.table.columns
            if name.lower() in originals.get(column.lower(), {column.lower()})
        ]

    def _reads(self, label: str, column: str) -> frozenset[Read]:
        if label.removeprefix("history.") in self.model.sources:
            return frozenset([Read(label.removeprefix("history."), column, is_looked_up=False)])
        derivation = self.nodes[label].derivation
        value = derivation and derivation.values.get(column)
        copied = value and value.form == "plain" and value.expression and value.expression.column
        original = derivation and copied and owner(copied) and derivation.lookups[owner(copied)].origin.table.label
        return frozenset(
            read._replace(
                is_looked_up=read.is_looked_up or is_looked_up,
                is_copy=(table, name) == (original, str(copied).rpartition(".")[2])
                and table == f"history.{read.source}",
                is_named=read.is_named or (is_looked_up and not table.startswith("vault.")),
            )
            for table, name, is_looked_up in self._inputs(self.nodes[label], column)
            if (table, name) != (label, column) and name in self.nodes[table].table.columns
            for read in self.reads(table, name)
        )

    def _inputs(self, node: Node, column: str) -> Iterator[tuple[str, str, bool]]:
        """The columns that one is made from, and whether each comes through a lookup."""
        label, lineage = node.table.label, self.lineages[node.table.label]
        if lineage.kind == "table":
            yield from ((table, name, True) for table in lineage.reads for name in self.nodes[table].table.columns)
        elif isinstance(node, Fact) and column == "_at":
            yield label, node.at or "read_at", False
        elif column == "_attributes":  # a hash of the others
            yield from ((label, name, False) for name in node.table.columns)
        elif (attribute := _attribute_of(node, column)) != column:
            yield label, attribute, False
        elif rule := lineage.rules.get(column):
            names = [] if node.derivation and column in node.derivation.values else list(rule.inputs)
            yield from ((table, name, False) for table, name in names)
            yield from _of_derived_column(node, column)
            if isinstance(node, Aggregate):  # the references by which it joins
                yield from ((node.fact.table.label, f"{role}_key", False) for role in node.joined)

    def _copied(self, label: str, column: str) -> Iterator[tuple[str, str]]:
        """The sources' columns of which a business key is a plain copy."""
        node, parts = self.nodes[label], list[tuple[Table, Value]]()
        if node.name in self.model.sources and node.table.schema == "history":
            yield node.name, column
        elif isinstance(node, Union):
            parts = [(member.source.table, member.values[column]) for member in node.members if column in member.values]
        elif label.startswith("vault.hub_"):
            from starvault.tables.hubs import Hub

            hub = self.model.of(Hub)[node.name]
            feeds = hub.feeds if column in hub.business_key else []
            parts = [(feed.source.table, feed.by[hub.business_key.index(column)]) for feed in feeds]
        elif node.derivation and node.derivation.origin.table.label != label:  # a calendar is its own origin
            yield from self._copied(node.derivation.origin.table.label, column)
        for table, part in parts:
            if part.expression and part.expression.column:
                yield from self._copied(table.label, part.expression.column)


def _of_derived_column(node: Node, column: str) -> Iterator[tuple[str, str, bool]]:
    if derivation := node.derivation:
        for name in _names_read(node, column):
            table = derivation.lookups[owner(name)].origin.table if owner(name) else derivation.origin.table
            yield table.label, name.rpartition(".")[2], bool(owner(name))


def _names_read(node: Node, column: str) -> list[str]:
    """What a column reads, and what the lookups that it reads are found by. A reference reads its parts."""
    if not (derivation := node.derivation):
        return []
    roles = [*getattr(node, "dimensions", ()), *getattr(node, "followed", ())]
    roles += node.roles.values() if isinstance(node, Dimension) else ()
    parts = [part for role in roles if role.column == column for part in role.by]
    names: list[str] = []
    for value in (derivation.values[name] for name in (column, *parts) if name in derivation.values):
        names += value.expression.columns if value.expression else given_to_functions(derivation)
    for name, lookup in reversed(derivation.lookups.items()):
        if name in map(owner, names):
            names += [read for part in lookup.by if part.expression for read in part.expression.columns]
    return names

"""The graph of tables: what every kind of table must say of itself, and the model that holds them all."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from starvault import sql
from starvault.engines import WorkTable
from starvault.model import Columns, Derivation, ReadOptions, Source, Table, YamlPath
from starvault.model.derivation import Definition, Zones
from starvault.model.durations import UNITS, duration
from starvault.model.file_names import is_frame
from starvault.model.functions import Modules
from starvault.model.reading import for_dumps, for_frames
from starvault.model.settings import Settings
from starvault.model.types import is_number
from starvault.runner.keys import KeySet
from starvault.runner.lineage import STANDARD, ColumnRule, Lineage, derived, notes_of

if TYPE_CHECKING:
    from starvault.runner.run import Run
    from starvault.runner.writing import Changes

Kind = TypeVar("Kind", bound="Node")


class Extension(NamedTuple):
    """There is one wanted row for each key. It ends the key's open row, and is a new one itself if `_is_added`."""

    key: Columns
    end: str  # the column in which an open row has MAX
    ending: Mapping[str, str]  # the cells that the open row gets, as SQL over the wanted one


class Match(NamedTuple):
    """How the rows that a table should have are matched with those that it has."""

    stored: str | None  # None: it has none for these keys
    identity: Columns = ()  # what identifies a row if the table's key is a surrogate, which new rows are then given
    same: Columns = ()  # further columns, which may be NULL, in which matching rows agree
    ignored: Columns = ()  # written with a new row, and never compared
    refreshed: Columns = ()  # the `ignored` columns that an update writes too
    remembered: Columns = ()  # columns whose stored values the changes keep, as `_old_<column>`
    only: Columns = ()  # the columns to compare and write, if not all
    keeps_all: bool = False  # the changes hold every wanted row whole, so that they can serve as these rows
    ordinal: str | None = None  # a column of distinct numbers, from which new rows may get their surrogate keys
    given: str | None = None  # a column that holds a new row's surrogate key, unless it is NULL
    has_row_ids: bool = False  # the stored rows come from `Run.rows_of`
    computed: Mapping[str, str] = {}  # `ignored` columns that are costly, each as SQL over a new row's other columns
    extension: Extension | None = None  # if given, only the ends of timelines change, and nothing is compared


class Node(ABC):
    """A table, or some of the rows or columns of one.

    In each load the runner asks it for its `affected_keys` and for the `rows` that those should have, compares these
    with the stored ones, and writes the difference.
    """

    name: str  # as in the model
    table: Table
    key: Columns  # the columns by which its key sets name its rows
    definition: Definition
    description = ""
    derivation: Derivation | None = None  # its lookups, filter and derived columns, if the model can give it any
    owns_table = True  # otherwise it is one step in writing another node's table
    is_stored = True  # otherwise its rows are only handed to the nodes that read it
    is_view = False
    builds_indexes = True  # after its rows are written, if the engine has put that off
    unique_keys: Sequence[Columns] = ()  # what `verify` checks to be unique, besides the table's key
    stamps: Columns = ()  # audit columns, which say when a row was written

    @abstractmethod
    def inputs(self) -> Iterable["Node | Table"]:
        """What it is derived from. These come first, and if one is derived in full, so is this."""

    def after(self) -> Iterable["Node | Table"]:
        """Further nodes that come first, whose changes alone concern it."""
        return ()

    @abstractmethod
    def affected_keys(self, run: "Run") -> list[KeySet]:
        """Disjoint sets of the keys whose rows may have to change: all of them if `run.is_rebuilding(self)`."""

    @abstractmethod
    def rows(self, run: "Run", keys: KeySet) -> str:
        """What these keys' rows should be."""

    def match(self, run: "Run", keys: KeySet) -> Match:
        return Match(keys.stored(self.table, self.key), ignored=self.stamps)

    def reused_keys(self, run: "Run", changes: "Changes") -> list[WorkTable]:
        """New rows that take over the surrogate keys of deleted ones: their identity, and that `_key`."""
        return []

    def written(self, run: "Run", keys: KeySet, changes: "Changes") -> None:
        """Called after the difference is written: tell the nodes that read this one which keys have changed."""
        if changes:
            run.mark_changed(self.table, KeySet(keys.relation))

    def select(self, run: "Run") -> str:
        """The SELECT that defines the table, without its audit columns."""
        columns = sql.names(name for name in self.table.columns if name not in self.stamps)
        return f"SELECT {columns} FROM {self.rows(run, KeySet())} r"

    def figures(self) -> tuple[object, dict[str, str]]:
        """Some rows, and by name the counts and sums of them that an erasure must not change without a warning."""
        return self.table, {}

    def sums(self, columns: Iterable[str]) -> dict[str, str]:
        numbers = (name for name in columns if is_number(self.table.columns[name]))
        return {f"the sum of {name}": f"sum({sql.quote(name)})" for name in numbers}

    def blamed(self) -> AbstractContextManager[None]:
        """Around the creation of a view: an error within names its place in the model, if its SQL is the user's."""
        return nullcontext()

    def describe(self) -> Lineage:
        """For the workbook, the page, the catalog and `erase`. Every node that owns a table has this."""
        raise NotImplementedError

    def lineage(self, kind: str, grain: str, rules: dict[str, ColumnRule], **more: Any) -> Lineage:
        """A `Lineage` with these rules, plus those of standard and derived columns and notes on lookups and filter."""
        if derivation := self.derivation:
            rules = derived(derivation) | rules
            more = {"notes": notes_of(derivation), "also_reads": [table.label for table in derivation.tables]} | more
        grain = f"One row for each {grain}." if grain else "One row."
        return Lineage(self.table, kind, grain, self.description, STANDARD | rules, **more)


class Model:
    """A validated model. Each module of `starvault.tables` adds the nodes of one section of the settings."""

    def __init__(self, settings: Settings, place: YamlPath, modules: Modules, sources: dict[str, Source]) -> None:
        self.settings, self.place, self.modules, self.sources = settings, place, modules, sources
        self.keep_reported = duration(settings.keep_reported, place / "keep_reported", *UNITS)
        self.unions: dict[str, Source] = {}  # `sources` holds those that have deliveries
        self.nodes: list[Node] = []
        self.earlier_zones: Zones = {}  # by source: each former `timezone`, after the last delivery id that it had
        self.readings: dict[str, ReadOptions] = {}  # by source: how to read its next file
        self.references: defaultdict[str, set[str]] = defaultdict(set)  # by table: the columns that refer to keys
        # By table: columns whose old and new values each write notes in `Run.touched`.
        self.watched: defaultdict[str, set[Columns]] = defaultdict(set)
        # The tables with business dates. Their states may be pending, and a lookup does not backdate them by default.
        self.business_dated = {
            source.table.label
            for source in sources.values()
            if source.settings.business_dates or source.mode == "intervals"
        }
        self.reading_dated: set[str] = set()  # those that read such a table, and unions with a cut-over
        self._lineages: dict[str, Lineage] = {}

    def may_be_pending(self, *tables: Table) -> bool:
        """Whether one of the tables can have states that start after today, and do not count yet."""
        return any(table.label in self.business_dated or table.label in self.reading_dated for table in tables)

    @property
    def readable(self) -> dict[str, Source]:
        """What a table may name as its `source`."""
        return self.sources | self.unions

    def reading(self, source: str, file_name: str, *, is_dump: bool) -> ReadOptions:
        """How today's model reads a file. `is_dump` says that it is one of a feed's `dumps`."""
        reading = for_dumps(self.readings[source], self.sources[source]) if is_dump else self.readings[source]
        return for_frames(reading) if is_frame(file_name) else reading

    def of(self, kind: type[Kind]) -> dict[str, Kind]:
        """The nodes of one kind, by name."""
        return {node.name: node for node in self.nodes if isinstance(node, kind)}

    def owners(self) -> dict[str, Node]:
        """By table: the node that owns it."""
        return {node.table.label: node for node in self.nodes if node.owns_table}

    def tables(self) -> dict[str, Table]:
        """The tables that SQL in the model may read, by label. The columns of the model's own views are not known."""
        return {label: node.table for label, node in self.owners().items() if node.table.columns}

    def lineages(self, *, with_views: bool = True) -> dict[str, Lineage]:
        """By table: what its node `describe`s. For the model's own views that is slow, as DuckDB must bind them."""
        nodes = {label: node for label, node in self.owners().items() if with_views or node.table.columns}
        self._lineages |= {label: node.describe() for label, node in nodes.items() if label not in self._lineages}
        return {label: self._lineages[label] for label in nodes}

    def in_order(self) -> Iterator[tuple[Node, list[Node]]]:
        """Each node with its inputs, after all that it waits for. A table stands for all the nodes that write it."""
        writers: defaultdict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            writers[node.table.label].append(node)
        done: set[Node] = set()

        def nodes_of(named: Iterable[Node | Table]) -> list[Node]:
            return [node for item in named for node in ([item] if isinstance(item, Node) else writers[item.label])]

        def visit(node: Node) -> Iterator[tuple[Node, list[Node]]]:
            if node not in done:
                done.add(node)
                inputs = nodes_of(node.inputs())
                for earlier in (*inputs, *nodes_of(node.after())):
                    yield from visit(earlier)
                yield node, inputs

        for node in self.nodes:
            yield from visit(node)


class FixedRow(Node):
    """A row that a table always has, such as a dimension's unknown member."""

    owns_table = False
    builds_indexes = False  # they are built faster after the table's other rows

    def __init__(self, owner: Node, is_this_row: str, cells: Callable[["Run"], dict[str, str]]) -> None:
        self.owner, self.is_this_row, self.cells = owner, is_this_row, cells
        self.name, self.table, self.stamps = owner.name, owner.table, owner.stamps

    def rows(self, run: "Run", keys: KeySet) -> str:
        return sql.Query("unknown_member", f"SELECT {sql.aliased(self.cells(run))}")

    def inputs(self) -> Iterable[Node | Table]:
        return self.owner.inputs()

    def affected_keys(self, run: "Run") -> list[KeySet]:
        return run.all_keys(self)

    def match(self, run: "Run", keys: KeySet) -> Match:
        return Match(None if keys.is_new else keys.rows_in(self.table, (), self.is_this_row), ignored=self.stamps)

    def written(self, run: "Run", keys: KeySet, changes: "Changes") -> None:
        """It changes only when all that reads its table is derived in full."""

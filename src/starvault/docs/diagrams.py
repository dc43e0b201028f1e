"""Lays out the page's diagrams. The lineage has tables in columns, from the sources on the left to the mart."""

from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from statistics import fmean

from starvault.docs.mapping import Line, Mapping
from starvault.runner.lineage import Lineage

HEIGHT, GAP, LANE, TOP, BETWEEN = 38, 10, 7, 40, 34
LETTER, LONGEST_NAME = 8, 28
WIDTH = 900  # few columns spread to this
SCHEMAS = ("history", "vault", "mart")
SWEEPS = 8


@dataclass(eq=False)
class Vertex:
    """A table, or without `entry` the lane in which a table's lines cross a column."""

    entry: Lineage | None
    column: int
    x: float = 0
    y: float = 0  # of its middle
    width: float = 0
    before: list["Vertex"] = field(default_factory=list)
    after: list["Vertex"] = field(default_factory=list)
    related: set[str] = field(default_factory=set)  # the tables upstream and downstream, and itself

    @property
    def room(self) -> float:
        return HEIGHT + GAP if self.entry else LANE


@dataclass
class Edge:
    path: str
    schema: str
    related: set[str]  # the tables on whose lineage it lies


class Diagram:
    def __init__(self, entries: dict[str, Lineage]) -> None:
        depths: dict[str, tuple[int, int]] = {}
        upstream: dict[str, set[str]] = {}
        reads = {}
        for label, entry in entries.items():  # in the order in which data moves
            layer = SCHEMAS.index(entry.table.schema)
            reads[label] = [other for other in entry.reads if other in depths]
            depths[label] = max([(layer, 0), *((depths[other][0], depths[other][1] + 1) for other in reads[label])])
            upstream[label] = {label}.union(*(upstream[other] for other in reads[label]))
        downstream = {label: {other for other in entries if label in upstream[other]} for label in entries}
        ranks = sorted(set(depths.values()))
        self.nodes = {label: Vertex(entry, ranks.index(depths[label])) for label, entry in entries.items()}
        self._columns = [[node for node in self.nodes.values() if node.column == n] for n in range(len(ranks))]
        self._lanes: dict[tuple[str, int], Vertex] = {}
        routes = {(start, end): self._route(start, end) for end in entries for start in reads[end]}
        self._arrange()
        for label, node in self.nodes.items():
            node.related = upstream[label] | downstream[label]
        self.edges = [
            Edge(_path(route), entries[start].table.schema, upstream[start] | downstream[end])
            for (start, end), route in routes.items()
        ]
        self.layers = []  # each with its left and right edge
        for layer, group in groupby(zip(ranks, self._columns, strict=True), key=lambda pair: pair[0][0]):
            nodes = [column[0] for _, column in group]
            self.layers.append((SCHEMAS[layer], nodes[0].x, nodes[-1].x + nodes[-1].width))
        self.width = self.layers[-1][2] if self.layers else 0
        self.height = max((node.y + node.room / 2 for column in self._columns for node in column), default=0)

    def _route(self, start: str, end: str) -> list[Vertex]:
        route = [self.nodes[start]]
        for column in range(route[0].column + 1, self.nodes[end].column):
            if (start, column) not in self._lanes:
                self._lanes[start, column] = Vertex(None, column)
                self._columns[column].append(self._lanes[start, column])
            route.append(self._lanes[start, column])
        route.append(self.nodes[end])
        for left, right in pairwise(route):
            if right not in left.after:
                left.after.append(right)
                right.before.append(left)
        return route

    def _arrange(self) -> None:
        """Draw each node towards its neighbours, sweep after sweep, within the height of the tallest column."""
        height = max((sum(node.room for node in column) for column in self._columns), default=0)
        x, share = 0.0, WIDTH / max(len(self._columns), 2)
        for column in self._columns:
            letters = max(len(node.entry.table.name) for node in column if node.entry)
            width = max(22 + LETTER * min(max(letters, 14), LONGEST_NAME), share / 2)
            for node in column:
                node.x, node.width = x, width
            x += max(width + BETWEEN + min(len(self.nodes), 60) / 2, share)
            _settle(column, dict.fromkeys(column, TOP + height / 2), height)
        for sweep in range(SWEEPS + 1):
            for column in self._columns[:: -1 if sweep % 2 else 1]:
                near = {n: (n.after or n.before) if sweep % 2 else (n.before or n.after) for n in column}
                wanted = {n: fmean(other.y for other in near[n]) if near[n] else TOP + height for n in column}
                column.sort(key=wanted.__getitem__)
                _settle(column, wanted, height)


def _settle(column: list[Vertex], wanted: dict[Vertex, float], height: float) -> None:
    """Put nodes as near to their wanted places as their order allows: neighbours that collide move as one block."""
    offsets = [end - node.room / 2 for node, end in zip(column, accumulate(n.room for n in column), strict=True)]
    blocks: list[list[float]] = []
    for node, offset in zip(column, offsets, strict=True):
        blocks.append([wanted[node] - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    spare = height - sum(node.room for node in column)
    shifts = [min(max(fmean(block), TOP), TOP + spare) for block in blocks for _ in block]
    for node, offset, shift in zip(column, offsets, shifts, strict=True):
        node.y = offset + shift


def curve(x1: float, y1: float, x2: float, y2: float) -> str:
    middle = (x1 + x2) / 2
    return f"C{middle:.0f} {y1:.0f} {middle:.0f} {y2:.0f} {x2:.0f} {y2:.0f}"


def _path(route: list[Vertex]) -> str:
    path = f"M{route[0].x + route[0].width:.0f} {route[0].y:.0f}"
    for left, right in pairwise(route):
        path += curve(left.x + left.width, left.y, right.x, right.y)
        path += "" if right.entry else f"H{right.x + right.width:.0f}"
    return path


# A star has a fact or a bridge in the middle, and its dimensions on both sides.

BOX_WIDTH, BETWEEN_BOXES, HEAD, ROW, BOX_GAP = 264, 110, 32, 19, 16


@dataclass
class Box:
    entry: Lineage
    lines: list[Line]
    more: int  # the columns that are not shown
    x: float = 0
    y: float = 0

    @property
    def height(self) -> float:
        return HEAD + ROW * (len(self.lines) + bool(self.more)) + 10


@dataclass
class Star:
    boxes: list[Box]  # the middle one first
    edges: list[str]
    height: float
    width: float = 3 * BOX_WIDTH + 2 * BETWEEN_BOXES


def _box(mapping: Mapping, label: str, most: int) -> Box:
    """The keys and the model's own columns come first; every reference of a fact is shown."""
    entry, lines = mapping.entries[label], mapping.lines[label]
    if entry.kind in ("fact", "bridge"):
        others = sorted((line for line in lines if line.name not in entry.joins), key=lambda line: not line.role)[:most]
        shown = [line for line in lines if line.name in entry.joins or line in others]
    else:
        shown = [line for line in lines if line.role or line.scd is not None or entry.kind == "calendar"][:most]
    return Box(entry, shown, len(lines) - len(shown))


def _stack(boxes: list[Box], x: float, height: float) -> None:
    y = (height - _height(boxes)) / 2
    for box in boxes:
        box.x, box.y = x, y
        y += box.height + BOX_GAP


def _height(boxes: list[Box]) -> float:
    return sum(box.height + BOX_GAP for box in boxes) - BOX_GAP


def _star(mapping: Mapping, entry: Lineage) -> Star:
    middle = _box(mapping, entry.table.label, 8)
    labels = list(dict.fromkeys(entry.joins.values()))
    around = {label: _box(mapping, label, 3 if len(labels) > 6 else 6) for label in labels}
    left, right = list(around.values())[::2], list(around.values())[1::2]
    height = max(map(_height, (left, [middle], right)))
    for place, boxes in enumerate((left, [middle], right)):
        _stack(boxes, place * (BOX_WIDTH + BETWEEN_BOXES), height)
    edges = []
    for row, line in enumerate(middle.lines):
        if box := around.get(entry.joins.get(line.name, "")):
            start, end = (middle.x, box.x + BOX_WIDTH) if box.x < middle.x else (middle.x + BOX_WIDTH, box.x)
            y = middle.y + HEAD + ROW * row + 14
            edges.append(f"M{start:.0f} {y:.0f}{curve(start, y, end, box.y + HEAD + 14)}")
    return Star([middle, *around.values()], edges, height)


def stars(mapping: Mapping) -> list[Star]:
    """Without any fact, the dimensions stand side by side."""
    middles = [entry for entry in mapping.entries.values() if entry.kind in ("fact", "bridge")]
    if middles:
        return [_star(mapping, entry) for entry in middles]
    boxes = [_box(mapping, label, 10) for label, entry in mapping.entries.items() if entry.kind == "dimension"]
    columns = [boxes[start::3] for start in range(3)]
    height = max(map(_height, columns))
    for place, column in zip((1, 0, 2), columns, strict=True):
        _stack(column, place * (BOX_WIDTH + BETWEEN_BOXES), height)
    return [Star(boxes, [], height)] if boxes else []

"""Lays out a star for each fact and bridge: the table in the middle, and its dimensions on both sides."""

from dataclasses import dataclass

from starvault.docs.lineage import curve
from starvault.docs.mapping import Line, Mapping
from starvault.runner.lineage import Lineage

WIDTH, BETWEEN, HEAD, ROW, GAP = 264, 110, 32, 19, 16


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
    width: float = 3 * WIDTH + 2 * BETWEEN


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
        y += box.height + GAP


def _height(boxes: list[Box]) -> float:
    return sum(box.height + GAP for box in boxes) - GAP


def _star(mapping: Mapping, entry: Lineage) -> Star:
    middle = _box(mapping, entry.table.label, 8)
    labels = list(dict.fromkeys(entry.joins.values()))
    around = {label: _box(mapping, label, 3 if len(labels) > 6 else 6) for label in labels}
    left, right = list(around.values())[::2], list(around.values())[1::2]
    height = max(map(_height, (left, [middle], right)))
    for place, boxes in enumerate((left, [middle], right)):
        _stack(boxes, place * (WIDTH + BETWEEN), height)
    edges = []
    for row, line in enumerate(middle.lines):
        if box := around.get(entry.joins.get(line.name, "")):
            start, end = (middle.x, box.x + WIDTH) if box.x < middle.x else (middle.x + WIDTH, box.x)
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
        _stack(column, place * (WIDTH + BETWEEN), height)
    return [Star(boxes, [], height)] if boxes else []

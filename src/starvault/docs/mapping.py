"""The source-to-target mapping: each column of each table, traced back through the layers to its sources."""

from collections.abc import Iterator
from dataclasses import dataclass

from starvault.runner import Model
from starvault.runner.lineage import ColumnRule, Input, Lineage, description_of

LAYERS = ("staging", "history", "vault", "mart")


@dataclass
class Line:
    name: str
    type: str
    role: str  # key, reference, measure or nothing
    scd: int | None
    description: str  # its own, or that of the one column that it copies
    sources: list[str]
    rule: str
    steps: dict[str, list[str]]  # by layer


class Mapping:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.entries = model.lineages()
        self.lines = {
            label: [self._line(entry, name) for name in entry.table.columns if self._is_shown(entry, name)]
            for label, entry in self.entries.items()
        }

    def _is_shown(self, entry: Lineage, name: str) -> bool:
        return name in entry.rules if entry.kind == "source" else not name.startswith("_")

    def _trace(self, place: Input) -> Iterator[tuple[Input, ColumnRule]]:
        """The rules that lead to a column, the earliest first."""
        rule = self.entries[place.table].rules.get(place.column, ColumnRule(""))
        for earlier in rule.inputs:
            yield from self._trace(earlier)
        yield place, rule

    def _line(self, entry: Lineage, name: str) -> Line:
        own = Input(entry.table.label, name)
        trace = dict(self._trace(own))
        sources = [place for place, rule in trace.items() if rule.staging]
        steps: dict[str, list[str]] = {layer: [] for layer in LAYERS}
        for place, rule in trace.items():
            layer, _, table = place.table.partition(".")
            several = f"{table}.{place.column}: " if len(sources) > 1 else ""
            named = "" if place == own else several if layer == "history" else f"{table}.{place.column}: "
            steps["staging"] += [several + rule.staging] if rule.staging else []
            steps[layer] += [named + rule.text] if rule.text else []
        return Line(
            name,
            entry.table.columns[name],
            _role(entry, name),
            entry.scd.get(name),
            description_of(self.entries, own),
            [f"{place.table.partition('.')[2]}.{place.column}" for place in sources],
            trace[own].text,
            steps,
        )


def _role(entry: Lineage, name: str) -> str:
    if name in entry.joins:
        return "reference"
    if name in entry.key or (name,) == entry.table.key:
        return "key"
    return "measure" if name in entry.measures else ""

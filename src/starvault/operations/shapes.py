"""The tables and views that a model asks for, in the form in which the warehouse remembers them."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from starvault.audit.state import State
from starvault.model import Model
from starvault.model.design import Definition, Rule, Source
from starvault.model.sources import BY_MODE, JOURNAL
from starvault.model.table import Table
from starvault.model.types import Types


class Shape(Struct, frozen=True, omit_defaults=True):
    table: Table
    kind: Literal["journal", "aside", "erased", "derived", "memo", "rule view", "view"]
    definition: Definition = {}
    source: str = ""  # whose history it is
    trimmed: tuple[str, ...] = ()
    is_retired: bool = False  # history that the model no longer names

    @property
    def is_view(self) -> bool:
        return self.kind.endswith("view")

    def changed_parts(self, new: "Shape") -> list[str]:
        return [part for part, text in self.definition.items() if new.definition.get(part) != text]


Shapes = dict[str, Shape]


def stored_shapes(state: State) -> Shapes:
    shapes: Shapes = state.get("shapes", Shapes, {})
    return shapes


def wanted_shapes(model: Model) -> Shapes:
    shapes = []
    for target in model.targets():
        if isinstance(target, Source):
            trimmed = tuple(name for name, field in model.readings[target.name].fields.items() if field.trim)
            shapes.append(Shape(target.table, "journal", target.definition, target.name, trimmed))
            if target.key and target.mode != "changes":
                shapes.append(Shape(target.aside, "aside", source=target.name))
            if target.key:
                shapes.append(Shape(target.erased, "erased", source=target.name))
            continue
        shapes.append(
            Shape(
                target.table,
                "rule view" if isinstance(target, Rule) and target.virtual else "derived",
                target.definition,
            )
        )
        if memo := getattr(getattr(target, "rows", None), "memo", None):
            shapes.append(Shape(memo, "memo", target.definition))
        if effectivity := getattr(target, "effectivity", None):
            shapes.append(Shape(effectivity, "derived"))
    shapes += [Shape(Table("mart", name, {}), "view", {"sql": text}) for name, text in model.settings.views.items()]
    return {shape.table.label: shape for shape in shapes}


def source_columns(shape: Shape) -> Types:
    own = JOURNAL | BY_MODE["snapshot"]
    return {name: kind for name, kind in shape.table.columns.items() if name not in own}


def kept_columns(stored: Mapping[str, Shape], drop: tuple[str, ...]) -> dict[str, Types]:
    """By source, the columns that its history holds and that `drop` does not name."""
    return {
        shape.source: {
            name: kind for name, kind in source_columns(shape).items() if f"{shape.source}.{name}" not in drop
        }
        for shape in stored.values()
        if shape.kind == "journal"
    }

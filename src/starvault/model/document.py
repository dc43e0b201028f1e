"""Reads starvault.yml into settings, and turns a place in it into an error with a line."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from starvault.errors import EngineError, ModelError, SourceError
from starvault.model.settings import Settings

T = TypeVar("T")
Step = str | int
MAX_NODES = 500_000  # aliases can make a small file stand for an enormous one


class Place:
    """A path of settings in the model file."""

    def __init__(self, file: Path, root: yaml.Node | None, path: tuple[Step, ...] = ()) -> None:
        self.file, self.root, self.path = file, root, path

    def __truediv__(self, step: Step) -> "Place":
        return Place(self.file, self.root, (*self.path, step))

    def line(self) -> int:
        node, line = self.root, 0
        for step in self.path:
            if isinstance(node, yaml.MappingNode) and step in (entries := _entries(node)):
                line, node = entries[str(step)][0].start_mark.line, entries[str(step)][1]
            elif isinstance(node, yaml.SequenceNode):
                for number, item in enumerate(node.value):
                    if step in (number, item.value):
                        line, node = item.start_mark.line, item
        return line + 1

    def error(self, message: str) -> ModelError:
        setting = ".".join(map(str, self.path))
        return ModelError(f"{self.file.name}, line {self.line()}{f', {setting}' if setting else ''}: {message}")

    def unknown(self, what: str, name: str, known: Iterable[str]) -> ModelError:
        import difflib

        nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
        hint = f"The nearest is `{nearest[0]}`." if nearest else f"The model declares no {what} here."
        return self.error(f"there is no {what} `{name}`. {hint}")

    def pick(self, what: str, name: str, known: Mapping[str, T]) -> T:
        if name not in known:
            raise self.unknown(what, name, known)
        return known[name]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this place in what an engine says of the SQL that stands here."""
        try:
            yield
        except (EngineError, ModelError, SourceError) as error:
            raise type(error)(str(self.error(str(error)))) from None

    def expand(self, text: str) -> str:
        """The text with each ${NAME} read from the environment."""

        def variable(found: re.Match[str]) -> str:
            if found[1] not in os.environ:
                raise self.error(f"the environment variable {found[1]} is not set. Set it, or write the value here.")
            return os.environ[found[1]]

        return re.sub(r"\$\{(\w+)\}", variable, text)


def read_settings(file: Path) -> tuple[Settings, Place]:
    try:
        root = yaml.compose(file.read_bytes(), yaml.CSafeLoader)
    except FileNotFoundError:
        raise ModelError(
            f"There is no model at {file}. Name one with --model, or draft one with `starvault init`."
        ) from None
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise ModelError(f"{file.name} is not valid YAML: {problem}") from None
    top = Place(file, root)
    try:
        data = _plain(root, top, iter(range(MAX_NODES))) if root else {}
    except (RecursionError, StopIteration):
        raise top.error(f"it holds itself, or more than {MAX_NODES:,} values. Use fewer aliases.") from None
    try:
        # A section whose entries are all commented out is as good as none.
        data = {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data
        return msgspec.convert(data, Settings), top
    except msgspec.ValidationError:
        from starvault.model.mistakes import first_mistake

        raise first_mistake(data, Settings, top) from None


def _entries(node: yaml.MappingNode) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """A mapping's keys and values, with those that `<<` merges in."""
    merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    for key, value in node.value:
        if key.value == "<<":
            for other in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                merged |= _entries(other) if isinstance(other, yaml.MappingNode) else {}
    return merged | {str(key.value): (key, value) for key, value in node.value if key.value != "<<"}


def _plain(node: yaml.Node, place: Place, budget: Iterator[int]) -> Any:
    """YAML as data, without its guesses: a column named `on`, the code `007` and a date all stay text."""
    next(budget)
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise (place / str(key.value)).error("this name stands twice. Remove or rename one.")
            seen.add(str(key.value))
        return {name: _plain(value, place / name, budget) for name, (_, value) in _entries(node).items()}
    if isinstance(node, yaml.SequenceNode):
        return [
            item.value if isinstance(item, yaml.ScalarNode) else _plain(item, place / number, budget)
            for number, item in enumerate(node.value)
        ]
    assert isinstance(node, yaml.ScalarNode)
    text, kind = node.value, node.tag.rpartition(":")[2]
    if kind == "null":
        return None
    if kind == "bool" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if kind == "int" and re.fullmatch(r"-?(0|[1-9]\d*)", text):
        return int(text)
    is_float = not node.style and re.fullmatch(r"-?\d*\.\d+(e[-+]?\d+)?|\d+e-\d+", text)
    if is_float and place.path[-1:] != ("default",):
        return float(text)
    return text

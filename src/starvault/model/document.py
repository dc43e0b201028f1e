"""Reads starvault.yml into settings, and turns a place in it into an error with a line."""

import os
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
import yaml

from starvault.errors import EngineError, ModelError, SourceError, suggestion
from starvault.model.settings import Settings

T = TypeVar("T")
PathStep = str | int
Entries = dict[str, tuple[yaml.Node, yaml.Node]]  # a mapping's keys and values, by name
MAX_NODES = 500_000  # aliases can make a small file stand for an enormous one


class YamlPath:
    """A path of settings in the model file."""

    def __init__(self, file: Path, root: yaml.Node | None, path: tuple[PathStep, ...] = ()) -> None:
        self.file, self.root, self.path = file, root, path

    def __truediv__(self, step: PathStep) -> "YamlPath":
        return YamlPath(self.file, self.root, (*self.path, step))

    def line(self) -> int:
        node, line = self.root, 0
        for step in self.path:
            if isinstance(node, yaml.MappingNode) and step in (entries := _entries(node, iter(range(MAX_NODES)), {})):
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
        hint = suggestion(name, known) or f"The model declares no {what} here."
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

    def expand(self, text: str, *, allow_empty: bool = True) -> str:
        """The text with each ${NAME} read from the environment. A password may always be empty."""

        def variable(match: re.Match[str]) -> str:
            if match[1] not in os.environ:
                raise self.error(f"the environment variable {match[1]} is not set. Set it, or write the value here.")
            if not (os.environ[match[1]] or allow_empty or text[match.end() :].startswith("@")):
                raise self.error(f"the environment variable {match[1]} is empty. Set it, or write the value here.")
            return os.environ[match[1]]

        return re.sub(r"\$\{(\w+)\}", variable, text)


def read_settings(file: Path) -> tuple[Settings, YamlPath]:
    try:
        root = yaml.compose(file.read_bytes(), yaml.CSafeLoader)
    except FileNotFoundError:
        raise ModelError(
            f"There is no model at {file}. Name one with --model, or draft one with `starvault init`."
        ) from None
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise ModelError(f"{file.name} is not valid YAML: {problem}") from None
    top = YamlPath(file, root)
    try:
        data = _plain(root, top, iter(range(MAX_NODES))) if root else {}
    except (RecursionError, StopIteration):
        raise top.error(f"it holds itself, or more than {MAX_NODES:,} values. Use fewer aliases.") from None
    try:
        # A section whose entries are all commented out is as good as none.
        data = {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data
        return msgspec.convert(data, Settings), top
    except msgspec.ValidationError:
        raise first_mistake(data, Settings, top) from None


def _entries(node: yaml.MappingNode, budget: Iterator[int], known: dict[yaml.Node, Entries]) -> Entries:
    """A mapping's entries, with those that `<<` merges in. Each merged mapping is worked out once, into `known`."""
    if node not in known:
        merged: Entries = {}
        for other in _merged(node):
            if isinstance(other, yaml.MappingNode):
                entries = _entries(other, budget, known)
                merged |= entries
                next(islice(budget, len(entries), None))
        own = {key.value: (key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)}
        known[node] = merged | {name: entry for name, entry in own.items() if name != "<<"}
    return known[node]


def _merged(node: yaml.MappingNode) -> list[yaml.Node]:
    """What stands after `<<`, the strongest last."""
    values = [value for key, value in node.value if key.value == "<<"]
    lists = (reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value] for value in values)
    return [mapping for mappings in lists for mapping in mappings]


def _plain(node: yaml.Node, place: YamlPath, budget: Iterator[int]) -> Any:
    """YAML as data, without its guesses: a column named `on`, the code `007` and a date all stay text."""
    next(budget)
    if isinstance(node, yaml.MappingNode):
        entries, seen = _entries(node, budget, {}), set()
        if not all(isinstance(other, yaml.MappingNode) for other in _merged(node)):
            raise place.error("`<<` merges mappings. Give it an alias, such as *name, or a list of them.")
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise place.error("a list or a mapping stands where a name should. Put text with { or [ in quotes.")
            if key.value in seen:
                raise (place / key.value).error("this name stands twice. Remove or rename one.")
            seen.add(key.value)
        return {name: _plain(value, place / name, budget) for name, (_, value) in entries.items()}
    if isinstance(node, yaml.SequenceNode):
        next(islice(budget, len(node.value), None))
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


WORDS = {"object": "a mapping", "array": "a list", "str": "text", "int": "a whole number", "float": "a number"}
WORDS |= {"bool": "true or false", "null": "nothing"}


def first_mistake(data: Any, section: Any, place: YamlPath) -> ModelError:
    problem = _problem(data, section) or ""
    for option in get_args(section) if get_origin(section) in (Union, types.UnionType) else [section]:
        if get_origin(option) is Literal:
            return place.error(f"`{data}` is not one of {', '.join(f'`{value}`' for value in get_args(option))}.")
        for step, (value, inner) in _parts(data, option, place).items():
            if _problem(value, inner):
                return first_mistake(value, inner, place / step)
    if missing := re.search(r"missing required field (`\w+`)", problem):
        return place.error(f"{missing[1]} is missing. Add it.")
    spelled = re.sub(
        r"`([\w |]+)`", lambda match: " or ".join(WORDS.get(kind, kind) for kind in match[1].split(" | ")), problem
    )
    return place.error(f"{spelled[:1].lower()}{spelled[1:]}.")


def _problem(data: Any, section: Any) -> str | None:
    try:
        msgspec.convert(data, section)
    except msgspec.ValidationError as error:
        return str(error)
    return None


def _parts(data: Any, section: Any, place: YamlPath) -> dict[Any, tuple[Any, Any]]:
    """The values inside `data`, each with the shape that it should have."""
    if isinstance(data, list) and get_origin(section) is list:
        return {number: (item, get_args(section)[0]) for number, item in enumerate(data)}
    if isinstance(data, dict) and get_origin(section) is dict:
        return {name: (item, get_args(section)[1]) for name, item in data.items()}
    if isinstance(data, dict) and isinstance(section, type) and issubclass(section, msgspec.Struct):
        fields = {field.encode_name: field.type for field in msgspec.structs.fields(section)}
        if "type" in fields and re.fullmatch(r"decimal\(\d+", str(data.get("type"))):
            raise place.error('inside { }, a comma ends the value. Write the type in quotes: "decimal(12,2)".')
        return {name: (item, (place / name).pick("setting", name, fields)) for name, item in data.items()}
    return {}

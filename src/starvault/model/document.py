"""Reads starvault.yml and the files that it includes into settings, and gives each place in them its line."""

import glob
import os
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
import yaml

from starvault.errors import EngineError, ModelError, SourceError, suggestion
from starvault.model.settings import Settings, Vault, as_tuple

T = TypeVar("T")
PathStep = str | int
Entries = dict[str, tuple[yaml.Node, yaml.Node]]  # a mapping's keys and values, by name
MAX_NODES = 500_000  # aliases can make a small file stand for an enormous one


class YamlPath:
    """A path of settings in the model. Errors call its file `name`, by default the file's own."""

    def __init__(self, file: Path, root: yaml.Node | None, name: str = "") -> None:
        self.file, self.root, self.name = file, root, name or file.name
        self.path: tuple[PathStep, ...] = ()
        self.elsewhere: dict[tuple[PathStep, ...], YamlPath] = {}  # what an included file or a target gives, by path

    def __truediv__(self, step: PathStep) -> "YamlPath":
        path = (*self.path, step)
        base = self.elsewhere.get(path, self)
        place = YamlPath(base.file, base.root, base.name)
        place.path, place.elsewhere = path if base is self else base.path, self.elsewhere
        return place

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

    def where(self) -> str:
        return f"{self.name}, line {self.line()}"

    def error(self, message: str) -> ModelError:
        setting = ".".join(map(str, self.path))
        return ModelError(f"{self.where()}{f', {setting}' if setting else ''}: {message}")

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
    """The model, with the files that it includes. The place finds each setting in the file that gives it."""
    if not file.exists():
        raise ModelError(f"There is no model at {file}. Name one with --model, or draft one with `starvault init`.")
    settings, data, top = _read(file, file.name)
    if not settings.include:
        return settings, top
    for name in _included(settings, top):
        part, more, place = _read(file.parent / name, name)
        if part.include:
            raise (place / "include").error(f"only the main file includes others. List them in {file.name}.")
        _merge(data, more, Settings, top, place)
    return msgspec.convert(data, Settings), top


def stamp_of(settings: Settings, top: YamlPath) -> str:
    """It changes when one of the model's files does, or when one comes or goes."""
    stamps = []
    with suppress(ModelError, OSError):  # reading the model says what is wrong
        for name in chain([top.file.name], _included(settings, top)):
            status = (top.file.parent / name).stat()
            stamps.append(f"{name}:{status.st_size}:{status.st_mtime_ns}")
    return " ".join(stamps)


def _included(settings: Settings, top: YamlPath) -> Iterator[str]:
    """The files that `include` names, each once: by pattern, and then by name."""
    folder, main, seen = top.file.parent, top.file.resolve(), set()
    place = top / "include"
    for pattern in as_tuple(settings.include):
        # Unlike Path.glob, this takes absolute patterns, and passes over hidden files such as an editor's.
        matches = glob.glob(place.expand(pattern, allow_empty=False), root_dir=folder, recursive=True)  # noqa: PTH207
        paths = {Path(name).as_posix(): (folder / name).resolve() for name in matches}
        files = sorted((name, path) for name, path in paths.items() if path != main and not path.is_dir())
        if not files:
            raise (place / pattern).error(f"no file matches it, seen from {folder}. Correct it, or remove it.")
        for name, path in files:
            if path not in seen:
                seen.add(path)
                yield name


def _merge(merged: dict[str, Any], more: dict[str, Any], section: Any, into: YamlPath, place: YamlPath) -> None:
    """Add what an included file has at `place`. Sections merge by name, and all else may stand only once."""
    shapes = {field.encode_name: field.type for field in msgspec.structs.fields(section)} if section else {}
    earlier = {name.casefold(): name for name in merged}
    for name, value in more.items():
        twin, shape = earlier.get(name.casefold()), shapes.get(name)
        if twin is None:
            merged[name], into.elsewhere[(*place.path, name)] = value, place / name
        elif shape is Vault or get_origin(shape) is dict:
            _merge(merged[name], value, Vault if shape is Vault else None, into / name, place / name)
        else:
            raise (place / name).error(f"it is also defined in {(into / twin).where()}. Remove or rename one.")


def _read(file: Path, name: str) -> tuple[Settings, dict[str, Any], YamlPath]:
    """One file, as settings and as plain data."""
    try:
        root = yaml.compose(file.read_bytes(), yaml.CSafeLoader)
    except OSError as error:
        raise ModelError(f"{file} cannot be read: {error.strerror}. Fix that, and run again.") from None
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise ModelError(f"{name} is not valid YAML: {problem}") from None
    top = YamlPath(file, root, name)
    try:
        data = _plain(root, top, iter(range(MAX_NODES))) if root else None
    except (RecursionError, StopIteration):
        raise top.error(f"it holds itself, or more than {MAX_NODES:,} values. Use fewer aliases.") from None
    if isinstance(data, dict | None):  # a section whose entries are all commented out is as good as none
        data = {section: value for section, value in (data or {}).items() if value is not None}
    try:
        return msgspec.convert(data, Settings), data, top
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

"""Finds the setting that made a model invalid. msgspec's own errors leave out the names of sources and tables."""

import re
import types
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from starvault.errors import ModelError
from starvault.model.document import YamlPath

WORDS = {"object": "a mapping", "array": "a list", "str": "text", "int": "a whole number", "float": "a number"}
WORDS |= {"bool": "true or false", "null": "nothing"}


def first_mistake(data: Any, shape: Any, place: YamlPath) -> ModelError:
    problem = _problem(data, shape) or ""
    for option in get_args(shape) if get_origin(shape) in (Union, types.UnionType) else [shape]:
        if get_origin(option) is Literal:
            return place.error(f"`{data}` is not one of {', '.join(f'`{value}`' for value in get_args(option))}.")
        for step, (value, inner) in _parts(data, option, place).items():
            if _problem(value, inner):
                return first_mistake(value, inner, place / step)
    if missing := re.search(r"missing required field (`\w+`)", problem):
        return place.error(f"{missing[1]} is missing. Add it.")
    spelled = re.sub(
        r"`([\w |]+)`", lambda found: " or ".join(WORDS.get(kind, kind) for kind in found[1].split(" | ")), problem
    )
    return place.error(f"{spelled[:1].lower()}{spelled[1:]}.")


def _problem(data: Any, shape: Any) -> str | None:
    try:
        msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        return str(error)
    return None


def _parts(data: Any, shape: Any, place: YamlPath) -> dict[Any, tuple[Any, Any]]:
    """The values inside `data`, each with the shape that it should have."""
    if isinstance(data, list) and get_origin(shape) is list:
        return {number: (item, get_args(shape)[0]) for number, item in enumerate(data)}
    if isinstance(data, dict) and get_origin(shape) is dict:
        return {name: (item, get_args(shape)[1]) for name, item in data.items()}
    if isinstance(data, dict) and isinstance(shape, type) and issubclass(shape, msgspec.Struct):
        fields = {field.encode_name: field.type for field in msgspec.structs.fields(shape)}
        if "type" in fields and re.fullmatch(r"decimal\(\d+", str(data.get("type"))):
            raise place.error('inside { }, a comma ends the value. Write the type in quotes: "decimal(12,2)".')
        return {name: (item, (place / name).pick("setting", name, fields)) for name, item in data.items()}
    return {}

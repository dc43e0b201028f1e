"""Writes a model as YAML, with a comment on each guess."""

from collections.abc import Iterator
from typing import Any

import yaml

from starvault.init.sketch import Noted

HEADING = """\
# Drafted by `starvault init`. It loads as it stands; the comments mark guesses that are worth a look.
# Each dimension keeps a row for every change (scd: 2), and its first rows also serve earlier facts (backdate).
"""
WIDTH = 100
INLINE_FROM = 4  # the depth of a column, an attribute or a role


def as_yaml(model: dict[str, Any]) -> str:
    return "\n".join([HEADING, *("\n".join(_lines({name: part}, 1)) + "\n" for name, part in model.items() if part)])


def guesses(entries: dict[str, Any], path: str = "") -> Iterator[str]:
    """Each comment, after its place in the model."""
    for name, entry in entries.items():
        value, note = _noted(entry)
        if note:
            yield f"{path}{name}{'' if isinstance(value, dict) else f' is {_flow(value)}'}: {note}"
        if isinstance(value, dict):
            yield from guesses(value, f"{path}{name}.")


def _noted(entry: object) -> Noted:
    return (
        Noted(entry.value, " ".join(repr(entry.note)[1:-1].split())) if isinstance(entry, Noted) else Noted(entry, "")
    )


def _flow(value: object) -> str:
    """A value on one line."""
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    text = yaml.safe_dump(
        [value], default_flow_style=True, default_style=style, sort_keys=False, allow_unicode=True, width=2**30
    )
    return text.strip()[1:-1]


def _scalar(value: object) -> str:
    """Outside brackets, fewer texts need quotes."""
    if isinstance(value, str) and value.isprintable():
        return yaml.safe_dump([value], allow_unicode=True, width=2**30).strip().removeprefix("- ")
    return _flow(value)


def _lines(entries: dict[str, Any], depth: int) -> Iterator[str]:
    for name, entry in entries.items():
        value, note = _noted(entry)
        start, comment = f"{'  ' * (depth - 1)}{_scalar(name)}:", f"  # {note}" if note else ""
        if isinstance(value, dict) and depth < INLINE_FROM and not (depth == INLINE_FROM - 1 and _fits(start, value)):
            yield start + comment
            yield from _lines(value, depth + 1)
        else:
            yield f"{start}{'' if value is None else f' {_scalar(value)}'}{comment}"


def _fits(start: str, entries: dict[str, Any]) -> bool:
    return all(isinstance(value, str) for value in entries.values()) and len(start + _flow(entries)) < WIDTH

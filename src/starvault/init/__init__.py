"""`starvault init`: drafts a model from sample files or a database's catalog, with a comment on each guess.

`from_files` (with `file_names` and `columns`) and `from_database` each describe the sources. `draft` arranges them as
a star schema, and this module writes the result as YAML.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from starvault.errors import ModelError, StarvaultError
from starvault.init.draft import Guess, StarSchema
from starvault.init.file_names import InputFile, copy_to_landing, gather
from starvault.init.from_files import draft_from_files
from starvault.model.settings import Settings
from starvault.storage import landing
from starvault.storage.landing import Folders

HEADING = """\
# Drafted by `starvault init`. It loads as it stands; the comments mark guesses that are worth a look.
# Each dimension keeps a row for every change (scd: 2), and its first rows also serve earlier facts (backdate).
"""
WIDTH = 100
INLINE_FROM = 4  # the depth of a column, an attribute or a role


class Draft(msgspec.Struct):
    model_file: Path
    guesses: list[str]
    copied: list[str] = []  # into the landing folder
    notes: list[str] = []


def init(file: Path, paths: Sequence[Path], database: str | None) -> Draft:
    """Write a new model. Nothing that exists is moved or changed."""
    file = file / "starvault.yml" if file.is_dir() or not file.suffix else file
    if bool(paths) == bool(database):
        raise ModelError("Name either the files to draft a model from, or a database with --database URL.")
    if file.exists() or file.is_symlink():
        raise StarvaultError(f"{file} exists, and is never overwritten. Name a new one with --model, or move it away.")
    if not database:
        return _from_files(file, paths)
    from starvault.init.from_database import draft_from_database

    connections, sources, notes = draft_from_database(database, file.parent)
    return Draft(file, _write(file, {"connections": connections} | StarSchema(sources).model()), notes=notes)


def _from_files(file: Path, paths: Sequence[Path]) -> Draft:
    folders = Folders(file.parent / Settings().landing, file.parent / Settings().archive)
    given, skipped = gather(paths, folders)
    names = {file.name for file in given}
    waiting = [InputFile(file.path, file.name) for file in landing.scan(folders, {}) if file.name not in names]
    sources = draft_from_files(given, waiting)
    model = StarSchema(sources).model()
    copied = copy_to_landing(given, folders.landing)
    guesses = _write(file, model)
    for source in sources:
        guesses += [f"sources.{source.name}: {', '.join(by)} refers to {target}" for by, target in source.references]
    return Draft(file, guesses, copied, [f"{path} was left out: its name is not that of a table." for path in skipped])


def _write(file: Path, model: dict[str, Any]) -> list[str]:
    """Write the model, and list its guesses."""
    sections = ("\n".join(_lines({name: section}, 1)) + "\n" for name, section in model.items() if section)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x", encoding="utf-8") as stream:
        stream.write("\n".join([HEADING, *sections]))
    return list(_guesses(model))


def _guesses(entries: dict[str, Any], path: str = "") -> Iterator[str]:
    """Each comment, after its place in the model."""
    for name, entry in entries.items():
        value, note = _as_guess(entry)
        if note:
            yield f"{path}{name}{'' if isinstance(value, dict) else f' is {_flow(value)}'}: {note}"
        if isinstance(value, dict):
            yield from _guesses(value, f"{path}{name}.")


def _lines(entries: dict[str, Any], depth: int) -> Iterator[str]:
    """YAML with comments, which PyYAML cannot write."""
    for name, entry in entries.items():
        value, note = _as_guess(entry)
        start, comment = f"{'  ' * (depth - 1)}{_scalar(name)}:", f"  # {note}" if note else ""
        if isinstance(value, dict) and depth < INLINE_FROM and not (depth == INLINE_FROM - 1 and _fits(start, value)):
            yield start + comment
            yield from _lines(value, depth + 1)
        else:
            yield f"{start}{'' if value is None else f' {_scalar(value)}'}{comment}"


def _fits(start: str, entries: dict[str, Any]) -> bool:
    return all(isinstance(value, str) for value in entries.values()) and len(start + _flow(entries)) < WIDTH


def _as_guess(entry: object) -> Guess:
    """An entry's value, and its comment on one line."""
    value, note = entry if isinstance(entry, Guess) else (entry, "")
    return Guess(value, " ".join(repr(note)[1:-1].split()))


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

"""Drafts a model from sample files or from a database's catalog."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from starvault.errors import ModelError, StarvaultError
from starvault.init import gathering, writing
from starvault.init.from_files import sketch_files
from starvault.init.gathering import Given
from starvault.init.sketch import Sketch
from starvault.init.star import Star
from starvault.model.settings import Settings
from starvault.storage import landing
from starvault.storage.landing import Folders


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
    return _from_database(file, database) if database else _from_files(file, paths)


def _from_database(file: Path, address: str) -> Draft:
    from starvault.init.from_database import sketch_database

    connections, sketches, notes = sketch_database(address, file.parent)
    model = {"connections": connections} | _model(sketches)
    _write(file, model)
    return Draft(file, list(writing.guesses(model)), notes=notes)


def _from_files(file: Path, paths: Sequence[Path]) -> Draft:
    folders = Folders(file.parent / Settings().landing, file.parent / Settings().archive)
    given, passed = gathering.gather(paths, folders)
    names = {one.name for one in given}
    waiting = [Given(one.path, one.name) for one in landing.scan(folders, {}) if one.name not in names]
    sketches = sketch_files(given, waiting)
    model = _model(sketches)
    copied = gathering.land(given, folders.landing)
    _write(file, model)
    references = [
        f"sources.{sketch.name}: {', '.join(to.by)} refers to {to.source}"
        for sketch in sketches
        for to in sketch.references
    ]
    notes = [f"{path} was left out: its name is not that of a table." for path in passed]
    return Draft(file, [*writing.guesses(model), *references], copied, notes)


def _model(sketches: list[Sketch]) -> dict[str, Any]:
    return {"sources": {sketch.name: sketch.settings for sketch in sketches}} | Star(sketches).sections()


def _write(file: Path, model: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x", encoding="utf-8") as stream:
        stream.write(writing.as_yaml(model))

"""`starvault init`: drafts a model from sample files or a database's catalog, with a comment on each guess.

`from_files` and `from_database` each describe the sources, in the terms of `draft`. `star` arranges them as a star
schema, and this module writes the result as YAML.

For files, the steps are:

    file_names    groups files into sources, and finds their globs and as-of
    sampling      tells from a file's start whether it is a table, and which line is its header
    headers       joins the columns of a source's files
    reading       reads all the files, without the footers and totals that `odd_rows` finds
    columns       finds the types
    keys, modes   find the key, the references and the mode, by asking `source_rows`
    layouts       knows what replication tools write
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import yaml

from starvault.errors import ModelError, StarvaultError
from starvault.init.draft import Entry, Guess, Question, Suggestion, unused_name
from starvault.init.file_names import InputFile, copy_to_landing, gather
from starvault.init.from_files import draft_from_files
from starvault.init.star import StarSchema
from starvault.model.settings import Settings
from starvault.storage import landing
from starvault.storage.filesystem import LocalLocation
from starvault.storage.landing import Folders

HEADING = """\
# Drafted by `starvault init`. The comments explain its guesses, and CHECK marks what it could not tell.
# Each dimension keeps a row for every change (scd: 2), and its first rows also serve earlier facts (backdate).
"""
WIDTH = 100
INLINE_FROM = 4  # the depth of a column, an attribute or a role


class Draft(msgspec.Struct):
    model_file: Path
    guesses: list[str]
    copied: list[str] = []  # into the landing folder
    notes: list[str] = []
    questions: list[str] = []  # what it could not tell, each with its line in the model


def init(file: Path, paths: Sequence[Path], database: str | None, schema: str | None = None) -> Draft:
    """Write a new model. Nothing that exists is moved or changed."""
    file = file / "starvault.yml" if file.is_dir() or not file.suffix else file
    if bool(paths) == bool(database):
        raise ModelError("Name either the files to draft a model from, or a database with --database URL.")
    if schema and not database:
        raise ModelError("--schema names a schema of a database. Give --database URL too, and no files.")
    if file.exists() or file.is_symlink():
        raise StarvaultError(f"{file} exists, and is never overwritten. Name a new one with --model, or move it away.")
    if not database:
        return _from_files(file, paths)
    from starvault.init.from_database import draft_from_database

    connections, sources, notes = draft_from_database(database, file.parent, schema)
    draft = _write(file, {"connections": connections} | StarSchema(sources, declared=True).model())
    draft.notes = notes
    return draft


def _from_files(file: Path, paths: Sequence[Path]) -> Draft:
    home = LocalLocation(file.parent)
    folders = Folders(home / Settings().landing, home / Settings().archive)
    given, skipped = gather(paths, folders)
    names = {file.name for file in given}
    waiting = [InputFile(file.path, file.name) for file in landing.scan(folders, {}) if file.name not in names]
    sources, files, unread = draft_from_files(given, waiting)
    model = StarSchema(sources).model()
    for name, suggestion in unread.items():
        model["sources"][unused_name(name, model["sources"])] = suggestion
    copied = copy_to_landing(files, folders.landing.local())
    draft = _write(file, model)
    for source in sources:
        draft.guesses += [f"sources.{source.name}: {', '.join(by)} refers to {to}" for by, to in source.references]
    draft.copied, draft.notes = copied, [f"{path} was left out: its name is not that of a table." for path in skipped]
    return draft


def _write(file: Path, model: Entry) -> Draft:
    """Write the model, and list its guesses and questions."""
    draft, lines = Draft(file, []), HEADING.splitlines()
    for name, section in model.items():
        lines += [""] if section else []
        for line, place, guess in _lines({name: section}, ()) if section else ():
            lines.append(line)
            if isinstance(guess, Question):
                draft.questions.append(f"{file.name}, line {len(lines)} ({place}): {_one_line(guess.note)}")
            elif guess.note:
                value = "" if isinstance(guess.value, dict) else f" is {_flow(guess.value)}"
                draft.guesses.append(f"{place}{value}: {_one_line(guess.note)}")
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x", encoding="utf-8") as stream:
        stream.writelines(f"{line}\n" for line in lines)
    return draft


def _lines(entries: Entry, path: tuple[str, ...]) -> Iterator[tuple[str, str, Guess]]:
    """YAML with comments, which PyYAML cannot write. Each line comes with its place in the model, and its guess."""
    for name, entry in entries.items():
        guess, depth = entry if isinstance(entry, Guess) else Guess(entry, ""), len(path) + 1
        value, place, is_off = guess.value, ".".join((*path, name)), isinstance(guess, Suggestion)
        start = f"{'  ' * len(path)}{'# ' * is_off}{_scalar(name)}:"
        comment = f"  # {'CHECK: ' * isinstance(guess, Question)}{_one_line(guess.note)}" if guess.note else ""
        is_block = isinstance(value, dict) and value and depth < INLINE_FROM and not is_off
        if is_block and not (depth == INLINE_FROM - 1 and _fits(start, value)):
            yield start + comment, place, guess
            yield from _lines(value, (*path, name))
        else:
            yield f"{start}{'' if value is None else f' {_scalar(value)}'}{comment}", place, guess


def _fits(start: str, entries: Entry) -> bool:
    return all(isinstance(value, str) for value in entries.values()) and len(start + _flow(entries)) < WIDTH


def _one_line(note: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in note).split())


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

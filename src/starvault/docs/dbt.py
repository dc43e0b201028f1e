"""The mart as a dbt source."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from starvault.commands.project import Project
from starvault.docs.files import written_together
from starvault.docs.mapping import Line, Mapping
from starvault.docs.views import chosen
from starvault.errors import StarvaultError
from starvault.model.types import in_duckdb

FILE = "sources.yml"
MARK = "# Written by `starvault export --format dbt`, which replaces this file.\n"
SQL_TYPES = {"text": "text", "float": "double precision"}


def write_sources(project: Project, folder: Path, names: Sequence[str]) -> None:
    file, mapping = folder / FILE, Mapping(project.model({}))
    if file.is_file() and not file.read_bytes().startswith(MARK.strip().encode()):
        raise StarvaultError(f"{file} exists, and starvault did not write it. Name another folder with --out.")
    mart = {entry.table.name: entry for entry in mapping.entries.values() if entry.table.schema == "mart"}
    tables = [
        {
            "name": name,
            "description": _literal(f"{mart[name].description.strip()} {mart[name].grain}".strip()),
            "quoting": {"identifier": True},
            "columns": list(map(_column, mapping.lines[mart[name].table.label])),
        }
        for name in chosen(names, list(mart))
    ]
    source = {"name": "starvault", "schema": "mart", "description": _literal(project.settings.description)}
    text = yaml.safe_dump({"version": 2, "sources": [source | {"tables": tables}]}, sort_keys=False, allow_unicode=True)
    with written_together(folder) as path_of:
        path_of(FILE).write_text(MARK + text, encoding="utf-8")


def _column(line: Line) -> dict[str, Any]:
    return {
        "name": _literal(line.name),
        "data_type": SQL_TYPES.get(line.type, in_duckdb(line.type).lower()),
        "description": _literal(line.description or _made(line)),
    }


def _made(line: Line) -> str:
    return f"{line.rule}. Source: {', '.join(line.sources)}." if line.sources else f"{line.rule}."


def _literal(text: str) -> str:
    """dbt renders its files with Jinja, and a description must stay text."""
    return re.sub(r"\{[{%#]", lambda found: f"{{{{ '{found[0]}' }}}}", text)

"""A small bank, loaded over several days."""

import os
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import msgspec
import yaml

from starvault.audit.report import Report
from starvault.engines.addresses import local_path
from starvault.errors import StarvaultError
from starvault.warehouse import Warehouse


class Scene(msgspec.Struct):
    title: str
    report: Report | None
    rows: list[dict[str, Any]]


def demo(folder: str | os.PathLike[str] = "starvault-demo") -> Iterator[Scene]:
    """Write the model into a new folder, then land and load each day's files."""
    home = local_path(folder, "The folder")
    if home.exists() and any(home.iterdir()):
        raise StarvaultError(f"{home} is not empty. Name a new folder: `starvault demo FOLDER`.")
    (home / "landing").mkdir(parents=True)
    (home / "starvault.yml").write_bytes((files(__name__) / "starvault.yml").read_bytes())
    # The address is given, so that STARVAULT_WAREHOUSE cannot send the demo into a real warehouse.
    warehouse = Warehouse(home, address="warehouse.duckdb")
    for day in yaml.safe_load((files(__name__) / "days.yml").read_bytes()):
        for name, text in day.get("files", {}).items():
            (home / "landing" / name).write_text(text, encoding="utf-8")
        report = warehouse.load() if "files" in day else None
        if "tag" in day:
            warehouse.tag(day["tag"])
        rows = warehouse.query(day["show"], as_reported=day.get("as_reported")) if "show" in day else []
        for traced in warehouse.trace(*day["trace"]) if "trace" in day else ():
            cause, shown = traced.causes[0], {name: traced.row[name] for name in day["columns"]}
            rows.append(shown | {"file": cause.file, "line": cause.line, "run": cause.run_id})
        yield Scene(day["title"], report, rows)

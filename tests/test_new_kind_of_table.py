"""A new kind of table is one module and one entry in the settings, as docs/architecture.md says."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from support.folder import STAR, customers

import starvault

MODULE = '''
from starvault.model import Table
from starvault.runner import KeySet, Node, lineage
from starvault.sql import Query


def build(model, entries, place):
    return (Count(model, name, source, place / name) for name, source in entries.items())


class Count(Node):
    """How many states each key of a source has had."""

    def __init__(self, model, name, source, place):
        self.name, self.source = name, place.pick("source", source, model.sources)
        self.key, self.definition = ("id",), {"source": source}
        self.table = Table("mart", f"count_{name}", {"id": "text", "states": "integer"}, self.key)

    def inputs(self):
        return [self.source.table]

    def affected_keys(self, run):
        return run.all_keys(self) or [KeySet(keys.relation) for keys in run.changed(self.source.table)]

    def rows(self, run, keys):
        journal = keys.rows_in(self.source.table, self.key)
        return Query("counted", f"SELECT id, count(*) AS states FROM {journal} j GROUP BY id")

    def describe(self):
        rules = lineage.copies(self.source.table, self.key) | lineage.fixed(states="How many states it has had")
        return self.lineage("count", "key", rules)
'''
COMMANDS = """
import json, sys
from starvault import Warehouse
warehouse = Warehouse()
model = warehouse.model_file.read_text()
warehouse.load()
seen = {"rows": warehouse.query("SELECT states FROM mart.count_moves"), "sql": warehouse.sql("count_moves")}
warehouse.verify()
warehouse.docs()
warehouse.model_file.write_text(model.replace("moves: customers", "moves: sales"))
seen["plan"] = warehouse.plan().model_changes
warehouse.migrate()
seen["migrated"] = warehouse.query("SELECT states FROM mart.count_moves")
json.dump(seen, sys.stdout)
"""


def test_every_command_knows_it(local, tmp_path_factory):
    package = shutil.copytree(Path(starvault.__file__).parent, tmp_path_factory.mktemp("source") / "starvault")
    (package / "tables" / "counts.py").write_text(MODULE)
    settings, views = package / "model" / "settings.py", "    views: dict[str, str] = {}\n"
    settings.write_text(settings.read_text().replace(views, f"    counts: dict[str, str] = {{}}\n{views}"))
    local.model(f"{STAR}counts: {{moves: customers}}\n")
    local.land({f"customers_2026-01-0{day}.csv": customers(f"1,Ana,Town {day}") for day in (1, 2)})
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    seen = json.loads(subprocess.check_output([sys.executable, "-c", COMMANDS], cwd=local.path, env=environment))
    assert (seen["rows"], seen["migrated"]) == ([{"states": 2}], [])
    assert seen["plan"] == ["mart.count_moves: source has changed"]
    assert "WITH counted AS (" in seen["sql"]
    assert "How many states it has had" in next(local.path.rglob("warehouse.html")).read_text(encoding="utf-8")
    assert b"count_moves" in zipfile.ZipFile(next(local.path.rglob("mapping.xlsx"))).read("xl/workbook.xml")

"""A scratch project: a model, a landing folder and a warehouse."""

import copy
import datetime as dt
import os
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import yaml
from click.testing import CliRunner

from starvault import Warehouse, sql
from starvault.audit.state import State
from starvault.cli import app
from starvault.commands.project import Project
from starvault.commands.table_states import stored_tables
from starvault.sql import MAX_TIME, MIN_TIME

STAR = """
sources:
  customers: {files: customers*.csv, mode: snapshot, key: id, columns: {id: text, name: text, city: text}}
  sales:
    files: sales*.csv
    mode: append
    key: sale_id
    columns: {sale_id: integer, id: text, sold_at: timestamp, amount: "decimal(12,2)"}
dimensions:
  customer: {source: customers, attributes: {name: {scd: 1}, city: {scd: 2}}}
facts:
  sale: {source: sales, at: sold_at, dimensions: {customer: id}, measures: [amount]}
"""
VERSIONS = "SELECT id, city, valid_from, valid_to FROM mart.dim_customer WHERE customer_key <> -1 AND NOT is_inferred"
SALES = "SELECT sale_id, city FROM mart.fact_sale f JOIN mart.dim_customer d ON d.customer_key = f.customer_key"
TOTAL = "SELECT sum(amount) FROM mart.fact_sale"


def customers(*rows):
    return "\n".join(["id,name,city", *rows, ""])


def sales(*rows):
    return "\n".join(["sale_id,id,sold_at,amount", *rows, ""])


def drawn(value):
    """A value as tests draw it."""
    if isinstance(value, dt.datetime):
        return {MIN_TIME: "MIN", MAX_TIME: "MAX"}.get(value) or str(value).removesuffix(" 00:00:00")
    return "-" if value is None else str(value)


def merge(old, new):
    """Mappings are merged, and None removes a setting."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {
        name: merge(old.get(name), new[name]) if name in new else old[name]
        for name in old | new
        if new.get(name, 0) is not None
    }


def names_in(top):
    """The files at any depth of a local folder or a bucket's."""
    if isinstance(top, Path):
        return sorted(path.relative_to(top).as_posix() for path in top.rglob("*") if path.is_file())
    return sorted(top.names())


class Folder:
    def __init__(self, path, address, s3=None, sftp=None):
        """With an `s3` server, its folders lie there. An `sftp` server serves its landing folder."""
        self.path, self.address, self.places = path, address, {}
        self.top = s3.path(s3.fresh()) if s3 else path
        self.landing, self.archive, self.rejected = (self.top / name for name in ("landing", "archive", "rejected"))
        (path / "landing").mkdir(parents=True)
        self.times = None  # for landed files
        if s3:
            self.places = {"landing": str(self.landing), "archive": str(self.archive), "storage": {"s3": s3.options}}
        if sftp:
            self.landing, self.rejected = path / "landing", path / "rejected"
            storage = self.places.get("storage", {}) | {"sftp": sftp.options}
            self.places |= {"landing": sftp.url(self.landing), "storage": storage}
            self.times = count(int(time.time()) - 86400)  # a load waits a second for a file that has just come
        self.warehouse = Warehouse(path, address=address)
        self.model(STAR)

    def model(self, text):
        text = textwrap.dedent(text)
        if self.places:
            text = yaml.safe_dump(self.places | yaml.safe_load(text), sort_keys=False)
        (self.path / "starvault.yml").write_text(text, encoding="utf-8")

    def amend(self, text):
        old = yaml.safe_load((self.path / "starvault.yml").read_text(encoding="utf-8"))
        self.model(yaml.safe_dump(merge(old, yaml.safe_load(textwrap.dedent(text))), sort_keys=False))

    def land(self, files):
        for name, text in files.items():
            if isinstance(file := self.landing / name, Path):
                file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode() if isinstance(text, str) else text)
            if self.times:
                os.utime(file, (second := next(self.times), second))

    def change_shop(self, script):
        """Run SQL in the source database `sqlite:///shop.db`."""
        with closing(sqlite3.connect(self.path / "shop.db")) as shop:
            shop.executescript(script)

    def load(self, files=None, **options):
        self.land(files or {})
        return self.warehouse.load(**options)

    def rows(self, sql):
        """The query's rows in order, each as its values joined by spaces."""
        return sorted(" ".join(map(drawn, row.values())) for row in self.warehouse.query(sql))

    def files(self, folder):
        """Without starvault's own records."""
        top = getattr(self, folder) if folder in ("landing", "archive", "rejected") else self.path / folder
        return [name for name in names_in(top) if not name.startswith("_starvault/")]

    def everything(self):
        """The rows of every table outside `audit`, without what tells one warehouse from its equal."""
        with Project(self.warehouse.model_file, address=self.address).open(write=False) as engine:
            tables = [shape.table for shape in stored_tables(State(engine)).values() if not shape.is_view]
        stamps = ("_delivery_id", "delivery_id", "loaded_at", "inserted_run_id", "updated_run_id", "_group")
        return {
            table.label: self.rows(f"SELECT {sql.names(sorted(columns))} FROM {table}")
            for table in tables
            if (columns := [name for name in table.columns if name not in stamps and not name.endswith("_key")])
        }

    def beside(self, address):
        """The same project with another warehouse."""
        other = copy.copy(self)
        other.address, other.warehouse = address, Warehouse(self.path, address=address)
        return other

    def command(self, *words):
        environment = {"STARVAULT_WAREHOUSE": self.address, "STARVAULT_MODEL": str(self.path)}
        return CliRunner().invoke(app, words, env=environment, catch_exceptions=False)

    def start(self, *words, **options):
        """The command as a process of its own."""
        environment = os.environ | {"STARVAULT_WAREHOUSE": self.address}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            [sys.executable, "-m", "starvault", *words], cwd=self.path, env=environment, **pipes, **options
        )

    @contextmanager
    def behind_its_back(self):
        with Project(self.warehouse.model_file, address=self.address).open(write=True) as engine, engine.transaction():
            yield engine

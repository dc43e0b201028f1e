"""`shop` reads each kind of database into DuckDB. `local` reads SQLite into each engine."""

import pytest

pytest.importorskip("sqlalchemy")
import sqlalchemy
from support import mariadb as mariadb_support
from support import mysql as mysql_support
from support.folder import Folder

ITEMS = """
connections: {shop: "${SHOP_URL}"}
sources:
  items: {connection: shop, table: items, mode: changes, version: version, tenant: store}
dimensions:
  item: {source: items, scd: 2}
"""


class Shop(Folder):
    """A project, and the database that it reads."""

    def __init__(self, path, address, url):
        super().__init__(path, address)
        self.url, self.db = url, sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        self.kind = self.db.name.replace("mysql", "mariadb")
        self.model(ITEMS)
        self.run(
            "CREATE TABLE items (id integer PRIMARY KEY, name varchar(40), store integer, version integer)",
            "INSERT INTO items VALUES (1, 'pen', 1, 1), (2, 'ink', 1, 2), (3, 'pad', 2, 3)",
        )

    def run(self, *statements):
        with self.db.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def extract(self, *statements, **options):
        """Change the database, load, and give the number of rows delivered."""
        self.run(*statements)
        return sum(step.read for step in self.load(**options).steps if step.table.startswith("history."))

    def items(self, columns="id, name"):
        return self.rows(f"SELECT {columns} FROM mart.dim_item WHERE is_current")

    def watermarks(self):
        return self.rows('SELECT tenant, "value" FROM audit.watermarks')


@pytest.fixture(scope="session")
def mariadb():
    with mariadb_support.Server() as server:
        yield server


@pytest.fixture(scope="session")
def mysql8():
    with mysql_support.Server("8") as server:
        yield server


@pytest.fixture(scope="session")
def mysql9():
    with mysql_support.Server("9") as server:
        yield server


@pytest.fixture
def open_shop(request, tmp_path, monkeypatch):
    def opened(kind, address=None):
        url = f"sqlite:///{tmp_path}/shop.db" if kind == "sqlite" else request.getfixturevalue(kind).fresh()
        monkeypatch.setenv("SHOP_URL", url)
        url = url.replace("postgresql:", "postgresql+psycopg:")
        return Shop(tmp_path / "project", address or str(tmp_path / "warehouse.duckdb"), url)

    return opened


@pytest.fixture(params=["sqlite", "mariadb", "mysql9", pytest.param("postgres", marks=pytest.mark.only("postgres"))])
def shop(request, open_shop):
    return open_shop(request.param)


@pytest.fixture(params=["mariadb", "mysql8", "mysql9"])
def mysql(request, open_shop):
    return open_shop(request.param)


@pytest.fixture
def local(open_shop, fresh):
    return open_shop("sqlite", fresh())


@pytest.fixture
def lite(open_shop):
    return open_shop("sqlite")

"""One set of tests for every engine: `pytest --engines duckdb,postgres,spark`."""

import pytest

ENGINES = ("duckdb", "postgres", "spark")
STORES = ("local", "s3", "sftp")


def pytest_addoption(parser):
    parser.addoption("--stores", default="local", help="comma-separated: " + ", ".join(STORES))
    parser.addoption("--engines", default="duckdb", help="comma-separated: " + ", ".join(ENGINES))


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*engines): run on these engines alone")
    config.addinivalue_line("markers", "stores(*stores): run with the landing folder in each of these stores")
    config.addinivalue_line("markers", "smoke: part of the subset that is worth Spark's time")
    config.addinivalue_line("markers", "slow: CI has no time for it on PostgreSQL, Spark or a remote store")


def pytest_generate_tests(metafunc):
    if (stores := metafunc.definition.get_closest_marker("stores")) and "store" in metafunc.fixturenames:
        metafunc.parametrize("store", stores.args)


def pytest_collection_modifyitems(config, items):
    """Leave out tests of engines that were not asked for. A test that needs no engine counts as DuckDB's."""
    chosen = config.getoption("engines").split(",")

    def store_of(item):
        return item.callspec.params.get("store", "local") if hasattr(item, "callspec") else "local"

    def wanted(item):
        if store_of(item) not in config.getoption("stores").split(","):
            return False
        only = item.get_closest_marker("only")
        name = getattr(item, "callspec", None) and item.callspec.params.get("engine_name")
        if name:
            return name in chosen and (not only or name in only.args)
        return all(needed in chosen for needed in (only.args if only else ["duckdb"]))

    items[:] = sorted(filter(wanted, items), key=lambda item: store_of(item) == "s3")  # see `servers`


@pytest.fixture(params=ENGINES)
def engine_name(request):
    return request.param


@pytest.fixture(scope="session")
def postgres():
    from support.postgres import Server

    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def spark():
    from support.spark import Server

    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    from support.s3 import Server

    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def sftp():
    from support.sftp import Server

    with Server() as server:
        yield server


@pytest.fixture
def store():
    return "local"


@pytest.fixture
def servers(store, request):
    """SeaweedFS holds back writes for its first 15 seconds, so it starts with the first test, and its own come last."""
    if "s3" in request.config.getoption("stores").split(","):
        request.getfixturevalue("s3")
    return {} if store == "local" else {store: request.getfixturevalue(store)}


@pytest.fixture
def fresh(engine_name, request):
    """A function that gives the address of a new, empty warehouse."""
    if engine_name == "duckdb":
        factory = request.getfixturevalue("tmp_path_factory")
        return lambda: str(factory.mktemp("warehouse") / "warehouse.duckdb")
    return request.getfixturevalue(engine_name).fresh


@pytest.fixture
def folder(tmp_path, fresh, servers):
    """A project with a small star, on each engine."""
    from support.folder import Folder

    return Folder(tmp_path, fresh(), **servers)


@pytest.fixture
def local(tmp_path, servers):
    """The same on DuckDB alone, for what no engine has a part in."""
    from support.folder import Folder

    return Folder(tmp_path, str(tmp_path / "warehouse.duckdb"), **servers)

"""One set of tests for every engine: `pytest --engines duckdb,postgres,spark`."""

import pytest

ENGINES = ("duckdb", "postgres", "spark")


def pytest_addoption(parser):
    parser.addoption("--engines", default="duckdb", help="comma-separated: " + ", ".join(ENGINES))


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*engines): run on these engines alone")
    config.addinivalue_line("markers", "smoke: part of the subset that CI runs on Spark")


def pytest_collection_modifyitems(config, items):
    """Leave out tests of engines that were not asked for. A test that needs no engine counts as DuckDB's."""
    chosen = config.getoption("engines").split(",")

    def wanted(item):
        only = item.get_closest_marker("only")
        name = getattr(item, "callspec", None) and item.callspec.params.get("engine_name")
        if name:
            return name in chosen and (not only or name in only.args)
        return all(needed in chosen for needed in (only.args if only else ["duckdb"]))

    items[:] = filter(wanted, items)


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


@pytest.fixture
def fresh(engine_name, request):
    """A function that gives the address of a new, empty warehouse."""
    if engine_name == "duckdb":
        factory = request.getfixturevalue("tmp_path_factory")
        return lambda: str(factory.mktemp("warehouse") / "warehouse.duckdb")
    return request.getfixturevalue(engine_name).fresh


@pytest.fixture
def folder(tmp_path, fresh):
    """A project with a small star, on each engine."""
    from support.folder import Folder

    return Folder(tmp_path, fresh())


@pytest.fixture
def local(tmp_path):
    """The same on DuckDB alone, for what no engine has a part in."""
    from support.folder import Folder

    return Folder(tmp_path, str(tmp_path / "warehouse.duckdb"))

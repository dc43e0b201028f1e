"""Datasets' names by OpenLineage's conventions, so that other tools' lineage joins ours. None has a password."""

import os
from pathlib import Path
from typing import NamedTuple

from starvault.commands.project import Project
from starvault.engines import Engine
from starvault.engines.addresses import engine_of
from starvault.model import Table, settings
from starvault.model.file_names import globs_of

SCHEMES = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "abfs": "abfss"}
SCHEMES |= {"postgresql": "postgres", "mariadb": "mysql", "mssql": "sqlserver"}
PORTS = {"postgres": 5432, "mysql": 3306, "sqlserver": 1433, "oracle": 1521}
DEFAULT_SCHEMAS = {"postgres": "public", "sqlserver": "dbo"}


class DatasetName(NamedTuple):
    namespace: str
    name: str


def table_name(engine: Engine, table: Table) -> DatasetName:
    """Of a table in the warehouse."""
    address, table = engine.options.address, engine.schemas.stored(table)
    match engine_of(address):
        case "postgres":
            from starvault.engines.postgres.session import parameters

            given = parameters(address)
            variables = {"host": "PGHOST", "port": "PGPORT", "dbname": "PGDATABASE", "user": "PGUSER"}
            host, port, database, user = (given.get(part) or os.environ.get(name) for part, name in variables.items())
            return DatasetName(_server("postgres", host, port), f"{database or user}.{table.label}")
        case "spark":
            from starvault.engines.spark.dialect import SparkDialect, folder_of

            assert isinstance(engine, SparkDialect)
            return _file_name(f"{engine.url}/{folder_of(table)}")
    file = (engine.options.folder / address).resolve()
    return DatasetName(f"duckdb://{file.as_posix()}", f"{file.stem}.{table.label}")


def source_names(project: Project, name: str, source: settings.Source) -> list[DatasetName]:
    """A source's table, or each of its globs within the landing folder. A query or a class has the source's name."""
    if not source.connection:
        return [_file_name(f"{project.folders.in_landing()}/{glob}") for glob in globs_of(source)]
    from sqlalchemy import make_url

    url = make_url(project.connections.address(source.connection))
    scheme, table = SCHEMES.get(url.get_backend_name(), url.get_backend_name()), source.table or name
    if scheme == "sqlite":
        file = (project.folder / (url.database or "").removeprefix("file:")).resolve()
        return [DatasetName(f"sqlite://{file.as_posix()}", table)]
    database = url.database or url.query.get("service_name")
    if "." in table:
        parts = [table] if scheme == "mysql" else [database, table]  # MySQL's schemas are its databases
    else:
        parts = [database, (url.username or "").upper() if scheme == "oracle" else DEFAULT_SCHEMAS.get(scheme), table]
    server = _server(scheme, url.host or url.query.get("host"), url.port or url.query.get("port"))
    return [DatasetName(server, ".".join(str(part) for part in parts if part))]


def _server(scheme: str, host: object, port: object) -> str:
    """A socket's folder stands for this machine."""
    host = str(host) if host and not str(host).startswith("/") else "localhost"
    host, port = f"[{host}]" if ":" in host else host, port or PORTS.get(scheme)
    return f"{scheme}://{host}:{port}" if port else f"{scheme}://{host}"


def _file_name(address: str) -> DatasetName:
    """Of a path or a URL. A glob may hold ? and #, so it is split by hand."""
    scheme, is_url, rest = address.partition("://")
    if not is_url:
        return DatasetName("file", Path(address).as_posix())
    scheme, (server, _, path) = SCHEMES.get(scheme, scheme), rest.partition("/")
    if scheme in ("s3", "gs", "abfss"):
        return DatasetName(f"{scheme}://{server}", path)
    return DatasetName(f"file://{server.rpartition('@')[2]}" if server else "file", f"/{path}")

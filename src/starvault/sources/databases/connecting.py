"""From a URL to an open database."""

from pathlib import Path

import sqlalchemy as sa

from starvault.errors import ModelError
from starvault.sources.databases.database import Database
from starvault.sources.databases.mysql import MySQL
from starvault.sources.databases.oracle import Oracle
from starvault.sources.databases.postgres import Postgres
from starvault.sources.databases.sqlite import SQLite

KINDS: dict[str, type[Database]] = {
    "sqlite": SQLite,
    "postgresql": Postgres,
    "mysql": MySQL,
    "mariadb": MySQL,
    "oracle": Oracle,
}


def connect(name: str, address: str, folder: Path) -> Database:
    """Begin a read. A SQLite file's path starts at `folder`. No message quotes the address."""
    try:
        url = sa.make_url(address)
        if "@" in f"{url.host}{url.database if url.host else ''}":
            raise ValueError(name)
    except (sa.exc.ArgumentError, ValueError):
        raise ModelError(
            f"The connection `{name}` is not a SQLAlchemy URL, such as postgresql://user@host/database."
            " In a password, write @ as %40."
        ) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    elif url.drivername in ("mysql", "mariadb"):
        url = url.set(drivername=f"{url.drivername}+pymysql")
    try:
        return KINDS.get(url.get_backend_name(), Database)(name, url, folder)
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise ModelError(f"The connection `{name}` has no driver for {url.drivername}: {error}. Install it.") from None

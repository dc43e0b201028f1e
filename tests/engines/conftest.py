import secrets
from contextlib import ExitStack, closing
from urllib.parse import quote

import psycopg
import pytest

from starvault.engines import Options, connect


@pytest.fixture
def address(fresh):
    return fresh()


@pytest.fixture
def open_engine(address, tmp_path):
    """A function that opens the test's warehouse. What is still open is closed after the test."""
    with ExitStack() as stack:

        def opened(*, write=True, at=address, **options):
            return stack.enter_context(closing(connect(Options(at, tmp_path, **options), write=write)))

        yield opened


@pytest.fixture
def engine(open_engine):
    return open_engine()


@pytest.fixture
def bystander(address):
    """Someone else's session on PostgreSQL, which fails rather than wait for a lock."""
    with psycopg.connect(address, autocommit=True, options="-c lock_timeout=200") as db:
        yield db


@pytest.fixture
def role(bystander):
    name = f"Analyst {secrets.token_hex(4)}"
    bystander.execute(f'CREATE ROLE "{name}" LOGIN')
    return name


@pytest.fixture
def ordinary(address, bystander, role):
    """The address for a role that is no superuser."""
    bystander.execute(f"""ALTER ROLE "{role}" PASSWORD 'x'""")
    bystander.execute(f'GRANT CREATE ON DATABASE {bystander.info.dbname} TO "{role}"')
    return f"postgresql://{quote(role)}:x@{address.rpartition('@')[2]}"

"""What DuckDB does in its own way: a file that is locked, and replaced by a purge."""

import dataclasses
import fcntl
import os
import resource
import struct
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from engines.test_boundary import PEOPLE, held, put

from starvault.engines import Options, connect
from starvault.errors import Busy, EngineError

pytestmark = pytest.mark.only("duckdb")


@pytest.fixture
def file(engine, address):
    with engine.transaction():
        engine.create(PEOPLE)
        put(engine, PEOPLE, [(1, "Ann")])
    return Path(address)


def test_a_holder_without_a_pid_is_waited_for(address, tmp_path):
    """The system shows no PID for a lock of another container, and none for this kind of lock."""
    with closing(connect(Options(address, tmp_path), write=True)) as engine, engine.transaction():
        engine.create(PEOPLE)
    with Path(address).open("r+b") as holder:
        fcntl.fcntl(holder, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
        with pytest.raises(Busy, match=r"another container.*Waited 0.1 s.*lock_timeout"):
            connect(Options(address, tmp_path, lock_timeout=0.1), write=True)


def test_a_purge_keeps_the_owner_and_mode(engine, file):
    owner = (4321, 8765) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(file, *owner)
    file.chmod(0o640)
    engine.purge([PEOPLE])
    assert (file.stat().st_uid, file.stat().st_gid, file.stat().st_mode & 0o777) == (*owner, 0o640)
    assert list(file.parent.iterdir()) == [file]


def test_a_purge_names_a_hard_link(engine, file):
    file.with_name("backup").hardlink_to(file)
    assert "hard link" in " ".join(engine.purge([PEOPLE]))


@contextmanager
def files_limited_to(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("room", [5_000, 300_000, 3_000_000])
def test_a_purge_without_room_for_its_copy_leaves_the_warehouse_whole(engine, file, room):
    with engine.transaction():
        engine.insert(PEOPLE, "(SELECT n AS id, md5(n::text) AS name FROM range(2, 200000) r(n))")
    before = engine.rows(summary := f"SELECT count(*), sum(hash(name)) FROM {PEOPLE}")
    engine.rows("CHECKPOINT")
    with pytest.raises(EngineError, match=r"(?s)is whole.*old values.*MB.*again"), files_limited_to(room):
        engine.purge([PEOPLE])
    assert (engine.rows(summary), list(file.parent.iterdir())) == (before, [file])
    with engine.transaction():
        put(engine, PEOPLE, [(0, "Zed")])
    engine.purge([PEOPLE])
    assert held(engine)[:2] == [(0, "Zed"), (1, "Ann")]


@pytest.mark.parametrize("every", [100_000, 7])
def test_row_ids_find_committed_rows_and_those_of_the_open_transaction(engine, every):
    number, name = PEOPLE.columns
    people = f"(SELECT n AS {number}, 'old' AS {name} FROM range({{}}, {{}}) t(n))".format
    with engine.transaction():
        engine.create(PEOPLE)
        engine.insert(PEOPLE, people(0, 130_000))
    with engine.transaction():
        engine.insert(PEOPLE, people(130_000, 400_000))
        row_id = engine.row_id(PEOPLE)
        found = engine.work("found", f"SELECT {row_id}, 'new' AS {name} FROM {PEOPLE} WHERE {number} % {every} = 0")
        engine.update(dataclasses.replace(PEOPLE, key=(row_id,)), found.name, (name,))
    assert engine.rows(f"SELECT count(*) FROM {PEOPLE} WHERE ({name} = 'new') = ({number} % {every} = 0)") == [
        (400_000,)
    ]

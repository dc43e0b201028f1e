"""A throwaway PostgreSQL server on loopback.

python tests/support/postgres.py serve -- COMMAND…   run a command while a server is up
python tests/support/postgres.py fresh               within it: print the address of a new, empty database

`serve --durable` leaves fsync on, for benchmarks.
"""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

VARIABLE = "STARVAULT_TEST_POSTGRES"  # the address of a running server, for `fresh`


def binaries():
    folders = [Path(found).resolve().parent for found in [shutil.which("initdb")] if found]
    if shutil.which("pg_config"):
        folders.append(Path(subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True).stdout.strip()))
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    for folder in folders:
        if (folder / "initdb").exists():
            return folder
    raise RuntimeError("These tests need a PostgreSQL server: install one, and put its initdb on PATH.")


def create_database(server):
    name = f"warehouse_{secrets.token_hex(6)}"
    with psycopg.connect(server, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
    return f"{server.rpartition('/')[0]}/{name}"


class Server:
    def __init__(self, *, durable=False):
        self.durable = durable
        self.password = secrets.token_hex(12)

    def _run(self, program, *arguments):
        command = [binaries() / program, "-D", self.folder / "data", *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._owner)

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="starvault-postgres-"))
        (self.folder / "password").write_text(self.password)
        self._owner = {}
        if os.geteuid() == 0:  # the server refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        try:
            self._initialise()
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _initialise(self):
        """In a locale that does not sort by bytes, if there is one."""
        common = ["--no-sync", "--encoding=UTF8", "--username=starvault", "--auth=scram-sha-256", "--pwfile=password"]
        for locale in (
            ["--locale=en_US.UTF-8"],
            ["--locale=C", "--locale-provider=icu", "--icu-locale=en"],
            ["--locale=C"],
        ):
            done = self._run("initdb", *common, *locale)
            if done.returncode == 0:
                return
        raise RuntimeError(done.stderr)

    def _start(self):
        """With a zone and a date style of its own, so that tests show what depends on them."""
        settings = (
            "-c listen_addresses=127.0.0.1 -c unix_socket_directories= -c TimeZone=Asia/Tokyo -c DateStyle=German"
        )
        if not self.durable:
            settings += " -c fsync=off -c synchronous_commit=off -c full_page_writes=off"
        for _ in range(3):  # another process may take the port first
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self.port = probe.getsockname()[1]
            if self._run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-p {self.port} {settings}").returncode == 0:
                self.address = f"postgresql://starvault:{self.password}@127.0.0.1:{self.port}/postgres"
                return
        raise RuntimeError((self.folder / "log").read_text())

    def __exit__(self, *_):
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")
        shutil.rmtree(self.folder)

    def fresh(self):
        return create_database(self.address)


def main(arguments):
    match arguments:
        case ["fresh"] if VARIABLE in os.environ:
            print(create_database(os.environ[VARIABLE]))
            return 0
        case ["serve", "--", _, *_] | ["serve", "--durable", "--", _, *_]:
            with Server(durable=arguments[1] == "--durable") as server:
                command = arguments[arguments.index("--") + 1 :]
                return subprocess.run(command, env=os.environ | {VARIABLE: server.address}).returncode
    print(__doc__, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

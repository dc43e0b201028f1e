"""A throwaway MariaDB server on loopback."""

import getpass
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pymysql

from support.programs import free_ports, need


class Server:
    dialect = "mariadb"

    def __enter__(self):
        self.folder, self.password = Path(tempfile.mkdtemp(prefix="starvault-mariadb-")), secrets.token_hex(12)
        self._process = None
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _install(self, options):
        """Make the data folder, and give the command that serves it."""
        program, options = need("mariadbd"), [*options, "--innodb-log-file-size=8M"]
        subprocess.run(["mariadb-install-db", *options, "--skip-test-db"], check=True, capture_output=True)
        return [program, *options]

    def _start(self):
        """With a zone of its own, so that tests show what depends on it."""
        common = ["--no-defaults", f"--datadir={self.folder / 'data'}", f"--user={getpass.getuser()}"]
        common += ["--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=0"]
        command = self._install(common)
        (self.folder / "init.sql").write_text(
            f"CREATE USER starvault@'127.0.0.1' IDENTIFIED BY '{self.password}';\n"
            "GRANT ALL ON *.* TO starvault@'127.0.0.1';\n"
        )
        (self.port,) = free_ports(1)
        own = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder / 'socket'}"]
        own += [f"--init-file={self.folder / 'init.sql'}", f"--log-error={self.folder / 'log'}", "--skip-name-resolve"]
        own += ["--default-time-zone=+09:00", "--character-set-server=utf8mb4"]
        self._process = subprocess.Popen([*command, *own], stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return self._connect().close()
            except pymysql.OperationalError:
                time.sleep(0.1)
        raise RuntimeError((self.folder / "log").read_text())

    def _connect(self):
        return pymysql.connect(host="127.0.0.1", port=self.port, user="starvault", password=self.password)

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self.folder)

    def fresh(self):
        name = f"shop_{secrets.token_hex(6)}"
        with self._connect() as db, db.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name}")
        return f"{self.dialect}+pymysql://starvault:{self.password}@127.0.0.1:{self.port}/{name}"

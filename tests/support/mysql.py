"""A throwaway MySQL server on loopback.

STARVAULT_TEST_MYSQL names a folder that holds one installation for each major version, such as 8/bin/mysqld.
"""

import os
import subprocess
from pathlib import Path

from support import mariadb
from support.programs import need


class Server(mariadb.Server):
    dialect = "mysql"

    def __init__(self, version):
        self.program = need(
            str(Path(os.environ.get("STARVAULT_TEST_MYSQL", "$STARVAULT_TEST_MYSQL"), version, "bin/mysqld"))
        )

    def _install(self, options):
        options = [*options, "--innodb-redo-log-capacity=8M", "--innodb-doublewrite=off", "--skip-log-bin"]
        subprocess.run([self.program, *options, "--initialize-insecure"], check=True, capture_output=True)
        return [self.program, *options, "--mysqlx=off", "--performance-schema=off"]

"""A throwaway PgBouncer on loopback."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from support.programs import free_ports, need


@contextmanager
def pool(address, mode):
    """The address of a pool of one connection to a database."""
    program, server = need("pgbouncer"), urlsplit(address)
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory(prefix="starvault-pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"{server.username}" "{server.password}"\n')
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\ndefault_pool_size = 1\n"
        )
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        with subprocess.Popen(
            [program, "pgbouncer.ini"], cwd=folder, user=user, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                assert any("process up" in line for line in process.stderr)
                yield address.replace(f":{server.port}/", f":{port}/")
            finally:
                process.kill()

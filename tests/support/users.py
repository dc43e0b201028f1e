"""Runs a command with the permissions of an ordinary user."""

import os
import subprocess
import sys


def as_ordinary_user(folder, *words):
    """The command, run without root's right to read everything."""
    dropped = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    command = [*dropped, sys.executable, "-m", "starvault", *words]
    environment = os.environ | {"STARVAULT_WAREHOUSE": folder.address}
    return subprocess.run(command, cwd=folder.path, env=environment, capture_output=True, text=True, check=False)

"""Programs that some tests need, and ports for them to listen on."""

import os
import shutil
import socket
from contextlib import ExitStack

import pytest


def need(*names):
    """The first of these that is installed. Without one the test is skipped, except in .ci/run, where it fails."""
    path = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise (pytest.fail if os.environ.get("STARVAULT_TEST_EVERYTHING") else pytest.skip).Exception(f"needs {names[0]}")


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]

"""The command line: arguments in, tables and progress out."""

import gc
import io
import os
import sys

from starvault.cli import commands, reported
from starvault.cli.app import app

__all__ = ["commands", "main", "reported"]


def main() -> None:
    # A short run's objects are nearly all modules. Searching them for garbage, then and at exit, takes a tenth of it.
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's idle threads keep a core busy for a while
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="starvault")
    finally:
        gc.freeze()

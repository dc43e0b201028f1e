"""The command line: arguments in, tables and progress out."""

import gc
import io
import sys

from starvault.cli import commands
from starvault.cli.app import app

__all__ = ["commands", "main"]


def main() -> None:
    # A short run's objects are nearly all modules. Searching them for garbage, then and at exit, takes a tenth of it.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="starvault")
    finally:
        gc.freeze()

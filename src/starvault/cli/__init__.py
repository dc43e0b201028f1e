"""The command line: arguments in, tables and progress out."""

from starvault.cli import checking, loading, reading
from starvault.cli.app import app

__all__ = ["checking", "loading", "main", "reading"]


def main() -> None:
    app(prog_name="starvault")

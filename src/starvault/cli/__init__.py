"""The command line: arguments in, tables and progress out."""

from starvault.cli import checking, loading, reading, sharing
from starvault.cli.app import app

__all__ = ["checking", "loading", "main", "reading", "sharing"]


def main() -> None:
    app(prog_name="starvault")

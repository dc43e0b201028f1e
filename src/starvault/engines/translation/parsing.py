"""DuckDB SQL as a SQLGlot tree."""

from typing import ClassVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.parsers.duckdb import DuckDBParser

from starvault.engines.translation.values import Refused

_WITH_KEYWORDS = ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM")


class _Parser(DuckDBParser):
    """Keeps each call as it was written: SQLGlot would merge functions that differ in their details."""

    FUNCTIONS: ClassVar = {}
    EXTRACT_FUNCTIONS: ClassVar = {}
    FUNCTION_PARSERS: ClassVar = {name: DuckDBParser.FUNCTION_PARSERS[name] for name in _WITH_KEYWORDS}


def parse(text: str) -> exp.Expr:
    dialect = DuckDB()
    try:
        trees = [tree for tree in _Parser(dialect=dialect).parse(dialect.tokenize(text), text) if tree]
    except ParseError as error:
        raise Refused(
            f"the syntax at `{error.errors[0]['highlight'] if error.errors else text}` is not supported"
        ) from None
    except SqlglotError:
        raise Refused("its syntax is not supported") from None
    trees = [tree for tree in trees if not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1:
        raise Refused("it is not one statement")
    return trees[0]


def unsupported(node: exp.Expr) -> Refused:
    return Refused(f"`{node.sql('duckdb', comments=False).strip()}` is not supported")


def only(node: exp.Expr, *parts: str) -> None:
    """Refuse a node that has any other part, so that no clause is dropped unseen."""
    for name, part in node.args.items():
        if part and name not in parts:
            inner = part[0] if isinstance(part, list) else part
            raise unsupported(inner if isinstance(inner, exp.Expr) and not isinstance(inner, exp.Identifier) else node)

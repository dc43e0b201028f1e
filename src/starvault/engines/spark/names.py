"""Turns `mart."dim_x"` into the place where this warehouse keeps it.

Spark's catalog belongs to a context, which many warehouses share, so no table is entered in it.
"""

import re
from collections.abc import Callable

from starvault.engines.spark.dialect import quote

Resolver = Callable[[str], str | None]

TOKEN = re.compile(
    r"""(?P<blank>\s+|--[^\n]*|/\*.*?\*/)
      | [rR]'[^']*' | '(?:[^'\\]|\\.)*'
      | "(?:[^"]|"")*" | `(?:[^`]|``)*` | \w+ | .""",
    re.VERBOSE | re.DOTALL,
)
# The words that end a FROM clause, and those that may follow a table in it without being its alias.
CLAUSES = {"SELECT", "WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY", "ORDER", "SORT", "CLUSTER", "DISTRIBUTE", "LIMIT"}
CLAUSES |= {"OFFSET", "UNION", "EXCEPT", "INTERSECT", "MINUS"}
JOINS = {"JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "SEMI", "ANTI", "LATERAL", "ON", "USING"}
NO_ALIAS = CLAUSES | JOINS | {"", ",", ")", ";", "PIVOT", "UNPIVOT"}


def tokens(statement: str) -> list[re.Match[str]]:
    return [token for token in TOKEN.finditer(statement) if not token["blank"]]


def resolved(statement: str, resolve: Resolver) -> str:
    """The statement with Spark's quotes, and with each table that `resolve` knows by its label replaced."""
    found = tokens(statement)
    words = [token[0] for token in found]
    keywords = [word.upper() for word in words] + [""] * 4
    spelled = [quote(_name(word)) if word[0] == '"' and len(word) > 1 else word for word in words]
    in_from = [False]  # for each open bracket
    for at, keyword in enumerate(keywords[: len(words)]):
        before = keywords[at - 1]
        at_table = in_from[-1] and before in ("FROM", "JOIN", ",", "(")
        if keyword == "(":
            in_from.append(at_table)
        elif keyword == ")":
            in_from = in_from[:-1] or [False]
        elif before == ".":
            continue
        elif keywords[at + 1] == "." and keywords[at + 2]:
            name, after = _name(words[at + 2]), keywords[at + 3]
            if (at_table or after == ".") and (place := resolve(f"{_name(words[at])}.{name}")):
                alias = f" AS {quote(name)}" if after in NO_ALIAS else ""
                spelled[at : at + 3] = [quote(name) if after == "." else place + alias, "", ""]
        elif keyword == "FROM" and before != "DISTINCT":
            in_from[-1] = True
        elif keyword in CLAUSES:
            in_from[-1] = False
    ends = [0, *(token.end() for token in found)]
    return "".join(
        statement[end : token.start()] + word for end, token, word in zip(ends, found, spelled, strict=False)
    )


def _name(word: str) -> str:
    return word[1:-1].replace(word[0] * 2, word[0]) if word[0] in '"`' else word

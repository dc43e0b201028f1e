"""One way to write dates or numbers, and the SQL helpers with which spellings are stated."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from starvault import sql


class Spelling(NamedTuple):
    example: str
    read: Callable[[str], str]  # SQL for what a text means, or NULL if it is not written this way
    setting: str | None = None  # the `format` or `decimal` that chooses it, if it can be taken for another
    short_year: bool = False
    to_plain: Callable[[str], str] | None = None  # cheap SQL that rewrites its commonest form as the plain one


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {sql.string(pattern)})"


def is_among(text: str, texts: Collection[str]) -> str:
    """DuckDB turns an IN of six values or more into a join, after which a file's rows are no longer in order."""
    listed = sql.listed(map(sql.string, texts))
    return f"{text} IN ({listed})" if len(texts) < 6 else f"list_position([{listed}], {text}) IS NOT NULL"


def let(name: str, value: str, body: str) -> str:
    """An expression in which `name` stands for a value that is computed once."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"

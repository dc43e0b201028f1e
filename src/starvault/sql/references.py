"""Finds where SQL names a table with its schema, in any engine's dialect and without parsing all of it.

`mart.x` is a table only where a table may stand, as after FROM. Elsewhere `mart` is an alias, and `x` its column.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

_SHORT_FORMS = {"TABLE", "DESCRIBE", "DESC", "SHOW", "SUMMARIZE"}  # each may stand for a query of a whole table
_BEFORE_A_TABLE = {"JOIN", "INTO", "UPDATE", "USING", "VIEW", "EXISTS", "ONLY", "ANALYZE", "PIVOT", "UNPIVOT"}
_BEFORE_A_TABLE |= _SHORT_FORMS
_ENDS_FROM = {"SELECT", "WHERE", "BY", "HAVING", "WINDOW", "QUALIFY", "LIMIT", "SET", "VALUES", "RETURNING", ";"}
_FUNCTIONS_WITH_FROM = {"EXTRACT", "SUBSTRING", "SUBSTR", "TRIM", "OVERLAY"}
_NO_ALIAS = re.compile(
    "WHERE|GROUP|HAVING|WINDOW|QUALIFY|ORDER|LIMIT|OFFSET|FETCH|FOR|SELECT|UNION|EXCEPT|INTERSECT|MINUS|ON|USING"
    "|JOIN|INNER|LEFT|RIGHT|FULL|CROSS|NATURAL|SEMI|ANTI|ASOF|POSITIONAL|LATERAL|TABLESAMPLE|PIVOT|UNPIVOT"
    "|SORT|CLUSTER|DISTRIBUTE"
)


class Reference(NamedTuple):
    """A table's name as it stands in a statement. `schema` and `name` have no quotes, and keep their letter case."""

    schema: str
    name: str
    span: tuple[int, int]  # of the whole name, with its catalog if it has one
    schema_span: tuple[int, int]
    is_qualifier: bool  # it stands before a column, as in mart.dim_customer.city
    has_alias: bool


def references(statement: str, *, backslash_escapes: bool = False) -> list[Reference]:
    """In the order in which they stand."""
    terms = _terms(statement, backslash_escapes)
    places = set(_places_of_tables(terms))
    tables = {terms[place].parts[-1].name.casefold() for place in places}
    found = []
    for place, term in enumerate(terms):
        parts, is_table = term.parts, place in places
        if len(parts) < 2:
            continue
        # A qualifier may have a catalog before it, and the fields of a struct after its column.
        qualifiers = (at for at in (2, 1) if at < len(parts) - 1 and parts[at].name.casefold() in tables)
        if at := len(parts) - 1 if is_table else next(qualifiers, 0):
            schema, table = parts[at - 1], parts[at]
            has_alias = is_table and _has_alias(terms, place)
            span = parts[0].span[0], table.span[1]
            found.append(Reference(schema.name, table.name, span, schema.span, not is_table, has_alias))
    return found


def replaced(statement: str, instead: Callable[[Reference], str | None], *, backslash_escapes: bool = False) -> str:
    """The statement with the text that `instead` gives for each reference. Where it gives None, nothing changes."""
    pieces, position = [], 0
    for reference in references(statement, backslash_escapes=backslash_escapes):
        if (text := instead(reference)) is not None:
            pieces += [statement[position : reference.span[0]], text]
            position = reference.span[1]
    return "".join([*pieces, statement[position:]])


def with_selects(statement: str, *, backslash_escapes: bool = False) -> str:
    """Spell out short forms such as TABLE mart.t and SUMMARIZE mart.t, so that a subquery can stand for the table."""
    terms = _terms(statement, backslash_escapes)
    for place in reversed(list(_places_of_tables(terms))):
        if (before := terms[place - 1]).word in _SHORT_FORMS and terms[place].parts[1:]:
            start, end = before.parts[0].span
            statement = f"{statement[: start if before.word == 'TABLE' else end]} SELECT * FROM {statement[end:]}"
    return statement


class _Part(NamedTuple):
    name: str
    span: tuple[int, int]


class _Term(NamedTuple):
    """A sign, a string, or names joined by points."""

    word: str  # a sign, or a lone name without quotes in capitals
    parts: list[_Part]


@cache
def _token(backslash_escapes: bool) -> re.Pattern[str]:
    plain, escaped = "'[^']*'", r"'(?:[^'\\]|\\.|'')*'"
    string = f"[rR]{plain}|{escaped}" if backslash_escapes else f"[eE]{escaped}|{plain}"
    return re.compile(
        rf"""\s*(?: (?P<comment>--[^\n\r]*|/\*)
                  | (?P<value>{string}|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$|\d[\w.]*)
                  | (?P<quoted>"(?:[^"]|"")*"|`(?:[^`]|``)*`) | (?P<plain>\w[\w$]*) | (?P<sign>\S))""",
        re.VERBOSE | re.DOTALL,
    )


def _terms(statement: str, backslash_escapes: bool) -> list[_Term]:
    terms, position, token = [_Term("", [])], 0, _token(backslash_escapes)
    while match := token.match(statement, position):
        kind = str(match.lastgroup)
        text, position = match[kind], match.end()
        if kind == "comment":
            position = _end_of_comment(statement, position) if text == "/*" else position
        elif kind in ("quoted", "plain") or (text == "*" and terms[-1].word == "."):
            name = text[1:-1].replace(text[0] * 2, text[0]) if kind == "quoted" else text
            part = _Part(name, match.span(kind))
            if terms[-1].word == ".":
                terms[-2:] = [_Term("", [*terms[-2].parts, part])]
            else:
                terms.append(_Term(text.upper() if kind == "plain" else "", [part]))
        else:
            terms.append(_Term(text if kind == "sign" else "", []))
    return [*terms, _Term("", [])]


def _end_of_comment(statement: str, start: int) -> int:
    """Comments may be nested."""
    depth = 1
    for mark in re.compile(r"/\*|\*/").finditer(statement, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(statement)


@dataclass
class _Bracket:
    is_in_from: bool  # where a comma comes before a further table
    function: str = ""


def _places_of_tables(terms: list[_Term]) -> Iterator[int]:
    brackets, expects_table = [_Bracket(False)], False
    for place in range(1, len(terms) - 1):
        word, before, bracket = terms[place].word, terms[place - 1].word, brackets[-1]
        if word in ("(", "[", "{"):
            brackets.append(_Bracket(expects_table, before))
        elif word in (")", "]", "}"):
            brackets, expects_table = brackets[:-1] or brackets, False
        elif word == "FROM":
            expects_table = before != "DISTINCT" and bracket.function not in _FUNCTIONS_WITH_FROM
            bracket.is_in_from |= expects_table
        elif word in _ENDS_FROM:
            bracket.is_in_from = expects_table = False
        elif word in _BEFORE_A_TABLE or word == ",":
            expects_table = word != "," or bracket.is_in_from
        elif ":" not in (word, terms[place + 1].word):  # DuckDB takes an alias before its table, as in c: mart.t
            if expects_table and terms[place].parts:
                yield place
            expects_table = False


def _has_alias(terms: list[_Term], place: int) -> bool:
    following = terms[place + 1]
    return terms[place - 1].word == ":" or bool(following.parts and not _NO_ALIAS.fullmatch(following.word))

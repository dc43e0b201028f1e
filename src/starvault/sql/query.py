"""Queries with named steps, and how they become SQL that an engine runs or a person reads."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import Self

# Lone surrogates, which no text can hold, and which no engine takes: a step cannot be forged, nor sent unrendered.
_OPEN, _BODY, _ONCE, _CLOSE = "\ud800", "\ud801", "\ud802", "\ud803"
_MARKS = re.compile(f"([{_OPEN}{_CLOSE}])")
WIDTH = 100


class Query(str):
    """A named SELECT. Write it into other SQL as you would a table's name, and `render` makes it a WITH step.

    It carries its SQL with it, so it may be used in any statement. It cannot refer to a row of the query around it.
    """

    columns: tuple[str, ...]

    def __new__(cls, name: str, select: str, columns: Sequence[str] = (), *, computed_once: bool = False) -> Self:
        """A timeline lists its `columns` without `_valid_from` and `_valid_to`."""
        query = super().__new__(cls, f"{_OPEN}{plain_name(name)}{_ONCE if computed_once else _BODY}{select}{_CLOSE}")
        query.columns = tuple(columns)
        return query


def plain_name(text: str) -> str:
    """A name that needs no quotes on any engine."""
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:50]
    return name if name[:1].isalpha() else f"step_{name}"


def render(statement: str, *, with_hints: bool = False) -> str:
    """A statement with the steps that it reads in a WITH clause, each after those that it reads itself."""
    if _OPEN not in statement:
        return statement
    names: dict[str, str] = {}  # by text, so that a step that is read twice stands once
    clauses: dict[str, str] = {}
    open_steps: list[list[str]] = [[]]
    for piece in _MARKS.split(statement):
        if piece == _OPEN:
            open_steps.append([])
        elif piece != _CLOSE:
            open_steps[-1].append(piece)
        else:
            text = "".join(open_steps.pop())
            if text not in names:
                name, mark, select = text.partition(_ONCE if _ONCE in text else _BODY)
                numbered = (f"{name}_{number}" for number in count(2))
                names[text] = name = next(free for free in chain([name], numbered) if free not in clauses)
                hint = ("MATERIALIZED " if mark == _ONCE else "NOT MATERIALIZED ") * with_hints
                clauses[name] = f"{name} AS {hint}({select})"
            open_steps[-1].append(names[text])
    steps, rest = ",\n".join(clauses.values()), "".join(open_steps[0])
    own = re.match(r"\s*WITH\b", rest)
    return f"WITH {steps},{rest[own.end() :]}" if own else f"WITH {steps}\n{rest}"


def inlined(statement: str) -> str:
    """`render` for DuckDB and PostgreSQL, which would otherwise guess which steps to store."""
    return render(statement, with_hints=True)


def formatted(statement: str, *, backslash_escapes: bool = False) -> str:
    """A rendered statement, with a line for each clause and indented subqueries. Only white space changes."""
    string = _ESCAPED if backslash_escapes else "'(?:[^']|'')*'"
    literal = rf"(?:[eE]{_ESCAPED}|{string})(?:(?:\s|--[^\n]*)*{string})*|\$\$.*?\$\$|\$(?P<tag>\w+)\$.*?\$(?P=tag)\$"
    tokens = (match[0] for match in re.finditer(rf"\s*(?:{literal}|{_TOKEN})", statement.strip(), re.DOTALL))
    return "\n".join(_lines(_nested(tokens), ""))


_ESCAPED = r"'(?:[^'\\]|\\.|'')*'"
_KEYWORDS = r"(?:(?:LEFT|FULL|CROSS) JOIN|UNION ALL|(?:GROUP|ORDER) BY|DISTINCT FROM|(?:PRECEDING|ROW) AND)\b"
_TOKEN = rf"""/\*.*?\*/|--[^\n]*\n|"(?:[^"]|"")*"|`[^`]*`|{_KEYWORDS}|\w+|[^\s\w]"""
_CLAUSES = {"WITH", "SELECT", "FROM", "WHERE", "GROUP BY", "HAVING", "ORDER BY", "LIMIT", "UNION", "UNION ALL"}
_CLAUSES |= {"JOIN", "LEFT JOIN", "FULL JOIN", "CROSS JOIN", "EXCEPT", "VALUES"}
Tokens = list["str | Tokens"]  # a list within is what stands in brackets


def _nested(tokens: Iterator[str]) -> Tokens:
    nested: Tokens = []
    for token in tokens:
        if token.strip() == ")":
            break
        nested += [" " * token[0].isspace() + token.lstrip(), *([_nested(tokens)] if token.strip() == "(" else [])]
    return nested


def _flat(tokens: Tokens) -> str:
    return "".join(token if isinstance(token, str) else f"{_flat(token).lstrip()})" for token in tokens)


def _word(token: "str | Tokens") -> str:
    return token.strip() if isinstance(token, str) else ""


def _split(tokens: Tokens, before: Sequence[str] | set[str] = (), after: str | None = None) -> list[Tokens]:
    parts: list[Tokens] = [[]]
    for token in tokens:
        if _word(token) in before and parts[-1]:
            parts.append([])
        parts[-1].append(token)
        if _word(token) == after:
            parts.append([])
    return [part for part in parts if part]


def _lines(query: Tokens, indent: str) -> Iterator[str]:
    for clause in _split(query, before=_CLAUSES):
        if _fits(clause, indent):
            yield indent + _flat(clause).strip()
        elif _word(clause[0]) == "WITH":
            for number, step in enumerate(_split(clause, after=",")):
                yield from [""] * (number > 0)
                yield from _item(step, indent)
            yield ""
        elif _word(clause[0]) in ("SELECT", "GROUP BY", "ORDER BY", "VALUES"):
            yield indent + _word(clause[0])
            for item in _split(clause[1:], after=","):
                yield from _item(item, indent + "    ")
        else:
            yield from _item(clause, indent)


def _is_query(tokens: "str | Tokens") -> bool:
    return isinstance(tokens, list) and bool(tokens) and _word(tokens[0]) in ("SELECT", "WITH", "VALUES")


def _fits(tokens: Tokens, indent: str) -> bool:
    return (not tokens or _word(tokens[0]) != "WITH") and len(indent + _flat(tokens).strip()) <= WIDTH


def _item(tokens: Tokens, indent: str) -> Iterator[str]:
    """An expression or a table. If it is long, it is broken between its conditions, and within its brackets."""
    is_step = any(_word(token) == "AS" for token in tokens[1:3]) and any(map(_is_query, tokens))
    if _fits(tokens, indent) and not is_step:
        yield indent + _flat(tokens).strip()
        return
    for number, part in enumerate(_split(tokens, before=("AND", "OR", "WHEN", "ELSE", "ON"))):
        margin = indent + "  " * (number > 0)
        line, is_long = margin, is_step or not _fits(part, margin)
        for token in part:
            if isinstance(token, list) and is_long and (_is_query(token) or len(line + _flat(token)) > WIDTH):
                yield line
                if _is_query(token):
                    yield from _lines(token, margin + "    ")
                else:
                    for argument in [token] if _fits(token, margin + "    ") else _split(token, after=","):
                        yield from _item(argument, margin + "    ")
                line = margin + ")"
            else:
                line += _flat([token]) if line.strip() else _flat([token]).lstrip()
        yield line

"""Corrects two choices of the planner, for one statement at a time."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from starvault.engines.postgres.session import PostgresSession

Node = dict[str, Any]

SMALL = 1000  # rows of a work table
MOST_PAIRS = 10_000_000  # that a loop may have to compare: about a second's work


@contextmanager
def corrected_plan(session: PostgresSession, statement: str, sizes: Mapping[str, int]) -> Iterator[None]:
    """Around a statement: turn off the methods that its plan misuses. `sizes` has the rows of work tables."""
    is_large = any(sizes.get(word, 0) > SMALL for word in set(re.findall(r"\b_\w+", statement)))
    methods = []
    if is_large and session.in_transaction and re.search(r"\b(JOIN|EXISTS|UPDATE)\b", statement):
        ((explained,),) = session.rows(f"EXPLAIN (FORMAT JSON) {statement}")
        loops = [node for node in _nodes(explained[0]["Plan"]) if node["Node Type"] == "Nested Loop"]
        if any(_is_quadratic(loop, sizes) for loop in loops):
            methods.append("nestloop")
        elif any(map(_looks_up_in_random_order, loops)):
            methods.append("hashagg")
    for method in methods:
        session.run(f"SET LOCAL enable_{method} = off")
    yield
    for method in methods:
        session.run(f"SET LOCAL enable_{method} = on")


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.get("Plans", []):
        yield from _nodes(child)


def _side(loop: Node, side: str) -> Node:
    children: list[Node] = loop["Plans"]
    return next(child for child in children if child["Parent Relationship"] == side)


def _is_quadratic(loop: Node, sizes: Mapping[str, int]) -> bool:
    """A loop over two large inputs, with no index.

    The planner picks it when it expects one row of an input, as it does after a join on several columns. Nested loops
    cannot simply be turned off, as they are also how a few keys find their rows in a large table.
    """

    def most_rows(side: str) -> float:
        """What the work tables beneath it hold, unless the planner expects more."""
        parts = _nodes(_side(loop, side))
        return float(max(max(sizes.get(part.get("Relation Name", ""), 0), part["Plan Rows"]) for part in parts))

    return " = " in loop.get("Join Filter", "") and most_rows("Outer") * most_rows("Inner") > MOST_PAIRS


def _looks_up_in_random_order(loop: Node) -> bool:
    """Keys that are made distinct by sorting, and not by hashing, read each page of an index only once."""
    keys = _side(loop, "Outer")
    return bool(keys.get("Strategy") == "Hashed" and keys["Plan Rows"] > SMALL)

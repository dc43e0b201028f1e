"""Guards against the one plan that does not end: a nested loop over two large inputs, with no index.

The planner picks it when it expects one row of an input, as it does after a join on several columns.
Nested loops cannot simply be turned off, as they are also how a few keys find their rows in a large table.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from starvault.engines.postgres.session import Session

Node = dict[str, Any]

SMALL = 1000  # rows of a work table
PAIRS = 10_000_000  # that a loop may have to compare: about a second's work


@contextmanager
def guarded(session: Session, statement: str, sizes: Mapping[str, int]) -> Iterator[None]:
    """Around a statement of a transaction. `sizes` has the rows of each work table."""
    is_large = any(sizes.get(word, 0) > SMALL for word in set(re.findall(r"\b_\w+", statement)))
    if is_large and session.in_transaction and re.search(r"\b(JOIN|EXISTS|UPDATE)\b", statement):
        ((explained,),) = session.rows(f"EXPLAIN (FORMAT JSON) {statement}")
        if any(_is_quadratic(node, sizes) for node in _nodes(explained[0]["Plan"])):
            session.run("SET LOCAL enable_nestloop = off")
            yield
            session.run("SET LOCAL enable_nestloop = on")
            return
    yield


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.get("Plans", []):
        yield from _nodes(child)


def _is_quadratic(node: Node, sizes: Mapping[str, int]) -> bool:
    if node["Node Type"] != "Nested Loop":
        return False

    def most_rows(side: str) -> float:
        """What the work tables beneath it hold, unless the planner expects more."""
        child = next(child for child in node["Plans"] if child["Parent Relationship"] == side)
        return float(max(max(sizes.get(part.get("Relation Name", ""), 0), part["Plan Rows"]) for part in _nodes(child)))

    return " = " in node.get("Join Filter", "") and most_rows("Outer") * most_rows("Inner") > PAIRS

"""Tells rows that a stray quote has swallowed from a cell that holds line breaks.

A quote that is left open takes in the rows below it, up to a cell that ends in one, such as 5". That is valid CSV.
But the first and the last of those lines each have a row's number of cells, and those are written alike.
"""

from collections.abc import Callable, Collection
from itertools import pairwise
from pathlib import Path

from starvault.sources.files.file import all_but, line_blocks
from starvault.sources.files.headers import pattern_of

_MANY_LINES = 5  # so many lines of a row's width are rows, whatever their cells hold


def may_swallow_rows(path: Path, separator: str, width: int) -> bool:
    """A quick test: whether two lines in turn that have an odd number of quotes both have enough separators."""
    others = all_but(f'{separator}"\r\n')
    lines = (line for block in line_blocks(path, "") for line in block.translate(None, others).splitlines())
    are_wide = (len(line) - quotes >= width - 1 for line in lines if (quotes := line.count(b'"')) % 2)
    return any(map(all, pairwise(are_wide)))


def are_rows(
    lines: list[str], split: Callable[[str], list[str] | None], separator: str, width: int, compared: Collection[int]
) -> bool:
    """Whether the lines of one row are really several. `compared` are the positions of the key, numbers and dates."""
    *closed, opened = split(lines[0].rstrip("\r\n") + '"') or [""]
    first, last = [*closed, *opened.split(separator)], split(lines[-1]) or []
    if not len(first) == len(last) == width > 1:
        return False
    if len(lines) >= _MANY_LINES and all(len(split(line) or ()) == width for line in lines[1:] if line.strip()):
        return True
    patterns = ([pattern_of(cells[at].strip('" ')) for cells in (first, last)] for at in compared)
    filled = [pair for pair in patterns if all(pair)]
    has_like_numbers = any(one == other and "9" in one for one, other in filled)
    return has_like_numbers and all(("9" in one) == ("9" in other) for one, other in filled)

"""Tells whether text outside an erased key's own rows repeats that person."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

# Such values say little about a person, and turn up anywhere: short ones, amounts, days and times.
_COMMONPLACE = re.compile(r"(?s).{0,2}|[-+]?\d{0,6}([.,]\d+(e0)?)?|\d{1,4}[-./]\d\d?[-./]\d{1,4}([ t].*)?|true|false")


def _folded(texts: Iterable[str]) -> set[str]:
    return {text.strip().casefold() for text in texts} - {""}


def _words(texts: Collection[str]) -> re.Pattern[str]:
    """Any of the texts, but not as part of a longer word, number or date."""
    choices = "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<!\w)(?<!\d[-./:])(?:{choices})(?!\w|[-./:]\d)")


class Person:
    """`others` gives the cells of the rows that stay. A value that they hold too, such as a city, is no one's own."""

    def __init__(
        self, keys: Sequence[tuple[Any, ...]], values: Iterable[str], others: Callable[[], Iterable[str]]
    ) -> None:
        parts = [[str(part).casefold() for part in key] for key in keys]
        self._keys = [[_words({part}) for part in key] for key in parts]
        self._values = _folded(values) - {part for key in parts for part in key}
        self._telling = _words({value for value in self._values if not _COMMONPLACE.fullmatch(value)})
        self._others = others

    @cached_property
    def _shared(self) -> set[str]:
        return self._values.intersection(cell.strip().casefold() for cell in self._others())

    def has_key(self, cells: Sequence[str]) -> bool:
        text = "\n".join(cells).casefold()
        return any(all(part.search(text) for part in key) for key in self._keys)

    def is_repeated(self, cells: Sequence[str]) -> bool:
        """Whether a row holds a value of the person's own, or a shared one beside the key."""
        values = set(self._telling.findall("\n".join(cells).casefold()))
        return bool(values) and (self.has_key(cells) or bool(values - self._shared))

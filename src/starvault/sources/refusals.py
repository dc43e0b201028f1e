"""Refusals that a load treats in a way of its own."""

import datetime as dt
from collections.abc import Iterable

from starvault.errors import RefusedFile

FUTURE = dt.timedelta(days=2)  # how far ahead of the clock a delivery or a change may be dated


class RefusedFiles(RefusedFile):
    """Several that one pass found, so that `--keep-going` need not start again for each. It reads as the first."""

    def __init__(self, refusals: list[RefusedFile]) -> None:
        super().__init__(refusals[0].file_name, refusals[0].reason, refusals[0].line)
        self.refusals = refusals


class IncompleteDump(RefusedFile):
    """More of the dump may come, so its files stay in the landing folder."""


class SecondVersion(RefusedFile):
    """A file that repeats most keys of a loaded file of its dump. With `--replace` it takes that dump's place."""


def refuse_all(refusals: Iterable[RefusedFile]) -> None:
    if listed := list(refusals):
        raise listed[0] if len(listed) == 1 else RefusedFiles(listed)


def each_of(refusal: RefusedFile) -> list[RefusedFile]:
    return refusal.refusals if isinstance(refusal, RefusedFiles) else [refusal]

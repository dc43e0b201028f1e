"""The allow-list of scalar functions and operators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from starvault.engines.translation.dialect import Dialect
from starvault.engines.translation.values import Value

Translation = TypeVar("Translation", bound=Callable[..., str])


@dataclass(frozen=True)
class Function:
    translate: Callable[..., str]  # takes the dialect and the arguments
    takes: tuple[str, ...]  # the DuckDB type that each argument is converted to; the last one repeats


AS_GIVEN = "as given"
AS_RESULT = "as the result"
FUNCTIONS: dict[str, Function] = {}


def function(names: str, *takes: str) -> Callable[[Translation], Translation]:
    def allow(translate: Translation) -> Translation:
        FUNCTIONS.update(dict.fromkeys(names.split(), Function(translate, takes)))
        return translate

    return allow


def spelled(names: str, postgres: str, spark: str, *takes: str) -> None:
    """Allow a function that needs only another spelling."""

    @function(names, *takes)
    def translate(d: Dialect, *arguments: Value) -> str:
        return d.either(postgres, spark).format(*arguments)

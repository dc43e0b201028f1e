"""Errors that are shown to users. Each message names the place and the remedy."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

_SECRETS = re.compile(
    r"""(://[^:/@\s]*:)\S*(?=@)
      | ((?:password|passwd|pwd|token|secret)=)(?:'(?:[^'\\]|\\.)*'|\{[^}]*\}|[^\s&;]+)""",
    re.IGNORECASE | re.VERBOSE,
)
SECRET_NAME = re.compile("key|secret|token|pass|credential|connection_string|authorization", re.IGNORECASE)
SECRET_VARIABLES = ("AWS_", "AZURE_", "FSSPEC_")
MOST_CHOICES = 30


def masked(text: str) -> str:
    """The text without the passwords of any addresses in it."""
    return _SECRETS.sub(lambda match: f"{match[1] or match[2]}***", text)


def without_secrets(message: str, options: Mapping[str, object]) -> str:
    """A store may quote the key that it refuses, which is among its options or in the environment."""
    environment = {name: value for name, value in os.environ.items() if name.startswith(SECRET_VARIABLES)}
    for secret in sorted({*_secrets(options), *_secrets(environment)}, key=len, reverse=True):
        message = message.replace(secret, "***")
    return message


def _secrets(options: object, name: str = "") -> Iterator[str]:
    if isinstance(options, Mapping):
        for inner, value in options.items():
            yield from _secrets(value, f"{name}.{inner}")
    elif isinstance(options, str) and options and SECRET_NAME.search(name):
        yield options


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the known name closest to a misspelled one, or else lists the known names."""
    import difflib

    names = {choice.casefold(): choice for choice in known}
    if nearest := difflib.get_close_matches(name.casefold(), names, n=1, cutoff=0.7):
        return f"The nearest is `{names[nearest[0]]}`."
    if len(names) > MOST_CHOICES:
        return "Check its spelling: none has a name like it."
    return f"The choice is {', '.join(f'`{choice}`' for choice in names.values())}." if names else ""


def shown_values(names: Iterable[str], values: Iterable[object]) -> str:
    """A key as messages name it: `id = 7, region = north`."""
    pairs = zip(names, values, strict=True)
    return ", ".join(f"{name} = {'NULL' if value is None else value}" for name, value in pairs)


class StarvaultError(Exception):
    """A command was refused or failed, and the warehouse is as it was."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(masked(message))


class ModelError(StarvaultError):
    """The model or the usage is wrong."""

    exit_status = 2


class RefusedFile(StarvaultError):
    """A delivery breaks a rule. `file_name` is its path within the landing folder."""

    def __init__(self, file_name: str, reason: str, line: int | None = None) -> None:
        super().__init__(f"{file_name}{'' if line is None else f', line {line}'}: {reason}")
        self.file_name, self.reason, self.line = file_name, reason, line

    def __reduce__(self) -> tuple[type["RefusedFile"], tuple[str, str, int | None]]:
        return RefusedFile, (self.file_name, self.reason, self.line)


class ClosedPeriod(StarvaultError):
    """A run would change a fact's rows before its `closed_before`. `files` are the new ones that can be the cause."""

    def __init__(self, changes: str, files: list[str]) -> None:
        super().__init__(
            f"{changes}\nNothing was published. To restate these months, run the command again with --reopen."
        )
        self.changes, self.files = changes, files

    def __reduce__(self) -> tuple[type["ClosedPeriod"], tuple[str, list[str]]]:
        return ClosedPeriod, (self.changes, self.files)


class CheckFailed(StarvaultError):
    """A check exceeded its error tolerance."""


class EngineError(StarvaultError):
    """The engine refused a statement, or could not be reached."""


class SourceError(StarvaultError):
    """A source database refused a statement, or could not be reached."""


class Busy(EngineError):
    """Another process held the warehouse for longer than `lock_timeout`."""


class NoWarehouse(EngineError):
    """There is nothing to read yet."""

    def __init__(self, message: str = "The warehouse holds no tables yet. Run `starvault load` first.") -> None:
        super().__init__(message)


class StarvaultWarning(UserWarning):
    """What the reader of a query's rows must know of them. Commands that give a report put their warnings there."""

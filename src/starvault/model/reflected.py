"""What a database says of a table, a query or an ORM class. The warehouse remembers it, for when that is down."""

import re
from collections.abc import Collection

from msgspec import Struct

_SECRET = re.compile(
    r"pass(word|wd|phrase|code)|secret|credential|apikey|privatekey"
    r"|(^|_)(pw|pwd|pass|token|salt|otp|totp|jwt|cvv|cvc)(s|\d+)?($|_)|(access|refresh|auth|reset|api)token"
    r"|(^|_)(api|private|priv|access|auth|signing|encryption|crypto|ssh|session|license|recovery|master)_keys?($|_)"
    r"|(^|_)(key_material|security_(answer|stamp)|(recovery|backup)_codes?|pin_(code|hash))($|_)"
)


class Column(Struct, frozen=True, omit_defaults=True):
    type: str
    is_binary: bool = False  # read as hexadecimal text
    is_secret: bool = False  # by the name that an ORM attribute hides
    is_instant: bool = False  # a time that the database itself converts to UTC
    is_guess: bool = False  # typed by its values, not by a declaration
    needs_cast: bool = False  # a number that the database would spell as money or as bits
    is_single: bool = False  # a 32-bit float, which the database spells as a 64-bit one
    stored_name: str = ""  # if the database stores its name in another letter case


class Reference(Struct, frozen=True, omit_defaults=True):
    """A foreign key, or an ORM relationship."""

    by: tuple[str, ...]
    table: str
    to: tuple[str, ...]
    one: bool = True


class Reflected(Struct, frozen=True, omit_defaults=True):
    columns: dict[str, Column]
    key: tuple[str, ...] = ()
    table: str = ""
    foreign_keys: tuple[Reference, ...] = ()
    relationships: dict[str, Reference] = {}
    is_table: bool = False  # and not a view or a query, so its constraints are known
    unique: tuple[tuple[str, ...], ...] = ()  # besides the primary key
    log_keys: tuple[tuple[str, ...], ...] = ()  # keys that an extraction has seen with several rows

    def is_unique(self, columns: Collection[str]) -> bool:
        return any(key and set(key) <= set(columns) for key in (self.key, *self.unique))

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that are read only if a model names them, each with the reason."""
        return {
            name: "it is binary" if column.is_binary else "it looks secret"
            for name, column in self.columns.items()
            if column.is_binary or column.is_secret or looks_secret(name)
        }

    @property
    def types(self) -> dict[str, str]:
        """The types of the other columns."""
        left_out = self.left_out
        return {name: column.type for name, column in self.columns.items() if name not in left_out}


def looks_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W+", "_", name).lower()
    return bool(_SECRET.search(words))

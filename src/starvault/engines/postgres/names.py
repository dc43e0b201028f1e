"""PostgreSQL cuts names at 63 bytes, so two long ones could become one. They are shortened with a hash instead."""

import hashlib
import re

LIMIT = 63
_TOKENS = re.compile(
    r"""  \bE'(?:[^'\\]|\\.)*' | '[^']*' | --[^\n]* | /\*.*?\*/ | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$
        | "(?P<quoted>(?:[^"]|"")*)" | \b(?P<plain>[a-z_]\w{63,})""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def cut(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")


def stored(name: str) -> str:
    """The name under which the server knows a table or column."""
    return name if len(name.encode()) <= LIMIT else f"{cut(name, LIMIT - 9)}_{digest(name)}"


def shortened(statement: str, originals: dict[str, str]) -> str:
    """The statement with stored names. `originals` learns the name behind each one that changed."""

    def shorten(token: re.Match[str]) -> str:
        name = (token["quoted"] or "").replace('""', '"') or (token["plain"] or "").lower()
        short = stored(name)
        if short == name:
            return token[0]
        originals[short] = name
        return '"' + short.replace('"', '""') + '"'

    return _TOKENS.sub(shorten, statement)

"""Tells paths from other addresses, so that a URL or a connection string never becomes the name of a local file."""

import os
import re
from pathlib import Path

from starvault.errors import ModelError

_DRIVE = re.compile(r"^([\\/]{2}\?[\\/])?[A-Za-z]:(?=[\\/])")
_S3A = re.compile(r"s3a://[\w.-]+(/(?!\.\.?(/|$))[\w.=+-]+( +[\w.=+-]+)*)*/?")
_KEYWORDS = "host|hostaddr|port|dbname|database|user|password|passfile|service|sslmode|server|driver|dsn|data source"
# What a text is when it matches. No message quotes the text, which may hold a password.
_NOT_PATHS = {
    r"^\s*$": "is empty",
    r"://|^[^/\\]*:|^[^/\\]*@[^/\\]*/|\?\w+=": "is an address that starvault does not understand",
    rf"(?i)^\s*({_KEYWORDS})\s*=|^[\w ]+=.*[\s;]\w+\s*=": "is a connection string, which starvault does not read",
    r"^~": "starts with ~, which only a shell reads (in the model, write ${HOME})",
    r"\$[{(]|\{\{|(^|[/\\])(\$[A-Za-z_]|%\w+%)": "holds a variable that was not read (in the model, write ${NAME})",
    r"^\s|\s$|[\x00-\x1f]": "starts or ends with a space, or holds a line break or another control character",
}
FOLDERS = "Give the path of a local or mounted folder."
FILES = "Give the path of a local file."
WAREHOUSES = "Give the path of a DuckDB file, postgresql://USER@HOST/DATABASE, delta:FOLDER or delta:s3a://BUCKET/PATH."


def local_path(address: str | os.PathLike[str], what: str, remedy: str = FOLDERS) -> Path:
    """The path that an address is, or a `ModelError` that calls it `what`."""
    text = os.fspath(address)
    rest = _DRIVE.sub("", text)
    for pattern, problem in _NOT_PATHS.items():
        # An absolute Path object was put together by a program, and is no text that someone typed.
        if re.search(pattern, rest) and not (isinstance(address, Path) and address.is_absolute()):
            scheme = re.match(r"[A-Za-z][\w+.-]*:(?=/|\w+:/)|md:|:memory:", text)
            escape = " If it is a path, start it with ./" if not re.search(pattern, f"./{rest}") and text else ""
            raise ModelError(f"{what}{f' ({scheme[0]}…)' if scheme else ''} {problem}. {remedy}{escape}")
    return Path(text)


def engine_of(address: str, what: str = "The warehouse") -> str:
    """`postgres`, `spark` or `duckdb`."""
    if address.startswith(("postgresql://", "postgres://")):
        return "postgres"
    if address.startswith("delta:"):
        if not _S3A.fullmatch(place := address.removeprefix("delta:")):
            local_path(place, what, "After delta:, give s3a://BUCKET/PATH or a folder that every executor has mounted.")
        return "spark"
    local_path(address, what, WAREHOUSES)
    return "duckdb"

"""Turns the address of a folder into a `Location`. Only a URL imports fsspec."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from starvault.engines.addresses import local_path
from starvault.errors import ModelError
from starvault.model import YamlPath
from starvault.storage.filesystem import LocalLocation, Location

if TYPE_CHECKING:
    from starvault.storage.store import Store

# The extra that installs each protocol's library. It also names the kind of store.
EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "sftp": "sftp", "ssh": "sftp"}
EXTRAS |= dict.fromkeys(("abfs", "abfss", "az"), "azure")
LIBRARIES = {"s3": "s3fs", "gcs": "gcsfs", "azure": "adlfs", "sftp": "sshfs"}
URL = re.compile(
    r"(?P<protocol>[a-z][a-z0-9]*)://(?:(?P<user>[^/:]*?)(?::(?P<password>.*))?@)?(?P<host>[^/@]*)(?P<path>/.*)?"
)
REMEDY = "Give the path of a folder, or a URL such as s3://BUCKET/FOLDER or sftp://USER@HOST/FOLDER."


def kind_of(address: str) -> str | None:
    """The kind of store, if the address is a URL that fsspec may know."""
    protocol, is_url, _ = address.partition("://")
    return EXTRAS.get(protocol, protocol) if is_url and (protocol in EXTRAS or _is_protocol(protocol)) else None


def _is_protocol(name: str) -> bool:
    if not name.isalnum() or not find_spec("fsspec"):
        return False
    import fsspec

    return name in (*fsspec.available_protocols(), *fsspec.registry)


class Stores:
    """The stores of one command. `given` is the model's `storage`, and `addresses` gives those of its folders."""

    def __init__(self, given: Mapping[str, Any], place: YamlPath, addresses: Callable[[], list[str]]) -> None:
        self._given, self._place, self._addresses = given, place, addresses
        self._opened: dict[str, Store] = {}

    def options(self, protocol: str) -> dict[str, Any]:
        """fsspec's options, with variables read. Those that name no protocol belong to the store of the folders."""
        kind, options, flat = EXTRAS.get(protocol, protocol), dict[str, Any](), {}
        _refuse_odd_names(self._given, self._place)
        for name, value in self._given.items():
            if not (isinstance(value, dict) and (name in LIBRARIES or kind_of(f"{name}://"))):
                flat[name] = value
            elif EXTRAS.get(name, name) == kind:
                options |= _expanded(value, self._place / name)
        kinds = sorted(set(filter(None, map(kind_of, self._addresses()))) - {"file"}) if flat else []
        if kinds[1:]:
            remedy = f"Put it under `{kinds[0]}:` or `{kinds[1]}:`."
            raise (self._place / next(iter(flat))).error(f"the model has two kinds of store. {remedy}")
        return (_expanded(flat, self._place) if kinds in ([], [kind]) else {}) | options

    def location(self, address: str, folder: Path, place: YamlPath | None = None) -> Location:
        """A path is relative to `folder`. `place` is where the model gives the address; without one it is --out."""
        with place.blamed() if place else nullcontext():
            url = _parsed(address, "this" if place else "--out")
        if isinstance(url, Path):
            return LocalLocation(Path(os.path.normpath(folder / url)))
        kind = kind_of(address)
        from starvault.storage.clients import CLIENTS, Client
        from starvault.storage.remote import RemoteLocation
        from starvault.storage.store import Store

        top = f"{url['protocol']}://{url['user'] + '@' if url['user'] else ''}{url['host']}"
        if top not in self._opened:
            password = {"password": unquote(url["password"])} if url["password"] else {}
            self._opened[top] = Store(top, self.options(url["protocol"]) | password, CLIENTS.get(str(kind), Client))
        parts = [part for part in (url["path"] or ("~" if kind == "sftp" else "")).split("/") if part not in ("", ".")]
        return RemoteLocation(self._opened[top], "".join(f"/{part}" for part in parts))

    def output(self, address: str | os.PathLike[str]) -> Path | Location:
        """The folder that --out names."""
        if not (isinstance(address, str) and kind_of(address)):
            return local_path(address, "--out", REMEDY).absolute()
        folder = self.location(address, Path())
        return folder if folder.is_remote else folder.local()

    def close(self) -> None:
        for store in self._opened.values():
            store.close()


def _parsed(address: str, what: str) -> Path | re.Match[str]:
    """An error calls the address `what`, as it may hold a password."""
    kind = kind_of(address)
    if kind is None or kind == "file":
        return local_path(re.sub("^file://(?=/)", "", address), what, REMEDY)
    url = URL.fullmatch(address)
    problem = _problem(url, kind) if url else f"is not a URL that starvault understands. {REMEDY}"
    if problem or not url:
        raise ModelError(f"{what} ({address.partition(':')[0]}:…) {problem}")
    _need_library(url["protocol"], what)
    return url


def _problem(url: re.Match[str], kind: str) -> str | None:
    if kind in LIBRARIES and not url["host"]:
        return f"names no bucket or host. {REMEDY}"
    rest = url["host"] + (url["path"] or "")
    if "/" in (url["password"] or "") or not re.fullmatch(r"(\[.*\]|[^:]*)(:\d+)?", url["host"]):
        return "can be read in two ways. Give the password, or the port, under `storage`."
    if "?" in rest or (kind in ("s3", "gcs") and (url["user"] is not None or ":" in url["host"])):
        return "holds more than a bucket or host and a folder. Give options and credentials under `storage`."
    if re.search(r"\s$|[\x00-\x1f*]|\$[{(]|\{\{|/\$[A-Za-z_]|/\.\.(/|$)", rest):
        return "holds *, .., a control character or a variable that was not read. Write the folder's own name."
    return None


def _need_library(protocol: str, what: str) -> None:
    if extra := EXTRAS.get(protocol):
        if not find_spec(LIBRARIES[extra]):
            raise ModelError(f"{what} needs {LIBRARIES[extra]}. Install starvault with its `{extra}` extra.")
        return
    import fsspec

    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        raise ModelError(f"{what} needs another library for {protocol}://: {error}") from None


def _refuse_odd_names(options: Mapping[str, Any], section: YamlPath) -> None:
    """YAML reads {secret:abc} as one name, which a library would repeat in its error."""
    for name, value in options.items():
        if value is None and ":" in str(name):
            raise section.error(f"put a space after the colon of `{str(name).partition(':')[0]}`.")
        if isinstance(value, dict):
            _refuse_odd_names(value, section)


def _expanded(value: Any, place: YamlPath) -> Any:
    if isinstance(value, dict):
        return {name: _expanded(inner, place / name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_expanded(inner, place) for inner in value]
    return place.expand(value, allow_empty=False) if isinstance(value, str) else value

"""Users' Python, named in the model as `module:name`."""

import importlib
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from starvault.model.document import Place


class Modules:
    """The modules beside one model. Each is run once, and none is shared with another model."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loaded: dict[str, ModuleType] = {}

    def find(self, reference: str, place: Place) -> Any:
        module, _, name = reference.partition(":")
        if not name:
            raise place.error(f"write `{reference}` as module:name, such as rules:label for `label` in rules.py.")
        if module not in self._loaded:
            sys.path.insert(0, str(self.folder))
            try:
                self._loaded[module] = self._run(module)
            except Exception as error:
                raise place.error(f"`{module}` could not be imported from {self.folder}: {error!r}") from None
            finally:
                sys.path.remove(str(self.folder))
        return place.pick("function or class", name, vars(self._loaded[module]))

    def _run(self, name: str) -> ModuleType:
        file = self.folder / f"{name}.py"
        if not file.is_file():
            return importlib.import_module(name)
        module = ModuleType(f"_starvault_{id(self)}_{name}")
        module.__file__ = str(file)
        # Registered only while it runs, so that its functions are pickled whole for a cluster's executors.
        sys.modules[module.__name__] = module
        try:
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
        finally:
            del sys.modules[module.__name__]
        return module


def fingerprint(function: Any) -> int:
    """Changes with a function's own code, but not with its comments or layout."""
    import ast
    import inspect
    import linecache
    import textwrap

    linecache.checkcache()
    try:
        return zlib.crc32(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function)))).encode())
    except (OSError, TypeError, SyntaxError):
        return 0

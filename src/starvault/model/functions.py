"""Users' Python, named in the model as `module:name`."""

import ast
import importlib
import inspect
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from starvault.model.document import YamlPath

_imported_for_models: set[str] = set()  # from beside a model. A long-lived process must not keep an old edition
_DYNAMIC = {"globals", "vars", "eval", "exec", "modules", "import_module", "__import__"}


class Modules:
    """The modules beside one model. Each is run once, and none is shared with another model."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loaded: dict[str, ModuleType] = {}

    def find(self, reference: str, place: YamlPath) -> Any:
        module, _, name = reference.partition(":")
        if not name:
            raise place.error(f"write `{reference}` as module:name, such as rules:label for `label` in rules.py.")
        if module not in self._loaded:
            while _imported_for_models and not self._loaded:
                sys.modules.pop(_imported_for_models.pop(), None)
            known = set(sys.modules)
            sys.path.insert(0, str(self.folder))
            try:
                self._loaded[module] = self._run(module)
            except Exception as error:
                raise place.error(f"`{module}` could not be imported from {self.folder}: {error!r}") from None
            finally:
                sys.path.remove(str(self.folder))
                _imported_for_models.update(new for new in set(sys.modules) - known if self._files([new]))
        return place.pick("function or class", name, vars(self._loaded[module]))

    def fingerprint(self, reference: str) -> int:
        """Changes with a function's code, but not with comments or layout.

        That takes in what it uses from its module, and the modules beside the model that this imports.
        """
        module, _, name = reference.partition(":")
        home: Any = self._loaded[module]
        function = getattr(home, name)
        if inspect.isfunction(function) and function.__qualname__.isidentifier() and function.__module__ in sys.modules:
            home, name = sys.modules[function.__module__], function.__qualname__  # it is imported from there
        try:
            tree = ast.parse(Path(home.__file__).read_bytes())
        except (AttributeError, OSError, SyntaxError, TypeError, ValueError):  # it has no source text
            return 0
        siblings: dict[Path, ast.AST] = {}
        while files := sorted(set(self._files(_imported([tree, *siblings.values()]))) - siblings.keys()):
            siblings |= {file: ast.parse(file.read_bytes()) for file in files}
        code = [*_statements_for(name, tree), *siblings.values()]
        return zlib.crc32("\n".join(map(ast.unparse, code)).encode())

    def _files(self, modules: Iterable[str]) -> list[Path]:
        """The files of those modules that lie beside the model."""
        paths = [self.folder.joinpath(*module.split(".")) for module in modules]
        return [file for path in paths for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()]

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


def _statements_for(name: str, module: ast.Module) -> list[ast.stmt]:
    """A module's statements that may bear on a name's function.

    They are those that define or change the name, or that do something when the module is run, and those for the names
    that these use in turn. Code that looks names up as it runs may use any.
    """

    def used(statement: ast.stmt) -> set[str]:
        words = (getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(statement))
        return set(filter(None, words))

    def bound(statement: ast.stmt) -> set[str]:
        if isinstance(statement, ast.FunctionDef):
            return {"*" if statement.decorator_list else statement.name}
        imports = [node for node in ast.walk(statement) if isinstance(node, ast.alias)]
        acts = any(isinstance(node, ast.Call | ast.ClassDef) for node in ast.walk(statement))
        return {"*"} if acts else used(statement) | {(node.asname or node.name).partition(".")[0] for node in imports}

    names = {name, "*"}
    while names.isdisjoint(_DYNAMIC):
        statements = [statement for statement in module.body if bound(statement) & names]
        if not (further := set().union(*map(used, statements)) - names):
            return statements
        names |= further
    return module.body


def _imported(statements: Iterable[ast.AST]) -> Iterator[str]:
    """The modules that the statements may import."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Constant) and all(map(str.isidentifier, str(node.value).split("."))):
            yield str(node.value)  # as in import_module("rates")

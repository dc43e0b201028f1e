"""starvault.yml as validated settings, and what all kinds of table are declared with: names, types and expressions."""

from starvault.model.derivation import Derivation, Origin, Source, Value
from starvault.model.document import YamlPath
from starvault.model.read_options import ReadOptions
from starvault.model.table import Columns, Table
from starvault.model.types import Types

__all__ = ["Columns", "Derivation", "Origin", "ReadOptions", "Source", "Table", "Types", "Value", "YamlPath"]

"""A column's `from`: an expression over the fields of a file's record, whose names the model does not declare."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from starvault.errors import ModelError
from starvault.model import expressions
from starvault.model.derivation import Expression
from starvault.model.document import YamlPath
from starvault.model.expressions import Namespace
from starvault.model.quotients import SyntaxNode
from starvault.model.read_options import ReadOptions

FieldPath = tuple[str, ...]  # a field's name, and the names that lead into it
_KEYWORD = re.compile("(?i)current_(date|time(stamp)?|user|role|schema|catalog)|localtime(stamp)?")  # parsed as names
_NOWHERE = YamlPath(Path("a delivery's settings"), None)


class Formula(NamedTuple):
    sql: str  # the field at `paths[n]` stands in it as "_field_n"
    type: str
    paths: tuple[FieldPath, ...]

    @classmethod
    def of_field(cls, name: str) -> "Formula":
        return cls('"_field_0"', "text", ((name,),))

    @property
    def is_path(self) -> bool:
        """Whether it only names a field."""
        return self.sql.strip("() \n") == '"_field_0"'

    def over(self, fields: Sequence[str]) -> str:
        """Its SQL, given that of each field."""
        return "(" + re.sub(r'"_field_(\d+)"', lambda match: fields[int(match[1])], self.sql) + ")"

    @property
    def is_choice(self) -> bool:
        """Whether it takes the first of some fields that a record has."""
        return bool(re.fullmatch(r'(?i)[(\s]*coalesce\((\(*"_field_\d+"\)*,?\s*)+\)[)\s]*', self.sql))

    def only_tests_for_null(self, number: int) -> bool:
        return not re.search(rf'(?i)"_field_{number}"(?!\s+IS\s+(NOT\s+)?NULL\b)', self.sql)


class _Fields(Namespace):
    """Takes any name for a field of text."""

    def __init__(self) -> None:
        super().__init__({})
        self.paths: dict[FieldPath, int] = {}

    def _column(self, node: SyntaxNode, place: YamlPath) -> Expression:
        path = tuple(node["column_names"])
        is_quoted = node["query_location_length"] > len(path[0])
        if not is_quoted and _KEYWORD.fullmatch(path[0]):
            self.resolve(path[0], place)  # which refuses it
        return expressions.column(f"_field_{self.paths.setdefault(path, len(self.paths))}", "text")


def parse_formula(text: str, place: YamlPath) -> Formula:
    fields = _Fields()
    try:
        expression = fields.expression(text, place)
    except ModelError as error:
        if "No function matches" not in str(error):
            raise
        raise ModelError(f"{error} Every field is text, until you write CAST(price AS DECIMAL(12,2)).") from None
    return Formula(expression.sql, expression.type, tuple(fields.paths))


@cache
def formula(text: str) -> Formula:
    """That of a model which has been validated."""
    return parse_formula(text, _NOWHERE)


def field_paths(options: ReadOptions) -> list[FieldPath]:
    """All that the computed columns read."""
    formulas = (formula(field.computed) for field in options.fields.values() if field.computed)
    return list(dict.fromkeys(path for own in formulas for path in own.paths))


def skipping_columns(options: ReadOptions) -> set[str]:
    """The columns by which `skip_when` and `trailer` tell their rows."""
    cells = Namespace(dict.fromkeys(options.fields, "text"))
    conditions = filter(None, (options.skip_when, options.trailer.when if options.trailer else None))
    return {column for condition in conditions for column in cells.expression(condition, _NOWHERE).inputs}

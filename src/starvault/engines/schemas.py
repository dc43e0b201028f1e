"""The names that a warehouse's schemas have in its database.

starvault and the model's SQL always say `mart`. An engine puts the real name in its place as it sends a statement.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from starvault.model import Table, YamlPath
from starvault.model.expressions import is_keyword
from starvault.model.settings import Schemas
from starvault.sql.references import Reference, replaced

SCHEMAS = Schemas.__struct_fields__
# What PostgreSQL reserves and DuckDB does not, and the engines' own schemas.
_RESERVED = r"grant|(current|session|system)_user|user|current_(catalog|date|role|schema|time|timestamp)"
_RESERVED += r"|localtime(stamp)?|pg_\w*|information_schema"


class SchemaNames:
    """No schema has another's name from the model, so a real name that is mapped again stays as it is."""

    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        self.renamed = {schema: name for schema, name in (names or {}).items() if name != schema}

    def real(self, schema: str) -> str:
        return self.renamed.get(schema, schema)

    def in_model(self, name: str) -> str:
        """What the model calls a schema, given either of its names in any letter case."""
        return next((schema for schema, real in self.renamed.items() if real == name.lower()), name.lower())

    def stored(self, table: Table) -> Table:
        """The table in its real schema."""
        return replace(table, schema=self.renamed[table.schema]) if table.schema in self.renamed else table

    def mapped(self, statement: str, *, backslash_escapes: bool = False) -> str:
        """A rendered statement with the real names."""
        if not self.renamed or not any(schema in statement.lower() for schema in self.renamed):
            return statement

        def in_real_schema(table: Reference) -> str | None:
            (start, end), (before, after) = table.span, table.schema_span
            real = self.renamed.get(table.schema.lower())
            return real and statement[start:before] + real + statement[after:end]

        return replaced(statement, in_real_schema, backslash_escapes=backslash_escapes)


def checked_names(given: Schemas, section: YamlPath, reserved: tuple[str, ...]) -> SchemaNames:
    """The names that a model gives. They must need no quotes on any engine, and not be `reserved` by its own."""
    names = {schema: schema for schema in SCHEMAS}
    for schema in SCHEMAS:
        if (text := getattr(given, schema)) is None:
            continue
        place = section / schema
        name = place.expand(text, allow_empty=False)
        if not re.fullmatch("[a-z][a-z0-9_]{0,62}", name):
            raise place.error(
                f"`{name[:80]}` cannot name a schema. Start with a lower-case letter, and go on with those, digits"
                " or _, up to 63 in all."
            )
        if name in reserved or re.fullmatch(_RESERVED, name) or is_keyword(name):
            raise place.error(f"`{name}` is a reserved word. Choose another name, such as my_{schema}.")
        if other := next((other for other, real in names.items() if other != schema and name in (other, real)), None):
            raise place.error(f"`{name}` already names the schema {other}. Give each schema a name of its own.")
        names[schema] = name
    return SchemaNames(names)

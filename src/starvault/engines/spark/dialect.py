"""How Spark spells names, strings, types and text forms."""

from starvault import sql
from starvault.model.types import Types, digits

TYPES = {"text": "STRING", "integer": "BIGINT", "float": "DOUBLE", "timestamp": "TIMESTAMP_NTZ"}


def quote(name: object) -> str:
    return "`" + str(name).replace("`", "``") + "`"


def string(text: object) -> str:
    return "'" + str(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


def type_name(kind: str) -> str:
    return TYPES.get(kind, kind.upper())


def schema(types: Types) -> str:
    return sql.listed(f"{quote(name)} {type_name(kind)}" for name, kind in types.items())


def typed(types: Types) -> str:
    """A select list of these columns, in this order and of exactly these types."""
    return sql.listed(f"CAST({quote(name)} AS {type_name(kind)}) AS {quote(name)}" for name, kind in types.items())


def no_rows(types: Types) -> str:
    cells = sql.listed(f"CAST(NULL AS {type_name(kind)}) AS {quote(name)}" for name, kind in types.items())
    return f"SELECT {cells} WHERE FALSE"


def text(value: str, kind: str) -> str:
    plain = f"CAST({value} AS STRING)"
    if kind == "float":
        return f"regexp_replace(format_string('%.14e', {value} + 0.0D), '[.]?0*e', 'e')"
    if (size := digits(kind)) and size[1]:
        return f"regexp_replace({plain}, '[.]?0*$', '')"
    return value if kind == "text" else plain

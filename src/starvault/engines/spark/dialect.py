"""How Spark spells names, strings, types and text forms."""

from pathlib import Path

from starvault import sql
from starvault.model.types import Types, digits

TYPES = {"text": "STRING", "integer": "BIGINT", "float": "DOUBLE", "timestamp": "TIMESTAMP_NTZ"}


def quote(name: object) -> str:
    return "`" + str(name).replace("`", "``") + "`"


def string(text: object) -> str:
    return "'" + str(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


def location(path: Path) -> str:
    """A path without a scheme would lie in the cluster's default file system. Hadoop takes no %-escapes here."""
    return f"file:///{path.as_posix().removeprefix('/')}"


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
        return _float_text(value)
    if (size := digits(kind)) and size[1]:
        return f"regexp_replace({plain}, '[.]?0*$', '')"
    return value if kind == "text" else plain


def _float_text(value: str) -> str:
    """C's `%.14e` without trailing zeros. Java's own rounds the shortest spelling, and so rounds twice.

    `format_number` rounds the exact value, except that of large integers and subnormals: those go as decimals.
    """
    word, tiny = f"{2**63}", "x <> 0 AND abs(x) < 2.2250738585072014e-308"
    integer = f"CAST(CAST(x / {word}D AS BIGINT) AS DECIMAL(19)) * {word} + CAST(x % {word}D AS BIGINT)"
    times_1e324 = "CAST(CAST(x / 4.9e-324 AS BIGINT) AS DECIMAL(16)) * 4.94065645841246544177"
    pattern = "'0.00000000000000E0'"
    rounded = f"""CASE WHEN abs(x) BETWEEN 1e15 AND 8e37 AND x % 1 = 0 THEN format_number({integer}, {pattern})
        WHEN {tiny} THEN format_number({times_1e324}, {pattern}) ELSE format_number(x, {pattern}) END"""
    exponent = f"format_string('e%+03d', CAST(substring_index(s, 'E', -1) AS INT) - if({tiny}, 324, 0))"
    finite = _let("s", rounded, f"regexp_replace(s, '[.]?0*E.*', '') || {exponent}")
    spelled = f"CASE x WHEN 'NaN' THEN 'nan' WHEN 'Infinity' THEN 'inf' WHEN '-Infinity' THEN '-inf' ELSE {finite} END"
    return _let("x", f"({value}) + 0.0D", spelled)


def _let(name: str, value: str, body: str) -> str:
    return f"transform(array({value}), {name} -> {body})[0]"

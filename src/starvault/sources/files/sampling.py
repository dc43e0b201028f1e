"""Reads a file for which no columns are declared yet, and guesses their types."""

from pathlib import Path

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.model.read_options import Field, ReadOptions
from starvault.sources.files import header
from starvault.sources.files.desk import StagingConnection
from starvault.sources.files.formats import open_table
from starvault.sources.files.spelling import Spelling, matches
from starvault.sources.files.staged import File
from starvault.sources.files.survey import Verdict, survey
from starvault.sources.files.values import Rule

YEARS_FROM = 1950  # proposed for two-digit years
MOST_DECIMALS = 6  # a number with more is a float
_CODE = r"-?0\d.*|\+\d+|\d{19,}"  # leading zeros, a telephone number, more digits than an integer has


def sample(local: LocalDuckDB, path: Path, limit: int, encoding: str = "utf-8") -> tuple[list[str], str]:
    """A file's header names, and a relation of its first sound rows, as text. Binary columns are left out."""
    with StagingConnection(local) as desk:
        table = open_table(desk, File(0, path, path.name, ReadOptions(fields={}, encoding=encoding)))
        named: dict[str, tuple[str, int]] = {}
        binary = table.binary_columns()
        for position, name in enumerate(table.names):
            if name.strip() and position not in binary:
                named.setdefault(header.folded(name), (name.strip(), position))
        if not named:
            raise table.file.refused("no line looks like a header.")
        columns = {name: f"nullif(cells[{position + 1}], '')" for name, position in named.values()}
        rows = table.first_cells(limit)
        return list(columns), desk.table(f"SELECT {sql.aliased(columns)} FROM {desk.spool(rows)}", keep=True)[0]


def guess(local: LocalDuckDB, relation: str, column: str) -> Field:
    """The narrowest type that holds a column of samples, with the settings that its spelling needs.

    Where the values can be read two ways, the setting is a guess: the day before the month, a point as the mark.
    """
    values = [value for (value,) in local.rows(f"SELECT DISTINCT {sql.quote(column)} FROM {relation}") if value]
    with StagingConnection(local) as desk:
        text = _rule(Field(type="integer")).text("cells[1]")
        texts, count = desk.table(f"""
            SELECT 0 AS _delivery_id, row_number() OVER () AS _record, {text} AS text
            FROM {desk.spool([value] for value in values)} WHERE text IS NOT NULL""")
        found = count and (_boolean(desk, texts) or _time(desk, texts) or _number(desk, texts))
    return found or Field(type="text")


def _rule(field: Field) -> Rule:
    return Rule(field, is_key=False, reading=ReadOptions(fields={}), lone_point=False, typed_dates=False)


def _all(desk: StagingConnection, texts: str, condition: str) -> bool:
    return bool(desk.rows(f"SELECT bool_and({condition}) FROM {texts}")[0][0])


def _holds(desk: StagingConnection, texts: str, field: Field, spelling: Spelling) -> bool:
    return _all(desk, texts, f"{_rule(field).value('text', spelling)} IS NOT NULL")


def _fitting(desk: StagingConnection, texts: str, field: Field) -> Verdict | None:
    verdict = survey(desk, _rule(field), texts)[0]
    return None if verdict.misfits else verdict


def _boolean(desk: StagingConnection, texts: str) -> Field | None:
    """A column of 0 and 1 is more often a count, and one of F alone a code."""
    field = Field(type="boolean")
    fits = _all(desk, texts, f"{_rule(field).plain('text')} IS NOT NULL AND text NOT IN ('0', '1')")
    return field if fits and not _all(desk, texts, "lower(text) = 'f'") else None


def _time(desk: StagingConnection, texts: str) -> Field | None:
    if not _all(desk, texts, matches("text", r"(?s).*\d.*[-./ ].*\d\d.*|.*\d[A-Za-z]+\d.*")):
        return None
    verdict = _fitting(desk, texts, Field(type="timestamp", years_from=YEARS_FROM))
    if not verdict or not (spelling := verdict.spelling) or _all(desk, texts, matches("text", r"\d{4}-\d{3}")):
        return None
    kind = "date" if _all(desk, texts, r"NOT regexp_matches(text, ':|\dT\d')") else "timestamp"
    field = Field(type=kind, format=spelling.setting, years_from=YEARS_FROM if spelling.short_year else None)
    return field if _holds(desk, texts, field, spelling) else None


def _number(desk: StagingConnection, texts: str) -> Field | None:
    if not _all(desk, texts, f"regexp_matches(text, '\\d') AND NOT {matches('text', _CODE)}"):
        return None
    verdict = _fitting(desk, texts, Field(type="float"))
    if not verdict or not (spelling := verdict.spelling):
        return None
    ((whole, scale, scientific),) = desk.rows(rf"""
        SELECT max(length(regexp_extract(number, '\d+'))), max(length(split_part(number, '.', 2))),
            bool_or(contains(lower(number), 'e'))
        FROM (SELECT {spelling.read("text")} AS number FROM {texts})""")
    if scientific and _all(desk, texts, matches("text", r"\d+([eE]\d+)?")):
        return None  # 12E4 is a code
    if scientific or scale > MOST_DECIMALS:
        kind = "float"
    else:
        kind = f"decimal({18 if whole + scale <= 16 else 38},{max(scale, 2)})" if scale else "integer"
    field = Field(type=kind, decimal=spelling.setting if verdict.rival or spelling.setting == "," else None)
    return field if _holds(desk, texts, field, spelling) else None

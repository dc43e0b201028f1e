"""Columns that are no cell of the file: those with `from`, and those that a Hive folder such as `region=north/` gives.

Each becomes a further cell of text, which is then read like any other.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from starvault import sql
from starvault.model.computed import FieldPath, Formula
from starvault.sources.files.values import SPACES, is_among

if TYPE_CHECKING:
    from starvault.sources.files.table import FileTable

FAILED = "\0\ue001"  # ends the cell of an expression that failed. No type holds a NUL, so the row is bad
PARTLY_UNCHANGED = "\0\ue003"  # ends that of one which needs a field that its event leaves unchanged
_PARTLY_UNCHANGED = f"chr(0) || '{PARTLY_UNCHANGED[1:]}'"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_STRING_OR_NUMBER = r'("(?:[^"\\]|\\.)*")|(-?\d[\d.eE+-]*)'


def hive_folders(name: str) -> dict[str, str]:
    """The value that each of a file's folders gives to a name."""
    folders = (folder.partition("=") for folder in name.split("/")[:-1])
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, sign, value in folders if key and sign}


class Input(NamedTuple):
    """Where a field is found. It is absent if it has neither a position nor a folder."""

    position: int | None = None
    inside: FieldPath = ()  # within the JSON text of that cell
    folder: str | None = None

    @property
    def is_absent(self) -> bool:
        return self.position is None and self.folder is None

    @property
    def is_left_out(self) -> str:
        """SQL for whether a record has nothing there, not even a stated null."""
        if self.position is None:
            return str(self.is_absent).upper()
        return f"try({self.json_type}) IS NULL" if self.inside else f"coalesce(c{self.position}, '') = ''"

    @property
    def json_type(self) -> str:
        """SQL for the type of what stands `inside`, or NULL if nothing does."""
        return f"json_type(nullif(c{self.position}, ''), {self._pointer})"

    @property
    def _pointer(self) -> str:
        return sql.string("".join("/" + name.replace("~", "~0").replace("/", "~1") for name in self.inside))

    def from_json(self) -> str:
        """SQL for the text of what stands `inside`. A fraction is put in quotes first, or it would lose digits."""
        cell = f"nullif(c{self.position}, '')"
        marked = f"regexp_replace({cell}, '{_STRING_OR_NUMBER}', '\\1\x01\\2\x01', 'g')"
        quoted = f"replace(replace({marked}, '\x01\x01', ''), '\x01', '\"')"
        return f"nullif(json_extract_string(if({self.json_type} = 'DOUBLE', {quoted}, {cell}), {self._pointer}), '')"


class ComputedColumn(NamedTuple):
    cell: str  # its name in SQL
    formula: Formula
    inputs: tuple[Input, ...]  # for each of the formula's paths

    @property
    def positions(self) -> set[int]:
        return {field.position for field in self.inputs if field.position is not None}

    @property
    def doubtful_fields(self) -> list[str]:
        """Those that the file may not have."""
        fields = zip(self.formula.paths, self.inputs, strict=True)
        return [".".join(path) for path, field in fields if field.is_absent or field.inside]

    def select(self, column: str, tables: Sequence["FileTable"]) -> str:
        """Its cell, from the cells and the `file_index` of tables of one layout."""
        table = tables[0]
        outer = [_text(field, tables) for field in self.inputs]
        written = [field.from_json() if field.inside else text for field, text in zip(self.inputs, outer, strict=True)]
        fields: list[str] = []
        for field, whole, own in zip(self.inputs, outer, written, strict=True):
            is_listed = _is_listed([whole, own] if field.inside else [own], table.parser(column).nulls)
            fields.append(f"CASE WHEN NOT {is_listed} THEN {own} END" if is_listed else own)
        text = self._result(fields)
        cell = f"coalesce({text}, concat_ws(', ', {sql.listed(outer) or 'NULL'}) || chr(0) || '{FAILED[1:]}')"
        cases = []
        for at in sorted(self.positions):
            if table.sheet:  # a formula that was never computed
                cases.append(f"WHEN contains(c{at}, chr(0)) THEN c{at}")
            if at in table.stored_number_positions() and table.options.fields[column].type != "text":
                cases.append(f"WHEN suffix(c{at}, 'e0') AND {text} = {_text(Input(at), tables)} THEN c{at}")
        if (unchanged := table.parser(column).unchanged) and fields:
            marks = list(filter(None, unchanged))
            are_marked = [_is_one_of(dict.fromkeys(pair), marks) for pair in zip(outer, written, strict=True)]
            cases += self._unchanged_cases(unchanged, are_marked, fields)
        if table.null_cell and fields:  # an empty result would keep the value from before
            cases.append(f"WHEN {text} = '' THEN '{table.null_cell}'")
        return f"CASE {' '.join(cases)} ELSE {cell} END" if cases else cell

    def _result(self, fields: Sequence[str]) -> str:
        """NULL if the expression fails."""
        return f"try(coalesce(CAST({self.formula.over(fields)} AS VARCHAR), ''))"

    def _unchanged_cases(self, unchanged: Sequence[str], are_marked: list[str], fields: list[str]) -> list[str]:
        """The column is unchanged if all of its fields are. If it needs some that are, their values are not at hand."""
        kept, formula = sql.string(unchanged[0]), self.formula
        are_empty = [field.is_left_out if "" in unchanged else "FALSE" for field in self.inputs]
        are_unchanged = [f"({marked} OR {empty})" for marked, empty in zip(are_marked, are_empty, strict=True)]
        cases = [f"WHEN {sql.all_of(are_unchanged)} THEN {kept}"]
        if not fields[1:]:
            return cases
        if formula.is_choice:
            result = self._result(fields)
            if len({path[-1] for path in formula.paths}) == 1:  # one column, as in after.city and before.city
                is_marked = _is_one_of([result], list(filter(None, unchanged)))
                cases.append(f"WHEN {is_marked} OR ({result} = '' AND {are_empty[0]}) THEN {kept}")
            else:
                cases.append(f"WHEN {are_marked[0]} THEN {kept}")
                cases.append(f"WHEN {result} = '' AND {sql.any_of(are_empty)} THEN {_PARTLY_UNCHANGED}")
        # Reading a field that is not at hand makes the expression fail.
        failing = [
            f"CASE WHEN {is_lacking} THEN CAST(CAST(concat('?', {field}) AS INTEGER) AS VARCHAR) ELSE {field} END"
            for is_lacking, field in zip(are_marked if formula.is_choice else are_unchanged, fields, strict=True)
        ]
        return [
            *cases,
            f"WHEN {sql.any_of(are_unchanged)} AND {self._result(failing)} IS NULL THEN {_PARTLY_UNCHANGED}",
        ]


def _is_one_of(texts: Iterable[str], values: Sequence[str]) -> str:
    return sql.any_of(f"coalesce(try({is_among(text, values)}), FALSE)" for text in texts if values)


def _is_listed(texts: Sequence[str], nulls: Sequence[str]) -> str | None:
    """SQL for whether one of some texts is among the `nulls`, with or without its spaces. None if there are none."""
    spellings = (own for text in texts for own in (text, f"trim({text}, {SPACES})"))
    return f"({_is_one_of(spellings, nulls)})" if nulls else None


def _text(field: Input, tables: Sequence["FileTable"]) -> str:
    """The cell or folder in which a field is found, as an expression sees it."""
    if field.folder is not None:
        values = sql.listed(sql.string(table.folders[field.folder]) for table in tables)
        return f"nullif([{values}][CAST(file_index AS BIGINT) + 1], '')"
    if field.position is None:
        return "CAST(NULL AS VARCHAR)"
    cell = tables[0].or_null(f"c{field.position}")
    if tables[0].typed_numbers and field.position in tables[0].stored_number_positions():
        return rf"regexp_replace({cell}, '^(-?\d+\.\d+)e0$', '\1')"
    return cell

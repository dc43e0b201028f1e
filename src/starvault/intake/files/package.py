"""Looks inside an xlsx package before calamine reads it."""

import re
import zipfile
from pathlib import Path

from starvault.intake.files import limits
from starvault.intake.files.staged import File

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c (?:[^>]*? )?r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_ERROR = re.compile(rb'(<(?:\w+:)?c [^>]*?\bt=)"e"')
_UNCOMPUTED = re.compile(rb'<c (r="\w+")(?![^>]*t="str")[^>]*><f[^>]*>([^<]*)(?:</f>)?(?:<v ?/>|<v></v>)?</c>')


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _check_extent(file: File, sheet: bytes) -> None:
    """calamine sets memory aside for every cell up to the last row and column."""
    columns, rows = set(), 0
    for found in _FILLED_CELL.finditer(sheet):
        columns.add(found[1])
        rows = max(rows, int(found[2]))
    if rows * max(map(_column_number, columns), default=0) > limits.SHEET_CELLS:
        raise file.refused(
            f"a sheet spans more cells than the limit of {limits.SHEET_CELLS:,}. "
            "Clear stray cells far from the table, or save it as CSV."
        )


def _with_faults_as_text(sheet: bytes) -> bytes:
    """calamine reads an error such as #DIV/0!, or a formula that was never computed, as an empty cell."""
    if b't="e"' in sheet:
        sheet = _ERROR.sub(rb'\1"str"', sheet)
    return _UNCOMPUTED.sub(rb'<c \1 t="str"><v>=\2</v></c>', sheet) if b"<f" in sheet else sheet


def prepared(file: File, path: Path, target: Path) -> Path:
    """A copy of the workbook that is safe to read."""
    with zipfile.ZipFile(path) as package, zipfile.ZipFile(target, "w") as copy:
        if sum(part.file_size for part in package.infolist()) > limits.WORKBOOK_BYTES:
            raise file.refused(
                f"the workbook unpacks to more than the limit of {limits.WORKBOOK_BYTES // 2**30} GiB. Save it as CSV."
            )
        for name in dict.fromkeys(package.namelist()):
            content = package.read(name)
            if b"sheetData" in content:
                _check_extent(file, content)
                content = _with_faults_as_text(content)
            copy.writestr(name, content)
    return target

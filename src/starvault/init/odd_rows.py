"""Finds the rows of a source's files that are no data, such as footers and totals, and those that lack cells.

A drafted `skip_when` is narrow. It asks for the row's wording, and also for the cells that such a row leaves empty.
"""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from starvault import sql
from starvault.init.file_names import MONTHS
from starvault.init.sampling import FIGURE, NULLS, SAMPLED_ROWS, cells_at
from starvault.model import Types
from starvault.model.settings import Trailer
from starvault.sources.files.table import FileTable
from starvault.sources.files.totals import TOTAL_WORD, find_totals, labelled_records
from starvault.sources.files.values import is_number

MAX_FOOTER_ROWS = 10
MAX_EMPTY_CELLS = 6  # that a condition asks for
_FOOTER = re.compile(
    r"(?i)\W*(report|generated|created|exported|printed|downloaded|page|as of|completion time|last updated?)\b"
    rf".*(\d|\b({MONTHS}|by)\b)|\W*((source|notes?):|end of|eof\b|copyright|confidential|\d+ (rows?|records?)\b)|.*©"
)
_COMMENT = re.compile(r"(#|//|--|\*+) ")
_RULE = re.compile(r"[-=]{2,}")
_OPENING = re.compile(r"(?i)h|hd|hdr|head|header")
_TRAILER = re.compile(r"(?i)t|tr|trl|trlr|trailer|footer|eof|end|9+|z+|(total |number of )?(rows?|records?|count)\b.*")


class _Row(NamedTuple):
    line: int
    cells: Sequence[str]
    is_faulty: bool

    @property
    def filled(self) -> dict[int, str]:
        return {at: cell.strip() for at, cell in enumerate(self.cells) if cell.strip()}


@dataclass
class OddRows:
    """What one file has besides sound rows."""

    skips: dict[str, int] = field(default_factory=dict)  # each condition, with a line that meets it
    possible_footer: str | None = None  # a condition for a last row that may as well be data
    trailer: Trailer | None = None
    short_lines: list[int] = field(default_factory=list)  # of rows that seem to lack only their last cells
    malformed: int = 0  # other rows with the wrong number of cells
    has_shifted_rows: bool = False  # some of those are short too
    rows: int = 0


def find_odd_rows(table: FileTable, *, may_be_cut: bool, is_titled: bool) -> OddRows:
    """`may_be_cut` says that the file stops without a line end, and `is_titled` that its header is read as a row."""
    width, found, last_line = len(table.names), OddRows(), 0
    sound: list[Sequence[str]] = []
    odd: list[_Row] = []
    tail: deque[tuple[int, Sequence[str], bool]] = deque(maxlen=MAX_FOOTER_ROWS)
    for line, cells, fault in table.records():
        tail.append((line, cells, bool(fault)))
        found.rows, last_line = found.rows + 1, line
        if fault or cells.count("") >= width - 1 > 0 or _RULE.fullmatch(cells[0]):
            odd.append(_Row(*tail[-1]))
        elif len(sound) < SAMPLED_ROWS:
            sound.append(cells)
    last_rows, opening = [_Row(*row) for row in tail], odd[0] if odd and odd[0].line == 1 else None
    if opening and not table.options.header and (is_titled or _OPENING.fullmatch(opening.cells[0])):
        titles = zip(table.names, opening.cells if is_titled else opening.cells[:1], strict=False)
        found.skips[" AND ".join(f"{sql.quote(name)} = {sql.string(cell)}" for name, cell in titles if cell)] = 1
        found.rows, odd = found.rows - 1, odd[1:]
    if last_rows and (trailer := _as_trailer(table, last_rows[-1], found.rows - 1)):
        found.trailer, last_line = trailer, last_rows.pop().line
        odd = [row for row in odd if row.line != last_line]
    footers = _footers(last_rows, sound, width) if width > 1 else []
    if width > 2 and not footers and last_rows and not (last := last_rows[-1]).is_faulty and len(last.filled) == 1:
        found.possible_footer = _condition(table, last) if _is_sentence(*last.filled.values()) else None
    for row in (*footers, *(row for row in odd if row not in footers)):
        filled = list(row.filled.values())
        is_remark = len(filled) == 1 and width > 1 and _COMMENT.match(filled[0])
        is_rule = all(map(_RULE.fullmatch, filled)) and width > 1
        if (row in footers or is_remark or is_rule) and (condition := _condition(table, row)):
            found.skips.setdefault(condition, row.line)
        elif row.is_faulty and _lacks_last_cells(row, sound, width) and not (may_be_cut and row.line == last_line):
            found.short_lines.append(row.line)
        else:
            found.malformed += row.is_faulty
            found.has_shifted_rows |= len(row.cells) < width
    return found


def _footers(last_rows: list[_Row], sound: list[Sequence[str]], width: int) -> list[_Row]:
    """The lone texts at a file's end, from the first that stands apart or is worded like a footer."""

    def follows_blank(at: int) -> bool:
        above = last_rows[max(at - 1, 0)]
        return last_rows[at].line > above.line + "".join(above.cells).count("\n") + 1

    def is_footer(at: int) -> bool:
        ((position, text),) = last_rows[at].filled.items()
        stands_apart = follows_blank(at) or _holds_figures(sound, position) or (last_rows[at].is_faulty and width > 2)
        return bool(_FOOTER.match(text) or (stands_apart and _is_sentence(text)))

    count = len(list(takewhile(lambda row: len(row.filled) == 1, reversed(last_rows))))
    lone = range(len(last_rows) - count, len(last_rows))
    return (
        last_rows[next(at for at in lone if is_footer(at) or follows_blank(at)) :] if any(map(is_footer, lone)) else []
    )


def _is_sentence(text: str) -> bool:
    return " " in text and not FIGURE.fullmatch(text)


def _holds_figures(rows: list[Sequence[str]], position: int) -> bool:
    cells = [cell.strip() for cell in cells_at(rows, position) if cell not in NULLS]
    return bool(cells) and all(map(FIGURE.fullmatch, cells))


def _lacks_last_cells(row: _Row, sound: list[Sequence[str]], width: int) -> bool:
    """Whether a row is short, and its last cell suits its own column no worse than the next."""
    if not 1 < len(row.cells) < width or any('"' in cell for cell in row.cells):
        return False
    at, cell = max(row.filled.items())
    if bool(FIGURE.fullmatch(cell)) != _holds_figures(sound, at) and cells_at(sound, at):
        return not _holds_figures(sound, at) and not _holds_figures(sound, at + 1)
    return cell in cells_at(sound, at) or cell not in cells_at(sound, at + 1)


def _as_trailer(table: FileTable, row: _Row, rows: int) -> Trailer | None:
    """A last row with a label such as TRAILER, and the number of rows above it, perhaps with the header and itself."""
    names, filled = _names(table), row.filled
    label, *others = filled.values()
    is_sparse = row.is_faulty or 2 * len(filled) <= len(table.names) or (len(label) > 2 and not label.isdigit())
    if not (
        _TRAILER.fullmatch(label) and is_sparse and all(map(FIGURE.fullmatch, others)) and filled.keys() <= names.keys()
    ):
        return None
    for at, cell in list(filled.items())[1:]:
        if cell.isdecimal() and 0 <= (extra := int(cell) - rows) <= 2:
            count = f"CAST({sql.quote(names[at])} AS BIGINT) - {extra}" if extra else sql.quote(names[at])
            return Trailer(when=f"{sql.quote(names[min(filled)])} = {sql.string(row.cells[min(filled)])}", rows=count)
    return None


def _names(table: FileTable) -> dict[int, str]:
    return {at: name for name, at in table.positions.items() if at < len(table.names)}


def _condition(table: FileTable, row: _Row) -> str | None:
    """What a row with one text, or of dashes, meets. Its numbers and months may differ in other files."""
    names, (at, text) = _names(table), min(row.filled.items())
    if at not in names:
        return None
    cell = sql.quote(names[at])
    if _RULE.fullmatch(text):
        return f"regexp_full_match(concat({sql.names(list(names.values())[:MAX_EMPTY_CELLS])}), '[-= ]+')"
    if remark := _COMMENT.match(text):
        wording = f"starts_with({cell}, {sql.string(remark[0])})"
    else:
        pattern = re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", text)
        pattern = re.sub(rf"(?i)\b({MONTHS}|(mon|tues|wednes|thurs|fri|satur|sun)day)\b", r"\\w+", pattern)
        wording = f"regexp_full_match(trim({cell}), {sql.string(re.sub(r'[0-9]+', '[0-9]+', pattern))})"
    return " AND ".join(filter(None, (wording, _are_empty(name for name in names.values() if name != names[at]))))


def _are_empty(columns: Iterable[str]) -> str:
    names = list(columns)[:MAX_EMPTY_CELLS]
    return f"trim(concat({sql.names(names)})) = ''" if names else ""


def total_rows(table: FileTable, types: Types) -> dict[str, int]:
    """Conditions for the rows that are totals of others, each with a line that meets it."""
    conditions: dict[str, int] = {}
    totals = find_totals(labelled) if (labelled := labelled_records(table, types)) else []
    for _, (line, cells, _) in table.records_at({record for record, *_ in totals}):
        texts = {name: cells[at] if at < len(cells) else "" for at, name in _names(table).items()}
        empty = _are_empty(name for name, text in texts.items() if not text.strip() and not is_number(types[name]))
        for name, label in texts.items():
            if word := TOTAL_WORD.search(label):
                # `Total north` is a total, but `Total Energies` may be a customer: only empty cells tell them apart.
                edge = r"\b" if word[0].isascii() else ""  # DuckDB's knows only ASCII letters
                worded = f"regexp_matches({sql.quote(name)}, '(?i){edge}{word[0].lower()}{edge}') AND {empty}"
                conditions.setdefault(worded if empty else f"{sql.quote(name)} = {sql.string(label)}", line)
        if not any(map(TOTAL_WORD.search, texts.values())):  # its first cell is a label such as `All`
            conditions.setdefault(f"{sql.quote(_names(table)[0])} = {sql.string(cells[0])}", line)
    return conditions

"""The careful pass: settles each column's spelling, types every row, and explains the bad ones."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations_with_replacement, islice
from typing import Any, NamedTuple

from starvault import sql
from starvault.model.types import Types, in_duckdb
from starvault.sources.files import cells, fast, reasons
from starvault.sources.files.desk import StagingConnection
from starvault.sources.files.spelling import Spelling
from starvault.sources.files.staged import Reject, Staged
from starvault.sources.files.survey import Verdict, survey
from starvault.sources.files.table import Table

ERASED_KEY = "its key was erased"
WHOLE_ROW = -1  # in `_bad`, which otherwise holds the number of the first bad column
MOST_SHIFTS = 20  # places in a ragged row at which its key is looked for


class ShiftedKey(NamedTuple):
    key: tuple[Any, ...]
    positions: set[int]
    is_from_end: bool


class Batch:
    """Tables of one layout and one reading."""

    def __init__(
        self, desk: StagingConnection, types: Types, tables: Sequence[Table], scan: str | None, also: Iterable[int] = ()
    ) -> None:
        self.desk, self.types, self.first = desk, types, tables[0]
        self.tables = {table.file.delivery_id: table for table in tables}
        self.reading = self.first.file.reading
        self.names = fast.declared(self.first, types)
        self.rules = {column: self.first.rule(column) for column in self.names}
        self.records = cells.records(desk, tables, scan, also)
        self.rows = cells.data_rows(desk, self.first, self.records)

    def text(self, column: str) -> str:
        return self.rules[column].text(cells.cell(self.first, column))

    @cached_property
    def verdicts(self) -> dict[str, dict[int, Verdict]]:
        """For each column with a value that is not plain, its spelling in each delivery."""
        spelled = [column for column, rule in self.rules.items() if rule.spellings()]
        if not spelled:
            return {}
        cell = {column: cells.cell(self.first, column) for column in spelled}
        odd = (f"bool_or({cell[c]} <> '' AND {self.rules[c].plain(cell[c])} IS NULL)" for c in spelled)
        (found,) = self.desk.rows(f"SELECT {sql.listed(odd)} FROM {self.rows}")
        return {column: self._survey(column) for column, is_odd in zip(spelled, found, strict=True) if is_odd}

    def _survey(self, column: str) -> dict[int, Verdict]:
        rule = self.rules[column]
        spellings = rule.spellings()
        if len(spellings) == 1:
            verdicts = dict.fromkeys(self.tables, Verdict(spellings[0], []))
        else:
            texts = f"(SELECT _delivery_id, _record, {self.text(column)} AS text FROM {self.rows} WHERE _fault IS NULL)"
            verdicts = survey(self.desk, rule, texts)
        for delivery_id, verdict in verdicts.items():
            reasons.refuse_doubt(self.tables[delivery_id], column, verdict)
        return verdicts

    def value(self, column: str, text: str) -> str:
        """A column's value in each delivery's own spelling. NULL for a bad text."""
        rule = self.rules[column]
        if rule.kind == "text":
            return f"CASE WHEN NOT contains({text}, chr(0)) THEN {text} END"
        groups: dict[str, tuple[Spelling, list[int]]] = {}
        for delivery_id, (spelling, *_) in self.verdicts.get(column, {}).items():
            if spelling:
                groups.setdefault(spelling.example, (spelling, []))[1].append(delivery_id)
        cases = (f"WHEN _delivery_id IN {ids} THEN {rule.value(text, spelling)}" for spelling, ids in groups.values())
        return f"CASE {' '.join(cases)} ELSE {rule.plain(text)} END" if groups else rule.plain(text)

    def filled(self, column: str, text: str) -> str:
        """The value, or the column's default if there is no text."""
        return f"CASE WHEN {text} IS NULL THEN {self.rules[column].default()} ELSE {self.value(column, text)} END"

    def typed(self, rows: str) -> str:
        """The rows' values, NULL where they are bad, with `_bad`."""
        texts = {f"t{name}": self.text(column) for column, name in self.names.items()}
        values, bad = {}, []
        for number, (column, name) in enumerate(self.names.items()):
            rule = self.rules[column]
            values[name] = self.filled(column, f"t{name}")
            bad.append(f"WHEN {name} IS NULL AND {'true' if rule.is_key else f't{name} IS NOT NULL'} THEN {number}")
        if self.reading.bad_rows:
            bad.append(f"WHEN _row IN {list(self.reading.bad_rows)} THEN {WHOLE_ROW}")
        return f"""
            SELECT {sql.listed("_delivery_id, _record, _row", list(values))},
                CASE WHEN _fault IS NOT NULL THEN {WHOLE_ROW} {" ".join(bad)} END AS _bad
            FROM (SELECT {sql.listed("*", sql.aliased(values))}
                  FROM (SELECT {sql.listed("_delivery_id, _record, _row, _fault", sql.aliased(texts))} FROM {rows}))"""

    def stage(self) -> Staged:
        typed, _ = self.desk.table(self.typed(self.rows), keep=True)
        counts, rejects = dict.fromkeys(self.tables, 0), []
        for delivery_id, rows, bad, counted in self.desk.rows(f"""
            SELECT _delivery_id, count(*), count(_bad), count(_bad) FILTER (NOT {self._lost_its_key()})
            FROM {typed} GROUP BY ALL ORDER BY ALL"""):
            counts[delivery_id] = rows - bad
            if counted > self.reading.max_rejects:
                (first,) = self._rejects(f"(FROM {typed} WHERE NOT {self._lost_its_key()})", delivery_id, 1)
                raise reasons.too_many(self.tables[delivery_id].file, first, counted)
            if bad:
                rejects += self._rejects(typed, delivery_id, bad)
        return Staged(
            fast.result(self.first, self.types, typed, "_bad IS NULL"), counts, rejects, spellings=self._shown()
        )

    def _lost_its_key(self) -> str:
        """The condition that an erasure blanked a column which has since become part of the key."""
        erased = sql.any_of(
            f"(_delivery_id = {delivery_id} AND _row IN {list(rows)})"
            for delivery_id, table in self.tables.items()
            if (rows := table.file.reading.erased_rows)
        )
        parts = (name for column, name in self.names.items() if column in self.reading.key)
        return f"({erased} AND _bad <> {WHOLE_ROW} AND {sql.any_of(f'{name} IS NULL' for name in parts)})"

    def _shown(self) -> dict[int, dict[str, str]]:
        """The `decimal` or `format` that each delivery's cells show."""
        plain = self.first.decimal_points(column for column in self.names if column not in self.verdicts)
        shown = fast.with_points(self.desk, plain, f"(FROM {self.rows} WHERE _fault IS NULL)")
        for column, verdicts in self.verdicts.items():
            for delivery_id, verdict in verdicts.items():
                setting = verdict.is_shown and verdict.spelling and verdict.spelling.setting
                if setting and self.first.is_spelled(self.first.positions[column]):
                    shown.setdefault(delivery_id, {})[column] = setting
        return shown

    def _rejects(self, typed: str, delivery_id: int, limit: int) -> list[Reject]:
        table, columns = self.tables[delivery_id], list(self.names)
        values = fast.in_types(table, self.types)
        key = [values.get(column, "NULL") for column in self.reading.key]
        cell = f"[{sql.listed(cells.cell(table, column) for column in columns)}][_bad + 1]"
        found = self.desk.rows(f"""
            SELECT {sql.listed("_record, _bad, _fault", cell, self._lost_its_key(), key)}
            FROM (FROM {typed} WHERE _delivery_id = {delivery_id} AND _bad IS NOT NULL ORDER BY _record LIMIT {limit})
            JOIN {self.records} USING (_delivery_id, _record) ORDER BY _record""")
        lines = table.lines([row[0] for row in found])
        shifted = self.shifted_keys(table) if any(row[2] for row in found) else {}
        rejects = []
        for record, bad, fault, text, is_erased, *parts in found:
            column, value, reason = None, None, fault or "was bad before its values were erased"
            if is_erased:
                reason = ERASED_KEY
            elif bad != WHOLE_ROW:
                column, value = columns[bad], table.shown(text).replace("\0", "\\0")
                verdict = self.verdicts.get(column, {}).get(delivery_id)
                reason = reasons.of_value(self.rules[column], text, verdict, record)
            whole_key = tuple(parts) if parts and None not in parts else None
            others = [other for other in shifted.get(record, []) if other.key != whole_key]
            last = next((other.key for other in others if other.is_from_end), None)
            between = tuple(dict.fromkeys(other.key for other in others if other.key != last))
            rejects.append(Reject(delivery_id, lines[record], column, value or None, reason, whole_key, last, between))
        return rejects

    def shifted_keys(self, table: Table) -> dict[int, list[ShiftedKey]]:
        """For each record with the wrong number of cells, the other keys that it may have."""
        key = self.reading.key
        if not key or not set(key) <= set(self.names):
            return {}
        texts = {f"t{at}": self.rules[column].text(f"cells[{at + 4}]") for at, column in enumerate(key)}
        values = (
            f"CAST({self.filled(column, text)} AS {in_duckdb(self.types[column])})"
            for column, text in zip(key, texts, strict=True)
        )
        shifted: dict[int, list[ShiftedKey]] = {}
        for (record, is_from_end, positions), *parts in self.desk.rows(f"""
            SELECT cells[1:3], {sql.listed(values)}
            FROM (SELECT cells, {table.file.delivery_id} AS _delivery_id, {sql.aliased(texts)}
                  FROM {self.desk.spool(_shifted_cells(table))})"""):
            if None not in parts:
                found = ShiftedKey(tuple(parts), set(map(int, positions.split())), is_from_end == "true")
                shifted.setdefault(int(record), []).append(found)
        return shifted


def _shifted_cells(table: Table) -> Iterator[list[object]]:
    """Each place to which added or lost cells may have moved a key.

    A row is the record's number, whether that place is counted from the end, its positions, and the key's cells.
    """
    key = table.file.reading.key
    usual = sorted({table.positions[column] for column in key if column in table.positions})
    for record, (_, row, fault) in enumerate(table.records(), 1):
        if fault and row and (extra := len(row) - len(table.names)):
            steps = range(1 if extra > 0 else -1, extra, 1 if extra > 0 else -1)
            between = islice(combinations_with_replacement([0, *steps, extra], len(usual)), 1, MOST_SHIFTS)
            for shifts in dict.fromkeys([(extra,) * len(usual), *between]):
                moved = {position: position + shift for position, shift in zip(usual, shifts, strict=True)}
                if len(set(moved.values())) == len(usual) and all(0 <= at < len(row) for at in moved.values()):
                    parts = (row[moved[table.positions[c]]] if c in table.positions else "" for c in key)
                    yield [record, set(shifts) == {extra}, " ".join(map(str, moved.values())), *parts]

"""The careful pass: settles each column's spelling, types every row, and explains the bad ones."""

from collections.abc import Sequence
from functools import cached_property

from starvault import sql
from starvault.intake.files import cells, fast, reasons
from starvault.intake.files.desk import Desk
from starvault.intake.files.spelling import Spelling
from starvault.intake.files.staged import Reject, Staged
from starvault.intake.files.survey import Verdict, survey
from starvault.intake.files.table import Table
from starvault.model.types import Types

WHOLE_ROW = -1  # in `_bad`, which otherwise holds the number of the first bad column


class Batch:
    """Tables of one layout and one reading."""

    def __init__(self, desk: Desk, types: Types, tables: Sequence[Table], scan: str | None) -> None:
        self.desk, self.types, self.first = desk, types, tables[0]
        self.tables = {table.file.delivery_id: table for table in tables}
        self.reading = self.first.file.reading
        self.names = fast.declared(self.first, types)
        self.rules = {column: self.first.rule(column) for column in self.names}
        self.records = cells.records(desk, tables, scan)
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

    def typed(self, rows: str) -> str:
        """The rows' values, NULL where they are bad, with `_bad`."""
        texts = {f"t{name}": self.text(column) for column, name in self.names.items()}
        values, bad = {}, []
        for number, (column, name) in enumerate(self.names.items()):
            rule = self.rules[column]
            values[name] = f"CASE WHEN t{name} IS NULL THEN {rule.default()} ELSE {self.value(column, f't{name}')} END"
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
        totals = self.desk.rows(f"SELECT _delivery_id, count(*), count(_bad) FROM {typed} GROUP BY ALL ORDER BY ALL")
        for delivery_id, rows, bad in totals:
            counts[delivery_id] = rows - bad
            if bad > self.reading.max_rejects:
                (first,) = self._rejects(typed, delivery_id, 1)
                raise reasons.too_many(self.tables[delivery_id].file, first, bad)
            if bad:
                rejects += self._rejects(typed, delivery_id, bad)
        return Staged(fast.result(self.first, self.types, typed, "_bad IS NULL"), counts, rejects)

    def _rejects(self, typed: str, delivery_id: int, limit: int) -> list[Reject]:
        table, columns = self.tables[delivery_id], list(self.names)
        values = fast.in_types(table, self.types)
        key = [values.get(column, "NULL") for column in self.reading.key]
        cell = f"[{sql.listed(cells.cell(table, column) for column in columns)}][_bad + 1]"
        found = self.desk.rows(f"""
            SELECT {sql.listed("_record, _bad, _fault", cell, key)}
            FROM (FROM {typed} WHERE _delivery_id = {delivery_id} AND _bad IS NOT NULL ORDER BY _record LIMIT {limit})
            JOIN {self.records} USING (_delivery_id, _record) ORDER BY _record""")
        lines = table.lines([row[0] for row in found])
        rejects = []
        for record, bad, fault, text, *parts in found:
            column, value, reason = None, None, fault or "was bad before its values were erased"
            if bad != WHOLE_ROW:
                column, value = columns[bad], table.shown(text).replace("\0", "\\0")
                verdict = self.verdicts.get(column, {}).get(delivery_id)
                reason = reasons.of_value(self.rules[column], text, verdict, record)
            whole_key = tuple(parts) if parts and None not in parts else None
            rejects.append(Reject(delivery_id, lines[record], column, value or None, reason, whole_key))
        return rejects

"""Questions about all the rows of a source's files: what recurs, what repeats, and what marks a deletion."""

from collections import Counter
from functools import cached_property
from typing import Any

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.init import draft
from starvault.init.draft import (
    Guess,
    NameHint,
    SourceDraft,
)
from starvault.init.file_names import InputFile
from starvault.model import Columns, debezium
from starvault.model.derivation import FEW_DELETES

INSERTS = {"i", "c", "r", "a", "ins", "insert", "inserted", "create", "created", "add", "read"}
DELETIONS = {"d", "del", "delete", "deleted", "remove", "removed"}
UPDATES = {"u", "m", "upd", "update", "updated", "upsert", "modify", "update_preimage", "update_postimage"}


class SourceRows:
    """All rows of a source's files, usable in SQL as a relation.

    `_dump` numbers the as-of times in order, so the parts of a dump share it. Files with equal bytes share `_content`.
    """

    def __init__(
        self,
        local: LocalDuckDB,
        source: SourceDraft,
        staged: str,
        dumps: list[int],
        checksums: list[str],
        files: list[InputFile],
    ) -> None:
        self.local, self.source, self.dumps = local, source, max(dumps) + 1
        self.files = files
        self._files = list(zip(dumps, checksums, strict=True))
        first_identical = [checksums.index(checksum) for checksum in checksums]
        columns = sql.listed(sql.names(source.types), "_delivery_id", debezium.OP * ("layout" in source.settings))
        self._relation = f"""(SELECT {columns}, {dumps}[_delivery_id + 1] AS _dump,
            {first_identical}[_delivery_id + 1] AS _content FROM {staged})"""

    def __str__(self) -> str:
        return self._relation

    def value(self, aggregate: str) -> Any:
        return self.local.rows(f"SELECT {aggregate} FROM {self}")[0][0]

    def exists(self, select: str) -> bool:
        return bool(self.local.rows(f"{select} LIMIT 1"))

    def keyed(self, columns: Columns) -> str:
        """The columns, as a key compares them."""
        kinds = self.source.types
        return sql.listed(f"nullif(trim({sql.quote(c)}), '')" if kinds[c] == "text" else sql.quote(c) for c in columns)

    def have_variants(self, columns: Columns, *, in_a_dump: bool) -> bool:
        """Whether two different rows agree in these columns."""
        row_hash, groups = f"hash({sql.names(self.source.types)})", sql.listed(self.keyed(columns), "_dump" * in_a_dump)
        return self.exists(f"SELECT 1 FROM {self} GROUP BY {groups} HAVING min({row_hash}) <> max({row_hash})")

    def have_twins(self, columns: Columns) -> bool:
        """Whether two rows of one file agree in these columns, though they may be equal in all."""
        return self.exists(f"SELECT 1 FROM {self} GROUP BY {self.keyed(columns)}, _delivery_id HAVING count(*) > 1")

    def are_inserted_twice(self, columns: Columns) -> bool:
        """Whether a file inserts these columns' values again without deleting them. A full load only inserts."""
        operation = debezium.OP if "layout" in self.source.settings else self.operation and self.operation[0]
        if not operation:
            return False
        states, mark = f"count(DISTINCT hash({sql.names(self.source.types)}))", f"lower({sql.quote(operation)})"
        return self.exists(f"""
            SELECT 1 FROM {self} GROUP BY {self.keyed(columns)}, _dump
            HAVING {states} FILTER (coalesce({mark}, 'i') IN {sorted(INSERTS)})
                > 1 + {states} FILTER ({mark} IN {sorted(DELETIONS)})""")

    def have_overlaps(self, columns: Columns) -> bool:
        """Whether these columns' values have two rows at one time, in a table with history."""
        start, end = map(sql.quote, self.source.interval)
        window = f"OVER (PARTITION BY _dump, {self.keyed(columns)} ORDER BY {start}, {end})"
        ((overlaps, pairs),) = self.local.rows(f"""
            SELECT count(*) FILTER (coalesce({end}, 'infinity') > later), count(later)
            FROM (SELECT {end}, lead({start}) {window} AS later FROM {self})""")
        return bool(2 * overlaps > pairs)

    @property
    def is_feed(self) -> bool:
        """Whether its files are known to hold changes."""
        tells = self.source.captured or self.source.column_like(NameHint.LOG_POSITION)
        return bool(self.operation or tells or {"dumps", "layout"} & self.source.settings.keys())

    def distinct(self, name: str) -> set[Any]:
        """Some of a column's values."""
        return {value for (value,) in self.local.rows(f"SELECT DISTINCT {sql.quote(name)} FROM {self} LIMIT 20")} - {
            None
        }

    def parts_overlap(self, columns: Columns) -> bool:
        """Whether two different files of one dump share most of the smaller one's keys, as parts do not."""
        has_parts = len(set(self._files)) > self.dumps
        return has_parts and self.exists(f"""
            WITH keys AS (
                SELECT _dump, _content, hash({self.keyed(columns)}) AS k,
                    sum(count(*)) OVER (PARTITION BY _dump, _content) AS size
                FROM {self} GROUP BY _dump, _content, k
            )
            SELECT 1 FROM keys a JOIN keys b ON a._dump = b._dump AND a.k = b.k AND a._content < b._content
            GROUP BY a._dump, a._content, b._content HAVING 2 * count(*) > min(least(a.size, b.size))""")

    @property
    def lacks_a_part(self) -> bool:
        """Whether a dump has fewer files than the one before, and has lost about as many keys as a file holds."""
        files = Counter(dump for dump, _ in set(self._files))
        sizes = f"SELECT _dump, count(*) AS n FROM {self} GROUP BY _dump, _content"
        smallest = dict(self.local.rows(f"SELECT _dump, min(n) FROM ({sizes}) GROUP BY _dump"))
        losses = {dump: lost for dump, (_, lost) in self.losses.items() if lost > FEW_DELETES}
        return any(files[dump + 1] < files[dump] and 2 * lost > smallest[dump] for dump, lost in losses.items())

    def share_among(self, by: Columns, other: "SourceRows") -> float:
        """The share of some columns' first values that are keys of another source."""
        own = f"SELECT DISTINCT concat_ws(chr(0), {self.keyed(by)}) AS v FROM (FROM {self} LIMIT 10000)"
        keys = f"SELECT concat_ws(chr(0), {other.keyed(other.source.key)}) FROM {other}"
        return float(self.local.rows(f"SELECT avg((v IN ({keys}))::INT) FROM ({own}) WHERE v <> ''")[0][0] or 0)

    @cached_property
    def losses(self) -> dict[int, tuple[int, int]]:
        """For each dump but the last: its keys, and how many of them the next one lacks."""
        keys = f"SELECT DISTINCT hash({self.keyed(self.source.key)}) AS k, _dump FROM {self}"
        counts = self.local.rows(f"""
            SELECT _dump, count(*), count(*) FILTER (later IS DISTINCT FROM _dump + 1)
            FROM (SELECT _dump, lead(_dump) OVER (PARTITION BY k ORDER BY _dump) AS later FROM ({keys}))
            WHERE _dump < {self.dumps - 1} GROUP BY _dump""")
        return {dump: (held, lost) for dump, held, lost in counts}

    @cached_property
    def operation(self) -> tuple[str, list[str]] | None:
        """The column that marks inserts, updates and deletions, and its marks for a deletion."""
        for name in (name for name, kind in self.source.types.items() if kind == "text"):
            if "layout" not in self.source.settings and self._marks_changes(name):
                marks = self.distinct(name)
                example = min(marks, default="I")
                likely = "d" if len(example) == 1 else "delete"
                seen = sorted(mark for mark in marks if mark.lower() in DELETIONS)
                return name, seen or [likely.upper() if example.isupper() else likely]
        return None

    def _marks_changes(self, name: str) -> bool:
        """D may also stand for a debit or a detail, and an event may record a deletion without being one."""
        if not (NameHint.OPERATION.fits(name) or NameHint.CHANGE_MARK.fits(name)):
            return False
        marks, source = {mark.lower() for mark in self.distinct(name)}, self.source
        if not NameHint.OPERATION.fits(name):
            return len(marks) > 1 and marks <= {"i", "u", "d"}
        if not marks <= INSERTS | UPDATES | DELETIONS:
            return False
        if name in ("op", "change_type") or "dumps" in source.settings or source.added:
            return bool(marks) or "dumps" in source.settings
        is_log = draft.row_noun(source.name).endswith(("log", "event", "audit"))
        return bool(marks - {"c", "d"}) and not is_log

    @cached_property
    def deletions(self) -> dict[str, Guess]:
        """Each column that marks deletions, with its condition."""
        found = {}
        if self.operation:
            name, marks = self.operation
            test = f"= {sql.string(marks[0])}" if len(marks) == 1 else f"IN ({sql.listed(map(sql.string, marks))})"
            found[name] = Guess(f"{draft.quoted_if_needed(name)} {test}", "it marks a deletion")
        if self.source.types.get("operation") == "integer" and "start_lsn" in self.source.types:
            found["operation"] = Guess("operation = 1", "SQL Server's change tables mark a deletion so")
        for name in self.source.deletion_flags:
            kind, values = self.source.types[name], {str(value).strip().lower() for value in self.distinct(name)}
            is_flag = values <= {*draft.DELETED_MARKS, "false", "f", "no", "n", "0", "-1", "", "null"}
            if name not in self.source.key and (is_flag or kind in draft.TIMES or NameHint.TIME.fits(name)):
                found[name] = Guess(draft.deletion_test(name, kind), "it marks a deletion")
        return found


def find_codes(rows: SourceRows) -> set[str]:
    """The columns of whole numbers that are years, number the rows, are of about one length, or are very long."""

    def is_code(name: str) -> bool:
        cell = sql.quote(name)
        summary = f"[min({cell}), max({cell}), count(DISTINCT {cell}), count({cell}), max(abs({cell} % 1))]::DOUBLE[]"
        low, high, distinct, size, fraction = rows.value(summary)
        if not size or fraction:
            return False
        is_counter = size == distinct == high - low + 1 >= 5
        return bool(1900 <= low <= high <= 2100 or is_counter or (low >= 10**4 and high < 10 * low) or high >= 10**6)

    named = (NameHint.MONEY, NameHint.QUANTITY)
    return {name for name in rows.source.measures if not any(hint.fits(name) for hint in named) and is_code(name)}

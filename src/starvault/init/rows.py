"""All the rows of a source's files, and the questions that keys, references and modes ask of them."""

from collections import Counter
from functools import cached_property
from typing import Any

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.init import words
from starvault.init.sketch import Sketch
from starvault.model.table import Columns

DELETIONS = {"d", "del", "delete", "deleted"}
OPERATIONS = DELETIONS | {"i", "u", "c", "r", "insert", "update", "upsert", "create", "inserted", "updated"}


class Rows:
    """`dumps` gives each file's place in the order of as-of times; the parts of one dump share theirs."""

    def __init__(self, local: LocalDuckDB, sketch: Sketch, staged: str, dumps: list[int], checksums: list[str]) -> None:
        self.local, self.sketch, self.dumps = local, sketch, max(dumps) + 1
        self._files = list(zip(dumps, checksums, strict=True))
        twins = [checksums.index(checksum) for checksum in checksums]
        self._relation = f"""(SELECT {sql.names(sketch.types)}, {dumps}[_delivery_id + 1] AS _dump,
            {twins}[_delivery_id + 1] AS _bytes FROM {staged})"""

    def __str__(self) -> str:
        return self._relation

    def value(self, aggregate: str) -> Any:
        return self.local.rows(f"SELECT {aggregate} FROM {self}")[0][0]

    def keyed(self, columns: Columns) -> str:
        """The columns, as a key compares them."""
        kinds = self.sketch.types
        return sql.listed(f"nullif(trim({sql.quote(c)}), '')" if kinds[c] == "text" else sql.quote(c) for c in columns)

    def vary(self, columns: Columns, *, in_a_dump: bool) -> bool:
        """Whether two different rows agree in these columns."""
        content = f"hash({sql.names(self.sketch.types)})"
        return bool(
            self.local.rows(f"""
                SELECT 1 FROM {self} GROUP BY {sql.listed(self.keyed(columns), "_dump" * in_a_dump)}
                HAVING min({content}) <> max({content}) LIMIT 1""")
        )

    def parts_overlap(self, columns: Columns) -> bool:
        """Whether two different files of one dump share most of the smaller one's keys, as parts do not."""
        if len(set(self._files)) == self.dumps:
            return False
        return bool(
            self.local.rows(f"""
                WITH keys AS (
                    SELECT _dump, _bytes, hash({self.keyed(columns)}) AS k,
                        sum(count(*)) OVER (PARTITION BY _dump, _bytes) AS size
                    FROM {self} GROUP BY _dump, _bytes, k
                )
                SELECT 1 FROM keys a JOIN keys b ON a._dump = b._dump AND a.k = b.k AND a._bytes < b._bytes
                GROUP BY a._dump, a._bytes, b._bytes HAVING 2 * count(*) > min(least(a.size, b.size)) LIMIT 1""")
        )

    @property
    def lacks_a_part(self) -> bool:
        """Whether a dump has fewer files than the one before, and about a file's keys fewer."""
        files = Counter(dump for dump, _ in set(self._files))
        sizes = f"SELECT _dump, count(*) AS n FROM {self} GROUP BY _dump, _bytes"
        smallest = dict(self.local.rows(f"SELECT _dump, min(n) FROM ({sizes}) GROUP BY _dump"))
        return any(
            files[dump + 1] < files[dump] and lost > 10 and 2 * lost > smallest[dump]
            for dump, (_, lost) in self.losses.items()
        )

    @property
    def has_identical_files(self) -> bool:
        """Whether the same rows come, byte for byte, at two as-of times."""
        return bool(self.local.rows(f"SELECT 1 FROM {self} GROUP BY _bytes HAVING min(_dump) < max(_dump) LIMIT 1"))

    def share_among(self, by: Columns, other: "Rows") -> float:
        """How many of the first values of some columns are keys of another source."""
        own = f"SELECT DISTINCT concat_ws(chr(0), {self.keyed(by)}) AS v FROM (FROM {self} LIMIT 10000)"
        keys = f"SELECT concat_ws(chr(0), {other.keyed(other.sketch.key)}) FROM {other}"
        return float(self.local.rows(f"SELECT avg((v IN ({keys}))::INT) FROM ({own}) WHERE v <> ''")[0][0] or 0)

    @cached_property
    def losses(self) -> dict[int, tuple[int, int]]:
        """For each dump but the last: its keys, and how many of them the next one lacks."""
        keys = f"SELECT DISTINCT hash({self.keyed(self.sketch.key)}) AS k, _dump FROM {self}"
        counts = self.local.rows(f"""
            SELECT _dump, count(*), count(*) FILTER (later IS DISTINCT FROM _dump + 1)
            FROM (SELECT _dump, lead(_dump) OVER (PARTITION BY k ORDER BY _dump) AS later FROM ({keys}))
            WHERE _dump < {self.dumps - 1} GROUP BY _dump""")
        return {dump: (held, lost) for dump, held, lost in counts}

    @cached_property
    def operation(self) -> tuple[str, list[str]] | None:
        """The column that marks inserts, updates and deletions, and its marks for a deletion."""
        if not (name := self.sketch.named(words.OPERATION, "text")):
            return None
        marks = {mark for (mark,) in self.local.rows(f"SELECT DISTINCT {sql.quote(name)} FROM {self} LIMIT 20")}
        if not marks or not all(mark and mark.lower() in OPERATIONS for mark in marks):
            return None
        likely = "d" if len(min(marks)) == 1 else "delete"
        seen = sorted(mark for mark in marks if mark.lower() in DELETIONS)
        return name, seen or [likely.upper() if min(marks).isupper() else likely]

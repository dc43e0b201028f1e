"""Finds the lines that two files do not share, without parsing either."""

import codecs
import mmap
from pathlib import Path

from starvault import sql
from starvault.intake.files import limits
from starvault.intake.files.desk import Desk, Unreadable, exact_paths

# DuckDB hashes text eight bytes at a time, and edits near the top of two such words can cancel out.
# So each line is hashed twice, half a word apart: no byte is near the top both times.
FINGERPRINT = "hash(line) AS a, hash('....' || line) AS b"


class Lines:
    """A fingerprint and the size of each line of a file, in order. They last only as long as the desk."""

    def __init__(self, desk: Desk, path: Path, *, headed: bool) -> None:
        self.desk, self.path, self.headed = desk, path, headed
        # With NUL as the separator and no text for NULL, a line that holds a NUL is an error.
        self.table, self.count = desk.table(f"""
            SELECT {FINGERPRINT}, CAST(strlen(line) AS INTEGER) AS size
            FROM read_csv({exact_paths([path])}, columns = {{line: 'VARCHAR'}}, delim = chr(0), nullstr = chr(1),
                quote = '', escape = '', header = {headed}, auto_detect = false, compression = 'none')
            WHERE line IS DISTINCT FROM ''""")

    def unshared(self, other: "Lines", most: float) -> tuple[str, list[bytes], list[bytes]] | None:
        """The lines that only this file has, after a relation of their `_row`, and those that only the other has.

        None if either has more than `most` of them.
        """
        pairs, _ = self.desk.table(f"""
            SELECT own.rowid AS own, other.rowid AS other
            FROM {self.table} own FULL JOIN {other.table} other ON own.a = other.a AND own.b = other.b
            WHERE own.size IS NULL OR other.size IS NULL""")
        if max(self.desk.rows(f"SELECT count(own), count(other) FROM {pairs}")[0]) > most:
            return None
        rows, _ = self.desk.table(f"SELECT own + 1 AS _row FROM {pairs} WHERE own IS NOT NULL ORDER BY own")
        sides = [self._spans(f"SELECT own FROM {pairs}"), other._spans(f"SELECT other FROM {pairs}")]
        # One statement, so that each side gets a core.
        spans: dict[int, list[int] | None] = dict(
            self.desk.rows(sql.union(f"SELECT {side}, ({select})" for side, select in enumerate(sides)))
        )
        return rows, self._cut(spans[0] or []), other._cut(spans[1] or [])

    def _spans(self, places: str) -> str:
        """A list of each line's start and end in the file, from the sizes of those before it, if these add up."""
        with self._bytes() as data:
            end = data.find(b"\n", 0, limits.LINE)
            head = next(iter(data[: end + 1 if end >= 0 else limits.LINE].splitlines(keepends=True)))
            gap = len(head) - len(head.rstrip(b"\r\n"))
            start = len(head) if self.headed else len(head) - len(head.removeprefix(codecs.BOM_UTF8))
            ((total,),) = self.desk.rows(f"SELECT coalesce(sum(size + {gap}), 0) FROM {self.table}")
            if data[start + total - gap :].strip(b"\r\n"):
                raise Unreadable("it has blank lines, or line ends of two kinds")
        return f"""
            SELECT flatten(list([reached - size, reached] ORDER BY place))
            FROM (SELECT rowid AS place, size,
                         {start - gap} + (sum(size + {gap}) OVER (ROWS UNBOUNDED PRECEDING))::BIGINT AS reached
                  FROM {self.table})
            WHERE place IN ({places})"""

    def _cut(self, spans: list[int]) -> list[bytes]:
        with self._bytes() as data:
            return [data[start:end] for start, end in zip(spans[::2], spans[1::2], strict=True)]

    def _bytes(self) -> mmap.mmap:
        with self.path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

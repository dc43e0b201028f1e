"""Finds the lines that two files do not share, without parsing either."""

import codecs
import mmap
import re
from pathlib import Path

from starvault.intake.files.desk import Desk, Unreadable, exact_paths

# DuckDB hashes text eight bytes at a time, and edits near the top of two such words can cancel out.
# So each line is hashed twice, half a word apart: no byte is near the top both times.
FINGERPRINT = "hash(line) AS a, hash('....' || line) AS b"
LINE_END = re.compile(rb"\r\n|\r|\n|$")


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
        return rows, self._at(f"SELECT own FROM {pairs}"), other._at(f"SELECT other FROM {pairs}")

    def _at(self, places: str) -> list[bytes]:
        """Lines are cut out of the file by the sizes of those before them, if these add up to the file."""
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            first = next(LINE_END.finditer(data))
            start, gap = first.end() if self.headed else 3 * (data[:3] == codecs.BOM_UTF8), len(first[0])
            del first  # it holds on to the mapping
            ((total,),) = self.desk.rows(f"SELECT coalesce(sum(size + {gap}), 0) FROM {self.table}")
            if data[start + total - gap :].strip(b"\r\n"):
                raise Unreadable("it has blank lines, or line ends of two kinds")
            spans = self.desk.rows(f"""
                SELECT reached - size, reached
                FROM (SELECT rowid AS place, size,
                             {start - gap} + (sum(size + {gap}) OVER (ROWS UNBOUNDED PRECEDING))::BIGINT AS reached
                      FROM {self.table})
                WHERE place IN ({places}) ORDER BY place""")
            return [data[begin:end] for begin, end in spans]

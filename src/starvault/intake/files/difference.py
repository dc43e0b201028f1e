"""Stages only the lines in which a dump differs from the one before it.

Lines are compared whole. The base must be plain: one row a line, and no value whose reading depends on its column.
If the new lines are plain too, every line means in the file what it means alone.
"""

from pathlib import Path

from starvault import sql
from starvault.engines.workbench import Workbench
from starvault.errors import RefusedFile
from starvault.intake.files import fast
from starvault.intake.files.delimited import Delimited
from starvault.intake.files.desk import Desk, Unreadable, exact_paths
from starvault.intake.files.formats import open_table
from starvault.intake.files.staged import File, Staged
from starvault.model.types import Types

MOST_CHANGED = 1 / 3


def stage_difference(bench: Workbench, types: Types, file: File, base: File) -> Staged | None:
    """The rows of the lines that `base` lacks, or None unless the rest provably reads as it did in `base`.

    `base` had no rejects and no duplicate keys. Give it its `plain_rows`, or it is parsed once more to prove them.
    """
    reading = file.reading
    if reading != base.reading or not reading.key or reading.skip_when or reading.trailer:
        return None
    with Desk(bench) as desk:
        try:
            new, old = open_table(desk, file), open_table(desk, base)
            if isinstance(new, Delimited) and isinstance(old, Delimited) and new.layout() == old.layout():
                return _difference(desk, types, new, old)
        except (RefusedFile, Unreadable):
            return None
    return None


def _lines(path: Path, headed: bool) -> str:
    """With NUL as the separator, a line that holds one fails the statement."""
    return f"""read_csv({exact_paths([path])}, columns = {{line: 'VARCHAR'}}, delim = chr(0), quote = '', escape = '',
        header = {headed}, auto_detect = false, compression = 'none')"""


def _difference(desk: Desk, types: Types, new: Delimited, old: Delimited) -> Staged | None:
    return None

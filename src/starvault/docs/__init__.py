"""What others get of a warehouse: the mapping workbook, the HTML page, each table's SQL, exports and dbt sources."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from starvault.errors import StarvaultError

# What a spreadsheet would run. In CSV it gets an apostrophe.
# Text that already starts with apostrophes gets one more, so that taking one off always restores it.
FORMULA = r"^'*(\s*[=+\-@＝＋－＠]|[\t\r\n])"  # noqa: RUF001


@contextmanager
def written_together(folder: Path) -> Iterator[Callable[[str], Path]]:
    """Gives a function from a file's name to the path at which to write it.

    All take their names at the end, so a reader never meets half a file, and a failure leaves the earlier ones.
    """
    drafts: dict[str, Path] = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield lambda name: drafts.setdefault(name, folder / f".{os.getpid()}-{len(drafts)}.part")
        for name, draft in drafts.items():
            draft.replace(folder / name)
    except OSError as error:
        raise StarvaultError(
            f"{error.filename2 or folder} cannot be written: {error.strerror}. Fix that, or give another --out."
        ) from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)

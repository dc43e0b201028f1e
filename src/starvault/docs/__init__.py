"""What others get of a warehouse: the mapping workbook, the HTML page, each table's SQL, exports and dbt sources."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from starvault.engines.temporary import TemporaryFolder
from starvault.errors import StarvaultError
from starvault.storage.filesystem import Location

# What a spreadsheet would run. In CSV it gets an apostrophe.
# Text that already starts with apostrophes gets one more, so that taking one off always restores it.
FORMULA = r"^'*(\s*[=+\-@＝＋－＠]|[\t\r\n])"  # noqa: RUF001


@contextmanager
def written_together(folder: Path | Location) -> Iterator[Callable[[str], Path]]:
    """Gives a function from a file's name to the local path at which to write it.

    All take their names at the end, so a reader never meets half a file, and a failure leaves the earlier ones.
    """
    try:
        with _renamed(folder) if isinstance(folder, Path) else _uploaded(folder) as path_of:
            yield path_of
    except OSError as error:
        raise StarvaultError(
            f"{error.filename2 or folder} cannot be written: {error.strerror}. Fix that, or give another --out."
        ) from None


@contextmanager
def _renamed(folder: Path) -> Iterator[Callable[[str], Path]]:
    drafts: dict[str, Path] = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield lambda name: drafts.setdefault(name, folder / f".{os.getpid()}-{len(drafts)}.part")
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


@contextmanager
def _uploaded(folder: Location) -> Iterator[Callable[[str], Path]]:
    drafts: dict[str, Path] = {}
    with closing(folder), closing(TemporaryFolder()) as temporary:
        folder.is_folder()  # a store that is out of reach shows before the work
        yield lambda name: drafts.setdefault(name, temporary.path / f"{len(drafts)}.part")
        try:
            for name, draft in drafts.items():
                (folder / name).prepare(draft)
            for name in drafts:
                (folder / name).publish()
        except BaseException:
            with suppress(OSError):
                for name in drafts:
                    (folder / name).pending.delete()
            raise

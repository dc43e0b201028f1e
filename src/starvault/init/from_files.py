"""Sketches the sources that some files make."""

import datetime as dt
import hashlib
import re
from contextlib import closing
from statistics import median
from typing import Any

from starvault.engines.local import LocalDuckDB
from starvault.init import headers, patterns, words
from starvault.init.column_types import Typist, declared
from starvault.init.gathering import Given
from starvault.init.headers import Top
from starvault.init.keys import find_key, find_references
from starvault.init.modes import find_mode
from starvault.init.rows import Rows
from starvault.init.sketch import Noted, Sketch, find_facts
from starvault.model.read_options import Field, ReadOptions
from starvault.sources.files import unpacked
from starvault.storage.landing import matches


def sketch_files(given: list[Given], waiting: list[Given]) -> list[Sketch]:
    """Files that are `waiting` count too if a source's glob matches them, because a load will read them."""
    with closing(LocalDuckDB()) as local:
        tops = {file: headers.top_of(local, file) for file in given}
        groups = patterns.group({file: list(top.values) if top.is_headed else [] for file, top in tops.items()})
        globs = [patterns.globs(group, groups) for group in groups]
        for group, own in zip(groups, globs, strict=True):
            group.files += [file for file in waiting if matches(file.name, own)]
            tops |= {file: headers.top_of(local, file) for file in group.files if file not in tops}
        sources = [_read(local, group.name, {file: tops[file] for file in group.files}) for group in groups]
        for rows in sources:
            rows.sketch.key = find_key(rows, {words.subject(group.name) for group in groups})
            shares = [lost / held for held, lost in rows.losses.values()] if rows.sketch.key else []
            rows.sketch.keys_recur = bool(shares) and median(shares) <= 0.5
        for rows in sources:
            rows.sketch.references = find_references(rows, sources)
        find_facts([rows.sketch for rows in sources])
        for rows, own in zip(sources, globs, strict=True):
            rows.sketch.settings = {"files": own} | find_mode(rows) | rows.sketch.settings
        return [rows.sketch for rows in sources]


def _read(local: LocalDuckDB, name: str, tops: dict[Given, Top]) -> Rows:
    dating, times = patterns.dating(list(tops))
    files = sorted(tops, key=lambda file: (times[file], file.name))
    settings: dict[str, Any] = dating | headers.reading_settings(tops)
    encoding = settings["encoding"].value if "encoding" in settings else "utf-8"
    if "header" in settings:
        width = headers.width(local, files[0], encoding)
        texts = {f"column_{number + 1}": Field(type="text") for number in range(width)}
    else:
        texts = headers.fields([tops[file] for file in files])
    typist = Typist(local, files, ReadOptions(fields=texts, encoding=encoding, header="header" not in settings))
    fields, staged = typist.typed()
    settings |= typist.settings | {"columns": {column: declared(column, field) for column, field in fields.items()}}
    checksums, endings = zip(*map(_checksum_and_ending, files), strict=True)
    if any(ending is False and endings[max(at - 3, 0) : at] == (True,) * 3 for at, ending in enumerate(endings)):
        settings = {"unterminated": Noted(True, "a file stops without a line end; check that it is whole")} | settings
    sketch = Sketch(name, {column: field.type for column, field in fields.items()}, settings)

    def rows(times: dict[Given, dt.datetime]) -> Rows:
        moments = sorted(set(times.values()))
        dumps = list(range(len(files))) if sketch.is_tied else [moments.index(times[file]) for file in files]
        return Rows(local, sketch, staged, dumps, list(checksums))

    sketch.is_tied = "as_of" in dating and len(set(times.values())) < len(files)
    if rows(times).parts_overlap(tuple(fields)[:1]):
        if by_minute := patterns.dating_by_minute(files):
            sketch.settings, times = by_minute[0] | {k: v for k, v in settings.items() if k not in dating}, by_minute[1]
        sketch.is_tied = len(set(times.values())) < len(files)
    return rows(times)


def _checksum_and_ending(file: Given) -> tuple[str, bool | None]:
    """The ending tells whether a file stops at a line end. It is None if the format needs none."""
    digest, last = hashlib.sha256(), b""
    for last in unpacked(file.path, file.name):
        digest.update(last)
    is_delimited = not re.search(r"(?i)\.(parquet|pq|xls.|jsonl?|ndjson)(\.gz)?$", file.name)
    return digest.hexdigest(), last.rstrip(b"\0").endswith((b"\n", b"\r")) if is_delimited else None

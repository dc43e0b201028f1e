"""Drafts sources from files: groups and reads them, and then finds their keys, references and modes."""

import hashlib
from contextlib import closing
from statistics import median

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.init import draft, file_names, layouts
from starvault.init.columns import TypeFinder
from starvault.init.draft import (
    Entry,
    Guess,
    SourceDraft,
    Suggestion,
    row_noun,
)
from starvault.init.file_names import AsOfTimes, InputFile
from starvault.init.keys import find_key, find_references
from starvault.init.modes import add_mode
from starvault.init.reading import SourceReading
from starvault.init.sampling import FileSample, NotATable, with_sheets
from starvault.init.source_rows import SourceRows, find_codes
from starvault.model.file_names import matches
from starvault.model.settings import as_tuple
from starvault.sources.files import unpacked
from starvault.sources.refusals import TERMINATED_BEFORE


def draft_from_files(
    given: list[InputFile], waiting: list[InputFile]
) -> tuple[list[SourceDraft], list[InputFile], Entry]:
    """The sources, the given files that they read, and a suggestion for each kind of file that is no table.

    Files that are `waiting` in the landing folder count too if a source's glob matches, as a load will read them.
    """
    with closing(LocalDuckDB()) as local:
        given = [sheet for file in given for sheet in with_sheets(file)]
        samples, unread = _sample(local, given)
        groups = layouts.group_into_sources(samples)
        read, all_rows = list(samples), []
        for name, files in groups.items():
            globs = layouts.globs({file: samples[file] for file in files}, given)
            patterns = [glob for own in globs.values() for glob in as_tuple(own)]
            late = [file._replace(sheet=files[0].sheet) for file in waiting if matches(file.name, patterns)]
            own = {file: samples.get(file) or layouts.sample_of(local, file) for file in files + late}
            all_rows.append(_read(local, name, own, globs))
        for rows in all_rows:
            rows.source.key = find_key(rows, set(map(row_noun, groups)))
            shares = [lost / held for held, lost in rows.losses.values()] if rows.source.key else []
            rows.source.keys_recur = bool(shares) and median(shares) <= 0.5
        for rows in all_rows:
            rows.source.references = find_references(rows, all_rows)
        draft.mark_facts([rows.source for rows in all_rows])
        for rows in all_rows:
            add_mode(rows)
        return [rows.source for rows in all_rows], read, unread


def _sample(local: LocalDuckDB, given: list[InputFile]) -> tuple[dict[InputFile, FileSample], Entry]:
    """Files that are no tables are left out, unless all are, or their names are like those of files that are."""
    samples, refusals, unread = dict[InputFile, FileSample](), dict[InputFile, RefusedFile](), Entry()
    for file in given:
        try:
            samples[file] = layouts.sample_of(local, file)
        except RefusedFile as error:
            refusals[file] = error
    for name, files in file_names.group_into_sources({file: [file.path.suffix] for file in given}).items():
        if refusal := next((refusals[file] for file in files if file in refusals), None):
            if not samples or any(file in samples for file in files):
                raise refusal
            settings = refusal.settings if isinstance(refusal, NotATable) else {}
            entry = {"files": file_names.widest_globs(files, given), "mode": "append"} | settings
            unread[name] = Suggestion(entry, f"not drafted, and not copied: {refusal}")
    return samples, unread


def _read(local: LocalDuckDB, name: str, samples: dict[InputFile, FileSample], globs: Entry) -> SourceRows:
    """Date and type a source's files."""
    full = [file for file in samples if matches(file.name, globs.get("dumps", []))]
    as_of, times = layouts.find_as_of(list(samples), full)
    files = sorted(samples, key=lambda file: (times[file], file not in full, file.name))
    checksums, endings = zip(*(_checksum_and_ending(file, samples[file]) for file in files), strict=True)
    cut = [file for file, ending in zip(files, endings, strict=True) if ending is False]
    reading = SourceReading(local, {file: samples[file] for file in files}, cut)
    types, staged = TypeFinder(reading).typed()
    settings = globs | as_of | layouts.ready_when(files) | reading.settings
    for at, file in enumerate(files):
        if file in cut and endings[:at][-TERMINATED_BEFORE:] == (True,) * TERMINATED_BEFORE:
            note = f"a load refuses {file.name}, which stops without a line end; set this if it is whole"
            settings = {"unterminated": Suggestion(True, note)} | settings
    source = SourceDraft(name, types, settings)
    layouts.mark_added_columns(source, files)

    def rows(times: AsOfTimes) -> SourceRows:
        moments = sorted(set(times.values()))
        dumps = list(range(len(files))) if source.has_tied_files else [moments.index(times[file]) for file in files]
        return SourceRows(local, source, staged, dumps, list(checksums), files)

    source.has_tied_files = isinstance(as_of.get("as_of"), Guess) and not full and len(set(times.values())) < len(files)
    folders = [name for name in map(draft.slug, file_names.partitions(files[0].name, dates=False)) if name in types]
    if not full and rows(times).parts_overlap((*tuple(types)[:1], *folders)):
        if by_minute := file_names.find_as_of_with_minutes(files):
            source.settings, times = by_minute[0] | {k: v for k, v in settings.items() if k not in as_of}, by_minute[1]
        source.has_tied_files = len(set(times.values())) < len(files)
    found = rows(times)
    source.codes = find_codes(found)
    if full and source.updated and (first := found.value(f"CAST(min({sql.quote(source.updated)}) AS TIMESTAMP)")):
        layouts.start_before(source, first)
    return found


def _checksum_and_ending(file: InputFile, sample: FileSample) -> tuple[str, bool | None]:
    """A file's checksum, and whether it stops at a line end (None if its format needs none)."""
    digest, last = hashlib.sha256(str(sample.folders).encode()), b""
    for last in unpacked(file.path, file.name):
        digest.update(last)
    return digest.hexdigest(), last.rstrip(b"\0\x1a").endswith((b"\n", b"\r")) if sample.separator else None

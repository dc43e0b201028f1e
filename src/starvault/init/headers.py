"""Settles how a source's files are opened, and which columns they have between them."""

from dataclasses import dataclass, field

from starvault.errors import RefusedFile
from starvault.init.draft import Entry, Guess, NameHint, Question, slug, unused_name
from starvault.init.file_names import InputFile
from starvault.init.layouts import is_dms
from starvault.init.sampling import RARE_SEPARATORS, FileSample, cells_at
from starvault.model import ReadOptions
from starvault.model.read_options import Field
from starvault.sources.files.headers import folded


def text_options(given: dict[InputFile, FileSample]) -> tuple[ReadOptions, Entry]:
    """How to read every column of some files as text, and the settings for that. The files are in the order of time."""
    if not (samples := {file: sample for file, sample in given.items() if sample.names}):
        raise RefusedFile(next(iter(given)).name, "it has no rows. Give a file that has some.")
    (first, sample), settings = next(iter(samples.items())), Entry()
    encodings = {sample.encoding: file for file, sample in samples.items() if sample.encoding}
    if len(encodings) > 1:
        (encoding, file), (other, odd_file) = list(encodings.items())[:2]
        problem = f"it looks like {other}, but {file.name} is {encoding}."
        raise RefusedFile(odd_file.name, f"{problem} Save both in one encoding.")
    if (encoding := next(iter(encodings), "utf-8")) != "utf-8":
        settings["encoding"] = Question(encoding, "the text is not UTF-8; look at letters such as é")
    if sample.layout:
        settings["layout"] = Guess(sample.layout, "each record has an operation, and the row before and after it")
    if first.sheet:
        settings["sheet"] = first.sheet
    if sample.separator in RARE_SEPARATORS:
        settings["separator"] = sample.separator
    if records := next((own.records for own in samples.values() if own.records), None):
        settings["records"] = Question(records, "the longest array of objects; the rest of the document is not read")
    header = _header(samples)
    fields = _fields(list(samples.values())) if header.value else _numbered_fields(samples)
    if all(own.has_extra_cell and own.names == sample.names for own in samples.values()) and len(fields) == len(
        sample.names
    ):
        header = Guess(False, "rows have an empty last cell that the header lacks, so columns go by position")
        fields = {name: Field(type="text") for name in (*fields, unused_name("unused", fields))}
    settings |= {"header": header} if header.note else {}
    values = {name: entry.value if isinstance(entry, Guess) else entry for name, entry in settings.items()}
    omissible = ("op",) if not header.value and "op" in fields else ()
    return ReadOptions(fields=fields, omissible=omissible, **values).lenient(), settings


def _header(samples: dict[InputFile, FileSample]) -> Guess:
    """Whether the files have a header. It has a note unless that is plain."""
    titled = [sample for sample in samples.values() if sample.has_header]
    file, first = next(iter(samples.items()))
    if titled:
        known = {folded(name) for sample in titled for name in sample.names}
        for file, sample in samples.items():
            if sample.has_header is False and known.isdisjoint(map(folded, sample.names)):
                raise RefusedFile(file.name, "it has no header, but others of its kind have. Add one, or rename it.")
        unnamed = [at for at, name in enumerate(first.names) if not name.strip() and cells_at(first.rows, at)]
        if unnamed[:1] == [0] and all(map(str.isdigit, cells_at(first.rows, 0))):
            del unnamed[0]  # the row numbers of pandas or R
        if unnamed:
            return Question(True, f"column {unnamed[0] + 1} of {file.name} has no title, and is not read; give it one")
        return Guess(True, f"what stands above it in {file.name} is taken for a title" if first.titles else "")
    differ = len({tuple(sample.names) for sample in samples.values()}) > 1
    if differ or any(sample.has_header is False for sample in samples.values()):
        return Question(False, "the first line looks like a row; give the columns better names")
    return Question(True, f"if `{', '.join(first.names)}` is a row and not the columns' names, set this to false")


def _numbered_fields(by_file: dict[InputFile, FileSample]) -> dict[str, Field]:
    """The columns of files without a header. A first one of I, U and D marks is `op`, which a full load may lack."""
    samples = list(by_file.values())
    marked = [own for own in samples if {own.names[0], *cells_at(own.rows, 0)} <= {"I", "U", "D"}]
    if not is_dms(list(by_file)) and all({own.names[0], *cells_at(own.rows, 0)} == {"D"} for own in marked):
        marked = []  # D stands for a detail
    widths = [len(sample.names) - (sample in marked) for sample in samples]
    fields = {"op": Field(type="text", optional=len(marked) < len(samples))} if marked else {}
    fields |= {f"column_{at + 1}": Field(type="text", optional=at >= min(widths)) for at in range(max(widths))}
    folders = {slug(name): () if folded(name) == slug(name) else (name,) for name in samples[0].folders}
    return fields | {name: Field(type="text", headers=headers) for name, headers in folders.items()}


@dataclass
class _Column:
    """A column across files: its headers, the files that have it, and sampled values."""

    headers: list[str]
    files: set[int] = field(default_factory=set)
    values: set[str] = field(default_factory=set)


def _fields(samples: list[FileSample]) -> dict[str, Field]:
    """The columns of all the files, as text. One whose header changed between files is recognised by its values."""
    columns: list[_Column] = []
    for number, sample in enumerate(samples):
        present = set(map(folded, sample.values))
        for header, values in sample.values.items():
            free = [column for column in columns if number not in column.files]
            gone = [column for column in free if present.isdisjoint(map(folded, column.headers))]
            same = next((column for column in free if folded(header) in map(folded, column.headers)), None)
            if not (column := same or _renamed(header, values, gone)):
                columns.append(column := _Column([]))
            column.headers += [] if same else [header]
            column.files.add(number)
            column.values |= values
    named: dict[str, Field] = {}
    computed = {name: text for sample in samples for name, text in sample.computed.items()}
    for column in (own for own in columns if not NameHint.BOOKKEEPING.fits(own.headers[-1])):
        taken = {folded(header) for other in columns if other is not column for header in other.headers}
        name = unused_name(slug(column.headers[-1]) or "column", {*named, *taken})
        headers = tuple(header for header in column.headers if folded(header) != folded(name))
        named[name] = Field(type="text", headers=headers, optional=len(column.files) < len(samples))
        if column.headers[-1] in computed:
            named[name] = Field(type="text", computed=computed[column.headers[-1]])
    return named


def _renamed(header: str, values: set[str], gone: list[_Column]) -> _Column | None:
    """The column, among those whose header is gone, that a new header most likely continues."""

    def likeness(column: _Column) -> float:
        if slug(header) == slug(column.headers[-1]):
            return 2
        shared = values & column.values
        is_distinctive = len(shared) > 2 and not all(value.isdigit() and len(value) < 3 for value in shared)
        return len(shared) / min(len(values), len(column.values)) if is_distinctive else 0

    best = max(gone, key=likeness, default=None)
    return best if best and likeness(best) >= 0.5 else None

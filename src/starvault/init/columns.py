"""Finds a source's columns and their types, and proves them by reading all its files as a load would."""

import codecs
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.init.draft import Entry, Guess, NameHint, one_or_list, slug, unused_name
from starvault.init.file_names import InputFile
from starvault.model import ReadOptions, Types
from starvault.model.read_options import Field
from starvault.sources.files import File, Staged, stage, unpacked
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.staging import open_table
from starvault.sources.files.table import folded
from starvault.sources.files.totals import TOTAL_WORD, UndeclaredTotal, find_totals
from starvault.sources.files.validation import UNCOMPUTED_FORMULA, detect_formats
from starvault.sources.files.values import ColumnParser, ValueFormat, matches

SAMPLED_ROWS = 1000
NULLS = ("NULL", "null", "NA", "N/A", "n/a", "#N/A", "None", "NaN", "nan", r"\N", "-")
MAX_SHAPES = 2000  # of a column's values, such as 99.99 or 09: numbers and times have fewer
MAX_ATTEMPTS = 3  # to find a type that holds every value, before a column is left as text
MAX_DECIMALS = 6  # a number with more is a float
YEARS_FROM = 1950  # proposed for two-digit years
_NUMBER_OR_DATE = re.compile(r"(?!(19|20)\d\d$)[-+(]?\d[\d.,:/ T-]*\)?")  # but not a year, which may well be a header
_CODE = r"-?0\d.*|\+\d+|\d{19,}"  # leading zeros, a telephone number, more digits than an integer has


# Headers


@dataclass
class FileSample:
    """The first rows of a file."""

    encoding: str | None  # None if any will do
    width: int  # cells in a row
    values: dict[str, set[str]]  # by header, without binary columns

    @property
    def has_header(self) -> bool:
        """A first line with a number or a date like those below it is a row."""
        return not any(
            _NUMBER_OR_DATE.fullmatch(name) and (not below or _shape(name) in map(_shape, below))
            for name, below in self.values.items()
        )


def _shape(value: str) -> str:
    return re.sub(r"\d+", "9", value)


def sample_file(local: LocalDuckDB, file: InputFile, limit: int = SAMPLED_ROWS) -> FileSample:
    encoding = _likely_encoding(file)
    with StagingConnection(local) as db:
        table = open_table(db, File(0, file.path, file.path.name, ReadOptions(fields={}, encoding=encoding or "utf-8")))
        positions: dict[str, int] = {}  # of the first column with each name
        binary = table.binary_columns()
        for position, name in enumerate(table.names):
            if name.strip() and position not in binary:
                positions.setdefault(folded(name), position)
        if not positions:
            raise table.file.refused("no line looks like a header.")
        rows = list(table.first_cells(limit))
    values = {table.names[at].strip(): {row[at] for row in rows} - {""} for at in positions.values()}
    return FileSample(encoding, len(table.names), values)


def _likely_encoding(file: InputFile) -> str | None:
    """The `encoding` to propose; None for ASCII or a binary format. A load never guesses it."""
    if re.search(r"(?i)\.(parquet|pq|xls.?)(\.gz)?$", file.name):
        return None
    try:
        if next(unpacked(file.path, file.name), b"").startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        is_ascii = [text.isascii() for text in codecs.iterdecode(unpacked(file.path, file.name), "utf-8")]
    except UnicodeDecodeError:
        return "cp1252"
    except (OSError, RefusedFile):  # opening the file will explain these
        return None
    return None if all(is_ascii) else "utf-8"


def text_options(samples: dict[InputFile, FileSample]) -> ReadOptions:
    """How to read every column of some files as text. The files are in the order of their as-of."""
    encodings = {sample.encoding: file for file, sample in samples.items() if sample.encoding}
    if len(encodings) > 1:
        (encoding, file), (other, odd_file) = list(encodings.items())[:2]
        problem = f"it looks like {other}, but {file.name} is {encoding}."
        raise RefusedFile(odd_file.name, f"{problem} Save both in one encoding.")
    if header := any(sample.has_header for sample in samples.values()):
        fields = _fields(list(samples.values()))
    else:
        fields = {f"column_{number + 1}": Field(type="text") for number in range(next(iter(samples.values())).width)}
    return ReadOptions(fields=fields, encoding=next(iter(encodings), "utf-8"), header=header, max_rejects=2**31)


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
    for column in columns:
        taken = {folded(header) for other in columns if other is not column for header in other.headers}
        name = unused_name(slug(column.headers[-1]) or "column", {*named, *taken})
        headers = tuple(header for header in column.headers if folded(header) != folded(name))
        named[name] = Field(type="text", headers=headers, optional=len(column.files) < len(samples))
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


# Types


class TypeFinder:
    """Types a source's columns. `settings` collects what else the files turn out to need."""

    def __init__(self, local: LocalDuckDB, files: list[InputFile], options: ReadOptions) -> None:
        self.local, self.files, self.options = local, files, options
        self.settings = Entry()
        if options.encoding != "utf-8":
            self.settings["encoding"] = Guess(options.encoding, "the text is not UTF-8")
        if not options.header:
            self.settings["header"] = Guess(False, "the first line looks like a row; give the columns better names")

    def typed(self) -> tuple[Types, str]:
        """The columns' types, and a relation of all rows. A file's `_delivery_id` is its place in the list."""
        texts = self._stage(self.options.fields).rows
        samples = {name: self._samples(texts, name) for name in self.options.fields}
        fields = self._fields_and_nulls(samples, texts)
        for attempt in count(1):
            try:
                staged = self._stage(fields)
            except UndeclaredTotal:
                self._skip_totals(fields)
                return self.typed()
            mismatches = {(r.column, r.value) for r in staged.rejects if r.column and fields[r.column].type != "text"}
            if not mismatches:
                break
            for name in {name for name, _ in mismatches}:
                samples[name] |= {value for column, value in mismatches if column == name and value}
                fields[name] = self._guess(name, samples[name] if attempt < MAX_ATTEMPTS else set())
        for reject in staged.rejects:
            if reject.reason == UNCOMPUTED_FORMULA:  # a whole column may have no values
                raise RefusedFile(self.files[reject.delivery_id].name, f"{reject.column} {reject.reason}.", reject.line)
        if malformed := Counter(reject.delivery_id for reject in staged.rejects):
            where = f"{self.files[staged.rejects[0].delivery_id].name}, line {staged.rejects[0].line}"
            self.settings["max_rejects"] = Guess(max(malformed.values()), f"some rows are malformed, as in {where}")
        self.settings["columns"] = {name: _declaration(name, field) for name, field in fields.items()}
        return _types(fields), staged.rows

    def _files(self, fields: dict[str, Field]) -> list[File]:
        options = replace(self.options, fields=fields)
        return [File(number, file.path, file.name, options) for number, file in enumerate(self.files)]

    def _stage(self, fields: dict[str, Field]) -> Staged:
        return stage(self.local, _types(fields), self._files(fields))

    def _samples(self, texts: str, name: str) -> set[str]:
        """The least and the greatest value of each shape: among all rows, unless the first hundred are text."""
        cell = sql.quote(name)

        def extremes(rows: str) -> set[str]:
            pairs = self.local.rows(f"""
                SELECT min({cell}), max({cell}) FROM {rows} WHERE {cell} IS NOT NULL
                GROUP BY translate({cell}, '123456780', '999999999'), starts_with(ltrim({cell}, ' -'), '0')
                LIMIT {MAX_SHAPES}""")
            return {value for pair in pairs for value in pair}

        first = extremes(f"(FROM {texts} WHERE {cell} IS NOT NULL LIMIT 100)")
        is_text = first - {*NULLS} and self._guess(name, first - {*NULLS}).type == "text"
        return first if is_text else extremes(texts)

    def _guess(self, name: str, values: set[str]) -> Field:
        """A column's type, from its values and its name."""
        as_text = self.options.fields[name]
        if not values or NameHint.CODE.fits(name):
            return as_text
        field = guess_type(self.local, values)
        if field.type == "integer" and NameHint.MONEY.fits(name) and max(map(len, values)) < 15:
            field = replace(field, type="decimal(18,2)")
        if field.type != "integer" and NameHint.IDENTIFIER.fits(name):
            return as_text  # 1.10 and 1.1 are two codes
        return replace(field, headers=as_text.headers, optional=as_text.optional)

    def _fields_and_nulls(self, samples: dict[str, set[str]], texts: str) -> dict[str, Field]:
        """The guessed columns. Words such as NULL count as empty, if they stand among numbers and times only."""
        fields = {name: self._guess(name, values - {*NULLS}) for name, values in samples.items()}
        text_cells = [f"trim({sql.quote(name)})" for name, field in fields.items() if field.type == "text"]
        seen = {value for name, field in fields.items() if field.type != "text" for value in samples[name]}

        def is_among_texts(word: str) -> bool:
            condition = sql.any_of(f"{cell} = {sql.string(word)}" for cell in text_cells)
            return bool(self.local.rows(f"FROM {texts} WHERE {condition} LIMIT 1"))

        if nulls := [word for word in NULLS if word in seen and not is_among_texts(word)]:
            self.options = replace(self.options, nulls=tuple(nulls))
            self.settings["nulls"] = Guess(one_or_list(nulls), "it stands only among numbers and times")
        words = {*NULLS} - {*nulls}
        return {name: self.options.fields[name] if words & samples[name] else field for name, field in fields.items()}

    def _skip_totals(self, fields: dict[str, Field]) -> None:
        labels: dict[str, set[str]] = {}  # by column
        for file in self._files(fields):
            with StagingConnection(self.local) as db:
                table = open_table(db, file)
                for _, (_, cells, _) in table.records_at({record for record, _ in find_totals(table, _types(fields))}):
                    for name, at in table.positions.items():
                        if at < len(cells) and TOTAL_WORD.search(cells[at]):
                            labels.setdefault(name, set()).add(cells[at])
        condition = " OR ".join(_has_label(name, own) for name, own in sorted(labels.items())) or "false"
        self.options = replace(self.options, skip_when=condition)
        self.settings["skip_when"] = Guess(condition, "such rows are totals of the others")


def _types(fields: dict[str, Field]) -> Types:
    return {name: field.type for name, field in fields.items()}


def _has_label(name: str, labels: set[str]) -> str:
    """Labels such as `Total north` vary, so the condition looks for their word."""
    if all(TOTAL_WORD.fullmatch(label.strip(" :")) for label in labels):
        texts = sql.listed(map(sql.string, sorted(labels)))
        return f"{sql.quote(name)} {f'= {texts}' if len(labels) == 1 else f'IN ({texts})'}"
    total_words = sorted({word[0].lower() for label in labels for word in TOTAL_WORD.finditer(label)})
    return rf"regexp_matches({sql.quote(name)}, '(?i)\b({'|'.join(total_words)})\b')"


def _declaration(name: str, field: Field) -> object:
    """A column's entry in the model."""
    settings = {
        "header": one_or_list(field.headers),
        "format": field.format,
        "decimal": field.decimal,
        "years_from": field.years_from,
        "optional": field.optional,
    }
    notes = {
        "check the order of day and month": field.format and field.format.startswith(("%d", "%m")),
        "check the decimal mark": field.decimal,
        "check the century": field.years_from,
        "not every file has it": field.optional,
        "taken to be one column under several headers": any(slug(header) not in name for header in field.headers),
    }
    given = {setting: value for setting, value in settings.items() if value}
    entry = {"type": field.type} | given if given else field.type
    note = "; ".join(note for note, applies in notes.items() if applies)
    return Guess(entry, note) if note else entry


def guess_type(local: LocalDuckDB, values: Collection[str]) -> Field:
    """The narrowest type that holds some texts, with the settings that their format needs.

    Where they can be read two ways, the setting is a guess: the day before the month, a point as the decimal mark.
    """
    with StagingConnection(local) as db:
        text = _parser(Field(type="integer")).text("cells[1]")
        texts, size = db.table(f"""
            SELECT 0 AS _delivery_id, row_number() OVER () AS _record, {text} AS text
            FROM {db.from_python([value] for value in values)} WHERE text IS NOT NULL""")
        field = size and (_as_boolean(db, texts) or _as_time(db, texts) or _as_number(db, texts))
    return field or Field(type="text")


def _parser(field: Field) -> ColumnParser:
    return ColumnParser(field, ReadOptions(fields={}))


def _all(db: StagingConnection, texts: str, condition: str) -> bool:
    return bool(db.rows(f"SELECT bool_and({condition}) FROM {texts}")[0][0])


def _holds(db: StagingConnection, texts: str, field: Field, format: ValueFormat) -> bool:
    return _all(db, texts, f"{_parser(field).value('text', format)} IS NOT NULL")


def _as_boolean(db: StagingConnection, texts: str) -> Field | None:
    """A column of 0 and 1 is more often a count, and one of F alone a code."""
    field = Field(type="boolean")
    fits = _all(db, texts, f"{_parser(field).plain('text')} IS NOT NULL AND text NOT IN ('0', '1')")
    return field if fits and not _all(db, texts, "lower(text) = 'f'") else None


def _as_time(db: StagingConnection, texts: str) -> Field | None:
    if not _all(db, texts, matches("text", r"(?s).*\d.*[-./ ].*\d\d.*|.*\d[A-Za-z]+\d.*")):
        return None
    format, mismatches, *_ = detect_formats(db, _parser(Field(type="timestamp", years_from=YEARS_FROM)), texts)[0]
    if mismatches or not format or _all(db, texts, matches("text", r"\d{4}-\d{3}")):  # 2026-001 is more often a code
        return None
    kind = "date" if _all(db, texts, r"NOT regexp_matches(text, ':|\dT\d')") else "timestamp"
    field = Field(type=kind, format=format.setting, years_from=YEARS_FROM if format.short_year else None)
    return field if _holds(db, texts, field, format) else None


def _as_number(db: StagingConnection, texts: str) -> Field | None:
    if not _all(db, texts, f"regexp_matches(text, '\\d') AND NOT {matches('text', _CODE)}"):
        return None
    format, mismatches, alternative, *_ = detect_formats(db, _parser(Field(type="float")), texts)[0]
    if mismatches or not format:
        return None
    ((whole, scale, scientific),) = db.rows(rf"""
        SELECT max(length(regexp_extract(number, '\d+'))), max(length(split_part(number, '.', 2))),
            bool_or(contains(lower(number), 'e'))
        FROM (SELECT {format.read("text")} AS number FROM {texts})""")
    if scientific and _all(db, texts, matches("text", r"\d+([eE]\d+)?")):
        return None  # 12E4 is a code
    if scientific or scale > MAX_DECIMALS:
        kind = "float"
    else:
        kind = f"decimal({18 if whole + scale <= 16 else 38},{max(scale, 2)})" if scale else "integer"
    field = Field(type=kind, decimal=format.setting if alternative or format.setting == "," else None)
    return field if _holds(db, texts, field, format) else None

"""Finds the types of a source's columns, and proves them by reading all its files as a load would."""

import datetime as dt
from collections.abc import Collection
from itertools import count

from msgspec.structs import replace

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.init.draft import Entry, Guess, NameHint, Question, one_or_list, slug
from starvault.init.reading import SourceReading, types_of
from starvault.init.sampling import NULLS
from starvault.model import ReadOptions, Types
from starvault.model.read_options import Field
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.detection import detect_formats
from starvault.sources.files.totals import UndeclaredTotal
from starvault.sources.files.values import ColumnParser, ValueFormat, currency_of, is_number, matches, without_currency

MAX_SHAPES = 2000  # of a column's values, such as 99.99 or 09: numbers and times have fewer
MAX_ATTEMPTS = 3  # to find a type that holds every value, before a column is left as text
MAX_DECIMALS = 6  # a number with more is a float
YEARS_FROM = 1950  # proposed for two-digit years
_CODE = r"-?0\d.*|\+\d+|\d{19,}"  # leading zeros, a telephone number, more digits than an integer has
_ALWAYS_NULL = ("NULL", r"\N")  # as databases export it, unlike NA, which is also Namibia
_COMPACT_DAYS = {8: ("%Y%m%d", "%d%m%Y", "%m%d%Y"), 6: ("%y%m%d", "%d%m%y", "%m%d%y")}  # by their length
_EPOCHS = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6}  # with their units in a second
_EPOCH_RANGE = range(631_152_000, 4_102_444_800)  # seconds, from 1990 to 2100


class TypeFinder:
    """Types a source's columns, and adds to the reading's settings what else the files turn out to need."""

    def __init__(self, reading: SourceReading) -> None:
        self.reading, self.local, self.columns = reading, reading.local, reading.options.fields  # each as text
        samples = reading.samples.values()
        self._kinds = {slug(name): kind for sample in samples for name, kind in sample.kinds.items()}
        self._has_plain_numbers = all(sample.separator in (",", None) and not sample.is_sheet for sample in samples)

    def typed(self) -> tuple[Types, str]:
        """The columns' types, and a relation of all rows. A file's `_delivery_id` is its place in the list."""
        texts = self.reading.stage(self.columns).rows
        samples = {name: self._samples(texts, name) for name in self.columns}
        fields, doubts = self._fields_and_nulls(samples, texts), Entry()
        for name in fields:
            if times := self._times_in_digits(name, samples[name], texts):
                fields[name] = times[0] if len(times) == 1 else fields[name]
                formats = " or ".join(f'"{time.format}"' for time in times)
                doubts |= {name: f"for a date, set its type and the `format` {formats}"} if times[1:] else {}
        for attempt in count(1):
            try:
                staged = self.reading.stage(fields)
            except UndeclaredTotal:
                if not self.reading.skip_totals(fields):
                    raise
                return self.typed()
            mismatches = {(r.column, r.value) for r in staged.rejects if r.column and fields[r.column].type != "text"}
            if not mismatches:
                break
            for name in {name for name, _ in mismatches}:
                samples[name] |= {value for column, value in mismatches if column == name and value}
                fields[name] = self._guess(name, samples[name]) if attempt < MAX_ATTEMPTS else self.columns[name]
        if self.reading.skip_bare_totals(fields, staged):
            return self.typed()
        self.reading.note_rejects(staged)
        for name in (name for name in fields if fields[name].type == "text" and samples[name]):
            if NameHint.MONEY.fits(name) and self.reading.options.layout:
                doubts[name] = "if it is a decimal in base64, give it the table's type and `format: base64`"
            elif NameHint.MONEY.fits(name):
                doubts[name] = "it is named like an amount, but not every value is a number, so it is no measure"
        entries = {name: _declaration(name, field, doubts.get(name)) for name, field in fields.items()}
        self.reading.settings["columns"] = entries | self._ambiguous(fields, texts, staged.rows)
        return types_of(fields), staged.rows

    def _times_in_digits(self, name: str, samples: set[str], texts: str) -> list[Field]:
        """The ways to read a column that is named like a time and holds only digits, as 260131 or 1769817600."""
        if not NameHint.TIME.fits(name) or NameHint.IDENTIFIER.fits(name) or name in self._kinds:
            return []
        if not samples or not all(value.isascii() and value.removeprefix("-").isdigit() for value in samples):
            return []
        as_text, lengths, numbers = self.columns[name], set(map(len, samples)), list(map(int, samples))
        if epochs := [unit for unit, size in _EPOCHS.items() if all(n // size in _EPOCH_RANGE for n in numbers)]:
            return [replace(as_text, type="timestamp", format=epochs[0])]
        if self.reading.options.layout and max(map(abs, numbers)) < 100_000 and NameHint.DAY.fits(name):
            return [replace(as_text, type="date")]  # Debezium counts days
        times = []
        for format in _COMPACT_DAYS.get(min(lengths), ()) if len(lengths) == 1 else ():
            day = f"try_strptime({sql.quote(name)}, '{format}')"
            is_likely = f"{day} BETWEEN '1900-01-01' AND '{dt.date.today().year + 50}-01-01' OR year({day}) = 9999"
            others = f"FROM {texts} WHERE {sql.quote(name)} IS NOT NULL AND ({is_likely}) IS NOT TRUE LIMIT 1"
            if not self.local.rows(others):
                years_from = YEARS_FROM if "%y" in format else None
                times.append(replace(as_text, type="date", format=format, years_from=years_from))
        return times

    def _ambiguous(self, fields: dict[str, Field], texts: str, rows: str) -> Entry:
        """Entries for the columns whose values can all be read two ways. They leave it to the load to refuse."""

        def ways(name: str, field: Field) -> tuple[str, str, str] | None:
            """The setting that decides, and its two values."""
            cell, format = sql.quote(name), field.format or ""
            if format[:5] in ("%d/%m", "%d-%m"):
                test = f"SELECT bool_and(day({cell}) <= 12) AND bool_or(day({cell}) <> month({cell})) FROM {rows}"
                choice = "format", format, f"%m{format[2]}%d{format[5:]}"
            elif field.decimal and not self._has_plain_numbers:
                is_open = matches(cell, r"[^\d.,]*([1-9]\d{0,2}[.,]\d{3}|\d+)[^\d.,]*")
                test, choice = f"SELECT bool_and({is_open}) FROM {texts}", ("decimal", ".", ",")
            else:
                return None
            return choice if self.local.rows(test)[0][0] else None

        doubtful = {name: choice for name, field in fields.items() if (choice := ways(name, field))}
        entries = Entry()
        for name, (setting, *values) in doubtful.items():
            shown = {getattr(field, setting) for other, field in fields.items() if other not in doubtful} & {*values}
            field, doubt = replace(fields[name], **{setting: min(shown) if len(shown) == 1 else None}), None
            if setting == "decimal" and field.decimal != fields[name].decimal:
                field = replace(field, type="decimal(18,3)")
            if len(shown) != 1:  # no other column of the file settles it
                doubt = f'a load refuses text that has two meanings; set `{setting}` to "{values[0]}" or "{values[1]}"'
            entries[name] = _declaration(name, field, doubt)
        return entries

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
        as_text = self.columns[name]
        if name in self._kinds:
            return replace(as_text, type=self._kinds[name])
        if not values and (NameHint.VALID_TO.fits(name) or NameHint.CAPTURED.fits(name)):
            return replace(as_text, type="timestamp")
        if not values or NameHint.CODE.fits(name):
            return as_text
        field = guess_type(self.local, values)
        if field.type == "integer" and NameHint.MONEY.fits(name) and max(map(len, values)) < 15:
            field = replace(field, type="decimal(18,2)")
        if field.type != "integer" and NameHint.IDENTIFIER.fits(name):
            return as_text  # 1.10 and 1.1 are two codes
        if self.reading.options.layout and is_number(field.type) and field.type != "integer":
            field = replace(field, decimal=".")  # or a number in quotes could be base64
        return replace(field, headers=as_text.headers, optional=as_text.optional, computed=as_text.computed)

    def _fields_and_nulls(self, samples: dict[str, set[str]], texts: str) -> dict[str, Field]:
        """The guessed columns. Words such as NULL count as empty, if they stand among numbers and times only."""
        fields = {name: self._guess(name, values - {*NULLS}) for name, values in samples.items()}
        text_cells = [f"trim({sql.quote(name)})" for name, field in fields.items() if field.type == "text"]
        seen = {value for name, field in fields.items() if field.type != "text" for value in samples[name]}

        def is_among_texts(word: str) -> bool:
            condition = sql.any_of(f"{cell} = {sql.string(word)}" for cell in text_cells)
            return bool(self.local.rows(f"FROM {texts} WHERE {condition} LIMIT 1"))

        if nulls := [word for word in NULLS if word in seen and (word in _ALWAYS_NULL or not is_among_texts(word))]:
            self.reading.options = replace(self.reading.options, nulls=tuple(nulls))
            self.reading.settings["nulls"] = Guess(one_or_list(nulls), "it stands among numbers and times")
        words = {*NULLS} - {*nulls}
        return {name: self.columns[name] if words & samples[name] else field for name, field in fields.items()}


def _declaration(name: str, field: Field, doubt: str | None = None) -> object:
    """A column's entry in the model."""
    settings = {
        "header": one_or_list(field.headers),
        "from": field.computed,
        "format": field.format,
        "decimal": field.decimal,
        "years_from": field.years_from,
        "optional": field.optional,
    }
    is_renamed = any(slug(header) not in name for header in field.headers)
    doubts = [doubt, field.years_from and "`years_from` is the first year that two digits can mean"]
    doubts += ["taken to be one column under several headers"] if is_renamed else []
    given = {setting: value for setting, value in settings.items() if value}
    entry = {"type": field.type} | given if given else field.type
    if note := "; ".join(text for text in doubts if text):
        return Question(entry, note)
    return Guess(entry, "not every file has it") if field.optional else entry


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
    if db.rows(f"SELECT count(DISTINCT {currency_of('text')}) FROM {texts}")[0][0] == 1:
        texts = f"(SELECT * REPLACE ({without_currency('text')} AS text) FROM {texts})"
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

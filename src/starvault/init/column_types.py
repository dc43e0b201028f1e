"""Finds types that hold every value of a source's files, and proves them by reading the files as a load would."""

from collections import Counter
from typing import Any

from msgspec.structs import replace

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.init import words
from starvault.init.gathering import Given
from starvault.init.sketch import Noted, one_or_list
from starvault.model.read_options import Field, ReadOptions
from starvault.model.types import Types
from starvault.sources import files
from starvault.sources.files import totals

NULLS = ("NULL", "null", "NA", "N/A", "n/a", "#N/A", "None", "NaN", "nan", r"\N", "-")
MOST_SHAPES = 2000  # numbers and times have fewer
ATTEMPTS = 3


class Typist:
    """A file's `_delivery_id` is its place in the list."""

    def __init__(self, local: LocalDuckDB, given: list[Given], reading: ReadOptions) -> None:
        self.local, self.given = local, given
        self.reading = replace(reading, max_rejects=2**31)
        self.settings: dict[str, Any] = {}

    def _files(self, reading: ReadOptions) -> list[files.File]:
        return [files.File(number, file.path, file.name, reading) for number, file in enumerate(self.given)]

    def _stage(self, reading: ReadOptions) -> files.Staged:
        return files.stage(self.local, _types(reading.fields), self._files(reading))

    def typed(self) -> tuple[dict[str, Field], str]:
        """The columns, and a relation of all rows in those types."""
        texts = self._stage(self.reading).rows
        samples = {name: self._samples(texts, name) for name in self.reading.fields}
        fields = self._without_nulls(samples, texts)
        attempt = 0
        while True:
            try:
                staged = self._stage(replace(self.reading, fields=fields))
            except RefusedFile as refusal:
                if "`skip_when`" not in refusal.reason or self.reading.skip_when:
                    raise
                self._skip_totals(fields)
                return self.typed()
            bad = {(reject.column, reject.value) for reject in staged.rejects if reject.column}
            if not (misfits := {(name, value) for name, value in bad if fields[name].type != "text"}):
                break
            attempt += 1
            for name in {name for name, _ in misfits}:
                samples[name] |= {value for column, value in misfits if column == name and value}
                fields[name] = self._guess(name, samples[name] if attempt < ATTEMPTS else set())
        for reject in staged.rejects:
            if "formula" in reject.reason:  # a whole column may have no values
                raise RefusedFile(self.given[reject.delivery_id].name, f"{reject.column} {reject.reason}.", reject.line)
        if ragged := Counter(reject.delivery_id for reject in staged.rejects):
            first = staged.rejects[0]
            where = f"{self.given[first.delivery_id].name}, line {first.line}"
            self.settings["max_rejects"] = Noted(max(ragged.values()), f"some rows are malformed, as in {where}")
        return fields, staged.rows

    def _samples(self, texts: str, name: str) -> set[str]:
        """The least and the greatest value of each shape, such as 99.99 or 09, among all rows."""
        cell = sql.quote(name)

        def extremes(rows: str) -> set[str]:
            found = self.local.rows(f"""
                SELECT min({cell}), max({cell}) FROM {rows} WHERE {cell} IS NOT NULL
                GROUP BY translate({cell}, '123456780', '999999999'), starts_with(ltrim({cell}, ' -'), '0')
                LIMIT {MOST_SHAPES}""")
            return {value for pair in found for value in pair}

        first = extremes(f"(FROM {texts} WHERE {cell} IS NOT NULL LIMIT 100)")
        is_text = first - {*NULLS} and self._guess(name, first - {*NULLS}).type == "text"
        return first if is_text else extremes(texts)

    def _guess(self, name: str, values: set[str]) -> Field:
        asked = self.reading.fields[name]
        if not values or words.suggests(words.CODE, name):
            return asked
        found = files.guess(self.local, self.local.table_of([(value,) for value in values], {"v": "text"}), "v")
        if found.type == "integer" and words.suggests(words.MONEY, name) and max(map(len, values)) < 15:
            found = replace(found, type="decimal(18,2)")
        if found.type != "integer" and words.suggests(words.IDENTIFIER, name):
            return asked  # 1.10 and 1.1 are two codes
        return replace(found, headers=asked.headers, optional=asked.optional)

    def _without_nulls(self, samples: dict[str, set[str]], texts: str) -> dict[str, Field]:
        """Words such as NULL count as empty, if they stand among numbers and times and never among texts."""
        fields = {name: self._guess(name, values - {*NULLS}) for name, values in samples.items()}
        plain = [sql.quote(name) for name, field in fields.items() if field.type == "text"]
        seen = {value for name, field in fields.items() if field.type != "text" for value in samples[name]}
        nulls = [
            word
            for word in NULLS
            if word in seen
            and not self.local.rows(
                f"FROM {texts} WHERE {sql.any_of(f'trim({cell}) = {sql.string(word)}' for cell in plain)} LIMIT 1"
            )
        ]
        if nulls:
            self.reading = replace(self.reading, nulls=tuple(nulls))
            self.settings["nulls"] = Noted(one_or_list(nulls), "it stands only among numbers and times")
        kept = {*NULLS} - {*nulls}
        return {name: self.reading.fields[name] if kept & samples[name] else field for name, field in fields.items()}

    def _skip_totals(self, fields: dict[str, Field]) -> None:
        labels: dict[str, set[str]] = {}
        for file in self._files(replace(self.reading, fields=fields)):
            for name, label in files.total_labels(self.local, _types(fields), file):
                labels.setdefault(name, set()).add(label)
        condition = " OR ".join(_has_label(name, own) for name, own in sorted(labels.items())) or "false"
        self.reading = replace(self.reading, skip_when=condition)
        self.settings["skip_when"] = Noted(condition, "such rows are totals of the others")


def _types(fields: dict[str, Field]) -> Types:
    return {name: field.type for name, field in fields.items()}


def _has_label(name: str, labels: set[str]) -> str:
    """Labels such as `Total north` vary, so the condition looks for their word."""
    if all(totals.WORD.fullmatch(label.strip(" :")) for label in labels):
        texts = sql.listed(map(sql.string, sorted(labels)))
        return f"{sql.quote(name)} {f'= {texts}' if len(labels) == 1 else f'IN ({texts})'}"
    total_words = sorted({word[0].lower() for label in labels for word in totals.WORD.finditer(label)})
    return rf"regexp_matches({sql.quote(name)}, '(?i)\b({'|'.join(total_words)})\b')"


def declared(name: str, field: Field) -> object:
    """A column as the model spells it."""
    asked = {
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
        "taken to be one column under several headers": any(words.slug(one) not in name for one in field.headers),
    }
    given = {setting: value for setting, value in asked.items() if value}
    entry = {"type": field.type} | given if given else field.type
    note = "; ".join(note for note, applies in notes.items() if applies)
    return Noted(entry, note) if note else entry

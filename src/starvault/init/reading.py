"""Reads a source's files as a load would, and drafts the settings that leave out what is no data."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from starvault import sql
from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.init.draft import Guess, Question, Suggestion
from starvault.init.file_names import InputFile
from starvault.init.headers import text_options
from starvault.init.odd_rows import OddRows, find_odd_rows, total_rows
from starvault.init.sampling import FileSample, as_file
from starvault.model import ReadOptions, Types, debezium
from starvault.model.read_options import Field
from starvault.sources.files import File, Staged, stage
from starvault.sources.files.connection import StagingConnection
from starvault.sources.files.staging import open_table
from starvault.sources.files.validation import UNCOMPUTED_FORMULA
from starvault.sources.files.values import is_number


def types_of(fields: dict[str, Field]) -> Types:
    return {name: field.type for name, field in fields.items()}


class SourceReading:
    """`options` say how the files are read so far, with every column as text. `settings` say the same in the model."""

    def __init__(self, local: LocalDuckDB, samples: dict[InputFile, FileSample], cut: Collection[InputFile]) -> None:
        """The files that are `cut` stop without a line end."""
        self.local, self.samples, self.files = local, samples, list(samples)
        self.options, self.settings = text_options(samples)
        self._skips: dict[str, str] = {}  # each condition of `skip_when`, and a place that meets it
        self._read_odd_rows(samples, cut)

    def _files(self, options: ReadOptions) -> list[File]:
        return [as_file(file, options, number) for number, file in enumerate(self.files)]

    def stage(self, fields: dict[str, Field]) -> Staged:
        """All rows that fit. A file's `_delivery_id` is its place in the list."""
        fields = fields | ({debezium.OP: Field(type="text")} if self.options.layout else {})
        return stage(self.local, types_of(fields), self._files(replace(self.options, fields=fields)))

    def _read_odd_rows(self, samples: dict[InputFile, FileSample], cut: Collection[InputFile]) -> None:
        """Settle `escape`, `short_rows`, `trailer` and `skip_when`."""

        def survey(options: ReadOptions) -> dict[InputFile, OddRows]:
            found = {}
            for file in (file for file, sample in samples.items() if sample.separator or sample.is_sheet):
                with StagingConnection(self.local) as db:
                    table, is_titled = open_table(db, as_file(file, options)), samples[file].has_extra_cell
                    found[file] = find_odd_rows(table, may_be_cut=file in cut, is_titled=is_titled)
            return found

        if any(sample.has_backslashes for sample in samples.values()):
            with suppress(RefusedFile):
                if not any(odd.malformed for odd in survey(replace(self.options, escape="\\")).values()):
                    self._set("escape", Guess("\\", "quotes inside cells follow a backslash"))
        found = survey(self.options)
        for file, odd in found.items():
            if 2 * odd.malformed > odd.rows > 1:
                problem = "most of its rows have more or fewer cells than its first line."
                remedy = "Give each column a title, and quote cells that hold a separator."
                raise RefusedFile(file.name, f"{problem} {remedy}")
            self._skip(odd.skips, file)
            if odd.possible_footer:
                note = f"the last row of {file.name} has only one cell, and is loaded; set this if it is a footer"
                self.settings.setdefault("skip_when", Suggestion(odd.possible_footer, note))
        places = (f"{file.name}, line {odd.short_lines[0]}" for file, odd in found.items() if odd.short_lines)
        if short := next(places, ""):
            is_plain = self.options.header and not any(odd.has_shifted_rows for odd in found.values())
            note = f"some rows lack cells, as in {short}; this takes those for the last ones, and for empty"
            self._set("short_rows", (Question if is_plain else Suggestion)(True, note))
        if trailer := next((odd.trailer for odd in found.values() if odd.trailer), None):
            self.options = replace(self.options, trailer=replace(trailer, rows=None))
            if not all(odd.trailer for odd in found.values()):
                self.options = replace(self.options, trailer=None)
                self._skip({trailer.when: 0}, self.files[0])
            self.settings["trailer"] = Guess(msgspec.to_builtins(trailer), "the last row counts the others")

    def _set(self, setting: str, guess: Guess) -> None:
        self.settings[setting] = guess
        if not isinstance(guess, Suggestion):
            self.options = replace(self.options, **{setting: guess.value})

    def _skip(self, conditions: dict[str, int], file: InputFile) -> bool:
        """Add conditions to `skip_when`, each with a line that meets it. Tells whether any is new."""
        new = {
            text: file.name + f", line {line}" * bool(line)
            for text, line in conditions.items()
            if text not in self._skips
        }
        if new:
            self._skips |= new
            place = next(iter(self._skips.values()))
            note = f"headers, footers and totals, as in {place}, are no data; one in other words would load as a row"
            self._set("skip_when", Question(" OR ".join(self._skips), note))
        return bool(new)

    def skip_totals(self, fields: dict[str, Field]) -> bool:
        """Skip the rows that a load would refuse as totals. Tells whether any are new."""
        is_new, options = False, replace(self.options, fields=fields)
        for own, file in zip(self.files, self._files(options), strict=True):
            with StagingConnection(self.local) as db:
                is_new |= self._skip(total_rows(open_table(db, file), types_of(fields)), own)
        return is_new

    def skip_bare_totals(self, fields: dict[str, Field], staged: Staged) -> bool:
        """Skip rows that hold only numbers, if each holds the sum of its file's other rows. A load would not notice."""
        numbers = [name for name, field in fields.items() if is_number(field.type)]
        others = [name for name in fields if name not in numbers]
        if not numbers or not others:
            return False
        is_bare = sql.all_of(f"{sql.quote(name)} IS NULL" for name in others)
        sums = (f"sum(CAST({sql.quote(name)} AS DOUBLE))" for name in numbers)
        agree = sql.any_of(f"abs({own} FILTER (_bare) / {own} FILTER (NOT _bare) - 1) < 1e-9" for own in sums)
        verdicts = self.local.rows(f"""
            SELECT _delivery_id, count(*) FILTER (_bare) = 1 AND count(*) > 2 AND coalesce({agree}, false)
            FROM (SELECT *, {is_bare} AS _bare FROM {staged.rows})
            GROUP BY ALL HAVING bool_or(_bare) ORDER BY ALL""")
        if not verdicts or not all(is_total for _, is_total in verdicts):
            return False
        return self._skip({f"trim(concat({sql.names(others)})) = ''": 0}, self.files[verdicts[0][0]])

    def note_rejects(self, staged: Staged) -> None:
        """Bad rows are for the user to settle, so a load refuses them until then."""
        for reject in staged.rejects:
            if reject.reason == UNCOMPUTED_FORMULA:  # a whole column may have no values
                raise RefusedFile(self.files[reject.delivery_id].name, f"{reject.column} {reject.reason}.", reject.line)
        if malformed := Counter(reject.delivery_id for reject in staged.rejects):
            first = staged.rejects[0]
            problem = f"{self.files[first.delivery_id].name}, line {first.line}: {first.column or ''} {first.reason}"
            note = f"a load refuses {problem}. Correct the files, or set this to leave such rows out"
            self.settings["max_rejects"] = Suggestion(max(malformed.values()), note)

"""Blanks the values of a source's erased keys in its files, and notes in each delivery how the copy is read."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery, encoded
from starvault.engines import Engine, Row
from starvault.model import Columns, ReadOptions, Source
from starvault.model.file_names import is_feeds_dump, is_frame
from starvault.model.read_options import Field
from starvault.model.reading import for_dumps, for_frames
from starvault.model.sources import side_tables
from starvault.model.types import coerce
from starvault.sources import files
from starvault.sources.erasures import KeyColumn, by_definition, impersonal_columns, known_keys
from starvault.storage.filesystem import LocalLocation, Location


class Blanker:
    """Blanks one source's files. `reading` is how its next file would be read, and `others` how else a file is."""

    def __init__(
        self,
        engine: Engine,
        source: Source,
        reading: ReadOptions,
        others: Callable[[str], Sequence[ReadOptions]] = lambda _: (),
        project: Path = Path(),
    ) -> None:
        self.project = project
        self.local, self.source, self.reading, self.others = engine.local, source, reading, others
        self.engine, self.definitions = engine, by_definition(engine, source)
        self.values: Collection[str] = ()  # erased texts, to look for where a file has no key
        self.also_kept: Columns = ()  # in files, besides those that history keeps

    def file(self, path: Path, name: str, delivery: Delivery | None = None) -> files.File:
        """The file as its delivery was read, or else as the source's next one would be."""
        if delivery:
            return files.File(0, path, name, delivery.settings(), delivery.plain_rows, project=self.project)
        reading = for_dumps(self.reading, self.source) if is_feeds_dump(name, self.source.settings) else self.reading
        reading = for_frames(reading) if is_frame(name) else reading
        return files.File(0, path, name, reading, project=self.project)

    def _kept(self, delivery: Delivery | None = None) -> Columns:
        return (*impersonal_columns(delivery.read_as(self.source) if delivery else self.source), *self.also_kept)

    def blank(self, file: files.File, delivery: Delivery | None = None) -> Path | None:
        """A temporary copy of the file without erased values, or None if it holds none."""
        keep, copy = self._kept(delivery), None
        for search, keys in self._searches(file):
            written = self.local.scratch / self.local.fresh_name("blanked")
            search = replace(search, path=copy or file.path)
            if files.blank(self.local, search, keys, keep, written, others=self.others(file.name), values=self.values):
                copy = written
        return copy

    def prepare(self, file: files.File, target: Location, delivery: Delivery | None) -> bool:
        """If the file holds erased values, prepare a blanked copy as `target`, and make the delivery describe that."""
        if not (copy := self.blank(file, delivery)):
            return False
        reading = encoded(self._reading_of_copy(file, delivery)) if delivery else ""
        stamp = target.prepare(copy)
        if delivery:
            delivery.reading, delivery.archive_stamp = reading, stamp
            delivery.archive_checksum = LocalLocation(copy).checksum()
        copy.unlink()
        return True

    def remains(self, file: files.File) -> list[str]:
        """The places in a file that blanking leaves alone, though they may hold an erased key's values."""
        keep, places = self._kept(), []
        for search, keys in self._searches(file):
            places += files.remains(self.local, search, keys, keep, values=self.values, others=self.others(file.name))
        return list(dict.fromkeys(places))

    def censored(self, message: str, file: files.File) -> str:
        """A message about a file, without the words of the cells that blanking empties. It may have cut one short."""
        keep, words = self._kept(), set[str]()
        for search, keys in self._searches(file):
            for cell in files.erased_cells(self.local, search, keys, keep):
                words.update(re.findall(r"\w+", f"{cell} {cell!r}"))

        def shown(match: re.Match[str]) -> str:
            is_erased = match[0] in words or (len(match[0]) > 3 and any(word.startswith(match[0]) for word in words))
            return "***" if is_erased else match[0]

        return re.sub(r"(?<!line )\b\w+", shown, message)

    def _searches(self, file: files.File) -> Iterator[tuple[files.File, list[Row]]]:
        """The file, keyed as each definition of the erased keys has it, and that definition's keys."""
        reading = file.reading
        for definition, keys in self.definitions.items():
            fields = {column.name: self._field(reading, column) for column in definition}
            search = replace(reading, key=tuple(fields), fields=reading.fields | fields)
            plain_rows = file.plain_rows if search == reading else None
            yield replace(file, reading=search, plain_rows=plain_rows), sorted(keys)

    def _field(self, reading: ReadOptions, column: KeyColumn) -> Field:
        fields = [known.fields[column.name] for known in (reading, self.reading) if column.name in known.fields]
        retyped = replace(fields[0], type=column.type, format=column.format, default=None, trim=column.type == "text")
        return next((field for field in fields if field.type == column.type), retyped)

    def _reading_of_copy(self, original: files.File, delivery: Delivery) -> ReadOptions:
        """Note what only the erased values showed: their column's format, and that a row is bad or is a deletion."""
        reading = original.reading
        if trailer := reading.trailer:
            reading = replace(reading, trailer=replace(trailer, sums={}))  # they no longer hold
        rows = {row: row in reading.erased_deletions for row in reading.erased_rows}
        options, rejected_keys = reading, set(reading.rejected_keys)
        for file, keys in self._searches(replace(original, reading=reading)):
            is_deletion, other_keys = self._read_rows(file, keys, delivery)
            rows = is_deletion | rows
            rejected_keys |= {tuple(str(coerce(part, "text")) for part in key) for key in other_keys}
            if not delivery.is_plain:
                settled = files.options_for_copy(self.local, file, keys)
                alike = {own: field for own, field in reading.fields.items() if file.reading.fields[own] == field}
                fields = options.fields | {own: settled.fields[own] for own in alike}
                options = replace(
                    options, fields=fields, bad_rows=tuple(sorted({*options.bad_rows, *settled.bad_rows}))
                )
        deletions = tuple(sorted(row for row, is_deletion in rows.items() if is_deletion))
        options = replace(options, erased_rows=tuple(sorted(rows)), erased_deletions=deletions)
        return replace(options, rejected_keys=tuple(sorted(rejected_keys)))

    def _read_rows(self, file: files.File, keys: Sequence[Row], delivery: Delivery) -> tuple[dict[int, bool], set[Row]]:
        """For each `_row` of the keys, whether it is a deletion; and the other keys that their ragged rows may have."""
        key, types = file.reading.key, file.reading.types
        conditions, columns = (["_deleted"], ["_deleted"]) if "_deleted" in types else ([], [])
        deleted_when = delivery.read_as(self.source).deleted_when
        if deleted_when and deleted_when.inputs.items() <= types.items():
            conditions, columns = [*conditions, deleted_when.sql], [*columns, *deleted_when.inputs]
        lenient = replace(file, reading=file.reading.lenient(), plain_rows=None)
        staged = files.stage(self.local, types, [lenient], only=tuple(dict.fromkeys((*key, *columns))))
        erased = self.local.table_of(keys, {name: types[name] for name in key})
        is_deletion = f"coalesce({sql.any_of(conditions)}, FALSE)"
        select = f"SELECT _row, {is_deletion} FROM {staged.rows} s WHERE {sql.among(key, 's', erased)}"
        deletions = dict(self.local.rows(select))
        is_todays_key = key == self.source.key and all(types[name] == self.source.stored[name] for name in key)
        return deletions, self._other_possible_keys(staged.rejects, set(keys), delivery) if is_todays_key else set()

    def _other_possible_keys(self, rejects: Sequence[files.Reject], keys: set[Row], delivery: Delivery) -> set[Row]:
        """Any cell of a ragged row may be its key, so a dump notes them all and deletes none of those keys.

        If the row is erased, this gives the cells that are known keys. The rest are personal, and history forgets them.
        """
        engine, source = self.engine, self.source
        cells = {key for reject in rejects if keys.intersection(reject.possible_keys) for key in reject.possible_keys}
        if (table := source.rejected_keys) not in side_tables(source):
            return set()
        known = known_keys(engine, source, cells - keys, delivery)
        of_others = {key for reject in rejects if keys.isdisjoint(reject.possible_keys) for key in reject.possible_keys}
        if personal := [(*key, delivery.as_of) for key in sorted(cells - keys - known - of_others)]:
            engine.delete(table, engine.values(personal, table.columns), table.key)
        return known


def blank_extraction(engine: Engine, source: Source, path: Path, delivery: Delivery) -> None:
    """Blank an extraction's file where it lies, and make its delivery describe the result."""
    blanker = Blanker(engine, source, delivery.settings())
    if blanker.prepare(blanker.file(path, path.name, delivery), LocalLocation(path), delivery):
        LocalLocation(path).publish(like=LocalLocation(path))
        delivery.checksum, delivery.archive_stamp = delivery.archive_checksum, ""

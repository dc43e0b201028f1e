"""Takes the values of erased keys out of staged rows, and out of copies of files."""

import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from starvault import sql
from starvault.audit.deliveries import Delivery, encoded
from starvault.engines import Engine, Row
from starvault.model.design import Source
from starvault.model.read_options import Field, ReadOptions
from starvault.model.sources import LINEAGE, side_tables
from starvault.sources import erasures, files
from starvault.sources.erasures import KeyColumn, impersonal_columns, personal_columns
from starvault.storage import archive
from starvault.storage.landing import checksum_of, stamp_of


def without_erased(engine: Engine, source: Source, deliveries: Sequence[Delivery], rows: str) -> str:
    """The deliveries' staged rows, with NULL in the personal columns of erased keys."""
    erasures.recognise(engine, source, rows)
    erased, personal = f"{sql.quote(source.key[0], 'e')} IS NOT NULL", personal_columns(source)
    cells = {name: sql.quote(name, "s") for name in (*source.stored, *LINEAGE, "_is_deletion")}
    cells |= {name: f"CASE WHEN NOT {erased} THEN {cells[name]} END" for name in personal}
    joins = f"LEFT JOIN {source.erased} e ON {sql.equal(source.key, 's', 'e')}"
    if {*personal} & {*source.control}:  # a blanked row no longer shows whether it met `deleted_when`
        remembered = [
            (delivery.delivery_id, row, row in reading.erased_deletions)
            for delivery in deliveries
            for reading in [delivery.settings()]
            for row in reading.erased_rows
        ]
        verdicts = engine.values(remembered, LINEAGE | {"_is_deletion": "boolean"})
        joins += f" LEFT JOIN {verdicts} v ON {sql.equal(LINEAGE, 's', 'v')}"
        cells["_is_deletion"] = "coalesce(v._is_deletion, s._is_deletion)"
    return f"(SELECT {sql.aliased(cells)} FROM {rows} s {joins})"


class Blanked(NamedTuple):
    """A copy that waits beside its target until the run is committed."""

    copy: Path
    target: Path
    original: Path

    def put_in_place(self) -> None:
        archive.put_in_place(self.copy, self.target, like=self.original)


class Blanker:
    """Blanks one source's files. `reading` is how its next file would be read, and `others` how other sources' are."""

    def __init__(
        self, engine: Engine, source: Source, reading: ReadOptions, others: Sequence[ReadOptions] = ()
    ) -> None:
        self.local, self.source, self.reading, self.others = engine.local, source, reading, others
        self.engine, self.definitions = engine, erasures.by_definition(engine, source)
        self.values: Collection[str] = ()  # erased texts, to look for where a file has no key

    def blank(self, path: Path, target: Path, reading: ReadOptions, delivery: Delivery | None = None) -> Blanked | None:
        """None if the file holds nothing to blank. The delivery, if any, is made to describe the copy."""
        keep = impersonal_columns(delivery.read_as(self.source) if delivery else self.source)
        current = path
        for search, keys in self._searches(path, target.name, reading, delivery):
            written = self.local.scratch / self.local.fresh_name("blanked")
            file = files.File(0, current, search.name, search.reading, search.plain_rows)
            if files.blank(self.local, file, keys, keep, written, others=self.others, values=self.values):
                current = written
        if current == path:
            return None
        copy = archive.private_partial(target)
        try:
            shutil.copyfile(current, copy)
            if delivery:
                delivery.reading = encoded(self._reading_of_copy(path, target.name, reading, delivery))
                delivery.archive_checksum, delivery.archive_stamp = checksum_of(copy), stamp_of(copy)
        except BaseException:
            copy.unlink()
            raise
        finally:
            current.unlink()
        return Blanked(copy, target, path)

    def remains(self, path: Path, name: str, reading: ReadOptions, delivery: Delivery | None = None) -> list[str]:
        """The places in a file that blanking leaves alone, though they may hold an erased key's values."""
        keep = impersonal_columns(self.source)
        places = (
            place
            for file, keys in self._searches(path, name, reading, delivery)
            for place in files.remains(self.local, file, keys, keep, values=self.values, others=self.others)
        )
        return list(dict.fromkeys(places))

    def censored(self, message: str, path: Path, name: str) -> str:
        """A message about a file, without the words of the cells that blanking empties. It may have cut one short."""
        keep = impersonal_columns(self.source)
        words = {
            word
            for file, keys in self._searches(path, name, self.reading)
            for cell in files.erased_cells(self.local, file, keys, keep)
            for word in re.findall(r"\w+", f"{cell} {cell!r}")
        }

        def shown(match: re.Match[str]) -> str:
            is_erased = match[0] in words or (len(match[0]) > 3 and any(word.startswith(match[0]) for word in words))
            return "***" if is_erased else match[0]

        return re.sub(r"(?<!line )\b\w+", shown, message)

    def _searches(
        self, path: Path, name: str, reading: ReadOptions, delivery: Delivery | None = None
    ) -> Iterator[tuple[files.File, list[Row]]]:
        """The file, keyed as each definition of the erased keys has it, and that definition's keys."""
        for definition, keys in self.definitions.items():
            fields = {column.name: self._field(reading, column) for column in definition}
            search = replace(reading, key=tuple(fields), fields=reading.fields | fields)
            plain_rows = delivery.plain_rows if delivery and search == reading else None
            yield files.File(0, path, name, search, plain_rows), sorted(keys)

    def _field(self, reading: ReadOptions, column: KeyColumn) -> Field:
        fields = [known.fields[column.name] for known in (reading, self.reading) if column.name in known.fields]
        retyped = replace(fields[0], type=column.type, format=column.format, default=None, trim=column.type == "text")
        return next((field for field in fields if field.type == column.type), retyped)

    def _reading_of_copy(self, path: Path, name: str, reading: ReadOptions, delivery: Delivery) -> ReadOptions:
        """What the erased values told: how their column is spelled, that their row is bad, or that it is a deletion."""
        if trailer := reading.trailer:
            reading = replace(reading, trailer=replace(trailer, sums={}))  # they no longer hold
        rows = {row: row in reading.erased_deletions for row in reading.erased_rows}
        pinned = reading
        for file, keys in self._searches(path, name, reading, delivery):
            rows = self._verdicts(file, keys, delivery) | rows
            if not delivery.is_plain:
                settled = files.pinned(self.local, file, keys)
                alike = {own: field for own, field in reading.fields.items() if file.reading.fields[own] == field}
                fields = pinned.fields | {own: settled.fields[own] for own in alike}
                pinned = replace(pinned, fields=fields, bad_rows=tuple(sorted({*pinned.bad_rows, *settled.bad_rows})))
        deletions = tuple(sorted(row for row, is_deletion in rows.items() if is_deletion))
        return replace(pinned, erased_rows=tuple(sorted(rows)), erased_deletions=deletions)

    def _verdicts(self, file: files.File, keys: Sequence[Row], delivery: Delivery) -> dict[int, bool]:
        """For each `_row` of the keys, whether it is a deletion."""
        key, types = file.reading.key, {name: field.type for name, field in file.reading.fields.items()}
        conditions, columns = (["_deleted"], ["_deleted"]) if "_deleted" in types else ([], [])
        deleted_when = delivery.read_as(self.source).deleted_when
        if deleted_when and deleted_when.inputs.items() <= types.items():
            conditions, columns = [*conditions, deleted_when.sql], [*columns, *deleted_when.inputs]
        lenient = files.File(0, file.path, file.name, replace(file.reading, max_rejects=2**62))
        staged = files.stage(self.local, types, [lenient], only=tuple(dict.fromkeys((*key, *columns))))
        if key == self.source.key and all(types[name] == self.source.stored[name] for name in key):
            self._forget_misread_keys(staged.rejects, set(keys), delivery)
        erased = self.local.table_of(keys, {name: types[name] for name in key})
        return dict(
            self.local.rows(f"""
                SELECT _row, coalesce({sql.any_of(conditions)}, FALSE) FROM {staged.rows} s
                WHERE {sql.among(key, "s", erased)}""")
        )

    def _forget_misread_keys(self, rejects: Sequence[files.Reject], keys: set[Row], delivery: Delivery) -> None:
        """A dump remembers each cell of a ragged row that may be its key. In an erased row, the others are personal."""
        misread = {key for reject in rejects if keys.intersection(reject.possible_keys) for key in reject.possible_keys}
        rows = [(*key, delivery.as_of) for key in sorted(misread - keys)]
        for table in side_tables(self.source) if rows else ():
            if table.key == (*self.source.key, "_as_of"):
                is_real = sql.among(self.source.key, "m", str(self.source.table))
                unreal = f"SELECT * FROM {self.engine.values(rows, table.columns)} m WHERE NOT {is_real}"
                self.engine.delete(table, self.engine.work("misread", unreal).name, table.key)


def blank_extraction(engine: Engine, source: Source, path: Path, delivery: Delivery) -> None:
    """Blank an extraction's file where it lies, and make its delivery describe the result."""
    reading = delivery.settings()
    if copy := Blanker(engine, source, reading).blank(path, path, reading, delivery):
        copy.put_in_place()
        delivery.checksum, delivery.archive_stamp = delivery.archive_checksum, ""

import gzip
from unittest import mock

import pytest
from support.workbooks import workbook

from starvault.engines.local import LocalDuckDB
from starvault.errors import RefusedFile
from starvault.model.derivation import UNCHANGED
from starvault.model.read_options import Field, ReadOptions
from starvault.sources import files
from starvault.sources.files import changed_lines
from starvault.sources.files.line_index import LineIndex


class Reader:
    """Writes files and stages them. Columns are a mapping of names to types, or to settings."""

    def __init__(self, local, folder):
        self.local, self.folder, self.count = local, folder, 0

    def file(self, content, columns, name="file.csv", **settings):
        self.count += 1
        path = self.folder / str(self.count) / name
        path.parent.mkdir(parents=True)
        if callable(content):
            content(path)
        else:
            data = content.encode() if isinstance(content, str) else content
            path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        fields = {
            column: Field(**spec) if isinstance(spec, dict) else Field(type=spec) for column, spec in columns.items()
        }
        return files.File(self.count, path, name, ReadOptions(fields=fields, **settings))

    def types(self, file):
        return {column: field.type for column, field in file.reading.fields.items()}

    def stage(self, *deliveries):
        return files.stage(self.local, self.types(deliveries[0]), deliveries)

    def stage_partial(self, file, only=None):
        """With the column that names each row's unchanged cells."""
        return files.stage(self.local, self.types(file) | {UNCHANGED: "text"}, [file], only)

    def difference(self, file, base):
        """As for large files, of which the excerpts have little more than the changed lines."""
        before, number = self.stage(base), base.delivery_id
        known = before.plain_rows.get(number), before.spellings.get(number), before.outlines.get(number)
        base = files.File(number, base.path, base.name, base.reading, *known)
        if not all(indexes := [LineIndex.of(file), LineIndex.of(base)]):
            return None
        with mock.patch.object(changed_lines, "HEAD_LINES", 3):
            return changed_lines.stage_difference(
                self.local, self.types(file), *map(changed_lines.IndexedFile, (file, base), indexes)
            )

    def numbered(self, staged):
        return self.local.rows(f"SELECT * EXCLUDE _delivery_id FROM {staged.rows} ORDER BY _delivery_id, _row")

    def rows(self, content, columns, name="file.csv", **settings):
        return [row[:-1] for row in self.numbered(self.stage(self.file(content, columns, name, **settings)))]

    def refusal(self, content, columns, name="file.csv", **settings):
        with pytest.raises(RefusedFile) as caught:
            self.rows(content, columns, name, **settings)
        return str(caught.value)

    def column(self, cells, spec, separator=",", **settings):
        """A file with these cells in its column `v`."""
        content = f"n{separator}v\n" + "".join(f'{n}{separator}"{cell}"\n' for n, cell in enumerate(cells))
        return self.file(content, {"n": "text", "v": spec}, **settings)

    def values(self, cells, spec, separator=",", **settings):
        return [row[1] for row in self.numbered(self.stage(self.column(cells, spec, separator, **settings)))]

    def parquet(self, select):
        return lambda path: self.local.rows(f"COPY ({select}) TO '{path}' (FORMAT parquet)")

    def workbook(self, **sheets):
        return lambda path: path.write_bytes(workbook(**sheets))

    def formatted(self, *cells):
        """A workbook by XlsxWriter. Its column `v` has these values, each with a number format."""

        def write(path):
            import xlsxwriter

            with xlsxwriter.Workbook(path) as book:
                sheet = book.add_worksheet()
                sheet.write_row(0, 0, ["id", "v"])
                for row, (value, code) in enumerate(cells, 1):
                    sheet.write(row, 0, row)
                    sheet.write(row, 1, value, book.add_format({"num_format": code}))

        return write


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Everything is read inside an open transaction, which no dirty file may abort."""
    local = LocalDuckDB()
    local.rows("BEGIN; CREATE TABLE witness AS SELECT 1")
    yield Reader(local, tmp_path_factory.mktemp("files"))
    assert local.rows("FROM witness") == [(1,)]
    local.close()

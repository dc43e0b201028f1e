from types import SimpleNamespace

import pytest
import yaml

from starvault import StarvaultError, Warehouse


@pytest.fixture
def put(tmp_path):
    """Writes files into a folder, and gives the folder."""

    def write(files, folder="exports"):
        for name, content in files.items():
            path = tmp_path / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / folder

    return write


@pytest.fixture
def drafted(put, tmp_path):
    """Drafts a model from files or a database and loads it. Gives its sections, `rows` to query, and `land`.

    With `edit`, the draft must be refused at first, and must name the line on which that text is then replaced.
    """

    def draft(files=None, database=None, *, edit=None, **options):
        found = Warehouse.init(*([put(files)] if files else []), database=database, model=tmp_path / "home", **options)
        if edit:
            with pytest.raises(StarvaultError):
                Warehouse(found.model_file).load()
            text = found.model_file.read_text()
            line = text[: text.index(edit[0])].count("\n") + 1
            assert any(f"starvault.yml, line {line} " in question for question in found.questions)
            found.model_file.write_text(text.replace(*edit))
        warehouse = Warehouse(found.model_file)
        report = warehouse.load()
        assert {file.outcome for file in report.files} == {"loaded"}
        return SimpleNamespace(
            draft=found,
            warehouse=warehouse,
            land=lambda later: put(later, "home/landing"),
            rows=lambda select: [tuple(row.values()) for row in warehouse.query(select)],
            **{"dimensions": {}, "facts": {}} | yaml.safe_load(found.model_file.read_text()),
        )

    return draft

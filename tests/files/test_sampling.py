import pytest

from starvault.init.columns import guess_type
from starvault.init.file_names import InputFile
from starvault.init.sampling import sample_file
from starvault.model.read_options import Field


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
def test_a_sample_finds_its_own_header(read, name):
    content = {
        "a.csv": "Report, 2026\nBy;Ann;\n\nId;Full name;Fee\n1;Neil, P;\n2;b;1,5\n",
        "a.jsonl": '{"Id": 1, "Full name": "Neil, P"}\n{"Fee": 1.5}\n',
        "a.parquet": read.parquet("""FROM (VALUES (1, 'Neil, P', NULL), (2, 'b', 1.5)) t("Id", "Full name", "Fee")"""),
        "a.xlsx": read.workbook(
            a=[["Notes"]], b=[["Title"], ["Id", "Full name", "Fee"], [1, "Neil, P"], [2, "b", 1.5]]
        ),
    }[name]
    sample = sample_file(read.local, InputFile(read.file(content, {}, name).path, name))
    sample.rows = sample.rows[:1]
    assert list(sample.values.items()) == [("Id", {"1"}), ("Full name", {"Neil, P"}), ("Fee", set())]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "0", "", "20260131"], Field(type="integer")),
        (["007", "12"], Field(type="text")),
        (["+4712345678"], Field(type="text")),
        (["12E4"], Field(type="text")),
        (["1.5", "-12"], Field(type="decimal(18,2)")),
        (["1.234,567"], Field(type="decimal(18,3)", decimal=",")),
        (["1.234"], Field(type="decimal(18,3)", decimal=".")),
        (["0.123456789", "1e-5"], Field(type="float")),
        (["Yes", "no"], Field(type="boolean")),
        (["2026-01-31"], Field(type="date")),
        (["2026-01-31 00:00:00"], Field(type="timestamp")),
        (["03/04/2026"], Field(type="date", format="%d/%m/%Y")),
        (["1/31/26 6:30 PM"], Field(type="timestamp", format="%m/%d/%y", years_from=1950)),
        (["2026-01-31", "soon"], Field(type="text")),
        (["2026-001"], Field(type="text")),
        ([""], Field(type="text")),
    ],
)
def test_a_guess_reads_its_sample(read, cells, expected):
    sample = sample_file(read.local, InputFile(read.column(cells, "text", ";").path, "file.csv"))
    assert guess_type(read.local, sample.values["v"]) == expected
    settings = {name: getattr(expected, name) for name in ("type", "format", "decimal", "years_from")}
    assert len(read.values(cells, settings, ";")) == len(cells)

import openpyxl
import pytest

from starvault import Warehouse


@pytest.fixture(scope="module")
def book(shop_docs):
    return openpyxl.load_workbook(shop_docs.workbook)


def lines(sheet):
    rows = list(sheet.values)
    head = next(number for number, row in enumerate(rows) if row[0] in ("Column", "Table"))
    return {row[0]: dict(zip(rows[head], row, strict=True)) for row in rows[head + 1 :]}


def test_a_column_is_traced_through_every_layer(book):
    assert lines(book["dim_customer"])["city"] == {
        "Column": "city",
        "Type": "text",
        "Role": "",
        "SCD": "6",
        "Source": "customers.city",
        "Staging": "Read “Town” as text",
        "History": "Kept when it changes",
        "Vault": "sat_crm.city: Copied",
        "Mart": "From crm; a new row for each change",
        "Description": "<img src=x onerror=alert(1)>",
    }
    name = lines(book["dim_customer"])["name"]
    assert name["Vault"] == "sat_crm.name: Copied\nrule_clean.name: trim(name)"
    assert name["Mart"] == "upper(clean.name); the latest value"


def test_every_stored_column_has_a_rule(book, shop):
    for label in lines(book["Index"]):
        schema, name = label.split(".")
        sheet = lines(book[label if schema == "history" else name])
        stored = [row["column_name"] for row in shop.query(f"FROM (DESCRIBE {label})")]
        assert [one for one in sheet if one[0] != "_"] == [one for one in stored if one[0] != "_"]
        assert all(line[schema.capitalize()] for line in sheet.values()), label


def test_every_cell_is_text(book):
    cells = [cell for sheet in book for row in sheet.rows for cell in row if cell.value]
    assert {cell.data_type for cell in cells} == {"s"}
    assert {"=HYPERLINK(1)", "=sum", "<r><t>bold</t></r>"} <= {cell.value for cell in cells}


def test_long_names_get_sheets_of_their_own(tmp_path):
    names = [f"{'customer addresses of the old crm'}_{end}" for end in ("one", "two", "three")]
    sources = "".join(f"  {name}: {{files: x, mode: append, columns: {{a: text}}}}\n" for name in names)
    (tmp_path / "starvault.yml").write_text(
        f"sources:\n{sources}views: {{History: SELECT 1 AS a, index: SELECT 1 AS a}}"
    )
    book = openpyxl.load_workbook(Warehouse(tmp_path).docs().workbook)
    assert len({name.lower() for name in book.sheetnames} - {"history"}) == 6
    assert max(map(len, book.sheetnames)) == 31
    links = [cell for cell in book["Index"]["A"] if cell.hyperlink]
    assert [book[cell.hyperlink.location.split("'")[1]]["A1"].value for cell in links] == list(lines(book["Index"]))

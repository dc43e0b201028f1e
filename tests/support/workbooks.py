"""Workbooks for tests."""

import io


def workbook(**sheets):
    """The bytes of a workbook that has these sheets, each a list of rows. As in Excel, a leading ' marks text."""
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in list(sheet._cells.values()):
            if isinstance(cell.value, str) and cell.value.startswith("'"):
                cell.value = cell.value[1:]
                cell.data_type = "s"
    book.save(content := io.BytesIO())
    return content.getvalue()

"""An `append` table's rows are loaded once each, and a load says so while they differ from history."""

import pytest

TOTAL = "SELECT count(*), sum(amount) FROM history.sales"


def sales(shop, settings=""):
    shop.model(f"""
        connections: {{shop: "${{SHOP_URL}}"}}
        sources: {{sales: {{connection: shop, table: sales, mode: append, {settings}}}}}""")


def warnings(shop, *statements):
    shop.run(*statements)
    return " ".join(shop.load().warnings)


def columns(sold, price, note="text"):
    return f"columns: {{sold: {sold}, amount: integer, price: {price}, note: {note}}}"


@pytest.mark.parametrize("key", ["", "key: amount,", "key: sold,"])
def test_changed_reading_settings_load_no_event_again(lite, key):
    lite.run("CREATE TABLE sales (sold text, amount integer, price text, note text)")
    day_first, month_first = (f'{{type: timestamp, format: "{day} %H:%M"}}' for day in ("%d/%m/%Y", "%m/%d/%Y"))
    steps = [
        columns(day_first, '{type: float, decimal: "."}'),
        columns(day_first, '{type: float, decimal: "."}') + ", nulls: [n/a]",
        columns(day_first, '{type: float, decimal: "."}') + ", timezone: Europe/Prague",
        columns(month_first, '{type: float, decimal: "."}'),
        columns(month_first, '{type: float, decimal: ","}'),
        columns(month_first, '{type: float, decimal: ","}', "{type: text, default: none}") + ", nulls: [n/a]",
    ]
    for number, settings in enumerate(steps, 1):
        sales(lite, key + settings)
        assert warnings(lite, f"INSERT INTO sales VALUES ('0{number}/07/2026 10:00', {number}, '1.250', 'n/a')") == ""
        assert lite.rows(TOTAL) == [f"{number} {sum(range(number + 1))}"]
        lite.warehouse.verify(source=True)
    assert lite.rows("SELECT amount, note FROM history.sales WHERE amount IN (1, 2, 6)") == ["1 n/a", "2 -", "6 none"]
    assert "1 rows" in warnings(lite, "UPDATE sales SET note = 'late' WHERE amount = 1")


def test_a_new_row_that_equals_an_old_one_in_another_zone_is_loaded(shop):
    clock = "timestamp" if shop.kind == "postgresql" else "datetime"
    shop.run(f"CREATE TABLE sales (sold {clock}, amount integer)", "INSERT INTO sales VALUES ('2026-01-01 10:00', 5)")
    sales(shop)
    shop.load()
    sales(shop, "timezone: Europe/Prague")
    assert shop.extract() == 0
    assert warnings(shop, "INSERT INTO sales VALUES ('2026-01-01 11:00', 5)") == ""
    assert shop.rows(TOTAL) == ["2 10"]


def test_a_changed_event_is_warned_of_until_it_is_put_right(shop):
    shop.run("CREATE TABLE sales (id integer PRIMARY KEY, amount integer)", "INSERT INTO sales VALUES (1, 10), (2, 20)")
    sales(shop)
    (first,) = shop.load().files
    assert "1 rows changed" in warnings(shop, "UPDATE sales SET amount = 25 WHERE id = 2")
    assert "1 rows changed" in warnings(shop)
    assert "1 rows changed" in warnings(shop, "INSERT INTO sales VALUES (3, 30)")
    assert "2 rows changed" in warnings(shop, "UPDATE sales SET amount = 15 WHERE id = 1")
    assert "1 rows changed" in warnings(shop, "UPDATE sales SET amount = 20 WHERE id = 2")
    shop.warehouse.undo(first.file_name)
    assert (warnings(shop), warnings(shop), shop.rows(TOTAL)) == ("", "", ["3 65"])


def test_a_changed_event_without_a_key_is_warned_of_until_it_is_undone(local):
    local.run("CREATE TABLE sales (amount integer)", "INSERT INTO sales VALUES (10), (20)")
    sales(local)
    (first,) = local.load().files
    for statements in (["UPDATE sales SET amount = 25 WHERE amount = 20"], [], ["INSERT INTO sales VALUES (30)"]):
        assert "1 rows were changed or removed" in warnings(local, *statements)
    local.warehouse.undo(first.file_name)
    assert (warnings(local), local.rows(TOTAL)) == ("", ["3 65"])

"""Whatever happens to a table, and however it is loaded, history ends up as the table is."""

import random

import pytest


@pytest.mark.parametrize(("kind", "mode"), [("sqlite", "snapshot"), ("mariadb", "changes")])
def test_history_follows_any_changes(open_shop, kind, mode, seed=1):
    shop, chance = open_shop(kind), random.Random(seed)
    shop.amend(f"sources: {{items: {{mode: {mode}, max_deletes: 1}}}}\ndimensions: null")
    for _ in range(12):
        for key in chance.sample(range(1, 6), 2):
            name, version = chance.choice(["'a'", "'b'", "NULL"]), chance.choice([1, 2, 5, "NULL"])
            shop.run(f"DELETE FROM items WHERE id = {key}")
            if chance.random() < 0.7:
                shop.run(f"INSERT INTO items VALUES ({key}, {name}, {chance.choice([1, 2])}, {version})")
        tenant = chance.choice([None, 1, 2])
        files = shop.load(tenant=tenant).files
        rows = f"SELECT id, name, store, version FROM {{}} store = {tenant or 'store'}"
        held = shop.warehouse.query(rows.format("history.items WHERE _op <> 'D' AND year(_valid_to) = 9999 AND"))
        with shop.db.connect() as connection:
            assert {tuple(row.values()) for row in held} == set(connection.exec_driver_sql(rows.format("items WHERE")))
        if files and chance.random() < 0.2:
            shop.warehouse.undo(files[0].file_name)
    shop.warehouse.verify(archive=True)

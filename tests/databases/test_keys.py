"""Keys that the database tells apart, and history would not."""

import pytest

from starvault.errors import RefusedFile


def codes(shop, mode, kind, settings=""):
    shop.run("CREATE TABLE codes (code varchar(20) PRIMARY KEY, store integer)")
    shop.model(f"""
        connections: {{shop: "${{SHOP_URL}}"}}
        sources:
          codes: {{connection: shop, table: codes, mode: {mode}, columns: {{code: {kind}, store: }}, {settings}}}""")


@pytest.mark.parametrize("mode", ["changes", "snapshot", "append"])
def test_keys_that_are_equal_once_trimmed(lite, mode):
    codes(lite, mode, "text")
    with pytest.raises(RefusedFile, match="the keys code = ` K1` and code = `K1` are equal"):
        lite.extract("INSERT INTO codes VALUES ('K1', 1), (' K1', 1)")


@pytest.mark.parametrize(("kind", "old", "new"), [("text", "K1", " K1"), ("integer", "7", "007")])
def test_a_new_key_that_equals_a_loaded_one(shop, kind, old, new):
    codes(shop, "changes", kind, "version: store")
    shop.extract(f"INSERT INTO codes VALUES ('{old}', 1), ('2', 1)")
    with pytest.raises(RefusedFile, match=f"`{new}` and code = `{old}` are equal once they are trimmed and typed"):
        shop.extract(f"INSERT INTO codes VALUES ('{new}', 2)")
    assert shop.extract(f"DELETE FROM codes WHERE code = '{old}'") == 1
    assert shop.rows(f"SELECT _op, store FROM history.codes WHERE code = '{old}'") == ["I 1", "U 2"]


def test_a_key_that_equals_another_tenants(lite):
    codes(lite, "changes", "integer", "tenant: store")
    lite.extract("INSERT INTO codes VALUES ('7', 1), ('007', 2)", tenant=1)
    with pytest.raises(RefusedFile, match="`007` and code = `7`"):
        lite.load(tenant=2)


def test_columns_whose_names_are_equal_without_underscores(lite):
    lite.run("CREATE TABLE notes (_id integer PRIMARY KEY, id integer)", "INSERT INTO notes VALUES (1, 5), (2, 5)")
    lite.amend("sources: {notes: {connection: shop, table: notes, mode: changes}}")
    lite.load()
    assert lite.rows("SELECT id_, id FROM history.notes") == ["1 5", "2 5"]


def test_an_event_that_equals_an_old_one_only_once_typed(shop):
    shop.run("CREATE TABLE clicks (page varchar(9))", "INSERT INTO clicks VALUES (NULL)")
    shop.amend("sources: {clicks: {connection: shop, table: clicks, mode: append}}")
    shop.load()
    shop.run("INSERT INTO clicks VALUES ('')")
    assert (shop.load().warnings, shop.rows("SELECT page FROM history.clicks")) == ([], ["-", "-"])


@pytest.mark.only("postgres")
def test_a_key_that_an_inheriting_table_repeats(open_shop):
    shop = open_shop("postgres")
    shop.load()
    with pytest.raises(RefusedFile, match="the key id = 1 has rows that differ"):
        shop.extract("CREATE TABLE old_items () INHERITS (items)", "INSERT INTO old_items VALUES (1, 'quill', 1, 9)")

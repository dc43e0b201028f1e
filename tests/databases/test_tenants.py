import pytest

from starvault.errors import ModelError, RefusedFile


@pytest.mark.parametrize("mode", ["changes", "snapshot"])
def test_a_tenant_never_changes_another(local, mode):
    local.amend(f"sources: {{items: {{mode: {mode}}}}}")
    local.load(tenant=1)
    assert local.items() == ["1 pen", "2 ink"]
    local.load(tenant=2)
    assert local.watermarks() == ["1 2", "2 3"]
    local.extract("UPDATE items SET name = 'new'", "DELETE FROM items WHERE id = 2", tenant=1)
    assert local.items() == ["1 new", "3 pad"]
    assert local.extract(tenant=1) == 0
    local.load()
    assert local.items() == ["1 new", "3 new"]
    assert local.extract(tenant=2) == 0
    local.warehouse.verify(archive=True, source=True)


def test_a_row_moves_between_tenants(shop):
    shop.load(tenant=1)
    shop.extract("UPDATE items SET store = 2 WHERE id = 1", tenant=2)
    assert shop.items("id, store") == ["1 2", "2 1", "3 2"]
    shop.extract("UPDATE items SET store = 1 WHERE id = 1", tenant=1)
    assert shop.items("id, store") == ["1 1", "2 1", "3 2"]
    shop.run("UPDATE items SET store = 2 WHERE id = 1")
    assert "1 keys have moved to another tenant" in shop.load(tenant=1).warnings[0]
    assert shop.items("id, store") == ["2 1", "3 2"]
    shop.load(tenant=2)
    assert shop.items("id, store") == ["1 2", "2 1", "3 2"]


def test_a_change_that_is_reverted_between_a_tenants_loads(lite):
    lite.load(tenant=1)
    lite.extract("UPDATE items SET name = 'nib' WHERE id = 1")
    lite.extract("UPDATE items SET name = 'pen' WHERE id = 1", tenant=1)
    assert lite.items() == ["1 pen", "2 ink", "3 pad"]


def test_tenants_that_share_a_key_are_refused(lite):
    lite.amend("sources: {items: {key: name}}")
    lite.extract("UPDATE items SET name = 'pen' WHERE id = 3", tenant=1)
    with pytest.raises(RefusedFile, match="Add `store` to `key`"):
        lite.load(tenant=2)
    with pytest.raises(RefusedFile, match="Add `store` to `key`"):
        lite.load()


def test_undoing_a_tenants_extraction_takes_its_values_away(local):
    local.amend("sources: {items: {mode: snapshot}}")
    local.load()
    local.run("UPDATE items SET name = 'wrong' WHERE id = 1")
    (wrong,) = local.load(tenant=1).files
    assert local.extract("UPDATE items SET name = 'lid' WHERE id = 3", tenant=2) == 1
    local.warehouse.undo(wrong.file_name)
    assert local.items() == ["1 pen", "2 ink", "3 lid"]
    assert "wrong" not in local.rows("SELECT name FROM history.items")
    local.warehouse.verify(archive=True)


def test_a_fact_of_every_dump_has_all_rows_at_each_tenants_extraction(lite):
    lite.amend(
        "sources: {items: {mode: snapshot}}\nfacts: {stock: {source: items, grain: every_dump, measures: [version]}}"
    )
    lite.load(tenant=1)
    lite.load(tenant=2)
    assert lite.extract() == 0
    assert lite.rows("SELECT id FROM mart.fact_stock") == ["1", "1", "2", "2", "3"]


def test_a_tenant_in_another_letter_case_is_refused(open_shop):
    shop = open_shop("mariadb")
    shop.amend("sources: {items: {tenant: name}}")
    with pytest.raises(RefusedFile, match="spells the tenant `pen`"):
        shop.load(tenant="PEN")


def test_a_tenant_is_a_value_and_never_sql(shop):
    with pytest.raises(ModelError, match=r"no value of items\.store"):
        shop.load(tenant="1 OR 1 = 1")
    shop.amend("sources: {items: {tenant: name}}")
    assert shop.extract("UPDATE items SET name = 'o''b %s :é' WHERE id = 1", tenant="o'b %s :é") == 1
    assert shop.extract(tenant="\\' OR 1 = 1 -- ") == 0
    shop.amend("sources: {items: {tenant: null}}")
    assert shop.command("load", "--tenant", "1").exit_code == 2


def test_a_tenant_that_nothing_has_gives_a_warning(lite):
    for _ in range(2):
        assert "No row has the tenant `9`" in lite.load(tenant=9).warnings[0]
    assert lite.load(tenant=2).warnings == []
    lite.run("DELETE FROM items WHERE store = 2")
    assert lite.load(tenant=2, allow_deletes=True).warnings == []

"""A target's `connections`."""

import shutil

import pytest

from starvault import ModelError, Warehouse


def test_a_target_overrides_connections_name_by_name(lite, tmp_path, monkeypatch):
    shutil.copy(tmp_path / "shop.db", tmp_path / "copy.db")
    lite.run("DELETE FROM items WHERE id > 1")
    lite.amend("""
        connections: {live: "${SHOP_URL}"}
        sources: {live_items: {connection: live, table: items, mode: snapshot}}
        targets: {dev: {connections: {shop: "${COPY_URL}"}}}""")
    lite.warehouse = Warehouse(lite.path, target="dev")
    with pytest.raises(ModelError, match=r"targets\.dev\.connections\.shop: the environment variable COPY_URL"):
        lite.load()
    monkeypatch.setenv("COPY_URL", f"sqlite:///{tmp_path}/copy.db")
    lite.load()
    assert (lite.items(), lite.rows("SELECT name FROM history.live_items")) == (["1 pen", "2 ink", "3 pad"], ["pen"])


def test_a_misspelled_connection_never_leaves_a_target_on_the_models_database(lite):
    lite.amend("targets: {dev: {connections: {shops: 'sqlite:///copy.db'}}}")
    with pytest.raises(ModelError, match=r"targets\.dev\.connections\.shops: there is no connection `shops`"):
        Warehouse(lite.path, target="dev").load()

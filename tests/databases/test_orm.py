CLASSES = """
from sqlalchemy import ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)

class Store(Base):
    __tablename__ = "stores"
    name: Mapped[str]
    digest: Mapped[str] = mapped_column("password")
    parent_id: Mapped[int | None] = mapped_column(ForeignKey("stores.id"))
    parent: Mapped["Store"] = relationship(remote_side="Store.id")
    items: Mapped[list["Item"]] = relationship(back_populates="store")

class Item(Base):
    __tablename__ = "items"
    title: Mapped[str] = mapped_column("name")
    store_id: Mapped[int] = mapped_column("store", ForeignKey("stores.id"))
    store: Mapped[Store] = relationship(back_populates="items")
"""
MODEL = """
connections: {shop: "${SHOP_URL}"}
sources:
  items: {connection: shop, orm: "classes:Item", mode: changes}
dimensions:
  item:
    source: items
    attributes:
      title:
      town: store.name
      head_office: {from: upper(store.parent.name), default: none}
      neighbours: count(store.items.id)
"""


def test_relationships_serve_as_lookups(shop, monkeypatch):
    shop.run(
        "CREATE TABLE stores (id integer PRIMARY KEY, name text, parent_id integer, password text)",
        "INSERT INTO stores VALUES (1, 'Oslo', NULL, 'hunter2'), (2, 'Bergen', 1, 'hunter2')",
    )
    (shop.path / "classes.py").write_text(CLASSES)
    shop.model(MODEL)
    shop.load()
    columns = "title, town, head_office, neighbours"
    assert shop.items(columns) == ["ink Oslo none 2", "pad Bergen OSLO 1", "pen Oslo none 2"]
    assert shop.extract("UPDATE stores SET name = 'Moss' WHERE id = 1") == 1
    assert shop.items(columns) == ["ink Moss none 2", "pad Bergen MOSS 1", "pen Moss none 2"]
    assert "hunter2" not in str(shop.rows("SELECT * FROM history.stores"))
    monkeypatch.delenv("SHOP_URL")
    shop.warehouse.verify()

"""What is read, and as which type."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import pytest

from starvault.errors import ModelError, RefusedFile, SourceError
from starvault.sources.databases.reflection import catalog

AWKWARD = 'é, "a"\r\nb\n\\.'


def abc(shop):
    return "'abc'" if shop.kind == "postgresql" else "X'616263'"


@pytest.mark.parametrize("origin", ["table: things", "query: SELECT * FROM things, key: id"])
def test_values_arrive_exactly(shop, origin):
    binary, instant, digits, moment = {
        "sqlite": ("blob", "timestamp", "12345678901.25", "2026-01-01 12:00:00.5+02:00"),
        "mariadb": ("blob", "timestamp(6)", "123456789012345678.123456789012", "2026-01-01 19:00:00.5"),
        "postgresql": ("bytea", "timestamptz", "123456789012345678.123456789012", "2026-01-01 12:00:00.5+02:00"),
    }[shop.kind]
    clock = "timestamp" if shop.kind == "postgresql" else "datetime"
    text = AWKWARD.replace("\\", "\\\\") if shop.kind == "mariadb" else AWKWARD
    shop.run(
        f"""CREATE TABLE things (id bigint PRIMARY KEY, amount decimal(30,12), ratio double precision, seen {instant},
            clock {clock}, born date, _note text, password_hash text, photo {binary}, cost integer)""",
        f"""INSERT INTO things VALUES (9007199254740993, {digits}, 0.30000000000000004, '{moment}',
            '2026-07-01 12:00:00', '1999-12-31', '{text}', 'hunter2', {abc(shop)}, 1)""",
    )
    shop.amend(
        f"sources: {{things: {{connection: shop, {origin}, mode: snapshot, exclude: cost, timezone: Europe/Paris}}}}"
    )
    notes = shop.load().notes
    assert "things: password_hash is left out, as it looks secret. To read it, name it in `columns`." in notes
    shop.extract("INSERT INTO things (id) VALUES (1)")  # the first row is carried into the new dump
    (row,) = shop.warehouse.query("SELECT * FROM history.things WHERE id > 1")
    assert {name: value for name, value in row.items() if name[0] != "_"} == {
        "id": 9007199254740993,
        "amount": Decimal(digits),
        "ratio": 0.30000000000000004,
        "seen": dt.datetime(2026, 1, 1, 10, 0, 0, 500000),
        "clock": dt.datetime(2026, 7, 1, 10),
        "born": dt.date(1999, 12, 31),
        "note": AWKWARD,
    }


def test_secret_and_binary_columns_are_read_when_named(shop):
    binary = "bytea" if shop.kind == "postgresql" else "blob"
    shop.run(
        f"CREATE TABLE users (token varchar(9) PRIMARY KEY, photo {binary})",
        f"INSERT INTO users VALUES ('t', {abc(shop)})",
    )
    shop.amend("sources: {users: {connection: shop, table: users, mode: changes}}")
    with pytest.raises(ModelError, match="`token` is left out, as it looks secret"):
        shop.load()
    shop.amend("sources: {users: {columns: [token, photo]}}")
    shop.load()
    assert shop.rows("SELECT token, photo FROM history.users") == ["t 616263"]


def test_sqlite_mixes_integers_and_reals(lite):
    lite.run(
        "CREATE TABLE paid (id integer PRIMARY KEY, amount decimal(5,2), loose, fee decimal, ref uuid)",
        "INSERT INTO paid VALUES (1, 3, 1, 1, 'a-1'), (2, 2.99, 2.5, 1, 'b'), (3, 0.1 + 0.2, NULL, 1, 'c')",
    )
    lite.amend("sources: {paid: {connection: shop, table: paid, mode: append}}")
    lite.load()
    assert lite.rows("SELECT amount, loose FROM history.paid") == ["0.30 -", "2.99 2.5", "3.00 1.0"]
    lite.extract("INSERT INTO paid VALUES (5, 1, 1, 0.25, 'd')")
    assert lite.rows("SELECT fee, ref FROM history.paid WHERE id = 5") == ["0.2500000000 d"]
    with pytest.raises(RefusedFile, match=r"id = 4.*1\.005"):
        lite.extract("INSERT INTO paid (id, amount) VALUES (4, 1.005)")


def test_a_dump_carries_rows_in_their_declared_spelling(lite):
    lite.run(
        "CREATE TABLE days (id integer PRIMARY KEY, at text, price text, share decimal(2,2))",
        "INSERT INTO days VALUES (1, '03/04/2026 10:00', '1,5', 0.5)",
    )
    lite.amend("""
        sources:
          days:
            {connection: shop, table: days, mode: snapshot, timezone: Europe/Paris, columns: {share: "decimal(2,2)",
             at: {type: timestamp, format: "%d/%m/%Y %H:%M"}, price: {type: "decimal(9,3)", decimal: ","}}}""")
    lite.load()
    lite.extract("INSERT INTO days (id) VALUES (2)")
    assert lite.rows('SELECT "at", price, share FROM history.days') == ["- - -", "2026-04-03 08:00:00 1.500 0.50"]


def test_a_decimal_comma_is_for_text_and_a_total_is_a_row(shop):
    shop.run(
        "CREATE TABLE fees (name varchar(9) PRIMARY KEY, fee decimal(9,3), said text)",
        "INSERT INTO fees VALUES ('a', 1.125, '1,5'), ('b', 2.125, '2'), ('Total', 3.25, '3,5')",
    )
    shop.amend("""sources: {fees: {connection: shop, table: fees, mode: snapshot, decimal: ",",
                                   columns: {fee: "decimal(9,3)", said: float}}}""")
    shop.load()
    assert shop.rows("SELECT name, fee, said FROM history.fees") == ["Total 3.250 3.5", "a 1.125 1.5", "b 2.125 2.0"]


def test_the_catalog(shop):
    shop.run(
        "CREATE TABLE parts (n integer PRIMARY KEY, item integer, apiKey text, FOREIGN KEY (item) REFERENCES items(id))"
    )
    parts = catalog(shop.url)["parts"]
    assert (parts.types, parts.key) == ({"n": "integer", "item": "integer"}, ("n",))
    assert [(one.by, one.table, one.to) for one in parts.foreign_keys] == [(("item",), "items", ("id",))]
    assert list(parts.left_out.values()) == ["it looks secret"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("table: itmes", "sources.items.table: there is no table `itmes`. The nearest is `items`"),
        ("columns: [nmae]", "columns.nmae: .*The nearest is `name`"),
        ("exclude: [nmae]", "The nearest is `name`"),
        ("connection: shpo", "The nearest is `shop`"),
        ("query: SELECT 1", "one of `table`, `query` and `orm`"),
    ],
)
def test_mistakes_name_their_place(lite, change, message):
    lite.amend(f"sources: {{items: {{{change}}}}}")
    with pytest.raises(ModelError, match=message):
        lite.load()


def test_no_password_is_shown_or_stored(open_shop, monkeypatch):
    shop = open_shop("mariadb")
    shop.load()
    password = shop.db.url.password
    for url in (shop.url.replace(password, f"{password}x"), shop.url.replace(password, f"a@{password}"), password):
        monkeypatch.setenv("SHOP_URL", url)
        result = shop.command("load")
        assert result.exit_code and "`shop`" in result.output and password not in result.output
    assert password not in str([shop.rows(f"FROM audit.{name}") for name in ("runs", "warehouse", "deliveries")])


@pytest.mark.parametrize("kind", ["mariadb", pytest.param("postgres", marks=pytest.mark.only("postgres"))])
def test_a_query_cannot_write(open_shop, kind):
    shop = open_shop(kind)
    call = "nextval('numbers')" if kind == "postgres" else "nextval(numbers)"
    shop.run("CREATE SEQUENCE numbers")
    shop.amend(f'sources: {{drawn: {{connection: shop, query: "SELECT {call} AS n", mode: append}}}}')
    with pytest.raises(SourceError, match=r"(?i)read.only transaction"):
        shop.load()


def test_a_model_of_files_imports_none_of_this(lite):
    lite.model("sources: {notes: {files: notes*.csv, mode: append, columns: {note: text}}}")
    script = "import sys, starvault; starvault.Warehouse().load(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], cwd=lite.path, capture_output=True, text=True, check=True)
    assert not [word for word in ("sqlalchemy", "databases", "watermarks", "completion") if word in modules.stdout]


@pytest.mark.parametrize("mode", ["changes", "append"])
def test_an_empty_table_with_awkward_names_fills_and_gains_a_column(lite, mode):
    columns = 'n integer PRIMARY KEY, j text, "Select" date, deleted text, "a.b" text, side text'
    lite.run(f'CREATE TABLE "order" ({columns})')
    lite.model(f"""
        connections: {{shop: "${{SHOP_URL}}"}}
        sources: {{orders: {{connection: shop, table: order, mode: {mode}, effective_at: Select}}}}
        facts: {{order: {{source: orders, attributes: [a_b]}}}}""")
    assert lite.load().files == []
    for number in (1, 2):
        assert lite.extract(f"""INSERT INTO "order" VALUES ({number}, 'j', '2026-01-01', 'no', 'x', 's')""") == 1
    lite.amend("facts: {order: {measures: [rowid]}}")
    # Newer versions of SQLite do not add a column of this name to a table.
    lite.run('ALTER TABLE "order" RENAME TO earlier')
    lite.run(f'CREATE TABLE "order" ({columns}, rowid integer)')
    lite.extract('INSERT INTO "order" SELECT *, 7 FROM earlier')
    assert lite.rows('SELECT n, a_b, "rowid" FROM mart.fact_order') == ["1 x 7", "2 x 7"]
    lite.warehouse.verify(archive=True, source=True)

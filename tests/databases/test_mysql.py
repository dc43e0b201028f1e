"""What MySQL and MariaDB do their own way."""

from contextlib import contextmanager

import pytest

from starvault import Warehouse
from starvault.errors import SourceError

THINGS = "sources: {{things: {{connection: shop, {}, key: id, mode: changes}}}}"
ORIGINS = ["table: things", "query: SELECT * FROM things"]


@contextmanager
def server_defaults(shop, **values):
    shop.run(*(f"SET GLOBAL {name} = {value}" for name, value in values.items()))
    try:
        yield
    finally:
        shop.run(*(f"SET GLOBAL {name} = DEFAULT" for name in values))


@pytest.mark.parametrize("origin", ORIGINS)
def test_floats_unsigned_numbers_and_spatial_columns(mysql, origin):
    mysql.amend(THINGS.format(origin))
    mysql.extract(
        "CREATE TABLE things (id bigint PRIMARY KEY, size float, big bigint unsigned, spot point, wide double)",
        """INSERT INTO things VALUES (1, 1234567, 18446744073709551615, POINT(1, 2), 0.1),
               (2, 19.99, 0, NULL, 0.10000000149011612), (3, 123456792, 1, NULL, NULL)""",
    )
    assert mysql.extract("UPDATE things SET size = 1234571 WHERE id = 1") == 1
    assert mysql.rows("SELECT id, size, big, wide FROM history.things") == [
        "1 1234567.0 18446744073709551615 0.1",
        "1 1234571.0 18446744073709551615 0.1",
        "2 19.99 0 0.10000000149011612",
        "3 123456792.0 1 -",
    ]
    assert mysql.rows("SELECT DISTINCT typeof(id) FROM history.things") == ["BIGINT"]
    mysql.warehouse.verify(source=True)


def test_the_servers_defaults_change_nothing(mysql, monkeypatch):
    mysql.run(
        "CREATE TABLE things (id integer PRIMARY KEY, code char(9))",
        "INSERT INTO things VALUES (1, 'abc'), (2, 'def'), (3, '東京')",
    )
    query = "SELECT id, code, id / 3 AS third, (SELECT GROUP_CONCAT(code ORDER BY id) FROM things) AS codes FROM things"
    mysql.amend(THINGS.format(f'query: "{query}"'))
    monkeypatch.setenv("SHOP_URL", f"{mysql.url}?charset=latin1")
    odd = {"sql_select_limit": 2, "group_concat_max_len": 4, "div_precision_increment": 0}
    with server_defaults(mysql, sql_mode="'PAD_CHAR_TO_FULL_LENGTH,ANSI_QUOTES'", **odd):
        mysql.load()
    assert mysql.items() == ["1 pen", "2 ink", "3 pad"]
    assert mysql.rows("SELECT code, third, codes FROM history.things") == [
        "abc 0.3333 abc,def,東京",
        "def 0.6667 abc,def,東京",
        "東京 1.0000 abc,def,東京",
    ]


def test_a_table_with_its_own_history_is_read_as_it_is_now(open_shop):
    shop = open_shop("mariadb")
    shop.run("ALTER TABLE items ADD SYSTEM VERSIONING")
    with server_defaults(shop, system_versioning_asof="'2020-01-01'"):
        assert shop.extract() == 3


def test_a_value_that_the_server_gives_up_on_is_an_error(mysql):
    mysql.run(
        "CREATE TABLE things (id integer PRIMARY KEY, scan blob)", "INSERT INTO things VALUES (1, REPEAT('x', 60000))"
    )
    mysql.amend(THINGS.format('query: "SELECT id, REPEAT(scan, 2) AS scan FROM things", columns: [scan]'))
    with server_defaults(mysql, max_allowed_packet=65536), pytest.raises(SourceError, match="max_allowed_packet"):
        mysql.load()


def test_an_edit_at_the_end_of_a_long_text(mysql):
    mysql.amend(THINGS.format("table: things"))
    mysql.extract(
        "CREATE TABLE things (id integer PRIMARY KEY, a text, b text)",
        "INSERT INTO things VALUES (1, REPEAT('x', 5000), NULL), (2, NULL, 'a,b')",
    )
    assert mysql.extract("UPDATE things SET a = CONCAT(a, 'y')", "UPDATE things SET a = 'NULL' WHERE id = 2") == 2


def test_a_table_cannot_be_swapped_while_its_connection_is_read(mysql):
    mysql.run("CREATE TABLE things (id integer PRIMARY KEY)", "INSERT INTO things VALUES (1)")
    mysql.amend(THINGS.format("table: things"))
    attempts = []

    def meanwhile(table):
        if table == "history.items" and not attempts:
            with pytest.raises(Exception, match="Lock wait timeout") as refusal:
                mysql.run("SET lock_wait_timeout = 1", "RENAME TABLE things TO old_things")
            attempts.append(refusal)

    Warehouse(mysql.path, address=mysql.address, progress=meanwhile).load()
    assert (len(attempts), mysql.rows("SELECT id FROM history.things")) == (1, ["1"])

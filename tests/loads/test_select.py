"""`load --select`."""

import pytest

from starvault import ModelError

SOURCE = "{files: '%s_*', mode: append, key: id, columns: {id: integer}}"


@pytest.fixture
def three(local):
    local.model("sources: {" + ", ".join(f"{name}: {SOURCE % name}" for name in ("north", "south", "west")) + "}")
    local.land({f"{name}_2026-01-01.csv": f"id\n{n}\n" for n, name in enumerate(("north", "south", "west"))})
    return local


def loaded(folder):
    return folder.rows("SELECT source FROM audit.deliveries")


@pytest.mark.parametrize("words", ["--select north south", "--select north --select south", "--select both"])
def test_only_the_selected_sources_and_a_unions_members_are_loaded(three, words):
    three.amend("sources: {both: {key: id, columns: {id: integer}, union: [north, south]}, west: {expect: daily}}")
    assert "west_2026" not in three.command("plan", *words.split()).output
    result = three.command("load", *words.split(), "--fail-on-warning")
    assert (result.exit_code, "not selected are waiting: 1" in result.output) == (0, True), result.output
    assert (loaded(three), three.files("landing")) == (["north", "south"], ["west_2026-01-01.csv"])
    three.load()
    assert loaded(three) == ["north", "south", "west"]


@pytest.mark.parametrize(
    ("words", "says"),
    [("--select nort", "The nearest is `north`"), ("north", "use --select"), ("--select", "requires")],
)
def test_a_wrong_selection_loads_nothing(three, words, says):
    result = three.command("load", *words.split())
    assert (result.exit_code, says in result.output, len(three.files("landing"))) == (2, True, 3), result.output


def test_an_empty_selection_is_not_taken_for_all(three):
    with pytest.raises(ModelError, match="names no source"):
        three.load(select=[])


def test_a_bad_file_of_another_source_is_not_in_the_way_and_their_marker_stays(three):
    three.amend("sources: {north: {ready_when: _SUCCESS}, south: {ready_when: _SUCCESS}}")
    three.load({"west_undated.csv": "", "_SUCCESS": ""}, select="north")
    assert "_SUCCESS" in three.files("landing")
    three.load(select=["south"])
    assert (loaded(three), three.files("landing")) == (["north", "south"], ["west_2026-01-01.csv", "west_undated.csv"])


def test_a_file_of_several_sources_needs_them_all(three):
    three.amend("""
        sources:
          north: {files: [north_*, all_*], skip_when: "id <> '7'"}
          south: {files: [south_*, all_*], skip_when: "id = '7'"}""")
    with pytest.raises(ModelError, match=r"all_2026-01-02\.csv .* Add south to --select"):
        three.load({"all_2026-01-02.csv": "id\n7\n8\n"}, select="north")
    three.load(select="west")
    three.load(select=["north", "south"])
    assert (three.rows("SELECT id FROM history.north"), three.rows("SELECT id FROM history.south")) == (
        ["7"],
        ["1", "8"],
    )


def test_other_tables_are_not_extracted_nor_reconciled_and_keep_their_watermarks(local):
    def add(number):
        for table in ("items", "orders"):
            local.change_shop(f"CREATE TABLE IF NOT EXISTS {table} (id integer PRIMARY KEY)")
            local.change_shop(f"INSERT INTO {table} VALUES ({number})")

    local.model("""
        connections: {shop: "sqlite:///shop.db"}
        sources:
          items: {connection: shop, table: items, mode: append, version: id}
          orders: {connection: shop, table: orders, mode: append, version: id}
        checks:
          orders:
            source: {connection: shop, query: SELECT count(*) FROM orders}
            target: SELECT count(*) FROM history.orders
    """)
    add(1)
    local.load()
    add(2)
    report = local.load(select="items")
    assert (report.warnings, ["not selected" in note for note in report.notes]) == ([], [True])
    assert (local.rows("SELECT id FROM history.items"), local.rows("SELECT id FROM history.orders")) == (
        ["1", "2"],
        ["1"],
    )
    assert ("orders", "ok") in [(check.label, check.status) for check in local.load().checks]
    assert local.rows("SELECT id FROM history.orders") == ["1", "2"]

"""`include`: a model in several files."""

import pytest
from support.folder import SALES, STAR, customers, sales

from starvault import ModelError
from starvault.model.document import read_settings, stamp_of

SOURCES, MART = STAR[1 : STAR.index("dimensions:\n")], STAR[STAR.index("dimensions:\n") :]


def write(folder, main, **files):
    folder.model(main)
    (folder.path / "models").mkdir(exist_ok=True)
    for name, text in files.items():
        (folder.path / "models" / f"{name}.yml").write_text(text)


def test_sections_merge_by_name_and_paths_start_at_the_main_file(local):
    write(
        local,
        "include: [models/b.yml, '**/*.yml']\nvault: {keys: hash}\n" + SOURCES,
        a=MART + "vault: {hubs: {customer: {key: id, from: {customers: id}}}}\nviews:\n",
        b="archive: kept\nvault: {hubs: {sale: {key: sale_id, from: {sales: sale_id}}}}\n",
        c="# nothing yet\n",
        **{".#a": "an editor's lock"},
    )
    local.load({"customers_2026-01-01.csv": customers("1,Ann,Oslo"), "sales_2026-01-01.csv": sales("7,1,2026-01-02,5")})
    assert local.rows(SALES) == ["7 Oslo"]
    assert local.rows("SELECT max(id), max(sale_id) FROM vault.hub_customer, vault.hub_sale") == ["1 7"]
    assert len(local.files("kept")) == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": "\nsources:\n  Sales: {}"}, "models/a.yml, line 3, sources.Sales: .* in starvault.yml, line 4\\."),
        ({"a": "\nlanding: x", "b": "landing: x"}, "models/b.yml, line 1, landing: .* in models/a.yml, line 2\\."),
        (
            {"a": "vault: {}", "b": "vault:\n  hubs:\n    h: {key: id}", "c": "vault: {hubs: {h: {key: id}}}"},
            "models/c.yml, line 1, vault.hubs.h: it is also defined in models/b.yml, line 3\\.",
        ),
        ({"a": "\nfacts:\n  f: {sorce: sales}"}, "models/a.yml, line 3, facts.f.sorce: there is no setting"),
        (
            {"a": MART, "b": "facts:\n  f:\n    source: sold"},
            "models/b.yml, line 3, facts.f.source: there is no",
        ),
        ({"a": "sources:\n  t: {mode: append}"}, "models/a.yml, line 2, sources.t: "),
        ({"a": "facts: ["}, "models/a.yml is not valid YAML"),
        ({"a": "- facts"}, "models/a.yml, line 1: expected a mapping"),
        ({"a": "include: starvault.yml"}, "models/a.yml, line 1, include: only the main file includes others"),
        ({}, r"starvault.yml, line 1, include.models/\*.yml: no file matches it"),
    ],
)
def test_a_mistake_names_its_own_file_and_line(local, files, message):
    write(local, "include: [models/*.yml]\n" + SOURCES, **files)
    with pytest.raises(ModelError, match=f"^{message}"):
        local.load()


def test_a_mistake_in_the_main_file_is_still_named_there(local):
    write(local, "include: models/*.yml\nfacts:\n  f: {source: sold}", a=SOURCES + MART)
    with pytest.raises(ModelError, match=r"^starvault.yml, line 3, facts.f.source"):
        local.load()


def test_the_stamp_follows_every_file(local):
    write(local, "include: models/*.yml", a=SOURCES)
    model, stamps = read_settings(local.warehouse.model_file), set()
    for name, text in [("a", SOURCES), ("a", SOURCES + MART), ("b", ""), ("a", "facts: [")]:
        (local.path / "models" / f"{name}.yml").write_text(text)
        stamps |= {stamp_of(*model), stamp_of(*model)}
    assert len(stamps) == 4
